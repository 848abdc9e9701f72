/*-------------------------------------------------------------------------
 *
 * columns.c
 *	  Making up values, as a row would have them.
 *
 * IDENTIFICATION
 *	  src/test/zheap/encoding/columns.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <float.h>
#include <math.h>

#include "access/detoast.h"
#include "test_encoding.h"

/* numeric's format, as numeric.c describes it. */
#define NUMERIC_FORM		0xC000
#define NUMERIC_NEG			0x4000
#define NUMERIC_SHORT		0x8000
#define NUMERIC_SHORT_NEG	0x2000
#define NUMERIC_NAN			0xC000
#define NUMERIC_PINF		0xD000
#define NUMERIC_NINF		0xF000
#define MAX_PLACES			400

/* Chosen anew for each column, so that its values have something in common. */
static uint64 flavor;

static void
append_integer(StringInfo out, uint64 value, int size)
{
	uint8		one = (uint8) value;
	uint16		two = (uint16) value;
	uint32		four = (uint32) value;

	appendBinaryStringInfo(out, size == 1 ? (void *) &one : size == 2 ? (void *) &two : size == 4 ? (void *) &four : &value, size);
}

static void
any_bits(StringInfo out, const ColumnKind *kind, int row)
{
	make_bytes(out, kind->attlen, false);
}

static void
serial(StringInfo out, const ColumnKind *kind, int row)
{
	append_integer(out, flavor + row * (flavor % 1000 + 1), kind->attlen);
}

/* Near zero, or near either end of the signed range. */
static void
extreme_integer(StringInfo out, const ColumnKind *kind, int row)
{
	uint64		sign = (uint64) random_below(2) << (kind->attlen * BITS_PER_BYTE - 1);

	append_integer(out, sign + random_below(4) - 2, kind->attlen);
}

static void
append_float(StringInfo out, double wide, int size)
{
	float		narrow = size == sizeof(float) ? (float) wide : 0;

	appendBinaryStringInfo(out, size == sizeof(float) ? (void *) &narrow : &wide, size);
}

static void
short_float(StringInfo out, const ColumnKind *kind, int row)
{
	append_float(out, (random_below(200000) - 100000) / pow(10, (double) (flavor % 13)), kind->attlen);
}

/* Short ones, but for a few that are all of one odd kind, or many of every kind. */
static void
extreme_float(StringInfo out, const ColumnKind *kind, int row)
{
	bool		wide = kind->attlen == sizeof(double);
	double		odd[] = {
		0, NAN, INFINITY, wide ? DBL_MAX : FLT_MAX, (wide ? DBL_MIN : FLT_MIN) / 4,
		ldexp(1, 52), ldexp(1, 52) - 1, ldexp(1, 63), 1e-13,
	};
	bool		few = flavor & 0x100;

	if (row > 0 && random_below(few ? 500 : 2) > 0)
		short_float(out, kind, row);
	else
		append_float(out, copysign(odd[(few ? flavor : random_bits()) % lengthof(odd)], random_below(2) - 0.5), kind->attlen);
}

/* A short header if that can be. */
static void
append_varlena(StringInfo out, const char *bytes, int size)
{
	varattrib_4b header;

	if (size + VARHDRSZ_SHORT <= VARATT_SHORT_MAX)
		SET_VARSIZE_SHORT(&header, size + VARHDRSZ_SHORT);
	else
		SET_VARSIZE(&header, size + VARHDRSZ);
	appendBinaryStringInfo(out, &header, VARATT_IS_1B(&header) ? VARHDRSZ_SHORT : VARHDRSZ);
	appendBinaryStringInfo(out, bytes, size);
}

/* A numeric of either sign with these decimal digits, of which "scale" follow the point. */
static void
append_numeric(StringInfo out, const char *decimal, int scale)
{
	static const int units[] = {1, 10, 100, 1000};
	uint16		words[2 + MAX_PLACES / 4 + 2] = {0};
	int			fraction = (scale + 3) / 4;
	int			first = lengthof(words);
	int			end = lengthof(words);
	int			place = fraction * 4 - scale;
	int			weight;
	bool		negative;

	for (int i = (int) strlen(decimal) - 1; i >= 0; i--, place++)
	{
		words[end - 1 - place / 4] += (decimal[i] - '0') *units[place % 4];
		if (decimal[i] != '0')
			first = end - 1 - place / 4;
	}
	weight = first < end ? end - first - 1 - fraction : 0;
	negative = first < end && random_below(2);
	while (end > first && words[end - 1] == 0)
		end--;

	if (scale <= 63 && weight >= -64 && weight <= 63)
		words[--first] = NUMERIC_SHORT | (negative ? NUMERIC_SHORT_NEG : 0) | scale << 7 | (weight & 0x7F);
	else
	{
		words[--first] = (uint16) weight;
		words[--first] = (negative ? NUMERIC_NEG : 0) | scale;
	}
	append_varlena(out, (char *) (words + first), (end - first) * (int) sizeof(uint16));
}

/* One with up to so many digits, which often ends in zeros. */
static void
append_random_numeric(StringInfo out, int max_places, int scale)
{
	char decimal[MAX_PLACES + 1];
	int			places = random_below(max_places + 1);
	int			zeros = random_below(4) == 0 ? random_below(places + 1) : 0;

	for (int i = 0; i < places; i++)
		decimal[	i] = (char) ('0' + (i < places - zeros ? random_below(10) : 0));
	decimal[	places] = '\0';

	append_numeric(out, decimal, scale);
}

static void
one_scale(StringInfo out, const ColumnKind *kind, int row)
{
	append_random_numeric(out, 15, (int) (flavor % (ZED_MAX_SCALE + 1)));
}

static void
mixed_scales(StringInfo out, const ColumnKind *kind, int row)
{
	append_random_numeric(out, 9, (int) (flavor % (ZED_MAX_SCALE - 5)) + random_below(7));
}

/* Around the largest that fit 64 bits, with or without room for a second scale. */
static void
borderline_numeric(StringInfo out, const ColumnKind *kind, int row)
{
	char decimal[32];
	int			scale = (int) (flavor % (ZED_MAX_SCALE + 2));
	bool		mixed = flavor & 0x100;
	uint64		limit = (uint64) PG_INT64_MAX / (mixed ? scale + 1 : 1) / power_of_ten((int) ((flavor >> 16) % 4));

	snprintf(decimal, sizeof(decimal), UINT64_FORMAT, limit + (flavor >> 24) % 3 - random_below(2000));
	if (mixed && random_below(2))
		append_random_numeric(out, 1, random_below(scale + 1));
	else
		append_numeric(out, decimal, scale);
}

static void
wide_numeric(StringInfo out, const ColumnKind *kind, int row)
{
	static const uint16 specials[] = {NUMERIC_NAN, NUMERIC_PINF, NUMERIC_NINF};

	if (random_below(300) == 0)
		append_varlena(out, (const char *) &specials[random_below(lengthof(specials))], sizeof(uint16));
	else
		append_random_numeric(out, 60, random_below(100));
}

static void
huge_numeric(StringInfo out, const ColumnKind *kind, int row)
{
	append_random_numeric(out, MAX_PLACES, random_below(1000));
}

/* Strings around the length of a bound, which differ late, and may end in spaces. */
static void
append_string(StringInfo out, const char *alphabet)
{
	char		bytes[ZED_MAX_BOUND + 4];
	int			size = flavor & 1 ? (int) sizeof(bytes) - random_below(8) : random_below(sizeof(bytes));

	for (int i = 0; i < size; i++)
		bytes[i] = alphabet[i < size - 6 ? 0 : random_below((int) strlen(alphabet))];
	append_varlena(out, bytes, size);
}

static void
short_text(StringInfo out, const ColumnKind *kind, int row)
{
	append_string(out, "mabz \001\376");
}

static void
high_text(StringInfo out, const ColumnKind *kind, int row)
{
	append_string(out, "\377\376 ");
}

static void
long_text(StringInfo out, const ColumnKind *kind, int row)
{
	StringInfoData bytes;

	initStringInfo(&bytes);
	make_bytes(&bytes, random_below(50) == 0 ? random_below(8000) : 120 + random_below(12), flavor & 1);
	append_varlena(out, bytes.data, bytes.len);
	pfree(bytes.data);
}

/* Nothing here looks into a compressed value or follows a pointer, so any bytes will do. */
static void
toasted(StringInfo out, const ColumnKind *kind, int row)
{
	varattrib_4b header;
	int			size = VARHDRSZ_COMPRESSED + random_below(100);

	switch (random_below(4))
	{
		case 0:
			SET_VARSIZE_COMPRESSED(&header, size);
			appendBinaryStringInfo(out, &header, VARHDRSZ);
			make_bytes(out, size - VARHDRSZ, false);
			break;
		case 1:
			SET_VARTAG_EXTERNAL(&header, VARTAG_ONDISK);
			appendBinaryStringInfo(out, &header, VARHDRSZ_EXTERNAL);
			make_bytes(out, sizeof(varatt_external), false);
			break;
		case 2:
			/* With plain storage, even an empty value has a long header. */
			size = VARHDRSZ + random_below(4);
			SET_VARSIZE(&header, size);
			appendBinaryStringInfo(out, &header, VARHDRSZ);
			make_bytes(out, size - VARHDRSZ, false);
			break;
		default:
			short_text(out, kind, row);
	}
}

static void
cstring(StringInfo out, const ColumnKind *kind, int row)
{
	for (int size = random_below(20); size > 0; size--)
		appendStringInfoChar(out, (char) (1 + random_below(255)));
	appendStringInfoChar(out, '\0');
}

const ColumnKind column_kinds[] = {
	{"char", 1, true, ZEDORDER_SIGNED, ZEDENC_INTEGER, true, any_bits},
	{"int2", 2, true, ZEDORDER_SIGNED, ZEDENC_INTEGER, true, any_bits},
	{"int4", 4, true, ZEDORDER_SIGNED, ZEDENC_INTEGER, true, any_bits},
	{"int8", 8, true, ZEDORDER_SIGNED, ZEDENC_INTEGER, true, any_bits},
	{"serial int8", 8, true, ZEDORDER_SIGNED, ZEDENC_INTEGER, true, serial},
	{"extreme int2", 2, true, ZEDORDER_SIGNED, ZEDENC_DICTIONARY, true, extreme_integer},
	{"extreme int8", 8, true, ZEDORDER_SIGNED, ZEDENC_DICTIONARY, true, extreme_integer},
	{"oid", 4, true, ZEDORDER_UNSIGNED, ZEDENC_INTEGER, true, any_bits},
	{"extreme pg_lsn", 8, true, ZEDORDER_UNSIGNED, ZEDENC_DICTIONARY, true, extreme_integer},
	{"xid", 4, true, ZEDORDER_NONE, ZEDENC_INTEGER, false, serial},
	{"short float4", 4, true, ZEDORDER_FLOAT, ZEDENC_FLOAT, true, short_float},
	{"short float8", 8, true, ZEDORDER_FLOAT, ZEDENC_FLOAT, true, short_float},
	{"any float4", 4, true, ZEDORDER_FLOAT, ZEDENC_INTEGER, true, any_bits},
	{"any float8", 8, true, ZEDORDER_FLOAT, ZEDENC_INTEGER, true, any_bits},
	{"extreme float4", 4, true, ZEDORDER_FLOAT, 0, true, extreme_float},
	{"extreme float8", 8, true, ZEDORDER_FLOAT, 0, true, extreme_float},
	{"repeated float8", 8, true, ZEDORDER_FLOAT, ZEDENC_DICTIONARY, true, short_float, 10},
	{"numeric of one scale", -1, false, ZEDORDER_NUMERIC, ZEDENC_DECIMAL, true, one_scale},
	{"numeric of mixed scales", -1, false, ZEDORDER_NUMERIC, ZEDENC_MIXED_DECIMAL, true, mixed_scales},
	{"borderline numeric", -1, false, ZEDORDER_NUMERIC, 0, true, borderline_numeric},
	{"wide numeric", -1, false, ZEDORDER_NUMERIC, ZEDENC_BYTES, true, wide_numeric},
	{"huge numeric", -1, false, ZEDORDER_NUMERIC, ZEDENC_BYTES, false, huge_numeric},
	{"repeated numeric", -1, false, ZEDORDER_NUMERIC, ZEDENC_DICTIONARY, true, mixed_scales, 20},
	{"short text", -1, false, ZEDORDER_BYTES, ZEDENC_BYTES, true, short_text},
	{"bytea of high bytes", -1, false, ZEDORDER_BYTES, 0, false, high_text},
	{"bpchar", -1, false, ZEDORDER_PADDED, ZEDENC_BYTES, true, short_text},
	{"long text", -1, false, ZEDORDER_BYTES, ZEDENC_BYTES, false, long_text},
	{"toasted text", -1, false, ZEDORDER_BYTES, ZEDENC_BYTES, false, toasted},
	{"constant text", -1, false, ZEDORDER_BYTES, ZEDENC_DICTIONARY, true, short_text, 1},
	{"repeated long text", -1, false, ZEDORDER_BYTES, ZEDENC_DICTIONARY, false, long_text, 600},
	{"repeated jsonb", -1, false, ZEDORDER_NONE, ZEDENC_DICTIONARY, false, toasted, 8},
	{"cstring", -2, false, ZEDORDER_NONE, ZEDENC_BYTES, false, cstring},
	{"repeated cstring", -2, false, ZEDORDER_NONE, ZEDENC_DICTIONARY, false, cstring, 30},
	{"macaddr", 6, false, ZEDORDER_NONE, ZEDENC_BYTES, false, any_bits},
	{"uuid", 16, false, ZEDORDER_BYTES, ZEDENC_BYTES, true, any_bits},
	{"repeated timetz", 12, false, ZEDORDER_NONE, ZEDENC_DICTIONARY, false, any_bits, 300},
	{"name", NAMEDATALEN, false, ZEDORDER_NONE, ZEDENC_BYTES, false, any_bits},
};
const int	ncolumn_kinds = lengthof(column_kinds);

static bool
is_null(NullPattern nulls, int row)
{
	switch (nulls)
	{
		case NULLS_FEW:
			return random_below(100) == 0;
		case NULLS_HALF:
			return random_below(2) == 0;
		case NULLS_MOST:
			return random_below(100) != 0;
		case NULLS_RUNS:
			return (row / ZED_VECTOR_ROWS + (flavor >> 32)) % 2 == 0;
		default:
			return nulls == NULLS_ALL;
	}
}

/* Make up a column, and encode it.  Its values are not aligned, and end where their memory does. */
Column
make_column(const ColumnKind *kind, int count, NullPattern nulls)
{
	Column		column = {kind, ZEDCOLUMN_FIRST + random_below(1600), count, palloc0_array(ZStoredValue, count)};
	StringInfoData value;

	grow_exactly = false;
	flavor = random_bits();
	initStringInfo(&value);
	for (int row = 0; row < count; row++)
	{
		int			skew = random_below(4);

		if (kind->distinct > 0 && row >= Min(kind->distinct, (count + 3) / 4))
		{
			column.values[row] = column.values[random_below(Min(kind->distinct, (count + 3) / 4))];
			continue;
		}
		resetStringInfo(&value);
		appendStringInfoSpaces(&value, skew);
		kind->append(&value, kind, row);
		column.values[row].bytes = exact_copy(value.data, value.len, 0) + skew;
		column.values[row].size = value.len - skew;
	}
	for (int row = 0; row < count; row++)
	{
		if (is_null(nulls, row))
			memset(&column.values[row], 0, sizeof(ZStoredValue));
	}
	zed_encode_chunk(&column.image, column.number, kind->attlen, kind->byval, kind->order, column.values, count);
	return column;
}

/* Make up integers of any width and step, which may add up, repeat and wrap round. */
void
make_integers(int64 *values, int count)
{
	uint64		base = random_below(2) ? random_bits() : (uint64) PG_INT64_MAX + random_below(3) - 1;
	uint64		step = random_below(2) ? 1 : random_bits() >> random_below(64);
	int			shift = random_below(64);
	int			run = random_below(3) ? 1 : 2 + random_below(50);
	bool		add_up = random_below(2);

	for (int i = 0; i < count; i++)
	{
		if (i > 0 && random_below(run) > 0)
			values[i] = values[i - 1];
		else
			values[i] = (int64) ((add_up && i > 0 ? values[i - 1] : base) + (random_bits() >> shift) * step);
	}
}

/* Append so many bytes. */
void
make_bytes(StringInfo out, int size, bool compressible)
{
	uint64		bits = random_bits();

	for (int done = 0; done < size; done += sizeof(bits))
	{
		if (!compressible || random_below(16) == 0)
			bits = random_bits();
		appendBinaryStringInfo(out, &bits, Min(size - done, (int) sizeof(bits)));
	}
}

typedef struct ParsedNumeric
{
	int			rank;			/* the sign; or beyond it, an infinity or NaN */
	int			weight;
	int			ndigits;
	uint16		digits[MAX_PLACES / 4 + 2];
} ParsedNumeric;

static void
parse_numeric(ZStoredValue value, ParsedNumeric *result)
{
	uint16		head[2] = {0};
	bool		is_short;
	int			nheads;

	memcpy(head, value.bytes, Min(value.size, sizeof(head)));
	is_short = (head[0] & NUMERIC_FORM) == NUMERIC_SHORT;
	nheads = head[0] & NUMERIC_SHORT ? 1 : 2;
	result->ndigits = (int) (value.size / sizeof(uint16)) - nheads;
	memcpy(result->digits, value.bytes + nheads * sizeof(uint16), result->ndigits * sizeof(uint16));
	result->weight = is_short ? (head[0] & 0x3F) - (head[0] & 0x40) : (int16) head[1];

	if ((head[0] & NUMERIC_FORM) == NUMERIC_FORM)
		result->rank = head[0] == NUMERIC_NAN ? 3 : head[0] == NUMERIC_PINF ? 2 : -2;
	else
		result->rank = result->ndigits == 0 ? 0 : head[0] & (is_short ? NUMERIC_SHORT_NEG : NUMERIC_NEG) ? -1 : 1;
}

/* numeric_cmp(), for numerics without their varlena headers. */
int
compare_numerics(ZStoredValue a, ZStoredValue b)
{
	ParsedNumeric x;
	ParsedNumeric y;

	parse_numeric(a, &x);
	parse_numeric(b, &y);
	if (x.rank != y.rank || abs(x.rank) != 1)
		return x.rank - y.rank;
	if (x.weight != y.weight)
		return x.rank * (x.weight - y.weight);
	for (int i = 0; i < Min(x.ndigits, y.ndigits); i++)
	{
		if (x.digits[i] != y.digits[i])
			return x.rank * (x.digits[i] - y.digits[i]);
	}
	return x.rank * (x.ndigits - y.ndigits);
}
