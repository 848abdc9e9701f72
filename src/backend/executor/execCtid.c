/*-------------------------------------------------------------------------
 *
 * execCtid.c
 *	  Queries that use ctid, on tables whose rows are updated in place.
 *
 * On heap a ctid stops matching when its row is updated.  Two things keep that
 * true where it decides a result.
 *
 * For a transaction's own updates, we list the tables whose ctids it has read,
 * and the table AM gives their rows a new TID.  Keeping the TID and hiding the
 * row from conditions would not do, since the transaction may read the ctid
 * again, and the two readings would look alike.
 *
 * Another transaction's update has happened by the time that it matters, which
 * is in the READ COMMITTED recheck.  There the new version gets a "stand-in": a
 * TID that no row has.  Plan nodes pass it up unchanged, so that conditions and
 * join keys fail to match.  Every other expression turns it back into the real
 * TID, as does the recheck's result.
 *
 * IDENTIFICATION
 *	  src/backend/executor/execCtid.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/tableam.h"
#include "access/tableamext.h"
#include "catalog/pg_language.h"
#include "catalog/pg_proc.h"
#include "commands/trigger.h"
#include "executor/execCtid.h"
#include "executor/execExpr.h"
#include "executor/executor.h"
#include "nodes/nodeFuncs.h"
#include "nodes/pathnodes.h"
#include "parser/parse_relation.h"
#include "utils/hsearch.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/syscache.h"

/* A table whose rows the current transaction must move when it updates them. */
typedef struct NewTidTable
{
	Oid			relid;			/* hash key */
	CommandId	since;			/* the first command whose updates need one */
} NewTidTable;

/* The current transaction's NewTidTables, or NULL if it has none. */
static HTAB *new_tid_tables;

static void
forget_tables(void *arg)
{
	new_tid_tables = NULL;
}

/*
 * List a table, for the updates of this command and later ones.  The note
 * lasts for the transaction, as a client's ctid outlasts a savepoint.
 */
static void
require_new_tids(Oid relid, CommandId since)
{
	NewTidTable *table;
	bool		found;

	if (new_tid_tables == NULL)
	{
		static MemoryContextCallback callback = {.func = forget_tables};
		HASHCTL		control = {
			.keysize = sizeof(Oid),.entrysize = sizeof(NewTidTable),.hcxt = TopTransactionContext,
		};

		new_tid_tables = hash_create("tables that need new TIDs", 8, &control,
									 HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
		MemoryContextRegisterResetCallback(TopTransactionContext, &callback);
	}

	table = hash_search(new_tid_tables, &relid, HASH_ENTER, &found);
	if (!found || since < table->since)
		table->since = since;
}

static inline NewTidTable *
find_table(Relation rel)
{
	if (likely(new_tid_tables == NULL))
		return NULL;
	return hash_search(new_tid_tables, &RelationGetRelid(rel), HASH_FIND, NULL);
}

/*
 * For table AMs: must an update by this command give the row a new TID?  This
 * looks only at local memory, so a page may be locked.
 */
bool
ExecUpdateNeedsNewTid(Relation rel, CommandId cid)
{
	NewTidTable *table = find_table(rel);

	return table != NULL && cid >= table->since;
}

static inline bool
selects_ctid(const RTEPermissionInfo *info)
{
	return bms_is_member(SelfItemPointerAttributeNumber - FirstLowInvalidHeapAttributeNumber,
						 info->selectedCols);
}

/*
 * Return the range table indexes of the tables whose ctid the query's own text
 * refers to, with their children.  The ctids that the planner adds do not
 * count.
 */
static Bitmapset *
ctid_relations(EState *estate)
{
	Bitmapset  *result = NULL;
	bool		any = false;

	foreach_node(RTEPermissionInfo, info, estate->es_rteperminfos)
		any |= selects_ctid(info);
	if (likely(!any))
		return NULL;

	for (Index rti = 1; rti <= estate->es_range_table_size; rti++)
	{
		RangeTblEntry *rte = exec_rt_fetch(rti, estate);

		if (rte->perminfoindex != 0 && selects_ctid(getRTEPermissionInfo(estate->es_rteperminfos, rte)))
			result = bms_add_member(result, rti);
	}

	/* A parent is listed before its children. */
	foreach_node(AppendRelInfo, child, estate->es_plannedstmt->appendRelations)
	{
		if (bms_is_member(child->parent_relid, result))
			result = bms_add_member(result, child->child_relid);
	}
	return result;
}

/* Has the expression a Var or Param of type tid? */
static bool
has_tid_variable(Node *node, void *context)
{
	if (node == NULL)
		return false;
	if (IsA(node, Var) || IsA(node, Param))
		return exprType(node) == TIDOID;
	return expression_tree_walker(node, has_tid_variable, context);
}

/* Does a condition of this plan node, or of one below it, involve a TID? */
static bool
has_tid_condition(PlanState *state, void *context)
{
	Plan	   *plan = state->plan;
	List	   *keys = NIL;

	if (IsA(plan, TidScan) || IsA(plan, TidRangeScan) || has_tid_variable((Node *) plan->qual, NULL))
		return true;

	if (IsA(plan, NestLoop))
	{
		foreach_node(NestLoopParam, param, ((NestLoop *) plan)->nestParams)
		{
			if (param->paramval->vartype == TIDOID)
				return true;
		}
	}
	else if (IsA(plan, HashJoin))
		keys = ((HashJoin *) plan)->hashclauses;
	else if (IsA(plan, MergeJoin))
		keys = ((MergeJoin *) plan)->mergeclauses;
	else
		return planstate_tree_walker(state, has_tid_condition, context);

	return has_tid_variable((Node *) keys, NULL) ||
		has_tid_variable((Node *) ((Join *) plan)->joinqual, NULL) ||
		planstate_tree_walker(state, has_tid_condition, context);
}

/*
 * List the tables whose ctids a query reads.  Its plan must have been
 * initialized, so that they are open.
 *
 * A statement that only stores or returns ctids names no row by them, so its
 * own updates may stay in place.
 */
void
ExecNoteCtidReads(EState *estate, PlanState *planstate)
{
	Bitmapset  *relations = ctid_relations(estate);
	CommandId	since = InvalidCommandId;
	int			rti = -1;

	while ((rti = bms_next_member(relations, rti)) >= 0)
	{
		Relation	rel = estate->es_relations[rti - 1];

		if (rel == NULL || !(table_has_versions(rel) || rel->rd_rel->relkind == RELKIND_PARTITIONED_TABLE))
			continue;
		if (since == InvalidCommandId)
			since = estate->es_plannedstmt->resultRelations == NIL || has_tid_condition(planstate, NULL) ?
				FirstCommandId : estate->es_output_cid + 1;
		require_new_tids(RelationGetRelid(rel), since);
	}
	bms_free(relations);
}

/*
 * List a partition that has just been opened for routing, if its root is
 * listed.  It may be in no range table, where ExecNoteCtidReads() would find
 * it.
 */
void
ExecNoteRoutedPartition(Relation root, Relation partition)
{
	NewTidTable *table = find_table(root);

	if (table != NULL && table_has_versions(partition))
		require_new_tids(RelationGetRelid(partition), table->since);
}

/* Is a trigger that has transition tables written in C? */
static bool
has_transition_trigger_in_c(const TriggerDesc *triggers)
{
	for (int i = 0; i < triggers->numtriggers; i++)
	{
		const Trigger *trigger = &triggers->triggers[i];
		HeapTuple	tuple;
		Oid			language;

		if ((trigger->tgoldtable == NULL && trigger->tgnewtable == NULL) ||
			trigger->tgenabled == TRIGGER_DISABLED)
			continue;

		tuple = SearchSysCache1(PROCOID, ObjectIdGetDatum(trigger->tgfoid));
		if (!HeapTupleIsValid(tuple))
			elog(ERROR, "cache lookup failed for function %u", trigger->tgfoid);
		language = ((Form_pg_proc) GETSTRUCT(tuple))->prolang;
		ReleaseSysCache(tuple);
		if (language == ClanguageId)
			return true;
	}
	return false;
}

/*
 * List some of a statement's target tables, if a trigger in C may compare their
 * TIDs with its transition tables.  Only the table that the statement names
 * fires such triggers, but they get the rows of its children too.
 */
void
ExecNoteTransitionReaders(ModifyTableState *mtstate, ResultRelInfo *targets, int count)
{
	TransitionCaptureState *capture = mtstate->operation == CMD_INSERT ?
		mtstate->mt_oc_transition_capture : mtstate->mt_transition_capture;
	bool		checked = false;

	if (capture == NULL || !(capture->tcs_update_old_table || capture->tcs_update_new_table))
		return;

	for (int i = 0; i < count; i++)
	{
		if (!table_has_versions(targets[i].ri_RelationDesc))
			continue;
		if (!checked && !has_transition_trigger_in_c(mtstate->rootResultRelInfo->ri_TrigDesc))
			return;
		checked = true;
		require_new_tids(RelationGetRelid(targets[i].ri_RelationDesc), FirstCommandId);
	}
}

static inline bool
is_superseded(const TupleTableSlot *slot)
{
	return slot != NULL && (slot->tts_flags & TTS_FLAG_SUPERSEDED) != 0;
}

/*
 * If a TID is the stand-in of a row that this recheck or an enclosing one is
 * testing, replace it with a palloc'd real one, and return true.
 */
static bool
make_real(EPQState *epqstate, Datum *value)
{
	ItemPointer tid = DatumGetItemPointer(*value);

	if (!(tid->ip_posid & SUPERSEDED_OFFSET_BIT))
		return false;

	for (; epqstate != NULL; epqstate = epqstate->parentestate->es_epq_active)
	{
		for (Index i = 0; i < epqstate->parentestate->es_range_table_size; i++)
		{
			TupleTableSlot *slot = epqstate->relsubs_slot[i];
			ItemPointer real;

			if (!is_superseded(slot) || ItemPointerCompare(&slot->tts_tid, tid) != 0)
				continue;
			real = palloc_object(ItemPointerData);
			*real = *tid;
			real->ip_posid &= ~SUPERSEDED_OFFSET_BIT;
			*value = ItemPointerGetDatum(real);
			return true;
		}
	}
	return false;
}

/* Replace the stand-ins in a recheck's result. */
static void
make_row_real(EPQState *epqstate, TupleTableSlot *slot)
{
	TupleDesc	desc = slot->tts_tupleDescriptor;
	MemoryContext caller_context = MemoryContextSwitchTo(GetPerTupleMemoryContext(epqstate->recheckestate));
	Datum	   *values = palloc_array(Datum, desc->natts);
	bool		changed = false;

	slot_getallattrs(slot);
	for (int i = 0; i < desc->natts; i++)
	{
		values[i] = slot->tts_values[i];
		if (!slot->tts_isnull[i] && TupleDescAttr(desc, i)->atttypid == TIDOID)
			changed |= make_real(epqstate, &values[i]);
	}
	if (changed)
	{
		ExecForceStoreHeapTuple(heap_form_tuple(desc, values, slot->tts_isnull), slot, false);
		ExecMaterializeSlot(slot);
	}

	MemoryContextSwitchTo(caller_context);
	ResetPerTupleExprContext(epqstate->recheckestate);
}

/*
 * Run a recheck's plan once, with stand-ins for the test rows that were
 * updated in place, and return what ExecProcNode() does.  Neither the result
 * nor those rows have one afterwards.
 */
TupleTableSlot *
ExecRecheckWithStandIns(EPQState *epqstate)
{
	EState	   *estate = epqstate->parentestate;
	Bitmapset  *relations = ctid_relations(estate);
	TupleTableSlot *result;
	bool		any = false;
	int			rti = -1;

	while ((rti = bms_next_member(relations, rti)) >= 0)
	{
		if (!is_superseded(epqstate->relsubs_slot[rti - 1]))
			continue;
		epqstate->relsubs_slot[rti - 1]->tts_tid.ip_posid |= SUPERSEDED_OFFSET_BIT;
		any = true;
	}

	result = ExecProcNode(epqstate->recheckplanstate);
	if (any && !TupIsNull(result))
		make_row_real(epqstate, result);

	for (rti = -1; any && (rti = bms_next_member(relations, rti)) >= 0;)
	{
		if (is_superseded(epqstate->relsubs_slot[rti - 1]))
			epqstate->relsubs_slot[rti - 1]->tts_tid.ip_posid &= ~SUPERSEDED_OFFSET_BIT;
	}
	bms_free(relations);
	return result;
}

static bool
contains_node(Node *node, void *sought)
{
	return node != NULL && (node == sought || expression_tree_walker(node, contains_node, sought));
}

/* Only a built-in function that is not volatile is trusted with a stand-in. */
static bool
may_keep_arguments(Oid function, void *context)
{
	return function >= FirstGenbkiObjectId || func_volatile(function) == PROVOLATILE_VOLATILE;
}

/* Does the sought node's value reach a function that might keep or show it? */
static bool
reaches_function(Node *node, void *sought)
{
	if (node == NULL)
		return false;
	if (check_functions_in_node(node, may_keep_arguments, NULL))
		return contains_node(node, sought);
	return expression_tree_walker(node, reaches_function, sought);
}

/* Does the expression only pass this node's value on, or compare it? */
static bool
keeps_stand_in(ExprState *state, Expr *node)
{
	Node	   *root = (Node *) state->expr;

	/*
	 * An aggregate's transition has its plan node here, and may keep
	 * anything.
	 */
	if (root == NULL || root == (Node *) state->parent)
		return false;

	if (state->resultslot != NULL)
	{
		foreach_ptr(TargetEntry, entry, (List *) root)
		{
			if (entry->expr == node)
				return IsA(node, Var);
		}
		return false;
	}

	switch (nodeTag(state->parent))
	{
			/* Outside their projections, these have only conditions and keys. */
		case T_MergeJoinState:
		case T_TidScanState:
		case T_TidRangeScanState:
		case T_IndexScanState:
		case T_IndexOnlyScanState:
		case T_BitmapIndexScanState:
			break;
		default:
			if (IsA(root, List) ? !(state->flags & EEO_FLAG_IS_QUAL) : exprType(root) != BOOLOID)
				return false;
	}
	return !reaches_function(root, node);
}

/*
 * Is this a recheck whose query reads the ctid of a table that is updated in
 * place?
 */
static bool
may_have_stand_ins(EState *estate)
{
	Bitmapset  *relations = estate->es_epq_active == NULL ? NULL : ctid_relations(estate->es_epq_active->parentestate);
	bool		result = false;
	int			rti = -1;

	while (!result && (rti = bms_next_member(relations, rti)) >= 0)
		result = estate->es_relations[rti - 1] != NULL && table_has_versions(estate->es_relations[rti - 1]);
	bms_free(relations);
	return result;
}

/* The function that ExecInitRealTid() adds.  fn_extra is the EPQState. */
static Datum
real_tid(PG_FUNCTION_ARGS)
{
	Datum		value = PG_GETARG_DATUM(0);

	(void) make_real(fcinfo->flinfo->fn_extra, &value);
	return value;
}

/*
 * The last step of an expression fetches a Var or Param of type tid to *resv
 * and *resnull.  If that may be a stand-in, and must not be, make the steps
 * yield the real TID.  A recheck is never JIT-compiled, so the function needs
 * no OID.
 */
void
ExecInitRealTid(Expr *node, ExprState *state, Datum *resv, bool *resnull)
{
	ExprEvalStep call = {.opcode = EEOP_FUNCEXPR_STRICT_1,.resvalue = resv,.resnull = resnull};
	ExprEvalStep *fetch = &state->steps[state->steps_len - 1];
	FunctionCallInfo fcinfo;
	FmgrInfo   *function;

	Assert(state->steps_len > 0 && fetch->resvalue == resv && fetch->resnull == resnull);
	if (state->parent == NULL || state->parent->state == NULL ||
		!may_have_stand_ins(state->parent->state) || keeps_stand_in(state, node))
		return;

	function = palloc0_object(FmgrInfo);
	function->fn_addr = real_tid;
	function->fn_nargs = 1;
	function->fn_strict = true;
	function->fn_extra = state->parent->state->es_epq_active;
	function->fn_mcxt = CurrentMemoryContext;
	fcinfo = palloc0(SizeForFunctionCallInfo(1));
	InitFunctionCallInfoData(*fcinfo, function, 1, InvalidOid, NULL, NULL);

	fetch->resvalue = &fcinfo->args[0].value;
	fetch->resnull = &fcinfo->args[0].isnull;
	call.d.func.finfo = function;
	call.d.func.fcinfo_data = fcinfo;
	call.d.func.fn_addr = real_tid;
	call.d.func.nargs = 1;
	ExprEvalPushStep(state, &call);
}
