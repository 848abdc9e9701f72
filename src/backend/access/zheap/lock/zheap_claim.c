/*-------------------------------------------------------------------------
 *
 * zheap_claim.c
 *	  Getting a row ready to be changed or locked: conflicts and waiting.
 *
 * A caller names a version of a row and a lock mode.  Two things can stand in
 * its way: the changes made since that version, which undo tells of, and the
 * row's lockers.  A committed change that conflicts ends the claim.  A running
 * transaction's change or lock that conflicts makes it wait, and look again.
 * "Row locks" in the README has the rule that this implements.
 *
 * IDENTIFICATION
 *	  src/backend/access/zheap/lock/zheap_claim.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/zheap_lock.h"
#include "common/hashfn.h"
#include "miscadmin.h"
#include "utils/injection_point.h"
#include "utils/rel.h"

/* The heavyweight modes that conflict as the row lock modes do. */
static const LOCKMODE queue_modes[] = {
	[LockTupleKeyShare] = AccessShareLock,
	[LockTupleShare] = RowShareLock,
	[LockTupleNoKeyExclusive] = ExclusiveLock,
	[LockTupleExclusive] = AccessExclusiveLock,
};

/* Added to a row's offset, this tells the queue of a version from that of any row. */
#define VERSION_QUEUE_OFFSET	1024

StaticAssertDecl(VERSION_QUEUE_OFFSET > ZHEAP_MAX_ROWS, "the queues of a row and a version must differ");

/* A running transaction or subtransaction that a claim must wait for. */
typedef struct ZBlocker
{
	TransactionId xid;
	SubTransactionId savepoint; /* see AnnounceSavepoint() */
	LockTupleMode mode;			/* of its lock; any change is exclusive */
} ZBlocker;

#define Exists(successor)	((successor).type != 0)

/* A ZVisitor that fills in the claim's successors.  Changes come newest first. */
static bool
note_successor(ZWalk *walk, OffsetNumber offset, const ZVersion *before, const ZChange *change)
{
	ZClaim	   *claim = walk->arg;
	const ZUndo *undo = &change->undo;

	if (change->status == ZXACT_ABORTED)
		return true;

	claim->first = (ZSuccessor)
	{
		undo->header.type, undo->header.flags, change->status,
			undo->header.subxid, undo->header.savepoint, undo->header.cid, undo->header.change
	};
	if (undo->header.type == ZUNDO_MOVE)
	{
		claim->first.new_tid = undo->new_tid;
		claim->first.new_version = undo->new_version;
	}
	if (!Exists(claim->last))
		claim->last = claim->first;
	if (!Exists(claim->last_finished) && change->status != ZXACT_RUNNING)
		claim->last_finished = claim->first;
	if ((undo->header.flags & ZUNDO_EXCLUSIVE) &&
		!((undo->header.flags & ZUNDO_BESIDE_LOCK) && change->status == ZXACT_COMMITTED))
		claim->first_exclusive = claim->first;
	return true;
}

/*
 * The ZLeapTest that goes with it.  The successors are at either end, but for the
 * oldest exclusive one.  A later one does as well if its author is no different
 * to wait for, or it has committed too.
 */
static bool
passes_no_successor(ZWalk *walk, const ZVersion *version, const ZChange *oldest)
{
	const ZClaim *claim = walk->arg;
	const ZSuccessor *exclusive = &claim->first_exclusive;

	return Exists(claim->last) && (Exists(claim->last_finished) || oldest->status == ZXACT_RUNNING) &&
		(claim->mode != LockTupleKeyShare || !(oldest->undo.entry_flags & ZENTRY_HIDES_EXCLUSIVE) ||
		 (Exists(*exclusive) && exclusive->status == oldest->status && exclusive->type != ZUNDO_DELETE));
}

/* Set the claim's row and its successors, from the locked page and undo. */
static void
walk_to_version(ZClaim *claim, ZVisibility visibility)
{
	ZSuccessor	none = {0};

	Assert(ZPageIsExclusive(&claim->page));

	/* The others are set only if the first is. */
	if (Exists(claim->first))
		claim->first = claim->first_exclusive = claim->last_finished = claim->last = none;
	zheap_release_version(&claim->row);
	zheap_visit_versions(&claim->page, ItemPointerGetOffsetNumber(&claim->tid), visibility,
						 claim->contents, note_successor, passes_no_successor, claim, &claim->row);
	if ((claim->first.flags & ZUNDO_BESIDE_LOCK) && !claim->after_move)
		claim->first_exclusive = claim->first;
}

/*
 * If the walk undid a change and did not report it, its transaction has aborted.
 * Return its transaction slot, or else ZHEAP_NO_TRANS_SLOT.
 *
 * Race: one that aborts after the walk has been reported as running, so the wait
 * for it returns at once, and the next look finds it.
 */
static inline int
aborted_writer(const ZClaim *claim)
{
	const ZPage *zp = &claim->page;
	ZItem		item;

	if (zpage_item(zp, ItemPointerGetOffsetNumber(&claim->tid), &item) && ZWriterIsTransSlot(item.writer) &&
		claim->row.version != zp->opaque->change && claim->last.status != ZXACT_RUNNING &&
		zheap_xact_status(zpage_writer_xid(zp, item.writer)) == ZXACT_ABORTED)
		return item.writer;
	return ZHEAP_NO_TRANS_SLOT;
}

/*
 * Lock the claim's page exclusively, and find the version, the changes since,
 * and the row's lockers.  If the row's last change has aborted, roll it back.
 */
static void
examine(ZClaim *claim)
{
	ZPage	   *zp = &claim->page;
	OffsetNumber offset = ItemPointerGetOffsetNumber(&claim->tid);
	ZVisibility visibility = zheap_visibility_of_version(claim->version, claim->snapshot, claim->cid);

	/* A transaction that the snapshot takes for running may have ended since. */
	visibility.exact = true;
	if (!BufferIsValid(zp->buffer))
		zpage_open(zp, claim->rel, ItemPointerGetBlockNumber(&claim->tid), NULL);

	for (;;)
	{
		int			aborted;

		CHECK_FOR_INTERRUPTS();
		zpage_lock_for_change(zp);
		walk_to_version(claim, visibility);

		/* It may point into the page, where a rollback can shift it. */
		if (claim->contents)
			zversion_own_row(&claim->row);

		if (likely((aborted = aborted_writer(claim)) == ZHEAP_NO_TRANS_SLOT))
			break;
		zheap_rollback_step(zp, aborted, InvalidUndoPtr);
		if (ZTransSlotIsEmpty(zpage_trans_slot(zp, aborted)))
			break;
		zpage_unlock(zp);
		INJECTION_POINT("zheap-between-rollback-steps", NULL);
	}

	/* From now on the claim means this version, whatever commits. */
	if (claim->row.state == ZROW_LIVE)
		claim->version = Exists(claim->first) ? claim->row.version : zp->opaque->change;
	zheap_get_lockers(zp, offset, &claim->lockers);
}

/*
 * Choose whom to wait for: the author of the conflicting change if that is
 * running, or else the strongest locker that conflicts.  False if there is none.
 */
static bool
find_blocker(const ZClaim *claim, const ZSuccessor *conflict, ZBlocker *blocker)
{
	bool		found = false;

	Assert(!Exists(*conflict) || conflict->status == ZXACT_RUNNING || conflict->status == ZXACT_OWN);
	if (Exists(*conflict) && conflict->status == ZXACT_RUNNING)
	{
		*blocker = (ZBlocker)
		{
			conflict->subxid, conflict->savepoint, LockTupleNoKeyExclusive
		};
		return true;
	}
	for (int i = 0; i < claim->lockers.count; i++)
	{
		ZBlocker	locker = {
			claim->lockers.members[i].xid, InvalidSubTransactionId, (LockTupleMode) claim->lockers.members[i].status
		};

		if (DoLockModesConflict(queue_modes[locker.mode], queue_modes[claim->mode]) &&
			!TransactionIdIsCurrentTransactionId(locker.xid) && (!found || locker.mode > blocker->mode))
		{
			*blocker = locker;
			found = true;
		}
	}
	return found;
}

static void
leave_queue(ZClaim *claim)
{
	if (ItemPointerIsValid(&claim->queue))
		UnlockTuple(claim->rel, &claim->queue, queue_modes[claim->mode]);
	ItemPointerSetInvalid(&claim->queue);
}

/* If we hold the row, the head of a queue may be waiting for us, so we join none. */
static bool
holds_row(const ZClaim *claim)
{
	return zlockers_own_mode(&claim->lockers) >= 0 ||
		FullTransactionIdEquals(claim->row.writer, GetTopFullTransactionIdIfAny());
}

/*
 * The name of the queue for the version that is on the locked page.  Those who
 * wait for shared locks stand there, and not in the row's queue.  Such locks may
 * never run out, and then must not hold up the writers of later versions.
 */
static ItemPointerData
version_queue(const ZClaim *claim)
{
	OffsetNumber offset = ItemPointerGetOffsetNumber(&claim->tid);
	TransactionId xmin = InvalidTransactionId;
	ItemPointerData queue;
	ZItem		item;

	if (zpage_item(&claim->page, offset, &item) && item.row != NULL)
		xmin = zrow_xmin(item.row, item.length, claim->page.opaque->frozen_bound);
	ItemPointerSet(&queue, murmurhash32(xmin) ^ ItemPointerGetBlockNumber(&claim->tid),
				   offset + VERSION_QUEUE_OFFSET);
	return queue;
}

static bool
is_in_queue(ZClaim *claim, ItemPointer queue)
{
	return ItemPointerIsValid(&claim->queue) && ItemPointerEquals(&claim->queue, queue);
}

/* Wait for our turn in a queue, and give up any other.  No page is locked. */
static void
join_queue(ZClaim *claim, ItemPointer queue)
{
	bool		first;

	if (is_in_queue(claim, queue))
		return;

	/*
	 * Race: whoever is behind us in the old queue must find us in the new
	 * one.
	 */
	first = ItemPointerIsValid(&claim->queue) &&
		ConditionalLockTuple(claim->rel, queue, queue_modes[claim->mode], false);
	leave_queue(claim);
	if (!first)
		LockTuple(claim->rel, queue, queue_modes[claim->mode]);
	claim->queue = *queue;
}

/*
 * No holder conflicts with the claim.  But if it has had to queue, it must not pass
 * an earlier waiter who is held up by this version's shared locks: sharers and
 * those like us could take turns until that one starves.
 *
 * Returns true, with the page unlocked, if we have waited for such a one.
 */
static bool
yield_to_earlier_waiter(ZClaim *claim)
{
	ItemPointerData queue;

	if (likely(!ItemPointerIsValid(&claim->queue)) || claim->mode == LockTupleKeyShare || holds_row(claim))
		return false;
	queue = version_queue(claim);
	if (is_in_queue(claim, &queue))
		return false;
	if (ConditionalLockTuple(claim->rel, &queue, queue_modes[claim->mode], false))
	{
		UnlockTuple(claim->rel, &queue, queue_modes[claim->mode]);
		return false;
	}
	zpage_unlock(&claim->page);
	join_queue(claim, &queue);
	return true;
}

/*
 * Unlock the page, and wait until the blocker has ended or has left a savepoint.
 * Under SKIP LOCKED return false instead, and under NOWAIT raise an error.
 */
static bool
wait_for_blocker(ZClaim *claim, const ZBlocker *blocker)
{
	ItemPointerData queue = version_queue(claim);

	zpage_unlock(&claim->page);
	Assert(!HoldsPageLock(NULL));
	Assert(!TransactionIdIsCurrentTransactionId(blocker->xid));
	if (claim->policy == LockWaitBlock)
	{
		/* A turn in the version's queue is better than one in the row's. */
		if (blocker->mode >= LockTupleNoKeyExclusive && !is_in_queue(claim, &queue))
			queue = claim->tid;
		if (!holds_row(claim))
			join_queue(claim, &queue);
		(void) SavepointLockTableWait(blocker->xid, blocker->savepoint, claim->rel, &claim->tid,
									  claim->operation);
		return true;
	}

	/* Race: it may have ended since we looked. */
	if (ConditionalXactLockTableWait(blocker->xid, claim->policy == LockWaitError && log_lock_failures))
		return true;
	if (claim->policy == LockWaitError)
		ereport(ERROR,
				errcode(ERRCODE_LOCK_NOT_AVAILABLE),
				errmsg("could not obtain lock on row in relation \"%s\"",
					   RelationGetRelationName(claim->rel)));
	return false;
}

/* A ZVisitor that looks for a committed change, and sets the bool at walk->arg. */
static bool
stop_at_committed(ZWalk *walk, OffsetNumber offset, const ZVersion *before, const ZChange *change)
{
	*(bool *) walk->arg = change->status == ZXACT_COMMITTED;
	return change->status != ZXACT_COMMITTED;
}

/*
 * Has another transaction committed a change since the expected version?  Only
 * the first call asks; after it, the claim's own version serves.
 */
static bool
is_unexpected(ZClaim *claim)
{
	bool		changed = false;
	ZVersion	version;

	if (RowVersionIsExact(claim->expected))
		zheap_visit_versions(&claim->page, ItemPointerGetOffsetNumber(&claim->tid), ZVisAsOf(claim->expected),
							 false, stop_at_committed, zwalk_always_leap, &changed, &version);
	claim->expected = ROW_VERSION_SCANNED;
	return changed;
}

/*
 * Wait until the current transaction may change or lock a version of a row.
 * This records nothing: the claim holds for as long as the page stays locked.
 *
 * On entry no page is locked.  The claim's page is pinned on return, and locked
 * exclusively unless the result is TM_WouldBlock.
 *
 * TM_Ok			Nothing conflicts.  The version is the row's newest, except
 *					that FOR KEY SHARE tolerates later ones with the same key.
 * TM_Updated		A committed transaction has replaced the version,
 * TM_Deleted		or has deleted the row.
 * TM_SelfModified	This command has changed it, or one that it started.
 * TM_Invisible		The version does not exist for this command.
 * TM_WouldBlock	The claim would have to wait, and its policy is LockWaitSkip.
 *
 * The caller may unlock the page and claim again, and keeps its turn in the
 * row's queue meanwhile.  It must call zheap_end_claim() in any case.
 */
TM_Result
zheap_claim(ZClaim *claim)
{
	bool		newest = claim->version == ROW_VERSION_NEWEST;

	for (;;)
	{
		const ZSuccessor *conflict;
		ZBlocker	blocker = {0};

		examine(claim);

		/*
		 * The next change is our own.  That is an error in the caller if an
		 * earlier command made it, or if the row is too new for this one.
		 */
		if (Exists(claim->first) && claim->first.status == ZXACT_OWN && !claim->after_move)
			return newest || claim->first.type == ZUNDO_INSERT || claim->first.cid < claim->cid ?
				TM_Invisible : TM_SelfModified;

		/*
		 * There is no such version.  Race: ON CONFLICT found the row without
		 * a lock, and it may have been deleted or updated since.
		 */
		if (claim->row.state != ZROW_LIVE)
			return newest ? TM_Deleted : TM_Invisible;
		if (is_unexpected(claim))
			return TM_Updated;

		/* An update learns only from the old row whether it changes a key. */
		if (claim->choose_mode != NULL)
			claim->choose_mode(claim);
		claim->choose_mode = NULL;

		/* The oldest change that conflicts decides, once it has committed. */
		conflict = claim->mode == LockTupleKeyShare ? &claim->first_exclusive : &claim->first;
		if (Exists(*conflict) && conflict->status == ZXACT_COMMITTED)
			return conflict->type == ZUNDO_DELETE && !(conflict->flags & ZUNDO_OTHER_PARTITION) ?
				TM_Deleted : TM_Updated;

		Assert(!Exists(*conflict) || conflict->type != ZUNDO_INSERT);
		if (find_blocker(claim, conflict, &blocker))
		{
			if (!wait_for_blocker(claim, &blocker))
				return TM_WouldBlock;
		}
		else if (!yield_to_earlier_waiter(claim))
			return TM_Ok;
	}
}

/*
 * After TM_Updated, point the claim at the row's latest version that has
 * committed or is our own, wherever that has moved to.  This waits for nobody,
 * and keeps the claim's turn in its queue.
 *
 * No page is locked on entry.  On TM_Ok none is on return, and the caller claims
 * again.  The other results are TM_Deleted, and TM_SelfModified if the version
 * is too new for the claim's command; "tmfd" then says who made it.
 */
TM_Result
zheap_advance_claim(ZClaim *claim, TM_FailureData *tmfd)
{
	const ZSuccessor *last = &claim->last_finished;
	ZSuccessor	creator = {0};

	Assert(RowVersionIsExact(claim->version));
	for (;;)
	{
		examine(claim);
		if (claim->row.state != ZROW_LIVE)
			return TM_Deleted;
		if (!Exists(*last))
			break;
		creator = *last;
		if (last->type != ZUNDO_MOVE)
		{
			claim->version = last->change;
			break;
		}
		zpage_close(&claim->page);
		claim->tid = last->new_tid;
		claim->version = last->new_version;
	}

	if (last->flags & ZUNDO_OTHER_PARTITION)
		ereport(ERROR,
				errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
				errmsg("tuple to be locked was already moved to another partition due to concurrent update"));
	if (last->type == ZUNDO_DELETE)
		return TM_Deleted;
	if (Exists(creator) && creator.status == ZXACT_OWN && creator.cid >= claim->cid)
	{
		tmfd->xmax = creator.subxid;
		tmfd->cmax = creator.cid;
		return TM_SelfModified;
	}
	zpage_unlock(&claim->page);
	return TM_Ok;
}

/*
 * Record a claim that has just returned TM_Ok as a row lock.  The page stays
 * locked, unless this returns false; the caller must then claim again.
 */
bool
zheap_lock_claimed(ZClaim *claim)
{
	Assert(ZPageIsExclusive(&claim->page));
	Assert(claim->row.state == ZROW_LIVE);
	Assert(!Exists(claim->first) || claim->mode == LockTupleKeyShare);

	/* Whichever of our subtransactions holds it will outlast the current one. */
	if (zlockers_own_mode(&claim->lockers) >= (int) claim->mode)
		return true;

	/*
	 * Nothing rolls a lock back, so it needs the xid of its subtransaction.
	 * Taking that no sooner spares one for each poll that finds all rows
	 * locked.
	 */
	if (!TransactionIdIsValid(GetCurrentTransactionIdIfAny()))
	{
		zpage_unlock(&claim->page);
		(void) GetCurrentTransactionId();
		UndoBeginWriting();
		return false;
	}
	zlockers_add(&claim->lockers, GetCurrentTransactionId(), claim->mode);
	return zheap_set_lockers(&claim->page, ItemPointerGetOffsetNumber(&claim->tid), &claim->lockers);
}

/* Tell the executor what has replaced the claim's version.  Needs no lock. */
void
zheap_describe_failure(const ZClaim *claim, TM_Result result, TM_FailureData *tmfd)
{
	tmfd->ctid = claim->first.type == ZUNDO_MOVE ? claim->first.new_tid : claim->tid;
	if (claim->first.flags & ZUNDO_OTHER_PARTITION)
		ItemPointerSetMovedPartitions(&tmfd->ctid);
	tmfd->xmax = claim->first.subxid;
	tmfd->cmax = result == TM_SelfModified ? claim->first.cid : InvalidCommandId;
}

/* Release the claim's page, locked or not, its turn in the queue, and its memory. */
void
zheap_end_claim(ZClaim *claim)
{
	zpage_close(&claim->page);
	leave_queue(claim);
	zlockers_free(&claim->lockers);
	zheap_release_version(&claim->row);
}
