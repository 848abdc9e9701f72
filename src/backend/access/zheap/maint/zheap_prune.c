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
	visibilitymap_pin(zp->rel, zp->target.block, &zp->map_buffer);
	zpage_lock(zp, BUFFER_LOCK_EXCLUSIVE);
}

/* No snapshot that matters misses a committed xid below "removable". */
void
zheap_take_census(const ZPage *zp, FullTransactionId removable, ZPageCensus *census)
{
	int			known_writer = -1;
	bool		committed = true;
	bool		any_dead = false;
	ZItem		item;

	memset(census, 0, offsetof(ZPageCensus, dead));
	census->all_visible = true;

	for (OffsetNumber offset = FirstOffsetNumber; offset <= zp->max_offset; offset++)
	{
		FullTransactionId xid;
		bool		seen_by_all;

		if (zheap_is_plain_row(zp->page, PageGetItemId(zp->page, offset)))
		{
			census->live++;
			continue;
		}
		if (!zpage_item(zp, offset, &item))
		{
			any_dead = true;
			continue;
		}
		xid = zpage_visible_after(zp, item.writer);
		if (item.writer != known_writer)
			committed = !ZWriterIsSlot(item.writer) || zheap_xact_status(xid) == ZXACT_COMMITTED;
		known_writer = item.writer;

		seen_by_all = committed && FullTransactionIdPrecedes(xid, removable) && !zheap_is_retracted_chunk(&item);
		if (seen_by_all)
			census->newest = FullTransactionIdNewer(census->newest, xid);
		else
			census->all_visible = false;

		if (!item.deleted || !committed)
			census->live++;
		else if (seen_by_all)
			census->dead[census->ndead++] = offset;
		else
			census->recently_dead++;
	}

	census->nremovable = census->ndead;
	for (OffsetNumber offset = FirstOffsetNumber; offset <= zp->max_offset && any_dead; offset++)
	{
		if (ItemIdIsDead(PageGetItemId(zp->page, offset)))
			census->dead[census->ndead++] = offset;
	}
}

static void
write_vacuum(ZPage *zp, const xl_zheap_vacuum *xlrec, const OffsetNumber *offsets, uint8 flags)
{
	ZRecord		record = {
		XLOG_ZHEAP_VACUUM,.head = {.slot = ZHEAP_NO_SLOT,.flags = flags},
		.extra = (const char *) xlrec,.extra_length = sizeof(xl_zheap_vacuum),
		.data = (const char *) offsets,.data_length = (xlrec->ndead + xlrec->nunused) * sizeof(OffsetNumber),
	};

	zheap_write(zp, &record);
}

/* Take the rows from the line pointers that can go once no index names them. */
void
zheap_mark_dead(ZPage *zp, const ZPageCensus *census)
{
	xl_zheap_vacuum xlrec = {census->newest, census->nremovable, 0, ZPageDebts(zp->page), ZPageStaleColumns(zp->page)};

	if (census->nremovable > 0)
		write_vacuum(zp, &xlrec, census->dead, 0);
}

/*
 * Free some line pointers, and lower the page's debts to the given number.  If
 * the visibility map is pinned and nothing is left to do, set the page's bit.
 */
void
zheap_tidy_page(ZPage *zp, const ZPageCensus *census, const OffsetNumber *unused, int count, int debts)
{
	xl_zheap_vacuum xlrec = {census->newest, 0, count, debts, debts > 0 ? ZPageStaleColumns(zp->page) : 0};
	bool		set_visible = BufferIsValid(zp->map_buffer) && debts == 0 && census->all_visible &&
		census->ndead == count &&
		!(PageIsAllVisible(zp->page) && VM_ALL_VISIBLE(zp->rel, zp->target.block, &zp->map_buffer));

	if (count > 0 || (debts == 0 && ZPageDebts(zp->page) > 0))
		pg_atomic_fetch_add_u64(zheap_clock(zp->target.locator), 1);
	if (count > 0 || set_visible || debts != ZPageDebts(zp->page))
		write_vacuum(zp, &xlrec, unused, set_visible ? XLZ_SET_VISIBLE : 0);
}

/* A new index has entries for old versions on this page, which is not locked. */
void
zheap_add_debt(ZPage *zp, uint16 stale_columns)
{
	xl_zheap_vacuum xlrec = {0};

	zpage_lock_for_change(zp);
	xlrec.debts = Min(ZPageDebts(zp->page) + 1, ZDEBTS_COUNTLESS);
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
		zheap_set_space(zp, zheap_may_get_room(zp) ? zheap_space_for_map(zp->page) : 0);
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
