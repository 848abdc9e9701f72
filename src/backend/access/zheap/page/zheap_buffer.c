/*-------------------------------------------------------------------------
 *
 * zheap_buffer.c
 *	  Pinning and locking a data page together with its TPD pages.
 *
 * A ZPage is pinned by zpage_open() or zpage_attach(), is locked and unlocked
 * any number of times, and ends with zpage_close().  Its TPD pages are pinned
 * and locked just while it is locked, in the same mode.
 *
 * The lock order is: one data page, its TPD pages, the VM, undo.  Nobody waits
 * for a data page while holding another.
 *
 * IDENTIFICATION
 *	  src/backend/access/zheap/page/zheap_buffer.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/visibilitymap.h"
#include "access/zheap_page.h"
#include "catalog/storage.h"
#include "storage/buf_recall.h"
#include "utils/rel.h"

/*
 * Set up a ZPage for a buffer that the caller has pinned and not locked.  The
 * pin passes to the ZPage.  Whatever that held before is not released.
 */
void
zpage_attach(ZPage *zp, Relation rel, Buffer buffer)
{
	Assert(BufferIsValid(buffer));

	zp->rel = rel;
	zp->target.locator = rel->rd_locator;
	zp->target.block = BufferGetBlockNumber(buffer);
	zp->target.rmid = RM_ZHEAP_ID;
	zp->target.relpersistence = rel->rd_rel->relpersistence;
	zp->buffer = buffer;
	zp->vm_buffer = zp->map_buffer = zp->tpd[0] = zp->tpd[1] = InvalidBuffer;
	zp->locked = zp->stand_in = false;
	zp->map = NULL;
}

static inline Buffer
read_block(Relation rel, BlockNumber block, BufferAccessStrategy strategy)
{
	if (strategy != NULL)
		return ReadBufferExtended(rel, MAIN_FORKNUM, block, RBM_NORMAL, strategy);
	return RecallOrReadBuffer(rel, block);
}

/*
 * Set up a ZPage, and pin its block without locking it.  The block must exist.
 * "strategy" may be NULL.
 */
void
zpage_open(ZPage *zp, Relation rel, BlockNumber block, BufferAccessStrategy strategy)
{
	const ZBlockMap *map = zheap_block_map(rel);

	if (likely(map == NULL))
	{
		zpage_attach(zp, rel, read_block(rel, block, strategy));
		return;
	}

	/* Which page it has is found out when it is locked. */
	zpage_attach(zp, rel, read_block(rel, 0, NULL));
	IncrBufferRefCount(zp->buffer);
	zp->map = map;
	zp->map_buffer = zp->buffer;
	zp->target.block = block;
	zp->target.rmid = map->rmid;
}

static RelPathStr
file_path(const ZPage *zp)
{
	return relpathbackend(zp->target.locator,
						  zp->target.relpersistence == RELPERSISTENCE_TEMP ?
						  ProcNumberForTempRelations() : INVALID_PROC_NUMBER,
						  MAIN_FORKNUM);
}

/* Raise an error that names the page.  "problem" is a translated sentence. */
void
zpage_report_damage(const ZPage *zp, const char *problem)
{
	ereport(ERROR,
			errcode(ERRCODE_DATA_CORRUPTED),
			errmsg("block %u of zheap file \"%s\" is damaged",
				   zp->target.block, file_path(zp).str),
			errdetail_internal("%s", problem));
}

/*
 * Are this page's changes logged?  If not, their undo may still be.  Needs no
 * lock, and works without a relcache entry.
 */
bool
zheap_page_needs_wal(const ZPage *zp)
{
	if (zp->rel != NULL)
		return RelationNeedsWAL(zp->rel);
	return zp->target.relpersistence == RELPERSISTENCE_PERMANENT &&
		!RelFileLocatorSkippingWAL(zp->target.locator);
}

/* Check a page's frame, and return its kind, or 0 if it is new. */
static int
page_kind(const ZPage *zp, Page page)
{
	const ZPageTrailer *trailer = ZPageGetTrailer(page);
	const PageHeaderData *header = (PageHeader) page;

	if (PageIsNew(page))
		return 0;

	/* The last bytes of another engine's page can be anything. */
	if (unlikely(header->pd_special > BLCKSZ - sizeof(ZPageTrailer) ||
				 (trailer->kind != ZPAGE_DATA && trailer->kind != ZPAGE_TPD)))
		zpage_report_damage(zp, _("It is not a zheap page."));
	if (unlikely(!ZheapFormatIsKnown(trailer->version)))
		ereport(ERROR,
				errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("block %u of zheap file \"%s\" has format version %d, but this server supports versions up to %d",
					   zp->target.block, file_path(zp).str,
					   trailer->version, ZHEAP_FORMAT_VERSION),
				errhint("Use the release that wrote it, or a later one."));
	if (unlikely(trailer->kind == ZPAGE_DATA ?
				 header->pd_special != ZHEAP_PAGE_END ||
				 PageGetMaxOffsetNumber(page) > ZHEAP_MAX_ROWS :
				 ZTpdTransSlotCount(page) > ZHEAP_TPD_TRANS_SLOTS))
		zpage_report_damage(zp, _("Its header is invalid."));
	return trailer->kind;
}

#ifdef USE_ASSERT_CHECKING

static bool
is_zheap_or_undo_page(Buffer buffer)
{
	Page		page = BufferGetPage(buffer);
	PageHeader	header = (PageHeader) page;

	/*
	 * A B-tree page that has been split can end like a TPD page, but it has
	 * tuples.
	 */
	return BufferIsUndo(buffer) || zheap_is_data_page(page) ||
		(header->pd_special == BLCKSZ - sizeof(ZTpdOpaque) && header->pd_upper == header->pd_special &&
		 ZPageGetTrailer(page)->kind == ZPAGE_TPD);
}

/*
 * For assertions: may this process wait for a data page?  It may if it holds no
 * zheap or undo page's lock.  It can hold an index page's.
 */
bool
zheap_may_lock_page(void)
{
	return !HoldsPageLock(is_zheap_or_undo_page);
}

#endif

static inline void
lock_buffer(ZPage *zp, int mode)
{
	if (unlikely(zp->map != NULL))
		zp->map->lock(zp, mode);
	else
	{
		LockBuffer(zp->buffer, mode);
		zp->page = BufferGetPage(zp->buffer);
	}
}

/* Look at a page that has just been locked, and lock its TPD pages. */
static void
finish_locking(ZPage *zp, int mode)
{
	zp->locked = true;

	/* A rollback has no relation, uses no snapshot, and must not fail. */
	if (zp->rel != NULL)
		UndoCheckSnapshot();

	zp->opaque = NULL;
	zp->sweep = NULL;
	zp->max_offset = InvalidOffsetNumber;
	if (page_kind(zp, zp->page) != ZPAGE_DATA)
		return;

	zp->opaque = ZPageGetOpaque(zp->page);
	zp->max_offset = PageGetMaxOffsetNumber(zp->page);
	for (int i = 0; i < ZHEAP_MAX_TPDS && BlockNumberIsValid(zp->opaque->tpd[i]); i++)
	{
		BlockNumber block = zp->opaque->tpd[i];
		Page		page;

		if (block == zp->target.block || (i > 0 && block == zp->opaque->tpd[0]))
			zpage_report_damage(zp, _("Its pointer to a TPD page is invalid."));
		zp->tpd[i] = zp->map != NULL ? zp->map->read_tpd(zp, block) :
			zp->rel != NULL ? read_block(zp->rel, block, NULL) : UndoReadTarget(&zp->target, block);
		LockBuffer(zp->tpd[i], mode);

		page = BufferGetPage(zp->tpd[i]);
		if (page_kind(zp, page) != ZPAGE_TPD || ZTpdGetOpaque(page)->owner != zp->target.block)
			zpage_report_damage(zp, _("Its TPD page does not belong to it."));
	}
}

/*
 * Lock a pinned page and its TPD pages, in a BUFFER_LOCK_* mode.  The caller
 * holds no other zheap or undo page's lock.
 *
 * The block may turn out to be new or a TPD page; zp->opaque is then NULL.
 * Raises an error if it is none of the three, or if max_undo_size has given up
 * this process's snapshots.
 *
 * An exclusive lock from here will do for a sweep, a rollback or a row lock.
 * To insert, update or delete, use zpage_lock_for_change().
 */
void
zpage_lock(ZPage *zp, int mode)
{
	Assert(mode == BUFFER_LOCK_SHARE || mode == BUFFER_LOCK_EXCLUSIVE);
	Assert(!zp->locked && zheap_may_lock_page());
	lock_buffer(zp, mode);
	finish_locking(zp, mode);
}

/*
 * Like zpage_lock() in exclusive mode, but if the page is all-visible, its
 * page of the VM is pinned too.  That pin lasts until zpage_close().  Needs
 * zp->rel.
 */
void
zpage_lock_for_change(ZPage *zp)
{
	Assert(zp->rel != NULL);
	Assert(!zp->locked && zheap_may_lock_page());
	lock_buffer(zp, BUFFER_LOCK_EXCLUSIVE);
	if (PageIsAllVisible(zp->page) && !BufferIsValid(zp->vm_buffer))
	{
		/*
		 * Pinning may take I/O, so unlock.  Race: others change the page
		 * meanwhile, but we have relied on nothing yet, and a spare pin does
		 * no harm.
		 */
		LockBuffer(zp->buffer, BUFFER_LOCK_UNLOCK);
		visibilitymap_pin(zp->rel, zp->target.block, &zp->vm_buffer);
		lock_buffer(zp, BUFFER_LOCK_EXCLUSIVE);
	}
	finish_locking(zp, BUFFER_LOCK_EXCLUSIVE);
}

/*
 * If a page that is locked exclusively is new, make it an empty data page.
 * This needs no WAL: the first record for a page initializes it again.
 */
void
zpage_init_if_new(ZPage *zp)
{
	Assert(ZPageIsExclusive(zp));

	if (!PageIsNew(zp->page))
		return;
	zheap_init_page(zp->page, 1);
	zp->opaque = ZPageGetOpaque(zp->page);
}

/*
 * Unlock the page, if it is locked, and release its TPD pages.  It stays
 * pinned, but pointers into it are void.
 */
void
zpage_unlock(ZPage *zp)
{
	for (int i = 0; i < ZHEAP_MAX_TPDS && BufferIsValid(zp->tpd[i]); i++)
	{
		UnlockReleaseBuffer(zp->tpd[i]);
		zp->tpd[i] = InvalidBuffer;
	}
	if (zp->locked)
		LockBuffer(zp->buffer, BUFFER_LOCK_UNLOCK);
	zp->locked = false;
}

/*
 * Release all locks and pins.  The ZPage may be closed already, or all zero.
 */
void
zpage_close(ZPage *zp)
{
	zpage_unlock(zp);
	if (BufferIsValid(zp->buffer))
		ReleaseBuffer(zp->buffer);
	if (BufferIsValid(zp->vm_buffer))
		ReleaseBuffer(zp->vm_buffer);
	if (BufferIsValid(zp->map_buffer))
		ReleaseBuffer(zp->map_buffer);
	zp->buffer = zp->vm_buffer = zp->map_buffer = InvalidBuffer;
}

/*
 * The number of transaction slots of a locked data page, taken or empty.  Its
 * last TPD page may have room for more.
 */
int
zpage_trans_slot_count(const ZPage *zp)
{
	Assert(zp->locked);

	for (int i = ZHEAP_MAX_TPDS - 1; i >= 0; i--)
	{
		if (BufferIsValid(zp->tpd[i]))
			return ZTpdFirstTransSlot(i) + ZTpdTransSlotCount(BufferGetPage(zp->tpd[i]));
	}
	return ZHEAP_PAGE_TRANS_SLOTS;
}

/* zpage_trans_slot() for a number beyond those in the special space. */
const ZTransSlot *
zpage_tpd_trans_slot(const ZPage *zp, int trans_slot)
{
	int			index = trans_slot >= ZTpdFirstTransSlot(1);

	if (trans_slot >= ZHEAP_MAX_TRANS_SLOTS || !BufferIsValid(zp->tpd[index]))
		zpage_report_damage(zp, _("A row names a slot that does not exist."));
	return &ZTpdGetTransSlots(BufferGetPage(zp->tpd[index]))[trans_slot - ZTpdFirstTransSlot(index)];
}

/*
 * Whom must a snapshot see, to see the rows with this writer field as they are
 * stored?  The page is locked.
 *
 * The result must have finished when the snapshot was taken.  For a
 * transaction slot it is the writer, and must also have committed.  For a
 * retired row it is a retirer, whose outcome does not matter.  It is invalid
 * if every snapshot sees the rows.
 */
FullTransactionId
zpage_visible_after(const ZPage *zp, int writer)
{
	switch (writer)
	{
		case ZWRITER_FROZEN:
			return InvalidFullTransactionId;
		case ZWRITER_YOUNG:
			return zp->opaque->retire_chain.xid;
		case ZWRITER_OLD:
			return zp->opaque->old_retirer;
		default:
			return zpage_writer_xid(zp, writer);
	}
}

/* Is the page's frozen_bound among the xids from "from" to just before "to"? */
static inline bool
frozen_bound_between(const ZPage *zp, TransactionId from, FullTransactionId to)
{
	TransactionId bound = zp->opaque->frozen_bound;

	return TransactionIdIsNormal(bound) && bound - from < XidFromFullTransactionId(to) - from;
}

/*
 * What a locked page's frozen_bound must become if rows of this transaction,
 * which is below the horizon or invalid, are frozen.  Returns an invalid xid
 * if it is to stay.
 */
TransactionId
zpage_frozen_bound(const ZPage *zp, FullTransactionId xid)
{
	ZItem		item;

	Assert(ZPageIsExclusive(zp) && zp->opaque != NULL);
	Assert(!FullTransactionIdIsValid(xid) || FullTransactionIdPrecedes(xid, UndoHorizon()));

	/* A lone row's xmin is no older than its writer, and so serves as well. */
	if (!FullTransactionIdIsValid(xid) ||
		frozen_bound_between(zp, XidFromFullTransactionId(xid), UndoHorizon()) ||
		(zpage_item(zp, FirstOffsetNumber, &item) && item.row != NULL && (zrow_info(item.row) & ZROW_XMIN_IN_PAGE)))
		return InvalidTransactionId;
	return XidFromFullTransactionId(xid);
}

/*
 * Fail unless a locked page can serve a snapshot that was taken on a standby.
 * frozen_bound is only 32 bits wide, so it counts only for a table that is
 * known to have changed lately.
 */
void
zpage_check_standby(const ZPage *zp, Snapshot snapshot)
{
	if (!UndoCheckStandbyFile(&zp->target.locator, snapshot->xmin) && zp->opaque != NULL &&
		TransactionIdPrecedes(snapshot->xmin, XidFromFullTransactionId(UndoHorizon())) &&
		frozen_bound_between(zp, snapshot->xmin, ReadNextFullTransactionId()))
		UndoReportConflict();
}
