/*-------------------------------------------------------------------------
 *
 * zheap_handler.c
 *	  zheap's table access method routine.
 *
 * IDENTIFICATION
 *	  src/backend/access/zheap/zheap_handler.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <math.h>

#include "access/reloptions.h"
#include "access/zheap.h"
#include "access/zheap_engine.h"
#include "access/zheap_past.h"
#include "storage/bufmgr.h"
#include "storage/shmem.h"
#include "utils/fmgrextra.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

/* The planner assumes at least this size for a table without statistics. */
#define SMALL_TABLE_PAGES	10

/* The shared memory that ZheapShmemInit() takes. */
Size
ZheapShmemSize(void)
{
	Size		size = ZheapLeasesShmemSize();

	size = add_size(size, ZheapEntriesShmemSize());
	size = add_size(size, ZheapReceiptsShmemSize());
	return add_size(size, ZheapLeftoversShmemSize());
}

/* Create zheap's shared memory, or attach to it. */
void
ZheapShmemInit(void)
{
	ZheapLeasesShmemInit();
	ZheapEntriesShmemInit();
	ZheapLeftoversShmemInit();
	ZheapReceiptsShmemInit();
}

/* Whoever reads a table needs a slot first, and a plan gets them all as it starts. */
static const TupleTableSlotOps *
zheap_slot_callbacks(Relation rel)
{
	UndoBeginReading(&rel->rd_locator);
	return &TTSOpsZheapTuple;
}

/* The files are heap's, but there is nothing in them to freeze. */
static void
zheap_set_new_filelocator(Relation rel, const RelFileLocator *locator, char persistence,
						  TransactionId *freeze_xid, MultiXactId *min_multi)
{
	GetHeapamTableAmRoutine()->relation_set_new_filelocator(rel, locator, persistence,
															freeze_xid, min_multi);
	*freeze_xid = InvalidTransactionId;
	*min_multi = InvalidMultiXactId;
	if (persistence == RELPERSISTENCE_PERMANENT)
		NoteTableEvent(rel, *locator, rel->rd_createSubid != InvalidSubTransactionId ? UNDO_EVENT_CREATED : UNDO_EVENT_REWRITTEN);
}

static void
zheap_nontransactional_truncate(Relation rel)
{
	NoteTableEvent(rel, rel->rd_locator, UNDO_EVENT_REWRITTEN);
	GetHeapamTableAmRoutine()->relation_nontransactional_truncate(rel);
}

/*
 * Undo names the old file, so aborted changes must go before the pages are
 * copied.
 */
static void
zheap_copy_data(Relation rel, const RelFileLocator *locator)
{
	NoteTableEvent(rel, *locator, UNDO_EVENT_REWRITTEN);
	UndoFinishRollbacks(rel->rd_locator.dbOid, &rel->rd_locator);
	UndoLogCleanup(rel, locator, UNDO_CHANGE_REMOVAL, zheap_removable_before(rel));
	GetHeapamTableAmRoutine()->relation_copy_data(rel, locator);
}

static bool
zheap_needs_toast_table(Relation rel)
{
	TupleDesc	desc = RelationGetDescr(rel);

	/* The widest rows that heap allows fit only with such a column toasted. */
	for (int i = 0; i < desc->natts; i++)
	{
		Form_pg_attribute attribute = TupleDescAttr(desc, i);

		if (!attribute->attisdropped && attribute->attlen == -1 &&
			attribute->attgenerated != ATTRIBUTE_GENERATED_VIRTUAL &&
			attribute->attstorage == TYPSTORAGE_PLAIN &&
			get_typstorage(attribute->atttypid) != TYPSTORAGE_PLAIN)
			return true;
	}
	return GetHeapamTableAmRoutine()->relation_needs_toast_table(rel);
}

static Oid
zheap_toast_am(Relation rel)
{
	return rel->rd_rel->relam;
}

static void
zheap_estimate_size(Relation rel, int32 *attr_widths, BlockNumber *pages, double *tuples,
					double *allvisfrac)
{
	double		stored;

	table_block_relation_estimate_size(rel, attr_widths, pages, tuples, allvisfrac,
									   ZROW_HEADER_SIZE + sizeof(TransactionId) + sizeof(ItemIdData),
									   ZHEAP_PAGE_END - SizeOfPageHeaderData);
	if (rel->rd_rel->reltuples >= 0 || *pages == 0 || *pages > SMALL_TABLE_PAGES)
		return;

	/*
	 * The size of a small, new table is a guess at what it will come to hold.
	 * Make heap's guess, so that both engines get the same plans.
	 */
	stored = *tuples * (RelationGetNumberOfBlocks(rel) - 1.0) / *pages;
	GetHeapamTableAmRoutine()->relation_estimate_size(rel, attr_widths, pages, tuples, allvisfrac);
	*tuples = Max(*tuples, rint(stored));
}

/* Decoding reads such tables with snapshots that need heap's command ids. */
static void
zheap_check_options(Datum reloptions)
{
	StdRdOptions *options = (StdRdOptions *) heap_reloptions(RELKIND_RELATION, reloptions, false);

	if (options != NULL && options->user_catalog_table)
		ereport(ERROR,
				errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("a zheap or zedstore table cannot be a user catalog table"),
				errhint("Use access method heap for tables with option \"%s\".",
						"user_catalog_table"));
}

static const TableAmRoutine zheap_methods = {
	.type = T_TableAmRoutine,

	.slot_callbacks = zheap_slot_callbacks,

	.scan_begin = zheap_beginscan,
	.scan_end = zheap_endscan,
	.scan_rescan = zheap_rescan,
	.scan_getnextslot = zheap_getnextslot,
	.scan_set_tidrange = zheap_set_tidrange,
	.scan_getnextslot_tidrange = zheap_getnextslot_tidrange,
	.scan_bitmap_next_tuple = zheap_bitmap_next_tuple,
	.scan_sample_next_block = zheap_sample_next_block,
	.scan_sample_next_tuple = zheap_sample_next_tuple,
	.scan_analyze_next_block = zheap_analyze_next_block,
	.scan_analyze_next_tuple = zheap_analyze_next_tuple,
	.parallelscan_estimate = table_block_parallelscan_estimate,
	.parallelscan_initialize = table_block_parallelscan_initialize,
	.parallelscan_reinitialize = table_block_parallelscan_reinitialize,

	.index_fetch_begin = zheap_index_fetch_begin,
	.index_fetch_reset = zheap_index_fetch_reset,
	.index_fetch_end = zheap_index_fetch_end,
	.index_fetch_tuple = zheap_index_fetch_tuple,
	.index_delete_tuples = zheap_index_delete_tuples,
	.index_build_range_scan = zheap_index_build_range_scan,
	.index_validate_scan = zheap_index_validate_scan,

	.tuple_fetch_row_version = zheap_plain_fetch,
	.tuple_tid_valid = zheap_tid_valid,
	.tuple_get_latest_tid = zheap_get_latest_tid,
	.tuple_satisfies_snapshot = zheap_plain_satisfies,

	.tuple_insert = zheap_insert,
	.multi_insert = zheap_multi_insert,
	.finish_bulk_insert = zheap_finish_bulk_insert,
	.tuple_insert_speculative = zheap_insert_speculative,
	.tuple_complete_speculative = zheap_complete_speculative,
	.tuple_delete = zheap_plain_delete,
	.tuple_update = zheap_plain_update,
	.tuple_lock = zheap_plain_lock,

	.relation_set_new_filelocator = zheap_set_new_filelocator,
	.relation_nontransactional_truncate = zheap_nontransactional_truncate,
	.relation_copy_data = zheap_copy_data,
	.relation_copy_for_cluster = zheap_copy_for_cluster,
	.relation_vacuum = zheap_vacuum_rel,
	.relation_size = table_block_relation_size,
	.relation_needs_toast_table = zheap_needs_toast_table,
	.relation_toast_am = zheap_toast_am,
	.relation_fetch_toast_slice = zheap_fetch_toast_slice,
	.relation_estimate_size = zheap_estimate_size,
};

static const TablePastRoutine zheap_past_methods = {
	.open_past = zheap_open_past,
	.close_past = zheap_close_past,
	.has_changed = zheap_has_changed,
	.find_old_rows = zheap_find_old_rows,
	.next_old_row = zheap_next_old_row,
	.old_row_position = zheap_old_row_position,
	.open_changes = zheap_open_changes,
	.close_changes = zheap_close_changes,
	.next_change = zheap_next_change,
	.changed_row = zheap_changed_row,
};

static const TableAmExtRoutine zheap_ext_methods = {
	.version_of = zheap_version_of,
	.version_label = zheap_label_version,
	.version_fetch = zheap_fetch_version,
	.version_delete = zheap_delete_version,
	.version_update = zheap_update_version,
	.version_lock = zheap_lock_version,
	.version_imply = zheap_imply_version,
	.version_save = zheap_plain_save,
	.version_restore = zheap_restore_version,
	.version_search_pending = zheap_search_pending,

	.change_batch = zheap_change_batch,
	.entry_check = &zheap_entry_check_routine,
	.check_snapshot = UndoCheckRelation,

	.relation_check_options = zheap_check_options,
	.relation_store_toast_value = zheap_store_toast_value,
	.relation_delete_toast_value = zheap_delete_toast_value,
	.past = &zheap_past_methods,
	.fill = &zheap_fill_routine,
};

/* For an engine that hands some of its callbacks on to zheap.  Needs no lock. */
const TableAmRoutine *
GetZheapTableAmRoutine(void)
{
	return &zheap_methods;
}

/* Likewise. */
const TableAmExtRoutine *
GetZheapTableAmExtRoutine(void)
{
	return &zheap_ext_methods;
}

/* The handler that pg_am names. */
Datum
zheap_tableam_handler(PG_FUNCTION_ARGS)
{
	UndoRequireEnabled();
	RegisterTableAmExt(&zheap_methods, &zheap_ext_methods);
	PG_RETURN_POINTER(GetZheapTableAmRoutine());
}
