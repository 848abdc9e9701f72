/*-------------------------------------------------------------------------
 *
 * zheap_view.c
 *	  Whole pages as a snapshot sees them.
 *
 * A view keeps no pin, and nothing in it points into a buffer.  All snapshots
 * here are MVCC snapshots.
 *
 * IDENTIFICATION
 *	  src/backend/access/zheap/version/zheap_view.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/zheap_version.h"
#include "miscadmin.h"
#include "storage/predicate.h"
#include "utils/injection_point.h"
#include "utils/memutils.h"

/* Make an empty view.  All its memory will be under the current context. */
ZView *
zview_create(void)
{
	ZView	   *view = palloc_object(ZView);

	view->context = NULL;
	view->rows = NULL;
	view->max_rows = 0;
	view->max_offset = InvalidOffsetNumber;
	return view;
}

/* Free a view and its rows.  No slot may be read that still points to one. */
void
zview_destroy(ZView *view)
{
	if (view->context != NULL)
		MemoryContextDelete(view->context);
	if (view->rows != NULL)
		pfree(view->rows);
	pfree(view);
}

/* Might a serializable reader that skips this change conflict with it? */
bool
zheap_conflicts_out(const ZChange *change)
{
	return change->status != ZXACT_OWN && change->status != ZXACT_ABORTED;
}

static void
add_writer(List **writers, FullTransactionId writer)
{
	if (*writers == NIL || llast_xid(*writers) != XidFromFullTransactionId(writer))
		*writers = lappend_xid(*writers, XidFromFullTransactionId(writer));
}

/*
 * A ZVisitor that adds the authors that may conflict to the List at walk->arg,
 * each row's newest first.
 *
 * It may leap.  A reader's conflict with the first serializable one among them
 * stands for those with the later ones, which had to wait for its commit.
 */
bool
zwalk_collect_writers(ZWalk *walk, OffsetNumber offset, const ZVersion *before, const ZChange *change)
{
	if (!zheap_conflicts_out(change))
		return true;
	if (change->undo.entry_flags & ZENTRY_HIDES_SERIALIZABLE)
		add_writer(walk->arg, change->undo.serializable);
	add_writer(walk->arg, change->undo.author);
	return true;
}

/*
 * One attempt of zview_load().  The page is locked on entry, and is unlocked
 * before any undo is read.  Returns ZWALK_DONE or ZWALK_LOST.
 */
static ZWalkResult
rebuild(ZView *view, ZPage *zp, Snapshot snapshot, bool serializable)
{
	Size		upper = ((PageHeader) zp->page)->pd_upper;
	List	   *writers = NIL;
	MemoryContext caller_context;
	ZWalkResult result;
	ZWalk		walk;

	view->block = zp->target.block;
	view->max_offset = zp->max_offset;
	zwalk_begin(&walk, zp, ZVisSnapshot(snapshot), NULL, FirstOffsetNumber, view->max_offset);

	/* GCC turns memcpy() of at most a page into a slow string instruction. */
	if (view->max_offset > 0)
		memmove(view->copy.data + upper, zp->page + upper, BLCKSZ - upper);

	view->as_stored = view->max_offset == 0 || zwalk_sees_page(&walk);
	if (view->as_stored)
	{
		memmove(view->copy.data, zp->page, ((PageHeader) zp->page)->pd_lower);
		zpage_unlock(zp);
		return ZWALK_DONE;
	}

	if (view->max_rows < view->max_offset)
	{
		int			wanted = Min(Max(view->max_rows * 2, view->max_offset), ZHEAP_MAX_ROWS);

		view->rows = view->rows != NULL ? repalloc_array(view->rows, ZVersion, wanted) :
			MemoryContextAlloc(GetMemoryChunkContext(view), wanted * sizeof(ZVersion));
		view->max_rows = wanted;
	}
	walk.rows = view->rows;
	walk.visitor = serializable ? zwalk_collect_writers : NULL;
	walk.may_leap = zwalk_always_leap;
	walk.arg = &writers;
	zwalk_add_rows(&walk);

	/* Point the rows into the copy, where the walk may overwrite them. */
	for (int i = 0; i < view->max_offset; i++)
	{
		if (view->rows[i].row != NULL)
			view->rows[i].row = view->copy.data + (view->rows[i].row - zp->page);
		view->rows[i].writable = true;
	}
	if (walk.nopen == 0)
	{
		zpage_unlock(zp);
		return ZWALK_DONE;
	}

	if (view->context == NULL)
		view->context = AllocSetContextCreate(GetMemoryChunkContext(view), "zheap rebuilt rows",
											  ALLOCSET_DEFAULT_SIZES);
	caller_context = MemoryContextSwitchTo(view->context);
	zwalk_detach(&walk);
	zpage_unlock(zp);
	INJECTION_POINT("zheap-before-undo-walk", NULL);
	result = zwalk_run(&walk);
	MemoryContextSwitchTo(caller_context);

	foreach_xid(xid, writers)
		CheckForSerializableConflictOut(zp->rel, xid, snapshot);
	return result;
}

/*
 * Fill a view with a page's rows as the snapshot sees them, in place of those
 * that it had.  The page is pinned and not locked, on entry and on return.
 *
 * A serializable reader conflicts with the authors of the changes that it
 * misses there.  Predicate locks are the caller's business.
 */
void
zview_load(ZView *view, ZPage *zp, Snapshot snapshot)
{
	bool		serializable = CheckForSerializableConflictOutNeeded(zp->rel, snapshot);
	XLogRecPtr	tried = InvalidXLogRecPtr;

	Assert(!zp->locked && IsMVCCSnapshot(snapshot));

	/*
	 * Race: a transaction may be rolled back, and its undo discarded, between
	 * our unlocking the page and walking.  The page then has the restored
	 * rows.
	 */
	do
	{
		CHECK_FOR_INTERRUPTS();
		if (view->context != NULL)
			MemoryContextReset(view->context);
		zpage_lock(zp, BUFFER_LOCK_SHARE);

		/*
		 * Race: if the page is as it was, no rollback explains the loss of
		 * undo, so replay has passed us.
		 */
		if (unlikely(snapshot->takenDuringRecovery) && !XLogRecPtrIsInvalid(tried) && tried == PageGetLSN(zp->page))
			UndoReportConflict();
		tried = PageGetLSN(zp->page);
	} while (rebuild(view, zp, snapshot, serializable) != ZWALK_DONE);
	Assert(!zp->locked);
}
