/*-------------------------------------------------------------------------
 *
 * zheap_plain.c
 *	  The table AM callbacks that take a TID and no version.
 *
 * The executor names versions, so these mostly serve extensions, which expect
 * what heap does: each version has a TID of its own.  An update made here keeps
 * that true by moving the row.  Others' updates may be in place, and
 * zheap_implied.c then says which version is meant.
 *
 * No page is locked or pinned on entry to any of these, or on return.
 *
 * IDENTIFICATION
 *	  src/backend/access/zheap/modify/zheap_plain.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/zheap_modify.h"
#include "storage/procarray.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

/*
 * The version to claim, with a NULL snapshot.  If none is implied, that yields
 * the row as it has committed or we have left it, and so TM_Invisible.
 */
static RowVersion
version_to_claim(Relation rel, ItemPointer tid, Snapshot snapshot, CommandId cid)
{
	RowVersion	version = zheap_version_to_write(rel, tid, snapshot, cid);

	return version == ROW_VERSION_UNNAMED ? ROW_VERSION_SCANNED : version;
}

/* Once its row is written, a TID that comes again is the scan's, from a join. */
static TM_Result
end_write(Relation rel, ItemPointer tid, TM_Result result)
{
	if (result == TM_Ok)
		zheap_imply_version(rel, tid, ROW_VERSION_SCANNED);
	return result;
}

/* See table_tuple_fetch_row_version(). */
bool
zheap_plain_fetch(Relation rel, ItemPointer tid, Snapshot snapshot, TupleTableSlot *slot)
{
	if (snapshot->snapshot_type == SNAPSHOT_ANY && rel->rd_rel->relkind != RELKIND_TOASTVALUE)
	{
		RowVersion	version = zheap_version_to_fetch(rel, tid);

		if (RowVersionIsExact(version))
			return zheap_fetch_version(rel, tid, version, NULL, slot);
	}

	if (!zheap_fetch_by_snapshot(rel, tid, snapshot, slot))
		return false;
	if (zheap_snapshot_is_private(snapshot))
		zheap_note_read(rel, &slot->tts_tid, tts_zheap_version(slot), NULL);
	return true;
}

/* See table_tuple_delete(). */
TM_Result
zheap_plain_delete(Relation rel, ItemPointer tid, CommandId cid, Snapshot snapshot,
				   Snapshot crosscheck, bool wait, TM_FailureData *tmfd, bool changing_partition)
{
	RowVersion	version = version_to_claim(rel, tid, snapshot, cid);

	return end_write(rel, tid,
					 zheap_delete_version(rel, tid, &version, cid, NULL, crosscheck, wait, tmfd,
										  changing_partition));
}

/* See table_tuple_update().  On success the row has a new TID, hence TU_All. */
TM_Result
zheap_plain_update(Relation rel, ItemPointer tid, TupleTableSlot *slot, CommandId cid,
				   Snapshot snapshot, Snapshot crosscheck, bool wait, TM_FailureData *tmfd,
				   LockTupleMode *lockmode, TU_UpdateIndexes *update_indexes)
{
	ItemPointerData old_tid = *tid; /* which may be the slot's */
	RowVersion	version = version_to_claim(rel, tid, snapshot, cid);

	return end_write(rel, &old_tid,
					 zheap_update_row(rel, &old_tid, &version, slot, cid, NULL, crosscheck, wait, tmfd,
									  lockmode, update_indexes, true));
}

/* See table_tuple_lock().  Afterwards *tid means the version that was locked. */
TM_Result
zheap_plain_lock(Relation rel, ItemPointer tid, Snapshot snapshot, TupleTableSlot *slot,
				 CommandId cid, LockTupleMode mode, LockWaitPolicy policy, uint8 flags,
				 TM_FailureData *tmfd)
{
	ItemPointerData asked = *tid;	/* which may be the slot's */
	ItemPointerData locked = *tid;
	RowVersion	meant;
	RowVersion	version;
	TM_Result	result;

	/* A caller that comes back after TM_Updated is following tmfd->ctid. */
	if (!(flags & TUPLE_LOCK_FLAG_FIND_LAST_VERSION) && zheap_was_outdated(rel, tid))
		meant = version_to_claim(rel, tid, SnapshotSelf, cid);
	else
		meant = version_to_claim(rel, tid, snapshot, cid);

	version = meant;
	result = zheap_lock_version(rel, &locked, &version, NULL, slot, cid, mode, policy, flags, tmfd);

	if (result == TM_Ok)
	{
		zheap_forget_read(rel, &asked);
		zheap_note_locked(rel, &locked, version, snapshot);
		*tid = locked;
		return result;
	}

	/* Heap returns the row that it could not lock, too. */
	if (result != TM_Invisible && !tmfd->traversed && RowVersionIsExact(meant))
		(void) zheap_fetch_version(rel, &asked, meant, NULL, slot);
	if (result == TM_Updated && ItemPointerCompare(&tmfd->ctid, &asked) == 0)
		zheap_note_outdated(rel, &asked);
	return result;
}

/* See table_version_save().  The slot may have been given only a TID. */
uint64
zheap_plain_save(Relation rel, ItemPointer tid, RowVersion version)
{
	if (unlikely(!RowVersionIsExact(version)))
		version = zheap_version_to_write(rel, tid, SnapshotSelf, InvalidCommandId);
	return zheap_save_version(rel, tid, version);
}

/*
 * After a rollback, a slot's version number names the version that came before.
 * Given the one that it names now, has that happened?  One version of ours that is
 * rolled back to another goes unnoticed.
 */
static bool
was_rolled_back(Relation rel, const TupleTableSlot *slot, const ZVersion *named)
{
	FullTransactionId writer;

	if (named->state != ZROW_LIVE)
		return true;
	if (slot->tts_ops != &TTSOpsZheapTuple)
		return false;
	writer = ((const ZheapTupleTableSlot *) slot)->writer;
	if (!FullTransactionIdIsNormal(writer) || FullTransactionIdEquals(writer, named->writer))
		return false;

	/* COPY FREEZE leaves no writer in the row. */
	if (ZXidIsFrozen(named->writer) &&
		(rel->rd_createSubid != InvalidSubTransactionId || rel->rd_firstRelfilelocatorSubid != InvalidSubTransactionId))
		return false;
	return zheap_xact_status(writer) != ZXACT_COMMITTED;
}

/* The changes on either side of a version.  A type of zero means none. */
typedef struct ZNeighbors
{
	RowVersion	version;
	ZChange		creator;		/* only if it is running */
	ZChange		successor;
} ZNeighbors;

/* Changes come newest first. */
static bool
note_neighbor(ZWalk *walk, OffsetNumber offset, const ZVersion *before, const ZChange *change)
{
	ZNeighbors *neighbors = walk->arg;

	if (change->status == ZXACT_ABORTED)
		return true;
	if (change->undo.header.change > neighbors->version)
	{
		neighbors->successor = *change;
		return true;
	}
	if (change->status == ZXACT_RUNNING)
		neighbors->creator = *change;
	return false;
}

/* The ZLeapTest that goes with it. */
static bool
leads_to_successor(ZWalk *walk, const ZVersion *version, const ZChange *oldest)
{
	return oldest->undo.header.change > ((ZNeighbors *) walk->arg)->version;
}

/* Judge a version as a dirty snapshot does, and say there whom to wait for. */
static bool
satisfies_dirty(const ZNeighbors *neighbors, Snapshot snapshot)
{
	const ZUndoHeader *creator = &neighbors->creator.undo.header;
	const ZUndoHeader *successor = &neighbors->successor.undo.header;

	if (creator->type != 0)
	{
		snapshot->xmin = creator->subxid;
		DirtySavepoint(snapshot) = creator->savepoint;
		if (creator->type == ZUNDO_INSERT && (creator->flags & ZUNDO_SPECULATIVE))
			snapshot->speculativeToken = neighbors->creator.undo.token;
		return true;
	}
	if (successor->type == 0)
		return true;
	if (neighbors->successor.status != ZXACT_RUNNING)
		return false;
	snapshot->xmax = successor->subxid;
	DirtySavepoint(snapshot) = successor->savepoint;
	return true;
}

/* For the snapshots that can see several versions of a row.  The page is locked. */
static bool
satisfies_one_of_many(const ZPage *zp, OffsetNumber offset, const TupleTableSlot *slot, RowVersion version,
					  Snapshot snapshot)
{
	ZNeighbors	neighbors = {version};
	ZVersion	row;

	if (snapshot->snapshot_type == SNAPSHOT_DIRTY)
	{
		snapshot->xmin = snapshot->xmax = InvalidTransactionId;
		snapshot->speculativeToken = 0;
		DirtySavepoint(snapshot) = InvalidSubTransactionId;
	}

	zheap_find_version(zp, offset, ZVisAsOf(version), false, &row);
	if (was_rolled_back(zp->rel, slot, &row))
		return false;
	if (snapshot->snapshot_type == SNAPSHOT_TOAST)
		return true;

	zheap_visit_versions(zp, offset, ZVisAsOf(0), false, note_neighbor, leads_to_successor, &neighbors, &row);
	if (snapshot->snapshot_type == SNAPSHOT_DIRTY)
		return satisfies_dirty(&neighbors, snapshot);

	Assert(snapshot->snapshot_type == SNAPSHOT_NON_VACUUMABLE);
	return neighbors.successor.undo.header.type == 0 || neighbors.successor.status != ZXACT_COMMITTED ||
		!GlobalVisTestIsRemovableFullXid(snapshot->vistest, neighbors.successor.undo.author);
}

/* See table_tuple_satisfies_snapshot().  It judges the version in the slot. */
bool
zheap_plain_satisfies(Relation rel, TupleTableSlot *slot, Snapshot snapshot)
{
	RowVersion	version = zheap_version_of(rel, slot);
	OffsetNumber offset;
	ZVersion	seen;
	ZPage		zp;
	bool		result;

	if (snapshot->snapshot_type == SNAPSHOT_ANY)
		return true;
	if (snapshot->snapshot_type == SNAPSHOT_HISTORIC_MVCC)
		ereport(ERROR,
				errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("zheap table \"%s\" cannot be read during logical decoding",
					   RelationGetRelationName(rel)));
	if (!RowVersionIsExact(version))
		elog(ERROR, "slot does not hold a stored zheap row");

	offset = ItemPointerGetOffsetNumber(&slot->tts_tid);
	zpage_open(&zp, rel, ItemPointerGetBlockNumber(&slot->tts_tid), NULL);
	zpage_lock(&zp, BUFFER_LOCK_SHARE);
	if (snapshot->snapshot_type == SNAPSHOT_MVCC || snapshot->snapshot_type == SNAPSHOT_SELF)
	{
		zheap_find_version(&zp, offset, zheap_visibility_of_version(ROW_VERSION_SCANNED, snapshot, InvalidCommandId),
						   false, &seen);
		result = seen.state == ZROW_LIVE && !zheap_changed_between(&zp, offset, seen.version, version) &&
			!was_rolled_back(rel, slot, &seen);
	}
	else
		result = satisfies_one_of_many(&zp, offset, slot, version, snapshot);
	zpage_close(&zp);

	return result;
}
