/*-------------------------------------------------------------------------
 *
 * zed_reader.c
 *	  Reading a group's header and columns from its pages.
 *
 * A reader holds nothing, so its group may be replaced and the pages reused at any
 * time.  Each page says whose it is, and the functions here return false or NULL at
 * one that is not the group's, as they do at damage.  The caller then asks
 * zed_reader_failed(), and if that returns, looks the block up again.
 *
 * No page of the table may be locked, but for an index's.
 *
 * IDENTIFICATION
 *	  src/backend/access/zedstore/group/zed_reader.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/zedstore_group.h"
#include "miscadmin.h"
#include "storage/buf_recall.h"
#include "utils/injection_point.h"
#include "utils/memutils.h"

/* Lookups in so many tables can take turns without starting afresh. */
#define SHARED_READERS		4

/* A shared reader that has grown beyond this does not outlast its transaction. */
#define LASTING_BYTES		(1024 * 1024)

/* The last used comes first. */
static ZedReader *shared_readers[SHARED_READERS];

/* Make a reader, in a context of its own below the current one.  Delete that to end it. */
ZedReader *
zed_create_reader(void)
{
	MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "zedstore reader", ALLOCSET_DEFAULT_SIZES);
	ZedReader  *reader = MemoryContextAllocZero(context, sizeof(ZedReader));

	reader->context = context;
	return reader;
}

static void
drop_large_readers(XactEvent event, void *arg)
{
	for (int i = 0; i < SHARED_READERS; i++)
	{
		if (shared_readers[i] != NULL && MemoryContextMemAllocated(shared_readers[i]->context, false) > LASTING_BYTES)
		{
			MemoryContextDelete(shared_readers[i]->context);
			shared_readers[i] = NULL;
		}
	}
}

/*
 * A reader that stays with the process, and may still have what it last decoded of
 * the table.  It and its values are the caller's until the next call.
 */
ZedReader *
zed_shared_reader(Relation rel)
{
	static bool registered = false;
	ZedReader  *reader;
	int			i = 0;

	while (i < SHARED_READERS - 1 && shared_readers[i] != NULL && !RelFileLocatorEquals(shared_readers[i]->locator, rel->rd_locator))
		i++;
	if ((reader = shared_readers[i]) == NULL)
	{
		if (!registered)
			RegisterXactCallback(drop_large_readers, NULL);
		registered = true;
		reader = zed_create_reader();
		MemoryContextSetParent(reader->context, TopMemoryContext);
	}
	for (; i > 0; i--)
		shared_readers[i] = shared_readers[i - 1];
	return shared_readers[0] = reader;
}

/* Copy from a pinned page if it is that page of that group's column, and release it. */
bool
zed_copy_from_page(Buffer buffer, uint32 group, int column, uint32 index, uint32 offset, uint32 size, char *to)
{
	Page		page = BufferGetPage(buffer);
	const ZedPageOpaque *opaque = ZedPageGetOpaque(page);
	bool		valid;

	LockBuffer(buffer, BUFFER_LOCK_SHARE);
	valid = opaque->trailer.kind == ZEDPAGE_GROUP &&
		opaque->group == group && opaque->column == column && opaque->index == index;
	if (unlikely(valid && !ZedFormatIsKnown(opaque->trailer.version)))
		zed_report_version(buffer);
	if (valid)
		memmove(to, PageGetContents(page) + offset, size);
	UnlockReleaseBuffer(buffer);
	return valid;
}

/* Copy bytes that run over the pages from "first" on. */
static bool
read_pages(ZedReader *reader, int column, BlockNumber first, uint32 offset, uint32 size, char *to)
{
	while (size > 0)
	{
		uint32		index = offset / ZED_PAGE_BYTES;
		uint32		part = Min(size, ZED_PAGE_BYTES - offset % ZED_PAGE_BYTES);
		BlockNumber page = first + index;

		if (page < first || !BlockNumberIsValid(page) ||
			!zed_copy_from_page(reader->strategy == NULL ? RecallOrReadBuffer(reader->rel, page) :
								ReadBufferExtended(reader->rel, MAIN_FORKNUM, page, RBM_NORMAL, reader->strategy),
								reader->group.ref.id, column, index, offset % ZED_PAGE_BYTES, part, to))
			return false;
		offset += part;
		size -= part;
		to += part;
	}
	return true;
}

/* Copy some of the open group's header. */
bool
zed_read_header(ZedReader *reader, uint32 offset, uint32 size, void *to)
{
	return (uint64) offset + size <= reader->group.ref.npages * ZED_PAGE_BYTES &&
		read_pages(reader, ZEDCOLUMN_HEADER, reader->group.ref.page, offset, size, to);
}

/* Read and check what comes before the ZedChunks. */
static bool
read_start(ZedReader *reader)
{
	ZedGroupHeader *header = &reader->header;
	char		bytes[sizeof(ZedGroupHeader) + sizeof(reader->inserts) + ZED_STRIPE_BLOCKS * sizeof(uint16)];
	const char *counts;
	bool		valid = true;

	if (!zed_read_header(reader, 0, sizeof(ZedGroupHeader), header) ||
		header->nblocks != reader->group.ref.count || header->ninserts > ZHEAP_MAX_ROWS ||
		header->ncolumns > ZEDCOLUMN_HEADER || header->min_natts + ZEDCOLUMN_FIRST > header->ncolumns ||
		!zed_read_header(reader, 0, zed_chunks_offset(header), bytes) ||
		header->crc != zed_crc(bytes + sizeof(uint32), zed_chunks_offset(header) - sizeof(uint32), ZEDCOLUMN_HEADER, 0))
		return false;

	memcpy(reader->inserts, bytes + sizeof(ZedGroupHeader), header->ninserts * sizeof(ZedInsert));
	counts = bytes + sizeof(ZedGroupHeader) + header->ninserts * sizeof(ZedInsert);
	for (int block = 0; block < header->nblocks; block++)
	{
		uint16		count;

		memcpy(&count, counts + block * sizeof(count), sizeof(count));
		valid &= count <= ZHEAP_MAX_ROWS;
		reader->starts[block + 1] = reader->starts[block] + count;
	}
	return valid && header->nrows > 0 && reader->starts[header->nblocks] == header->nrows;
}

static void
make_room(ZedReader *reader, int ncolumns)
{
	ZedDecoder **arrays = MemoryContextAllocZero(reader->context, sizeof(ZedDecoder *) * ncolumns * 2);

	if (reader->open != NULL)
	{
		memcpy(arrays + ncolumns, reader->decoders, reader->max_columns * sizeof(ZedDecoder *));
		pfree(reader->open);
	}
	reader->open = arrays;
	reader->decoders = arrays + ncolumns;
	reader->max_columns = ncolumns;
}

/* Turn to a group of a table, unless the reader has that open. */
bool
zed_open_group(ZedReader *reader, Relation rel, const ZedGroup *group)
{
	bool		same = reader->group.ref.id == group->ref.id && reader->group.incarnation == group->incarnation &&
		RelFileLocatorEquals(reader->locator, rel->rd_locator) && reader->is_open;

	Assert(group->ref.id != 0);
	reader->rel = rel;
	reader->group = *group;
	if (same)
		return true;

	reader->locator = rel->rd_locator;
	reader->is_open = reader->committed = false;
	reader->failed_column = ZEDCOLUMN_HEADER;
	reader->failed_page = group->ref.page;
	if (reader->open != NULL)
		memset(reader->open, 0, reader->max_columns * sizeof(ZedDecoder *));

	if (!read_start(reader))
		return false;
	if (reader->max_columns < reader->header.ncolumns)
		make_room(reader, reader->header.ncolumns);
	return reader->is_open = true;
}

/* Read what the open group's header says of one of its stored columns. */
bool
zed_read_chunk(ZedReader *reader, int column, ZedChunk *chunk)
{
	Assert(column < reader->header.ncolumns);
	reader->failed_column = column;
	reader->failed_page = reader->group.ref.page;
	return zed_read_header(reader, zed_chunks_offset(&reader->header) + column * sizeof(ZedChunk), sizeof(ZedChunk), chunk) &&
		chunk->crc == zed_crc((char *) chunk + sizeof(uint32), sizeof(ZedChunk) - sizeof(uint32), column, 0) &&
		chunk->size > 0 && chunk->size <= ZED_MAX_CHUNK_SIZE && chunk->bounds_size <= ZED_MAX_BOUNDS_SIZE;
}

/* Copy some of a chunk's bytes, unchecked. */
bool
zed_read_data(ZedReader *reader, int column, const ZedChunk *chunk, uint32 offset, uint32 size, char *to)
{
	reader->failed_column = column;
	reader->failed_page = chunk->page;
	if (chunk->page == 0)
		return chunk->offset + offset >= offset && zed_read_header(reader, chunk->offset + offset, size, to);
	return read_pages(reader, column, chunk->page, offset, size, to);
}

/* Copy and check a chunk's bounds, which take at most ZED_MAX_BOUNDS_SIZE. */
bool
zed_read_bounds(ZedReader *reader, int column, const ZedChunk *chunk, char *to)
{
	return zed_read_header(reader, chunk->bounds_offset, chunk->bounds_size, to) &&
		chunk->bounds_crc == zed_crc(to, chunk->bounds_size, column, 0);
}

/* The decoders' ZedChunkSource. */
static bool
supply_decoder(ZedDecoder *decoder, uint32 offset, uint32 size, char *to)
{
	return zed_read_data(decoder->arg, decoder->column, &decoder->chunk, offset, size, to);
}

/* Return the decoder for a stored column that the open group has. */
ZedDecoder *
zed_open_column(ZedReader *reader, int column)
{
	ZedChunk	chunk;

	if (reader->open[column] != NULL)
		return reader->open[column];
	if (reader->decoders[column] == NULL)
	{
		MemoryContext caller_context = MemoryContextSwitchTo(reader->context);
		ZedDecoder *decoder = palloc_object(ZedDecoder);

		zed_decoder_init(decoder, supply_decoder, reader);
		decoder->scattered = reader->scattered;
		reader->decoders[column] = decoder;
		MemoryContextSwitchTo(caller_context);
	}
	if (!zed_read_chunk(reader, column, &chunk) || (column < ZEDCOLUMN_FIRST && !chunk.byval) ||
		!zed_decoder_open(reader->decoders[column], &chunk, column, reader->header.nrows))
		return NULL;
	return reader->open[column] = reader->decoders[column];
}

/*
 * A lookup waits for memory twice in each column: for where its vector is, and for that.
 * Call this for all of them first, so that the waits overlap.  Fails as the reader does.
 */
bool
zed_prefetch_value(ZedReader *reader, int column, uint32 row)
{
	const ZedDecoder *decoder = zed_open_column(reader, column);
	uint32		guess;

	if (decoder == NULL)
		return false;
	if (row - decoder->first < decoder->count || decoder->chunk.page == 0 || RelationUsesLocalBuffers(reader->rel))
		return true;
	if ((guess = zed_known_place(decoder, row)) == 0)
	{
		guess = (uint32) ((uint64) decoder->chunk.size * row / decoder->nrows);
		PrefetchGuessedPage(&reader->locator, decoder->chunk.page, SizeOfPageHeaderData + (row >> decoder->chunk.shift) * sizeof(uint32) % ZED_PAGE_BYTES);
	}
	PrefetchGuessedPage(&reader->locator, decoder->chunk.page + guess / ZED_PAGE_BYTES, SizeOfPageHeaderData + guess % ZED_PAGE_BYTES);
	return true;
}

/* Read a row's value in a stored column before ZEDCOLUMN_FIRST. */
bool
zed_read_number(ZedReader *reader, int column, uint32 row, uint32 *number)
{
	Datum		value;
	bool		isnull;

	if (!zed_read_value(reader, column, row, &value, &isnull))
		return false;
	*number = DatumGetUInt32(value);
	return true;
}

/* Find the offset of a row in its block, which is counted within the group. */
bool
zed_read_offset(ZedReader *reader, int block, uint32 row, OffsetNumber *offset)
{
	uint32		gap = 0;

	if ((reader->header.flags & ZEDGROUP_HAS_GAPS) && !zed_read_number(reader, ZEDCOLUMN_GAP, row, &gap))
		return false;
	*offset = row - reader->starts[block] + FirstOffsetNumber + gap;
	return gap <= ZHEAP_MAX_ROWS && *offset <= ZHEAP_MAX_ROWS;
}

/* The reverse.  *row is -1 if the block has none at that offset. */
bool
zed_find_row(ZedReader *reader, int block, OffsetNumber offset, int64 *row)
{
	int64		low = reader->starts[block];
	int64		high = Min(reader->starts[block + 1], low + offset) - 1;

	/* Without gaps the first guess is right. */
	for (*row = high; low <= high; *row = (low + high) / 2)
	{
		OffsetNumber found;

		if (!zed_read_offset(reader, block, *row, &found))
			return false;
		if (found == offset)
			return true;
		if (found < offset)
			low = *row + 1;
		else
			high = *row - 1;
	}
	*row = -1;
	return true;
}

/* Find the offset of a block's last row, which is invalid if it has none. */
bool
zed_last_offset(ZedReader *reader, int block, OffsetNumber *offset)
{
	*offset = InvalidOffsetNumber;
	return reader->starts[block] == reader->starts[block + 1] || zed_read_offset(reader, block, reader->starts[block + 1] - 1, offset);
}

/*
 * Does a snapshot see the open group's rows, in the blocks that had no row page when
 * the group was looked up?  False means only that it takes a stand-in to tell.
 */
bool
zed_group_is_visible(ZedReader *reader, const ZedFile *file, Snapshot snapshot)
{
	/*
	 * Race: the horizon or replay may have passed the snapshot before the
	 * lookup.
	 */
	if (IsMVCCSnapshot(snapshot))
		(void) UndoCheckRelation(reader->rel);
	if (reader->group.ref.state != ZEDGROUP_LOADED)
		return reader->group.ref.state == ZEDGROUP_SETTLED;
	if (!zheap_snapshot_sees_insert(reader->header.creator, reader->header.cid, snapshot))
		return false;
	if (reader->committed || FullTransactionIdEquals(reader->header.creator, GetTopFullTransactionIdIfAny()))
		return true;

	/*
	 * Race: once its rollback is over, a creator that has aborted passes for
	 * committed.
	 */
	switch (zed_group_state(file, &reader->group))
	{
		case ZEDGROUP_SETTLED:
		case ZEDGROUP_LOADED:
			return reader->committed = true;
		default:
			return false;
	}
}

/* Say what the reader has failed to read, in a palloc'd and translated phrase. */
char *
zed_describe_failure(const ZedReader *reader)
{
	TupleDesc	desc = RelationGetDescr(reader->rel);
	int			column = reader->failed_column - ZEDCOLUMN_FIRST;
	BlockNumber page = reader->failed_page != 0 ? reader->failed_page : reader->group.ref.page;
	BlockNumber first = ZedGroupStart(&reader->group);
	BlockNumber last = first + reader->group.ref.count - 1;

	if (column >= 0 && column < desc->natts)
		return psprintf(_("chunk of column \"%s\" for blocks %u to %u, at page %u"),
						NameStr(TupleDescAttr(desc, column)->attname), first, last, page);
	return psprintf(_("header of the group for blocks %u to %u, at page %u"), first, last, page);
}

/* Raise an error about that. */
void
zed_report_failure(const ZedReader *reader)
{
	ereport(ERROR,
			errcode(ERRCODE_DATA_CORRUPTED),
			errmsg("zedstore table \"%s\" has a damaged %s",
				   RelationGetRelationName(reader->rel), zed_describe_failure(reader)));
}

/* A function here has failed.  Raise an error, unless its group has been replaced. */
void
zed_reader_failed(ZedReader *reader, const ZedFile *file)
{
	reader->is_open = false;
	if (zed_group_state(file, &reader->group) != 0)
		zed_report_failure(reader);
	CHECK_FOR_INTERRUPTS();
	INJECTION_POINT("zedstore-group-gone", NULL);
}
