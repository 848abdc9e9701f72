/*-------------------------------------------------------------------------
 *
 * pgstatzheap.c
 *	  Counting the rows and free space of a zheap or zedstore table.
 *
 * Only what is in the table counts.  Old versions are in undo.
 *
 * IDENTIFICATION
 *	  contrib/pgstattuple/pgstatzheap.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <math.h>

#include "access/visibilitymap.h"
#include "access/zedstore_group.h"
#include "access/zheap_version.h"
#include "catalog/zheap_am.h"
#include "miscadmin.h"
#include "pgstatzheap.h"
#include "storage/smgr.h"

/*
 * An estimate reads at least this many of the all-visible pages, evenly spread.
 * The free space map cannot stand in for them: it has nothing for a page that
 * takes no new rows.
 */
#define SAMPLE_PAGES	500

/* As on heap, a row lives from when it is inserted until its delete commits. */
static bool
is_live(const ZPage *zp, OffsetNumber offset, const ZItem *item)
{
	ZXactStatus status = ZWriterIsTransSlot(item->writer) ?
		zheap_xact_status(zpage_writer_xid(zp, item->writer)) : ZXACT_COMMITTED;
	ZVersion	version;

	if (status != ZXACT_ABORTED)
		return !item->deleted || status == ZXACT_RUNNING;

	zheap_find_version(zp, offset, ZVisNewest(), false, &version);
	zheap_release_version(&version);
	return version.state == ZROW_LIVE;
}

/* Add a block's page to "space".  Returns false if that was a stand-in. */
static bool
count_page(Relation rel, BlockNumber block, BufferAccessStrategy strategy, ZheapSpace *space)
{
	Size		used = SizeOfPageHeaderData;
	ZPage		zp;

	zpage_open(&zp, rel, block, strategy);
	zpage_lock(&zp, BUFFER_LOCK_SHARE);
	for (OffsetNumber offset = FirstOffsetNumber; offset <= zp.max_offset; offset++)
	{
		ZItem		item;
		bool		live;

		used += sizeof(ItemIdData);
		if (!zpage_item(&zp, offset, &item) || item.row == NULL)
			continue;
		live = is_live(&zp, offset, &item);
		*(live ? &space->live_rows : &space->dead_rows) += 1;
		*(live ? &space->live_bytes : &space->dead_bytes) += item.length;
		used += item.length;
	}

	/* Gaps and slack count as free; a TPD page has no room for rows. */
	if ((zp.opaque != NULL || PageIsNew(zp.page)) && used < ZHEAP_PAGE_END)
		space->free_bytes += ZHEAP_PAGE_END - used;
	space->pages_read++;
	zpage_close(&zp);
	return !zp.stand_in;
}

/*
 * Add a group, whose rows share its bytes evenly.  Those of a block that has a row
 * page are dead copies.  Returns false if it is no longer as the stripe's copy has it.
 */
static bool
count_group(const ZedFile *file, const ZedStripeCopy *copy, const ZedGroup *group, ZheapSpace *space)
{
	ZedReader  *reader = zed_shared_reader(file->rel);
	bool		valid = zed_open_group(reader, file->rel, group);
	uint64		bytes = 0;
	uint64		live = 0;

	for (int column = 0; valid && column < reader->header.ncolumns; column++)
	{
		ZedChunk	chunk;

		if (!(valid = zed_read_chunk(reader, column, &chunk)))
			break;
		bytes += chunk.size;
		space->pages += chunk.page != 0 ? ZedPagesFor(chunk.size) : 0;
	}
	if (!valid)
	{
		zed_reader_failed(reader, file);
		return false;
	}

	for (int block = 0; block < group->ref.count; block++)
	{
		if (zed_row_page(copy, group->ref.first + block) == 0)
			live += reader->starts[block + 1] - reader->starts[block];
	}
	if (group->ref.state == ZEDGROUP_DEAD ||
		(group->ref.state == ZEDGROUP_LOADED && zheap_xact_status(reader->header.creator) == ZXACT_ABORTED))
		live = 0;

	space->pages += group->ref.npages;
	space->pages_read += group->ref.npages;
	space->live_rows += live;
	space->live_bytes += bytes * live / reader->header.nrows;
	space->dead_rows += reader->header.nrows - live;
	space->dead_bytes += bytes - bytes * live / reader->header.nrows;

	/* Race: once its rollback is over, a creator passes for committed. */
	return zed_group_state(file, group) == group->ref.state;
}

/* Add a stripe, and to space->pages those that it uses.  Returns false if it was packed meanwhile. */
static bool
count_stripe(const ZedFile *file, uint32 number, ZheapSpace *space)
{
	ZedStripeCopy copy;

	zed_copy_stripe(file, number, &copy);
	for (int n = 0; n < copy.entry.ngroups; n++)
	{
		ZedGroup	group = zed_nth_group(&copy, n);

		if (!count_group(file, &copy, &group, space))
			return false;
	}
	for (int block = 0; block < copy.nblocks; block++)
	{
		CHECK_FOR_INTERRUPTS();
		if (zed_row_page(&copy, block) != 0 && !count_page(file->rel, ZedStripeStart(number) + block, NULL, space))
			return false;
	}
	space->pages += copy.entry.row_pages + (copy.entry.row_map != 0);
	return true;
}

/* Measure a zedstore table by its row pages and its groups' headers.  Reserves count as free. */
static ZheapSpace
measure_zedstore(Relation rel)
{
	ZheapSpace	space = {0};
	BlockNumber length;
	ZedFile		file;
	ZedMeta		meta;

	UndoBeginReading(NULL);
	if (!zed_open_file(&file, rel))
		return space;
	meta = zed_get_meta(&file);
	for (uint32 number = 0; number < ZedStripesFor(meta.nblocks); number++)
	{
		ZheapSpace	before = space;

		while (!count_stripe(&file, number, &space))
			space = before;
	}
	zed_close_file(&file);

	length = smgrnblocks(RelationGetSmgr(rel), MAIN_FORKNUM);
	space.pages += (length - 1) / ZED_SPAN_PAGES + 1 + meta.directory_pages + (meta.reserves != 0 ? ZED_RESERVE_PAGES : 0);
	space.free_bytes += (length - Min(length, space.pages)) * BLCKSZ;
	space.pages = length;
	return space;
}

static uint64
scale(const ZheapSpace *sample, uint64 amount)
{
	return sample->pages_read == 0 ? 0 :
		(uint64) rint((double) amount * (double) sample->pages / (double) sample->pages_read);
}

static ZheapSpace
measure_zheap(Relation rel, bool approximate)
{
	BufferAccessStrategy strategy = GetAccessStrategy(BAS_BULKREAD);
	ZheapSpace	space = {.pages = RelationGetNumberOfBlocks(rel)};
	ZheapSpace	sample = {0};
	BlockNumber all_visible = 0;
	Buffer		vm_buffer = InvalidBuffer;
	BlockNumber stride;

	UndoBeginReading(NULL);
	if (approximate)
		visibilitymap_count(rel, &all_visible, NULL);
	stride = Max(all_visible / SAMPLE_PAGES, 1);

	for (BlockNumber block = 0; block < space.pages; block++)
	{
		CHECK_FOR_INTERRUPTS();
		if (stride == 1 || !VM_ALL_VISIBLE(rel, block, &vm_buffer))
			(void) count_page(rel, block, strategy, &space);
		else if (sample.pages++ % stride == 0)
			(void) count_page(rel, block, strategy, &sample);
	}
	if (BufferIsValid(vm_buffer))
		ReleaseBuffer(vm_buffer);
	FreeAccessStrategy(strategy);

	space.pages_read += sample.pages_read;
	space.live_rows += scale(&sample, sample.live_rows);
	space.live_bytes += scale(&sample, sample.live_bytes);
	space.dead_rows += sample.dead_rows;
	space.dead_bytes += sample.dead_bytes;
	space.free_bytes += scale(&sample, sample.free_bytes);
	return space;
}

/* Measure a table's file.  An estimate would save nothing on zedstore. */
ZheapSpace
pgstat_zheap(Relation rel, bool approximate)
{
	return rel->rd_rel->relam == ZEDSTORE_TABLE_AM_OID ? measure_zedstore(rel) : measure_zheap(rel, approximate);
}
