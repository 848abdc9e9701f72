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
			undo->header.subxid, undo->header.savepoint, undo->header.cid, undo->header.change
	};
	if (undo->header.type == ZUNDO_MOVE)
	{
		claim->first.new_tid = undo->new_tid;
		claim->first.new_version = undo->new_version;
	}
	if (!Exists(claim->last))
		claim->last = claim->first;
	if ((undo->header.flags & ZUNDO_EXCLUSIVE) &&
		!((undo->header.flags & ZUNDO_BESIDE_LOCK) && change->status == ZXACT_COMMITTED))
		claim->first_exclusive = claim->first;
	if (change->status == ZXACT_RUNNING)
		claim->first_running = claim->first;
	return true;
}

static void
walk_to_version(ZClaim *claim, ZSight sight)
{
	ZSuccessor	none = {0};

	/* The others are set only if the first is. */
	if (Exists(claim->first))
		claim->first = claim->first_exclusive = claim->first_running = claim->last = none;
	zheap_release_version(&claim->row);
	zheap_find_version(&claim->page, ItemPointerGetOffsetNumber(&claim->tid), sight,
					   claim->contents, note_successor, claim, &claim->row);
	if ((claim->first.flags & ZUNDO_BESIDE_LOCK) && !claim->chained)
		claim->first_exclusive = claim->first;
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

	/* It may point into the page, where a rollback can shift it. */
	if (claim->contents)
		zversion_own_row(&claim->row);

	/*
	 * If the walk undid a change and did not report it, its transaction has
	 * aborted.  One that aborts from now on has been reported as running.
	 */
	if (zpage_item(zp, offset, &item) && ZWriterIsSlot(item.writer) &&
		claim->row.version != zp->opaque->change && !Exists(claim->first_running) &&
		zheap_xact_status(zpage_writer_xid(zp, item.writer)) == ZXACT_ABORTED)
		zheap_rollback_slot(zp, item.writer, InvalidUndoPtr);

	if (claim->row.state == ZROW_LIVE)
		claim->version = Exists(claim->first) ? claim->row.version : zp->opaque->change;
	zheap_get_lockers(zp, offset, &claim->lockers);
	claim->held_by_us = false;
	claim->senior_lock.xid = InvalidTransactionId;
}

/* The same claim, on the version that a change made. */
static ZClaim
claim_after(const ZClaim *claim, const ZSuccessor *change)
{
	bool		moved = change->type == ZUNDO_MOVE;
	ZClaim		next = {
		.rel = claim->rel,.tid = moved ? change->new_tid : claim->tid,
		.version = moved ? change->new_version : change->change,
		.cid = claim->cid,.mode = claim->mode,.policy = claim->policy,.chained = true,
	};

	return next;
}

/* The same claim, on the version that superseded this one's. */
ZClaim
zheap_next_claim(const ZClaim *claim)
{
	return claim_after(claim, &claim->first);
}

typedef struct ZObstacle
{
	const ZHolder *lock;
	uint64		change;			/* the oldest that the lock cannot pass, or 0 */
} ZObstacle;

static bool
note_obstacle(ZWalk *walk, OffsetNumber offset, const ZVersion *before, const ZChange *change)
{
	ZObstacle  *obstacle = walk->arg;
	const ZUndoHeader *header = &change->undo.header;
	ZHolder		writer = zheap_holder(header->subxid, header->savepoint);

	if (change->status == ZXACT_ABORTED)
		return true;
	if (header->type == ZUNDO_DELETE ||
		(change->status != ZXACT_OWN && TransactionIdIsValid(obstacle->lock->xid) &&
		 zheap_compare_holders(&writer, obstacle->lock) < 0))
		obstacle->change = header->change;
	return true;
}

/*
 * Like zheap_next_claim(), but also skip the versions at this TID whose updaters
 * are junior to our lock.  One at a time, each would cost a walk from the newest.
 * The page must be locked.
 */
ZClaim
zheap_claim_past_juniors(const ZClaim *claim)
{
	ZObstacle	obstacle = {&claim->senior_lock};
	ZClaim		next = claim_after(claim, &claim->last);
	ZVersion	version;

	zheap_find_version(&claim->page, ItemPointerGetOffsetNumber(&claim->tid), ZSightAsOf(claim->first.change),
					   false, note_obstacle, &obstacle, &version);
	zheap_release_version(&version);
	if (obstacle.change > claim->first.change)
	{
		next.tid = claim->tid;
		next.version = obstacle.change - 1;
	}
	return next;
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

typedef enum ZWaitResult
{
	ZWAIT_REFUSED,
	ZWAIT_ENDED,
	ZWAIT_LOOK_AGAIN,			/* only a savepoint has ended */
} ZWaitResult;

static ZWaitResult
wait_for_transaction(ZClaim *claim, TransactionId xid, SubTransactionId savepoint,
					 XLTW_Oper operation, bool regardless)
{
	if (regardless || claim->policy == LockWaitBlock)
		return SavepointLockTableWait(xid, savepoint, claim->rel, &claim->tid, operation) ?
			ZWAIT_ENDED : ZWAIT_LOOK_AGAIN;

	if (ConditionalXactLockTableWait(xid, claim->policy == LockWaitError && log_lock_failures))
		return ZWAIT_ENDED;
	refuse_to_wait(claim);
	return ZWAIT_REFUSED;
}

static void
leave_queue(ZClaim *claim)
{
	if (!ItemPointerIsValid(&claim->queue))
		return;
	UnlockTuple(claim->rel, &claim->queue, queue_modes[claim->mode]);
	zheap_forget_queue();
	ItemPointerSetInvalid(&claim->queue);
}

/*
 * Take our place among the version's waiters, so that they go first come, first
 * served.  Unlocks the page.
 */
static bool
join_queue(ZClaim *claim)
{
	ItemPointerData queue;

	if (!claim->page.locked)
		zpage_lock(&claim->page, BUFFER_LOCK_EXCLUSIVE);
	queue = zheap_choose_queue(claim);
	zpage_unlock(&claim->page);

	if (claim->policy == LockWaitBlock)
		LockTuple(claim->rel, &queue, queue_modes[claim->mode]);
	else if (!ConditionalLockTuple(claim->rel, &queue, queue_modes[claim->mode],
								   claim->policy == LockWaitError && log_lock_failures))
	{
		zheap_forget_queue();
		return refuse_to_wait(claim);
	}
	claim->queue = queue;
	return true;
}

/* List those to wait for, in the order in which heap's multixact has them. */
static int
list_blockers(const ZClaim *claim, const ZSuccessor *writer, ZHolder **blockers)
{
	int			count = 0;

	if (claim->lockers.count == 0 && !Exists(*writer))
		return 0;

	*blockers = palloc_array(ZHolder, claim->lockers.count + 1);
	if (Exists(*writer))
		(*blockers)[count++] = zheap_holder(writer->subxid, writer->savepoint);
	for (int i = 0; i < claim->lockers.count; i++)
	{
		const MultiXactMember *locker = &claim->lockers.members[i];

		/* One who locked a later version is waited for after the writer. */
		if (writer->type == ZUNDO_UPDATE && !zheap_locked_before(claim, locker->xid, writer->change))
			continue;
		if (DoLockModesConflict(queue_modes[locker->status], queue_modes[claim->mode]) &&
			!TransactionIdIsCurrentTransactionId(locker->xid))
			(*blockers)[count++] = zheap_holder(locker->xid, InvalidSubTransactionId);
	}

	qsort(*blockers, count, sizeof(ZHolder), zheap_compare_holders);

	/* On a later version, heap looks no further than a lock of our own. */
	for (int i = 0; claim->chained && i < claim->lockers.count; i++)
	{
		ZHolder		locker = zheap_holder(claim->lockers.members[i].xid, InvalidSubTransactionId);

		while (count > 0 && zheap_compare_holders(&(*blockers)[count - 1], &locker) > 0 &&
			   TransactionIdIsCurrentTransactionId(locker.xid))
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
	return claim->mode <= LockTupleShare && claim->lockers.multi && !Exists(claim->first) &&
		DoLockModesConflict(queue_modes[claim->lockers.shown], queue_modes[claim->mode]);
}

/* FOR KEY SHARE gets past a non-key update at once. */
static inline bool
passes_update(const ZClaim *claim)
{
	return claim->mode == LockTupleKeyShare && Exists(claim->first) &&
		!(claim->first.flags & ZUNDO_EXCLUSIVE);
}

/* Wait with the page unlocked.  Returns false if we may not. */
static bool
wait_for_blockers(ZClaim *claim, const ZHolder *blockers, int count)
{
	/* On a later version heap waits outside the queue, whatever the policy. */
	bool		later = claim->chained || passes_update(claim);

	/* Those in the queue may be waiting for us. */
	bool		holder = zlockers_own_mode(&claim->lockers) >= 0 || claim->held_by_us ||
		FullTransactionIdEquals(claim->row.writer, GetTopFullTransactionIdIfAny());

	if (later || holder || ItemPointerIsValid(&claim->queue))
		zpage_unlock(&claim->page);
	else if (!join_queue(claim))
		return false;

	for (int i = 0; i < count; i++)
	{
		ZWaitResult result = wait_for_transaction(claim, blockers[i].xid, blockers[i].savepoint,
												  later ? XLTW_LockUpdated : claim->operation, later);

		if (result != ZWAIT_ENDED)
			return result == ZWAIT_LOOK_AGAIN;
	}
	return true;
}

/*
 * Once it has waited on an updated row, a lock on heap goes on to the next version
 * before it looks at its own again.  If that was superseded too, by a
 * transaction older than the lockers and us, it gives up there.  Unlocks the page.
 */
static bool
fails_on_next_version(ZClaim *claim, const ZHolder *oldest_locker)
{
	ZClaim		next = zheap_next_claim(claim);
	bool		fails = false;

	zpage_unlock(&claim->page);
	if (claim->first.type == ZUNDO_DELETE)
		return false;

	examine(&next);
	if (Exists(next.first) && next.first.status == ZXACT_COMMITTED)
	{
		ZHolder		writer = zheap_holder(next.first.subxid, next.first.savepoint);
		ZHolder		lockers[ZHEAP_MAX_OLD_LOCKS];

		(void) zheap_list_old_locks(&next, lockers);
		fails = !TransactionIdIsValid(next.senior_lock.xid) &&
			zheap_compare_holders(&writer, oldest_locker) < 0;
	}
	zheap_end_claim(&next);
	return fails;
}

static bool
stop_at_committed(ZWalk *walk, OffsetNumber offset, const ZVersion *before, const ZChange *change)
{
	*(bool *) walk->arg = change->status == ZXACT_COMMITTED;
	return change->status != ZXACT_COMMITTED;
}

/* Has another transaction committed a change since the expected version? */
static bool
is_unexpected(ZClaim *claim)
{
	bool		changed = false;
	ZVersion	version;

	if (RowVersionIsExact(claim->expected))
		zheap_find_version(&claim->page, ItemPointerGetOffsetNumber(&claim->tid), ZSightAsOf(claim->expected),
						   false, stop_at_committed, &changed, &version);
	claim->expected = ROW_VERSION_SCANNED;
	return changed;
}

/*
 * Nothing rolls a lock back, so it needs the xid of its subtransaction.  Since
 * xids order a row's holders, it takes that no sooner than heap does: when it is
 * about to lock some version.  Unlocks the page.
 */
void
zheap_begin_locking(ZClaim *claim)
{
	zpage_unlock(&claim->page);
	(void) GetCurrentTransactionId();
	UndoBeginWriting();
	if (IsSubTransaction())
		zheap_list_seniority();
	claim->lacks_xid = false;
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

	if (IsSubTransaction() && !claim->lacks_xid)
		zheap_list_seniority();

	for (;;)
	{
		ZSuccessor	writer;
		ZHolder    *blockers = NULL;
		int			count;
		bool		waited;

		examine(claim);

		if (Exists(claim->first) && claim->first.status == ZXACT_OWN && !claim->chained)
			return newest || claim->first.type == ZUNDO_INSERT || claim->first.cid < claim->cid ?
				TM_Invisible : TM_SelfModified;
		if (claim->row.state != ZROW_LIVE)
			return newest ? TM_Deleted : TM_Invisible;
		if (is_unexpected(claim))
			return TM_Updated;

		if (claim->choose_mode != NULL)
			claim->choose_mode(claim);
		claim->choose_mode = NULL;

		if (claim->lacks_xid && passes_update(claim))
		{
			zheap_begin_locking(claim);
			continue;
		}

		writer = claim->mode == LockTupleKeyShare ? claim->first_exclusive : claim->first;
		if (Exists(writer) && writer.status != ZXACT_OWN)
			zheap_note_passed_versions(claim, writer.change);
		if (Exists(writer) && writer.status == ZXACT_COMMITTED)
		{
			ZHolder		lockers[ZHEAP_MAX_OLD_LOCKS];

			count = zheap_list_old_locks(claim, lockers);
			if (claim->mode != LockTupleExclusive)
				count = 0;
			if (count == 0 && (!claim->still_held || passed_queue))
				return outcome_of(&writer);
			if (count > 0 && (claim->awaited != 0 || passed_queue) && claim->follows &&
				fails_on_next_version(claim, &lockers[0]))
			{
				claim->still_held = false;
				claim->awaited = 0;
				return outcome_of(&writer);
			}
			passed_queue = true;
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
		if (count == 0 && claim->lacks_xid &&
			(Exists(claim->first) || zlockers_own_mode(&claim->lockers) < (int) claim->mode))
		{
			zheap_begin_locking(claim);
			continue;
		}
		if (count == 0)
			return TM_Ok;
		if (Exists(claim->first) && claim->mode == LockTupleKeyShare && !Exists(claim->first_exclusive))
			zheap_note_passed_versions(claim, claim->last.change + 1);
		waited = wait_for_blockers(claim, blockers, count);
		pfree(blockers);
		claim->awaited = Exists(writer) ? writer.change : 0;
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
			if (wait_for_transaction(claim, claim->first_running.subxid, claim->first_running.savepoint,
									 XLTW_FetchUpdated, false) == ZWAIT_REFUSED)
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

	return zheap_add_own_lock(&claim->page, ItemPointerGetOffsetNumber(&claim->tid),
							  &claim->lockers, claim->mode);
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
