/*-------------------------------------------------------------------------
 *
 * undo_retain.c
 *	  Deciding which segments to keep for the past, once no snapshot or rollback needs them.
 *
 * A segment is needed "until" the last commit of a transaction that has records there: no time from then on
 * needs it.  The discard worker learns that by reading each segment as it fills, so its state is local.
 *
 * IDENTIFICATION
 *	  src/backend/access/undo/horizon/undo_retain.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <sys/stat.h>
#ifndef WIN32
#include <sys/statvfs.h>
#endif

#include "access/undo_horizon.h"
#include "access/xlog.h"
#include "common/int.h"
#include "miscadmin.h"
#include "utils/hsearch.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"
#include "utils/wait_event.h"

/* Retained files keep undo within this part of max_undo_size, which is short of the warning. */
#define LIMIT_PERCENT		75

/* They leave room on their disk for so many files of WAL, or else for this part of it. */
#define SPARE_WAL_FILES		4
#define SPARE_DISK_PERCENT	10

/* How long one who has met a full disk waits for files to go. */
#define GIVE_WAY_MS			5000

typedef struct PastSegment
{
	UndoSegment segment;		/* the hash key */
	UndoSummary summary;
	TimestampTz until;			/* 0 if no commit needs it */
	List	   *databases;		/* whose past it has, and that were there when
								 * we last looked */
	List	   *dropped;		/* the others, until they are erased */
	bool		has_private;	/* until that is erased */
	bool		damaged;
	bool		released;		/* it has been read to its end */
} PastSegment;

static HTAB *past_segments;

static PastSegment *
find_segment(UndoSegment segment)
{
	PastSegment *entry;
	bool		found;

	if (past_segments == NULL)
	{
		HASHCTL		info = {.keysize = sizeof(UndoSegment),.entrysize = sizeof(PastSegment)};

		past_segments = hash_create("Retained undo", 256, &info, HASH_ELEM | HASH_BLOBS);
	}
	entry = hash_search(past_segments, &segment, HASH_ENTER, &found);
	if (!found)
		*entry = (PastSegment)
	{
		segment
	};
	return entry;
}

static void
forget_segment(UndoSegment segment)
{
	PastSegment *entry = find_segment(segment);

	list_free(entry->databases);
	list_free(entry->dropped);
	(void) hash_search(past_segments, &segment, HASH_REMOVE, NULL);
}

static List *
add_database(List *databases, Oid database)
{
	MemoryContext caller_context = MemoryContextSwitchTo(TopMemoryContext);

	databases = list_append_unique_oid(databases, database);
	MemoryContextSwitchTo(caller_context);
	return databases;
}

/* An UndoScanCallback that takes an extent's first record.  *arg gets the previous extent, or stays. */
static bool
read_link(UndoPtr address, const UndoRecordHeader *header, const char *body, void *arg)
{
	if (UndoIsOwn(header, UNDO_OWN_LINK) && header->length == sizeof(UndoPtr))
		memcpy(arg, body, sizeof(UndoPtr));
	return false;
}

/* The observer of a PastSegment's summary. */
static bool
observe_record(UndoPtr address, const UndoRecordHeader *header, const char *body, void *arg)
{
	PastSegment *entry = arg;
	UndoCommitBody commit;

	entry->has_private |= (header->flags & UNDO_PRIVATE) != 0;
	if (UndoRecordIsPast(header) && (entry->databases == NIL || llast_oid(entry->databases) != header->locator.dbOid))
		entry->databases = add_database(entry->databases, header->locator.dbOid);
	if (!UndoIsOwn(header, UNDO_OWN_COMMIT))
		return true;

	UndoParseCommit(address, header, body, &commit);
	entry->until = Max(entry->until, commit.time);
	if (OidIsValid(commit.database))
		entry->databases = add_database(entry->databases, commit.database);

	/*
	 * Those of its segments that have been dropped were not needed, or lead
	 * to no more that are.
	 */
	for (UndoPtr extent = commit.last_extent, previous; UndoPtrIsValid(extent); extent = previous < extent ? previous : InvalidUndoPtr)
	{
		UndoSegment segment = UndoPtrSegment(extent);
		PastSegment *other = hash_search(past_segments, &segment, HASH_FIND, NULL);

		previous = InvalidUndoPtr;
		if (other == NULL)
			continue;
		other->until = Max(other->until, commit.time);
		other->databases = add_database(other->databases, commit.database);
		UndoScanSegment(extent, read_link, &previous);
	}
	return true;
}

/* For UndoAttempt(). */
static void
read_segment(void *arg)
{
	PastSegment *entry = arg;

	UndoExtendSummary(entry->segment, &entry->summary, entry->released, observe_record, entry);
}

/* Likewise. */
static void
erase_segment(void *arg)
{
	PastSegment *entry = arg;

	UndoEraseRecords(entry->segment, entry->dropped);
}

/* Damage must not stop discard.  It costs the past, and the segment goes when it may. */
static void
attempt(void (*function) (void *), PastSegment *entry)
{
	if (!entry->damaged && !UndoAttempt(function, entry, NULL))
		entry->damaged = true;
	if (entry->damaged && (entry->released || UndoSegmentIsOpen(entry->segment)))
		UndoForgetPast(UndoPresentTime());
}

/* Learn of all commits that have ended. */
static void
read_commits(void)
{
	int			count;
	UndoSegment *segments = UndoListSegments(&count);

	for (int i = 0; i < count; i++)
	{
		if (UndoSegmentPersistence(segments[i]) == UNDO_LOGGED)
			(void) find_segment(segments[i]);
	}
	for (int i = 0; i < count; i++)
	{
		if (UndoSegmentPersistence(segments[i]) == UNDO_LOGGED && !find_segment(segments[i])->released)
			attempt(read_segment, find_segment(segments[i]));
	}
	pfree(segments);
}

/* The system's clock may have been far ahead by mistake.  Ours can follow it back while no past is kept. */
static void
follow_clock_back(void)
{
	static FullTransactionId last_recorded;
	TimestampTz now = GetCurrentTimestamp();
	bool		safe = true;
	UndoSegment *segments;
	int			count;

	if (UndoKeepsPast())
		last_recorded = InvalidFullTransactionId;
	else if (!FullTransactionIdIsValid(last_recorded))
		last_recorded = ReadNextFullTransactionId();
	if (UndoKeepsPast() || !TimestampDifferenceExceeds(now, UndoReadTime(&UndoShared->clock), UNDO_CLOCK_TOLERANCE_MS) ||
		FullTransactionIdPrecedes(UndoComputeHorizon(), last_recorded))
		return;

	segments = UndoListSegments(&count);
	for (int i = 0; i < count && safe; i++)
	{
		UndoSummary summary = {0};

		if (UndoSegmentPersistence(segments[i]) == UNDO_LOGGED)
			UndoGetSummary(segments[i], &summary);
		safe = summary.last_commit <= now;
	}
	pfree(segments);
	if (safe)
		UndoResetClock();
	else
		UndoRevokeSegments(-1);
}

/*
 * The discard worker calls this in each round, in a transaction and with no lock held.  Segments are best read
 * while they are in shared buffers.
 */
void
UndoReviewPast(void)
{
	static TimestampTz seen_clock;
	TimestampTz clock = UndoReadTime(&UndoShared->clock);

	UndoFollowRetention();
	follow_clock_back();
	UndoTellStandbys();
	if (UndoKeepsPast() && clock != seen_clock)
		read_commits();
	seen_clock = clock;
}

/* Move the databases that have been dropped to each segment's list of such.  False if we could not look. */
static bool
find_dropped(PastSegment **entries, int count)
{
	List	   *existing = UndoListDatabases();

	for (int i = 0; i < count && existing != NIL; i++)
	{
		PastSegment *entry = entries[i];

		foreach_oid(database, entry->databases)
		{
			if (list_member_oid(existing, database))
				continue;
			entry->dropped = add_database(entry->dropped, database);
			entry->databases = foreach_delete_current(entry->databases, database);
		}
	}
	return existing != NIL;
}

/* Bring up to date what we know of these released segments. */
static void
finish_reading(PastSegment **entries, int count)
{
	static uint32 seen_drops;
	static bool must_look;
	uint32		drops = pg_atomic_read_membarrier_u32(&UndoShared->databases_dropped);
	bool		fresh = false;

	for (int i = 0; i < count; i++)
	{
		if (entries[i]->released)
			continue;
		if (!fresh)
			read_commits();
		fresh = entries[i]->released = true;
		attempt(read_segment, entries[i]);
		must_look |= entries[i]->until != 0;
	}
	if (must_look || drops != seen_drops)
		must_look = !find_dropped(entries, count);
	seen_drops = drops;
}

/* How many files should go so that no disk with undo is nearly full.  WAL may be there too, and cannot wait for room. */
static int64
files_in_the_way(void)
{
	int64		most = 0;

#ifndef WIN32
	for (int i = 0; i < UNDO_MAX_TABLESPACES; i++)
	{
		Oid			tablespace = UndoShared->control.tablespaces[i];
		struct statvfs disk;

		if (OidIsValid(tablespace) && statvfs(GetDatabasePath(UndoDbOid, tablespace), &disk) == 0)
		{
			int64		spare = Min((int64) SPARE_WAL_FILES * wal_segment_size, (int64) (disk.f_blocks / 100 * SPARE_DISK_PERCENT * disk.f_frsize));

			most = Max(most, (spare - (int64) (disk.f_bavail * disk.f_frsize)) / UNDO_SEGMENT_SIZE);
		}
	}
#endif
	return most;
}

/* How many of "count" files may be retained, beside those that are "needed". */
static int64
files_allowed(int count, int needed)
{
	static uint32 seen_fills;
	uint32		fills = pg_atomic_read_u32(&UndoShared->disks_filled);
	int64		allowed = Min(undo_retention_size, count - files_in_the_way());

	if (max_undo_size >= 0)
		allowed = Min(allowed, (int64) max_undo_size * LIMIT_PERCENT / 100 - needed);
	if (fills != seen_fills)
		allowed = Min(allowed, pg_atomic_read_u32(&UndoShared->retained_files) / 2);
	seen_fills = fills;
	return Max(allowed, 0);
}

/* For qsort(): those first that are needed longest. */
static int
compare_segments(const void *a, const void *b)
{
	return pg_cmp_s64((*(PastSegment *const *) b)->until, (*(PastSegment *const *) a)->until);
}

/* Keep those of these logged segments that may stay, in the array's front, and return their number. */
static int
choose_retained(PastSegment **entries, int count, int needed)
{
	TimestampTz oldest = UndoOldestTime(GetCurrentTimestamp());
	TimestampTz lost = DT_NOBEGIN;
	int64		allowed;
	int			nuseful = 0;
	int			nkept = 0;

	finish_reading(entries, count);
	for (int i = 0; i < count; i++)
	{
		if (entries[i]->until != 0 && entries[i]->databases != NIL && !entries[i]->damaged)
			entries[nuseful++] = entries[i];
	}
	qsort(entries, nuseful, sizeof(PastSegment *), compare_segments);

	/*
	 * The past has no gaps, so the first that cannot stay takes all older
	 * ones along.
	 */
	for (allowed = files_allowed(nuseful, needed); nkept < nuseful; nkept++)
	{
		PastSegment *entry = entries[nkept];
		bool		stays = nkept < allowed && entry->until > oldest && UndoSegmentSequence(entry->segment) >= UndoShared->control.retained_from &&
			!UndoShared->vacating[UndoSegmentTablespace(entry->segment)];

		if (stays && (entry->has_private || entry->dropped != NIL))
		{
			attempt(erase_segment, entry);
			list_free(entry->dropped);
			entry->dropped = NIL;
			entry->has_private = false;
		}
		if (!stays || entry->damaged)
		{
			lost = entry->until;
			break;
		}
	}
	UndoForgetPast(lost);
	return nkept;
}

/*
 * Decide about all the segments that the horizon has released, while so many other closed ones are "needed".  Returns
 * the number of those that must now be dropped, which are put first.  The oldest time has been raised for that.
 *
 * The discard horizon has reached their bounds.  The conditions are UndoReviewPast()'s.
 */
int
UndoRetain(UndoSegment *released, int count, int needed)
{
	PastSegment **entries = palloc_array(PastSegment *, count + 1);
	UndoSegment *kept = palloc_array(UndoSegment, count + 1);
	int			nkept = 0;
	int			ndropped = 0;

	for (int i = 0; i < count && UndoKeepsPast(); i++)
	{
		if (UndoSegmentPersistence(released[i]) == UNDO_LOGGED)
			entries[nkept++] = find_segment(released[i]);
	}
	if (nkept > 0)
		nkept = choose_retained(entries, nkept, needed);
	for (int i = 0; i < nkept; i++)
		kept[i] = entries[i]->segment;
	qsort(kept, nkept, sizeof(UndoSegment), UndoCompareSegments);

	for (int i = 0; i < count; i++)
	{
		if (bsearch(&released[i], kept, nkept, sizeof(UndoSegment), UndoCompareSegments) != NULL)
			continue;
		forget_segment(released[i]);
		released[ndropped++] = released[i];
	}
	pfree(entries);
	pfree(kept);
	return ndropped;
}

static bool
shares_disk_with_undo(const char *path)
{
	struct stat file;
	struct stat undo;
	bool		found = false;

	if (stat(path, &file) != 0)
		return false;
	for (int i = 0; i < UNDO_MAX_TABLESPACES && !found; i++)
	{
		RelFileLocator locator = {UndoShared->control.tablespaces[i], UndoDbOid, UndoControlRelNumber};
		RelPathStr	directory;

		if (!OidIsValid(locator.spcOid))
			continue;
		directory = relpathperm(locator, MAIN_FORKNUM);
		get_parent_directory(directory.str);
		found = stat(directory.str, &undo) == 0 && undo.st_dev == file.st_dev;
	}
	return found;
}

/*
 * Call this if a file could not be made longer.  If errno says that its disk is full, and undo is retained there, have
 * half of that dropped, and return true to try again.  errno stays as it is.  Any locks may be held, so the wait is bounded.
 */
bool
UndoGiveWay(const char *path)
{
	uint32		before = pg_atomic_read_u32(&UndoShared->retained_files);
	uint64		drops = UndoShared->drops;
	int			waited = GIVE_WAY_MS;

	if (errno != ENOSPC || before == 0 || !IsUnderPostmaster || UndoShared->discarder == MyProcNumber)
		return false;
	if (shares_disk_with_undo(path))
	{
		pg_atomic_fetch_add_u32(&UndoShared->disks_filled, 1);
		UndoWakeDiscardWorker();
		pgstat_report_wait_start(WAIT_EVENT_UNDO_DISCARD);
		for (waited = 0; waited < GIVE_WAY_MS && (UndoShared->drops == drops || pg_atomic_read_u32(&UndoShared->retained_files) >= before); waited++)
			pg_usleep(1000L);
		pgstat_report_wait_end();
	}
	errno = ENOSPC;
	return waited < GIVE_WAY_MS;
}
