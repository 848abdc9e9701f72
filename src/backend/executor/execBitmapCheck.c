/*-------------------------------------------------------------------------
 *
 * execBitmapCheck.c
 *	  Rechecking the rows of a bitmap that was made from inexact entries.
 *
 * A bitmap has TIDs and no keys, so its entries cannot be checked.  Instead
 * the scan tests the conditions again, on the rows that a stale entry may have
 * led to.  Other indexes are right for every version of a row.  Their
 * conditions can be costly, as in a text search, and so are left out, unless
 * they are part of an OR.
 *
 * IDENTIFICATION
 *	  src/backend/executor/execBitmapCheck.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/entrycheck.h"
#include "executor/executor.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"

/*
 * Add the columns of the inexact indexes in a tree of bitmap nodes to the
 * scan's inexact_columns.  Always false, so that the walker goes on.
 */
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
			node->inexact_columns = bms_join(node->inexact_columns, entry_check_routine(table)->columns(table, index));
	}
	return false;
}

/*
 * Set entry_clock, inexact_columns and inexact_qual, if any of the indexes is
 * inexact.  The node's table, outer plan and bitmapqualorig must be set up.
 */
void
ExecInitBitmapEntryCheck(BitmapHeapScanState *node)
{
	BitmapHeapScan *plan = (BitmapHeapScan *) node->ss.ps.plan;
	List	   *clauses = NIL;

	if (entry_check_routine(node->ss.ss_currentRelation) == NULL)
		return;
	(void) collect_columns(outerPlanState(node), node);
	if (node->inexact_columns == NULL)
		return;

	node->entry_clock = entry_clock_of(node->ss.ss_currentRelation);
	node->inexact_qual = node->bitmapqualorig;
	if (IsA(outerPlanState(node), BitmapIndexScanState))
		return;

	foreach_ptr(Node, clause, plan->bitmapqualorig)
	{
		Bitmapset  *columns = NULL;

		pull_varattnos(clause, plan->scan.scanrelid, &columns);
		if (bms_overlap(columns, node->inexact_columns))
			clauses = lappend(clauses, clause);
	}
	if (list_length(clauses) < list_length(plan->bitmapqualorig))
		node->inexact_qual = ExecInitQual(clauses, &node->ss.ps);
}

/*
 * Must the row that the scan has just read be tested with inexact_qual?  Only
 * for a node that has an entry_clock.
 *
 * Race: since the bitmap was made, a cleanup may have removed a stale entry
 * that is in it, and the page's warning too.  The clock has then moved.
 */
bool
ExecBitmapRowIsSuspect(BitmapHeapScanState *node)
{
	const EntryCheckRoutine *routine = entry_check_routine(node->ss.ss_currentRelation);

	Assert(node->entry_clock != NULL);
	return routine->bitmap_suspect(node->ss.ss_currentScanDesc, node->inexact_columns) ||
		entry_clock_moved(node->entry_clock, node->entry_clock_start);
}
