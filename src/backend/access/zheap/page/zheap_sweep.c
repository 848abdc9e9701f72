/*-------------------------------------------------------------------------
 *
 * zheap_sweep.c
 *	  Finding a transaction slot, and sweeping a page to free slots and space.
 *
 * IDENTIFICATION
 *	  src/backend/access/zheap/page/zheap_sweep.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/multixact.h"
#include "access/xact.h"
#include "access/zheap_page.h"
#include "common/int.h"
#include "storage/procarray.h"
#include "utils/injection_point.h"

#define MAX_RETIRE_BYTES	(UNDO_MAX_BODY - ZUNDO_MAX_RETIRE_FIELDS)

StaticAssertDecl(sizeof(uint16) + sizeof(ZTransSlot) + sizeof(ZRetiredRow) +
				 ZHEAP_MAX_ROW_SIZE + sizeof(TransactionId) - ZROW_STATE_SIZE <= MAX_RETIRE_BYTES, "a slot's deleted rows do not fit in a retire record");

/* The payload of a sweep record. */
typedef struct ZSweepPlan
{
	xl_zheap_sweep sweep;
	uint16		actions[ZHEAP_MAX_TRANS_SLOTS];
} ZSweepPlan;

/* The status of a transaction that has a change on a page that we have locked. */
ZXactStatus
zheap_xact_status(FullTransactionId xid)
{
	if (FullTransactionIdPrecedes(xid, UndoHorizon()))
		return ZXACT_COMMITTED;
	if (FullTransactionIdEquals(xid, GetTopFullTransactionIdIfAny()))
		return ZXACT_OWN;
	if (TransactionIdIsInProgress(XidFromFullTransactionId(xid)))
		return ZXACT_RUNNING;
	return UndoFinishedXidCommitted(xid) ? ZXACT_COMMITTED : ZXACT_ABORTED;
}

/* Does a slot that has no changes stand for a running locker? */
static bool
locker_is_running(const ZTransSlot *trans_slot, FullTransactionId horizon)
{
	if (FullTransactionIdPrecedes(trans_slot->xid, horizon))
		return false;
	if (ZTransSlotIsMulti(trans_slot))
		return MultiXactIdIsRunning(ZTransSlotLockId(trans_slot), true);
	return TransactionIdIsInProgress(XidFromFullTransactionId(trans_slot->xid));
}

/* Does any row have this slot as its locker?  Looks at the page only once. */
static bool
is_locker(const ZPage *zp, int trans_slot, bool *locks, bool *known)
{
	ZItem		item;

	if (!*known)
	{
		memset(locks, 0, ZWRITER_CODES);
		for (OffsetNumber offset = FirstOffsetNumber; offset <= zp->max_offset; offset++)
		{
			if (zpage_item(zp, offset, &item) && item.row != NULL &&
				zrow_locker(item.row) != ZHEAP_NO_TRANS_SLOT)
				locks[zrow_locker(item.row)] = true;
		}
	}
	*known = true;
	return locks[trans_slot];
}

static void
write_sweep(ZPage *zp, const ZSweepPlan *plan, const char *retired, Size length)
{
	ZRecord		record = {
		XLOG_ZHEAP_SWEEP,.head.trans_slot = ZHEAP_NO_TRANS_SLOT,
		.extra = (const char *) plan,
		.extra_length = sizeof(xl_zheap_sweep) + plan->sweep.nactions * sizeof(uint16),
	};

	if (length > 0)
	{
		ZUndo		undo = {
			.header = {.type = ZUNDO_RETIRE,.change = zp->opaque->change},
			.nbytes = (int) length,
		};

		if (!(plan->sweep.flags & ZSWEEP_FREEZE_ALL))
		{
			undo.header.previous = zp->opaque->retire_chain.undo;
			undo.header.previous_writer = zp->opaque->retire_chain.xid;
		}
		record.head.undo_flags = UNDO_NO_ROLLBACK;
		zheap_write_with_undo(zp, &record, &undo, retired);
	}
	else
		zheap_write(zp, &record);
}

/*
 * Return the size of the rows that a slot has deleted, as a retire record has
 * them.  Unless "to" is NULL, also put them there.
 */
static Size
save_deleted(const ZPage *zp, int trans_slot, char *to)
{
	Size		size = 0;
	PGAlignedBlock whole;
	ZItem		item;

	/* No row has bytes without counting as live. */
	if (PageGetExactFreeSpace(zp->page) == zheap_spare_bytes(zp->page))
		return 0;

	for (OffsetNumber offset = FirstOffsetNumber; offset <= zp->max_offset; offset++)
	{
		ZRetiredRow row = {offset};

		if (!zpage_item(zp, offset, &item) || !item.deleted || item.writer != trans_slot || item.row == NULL)
			continue;

		/*
		 * The page is about to have other uses for the place of the row's
		 * xmin.
		 */
		if (unlikely(zrow_info(item.row) & ZROW_XMIN_IN_PAGE))
		{
			item.row = memcpy(whole.data, item.row, item.length);
			zrow_append_xmin(item.row, item.length, zp->opaque->frozen_bound);
			item.length += sizeof(TransactionId);
		}
		row.length = item.length - ZROW_STATE_SIZE;
		if (to != NULL)
		{
			memcpy(to + size, &row, sizeof(row));
			memcpy(to + size + sizeof(row), item.row + ZROW_STATE_SIZE, row.length);
		}
		size += sizeof(row) + row.length;
	}
	return size;
}

/* Fill a retire record with the first of the plan's slots, and cut the plan down to those. */
static Size
fill_retire_record(const ZPage *zp, ZSweepPlan *plan, char *record)
{
	Size		length = sizeof(uint16);
	Size		deleted = 0;
	uint16		count;

	for (count = 0; count < plan->sweep.nactions; count++)
	{
		int			trans_slot = plan->actions[count] & ~ZACTION_MASK;
		Size		more = save_deleted(zp, trans_slot, NULL);

		if (length + sizeof(ZTransSlot) + deleted + more > MAX_RETIRE_BYTES)
			break;
		memcpy(record + length, zpage_trans_slot(zp, trans_slot), sizeof(ZTransSlot));
		plan->actions[count] = ZACTION_RETIRE | trans_slot;
		length += sizeof(ZTransSlot);
		deleted += more;
	}
	if (count == 0)
		zpage_report_damage(zp, _("Its rows overlap."));

	memcpy(record, &count, sizeof(count));
	for (int i = 0; i < count && deleted > 0; i++)
		length += save_deleted(zp, plan->actions[i] & ~ZACTION_MASK, record + length);
	plan->sweep.nactions = count;
	return length;
}

typedef struct ZTransSlotAge
{
	uint64		change;			/* of its newest record */
	uint16		action;
} ZTransSlotAge;

static int
compare_ages(const void *a, const void *b)
{
	return pg_cmp_u64(((const ZTransSlotAge *) a)->change, ((const ZTransSlotAge *) b)->change);
}

/*
 * A retire of several records may be cut short, and must not leave a row's
 * earlier writer behind.  All its changes precede the later one's newest.
 */
static void
put_oldest_first(const ZPage *zp, ZSweepPlan *plan, int count)
{
	ZTransSlotAge *ages = palloc_array(ZTransSlotAge, count);
	UndoReader	reader = {0};
	ZUndo		undo;

	for (int i = 0; i < count; i++)
	{
		ages[i].action = plan->actions[i];
		ages[i].change = zundo_read(&reader, *zpage_trans_slot(zp, plan->actions[i] & ~ZACTION_MASK), &undo) ?
			undo.header.change : 0;
	}
	UndoReaderEnd(&reader);

	qsort(ages, count, sizeof(ZTransSlotAge), compare_ages);
	for (int i = 0; i < count; i++)
		plan->actions[i] = ages[i].action;
	pfree(ages);
}

/* Turn the plan's committed slots into history, in as many records as it takes. */
static void
retire(ZPage *zp, ZSweepPlan *plan)
{
	const ZPageOpaque *opaque = zp->opaque;
	int			total = plan->sweep.nactions;
	PGAlignedBlock record;
	bool		sorted = false;

	if (!ZTransSlotIsEmpty(&opaque->retire_chain) && !(plan->sweep.flags & ZSWEEP_FREEZE_ALL) &&
		(!FullTransactionIdIsValid(opaque->old_retirer) || (plan->sweep.flags & ZSWEEP_FREEZE_OLD)))
		plan->sweep.flags |= ZSWEEP_AGE;

	while (total > 0)
	{
		Size		length;
		int			count;

		plan->sweep.nactions = total;
		length = fill_retire_record(zp, plan, record.data);
		count = plan->sweep.nactions;
		if (count < total && !sorted)
		{
			put_oldest_first(zp, plan, total);
			sorted = true;
			continue;
		}
		write_sweep(zp, plan, record.data, length);
		INJECTION_POINT("zheap-slots-retired", NULL);

		total -= count;
		memmove(plan->actions, plan->actions + count, total * sizeof(uint16));
		plan->sweep.flags = 0;
	}
}

/*
 * Roll back aborted transactions, freeze what is below the horizon, forget
 * finished lockers, and cut the slack of committed changes.  Then retire, if the
 * purpose calls for that.
 *
 * Rows lose their bytes if their delete has committed or their insert has
 * aborted.  The others stay where they are, but may get new writers and lockers.
 */
void
zheap_sweep(ZPage *zp, ZSweepPurpose purpose)
{
	const ZPageOpaque *opaque = zp->opaque;
	FullTransactionId horizon = UndoHorizon();
	FullTransactionId newest_frozen = InvalidFullTransactionId;
	int			ntrans_slots = zpage_trans_slot_count(zp);
	bool		locks[ZWRITER_CODES];
	bool		locks_known = false;
	bool		committed[ZWRITER_CODES] = {0};
	bool		freed = false;
	bool		all_finished = true;
	bool		useful = false;
	ZSweepPlan	plan;
	ZItem		item;

	plan.sweep = (xl_zheap_sweep)
	{
		0
	};

	for (int i = 0; i < ntrans_slots; i++)
	{
		const ZTransSlot *trans_slot = zpage_trans_slot(zp, i);
		uint16		action = 0;

		if (ZTransSlotIsEmpty(trans_slot))
			continue;
		if (!ZTransSlotHasChanges(trans_slot))
			action = locker_is_running(trans_slot, horizon) && is_locker(zp, i, locks, &locks_known) ?
				0 : ZACTION_FREE;
		else if (FullTransactionIdPrecedes(trans_slot->xid, horizon))
		{
			action = ZACTION_FREE;
			newest_frozen = FullTransactionIdNewer(newest_frozen, trans_slot->xid);
		}
		else
		{
			ZXactStatus status = zheap_xact_status(trans_slot->xid);

			if (status == ZXACT_COMMITTED)
				action = ZACTION_TRIM;
			else if (status == ZXACT_ABORTED)
			{
				zheap_rollback_trans_slot(zp, i, InvalidUndoPtr);
				freed = true;
			}
			else
				all_finished = false;
		}

		if (action != 0)
			plan.actions[plan.sweep.nactions++] = action | i;
		committed[i] = action == ZACTION_TRIM;
		useful |= action == ZACTION_FREE;
	}
	freed |= useful;

	if (!ZTransSlotIsEmpty(&opaque->retire_chain) && FullTransactionIdPrecedes(opaque->retire_chain.xid, horizon))
		plan.sweep.flags = ZSWEEP_FREEZE_ALL;
	else if (FullTransactionIdIsValid(opaque->old_retirer) &&
			 FullTransactionIdPrecedes(opaque->old_retirer, horizon))
		plan.sweep.flags = ZSWEEP_FREEZE_OLD;
	useful |= plan.sweep.flags != 0;
	if (plan.sweep.flags != 0)
		newest_frozen = FullTransactionIdNewer(newest_frozen, plan.sweep.flags == ZSWEEP_FREEZE_ALL ?
											   opaque->retire_chain.xid : opaque->old_retirer);

	if (all_finished)
		plan.sweep.flags |= ZSWEEP_ALL_FINISHED;

	plan.sweep.frozen_bound = zpage_frozen_bound(zp, newest_frozen);

	if (purpose == ZSWEEP_FOR_TRANS_SLOT && !freed && plan.sweep.nactions > 0)
	{
		retire(zp, &plan);
		return;
	}

	for (OffsetNumber offset = FirstOffsetNumber; offset <= zp->max_offset && !useful; offset++)
	{
		if (!zpage_item(zp, offset, &item))
			continue;
		if (item.writer == ZWRITER_YOUNG && ZTransSlotIsEmpty(&opaque->retire_chain))
		{
			/* A rollback left it, after its history had been forgotten. */
			plan.sweep.flags |= ZSWEEP_FREEZE_ALL;
			useful = true;
		}
		else if (zheap_is_retracted_chunk(&item))
			useful = committed[zrow_locker(item.row)];
		else if (item.row != NULL && (!ZWriterIsTransSlot(item.writer) || committed[item.writer]))
			useful = (zrow_state(item.row) & ZROW_SLACK) || (item.deleted && item.writer == ZWRITER_FROZEN);
	}
	if (useful)
		write_sweep(zp, &plan, NULL, 0);

	if (purpose != ZSWEEP_FOR_SPACE)
		return;

	/* All go together, or a row's earlier writer could be retired last. */
	useful = false;
	plan.sweep.flags = plan.sweep.nactions = 0;
	for (int i = 0; i < ntrans_slots; i++)
	{
		if (!committed[i])
			continue;
		plan.actions[plan.sweep.nactions++] = i;
		useful = useful || save_deleted(zp, i, NULL) > 0;
	}
	if (useful)
		retire(zp, &plan);
}

static int
find_trans_slot(const ZPage *zp, ZTransSlot wanted)
{
	int			ntrans_slots = zpage_trans_slot_count(zp);
	int			empty = ZHEAP_NO_TRANS_SLOT;

	for (int i = 0; i < ntrans_slots; i++)
	{
		const ZTransSlot *trans_slot = zpage_trans_slot(zp, i);

		if (FullTransactionIdEquals(trans_slot->xid, wanted.xid) &&
			(ZTransSlotIsLock(&wanted) ? trans_slot->undo == wanted.undo : !ZTransSlotIsLock(trans_slot)))
			return i;
		if (empty == ZHEAP_NO_TRANS_SLOT && ZTransSlotIsEmpty(trans_slot))
			empty = i;
	}
	return empty;
}

/*
 * Return the transaction slot with wanted.xid or the lock slot equal to
 * "wanted", or else an empty one, which stays empty until a record fills it.
 * Returns ZHEAP_NO_TRANS_SLOT if the page needs another TPD page first.
 */
int
zheap_reserve_trans_slot(ZPage *zp, ZTransSlot wanted)
{
	int			trans_slot = find_trans_slot(zp, wanted);

	if (trans_slot != ZHEAP_NO_TRANS_SLOT)
		return trans_slot;

	zheap_sweep(zp, ZSWEEP_FOR_TRANS_SLOT);
	trans_slot = find_trans_slot(zp, wanted);
	if (trans_slot == ZHEAP_NO_TRANS_SLOT && (zpage_trans_slot_count(zp) - ZHEAP_PAGE_TRANS_SLOTS) % ZHEAP_TPD_TRANS_SLOTS != 0)
		trans_slot = zpage_trans_slot_count(zp);
	return trans_slot;
}

int
zheap_reserve_own_trans_slot(ZPage *zp)
{
	ZTransSlot	own = {GetTopFullTransactionId(), InvalidUndoPtr};

	return zheap_reserve_trans_slot(zp, own);
}
