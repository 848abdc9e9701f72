/*-------------------------------------------------------------------------
 *
 * zheap_history.c
 *	  All versions of a page's rows that anyone may still need.
 *
 * Index builds and table rewrites must serve older snapshots than their own.  A
 * row may have millions of versions, so they get them one at a time.
 *
 * IDENTIFICATION
 *	  src/backend/access/zheap/version/zheap_history.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/zheap_version.h"
#include "utils/injection_point.h"

/* The arguments of zheap_read_histories(), for its visitor. */
typedef struct ZHistoryState
{
	ZHistory   *histories;
	ZStepFunction step;
	void	   *arg;
} ZHistoryState;

static void
set_newest(ZHistory *history, const ZVersion *version)
{
	zversion_copy(&history->newest, version);
	history->last = history->newest;
}

/* A ZVisitor that adds a change to its row's history. */
static bool
add_step(ZWalk *walk, OffsetNumber offset, const ZVersion *before, const ZChange *change)
{
	const ZHistoryState *state = walk->arg;
	ZHistory   *history = &state->histories[offset - walk->first];
	const ZUndoHeader *header = &change->undo.header;

	if (change->status == ZXACT_ABORTED)
	{
		set_newest(history, before);
		return true;
	}

	/* Nobody ever saw a speculative insert that was taken back. */
	if (header->type == ZUNDO_DELETE && (header->flags & ZUNDO_SPECULATIVE))
	{
		history->newest.state = ZROW_ABSENT;
		zwalk_drop_row(walk, offset);
		return true;
	}

	if (history->steps++ == 0 && history->newest.state == ZROW_GONE)
	{
		if (before->state != ZROW_LIVE)
			UndoReportDamage(change->undo.source.undo, _("The record does not fit the row."));
		zversion_copy(&history->last, before);
	}
	if (!state->step(history, offset, before, change, state->arg))
		zwalk_drop_row(walk, offset);
	return true;
}

/*
 * Fill histories[0] and on for the rows from "first" to "last", and pass their
 * changes to "step".  Each goes back to the version that the changes committed
 * below oldest_xmin have left.
 *
 * The page is locked on entry, and is unlocked before any undo is read.  The
 * histories are in the current context, with some garbage, so the caller should
 * reset that.
 *
 * Race: a transaction may be rolled back, and its undo discarded, before we come
 * to that.  The result is then false, and the caller must start again.
 */
bool
zheap_read_histories(ZPage *zp, OffsetNumber first, OffsetNumber last, TransactionId oldest_xmin,
					 ZStepFunction step, void *arg, ZHistory *histories)
{
	ZHistoryState state = {histories, step, arg};
	ZVisibility visibility = {ZVIS_OLDEST};
	ZVersion   *rows = palloc_array(ZVersion, last - first + 1);
	ZWalk		walk;

	visibility.cutoff = FullTransactionIdFromAllowableAt(ReadNextFullTransactionId(), oldest_xmin);
	zwalk_begin(&walk, zp, visibility, rows, first, last);
	walk.visitor = add_step;
	walk.arg = &state;
	zwalk_add_rows(&walk);
	for (int i = 0; i <= last - first; i++)
	{
		set_newest(&histories[i], &rows[i]);
		histories[i].steps = 0;
		rows[i].row = histories[i].newest.row;
	}
	zwalk_detach(&walk);
	zpage_unlock(zp);
	INJECTION_POINT("zheap-before-history-walk", NULL);
	return zwalk_run(&walk) == ZWALK_DONE;
}
