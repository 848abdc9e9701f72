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
#include "utils/snapmgr.h"

/* Claim a row and lock it at this TID.  The page is unlocked on return. */
static TM_Result
lock_here(ZClaim *claim)
{
	TM_Result	result;

	/* A row whose move has committed can be locked only at its new place. */
	do
	{
		result = zheap_claim(claim);
	} while (result == TM_Ok &&
			 !(claim->last.type == ZUNDO_MOVE && claim->last.status == ZXACT_COMMITTED) &&
			 !zheap_lock_claimed(claim));

	if (result == TM_Ok && claim->first.type != 0)
		zheap_note_old_lock(claim, GetCurrentTransactionId());
	zpage_unlock(&claim->page);
	return result;
}

/*
 * FOR KEY SHARE may succeed on a row that has moved, or is moving.  It must
 * then hold wherever the row ends up.
 */
static TM_Result
lock_everywhere(ZClaim *claim)
{
	TM_Result	result = lock_here(claim);
	ZSuccessor	move = claim->last;

	while (result == TM_Ok && move.type == ZUNDO_MOVE && move.status != ZXACT_OWN)
	{
		ZClaim		next = {
			.rel = claim->rel,.tid = move.new_tid,.version = move.new_version,
			.cid = claim->cid,.mode = claim->mode,.policy = claim->policy,.chained = true,
		};

		result = lock_here(&next);
		move = next.last;
		zheap_end_claim(&next);

		/* The move has been rolled back, and we hold the row where it was. */
		if (result == TM_Invisible)
			return TM_Ok;
	}
	return result;
}

/*
 * While a superseded version is still locked, heap takes its update for one in
 * progress, and waits for the holders of the next version before it gives up.
 */
static void
wait_for_next_version(const ZClaim *claim)
{
	bool		moved = claim->first.type == ZUNDO_MOVE;
	ZClaim		next = {
		.rel = claim->rel,.tid = moved ? claim->first.new_tid : claim->tid,
		.version = moved ? claim->first.new_version : claim->first.change,
		.cid = claim->cid,.mode = claim->mode,.policy = claim->policy,.chained = true,
	};

	(void) zheap_claim(&next);
	zheap_end_claim(&next);
}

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

	UndoBeginWriting();

	tmfd->traversed = false;
	for (;;)
	{
		result = lock_everywhere(&claim);
		if (result == TM_Updated && claim.still_held && mode != LockTupleKeyShare &&
			(flags & TUPLE_LOCK_FLAG_LOCK_UPDATE_IN_PROGRESS) && claim.first.type != ZUNDO_DELETE)
			wait_for_next_version(&claim);
		claim.still_held = false;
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
