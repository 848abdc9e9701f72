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
 *	  src/backend/access/undo/storage/undo_segment.c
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
#include "commands/tablespace.h"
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

	locator.spcOid = UndoShared->control.tablespaces[UndoSegmentTablespace(segment)];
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

int
UndoCompareSegments(const void *a, const void *b)
{
	return pg_cmp_u64(*(const UndoSegment *) a, *(const UndoSegment *) b);
}

/* Add the segments in one tablespace to a buffer. */
static void
list_tablespace(const UndoControlData *control, int tablespace, StringInfo segments)
{
	char	   *path = GetDatabasePath(UndoDbOid, control->tablespaces[tablespace]);
	DIR		   *directory = AllocateDir(path);
	uint64		next = control->next_sequence;
	struct dirent *entry;

	/* The directory comes with the first segment. */
	if (directory == NULL && errno == ENOENT && tablespace != 0)
	{
		if (UndoShared->control.tablespaces[tablespace] == control->tablespaces[tablespace])
			UndoCheckTablespace(control->tablespaces[tablespace], false);
		pfree(path);
		return;
	}

	while ((entry = ReadDir(directory, path)) != NULL)
	{
		RelFileNumber number;
		ForkNumber	fork;
		unsigned	segno;
		uint64		sequence;
		UndoSegment segment;

		if (!parse_filename_for_nontemp_relation(entry->d_name, &number, &fork, &segno) ||
			number == UndoControlRelNumber || fork != MAIN_FORKNUM || segno != 0)
			continue;

		/* Of the sequence numbers with this name, take the nearest. */
		sequence = next + (number / 2 - next) % FILE_SEQUENCES;
		if (sequence - next > FILE_SEQUENCES / 2 && sequence > FILE_SEQUENCES)
			sequence -= FILE_SEQUENCES;

		segment = UndoMakeSegment(sequence, tablespace, number % 2);
		appendBinaryStringInfo(segments, &segment, sizeof(segment));
	}
	FreeDir(directory);
	pfree(path);
}

/* Return the segments on disk in a palloc'd array, oldest first. */
UndoSegment *
UndoListSegments(int *count)
{
	UndoControlData control;
	StringInfoData segments;

	LWLockAcquire(UndoControlLock, LW_SHARED);
	control = UndoShared->control;
	LWLockRelease(UndoControlLock);

	initStringInfo(&segments);
	for (int i = 0; i < UNDO_MAX_TABLESPACES; i++)
	{
		if (OidIsValid(control.tablespaces[i]))
			list_tablespace(&control, i, &segments);
	}

	*count = segments.len / (int) sizeof(UndoSegment);
	qsort(segments.data, *count, sizeof(UndoSegment), UndoCompareSegments);
	return (UndoSegment *) segments.data;
}

/* Can a future transaction write to the segment?  Once false, false for good. */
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
		open = UndoShared->backends[i].pool[persistence].segment == segment &&
			!UndoShared->backends[i].pool[persistence].revoked;
	LWLockRelease(UndoSegmentLock);

	return open;
}

/*
 * Close the open segments in a tablespace.  An owner may notice this late, but
 * then its transaction had an xid before, which is all that discard relies on.
 */
void
UndoRevokeSegments(int tablespace)
{
	LWLockAcquire(UndoSegmentLock, LW_EXCLUSIVE);
	for (int i = 0; i < MaxBackends * UNDO_PERSISTENCES; i++)
	{
		UndoOpenSegment *open = &UndoShared->backends[i / UNDO_PERSISTENCES].pool[i % UNDO_PERSISTENCES];

		open->revoked |= UndoSegmentTablespace(open->segment) == tablespace;
	}
	LWLockRelease(UndoSegmentLock);
	pg_atomic_fetch_add_u32(&UndoShared->closings, 1);
}

/*
 * Close a pool entry's segment, if it is still this one and open.  Returns the
 * highest xid that has written there or yet may, or if it is not, an invalid one.
 */
FullTransactionId
UndoRevokeSegment(UndoOpenSegment *open, UndoSegment segment)
{
	FullTransactionId newest = InvalidFullTransactionId;

	LWLockAcquire(UndoSegmentLock, LW_EXCLUSIVE);
	if (open->segment == segment && !open->revoked && !open->making)
	{
		open->revoked = true;
		newest.value = pg_atomic_read_membarrier_u64(&open->newest);
		pg_atomic_fetch_add_u32(&UndoShared->closings, 1);
	}
	LWLockRelease(UndoSegmentLock);
	return newest;
}

/* Might a segment's file be about to appear in the tablespace? */
bool
UndoSegmentsInMaking(int tablespace)
{
	bool		found = false;

	LWLockAcquire(UndoSegmentLock, LW_SHARED);
	for (int i = 0; i < MaxBackends * UNDO_PERSISTENCES; i++)
	{
		const UndoOpenSegment *open = &UndoShared->backends[i / UNDO_PERSISTENCES].pool[i % UNDO_PERSISTENCES];

		found |= open->making && UndoSegmentTablespace(open->segment) == tablespace;
	}
	LWLockRelease(UndoSegmentLock);
	return found;
}

static void
return_segments(int code, Datum arg)
{
	LWLockReleaseAll();
	LWLockAcquire(UndoSegmentLock, LW_EXCLUSIVE);
	for (int i = 0; i < UNDO_PERSISTENCES; i++)
	{
		if (owned[i] != NULL)
			owned[i]->owned = owned[i]->making = false;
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

	/*
	 * Entries fill from the front, so the first free one that suits is the
	 * best.
	 */
	LWLockAcquire(UndoSegmentLock, LW_EXCLUSIVE);
	for (int i = 0; i < MaxBackends; i++)
	{
		UndoOpenSegment *open = &UndoShared->backends[i].pool[persistence];

		if (open->owned)
			continue;
		choice = open;
		if (open->segment == InvalidUndoSegment || open->revoked || UndoSegmentSuits(open->segment))
			break;
	}
	if (choice == NULL)
		elog(ERROR, "no free entry in the pool of undo segments");
	choice->owned = true;
	LWLockRelease(UndoSegmentLock);

	return owned[persistence] = choice;
}

/*
 * The file gets its full size now, so that a full disk is an ordinary error
 * here and not a failure to write out a buffer later.
 */
static void
create_file(UndoSegment segment)
{
	RelFileLocator locator = UndoSegmentLocator(segment);
	SMgrRelation smgr = smgropen(locator, INVALID_PROC_NUMBER);
	BlockNumber nblocks;

	TablespaceCreateDbspace(locator.spcOid, UndoDbOid, false);
	if (UndoSegmentPersistence(segment) == UNDO_LOGGED)
		log_smgrcreate(&locator, MAIN_FORKNUM);

	/* A crash may have left the file behind, with no record in it. */
	smgrcreate(smgr, MAIN_FORKNUM, true);
	nblocks = smgrnblocks(smgr, MAIN_FORKNUM);
	if (nblocks < UNDO_SEGMENT_BLOCKS)
		smgrzeroextend(smgr, MAIN_FORKNUM, nblocks,
					   (int) (UNDO_SEGMENT_BLOCKS - nblocks), false);

	/* A large transaction would otherwise keep all its files open. */
	smgrclose(smgr);
}

/* Close the entry's segment and give it a new one, which has no file yet. */
static void
assign_segment(UndoOpenSegment *open, UndoPersistence persistence)
{
	UndoControlData control;
	UndoSegment segment;
	XLogRecPtr	lsn;
	bool		closes;

	LWLockAcquire(UndoControlLock, LW_EXCLUSIVE);
	control = UndoShared->control;
	if (control.next_sequence % FILE_SEQUENCES == 0)
		control.next_sequence++;	/* those names are not for segments */
	if (control.next_sequence > UNDO_MAX_SEQUENCE)
		ereport(ERROR,
				errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("undo addresses are exhausted"),
				errhint("Move the data to a new cluster."));
	segment = UndoMakeSegment(control.next_sequence, UndoNextTablespace(control.next_sequence), persistence);
	control.next_sequence++;
	UndoWriteControl(XLOG_UNDO_CREATE, &control, &lsn);

	/* It counts as open from now on, but as full until the file is ready. */
	LWLockAcquire(UndoSegmentLock, LW_EXCLUSIVE);
	closes = open->segment != InvalidUndoSegment && !open->revoked;
	open->segment = segment;
	open->used = UNDO_SEGMENT_SIZE;
	open->revoked = false;
	open->making = true;
	LWLockRelease(UndoSegmentLock);
	UndoShared->control = control;
	LWLockRelease(UndoControlLock);
	pg_atomic_fetch_add_u32(&UndoShared->closings, 1);

	if (closes)
		UndoCountClosedFile();
	UndoTakeSample();
}

/* Give the entry an empty segment. */
void
UndoReplaceSegment(UndoOpenSegment *open, UndoPersistence persistence)
{
	/* On a full disk, each attempt would otherwise leave a stub of a file. */
	if (open->unmade && UndoSegmentSuits(open->segment))
	{
		LWLockAcquire(UndoSegmentLock, LW_EXCLUSIVE);
		open->making = !open->revoked;
		LWLockRelease(UndoSegmentLock);
	}
	if (!open->making)
		assign_segment(open, persistence);

	open->unmade = true;
	PG_TRY();
	{
		INJECTION_POINT("undo-segment-logged", NULL);
		create_file(open->segment);
		open->used = 0;
		pg_write_barrier();
		open->unmade = false;
	}
	PG_FINALLY();
	{
		pg_write_barrier();
		open->making = false;
	}
	PG_END_TRY();
}

/*
 * Remove segments, dirty buffers included.  No reader can be on its way to
 * one: the discard horizon has passed them.
 */
void
UndoDropSegments(const UndoSegment *segments, int count)
{
	RelFileLocator *locators = palloc_array(RelFileLocator, count);

	for (int i = 0; i < count; i++)
		locators[i] = UndoSegmentLocator(segments[i]);

	XLogBeginInsert();
	XLogRegisterData(locators, count * sizeof(RelFileLocator));
	XLogFlush(XLogInsert(RM_UNDO_ID, XLOG_UNDO_DROP));
	INJECTION_POINT("undo-drop-logged", NULL);

	UndoRemoveFiles(locators, count, false);
	pfree(locators);
}

void
UndoRemoveFiles(const RelFileLocator *locators, int count, bool redo)
{
	SMgrRelation *files = palloc_array(SMgrRelation, count);

	for (int i = 0; i < count; i++)
	{
		files[i] = smgropen(locators[i], INVALID_PROC_NUMBER);
		if (redo)
			XLogDropRelation(locators[i], MAIN_FORKNUM);
	}

	/* Unlink at once, as replay does: no name is reused soon. */
	LWLockAcquire(UndoDropLock, LW_EXCLUSIVE);
	UndoInventoryForget(locators, count, redo);
	UndoShared->drops++;
	smgrdounlinkbounded(files, count, true, UNDO_SEGMENT_BLOCKS);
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
	RelFileLocator *locators = palloc_array(RelFileLocator, count);

	for (int i = 0; i < count; i++)
	{
		if (UndoSegmentPersistence(segments[i]) == UNDO_UNLOGGED)
			locators[unlogged++] = UndoSegmentLocator(segments[i]);
	}
	UndoRemoveFiles(locators, unlogged, true);
	UndoInventoryForgetUnlogged();
	pfree(locators);
	pfree(segments);
}
