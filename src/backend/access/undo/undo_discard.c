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
#include "common/int.h"
#include "miscadmin.h"
#include "storage/procarray.h"
#include "utils/injection_point.h"
#include "utils/memutils.h"

#define MAX_SEGMENTS_PER_DROP	256

StaticAssertDecl(UNDO_SEGMENT_SIZE == 1024 * 1024, "max_undo_size is taken as a number of files");

typedef struct ClosedSegment
{
	UndoSegment segment;
	FullTransactionId bound;	/* above all its xids */

	/*
	 * The horizon that lets it go: the next xid at a time when all below the
	 * bound had ended, and invalid until then.  The README says why.
	 */
	FullTransactionId release;
} ClosedSegment;

/* in address order */
static ClosedSegment *closed;
static int	nclosed;

static void
find_closed_segments(void)
{
	static uint32 seen_closings;
	uint32		closings = pg_atomic_read_membarrier_u32(&UndoShared->closings);
	int			counted = (int) pg_atomic_read_u32(&UndoShared->closed_files);
	ClosedSegment *found;
	FullTransactionId next;
	UndoSegment *segments;
	int			count;
	int			kept = 0;
	int			old = 0;

	if (closed != NULL && closings == seen_closings && counted == nclosed)
		return;

	segments = UndoListSegments(&count);
	found = MemoryContextAllocZero(TopMemoryContext, (count + 1) * sizeof(ClosedSegment));

	for (int i = 0; i < count; i++)
	{
		while (old < nclosed && closed[old].segment < segments[i])
			old++;
		if (old < nclosed && closed[old].segment == segments[i])
			found[kept++] = closed[old];
		else if (!UndoSegmentIsOpen(segments[i]))
			found[kept++].segment = segments[i];
	}

	next = ReadNextFullTransactionId();
	for (int i = 0; i < kept; i++)
	{
		if (!FullTransactionIdIsValid(found[i].bound))
			found[i].bound = next;
	}

	if (closed != NULL)
		pfree(closed);
	closed = found;
	nclosed = kept;
	seen_closings = closings;
	UndoCorrectClosedFiles(nclosed - counted);
}

/* Give a release to the segments whose writers have all ended. */
static void
set_releases(void)
{
	TransactionId oldest = GetOldestActiveTransactionId();
	FullTransactionId next = ReadNextFullTransactionId();
	FullTransactionId running = FullTransactionIdFromAllowableAt(next, oldest);

	for (int i = 0; i < nclosed; i++)
	{
		if (!FullTransactionIdIsValid(closed[i].release) &&
			FullTransactionIdPrecedesOrEquals(closed[i].bound, running))
			closed[i].release = next;
	}
}

static bool
is_released(const ClosedSegment *entry, FullTransactionId horizon)
{
	return FullTransactionIdIsValid(entry->release) &&
		FullTransactionIdPrecedesOrEquals(entry->release, horizon);
}

static int
compare_xids(const void *a, const void *b)
{
	return pg_cmp_u64(((const FullTransactionId *) a)->value, ((const FullTransactionId *) b)->value);
}

/*
 * The lowest horizon that would bring undo below max_undo_size.  Invalid if
 * none would, or if no reader is to be given up.
 */
static FullTransactionId
wanted_horizon(void)
{
	FullTransactionId *releases;
	int			count = 0;

	if (max_undo_size < 0 || nclosed < max_undo_size ||
		undo_limit_action != UNDO_LIMIT_GIVE_UP_READER || !IsUnderPostmaster)
		return InvalidFullTransactionId;

	releases = palloc_array(FullTransactionId, nclosed);
	for (int i = 0; i < nclosed; i++)
	{
		if (FullTransactionIdIsValid(closed[i].release))
			releases[count++] = closed[i].release;
	}
	qsort(releases, count, sizeof(FullTransactionId), compare_xids);
	return nclosed - max_undo_size < count ? releases[nclosed - max_undo_size] : InvalidFullTransactionId;
}

static void
drop_released(FullTransactionId horizon)
{
	UndoSegment batch[MAX_SEGMENTS_PER_DROP];
	int			nbatch = 0;
	int			kept = 0;

	for (int i = 0; i < nclosed; i++)
	{
		if (is_released(&closed[i], horizon))
			batch[nbatch++] = closed[i].segment;
		else
			closed[kept++] = closed[i];
		if (nbatch == MAX_SEGMENTS_PER_DROP || (nbatch > 0 && i == nclosed - 1))
		{
			UndoDropSegments(batch, nbatch);
			UndoCorrectClosedFiles(-nbatch);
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

	if (exhausted || !UndoTryToAssignXid())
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
	FullTransactionId discard = InvalidFullTransactionId;
	FullTransactionId safe;
	FullTransactionId possible;
	bool		raise;
	bool		drop;

	StartTransactionCommand();
	UndoTakeSample();
	find_closed_segments();

	raise = pg_atomic_read_u64(&UndoShared->newest_writer) >= U64FromFullTransactionId(horizon);
	if (!raise && nclosed == 0)
	{
		CommitTransactionCommand();
		return false;
	}

	/* Before the marker, which the snapshot of a waiting writer would miss. */
	set_releases();

	safe = UndoComputeHorizon();
	possible = UndoPassReaders(safe, wanted_horizon());

	/* Leave undo in the open segments readable for as long as we can. */
	for (int i = 0; i < nclosed; i++)
	{
		raise |= FullTransactionIdPrecedes(horizon, closed[i].bound);
		if (is_released(&closed[i], possible))
			discard = FullTransactionIdNewer(discard, closed[i].bound);
	}
	raise = raise && FullTransactionIdPrecedes(horizon, possible);
	drop = FullTransactionIdIsValid(discard);

	if (raise || drop)
	{
		bool		passes_writers =
			pg_atomic_read_u64(&UndoShared->newest_writer) >= U64FromFullTransactionId(horizon);

		UndoRaiseHorizon(possible, discard, passes_writers ? new_marker() : InvalidTransactionId,
						 FullTransactionIdPrecedes(safe, possible));
		INJECTION_POINT("undo-horizon-raised", NULL);
	}

	/* With a commit timestamp, the marker would pass for a writer. */
	AbortCurrentTransaction();

	if (drop)
	{
		StartTransactionCommand();
		drop_released(possible);
		CommitTransactionCommand();
	}
	return raise || drop;
}
