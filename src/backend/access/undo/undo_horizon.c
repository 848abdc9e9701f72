/*-------------------------------------------------------------------------
 *
 * undo_horizon.c
 *	  The horizon: computing it, raising it, and its effect on standbys.
 *
 * IDENTIFICATION
 *	  src/backend/access/undo/undo_horizon.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/undo_internal.h"
#include "access/xact.h"
#include "access/xlog.h"
#include "miscadmin.h"
#include "replication/walreceiver.h"
#include "storage/proc.h"
#include "storage/procarray.h"
#include "storage/standby.h"
#include "utils/snapmgr.h"
#include "utils/wait_event.h"

/*
 * Every transaction below the horizon is either committed and visible to all,
 * or completely rolled back.
 */
FullTransactionId
UndoHorizon(void)
{
	return FullTransactionIdFromU64(pg_atomic_read_u64(&UndoShared->horizon));
}

/*
 * An xid that wrote nothing, and that was not yet the marker while any
 * transaction below a horizon read earlier was invisible to anyone.
 */
TransactionId
UndoMarker(void)
{
	pg_read_barrier();
	return pg_atomic_read_u32(&UndoShared->marker);
}

/* A client is about to store this xid, so the horizon must come to pass it. */
void
UndoNoteWriter(FullTransactionId xid)
{
	pg_atomic_monotonic_advance_u64(&UndoShared->newest_writer,
									U64FromFullTransactionId(xid));
}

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

static void
assign_xid(void *arg)
{
	(void) GetTopTransactionId();
}

/*
 * Get an xid for a marker, or return false.  A full disk may have no room for
 * its status, and discard is what would make some.
 */
bool
UndoTryToAssignXid(void)
{
	return UndoAttempt(assign_xid, NULL, NULL);
}

/*
 * Raise the horizons, durably.  An invalid argument keeps its old value.
 * "forced" must be set if the horizon is above UndoComputeHorizon()'s.
 */
void
UndoRaiseHorizon(FullTransactionId horizon, FullTransactionId discard_horizon,
				 TransactionId marker, bool forced)
{
	UndoControlData control;
	XLogRecPtr	lsn;

	LWLockAcquire(UndoHorizonLock, LW_EXCLUSIVE);

	LWLockAcquire(UndoControlLock, LW_EXCLUSIVE);
	control = UndoShared->control;
	control.horizon = FullTransactionIdNewer(control.horizon, horizon);
	control.discard_horizon = FullTransactionIdNewer(control.discard_horizon,
													 discard_horizon);
	if (TransactionIdIsValid(marker))
		control.marker = marker;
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
 * No marker is needed to pass transactions that changed nothing.
 */
TransactionId
UndoLimitClogTruncation(TransactionId cutoff)
{
	FullTransactionId wanted =
		FullTransactionIdFromAllowableAt(ReadNextFullTransactionId(), cutoff);
	FullTransactionId horizon = UndoHorizon();

	if (FullTransactionIdPrecedes(horizon, wanted) &&
		FullTransactionIdPrecedesOrEquals(wanted, UndoComputeHorizon()) &&
		pg_atomic_read_u64(&UndoShared->newest_writer) < U64FromFullTransactionId(horizon))
		UndoRaiseHorizon(wanted, InvalidFullTransactionId, InvalidTransactionId, false);

	horizon = UndoHorizon();
	return FullTransactionIdPrecedes(horizon, wanted) ?
		XidFromFullTransactionId(horizon) : cutoff;
}

/*
 * A client that stores xids calls this before it locks a page to change it.
 * What is done here may have to wait for a lock.  It also enforces the limits,
 * so it must not be long between calls.
 */
void
UndoBeginWriting(void)
{
	/* A writer can wait for more undo to go while it has no xid. */
	if (unlikely(max_undo_size >= 0 || transaction_undo_limit >= 0))
		UndoCheckLimits();

	(void) AnnounceSavepoint();
	UndoChooseTablespaces();

	if (unlikely(!(UndoShared->control.flags & UNDO_XIDS_STORED)))
	{
		UndoControlData control;
		XLogRecPtr	lsn;

		LWLockAcquire(UndoControlLock, LW_EXCLUSIVE);
		control = UndoShared->control;
		control.flags |= UNDO_XIDS_STORED;
		UndoWriteControl(XLOG_UNDO_CONTROL, &control, &lsn);
		UndoShared->control = control;
		LWLockRelease(UndoControlLock);
	}

	if (pg_atomic_read_u64(&UndoShared->newest_writer) < GetTopFullTransactionId().value)
		UndoNoteWriter(GetTopFullTransactionId());
}

/*
 * A client calls this before a transaction reads its data.  On a standby,
 * that exposes the transaction to conflicts with the horizon, which it has
 * been spared so far.
 */
void
UndoBeginReading(void)
{
	pg_atomic_uint32 *reader;
	FullTransactionId xmin;
	uint64		horizon;

	if (likely(!TransactionStartedDuringRecovery()))
		return;

	reader = &UndoShared->backends[MyProcNumber].reader;
	if (pg_atomic_read_u32(reader) == MyProc->vxid.lxid)
		return;

	/* Either replay sees our flag, or we see its horizon. */
	pg_atomic_write_membarrier_u32(reader, MyProc->vxid.lxid);
	horizon = pg_atomic_read_u64(&UndoShared->replay_horizon);
	if (!TransactionIdIsNormal(MyProc->xmin))
		return;

	xmin = FullTransactionIdFromAllowableAt(ReadNextFullTransactionId(), MyProc->xmin);
	if (U64FromFullTransactionId(xmin) < horizon)
	{
		pg_atomic_write_u32(reader, InvalidLocalTransactionId);
		UndoCheckSnapshot();
		ereport(ERROR,
				errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
				errmsg("canceling statement due to conflict with recovery"),
				errdetail("Undo that the transaction's snapshot might need has been discarded."),
				errhint("Retry the transaction, or enable \"%s\".", "hot_standby_feedback"));
	}
}

/* Before a horizon is replayed, get rid of the readers that are behind it. */
void
UndoResolveConflicts(FullTransactionId horizon, bool forced)
{
	TransactionId newest = XidFromFullTransactionId(horizon);
	VirtualTransactionId *vxids;
	int			count = 0;

	/* Transactions that crashed on the primary left no record of their end. */
	ExpireOldKnownAssignedTransactionIds(newest);

	/*
	 * The primary has overridden our feedback, so its readers are given up.
	 * Without feedback this is a horizon like any other, and they get their
	 * usual time to finish.
	 */
	forced = forced && hot_standby_feedback;
	if (forced)
	{
		UndoPublishForcedHorizon(horizon);
		pg_atomic_write_u64(&UndoShared->ignored_below, U64FromFullTransactionId(horizon));
	}

	pg_atomic_write_membarrier_u64(&UndoShared->replay_horizon,
								   U64FromFullTransactionId(horizon));
	if (forced)
		return;

	TransactionIdRetreat(newest);
	vxids = GetConflictingVirtualXIDs(newest, InvalidOid);
	for (int i = 0; VirtualTransactionIdIsValid(vxids[i]); i++)
	{
		if (vxids[i].procNumber < MaxBackends &&
			pg_atomic_read_u32(&UndoShared->backends[vxids[i].procNumber].reader) ==
			vxids[i].localTransactionId)
			vxids[count++] = vxids[i];
	}
	SetInvalidVirtualTransactionId(vxids[count]);

	ResolveRecoveryConflictWithVirtualXIDs(vxids, PROCSIG_RECOVERY_CONFLICT_SNAPSHOT,
										   WAIT_EVENT_RECOVERY_CONFLICT_SNAPSHOT, true);
}
