/*-------------------------------------------------------------------------
 *
 * vec_agg.c
 *	  A plain or hashed aggregate that takes its input as vectors.
 *
 * It gets batches from the scans right below it, and collects any other rows into batches.  A batch is
 * evaluated into the "columns": those of the groups, and then each transition's filter and arguments.
 * Those are also what is spilled, so no expression is evaluated twice.
 *
 * IDENTIFICATION
 *	  src/backend/executor/vector/vec_agg.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "executor/executor.h"
#include "executor/vec_nodes.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"
#include "optimizer/optimizer.h"

/* With so few groups, a batch's rows are sorted by group, and each is added up in registers. */
#define FEW_GROUPS		8

/* A volatile function cannot be called again for fewer rows if its results are huge, so it gets few. */
#define VOLATILE_ROWS	64

typedef struct VecTransition
{
	VecAccum	accum;
	VecDistinct *distinct;		/* may be NULL */
	int			filter;			/* its column, or -1 */
	int			first_arg;
	bool		(*nulls)[VEC_ROWS]; /* with a filter, each argument's */
} VecTransition;

typedef struct VecAgg
{
	VecScope	scope;			/* must be first */
	AggState   *node;
	bool		grouped;

	/* The input. */
	Bitmapset  *wanted;			/* its columns, from 0 */
	const VecValues **inputs;	/* by those */
	TupleTableSlot *signal;
	VecScan    *source;
	VecBuffer  *buffer;			/* NULL until it has given a row */
	int			slice;			/* so many rows are evaluated at a time */
	bool		is_volatile;

	int			ncolumns;
	VecExpr   **exprs;
	VecKey	   *types;
	VecValues  *columns;

	/* This pass's groups. */
	int			nshown;			/* the first columns, which are the input's */
	VecGroups  *groups;
	int			ntransitions;
	VecTransition *transitions;
	uint32		capacity;		/* of their states */
	bool		closed;			/* has it spilled? */
	bool		filled;
	uint32		next_group;

	VecSpill   *spill;			/* NULL until needed */
} VecAgg;

static const VecValues *
get_column(VecScope *scope, int column)
{
	return ((VecAgg *) scope)->inputs[column];
}

/* For EXPLAIN. */
VecScope *
vec_agg_scope(VecAgg *agg)
{
	return &agg->scope;
}

static inline uint32
count_groups(const VecAgg *agg)
{
	return agg->grouped ? agg->groups->count : 1;
}

static void
grow_states(VecAgg *agg, uint32 capacity)
{
	for (int i = 0; i < agg->ntransitions && agg->capacity < capacity; i++)
		vec_grow_accum(&agg->transitions[i].accum, capacity);
	agg->capacity = capacity;
}

/* Make room for so many more groups if that is allowed, and note the memory for EXPLAIN. */
static void
make_room(VecAgg *agg, int wanted)
{
	AggState   *node = agg->node;
	Size		group_size = 0;
	Size		used;

	for (int i = 0; i < agg->ntransitions; i++)
		group_size += vec_accum_size(&agg->transitions[i].accum);
	used = vec_make_room(agg->groups, wanted, group_size, MemoryContextMemAllocated(node->curaggcontext->ecxt_per_tuple_memory, true));
	node->hash_mem_peak = Max(node->hash_mem_peak, used);
	grow_states(agg, agg->groups->capacity);
}

/* Find the groups of some rows, and return those that have one.  The others are spilled. */
static VecRows
assign_groups(VecAgg *agg, const VecValues *columns, VecRows rows, uint16 *space)
{
	uint16		missing_space[VEC_ROWS];
	VecRows		missing;

	Assert(agg->grouped && (!agg->closed || agg->spill != NULL));
	if (!agg->closed)
		make_room(agg, rows.count);
	missing = vec_find_groups(agg->groups, columns, rows, missing_space);
	if (missing.count == 0)
		return rows;

	if (agg->spill == NULL)
	{
		MemoryContext caller_context = MemoryContextSwitchTo(GetMemoryChunkContext(agg));

		agg->spill = vec_create_spill(agg->types, agg->ncolumns, (double) ((Agg *) agg->node->ss.ps.plan)->numGroups / agg->groups->count);
		MemoryContextSwitchTo(caller_context);
	}
	vec_spill_rows(agg->spill, columns, missing, agg->groups->hashes);
	agg->closed = true;
	return vec_except(rows, missing, space);
}

/* See vec_accumulate().  This does either the transitions with DISTINCT, or the others. */
static void
advance_states(VecAgg *agg, const VecValues *columns, VecRows rows, const uint32 *numbers, uint32 group, bool distinct)
{
	for (int i = 0; i < agg->ntransitions && rows.count > 0; i++)
	{
		VecTransition *transition = &agg->transitions[i];
		uint16		space[VEC_ROWS];
		VecRows		own = rows;

		if (distinct != (transition->distinct != NULL))
			continue;
		if (transition->filter >= 0)
			own = vec_true_rows(&columns[transition->filter], rows, space);
		if (distinct)
			vec_add_distinct(transition->distinct, &columns[transition->first_arg], own, numbers);
		else
			vec_accumulate(&transition->accum, &columns[transition->first_arg], own, numbers, group);
	}
}

static void
advance_few_groups(VecAgg *agg, const VecValues *columns, VecRows rows)
{
	const uint32 *numbers = agg->groups->numbers;
	uint16		members[FEW_GROUPS][VEC_ROWS];
	uint16	   *ends[FEW_GROUPS];

	for (int group = 0; group < FEW_GROUPS; group++)
		ends[group] = members[group];
	vec_foreach(row, rows)
		* ends[numbers[row]]++ = (uint16) row;
	for (uint32 group = 0; group < agg->groups->count; group++)
	{
		VecRows		own = {(int) (ends[group] - members[group]), members[group]};

		advance_states(agg, columns, own, NULL, group, false);
	}
}

/* Add some rows of the columns to this pass. */
static void
add_columns(VecAgg *agg, const VecValues *columns, VecRows rows)
{
	const uint32 *numbers = agg->grouped ? agg->groups->numbers : NULL;
	uint16		space[VEC_ROWS];

	if (agg->grouped)
		rows = assign_groups(agg, columns, rows, space);
	advance_states(agg, columns, rows, numbers, 0, true);
	if (agg->grouped && agg->groups->count <= FEW_GROUPS && agg->ntransitions > 1)
		advance_few_groups(agg, columns, rows);
	else
		advance_states(agg, columns, rows, numbers, 0, false);
}

static bool
eval_column(VecAgg *agg, int column, VecRows rows)
{
	const VecValues *vector = vec_eval(agg->exprs[column], rows);

	if (vector != NULL)
		agg->columns[column] = *vector;
	return vector != NULL;
}

/* The rows that the filter refuses get nulls, and no argument is evaluated for them. */
static bool
eval_filtered(VecAgg *agg, const VecTransition *transition, VecRows rows)
{
	static int64 nothing[VEC_ROWS];
	uint16		space[VEC_ROWS];

	if (!eval_column(agg, transition->filter, rows))
		return false;
	rows = vec_true_rows(&agg->columns[transition->filter], rows, space);
	for (int i = 0; i < transition->accum.trans->numTransInputs; i++)
	{
		VecValues  *column = &agg->columns[transition->first_arg + i];
		bool	   *nulls = memset(transition->nulls[i], true, VEC_ROWS);

		*column = (VecValues)
		{
			.values = nothing
		};
		if (rows.count > 0 && !eval_column(agg, transition->first_arg + i, rows))
			return false;
		vec_foreach(row, rows)
			nulls[row] = vec_is_null(column, row);
		column->nulls = nulls;
		column->constant = false;
	}
	return true;
}

/* Set the columns for some rows of a scan's batch, or else of the buffer.  False if that makes too many bytes. */
static bool
eval_columns(VecAgg *agg, VecScan *scan, VecRows rows)
{
	bool		done = true;

	vec_begin_batch(&agg->scope);
	agg->scope.may_split = rows.count > 1 && !agg->is_volatile;
	if (scan != NULL)
	{
		vec_begin_batch(&scan->scope);
		scan->scope.may_split = agg->scope.may_split;
	}
	for (int i = -1; done && (i = bms_next_member(agg->wanted, i)) >= 0;)
		done = (agg->inputs[i] = scan != NULL ? vec_eval(scan->targets[i], rows) : &agg->buffer->vectors[i]) != NULL;
	if (scan != NULL)
		scan->scope.may_split = false;

	for (int i = 0; done && i < agg->nshown; i++)
		done = eval_column(agg, i, rows);
	for (const VecTransition *transition = agg->transitions; done && transition < agg->transitions + agg->ntransitions; transition++)
	{
		if (transition->filter >= 0)
			done = eval_filtered(agg, transition, rows);
		for (int i = 0; done && transition->filter < 0 && i < transition->accum.trans->numTransInputs; i++)
			done = eval_column(agg, transition->first_arg + i, rows);
	}
	return done;
}

static void
add_batch(VecAgg *agg, VecScan *scan, VecRows rows)
{
	while (rows.count > 0)
	{
		VecRows		slice = {Min(rows.count, agg->slice), rows.at};

		if (!eval_columns(agg, scan, slice))
		{
			agg->slice = Max(slice.count / 8, 1);
			continue;
		}
		add_columns(agg, agg->columns, slice);
		if (agg->scope.batch_bytes + (scan != NULL ? scan->scope.batch_bytes : 0) < VEC_BATCH_BYTES / 2)
			agg->slice = Min(agg->slice * 2, agg->is_volatile ? VOLATILE_ROWS : VEC_ROWS);
		else
			agg->slice = Max(slice.count / 2, 1);
		rows.at += slice.count;
		rows.count -= slice.count;
	}
}

static void
flush_buffer(VecAgg *agg)
{
	if (agg->buffer == NULL || agg->buffer->count == 0)
		return;
	add_batch(agg, NULL, vec_range(0, agg->buffer->count));
	vec_clear_buffer(agg->buffer);
}

static void
read_input(VecAgg *agg)
{
	PlanState  *input = outerPlanState(agg->node);

	for (TupleTableSlot *slot; slot = ExecProcNode(input), !TupIsNull(slot);)
	{
		if (slot == agg->signal)
		{
			flush_buffer(agg);
			add_batch(agg, agg->source, agg->source->rows);
			continue;
		}
		if (unlikely(agg->buffer == NULL))
		{
			MemoryContext caller_context = MemoryContextSwitchTo(GetMemoryChunkContext(agg));

			agg->buffer = vec_create_buffer(agg->scope.slot->tts_tupleDescriptor->natts, agg->wanted);
			MemoryContextSwitchTo(caller_context);
		}
		vec_buffer_row(agg->buffer, slot);
		if (vec_buffer_is_full(agg->buffer))
			flush_buffer(agg);
	}
	flush_buffer(agg);
	vec_end_input(&agg->scope);
}

static void
drop_groups(VecAgg *agg)
{
	ReScanExprContext(agg->node->curaggcontext);
	vec_reset_groups(agg->groups);
	for (int i = 0; i < agg->ntransitions; i++)
	{
		vec_reset_accum(&agg->transitions[i].accum);
		if (agg->transitions[i].distinct != NULL)
			vec_reset_distinct(agg->transitions[i].distinct);
	}
	agg->capacity = agg->next_group = 0;
	agg->closed = false;
}

/* Make the next groups: those of the input, or of a partition that has been spilled.  False if there are no more. */
static bool
run_pass(VecAgg *agg)
{
	AggState   *node = agg->node;
	const VecValues *columns;
	VecRows		rows;

	if (!agg->filled)
	{
		grow_states(agg, agg->grouped ? 0 : 1);
		read_input(agg);
		agg->filled = true;
	}
	else if (agg->spill != NULL && vec_next_partition(agg->spill))
	{
		drop_groups(agg);
		node->hash_batches_used++;
		node->hash_disk_used = Max(node->hash_disk_used, vec_spill_kilobytes(agg->spill));
		while ((columns = vec_read_spilled(agg->spill, &rows)) != NULL)
			add_columns(agg, columns, rows);
	}
	else
		return false;

	for (int i = 0; i < agg->ntransitions; i++)
	{
		if (agg->transitions[i].distinct != NULL)
			vec_finish_distinct(agg->transitions[i].distinct);
	}
	if (agg->grouped)
		make_room(agg, 0);
	return true;
}

/* Get the node's context ready for the expressions above a group's aggregates. */
static void
store_group(VecAgg *agg, uint32 group)
{
	AggState   *node = agg->node;
	ExprContext *econtext = node->ss.ps.ps_ExprContext;
	TupleTableSlot *slot = agg->scope.slot;

	Assert(agg->filled && group < count_groups(agg));
	ResetExprContext(econtext);
	for (int i = 0; i < agg->nshown; i++)
	{
		int			column = ((Var *) agg->exprs[i]->source)->varattno - 1;

		slot->tts_values[column] = vec_group_value(agg->groups, group, i, &slot->tts_isnull[column]);
	}
	econtext->ecxt_outertuple = slot;
	for (int i = 0; i < node->numaggs; i++)
		vec_finish_aggregate(&agg->transitions[node->peragg[i].transno].accum, &node->peragg[i], group, &econtext->ecxt_aggvalues[i], &econtext->ecxt_aggnulls[i]);
}

/* The node's ExecProcNode. */
static TupleTableSlot *
ExecVecAgg(PlanState *node)
{
	VecAgg	   *agg = castNode(AggState, node)->vector;

	for (;;)
	{
		CHECK_FOR_INTERRUPTS();
		while (!agg->filled || agg->next_group == count_groups(agg))
		{
			if (!run_pass(agg))
				return NULL;
		}
		store_group(agg, agg->next_group++);
		if (ExecQual(node->qual, node->ps_ExprContext))
			return ExecProject(node->ps_ProjInfo);
		InstrCountFiltered1(node, 1);
	}
}

/* Remove the temporary files, and drop the groups. */
void
ExecEndVecAgg(VecAgg *agg)
{
	if (agg->spill != NULL)
		vec_end_spill(agg->spill);
	agg->spill = NULL;
	drop_groups(agg);
	agg->filled = false;
}

/* Takes the place of ExecReScanAgg(). */
void
ExecReScanVecAgg(VecAgg *agg)
{
	PlanState  *node = &agg->node->ss.ps;
	PlanState  *input = outerPlanState(node);

	/* As in the row executor, groups that are all in memory serve again. */
	agg->next_group = 0;
	if (agg->grouped && (!agg->filled || (agg->spill == NULL && input->chgParam == NULL && !bms_overlap(node->chgParam, ((Agg *) node->plan)->aggParams))))
		return;
	ExecEndVecAgg(agg);
	agg->scope.epoch++;
	if (input->chgParam == NULL)
		ExecReScan(input);
}

/* A tree walker: collect the Vars that are outside aggregates' arguments. */
static bool
find_shown(Node *node, List **vars)
{
	if (node == NULL)
		return false;
	if (IsA(node, Aggref))
		return find_shown((Node *) ((Aggref *) node)->aggdirectargs, vars);
	if (IsA(node, Var))
		*vars = lappend(*vars, node);
	return expression_tree_walker(node, find_shown, vars);
}

/* The expressions of the groups' columns: the keys, and then any that the query takes from a group's first row. */
static List *
list_shown(const Agg *plan)
{
	List	   *vars = NIL;
	List	   *result = NIL;
	Bitmapset  *seen = NULL;

	for (int i = 0; i < plan->numCols; i++)
	{
		result = lappend(result, makeVarFromTargetEntry(OUTER_VAR, list_nth(outerPlan(plan)->targetlist, plan->grpColIdx[i] - 1)));
		seen = bms_add_member(seen, plan->grpColIdx[i]);
	}
	(void) find_shown((Node *) list_make2(plan->plan.targetlist, plan->plan.qual), &vars);
	foreach_node(Var, var, vars)
	{
		if (!bms_is_member(var->varattno, seen))
			result = lappend(result, var);
		seen = bms_add_member(seen, var->varattno);
	}
	return result;
}

static void
init_columns(VecAgg *agg, List *exprs)
{
	const Agg  *plan = (Agg *) agg->node->ss.ps.plan;

	agg->exprs = palloc_array(VecExpr *, list_length(exprs));
	agg->types = palloc_array(VecKey, list_length(exprs));
	agg->columns = palloc0_array(VecValues, list_length(exprs));
	foreach_ptr(Expr, expr, exprs)
	{
		int			i = agg->ncolumns++;

		agg->exprs[i] = vec_compile(&agg->scope, expr, true);
		agg->wanted = bms_add_members(agg->wanted, agg->exprs[i]->columns);
		vec_init_key(&agg->types[i], agg->exprs[i]->type, i < plan->numCols ? plan->grpOperators[i] : InvalidOid, i < plan->numCols ? plan->grpCollations[i] : InvalidOid);
	}
	agg->is_volatile = contain_volatile_functions((Node *) exprs);
}

/* Have the scans return batches whose rows would reach us as they are. */
static void
connect_scans(VecAgg *agg, PlanState *node, List *carriers)
{
	Node	   *tlist = (Node *) node->plan->targetlist;

	check_stack_depth();

	/*
	 * The planner has not counted the volatile expressions of a branch of
	 * UNION ALL.
	 */
	if (IsA(node, SeqScanState) && ((SeqScanState *) node)->vector != NULL && (carriers == NIL || !(contain_volatile_functions(tlist) || contain_subplans(tlist))))
	{
		vec_feed_batches(((SeqScanState *) node)->vector, agg->wanted, agg->signal, &agg->source, carriers);
		agg->is_volatile |= contain_volatile_functions(tlist);
	}
	for (int i = 0; IsA(node, AppendState) && i < ((AppendState *) node)->as_nplans; i++)
		connect_scans(agg, ((AppendState *) node)->appendplans[i], lappend(list_copy(carriers), node));
}

/* Have a node that has just been initialized work on vectors.  The planner has found that it can. */
void
vec_init_agg(AggState *node)
{
	VecAgg	   *agg = node->vector = palloc0_object(VecAgg);
	const Agg  *plan = (Agg *) node->ss.ps.plan;
	TupleDesc	desc = node->ss.ss_ScanTupleSlot->tts_tupleDescriptor;
	TupleTableSlot *slot = ExecInitExtraTupleSlot(node->ss.ps.state, desc, node->ss.ps.outerops);
	List	   *exprs = list_shown(plan);

	if ((plan->aggstrategy != AGG_PLAIN && plan->aggstrategy != AGG_HASHED) || plan->groupingSets != NIL || DO_AGGSPLIT_COMBINE(plan->aggsplit))
		elog(ERROR, "cannot aggregate vectors by strategy %d and split %d", plan->aggstrategy, plan->aggsplit);

	/* Expressions only read its arrays, whatever its type. */
	ExecStoreAllNullTuple(slot);
	agg->signal = ExecStoreAllNullTuple(ExecInitExtraTupleSlot(node->ss.ps.state, desc, &TTSOpsVirtual));
	vec_init_scope(&agg->scope, &node->ss.ps, node->tmpcontext, slot, true);
	agg->scope.get_column = get_column;
	agg->scope.may_raise = true;
	agg->node = node;
	agg->grouped = plan->aggstrategy == AGG_HASHED;
	agg->inputs = palloc0_array(const VecValues *, desc->natts);
	agg->nshown = list_length(exprs);

	agg->ntransitions = node->numtrans;
	agg->transitions = palloc0_array(VecTransition, node->numtrans);
	for (int i = 0; i < node->numtrans; i++)
	{
		VecTransition *transition = &agg->transitions[i];
		const Aggref *aggref = node->pertrans[i].aggref;

		transition->filter = aggref->aggfilter != NULL ? list_length(exprs) : -1;
		if (aggref->aggfilter != NULL)
		{
			exprs = lappend(exprs, aggref->aggfilter);
			transition->nulls = palloc((Size) node->pertrans[i].numTransInputs * VEC_ROWS);
		}
		transition->first_arg = list_length(exprs);
		for (int n = 0; n < node->pertrans[i].numTransInputs; n++)
			exprs = lappend(exprs, list_nth_node(TargetEntry, aggref->args, n)->expr);
	}
	init_columns(agg, exprs);

	agg->groups = vec_create_groups(agg->types, plan->numCols, agg->nshown);
	for (int i = 0; i < node->numtrans; i++)
	{
		vec_init_accum(&agg->transitions[i].accum, node, &node->pertrans[i], agg->groups->context);
		if (node->pertrans[i].aggref->aggdistinct != NIL)
			agg->transitions[i].distinct = vec_create_distinct(&agg->transitions[i].accum, agg->grouped);
	}
	connect_scans(agg, outerPlanState(node), NIL);
	agg->slice = agg->is_volatile ? 1 : VEC_ROWS;
	node->hash_planned_partitions = 0;
	ExecSetExecProcNode(&node->ss.ps, ExecVecAgg);
}
