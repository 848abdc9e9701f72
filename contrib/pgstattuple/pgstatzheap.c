/*-------------------------------------------------------------------------
 *
 * pgstatzheap.c
 *	  Counting the rows and free space of a zheap table.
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
#include "access/zheap_version.h"
#include "miscadmin.h"
#include "pgstatzheap.h"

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

static void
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
}

static uint64
scale(const ZheapSpace *sample, uint64 amount)
{
	return sample->pages_read == 0 ? 0 :
		(uint64) rint((double) amount * (double) sample->pages / (double) sample->pages_read);
}

ZheapSpace
pgstat_zheap(Relation rel, bool approximate)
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
			count_page(rel, block, strategy, &space);
		else if (sample.pages++ % stride == 0)
			count_page(rel, block, strategy, &sample);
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
