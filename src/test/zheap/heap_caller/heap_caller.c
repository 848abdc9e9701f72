/*-------------------------------------------------------------------------
 *
 * heap_caller.c
 *	  What extensions do that take every table for a heap.
 *
 * Tests declare:
 *
 *	call_heap(routine text, rel regclass) RETURNS void
 *	delete_and_unlock(rel regclass) RETURNS void
 *	swap_files(a regclass, b regclass, assume_new bool) RETURNS void
 *	wrapper_handler(internal) RETURNS table_am_handler
 *
 * IDENTIFICATION
 *	  src/test/zheap/heap_caller/heap_caller.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/heapam.h"
#include "access/xact.h"
#include "catalog/dependency.h"
#include "catalog/indexing.h"
#include "catalog/pg_am_d.h"
#include "executor/tuptable.h"
#include "fmgr.h"
#include "storage/bufmgr.h"
#include "utils/builtins.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

PG_MODULE_MAGIC;

PG_FUNCTION_INFO_V1(call_heap);
PG_FUNCTION_INFO_V1(delete_and_unlock);
PG_FUNCTION_INFO_V1(swap_files);
PG_FUNCTION_INFO_V1(wrapper_handler);

#define IS(name) (strcmp(routine, name) == 0)

/* Return a copy of the table's first row. */
static HeapTuple
first_row(Relation rel)
{
	SysScanDesc scan = systable_beginscan(rel, InvalidOid, false, GetActiveSnapshot(), 0, NULL);
	HeapTuple	tuple = heap_copytuple(systable_getnext(scan));

	if (tuple == NULL)
		elog(ERROR, "the table is empty");
	systable_endscan(scan);
	return tuple;
}

/* Returns false if the routine is not one that takes a scan. */
static bool
call_with_scan(const char *routine, Relation rel, ItemPointer tid)
{
	TableScanDesc scan = table_beginscan(rel, GetActiveSnapshot(), 0, NULL);
	TupleTableSlot *slot = table_slot_create(rel, NULL);
	bool		known = true;

	if (IS("heap_getnext"))
		(void) heap_getnext(scan, ForwardScanDirection);
	else if (IS("heap_getnextslot"))
		(void) heap_getnextslot(scan, ForwardScanDirection, slot);
	else if (IS("heap_rescan"))
		heap_rescan(scan, NULL, false, false, false, false);
	else if (IS("heap_setscanlimits"))
		heap_setscanlimits(scan, 0, 1);
	else if (IS("heap_get_latest_tid"))
		heap_get_latest_tid(scan, tid);
	else
		known = IS("heap_endscan");

	ExecDropSingleTupleTableSlot(slot);
	if (IS("heap_endscan"))
		heap_endscan(scan);
	else
		table_endscan(scan);
	return known;
}

/* Delete a table's first row, and give up the lock as one would a catalog's. */
Datum
delete_and_unlock(PG_FUNCTION_ARGS)
{
	Relation	rel = table_open(PG_GETARG_OID(0), RowExclusiveLock);

	CatalogTupleDelete(rel, &first_row(rel)->t_self);
	table_close(rel, RowExclusiveLock);
	PG_RETURN_VOID();
}

/* Call one of heap's routines for the first row of a table, or a copy of it. */
Datum
call_heap(PG_FUNCTION_ARGS)
{
	char	   *routine = text_to_cstring(PG_GETARG_TEXT_PP(0));
	Relation	rel = table_open(PG_GETARG_OID(1), RowExclusiveLock);
	HeapTuple	tuple = first_row(rel);
	ItemPointerData tid = tuple->t_self;
	CommandId	cid = GetCurrentCommandId(true);
	Buffer		buffer = InvalidBuffer;
	TM_FailureData failure;
	LockTupleMode mode;
	TU_UpdateIndexes indexes;

	if (IS("heap_insert"))
		heap_insert(rel, tuple, cid, 0, NULL);
	else if (IS("simple_heap_insert"))
		simple_heap_insert(rel, tuple);
	else if (IS("CatalogTupleInsert"))
		CatalogTupleInsert(rel, tuple);
	else if (IS("heap_multi_insert"))
	{
		TupleTableSlot *slot = MakeSingleTupleTableSlot(RelationGetDescr(rel), &TTSOpsHeapTuple);

		ExecStoreHeapTuple(tuple, slot, false);
		heap_multi_insert(rel, &slot, 1, cid, 0, NULL);
		ExecDropSingleTupleTableSlot(slot);
	}
	else if (IS("heap_update"))
		(void) heap_update(rel, &tid, tuple, cid, InvalidSnapshot, true, &failure, &mode, &indexes);
	else if (IS("simple_heap_update"))
		simple_heap_update(rel, &tid, tuple, &indexes);
	else if (IS("CatalogTupleUpdate"))
		CatalogTupleUpdate(rel, &tid, tuple);
	else if (IS("heap_delete"))
		(void) heap_delete(rel, &tid, cid, InvalidSnapshot, true, &failure, false);
	else if (IS("simple_heap_delete"))
		simple_heap_delete(rel, &tid);
	else if (IS("CatalogTupleDelete"))
		CatalogTupleDelete(rel, &tid);
	else if (IS("heap_lock_tuple"))
		(void) heap_lock_tuple(rel, tuple, cid, LockTupleExclusive, LockWaitBlock, false, &buffer, &failure);
	else if (IS("heap_fetch"))
		(void) heap_fetch(rel, GetActiveSnapshot(), tuple, &buffer, false);
	else if (IS("heap_beginscan"))
		heap_endscan(heap_beginscan(rel, GetActiveSnapshot(), 0, NULL, NULL, SO_TYPE_SEQSCAN));
	else if (IS("systable_inplace_update_begin"))
	{
		void	   *state;

		systable_inplace_update_begin(rel, InvalidOid, false, NULL, 0, NULL, &tuple, &state);
		systable_inplace_update_finish(state, tuple);
	}
	else if (!call_with_scan(routine, rel, &tid))
		elog(ERROR, "unknown routine \"%s\"", routine);

	if (BufferIsValid(buffer))
		ReleaseBuffer(buffer);
	table_close(rel, NoLock);
	PG_RETURN_VOID();
}

/* Give a relation the storage that "from" describes, but not its relam. */
static void
take_storage(Relation pg_class, HeapTuple original, Form_pg_class from)
{
	HeapTuple	tuple = heap_copytuple(original);
	Form_pg_class form = (Form_pg_class) GETSTRUCT(tuple);

	form->relfilenode = from->relfilenode;
	form->reltablespace = from->reltablespace;
	form->reltoastrelid = from->reltoastrelid;
	form->relfrozenxid = from->relfrozenxid;
	form->relminmxid = from->relminmxid;
	CatalogTupleUpdate(pg_class, &tuple->t_self, tuple);

	if (OidIsValid(form->reltoastrelid))
		changeDependencyFor(RelationRelationId, form->reltoastrelid, RelationRelationId,
							from->oid, form->oid);
}

/*
 * Exchange the storage of two tables or indexes, as repacking tools do.  Some
 * of them also tell the relcache that the first one's file is new.
 */
Datum
swap_files(PG_FUNCTION_ARGS)
{
	Relation	pg_class = table_open(RelationRelationId, RowExclusiveLock);
	Relation	rels[2];
	HeapTuple	tuples[2];

	for (int i = 0; i < 2; i++)
	{
		rels[i] = relation_open(PG_GETARG_OID(i), AccessExclusiveLock);
		tuples[i] = SearchSysCacheCopy1(RELOID, PG_GETARG_DATUM(i));
	}
	if (PG_GETARG_BOOL(2))
		RelationAssumeNewRelfilelocator(rels[0]);
	for (int i = 0; i < 2; i++)
	{
		take_storage(pg_class, tuples[i], (Form_pg_class) GETSTRUCT(tuples[1 - i]));
		relation_close(rels[i], NoLock);
	}
	table_close(pg_class, RowExclusiveLock);
	PG_RETURN_VOID();
}

static Oid
wrapper_toast_am(Relation rel)
{
	return HEAP_TABLE_AM_OID;
}

/* An access method of its own that is made of heap's routines. */
Datum
wrapper_handler(PG_FUNCTION_ARGS)
{
	static TableAmRoutine routine;

	routine = *GetHeapamTableAmRoutine();
	routine.scan_getnextslot = heap_getnextslot;
	routine.relation_toast_am = wrapper_toast_am;
	PG_RETURN_POINTER(&routine);
}
