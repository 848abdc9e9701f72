/*-------------------------------------------------------------------------
 *
 * zheap_indexbuild.c
 *	  Feeding a table's rows to a new index.
 *
 * See "Index builds" in the README.  Undo is read, expressions are evaluated,
 * and the index is called, with no table page locked.
 *
 * IDENTIFICATION
 *	  src/backend/access/zheap/maint/zheap_indexbuild.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/amapi.h"
#include "access/genam.h"
#include "access/nbtinexact.h"
#include "access/sysattr.h"
#include "access/zheap_maint.h"
#include "catalog/index.h"
#include "commands/online.h"
#include "commands/progress.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "optimizer/optimizer.h"
#include "pgstat.h"
#include "storage/procarray.h"
#include "utils/injection_point.h"
#include "utils/snapmgr.h"
#include "utils/tuplesort.h"

typedef struct ZBuild
{
	Relation	rel;
	Relation	index;
	IndexInfo  *info;
	EState	   *estate;
	ExprState  *predicate;
	TupleTableSlot *slot;
	Datum		values[INDEX_MAX_KEYS];
	bool		isnull[INDEX_MAX_KEYS];

	IndexBuildCallback callback;
	void	   *callback_state;
	Bitmapset  *columns;		/* that the index depends on */
	bool		all_versions;	/* does each version get an entry? */
	bool		among_writers;	/* may an insert that we index be rolled back? */
	ZKeys	   *keys;			/* if older keys get inexact entries */
	uint16		stale_columns;	/* and then the index's flags */
	bool		has_dead;		/* has the page an entry for a deleted row? */
	bool		has_stale;		/* or a row whose versions differ? */
	double		live_rows;

	/* for the page whose histories are being read */
	BlockNumber block;
	MemoryContext caller_context;
	ZVersion   *compared;		/* by offset: the last version that mattered */
	Tuplesortstate *older_keys; /* made when first needed */
	uint64		nolder_keys;	/* that it has */
} ZBuild;

/*
 * The entries of older versions are sorted, to find those of a row that have the
 * same key.  In place of a TID they have the row's offset and then a serial
 * number, which is 0 for its last contents.
 */
#define SERIAL_LOW_BITS		15
#define SERIAL_HIGH_BITS	22

static void
begin_build(ZBuild *build, Relation rel, Relation index, IndexInfo *info)
{
	*build = (ZBuild)
	{
		rel, index, info, CreateExecutorState()
	};
	build->slot = table_slot_create(rel, NULL);
	build->predicate = ExecPrepareQual(info->ii_Predicate, build->estate);
	GetPerTupleExprContext(build->estate)->ecxt_scantuple = build->slot;

	for (int i = 0; i < info->ii_NumIndexAttrs; i++)
	{
		if (info->ii_IndexAttrNumbers[i] != 0)
			build->columns = bms_add_member(build->columns, info->ii_IndexAttrNumbers[i] -
											FirstLowInvalidHeapAttributeNumber);
	}
	pull_varattnos((Node *) info->ii_Expressions, 1, &build->columns);
	pull_varattnos((Node *) info->ii_Predicate, 1, &build->columns);
}

static void
end_build(ZBuild *build)
{
	ExecDropSingleTupleTableSlot(build->slot);
	FreeExecutorState(build->estate);
	bms_free(build->columns);
	if (build->older_keys != NULL)
		tuplesort_end(build->older_keys);
	if (build->keys != NULL)
		zkeys_destroy(build->keys);

	/* They were in the executor state's memory. */
	build->info->ii_ExpressionsState = NIL;
	build->info->ii_PredicateState = NULL;
}

/*
 * Put the entry for the row in the slot into build->values and build->isnull.
 * Returns false if the predicate leaves the row out.
 */
static bool
form_entry(ZBuild *build)
{
	Assert(zheap_may_lock_page());
	ResetPerTupleExprContext(build->estate);
	if (!ExecQual(build->predicate, GetPerTupleExprContext(build->estate)))
		return false;
	FormIndexDatum(build->info, build->slot, build->estate, build->values, build->isnull);
	return true;
}

/*
 * Pass one version to the index.  Unless it is "alive", no unique check heeds
 * it.
 */
static void
index_version(ZBuild *build, BlockNumber block, OffsetNumber offset,
			  const ZVersion *version, bool alive)
{
	tts_zheap_store(build->slot, build->rel, block, offset, version, false);

	/*
	 * Race: since we read the version, its writer may have aborted, or the
	 * horizon may have passed it.  If its TOAST values are gone, nobody needs
	 * it any more.
	 */
	if ((!alive || build->among_writers) && build->columns != NULL &&
		!tts_zheap_flatten(build->slot, build->columns))
		return;
	if (form_entry(build))
		build->callback(build->index, &build->slot->tts_tid, build->values, build->isnull,
						alive, build->callback_state);
}

/*
 * Put a version's entry among the page's older keys.  If one that needs it cannot
 * have it, keep older snapshots off the index.
 */
static void
sort_older_key(ZBuild *build, OffsetNumber offset, const ZVersion *version, bool is_last)
{
	IndexTuple	entry;
	ZKeyResult	result = zkeys_entry(build->keys, version->row, version->length, ZKEYS_GUARDED, &entry);
	uint64		serial;
	ItemPointerData label;

	if (result == ZKEY_UNFIT || (result == ZKEY_FOUND && IndexTupleSize(entry) > BTMaxItemSize))
	{
		build->info->ii_BrokenHotChain |= !is_last;
		return;
	}
	if (result != ZKEY_FOUND)
		return;

	if (build->older_keys == NULL)
		build->older_keys = tuplesort_begin_index_btree(build->rel, build->index, false, false,
														Min(work_mem, maintenance_work_mem), NULL, TUPLESORT_NONE);
	build->nolder_keys++;
	serial = is_last ? 0 : build->nolder_keys;
	ItemPointerSet(&label, (uint32) offset << SERIAL_HIGH_BITS | (uint32) (serial >> SERIAL_LOW_BITS),
				   FirstOffsetNumber + serial % (1 << SERIAL_LOW_BITS));
	index_deform_tuple(entry, RelationGetDescr(build->index), build->values, build->isnull);
	tuplesort_putindextuplevalues(build->older_keys, build->index, &label, build->values, build->isnull);
}

/*
 * A ZStepFunction, for the versions that differ from the next in the index's
 * columns.  If such a one cannot get an entry, snapshots that old must not use
 * the index.
 */
static bool
index_older_version(const ZHistory *history, OffsetNumber offset, const ZVersion *before, const ZChange *change, void *arg)
{
	ZBuild	   *build = arg;
	ZVersion   *compared = &build->compared[offset - 1];
	bool		first = compared->row == NULL;
	const ZVersion *next = first ? &history->last : compared;
	MemoryContext walk_context;

	if (before->state != ZROW_LIVE ||
		!zrows_differ(RelationGetDescr(build->rel), build->columns, next->row, next->length, before->row, before->length))
		return true;
	if (!build->all_versions)
	{
		build->info->ii_BrokenHotChain = true;
		return false;
	}
	zheap_release_version(compared);
	zversion_copy(compared, before);

	walk_context = MemoryContextSwitchTo(build->caller_context);
	if (build->keys == NULL)
		index_version(build, build->block, offset, compared, false);
	else
	{
		if (first)
			sort_older_key(build, offset, &history->last, true);
		sort_older_key(build, offset, before, false);
		build->has_stale = true;
	}
	MemoryContextSwitchTo(walk_context);
	return true;
}

static void
forget_older_keys(ZBuild *build)
{
	if (build->nolder_keys > 0)
		tuplesort_reset(build->older_keys);
	build->nolder_keys = 0;
}

/*
 * Give the index the page's older keys, unless a newer version of the same row
 * has an equal one.
 */
static void
index_older_keys(ZBuild *build)
{
	IndexTuple	previous = NULL;
	IndexTuple	entry;

	tuplesort_performsort(build->older_keys);
	while ((entry = tuplesort_getindextuple(build->older_keys, true)) != NULL)
	{
		BlockNumber label = ItemPointerGetBlockNumber(&entry->t_tid);
		bool		is_last = label % (1 << SERIAL_HIGH_BITS) == 0 && ItemPointerGetOffsetNumber(&entry->t_tid) == FirstOffsetNumber;
		ItemPointerData tid;

		CHECK_FOR_INTERRUPTS();
		ItemPointerSet(&tid, build->block, label >> SERIAL_HIGH_BITS);
		if (previous != NULL && ItemPointerEquals(&previous->t_tid, &tid) && zkeys_compare(build->keys, previous, entry) == 0)
			continue;
		if (previous != NULL)
			pfree(previous);
		previous = CopyIndexTuple(entry);
		previous->t_tid = tid;

		index_deform_tuple(previous, RelationGetDescr(build->index), build->values, build->isnull);
		if (!is_last)
			build->callback(build->index, &tid, build->values, build->isnull, false, build->callback_state);
	}
	if (previous != NULL)
		pfree(previous);
	forget_older_keys(build);
}

/*
 * Index all versions of a page's rows that anyone may need, and count a
 * leftover if some entries are for old ones.  Each TID gets an entry for its last
 * contents.  The page is pinned, and is not locked on entry or on return.
 * "context" is reset.
 */
static void
index_all_needed(ZBuild *build, ZPage *zp, TransactionId oldest_xmin, MemoryContext context)
{
	ZHistory   *histories;
	OffsetNumber max_offset;

	build->block = zp->target.block;
	build->caller_context = MemoryContextSwitchTo(context);
	do
	{
		forget_older_keys(build);
		zpage_lock(zp, BUFFER_LOCK_SHARE);
		max_offset = zp->max_offset;
		histories = palloc_array(ZHistory, max_offset);
		build->compared = palloc0_array(ZVersion, max_offset);
	} while (!zheap_read_histories(zp, FirstOffsetNumber, max_offset, oldest_xmin, index_older_version, build, histories));
	MemoryContextSwitchTo(build->caller_context);

	for (OffsetNumber offset = FirstOffsetNumber; offset <= max_offset; offset++)
	{
		const ZHistory *history = &histories[offset - 1];
		bool		alive = history->newest.state == ZROW_LIVE;

		if (history->last.state != ZROW_LIVE)
			continue;
		build->live_rows += alive;
		build->has_dead |= !alive;
		index_version(build, build->block, offset, &history->last, alive);
	}
	if (build->nolder_keys > 0)
		index_older_keys(build);

	if ((build->has_dead || build->has_stale) && !build->index->rd_indam->amsummarizing)
		zheap_add_leftover(zp, build->has_stale ? build->stale_columns : 0);
	build->has_dead = build->has_stale = false;
	ExecClearTuple(build->slot);
	MemoryContextReset(context);
}

/* Index the rows of the scan's current page that its snapshot sees. */
static void
index_visible(ZBuild *build, ZScanDesc scan)
{
	ZView	   *view = scan->view;

	zview_load(view, &scan->page, scan->base.rs_snapshot);
	for (OffsetNumber offset = FirstOffsetNumber; offset <= view->max_offset; offset++)
	{
		ZVersion	version;

		if (!zview_row(view, offset, &version))
			continue;
		build->live_rows += 1;
		index_version(build, view->block, offset, &version, true);
	}
}

/*
 * The index_build_range_scan callback; see table_index_build_range_scan() in
 * access/tableam.h.  Returns the number of live rows, and ends the scan "base"
 * if one is given.
 *
 * A concurrent build indexes what its snapshot sees, and so does amcheck.  Any
 * other build indexes every row that someone may need.  Only BRIN does that
 * alongside writers, and it gets their versions both before and after.
 *
 * Unlike heap's, this can change the table: a build that is not concurrent
 * counts leftovers and flags pages, in parallel workers too.
 */
double
zheap_index_build_range_scan(Relation rel, Relation index, IndexInfo *info, bool allow_sync,
							 bool anyvisible, bool progress, BlockNumber start,
							 BlockNumber count, IndexBuildCallback callback,
							 void *callback_state, TableScanDesc base)
{
	MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "zheap index build",
												  ALLOCSET_DEFAULT_SIZES);
	TransactionId oldest_xmin = GetOldestNonRemovableTransactionId(rel);
	Snapshot	snapshot = NULL;
	int64		blocks_done = 0;
	ZScanDesc	scan;
	ZBuild		build;

	/* Other kinds of index pass "anyvisible" only to sample a table's rows. */
	bool		in_use = (anyvisible && index->rd_indam->amsummarizing) ||
		ReindexIsProcessingIndex(RelationGetRelid(index));

	begin_build(&build, rel, index, info);
	build.callback = callback;
	build.callback_state = callback_state;
	build.among_writers = anyvisible;

	/* A summarizing index that is already in use cannot be kept from anyone. */
	build.all_versions = index->rd_indam->amsummarizing && in_use;
	if (!info->ii_Concurrent && zheap_index_facts(rel, index)->inexact)
	{
		build.stale_columns = zheap_index_facts(rel, index)->flags;
		build.keys = zkeys_create(rel, index, CurrentMemoryContext);
		build.all_versions = true;
	}

	/*
	 * A build empties the work list, but amcheck's scan for a valid index
	 * must not.
	 */
	if (!index->rd_indam->amsummarizing && !(info->ii_Concurrent && index->rd_index->indisvalid))
		zheap_forget_leftovers(rel);

	if (base == NULL)
	{
		if (info->ii_Concurrent)
			snapshot = RegisterSnapshot(GetTransactionSnapshot());
		base = table_beginscan_strat(rel, snapshot != NULL ? snapshot : SnapshotAny,
									 0, NULL, true, allow_sync);
	}
	scan = (ZScanDesc) base;
	if (!allow_sync)
		zheap_limit_scan(scan, start, count);
	if (progress)
		pgstat_progress_update_param(PROGRESS_SCAN_BLOCKS_TOTAL, scan->nblocks);

	while (zheap_next_page(scan, ForwardScanDirection))
	{
		ParallelBlockTableScanDesc shared = (ParallelBlockTableScanDesc) base->rs_parallel;

		if (scan->view != NULL)
			index_visible(&build, scan);
		else
			index_all_needed(&build, &scan->page, oldest_xmin, context);
		INJECTION_POINT("zheap-build-page-read", NULL);

		blocks_done = shared == NULL ? blocks_done + 1 :
			(int64) Min(pg_atomic_read_u64(&shared->phs_nallocated), scan->nblocks);
		PaceOnlineRewrite(0);
		if (progress)
			pgstat_progress_update_param(PROGRESS_SCAN_BLOCKS_DONE, blocks_done);
	}
	if (progress)
		pgstat_progress_update_param(PROGRESS_SCAN_BLOCKS_DONE, scan->nblocks);

	/*
	 * A rebuilt index, or a new summary, lacks what a standby's snapshot may
	 * have found before.
	 */
	if (in_use)
		UndoLogCleanup(rel, &rel->rd_locator, index->rd_indam->amsummarizing ? UNDO_CHANGE_OVERWRITE : UNDO_CHANGE_REMOVAL,
					   FullTransactionIdFromAllowableAt(ReadNextFullTransactionId(), oldest_xmin));

	end_build(&build);
	table_endscan(base);
	UnregisterSnapshot(snapshot);
	MemoryContextDelete(context);

	return build.live_rows;
}

/*
 * The index_validate_scan callback; see table_index_validate_scan() in
 * access/tableam.h.  Merge the rows that the snapshot sees with the index's
 * sorted TIDs, and insert the entries that are missing.
 *
 * Comparing TIDs is enough, because a change to the columns of an index that
 * is not valid moves the row.
 */
void
zheap_index_validate_scan(Relation rel, Relation index, IndexInfo *info, Snapshot snapshot,
						  ValidateIndexState *state)
{
	TableScanDesc scan = table_beginscan_strat(rel, snapshot, 0, NULL, true, false);
	int64		indexed = -1;
	ZBuild		build;

	begin_build(&build, rel, index, info);
	pgstat_progress_update_param(PROGRESS_SCAN_BLOCKS_TOTAL, ((ZScanDesc) scan)->nblocks);

	while (table_scan_getnextslot(scan, ForwardScanDirection, build.slot))
	{
		ItemPointerData tid = build.slot->tts_tid;
		Datum		value;
		bool		isnull;

		state->htups += 1;
		pgstat_progress_update_param(PROGRESS_SCAN_BLOCKS_DONE, ItemPointerGetBlockNumber(&tid));

		while (indexed < itemptr_encode(&tid))
			indexed = tuplesort_getdatum(state->tuplesort, true, false, &value, &isnull, NULL) ?
				DatumGetInt64(value) : PG_INT64_MAX;

		if (indexed != itemptr_encode(&tid) && form_entry(&build))
		{
			index_insert(index, build.values, build.isnull, &tid, rel,
						 info->ii_Unique ? UNIQUE_CHECK_YES : UNIQUE_CHECK_NO, false, info);
			state->tups_inserted += 1;
		}
	}

	end_build(&build);
	table_endscan(scan);
}
