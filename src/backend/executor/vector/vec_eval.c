/*-------------------------------------------------------------------------
 *
 * vec_eval.c
 *	  Evaluating an expression for some rows of a batch.
 *
 * A result belongs to its expression, and lasts until that is evaluated again or the batch ends.
 * A NULL or false for a result means that evaluation has failed; see VecScope.
 *
 * IDENTIFICATION
 *	  src/backend/executor/vector/vec_eval.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "executor/executor.h"
#include "executor/vec_expr.h"
#include "miscadmin.h"
#include "utils/datum.h"

/* A Const keeps its value in all epochs. */
#define CONST_EPOCH		1

typedef enum VecOutcome
{
	VECMEMO_UNKNOWN,
	VECMEMO_NULL,
	VECMEMO_ZERO,				/* or false */
	VECMEMO_OTHER,
} VecOutcome;

/* An expression's results for a dictionary's entries, and after those for a null. */
typedef struct VecMemo
{
	MemoryContext context;		/* has the arrays, and what they point to */
	uint64		dictionary;
	uint64		epoch;
	uint64		own_dictionary; /* whose entries the values are */
	uint32		unknown;		/* how many entries are */
	uint8	   *outcomes;		/* VecOutcome */
	int64	   *values;
	Size		bytes;
} VecMemo;

/* Set up a scope in the current context, but for its callbacks. */
void
vec_init_scope(VecScope *scope, PlanState *parent, ExprContext *econtext, TupleTableSlot *slot, bool outer)
{
	*scope = (VecScope)
	{
		parent, econtext, slot, outer,.epoch = CONST_EPOCH + 1
	};
	scope->memory = AllocSetContextCreate(CurrentMemoryContext, "vector expressions", ALLOCSET_SMALL_SIZES);
	scope->batch_memory = AllocSetContextCreate(CurrentMemoryContext, "vector batch", 0, ALLOCSET_SMALL_INITSIZE, ALLOCSET_DEFAULT_MAXSIZE);
	scope->numerics = palloc((Size) slot->tts_tupleDescriptor->natts * SCALED_NUMERIC_SIZE);
}

/* Void all results. */
void
vec_begin_batch(VecScope *scope)
{
	MemoryContextReset(scope->batch_memory);
	scope->batch_bytes = 0;
	vec_check_settings(scope);
}

/* The node has had all its rows.  A query may have a thousand such nodes, or run one a million times. */
void
vec_end_input(VecScope *scope)
{
	vec_begin_batch(scope);
	if (vec_runs_often(scope))
		return;
	scope->nends++;
	foreach_ptr(VecExpr, node, scope->nodes)
		node->run = NULL;
	MemoryContextReset(scope->memory);
}

static inline VecRun *
get_run(VecExpr *node)
{
	if (unlikely(node->run == NULL))
	{
		VecRun	   *run = MemoryContextAlloc(node->scope->memory, sizeof(VecRun));

		run->spare = NULL;
		run->memo = run->state = NULL;
		run->epoch = 0;
		node->run = run;
	}
	return node->run;
}

/* A Const within an expression has been changed.  Forget what depends on it. */
void
vec_forget(VecExpr *node)
{
	if (node->run != NULL)
		node->run->epoch = 0;
	if (node->run != NULL && node->run->memo != NULL)
		node->run->memo->dictionary = 0;
	for (int i = 0; i < node->nargs; i++)
		vec_forget(node->args[i]);
}

/* Room for the values of a node that has been evaluated in another form.  It is its parent's to use. */
int64 *
vec_spare(VecExpr *node)
{
	Assert(node->run != NULL);
	if (unlikely(node->run->spare == NULL))
		node->run->spare = MemoryContextAlloc(node->scope->memory, VEC_ROWS * sizeof(int64));
	return node->run->spare;
}

/* A node has put Datums in its own space and result.  If they are numerics, try to scale them. */
void
vec_scale_result(VecExpr *node, VecRows rows)
{
	VecRun	   *run = node->run;
	int64		datums[VEC_ROWS];
	VecValues	vector = run->result;

	if (node->type != NUMERICOID)
		return;
	vec_foreach(row, rows)
		datums[row] = run->space.values[row];
	vector.values = datums;
	if (vec_to_scaled(&vector, rows, &run->result, &run->space))
		return;
	vec_foreach(row, rows)
		run->space.values[row] = datums[row];
}

/* Make a result that is not null fit for a vector.  One that is passed by reference is copied, and its bytes are counted. */
static inline Datum
keep_value(const VecExpr *node, Datum value, MemoryContext context, Size *bytes)
{
	MemoryContext caller_context;

	if (node->byval)
		return (Datum) vec_extend(value, node->length);
	caller_context = MemoryContextSwitchTo(context);
	value = datumCopy(value, false, node->length);
	*bytes += datumGetSize(value, false, node->length);
	MemoryContextSwitchTo(caller_context);
	return value;
}

static VecMemo *
get_memo(VecExpr *node, const VecValues *codes)
{
	VecMemo    *memo = node->run->memo;

	if (memo == NULL)
	{
		memo = node->run->memo = MemoryContextAllocZero(node->scope->memory, sizeof(VecMemo));
		memo->context = AllocSetContextCreate(node->scope->memory, "vector memo", ALLOCSET_DEFAULT_SIZES);
	}
	if (memo->dictionary != codes->dictionary || memo->epoch != node->scope->epoch || memo->bytes > VEC_BATCH_BYTES)
	{
		MemoryContextReset(memo->context);
		memo->outcomes = MemoryContextAllocZero(memo->context, codes->nentries + 1);
		memo->values = MemoryContextAllocZero(memo->context, (codes->nentries + 1) * sizeof(int64));
		memo->dictionary = codes->dictionary;
		memo->epoch = node->scope->epoch;
		memo->own_dictionary = vec_new_dictionary();
		memo->unknown = codes->nentries;
		memo->bytes = 0;
	}
	return memo;
}

static inline uint32
code_of(const VecValues *codes, int row)
{
	return vec_is_null(codes, row) ? codes->nentries : (uint32) codes->values[row];
}

/* Have a node's memo know of some rows, by evaluating it for the first with each new entry. */
static VecMemo *
fill_memo(VecExpr *node, const VecValues *codes, VecRows rows)
{
	VecMemo    *memo = get_memo(node, codes);
	uint16		space[VEC_ROWS];
	VecRows		firsts = {0, space};
	const VecValues *results;
	char numeric[SCALED_NUMERIC_SIZE];

	if (memo->unknown == 0 && codes->nulls == NULL)
		return memo;
	vec_foreach(row, rows)
	{
		if (likely(memo->outcomes[code_of(codes, row)] != VECMEMO_UNKNOWN))
			continue;
		memo->outcomes[code_of(codes, row)] = VECMEMO_NULL;
		space[firsts.count++] = (uint16) row;
	}
	if (firsts.count == 0)
		return memo;
	if ((results = node->evaluate(node, firsts)) == NULL)
	{
		memo->dictionary = 0;
		return NULL;
	}

	vec_foreach(row, firsts)
	{
		uint32		code = code_of(codes, row);
		Datum		value;

		memo->unknown -= code < codes->nentries;
		if (vec_is_null(results, row))
			continue;
		value = vec_datum(results, row, numeric);
		memo->values[code] = (int64) keep_value(node, value, memo->context, &memo->bytes);
		memo->outcomes[code] = value == (Datum) 0 ? VECMEMO_ZERO : VECMEMO_OTHER;
	}
	return memo;
}

static const VecValues *
eval_by_memo(VecExpr *node, const VecValues *codes, VecRows rows)
{
	const VecMemo *memo = fill_memo(node, codes, rows);
	VecRun	   *run = node->run;
	bool		as_codes = !node->byval && node->type != NUMERICOID;
	bool		has_nulls = false;

	if (memo == NULL)
		return NULL;
	vec_foreach(row, rows)
	{
		uint32		code = code_of(codes, row);

		run->space.values[row] = as_codes ? code : memo->values[code];
		has_nulls |= run->space.nulls[row] = memo->outcomes[code] == VECMEMO_NULL;
	}
	run->result = (VecValues)
	{
		as_codes ? VEC_CODES : VEC_DATUMS,.values = run->space.values,.nulls = has_nulls ? run->space.nulls : NULL,
			.dictionary = memo->own_dictionary,.nentries = codes->nentries + 1,.entries = memo->values
	};
	vec_scale_result(node, rows);
	return &run->result;
}

/* The vector of the one column that decides a node's value, if that has a dictionary. */
static inline const VecValues *
memo_codes(VecExpr *node)
{
	const VecValues *vector = node->memo_column >= 0 ? node->scope->get_column(node->scope, node->memo_column) : NULL;

	return vector != NULL && vector->form == VEC_CODES ? vector : NULL;
}

/* Evaluate an expression for some rows, of which there is at least one. */
const VecValues *
vec_eval(VecExpr *node, VecRows rows)
{
	const VecValues *codes = memo_codes(node);

	Assert(rows.count > 0);
	check_stack_depth();
	(void) get_run(node);
	return codes != NULL ? eval_by_memo(node, codes, rows) : node->evaluate(node, rows);
}

/* Evaluate a function's arguments, and leave out of *rows those where one is null. */
static bool
eval_arguments(VecExpr *node, const VecValues **args, VecRows *rows)
{
	for (int i = 0; i < node->nargs; i++)
	{
		if ((args[i] = vec_eval(node->args[i], *rows)) == NULL)
			return false;
	}
	for (int i = 0; i < node->nargs; i++)
		*rows = vec_not_null(args[i], *rows, node->run->rest);
	return true;
}

/* Call a node's function for a row where no argument is null.  False if its result is. */
bool
vec_call(VecExpr *node, const VecValues **args, int row, Datum *result)
{
	MemoryContext caller_context = MemoryContextSwitchTo(node->scope->econtext->ecxt_per_tuple_memory);
	char		numerics[VEC_MAX_ARGS][SCALED_NUMERIC_SIZE];

	Assert(node->nargs <= VEC_MAX_ARGS);
	CHECK_FOR_INTERRUPTS();
	for (int i = 0; i < node->nargs; i++)
	{
		Assert(!vec_is_null(args[i], row));
		node->call->args[i].value = vec_datum(args[i], row, numerics[i]);
	}
	node->call->isnull = false;
	*result = FunctionCallInvoke(node->call);
	if (!node->call->isnull)
		*result = keep_value(node, *result, node->scope->batch_memory, &node->scope->batch_bytes);
	MemoryContextSwitchTo(caller_context);
	if (!node->scope->econtext->ecxt_per_tuple_memory->isReset)
		ResetExprContext(node->scope->econtext);
	return !node->call->isnull;
}

/* A VecCompute for a function that raises no error, or where errors may be raised.  It fails at a null result. */
bool
vec_compute_by_calls(VecExpr *node, const VecValues **args, VecRows rows)
{
	vec_foreach(row, rows)
	{
		Datum		result;

		if (!vec_call(node, args, row, &result))
			return false;
		node->run->space.values[row] = (int64) result;
	}
	return true;
}

/* A kernel has failed.  Give its rows to the function, and set the node's result. */
static bool
fall_back(VecExpr *node, const VecValues **args, VecRows rows)
{
	VecRun	   *run = node->run;

	if (!node->scope->may_raise)
		return false;
	node->fell_back = true;
	run->result = (VecValues)
	{
		.values = run->space.values,.nulls = run->space.nulls
	};
	vec_foreach(row, rows)
	{
		Datum		result;

		run->space.nulls[row] = !vec_call(node, args, row, &result);
		run->space.values[row] = (int64) result;
	}
	vec_scale_result(node, rows);
	return true;
}

/* The "evaluate" of a strict function that has a kernel. */
const VecValues *
vec_eval_function(VecExpr *node, VecRows rows)
{
	VecRun	   *run = node->run;
	const VecValues *args[VEC_MAX_ARGS];
	VecRows		present = rows;
	uint16		space[VEC_ROWS];
	VecRows		passed = {0, space};
	bool		done;

	if (!eval_arguments(node, args, &present))
		return NULL;
	run->result = (VecValues)
	{
		node->type == NUMERICOID ? VEC_SCALED : VEC_DATUMS,.values = run->space.values
	};
	if (present.count < rows.count)
	{
		memset(run->space.nulls, true, VEC_ROWS);
		vec_foreach(row, present)
			run->space.nulls[row] = false;
	}

	if (present.count == 0)
		done = true;
	else if (node->compute != NULL)
		done = node->compute(node, args, present);
	else if ((done = (passed.count = node->test(node, args, present, space)) >= 0))
	{
		vec_foreach(row, present)
			run->space.values[row] = false;
		vec_foreach(row, passed)
			run->space.values[row] = true;
	}
	if (!done && !fall_back(node, args, present))
		return NULL;
	if (present.count < rows.count)
		run->result.nulls = run->space.nulls;
	return &run->result;
}

/* Keep those of *rows, of which there is at least one, for which a condition is true.  They may not be the node's own. */
bool
vec_select(VecExpr *node, VecRows *rows)
{
	const VecValues *vector = memo_codes(node);
	VecRun	   *run = get_run(node);
	VecRows		passed = {0, run->selected};

	Assert(rows->count > 0);
	if (vector != NULL)
	{
		const VecMemo *memo = fill_memo(node, vector, *rows);

		if (memo == NULL)
			return false;
		vec_foreach(row, *rows)
		{
			run->selected[passed.count] = (uint16) row;
			passed.count += memo->outcomes[code_of(vector, row)] == VECMEMO_OTHER;
		}
	}
	else if (node->test != NULL)
	{
		const VecValues *args[VEC_MAX_ARGS];
		VecRows		present = *rows;

		if (!eval_arguments(node, args, &present))
			return false;
		if (present.count > 0 && (passed.count = node->test(node, args, present, run->selected)) < 0)
		{
			if (!fall_back(node, args, present))
				return false;
			passed = vec_true_rows(&run->result, present, run->selected);
		}
	}
	else if ((vector = vec_eval(node, *rows)) != NULL)
		passed = vec_true_rows(vector, *rows, run->selected);
	else
		return false;
	*rows = passed;
	return true;
}

/* The "evaluate" of a Var. */
const VecValues *
vec_eval_column(VecExpr *node, VecRows rows)
{
	const VecValues *vector = node->scope->get_column(node->scope, node->operation);

	if (node->type == NUMERICOID && vector->form == VEC_DATUMS && vec_to_scaled(vector, rows, &node->run->result, &node->run->space))
		return &node->run->result;
	return vector;
}

/* Could evaluating a scalar fail, or run a subplan? */
static bool
is_risky(const VecExpr *node)
{
	const Param *param = (const Param *) node->source;

	if (!IsA(param, Param))
		return !IsA(param, Const);
	return param->paramkind == PARAM_EXEC && node->scope->econtext->ecxt_param_exec_vals[param->paramid].execPlan != NULL;
}

/* The "evaluate" of an expression that is the same for all rows, and is evaluated once in an epoch. */
const VecValues *
vec_eval_scalar(VecExpr *node, VecRows rows)
{
	VecScope   *scope = node->scope;
	VecRun	   *run = node->run;
	uint64		epoch = IsA(node->source, Const) ? CONST_EPOCH : scope->epoch;
	Datum		value;
	bool		isnull;
	Size		size = 0;

	if (likely(run->epoch == epoch))
		return &run->result;
	if (!scope->may_raise && is_risky(node))
		return NULL;

	if (IsA(node->source, Const))
	{
		value = ((Const *) node->source)->constvalue;
		isnull = ((Const *) node->source)->constisnull;
	}
	else
		value = ExecEvalExprSwitchContext(node->state, scope->econtext, &isnull);
	if (run->state != NULL)
		pfree(run->state);
	run->state = NULL;
	if (!isnull)
		value = keep_value(node, value, scope->memory, &size);
	if (!isnull && !node->byval)
		run->state = DatumGetPointer(value);
	vec_broadcast(&run->result, &run->space, value, isnull, node->type == NUMERICOID);
	run->epoch = epoch;
	scope->nscalars++;
	return &run->result;
}

/* The "evaluate" of an expression that the row executor evaluates for each row. */
const VecValues *
vec_eval_rows(VecExpr *node, VecRows rows)
{
	VecScope   *scope = node->scope;
	TupleTableSlot *slot = scope->slot;
	VecRun	   *run = node->run;
	VecInput   *inputs = run->state;
	int			ninputs = 0;

	if (!scope->may_raise)
		return NULL;
	if (inputs == NULL)
		inputs = run->state = MemoryContextAlloc(scope->memory, bms_num_members(node->columns) * sizeof(VecInput));
	for (int column = -1; (column = bms_next_member(node->columns, column)) >= 0; ninputs++)
	{
		inputs[ninputs].column = column;
		inputs[ninputs].vector = scope->get_column(scope, column);
	}
	*(scope->outer ? &scope->econtext->ecxt_outertuple : &scope->econtext->ecxt_scantuple) = slot;

	run->result = (VecValues)
	{
		.values = run->space.values
	};
	vec_foreach(row, rows)
	{
		Datum		value;

		CHECK_FOR_INTERRUPTS();
		if (scope->may_split && scope->batch_bytes > VEC_BATCH_BYTES)
			return NULL;
		ResetExprContext(scope->econtext);
		if (scope->label_row != NULL)
			scope->label_row(scope, row);
		for (int i = 0; i < ninputs; i++)
			vec_fill_slot(scope, inputs[i].column, inputs[i].vector, row);
		slot->tts_nvalid = (AttrNumber) slot->tts_tupleDescriptor->natts;

		value = ExecEvalExprSwitchContext(node->state, scope->econtext, &run->space.nulls[row]);
		if (run->space.nulls[row])
			run->result.nulls = run->space.nulls;
		else
			run->space.values[row] = (int64) keep_value(node, value, scope->batch_memory, &scope->batch_bytes);
	}
	vec_scale_result(node, rows);
	return &run->result;
}
