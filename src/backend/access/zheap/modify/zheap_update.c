/*-------------------------------------------------------------------------
 *
 * zheap_update.c
 *	  UPDATE and DELETE.
 *
 * An update that cannot be done under one page lock, because it toasts or
 * moves the row to another page, holds a row lock in between.
 *
 * IDENTIFICATION
 *	  src/backend/access/zheap/modify/zheap_update.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/zheap_modify.h"
#include "executor/execCtid.h"
#include "pgstat.h"
#include "storage/predicate.h"
#include "utils/injection_point.h"
#include "utils/rel.h"

typedef struct ZUpdate
{
	ZClaim		claim;			/* must be first */
	ZNewRow		row;
	bool		placed;			/* has a move inserted it? */


	/* the table's columns that are in unique keys, and in indexes */
	Bitmapset  *key_columns;
	Bitmapset  *indexed_columns;
	Bitmapset  *summarized_columns;
	Bitmapset  *moving_columns; /* see zheap_moving_columns() */
	Bitmapset  *non_btree_columns;

	/* what compare_rows() has found */
	uint16		stale_columns;	/* flags of the indexed ones that change */
	bool		must_move;
	bool		non_btree_changed;
	bool		summary_changed;

	bool		held;			/* do we hold the row by a row lock? */
	ZLockers	before;			/* our own locks on it until then */
} ZUpdate;

static void
begin_change(ZClaim *claim, bool wait, const char *parallel_message)
{
	if (IsInParallelMode())
		ereport(ERROR,
				errcode(ERRCODE_INVALID_TRANSACTION_STATE),
				errmsg_internal("%s", parallel_message));
	UndoBeginWriting();
	claim->policy = wait ? LockWaitBlock : LockWaitSkip;
}

/*
 * zheap_claim(), with the results that an update or delete returns.  It is
 * TM_Updated too if the crosscheck snapshot misses the row's newest version.
 */
static TM_Result
claim_for_change(ZClaim *claim, Snapshot crosscheck, const char *invisible_message)
{
	TM_Result	result = zheap_claim(claim);
	ZVersion	seen;

	if (result == TM_Invisible)
		ereport(ERROR,
				errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg_internal("%s", invisible_message));
	if (result == TM_WouldBlock)
		return TM_BeingModified;
	if (result != TM_Ok || crosscheck == InvalidSnapshot)
		return result;

	zheap_find_version(&claim->page, ItemPointerGetOffsetNumber(&claim->tid),
					   ZVisSnapshot(crosscheck), false, &seen);
	return seen.version == claim->page.opaque->change ? TM_Ok : TM_Updated;
}

/*
 * Note conflicts with serializable readers of the version that was claimed.
 * The page stays locked until the change is made, so no reader comes between.
 */
static void
check_readers(ZClaim *claim)
{
	Assert(ZPageIsExclusive(&claim->page));
	Assert(claim->first.type == 0);
	if (IsolationIsSerializable())
		CheckForSerializableVersionConflictIn(claim->rel, &claim->tid, claim->page.target.block,
											  zheap_recent_creator(&claim->page,
																   ItemPointerGetOffsetNumber(&claim->tid)));
}

/* Returns ZHEAP_NO_TRANS_SLOT, with the page unlocked, if we must claim again. */
static int
get_own_trans_slot(ZClaim *claim)
{
	int			trans_slot = zheap_reserve_own_trans_slot(&claim->page);

	if (trans_slot == ZHEAP_NO_TRANS_SLOT)
		zheap_add_tpd(&claim->page);
	return trans_slot;
}

/*
 * table_version_delete().  No page is locked or pinned on entry or on return.
 * On TM_Ok, *version names the version that was deleted.
 */
TM_Result
zheap_delete_version(Relation rel, ItemPointer tid, RowVersion *version, CommandId cid,
					 Snapshot snapshot, Snapshot crosscheck, bool wait, TM_FailureData *tmfd,
					 bool changing_partition)
{
	ZClaim		claim = {
		.rel = rel,.tid = *tid,.version = *version,.snapshot = snapshot,.cid = cid,
		.mode = LockTupleExclusive,.operation = XLTW_Delete,
		.contents = OidIsValid(rel->rd_rel->reltoastrelid) || zheap_is_decoded(rel),
	};
	ZAuthor		author = {cid, ZUNDO_EXCLUSIVE};
	TM_Result	result;
	int			trans_slot = ZHEAP_NO_TRANS_SLOT;

	begin_change(&claim, wait, _("cannot delete tuples during a parallel operation"));
	do
	{
		result = claim_for_change(&claim, crosscheck, _("attempted to delete invisible tuple"));
	} while (result == TM_Ok && (trans_slot = get_own_trans_slot(&claim)) == ZHEAP_NO_TRANS_SLOT);

	if (result == TM_Ok)
	{
		if (changing_partition)
			author.undo_flags |= ZUNDO_OTHER_PARTITION;
		check_readers(&claim);
		zheap_remove_row(&claim.page, trans_slot, &author, ItemPointerGetOffsetNumber(tid), NULL);
		zheap_keep_digests(&claim.page, trans_slot);
		zpage_unlock(&claim.page);

		if (zheap_is_decoded(rel))
			zheap_log_logical(rel, ZLOGICAL_DELETE, &claim.row, true, NULL);
		if (claim.contents)
			zheap_toast_delete(rel, &claim.row);
		pgstat_count_heap_delete(rel);
		*version = claim.version;
	}
	else
		zheap_describe_failure(&claim, result, tmfd);

	zheap_end_claim(&claim);
	return result;
}

/*
 * The claim's choose_mode: compare the new row with the version that it
 * replaces.
 */
static void
compare_rows(ZClaim *claim)
{
	ZUpdate    *update = (ZUpdate *) claim;
	TupleDesc	desc = RelationGetDescr(claim->rel);
	ZValues		old;
	ZValues		new;

	if (!zrow_may_differ(desc, update->indexed_columns, claim->row.row, claim->row.length,
						 update->row.row, update->row.length) &&
		!zrow_may_differ(desc, update->summarized_columns, claim->row.row, claim->row.length,
						 update->row.row, update->row.length))
		return;

	zrow_get_values(claim->row.row, claim->row.length, desc, &old);
	zrow_get_values(update->row.row, update->row.length, desc, &new);
	update->stale_columns = zrow_changed_columns(desc, update->indexed_columns, &old, &new);
	update->must_move |= zrow_columns_differ(desc, update->moving_columns, &old, &new);
	update->non_btree_changed = zrow_columns_differ(desc, update->non_btree_columns, &old, &new);
	update->summary_changed = zrow_columns_differ(desc, update->summarized_columns, &old, &new);
	if (update->stale_columns != 0 && zrow_columns_differ(desc, update->key_columns, &old, &new))
		claim->mode = LockTupleExclusive;
	zrow_free_values(&old);
	zrow_free_values(&new);
}

/*
 * Unlock the page of a claimed row, and keep other writers off by a row lock.
 * Returns false if that could not be taken yet.  The caller claims again in
 * any case.
 */
static bool
hold_row(ZUpdate *update)
{
	ZClaim	   *claim = &update->claim;

	if (!update->held)
	{
		zlockers_free(&update->before);
		zlockers_restore_own(&update->before, &claim->lockers);
	}
	if (!zheap_lock_claimed(claim))
		return false;
	zpage_unlock(&claim->page);
	INJECTION_POINT("zheap-update-row-held", NULL);
	return update->held = true;
}

/*
 * The undo flags that say whether this update conflicts with FOR KEY SHARE.
 *
 * FOR UPDATE goes on excluding that through a later update.  If heap would
 * keep lock and update apart in a multixact, it forgets this at commit, except
 * for those who come from the very version that was replaced.  That decides
 * whether a foreign key check under an old snapshot fails, so it is worth
 * copying.
 */
static uint8
exclusion_flags(const ZClaim *claim)
{
	if (claim->mode == LockTupleExclusive)
		return ZUNDO_EXCLUSIVE;
	if (zlockers_own_mode(&claim->lockers) != LockTupleExclusive)
		return 0;
	if (claim->lockers.multi || claim->lockers.members[0].xid != GetCurrentTransactionIdIfAny())
		return ZUNDO_EXCLUSIVE | ZUNDO_BESIDE_LOCK;
	return ZUNDO_EXCLUSIVE;
}

/*
 * Store the new version of a row that has been claimed: in place, or else by a
 * move.  The page is unlocked on return.  Returns false if the caller must
 * claim again and come back, as between the two halves of a move to another
 * page.
 */
static bool
store_update(ZUpdate *update)
{
	ZClaim	   *claim = &update->claim;
	ZPage	   *zp = &claim->page;
	OffsetNumber offset = ItemPointerGetOffsetNumber(&claim->tid);
	ZAuthor		author = {claim->cid, ZUNDO_ARRIVAL,.stale_columns = update->stale_columns};
	int			trans_slot = get_own_trans_slot(claim);

	if (trans_slot == ZHEAP_NO_TRANS_SLOT)
		return false;

	if (!update->placed && (update->must_move || !zheap_can_grow(zp, trans_slot, offset, update->row.length)))
	{
		OffsetNumber here = zheap_room_on_page(zp, update->row.length, 0);

		if (!OffsetNumberIsValid(here))
		{
			if (hold_row(update))
			{
				ZPlacement	nearby = {.origin = &claim->tid};

				zheap_place_rows(claim->rel, &author, &nearby, &update->row, 1);
				update->placed = true;
				INJECTION_POINT("zheap-move-inserted", NULL);
			}
			return false;
		}
		zheap_put_rows(zp, trans_slot, &author, here, &update->row, 1);
		zheap_keep_digests(zp, trans_slot);
		update->placed = true;
	}

	author.undo_flags = exclusion_flags(claim);

	/*
	 * The lock that only served this update does not pass to the new version.
	 * Race: those that FOR KEY SHARE took while the page was unlocked do.
	 */
	if (update->held)
		zlockers_restore_own(&claim->lockers, &update->before);
	if (update->held && claim->lockers.count == 0)
		author.wal_flags |= XLZ_UNLOCK;

	check_readers(claim);
	if (update->placed)
		zheap_remove_row(zp, trans_slot, &author, offset, &update->row);
	else
		zheap_overwrite_row(zp, trans_slot, &author, offset, &update->row);

	/*
	 * Before the page is unlocked, so that whoever sees the change knows of
	 * these.
	 */
	if (!update->placed && update->stale_columns != 0)
	{
		zheap_announce_entries(claim->rel, &claim->tid, update->row.version);
		if (zheap_is_cleaned(claim->rel))
			zheap_note_leftover(zp, GetTopFullTransactionId(), offset, claim->row.row, claim->row.length, &update->row);
	}
	zheap_keep_digests(zp, trans_slot);
	zpage_unlock(zp);

	if (update->placed || update->held)
		zheap_carry_lockers(claim->rel, &update->row.tid, &claim->lockers);
	return true;
}

static TU_UpdateIndexes
indexes_to_update(const ZUpdate *update)
{
	if (update->placed)
		return TU_All;
	if (update->stale_columns != 0)
		return update->summary_changed ? TU_InexactAndSummarizing : TU_Inexact;
	return update->summary_changed ? TU_Summarizing : TU_None;
}

/*
 * Like table_version_update(), but with "move" the row gets a new TID in any
 * case.  No page is locked or pinned on entry or on return.
 *
 * On TM_Ok, *version names the version that was replaced, the slot has the new
 * one's TID and version, and *update_indexes says which indexes need an entry.
 */
TM_Result
zheap_update_row(Relation rel, ItemPointer tid, RowVersion *version, TupleTableSlot *slot,
				 CommandId cid, Snapshot snapshot, Snapshot crosscheck, bool wait,
				 TM_FailureData *tmfd, LockTupleMode *lockmode,
				 TU_UpdateIndexes *update_indexes, bool move)
{
	ZUpdate		update = {
		.claim = {
			.rel = rel,.tid = *tid,.version = *version,.snapshot = snapshot,.cid = cid,
			.mode = LockTupleNoKeyExclusive,.operation = XLTW_Update,.choose_mode = compare_rows,
			.contents = true,
		},
		.must_move = move,
		.key_columns = RelationGetIndexAttrBitmap(rel, INDEX_ATTR_BITMAP_KEY),
		.indexed_columns = RelationGetIndexAttrBitmap(rel, INDEX_ATTR_BITMAP_HOT_BLOCKING),
		.summarized_columns = RelationGetIndexAttrBitmap(rel, INDEX_ATTR_BITMAP_SUMMARIZED),
	};
	ZClaim	   *claim = &update.claim;
	bool		allocated;
	char	   *original;
	ZNewRow		untoasted;
	TM_Result	result;

	update.moving_columns = zheap_moving_columns(rel, &update.non_btree_columns);
	begin_change(claim, wait, _("cannot update tuples during a parallel operation"));
	original = update.row.row = tts_zheap_get_row(slot, rel, &update.row.length, &allocated);
	untoasted = update.row;

	/* Each step that unlocks the page is followed by a new claim. */
	for (;;)
	{
		result = claim_for_change(claim, crosscheck, _("attempted to update invisible tuple"));
		if (result != TM_Ok)
			break;

		if (update.row.row == original && zheap_update_needs_toast(rel, &claim->row, &update.row))
		{
			if (hold_row(&update))
				zheap_toast_row(rel, &update.row, &claim->row, 0);
		}
		else if (store_update(&update))
			break;
	}
	if (result != TM_Ok && update.held)
		elog(ERROR, "zheap row (%u,%u) changed while it was locked",
			 ItemPointerGetBlockNumber(tid), ItemPointerGetOffsetNumber(tid));

	*lockmode = claim->mode;
	*update_indexes = TU_None;
	if (result == TM_Ok)
	{
		*version = claim->version;
		*update_indexes = indexes_to_update(&update);
		tts_zheap_set_location(slot, rel, &update.row);
		if (zheap_is_decoded(rel))
			zheap_log_logical(rel, ZLOGICAL_UPDATE, &claim->row,
							  zheap_must_log_key(rel, &claim->row, &untoasted), &update.row);
		if (update.placed)
			pgstat_count_update_moved(rel, !update.must_move ? PGSTAT_MOVE_NO_ROOM :
									  update.non_btree_changed ? PGSTAT_MOVE_NON_BTREE : PGSTAT_MOVE_OTHER,
									  ItemPointerGetBlockNumber(&update.row.tid) != claim->page.target.block);
		else
			pgstat_count_update_in_place(rel);
	}
	else
		zheap_describe_failure(claim, result, tmfd);
	zheap_end_claim(claim);
	zlockers_free(&update.before);

	if (update.row.row != original)
		pfree(update.row.row);
	if (allocated)
		pfree(original);
	bms_free(update.key_columns);
	bms_free(update.indexed_columns);
	bms_free(update.summarized_columns);
	bms_free(update.moving_columns);
	bms_free(update.non_btree_columns);

	return result;
}

/*
 * table_version_update(): zheap_update_row(), in place unless someone counts
 * on a new TID.
 */
TM_Result
zheap_update_version(Relation rel, ItemPointer tid, RowVersion *version, TupleTableSlot *slot,
					 CommandId cid, Snapshot snapshot, Snapshot crosscheck, bool wait,
					 TM_FailureData *tmfd, LockTupleMode *lockmode,
					 TU_UpdateIndexes *update_indexes)
{
	return zheap_update_row(rel, tid, version, slot, cid, snapshot, crosscheck, wait, tmfd,
							lockmode, update_indexes, ExecUpdateNeedsNewTid(rel, cid));
}
