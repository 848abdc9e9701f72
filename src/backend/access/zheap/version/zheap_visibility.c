/*-------------------------------------------------------------------------
 *
 * zheap_visibility.c
 *	  The visibility rules: which changes a walk leaves in place.
 *
 * These functions read no undo.  Those that look at the page say so, and the
 * others serve a detached walk too.
 *
 * IDENTIFICATION
 *	  src/backend/access/zheap/version/zheap_visibility.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/zheap_version.h"
#include "utils/snapmgr.h"

/*
 * Was a transaction other than ours still to end when the snapshot was taken?
 */
static inline bool
snapshot_misses(const ZWalk *walk, FullTransactionId xid)
{
	return !FullTransactionIdPrecedes(xid, walk->horizon) &&
		XidInMVCCSnapshot(XidFromFullTransactionId(xid), walk->visibility.snapshot);
}

/*
 * Does the walk leave alone every change of a transaction in this state?
 * False only means that its records must be read, as they must to find an
 * origin.
 */
static bool
sees_transaction(const ZWalk *walk, FullTransactionId xid, ZXactStatus status)
{
	const ZVisibility *visibility = &walk->visibility;

	if (status == ZXACT_ABORTED || walk->origin != NULL)
		return false;
	if (FullTransactionIdPrecedes(xid, walk->horizon))
		return true;

	switch (visibility->kind)
	{
		case ZVIS_SNAPSHOT:
		case ZVIS_SELF:
			if (status == ZXACT_OWN)
				return visibility->curcid == InvalidCommandId || zheap_sees_own_changes(visibility->curcid);
			return status == ZXACT_COMMITTED &&
				(visibility->kind == ZVIS_SELF || !snapshot_misses(walk, xid));
		case ZVIS_NEWEST:
			return true;
		case ZVIS_AS_OF:
		case ZVIS_NOTHING:
			return false;
		case ZVIS_OLDEST:
			return status == ZXACT_COMMITTED && FullTransactionIdPrecedes(xid, visibility->cutoff);
	}
	pg_unreachable();
}

/*
 * Does the walk leave alone all that had been retired when this transaction
 * retired something?  Those had committed before the retirer finished, which
 * our own transaction has not, although snapshots omit it.
 */
bool
zvis_sees_retired(const ZWalk *walk, FullTransactionId retirer)
{
	const ZVisibility *visibility = &walk->visibility;

	if (!FullTransactionIdIsValid(retirer))
		return true;
	if (walk->origin != NULL)
		return false;
	if (FullTransactionIdPrecedes(retirer, walk->horizon))
		return true;
	if (visibility->kind == ZVIS_SNAPSHOT)
		return !FullTransactionIdEquals(retirer, walk->self) && !snapshot_misses(walk, retirer);
	if (visibility->kind == ZVIS_OLDEST)
		return FullTransactionIdPrecedes(retirer, visibility->cutoff);
	return visibility->kind == ZVIS_SELF || visibility->kind == ZVIS_NEWEST;
}

/* Does the walk leave this change alone, and so all earlier ones of its row? */
bool
zvis_sees_change(const ZWalk *walk, const ZChange *change)
{
	const ZVisibility *visibility = &walk->visibility;
	const ZUndo *undo = &change->undo;

	if (change->status == ZXACT_ABORTED)
		return false;
	if (FullTransactionIdPrecedes(undo->author, walk->horizon))
		return visibility->kind != ZVIS_NOTHING;

	switch (visibility->kind)
	{
		case ZVIS_SNAPSHOT:
		case ZVIS_SELF:
			if (change->status == ZXACT_OWN)
				return undo->header.cid < visibility->curcid;
			return change->status == ZXACT_COMMITTED &&
				(visibility->kind == ZVIS_SELF || !snapshot_misses(walk, undo->author));
		case ZVIS_NEWEST:
			return true;
		case ZVIS_AS_OF:
			return undo->header.change <= visibility->as_of;
		case ZVIS_OLDEST:
			return FullTransactionIdPrecedes(undo->author, visibility->cutoff);
		case ZVIS_NOTHING:
			return false;
	}
	pg_unreachable();
}

/* Does the walk leave alone every change from this record of a chain on? */
bool
zvis_sees_rest_of_chain(const ZWalk *walk, const ZChange *change)
{
	const ZVisibility *visibility = &walk->visibility;

	if (visibility->kind == ZVIS_AS_OF)
		return walk->origin == NULL && change->status != ZXACT_ABORTED &&
			change->undo.header.change <= visibility->as_of;
	return change->status == ZXACT_OWN && change->undo.header.max_cid < visibility->curcid;
}

/*
 * Is this the version that the walk wants?  Its writer has committed.  False
 * only means that undo must be read.
 *
 * A retired row does not name its writer, but its xmin does.  That may have
 * wrapped round, but only if everyone sees it, so a yes is right either way.
 */
bool
zvis_sees_version(const ZWalk *walk, const ZVersion *version)
{
	const ZVisibility *visibility = &walk->visibility;
	TransactionId xmin;

	if (!ZXidIsRetired(version->writer))
		return sees_transaction(walk, version->writer, ZXACT_COMMITTED);
	if (version->state != ZROW_LIVE || version->row == NULL || walk->origin != NULL)
		return false;

	xmin = zrow_xmin(version->row, version->length, InvalidTransactionId);
	if (!TransactionIdIsNormal(xmin))
		return false;
	if (visibility->kind == ZVIS_SNAPSHOT)
		return !XidInMVCCSnapshot(xmin, visibility->snapshot);
	return visibility->kind == ZVIS_OLDEST && TransactionIdPrecedes(xmin, XidFromFullTransactionId(visibility->cutoff));
}

/*
 * Can the walk do without the chain of a retired transaction?  A snapshot that
 * sees a writer sees the earlier ones.  The other rules need a change that they
 * see to stop at, since a retired row takes the first that comes up.
 */
bool
zvis_can_skip(const ZWalk *walk, FullTransactionId xid)
{
	return walk->visibility.kind == ZVIS_SNAPSHOT && !snapshot_misses(walk, xid);
}

/*
 * The status of a transaction that has a transaction slot on the page.  Needs
 * the page lock, which keeps an aborted transaction from finishing its
 * rollback and then passing for committed.
 */
static ZXactStatus
trans_slot_status(const ZWalk *walk, FullTransactionId xid)
{
	if (walk->visibility.kind != ZVIS_SNAPSHOT || FullTransactionIdEquals(xid, walk->self) ||
		FullTransactionIdPrecedes(xid, walk->horizon))
		return zheap_xact_status(xid);
	if (snapshot_misses(walk, xid))
		return walk->visibility.exact ? zheap_xact_status(xid) : ZXACT_RUNNING;
	return UndoFinishedXidCommitted(xid) ? ZXACT_COMMITTED : ZXACT_ABORTED;
}

/*
 * Work out the ZWRITER_* bits for a value of the writer field, and cache them.
 * The page must be locked.
 */
uint8
zvis_classify_writer(ZWalk *walk, int writer)
{
	FullTransactionId xid = zpage_visible_after(walk->zp, writer);
	ZXactStatus status = ZXACT_COMMITTED;
	bool		seen;

	if (ZWriterIsTransSlot(writer))
	{
		status = trans_slot_status(walk, xid);
		seen = sees_transaction(walk, xid, status);
	}
	else
		seen = zvis_sees_retired(walk, xid);

	/* The page has not changed since the number that is asked for. */
	if (walk->visibility.kind == ZVIS_AS_OF && walk->origin == NULL &&
		walk->zp->opaque->change <= walk->visibility.as_of && status != ZXACT_ABORTED)
		seen = true;
	return walk->writers[writer] = ZWRITER_KNOWN | status | (seen ? ZWRITER_SEEN : 0);
}

/* Had another transaction ended for an MVCC snapshot, and if it must, committed? */
static inline bool
snapshot_sees_other(FullTransactionId xid, bool must_commit, Snapshot snapshot)
{
	FullTransactionId horizon = UndoReadingHorizon();

	Assert(IsMVCCSnapshot(snapshot));
	UndoCheckSnapshot();
	if (FullTransactionIdPrecedes(xid, horizon))
		return true;
	if (XidInMVCCSnapshot(XidFromFullTransactionId(xid), snapshot) ||
		FullTransactionIdEquals(xid, GetTopFullTransactionIdIfAny()))
		return false;
	return !must_commit || UndoFinishedXidCommitted(xid);
}

/*
 * Does an MVCC snapshot see the rows with this writer field as they are
 * stored?  The page is locked, and has passed zpage_check_snapshot().
 *
 * This is zvis_classify_writer() without the cost of starting a walk, and must not
 * say yes where that says no.  What our own transaction wrote or retired is
 * left to the walk.
 */
bool
zheap_snapshot_sees_writer(const ZPage *zp, int writer, Snapshot snapshot)
{
	Assert(zp->locked);
	return snapshot_sees_other(zpage_visible_after(zp, writer), ZWriterIsTransSlot(writer), snapshot);
}

/*
 * Does a snapshot of any kind see the rows of a zheap_record_insert()?  False
 * means only that it takes a walk to tell.  True holds if their rollback is found
 * not to have begun after this call.
 */
bool
zheap_snapshot_sees_insert(FullTransactionId xid, CommandId cid, Snapshot snapshot)
{
	if (FullTransactionIdEquals(xid, GetTopFullTransactionIdIfAny()))
		return !IsMVCCSnapshot(snapshot) || cid < snapshot->curcid;
	return IsMVCCSnapshot(snapshot) ? snapshot_sees_other(xid, true, snapshot) : zheap_xact_status(xid) == ZXACT_COMMITTED;
}
