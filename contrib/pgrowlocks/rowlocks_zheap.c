/*-------------------------------------------------------------------------
 *
 * rowlocks_zheap.c
 *	  Listing who holds the rows of a zheap or zedstore table.
 *
 * A row is held by its lockers, and by its writer for as long as that runs.
 * Heap would put them all in one multixact; here the writer is never a member.
 *
 * IDENTIFICATION
 *	  contrib/pgrowlocks/rowlocks_zheap.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/zheap_lock.h"
#include "catalog/pg_type_d.h"
#include "miscadmin.h"
#include "rowlocks_zheap.h"
#include "storage/procarray.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

enum
{
	COLUMN_ROW,
	COLUMN_LOCKER,
	COLUMN_MULTI,
	COLUMN_XIDS,
	COLUMN_MODES,
	COLUMN_PIDS,
	COLUMNS,
};

/* Another transaction that has changed a row and is still running. */
typedef struct RowWriter
{
	TransactionId xid;			/* invalid if there is none */
	bool		in_savepoint;	/* one that has no xid of its own */
	bool		exclusive;
} RowWriter;

static const char *const mode_names[] = {
	[MultiXactStatusForKeyShare] = "For Key Share",
	[MultiXactStatusForShare] = "For Share",
	[MultiXactStatusForNoKeyUpdate] = "For No Key Update",
	[MultiXactStatusForUpdate] = "For Update",
	[MultiXactStatusNoKeyUpdate] = "No Key Update",
	[MultiXactStatusUpdate] = "Update",
};

/* Changes come newest first, and the oldest is the one that others wait for. */
static bool
note_change(ZWalk *walk, OffsetNumber offset, const ZVersion *before, const ZChange *change)
{
	RowWriter  *writer = walk->arg;

	if (change->status == ZXACT_RUNNING)
	{
		writer->xid = change->undo.header.subxid;
		writer->in_savepoint = change->undo.header.savepoint != InvalidSubTransactionId;
		writer->exclusive |= (change->undo.header.flags & ZUNDO_EXCLUSIVE) || (change->undo.entry_flags & ZENTRY_HIDES_EXCLUSIVE);
	}
	return true;
}

static bool
is_live(const ZPage *zp, OffsetNumber offset, ZVisibility visibility, RowWriter *writer)
{
	ZVersion	version;

	zheap_visit_versions(zp, offset, visibility, false, writer != NULL ? note_change : NULL, zwalk_always_leap, writer, &version);
	zheap_release_version(&version);
	return version.state == ZROW_LIVE;
}

/* As on heap, a change takes the place of its own subtransaction's lock. */
static void
add_writer(ZLockers *holders, const RowWriter *writer)
{
	MultiXactMember *members = palloc_array(MultiXactMember, holders->count + 1);
	int			count = 0;

	for (int i = 0; i < holders->count; i++)
	{
		if (holders->members[i].xid != writer->xid || writer->in_savepoint)
			members[count++] = holders->members[i];
	}
	members[count].xid = writer->xid;
	members[count].status = writer->exclusive ? MultiXactStatusUpdate : MultiXactStatusNoKeyUpdate;
	holders->members = members;
	holders->count = count + 1;
}

static void
emit_row(ReturnSetInfo *result, ItemPointerData tid, TransactionId locker, bool multi, const ZLockers *holders)
{
	Datum	   *xids = palloc_array(Datum, holders->count);
	Datum	   *modes = palloc_array(Datum, holders->count);
	Datum	   *pids = palloc_array(Datum, holders->count);
	Datum		values[COLUMNS];
	bool		isnull[COLUMNS] = {0};

	for (int i = 0; i < holders->count; i++)
	{
		xids[i] = TransactionIdGetDatum(holders->members[i].xid);
		modes[i] = CStringGetTextDatum(mode_names[holders->members[i].status]);
		pids[i] = Int32GetDatum(BackendXidGetPid(holders->members[i].xid));
	}
	values[COLUMN_ROW] = ItemPointerGetDatum(&tid);
	values[COLUMN_LOCKER] = TransactionIdGetDatum(locker);
	values[COLUMN_MULTI] = BoolGetDatum(multi);
	values[COLUMN_XIDS] = PointerGetDatum(construct_array_builtin(xids, holders->count, XIDOID));
	values[COLUMN_MODES] = PointerGetDatum(construct_array_builtin(modes, holders->count, TEXTOID));
	values[COLUMN_PIDS] = PointerGetDatum(construct_array_builtin(pids, holders->count, INT4OID));
	tuplestore_putvalues(result->setResult, result->setDesc, values, isnull);
}

static void
list_row(const ZPage *zp, OffsetNumber offset, ReturnSetInfo *result)
{
	RowWriter	writer = {InvalidTransactionId};
	ZLockers	holders = {0};
	ItemPointerData tid;
	ZItem		item;

	if (!zpage_item(zp, offset, &item) || item.row == NULL ||
		(zrow_locker(item.row) == ZHEAP_NO_TRANS_SLOT && !ZWriterIsTransSlot(item.writer)) ||
		!is_live(zp, offset, ZVisSelf(InvalidCommandId), &writer))
		return;

	zheap_get_lockers(zp, offset, &holders);
	if (TransactionIdIsValid(writer.xid))
		add_writer(&holders, &writer);
	if (holders.count == 0 || !is_live(zp, offset, ZVisSnapshot(GetActiveSnapshot()), NULL))
		return;

	ItemPointerSet(&tid, zp->target.block, offset);
	if (TransactionIdIsValid(writer.xid))
		emit_row(result, tid, writer.xid, holders.count > 1, &holders);
	else if (ZTransSlotIsMulti(zpage_trans_slot(zp, zrow_locker(item.row))))
		emit_row(result, tid, ZTransSlotLockId(zpage_trans_slot(zp, zrow_locker(item.row))), true, &holders);
	else
		emit_row(result, tid, holders.members[0].xid, false, &holders);
}

/* Add the rows that the query's snapshot sees and that someone holds now. */
void
pgrowlocks_zheap(Relation rel, ReturnSetInfo *result)
{
	BufferAccessStrategy strategy = GetAccessStrategy(BAS_BULKREAD);
	BlockNumber nblocks = RelationGetNumberOfBlocks(rel);
	MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "pgrowlocks page",
												  ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller_context = MemoryContextSwitchTo(context);

	UndoBeginReading(NULL);
	for (BlockNumber block = 0; block < nblocks; block++)
	{
		ZPage		zp;

		CHECK_FOR_INTERRUPTS();
		zpage_open(&zp, rel, block, strategy);

		/* Whoever locks or changes a packed row gives its block a page. */
		if (zp.map == NULL || zp.map->has_page(&zp, NULL))
		{
			zpage_lock(&zp, BUFFER_LOCK_SHARE);
			for (OffsetNumber offset = FirstOffsetNumber; offset <= zp.max_offset; offset++)
				list_row(&zp, offset, result);
		}
		zpage_close(&zp);
		MemoryContextReset(context);
	}
	MemoryContextSwitchTo(caller_context);
	MemoryContextDelete(context);
	FreeAccessStrategy(strategy);
}
