/*-------------------------------------------------------------------------
 *
 * zheap_slots.c
 *	  Finding a transaction slot, and sweeping a page to free slots and space.
 *
 * IDENTIFICATION
 *	  src/backend/access/zheap/zheap_slots.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/multixact.h"
#include "access/xact.h"
#include "access/zheap_page.h"
#include "storage/procarray.h"
#include "utils/injection_point.h"

#define MAX_RETIRED_PER_RECORD ((int) ((UNDO_MAX_BODY - sizeof(ZUndoHeader)) / sizeof(ZSlot)))

/* The payload of a sweep record. */
typedef struct ZSweepPlan
{
	xl_zheap_sweep sweep;
	uint16		actions[ZHEAP_MAX_SLOTS];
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
locker_is_running(const ZSlot *slot, FullTransactionId horizon)
{
	if (FullTransactionIdPrecedes(slot->xid, horizon))
		return false;
	if (ZSlotIsMulti(slot))
		return MultiXactIdIsRunning(ZSlotLockId(slot), true);
	return TransactionIdIsInProgress(XidFromFullTransactionId(slot->xid));
}

static void
write_sweep(ZPage *zp, const ZSweepPlan *plan, const ZSlot *retired, int nretired)
{
	ZRecord		record = {
		XLOG_ZHEAP_SWEEP,.head.slot = ZHEAP_NO_SLOT,
		.extra = (const char *) plan,
		.extra_length = sizeof(xl_zheap_sweep) + plan->sweep.nactions * sizeof(uint16),
	};
	PGAlignedBlock encoded;

	if (nretired > 0)
	{
		ZUndo		undo = {
			.header = {.type = ZUNDO_RETIRE,.change = zp->opaque->change},
			.nbytes = (int) (nretired * sizeof(ZSlot)),
		};

		if (!(plan->sweep.flags & ZSWEEP_FREEZE_ALL))
		{
			undo.header.previous = zp->opaque->history.undo;
			undo.header.previous_writer = zp->opaque->history.xid;
		}
		record.undo = encoded.data;
		record.head.undo_length = zundo_encode(&undo, (const char *) retired, encoded.data);
		record.head.undo_flags = UNDO_NO_ROLLBACK;
	}
	zheap_write(zp, &record);
}

/* Turn the plan's committed slots into history, in as many records as it takes. */
static void
retire(ZPage *zp, ZSweepPlan *plan)
{
	const ZPageOpaque *opaque = zp->opaque;
	int			total = plan->sweep.nactions;
	ZSlot		retired[MAX_RETIRED_PER_RECORD];

	if (!ZSlotIsEmpty(&opaque->history) && !(plan->sweep.flags & ZSWEEP_FREEZE_ALL) &&
		(!FullTransactionIdIsValid(opaque->old_retirer) || (plan->sweep.flags & ZSWEEP_FREEZE_OLD)))
		plan->sweep.flags |= ZSWEEP_AGE;

	while (total > 0)
	{
		int			count = Min(total, MAX_RETIRED_PER_RECORD);

		for (int i = 0; i < count; i++)
		{
			int			slot = plan->actions[i] & ~ZACTION_MASK;

			retired[i] = *zpage_slot(zp, slot);
			plan->actions[i] = ZACTION_RETIRE | slot;
		}
		plan->sweep.nactions = count;
		write_sweep(zp, plan, retired, count);
		INJECTION_POINT("zheap-slots-retired", NULL);

		total -= count;
		memmove(plan->actions, plan->actions + count, total * sizeof(uint16));
		plan->sweep.flags = 0;
	}
}

/*
 * Roll back aborted transactions, freeze what is below the horizon, forget
 * finished lockers, and release the space that committed changes left unused.
 * With "for_slot", also retire if no slot comes free otherwise.
 *
 * Rows lose their bytes if their delete has committed or their insert has
 * aborted.  The others stay where they are, but may get new writers and lockers.
 */
void
zheap_sweep(ZPage *zp, bool for_slot)
{
	const ZPageOpaque *opaque = zp->opaque;
	FullTransactionId horizon = UndoHorizon();
	int			nslots = zpage_slot_count(zp);
	bool		locks[ZWRITER_CODES] = {0};
	bool		committed[ZWRITER_CODES] = {0};
	bool		freed = false;
	bool		useful = false;
	ZSweepPlan	plan;
	ZItem		item;

	plan.sweep = (xl_zheap_sweep)
	{
		0
	};

	for (OffsetNumber offset = FirstOffsetNumber; offset <= zp->max_offset; offset++)
	{
		if (zpage_item(zp, offset, &item) && item.row != NULL &&
			zrow_locker(item.row) != ZHEAP_NO_SLOT)
			locks[zrow_locker(item.row)] = true;
	}

	for (int i = 0; i < nslots; i++)
	{
		const ZSlot *slot = zpage_slot(zp, i);
		uint16		action = 0;

		if (ZSlotIsEmpty(slot))
			continue;
		if (!ZSlotHasChanges(slot))
			action = locks[i] && locker_is_running(slot, horizon) ? 0 : ZACTION_FREE;
		else if (FullTransactionIdPrecedes(slot->xid, horizon))
			action = ZACTION_FREE;
		else
		{
			ZXactStatus status = zheap_xact_status(slot->xid);

			if (status == ZXACT_COMMITTED)
				action = ZACTION_TRIM;
			else if (status == ZXACT_ABORTED)
			{
				zheap_rollback_slot(zp, i, InvalidUndoPtr);
				freed = true;
			}
		}

		if (action != 0)
			plan.actions[plan.sweep.nactions++] = action | i;
		committed[i] = action == ZACTION_TRIM;
		useful |= action == ZACTION_FREE;
	}
	freed |= useful;

	if (!ZSlotIsEmpty(&opaque->history) && FullTransactionIdPrecedes(opaque->history.xid, horizon))
		plan.sweep.flags = ZSWEEP_FREEZE_ALL;
	else if (FullTransactionIdIsValid(opaque->old_retirer) &&
			 FullTransactionIdPrecedes(opaque->old_retirer, horizon))
		plan.sweep.flags = ZSWEEP_FREEZE_OLD;
	useful |= plan.sweep.flags != 0;

	/* Read this last: a rollback above may have used a newer horizon. */
	plan.sweep.marker = UndoMarker();

	if (for_slot && !freed && plan.sweep.nactions > 0)
	{
		retire(zp, &plan);
		return;
	}

	for (OffsetNumber offset = FirstOffsetNumber; offset <= zp->max_offset && !useful; offset++)
	{
		if (!zpage_item(zp, offset, &item))
			continue;
		if (item.writer == ZWRITER_YOUNG && ZSlotIsEmpty(&opaque->history))
		{
			/* A rollback left it, after its history had been forgotten. */
			plan.sweep.flags = ZSWEEP_FREEZE_ALL;
			useful = true;
		}
		else if (item.row != NULL && (!ZWriterIsSlot(item.writer) || committed[item.writer]))
			useful = (zrow_state(item.row) & (ZROW_DELETED | ZROW_SLACK)) != 0;
	}
	if (useful)
		write_sweep(zp, &plan, NULL, 0);
}

static int
find_slot(const ZPage *zp, ZSlot wanted)
{
	int			nslots = zpage_slot_count(zp);
	int			empty = ZHEAP_NO_SLOT;

	for (int i = 0; i < nslots; i++)
	{
		const ZSlot *slot = zpage_slot(zp, i);

		if (FullTransactionIdEquals(slot->xid, wanted.xid) &&
			(ZSlotIsLock(&wanted) ? slot->undo == wanted.undo : !ZSlotIsLock(slot)))
			return i;
		if (empty == ZHEAP_NO_SLOT && ZSlotIsEmpty(slot))
			empty = i;
	}
	return empty;
}

/*
 * Return the transaction slot with wanted.xid or the lock slot equal to
 * "wanted", or else an empty one, which stays empty until a record fills it.
 * Returns ZHEAP_NO_SLOT if the page needs another TPD page first.
 */
int
zheap_reserve_slot(ZPage *zp, ZSlot wanted)
{
	int			slot = find_slot(zp, wanted);

	if (slot != ZHEAP_NO_SLOT)
		return slot;

	zheap_sweep(zp, true);
	slot = find_slot(zp, wanted);
	if (slot == ZHEAP_NO_SLOT && (zpage_slot_count(zp) - ZHEAP_PAGE_SLOTS) % ZHEAP_TPD_SLOTS != 0)
		slot = zpage_slot_count(zp);
	return slot;
}

int
zheap_reserve_own_slot(ZPage *zp)
{
	ZSlot		own = {GetTopFullTransactionId(), InvalidUndoPtr};

	return zheap_reserve_slot(zp, own);
}
