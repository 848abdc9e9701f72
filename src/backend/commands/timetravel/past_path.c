/*-------------------------------------------------------------------------
 *
 * past_path.c
 *	  Planning the scan of a table as of a time.
 *
 * Each usual path for its present rows goes under a custom path, which checks all conditions
 * itself.  The path below only narrows the search, since its rows may not have existed then.
 *
 * IDENTIFICATION
 *	  src/backend/commands/timetravel/past_path.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/stratnum.h"
#include "access/sysattr.h"
#include "access/tablepast.h"
#include "commands/timetravel.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"
#include "optimizer/cost.h"
#include "optimizer/optimizer.h"
#include "optimizer/pathnode.h"
#include "optimizer/paths.h"
#include "optimizer/restrictinfo.h"
#include "parser/parsetree.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

/* The part of a table's rows that is taken to have changed since. */
#define CHANGED_FRACTION	0.01

static Plan *plan_as_of_path(PlannerInfo *root, RelOptInfo *rel, CustomPath *path, List *tlist, List *clauses, List *children);

static const CustomPathMethods path_methods = {"AsOf", plan_as_of_path};

/* Finish get_relation_info().  Today's constraints may not have held then, and old rows come in no index's order. */
void
adjust_as_of_relation(RelOptInfo *rel, Relation relation)
{
	CheckTableHasPast(relation);
	rel->amflags = (rel->amflags & ~AMFLAG_READS_BATCHES) | AMFLAG_AS_OF;
	rel->notnullattnums = NULL;
	rel->partition_qual = NIL;
	rel->allvisfrac = 0;
	if (relation->rd_rel->relkind == RELKIND_PARTITIONED_TABLE)
		rel->tuples = 0;
	foreach_node(IndexOptInfo, index, rel->indexlist)
	{
		index->immediate = index->amcanorderbyop = false;
		index->sortopfamily = NULL;
	}
}

/* If a condition compares one of the table's columns with a value, return that, and set the column and its side. */
static Node *
value_of_clause(PlannerInfo *root, RelOptInfo *rel, OpExpr *clause, AttrNumber *column, int *side)
{
	if (!IsA(clause, OpExpr) || list_length(clause->args) != 2 || !op_strict(clause->opno) ||
		contain_volatile_functions((Node *) clause) || contain_subplans((Node *) clause))
		return NULL;

	for (*side = 0; *side < 2; ++*side)
	{
		Var		   *var = list_nth(clause->args, *side);
		Node	   *value = list_nth(clause->args, 1 - *side);

		while (IsA(var, RelabelType))
			var = (Var *) ((RelabelType *) var)->arg;
		if (!IsA(var, Var) || var->varno != (int) rel->relid || var->varattno <= 0 || bms_is_member((int) rel->relid, pull_varnos(root, value)))
			continue;
		*column = var->varattno;
		return value;
	}
	return NULL;
}

/* Return AS_OF_KEYS for a scan's conditions, and add their values to a list. */
static List *
find_keys(PlannerInfo *root, RelOptInfo *rel, List *clauses, List **values)
{
	List	   *keys = NIL;

	foreach_node(RestrictInfo, restriction, clauses)
	{
		OpExpr	   *clause = (OpExpr *) restriction->clause;
		RegProcedure functions[2];
		AttrNumber	column;
		int			side;
		Node	   *value = value_of_clause(root, rel, clause, &column, &side);

		if (value == NULL || !op_hashjoinable(clause->opno, exprType(linitial(clause->args))) ||
			!get_op_hash_functions(clause->opno, &functions[0], &functions[1]))
			continue;
		keys = lappend(keys, list_make4_oid(column, clause->inputcollid, functions[side], functions[1 - side]));
		*values = lappend(*values, copyObject(value));
	}
	return keys;
}

/* Likewise AS_OF_BOUNDS, for the first column whose bound can change.  Their operators meet rows that row security hides. */
static List *
find_bounds(PlannerInfo *root, RelOptInfo *rel, List *clauses, List **values)
{
	List	   *bounds = NIL;

	foreach_node(RestrictInfo, restriction, clauses)
	{
		OpExpr	   *clause = (OpExpr *) restriction->clause;
		const TypeCacheEntry *type;
		AttrNumber	column;
		int			side;
		Node	   *value = value_of_clause(root, rel, clause, &column, &side);
		Oid			comparison;
		int			strategy;

		if (value == NULL || !restriction_is_securely_promotable(restriction, rel) ||
			(bounds == NIL ? IsA(value, Const) :
			 list_nth_oid(linitial(bounds), AS_OF_BOUND_COLUMN) != (Oid) column || list_nth_oid(linitial(bounds), AS_OF_BOUND_COLLATION) != clause->inputcollid))
			continue;
		type = lookup_type_cache(exprType(list_nth(clause->args, side)), TYPECACHE_BTREE_OPFAMILY | TYPECACHE_LT_OPR);
		comparison = side == 0 ? clause->opno : get_commutator(clause->opno);
		strategy = get_op_opfamily_strategy(comparison, type->btree_opf);
		if (!OidIsValid(type->lt_opr) || strategy == InvalidStrategy || strategy == BTEqualStrategyNumber)
			continue;
		bounds = lappend(bounds, list_make5_oid(column, clause->inputcollid, type->lt_opr, get_opcode(comparison), strategy > BTEqualStrategyNumber));
		*values = lappend(*values, copyObject(value));
	}
	return bounds;
}

/* The columns that a scan of the table needs, as Vars. */
static List *
needed_columns(RelOptInfo *rel, List *clauses)
{
	List	   *expressions = list_concat_copy(rel->reltarget->exprs, extract_actual_clauses(clauses, false));
	List	   *result = NIL;

	foreach_node(Var, var, pull_var_clause((Node *) expressions, PVC_RECURSE_PLACEHOLDERS))
	{
		if (var->varno == (int) rel->relid)
			result = list_append_unique(result, makeVar(var->varno, var->varattno, var->vartype, var->vartypmod, var->varcollid, 0));
	}
	return result;
}

/* "present" is NULL for a partitioned table, whose scan only checks the time. */
static Path *
create_as_of_path(PlannerInfo *root, RelOptInfo *rel, Path *present, Relids required_outer)
{
	CustomPath *result = makeNode(CustomPath);
	Path	   *path = &result->path;
	List	   *clauses = rel->baserestrictinfo;
	double		old_rows = Max(rel->tuples, 0) * CHANGED_FRACTION;
	QualCost	qual_cost;
	List	   *values = NIL;

	path->pathtype = T_CustomScan;
	path->parent = rel;
	path->pathtarget = rel->reltarget;
	path->param_info = get_baserel_parampathinfo(root, rel, required_outer);
	path->rows = 1;
	if (path->param_info != NULL)
		clauses = list_concat_copy(clauses, path->param_info->ppi_clauses);
	result->methods = &path_methods;
	result->custom_private = needed_columns(rel, clauses);
	if (present == NULL)
		return path;

	result->custom_paths = list_make1(present);
	if (find_keys(root, rel, clauses, &values) != NIL || find_bounds(root, rel, clauses, &values) != NIL)
		old_rows = Min(old_rows, present->rows);
	cost_qual_eval(&qual_cost, clauses, root);
	path->rows = present->rows;
	path->disabled_nodes = present->disabled_nodes;
	path->startup_cost = present->startup_cost;
	path->total_cost = present->total_cost + present->rows * cpu_operator_cost + old_rows * (cpu_tuple_cost + qual_cost.per_tuple);
	return path;
}

/* A subplan in an index's condition would run under the snapshot of the present rows. */
static bool
searches_by_subplan(Path *path)
{
	List	   *parts = IsA(path, BitmapHeapPath) ? list_make1(((BitmapHeapPath *) path)->bitmapqual) :
		IsA(path, BitmapAndPath) ? ((BitmapAndPath *) path)->bitmapquals :
		IsA(path, BitmapOrPath) ? ((BitmapOrPath *) path)->bitmapquals : NIL;
	bool		found = false;

	foreach_ptr(Path, part, parts)
		found |= searches_by_subplan(part);
	foreach_node(IndexClause, clause, IsA(path, IndexPath) ? ((IndexPath *) path)->indexclauses : NIL)
		found |= contain_subplans((Node *) clause->rinfo->clause);
	return found;
}

/* Build the paths of a table that is not expanded further.  Its size has been estimated as any other's. */
void
set_as_of_pathlist(PlannerInfo *root, RelOptInfo *rel, RangeTblEntry *rte)
{
	List	   *present;

	if (rte->relkind == RELKIND_PARTITIONED_TABLE)
	{
		add_path(rel, create_as_of_path(root, rel, NULL, rel->lateral_relids));
		return;
	}

	create_index_paths(root, rel);
	present = lappend(rel->pathlist, create_seqscan_path(root, rel, rel->lateral_relids, 0));
	rel->pathlist = NIL;
	foreach_ptr(Path, path, present)
	{
		if (path->pathtype == T_IndexOnlyScan)
			path->pathtype = T_IndexScan;
		if (!searches_by_subplan(path))
			add_path(rel, create_as_of_path(root, rel, path, PATH_REQ_OUTER(path)));
	}
}

/* reparameterize_path() for any custom path. */
Path *
reparameterize_as_of_path(PlannerInfo *root, CustomPath *path, Relids required_outer, double loop_count)
{
	Path	   *present = NULL;

	if (path->methods != &path_methods ||
		(path->custom_paths != NIL && (present = reparameterize_path(root, linitial(path->custom_paths), required_outer, loop_count)) == NULL))
		return NULL;
	return create_as_of_path(root, path->path.parent, present, required_outer);
}

/* Leave the scan of the present only what is safe on any row, and only as much work as tells its AM what to read. */
static Plan *
trim_present_plan(RelOptInfo *rel, Plan *plan, List *columns)
{
	bool		reads_columns = (rel->amflags & AMFLAG_READS_COLUMNS) != 0;

	if (IsA(plan, Result))
		plan = outerPlan(plan);
	foreach_ptr(Node, clause, plan->qual)
	{
		if (!reads_columns || !IsA(plan, SeqScan) || contain_leaked_vars(clause) || contain_subplans(clause) || contain_volatile_functions(clause))
			plan->qual = foreach_delete_current(plan->qual, clause);
	}
	plan->targetlist = NIL;
	foreach_ptr(Expr, column, reads_columns ? columns : NIL)
		plan->targetlist = lappend(plan->targetlist, makeTargetEntry(column, (AttrNumber) (foreach_current_index(column) + 1), NULL, false));
	return plan;
}

static Plan *
plan_as_of_path(PlannerInfo *root, RelOptInfo *rel, CustomPath *path, List *tlist, List *clauses, List *children)
{
	CustomScan *scan = makeNode(CustomScan);
	const RangeTblEntry *rte = planner_rt_fetch(rel->relid, root);
	const Const *asker = (Const *) rte->tablesample->repeatable;
	const RelOptInfo *named = rel;
	List	   *columns = NIL;
	List	   *bounds = NIL;
	List	   *keys;

	scan->methods = GetAsOfScanMethods();
	scan->scan.scanrelid = rel->relid;
	scan->scan.plan.targetlist = tlist;
	scan->scan.plan.qual = extract_actual_clauses(clauses, false);
	scan->custom_exprs = copyObject(rte->tablesample->args);
	if (children != NIL)
		scan->custom_plans = list_make1(trim_present_plan(rel, linitial(children), path->custom_private));

	if ((keys = find_keys(root, rel, clauses, &scan->custom_exprs)) == NIL)
		bounds = find_bounds(root, rel, clauses, &scan->custom_exprs);
	foreach_node(Var, column, path->custom_private)
		columns = lappend_int(columns, column->varattno - FirstLowInvalidHeapAttributeNumber);
	while (named->parent != NULL && named->parent->rtekind == RTE_RELATION)
		named = named->parent;
	scan->custom_private = list_make4(list_make3_oid(rte->relid, planner_rt_fetch(named->relid, root)->relid,
													 asker != NULL ? DatumGetObjectId(asker->constvalue) : rel->userid), columns, keys, bounds);
	return &scan->scan.plan;
}
