/*-------------------------------------------------------------------------
 *
 * zheap_changes.c
 *	  The changes of some tables' rows, in the order in which they were committed.
 *
 * A trail gives them block by block, so they go through a spool, one item for each undo
 * record.  The two halves of a move are then neighbors, and become one update.
 *
 * TablePastRoutine has the contracts of the functions.
 *
 * IDENTIFICATION
 *	  src/backend/access/zheap/past/zheap_changes.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/sysattr.h"
#include "access/zheap_past.h"
#include "port/pg_bswap.h"
#include "utils/memutils.h"

/* The changes of one record to one block.  They follow, each with its rows. */
typedef struct ZChangeGroup
{
	uint64		order;			/* of its address, as the spool sorts */
	BlockNumber block;			/* likewise */
	int			table;
	FullTransactionId xid;
	TimestampTz time;
	FullTransactionId later;
	Size		length;
} ZChangeGroup;

typedef struct ZRowChange
{
	CommandId	cid;
	uint16		flags;			/* ZUNDO_* */
	OffsetNumber offset;
	uint16		lengths[2];		/* of the rows before and after; 0 for none */
	uint8		type;			/* a ZUndoType */
	bool		is_first;
	bool		is_last;
} ZRowChange;

/* What the later steps of a trail have done at an offset. */
typedef struct ZRowFate
{
	FullTransactionId writer;	/* of the last step seen; invalid if none */
	bool		lost;			/* was that the end of a failed upsert? */
} ZRowFate;

struct TableChanges
{
	MemoryContext context;
	MemoryContext row_context;
	TableChangeRequest request;
	bool		reverse;
	ZTrailTable *tables;
	Bitmapset  *all_columns;
	ZSpool		spool;

	ZChangeGroup group;			/* that is being written or read */
	StringInfoData written;
	const char *next;			/* in the one that is being read */
	const char *end;

	TableChange current;
	const char *rows[2];		/* before and after */
	uint16		lengths[2];
	PGAlignedBlock held;		/* the row of a move's first half */
};

static void
flush_group(TableChanges *changes)
{
	uint64		key = changes->reverse ? !FullTransactionIdIsValid(changes->group.later) : (uint64) changes->group.time;

	changes->group.length = changes->written.len;
	if (changes->written.len > 0)
		zspool_put(&changes->spool, key, &changes->group, sizeof(ZChangeGroup), changes->written.data, changes->written.len);
	resetStringInfo(&changes->written);
}

static void
begin_group(TableChanges *changes, const ZTrail *trail)
{
	UndoPtr		address = trail->step.undo.source.undo;

	flush_group(changes);
	changes->group = (ZChangeGroup)
	{
		pg_hton64(changes->reverse ? ~address : address), pg_hton32(trail->block), trail->table, trail->step.xid, trail->step.time
	};
}

/* Undo the trail's step, and add it to the group.  The row after it comes first, since undoing overwrites that. */
static void
write_step(TableChanges *changes, ZTrail *trail, bool is_last, bool with_after)
{
	const ZTrailStep *step = &trail->step;
	const ZUndoHeader *header = &step->undo.header;
	ZRowChange	change = {
		header->cid, header->flags, step->offset,.type = header->type,.is_last = is_last,
		.is_first = header->type == ZUNDO_INSERT || !FullTransactionIdEquals(header->previous_writer, step->xid),
	};
	int			start = changes->written.len;
	const ZVersion *row;

	appendBinaryStringInfoNT(&changes->written, &change, sizeof(change));
	if (with_after && (header->type == ZUNDO_INSERT || header->type == ZUNDO_UPDATE))
	{
		row = ztrail_row_after(trail);
		appendBinaryStringInfoNT(&changes->written, row->row, change.lengths[true] = row->length);
	}
	row = ztrail_undo_step(trail);
	if (row->state == ZROW_LIVE)
		appendBinaryStringInfoNT(&changes->written, row->row, change.lengths[false] = row->length);
	memcpy(changes->written.data + start, &change, sizeof(change));
}

/* Spool the wanted changes of a trail's block.  Returns false if no more are needed. */
static bool
write_block(TableChanges *changes, ZTrail *trail)
{
	const ZTrailStep *step = &trail->step;
	ZRowFate	fates[ZHEAP_MAX_ROWS + 1] = {0};

	while (ztrail_next_step(trail))
	{
		ZRowFate	fate = fates[step->offset];
		bool		removes = step->undo.header.type == ZUNDO_DELETE || step->undo.header.type == ZUNDO_MOVE;
		bool		is_last = !FullTransactionIdEquals(fate.writer, step->xid);
		bool		lost = removes && (step->undo.header.flags & ZUNDO_SPECULATIVE);

		fates[step->offset].writer = step->xid;
		fates[step->offset].lost = lost;
		if (step->starts_record)
			begin_group(changes, trail);

		if (lost || fate.lost || (changes->reverse ? !FullTransactionIdEquals(step->xid, changes->request.reverse) : step->time > changes->request.to))
			(void) ztrail_undo_step(trail);
		else if (changes->reverse && is_last && !removes && FullTransactionIdIsValid(fate.writer))
		{
			begin_group(changes, trail);
			changes->group.later = fate.writer;
			write_step(changes, trail, true, true);
			return false;
		}
		else
			write_step(changes, trail, is_last, !changes->reverse);
	}
	return true;
}

TableChanges *
zheap_open_changes(const TableChangeRequest *request)
{
	MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "zheap changes", ALLOCSET_DEFAULT_SIZES);
	MemoryContext trail_context = AllocSetContextCreate(context, "zheap trail", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller_context = MemoryContextSwitchTo(context);
	TableChanges *changes = palloc0_object(TableChanges);
	ZTrail	   *trail;

	changes->context = context;
	changes->row_context = AllocSetContextCreate(context, "zheap changed row", ALLOCSET_DEFAULT_SIZES);
	changes->request = *request;
	changes->reverse = FullTransactionIdIsValid(request->reverse);
	changes->all_columns = bms_make_singleton(InvalidAttrNumber - FirstLowInvalidHeapAttributeNumber);
	changes->tables = palloc_array(ZTrailTable, request->ntables);
	for (int i = 0; i < request->ntables; i++)
	{
		changes->tables[i].rel = request->tables[i];
		changes->tables[i].values = palloc0_object(ZOldValues);
		changes->tables[i].values->context = context;
	}
	initStringInfo(&changes->written);
	zspool_begin(&changes->spool);

	MemoryContextSwitchTo(trail_context);
	trail = ztrail_begin(changes->tables, request->ntables, request->from, request->present, NULL);
	while (ztrail_next_block(trail) && write_block(changes, trail))
		;
	flush_group(changes);
	ztrail_end(trail);
	MemoryContextSwitchTo(caller_context);
	MemoryContextDelete(trail_context);
	return changes;
}

void
zheap_close_changes(TableChanges *changes)
{
	zspool_end(&changes->spool);
	MemoryContextDelete(changes->context);
}

/* Take the spool's next change, and let changes->current have whatever that says of the rows before and after. */
static bool
read_change(TableChanges *changes, ZRowChange *change)
{
	TableChange *current = &changes->current;

	if (changes->next == changes->end)
	{
		const ZChangeGroup *group = zspool_next(&changes->spool);

		if (group == NULL)
			return false;
		changes->group = *group;
		changes->next = (const char *) (group + 1);
		changes->end = changes->next + group->length;
	}
	memcpy(change, changes->next, sizeof(ZRowChange));
	changes->next += sizeof(ZRowChange);

	if (change->type == ZUNDO_INSERT || change->type == ZUNDO_UPDATE)
	{
		ItemPointerSet(&current->after, pg_ntoh32(changes->group.block), change->offset);
		current->is_last = change->is_last;
		changes->rows[true] = changes->next;
		changes->next += changes->lengths[true] = change->lengths[true];
	}
	if (change->type != ZUNDO_INSERT)
	{
		ItemPointerSet(&current->before, pg_ntoh32(changes->group.block), change->offset);
		current->is_first = change->is_first;
		changes->rows[false] = changes->next;
		changes->next += changes->lengths[false] = change->lengths[false];
	}
	return true;
}

static inline bool
is_arrival(const ZRowChange *change)
{
	return change->type == ZUNDO_INSERT && (change->flags & ZUNDO_ARRIVAL);
}

bool
zheap_next_change(TableChanges *changes, TableChange *result)
{
	TableChange *current = &changes->current;
	ZRowChange	change;

	ItemPointerSetInvalid(&current->before);
	ItemPointerSetInvalid(&current->after);
	current->is_first = current->is_last = true;
	if (!read_change(changes, &change))
		return false;
	current->table = changes->group.table;
	current->xid = changes->group.xid;
	current->committed = changes->group.time;
	current->later = changes->group.later;
	current->cid = change.cid;
	current->leaves = (change.flags & ZUNDO_OTHER_PARTITION) != 0;

	if ((is_arrival(&change) || change.type == ZUNDO_MOVE) && !FullTransactionIdIsValid(current->later))
	{
		bool		arrives = is_arrival(&change);

		changes->rows[arrives] = memcpy(changes->held.data, changes->rows[arrives], changes->lengths[arrives]);
		if (!read_change(changes, &change) || !(arrives ? change.type == ZUNDO_MOVE : is_arrival(&change)) ||
			changes->group.table != current->table || !FullTransactionIdEquals(changes->group.xid, current->xid))
			ereport(ERROR,
					errcode(ERRCODE_DATA_CORRUPTED),
					errmsg("undo has only half of an update that transaction %" PRIu64 " made in table \"%s\"",
						   current->xid.value, RelationGetRelationName(changes->tables[current->table].rel)));
	}
	current->action = !ItemPointerIsValid(&current->before) ? CMD_INSERT : ItemPointerIsValid(&current->after) ? CMD_UPDATE : CMD_DELETE;
	*result = *current;
	return true;
}

void
zheap_changed_row(TableChanges *changes, bool after, TupleTableSlot *slot)
{
	const TableChange *current = &changes->current;
	const ZTrailTable *table = &changes->tables[current->table];

	Assert(ItemPointerIsValid(after ? &current->after : &current->before) && changes->lengths[after] > 0);
	zold_store_row(table->values, current->committed - 1, table->rel, after ? &current->after : &current->before,
				   changes->rows[after], changes->lengths[after], changes->all_columns, changes->row_context, slot);
}
