/*-------------------------------------------------------------------------
 *
 * zheap_oldlocks.c
 *	  Which FOR KEY SHARE locks were taken on superseded versions of a row.
 *
 * A row's lockers do not say since when they hold it.  That matters only
 * to someone who wants a superseded version, and who on heap would wait because
 * of that version's lockers before learning that it is superseded.  Snapshots
 * do not survive a restart, so this table is in memory.  It may forget an
 * entry, which only brings the inevitable result sooner.
 *
 *
 * IDENTIFICATION
 *	  src/backend/access/zheap/zheap_oldlocks.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/zheap.h"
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
} ZOldLock;

typedef struct ZOldLockBucket
{
	slock_t		mutex;
	ZOldLock	locks[ZHEAP_MAX_OLD_LOCKS];
} ZOldLockBucket;

static ZOldLockBucket *buckets;

Size
ZheapShmemSize(void)
{
	return OLD_LOCK_BUCKETS * sizeof(ZOldLockBucket);
}

void
ZheapShmemInit(void)
{
	bool		found;

	buckets = ShmemInitStruct("Zheap Old Locks", ZheapShmemSize(), &found);
	if (found)
		return;
	memset(buckets, 0, ZheapShmemSize());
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

/* Note that a locker holds the claim's version, which has or gets a successor. */
void
zheap_note_old_lock(const ZClaim *claim, TransactionId locker)
{
	FullTransactionId full = FullTransactionIdFromAllowableAt(ReadNextFullTransactionId(), locker);
	ZOldLockBucket *bucket = bucket_of(claim);
	ZOldLock   *choice = &bucket->locks[0];
	uint64		version = claim->version;

	SpinLockAcquire(&bucket->mutex);
	for (int i = 0; i < ZHEAP_MAX_OLD_LOCKS; i++)
	{
		ZOldLock   *lock = &bucket->locks[i];

		if (FullTransactionIdEquals(lock->locker, full) && is_on_row(lock, claim))
		{
			version = Min(version, lock->version);
			choice = lock;
			break;
		}
		if (FullTransactionIdPrecedes(lock->locker, choice->locker))
			choice = lock;
	}
	*choice = (ZOldLock)
	{
		claim->rel->rd_locator, claim->tid, full, version
	};
	SpinLockRelease(&bucket->mutex);
}

/*
 * List the other running transactions that have locked the claim's version,
 * which has been superseded.  There are at most ZHEAP_MAX_OLD_LOCKS.  Our own
 * lock counts only towards claim->still_held.
 */
int
zheap_list_old_locks(ZClaim *claim, TransactionId *lockers)
{
	FullTransactionId horizon = UndoHorizon();
	ZOldLockBucket *bucket = bucket_of(claim);
	int			count = 0;
	int			running = 0;

	SpinLockAcquire(&bucket->mutex);
	for (int i = 0; i < ZHEAP_MAX_OLD_LOCKS; i++)
	{
		const ZOldLock *lock = &bucket->locks[i];

		if (is_on_row(lock, claim) && lock->version < claim->first.change &&
			!FullTransactionIdPrecedes(lock->locker, horizon))
			lockers[count++] = XidFromFullTransactionId(lock->locker);
	}
	SpinLockRelease(&bucket->mutex);

	for (int i = 0; i < count; i++)
	{
		if (!TransactionIdIsInProgress(lockers[i]))
			continue;
		claim->still_held = true;
		if (!TransactionIdIsCurrentTransactionId(lockers[i]))
			lockers[running++] = lockers[i];
	}
	return running;
}
