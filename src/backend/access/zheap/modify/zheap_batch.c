/*-------------------------------------------------------------------------
 *
 * zheap_batch.c
 *	  Updating or deleting many rows of a page with one record.
 *
 * This takes only the rows that need no claim, TOAST or index entry.  The executor
 * brings the others to zheap_update.c.
 *
 * IDENTIFICATION
 *	  src/backend/access/zheap/modify/zheap_batch.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/zheap_modify.h"
#include "executor/execCtid.h"
#include "pgstat.h"
#include "utils/injection_point.h"
#include "utils/rel.h"

/* What it may cost to find out which rows have changed since the snapshot. */
#define WALK_BUDGET		256

/* A ZVisitor for a walk that asks only whether it sees the rows as stored. */
static bool
drop_changed_row(ZWalk *walk, OffsetNumber offset, const ZVersion *before, const ZChange *change)
{
	zwalk_drop_row(walk, offset);
	return true;
}

/*
 * Count the rows, from the first on, that the snapshot sees as they are stored, that
 * nobody has locked, and whose new versions fit.  The page is locked.  "rows" is NULL
 * for a delete.
 */
static int
count_simple_rows(const ZPage *zp, const OffsetNumber *offsets, const ZNewRow *rows, int count, Snapshot snapshot)
{
	ZVersion	versions[ZHEAP_MAX_ROWS];
	Size		room = rows != NULL ? zheap_free_space(zp->page) : 0;
	ZWalk		walk;

	zwalk_begin(&walk, zp, ZVisSnapshot(snapshot), versions, offsets[0], offsets[count - 1]);
	walk.contents = false;
	walk.budget = WALK_BUDGET;
	walk.visitor = drop_changed_row;
	walk.may_leap = zwalk_always_leap;
	zwalk_add_rows(&walk);
	(void) zwalk_run(&walk);

	for (int i = 0; i < count; i++)
	{
		const ZVersion *version = &versions[offsets[i] - offsets[0]];
		ZItem		item;

		if (version->state != ZROW_LIVE || version->open || version->version != zp->opaque->change ||
			!zpage_item(zp, offsets[i], &item) || item.row == NULL || zrow_locker(item.row) != ZHEAP_NO_TRANS_SLOT ||
			(zrow_info(item.row) & ZROW_HAS_EXTERNAL) || item.length >= BLCKSZ / 2)
			return i;
		if (rows != NULL)
		{
			Size		allocated = ItemIdGetLength(PageGetItemId(zp->page, offsets[i]));

			if (rows[i].length > allocated + room || rows[i].length >= BLCKSZ / 2 || zheap_needs_toast(zp->rel, &rows[i]))
				return i;
			room -= rows[i].length > allocated ? rows[i].length - allocated : 0;
		}
	}
	return count;
}

/*
 * The change_batch callback.  No page is locked or pinned on entry or on return.
 * The slots do not get their TIDs.
 */
int
zheap_change_batch(Relation rel, BlockNumber block, const OffsetNumber *offsets, TupleTableSlot **slots,
				   int count, CommandId cid, Snapshot snapshot)
{
	ZAuthor		author = {cid, slots == NULL ? ZUNDO_EXCLUSIVE : 0};
	ZNewRow		rows[ZHEAP_MAX_ROWS];
	bool		allocated[ZHEAP_MAX_ROWS];
	int			simple = 0;
	int			trans_slot;
	ZPage		zp;

	Assert(count > 0 && IsMVCCSnapshot(snapshot) && snapshot->curcid <= cid);
	if (IsolationIsSerializable() || IsInParallelMode() || zheap_is_decoded(rel) || offsets[count - 1] > ZHEAP_MAX_ROWS ||
		(slots != NULL && ExecUpdateNeedsNewTid(rel, cid)))
		return 0;

	UndoBeginWriting();
	for (int i = 0; i < count && slots != NULL; i++)
		rows[i].row = tts_zheap_get_row(slots[i], rel, &rows[i].length, &allocated[i]);

	INJECTION_POINT("zheap-before-batch", NULL);
	zpage_open(&zp, rel, block, NULL);
	zpage_lock_for_change(&zp);
	trans_slot = zp.opaque != NULL ? zheap_reserve_own_trans_slot(&zp) : ZHEAP_NO_TRANS_SLOT;
	if (trans_slot != ZHEAP_NO_TRANS_SLOT)
		simple = count_simple_rows(&zp, offsets, slots != NULL ? rows : NULL, count, snapshot);
	for (int next = 0; next < simple;)
	{
		next += zheap_change_rows(&zp, trans_slot, &author, offsets + next, slots != NULL ? rows + next : NULL, simple - next);
		zheap_keep_digests(&zp, trans_slot);
	}
	zpage_close(&zp);

	for (int i = 0; i < simple; i++)
	{
		if (slots != NULL)
			pgstat_count_update_in_place(rel);
		else
			pgstat_count_heap_delete(rel);
	}
	for (int i = 0; i < count && slots != NULL; i++)
	{
		if (allocated[i])
			pfree(rows[i].row);
	}
	return simple;
}
