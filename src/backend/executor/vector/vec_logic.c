/*-------------------------------------------------------------------------
 *
 * vec_logic.c
 *	  Expressions that decide for which rows their parts are evaluated, and tests that take nulls.
 *
 * Each is an "evaluate" for a VecExpr.  A part gets just the rows that the row executor would
 * evaluate it for.
 *
 * IDENTIFICATION
 *	  src/backend/executor/vector/vec_logic.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "executor/vec_expr.h"
#include "utils/array.h"
#include "utils/lsyscache.h"

/* An IN list of so few integers is searched from end to end. */
#define SHORT_LIST		4

/* The rows for which a CASE or a COALESCE takes one of its parts, and that part's values. */
typedef struct VecArm
{
	VecRows		rows;
	const VecValues *values;
} VecArm;

/* The elements of the array of an IN. */
typedef struct VecList
{
	MemoryContext context;		/* has this struct too */
	VecKey		key;
	VecGroups  *elements;
	bool		has_null;
} VecList;

/* AND or OR.  The operation is the value of an argument that decides it. */
const VecValues *
vec_eval_junction(VecExpr *node, VecRows rows)
{
	VecRun	   *run = node->run;
	int64		decisive = node->operation;
	VecRows		open = rows;
	bool		has_nulls = false;

	vec_foreach(row, rows)
	{
		run->space.values[row] = decisive;
		run->space.nulls[row] = false;
	}
	for (int i = 0; i < node->nargs && open.count > 0; i++)
	{
		const VecValues *arg = vec_eval(node->args[i], open);
		VecRows		left = {0, run->rest};

		if (arg == NULL)
			return NULL;
		has_nulls |= arg->nulls != NULL;
		vec_foreach(row, open)
		{
			bool		undecided = vec_is_null(arg, row) || (arg->values[row] != 0) != decisive;

			if (has_nulls)
				run->space.nulls[row] = undecided && (run->space.nulls[row] || vec_is_null(arg, row));
			run->rest[left.count] = (uint16) row;
			left.count += undecided;
		}
		open = left;
	}
	vec_foreach(row, open)
		run->space.values[row] = !decisive;
	run->result = (VecValues)
	{
		.values = run->space.values,.nulls = has_nulls ? run->space.nulls : NULL
	};
	return &run->result;
}

/*
 * NOT, and IS NULL, IS TRUE and their kin.  The operation has VEC_LESS if it is true for false,
 * VEC_GREATER if it is for any other value, and VEC_EQUAL if it is for a null.
 */
const VecValues *
vec_eval_test(VecExpr *node, VecRows rows)
{
	const VecValues *arg = vec_eval(node->args[0], rows);
	VecRun	   *run = node->run;
	int			operation = node->operation;

	if (arg == NULL)
		return NULL;
	vec_foreach(row, rows)
		run->space.values[row] = (operation & (vec_is_null(arg, row) ? VEC_EQUAL : arg->values[row] != 0 ? VEC_GREATER : VEC_LESS)) != 0;
	run->result = (VecValues)
	{
		.values = run->space.values,.nulls = IsA(node->source, BoolExpr) ? arg->nulls : NULL
	};
	return &run->result;
}

/* Put the arms' numerics in the node's result at one scale.  False if they do not all fit. */
static bool
merge_scaled(VecExpr *node, const VecArm *arms, int count)
{
	VecRun	   *run = node->run;
	uint16		space[VEC_ROWS];
	int			scale = 0;
	bool		mixed = false;

	for (int i = 0; i < count; i++)
	{
		if (arms[i].values->form != VEC_SCALED)
			return false;
		scale = Max(scale, arms[i].values->scale);
		mixed |= arms[i].values->displays != NULL || arms[i].values->display != arms[0].values->display;
	}
	for (int i = 0; i < count; i++)
	{
		VecRows		present = vec_not_null(arms[i].values, arms[i].rows, space);

		if (!vec_rescale(arms[i].values, present, scale, run->space.values))
			return false;
		for (int n = 0; mixed && n < present.count; n++)
			run->space.displays[present.at[n]] = (uint8) vec_display(arms[i].values, present.at[n]);
	}
	run->result.form = VEC_SCALED;
	run->result.scale = scale;
	run->result.display = arms[0].values->display;
	run->result.displays = mixed ? run->space.displays : NULL;
	return true;
}

/* Make the node's result of some arms, of which there is at least one. */
static const VecValues *
merge_arms(VecExpr *node, const VecArm *arms, int count)
{
	VecRun	   *run = node->run;
	bool		has_nulls = false;

	for (int i = 0; i < count; i++)
		has_nulls |= arms[i].values->nulls != NULL;
	for (int i = 0; i < count && has_nulls; i++)
	{
		vec_foreach(row, arms[i].rows)
			run->space.nulls[row] = vec_is_null(arms[i].values, row);
	}
	run->result = (VecValues)
	{
		.values = run->space.values,.nulls = has_nulls ? run->space.nulls : NULL
	};
	if (node->type == NUMERICOID && merge_scaled(node, arms, count))
		return &run->result;

	for (int i = 0; i < count; i++)
	{
		const VecValues *from = arms[i].values;

		vec_foreach(row, arms[i].rows)
		{
			if (!vec_is_null(from, row))
				run->space.values[row] = (int64) (from->form != VEC_SCALED ? vec_plain_datum(from, row) :
												  vec_datum(from, row, MemoryContextAlloc(node->scope->batch_memory, SCALED_NUMERIC_SIZE)));
		}
	}
	return &run->result;
}

static VecArm *
get_arms(VecExpr *node)
{
	if (node->run->state == NULL)
		node->run->state = MemoryContextAlloc(node->scope->memory, node->nargs * sizeof(VecArm));
	return node->run->state;
}

/* The arguments are each condition and its result, and then the default. */
const VecValues *
vec_eval_case(VecExpr *node, VecRows rows)
{
	VecArm	   *arms = get_arms(node);
	int			count = 0;

	for (int i = 0; rows.count > 0; i += 2)
	{
		bool		last = i == node->nargs - 1;

		arms[count].rows = rows;
		if (!last && !vec_select(node->args[i], &arms[count].rows))
			return NULL;
		if (arms[count].rows.count == 0)
			continue;
		if ((arms[count].values = vec_eval(node->args[last ? i : i + 1], arms[count].rows)) == NULL)
			return NULL;
		rows = vec_except(rows, arms[count++].rows, node->run->rest);
	}
	return merge_arms(node, arms, count);
}

/* COALESCE. */
const VecValues *
vec_eval_coalesce(VecExpr *node, VecRows rows)
{
	VecArm	   *arms = get_arms(node);
	int			count = 0;

	for (; rows.count > 0; count++)
	{
		VecExpr    *arg = node->args[count];

		if ((arms[count].values = vec_eval(arg, rows)) == NULL)
			return NULL;
		arms[count].rows = count == node->nargs - 1 ? rows : vec_not_null(arms[count].values, rows, arg->run->selected);
		rows = vec_except(rows, arms[count].rows, node->run->rest);
	}
	return merge_arms(node, arms, count);
}

/* Make a VecList of an array, below the scope's context. */
static VecList *
make_list(VecExpr *node, Datum array_datum)
{
	const ScalarArrayOpExpr *test = (ScalarArrayOpExpr *) node->source;
	MemoryContext context = AllocSetContextCreate(node->scope->memory, "vector list", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller_context = MemoryContextSwitchTo(context);
	ArrayType  *array = DatumGetArrayTypeP(array_datum);
	VecList    *list = palloc0_object(VecList);
	int64		values[VEC_ROWS];
	VecValues	vector = {.values = values};
	uint16		space[VEC_ROWS];
	int			filled = 0;
	Datum	   *elements;
	bool	   *nulls;
	int			count;
	int16		length;
	bool		byval;
	char		align;

	get_typlenbyvalalign(ARR_ELEMTYPE(array), &length, &byval, &align);
	deconstruct_array(array, ARR_ELEMTYPE(array), length, byval, align, &elements, &nulls, &count);
	vec_init_key(&list->key, ARR_ELEMTYPE(array), test->useOr ? test->opno : get_negator(test->opno), test->inputcollid);
	list->context = context;
	list->elements = vec_create_groups(&list->key, 1, 1);
	vec_grow_groups(list->elements, count + 1);
	for (int i = 0; i < count; i++)
	{
		list->has_null |= nulls[i];
		if (!nulls[i])
			values[filled++] = (int64) elements[i];
		if (filled == VEC_ROWS || i == count - 1)
		{
			(void) vec_find_groups(list->elements, &vector, vec_range(0, filled), space);
			filled = 0;
		}
	}
	list->elements->limit = list->elements->count;
	MemoryContextSwitchTo(caller_context);
	return list;
}

/* "= ANY" or "<> ALL" of a scalar array. */
const VecValues *
vec_eval_in(VecExpr *node, VecRows rows)
{
	VecRun	   *run = node->run;
	const VecValues *arg = vec_eval(node->args[0], rows);
	const VecValues *array = arg != NULL ? vec_eval(node->args[1], rows) : NULL;
	bool		if_found = ((ScalarArrayOpExpr *) node->source)->useOr;
	uint16		space[VEC_ROWS];
	VecList    *list = run->state;

	if (array == NULL)
		return NULL;
	run->result = (VecValues)
	{
		.values = run->space.values,.nulls = array->nulls
	};
	if (array->nulls != NULL)
		return &run->result;
	if (run->epoch != node->args[1]->run->epoch)
	{
		if (list != NULL)
			MemoryContextDelete(list->context);
		run->state = NULL;
		list = run->state = make_list(node, (Datum) array->values[0]);
		run->epoch = node->args[1]->run->epoch;
	}

	if (list->key.kind == VECKEY_SIGNED && list->elements->count <= SHORT_LIST && list->elements->count > 0)
	{
		int64		words[SHORT_LIST];

		for (int i = 0; i < SHORT_LIST; i++)
			words[i] = list->elements->words[i % list->elements->count];
		vec_foreach(row, rows)
			run->space.values[row] = ((arg->values[row] == words[0]) | (arg->values[row] == words[1]) | (arg->values[row] == words[2]) | (arg->values[row] == words[3])) == if_found;
	}
	else
	{
		(void) vec_find_groups(list->elements, arg, rows, space);
		vec_foreach(row, rows)
			run->space.values[row] = (list->elements->numbers[row] != PG_UINT32_MAX) == if_found;
	}

	if (list->has_null || (arg->nulls != NULL && list->elements->count > 0))
	{
		vec_foreach(row, rows)
			run->space.nulls[row] = vec_is_null(arg, row) || (list->has_null && run->space.values[row] != if_found);
		run->result.nulls = run->space.nulls;
	}
	return &run->result;
}
