/*-------------------------------------------------------------------------
 *
 * past_reverse.c
 *	  Reversing a transaction's changes of rows, last first.
 *
 * Each change is reversed by itself, so rows go through the states that they had.  Keys are judged at the
 * end.  Only the triggers that check built-in constraints fire.
 *
 * IDENTIFICATION
 *	  src/backend/commands/timetravel/past_reverse.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/sysattr.h"
#include "access/tablepast.h"
#include "access/xact.h"
#include "catalog/pg_trigger.h"
#include "commands/timetravel.h"
#include "commands/trigger.h"
#include "executor/execTarget.h"
#include "executor/executor.h"
#include "parser/parse_relation.h"
#include "utils/builtins.h"
#include "utils/fmgroids.h"
#include "utils/hsearch.h"
#include "utils/snapmgr.h"
#include "utils/typcache.h"

/* Values in a message are cut to this. */
#define MAX_VALUE_LENGTH	64

typedef struct Target
{
	ResultRelInfo *info;
	TupleTableSlot *old;		/* a row of the past */
	TupleTableSlot *new;		/* that row, ready to be stored */
	void	  **domains;		/* domain_check()'s state, for each column */
	Bitmapset  *domain_columns; /* counted from 0 */
	uint32		allowed;		/* a bit for each CmdType that has been
								 * checked */
	bool		defers_keys;	/* a subscriber would not */
} Target;

typedef struct Place
{
	int32		table;
	ItemPointerData tid;
} Place;

#define PLACE_SIZE	(offsetof(Place, tid) + sizeof(ItemPointerData))

/* A row that has earlier changes yet to be reversed, and is no longer where those name it. */
typedef struct Displaced
{
	Place		place;
	ItemPointerData now;
} Displaced;

typedef struct Reversal
{
	const TableChangeRequest *request;
	ReversalCheck check;
	void	   *arg;
	const TablePastRoutine *routine;
	TableChanges *changes;
	TableChange change;
	EState	   *estate;
	Target	   *targets;
	HTAB	   *displaced;
	StringInfoData suspects;	/* Places of rows that may have a duplicate */
	Snapshot	with_own;		/* the present and our earlier changes, or
								 * NULL if we have none */
} Reversal;

/* A foreign key's actions are among the changes, so it is only to be checked at the end. */
static void
leave_only_checks(TriggerDesc *triggers)
{
	for (int i = 0; triggers != NULL && i < triggers->numtriggers; i++)
	{
		Trigger    *trigger = &triggers->triggers[i];
		int			type = RI_FKey_trigger_type(trigger->tgfoid);

		if (type == RI_TRIGGER_PK)
			trigger->tgfoid = TRIGGER_FOR_DELETE(trigger->tgtype) ? F_RI_FKEY_NOACTION_DEL : F_RI_FKEY_NOACTION_UPD;
		else if (type == RI_TRIGGER_NONE && trigger->tgfoid != F_UNIQUE_KEY_RECHECK)
			trigger->tgenabled = TRIGGER_DISABLED;
	}
}

static void
open_targets(Reversal *reversal)
{
	const TableChangeRequest *request = reversal->request;
	EState	   *estate = reversal->estate;
	ParseState *pstate = make_parsestate(NULL);

	for (int i = 0; i < request->ntables; i++)
	{
		RTEPermissionInfo *columns = addRangeTableEntryForRelation(pstate, request->tables[i], RowExclusiveLock, NULL, false, false)->p_perminfo;

		columns->updatedCols = bms_add_range(NULL, 1 - FirstLowInvalidHeapAttributeNumber,
											 RelationGetNumberOfAttributes(request->tables[i]) - FirstLowInvalidHeapAttributeNumber);
	}
	ExecInitRangeTable(estate, pstate->p_rtable, pstate->p_rteperminfos, bms_add_range(NULL, 1, request->ntables));

	reversal->targets = palloc0_array(Target, request->ntables);
	for (int i = 0; i < request->ntables; i++)
	{
		Target	   *target = &reversal->targets[i];
		TupleDesc	desc = RelationGetDescr(request->tables[i]);

		target->info = makeNode(ResultRelInfo);
		ExecInitResultRelation(estate, target->info, i + 1);
		ExecOpenIndices(target->info, true);
		target->defers_keys = !RelationIsLogicallyLogged(request->tables[i]);
		leave_only_checks(target->info->ri_TrigDesc);
		target->old = table_slot_create(request->tables[i], &estate->es_tupleTable);
		target->new = table_slot_create(request->tables[i], &estate->es_tupleTable);
		target->domains = palloc0_array(void *, desc->natts);
		for (int column = 0; column < desc->natts; column++)
		{
			Form_pg_attribute attribute = TupleDescAttr(desc, column);

			if (!attribute->attisdropped && attribute->attgenerated != ATTRIBUTE_GENERATED_VIRTUAL && DomainHasConstraints(attribute->atttypid))
				target->domain_columns = bms_add_member(target->domain_columns, column);
		}
	}
}

/* Describe the row in target->old, as far as the user may see it. */
static int
errdetail_row(const Target *target)
{
	Relation	rel = target->info->ri_RelationDesc;
	char	   *row = ExecBuildSlotValueDescription(RelationGetRelid(rel), target->old, RelationGetDescr(rel), NULL, MAX_VALUE_LENGTH);

	return row != NULL ? errdetail("The row is %s in table \"%s\".", row, RelationGetRelationName(rel)) :
		errdetail("The row is in table \"%s\".", RelationGetRelationName(rel));
}

/* That row has been changed by a later transaction. */
pg_noreturn static void
report_conflict(const Reversal *reversal, const Target *target, FullTransactionId later)
{
	ereport(ERROR,
			errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("cannot take back transaction %" PRIu64 " because transaction %" PRIu64 " has changed one of its rows",
				   reversal->change.xid.value, later.value),
			errdetail_row(target),
			errhint("Restore the rows that you want with FOR SYSTEM_TIME AS OF."));
}

/* The present has not seen that transaction, which has committed since or is our own. */
pg_noreturn static void
report_failure(const Reversal *reversal, const Target *target, ItemPointer tid, TransactionId later)
{
	if (!table_version_fetch(target->info->ri_RelationDesc, tid, ROW_VERSION_SCANNED, reversal->request->present, target->old))
		elog(ERROR, "could not fetch the row that is to be taken back");
	report_conflict(reversal, target, FullTransactionIdFromAllowableAt(ReadNextFullTransactionId(), later));
}

/* Put the row before the change in target->new.  Constraints may have been added since. */
static void
prepare_row(Reversal *reversal, Target *target)
{
	Relation	rel = target->info->ri_RelationDesc;
	TupleDesc	desc = RelationGetDescr(rel);
	TupleTableSlot *new = ExecClearTuple(target->new);

	reversal->routine->changed_row(reversal->changes, false, target->old);
	slot_getallattrs(target->old);
	for (int i = 0; i < desc->natts; i++)
	{
		new->tts_values[i] = target->old->tts_values[i];
		new->tts_isnull[i] = target->old->tts_isnull[i] || TupleDescCompactAttr(desc, i)->attisdropped;
	}
	ExecStoreVirtualTuple(new);
	new->tts_tableOid = RelationGetRelid(rel);

	for (int i = -1; (i = bms_next_member(target->domain_columns, i)) >= 0;)
		domain_check(new->tts_values[i], new->tts_isnull[i], TupleDescAttr(desc, i)->atttypid, &target->domains[i], reversal->estate->es_query_cxt);
	if (desc->constr != NULL)
		ExecConstraints(target->info, new, reversal->estate);
	if (rel->rd_rel->relispartition)
		(void) ExecPartitionCheck(target->info, new, reversal->estate, true);
}

/* Find the row that the change has made, and name its version for the executor. */
static RowVersion *
locate_row(Reversal *reversal, Target *target, ItemPointer tid)
{
	const TableChange *change = &reversal->change;
	Place		place = {change->table, change->after};
	const Displaced *displaced = change->is_last ? NULL : hash_search(reversal->displaced, &place, HASH_FIND, NULL);
	RowVersion *version = ExecTargetVersion(reversal->estate, target->info);

	*tid = displaced != NULL ? displaced->now : change->after;
	if (displaced != NULL)
		(void) hash_search(reversal->displaced, &place, HASH_REMOVE, NULL);
	if (change->is_last && reversal->with_own != NULL &&
		(!table_tuple_fetch_row_version(target->info->ri_RelationDesc, tid, reversal->with_own, target->old) || slot_is_current_xact_tuple(target->old)))
		report_failure(reversal, target, tid, GetTopTransactionId());
	*version = change->is_last ? ROW_VERSION_SCANNED : ROW_VERSION_NEWEST;
	return version;
}

/* The row before the change is now in target->new.  "suspect" says that an index has found a conflict. */
static void
note_place(Reversal *reversal, const Target *target, bool suspect)
{
	Place		then = {reversal->change.table, reversal->change.before};
	Place		now = {reversal->change.table, target->new->tts_tid};
	bool		displaced = !reversal->change.is_first && !ItemPointerEquals(&then.tid, &now.tid);

	if (suspect)
		appendBinaryStringInfoNT(&reversal->suspects, &now, sizeof(now));
	if (displaced)
		((Displaced *) hash_search(reversal->displaced, &then, HASH_ENTER, NULL))->now = now.tid;
	if ((suspect || displaced) &&
		hash_estimate_size(hash_get_num_entries(reversal->displaced), sizeof(Displaced)) + reversal->suspects.len > (Size) maintenance_work_mem * 1024)
		ereport(ERROR,
				errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("transaction %" PRIu64 " has too many rows that must be remembered to take it back", reversal->change.xid.value),
				errhint("Increase \"%s\".", "maintenance_work_mem"));
}

/* Raise an error if a row that is still there violates a unique or exclusion constraint that is not deferrable. */
static void
check_keys(Reversal *reversal, Place place)
{
	Target	   *target = &reversal->targets[place.table];
	Relation	rel = target->info->ri_RelationDesc;
	ItemPointerData other;

	CHECK_FOR_INTERRUPTS();
	ResetPerTupleExprContext(reversal->estate);
	if (!table_tuple_fetch_row_version(rel, &place.tid, SnapshotSelf, target->old))
		return;
	for (int i = 0; i < target->info->ri_NumIndices; i++)
	{
		Relation	index = target->info->ri_IndexRelationDescs[i];
		bool		exclusion = index->rd_index->indisexclusion;
		List	   *only = list_make1_oid(RelationGetRelid(index));

		if ((index->rd_index->indisunique || exclusion) && index->rd_index->indimmediate && index->rd_index->indisready &&
			!ExecCheckIndexConstraints(target->info, target->old, reversal->estate, &other, &place.tid, only))
			ereport(ERROR,
					errcode(exclusion ? ERRCODE_EXCLUSION_VIOLATION : ERRCODE_UNIQUE_VIOLATION),
					exclusion ? errmsg("restored row violates exclusion constraint \"%s\"", RelationGetRelationName(index)) :
					errmsg("restored row violates unique constraint \"%s\"", RelationGetRelationName(index)),
					errdetail_row(target),
					errtableconstraint(rel, RelationGetRelationName(index)));
		list_free(only);
	}
}

static void
reverse_insert(Reversal *reversal, Target *target)
{
	EState	   *estate = reversal->estate;
	ItemPointerData tid;
	RowVersion *version = locate_row(reversal, target, &tid);
	TM_FailureData failure;

	if (table_version_delete(target->info->ri_RelationDesc, &tid, version, estate->es_output_cid, estate->es_snapshot, InvalidSnapshot,
							 true, &failure, false) != TM_Ok)
		report_failure(reversal, target, &tid, failure.xmax);
	ExecARDeleteTriggers(estate, target->info, &tid, NULL, NULL, false);
}

static void
reverse_update(Reversal *reversal, Target *target)
{
	EState	   *estate = reversal->estate;
	ItemPointerData tid;
	RowVersion *version = locate_row(reversal, target, &tid);
	TM_FailureData failure;
	LockTupleMode mode;
	TU_UpdateIndexes indexes;
	List	   *rechecks = NIL;
	bool		suspect = false;

	prepare_row(reversal, target);
	if (table_version_update(target->info->ri_RelationDesc, &tid, version, target->new, estate->es_output_cid, estate->es_snapshot,
							 InvalidSnapshot, true, &failure, &mode, &indexes) != TM_Ok)
		report_failure(reversal, target, &tid, failure.xmax);
	if (target->info->ri_NumIndices > 0 && indexes != TU_None)
		rechecks = ExecUpdateIndexTuples(target->info, target->new, estate, indexes, target->defers_keys, &suspect, NIL);
	ExecARUpdateTriggers(estate, target->info, NULL, NULL, &tid, NULL, target->new, rechecks, NULL, false);
	list_free(rechecks);
	note_place(reversal, target, suspect);
}

static void
reverse_delete(Reversal *reversal, Target *target)
{
	EState	   *estate = reversal->estate;
	List	   *rechecks = NIL;
	bool		suspect = false;

	prepare_row(reversal, target);
	table_tuple_insert(target->info->ri_RelationDesc, target->new, estate->es_output_cid, 0, NULL);
	if (target->info->ri_NumIndices > 0)
		rechecks = ExecInsertIndexTuples(target->info, target->new, estate, false, target->defers_keys, &suspect, NIL, false);
	ExecARInsertTriggers(estate, target->info, target->new, rechecks, NULL);
	list_free(rechecks);
	note_place(reversal, target, suspect);
}

static void
reverse_change(Reversal *reversal)
{
	const TableChange *change = &reversal->change;
	Target	   *target = &reversal->targets[change->table];
	CmdType		opposite = change->action == CMD_INSERT ? CMD_DELETE : change->action == CMD_DELETE ? CMD_INSERT : CMD_UPDATE;

	if (FullTransactionIdIsValid(change->later))
	{
		reversal->routine->changed_row(reversal->changes, true, target->old);
		report_conflict(reversal, target, change->later);
	}
	if (!(target->allowed & 1 << opposite))
	{
		reversal->check(change->table, opposite, reversal->arg);
		CheckValidResultRel(target->info, opposite, ONCONFLICT_NONE, NIL);
		target->allowed |= 1 << opposite;
	}

	if (change->action == CMD_INSERT)
		reverse_insert(reversal, target);
	else if (change->action == CMD_UPDATE)
		reverse_update(reversal, target);
	else
		reverse_delete(reversal, target);
}

/*
 * Reverse the changes of request->reverse in at least one table, and return the number of rows that they had.  The tables
 * are locked for that.  "check" is called before the first command of each kind on each.
 */
int64
ReverseChanges(const TableChangeRequest *request, ReversalCheck check, void *arg)
{
	Reversal	reversal = {request, check, arg, table_ext(request->tables[0])->past,.estate = CreateExecutorState()};
	EState	   *estate = reversal.estate;
	MemoryContext caller_context = MemoryContextSwitchTo(estate->es_query_cxt);
	HASHCTL		info = {.keysize = PLACE_SIZE,.entrysize = sizeof(Displaced),.hcxt = estate->es_query_cxt};
	CommandId	cid = InvalidCommandId;
	int64		rows = 0;

	estate->es_snapshot = request->present;
	if (TransactionIdIsValid(GetTopTransactionIdIfAny()))
	{
		CommandCounterIncrement();
		PushCopiedSnapshot(request->present);
		UpdateActiveSnapshotCommandId();
		reversal.with_own = RegisterSnapshot(GetActiveSnapshot());
		PopActiveSnapshot();
	}
	reversal.displaced = hash_create("displaced rows", 64, &info, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	open_targets(&reversal);
	initStringInfo(&reversal.suspects);
	reversal.changes = reversal.routine->open_changes(request);

	AfterTriggerBeginQuery();
	while (reversal.routine->next_change(reversal.changes, &reversal.change))
	{
		CHECK_FOR_INTERRUPTS();
		ResetPerTupleExprContext(estate);

		/* No command has changed a row twice. */
		if (reversal.change.cid != cid)
		{
			CommandCounterIncrement();
			estate->es_output_cid = GetCurrentCommandId(true);
			cid = reversal.change.cid;
		}
		reverse_change(&reversal);

		/* A row that has changed its partition counts where it arrived. */
		rows += reversal.change.is_first - reversal.change.leaves;
	}
	reversal.routine->close_changes(reversal.changes);
	for (int i = 0; i < request->ntables; i++)
		table_finish_bulk_insert(request->tables[i], 0);
	for (int i = 0; i < reversal.suspects.len / (int) sizeof(Place); i++)
		check_keys(&reversal, ((Place *) reversal.suspects.data)[i]);
	AfterTriggerEndQuery(estate);
	CommandCounterIncrement();

	UnregisterSnapshot(reversal.with_own);
	ExecResetTupleTable(estate->es_tupleTable, false);
	ExecCloseResultRelations(estate);
	ExecCloseRangeTableRelations(estate);
	MemoryContextSwitchTo(caller_context);
	FreeExecutorState(estate);
	return rows;
}
