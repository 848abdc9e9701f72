/*-------------------------------------------------------------------------
 *
 * zed_build.c
 *	  Collecting rows, and turning them into the columns of a group.
 *
 * IDENTIFICATION
 *	  src/backend/access/zedstore/group/zed_build.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/zedstore_group.h"
#include "miscadmin.h"
#include "utils/memutils.h"

/* Columns are taken from the rows in passes of about so many values. */
#define VALUES_PER_PASS		(512 * 1024)

/* Start with no block.  The memory will be the current context's. */
void
zed_init_rows(ZedRows *rows)
{
	initStringInfo(&rows->bytes);
	rows->max_rows = 16;
	rows->rows = palloc_array(struct ZedRow, rows->max_rows);
	rows->nrows = rows->nblocks = 0;
}

/* The reverse. */
void
zed_free_rows(ZedRows *rows)
{
	pfree(rows->bytes.data);
	pfree(rows->rows);
}

/* Go on to the next block. */
void
zed_add_block(ZedRows *rows)
{
	Assert(rows->nblocks < ZED_STRIPE_BLOCKS);
	rows->counts[rows->nblocks++] = 0;
}

/* Add a copy of a row to the last block, beyond its other rows.  They must fit a page. */
void
zed_add_row(ZedRows *rows, OffsetNumber offset, const char *row, Size length)
{
	if (rows->nrows == rows->max_rows)
	{
		rows->rows = repalloc_array(rows->rows, struct ZedRow, (Size) rows->max_rows * 2);
		rows->max_rows *= 2;
	}
	rows->rows[rows->nrows++] = (struct ZedRow)
	{
		rows->bytes.len, length, offset
	};
	rows->counts[rows->nblocks - 1]++;
	appendBinaryStringInfoNT(&rows->bytes, row, (int) length);
}

/* Add the rows of a data page, all live, as the last block's.  The page is locked or private. */
void
zed_add_page(ZedRows *rows, Page page, BlockNumber block)
{
	for (OffsetNumber offset = FirstOffsetNumber; offset <= PageGetMaxOffsetNumber(page); offset++)
	{
		PGAlignedBlock whole;
		ZItem		item;

		if (!zheap_get_item(page, block, offset, &item))
			continue;
		if (item.deleted || item.row == NULL)
			zheap_report_item(block, offset);
		if (unlikely(zrow_info(item.row) & ZROW_XMIN_IN_PAGE))
		{
			item.row = memcpy(whole.data, item.row, item.length);
			zrow_append_xmin(item.row, item.length, ZPageGetOpaque(page)->frozen_bound);
			item.length += sizeof(TransactionId);
		}
		zed_add_row(rows, offset, item.row, item.length);
	}
}

/* Make an image that is all zero, in a context of its own below the current one. */
ZedGroupImage *
zed_create_image(int ncolumns)
{
	MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "zedstore group", ALLOCSET_DEFAULT_SIZES);
	ZedGroupImage *image = MemoryContextAllocZero(context, offsetof(ZedGroupImage, chunks) + ncolumns * sizeof(ZedChunkImage));

	image->context = context;
	image->header.ncolumns = ncolumns;
	return image;
}

/* Encode a stored column, and keep only the result.  "attribute" is NULL for zedstore's own. */
static void
add_chunk(ZedGroupImage *image, int column, Form_pg_attribute attribute, const ZStoredValue *values, MemoryContext scratch)
{
	MemoryContext caller_context = MemoryContextSwitchTo(scratch);
	ZedChunkImage *chunk = &image->chunks[column];
	int			count = (int) image->header.nrows;

	CHECK_FOR_INTERRUPTS();
	if (attribute == NULL)
		zed_encode_chunk(chunk, column, sizeof(uint32), true, ZEDORDER_NONE, values, count);
	else
		zed_encode_chunk(chunk, column, attribute->attlen, attribute->attbyval,
						 zed_order_of_type(attribute->atttypid), values, count);

	MemoryContextSwitchTo(image->context);
	chunk->data = memcpy(palloc(chunk->chunk.size), chunk->data, chunk->chunk.size);
	chunk->bounds = memcpy(palloc(chunk->chunk.bounds_size), chunk->bounds, chunk->chunk.bounds_size);
	MemoryContextSwitchTo(caller_context);
	MemoryContextReset(scratch);
}

/* Encode the columns that are not the table's. */
static void
add_own_chunks(ZedGroupImage *image, const ZedRows *rows, ZStoredValue *values, MemoryContext scratch)
{
	uint32	   *numbers = palloc_array(uint32, rows->nrows);

	for (int column = 0; column < ZEDCOLUMN_FIRST; column++)
	{
		for (int block = 0, n = 0; block < rows->nblocks; block++)
		{
			for (int i = 1; i <= rows->counts[block]; i++, n++)
			{
				const char *row = rows->bytes.data + rows->rows[n].start;

				numbers[n] = column == ZEDCOLUMN_GAP ? rows->rows[n].offset - i :
					column == ZEDCOLUMN_XMIN ? zrow_xmin(row, rows->rows[n].length, InvalidTransactionId) :
					zrow_info(row) & ZROW_COLUMNS_MASK;
				values[n].bytes = (const char *) &numbers[n];
				values[n].size = sizeof(uint32);
				if (column == ZEDCOLUMN_GAP && numbers[n] != 0)
					image->header.flags |= ZEDGROUP_HAS_GAPS;
			}
		}
		add_chunk(image, column, NULL, values, scratch);
	}
	pfree(numbers);
}

/*
 * Make a group of at least one row.  It has no creator.  This may read the catalogs.
 * Free the result by deleting its context.
 */
ZedGroupImage *
zed_build_group(TupleDesc desc, const ZedRows *rows)
{
	MemoryContext scratch = AllocSetContextCreate(CurrentMemoryContext, "zedstore encoding", ALLOCSET_DEFAULT_SIZES);
	Size		nrows = rows->nrows;
	int			per_pass = (int) Max(Min(VALUES_PER_PASS / nrows, desc->natts), 1);
	ZStoredValue *values = palloc_array(ZStoredValue, nrows * per_pass);
	uint16	   *places = palloc_array(uint16, nrows);
	int			min_natts = desc->natts;
	int			max_natts = 0;
	ZedGroupImage *image;

	for (Size n = 0; n < nrows; n++)
	{
		int			natts = zrow_info(rows->bytes.data + rows->rows[n].start) & ZROW_COLUMNS_MASK;

		min_natts = Min(min_natts, natts);
		max_natts = Max(max_natts, natts);
	}
	if (max_natts > desc->natts)
		ereport(ERROR,
				errcode(ERRCODE_DATA_CORRUPTED),
				errmsg("a row has %d columns, but its table has %d", max_natts, desc->natts));

	image = zed_create_image(ZEDCOLUMN_FIRST + max_natts);
	image->header.nrows = nrows;
	image->header.nblocks = rows->nblocks;
	image->header.min_natts = min_natts;
	memcpy(image->counts, rows->counts, rows->nblocks * sizeof(uint16));
	add_own_chunks(image, rows, values, scratch);

	for (int first = 0; first < max_natts; first += per_pass)
	{
		int			count = Min(per_pass, max_natts - first);

		for (Size n = 0; n < nrows; n++)
			zrow_locate_values(rows->bytes.data + rows->rows[n].start, rows->rows[n].length, desc, first, count,
							   &places[n], values + n, nrows);
		for (int i = 0; i < count; i++)
			add_chunk(image, ZEDCOLUMN_FIRST + first + i, TupleDescAttr(desc, first + i), values + i * nrows, scratch);
	}

	pfree(values);
	pfree(places);
	MemoryContextDelete(scratch);
	return image;
}
