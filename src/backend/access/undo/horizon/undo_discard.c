/*-------------------------------------------------------------------------
 *
 * undo_discard.c
 *	  Deciding when to raise the horizon and which segments to drop.
 *
 * Nothing records the xids in a segment.  When we first find one closed, they
 * are all below the next xid to be assigned, and that bound is good enough.  A
 * segment that we close ourselves, for its age, gets a closer one.
 *
 * Only the discard worker or a single-user backend runs this code, so its
 * state is local.
 *
 * IDENTIFICATION
 *	  src/backend/access/undo/horizon/undo_discard.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/undo_horizon.h"
#include "access/xact.h"
#include "common/int.h"
#include "miscadmin.h"
#include "storage/procarray.h"
#include "utils/injection_point.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

#define MAX_SEGMENTS_PER_DROP	256

/* After this, an open segment is closed so that its old rows leave the disk. */
#define OPEN_SEGMENT_LIFE_MS	45000

#define PoolSize()		((Size) MaxBackends * UNDO_PERSISTENCES)
#define PoolEntry(i)	(&UndoShared->backends[(i) / UNDO_PERSISTENCES].pool[(i) % UNDO_PERSISTENCES])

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

	bool		retained;		/* has it been released, and kept for the
								 * past? */
} ClosedSegment;

/* What we know of the segment in an entry of the pool. */
typedef struct WatchedSegment
{
	ClosedSegment state;		/* if nothing more is written there */
	bool		exact;			/* has it just been closed in that state? */
	TimestampTz since;			/* when we first saw it */
	FullTransactionId first_bound;	/* and its bound then */
	bool		lasting;		/* would it be retained anyway? */
} WatchedSegment;

/* The closed segments, in address order. */
static ClosedSegment *closed;
static int	nclosed;
static int	nretained;			/* of those */

/* One for each entry of the pool. */
static WatchedSegment *watched;

static inline bool
is_old(const WatchedSegment *watch, TimestampTz now)
{
	/*
	 * Many sessions that write little must not fill undo_retention_size with
	 * empty files.
	 */
	int64		life = Max(OPEN_SEGMENT_LIFE_MS, watch->lasting ? undo_retention * INT64CONST(1000) / 2 : 0);

	return watch->state.segment != InvalidUndoSegment && now - watch->since >= life * 1000;
}

/*
 * Bring "closed" up to date with the files, give each newcomer a bound, and
 * correct the shared count.
 */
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

	/*
	 * Race: a transaction starts and writes to a segment just before that is
	 * closed.  So read the next xid only after finding it closed.
	 */
	next = ReadNextFullTransactionId();
	nretained = 0;
	for (int i = 0; i < kept; i++)
	{
		nretained += found[i].retained;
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

static inline void
set_release(ClosedSegment *entry, FullTransactionId running, FullTransactionId next)
{
	if (!FullTransactionIdIsValid(entry->release) && FullTransactionIdPrecedesOrEquals(entry->bound, running))
		entry->release = next;
}

/*
 * Give a release to each segment, even an open one, whose writers have all
 * ended.
 */
static void
set_releases(void)
{
	TransactionId oldest = GetOldestActiveTransactionId();
	FullTransactionId next = ReadNextFullTransactionId();
	FullTransactionId running = FullTransactionIdFromAllowableAt(next, oldest);

	for (int i = 0; i < nclosed; i++)
		set_release(&closed[i], running, next);
	for (Size i = 0; i < PoolSize(); i++)
		set_release(&watched[i].state, running, next);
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
	int			needed = nclosed - nretained;
	int			count = 0;

	if (max_undo_size < 0 || needed < max_undo_size ||
		undo_limit_action != UNDO_LIMIT_GIVE_UP_READER || !IsUnderPostmaster)
		return InvalidFullTransactionId;

	releases = palloc_array(FullTransactionId, nclosed);
	for (int i = 0; i < nclosed; i++)
	{
		if (FullTransactionIdIsValid(closed[i].release) && !closed[i].retained)
			releases[count++] = closed[i].release;
	}
	qsort(releases, count, sizeof(FullTransactionId), compare_xids);
	return needed - max_undo_size < count ? releases[needed - max_undo_size] : InvalidFullTransactionId;
}

/*
 * Drop the segments that this horizon releases, but for those that are retained.  The discard horizon has been
 * raised to their bounds.  Returns true if it dropped any.
 */
static bool
drop_released(FullTransactionId horizon)
{
	UndoSegment *released = palloc_array(UndoSegment, nclosed);
	int			count = 0;
	int			ndropped;
	int			kept = 0;

	for (int i = 0; i < nclosed; i++)
	{
		closed[i].retained = is_released(&closed[i], horizon);
		Assert(!closed[i].retained || closed[i].bound.value <= pg_atomic_read_u64(&UndoShared->discard_horizon));
		if (closed[i].retained)
			released[count++] = closed[i].segment;
	}
	ndropped = UndoRetain(released, count, nclosed - count);
	nretained = count - ndropped;

	for (int i = 0, next = 0; i < nclosed; i++)
	{
		if (next < ndropped && closed[i].segment == released[next])
			next++;
		else
			closed[kept++] = closed[i];
	}
	nclosed = kept;

	/* Those that are about to go must cause no warning either. */
	pg_atomic_write_u32(&UndoShared->retained_files, Max((uint32) nretained, pg_atomic_read_u32(&UndoShared->retained_files)));
	for (int done = 0; done < ndropped; done += MAX_SEGMENTS_PER_DROP)
	{
		int			batch = Min(ndropped - done, MAX_SEGMENTS_PER_DROP);

		UndoDropSegments(released + done, batch);
		UndoCorrectClosedFiles(-batch);
	}
	pg_atomic_write_u32(&UndoShared->retained_files, nretained);
	return ndropped > 0;
}

/*
 * Note what each open segment holds.  Returns true if one has been open for
 * long enough to be closed.
 */
static bool
watch_open_segments(TimestampTz now)
{
	bool		any_old = false;

	if (watched == NULL)
		watched = MemoryContextAllocZero(TopMemoryContext, PoolSize() * sizeof(WatchedSegment));

	LWLockAcquire(UndoSegmentLock, LW_SHARED);
	for (Size i = 0; i < PoolSize(); i++)
	{
		UndoOpenSegment *open = PoolEntry(i);
		WatchedSegment *watch = &watched[i];
		UndoSegment segment = open->revoked ? InvalidUndoSegment : open->segment;
		FullTransactionId bound = {pg_atomic_read_u64(&open->newest)};

		/* Adding one would give an invalid xid at the end of an epoch. */
		FullTransactionIdAdvance(&bound);
		if (watch->state.segment != segment)
		{
			watch->state.segment = segment;
			watch->first_bound = bound;
			watch->since = now;
		}
		if (!FullTransactionIdEquals(watch->state.bound, bound))
		{
			watch->state.bound = bound;
			watch->state.release = InvalidFullTransactionId;
		}
		watch->lasting = open->has_past && !open->has_private && undo_retention_size > 0;
		any_old |= is_old(watch, now);
	}
	LWLockRelease(UndoSegmentLock);
	return any_old;
}

/*
 * Close the old open segments whose first records nobody needs.  Under a held
 * snapshot each successor therefore stays open until it is full.
 */
static void
close_old_segments(TimestampTz now, FullTransactionId horizon)
{
	int			total = nclosed - nretained;

	for (Size i = 0; i < PoolSize(); i++)
	{
		WatchedSegment *watch = &watched[i];
		FullTransactionId newest;

		/* Closed files count towards the limit, however little they hold. */
		if (max_undo_size >= 0 && total > 0 && total >= max_undo_size / 2)
			break;
		if (!is_old(watch, now) || FullTransactionIdPrecedes(horizon, watch->first_bound))
			continue;

		/*
		 * Race: a later transaction writes there after watch_open_segments()
		 * has looked.  The bound and release that we noted then do not hold.
		 */
		newest = UndoRevokeSegment(PoolEntry(i), watch->state.segment);
		total += FullTransactionIdIsValid(newest);
		watch->exact = FullTransactionIdIsValid(newest) && FullTransactionIdPrecedes(newest, watch->state.bound);
	}
	if (total == nclosed - nretained)
		return;

	/* One that has been idle need not wait for the snapshots of today. */
	find_closed_segments();
	for (Size i = 0; i < PoolSize(); i++)
	{
		ClosedSegment *entry = !watched[i].exact ? NULL :
			bsearch(&watched[i].state, closed, nclosed, sizeof(ClosedSegment), UndoCompareSegments);

		if (entry != NULL)
			*entry = watched[i].state;
		watched[i].exact = false;
	}
}

/*
 * Do one round: close old segments, raise the horizons and drop what they
 * release.  Returns true if it raised or dropped anything; it writes no WAL
 * otherwise.
 *
 * Only the discard worker or a single-user backend calls this, outside a
 * transaction and with no lock held.
 */
bool
UndoDiscard(void)
{
	FullTransactionId horizon = UndoHorizon();
	FullTransactionId discard = InvalidFullTransactionId;
	FullTransactionId safe;
	FullTransactionId possible;
	TimestampTz now = GetCurrentTimestamp();
	bool		any_old;
	bool		raise;
	bool		drop;

	Assert(UndoShared->discarder == MyProcNumber || !IsUnderPostmaster);
	Assert(!IsTransactionOrTransactionBlock());

	if (!UndoIsEnabled())
		return false;
	StartTransactionCommand();
	UndoTakeSample();
	UndoReviewPast();
	find_closed_segments();

	any_old = watch_open_segments(now);
	set_releases();
	raise = pg_atomic_read_u64(&UndoShared->newest_writer) >= U64FromFullTransactionId(horizon);
	if (!raise && nclosed == 0 && !any_old)
	{
		CommitTransactionCommand();
		return false;
	}

	safe = UndoComputeHorizon();
	if (any_old)
		close_old_segments(now, safe);
	possible = UndoPassReaders(safe, wanted_horizon());

	for (int i = 0; i < nclosed; i++)
	{
		raise |= FullTransactionIdPrecedes(horizon, closed[i].bound);
		if (is_released(&closed[i], possible) && !closed[i].retained)
			discard = FullTransactionIdNewer(discard, closed[i].bound);
	}
	raise = raise && FullTransactionIdPrecedes(horizon, possible);
	drop = FullTransactionIdIsValid(discard);

	if (raise || drop)
	{
		UndoRaiseHorizon(possible, discard, FullTransactionIdPrecedes(safe, possible));
		INJECTION_POINT("undo-horizon-raised", NULL);
	}
	if (drop || nretained > 0)
		drop |= drop_released(possible);
	CommitTransactionCommand();

	return raise || drop;
}
