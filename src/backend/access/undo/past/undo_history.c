/*-------------------------------------------------------------------------
 *
 * undo_history.c
 *	  Reading the records of the transactions that have committed since some time.
 *
 * A segment can only be read forward, but what counts of it is said later: by a commit's record, and by
 * those of savepoints.  So the records of interest are copied, and then gone through backward.
 *
 * IDENTIFICATION
 *	  src/backend/access/undo/past/undo_history.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/undo_past.h"
#include "access/xact.h"
#include "lib/stringinfo.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/injection_point.h"
#include "utils/snapshot.h"

#define ALL_KEPT	PG_UINT64_MAX

typedef struct CopiedRecord
{
	UndoPtr		address;
	UndoRecordHeader header;
	int			body;			/* where in "bodies" */
	void	   *tag;
} CopiedRecord;

/* A transaction, as far back as it has been read. */
typedef struct Committed
{
	UndoCommit	commit;
	UndoPtr		kept;			/* the records after this, from here back,
								 * have been rolled back */
	UndoPtr		extent;			/* the one to read next */
} Committed;

typedef struct HistoryScan
{
	const UndoHistory *history;
	UndoFileSet files;

	/* The last file that was looked up. */
	RelFileLocator locator;
	const UndoWantedFile *found;

	FullTransactionId owner;	/* of the extent that is being copied; invalid
								 * for a whole segment */
	UndoPtr		stop;			/* may be invalid */
	StringInfoData records;		/* CopiedRecord */
	StringInfoData bodies;
} HistoryScan;

/* Return a palloc'd sight for an MVCC snapshot that has been taken lately. */
UndoSight *
UndoMakeSight(Snapshot snapshot)
{
	int			count = snapshot->takenDuringRecovery ? snapshot->subxcnt : (int) snapshot->xcnt;
	UndoSight  *sight = palloc0(offsetof(UndoSight, running) + (count + 1) * sizeof(TransactionId));
	FullTransactionId next = ReadNextFullTransactionId();

	Assert(snapshot->snapshot_type == SNAPSHOT_MVCC);
	sight->xmin = FullTransactionIdFromAllowableAt(next, snapshot->xmin);
	sight->xmax = FullTransactionIdFromAllowableAt(next, snapshot->xmax);
	for (int i = 0; i < count; i++)
		sight->running[sight->count++] = snapshot->takenDuringRecovery ? snapshot->subxip[i] : snapshot->xip[i];

	/* A snapshot leaves out its own transaction. */
	if (TransactionIdIsValid(GetTopTransactionIdIfAny()))
		sight->running[sight->count++] = GetTopTransactionIdIfAny();
	qsort(sight->running, sight->count, sizeof(TransactionId), xidComparator);
	return sight;
}

/* Had this top-level transaction ended? */
bool
UndoIsInSight(const UndoSight *sight, FullTransactionId xid)
{
	TransactionId low = XidFromFullTransactionId(xid);

	return FullTransactionIdPrecedes(xid, sight->xmin) ||
		(FullTransactionIdPrecedes(xid, sight->xmax) && bsearch(&low, sight->running, sight->count, sizeof(TransactionId), xidComparator) == NULL);
}

/* Does a sight have all that the other has? */
bool
UndoSightIncludes(const UndoSight *sight, const UndoSight *other)
{
	FullTransactionId next = ReadNextFullTransactionId();
	bool		includes = FullTransactionIdFollowsOrEquals(sight->xmax, other->xmax);

	for (int i = 0; i < sight->count && includes; i++)
		includes = !UndoIsInSight(other, FullTransactionIdFromAllowableAt(next, sight->running[i]));
	return includes;
}

static bool
is_same_sight(const UndoSight *a, const UndoSight *b)
{
	return FullTransactionIdEquals(a->xmax, b->xmax) && a->count == b->count && memcmp(a->running, b->running, a->count * sizeof(TransactionId)) == 0;
}

static int
compare_files(const void *a, const void *b)
{
	return memcmp(a, b, sizeof(RelFileLocator));
}

/* Is this file wanted?  If so, set *tag. */
static inline bool
wants_file(HistoryScan *scan, const RelFileLocator *locator, void **tag)
{
	*tag = NULL;
	if (scan->history->files == NULL)
		return true;
	if (!RelFileLocatorEquals(scan->locator, *locator))
		scan->found = bsearch(locator, scan->history->files, scan->history->nfiles, sizeof(UndoWantedFile), compare_files);
	scan->locator = *locator;
	if (scan->found != NULL)
		*tag = scan->found->tag;
	return scan->found != NULL;
}

static bool
wants_any(const HistoryScan *scan, const UndoFileSet *files)
{
	uint64		common = scan->history->files == NULL;

	for (int i = 0; i < UNDO_FILE_SET_WORDS; i++)
		common |= scan->files.words[i] & files->words[i];
	return common != 0;
}

static bool
wants_commit(const UndoHistory *history, const UndoCommit *commit)
{
	return commit->time > history->after && UndoIsInSight(history->seen, commit->xid) &&
		(history->known == NULL || !UndoIsInSight(history->known, commit->xid)) &&
		(!FullTransactionIdIsValid(history->only) || FullTransactionIdEquals(history->only, commit->xid));
}

static bool
wants_segment(const HistoryScan *scan, const UndoSummary *summary)
{
	const UndoHistory *history = scan->history;

	return summary->last_commit != 0 && summary->last_commit > history->after && wants_any(scan, &summary->files) &&
		(history->known == NULL || FullTransactionIdFollowsOrEquals(summary->max_xid, history->known->xmin)) &&
		(!FullTransactionIdIsValid(history->only) || (summary->min_xid.value <= history->only.value && history->only.value <= summary->max_xid.value));
}

/* An UndoScanCallback. */
static bool
copy_record(UndoPtr address, const UndoRecordHeader *header, const char *body, void *arg)
{
	HistoryScan *scan = arg;
	CopiedRecord copy = {address, *header, scan->bodies.len};
	bool		structural = header->rmid == RM_UNDO_ID && header->block != UNDO_OWN_EVENT;

	if (FullTransactionIdIsValid(scan->owner) && (!FullTransactionIdEquals(header->xid, scan->owner) || UndoIsOwn(header, UNDO_OWN_COMMIT)))
		return false;
	if (structural || (UndoRecordIsPast(header) && wants_file(scan, &header->locator, &copy.tag)))
	{
		appendBinaryStringInfoNT(&scan->records, &copy, sizeof(copy));
		appendBinaryStringInfoNT(&scan->bodies, body, header->length);
	}
	return address != scan->stop;
}

/* Copy what matters of a segment up to "stop", or of an extent of "owner".  Returns the number of records. */
static int
copy_records(HistoryScan *scan, UndoPtr start, UndoPtr stop, FullTransactionId owner)
{
	resetStringInfo(&scan->records);
	resetStringInfo(&scan->bodies);
	scan->stop = stop;
	scan->owner = owner;
	UndoScanSegment(start, copy_record, scan);
	return scan->records.len / (int) sizeof(CopiedRecord);
}

/* Go back over one of a wanted transaction's records. */
static void
take_record(HistoryScan *scan, Committed *transaction, const CopiedRecord *copy)
{
	const char *body = scan->bodies.data + copy->body;
	UndoPtr		address;

	if (UndoRecordIsPast(&copy->header))
	{
		UndoPastRecord record = {&transaction->commit, copy->address, &copy->header, body, copy->tag};

		if (copy->header.rmid == RM_UNDO_ID && copy->header.length != sizeof(UndoEventBody))
			UndoReportDamage(copy->address, _("The record of an event has the wrong length."));
		if (copy->address <= transaction->kept)
			scan->history->callback(&record, scan->history->arg);
		return;
	}

	if (copy->header.length == sizeof(address))
		memcpy(&address, body, sizeof(address));
	if (copy->header.length != sizeof(address) || address >= copy->address)
		UndoReportDamage(copy->address, _("The link to earlier records points forward."));
	if (copy->header.block == UNDO_OWN_LINK)
		transaction->extent = address;
	else
		transaction->kept = Min(transaction->kept, address);
}

/* An UndoScanCallback that copies one record.  The header's place is in the copy's. */
static bool
copy_first(UndoPtr address, const UndoRecordHeader *header, const char *body, void *arg)
{
	UndoPastRecord *record = arg;

	*unconstify(UndoRecordHeader *, record->header) = *header;
	if (record->body != NULL)
		memcpy(unconstify(char *, record->body), body, header->length);
	return false;
}

/* Get a record that the time "after" needs.  "body" may be NULL. */
static UndoRecordHeader
read_needed(UndoPtr address, TimestampTz after, char *body)
{
	UndoRecordHeader header = {0};
	UndoPastRecord record = {.header = &header,.body = body};

	UndoScanSegment(address, copy_first, &record);
	if (!FullTransactionIdIsValid(header.xid))
	{
		UndoCheckTimeIsKept(after);
		UndoReportDamage(address, _("Records that the past needs are missing."));
	}
	return header;
}

/*
 * Copy the body of a record that UndoReadHistory() has found for the time "after", and return its length.
 * It is an error if that time is no longer kept.  No page may be locked.
 */
int
UndoReadRetained(UndoPtr address, TimestampTz after, char *body)
{
	return read_needed(address, after, body).length;
}

/* Read a transaction whose records do not all come right before that of its commit. */
static void
follow_extents(HistoryScan *scan, Committed *transaction)
{
	while (UndoPtrIsValid(transaction->extent))
	{
		UndoPtr		start = transaction->extent;

		if (!FullTransactionIdEquals(read_needed(start, scan->history->after, NULL).xid, transaction->commit.xid))
			UndoReportDamage(start, _("The record belongs to another transaction."));
		transaction->extent = InvalidUndoPtr;
		for (int i = copy_records(scan, start, InvalidUndoPtr, transaction->commit.xid) - 1; i >= 0; i--)
			take_record(scan, transaction, &((CopiedRecord *) scan->records.data)[i]);
	}
}

static void
read_segment(HistoryScan *scan, UndoSegment segment, const UndoSummary *summary)
{
	Committed	current = {0};
	List	   *scattered = NIL;

	for (int i = copy_records(scan, UndoMakePtr(segment, 0, 0), summary->read_to, InvalidFullTransactionId) - 1; i >= 0; i--)
	{
		const CopiedRecord *copy = &((CopiedRecord *) scan->records.data)[i];
		UndoCommitBody body;

		if (!UndoIsOwn(&copy->header, UNDO_OWN_COMMIT))
		{
			if (FullTransactionIdEquals(copy->header.xid, current.commit.xid))
				take_record(scan, &current, copy);
			continue;
		}

		UndoParseCommit(copy->address, &copy->header, scan->bodies.data + copy->body, &body);
		current = (Committed)
		{
			{
				copy->header.xid, body.time, body.outside
			}, ALL_KEPT, body.last_extent
		};
		if (!wants_commit(scan->history, &current.commit))
			current.commit.xid = InvalidFullTransactionId;
		else if (UndoPtrIsValid(body.last_extent))
		{
			if (wants_any(scan, &body.files))
				scattered = lappend(scattered, memcpy(palloc(sizeof(current)), &current, sizeof(current)));
			current.commit.xid = InvalidFullTransactionId;
		}
	}

	foreach_ptr(Committed, transaction, scattered)
		follow_extents(scan, transaction);
	list_free_deep(scattered);
}

static void
take_own_events(HistoryScan *scan)
{
	UndoCommit	commit = {UndoXact.request.xid, DT_NOEND};

	foreach_ptr(UndoOwnEvent, event, UndoXact.events)
	{
		UndoRecordHeader header = {commit.xid, event->subject, RM_UNDO_ID, UNDO_NO_ROLLBACK, sizeof(UndoEventBody), UNDO_OWN_EVENT};
		UndoPastRecord record = {&commit, event->address, &header, (const char *) &event->body};

		if (wants_file(scan, &event->subject, &record.tag))
			scan->history->callback(&record, scan->history->arg);
	}
}

/*
 * Give the callback each wanted record that was not rolled back to a savepoint.  Transactions come in no
 * order, and the records of each from last to first.  Unless history->only is set, the current transaction's events
 * come too, and the result is complete: it is an error if a part of it is not kept.
 *
 * No page may be locked.  We hold no lock or pin while the callback works.
 */
void
UndoReadHistory(UndoHistory *history)
{
	HistoryScan scan = {history};
	bool		all = !FullTransactionIdIsValid(history->only);
	int			count = 0;
	UndoSegment *segments;

	Assert(!HoldsPageLock(NULL));
	UndoCheckTimeIsKept(history->after);
	if (history->files != NULL)
		qsort(history->files, history->nfiles, sizeof(UndoWantedFile), compare_files);
	for (int i = 0; history->files != NULL && i < history->nfiles; i++)
		UndoAddFile(&scan.files, &history->files[i].locator);
	if (all)
		take_own_events(&scan);
	if (history->known != NULL && is_same_sight(history->known, history->seen))
		return;

	initStringInfo(&scan.records);
	initStringInfo(&scan.bodies);
	segments = UndoListSegments(&count);
	INJECTION_POINT("undo-history-listed", NULL);
	for (int i = count - 1; i >= 0; i--)
	{
		UndoSummary summary;

		if (UndoSegmentPersistence(segments[i]) != UNDO_LOGGED)
			continue;
		UndoGetSummary(segments[i], &summary);
		if (wants_segment(&scan, &summary))
			read_segment(&scan, segments[i], &summary);
	}
	pfree(segments);
	pfree(scan.records.data);
	pfree(scan.bodies.data);

	/* Race: the discard worker has dropped a segment before we came to it. */
	if (all)
		UndoCheckTimeIsKept(history->after);
}
