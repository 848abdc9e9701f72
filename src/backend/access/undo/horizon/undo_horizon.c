/*-------------------------------------------------------------------------
 *
 * undo_horizon.c
 *	  The horizon: computing it and raising it.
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
 * Did a transaction commit, given that it is no longer running?  The caller
 * must hold the lock on a page that has a change of that transaction.  The
 * rollback of that change cannot have finished then, so if no rollback at all
 * is unfinished, there is no need to ask clog.
 */
bool
UndoFinishedXidCommitted(FullTransactionId xid)
{
	bool		committed;

	pg_read_barrier();
	if (pg_atomic_read_u32(&UndoShared->unfinished) == 0)
		return true;

	/* clog is only truncated behind the horizon. */
	LWLockAcquire(XactTruncationLock, LW_SHARED);
	committed = FullTransactionIdPrecedes(xid, UndoHorizon()) ||
		TransactionIdDidCommit(XidFromFullTransactionId(xid));
	LWLockRelease(XactTruncationLock);

	return committed;
}

/* Would a crash leave this committed transaction committed? */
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
 * How far the horizon could rise now.  An aborting transaction appears among
 * the unfinished ones before it leaves the procarray, so look in this order.
 */
FullTransactionId
UndoComputeHorizon(void)
{
	TransactionId oldest = GetOldestNonRemovableDataTransactionId();
	FullTransactionId result =
		FullTransactionIdFromAllowableAt(ReadNextFullTransactionId(), oldest);
	FullTransactionId unfinished = UndoOldestUnfinished();

	if (FullTransactionIdIsValid(unfinished) &&
		FullTransactionIdPrecedes(unfinished, result))
		result = unfinished;
	return FullTransactionIdNewer(result, UndoHorizon());
}

/*
 * Raise the horizons, durably.  An invalid argument keeps its old value.
 * "forced" must be set if the horizon is above UndoComputeHorizon()'s.
 */
void
UndoRaiseHorizon(FullTransactionId horizon, FullTransactionId discard_horizon, bool forced)
{
	UndoControlData control;
	XLogRecPtr	lsn;

	LWLockAcquire(UndoHorizonLock, LW_EXCLUSIVE);

	LWLockAcquire(UndoControlLock, LW_EXCLUSIVE);
	control = UndoShared->control;
	control.horizon = FullTransactionIdNewer(control.horizon, horizon);
	control.discard_horizon = FullTransactionIdNewer(control.discard_horizon,
													 discard_horizon);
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
 */
TransactionId
UndoLimitClogTruncation(TransactionId cutoff)
{
	FullTransactionId wanted =
		FullTransactionIdFromAllowableAt(ReadNextFullTransactionId(), cutoff);
	FullTransactionId horizon = UndoHorizon();

	if (FullTransactionIdPrecedes(horizon, wanted) &&
		FullTransactionIdPrecedesOrEquals(wanted, UndoComputeHorizon()))
		UndoRaiseHorizon(wanted, InvalidFullTransactionId, false);

	horizon = UndoHorizon();
	return FullTransactionIdPrecedes(horizon, wanted) ?
		XidFromFullTransactionId(horizon) : cutoff;
}
