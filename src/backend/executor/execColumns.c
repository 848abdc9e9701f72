/*-------------------------------------------------------------------------
 *
 * execColumns.c
 *	  Telling a table AM which columns a scan needs.
 *
 * A scan's target list often has all of its table's columns, so that the node need
 * not project.  The planner then marks those that nothing above it reads.
 *
 * IDENTIFICATION
 *	  src/backend/executor/execColumns.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/sysattr.h"
#include "access/tableamext.h"
#include "catalog/pg_am.h"
#include "commands/explain_format.h"
#include "commands/explain_state.h"
#include "executor/execColumns.h"
#include "nodes/pathnodes.h"
#include "optimizer/optimizer.h"
#include "utils/builtins.h"
#include "utils/rel.h"

/* The mark.  resorigcol means nothing in such a list, and a TargetEntry cannot gain a field. */
#define UNUSED_COLUMN		PG_INT16_MIN

/* For the planner: mark the entries of a path's physical target list that it has no use for. */
void
MarkUnusedColumns(List *tlist, Path *path)
{
	Bitmapset  *used = NULL;

	pull_varattnos((Node *) path->pathtarget->exprs, path->parent->relid, &used);

	/*
	 * A node above may take any column that these make equal to the one that
	 * it wants.
	 */
	foreach_node(RestrictInfo, restriction, path->parent->baserestrictinfo)
	{
		if (restriction->mergeopfamilies != NIL)
			pull_varattnos((Node *) restriction->clause, path->parent->relid, &used);
	}

	foreach_node(TargetEntry, entry, tlist)
	{
		if (!bms_is_member(entry->resno - FirstLowInvalidHeapAttributeNumber, used))
			entry->resorigcol = UNUSED_COLUMN;
	}
}

/* The columns that a scan node's result is made of, as from pull_varattnos(). */
Bitmapset *
ExecReturnedColumns(const Scan *scan)
{
	Bitmapset  *columns = NULL;

	foreach_node(TargetEntry, entry, scan->plan.targetlist)
	{
		if (entry->resorigcol != UNUSED_COLUMN)
			pull_varattnos((Node *) entry->expr, scan->scanrelid, &columns);
	}
	return columns;
}

/* Likewise for all that it reads from its slot. */
static Bitmapset *
needed_columns(const PlanState *node)
{
	const Scan *scan = (const Scan *) node->plan;
	Bitmapset  *columns = ExecReturnedColumns(scan);

	pull_varattnos((Node *) scan->plan.qual, scan->scanrelid, &columns);
	/* A B-tree never asks for a recheck, so only EvalPlanQual makes one. */
	if (IsA(scan, IndexScan) && (node->state->es_epq_active != NULL || ((const IndexScanState *) node)->iss_RelationDesc == NULL ||
								 ((const IndexScanState *) node)->iss_RelationDesc->rd_rel->relam != BTREE_AM_OID))
	{
		pull_varattnos((Node *) ((const IndexScan *) scan)->indexqualorig, scan->scanrelid, &columns);
		pull_varattnos((Node *) ((const IndexScan *) scan)->indexorderbyorig, scan->scanrelid, &columns);
	}
	else if (IsA(scan, BitmapHeapScan))
		pull_varattnos((Node *) ((const BitmapHeapScan *) scan)->bitmapqualorig, scan->scanrelid, &columns);
	return columns;
}

/* Is this a scan of a table whose AM has the prepare_slot callback? */
static inline bool
scans_columns(const PlanState *node)
{
	switch (nodeTag(node))
	{
		case T_SeqScanState:
		case T_SampleScanState:
		case T_IndexScanState:
		case T_IndexOnlyScanState:
		case T_BitmapHeapScanState:
		case T_TidScanState:
		case T_TidRangeScanState:
			return table_ext(((const ScanState *) node)->ss_currentRelation)->prepare_slot != NULL;
		default:
			return false;
	}
}

/* Call this for a node of any kind that has just been initialized. */
void
ExecPrepareColumns(PlanState *node)
{
	ScanState  *scan = (ScanState *) node;

	if (likely(!scans_columns(node)))
		return;

	/* That visits the table only to learn whether it sees a row. */
	if (IsA(node, IndexOnlyScanState))
		table_ext(scan->ss_currentRelation)->prepare_slot(scan, ((IndexOnlyScanState *) node)->ioss_TableSlot, NULL);
	else
		table_ext(scan->ss_currentRelation)->prepare_slot(scan, scan->ss_ScanTupleSlot, needed_columns(node));
}

/* For EXPLAIN ANALYZE of any node: if it has met groups of rows, show what it has read of them. */
void
ExplainColumns(PlanState *node, ExplainState *es)
{
	List	   *names = NIL;
	Bitmapset  *columns;
	TupleDesc	desc;

	/*
	 * It is left out of the plainest form, whose output should not depend on
	 * storage.
	 */
	if (!es->analyze || !(es->buffers || es->costs || es->verbose) || node->instrument == NULL ||
		!(IsA(node, SeqScanState) || IsA(node, TidRangeScanState)) ||
		!scans_columns(node) || node->instrument->ntuples2 + node->instrument->nfiltered2 == 0)
		return;

	desc = RelationGetDescr(((ScanState *) node)->ss_currentRelation);
	columns = needed_columns(node);
	for (int i = 0; i < desc->natts; i++)
	{
		if (!TupleDescAttr(desc, i)->attisdropped &&
			(bms_is_member(i + 1 - FirstLowInvalidHeapAttributeNumber, columns) ||
			 bms_is_member(InvalidAttrNumber - FirstLowInvalidHeapAttributeNumber, columns)))
			names = lappend(names, unconstify(char *, quote_identifier(NameStr(TupleDescAttr(desc, i)->attname))));
	}
	if (names != NIL || es->format != EXPLAIN_FORMAT_TEXT)
		ExplainPropertyList("Columns Read", names, es);
	ExplainPropertyFloat("Groups Read", NULL, node->instrument->ntuples2, 0, es);
	ExplainPropertyFloat("Groups Skipped", NULL, node->instrument->nfiltered2, 0, es);
}
