/*-------------------------------------------------------------------------
 *
 * past_clause.c
 *	  FOR SYSTEM_TIME AS OF in the parser and the rewriter.
 *
 * IDENTIFICATION
 *	  src/backend/commands/timetravel/past_clause.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/undo.h"
#include "catalog/pg_class.h"
#include "catalog/pg_type.h"
#include "commands/timetravel.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parse_coerce.h"
#include "parser/parse_collate.h"
#include "parser/parse_expr.h"
#include "parser/parse_relation.h"
#include "rewrite/rewriteManip.h"
#include "utils/lsyscache.h"

typedef struct PushContext
{
	TableSampleClause *clause;
	int			depth;			/* of the current query, below the one that
								 * has the clause */
} PushContext;

/* Analyze the clause, and attach it to the entry that has been made for its table. */
void
transformAsOf(ParseState *pstate, RangeTableSample *clause, RangeTblEntry *rte)
{
	Node	   *last_srf = pstate->p_last_srf;
	Node	   *time;

	if (rte->rtekind != RTE_RELATION)
		ereport(ERROR,
				errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("FOR SYSTEM_TIME AS OF can only be applied to tables and views"),
				parser_errposition(pstate, exprLocation(clause->relation)));

	/* PostgreSQL could not read a view that has it. */
	UndoRequireEnabled();

	time = transformExpr(pstate, linitial(clause->args), EXPR_KIND_FROM_FUNCTION);
	time = coerce_to_specific_type(pstate, time, TIMESTAMPTZOID, "FOR SYSTEM_TIME AS OF");
	assign_expr_collations(pstate, time);
	if (pstate->p_last_srf != last_srf || contain_volatile_functions(time))
		ereport(ERROR,
				errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("the time of FOR SYSTEM_TIME AS OF must not be volatile or return a set"),
				errhint("Use now() or statement_timestamp() in place of clock_timestamp()."),
				parser_errposition(pstate, exprLocation(time)));

	rte->tablesample = makeNode(TableSampleClause);
	rte->tablesample->tsmhandler = AS_OF_HANDLER;
	rte->tablesample->args = list_make1(time);
}

static bool
push_clause(Node *node, PushContext *context)
{
	Query	   *query = (Query *) node;

	if (node == NULL)
		return false;
	if (!IsA(node, Query))
		return expression_tree_walker(node, push_clause, context);

	/* The copies come last, since the time's own subqueries read the present. */
	context->depth++;
	(void) query_tree_walker(query, push_clause, context, 0);
	foreach_node(RangeTblEntry, rte, query->rtable)
	{
		if (rte->rtekind != RTE_RELATION || RteIsAsOf(rte))
			continue;
		if (rte->tablesample != NULL)
			ereport(ERROR,
					errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
					errmsg("FOR SYSTEM_TIME AS OF cannot be applied to a view that samples table \"%s\"", get_rel_name(rte->relid)));
		rte->tablesample = copyObject(context->clause);
		IncrementVarSublevelsUp((Node *) rte->tablesample, context->depth, 0);
		query->hasSubLinks |= checkExprHasSubLink((Node *) rte->tablesample);
	}
	context->depth--;
	return false;
}

/*
 * Give the clause of a view's entry to all tables and views in a copy of its query, which is yet to be rewritten.
 * The right to their past must be the asker's, and not that of the view's owner.
 */
void
PushAsOfIntoView(Query *parsetree, RangeTblEntry *rte, Query *view)
{
	PushContext context = {copyObject(rte->tablesample)};
	Oid			role = getRTEPermissionInfo(parsetree->rteperminfos, rte)->checkAsUser;

	if (context.clause->repeatable == NULL)
		context.clause->repeatable = (Expr *) makeConst(OIDOID, -1, InvalidOid, sizeof(Oid), ObjectIdGetDatum(role), false, true);
	(void) push_clause((Node *) view, &context);
}
