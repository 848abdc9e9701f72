/*-------------------------------------------------------------------------
 *
 * undo_summary.c
 *	  An index of the past by table and by time: a summary of each logged segment.
 *
 * It is only a cache in shared memory.  The discard worker keeps it up to date, and so does a reader
 * who finds it behind, as on a standby.  A commit only says where its record is.
 *
 * IDENTIFICATION
 *	  src/backend/access/undo/past/undo_summary.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/undo_past.h"
#include "storage/shmem.h"

/* With more segments than this, some are read again by each who wants their summary. */
#define SUMMARIES	4096

typedef struct SharedSummary
{
	pg_atomic_uint64 newest_commit; /* the highest address of such a record,
									 * in any segment of this place */
	UndoSummary summary;		/* UndoSummaryLock */
} SharedSummary;

typedef struct SummaryScan
{
	UndoSummary *summary;
	UndoPtr		stop;			/* may be invalid */
	UndoScanCallback observer;
	void	   *arg;
} SummaryScan;

static SharedSummary *summaries;

#define SummaryOf(segment)	(&summaries[UndoSegmentSequence(segment) % SUMMARIES])

Size
UndoSummaryShmemSize(void)
{
	return SUMMARIES * sizeof(SharedSummary);
}

/* Create that memory, or attach to it. */
void
UndoSummaryShmemInit(void)
{
	bool		found;

	summaries = ShmemInitStruct("Undo Summaries", UndoSummaryShmemSize(), &found);
	for (int i = 0; i < SUMMARIES && !found; i++)
	{
		pg_atomic_init_u64(&summaries[i].newest_commit, InvalidUndoPtr);
		summaries[i].summary.read_to = InvalidUndoPtr;
	}
}

/* A commit's record has been stored here, and nobody sees that commit yet.  This cannot fail. */
void
UndoAnnounceCommit(UndoPtr address)
{
	pg_atomic_monotonic_advance_u64(&SummaryOf(UndoPtrSegment(address))->newest_commit, address);
}

/* Take apart a record of type UNDO_OWN_COMMIT.  What it leaves out is zeroed. */
void
UndoParseCommit(UndoPtr address, const UndoRecordHeader *header, const char *body, UndoCommitBody *commit)
{
	Assert(UndoIsOwn(header, UNDO_OWN_COMMIT));
	if (header->length < sizeof(TimestampTz) || header->length > sizeof(UndoCommitBody))
		UndoReportDamage(address, _("The record of a commit has the wrong length."));
	memset(commit, 0, sizeof(UndoCommitBody));
	memcpy(commit, body, header->length);
}

static void
count_commit(UndoSummary *summary, UndoPtr address, const UndoRecordHeader *header, const char *body)
{
	UndoCommitBody commit;

	UndoParseCommit(address, header, body, &commit);
	summary->min_xid.value = summary->last_commit == 0 ? header->xid.value : Min(summary->min_xid.value, header->xid.value);
	summary->max_xid = FullTransactionIdNewer(summary->max_xid, header->xid);
	summary->last_commit = Max(summary->last_commit, commit.time);
	for (int i = 0; i < UNDO_FILE_SET_WORDS && UndoPtrIsValid(commit.last_extent); i++)
		summary->files.words[i] |= commit.files.words[i];
}

/* An UndoScanCallback. */
static bool
count_record(UndoPtr address, const UndoRecordHeader *header, const char *body, void *arg)
{
	SummaryScan *scan = arg;

	if (address == scan->summary->read_to)
		return true;
	if (UndoIsOwn(header, UNDO_OWN_COMMIT))
		count_commit(scan->summary, address, header, body);
	else if (UndoRecordIsPast(header))
		UndoAddFile(&scan->summary->files, &header->locator);
	if (scan->observer != NULL)
		(void) scan->observer(address, header, body, scan->arg);
	scan->summary->read_to = address;
	return address != scan->stop;
}

/*
 * Have a summary, which may be all zeroes, cover the commits that anyone could see on entry, and share it.
 * With "to_end" it covers all records.  The observer may be NULL, and gets each that is new to the summary.
 * The conditions are UndoScanSegment()'s.
 */
void
UndoExtendSummary(UndoSegment segment, UndoSummary *summary, bool to_end, UndoScanCallback observer, void *arg)
{
	SharedSummary *shared = SummaryOf(segment);
	UndoPtr		newest = pg_atomic_read_membarrier_u64(&shared->newest_commit);
	SummaryScan scan = {summary, to_end ? InvalidUndoPtr : newest, observer, arg};

	Assert(UndoSegmentPersistence(segment) == UNDO_LOGGED);
	if (!UndoPtrIsValid(summary->read_to))
		summary->read_to = UndoMakePtr(segment, 0, 0);
	else if (!to_end && newest <= summary->read_to)
		return;
	UndoScanSegment(summary->read_to, count_record, &scan);

	LWLockAcquire(UndoSummaryLock, LW_EXCLUSIVE);
	if (shared->summary.read_to < summary->read_to)
		shared->summary = *summary;
	LWLockRelease(UndoSummaryLock);
}

/* Likewise, starting from the summary that is shared. */
void
UndoGetSummary(UndoSegment segment, UndoSummary *summary)
{
	LWLockAcquire(UndoSummaryLock, LW_SHARED);
	*summary = SummaryOf(segment)->summary;
	LWLockRelease(UndoSummaryLock);
	if (UndoPtrSegment(summary->read_to) != segment)
		memset(summary, 0, sizeof(UndoSummary));
	UndoExtendSummary(segment, summary, false, NULL, NULL);
}
