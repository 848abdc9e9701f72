/*-------------------------------------------------------------------------
 *
 * undo_standby.c
 *	  Letting a standby's snapshots go on after the primary has passed them.
 *
 * Replay notes which transactions change which files.  When the horizon passes
 * such a change, or a cleanup takes away its traces, replay tells the readers,
 * who fail only if they come to need what is gone.  The README, under
 * "Standbys", has the argument.
 *
 * The readers' side comes first, then what the primary logs, then replay.
 *
 * IDENTIFICATION
 *	  src/backend/access/undo/horizon/undo_standby.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/undo_horizon.h"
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

/* How many of a file's latest writers are known by name, in case they abort. */
#define MAX_RECENT_WRITERS	8

/* How many of its own cleanup records a process remembers. */
#define MAX_LOGGED_CLEANUPS 8

#define ALL_FILES			PG_UINT64_MAX

/* The xids from "oldest" to "newest"; empty if the latter is 0. */
typedef struct XidRange
{
	uint64		oldest;
	uint64		newest;
} XidRange;

typedef struct Writer
{
	uint64		xid;
	UndoChangeKind kind;		/* the gravest of its changes */
} Writer;

/* What replay knows of a file.  A change counts for each kind up to its own. */
typedef struct ChangedFile
{
	RelFileLocator locator;		/* hash key */
	int			nrecent;
	Writer		recent[MAX_RECENT_WRITERS]; /* not yet in the ranges */
	XidRange	pending[UNDO_CHANGE_KINDS]; /* the horizon has yet to pass
											 * these */
	uint64		passed[UNDO_CHANGE_KINDS];	/* the newest that it has passed */
	uint64		cancelled;		/* no snapshot is left that misses this xid */
} ChangedFile;

/* What readers know of a file. */
typedef struct PassedFile
{
	RelFileLocator locator;		/* hash key */
	uint64		change;			/* the newest that has been passed */
	uint64		lost;			/* the newest that may have left no trace */
} PassedFile;

/* Changes to this, and to passed_files, need UndoHorizonLock. */
typedef struct StandbyShared
{
	pg_atomic_uint64 newest;	/* of all passed changes, or 0 */
	pg_atomic_uint64 generation;	/* rises with each new one */
	PassedFile	any;			/* holds for every file */
} StandbyShared;

static StandbyShared *shared;
static HTAB *passed_files;

/* These are the startup process's. */
static HTAB *changed_files;
static ChangedFile *last_changed;
static uint64 newest_unseen;	/* may have written before replay began */
static uint64 replayed_horizon;
static LocalTransactionId *overdue; /* by process: has had its time */

/* This file's part of UndoShmemSize(). */
Size
UndoStandbyShmemSize(void)
{
	return add_size(sizeof(StandbyShared), hash_estimate_size(MAX_PASSED_FILES, sizeof(PassedFile)));
}

/* This file's part of UndoShmemInit(). */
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

/* A file's bit in UndoBackend.files.  Files that share one only cause waits. */
static inline uint64
file_bit(const RelFileLocator *locator)
{
	return UINT64CONST(1) << (locator->relNumber % 64);
}

/*
 * A client calls this when a transaction gets ready to read a file.  NULL
 * stands for any file.  On a standby, replay then gives it time to finish
 * before it passes the transaction's snapshot.
 *
 * Takes no lock.  Without the call a reader is as safe, but may fail sooner.
 */
void
UndoBeginReading(const RelFileLocator *locator)
{
	UndoBackend *self;
	uint64		files = locator == NULL ? ALL_FILES : file_bit(locator);

	if (likely(!TransactionStartedDuringRecovery()))
		return;
	Assert(MyProcNumber < MaxBackends);
	self = &UndoShared->backends[MyProcNumber];
	if (pg_atomic_read_u32(&self->reader) == MyProc->vxid.lxid)
		files |= pg_atomic_read_u64(&self->files);
	pg_atomic_write_u64(&self->files, files);
	pg_atomic_write_u32(&self->reader, MyProc->vxid.lxid);
}

/*
 * Has replay passed a change that a snapshot with this xmin may miss?  If so,
 * return the xmin with 64 bits, and otherwise 0.  A snapshot from a standby can
 * outlast the promotion, and be handed to other processes after that.
 */
static inline uint64
xmin_if_passed(TransactionId xmin)
{
	uint64		newest;
	uint64		result;

	pg_read_barrier();
	newest = pg_atomic_read_u64(&shared->newest);
	if (likely(newest == 0) || !TransactionIdIsNormal(xmin))
		return 0;
	result = widen(xmin, Max(newest, UndoHorizon().value));
	return result <= newest ? result : 0;
}

/*
 * Return an xid below which all of this process's snapshots see the committed
 * changes.  It is the horizon, unless replay has raised that past one of them.
 *
 * Takes no lock.  Call UndoCheckSnapshot() before relying on the result.
 */
FullTransactionId
UndoReadingHorizon(void)
{
	uint64		horizon = pg_atomic_read_u64(&UndoShared->horizon);
	uint64		xmin = xmin_if_passed(MyProc->xmin);

	return FullTransactionIdFromU64(xmin == 0 ? horizon : Min(horizon, xmin));
}

/*
 * Fail because replay has removed something that a snapshot needs.  Locks and
 * pins are left to the error's cleanup.
 */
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

/*
 * Return what has been published for a file, or for all.  The caller holds
 * UndoHorizonLock, or is the startup process.
 */
static PassedFile
look_up_passed(const RelFileLocator *locator)
{
	const PassedFile *entry = hash_search(passed_files, locator, HASH_FIND, NULL);
	PassedFile	result = {*locator, shared->any.change, 0};

	Assert(LWLockHeldByMe(UndoHorizonLock) || InRecovery);

	if (entry != NULL)
	{
		result.change = Max(result.change, entry->change);
		result.lost = Max(result.lost, entry->lost);
	}
	return result;
}

/*
 * The same with no lock held.  The last answer serves until something is
 * published.
 */
static PassedFile
get_passed(const RelFileLocator *locator)
{
	static PassedFile known;
	static uint64 known_generation;

	if (known_generation != pg_atomic_read_u64(&shared->generation) || !RelFileLocatorEquals(known.locator, *locator))
	{
		LWLockAcquire(UndoHorizonLock, LW_SHARED);
		known = look_up_passed(locator);
		known_generation = pg_atomic_read_u64(&shared->generation);
		LWLockRelease(UndoHorizonLock);
	}
	return known;
}

/*
 * Let readers know that a change to a file, or with NULL to any, has been
 * passed, and which one has left no trace.  Returns false if there is no room
 * for the latter.  Takes UndoHorizonLock.
 */
static bool
publish_passed(const RelFileLocator *locator, uint64 change, uint64 lost)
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
		complete = lost == 0;
		lost = 0;
	}
	else if (!found)
		entry->change = entry->lost = 0;

	entry->change = Max(entry->change, change);
	entry->lost = Max(entry->lost, lost);
	pg_atomic_monotonic_advance_u64(&shared->newest, change);
	pg_atomic_fetch_add_u64(&shared->generation, 1);
	LWLockRelease(UndoHorizonLock);
	return complete;
}

/*
 * Test a standby's snapshot against a file, after reading from that or its
 * indexes.  Fails if rows or index entries that it sees may be gone.  Returns
 * false if rows that it misses may be marked as visible to all.
 *
 * The caller may have a client's pages locked.  This may take UndoHorizonLock.
 */
bool
UndoCheckStandbyFile(const RelFileLocator *locator, TransactionId xmin)
{
	uint64		oldest_missed = xmin_if_passed(xmin);
	PassedFile	file;

	if (likely(oldest_missed == 0))
		return true;
	file = get_passed(locator);
	if (file.change < oldest_missed)
		return true;

	/* A promoted server cleans up by the horizon, and replays no word of it. */
	if (file.lost >= oldest_missed || (oldest_missed < UndoHorizon().value && !RecoveryInProgress()))
		UndoReportConflict();
	return false;
}

/*
 * A client's table_check_snapshot(): UndoCheckSnapshot(), and then
 * UndoCheckStandbyFile() for this process's oldest snapshot, with its locking
 * and result.
 */
bool
UndoCheckRelation(Relation rel)
{
	UndoCheckSnapshot();
	return UndoCheckStandbyFile(&rel->rd_locator, MyProc->xmin);
}

/*
 * Tell standbys that a table, or its copy in a new file, or an index of it, is
 * about to lose the traces of changes of some kind, and of graver ones.  These
 * are below the horizon, or below a cutoff if that is valid.  "locator" names
 * the table's file or the copy.
 *
 * Since the horizon rises, call this after deciding what goes, and before
 * standbys can find it gone.  The caller may have a client's pages locked, but
 * must not be building a WAL record.
 */
void
UndoLogCleanup(Relation rel, const RelFileLocator *locator, UndoChangeKind kind, FullTransactionId cutoff)
{
	static xl_undo_cleanup logged[MAX_LOGGED_CLEANUPS];
	xl_undo_cleanup *last = &logged[locator->relNumber % MAX_LOGGED_CLEANUPS];
	xl_undo_cleanup xlrec = {FullTransactionIdNewer(cutoff, UndoHorizon()), *locator, rel->rd_locator, kind};

	/* Snapshots from before our promotion must hear of a copy too. */
	if (!RelFileLocatorEquals(*locator, rel->rd_locator) && pg_atomic_read_u64(&shared->newest) != 0)
	{
		PassedFile	source = get_passed(&rel->rd_locator);

		if (source.change >= widen(GetOldestNonRemovableDataTransactionId(), xlrec.cutoff.value))
			(void) publish_passed(locator, source.change, source.lost);
	}

	if (!XLogStandbyInfoActive() || !RelationNeedsWAL(rel) || RecoveryInProgress())
		return;
	if (RelFileLocatorEquals(last->locator, *locator) && RelFileLocatorEquals(xlrec.source, *locator) &&
		last->kind <= kind && FullTransactionIdFollowsOrEquals(last->cutoff, xlrec.cutoff))
		return;
	XLogBeginInsert();
	XLogRegisterData(&xlrec, SizeOfUndoCleanup);
	XLogInsert(RM_UNDO_ID, XLOG_UNDO_CLEANUP);
	*last = xlrec;
}

/*
 * UndoLogCleanup() for the usual case: index entries, line pointers or pages
 * go from the table's own file.
 */
void
UndoLogRemoval(Relation rel, FullTransactionId cutoff)
{
	UndoLogCleanup(rel, &rel->rd_locator, UNDO_CHANGE_REMOVAL, cutoff);
}

/*
 * Set up replay's private state.  Call this before any WAL is replayed, when
 * the next xid is that of the checkpoint.  Takes XidGenLock.
 */
void
UndoStartReplay(void)
{
	HASHCTL		info = {.keysize = sizeof(RelFileLocator),.entrysize = sizeof(ChangedFile)};

	changed_files = hash_create("Undo Changed Files", 64, &info, HASH_ELEM | HASH_BLOBS);
	overdue = MemoryContextAllocZero(TopMemoryContext, MaxBackends * sizeof(LocalTransactionId));
	newest_unseen = ReadNextFullTransactionId().value - 1;
}

static inline void
extend_range(XidRange *range, XidRange more)
{
	if (more.newest == 0)
		return;
	range->oldest = range->newest == 0 ? more.oldest : Min(range->oldest, more.oldest);
	range->newest = Max(range->newest, more.newest);
}

/* The newest xid of a range that is below a cutoff, or 0. */
static inline uint64
newest_below(XidRange range, uint64 cutoff)
{
	return range.oldest < cutoff ? Min(range.newest, cutoff - 1) : 0;
}

/* The same, and take those xids out of the range. */
static uint64
take_below(XidRange *range, uint64 cutoff)
{
	uint64		result = newest_below(*range, cutoff);

	range->oldest = Max(range->oldest, cutoff);
	if (range->oldest > range->newest)
		range->newest = 0;
	return result;
}

/* Find or make a file's entry in changed_files. */
static ChangedFile *
get_changed(const RelFileLocator *locator)
{
	bool		found;

	if (last_changed != NULL && RelFileLocatorEquals(last_changed->locator, *locator))
		return last_changed;
	last_changed = hash_search(changed_files, locator, HASH_ENTER, &found);
	if (!found)
		*last_changed = (ChangedFile)
	{
		*locator
	};
	return last_changed;
}

/*
 * Put the recent writers below a cutoff in the ranges, unless they have
 * aborted.
 */
static void
fold_writers(ChangedFile *file, uint64 cutoff)
{
	for (int i = file->nrecent - 1; i >= 0; i--)
	{
		Writer		writer = file->recent[i];
		XidRange	range = {writer.xid, writer.xid};

		if (writer.xid >= cutoff)
			continue;
		file->recent[i] = file->recent[--file->nrecent];
		if (TransactionIdDidAbort((TransactionId) writer.xid))
			continue;
		for (int kind = 0; kind <= writer.kind; kind++)
			extend_range(&file->pending[kind], range);
	}
}

/* The newest xid with a removal in the file that has not been passed, or 0. */
static uint64
newest_removal(const ChangedFile *file)
{
	uint64		result = file->pending[UNDO_CHANGE_REMOVAL].newest;

	for (int i = 0; i < file->nrecent; i++)
	{
		if (file->recent[i].kind == UNDO_CHANGE_REMOVAL)
			result = Max(result, file->recent[i].xid);
	}
	return result;
}

/*
 * A client calls this as a standby replays a change that has undo.  It only
 * takes note, and waits for no reader.
 */
void
UndoReplayChange(const RelFileLocator *locator, FullTransactionId xid, UndoChangeKind kind)
{
	ChangedFile *file = get_changed(locator);
	uint64		oldest = PG_UINT64_MAX;

	Assert(InRecovery);

	/*
	 * Once the horizon passes this change, all earlier ones to its row count
	 * as passed, even those by later xids.  So it answers for their removals.
	 */
	if (kind == UNDO_CHANGE_OVERWRITE && newest_removal(file) > xid.value)
		kind = UNDO_CHANGE_REMOVAL;

	for (int i = 0; i < file->nrecent; i++)
	{
		if (file->recent[i].xid == xid.value)
		{
			file->recent[i].kind = Max(file->recent[i].kind, kind);
			return;
		}
		oldest = Min(oldest, file->recent[i].xid);
	}
	if (file->nrecent == MAX_RECENT_WRITERS)
		fold_writers(file, oldest + 1);
	Assert(file->nrecent < MAX_RECENT_WRITERS);
	file->recent[file->nrecent].xid = xid.value;
	file->recent[file->nrecent++].kind = kind;
}

/*
 * Wait, for as long as the standby's delay allows, for those in a database who
 * read one of some files and may miss this xid.  Each gets that time once.
 */
static void
delay_for_readers(Oid database, uint64 files, uint64 xid)
{
	VirtualTransactionId *vxids = GetConflictingVirtualXIDs((TransactionId) xid, database);
	int			count = 0;

	for (int i = 0; VirtualTransactionIdIsValid(vxids[i]); i++)
	{
		ProcNumber	number = vxids[i].procNumber;
		LocalTransactionId lxid = vxids[i].localTransactionId;

		if (number < MaxBackends && overdue[number] != lxid &&
			pg_atomic_read_u32(&UndoShared->backends[number].reader) == lxid &&
			(pg_atomic_read_u64(&UndoShared->backends[number].files) & files) != 0)
		{
			overdue[number] = lxid;
			vxids[count++] = vxids[i];
		}
	}
	SetInvalidVirtualTransactionId(vxids[count]);
	DelayRecoveryForSnapshots(vxids);
}

/* No snapshot on this standby misses an xid below the result, or ever will. */
static uint64
oldest_missed_by_any(void)
{
	uint64		next = ReadNextFullTransactionId().value;

	return InHotStandby ? widen(GetOldestNonRemovableDataTransactionId(), next) : next;
}

/* Drop the entries of passed_files that no snapshot can need. */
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

/*
 * Take a file's changes below the horizon out of its ranges, and publish them.
 */
static void
pass_changes(ChangedFile *file, uint64 oldest_missed, bool wait)
{
	uint64		newest[UNDO_CHANGE_KINDS];

	fold_writers(file, replayed_horizon);
	for (int kind = 0; kind < UNDO_CHANGE_KINDS; kind++)
	{
		newest[kind] = take_below(&file->pending[kind], replayed_horizon);
		file->passed[kind] = Max(file->passed[kind], newest[kind]);
	}
	if (newest[UNDO_CHANGE_ANY] < oldest_missed)
		return;

	/* Heap would not hold up replay for new rows until they are vacuumed. */
	if (wait && newest[UNDO_CHANGE_OVERWRITE] >= oldest_missed)
		delay_for_readers(file->locator.dbOid, ALL_FILES, newest[UNDO_CHANGE_OVERWRITE]);
	if (wait)
		delay_for_readers(file->locator.dbOid, file_bit(&file->locator), newest[UNDO_CHANGE_ANY]);
	(void) publish_passed(&file->locator, newest[UNDO_CHANGE_ANY], 0);
}

/*
 * Tell a standby's readers which changes a new horizon passes.  Call this
 * before replaying any control page; if its horizon is not new, nothing
 * happens.  "forced" is for XLOG_UNDO_FORCE.
 *
 * This may wait for readers, so no page may be locked.
 */
void
UndoReplayHorizon(const UndoControlData *control, bool forced)
{
	FullTransactionId horizon = control->horizon;
	uint64		previous = replayed_horizon;
	HASH_SEQ_STATUS scan;
	ChangedFile *file;
	uint64		oldest_missed;
	uint64		xid;

	Assert(InRecovery && !HoldsPageLock(NULL));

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

	xid = Min(newest_unseen, horizon.value - 1);
	if (xid >= Max(oldest_missed, previous))
	{
		if (!forced)
			delay_for_readers(InvalidOid, ALL_FILES, xid);
		(void) publish_passed(NULL, xid, 0);
	}
	if (newest_unseen < oldest_missed)
		newest_unseen = 0;

	last_changed = NULL;
	hash_seq_init(&scan, changed_files);
	while ((file = hash_seq_search(&scan)) != NULL)
	{
		pass_changes(file, oldest_missed, !forced);
		if (file->nrecent == 0 && file->pending[UNDO_CHANGE_ANY].newest == 0 &&
			Max(file->passed[UNDO_CHANGE_ANY], file->cancelled) < oldest_missed)
			(void) hash_search(changed_files, &file->locator, HASH_REMOVE, NULL);
	}
}

/* The newest of a file's changes of some kind that is below a cutoff, or 0. */
static uint64
newest_change(const ChangedFile *file, UndoChangeKind kind, uint64 cutoff)
{
	uint64		result = Max(file->passed[kind], newest_below(file->pending[kind], cutoff));

	return Max(result, Min(newest_unseen, cutoff - 1));
}

/*
 * Give a copy its source's changes.  Those that it cannot keep become
 * removals.
 */
static void
inherit_changes(ChangedFile *copy, ChangedFile *source, UndoChangeKind not_kept)
{
	fold_writers(source, PG_UINT64_MAX);
	for (int kind = 0; kind < UNDO_CHANGE_KINDS; kind++)
	{
		int			from = Min(kind, (int) not_kept);

		extend_range(&copy->pending[kind], source->pending[from]);
		copy->passed[kind] = Max(copy->passed[kind], source->passed[from]);
	}
}

/*
 * Tell a standby's readers what a cleanup takes away.  Call this before
 * replaying what UndoLogCleanup() has announced, or a client's record that
 * means the same.  "source" differs if the file is a copy.
 *
 * This may wait for readers or cancel them, so no page may be locked.
 */
void
UndoReplayCleanup(const RelFileLocator *locator, const RelFileLocator *source, UndoChangeKind kind,
				  FullTransactionId cutoff)
{
	uint64		limit = FullTransactionIdNewer(cutoff, UndoHorizon()).value;
	ChangedFile *file = get_changed(locator);
	PassedFile	known = look_up_passed(locator);
	PassedFile	now = look_up_passed(source);

	Assert(InRecovery && !HoldsPageLock(NULL));

	if (!RelFileLocatorEquals(*locator, *source))
		inherit_changes(file, get_changed(source), kind);

	/* The changes stay pending, since the horizon takes more of them away. */
	fold_writers(file, limit);
	if (newest_change(file, kind, limit) > file->cancelled)
		now.lost = Max(now.lost, newest_change(file, kind, limit));
	now.change = Max(now.change, newest_change(file, UNDO_CHANGE_ANY, limit));
	if ((now.lost <= known.lost && now.change <= known.change) || now.change < oldest_missed_by_any())
		return;

	/*
	 * An older transaction in another database keeps the xmin of new
	 * snapshots down too.  They must not fail, so deal with the present ones
	 * as heap does.
	 */
	if (now.lost < widen(GetRecoverySnapshotXmin(), limit))
	{
		/* Those whom the primary has given up get no time. */
		if (now.lost > known.lost && now.lost >= pg_atomic_read_u64(&UndoShared->ignored_below))
			delay_for_readers(locator->dbOid, ALL_FILES, now.lost);
		if (publish_passed(locator, now.change, now.lost))
			return;
	}
	ResolveRecoveryConflictWithSnapshotFullXid(FullTransactionIdFromU64(now.lost), false, *locator);
	file->cancelled = now.lost;
	(void) publish_passed(locator, now.change, 0);
}
