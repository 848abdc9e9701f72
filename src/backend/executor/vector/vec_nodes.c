/*-------------------------------------------------------------------------
 *
 * vec_nodes.c
 *	  Putting vector execution in a plan's nodes, and connecting them.
 *
 * The nodes stay what the planner made them, with all their state, and only get another ExecProcNode.
 *
 * IDENTIFICATION
 *	  src/backend/executor/vector/vec_nodes.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/tableamext.h"
#include "executor/executor.h"
#include "executor/vec_nodes.h"
#include "miscadmin.h"
#include "optimizer/optimizer.h"
#include "utils/lsyscache.h"

/* The node that wants to filter a scan's rows: a join, by one of its hash clauses, or a sort. */
typedef struct VecClient
{
	PlanState  *node;
	int			clause;
} VecClient;

/* The column of a node's outer plan that an expression is, from 0, or else -1. */
static int
outer_column(Expr *expr)
{
	while (IsA(expr, RelabelType) && !get_typbyval(((RelabelType *) expr)->resulttype))
		expr = ((RelabelType *) expr)->arg;
	return IsA(expr, Var) && ((Var *) expr)->varno == OUTER_VAR ? ((Var *) expr)->varattno - 1 : -1;
}

static void
filter_scan(VecScan *scan, Expr *key, const VecClient *client)
{
	VecFilter  *filter;

	if (scan == NULL || scan->nsteady < scan->nquals)
		return;
	filter = IsA(client->node, SortState) ? vec_sort_filter(&scan->scope, key, (SortState *) client->node) :
		vec_join_filter(&scan->scope, key, (HashJoinState *) client->node, client->clause);
	if (filter != NULL)
		vec_add_filter(scan, filter);
}

/* Does each row of a join come from one outer row, which is needed for nothing else? */
static bool
follows_outer(const JoinState *join)
{
	const Join *plan = (const Join *) join->ps.plan;

	return (plan->jointype == JOIN_INNER || plan->jointype == JOIN_LEFT || plan->jointype == JOIN_SEMI || plan->jointype == JOIN_ANTI) &&
		!contain_volatile_functions((Node *) plan->joinqual) && !contain_volatile_functions((Node *) plan->plan.qual);
}

/*
 * Hand a filter on a column of a node's result down to the scans that it comes from.  It passes only
 * nodes that keep no rows, since those could outlast the filter.
 */
static void
push_filter(PlanState *node, int column, const VecClient *client)
{
	List	   *tlist = node->plan->targetlist;

	if (column < 0)
		return;
	check_stack_depth();
	switch (nodeTag(node))
	{
		case T_SeqScanState:
			if (((SeqScanState *) node)->vector != NULL && !contain_volatile_functions((Node *) tlist))
				filter_scan(((SeqScanState *) node)->vector, list_nth_node(TargetEntry, tlist, column)->expr, client);
			break;
		case T_AppendState:
			for (int i = 0; i < ((AppendState *) node)->as_nplans; i++)
				push_filter(((AppendState *) node)->appendplans[i], column, client);
			break;
		case T_HashJoinState:
		case T_NestLoopState:
			if (follows_outer((JoinState *) node) && !contain_volatile_functions((Node *) tlist))
				push_filter(outerPlanState(node), outer_column(list_nth_node(TargetEntry, tlist, column)->expr), client);
			break;
		default:
			break;
	}
}

static void
push_join_filters(HashJoinState *node)
{
	JoinType	type = node->js.jointype;

	if (type == JOIN_LEFT || type == JOIN_FULL || type == JOIN_ANTI)
		return;
	foreach_ptr(Expr, key, ((HashJoin *) node->js.ps.plan)->hashkeys)
	{
		VecClient	client = {&node->js.ps, foreach_current_index(key)};

		push_filter(outerPlanState(node), outer_column(key), &client);
	}
}

/* All of a node's rows will be asked for. */
static void
drain(PlanState *node)
{
	if (IsA(node, SeqScanState) && ((SeqScanState *) node)->vector != NULL)
		((SeqScanState *) node)->vector->drained = true;
	for (int i = 0; IsA(node, AppendState) && i < ((AppendState *) node)->as_nplans; i++)
		drain(((AppendState *) node)->appendplans[i]);
}

static bool
can_scan_batches(const SeqScanState *node, int eflags)
{
	const EState *estate = node->ss.ps.state;

	return !(eflags & EXEC_FLAG_BACKWARD) && estate->es_epq_active == NULL &&
		(estate->es_snapshot == NULL || IsMVCCSnapshot(estate->es_snapshot));
}

/* Call this for a node of any kind that has just been initialized. */
void
ExecPrepareVectors(PlanState *node, int eflags)
{
	if (UsesVectors(node->plan) && IsA(node, SeqScanState) && can_scan_batches((SeqScanState *) node, eflags))
	{
		vec_init_scan((SeqScanState *) node);
		node->state->es_scans_batches = true;
	}
	else if (UsesVectors(node->plan) && IsA(node, AggState))
		vec_init_agg((AggState *) node);

	if (!node->state->es_scans_batches)
		return;
	if (IsA(node, HashJoinState))
		push_join_filters((HashJoinState *) node);
	if (IsA(node, SortState))
	{
		VecClient	client = {node};

		push_filter(outerPlanState(node), ((Sort *) node->plan)->sortColIdx[0] - 1, &client);
	}
	if (IsA(node, SortState) || IsA(node, HashState))
		drain(outerPlanState(node));
}
