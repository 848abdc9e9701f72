/*-------------------------------------------------------------------------
 *
 * zheap_lock.c
 *	  Explicit row locks.
 *
 * IDENTIFICATION
 *	  src/backend/access/zheap/zheap_lock.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/zheap_write.h"
#include "utils/injection_point.h"
#include "utils/snapmgr.h"

/*
 * Lock a claimed row at this TID, and unlock the page.  Returns false if the
 * caller must claim again.
 */
static bool
lock_here(ZClaim *claim)
{
	/* A row whose move has committed can be locked only at its new place. */
	if (!(claim->last.type == ZUNDO_MOVE && claim->last.status == ZXACT_COMMITTED) &&
		!zheap_lock_claimed(claim))
		return false;

	if (claim->first.type != 0)
		zheap_note_old_lock(claim, GetCurrentTransactionId());
	zpage_unlock(&claim->page);
	return true;
}

static inline bool
is_others_move(const ZSuccessor *change)
{
	return change->type == ZUNDO_MOVE && change->status != ZXACT_OWN;
}

/* Lock each place that the claim's row has moved to. */
static TM_Result
lock_later_places(const ZClaim *claim)
{
	ZSuccessor	move = claim->last;
	TM_Result	result = TM_Ok;

	while (result == TM_Ok && is_others_move(&move))
	{
		ZClaim		next = {
			.rel = claim->rel,.tid = move.new_tid,.version = move.new_version,
			.cid = claim->cid,.mode = claim->mode,.policy = claim->policy,.chained = true,
		};

		do
			result = zheap_claim(&next);
		while (result == TM_Ok && !lock_here(&next));
		move = next.last;
		zheap_end_claim(&next);
	}

	/* A move that has been rolled back leads nowhere. */
	return result == TM_Invisible ? TM_Ok : result;
}

/*
 * FOR KEY SHARE may succeed on a row that has moved, or is moving.  It must
 * then hold wherever the row ends up.  The first place comes last, so that a
 * lock that fails holds up nobody there.  The page is unlocked on return.
 */
static TM_Result
lock_everywhere(ZClaim *claim)
{
	uint64		followed = 0;
	TM_Result	result;

	while ((result = zheap_claim(claim)) == TM_Ok)
	{
		if (is_others_move(&claim->last) && claim->last.change != followed)
		{
			followed = claim->last.change;
			zheap_note_passed_versions(claim, followed + 1);
			zpage_unlock(&claim->page);
			if ((result = lock_later_places(claim)) != TM_Ok)
				break;
		}
		else if (lock_here(claim))
			break;
	}
	zpage_unlock(&claim->page);
	return result;
}

static inline bool
has_successor(const ZClaim *claim)
{
	return claim->first.type == ZUNDO_UPDATE || claim->first.type == ZUNDO_MOVE;
}

/* Heap passes over a version on which it meets its own lock before the updater. */
static TM_Result
lock_later_version(ZClaim *claim)
{
	for (;;)
	{
		TM_Result	result = zheap_claim(claim);

		if (has_successor(claim) &&
			(result == TM_Ok || (result == TM_Updated && TransactionIdIsValid(claim->senior_lock.xid))))
		{
			ZClaim		next = zheap_claim_past_juniors(claim);

			zheap_end_claim(claim);
			*claim = next;
			continue;
		}

		/* With a lock of our own there, the claim has not waited for all. */
		if (result != TM_Ok || claim->first.type != 0 ||
			zlockers_own_mode(&claim->lockers) >= 0 || lock_here(claim))
			return result;
	}
}

/*
 * If heap has waited for an update, or the old version is still locked, it
 * locks the next version before it gives up on this one.  It keeps its place in
 * the queue meanwhile, so the waiters get the row in turn.  Returns false if it
 * would then start over, because this version has gained a locker.
 */
static bool
lock_next_version(ZClaim *claim)
{
	ZClaim		next = zheap_next_claim(claim);
	ZHolder		lockers[ZHEAP_MAX_OLD_LOCKS];
	TM_Result	result;

	if (claim->lacks_xid)
		zheap_begin_locking(claim);
	result = claim->mode == LockTupleKeyShare ? lock_everywhere(&next) : lock_later_version(&next);
	zheap_end_claim(&next);

	return result != TM_Ok || claim->mode != LockTupleExclusive ||
		zheap_list_old_locks(claim, lockers) == 0;
}

TM_Result
zheap_lock_version(Relation rel, ItemPointer tid, RowVersion *version, Snapshot snapshot,
				   TupleTableSlot *slot, CommandId cid, LockTupleMode mode,
				   LockWaitPolicy policy, uint8 flags, TM_FailureData *tmfd)
{
	ZClaim		claim = {
		.rel = rel,.tid = *tid,.version = *version,.snapshot = snapshot,.cid = cid,
		.mode = mode,.policy = policy,.operation = XLTW_Lock,.contents = true,
		.follows = (flags & TUPLE_LOCK_FLAG_LOCK_UPDATE_IN_PROGRESS) != 0,
	};
	TM_Result	result;

	INJECTION_POINT("zheap-before-row-lock", NULL);
	if (flags & TUPLE_LOCK_FLAG_NEWEST_IF_UNCHANGED)
	{
		claim.expected = *version;
		claim.version = ROW_VERSION_NEWEST;
	}

	claim.lacks_xid = !TransactionIdIsValid(GetCurrentTransactionIdIfAny());
	if (!claim.lacks_xid)
		UndoBeginWriting();

	tmfd->traversed = false;
	for (;;)
	{
		bool		settled = true;

		result = lock_everywhere(&claim);
		if (result == TM_Updated && claim.follows && has_successor(&claim) &&
			(claim.awaited == claim.first.change || (claim.still_held && mode != LockTupleKeyShare)))
			settled = lock_next_version(&claim);
		claim.still_held = false;
		claim.awaited = 0;
		if (!settled)
			continue;
		zheap_describe_failure(&claim, result, tmfd);
		if (result != TM_Updated || !(flags & TUPLE_LOCK_FLAG_FIND_LAST_VERSION))
			break;

		tmfd->traversed = true;
		result = zheap_find_last_version(&claim, tmfd);
		if (result != TM_Ok)
			break;
	}

	if (result == TM_Ok)
	{
		claim.row.version = *version = claim.version;
		zslot_store(slot, rel, ItemPointerGetBlockNumber(&claim.tid),
					ItemPointerGetOffsetNumber(&claim.tid), &claim.row, true);
		zslot_want_header(slot);
		if (tmfd->traversed && ItemPointerEquals(tid, &claim.tid))
			slot->tts_flags |= TTS_FLAG_SUPERSEDED;
		*tid = claim.tid;
	}
	zheap_end_claim(&claim);

	/* ON CONFLICT wants to know whose row it could not lock. */
	if (result == TM_Invisible)
		(void) zheap_fetch_by_snapshot(rel, tid, SnapshotAny, slot);
	return result;
}
