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
 * A view keeps no pin, and nothing in it points into a buffer.  All snapshots
 * here are MVCC snapshots.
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

/* An entry of the cache: one page, as one snapshot sees it. */
typedef struct ZCachedView
{
	ZView	   *view;
	RelFileLocator locator;		/* zeroed while the entry is not valid */
	char		relpersistence;
	SnapshotData snapshot;		/* with its own arrays */
	uint64		reported;		/* conflicts are known up to this change */
	bool		own[ZHEAP_MAX_ROWS];	/* rows that we had changed */
} ZCachedView;

/* One position per hash value, in TopTransactionContext; NULL until needed. */
static ZCachedView **cache;

/* Make an empty view.  All its memory will be under the current context. */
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

/* Free a view and its rows.  No slot may be read that still points to one. */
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

/*
 * A ZVisitor that adds the authors that may conflict to the List at walk->arg.
 */
static bool
collect_writer(ZWalk *walk, OffsetNumber offset, const ZVersion *before, const ZChange *change)
{
	List	  **writers = walk->arg;
	TransactionId xid = XidFromFullTransactionId(change->undo.author);

	if (zheap_conflicts_out(change) && (*writers == NIL || llast_xid(*writers) != xid))
		*writers = lappend_xid(*writers, xid);
	return true;
}

/*
 * One attempt of zview_load().  The page is locked on entry, and is unlocked
 * before any undo is read.  Returns ZWALK_DONE or ZWALK_LOST.
 */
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

	/* Point the rows into the copy, where the walk may overwrite them. */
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

/*
 * Fill a view with a page's rows as the snapshot sees them, in place of those
 * that it had.  The page is pinned and not locked, on entry and on return.
 *
 * A serializable reader conflicts with the authors of all the changes that it
 * misses there.  Predicate locks are the caller's business.
 */
void
zview_load(ZView *view, ZPage *zp, Snapshot snapshot)
{
	bool		serializable = CheckForSerializableConflictOutNeeded(zp->rel, snapshot);
	XLogRecPtr	tried = InvalidXLogRecPtr;

	Assert(!zp->locked && IsMVCCSnapshot(snapshot));

	/*
	 * Race: a transaction may be rolled back, and its undo discarded, between
	 * our unlocking the page and walking.  The page then has the restored
	 * rows.
	 */
	do
	{
		CHECK_FOR_INTERRUPTS();
		if (view->context != NULL)
			MemoryContextReset(view->context);
		zpage_lock(zp, BUFFER_LOCK_SHARE);

		/*
		 * Race: if the page is as it was, no rollback explains the loss of
		 * undo, so replay has passed us.
		 */
		if (unlikely(snapshot->takenDuringRecovery) && !XLogRecPtrIsInvalid(tried) && tried == PageGetLSN(zp->page))
			UndoReportConflict();
		tried = PageGetLSN(zp->page);
	} while (rebuild(view, zp, snapshot, serializable) != ZWALK_DONE);
	Assert(!zp->locked);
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
	cache = NULL;
}

static ZCachedView **
cache_position(const ZPage *zp)
{
	return &cache[(murmurhash32(zp->target.locator.relNumber) + zp->target.block) % CACHED_PAGES];
}

/* A row of a cached view, or NULL if it was ours when the view was made. */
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

/* The entry for this page and snapshot, or NULL. */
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
 * Return the cached version of a row, which need not be live, or NULL.  The
 * page is not read, and stays as it is, locked or not.
 *
 * The cache knows nothing of command ids and savepoints, so our transaction
 * must not be the row's writer.  The result belongs to the cache, and is valid
 * until the next call of this function or of the two below that return one.
 */
const ZVersion *
zview_cached_row(const ZPage *zp, OffsetNumber offset, Snapshot snapshot)
{
	ZCachedView *entry = find_entry(zp, snapshot);

	return entry != NULL ? row_of_entry(entry, offset) : NULL;
}

/*
 * The entry at a page's position, made if need be.  It may hold another page.
 */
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
 * Put a data page in the cache, and return a row's version as
 * zview_cached_row() does.  That is NULL only if our transaction is the row's
 * writer.  The page is locked on entry, and only pinned on return.
 */
const ZVersion *
zview_cache_page(ZPage *zp, OffsetNumber offset, Snapshot snapshot)
{
	FullTransactionId self = GetTopFullTransactionIdIfAny();
	ZCachedView *entry = get_entry(zp);
	Snapshot	key = &entry->snapshot;
	ZItem		item;

	Assert(zp->locked);

	/* An error must not leave a half-made entry valid. */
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
 * The same for a serializable reader, except that a cached view is used if
 * there is one.  As a sequential scan would, the reader conflicts with all who
 * have changed the page so far.
 */
const ZVersion *
zview_serializable_row(ZPage *zp, OffsetNumber offset, Snapshot snapshot)
{
	ZCachedView *entry = find_entry(zp, snapshot);
	uint64		newest;
	List	   *writers = NIL;

	Assert(zp->locked);

	/* Race: the page has lost its rows and become a TPD page, while unlocked. */
	if (zp->opaque == NULL)
	{
		zpage_unlock(zp);
		return NULL;
	}
	newest = zp->opaque->change;
	if (entry == NULL || row_of_entry(entry, offset) == NULL)
		return zview_cache_page(zp, offset, snapshot);

	/* Find who has changed the page since its conflicts were last reported. */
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
