/*-------------------------------------------------------------------------
 *
 * zed_vacuum.c
 *	  zedstore's part of VACUUM and of the index cleaner's surveys.
 *
 * Both come after zheap has tidied the row pages, and hold ShareUpdateExclusiveLock.
 *
 * IDENTIFICATION
 *	  src/backend/access/zedstore/pack/zed_vacuum.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/tidstore.h"
#include "access/xact.h"
#include "access/zedstore_pack.h"
#include "commands/vacuum.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "storage/lmgr.h"
#include "storage/proc.h"
#include "utils/timestamp.h"

/* Count a row page's rows.  With "compare", that takes a look at what its group has. */
static void
count_page(const ZedFile *file, BlockNumber block, bool compare, ZedCounts *counts)
{
	PGAlignedBlock copy;
	Page		packed = NULL;
	ZedPlace	place;
	ZItem		item;
	ZPage		zp;

	zpage_open(&zp, file->rel, block, NULL);
	zpage_lock(&zp, BUFFER_LOCK_SHARE);
	if (zp.opaque != NULL)
		memcpy(copy.data, zp.page, BLCKSZ);
	else
		zheap_init_page(copy.data, ZED_FIRST_CHANGE);
	zpage_close(&zp);

	while (compare && packed == NULL)
	{
		zed_locate(file, block, &place);
		packed = zed_make_stand_in(file, block, &place);
	}

	for (OffsetNumber offset = Max(PageGetMaxOffsetNumber(copy.data), compare ? PageGetMaxOffsetNumber(packed) : 0); offset > 0; offset--)
	{
		bool		live = offset <= PageGetMaxOffsetNumber(copy.data) && zheap_get_item(copy.data, block, offset, &item) && !item.deleted;

		counts->live += live;
		if (!compare || offset > PageGetMaxOffsetNumber(packed) || !ItemIdIsNormal(PageGetItemId(packed, offset)))
			counts->unpacked += live;
		else if (zed_same_row(packed, copy.data, block, offset))
			counts->packed++;
		else
			counts->changed++;
	}
}

/* Count the rows in a stripe's blocks that have no row page.  False if a group has been replaced. */
static bool
count_groups(const ZedFile *file, const ZedStripeCopy *copy, ZedCounts *counts)
{
	for (int n = 0; n < copy->entry.ngroups; n++)
	{
		ZedGroup	group = zed_nth_group(copy, n);
		ZedReader  *reader = zed_shared_reader(file->rel);

		if (group.ref.state == ZEDGROUP_DEAD)
			continue;
		if (!zed_open_group(reader, file->rel, &group))
		{
			zed_reader_failed(reader, file);
			return false;
		}
		counts->groups++;
		for (int block = 0; block < group.ref.count; block++)
		{
			uint32		count = zed_row_page(copy, group.ref.first + block) == 0 ? reader->starts[block + 1] - reader->starts[block] : 0;

			counts->packed += count;
			counts->live += count;
		}
	}
	return true;
}

/*
 * Count the rows as they are stored, whether or not that has committed.  Without
 * "compare", all on row pages count as unpacked.  This needs only AccessShareLock.
 */
ZedCounts
zed_count_rows(const ZedFile *file, bool compare)
{
	uint32		nstripes = ZedStripesFor(zed_get_meta(file).nblocks);
	ZedCounts	counts = {0};
	ZedStripeCopy copy;

	for (uint32 number = 0; number < nstripes; number++)
	{
		ZedCounts	before = counts;

		do
		{
			counts = before;
			zed_copy_stripe(file, number, &copy);
		} while (!count_groups(file, &copy, &counts));

		for (int block = 0; block < copy.nblocks; block++)
		{
			CHECK_FOR_INTERRUPTS();
			if (zed_row_page(&copy, block) != 0)
				count_page(file, ZedStripeStart(number) + block, compare, &counts);
		}
	}
	return counts;
}

/* The groups that have been rolled back, among some stripes, as a List of ZedGroup. */
static List *
list_dead_groups(const ZedFile *file, uint32 first, uint32 end)
{
	List	   *dead = NIL;
	ZedStripeCopy copy;

	for (uint32 number = first; number < end; number++)
	{
		zed_copy_stripe(file, number, &copy);
		for (int n = 0; n < copy.entry.ngroups; n++)
		{
			if (copy.entry.groups[n].state != ZEDGROUP_DEAD)
				continue;
			dead = lappend(dead, palloc_object(ZedGroup));
			*(ZedGroup *) llast(dead) = zed_nth_group(&copy, n);
		}
	}
	return dead;
}

/* Add the TIDs of a dead group's blocks that have no row page.  One that has looks after its own. */
static void
add_dead_tids(const ZedFile *file, const ZedGroup *group, TidStore *tids, VacDeadItemsInfo *info)
{
	ZedReader  *reader = zed_shared_reader(file->rel);
	OffsetNumber offsets[ZHEAP_MAX_ROWS];
	ZedStripeCopy copy;

	for (int i = 0; i < ZHEAP_MAX_ROWS; i++)
		offsets[i] = FirstOffsetNumber + i;
	if (!zed_open_group(reader, file->rel, group))
		zed_report_failure(reader);
	zed_copy_stripe(file, group->stripe, &copy);

	for (int block = 0; block < group->ref.count; block++)
	{
		int			count = (int) (reader->starts[block + 1] - reader->starts[block]);

		if (count == 0 || zed_row_page(&copy, group->ref.first + block) != 0)
			continue;
		TidStoreSetBlockOffsets(tids, ZedGroupStart(group) + block, offsets, count);
		info->num_items += count;
	}
}

/* Remove the index entries that point into dead groups. */
static void
clean_indexes(const ZedFile *file, List *dead, BufferAccessStrategy strategy)
{
	VacDeadItemsInfo info = {(Size) maintenance_work_mem * 1024};
	TidStore   *tids = TidStoreCreateLocal(info.max_bytes, true);
	Relation   *indexes;
	int			nindexes;

	foreach_ptr(ZedGroup, group, dead)
		add_dead_tids(file, group, tids, &info);

	vac_open_indexes(file->rel, RowExclusiveLock, &nindexes, &indexes);
	for (int i = 0; i < nindexes; i++)
	{
		IndexVacuumInfo index = {
			.index = indexes[i],.heaprel = file->rel,.estimated_count = true,.message_level = DEBUG2,
			.num_heap_tuples = file->rel->rd_rel->reltuples,.strategy = strategy,
		};

		(void) vac_cleanup_one_index(&index, vac_bulkdel_one_index(&index, NULL, tids, &info));
	}
	vac_close_indexes(nindexes, indexes, NoLock);
	TidStoreDestroy(tids);

	/*
	 * Race: a scan may have read an entry before it was removed; see
	 * zheap_tidy_page().
	 */
	pg_atomic_fetch_add_u64(zheap_clock(file->rel->rd_locator), 1);
}

/* Free dead groups, to which no index points, and with them their TIDs.  The list is freed. */
static void
drop_groups(ZedFile *file, List *dead)
{
	ZedStripeCopy copy;

	foreach_ptr(ZedGroup, group, dead)
	{
		zed_lock_space(file);
		zed_copy_stripe(file, group->stripe, &copy);
		(void) zed_begin_steps(file);
		zed_swap_groups(file, &copy, group->ref.first, group->ref.count, NULL);
		zed_end_steps(file);
		zed_drop_row_map(file, group->stripe);
		zed_unlock_space(file);
	}
	list_free_deep(dead);
}

/* ZBlockMap.vacuum.  Autovacuum leaves the stripes that have few row pages. */
double
zed_vacuum(Relation rel, const VacuumParams *params, BufferAccessStrategy strategy)
{
	ZedFile		file;
	uint32		nstripes;
	List	   *dead;
	double		live;

	if (!zed_open_file(&file, rel))
		return 0;
	zed_close_file(&file);
	zed_create_file(&file, rel);
	file.strategy = strategy;
	nstripes = ZedStripesFor(zed_get_meta(&file).nblocks);
	zed_recover_leaks(&file);

	dead = !rel->rd_rel->relhasindex || params->index_cleanup != VACOPTVALUE_DISABLED ? list_dead_groups(&file, 0, nstripes) : NIL;
	if (dead != NIL && rel->rd_rel->relhasindex)
		clean_indexes(&file, dead, strategy);
	drop_groups(&file, dead);

	for (uint32 number = 0; number < nstripes; number++)
	{
		zheap_cleanup_pause(rel);
		(void) zed_pack_stripe(&file, number, AmAutoVacuumWorkerProcess() ? ZEDPACK_QUIET : ZEDPACK_ALL);
	}

	live = (double) zed_count_rows(&file, false).live;
	if (params->truncate != VACOPTVALUE_DISABLED)
		(void) zed_shrink(&file, true);
	zed_close_file(&file);
	return live;
}

/* ZBlockMap.tend.  Dead groups that an index may point to are left to VACUUM. */
bool
zed_tend(Relation rel, BlockNumber *next, TimestampTz deadline, bool quiet, bool *again)
{
	const StdRdOptions *options = (const StdRdOptions *) rel->rd_options;
	BlockNumber nblocks = RelationGetNumberOfBlocks(rel);
	ZedFile		file;

	if (nblocks == 0 || !zed_open_file(&file, rel))
		return true;
	file.strategy = GetAccessStrategyWithSize(BAS_VACUUM, VacuumBufferUsageLimit);
	zed_recover_leaks(&file);

	while (*next < nblocks)
	{
		uint32		number = ZedStripeOf(*next);

		if (!rel->rd_rel->relhasindex)
			drop_groups(&file, list_dead_groups(&file, number, number + 1));
		*again |= !zed_pack_stripe(&file, number, quiet ? ZEDPACK_QUIET : ZEDPACK_BUSY);
		*next = ZedStripeStart(number + 1);
		if (GetCurrentTimestamp() > deadline)
			break;
	}

	/* A busy table will soon use its free pages again. */
	if (*next >= nblocks && !quiet)
		*again = true;
	else if (*next >= nblocks && (options != NULL && options->vacuum_truncate_set ? options->vacuum_truncate : vacuum_truncate))
		*again |= !zed_shrink(&file, false);
	zed_close_file(&file);
	return *next >= nblocks;
}

/* For debug_eager_packing: pack what can be, once in a transaction, if nobody minds. */
void
zed_pack_eagerly(Relation rel)
{
	static LocalTransactionId lxids[16];
	static Oid	tables[lengthof(lxids)];
	int			at = (int) (RelationGetRelid(rel) % lengthof(lxids));
	ZedFile		file;

	/*
	 * In ALTER TABLE, the relation's descriptor may no longer be that of its
	 * rows.
	 */
	if ((lxids[at] == MyProc->vxid.lxid && tables[at] == RelationGetRelid(rel)) || RecoveryInProgress() || IsInParallelMode() ||
		!INTERRUPTS_CAN_BE_PROCESSED() || RELATION_IS_OTHER_TEMP(rel) || CheckRelationLockedByMe(rel, ShareUpdateExclusiveLock, true) ||
		!ConditionalLockRelation(rel, ShareUpdateExclusiveLock))
		return;
	lxids[at] = MyProc->vxid.lxid;
	tables[at] = RelationGetRelid(rel);

	if (zed_open_file(&file, rel))
	{
		for (uint32 number = ZedStripesFor(zed_get_meta(&file).nblocks); number-- > 0;)
			(void) zed_pack_stripe(&file, number, ZEDPACK_EAGER);
		zed_close_file(&file);
	}
	UnlockRelation(rel, ShareUpdateExclusiveLock);
}
