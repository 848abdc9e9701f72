/*-------------------------------------------------------------------------
 *
 * online_copy.c
 *	  Making, loading and indexing the new table, and putting it in the old one's place.
 *
 * IDENTIFICATION
 *	  src/backend/commands/online/online_copy.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/multixact.h"
#include "access/relation.h"
#include "access/table.h"
#include "access/visibilitymap.h"
#include "access/xact.h"
#include "access/xlog.h"
#include "catalog/index.h"
#include "catalog/pg_am_d.h"
#include "catalog/toasting.h"
#include "commands/cluster.h"
#include "commands/defrem.h"
#include "commands/online_internal.h"
#include "commands/progress.h"
#include "pgstat.h"
#include "storage/bufmgr.h"
#include "storage/lmgr.h"
#include "storage/predicate.h"
#include "utils/builtins.h"
#include "utils/injection_point.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/syscache.h"

/* The xmin of the row in a table's slot. */
TransactionId
online_xmin_of(TupleTableSlot *slot)
{
	bool		isnull;

	return DatumGetTransactionId(slot_getsysattr(slot, MinTransactionIdAttributeNumber, &isnull));
}

/* Make a FillRow, whose arrays the caller has provided, point to the row in a table's slot. */
void
online_get_row(TupleTableSlot *slot, FillRow *row)
{
	TupleDesc	desc = slot->tts_tupleDescriptor;

	slot_getallattrs(slot);
	for (int i = 0; i < desc->natts; i++)
	{
		row->values[i] = slot->tts_values[i];
		row->isnull[i] = slot->tts_isnull[i] || TupleDescCompactAttr(desc, i)->attisdropped;
	}
	row->xmin = online_xmin_of(slot);
}

/*
 * Create an index on the new table, not yet built, whose file can serve an old one.  It
 * enforces nothing, since the old one has; but we rely on the key.
 */
static Oid
copy_index(const OnlineRewrite *rewrite, Relation index)
{
	Oid			oid = RelationGetRelid(index);
	IndexInfo  *info = BuildIndexInfo(index);
	HeapTuple	class_row = SearchSysCacheCopy1(RELOID, ObjectIdGetDatum(oid));
	const oidvector *opclasses = (oidvector *) SysCacheGetAttrNotNull(INDEXRELID, index->rd_indextuple, Anum_pg_index_indclass);
	Datum	   *opclass_options = palloc_array(Datum, info->ii_NumIndexAttrs);
	List	   *columns = NIL;
	bool		isnull;
	Datum		options = SysCacheGetAttr(RELOID, class_row, Anum_pg_class_reloptions, &isnull);
	Datum		expressions;

	/* The planner's form may have lost what decides a column's type. */
	if (info->ii_Expressions != NIL)
	{
		expressions = SysCacheGetAttrNotNull(INDEXRELID, index->rd_indextuple, Anum_pg_index_indexprs);
		info->ii_Expressions = stringToNode(TextDatumGetCString(expressions));
	}
	info->ii_Unique = oid == rewrite->old_key && index->rd_indam->amcanunique;
	info->ii_NullsNotDistinct = info->ii_WithoutOverlaps = false;
	info->ii_ExclusionOps = NULL;

	for (int i = 0; i < info->ii_NumIndexAttrs; i++)
	{
		columns = lappend(columns, NameStr(TupleDescAttr(RelationGetDescr(index), i)->attname));
		opclass_options[i] = get_attoptions(oid, (AttrNumber) (i + 1));
	}
	return index_create(rewrite->new_rel,
						ChooseRelationName(RelationGetRelationName(rewrite->new_rel), NULL, RelationGetRelationName(index),
										   RelationGetNamespace(rewrite->new_rel), false),
						InvalidOid, InvalidOid, InvalidOid, InvalidRelFileNumber, info, columns,
						index->rd_rel->relam, index->rd_rel->reltablespace, index->rd_indcollation,
						opclasses->values, opclass_options, index->rd_indoption, NULL, isnull ? (Datum) 0 : options,
						INDEX_CREATE_SKIP_BUILD, 0, true, true, NULL);
}

/*
 * Create the new table and its indexes, and open it.  The caller has locked the old
 * indexes.  One that is not ready gets no entries, and keeps its file.
 */
void
online_make_table(OnlineRewrite *rewrite, Oid engine)
{
	Relation	old_rel = rewrite->old_rel;
	Oid			oid = make_new_heap(RelationGetRelid(old_rel), old_rel->rd_rel->reltablespace, engine,
									old_rel->rd_rel->relpersistence, NoLock);

	/*
	 * This engine may need one where the old did not.  The OID only hides it
	 * from decoding.
	 */
	if (!OidIsValid(old_rel->rd_rel->reltoastrelid))
		NewHeapCreateToastTable(oid, (Datum) 0, NoLock, RelationGetRelid(old_rel));
	rewrite->new_rel = table_open(oid, NoLock);
	rewrite->fill = table_am_fill(rewrite->new_rel->rd_tableam);

	foreach_oid(old_oid, RelationGetIndexList(old_rel))
	{
		Relation	index = index_open(old_oid, NoLock);

		if (index->rd_index->indisready)
		{
			Oid			new_oid = copy_index(rewrite, index);

			rewrite->old_indexes = lappend_oid(rewrite->old_indexes, old_oid);
			rewrite->new_indexes = lappend_oid(rewrite->new_indexes, new_oid);
			if (old_oid == rewrite->old_key)
				rewrite->new_key = new_oid;
			CommandCounterIncrement();
		}
		index_close(index, NoLock);
	}

	/* From here on, a crash leaves not even a small file. */
	UndoFlushCrashRecords();
}

/* Load the new table with the rows that a new snapshot sees, which becomes the rewrite's. */
void
online_copy_rows(OnlineRewrite *rewrite)
{
	int			natts = RelationGetDescr(rewrite->old_rel)->natts;
	FillRow		row = {palloc_array(Datum, natts), palloc_array(bool, natts)};
	MemoryContext row_context = AllocSetContextCreate(CurrentMemoryContext, "online rewrite row", ALLOCSET_DEFAULT_SIZES);
	TupleTableSlot *slot = table_slot_create(rewrite->old_rel, NULL);
	void	   *load = rewrite->fill->begin(rewrite->new_rel);
	BlockNumber block = InvalidBlockNumber;
	BlockNumber nblocks;
	TableScanDesc scan;

	Assert(rewrite->snapshot == NULL);
	rewrite->snapshot = RegisterSnapshot(GetLatestSnapshot());
	MakeTableFence(&rewrite->fence, rewrite->old_rel, rewrite->snapshot);
	nblocks = RelationGetNumberOfBlocks(rewrite->old_rel);
	pgstat_progress_update_param(PROGRESS_CLUSTER_TOTAL_HEAP_BLKS, nblocks);
	online_report_phase(ONLINE_COPY);
	INJECTION_POINT("online-before-copy", NULL);

	scan = table_beginscan_strat(rewrite->old_rel, rewrite->snapshot, 0, NULL, true, false);
	while (table_scan_getnextslot(scan, ForwardScanDirection, slot))
	{
		MemoryContext caller_context;

		CHECK_FOR_INTERRUPTS();
		PaceOnlineRewrite(0);
		if (ItemPointerGetBlockNumber(&slot->tts_tid) != block)
		{
			block = ItemPointerGetBlockNumber(&slot->tts_tid);
			pgstat_progress_update_param(PROGRESS_CLUSTER_HEAP_BLKS_SCANNED, block);
			pgstat_progress_update_param(PROGRESS_CLUSTER_HEAP_TUPLES_SCANNED, rewrite->rows);
			pgstat_progress_update_param(PROGRESS_CLUSTER_HEAP_TUPLES_WRITTEN, rewrite->rows);
		}

		online_get_row(slot, &row);
		caller_context = MemoryContextSwitchTo(row_context);
		rewrite->fill->append(load, &row);
		MemoryContextSwitchTo(caller_context);
		MemoryContextReset(row_context);
		rewrite->rows++;
	}
	table_endscan(scan);
	rewrite->fill->end(load);
	ExecDropSingleTupleTableSlot(slot);
	MemoryContextDelete(row_context);
	CommandCounterIncrement();

	pgstat_progress_update_param(PROGRESS_CLUSTER_HEAP_BLKS_SCANNED, nblocks);
	pgstat_progress_update_param(PROGRESS_CLUSTER_HEAP_TUPLES_SCANNED, rewrite->rows);
	pgstat_progress_update_param(PROGRESS_CLUSTER_HEAP_TUPLES_WRITTEN, rewrite->rows);
	INJECTION_POINT("online-rows-copied", NULL);
}

/* Build the new table's indexes.  Parallel workers would not obey the cost delay. */
void
online_build_indexes(OnlineRewrite *rewrite)
{
	online_report_phase(ONLINE_BUILD_INDEXES);
	foreach_oid(oid, rewrite->new_indexes)
	{
		Relation	index = index_open(oid, NoLock);

		index_build(rewrite->new_rel, index, BuildIndexInfo(index), true, !OnlineIsPaced);
		index_close(index, NoLock);
		pgstat_progress_incr_param(PROGRESS_CLUSTER_INDEX_REBUILD_COUNT, 1);
	}
	INJECTION_POINT("online-indexes-built", NULL);
}

/* Write and sync the files of a relation that skips WAL, and those of its indexes and TOAST table. */
static void
sync_files(Oid relid)
{
	Relation	rel = relation_open(relid, AccessShareLock);

	FlushRelationBuffers(rel);
	smgrimmedsync(RelationGetSmgr(rel), MAIN_FORKNUM);
	foreach_oid(index, RelationGetIndexList(rel))
		sync_files(index);
	if (OidIsValid(rel->rd_rel->reltoastrelid))
		sync_files(rel->rd_rel->reltoastrelid);
	relation_close(rel, NoLock);
}

/* Do now what the last round or the commit might otherwise do under the exclusive lock. */
void
online_flush(const OnlineRewrite *rewrite)
{
	foreach_oid(oid, rewrite->new_indexes)
	{
		if (get_rel_relam(oid) == GIN_AM_OID)
			(void) DirectFunctionCall1(gin_clean_pending_list, ObjectIdGetDatum(oid));
	}
	if (RelationIsPermanent(rewrite->new_rel) && !RelationNeedsWAL(rewrite->new_rel))
		sync_files(RelationGetRelid(rewrite->new_rel));
	XLogFlush(XactLastRecEnd);
}

static void
record_size(const OnlineRewrite *rewrite)
{
	BlockNumber visible;
	BlockNumber frozen;

	visibilitymap_count(rewrite->new_rel, &visible, &frozen);
	vac_update_relstats(rewrite->new_rel, RelationGetNumberOfBlocks(rewrite->new_rel), (double) rewrite->rows, visible, frozen,
						true, InvalidTransactionId, InvalidMultiXactId, NULL, NULL, true);
}

/*
 * Give the old table and its indexes the new files, drop the rest, and close both
 * tables.  All are locked exclusively, and the new table is up to date.
 */
void
online_swap(OnlineRewrite *rewrite)
{
	Oid			old_oid = RelationGetRelid(rewrite->old_rel);
	Oid			new_oid = RelationGetRelid(rewrite->new_rel);

	/*
	 * The rows have no xid or multixact that counts, but running transactions
	 * may bring theirs.
	 */
	TransactionId oldest_xid = rewrite->snapshot->xmin;
	MultiXactId oldest_multi = GetOldestMultiXactId();

	Assert(CheckRelationLockedByMe(rewrite->old_rel, AccessExclusiveLock, false));
	Assert(rewrite->capture == NULL || CountCapturedChanges(MyProcNumber) == rewrite->applied);

	online_report_phase(ONLINE_SWAP);
	UnregisterSnapshot(rewrite->snapshot);
	record_size(rewrite);
	CommandCounterIncrement();

	/*
	 * Rows and index pages are about to move, so their readers have read the
	 * whole table.
	 */
	TransferPredicateLocksToHeapRelation(rewrite->old_rel);
	foreach_oid(oid, rewrite->old_indexes)
	{
		Relation	index = index_open(oid, NoLock);

		TransferPredicateLocksToHeapRelation(index);
		index_close(index, NoLock);
	}
	table_close(rewrite->old_rel, NoLock);
	table_close(rewrite->new_rel, NoLock);

	RaiseTableFence(&rewrite->fence);
	finish_indexed_swap(old_oid, new_oid, rewrite->old_indexes, rewrite->new_indexes,
						oldest_xid, oldest_multi);
	INJECTION_POINT("online-swapped", NULL);
}
