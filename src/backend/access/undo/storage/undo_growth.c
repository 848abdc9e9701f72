/*-------------------------------------------------------------------------
 *
 * undo_growth.c
 *	  How much undo there is, and how much was written since an xid.
 *
 * Writers keep no common count.  The bytes written follow from the number of
 * segments made so far, less the room in the open ones.  That figure is sampled
 * together with the next xid, at each new segment and each round of discard.
 *
 * IDENTIFICATION
 *	  src/backend/access/undo/storage/undo_growth.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <sys/stat.h>

#include "access/undo_storage.h"
#include "miscadmin.h"
#include "utils/injection_point.h"
#include "utils/timestamp.h"

/*
 * Return the bytes written since initdb; a closed segment counts in full.  The
 * caller holds UndoControlLock.  Unless "unmade" is NULL, it gets the open
 * segments that may have no file yet.
 */
static uint64
count_written(StringInfo unmade)
{
	uint64		written = (UndoShared->control.next_sequence - 1) * UNDO_SEGMENT_SIZE;

	Assert(LWLockHeldByMe(UndoControlLock));

	LWLockAcquire(UndoSegmentLock, LW_SHARED);
	for (int i = 0; i < MaxBackends * UNDO_PERSISTENCES; i++)
	{
		const UndoOpenSegment *open = &UndoShared->backends[i / UNDO_PERSISTENCES].pool[i % UNDO_PERSISTENCES];
		bool		empty = open->making || open->unmade;

		if (open->segment == InvalidUndoSegment || open->revoked)
			continue;

		/*
		 * Race: the owner finishes the file, and resets "used" before the
		 * flags without a lock.  So read the flags first.
		 */
		pg_read_barrier();
		written -= UNDO_SEGMENT_SIZE - (empty ? 0 : open->used);
		if (empty && unmade != NULL)
			appendBinaryStringInfo(unmade, &open->segment, sizeof(UndoSegment));
	}
	LWLockRelease(UndoSegmentLock);
	return written;
}

/*
 * Make room for a sample: drop one that the horizon has left behind, or else
 * the one that tells least.
 */
static void
drop_sample(void)
{
	UndoSample *samples = UndoShared->samples;
	int			choice = 0;

	Assert(LWLockHeldByMeInMode(UndoControlLock, LW_EXCLUSIVE));
	Assert(UndoShared->nsamples == UNDO_MAX_SAMPLES);

	if (FullTransactionIdPrecedes(UndoHorizon(), samples[1].next_xid))
	{
		choice = 1;
		for (int i = 2; i < UndoShared->nsamples - 1; i++)
		{
			if (samples[i + 1].written - samples[i - 1].written <
				samples[choice + 1].written - samples[choice - 1].written)
				choice = i;
		}
		/* The next one now stands for this one's undo too. */
		samples[choice + 1].time = samples[choice].time;
	}
	memmove(&samples[choice], &samples[choice + 1],
			(--UndoShared->nsamples - choice) * sizeof(UndoSample));
}

/*
 * Note the bytes written and the next xid, if undo has grown since the last
 * sample.  The caller holds neither UndoControlLock nor UndoSegmentLock.
 */
void
UndoTakeSample(void)
{
	UndoSample	sample = {.time = GetCurrentTimestamp()};
	UndoSample *last;

	Assert(!LWLockHeldByMe(UndoControlLock) && !LWLockHeldByMe(UndoSegmentLock));

	LWLockAcquire(UndoControlLock, LW_EXCLUSIVE);
	sample.written = count_written(NULL);
	last = UndoShared->nsamples > 0 ? &UndoShared->samples[UndoShared->nsamples - 1] : NULL;

	if (last == NULL || sample.written > last->written)
	{
		sample.next_xid = ReadNextFullTransactionId();
		if (last != NULL && FullTransactionIdPrecedesOrEquals(sample.next_xid, last->next_xid))
			last->written = sample.written;
		else
		{
			if (UndoShared->nsamples == UNDO_MAX_SAMPLES)
				drop_sample();
			UndoShared->samples[UndoShared->nsamples++] = sample;
		}
	}
	LWLockRelease(UndoControlLock);
}

/*
 * Drop all samples, when replay finds that they are from its future.  Takes
 * UndoControlLock.
 */
void
UndoForgetSamples(void)
{
	LWLockAcquire(UndoControlLock, LW_EXCLUSIVE);
	UndoShared->nsamples = 0;
	LWLockRelease(UndoControlLock);
}

/* The size of a segment's file, or 0 if there is none. */
static uint64
file_size(UndoSegment segment)
{
	RelPathStr	path = relpathperm(UndoSegmentLocator(segment), MAIN_FORKNUM);
	struct stat status;

	if (stat(path.str, &status) == 0)
		return status.st_size;

	/* Race: the discard worker unlinks the file after it was listed. */
	if (errno != ENOENT)
		ereport(ERROR,
				errcode_for_file_access(),
				errmsg("could not stat file \"%s\": %m", path.str));
	return 0;
}

/*
 * Fill in *sizes.  This looks at each segment's file, so call it with no lock
 * held.  The figures are not all from the same instant.
 */
void
UndoMeasure(UndoSizes *sizes)
{
	StringInfoData unmade;
	UndoSegment *segments;
	uint64		next_sequence;
	uint64		kept;
	int			present = 0;
	int			count;

	initStringInfo(&unmade);
	LWLockAcquire(UndoControlLock, LW_SHARED);
	next_sequence = UndoShared->control.next_sequence;
	sizes->written = count_written(&unmade);
	LWLockRelease(UndoControlLock);

	/*
	 * What had been made by then, and is not there now, was discarded.
	 *
	 * Race: while we list, the discard worker truncates a file that it has
	 * yet to unlink, and writers make new ones.  Neither kind counts as kept.
	 */
	sizes->on_disk = 0;
	segments = UndoListSegments(&count);
	INJECTION_POINT("undo-measure-listed", NULL);
	for (int i = 0; i < count; i++)
	{
		uint64		size = file_size(segments[i]);

		CHECK_FOR_INTERRUPTS();
		sizes->on_disk += size;
		if (size > 0 && UndoSegmentSequence(segments[i]) < next_sequence)
			segments[present++] = segments[i];
	}
	kept = present;
	for (int i = 0; i < unmade.len; i += sizeof(UndoSegment))
		kept += bsearch(unmade.data + i, segments, present, sizeof(UndoSegment), UndoCompareSegments) == NULL;
	sizes->discarded = (next_sequence - 1 - Min(kept, next_sequence - 1)) * UNDO_SEGMENT_SIZE;

	pfree(segments);
	pfree(unmade.data);
}

/*
 * Estimate the bytes of undo that were written since the xid was assigned, and
 * are still there.  It errs on the high side, by the distance between two
 * samples.  *since gets the time of the first sample with some of it, or 0.
 *
 * "sizes" is from UndoMeasure().  Takes UndoControlLock.
 */
uint64
UndoWrittenSince(const UndoSizes *sizes, FullTransactionId xid, TimestampTz *since)
{
	uint64		before = sizes->discarded;

	*since = 0;
	LWLockAcquire(UndoControlLock, LW_SHARED);
	for (int i = 0; i < UndoShared->nsamples; i++)
	{
		const UndoSample *sample = &UndoShared->samples[i];

		if (FullTransactionIdPrecedes(xid, sample->next_xid))
		{
			*since = sample->time;
			break;
		}
		before = Max(before, sample->written);
	}
	LWLockRelease(UndoControlLock);

	if (before < sizes->written)
		return sizes->written - before;
	*since = 0;
	return 0;
}
