/*-------------------------------------------------------------------------
 *
 * zheap_space.c
 *	  Finding room for rows.
 *
 * IDENTIFICATION
 *	  src/backend/access/zheap/zheap_space.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/visibilitymap.h"
#include "access/zheap_write.h"
#include "miscadmin.h"
#include "storage/freespace.h"
#include "utils/rel.h"

/* After this many pages with room but no slot, an insert extends the table. */
#define MAX_BUSY_PAGES	3

/* The fillfactor must not keep a row off a page that has this much room. */
#define NEARLY_EMPTY	(ZHEAP_MAX_ROW_SIZE - 160)

static bool
has_free(ZPage *zp, Size bytes)
{
	if (PageGetExactFreeSpace(zp->page) >= bytes || zheap_free_space(zp->page) >= bytes)
		return true;
	zheap_sweep(zp, false);
	return zheap_free_space(zp->page) >= bytes;
}

/* Can the row be updated in place to this length?  This may sweep the page. */
bool
zheap_can_grow(ZPage *zp, OffsetNumber offset, Size length)
{
	ItemId		id = PageGetItemId(zp->page, offset);

	if (length <= ItemIdGetLength(id))
		return true;

	/* A sweep may cut the row's own slack, which then counts as free. */
	(void) has_free(zp, length - ItemIdGetLength(id));
	return zheap_free_space(zp->page) + ItemIdGetLength(id) >= length;
}

/*
 * Return the offset for a new row, if it fits and leaves "spare" bytes free.
 * This may sweep the page.
 */
OffsetNumber
zheap_room_on_page(ZPage *zp, Size length, Size spare)
{
	OffsetNumber offset = zheap_free_offset(zp->page);

	if (!OffsetNumberIsValid(offset))
		return InvalidOffsetNumber;
	if (offset > zp->max_offset)
		length += sizeof(ItemIdData);

	return has_free(zp, length + spare) ? offset : InvalidOffsetNumber;
}

/* How many of the rows fit at consecutive offsets, given that the first does. */
static int
count_fitting(const ZPage *zp, OffsetNumber offset, const ZNewRow *rows, int count, Size spare)
{
	Size		available = count > 1 ? zheap_free_space(zp->page) : 0;
	Size		needed = 0;
	int			fitting;

	for (fitting = 0; fitting < count; fitting++, offset++)
	{
		if (offset > ZHEAP_MAX_ROWS ||
			(offset <= zp->max_offset && ItemIdIsUsed(PageGetItemId(zp->page, offset))))
			break;
		needed += rows[fitting].length + (offset > zp->max_offset ? sizeof(ItemIdData) : 0);
		if (fitting > 0 && needed + spare > available)
			break;
	}
	return fitting;
}

/* Pin and lock a page, or a new one if the block number is invalid. */
static void
open_for_insert(ZPage *zp, Relation rel, BlockNumber block, const ZPlacement *placement)
{
	if (BlockNumberIsValid(block))
		zpage_open(zp, rel, block, placement->strategy);
	else
		zpage_attach(zp, rel, ExtendBufferedRel(BMR_REL(rel), MAIN_FORKNUM, placement->strategy, 0));

	if (placement->options & TABLE_INSERT_FROZEN)
		visibilitymap_pin(rel, zp->target.block, &zp->map_buffer);
	zpage_lock_for_change(zp);

	/* This needs no WAL: the first record for a page initializes it again. */
	if (PageIsNew(zp->page))
	{
		zheap_init_page(zp->page, 1);
		zp->opaque = ZPageGetOpaque(zp->page);
	}
}

static BlockNumber
first_candidate(Relation rel, Size wanted, bool use_map)
{
	BlockNumber block = RelationGetTargetBlock(rel);

	if (!BlockNumberIsValid(block) && use_map)
		block = GetPageWithFreeSpace(rel, wanted);

	/* The map knows nothing until a page has filled up or been vacuumed. */
	if (!BlockNumberIsValid(block))
		block = RelationGetNumberOfBlocks(rel) - 1;
	return block;
}

/*
 * Insert rows, wherever there is room.  An insert never makes a page overflow
 * its slots; it goes to another.
 */
void
zheap_place_rows(Relation rel, const ZAuthor *author, const ZPlacement *placement,
				 ZNewRow *rows, int count)
{
	bool		use_map = !(placement->options & TABLE_INSERT_SKIP_FSM);
	bool		frozen = (placement->options & TABLE_INSERT_FROZEN) != 0;
	Size		spare = RelationGetTargetPageFreeSpace(rel, HEAP_DEFAULT_FILLFACTOR);
	BlockNumber block = first_candidate(rel, Max(Min(rows->length + spare, NEARLY_EMPTY), rows->length), use_map);
	int			busy = 0;

	while (count > 0)
	{
		Size		length = Max(rows->length, placement->room);
		Size		wanted = Max(Min(length + spare, NEARLY_EMPTY), length);
		OffsetNumber offset = InvalidOffsetNumber;
		int			slot = ZHEAP_NO_SLOT;
		Size		space;
		ZPage		zp;

		Assert(length <= ZHEAP_MAX_ROW_SIZE);
		CHECK_FOR_INTERRUPTS();
		open_for_insert(&zp, rel, block, placement);
		block = zp.target.block;

		if (zp.opaque != NULL)
			offset = zheap_room_on_page(&zp, length, wanted - length);
		if (OffsetNumberIsValid(offset) && !frozen)
			slot = zheap_reserve_own_slot(&zp);

		if (OffsetNumberIsValid(offset) && (frozen || slot != ZHEAP_NO_SLOT))
		{
			int			fitting = count_fitting(&zp, offset, rows, count, spare);

			zheap_put_rows(&zp, slot, author, offset, rows, fitting);
			zpage_close(&zp);
			RelationSetTargetBlock(rel, block);
			rows += fitting;
			count -= fitting;
			continue;
		}

		space = zheap_space_for_map(zp.page);
		zpage_close(&zp);
		if (!use_map || (OffsetNumberIsValid(offset) && ++busy >= MAX_BUSY_PAGES))
			block = InvalidBlockNumber;
		else
			block = RecordAndGetPageWithFreeSpace(rel, block, space, wanted);
	}
}
