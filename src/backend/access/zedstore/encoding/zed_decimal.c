/*-------------------------------------------------------------------------
 *
 * zed_decimal.c
 *	  Numerics and floats as scaled integers, where that loses no bit.
 *
 * Only numerics with a short varlena header and in the short form qualify, which
 * is how a row has nearly all of them.  That form is part of PostgreSQL's on-disk
 * format, and numeric.c describes it.
 *
 * IDENTIFICATION
 *	  src/backend/access/zedstore/encoding/zed_decimal.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <math.h>

#include "access/zedstore_encoding.h"
#include "common/int.h"
#include "varatt.h"

#define FORM_MASK			0xC000
#define FORM_SHORT			0x8000
#define SIGN_BIT			0x2000
#define SCALE_SHIFT			7
#define SCALE_MASK			0x3F
#define WEIGHT_MASK			0x7F
#define WEIGHT_SIGN			0x40
#define DIGIT_BASE			10000
#define DIGIT_PLACES		4
#define HEAD_SIZE			(VARHDRSZ_SHORT + sizeof(uint16))

/* Any 64-bit integer, at any scale, takes no more digits than this. */
#define MAX_DIGITS			6

#define MAX_FLOAT_SCALE		12

StaticAssertDecl(HEAD_SIZE + MAX_DIGITS * sizeof(int16) <= ZED_NUMERIC_SIZE, "ZED_NUMERIC_SIZE is too small");

const int64 zed_powers_of_ten[ZED_MAX_SCALE + 1] = {
	1, 10, 100, 1000, 10000, 100000, 1000000, 10000000, 100000000, 1000000000,
	INT64CONST(10000000000), INT64CONST(100000000000), INT64CONST(1000000000000),
	INT64CONST(10000000000000), INT64CONST(100000000000000), INT64CONST(1000000000000000),
	INT64CONST(10000000000000000), INT64CONST(100000000000000000), INT64CONST(1000000000000000000),
};

/*
 * Take a numeric apart into its display scale, and its value times ten to that.
 * Returns false unless make_numeric() would give the same bytes.
 */
static inline bool
parse_numeric(const ZStoredValue *value, int64 *result, int *scale)
{
	int			ndigits = (int) (value->size - HEAD_SIZE) / (int) sizeof(int16);
	int			weight;
	int			places;
	uint16		head;
	int16		digit = 0;

	if (value->size < HEAD_SIZE || value->size % 2 == 0 || ndigits > MAX_DIGITS ||
		!VARATT_IS_1B(value->bytes) || VARATT_IS_1B_E(value->bytes))
		return false;
	memcpy(&head, value->bytes + VARHDRSZ_SHORT, sizeof(head));
	*scale = head >> SCALE_SHIFT & SCALE_MASK;
	*result = 0;
	if ((head & FORM_MASK) != FORM_SHORT || *scale > ZED_MAX_SCALE)
		return false;
	if (ndigits == 0)
		return (head & (SIGN_BIT | WEIGHT_MASK)) == 0;

	for (int i = 0; i < ndigits; i++)
	{
		memcpy(&digit, value->bytes + HEAD_SIZE + i * sizeof(digit), sizeof(digit));
		if (digit < (i == 0) || digit >= DIGIT_BASE ||
			pg_mul_s64_overflow(*result, DIGIT_BASE, result) || pg_add_s64_overflow(*result, digit, result))
			return false;
	}

	/*
	 * The last digit's unit is ten to the power of "places", in units of the
	 * scale.
	 */
	weight = (head & WEIGHT_MASK) - (head & WEIGHT_SIGN ? WEIGHT_MASK + 1 : 0);
	places = (weight - ndigits + 1) * DIGIT_PLACES + *scale;
	if (digit == 0 || places > ZED_MAX_SCALE || places <= -DIGIT_PLACES)
		return false;
	if (places >= 0 ? pg_mul_s64_overflow(*result, zed_powers_of_ten[places], result) :
		digit % zed_powers_of_ten[-places] != 0)
		return false;
	if (places < 0)
		*result /= zed_powers_of_ten[-places];
	if (head & SIGN_BIT)
		*result = -*result;
	return true;
}

static inline void
make_numeric(int64 value, int scale, char *numeric)
{
	uint64		rest = pg_abs_s64(value);
	int16		digits[MAX_DIGITS];
	int			first = MAX_DIGITS;
	int			end = MAX_DIGITS;
	uint16		head = FORM_SHORT | scale << SCALE_SHIFT;

	/*
	 * The last digit may be only partly within the scale.  Divisors are
	 * constants for speed.
	 */
	switch (scale % DIGIT_PLACES)
	{
		case 1:
			digits[--first] = (int16) (rest % 10 * 1000);
			rest /= 10;
			break;
		case 2:
			digits[--first] = (int16) (rest % 100 * 100);
			rest /= 100;
			break;
		case 3:
			digits[--first] = (int16) (rest % 1000 * 10);
			rest /= 1000;
			break;
		default:
			break;
	}
	for (; rest > 0; rest /= DIGIT_BASE)
		digits[--first] = (int16) (rest % DIGIT_BASE);
	while (end > first && digits[end - 1] == 0)
		end--;

	if (value != 0)
		head |= (value < 0 ? SIGN_BIT : 0) |
			((MAX_DIGITS - first - 1 - (scale + DIGIT_PLACES - 1) / DIGIT_PLACES) & WEIGHT_MASK);
	SET_VARSIZE_SHORT(numeric, HEAD_SIZE + (end - first) * sizeof(int16));
	memcpy(numeric +VARHDRSZ_SHORT, &head, sizeof(head));
	for (int i = first; i < end; i++)
		memcpy(numeric +HEAD_SIZE + (i - first) * sizeof(int16), &digits[i], sizeof(int16));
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
			 pg_mul_s64_overflow(scaled[i], zed_powers_of_ten[highest - scale], &scaled[i]) ||
			 pg_mul_s64_overflow(scaled[i], highest + 1, &scaled[i]) ||
			 pg_add_s64_overflow(scaled[i], scale, &scaled[i])))
			return false;
	}
	chunk->encoding = lowest < highest ? ZEDENC_MIXED_DECIMAL : ZEDENC_DECIMAL;
	chunk->scale = highest;
	return true;
}

/* The reverse, for one value, which may be any.  "numeric" has ZED_NUMERIC_SIZE bytes. */
void
zed_make_numeric(const ZedChunk *chunk, int64 scaled, char *numeric)
{
	int			scale = chunk->scale;

	if (unlikely(chunk->encoding == ZEDENC_MIXED_DECIMAL))
	{
		int			modulus = chunk->scale + 1;

		scale = (int) (scaled % modulus);
		scaled = scaled / modulus - (scale < 0);
		scale += scale < 0 ? modulus : 0;
		scaled /= zed_powers_of_ten[chunk->scale - scale];
	}
	make_numeric(scaled, scale, numeric);
}

/* The bits of a float of that size, as zed_load_integer() gives them. */
static inline int64
unscale_float(int64 scaled, int scale, int size)
{
	double		wide = (double) scaled / (double) zed_powers_of_ten[scale];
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

	wide = rint(wide * (double) zed_powers_of_ten[scale]);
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
