/*-------------------------------------------------------------------------
 *
 * undo_discard.c
 *	  Deciding when to raise the horizon and which segments to drop.
 *
 * Nothing records the xids in a segment.  When we first find one closed, they
 * are all below the next xid to be assigned, and that bound is good enough.
 *
 * Only one process runs this code, so its state is local.
 *
 * IDENTIFICATION
 *	  src/backend/access/undo/undo_discard.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/undo_internal.h"
#include "access/xact.h"
#include "utils/injection_point.h"
#include "utils/memutils.h"

#define MAX_SEGMENTS_PER_DROP	256

/* Closed segments in address order, each with a bound above its xids. */
static UndoSegment *closed;
static FullTransactionId *closed_bound;
static int	nclosed;

/*
 * The discard horizon lags: it rises to "pending_horizon" only when the
 * horizon has passed all xids that were assigned by the time that was the
 * horizon.  The README says why.
 */
static FullTransactionId pending_horizon;
static FullTransactionId pending_until;

static void
find_closed_segments(void)
{
	static uint32 seen_closings;
	uint32		closings = pg_atomic_read_membarrier_u32(&UndoShared->closings);
	FullTransactionId *bounds;
	FullTransactionId next;
	UndoSegment *segments;
	MemoryContext context;
	int			count;
	int			kept = 0;
	int			old = 0;

	if (closed != NULL && closings == seen_closings)
		return;

	context = MemoryContextSwitchTo(TopMemoryContext);
	segments = UndoListSegments(&count);
	bounds = palloc0_array(FullTransactionId, count + 1);
	MemoryContextSwitchTo(context);

	for (int i = 0; i < count; i++)
	{
		while (old < nclosed && closed[old] < segments[i])
			old++;
		if (old < nclosed && closed[old] == segments[i])
			bounds[kept] = closed_bound[old];
		else if (UndoSegmentIsOpen(segments[i]))
			continue;
		segments[kept++] = segments[i];
	}

	next = ReadNextFullTransactionId();
	for (int i = 0; i < kept; i++)
	{
		if (!FullTransactionIdIsValid(bounds[i]))
			bounds[i] = next;
	}

	if (closed != NULL)
	{
		pfree(closed);
		pfree(closed_bound);
	}
	closed = segments;
	closed_bound = bounds;
	nclosed = kept;
	seen_closings = closings;
}

/* Count the closed segments that have only xids below the limit. */
static int
count_below(FullTransactionId limit)
{
	int			count = 0;

	for (int i = 0; i < nclosed; i++)
		count += FullTransactionIdPrecedesOrEquals(closed_bound[i], limit);
	return count;
}

static void
drop_below(FullTransactionId limit)
{
	UndoSegment batch[MAX_SEGMENTS_PER_DROP];
	int			nbatch = 0;
	int			kept = 0;

	for (int i = 0; i < nclosed; i++)
	{
		if (FullTransactionIdPrecedesOrEquals(closed_bound[i], limit))
			batch[nbatch++] = closed[i];
		else
		{
			closed[kept] = closed[i];
			closed_bound[kept++] = closed_bound[i];
		}
		if (nbatch == MAX_SEGMENTS_PER_DROP || (nbatch > 0 && i == nclosed - 1))
		{
			UndoDropSegments(batch, nbatch);
			nbatch = 0;
		}
	}
	nclosed = kept;
}

/*
 * Consume an xid as the new marker.  When xids have run out, only a rising
 * horizon lets VACUUM make room for more, so make do with a special one.
 */
static TransactionId
new_marker(void)
{
	bool		exhausted;

	LWLockAcquire(XidGenLock, LW_SHARED);
	exhausted = TransactionIdFollowsOrEquals(XidFromFullTransactionId(TransamVariables->nextXid),
											 TransamVariables->xidStopLimit);
	LWLockRelease(XidGenLock);

	if (exhausted)
		return UndoMarker() == FrozenTransactionId ?
			BootstrapTransactionId : FrozenTransactionId;
	return GetTopTransactionId();
}

/*
 * Do one round, in a transaction of its own.  Returns true if it changed
 * anything; it writes no WAL and consumes no xid otherwise.
 */
bool
UndoDiscard(void)
{
	FullTransactionId horizon = UndoHorizon();
	FullTransactionId discard =
		FullTransactionIdFromU64(pg_atomic_read_u64(&UndoShared->discard_horizon));
	FullTransactionId possible;
	bool		raise;
	bool		drop;

	StartTransactionCommand();
	find_closed_segments();

	raise = count_below(horizon) < nclosed ||
		pg_atomic_read_u64(&UndoShared->newest_writer) >= U64FromFullTransactionId(horizon);
	if (!raise && nclosed == 0)
	{
		CommitTransactionCommand();
		return false;
	}

	possible = UndoComputeHorizon();
	raise = raise && FullTransactionIdPrecedes(horizon, possible);

	if (FullTransactionIdPrecedesOrEquals(pending_until, possible))
	{
		discard = FullTransactionIdNewer(discard, pending_horizon);
		pending_until = InvalidFullTransactionId;
	}
	drop = count_below(discard) > 0;

	if (raise || drop)
	{
		bool		passes_writers =
			pg_atomic_read_u64(&UndoShared->newest_writer) >= U64FromFullTransactionId(horizon);

		/* Leave undo in the open segments readable for as long as we can. */
		UndoRaiseHorizon(possible, drop ? discard : InvalidFullTransactionId,
						 passes_writers ? new_marker() : InvalidTransactionId);
		INJECTION_POINT("undo-horizon-raised", NULL);
	}
	if (!FullTransactionIdIsValid(pending_until))
	{
		pending_horizon = UndoHorizon();
		pending_until = ReadNextFullTransactionId();
	}

	/* With a commit timestamp, the marker would pass for a writer. */
	AbortCurrentTransaction();

	if (drop)
	{
		StartTransactionCommand();
		drop_below(discard);
		CommitTransactionCommand();
	}
	return raise || drop;
}
