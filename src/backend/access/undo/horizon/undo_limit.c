/*-------------------------------------------------------------------------
 *
 * undo_limit.c
 *	  Admitting a writer, within max_undo_size and transaction_undo_limit.
 *
 * Both are tested in UndoBeginWriting(), where no page is locked, and never in
 * an append.  So a writer can wait and be warned, and rollback meets no limit.
 *
 * IDENTIFICATION
 *	  src/backend/access/undo/horizon/undo_limit.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/undo_horizon.h"
#include "access/xact.h"
#include "miscadmin.h"
#include "utils/guc_hooks.h"
#include "utils/wait_event.h"

#define WARNING_PERCENT		80
/* The warning is repeated whenever undo has grown by this part of the limit. */
#define REPEAT_PERCENT		5
/* Rounds that drop nothing, after which a writer stops waiting. */
#define DISCARD_ROUNDS		3
/* How long to wait for a discard worker that shows no sign of life. */
#define DISCARD_TIMEOUT_MS	30000

int			undo_limit_action = UNDO_LIMIT_FAIL_WRITER;
int			transaction_undo_limit = -1;

/* GUC check hook.  With 0, undo would be at its limit for good. */
bool
check_max_undo_size(int *newval, void **extra, GucSource source)
{
	if (*newval != 0)
		return true;
	GUC_check_errdetail("\"%s\" must be at least 1MB, or -1 for no limit.", "max_undo_size");
	return false;
}

static bool
at_limit(void)
{
	return pg_atomic_read_u32(&UndoShared->closed_files) >= (uint32) max_undo_size;
}

/* How many of the closed files would not give way. */
static uint32
needed_files(uint32 closed)
{
	uint32		retained = pg_atomic_read_u32(&UndoShared->retained_files);

	return closed - Min(closed, retained);
}

/*
 * Adjust the count of closed segments, which have been dropped or counted
 * afresh, and wake the writers that wait for room.  This is for discard and
 * the end of recovery, and takes no lightweight lock.
 */
void
UndoCorrectClosedFiles(int change)
{
	uint32		files = pg_atomic_add_fetch_u32(&UndoShared->closed_files, change);

	Assert(files <= PG_INT32_MAX);	/* no underflow */

	if (max_undo_size < 0 || needed_files(files) < UndoPartOfLimit(WARNING_PERCENT))
		pg_atomic_write_u32(&UndoShared->warned_files, 0);
	if (change < 0)
		ConditionVariableBroadcast(&UndoShared->discard_progress);
}

static int
errdetail_oldest_holder(void)
{
	List	   *holders = UndoListHolders();

	if (holders == NIL || !FullTransactionIdIsValid(((UndoHolder *) linitial(holders))->held))
		return errdetail("Nothing holds undo back, but it has not been discarded yet.");
	return errdetail("The oldest undo is held by %s.", UndoDescribeHolder(linitial(holders)));
}

/*
 * Wait for a round of discard that begins after now, or if "for_room" until undo is below its limit.  Returns
 * false on a timeout.  No page may be locked.
 */
bool
UndoAwaitRound(bool for_room)
{
	uint64		round = pg_atomic_read_membarrier_u64(&UndoShared->round_begun) + 1;
	bool		timed_out = false;

	UndoWakeDiscardWorker();
	while (!timed_out && (!for_room || at_limit()) && pg_atomic_read_u64(&UndoShared->round_ended) < round)
		timed_out = ConditionVariableTimedSleep(&UndoShared->discard_progress, DISCARD_TIMEOUT_MS,
												WAIT_EVENT_UNDO_DISCARD);
	ConditionVariableCancelSleep();
	return !timed_out;
}

/* Return once undo is below the limit, or fail if discard can do no more. */
static void
wait_for_room(void)
{
	int			fruitless = 0;

	while (at_limit())
	{
		uint64		drops = UndoShared->drops;

		if (fruitless == DISCARD_ROUNDS || !UndoAwaitRound(true))
			ereport(ERROR,
					errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
					errmsg("undo has reached \"%s\" (%dMB)", "max_undo_size", max_undo_size),
					errdetail_oldest_holder(),
					errhint("End the oldest holder in pg_stat_undo_holders, or raise \"%s\".",
							"max_undo_size"));
		fruitless = drops == UndoShared->drops ? fruitless + 1 : 0;
	}
}

/* Warn when undo nears max_undo_size, and wait for room when it is there. */
static void
check_cluster_limit(void)
{
	uint32		files = pg_atomic_read_u32(&UndoShared->closed_files);
	uint32		warned;

	if (files < UndoPartOfLimit(WARNING_PERCENT))
		return;
	files = needed_files(files);

	/*
	 * Race: several writers find a warning due.  The first to say so gives
	 * it.
	 */
	warned = pg_atomic_read_u32(&UndoShared->warned_files);
	if (files >= UndoPartOfLimit(WARNING_PERCENT) && (warned == 0 || files >= warned + UndoPartOfLimit(REPEAT_PERCENT)) &&
		pg_atomic_compare_exchange_u32(&UndoShared->warned_files, &warned, files))
		ereport(WARNING,
				errcode(ERRCODE_WARNING),
				errmsg("undo takes %uMB of the %dMB that \"%s\" allows",
					   files, max_undo_size, "max_undo_size"),
				errdetail_oldest_holder(),
				errhint("End the oldest holder in pg_stat_undo_holders, or raise \"%s\".",
						"max_undo_size"));
	wait_for_room();
}

/*
 * Fail at transaction_undo_limit, and warn once in a transaction that nears
 * it.
 */
static void
check_transaction_limit(void)
{
	static FullTransactionId warned;
	uint64		limit = (uint64) transaction_undo_limit * 1024;
	uint64		written = UndoXact.written;

	if (written >= limit)
		ereport(ERROR,
				errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
				errmsg("undo of the transaction has reached \"%s\" (%dkB)",
					   "transaction_undo_limit", transaction_undo_limit),
				errhint("Do the work in smaller transactions, or raise \"%s\".",
						"transaction_undo_limit"));

	if (written * 100 >= limit * WARNING_PERCENT &&
		!FullTransactionIdEquals(warned, GetTopFullTransactionIdIfAny()))
	{
		warned = GetTopFullTransactionIdIfAny();
		ereport(WARNING,
				errcode(ERRCODE_WARNING),
				errmsg("undo of the transaction takes %" PRIu64 "kB of the %dkB that \"%s\" allows",
					   written / 1024, transaction_undo_limit, "transaction_undo_limit"),
				errdetail("It is transaction %" PRIu64 ", of the session with PID %d.",
						  warned.value, MyProcPid));
	}
}

static void
check_limits(void)
{
	/* These have no discard worker. */
	if (!IsUnderPostmaster || IsBinaryUpgrade)
		return;

	if (transaction_undo_limit >= 0)
		check_transaction_limit();
	if (max_undo_size >= 0)
		check_cluster_limit();
}

/*
 * Get ready to change or lock rows.  A client that stores xids calls this for
 * each row or batch, since only here are the limits enforced.  On return the
 * transaction has a top-level xid.
 *
 * No page may be locked: this can read catalogs, wait for discard, and fail at
 * a limit.
 */
void
UndoBeginWriting(void)
{
	Assert(CritSectionCount == 0 && !HoldsPageLock(NULL));

	/* A writer can wait for more undo to go while it has no xid. */
	if (unlikely(max_undo_size >= 0 || transaction_undo_limit >= 0))
		check_limits();

	(void) AnnounceSavepoint();
	UndoChooseTablespaces();
	UndoPrepareForAbort();

	/*
	 * From now on the horizon has to rise after each restart, to pass the
	 * stored xids.  Two first writers may both log that, which does no harm.
	 */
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
