/*-------------------------------------------------------------------------
 *
 * undo_control.c
 *	  Shared state, the control page, and the published horizons.
 *
 * Every WAL record that changes the control page carries all of it, so it does
 * not matter whether recovery starts with an older, a newer or a torn copy.
 * UndoShared->control is the copy that everyone reads.
 *
 * The tests for assertions of the lock order are here too.
 *
 * IDENTIFICATION
 *	  src/backend/access/undo/storage/undo_control.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/undo_storage.h"
#include "access/xlog.h"
#include "access/xloginsert.h"
#include "catalog/pg_tablespace_d.h"
#include "miscadmin.h"
#include "storage/buf_internals.h"
#include "storage/bufmgr.h"
#include "utils/timestamp.h"

LWLockPadded *UndoLocks;
UndoSharedData *UndoShared;
UndoUsagePadded *UndoUsages;
pg_atomic_uint64 *UndoForcedHorizon;

const RelFileLocator UndoControlLocator = {
	DEFAULTTABLESPACE_OID, UndoDbOid, UndoControlRelNumber
};

/*
 * Does the cluster have undo?  Until it does, nobody may write any, and the horizon
 * means nothing.  This takes no lock, and a yes is for good.
 */
bool
UndoIsEnabled(void)
{
	bool		enabled = UndoShared->enabled;

	pg_read_barrier();
	return enabled;
}

/* Raise an error unless it does. */
void
UndoRequireEnabled(void)
{
	if (!UndoIsEnabled())
		ereport(ERROR,
				errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("this cluster has no undo"),
				errhint("Run pg_enable_zheap."));
}

/*
 * Return the horizon.  Every transaction below it is either committed and
 * visible to all, or completely rolled back.
 *
 * This takes no lock, so the horizon may be higher by the time it returns.  A
 * reader that relies on the result calls UndoCheckSnapshot() afterwards; see
 * also UndoReadingHorizon().
 */
FullTransactionId
UndoHorizon(void)
{
	return FullTransactionIdFromU64(pg_atomic_read_u64(&UndoShared->horizon));
}

/*
 * A client is about to store this xid, so the horizon must come to pass it.
 * Takes no lock and cannot fail.
 */
void
UndoNoteWriter(FullTransactionId xid)
{
	pg_atomic_monotonic_advance_u64(&UndoShared->newest_writer,
									U64FromFullTransactionId(xid));
}

/*
 * Format an empty page of a segment.  The page is private or locked
 * exclusively.
 */
void
UndoInitPage(Page page, UndoSegment segment)
{
	UndoPageOpaque *opaque;

	PageInit(page, BLCKSZ, sizeof(UndoPageOpaque));
	opaque = (UndoPageOpaque *) PageGetSpecialPointer(page);
	opaque->segment = segment;
	opaque->magic = UNDO_PAGE_MAGIC;
	opaque->version = UNDO_FORMAT_VERSION;
}

/*
 * Format the control page.  It is private or locked exclusively; the caller
 * dirties and logs it.
 */
void
UndoFillControlPage(Page page, const UndoControlData *control)
{
	UndoInitPage(page, InvalidUndoSegment);
	memcpy(PageGetContents(page), control, sizeof(UndoControlData));
	((PageHeader) page)->pd_lower =
		MAXALIGN(SizeOfPageHeaderData) + sizeof(UndoControlData);
}

/*
 * Let others act on the two horizons in "control", which must be durable.  The
 * caller holds UndoHorizonLock, or is starting the server.
 *
 * This waits for UndoReadLock, so on return whoever has yet to read a page
 * from its file sees the new discard horizon.
 */
void
UndoPublishHorizon(const UndoControlData *control)
{
	Assert(LWLockHeldByMeInMode(UndoHorizonLock, LW_EXCLUSIVE) ||
		   AmStartupProcess() || !IsUnderPostmaster);

	pg_atomic_write_membarrier_u64(&UndoShared->horizon,
								   U64FromFullTransactionId(control->horizon));

	LWLockAcquire(UndoReadLock, LW_EXCLUSIVE);
	pg_atomic_write_u64(&UndoShared->discard_horizon,
						U64FromFullTransactionId(control->discard_horizon));
	LWLockRelease(UndoReadLock);
}

/*
 * Make "control" the shared copy, and publish its horizons.  This is for
 * startup and replay, with no lock held.  The horizons can fall here: replay
 * may begin before the page that was on disk, and pg_resetwal may have set the
 * xids back.
 */
void
UndoInstallControl(const UndoControlData *control)
{
	Assert(AmStartupProcess() || !IsUnderPostmaster);

	LWLockAcquire(UndoControlLock, LW_EXCLUSIVE);
	UndoShared->control = *control;
	UndoShared->control_valid = true;
	LWLockRelease(UndoControlLock);
	pg_atomic_write_membarrier_u64(&UndoShared->past_from, (uint64) control->past_from);
	if (TIMESTAMP_IS_NOEND(control->past_from))
	{
		UndoShared->clock_era++;
		pg_atomic_write_u64(&UndoShared->clock, (uint64) control->clock);
	}
	else
		pg_atomic_monotonic_advance_u64(&UndoShared->clock, (uint64) control->clock);
	UndoPublishHorizon(control);
}

/*
 * Write "control" to the control page, and log that with the given record
 * type.  Its clock is set here.  *lsn gets the end of the record, which is not flushed.
 *
 * The caller holds UndoControlLock exclusively, or is ending recovery, and
 * updates UndoShared->control itself.  It may have a client's pages locked,
 * but no undo page.
 */
void
UndoWriteControl(uint8 info, UndoControlData *control, XLogRecPtr *lsn)
{
	Buffer		buffer = ReadBufferWithoutRelcache(UndoControlLocator, MAIN_FORKNUM, 0,
												   RBM_ZERO_AND_LOCK, NULL, true);

	Assert(LWLockHeldByMeInMode(UndoControlLock, LW_EXCLUSIVE) ||
		   AmStartupProcess() || !IsUnderPostmaster);
	Assert(!LWLockHeldByMe(UndoSegmentLock));

	control->clock = Max(Max(control->clock, GetCurrentTimestamp()), UndoReadTime(&UndoShared->clock));

	START_CRIT_SECTION();
	UndoFillControlPage(BufferGetPage(buffer), control);
	MarkBufferDirty(buffer);

	XLogBeginInsert();
	XLogRegisterBuffer(0, buffer, REGBUF_WILL_INIT | REGBUF_STANDARD);
	XLogRegisterData(control, sizeof(UndoControlData));
	if (info == XLOG_UNDO_CLOCK)
		XLogSetRecordFlags(XLOG_MARK_UNIMPORTANT);
	*lsn = XLogInsert(RM_UNDO_ID, info);
	PageSetLSN(BufferGetPage(buffer), *lsn);
	END_CRIT_SECTION();

	UnlockReleaseBuffer(buffer);
}

#ifdef USE_ASSERT_CHECKING

typedef struct PageLockSearch
{
	bool		(*test) (Buffer buffer);
	bool		found;
} PageLockSearch;

static void
test_lock(LWLock *lock, LWLockMode mode, void *arg)
{
	PageLockSearch *search = arg;
	BufferDesc *descriptor = (BufferDesc *) ((char *) lock - offsetof(BufferDesc, content_lock));

	if (lock->tranche == LWTRANCHE_BUFFER_CONTENT)
		search->found |= search->test == NULL || search->test(BufferDescriptorGetBuffer(descriptor));
}

/*
 * For assertions of the lock order: does this process hold the lock on a shared
 * buffer that passes the test, or with NULL, on any?
 */
bool
HoldsPageLock(bool (*test) (Buffer buffer))
{
	PageLockSearch search = {test, false};

	ForEachLWLockHeldByMe(test_lock, &search);
	return search.found;
}

/* A test for HoldsPageLock(): is it a segment's page, or the control page? */
bool
BufferIsUndo(Buffer buffer)
{
	return GetBufferDescriptor(buffer - 1)->tag.dbOid == UndoDbOid;
}

#endif
