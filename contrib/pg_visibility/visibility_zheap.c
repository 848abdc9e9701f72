/*-------------------------------------------------------------------------
 *
 * visibility_zheap.c
 *	  Finding the rows of a zheap or zedstore table that its visibility map is
 *	  wrong about.
 *
 * No row needs freezing, so a page's two bits make the same promise.
 *
 * IDENTIFICATION
 *	  contrib/pg_visibility/visibility_zheap.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/visibilitymap.h"
#include "access/zheap_version.h"
#include "miscadmin.h"
#include "visibility_zheap.h"

typedef struct VisibilityCheck
{
	VisibilityCutoff get_cutoff;
	FullTransactionId cutoff;	/* the last that it returned */
	ItemPointer tids;
	BlockNumber count;
	Size		room;
} VisibilityCheck;

/*
 * Could VACUUM have found that everyone sees the row, or that there is none?
 * If that depends on a recent writer, or bound, set *writer to it.
 */
static bool
is_seen_by_all(VisibilityCheck *check, const ZPage *zp, OffsetNumber offset, FullTransactionId *writer)
{
	FullTransactionId xid;
	ZItem		item;

	*writer = InvalidFullTransactionId;
	if (!zpage_item(zp, offset, &item))
		return !ItemIdIsDead(PageGetItemId(zp->page, offset));

	xid = zpage_visible_after(zp, item.writer);
	if (item.deleted || (ZWriterIsTransSlot(item.writer) && zheap_xact_status(xid) != ZXACT_COMMITTED))
		return false;
	if (FullTransactionIdPrecedes(xid, UndoHorizon()))
		return true;

	/* VACUUM may have come by since we last asked. */
	if (!FullTransactionIdPrecedes(xid, check->cutoff))
	{
		TransactionId cutoff = check->get_cutoff(zp->rel);

		check->cutoff = FullTransactionIdFromAllowableAt(ReadNextFullTransactionId(), cutoff);
	}
	if (!FullTransactionIdPrecedes(xid, check->cutoff))
		*writer = xid;
	return true;
}

static void
check_page(VisibilityCheck *check, const ZPage *zp)
{
	FullTransactionId writers[ZHEAP_MAX_ROWS];
	bool		seen_by_all[ZHEAP_MAX_ROWS];

	for (OffsetNumber offset = FirstOffsetNumber; offset <= zp->max_offset; offset++)
		seen_by_all[offset - 1] = is_seen_by_all(check, zp, offset, &writers[offset - 1]);
	zheap_name_retired_writers(zp, check->cutoff, writers);

	for (OffsetNumber offset = FirstOffsetNumber; offset <= zp->max_offset; offset++)
	{
		if (seen_by_all[offset - 1] && !FullTransactionIdIsValid(writers[offset - 1]))
			continue;
		if (check->count == check->room)
		{
			check->room *= 2;
			check->tids = repalloc_array(check->tids, ItemPointerData, check->room);
		}
		ItemPointerSet(&check->tids[check->count++], zp->target.block, offset);
	}
}

/*
 * Return the line pointers that should have kept their pages from having any of
 * these bits in the VM, in a palloc'd array.
 */
ItemPointer
zheap_find_hidden_rows(Relation rel, uint8 bits, VisibilityCutoff get_cutoff, BlockNumber *count)
{
	VisibilityCheck check = {get_cutoff,.tids = palloc_object(ItemPointerData),.room = 1};
	BufferAccessStrategy strategy = GetAccessStrategy(BAS_BULKREAD);
	BlockNumber nblocks = RelationGetNumberOfBlocks(rel);
	Buffer		vm_buffer = InvalidBuffer;

	for (BlockNumber block = 0; block < nblocks; block++)
	{
		ZPage		zp;

		CHECK_FOR_INTERRUPTS();
		if (!(visibilitymap_get_status(rel, block, &vm_buffer) & bits))
			continue;

		/* Only under the page's lock do the bits stay as they are. */
		zpage_open(&zp, rel, block, strategy);
		zpage_lock(&zp, BUFFER_LOCK_SHARE);
		if (visibilitymap_get_status(rel, block, &vm_buffer) & bits)
			check_page(&check, &zp);
		zpage_close(&zp);
	}
	if (BufferIsValid(vm_buffer))
		ReleaseBuffer(vm_buffer);
	FreeAccessStrategy(strategy);

	*count = check.count;
	return check.tids;
}

/* Is a block marked all-visible on its page, or on its stand-in if it has none?  It must exist. */
bool
zheap_block_is_all_visible(Relation rel, BlockNumber block)
{
	ZPage		zp;
	bool		all_visible;

	zpage_open(&zp, rel, block, NULL);
	zpage_lock(&zp, BUFFER_LOCK_SHARE);
	all_visible = PageIsAllVisible(zp.page);
	zpage_close(&zp);
	return all_visible;
}
