/*-------------------------------------------------------------------------
 *
 * zheap_tpd.c
 *	  Giving a data page overflow slots, and taking them away.
 *
 * IDENTIFICATION
 *	  src/backend/access/zheap/zheap_tpd.c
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
		XLOG_ZHEAP_TPD,.head = {.slot = ZHEAP_NO_SLOT,.offset = index},
		.extra = (const char *) &xlrec,.extra_length = sizeof(xlrec),
	};

	zheap_write(zp, &record);
}

/*
 * Try to give the page one more TPD page.  The page is locked on entry and
 * unlocked on return, so the caller starts over in any case.
 */
void
zheap_add_tpd(ZPage *zp)
{
	int			index = BufferIsValid(zp->tpd[0]) + BufferIsValid(zp->tpd[1]);
	Size		space = MaxHeapTupleSize;
	BlockNumber block;
	Buffer		buffer;

	if (index == ZHEAP_MAX_TPDS)
		elog(ERROR, "zheap block %u has no slot left", zp->target.block);
	zpage_unlock(zp);
	CHECK_FOR_INTERRUPTS();

	block = GetPageWithFreeSpace(zp->rel, MaxHeapTupleSize);
	if (BlockNumberIsValid(block) && block != zp->target.block)
		buffer = ReadBuffer(zp->rel, block);
	else
		buffer = ExtendBufferedRel(BMR_REL(zp->rel), MAIN_FORKNUM, NULL, 0);
	block = BufferGetBlockNumber(buffer);

	/* It may be a data page in use, which we must not wait for. */
	zpage_lock(zp, BUFFER_LOCK_EXCLUSIVE);
	if (buffer == zp->tpd[0] || buffer == zp->tpd[1])
		space = 0;
	else if (!BufferIsValid(zp->tpd[index]) && (index == 0 || BufferIsValid(zp->tpd[0])) &&
			 ConditionalLockBuffer(buffer))
	{
		Page		page = BufferGetPage(buffer);

		if (zheap_page_is_bare(page))
		{
			zp->tpd[index] = buffer;
			write_tpd(zp, index, block, PageIsNew(page) ? 1 : ZPageGetOpaque(page)->change);
			zp->tpd[index] = InvalidBuffer;
		}
		space = zheap_space_for_map(page);
		LockBuffer(buffer, BUFFER_LOCK_UNLOCK);
	}
	zpage_unlock(zp);
	ReleaseBuffer(buffer);

	RecordPageWithFreeSpace(zp->rel, block, space);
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
		for (int i = 0; i < ZTpdSlotCount(page); i++)
		{
			if (!ZSlotIsEmpty(&ZTpdGetSlots(page)[i]))
				return;
		}
		write_tpd(zp, index, InvalidBlockNumber, ZTpdGetOpaque(page)->change);
		UnlockReleaseBuffer(zp->tpd[index]);
		zp->tpd[index] = InvalidBuffer;
	}
}
