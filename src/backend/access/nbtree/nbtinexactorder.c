/*-------------------------------------------------------------------------
 *
 * nbtinexactorder.c
 *	  Noticing that the order of an inexact B-tree has changed.
 *
 * An insertion must find the entry that it should reuse, which it may not if
 * keys compare differently than when they were placed.  So a build records in
 * the metapage a fingerprint of whatever decides that, outside this server's
 * code.  See "Changed orders" in ../zheap/README.
 *
 * Fingerprints are stored, so a change to what the add_* functions hash makes
 * existing indexes look misordered.
 *
 * IDENTIFICATION
 *	  src/backend/access/nbtree/nbtinexactorder.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#ifdef __GLIBC__
#include <gnu/libc-version.h>
#endif

#include "access/htup_details.h"
#include "access/nbtinexact.h"
#include "access/table.h"
#include "access/xloginsert.h"
#include "catalog/pg_collation.h"
#include "catalog/pg_database.h"
#include "catalog/pg_language_d.h"
#include "catalog/pg_opfamily_d.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_type_d.h"
#include "common/hashfn.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/pg_locale.h"
#include "utils/syscache.h"
#include "utils/typcache.h"

/* Two values of btm_order are no hashes.  The first is also in older indexes. */
#define ORDER_BUILT_IN	0		/* nothing can change it */
#define ORDER_UNKNOWN	1		/* it matches no order, not even itself */

static void add_type(uint32 *order, Oid type, Oid collation);

/*
 * Hash a string into a fingerprint, unless that is ORDER_UNKNOWN.  NULL counts
 * as empty.
 */
static void
add_text(uint32 *order, const char *value)
{
	if (value == NULL)
		value = "";
	if (*order != ORDER_UNKNOWN)
	{
		*order = hash_combine(*order, hash_bytes((const unsigned char *) value, (int) strlen(value)));
		*order = Max(*order, ORDER_UNKNOWN + 1);
	}
}

static HeapTuple
find_row(int cache, Oid oid)
{
	HeapTuple	tuple = SearchSysCache1(cache, ObjectIdGetDatum(oid));

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for object %u in cache %d", oid, cache);
	return tuple;
}

static char *
text_column(int cache, HeapTuple tuple, AttrNumber column)
{
	bool		isnull;
	Datum		value = SysCacheGetAttr(cache, tuple, column, &isnull);

	return isnull ? NULL : TextDatumGetCString(value);
}

/*
 * Add a locale, unless its order is built in.  The version is the library's,
 * as the catalog's can be refreshed without a rebuild.
 */
static void
add_locale(uint32 *order, char provider, const char *libc_locale, const char *icu_locale, const char *rules)
{
	const char *locale = provider == COLLPROVIDER_LIBC ? libc_locale : icu_locale;
	const char *version;

	if (provider == COLLPROVIDER_BUILTIN ||
		(provider == COLLPROVIDER_LIBC && (strcmp(locale, "C") == 0 || strcmp(locale, "POSIX") == 0)))
		return;

	/* C.UTF-8 has no version, as it goes by code points. */
	version = get_collation_actual_version(provider, locale);
	if (version == NULL && pg_strncasecmp(locale, "C.", 2) != 0)
		*order = ORDER_UNKNOWN;
#ifdef __GLIBC__
	/* In glibc, it has done so only since 2.35. */
	if (version == NULL && strverscmp(gnu_get_libc_version(), "2.35") < 0)
		version = gnu_get_libc_version();
#endif

	add_text(order, collprovider_name(provider));
	add_text(order, locale);
	add_text(order, rules);
	add_text(order, version);
}

static void
add_collation(uint32 *order, Oid collation)
{
	HeapTuple	tuple;

	if (!OidIsValid(collation))
		return;
	if (collation == DEFAULT_COLLATION_OID)
	{
		tuple = find_row(DATABASEOID, MyDatabaseId);
		add_locale(order, ((Form_pg_database) GETSTRUCT(tuple))->datlocprovider,
				   text_column(DATABASEOID, tuple, Anum_pg_database_datcollate),
				   text_column(DATABASEOID, tuple, Anum_pg_database_datlocale),
				   text_column(DATABASEOID, tuple, Anum_pg_database_daticurules));
	}
	else
	{
		tuple = find_row(COLLOID, collation);
		add_locale(order, ((Form_pg_collation) GETSTRUCT(tuple))->collprovider,
				   text_column(COLLOID, tuple, Anum_pg_collation_collcollate),
				   text_column(COLLOID, tuple, Anum_pg_collation_colllocale),
				   text_column(COLLOID, tuple, Anum_pg_collation_collicurules));
		if (!((Form_pg_collation) GETSTRUCT(tuple))->collisdeterministic)
			add_text(order, "nondeterministic");
	}
	ReleaseSysCache(tuple);
}

/*
 * Add a comparison function.  One of the server's is known by its name.  A
 * library's code can change without notice, and a function in another language
 * can call what it likes.
 */
static void
add_function(uint32 *order, Oid function)
{
	HeapTuple	tuple;

	if (function < FirstUnpinnedObjectId)
		return;
	tuple = find_row(PROCOID, function);
	if (((Form_pg_proc) GETSTRUCT(tuple))->prolang != INTERNALlanguageId)
		*order = ORDER_UNKNOWN;
	add_text(order, text_column(PROCOID, tuple, Anum_pg_proc_prosrc));
	ReleaseSysCache(tuple);

	/* It may use this one unasked, as jsonb_cmp() does. */
	add_collation(order, DEFAULT_COLLATION_OID);
}

/*
 * Add what compares the values inside those of a type, if it is a container.
 */
static void
add_contents(uint32 *order, Oid type, Oid collation)
{
	check_stack_depth();
	type = getBaseType(type);
	if (type == JSONBOID)
		add_collation(order, DEFAULT_COLLATION_OID);
	else if (OidIsValid(get_element_type(type)))
		add_type(order, get_element_type(type), collation);
	else if (type_is_multirange(type))
		add_contents(order, get_multirange_range(type), InvalidOid);
	else if (type_is_range(type))
	{
		const TypeCacheEntry *range = lookup_type_cache(type, TYPECACHE_RANGE_INFO);

		add_function(order, range->rng_cmp_proc_finfo.fn_oid);
		add_collation(order, range->rng_collation);
		add_contents(order, range->rngelemtype->type_id, range->rng_collation);
	}
	else if (type_is_rowtype(type))
	{
		/* ALTER TYPE can drop a field, and does not tell the index's table. */
		*order = ORDER_UNKNOWN;
	}
}

/* Add a type's default order. */
static void
add_type(uint32 *order, Oid type, Oid collation)
{
	add_function(order, lookup_type_cache(type, TYPECACHE_CMP_PROC)->cmp_proc);
	add_collation(order, collation);
	add_contents(order, type, collation);
}

/*
 * The fingerprint of the order in which this backend would put an index's
 * keys.  This reads the catalogs.
 */
static uint32
present_order(Relation index)
{
	uint32		order = ORDER_BUILT_IN;

	for (int i = 0; i < IndexRelationGetNumberOfKeyAttributes(index); i++)
	{
		Oid			family = index->rd_opfamily[i];

		if (family == TEXT_PATTERN_BTREE_FAM_OID || family == BPCHAR_PATTERN_BTREE_FAM_OID)
			continue;
		add_function(&order, index_getprocid(index, (AttrNumber) (i + 1), BTORDER_PROC));
		add_collation(&order, index->rd_indcollation[i]);
		add_contents(&order, TupleDescAttr(RelationGetDescr(index), i)->atttypid, index->rd_indcollation[i]);
	}
	return order;
}

/*
 * Would an index that was built now have an order whose change can be noticed?
 * This reads only the catalogs.
 */
bool
_bt_order_is_knowable(Relation index)
{
	return present_order(index) != ORDER_UNKNOWN;
}

/*
 * Record the order in a new metapage, if the table's entries can be inexact.
 * The page is in private memory, and the caller writes it.  "table" may be
 * NULL, but the caller holds a lock on the table in any case.
 */
void
_bt_record_order(Page metapage, Relation table, Relation index)
{
	Relation	rel = table != NULL ? table : table_open(index->rd_index->indrelid, NoLock);

	if (entry_check_routine(rel) != NULL)
		BTPageGetMeta(metapage)->btm_order = present_order(index);
	if (table == NULL)
		table_close(rel, NoLock);
}

/*
 * Have all entries been placed in the order that holds now?  If not, the index
 * is marked so until it is rebuilt, even if our transaction aborts: the caller
 * may add entries, and the old order may come back.
 *
 * This reads the catalogs and locks the metapage.  It is not for use in
 * recovery, or with a page locked.
 */
bool
_bt_confirm_order(Relation table, Relation index)
{
	BTMetaPageData *meta;
	Buffer		buffer;
	uint32		order;
	uint32		recorded;

	if (_bt_comparison_is_fixed(index))
		return true;

	order = present_order(index);
	buffer = _bt_getbuf(index, BTREE_METAPAGE, BT_READ);
	meta = BTPageGetMeta(BufferGetPage(buffer));
	recorded = meta->btm_order;
	if (recorded == order || recorded == ORDER_UNKNOWN)
	{
		_bt_relbuf(index, buffer);
		return recorded != ORDER_UNKNOWN;
	}

	/*
	 * Race: another backend may mark the index in between.  Twice does no
	 * harm.
	 */
	_bt_unlockbuf(index, buffer);
	_bt_lockbuf(index, buffer, BT_WRITE);
	START_CRIT_SECTION();
	meta->btm_order = ORDER_UNKNOWN;
	MarkBufferDirty(buffer);
	if (RelationNeedsWAL(index))
		log_newpage_buffer(buffer, true);
	END_CRIT_SECTION();
	_bt_relbuf(index, buffer);

	ereport(LOG,
			errmsg("index \"%s\" may have been built in another sort order", RelationGetRelationName(index)),
			errdetail("Updates of its columns will move their rows."),
			errhint("Rebuild it with REINDEX."));

	/* Backends that still have the old order must ask again. */
	CacheInvalidateRelcache(table);
	return false;
}

/*
 * Add the order, if there is one, to the xl_btree_metadata that was just
 * registered for this block.  Replay rebuilds the metapage from that data
 * alone.  The caller is in a critical section, with the metapage locked
 * exclusively.
 */
void
_bt_register_order(uint8 block_id, Buffer metabuf)
{
	const BTMetaPageData *meta = BTPageGetMeta(BufferGetPage(metabuf));

	Assert(CritSectionCount > 0 && BufferIsExclusiveLocked(metabuf));
	if (meta->btm_order != ORDER_BUILT_IN)
		XLogRegisterBufData(block_id, &meta->btm_order, sizeof(meta->btm_order));
}
