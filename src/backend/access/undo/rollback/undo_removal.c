/*-------------------------------------------------------------------------
 *
 * undo_removal.c
 *	  Keeping rollbacks away from files that are being removed.
 *
 * IDENTIFICATION
 *	  src/backend/access/undo/rollback/undo_removal.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/undo_internal.h"
#include "miscadmin.h"
#include "storage/latch.h"
#include "storage/procsignal.h"
#include "utils/wait_event.h"

static int	file_removal_depth = 0;

/*
 * Workers hold no relation locks, so whoever drops or truncates a file keeps
 * them away from before its WAL record until the file is gone.  This waits
 * for no more than the pages that are being rolled back just now.
 */
void
UndoBeginFileRemoval(void)
{
	if (file_removal_depth++ > 0)
		return;
	pg_atomic_fetch_add_u32(&UndoShared->file_removers, 1);
	LWLockAcquire(UndoFileLock, LW_EXCLUSIVE);
	LWLockRelease(UndoFileLock);
}

void
UndoEndFileRemoval(void)
{
	Assert(file_removal_depth > 0);
	if (--file_removal_depth > 0)
		return;
	pg_atomic_fetch_add_u64(&UndoShared->file_removals, 1);
	pg_atomic_fetch_sub_u32(&UndoShared->file_removers, 1);
}

/* The end of a transaction ends any removal. */
void
UndoCancelFileRemoval(void)
{
	while (file_removal_depth > 0)
		UndoEndFileRemoval();
}

/* Take UndoFileLock in shared mode, at a time when no file is being removed. */
void
UndoLockOutRemovers(void)
{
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
