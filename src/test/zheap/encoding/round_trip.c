/*-------------------------------------------------------------------------
 *
 * round_trip.c
 *	  What is encoded comes back byte for byte, and lies within its bounds.
 *
 * IDENTIFICATION
 *	  src/test/zheap/encoding/round_trip.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <math.h>

#include "common/int.h"
#include "common/pg_lzcompress.h"
#include "test_encoding.h"
#include "varatt.h"

#define LISTS_PER_SEED		200
#define SMALL_PER_SEED		30

static bool
copy_from_chunk(ZedDecoder *decoder, uint32 offset, uint32 size, char *to)
{
	CHECK((uint64) offset + size <= decoder->chunk.size);
	memcpy(to, (const char *) decoder->arg + offset, size);
	return true;
}

/* Set up a decoder for open_chunk(). */
void
init_decoder(ZedDecoder *decoder)
{
	grow_exactly = true;
	zed_decoder_init(decoder, copy_from_chunk, NULL);
}

/* Open a chunk, to be read either in memory or through its source.  "data" has padding. */
bool
open_chunk(ZedDecoder *decoder, const ZedChunk *chunk, const char *data, int column, int count)
{
	if (!zed_decoder_open(decoder, chunk, column, count))
		return false;
	decoder->arg = unconstify(char *, data);
	if (random_below(2))
		decoder->data = data;
	decoder->scattered = random_below(2);
	decoder->raw = random_below(4) == 0;
	return true;
}

/* Can a row be decoded?  If so, it must be right. */
bool
decodes_row(ZedDecoder *decoder, const Column *column, int row)
{
	ZStoredValue expected = column->values[row];
	Datum		value;
	bool		isnull;

	if (!zed_decode_value(decoder, row, &value, &isnull))
		return false;
	CHECK(isnull == (expected.bytes == NULL));
	if (isnull)
		return true;
	if (column->kind->byval)
		CHECK((int64) value == zed_load_integer(expected.bytes, expected.size));
	else
	{
		CHECK(memcmp(DatumGetPointer(value), expected.bytes, expected.size) == 0);
		CHECK(value % MAXIMUM_ALIGNOF == 0 || (column->kind->attlen == -1 && VARATT_IS_1B(expected.bytes)));
	}
	return true;
}

static double
to_float(ZStoredValue value)
{
	double		wide;
	float		narrow;

	if (value.size == sizeof(float))
		return *(float *) memcpy(&narrow, value.bytes, sizeof(narrow));
	return *(double *) memcpy(&wide, value.bytes, sizeof(wide));
}

/* Compare as the type's own operators do. */
static int
compare(ZedOrder order, ZStoredValue a, ZStoredValue b)
{
	uint64		mask;
	int			result;

	switch (order)
	{
		case ZEDORDER_SIGNED:
			return pg_cmp_s64(zed_load_integer(a.bytes, a.size), zed_load_integer(b.bytes, b.size));
		case ZEDORDER_UNSIGNED:
			mask = PG_UINT64_MAX >> (64 - a.size * BITS_PER_BYTE);
			return pg_cmp_u64(zed_load_integer(a.bytes, a.size) & mask, zed_load_integer(b.bytes, b.size) & mask);
		case ZEDORDER_FLOAT:
			if (isnan(to_float(a)) || isnan(to_float(b)))
				return (isnan(to_float(a)) != 0) - (isnan(to_float(b)) != 0);
			return (to_float(a) > to_float(b)) - (to_float(a) < to_float(b));
		case ZEDORDER_NUMERIC:
			return compare_numerics(a, b);
		default:
			result = memcmp(a.bytes, b.bytes, Min(a.size, b.size));
			return result != 0 ? result : pg_cmp_size(a.size, b.size);
	}
}

/* The part of a value that is compared.  A zone with one that is toasted can have no bounds. */
static ZStoredValue
payload(const ColumnKind *kind, ZStoredValue value)
{
	if (kind->attlen == -1)
	{
		Size		header = VARATT_IS_1B(value.bytes) ? VARHDRSZ_SHORT : VARHDRSZ;

		CHECK(!VARATT_IS_EXTERNAL(value.bytes) && !VARATT_IS_COMPRESSED(value.bytes));
		value.bytes += header;
		value.size -= header;
	}
	while (kind->order == ZEDORDER_PADDED && value.size > 0 && value.bytes[value.size - 1] == ' ')
		value.size--;
	return value;
}

static void
check_zone(const ColumnKind *kind, const ZedZone *zone, const ZStoredValue *values, int count)
{
	int			flags = 0;
	bool		reaches_min = false;
	bool		reaches_max = false;

	for (int i = 0; i < count; i++)
		flags |= values[i].bytes == NULL ? ZEDZONE_HAS_NULLS : ZEDZONE_HAS_VALUES;
	CHECK((zone->flags & ~ZEDZONE_BOUNDED) == flags);
	if (!(zone->flags & ZEDZONE_BOUNDED))
	{
		CHECK(!kind->bounded || !(flags & ZEDZONE_HAS_VALUES));
		return;
	}

	CHECK(kind->order != ZEDORDER_NONE);
	for (int i = 0; i < count; i++)
	{
		int			to_min;
		int			to_max;

		if (values[i].bytes == NULL)
			continue;
		to_min = compare(kind->order, payload(kind, values[i]), zone->min);
		to_max = compare(kind->order, payload(kind, values[i]), zone->max);
		CHECK(to_min >= 0 && to_max <= 0);
		reaches_min |= to_min == 0;
		reaches_max |= to_max == 0;
	}

	/* Only a bound that may have been cut can be loose. */
	CHECK(reaches_min || zone->min.size == ZED_MAX_BOUND);
	CHECK(reaches_max || zone->max.size == ZED_MAX_BOUND);
}

static void
check_bounds(const Column *column)
{
	const ZedChunk *chunk = &column->image.chunk;
	const char *from = exact_copy(column->image.bounds, chunk->bounds_size, 0);
	const char *end = from + chunk->bounds_size;

	for (int first = 0; first < column->count; first += ZED_ZONE_ROWS)
	{
		ZedZone		zone;

		CHECK(zed_get_zone(&from, end, chunk, &zone));
		check_zone(column->kind, &zone, column->values + first, Min(column->count - first, ZED_ZONE_ROWS));
	}
	CHECK(from == end);
}

/* Make a column, read it in order and at random, and return its encoding. */
static ZedEncoding
check_column(ZedDecoder *decoder, const ColumnKind *kind, int count, NullPattern nulls)
{
	Column		column = make_column(kind, count, nulls);
	const ZedChunk *chunk = &column.image.chunk;
	uint32		nnulls = 0;
	uint32		raw_size = 0;

	grow_exactly = true;
	CHECK(open_chunk(decoder, chunk, exact_copy(column.image.data, chunk->size, ZED_INPUT_PADDING), column.number, count));
	for (int row = 0; row < count; row++)
	{
		CHECK(decodes_row(decoder, &column, row));
		nnulls += column.values[row].bytes == NULL;
		raw_size += column.values[row].size;
	}
	for (int i = 0; i < 10; i++)
		CHECK(decodes_row(decoder, &column, random_below(count)));
	CHECK(chunk->nnulls == nnulls && chunk->raw_size == raw_size);
	check_bounds(&column);
	return chunk->encoding;
}

/* One decoder reads all of a seed's columns, as it does in a scan. */
static void
test_kind(const ColumnKind *kind, uint64 first_seed, int nseeds)
{
	static const int boundaries[] = {256, ZED_VECTOR_ROWS, 2 * ZED_VECTOR_ROWS, ZED_ZONE_ROWS};

	for (uint64 seed = first_seed; seed - first_seed < nseeds; seed++)
	{
		ZedDecoder	decoder;
		ZedEncoding encoding;

		begin_case(kind->name, seed);
		init_decoder(&decoder);
		for (int i = 0; i < SMALL_PER_SEED; i++)
			check_column(&decoder, kind, 1 + random_below(1 + i), random_below(2) ? NULLS_NONE : random_below(NULLS_ALL + 1));

		encoding = check_column(&decoder, kind, TYPICAL_ROWS, NULLS_NONE);
		CHECK(kind->encoding == 0 || encoding == kind->encoding);

		/* Any 12 seeds in a row have each count. */
		check_column(&decoder, kind, boundaries[seed % lengthof(boundaries)] + (int) (seed % 3) - 1, random_below(NULLS_ALL + 1));
		check_column(&decoder, &column_kinds[random_below(ncolumn_kinds)], 100, NULLS_FEW);
	}
	report(true, "round trips and bounds of %s", kind->name);
}

static void
test_lists(uint64 first_seed, int nseeds)
{
	int			forms[ZEDLIST_RUNS + 1] = {0};

	for (uint64 seed = first_seed; seed - first_seed < nseeds; seed++)
	{
		begin_case("lists", seed);
		grow_exactly = true;
		for (int i = 0; i < LISTS_PER_SEED; i++)
		{
			int			count = i % 4 == 0 ? ZED_VECTOR_ROWS - random_below(2) : 1 + random_below(i % 2 ? 10 : ZED_VECTOR_ROWS);
			int64	   *values = palloc_array(int64, count);
			int64	   *decoded = palloc_array(int64, count);
			StringInfoData out;
			const char *from;
			const char *end;
			int			first;
			int			n;

			make_integers(values, count);
			initStringInfo(&out);
			zed_put_list(&out, values, count);
			from = exact_copy(out.data, out.len, ZED_INPUT_PADDING);
			end = from + out.len;
			CHECK((uint8) *from < lengthof(forms));
			forms[(uint8) *from]++;
			CHECK(zed_get_list(&from, end, decoded, count) && from == end);
			CHECK(memcmp(values, decoded, count * sizeof(int64)) == 0);

			first = random_below(count);
			n = 1 + random_below(count - first);
			from = end - out.len;
			CHECK(zed_get_slice(&from, end, count, first, n, decoded) && from == end);
			CHECK(memcmp(values + first, decoded, n * sizeof(int64)) == 0);

			/* No part of a list is one. */
			from = end - out.len;
			CHECK(!zed_get_list(&from, from + random_below(out.len), decoded, count));
		}
	}
	report(forms[ZEDLIST_FRAME] > 0, "round trips of %d frames", forms[ZEDLIST_FRAME]);
	report(forms[ZEDLIST_DELTA] > 0, "round trips of %d lists of differences", forms[ZEDLIST_DELTA]);
	report(forms[ZEDLIST_RUNS] > 0, "round trips of %d lists of runs", forms[ZEDLIST_RUNS]);
}

/* zed_put_bytes(), as a server without zstd does it. */
void
put_pglz(StringInfo out, const StringInfoData *bytes)
{
	char	   *stored = palloc(PGLZ_MAX_OUTPUT(bytes->len));
	int			size = pglz_compress(bytes->data, bytes->len, stored, PGLZ_strategy_always);
	char		number[10];

	appendStringInfoChar(out, size < 0 ? ZEDBYTES_PLAIN : ZEDBYTES_PGLZ);
	appendBinaryStringInfo(out, number, (int) (znumber_put(number, bytes->len) - number));
	appendBinaryStringInfo(out, size < 0 ? bytes->data : stored, size < 0 ? bytes->len : size);
}

static void
test_bytes(uint64 first_seed, int nseeds)
{
	int			methods[ZEDBYTES_ZSTD + 1] = {0};

	for (uint64 seed = first_seed; seed - first_seed < nseeds; seed++)
	{
		begin_case("bytes", seed);
		for (int i = 0; i < SMALL_PER_SEED; i++)
		{
			StringInfoData bytes;
			StringInfoData out;
			StringInfoData decoded;
			const char *from;

			initStringInfo(&bytes);
			initStringInfo(&out);
			initStringInfo(&decoded);
			grow_exactly = false;
			make_bytes(&bytes, random_below(i % 5 ? 130 : 40000), i % 2);
			grow_exactly = true;
			if (i % 3 == 0)
				put_pglz(&out, &bytes);
			else
				zed_put_bytes(&out, exact_copy(bytes.data, bytes.len, 0), bytes.len);
			from = exact_copy(out.data, out.len, 0);
			CHECK((uint8) *from < lengthof(methods));
			methods[(uint8) *from]++;
			CHECK(zed_get_bytes(from, from + out.len, &decoded));
			CHECK(decoded.len == bytes.len && memcmp(decoded.data, bytes.data, bytes.len) == 0);
		}
	}
	report(methods[ZEDBYTES_PLAIN] > 0, "round trips of %d plain strings", methods[ZEDBYTES_PLAIN]);
	report(methods[ZEDBYTES_PGLZ] > 0, "round trips of %d strings through pglz", methods[ZEDBYTES_PGLZ]);
#ifdef USE_ZSTD
	report(methods[ZEDBYTES_ZSTD] > 0, "round trips of %d strings through zstd", methods[ZEDBYTES_ZSTD]);
#endif
}

/* Run each of these tests with each seed. */
void
test_round_trips(uint64 first_seed, int nseeds)
{
	test_lists(first_seed, nseeds);
	test_bytes(first_seed, nseeds);
	for (int i = 0; i < ncolumn_kinds; i++)
		test_kind(&column_kinds[i], first_seed, nseeds);
}
