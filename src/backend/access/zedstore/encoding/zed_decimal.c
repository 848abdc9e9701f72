/*-------------------------------------------------------------------------
 *
 * zed_decimal.c
 *	  Numerics and floats as scaled integers, where that loses no bit.
 *
 * Only numerics with a short varlena header qualify, which is how a row has nearly all.
 *
 * IDENTIFICATION
 *	  src/backend/access/zedstore/encoding/zed_decimal.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <math.h>

#include "access/zedstore_encoding.h"

#define MAX_FLOAT_SCALE		12

StaticAssertDecl(ZED_MAX_SCALE == SCALED_MAX_SCALE, "a chunk's scale must suit scaled_to_numeric()");

static inline bool
parse_numeric(const ZStoredValue *value, int64 *result, int *scale)
{
	return VARATT_IS_1B(value->bytes) && !VARATT_IS_1B_E(value->bytes) &&
		numeric_to_scaled(value->bytes + VARHDRSZ_SHORT, value->size - VARHDRSZ_SHORT, result, scale);
}

/*
 * Try to turn numerics into integers that have the same order, and set the chunk's
 * encoding and scale.  Those of nulls are left unset.
 */
bool
zed_scale_numerics(const ZStoredValue *values, int count, int64 *scaled, ZedChunk *chunk)
{
	int			lowest = ZED_MAX_SCALE;
	int			highest = 0;
	int			scale;

	for (int i = 0; i < count; i++)
	{
		if (values[i].bytes == NULL)
			continue;
		if (!parse_numeric(&values[i], &scaled[i], &scale))
			return false;
		lowest = Min(lowest, scale);
		highest = Max(highest, scale);
	}

	for (int i = 0; i < count && lowest < highest; i++)
	{
		if (values[i].bytes != NULL &&
			(!parse_numeric(&values[i], &scaled[i], &scale) ||
			 pg_mul_s64_overflow(scaled[i], power_of_ten(highest - scale), &scaled[i]) ||
			 pg_mul_s64_overflow(scaled[i], highest + 1, &scaled[i]) ||
			 pg_add_s64_overflow(scaled[i], scale, &scaled[i])))
			return false;
	}
	chunk->encoding = lowest < highest ? ZEDENC_MIXED_DECIMAL : ZEDENC_DECIMAL;
	chunk->scale = highest;
	return true;
}

/* The reverse, for one value, which may be any.  "numeric" has SCALED_NUMERIC_SIZE bytes. */
void
zed_make_numeric(const ZedChunk *chunk, int64 scaled, char *numeric)
{
	int			scale = chunk->scale;

	if (unlikely(chunk->encoding == ZEDENC_MIXED_DECIMAL))
	{
		scale = zed_split_mixed(&scaled, chunk->scale);
		scaled /= power_of_ten(chunk->scale - scale);
	}
	scaled_to_numeric(scaled, scale, numeric);
}

/* The bits of a float of that size, as zed_load_integer() gives them. */
static inline int64
unscale_float(int64 scaled, int scale, int size)
{
	double		wide = (double) scaled / (double) power_of_ten(scale);
	float		narrow = (float) wide;

	return zed_load_integer(size == sizeof(float) ? (char *) &narrow : (char *) &wide, size);
}

static inline bool
scale_float(const ZStoredValue *value, int scale, int64 *scaled)
{
	double		wide;
	float		narrow;

	if (value->size == sizeof(float))
	{
		memcpy(&narrow, value->bytes, sizeof(narrow));
		wide = narrow;
	}
	else
		memcpy(&wide, value->bytes, sizeof(wide));

	wide = rint(wide * (double) power_of_ten(scale));
	if (!(fabs(wide) < (double) (INT64CONST(1) << 52)))
		return false;
	*scaled = (int64) wide;
	return unscale_float(*scaled, scale, (int) value->size) == zed_load_integer(value->bytes, value->size);
}

/* zed_scale_numerics() for floats, which qualify if they were written with few decimals. */
bool
zed_scale_floats(const ZStoredValue *values, int count, int64 *scaled, ZedChunk *chunk)
{
	for (int scale = 0; scale <= MAX_FLOAT_SCALE; scale++)
	{
		int			i = 0;

		while (i < count && (values[i].bytes == NULL || scale_float(&values[i], scale, &scaled[i])))
			i++;
		if (i == count)
		{
			chunk->encoding = ZEDENC_FLOAT;
			chunk->scale = scale;
			return true;
		}

		/* Go on at a scale that suits the value that failed. */
		while (scale < MAX_FLOAT_SCALE && !scale_float(&values[i], scale + 1, &scaled[i]))
			scale++;
	}
	return false;
}

/* The reverse, in place. */
void
zed_unscale_floats(const ZedChunk *chunk, int64 *values, int count)
{
	for (int i = 0; i < count; i++)
		values[i] = unscale_float(values[i], chunk->scale, chunk->attlen);
}
