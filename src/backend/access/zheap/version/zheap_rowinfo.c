/*-------------------------------------------------------------------------
 *
 * zheap_rowinfo.c
 *	  Questions about one row: is it dead, who made it, has it changed?
 *
 * A function that takes a ZPage needs it locked, in either mode, and leaves it
 * so.
 *
 * IDENTIFICATION
 *	  src/backend/access/zheap/version/zheap_rowinfo.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/zheap_version.h"
#include "storage/procarray.h"
#include "utils/snapmgr.h"

/* What zheap_recent_creator() may cost. */
#define CREATOR_BUDGET	64

/*
 * Every snapshot that matters to the table sees what has committed below the
 * result, which may be ahead of the horizon.  This scans the procarray.
 */
FullTransactionId
zheap_removable_before(Relation rel)
{
	TransactionId oldest = GetOldestNonRemovableTransactionId(rel);

	return FullTransactionIdFromAllowableAt(ReadNextFullTransactionId(), oldest);
}

/*
 * A result of zheap_removable_before() that may be a little old.  Like a
 * GlobalVisState, it is worked out again only after a newer snapshot.
 */
FullTransactionId
zheap_recent_cutoff(Relation rel)
{
	static TransactionId known_for;
	static FullTransactionId known;

	/* A table that only we can see has a later cutoff than any other. */
	if (RELATION_IS_LOCAL(rel))
		return zheap_removable_before(rel);
	if (known_for != RecentXmin)
	{
		known = zheap_removable_before(rel);
		known_for = RecentXmin;
	}
	return known;
}

/*
 * Can the row's index entries go?  They can if there is no row, or if everyone
 * sees its deletion.  If that is known only from "vistest", and "deleter" is
 * not NULL, raise it to a transaction that standbys must see as finished.
 */
bool
zheap_row_is_dead(const ZPage *zp, OffsetNumber offset, GlobalVisState *vistest,
				  FullTransactionId *deleter)
{
	FullTransactionId xid;
	ZItem		item;

	Assert(zp->locked);
	if (!zpage_item(zp, offset, &item))
		return true;
	if (!item.deleted || zheap_is_retracted_chunk(&item))
		return false;

	xid = zpage_visible_after(zp, item.writer);
	if (FullTransactionIdPrecedes(xid, UndoHorizon()))
		return true;
	if (!GlobalVisTestIsRemovableFullXid(vistest, xid) ||
		(ZWriterIsTransSlot(item.writer) && zheap_xact_status(xid) != ZXACT_COMMITTED))
		return false;
	if (deleter != NULL)
		*deleter = FullTransactionIdNewer(*deleter, xid);
	return true;
}

/*
 * The visibility rule that yields a named version.  "cid" is the command that
 * asks.  Without an MVCC snapshot, ROW_VERSION_SCANNED is the same as
 * ROW_VERSION_NEWEST: the newest version that has committed or is our own.
 */
ZVisibility
zheap_visibility_of_version(RowVersion version, Snapshot snapshot, CommandId cid)
{
	if (version == ROW_VERSION_SCANNED && snapshot != NULL && IsMVCCSnapshot(snapshot))
		return ZVisSnapshot(snapshot);
	if (version == ROW_VERSION_SCANNED || version == ROW_VERSION_NEWEST)
		return ZVisSelf(cid);
	return ZVisAsOf(version);
}

/*
 * A ZVisitor that ends the walk at a change up to the number at walk->arg,
 * unless it has aborted, and then zeroes that number.
 */
static bool
stop_below(ZWalk *walk, OffsetNumber offset, const ZVersion *before, const ZChange *change)
{
	uint64	   *limit = walk->arg;

	if (change->status == ZXACT_ABORTED || change->undo.header.change > *limit)
		return true;
	*limit = 0;
	return false;
}

/*
 * A version has many names.  Do these two, in either order, name different
 * ones?  Changes that have aborted or are below the horizon do not count.
 */
bool
zheap_changed_between(const ZPage *zp, OffsetNumber offset, uint64 a, uint64 b)
{
	uint64		limit = Max(a, b);
	ZVersion	version;

	Assert(zp->locked);
	if (a == b)
		return false;
	zheap_visit_versions(zp, offset, ZVisAsOf(Min(a, b)), false, stop_below, zwalk_always_leap, &limit, &version);
	return limit == 0;
}

/*
 * The top-level transaction that made a row's newest version that has not
 * aborted, or an invalid xid if it is below the horizon or too far back in
 * undo.  The page must be a data page.
 */
TransactionId
zheap_recent_creator(const ZPage *zp, OffsetNumber offset)
{
	ZChange		origin = {0};
	ZVersion	row;
	ZWalk		walk;

	zwalk_begin(&walk, zp, ZVisAsOf(zp->opaque->change), &row, offset, offset);
	walk.contents = false;
	walk.origin = &origin;
	walk.budget = CREATOR_BUDGET;
	zwalk_add_rows(&walk);
	if (!FullTransactionIdIsNormal(row.writer) || !FullTransactionIdPrecedes(row.writer, walk.horizon))
		(void) zwalk_run(&walk);

	return FullTransactionIdPrecedes(origin.undo.author, walk.horizon) ?
		InvalidTransactionId : XidFromFullTransactionId(origin.undo.author);
}

/*
 * Work out the xmin, xmax and command id of an exact version; see "System
 * columns" in the README.  No zheap page is locked on entry or on return.
 */
void
zheap_system_columns(Relation rel, ItemPointer tid, RowVersion version, ZSystemColumns *columns)
{
	OffsetNumber offset = ItemPointerGetOffsetNumber(tid);
	ZChange		origin = {0};
	ZChange		successor = {0};
	ZVersion	row;
	ZWalk		walk;
	ZPage		zp;
	ZItem		item;

	zpage_open(&zp, rel, ItemPointerGetBlockNumber(tid), NULL);
	zpage_lock(&zp, BUFFER_LOCK_SHARE);
	zwalk_begin(&walk, &zp, ZVisAsOf(version), &row, offset, offset);
	walk.origin = &origin;
	walk.visitor = zwalk_keep_oldest;
	walk.may_leap = zwalk_always_leap;
	walk.arg = &successor;
	zwalk_add_rows(&walk);
	(void) zwalk_run(&walk);

	columns->xmin = row.row != NULL ? zrow_xmin(row.row, row.length, zp.opaque->frozen_bound) : FrozenTransactionId;
	zheap_release_version(&row);
	UndoCheckSnapshot();

	columns->cid = ZChangeWasFound(&successor) ? successor.undo.header.cid : origin.undo.header.cid;
	columns->xmax = successor.undo.header.subxid;
	if (!ZChangeWasFound(&successor) && zpage_item(&zp, offset, &item) && item.row != NULL &&
		zrow_locker(item.row) != ZHEAP_NO_TRANS_SLOT)
	{
		const ZTransSlot *locker = zpage_trans_slot(&zp, zrow_locker(item.row));

		columns->xmax = ZTransSlotIsLock(locker) ?
			ZTransSlotLockId(locker) : XidFromFullTransactionId(locker->xid);
	}
	zpage_close(&zp);
}

/*
 * A ZVisitor that notes the author of a row's last change, and drops the row.
 */
static bool
note_writer(ZWalk *walk, OffsetNumber offset, const ZVersion *before, const ZChange *change)
{
	((FullTransactionId *) walk->arg)[offset - 1] = change->undo.author;
	zwalk_drop_row(walk, offset);
	return true;
}

/*
 * For a retired row, zpage_visible_after() is only a bound, which can rise at
 * any time, even on an all-visible page.  "writers" has one of its results, or
 * an invalid xid, for each row of a locked page.  Replace the bounds with the
 * rows' writers; one below the cutoff gives an invalid xid.
 */
void
zheap_name_retired_writers(const ZPage *zp, FullTransactionId cutoff, FullTransactionId *writers)
{
	ZVisibility visibility = {ZVIS_OLDEST,.cutoff = cutoff};
	ZVersion   *rows = palloc_array(ZVersion, zp->max_offset);
	ZWalk		walk;
	ZItem		item;

	zwalk_begin(&walk, zp, visibility, rows, FirstOffsetNumber, zp->max_offset);
	walk.contents = false;
	walk.visitor = note_writer;
	walk.arg = writers;
	zwalk_add_rows(&walk);
	for (OffsetNumber offset = FirstOffsetNumber; offset <= zp->max_offset; offset++)
	{
		if (FullTransactionIdIsValid(writers[offset - 1]) &&
			zpage_item(zp, offset, &item) && !ZWriterIsTransSlot(item.writer))
			writers[offset - 1] = InvalidFullTransactionId;
		else
			zwalk_drop_row(&walk, offset);
	}
	(void) zwalk_run(&walk);
	pfree(rows);
}
