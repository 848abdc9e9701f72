/*-------------------------------------------------------------------------
 *
 * zheap_prune.c
 *	  Finding what can go from a page, and logging that.
 *
 * VACUUM and the index cleaner share this.  They hold ShareUpdateExclusiveLock
 * on the table.  So while it has indexes, nobody else lowers a page's count of
 * leftovers or frees its line pointers.  An index build uses
 * zheap_add_leftover() only.
 *
 * IDENTIFICATION
 *	  src/backend/access/zheap/maint/zheap_prune.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/visibilitymap.h"
#include "access/zheap.h"
#include "access/zheap_maint.h"
#include "commands/vacuum.h"
#include "storage/freespace.h"
#include "storage/ipc.h"
#include "storage/lmgr.h"

bool		zheap_am_cleaner = false;

/* Is this process the index cleaner? */
bool
IsZheapCleaner(void)
{
	return zheap_am_cleaner;
}

/*
 * Call this often in long work, with no page locked.  It checks for interrupts
 * and applies VACUUM's cost delay.  In the index cleaner it does not return if
 * someone waits for our lock on the table: the process exits.
 */
void
zheap_cleanup_pause(Relation rel)
{
	static uint32 calls;

	Assert(!HoldsPageLock(NULL));
	vacuum_delay_point(false);
	if (zheap_am_cleaner && ++calls % 64 == 0 && LockHasWaitersRelation(rel, ShareUpdateExclusiveLock))
		proc_exit(0);
}

/*
 * Lock a pinned page exclusively, with its VM page pinned so that
 * zheap_tidy_page() can set its bit.  No page is locked on entry.
 * zpage_close() drops both pins.
 */
void
zheap_lock_for_vacuum(ZPage *zp)
{
	Assert(!zp->locked && !HoldsPageLock(NULL));
	visibilitymap_pin(zp->rel, zp->target.block, &zp->vm_buffer);
	zpage_lock(zp, BUFFER_LOCK_EXCLUSIVE);
}

/*
 * Classify the rows of a locked data page, which is not changed.  No snapshot
 * that matters misses a committed xid below "removable".  A row whose last
 * change has not committed counts as live, and keeps the page from being
 * all-visible.
 */
void
zheap_get_liveness(const ZPage *zp, FullTransactionId removable, ZLiveness *liveness)
{
	int			known_writer = -1;
	bool		committed = true;
	bool		any_dead = false;
	ZItem		item;

	Assert(zp->locked && zp->opaque != NULL);
	memset(liveness, 0, offsetof(ZLiveness, dead));
	liveness->all_visible = true;

	for (OffsetNumber offset = FirstOffsetNumber; offset <= zp->max_offset; offset++)
	{
		FullTransactionId xid;
		bool		seen_by_all;

		if (zheap_is_idle_row(zp->page, PageGetItemId(zp->page, offset)))
		{
			liveness->live++;
			continue;
		}
		if (!zpage_item(zp, offset, &item))
		{
			any_dead = true;
			continue;
		}
		xid = zpage_visible_after(zp, item.writer);
		if (item.writer != known_writer)
			committed = !ZWriterIsTransSlot(item.writer) || zheap_xact_status(xid) == ZXACT_COMMITTED;
		known_writer = item.writer;

		seen_by_all = committed && FullTransactionIdPrecedes(xid, removable) && !zheap_is_retracted_chunk(&item);
		if (seen_by_all)
			liveness->newest = FullTransactionIdNewer(liveness->newest, xid);
		else
			liveness->all_visible = false;

		if (!item.deleted || !committed)
			liveness->live++;
		else if (seen_by_all)
			liveness->dead[liveness->ndead++] = offset;
		else
			liveness->recently_dead++;
	}

	liveness->nremovable = liveness->ndead;
	for (OffsetNumber offset = FirstOffsetNumber; offset <= zp->max_offset && any_dead; offset++)
	{
		if (ItemIdIsDead(PageGetItemId(zp->page, offset)))
			liveness->dead[liveness->ndead++] = offset;
	}
}

/*
 * Apply and log an XLOG_ZHEAP_VACUUM on a page that is locked exclusively.
 * "offsets" has those to make dead, and then those to free.
 */
static void
write_vacuum(ZPage *zp, const xl_zheap_vacuum *xlrec, const OffsetNumber *offsets, uint8 flags)
{
	ZRecord		record = {
		XLOG_ZHEAP_VACUUM,.head = {.trans_slot = ZHEAP_NO_TRANS_SLOT,.flags = flags},
		.extra = (const char *) xlrec,.extra_length = sizeof(xl_zheap_vacuum),
		.data = (const char *) offsets,.data_length = (xlrec->ndead + xlrec->nunused) * sizeof(OffsetNumber),
	};

	Assert(ZPageIsExclusive(zp) && zp->opaque != NULL);
	Assert(xlrec->leftovers > 0 || xlrec->stale_columns == 0);
	Assert(xlrec->leftovers == 0 || !(flags & XLZ_SET_VISIBLE));
	zheap_write(zp, &record);
}

/*
 * Make LP_DEAD the deleted rows that everyone sees as such.  Their bytes
 * become free, and their line pointers stay until no index names them.  The
 * page has leftovers, and has been locked exclusively since "liveness" was
 * taken.
 */
void
zheap_mark_dead(ZPage *zp, const ZLiveness *liveness)
{
	xl_zheap_vacuum xlrec = {liveness->newest, liveness->nremovable, 0, ZPageLeftovers(zp->page), ZPageStaleColumns(zp->page)};

	Assert(ZPageIsExclusive(zp) && ZPageLeftovers(zp->page) > 0);
	if (liveness->nremovable > 0)
		write_vacuum(zp, &xlrec, liveness->dead, 0);
}

/*
 * Free some dead line pointers, to which no entry may point any more, and
 * lower the page's count of leftovers to the given number.  At zero its flags
 * go too.  If its VM page is pinned and nothing is left to do, set the page's
 * bit.
 *
 * The page has been locked exclusively since "liveness" was taken, and stays
 * so.  Standbys are told that everyone must see liveness->newest.
 */
void
zheap_tidy_page(ZPage *zp, const ZLiveness *liveness, const OffsetNumber *unused, int count, int leftovers)
{
	xl_zheap_vacuum xlrec = {liveness->newest, 0, count, leftovers, leftovers > 0 ? ZPageStaleColumns(zp->page) : 0};
	bool		set_visible = BufferIsValid(zp->vm_buffer) && leftovers == 0 && liveness->all_visible &&
		liveness->ndead == count &&
		!(PageIsAllVisible(zp->page) && VM_ALL_VISIBLE(zp->rel, zp->target.block, &zp->vm_buffer));

	Assert(ZPageIsExclusive(zp) && CheckRelationLockedByMe(zp->rel, ShareUpdateExclusiveLock, true));
	Assert(leftovers >= 0 && leftovers <= ZPageLeftovers(zp->page));
#ifdef USE_ASSERT_CHECKING
	for (int i = 0; i < count; i++)
		Assert(ItemIdIsDead(PageGetItemId(zp->page, unused[i])) ||
			   (unused == liveness->dead && i < liveness->nremovable));
#endif

	/*
	 * Race: a scan may have read an entry before it was removed, and come to
	 * the page after this change.  So the clock moves first.
	 */
	if (count > 0 || (leftovers == 0 && ZPageLeftovers(zp->page) > 0))
		pg_atomic_fetch_add_u64(zheap_clock(zp->target.locator), 1);
	if (count > 0 || set_visible || leftovers != ZPageLeftovers(zp->page))
		write_vacuum(zp, &xlrec, unused, set_visible ? XLZ_SET_VISIBLE : 0);
}

/*
 * Count a leftover, and set these flags, on a data page for whose old versions
 * a new index is getting entries.  It is not listed.  The page is pinned, and
 * is not locked on entry or on return.  The caller's lock on the table keeps
 * out writers and cleanups.
 */
void
zheap_add_leftover(ZPage *zp, uint16 stale_columns)
{
	xl_zheap_vacuum xlrec = {0};

	Assert((stale_columns & ~ZPAGE_STALE_COLUMNS) == 0);
	zpage_lock_for_change(zp);
	xlrec.leftovers = Min(ZPageLeftovers(zp->page) + 1, ZLEFTOVERS_COUNTLESS);
	xlrec.stale_columns = ZPageStaleColumns(zp->page) | stale_columns;
	write_vacuum(zp, &xlrec, NULL, PageIsAllVisible(zp->page) ? XLZ_CLEAR_VISIBLE : 0);
	zpage_unlock(zp);
}

/*
 * Tell the FSM about a page of any kind that is locked exclusively, and then
 * unlock and unpin it.
 */
void
zheap_finish_vacuuming(ZPage *zp)
{
	Assert(ZPageIsExclusive(zp));

	/* Without line pointers, spare bytes are of no use. */
	if (zp->opaque != NULL && !OffsetNumberIsValid(zheap_free_offset(zp->page)))
		zheap_set_space(zp, zheap_may_get_room(zp) ? zheap_space_for_fsm(zp->page) : 0);
	else
		zheap_review_space(zp, GetRecordedFreeSpace(zp->rel, zp->target.block) > 0);
	zpage_close(zp);
}

/*
 * Free the idle transaction slots of a TPD page's owner, and then perhaps the
 * TPD page itself.
 *
 * That is locked on entry, in either mode, and exclusively on return.  It is
 * unlocked in between, since its owner comes first in the lock order.  So it
 * may be a data page by then, even one with rows.
 */
void
zheap_vacuum_tpd(ZPage *tpd, BufferAccessStrategy strategy)
{
	BlockNumber owner = ZTpdGetOpaque(tpd->page)->owner;
	ZPage		zp;

	Assert(tpd->locked && tpd->opaque == NULL && !PageIsNew(tpd->page));
	if (owner == tpd->target.block || owner >= RelationGetNumberOfBlocks(tpd->rel))
		zpage_report_damage(tpd, _("Its owner is invalid."));
	zpage_unlock(tpd);
	zpage_open(&zp, tpd->rel, owner, strategy);
	zpage_lock(&zp, BUFFER_LOCK_EXCLUSIVE);
	if (zp.opaque != NULL)
	{
		zheap_sweep(&zp, ZSWEEP_FOR_CLEANUP);
		zheap_drop_idle_tpds(&zp);
	}
	zheap_finish_vacuuming(&zp);
	zpage_lock(tpd, BUFFER_LOCK_EXCLUSIVE);
}
