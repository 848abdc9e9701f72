/*-------------------------------------------------------------------------
 *
 * zed_standin.c
 *	  The page that zheap would have for a block that has none.
 *
 * A process has one, since it locks only one data page at a time.  It is good until
 * the next call here.  This needs no tuple descriptor: in ALTER TABLE, the relation's
 * may no longer be that of its rows.
 *
 * IDENTIFICATION
 *	  src/backend/access/zedstore/group/zed_standin.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/tupmacs.h"
#include "access/zedstore_group.h"
#include "varatt.h"

static PGAlignedBlock stand_in;

/* What it stands for, if "valid". */
static struct
{
	bool		valid;
	RelFileLocator locator;
	BlockNumber block;
	ZedGroup	group;
}			cached;

static void
begin_page(const ZedPlace *place)
{
	cached.valid = false;
	zheap_init_page(stand_in.data, place->change);

	/* zview_load() takes a page with the same LSN to be the same. */
	PageSetLSN(stand_in.data, 1 + place->group.ref.state);
	if (place->group.ref.id == 0 || place->group.ref.state == ZEDGROUP_SETTLED)
		PageSetAllVisible(stand_in.data);
}

/*
 * Return a block's stand-in if that takes no reading, or else NULL.  The metapage may
 * be locked.  "rel" may be NULL if the place has no group.
 */
Page
zed_cached_stand_in(Relation rel, BlockNumber block, const ZedPlace *place)
{
	if (place->group.ref.id == 0)
		begin_page(place);
	else if (!cached.valid || cached.block != block || !RelFileLocatorEquals(cached.locator, rel->rd_locator) ||
			 cached.group.incarnation != place->group.incarnation ||
			 cached.group.ref.id != place->group.ref.id || cached.group.ref.state != place->group.ref.state)
		return NULL;
	ZPageGetOpaque(stand_in.data)->change = place->change;
	return stand_in.data;
}

/* Put a row of the open group together, and return its length; 0 on failure. */
static Size
assemble_row(ZedReader *reader, uint32 row, char *bytes)
{
	ZStoredValue values[MaxHeapAttributeNumber];
	Datum		by_value[MaxHeapAttributeNumber];
	uint32		natts = reader->header.min_natts;
	TransactionId xmin;
	bool		external = false;

	if (!zed_read_number(reader, ZEDCOLUMN_XMIN, row, &xmin) ||
		(ZEDCOLUMN_FIRST + natts < reader->header.ncolumns && !zed_read_number(reader, ZEDCOLUMN_NATTS, row, &natts)) ||
		natts > reader->header.ncolumns - ZEDCOLUMN_FIRST)
		return 0;

	for (int i = 0; i < natts; i++)
	{
		const ZedChunk *chunk;
		Datum		value;
		bool		isnull;

		if (!zed_read_value(reader, ZEDCOLUMN_FIRST + i, row, &value, &isnull))
			return 0;
		chunk = &reader->open[ZEDCOLUMN_FIRST + i]->chunk;
		values[i].bytes = isnull ? NULL : chunk->byval ? (char *) &by_value[i] : DatumGetPointer(value);
		if (isnull)
			values[i].size = 0;
		else if (chunk->byval)
		{
			values[i].size = chunk->attlen;
			store_att_byval(&by_value[i], value, chunk->attlen);
		}
		else
		{
			values[i].size = att_addlength_datum(0, chunk->attlen, value);
			external |= chunk->attlen == -1 && VARATT_IS_EXTERNAL(DatumGetPointer(value));
		}
	}
	return zrow_assemble(bytes, ZHEAP_MAX_ROW_SIZE + sizeof(xmin), values, (int) natts, external, xmin);
}

/* Give the page the transaction slot of the load that has made a block of so many rows. */
static bool
add_creator(const ZedReader *reader, uint32 count)
{
	for (int i = 0; i < reader->header.ninserts; i++)
	{
		if (reader->inserts[i].count != count)
			continue;
		ZPageGetOpaque(stand_in.data)->trans_slots[0].xid = reader->header.creator;
		ZPageGetOpaque(stand_in.data)->trans_slots[0].undo = reader->inserts[i].undo;
		return true;
	}
	return false;
}

static bool
add_rows(ZedReader *reader, int block)
{
	ZedGroupState state = reader->group.ref.state;

	if (state == ZEDGROUP_LOADED && !add_creator(reader, reader->starts[block + 1] - reader->starts[block]))
		return false;
	if (state == ZEDGROUP_DEAD)
		ZPageLeftovers(stand_in.data) = 1;

	for (int column = ZEDCOLUMN_XMIN; column < reader->header.ncolumns && state != ZEDGROUP_DEAD; column++)
	{
		if (column != ZEDCOLUMN_NATTS && !zed_prefetch_value(reader, column, reader->starts[block]))
			return false;
	}

	for (uint32 row = reader->starts[block]; row < reader->starts[block + 1]; row++)
	{
		PGAlignedBlock bytes;
		Size		length = 0;
		OffsetNumber offset;

		if (!zed_read_offset(reader, block, row, &offset) ||
			(state != ZEDGROUP_DEAD && (length = assemble_row(reader, row, bytes.data)) == 0))
			return false;
		zheap_append_row(stand_in.data, offset, length > 0 ? bytes.data : NULL, length,
						 state == ZEDGROUP_LOADED ? 0 : ZWRITER_FROZEN);
	}
	return true;
}

/*
 * Return the stand-in for what a place's group has of a block, or NULL if that has been
 * replaced.  No page of the table may be locked.
 */
Page
zed_make_stand_in(const ZedFile *file, BlockNumber block, const ZedPlace *place)
{
	ZedReader  *reader;

	if (zed_cached_stand_in(file->rel, block, place) != NULL)
		return stand_in.data;

	reader = zed_shared_reader(file->rel);
	begin_page(place);
	if (!zed_open_group(reader, file->rel, &place->group) || !add_rows(reader, (int) (block - ZedGroupStart(&place->group))))
	{
		zed_reader_failed(reader, file);
		return NULL;
	}

	cached.locator = file->rel->rd_locator;
	cached.block = block;
	cached.group = place->group;
	cached.valid = true;
	return stand_in.data;
}
