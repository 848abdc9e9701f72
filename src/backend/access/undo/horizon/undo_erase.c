/*-------------------------------------------------------------------------
 *
 * undo_erase.c
 *	  Erasing the old values that are not to be retained with the rest of their segment.
 *
 * Those are a dropped database's, and those of a table that keeps no past.  The bodies of their
 * records become zeroes.  The headers stay, so the segment can still be scanned.
 *
 * IDENTIFICATION
 *	  src/backend/access/undo/horizon/undo_erase.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "access/undo_horizon.h"
#include "access/xloginsert.h"
#include "catalog/pg_database.h"
#include "commands/dbcommands.h"
#include "miscadmin.h"
#include "storage/bufmgr.h"
#include "storage/lmgr.h"
#include "utils/memutils.h"

typedef struct Erasure
{
	const List *dropped;
	UndoPtr		page;
	StringInfoData bodies;		/* of that page: the offset and length of each */
} Erasure;

/* Return the OIDs of the databases that have not been dropped, or NIL if that would take a wait.  This needs a transaction. */
List *
UndoListDatabases(void)
{
	List	   *databases = NIL;
	Relation	rel;
	SysScanDesc scan;
	HeapTuple	tuple;

	if (!ConditionalLockRelationOid(DatabaseRelationId, AccessShareLock))
		return NIL;
	rel = table_open(DatabaseRelationId, NoLock);
	scan = systable_beginscan(rel, InvalidOid, false, NULL, 0, NULL);
	while (HeapTupleIsValid(tuple = systable_getnext(scan)))
	{
		Form_pg_database form = (Form_pg_database) GETSTRUCT(tuple);

		if (!database_is_invalid_form(form))
			databases = lappend_oid(databases, form->oid);
	}
	systable_endscan(scan);
	table_close(rel, AccessShareLock);
	return databases;
}

/* Zero the bodies that have been listed, and write their page to its file. */
static void
erase_page(Erasure *erasure)
{
	const uint16 *bodies = (const uint16 *) erasure->bodies.data;
	Buffer		buffer;

	if (erasure->bodies.len == 0)
		return;

	/*
	 * Race: a reader found the page just before the discard horizon rose, and
	 * needs no lock.
	 */
	buffer = UndoReadPage(erasure->page);
	LockBufferForCleanup(buffer);

	START_CRIT_SECTION();
	for (Size i = 0; i < erasure->bodies.len / sizeof(uint16); i += 2)
		memset(BufferGetPage(buffer) + bodies[i], 0, bodies[i + 1]);
	MarkBufferDirty(buffer);
	log_newpage_buffer(buffer, true);
	END_CRIT_SECTION();

	UnlockReleaseBuffer(buffer);
	resetStringInfo(&erasure->bodies);
}

/* An UndoScanCallback. */
static bool
list_record(UndoPtr address, const UndoRecordHeader *header, const char *body, void *arg)
{
	Erasure    *erasure = arg;
	uint16		place[] = {UndoPtrPageOffset(address) + header->size - header->length, header->length};

	if (header->rmid == RM_UNDO_ID || (header->flags & UNDO_IF_CRASHED) || pg_memory_is_all_zeros(body, header->length) ||
		!((header->flags & UNDO_PRIVATE) || list_member_oid(erasure->dropped, header->locator.dbOid)))
		return true;
	if (erasure->page != address - UndoPtrPageOffset(address))
		erase_page(erasure);
	erasure->page = address - UndoPtrPageOffset(address);
	appendBinaryStringInfo(&erasure->bodies, place, sizeof(place));
	return true;
}

/*
 * Erase a logged segment's records that have UNDO_PRIVATE or belong to one of these databases.  The discard
 * horizon has reached its bound.  Only the process that drops segments calls this, with no lock held.
 */
void
UndoEraseRecords(UndoSegment segment, const List *dropped)
{
	Erasure		erasure = {dropped};

	Assert(UndoSegmentPersistence(segment) == UNDO_LOGGED && !HoldsPageLock(NULL));
	initStringInfo(&erasure.bodies);
	UndoScanSegment(UndoMakePtr(segment, 0, 0), list_record, &erasure);
	erase_page(&erasure);
	pfree(erasure.bodies.data);

	/* One flush of WAL serves all its pages. */
	for (BlockNumber block = 0; UndoPtrIsValid(erasure.page) && block <= UndoPtrBlock(erasure.page); block++)
	{
		Buffer		buffer = UndoReadPage(UndoMakePtr(segment, block, 0));

		LockBuffer(buffer, BUFFER_LOCK_EXCLUSIVE);
		if (BufferIsDirty(buffer))
			FlushOneBuffer(buffer);
		UnlockReleaseBuffer(buffer);
	}
}
