/*-------------------------------------------------------------------------
 *
 * zheap_indexbuild.c
 *	  Feeding a table's rows to a new index.
 *
 * See "Index builds" in the README.  Versions are copied with their page
 * locked.  Expressions are evaluated, and the index is called, with no table
 * page locked.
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
} ZBuild;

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
 * A ZStepFilter.  A row may have millions of versions, so keep only its last
 * contents and the versions that differ in the index's columns.  Unless all
 * get entries, one of those is enough.
 */
static bool
step_matters(const ZVersionList *versions, const ZVersion *before, void *arg)
{
	const ZBuild *build = arg;
	const ZVersion *last = zheap_last_contents(versions);
	const ZVersion *kept = versions->steps != NIL ? &((ZStep *) llast(versions->steps))->before : last;

	if (last == NULL)
		return true;
	return before->state == ZROW_LIVE && (build->all_versions || kept == last) &&
		zrows_differ(RelationGetDescr(build->rel), build->columns,
					 kept->row, kept->length, before->row, before->length);
}

/*
 * Give each older version an inexact entry, unless a version with an equal key
 * gets one.  If a version cannot have its entry, keep older snapshots off the
 * index.  This leaks memory in the current context.
 */
static void
index_older_keys(ZBuild *build, BlockNumber block, OffsetNumber offset, const ZVersionList *versions,
				 const ZVersion *last)
{
	IndexTuple *entries = palloc_array(IndexTuple, list_length(versions->steps));
	IndexTuple	newest = NULL;
	IndexTuple	entry;
	int			count = 0;

	Assert(build->keys != NULL && !build->info->ii_Concurrent);
	if (zkeys_entry(build->keys, last->row, last->length, ZKEYS_GUARDED, &entry) == ZKEY_FOUND)
		newest = CopyIndexTuple(entry);

	foreach_ptr(ZStep, step, versions->steps)
	{
		ZKeyResult	result = zkeys_entry(build->keys, step->before.row, step->before.length, ZKEYS_GUARDED, &entry);

		CHECK_FOR_INTERRUPTS();
		build->has_stale |= &step->before != last;
		if (result == ZKEY_UNFIT || (result == ZKEY_FOUND && IndexTupleSize(entry) > BTMaxItemSize))
			build->info->ii_BrokenHotChain = true;
		else if (result == ZKEY_FOUND && (newest == NULL || zkeys_compare(build->keys, entry, newest) != 0))
		{
			entries[count] = CopyIndexTuple(entry);
			ItemPointerSet(&entries[count++]->t_tid, block, offset);
		}
	}

	count = _bt_sort_entries(build->index, entries, count);
	for (int i = 0; i < count; i++)
	{
		index_deform_tuple(entries[i], RelationGetDescr(build->index), build->values, build->isnull);
		build->callback(build->index, &entries[i]->t_tid, build->values, build->isnull, false, build->callback_state);
	}
}

/*
 * A TID gets an entry for its last contents.  If an older version that is still
 * needed would get another and cannot, snapshots that old must not use the index.
 */
static void
index_versions(ZBuild *build, BlockNumber block, OffsetNumber offset, const ZVersionList *versions,
			   MemoryContext context)
{
	const ZVersion *last = zheap_last_contents(versions);
	bool		alive = versions->newest.state == ZROW_LIVE;

	if (last == NULL)
		return;
	build->live_rows += alive;
	index_version(build, block, offset, last, alive);
	build->has_dead |= !alive;

	if (build->keys != NULL && versions->steps != NIL)
	{
		MemoryContext caller_context = MemoryContextSwitchTo(context);

		index_older_keys(build, block, offset, versions, last);
		MemoryContextSwitchTo(caller_context);
		return;
	}

	foreach_ptr(ZStep, step, versions->steps)
	{
		if (&step->before == last)
			continue;
		if (build->all_versions)
			index_version(build, block, offset, &step->before, false);
		else
			build->info->ii_BrokenHotChain = true;
	}
}

/*
 * Index all versions of a page's rows that anyone may need, and count a
 * leftover if some entries are for old ones.  The page is pinned, and is not
 * locked on entry or on return.  "context" is reset.
 */
static void
index_all_needed(ZBuild *build, ZPage *zp, TransactionId oldest_xmin, MemoryContext context)
{
	MemoryContext caller_context = MemoryContextSwitchTo(context);
	ZVersionList *lists;
	OffsetNumber max_offset;

	zpage_lock(zp, BUFFER_LOCK_SHARE);
	max_offset = zp->max_offset;
	lists = palloc_array(ZVersionList, max_offset);
	zheap_list_versions(zp, FirstOffsetNumber, max_offset, oldest_xmin, step_matters, build, lists);
	zpage_unlock(zp);
	MemoryContextSwitchTo(caller_context);

	for (OffsetNumber offset = FirstOffsetNumber; offset <= max_offset; offset++)
		index_versions(build, zp->target.block, offset, &lists[offset - 1], context);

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
