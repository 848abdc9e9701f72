/*-------------------------------------------------------------------------
 *
 * scalednumeric.h
 *	  Numerics as 64-bit integers with a decimal scale.
 *
 * Only numerics in the short form qualify, which nearly all are.  That form is part of
 * PostgreSQL's on-disk format, and numeric.c describes it.
 *
 * IDENTIFICATION
 *	  src/include/utils/scalednumeric.h
 *
 *-------------------------------------------------------------------------
 */
#ifndef SCALEDNUMERIC_H
#define SCALEDNUMERIC_H

#include "common/int.h"
#include "varatt.h"

#define SCALED_MAX_SCALE		18

/* Room for a numeric that scaled_to_numeric() makes. */
#define SCALED_NUMERIC_SIZE		24

#define SCALED_FORM_MASK		0xC000
#define SCALED_FORM_SHORT		0x8000
#define SCALED_SIGN_BIT			0x2000
#define SCALED_SCALE_SHIFT		7
#define SCALED_SCALE_MASK		0x3F
#define SCALED_WEIGHT_MASK		0x7F
#define SCALED_WEIGHT_SIGN		0x40
#define SCALED_DIGIT_BASE		10000
#define SCALED_DIGIT_PLACES		4
#define SCALED_HEAD_SIZE		(VARHDRSZ_SHORT + sizeof(uint16))

/* Any 64-bit integer, at any scale, takes no more digits than this. */
#define SCALED_MAX_DIGITS		6

StaticAssertDecl(SCALED_HEAD_SIZE + SCALED_MAX_DIGITS * sizeof(int16) <= SCALED_NUMERIC_SIZE, "SCALED_NUMERIC_SIZE is too small");

/* The exponent is from 0 to SCALED_MAX_SCALE. */
static inline int64
power_of_ten(int exponent)
{
	static const int64 powers[SCALED_MAX_SCALE + 1] = {
		1, 10, 100, 1000, 10000, 100000, 1000000, 10000000, 100000000, 1000000000,
		INT64CONST(10000000000), INT64CONST(100000000000), INT64CONST(1000000000000),
		INT64CONST(10000000000000), INT64CONST(100000000000000), INT64CONST(1000000000000000),
		INT64CONST(10000000000000000), INT64CONST(100000000000000000), INT64CONST(1000000000000000000),
	};

	return powers[exponent];
}

/*
 * Take a numeric apart into its display scale, and its value times ten to that.  "bytes"
 * are those after its varlena header.  Returns false unless scaled_to_numeric() would
 * give the same ones.
 */
static inline bool
numeric_to_scaled(const char *bytes, Size size, int64 *result, int *scale)
{
	int			ndigits = (int) (size / sizeof(int16)) - 1;
	int			weight;
	int			places;
	uint16		head;
	int16		digit = 0;

	if (ndigits < 0 || ndigits > SCALED_MAX_DIGITS || size % sizeof(int16) != 0)
		return false;
	memcpy(&head, bytes, sizeof(head));
	*scale = head >> SCALED_SCALE_SHIFT & SCALED_SCALE_MASK;
	*result = 0;
	if ((head & SCALED_FORM_MASK) != SCALED_FORM_SHORT || *scale > SCALED_MAX_SCALE)
		return false;
	if (ndigits == 0)
		return (head & (SCALED_SIGN_BIT | SCALED_WEIGHT_MASK)) == 0;

	for (int i = 0; i < ndigits; i++)
	{
		memcpy(&digit, bytes + sizeof(head) + i * sizeof(digit), sizeof(digit));
		if (digit < (i == 0) || digit >= SCALED_DIGIT_BASE ||
			pg_mul_s64_overflow(*result, SCALED_DIGIT_BASE, result) || pg_add_s64_overflow(*result, digit, result))
			return false;
	}

	/*
	 * The last digit's unit is ten to the power of "places", in units of the
	 * scale.  Divisors are constants for speed.
	 */
	weight = (head & SCALED_WEIGHT_MASK) - (head & SCALED_WEIGHT_SIGN ? SCALED_WEIGHT_MASK + 1 : 0);
	places = (weight - ndigits + 1) * SCALED_DIGIT_PLACES + *scale;
	if (digit == 0 || places > SCALED_MAX_SCALE || places <= -SCALED_DIGIT_PLACES)
		return false;
	if (places >= 0 ? pg_mul_s64_overflow(*result, power_of_ten(places), result) :
		(places == -1 ? digit % 10 : places == -2 ? digit % 100 : digit % 1000) != 0)
		return false;
	if (places < 0)
		*result = places == -1 ? *result / 10 : places == -2 ? *result / 100 : *result / 1000;
	if (head & SCALED_SIGN_BIT)
		*result = -*result;
	return true;
}

/* The reverse, which gives the numeric a short varlena header. */
static inline void
scaled_to_numeric(int64 value, int scale, char *numeric)
{
	uint64		rest = pg_abs_s64(value);
	int16		digits[SCALED_MAX_DIGITS];
	int			first = SCALED_MAX_DIGITS;
	int			end = SCALED_MAX_DIGITS;
	uint16		head = SCALED_FORM_SHORT | scale << SCALED_SCALE_SHIFT;

	/*
	 * The last digit may be only partly within the scale.  Divisors are
	 * constants for speed.
	 */
	switch (scale % SCALED_DIGIT_PLACES)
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
	for (; rest > 0; rest /= SCALED_DIGIT_BASE)
		digits[--first] = (int16) (rest % SCALED_DIGIT_BASE);
	while (end > first && digits[end - 1] == 0)
		end--;

	if (value != 0)
		head |= (value < 0 ? SCALED_SIGN_BIT : 0) |
			((SCALED_MAX_DIGITS - first - 1 - (scale + SCALED_DIGIT_PLACES - 1) / SCALED_DIGIT_PLACES) & SCALED_WEIGHT_MASK);
	SET_VARSIZE_SHORT(numeric, SCALED_HEAD_SIZE + (end - first) * sizeof(int16));
	memcpy(numeric +VARHDRSZ_SHORT, &head, sizeof(head));
	for (int i = first; i < end; i++)
		memcpy(numeric +SCALED_HEAD_SIZE + (i - first) * sizeof(int16), &digits[i], sizeof(int16));
}

#endif							/* SCALEDNUMERIC_H */
