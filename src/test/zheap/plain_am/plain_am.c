/*-------------------------------------------------------------------------
 *
 * plain_am.c
 *	  Calls of the table access method that know nothing of row versions.
 *
 * This uses only what unpatched PostgreSQL declares.  The tables have three
 * integer columns, of which the first is the primary key.  An argument called
 * "meanwhile" is SQL to be run between finding a row and using it.
 *
 * IDENTIFICATION
 *	  src/test/zheap/plain_am/plain_am.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/table.h"
#include "access/tableam.h"
#include "access/xact.h"
#include "commands/trigger.h"
#include "executor/executor.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "nodes/tidbitmap.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

PG_MODULE_MAGIC;

#define TEXT_ARG(n)		text_to_cstring(PG_GETARG_TEXT_PP(n))
#define IS(a, b)		(strcmp(a, b) == 0)

/* What plain_before_statement() saw. */
static Snapshot earlier_snapshot;

static void
run_sql(const char *sql)
{
	if (sql[0] == '\0')
		return;
	SPI_connect();
	if (SPI_execute(sql, false, 0) < 0)
		elog(ERROR, "could not run \"%s\"", sql);
	SPI_finish();
}

static int
column(TupleTableSlot *slot, int number)
{
	bool		isnull;

	return DatumGetInt32(slot_getattr(slot, number, &isnull));
}

static char *
show(TupleTableSlot *slot)
{
	return psprintf("(%d,%d,%d)", column(slot, 1), column(slot, 2), column(slot, 3));
}

static char *
show_tid(Relation rel, ItemPointer tid)
{
	TupleTableSlot *slot = table_slot_create(rel, NULL);
	char	   *result = table_tuple_fetch_row_version(rel, tid, SnapshotAny, slot) ? show(slot) : "none";

	ExecDropSingleTupleTableSlot(slot);
	return result;
}

/* Advance a new scan to the row with this key, and leave it open there. */
static TableScanDesc
scan_to(Relation rel, int id, Snapshot snapshot, TupleTableSlot *slot)
{
	TableScanDesc scan = table_beginscan(rel, snapshot, 0, NULL);

	while (table_scan_getnextslot(scan, ForwardScanDirection, slot))
	{
		if (column(slot, 1) == id)
			return scan;
	}
	elog(ERROR, "no row %d", id);
	return NULL;
}

/* A dirty snapshot is set up in "space". */
static Snapshot
choose_snapshot(const char *name, Snapshot space)
{
	if (IS(name, "dirty"))
	{
		InitDirtySnapshot(*space);
		return space;
	}
	if (IS(name, "self"))
		return SnapshotSelf;
	return IS(name, "latest") ? GetLatestSnapshot() : GetActiveSnapshot();
}

static Snapshot
hold_snapshot(Snapshot snapshot)
{
	return IsMVCCSnapshot(snapshot) ? RegisterSnapshot(snapshot) : snapshot;
}

static void
release_snapshot(Snapshot snapshot)
{
	if (IsMVCCSnapshot(snapshot))
		UnregisterSnapshot(snapshot);
}

/*
 * plain_probe(table, id, snapshot, meanwhile): scan for a row, then test it
 * against each type of snapshot, and fetch its TID.
 */
PG_FUNCTION_INFO_V1(plain_probe);
Datum
plain_probe(PG_FUNCTION_ARGS)
{
	Relation	rel = table_open(PG_GETARG_OID(0), AccessShareLock);
	TupleTableSlot *slot = table_slot_create(rel, NULL);
	SnapshotData space;
	Snapshot	snapshot = hold_snapshot(choose_snapshot(TEXT_ARG(2), &space));
	TableScanDesc scan = scan_to(rel, PG_GETARG_INT32(1), snapshot, slot);
	SnapshotData other;
	StringInfoData out;

	run_sql(TEXT_ARG(3));

	initStringInfo(&out);
	appendStringInfo(&out, "scanned %s, visible to", show(slot));
	if (table_tuple_satisfies_snapshot(rel, slot, SnapshotAny))
		appendStringInfoString(&out, " any");
	if (table_tuple_satisfies_snapshot(rel, slot, GetActiveSnapshot()))
		appendStringInfoString(&out, " active");
	PushActiveSnapshot(GetLatestSnapshot());
	if (table_tuple_satisfies_snapshot(rel, slot, GetActiveSnapshot()))
		appendStringInfoString(&out, " latest");
	PopActiveSnapshot();
	if (table_tuple_satisfies_snapshot(rel, slot, SnapshotSelf))
		appendStringInfoString(&out, " self");
	if (table_tuple_satisfies_snapshot(rel, slot, &SnapshotToastData))
		appendStringInfoString(&out, " toast");
	InitDirtySnapshot(other);
	if (table_tuple_satisfies_snapshot(rel, slot, &other))
		appendStringInfo(&out, " dirty%s%s", TransactionIdIsValid(other.xmin) ? " (being made)" : "",
						 TransactionIdIsValid(other.xmax) ? " (being replaced)" : "");

	/* A dead version may be gone at any time. */
	InitNonVacuumableSnapshot(other, GlobalVisTestFor(rel));
	if (table_tuple_satisfies_snapshot(rel, slot, &other))
		appendStringInfo(&out, " non-vacuumable, fetched %s", show_tid(rel, &slot->tts_tid));

	ExecDropSingleTupleTableSlot(slot);
	table_endscan(scan);
	release_snapshot(snapshot);
	table_close(rel, NoLock);
	PG_RETURN_TEXT_P(cstring_to_text(out.data));
}

/* An executor state whose only result relation is this table, with its indexes open. */
static EState *
begin_writing(Relation rel, ResultRelInfo *target)
{
	EState	   *estate = CreateExecutorState();
	RangeTblEntry *rte = makeNode(RangeTblEntry);
	RTEPermissionInfo *permissions = makeNode(RTEPermissionInfo);

	rte->rtekind = RTE_RELATION;
	rte->relid = permissions->relid = RelationGetRelid(rel);
	rte->relkind = rel->rd_rel->relkind;
	rte->rellockmode = RowExclusiveLock;
	rte->perminfoindex = 1;
	ExecInitRangeTable(estate, list_make1(rte), list_make1(permissions), bms_make_singleton(1));
	InitResultRelInfo(target, rel, 1, NULL, 0);
	estate->es_opened_result_relations = list_make1(target);
	estate->es_snapshot = GetActiveSnapshot();
	estate->es_output_cid = GetCurrentCommandId(true);
	ExecOpenIndices(target, false);
	AfterTriggerBeginQuery();
	return estate;
}

static void
end_writing(EState *estate)
{
	AfterTriggerEndQuery(estate);
	ExecResetTupleTable(estate->es_tupleTable, false);
	ExecCloseResultRelations(estate);
	FreeExecutorState(estate);
}

/* Fill a slot with a row, adding one to each column but the key. */
static TupleTableSlot *
increment(TupleTableSlot *slot, TupleTableSlot *old)
{
	ExecClearTuple(slot);
	for (int i = 0; i < 3; i++)
	{
		slot->tts_values[i] = Int32GetDatum(column(old, i + 1) + (i > 0));
		slot->tts_isnull[i] = false;
	}
	return ExecStoreVirtualTuple(slot);
}

static void
simple_update(EState *estate, ResultRelInfo *target, ItemPointer tid, TupleTableSlot *row)
{
	TU_UpdateIndexes indexes;

	simple_table_tuple_update(target->ri_RelationDesc, tid, row, estate->es_snapshot, &indexes);
	if (indexes != TU_None)
		(void) ExecInsertIndexTuples(target, row, estate, true, false, NULL, NIL, indexes == TU_Summarizing);
}

/*
 * plain_write(table, id, finder, action, first, meanwhile): run "first", find a row,
 * and change it under the active snapshot.  The finder is a snapshot, or "replica".
 */
PG_FUNCTION_INFO_V1(plain_write);
Datum
plain_write(PG_FUNCTION_ARGS)
{
	Relation	rel = table_open(PG_GETARG_OID(0), RowExclusiveLock);
	char	   *finder = TEXT_ARG(2);
	char	   *action = TEXT_ARG(3);
	ResultRelInfo target;
	EState	   *estate;
	TupleTableSlot *old;
	TupleTableSlot *new;
	TableScanDesc scan = NULL;
	SnapshotData space;
	Snapshot	snapshot;
	ItemPointerData tid;
	EPQState	epq;
	char	   *result;

	run_sql(TEXT_ARG(4));
	estate = begin_writing(rel, &target);
	old = table_slot_create(rel, &estate->es_tupleTable);
	new = table_slot_create(rel, &estate->es_tupleTable);
	EvalPlanQualInit(&epq, estate, NULL, NIL, -1, NIL);

	snapshot = hold_snapshot(choose_snapshot(finder, &space));
	if (IS(finder, "replica"))
	{
		ExecStoreAllNullTuple(new);
		new->tts_values[0] = PG_GETARG_DATUM(1);
		new->tts_isnull[0] = false;
		if (!RelationFindReplTupleByIndex(rel, RelationGetPrimaryKeyIndex(rel, false), LockTupleExclusive, new, old))
			elog(ERROR, "no such row");
	}
	else
		scan = scan_to(rel, PG_GETARG_INT32(1), snapshot, old);
	tid = old->tts_tid;
	run_sql(TEXT_ARG(5));

	if (IS(action, "follow"))
	{
		TM_FailureData failure = {tid};
		int			attempts = 0;

		do
		{
			if (++attempts > 10)
				elog(ERROR, "no end of attempts");
			tid = failure.ctid;
		} while (table_tuple_lock(rel, &tid, estate->es_snapshot, old, estate->es_output_cid,
								  LockTupleExclusive, LockWaitBlock, 0, &failure) == TM_Updated);
	}

	if (IS(action, "update") || IS(action, "follow"))
		simple_update(estate, &target, &tid, increment(new, old));
	else if (IS(action, "delete"))
		simple_table_tuple_delete(rel, &tid, estate->es_snapshot);
	else if (IS(action, "exec update"))
		ExecSimpleRelationUpdate(&target, estate, &epq, old, increment(new, old));
	else if (IS(action, "exec delete"))
		ExecSimpleRelationDelete(&target, estate, &epq, old);
	else if (IS(action, "exec insert"))
	{
		increment(new, old)->tts_values[0] = Int32GetDatum(-column(old, 1));
		ExecSimpleRelationInsert(&target, estate, new);
	}
	else
		elog(ERROR, "unknown action \"%s\"", action);

	result = psprintf("old TID has %s", show_tid(rel, &tid));
	if (strstr(action, "delete") == NULL)
		result = psprintf("%s, new TID has %s", result, show_tid(rel, &new->tts_tid));

	ExecClearTuple(old);
	if (scan != NULL)
		table_endscan(scan);
	release_snapshot(snapshot);
	EvalPlanQualEnd(&epq);
	end_writing(estate);
	table_close(rel, NoLock);
	PG_RETURN_TEXT_P(cstring_to_text(result));
}

/* plain_lock_all(table, meanwhile): lock each row's last version, and only then update them. */
PG_FUNCTION_INFO_V1(plain_lock_all);
Datum
plain_lock_all(PG_FUNCTION_ARGS)
{
	Relation	rel = table_open(PG_GETARG_OID(0), RowExclusiveLock);
	ResultRelInfo target;
	EState	   *estate = begin_writing(rel, &target);
	TupleTableSlot *old = table_slot_create(rel, &estate->es_tupleTable);
	TupleTableSlot *new = table_slot_create(rel, &estate->es_tupleTable);
	TableScanDesc scan = table_beginscan(rel, estate->es_snapshot, 0, NULL);
	List	   *tids = NIL;

	run_sql(TEXT_ARG(1));
	while (table_scan_getnextslot(scan, ForwardScanDirection, old))
	{
		ItemPointer tid = palloc_object(ItemPointerData);
		TM_FailureData failure;

		*tid = old->tts_tid;
		if (table_tuple_lock(rel, tid, estate->es_snapshot, new, estate->es_output_cid, LockTupleExclusive,
							 LockWaitBlock, TUPLE_LOCK_FLAG_FIND_LAST_VERSION, &failure) == TM_Ok)
			tids = lappend(tids, tid);
	}
	table_endscan(scan);

	foreach_ptr(ItemPointerData, tid, tids)
	{
		if (!table_tuple_fetch_row_version(rel, tid, SnapshotAny, old))
			elog(ERROR, "no locked row");
		simple_update(estate, &target, tid, increment(new, old));
	}

	end_writing(estate);
	table_close(rel, NoLock);
	PG_RETURN_INT32(list_length(tids));
}

/*
 * plain_search(index, key, method): the rows that an index has for a key.  For a
 * bitmap scan that must be the second column, and an integer.
 */
PG_FUNCTION_INFO_V1(plain_search);
Datum
plain_search(PG_FUNCTION_ARGS)
{
	Relation	index = index_open(PG_GETARG_OID(0), AccessShareLock);
	Relation	rel = table_open(index->rd_index->indrelid, AccessShareLock);
	TupleTableSlot *slot = table_slot_create(rel, NULL);
	Snapshot	snapshot = GetActiveSnapshot();
	char	   *method = TEXT_ARG(2);
	IndexScanDesc scan;
	ScanKeyData key;
	StringInfoData out;

	initStringInfo(&out);
	ScanKeyInit(&key, 1, BTEqualStrategyNumber,
				get_fn_expr_argtype(fcinfo->flinfo, 1) == TEXTOID ? F_TEXTEQ : F_INT4EQ, PG_GETARG_DATUM(1));
	key.sk_collation = index->rd_indcollation[0];
	scan = IS(method, "bitmap") ? index_beginscan_bitmap(index, snapshot, NULL, 1) :
		index_beginscan(rel, index, snapshot, NULL, 1, 0);
	index_rescan(scan, &key, 1, NULL, 0);

	if (IS(method, "bitmap"))
	{
		TIDBitmap  *bitmap = tbm_create(work_mem * (Size) 1024, NULL);
		TableScanDesc rows = table_beginscan_bm(rel, snapshot, 0, NULL);
		uint64		pages = 0;
		bool		recheck;

		(void) index_getbitmap(scan, bitmap);
		rows->st.rs_tbmiterator = tbm_begin_iterate(bitmap, NULL, InvalidDsaPointer);
		while (table_scan_bitmap_next_tuple(rows, slot, &recheck, &pages, &pages))
		{
			if (!recheck || column(slot, 2) == PG_GETARG_INT32(1))
				appendStringInfoString(&out, show(slot));
		}
		tbm_end_iterate(&rows->st.rs_tbmiterator);
		table_endscan(rows);
	}
	else if (IS(method, "slot"))
	{
		while (index_getnext_slot(scan, ForwardScanDirection, slot))
			appendStringInfoString(&out, show(slot));
	}
	else
	{
		ItemPointer tid;

		while ((tid = index_getnext_tid(scan, ForwardScanDirection)) != NULL)
		{
			bool		again = false;

			if (IS(method, "heap") ? index_fetch_heap(scan, slot) :
				table_index_fetch_tuple(scan->xs_heapfetch, tid, snapshot, slot, &again, NULL))
				appendStringInfoString(&out, show(slot));
		}
	}

	ExecDropSingleTupleTableSlot(slot);
	index_endscan(scan);
	table_close(rel, NoLock);
	index_close(index, NoLock);
	PG_RETURN_TEXT_P(cstring_to_text(out.data));
}

/* A statement's BEFORE trigger.  Like pg_ivm's, it keeps the statement's snapshot. */
PG_FUNCTION_INFO_V1(plain_before_statement);
Datum
plain_before_statement(PG_FUNCTION_ARGS)
{
	if (earlier_snapshot == NULL)
		earlier_snapshot = RegisterSnapshotOnOwner(GetActiveSnapshot(), TopTransactionResourceOwner);
	return PointerGetDatum(NULL);
}

/* plain_was_there(table, ctid): can that snapshot fetch the TID? */
PG_FUNCTION_INFO_V1(plain_was_there);
Datum
plain_was_there(PG_FUNCTION_ARGS)
{
	Relation	rel = table_open(PG_GETARG_OID(0), AccessShareLock);
	TupleTableSlot *slot = table_slot_create(rel, NULL);
	bool		found;

	if (earlier_snapshot == NULL)
		elog(ERROR, "no statement has begun");
	found = table_tuple_fetch_row_version(rel, PG_GETARG_ITEMPOINTER(1), earlier_snapshot, slot);
	ExecDropSingleTupleTableSlot(slot);
	table_close(rel, NoLock);
	PG_RETURN_BOOL(found);
}

/* The AFTER trigger.  It shows the value of the query that is its argument. */
PG_FUNCTION_INFO_V1(plain_after_statement);
Datum
plain_after_statement(PG_FUNCTION_ARGS)
{
	TriggerData *trigger = (TriggerData *) fcinfo->context;

	SPI_connect();
	SPI_register_trigger_data(trigger);
	if (SPI_execute(trigger->tg_trigger->tgargs[0], false, 1) != SPI_OK_SELECT || SPI_processed != 1)
		elog(ERROR, "the trigger's query must return a row");
	elog(NOTICE, "%s", SPI_getvalue(SPI_tuptable->vals[0], SPI_tuptable->tupdesc, 1));
	SPI_finish();

	UnregisterSnapshotFromOwner(earlier_snapshot, TopTransactionResourceOwner);
	earlier_snapshot = NULL;
	return PointerGetDatum(NULL);
}
