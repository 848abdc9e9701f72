/*-------------------------------------------------------------------------
 *
 * zheap_page.c
 *	  The layout of a data page: free space, allocation and compaction.
 *
 * The results depend only on the page, so replay gets the same ones.  The
 * caller has the page locked, or has a copy.  The functions that change a page
 * are for zheap_apply.c, which says what holds then.  A "block" argument
 * serves only for error messages.
 *
 * IDENTIFICATION
 *	  src/backend/access/zheap/page/zheap_page.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/zheap_page.h"
#include "nodes/tidbitmap.h"

StaticAssertDecl(ZHEAP_MAX_ROWS <= TBM_MAX_TUPLES_PER_WIDE_PAGE,
				 "bitmaps cannot hold all rows of a zheap page");

/* Raise an error about a damaged line pointer or row. */
void
zheap_report_item(BlockNumber block, OffsetNumber offset)
{
	ereport(ERROR,
			errcode(ERRCODE_DATA_CORRUPTED),
			errmsg("zheap row (%u,%u) is damaged", block, offset));
}

/*
 * Make an empty data page.  "change" is 1 for a new block.  One that has been
 * a data page before goes on from its last change number, which must not fall.
 */
void
zheap_init_page(Page page, uint64 change)
{
	ZPageOpaque *opaque = ZPageGetOpaque(page);

	PageInit(page, BLCKSZ, sizeof(ZPageOpaque));
	opaque->change = change;
	for (int i = 0; i < ZHEAP_MAX_TPDS; i++)
		opaque->tpd[i] = InvalidBlockNumber;
	opaque->frozen_bound = FrozenTransactionId;
	opaque->trailer.kind = ZPAGE_DATA;
	opaque->trailer.version = ZHEAP_FORMAT_VERSION;
}

/*
 * The bytes that would be free after compaction.  Slack and deleted rows count
 * as used, unlike in zheap_spare_bytes().  Reads all line pointers.
 */
Size
zheap_free_space(Page page)
{
	OffsetNumber max_offset = PageGetMaxOffsetNumber(page);
	Size		used = ((PageHeader) page)->pd_lower;

	for (OffsetNumber offset = FirstOffsetNumber; offset <= max_offset; offset++)
		used += ItemIdGetLength(PageGetItemId(page, offset));
	return used < ZHEAP_PAGE_END ? ZHEAP_PAGE_END - used : 0;
}

/*
 * The line pointer for a new row: the first unused one, or else the next after
 * the last.  Invalid if none is left.  Says nothing about space.
 */
OffsetNumber
zheap_free_offset(Page page)
{
	OffsetNumber max_offset = PageGetMaxOffsetNumber(page);

	if (PageHasFreeLinePointers(page))
	{
		for (OffsetNumber offset = FirstOffsetNumber; offset <= max_offset; offset++)
		{
			if (!ItemIdIsUsed(PageGetItemId(page, offset)))
				return offset;
		}
	}
	return max_offset < ZHEAP_MAX_ROWS ? max_offset + 1 : InvalidOffsetNumber;
}

/*
 * Is there nothing at all on the page, so that it could be truncated away or
 * become a TPD page?  The page may be of any kind.
 */
bool
zheap_page_is_bare(Page page)
{
	return PageIsNew(page) ||
		(ZPageGetTrailer(page)->kind == ZPAGE_DATA && PageIsEmpty(page) && ZPageLeftovers(page) == 0 &&
		 !BlockNumberIsValid(ZPageGetOpaque(page)->tpd[0]));
}

/* Close all gaps, with the rows in line pointer order. */
static void
compact(Page page)
{
	OffsetNumber max_offset = PageGetMaxOffsetNumber(page);
	PageHeader	header = (PageHeader) page;
	Size		upper = ZHEAP_PAGE_END;
	PGAlignedBlock old;

	memcpy(old.data + header->pd_upper, page + header->pd_upper,
		   ZHEAP_PAGE_END - header->pd_upper);
	for (OffsetNumber offset = FirstOffsetNumber; offset <= max_offset; offset++)
	{
		ItemId		id = PageGetItemId(page, offset);

		if (!ItemIdHasStorage(id))
			continue;
		if (ItemIdGetOffset(id) + ItemIdGetLength(id) > ZHEAP_PAGE_END ||
			ItemIdGetLength(id) + header->pd_lower > upper)
			zheap_report_item(InvalidBlockNumber, offset);
		upper -= ItemIdGetLength(id);
		memcpy(page + upper, old.data + ItemIdGetOffset(id), ItemIdGetLength(id));
		id->lp_off = upper;
	}
	header->pd_upper = upper;
}

/*
 * Return at least "length" bytes for the row at an offset, which may be one
 * past the last.  An allocation never shrinks here.  If it is too small, the
 * row's contents are lost, and other rows may be shifted.
 *
 * The caller has checked zheap_free_space(), and calls zheap_finish_row().
 */
char *
zheap_allocate_row(Page page, OffsetNumber offset, Size length)
{
	PageHeader	header = (PageHeader) page;
	ItemId		id = PageGetItemId(page, offset);
	Size		new_pointer = offset > PageGetMaxOffsetNumber(page) ? sizeof(ItemIdData) : 0;

	if (new_pointer == 0)
	{
		if (ItemIdGetLength(id) >= length)
			return page + ItemIdGetOffset(id);
		ItemIdSetUnused(id);
	}

	if (PageGetExactFreeSpace(page) < length + new_pointer)
		compact(page);
	if (PageGetExactFreeSpace(page) < length + new_pointer)
		elog(ERROR, "no room for a zheap row of %zu bytes", length);

	header->pd_lower += new_pointer;
	header->pd_upper -= length;
	ItemIdSetNormal(id, header->pd_upper, length);
	return page + header->pd_upper;
}

/*
 * Set a row's state, and mark what its allocation has beyond "length" as
 * slack.  ZROW_SLACK in "state" is ignored.
 */
void
zheap_finish_row(Page page, OffsetNumber offset, Size length, uint32 state)
{
	ItemId		id = PageGetItemId(page, offset);
	char	   *row = page + ItemIdGetOffset(id);
	uint8	   *end = (uint8 *) row + ItemIdGetLength(id);
	Size		slack = ItemIdGetLength(id) - length;

	Assert(length <= ItemIdGetLength(id));

	if (slack >= 0x80)
	{
		end[-1] = 0x80 | slack >> 8;
		end[-2] = (uint8) slack;
	}
	else if (slack > 0)
		end[-1] = slack;
	zrow_set_state(row, slack > 0 ? state | ZROW_SLACK : state & ~ZROW_SLACK);
}

/*
 * The slack of the rows whose writer is this transaction slot, but for the one
 * at "except", which may be invalid.
 */
Size
zheap_slack_of_writer(Page page, BlockNumber block, int trans_slot, OffsetNumber except)
{
	OffsetNumber max_offset = PageGetMaxOffsetNumber(page);
	Size		slack = 0;
	ZItem		item;

	for (OffsetNumber offset = FirstOffsetNumber; offset <= max_offset; offset++)
	{
		if (offset != except && zheap_get_item(page, block, offset, &item) && item.writer == trans_slot)
			slack += ItemIdGetLength(PageGetItemId(page, offset)) - item.length;
	}
	return slack;
}

/*
 * Free up to "bytes" of what zheap_slack_of_writer() counts, and return how
 * many.  If the writer is unfinished, the caller must give as many to its
 * other rows, since a rollback may need them.
 */
Size
zheap_cut_slack(Page page, BlockNumber block, int trans_slot, OffsetNumber except, Size bytes)
{
	OffsetNumber max_offset = PageGetMaxOffsetNumber(page);
	Size		done = 0;
	ZItem		item;

	for (OffsetNumber offset = FirstOffsetNumber; offset <= max_offset && done < bytes; offset++)
	{
		ItemId		id = PageGetItemId(page, offset);
		Size		cut;

		if (offset == except || !zheap_get_item(page, block, offset, &item) ||
			item.writer != trans_slot || item.row == NULL)
			continue;
		cut = Min((Size) ItemIdGetLength(id) - item.length, bytes - done);
		id->lp_len -= cut;
		zheap_finish_row(page, offset, item.length, zrow_state(item.row));
		done += cut;
	}
	return done;
}

/*
 * Add a live row, which ends in its xmin if it has one, to a private page.  The
 * offset is beyond the last, and those in between become unused.  With a NULL
 * row the line pointer is dead.  Raises an error if it does not fit.
 */
void
zheap_append_row(Page page, OffsetNumber offset, const char *row, Size length, int writer)
{
	PageHeader	header = (PageHeader) page;
	Size		stored = ZRowStoredLength(length);
	Size		lower = SizeOfPageHeaderData + offset * sizeof(ItemIdData);
	char	   *to;

	if (offset > ZHEAP_MAX_ROWS || lower <= header->pd_lower || lower + stored > header->pd_upper)
		zheap_report_item(InvalidBlockNumber, offset);
	if (lower > header->pd_lower + sizeof(ItemIdData))
		PageSetHasFreeLinePointers(page);
	header->pd_lower = lower;
	if (row == NULL)
	{
		ItemIdSetDead(PageGetItemId(page, offset));
		return;
	}

	header->pd_upper -= stored;
	ItemIdSetNormal(PageGetItemId(page, offset), header->pd_upper, stored);
	to = memcpy(page + header->pd_upper, row, stored);
	zrow_set_state(to, writer);
	ZPageLiveBytes(page) += stored;
	if (unlikely(stored < length))
	{
		zrow_set_info(to, (zrow_info(to) & ~ZROW_HAS_XMIN) | ZROW_XMIN_IN_PAGE);
		memcpy(&ZPageGetOpaque(page)->frozen_bound, row + stored, sizeof(TransactionId));
	}
}
