/*-------------------------------------------------------------------------
 *
 * zheap_trail.c
 *	  Going back from the present through all changes that committed after a time.
 *
 * A page no longer leads to these records, so they come from a search of undo, and are
 * sorted by block and then newest first.  A row's writers commit in the order in which
 * they changed it.  So each record meets the row as it left it, starting from the present's.
 *
 * 	trail = ztrail_begin(...);
 * 	while (ztrail_next_block(trail))
 * 		while (ztrail_next_step(trail))
 * 			... ztrail_row_after(trail) ... ztrail_undo_step(trail) ...
 * 	ztrail_end(trail);
 *
 * A caller that does not undo a step must pass over all further ones at that offset.
 * No page is locked or pinned between calls.
 *
 * IDENTIFICATION
 *	  src/backend/access/zheap/past/zheap_trail.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/table.h"
#include "access/zheap_past.h"
#include "port/pg_bswap.h"
#include "utils/injection_point.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

/* A record in the spool.  Its body follows, without any retire. */
typedef struct ZTrailRecord
{
	uint64		order[2];		/* of its time and address, as the spool sorts */
	FullTransactionId xid;
	uint32		table;
	BlockNumber block;
	uint16		length;
	uint16		loaded;			/* if a load, the number of rows in this block */
} ZTrailRecord;

/* What a wanted file is. */
typedef struct ZTrailFile
{
	int			table;
	bool		is_toast;
} ZTrailFile;

/* Turns a number into bytes that sort in the opposite order, and back. */
#define Descending(number)	(~pg_hton64(number))
#define Ascending(order)	pg_ntoh64(~(order))

#define RecordKey(record)	((uint64) (record)->table << 32 | (record)->block)

static void
take_event(ZTrail *trail, ZTrailTable *table, const UndoPastRecord *record)
{
	UndoEventBody body;

	memcpy(&body, record->body, sizeof(body));
	if (body.event == UNDO_EVENT_CREATED && body.argument == RelationGetRelid(table->rel))
		table->created = Max(table->created, record->commit->time);
	else if (trail->cut_table == NULL || record->commit->time > trail->cut_time)
	{
		/* A rewrite builds a table of its own, and then takes its file. */
		trail->cut_event = body.event == UNDO_EVENT_CREATED ? UNDO_EVENT_REWRITTEN : (UndoEvent) body.event;
		trail->cut_time = record->commit->time;
		trail->cut_table = table;
	}
}

static void
require_row(Relation rel, const ZUndo *undo, TimestampTz time)
{
	if (undo->nbytes < ZROW_HEADER_SIZE - ZROW_STATE_SIZE)
		ereport(ERROR,
				errcode(ERRCODE_SNAPSHOT_TOO_OLD),
				errmsg("the past of table \"%s\" begins at %s", RelationGetRelationName(rel), timestamptz_to_str(time)),
				errdetail("The transaction that committed then deleted rows before \"%s\" was turned on.", "undo_retention"));
}

/* The callback of the search. */
static void
take_record(const UndoPastRecord *found, void *arg)
{
	ZTrail	   *trail = arg;
	const ZTrailFile *file = found->tag;
	const UndoRecordHeader *header = found->header;
	ZTrailTable *table = &trail->tables[file->table];
	ZTrailRecord record = {{Descending(found->commit->time), Descending(found->address)}, header->xid, file->table, header->block};
	ZTransSlot	source = {header->xid, found->address};
	int			skip;
	ZUndo		undo;

	trail->earliest = Min(trail->earliest, found->commit->time);
	if (header->rmid == RM_UNDO_ID)
	{
		take_event(trail, table, found);
		return;
	}

	/* Retires, digests and what a rewrite repeats are no changes. */
	skip = zundo_retire_length(found->body, header->length);
	if ((header->flags & UNDO_NO_ROLLBACK) || skip == header->length)
		return;
	if (skip > header->length || !zundo_decode(&undo, source, found->body + skip, header->length - skip) ||
		undo.header.type == ZUNDO_RETIRE)
		UndoReportDamage(found->address, _("It is not a record of a change to a zheap page."));
	if (ZUndoIsDigest(&undo))
		return;

	record.length = header->length - skip;
	if (file->is_toast)
	{
		if (undo.header.type != ZUNDO_DELETE)
			return;
		require_row(table->rel, &undo, found->commit->time);
		zold_add_chunk(table->values, found, &undo);
	}
	else if (!(undo.header.flags & ZUNDO_LOAD))
		zspool_put(&trail->records, RecordKey(&record), &record, sizeof(record), found->body + skip, record.length);
	else
	{
		record.length -= undo.nbytes;
		for (int i = 0; i < undo.nbytes / (int) sizeof(uint16); i++, record.block++)
		{
			memcpy(&record.loaded, undo.bytes + i * sizeof(uint16), sizeof(uint16));
			if (record.loaded == 0 || record.loaded > ZHEAP_MAX_ROWS || undo.header.offset != FirstOffsetNumber)
				UndoReportDamage(found->address, _("A loaded block has an invalid number of rows."));
			zspool_put(&trail->records, RecordKey(&record), &record, sizeof(record), found->body + skip, record.length);
		}
	}
}

/* Move on to the next record, but for those of a table that had the file's number before. */
static void
advance(ZTrail *trail)
{
	do
		trail->record = zspool_next(&trail->records);
	while (trail->record != NULL && (TimestampTz) Ascending(trail->record->order[0]) < trail->tables[trail->record->table].created);
	trail->is_begun = false;
}

/*
 * Find the changes to some tables that the present sees, that committed after a time, and that are not in "known", which
 * may be NULL.  It is an error if undo does not have them all.  The trail lives in the current memory context.
 */
ZTrail *
ztrail_begin(ZTrailTable *tables, int ntables, TimestampTz after, Snapshot present, const UndoSight *known)
{
	ZTrail	   *trail = palloc0_object(ZTrail);
	ZTrailFile *tags = palloc_array(ZTrailFile, (Size) ntables * 2);
	UndoHistory history = {after, UndoMakeSight(present), known,.callback = take_record,.arg = trail};

	trail->tables = tables;
	trail->present = present;
	trail->earliest = DT_NOEND;
	trail->context = AllocSetContextCreate(CurrentMemoryContext, "zheap past rows", ALLOCSET_DEFAULT_SIZES);
	trail->view = zview_create();
	zspool_begin(&trail->records);

	history.files = palloc_array(UndoWantedFile, (Size) ntables * 2);
	for (int i = 0; i < ntables; i++)
	{
		Oid			toast_table = tables[i].rel->rd_rel->reltoastrelid;

		tables[i].created = DT_NOBEGIN;
		tables[i].nblocks = RelationGetNumberOfBlocks(tables[i].rel);
		for (int is_toast = 0; is_toast <= OidIsValid(toast_table); is_toast++, history.nfiles++)
		{
			Relation	rel = is_toast ? table_open(toast_table, AccessShareLock) : tables[i].rel;

			tags[history.nfiles].table = i;
			tags[history.nfiles].is_toast = is_toast;
			history.files[history.nfiles].locator = rel->rd_locator;
			history.files[history.nfiles].tag = &tags[history.nfiles];
			if (is_toast)
				table_close(rel, NoLock);
		}
	}

	UndoReadHistory(&history);
	if (trail->cut_table != NULL)
		ReportPastEvent(trail->cut_table->rel, trail->cut_event, trail->cut_time);
	INJECTION_POINT("zheap-trail-found", NULL);
	advance(trail);
	return trail;
}

/* Go to the next block that has changes, once all steps of the last have been taken. */
bool
ztrail_next_block(ZTrail *trail)
{
	if (trail->record == NULL)
		return false;
	trail->table = (int) trail->record->table;
	trail->block = trail->record->block;
	trail->has_view = false;
	memset(trail->known, 0, sizeof(trail->known));
	MemoryContextReset(trail->context);
	return true;
}

/* Go to the next row of a record that has been begun. */
static inline bool
next_in_record(ZTrail *trail)
{
	ZTrailStep *step = &trail->step;

	if (trail->list.header.type != ZUNDO_LIST)
		return ++step->offset < step->undo.header.offset + step->undo.count;
	if ((step->offset = zundo_next_entry(&trail->list, &trail->cursor)) == InvalidOffsetNumber)
		return false;
	zundo_get_entry(&trail->list, &trail->cursor, &step->undo);
	return true;
}

/* Put the block's next change in trail->step.  Those of one record come in the order of their offsets. */
bool
ztrail_next_step(ZTrail *trail)
{
	ZTrailStep *step = &trail->step;

	step->starts_record = false;
	while (!trail->is_begun || !next_in_record(trail))
	{
		const ZTrailRecord *record;
		ZTransSlot	source;

		if (trail->is_begun)
			advance(trail);
		record = trail->record;
		if (record == NULL || record->table != (uint32) trail->table || record->block != trail->block)
			return false;

		source.xid = step->xid = record->xid;
		source.undo = Ascending(record->order[1]);
		step->time = (TimestampTz) Ascending(record->order[0]);
		step->starts_record = trail->is_begun = true;
		(void) zundo_decode(&step->undo, source, (const char *) (record + 1), record->length);
		step->offset = step->undo.header.offset - 1;
		if (record->loaded > 0)
			step->undo.count = record->loaded;
		trail->list.header.type = step->undo.header.type;
		if (step->undo.header.type == ZUNDO_LIST)
		{
			trail->list = step->undo;
			trail->cursor.next = trail->list.bytes;
		}
	}
	return true;
}

static void
load_view(ZTrail *trail)
{
	const ZTrailTable *table = &trail->tables[trail->table];
	ZPage		zp;

	trail->has_view = true;
	trail->view->max_offset = InvalidOffsetNumber;
	if (trail->block >= table->nblocks)
		return;
	zpage_open(&zp, table->rel, trail->block, NULL);
	zview_load(trail->view, &zp, trail->present);
	zpage_close(&zp);
}

/* Is this the row that a step has made?  One wrong record would make garbage of all versions before it. */
static inline bool
is_made_by(const ZVersion *row, const ZTrailStep *step)
{
	TransactionId xid = XidFromFullTransactionId(step->xid);
	TransactionId xmin;

	if (row->state != ZROW_LIVE)
		return false;
	xmin = zrow_xmin(row->row, row->length, xid);
	return xmin == xid || (step->undo.header.subxid != xid && TransactionIdFollows(xmin, xid));
}

/* Return the row that the current step, an insert or an update, has made.  It lasts until that is undone. */
const ZVersion *
ztrail_row_after(ZTrail *trail)
{
	const ZTrailStep *step = &trail->step;
	ZVersion   *row = &trail->rows[step->offset];

	Assert(step->undo.header.type == ZUNDO_INSERT || step->undo.header.type == ZUNDO_UPDATE);
	if (!trail->known[step->offset])
	{
		if (!trail->has_view)
			load_view(trail);
		if (step->offset > trail->view->max_offset || !zview_row(trail->view, step->offset, row))
			row->state = ZROW_ABSENT;
		row->owned = false;
		row->writable = trail->known[step->offset] = true;
	}
	if (unlikely(!is_made_by(row, step)))
		ereport(ERROR,
				errcode(ERRCODE_DATA_CORRUPTED),
				errmsg("the past of row (%u,%u) in table \"%s\" is incomplete",
					   trail->block, step->offset, RelationGetRelationName(trail->tables[trail->table].rel)),
				errdetail("Undo does not lead back to the version that transaction %" PRIu64 " made.", step->xid.value));
	return row;
}

/* Undo the current step, and return what was at its offset before.  That lasts until the offset's next step is undone. */
const ZVersion *
ztrail_undo_step(ZTrail *trail)
{
	const ZTrailStep *step = &trail->step;
	ZVersion   *row = &trail->rows[step->offset];
	MemoryContext caller_context;

	if (step->undo.header.type == ZUNDO_UPDATE)
		(void) ztrail_row_after(trail);
	else if (!trail->known[step->offset])
		memset(row, 0, sizeof(ZVersion));
	trail->known[step->offset] = true;

	caller_context = MemoryContextSwitchTo(trail->context);
	if (step->undo.header.type == ZUNDO_DELETE || step->undo.header.type == ZUNDO_MOVE)
	{
		require_row(trail->tables[trail->table].rel, &step->undo, step->time);
		zversion_set_body(row, step->undo.bytes, step->undo.nbytes);
	}
	zundo_revert(&step->undo, row, true);
	MemoryContextSwitchTo(caller_context);
	return row;
}

/* Release the trail's temporary files.  Its memory goes with the context. */
void
ztrail_end(ZTrail *trail)
{
	zspool_end(&trail->records);
}
