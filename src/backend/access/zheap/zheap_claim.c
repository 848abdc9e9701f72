/*-------------------------------------------------------------------------
 *
 * zheap_claim.c
 *	  Getting a row ready to be changed or locked: conflicts and waiting.
 *
 * A caller names a version.  What heap reads from that tuple's xmax, we learn
 * from the oldest change after the version, and from the row's lockers.
 *
 * IDENTIFICATION
 *	  src/backend/access/zheap/zheap_claim.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/zheap_write.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/rel.h"

/* The heavyweight modes that conflict as the row lock modes do. */
static const LOCKMODE queue_modes[] = {
	[LockTupleKeyShare] = AccessShareLock,
	[LockTupleShare] = RowShareLock,
	[LockTupleNoKeyExclusive] = ExclusiveLock,
	[LockTupleExclusive] = AccessExclusiveLock,
};

#define Exists(successor)	((successor).type != 0)

static bool
note_successor(ZWalk *walk, OffsetNumber offset, const ZVersion *before, const ZChange *change)
{
	ZClaim	   *claim = walk->arg;
	const ZUndo *undo = &change->undo;

	if (change->status == ZXACT_ABORTED)
		return true;

	/* Changes come newest first. */
	claim->first = (ZSuccessor)
	{
		undo->header.type, undo->header.flags, change->status,
			undo->header.subxid, undo->header.cid, undo->header.change
	};
	if (undo->header.type == ZUNDO_MOVE)
	{
		claim->first.new_tid = undo->new_tid;
		claim->first.new_version = undo->new_version;
	}
	if (!Exists(claim->last))
		claim->last = claim->first;
	if (undo->header.flags & ZUNDO_EXCLUSIVE)
		claim->first_exclusive = claim->first;
	if (change->status == ZXACT_RUNNING)
		claim->first_running = claim->first;
	return true;
}

static void
walk_to_version(ZClaim *claim, ZSight sight)
{
	ZSuccessor	none = {0};

	claim->first = claim->first_exclusive = claim->first_running = claim->last = none;
	zheap_release_version(&claim->row);
	zheap_find_version(&claim->page, ItemPointerGetOffsetNumber(&claim->tid), sight,
					   claim->contents, note_successor, claim, &claim->row);
}

/* Lock the page, and find the version and what has happened to it. */
static void
examine(ZClaim *claim)
{
	ZPage	   *zp = &claim->page;
	OffsetNumber offset = ItemPointerGetOffsetNumber(&claim->tid);
	ZSight		sight = zheap_sight_of_version(claim->version, claim->snapshot, claim->cid);
	ZItem		item;

	CHECK_FOR_INTERRUPTS();
	if (!BufferIsValid(zp->buffer))
		zpage_open(zp, claim->rel, ItemPointerGetBlockNumber(&claim->tid), NULL);
	zpage_lock_for_change(zp);

	walk_to_version(claim, sight);

	/*
	 * A snapshot does not tell whether the transactions that it hides have
	 * ended.
	 */
	if (sight.kind == ZSEE_SNAPSHOT && Exists(claim->first) && claim->row.state == ZROW_LIVE)
		walk_to_version(claim, ZSightAsOf(claim->row.version));

	/*
	 * If the walk undid a change and did not report it, its transaction has
	 * aborted.  One that aborts from now on has been reported as running.
	 */
	if (zpage_item(zp, offset, &item) && ZWriterIsSlot(item.writer) &&
		claim->row.version != zp->opaque->change && !Exists(claim->first_running) &&
		zheap_xact_status(zpage_writer_xid(zp, item.writer)) == ZXACT_ABORTED)
		zheap_rollback_slot(zp, item.writer, InvalidUndoPtr);

	if (claim->contents)
		zversion_own_row(&claim->row);
	if (claim->row.state == ZROW_LIVE)
		claim->version = Exists(claim->first) ? claim->row.version : zp->opaque->change;
	zheap_get_lockers(zp, offset, &claim->lockers);
}

static TM_Result
outcome_of(const ZSuccessor *change)
{
	return change->type == ZUNDO_DELETE && !(change->flags & ZUNDO_OTHER_PARTITION) ?
		TM_Deleted : TM_Updated;
}

/* Returns false, or raises an error, if the claim's policy forbids waiting. */
static bool
refuse_to_wait(const ZClaim *claim)
{
	if (claim->policy == LockWaitError)
		ereport(ERROR,
				errcode(ERRCODE_LOCK_NOT_AVAILABLE),
				errmsg("could not obtain lock on row in relation \"%s\"",
					   RelationGetRelationName(claim->rel)));
	return false;
}

static bool
wait_for_transaction(ZClaim *claim, TransactionId xid, XLTW_Oper operation, bool regardless)
{
	if (regardless || claim->policy == LockWaitBlock)
		XactLockTableWait(xid, claim->rel, &claim->tid, operation);
	else if (!ConditionalXactLockTableWait(xid, claim->policy == LockWaitError && log_lock_failures))
		return refuse_to_wait(claim);
	return true;
}

static void
leave_queue(ZClaim *claim)
{
	if (ItemPointerIsValid(&claim->queue))
		UnlockTuple(claim->rel, &claim->queue, queue_modes[claim->mode]);
	ItemPointerSetInvalid(&claim->queue);
}

/*
 * Take our place among the row's waiters, so that they go first come, first
 * served.  Those who wait on account of a superseded version's lockers must not
 * hold up the writers of its successor.  They have a queue of their own, named
 * by the spare bits of the offset.
 */
static bool
join_queue(ZClaim *claim, bool superseded)
{
	ItemPointerData queue = claim->tid;

	if (superseded)
		queue.ip_posid += SUPERSEDED_OFFSET_BIT * (1 + claim->first.change % 63);
	if (memcmp(&queue, &claim->queue, sizeof(queue)) == 0)
		return true;
	leave_queue(claim);

	if (claim->policy == LockWaitBlock)
		LockTuple(claim->rel, &queue, queue_modes[claim->mode]);
	else if (!ConditionalLockTuple(claim->rel, &queue, queue_modes[claim->mode],
								   claim->policy == LockWaitError && log_lock_failures))
		return refuse_to_wait(claim);
	claim->queue = queue;
	return true;
}

/* List those to wait for, in the order in which heap's multixact has them. */
static int
list_blockers(const ZClaim *claim, const ZSuccessor *writer, TransactionId **blockers)
{
	int			count = 0;

	if (claim->lockers.count == 0 && !Exists(*writer))
		return 0;

	*blockers = palloc_array(TransactionId, claim->lockers.count + 1);
	if (Exists(*writer))
		(*blockers)[count++] = writer->subxid;
	for (int i = 0; i < claim->lockers.count; i++)
	{
		const MultiXactMember *locker = &claim->lockers.members[i];

		if (DoLockModesConflict(queue_modes[locker->status], queue_modes[claim->mode]) &&
			!TransactionIdIsCurrentTransactionId(locker->xid))
			(*blockers)[count++] = locker->xid;
	}

	qsort(*blockers, count, sizeof(TransactionId), xidComparator);

	/* On a later version, heap looks no further than a lock of our own. */
	for (int i = 0; claim->chained && i < claim->lockers.count; i++)
	{
		TransactionId locker = claim->lockers.members[i].xid;

		while (count > 0 && (*blockers)[count - 1] > locker && TransactionIdIsCurrentTransactionId(locker))
			count--;
	}

	if (count == 0)
		pfree(*blockers);
	return count;
}

/*
 * A share lock normally overtakes those that wait for the row.  On heap it does
 * not if the row's multixact has a conflicting member, even a finished one.
 */
static bool
must_pass_queue(const ZClaim *claim)
{
	return claim->mode <= LockTupleShare && claim->lockers.count > 0 && !Exists(claim->first) &&
		DoLockModesConflict(queue_modes[claim->lockers.strongest], queue_modes[claim->mode]);
}

/* Wait with the page unlocked.  Returns false if we may not. */
static bool
wait_for_blockers(ZClaim *claim, const TransactionId *blockers, int count)
{
	/*
	 * FOR KEY SHARE gets past a non-key update at once.  If it then meets a
	 * conflict on a later version, heap waits outside the queue, whatever the
	 * policy.
	 */
	bool		later = claim->chained ||
		(claim->mode == LockTupleKeyShare && Exists(claim->first) &&
		 !(claim->first.flags & ZUNDO_EXCLUSIVE));

	bool		superseded = Exists(claim->first) && (count > 1 || claim->first.status == ZXACT_COMMITTED);

	/* Those in the queue may be waiting for us. */
	bool		holder = zlockers_own_mode(&claim->lockers) >= 0 ||
		FullTransactionIdEquals(claim->row.writer, GetTopFullTransactionIdIfAny());

	zpage_unlock(&claim->page);
	if (!later && !holder && !join_queue(claim, superseded))
		return false;

	for (int i = 0; i < count; i++)
	{
		if (!wait_for_transaction(claim, blockers[i],
								  later ? XLTW_LockUpdated : claim->operation, later))
			return false;
	}
	return true;
}

/*
 * Wait until nothing conflicts with the claim.  On TM_Ok the page is locked
 * and the version is the row's newest, except that FOR KEY SHARE tolerates
 * later ones with the same key.  Call zheap_end_claim() in any case; before
 * that, the caller may unlock the page and claim again.
 */
TM_Result
zheap_claim(ZClaim *claim)
{
	bool		newest = claim->version == ROW_VERSION_NEWEST;
	bool		passed_queue = false;

	for (;;)
	{
		ZSuccessor	writer;
		TransactionId *blockers = NULL;
		int			count;
		bool		waited;

		examine(claim);

		if (Exists(claim->first) && claim->first.status == ZXACT_OWN && !claim->chained)
			return newest || claim->first.type == ZUNDO_INSERT || claim->first.cid < claim->cid ?
				TM_Invisible : TM_SelfModified;
		if (claim->row.state != ZROW_LIVE)
			return newest ? TM_Deleted : TM_Invisible;

		if (claim->choose_mode != NULL)
			claim->choose_mode(claim);
		claim->choose_mode = NULL;

		writer = claim->mode == LockTupleKeyShare ? claim->first_exclusive : claim->first;
		if (Exists(writer) && writer.status == ZXACT_COMMITTED)
		{
			TransactionId lockers[ZHEAP_MAX_OLD_LOCKS];

			count = zheap_list_old_locks(claim, lockers);
			if (claim->mode != LockTupleExclusive)
				count = 0;
			if (count == 0 && (!claim->still_held || passed_queue))
				return outcome_of(&writer);
			passed_queue = true;
			qsort(lockers, count, sizeof(TransactionId), xidComparator);
			if (!wait_for_blockers(claim, lockers, count))
				return TM_WouldBlock;
			continue;
		}
		if (writer.status == ZXACT_OWN)
			writer.type = 0;

		count = list_blockers(claim, &writer, &blockers);
		if (count == 0 && !passed_queue && must_pass_queue(claim))
		{
			passed_queue = true;
			if (!wait_for_blockers(claim, NULL, 0))
				return TM_WouldBlock;
			continue;
		}
		if (count == 0)
			return TM_Ok;
		waited = wait_for_blockers(claim, blockers, count);
		pfree(blockers);
		if (!waited)
			return TM_WouldBlock;
	}
}

/* Point the claim at the row's new place. */
static void
follow_move(ZClaim *claim)
{
	ZSuccessor	move = claim->last;

	zpage_close(&claim->page);
	claim->tid = move.new_tid;
	claim->version = move.new_version;
}

/*
 * After TM_Updated, point the claim at the row's latest version, waiting for
 * whoever is changing that.  Leaves the page unlocked on TM_Ok.
 */
TM_Result
zheap_find_last_version(ZClaim *claim, TM_FailureData *tmfd)
{
	ZSuccessor	creator = {0};

	zpage_unlock(&claim->page);
	leave_queue(claim);

	for (;;)
	{
		examine(claim);
		if (claim->row.state != ZROW_LIVE)
			return TM_Deleted;

		if (Exists(claim->first_running))
		{
			zpage_unlock(&claim->page);
			if (!wait_for_transaction(claim, claim->first_running.subxid, XLTW_FetchUpdated, false))
				return TM_WouldBlock;
			continue;
		}

		if (Exists(claim->last))
			creator = claim->last;
		if (claim->last.type == ZUNDO_MOVE)
		{
			follow_move(claim);
			continue;
		}
		if (claim->last.flags & ZUNDO_OTHER_PARTITION)
			ereport(ERROR,
					errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
					errmsg("tuple to be locked was already moved to another partition due to concurrent update"));
		if (claim->last.type == ZUNDO_DELETE)
			return TM_Deleted;

		if (Exists(creator) && creator.status == ZXACT_OWN && creator.cid >= claim->cid)
		{
			tmfd->xmax = creator.subxid;
			tmfd->cmax = creator.cid;
			return TM_SelfModified;
		}

		claim->version = claim->page.opaque->change;
		zpage_unlock(&claim->page);
		return TM_Ok;
	}
}

/*
 * Record a claim that succeeded as a row lock.  Returns false, with the page
 * unlocked, if the caller must claim again.
 */
bool
zheap_lock_claimed(ZClaim *claim)
{
	/* Whichever of our subtransactions holds it will outlast the current one. */
	if (zlockers_own_mode(&claim->lockers) >= (int) claim->mode)
		return true;

	zlockers_add(&claim->lockers, GetCurrentTransactionId(), claim->mode);
	return zheap_set_lockers(&claim->page, ItemPointerGetOffsetNumber(&claim->tid),
							 &claim->lockers);
}

void
zheap_describe_failure(const ZClaim *claim, TM_Result result, TM_FailureData *tmfd)
{
	tmfd->ctid = claim->first.type == ZUNDO_MOVE ? claim->first.new_tid : claim->tid;
	if (claim->first.flags & ZUNDO_OTHER_PARTITION)
		ItemPointerSetMovedPartitions(&tmfd->ctid);
	tmfd->xmax = claim->first.subxid;
	tmfd->cmax = result == TM_SelfModified ? claim->first.cid : InvalidCommandId;
}

void
zheap_end_claim(ZClaim *claim)
{
	zpage_close(&claim->page);
	leave_queue(claim);
	zlockers_free(&claim->lockers);
	zheap_release_version(&claim->row);
}
