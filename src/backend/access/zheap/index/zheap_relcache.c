/*-------------------------------------------------------------------------
 *
 * zheap_relcache.c
 *	  What a backend keeps about a table in its relcache entry.
 *
 * That is one allocation, rd_amcache, which any access to the catalogs may
 * free.  The functions that tell of indexes may read the catalogs themselves,
 * so no table page may be locked when they are called.
 *
 * IDENTIFICATION
 *	  src/backend/access/zheap/index/zheap_relcache.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/amapi.h"
#include "access/genam.h"
#include "access/htup_details.h"
#include "access/nbtinexact.h"
#include "access/zheap_index.h"
#include "catalog/pg_am_d.h"
#include "catalog/pg_index.h"
#include "miscadmin.h"
#include "optimizer/optimizer.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/fmgrextra.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/syscache.h"

typedef struct ZTableCache
{
	ZInserter	inserter;
	int			nindexes;		/* -1 if they have not been looked at */
	const Bitmapset *moving;	/* columns whose change moves the row */
	const Bitmapset *non_btree; /* those of them that are not in B-trees alone */
	ZIndexFacts indexes[FLEXIBLE_ARRAY_MEMBER]; /* the sets follow */
} ZTableCache;

/*
 * Replace rd_amcache with one that knows no indexes.  The ZInserter is kept.
 */
static ZTableCache *
allocate_cache(Relation rel, Size size)
{
	ZTableCache *cache = MemoryContextAllocZero(CacheMemoryContext, size);

	cache->inserter.moved_from = InvalidBlockNumber;
	cache->nindexes = -1;
	if (rel->rd_amcache != NULL)
	{
		cache->inserter = ((ZTableCache *) rel->rd_amcache)->inserter;
		pfree(rel->rd_amcache);
	}
	return rel->rd_amcache = cache;
}

/*
 * This backend's notes on its inserts, which start afresh after an
 * invalidation.  The pointer is valid until the next access to the catalogs or
 * to the facts of an index.  This reads no catalog, and so may be called with
 * a page locked.
 */
ZInserter *
zheap_inserter(Relation rel)
{
	if (unlikely(rel->rd_amcache == NULL))
		(void) allocate_cache(rel, sizeof(ZTableCache));
	return &((ZTableCache *) rel->rd_amcache)->inserter;
}

/*
 * The ZPAGE_STALE_COLUMNS of a set such as pull_varattnos() makes.  It must
 * have only user columns.
 */
uint16
zheap_column_flags(const Bitmapset *columns)
{
	uint16		flags = 0;

	for (int member = bms_next_member(columns, -1); member >= 0; member = bms_next_member(columns, member))
		flags |= ZColumnFlag(member + FirstLowInvalidHeapAttributeNumber);
	return flags;
}

/*
 * Describe an index, and return true if a change to its columns moves the row.
 * The expressions are taken as stored, since inlining can change.
 */
static bool
read_index(Oid oid, ZIndexFacts *facts)
{
	static const AttrNumber trees[] = {Anum_pg_index_indexprs, Anum_pg_index_indpred};
	HeapTuple	tuple = SearchSysCache1(INDEXRELID, ObjectIdGetDatum(oid));
	Oid			method = get_rel_relam(oid);
	Bitmapset  *columns = NULL;
	Form_pg_index form;
	bool		moves;

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for index %u", oid);
	form = (Form_pg_index) GETSTRUCT(tuple);

	memset(facts, 0, sizeof(ZIndexFacts));
	facts->oid = oid;
	facts->btree = facts->inexact = method == BTREE_AM_OID;
	for (int i = 0; i < form->indnatts; i++)
	{
		if (form->indkey.values[i] != 0)
			columns = bms_add_member(columns, form->indkey.values[i] - FirstLowInvalidHeapAttributeNumber);
	}
	for (int i = 0; i < lengthof(trees); i++)
	{
		bool		isnull;
		Datum		stored = SysCacheGetAttr(INDEXRELID, tuple, trees[i], &isnull);
		Node	   *tree = isnull ? NULL : stringToNode(TextDatumGetCString(stored));

		pull_varattnos(tree, 1, &columns);
		facts->computed |= tree != NULL;
		facts->inexact = facts->inexact && zheap_expression_is_recomputable(tree);
	}
	if (facts->inexact)
		facts->flags = zheap_column_flags(columns);
	facts->columns = columns;

	/* A concurrent build compares only TIDs. */
	moves = facts->inexact ? !form->indisvalid || !zheap_entries_are_reusable(tuple) :
		!GetIndexAmRoutineByAmId(method, false)->amsummarizing;
	ReleaseSysCache(tuple);
	return moves;
}

static Size
set_size(const Bitmapset *set)
{
	return set != NULL ? offsetof(Bitmapset, words) + set->nwords * sizeof(bitmapword) : 0;
}

/* Copy a set, which may be NULL, to *to, and advance that. */
static const Bitmapset *
copy_set(const Bitmapset *set, char **to)
{
	*to += set_size(set);
	return set != NULL ? memcpy(*to - set_size(set), set, set_size(set)) : NULL;
}

/*
 * Fill the cache, leaking memory in the current context.  Returns false if the
 * caller must try again.
 */
static bool
read_indexes(Relation rel)
{
	List	   *oids = RelationGetIndexList(rel);
	ZIndexFacts *indexes = palloc_array(ZIndexFacts, list_length(oids));
	Size		size = MAXALIGN(offsetof(ZTableCache, indexes) + list_length(oids) * sizeof(ZIndexFacts));
	Size		sets_size = 0;
	Bitmapset  *moving = NULL;
	Bitmapset  *non_btree = NULL;
	ZTableCache *cache;
	char	   *to;

	for (int i = 0; i < list_length(oids); i++)
	{
		if (read_index(list_nth_oid(oids, i), &indexes[i]))
		{
			moving = bms_add_members(moving, indexes[i].columns);
			non_btree = bms_add_members(non_btree, indexes[i].btree ? NULL : indexes[i].columns);
		}
		sets_size += set_size(indexes[i].columns);
	}

	/*
	 * Race: a concurrent CREATE or DROP INDEX may have committed, and our
	 * catalog reads have then consumed its invalidation.
	 */
	if (!equal(oids, RelationGetIndexList(rel)))
		return false;

	cache = allocate_cache(rel, size + sets_size + set_size(moving) + set_size(non_btree));
	to = (char *) cache + size;
	cache->moving = copy_set(moving, &to);
	cache->non_btree = copy_set(non_btree, &to);
	cache->nindexes = list_length(oids);
	for (int i = 0; i < cache->nindexes; i++)
	{
		cache->indexes[i] = indexes[i];
		cache->indexes[i].columns = copy_set(indexes[i].columns, &to);
	}
	Assert(to == (char *) cache + size + sets_size + set_size(moving) + set_size(non_btree));
	return true;
}

static pg_noinline void
fill_cache(Relation rel)
{
	MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "zheap index facts", ALLOCSET_SMALL_SIZES);
	MemoryContext caller_context = MemoryContextSwitchTo(context);

	Assert(zheap_may_lock_page());
	while (!read_indexes(rel))
		CHECK_FOR_INTERRUPTS();
	MemoryContextSwitchTo(caller_context);
	MemoryContextDelete(context);
}

static inline const ZTableCache *
get_cache(Relation rel)
{
	if (unlikely(rel->rd_amcache == NULL || ((ZTableCache *) rel->rd_amcache)->nindexes < 0))
		fill_cache(rel);
	return rel->rd_amcache;
}

/*
 * Describe an index of the table.  The result is valid until the next access
 * to the catalogs, so copy what is needed for longer.
 */
const ZIndexFacts *
zheap_index_facts(Relation rel, Relation index)
{
	const ZTableCache *cache = get_cache(rel);
	ZIndexFacts *facts;

	for (int i = 0; i < cache->nindexes; i++)
	{
		if (cache->indexes[i].oid == RelationGetRelid(index))
			return &cache->indexes[i];
	}

	/*
	 * Race: DROP INDEX CONCURRENTLY may have taken the index off the list
	 * since the caller opened it.
	 */
	facts = palloc_object(ZIndexFacts);
	(void) read_index(RelationGetRelid(index), facts);
	return facts;
}

/*
 * _bt_confirm_order() for an inexact index that has been built, asked once for
 * each relcache entry of the table.  No page may be locked.
 */
bool
zheap_order_holds(Relation rel, Relation index)
{
	const ZIndexFacts *known = zheap_index_facts(rel, index);
	ZIndexFacts *facts;
	bool		holds;

	if (likely(known->order_checked))
		return known->order_holds;

	holds = _bt_confirm_order(rel, index);

	/* That has read the catalogs, which may have freed the facts. */
	facts = unconstify(ZIndexFacts *, zheap_index_facts(rel, index));
	facts->order_checked = true;
	return facts->order_holds = holds;
}

/*
 * Add the columns of the indexes in which an insertion might miss the entry to
 * reuse.  Their OIDs are listed first, since opening one can free the cache.
 */
static Bitmapset *
add_misordered_columns(Relation rel, Bitmapset *moving)
{
	const ZTableCache *cache = get_cache(rel);
	List	   *doubtful = NIL;

	for (int i = 0; i < cache->nindexes; i++)
	{
		const ZIndexFacts *facts = &cache->indexes[i];

		if (facts->inexact && !facts->order_holds && !bms_is_subset(facts->columns, moving))
			doubtful = lappend_oid(doubtful, facts->oid);
	}
	foreach_oid(oid, doubtful)
	{
		Relation	index = index_open(oid, RowExclusiveLock);

		if (!zheap_order_holds(rel, index))
			moving = bms_add_members(moving, zheap_index_facts(rel, index)->columns);
		index_close(index, RowExclusiveLock);
	}
	list_free(doubtful);
	return moving;
}

/*
 * Return the moving columns: the indexed ones that make a row move when they
 * change.  *non_btree gets those among them that an index other than a B-tree
 * uses.  Both sets are the caller's, and are as from pull_varattnos().
 *
 * No page may be locked.  This may wait for RowExclusiveLock on an index, and
 * releases it.
 */
Bitmapset *
zheap_moving_columns(Relation rel, Bitmapset **non_btree)
{
	*non_btree = bms_copy(get_cache(rel)->non_btree);
	return add_misordered_columns(rel, bms_copy(get_cache(rel)->moving));
}

/*
 * If an index's table were rewritten as zheap, would a change to the index's
 * columns move the row?  NULL if there is no such index, or if asking would have to
 * wait for its lock.
 */
Datum
pg_index_moves_rows(PG_FUNCTION_ARGS)
{
	Oid			indexid = PG_GETARG_OID(0);
	Relation	index;
	ZIndexFacts facts;
	bool		moves;

	if (!ConditionalLockRelationOid(indexid, AccessShareLock))
		PG_RETURN_NULL();
	index = try_index_open(indexid, AccessShareLock);
	UnlockRelationOid(indexid, AccessShareLock);
	if (index == NULL)
		PG_RETURN_NULL();
	moves = read_index(RelationGetRelid(index), &facts) ||
		(facts.inexact && index->rd_rel->relkind == RELKIND_INDEX && !_bt_order_is_knowable(index));
	index_close(index, AccessShareLock);
	PG_RETURN_BOOL(moves);
}
