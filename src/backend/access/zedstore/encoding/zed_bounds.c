/*-------------------------------------------------------------------------
 *
 * zed_bounds.c
 *	  The lowest and highest value of each zone of a chunk.
 *
 * A group outlives changes of collations and of operator classes, so bounds go
 * by a few fixed orders.  Other types have only the flags.
 *
 * IDENTIFICATION
 *	  src/backend/access/zedstore/encoding/zed_bounds.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/zedstore_encoding.h"
#include "catalog/pg_type.h"
#include "utils/float.h"
#include "utils/fmgrprotos.h"
#include "utils/lsyscache.h"
#include "varatt.h"

/* The order for a type's values.  The type is invalid for a dropped column. */
ZedOrder
zed_order_of_type(Oid type)
{
	if (type >= FirstGenbkiObjectId)
		type = getBaseType(type);

	switch (type)
	{
		case BOOLOID:
		case INT2OID:
		case INT4OID:
		case INT8OID:
		case MONEYOID:
		case DATEOID:
		case TIMEOID:
		case TIMESTAMPOID:
		case TIMESTAMPTZOID:
			return ZEDORDER_SIGNED;
		case OIDOID:
		case ANYENUMOID:
		case PG_LSNOID:
			return ZEDORDER_UNSIGNED;
		case FLOAT4OID:
		case FLOAT8OID:
			return ZEDORDER_FLOAT;
		case NUMERICOID:
			return ZEDORDER_NUMERIC;
		case TEXTOID:
		case VARCHAROID:
		case BYTEAOID:
		case UUIDOID:
			return ZEDORDER_BYTES;
		case BPCHAROID:
			return ZEDORDER_PADDED;
		default:
			return type >= FirstGenbkiObjectId && type_is_enum(type) ? ZEDORDER_UNSIGNED : ZEDORDER_NONE;
	}
}

/*
 * The bytes of a value that its order goes by.  They are NULL if it is compressed
 * or out of line, or is a numeric that is too long for a bound.
 */
ZStoredValue
zed_ordered_bytes(ZStoredValue value, int attlen, ZedOrder order)
{
	ZStoredValue none = {0};
	Size		header;

	if (attlen != -1)
		return value;
	if (VARATT_IS_1B_E(value.bytes) || VARATT_IS_4B_C(value.bytes))
		return none;
	header = VARATT_IS_1B(value.bytes) ? VARHDRSZ_SHORT : VARHDRSZ;
	value.bytes += header;
	value.size -= header;
	while (order == ZEDORDER_PADDED && value.size > 0 && value.bytes[value.size - 1] == ' ')
		value.size--;
	return order == ZEDORDER_NUMERIC && value.size > ZED_MAX_BOUND ? none : value;
}

/* Compare as the C collation does. */
int
zed_compare_bytes(ZStoredValue a, ZStoredValue b)
{
	int			result = memcmp(a.bytes, b.bytes, Min(a.size, b.size));

	return result != 0 ? result : (a.size > b.size) - (a.size < b.size);
}

static double
load_float(ZStoredValue value)
{
	double		wide;
	float		narrow;

	memcpy(value.size == sizeof(float) ? (void *) &narrow : (void *) &wide, value.bytes, value.size);
	return value.size == sizeof(float) ? narrow : wide;
}

static bool
numeric_precedes(ZStoredValue a, ZStoredValue b)
{
	uint32		first[ZED_MAX_BOUND / sizeof(uint32) + 1];
	uint32		second[ZED_MAX_BOUND / sizeof(uint32) + 1];

	SET_VARSIZE(first, VARHDRSZ + a.size);
	SET_VARSIZE(second, VARHDRSZ + b.size);
	memcpy(first + 1, a.bytes, a.size);
	memcpy(second + 1, b.bytes, b.size);
	return DatumGetBool(DirectFunctionCall2(numeric_lt, PointerGetDatum(first), PointerGetDatum(second)));
}

static inline bool
precedes(ZedOrder order, ZStoredValue a, ZStoredValue b)
{
	switch (order)
	{
		case ZEDORDER_SIGNED:
			return zed_load_integer(a.bytes, a.size) < zed_load_integer(b.bytes, b.size);
		case ZEDORDER_UNSIGNED:
			return (uint64) zed_load_integer(a.bytes, a.size) < (uint64) zed_load_integer(b.bytes, b.size);
		case ZEDORDER_FLOAT:
			return float8_lt(load_float(a), load_float(b));
		case ZEDORDER_NUMERIC:
			return numeric_precedes(a, b);
		default:
			return zed_compare_bytes(a, b) < 0;
	}
}

static ZedZone
survey_zone(const ZedChunk *chunk, const ZStoredValue *values, const int64 *scaled, int count)
{
	ZedZone		zone = {0};
	bool		bounded = chunk->order != ZEDORDER_NONE;
	int			lowest = -1;
	int			highest = -1;

	for (int i = 0; i < count; i++)
	{
		ZStoredValue value;

		zone.flags |= values[i].bytes == NULL ? ZEDZONE_HAS_NULLS : ZEDZONE_HAS_VALUES;
		if (values[i].bytes == NULL || !bounded)
			continue;
		if (scaled != NULL)
		{
			lowest = lowest < 0 || scaled[i] < scaled[lowest] ? i : lowest;
			highest = highest < 0 || scaled[i] > scaled[highest] ? i : highest;
			continue;
		}

		value = zed_ordered_bytes(values[i], chunk->attlen, chunk->order);
		if (value.bytes == NULL)
			bounded = false;
		else if (zone.min.bytes == NULL)
			zone.min = zone.max = value;
		else if (precedes(chunk->order, value, zone.min))
			zone.min = value;
		else if (precedes(chunk->order, zone.max, value))
			zone.max = value;
	}

	if (lowest >= 0)
	{
		zone.min = zed_ordered_bytes(values[lowest], chunk->attlen, chunk->order);
		zone.max = zed_ordered_bytes(values[highest], chunk->attlen, chunk->order);
	}
	if (bounded && (zone.flags & ZEDZONE_HAS_VALUES))
		zone.flags |= ZEDZONE_BOUNDED;
	return zone;
}

/*
 * Append a chunk's bounds.  It has its attlen and order.  "scaled" may have integers
 * that are in the order of the values.
 */
void
zed_put_bounds(StringInfo out, const ZedChunk *chunk, const ZStoredValue *values, const int64 *scaled, int count)
{
	for (int first = 0; first < count; first += ZED_ZONE_ROWS)
	{
		ZedZone		zone = survey_zone(chunk, values + first, scaled != NULL ? scaled + first : NULL,
									   Min(count - first, ZED_ZONE_ROWS));
		bool		cut = zone.max.size > ZED_MAX_BOUND;

		/*
		 * A prefix of a long string is a lower bound, and once raised an
		 * upper one.
		 */
		zone.min.size = Min(zone.min.size, ZED_MAX_BOUND);
		zone.max.size = Min(zone.max.size, ZED_MAX_BOUND);
		if (cut && (uint8) zone.max.bytes[ZED_MAX_BOUND - 1] == PG_UINT8_MAX)
			zone.flags &= ~ZEDZONE_BOUNDED;

		appendStringInfoChar(out, (char) zone.flags);
		if (!(zone.flags & ZEDZONE_BOUNDED))
			continue;
		appendStringInfoChar(out, (char) zone.min.size);
		appendBinaryStringInfo(out, zone.min.bytes, (int) zone.min.size);
		appendStringInfoChar(out, (char) zone.max.size);
		appendBinaryStringInfo(out, zone.max.bytes, (int) zone.max.size);
		((uint8 *) out->data)[out->len - 1] += cut;
	}
}

static bool
get_bound(const char **from, const char *end, const ZedChunk *chunk, ZStoredValue *bound)
{
	if (*from >= end)
		return false;
	bound->size = (uint8) *(*from)++;
	bound->bytes = *from;
	if (bound->size > ZED_MAX_BOUND || bound->size > end - *from)
		return false;
	*from += bound->size;
	return chunk->attlen > 0 ? bound->size == chunk->attlen : chunk->order != ZEDORDER_NUMERIC || bound->size >= sizeof(uint16);
}

/* Read the next zone's bounds, which point into the input.  False if they are malformed. */
bool
zed_get_zone(const char **from, const char *end, const ZedChunk *chunk, ZedZone *zone)
{
	if (*from >= end)
		return false;
	zone->flags = (uint8) *(*from)++;
	return !(zone->flags & ZEDZONE_BOUNDED) ||
		(get_bound(from, end, chunk, &zone->min) && get_bound(from, end, chunk, &zone->max));
}
