/*-------------------------------------------------------------------------
 *
 * zed_pack.c
 *	  Packing a stripe: making one group of its groups and its row pages.
 *
 * The caller holds ShareUpdateExclusiveLock on the table.  So nobody else replaces a
 * group or takes away a row page that can be packed, while loads and writers go on.
 *
 * The new group goes in underneath the row pages, which changes nothing that anyone
 * sees.  Then each page that is still as it was read is released.
 *
 * IDENTIFICATION
 *	  src/backend/access/zedstore/pack/zed_pack.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/visibilitymap.h"
#include "access/zedstore_pack.h"
#include "miscadmin.h"
#include "utils/injection_point.h"

/* Fewer row pages than these are left alone, unless all is to be packed. */
#define FEW_WHEN_BUSY		16
#define FEW_WHEN_QUIET		2
#define QUIET_DISCOUNT		8

typedef struct ZedPacking
{
	ZedFile    *file;
	ZedUrgency	urgency;
	FullTransactionId cutoff;	/* from zheap_removable_before() */
	ZedStripeCopy copy;

	/* By block: its row page's change number if the page is to go, or else 0. */
	uint64		changes[ZED_STRIPE_BLOCKS];
} ZedPacking;

static inline BlockNumber
block_number(const ZedPacking *packing, int block)
{
	return ZedStripeStart(packing->copy.number) + block;
}

/* Is a group's creator seen by all, so that its rows can pass for frozen? */
static bool
can_settle(const ZedPacking *packing, const ZedGroup *group)
{
	ZedReader  *reader = zed_shared_reader(packing->file->rel);

	if (!zed_open_group(reader, packing->file->rel, group))
		zed_report_failure(reader);
	return FullTransactionIdPrecedes(reader->header.creator, packing->cutoff) &&
		zheap_xact_status(reader->header.creator) == ZXACT_COMMITTED;
}

/* Settle the loads that can be.  Returns false if one has to wait. */
static bool
settle_groups(ZedPacking *packing)
{
	bool		all = true;

	for (int i = 0; i < packing->copy.entry.ngroups; i++)
	{
		ZedGroup	group = zed_nth_group(&packing->copy, i);
		ZedStripe	entry;
		ZedWrite	write;

		if (group.ref.state != ZEDGROUP_LOADED)
			continue;
		if (!can_settle(packing, &group))
		{
			all = false;
			continue;
		}

		/*
		 * Race: once its rollback is over, a creator that has aborted passes
		 * for committed.
		 */
		UndoLogCleanup(packing->file->rel, &packing->file->rel->rd_locator, UNDO_CHANGE_ANY, packing->cutoff);
		zed_begin_write(&write, packing->file);
		zed_get_stripe(&write, group.stripe, &entry);
		for (int n = 0; n < entry.ngroups; n++)
		{
			if (entry.groups[n].id == group.ref.id && entry.groups[n].state == ZEDGROUP_LOADED)
				entry.groups[n].state = ZEDGROUP_SETTLED;
		}
		zed_put_stripe(&write, group.stripe, &entry);
		write.xlrec.block = ZedGroupStart(&group);
		write.xlrec.count = group.ref.count;
		zed_finish_write(&write, XLOG_ZEDSTORE_STATE);
	}
	zed_copy_stripe(packing->file, packing->copy.number, &packing->copy);
	return all;
}

/* Is a block under no group but a settled one? */
static inline bool
is_settled(const ZedStripeCopy *copy, int block)
{
	ZedGroupRef ref = zed_find_group(copy, block).ref;

	return ref.id == 0 || ref.state == ZEDGROUP_SETTLED;
}

/* Find the next blocks from *first on that should be all-visible and are not, and return how many. */
static int
find_unmarked(const ZedPacking *packing, int *first)
{
	Buffer		vm = InvalidBuffer;
	int			count = 0;

	for (int block = *first; block < packing->copy.nblocks; block++)
	{
		if (!VM_ALL_VISIBLE(packing->file->rel, block_number(packing, block), &vm) &&
			zed_row_page(&packing->copy, block) == 0 && is_settled(&packing->copy, block))
			count++;
		else if (count > 0)
			break;
		else
			*first = block + 1;
	}
	if (BufferIsValid(vm))
		ReleaseBuffer(vm);
	return count;
}

/* Set the VM's bits for the blocks that have no row page.  The space lock keeps them so. */
static void
mark_visible(ZedPacking *packing)
{
	int			first = 0;
	int			count;

	if (find_unmarked(packing, &first) == 0)
		return;
	zed_lock_space(packing->file);
	zed_copy_stripe(packing->file, packing->copy.number, &packing->copy);
	for (; (count = find_unmarked(packing, &first)) > 0; first += count)
	{
		Buffer		vm[2];
		ZedWrite	write;

		zed_pin_visibility(packing->file->rel, block_number(packing, first), count, vm);
		zed_begin_write(&write, packing->file);
		write.xlrec.block = block_number(packing, first);
		write.xlrec.count = count;
		zed_write_visibility(&write, vm, true);
		zed_finish_write(&write, XLOG_ZEDSTORE_STATE);
		zed_unpin_visibility(vm);
	}
	zed_unlock_space(packing->file);
}

/* Eager packing leaves the VM alone, so that tests keep their plans. */
static bool
is_seen_by_all(const ZedPacking *packing, const ZPage *zp)
{
	ZLiveness	liveness;

	if (PageIsAllVisible(zp->page) || packing->urgency != ZEDPACK_EAGER)
		return PageIsAllVisible(zp->page);
	zheap_get_liveness(zp, packing->cutoff, &liveness);
	return liveness.all_visible;
}

/* Would a locked row page lose nothing if its rows were frozen, and all else forgotten? */
static bool
is_packable(const ZedPacking *packing, const ZPage *zp)
{
	ZLockers	lockers = {0};
	bool		packable = zp->opaque != NULL && ZPageLeftovers(zp->page) == 0 &&
		!BlockNumberIsValid(zp->opaque->tpd[0]) && is_seen_by_all(packing, zp);

	for (OffsetNumber offset = FirstOffsetNumber; offset <= zp->max_offset && packable; offset++)
	{
		ItemId		id = PageGetItemId(zp->page, offset);
		ZItem		item;

		if (!ItemIdIsUsed(id) || zheap_is_idle_row(zp->page, id))
			continue;
		packable = zpage_item(zp, offset, &item) && !item.deleted;
		if (packable)
			zheap_get_lockers(zp, offset, &lockers);
		packable &= lockers.count == 0;
	}
	zlockers_free(&lockers);
	return packable;
}

/* Return the number of row pages that could be packed now. */
static int
count_packable(const ZedPacking *packing)
{
	int			count = 0;

	for (int block = 0; block < packing->copy.nblocks; block++)
	{
		ZPage		zp;

		if (zed_row_page(&packing->copy, block) == 0 || !is_settled(&packing->copy, block))
			continue;
		zpage_open(&zp, packing->file->rel, block_number(packing, block), NULL);
		zpage_lock(&zp, BUFFER_LOCK_SHARE);
		count += is_packable(packing, &zp);
		zpage_close(&zp);
	}
	return count;
}

/* So many row pages are worth packing the stripe for. */
static int
threshold(const ZedPacking *packing, ZedUrgency urgency)
{
	int			npages = 0;

	if (urgency >= ZEDPACK_ALL)
		return 1;
	for (int i = 0; i < packing->copy.entry.ngroups; i++)
	{
		ZedGroup	group = zed_nth_group(&packing->copy, i);
		ZedLayout  *layout = zed_read_layout(zed_shared_reader(packing->file->rel), packing->file, &group);

		for (int n = 0; n < layout->count; n++)
			npages += (int) layout->extents[n].count;
		pfree(layout);
	}
	npages = Min(npages, ZED_STRIPE_BLOCKS / 2);
	return urgency == ZEDPACK_BUSY ? Max(npages, FEW_WHEN_BUSY) : Max(npages / QUIET_DISCOUNT, FEW_WHEN_QUIET);
}

/* Have two data pages the same live row at an offset, or both none? */
bool
zed_same_row(Page a, Page b, BlockNumber block, OffsetNumber offset)
{
	ZItem		first = {0};
	ZItem		second = {0};
	bool		in_a = offset <= PageGetMaxOffsetNumber(a) && zheap_get_item(a, block, offset, &first) && !first.deleted;
	bool		in_b = offset <= PageGetMaxOffsetNumber(b) && zheap_get_item(b, block, offset, &second) && !second.deleted;

	if (!in_a || !in_b || first.row == NULL || second.row == NULL)
		return in_a == in_b;
	return first.length == second.length &&
		memcmp(first.row + ZROW_STATE_SIZE, second.row + ZROW_STATE_SIZE, first.length - ZROW_STATE_SIZE) == 0 &&
		zrow_xmin(first.row, first.length, ZPageGetOpaque(a)->frozen_bound) ==
		zrow_xmin(second.row, second.length, ZPageGetOpaque(b)->frozen_bound);
}

/* What the stripe's groups have of a block, whether or not it has a row page. */
static Page
packed_page(const ZedPacking *packing, int block)
{
	ZedPlace	place = {0, zed_find_group(&packing->copy, block), packing->copy.entry.change};
	Page		page = zed_make_stand_in(packing->file, block_number(packing, block), &place);

	if (page == NULL)
		elog(ERROR, "zedstore group was replaced while it was being packed");
	return page;
}

/*
 * Add a block's rows, or none if it has a row page that must stay.  Sets *differs if
 * they are those of a row page, and not what its group has.
 */
static void
gather_block(ZedPacking *packing, int block, ZedRows *rows, bool *differs)
{
	BlockNumber number = block_number(packing, block);
	PGAlignedBlock copy;
	ZPage		zp;

	zed_add_block(rows);
	if (zed_row_page(&packing->copy, block) == 0)
	{
		zed_add_page(rows, packed_page(packing, block), number);
		return;
	}

	zpage_open(&zp, packing->file->rel, number, NULL);
	zpage_lock(&zp, BUFFER_LOCK_SHARE);
	packing->changes[block] = is_packable(packing, &zp) ? zp.opaque->change : 0;
	memcpy(copy.data, zp.page, BLCKSZ);
	zpage_close(&zp);
	if (packing->changes[block] == 0)
		return;

	zed_add_page(rows, copy.data, number);
	if (!*differs)
	{
		Page		packed = packed_page(packing, block);

		for (OffsetNumber offset = Max(PageGetMaxOffsetNumber(packed), PageGetMaxOffsetNumber(copy.data)); offset > 0 && !*differs; offset--)
			*differs = !zed_same_row(packed, copy.data, number, offset);
	}
}

/* Has a load taken any of these blocks since "old" was made?  Also counts the groups outside them. */
static bool
was_loaded_into(const ZedStripeCopy *old, const ZedStripeCopy *now, int first, int count, int *others)
{
	*others = 0;
	for (int i = 0; i < now->entry.ngroups; i++)
	{
		const ZedGroupRef *ref = &now->entry.groups[i];

		if (ref->first >= first + count || ref->first + ref->count <= first)
			++* others;
		else if (zed_find_group(old, ref->first).ref.id != ref->id)
			return true;
	}
	return false;
}

/*
 * Put a group of these rows, which are of the blocks from "first" on, in the place of
 * the groups there.  Returns false if loads have got in the way.
 */
static bool
replace_groups(ZedPacking *packing, int first, ZedRows *rows)
{
	ZedFile    *file = packing->file;
	int			count = rows->nblocks;
	int			skipped = 0;
	ZedGroupImage *image = NULL;
	ZedStripeCopy now;
	int			others;
	bool		possible;

	/* Blocks without rows at either end are left for loads. */
	if (rows->nrows > 0)
	{
		while (rows->counts[rows->nblocks - 1] == 0)
			rows->nblocks--;
		while (rows->counts[skipped] == 0)
			skipped++;
		rows->nblocks -= skipped;
		memmove(rows->counts, rows->counts + skipped, rows->nblocks * sizeof(uint16));
		image = zed_build_group(RelationGetDescr(file->rel), rows);
	}
	INJECTION_POINT("zedstore-group-built", NULL);

	zed_lock_space(file);
	zed_copy_stripe(file, packing->copy.number, &now);
	possible = !was_loaded_into(&packing->copy, &now, first, count, &others) && (image == NULL || others < ZED_STRIPE_GROUPS);
	if (possible)
	{
		uint32		id = zed_begin_steps(file);
		ZedGroupRef ref;

		if (image != NULL)
			ref = zed_write_group(file, image, zed_take_layout(file, image, 0), id, first + skipped);
		zed_swap_groups(file, &now, first, count, image != NULL ? &ref : NULL);
		zed_end_steps(file);
	}
	zed_unlock_space(file);
	return possible;
}

/* Release the row pages among some blocks that are still as they were gathered. */
static void
release_pages(ZedPacking *packing, int first, int end)
{
	Relation	rel = packing->file->rel;

	for (int block = first; block < end; block++)
	{
		ZPage		zp;

		if (packing->changes[block] == 0)
			continue;
		INJECTION_POINT("zedstore-before-release", NULL);
		zed_lock_space(packing->file);
		zpage_open(&zp, rel, block_number(packing, block), NULL);
		zpage_lock(&zp, BUFFER_LOCK_EXCLUSIVE);

		/* Race: writers and lockers have had the page meanwhile. */
		if (is_packable(packing, &zp) && zp.opaque->change == packing->changes[block])
			zed_release_page(packing->file, &zp);
		zpage_close(&zp);
		zed_unlock_space(packing->file);
	}
}

/* Pack the blocks from "first" to just before "end", which are settled. */
static void
pack_range(ZedPacking *packing, int first, int end)
{
	MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "zedstore packing", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller_context = MemoryContextSwitchTo(context);
	Relation	rel = packing->file->rel;
	int			ngroups = 0;
	bool		differs;
	ZedRows		rows;

	for (int i = 0; i < packing->copy.entry.ngroups; i++)
		ngroups += packing->copy.entry.groups[i].first >= first && packing->copy.entry.groups[i].first < end;
	differs = ngroups > 1;

	zed_init_rows(&rows);
	for (int block = first; block < end; block++)
	{
		zheap_cleanup_pause(rel);
		gather_block(packing, block, &rows, &differs);
	}

	if (!differs || replace_groups(packing, first, &rows))
	{
		/*
		 * Standbys lose what the pages say of their rows' writers, whom the
		 * cutoff must cover.
		 */
		UndoLogCleanup(rel, &rel->rd_locator, UNDO_CHANGE_ANY, zheap_removable_before(rel));
		release_pages(packing, first, end);
	}
	MemoryContextSwitchTo(caller_context);
	MemoryContextDelete(context);
}

/* Has the stripe settled groups next to each other that are worth merging? */
static bool
wants_merging(const ZedPacking *packing)
{
	const ZedStripe *entry = &packing->copy.entry;
	int			pairs = 0;

	for (int i = 1; i < entry->ngroups; i++)
		pairs += entry->groups[i - 1].state == ZEDGROUP_SETTLED && entry->groups[i].state == ZEDGROUP_SETTLED;
	return pairs >= (packing->urgency >= ZEDPACK_ALL ? 1 : ZED_STRIPE_GROUPS / 2 - 1);
}

/*
 * Settle a stripe's loads, and pack it if that is worth it.  Returns false if it has
 * work for a later time, even if nothing more changes.  No page is locked on entry or on
 * return, and the index cleaner may exit in here.
 */
bool
zed_pack_stripe(ZedFile *file, uint32 number, ZedUrgency urgency)
{
	ZedPacking *packing = palloc0_object(ZedPacking);
	const ZedStripeCopy *copy = &packing->copy;
	bool		done = true;
	bool		wanted;

	Assert(CheckRelationLockedByMe(file->rel, ShareUpdateExclusiveLock, true));
	packing->file = file;
	packing->urgency = urgency;
	zed_copy_stripe(file, number, &packing->copy);
	for (int i = 0; i < copy->entry.ngroups; i++)
		done &= copy->entry.groups[i].state != ZEDGROUP_LOADED;
	if (!done || urgency == ZEDPACK_EAGER)
		packing->cutoff = zheap_removable_before(file->rel);
	done = done || settle_groups(packing);

	wanted = wants_merging(packing);
	if (copy->entry.row_pages > 0)
	{
		int			enough = threshold(packing, urgency);

		wanted |= copy->entry.row_pages >= enough && count_packable(packing) >= enough;
	}

	for (int first = 0, end; wanted && first < copy->nblocks; first = end + 1)
	{
		for (end = first; end < copy->nblocks && is_settled(copy, end);)
			end++;
		if (end > first)
			pack_range(packing, first, end);
	}

	if (wanted || (copy->entry.row_pages == 0 && copy->entry.row_map != 0))
	{
		zed_lock_space(file);
		zed_drop_row_map(file, number);
		zed_unlock_space(file);
		zed_copy_stripe(file, number, &packing->copy);
	}
	if (urgency != ZEDPACK_EAGER)
		mark_visible(packing);
	done &= copy->entry.row_pages == 0 || copy->entry.row_pages < threshold(packing, ZEDPACK_QUIET);
	pfree(packing);
	return done;
}
