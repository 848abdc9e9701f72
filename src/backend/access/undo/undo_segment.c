/*-------------------------------------------------------------------------
 *
 * undo_segment.c
 *	  Naming, creating, pooling and dropping undo segments.
 *
 * A segment's relfilenumber is the low 31 bits of its sequence number and
 * then its persistence.  File names thus come round after two petabytes of
 * undo, but addresses do not, and each page states its whole identity.
 *
 * IDENTIFICATION
 *	  src/backend/access/undo/undo_segment.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/undo_internal.h"
#include "access/xlog.h"
#include "access/xloginsert.h"
#include "access/xlogutils.h"
#include "catalog/pg_tablespace_d.h"
#include "catalog/storage_xlog.h"
#include "common/int.h"
#include "miscadmin.h"
#include "storage/fd.h"
#include "storage/ipc.h"
#include "storage/reinit.h"
#include "utils/injection_point.h"

#define FILE_SEQUENCES	(UINT64CONST(1) << 31)

/* The pool entries that this process owns. */
static UndoOpenSegment *owned[UNDO_PERSISTENCES];

RelFileLocator
UndoSegmentLocator(UndoSegment segment)
{
	RelFileLocator locator;

	locator.spcOid = DEFAULTTABLESPACE_OID;
	locator.dbOid = UndoDbOid;
	locator.relNumber = (RelFileNumber) (UndoSegmentSequence(segment) % FILE_SEQUENCES * 2 +
										 UndoSegmentPersistence(segment));
	return locator;
}

void
UndoInitPage(Page page, UndoSegment segment)
{
	UndoPageOpaque *opaque;

	PageInit(page, BLCKSZ, sizeof(UndoPageOpaque));
	opaque = (UndoPageOpaque *) PageGetSpecialPointer(page);
	opaque->segment = segment;
	opaque->magic = UNDO_PAGE_MAGIC;
	opaque->version = UNDO_FORMAT_VERSION;
}

static int
compare_segments(const void *a, const void *b)
{
	return pg_cmp_u64(*(const UndoSegment *) a, *(const UndoSegment *) b);
}

/* Return the segments on disk in a palloc'd array, oldest first. */
UndoSegment *
UndoListSegments(int *count)
{
	char	   *path = GetDatabasePath(UndoDbOid, DEFAULTTABLESPACE_OID);
	Size		capacity = 16;
	UndoSegment *segments = palloc_array(UndoSegment, capacity);
	struct dirent *entry;
	uint64		next;
	DIR		   *directory;

	LWLockAcquire(UndoControlLock, LW_SHARED);
	next = UndoShared->control.next_sequence;
	LWLockRelease(UndoControlLock);

	*count = 0;
	directory = AllocateDir(path);
	while ((entry = ReadDir(directory, path)) != NULL)
	{
		RelFileNumber number;
		ForkNumber	fork;
		unsigned	segno;
		uint64		sequence;

		if (!parse_filename_for_nontemp_relation(entry->d_name, &number, &fork, &segno) ||
			number == UndoControlRelNumber || fork != MAIN_FORKNUM || segno != 0)
			continue;

		/* Of the sequence numbers with this name, take the nearest. */
		sequence = next + (number / 2 - next) % FILE_SEQUENCES;
		if (sequence - next > FILE_SEQUENCES / 2 && sequence > FILE_SEQUENCES)
			sequence -= FILE_SEQUENCES;

		if (*count == capacity)
		{
			capacity *= 2;
			segments = repalloc_array(segments, UndoSegment, capacity);
		}
		segments[(*count)++] = UndoMakeSegment(sequence, number % 2);
	}
	FreeDir(directory);
	pfree(path);

	qsort(segments, *count, sizeof(UndoSegment), compare_segments);
	return segments;
}

/* Can the segment still receive records?  Once false, false for good. */
bool
UndoSegmentIsOpen(UndoSegment segment)
{
	UndoPersistence persistence = UndoSegmentPersistence(segment);
	bool		open;

	LWLockAcquire(UndoControlLock, LW_SHARED);
	open = UndoSegmentSequence(segment) >= UndoShared->control.next_sequence;
	LWLockRelease(UndoControlLock);

	LWLockAcquire(UndoSegmentLock, LW_SHARED);
	for (int i = 0; i < MaxBackends && !open; i++)
		open = UndoShared->backends[i].pool[persistence].segment == segment;
	LWLockRelease(UndoSegmentLock);

	return open;
}

static void
return_segments(int code, Datum arg)
{
	LWLockReleaseAll();
	LWLockAcquire(UndoSegmentLock, LW_EXCLUSIVE);
	for (int i = 0; i < UNDO_PERSISTENCES; i++)
	{
		if (owned[i] != NULL)
			owned[i]->owned = false;
		owned[i] = NULL;
	}
	LWLockRelease(UndoSegmentLock);
}

/* Return this process's pool entry, which may have no segment yet. */
UndoOpenSegment *
UndoOwnSegment(UndoPersistence persistence)
{
	static bool exit_registered = false;
	UndoOpenSegment *choice = NULL;

	if (likely(owned[persistence] != NULL))
		return owned[persistence];

	/* Not before_shmem_exit: transactions still run in those callbacks. */
	if (!exit_registered)
		on_shmem_exit(return_segments, 0);
	exit_registered = true;

	/* Entries fill from the front, so the first free one is the best. */
	LWLockAcquire(UndoSegmentLock, LW_EXCLUSIVE);
	for (int i = 0; i < MaxBackends && choice == NULL; i++)
	{
		if (!UndoShared->backends[i].pool[persistence].owned)
			choice = &UndoShared->backends[i].pool[persistence];
	}
	if (choice == NULL)
		elog(ERROR, "no free entry in the pool of undo segments");
	choice->owned = true;
	LWLockRelease(UndoSegmentLock);

	return owned[persistence] = choice;
}

/*
 * Close the entry's segment and give it a new one.  The file gets its full
 * size now, so that a full disk is an ordinary error here and not a failure
 * to write out a buffer later.
 */
void
UndoReplaceSegment(UndoOpenSegment *open, UndoPersistence persistence)
{
	UndoControlData control;
	UndoSegment segment;
	RelFileLocator locator;
	SMgrRelation smgr;
	XLogRecPtr	lsn;
	BlockNumber nblocks;

	LWLockAcquire(UndoControlLock, LW_EXCLUSIVE);
	control = UndoShared->control;
	if (control.next_sequence % FILE_SEQUENCES == 0)
		control.next_sequence++;	/* those names are not for segments */
	if (control.next_sequence > UNDO_MAX_SEQUENCE)
		ereport(ERROR,
				errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("undo addresses are exhausted"),
				errhint("Move the data to a new cluster."));
	segment = UndoMakeSegment(control.next_sequence, persistence);
	control.next_sequence++;
	UndoWriteControl(XLOG_UNDO_CREATE, &control, &lsn);

	/* It counts as open from now on, but as full until the file is ready. */
	LWLockAcquire(UndoSegmentLock, LW_EXCLUSIVE);
	open->segment = segment;
	open->used = UNDO_SEGMENT_SIZE;
	LWLockRelease(UndoSegmentLock);
	UndoShared->control = control;
	LWLockRelease(UndoControlLock);
	pg_atomic_fetch_add_u32(&UndoShared->closings, 1);
	INJECTION_POINT("undo-segment-logged", NULL);

	/* A crash may have left the file behind, with no record in it. */
	locator = UndoSegmentLocator(segment);
	smgr = smgropen(locator, INVALID_PROC_NUMBER);
	if (persistence == UNDO_LOGGED)
		log_smgrcreate(&locator, MAIN_FORKNUM);
	smgrcreate(smgr, MAIN_FORKNUM, true);
	nblocks = smgrnblocks(smgr, MAIN_FORKNUM);
	if (nblocks < UNDO_SEGMENT_BLOCKS)
		smgrzeroextend(smgr, MAIN_FORKNUM, nblocks,
					   (int) (UNDO_SEGMENT_BLOCKS - nblocks), false);
	open->used = 0;
}

/*
 * Remove segments, dirty buffers included.  No reader can be on its way to
 * one: the discard horizon has passed them.
 */
void
UndoDropSegments(const UndoSegment *segments, int count, bool redo)
{
	SMgrRelation *files = palloc_array(SMgrRelation, count);

	if (!redo)
	{
		XLogBeginInsert();
		XLogRegisterData(segments, count * sizeof(UndoSegment));
		XLogFlush(XLogInsert(RM_UNDO_ID, XLOG_UNDO_DROP));
		INJECTION_POINT("undo-drop-logged", NULL);
	}

	for (int i = 0; i < count; i++)
	{
		RelFileLocator locator = UndoSegmentLocator(segments[i]);

		files[i] = smgropen(locator, INVALID_PROC_NUMBER);
		if (redo)
			XLogDropRelation(locator, MAIN_FORKNUM);
	}

	/* Unlink at once, as replay does: no name is reused soon. */
	LWLockAcquire(UndoDropLock, LW_EXCLUSIVE);
	UndoShared->drops++;
	smgrdounlinkall(files, count, true);
	LWLockRelease(UndoDropLock);

	for (int i = 0; i < count; i++)
		smgrclose(files[i]);
	pfree(files);
}

/* Recovery empties unlogged tables, so their undo goes too. */
void
UndoResetUnlogged(void)
{
	int			count;
	int			unlogged = 0;
	UndoSegment *segments = UndoListSegments(&count);

	for (int i = 0; i < count; i++)
	{
		if (UndoSegmentPersistence(segments[i]) == UNDO_UNLOGGED)
			segments[unlogged++] = segments[i];
	}
	UndoDropSegments(segments, unlogged, true);
	pfree(segments);
}
