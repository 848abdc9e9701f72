/*-------------------------------------------------------------------------
 *
 * undo_recovery.c
 *	  Setting up the undo layer, and replaying its own WAL records.
 *
 * A server that starts calls UndoShmemInit(), StartupUndo(), undo_redo() for
 * each record, UndoResetUnlogged() if there was a recovery, and last
 * UndoEndOfRecovery().  A cluster that PostgreSQL's initdb made has no undo until
 * UndoEnable().
 *
 * IDENTIFICATION
 *	  src/backend/access/undo/undo_recovery.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <unistd.h>

#include "access/bufmask.h"
#include "access/twophase.h"
#include "access/undo_horizon.h"
#include "access/xlog.h"
#include "access/xlogutils.h"
#include "catalog/pg_tablespace_d.h"
#include "miscadmin.h"
#include "storage/bufmgr.h"
#include "storage/fd.h"
#include "storage/proc.h"
#include "storage/procarray.h"
#include "storage/shmem.h"
#include "utils/injection_point.h"

/* The control page's LSN, while the only sample is the one taken from it. */
static XLogRecPtr sampled_lsn = InvalidXLogRecPtr;

static const char *const lock_names[] = UNDO_LOCK_NAMES;

#define LOCKS_SIZE	(lengthof(lock_names) * sizeof(LWLockPadded))

static Size
shared_data_size(void)
{
	return CACHELINEALIGN(add_size(offsetof(UndoSharedData, backends),
								   mul_size(MaxBackends, sizeof(UndoBackend))));
}

/* There is one for each PGPROC. */
static int
count_usages(void)
{
	return MaxBackends + NUM_AUXILIARY_PROCS + max_prepared_xacts;
}

static Size
size_with_usages(void)
{
	return add_size(shared_data_size(), mul_size(count_usages(), sizeof(UndoUsagePadded)));
}

/* The shared memory that the whole undo layer needs. */
Size
UndoShmemSize(void)
{
	return add_size(add_size(LOCKS_SIZE, size_with_usages()), add_size(UndoStandbyShmemSize(), UndoSummaryShmemSize()));
}

static void
init_locks(void)
{
	bool		found;

	UndoLocks = ShmemInitStruct("Undo Locks", LOCKS_SIZE, &found);
	for (int i = 0; i < lengthof(lock_names); i++)
	{
		if (!found)
			LWLockInitialize(&UndoLocks[i].lock, LWLockNewTrancheId());
		LWLockRegisterTranche(UndoLocks[i].lock.tranche, lock_names[i]);
	}
}

/*
 * Create that memory, or attach to it.  The control data and the horizons stay
 * zero until StartupUndo().
 */
void
UndoShmemInit(void)
{
	bool		found;

	init_locks();
	UndoStandbyShmemInit();
	UndoSummaryShmemInit();
	UndoShared = ShmemInitStruct("Undo Data", size_with_usages(), &found);
	UndoUsages = (UndoUsagePadded *) ((char *) UndoShared + shared_data_size());
	UndoForcedHorizon = &UndoShared->forced_horizon;
	if (found)
		return;

	memset(UndoShared, 0, size_with_usages());
	pg_atomic_init_u64(&UndoShared->horizon, 0);
	pg_atomic_init_u64(&UndoShared->discard_horizon, 0);
	pg_atomic_init_u64(&UndoShared->crash_record_lsn, InvalidXLogRecPtr);
	pg_atomic_init_u64(&UndoShared->newest_writer, 0);
	pg_atomic_init_u32(&UndoShared->closings, 0);
	pg_atomic_init_u32(&UndoShared->file_removers, 0);
	pg_atomic_init_u64(&UndoShared->file_removals, 0);
	pg_atomic_init_u64(&UndoShared->forced_horizon, 0);
	pg_atomic_init_u64(&UndoShared->ignored_below, 0);
	pg_atomic_init_u64(&UndoShared->readers_given_up, 0);
	pg_atomic_init_u32(&UndoShared->closed_files, 0);
	pg_atomic_init_u32(&UndoShared->warned_files, 0);
	pg_atomic_init_u32(&UndoShared->retained_files, 0);
	pg_atomic_init_u32(&UndoShared->disks_filled, 0);
	pg_atomic_init_u32(&UndoShared->databases_dropped, 0);
	pg_atomic_init_u64(&UndoShared->past_from, (uint64) DT_NOEND);
	pg_atomic_init_u64(&UndoShared->clock, 0);
	pg_atomic_init_u64(&UndoShared->round_begun, 0);
	pg_atomic_init_u64(&UndoShared->round_ended, 0);
	ConditionVariableInit(&UndoShared->discard_progress);
	UndoShared->discarder = INVALID_PROC_NUMBER;
	UndoShared->launcher = INVALID_PROC_NUMBER;
	UndoShared->search.worker = INVALID_PROC_NUMBER;

	/* Nobody knows yet which transactions were left unfinished. */
	UndoShared->searches_wanted = 1;
	pg_atomic_init_u32(&UndoShared->unfinished, 1);

	for (int i = 0; i < MaxBackends; i++)
	{
		pg_atomic_init_u64(&UndoShared->backends[i].aborting, 0);
		pg_atomic_init_u32(&UndoShared->backends[i].reader, 0);
		pg_atomic_init_u64(&UndoShared->backends[i].files, 0);
		for (int j = 0; j < UNDO_PERSISTENCES; j++)
			pg_atomic_init_u64(&UndoShared->backends[i].pool[j].newest, 0);
	}
	for (int i = 0; i < count_usages(); i++)
	{
		pg_atomic_init_u64(&UndoUsageOf(i)->xid, 0);
		pg_atomic_init_u64(&UndoUsageOf(i)->written, 0);
	}
}

/*
 * Load the control page, before any WAL is replayed and with no lock held.  If
 * the page is damaged, control_valid stays false until replay brings another.
 */
void
StartupUndo(void)
{
	RelPathStr	path = relpathperm(UndoControlLocator, MAIN_FORKNUM);
	PGAlignedBlock page;
	const UndoPageOpaque *opaque = (UndoPageOpaque *) (page.data + UNDO_PAGE_END);
	ssize_t		length = -1;
	int			fd;

	UndoStartReplay();
	UndoRestoreClock();

	UndoShared->enabled = ClusterIsExtended();

	/*
	 * Race: a backup that spans UndoEnable() may have the new pg_control and
	 * not the file.  Its WAL brings that.
	 */
	fd = OpenTransientFile(path.str, O_RDONLY | PG_BINARY);
	if (fd < 0 && errno == ENOENT && (InRecovery || !UndoShared->enabled))
		return;
	if (fd >= 0)
		length = read(fd, page.data, BLCKSZ);
	if (length < 0 || CloseTransientFile(fd) != 0)
		ereport(FATAL,
				errcode_for_file_access(),
				errmsg("could not read undo control file \"%s\": %m", path.str));

	/* Replay mends a torn page; UndoEndOfRecovery() checks that it did. */
	if (length != BLCKSZ || opaque->magic != UNDO_PAGE_MAGIC)
		return;

	/* The page is enough: pg_resetwal may have made pg_control anew. */
	UndoShared->enabled = true;
	if (opaque->version != UNDO_FORMAT_VERSION)
		ereport(FATAL,
				errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("undo has format version %d, but this server supports version %d",
					   opaque->version, UNDO_FORMAT_VERSION),
				errhint("Start the cluster with the release that wrote it."));
	if (!PageIsVerified(page.data, 0, PIV_LOG_LOG, NULL))
		return;
	UndoInstallControl((UndoControlData *) PageGetContents(page.data));

	/* A standby may replay no other before its first reader starts. */
	UndoTakeSample();
	sampled_lsn = PageGetLSN(page.data);
}

/*
 * Give the cluster undo, unless it has that.  From then on PostgreSQL's own server
 * refuses it, and stops at this point of its WAL.
 *
 * Two processes must not do this at once.  No lock is held on entry or on return.
 * After a crash in between, either the WAL record is there and its replay does
 * the rest, or there is an empty file, which means nothing.
 */
void
UndoEnable(void)
{
	UndoControlData control = {.next_sequence = 1,.tablespaces = {DEFAULTTABLESPACE_OID}};
	SMgrRelation file = smgropen(UndoControlLocator, INVALID_PROC_NUMBER);
	TransactionId oldest;
	XLogRecPtr	lsn;

	if (UndoIsEnabled())
		return;

	/* With isRedo, this accepts the file that an earlier attempt has left. */
	smgrcreate(file, MAIN_FORKNUM, true);
	if (smgrnblocks(file, MAIN_FORKNUM) == 0)
		smgrzeroextend(file, MAIN_FORKNUM, 0, 1, false);
	INJECTION_POINT("undo-enable-file-made", NULL);

	/* A transaction that is running now may yet write undo. */
	oldest = GetOldestTransactionIdConsideredRunning();
	control.horizon = FullTransactionIdFromAllowableAt(ReadNextFullTransactionId(), oldest);
	control.discard_horizon = control.horizon;

	/* No table has had a past so far, so none is missing. */
	control.past_from = undo_retention > 0 ? DT_NOBEGIN : DT_NOEND;
	UndoShared->keeps_past = undo_retention > 0;

	LWLockAcquire(UndoHorizonLock, LW_EXCLUSIVE);
	LWLockAcquire(UndoControlLock, LW_EXCLUSIVE);
	UndoWriteControl(XLOG_UNDO_CONTROL, &control, &lsn);

	/* The record is out, so we must not leave it at that. */
	START_CRIT_SECTION();
	XLogFlush(lsn);
	UndoShared->control = control;
	UndoShared->control_valid = true;
	pg_atomic_write_u64(&UndoShared->past_from, (uint64) control.past_from);
	LWLockRelease(UndoControlLock);
	UndoPublishHorizon(&control);
	LWLockRelease(UndoHorizonLock);
	ExtendCluster();
	pg_write_barrier();
	UndoShared->enabled = true;
	END_CRIT_SECTION();

	UndoTakeSample();
}

/* There is no undo, so there is nothing to search for. */
static void
cancel_first_search(void)
{
	Assert(pg_atomic_read_u32(&UndoShared->unfinished) == 1);
	UndoShared->searches_done = UndoShared->searches_wanted;
	pg_atomic_fetch_sub_u32(&UndoShared->unfinished, 1);
}

/*
 * Keep what UndoWasInterrupted() needs, in case the server stops again before
 * these transactions have been seen to.  An earlier range that is still needed
 * is not widened over a gap, since no recovery vouches for that.
 */
static void
remember_replayed(UndoControlData *control, FullTransactionId from, FullTransactionId to)
{
	if (!FullTransactionIdPrecedes(from, to))
		return;
	if (FullTransactionIdPrecedesOrEquals(control->replayed_to, control->horizon))
		control->replayed_from = from;
	else if (FullTransactionIdPrecedes(control->replayed_to, from))
		return;
	control->replayed_from.value = Min(control->replayed_from.value, from.value);
	control->replayed_to = to;
}

/*
 * Get ready for transactions that write.  Every start calls this, once WAL can
 * be written and before anyone else writes any, with no lock held.
 *
 * "oldest_replayed" is the oldest transaction that was running at the
 * checkpoint from which we started, if that is known.  "oldest_prepared" is
 * the oldest prepared one, or else the next xid.
 */
void
UndoEndOfRecovery(TransactionId oldest_replayed, TransactionId oldest_prepared)
{
	FullTransactionId next = ReadNextFullTransactionId();
	UndoControlData control = UndoShared->control;
	UndoSegment *segments;
	int			count;
	bool		has_undo;

	Assert(AmStartupProcess() || !IsUnderPostmaster);

	if (!UndoIsEnabled())
	{
		cancel_first_search();
		return;
	}
	if (!UndoShared->control_valid)
		ereport(FATAL,
				errcode(ERRCODE_DATA_CORRUPTED),
				errmsg("undo control file \"%s\" is missing or damaged",
					   relpathperm(UndoControlLocator, MAIN_FORKNUM).str),
				errhint("Restore the cluster from a backup."));

	ExtendCluster();
	if (TransactionIdIsValid(oldest_replayed))
		UndoShared->oldest_replayed = FullTransactionIdFromAllowableAt(next, oldest_replayed);

	segments = UndoListSegments(&count);
	pfree(segments);
	has_undo = count > 0 || UndoInventoryHas(NULL);
	UndoCorrectClosedFiles(count);
	UndoTakeSample();

	/*
	 * pg_upgrade brings tables without their undo, and xid counters that have
	 * nothing to do with our horizons.  It starts the old cluster too, which
	 * may have work pending.
	 */
	if (IsBinaryUpgrade && !has_undo)
		control.horizon = control.discard_horizon =
			FullTransactionIdFromAllowableAt(next, oldest_prepared);

	if (has_undo)
		remember_replayed(&control, UndoShared->oldest_replayed, next);

	/* pg_resetwal may have moved the counters either way. */
	if (FullTransactionIdPrecedes(next, control.horizon))
		control.past_from = DT_NOEND;
	control.horizon = FullTransactionIdNewer(control.horizon,
											 FullTransactionIdFromAllowableAt(next, TransamVariables->oldestXid));
	control.horizon.value = Min(control.horizon.value, next.value);
	control.discard_horizon.value = Min(control.discard_horizon.value, next.value);

	if (memcmp(&control, &UndoShared->control, sizeof(control)) != 0)
	{
		XLogRecPtr	lsn;

		UndoWriteControl(XLOG_UNDO_HORIZON, &control, &lsn);
		XLogFlush(lsn);
		UndoInstallControl(&control);
	}

	UndoFollowRetention();
	if (!has_undo)
		cancel_first_search();
	else if (control.flags & UNDO_XIDS_STORED)
		UndoNoteWriter(next);
}

/* Restore the control page and the shared copy. */
static void
redo_control_page(XLogReaderState *record)
{
	UndoControlData control;
	Buffer		buffer = XLogInitBufferForRedo(record, 0);

	memcpy(&control, XLogRecGetData(record), sizeof(control));
	UndoFillControlPage(BufferGetPage(buffer), &control);
	PageSetLSN(BufferGetPage(buffer), record->EndRecPtr);
	MarkBufferDirty(buffer);
	UnlockReleaseBuffer(buffer);

	/* The page that we started from was ahead of the checkpoint's next xid. */
	if (record->EndRecPtr <= sampled_lsn)
		UndoForgetSamples();
	sampled_lsn = InvalidXLogRecPtr;

	UndoInstallControl(&control);
	UndoTakeSample();
}

static void
redo_control(XLogReaderState *record, bool forced)
{
	const UndoControlData *control = (UndoControlData *) XLogRecGetData(record);

	if (standbyState != STANDBY_DISABLED)
		UndoReplayHorizon(control, forced);
	redo_control_page(record);

	/* This is UndoEnable()'s record.  Recovery must not end before it again. */
	if (unlikely(!ClusterIsExtended()))
	{
		XLogFlush(record->EndRecPtr);
		ExtendCluster();
		UndoShared->enabled = true;
	}
}

static void
redo_link(XLogReaderState *record)
{
	const xl_undo_link *xlrec = (xl_undo_link *) XLogRecGetData(record);
	UndoRecordHeader header = {.xid = xlrec->xid,.length = sizeof(UndoPtr),
	.rmid = RM_UNDO_ID,.flags = UNDO_NO_ROLLBACK};

	UndoRedoAppend(record, 0, xlrec->address, &header, &xlrec->previous);
}

static void
redo_own(XLogReaderState *record)
{
	const xl_undo_own *xlrec = (xl_undo_own *) XLogRecGetData(record);
	UndoRecordHeader header = {xlrec->xid, xlrec->locator, RM_UNDO_ID, UNDO_NO_ROLLBACK, XLogRecGetDataLen(record) - sizeof(xl_undo_own), xlrec->type};

	UndoRedoAppend(record, 0, xlrec->address, &header, xlrec + 1);
}

/*
 * Replay one of the undo layer's own records; clients replay their appends.
 * On a standby, a horizon or a cleanup may wait for readers.
 */
void
undo_redo(XLogReaderState *record)
{
	uint8		info = XLogRecGetInfo(record) & ~XLR_INFO_MASK;
	const xl_undo_cleanup *cleanup = (xl_undo_cleanup *) XLogRecGetData(record);

	switch (info)
	{
		case XLOG_UNDO_HORIZON:
		case XLOG_UNDO_CREATE:
		case XLOG_UNDO_CONTROL:
		case XLOG_UNDO_CLOCK:
		case XLOG_UNDO_FORCE:
			redo_control(record, info == XLOG_UNDO_FORCE);
			break;
		case XLOG_UNDO_LINK:
			redo_link(record);
			break;
		case XLOG_UNDO_OWN:
			redo_own(record);
			break;
		case XLOG_UNDO_DROP:
			/* The horizon that allows this must survive a restart. */
			XLogFlush(record->EndRecPtr);
			UndoRemoveFiles((RelFileLocator *) XLogRecGetData(record),
							(int) (XLogRecGetDataLen(record) / sizeof(RelFileLocator)),
							true);
			break;
		case XLOG_UNDO_ABORTED:
			UndoMarkAborted(*(FullTransactionId *) XLogRecGetData(record));
			break;
		case XLOG_UNDO_CLEANUP:
			if (standbyState != STANDBY_DISABLED)
				UndoReplayCleanup(&cleanup->locator, &cleanup->source, cleanup->kind, cleanup->cutoff);
			break;
		default:
			elog(PANIC, "undo_redo: unknown op code %u", info);
	}
}

/* For wal_consistency_checking.  Undo pages have no hint bits to mask. */
void
undo_mask(char *pagedata, BlockNumber blkno)
{
	mask_page_lsn_and_checksum(pagedata);
	mask_unused_space(pagedata);
}
