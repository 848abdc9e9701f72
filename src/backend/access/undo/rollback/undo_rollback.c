/*-------------------------------------------------------------------------
 *
 * undo_rollback.c
 *	  Turning a transaction's undo into calls to roll back pages.
 *
 * Clients roll back a page at a time, in any order, so all that we take from
 * the records is the list of pages.  Records with UNDO_IF_CRASHED go to their
 * client as they are read.
 *
 * Here too are the gate between rollbacks and the removal of files, and
 * UndoAttempt(), which catches a rollback's errors.
 *
 * IDENTIFICATION
 *	  src/backend/access/undo/rollback/undo_rollback.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/clog.h"
#include "access/undo_rollback.h"
#include "access/xlog.h"
#include "access/xloginsert.h"
#include "catalog/pg_class.h"
#include "common/int.h"
#include "miscadmin.h"
#include "storage/aio_subsys.h"
#include "storage/bufmgr.h"
#include "storage/latch.h"
#include "storage/procarray.h"
#include "storage/procsignal.h"
#include "utils/ascii.h"
#include "utils/injection_point.h"
#include "utils/memutils.h"
#include "utils/resowner.h"
#include "utils/wait_event.h"

#define MAX_BATCH_PAGES		16384

typedef struct UndoRollback
{
	FullTransactionId xid;
	bool		owner;			/* are we the process that wrote the undo? */
	bool		locked;			/* do our locks keep the files in place? */
	const UndoFilter *filter;
	UndoPtr		since;			/* start of the savepoint, if it is one */

	UndoPtr		last;			/* where to stop reading, if known */
	UndoPtr		seen;			/* the last record that was read */
	UndoPtr		link;			/* the link record that was read, if any */
	uint64		bytes;			/* of the records that were read */
	uint64	   *progress;		/* gets those that are done, unless NULL */
	bool		crashed;		/* was a client told of a crash? */

	UndoTarget *pages;
	int			npages;
	int			capacity;

	/* the file that was examined last */
	RelFileLocator file;
	BlockNumber file_blocks;
	uint64		file_removals;
} UndoRollback;

static int	file_removal_depth = 0;

/*
 * Keep rollbacks that hold no relation lock away from all files, until
 * UndoEndFileRemoval() or the end of the transaction.  Calls can nest.
 *
 * Whoever drops or truncates a file calls this before its WAL record.  It
 * waits for the pages that are being rolled back just now, so the caller must
 * have no page locked.  No lock is held on return.
 */
void
UndoBeginFileRemoval(void)
{
	Assert(!HoldsPageLock(NULL) && !LWLockHeldByMe(UndoFileLock));

	if (file_removal_depth++ > 0)
		return;
	pg_atomic_fetch_add_u32(&UndoShared->file_removers, 1);

	/*
	 * Race: a worker found no remover just before we counted ourselves, and
	 * is still at its page.
	 */
	LWLockAcquire(UndoFileLock, LW_EXCLUSIVE);
	LWLockRelease(UndoFileLock);
}

/* Match an UndoBeginFileRemoval(), once the files are gone.  Takes no lock. */
void
UndoEndFileRemoval(void)
{
	Assert(file_removal_depth > 0);
	Assert(pg_atomic_read_u32(&UndoShared->file_removers) > 0);
	if (--file_removal_depth > 0)
		return;
	pg_atomic_fetch_add_u64(&UndoShared->file_removals, 1);
	pg_atomic_fetch_sub_u32(&UndoShared->file_removers, 1);
}

/* End all our removals, as a (sub)transaction or process ends. */
void
UndoCancelFileRemoval(void)
{
	while (file_removal_depth > 0)
		UndoEndFileRemoval();
}

/* Take UndoFileLock in shared mode, at a time when no file is being removed. */
static void
lock_out_removers(void)
{
	/* We would wait for ourselves. */
	Assert(file_removal_depth == 0);

	for (;;)
	{
		LWLockAcquire(UndoFileLock, LW_SHARED);
		if (pg_atomic_read_membarrier_u32(&UndoShared->file_removers) == 0)
			return;
		LWLockRelease(UndoFileLock);

		(void) WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH,
						 10, WAIT_EVENT_UNDO_FILE_REMOVAL);
		ResetLatch(MyLatch);
		CHECK_FOR_INTERRUPTS();

		/*
		 * ROLLBACK PREPARED holds off interrupts, but DROP DATABASE does not
		 * open the gate until every process has closed its files.
		 */
		if (ProcSignalBarrierPending)
			ProcessProcSignalBarrier();
	}
}

static SMgrRelation
open_target(const UndoTarget *target)
{
	return smgropen(target->locator,
					target->relpersistence == RELPERSISTENCE_TEMP ?
					ProcNumberForTempRelations() : INVALID_PROC_NUMBER);
}

/*
 * Return a block of the target's file, pinned but not locked, without the
 * relcache.  This is for a client's rollback function, during which the file
 * cannot shrink.  The block must exist.
 */
Buffer
UndoReadTarget(const UndoTarget *target, BlockNumber block)
{
	ReadBuffersOperation operation = {
		.smgr = open_target(target),
		.persistence = target->relpersistence,
		.forknum = MAIN_FORKNUM,
	};
	Buffer		buffer;

	if (StartReadBuffer(&operation, &buffer, block, READ_BUFFERS_SYNCHRONOUSLY))
		WaitReadBuffers(&operation);
	return buffer;
}

/*
 * Is the target's block still there?  The table may have been dropped or
 * truncated since the undo was written.
 */
static bool
target_exists(UndoRollback *rollback, const UndoTarget *target)
{
	uint64		removals = pg_atomic_read_u64(&UndoShared->file_removals);

	Assert(rollback->locked || LWLockHeldByMeInMode(UndoFileLock, LW_SHARED));
	Assert(rollback->owner || target->relpersistence != RELPERSISTENCE_TEMP);

	/*
	 * Race: another process drops or truncates the file between two of our
	 * pages.  It has then advanced file_removals.
	 */
	if (!RelFileLocatorEquals(rollback->file, target->locator) ||
		rollback->file_removals != removals || target->relpersistence == RELPERSISTENCE_TEMP)
	{
		SMgrRelation smgr = open_target(target);

		/* smgrexists() also replaces a descriptor of a file that is gone. */
		if (rollback->owner || smgrexists(smgr, MAIN_FORKNUM))
			rollback->file_blocks = smgrnblocks(smgr, MAIN_FORKNUM);
		else
		{
			UndoCheckTablespace(target->locator.spcOid, true);
			rollback->file_blocks = 0;
		}
		rollback->file = target->locator;
		rollback->file_removals = removals;

		/* A temporary table may share its locator with another table. */
		if (target->relpersistence == RELPERSISTENCE_TEMP)
			rollback->file.relNumber = InvalidRelFileNumber;
	}
	return (UndoClientNamesPages(target->rmid) ? target->block : 0) < rollback->file_blocks;
}

static int
compare_targets(const void *left, const void *right)
{
	const UndoTarget *a = left;
	const UndoTarget *b = right;
	int			result = memcmp(&a->locator, &b->locator, sizeof(RelFileLocator));

	if (result == 0)
		result = pg_cmp_u32(a->block, b->block);
	if (result == 0)
		result = a->relpersistence - b->relpersistence;
	return result != 0 ? result : a->rmid - b->rmid;
}

/*
 * Call the clients for the pages collected so far, in file order and once
 * each.
 */
static void
roll_back_batch(UndoRollback *rollback)
{
	uint64		before = rollback->progress != NULL ? *rollback->progress : 0;

	if (rollback->npages > 1)
		qsort(rollback->pages, rollback->npages, sizeof(UndoTarget), compare_targets);

	for (int i = 0; i < rollback->npages; i++)
	{
		const UndoTarget *target = &rollback->pages[i];

		if (i > 0 && compare_targets(target - 1, target) == 0)
			continue;

		/* Let each page stand for an equal share of the batch's records. */
		if (rollback->progress != NULL)
			*rollback->progress = before + (rollback->bytes - before) * i / rollback->npages;

		CHECK_FOR_INTERRUPTS();
		if (!rollback->locked)
		{
			INJECTION_POINT("undo-worker-before-page", NULL);
			lock_out_removers();
		}
		if (target_exists(rollback, target))
			UndoClientRollback(target->rmid) (target, rollback->xid, rollback->since);
		Assert(!HoldsPageLock(NULL));
		if (!rollback->locked)
			LWLockRelease(UndoFileLock);
	}
	rollback->npages = 0;

	if (rollback->progress != NULL)
		*rollback->progress = rollback->bytes;
}

/* Is this rollback concerned with the record? */
static bool
wants_rollback(const UndoRollback *rollback, const UndoRecordHeader *header)
{
	const UndoFilter *filter = rollback->filter;

	if (header->flags & UNDO_NO_ROLLBACK)
		return false;
	if ((header->flags & UNDO_NEW_FILE) && !UndoPtrIsValid(rollback->since))
		return false;
	if ((header->flags & UNDO_TEMPORARY) && !rollback->owner)
		return false;
	if (filter == NULL)
		return true;
	if (filter->locator != NULL)
		return RelFileLocatorEquals(*filter->locator, header->locator);
	return filter->dbOid == header->locator.dbOid;
}

/*
 * Did a subtransaction of an aborted transaction end without an abort record?
 * "subxid" may be the top-level xid itself.  Takes XactTruncationLock.
 *
 * False too after UndoMarkAborted(), and for a transaction that ended before
 * the WAL that a recovery replayed: clog may be all that knows of its commit,
 * and pg_resetwal or a repair by hand may have cost it that.
 */
bool
UndoWasInterrupted(FullTransactionId xid, TransactionId subxid)
{
	bool		interrupted;
	XLogRecPtr	ignored;

	/*
	 * Race: another process finishes this rollback, the horizon passes the
	 * xid, and VACUUM truncates its clog.
	 */
	LWLockAcquire(XactTruncationLock, LW_SHARED);
	interrupted = !FullTransactionIdPrecedes(xid, UndoHorizon()) &&
		(!FullTransactionIdPrecedes(xid, UndoShared->oldest_replayed) ||
		 (!FullTransactionIdPrecedes(xid, UndoShared->control.replayed_from) &&
		  FullTransactionIdPrecedes(xid, UndoShared->control.replayed_to))) &&
		TransactionIdGetStatus(XidFromFullTransactionId(xid), &ignored) != TRANSACTION_STATUS_ABORTED &&
		TransactionIdGetStatus(subxid, &ignored) != TRANSACTION_STATUS_ABORTED;
	LWLockRelease(XactTruncationLock);
	return interrupted;
}

/*
 * Mark a crashed transaction as aborted in clog, so that its UNDO_IF_CRASHED
 * records are not acted on again.  XLOG_UNDO_ABORTED has been flushed or is
 * being replayed.  Takes XactTruncationLock, for the same race as above.
 */
void
UndoMarkAborted(FullTransactionId xid)
{
	LWLockAcquire(XactTruncationLock, LW_SHARED);
	if (!FullTransactionIdPrecedes(xid, UndoHorizon()))
		TransactionIdAbortTree(XidFromFullTransactionId(xid), 0, NULL);
	LWLockRelease(XactTruncationLock);
}

/* Hand an UNDO_IF_CRASHED record to its client, if the transaction crashed. */
static void
clean_up_after_crash(UndoRollback *rollback, const UndoRecordHeader *header, const char *body)
{
	if (!UndoWasInterrupted(header->xid, XidFromFullTransactionId(header->xid)))
		return;

	UndoCheckTablespace(header->locator.spcOid, true);
	if (!rollback->locked)
		lock_out_removers();
	UndoClientAfterCrash(header->rmid) (header, body);
	if (!rollback->locked)
		LWLockRelease(UndoFileLock);
	rollback->crashed = true;
}

/*
 * An UndoScanCallback: add a record's page to the batch, and roll back a batch
 * that is full.  Ends the scan at the end of the extent.
 */
static bool
collect_record(UndoPtr address, const UndoRecordHeader *header, const char *body,
			   void *arg)
{
	UndoRollback *rollback = arg;
	UndoTarget	target = {header->locator, header->block, header->rmid,
	RELPERSISTENCE_PERMANENT};

	if (!FullTransactionIdEquals(header->xid, rollback->xid))
		return false;
	rollback->seen = address;

	if (UndoIsOwn(header, UNDO_OWN_LINK) && header->length == sizeof(UndoPtr))
		memcpy(&rollback->link, body, sizeof(UndoPtr));

	if (header->flags & UNDO_TEMPORARY)
		target.relpersistence = RELPERSISTENCE_TEMP;
	else if (UndoSegmentPersistence(UndoPtrSegment(address)) == UNDO_UNLOGGED)
		target.relpersistence = RELPERSISTENCE_UNLOGGED;

	rollback->bytes += header->size;
	if (header->flags & UNDO_IF_CRASHED)
	{
		if (!rollback->owner && wants_rollback(rollback, header))
			clean_up_after_crash(rollback, header, body);
	}
	else if (wants_rollback(rollback, header) &&
			 (rollback->npages == 0 ||
			  compare_targets(&rollback->pages[rollback->npages - 1], &target) != 0))
	{
		if (rollback->npages == MAX_BATCH_PAGES)
			roll_back_batch(rollback);
		else if (rollback->capacity == 0)
		{
			rollback->capacity = 16;
			rollback->pages = palloc_array(UndoTarget, rollback->capacity);
		}
		else if (rollback->npages == rollback->capacity)
		{
			rollback->capacity *= 2;
			rollback->pages = repalloc_array(rollback->pages, UndoTarget, rollback->capacity);
		}
		rollback->pages[rollback->npages++] = target;
	}
	return address != rollback->last;
}

/* The same, but go on past the records of other transactions. */
static bool
collect_among_others(UndoPtr address, const UndoRecordHeader *header, const char *body, void *arg)
{
	(void) collect_record(address, header, body, arg);
	return true;
}

/*
 * Look in every segment, since a lost page may have had the link to all
 * earlier extents.
 */
static void
collect_without_links(UndoRollback *rollback)
{
	int			count;
	UndoSegment *segments = UndoListSegments(&count);

	for (int i = 0; i < count; i++)
		UndoScanSegment(UndoMakePtr(segments[i], 0, 0), collect_among_others, rollback);
	pfree(segments);
}

/*
 * Roll back undo that this process wrote, all of one persistence.  For a
 * savepoint, it must be all that the transaction has written since.  The bytes
 * that are done get added to *progress.
 *
 * The caller still holds the transaction's relation locks, and has no page
 * locked.  After an error some pages may be done; repeating them does no harm.
 */
void
UndoRollbackExtents(FullTransactionId xid, const UndoExtent *extents, int count,
					bool savepoint, uint64 *progress)
{
	UndoRollback rollback = {.xid = xid,.owner = true,.locked = true,
	.bytes = *progress,.progress = progress};

	Assert(FullTransactionIdEquals(xid, UndoXact.request.xid));
	Assert(!HoldsPageLock(NULL));

	for (int i = 0; i < count; i++)
	{
		if (savepoint)
			rollback.since = extents[0].start;
		rollback.last = extents[i].last;
		rollback.seen = InvalidUndoPtr;
		UndoScanSegment(extents[i].start, collect_record, &rollback);
		if (rollback.seen != rollback.last)
			UndoReportDamage(rollback.last, _("Records that a rollback needs are missing."));
	}
	roll_back_batch(&rollback);
}

/*
 * Roll back an aborted transaction of any process, except in temporary tables.
 * Others may be doing the same.  Fails if the transaction is still running.
 *
 * Unless NULL, "filter" limits the work and *progress gets the bytes that are
 * done.  "locked" says that the caller's locks keep the files concerned from
 * being removed; otherwise we wait for removers before each page, and the
 * caller must not be one.  No page may be locked.  The caller sees to the
 * queue.
 */
void
UndoRollbackRequest(const UndoRequest *request, const UndoFilter *filter,
					bool locked, uint64 *progress)
{
	UndoRollback rollback = {.xid = request->xid,.locked = locked,.filter = filter,.progress = progress};

	Assert(!RecoveryInProgress() && !HoldsPageLock(NULL));

	if (!FullTransactionIdPrecedes(request->xid, UndoHorizon()) &&
		TransactionIdIsInProgress(XidFromFullTransactionId(request->xid)))
		elog(ERROR, "cannot roll back running transaction " UINT64_FORMAT, request->xid.value);

	if (zero_damaged_pages)
		collect_without_links(&rollback);

	for (int persistence = 0; persistence < UNDO_PERSISTENCES && !zero_damaged_pages; persistence++)
	{
		UndoPtr		extent = request->last_extent[persistence];

		rollback.last = request->last[persistence];
		while (UndoPtrIsValid(extent))
		{
			rollback.link = rollback.seen = InvalidUndoPtr;
			UndoScanSegment(extent, collect_record, &rollback);

			/*
			 * A crash takes unlogged undo away.
			 *
			 * Race: another process finishes this rollback, and the undo is
			 * discarded before we read it.  The horizon has then passed the
			 * xid.
			 */
			if ((UndoPtrIsValid(rollback.last) ? rollback.seen != rollback.last : !UndoPtrIsValid(rollback.seen)) &&
				persistence == UNDO_LOGGED && !FullTransactionIdPrecedes(request->xid, UndoHorizon()))
				UndoReportDamage(extent, _("Records that a rollback needs are missing."));
			if (rollback.link >= extent)
				UndoReportDamage(extent, _("The link to earlier records points forward."));
			extent = rollback.link;
			rollback.last = InvalidUndoPtr;
		}
	}
	roll_back_batch(&rollback);

	if (rollback.crashed && filter == NULL)
	{
		XLogBeginInsert();
		XLogRegisterData(&request->xid, sizeof(FullTransactionId));
		XLogFlush(XLogInsert(RM_UNDO_ID, XLOG_UNDO_ABORTED));
		UndoMarkAborted(request->xid);
	}
}

/*
 * Call a function that reads and rolls back pages, in any transaction state,
 * with a memory context and a resource owner of its own.  Calls cannot nest.
 *
 * If it fails, log the error, clean up and return false.  "message" is NULL,
 * or has UNDO_ERROR_LENGTH bytes for the error's.  The caller must hold no
 * lightweight lock, since that cleanup releases them all.
 */
bool
UndoAttempt(void (*function) (void *), void *arg, char *message)
{
	MemoryContext caller_context = CurrentMemoryContext;
	ResourceOwner caller_owner = CurrentResourceOwner;
	uint32		holdoff = InterruptHoldoffCount;
	static MemoryContext context = NULL;
	ResourceOwner volatile owner = NULL;
	volatile bool success = true;

	Assert(CritSectionCount == 0 && !HoldsPageLock(NULL));

	PG_TRY();
	{
		if (context == NULL)
			context = AllocSetContextCreate(TopMemoryContext, "Undo rollback",
											ALLOCSET_DEFAULT_SIZES);
		MemoryContextSwitchTo(context);
		CurrentResourceOwner = owner = ResourceOwnerCreate(NULL, "Undo rollback");
		function(arg);
	}
	PG_CATCH();
	{
		ErrorData  *error;

		InterruptHoldoffCount = holdoff;
		LWLockReleaseAll();
		pgstat_report_wait_end();
		pgaio_error_cleanup();
		UnlockBuffers();
		XLogResetInsertion();

		MemoryContextSwitchTo(context != NULL ? context : caller_context);
		error = CopyErrorData();
		FlushErrorState();
		if (message != NULL && error->message != NULL)
			ascii_safe_strlcpy(message, error->message, UNDO_ERROR_LENGTH);
		error->elevel = LOG_SERVER_ONLY;
		ThrowErrorData(error);
		success = false;
	}
	PG_END_TRY();

	if (owner != NULL)
	{
		ResourceOwnerRelease(owner, RESOURCE_RELEASE_BEFORE_LOCKS, success, false);
		ResourceOwnerRelease(owner, RESOURCE_RELEASE_AFTER_LOCKS, success, false);
	}
	CurrentResourceOwner = caller_owner;
	if (owner != NULL)
		ResourceOwnerDelete(owner);
	MemoryContextSwitchTo(caller_context);
	if (context != NULL)
		MemoryContextReset(context);

	return success;
}
