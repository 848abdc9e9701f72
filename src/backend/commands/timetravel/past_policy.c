/*-------------------------------------------------------------------------
 *
 * past_policy.c
 *	  Row security for undo_changes().
 *
 * Policies may have subqueries, so the listed changes go through a query that tests both rows of each.
 *
 * IDENTIFICATION
 *	  src/backend/commands/timetravel/past_policy.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "commands/timetravel.h"
#include "executor/executor.h"
#include "nodes/makefuncs.h"
#include "parser/parse_relation.h"
#include "rewrite/rewriteHandler.h"
#include "rewrite/rewriteManip.h"
#include "rewrite/rowsecurity.h"
#include "tcop/tcopprot.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

#define CHANGES_NAME	"changes"

typedef struct Filter
{
	DestReceiver receiver;
	Relation	rel;
	Tuplestorestate *result;
	TupleDesc	desc;
	Var		   *row;			/* that a policy is being applied to */
} Filter;

/* Return the condition that row security puts on the current user's SELECT, with the table as the first entry. */
static Node *
policy_condition(Relation rel, bool *has_sublinks)
{
	ParseState *pstate = make_parsestate(NULL);
	ParseNamespaceItem *item = addRangeTableEntryForRelation(pstate, rel, AccessShareLock, NULL, false, true);
	Query	   *query = makeNode(Query);
	List	   *conditions;
	List	   *checks;
	bool		secured;

	query->commandType = CMD_SELECT;
	query->rtable = pstate->p_rtable;
	query->rteperminfos = pstate->p_rteperminfos;
	get_row_security_policies(query, item->p_rte, item->p_rtindex, &conditions, &checks, &secured, has_sublinks);
	return (Node *) make_ands_explicit(conditions);
}

/* For replace_rte_variables(): take a column from the listed row. */
static Node *
select_field(Var *var, replace_rte_variables_context *context)
{
	const Filter *filter = context->callback_arg;
	Var		   *row = copyObject(filter->row);
	FieldSelect *field = makeNode(FieldSelect);

	if (var->varattno < 0)
		ereport(ERROR,
				errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("cannot list the changes of table \"%s\" under a policy that uses a system column", RelationGetRelationName(filter->rel)));
	row->varlevelsup = var->varlevelsup;
	if (var->varattno == InvalidAttrNumber)
		return (Node *) row;
	field->arg = (Expr *) row;
	field->fieldnum = var->varattno;
	field->resulttype = var->vartype;
	field->resulttypmod = var->vartypmod;
	field->resultcollid = var->varcollid;
	return (Node *) field;
}

/* CASE WHEN the row is there THEN condition ELSE false END */
static Expr *
test_row(Filter *filter, Node *condition, Var *row)
{
	NullTest   *exists = makeNode(NullTest);
	CaseWhen   *when = makeNode(CaseWhen);
	CaseExpr   *test = makeNode(CaseExpr);

	filter->row = row;
	exists->arg = (Expr *) copyObject(row);
	exists->nulltesttype = IS_NOT_NULL;
	when->expr = (Expr *) exists;
	when->result = (Expr *) replace_rte_variables(copyObject(condition), 1, 0, select_field, filter, NULL);
	test->casetype = BOOLOID;
	test->args = list_make1(when);
	test->defresult = (Expr *) makeBoolConst(false, false);
	return (Expr *) test;
}

/* It returns the changes, and after them whether each of their rows may be seen. */
static Query *
make_query(Filter *filter, QueryEnvironment *environment)
{
	ParseState *pstate = make_parsestate(NULL);
	Query	   *query = makeNode(Query);
	Node	   *condition = policy_condition(filter->rel, &query->hasSubLinks);
	ParseNamespaceItem *item;
	List	   *columns;

	pstate->p_queryEnv = environment;
	item = addRangeTableEntryForENR(pstate, makeRangeVar(NULL, CHANGES_NAME, -1), true);
	addNSItemToQuery(pstate, item, true, false, false);
	columns = expandNSItemVars(pstate, item, 0, -1, NULL);
	columns = lappend(columns, test_row(filter, condition, list_nth(columns, CHANGE_BEFORE)));
	columns = lappend(columns, test_row(filter, condition, list_nth(columns, CHANGE_AFTER)));

	query->commandType = CMD_SELECT;
	query->canSetTag = true;
	query->rtable = pstate->p_rtable;
	query->jointree = makeFromExpr(pstate->p_joinlist, NULL);
	foreach_ptr(Expr, column, columns)
		query->targetList = lappend(query->targetList, makeTargetEntry(column, (AttrNumber) (foreach_current_index(column) + 1), "", false));
	return query;
}

static bool
receive_change(TupleTableSlot *slot, DestReceiver *receiver)
{
	Filter	   *filter = (Filter *) receiver;
	Datum		values[CHANGE_COLUMNS];
	bool		isnull[CHANGE_COLUMNS] = {0};

	slot_getallattrs(slot);
	memcpy(values, slot->tts_values, sizeof(values));
	for (int i = 0; i < 2; i++)
		isnull[CHANGE_BEFORE + i] = slot->tts_isnull[CHANGE_COLUMNS + i] || !DatumGetBool(slot->tts_values[CHANGE_COLUMNS + i]);
	if (isnull[CHANGE_BEFORE] && isnull[CHANGE_AFTER])
		return true;
	values[CHANGE_ACTION] = ChangeAction(!isnull[CHANGE_BEFORE], !isnull[CHANGE_AFTER]);
	tuplestore_putvalues(filter->result, filter->desc, values, isnull);
	pfree(DatumGetPointer(values[CHANGE_ACTION]));
	return true;
}

/*
 * Copy a table's changes to "result" as the current user would see them, who sees only the rows that pass its
 * policies.  An update of which one row passes is thus an insert or a delete.
 */
void
FilterChanges(Relation rel, Tuplestorestate *changes, TupleDesc desc, Tuplestorestate *result)
{
	EphemeralNamedRelationData source = {{CHANGES_NAME, InvalidOid, desc, ENR_NAMED_TUPLESTORE, (double) tuplestore_tuple_count(changes)}, changes};
	Filter		filter = {*None_Receiver, rel, result, desc};
	QueryEnvironment *environment = create_queryEnv();
	QueryDesc  *execution;
	Query	   *query;

	filter.receiver.receiveSlot = receive_change;
	register_ENR(environment, &source);
	query = make_query(&filter, environment);
	AcquireRewriteLocks(query, true, false);
	execution = CreateQueryDesc(pg_plan_query(linitial(QueryRewrite(query)), "undo_changes()", 0, NULL), "undo_changes()",
								GetActiveSnapshot(), InvalidSnapshot, &filter.receiver, NULL, environment, 0);
	ExecutorStart(execution, 0);
	ExecutorRun(execution, ForwardScanDirection, 0);
	ExecutorFinish(execution);
	ExecutorEnd(execution);
	FreeQueryDesc(execution);
}
