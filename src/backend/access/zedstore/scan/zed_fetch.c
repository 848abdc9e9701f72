/*-------------------------------------------------------------------------
 *
 * zed_fetch.c
 *	  The columns that a slot wants, and fetching one packed row.
 *
 * IDENTIFICATION
 *	  src/backend/access/zedstore/scan/zed_fetch.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/sysattr.h"
#include "access/zedstore_scan.h"
#include "miscadmin.h"
#include "storage/buf_recall.h"
#include "utils/memutils.h"

/* A node that has turned to another stripe so often keeps a reader for each, up to so many. */
#define FEW_TURNS		64
#define NODE_READERS	1024

static void supply_values(TupleTableSlot *slot, int natts);

/* Give a slot its ZedWanted.  Sets of columns are as from pull_varattnos(). */
static ZedWanted *
make_wanted(TupleTableSlot *slot, const Bitmapset *columns, bool all)
{
	TupleDesc	desc = slot->tts_tupleDescriptor;
	MemoryContext context = AllocSetContextCreate(slot->tts_mcxt, "zedstore slot", ALLOCSET_SMALL_SIZES);
	ZedWanted  *wanted = MemoryContextAllocZero(context, offsetof(ZedWanted, columns) + (desc->natts + 1) * sizeof(ZedWantedColumn));

	wanted->xmin = all || bms_is_member(MinTransactionIdAttributeNumber - FirstLowInvalidHeapAttributeNumber, columns);
	all |= bms_is_member(InvalidAttrNumber - FirstLowInvalidHeapAttributeNumber, columns);
	for (int i = 0; i < desc->natts; i++)
	{
		if (!TupleDescCompactAttr(desc, i)->attisdropped && (all || bms_is_member(i + 1 - FirstLowInvalidHeapAttributeNumber, columns)))
			wanted->columns[wanted->count++].number = i;
	}
	wanted->columns[wanted->count].number = INT_MAX;
	((ZheapTupleTableSlot *) slot)->supply_values = supply_values;
	return ((ZheapTupleTableSlot *) slot)->map_state = wanted;
}

/* The prepare_slot callback; see TableAmExtRoutine. */
void
zed_prepare_slot(ScanState *node, TupleTableSlot *slot, const Bitmapset *columns)
{
	Assert(slot->tts_ops == &TTSOpsZheapTuple && ((ZheapTupleTableSlot *) slot)->map_state == NULL);
	make_wanted(slot, columns, false)->node = node;
}

/* What a slot wants, which is everything unless it has been prepared. */
ZedWanted *
zed_wanted_by(TupleTableSlot *slot)
{
	if (unlikely(slot->tts_ops != &TTSOpsZheapTuple))
		elog(ERROR, "cannot store a zedstore row in a slot of another type");
	if (unlikely(((ZheapTupleTableSlot *) slot)->map_state == NULL))
		return make_wanted(slot, NULL, true);
	return ((ZheapTupleTableSlot *) slot)->map_state;
}

/* Set a slot's value for one of the table's columns that was added after some of the group's rows. */
static bool
read_late_column(ZedReader *reader, int column, uint32 row, TupleTableSlot *slot)
{
	uint32		natts = 0;

	if (ZEDCOLUMN_FIRST + column < reader->header.ncolumns && !zed_read_number(reader, ZEDCOLUMN_NATTS, row, &natts))
		return false;
	if (column < natts)
		return zed_read_value(reader, ZEDCOLUMN_FIRST + column, row, &slot->tts_values[column], &slot->tts_isnull[column]);
	slot->tts_values[column] = getmissingattr(slot->tts_tupleDescriptor, column + 1, &slot->tts_isnull[column]);
	return true;
}

static pg_attribute_always_inline bool
read_column(ZedReader *reader, int column, uint32 row, TupleTableSlot *slot)
{
	return likely(column < reader->header.min_natts) ?
		zed_read_value(reader, ZEDCOLUMN_FIRST + column, row, &slot->tts_values[column], &slot->tts_isnull[column]) :
		read_late_column(reader, column, row, slot);
}

/* Decode all that is wanted of the row in a slot.  Fails as the reader does. */
bool
zed_decode_values(TupleTableSlot *slot)
{
	ZedWanted  *wanted = ((ZheapTupleTableSlot *) slot)->map_state;

	memset(slot->tts_isnull, true, slot->tts_tupleDescriptor->natts);
	for (int i = 0; i < wanted->count; i++)
	{
		if (!read_column(wanted->reader, wanted->columns[i].number, wanted->row, slot))
			return false;
	}
	slot->tts_nvalid = (AttrNumber) slot->tts_tupleDescriptor->natts;
	return true;
}

/* Call this before a slot gets lazy rows of another group, or from another reader. */
void
zed_forget_vectors(ZedWanted *wanted)
{
	for (int i = 0; i < wanted->count; i++)
		wanted->columns[i].count = 0;
}

/* Decode a value of a slot's lazy row, and note where those of the next rows are. */
static pg_noinline void
supply_value(TupleTableSlot *slot, const ZedWanted *wanted, ZedWantedColumn *column)
{
	ZedReader  *reader = wanted->reader;
	const ZedDecoder *decoder;

	if (!read_column(reader, column->number, wanted->row, slot))
		zed_report_failure(reader);
	column->count = 0;
	if (column->number >= reader->header.min_natts || !(decoder = reader->open[ZEDCOLUMN_FIRST + column->number])->has_datums)
		return;
	column->first = decoder->first;
	column->count = decoder->count;
	column->values = decoder->values;
	column->isnull = decoder->isnull;
}

/* The slot's supply_values. */
static void
supply_values(TupleTableSlot *slot, int natts)
{
	ZedWanted  *wanted = ((ZheapTupleTableSlot *) slot)->map_state;
	ZedWantedColumn *column = wanted->next;
	Datum	   *values = slot->tts_values;
	bool	   *isnull = slot->tts_isnull;
	uint32		row = wanted->row;

	if (wanted->count < slot->tts_tupleDescriptor->natts)
		memset(isnull + slot->tts_nvalid, true, natts - slot->tts_nvalid);
	for (int number; (number = column->number) < natts; column++)
	{
		uint32		at = row - column->first;

		if (likely(at < column->count))
		{
			values[number] = (Datum) column->values[at];
			isnull[number] = column->isnull[at];
		}
		else
			supply_value(slot, wanted, column);
	}
	wanted->next = column;
	slot->tts_nvalid = (AttrNumber) natts;
}

static bool
prefetch_values(ZedReader *reader, const ZedWanted *wanted, uint32 row)
{
	for (const ZedWantedColumn *column = wanted->columns; column->number < reader->header.min_natts; column++)
	{
		if (!zed_prefetch_value(reader, ZEDCOLUMN_FIRST + column->number, row))
			return false;
	}
	return true;
}

/* Opening a group takes longer than fetching a row from one that is open, so a join keeps many open. */
static ZedReader *
reader_for(ZedWanted *wanted, Relation rel, uint32 stripe)
{
	MemoryContext context = GetMemoryChunkContext(wanted);
	ZedReader **reader;

	if (wanted->turns < FEW_TURNS)
	{
		wanted->turns += wanted->node != NULL && stripe != wanted->last_stripe;
		wanted->last_stripe = stripe;
		return zed_shared_reader(rel);
	}
	if (wanted->readers == NULL)
		wanted->readers = MemoryContextAllocZero(context, NODE_READERS * sizeof(ZedReader *));
	reader = &wanted->readers[stripe % NODE_READERS];
	if (*reader == NULL && !wanted->readers_full && !(wanted->readers_full = MemoryContextMemAllocated(context, true) > get_hash_memory_limit()))
	{
		*reader = zed_create_reader();
		(*reader)->scattered = true;
		MemoryContextSetParent((*reader)->context, context);
	}
	return *reader != NULL ? *reader : zed_shared_reader(rel);
}

/*
 * ZBlockMap.fetch for a block that has been found to have no row page.  The slot gets
 * the columns that it wants, and a copy of them unless the reader is its own.
 */
ZMappedRow
zed_fetch_packed(const ZedFile *file, BlockNumber block, OffsetNumber offset, const ZedPlace *place,
				 Snapshot snapshot, TupleTableSlot *slot)
{
	ZedWanted  *wanted = zed_wanted_by(slot);
	ZedReader  *reader = reader_for(wanted, file->rel, ZedStripeOf(block));
	int64		row;

	pg_prefetch(&reader->starts[block - ZedGroupStart(&place->group)]);
	if (zed_open_group(reader, file->rel, &place->group))
	{
		if (!zed_group_is_visible(reader, file, snapshot))
			return ZMAPPED_ASK_PAGE;
		if (zed_find_row(reader, (int) (block - ZedGroupStart(&place->group)), offset, &row))
		{
			if (row < 0)
				return ZMAPPED_NO_ROW;
			if (prefetch_values(reader, wanted, row) && zed_store_row(reader, wanted, row, slot, block, offset, place->change, false))
			{
				if (!reader->scattered)
					ExecMaterializeSlot(slot);
				return ZMAPPED_FOUND;
			}
		}
	}
	ExecClearTuple(slot);
	zed_reader_failed(reader, file);
	return ZMAPPED_ASK_PAGE;
}
