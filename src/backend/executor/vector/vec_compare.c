/*-------------------------------------------------------------------------
 *
 * vec_compare.c
 *	  Kernels for comparisons of values that can be put in order as integers.
 *
 * IDENTIFICATION
 *	  src/backend/executor/vector/vec_compare.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/stratnum.h"
#include "catalog/pg_type.h"
#include "executor/vec_expr.h"
#include "port/pg_avx2.h"
#include "port/pg_bitutils.h"
#include "utils/date.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

/* No zone is further from UTC than this. */
#define MAX_ZONE_OFFSET		(8 * USECS_PER_DAY)

#define SELECT(condition) \
	vec_foreach(row, rows) \
	{ \
		passed[count] = (uint16) row; \
		count += (condition); \
	}

#ifdef USE_AVX2_WITH_RUNTIME_CHECK

/* Select from consecutive rows, four at a time, those whose values are at most "span" above "low".  Those that are left over stay in *rows. */
static pg_attribute_avx2 int
select_range_avx2(const int64 *values, uint64 low, uint64 span, VecRows *rows, uint16 *passed)
{
	/*
	 * By a mask of the four that fail: the numbers of the others, and how
	 * many they are.
	 */
	static const uint16 lists[16][4] = {
		{0, 1, 2, 3}, {1, 2, 3}, {0, 2, 3}, {2, 3}, {0, 1, 3}, {1, 3}, {0, 3}, {3}, {0, 1, 2}, {1, 2}, {0, 2}, {2}, {0, 1}, {1}, {0}, {0},
	};
	static const uint8 counts[16] = {4, 3, 3, 2, 3, 2, 2, 1, 3, 2, 2, 1, 2, 1, 1, 0};

	/* The instruction compares with signs. */
	__m256i		lows = _mm256_set1_epi64x((int64) low ^ PG_INT64_MIN);
	__m256i		spans = _mm256_set1_epi64x((int64) span ^ PG_INT64_MIN);
	int			done = rows->count / 4 * 4;
	int			count = 0;

	for (int row = rows->at[0], end = row + done; row < end; row += 4)
	{
		__m256i		above = _mm256_cmpgt_epi64(_mm256_sub_epi64(_mm256_loadu_si256((const __m256i *) (values + row)), lows), spans);
		int			failed = _mm256_movemask_pd(_mm256_castsi256_pd(above));
		uint64		list;

		memcpy(&list, lists[failed], sizeof(list));
		list += row * UINT64CONST(0x0001000100010001);
		memcpy(passed + count, &list, sizeof(list));
		count += counts[failed];
	}
	rows->at += done;
	rows->count -= done;
	return count;
}

#endif

/* Any comparison with a constant asks whether a value is in a range, which may wrap round. */
static int
compare_with_constant(int operation, const int64 *values, int64 constant, VecRows rows, uint16 *passed)
{
	uint64		low = operation == (VEC_LESS | VEC_GREATER) ? (uint64) constant + 1 :
		operation & VEC_LESS ? (uint64) PG_INT64_MIN : (uint64) constant + !(operation & VEC_EQUAL);
	uint64		high = operation == (VEC_LESS | VEC_GREATER) ? (uint64) constant - 1 :
		operation & VEC_GREATER ? (uint64) PG_INT64_MAX : (uint64) constant - !(operation & VEC_EQUAL);
	int			count = 0;

	if ((operation == VEC_LESS && constant == PG_INT64_MIN) || (operation == VEC_GREATER && constant == PG_INT64_MAX))
		return 0;
#ifdef USE_AVX2_WITH_RUNTIME_CHECK
	if (vec_is_range(rows) && pg_has_avx2())
		count = select_range_avx2(values, low, high - low, &rows, passed);
#endif
	SELECT((uint64) values[row] - low <= high - low);
	return count;
}

/* The operation that gives the same with its arguments swapped. */
static inline int
commute(int operation)
{
	return (operation & VEC_EQUAL) | (operation & VEC_LESS ? VEC_GREATER : 0) | (operation & VEC_GREATER ? VEC_LESS : 0);
}

/* "a" and "b" are in the order of the arguments' values, or NULL for a failure. */
static int
compare_words(int operation, const VecValues **args, const int64 *a, const int64 *b, VecRows rows, uint16 *passed)
{
	int			count = 0;

	if (a == NULL || b == NULL)
		return -1;
	if (args[1]->constant)
		return compare_with_constant(operation, a, b[rows.at[0]], rows, passed);
	if (args[0]->constant)
		return compare_with_constant(commute(operation), b, a[rows.at[0]], rows, passed);
	SELECT(operation >> ((a[row] >= b[row]) + (a[row] > b[row])) & 1);
	return count;
}

static int
compare_integers(VecExpr *node, const VecValues **args, VecRows rows, uint16 *passed)
{
	return compare_words(node->operation, args, args[0]->values, args[1]->values, rows, passed);
}

static int
compare_numerics(VecExpr *node, const VecValues **args, VecRows rows, uint16 *passed)
{
	int			scale = Max(args[0]->scale, args[1]->scale);

	if (args[0]->form != VEC_SCALED || args[1]->form != VEC_SCALED)
		return -1;
	return compare_words(node->operation, args, vec_values_at_scale(node->args[0], args[0], rows, scale),
						 vec_values_at_scale(node->args[1], args[1], rows, scale), rows, passed);
}

/* The rows whose words compare_words() reads. */
static inline VecRows
rows_read(const VecValues **args, int i, VecRows rows)
{
	if (args[i]->constant && (i == 1 || !args[1]->constant))
		rows.count = 1;
	return rows;
}

static int
compare_floats(VecExpr *node, const VecValues **args, VecRows rows, uint16 *passed)
{
	for (int i = 0; i < 2; i++)
	{
		int64	   *words = vec_spare(node->args[i]);
		VecRows		needed = rows_read(args, i, rows);

		vec_foreach(row, needed)
			words[row] = vec_float_word((Datum) args[i]->values[row], node->args[i]->length);
	}
	return compare_words(node->operation, args, node->args[0]->run->spare, node->args[1]->run->spare, rows, passed);
}

/* An argument's values in microseconds, or NULL if a date is beyond the timestamps. */
static const int64 *
microseconds(VecExpr *arg, const VecValues *vector, VecRows rows)
{
	const int64 *days = vector->values;
	int64	   *words;

	if (arg->type != DATEOID)
		return days;
	words = vec_spare(arg);
	vec_foreach(row, rows)
	{
		if (likely(pg_abs_s64(days[row]) < TIMESTAMP_END_JULIAN - POSTGRES_EPOCH_JDATE))
			words[row] = days[row] * USECS_PER_DAY;
		else if (DATE_NOT_FINITE(days[row]))
			words[row] = days[row] < 0 ? DT_NOBEGIN : DT_NOEND;
		else
			return NULL;
	}
	return words;
}

/* A date with a timestamp. */
static int
compare_times(VecExpr *node, const VecValues **args, VecRows rows, uint16 *passed)
{
	return compare_words(node->operation, args, microseconds(node->args[0], args[0], rows_read(args, 0, rows)),
						 microseconds(node->args[1], args[1], rows_read(args, 1, rows)), rows, passed);
}

/* Either with a timestamptz.  The time zone matters only where they are close. */
static int
compare_local_times(VecExpr *node, const VecValues **args, VecRows rows, uint16 *passed)
{
	const int64 *a = microseconds(node->args[0], args[0], rows);
	const int64 *b = microseconds(node->args[1], args[1], rows);
	int			count = 0;
	int64		difference;
	Datum		result;

	if (a == NULL || b == NULL)
		return -1;
	SELECT(!pg_sub_s64_overflow(a[row], b[row], &difference) && pg_abs_s64(difference) > MAX_ZONE_OFFSET ?
		   (node->operation & (difference < 0 ? VEC_LESS : VEC_GREATER)) != 0 : vec_call(node, args, row, &result) && DatumGetBool(result));
	return count;
}

static VecTest
test_for(Oid left, Oid right)
{
	switch (left)
	{
		case BOOLOID:
		case INT2OID:
		case INT4OID:
		case INT8OID:
		case MONEYOID:
		case TIMEOID:
			return compare_integers;
		case FLOAT4OID:
		case FLOAT8OID:
			return compare_floats;
		case NUMERICOID:
			return compare_numerics;
		case DATEOID:
		case TIMESTAMPOID:
		case TIMESTAMPTZOID:
			return left == right ? compare_integers : left == TIMESTAMPTZOID || right == TIMESTAMPTZOID ? compare_local_times : compare_times;
		default:
			return NULL;
	}
}

/* The operator is built in. */
void
vec_choose_comparison(VecExpr *node, Oid operator)
{
	static const int operations[] = {
		[BTLessStrategyNumber] = VEC_LESS,
		[BTLessEqualStrategyNumber] = VEC_LESS | VEC_EQUAL,
		[BTEqualStrategyNumber] = VEC_EQUAL,
		[BTGreaterEqualStrategyNumber] = VEC_GREATER | VEC_EQUAL,
		[BTGreaterStrategyNumber] = VEC_GREATER,
	};
	VecTest		test = node->nargs == 2 ? test_for(node->args[0]->type, node->args[1]->type) : NULL;
	Oid			family;
	int			strategy;

	if (test == NULL)
		return;
	family = lookup_type_cache(node->args[0]->type, TYPECACHE_BTREE_OPFAMILY)->btree_opf;
	if ((strategy = get_op_opfamily_strategy(operator, family)) != InvalidStrategy)
		node->operation = operations[strategy];
	else if (get_op_opfamily_strategy(get_negator(operator), family) == BTEqualStrategyNumber)
		node->operation = VEC_LESS | VEC_GREATER;
	else
		return;
	node->test = test;
}
