/*-------------------------------------------------------------------------
 *
 * zheap_space.c
 *	  Making room on one page.
 *
 * All of these take a locked page, and leave it so.  Those that may sweep it need
 * an exclusive lock, and can shift any row's bytes, and change its writer and locker.
 *
 * IDENTIFICATION
 *	  src/backend/access/zheap/modify/zheap_space.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/zheap_modify.h"
#include "storage/lmgr.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

/*
 * Sweep a data page if finished changes have left bytes unused, and return the
 * bytes that are then free.
 */
Size
zheap_gather_space(ZPage *zp)
{
	Size		spare = zheap_spare_bytes(zp->page);

	Assert(ZPageIsExclusive(zp) && zp->opaque != NULL);
	if (PageGetExactFreeSpace(zp->page) == spare || zheap_free_space(zp->page) == spare)
		return spare;
	zheap_sweep(zp, ZSWEEP_FOR_SPACE);
	return zheap_free_space(zp->page);
}

/* Are so many bytes free?  The tests come cheapest first; the last sweeps. */
static bool
has_free(ZPage *zp, Size bytes)
{
	if (PageGetExactFreeSpace(zp->page) >= bytes)
		return true;
	if (zheap_spare_bytes(zp->page) < bytes)
		return false;
	return zheap_free_space(zp->page) >= bytes || zheap_gather_space(zp) >= bytes;
}

/*
 * May an index point to this page?  The list of indexes lacks one that our
 * transaction has dropped, which an abort would bring back.  We then have the
 * lock that the drop took.
 */
static inline bool
has_indexes(const ZPage *zp)
{
	Relation	rel = zp->rel;

	return rel->rd_rel->relhasindex &&
		(!rel->rd_indexvalid || rel->rd_indexlist != NIL ||
		 CheckRelationLockedByMe(rel, AccessExclusiveLock, false));
}

/* If no index can point to them, free the line pointers that nobody needs. */
void
zheap_reuse_line_pointers(ZPage *zp)
{
	OffsetNumber dead[ZHEAP_MAX_ROWS];
	xl_zheap_vacuum xlrec = {0};
	ZRecord		record = {
		XLOG_ZHEAP_VACUUM,.head.trans_slot = ZHEAP_NO_TRANS_SLOT,
		.extra = (const char *) &xlrec,.extra_length = sizeof(xlrec),.data = (const char *) dead,
	};
	GlobalVisState *vistest;

	Assert(ZPageIsExclusive(zp) && zp->opaque != NULL);
	if (has_indexes(zp) || zp->max_offset == 0)
		return;

	vistest = GlobalVisTestFor(zp->rel);
	for (OffsetNumber offset = FirstOffsetNumber; offset <= zp->max_offset; offset++)
	{
		if (ItemIdIsUsed(PageGetItemId(zp->page, offset)) &&
			zheap_row_is_dead(zp, offset, vistest, &xlrec.conflict))
			dead[xlrec.nunused++] = offset;
	}

	/*
	 * Race: an index that is being built may yet get entries for the other
	 * rows.
	 */
	if (xlrec.nunused < zp->max_offset)
	{
		xlrec.leftovers = ZPageLeftovers(zp->page);
		xlrec.stale_columns = ZPageStaleColumns(zp->page);
	}
	record.data_length = xlrec.nunused * sizeof(OffsetNumber);
	if (xlrec.nunused > 0)
		zheap_write(zp, &record);
}

/*
 * Can the owner of a transaction slot update a live row in place to this
 * length?  This may sweep the page.
 */
bool
zheap_can_grow(ZPage *zp, int trans_slot, OffsetNumber offset, Size length)
{
	ItemId		id = PageGetItemId(zp->page, offset);
	ZItem		item;

	Assert(ZPageIsExclusive(zp));
	Assert(offset <= zp->max_offset && ItemIdIsNormal(id));

	/* Undo could not restore an xmin that the page holds for its row. */
	if (unlikely(length > ZHEAP_MAX_ROW_SIZE ||
				 (zrow_info(zp->page + ItemIdGetOffset(id)) & ZROW_XMIN_IN_PAGE)))
		return false;

	if (length <= ItemIdGetLength(id) ||
		PageGetExactFreeSpace(zp->page) + ItemIdGetLength(id) >= length)
		return true;
	if (!zpage_item(zp, offset, &item) || zheap_spare_bytes(zp->page) + item.length < length)
		return false;

	/* A sweep may cut the row's own slack, which then counts as free. */
	for (bool swept = false;; swept = true)
	{
		Size		room = zheap_free_space(zp->page) + ItemIdGetLength(id);

		if (room >= length ||
			room + zheap_slack_of_writer(zp->page, zp->target.block, trans_slot, offset) >= length)
			return true;
		if (swept)
			return false;
		zheap_sweep(zp, ZSWEEP_FOR_SPACE);
	}
}

static OffsetNumber
offset_with_room(ZPage *zp, Size bytes)
{
	OffsetNumber offset = zheap_free_offset(zp->page);

	if (offset > zp->max_offset)
		bytes += sizeof(ItemIdData);
	return OffsetNumberIsValid(offset) && has_free(zp, bytes) ? offset : InvalidOffsetNumber;
}

/*
 * Return the offset for a new row, or an invalid one unless it fits and leaves
 * "spare" bytes free.  This may sweep the page.
 */
OffsetNumber
zheap_room_on_page(ZPage *zp, Size length, Size spare)
{
	Size		bytes = ZRowStoredLength(length) + spare;
	OffsetNumber offset = offset_with_room(zp, bytes);

	Assert(ZPageIsExclusive(zp) && zp->opaque != NULL);
	if (OffsetNumberIsValid(offset) || has_indexes(zp))
		return offset;
	zheap_reuse_line_pointers(zp);
	return offset_with_room(zp, bytes);
}

/* Should a page that has refused a row stay open, as it will get room by itself? */
bool
zheap_may_get_room(const ZPage *zp)
{
	ZItem		item;

	Assert(zp->locked);
	if (zp->opaque == NULL || zheap_spare_bytes(zp->page) < zheap_reopening_space(zp->rel))
		return false;
	if (OffsetNumberIsValid(zheap_free_offset(zp->page)))
		return true;

	for (OffsetNumber offset = FirstOffsetNumber; offset <= zp->max_offset && !has_indexes(zp); offset++)
	{
		if (zpage_item(zp, offset, &item) && item.deleted)
			return true;
	}
	return false;
}
