/*-------------------------------------------------------------------------
 *
 * zed_map.c
 *	  The block map through which zheap reaches a zedstore table's blocks.
 *
 * ZBlockMap has the contracts.  A ZPage's "buffer" is its row page, as of the generation
 * in "map_stamp", or else the metapage.
 *
 * IDENTIFICATION
 *	  src/backend/access/zedstore/zed_map.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/zedstore.h"
#include "access/zedstore_pack.h"
#include "miscadmin.h"
#include "storage/freespace.h"
#include "storage/predicate.h"
#include "utils/injection_point.h"

/* A ZedFile that borrows the ZPage's pin, and so is not closed. */
static inline ZedFile
file_of(const ZPage *zp)
{
	ZedFile		file = {zp->rel, &zp->target, zp->map_buffer};

	return file;
}

/*
 * The generation is read without the metapage's lock.  It moves while the row page is
 * locked, or in replay before that is reused, so whoever has locked the page sees it.
 */
static bool
map_is_current(const ZPage *zp)
{
	return zp->buffer != zp->map_buffer &&
		((volatile ZedMeta *) ZedPageGetMeta(BufferGetPage(zp->map_buffer)))->generation == zp->map_stamp;
}

static void
check_exists(const ZPage *zp, const ZedPlace *place)
{
	if (unlikely(zp->target.block >= place->nblocks) && zp->rel != NULL)
		ereport(ERROR,
				errcode(ERRCODE_DATA_CORRUPTED),
				errmsg("zedstore table \"%s\" has no block %u", RelationGetRelationName(zp->rel), zp->target.block));
}

static void
map_lock(ZPage *zp, int mode)
{
	ZedFile		file = file_of(zp);
	ZedPlace	place;
	Page		page;

	for (;;)
	{
		if (zp->buffer != zp->map_buffer)
		{
			LockBuffer(zp->buffer, mode);
			zp->page = BufferGetPage(zp->buffer);
			zp->stand_in = false;
			if (likely(map_is_current(zp)))
				return;
			LockBuffer(zp->buffer, BUFFER_LOCK_UNLOCK);
		}

		zed_locate_and_lock(&file, zp->target.block, &place);
		check_exists(zp, &place);

		/*
		 * A rollback has nothing to do on a block without a page, whatever
		 * its group has.
		 */
		if (zp->rel == NULL)
			place.group.ref.id = 0;
		if (place.page == 0 && (mode == BUFFER_LOCK_SHARE || zp->rel == NULL) &&
			(zp->page = zed_cached_stand_in(zp->rel, zp->target.block, &place)) != NULL)
		{
			zed_attach_page(zp, place.page, place.generation);
			zp->stand_in = true;
			return;
		}
		zed_unlock_meta(&file);

		zed_attach_page(zp, place.page, place.generation);
		if (place.page == 0 && (page = zed_make_stand_in(&file, zp->target.block, &place)) != NULL && mode == BUFFER_LOCK_EXCLUSIVE)
			zed_unpack_block(&file, zp->target.block, &place, page);
	}
}

static Buffer
map_read_tpd(const ZPage *zp, BlockNumber block)
{
	ZedFile		file = file_of(zp);
	ZedPlace	place;

	zed_locate(&file, block, &place);
	return zed_pin_page(&file, place.page);
}

/* Look the block up, unless it is known to have a row page.  Returns true if it has one. */
static inline bool
find_page(ZPage *zp, const ZedFile *file, ZedPlace *place)
{
	if (map_is_current(zp))
		return true;
	zed_locate(file, zp->target.block, place);
	zed_attach_page(zp, place->page, place->generation);
	return place->page != 0;
}

/* The offset of the last row that a place's group has of the block.  False if that has been replaced. */
static bool
find_last_offset(const ZPage *zp, const ZedFile *file, const ZedPlace *place, OffsetNumber *offset)
{
	ZedReader  *reader;

	*offset = InvalidOffsetNumber;
	if (place->group.ref.id == 0)
		return true;
	reader = zed_shared_reader(zp->rel);
	if (zed_open_group(reader, zp->rel, &place->group) &&
		zed_last_offset(reader, (int) (zp->target.block - ZedGroupStart(&place->group)), offset))
		return true;
	zed_reader_failed(reader, file);
	return false;
}

static bool
map_has_page(ZPage *zp, OffsetNumber *max_offset)
{
	ZedFile		file = file_of(zp);
	ZedPlace	place;

	do
	{
		if (find_page(zp, &file, &place))
			return true;
	} while (max_offset != NULL && !find_last_offset(zp, &file, &place, max_offset));

	/*
	 * Race: the horizon or replay may have passed a reader, and rows have
	 * gone without a trace.
	 */
	if (max_offset != NULL)
		(void) UndoCheckRelation(zp->rel);
	return false;
}

/* A block with packed rows takes more if it is sparse, or if it is the last, so that a trickle fills it. */
static bool
map_takes_rows(ZPage *zp)
{
	ZedFile		file = file_of(zp);
	BlockNumber block = zp->target.block;
	ZedPlace	place;
	Page		page;

	do
	{
		if (find_page(zp, &file, &place))
			return true;
	} while ((page = zed_make_stand_in(&file, block, &place)) == NULL);

	if (block < place.nblocks && place.group.ref.state != ZEDGROUP_DEAD && (zed_is_sparse(zp->rel, page) || block == place.nblocks - 1))
		return true;
	(void) PublishPageFreeSpace(zp->rel, block, 0, false);
	return false;
}

static BlockNumber
map_extend(Relation rel, uint32 *count, bool may_add)
{
	BlockNumber first;
	ZedWrite	write;
	ZedFile		file;

	zed_create_file(&file, rel);
	zed_lock_space(&file);
	first = zed_get_meta(&file).nblocks;
	if (may_add)
		*count = Max(*count, zed_blocks_for_run(rel, first));
	*count = Min(*count, ZED_STRIPE_BLOCKS - first % ZED_STRIPE_BLOCKS);
	zed_make_stripe(&file, ZedStripeOf(first));

	zed_begin_write(&write, &file);
	write.meta.nblocks += *count;
	write.xlrec.block = first;
	write.xlrec.count = *count;
	zed_finish_write(&write, XLOG_ZEDSTORE_EXTEND);
	zed_unlock_space(&file);
	zed_close_file(&file);
	return first;
}

static ZMappedRow
map_fetch(ZPage *zp, OffsetNumber offset, Snapshot snapshot, TupleTableSlot *slot)
{
	ZedFile		file = file_of(zp);
	ZedPlace	place;
	ZMappedRow	result;

	if ((snapshot->snapshot_type != SNAPSHOT_MVCC && snapshot->snapshot_type != SNAPSHOT_SELF &&
		 snapshot->snapshot_type != SNAPSHOT_ANY) ||
		find_page(zp, &file, &place) || place.group.ref.id == 0)
		return ZMAPPED_ASK_PAGE;
	result = zed_fetch_packed(&file, zp->target.block, offset, &place, snapshot, slot);
	if (result != ZMAPPED_FOUND || !IsolationIsSerializable() || !IsMVCCSnapshot(snapshot))
		return result;
	INJECTION_POINT("zedstore-before-predicate-lock", NULL);

	/*
	 * Race: a writer that has missed the predicate lock has given the block a
	 * page by now, and nothing can pack that while our snapshot misses its
	 * change.
	 */
	PredicateLockTID(zp->rel, &slot->tts_tid, snapshot,
					 FullTransactionIdEquals(((ZheapTupleTableSlot *) slot)->writer, GetTopFullTransactionIdIfAny()) ?
					 GetTopTransactionIdIfAny() : InvalidTransactionId);
	return find_page(zp, &file, &place) ? ZMAPPED_ASK_PAGE : result;
}

const ZBlockMap zed_block_map = {
	.rmid = RM_ZEDSTORE_ID,
	.lock = map_lock,
	.is_current = map_is_current,
	.read_tpd = map_read_tpd,
	.has_page = map_has_page,
	.takes_rows = map_takes_rows,
	.extend = map_extend,
	.fetch = map_fetch,
	.vacuum = zed_vacuum,
	.tend = zed_tend,
	.take_frozen = zed_take_frozen,
};

/* Roll back a block's row page, if it has one. */
static void
roll_back_block(const ZedFile *file, BlockNumber block, FullTransactionId xid, UndoPtr since)
{
	ZPage		zp = {.target = *file->target,.buffer = file->meta,.map = &zed_block_map,.map_buffer = file->meta};

	IncrBufferRefCount(file->meta);
	IncrBufferRefCount(file->meta);
	zp.target.block = block;
	zheap_rollback_page(&zp, xid, since);
	zpage_close(&zp);
}

/* Did this transaction load the group at or after "since"? */
static bool
is_own_load(const ZedFile *file, const ZedGroupRef *ref, FullTransactionId xid, UndoPtr since)
{
	struct
	{
		ZedGroupHeader header;
		ZedInsert	first;
	}			start;

	/*
	 * Race: if the page is no longer the group's, that has been settled or
	 * dropped.
	 */
	if (!zed_copy_from_page(zed_pin_page(file, ref->page), ref->id, ZEDCOLUMN_HEADER, 0, 0, sizeof(start), (char *) &start))
	{
		ZedPlace	now;

		zed_locate(file, file->target->block, &now);
		if (now.group.ref.id == ref->id)
			zed_report_damage(file, ref->page, _("It is not the kind of page that belongs there."));
		return false;
	}
	return FullTransactionIdEquals(start.header.creator, xid) && start.first.undo >= since;
}

/* Have a group's blocks the row pages that a copy of its stripe has? */
static bool
has_same_pages(ZedWrite *write, const ZedStripe *entry, const ZedStripeCopy *copy, const ZedGroupRef *ref)
{
	const BlockNumber *pages;

	if (entry->row_pages == 0)
		return true;
	pages = (BlockNumber *) PageGetContents(zed_write_page(write, entry->row_map, ZEDPAGE_ROW_MAP));
	for (int block = ref->first; block < ref->first + ref->count; block++)
	{
		if (pages[block] != zed_row_page(copy, block))
			return false;
	}
	return true;
}

/* Take back a load: first the row pages over it, and then the group itself. */
static void
roll_back_load(ZedFile *file, const ZedGroup *group, FullTransactionId xid, UndoPtr since)
{
	ZedStripeCopy copy;

	for (;;)
	{
		ZedStripe	entry;
		ZedWrite	write;

		zed_copy_stripe(file, group->stripe, &copy);
		for (int block = group->ref.first; block < group->ref.first + group->ref.count; block++)
		{
			if (zed_row_page(&copy, block) != 0)
				roll_back_block(file, ZedStripeStart(group->stripe) + block, xid, since);
		}
		INJECTION_POINT("zedstore-load-half-rolled-back", NULL);

		/* Race: others may have given more blocks a page meanwhile. */
		zed_begin_write(&write, file);
		zed_get_stripe(&write, group->stripe, &entry);
		if (!has_same_pages(&write, &entry, &copy, &group->ref))
		{
			zed_cancel_write(&write);
			continue;
		}
		for (int n = 0; n < entry.ngroups; n++)
		{
			if (entry.groups[n].id == group->ref.id)
				entry.groups[n].state = ZEDGROUP_DEAD;
		}
		zed_put_stripe(&write, group->stripe, &entry);
		write.xlrec.block = ZedGroupStart(group);
		write.xlrec.count = group->ref.count;
		zed_finish_write(&write, XLOG_ZEDSTORE_STATE);
		return;
	}
}

/*
 * The undo layer's UndoRollbackFunction.  A load's records name its first block, and
 * all others a block with a row page.
 */
void
zedstore_undo(const UndoTarget *target, FullTransactionId xid, UndoPtr since)
{
	ZedFile		file = {NULL, target, UndoReadTarget(target, 0)};
	ZedPlace	place;
	bool		is_ours;

	/* The file's number may have passed to a relation of another kind. */
	LockBuffer(file.meta, BUFFER_LOCK_SHARE);
	is_ours = ((PageHeader) BufferGetPage(file.meta))->pd_special == ZED_PAGE_END &&
		ZPageGetTrailer(BufferGetPage(file.meta))->kind == ZEDPAGE_META;
	zed_unlock_meta(&file);

	if (is_ours)
	{
		zed_locate(&file, target->block, &place);
		if (place.group.ref.state == ZEDGROUP_LOADED && ZedGroupStart(&place.group) == target->block &&
			is_own_load(&file, &place.group.ref, xid, since))
			roll_back_load(&file, &place.group, xid, since);
		else if (place.page != 0)
			roll_back_block(&file, target->block, xid, since);
	}
	zed_close_file(&file);
}
