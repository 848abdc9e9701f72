/*-------------------------------------------------------------------------
 *
 * zheap_lockers.c
 *	  Reading and writing the set of transactions that have locked a row.
 *
 * A transaction that holds a row by having changed it is not in the set.
 *
 * IDENTIFICATION
 *	  src/backend/access/zheap/lock/zheap_lockers.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/zheap_lock.h"
#include "storage/procarray.h"
#include "utils/injection_point.h"

StaticAssertDecl((int) MultiXactStatusForKeyShare == (int) LockTupleKeyShare &&
				 (int) MultiXactStatusForShare == (int) LockTupleShare &&
				 (int) MultiXactStatusForNoKeyUpdate == (int) LockTupleNoKeyExclusive &&
				 (int) MultiXactStatusForUpdate == (int) LockTupleExclusive,
				 "lock modes and multixact statuses must correspond");

/* Make a set empty.  A new one must be zeroed. */
void
zlockers_free(ZLockers *lockers)
{
	if (lockers->members != NULL)
		pfree(lockers->members);
	*lockers = (ZLockers)
	{
		0
	};
}

/*
 * Replace "lockers" with those of a row that are still running.  The page is
 * locked, and stays so.  A row that does not exist has none.
 */
void
zheap_get_lockers(const ZPage *zp, OffsetNumber offset, ZLockers *lockers)
{
	const ZTransSlot *trans_slot;
	ZItem		item;
	int			count;

	Assert(zp->locked);
	zlockers_free(lockers);
	if (!zpage_item(zp, offset, &item) || item.row == NULL || zrow_locker(item.row) == ZHEAP_NO_TRANS_SLOT)
		return;

	trans_slot = zpage_trans_slot(zp, zrow_locker(item.row));
	if (FullTransactionIdPrecedes(trans_slot->xid, UndoHorizon()))
		return;
	if (!ZTransSlotIsMulti(trans_slot))
	{
		if (TransactionIdIsInProgress(XidFromFullTransactionId(trans_slot->xid)))
			zlockers_add(lockers, XidFromFullTransactionId(trans_slot->xid), zrow_lock_mode(item.row));
		return;
	}

	count = GetMultiXactIdMembers(ZTransSlotLockId(trans_slot), &lockers->members, false, true);
	for (int i = 0; i < count; i++)
	{
		if (TransactionIdIsInProgress(lockers->members[i].xid))
			lockers->members[lockers->count++] = lockers->members[i];
	}
	lockers->multi = lockers->count > 0;
}

/* Add a lock to a set in memory.  Returns false if it had one as strong. */
bool
zlockers_add(ZLockers *lockers, TransactionId xid, LockTupleMode mode)
{
	int			i = 0;

	Assert(TransactionIdIsNormal(xid));
	while (i < lockers->count && lockers->members[i].xid != xid)
		i++;
	if (i < lockers->count && (int) lockers->members[i].status >= (int) mode)
		return false;

	if (i == lockers->count)
	{
		lockers->members = lockers->members == NULL ? palloc_object(MultiXactMember) :
			repalloc_array(lockers->members, MultiXactMember, lockers->count + 1);
		lockers->count++;
	}
	lockers->members[i] = (MultiXactMember)
	{
		xid, (MultiXactStatus) mode
	};
	return true;
}

/*
 * In a set in memory, replace the current transaction's locks with those that
 * it has in "source".
 */
void
zlockers_restore_own(ZLockers *lockers, const ZLockers *source)
{
	int			kept = 0;

	for (int i = 0; i < lockers->count; i++)
	{
		if (!TransactionIdIsCurrentTransactionId(lockers->members[i].xid))
			lockers->members[kept++] = lockers->members[i];
	}
	lockers->count = kept;

	for (int i = 0; i < source->count; i++)
	{
		if (TransactionIdIsCurrentTransactionId(source->members[i].xid))
			zlockers_add(lockers, source->members[i].xid, (LockTupleMode) source->members[i].status);
	}
	lockers->multi = source->multi;
}

/* The strongest mode in which the current transaction is in the set, or -1. */
int
zlockers_own_mode(const ZLockers *lockers)
{
	int			mode = -1;

	for (int i = 0; i < lockers->count; i++)
	{
		if (TransactionIdIsCurrentTransactionId(lockers->members[i].xid))
			mode = Max(mode, (int) lockers->members[i].status);
	}
	return mode;
}

static inline bool
is_single(const ZLockers *lockers)
{
	return lockers->count == 1 && !lockers->multi;
}

/*
 * The transaction slot that stands for a set of lockers: our own if we are
 * alone in it, and otherwise a lock slot.  This may create a MultiXactId.
 */
static ZTransSlot
trans_slot_for_lockers(const ZLockers *lockers)
{
	FullTransactionId top = GetTopFullTransactionId();
	TransactionId newest = lockers->members[0].xid;
	bool		single = is_single(lockers);
	ZTransSlot	trans_slot;

	if (single && newest == XidFromFullTransactionId(top))
		return (ZTransSlot)
	{
		top, InvalidUndoPtr
	};

	for (int i = 1; i < lockers->count; i++)
	{
		if (TransactionIdFollows(lockers->members[i].xid, newest))
			newest = lockers->members[i].xid;
	}
	trans_slot.xid = FullTransactionIdFromAllowableAt(ReadNextFullTransactionId(), newest);
	trans_slot.undo = ZTRANS_SLOT_LOCK | (single ? newest :
										  ZTRANS_SLOT_MULTI | MultiXactIdCreateFromMembers(lockers->count,
																						   lockers->members));
	return trans_slot;
}

/*
 * Store and log a row's lockers, of which there is at least one.  The page is
 * locked exclusively, and may be swept.
 *
 * Returns true with the page still locked.  Returns false, with the page
 * unlocked and nothing stored, if it needed a TPD page first or the row is
 * gone; the caller then looks at the row again.
 */
bool
zheap_set_lockers(ZPage *zp, OffsetNumber offset, const ZLockers *lockers)
{
	char		mode = is_single(lockers) ? (char) lockers->members[0].status : 0;
	ZRecord		record = {XLOG_ZHEAP_LOCK,.head.offset = offset,.data = &mode,.data_length = 1};
	ZTransSlot	wanted;
	int			trans_slot;
	ZItem		item;

	Assert(ZPageIsExclusive(zp));
	Assert(lockers->count > 0);

	/* Even a lone locker may end up in someone else's multixact. */
	MultiXactIdSetOldestMember();
	wanted = trans_slot_for_lockers(lockers);
	UndoNoteWriter(wanted.xid);

	INJECTION_POINT("zheap-before-lock-slot", NULL);
	trans_slot = zheap_reserve_trans_slot(zp, wanted);
	if (trans_slot == ZHEAP_NO_TRANS_SLOT)
	{
		zheap_add_tpd(zp);
		return false;
	}

	/*
	 * Race: a transaction that was moving the row has ended since the caller
	 * looked, and our sweep has removed this half of the move.
	 */
	if (!zpage_item(zp, offset, &item) || item.row == NULL)
	{
		zpage_unlock(zp);
		return false;
	}

	record.head.trans_slot = (int16) trans_slot;
	record.head.value = ZTransSlotIsEmpty(zpage_trans_slot(zp, trans_slot)) ? wanted : *zpage_trans_slot(zp, trans_slot);
	zheap_write(zp, &record);
	return true;
}

/*
 * Give the version that we have made the locks of the old one, which replace
 * our own.  No page is locked on entry or on return.
 *
 * Nothing can conflict with them meanwhile, because we are its writer.
 */
void
zheap_carry_lockers(Relation rel, ItemPointer tid, const ZLockers *carried)
{
	OffsetNumber offset = ItemPointerGetOffsetNumber(tid);
	ZLockers	lockers = {0};
	ZPage		zp;

	if (carried->count <= 0)
		return;

	zpage_open(&zp, rel, ItemPointerGetBlockNumber(tid), NULL);
	do
	{
		zpage_lock(&zp, BUFFER_LOCK_EXCLUSIVE);

		/* Race: FOR KEY SHARE may have followed the move here already. */
		zheap_get_lockers(&zp, offset, &lockers);
		zlockers_restore_own(&lockers, carried);
		for (int i = 0; i < carried->count; i++)
			zlockers_add(&lockers, carried->members[i].xid,
						 (LockTupleMode) carried->members[i].status);
	} while (!zheap_set_lockers(&zp, offset, &lockers));
	zpage_close(&zp);
	zlockers_free(&lockers);
}
