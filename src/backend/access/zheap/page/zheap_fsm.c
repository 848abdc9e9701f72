/*-------------------------------------------------------------------------
 *
 * zheap_fsm.c
 *	  Keeping the FSM, which says which pages take new rows.
 *
 * A page is open if the FSM has space for it, and closed if not.  It closes
 * when an insert finds it full, and reopens when a good part of it is spare.
 * That is recorded as soon as the change is made, since no one looks at the
 * page when it commits.  Inserters therefore have to put up with pages that
 * are not ready yet.
 *
 * Entries change under the lock of their page, so no older news can overwrite
 * newer.  Functions that take a ZPage need it locked, in either mode, and
 * leave it so.  Each change is logged after it has been made, so a checkpoint
 * or the record has it.
 *
 * IDENTIFICATION
 *	  src/backend/access/zheap/page/zheap_fsm.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/xloginsert.h"
#include "access/xlogutils.h"
#include "access/zheap_page.h"
#include "miscadmin.h"
#include "storage/freespace.h"
#include "storage/procnumber.h"
#include "utils/rel.h"

#define USABLE_BYTES	(ZHEAP_PAGE_END - SizeOfPageHeaderData)

/* A page reopens when this part of what its fillfactor allows is spare. */
#define REOPEN_FRACTION 4

/* The FSM hears of growing space in steps of this size. */
#define SPACE_STEP		(USABLE_BYTES / 4)

/*
 * The spare bytes at which a page reopens.  "rel" is NULL in a rollback, which
 * knows no fillfactor.
 */
Size
zheap_reopening_space(Relation rel)
{
	Size		reserved = rel != NULL ? RelationGetTargetPageFreeSpace(rel, HEAP_DEFAULT_FILLFACTOR) : 0;

	return reserved + (USABLE_BYTES - reserved) / REOPEN_FRACTION;
}

/*
 * What to tell the FSM about a locked page that is open; zero for a TPD page.
 * The FSM rounds down, so a bare page must report the most that it can express
 * to be found for the largest row.
 */
Size
zheap_space_for_fsm(Page page)
{
	if (zheap_page_is_bare(page))
		return MaxHeapTupleSize;
	return ZPageGetTrailer(page)->kind == ZPAGE_DATA ? zheap_spare_bytes(page) : 0;
}

/*
 * Set some entries, and with "wal" log that if any has changed.  Without
 * "extend", pages that the FSM does not cover are left out.
 */
static void
publish(Relation rel, xl_zheap_space xlrec, bool extend, bool wal)
{
	bool		changed = false;

	for (int i = 0; i < xlrec.count; i++)
		changed |= PublishPageFreeSpace(rel, xlrec.block + i, xlrec.space, extend);

	if (changed && wal)
	{
		XLogBeginInsert();
		XLogRegisterData(&xlrec, sizeof(xlrec));
		XLogInsert(RM_ZHEAP_ID, XLOG_ZHEAP_SPACE);
	}
}

/*
 * A rollback has no relcache entry, and so not the lock that guards extension.
 * It need not extend the FSM, which covers a page from when that is added.
 */
static void
publish_without_relcache(const ZPage *zp, xl_zheap_space xlrec)
{
	Relation	rel = CreateFakeRelcacheEntry(zp->target.locator);

	rel->rd_rel->relpersistence = zp->target.relpersistence;
	if (zp->target.relpersistence == RELPERSISTENCE_TEMP)
	{
		rel->rd_backend = ProcNumberForTempRelations();
		rel->rd_islocaltemp = true;
		rel->rd_smgr = smgropen(zp->target.locator, rel->rd_backend);
	}

	/*
	 * Race: the FSM has been truncated since we cached its length.  Without a
	 * lock on the table, we may not have heard of that.
	 */
	rel->rd_smgr->smgr_cached_nblocks[FSM_FORKNUM] = InvalidBlockNumber;

	publish(rel, xlrec, false, zheap_page_needs_wal(zp));
	FreeFakeRelcacheEntry(rel);
}

/* Set a page's entry.  Zero closes it. */
void
zheap_set_space(const ZPage *zp, Size space)
{
	xl_zheap_space xlrec = {zp->target.locator, zp->target.block, 1, space};

	Assert(zp->locked && CritSectionCount == 0);

	if (zp->stand_in)
		return;

	/* A table of one page does without an FSM. */
	if (zp->rel == NULL)
		publish_without_relcache(zp, xlrec);
	else
		publish(zp->rel, xlrec,
				space > 0 && (zp->target.block > 0 || RelationGetNumberOfBlocks(zp->rel) > 1),
				zheap_page_needs_wal(zp));
}

/*
 * Open pages that have just been added, or that have had no entry so far, as
 * if they were empty.  They are not locked: an inserter that finds one full
 * corrects its entry.
 */
void
zheap_open_new_pages(Relation rel, BlockNumber first, int count)
{
	xl_zheap_space xlrec = {rel->rd_locator, first, count, MaxHeapTupleSize};

	publish(rel, xlrec, true, RelationNeedsWAL(rel));
}

/*
 * A change has left the page with fewer live bytes; "before" is the spare
 * bytes that it had.  Tell the FSM if that reopens the page, empties it, or
 * makes a SPACE_STEP of difference.
 */
void
zheap_note_space(const ZPage *zp, Size before)
{
	Size		spare = zheap_spare_bytes(zp->page);
	Size		enough = zheap_reopening_space(zp->rel);

	if (ZPageLiveBytes(zp->page) == 0 ||
		(spare >= enough && (before < enough || spare / SPACE_STEP > before / SPACE_STEP)))
		zheap_set_space(zp, zheap_space_for_fsm(zp->page));
}

/*
 * Bring a page's entry up to date if the caller says that it is open, or if it
 * has the space to reopen.  The page may be of any kind.
 */
void
zheap_review_space(const ZPage *zp, bool open)
{
	Size		space = zheap_space_for_fsm(zp->page);

	if (open || space >= zheap_reopening_space(zp->rel))
		zheap_set_space(zp, space);
}

/* Replay XLOG_ZHEAP_SPACE.  No page is locked. */
void
zheap_redo_space(const xl_zheap_space *xlrec)
{
	Relation	rel = CreateFakeRelcacheEntry(xlrec->locator);

	publish(rel, *xlrec, true, false);
	FreeFakeRelcacheEntry(rel);
}
