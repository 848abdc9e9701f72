/*-------------------------------------------------------------------------
 *
 * execBitmapHint.c
 *	  Rechecking the rows of a bitmap that was made from hints.
 *
 * Other indexes are right for every version of a row.  Their conditions can be
 * costly, as in a text search, and so are left out, unless they are part of an OR.
 *
 * IDENTIFICATION
 *	  src/backend/executor/execBitmapHint.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/indexhint.h"
#include "executor/executor.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"

static bool
collect_columns(PlanState *state, BitmapHeapScanState *node)
{
	Relation	table = node->ss.ss_currentRelation;

	/* The walker would also enter subplans, which scan other tables. */
	if (IsA(state, BitmapAndState) || IsA(state, BitmapOrState))
		return planstate_tree_walker(state, collect_columns, node);

	if (IsA(state, BitmapIndexScanState))
	{
		Relation	index = ((BitmapIndexScanState *) state)->biss_RelationDesc;

		/* Plain EXPLAIN opens no index. */
		if (index != NULL)
			node->hint_columns = bms_join(node->hint_columns, index_hint_routine(table)->columns(table, index));
	}
	return false;
}

/* Set hint_clock, hint_columns and hint_qual, if any of the indexes has hints. */
void
ExecInitBitmapHints(BitmapHeapScanState *node)
{
	BitmapHeapScan *plan = (BitmapHeapScan *) node->ss.ps.plan;
	List	   *clauses = NIL;

	if (index_hint_routine(node->ss.ss_currentRelation) == NULL)
		return;
	(void) collect_columns(outerPlanState(node), node);
	if (node->hint_columns == NULL)
		return;

	node->hint_clock = index_hint_clock(node->ss.ss_currentRelation);
	node->hint_qual = node->bitmapqualorig;
	if (IsA(outerPlanState(node), BitmapIndexScanState))
		return;

	foreach_ptr(Node, clause, plan->bitmapqualorig)
	{
		Bitmapset  *columns = NULL;

		pull_varattnos(clause, plan->scan.scanrelid, &columns);
		if (bms_overlap(columns, node->hint_columns))
			clauses = lappend(clauses, clause);
	}
	if (list_length(clauses) < list_length(plan->bitmapqualorig))
		node->hint_qual = ExecInitQual(clauses, &node->ss.ps);
}

/* Must the row that the scan has just read be tested with hint_qual? */
bool
ExecBitmapHintIsSuspect(BitmapHeapScanState *node)
{
	const IndexHintRoutine *routine = index_hint_routine(node->ss.ss_currentRelation);

	return routine->bitmap_suspect(node->ss.ss_currentScanDesc, node->hint_columns) ||
		index_hint_clock_moved(node->hint_clock, node->hint_clock_start);
}
