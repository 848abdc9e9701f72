/*-------------------------------------------------------------------------
 *
 * vec_compile.c
 *	  Turning an expression into a tree of VecExprs.
 *
 * Any part for which there is nothing better is left to the row executor, so this always succeeds.
 * The row executor has initialized the whole expression too, and so has checked privileges.
 *
 * IDENTIFICATION
 *	  src/backend/executor/vector/vec_compile.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "catalog/pg_proc.h"
#include "catalog/pg_type.h"
#include "executor/executor.h"
#include "executor/vec_expr.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"
#include "optimizer/optimizer.h"
#include "utils/lsyscache.h"

/* Each node takes room for a batch, so a scope has hardly more than this. */
#define MAX_NODES	2000

typedef struct VecCompiler
{
	VecScope   *scope;
	bool		settings_hold;
} VecCompiler;

/* What an expression reads. */
typedef struct VecSurvey
{
	TupleDesc	desc;
	Bitmapset  *columns;
	bool		identity;		/* a system column */
	int			size;			/* in nodes */
} VecSurvey;

static VecExpr *compile(VecCompiler *compiler, Expr *expr);

static bool
survey_walker(Node *node, VecSurvey *survey)
{
	if (node == NULL)
		return false;
	survey->size++;
	if (!IsA(node, Var))
		return expression_tree_walker(node, survey_walker, survey);

	survey->identity |= ((Var *) node)->varattno <= 0;
	if (((Var *) node)->varattno > 0)
		survey->columns = bms_add_member(survey->columns, ((Var *) node)->varattno - 1);
	for (int i = 0; i < survey->desc->natts && ((Var *) node)->varattno == 0; i++)
	{
		if (!TupleDescCompactAttr(survey->desc, i)->attisdropped)
			survey->columns = bms_add_member(survey->columns, i);
	}
	return false;
}

static bool
compile_arguments(VecCompiler *compiler, VecExpr *node, List *args)
{
	bool		bulky = false;

	node->args = palloc_array(VecExpr *, list_length(args));
	foreach_ptr(Expr, expr, args)
	{
		VecExpr    *arg = node->args[node->nargs++] = compile(compiler, expr);

		node->pure &= arg->pure;
		bulky |= !arg->pure && !arg->byval && arg->type != NUMERICOID;
	}

	/* Nothing is gained by keeping a batch of such values, which may be huge. */
	return !bulky;
}

/* Can a built-in function be called for any row, without a risk or a trace? */
static bool
is_harmless(const VecExpr *node, Oid function)
{
	for (int i = 0; i < node->nargs; i++)
	{
		if (!OidIsValid(node->call->fncollation) && type_is_collatable(node->args[i]->type))
			return false;
	}
	return node->byval && get_func_leakproof(function) && func_volatile(function) == PROVOLATILE_IMMUTABLE;
}

static bool
compile_function(VecCompiler *compiler, VecExpr *node, Oid function, Oid operator, Oid collation, List *args)
{
	FmgrInfo   *info;

	if (function >= FirstGenbkiObjectId || operator >= FirstGenbkiObjectId || args == NIL || list_length(args) > VEC_MAX_ARGS ||
		!func_strict(function) || !compile_arguments(compiler, node, args))
		return false;

	info = palloc_object(FmgrInfo);
	fmgr_info(function, info);
	fmgr_info_set_expr((Node *) node->source, info);
	node->call = palloc0(SizeForFunctionCallInfo(node->nargs));
	InitFunctionCallInfoData(*node->call, info, node->nargs, collation, NULL, NULL);

	if (OidIsValid(operator))
		vec_choose_comparison(node, operator);
	if (node->test == NULL)
		vec_choose_like(node, function);
	if (node->test == NULL)
		vec_choose_calendar(node, function);
	if (node->test == NULL && node->compute == NULL)
		vec_choose_arithmetic(node, function, OidIsValid(operator) ? get_opname(operator) : NULL);
	if (node->test == NULL && node->compute == NULL && is_harmless(node, function))
		node->compute = vec_compute_by_calls;
	node->evaluate = vec_eval_function;
	return node->test != NULL || node->compute != NULL;
}

/* A tree mutator: put the value of a simple CASE in a condition.  Sets it to NULL if it meets a node that could give the placeholder another meaning. */
static Node *
put_case_value(Node *node, Expr **value)
{
	if (node == NULL || *value == NULL)
		return node;
	if (IsA(node, CaseTestExpr))
		return (Node *) *value;
	if (IsA(node, List) || IsA(node, OpExpr) || IsA(node, FuncExpr) || IsA(node, RelabelType) || IsA(node, Const) || IsA(node, Param) || IsA(node, Var))
		return expression_tree_mutator(node, put_case_value, value);
	*value = NULL;
	return node;
}

/* Each condition of a simple CASE gets a copy of its value, which must be pure and no CASE itself. */
static bool
is_cheap_to_repeat(VecCompiler *compiler, Expr *value)
{
	int			nnodes = list_length(compiler->scope->nodes);
	Expr	   *simple = value;
	bool		pure;

	(void) put_case_value((Node *) value, &simple);
	pure = simple != NULL && compile(compiler, value)->pure;
	compiler->scope->nodes = list_truncate(compiler->scope->nodes, nnodes);
	return pure;
}

static bool
compile_case(VecCompiler *compiler, VecExpr *node, const CaseExpr *expr)
{
	Expr	   *value = expr->arg;
	List	   *args = NIL;

	if (value != NULL && !is_cheap_to_repeat(compiler, value))
		return false;
	foreach_node(CaseWhen, when, expr->args)
	{
		args = lappend(args, expr->arg != NULL ? put_case_value((Node *) when->expr, &value) : (Node *) when->expr);
		args = lappend(args, when->result);
	}
	node->evaluate = vec_eval_case;
	return value == expr->arg && compile_arguments(compiler, node, lappend(args, expr->defresult));
}

static bool
compile_in(VecCompiler *compiler, VecExpr *node, const ScalarArrayOpExpr *expr)
{
	Oid			equal = expr->useOr ? expr->opno : get_negator(expr->opno);

	node->evaluate = vec_eval_in;
	return OidIsValid(equal) && expr->opno < FirstGenbkiObjectId && vec_key_kind(equal, expr->inputcollid) != VECKEY_OTHER &&
		compile_arguments(compiler, node, expr->args) && node->args[1]->evaluate == vec_eval_scalar;
}

static bool
compile_test(VecCompiler *compiler, VecExpr *node, Expr *arg, int operation)
{
	node->evaluate = vec_eval_test;
	node->operation = operation;
	return compile_arguments(compiler, node, list_make1(arg));
}

/* Give a node that reads columns a form for vectors.  False if it has none. */
static bool
compile_node(VecCompiler *compiler, VecExpr *node)
{
	static const int boolean_tests[] = {
		[IS_TRUE] = VEC_GREATER,
		[IS_NOT_TRUE] = VEC_LESS | VEC_EQUAL,
		[IS_FALSE] = VEC_LESS,
		[IS_NOT_FALSE] = VEC_GREATER | VEC_EQUAL,
		[IS_UNKNOWN] = VEC_EQUAL,
		[IS_NOT_UNKNOWN] = VEC_LESS | VEC_GREATER,
	};
	Expr	   *expr = node->source;

	switch (nodeTag(expr))
	{
		case T_Var:
			node->evaluate = vec_eval_column;
			node->operation = ((Var *) expr)->varattno - 1;
			return node->operation >= 0;
		case T_FuncExpr:
			return compile_function(compiler, node, ((FuncExpr *) expr)->funcid, InvalidOid, ((FuncExpr *) expr)->inputcollid, ((FuncExpr *) expr)->args);
		case T_OpExpr:
			return compile_function(compiler, node, ((OpExpr *) expr)->opfuncid, ((OpExpr *) expr)->opno, ((OpExpr *) expr)->inputcollid, ((OpExpr *) expr)->args);
		case T_ScalarArrayOpExpr:
			return compile_in(compiler, node, (ScalarArrayOpExpr *) expr);
		case T_BoolExpr:
			if (is_notclause(expr))
				return compile_test(compiler, node, get_notclausearg(expr), VEC_LESS);
			node->evaluate = vec_eval_junction;
			node->operation = is_orclause(expr);
			return compile_arguments(compiler, node, ((BoolExpr *) expr)->args);
		case T_NullTest:
			return !((NullTest *) expr)->argisrow &&
				compile_test(compiler, node, ((NullTest *) expr)->arg, boolean_tests[((NullTest *) expr)->nulltesttype == IS_NULL ? IS_UNKNOWN : IS_NOT_UNKNOWN]);
		case T_BooleanTest:
			return compile_test(compiler, node, ((BooleanTest *) expr)->arg, boolean_tests[((BooleanTest *) expr)->booltesttype]);
		case T_CaseExpr:
			return compile_case(compiler, node, (CaseExpr *) expr);
		case T_CoalesceExpr:
			node->evaluate = vec_eval_coalesce;
			return compile_arguments(compiler, node, ((CoalesceExpr *) expr)->args);
		default:
			return false;
	}
}

/* Have a node be evaluated once for each entry of a dictionary, if one column that can have one decides it. */
static void
plan_memo(VecExpr *node, const VecSurvey *survey)
{
	int			column;

	if (survey->identity || node->evaluate == vec_eval_column || !bms_get_singleton_member(node->columns, &column) ||
		TupleDescAttr(survey->desc, column)->attbyval || getBaseType(TupleDescAttr(survey->desc, column)->atttypid) == NUMERICOID)
		return;
	node->memo_column = column;
	for (int i = 0; i < node->nargs; i++)
		node->args[i]->memo_column = -1;
}

static VecExpr *
compile(VecCompiler *compiler, Expr *expr)
{
	VecScope   *scope = compiler->scope;
	VecExpr    *node = palloc0_object(VecExpr);
	VecSurvey	survey = {scope->slot->tts_tupleDescriptor};
	int			nnodes = list_length(scope->nodes);
	bool		is_mutable;
	bool		repeatable;

	check_stack_depth();
	node->type = getBaseType(exprType((Node *) expr));

	/*
	 * Only a cast between integers and OIDs, or a user's own, changes what
	 * the bits mean.
	 */
	while (IsA(expr, RelabelType) && (!get_typbyval(node->type) || getBaseType(exprType((Node *) ((RelabelType *) expr)->arg)) == node->type) &&
		   (node->type == NUMERICOID) == (getBaseType(exprType((Node *) ((RelabelType *) expr)->arg)) == NUMERICOID))
		expr = ((RelabelType *) expr)->arg;
	(void) survey_walker((Node *) expr, &survey);
	node->scope = scope;
	node->source = expr;
	get_typlenbyval(node->type, &node->length, &node->byval);
	node->columns = survey.columns;
	node->memo_column = -1;
	node->pure = true;

	is_mutable = contain_mutable_functions((Node *) expr);
	scope->is_mutable |= is_mutable;
	repeatable = !contain_subplans((Node *) expr) && (!is_mutable || compiler->settings_hold);

	if (is_mutable && contain_volatile_functions((Node *) expr))
	{
		node->reason = "volatile";
		repeatable = false;
	}
	else if (repeatable && survey.columns == NULL && !survey.identity)
		node->evaluate = vec_eval_scalar;
	else if (nnodes + survey.size > MAX_NODES && !IsA(expr, Var))
		node->reason = "too many expressions";
	else if (!compile_node(compiler, node))
		node->reason = IsA(expr, SubPlan) ? "subquery" : "no vector form";

	if (node->reason != NULL)
	{
		scope->nodes = list_truncate(scope->nodes, nnodes);
		node->evaluate = vec_eval_rows;
		node->nargs = 0;
		node->test = NULL;
		node->pure = false;
	}
	if (repeatable)
		plan_memo(node, &survey);
	scope->nodes = lappend(scope->nodes, node);
	return node;
}

/* Get the row executor ready for the scope's nodes from "first" on.  It checks privileges, so this cannot wait. */
static void
init_states(VecScope *scope, int first)
{
	int			nsubplans = list_length(scope->parent->subPlan);

	for (int i = first; i < list_length(scope->nodes); i++)
	{
		VecExpr    *node = list_nth(scope->nodes, i);

		if (node->reason != NULL || (node->evaluate == vec_eval_scalar && !IsA(node->source, Const)))
			node->state = ExecInitExpr(node->source, scope->parent);
	}

	/*
	 * The node lists each of these subplans already, and none may be walked
	 * twice.
	 */
	scope->parent->subPlan = list_truncate(scope->parent->subPlan, nsubplans);
}

/*
 * Compile one of the scope's expressions, in the current context.  "settings_hold" is false if
 * a setting may change between the calls for one row.
 */
VecExpr *
vec_compile(VecScope *scope, Expr *expr, bool settings_hold)
{
	VecCompiler compiler = {scope, settings_hold};
	int			nnodes = list_length(scope->nodes);
	VecExpr    *node = compile(&compiler, expr);

	init_states(scope, nnodes);
	return node;
}

/* Likewise, but return NULL unless it is pure. */
VecExpr *
vec_compile_pure(VecScope *scope, Expr *expr)
{
	int			nnodes = list_length(scope->nodes);
	VecCompiler compiler = {scope, true};
	VecExpr    *node = compile(&compiler, expr);

	if (!node->pure)
		scope->nodes = list_truncate(scope->nodes, nnodes);
	init_states(scope, nnodes);
	return node->pure ? node : NULL;
}
