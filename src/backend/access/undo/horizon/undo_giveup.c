/*-------------------------------------------------------------------------
 *
 * undo_giveup.c
 *	  Raising the horizon past old snapshots, and failing their readers.
 *
 * The README, under "Giving up readers", has the argument for its safety.
 *
 * IDENTIFICATION
 *	  src/backend/access/undo/horizon/undo_giveup.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/undo_horizon.h"
#include "storage/proc.h"
#include "storage/procarray.h"

/*
 * How far the horizon could rise if there were no snapshots.  The order is
 * that of UndoComputeHorizon().  No later snapshot has a lower xmin.
 */
static FullTransactionId
horizon_of_writers(void)
{
	TransactionId running = GetOldestActiveTransactionId();
	FullTransactionId result = FullTransactionIdFromAllowableAt(ReadNextFullTransactionId(), running);
	FullTransactionId unfinished = UndoOldestUnfinished();
	FullTransactionId completed;

	LWLockAcquire(ProcArrayLock, LW_SHARED);
	completed = TransamVariables->latestCompletedXid;
	LWLockRelease(ProcArrayLock);
	FullTransactionIdAdvance(&completed);

	result.value = Min(result.value, completed.value);
	if (FullTransactionIdIsValid(unfinished))
		result.value = Min(result.value, unfinished.value);
	return result;
}

static void
report_given_up(const UndoHolder *holder)
{
	pg_atomic_fetch_add_u64(&UndoShared->readers_given_up, 1);
	ereport(LOG,
			errmsg("giving up the snapshot of %s, because undo has reached \"%s\" (%dMB)",
				   UndoDescribeHolder(holder), "max_undo_size", max_undo_size));
}

/*
 * Return how far the horizon may rise.  "safe" is from UndoComputeHorizon(),
 * and a result above it is a forced horizon.  If "wanted" is valid, and only
 * snapshots stand in its way, they are given up.  Those that were given up
 * before stay so.
 *
 * Only UndoDiscard() calls this, with no lightweight lock held.
 */
FullTransactionId
UndoPassReaders(FullTransactionId safe, FullTransactionId wanted)
{
	uint64		before = pg_atomic_read_u64(&UndoShared->ignored_below);
	uint64		ignored_below = before;
	FullTransactionId result;
	bool		ignoring = false;

	Assert(UndoShared->discarder == MyProcNumber || !FullTransactionIdIsValid(wanted));

	if (before == 0 && FullTransactionIdPrecedesOrEquals(wanted, safe))
		return safe;

	result = horizon_of_writers();
	if (FullTransactionIdPrecedes(safe, wanted) && FullTransactionIdPrecedesOrEquals(wanted, result))
		ignored_below = Max(before, wanted.value);

	foreach_ptr(UndoHolder, holder, UndoListHolders())
	{
		if (!FullTransactionIdIsValid(holder->xmin))
			continue;
		if (holder->xmin.value >= ignored_below)
			result.value = Min(result.value, holder->xmin.value);
		else
		{
			ignoring = true;
			if (holder->xmin.value >= before)
				report_given_up(holder);
		}
	}

	pg_atomic_write_u64(&UndoShared->ignored_below, ignoring ? ignored_below : 0);
	return ignoring ? FullTransactionIdNewer(safe, result) : safe;
}

/*
 * Make UndoCheckSnapshot() fail for each xmin below this horizon.  Call this
 * before anyone can act on that horizon.  Takes no lock.
 */
void
UndoPublishForcedHorizon(FullTransactionId horizon)
{
	pg_atomic_monotonic_advance_u64(UndoForcedHorizon, U64FromFullTransactionId(horizon));
	pg_memory_barrier();
}

/*
 * The rest of UndoCheckSnapshot(), once any reader has been given up.  Takes
 * no lock.
 */
void
UndoCheckOldSnapshot(void)
{
	uint64		forced = pg_atomic_read_u64(UndoForcedHorizon);
	FullTransactionId near;
	TransactionId xmin = MyProc->xmin;

	/*
	 * The horizon never waits for a lazy VACUUM, which has no use for its
	 * snapshot.
	 */
	if (!TransactionIdIsNormal(xmin) || (MyProc->statusFlags & PROC_IN_VACUUM))
		return;

	/*
	 * Like any xmin, the horizon is within clog.  A forced one may be long
	 * past.
	 */
	near = UndoHorizon();
	if ((int64) near.value + (int32) (xmin - XidFromFullTransactionId(near)) < (int64) forced)
		ereport(ERROR,
				errcode(ERRCODE_SNAPSHOT_TOO_OLD),
				errmsg("snapshot too old"),
				errdetail("The transaction's oldest snapshot was given up to keep undo within \"%s\".",
						  "max_undo_size"),
				errhint("Retry the transaction."));
}
