/*-------------------------------------------------------------------------
 *
 * zheap_receipts.c
 *	  Counts of the entries that have left an index, by table page.
 *
 * Receipts stand in for lookups that prove nothing; see "Changed orders" in the
 * README.  Any may be dropped, but none must outlast the leftover that it is for.
 *
 * No page is locked under ReceiptLock, so callers may hold the locks of table and
 * index pages.
 *
 * IDENTIFICATION
 *	  src/backend/access/zheap/leftover/zheap_receipts.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/zheap.h"
#include "access/zheap_leftover.h"
#include "common/hashfn.h"
#include "storage/lwlock.h"
#include "storage/shmem.h"
#include "utils/rel.h"

/* A buffer of the work list holds about this many leftovers, each perhaps of another page. */
#define RECEIPTS_PER_BUFFER	64
#define BUCKET_RECEIPTS		8

/* The receipts for one index and table page.  All but "count" is the key. */
typedef struct ZReceipts
{
	uint32		era;
	Oid			index;
	BlockNumber block;
	int			count;			/* 0 if this is unused */
} ZReceipts;

/* Newest first, so that what is never taken drops out at the end. */
typedef ZReceipts ZReceiptBucket[BUCKET_RECEIPTS];

typedef struct ZReceiptTable
{
	LWLockPadded lock;
	ZReceiptBucket buckets[FLEXIBLE_ARRAY_MEMBER];
} ZReceiptTable;

#define ReceiptLock		(&shared->lock.lock)

static ZReceiptTable *shared;

static inline Size
count_buckets(void)
{
	return (Size) index_cleaner_buffers * (RECEIPTS_PER_BUFFER / BUCKET_RECEIPTS);
}

/* The shared memory for the receipts. */
Size
ZheapReceiptsShmemSize(void)
{
	return add_size(offsetof(ZReceiptTable, buckets), mul_size(count_buckets(), sizeof(ZReceiptBucket)));
}

/* Create that, or attach to it. */
void
ZheapReceiptsShmemInit(void)
{
	bool		found;

	shared = ShmemInitStruct("zheap cleaner receipts", ZheapReceiptsShmemSize(), &found);
	if (!found)
	{
		LWLockInitialize(ReceiptLock, LWLockNewTrancheId());
		memset(shared->buckets, 0, count_buckets() * sizeof(ZReceiptBucket));
	}
	LWLockRegisterTranche(ReceiptLock->tranche, "IndexCleaner");
}

/*
 * Find a page's receipts for an index.  If it has none, return NULL, or with
 * "add" make room for them, perhaps by dropping others.
 */
static ZReceipts *
find_receipts(uint32 era, Relation index, BlockNumber block, bool add)
{
	ZReceipts	key = {era, RelationGetRelid(index), block};
	ZReceipts  *bucket = shared->buckets[hash_bytes((const unsigned char *) &key, offsetof(ZReceipts, count)) % count_buckets()];
	int			victim = BUCKET_RECEIPTS - 1;

	Assert(LWLockHeldByMeInMode(ReceiptLock, LW_EXCLUSIVE));

	for (int i = BUCKET_RECEIPTS - 1; i >= 0; i--)
	{
		if (bucket[i].count == 0)
			victim = i;
		else if (memcmp(&bucket[i], &key, offsetof(ZReceipts, count)) == 0)
			return &bucket[i];
	}
	if (!add)
		return NULL;

	memmove(bucket + 1, bucket, victim * sizeof(ZReceipts));
	bucket[0] = key;
	return bucket;
}

/*
 * Give a receipt for each element of "blocks": an entry that pointed to that
 * table page has left the index.  Its leaf is still locked.  A table without
 * an agenda gets none.
 */
void
zheap_give_receipts(Relation rel, Relation index, const BlockNumber *blocks, int count)
{
	uint32		era = zheap_is_cleaned(rel) ? zheap_era_of(rel->rd_locator) : 0;

	if (era == 0)
		return;

	/*
	 * Race: the era may end before we get here, and then nobody asks for
	 * these.
	 */
	LWLockAcquire(ReceiptLock, LW_EXCLUSIVE);
	for (int i = 0; i < count; i++)
	{
		ZReceipts  *receipts = find_receipts(era, index, blocks[i], true);

		receipts->count += receipts->count < INT_MAX;
	}
	LWLockRelease(ReceiptLock);
}

/*
 * Use up at most "wanted" of a table page's receipts for an index, and return
 * how many.  The caller's lock on the table keeps out index builds.
 */
int
zheap_take_receipts(Relation rel, Relation index, BlockNumber block, int wanted)
{
	uint32		era = zheap_era_of(rel->rd_locator);
	ZReceipts  *receipts;
	int			taken;

	if (era == 0)
		return 0;
	LWLockAcquire(ReceiptLock, LW_EXCLUSIVE);
	receipts = find_receipts(era, index, block, false);
	taken = receipts != NULL ? Min(receipts->count, wanted) : 0;
	if (receipts != NULL)
		receipts->count -= taken;
	LWLockRelease(ReceiptLock);
	return taken;
}
