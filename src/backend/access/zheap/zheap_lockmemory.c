/*-------------------------------------------------------------------------
 *
 * zheap_lockmemory.c
 *	  A table of locks on superseded versions, for zheap_oldlocks.c.
 *
 * It is in shared memory, and forgets when it is full or the server restarts.
 *
 * IDENTIFICATION
 *	  src/backend/access/zheap/zheap_lockmemory.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/zheap_page.h"
#include "common/hashfn.h"
#include "storage/procarray.h"
#include "storage/shmem.h"
#include "storage/spin.h"
#include "utils/rel.h"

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
	FullTransactionId evicted;	/* the newest locker that lost its entry */
	ZOldLock	locks[ZHEAP_MAX_OLD_LOCKS];
} ZOldLockBucket;

static ZOldLockBucket *buckets;

Size
ZheapLockMemoryShmemSize(void)
{
	return OLD_LOCK_BUCKETS * sizeof(ZOldLockBucket);
}

void
ZheapLockMemoryShmemInit(void)
{
	bool		found;

	buckets = ShmemInitStruct("zheap old locks", ZheapLockMemoryShmemSize(), &found);
	if (found)
		return;
	memset(buckets, 0, ZheapLockMemoryShmemSize());
	for (int i = 0; i < OLD_LOCK_BUCKETS; i++)
		SpinLockInit(&buckets[i].mutex);
}

static ZOldLockBucket *
bucket_of(Relation rel, const ItemPointerData *tid)
{
	uint32		hash = hash_bytes((const unsigned char *) tid, sizeof(ItemPointerData));

	return &buckets[hash_combine(hash, rel->rd_locator.relNumber) % OLD_LOCK_BUCKETS];
}

static inline bool
is_on_row(const ZOldLock *lock, Relation rel, const ItemPointerData *tid)
{
	return RelFileLocatorEquals(lock->locator, rel->rd_locator) &&
		memcmp(&lock->tid, tid, sizeof(ItemPointerData)) == 0;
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

/* Note a lock on a row's versions from "version" on, if superseded before "until". */
void
zheap_remember_lock(Relation rel, const ItemPointerData *tid, TransactionId locker,
					uint64 version, uint64 until)
{
	FullTransactionId full = FullTransactionIdFromAllowableAt(ReadNextFullTransactionId(), locker);
	ZOldLockBucket *bucket = bucket_of(rel, tid);
	ZOldLock   *choice = &bucket->locks[0];

	make_room(bucket);
	SpinLockAcquire(&bucket->mutex);
	for (int i = 0; i < ZHEAP_MAX_OLD_LOCKS; i++)
	{
		ZOldLock   *lock = &bucket->locks[i];

		if (FullTransactionIdEquals(lock->locker, full) && is_on_row(lock, rel, tid) &&
			version < lock->until && lock->version < until)
		{
			version = Min(version, lock->version);
			until = Max(until, lock->until);
			choice = lock;
			memset(choice, 0, sizeof(ZOldLock));
			break;
		}
		if (FullTransactionIdPrecedes(lock->locker, choice->locker))
			choice = lock;
	}
	bucket->evicted = FullTransactionIdNewer(bucket->evicted, choice->locker);
	*choice = (ZOldLock)
	{
		rel->rd_locator, *tid, full, version, until
	};
	SpinLockRelease(&bucket->mutex);
}

/* List who has locked the version that this change superseded. */
void
zheap_recall_locks(Relation rel, const ItemPointerData *tid, uint64 change, ZRecalledLocks *result)
{
	FullTransactionId horizon = UndoHorizon();
	FullTransactionId self = GetTopFullTransactionIdIfAny();
	ZOldLockBucket *bucket = bucket_of(rel, tid);

	result->count = 0;
	SpinLockAcquire(&bucket->mutex);
	for (int i = 0; i < ZHEAP_MAX_OLD_LOCKS; i++)
	{
		const ZOldLock *lock = &bucket->locks[i];

		if (is_on_row(lock, rel, tid) && lock->version < change && change < lock->until &&
			!FullTransactionIdPrecedes(lock->locker, horizon))
			result->lockers[result->count++] = XidFromFullTransactionId(lock->locker);
	}
	result->may_lack_ours = FullTransactionIdIsValid(self) && !FullTransactionIdPrecedes(bucket->evicted, self);
	SpinLockRelease(&bucket->mutex);
}

/* These line pointers of a locked page are being freed, for other rows to use. */
void
zheap_forget_locks(const ZPage *zp, const OffsetNumber *offsets, int count)
{
	for (int i = 0; i < count; i++)
	{
		ItemPointerData tid;
		ZOldLockBucket *bucket;

		ItemPointerSet(&tid, zp->target.block, offsets[i]);
		bucket = bucket_of(zp->rel, &tid);
		SpinLockAcquire(&bucket->mutex);
		for (int j = 0; j < ZHEAP_MAX_OLD_LOCKS; j++)
		{
			if (is_on_row(&bucket->locks[j], zp->rel, &tid))
				memset(&bucket->locks[j], 0, sizeof(ZOldLock));
		}
		SpinLockRelease(&bucket->mutex);
	}
}
