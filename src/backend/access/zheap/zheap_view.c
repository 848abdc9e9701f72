/*-------------------------------------------------------------------------
 *
 * zheap_view.c
 *	  Whole pages as a snapshot sees them, and a cache of those.
 *
 * Rebuilding one row can take as many undo records as its page has had changes
 * since the snapshot.  Scans pay that once per page by design.  Index fetches
 * get the same by keeping the pages that were costly until the transaction
 * ends; what a snapshot sees of other transactions never changes.
 *
 * IDENTIFICATION
 *	  src/backend/access/zheap/zheap_view.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/zheap_read.h"
#include "common/hashfn.h"
#include "miscadmin.h"
#include "storage/predicate.h"
#include "utils/injection_point.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

#define CACHED_PAGES	64

typedef struct ZCachedView
{
	ZView	   *view;
	RelFileLocator locator;		/* zeroed while the entry is not valid */
	char		relpersistence;
	SnapshotData snapshot;		/* with its own arrays */
	bool		own[ZHEAP_MAX_ROWS];	/* rows that we had changed */
} ZCachedView;

static ZCachedView **cache;

ZView *
zview_create(void)
{
	ZView	   *view = palloc_object(ZView);

	view->context = NULL;
	view->max_offset = InvalidOffsetNumber;
	return view;
}

void
zview_destroy(ZView *view)
{
	if (view->context != NULL)
		MemoryContextDelete(view->context);
	pfree(view);
}

/* Might a serializable reader that skips this change conflict with it? */
bool
zheap_conflicts_out(const ZChange *change)
{
	return change->status != ZXACT_OWN && change->status != ZXACT_ABORTED;
}

static bool
collect_writer(ZWalk *walk, OffsetNumber offset, const ZVersion *before, const ZChange *change)
{
	List	  **writers = walk->arg;
	TransactionId xid = XidFromFullTransactionId(change->undo.author);

	if (zheap_conflicts_out(change) && (*writers == NIL || llast_xid(*writers) != xid))
		*writers = lappend_xid(*writers, xid);
	return true;
}

/* One attempt of zview_load(), with the page locked on entry. */
static ZWalkResult
rebuild(ZView *view, ZPage *zp, Snapshot snapshot, bool serializable)
{
	Size		upper = ((PageHeader) zp->page)->pd_upper;
	List	   *writers = NIL;
	MemoryContext caller_context;
	ZWalkResult result;
	ZWalk		walk;

	view->max_offset = zp->max_offset;
	zwalk_begin(&walk, zp, ZSightSnapshot(snapshot), view->rows,
				FirstOffsetNumber, view->max_offset);
	walk.visitor = serializable ? collect_writer : NULL;
	walk.arg = &writers;
	zwalk_add_rows(&walk);

	if (view->max_offset > 0)
		memcpy(view->copy.data + upper, zp->page + upper, ZHEAP_PAGE_END - upper);
	for (int i = 0; i < view->max_offset; i++)
	{
		if (view->rows[i].row != NULL)
			view->rows[i].row = view->copy.data + (view->rows[i].row - zp->page);
	}
	if (walk.nopen == 0)
	{
		zpage_unlock(zp);
		return ZWALK_DONE;
	}

	if (view->context == NULL)
		view->context = AllocSetContextCreate(GetMemoryChunkContext(view), "zheap rebuilt rows",
											  ALLOCSET_DEFAULT_SIZES);
	caller_context = MemoryContextSwitchTo(view->context);
	zwalk_detach(&walk);
	zpage_unlock(zp);
	INJECTION_POINT("zheap-before-undo-walk", NULL);
	result = zwalk_run(&walk);
	MemoryContextSwitchTo(caller_context);

	foreach_xid(xid, writers)
		CheckForSerializableConflictOut(zp->rel, xid, snapshot);
	return result;
}

/* Fill a view from a page that is pinned and not locked. */
void
zview_load(ZView *view, ZPage *zp, Snapshot snapshot)
{
	bool		serializable = CheckForSerializableConflictOutNeeded(zp->rel, snapshot);

	do
	{
		CHECK_FOR_INTERRUPTS();
		if (view->context != NULL)
			MemoryContextReset(view->context);
		zpage_lock(zp, BUFFER_LOCK_SHARE);
	} while (rebuild(view, zp, snapshot, serializable) != ZWALK_DONE);
	view->block = zp->target.block;
}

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
	cache = NULL;
}

static ZCachedView **
cache_position(const ZPage *zp)
{
	return &cache[(murmurhash32(zp->target.locator.relNumber) + zp->target.block) % CACHED_PAGES];
}

static const ZVersion *
row_of_entry(const ZCachedView *entry, OffsetNumber offset)
{
	static const ZVersion absent = {.state = ZROW_ABSENT};

	if (offset > entry->view->max_offset)
		return &absent;
	return entry->own[offset - 1] ? NULL : &entry->view->rows[offset - 1];
}

/*
 * Return the cached version of a row, or NULL.  The cache knows nothing of
 * command ids and savepoints, so the caller must not have changed the row.
 */
const ZVersion *
zview_cached_row(const ZPage *zp, OffsetNumber offset, Snapshot snapshot)
{
	ZCachedView *entry = cache != NULL ? *cache_position(zp) : NULL;

	if (entry == NULL || entry->view->block != zp->target.block ||
		!RelFileLocatorEquals(entry->locator, zp->target.locator) ||
		entry->relpersistence != zp->target.relpersistence ||
		!same_snapshot(&entry->snapshot, snapshot))
		return NULL;
	return row_of_entry(entry, offset);
}

static ZCachedView *
get_entry(const ZPage *zp)
{
	MemoryContext caller_context = MemoryContextSwitchTo(TopTransactionContext);
	ZCachedView **position;

	if (cache == NULL)
	{
		MemoryContextCallback *callback = palloc0_object(MemoryContextCallback);

		callback->func = forget_cache;
		MemoryContextRegisterResetCallback(TopTransactionContext, callback);
		cache = palloc0_array(ZCachedView *, CACHED_PAGES);
	}

	position = cache_position(zp);
	if (*position == NULL)
	{
		ZCachedView *entry = palloc0_object(ZCachedView);

		entry->view = zview_create();
		entry->snapshot.xip = palloc_object(TransactionId);
		entry->snapshot.subxip = palloc_object(TransactionId);
		*position = entry;
	}
	MemoryContextSwitchTo(caller_context);
	return *position;
}

/*
 * Put a locked page in the cache, unlock it, and return a row's version.  That
 * is valid until the next call.
 */
const ZVersion *
zview_cache_page(ZPage *zp, OffsetNumber offset, Snapshot snapshot)
{
	FullTransactionId self = GetTopFullTransactionIdIfAny();
	ZCachedView *entry = get_entry(zp);
	Snapshot	key = &entry->snapshot;
	ZItem		item;

	memset(&entry->locator, 0, sizeof(RelFileLocator));
	memset(entry->own, 0, sizeof(entry->own));
	for (OffsetNumber other = FirstOffsetNumber; other <= zp->max_offset; other++)
		entry->own[other - 1] = zpage_item(zp, other, &item) &&
			FullTransactionIdEquals(zpage_writer_xid(zp, item.writer), self);
	zpage_unlock(zp);
	zview_load(entry->view, zp, snapshot);

	key->xip = copy_xids(key->xip, snapshot->xip, snapshot->xcnt);
	key->subxip = copy_xids(key->subxip, snapshot->subxip, snapshot->subxcnt);
	key->xcnt = snapshot->xcnt;
	key->subxcnt = snapshot->subxcnt;
	key->suboverflowed = snapshot->suboverflowed;
	key->xmin = snapshot->xmin;
	key->xmax = snapshot->xmax;
	entry->relpersistence = zp->target.relpersistence;
	entry->locator = zp->target.locator;

	return row_of_entry(entry, offset);
}
