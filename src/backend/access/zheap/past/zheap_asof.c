/*-------------------------------------------------------------------------
 *
 * zheap_asof.c
 *	  How a table at some time differs from the present.
 *
 * That is the set of TIDs that have changed since, and the rows that they had then.  Neither
 * depends on which present it is measured from, as long as none of that one's changes is
 * missing.  So a session keeps the result, and next time adds only what has committed since.
 *
 * TablePastRoutine has the contracts of the functions.
 *
 * IDENTIFICATION
 *	  src/backend/access/zheap/past/zheap_asof.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/sysattr.h"
#include "access/zheap_past.h"
#include "common/hashfn.h"
#include "executor/tuptable.h"
#include "lib/ilist.h"
#include "utils/memutils.h"

/* No more than this are kept, and together no more than maintenance_work_mem. */
#define MAX_KEPT	1024

typedef struct ZChangedBlock
{
	BlockNumber block;
	char		status;
	uint64		offsets[ZHEAP_MAX_ROWS / 64 + 1];	/* a bit for each */
} ZChangedBlock;

#define SH_PREFIX				changed_blocks
#define SH_ELEMENT_TYPE			ZChangedBlock
#define SH_KEY_TYPE				BlockNumber
#define SH_KEY					block
#define SH_HASH_KEY(table, key)	murmurhash32(key)
#define SH_EQUAL(table, a, b)	((a) == (b))
#define SH_SCOPE				static inline
#define SH_DECLARE
#define SH_DEFINE
#include "lib/simplehash.h"

#define HasOffset(entry, offset)	((offset) <= ZHEAP_MAX_ROWS && ((entry)->offsets[(offset) / 64] >> (offset) % 64 & 1) != 0)

/* Links count from 1, and 0 ends a bucket. */
typedef struct ZIndexedRow
{
	uint64		position;
	uint32		hash;
	uint32		next;
} ZIndexedRow;

/* A hash table of the old rows, up to a position. */
typedef struct ZOldIndex
{
	MemoryContext context;
	TablePastKey *keys;			/* only to compare */
	int			nkeys;
	uint64		end;
	uint32		count;
	uint32		size;			/* of both arrays; a power of 2 */
	uint32	   *buckets;
	ZIndexedRow *rows;
} ZOldIndex;

struct TablePast
{
	dlist_node	node;
	MemoryContext context;
	MemoryContext row_context;
	Size		memory;			/* while it is kept */
	Oid			relid;
	RelFileLocator locator;

	/* It holds for the times from the first to just before the second. */
	TimestampTz time;
	TimestampTz until;
	uint32		era;
	UndoSight  *sight;			/* the present that it has been brought up to */

	changed_blocks_hash *changed;
	ZShelf		rows;
	ZOldValues	values;
	ZOldIndex	index;

	/* While it is open. */
	Relation	rel;
	BlockNumber last_block;
	const ZChangedBlock *last_changed;	/* of that block, if any */
	bool		by_hash;
	uint32		hash;
	uint64		next;			/* a link if by_hash, else a position */
};

/* Those that are not open, the last used first.  One that is open belongs to its user alone. */
static dclist_head kept = DCLIST_STATIC_INIT(kept);
static Size kept_memory;

static void
take_out(TablePast *past)
{
	dclist_delete_from(&kept, &past->node);
	kept_memory -= past->memory;
}

/* Return one that needs at most additions, under the current memory context. */
static TablePast *
find_or_make(Relation rel, TimestampTz time, const UndoSight *sight)
{
	MemoryContext context;
	MemoryContext caller_context;
	TablePast  *past;
	dlist_iter	iterator;

	dclist_foreach(iterator, &kept)
	{
		past = dlist_container(TablePast, node, iterator.cur);
		if (past->relid != RelationGetRelid(rel) || !RelFileLocatorEquals(past->locator, rel->rd_locator) ||
			past->era != UndoClockEra() || time < past->time || time >= past->until || !UndoSightIncludes(sight, past->sight))
			continue;
		take_out(past);
		MemoryContextSetParent(past->context, CurrentMemoryContext);
		return past;
	}

	context = AllocSetContextCreate(CurrentMemoryContext, "zheap past", ALLOCSET_START_SMALL_SIZES);
	caller_context = MemoryContextSwitchTo(context);
	past = palloc0_object(TablePast);
	past->context = past->values.context = context;
	past->row_context = AllocSetContextCreate(context, "zheap past row", ALLOCSET_SMALL_SIZES);
	past->index.context = AllocSetContextCreate(context, "zheap past index", ALLOCSET_SMALL_SIZES);
	past->relid = RelationGetRelid(rel);
	past->locator = rel->rd_locator;
	past->until = DT_NOEND;
	past->era = UndoClockEra();
	past->changed = changed_blocks_create(context, 8, NULL);
	zshelf_begin(&past->rows);
	MemoryContextSwitchTo(caller_context);
	return past;
}

/* Add the rows of a trail's block that have not changed before. */
static void
add_block(TablePast *past, ZTrail *trail)
{
	const ZVersion *oldest[ZHEAP_MAX_ROWS + 1];
	bool		found;
	ZChangedBlock *entry = changed_blocks_insert(past->changed, trail->block, &found);
	ZChangedBlock added = {0};

	if (!found)
		memset(entry->offsets, 0, sizeof(entry->offsets));
	while (ztrail_next_step(trail))
	{
		OffsetNumber offset = trail->step.offset;

		if (HasOffset(entry, offset))
			continue;
		oldest[offset] = ztrail_undo_step(trail);
		added.offsets[offset / 64] |= UINT64CONST(1) << offset % 64;
	}

	for (int word = 0; word < lengthof(added.offsets); word++)
	{
		entry->offsets[word] |= added.offsets[word];
		for (uint64 bits = added.offsets[word]; bits != 0; bits &= bits - 1)
		{
			OffsetNumber offset = word * 64 + pg_rightmost_one_pos64(bits);

			if (oldest[offset]->state == ZROW_LIVE)
				zshelf_put(&past->rows, trail->block, offset, oldest[offset]);
		}
	}
}

TablePast *
zheap_open_past(Relation rel, TimestampTz time, Snapshot present, TimestampTz *created)
{
	UndoSight  *sight = UndoMakeSight(present);
	TablePast  *past = find_or_make(rel, time, sight);
	MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "zheap trail", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller_context = MemoryContextSwitchTo(context);
	ZTrailTable table = {rel, &past->values};
	ZTrail	   *trail = ztrail_begin(&table, 1, time, present, past->sight);
	Size		size = offsetof(UndoSight, running) + sight->count * sizeof(TransactionId);

	*created = table.created;
	while (TIMESTAMP_IS_NOBEGIN(*created) && ztrail_next_block(trail))
		add_block(past, trail);
	past->until = Min(past->until, trail->earliest);
	ztrail_end(trail);
	MemoryContextSwitchTo(caller_context);
	MemoryContextDelete(context);

	if (past->sight != NULL)
		pfree(past->sight);
	past->sight = memcpy(MemoryContextAlloc(past->context, size), sight, size);
	pfree(sight);
	past->time = time;
	past->rel = rel;
	past->last_block = InvalidBlockNumber;
	past->by_hash = false;
	if (TIMESTAMP_IS_NOBEGIN(*created))
		return past;
	MemoryContextDelete(past->context);
	return NULL;
}

void
zheap_close_past(TablePast *past)
{
	if (past->rows.file != NULL)
	{
		BufFileClose(past->rows.file);
		MemoryContextDelete(past->context);
		return;
	}

	MemoryContextReset(past->row_context);
	MemoryContextSetParent(past->context, TopMemoryContext);
	past->memory = MemoryContextMemAllocated(past->context, true);
	kept_memory += past->memory;
	dclist_push_head(&kept, &past->node);
	while (dclist_count(&kept) > MAX_KEPT || kept_memory > (Size) maintenance_work_mem * 1024)
	{
		past = dclist_tail_element(TablePast, node, &kept);
		take_out(past);
		MemoryContextDelete(past->context);
	}
}

bool
zheap_has_changed(TablePast *past, const ItemPointerData *tid)
{
	if (past->last_block != ItemPointerGetBlockNumber(tid))
	{
		past->last_block = ItemPointerGetBlockNumber(tid);
		past->last_changed = changed_blocks_lookup(past->changed, past->last_block);
	}
	return past->last_changed != NULL && HasOffset(past->last_changed, ItemPointerGetOffsetNumber(tid));
}

static void
fetch_row(TablePast *past, uint64 *position, const Bitmapset *columns, TupleTableSlot *slot)
{
	ZShelvedRow row;
	const char *bytes = zshelf_get(&past->rows, position, &row);

	zold_store_row(&past->values, past->time, past->rel, &row.tid, bytes, row.length, columns, past->row_context, slot);
}

/* Can the index serve these keys, once it has all rows?  A column that was added may have been rolled back since. */
static bool
index_suits(const TablePast *past, const TablePastKey *keys, int nkeys)
{
	const ZOldIndex *index = &past->index;
	bool		suits = index->nkeys == nkeys && past->rows.count <= index->size;

	for (int i = 0; i < nkeys && suits; i++)
		suits = index->keys[i].column == keys[i].column && index->keys[i].collation == keys[i].collation &&
			index->keys[i].hash.fn_oid == keys[i].hash.fn_oid &&
			(past->by_hash || !TupleDescCompactAttr(RelationGetDescr(past->rel), keys[i].column - 1)->atthasmissing);
	return suits;
}

static void
update_index(TablePast *past, TablePastKey *keys, int nkeys, TupleTableSlot *slot)
{
	ZOldIndex  *index = &past->index;
	Bitmapset  *columns = NULL;
	MemoryContext context;
	MemoryContext caller_context;

	if (!index_suits(past, keys, nkeys))
	{
		MemoryContextReset(index->context);
		index->end = index->count = 0;
		index->nkeys = nkeys;
		index->size = pg_nextpower2_32((uint32) past->rows.count + 1);
		index->keys = memcpy(MemoryContextAlloc(index->context, nkeys * sizeof(TablePastKey)), keys, nkeys * sizeof(TablePastKey));
		index->buckets = MemoryContextAllocExtended(index->context, index->size * sizeof(uint32), MCXT_ALLOC_HUGE | MCXT_ALLOC_ZERO);
		index->rows = MemoryContextAllocHuge(index->context, index->size * sizeof(ZIndexedRow));
	}
	if (index->end == past->rows.end)
		return;

	for (int i = 0; i < nkeys; i++)
		columns = bms_add_member(columns, keys[i].column - FirstLowInvalidHeapAttributeNumber);
	context = AllocSetContextCreate(CurrentMemoryContext, "zheap past key", ALLOCSET_SMALL_SIZES);
	caller_context = MemoryContextSwitchTo(context);
	while (index->end < past->rows.end)
	{
		ZIndexedRow row = {index->end};
		bool		isnull = false;

		CHECK_FOR_INTERRUPTS();
		MemoryContextReset(context);
		fetch_row(past, &index->end, columns, slot);
		for (int i = 0; i < nkeys && !isnull; i++)
		{
			Datum		value = slot_getattr(slot, keys[i].column, &isnull);

			row.hash = isnull ? 0 : PastKeyHash(row.hash, &keys[i], value);
		}
		if (isnull)
			continue;
		row.next = index->buckets[row.hash & (index->size - 1)];
		index->rows[index->count++] = row;
		index->buckets[row.hash & (index->size - 1)] = index->count;
	}
	MemoryContextSwitchTo(caller_context);
	MemoryContextDelete(context);
	bms_free(columns);
}

void
zheap_find_old_rows(TablePast *past, TablePastKey *keys, int nkeys, uint32 hash, TupleTableSlot *slot)
{
	bool		by_hash = nkeys > 0 && past->rows.count > 0 && past->rows.count < PG_INT32_MAX;

	if (by_hash)
		update_index(past, keys, nkeys, slot);
	past->by_hash = by_hash;
	past->hash = hash;
	past->next = by_hash ? past->index.buckets[hash & (past->index.size - 1)] : 0;
}

bool
zheap_next_old_row(TablePast *past, const Bitmapset *columns, TupleTableSlot *slot)
{
	if (!past->by_hash && past->next < past->rows.end)
	{
		fetch_row(past, &past->next, columns, slot);
		return true;
	}
	while (past->by_hash && past->next != 0)
	{
		ZIndexedRow row = past->index.rows[past->next - 1];

		past->next = row.next;
		if (row.hash != past->hash)
			continue;
		fetch_row(past, &row.position, columns, slot);
		return true;
	}
	return false;
}

uint64 *
zheap_old_row_position(TablePast *past)
{
	Assert(!past->by_hash);
	return &past->next;
}
