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
 *	  src/backend/access/zheap/version/zheap_view.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/zheap_version.h"
#include "common/hashfn.h"
#include "miscadmin.h"
#include "storage/predicate.h"
#include "utils/injection_point.h"
#include "utils/memutils.h"

#define CACHED_PAGES	64

typedef struct ZCachedView
{
	ZView	   *view;
	RelFileLocator locator;		/* zeroed while the entry is not valid */
	char		relpersistence;
	SnapshotData snapshot;		/* with its own arrays */
	uint64		reported;		/* conflicts are known up to this change */
	bool		own[ZHEAP_MAX_ROWS];	/* rows that we had changed */
} ZCachedView;

static ZCachedView **cache;

ZView *
zview_create(void)
{
	ZView	   *view = palloc_object(ZView);

	view->context = NULL;
	view->rows = NULL;
	view->max_rows = 0;
	view->max_offset = InvalidOffsetNumber;
	return view;
}

void
zview_destroy(ZView *view)
{
	if (view->context != NULL)
		MemoryContextDelete(view->context);
	if (view->rows != NULL)
		pfree(view->rows);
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

	view->block = zp->target.block;
	view->max_offset = zp->max_offset;
	zwalk_begin(&walk, zp, ZVisSnapshot(snapshot), NULL, FirstOffsetNumber, view->max_offset);

	/* GCC turns memcpy() of at most a page into a slow string instruction. */
	if (view->max_offset > 0)
		memmove(view->copy.data + upper, zp->page + upper, BLCKSZ - upper);

	view->as_stored = view->max_offset == 0 || zwalk_sees_page(&walk);
	if (view->as_stored)
	{
		memmove(view->copy.data, zp->page, ((PageHeader) zp->page)->pd_lower);
		zpage_unlock(zp);
		return ZWALK_DONE;
	}

	if (view->max_rows < view->max_offset)
	{
		int			wanted = Min(Max(view->max_rows * 2, view->max_offset), ZHEAP_MAX_ROWS);

		view->rows = view->rows != NULL ? repalloc_array(view->rows, ZVersion, wanted) :
			MemoryContextAlloc(GetMemoryChunkContext(view), wanted * sizeof(ZVersion));
		view->max_rows = wanted;
	}
	walk.rows = view->rows;
	walk.visitor = serializable ? collect_writer : NULL;
	walk.arg = &writers;
	zwalk_add_rows(&walk);

	for (int i = 0; i < view->max_offset; i++)
	{
		if (view->rows[i].row != NULL)
			view->rows[i].row = view->copy.data + (view->rows[i].row - zp->page);
		view->rows[i].writable = true;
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
	XLogRecPtr	tried = InvalidXLogRecPtr;

	do
	{
		CHECK_FOR_INTERRUPTS();
		if (view->context != NULL)
			MemoryContextReset(view->context);
		zpage_lock(zp, BUFFER_LOCK_SHARE);

		/* If no rollback explains the loss of undo, replay has passed us. */
		if (unlikely(snapshot->takenDuringRecovery) && !XLogRecPtrIsInvalid(tried) && tried == PageGetLSN(zp->page))
			UndoReportConflict();
		tried = PageGetLSN(zp->page);
	} while (rebuild(view, zp, snapshot, serializable) != ZWALK_DONE);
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
	static ZVersion version;

	if (offset <= entry->view->max_offset && entry->own[offset - 1])
		return NULL;

	memset(&version, 0, sizeof(version));
	if (offset <= entry->view->max_offset)
		(void) zview_row(entry->view, offset, &version);
	return &version;
}

static ZCachedView *
find_entry(const ZPage *zp, Snapshot snapshot)
{
	ZCachedView *entry = cache != NULL ? *cache_position(zp) : NULL;

	if (entry == NULL || entry->view->block != zp->target.block ||
		!RelFileLocatorEquals(entry->locator, zp->target.locator) ||
		entry->relpersistence != zp->target.relpersistence ||
		!same_snapshot(&entry->snapshot, snapshot))
		return NULL;
	return entry;
}

/*
 * Return the cached version of a row, or NULL.  The cache knows nothing of
 * command ids and savepoints, so the caller must not have changed the row.
 */
const ZVersion *
zview_cached_row(const ZPage *zp, OffsetNumber offset, Snapshot snapshot)
{
	ZCachedView *entry = find_entry(zp, snapshot);

	return entry != NULL ? row_of_entry(entry, offset) : NULL;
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
	entry->reported = zp->opaque->change;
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

/*
 * The same for a serializable reader, which keeps the page if it is cached.  As
 * a sequential scan would, it conflicts with all who have changed the page so far.
 */
const ZVersion *
zview_serializable_row(ZPage *zp, OffsetNumber offset, Snapshot snapshot)
{
	ZCachedView *entry = find_entry(zp, snapshot);
	uint64		newest = zp->opaque->change;
	List	   *writers = NIL;

	if (entry == NULL || row_of_entry(entry, offset) == NULL)
		return zview_cache_page(zp, offset, snapshot);

	if (entry->reported != newest)
	{
		ZVersion   *rows = palloc_array(ZVersion, zp->max_offset);
		ZWalk		walk;

		zwalk_begin(&walk, zp, ZVisAsOf(entry->reported), rows, FirstOffsetNumber, zp->max_offset);
		walk.contents = false;
		walk.visitor = collect_writer;
		walk.arg = &writers;
		zwalk_add_rows(&walk);
		(void) zwalk_run(&walk);
		pfree(rows);
	}
	zpage_unlock(zp);

	foreach_xid(xid, writers)
		CheckForSerializableConflictOut(zp->rel, xid, snapshot);
	list_free(writers);
	entry->reported = newest;
	return row_of_entry(entry, offset);
}
