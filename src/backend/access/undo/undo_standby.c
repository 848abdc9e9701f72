/*-------------------------------------------------------------------------
 *
 * undo_standby.c
 *	  Letting a standby's snapshots go on after the primary has passed them.
 *
 * Replay notes which transactions change which files.  When the horizon or a
 * cleanup passes such a change, it tells the readers, who fail only if they come
 * to need what is gone.  The README, under "Standbys", has the argument.
 *
 * IDENTIFICATION
 *	  src/backend/access/undo/undo_standby.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/undo_internal.h"
#include "access/xact.h"
#include "access/xlog.h"
#include "access/xloginsert.h"
#include "access/xlogutils.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "replication/walreceiver.h"
#include "storage/proc.h"
#include "storage/procarray.h"
#include "storage/shmem.h"
#include "storage/standby.h"
#include "utils/hsearch.h"
#include "utils/memutils.h"
#include "utils/rel.h"

/* How many files can be ahead of a snapshot before heap's rule takes over. */
#define MAX_PASSED_FILES	4096

/* The xids from "oldest" to "newest"; empty if the latter is 0. */
typedef struct XidRange
{
	uint64		oldest;
	uint64		newest;
} XidRange;

/* The changes to a file that the horizon has yet to pass. */
typedef struct PendingFile
{
	RelFileLocator locator;		/* hash key */
	XidRange	changes;
	XidRange	removals;		/* those of them that end a row or a key */
} PendingFile;

/* The newest of a file's changes, and of its removals, that have been passed. */
typedef struct PassedFile
{
	RelFileLocator locator;		/* hash key */
	uint64		change;
	uint64		removal;
} PassedFile;

/* Only the startup process changes this, under UndoHorizonLock. */
typedef struct StandbyShared
{
	pg_atomic_uint64 newest;	/* of all passed changes */
	pg_atomic_uint64 generation;	/* rises with each new one */
	PassedFile	any;			/* holds for every file */
} StandbyShared;

static StandbyShared *shared;
static HTAB *passed_files;

/* These are the startup process's. */
static HTAB *pending_files;
static PendingFile *last_pending;
static XidRange unseen;			/* may have written before replay began */
static uint64 replayed_horizon;
static LocalTransactionId *overdue; /* by process: has had its time */

Size
UndoStandbyShmemSize(void)
{
	return add_size(sizeof(StandbyShared), hash_estimate_size(MAX_PASSED_FILES, sizeof(PassedFile)));
}

void
UndoStandbyShmemInit(void)
{
	HASHCTL		info = {.keysize = sizeof(RelFileLocator),.entrysize = sizeof(PassedFile)};
	bool		found;

	passed_files = ShmemInitHash("Undo Passed Files", MAX_PASSED_FILES, MAX_PASSED_FILES, &info,
								 HASH_ELEM | HASH_BLOBS | HASH_FIXED_SIZE);
	shared = ShmemInitStruct("Undo Standby Data", sizeof(StandbyShared), &found);
	if (found)
		return;
	memset(shared, 0, sizeof(StandbyShared));
	pg_atomic_init_u64(&shared->newest, 0);
	pg_atomic_init_u64(&shared->generation, 0);
}

/* Give 64 bits to an xid that is within 2^31 of "near". */
static inline uint64
widen(TransactionId xid, uint64 near)
{
	return (uint64) Max((int64) near + (int32) (xid - (TransactionId) near), 0);
}

/*
 * A client calls this before a transaction reads its data.  On a standby, replay
 * then gives it time to finish before it passes the transaction's snapshot.
 */
void
UndoBeginReading(void)
{
	if (unlikely(TransactionStartedDuringRecovery()))
		pg_atomic_write_u32(&UndoShared->backends[MyProcNumber].reader, MyProc->vxid.lxid);
}

/*
 * All of this process's snapshots see what has committed below the result.  It
 * is the horizon, unless replay has raised that past one of them.
 */
FullTransactionId
UndoReadingHorizon(void)
{
	uint64		horizon = pg_atomic_read_u64(&UndoShared->horizon);

	if (unlikely(TransactionStartedDuringRecovery()) && TransactionIdIsNormal(MyProc->xmin))
		horizon = Min(horizon, widen(MyProc->xmin, horizon));
	return FullTransactionIdFromU64(horizon);
}

/* Fail because replay has removed something that a snapshot needs. */
void
UndoReportConflict(void)
{
	pgstat_report_recovery_conflict(PROCSIG_RECOVERY_CONFLICT_SNAPSHOT);
	ereport(ERROR,
			errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
			errmsg("canceling statement due to conflict with recovery"),
			errdetail("Row versions that the transaction's snapshot needs have been removed."),
			errhint("Retry the transaction, or enable \"%s\".", "hot_standby_feedback"));
}

/* The caller holds UndoHorizonLock, or is the startup process. */
static PassedFile
look_up_passed(const RelFileLocator *locator)
{
	const PassedFile *entry = hash_search(passed_files, locator, HASH_FIND, NULL);
	PassedFile	result = {*locator, shared->any.change, shared->any.removal};

	if (entry != NULL)
	{
		result.change = Max(result.change, entry->change);
		result.removal = Max(result.removal, entry->removal);
	}
	return result;
}

/*
 * Test a standby's snapshot against a file, after reading from that or its
 * indexes.  Fails if rows or index entries that it sees may be gone.  Returns
 * false if rows that it misses may be marked as visible to all.
 */
bool
UndoCheckStandbyFile(const RelFileLocator *locator, TransactionId xmin)
{
	static PassedFile known;
	static uint64 known_generation;
	uint64		newest;
	uint64		oldest_missed;

	pg_read_barrier();
	newest = pg_atomic_read_u64(&shared->newest);
	oldest_missed = widen(xmin, Max(newest, UndoHorizon().value));
	if (newest < oldest_missed)
		return true;

	if (known_generation != pg_atomic_read_u64(&shared->generation) || !RelFileLocatorEquals(known.locator, *locator))
	{
		LWLockAcquire(UndoHorizonLock, LW_SHARED);
		known = look_up_passed(locator);
		known_generation = pg_atomic_read_u64(&shared->generation);
		LWLockRelease(UndoHorizonLock);
	}
	if (known.removal >= oldest_missed)
		UndoReportConflict();
	return known.change < oldest_missed;
}

/* A client's table_check_snapshot(): both tests, for this process's oldest snapshot. */
bool
UndoCheckRelation(Relation rel)
{
	UndoCheckSnapshot();
	return likely(!TransactionStartedDuringRecovery()) || !TransactionIdIsNormal(MyProc->xmin) ||
		UndoCheckStandbyFile(&rel->rd_locator, MyProc->xmin);
}

/*
 * Tell standbys that a table, or its copy in a new file, is about to lose
 * versions that were superseded below a cutoff.  Cleaning up by the horizon
 * needs no such record, except in a copy.
 */
void
UndoLogCleanup(Relation rel, const RelFileLocator *locator, FullTransactionId cutoff)
{
	xl_undo_cleanup xlrec = {cutoff, *locator, rel->rd_locator};

	if (!XLogStandbyInfoActive() || !RelationNeedsWAL(rel))
		return;
	XLogBeginInsert();
	XLogRegisterData(&xlrec, sizeof(xlrec));
	XLogInsert(RM_UNDO_ID, XLOG_UNDO_CLEANUP);
}

/* Call this in the startup process, when the next xid is that of its checkpoint. */
void
UndoStartReplay(void)
{
	HASHCTL		info = {.keysize = sizeof(RelFileLocator),.entrysize = sizeof(PendingFile)};

	pending_files = hash_create("Undo Pending Files", 64, &info, HASH_ELEM | HASH_BLOBS);
	overdue = MemoryContextAllocZero(TopMemoryContext, MaxBackends * sizeof(LocalTransactionId));
	unseen.newest = ReadNextFullTransactionId().value - 1;
}

static inline void
extend_range(XidRange *range, uint64 oldest, uint64 newest)
{
	range->oldest = range->newest == 0 ? oldest : Min(range->oldest, oldest);
	range->newest = Max(range->newest, newest);
}

/* The newest xid of a range that is below a cutoff, or 0. */
static inline uint64
newest_below(const XidRange *range, uint64 cutoff)
{
	return range->oldest < cutoff ? Min(range->newest, cutoff - 1) : 0;
}

/* The same, and take those xids out of the range. */
static uint64
take_below(XidRange *range, uint64 cutoff)
{
	uint64		result = newest_below(range, cutoff);

	range->oldest = Max(range->oldest, cutoff);
	if (range->oldest > range->newest)
		range->newest = 0;
	return result;
}

static PendingFile *
get_pending(const RelFileLocator *locator)
{
	bool		found;

	if (last_pending != NULL && RelFileLocatorEquals(last_pending->locator, *locator))
		return last_pending;
	last_pending = hash_search(pending_files, locator, HASH_ENTER, &found);
	if (!found)
		*last_pending = (PendingFile)
	{
		*locator
	};
	return last_pending;
}

/*
 * A client calls this as a standby replays a change that has undo.  "removes"
 * says that cleaning up after it takes away a line pointer or an index entry.
 */
void
UndoReplayChange(const RelFileLocator *locator, FullTransactionId xid, bool removes)
{
	PendingFile *file = get_pending(locator);

	extend_range(&file->changes, xid.value, xid.value);
	if (removes)
		extend_range(&file->removals, xid.value, xid.value);
}

/*
 * Wait, for as long as the standby's delay allows, for those in a database who
 * have read a client's data and may miss this xid.  Each gets that time once.
 */
static void
delay_for_readers(Oid database, uint64 xid)
{
	VirtualTransactionId *vxids = GetConflictingVirtualXIDs((TransactionId) xid, database);
	int			count = 0;

	for (int i = 0; VirtualTransactionIdIsValid(vxids[i]); i++)
	{
		ProcNumber	number = vxids[i].procNumber;
		LocalTransactionId lxid = vxids[i].localTransactionId;

		if (number < MaxBackends && overdue[number] != lxid &&
			pg_atomic_read_u32(&UndoShared->backends[number].reader) == lxid)
		{
			overdue[number] = lxid;
			vxids[count++] = vxids[i];
		}
	}
	SetInvalidVirtualTransactionId(vxids[count]);
	DelayRecoveryForSnapshots(vxids);
}

/*
 * Let readers know that these changes to a file, or with NULL to any, have been
 * passed.  Returns false if there is no room to tell them of the removal.
 */
static bool
publish(const RelFileLocator *locator, uint64 change, uint64 removal)
{
	PassedFile *entry = &shared->any;
	bool		found = true;
	bool		complete = true;

	LWLockAcquire(UndoHorizonLock, LW_EXCLUSIVE);
	if (locator != NULL)
		entry = hash_search(passed_files, locator, HASH_ENTER_NULL, &found);
	if (entry == NULL)
	{
		entry = &shared->any;
		complete = removal == 0;
		removal = 0;
	}
	else if (!found)
		entry->change = entry->removal = 0;

	entry->change = Max(entry->change, change);
	entry->removal = Max(entry->removal, removal);
	pg_atomic_monotonic_advance_u64(&shared->newest, change);
	pg_atomic_fetch_add_u64(&shared->generation, 1);
	LWLockRelease(UndoHorizonLock);
	return complete;
}

/* The same, or failing that, cancel whoever may miss the removal, as heap would. */
static void
publish_or_cancel(const RelFileLocator *locator, uint64 change, uint64 removal)
{
	if (!publish(locator, change, removal))
		ResolveRecoveryConflictWithSnapshotFullXid(FullTransactionIdFromU64(removal), false, *locator);
}

/* No snapshot on this standby misses an xid below the result, or ever will. */
static uint64
oldest_missed_by_any(void)
{
	uint64		next = ReadNextFullTransactionId().value;

	return InHotStandby ? widen(GetOldestNonRemovableDataTransactionId(), next) : next;
}

static void
forget_passed_files(uint64 oldest_missed)
{
	HASH_SEQ_STATUS scan;
	PassedFile *entry;

	if (hash_get_num_entries(passed_files) == 0)
		return;
	LWLockAcquire(UndoHorizonLock, LW_EXCLUSIVE);
	hash_seq_init(&scan, passed_files);
	while ((entry = hash_seq_search(&scan)) != NULL)
	{
		if (entry->change < oldest_missed)
			(void) hash_search(passed_files, &entry->locator, HASH_REMOVE, NULL);
	}
	LWLockRelease(UndoHorizonLock);
}

/* Call this before a standby replays a horizon, which may be no new one. */
void
UndoReplayHorizon(FullTransactionId horizon, bool forced)
{
	HASH_SEQ_STATUS scan;
	PendingFile *file;
	uint64		oldest_missed;
	uint64		xid;

	if (horizon.value <= replayed_horizon)
		return;
	replayed_horizon = horizon.value;

	/* Transactions that crashed on the primary left no record of their end. */
	if (InHotStandby)
		ExpireOldKnownAssignedTransactionIds(XidFromFullTransactionId(horizon));

	/*
	 * The primary has overridden our feedback, so its readers are given up.
	 * Without feedback this is a horizon like any other, and they get their
	 * usual time to finish.
	 */
	forced = forced && hot_standby_feedback;
	if (forced)
	{
		UndoPublishForcedHorizon(horizon);
		pg_atomic_write_u64(&UndoShared->ignored_below, horizon.value);
	}

	oldest_missed = oldest_missed_by_any();
	forget_passed_files(oldest_missed);

	xid = take_below(&unseen, horizon.value);
	if (xid >= oldest_missed)
	{
		if (!forced)
			delay_for_readers(InvalidOid, xid);
		(void) publish(NULL, xid, xid);
	}

	last_pending = NULL;
	hash_seq_init(&scan, pending_files);
	while ((file = hash_seq_search(&scan)) != NULL)
	{
		uint64		removal = take_below(&file->removals, horizon.value);

		xid = take_below(&file->changes, horizon.value);
		if (xid >= oldest_missed)
		{
			if (!forced)
				delay_for_readers(file->locator.dbOid, xid);
			publish_or_cancel(&file->locator, xid, removal);
		}
		if (file->changes.newest == 0)
			(void) hash_search(pending_files, &file->locator, HASH_REMOVE, NULL);
	}
}

/*
 * Call this before a standby replays a cleanup of one file, by a cutoff that may
 * be ahead of the horizon.  "source" differs if the file is a new copy of that.
 */
void
UndoReplayCleanup(const RelFileLocator *locator, const RelFileLocator *source, FullTransactionId cutoff)
{
	uint64		limit = Max(cutoff.value, replayed_horizon);
	PendingFile *file;
	uint64		change;
	uint64		removal;

	/* A copy may keep no trace of a change, and so each counts as a removal. */
	if (!RelFileLocatorEquals(*locator, *source))
	{
		change = Max(get_pending(source)->changes.newest, look_up_passed(source).change);
		if (change != 0)
		{
			extend_range(&get_pending(locator)->changes, 0, change);
			extend_range(&get_pending(locator)->removals, 0, change);
		}
	}
	else if (limit == replayed_horizon)
		return;

	/* The changes stay pending, since the horizon takes more of them away. */
	file = get_pending(locator);
	removal = take_below(&file->removals, limit);
	removal = Max(removal, newest_below(&unseen, limit));
	change = Max(removal, newest_below(&file->changes, limit));
	if (removal <= look_up_passed(locator).removal && change <= look_up_passed(locator).change)
		return;
	if (change < oldest_missed_by_any())
		return;

	/*
	 * An older transaction in another database keeps the xmin of new
	 * snapshots down too.  They must not fail, so deal with the present ones
	 * as heap does.
	 */
	if (removal >= widen(GetRecoverySnapshotXmin(), limit))
	{
		ResolveRecoveryConflictWithSnapshotFullXid(FullTransactionIdFromU64(removal), false, *locator);
		removal = 0;
	}
	else if (removal != 0)
		delay_for_readers(locator->dbOid, removal);
	publish_or_cancel(locator, change, removal);
}
