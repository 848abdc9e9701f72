/*-------------------------------------------------------------------------
 *
 * execBatch.c
 *	  Storing the rows of a large INSERT, UPDATE or DELETE in batches.
 *
 * This stands between a ModifyTable node and its subplan, for table AMs that have
 * the change_batch callback.  It holds rows back and hands them to the AM together:
 * inserts as COPY does, and the others by block.  A row that is not that simple, or
 * that the AM leaves, goes on to the ModifyTable node.  So waits, rechecks, moves
 * and triggers are all dealt with there.  Rows are stored in the subplan's order.
 *
 * A held row is stored after later ones have been computed.  No snapshot of the
 * statement's could see it anyway, but a function that takes a new one could.
 *
 * IDENTIFICATION
 *	  src/backend/executor/execBatch.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/heaptoast.h"
#include "access/tableamext.h"
#include "catalog/pg_proc_d.h"
#include "catalog/pg_type_d.h"
#include "executor/execBatch.h"
#include "executor/executor.h"
#include "executor/nodeModifyTable.h"
#include "nodes/nodeFuncs.h"
#include "nodes/pathnodes.h"
#include "rewrite/rewriteHandler.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#define BATCH_ROWS		512
#define BATCH_BYTES		(8 * BLCKSZ)

/* A batch that stores fewer rows has cost more than it saved. */
#define USEFUL_ROWS		4
#define LONGEST_PAUSE	4096

struct ModifyBatch
{
	ModifyTableState *mtstate;
	int			passing;		/* so many rows go straight on */
	int			pause;			/* what that was last set to */
	TupleTableSlot *pending;	/* the subplan's last row, if not dealt with */
	bool		ended;			/* has the subplan? */

	ResultRelInfo *target;		/* of the rows; NULL before the first */
	bool		suitable;		/* can that have batches? */

	int			count;			/* rows that are held */
	Size		bytes;
	BlockNumber block;
	int			next;			/* rows from here to "closed" are to be stored */
	int			closed;

	/* The slots are made when first needed. */
	TupleTableSlot *plan_rows[BATCH_ROWS];	/* the subplan's; not for INSERT */
	TupleTableSlot *new_rows[BATCH_ROWS];	/* not for DELETE */
	OffsetNumber offsets[BATCH_ROWS];
};

/* A user's stable function may call a volatile one, which takes a snapshot. */
static bool
function_may_look(Oid function, void *context)
{
	switch (function)
	{
		case F_NEXTVAL:
		case F_RANDOM_:
		case F_CLOCK_TIMESTAMP:
		case F_GEN_RANDOM_UUID:
		case F_UUIDV4:
		case F_UUIDV7_:
			return false;
		default:
			if (function < FirstGenbkiObjectId)
				return func_volatile(function) == PROVOLATILE_VOLATILE;
			return func_volatile(function) != PROVOLATILE_IMMUTABLE;
	}
}

/* A tree walker: might this see the rows that its statement has stored? */
static bool
may_look(Node *node, void *context)
{
	if (node == NULL)
		return false;
	if (IsA(node, Query))
		return ((Query *) node)->rowMarks != NIL || query_tree_walker((Query *) node, may_look, NULL, 0);

	/* An aggregate is called immutable whatever its support functions are. */
	if ((IsA(node, Aggref) && ((Aggref *) node)->aggfnoid >= FirstGenbkiObjectId) ||
		(IsA(node, WindowFunc) && ((WindowFunc *) node)->winfnoid >= FirstGenbkiObjectId))
		return true;

	/* Whatever makes a value of a user's type may check a domain within it. */
	if ((IsA(node, CoerceViaIO) || IsA(node, JsonExpr) || (IsA(node, FuncExpr) && ((FuncExpr *) node)->funcid < FirstGenbkiObjectId)) &&
		(exprType(node) == RECORDOID || exprType(node) >= FirstGenbkiObjectId))
		return true;
	return IsA(node, CoerceToDomain) || IsA(node, TableFunc) || check_functions_in_node(node, function_may_look, NULL) ||
		expression_tree_walker(node, may_look, NULL);
}

static bool
constraints_may_look(Relation rel)
{
	const TupleConstr *constraints = RelationGetDescr(rel)->constr;

	for (int i = 0; constraints != NULL && i < constraints->num_check; i++)
	{
		if (may_look(stringToNode(constraints->check[i].ccbin), NULL))
			return true;
	}
	return false;
}

/*
 * For COPY: might a table's column types, defaults or constraints see the rows that
 * their statement has stored?  Leaks memory.
 */
bool
ColumnsMayLook(Relation rel)
{
	for (int i = 0; i < RelationGetNumberOfAttributes(rel); i++)
	{
		Form_pg_attribute column = TupleDescAttr(RelationGetDescr(rel), i);

		if (column->attisdropped)
			continue;
		if ((column->atttypid >= FirstGenbkiObjectId && !type_is_enum(column->atttypid)) ||
			may_look(build_column_default(rel, i + 1), NULL))
			return true;
	}
	return constraints_may_look(rel);
}

/*
 * For the planner: would nothing in a statement notice if its rows were stored
 * late?  Subplans are not looked into, so they rule that out.
 */
bool
QueryAllowsBatches(PlannerInfo *root)
{
	Query	   *query = root->parse;

	return root->parent_root == NULL && root->glob->subplans == NIL &&
		query->commandType != CMD_MERGE && query->onConflict == NULL &&
		query->returningList == NIL && query->withCheckOptions == NIL &&
		!may_look((Node *) query, NULL) && !may_look((Node *) root->append_rel_list, NULL);
}

/*
 * Set up batches for a node whose plan allows them, and whose result relations
 * are open.  Returns NULL if it would have no use for them.
 */
ModifyBatch *
ExecInitModifyBatch(ModifyTableState *mtstate)
{
	bool		wanted = false;
	ModifyBatch *batch;

	for (int i = 0; i < mtstate->mt_nrels; i++)
		wanted |= table_ext(mtstate->resultRelInfo[i].ri_RelationDesc)->change_batch != NULL;
	if (!wanted || mtstate->mt_transition_capture != NULL || mtstate->ps.state->es_crosscheck_snapshot != InvalidSnapshot)
		return NULL;

	batch = palloc0_object(ModifyBatch);
	batch->mtstate = mtstate;
	batch->passing = MODIFY_BATCH_AFTER;
	return batch;
}

static void
drop_slots(TupleTableSlot **slots)
{
	for (int i = 0; i < BATCH_ROWS && slots[i] != NULL; i++)
	{
		ExecDropSingleTupleTableSlot(slots[i]);
		slots[i] = NULL;
	}
}

/* Copy a row to a slot that may not have been made yet. */
static inline void
keep_row(EState *estate, TupleTableSlot **kept, TupleTableSlot *row)
{
	if (unlikely(*kept == NULL))
	{
		MemoryContext caller_context = MemoryContextSwitchTo(estate->es_query_cxt);

		*kept = MakeSingleTupleTableSlot(row->tts_tupleDescriptor, row->tts_ops);
		MemoryContextSwitchTo(caller_context);
	}
	ExecCopySlot(*kept, row);
}

static bool
updates_indexed_column(ResultRelInfo *target, EState *estate)
{
	Relation	rel = target->ri_RelationDesc;
	Bitmapset  *indexed = bms_join(RelationGetIndexAttrBitmap(rel, INDEX_ATTR_BITMAP_HOT_BLOCKING),
								   RelationGetIndexAttrBitmap(rel, INDEX_ATTR_BITMAP_SUMMARIZED));

	return bms_is_member(InvalidAttrNumber - FirstLowInvalidHeapAttributeNumber, indexed) ||
		bms_overlap(indexed, ExecGetAllUpdatedCols(target, estate));
}

/*
 * Might a result relation's constraints, generated columns or indexes see the rows that
 * their statement has stored?  Its indexes are open.  Leaks memory.
 */
bool
ExecChecksMayLook(const ResultRelInfo *target)
{
	Relation	rel = target->ri_RelationDesc;

	if (constraints_may_look(rel))
		return true;
	for (int i = 0; i < RelationGetNumberOfAttributes(rel); i++)
	{
		if (TupleDescAttr(RelationGetDescr(rel), i)->attgenerated && may_look(build_column_default(rel, i + 1), NULL))
			return true;
	}
	for (int i = 0; i < target->ri_NumIndices; i++)
	{
		const IndexInfo *index = target->ri_IndexRelationInfo[i];

		if (may_look((Node *) index->ii_Expressions, NULL) || may_look((Node *) index->ii_Predicate, NULL))
			return true;
	}
	return false;
}

/* Can this result relation's rows be held back here?  Leaks memory. */
static bool
is_suitable(ModifyTableState *mtstate, ResultRelInfo *target)
{
	Relation	rel = target->ri_RelationDesc;

	if (rel->rd_rel->relkind != RELKIND_RELATION || table_ext(rel)->change_batch == NULL || target->ri_TrigDesc != NULL)
		return false;
	if (mtstate->operation == CMD_DELETE)
		return true;
	if (ExecChecksMayLook(target))
		return false;
	if (mtstate->operation == CMD_INSERT)
		return table_ext(rel)->load_begin == NULL;
	return !updates_indexed_column(target, mtstate->ps.state);
}

/*
 * Make the row's result relation the batch's.  Returns false if that cannot have
 * batches, or if rows of another are held.
 */
static inline bool
choose_target(ModifyBatch *batch, TupleTableSlot *plan_row)
{
	ModifyTableState *mtstate = batch->mtstate;
	ResultRelInfo *target = mtstate->resultRelInfo;
	MemoryContext caller_context;
	bool		isnull;

	if (AttributeNumberIsValid(mtstate->mt_resultOidAttno))
	{
		Oid			relid = DatumGetObjectId(ExecGetJunkAttribute(plan_row, mtstate->mt_resultOidAttno, &isnull));

		if (isnull)
			return false;
		target = batch->target != NULL && RelationGetRelid(batch->target->ri_RelationDesc) == relid ?
			batch->target : ExecLookupResultRelByOid(mtstate, relid, false, false);
	}
	if (likely(target == batch->target))
		return batch->suitable;

	/* The node sets a result relation up when it stores the first row there. */
	if (batch->count > 0 || (mtstate->operation != CMD_DELETE && !target->ri_projectNewInfoValid))
		return false;

	drop_slots(batch->new_rows);
	batch->target = target;
	caller_context = MemoryContextSwitchTo(GetPerTupleMemoryContext(mtstate->ps.state));
	batch->suitable = is_suitable(mtstate, target);
	MemoryContextSwitchTo(caller_context);
	return batch->suitable;
}

/* The row that an update replaces.  A plain scan still has it, if that reads all columns. */
static TupleTableSlot *
get_old_row(ModifyBatch *batch, ItemPointer tid)
{
	PlanState  *subplan = outerPlanState(batch->mtstate);
	Relation	rel = batch->target->ri_RelationDesc;

	if ((IsA(subplan, SeqScanState) || IsA(subplan, IndexScanState) || IsA(subplan, BitmapHeapScanState)) &&
		((ScanState *) subplan)->ss_currentRelation == rel && table_ext(rel)->prepare_slot == NULL &&
		ItemPointerEquals(&((ScanState *) subplan)->ss_ScanTupleSlot->tts_tid, tid))
		return ((ScanState *) subplan)->ss_ScanTupleSlot;

	if (!table_version_fetch(rel, tid, ROW_VERSION_SCANNED, batch->mtstate->ps.state->es_snapshot,
							 batch->target->ri_oldTupleSlot))
		elog(ERROR, "failed to fetch tuple being updated");
	return batch->target->ri_oldTupleSlot;
}

/*
 * Count a row's bytes for the batch.  Returns false if it is too large to gain by
 * that.
 */
static inline bool
count_bytes(ModifyBatch *batch, TupleTableSlot *row)
{
	Size		size;

	slot_getallattrs(row);
	size = heap_compute_data_size(row->tts_tupleDescriptor, row->tts_values, row->tts_isnull);
	if (size > TOAST_TUPLE_THRESHOLD)
		return false;
	batch->bytes += size;
	return true;
}

/*
 * Complete and check a new row, which is in the result relation's ri_newTupleSlot.
 * Returns false if it has become too large, or belongs in another partition.
 */
static bool
prepare_new_row(ModifyBatch *batch)
{
	EState	   *estate = batch->mtstate->ps.state;
	ResultRelInfo *target = batch->target;
	Relation	rel = target->ri_RelationDesc;
	TupleTableSlot *row = target->ri_newTupleSlot;
	const TupleConstr *constraints = RelationGetDescr(rel)->constr;

	row->tts_tableOid = RelationGetRelid(rel);
	if (constraints != NULL && constraints->has_generated_stored)
	{
		ExecComputeStoredGenerated(target, estate, row, batch->mtstate->operation);
		if (!count_bytes(batch, row))
			return false;
	}
	if (rel->rd_rel->relispartition && !ExecPartitionCheck(target, row, estate, false))
		return false;
	if (constraints != NULL)
		ExecConstraints(target, row, estate);
	return true;
}

/* Add a row of the subplan's to the batch, if it belongs there. */
static bool
hold_row(ModifyBatch *batch, TupleTableSlot *plan_row)
{
	EState	   *estate = batch->mtstate->ps.state;
	CmdType		operation = batch->mtstate->operation;
	int			n = batch->count;
	ItemPointer tid = NULL;
	bool		isnull;

	if (n == 0)
		batch->bytes = 0;
	if (n == BATCH_ROWS || batch->bytes >= BATCH_BYTES || !choose_target(batch, plan_row) || !count_bytes(batch, plan_row))
		return false;

	if (operation != CMD_INSERT)
	{
		/* The node's expressions may count on the type of the subplan's slot. */
		tid = DatumGetItemPointer(ExecGetJunkAttribute(plan_row, batch->target->ri_RowIdAttNo, &isnull));
		if (isnull || !TTS_IS_VIRTUAL(plan_row) ||
			(n > 0 && (ItemPointerGetBlockNumber(tid) != batch->block ||
					   ItemPointerGetOffsetNumber(tid) <= batch->offsets[n - 1])))
			return false;
		batch->block = ItemPointerGetBlockNumber(tid);
		batch->offsets[n] = ItemPointerGetOffsetNumber(tid);
		keep_row(estate, &batch->plan_rows[n], plan_row);
	}

	if (operation != CMD_DELETE)
	{
		if (operation == CMD_UPDATE)
			(void) ExecGetUpdateNewTuple(batch->target, plan_row, get_old_row(batch, tid));
		else if (batch->target->ri_projectNew == NULL)
			ExecCopySlot(batch->target->ri_newTupleSlot, plan_row);
		else
			return false;
		if (!prepare_new_row(batch))
			return false;
		keep_row(estate, &batch->new_rows[n], batch->target->ri_newTupleSlot);
	}

	batch->count++;
	return true;
}

/* Batches are not paying off, so try again after twice as many rows as last time. */
static void
pause_batches(ModifyBatch *batch)
{
	batch->passing = batch->pause = Min(batch->pause * 2 + 1, LONGEST_PAUSE);
}

static void
insert_rows(ModifyBatch *batch)
{
	EState	   *estate = batch->mtstate->ps.state;

	table_multi_insert(batch->target->ri_RelationDesc, batch->new_rows, batch->closed, estate->es_output_cid, 0, NULL);
	for (int i = 0; i < batch->closed; i++)
	{
		/*
		 * Only a deferrable index, which has a trigger, can ask for a
		 * recheck.
		 */
		ResetPerTupleExprContext(estate);
		if (batch->target->ri_NumIndices > 0)
			(void) ExecInsertIndexTuples(batch->target, batch->new_rows[i], estate, false, false, NULL, NIL, false);
	}
}

/* Offer the table AM the rows that are to be stored, and advance past those that it takes. */
static void
store_rows(ModifyBatch *batch)
{
	ModifyTableState *mtstate = batch->mtstate;
	EState	   *estate = mtstate->ps.state;
	Relation	rel = batch->target->ri_RelationDesc;
	int			done = batch->closed - batch->next;

	if (mtstate->operation == CMD_INSERT)
		insert_rows(batch);
	else
		done = table_ext(rel)->change_batch(rel, batch->block, batch->offsets + batch->next,
											mtstate->operation == CMD_UPDATE ? batch->new_rows + batch->next : NULL,
											done, estate->es_output_cid, estate->es_snapshot);

	batch->next += done;
	if (mtstate->canSetTag)
		estate->es_processed += done;
	if (done < USEFUL_ROWS)
		pause_batches(batch);
	else
		batch->pause = 0;
}

/*
 * ExecProcNode() for the subplan, but for the rows that this stores.  The others
 * come in their order, and each is good until the next call.  The caller goes on
 * until the end, when all are stored, and keeps nothing in per-tuple memory.
 */
TupleTableSlot *
ExecNextUnbatchedRow(ModifyBatch *batch)
{
	PlanState  *node = &batch->mtstate->ps;

	for (;;)
	{
		TupleTableSlot *row = batch->pending;

		if (batch->next < batch->closed && batch->passing > 0)
			batch->passing--;
		else if (batch->next < batch->closed)
			store_rows(batch);
		if (batch->next < batch->closed)
			return batch->plan_rows[batch->next++];

		batch->pending = NULL;
		if (row == NULL && !batch->ended)
			row = ExecProcNode(outerPlanState(node));
		batch->ended = TupIsNull(row);
		if (batch->ended && batch->count == 0)
			break;
		if (!batch->ended && batch->passing > 0)
		{
			Assert(batch->count == 0);
			batch->passing--;
			return row;
		}

		ResetPerTupleExprContext(node->state);
		if (node->ps_ExprContext != NULL)
			ResetExprContext(node->ps_ExprContext);
		if (!batch->ended && hold_row(batch, row))
			continue;
		if (batch->count == 0)
		{
			pause_batches(batch);
			return row;
		}
		batch->pending = batch->ended ? NULL : row;
		batch->closed = batch->count;
		batch->next = batch->count = 0;
	}

	drop_slots(batch->plan_rows);
	drop_slots(batch->new_rows);
	return NULL;
}
