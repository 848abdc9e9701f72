/*-------------------------------------------------------------------------
 *
 * zheap_truncate.c
 *	  Cutting empty pages off the end of a table, for VACUUM.
 *
 * IDENTIFICATION
 *	  src/backend/access/zheap/maint/zheap_truncate.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/zheap_write.h"
#include "catalog/storage.h"
#include "commands/progress.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "storage/latch.h"

/* The exclusive lock is worth it for this many pages, or this part of all. */
#define WORTHWHILE_PAGES	1000
#define WORTHWHILE_FRACTION 16

#define LOCK_ATTEMPTS		100
#define LOCK_RETRY_MS		50
#define PAGES_BETWEEN_CHECKS 128

static bool
try_to_lock(Relation rel)
{
	for (int attempt = 0; attempt < LOCK_ATTEMPTS; attempt++)
	{
		if (ConditionalLockRelation(rel, AccessExclusiveLock))
			return true;
		(void) WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH,
						 LOCK_RETRY_MS, WAIT_EVENT_VACUUM_TRUNCATE);
		ResetLatch(MyLatch);
		CHECK_FOR_INTERRUPTS();
	}
	return false;
}

/* Go back over bare pages, until one is not or someone waits for our lock. */
static BlockNumber
find_new_end(Relation rel, BlockNumber nblocks, BlockNumber in_use, BufferAccessStrategy strategy)
{
	BlockNumber end;

	for (end = nblocks; end > in_use; end--)
	{
		ZPage		zp;
		bool		bare;

		if ((nblocks - end + 1) % PAGES_BETWEEN_CHECKS == 0 &&
			LockHasWaitersRelation(rel, AccessExclusiveLock))
			break;
		CHECK_FOR_INTERRUPTS();

		zpage_open(&zp, rel, end - 1, strategy);
		zpage_lock(&zp, BUFFER_LOCK_SHARE);
		bare = zheap_page_is_bare(zp.page);
		zpage_close(&zp);
		if (!bare)
			break;
	}
	return end;
}

/*
 * VACUUM saw "nblocks" pages, and found those from "in_use" on empty or skipped
 * them.  Returns how many of them remain.
 */
BlockNumber
zheap_truncate_tail(Relation rel, BlockNumber nblocks, BlockNumber in_use,
					BufferAccessStrategy strategy)
{
	BlockNumber end = nblocks;
	BlockNumber worthwhile = Max(Min(WORTHWHILE_PAGES, nblocks / WORTHWHILE_FRACTION), 1);

	if (nblocks < in_use + worthwhile ||
		find_new_end(rel, nblocks, nblocks - worthwhile, strategy) > nblocks - worthwhile)
		return nblocks;

	pgstat_progress_update_param(PROGRESS_VACUUM_PHASE, PROGRESS_VACUUM_PHASE_TRUNCATE);
	if (!try_to_lock(rel))
		return nblocks;

	/* If the table has grown since, its last pages are hardly empty. */
	if (RelationGetNumberOfBlocks(rel) == nblocks)
		end = find_new_end(rel, nblocks, in_use, strategy);
	if (end < nblocks)
	{
		UndoLogRemoval(rel, InvalidFullTransactionId);
		RelationTruncate(rel, end);
	}
	UnlockRelation(rel, AccessExclusiveLock);

	return end;
}
