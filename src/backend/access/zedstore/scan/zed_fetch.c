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
bool
zed_read_late_column(ZedReader *reader, int column, uint32 row, TupleTableSlot *slot)
{
	uint32		natts = 0;

	if (ZEDCOLUMN_FIRST + column < reader->header.ncolumns && !zed_read_number(reader, ZEDCOLUMN_NATTS, row, &natts))
		return false;
	if (column < natts)
		return zed_read_value(reader, ZEDCOLUMN_FIRST + column, row, &slot->tts_values[column], &slot->tts_isnull[column]);
	slot->tts_values[column] = getmissingattr(slot->tts_tupleDescriptor, column + 1, &slot->tts_isnull[column]);
	return true;
}

/*
 * ZBlockMap.fetch for a block that has been found to have no row page.  The slot gets
 * a copy of the columns that it wants.
 */
ZMappedRow
zed_fetch_packed(const ZedFile *file, BlockNumber block, OffsetNumber offset, const ZedPlace *place,
				 Snapshot snapshot, TupleTableSlot *slot)
{
	const ZedWanted *wanted = zed_wanted_by(slot);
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
			if (zed_store_row(reader, wanted, row, slot, block, offset, place->change))
			{
				ExecMaterializeSlot(slot);
				return ZMAPPED_FOUND;
			}
		}
	}
	zed_reader_failed(reader, file);
	return ZMAPPED_ASK_PAGE;
}
