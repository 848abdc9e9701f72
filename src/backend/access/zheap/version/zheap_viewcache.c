/*-------------------------------------------------------------------------
 *
 * zheap_viewcache.c
 *	  A cache of views, for pages whose rows are fetched one by one.
 *
 * Rebuilding all rows of a page costs much less than rebuilding each by itself,
 * and what a snapshot sees of other transactions never changes.  So a page is
 * kept until the transaction ends, but only once its fetches have cost what
 * rebuilding it will.  However they are spread, the cache thus at most doubles
 * their cost.
 *
 * It takes about work_mem.  All snapshots here are MVCC snapshots.
 *
 * IDENTIFICATION
 *	  src/backend/access/zheap/version/zheap_viewcache.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/zheap_version.h"
#include "common/hashfn.h"
#include "miscadmin.h"
#include "utils/memutils.h"

/* A view with its array of versions, and some rebuilt rows. */
#define VIEW_KILOBYTES		(3 * BLCKSZ / 1024)
#define MAX_POSITIONS		16384

/* In the units of a walk's cost: what is too little to count, and a view's least. */
#define TRIFLE				4
#define MIN_PRICE			64

/* One page, as one snapshot sees it. */
typedef struct ZCachedView
{
	ZView	   *view;
	RelFileLocator locator;		/* zeroed while the entry is not valid */
	char		relpersistence;
	SnapshotData snapshot;		/* with its own arrays */
	bool		own[ZHEAP_MAX_ROWS];	/* rows that we had changed */
} ZCachedView;

/* The pages with one hash value: which is cached, and which may be next. */
typedef struct ZPosition
{
	ZCachedView *entry;			/* or NULL */
	uint32		candidate;		/* the whole hash */
	int32		spent;			/* on fetches from that */
} ZPosition;

/* In TopTransactionContext; NULL until needed. */
static ZPosition *positions;
static uint32 npositions;

/* What the last view cost to make. */
static int64 last_price;

static bool
same_xids(const TransactionId *a, const TransactionId *b, Size count)
{
	return count == 0 || memcmp(a, b, count * sizeof(TransactionId)) == 0;
}

/* Snapshots are copied freely, so only their contents identify them. */
static bool
same_snapshot(Snapshot a, Snapshot b)
{
	return a->xmin == b->xmin && a->xmax == b->xmax && a->xcnt == b->xcnt &&
		a->subxcnt == b->subxcnt && a->suboverflowed == b->suboverflowed &&
		same_xids(a->xip, b->xip, a->xcnt) && same_xids(a->subxip, b->subxip, a->subxcnt);
}

/* Copy xids to a palloc'd array, which is resized in its own context. */
static TransactionId *
copy_xids(TransactionId *old, const TransactionId *xids, Size count)
{
	old = repalloc_array(old, TransactionId, count + 1);
	if (count > 0)
		memcpy(old, xids, count * sizeof(TransactionId));
	return old;
}

static void
forget_cache(void *arg)
{
	positions = NULL;
	last_price = 0;
}

static void
create_cache(void)
{
	MemoryContextCallback *callback = MemoryContextAllocZero(TopTransactionContext, sizeof(MemoryContextCallback));

	callback->func = forget_cache;
	MemoryContextRegisterResetCallback(TopTransactionContext, callback);
	npositions = Min(work_mem / VIEW_KILOBYTES + 1, MAX_POSITIONS);
	positions = MemoryContextAllocZero(TopTransactionContext, npositions * sizeof(ZPosition));
}

static inline uint32
hash_of(const ZPage *zp)
{
	return murmurhash32(zp->target.locator.relNumber) + zp->target.block;
}

/* Can an entry, which may be NULL, serve a row of this page and snapshot? */
static bool
has_row(const ZCachedView *entry, const ZPage *zp, OffsetNumber offset, Snapshot snapshot)
{
	return entry != NULL && entry->view->block == zp->target.block &&
		RelFileLocatorEquals(entry->locator, zp->target.locator) &&
		entry->relpersistence == zp->target.relpersistence && !entry->own[offset - 1] &&
		same_snapshot((Snapshot) &entry->snapshot, snapshot);
}

static ZCachedView *
create_entry(void)
{
	MemoryContext caller_context = MemoryContextSwitchTo(TopTransactionContext);
	ZCachedView *entry = palloc0_object(ZCachedView);

	entry->view = zview_create();
	entry->snapshot.xip = palloc_object(TransactionId);
	entry->snapshot.subxip = palloc_object(TransactionId);
	MemoryContextSwitchTo(caller_context);
	return entry;
}

/* Put a data page in an entry.  It is locked on entry, and only pinned on return. */
static void
fill_entry(ZCachedView *entry, ZPage *zp, Snapshot snapshot)
{
	FullTransactionId self = GetTopFullTransactionIdIfAny();
	Snapshot	key = &entry->snapshot;
	int64		before = zwalk_total_cost;
	ZItem		item;

	Assert(zp->locked);

	/* An error must not leave a half-made entry valid. */
	memset(&entry->locator, 0, sizeof(RelFileLocator));
	memset(entry->own, 0, sizeof(entry->own));
	for (OffsetNumber other = FirstOffsetNumber; other <= zp->max_offset; other++)
		entry->own[other - 1] = zpage_item(zp, other, &item) &&
			FullTransactionIdEquals(zpage_writer_xid(zp, item.writer), self);
	zpage_unlock(zp);
	zview_load(entry->view, zp, snapshot);
	last_price = zwalk_total_cost - before;

	key->xip = copy_xids(key->xip, snapshot->xip, snapshot->xcnt);
	key->subxip = copy_xids(key->subxip, snapshot->subxip, snapshot->subxcnt);
	key->xcnt = snapshot->xcnt;
	key->subxcnt = snapshot->subxcnt;
	key->suboverflowed = snapshot->suboverflowed;
	key->xmin = snapshot->xmin;
	key->xmax = snapshot->xmax;
	entry->relpersistence = zp->target.relpersistence;
	entry->locator = zp->target.locator;
}

/*
 * Take the place of zwalk_run(), for a walk by snapshot whose one row is open.
 * It has no visitor, and wants the contents.
 *
 * The page is locked on entry, and may be only pinned on return.  The row's
 * version may then point into the cache, and lasts until the next call.
 */
void
zheap_finish_fetch(ZPage *zp, ZWalk *walk)
{
	Snapshot	snapshot = walk->visibility.snapshot;
	ZVersion   *version = walk->rows;
	uint32		hash = hash_of(zp);
	ZPosition  *position = positions != NULL ? &positions[hash % npositions] : NULL;

	Assert(walk->first == walk->last && version->open && walk->visibility.kind == ZVIS_SNAPSHOT);

	/* The cache knows nothing of command ids and savepoints. */
	if (FullTransactionIdEquals(version->writer, walk->self))
	{
		(void) zwalk_run(walk);
		return;
	}

	if (position == NULL || !has_row(position->entry, zp, walk->first, snapshot))
	{
		if (position == NULL || position->candidate != hash ||
			position->spent < Max(last_price, MIN_PRICE) + zp->max_offset)
		{
			(void) zwalk_run(walk);
			if (walk->cost <= TRIFLE)
				return;
			if (position == NULL)
				create_cache();
			position = &positions[hash % npositions];
			position->spent = (int32) Min((position->candidate == hash ? position->spent : 0) + walk->cost, PG_INT32_MAX);
			position->candidate = hash;
			return;
		}

		if (position->entry == NULL)
			position->entry = create_entry();
		position->spent = 0;
		fill_entry(position->entry, zp, snapshot);
	}

	memset(version, 0, sizeof(ZVersion));
	if (walk->first <= position->entry->view->max_offset)
		(void) zview_row(position->entry->view, walk->first, version);
	version->owned = false;
}
