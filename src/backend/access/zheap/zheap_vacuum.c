/*-------------------------------------------------------------------------
 *
 * zheap_vacuum.c
 *	  VACUUM: index entries, line pointers, TPD pages and the two maps.
 *
 * No page needs a cleanup lock, since nobody keeps a pointer into one, and
 * none needs freezing.
 *
 * IDENTIFICATION
 *	  src/backend/access/zheap/zheap_vacuum.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/tidstore.h"
#include "access/visibilitymap.h"
#include "access/zheap_write.h"
#include "catalog/index.h"
#include "commands/dbcommands.h"
#include "commands/progress.h"
#include "commands/vacuum.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "postmaster/autovacuum.h"
#include "storage/freespace.h"
#include "storage/procarray.h"
#include "utils/lsyscache.h"
#include "utils/timestamp.h"

typedef struct ZVacuum
{
	Relation	rel;
	VacuumParams *params;
	BufferAccessStrategy strategy;
	FullTransactionId removable;	/* no snapshot that matters misses older
									 * xids */
	BlockNumber nblocks;
	BlockNumber next_block;		/* for the read stream */
	Buffer		skip_map;

	Relation   *indexes;
	IndexBulkDeleteResult **index_stats;
	int			nindexes;
	TidStore   *dead;			/* NULL if no index pass is wanted */
	VacDeadItemsInfo *dead_info;
	ParallelVacuumState *parallel;	/* if workers help with the indexes */

	BlockNumber scanned;
	BlockNumber in_use;			/* no block from here on is known to be needed */
	int			index_passes;
	double		live_rows;
	double		removed_rows;
	double		kept_rows;		/* dead, but still there */
} ZVacuum;

/* What a look at a page found. */
typedef struct ZPageCensus
{
	int			live;
	int			recently_dead;
	bool		all_visible;	/* apart from the dead ones */
	FullTransactionId newest;	/* of the xids that all can see */
	int			nremovable;		/* the first of "dead", not marked so yet */
	int			ndead;
	OffsetNumber dead[ZHEAP_MAX_ROWS];
} ZPageCensus;

static void
take_census(const ZVacuum *vacuum, const ZPage *zp, ZPageCensus *census)
{
	int			known_writer = -1;
	bool		committed = true;
	ZItem		item;

	memset(census, 0, offsetof(ZPageCensus, dead));
	census->all_visible = zp->max_offset > 0;

	for (OffsetNumber offset = FirstOffsetNumber; offset <= zp->max_offset; offset++)
	{
		FullTransactionId xid;
		bool		seen_by_all;

		if (!zpage_item(zp, offset, &item))
			continue;

		xid = zpage_visible_after(zp, item.writer);
		if (item.writer != known_writer)
			committed = !ZWriterIsSlot(item.writer) || zheap_xact_status(xid) == ZXACT_COMMITTED;
		known_writer = item.writer;
		seen_by_all = committed && FullTransactionIdPrecedes(xid, vacuum->removable);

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
	for (OffsetNumber offset = FirstOffsetNumber; offset <= zp->max_offset; offset++)
	{
		if (ItemIdIsDead(PageGetItemId(zp->page, offset)))
			census->dead[census->ndead++] = offset;
	}
}

/*
 * Make some line pointers dead, or unused, and set the page's bit in the
 * visibility map if that leaves only rows that everyone sees.
 */
static void
write_vacuum(ZPage *zp, const ZPageCensus *census, const OffsetNumber *offsets, int count,
			 bool unused)
{
	xl_zheap_vacuum xlrec = {census->newest, unused ? 0 : count, unused ? count : 0};
	ZRecord		record = {
		XLOG_ZHEAP_VACUUM,.head.slot = ZHEAP_NO_SLOT,
		.extra = (const char *) &xlrec,.extra_length = sizeof(xlrec),
		.data = (const char *) offsets,.data_length = count * sizeof(OffsetNumber),
	};

	/* An empty page may become a TPD page, so its bit stays clear. */
	if (census->all_visible && census->live > 0 && census->ndead == xlrec.nunused &&
		!(PageIsAllVisible(zp->page) && VM_ALL_VISIBLE(zp->rel, zp->target.block, &zp->map_buffer)))
		record.head.flags = XLZ_SET_VISIBLE;

	if (count > 0 || record.head.flags != 0)
		zheap_write(zp, &record);
}

static void
lock_for_vacuum(ZPage *zp)
{
	visibilitymap_pin(zp->rel, zp->target.block, &zp->map_buffer);
	zpage_lock(zp, BUFFER_LOCK_EXCLUSIVE);
}

static void
finish_page(ZVacuum *vacuum, ZPage *zp)
{
	Size		space = zheap_space_for_map(zp->page);

	zpage_close(zp);
	RecordPageWithFreeSpace(vacuum->rel, zp->target.block, space);
}

/* Free the idle slots of a TPD page's owner, and then perhaps the page. */
static void
vacuum_tpd(ZVacuum *vacuum, ZPage *tpd)
{
	BlockNumber owner = ZTpdGetOpaque(tpd->page)->owner;
	ZPage		zp;

	zpage_unlock(tpd);
	zpage_open(&zp, vacuum->rel, owner, vacuum->strategy);
	zpage_lock(&zp, BUFFER_LOCK_EXCLUSIVE);
	if (zp.opaque != NULL)
	{
		zheap_sweep(&zp, false);
		zheap_drop_idle_tpds(&zp);
	}
	finish_page(vacuum, &zp);
	zpage_lock(tpd, BUFFER_LOCK_EXCLUSIVE);
}

static int
compare_offsets(const void *a, const void *b)
{
	return *(const OffsetNumber *) a - *(const OffsetNumber *) b;
}

static void
scan_page(ZVacuum *vacuum, Buffer buffer)
{
	ZPageCensus census;
	ZPage		zp;

	zpage_attach(&zp, vacuum->rel, buffer);
	lock_for_vacuum(&zp);
	vacuum->scanned++;
	if (zp.opaque == NULL && !PageIsNew(zp.page))
		vacuum_tpd(vacuum, &zp);
	if (zp.opaque == NULL)
	{
		if (!PageIsNew(zp.page))
			vacuum->in_use = Max(vacuum->in_use, zp.target.block + 1);
		finish_page(vacuum, &zp);
		return;
	}

	zheap_sweep(&zp, false);
	take_census(vacuum, &zp, &census);
	vacuum->live_rows += census.live;
	vacuum->kept_rows += census.recently_dead;
	if (census.live + census.recently_dead > 0)
		vacuum->in_use = Max(vacuum->in_use, zp.target.block + 1);

	if (vacuum->nindexes == 0)
		write_vacuum(&zp, &census, census.dead, census.ndead, true);
	else
		write_vacuum(&zp, &census, census.dead, census.nremovable, false);
	finish_page(vacuum, &zp);

	if (vacuum->nindexes > 0 && vacuum->dead == NULL)
		vacuum->kept_rows += census.ndead;
	else
		vacuum->removed_rows += census.ndead;

	if (vacuum->dead != NULL && census.ndead > 0)
	{
		qsort(census.dead, census.ndead, sizeof(OffsetNumber), compare_offsets);
		TidStoreSetBlockOffsets(vacuum->dead, zp.target.block, census.dead, census.ndead);
		vacuum->dead_info->num_items += census.ndead;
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

/* Remove the dead items' index entries, and then free their line pointers. */
static void
remove_dead_items(ZVacuum *vacuum)
{
	TidStoreIterResult *block;
	TidStoreIter *iterator;

	pgstat_progress_update_param(PROGRESS_VACUUM_PHASE, PROGRESS_VACUUM_PHASE_VACUUM_INDEX);
	pgstat_progress_update_param(PROGRESS_VACUUM_INDEXES_TOTAL, vacuum->nindexes);
	if (vacuum->parallel != NULL)
		parallel_vacuum_bulkdel_all_indexes(vacuum->parallel, (long) vacuum->rel->rd_rel->reltuples,
											vacuum->index_passes);
	for (int i = 0; i < vacuum->nindexes && vacuum->parallel == NULL; i++)
	{
		IndexVacuumInfo info = describe_index(vacuum, i, vacuum->rel->rd_rel->reltuples, true);

		vacuum->index_stats[i] = vac_bulkdel_one_index(&info, vacuum->index_stats[i],
													   vacuum->dead, vacuum->dead_info);
		pgstat_progress_update_param(PROGRESS_VACUUM_INDEXES_PROCESSED, i + 1);
	}
	pgstat_progress_update_param(PROGRESS_VACUUM_NUM_INDEX_VACUUMS, ++vacuum->index_passes);

	pgstat_progress_update_param(PROGRESS_VACUUM_PHASE, PROGRESS_VACUUM_PHASE_VACUUM_HEAP);
	iterator = TidStoreBeginIterate(vacuum->dead);
	while ((block = TidStoreIterateNext(iterator)) != NULL)
	{
		OffsetNumber offsets[ZHEAP_MAX_ROWS];
		int			count = TidStoreGetBlockOffsets(block, offsets, lengthof(offsets));
		ZPageCensus census;
		ZPage		zp;

		vacuum_delay_point(false);
		zpage_open(&zp, vacuum->rel, block->blkno, vacuum->strategy);
		lock_for_vacuum(&zp);
		take_census(vacuum, &zp, &census);
		write_vacuum(&zp, &census, offsets, count, true);
		finish_page(vacuum, &zp);
		pgstat_progress_update_param(PROGRESS_VACUUM_HEAP_BLKS_VACUUMED, block->blkno);
	}
	TidStoreEndIterate(iterator);

	reset_dead_items(vacuum);
	FreeSpaceMapVacuum(vacuum->rel);
}

static BlockNumber
next_block_with_work(ReadStream *stream, void *arg, void *per_buffer_data)
{
	ZVacuum    *vacuum = arg;

	while (vacuum->next_block < vacuum->nblocks)
	{
		BlockNumber block = vacuum->next_block++;

		if ((vacuum->params->options & VACOPT_DISABLE_PAGE_SKIPPING) ||
			!VM_ALL_VISIBLE(vacuum->rel, block, &vacuum->skip_map))
			return block;
		vacuum->in_use = Max(vacuum->in_use, block + 1);
	}
	return InvalidBlockNumber;
}

static void
scan_table(ZVacuum *vacuum)
{
	ReadStream *stream = read_stream_begin_relation(READ_STREAM_MAINTENANCE, vacuum->strategy,
													vacuum->rel, MAIN_FORKNUM,
													next_block_with_work, vacuum, 0);
	Buffer		buffer;

	pgstat_progress_update_param(PROGRESS_VACUUM_TOTAL_HEAP_BLKS, vacuum->nblocks);
	pgstat_progress_update_param(PROGRESS_VACUUM_MAX_DEAD_TUPLE_BYTES,
								 (int64) vacuum->dead_info->max_bytes);
	while (BufferIsValid(buffer = read_stream_next_buffer(stream, NULL)))
	{
		pgstat_progress_update_param(PROGRESS_VACUUM_PHASE, PROGRESS_VACUUM_PHASE_SCAN_HEAP);
		pgstat_progress_update_param(PROGRESS_VACUUM_HEAP_BLKS_SCANNED, BufferGetBlockNumber(buffer));
		scan_page(vacuum, buffer);

		if (vacuum->dead_info->num_items > 0 &&
			TidStoreMemoryUsage(vacuum->dead) > vacuum->dead_info->max_bytes)
			remove_dead_items(vacuum);
		vacuum_delay_point(false);
	}
	read_stream_end(stream);
	if (BufferIsValid(vacuum->skip_map))
		ReleaseBuffer(vacuum->skip_map);

	pgstat_progress_update_param(PROGRESS_VACUUM_HEAP_BLKS_SCANNED, vacuum->nblocks);
	if (vacuum->dead_info->num_items > 0)
		remove_dead_items(vacuum);
	else
		FreeSpaceMapVacuum(vacuum->rel);
}

static void
clean_up_indexes(ZVacuum *vacuum, double rows)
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

static void
report(const ZVacuum *vacuum, BlockNumber remaining, TimestampTz start)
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

void
zheap_vacuum_rel(Relation rel, VacuumParams *params, BufferAccessStrategy strategy)
{
	TimestampTz start = GetCurrentTimestamp();
	TransactionId oldest_xmin = GetOldestNonRemovableTransactionId(rel);
	int			work_memory = AmAutoVacuumWorkerProcess() && autovacuum_work_mem != -1 ?
		autovacuum_work_mem : maintenance_work_mem;
	VacDeadItemsInfo dead_info = {.max_bytes = (Size) work_memory * 1024};
	ZVacuum		vacuum = {
		.rel = rel,.params = params,.strategy = strategy,
		.removable = FullTransactionIdFromAllowableAt(ReadNextFullTransactionId(), oldest_xmin),
		.nblocks = RelationGetNumberOfBlocks(rel),
		.dead_info = &dead_info,
	};
	BlockNumber remaining = vacuum.nblocks;
	BlockNumber all_visible;
	BlockNumber all_frozen;
	double		rows;

	pgstat_progress_start_command(PROGRESS_COMMAND_VACUUM, RelationGetRelid(rel));
	vac_open_indexes(rel, RowExclusiveLock, &vacuum.nindexes, &vacuum.indexes);
	vacuum.index_stats = palloc0_array(IndexBulkDeleteResult *, vacuum.nindexes);
	if (vacuum.nindexes > 0 && params->index_cleanup != VACOPTVALUE_DISABLED)
		begin_index_work(&vacuum);

	scan_table(&vacuum);
	rows = vac_estimate_reltuples(rel, vacuum.nblocks, vacuum.scanned, vacuum.live_rows);
	if (vacuum.dead != NULL)
		clean_up_indexes(&vacuum, Max(rows, 0) + vacuum.kept_rows);
	vac_close_indexes(vacuum.nindexes, vacuum.indexes, NoLock);

	if (params->truncate != VACOPTVALUE_DISABLED)
		remaining = zheap_truncate_tail(rel, vacuum.nblocks, vacuum.in_use, strategy);

	pgstat_progress_update_param(PROGRESS_VACUUM_PHASE, PROGRESS_VACUUM_PHASE_FINAL_CLEANUP);
	visibilitymap_count(rel, &all_visible, &all_frozen);
	vac_update_relstats(rel, remaining, rows, Min(all_visible, remaining), Min(all_frozen, remaining),
						vacuum.nindexes > 0, InvalidTransactionId, InvalidMultiXactId,
						NULL, NULL, false);
	pgstat_report_vacuum(RelationGetRelid(rel), false, (PgStat_Counter) Max(rows, 0),
						 (PgStat_Counter) vacuum.kept_rows, start);
	pgstat_progress_end_command();
	report(&vacuum, remaining, start);
}
