/*-------------------------------------------------------------------------
 *
 * zheap_sweep.c
 *	  Finding a transaction slot, and sweeping a page to free some, or space.
 *
 * A commit does not visit the pages that it changed, and a rollback may come
 * late.  So their transaction slots stay taken, and the bytes that they gave
 * up stay allocated, until someone who needs either sweeps the page.  See
 * zheap_sweep(), and "Sweeping" in the README.
 *
 * This file only decides.  It puts its decisions into a ZSweep, which becomes
 * part of a WAL record, and apply_sweep() in zheap_apply.c carries them out.
 *
 * Except for zheap_xact_status(), the functions here take a data page that is
 * locked exclusively, and never unlock it.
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

StaticAssertDecl(ZRetireMaxSize(1, sizeof(ZRetiredRow) + ZHEAP_MAX_ROW_SIZE + sizeof(TransactionId) - ZROW_STATE_SIZE) <=
				 UNDO_MAX_BODY, "a slot's deleted rows do not fit in a retire record");

/* One is enough, since only one page is locked at a time. */
static ZSweep the_plan;

/*
 * The status of a top-level transaction that has a change on a page.
 *
 * The caller has that page locked, in either mode.  That keeps a rollback from
 * finishing, which could make an aborted transaction pass for committed.
 * ZXACT_RUNNING includes prepared, and may be out of date on return.
 */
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

/* Does a transaction slot without changes stand for a running locker? */
static bool
locker_is_running(const ZTransSlot *trans_slot, FullTransactionId horizon)
{
	if (FullTransactionIdPrecedes(trans_slot->xid, horizon))
		return false;
	if (ZTransSlotIsMulti(trans_slot))
		return MultiXactIdIsRunning(ZTransSlotLockId(trans_slot), true);
	return TransactionIdIsInProgress(XidFromFullTransactionId(trans_slot->xid));
}

/*
 * Does any row name this transaction slot as its locker?  The first call, with
 * *known false, reads the page and notes all the answers in "locks".
 */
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

/*
 * Return the size of the rows that a transaction slot has deleted, as a retire
 * record has them.  Unless "to" is NULL, also put them there.
 */
static Size
save_deleted(const ZPage *zp, int trans_slot, char *to)
{
	Size		size = 0;
	PGAlignedBlock whole;
	ZItem		item;

	/* If live rows account for all used bytes, no deleted row has any. */
	if (PageGetExactFreeSpace(zp->page) == zheap_spare_bytes(zp->page))
		return 0;

	for (OffsetNumber offset = FirstOffsetNumber; offset <= zp->max_offset; offset++)
	{
		ZRetiredRow row = {offset};

		if (!zpage_item(zp, offset, &item) || !item.deleted || item.writer != trans_slot || item.row == NULL)
			continue;

		/* Take the xmin along, as frozen_bound will not go on holding it. */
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

/*
 * Fill the plan's retire with as many of its transaction slots as fit in one
 * record.  Those get ZACTION_RETIRE, and nactions becomes their number.  The
 * others stay in the array behind them.
 */
static void
fill_retire(const ZPage *zp, ZSweep *plan)
{
	ZRetire    *retire = &plan->retire;

	retire->change = zp->opaque->change;
	retire->length = 0;

	/* Link to the older records, unless this sweep freezes their rows. */
	retire->previous = zp->opaque->retire_chain;
	if (plan->head.flags & ZSWEEP_FREEZE_ALL)
		retire->previous.undo = InvalidUndoPtr;

	for (retire->count = 0; retire->count < plan->head.nactions; retire->count++)
	{
		int			trans_slot = plan->actions[retire->count] & ~ZACTION_MASK;
		Size		more = save_deleted(zp, trans_slot, NULL);

		Assert(ZTransSlotHasChanges(zpage_trans_slot(zp, trans_slot)));
		Assert(zheap_xact_status(zpage_trans_slot(zp, trans_slot)->xid) == ZXACT_COMMITTED);

		if (ZRetireMaxSize(retire->count + 1, retire->length + more) > UNDO_MAX_BODY)
			break;
		retire->trans_slots[retire->count] = *zpage_trans_slot(zp, trans_slot);
		plan->actions[retire->count] = ZACTION_RETIRE | trans_slot;
		if (more > 0)
			retire->length += save_deleted(zp, trans_slot, retire->deleted + retire->length);
	}
	if (retire->count == 0)
		zpage_report_damage(zp, _("Its rows overlap."));
	plan->head.nactions = retire->count;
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
 * Sort the plan's transaction slots by their newest changes.
 *
 * A retire of several records may be cut short, and must not leave a row's
 * earlier writer behind.  All its changes precede the later one's newest.
 */
static void
put_oldest_first(const ZPage *zp, ZSweep *plan, int count)
{
	ZTransSlotAge *ages = palloc_array(ZTransSlotAge, count);
	UndoReader	reader = {0};
	ZUndo		undo;

	for (int i = 0; i < count; i++)
	{
		ages[i].action = plan->actions[i];

		/*
		 * Race: the horizon passes a writer after the sweep has read it, and
		 * its undo is discarded.  It then sorts first.
		 */
		ages[i].change = zundo_read(&reader, *zpage_trans_slot(zp, plan->actions[i] & ~ZACTION_MASK), &undo) ?
			undo.header.change : 0;
	}
	UndoReaderEnd(&reader);

	qsort(ages, count, sizeof(ZTransSlotAge), compare_ages);
	for (int i = 0; i < count; i++)
		plan->actions[i] = ages[i].action;
	pfree(ages);
}

/*
 * Move the plan's transaction slots, which are all that have committed, to the
 * retire chain.  That takes as many records as they and their deleted rows
 * need.  The plan's flags go with the first, and the last is left waiting in
 * the ZPage.
 */
static void
retire(ZPage *zp, ZSweep *plan)
{
	const ZPageOpaque *opaque = zp->opaque;
	int			total = plan->head.nactions;
	bool		sorted = false;

	/* If a young generation remains and no old one, the young one ages. */
	if (!ZTransSlotIsEmpty(&opaque->retire_chain) && !(plan->head.flags & ZSWEEP_FREEZE_ALL) &&
		(!FullTransactionIdIsValid(opaque->old_retirer) || (plan->head.flags & ZSWEEP_FREEZE_OLD)))
		plan->head.flags |= ZSWEEP_AGE;

	for (;;)
	{
		plan->head.nactions = total;
		fill_retire(zp, plan);
		if (plan->retire.count < total && !sorted)
		{
			put_oldest_first(zp, plan, total);
			sorted = true;
			continue;
		}
		zp->sweep = plan;
		total -= plan->retire.count;
		if (total == 0)
			return;

		zheap_write_sweep(zp);
		memmove(plan->actions, plan->actions + plan->retire.count, total * sizeof(uint16));
		plan->head.flags = 0;
	}
}

/*
 * zheap_sweep(), but its last record is left waiting in the ZPage.  It lapses if
 * the page is unlocked before zheap_write_sweep() or another record.
 */
void
zheap_plan_sweep(ZPage *zp, ZSweepPurpose purpose)
{
	const ZPageOpaque *opaque = zp->opaque;
	FullTransactionId horizon = UndoHorizon();
	FullTransactionId newest_frozen = InvalidFullTransactionId;
	int			ntrans_slots = zpage_trans_slot_count(zp);
	bool		locks[ZWRITER_CODES];
	bool		locks_known = false;
	bool		committed[ZWRITER_CODES] = {0};
	bool		freed = false;	/* does a transaction slot come free? */
	bool		all_finished = true;
	bool		useful = false; /* is the plan worth a WAL record? */
	ZSweep	   *plan = &the_plan;
	ZItem		item;

	Assert(ZPageIsExclusive(zp) && zp->opaque != NULL);

	zheap_write_sweep(zp);
	memset(&plan->head, 0, sizeof(plan->head));
	plan->retire.count = 0;
	plan->retire.length = 0;

	/*
	 * Choose an action for each transaction slot.  Only rollbacks happen at
	 * once.  A writer that ends after we have looked is left to the next
	 * sweep.
	 */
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
				zheap_rollback_step(zp, i, InvalidUndoPtr);
				freed |= ZTransSlotIsEmpty(trans_slot);
				all_finished &= ZTransSlotIsEmpty(trans_slot);
			}
			else
				all_finished = false;
		}

		if (action != 0)
			plan->actions[plan->head.nactions++] = action | i;
		committed[i] = action == ZACTION_TRIM;
		useful |= action == ZACTION_FREE;
	}
	freed |= useful;

	/* Freeze the generations whose retirers are below the horizon. */
	if (!ZTransSlotIsEmpty(&opaque->retire_chain) && FullTransactionIdPrecedes(opaque->retire_chain.xid, horizon))
		plan->head.flags = ZSWEEP_FREEZE_ALL;
	else if (FullTransactionIdIsValid(opaque->old_retirer) &&
			 FullTransactionIdPrecedes(opaque->old_retirer, horizon))
		plan->head.flags = ZSWEEP_FREEZE_OLD;
	useful |= plan->head.flags != 0;
	if (plan->head.flags != 0)
		newest_frozen = FullTransactionIdNewer(newest_frozen, plan->head.flags == ZSWEEP_FREEZE_ALL ?
											   opaque->retire_chain.xid : opaque->old_retirer);

	if (all_finished)
		plan->head.flags |= ZSWEEP_ALL_FINISHED;

	plan->head.frozen_bound = zpage_frozen_bound(zp, newest_frozen);

	/*
	 * Nothing comes free, so each action is a ZACTION_TRIM.  Retiring those
	 * writers does all that it would.
	 */
	if (purpose == ZSWEEP_FOR_TRANS_SLOT && !freed && plan->head.nactions > 0)
	{
		retire(zp, plan);
		return;
	}

	/* A plan that only trims is worth logging if some row would change. */
	for (OffsetNumber offset = FirstOffsetNumber; offset <= zp->max_offset && !useful; offset++)
	{
		if (!zpage_item(zp, offset, &item))
			continue;
		if (item.writer == ZWRITER_YOUNG && ZTransSlotIsEmpty(&opaque->retire_chain))
		{
			/* A rollback restored it, after the retire chain had gone. */
			plan->head.flags |= ZSWEEP_FREEZE_ALL;
			useful = true;
		}
		else if (zheap_is_retracted_chunk(&item))
			useful = committed[zrow_locker(item.row)];
		else if (item.row != NULL && (!ZWriterIsTransSlot(item.writer) || committed[item.writer]))
			useful = (zrow_state(item.row) & ZROW_SLACK) || (item.deleted && item.writer == ZWRITER_FROZEN);
	}
	if (useful)
		zp->sweep = plan;

	if (purpose != ZSWEEP_FOR_SPACE)
		return;
	zheap_write_sweep(zp);

	/*
	 * Deleted rows give up their bytes only in a retire.  If there are any,
	 * retire all committed writers, or a row's earlier one could be retired
	 * last.
	 */
	useful = false;
	plan->head.flags = plan->head.nactions = 0;
	for (int i = 0; i < ntrans_slots; i++)
	{
		if (!committed[i])
			continue;
		plan->actions[plan->head.nactions++] = i;
		useful = useful || save_deleted(zp, i, NULL) > 0;
	}
	if (useful)
		retire(zp, plan);
}

/*
 * Free what finished transactions still take up on a page.
 *
 * First, each transaction slot is dealt with by what it stands for:
 *
 *   only locks, ended or unused   emptied                      ZACTION_FREE
 *   a writer below the horizon    emptied; its rows frozen     ZACTION_FREE
 *   another committed writer      kept; its rows' slack cut    ZACTION_TRIM
 *   an aborted writer             rolled back by one step
 *   a running writer or locker    left alone
 *
 * Retired rows are frozen too, if their generation is below the horizon.  A
 * deleted row that is frozen becomes LP_DEAD.  None of this writes undo.
 *
 * Second, the committed writers that were kept may all be retired.  They and
 * their deleted rows are copied to an undo record of the current transaction,
 * where older snapshots find them.  That empties their transaction slots, and
 * frees those rows' bytes.  It is done for ZSWEEP_FOR_TRANS_SLOT if the first
 * part empties none, and for ZSWEEP_FOR_SPACE if they have deleted rows.  With
 * either purpose, the caller must have called UndoBeginWriting().
 *
 * Each snapshot sees the same rows as before.  The change number stays, no
 * line pointer becomes unused, and the VM is not touched.  A sweep may achieve
 * nothing, and then logs nothing; the caller looks at the page to find out.
 *
 * The page stays locked exclusively, but any ZItem or pointer to a row is
 * void.  A rollback can shift rows, and any row may have a new writer or
 * locker, or have lost its bytes.  Our own transaction slot is emptied if it
 * has no changes and no row names it.
 */
void
zheap_sweep(ZPage *zp, ZSweepPurpose purpose)
{
	zheap_plan_sweep(zp, purpose);
	zheap_write_sweep(zp);
}

/* The wanted transaction slot, else an empty one, else ZHEAP_NO_TRANS_SLOT. */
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

/* zheap_reserve_trans_slot(), but a sweep is left waiting in the ZPage. */
static int
reserve(ZPage *zp, ZTransSlot wanted)
{
	int			trans_slot;

	Assert(ZPageIsExclusive(zp) && zp->opaque != NULL);
	Assert(!ZTransSlotIsEmpty(&wanted));

	if (unlikely(zp->sweep != NULL))
		zheap_write_sweep(zp);
	if ((trans_slot = find_trans_slot(zp, wanted)) != ZHEAP_NO_TRANS_SLOT)
		return trans_slot;

	zheap_plan_sweep(zp, ZSWEEP_FOR_TRANS_SLOT);
	for (int i = 0; zp->sweep != NULL && i < zp->sweep->head.nactions; i++)
	{
		if ((zp->sweep->actions[i] & ZACTION_MASK) != ZACTION_TRIM)
			return zp->sweep->actions[i] & ~ZACTION_MASK;
	}
	trans_slot = find_trans_slot(zp, wanted);

	/*
	 * The last TPD page may have room for more than it has brought into use.
	 */
	if (trans_slot == ZHEAP_NO_TRANS_SLOT && (zpage_trans_slot_count(zp) - ZHEAP_PAGE_TRANS_SLOTS) % ZHEAP_TPD_TRANS_SLOTS != 0)
		trans_slot = zpage_trans_slot_count(zp);
	return trans_slot;
}

/*
 * Find a transaction slot for "wanted": the lock slot that equals it if it is
 * one, or else the one of its transaction.  Failing that, return an empty one.
 *
 * This records nothing.  The result is good for as long as the page stays
 * locked, and stays empty until a record fills it.  This may sweep the page,
 * with all that zheap_sweep() says of that.
 *
 * Returns ZHEAP_NO_TRANS_SLOT if the page needs zheap_add_tpd() first.
 */
int
zheap_reserve_trans_slot(ZPage *zp, ZTransSlot wanted)
{
	int			trans_slot = reserve(zp, wanted);

	zheap_write_sweep(zp);
	return trans_slot;
}

/*
 * zheap_reserve_trans_slot() for a change by the current transaction.
 *
 * A sweep waits for the page's next record, and lapses if the page is unlocked
 * first.  Until then the transaction slot still has its last owner, and the
 * page has no more free space than it will have.
 */
int
zheap_reserve_own_trans_slot(ZPage *zp)
{
	ZTransSlot	own = {GetTopFullTransactionId(), InvalidUndoPtr};

	return reserve(zp, own);
}
