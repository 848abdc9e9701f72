/*-------------------------------------------------------------------------
 *
 * vectorpath.c
 *	  Choosing vector execution for scans and aggregates, and its costs.
 *
 * These are the planner's ordinary paths, with a mark and other costs.  See executor/vector/README.
 *
 * IDENTIFICATION
 *	  src/backend/optimizer/path/vectorpath.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <math.h>

#include "access/sysattr.h"
#include "access/table.h"
#include "access/tableamext.h"
#include "catalog/pg_statistic.h"
#include "catalog/pg_type.h"
#include "executor/execVector.h"
#include "executor/vec_groups.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"
#include "optimizer/cost.h"
#include "optimizer/optimizer.h"
#include "optimizer/pathnode.h"
#include "optimizer/prep.h"
#include "optimizer/restrictinfo.h"
#include "optimizer/tlist.h"
#include "optimizer/vectorpath.h"
#include "parser/parsetree.h"
#include "utils/lsyscache.h"
#include "utils/plancache.h"
#include "utils/selfuncs.h"
#include "utils/spccache.h"

bool		vector_execution = true;
bool		debug_eager_vectors = false;

/* A table with fewer rows takes a millisecond or so in any case, and is planned as any other. */
#define MIN_TABLE_ROWS		16384

/* An aggregate collects no fewer rows than this into vectors. */
#define MIN_COLLECTED_ROWS	256

/* On vectors, a cheap operation costs this part of what it costs on rows. */
#define VECTOR_FACTOR		0.1

/* An expression that costs more than so many operators is likely to go row by row. */
#define CHEAP_OPERATORS		50

/* Decompressing a byte of a long value costs this part of an operator. */
#define BYTE_FACTOR			0.15
#define LONG_VALUE			16

/* So many rows are read or skipped together, and finding out which costs as much as reading so many pages. */
#define GROUP_ROWS			65536
#define GROUP_PAGES			2

/* Going to another place in a column costs as much as so many rows. */
#define SEEK_ROWS			25

/* What a scan costs before its first row. */
#define STARTUP_COST		(1000 * cpu_tuple_cost)

/* Cached plans must follow the setting. */
void
assign_vector_execution(bool value, void *extra)
{
	if (value != vector_execution)
		ResetPlanCache();
}

/* The mode for a path that reads a relation, if nothing speaks against vectors. */
static VecMode
mode_for_relation(const RelOptInfo *rel)
{
	if (!RelReadsBatches(rel) || !vector_execution || !FLOAT8PASSBYVAL)
		return VECMODE_NONE;
	if (debug_eager_vectors)
		return VECMODE_HIDDEN;
	return (rel->top_parent != NULL ? rel->top_parent : rel)->tuples >= MIN_TABLE_ROWS ? VECMODE_ON : VECMODE_NONE;
}

/* Mark a path, unless there is a reason against it.  Returns true if it is to get the costs of vectors. */
static bool
set_mode(Path *path, VecMode mode, VecMode reason)
{
	path->vectorized = reason == VECMODE_NONE ? mode : mode == VECMODE_ON ? reason : VECMODE_NONE;
	return path->vectorized == VECMODE_ON;
}

/* Has any of the statement's subqueries that have been planned a volatile function?  contain_volatile_functions() does not look into those. */
static bool
has_volatile_subquery(PlannerInfo *root)
{
	foreach_ptr(PlannerInfo, subroot, root->glob->subroots)
	{
		if (subroot != NULL && contain_volatile_functions((Node *) subroot->parse))
			return true;
	}
	return false;
}

static inline Cost
on_vectors(Cost per_row)
{
	return per_row < CHEAP_OPERATORS * cpu_operator_cost ? per_row * VECTOR_FACTOR : per_row;
}

/* What it costs a scan to return a row. */
static Cost
return_cost(const Path *scan)
{
	return cpu_tuple_cost + cpu_operator_cost * list_length(scan->parent->reltarget->exprs);
}

/* The column that a condition compares with something that is the same for all rows, or NULL. */
static Var *
compared_column(const RestrictInfo *restriction)
{
	Node	   *clause = (Node *) restriction->clause;
	Node	   *side;

	if (!is_opclause(clause) || list_length(((OpExpr *) clause)->args) != 2 ||
		bms_is_empty(restriction->left_relids) == bms_is_empty(restriction->right_relids) || get_op_index_interpretation(((OpExpr *) clause)->opno) == NIL)
		return NULL;
	side = bms_is_empty(restriction->right_relids) ? get_leftop(clause) : get_rightop(clause);
	return IsA(side, Var) && (get_typbyval(((Var *) side)->vartype) || ((Var *) side)->vartype == NUMERICOID) ? (Var *) side : NULL;
}

/* How far a column is from being in the order of the rows, from 0 to 1. */
static double
disorder(PlannerInfo *root, Var *column)
{
	VariableStatData statistics;
	AttStatsSlot slot;
	double		result = 1;

	examine_variable(root, (Node *) column, 0, &statistics);
	if (HeapTupleIsValid(statistics.statsTuple) && get_attstatsslot(&slot, statistics.statsTuple, STATISTIC_KIND_CORRELATION, InvalidOid, ATTSTATSSLOT_NUMBERS))
	{
		/* A few rows out of place are enough to widen all bounds. */
		result = sqrt(Min((1 - fabs(slot.numbers[0])) * 100, 1));
		free_attstatsslot(&slot);
	}
	ReleaseVariableStats(statistics);
	return result;
}

/* The part of a table that a scan cannot skip by the bounds of its groups. */
static double
unskipped_part(PlannerInfo *root, RelOptInfo *rel)
{
	double		result = 1;

	foreach_node(RestrictInfo, restriction, rel->baserestrictinfo)
	{
		Var		   *column = compared_column(restriction);
		double		part = column != NULL ? disorder(root, column) : 1;
		List	   *clauses = NIL;

		if (part >= result)
			continue;
		foreach_node(RestrictInfo, other, rel->baserestrictinfo)
		{
			if (equal(compared_column(other), column))
				clauses = lappend(clauses, other);
		}
		result = Min(result, part + clauselist_selectivity(root, clauses, 0, JOIN_INNER, NULL) + GROUP_ROWS / Max(rel->tuples, 1));
	}
	return result;
}

/* What it costs to decode some columns of a row, which are as from pull_varattnos(). */
static Cost
decode_cost(Relation table, const Bitmapset *columns)
{
	Cost		cost = 0;

	for (int member = -1; (member = bms_next_member(columns, member)) >= 0;)
	{
		AttrNumber	number = (AttrNumber) (member + FirstLowInvalidHeapAttributeNumber);
		int			width = number > 0 && TupleDescAttr(RelationGetDescr(table), number - 1)->attlen < 0 ? get_attavgwidth(RelationGetRelid(table), number) : 0;

		cost += cpu_operator_cost * (VECTOR_FACTOR + (width > LONG_VALUE ? width * BYTE_FACTOR : 0));
	}
	return cost;
}

/* "tested" are the columns of its conditions, and "returned" the others. */
static void
cost_vector_scan(PlannerInfo *root, Path *path, const Bitmapset *tested, const Bitmapset *returned)
{
	RelOptInfo *rel = path->parent;
	Relation	table = table_open(planner_rt_fetch(rel->relid, root)->relid, NoLock);
	double		part = unskipped_part(root, rel);
	double		all_rows = path->param_info != NULL ? path->param_info->ppi_rows : rel->rows;
	double		share = path->rows / all_rows;	/* of a parallel worker */
	double		column_share = (double) (bms_num_members(tested) + bms_num_members(returned)) / Max(rel->max_attr, 1);
	BlockNumber column_pages;
	BlockNumber row_pages;
	Cost		page_cost;
	Cost		per_row = decode_cost(table, tested);
	Cost		cpu;
	QualCost	quals = {0};

	foreach_node(RestrictInfo, restriction, list_concat_copy(rel->baserestrictinfo, path->param_info != NULL ? path->param_info->ppi_clauses : NIL))
	{
		QualCost	own;

		cost_qual_eval_node(&own, (Node *) restriction, root);
		quals.startup += own.startup;
		per_row += on_vectors(own.per_tuple);
	}

	/* The other columns are decoded for the batches that have a row left. */
	cpu = per_row * rel->tuples * part + decode_cost(table, returned) * Min(rel->tuples * part, all_rows * 256);
	cpu += (return_cost(path) + path->pathtarget->cost.per_tuple) * all_rows;

	table_ext(table)->relation_count_pages(table, &column_pages, &row_pages);
	cpu += cpu_tuple_cost * rel->tuples * Min((double) row_pages / Max(rel->pages, 1), 1);
	get_tablespace_page_costs(rel->reltablespace, NULL, &page_cost);
	table_close(table, NoLock);

	path->startup_cost = STARTUP_COST + quals.startup + path->pathtarget->cost.startup;
	path->total_cost = path->startup_cost + cpu * share + page_cost * (column_pages * Min(column_share, 1) * part + row_pages + rel->tuples / GROUP_ROWS * GROUP_PAGES);
}

/* Call this for a sequential scan that has its costs, of a relation that RelReadsBatches(). */
void
vectorize_seqscan(PlannerInfo *root, Path *path)
{
	RelOptInfo *rel = path->parent;
	VecMode		mode = mode_for_relation(rel);
	VecMode		reason = VECMODE_NONE;
	Bitmapset  *tested = NULL;
	Bitmapset  *returned = NULL;
	int			lowest;

	if (mode == VECMODE_NONE)
		return;
	foreach_node(RestrictInfo, restriction, list_concat_copy(rel->baserestrictinfo, path->param_info != NULL ? path->param_info->ppi_clauses : NIL))
	{
		pull_varattnos((Node *) restriction->clause, rel->relid, &tested);
		if (contain_subplans((Node *) restriction->clause) && has_volatile_subquery(root))
			reason = VECMODE_VOLATILE;
	}
	pull_varattnos((Node *) rel->reltarget->exprs, rel->relid, &returned);
	lowest = bms_next_member(bms_union(tested, returned), TableOidAttributeNumber - FirstLowInvalidHeapAttributeNumber);

	/*
	 * Batches do not keep to the order of the blocks, in which concurrent
	 * statements had better take their locks.
	 */
	if (bms_is_member((int) rel->relid, root->all_result_relids) || get_plan_rowmark(root->rowMarks, rel->relid) != NULL)
		reason = VECMODE_CHANGES_ROWS;
	else if (lowest >= 0 && lowest + FirstLowInvalidHeapAttributeNumber < 0)
		reason = VECMODE_SYSTEM_COLUMN;
	if (set_mode(path, mode, reason))
		cost_vector_scan(root, path, tested, bms_difference(returned, tested));
}

/* What an index or bitmap scan of a relation that RelReadsBatches() costs for going to so many places in its columns. */
Cost
column_seek_cost(const RelOptInfo *rel, double places)
{
	if (mode_for_relation(rel) != VECMODE_ON)
		return 0;
	return Max(places, 1) * (1 + list_length(rel->reltarget->exprs)) * SEEK_ROWS * cpu_tuple_cost;
}

/*
 * What a path costs for returning rows that vector scans could give as batches, or leave out
 * by a filter.  *rows is how many of its rows those are.
 */
static Cost
cost_of_returning(Path *path, double *rows)
{
	Cost		cost = 0;
	double		total = 0;

	*rows = 0;
	if (IsA(path, ProjectionPath) && ((ProjectionPath *) path)->dummypp)
		return cost_of_returning(((ProjectionPath *) path)->subpath, rows);
	if (path->pathtype == T_SeqScan && path->vectorized == VECMODE_ON)
		return (*rows = path->rows) * return_cost(path);
	if (!IsA(path, AppendPath) || !RelReadsBatches(path->parent))
		return 0;

	foreach_ptr(Path, child, ((AppendPath *) path)->subpaths)
	{
		double		own;

		cost += cost_of_returning(child, &own);
		*rows += own;
		total += child->rows;
	}

	/* A parallel Append has other workers than its children have. */
	total = path->rows / Max(total, 1);
	*rows *= total;
	return Min(cost * total + *rows * cpu_tuple_cost / 2, path->total_cost - path->startup_cost);
}

/* How much less a hash join would cost if its filters left out all rows of the outer side. */
Cost
join_filter_saving(Path *outer, JoinType jointype, List *hashclauses, int nbatches)
{
	bool		filters = false;
	double		rows;
	Cost		saving;

	if (!RelReadsBatches(outer->parent) || jointype == JOIN_LEFT || jointype == JOIN_FULL || jointype == JOIN_ANTI)
		return 0;
	foreach_node(RestrictInfo, restriction, hashclauses)
	{
		const OpExpr *clause = castNode(OpExpr, restriction->clause);
		Node	   *side = bms_is_subset(restriction->left_relids, outer->parent->relids) ? get_leftop(clause) : get_rightop(clause);

		filters |= IsA(strip_implicit_coercions(side), Var) && vec_key_kind(clause->opno, clause->inputcollid) != VECKEY_OTHER;
	}
	if (!filters)
		return 0;
	saving = cost_of_returning(outer, &rows);
	saving += rows * cpu_operator_cost * list_length(hashclauses) * (1 - 2 * VECTOR_FACTOR);
	return saving + (nbatches > 1 ? 2 * seq_page_cost * rows * (MAXALIGN(outer->pathtarget->width) + MAXALIGN(SizeofHeapTupleHeader)) / BLCKSZ : 0);
}

/* The mode for an aggregate of a path's rows, if nothing speaks against vectors. */
static VecMode
mode_for_input(PlannerInfo *root, Path *input)
{
	VecMode		mode = VECMODE_NONE;
	double		rows;

	while (IsA(input, SortPath) || IsA(input, IncrementalSortPath))
		input = ((SortPath *) input)->subpath;
	if (IS_UPPER_REL(input->parent))
		return VECMODE_NONE;
	for (int relid = -1; mode == VECMODE_NONE && (relid = bms_next_member(input->parent->relids, relid)) >= 0;)
	{
		if (root->simple_rel_array[relid] != NULL)
			mode = mode_for_relation(root->simple_rel_array[relid]);
	}
	if (mode == VECMODE_ON && input->rows < MIN_COLLECTED_ROWS && cost_of_returning(input, &rows) == 0)
		return VECMODE_NONE;
	return mode;
}

/* An aggregate evaluates each of these expressions for many rows in turn.  Could a volatile function tell, or make another tell? */
static bool
must_take_turns(PlannerInfo *root, const RelOptInfo *input, List *exprs)
{
	Node	   *quals = (Node *) extract_actual_clauses(input->baserestrictinfo, false);
	int			nmutable = 0;

	foreach_ptr(Node, expr, exprs)
		nmutable += contain_mutable_functions(expr) || contain_subplans(expr);
	if (nmutable == 0)
		return false;
	if (has_volatile_subquery(root))
		return true;
	if (!contain_volatile_functions((Node *) exprs))
		return contain_volatile_functions((Node *) root->parse);
	return nmutable > 1 || !IS_SIMPLE_REL(input) || input->rtekind != RTE_RELATION ||
		contain_mutable_functions(quals) || contain_subplans(quals);
}

/* Why the query's aggregates cannot be evaluated on vectors, or VECMODE_NONE. */
static VecMode
check_aggregates(PlannerInfo *root, const AggPath *path, bool has_aggregates)
{
	List	   *exprs = list_copy(path->subpath->pathtarget->exprs);

	foreach_node(AggInfo, info, has_aggregates ? root->agginfos : NIL)
	{
		Aggref	   *aggref = linitial(info->aggrefs);

		if (aggref->aggorder != NIL)
			return VECMODE_ORDERED;
		if (aggref->aggdistinct != NIL && !VecCanTakeDistinct(aggref, list_nth_node(AggTransInfo, root->aggtransinfos, aggref->aggtransno)->transfn_oid))
			return VECMODE_DISTINCT;
		exprs = lappend(list_concat(exprs, aggref->args), aggref->aggfilter);
	}
	if (must_take_turns(root, path->subpath->parent, exprs))
		return VECMODE_VOLATILE;
	return list_length(path->groupClause) > VEC_MAX_KEYS ? VECMODE_MANY_KEYS : VECMODE_NONE;
}

static void
cost_vector_agg(PlannerInfo *root, AggPath *path, const AggClauseCosts *costs)
{
	Path	   *input = path->subpath;
	int			nkeys = list_length(path->groupClause);
	int			width = input->pathtarget->width;
	double		batched;
	Cost		cost = input->total_cost - cost_of_returning(input, &batched);
	Cost		per_row = on_vectors(costs != NULL ? costs->transCost.per_tuple : 0) + nkeys * cpu_operator_cost * 3 * VECTOR_FACTOR;
	double		size = path->numGroups * (width + 16 * (1 + (costs != NULL ? list_length(root->aggtransinfos) : 0)));
	double		spilled = input->rows * Max(1 - get_hash_memory_limit() / size, 0);

	cost -= (input->pathtarget->cost.per_tuple - on_vectors(input->pathtarget->cost.per_tuple)) * batched;
	cost += (input->rows - batched) * cpu_operator_cost + input->rows * per_row;
	cost += spilled * (cpu_operator_cost + 2 * seq_page_cost * width / BLCKSZ);
	cost_agg(&path->path, root, path->aggstrategy, costs, nkeys, path->numGroups, path->qual, input->disabled_nodes, cost, cost, 0, width);
}

/* Call this for an aggregate that has cost_agg()'s costs.  "costs" is NULL if it only finds groups. */
void
vectorize_agg(PlannerInfo *root, AggPath *path, const AggClauseCosts *costs)
{
	VecMode		mode = DO_AGGSPLIT_COMBINE(path->aggsplit) ? VECMODE_NONE : mode_for_input(root, path->subpath);
	VecMode		reason = mode != VECMODE_NONE ? check_aggregates(root, path, costs != NULL) : VECMODE_NONE;

	if (reason == VECMODE_NONE && path->aggstrategy == AGG_SORTED)
		reason = VECMODE_SORTED;
	if (set_mode(&path->path, mode, reason))
		cost_vector_agg(root, path, costs);
}

/* These never use vectors, but EXPLAIN should say so. */
void
vectorize_grouping_sets(PlannerInfo *root, GroupingSetsPath *path)
{
	(void) set_mode(&path->path, mode_for_input(root, path->subpath), VECMODE_GROUPING_SETS);
}

/* The row executor needs sorted input for aggregates with DISTINCT.  Add the path that only vectors allow. */
void
add_vector_distinct_path(PlannerInfo *root, RelOptInfo *grouped_rel, Path *input, List *having, const AggClauseCosts *costs, double ngroups)
{
	AggPath    *path;

	if (root->numOrderedAggs == 0 || root->parse->groupingSets != NIL || mode_for_input(root, input) != VECMODE_ON || !grouping_is_hashable(root->processed_groupClause))
		return;
	path = create_agg_path(root, grouped_rel, input, grouped_rel->reltarget, root->parse->groupClause != NIL ? AGG_HASHED : AGG_PLAIN,
						   AGGSPLIT_SIMPLE, root->processed_groupClause, having, costs, ngroups);
	if (path->path.vectorized == VECMODE_ON)
		add_path(grouped_rel, &path->path);
}
