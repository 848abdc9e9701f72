/*-------------------------------------------------------------------------
 *
 * plain_executor.c
 *	  An extension's own UPDATE, DELETE and upsert, as TimescaleDB has them.
 *
 * Once the module is loaded, it runs those statements for each table whose name
 * begins with "plain".  It uses only what unpatched PostgreSQL declares, and
 * reports what the table access method answers.
 *
 * IDENTIFICATION
 *	  src/test/zheap/plain_am/plain_executor.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/tableam.h"
#include "access/xact.h"
#include "commands/trigger.h"
#include "executor/executor.h"
#include "storage/lmgr.h"
#include "utils/rel.h"

/* A loop that would never end is cut short. */
#define MAX_ATTEMPTS	10

static ExecutorStart_hook_type next_start_hook;

/* The state of one statement. */
typedef struct Writer
{
	ModifyTableState *node;
	EState	   *estate;
	ResultRelInfo *target;
	Relation	rel;
	StringInfoData trace;
} Writer;

static TM_Result
trace(Writer *writer, const char *call, TM_Result result)
{
	static const char *const names[] = {
		[TM_Ok] = "ok",[TM_Invisible] = "invisible",[TM_SelfModified] = "self-modified",
		[TM_Updated] = "updated",[TM_Deleted] = "deleted",[TM_BeingModified] = "being modified",
		[TM_WouldBlock] = "would block",
	};

	appendStringInfo(&writer->trace, ", %s %s", call, names[result]);
	if (result == TM_Updated && IsolationUsesXactSnapshot())
		elog(ERROR, "cannot serialize");
	return result;
}

static void
count_attempt(int attempt)
{
	if (attempt > MAX_ATTEMPTS)
		elog(ERROR, "no end of attempts");
}

/* Compute the new row from the plan's, and from the one at the TID. */
static TupleTableSlot *
new_row(Writer *writer, ItemPointer tid, TupleTableSlot *planned)
{
	TupleTableSlot *old = writer->target->ri_oldTupleSlot;

	if (!table_tuple_fetch_row_version(writer->rel, tid, SnapshotAny, old))
		elog(ERROR, "no row to update");
	return ExecGetUpdateNewTuple(writer->target, planned, old);
}

/* Lock the row's last version.  Returns the plan's row for it, or NULL. */
static TupleTableSlot *
recheck(Writer *writer, ItemPointer tid, LockTupleMode mode)
{
	Index		rti = writer->target->ri_RangeTableIndex;
	TupleTableSlot *slot = EvalPlanQualSlot(&writer->node->mt_epqstate, writer->rel, rti);
	TM_FailureData failure;

	if (trace(writer, "lock",
			  table_tuple_lock(writer->rel, tid, writer->estate->es_snapshot, slot, writer->estate->es_output_cid,
							   mode, LockWaitBlock, TUPLE_LOCK_FLAG_FIND_LAST_VERSION, &failure)) != TM_Ok)
		return NULL;
	if (!failure.traversed)
		elog(ERROR, "the lock found no later version");
	slot = EvalPlanQual(&writer->node->mt_epqstate, writer->rel, rti, slot);
	return TupIsNull(slot) ? NULL : slot;
}

static void
update_row(Writer *writer, ItemPointer tid, TupleTableSlot *row)
{
	EState	   *estate = writer->estate;
	ResultRelInfo *target = writer->target;
	TU_UpdateIndexes indexes;
	TM_FailureData failure;
	LockTupleMode mode;
	List	   *deferred = NIL;

	ExecMaterializeSlot(row);
	if (target->ri_TrigDesc != NULL && target->ri_TrigDesc->trig_update_before_row &&
		!ExecBRUpdateTriggers(estate, &writer->node->mt_epqstate, target, tid, NULL, row, NULL, &failure, false))
		return;

	for (int attempt = 1;; attempt++)
	{
		TM_Result	result;

		count_attempt(attempt);
		ExecMaterializeSlot(row);
		if (writer->rel->rd_att->constr != NULL)
			ExecConstraints(target, row, estate);
		result = trace(writer, "update",
					   table_tuple_update(writer->rel, tid, row, estate->es_output_cid, estate->es_snapshot,
										  InvalidSnapshot, true, &failure, &mode, &indexes));
		if (result == TM_Ok)
			break;
		if (result != TM_Updated || (row = recheck(writer, tid, mode)) == NULL)
			return;
		row = new_row(writer, tid, row);
	}

	if (indexes != TU_None && indexes != TU_All && indexes != TU_Summarizing)
		elog(ERROR, "unknown TU_UpdateIndexes %d", (int) indexes);
	if (indexes != TU_None && target->ri_NumIndices > 0)
		deferred = ExecInsertIndexTuples(target, row, estate, true, false, NULL, NIL, indexes == TU_Summarizing);
	ExecARUpdateTriggers(estate, target, NULL, NULL, tid, NULL, row, deferred, NULL, false);
	estate->es_processed++;
}

static void
delete_row(Writer *writer, ItemPointer tid)
{
	EState	   *estate = writer->estate;
	ResultRelInfo *target = writer->target;
	TM_FailureData failure;

	if (target->ri_TrigDesc != NULL && target->ri_TrigDesc->trig_delete_before_row &&
		!ExecBRDeleteTriggers(estate, &writer->node->mt_epqstate, target, tid, NULL, NULL, NULL, &failure, false))
		return;

	for (int attempt = 1;; attempt++)
	{
		TM_Result	result;

		count_attempt(attempt);
		result = trace(writer, "delete",
					   table_tuple_delete(writer->rel, tid, estate->es_output_cid, estate->es_snapshot,
										  InvalidSnapshot, true, &failure, false));
		if (result == TM_Ok)
			break;
		if (result != TM_Updated || recheck(writer, tid, LockTupleExclusive) == NULL)
			return;
	}
	ExecARDeleteTriggers(estate, target, tid, NULL, NULL, false);
	estate->es_processed++;
}

/* Above READ COMMITTED, a conflicting row must be visible or our own. */
static void
check_visible(Writer *writer, TupleTableSlot *row)
{
	if (IsolationUsesXactSnapshot() &&
		!table_tuple_satisfies_snapshot(writer->rel, row, writer->estate->es_snapshot) &&
		!slot_is_current_xact_tuple(row))
		elog(ERROR, "cannot serialize");
}

/* Returns false if the upsert must start over. */
static bool
resolve_conflict(Writer *writer, ItemPointer tid, TupleTableSlot *proposed)
{
	EState	   *estate = writer->estate;
	OnConflictSetState *set = writer->target->ri_onConflict;
	ExprContext *context = writer->node->ps.ps_ExprContext;
	TM_FailureData failure;
	TM_Result	result;

	if (set == NULL)
	{
		TupleTableSlot *existing = ExecGetReturningSlot(estate, writer->target);

		if (!table_tuple_fetch_row_version(writer->rel, tid, SnapshotAny, existing))
			elog(ERROR, "no conflicting row");
		check_visible(writer, existing);
		return true;
	}

	result = trace(writer, "lock",
				   table_tuple_lock(writer->rel, tid, estate->es_snapshot, set->oc_Existing, estate->es_output_cid,
									ExecUpdateLockMode(estate, writer->target), LockWaitBlock, 0, &failure));
	if (result == TM_Invisible && slot_is_current_xact_tuple(set->oc_Existing))
		elog(ERROR, "the same row twice");
	if (result == TM_Updated || result == TM_Deleted)
		return false;
	if (result != TM_Ok)
		elog(ERROR, "cannot lock the conflicting row%s", writer->trace.data);
	check_visible(writer, set->oc_Existing);

	context->ecxt_scantuple = set->oc_Existing;
	context->ecxt_innertuple = proposed;
	if (ExecQual(set->oc_WhereClause, context))
		update_row(writer, tid, ExecProject(set->oc_ProjInfo));
	return true;
}

static void
upsert_row(Writer *writer, TupleTableSlot *row)
{
	EState	   *estate = writer->estate;
	ResultRelInfo *target = writer->target;
	List	   *arbiters = target->ri_onConflictArbiterIndexes;

	for (int attempt = 1;; attempt++)
	{
		ItemPointerData none;
		ItemPointerData found;
		bool		lost = false;
		List	   *deferred;
		uint32		token;

		count_attempt(attempt);
		ItemPointerSetInvalid(&none);
		if (!ExecCheckIndexConstraints(target, row, estate, &found, &none, arbiters))
		{
			if (resolve_conflict(writer, &found, row))
				return;
			continue;
		}

		token = SpeculativeInsertionLockAcquire(GetCurrentTransactionId());
		table_tuple_insert_speculative(writer->rel, row, estate->es_output_cid, 0, NULL, token);
		deferred = ExecInsertIndexTuples(target, row, estate, false, true, &lost, arbiters, false);
		table_tuple_complete_speculative(writer->rel, row, token, !lost);
		SpeculativeInsertionLockRelease(GetCurrentTransactionId());
		if (lost)
			continue;

		(void) trace(writer, "insert", TM_Ok);
		ExecARInsertTriggers(estate, target, row, deferred, NULL);
		estate->es_processed++;
		return;
	}
}

static TupleTableSlot *
run_statement(PlanState *state)
{
	ModifyTableState *node = castNode(ModifyTableState, state);
	ModifyTable *plan = (ModifyTable *) state->plan;
	ResultRelInfo *target = node->resultRelInfo;
	Writer		writer = {node, state->state, target, target->ri_RelationDesc};

	initStringInfo(&writer.trace);
	ExecOpenIndices(target, node->operation == CMD_INSERT);
	target->ri_oldTupleSlot = table_slot_create(writer.rel, &writer.estate->es_tupleTable);
	target->ri_newTupleSlot = table_slot_create(writer.rel, &writer.estate->es_tupleTable);
	if (node->operation == CMD_UPDATE)
	{
		target->ri_projectNew =
			ExecBuildUpdateProjection(outerPlan(plan)->targetlist, false, linitial(plan->updateColnosLists),
									  RelationGetDescr(writer.rel), CreateExprContext(writer.estate),
									  target->ri_newTupleSlot, state);
		target->ri_projectNewInfoValid = true;
	}

	for (;;)
	{
		TupleTableSlot *planned = ExecProcNode(outerPlanState(node));
		ItemPointerData tid;
		bool		isnull;

		if (TupIsNull(planned))
			break;
		if (node->operation == CMD_INSERT)
		{
			upsert_row(&writer, ExecCopySlot(target->ri_newTupleSlot, planned));
			continue;
		}

		EvalPlanQualSetSlot(&node->mt_epqstate, planned);
		tid = *DatumGetItemPointer(ExecGetJunkAttribute(planned, target->ri_RowIdAttNo, &isnull));
		if (node->operation == CMD_UPDATE)
			update_row(&writer, &tid, new_row(&writer, &tid, planned));
		else
			delete_row(&writer, &tid);
	}

	elog(NOTICE, UINT64_FORMAT " written%s", writer.estate->es_processed, writer.trace.data);
	return NULL;
}

static void
start_statement(QueryDesc *query, int flags)
{
	ModifyTableState *node;
	ModifyTable *plan;

	(next_start_hook != NULL ? next_start_hook : standard_ExecutorStart) (query, flags);
	if (!IsA(query->planstate, ModifyTableState))
		return;

	node = (ModifyTableState *) query->planstate;
	plan = (ModifyTable *) node->ps.plan;
	if (node->mt_nrels == 1 && plan->returningLists == NIL && node->operation != CMD_MERGE &&
		(node->operation != CMD_INSERT || plan->onConflictAction != ONCONFLICT_NONE) &&
		strncmp(RelationGetRelationName(node->resultRelInfo->ri_RelationDesc), "plain", 5) == 0)
		ExecSetExecProcNode(&node->ps, run_statement);
}

void
_PG_init(void)
{
	next_start_hook = ExecutorStart_hook;
	ExecutorStart_hook = start_statement;
}
