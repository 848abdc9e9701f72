/*-------------------------------------------------------------------------
 *
 * undo_segment.c
 *	  Naming, listing and dropping the files of undo segments.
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

#include <sys/stat.h>

#include "access/undo_storage.h"
#include "access/xlog.h"
#include "access/xloginsert.h"
#include "access/xlogutils.h"
#include "catalog/pg_tablespace_d.h"
#include "common/int.h"
#include "miscadmin.h"
#include "storage/fd.h"
#include "storage/reinit.h"
#include "utils/injection_point.h"

/*
 * Return the name of a segment's file, which need not exist.  This needs no
 * lock, since a tablespace keeps its number while a segment bears it.  The
 * tablespace is invalid if the number is not in use.
 */
RelFileLocator
UndoSegmentLocator(UndoSegment segment)
{
	RelFileLocator locator;

	/*
	 * The first number never changes, so replay can rely on it without a
	 * control page.
	 */
	locator.spcOid = UndoSegmentTablespace(segment) == 0 ? DEFAULTTABLESPACE_OID :
		UndoShared->control.tablespaces[UndoSegmentTablespace(segment)];
	locator.dbOid = UndoDbOid;
	locator.relNumber = (RelFileNumber) (UndoSegmentSequence(segment) % UNDO_FILE_SEQUENCES * 2 +
										 UndoSegmentPersistence(segment));
	return locator;
}

/* For qsort() and bsearch(): order segments by age. */
int
UndoCompareSegments(const void *a, const void *b)
{
	return pg_cmp_u64(*(const UndoSegment *) a, *(const UndoSegment *) b);
}

/*
 * Raise an error if a tablespace's directory is missing.  Call this before
 * taking a missing file for one that was removed: the tablespace may merely be
 * unmounted.  With "dropped_ok", one whose link is gone too passes.  Takes no
 * lock.
 */
void
UndoCheckTablespace(Oid tablespace, bool dropped_ok)
{
	char		path[MAXPGPATH];
	struct stat status;

	if (tablespace == DEFAULTTABLESPACE_OID || tablespace == GLOBALTABLESPACE_OID)
		return;

	/* A drop removes the directory before the link, so a retry may be due. */
	snprintf(path, sizeof(path), "%s/%u", PG_TBLSPC_DIR, tablespace);
	if (dropped_ok && lstat(path, &status) != 0 && errno == ENOENT)
		return;

	snprintf(path, sizeof(path), "%s/%u/%s", PG_TBLSPC_DIR, tablespace, TABLESPACE_VERSION_DIRECTORY);
	if (stat(path, &status) != 0)
		ereport(ERROR,
				errcode_for_file_access(),
				errmsg("could not access tablespace directory \"%s\": %m", path),
				errdetail("It may hold undo, or changes that must be rolled back."),
				errhint("Mount the tablespace."));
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
		/*
		 * Race: DROP TABLESPACE frees the number and removes the directory
		 * after our caller has copied the control data.
		 */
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
		sequence = next + (number / 2 - next) % UNDO_FILE_SEQUENCES;
		if (sequence - next > UNDO_FILE_SEQUENCES / 2 && sequence > UNDO_FILE_SEQUENCES)
			sequence -= UNDO_FILE_SEQUENCES;

		segment = UndoMakeSegment(sequence, tablespace, number % 2);
		appendBinaryStringInfo(segments, &segment, sizeof(segment));
	}
	FreeDir(directory);
	pfree(path);
}

/*
 * Return the segments on disk in a palloc'd array, oldest first, and their
 * number in *count.  Fails if a tablespace of theirs is not mounted.
 *
 * The caller must not hold UndoControlLock.  Nothing stays locked, so segments
 * may come and go before it looks at the result.
 */
UndoSegment *
UndoListSegments(int *count)
{
	UndoControlData control;
	StringInfoData segments;

	Assert(!LWLockHeldByMe(UndoControlLock));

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

/*
 * Log the drop of some closed segments, flush that, and remove them.
 *
 * The published discard horizon must have reached their bounds, so that no
 * reader can be on its way to one.  The caller holds no lightweight lock and
 * no pin on undo.
 */
void
UndoDropSegments(const UndoSegment *segments, int count)
{
	RelFileLocator *locators = palloc_array(RelFileLocator, count);

	Assert(count > 0);

	for (int i = 0; i < count; i++)
		locators[i] = UndoSegmentLocator(segments[i]);

	XLogBeginInsert();
	XLogRegisterData(locators, count * sizeof(RelFileLocator));
	XLogFlush(XLogInsert(RM_UNDO_ID, XLOG_UNDO_DROP));
	INJECTION_POINT("undo-drop-logged", NULL);

	UndoRemoveFiles(locators, count, false);
	pfree(locators);
}

/*
 * Strike segments' files off the inventory and unlink them.  Their buffers are
 * dropped unwritten, and missing files are no error.  "redo" is set in
 * recovery, when no WAL may be written.
 *
 * This takes UndoDropLock and waits for readers' pins.  The caller holds no
 * lightweight lock and no pin on undo.
 */
void
UndoRemoveFiles(const RelFileLocator *locators, int count, bool redo)
{
	SMgrRelation *files = palloc_array(SMgrRelation, count);

	Assert(redo == InRecovery);
	Assert(!HoldsPageLock(NULL));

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

/*
 * Remove all unlogged segments, since recovery empties unlogged tables.  Call
 * this when replay has ended, with no lock held.
 */
void
UndoResetUnlogged(void)
{
	int			count;
	int			unlogged = 0;
	UndoSegment *segments;
	RelFileLocator *locators;

	if (!UndoIsEnabled())
		return;
	segments = UndoListSegments(&count);
	locators = palloc_array(RelFileLocator, count);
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
