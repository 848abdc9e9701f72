/*-------------------------------------------------------------------------
 *
 * zheap_fetch.c
 *	  Reading one row, under each kind of snapshot or by version.
 *
 * The find_* functions get a locked page, and leave it locked unless they say
 * otherwise.  The version that they give may point into it, and goes to
 * store_and_unlock().  Functions that take a TID pin and lock its page
 * themselves, so no zheap page may be locked on entry, and none is on return.
 *
 * IDENTIFICATION
 *	  src/backend/access/zheap/scan/zheap_fetch.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/zheap_scan.h"
#include "miscadmin.h"
#include "storage/predicate.h"
#include "storage/procarray.h"
#include "utils/injection_point.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

/*
 * zheap_search_pending() takes a row with more versions to match, which at
 * worst costs a wait.
 */
#define MAX_PENDING_VERSIONS	1024

/* A version, and the running transaction that made it, if one did. */
typedef struct ZPending
{
	ZVersion	version;
	TransactionId subxid;		/* invalid if none did */
	SubTransactionId savepoint;
} ZPending;

/* Could no crash revive a row that is dead?  The page is locked. */
static bool
death_is_durable(const ZPage *zp, OffsetNumber offset)
{
	FullTransactionId xid;
	ZItem		item;

	Assert(zp->locked);
	if (!RelationIsPermanent(zp->rel) || !zpage_item(zp, offset, &item))
		return true;

	/* A retirer's commit may say nothing about the deleter's. */
	xid = zpage_visible_after(zp, item.writer);
	return FullTransactionIdPrecedes(xid, UndoHorizon()) ||
		(ZWriterIsTransSlot(item.writer) && UndoCommitIsDurable(xid));
}

/*
 * May an index mark the entries of a row on a locked page as dead?
 *
 * It does so without WAL, and may drop them without asking us again, as hash
 * does in a split.  So the deletion must be durable, and standbys are told
 * now.
 */
static bool
may_kill_entries(const ZPage *zp, OffsetNumber offset)
{
	FullTransactionId cutoff = InvalidFullTransactionId;

	if (!zheap_row_is_dead(zp, offset, GlobalVisTestFor(zp->rel), &cutoff) || !death_is_durable(zp, offset))
		return false;
	if (FullTransactionIdIsValid(cutoff))
		FullTransactionIdAdvance(&cutoff);
	UndoLogRemoval(zp->rel, cutoff);
	return true;
}

/*
 * Find a serializable reader's version, take its predicate lock and report its
 * conflicts.  As on heap, a reader depends only on whoever replaced the
 * version that it got.
 *
 * Race: a writer could come between the walk and the predicate lock.  So the
 * page stays locked, and a writer either finds that lock or has been seen by
 * us.
 */
static void
find_serializable(ZPage *zp, OffsetNumber offset, Snapshot snapshot, ZVersion *version)
{
	List	   *writers = NIL;

	zheap_visit_versions(zp, offset, ZVisSnapshot(snapshot), true, zwalk_collect_writers, zwalk_always_leap, &writers, version);
	if (version->state == ZROW_LIVE)
	{
		ItemPointerData tid;

		/* After a rewrite, other transactions' versions bear our xid too. */
		bool		own = FullTransactionIdEquals(version->writer, GetTopFullTransactionIdIfAny()) &&
			zheap_sees_own_changes(InvalidCommandId);

		ItemPointerSet(&tid, zp->target.block, offset);
		Assert(zp->locked);
		PredicateLockTID(zp->rel, &tid, snapshot,
						 own ? GetTopTransactionIdIfAny() : InvalidTransactionId);
		if (writers != NIL)
			CheckForSerializableConflictOut(zp->rel, llast_xid(writers), snapshot);
	}
	else
	{
		foreach_xid(xid, writers)
			CheckForSerializableConflictOut(zp->rel, xid, snapshot);
	}
	list_free(writers);
}

/*
 * Find the version that an MVCC snapshot sees.  That may point into the cache of
 * views, and the page may then have been unlocked.
 */
static void
find_in_snapshot(ZPage *zp, OffsetNumber offset, Snapshot snapshot, ZVersion *version)
{
	ZWalk		walk;
	ZItem		item;

	Assert(zp->locked && IsMVCCSnapshot(snapshot));
	zpage_check_snapshot(zp, snapshot);
	if (zpage_item(zp, offset, &item) &&
		(item.writer == ZWRITER_FROZEN || zheap_snapshot_sees_writer(zp, item.writer, snapshot)))
	{
		zversion_from_item(version, zp, &item);
		return;
	}

	zwalk_begin(&walk, zp, ZVisSnapshot(snapshot), version, offset, offset);
	zwalk_add_rows(&walk);
	if (version->open)
		zheap_finish_fetch(zp, &walk);
}

/*
 * See what a unique check must see: the newest version that has committed or
 * is our own, or a row that a running transaction has inserted.  Whom to wait
 * for is left in the snapshot.
 */
static void
find_dirty(ZPage *zp, OffsetNumber offset, Snapshot snapshot, ZVersion *version)
{
	ZChange		oldest = {0};
	ZItem		item;

	Assert(snapshot->snapshot_type == SNAPSHOT_DIRTY);
	snapshot->xmin = snapshot->xmax = InvalidTransactionId;
	snapshot->speculativeToken = 0;
	DirtySavepoint(snapshot) = InvalidSubTransactionId;

	zheap_visit_versions(zp, offset, ZVisSelf(InvalidCommandId), true,
						 zwalk_keep_oldest, zwalk_always_leap, &oldest, version);
	if (!ZChangeWasFound(&oldest) || oldest.status != ZXACT_RUNNING)
		return;
	if (oldest.undo.header.type != ZUNDO_INSERT)
	{
		snapshot->xmax = oldest.undo.header.subxid;
		DirtySavepoint(snapshot) = oldest.undo.header.savepoint;
		return;
	}

	/* Waiting for a retracted speculative insert could deadlock. */
	if (!zpage_item(zp, offset, &item) || item.row == NULL ||
		(item.deleted && (zrow_info(item.row) & ZROW_SPECULATIVE)))
		return;
	zversion_from_item(version, zp, &item);
	version->state = ZROW_LIVE;
	snapshot->xmin = oldest.undo.header.subxid;
	DirtySavepoint(snapshot) = oldest.undo.header.savepoint;
	if (zrow_info(item.row) & ZROW_SPECULATIVE)
		snapshot->speculativeToken = oldest.undo.token;
}

/* Find a version, or if the row is deleted by then, its last live one. */
static void
find_last(ZPage *zp, OffsetNumber offset, ZVisibility visibility, ZVersion *version)
{
	zheap_find_version(zp, offset, visibility, true, version);
	if (version->state == ZROW_GONE)
		zheap_undo_newest(zp, offset, true, NULL, version);
}

/*
 * Whoever has a pointer to a TOAST value may read it, deleted or not.  As on
 * heap, that lasts until it is removed, so look beyond the horizon too.
 */
static void
find_chunk(ZPage *zp, OffsetNumber offset, ZVersion *version)
{
	ZWalk		walk;
	ZItem		item;

	zheap_find_version(zp, offset, ZVisNewest(), true, version);
	if (version->state != ZROW_GONE || !zpage_item(zp, offset, &item) ||
		(item.writer == ZWRITER_FROZEN && !zheap_is_retracted_chunk(&item)))
		return;

	if (item.row != NULL)
	{
		version->state = ZROW_LIVE;
		return;
	}

	/* The bytes are in a retire record, unless that has been discarded. */
	zwalk_begin(&walk, zp, ZVisAsOf(0), version, offset, offset);
	walk.horizon = InvalidFullTransactionId;
	walk.visitor = zwalk_keep_newest;
	zwalk_add_rows(&walk);
	(void) zwalk_run(&walk);
}

/*
 * Copy a version to the slot if it is live, and return whether it is.  Release
 * it, and unlock the page if that is still locked.
 */
static bool
store_and_unlock(ZPage *zp, OffsetNumber offset, ZVersion *version, TupleTableSlot *slot)
{
	if (version->state == ZROW_LIVE)
		tts_zheap_store(slot, zp->rel, zp->target.block, offset, version, true);
	zheap_release_version(version);
	zpage_unlock(zp);
	return version->state == ZROW_LIVE;
}

/* One attempt of zheap_fetch_row(). */
static inline bool
fetch_row(ZPage *zp, OffsetNumber offset, Snapshot snapshot, TupleTableSlot *slot, bool *all_dead)
{
	ZVersion	version = {.state = ZROW_ABSENT};

	if (!zp->locked)
		zpage_lock(zp, BUFFER_LOCK_SHARE);
	switch (snapshot->snapshot_type)
	{
		case SNAPSHOT_MVCC:
			if (IsolationIsSerializable() &&
				CheckForSerializableConflictOutNeeded(zp->rel, snapshot))
				find_serializable(zp, offset, snapshot, &version);
			else
				find_in_snapshot(zp, offset, snapshot, &version);
			break;
		case SNAPSHOT_SELF:
			zheap_find_version(zp, offset, ZVisSelf(InvalidCommandId), true, &version);
			break;
		case SNAPSHOT_DIRTY:
			find_dirty(zp, offset, snapshot, &version);
			break;
		case SNAPSHOT_ANY:
		case SNAPSHOT_TOAST:
			/* An OID is taken for as long as a chunk with it can be read. */
			if (zp->rel->rd_rel->relkind == RELKIND_TOASTVALUE)
				find_chunk(zp, offset, &version);
			else
				find_last(zp, offset, ZVisNewest(), &version);
			break;
		case SNAPSHOT_NON_VACUUMABLE:
			if (!zheap_row_is_dead(zp, offset, snapshot->vistest, NULL))
				find_last(zp, offset, ZVisNewest(), &version);
			break;
		case SNAPSHOT_HISTORIC_MVCC:
			ereport(ERROR,
					errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
					errmsg("zheap table \"%s\" cannot be read during logical decoding",
						   RelationGetRelationName(zp->rel)));
	}

	if (all_dead != NULL)
		*all_dead = version.state != ZROW_LIVE && zp->locked && may_kill_entries(zp, offset);
	return store_and_unlock(zp, offset, &version, slot);
}

/*
 * Copy a row to a zheap slot, and return true, if the snapshot sees a version
 * of it.  The snapshot may be of any kind but historic.  The offset need not
 * exist.
 *
 * The page is pinned on entry, and may be locked.  On return it is pinned and
 * not locked.  The caller may hold an index page's lock.
 *
 * If "all_dead" is not NULL, it says whether the row's index entries may be
 * marked dead.
 */
bool
zheap_fetch_row(ZPage *zp, OffsetNumber offset, Snapshot snapshot, TupleTableSlot *slot,
				bool *all_dead)
{
	Assert(BufferIsValid(zp->buffer));
	while (fetch_row(zp, offset, snapshot, slot, all_dead))
	{
		/*
		 * Race: a running inserter may abort before the caller reads the
		 * row's TOAST values, which then go at once.  So fetch them now, and
		 * if it is too late, look at the row again.
		 *
		 * A unique check holds an index page's lock, and so cannot want them;
		 * waiting for the TOAST table with that lock could deadlock.
		 */
		if (likely(snapshot->snapshot_type != SNAPSHOT_DIRTY) ||
			!TransactionIdIsValid(snapshot->xmin) || !INTERRUPTS_CAN_BE_PROCESSED())
			return true;
		Assert(!HoldsPageLock(NULL));
		INJECTION_POINT("zheap-dirty-row-fetched", NULL);
		if (tts_zheap_flatten(slot, NULL) || TransactionIdIsInProgress(snapshot->xmin))
			return true;
	}
	return false;
}

/* zheap_fetch_row() for a TID, whose block must exist. */
bool
zheap_fetch_by_snapshot(Relation rel, ItemPointer tid, Snapshot snapshot, TupleTableSlot *slot)
{
	ZPage		zp;
	bool		found;

	zpage_open(&zp, rel, ItemPointerGetBlockNumber(tid), NULL);
	found = zheap_fetch_values(&zp, ItemPointerGetOffsetNumberNoCheck(tid), snapshot, slot, NULL);
	zpage_close(&zp);
	return found;
}

/*
 * See table_version_fetch().  If the version named is a deletion, the result
 * is the one before it, unless an MVCC snapshot names it.  This takes no
 * predicate lock and reports no conflict.
 */
bool
zheap_fetch_version(Relation rel, ItemPointer tid, RowVersion version, Snapshot snapshot,
					TupleTableSlot *slot)
{
	OffsetNumber offset = ItemPointerGetOffsetNumber(tid);
	ZVisibility visibility = zheap_visibility_of_version(version, snapshot, InvalidCommandId);
	ZVersion	row;
	ZPage		zp;
	bool		found;

	Assert(version != ROW_VERSION_UNNAMED);
	zpage_open(&zp, rel, ItemPointerGetBlockNumber(tid), NULL);
	zpage_lock(&zp, BUFFER_LOCK_SHARE);
	if (visibility.kind == ZVIS_SNAPSHOT)
		find_in_snapshot(&zp, offset, snapshot, &row);
	else
		find_last(&zp, offset, visibility, &row);
	found = store_and_unlock(&zp, offset, &row, slot);
	zpage_close(&zp);

	tts_zheap_want_header(slot);
	return found;
}

/*
 * See table_tuple_get_latest_tid().  An update in place keeps the TID, so this
 * follows only moves, to the last place where the scan's snapshot sees the
 * row.
 */
void
zheap_get_latest_tid(TableScanDesc scan, ItemPointer tid)
{
	ItemPointerData next = *tid;
	uint64		arrival = 0;

	while (ItemPointerIsValid(&next))
	{
		OffsetNumber offset = ItemPointerGetOffsetNumber(&next);
		ZChange		newest = {0};
		ZVersion	version = {.state = ZROW_LIVE};
		ZPage		zp;

		zpage_open(&zp, scan->rs_rd, ItemPointerGetBlockNumber(&next), NULL);
		zpage_lock(&zp, BUFFER_LOCK_SHARE);

		/*
		 * Race: since we left the last page, the move may have been rolled
		 * back, and its line pointer reused.
		 */
		if (arrival != 0)
			zheap_find_version(&zp, offset, ZVisAsOf(arrival), false, &version);
		if (version.state == ZROW_LIVE)
		{
			zheap_find_version(&zp, offset,
							   zheap_visibility_of_version(ROW_VERSION_SCANNED, scan->rs_snapshot,
														   InvalidCommandId),
							   false, &version);
			if (version.state == ZROW_LIVE)
				*tid = next;
			else if (version.state == ZROW_GONE)
				zheap_undo_newest(&zp, offset, false, &newest, &version);
		}
		zpage_close(&zp);

		if (newest.undo.header.type != ZUNDO_MOVE)
			break;
		next = newest.undo.new_tid;
		arrival = newest.undo.new_version;
	}
}

/* Give a ZPending its version, with a copy of the row if it is live. */
static void
set_pending(ZPending *pending, const ZVersion *version)
{
	pending->version = *version;
	pending->version.owned = false;
	if (version->state == ZROW_LIVE)
		zversion_own_row(&pending->version);
}

/*
 * A ZVisitor.  The list at walk->arg ends in the version that the change made.
 */
static bool
note_pending(ZWalk *walk, OffsetNumber offset, const ZVersion *before, const ZChange *change)
{
	List	  **versions = walk->arg;
	ZPending   *last = llast(*versions);

	if (change->status != ZXACT_ABORTED)
	{
		last->subxid = change->undo.header.subxid;
		last->savepoint = change->undo.header.savepoint;
		last = palloc0_object(ZPending);
		*versions = lappend(*versions, last);
	}
	set_pending(last, before);
	return list_length(*versions) <= MAX_PENDING_VERSIONS;
}

/*
 * A List of ZPending, from a row's newest version that has not aborted back to
 * the newest that has committed or is our own.  It is cut off just beyond
 * MAX_PENDING_VERSIONS.
 */
static List *
list_pending(Relation rel, ItemPointer tid)
{
	OffsetNumber offset = ItemPointerGetOffsetNumber(tid);
	List	   *versions = list_make1(palloc0_object(ZPending));
	ZVersion	version;
	ZWalk		walk;
	ZPage		zp;

	zpage_open(&zp, rel, ItemPointerGetBlockNumber(tid), NULL);
	zpage_lock(&zp, BUFFER_LOCK_SHARE);
	zwalk_begin(&walk, &zp, ZVisSelf(InvalidCommandId), &version, offset, offset);
	walk.visitor = note_pending;
	walk.arg = &versions;
	zwalk_add_rows(&walk);
	set_pending(linitial(versions), &version);
	(void) zwalk_run(&walk);
	zpage_close(&zp);
	return versions;
}

/*
 * The version_search_pending callback; see TableAmRoutine.  "test" is called
 * with no page locked, for the oldest version first.
 *
 * On heap a dirty snapshot sees each version that a running transaction has
 * made, and here only one.  That matters to a subscriber, which looks for a
 * row by all its columns, so this searches them all.
 *
 * Race: the transaction may have committed since the caller's scan.  So the
 * newest version that has committed or is our own is tested too.  Waiting for
 * the transaction then returns at once, and the caller searches again.
 */
bool
zheap_search_pending(Relation rel, ItemPointer tid, Snapshot dirty, RowVersionTest test, void *arg)
{
	MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "zheap pending versions",
												  ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller_context = MemoryContextSwitchTo(context);
	TupleTableSlot *slot = table_slot_create(rel, NULL);
	List	   *versions = list_pending(rel, tid);
	bool		found = list_length(versions) > MAX_PENDING_VERSIONS;

	Assert(dirty->snapshot_type == SNAPSHOT_DIRTY);
	for (int i = list_length(versions) - 1; i >= 0 && !found; i--)
	{
		ZPending   *pending = list_nth(versions, i);

		if (pending->version.state != ZROW_LIVE)
			continue;
		tts_zheap_store(slot, rel, ItemPointerGetBlockNumber(tid), ItemPointerGetOffsetNumber(tid),
						&pending->version, false);

		/*
		 * Race: a rollback since we listed the version takes its TOAST
		 * values.
		 */
		found = tts_zheap_flatten(slot, NULL) && test(slot, arg);
		if (found && TransactionIdIsValid(pending->subxid))
		{
			dirty->xmin = pending->subxid;
			DirtySavepoint(dirty) = pending->savepoint;
		}
	}

	ExecDropSingleTupleTableSlot(slot);
	MemoryContextSwitchTo(caller_context);
	MemoryContextDelete(context);
	return found;
}
