/*-------------------------------------------------------------------------
 *
 * zheap_tpd.c
 *	  Giving a data page overflow slots, and taking them away.
 *
 * IDENTIFICATION
 *	  src/backend/access/zheap/page/zheap_tpd.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/zheap_page.h"
#include "miscadmin.h"
#include "storage/freespace.h"
#include "utils/rel.h"

static void
write_tpd(ZPage *zp, int index, BlockNumber block, uint64 change)
{
	xl_zheap_tpd xlrec = {change, zp->target.block, block};
	ZRecord		record = {
		XLOG_ZHEAP_TPD,.head = {.trans_slot = ZHEAP_NO_TRANS_SLOT,.offset = index},
		.extra = (const char *) &xlrec,.extra_length = sizeof(xlrec),
	};

	zheap_write(zp, &record);
}

/*
 * Find a page that was empty just now, and pin it.  Its bit in the visibility
 * map is cleared, or VACUUM would never look at it as a TPD page.
 */
static void
find_bare_page(Relation rel, ZPage *candidate)
{
	for (;;)
	{
		BlockNumber block = GetPageWithFreeSpace(rel, MaxHeapTupleSize);

		CHECK_FOR_INTERRUPTS();
		if (BlockNumberIsValid(block))
			zpage_open(candidate, rel, block, NULL);
		else
			zpage_attach(candidate, rel, ExtendBufferedRel(BMR_REL(rel), MAIN_FORKNUM, NULL, 0));

		zpage_lock_for_change(candidate);
		if (zheap_page_is_bare(candidate->page))
			break;
		zheap_review_space(candidate, BlockNumberIsValid(block));
		zpage_close(candidate);
	}

	if (PageIsAllVisible(candidate->page))
	{
		xl_zheap_vacuum nothing = {0};
		ZRecord		record = {
			XLOG_ZHEAP_VACUUM,.head = {.trans_slot = ZHEAP_NO_TRANS_SLOT,.flags = XLZ_CLEAR_VISIBLE},
			.extra = (const char *) &nothing,.extra_length = sizeof(nothing),
		};

		zheap_write(candidate, &record);
	}
	zpage_unlock(candidate);
}

/*
 * Try to give the page one more TPD page.  The page is locked on entry and
 * unlocked on return, so the caller starts over in any case.
 */
void
zheap_add_tpd(ZPage *zp)
{
	int			index = BufferIsValid(zp->tpd[0]) + BufferIsValid(zp->tpd[1]);
	ZPage		candidate;
	Buffer		buffer;

	if (index == ZHEAP_MAX_TPDS)
		elog(ERROR, "zheap block %u has no slot left", zp->target.block);

	zpage_unlock(zp);
	find_bare_page(zp->rel, &candidate);
	buffer = candidate.buffer;

	/* It may be a data page in use by now, which we must not wait for. */
	zpage_lock(zp, BUFFER_LOCK_EXCLUSIVE);
	if (buffer != zp->buffer && buffer != zp->tpd[0] &&
		!BufferIsValid(zp->tpd[index]) && (index == 0 || BufferIsValid(zp->tpd[0])) &&
		ConditionalLockBuffer(buffer))
	{
		Page		page = BufferGetPage(buffer);

		if (zheap_page_is_bare(page) && !PageIsAllVisible(page))
		{
			zp->tpd[index] = buffer;
			write_tpd(zp, index, candidate.target.block,
					  PageIsNew(page) ? 1 : ZPageGetOpaque(page)->change);
			zp->tpd[index] = InvalidBuffer;
		}
		LockBuffer(buffer, BUFFER_LOCK_UNLOCK);
	}
	zpage_unlock(zp);

	/* Close it, or if it was not needed after all, leave it to others. */
	zpage_lock(&candidate, BUFFER_LOCK_SHARE);
	zheap_review_space(&candidate, candidate.opaque == NULL);
	zpage_close(&candidate);
}

/*
 * Turn the page's TPD pages into empty data pages if they hold nothing.  The
 * caller should tell the free space map.
 */
void
zheap_drop_idle_tpds(ZPage *zp)
{
	for (int index = ZHEAP_MAX_TPDS - 1; index >= 0; index--)
	{
		Page		page;

		if (!BufferIsValid(zp->tpd[index]))
			continue;

		page = BufferGetPage(zp->tpd[index]);
		for (int i = 0; i < ZTpdTransSlotCount(page); i++)
		{
			if (!ZTransSlotIsEmpty(&ZTpdGetTransSlots(page)[i]))
				return;
		}
		write_tpd(zp, index, InvalidBlockNumber, ZTpdGetOpaque(page)->change);
		UnlockReleaseBuffer(zp->tpd[index]);
		zp->tpd[index] = InvalidBuffer;
	}
}
