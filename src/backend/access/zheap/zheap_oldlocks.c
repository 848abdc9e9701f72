/*-------------------------------------------------------------------------
 *
 * zheap_oldlocks.c
 *	  Which locks were taken on superseded versions of a row.
 *
 * A row's lockers do not say since when they hold it.  That matters only
 * to someone who wants a superseded version, and who on heap would wait for
 * just that version's lockers and its updater.  If zheap_lockmemory.c forgets
 * a lock, that only brings the inevitable result sooner, puts the updater first,
 * or lets someone skip the queue.
 *
 * IDENTIFICATION
 *	  src/backend/access/zheap/zheap_oldlocks.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/zheap_write.h"
#include "storage/procarray.h"

/* Note that a locker holds the claim's version, which has or gets a successor. */
void
zheap_note_old_lock(const ZClaim *claim, TransactionId locker)
{
	zheap_remember_lock(claim->rel, &claim->tid, locker, claim->version, PG_UINT64_MAX);
}

/*
 * FOR KEY SHARE may be held up at the version that the given change superseded.
 * On heap it has by then locked those on the way, except the one it was asked for.
 */
void
zheap_note_passed_versions(const ZClaim *claim, uint64 until)
{
	if (claim->first.change < until)
		zheap_remember_lock(claim->rel, &claim->tid, GetCurrentTransactionId(),
							claim->chained ? claim->version : claim->first.change, until);
}

/* Is the locker known to hold a version of the row from before this change? */
bool
zheap_locked_before(const ZClaim *claim, TransactionId locker, uint64 change)
{
	ZRecalledLocks locks;

	zheap_recall_locks(claim->rel, &claim->tid, change, &locks);
	for (int i = 0; i < locks.count; i++)
	{
		if (locks.lockers[i] == locker)
			return true;
	}
	return false;
}

/*
 * List the other running transactions that have locked the claim's version,
 * which has been superseded, oldest first.  There are at most
 * ZHEAP_MAX_OLD_LOCKS.  Our own lock counts only towards the claim's flags.
 * On a later version than the one asked for, heap looks no
 * further than that lock or the version's updater.
 */
int
zheap_list_old_locks(ZClaim *claim, ZHolder *holders)
{
	ZHolder		limit = zheap_holder(claim->first.subxid, claim->first.savepoint);
	ZRecalledLocks locks;
	int			running = 0;

	zheap_recall_locks(claim->rel, &claim->tid, claim->first.change, &locks);
	claim->held_by_us |= locks.may_lack_ours;

	for (int i = 0; i < locks.count; i++)
	{
		TransactionId locker = locks.lockers[i];
		ZHolder		holder;

		if (!TransactionIdIsInProgress(locker))
			continue;
		claim->still_held = true;
		holder = zheap_holder(locker, InvalidSubTransactionId);
		if (!TransactionIdIsCurrentTransactionId(locker))
		{
			holders[running++] = holder;
			continue;
		}
		claim->held_by_us = true;
		if (zheap_compare_holders(&holder, &limit) < 0)
			limit = claim->senior_lock = holder;
	}
	qsort(holders, running, sizeof(ZHolder), zheap_compare_holders);
	while (claim->chained && running > 0 && zheap_compare_holders(&holders[running - 1], &limit) > 0)
		running--;
	return running;
}
