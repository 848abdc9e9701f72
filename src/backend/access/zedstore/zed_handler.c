/*-------------------------------------------------------------------------
 *
 * zed_handler.c
 *	  zedstore's table access method routine, which is mostly zheap's.
 *
 * IDENTIFICATION
 *	  src/backend/access/zedstore/zed_handler.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/zedstore.h"
#include "access/zedstore_pack.h"
#include "catalog/zheap_am.h"
#include "utils/fmgrextra.h"

static TableAmRoutine zedstore_methods;
static TableAmExtRoutine zedstore_ext_methods;

/* Whoever reads or writes a table needs a slot first. */
static const TupleTableSlotOps *
zed_slot_callbacks(Relation rel)
{
	if (unlikely(debug_eager_packing))
		zed_pack_eagerly(rel);
	return GetZheapTableAmRoutine()->slot_callbacks(rel);
}

/* Scans begin at the first block, since their chunks are read long before their rows. */
static TableScanDesc
zed_beginscan(Relation rel, Snapshot snapshot, int nkeys, ScanKey keys, ParallelTableScanDesc parallel, uint32 flags)
{
	return GetZheapTableAmRoutine()->scan_begin(rel, snapshot, nkeys, keys, parallel, flags & ~SO_ALLOW_SYNC);
}

static void
zed_rescan(TableScanDesc scan, ScanKey keys, bool set_params, bool allow_strat, bool allow_sync, bool allow_pagemode)
{
	zed_restart_scan(scan);
	GetZheapTableAmRoutine()->scan_rescan(scan, keys, set_params, allow_strat, false, allow_pagemode);
}

static void
zed_endscan(TableScanDesc scan)
{
	zed_release_scan(scan);
	GetZheapTableAmRoutine()->scan_end(scan);
}

/* The server takes the main fork's size for the number of blocks that TIDs can name. */
static uint64
zed_relation_size(Relation rel, ForkNumber fork)
{
	uint64		size;
	ZedFile		file;

	if (fork != MAIN_FORKNUM)
		return table_block_relation_size(rel, fork);
	if (!zed_open_file(&file, rel))
		return 0;
	size = (uint64) zed_get_meta(&file).nblocks * BLCKSZ;
	zed_close_file(&file);
	return size;
}

static void
zed_count_pages(Relation rel, BlockNumber *column_pages, BlockNumber *row_pages)
{
	ZedMeta		meta = {0};
	ZedFile		file;

	if (zed_open_file(&file, rel))
	{
		meta = zed_get_meta(&file);
		zed_close_file(&file);
	}
	*row_pages = meta.row_pages;
	*column_pages = meta.used - Min(meta.used, meta.row_pages);
}

static Oid
zed_toast_am(Relation rel)
{
	return ZHEAP_TABLE_AM_OID;
}

/* A stream would take blocks for pages. */
static bool
zed_analyze_next_block(TableScanDesc scan, ReadStream *stream)
{
	ereport(ERROR,
			errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg("zedstore table \"%s\" cannot be sampled through a read stream", RelationGetRelationName(scan->rs_rd)));
}

/* The handler that pg_am names. */
Datum
zedstore_tableam_handler(PG_FUNCTION_ARGS)
{
	UndoRequireEnabled();
	if (zedstore_methods.type == T_Invalid)
	{
		zedstore_methods = *GetZheapTableAmRoutine();
		zedstore_methods.slot_callbacks = zed_slot_callbacks;
		zedstore_methods.scan_begin = zed_beginscan;
		zedstore_methods.scan_rescan = zed_rescan;
		zedstore_methods.scan_end = zed_endscan;
		zedstore_methods.scan_getnextslot = zed_getnextslot;
		zedstore_methods.scan_getnextslot_tidrange = zed_getnextslot_tidrange;
		zedstore_methods.scan_analyze_next_block = zed_analyze_next_block;
		zedstore_methods.tuple_insert = zed_insert;
		zedstore_methods.tuple_insert_speculative = zed_insert_speculative;
		zedstore_methods.finish_bulk_insert = zed_finish_bulk_insert;
		zedstore_methods.relation_size = zed_relation_size;
		zedstore_methods.relation_toast_am = zed_toast_am;

		zedstore_ext_methods = *GetZheapTableAmExtRoutine();
		zedstore_ext_methods.prepare_slot = zed_prepare_slot;
		zedstore_ext_methods.scan_next_batch = zed_next_batch;
		zedstore_ext_methods.batch_column = zed_batch_column;
		zedstore_ext_methods.batch_row = zed_batch_row;
		zedstore_ext_methods.relation_count_pages = zed_count_pages;
		zedstore_ext_methods.scan_analyze_block = zheap_analyze_block;
		zedstore_ext_methods.load_begin = zed_begin_load;
		zedstore_ext_methods.load_add = zed_add_to_load;
		zedstore_ext_methods.load_store = zed_store_load;
		zedstore_ext_methods.load_next = zed_next_loaded;
		zedstore_ext_methods.load_end = zed_end_load;
		zedstore_ext_methods.am_data = &zed_block_map;
	}
	RegisterTableAmExt(&zedstore_methods, &zedstore_ext_methods);
	PG_RETURN_POINTER(&zedstore_methods);
}
