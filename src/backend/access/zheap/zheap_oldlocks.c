/*-------------------------------------------------------------------------
 *
 * zheap_oldlocks.c
 *	  Which locks were taken on superseded versions of a row.
 *
 * A row's lockers do not say since when they hold it.  That matters only
 * to someone who wants a superseded version, and who on heap would wait for
 * just that version's lockers and its updater.  The table is in memory, and
 * forgets when it is full or the server restarts.  That only brings the
 * inevitable result sooner, or puts the updater first.
 *
 * IDENTIFICATION
 *	  src/backend/access/zheap/zheap_oldlocks.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/zheap_write.h"
#include "common/hashfn.h"
#include "storage/procarray.h"
#include "storage/shmem.h"
#include "storage/spin.h"

#define OLD_LOCK_BUCKETS	512

typedef struct ZOldLock
{
	RelFileLocator locator;
	ItemPointerData tid;
	FullTransactionId locker;	/* invalid if the entry is free */
	uint64		version;		/* the oldest that it has locked */
	uint64		until;			/* it lacks those superseded from this change
								 * on */
} ZOldLock;

typedef struct ZOldLockBucket
{
	slock_t		mutex;
	ZOldLock	locks[ZHEAP_MAX_OLD_LOCKS];
} ZOldLockBucket;

static ZOldLockBucket *buckets;

Size
ZheapOldLocksShmemSize(void)
{
	return OLD_LOCK_BUCKETS * sizeof(ZOldLockBucket);
}

void
ZheapOldLocksShmemInit(void)
{
	bool		found;

	buckets = ShmemInitStruct("zheap old locks", ZheapOldLocksShmemSize(), &found);
	if (found)
		return;
	memset(buckets, 0, ZheapOldLocksShmemSize());
	for (int i = 0; i < OLD_LOCK_BUCKETS; i++)
		SpinLockInit(&buckets[i].mutex);
}

static ZOldLockBucket *
bucket_of(const ZClaim *claim)
{
	uint32		hash = hash_bytes((const unsigned char *) &claim->tid, sizeof(ItemPointerData));

	return &buckets[hash_combine(hash, claim->rel->rd_locator.relNumber) % OLD_LOCK_BUCKETS];
}

static inline bool
is_on_row(const ZOldLock *lock, const ZClaim *claim)
{
	return RelFileLocatorEquals(lock->locator, claim->rel->rd_locator) &&
		memcmp(&lock->tid, &claim->tid, sizeof(ItemPointerData)) == 0;
}

/* Is it a lock on the version of the claim's row that this change superseded? */
static inline bool
covers(const ZOldLock *lock, const ZClaim *claim, uint64 change)
{
	return is_on_row(lock, claim) && lock->version < change && change < lock->until;
}

/* Free the entries of finished transactions, unless one is free already. */
static void
make_room(ZOldLockBucket *bucket)
{
	FullTransactionId lockers[ZHEAP_MAX_OLD_LOCKS];
	FullTransactionId horizon = UndoHorizon();
	bool		full = true;

	SpinLockAcquire(&bucket->mutex);
	for (int i = 0; i < ZHEAP_MAX_OLD_LOCKS; i++)
	{
		lockers[i] = bucket->locks[i].locker;
		full &= FullTransactionIdIsValid(lockers[i]) && !FullTransactionIdPrecedes(lockers[i], horizon);
	}
	SpinLockRelease(&bucket->mutex);

	for (int i = 0; i < ZHEAP_MAX_OLD_LOCKS && full; i++)
	{
		if (TransactionIdIsInProgress(XidFromFullTransactionId(lockers[i])))
			continue;
		SpinLockAcquire(&bucket->mutex);
		if (FullTransactionIdEquals(bucket->locks[i].locker, lockers[i]))
			memset(&bucket->locks[i], 0, sizeof(ZOldLock));
		SpinLockRelease(&bucket->mutex);
	}
}

static void
note_lock(const ZClaim *claim, TransactionId locker, uint64 version, uint64 until)
{
	FullTransactionId full = FullTransactionIdFromAllowableAt(ReadNextFullTransactionId(), locker);
	ZOldLockBucket *bucket = bucket_of(claim);
	ZOldLock   *choice = &bucket->locks[0];

	make_room(bucket);
	SpinLockAcquire(&bucket->mutex);
	for (int i = 0; i < ZHEAP_MAX_OLD_LOCKS; i++)
	{
		ZOldLock   *lock = &bucket->locks[i];

		if (FullTransactionIdEquals(lock->locker, full) && is_on_row(lock, claim) &&
			version < lock->until && lock->version < until)
		{
			version = Min(version, lock->version);
			until = Max(until, lock->until);
			choice = lock;
			break;
		}
		if (FullTransactionIdPrecedes(lock->locker, choice->locker))
			choice = lock;
	}
	*choice = (ZOldLock)
	{
		claim->rel->rd_locator, claim->tid, full, version, until
	};
	SpinLockRelease(&bucket->mutex);
}

/* Note that a locker holds the claim's version, which has or gets a successor. */
void
zheap_note_old_lock(const ZClaim *claim, TransactionId locker)
{
	note_lock(claim, locker, claim->version, PG_UINT64_MAX);
}

/*
 * FOR KEY SHARE may be held up at the version that the given change superseded.
 * On heap it has by then locked those on the way, except the one it was asked for.
 */
void
zheap_note_passed_versions(const ZClaim *claim, uint64 until)
{
	if (claim->first.change < until)
		note_lock(claim, GetCurrentTransactionId(), claim->chained ? claim->version : claim->first.change, until);
}

/* Is the locker known to hold a version of the row from before this change? */
bool
zheap_locked_before(const ZClaim *claim, TransactionId locker, uint64 change)
{
	ZOldLockBucket *bucket = bucket_of(claim);
	bool		found = false;

	SpinLockAcquire(&bucket->mutex);
	for (int i = 0; i < ZHEAP_MAX_OLD_LOCKS && !found; i++)
	{
		const ZOldLock *lock = &bucket->locks[i];

		found = XidFromFullTransactionId(lock->locker) == locker && covers(lock, claim, change);
	}
	SpinLockRelease(&bucket->mutex);
	return found;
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
	TransactionId lockers[ZHEAP_MAX_OLD_LOCKS];
	FullTransactionId horizon = UndoHorizon();
	ZOldLockBucket *bucket = bucket_of(claim);
	ZHolder		limit = zheap_holder(claim->first.subxid, claim->first.savepoint);
	int			count = 0;
	int			running = 0;

	SpinLockAcquire(&bucket->mutex);
	for (int i = 0; i < ZHEAP_MAX_OLD_LOCKS; i++)
	{
		const ZOldLock *lock = &bucket->locks[i];

		if (covers(lock, claim, claim->first.change) && !FullTransactionIdPrecedes(lock->locker, horizon))
			lockers[count++] = XidFromFullTransactionId(lock->locker);
	}
	SpinLockRelease(&bucket->mutex);

	for (int i = 0; i < count; i++)
	{
		ZHolder		holder;

		if (!TransactionIdIsInProgress(lockers[i]))
			continue;
		claim->still_held = true;
		holder = zheap_holder(lockers[i], InvalidSubTransactionId);
		if (!TransactionIdIsCurrentTransactionId(lockers[i]))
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
