/*-------------------------------------------------------------------------
 *
 * vec_accum.c
 *	  Advancing an aggregate's states by vectors.
 *
 * For the common aggregates, a group has a small "quick" state.  When that can take no more, and at
 * the end, it is folded into the transition function's own state, so the final, serialization and
 * combining functions are always the aggregate's.  Any other aggregate is called for each row.
 *
 * IDENTIFICATION
 *	  src/backend/executor/vector/vec_accum.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "executor/executor.h"
#include "executor/vec_nodes.h"
#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "storage/buf_recall.h"
#include "utils/array.h"
#include "utils/float.h"
#include "utils/fmgroids.h"
#include "utils/fmgrprotos.h"
#include "utils/lsyscache.h"
#include "utils/numeric.h"

typedef enum VecAccumKind
{
	VECACCUM_CALLS,				/* has no quick state */
	VECACCUM_COUNT,
	VECACCUM_SUM,				/* of integers or numerics, with their count */
	VECACCUM_EXTREME,
	VECACCUM_TEXT_EXTREME,		/* its quick state says which entries it has
								 * met */
	VECACCUM_FLOAT_SUM,
	VECACCUM_MOMENTS,			/* has a VecMoments */
} VecAccumKind;

typedef struct VecQuick
{
	int64		value;
	uint32		count;			/* 0 if it is empty; for some kinds never
								 * above 1 */
	uint8		scale;			/* these are for numerics */
	uint8		display;
} VecQuick;

#define MAX_COUNT	(PG_UINT32_MAX - VEC_ROWS)

/* The array that float8_accum() keeps. */
typedef struct VecMoments
{
	double		count;
	double		sum;
	double		squares;		/* of the differences from the mean */
} VecMoments;

/* The quick states of more groups than this are unlikely to be in the processor's cache. */
#define CACHED_GROUPS	8192

#define GroupOf(row)	(numbers != NULL ? numbers[row] : group)

static VecAccumKind
kind_of(Oid aggregate, Oid function, bool *highest)
{
	*highest = false;
	switch (aggregate < FirstGenbkiObjectId ? function : InvalidOid)
	{
		case F_INT8INC:
		case F_INT8INC_ANY:
			return VECACCUM_COUNT;
		case F_INT2_SUM:
		case F_INT4_SUM:
		case F_INT2_AVG_ACCUM:
		case F_INT4_AVG_ACCUM:
		case F_INT8_AVG_ACCUM:
		case F_NUMERIC_AVG_ACCUM:
			return VECACCUM_SUM;
		case F_BOOLOR_STATEFUNC:
		case F_INT2LARGER:
		case F_INT4LARGER:
		case F_INT8LARGER:
		case F_FLOAT4LARGER:
		case F_FLOAT8LARGER:
		case F_NUMERIC_LARGER:
		case F_DATE_LARGER:
		case F_TIME_LARGER:
		case F_TIMESTAMP_LARGER:
		case F_TIMESTAMPTZ_LARGER:
			*highest = true;
			return VECACCUM_EXTREME;
		case F_BOOLAND_STATEFUNC:
		case F_INT2SMALLER:
		case F_INT4SMALLER:
		case F_INT8SMALLER:
		case F_FLOAT4SMALLER:
		case F_FLOAT8SMALLER:
		case F_NUMERIC_SMALLER:
		case F_DATE_SMALLER:
		case F_TIME_SMALLER:
		case F_TIMESTAMP_SMALLER:
		case F_TIMESTAMPTZ_SMALLER:
			return VECACCUM_EXTREME;
		case F_TEXT_LARGER:
		case F_TEXT_SMALLER:
			return VECACCUM_TEXT_EXTREME;
		case F_FLOAT4PL:
		case F_FLOAT8PL:
			return VECACCUM_FLOAT_SUM;
		case F_FLOAT4_ACCUM:
		case F_FLOAT8_ACCUM:
			return VECACCUM_MOMENTS;
		default:
			return VECACCUM_CALLS;
	}
}

/* Can an aggregate with DISTINCT take its values as they come, and not in sorted order? */
bool
VecCanTakeDistinct(const Aggref *aggref, Oid transition_function)
{
	bool		highest;
	VecAccumKind kind = kind_of(aggref->aggfnoid, transition_function, &highest);

	return kind != VECACCUM_CALLS && kind != VECACCUM_FLOAT_SUM && kind != VECACCUM_MOMENTS &&
		linitial_node(SortGroupClause, aggref->aggdistinct)->hashable;
}

/* Set one up, without room for a group.  The owner of "context" calls vec_reset_accum() when it resets that. */
void
vec_init_accum(VecAccum *accum, AggState *node, AggStatePerTrans trans, MemoryContext context)
{
	*accum = (VecAccum)
	{
		node, trans,.context = context
	};
	accum->kind = kind_of(trans->aggref->aggfnoid, trans->transfn_oid, &accum->highest);
	if (trans->aggref->args != NIL)
		accum->type = getBaseType(exprType((Node *) linitial_node(TargetEntry, trans->aggref->args)->expr));
	if (accum->kind == VECACCUM_TEXT_EXTREME && !(OidIsValid(trans->aggCollation) && get_collation_isdeterministic(trans->aggCollation)))
		accum->kind = VECACCUM_CALLS;

	/* DISTINCT is our business. */
	trans->aggsortrequired = false;
}

/* Forget all groups. */
void
vec_reset_accum(VecAccum *accum)
{
	accum->capacity = accum->nstates = 0;
	accum->quick = accum->states = NULL;
}

static inline Size
quick_size(const VecAccum *accum)
{
	return accum->kind == VECACCUM_CALLS ? 0 : accum->kind == VECACCUM_MOMENTS ? sizeof(VecMoments) : sizeof(VecQuick);
}

/* The bytes that room for a group takes. */
Size
vec_accum_size(const VecAccum *accum)
{
	return quick_size(accum) + (accum->kind == VECACCUM_CALLS || accum->states != NULL ? sizeof(AggStatePerGroupData) : 0);
}

/* Make room for so many groups in all. */
void
vec_grow_accum(VecAccum *accum, uint32 capacity)
{
	Size		size = quick_size(accum);

	Assert(capacity > accum->capacity);
	accum->quick = accum->quick == NULL ? MemoryContextAllocHuge(accum->context, capacity * size) : repalloc_huge(accum->quick, capacity * size);
	memset((char *) accum->quick + accum->capacity * size, 0, (capacity - accum->capacity) * size);
	if (accum->states != NULL)
		accum->states = repalloc_huge(accum->states, capacity * sizeof(AggStatePerGroupData));
	accum->capacity = capacity;
}

/* The function's own state for a group. */
static inline AggStatePerGroup
own_state(VecAccum *accum, uint32 group)
{
	if (unlikely(accum->states == NULL))
		accum->states = MemoryContextAllocHuge(accum->context, accum->capacity * sizeof(AggStatePerGroupData));
	for (; unlikely(accum->nstates <= group); accum->nstates++)
		ExecAggInitState(accum->node, accum->trans, &accum->states[accum->nstates]);
	return &accum->states[group];
}

/* Call the function, whose arguments are set. */
static inline void
advance(VecAccum *accum, AggStatePerGroup state)
{
	ExecAggAdvanceState(accum->node, accum->trans, state);
	if (!accum->node->tmpcontext->ecxt_per_tuple_memory->isReset)
		ResetExprContext(accum->node->tmpcontext);
}

static void
advance_by(VecAccum *accum, AggStatePerGroup state, Datum value)
{
	accum->trans->transfn_fcinfo->args[1].value = value;
	accum->trans->transfn_fcinfo->args[1].isnull = false;
	advance(accum, state);
}

/* Add a group's quick state to one of the function's.  A count or moments must be all that it gets. */
static void
fold_into(VecAccum *accum, uint32 group, AggStatePerGroup state)
{
	const VecQuick *quick = (VecQuick *) accum->quick + group;
	Oid			function = accum->trans->transfn_oid;
	char numeric[SCALED_NUMERIC_SIZE];

	if (accum->kind == VECACCUM_MOMENTS)
		memcpy(ARR_DATA_PTR(DatumGetArrayTypeP(state->transValue)), (VecMoments *) accum->quick + group, sizeof(VecMoments));
	else if (accum->kind == VECACCUM_COUNT)
		state->transValue = Int64GetDatum(quick->value);
	else if (accum->kind == VECACCUM_CALLS || accum->kind == VECACCUM_TEXT_EXTREME || quick->count == 0)
		return;
	else if (function == F_INT2_SUM || function == F_INT4_SUM)
	{
		state->transValue = Int64GetDatum((state->transValueIsNull ? 0 : DatumGetInt64(state->transValue)) + quick->value);
		state->transValueIsNull = false;
	}
	else if (function == F_INT2_AVG_ACCUM || function == F_INT4_AVG_ACCUM)
	{
		int64	   *count_and_sum = (int64 *) ARR_DATA_PTR(DatumGetArrayTypeP(state->transValue));

		count_and_sum[0] += quick->count;
		count_and_sum[1] += quick->value;
	}
	else
	{
		advance_by(accum, state, accum->type == NUMERICOID ? vec_make_numeric(quick->value, quick->scale, quick->display, numeric) : (Datum) quick->value);
		if (accum->kind == VECACCUM_SUM)
			numeric_avg_add_zeroes(state->transValue, function == F_INT8_AVG_ACCUM, quick->count - 1);
	}
}

/* Empty a quick sum or extreme into the group's own state. */
static pg_noinline void
fold(VecAccum *accum, uint32 group)
{
	fold_into(accum, group, own_state(accum, group));
	memset((VecQuick *) accum->quick + group, 0, sizeof(VecQuick));
}

static void
add_by_calls(VecAccum *accum, const VecValues *args, VecRows rows, const uint32 *numbers, uint32 group)
{
	NullableDatum *inputs = accum->trans->transfn_fcinfo->args + 1;
	char		numerics[FUNC_MAX_ARGS][SCALED_NUMERIC_SIZE];

	vec_foreach(row, rows)
	{
		AggStatePerGroup state = own_state(accum, GroupOf(row));

		CHECK_FOR_INTERRUPTS();
		if (accum->kind == VECACCUM_EXTREME)
			fold(accum, GroupOf(row));
		for (int i = 0; i < accum->trans->numTransInputs; i++)
		{
			inputs[i].isnull = vec_is_null(&args[i], row);
			inputs[i].value = inputs[i].isnull ? (Datum) 0 : vec_datum(&args[i], row, numerics[i]);
		}
		advance(accum, state);
	}
}

/* Add up so many values, which have one scale, in a group where that or their size is a problem. */
static pg_noinline void
add_awkward_sum(VecAccum *accum, uint32 group, int64 value, int count, int scale, int display)
{
	VecQuick   *quick = (VecQuick *) accum->quick + group;
	int			common = Max(scale, quick->scale);
	int64		before;
	int64		sum;

	if (quick->count < MAX_COUNT && !pg_mul_s64_overflow(quick->value, power_of_ten(common - quick->scale), &before) &&
		!pg_mul_s64_overflow(value, power_of_ten(common - scale), &sum) && !pg_add_s64_overflow(before, sum, &sum))
	{
		value = sum;
		scale = common;
	}
	else
		fold(accum, group);
	*quick = (VecQuick)
	{
		value, quick->count + count, (uint8) scale, (uint8) Max(display, quick->display)
	};
}

static inline void
add_sum(VecAccum *accum, VecQuick *all, uint32 group, int64 value, int count, int scale, int display)
{
	VecQuick   *quick = &all[group];
	int64		sum;

	if (unlikely(((quick->scale != scale) & (quick->count != 0)) || quick->count >= MAX_COUNT || pg_add_s64_overflow(quick->value, value, &sum)))
		add_awkward_sum(accum, group, value, count, scale, display);
	else
	{
		quick->value = sum;
		quick->count += count;
		quick->scale = (uint8) scale;
		quick->display = (uint8) Max(display, quick->display);
	}
}

static void
add_sums(VecAccum *accum, const VecValues *arg, VecRows rows, const uint32 *numbers, uint32 group)
{
	const int64 *values = arg->values;
	const uint8 *displays = arg->displays;
	VecQuick   *all = accum->quick;
	int			scale = arg->scale;
	int			display = displays != NULL ? 0 : arg->display;

	if (numbers == NULL)
	{
		int64		sum = 0;
		bool		fits = true;
		int			highest = display;

		vec_foreach(row, rows)
		{
			if (unlikely(pg_add_s64_overflow(sum, values[row], &sum)))
			{
				fits = false;
				break;
			}
		}
		for (int i = 0; displays != NULL && i < rows.count; i++)
			highest = Max(highest, displays[rows.at[i]]);
		if (fits)
		{
			add_sum(accum, all, group, sum, rows.count, scale, highest);
			return;
		}
	}
	vec_foreach(row, rows)
		add_sum(accum, all, GroupOf(row), values[row], 1, scale, displays != NULL ? displays[row] : display);
}

/* Of equal values, the functions keep the last.  "float_length" is 0 for other types. */
static pg_attribute_always_inline void
add_extremes(VecAccum *accum, const VecValues *arg, VecRows rows, const uint32 *numbers, uint32 group, int float_length)
{
	const int64 *values = arg->values;
	int64		flip = accum->highest ? 0 : -1;
	uint16		best;

#define Rank(value)	((float_length > 0 ? vec_float_word((Datum) (value), float_length) : (value)) ^ flip)
	if (numbers == NULL)
	{
		int64		highest = PG_INT64_MIN;

		best = rows.at[0];
		vec_foreach(row, rows)
		{
			best = Rank(values[row]) >= highest ? (uint16) row : best;
			highest = Max(highest, Rank(values[row]));
		}
		rows.count = 1;
		rows.at = &best;
	}
	vec_foreach(row, rows)
	{
		VecQuick   *quick = (VecQuick *) accum->quick + GroupOf(row);

		if (unlikely(quick->scale != arg->scale) && quick->count > 0)
			fold(accum, GroupOf(row));
		if (quick->count == 0 || Rank(values[row]) >= Rank(quick->value))
			*quick = (VecQuick)
		{
			values[row], 1, (uint8) arg->scale, (uint8) vec_display(arg, row)
		};
	}
#undef Rank
}

/* Leave out most of the rows with an entry that their group has met.  The quick state has its dictionary, and a bit for the first entries. */
static VecRows
new_entries(VecAccum *accum, const VecValues *arg, VecRows rows, const uint32 *numbers, uint32 group, uint16 *space)
{
	VecRows		result = {0, space};

	if (arg->form != VEC_CODES || arg->dictionary > PG_UINT32_MAX)
		return rows;
	vec_foreach(row, rows)
	{
		VecQuick   *quick = (VecQuick *) accum->quick + GroupOf(row);
		uint64		met = quick->count == arg->dictionary ? (uint64) quick->value : 0;
		uint64		bit = arg->values[row] < 64 ? UINT64CONST(1) << arg->values[row] : 0;

		space[result.count] = (uint16) row;
		result.count += (met & bit) == 0;
		quick->count = (uint32) arg->dictionary;
		quick->value = (int64) (met | bit);
	}
	return result;
}

/* These add in the order of the rows, so they round as the functions do. */
static void
add_floats(VecAccum *accum, const VecValues *arg, VecRows rows, const uint32 *numbers, uint32 group)
{
	bool		narrow = accum->type == FLOAT4OID;

	vec_foreach(row, rows)
	{
		VecQuick   *quick = (VecQuick *) accum->quick + GroupOf(row);
		Datum		value = (Datum) arg->values[row];

		if (likely(quick->count > 0))
			value = narrow ? Float4GetDatum(float4_pl(DatumGetFloat4((Datum) quick->value), DatumGetFloat4(value))) :
				Float8GetDatum(float8_pl(DatumGetFloat8((Datum) quick->value), DatumGetFloat8(value)));
		quick->value = (int64) value;
		quick->count = 1;
	}
}

/* Leave it to the function to add a value that takes moments beyond the finite numbers. */
static pg_noinline void
add_to_moments_by_call(VecAccum *accum, VecMoments *moments, double value)
{
	MemoryContext caller_context = MemoryContextSwitchTo(accum->node->tmpcontext->ecxt_per_tuple_memory);
	Datum		elements[] = {Float8GetDatum(moments->count), Float8GetDatum(moments->sum), Float8GetDatum(moments->squares)};
	Datum		result = DirectFunctionCall2(float8_accum, PointerGetDatum(construct_array_builtin(elements, lengthof(elements), FLOAT8OID)), Float8GetDatum(value));

	memcpy(moments, ARR_DATA_PTR(DatumGetArrayTypeP(result)), sizeof(VecMoments));
	MemoryContextSwitchTo(caller_context);
	ResetExprContext(accum->node->tmpcontext);
}

/* The updating formula is Youngs and Cramer's, as is the function's. */
static void
add_moments(VecAccum *accum, const VecValues *arg, VecRows rows, const uint32 *numbers, uint32 group)
{
	bool		narrow = accum->type == FLOAT4OID;

	vec_foreach(row, rows)
	{
		VecMoments *moments = (VecMoments *) accum->quick + GroupOf(row);
		double		value = narrow ? DatumGetFloat4((Datum) arg->values[row]) : DatumGetFloat8((Datum) arg->values[row]);
		VecMoments	next = {moments->count + 1, moments->sum + value, moments->squares};
		double		distance = value * next.count - next.sum;

		if (likely(moments->count > 0))
			next.squares += distance * distance / (next.count * moments->count);
		if (likely(isfinite(value) && !isinf(next.sum) && !isinf(next.squares)))
			*moments = next;
		else
			add_to_moments_by_call(accum, moments, value);
	}
}

/* Add some rows of the arguments to their groups.  "numbers" has those by row, or if it is NULL all go to "group". */
void
vec_accumulate(VecAccum *accum, const VecValues *args, VecRows rows, const uint32 *numbers, uint32 group)
{
	VecQuick   *quick = accum->quick;
	uint16		space[VEC_ROWS];
	VecAccumKind kind = accum->kind;

	Assert(numbers != NULL || group < accum->capacity);
	if (kind != VECACCUM_CALLS && accum->trans->numTransInputs > 0)
		rows = vec_not_null(args, rows, space);
	if (rows.count == 0)
		return;
	if ((kind == VECACCUM_SUM || kind == VECACCUM_EXTREME) && accum->type == NUMERICOID && args->form != VEC_SCALED)
		kind = VECACCUM_CALLS;

	for (int i = 0; numbers != NULL && accum->capacity > CACHED_GROUPS && i < rows.count; i++)
		pg_prefetch((char *) accum->quick + numbers[rows.at[i]] * quick_size(accum));

	switch (kind)
	{
		case VECACCUM_CALLS:
			add_by_calls(accum, args, rows, numbers, group);
			break;
		case VECACCUM_COUNT:
			if (numbers == NULL)
				quick[group].value += rows.count;
			for (int i = 0; numbers != NULL && i < rows.count; i++)
				quick[numbers[rows.at[i]]].value++;
			break;
		case VECACCUM_SUM:
			add_sums(accum, args, rows, numbers, group);
			break;
		case VECACCUM_EXTREME:
			if (accum->type == FLOAT4OID || accum->type == FLOAT8OID)
				add_extremes(accum, args, rows, numbers, group, accum->type == FLOAT4OID ? sizeof(float4) : sizeof(float8));
			else
				add_extremes(accum, args, rows, numbers, group, 0);
			break;
		case VECACCUM_TEXT_EXTREME:
			add_by_calls(accum, args, new_entries(accum, args, rows, numbers, group, space), numbers, group);
			break;
		case VECACCUM_FLOAT_SUM:
			add_floats(accum, args, rows, numbers, group);
			break;
		case VECACCUM_MOMENTS:
			add_moments(accum, args, rows, numbers, group);
			break;
	}
}

/* Get the result of one of the aggregates that have these states, in the node's per-tuple context.  It can be got again. */
void
vec_finish_aggregate(VecAccum *accum, AggStatePerAgg aggregate, uint32 group, Datum *result, bool *isnull)
{
	AggState   *node = accum->node;
	ExprContext *lasting = node->curaggcontext;
	const VecQuick *quick = (VecQuick *) accum->quick + group;
	AggStatePerGroupData state;

	if (accum->kind == VECACCUM_CALLS || accum->kind == VECACCUM_TEXT_EXTREME || accum->states != NULL)
	{
		if (accum->kind == VECACCUM_SUM || accum->kind == VECACCUM_EXTREME)
			fold(accum, group);
		ExecAggFinishState(node, aggregate, own_state(accum, group), result, isnull);
	}
	else if (aggregate->finalfn_oid == F_NUMERIC_SUM || aggregate->finalfn_oid == F_NUMERIC_POLY_SUM)
	{
		/*
		 * With many groups, the way through a state would take most of the
		 * time.
		 */
		*isnull = quick->count == 0;
		*result = vec_make_numeric(quick->value, quick->scale, quick->display, MemoryContextAlloc(node->ss.ps.ps_ExprContext->ecxt_per_tuple_memory, SCALED_NUMERIC_SIZE));
	}
	else
	{
		node->curaggcontext = node->ss.ps.ps_ExprContext;
		ExecAggInitState(node, accum->trans, &state);
		fold_into(accum, group, &state);
		ExecAggFinishState(node, aggregate, &state, result, isnull);
		node->curaggcontext = lasting;
	}
}
