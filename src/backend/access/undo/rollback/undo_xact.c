/*-------------------------------------------------------------------------
 *
 * undo_xact.c
 *	  What happens to a transaction's undo at each kind of end.
 *
 * xact.c and twophase.c call these functions.  An abort comes in two steps:
 * UndoAnnounceAbort() before the transaction leaves the procarray, and
 * UndoRollbackAborted() after.
 *
 * IDENTIFICATION
 *	  src/backend/access/undo/rollback/undo_xact.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/twophase.h"
#include "access/twophase_rmgr.h"
#include "access/undo_rollback.h"
#include "access/xact.h"
#include "miscadmin.h"
#include "utils/injection_point.h"

int			rollback_overflow_size = 32 * 1024;

/* The transaction whose abort we have published, if any. */
static UndoRequest aborted;

/* Show the start of our own rollback in the views, or with 0 its end. */
static void
show_rollback(uint64 total, bool to_savepoint)
{
	UndoUsage  *usage = UndoUsageOf(MyProcNumber);

	usage->rollback_done = 0;
	usage->rollback_total = total;
	usage->to_savepoint = to_savepoint;
}

/*
 * For UndoAttempt(): roll back to the given savepoint, or with NULL
 * everything.
 */
static void
roll_back_own(void *arg)
{
	const UndoSavepoint *savepoint = arg;

	INJECTION_POINT("undo-before-own-rollback", NULL);
	for (int i = 0; i < UNDO_PERSISTENCES; i++)
	{
		UndoStream *stream = &UndoXact.streams[i];
		int			keep = savepoint != NULL ? savepoint->count[i] : 0;

		if (stream->count > keep)
			UndoRollbackExtents(UndoXact.request.xid, stream->extents + keep,
								stream->count - keep, savepoint != NULL,
								&UndoUsageOf(MyProcNumber)->rollback_done);
		stream->count = keep;
		stream->sealed = true;
	}
}

/* The logged records after this one are not to become a part of the past. */
static void
cut_past(UndoPtr kept)
{
	if (UndoXact.request.last[UNDO_LOGGED] == kept)
		return;
	UndoXact.kept = UndoXact.unmarked ? Min(UndoXact.kept, kept) : kept;
	UndoXact.unmarked = true;
	while (UndoXact.events != NIL && ((UndoOwnEvent *) llast(UndoXact.events))->address > kept)
		UndoXact.events = list_delete_last(UndoXact.events);
}

/*
 * Roll back the current subtransaction's changes, or end the session.  Pages
 * know only top-level xids, so those must be gone before its parent can go on.
 *
 * Call this while it still has its relation locks and files, with no
 * lightweight lock held.
 */
void
AtSubAbort_Undo(void)
{
	SubTransactionId subid = GetCurrentSubTransactionId();
	UndoSavepoint *savepoint = NULL;
	bool		done;

	/* An error may have interrupted a truncation. */
	UndoCancelFileRemoval();
	UndoForgetOutside(subid);

	while (UndoXact.nsavepoints > 0 && UndoXact.savepoints[UndoXact.nsavepoints - 1].subid >= subid)
		savepoint = &UndoXact.savepoints[--UndoXact.nsavepoints];
	if (savepoint == NULL)
		return;
	cut_past(savepoint->last_logged);

	Assert(savepoint->bytes <= UndoXact.request.bytes);
	show_rollback(UndoXact.request.bytes - savepoint->bytes, true);
	done = UndoAttempt(roll_back_own, savepoint, NULL);
	show_rollback(0, false);
	if (!done)
	{
		/* Files of this subtransaction will be gone before the next attempt. */
		UndoXact.nsavepoints = 0;
		ereport(FATAL,
				errcode(ERRCODE_TRANSACTION_ROLLBACK),
				errmsg("terminating connection because a savepoint could not be rolled back"),
				errdetail("The whole transaction is aborted."),
				errhint("The server log has the cause."));
	}
	UndoXact.request.bytes = savepoint->bytes;
}

/*
 * Hold the horizon back, if the aborting transaction has anything to roll
 * back.  Call this before it leaves the procarray, with no lightweight lock
 * held.  It cannot fail, and may be repeated.
 */
void
UndoAnnounceAbort(void)
{
	if (UndoXact.request.bytes == 0)
		return;
	show_rollback(UndoXact.request.bytes, false);
	UndoPublishAbort(UndoXact.request.xid);
	aborted = UndoXact.request;
}

/*
 * For UndoAttempt().  A prepared transaction's undo may name tables that a
 * savepoint has unlocked, so its locks do not keep all the files in place.
 */
static void
roll_back_prepared(void *arg)
{
	UndoRollbackRequest(&aborted, NULL, false, &UndoUsageOf(MyProcNumber)->rollback_done);
}

/*
 * Roll back the announced transaction, if any, or have it done.  Call this
 * once it has left the procarray, before its relation locks are released, and
 * with no lightweight lock held.
 *
 * A failure is logged and left to the workers.  If a temporary table is
 * involved, it also ends the session.
 */
void
UndoRollbackAborted(void)
{
	bool		own = FullTransactionIdEquals(aborted.xid, UndoXact.request.xid);
	bool		temporary = own && UndoXact.temporary;
	bool		handled = false;

	if (!FullTransactionIdIsValid(aborted.xid))
		return;

	Assert(pg_atomic_read_u64(&UndoShared->backends[MyProcNumber].aborting) == aborted.xid.value);
	if (IsUnderPostmaster && !temporary &&
		aborted.bytes > (uint64) rollback_overflow_size * 1024)
		handled = UndoEnqueue(&aborted);

	if (!handled)
		handled = UndoAttempt(own ? roll_back_own : roll_back_prepared, NULL, NULL);
	if (!handled && !UndoEnqueue(&aborted))
		UndoWantSearch();

	UndoWithdrawAbort();
	aborted.xid = InvalidFullTransactionId;
	if (own)
		memset(&UndoXact, 0, sizeof(UndoXact));

	/* Nobody else can mend our temporary tables, so they have to go. */
	if (!handled && temporary)
		ereport(FATAL,
				errcode(ERRCODE_TRANSACTION_ROLLBACK),
				errmsg("terminating connection because a temporary table could not be rolled back"),
				errhint("The server log has the cause."));
}

/*
 * Forget the transaction's undo, and end its file removals.  Call this at
 * commit, abort and prepare, after files are removed.  Takes no lock.
 */
void
AtEOXact_Undo(void)
{
	UndoCancelFileRemoval();
	UndoForgetOutside(TopSubTransactionId);
	if (FullTransactionIdIsValid(UndoXact.request.xid))
		memset(&UndoXact, 0, sizeof(UndoXact));
}

/*
 * Put what ROLLBACK PREPARED will need in the two-phase state, and show the
 * transaction's undo under its dummy PGPROC.  Takes TwoPhaseStateLock.
 */
void
AtPrepare_Undo(void)
{
	if (UndoXact.request.bytes > 0)
		RegisterTwoPhaseRecord(TWOPHASE_RM_UNDO_ID, UNDO_TWOPHASE_REQUEST, &UndoXact.request, sizeof(UndoRequest));
	if (UndoXact.written > 0)
		UndoShowUsage(TwoPhaseGetDummyProcNumber(XidFromFullTransactionId(UndoXact.request.xid), false),
					  UndoXact.request.xid, UndoXact.written);
}

/*
 * Show a recovered prepared transaction's undo in the views.  We know only of
 * the part that a rollback would need.  Its xid holds the horizon as any other
 * does.
 */
void
undo_twophase_recover(TransactionId xid, uint16 info, void *recdata, uint32 len)
{
	UndoRequest request;

	if (info != UNDO_TWOPHASE_REQUEST)
		return;
	Assert(len == sizeof(UndoRequest));
	memcpy(&request, recdata, sizeof(UndoRequest));
	UndoShowUsage(TwoPhaseGetDummyProcNumber(xid, false), request.xid, request.bytes);
}

/*
 * UndoAnnounceAbort() for ROLLBACK PREPARED, before the abort record is
 * written.  UndoRollbackAborted() must follow.
 */
void
undo_twophase_preabort(TransactionId xid, uint16 info, void *recdata, uint32 len)
{
	UndoRequest request;

	if (info != UNDO_TWOPHASE_REQUEST)
		return;
	Assert(len == sizeof(UndoRequest));
	memcpy(&request, recdata, sizeof(UndoRequest));

	UndoPrepareForAbort();
	show_rollback(request.bytes, false);
	UndoPublishAbort(request.xid);
	aborted = request;
}
