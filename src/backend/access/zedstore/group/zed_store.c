/*-------------------------------------------------------------------------
 *
 * zed_store.c
 *	  Giving a group pages, writing it, and putting it in the place of others.
 *
 * The caller holds the space lock, so no group is replaced meanwhile.  Whoever takes or
 * frees pages here has called zed_begin_steps().
 *
 * IDENTIFICATION
 *	  src/backend/access/zedstore/group/zed_store.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xloginsert.h"
#include "access/zedstore_group.h"
#include "miscadmin.h"
#include "utils/injection_point.h"

/* A chunk up to this size is kept in the header. */
#define SMALL_CHUNK			(ZED_PAGE_BYTES / 2)

/*
 * Without zedstore_rel_extension_factor, reserves grow to GOOD_READ pages while they
 * are at most a quarter of the table, and then to a sixteenth of it.
 */
#define GOOD_READ			32
#define EARLY_FRACTION		4
#define LATE_FRACTION		16

static ZedLayout *
create_layout(int ncolumns)
{
	ZedLayout  *layout = palloc0(offsetof(ZedLayout, extents) + (ncolumns + 1) * sizeof(ZedExtent));

	layout->count = ncolumns + 1;
	return layout;
}

/* For how many groups of "total" pages should a column take room, if it needs "count"? */
static uint32
groups_per_batch(const ZedMeta *meta, const ZedGroupImage *image, uint32 total, uint32 count, bool is_header)
{
	uint32		ngroups = (meta->used - meta->row_pages) / total;
	uint32		early = 1 + ngroups / EARLY_FRACTION;

	if (image->header.nblocks < ZED_STRIPE_BLOCKS / 2)
		return 1;

	/* Every scan reads the headers, and they are a small part of a group. */
	if (is_header)
		early = Max(early, total / count / EARLY_FRACTION / 2);
	return Max(Min(early, (GOOD_READ + count - 1) / count), ngroups / LATE_FRACTION);
}

/*
 * Take pages for a group.  Reserves are made for no more than "ngroups" like it,
 * unless that is 0.  The result is palloc'd.
 */
ZedLayout *
zed_take_layout(ZedFile *file, const ZedGroupImage *image, uint32 ngroups)
{
	const StdRdOptions *options = (const StdRdOptions *) file->rel->rd_options;
	int			ncolumns = image->header.ncolumns;
	ZedLayout  *layout = create_layout(ncolumns);
	Size		header_size = zed_chunks_offset(&image->header) + ncolumns * sizeof(ZedChunk);
	ZedMeta		meta = zed_get_meta(file);
	uint32		total = 0;

	for (int column = 0; column < ncolumns; column++)
	{
		const ZedChunk *chunk = &image->chunks[column].chunk;

		header_size += chunk->bounds_size + (chunk->size <= SMALL_CHUNK ? chunk->size : 0);
		total += layout->extents[column].count = chunk->size <= SMALL_CHUNK ? 0 : ZedPagesFor(chunk->size);
	}
	total += layout->extents[ncolumns].count = ZedPagesFor(header_size);

	for (int column = 0; column <= ncolumns; column++)
	{
		ZedExtent  *extent = &layout->extents[column];
		uint64		batch;

		if (extent->count == 0)
			continue;
		batch = options != NULL && options->zedstore_rel_extension_factor > 0 ? options->zedstore_rel_extension_factor :
			(uint64) extent->count * groups_per_batch(&meta, image, total, extent->count, column == ncolumns);
		if (ngroups > 0)
			batch = Min(batch, (uint64) extent->count * ngroups);
		extent->first = zed_take_column_pages(file, column == ncolumns ? ZEDCOLUMN_HEADER : column,
											  extent->count, (uint32) Min(batch, ZED_SPAN_PAGES));
	}
	return layout;
}

/* Return the pages of a group, palloc'd.  NULL if it has been replaced, as it can be without the space lock. */
ZedLayout *
zed_read_layout(ZedReader *reader, const ZedFile *file, const ZedGroup *group)
{
	bool		valid = zed_open_group(reader, file->rel, group);
	ZedLayout  *layout = valid ? create_layout(reader->header.ncolumns) : NULL;

	for (int column = 0; valid && column < reader->header.ncolumns; column++)
	{
		ZedChunk	chunk;

		valid = zed_read_chunk(reader, column, &chunk);
		if (valid && chunk.page != 0)
		{
			layout->extents[column].first = chunk.page;
			layout->extents[column].count = ZedPagesFor(chunk.size);
		}
	}
	if (!valid)
	{
		zed_reader_failed(reader, file);
		return NULL;
	}
	layout->extents[layout->count - 1].first = group->ref.page;
	layout->extents[layout->count - 1].count = group->ref.npages;
	return layout;
}

/* The page after a group's highest. */
BlockNumber
zed_layout_end(const ZedLayout *layout)
{
	BlockNumber end = 0;

	for (int i = 0; i < layout->count; i++)
		end = Max(end, layout->extents[i].first + layout->extents[i].count);
	return end;
}

/* Free the pages of a group that the directory does not name, and the layout. */
void
zed_free_layout(ZedFile *file, ZedLayout *layout)
{
	for (int i = 0; i < layout->count; i++)
		zed_free_pages(file, layout->extents[i].first, layout->extents[i].count);
	pfree(layout);
}

/* Fill the pages from "first" on.  Nothing names them yet. */
static void
write_pages(const ZedFile *file, uint32 id, int column, BlockNumber first, const char *bytes, Size size)
{
	uint32		npages = ZedPagesFor(size);

	for (uint32 index = 0; index < npages; index++)
	{
		Buffer		buffer = ReadBufferExtended(file->rel, MAIN_FORKNUM, first + index, RBM_ZERO_AND_LOCK, file->strategy);
		Page		page = BufferGetPage(buffer);
		Size		part = Min(size - index * ZED_PAGE_BYTES, ZED_PAGE_BYTES);

		START_CRIT_SECTION();
		zed_init_page(page, ZEDPAGE_GROUP);
		memcpy(PageGetContents(page), bytes + index * ZED_PAGE_BYTES, part);
		((PageHeader) page)->pd_lower = SizeOfPageHeaderData + part;
		ZedPageGetOpaque(page)->group = id;
		ZedPageGetOpaque(page)->column = column;
		ZedPageGetOpaque(page)->index = index;
		MarkBufferDirty(buffer);
		if (RelationNeedsWAL(file->rel))
			log_newpage_buffer(buffer, true);
		END_CRIT_SECTION();

		UnlockReleaseBuffer(buffer);
		CHECK_FOR_INTERRUPTS();
	}
}

/*
 * Write a group to the pages of its layout, and return its entry for the directory.
 * "first" is its first block, counted within the stripe.
 */
ZedGroupRef
zed_write_group(ZedFile *file, ZedGroupImage *image, const ZedLayout *layout, uint32 id, int first)
{
	ZedGroupHeader *header = &image->header;
	ZedExtent	own = layout->extents[header->ncolumns];
	ZedGroupRef ref = {id, own.first, own.count, first, header->nblocks, header->ninserts > 0 ? ZEDGROUP_LOADED : ZEDGROUP_SETTLED};
	StringInfoData out;

	zed_extend_file(file, zed_get_meta(file).npages);

	initStringInfo(&out);
	appendBinaryStringInfo(&out, header, sizeof(ZedGroupHeader));
	appendBinaryStringInfo(&out, image->inserts, (int) (header->ninserts * sizeof(ZedInsert)));
	appendBinaryStringInfo(&out, image->counts, (int) (header->nblocks * sizeof(uint16)));
	((ZedGroupHeader *) out.data)->crc = zed_crc(out.data + sizeof(uint32), out.len - sizeof(uint32), ZEDCOLUMN_HEADER, 0);
	appendStringInfoSpaces(&out, (int) (header->ncolumns * sizeof(ZedChunk)));

	for (int column = 0; column < header->ncolumns; column++)
	{
		ZedChunk   *chunk = &image->chunks[column].chunk;

		chunk->bounds_offset = out.len;
		chunk->bounds_crc = zed_crc(image->chunks[column].bounds, chunk->bounds_size, column, 0);
		appendBinaryStringInfo(&out, image->chunks[column].bounds, (int) chunk->bounds_size);
	}
	for (int column = 0; column < header->ncolumns; column++)
	{
		ZedChunk   *chunk = &image->chunks[column].chunk;

		chunk->page = layout->extents[column].first;
		chunk->offset = chunk->page == 0 ? out.len : 0;
		if (chunk->page == 0)
			appendBinaryStringInfo(&out, image->chunks[column].data, (int) chunk->size);
		else
			write_pages(file, id, column, chunk->page, image->chunks[column].data, chunk->size);
		chunk->crc = zed_crc((char *) chunk + sizeof(uint32), sizeof(ZedChunk) - sizeof(uint32), column, 0);
		memcpy(out.data + zed_chunks_offset(header) + column * sizeof(ZedChunk), chunk, sizeof(ZedChunk));
	}

	Assert(ZedPagesFor(out.len) == own.count);
	write_pages(file, id, ZEDCOLUMN_HEADER, own.first, out.data, out.len);
	pfree(out.data);
	INJECTION_POINT("zedstore-group-written", NULL);
	return ref;
}

/* Read a settled group without decoding it.  Free the result by deleting its context. */
ZedGroupImage *
zed_read_image(ZedReader *reader, const ZedFile *file, const ZedGroup *group)
{
	bool		valid = zed_open_group(reader, file->rel, group);
	ZedGroupImage *image = zed_create_image(valid ? reader->header.ncolumns : 0);

	Assert(group->ref.state == ZEDGROUP_SETTLED);
	for (int column = 0; valid && column < reader->header.ncolumns; column++)
	{
		ZedChunkImage *chunk = &image->chunks[column];

		if (!(valid = zed_read_chunk(reader, column, &chunk->chunk)))
			break;
		chunk->bounds = MemoryContextAlloc(image->context, chunk->chunk.bounds_size);
		chunk->data = MemoryContextAlloc(image->context, chunk->chunk.size);
		valid = zed_read_bounds(reader, column, &chunk->chunk, chunk->bounds) &&
			zed_read_data(reader, column, &chunk->chunk, 0, chunk->chunk.size, chunk->data);
	}
	if (!valid)
	{
		zed_reader_failed(reader, file);
		elog(ERROR, "zedstore group was replaced under the space lock");
	}

	image->header = reader->header;
	image->header.ninserts = 0;
	for (int block = 0; block < reader->header.nblocks; block++)
		image->counts[block] = reader->starts[block + 1] - reader->starts[block];
	return image;
}

/*
 * Take the groups that begin among some blocks of a stripe out of the directory, put
 * another in unless "ref" is NULL, and free their pages.  "copy" is current.
 */
void
zed_swap_groups(ZedFile *file, const ZedStripeCopy *copy, int first, int count, const ZedGroupRef *ref)
{
	ZedLayout  *layouts[ZED_STRIPE_GROUPS];
	int			nlayouts = 0;
	ZedStripe	entry;
	ZedWrite	write;

	for (int i = 0; i < copy->entry.ngroups; i++)
	{
		ZedGroup	old = zed_nth_group(copy, i);

		if (old.ref.first >= first && old.ref.first < first + count)
			layouts[nlayouts++] = zed_read_layout(zed_shared_reader(file->rel), file, &old);
	}

	zed_begin_write(&write, file);
	zed_get_stripe(&write, copy->number, &entry);
	zed_replace_groups(&entry, first, count, ref);
	zed_put_stripe(&write, copy->number, &entry);
	write.xlrec.block = ZedStripeStart(copy->number) + first;
	write.xlrec.count = count;
	zed_finish_write(&write, XLOG_ZEDSTORE_GROUP);
	INJECTION_POINT("zedstore-group-replaced", NULL);

	while (nlayouts > 0)
		zed_free_layout(file, layouts[--nlayouts]);
}
