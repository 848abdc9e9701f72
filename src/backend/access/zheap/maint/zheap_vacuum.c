/*-------------------------------------------------------------------------
 *
 * zheap_vacuum.c
 *	  VACUUM: index entries, line pointers, TPD pages, VM, FSM and truncation.
 *
 * The scan of the table notes the pages with leftovers.  Then the indexes are
 * cleaned, and a second visit to those pages frees their dead line pointers
 * and clears the leftovers that were noted.  The index cleaner runs the same
 * passes.
 *
 * The caller holds ShareUpdateExclusiveLock on the table.  No page is locked
 * between the functions here, unless they say so.  No page needs a cleanup
 * lock, since nobody keeps a pointer into one, and none needs freezing.
 *
 * IDENTIFICATION
 *	  src/backend/access/zheap/maint/zheap_vacuum.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/multixact.h"
#include "access/nbtinexact.h"
#include "access/table.h"
#include "access/tidstore.h"
#include "access/visibilitymap.h"
#include "access/zheap.h"
#include "access/zheap_maint.h"
#include "catalog/pg_am_d.h"
#include "catalog/storage.h"
#include "commands/dbcommands.h"
#include "commands/progress.h"
#include "commands/vacuum.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "postmaster/autovacuum.h"
#include "storage/latch.h"
#include "storage/lmgr.h"
#include "utils/fmgroids.h"
#include "utils/injection_point.h"
#include "utils/lsyscache.h"
#include "utils/timestamp.h"

/*
 * Indexes are not read for the dead rows of less than this part of the pages.  A
 * user's VACUUM does read them for a block map, which cannot take such pages.
 */
#define FEW_PAGES_FRACTION	50

/* Truncation is worth its lock for this many pages, or this part of all. */
#define WORTHWHILE_PAGES	1000
#define WORTHWHILE_FRACTION 16

#define LOCK_ATTEMPTS		100
#define LOCK_RETRY_MS		50
#define PAGES_BETWEEN_CHECKS 128

typedef struct ZVacuum
{
	Relation	rel;
	VacuumParams *params;
	BufferAccessStrategy strategy;
	bool		background;		/* is this the index cleaner? */
	FullTransactionId removable;	/* no snapshot that matters misses older
									 * xids */
	BlockNumber nblocks;		/* the table's length at the start */
	BlockNumber next_block;		/* for the read stream */
	Buffer		skip_vm;		/* and the VM page that it has pinned */

	Relation   *indexes;
	IndexBulkDeleteResult **index_stats;
	int			nindexes;
	TidStore   *dead;			/* NULL if no index pass is wanted */
	VacDeadItemsInfo *dead_info;
	ZLeftoverPage *pages;		/* those of "dead", and others with leftovers,
								 * in block order */
	Size		npages;
	Size		max_pages;
	ParallelVacuumState *parallel;	/* if workers help with the indexes */

	BlockNumber scanned;
	BlockNumber dead_pages;		/* that have needed an index pass */
	BlockNumber in_use;			/* no block from here on is known to be needed */
	int			index_passes;
	double		live_rows;
	double		removed_rows;
	double		kept_rows;		/* dead, but still there */
} ZVacuum;

static int
compare_offsets(const void *a, const void *b)
{
	return *(const OffsetNumber *) a - *(const OffsetNumber *) b;
}

/*
 * Note a locked page.  It is clearable if everyone sees all its changes, since
 * no entry that its leftovers left can then be needed.
 */
static void
add_leftover_page(ZVacuum *vacuum, const ZPage *zp, const ZLiveness *liveness)
{
	Assert(zp->locked && ZPageLeftovers(zp->page) > 0);
	Assert(vacuum->npages == 0 || vacuum->pages[vacuum->npages - 1].block < zp->target.block);
	if (vacuum->npages == vacuum->max_pages)
	{
		vacuum->max_pages *= 2;
		vacuum->pages = repalloc_huge(vacuum->pages, vacuum->max_pages * sizeof(ZLeftoverPage));
	}
	vacuum->pages[vacuum->npages++] = (ZLeftoverPage)
	{
		zp->target.block, ZPageLeftovers(zp->page), ZPageStaleColumns(zp->page), zp->opaque->change,
			liveness->newest, liveness->all_visible, liveness->ndead > 0
	};
	vacuum->dead_pages += liveness->ndead > 0 || ZPageStaleColumns(zp->page) != 0;
}

/*
 * The first visit to a page: sweep it, and do all that needs no index pass.
 * It is pinned on entry, and is closed.
 */
static void
scan_page(ZVacuum *vacuum, ZPage zp)
{
	ZLiveness	liveness;
	bool		in_indexes;

	zheap_lock_for_vacuum(&zp);
	vacuum->scanned++;
	zpage_init_if_new(&zp);

	/* A TPD page may come back from this as a data page. */
	if (zp.opaque == NULL)
		zheap_vacuum_tpd(&zp, vacuum->strategy);
	if (zp.opaque == NULL)
	{
		vacuum->in_use = Max(vacuum->in_use, zp.target.block + 1);
		zheap_finish_vacuuming(&zp);
		return;
	}

	zheap_sweep(&zp, ZSWEEP_FOR_CLEANUP);
	zheap_get_liveness(&zp, vacuum->removable, &liveness);
	vacuum->live_rows += liveness.live;
	vacuum->kept_rows += liveness.recently_dead;
	if (liveness.live + liveness.recently_dead > 0)
		vacuum->in_use = Max(vacuum->in_use, zp.target.block + 1);

	/* Without leftovers, no entry points to a dead line pointer. */
	in_indexes = vacuum->nindexes > 0 && ZPageLeftovers(zp.page) > 0;
	if (!in_indexes)
		zheap_tidy_page(&zp, &liveness, liveness.dead, liveness.ndead, liveness.all_visible ? 0 : ZPageLeftovers(zp.page));
	else
		zheap_mark_dead(&zp, &liveness);
	if (in_indexes && vacuum->dead != NULL)
		add_leftover_page(vacuum, &zp, &liveness);
	zheap_finish_vacuuming(&zp);

	if (in_indexes && vacuum->dead == NULL)
		vacuum->kept_rows += liveness.ndead;
	else
		vacuum->removed_rows += liveness.ndead;

	if (in_indexes && vacuum->dead != NULL && liveness.ndead > 0)
	{
		qsort(liveness.dead, liveness.ndead, sizeof(OffsetNumber), compare_offsets);
		TidStoreSetBlockOffsets(vacuum->dead, zp.target.block, liveness.dead, liveness.ndead);
		vacuum->dead_info->num_items += liveness.ndead;
		pgstat_progress_update_param(PROGRESS_VACUUM_NUM_DEAD_ITEM_IDS, vacuum->dead_info->num_items);
		pgstat_progress_update_param(PROGRESS_VACUUM_DEAD_TUPLE_BYTES,
									 (int64) TidStoreMemoryUsage(vacuum->dead));
	}
}

static IndexVacuumInfo
describe_index(const ZVacuum *vacuum, int i, double rows, bool estimated)
{
	return (IndexVacuumInfo)
	{
		.index = vacuum->indexes[i],.heaprel = vacuum->rel,.estimated_count = estimated,
			.message_level = DEBUG2,.num_heap_tuples = rows,.strategy = vacuum->strategy,
	};
}

/* Start an empty store of dead TIDs.  vacuum->dead changes. */
static void
reset_dead_items(ZVacuum *vacuum)
{
	if (vacuum->parallel != NULL)
	{
		parallel_vacuum_reset_dead_items(vacuum->parallel);
		vacuum->dead = parallel_vacuum_get_dead_items(vacuum->parallel, &vacuum->dead_info);
		return;
	}

	if (vacuum->dead != NULL)
		TidStoreDestroy(vacuum->dead);
	vacuum->dead = TidStoreCreateLocal(vacuum->dead_info->max_bytes, true);
	vacuum->dead_info->num_items = 0;
}

/* Get ready to clean the indexes, with parallel workers if they are of use. */
static void
begin_index_work(ZVacuum *vacuum)
{
	const VacuumParams *params = vacuum->params;

	vacuum->max_pages = 64;
	vacuum->pages = palloc_array(ZLeftoverPage, vacuum->max_pages);

	if (params->nworkers >= 0 && vacuum->nindexes > 1 && !RelationUsesLocalBuffers(vacuum->rel))
		vacuum->parallel = parallel_vacuum_init(vacuum->rel, vacuum->indexes, vacuum->nindexes,
												params->nworkers,
												(int) (vacuum->dead_info->max_bytes / 1024),
												params->options & VACOPT_VERBOSE ? INFO : DEBUG2,
												vacuum->strategy);
	else if (params->nworkers > 0 && vacuum->nindexes > 1)
		ereport(WARNING,
				errmsg("disabling parallel option of vacuum on \"%s\" --- cannot vacuum temporary tables in parallel",
					   RelationGetRelationName(vacuum->rel)));

	if (vacuum->parallel != NULL)
		vacuum->dead = parallel_vacuum_get_dead_items(vacuum->parallel, &vacuum->dead_info);
	else
		reset_dead_items(vacuum);
}

/*
 * Remove the index entries of the dead line pointers, and the stale ones.
 * Some of the pages may cease to be clearable.
 */
static void
clean_indexes(ZVacuum *vacuum)
{
	Assert(!HoldsPageLock(NULL));
	pgstat_progress_update_param(PROGRESS_VACUUM_PHASE, PROGRESS_VACUUM_PHASE_VACUUM_INDEX);
	pgstat_progress_update_param(PROGRESS_VACUUM_INDEXES_TOTAL, vacuum->nindexes);
	UndoLogRemoval(vacuum->rel, InvalidFullTransactionId);
	for (int i = 0; i < vacuum->nindexes; i++)
	{
		IndexVacuumInfo info = describe_index(vacuum, i, vacuum->rel->rd_rel->reltuples, true);

		/*
		 * A bulk deletion waits for the pins of scans, which the cleaner
		 * should not.
		 */
		if (zheap_clean_whole_index(vacuum->rel, vacuum->indexes[i], vacuum->removable,
									vacuum->pages, vacuum->npages, vacuum->background, vacuum->strategy) &&
			vacuum->background)
			continue;
		if (vacuum->parallel != NULL)
			continue;
		vacuum->index_stats[i] = vac_bulkdel_one_index(&info, vacuum->index_stats[i],
													   vacuum->dead, vacuum->dead_info);
		pgstat_progress_update_param(PROGRESS_VACUUM_INDEXES_PROCESSED, i + 1);
	}
	if (vacuum->parallel != NULL)
		parallel_vacuum_bulkdel_all_indexes(vacuum->parallel, (long) vacuum->rel->rd_rel->reltuples,
											vacuum->index_passes);
	pgstat_progress_update_param(PROGRESS_VACUUM_NUM_INDEX_VACUUMS, ++vacuum->index_passes);
}

/*
 * A ZLeftoverTest: is this among the leftovers that finish_page() will
 * subtract?
 *
 * Race: writers may have listed more since the scan saw the page.  Those have
 * later change numbers, and stay.
 */
static bool
is_being_cleared(const ZLeftover *leftover, void *arg)
{
	const ZVacuum *vacuum = arg;
	const ZLeftoverPage *page = zheap_find_leftover_page(vacuum->pages, vacuum->npages, leftover->block);

	return page != NULL && page->clearable && leftover->change <= page->change;
}

/*
 * Drop all receipts of a page whose leftovers are being cleared without them.
 * A surplus would pass for proof of a later leftover's entries.
 */
static void
void_receipts(Relation rel, Relation *indexes, int nindexes, BlockNumber block)
{
	for (int i = 0; i < nindexes; i++)
	{
		if (indexes[i]->rd_rel->relam == BTREE_AM_OID && !_bt_order_is_fixed(indexes[i]))
			(void) zheap_take_receipts(rel, indexes[i], block, INT_MAX);
	}
}

/*
 * The second visit to a page: free these dead line pointers, and if it is
 * clearable, clear the leftovers that the scan noted.  It is still a data
 * page, because it has leftovers.
 */
static void
finish_page(ZVacuum *vacuum, const ZLeftoverPage *page, const OffsetNumber *dead, int ndead)
{
	ZLiveness	liveness;
	ZPage		zp;
	int			leftovers;

	zheap_cleanup_pause(vacuum->rel);
	zpage_open(&zp, vacuum->rel, page->block, vacuum->strategy);
	zheap_lock_for_vacuum(&zp);
	zheap_get_liveness(&zp, vacuum->removable, &liveness);
	liveness.newest = FullTransactionIdNewer(liveness.newest, page->newest);

	/*
	 * Race: writers may have counted more since the scan, so subtract only
	 * what it noted.  A count that has overflowed does not show that, and
	 * stays unless the page is unchanged.
	 */
	leftovers = ZPageLeftovers(zp.page);
	if (page->clearable && (leftovers != ZLEFTOVERS_COUNTLESS || zp.opaque->change == page->change))
		leftovers -= page->leftovers;
	if (page->clearable)
		void_receipts(vacuum->rel, vacuum->indexes, vacuum->nindexes, page->block);
	zheap_tidy_page(&zp, &liveness, dead, ndead, leftovers);
	zheap_finish_vacuuming(&zp);
	pgstat_progress_update_param(PROGRESS_VACUUM_HEAP_BLKS_VACUUMED, page->block);
}

/*
 * Clean the indexes, if asked to, and then free line pointers and clear
 * leftovers.  Those of a delete that was rolled back need no index pass.  The
 * noted pages and dead TIDs are then forgotten.
 */
static void
finish_pages(ZVacuum *vacuum, bool with_indexes)
{
	TidStoreIter *iterator;

	if (with_indexes)
		clean_indexes(vacuum);
	for (Size i = 0; i < vacuum->npages && !with_indexes; i++)
		vacuum->pages[i].clearable &= !vacuum->pages[i].has_dead && vacuum->pages[i].stale_columns == 0;

	/*
	 * This comes first: the list must never have a leftover that its page no
	 * longer counts, even after an error.
	 */
	zheap_cancel_leftovers(vacuum->rel->rd_locator, is_being_cleared, vacuum);

	pgstat_progress_update_param(PROGRESS_VACUUM_PHASE, PROGRESS_VACUUM_PHASE_VACUUM_HEAP);
	iterator = TidStoreBeginIterate(vacuum->dead);
	for (Size i = 0; i < vacuum->npages; i++)
	{
		OffsetNumber dead[ZHEAP_MAX_ROWS];
		int			ndead = 0;

		if (with_indexes && vacuum->pages[i].has_dead)
			ndead = TidStoreGetBlockOffsets(TidStoreIterateNext(iterator), dead, lengthof(dead));
		if (ndead > 0 || vacuum->pages[i].clearable)
			finish_page(vacuum, &vacuum->pages[i], dead, ndead);
	}
	TidStoreEndIterate(iterator);
	reset_dead_items(vacuum);
	vacuum->npages = 0;
}

/* The read stream's callback.  An all-visible page has nothing to clean. */
static BlockNumber
next_block_with_work(ReadStream *stream, void *arg, void *per_buffer_data)
{
	ZVacuum    *vacuum = arg;

	while (vacuum->next_block < vacuum->nblocks)
	{
		BlockNumber block = vacuum->next_block++;

		if ((vacuum->params->options & VACOPT_DISABLE_PAGE_SKIPPING) ||
			!VM_ALL_VISIBLE(vacuum->rel, block, &vacuum->skip_vm))
			return block;
	}
	return InvalidBlockNumber;
}

/* Pin the next page that may have work.  Without a stream, go by the block map. */
static bool
pin_next_page(ZVacuum *vacuum, ReadStream *stream, ZPage *zp)
{
	BlockNumber block;

	if (stream != NULL)
	{
		Buffer		buffer = read_stream_next_buffer(stream, NULL);

		if (BufferIsValid(buffer))
			zpage_attach(zp, vacuum->rel, buffer);
		return BufferIsValid(buffer);
	}
	while (BlockNumberIsValid(block = next_block_with_work(NULL, vacuum, NULL)))
	{
		CHECK_FOR_INTERRUPTS();
		zpage_open(zp, vacuum->rel, block, vacuum->strategy);
		if (zp->map->has_page(zp, NULL))
			return true;
		zpage_close(zp);
	}
	return false;
}

/*
 * Make all passes over the table and its indexes, in several rounds if the
 * noted pages outgrow the memory limit.
 */
static void
scan_table(ZVacuum *vacuum)
{
	ReadStream *stream = zheap_block_map(vacuum->rel) != NULL ? NULL :
		read_stream_begin_relation(READ_STREAM_MAINTENANCE, vacuum->strategy,
								   vacuum->rel, MAIN_FORKNUM,
								   next_block_with_work, vacuum, 0);
	ZPage		zp;

	pgstat_progress_update_param(PROGRESS_VACUUM_TOTAL_HEAP_BLKS, vacuum->nblocks);
	pgstat_progress_update_param(PROGRESS_VACUUM_MAX_DEAD_TUPLE_BYTES,
								 (int64) vacuum->dead_info->max_bytes);
	while (pin_next_page(vacuum, stream, &zp))
	{
		pgstat_progress_update_param(PROGRESS_VACUUM_PHASE, PROGRESS_VACUUM_PHASE_SCAN_HEAP);
		pgstat_progress_update_param(PROGRESS_VACUUM_HEAP_BLKS_SCANNED, zp.target.block);
		scan_page(vacuum, zp);

		if (vacuum->npages > 0 &&
			TidStoreMemoryUsage(vacuum->dead) + vacuum->npages * (sizeof(ZLeftoverPage) + sizeof(ZRowsMet)) >
			vacuum->dead_info->max_bytes)
			finish_pages(vacuum, true);
		zheap_cleanup_pause(vacuum->rel);
	}
	if (stream != NULL)
		read_stream_end(stream);
	if (BufferIsValid(vacuum->skip_vm))
		ReleaseBuffer(vacuum->skip_vm);

	pgstat_progress_update_param(PROGRESS_VACUUM_HEAP_BLKS_SCANNED, vacuum->nblocks);
	if (vacuum->dead_pages == 0 ||
		(vacuum->index_passes == 0 && vacuum->params->index_cleanup == VACOPTVALUE_AUTO &&
		 (zheap_block_map(vacuum->rel) == NULL || AmAutoVacuumWorkerProcess()) &&
		 vacuum->dead_pages < vacuum->nblocks / FEW_PAGES_FRACTION))
	{
		vacuum->removed_rows -= (double) vacuum->dead_info->num_items;
		vacuum->kept_rows += (double) vacuum->dead_info->num_items;
		if (vacuum->npages > 0)
			finish_pages(vacuum, false);
	}
	else if (vacuum->npages > 0)
		finish_pages(vacuum, true);
}

/*
 * Let each index finish its VACUUM, update its statistics, and end what
 * begin_index_work() began.  "rows" estimates the rows that remain.
 */
static void
end_index_work(ZVacuum *vacuum, double rows)
{
	pgstat_progress_update_param(PROGRESS_VACUUM_PHASE, PROGRESS_VACUUM_PHASE_INDEX_CLEANUP);
	if (vacuum->parallel != NULL)
	{
		parallel_vacuum_cleanup_all_indexes(vacuum->parallel, (long) rows, vacuum->index_passes,
											vacuum->scanned < vacuum->nblocks);
		parallel_vacuum_end(vacuum->parallel, vacuum->index_stats);
	}
	else
		TidStoreDestroy(vacuum->dead);

	for (int i = 0; i < vacuum->nindexes; i++)
	{
		IndexVacuumInfo info = describe_index(vacuum, i, rows, vacuum->scanned < vacuum->nblocks);
		IndexBulkDeleteResult *stats = vacuum->parallel != NULL ? vacuum->index_stats[i] :
			vac_cleanup_one_index(&info, vacuum->index_stats[i]);

		if (stats != NULL && !stats->estimated_count)
			vac_update_relstats(vacuum->indexes[i], stats->num_pages, stats->num_index_tuples,
								0, 0, false, InvalidTransactionId, InvalidMultiXactId,
								NULL, NULL, false);
	}
}

/*
 * Get AccessExclusiveLock without queueing for it, or give up after a while.
 * No page may be locked.
 */
bool
zheap_lock_for_truncation(Relation rel)
{
	Assert(!HoldsPageLock(NULL));
	for (int attempt = 0; attempt < LOCK_ATTEMPTS; attempt++)
	{
		if (ConditionalLockRelation(rel, AccessExclusiveLock))
			return true;
		(void) WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH,
						 LOCK_RETRY_MS, WAIT_EVENT_VACUUM_TRUNCATE);
		ResetLatch(MyLatch);
		CHECK_FOR_INTERRUPTS();
	}
	return false;
}

/*
 * Go back over bare pages, no further than "in_use", until one is not bare or
 * someone waits for our lock.  Returns the length that the table could have,
 * which holds only under AccessExclusiveLock.
 */
static BlockNumber
find_new_end(Relation rel, BlockNumber nblocks, BlockNumber in_use, BufferAccessStrategy strategy)
{
	BlockNumber end;

	for (end = nblocks; end > in_use; end--)
	{
		ZPage		zp;
		bool		bare;

		if ((nblocks - end + 1) % PAGES_BETWEEN_CHECKS == 0 &&
			LockHasWaitersRelation(rel, AccessExclusiveLock))
			break;
		CHECK_FOR_INTERRUPTS();

		zpage_open(&zp, rel, end - 1, strategy);
		zpage_lock(&zp, BUFFER_LOCK_SHARE);
		bare = zheap_page_is_bare(zp.page);
		zpage_close(&zp);
		if (!bare)
			break;
	}
	return end;
}

/*
 * Cut off the bare pages at the end, if there are enough, under
 * AccessExclusiveLock that is released again.  VACUUM saw "nblocks" pages, and
 * found those from "in_use" on empty or skipped them.  Returns how many of the
 * "nblocks" remain.
 */
static BlockNumber
truncate_tail(Relation rel, BlockNumber nblocks, BlockNumber in_use,
			  BufferAccessStrategy strategy)
{
	BlockNumber end = nblocks;
	BlockNumber worthwhile = Max(Min(WORTHWHILE_PAGES, nblocks / WORTHWHILE_FRACTION), 1);

	if (nblocks < in_use + worthwhile ||
		find_new_end(rel, nblocks, nblocks - worthwhile, strategy) > nblocks - worthwhile)
		return nblocks;

	pgstat_progress_update_param(PROGRESS_VACUUM_PHASE, PROGRESS_VACUUM_PHASE_TRUNCATE);
	if (!zheap_lock_for_truncation(rel))
		return nblocks;

	/*
	 * Race: until we had the lock, inserters could fill those pages, so look
	 * again.  If the table has grown, its last pages are hardly empty.
	 */
	if (RelationGetNumberOfBlocks(rel) == nblocks)
		end = find_new_end(rel, nblocks, in_use, strategy);
	if (end < nblocks)
	{
		UndoLogRemoval(rel, InvalidFullTransactionId);
		RelationTruncate(rel, end);
	}
	UnlockRelation(rel, AccessExclusiveLock);

	return end;
}

static void
report_vacuum(const ZVacuum *vacuum, BlockNumber remaining, TimestampTz start)
{
	const VacuumParams *params = vacuum->params;
	bool		verbose = (params->options & VACOPT_VERBOSE) != 0;

	if (!verbose &&
		!(AmAutoVacuumWorkerProcess() && params->log_min_duration >= 0 &&
		  TimestampDifferenceExceeds(start, GetCurrentTimestamp(), params->log_min_duration)))
		return;

	ereport(verbose ? INFO : LOG,
			errmsg("%s \"%s.%s.%s\": index scans: %d\n"
				   "pages: %u removed, %u remain, %u scanned\n"
				   "tuples: %.0f removed, %.0f remain, %.0f are dead but not yet removable",
				   verbose ? _("finished vacuuming") : _("automatic vacuum of table"),
				   get_database_name(MyDatabaseId),
				   get_namespace_name(RelationGetNamespace(vacuum->rel)),
				   RelationGetRelationName(vacuum->rel), vacuum->index_passes,
				   vacuum->nblocks - remaining, remaining, vacuum->scanned,
				   vacuum->removed_rows, vacuum->live_rows + vacuum->kept_rows, vacuum->kept_rows));
}

/* Set up the state, and open the indexes with RowExclusiveLock. */
static void
begin_vacuum(ZVacuum *vacuum, Relation rel, VacuumParams *params, BufferAccessStrategy strategy)
{
	bool		automatic = AmAutoVacuumWorkerProcess() || IsZheapCleaner();

	Assert(CheckRelationLockedByMe(rel, ShareUpdateExclusiveLock, true));
	*vacuum = (ZVacuum)
	{
		.rel = rel,.params = params,.strategy = strategy,.background = IsZheapCleaner(),
			.removable = zheap_removable_before(rel),.dead_info = palloc0_object(VacDeadItemsInfo),
	};
	vacuum->nblocks = RelationGetNumberOfBlocks(rel);
	vacuum->dead_info->max_bytes =
		(Size) (automatic && autovacuum_work_mem != -1 ? autovacuum_work_mem : maintenance_work_mem) * 1024;

	vac_open_indexes(rel, RowExclusiveLock, &vacuum->nindexes, &vacuum->indexes);
	vacuum->index_stats = palloc0_array(IndexBulkDeleteResult *, vacuum->nindexes);
	if (vacuum->nindexes > 0 && params->index_cleanup != VACOPTVALUE_DISABLED)
		begin_index_work(vacuum);
}

/*
 * The index cleaner's way out when its list does not have a table's leftovers:
 * VACUUM's passes, without truncation or an update of pg_class.  The indexes
 * stay locked until the transaction ends.  The process may exit in here; see
 * zheap_cleanup_pause().
 */
void
zheap_clear_unlisted_leftovers(Relation rel, BufferAccessStrategy strategy)
{
	VacuumParams params = {.options = VACOPT_VACUUM,.index_cleanup = VACOPTVALUE_ENABLED,.nworkers = -1};
	ZVacuum		vacuum;

	INJECTION_POINT("zheap-cleaner-reads-indexes", NULL);
	begin_vacuum(&vacuum, rel, &params, strategy);
	scan_table(&vacuum);
	if (vacuum.dead != NULL)
		TidStoreDestroy(vacuum.dead);
	for (int i = 0; i < vacuum.nindexes; i++)
	{
		IndexVacuumInfo info = describe_index(&vacuum, i, rel->rd_rel->reltuples, true);

		if (vacuum.index_stats[i] != NULL && !vacuum.indexes[i]->rd_indam->amsummarizing)
			(void) vac_cleanup_one_index(&info, vacuum.index_stats[i]);
	}
	vac_close_indexes(vacuum.nindexes, vacuum.indexes, NoLock);
	pgstat_update_heap_dead_tuples(rel, (int) Min(vacuum.removed_rows, INT_MAX));
}

/*
 * Take away a relfrozenxid or relminmxid that the table has been given, as by a
 * tool that takes every table for heap.  Nothing would advance them, so they would
 * hold back the database's.  Their age brings autovacuum here, also in a database
 * that takes no connections.  This needs no xid, since none may be left.
 */
static void
clear_freeze_limits(Relation rel)
{
	Relation	catalog;
	ScanKeyData key;
	HeapTuple	tuple;
	void	   *state;

	if (!TransactionIdIsValid(rel->rd_rel->relfrozenxid) && !MultiXactIdIsValid(rel->rd_rel->relminmxid))
		return;

	catalog = table_open(RelationRelationId, RowExclusiveLock);
	ScanKeyInit(&key, Anum_pg_class_oid, BTEqualStrategyNumber, F_OIDEQ, ObjectIdGetDatum(RelationGetRelid(rel)));
	systable_inplace_update_begin(catalog, ClassOidIndexId, true, NULL, 1, &key, &tuple, &state);
	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "could not find tuple for relation %u", RelationGetRelid(rel));
	((Form_pg_class) GETSTRUCT(tuple))->relfrozenxid = InvalidTransactionId;
	((Form_pg_class) GETSTRUCT(tuple))->relminmxid = InvalidMultiXactId;
	systable_inplace_update_finish(state, tuple);
	heap_freetuple(tuple);
	table_close(catalog, RowExclusiveLock);
}

/*
 * The relation_vacuum callback; see table_relation_vacuum() in
 * access/tableam.h.  The freezing parameters are ignored, and the table is
 * left with no relfrozenxid or relminmxid.
 */
void
zheap_vacuum_rel(Relation rel, VacuumParams *params, BufferAccessStrategy strategy)
{
	TimestampTz start = GetCurrentTimestamp();
	ZVacuum		vacuum;
	BlockNumber remaining;
	BlockNumber all_visible;
	BlockNumber all_frozen;
	double		rows;

	pgstat_progress_start_command(PROGRESS_COMMAND_VACUUM, RelationGetRelid(rel));
	clear_freeze_limits(rel);
	begin_vacuum(&vacuum, rel, params, strategy);
	remaining = vacuum.nblocks;
	scan_table(&vacuum);
	rows = vac_estimate_reltuples(rel, vacuum.nblocks, vacuum.scanned, vacuum.live_rows);
	if (vacuum.dead != NULL)
		end_index_work(&vacuum, Max(rows, 0) + vacuum.kept_rows);
	vac_close_indexes(vacuum.nindexes, vacuum.indexes, NoLock);

	if (zheap_block_map(rel) != NULL)
	{
		vacuum.live_rows = rows = zheap_block_map(rel)->vacuum(rel, params, strategy);
		remaining = Min(remaining, RelationGetNumberOfBlocks(rel));
	}
	else if (params->truncate != VACOPTVALUE_DISABLED)
		remaining = truncate_tail(rel, vacuum.nblocks, vacuum.in_use, strategy);

	pgstat_progress_update_param(PROGRESS_VACUUM_PHASE, PROGRESS_VACUUM_PHASE_FINAL_CLEANUP);
	visibilitymap_count(rel, &all_visible, &all_frozen);
	vac_update_relstats(rel, remaining, rows, Min(all_visible, remaining), Min(all_frozen, remaining),
						vacuum.nindexes > 0, InvalidTransactionId, InvalidMultiXactId,
						NULL, NULL, false);
	pgstat_report_vacuum(RelationGetRelid(rel), false, (PgStat_Counter) Max(rows, 0),
						 (PgStat_Counter) vacuum.kept_rows, start);
	pgstat_progress_end_command();
	report_vacuum(&vacuum, remaining, start);
}
