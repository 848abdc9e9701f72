/*-------------------------------------------------------------------------
 *
 * zed_shrink.c
 *	  Finding pages that have leaked, and giving free space back.
 *
 * Those who free or move pages here hold ShareUpdateExclusiveLock on the table.  They
 * take the space lock for one step at a time, so that writers go on.
 *
 * IDENTIFICATION
 *	  src/backend/access/zedstore/pack/zed_shrink.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/zedstore_pack.h"
#include "catalog/storage.h"
#include "catalog/storage_xlog.h"
#include "miscadmin.h"
#include "storage/lmgr.h"
#include "storage/smgr.h"
#include "utils/injection_point.h"

/* Moving pages is worth it if this part of the file is free, or in the background twice that. */
#define FREE_FRACTION		8
#define MIN_BACKGROUND_GAIN 32

/* Consecutive pages cannot fill every gap, so this part may stay free. */
#define SLACK_FRACTION		16

/* A round frees pages that the next can use. */
#define MAX_ROUNDS			3

static void
visit(ZedPagesVisitor visitor, BlockNumber first, uint32 count, const char *owner, void *arg)
{
	ZedExtent	pages = {first, count};

	if (first != 0 && count > 0)
		visitor(pages, owner, arg);
}

/* Tell a visitor of all pages in use but the first of each span.  The caller holds the space lock. */
void
zed_visit_pages(ZedFile *file, ZedPagesVisitor visitor, void *arg)
{
	ZedMeta		meta = zed_get_meta(file);
	ZedExtent  *reserves = zed_read_reserves(file);
	ZedStripeCopy copy;

	visit(visitor, meta.directory, meta.directory_pages, _("the directory"), arg);
	visit(visitor, meta.reserves, ZED_RESERVE_PAGES, _("the list of reserves"), arg);
	for (int column = 0; column <= ZEDCOLUMN_HEADER; column++)
		visit(visitor, reserves[column].first, reserves[column].count, _("a reserve"), arg);
	pfree(reserves);

	for (uint32 number = 0; number < ZedStripesFor(meta.nblocks); number++)
	{
		CHECK_FOR_INTERRUPTS();
		zed_copy_stripe(file, number, &copy);
		visit(visitor, copy.entry.row_map, 1, _("a row map"), arg);
		for (int block = 0; block < ZED_STRIPE_BLOCKS && copy.entry.row_pages > 0; block++)
			visit(visitor, copy.pages[block], 1, _("a block"), arg);

		for (int n = 0; n < copy.entry.ngroups; n++)
		{
			ZedGroup	group = zed_nth_group(&copy, n);
			ZedLayout  *layout = zed_read_layout(zed_shared_reader(file->rel), file, &group);

			/* Race: replay heeds no space lock. */
			if (layout == NULL)
				continue;
			for (int i = 0; i < layout->count; i++)
				visit(visitor, layout->extents[i].first, layout->extents[i].count, _("a group"), arg);
			pfree(layout);
		}
	}
}

typedef struct ZedUsage
{
	BlockNumber npages;
	bits8	   *named;
} ZedUsage;

/* A ZedPagesVisitor. */
static void
note_usage(ZedExtent pages, const char *owner, void *arg)
{
	ZedUsage   *usage = arg;

	for (uint64 page = pages.first; page < (uint64) pages.first + pages.count && page < usage->npages; page++)
		usage->named[page / BITS_PER_BYTE] |= 1 << page % BITS_PER_BYTE;
}

/* If an error or a crash has cut some steps short, free the pages that nothing names. */
void
zed_recover_leaks(ZedFile *file)
{
	bits8		map[ZED_FREE_MAP_BYTES];
	ZedUsage	usage;
	ZedWrite	write;

	if (zed_get_meta(file).unfinished == 0)
		return;

	/* Race: they may just have been under way. */
	zed_lock_space(file);
	if (zed_get_meta(file).unfinished == 0)
	{
		zed_unlock_space(file);
		return;
	}
	usage.npages = zed_get_meta(file).npages;
	usage.named = palloc0(usage.npages / BITS_PER_BYTE + 1);
	zed_visit_pages(file, note_usage, &usage);

	for (BlockNumber page = 0; page < usage.npages; page++)
	{
		if (page % ZED_SPAN_PAGES == 0)
			zed_read_free_map(file, page / ZED_SPAN_PAGES, map);
		else if (zed_bit_is_set(map, page % ZED_SPAN_PAGES) && !zed_bit_is_set(usage.named, page))
			zed_free_pages(file, page, 1);
	}

	zed_begin_write(&write, file);
	write.meta.unfinished = 0;
	zed_finish_write(&write, XLOG_ZEDSTORE_SPACE);
	zed_unlock_space(file);
	pfree(usage.named);
}

/* The page after a group's highest. */
static BlockNumber
end_of_group(ZedFile *file, const ZedGroup *group)
{
	ZedLayout  *layout = zed_read_layout(zed_shared_reader(file->rel), file, group);
	BlockNumber end = zed_layout_end(layout);

	pfree(layout);
	return end;
}

/* Copy a settled group to pages that end before "end", if there are any.  "ngroups" are to be moved. */
static bool
move_group(ZedFile *file, const ZedGroup *group, BlockNumber end, uint32 ngroups)
{
	ZedGroupImage *image = zed_read_image(zed_shared_reader(file->rel), file, group);
	ZedStripeCopy copy;
	ZedLayout  *layout;
	uint32		id;
	bool		lower;

	zed_lock_space(file);
	id = zed_begin_steps(file);
	layout = zed_take_layout(file, image, ngroups);
	lower = zed_layout_end(layout) < end;
	if (lower)
	{
		ZedGroupRef ref = zed_write_group(file, image, layout, id, group->ref.first);

		zed_copy_stripe(file, group->stripe, &copy);
		zed_swap_groups(file, &copy, ref.first, ref.count, &ref);
		pfree(layout);
	}
	else
	{
		zed_free_layout(file, layout);
		zed_free_reserves(file);
	}
	zed_end_steps(file);
	zed_unlock_space(file);
	MemoryContextDelete(image->context);
	return lower;
}

/* Move the groups that reach beyond a page, in block order.  Returns true if any has gone. */
static bool
move_groups(ZedFile *file, BlockNumber target, bool in_batches)
{
	uint32		nstripes = ZedStripesFor(zed_get_meta(file).nblocks);
	uint32		remaining = 0;
	bool		moved = false;
	ZedStripeCopy copy;

	/* The first pass counts them. */
	for (int pass = 0; pass < 2; pass++)
	{
		for (uint32 number = 0; number < nstripes; number++)
		{
			zheap_cleanup_pause(file->rel);
			zed_copy_stripe(file, number, &copy);
			for (int n = 0; n < copy.entry.ngroups; n++)
			{
				ZedGroup	group = zed_nth_group(&copy, n);
				BlockNumber end = group.ref.state == ZEDGROUP_SETTLED ? end_of_group(file, &group) : 0;

				if (end > target && pass == 0)
					remaining++;
				else if (end > target && remaining > 0)
				{
					moved |= move_group(file, &group, end, in_batches ? remaining : 1);
					remaining--;
				}
			}
		}
	}
	return moved;
}

/* Move the directory, the row maps and the row pages that lie beyond a page. */
static void
move_other_pages(ZedFile *file, BlockNumber target)
{
	ZedMeta		meta;
	ZedStripeCopy copy;

	zed_lock_space(file);
	zed_free_reserves(file);
	meta = zed_get_meta(file);
	if (meta.directory + meta.directory_pages > target && zed_find_pages(file, meta.directory_pages) < meta.directory)
		zed_move_directory(file, meta.directory_pages);
	zed_unlock_space(file);

	for (uint32 number = 0; number < ZedStripesFor(meta.nblocks) && meta.row_pages > 0; number++)
	{
		zheap_cleanup_pause(file->rel);
		zed_lock_space(file);
		zed_copy_stripe(file, number, &copy);
		if (copy.entry.row_map >= target && zed_find_pages(file, 1) < copy.entry.row_map)
			zed_move_row_map(file, number);
		for (int block = 0; block < copy.nblocks; block++)
		{
			if (zed_row_page(&copy, block) >= target)
				zed_move_page(file, ZedStripeStart(number) + block);
		}
		zed_unlock_space(file);
	}
}

/* The page after the last that is in use, not counting the first of a span that has no other. */
static BlockNumber
end_of_use(const ZedFile *file)
{
	bits8		map[ZED_FREE_MAP_BYTES];

	for (uint32 span = (zed_get_meta(file).npages - 1) / ZED_SPAN_PAGES;; span--)
	{
		uint32		bit = ZED_SPAN_PAGES - 1;

		zed_read_free_map(file, span, map);
		while (bit > 0 && !zed_bit_is_set(map, bit))
			bit--;
		if (bit > 0 || span == 0)
			return span * ZED_SPAN_PAGES + bit + 1;
	}
}

/* The number of blocks without the empty stripes at the end. */
static BlockNumber
blocks_in_use(const ZedFile *file)
{
	BlockNumber nblocks = zed_get_meta(file).nblocks;
	ZedStripeCopy copy;

	for (; nblocks > 0; nblocks = ZedStripeStart(copy.number))
	{
		zed_copy_stripe(file, ZedStripeOf(nblocks - 1), &copy);
		if (copy.entry.ngroups > 0 || copy.entry.row_map != 0)
			break;
	}
	return nblocks;
}

/* Cut off the free pages and the empty stripes at the end, under AccessExclusiveLock. */
static void
truncate_file(ZedFile *file)
{
	Relation	rel = file->rel;
	BlockNumber nblocks = blocks_in_use(file);
	BlockNumber npages = end_of_use(file);
	ZedWrite	write;

	UndoLogRemoval(rel, InvalidFullTransactionId);
	if (nblocks == 0)
	{
		zed_close_file(file);
		RelationTruncate(rel, 0);
		return;
	}

	zed_begin_write(&write, file);
	write.meta.used -= (write.meta.npages - 1) / ZED_SPAN_PAGES - (npages - 1) / ZED_SPAN_PAGES;
	write.meta.npages = npages;
	write.meta.nblocks = nblocks;
	write.meta.first_empty = Min(write.meta.first_empty, ZedStripesFor(nblocks));
	zed_finish_write(&write, XLOG_ZEDSTORE_EXTEND);
	INJECTION_POINT("zedstore-before-truncation", NULL);
	RelationTruncateForks(rel, Min(npages, smgrnblocks(RelationGetSmgr(rel), MAIN_FORKNUM)), SMGR_TRUNCATE_HEAP);
	RelationTruncateForks(rel, nblocks, SMGR_TRUNCATE_VM | SMGR_TRUNCATE_FSM);
}

/* truncate_file(), if the lock can be had.  Only a "patient" caller waits for that. */
static bool
try_truncation(ZedFile *file, bool patient)
{
	Relation	rel = file->rel;

	if (!(patient ? zheap_lock_for_truncation(rel) : ConditionalLockRelation(rel, AccessExclusiveLock)))
	{
		INJECTION_POINT("zedstore-truncation-put-off", NULL);
		return false;
	}
	truncate_file(file);
	UnlockRelation(rel, AccessExclusiveLock);
	return true;
}

/*
 * If much of the file is free, move what lies at its end, and truncate it.  Unless it is
 * "patient", this does not wait for the lock.  The file may be closed on return.
 * Returns false if it should be called again later.
 */
bool
zed_shrink(ZedFile *file, bool patient)
{
	Relation	rel = file->rel;
	BlockNumber length = smgrnblocks(RelationGetSmgr(rel), MAIN_FORKNUM);
	BlockNumber gain = patient ? Max(length / FREE_FRACTION, 1) : Max(length / FREE_FRACTION * 2, MIN_BACKGROUND_GAIN);
	bool		moved = true;

	if (zed_get_meta(file).used + gain > length && !(patient && blocks_in_use(file) == 0))
		return true;

	/*
	 * If an earlier call has made the moves and missed the lock, they would
	 * be in vain again.
	 */
	if (!patient && end_of_use(file) + gain <= length)
	{
		(void) try_truncation(file, false);
		return false;
	}

	for (int round = 0; round < MAX_ROUNDS && (moved || round == 1); round++)
	{
		BlockNumber used;

		zed_lock_space(file);
		zed_free_reserves(file);
		zed_unlock_space(file);
		used = zed_get_meta(file).used;
		moved = move_groups(file, used + used / SLACK_FRACTION, round == 0);
		move_other_pages(file, used + used / SLACK_FRACTION);
	}

	if (end_of_use(file) + gain / 2 >= length && blocks_in_use(file) > 0)
		return true;
	return try_truncation(file, patient);
}
