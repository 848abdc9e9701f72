/*-------------------------------------------------------------------------
 *
 * heapfill.c
 *	  Heap's TableFillRoutine.
 *
 * heap_insert() and its WAL record would give a row our own xid.  So a load logs whole
 * pages, and a later insert writes a generic record.
 *
 * IDENTIFICATION
 *	  src/backend/access/heap/heapfill.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/generic_xlog.h"
#include "access/heapam.h"
#include "access/heaptoast.h"
#include "access/hio.h"
#include "access/tablefill.h"
#include "miscadmin.h"
#include "storage/bulk_write.h"
#include "storage/freespace.h"
#include "utils/rel.h"

typedef struct HeapLoad
{
	Relation	rel;
	BulkWriteState *writer;
	BulkWriteBuffer page;		/* NULL if there is none yet */
	BlockNumber block;
} HeapLoad;

/* Form a frozen tuple, and toast it. */
static HeapTuple
make_tuple(Relation rel, const FillRow *row)
{
	HeapTuple	tuple = heap_form_tuple(RelationGetDescr(rel), row->values, row->isnull);

	if (HeapTupleHasExternal(tuple) || tuple->t_len > TOAST_TUPLE_THRESHOLD)
		tuple = heap_toast_insert_or_update(rel, tuple, NULL, HEAP_INSERT_NO_LOGICAL);
	if (MAXALIGN(tuple->t_len) > MaxHeapTupleSize)
		ereport(ERROR,
				errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("row is too big: size %zu, maximum size %zu", (Size) MAXALIGN(tuple->t_len), (Size) MaxHeapTupleSize));

	HeapTupleHeaderSetXmin(tuple->t_data, row->xmin);
	HeapTupleHeaderSetXmax(tuple->t_data, InvalidTransactionId);
	HeapTupleHeaderSetCmin(tuple->t_data, FirstCommandId);
	tuple->t_data->t_infomask |= HEAP_XMIN_FROZEN | HEAP_XMAX_INVALID;
	return tuple;
}

/* Put a tuple on a private page that has room, and set its TID. */
static void
add_tuple(Page page, BlockNumber block, HeapTuple tuple)
{
	OffsetNumber offset = PageAddItem(page, (Item) tuple->t_data, tuple->t_len, InvalidOffsetNumber, false, true);

	if (!OffsetNumberIsValid(offset))
		elog(ERROR, "could not add a tuple to block %u", block);
	ItemPointerSet(&tuple->t_self, block, offset);
	((HeapTupleHeader) PageGetItem(page, PageGetItemId(page, offset)))->t_ctid = tuple->t_self;
}

static void *
begin_load(Relation rel)
{
	HeapLoad   *load = palloc0_object(HeapLoad);

	Assert(RelationGetNumberOfBlocks(rel) == 0);
	load->rel = rel;
	load->writer = smgr_bulk_start_rel(rel, MAIN_FORKNUM);
	return load;
}

static void
write_page(HeapLoad *load)
{
	if (load->page != NULL)
		smgr_bulk_write(load->writer, load->block++, load->page, true);
	load->page = NULL;
}

static void
append_row(void *state, const FillRow *row)
{
	HeapLoad   *load = state;
	HeapTuple	tuple = make_tuple(load->rel, row);
	Size		wanted = MAXALIGN(tuple->t_len) + RelationGetTargetPageFreeSpace(load->rel, HEAP_DEFAULT_FILLFACTOR);

	if (load->page == NULL || PageGetHeapFreeSpace(load->page->data) < wanted)
	{
		write_page(load);
		load->page = smgr_bulk_get_buf(load->writer);
		PageInit(load->page->data, BLCKSZ, 0);
	}
	add_tuple(load->page->data, load->block, tuple);
}

static void
end_load(void *state)
{
	HeapLoad   *load = state;

	write_page(load);
	smgr_bulk_finish(load->writer);
	pfree(load);
}

static void
insert_row(Relation rel, const FillRow *row, ItemPointer tid)
{
	HeapTuple	tuple = make_tuple(rel, row);
	Buffer		map = InvalidBuffer;
	Buffer		buffer = RelationGetBufferForTuple(rel, tuple->t_len, InvalidBuffer, 0, NULL, &map, NULL, 0);
	GenericXLogState *record = GenericXLogStart(rel);

	Assert(rel->rd_createSubid != InvalidSubTransactionId);

	/* No page is all-visible, and replay has not seen a new one initialized. */
	Assert(!BufferIsValid(map));
	add_tuple(GenericXLogRegisterBuffer(record, buffer, PageIsEmpty(BufferGetPage(buffer)) ? GENERIC_XLOG_FULL_IMAGE : 0),
			  BufferGetBlockNumber(buffer), tuple);
	GenericXLogFinish(record);
	UnlockReleaseBuffer(buffer);
	*tid = tuple->t_self;
}

/* This prunes the tuple.  Only we can have the page pinned. */
static void
erase_row(Relation rel, ItemPointer tid)
{
	BlockNumber block = ItemPointerGetBlockNumber(tid);
	OffsetNumber offset = ItemPointerGetOffsetNumber(tid);
	HeapTupleData tuple = {.t_self = *tid};
	Buffer		buffer;
	Size		space;

	Assert(rel->rd_createSubid != InvalidSubTransactionId);
	if (!heap_fetch(rel, SnapshotAny, &tuple, &buffer, false))
		elog(ERROR, "tuple (%u,%u) of \"%s\" does not exist", block, offset, RelationGetRelationName(rel));
	if (HeapTupleHasExternal(&tuple))
		heap_toast_delete(rel, &tuple, false);

	LockBuffer(buffer, BUFFER_LOCK_EXCLUSIVE);
	START_CRIT_SECTION();
	heap_page_prune_execute(buffer, false, NULL, 0, &offset, 1, NULL, 0);
	MarkBufferDirty(buffer);
	if (RelationNeedsWAL(rel))
		log_heap_prune_and_freeze(rel, buffer, InvalidTransactionId, true, PRUNE_ON_ACCESS, NULL, 0, NULL, 0, &offset, 1, NULL, 0);
	END_CRIT_SECTION();
	space = PageGetHeapFreeSpace(BufferGetPage(buffer));
	UnlockReleaseBuffer(buffer);

	(void) PublishPageFreeSpace(rel, block, space, true);
}

const TableFillRoutine heap_fill_routine = {
	.begin = begin_load,
	.append = append_row,
	.end = end_load,
	.insert = insert_row,
	.erase = erase_row,
};
