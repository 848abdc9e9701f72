/*-------------------------------------------------------------------------
 *
 * vec_explain.c
 *	  What EXPLAIN shows of vector execution.
 *
 * IDENTIFICATION
 *	  src/backend/executor/vector/vec_explain.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "commands/explain_format.h"
#include "commands/explain_state.h"
#include "executor/vec_nodes.h"
#include "utils/ruleutils.h"

static const char *const reasons[] = {
	[VECMODE_ON] = "the scan may run backward, or has a special snapshot",
	[VECMODE_CHANGES_ROWS] = "the statement changes or locks rows",
	[VECMODE_SYSTEM_COLUMN] = "a system column is read",
	[VECMODE_SORTED] = "the groups come from sorted input",
	[VECMODE_GROUPING_SETS] = "there are grouping sets",
	[VECMODE_ORDERED] = "an aggregate needs its input in order",
	[VECMODE_DISTINCT] = "an aggregate with DISTINCT needs its input sorted",
	[VECMODE_VOLATILE] = "volatile functions must be called in turn",
	[VECMODE_MANY_KEYS] = "there are too many group keys",
};

static char *
deparse(const VecExpr *node, List *ancestors, ExplainState *es)
{
	Plan	   *plan = node->scope->parent->plan;

	return deparse_expression((Node *) node->source, set_deparse_context_plan(es->deparse_cxt, plan, ancestors),
							  es->verbose || (!IsA(plan, SeqScan) && es->rtable_size > 1), false);
}

static void
explain_rows(const VecScope *scope, List *ancestors, ExplainState *es)
{
	List	   *parts = NIL;

	foreach_ptr(VecExpr, node, scope->nodes)
	{
		if (node->reason != NULL || node->fell_back)
			parts = lappend(parts, psprintf("%s [%s]", deparse(node, ancestors, es), node->reason != NULL ? node->reason : "for some values"));
	}
	if (parts != NIL)
		ExplainPropertyList("Row by Row", parts, es);
}

static void
explain_filters(const VecScan *scan, List *ancestors, ExplainState *es)
{
	const Instrumentation *counts = scan->node->ss.ps.instrument;
	List	   *of_joins = NIL;
	List	   *of_sorts = NIL;
	bool		limited = false;

	foreach_ptr(Node, ancestor, ancestors)
		limited |= IsA(ancestor, Limit);
	foreach_ptr(VecFilter, filter, scan->filters)
	{
		if (filter->sort == NULL)
			of_joins = lappend(of_joins, deparse(filter->key, ancestors, es));
		else if (limited)
			of_sorts = lappend(of_sorts, deparse(filter->key, ancestors, es));
	}
	if (of_joins != NIL)
		ExplainPropertyList("Filtered by Join on", of_joins, es);
	if (of_sorts != NIL)
		ExplainPropertyList("Filtered by Top-N on", of_sorts, es);
	if (es->analyze && scan->nquals == 0 && counts != NULL && counts->nfiltered1 > 0)
		ExplainPropertyFloat("Rows Removed by Filter", NULL, counts->nfiltered1 / Max(counts->nloops, 1), 0, es);
}

/* Call this for a node of any kind. */
void
ExplainVectors(PlanState *node, List *ancestors, ExplainState *es)
{
	VecMode		mode = (uint8) node->plan->vectorized;
	const VecScan *scan = IsA(node, SeqScanState) ? ((SeqScanState *) node)->vector : NULL;
	struct VecAgg *agg = IsA(node, AggState) ? ((AggState *) node)->vector : NULL;

	if (mode == VECMODE_NONE || mode == VECMODE_HIDDEN || !(IsA(node, SeqScanState) || IsA(node, AggState)))
		return;
	ExplainPropertyBool("Vectorized", scan != NULL || agg != NULL, es);
	if (scan != NULL)
		explain_filters(scan, ancestors, es);
	if (scan != NULL || agg != NULL)
		explain_rows(scan != NULL ? &scan->scope : vec_agg_scope(agg), ancestors, es);
	else
		ExplainPropertyText("Not Vectorized Because", reasons[mode], es);
}
