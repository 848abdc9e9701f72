/*-------------------------------------------------------------------------
 *
 * zheap_fill.c
 *	  zheap's TableFillRoutine.
 *
 * Rows are frozen from the start and dead at once, so only TOAST chunks have undo.
 *
 * IDENTIFICATION
 *	  src/backend/access/zheap/maint/zheap_fill.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/tablefill.h"
#include "access/visibilitymap.h"
#include "access/xact.h"
#include "access/xloginsert.h"
#include "access/zheap_maint.h"
#include "miscadmin.h"
#include "storage/bulk_write.h"
#include "utils/memutils.h"
#include "utils/rel.h"

typedef struct ZLoad
{
	Relation	rel;
	void	   *map_state;		/* for ZBlockMap.take_frozen */

	/* Without a block map, pages are written past the buffers. */
	BulkWriteState *writer;
	BulkWriteBuffer page;		/* NULL if there is none yet */
	BlockNumber nblocks;		/* before that */
} ZLoad;

static ZNewRow
make_row(Relation rel, const FillRow *source)
{
	ZNewRow		row = {0};

	row.row = zrow_form_with_xmin(RelationGetDescr(rel), source->values, source->isnull, source->xmin, &row.length);
	if (zheap_needs_toast(rel, &row))
		zheap_toast_row(rel, &row, NULL, ZREWRITE_OPTIONS);
	return row;
}

static void *
begin_load(Relation rel)
{
	ZLoad	   *load = palloc0_object(ZLoad);

	Assert(RelationGetNumberOfBlocks(rel) == 0);
	UndoBeginWriting();
	load->rel = rel;
	if (zheap_block_map(rel) == NULL)
		load->writer = smgr_bulk_start_rel(rel, MAIN_FORKNUM);
	return load;
}

static void
write_page(ZLoad *load)
{
	if (load->page != NULL)
		smgr_bulk_write(load->writer, load->nblocks++, load->page, true);
	load->page = NULL;
}

static void
append_row(void *state, const FillRow *source)
{
	ZLoad	   *load = state;
	ZNewRow		row = make_row(load->rel, source);
	Size		wanted = ZRowStoredLength(row.length) + RelationGetTargetPageFreeSpace(load->rel, HEAP_DEFAULT_FILLFACTOR);

	if (load->writer == NULL)
	{
		MemoryContext caller_context = MemoryContextSwitchTo(GetMemoryChunkContext(load));

		zheap_block_map(load->rel)->take_frozen(load->rel, &load->map_state, row.row, row.length);
		MemoryContextSwitchTo(caller_context);
		return;
	}

	if (load->page == NULL || PageGetMaxOffsetNumber(load->page->data) == ZHEAP_MAX_ROWS || PageGetFreeSpace(load->page->data) < wanted)
	{
		write_page(load);
		load->page = smgr_bulk_get_buf(load->writer);

		/* Replay takes a page whose change number is 1 for an empty one. */
		zheap_init_page(load->page->data, 2);
		PageSetAllVisible(load->page->data);
	}
	zheap_append_row(load->page->data, PageGetMaxOffsetNumber(load->page->data) + 1, row.row, row.length, ZWRITER_FROZEN);
}

/* Set the first blocks' bits in the VM, and log its pages whole. */
static void
mark_visible(Relation rel, BlockNumber nblocks)
{
	for (BlockNumber block = 0; block < nblocks;)
	{
		Buffer		buffer = InvalidBuffer;

		visibilitymap_pin(rel, block, &buffer);
		LockBuffer(buffer, BUFFER_LOCK_EXCLUSIVE);
		START_CRIT_SECTION();
		while (block < nblocks && visibilitymap_pin_ok(block, buffer))
			visibilitymap_store_locked(block++, buffer, VISIBILITYMAP_VALID_BITS);
		if (RelationNeedsWAL(rel))
			log_newpage_buffer(buffer, false);
		END_CRIT_SECTION();
		UnlockReleaseBuffer(buffer);
	}
}

static void
end_load(void *state)
{
	ZLoad	   *load = state;

	if (load->map_state != NULL)
		zheap_block_map(load->rel)->take_frozen(load->rel, &load->map_state, NULL, 0);
	if (load->writer != NULL)
	{
		write_page(load);
		smgr_bulk_finish(load->writer);
		mark_visible(load->rel, load->nblocks);

		/* This also makes the FSM cover the other pages, as rollback needs. */
		if (load->nblocks > 1)
			zheap_open_new_pages(load->rel, load->nblocks - 1, 1);
	}
	pfree(load);
}

static void
insert_row(Relation rel, const FillRow *source, ItemPointer tid)
{
	ZPlacement	placement = {TABLE_INSERT_FROZEN};
	ZAuthor		nobody = {0};
	ZNewRow		row = make_row(rel, source);

	Assert(rel->rd_createSubid != InvalidSubTransactionId);
	zheap_place_rows(rel, &nobody, &placement, &row, 1);
	if (zheap_is_surveyed(rel))
		zheap_note_change(rel->rd_locator, GetTopFullTransactionId());
	*tid = row.tid;
}

static void
erase_row(Relation rel, ItemPointer tid)
{
	OffsetNumber offset = ItemPointerGetOffsetNumber(tid);
	ZRecord		record = {XLOG_ZHEAP_DELETE,.head = {.trans_slot = ZHEAP_NO_TRANS_SLOT,.offset = offset}};
	ZVersion	row;
	ZPage		zp;
	ZItem		item;

	Assert(rel->rd_createSubid != InvalidSubTransactionId);
	zpage_open(&zp, rel, ItemPointerGetBlockNumber(tid), NULL);
	zpage_lock_for_change(&zp);
	if (!zpage_item(&zp, offset, &item) || item.deleted || item.writer != ZWRITER_FROZEN)
		elog(ERROR, "zheap row (%u,%u) is not frozen", zp.target.block, offset);
	zversion_from_item(&row, &zp, &item);
	zversion_own_row(&row);

	if (PageIsAllVisible(zp.page))
		record.head.flags = XLZ_CLEAR_VISIBLE;
	zheap_write(&zp, &record);
	if (zheap_is_cleaned(rel))
		zheap_note_leftover(&zp, GetTopFullTransactionId(), offset, row.row, row.length, NULL);

	/*
	 * The row's next version is likely to follow, however little room this
	 * makes.
	 */
	zheap_review_space(&zp, true);
	zpage_close(&zp);

	zheap_toast_delete(rel, &row);
	zheap_release_version(&row);
}

const TableFillRoutine zheap_fill_routine = {
	.begin = begin_load,
	.append = append_row,
	.end = end_load,
	.insert = insert_row,
	.erase = erase_row,
};
