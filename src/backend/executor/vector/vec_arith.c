/*-------------------------------------------------------------------------
 *
 * vec_arith.c
 *	  Kernels for arithmetic on integers, floats and numerics, and for casts among them.
 *
 * IDENTIFICATION
 *	  src/backend/executor/vector/vec_arith.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <math.h>

#include "catalog/pg_type.h"
#include "executor/vec_expr.h"
#include "utils/date.h"
#include "utils/fmgroids.h"

/* Up to this, a float8 has all integers. */
#define EXACT_FLOAT		(INT64CONST(1) << 53)

/* Set each row's value by an expression, which is true if it cannot. */
#define COMPUTE(fails) \
	vec_foreach(row, rows) \
	{ \
		if (unlikely(fails)) \
			return false; \
	}

static inline bool
is_integer(Oid type)
{
	return type == INT2OID || type == INT4OID || type == INT8OID;
}

static inline bool
is_float(Oid type)
{
	return type == FLOAT4OID || type == FLOAT8OID;
}

/* Are these values of a type, which is an integer or else date?  Infinity is none. */
static bool
in_range(Oid type, const int64 *values, VecRows rows)
{
	int64		low = type == DATEOID ? DATETIME_MIN_JULIAN - POSTGRES_EPOCH_JDATE : type == INT4OID ? PG_INT32_MIN : PG_INT16_MIN;
	int64		high = type == DATEOID ? DATE_END_JULIAN - POSTGRES_EPOCH_JDATE - 1 : -low - 1;
	bool		outside = false;

	if (type == INT8OID)
		return true;
	vec_foreach(row, rows)
		outside |= (uint64) values[row] - low > (uint64) (high - low);
	return !outside;
}

/* An operator on 64-bit integers, or with 'n' negation and with 'a' the absolute value. */
static bool
compute_words(int operation, const int64 *a, const int64 *b, int64 *pg_restrict out, VecRows rows)
{
	switch (operation)
	{
		case '+':
			COMPUTE(pg_add_s64_overflow(a[row], b[row], &out[row]));
			break;
		case '-':
			COMPUTE(pg_sub_s64_overflow(a[row], b[row], &out[row]));
			break;
		case '*':
			COMPUTE(pg_mul_s64_overflow(a[row], b[row], &out[row]));
			break;
		case '/':
			COMPUTE(b[row] == 0 || a[row] == PG_INT64_MIN || (out[row] = a[row] / b[row], false));
			break;
		case '%':
			COMPUTE(b[row] == 0 || a[row] == PG_INT64_MIN || (out[row] = a[row] % b[row], false));
			break;
		case 'n':
			COMPUTE(pg_sub_s64_overflow(0, a[row], &out[row]));
			break;
		case 'a':
			COMPUTE(a[row] == PG_INT64_MIN || (out[row] = a[row] < 0 ? -a[row] : a[row], false));
			break;
		default:
			vec_foreach(row, rows)
				out[row] = a[row];
	}
	return true;
}

/* An operator or a cast whose arguments and result are integers or dates. */
static bool
compute_integers(VecExpr *node, const VecValues **args, VecRows rows)
{
	for (int i = 0; i < node->nargs; i++)
	{
		if (node->args[i]->type == DATEOID && !in_range(DATEOID, args[i]->values, rows))
			return false;
	}
	return compute_words(node->operation, args[0]->values, args[node->nargs - 1]->values, node->run->space.values, rows) &&
		in_range(node->type, node->run->space.values, rows);
}

/* A number of any type but numeric as a float8. */
static inline double
get_float(Oid type, int64 value)
{
	return type == FLOAT8OID ? DatumGetFloat8((Datum) value) : type == FLOAT4OID ? DatumGetFloat4((Datum) value) : (double) value;
}

/*
 * An operator or a cast whose result is a float.  A float8 has so many more digits than a float4 that
 * rounding to it first changes nothing.  Infinities and what may be underflow are left to the function.
 */
static pg_attribute_always_inline bool
compute_floats_as(VecExpr *node, const VecValues **args, VecRows rows, Oid left, Oid right, Oid type)
{
	const int64 *as = args[0]->values;
	const int64 *bs = args[node->nargs - 1]->values;
	int64	   *out = node->run->space.values;
	int			operation = node->operation;

	vec_foreach(row, rows)
	{
		double		a = get_float(left, as[row]);
		double		b = get_float(right, bs[row]);
		double		result;

		if (unlikely(operation == '/' && b == 0))
			return false;
		result = operation == '*' ? a * b : operation == '+' ? a + b : operation == '-' ? a - b :
			operation == '/' ? a / b : operation == 'n' ? -a : operation == 'a' ? fabs(a) : a;
		if (type == FLOAT4OID)
			result = (float) result;
		if (unlikely(isinf(result) || (result == 0 && operation != '+' && operation != '-' && a != 0 && b != 0)))
			return false;
		out[row] = (int64) (type == FLOAT4OID ? Float4GetDatum((float) result) : Float8GetDatum(result));
	}
	return true;
}

static bool
compute_floats(VecExpr *node, const VecValues **args, VecRows rows)
{
	Oid			left = node->args[0]->type;
	Oid			right = node->args[node->nargs - 1]->type;

	if (left == FLOAT8OID && right == FLOAT8OID && node->type == FLOAT8OID)
		return compute_floats_as(node, args, rows, FLOAT8OID, FLOAT8OID, FLOAT8OID);
	return compute_floats_as(node, args, rows, left, right, node->type);
}

/* The values of a scaled argument at a scale that is no lower, or NULL.  A scalar keeps that for the next batch. */
const int64 *
vec_values_at_scale(VecExpr *arg, const VecValues *vector, VecRows rows, int scale)
{
	VecRun	   *run = arg->run;
	int64		value;

	if (vector->scale == scale)
		return vector->values;
	if (arg->evaluate != vec_eval_scalar)
		return vec_rescale(vector, rows, scale, vec_spare(arg)) ? run->spare : NULL;

	if (pg_mul_s64_overflow(vector->values[0], power_of_ten(scale - vector->scale), &value))
		return NULL;
	if (run->spare == NULL || run->spare[0] != value)
	{
		int64	   *values = vec_spare(arg);

		for (int row = 0; row < VEC_ROWS; row++)
			values[row] = value;
	}
	return run->spare;
}

/* An operator on numerics other than division.  A product's display scale is the sum of its factors', and any other's the greater. */
static bool
compute_numerics(VecExpr *node, const VecValues **args, VecRows rows)
{
	const VecValues *a = args[0];
	const VecValues *b = args[node->nargs - 1];
	VecRun	   *run = node->run;
	bool		product = node->operation == '*';
	const int64 *left = a->values;
	const int64 *right = b->values;

	if (a->form != VEC_SCALED || b->form != VEC_SCALED)
		return false;
	run->result.scale = product ? a->scale + b->scale : Max(a->scale, b->scale);
	run->result.display = product ? a->display + b->display : Max(a->display, b->display);
	if (!product && node->nargs == 2)
	{
		left = vec_values_at_scale(node->args[0], a, rows, run->result.scale);
		right = vec_values_at_scale(node->args[1], b, rows, run->result.scale);
	}
	if (run->result.scale > SCALED_MAX_SCALE || left == NULL || right == NULL || !compute_words(node->operation, left, right, run->space.values, rows))
		return false;

	if (a->displays != NULL || b->displays != NULL)
	{
		vec_foreach(row, rows)
			run->space.displays[row] = (uint8) (product ? vec_display(a, row) + vec_display(b, row) : Max(vec_display(a, row), vec_display(b, row)));
		run->result.displays = run->space.displays;
	}
	return true;
}

static bool
integer_to_numeric(VecExpr *node, const VecValues **args, VecRows rows)
{
	return compute_words(0, args[0]->values, NULL, node->run->space.values, rows);
}

/* Both operands of this division are exact, so it rounds as reading the digits would. */
static bool
numeric_to_float8(VecExpr *node, const VecValues **args, VecRows rows)
{
	const int64 *values = args[0]->values;
	int64	   *out = node->run->space.values;
	double		divisor;

	if (args[0]->form != VEC_SCALED)
		return false;
	divisor = (double) power_of_ten(args[0]->scale);
	COMPUTE(pg_abs_s64(values[row]) > EXACT_FLOAT || (out[row] = (int64) Float8GetDatum((double) values[row] / divisor), false));
	return true;
}

/* round() to a number of places that is not negative, or a cast to an integer.  Halves go away from zero. */
static bool
round_numeric(VecExpr *node, const VecValues **args, VecRows rows)
{
	int64		places = node->nargs == 2 ? args[1]->values[0] : 0;
	const int64 *values = args[0]->values;
	VecRun	   *run = node->run;
	int64		unit;

	if (args[0]->form != VEC_SCALED || (node->nargs == 2 && !args[1]->constant) || places < 0 || places > SCALED_MAX_SCALE)
		return false;
	run->result.scale = run->result.display = (int) places;
	if (places >= args[0]->scale)
		return vec_rescale(args[0], rows, (int) places, run->space.values) && (node->type == NUMERICOID || in_range(node->type, run->space.values, rows));

	unit = power_of_ten(args[0]->scale - (int) places);
	vec_foreach(row, rows)
		run->space.values[row] = values[row] / unit + values[row] % unit * 2 / unit;
	return node->type == NUMERICOID || in_range(node->type, run->space.values, rows);
}

/* What a function that is no operator does, as an operation; 0 for a cast, and -1 for any other. */
static int
operation_of(Oid function)
{
	switch (function)
	{
		case F_ABS_INT2:
		case F_ABS_INT4:
		case F_ABS_INT8:
		case F_ABS_FLOAT4:
		case F_ABS_FLOAT8:
		case F_ABS_NUMERIC:
			return 'a';
		case F_MOD_INT2_INT2:
		case F_MOD_INT4_INT4:
		case F_MOD_INT8_INT8:
			return '%';
		case F_INT2_INT4:
		case F_INT2_INT8:
		case F_INT4_INT2:
		case F_INT4_INT8:
		case F_INT4_BOOL:
		case F_INT8_INT2:
		case F_INT8_INT4:
		case F_FLOAT4_INT2:
		case F_FLOAT4_INT4:
		case F_FLOAT4_FLOAT8:
		case F_FLOAT8_INT2:
		case F_FLOAT8_INT4:
		case F_FLOAT8_INT8:
		case F_FLOAT8_FLOAT4:
			return 0;
		default:
			return -1;
	}
}

/* "operator" is the name of the built-in one that the function is called for, or NULL. */
void
vec_choose_arithmetic(VecExpr *node, Oid function, const char *operator)
{
	Oid			left = node->args[0]->type;
	Oid			right = node->args[node->nargs - 1]->type;
	int			operation = operation_of(function);

	if (operator != NULL && operator[1] == '\0' && strchr("+-*/%", operator[0]) != NULL)
		operation = node->nargs == 2 ? operator[0] : operator[0] == '-' ? 'n' : -1;

	if (function == F_NUMERIC_INT2 || function == F_NUMERIC_INT4 || function == F_NUMERIC_INT8)
		node->compute = integer_to_numeric;
	else if (function == F_FLOAT8_NUMERIC)
		node->compute = numeric_to_float8;
	else if (function == F_ROUND_NUMERIC_INT4 || function == F_INT2_NUMERIC || function == F_INT4_NUMERIC || function == F_INT8_NUMERIC)
		node->compute = round_numeric;
	else if (operation < 0)
		return;
	else if (is_float(node->type) && (operation == 0 || (is_float(left) && is_float(right))))
		node->compute = compute_floats;
	else if (operation == 0 || ((is_integer(left) || left == DATEOID) && (is_integer(right) || right == DATEOID)))
		node->compute = compute_integers;
	else if (left == NUMERICOID && right == NUMERICOID && operation != '/')
		node->compute = compute_numerics;
	node->operation = operation;
}
