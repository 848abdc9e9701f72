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
#include "access/xact.h"
#include "access/zheap_maint.h"
#include "utils/rel.h"

typedef struct ZLoad
{
	Relation	rel;
	ZRepeater  *repeater;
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
	ZLoad	   *load = palloc_object(ZLoad);

	load->rel = rel;
	load->repeater = zrepeat_begin(rel);
	return load;
}

static void
append_row(void *state, const FillRow *row)
{
	ZLoad	   *load = state;

	zrepeat_row(load->repeater, NULL, make_row(load->rel, row));
}

static void
end_load(void *state)
{
	zrepeat_end(((ZLoad *) state)->repeater);
	pfree(state);
}

static void
insert_row(Relation rel, const FillRow *source, ItemPointer tid)
{
	ZPlacement	placement = {TABLE_INSERT_FROZEN};
	ZAuthor		nobody = {0};
	ZNewRow		row = make_row(rel, source);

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

	/* The row's next version is likely to follow, however little room this makes. */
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
