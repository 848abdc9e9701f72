/*-------------------------------------------------------------------------
 *
 * zheap_pending.c
 *	  Searching the versions of a row that a running transaction has made.
 *
 * A dirty snapshot sees each of those on heap, and here only one.  That matters
 * to a subscriber, which looks for a row by all its columns.
 *
 * IDENTIFICATION
 *	  src/backend/access/zheap/scan/zheap_pending.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/zheap_read.h"
#include "utils/memutils.h"
#include "utils/rel.h"

/* A row with more is taken to match, which at worst costs a wait. */
#define MAX_VERSIONS	1024

/* A version, and the running transaction that made it, if one did. */
typedef struct ZPending
{
	ZVersion	version;
	TransactionId subxid;
	SubTransactionId savepoint;
} ZPending;

static void
set_version(ZPending *pending, const ZVersion *version)
{
	pending->version = *version;
	pending->version.owned = false;
	if (version->state == ZROW_LIVE)
		zversion_own_row(&pending->version);
}

/* The list at walk->arg ends in the version that the change has made. */
static bool
note_version(ZWalk *walk, OffsetNumber offset, const ZVersion *before, const ZChange *change)
{
	List	  **versions = walk->arg;
	ZPending   *last = llast(*versions);

	if (change->status != ZXACT_ABORTED)
	{
		last->subxid = change->undo.header.subxid;
		last->savepoint = change->undo.header.savepoint;
		last = palloc0_object(ZPending);
		*versions = lappend(*versions, last);
	}
	set_version(last, before);
	return list_length(*versions) <= MAX_VERSIONS;
}

/* The versions from the newest back to the settled one. */
static List *
list_versions(Relation rel, ItemPointer tid)
{
	OffsetNumber offset = ItemPointerGetOffsetNumber(tid);
	List	   *versions = list_make1(palloc0_object(ZPending));
	ZVersion	version;
	ZWalk		walk;
	ZPage		zp;

	zpage_open(&zp, rel, ItemPointerGetBlockNumber(tid), NULL);
	zpage_lock(&zp, BUFFER_LOCK_SHARE);
	zwalk_begin(&walk, &zp, ZSightSettled(InvalidCommandId), &version, offset, offset);
	walk.visitor = note_version;
	walk.arg = &versions;
	zwalk_add_rows(&walk);
	set_version(linitial(versions), &version);
	(void) zwalk_run(&walk);
	zpage_close(&zp);
	return versions;
}

/*
 * The settled version is tested too, since the transaction may have committed.
 * Waiting for it then returns at once, and the caller searches again.
 */
bool
zheap_search_pending(Relation rel, ItemPointer tid, Snapshot dirty, RowVersionTest test, void *arg)
{
	MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "zheap pending versions",
												  ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller_context = MemoryContextSwitchTo(context);
	TupleTableSlot *slot = table_slot_create(rel, NULL);
	List	   *versions = list_versions(rel, tid);
	bool		found = list_length(versions) > MAX_VERSIONS;

	for (int i = list_length(versions) - 1; i >= 0 && !found; i--)
	{
		ZPending   *pending = list_nth(versions, i);

		if (pending->version.state != ZROW_LIVE)
			continue;
		zslot_store(slot, rel, ItemPointerGetBlockNumber(tid), ItemPointerGetOffsetNumber(tid),
					&pending->version, false);

		/* A version whose TOAST values are gone has been rolled back. */
		found = zslot_flatten(slot, NULL) && test(slot, arg);
		if (found && TransactionIdIsValid(pending->subxid))
		{
			dirty->xmin = pending->subxid;
			dirty->savepoint = pending->savepoint;
		}
	}

	ExecDropSingleTupleTableSlot(slot);
	MemoryContextSwitchTo(caller_context);
	MemoryContextDelete(context);
	return found;
}
