/*-------------------------------------------------------------------------
 *
 * online_wait.c
 *	  Waiting for other transactions, and for the exclusive lock.
 *
 * Each wait is a short one of the lock manager's, in a subtransaction, and is repeated.
 * So it shows in pg_locks, and we look for a deadlock at once and more often than those
 * who wait for us.  It is then we who give way.
 *
 * IDENTIFICATION
 *	  src/backend/commands/online/online_wait.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/table.h"
#include "access/xact.h"
#include "commands/online_internal.h"
#include "pgstat.h"
#include "storage/lmgr.h"
#include "storage/proc.h"
#include "storage/procarray.h"
#include "storage/standby.h"
#include "utils/fmgroids.h"
#include "utils/injection_point.h"
#include "utils/inval.h"
#include "utils/timestamp.h"

/* A wait for a transaction is repeated after this long. */
#define SLICE_MS		250

/* Each try for the lock may queue twice as long as the last, between these limits. */
#define FIRST_TRY_MS	50
#define LONGEST_TRY_MS	400

/* Before it queues, it looks so many times for a moment when nobody uses the table. */
#define GLANCES			100
#define GLANCE_US		1000

typedef enum Outcome
{
	OUTCOME_DONE,
	OUTCOME_NOT_YET,
	OUTCOME_DEADLOCK,
} Outcome;

/* Something that may wait for locks.  It keeps those that it gets only if it returns true. */
typedef bool (*Waiter) (void *arg);

typedef struct LockTry
{
	OnlineRewrite *rewrite;
	int64		most_changes;
	bool		behind;			/* were there more? */
} LockTry;

/* Run a Waiter, each of whose waits may last this long. */
static Outcome
attempt(Relation rel, Waiter waiter, void *arg, int milliseconds)
{
	MemoryContext caller_context = CurrentMemoryContext;
	ResourceOwner caller_owner = CurrentResourceOwner;
	int			lock_timeout = LockTimeout;
	int			deadlock_timeout = DeadlockTimeout;
	bool		logs_waits = log_lock_waits;
	volatile Outcome outcome = OUTCOME_NOT_YET;
	ErrorData  *volatile error = NULL;

	BeginInternalSubTransaction(NULL);
	LockTimeout = milliseconds;
	DeadlockTimeout = 1;
	log_lock_waits = false;
	PG_TRY();
	{
		bool		done = waiter(arg);

		/* Race: the timeout comes just after the lock. */
		CHECK_FOR_INTERRUPTS();
		outcome = done ? OUTCOME_DONE : OUTCOME_NOT_YET;
	}
	PG_CATCH();
	{
		MemoryContextSwitchTo(caller_context);
		error = CopyErrorData();
		FlushErrorState();
	}
	PG_END_TRY();
	LockTimeout = lock_timeout;
	DeadlockTimeout = deadlock_timeout;
	log_lock_waits = logs_waits;

	if (outcome == OUTCOME_DONE)
		ReleaseCurrentSubTransaction();
	else
	{
		RollbackAndReleaseCurrentSubTransaction();
		online_resume_progress(rel);
	}
	MemoryContextSwitchTo(caller_context);
	CurrentResourceOwner = caller_owner;

	if (error == NULL)
		return outcome;
	if (error->sqlerrcode == ERRCODE_T_R_DEADLOCK_DETECTED)
		outcome = OUTCOME_DEADLOCK;
	else if (error->sqlerrcode != ERRCODE_LOCK_NOT_AVAILABLE)
		ReThrowError(error);
	FreeErrorData(error);
	return outcome;
}

/* Raise an error if we have been waiting for longer than lock_timeout. */
void
online_check_timeout(Relation rel, TimestampTz since)
{
	if (LockTimeout > 0 && TimestampDifferenceExceeds(since, GetCurrentTimestamp(), LockTimeout))
		ereport(ERROR,
				errcode(ERRCODE_LOCK_NOT_AVAILABLE),
				errmsg("canceling statement due to lock timeout"),
				errdetail("The rewrite of table \"%s\" was waiting for other transactions.", RelationGetRelationName(rel)));
}

pg_noreturn static void
give_way(Relation rel)
{
	ereport(ERROR,
			errcode(ERRCODE_T_R_DEADLOCK_DETECTED),
			errmsg("canceling the rewrite of table \"%s\" to avoid a deadlock", RelationGetRelationName(rel)),
			errdetail("A transaction that has used the table is waiting for the rewrite, as it would to alter or analyze the table."),
			errhint("The table is unchanged.  Run the command again."));
}

/* A Waiter for the end of a VirtualTransactionId. */
static bool
wait_for_end(void *arg)
{
	return VirtualXactLock(*(VirtualTransactionId *) arg, true);
}

/* Another rewrite reads only its own table, and may be waiting for us. */
static bool
can_be_harmed(VirtualTransactionId vxid, bool by_snapshot)
{
	const volatile PGPROC *proc = GetPGProcByNumber(vxid.procNumber);

	return CountCapturedChanges(vxid.procNumber) < 0 && (!by_snapshot || TransactionIdIsValid(proc->xmin));
}

/*
 * Tell standbys that we do not hold the exclusive lock, if we ever did.  A list of the
 * primary's locks gives them ours under the top-level xid, which outlasts a try.
 *
 * Race: such a list is logged after we have said so.  Hence we keep saying it.
 */
static void
unlock_on_standbys(const OnlineRewrite *rewrite)
{
	Assert(rewrite->locked_until == 0);
	if (TransactionIdIsValid(rewrite->locker))
		LogAccessExclusiveUnlock(rewrite->locker);
}

/* Why we wait for a transaction. */
typedef enum Reason
{
	REASON_LOCK,				/* it must end */
	REASON_SNAPSHOT,			/* it should end, or let go of that */
	REASON_ANY,					/* it should end */
} Reason;

/* Wait for some transactions, and free the array. */
static void
wait_for_all(const OnlineRewrite *rewrite, VirtualTransactionId *vxids, int count, Reason reason)
{
	Relation	rel = rewrite->old_rel;
	TimestampTz since = GetCurrentTimestamp();

	for (int i = 0; i < count; i++)
	{
		const volatile PGPROC *proc = ProcNumberGetProc(vxids[i].procNumber);
		Outcome		outcome = OUTCOME_NOT_YET;

		pgstat_progress_update_param(PROGRESS_ONLINE_WAITS_FOR, proc != NULL ? proc->pid : 0);
		while (outcome == OUTCOME_NOT_YET && !VirtualXactLock(vxids[i], false) &&
			   (reason == REASON_LOCK || can_be_harmed(vxids[i], reason == REASON_SNAPSHOT)))
		{
			online_check_timeout(rel, since);
			unlock_on_standbys(rewrite);
			outcome = attempt(rel, wait_for_end, &vxids[i], SLICE_MS);
		}
		if (outcome == OUTCOME_DEADLOCK && reason == REASON_LOCK)
			give_way(rel);
	}
	pgstat_progress_update_param(PROGRESS_ONLINE_WAITS_FOR, 0);
	pfree(vxids);
}

/* Wait for those whose lock on the table, or on one of its parts, conflicts with this mode. */
static void
wait_for_lockers(const OnlineRewrite *rewrite, Oid relid, LOCKMODE mode)
{
	VirtualTransactionId *vxids;
	LOCKTAG		tag;
	int			count;

	SET_LOCKTAG_RELATION(tag, MyDatabaseId, relid);
	vxids = GetLockConflicts(&tag, mode, &count);
	wait_for_all(rewrite, vxids, count, REASON_LOCK);
}

static void
wait_for_others(const OnlineRewrite *rewrite, Reason reason)
{
	int			count;
	VirtualTransactionId *vxids = GetCurrentVirtualXIDs(InvalidTransactionId, reason == REASON_SNAPSHOT, false,
														PROC_IS_AUTOVACUUM | PROC_IN_VACUUM, &count);

	wait_for_all(rewrite, vxids, count, reason);
}

/* Wait until the transactions that may be changing the table now have ended. */
void
online_wait_for_writers(OnlineRewrite *rewrite)
{
	online_report_phase(ONLINE_WAIT_WRITERS);
	unlock_on_standbys(rewrite);
	wait_for_lockers(rewrite, RelationGetRelid(rewrite->old_rel), ShareLock);
}

/* Likewise for a table whose writers may have unlocked it before they commit. */
void
online_wait_for_everyone(OnlineRewrite *rewrite)
{
	online_report_phase(ONLINE_WAIT_WRITERS);
	wait_for_others(rewrite, REASON_ANY);
}

/*
 * Wait for those who would now keep us from the exclusive lock, and for the snapshots
 * that exist now in the database, but for those of processes that wait for us.
 */
void
online_wait_for_readers(OnlineRewrite *rewrite)
{
	online_report_phase(ONLINE_WAIT_READERS);
	foreach_oid(relid, rewrite->to_lock)
		wait_for_lockers(rewrite, relid, AccessExclusiveLock);
	wait_for_others(rewrite, REASON_SNAPSHOT);
}

/* GRANT changes a table's row in pg_class without locking the table, and the swap would wait for it. */
static bool
lock_class_row(Oid relid)
{
	Relation	catalog = table_open(RelationRelationId, RowExclusiveLock);
	TupleTableSlot *slot = table_slot_create(catalog, NULL);
	ScanKeyData key;
	SysScanDesc scan;
	HeapTuple	tuple;
	TM_FailureData failure;
	bool		locked;

	ScanKeyInit(&key, Anum_pg_class_oid, BTEqualStrategyNumber, F_OIDEQ, ObjectIdGetDatum(relid));
	scan = systable_beginscan(catalog, ClassOidIndexId, true, NULL, 1, &key);
	if (!HeapTupleIsValid(tuple = systable_getnext(scan)))
		elog(ERROR, "could not find tuple for relation %u", relid);
	locked = table_tuple_lock(catalog, &tuple->t_self, scan->snapshot, slot, GetCurrentCommandId(true),
							  LockTupleNoKeyExclusive, LockWaitBlock, 0, &failure) == TM_Ok;
	systable_endscan(scan);
	ExecDropSingleTupleTableSlot(slot);
	table_close(catalog, RowExclusiveLock);
	return locked;
}

/*
 * A Waiter for a LockTry.  Those who queue behind us have snapshots that miss whomever we
 * wait for, and some go on to use them.  So it is better not to queue.
 */
static bool
lock_all(void *arg)
{
	LockTry    *lock_try = arg;
	OnlineRewrite *rewrite = lock_try->rewrite;
	Oid			table = linitial_oid(rewrite->to_lock);
	int			glances = 0;

	if (!lock_class_row(table))
		return false;
	INJECTION_POINT("online-class-row-locked", NULL);
	for (; glances < GLANCES && !ConditionalLockRelationOid(table, AccessExclusiveLock); glances++)
	{
		CHECK_FOR_INTERRUPTS();
		pgstat_report_wait_start(WAIT_EVENT_REWRITE_LOCK);
		pg_usleep(GLANCE_US);
		pgstat_report_wait_end();
	}
	if (glances == GLANCES)
		LockRelationOid(table, AccessExclusiveLock);

	/* Now everyone waits for us. */
	rewrite->locker = GetCurrentTransactionId();
	INJECTION_POINT("online-table-locked", NULL);
	foreach_oid(relid, rewrite->to_lock)
	{
		if (relid != table && !ConditionalLockRelationOid(relid, AccessExclusiveLock))
			return false;
	}
	lock_try->behind = CountCapturedChanges(MyProcNumber) - rewrite->applied > lock_try->most_changes;
	return !lock_try->behind;
}

/*
 * Try to lock the table and its parts exclusively, with no more than so many changes
 * left to apply; *behind says whether there were.  "number" counts the earlier tries.
 * After a failure this lets those who have queued behind us have their turn.
 */
bool
online_try_lock(OnlineRewrite *rewrite, int number, int64 most_changes, bool *behind)
{
	LockTry		lock_try = {rewrite, most_changes};
	int			milliseconds = Min(FIRST_TRY_MS << Min(number, 8), LONGEST_TRY_MS);
	Outcome		outcome;

	online_report_phase(ONLINE_LOCK);
	pgstat_progress_update_param(PROGRESS_ONLINE_LOCK_TRIES, number + 1);
	INJECTION_POINT("online-before-lock", NULL);
	outcome = attempt(rewrite->old_rel, lock_all, &lock_try, milliseconds);
	*behind = lock_try.behind;
	if (outcome == OUTCOME_DONE)
	{
		rewrite->locked_until = TimestampTzPlusMilliseconds(GetCurrentTimestamp(), ONLINE_LOCKED_MS);
		OnlineIsPaced = VacuumCostActive = false;
		AcceptInvalidationMessages();
		return true;
	}

	/* The first may have been with what only the try held. */
	if (outcome == OUTCOME_DEADLOCK && rewrite->deadlocked)
		give_way(rewrite->old_rel);
	rewrite->deadlocked = outcome == OUTCOME_DEADLOCK;

	unlock_on_standbys(rewrite);
	INJECTION_POINT("online-lock-refused", NULL);
	pgstat_report_wait_start(WAIT_EVENT_REWRITE_LOCK);
	pg_usleep(milliseconds * 2000L);
	pgstat_report_wait_end();
	CHECK_FOR_INTERRUPTS();
	return false;
}

/* Give the exclusive locks back. */
void
online_unlock(OnlineRewrite *rewrite)
{
	Assert(rewrite->locked_until != 0);
	foreach_oid(relid, rewrite->to_lock)
		UnlockRelationOid(relid, AccessExclusiveLock);
	rewrite->locked_until = 0;
	unlock_on_standbys(rewrite);
	VacuumUpdateCosts();
	OnlineIsPaced = VacuumCostActive;
}
