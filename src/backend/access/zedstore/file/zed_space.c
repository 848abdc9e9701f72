/*-------------------------------------------------------------------------
 *
 * zed_space.c
 *	  Taking and freeing pages, and each column's reserve.
 *
 * Unless they say otherwise, these need the space lock, and no page locked.  Work
 * that takes or frees pages in several records stands between zed_begin_steps()
 * and zed_end_steps().  It takes a page before it names it, and frees one after
 * that has ended, so a failure in between can only leak.
 *
 * IDENTIFICATION
 *	  src/backend/access/zedstore/file/zed_space.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xlog.h"
#include "access/zedstore_file.h"
#include "common/pg_prng.h"
#include "miscadmin.h"
#include "storage/lmgr.h"

/* zed_open_file() for a writer, which gives the file a metapage.  Needs no lock. */
void
zed_create_file(ZedFile *file, Relation rel)
{
	const bits8 first_page = 1;
	ZedWrite	write;

	if (zed_open_file(file, rel) && zed_get_meta(file).npages > 0)
		return;

	zed_lock_space(file);
	zed_extend_file(file, 1);
	if (!BufferIsValid(file->meta))
		file->meta = ReadBuffer(rel, 0);
	zed_begin_write(&write, file);

	/* Race: another backend may have made it before we had the lock. */
	if (write.meta.npages == 0)
	{
		write.meta.incarnation = pg_prng_uint64(&pg_global_prng_state);
		write.meta.npages = write.meta.used = write.meta.first_free = 1;
		zed_write_bytes(&write, PageGetContents(BufferGetPage(file->meta)), &first_page, sizeof(first_page));
		zed_finish_write(&write, XLOG_ZEDSTORE_SPACE);

		/*
		 * A longer file without a metapage counts as damaged, so no crash may
		 * leave one.  It takes a new file away altogether.
		 */
		if (RelationNeedsWAL(rel) && rel->rd_createSubid == InvalidSubTransactionId &&
			rel->rd_firstRelfilelocatorSubid == InvalidSubTransactionId)
			XLogFlush(XactLastRecEnd);
	}
	else
		zed_cancel_write(&write);
	zed_unlock_space(file);
}

/* Take the space lock.  No page may be locked. */
void
zed_lock_space(const ZedFile *file)
{
	Assert(!HoldsPageLock(NULL));
	LockPage(file->rel, 0, ExclusiveLock);
}

/* Release it. */
void
zed_unlock_space(const ZedFile *file)
{
	UnlockPage(file->rel, 0, ExclusiveLock);
}

/* Note that pages may leak until zed_end_steps().  Returns an id that a new group can take. */
uint32
zed_begin_steps(ZedFile *file)
{
	ZedWrite	write;

	zed_begin_write(&write, file);
	write.meta.unfinished++;
	write.meta.last_group = Max(write.meta.last_group + 1, 1);
	zed_finish_write(&write, XLOG_ZEDSTORE_SPACE);
	return write.meta.last_group;
}

/* None has. */
void
zed_end_steps(ZedFile *file)
{
	ZedWrite	write;

	zed_begin_write(&write, file);
	write.meta.unfinished--;
	zed_finish_write(&write, XLOG_ZEDSTORE_SPACE);
}

/* Copy the bitmap of a span that exists.  Needs no lock. */
void
zed_read_free_map(const ZedFile *file, uint32 span, bits8 *map)
{
	Buffer		buffer = file->meta;

	if (span == 0)
	{
		IncrBufferRefCount(buffer);
		(void) zed_lock_meta(file, BUFFER_LOCK_SHARE);
	}
	else
		buffer = zed_lock_page(file, span * ZED_SPAN_PAGES, ZEDPAGE_FREE_MAP, BUFFER_LOCK_SHARE);
	memcpy(map, PageGetContents(BufferGetPage(buffer)), ZED_FREE_MAP_BYTES);
	UnlockReleaseBuffer(buffer);
}

static void
add_span(ZedFile *file, uint32 span)
{
	PGAlignedBlock image;
	ZedWrite	write;

	if (span >= MaxBlockNumber / ZED_SPAN_PAGES)
		ereport(ERROR,
				errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("cannot extend zedstore table \"%s\" beyond %u pages",
					   RelationGetRelationName(file->rel), span * ZED_SPAN_PAGES));

	zed_init_page(image.data, ZEDPAGE_FREE_MAP);
	*PageGetContents(image.data) = 1;
	zed_begin_write(&write, file);
	zed_write_image(&write, span * ZED_SPAN_PAGES, image.data);
	write.meta.npages = span * ZED_SPAN_PAGES + 1;
	write.meta.used++;
	zed_finish_write(&write, XLOG_ZEDSTORE_SPACE);
}

/*
 * Return the first of the lowest "count" consecutive pages that are free, for
 * zed_mark_pages().  That is fewer than a span has.
 */
BlockNumber
zed_find_pages(ZedFile *file, uint32 count)
{
	ZedMeta		meta = zed_get_meta(file);
	BlockNumber page = Min(meta.first_free, meta.npages);
	bits8		map[ZED_FREE_MAP_BYTES];

	Assert(count > 0 && count < ZED_SPAN_PAGES);
	file->first_free = InvalidBlockNumber;
	for (;;)
	{
		uint32		span = page / ZED_SPAN_PAGES;
		uint32		run = 0;

		CHECK_FOR_INTERRUPTS();
		if (span * ZED_SPAN_PAGES >= meta.npages)
			add_span(file, span);
		zed_read_free_map(file, span, map);

		for (uint32 bit = page % ZED_SPAN_PAGES; bit < ZED_SPAN_PAGES; bit++)
		{
			if (map[bit / BITS_PER_BYTE] == PG_UINT8_MAX)
				bit |= BITS_PER_BYTE - 1;
			run = zed_bit_is_set(map, bit) ? 0 : run + 1;
			if (run == 1)
				file->first_free = Min(file->first_free, span * ZED_SPAN_PAGES + bit);
			if (run == count)
				return span * ZED_SPAN_PAGES + bit + 1 - count;
		}
		page = (span + 1) * ZED_SPAN_PAGES;
	}
}

/*
 * As part of a write, take the pages that zed_find_pages() has just found, or free
 * some.  A write can do so only once.
 */
void
zed_mark_pages(ZedWrite *write, BlockNumber first, uint32 count, bool used)
{
	uint32		start = first % ZED_SPAN_PAGES;
	bits8		map[ZED_FREE_MAP_BYTES];
	Size		from = start / BITS_PER_BYTE;
	Size		size = (start + count - 1) / BITS_PER_BYTE - from + 1;
	const char *stored;

	if (start == 0 || count == 0 || count > ZED_SPAN_PAGES - start || (!used && first + count > write->meta.npages))
		zed_report_damage(write->file, first, _("It cannot be taken or freed."));
	stored = PageGetContents(zed_write_page(write, first - start, ZEDPAGE_FREE_MAP));
	memcpy(map + from, stored + from, size);
	for (uint32 bit = start; bit < start + count; bit++)
	{
		if (zed_bit_is_set(map, bit) == used)
			zed_report_damage(write->file, first - start, _("Its free map is wrong."));
		map[bit / BITS_PER_BYTE] ^= 1 << bit % BITS_PER_BYTE;
	}
	zed_write_bytes(write, stored + from, map + from, size);

	write->meta.used += used ? count : -count;
	write->meta.npages = Max(write->meta.npages, first + count);
	if (used)
		write->meta.first_free = write->file->first_free == first ? first + count : write->file->first_free;
	else
		write->meta.first_free = Min(write->meta.first_free, first);
}

static void
mark_pages(ZedFile *file, BlockNumber first, uint32 count, bool used)
{
	ZedWrite	write;

	zed_begin_write(&write, file);
	zed_mark_pages(&write, first, count, used);
	zed_finish_write(&write, XLOG_ZEDSTORE_SPACE);
}

/* Take consecutive pages, and return the first.  The file may not have them yet. */
BlockNumber
zed_take_pages(ZedFile *file, uint32 count)
{
	BlockNumber first = zed_find_pages(file, count);

	mark_pages(file, first, count, true);
	return first;
}

/* Free consecutive pages, which nothing names any more.  There may be none. */
void
zed_free_pages(ZedFile *file, BlockNumber first, uint32 count)
{
	if (count > 0)
		mark_pages(file, first, count, false);
}

static void
set_reserves_page(ZedFile *file, BlockNumber page)
{
	PGAlignedBlock image;
	ZedWrite	write;

	zed_init_page(image.data, ZEDPAGE_RESERVES);
	for (int i = 0; i < ZED_RESERVE_PAGES && page != 0; i++)
	{
		zed_begin_write(&write, file);
		zed_write_image(&write, page + i, image.data);
		zed_finish_write(&write, XLOG_ZEDSTORE_SPACE);
	}
	zed_begin_write(&write, file);
	write.meta.reserves = page;
	zed_finish_write(&write, XLOG_ZEDSTORE_SPACE);
}

/* Take so many pages off a column's reserve, or if it has too few, all.  Adds "more" instead. */
static ZedExtent
draw_on_reserve(ZedFile *file, int column, uint32 count, ZedExtent more)
{
	const ZedExtent *stored;
	ZedExtent	taken;
	ZedWrite	write;

	zed_begin_write(&write, file);
	stored = (ZedExtent *) PageGetContents(zed_write_page(&write, write.meta.reserves + column / ZED_PAGE_RESERVES, ZEDPAGE_RESERVES)) +
		column % ZED_PAGE_RESERVES;
	taken.first = stored->first;
	taken.count = Min(stored->count, count);
	if (taken.count < stored->count)
	{
		more.first = stored->first + taken.count;
		more.count = stored->count - taken.count;
	}
	zed_write_bytes(&write, stored, &more, sizeof(more));
	zed_finish_write(&write, XLOG_ZEDSTORE_SPACE);
	return taken;
}

/*
 * zed_take_pages() for a stored column, or for ZEDCOLUMN_HEADER.  They come from its
 * reserve, which is refilled with "batch" pages if it has too few.
 */
BlockNumber
zed_take_column_pages(ZedFile *file, int column, uint32 count, uint32 batch)
{
	ZedExtent	extent = {0};

	if (zed_get_meta(file).reserves != 0)
		extent = draw_on_reserve(file, column, count, extent);
	else if (batch > count)
		set_reserves_page(file, zed_take_pages(file, ZED_RESERVE_PAGES));
	if (extent.count == count)
		return extent.first;

	zed_free_pages(file, extent.first, extent.count);
	batch = Max(Min(batch, ZED_SPAN_PAGES / 4), count);
	extent.first = zed_take_pages(file, batch) + count;
	extent.count = batch - count;
	if (extent.count > 0)
		(void) draw_on_reserve(file, column, 0, extent);
	return extent.first - count;
}

/* Return the reserves up to ZEDCOLUMN_HEADER's, in a palloc'd array. */
ZedExtent *
zed_read_reserves(const ZedFile *file)
{
	ZedExtent  *reserves = palloc0_array(ZedExtent, (Size) ZED_RESERVE_PAGES * ZED_PAGE_RESERVES);
	BlockNumber first = zed_get_meta(file).reserves;

	for (Size i = 0; i < ZED_RESERVE_PAGES && first != 0; i++)
	{
		Buffer		buffer = zed_lock_page(file, first + i, ZEDPAGE_RESERVES, BUFFER_LOCK_SHARE);

		memcpy(reserves + i * ZED_PAGE_RESERVES, PageGetContents(BufferGetPage(buffer)), ZED_PAGE_RESERVES * sizeof(ZedExtent));
		UnlockReleaseBuffer(buffer);
	}
	return reserves;
}

/* Free all reserves, and the pages that list them. */
void
zed_free_reserves(ZedFile *file)
{
	BlockNumber first = zed_get_meta(file).reserves;
	ZedExtent  *reserves;

	if (first == 0)
		return;
	reserves = zed_read_reserves(file);
	(void) zed_begin_steps(file);
	set_reserves_page(file, 0);
	zed_free_pages(file, first, ZED_RESERVE_PAGES);
	for (int column = 0; column <= ZEDCOLUMN_HEADER; column++)
		zed_free_pages(file, reserves[column].first, reserves[column].count);
	zed_end_steps(file);
	pfree(reserves);
}
