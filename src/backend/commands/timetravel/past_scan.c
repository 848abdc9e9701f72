/*-------------------------------------------------------------------------
 *
 * past_scan.c
 *	  The plan node that reads a table as of a time.
 *
 * It returns those of its child's rows that have not changed since, and then the old
 * rows.  The child runs under the snapshot of the present, which all such nodes of a query share.
 *
 * IDENTIFICATION
 *	  src/backend/commands/timetravel/past_scan.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/table.h"
#include "access/tablepast.h"
#include "commands/explain_format.h"
#include "commands/explain_state.h"
#include "commands/timetravel.h"
#include "executor/executor.h"
#include "executor/nodeSubplan.h"
#include "utils/ruleutils.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

/* Each node that uses it registers the snapshot. */
typedef struct QueryPresent
{
	Snapshot	snapshot;
	TimestampTz time;

	/* The last named table whose lineage has been checked, and for what time. */
	Oid			checked;
	TimestampTz checked_time;
} QueryPresent;

typedef enum AsOfPhase
{
	AS_OF_START,
	AS_OF_PRESENT_ROWS,
	AS_OF_OLD_ROWS,
	AS_OF_DONE,
} AsOfPhase;

typedef struct AsOfState
{
	CustomScanState node;
	Relation	rel;
	const TablePastRoutine *routine;
	Oid			named;			/* by the query: this table, or an ancestor */
	ScanState  *child;			/* NULL for a partitioned table */
	Bitmapset  *columns;
	List	   *expressions;	/* ExprStates of custom_exprs */
	int			nkeys;
	TablePastKey *column_keys;
	TablePastKey *value_keys;
	List	   *bounds;

	QueryPresent *present;		/* NULL until the first start */
	TimestampTz time;
	TablePast  *past;			/* NULL if there were no rows */
	uint64		old_scans;		/* of its old rows, if there are bounds */
	OldRowOrder *order;			/* from the second on, memory permitting */
	AsOfPhase	phase;
	bool		child_has_run;
} AsOfState;

static const CustomExecMethods exec_methods;

static Node *
create_state(CustomScan *plan)
{
	AsOfState  *state = (AsOfState *) newNode(sizeof(AsOfState), T_CustomScanState);
	Relation	rel = table_open(linitial_oid(list_nth(plan->custom_private, AS_OF_TABLES)), NoLock);

	state->node.methods = &exec_methods;
	state->node.slotOps = table_slot_callbacks(rel);
	table_close(rel, NoLock);
	return (Node *) state;
}

static void
begin_scan(CustomScanState *node, EState *estate, int eflags)
{
	AsOfState  *state = (AsOfState *) node;
	const CustomScan *plan = (CustomScan *) node->ss.ps.plan;
	const List *tables = list_nth(plan->custom_private, AS_OF_TABLES);
	List	   *keys = list_nth(plan->custom_private, AS_OF_KEYS);

	/* WHERE CURRENT OF must not take an old row's TID for a present one's. */
	state->rel = node->ss.ss_currentRelation;
	node->ss.ss_currentRelation = NULL;

	CheckMayReadPast(lsecond_oid(tables), OidIsValid(lthird_oid(tables)) ? lthird_oid(tables) : GetUserId());
	CheckTableHasPast(state->rel);
	state->routine = table_ext(state->rel)->past;
	state->bounds = list_nth(plan->custom_private, AS_OF_BOUNDS);
	state->named = lsecond_oid(tables);
	state->expressions = ExecInitExprList(plan->custom_exprs, &node->ss.ps);
	foreach_int(column, list_nth(plan->custom_private, AS_OF_COLUMNS))
		state->columns = bms_add_member(state->columns, column);

	state->column_keys = palloc_array(TablePastKey, list_length(keys));
	state->value_keys = palloc_array(TablePastKey, list_length(keys));
	foreach_ptr(List, key, keys)
	{
		TablePastKey *column = &state->column_keys[state->nkeys];
		TablePastKey *value = &state->value_keys[state->nkeys++];

		column->column = (AttrNumber) linitial_oid(key);
		column->collation = value->collation = lsecond_oid(key);
		fmgr_info(lthird_oid(key), &column->hash);
		fmgr_info(lfourth_oid(key), &value->hash);
	}

	if (plan->custom_plans != NIL)
	{
		state->child = (ScanState *) ExecInitNode(linitial(plan->custom_plans), estate, eflags);
		node->custom_ps = list_make1(state->child);
	}
}

/* One present serves all tables, so that each has a transaction that is just committing or none has. */
static QueryPresent *
share_present(EState *estate)
{
	QueryPresent *present = estate->es_present;

	if (present == NULL && estate->es_epq_active != NULL)
		present = estate->es_epq_active->parentestate->es_present;
	if (present != NULL)
		(void) RegisterSnapshot(present->snapshot);
	else
	{
		present = estate->es_present = palloc0_object(QueryPresent);
		present->snapshot = RegisterPresent(&present->time);
	}
	return present;
}

/* Each child does this before it returns a row, since the query may end before it comes to the others. */
static void
check_lineage(AsOfState *state)
{
	QueryPresent *present = state->present;
	MemoryContext caller_context;
	Relation	named;

	if (present->checked == state->named && present->checked_time == state->time)
		return;
	caller_context = MemoryContextSwitchTo(state->node.ss.ps.ps_ExprContext->ecxt_per_tuple_memory);
	named = table_open(state->named, NoLock);
	CheckLineage(named, state->time, present->snapshot, true);
	table_close(named, NoLock);
	MemoryContextSwitchTo(caller_context);
	present->checked = state->named;
	present->checked_time = state->time;
}

static void
go_to_time(AsOfState *state, TimestampTz time)
{
	TimestampTz created;

	if (state->present == NULL)
		state->present = share_present(state->node.ss.ps.state);
	else if (time == state->time)
		return;
	FreeOldRowOrder(state->order);
	if (state->past != NULL)
		state->routine->close_past(state->past);
	state->order = NULL;
	state->past = NULL;
	state->old_scans = 0;
	state->time = time;

	CheckTimeHasCome(time, state->present->time);
	check_lineage(state);
	if (state->child == NULL)
		return;
	state->past = state->routine->open_past(state->rel, time, state->present->snapshot, &created);
	if (state->past == NULL && state->named == RelationGetRelid(state->rel))
		ReportPastEvent(state->rel, UNDO_EVENT_CREATED, created);
}

static void
start_scan(AsOfState *state)
{
	ExprContext *econtext = state->node.ss.ps.ps_ExprContext;
	bool		isnull;
	Datum		time = ExecEvalExprSwitchContext(linitial(state->expressions), econtext, &isnull);

	if (isnull)
		ereport(ERROR,
				errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
				errmsg("the time of FOR SYSTEM_TIME AS OF must not be null"));
	go_to_time(state, DatumGetTimestampTz(time));
	state->phase = state->past != NULL ? AS_OF_PRESENT_ROWS : AS_OF_DONE;
	if (state->past == NULL)
		return;

	/* Subqueries must run now, under the query's own snapshot. */
	ExecSetParamPlanMulti(state->child->ps.plan->extParam, econtext);
	if (state->child_has_run || state->child->ps.chgParam != NULL)
		ExecReScan(&state->child->ps);
	state->child_has_run = true;
}

static inline TupleTableSlot *
next_present_row(AsOfState *state)
{
	EState	   *estate = state->node.ss.ps.state;
	Snapshot	own = estate->es_snapshot;
	TupleTableSlot *slot = state->child->ss_ScanTupleSlot;
	bool		found;

	estate->es_snapshot = state->present->snapshot;
	do
	{
		TupleTableSlot *result = ExecProcNode(&state->child->ps);

		found = !TupIsNull(result);
	} while (found && state->routine->has_changed(state->past, &slot->tts_tid));
	estate->es_snapshot = own;
	return found ? slot : NULL;
}

static void
find_old_range(AsOfState *state)
{
	ExprContext *econtext = state->node.ss.ps.ps_ExprContext;
	MemoryContext caller_context;
	NullableDatum *values;

	caller_context = MemoryContextSwitchTo(econtext->ecxt_per_tuple_memory);
	values = palloc_array(NullableDatum, list_length(state->bounds));
	for (int i = 0; i < list_length(state->bounds); i++)
		values[i].value = ExecEvalExpr(list_nth(state->expressions, i + 1), econtext, &values[i].isnull);
	FindOldRange(state->order, values);
	state->phase = AS_OF_OLD_ROWS;
	MemoryContextSwitchTo(caller_context);
}

static void
find_old_rows(AsOfState *state)
{
	ExprContext *econtext = state->node.ss.ps.ps_ExprContext;
	MemoryContext caller_context = MemoryContextSwitchTo(econtext->ecxt_per_tuple_memory);
	uint32		hash = 0;
	bool		isnull = false;

	for (int i = 0; i < state->nkeys && !isnull; i++)
	{
		Datum		value = ExecEvalExpr(list_nth(state->expressions, i + 1), econtext, &isnull);

		hash = isnull ? 0 : PastKeyHash(hash, &state->value_keys[i], value);
	}
	if (!isnull)
		state->routine->find_old_rows(state->past, state->column_keys, state->nkeys, hash, state->node.ss.ss_ScanTupleSlot);
	state->phase = isnull ? AS_OF_DONE : AS_OF_OLD_ROWS;
	MemoryContextSwitchTo(caller_context);
}

static TupleTableSlot *
next_row(ScanState *node)
{
	AsOfState  *state = (AsOfState *) node;
	TupleTableSlot *slot;

	if (unlikely(state->phase == AS_OF_START))
		start_scan(state);
	if (state->phase == AS_OF_PRESENT_ROWS)
	{
		if ((slot = next_present_row(state)) != NULL)
			return slot;
		if (state->bounds != NIL && state->old_scans++ == 1)
			state->order = OrderOldRows(state->rel, state->past, state->bounds, node->ss_ScanTupleSlot);
		if (state->order != NULL)
			find_old_range(state);
		else
			find_old_rows(state);
	}
	if (state->phase == AS_OF_OLD_ROWS && (state->order == NULL || SeekInOldRange(state->order)) &&
		state->routine->next_old_row(state->past, state->columns, node->ss_ScanTupleSlot))
		return node->ss_ScanTupleSlot;
	state->phase = AS_OF_DONE;
	return ExecClearTuple(node->ss_ScanTupleSlot);
}

/* The node's own qual has all conditions. */
static bool
recheck_row(ScanState *node, TupleTableSlot *slot)
{
	return true;
}

static TupleTableSlot *
exec_scan(CustomScanState *node)
{
	return ExecScan(&node->ss, next_row, recheck_row);
}

static void
rescan(CustomScanState *node)
{
	AsOfState  *state = (AsOfState *) node;

	if (state->child != NULL && node->ss.ps.chgParam != NULL)
		UpdateChangedParamSet(&state->child->ps, node->ss.ps.chgParam);
	state->phase = AS_OF_START;
	ExecScanReScan(&node->ss);
}

static void
end_scan(CustomScanState *node)
{
	AsOfState  *state = (AsOfState *) node;

	ExecClearTuple(node->ss.ss_ScanTupleSlot);
	if (state->child != NULL)
		ExecEndNode(&state->child->ps);
	if (state->past != NULL)
		state->routine->close_past(state->past);
	if (state->present != NULL)
		UnregisterSnapshot(state->present->snapshot);
}

static void
explain_scan(CustomScanState *node, List *ancestors, ExplainState *es)
{
	List	   *context = set_deparse_context_plan(es->deparse_cxt, node->ss.ps.plan, ancestors);

	ExplainPropertyText("As Of", deparse_expression(linitial(((CustomScan *) node->ss.ps.plan)->custom_exprs), context, es->rtable_size > 1, false), es);
}

static const CustomExecMethods exec_methods = {
	.CustomName = "AsOf",
	.BeginCustomScan = begin_scan,
	.ExecCustomScan = exec_scan,
	.EndCustomScan = end_scan,
	.ReScanCustomScan = rescan,
	.ExplainCustomScan = explain_scan,
};

/* For the planner.  A plan that has them can be read back from text. */
const CustomScanMethods *
GetAsOfScanMethods(void)
{
	static const CustomScanMethods methods = {"AsOf", create_state};

	if (GetCustomScanMethods(methods.CustomName, true) == NULL)
		RegisterCustomScanMethods(&methods);
	return &methods;
}
