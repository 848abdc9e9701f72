/*-------------------------------------------------------------------------
 *
 * zed_unpack.c
 *	  Giving a block a row page, and taking that away.
 *
 * Neither changes what anyone sees.  A backend that has a row page pinned learns from
 * the metapage's generation that it may no longer be the block's.
 *
 * IDENTIFICATION
 *	  src/backend/access/zedstore/pack/zed_unpack.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/zedstore_pack.h"
#include "port/pg_bitutils.h"
#include "utils/injection_point.h"

/* The file grows by up to this part of its size, and so many pages. */
#define GROWTH_FRACTION		128
#define MAX_GROWTH			64

/* Has a block's data page, or its stand-in, so few rows that new ones are worth unpacking it for? */
bool
zed_is_sparse(Relation rel, Page page)
{
	return zheap_spare_bytes(page) >= (BLCKSZ + RelationGetTargetPageFreeSpace(rel, HEAP_DEFAULT_FILLFACTOR)) / 2;
}

/*
 * Give a block that had no row page one that is a copy of "page", its stand-in for
 * that place.  This does nothing if the place has changed.  No page is locked on entry
 * or on return.
 */
void
zed_unpack_block(ZedFile *file, BlockNumber block, const ZedPlace *place, Page page)
{
	ZedStripeCopy copy;
	ZedGroupRef now;
	BlockNumber number;
	ZedWrite	write;

	INJECTION_POINT("zedstore-before-unpack", NULL);
	zed_lock_space(file);
	zed_copy_stripe(file, ZedStripeOf(block), &copy);
	if (zed_row_page(&copy, (int) (block % ZED_STRIPE_BLOCKS)) != 0)
	{
		zed_unlock_space(file);
		return;
	}
	if (copy.entry.row_map == 0)
		zed_move_row_map(file, copy.number);
	number = zed_find_pages(file, 1);
	/* Extending the file by one page costs more than the rest of this. */
	zed_extend_file(file, TYPEALIGN(Min(pg_prevpower2_32(number / GROWTH_FRACTION + 1), MAX_GROWTH), number + 1));

	/*
	 * Race: a rollback needs no space lock, so only now can the group be
	 * relied on.
	 */
	zed_begin_write(&write, file);
	zed_get_stripe(&write, copy.number, &copy.entry);
	now = zed_find_group(&copy, (int) (block % ZED_STRIPE_BLOCKS)).ref;
	if (now.id == place->group.ref.id && now.state == place->group.ref.state)
	{
		ZPageGetOpaque(page)->change = copy.entry.change;
		ZPageTouched(page) = 0;
		copy.entry.row_pages++;
		write.meta.row_pages++;
		zed_put_stripe(&write, copy.number, &copy.entry);
		zed_set_row_page(&write, block, number);
		zed_mark_pages(&write, number, 1, true);
		zed_write_image(&write, number, page);
		zed_finish_write(&write, XLOG_ZEDSTORE_UNPACK);
	}
	else
		zed_cancel_write(&write);
	zed_unlock_space(file);
}

/*
 * Free a row page whose rows are all in its block's group, as they are.  The caller
 * holds the space lock, and the page's exclusively.  It must unlock that next.
 * Unless the block is sparse or the last, the FSM is told that it takes no rows.
 */
void
zed_release_page(ZedFile *file, ZPage *zp)
{
	ZedStripe	entry;
	ZedWrite	write;

	Assert(ZPageIsExclusive(zp) && !zp->stand_in);
	if (!zed_is_sparse(file->rel, zp->page) && zp->target.block != zed_get_meta(file).nblocks - 1)
		zheap_set_space(zp, 0);

	zed_begin_write(&write, file);
	zed_get_stripe(&write, ZedStripeOf(zp->target.block), &entry);
	entry.change = Max(entry.change, zp->opaque->change);
	entry.row_pages--;
	write.meta.row_pages--;
	write.meta.generation++;
	zed_put_stripe(&write, ZedStripeOf(zp->target.block), &entry);
	zed_set_row_page(&write, zp->target.block, 0);
	zed_mark_pages(&write, BufferGetBlockNumber(zp->buffer), 1, false);
	zed_finish_write(&write, XLOG_ZEDSTORE_RELEASE);
}

/*
 * Copy a block's row page to the lowest free page, if that is lower.  One that has a TPD
 * page stays: its lock guards that page, and replay does not lock the page that is left.
 * The caller holds the space lock, and no page's.
 */
void
zed_move_page(ZedFile *file, BlockNumber block)
{
	BlockNumber number = zed_find_pages(file, 1);
	BlockNumber old = 0;
	ZedWrite	write;
	ZPage		zp;

	(void) zed_begin_steps(file);
	zpage_open(&zp, file->rel, block, NULL);
	zpage_lock(&zp, BUFFER_LOCK_EXCLUSIVE);
	if (zp.opaque != NULL && !BlockNumberIsValid(zp.opaque->tpd[0]) && number < BufferGetBlockNumber(zp.buffer))
	{
		old = BufferGetBlockNumber(zp.buffer);
		zed_begin_write(&write, file);
		write.meta.generation++;
		zed_set_row_page(&write, block, number);
		zed_mark_pages(&write, number, 1, true);
		zed_write_image(&write, number, zp.page);
		zed_finish_write(&write, XLOG_ZEDSTORE_MOVE);
	}
	zpage_close(&zp);
	INJECTION_POINT("zedstore-page-moved", NULL);
	zed_free_pages(file, old, old != 0);
	zed_end_steps(file);
}
