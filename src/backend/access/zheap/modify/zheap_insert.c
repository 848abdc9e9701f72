/*-------------------------------------------------------------------------
 *
 * zheap_insert.c
 *	  INSERT, COPY and speculative insertion.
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
#include "access/zheap_write.h"
#include "catalog/catalog.h"
#include "pgstat.h"
#include "storage/predicate.h"
#include "utils/rel.h"

/* Make a slot's row ready to be stored.  Returns true if it is palloc'd. */
static bool
prepare_row(Relation rel, TupleTableSlot *slot, const ZAuthor *author, int options, ZNewRow *row)
{
	bool		allocated;
	char	   *original = row->row = zslot_get_row(slot, rel, &row->length, &allocated);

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

static void
insert_slots(Relation rel, TupleTableSlot **slots, int count, ZAuthor author, int options,
			 BulkInsertStateData *bistate)
{
	ZPlacement	placement = {options, bistate != NULL ? bistate->strategy : NULL};
	ZNewRow		one_row;
	bool		one_allocated = false;
	ZNewRow    *rows = count > 1 ? palloc_array(ZNewRow, count) : &one_row;
	bool	   *allocated = count > 1 ? palloc_array(bool, count) : &one_allocated;

	if (IsParallelWorker())
		ereport(ERROR,
				errcode(ERRCODE_INVALID_TRANSACTION_STATE),
				errmsg("cannot insert tuples in a parallel worker"));
	UndoBeginWriting();

	for (int i = 0; i < count; i++)
		allocated[i] = prepare_row(rel, slots[i], &author, options, &rows[i]);
	if (count == 1 && zheap_defer_insert(rel, rows, author.cid, &placement))
	{
		pgstat_count_heap_insert(rel, 1);
		if (one_allocated)
			pfree(rows->row);
		return;
	}
	zheap_place_rows(rel, &author, &placement, rows, count);

	/* A reader that comes after this check finds the rows. */
	CheckForSerializableConflictIn(rel, NULL, InvalidBlockNumber);
	pgstat_count_heap_insert(rel, count);

	for (int i = 0; i < count; i++)
	{
		zslot_set_location(slots[i], rel, &rows[i]);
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

void
zheap_insert(Relation rel, TupleTableSlot *slot, CommandId cid, int options,
			 BulkInsertStateData *bistate)
{
	ZAuthor		author = {cid};

	insert_slots(rel, &slot, 1, author, options, bistate);
}

void
zheap_multi_insert(Relation rel, TupleTableSlot **slots, int count, CommandId cid, int options,
				   BulkInsertStateData *bistate)
{
	ZAuthor		author = {cid};

	if (count > 0)
		insert_slots(rel, slots, count, author, options, bistate);
}

void
zheap_insert_speculative(Relation rel, TupleTableSlot *slot, CommandId cid, int options,
						 BulkInsertStateData *bistate, uint32 token)
{
	ZAuthor		author = {cid, ZUNDO_SPECULATIVE,.token = token};

	insert_slots(rel, &slot, 1, author, options, bistate);
}

/*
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
		ZRecord		record = {XLOG_ZHEAP_CONFIRM,.head = {.slot = ZHEAP_NO_SLOT,.offset = offset}};

		zheap_write(&zp, &record);
		zpage_close(&zp);
		if (zheap_is_decoded(rel))
			zheap_log_logical(rel, ZLOGICAL_CONFIRM, NULL, false, NULL);
		return;
	}

	zversion_from_item(&row, &zp, &item);
	zversion_own_row(&row);

	/* No command may see it, not even one that started before the insert. */
	zheap_remove_row(&zp, item.writer, &author, offset, NULL);
	zpage_close(&zp);

	if (zheap_is_decoded(rel))
		zheap_log_logical(rel, ZLOGICAL_RETRACT, NULL, false, NULL);
	zheap_toast_delete(rel, &row);
	zheap_release_version(&row);
	pgstat_count_heap_delete(rel);
}
