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
#include "utils/memutils.h"

static void supply_values(TupleTableSlot *slot, int natts);

/* Give a slot its ZedWanted.  Sets of columns are as from pull_varattnos(). */
static ZedWanted *
make_wanted(TupleTableSlot *slot, const Bitmapset *columns, bool all)
{
	TupleDesc	desc = slot->tts_tupleDescriptor;
	MemoryContext context = AllocSetContextCreate(slot->tts_mcxt, "zedstore slot", ALLOCSET_SMALL_SIZES);
	ZedWanted  *wanted = MemoryContextAllocZero(context, offsetof(ZedWanted, columns) + desc->natts * sizeof(int));

	wanted->xmin = all || bms_is_member(MinTransactionIdAttributeNumber - FirstLowInvalidHeapAttributeNumber, columns);
	all |= bms_is_member(InvalidAttrNumber - FirstLowInvalidHeapAttributeNumber, columns);
	for (int i = 0; i < desc->natts; i++)
	{
		if (!TupleDescCompactAttr(desc, i)->attisdropped && (all || bms_is_member(i + 1 - FirstLowInvalidHeapAttributeNumber, columns)))
			wanted->columns[wanted->count++] = i;
	}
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

/* Go on to the first "natts" values of the row in a slot.  Fails as the reader does. */
bool
zed_decode_values(TupleTableSlot *slot, int natts)
{
	ZedWanted  *wanted = ((ZheapTupleTableSlot *) slot)->map_state;
	ZedReader  *reader = wanted->reader;
	Datum	   *values = slot->tts_values;
	bool	   *isnull = slot->tts_isnull;
	uint32		row = wanted->row;
	int			next = wanted->next;

	if (wanted->count < slot->tts_tupleDescriptor->natts)
		memset(isnull + slot->tts_nvalid, true, natts - slot->tts_nvalid);
	for (int column; next < wanted->count && (column = wanted->columns[next]) < natts; next++)
	{
		if (likely(column < reader->header.min_natts) ?
			!zed_read_value(reader, ZEDCOLUMN_FIRST + column, row, &values[column], &isnull[column]) :
			!read_late_column(reader, column, row, slot))
			return false;
	}
	wanted->next = next;
	slot->tts_nvalid = (AttrNumber) natts;
	return true;
}

/* The slot's supply_values. */
static void
supply_values(TupleTableSlot *slot, int natts)
{
	if (unlikely(!zed_decode_values(slot, natts)))
		zed_report_failure(((ZedWanted *) ((ZheapTupleTableSlot *) slot)->map_state)->reader);
}

/*
 * ZBlockMap.fetch for a block that has been found to have no row page.  The slot gets
 * a copy of the columns that it wants.
 */
ZMappedRow
zed_fetch_packed(const ZedFile *file, BlockNumber block, OffsetNumber offset, const ZedPlace *place,
				 Snapshot snapshot, TupleTableSlot *slot)
{
	ZedWanted  *wanted = zed_wanted_by(slot);
	ZedReader  *reader = zed_shared_reader(file->rel);
	int64		row;

	if (zed_open_group(reader, file->rel, &place->group))
	{
		if (!zed_group_is_visible(reader, file, snapshot))
			return ZMAPPED_ASK_PAGE;
		if (zed_find_row(reader, (int) (block - ZedGroupStart(&place->group)), offset, &row))
		{
			if (row < 0)
				return ZMAPPED_NO_ROW;
			if (zed_store_row(reader, wanted, row, slot, block, offset, place->change, false))
			{
				ExecMaterializeSlot(slot);
				return ZMAPPED_FOUND;
			}
		}
	}
	ExecClearTuple(slot);
	zed_reader_failed(reader, file);
	return ZMAPPED_ASK_PAGE;
}
