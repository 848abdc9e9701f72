/*-------------------------------------------------------------------------
 *
 * undo_recovery.c
 *	  Setting up the undo layer, and replaying its own WAL records.
 *
 * A server that starts calls UndoShmemInit(), StartupUndo(), undo_redo() for
 * each record, UndoResetUnlogged() if there was a recovery, and last
 * UndoEndOfRecovery().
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
#include "storage/shmem.h"

/* The control page's LSN, while the only sample is the one taken from it. */
static XLogRecPtr sampled_lsn = InvalidXLogRecPtr;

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
	return add_size(size_with_usages(), UndoStandbyShmemSize());
}

/*
 * Create that memory, or attach to it.  The control data and the horizons stay
 * zero until StartupUndo().
 */
void
UndoShmemInit(void)
{
	bool		found;

	UndoStandbyShmemInit();
	UndoShared = ShmemInitStruct("Undo Data", size_with_usages(), &found);
	UndoUsages = (UndoUsagePadded *) ((char *) UndoShared + shared_data_size());
	UndoForcedHorizon = &UndoShared->forced_horizon;
	if (found)
		return;

	memset(UndoShared, 0, size_with_usages());
	pg_atomic_init_u64(&UndoShared->horizon, 0);
	pg_atomic_init_u64(&UndoShared->discard_horizon, 0);
	pg_atomic_init_u64(&UndoShared->newest_writer, 0);
	pg_atomic_init_u32(&UndoShared->closings, 0);
	pg_atomic_init_u32(&UndoShared->file_removers, 0);
	pg_atomic_init_u64(&UndoShared->file_removals, 0);
	pg_atomic_init_u64(&UndoShared->forced_horizon, 0);
	pg_atomic_init_u64(&UndoShared->ignored_below, 0);
	pg_atomic_init_u64(&UndoShared->readers_given_up, 0);
	pg_atomic_init_u32(&UndoShared->closed_files, 0);
	pg_atomic_init_u32(&UndoShared->warned_files, 0);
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
 * Create the undo directory and the control file, for initdb.  This uses no
 * buffers, locks or WAL.
 */
void
BootStrapUndo(void)
{
	UndoControlData control = {
		.next_sequence = 1,
		.horizon = FirstNormalFullTransactionId,
		.discard_horizon = FirstNormalFullTransactionId,
		.flags = UNDO_FORMAT_2,
		.tablespaces = {DEFAULTTABLESPACE_OID},
	};
	char	   *directory = GetDatabasePath(UndoDbOid, DEFAULTTABLESPACE_OID);
	RelPathStr	path = relpathperm(UndoControlLocator, MAIN_FORKNUM);
	PGAlignedBlock page;
	int			fd;

	if (MakePGDirectory(directory) < 0)
		ereport(FATAL,
				errcode_for_file_access(),
				errmsg("could not create directory \"%s\": %m", directory));

	UndoFillControlPage(page.data, &control);
	PageSetChecksumInplace(page.data, 0);

	/* initdb syncs the data directory when it is done. */
	errno = 0;
	fd = OpenTransientFile(path.str, O_WRONLY | O_CREAT | O_EXCL | PG_BINARY);
	if (fd < 0 || write(fd, page.data, BLCKSZ) != BLCKSZ ||
		CloseTransientFile(fd) != 0)
	{
		if (errno == 0)
			errno = ENOSPC;
		ereport(FATAL,
				errcode_for_file_access(),
				errmsg("could not write file \"%s\": %m", path.str));
	}
	pfree(directory);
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

	fd = OpenTransientFile(path.str, O_RDONLY | PG_BINARY);
	if (fd >= 0)
		length = read(fd, page.data, BLCKSZ);
	if (length < 0 || CloseTransientFile(fd) != 0)
		ereport(FATAL,
				errcode_for_file_access(),
				errmsg("could not read undo control file \"%s\": %m", path.str));

	/* Replay mends a torn page; UndoEndOfRecovery() checks that it did. */
	if (length != BLCKSZ || opaque->magic != UNDO_PAGE_MAGIC)
		return;
	if (!UndoFormatIsKnown(opaque->version))
		ereport(FATAL,
				errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("undo has format version %d, but this server supports versions up to %d",
					   opaque->version, UNDO_FORMAT_VERSION),
				errhint("Start the cluster with the release that wrote it, or a later one."));
	if (!PageIsVerified(page.data, 0, PIV_LOG_LOG, NULL))
		return;
	UndoInstallControl((UndoControlData *) PageGetContents(page.data));

	/* A standby may replay no other before its first reader starts. */
	UndoTakeSample();
	sampled_lsn = PageGetLSN(page.data);
}

/*
 * Before anything is written that a server of format 1 would misread, see to it
 * that one neither starts here nor replays beyond this point.
 */
static void
upgrade_format(UndoControlData *control)
{
	XLogRecPtr	lsn;
	Buffer		buffer;

	control->flags |= UNDO_FORMAT_2;
	UndoWriteControl(XLOG_UNDO_UPGRADE, control, &lsn);
	UndoInstallControl(control);

	buffer = ReadBufferWithoutRelcache(UndoControlLocator, MAIN_FORKNUM, 0, RBM_NORMAL, NULL, true);
	LockBuffer(buffer, BUFFER_LOCK_SHARE);
	FlushOneBuffer(buffer);
	UnlockReleaseBuffer(buffer);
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

	if (!UndoShared->control_valid)
		ereport(FATAL,
				errcode(ERRCODE_DATA_CORRUPTED),
				errmsg("undo control file \"%s\" is damaged",
					   relpathperm(UndoControlLocator, MAIN_FORKNUM).str),
				errhint("Restore the cluster from a backup."));

	if (!(control.flags & UNDO_FORMAT_2))
		upgrade_format(&control);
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

	if (has_undo)
	{
		if (control.flags & UNDO_XIDS_STORED)
			UndoNoteWriter(next);
	}
	else
	{
		/* No undo, so nothing to search for. */
		Assert(pg_atomic_read_u32(&UndoShared->unfinished) == 1);
		UndoShared->searches_done = UndoShared->searches_wanted;
		pg_atomic_fetch_sub_u32(&UndoShared->unfinished, 1);
	}
}

/* Restore the control page and the shared copy.  Format 1 logs less of it. */
static void
redo_control_page(XLogReaderState *record)
{
	UndoControlData control = {0};
	Buffer		buffer = XLogInitBufferForRedo(record, 0);

	memcpy(&control, XLogRecGetData(record), Min(XLogRecGetDataLen(record), sizeof(control)));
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
}

static void
redo_link(XLogReaderState *record)
{
	const xl_undo_link *xlrec = (xl_undo_link *) XLogRecGetData(record);
	UndoRecordHeader header = {.xid = xlrec->xid,.length = sizeof(UndoPtr),
	.rmid = RM_UNDO_ID,.flags = UNDO_NO_ROLLBACK};

	UndoRedoAppend(record, 0, xlrec->address, &header, &xlrec->previous);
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
		case XLOG_UNDO_UPGRADE:
		case XLOG_UNDO_FORCE:
			redo_control(record, info == XLOG_UNDO_FORCE);
			break;
		case XLOG_UNDO_LINK:
			redo_link(record);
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
