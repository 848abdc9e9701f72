/*-------------------------------------------------------------------------
 *
 * past_changes.c
 *	  undo_changes(), which lists a table's committed changes.
 *
 * IDENTIFICATION
 *	  src/backend/commands/timetravel/past_changes.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/table.h"
#include "access/tablepast.h"
#include "catalog/objectaddress.h"
#include "catalog/pg_inherits.h"
#include "commands/timetravel.h"
#include "executor/executor.h"
#include "funcapi.h"
#include "nodes/makefuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parse_type.h"
#include "rewrite/rewriteHandler.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/fmgrextra.h"
#include "utils/lsyscache.h"
#include "utils/rls.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"
#include "utils/xid8.h"

/* The named table, or one of its descendants. */
typedef struct Source
{
	TupleTableSlot *slot;
	ProjectionInfo *projection; /* into a row of the named table */
} Source;

typedef struct Listing
{
	Relation	rel;
	TableChangeRequest request;
	Source	   *sources;
	const TablePastRoutine *routine;
	TableChanges *changes;
	ExprContext *econtext;
	Tuplestorestate *store;
	TupleDesc	desc;

	/* A delete whose row may yet turn up in another partition. */
	TableChange left;
	Datum		left_row;		/* 0 if there is none */
} Listing;

static void
add_source(Listing *listing, Relation rel)
{
	TupleDesc	named = RelationGetDescr(listing->rel);
	AttrMap    *map = build_attrmap_by_name(RelationGetDescr(rel), named, false);
	Source	   *source = &listing->sources[listing->request.ntables];
	List	   *tlist = NIL;

	for (int i = 0; i < named->natts; i++)
	{
		Form_pg_attribute column = map->attnums[i] != InvalidAttrNumber ? TupleDescAttr(RelationGetDescr(rel), map->attnums[i] - 1) : NULL;
		Node	   *value = column == NULL ? (Node *) makeBoolConst(false, true) :
			(Node *) makeVar(1, column->attnum, column->atttypid, column->atttypmod, column->attcollation, 0);

		value = (Node *) expression_planner((Expr *) expand_generated_columns_in_expr(value, rel, 1));
		tlist = lappend(tlist, makeTargetEntry((Expr *) value, (AttrNumber) (i + 1), NULL, false));
	}
	source->slot = table_slot_create(rel, NULL);
	source->projection = ExecBuildProjectionInfo(tlist, listing->econtext, MakeSingleTupleTableSlot(CreateTupleDescCopy(named), &TTSOpsVirtual),
												 NULL, RelationGetDescr(rel));
	listing->request.tables[listing->request.ntables++] = rel;
	listing->routine = table_ext(rel)->past;
}

static void
open_sources(Listing *listing)
{
	List	   *relids = find_all_inheritors(RelationGetRelid(listing->rel), AccessShareLock, NULL);

	listing->sources = palloc_array(Source, list_length(relids));
	listing->request.tables = palloc_array(Relation, list_length(relids));
	foreach_oid(relid, relids)
	{
		Relation	rel = table_open(relid, NoLock);

		CheckTableHasPast(rel);
		if (rel->rd_rel->relkind != RELKIND_PARTITIONED_TABLE)
			add_source(listing, rel);
		else
			table_close(rel, NoLock);
	}
}

/* Return the row before or after the current change as a value of the named table's type. */
static Datum
get_row(Listing *listing, const TableChange *change, bool after)
{
	Source	   *source = &listing->sources[change->table];

	listing->routine->changed_row(listing->changes, after, source->slot);
	listing->econtext->ecxt_scantuple = source->slot;
	return ExecFetchSlotHeapTupleDatum(ExecProject(source->projection));
}

/* A row that is 0 is absent. */
static void
put_change(Listing *listing, const TableChange *change, Datum before, Datum after)
{
	Datum		values[CHANGE_COLUMNS] = {
		FullTransactionIdGetDatum(change->xid), TimestampTzGetDatum(change->committed),
		ChangeAction(before != 0, after != 0), before, after
	};
	bool		isnull[CHANGE_COLUMNS] = {[CHANGE_BEFORE] = before == 0,[CHANGE_AFTER] = after == 0};

	tuplestore_putvalues(listing->store, listing->desc, values, isnull);
}

static void
put_left_row(Listing *listing, Datum after)
{
	put_change(listing, &listing->left, listing->left_row, after);
	pfree(DatumGetPointer(listing->left_row));
	listing->left_row = 0;
}

/* The insert of a row that changes its partition is its command's next change.  A trigger's may come between. */
static void
take_change(Listing *listing, const TableChange *change, MemoryContext lasting_context)
{
	bool		same_xact = listing->left_row != 0 && FullTransactionIdEquals(listing->left.xid, change->xid);
	Datum		before = change->action != CMD_INSERT ? get_row(listing, change, false) : 0;
	Datum		after = change->action != CMD_DELETE ? get_row(listing, change, true) : 0;

	if (same_xact && listing->left.cid == change->cid && before == 0 && listing->left.table != change->table)
	{
		put_left_row(listing, after);
		return;
	}
	if (listing->left_row != 0 && (!same_xact || change->cid <= listing->left.cid || change->leaves))
		put_left_row(listing, 0);
	if (!change->leaves || before == 0)
	{
		put_change(listing, change, before, after);
		return;
	}
	listing->left = *change;
	listing->left_row = PointerGetDatum(memcpy(MemoryContextAlloc(lasting_context, VARSIZE(before)), DatumGetPointer(before), VARSIZE(before)));
}

static void
list_changes(Listing *listing)
{
	MemoryContext caller_context = CurrentMemoryContext;
	TableChange change;

	listing->changes = listing->routine->open_changes(&listing->request);
	while (listing->routine->next_change(listing->changes, &change))
	{
		CHECK_FOR_INTERRUPTS();
		ResetExprContext(listing->econtext);
		MemoryContextSwitchTo(listing->econtext->ecxt_per_tuple_memory);
		take_change(listing, &change, caller_context);
		MemoryContextSwitchTo(caller_context);
	}
	if (listing->left_row != 0)
		put_left_row(listing, 0);
	listing->routine->close_changes(listing->changes);
}

static Relation
open_named_table(Oid type)
{
	Oid			relid = typeidTypeRelid(type);
	AclResult	allowed;

	if (!OidIsValid(relid))
		ereport(ERROR,
				errcode(ERRCODE_WRONG_OBJECT_TYPE),
				errmsg("the first argument of undo_changes() must be of a table's row type"),
				errhint("Write NULL::name_of_the_table."));
	if ((allowed = pg_class_aclcheck(relid, GetUserId(), ACL_SELECT)) != ACLCHECK_OK &&
		pg_attribute_aclcheck_all(relid, GetUserId(), ACL_SELECT, ACLMASK_ALL) != ACLCHECK_OK)
		aclcheck_error(allowed, get_relkind_objtype(get_rel_relkind(relid)), get_rel_name(relid));
	CheckMayReadPast(relid, GetUserId());
	return table_open(relid, AccessShareLock);
}

/* The changes that turn a table as of one time into that as of another, or with a null into the present. */
Datum
undo_changes(PG_FUNCTION_ARGS)
{
	ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;
	Listing		listing = {open_named_table(get_fn_expr_argtype(fcinfo->flinfo, 0))};
	TableChangeRequest *request = &listing.request;
	bool		secured = check_enable_rls(RelationGetRelid(listing.rel), InvalidOid, false) == RLS_ENABLED;
	TimestampTz now;

	if (PG_ARGISNULL(1))
		ereport(ERROR,
				errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
				errmsg("the time from which changes are listed must not be null"));
	InitMaterializedSRF(fcinfo, 0);
	listing.desc = result->setDesc;
	listing.store = secured ? tuplestore_begin_heap(false, false, work_mem) : result->setResult;
	listing.econtext = CreateStandaloneExprContext();
	open_sources(&listing);

	request->present = RegisterPresent(&now);
	request->from = PG_GETARG_TIMESTAMPTZ(1);
	request->to = PG_ARGISNULL(2) ? DT_NOEND : PG_GETARG_TIMESTAMPTZ(2);
	CheckTimeHasCome(request->from, now);
	if (!TIMESTAMP_IS_NOEND(request->to))
		CheckTimeHasCome(request->to, now);
	if (request->to < request->from)
		ereport(ERROR,
				errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("the range of times ends before it begins"));
	CheckLineage(listing.rel, request->from, request->present, false);

	if (request->ntables > 0)
		list_changes(&listing);
	if (secured)
	{
		FilterChanges(listing.rel, listing.store, listing.desc, result->setResult);
		tuplestore_end(listing.store);
	}

	for (int i = 0; i < request->ntables; i++)
	{
		ExecDropSingleTupleTableSlot(listing.sources[i].slot);
		table_close(request->tables[i], NoLock);
	}
	UnregisterSnapshot(request->present);
	FreeExprContext(listing.econtext, true);
	table_close(listing.rel, NoLock);
	return (Datum) 0;
}
