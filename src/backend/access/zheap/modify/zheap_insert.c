/*-------------------------------------------------------------------------
 *
 * zheap_insert.c
 *	  INSERT, COPY and speculative insertion.
 *
 * The rows of a statement are held back, and stored a page at a time, if the caller
 * has promised not to need them before the statement ends.  Functions that it calls
 * see them only in a later command, and xact.c tells us before one begins.  It does
 * so before a subtransaction too, so the rows always belong to the current one, or
 * to one that has aborted.
 *
 * IDENTIFICATION
 *	  src/backend/access/zheap/modify/zheap_insert.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/hio.h"
#include "access/parallel.h"
#include "access/xact.h"
#include "access/zheap_modify.h"
#include "catalog/catalog.h"
#include "pgstat.h"
#include "storage/predicate.h"
#include "storage/proc.h"
#include "utils/memutils.h"
#include "utils/rel.h"

#define BATCH_ROWS		1024
#define BATCH_BYTES		(8 * BLCKSZ)

typedef struct ZBatch
{
	LocalTransactionId lxid;
	SubTransactionId subid;
	Relation	rel;
	CommandId	cid;
	int			options;
	int			count;
	Size		used;
	ZNewRow		rows[BATCH_ROWS];
	char		bytes[BATCH_BYTES];
} ZBatch;

static ZBatch *batch;

static void store_deferred(void);

static inline bool
batch_is_current(void)
{
	return batch->lxid == MyProc->vxid.lxid && batch->subid == GetCurrentSubTransactionId();
}

/*
 * Store the rows that are held back, or drop them if their subtransaction has
 * aborted.  The strategy is not kept with the rows, since its owner may free
 * it first.
 */
static void
store_batch(BufferAccessStrategy strategy)
{
	ZPlacement	placement = {batch->options, strategy};
	ZAuthor		author = {batch->cid};
	int			count = batch->count;

	if (DeferredInsertsCallback == store_deferred)
		DeferredInsertsCallback = NULL;
	batch->count = 0;
	batch->used = 0;
	if (count == 0 || !IsTransactionState() || !batch_is_current())
		return;

	zheap_place_rows(batch->rel, &author, &placement, batch->rows, count);
	CheckForSerializableConflictIn(batch->rel, NULL, InvalidBlockNumber);
}

static void
store_deferred(void)
{
	store_batch(NULL);
}

/*
 * Take a copy of a row to be inserted later, if the options allow that.  If not,
 * store the earlier rows, so that the caller's follows them, and return false.
 */
static bool
defer_insert(Relation rel, const ZNewRow *row, CommandId cid, const ZPlacement *placement)
{
	/*
	 * Once a later command has begun, new snapshots see the row at once.
	 * Decoding shows the order of changes to different tables.  And a first
	 * row is stored now, so that a small load uses its strategy too.
	 */
	bool		wanted = (placement->options & TABLE_INSERT_DEFERRABLE) &&
		cid == GetCurrentCommandId(false) && !zheap_is_decoded(rel) &&
		BlockNumberIsValid(RelationGetTargetBlock(rel));
	ZNewRow    *copy;

	if (batch != NULL && batch->count > 0)
	{
		if (!batch_is_current() || (wanted && batch->rel != rel))
			store_batch(NULL);
		else if (batch->rel == rel &&
				 (!wanted || batch->cid != cid || batch->options != placement->options ||
				  batch->count == BATCH_ROWS || batch->used + row->length > BATCH_BYTES))
			store_batch(placement->strategy);
	}
	if (!wanted)
		return false;

	if (batch == NULL)
		batch = MemoryContextAllocZero(TopMemoryContext, sizeof(ZBatch));
	if (batch->count == 0)
	{
		if (DeferredInsertsCallback != NULL)
			DeferredInsertsCallback();
		batch->lxid = MyProc->vxid.lxid;
		batch->subid = GetCurrentSubTransactionId();
		batch->rel = rel;
		batch->cid = cid;
		batch->options = placement->options;
		DeferredInsertsCallback = store_deferred;
	}

	copy = &batch->rows[batch->count++];
	copy->row = memcpy(batch->bytes + batch->used, row->row, row->length);
	copy->length = row->length;
	batch->used += row->length;
	return true;
}

/*
 * table_finish_bulk_insert(): store the rows that are held back, of any table.
 */
void
zheap_finish_bulk_insert(Relation rel, int options)
{
	if (batch != NULL)
		store_batch(NULL);
}

/* Make a slot's row ready to be stored.  Returns true if it is palloc'd. */
static bool
prepare_row(Relation rel, TupleTableSlot *slot, const ZAuthor *author, int options, ZNewRow *row)
{
	bool		allocated;
	char	   *original = row->row = tts_zheap_get_row(slot, rel, &row->length, &allocated);

	if (zheap_needs_toast(rel, row))
	{
		zheap_toast_row(rel, row, NULL, options);
		if (allocated)
			pfree(original);
		allocated = true;
	}

	if (author->undo_flags & ZUNDO_SPECULATIVE)
	{
		if (!allocated)
			row->row = memcpy(palloc(row->length), row->row, row->length);
		zrow_set_info(row->row, zrow_info(row->row) | ZROW_SPECULATIVE);
		allocated = true;
	}
	return allocated;
}

static inline void
begin_insert(Relation rel, int options)
{
	if (IsParallelWorker())
		ereport(ERROR,
				errcode(ERRCODE_INVALID_TRANSACTION_STATE),
				errmsg("cannot insert tuples in a parallel worker"));
	UndoBeginWriting();
	if (unlikely(options & TABLE_INSERT_FROZEN))
		NoteTableEvent(rel, rel->rd_locator, UNDO_EVENT_REWRITTEN);
}

/*
 * Do all of an insert but storing the row and CheckForSerializableConflictIn().
 * Returns true if the row is palloc'd, and false if it is the slot's.
 */
bool
zheap_prepare_insert(Relation rel, TupleTableSlot *slot, int options, ZNewRow *row)
{
	ZAuthor		author = {0};
	bool		allocated;

	begin_insert(rel, options);
	allocated = prepare_row(rel, slot, &author, options, row);
	pgstat_count_heap_insert(rel, 1);
	if (zheap_is_decoded(rel) && !(options & TABLE_INSERT_NO_LOGICAL))
		zheap_log_logical(rel, ZLOGICAL_INSERT, NULL, false, row);
	return allocated;
}

/*
 * Toast, store and log the slots' rows, and tell each slot its TID.  No page
 * is locked or pinned on entry or on return.
 */
static void
insert_slots(Relation rel, TupleTableSlot **slots, int count, ZAuthor author, int options,
			 BulkInsertStateData *bistate)
{
	ZPlacement	placement = {options, bistate != NULL ? bistate->strategy : NULL};
	ZNewRow		one_row;
	bool		one_allocated = false;
	ZNewRow    *rows = count > 1 ? palloc_array(ZNewRow, count) : &one_row;
	bool	   *allocated = count > 1 ? palloc_array(bool, count) : &one_allocated;

	begin_insert(rel, options);

	for (int i = 0; i < count; i++)
		allocated[i] = prepare_row(rel, slots[i], &author, options, &rows[i]);
	if (count == 1 && defer_insert(rel, rows, author.cid, &placement))
	{
		pgstat_count_heap_insert(rel, 1);
		if (one_allocated)
			pfree(rows->row);
		return;
	}
	zheap_place_rows(rel, &author, &placement, rows, count);

	/* Race: a serializable reader that comes after this check finds the rows. */
	CheckForSerializableConflictIn(rel, NULL, InvalidBlockNumber);
	pgstat_count_heap_insert(rel, count);

	for (int i = 0; i < count; i++)
	{
		tts_zheap_set_location(slots[i], rel, &rows[i]);
		if (zheap_is_decoded(rel) && !(options & TABLE_INSERT_NO_LOGICAL))
			zheap_log_logical(rel, author.undo_flags & ZUNDO_SPECULATIVE ? ZLOGICAL_SPECULATE :
							  i < count - 1 ? ZLOGICAL_INSERT_MORE : ZLOGICAL_INSERT,
							  NULL, false, &rows[i]);
		if (allocated[i])
			pfree(rows[i].row);
	}
	if (count > 1)
	{
		pfree(rows);
		pfree(allocated);
	}
}

/*
 * table_tuple_insert().  With TABLE_INSERT_DEFERRABLE, the slot may get no
 * TID.  No page is locked on entry or on return.
 */
void
zheap_insert(Relation rel, TupleTableSlot *slot, CommandId cid, int options,
			 BulkInsertStateData *bistate)
{
	ZAuthor		author = {cid};

	insert_slots(rel, &slot, 1, author, options, bistate);
}

/* table_multi_insert().  No page is locked on entry or on return. */
void
zheap_multi_insert(Relation rel, TupleTableSlot **slots, int count, CommandId cid, int options,
				   BulkInsertStateData *bistate)
{
	ZAuthor		author = {cid};

	if (count > 0)
		insert_slots(rel, slots, count, author, options, bistate);
}

/*
 * table_tuple_insert_speculative().  The row gets a flag, and its undo record
 * the token.  No page is locked on entry or on return.
 */
void
zheap_insert_speculative(Relation rel, TupleTableSlot *slot, CommandId cid, int options,
						 BulkInsertStateData *bistate, uint32 token)
{
	ZAuthor		author = {cid, ZUNDO_SPECULATIVE,.token = token};

	insert_slots(rel, &slot, 1, author, options, bistate);
}

/*
 * table_tuple_complete_speculative().  No page is locked on entry or on
 * return.
 *
 * A row that lost is deleted with its speculative flag left on, which tells
 * others not to wait for it.  Its line pointer stays ours like any other that
 * our undo names.
 */
void
zheap_complete_speculative(Relation rel, TupleTableSlot *slot, uint32 token, bool succeeded)
{
	OffsetNumber offset = ItemPointerGetOffsetNumber(&slot->tts_tid);
	ZAuthor		author = {FirstCommandId, ZUNDO_SPECULATIVE | ZUNDO_EXCLUSIVE};
	ZVersion	row;
	ZPage		zp;
	ZItem		item;

	zpage_open(&zp, rel, ItemPointerGetBlockNumber(&slot->tts_tid), NULL);
	zpage_lock_for_change(&zp);
	if (!zpage_item(&zp, offset, &item) || item.deleted || !(zrow_info(item.row) & ZROW_SPECULATIVE))
		elog(ERROR, "zheap row (%u,%u) is not a speculative insertion", zp.target.block, offset);

	if (succeeded)
	{
		ZRecord		record = {XLOG_ZHEAP_CONFIRM,.head = {.trans_slot = ZHEAP_NO_TRANS_SLOT,.offset = offset}};

		zheap_write(&zp, &record);
		zpage_close(&zp);
		if (zheap_is_decoded(rel))
			zheap_log_logical(rel, ZLOGICAL_CONFIRM, NULL, false, NULL);
		return;
	}

	zversion_from_item(&row, &zp, &item);
	zversion_own_row(&row);

	Assert(FullTransactionIdEquals(row.writer, GetTopFullTransactionId()));

	/* No command may see it, not even one that started before the insert. */
	zheap_remove_row(&zp, item.writer, &author, offset, NULL);
	zpage_close(&zp);

	if (zheap_is_decoded(rel))
		zheap_log_logical(rel, ZLOGICAL_RETRACT, NULL, false, NULL);
	zheap_toast_delete(rel, &row);
	zheap_release_version(&row);
	pgstat_count_heap_delete(rel);
}
