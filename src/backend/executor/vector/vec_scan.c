/*-------------------------------------------------------------------------
 *
 * vec_scan.c
 *	  A sequential scan that filters batches.
 *
 * Pure conditions are tested ahead, for a whole batch.  Unless all rows will be asked for, any
 * other waits until its row's turn has come, and so does a pure one that could not be tested
 * without the risk of an error.  The scan then returns rows, or to an aggregate the batches.
 *
 * IDENTIFICATION
 *	  src/backend/executor/vector/vec_scan.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/sysattr.h"
#include "access/tableamext.h"
#include "catalog/pg_type.h"
#include "executor/execColumns.h"
#include "executor/executor.h"
#include "executor/vec_nodes.h"
#include "miscadmin.h"
#include "optimizer/clauses.h"
#include "optimizer/optimizer.h"

/* A batch is filtered ahead at most so often, since a setting may change with each row. */
#define MAX_ATTEMPTS	4

static const VecValues *
get_column(VecScope *scope, int column)
{
	VecScan    *scan = (VecScan *) scope;

	if (scan->columns[column] == NULL)
		scan->columns[column] = scan->am->batch_column(scan->node->ss.ss_currentScanDesc, column, scan->rows);
	return scan->columns[column];
}

static void
label_row(VecScope *scope, int row)
{
	VecScan    *scan = (VecScan *) scope;

	scan->am->batch_row(scan->node->ss.ss_currentScanDesc, row, scope->slot);
	memset(scope->slot->tts_isnull, true, scope->slot->tts_tupleDescriptor->natts);
}

/* Take rows that have not been tested, and drop the columns that were fetched for others. */
static void
take_rows(VecScan *scan, VecRows rows)
{
	scan->rows = rows;
	scan->next = 0;
	scan->has_outputs = false;
	scan->all_done = scan->nquals == 0;
	memset(scan->done, false, scan->nquals);
	memset(scan->columns, 0, scan->scope.slot->tts_tupleDescriptor->natts * sizeof(VecValues *));
}

static void
keep_rows(VecScan *scan, VecRows rows)
{
	InstrCountFiltered1(scan->node, scan->rows.count - rows.count);
	if (rows.count == scan->rows.count)
		return;
	scan->rows.at = memmove(scan->selection, rows.at, rows.count * sizeof(uint16));
	scan->rows.count = rows.count;
}

static void
apply_filters(VecScan *scan)
{
	foreach_ptr(VecFilter, filter, scan->filters)
	{
		uint16		space[VEC_ROWS];
		VecRows		rows = scan->rows;

		if (rows.count > 0)
			vec_apply_filter(filter, &rows, space);
		keep_rows(scan, rows);
	}
}

/* Test a condition for all rows that are left.  False if that has failed. */
static bool
apply_condition(VecScan *scan, int number)
{
	VecRows		rows = scan->rows;

	if (scan->done[number] || rows.count == 0)
		return true;
	if (!vec_select(scan->quals[number], &rows))
		return false;
	keep_rows(scan, rows);
	return scan->done[number] = scan->evaluated[number] = true;
}

/* Test all that can be tested for the rows whose turn has not come. */
static void
filter_ahead(VecScan *scan)
{
	int			number = 0;

	scan->rows.at += scan->next;
	scan->rows.count -= scan->next;
	scan->next = 0;

	/* Going on past a failure would spare rows the error that is their due. */
	scan->scope.may_raise = false;
	for (; number < scan->nahead; number++)
	{
		if (number == scan->filter_place)
			apply_filters(scan);
		if (scan->quals[number]->pure && !apply_condition(scan, number))
			break;
	}
	if (number < scan->filter_place || scan->filter_place >= scan->nahead)
		apply_filters(scan);

	scan->scope.may_raise = true;
	for (number = 0; number < scan->nsteady && scan->drained; number++)
		(void) apply_condition(scan, number);

	/* Only the nearest join is sure to get all these rows. */
	scan->scope.may_raise = false;
	if (scan->filters != NIL)
		vec_prefetch_matches(linitial(scan->filters), scan->rows);
	scan->scope.may_raise = true;

	scan->all_done = memchr(scan->done, false, scan->nquals) == NULL;
	scan->nscalars = scan->scope.nscalars;
	scan->attempts++;
}

static void
follow_epoch(VecScan *scan)
{
	if (scan->request.epoch != scan->scope.epoch)
		memset(scan->evaluated, false, scan->nquals);
	scan->request.epoch = scan->scope.epoch;
}

/* Go on to the next batch, and filter it.  False at the end. */
static bool
next_batch(VecScan *scan)
{
	ScanState  *node = &scan->node->ss;
	bool		found;

	CHECK_FOR_INTERRUPTS();
	if (node->ss_currentScanDesc == NULL)
		node->ss_currentScanDesc = table_beginscan(node->ss_currentRelation, node->ps.state->es_snapshot, 0, NULL);
	vec_begin_batch(&scan->scope);
	follow_epoch(scan);
	scan->request.often = vec_runs_often(&scan->scope);
	scan->request.last_first = false;
	foreach_ptr(VecFilter, filter, scan->filters)
	{
		vec_update_filter(filter);
		scan->request.last_first |= filter->sort != NULL && filter->sort->bounded && filter->descending;
	}

	found = scan->am->scan_next_batch(node->ss_currentScanDesc, &scan->request, node->ss_ScanTupleSlot, &scan->all);
	if (!found)
	{
		vec_end_input(&scan->scope);
		ExecReScanVecScan(scan);
		ExecClearTuple(node->ss_ScanTupleSlot);
		return false;
	}
	take_rows(scan, scan->all);
	scan->last_row = -1;
	scan->attempts = 0;
	filter_ahead(scan);
	return true;
}

/* A setting has changed, so what was found out about the rest of the batch may no longer hold. */
static pg_noinline void
unfilter(VecScan *scan)
{
	VecRows		rest = scan->all;

	while (rest.count > 0 && rest.at[0] <= scan->last_row)
	{
		rest.at++;
		rest.count--;
	}
	InstrCountFiltered1(scan->node, scan->rows.count - scan->next - rest.count);
	follow_epoch(scan);
	take_rows(scan, rest);
}

/* Test the conditions that have waited for a row's turn. */
static bool
row_passes(VecScan *scan, int row)
{
	for (int number = 0; number < scan->nquals; number++)
	{
		VecRows		rows = vec_range(row, 1);

		if (scan->done[number])
			continue;
		(void) vec_select(scan->quals[number], &rows);
		scan->evaluated[number] = true;
		if (rows.count == 0)
			return false;
	}
	return true;
}

/* The batch's next row that passes all conditions, or -1. */
static inline int
next_row(VecScan *scan)
{
	for (;;)
	{
		vec_check_settings(&scan->scope);
		if (unlikely(scan->request.epoch != scan->scope.epoch))
			unfilter(scan);
		if (unlikely(!scan->all_done && scan->nscalars != scan->scope.nscalars && scan->attempts < MAX_ATTEMPTS))
			filter_ahead(scan);

		if (scan->next == scan->rows.count)
			return -1;
		scan->last_row = scan->rows.at[scan->next++];
		if (scan->all_done || row_passes(scan, scan->last_row))
			return scan->last_row;
		InstrCountFiltered1(scan->node, 1);
	}
}

/* The node's ExecProcNode if it returns rows. */
static TupleTableSlot *
ExecVecScanRows(PlanState *node)
{
	VecScan    *scan = castNode(SeqScanState, node)->vector;
	TupleTableSlot *slot = scan->scope.slot;
	int			row;

	CHECK_FOR_INTERRUPTS();
	while ((row = next_row(scan)) < 0)
	{
		if (!next_batch(scan))
			return node->ps_ProjInfo != NULL ? ExecClearTuple(node->ps_ResultTupleSlot) : slot;
	}

	Assert(scan->signal == NULL);
	for (int i = 0; i < scan->noutputs && unlikely(!scan->has_outputs); i++)
		scan->outputs[i].vector = get_column(&scan->scope, scan->outputs[i].column);
	scan->has_outputs = true;
	label_row(&scan->scope, row);
	for (int i = 0; i < scan->noutputs; i++)
		vec_fill_slot(&scan->scope, scan->outputs[i].column, scan->outputs[i].vector, row);
	slot->tts_nvalid = (AttrNumber) slot->tts_tupleDescriptor->natts;
	if (node->ps_ProjInfo == NULL)
		return slot;

	ResetExprContext(node->ps_ExprContext);
	node->ps_ExprContext->ecxt_scantuple = slot;
	return ExecProject(node->ps_ProjInfo);
}

/* Test the volatile conditions, and those after them, for each row in turn. */
static void
finish_filtering(VecScan *scan)
{
	uint16		space[VEC_ROWS];
	VecRows		passed = {0, scan->selection};

	for (int row; (row = next_row(scan)) >= 0;)
		space[passed.count++] = (uint16) row;
	memcpy(scan->selection, space, passed.count * sizeof(uint16));
	take_rows(scan, passed);
}

/* Its ExecProcNode if it returns batches. */
static TupleTableSlot *
ExecVecScanBatches(PlanState *node)
{
	VecScan    *scan = castNode(SeqScanState, node)->vector;

	do
	{
		if (!next_batch(scan))
			return NULL;
		if (!scan->all_done && scan->rows.count > 0)
			finish_filtering(scan);
	} while (scan->rows.count == 0);

	/* Each counts the signal as a row. */
	foreach_ptr(PlanState, carrier, node->instrument != NULL ? scan->carriers : NIL)
		InstrUpdateTupleCount(carrier->instrument, scan->rows.count - 1);
	*scan->source = scan;
	return scan->signal;
}

/* Have it begin anew.  The caller restarts the AM's scan. */
void
ExecReScanVecScan(VecScan *scan)
{
	scan->scope.epoch++;
	scan->all = vec_range(0, 0);
	take_rows(scan, scan->all);
}

/* Does a condition read a column that is likely to take long to decode? */
static bool
is_slow(const VecExpr *condition, TupleDesc desc)
{
	for (int column = -1; (column = bms_next_member(condition->columns, column)) >= 0;)
	{
		if (!TupleDescAttr(desc, column)->attbyval && TupleDescAttr(desc, column)->atttypid != NUMERICOID)
			return true;
	}
	return false;
}

static void
init_outputs(VecScan *scan)
{
	TupleDesc	desc = scan->scope.slot->tts_tupleDescriptor;
	Bitmapset  *columns = ExecReturnedColumns((Scan *) scan->node->ss.ps.plan);
	bool		whole = bms_is_member(InvalidAttrNumber - FirstLowInvalidHeapAttributeNumber, columns);

	scan->outputs = palloc_array(VecInput, desc->natts);
	for (int i = 0; i < desc->natts; i++)
	{
		if (!TupleDescAttr(desc, i)->attisdropped && (whole || bms_is_member(i + 1 - FirstLowInvalidHeapAttributeNumber, columns)))
			scan->outputs[scan->noutputs++].column = i;
	}
}

/* Have a node that has just been initialized filter batches.  Its AM has the callbacks for that. */
void
vec_init_scan(SeqScanState *node)
{
	VecScan    *scan = node->vector = palloc0_object(VecScan);
	TupleTableSlot *slot = node->ss.ss_ScanTupleSlot;
	List	   *quals = node->ss.ps.plan->qual;
	bool		all_pure = true;

	vec_init_scope(&scan->scope, &node->ss.ps, node->ss.ps.ps_ExprContext, slot, false);
	scan->scope.get_column = get_column;
	scan->scope.label_row = label_row;
	scan->node = node;
	scan->am = table_ext(node->ss.ss_currentRelation);
	Assert(scan->am != NULL && scan->am->scan_next_batch != NULL);
	scan->quals = palloc_array(VecExpr *, list_length(quals));
	scan->done = palloc0_array(bool, list_length(quals));
	scan->request.evaluated = scan->evaluated = palloc0_array(bool, list_length(quals));
	scan->columns = palloc0_array(const VecValues *, slot->tts_tupleDescriptor->natts);

	foreach_ptr(Expr, qual, quals)
	{
		bool		steady = scan->nsteady == scan->nquals && !contain_volatile_functions((Node *) qual);
		VecExpr    *condition = vec_compile(&scan->scope, qual, steady);

		scan->filter_place += steady && scan->filter_place == scan->nquals && !is_slow(condition, slot->tts_tupleDescriptor);
		scan->nahead += steady && scan->nahead == scan->nquals && (all_pure || !condition->pure || !contain_leaked_vars((Node *) qual));
		scan->nsteady += steady;
		all_pure &= condition->pure;
		scan->quals[scan->nquals++] = condition;
	}
	init_outputs(scan);
	ExecReScanVecScan(scan);
	ExecSetExecProcNode(&node->ss.ps, ExecVecScanRows);
}

/* Give a scan a filter that was made in its scope. */
void
vec_add_filter(VecScan *scan, VecFilter *filter)
{
	Assert(filter->key == NULL || filter->key->scope == &scan->scope);
	scan->filters = lappend(scan->filters, filter);
	if (filter->hint.clause != NULL)
		scan->request.hints = lappend(scan->request.hints, &filter->hint);
}

/*
 * Have a scan return "signal" for each batch, instead of rows.  The receiver then evaluates some of its
 * "targets", which count from 0, for its "rows".  "carriers" are the nodes in between.
 */
void
vec_feed_batches(VecScan *scan, const Bitmapset *targets, TupleTableSlot *signal, VecScan **source, List *carriers)
{
	PlanState  *node = &scan->node->ss.ps;

	scan->targets = palloc0_array(VecExpr *, list_length(node->plan->targetlist));
	for (int i = -1; (i = bms_next_member(targets, i)) >= 0;)
		scan->targets[i] = vec_compile(&scan->scope, list_nth_node(TargetEntry, node->plan->targetlist, i)->expr, true);
	scan->signal = signal;
	scan->source = source;
	scan->carriers = lappend(list_copy(carriers), node);
	scan->drained = true;
	ExecSetExecProcNode(node, ExecVecScanBatches);
}
