/*-------------------------------------------------------------------------
 *
 * zheap_lock.c
 *	  Explicit row locks.
 *
 * IDENTIFICATION
 *	  src/backend/access/zheap/lock/zheap_lock.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/zheap_lock.h"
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

	zpage_unlock(&claim->page);
	return true;
}

static inline bool
is_others_move(const ZSuccessor *change)
{
	return change->type == ZUNDO_MOVE && change->status != ZXACT_OWN;
}

/*
 * Lock each place that the claim's row has moved to.  No page is locked on
 * entry or on return.  The result is TM_Ok, or that of the claim that failed.
 */
static TM_Result
lock_later_places(const ZClaim *claim)
{
	ZSuccessor	move = claim->last;
	TM_Result	result = TM_Ok;

	Assert(claim->mode == LockTupleKeyShare && !claim->page.locked);
	while (result == TM_Ok && is_others_move(&move))
	{
		ZClaim		next = {
			.rel = claim->rel,.tid = move.new_tid,.version = move.new_version,
			.cid = claim->cid,.mode = claim->mode,.policy = claim->policy,
			.operation = XLTW_LockUpdated,.after_move = true,
		};

		do
			result = zheap_claim(&next);
		while (result == TM_Ok && !lock_here(&next));
		move = next.last;
		zheap_end_claim(&next);
	}

	/* Race: the mover has aborted since, and its new row is gone. */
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
		/*
		 * Race: while we follow one move, it may be rolled back and another
		 * begin.  So look here again, until the last is one that we have
		 * followed.
		 */
		if (is_others_move(&claim->last) && claim->last.change != followed)
		{
			followed = claim->last.change;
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

/*
 * table_version_lock().  No page is locked or pinned on entry or on return.
 *
 * On TM_Ok the slot has a copy of the version that was locked, and *tid and
 * *version name it.  TUPLE_LOCK_FLAG_LOCK_UPDATE_IN_PROGRESS makes no
 * difference: a lock is on the row, and so covers its later versions anyway.
 */
TM_Result
zheap_lock_version(Relation rel, ItemPointer tid, RowVersion *version, Snapshot snapshot,
				   TupleTableSlot *slot, CommandId cid, LockTupleMode mode,
				   LockWaitPolicy policy, uint8 flags, TM_FailureData *tmfd)
{
	ZClaim		claim = {
		.rel = rel,.tid = *tid,.version = *version,.snapshot = snapshot,.cid = cid,
		.mode = mode,.policy = policy,.operation = XLTW_Lock,.contents = true,
	};
	TM_Result	result;

	INJECTION_POINT("zheap-before-row-lock", NULL);
	if (flags & TUPLE_LOCK_FLAG_NEWEST_IF_UNCHANGED)
	{
		claim.expected = *version;
		claim.version = ROW_VERSION_NEWEST;
	}


	/* Without an xid, zheap_lock_claimed() sees to this. */
	if (TransactionIdIsValid(GetCurrentTransactionIdIfAny()))
		UndoBeginWriting();

	tmfd->traversed = false;
	for (;;)
	{
		result = lock_everywhere(&claim);
		zheap_describe_failure(&claim, result, tmfd);
		if (result != TM_Updated || !(flags & TUPLE_LOCK_FLAG_FIND_LAST_VERSION))
			break;

		tmfd->traversed = true;
		result = zheap_advance_claim(&claim, tmfd);
		if (result != TM_Ok)
			break;
	}

	if (result == TM_Ok)
	{
		claim.row.version = *version = claim.version;
		tts_zheap_store(slot, rel, ItemPointerGetBlockNumber(&claim.tid),
						ItemPointerGetOffsetNumber(&claim.tid), &claim.row, true);
		tts_zheap_want_header(slot);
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
