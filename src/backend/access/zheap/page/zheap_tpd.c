/*-------------------------------------------------------------------------
 *
 * zheap_tpd.c
 *	  Giving a data page TPD pages, and taking them away.
 *
 * See "TPD pages" in the README.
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
#include "utils/injection_point.h"
#include "utils/rel.h"

/*
 * Attach the page in zp->tpd[index], or with an invalid "block", detach it.
 * "change" is that page's change number, which it keeps either way.
 */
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
 * Find or add a page that was bare just now, and leave it pinned but unlocked.
 * No page is locked on entry.  Its bit in the VM is cleared, or VACUUM would
 * never look at it as a TPD page.
 */
static void
find_bare_page(Relation rel, ZPage *candidate)
{
	Assert(zheap_may_lock_page());

	for (;;)
	{
		BlockNumber block = GetPageWithFreeSpace(rel, MaxHeapTupleSize);

		CHECK_FOR_INTERRUPTS();
		if (BlockNumberIsValid(block))
			zpage_open(candidate, rel, block, NULL);
		else if (zheap_block_map(rel) != NULL)
		{
			uint32		count = 1;

			zpage_open(candidate, rel, zheap_block_map(rel)->extend(rel, &count, false), NULL);
		}
		else
			zpage_attach(candidate, rel, ExtendBufferedRel(BMR_REL(rel), MAIN_FORKNUM, NULL, 0));

		if (candidate->map != NULL && !candidate->map->takes_rows(candidate))
		{
			zpage_close(candidate);
			continue;
		}

		/* Race: an inserter may fill even a page that we have just added. */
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
 * Try to give the page one more TPD page, after zheap_reserve_trans_slot() has
 * failed.  Needs zp->rel, and may extend the table.
 *
 * The page is locked exclusively on entry, and on return pinned but unlocked.
 * So the caller starts over, and learns only then whether this has worked.
 */
void
zheap_add_tpd(ZPage *zp)
{
	int			index = BufferIsValid(zp->tpd[0]) + BufferIsValid(zp->tpd[1]);
	ZPage		candidate;
	Buffer		buffer;

	Assert(ZPageIsExclusive(zp) && zp->rel != NULL);

	if (index == ZHEAP_MAX_TPDS)
		elog(ERROR, "zheap block %u has no slot left", zp->target.block);

	zpage_unlock(zp);
	INJECTION_POINT("zheap-before-new-tpd", NULL);
	find_bare_page(zp->rel, &candidate);
	buffer = candidate.buffer;

	/*
	 * Race: with both unlocked, another backend may add a TPD page, perhaps
	 * this very one, or VACUUM may drop one.  The candidate may also become a
	 * data page in use, which we must not wait for.  And our own page may
	 * lose its rows, and become a TPD page itself.
	 */
	zpage_lock(zp, BUFFER_LOCK_EXCLUSIVE);
	if (zp->opaque != NULL && buffer != zp->buffer && buffer != zp->tpd[0] &&
		!BufferIsValid(zp->tpd[index]) && (index == 0 || BufferIsValid(zp->tpd[0])) &&
		ConditionalLockBuffer(buffer))
	{
		Page		page = BufferGetPage(buffer);

		/* Race: it may have got rows, or VACUUM may have set its bit again. */
		if ((zp->map == NULL || zp->map->is_current(&candidate)) && zheap_page_is_bare(page) && !PageIsAllVisible(page))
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
 * Turn the page's TPD pages into empty data pages, from the last on, while all
 * their transaction slots are empty.  The page is locked exclusively and stays
 * so; those that go are released.  The caller should tell the FSM.
 */
void
zheap_drop_idle_tpds(ZPage *zp)
{
	Assert(ZPageIsExclusive(zp) && zp->opaque != NULL);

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
