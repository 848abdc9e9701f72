/*-------------------------------------------------------------------------
 *
 * undo_holders.c
 *	  Listing what keeps the horizon from rising.
 *
 * The list is for people, and for choosing whom to give up.  It is put
 * together from several places with no common lock, and nothing's safety rests
 * on it.
 *
 * IDENTIFICATION
 *	  src/backend/access/undo/horizon/undo_holders.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/undo_horizon.h"
#include "access/xlog.h"
#include "miscadmin.h"
#include "replication/slot.h"
#include "storage/proc.h"
#include "storage/procarray.h"

/*
 * Give 64 bits to an xid, or return an invalid one.  A standby's feedback is
 * not bound by our next xid, so allow for either side of "near".
 */
static FullTransactionId
widen(TransactionId xid, FullTransactionId near)
{
	int64		value = (int64) near.value + (int32) (xid - XidFromFullTransactionId(near));

	return TransactionIdIsNormal(xid) && value > 0 ?
		FullTransactionIdFromU64(value) : InvalidFullTransactionId;
}

/*
 * Append a copy of a holder, with "held" worked out.  An xmin that has been
 * given up holds nothing.
 */
static List *
add_holder(List *holders, const UndoHolder *description)
{
	UndoHolder *holder = palloc_object(UndoHolder);

	*holder = *description;
	if (!FullTransactionIdIsValid(holder->held))
		holder->held = holder->xid;
	if (FullTransactionIdIsValid(holder->xmin) &&
		holder->xmin.value >= pg_atomic_read_u64(&UndoShared->ignored_below) &&
		(!FullTransactionIdIsValid(holder->held) || FullTransactionIdPrecedes(holder->xmin, holder->held)))
		holder->held = holder->xmin;
	return lappend(holders, holder);
}

static List *
add_processes(List *holders, FullTransactionId next)
{
	int			count;
	XminHolder *procs = GetXminHolders(&count);

	for (int i = 0; i < count; i++)
	{
		UndoUsage  *usage = UndoUsageOf(procs[i].procNumber);
		UndoHolder	holder = {
			.kind = procs[i].pid == 0 ? UNDO_HOLDER_PREPARED :
			procs[i].feedback ? UNDO_HOLDER_STANDBY : UNDO_HOLDER_SESSION,
			.pid = procs[i].pid,.database = procs[i].databaseId,.role = procs[i].roleId,
			.xid = widen(procs[i].xid, next),.xmin = widen(procs[i].xmin, next),
		};

		/* The leader's xmin covers its workers'. */
		if (procs[i].follower)
			continue;
		if (FullTransactionIdIsValid(holder.xid) &&
			pg_atomic_read_membarrier_u64(&usage->xid) == holder.xid.value)
			holder.own_bytes = pg_atomic_read_u64(&usage->written);
		holders = add_holder(holders, &holder);
	}
	pfree(procs);
	return holders;
}

static List *
add_replication_slots(List *holders, FullTransactionId next)
{
	LWLockAcquire(ReplicationSlotControlLock, LW_SHARED);
	for (int i = 0; i < max_replication_slots; i++)
	{
		ReplicationSlot *slot = &ReplicationSlotCtl->replication_slots[i];
		UndoHolder	holder = {.kind = UNDO_HOLDER_SLOT};
		TransactionId xmin;

		if (!slot->in_use)
			continue;

		SpinLockAcquire(&slot->mutex);
		xmin = slot->data.invalidated == RS_INVAL_NONE ? slot->effective_xmin : InvalidTransactionId;
		holder.pid = slot->active_pid;
		holder.database = slot->data.database;
		holder.slot = slot->data.name;
		SpinLockRelease(&slot->mutex);

		holder.xmin = widen(xmin, next);
		if (FullTransactionIdIsValid(holder.xmin))
			holders = add_holder(holders, &holder);
	}
	LWLockRelease(ReplicationSlotControlLock);
	return holders;
}

static List *
add_rollback(List *holders, FullTransactionId xid, ProcNumber worker, uint64 bytes)
{
	UndoHolder	holder = {
		.kind = UNDO_HOLDER_ROLLBACK,.xid = xid,.own_bytes = bytes,
		.pid = worker != INVALID_PROC_NUMBER ? GetPGProcByNumber(worker)->pid : 0,
	};

	/* A search keeps the horizon where it is. */
	if (!FullTransactionIdIsValid(xid))
		holder.held = UndoHorizon();
	return add_holder(holders, &holder);
}

static List *
add_rollbacks(List *holders)
{
	for (int i = 0; i < MaxBackends; i++)
	{
		uint64		xid = pg_atomic_read_membarrier_u64(&UndoShared->backends[i].aborting);

		if (xid != 0)
			holders = add_rollback(holders, FullTransactionIdFromU64(xid), i,
								   UndoUsageOf(i)->rollback_total);
	}

	LWLockAcquire(UndoQueueLock, LW_SHARED);
	for (int i = 0; i < UNDO_QUEUE_SIZE; i++)
	{
		const UndoQueueEntry *entry = &UndoShared->queue[i];

		if (FullTransactionIdIsValid(entry->request.xid))
			holders = add_rollback(holders, entry->request.xid, entry->worker, entry->request.bytes);
	}
	if (UndoShared->searches_wanted != UndoShared->searches_done)
		holders = add_rollback(holders, InvalidFullTransactionId, UndoShared->search.worker, 0);
	LWLockRelease(UndoQueueLock);
	return holders;
}

/*
 * Oldest first.  An old transaction is in everybody's snapshot, so it comes
 * before its readers.
 */
static int
compare_holders(const ListCell *left, const ListCell *right)
{
	const UndoHolder *a = lfirst(left);
	const UndoHolder *b = lfirst(right);

	if (FullTransactionIdEquals(a->held, b->held))
		return FullTransactionIdEquals(b->held, b->xid) - FullTransactionIdEquals(a->held, a->xid);
	if (!FullTransactionIdIsValid(a->held) || !FullTransactionIdIsValid(b->held))
		return FullTransactionIdIsValid(a->held) ? -1 : 1;
	return FullTransactionIdPrecedes(a->held, b->held) ? -1 : 1;
}

/*
 * Return a palloc'd list of UndoHolder, oldest first.  Those that hold nothing
 * come last.
 *
 * This takes the locks of the procarray, the replication slots and the queue
 * in turn, so the list may be stale at once.
 */
List *
UndoListHolders(void)
{
	FullTransactionId next = ReadNextFullTransactionId();
	List	   *holders = add_replication_slots(add_processes(NIL, next), next);

	if (!RecoveryInProgress())
		holders = add_rollbacks(holders);
	list_sort(holders, compare_holders);
	return holders;
}

/*
 * Return a palloc'd name of a holder for a message, with no more than any user
 * can see of it.  Takes no lock.
 */
char *
UndoDescribeHolder(const UndoHolder *holder)
{
	switch (holder->kind)
	{
		case UNDO_HOLDER_SESSION:
			return psprintf(_("the session with PID %d"), holder->pid);
		case UNDO_HOLDER_PREPARED:
			return psprintf(_("prepared transaction %u"), XidFromFullTransactionId(holder->xid));
		case UNDO_HOLDER_SLOT:
			return psprintf(_("replication slot \"%s\""), NameStr(holder->slot));
		case UNDO_HOLDER_STANDBY:
			return psprintf(_("the standby of the WAL sender with PID %d"), holder->pid);
		case UNDO_HOLDER_ROLLBACK:
			if (!FullTransactionIdIsValid(holder->xid))
				return pstrdup(_("the search for transactions to roll back"));
			return psprintf(_("the rollback of transaction %" PRIu64), holder->xid.value);
	}
	pg_unreachable();
}
