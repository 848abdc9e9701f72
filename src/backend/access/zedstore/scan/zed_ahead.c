/*-------------------------------------------------------------------------
 *
 * zed_ahead.c
 *	  Reading a scan's chunks through a read stream.
 *
 * A plan lists the chunks that the next groups will need, so that one request can
 * cover a column's chunks in several groups.  It is only a guess: the scan passes over
 * what it turns out not to need, and reads by itself what the plan lacks.
 *
 * IDENTIFICATION
 *	  src/backend/access/zedstore/scan/zed_ahead.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/zedstore_scan.h"
#include "miscadmin.h"
#include "storage/read_stream.h"

/* A plan covers so many stripes. */
#define PLANNED_STRIPES		32

/* Consecutive pages that the stream is to read. */
typedef struct ZedPlanned
{
	BlockNumber block;			/* the first of their group */
	uint32		group;
	int			column;
	ZedExtent	pages;
} ZedPlanned;

struct ZedAhead
{
	Relation	rel;
	BufferAccessStrategy strategy;	/* once the scan has turned out large */
	ReadStream *stream;			/* NULL until something planned is needed */

	BlockNumber first;			/* the blocks that the plan covers */
	BlockNumber end;
	ZedPlanned *plan;
	int			count;
	int			capacity;
	int			next;			/* what the stream returns next */
	int			requested;		/* and what it asks for next */
	uint32		requested_pages;

	char	   *data;			/* the chunks of the last group that was
								 * loaded */
	Size		data_size;
};

/* Make one without a plan, in the current context.  Reset it before that goes. */
ZedAhead *
zed_create_ahead(Relation rel)
{
	ZedAhead   *ahead = palloc0_object(ZedAhead);

	ahead->rel = rel;
	ahead->data = palloc(0);
	ahead->capacity = 16;
	ahead->plan = palloc_array(ZedPlanned, ahead->capacity);
	return ahead;
}

/* Drop the plan, and all pins.  Chunks that have been loaded stay. */
void
zed_reset_ahead(ZedAhead *ahead)
{
	if (ahead->stream != NULL)
		read_stream_end(ahead->stream);
	ahead->stream = NULL;
	ahead->first = ahead->end = 0;
	ahead->count = ahead->next = 0;
}

static void
add_to_plan(ZedAhead *ahead, const ZedGroup *group, int column, BlockNumber first, uint32 count)
{
	if (ahead->count == ahead->capacity)
	{
		ahead->plan = repalloc_array(ahead->plan, ZedPlanned, (Size) ahead->capacity * 2);
		ahead->capacity *= 2;
	}
	ahead->plan[ahead->count++] = (ZedPlanned)
	{
		ZedGroupStart(group), group->ref.id, column,
		{
			first, count
		}
	};
}

/* The read stream's callback. */
static BlockNumber
next_page(ReadStream *stream, void *arg, void *per_buffer_data)
{
	ZedAhead   *ahead = arg;

	if (ahead->requested < ahead->count && ahead->requested_pages == ahead->plan[ahead->requested].pages.count)
	{
		ahead->requested++;
		ahead->requested_pages = 0;
	}
	return ahead->requested < ahead->count ? ahead->plan[ahead->requested].pages.first + ahead->requested_pages++ : InvalidBlockNumber;
}

/* Return the next page of the plan, pinned.  If there is no stream yet, it is the first of an entry. */
static Buffer
next_buffer(ZedAhead *ahead, BufferAccessStrategy strategy)
{
	if (ahead->stream == NULL)
	{
		MemoryContext caller_context = MemoryContextSwitchTo(GetMemoryChunkContext(ahead));

		ahead->requested = ahead->next;
		ahead->requested_pages = 0;
		ahead->stream = read_stream_begin_relation(READ_STREAM_FULL | READ_STREAM_USE_BATCHING, strategy,
												   ahead->rel, MAIN_FORKNUM, next_page, ahead, 0);
		MemoryContextSwitchTo(caller_context);
	}
	return read_stream_next_buffer(ahead->stream, NULL);
}

/* Put in "columns" the stored ones of the open group that a slot needs, and return how many. */
static int
list_columns(const ZedReader *reader, const ZedWanted *wanted, int *columns)
{
	int			count = 0;
	bool		late = false;

	for (int i = 0; i < wanted->count && ZEDCOLUMN_FIRST + wanted->columns[i].number < reader->header.ncolumns; i++)
	{
		if (!wanted->columns[i].rare)
			columns[count++] = ZEDCOLUMN_FIRST + wanted->columns[i].number;
		late |= wanted->columns[i].number >= reader->header.min_natts;
	}
	if (late)
		columns[count++] = ZEDCOLUMN_NATTS;
	if (wanted->xmin)
		columns[count++] = ZEDCOLUMN_XMIN;
	if (reader->header.flags & ZEDGROUP_HAS_GAPS)
		columns[count++] = ZEDCOLUMN_GAP;
	return count;
}

/* Add a group's chunks to the plan, and return their pages.  Damage is left for the scan to find. */
static uint64
plan_group(ZedAhead *ahead, const ZedGroup *group, const ZedWanted *wanted)
{
	ZedReader  *reader = zed_shared_reader(ahead->rel);
	bool		excluded[ZED_MAX_ZONES];
	int			columns[ZEDCOLUMN_HEADER];
	uint64		npages = 0;
	bool		all;
	int			count;

	if (!zed_open_group(reader, ahead->rel, group) || !zed_exclude_zones(wanted->keys, reader, excluded, &all) || all)
		return 0;
	count = list_columns(reader, wanted, columns);
	for (int i = 0; i < count; i++)
	{
		ZedChunk	chunk;

		if (!zed_read_chunk(reader, columns[i], &chunk) || chunk.page == 0)
			continue;
		add_to_plan(ahead, group, columns[i], chunk.page, ZedPagesFor(chunk.size));
		npages += ZedPagesFor(chunk.size);
	}
	return npages;
}

/* The scan will go through the blocks from "first" to just before "end".  Plan, unless that has been done. */
void
zed_plan_ahead(ZedAhead *ahead, const ZedFile *file, const ZedWanted *wanted, BlockNumber first, BlockNumber end)
{
	ZedGroup	groups[PLANNED_STRIPES * ZED_STRIPE_GROUPS];
	uint32		nstripes = ZedStripesFor(end) - ZedStripeOf(first);
	uint32		planned = Min(nstripes, PLANNED_STRIPES);
	int			ngroups = 0;
	uint64		npages = 0;
	ZedStripeCopy copy;

	if (first >= ahead->first && first < ahead->end)
		return;
	zed_reset_ahead(ahead);

	for (uint32 i = 0; i < planned; i++)
	{
		zed_copy_stripe(file, ZedStripeOf(first) + i, &copy);
		for (int n = 0; n < copy.entry.ngroups; n++)
		{
			ZedGroup	group = zed_nth_group(&copy, n);

			if (group.ref.state == ZEDGROUP_DEAD || ZedGroupStart(&group) + group.ref.count <= first || ZedGroupStart(&group) >= end)
				continue;
			groups[ngroups++] = group;
			add_to_plan(ahead, &group, ZEDCOLUMN_HEADER, group.ref.page, 1);
		}
	}

	/* The headers come first, and stay in the cache for what follows. */
	for (int i = 0; i < ngroups && ngroups > 1; i++)
		ReleaseBuffer(next_buffer(ahead, NULL));
	zed_reset_ahead(ahead);

	for (int i = 0; i < ngroups; i++)
		npages += plan_group(ahead, &groups[i], wanted);
	ahead->first = first;
	ahead->end = ZedStripeStart(ZedStripeOf(first) + planned);

	/*
	 * As on heap, a scan of more than a quarter of the cache goes through a
	 * ring.
	 */
	if (ahead->strategy == NULL && !RelationUsesLocalBuffers(ahead->rel) && npages * nstripes > (uint64) NBuffers / 4 * planned)
	{
		MemoryContext caller_context = MemoryContextSwitchTo(GetMemoryChunkContext(ahead));

		ahead->strategy = GetAccessStrategy(BAS_BULKREAD);
		MemoryContextSwitchTo(caller_context);
	}
}

/* Pass over what was planned for earlier groups.  Is this chunk then the next? */
static bool
is_planned(ZedAhead *ahead, const ZedGroup *group, int column)
{
	for (; ahead->next < ahead->count && ahead->plan[ahead->next].block < ZedGroupStart(group); ahead->next++)
	{
		if (ahead->stream != NULL)
			read_stream_end(ahead->stream);
		ahead->stream = NULL;
	}
	return ahead->next < ahead->count && ahead->plan[ahead->next].group == group->ref.id && ahead->plan[ahead->next].column == column;
}

static bool
load_chunk(ZedAhead *ahead, ZedReader *reader, const ZedDecoder *decoder, char *to)
{
	uint32		size = decoder->chunk.size;
	bool		valid = true;

	CHECK_FOR_INTERRUPTS();
	if (!is_planned(ahead, &reader->group, decoder->column))
		return zed_read_data(reader, decoder->column, &decoder->chunk, 0, size, to);

	for (uint32 index = 0; index < ahead->plan[ahead->next].pages.count; index++)
		valid &= zed_copy_from_page(next_buffer(ahead, ahead->strategy), reader->group.ref.id, decoder->column, index, 0,
									Min(size - index * ZED_PAGE_BYTES, ZED_PAGE_BYTES), to + index * ZED_PAGE_BYTES);
	ahead->next++;
	reader->failed_column = decoder->column;
	reader->failed_page = decoder->chunk.page;
	return valid;
}

/*
 * Copy the open group's chunks that a slot needs, in place of the last group's.  Its
 * decoders then read no page.  Fails as the reader does.
 */
bool
zed_load_chunks(ZedAhead *ahead, ZedReader *reader, const ZedWanted *wanted)
{
	int			columns[ZEDCOLUMN_HEADER];
	int			count = list_columns(reader, wanted, columns);
	Size		size = 0;
	bool		loaded = true;

	for (int i = 0; i < count; i++)
	{
		const ZedDecoder *decoder = zed_open_column(reader, columns[i]);

		if (decoder == NULL)
			return false;
		size += decoder->chunk.size;
		loaded &= decoder->data != NULL;
	}
	if (loaded)
		return true;

	for (int column = 0; column < reader->header.ncolumns; column++)
	{
		if (reader->open[column] != NULL)
			reader->open[column]->data = NULL;
	}
	if (ahead->data_size < size + ZED_INPUT_PADDING)
	{
		ahead->data = repalloc(ahead->data, size + size / 8 + ZED_INPUT_PADDING);
		ahead->data_size = size + size / 8 + ZED_INPUT_PADDING;
	}
	memset(ahead->data + size, 0, ZED_INPUT_PADDING);

	size = 0;
	for (int i = 0; i < count; i++)
	{
		ZedDecoder *decoder = zed_open_column(reader, columns[i]);

		if (decoder == NULL || !load_chunk(ahead, reader, decoder, ahead->data + size))
			return false;
		decoder->data = ahead->data + size;
		size += decoder->chunk.size;
	}
	return true;
}
