/*-------------------------------------------------------------------------
 *
 * undo_horizon.c
 *	  Computing and raising the horizon, and its dealings with clog.
 *
 * IDENTIFICATION
 *	  src/backend/access/undo/horizon/undo_horizon.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/undo_horizon.h"
#include "access/xlog.h"
#include "miscadmin.h"
#include "storage/procarray.h"

/*
 * Did a transaction commit, given that it is no longer running?
 *
 * The caller must hold the lock on a page that has a change of that
 * transaction.  The rollback of that change cannot have finished then, so if
 * no rollback at all is unfinished, there is no need to ask clog.  Otherwise
 * this takes XactTruncationLock.
 */
bool
UndoFinishedXidCommitted(FullTransactionId xid)
{
	bool		committed;

	/*
	 * Race: the transaction announces its abort and leaves the procarray just
	 * before the caller looks there.  So read the count after that look.
	 */
	pg_read_barrier();
	if (pg_atomic_read_u32(&UndoShared->unfinished) == 0)
		return true;

	/*
	 * Race: the horizon passes the xid, and VACUUM truncates its clog, after
	 * the caller has compared the two.
	 */
	LWLockAcquire(XactTruncationLock, LW_SHARED);
	committed = FullTransactionIdPrecedes(xid, UndoHorizon()) ||
		TransactionIdDidCommit(XidFromFullTransactionId(xid));
	LWLockRelease(XactTruncationLock);

	return committed;
}

/*
 * Would a crash leave this committed transaction committed?  The caller may
 * have pages locked.  Takes XactTruncationLock, for the same race as above.
 */
bool
UndoCommitIsDurable(FullTransactionId xid)
{
	bool		durable;

	LWLockAcquire(XactTruncationLock, LW_SHARED);
	durable = FullTransactionIdPrecedes(xid, UndoHorizon()) ||
		!XLogNeedsFlush(TransactionIdGetCommitLSN(XidFromFullTransactionId(xid)));
	LWLockRelease(XactTruncationLock);
	return durable;
}

/*
 * Return how far the horizon could rise now, which is never below where it is.
 * This is not for recovery, when the horizon is the primary's.  Takes
 * ProcArrayLock and then UndoQueueLock.
 */
FullTransactionId
UndoComputeHorizon(void)
{
	/*
	 * Race: a transaction aborts while we look.  It appears among the
	 * unfinished ones before it leaves the procarray, so that is read first.
	 */
	TransactionId oldest = GetOldestNonRemovableDataTransactionId();
	FullTransactionId result =
		FullTransactionIdFromAllowableAt(ReadNextFullTransactionId(), oldest);
	FullTransactionId unfinished = UndoOldestUnfinished();

	Assert(!RecoveryInProgress());
	if (FullTransactionIdIsValid(unfinished) &&
		FullTransactionIdPrecedes(unfinished, result))
		result = unfinished;
	return FullTransactionIdNewer(result, UndoHorizon());
}

/*
 * Raise the horizons, flush the WAL record and publish them.  An argument that
 * is invalid or no higher keeps the old value.  "forced" must be set if the
 * horizon is above UndoComputeHorizon()'s.
 *
 * The caller has no page locked.  UndoHorizonLock makes callers publish in the
 * order of their records.
 */
void
UndoRaiseHorizon(FullTransactionId horizon, FullTransactionId discard_horizon, bool forced)
{
	UndoControlData control;
	XLogRecPtr	lsn;

	Assert(!RecoveryInProgress() && !HoldsPageLock(NULL));
	Assert(FullTransactionIdPrecedesOrEquals(discard_horizon, horizon));
	Assert(!forced || UndoShared->discarder == MyProcNumber);

	LWLockAcquire(UndoHorizonLock, LW_EXCLUSIVE);

	/*
	 * Race: VACUUM and the discard worker both raise the horizon, and the
	 * other has gone further since our caller looked.
	 */
	LWLockAcquire(UndoControlLock, LW_EXCLUSIVE);
	control = UndoShared->control;
	control.horizon = FullTransactionIdNewer(control.horizon, horizon);
	control.discard_horizon = FullTransactionIdNewer(control.discard_horizon,
													 discard_horizon);
	Assert(FullTransactionIdFollowsOrEquals(control.horizon, UndoHorizon()));
	Assert(control.discard_horizon.value >= pg_atomic_read_u64(&UndoShared->discard_horizon));
	UndoWriteControl(forced ? XLOG_UNDO_FORCE : XLOG_UNDO_HORIZON, &control, &lsn);
	UndoShared->control = control;
	LWLockRelease(UndoControlLock);

	/* Writers that need a new segment do not wait for this. */
	XLogFlush(lsn);
	if (forced)
		UndoPublishForcedHorizon(horizon);
	UndoPublishHorizon(&control);

	LWLockRelease(UndoHorizonLock);
}

/*
 * Return how far clog may be truncated, at most "cutoff": readers need the
 * outcome of every transaction from the horizon on.  If no client's change is
 * waiting for the horizon, the discard worker lets it stand, so raise it here.
 *
 * This may write and flush WAL.  The caller has no page locked.
 */
TransactionId
UndoLimitClogTruncation(TransactionId cutoff)
{
	FullTransactionId wanted =
		FullTransactionIdFromAllowableAt(ReadNextFullTransactionId(), cutoff);
	FullTransactionId horizon;

	if (!UndoIsEnabled())
		return cutoff;
	if (FullTransactionIdPrecedes(UndoHorizon(), wanted) &&
		FullTransactionIdPrecedesOrEquals(wanted, UndoComputeHorizon()))
		UndoRaiseHorizon(wanted, InvalidFullTransactionId, false);

	horizon = UndoHorizon();
	return FullTransactionIdPrecedes(horizon, wanted) ?
		XidFromFullTransactionId(horizon) : cutoff;
}
