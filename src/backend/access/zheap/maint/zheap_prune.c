/*-------------------------------------------------------------------------
 *
 * zheap_prune.c
 *	  Finding what can go from a page, and logging that.
 *
 * VACUUM and the index cleaner share this.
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

bool
IsZheapCleaner(void)
{
	return zheap_am_cleaner;
}

/* Call this often in long work, with no page locked.  The cleaner gives way here. */
void
zheap_cleanup_pause(Relation rel)
{
	static uint32 calls;

	vacuum_delay_point(false);
	if (zheap_am_cleaner && ++calls % 64 == 0 && LockHasWaitersRelation(rel, ShareUpdateExclusiveLock))
		proc_exit(0);
}

void
zheap_lock_for_vacuum(ZPage *zp)
{
	visibilitymap_pin(zp->rel, zp->target.block, &zp->vm_buffer);
	zpage_lock(zp, BUFFER_LOCK_EXCLUSIVE);
}

/* No snapshot that matters misses a committed xid below "removable". */
void
zheap_get_liveness(const ZPage *zp, FullTransactionId removable, ZLiveness *liveness)
{
	int			known_writer = -1;
	bool		committed = true;
	bool		any_dead = false;
	ZItem		item;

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

static void
write_vacuum(ZPage *zp, const xl_zheap_vacuum *xlrec, const OffsetNumber *offsets, uint8 flags)
{
	ZRecord		record = {
		XLOG_ZHEAP_VACUUM,.head = {.trans_slot = ZHEAP_NO_TRANS_SLOT,.flags = flags},
		.extra = (const char *) xlrec,.extra_length = sizeof(xl_zheap_vacuum),
		.data = (const char *) offsets,.data_length = (xlrec->ndead + xlrec->nunused) * sizeof(OffsetNumber),
	};

	zheap_write(zp, &record);
}

/* Take the rows from the line pointers that can go once no index names them. */
void
zheap_mark_dead(ZPage *zp, const ZLiveness *liveness)
{
	xl_zheap_vacuum xlrec = {liveness->newest, liveness->nremovable, 0, ZPageLeftovers(zp->page), ZPageStaleColumns(zp->page)};

	if (liveness->nremovable > 0)
		write_vacuum(zp, &xlrec, liveness->dead, 0);
}

/*
 * Free some line pointers, and lower the page's leftovers to the given number.  If
 * the visibility map is pinned and nothing is left to do, set the page's bit.
 */
void
zheap_tidy_page(ZPage *zp, const ZLiveness *liveness, const OffsetNumber *unused, int count, int leftovers)
{
	xl_zheap_vacuum xlrec = {liveness->newest, 0, count, leftovers, leftovers > 0 ? ZPageStaleColumns(zp->page) : 0};
	bool		set_visible = BufferIsValid(zp->vm_buffer) && leftovers == 0 && liveness->all_visible &&
		liveness->ndead == count &&
		!(PageIsAllVisible(zp->page) && VM_ALL_VISIBLE(zp->rel, zp->target.block, &zp->vm_buffer));

	if (count > 0 || (leftovers == 0 && ZPageLeftovers(zp->page) > 0))
		pg_atomic_fetch_add_u64(zheap_clock(zp->target.locator), 1);
	if (count > 0 || set_visible || leftovers != ZPageLeftovers(zp->page))
		write_vacuum(zp, &xlrec, unused, set_visible ? XLZ_SET_VISIBLE : 0);
}

/* A new index has entries for old versions on this page, which is not locked. */
void
zheap_add_leftover(ZPage *zp, uint16 stale_columns)
{
	xl_zheap_vacuum xlrec = {0};

	zpage_lock_for_change(zp);
	xlrec.leftovers = Min(ZPageLeftovers(zp->page) + 1, ZLEFTOVERS_COUNTLESS);
	xlrec.stale_columns = ZPageStaleColumns(zp->page) | stale_columns;
	write_vacuum(zp, &xlrec, NULL, PageIsAllVisible(zp->page) ? XLZ_CLEAR_VISIBLE : 0);
	zpage_unlock(zp);
}

/* Tell the free space map about the page, and let go of it. */
void
zheap_finish_vacuuming(ZPage *zp)
{
	/* Without line pointers, spare bytes are of no use. */
	if (zp->opaque != NULL && !OffsetNumberIsValid(zheap_free_offset(zp->page)))
		zheap_set_space(zp, zheap_may_get_room(zp) ? zheap_space_for_fsm(zp->page) : 0);
	else
		zheap_review_space(zp, GetRecordedFreeSpace(zp->rel, zp->target.block) > 0);
	zpage_close(zp);
}

/*
 * Free the idle slots of a TPD page's owner, and then perhaps the page.  That is
 * locked on entry, and exclusively on return.
 */
void
zheap_vacuum_tpd(ZPage *tpd, BufferAccessStrategy strategy)
{
	BlockNumber owner = ZTpdGetOpaque(tpd->page)->owner;
	ZPage		zp;

	if (owner == tpd->target.block || owner >= RelationGetNumberOfBlocks(tpd->rel))
		zpage_report_damage(tpd, _("Its owner is invalid."));
	zpage_unlock(tpd);
	zpage_open(&zp, tpd->rel, owner, strategy);
	zpage_lock(&zp, BUFFER_LOCK_EXCLUSIVE);
	if (zp.opaque != NULL)
	{
		zheap_sweep(&zp, ZSWEEP_FOR_VACUUM);
		zheap_drop_idle_tpds(&zp);
	}
	zheap_finish_vacuuming(&zp);
	zpage_lock(tpd, BUFFER_LOCK_EXCLUSIVE);
}
