/*-------------------------------------------------------------------------
 *
 * undo_pool.c
 *	  The segments that take new records.
 *
 * A process owns an entry of the pool for each persistence, and alone appends
 * to its segment.  A segment that has been replaced or revoked is closed, and
 * waits for discard.
 *
 * IDENTIFICATION
 *	  src/backend/access/undo/storage/undo_pool.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/undo_storage.h"
#include "catalog/storage_xlog.h"
#include "commands/tablespace.h"
#include "miscadmin.h"
#include "storage/ipc.h"
#include "storage/proc.h"
#include "utils/injection_point.h"

/* Discard gets an extra round whenever it has grown by this part. */
#define WAKE_PERCENT		5

int			max_undo_size = -1;

/* The pool entries that this process owns. */
static UndoOpenSegment *owned[UNDO_PERSISTENCES];

/*
 * Have the discard worker begin a round.  Takes no lock.  If the worker has
 * just exited, this wakes another process, which does no harm.
 */
void
UndoWakeDiscardWorker(void)
{
	ProcNumber	discarder = UndoShared->discarder;

	if (discarder != INVALID_PROC_NUMBER)
		SetLatch(&GetPGProcByNumber(discarder)->procLatch);
}

/*
 * Count a segment that a writer has closed.  A fast writer must not reach the
 * limit between two rounds of discard.
 */
static void
count_closed_file(void)
{
	uint32		files = pg_atomic_add_fetch_u32(&UndoShared->closed_files, 1);

	if (max_undo_size > 0 && files % UndoPartOfLimit(WAKE_PERCENT) == 0)
		UndoWakeDiscardWorker();
}

/*
 * Can a future transaction write to the segment?  Once false, false for good.
 * The caller holds neither UndoControlLock nor UndoSegmentLock.
 */
bool
UndoSegmentIsOpen(UndoSegment segment)
{
	UndoPersistence persistence = UndoSegmentPersistence(segment);
	bool		open;

	Assert(!LWLockHeldByMe(UndoControlLock) && !LWLockHeldByMe(UndoSegmentLock));

	/*
	 * A crash can leave a file whose number has yet to be given out.
	 * assign_segment() fills the pool entry before it advances the number, so
	 * in this order we see one or the other.
	 */
	LWLockAcquire(UndoControlLock, LW_SHARED);
	open = UndoSegmentSequence(segment) >= UndoShared->control.next_sequence;
	LWLockRelease(UndoControlLock);

	LWLockAcquire(UndoSegmentLock, LW_SHARED);
	for (int i = 0; i < MaxBackends && !open; i++)
		open = UndoShared->backends[i].pool[persistence].segment == segment &&
			!UndoShared->backends[i].pool[persistence].revoked;
	LWLockRelease(UndoSegmentLock);

	return open;
}

/*
 * Close the segment in a pool entry, whoever owns that.  Takes
 * UndoSegmentLock.
 *
 * Returns the highest xid that has written there or yet may.  The result is
 * invalid, and nothing is done, if the entry no longer has this segment open
 * or its file is being made.
 */
FullTransactionId
UndoRevokeSegment(UndoOpenSegment *open, UndoSegment segment)
{
	FullTransactionId newest = InvalidFullTransactionId;

	Assert(segment != InvalidUndoSegment);

	LWLockAcquire(UndoSegmentLock, LW_EXCLUSIVE);

	/*
	 * Race: the owner replaces the segment, or DROP TABLESPACE revokes it,
	 * after the caller has looked.
	 */
	if (open->segment == segment && !open->revoked && !open->making)
	{
		open->revoked = true;
		newest.value = pg_atomic_read_membarrier_u64(&open->newest);
		pg_atomic_fetch_add_u32(&UndoShared->closings, 1);
	}
	LWLockRelease(UndoSegmentLock);
	return newest;
}

/* A database has been marked as dropped, so its old values are not to be retained.  Takes UndoSegmentLock. */
void
UndoForgetDatabase(void)
{
	LWLockAcquire(UndoSegmentLock, LW_EXCLUSIVE);
	for (int i = 0; i < MaxBackends; i++)
		UndoShared->backends[i].pool[UNDO_LOGGED].has_private = true;
	LWLockRelease(UndoSegmentLock);
	pg_atomic_fetch_add_u32(&UndoShared->databases_dropped, 1);
}

/*
 * At exit, free our pool entries.  Their segments stay open for the next
 * owner.
 */
static void
return_segments(int code, Datum arg)
{
	LWLockReleaseAll();
	LWLockAcquire(UndoSegmentLock, LW_EXCLUSIVE);
	for (int i = 0; i < UNDO_PERSISTENCES; i++)
	{
		if (owned[i] != NULL)
			owned[i]->owned = owned[i]->making = false;
		owned[i] = NULL;
	}
	LWLockRelease(UndoSegmentLock);
}

/*
 * Return this process's pool entry, which may have no segment yet.  It is ours
 * until we exit.
 *
 * The first call for a persistence takes UndoSegmentLock and can fail.  Later
 * ones are safe in a critical section.
 */
UndoOpenSegment *
UndoOwnSegment(UndoPersistence persistence)
{
	static bool exit_registered = false;
	UndoOpenSegment *choice = NULL;

	if (likely(owned[persistence] != NULL))
		return owned[persistence];

	Assert(CritSectionCount == 0);

	/* Not before_shmem_exit: transactions still run in those callbacks. */
	if (!exit_registered)
		on_shmem_exit(return_segments, 0);
	exit_registered = true;

	/*
	 * Entries fill from the front, so the first free one that suits is the
	 * best.
	 */
	LWLockAcquire(UndoSegmentLock, LW_EXCLUSIVE);
	for (int i = 0; i < MaxBackends; i++)
	{
		UndoOpenSegment *open = &UndoShared->backends[i].pool[persistence];

		if (open->owned)
			continue;
		choice = open;
		if (open->segment == InvalidUndoSegment || open->revoked || UndoSegmentSuits(open->segment))
			break;
	}
	if (choice == NULL)
		elog(ERROR, "no free entry in the pool of undo segments");
	choice->owned = true;
	LWLockRelease(UndoSegmentLock);

	return owned[persistence] = choice;
}

/*
 * The file gets its full size now, so that a full disk is an ordinary error
 * here and not a failure to write out a buffer later.
 */
static void
create_file(UndoSegment segment)
{
	RelFileLocator locator = UndoSegmentLocator(segment);
	SMgrRelation smgr = smgropen(locator, INVALID_PROC_NUMBER);
	BlockNumber nblocks;

	TablespaceCreateDbspace(locator.spcOid, UndoDbOid, false);
	if (UndoSegmentPersistence(segment) == UNDO_LOGGED)
		log_smgrcreate(&locator, MAIN_FORKNUM);

	/* A crash may have left the file behind, with no record in it. */
	smgrcreate(smgr, MAIN_FORKNUM, true);
	nblocks = smgrnblocks(smgr, MAIN_FORKNUM);
	if (nblocks < UNDO_SEGMENT_BLOCKS)
		smgrzeroextend(smgr, MAIN_FORKNUM, nblocks,
					   (int) (UNDO_SEGMENT_BLOCKS - nblocks), false);

	/* A large transaction would otherwise keep all its files open. */
	smgrclose(smgr);
}

/* Close the entry's segment and give it a new one, which has no file yet. */
static void
assign_segment(UndoOpenSegment *open, UndoPersistence persistence)
{
	UndoControlData control;
	UndoSegment segment;
	XLogRecPtr	lsn;
	bool		closes;

	LWLockAcquire(UndoControlLock, LW_EXCLUSIVE);
	control = UndoShared->control;
	if (control.next_sequence % UNDO_FILE_SEQUENCES == 0)
		control.next_sequence++;	/* those names are not for segments */
	if (control.next_sequence > UNDO_MAX_SEQUENCE)
		ereport(ERROR,
				errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("undo addresses are exhausted"),
				errhint("Move the data to a new cluster."));
	segment = UndoMakeSegment(control.next_sequence, UndoNextTablespace(control.next_sequence), persistence);
	control.next_sequence++;
	UndoWriteControl(XLOG_UNDO_CREATE, &control, &lsn);

	/* It counts as open from now on, but as full until the file is ready. */
	LWLockAcquire(UndoSegmentLock, LW_EXCLUSIVE);
	closes = open->segment != InvalidUndoSegment && !open->revoked;
	Assert(segment > open->segment);
	open->segment = segment;
	open->used = UNDO_SEGMENT_SIZE;
	open->revoked = open->has_past = open->has_private = false;
	open->making = true;
	LWLockRelease(UndoSegmentLock);
	UndoShared->control = control;
	LWLockRelease(UndoControlLock);
	pg_atomic_fetch_add_u32(&UndoShared->closings, 1);

	if (closes)
		count_closed_file();
	UndoTakeSample();
}

/*
 * Give our own pool entry an empty segment, with its file, and close the one
 * that it had.  After an error the entry counts as full, so the next append
 * comes here again.
 *
 * The caller may have a client's pages locked, but holds no undo page's lock
 * and is in no critical section.
 */
void
UndoReplaceSegment(UndoOpenSegment *open, UndoPersistence persistence)
{
	Assert(open == owned[persistence] && open->owned && !open->making);
	Assert(CritSectionCount == 0 && !HoldsPageLock(BufferIsUndo));

	/* On a full disk, each attempt would otherwise leave a stub of a file. */
	if (open->unmade && UndoSegmentSuits(open->segment))
	{
		/*
		 * Race: another process revokes the segment after the failure.  It
		 * may be gone by now, so its file must not be made.
		 */
		LWLockAcquire(UndoSegmentLock, LW_EXCLUSIVE);
		open->making = !open->revoked;
		LWLockRelease(UndoSegmentLock);
	}
	if (!open->making)
		assign_segment(open, persistence);

	open->unmade = true;
	PG_TRY();
	{
		INJECTION_POINT("undo-segment-logged", NULL);
		create_file(open->segment);
		open->used = 0;
		pg_write_barrier();
		open->unmade = false;
	}
	PG_FINALLY();
	{
		pg_write_barrier();
		open->making = false;
	}
	PG_END_TRY();
}
