/*-------------------------------------------------------------------------
 *
 * zheap_row.c
 *	  Putting rows together and taking them apart.
 *
 * zheap_format.h has the layout.  A row may be at any address.  Nothing here
 * locks or pins: if a row is in a shared page, the caller keeps that locked
 * for as long as it uses the row or its values.
 *
 * Sets of columns are numbered as in RelationGetIndexAttrBitmap().
 *
 * IDENTIFICATION
 *	  src/backend/access/zheap/row/zheap_row.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/sysattr.h"
#include "access/zheap_row.h"
#include "nodes/bitmapset.h"
#include "utils/datum.h"
#include "utils/expandeddatum.h"

/* The size of a value in a row. */
static inline Size
stored_size(const CompactAttribute *attribute, Datum value)
{
	const char *pointer = DatumGetPointer(value);

	if (attribute->attlen > 0)
		return attribute->attlen;
	if (attribute->attlen == -2)
		return strlen(pointer) + 1;
	if (VARATT_IS_EXTERNAL_EXPANDED(pointer))
		return EOH_get_flat_size(DatumGetEOHP(value));
	if (attribute->attispackable && VARATT_CAN_MAKE_SHORT(pointer))
		return VARATT_CONVERTED_SHORT_SIZE(pointer);
	return VARSIZE_ANY(pointer);
}

/* The length of a row with these values, without an xmin. */
Size
zrow_compute_size(TupleDesc desc, const Datum *values, const bool *isnull)
{
	Size		size = ZROW_HEADER_SIZE;
	bool		has_nulls = false;

	for (int i = 0; i < desc->natts; i++)
	{
		if (isnull[i])
			has_nulls = true;
		else
			size += stored_size(TupleDescCompactAttr(desc, i), values[i]);
	}
	return size + (has_nulls ? BITMAPLEN(desc->natts) : 0);
}

static inline void
store_by_value(char *to, Datum value, int length)
{
	union
	{
		char		bytes[sizeof(Datum)];
		Datum		align;
	}			aligned;

	store_att_byval(aligned.bytes, value, length);
	if (length == sizeof(int32))
		memcpy(to, aligned.bytes, sizeof(int32));
	else
		memcpy(to, aligned.bytes, length);
}

/*
 * Write a row of the size that zrow_compute_size() returned.  Its state is
 * zero, and it has no xmin.  Expanded values are flattened, and TOAST pointers
 * are stored as they are.
 */
void
zrow_fill(char *row, TupleDesc desc, const Datum *values, const bool *isnull)
{
	char	   *to = row + ZROW_HEADER_SIZE;
	uint16		info = desc->natts;

	Assert(desc->natts <= ZROW_COLUMNS_MASK);

	if (desc->natts > 0 && memchr(isnull, true, desc->natts) != NULL)
	{
		uint8	   *bitmap = (uint8 *) to;

		info |= ZROW_HAS_NULLS;
		to += BITMAPLEN(desc->natts);
		memset(bitmap, 0, BITMAPLEN(desc->natts));
		for (int i = 0; i < desc->natts; i++)
			bitmap[i / 8] |= (isnull[i] ? 0 : 1) << (i % 8);
	}

	for (int i = 0; i < desc->natts; i++)
	{
		const CompactAttribute *attribute = TupleDescCompactAttr(desc, i);
		const char *from = DatumGetPointer(values[i]);
		Size		size;

		if (isnull[i])
			continue;
		size = stored_size(attribute, values[i]);

		if (attribute->attbyval)
			store_by_value(to, values[i], attribute->attlen);
		else if (attribute->attlen != -1)
			memcpy(to, from, size);
		else if (VARATT_IS_EXTERNAL_EXPANDED(from))
		{
			void	   *flat = palloc(size);	/* must be aligned */

			EOH_flatten_into(DatumGetEOHP(values[i]), flat, size);
			memcpy(to, flat, size);
			pfree(flat);
		}
		else if (size < VARSIZE_ANY(from))
		{
			SET_VARSIZE_SHORT(to, size);
			memcpy(to + VARHDRSZ_SHORT, VARDATA(from), size - VARHDRSZ_SHORT);
		}
		else
		{
			if (VARATT_IS_EXTERNAL(from))
				info |= ZROW_HAS_EXTERNAL;
			memcpy(to, from, size);
		}
		to += size;
	}

	zrow_set_state(row, 0);
	zrow_set_info(row, info);
}

/* Return a palloc'd row without an xmin, and set *length. */
char *
zrow_form(TupleDesc desc, const Datum *values, const bool *isnull, Size *length)
{
	char	   *row;

	*length = zrow_compute_size(desc, values, isnull);
	row = palloc(*length);
	zrow_fill(row, desc, values, isnull);
	return row;
}

/*
 * Put an xmin after the "length" bytes of a row that has room for it, and does
 * not end in one yet.
 */
void
zrow_append_xmin(char *row, Size length, TransactionId xmin)
{
	memcpy(row + length, &xmin, sizeof(xmin));
	zrow_set_info(row, (zrow_info(row) & ~ZROW_XMIN_IN_PAGE) | ZROW_HAS_XMIN);
}

/*
 * Like zrow_form(), for a row that ends in an xmin.  FrozenTransactionId takes
 * no room, since a row without an xmin shows that.
 */
char *
zrow_form_with_xmin(TupleDesc desc, const Datum *values, const bool *isnull, TransactionId xmin,
					Size *length)
{
	Size		size = zrow_compute_size(desc, values, isnull);
	char	   *row = palloc(size + sizeof(xmin));

	zrow_fill(row, desc, values, isnull);
	if (xmin != FrozenTransactionId)
	{
		zrow_append_xmin(row, size, xmin);
		size += sizeof(xmin);
	}
	*length = size;
	return row;
}

pg_noreturn static pg_noinline void
report_overrun(int column)
{
	ereport(ERROR,
			errcode(ERRCODE_DATA_CORRUPTED),
			errmsg("column %d of a zheap row runs past the end of the row", column + 1));
}

/*
 * Copy a value to an aligned place.  Values that were returned earlier must
 * stay where they are, so the first call for a row makes room for all.
 */
static pg_noinline const char *
align_value(ZDeformState *state, const char *value, Size size, Size length, int ncolumns)
{
	Size		needed = length + (Size) ncolumns * MAXIMUM_ALIGNOF;
	char	   *copy;

	if (state->scratch == NULL || state->scratch_size < needed)
	{
		Assert(state->scratch_used == 0);
		if (state->scratch != NULL)
			pfree(state->scratch);
		state->scratch_size = 0;
		state->scratch = MemoryContextAllocHuge(state->context, needed);
		state->scratch_size = needed;
	}
	copy = state->scratch + state->scratch_used;
	memcpy(copy, value, size);
	state->scratch_used += MAXALIGN(size);
	return copy;
}

static inline Datum
fetch_by_value(const char *from, int length)
{
	int32		four;
	int16		two;
	Datum		whole;

	switch (length)
	{
		case sizeof(int32):
			memcpy(&four, from, sizeof(four));
			return Int32GetDatum(four);
		case sizeof(int16):
			memcpy(&two, from, sizeof(two));
			return Int16GetDatum(two);
		case sizeof(char):
			return CharGetDatum(*from);
		default:
			memcpy(&whole, from, sizeof(whole));
			return whole;
	}
}

/*
 * The size of a varlena at any address, of which "available" bytes exist.  One
 * with an impossible header gets more than that.
 */
static inline Size
varlena_size(const char *value, Size available)
{
	varattrib_4b header;

	if (available >= VARHDRSZ_SHORT && VARATT_IS_1B(value) && !VARATT_IS_1B_E(value))
		return VARSIZE_1B(value);
	if (available < VARHDRSZ)
		return available + 1;
	if (VARATT_IS_1B_E(value))
		return VARATT_IS_EXTERNAL_ONDISK(value) || VARATT_IS_EXTERNAL_INDIRECT(value) ?
			VARSIZE_EXTERNAL(value) : available + 1;
	memcpy(&header, value, VARHDRSZ);
	return VARSIZE_4B(&header) >= VARHDRSZ ? VARSIZE_4B(&header) : available + 1;
}

/*
 * Go on extracting values, up to "ncolumns" or as many as the row has;
 * state->column then says how many there are.  For each new row, start with
 * that at zero.  Raises an error if a value runs past the row's end.
 *
 * Values that are passed by reference point into the row, or if they need
 * alignment, into the state's scratch space.  That is reused for the next row.
 */
void
zrow_deform(const char *row, Size length, TupleDesc desc, int ncolumns,
			Datum *values, bool *isnull, ZDeformState *state)
{
	uint16		info = zrow_info(row);
	int			stored = info & ZROW_COLUMNS_MASK;
	const uint8 *bitmap = NULL;
	Size		offset = state->offset;
	int			i = state->column;

	if (info & ZROW_HAS_NULLS)
		bitmap = (const uint8 *) row + ZROW_HEADER_SIZE;
	if (i == 0)
	{
		offset = ZROW_HEADER_SIZE + (bitmap != NULL ? BITMAPLEN(stored) : 0);
		state->scratch_used = 0;
		if (unlikely(offset > length))
			report_overrun(0);
	}

	ncolumns = Min(ncolumns, stored);

	/* Most rows begin with columns that need none of the tests below. */
	for (; bitmap == NULL && i < ncolumns; i++)
	{
		const CompactAttribute *attribute = TupleDescCompactAttr(desc, i);

		if (!attribute->attbyval || offset + attribute->attlen > length)
			break;
		values[i] = fetch_by_value(row + offset, attribute->attlen);
		isnull[i] = false;
		offset += attribute->attlen;
	}

	for (; i < ncolumns; i++)
	{
		const CompactAttribute *attribute = TupleDescCompactAttr(desc, i);
		const char *value = row + offset;
		Size		size;

		isnull[i] = bitmap != NULL && att_isnull(i, bitmap);
		if (isnull[i])
		{
			values[i] = (Datum) 0;
			continue;
		}

		if (attribute->attlen > 0)
			size = attribute->attlen;
		else if (attribute->attlen == -1)
			size = varlena_size(value, length - offset);
		else
			size = strnlen(value, length - offset) + 1;
		offset += size;
		if (unlikely(offset > length))
			report_overrun(i);

		if (attribute->attbyval)
			values[i] = fetch_by_value(value, attribute->attlen);
		else if ((attribute->attlen == -1 && VARATT_IS_1B(value)) ||
				 ((uintptr_t) value & (attribute->attalignby - 1)) == 0)
			values[i] = PointerGetDatum(value);
		else
			values[i] = PointerGetDatum(align_value(state, value, size, length, stored));
	}

	state->column = i;
	state->offset = offset;
}

/* Like zrow_get_values(), but only the first "count" values are set. */
static void
get_first_values(const char *row, Size length, TupleDesc desc, int count, ZValues *result)
{
	ZDeformState state = {.context = CurrentMemoryContext};

	result->values = palloc(desc->natts * (sizeof(Datum) + sizeof(bool)));
	result->isnull = (bool *) (result->values + desc->natts);
	zrow_deform(row, length, desc, count, result->values, result->isnull, &state);
	for (int i = state.column; i < count; i++)
		result->values[i] = getmissingattr(desc, i + 1, &result->isnull[i]);
	result->scratch = state.scratch;
}

/*
 * Extract all values, those of columns that were added later too.  The result
 * is palloc'd, and may point into the row.
 */
void
zrow_get_values(const char *row, Size length, TupleDesc desc, ZValues *result)
{
	get_first_values(row, length, desc, desc->natts, result);
}

/* Free what zrow_get_values() allocated.  "values" may be all zero. */
void
zrow_free_values(ZValues *values)
{
	if (values->values != NULL)
		pfree(values->values);
	if (values->scratch != NULL)
		pfree(values->scratch);
	memset(values, 0, sizeof(ZValues));
}

/*
 * Find "count" values of a row from column "first" on, counting from 0, and put
 * them "stride" elements apart.  Those that the row lacks are null.  *offset keeps
 * the place for the call that goes on with the next column.
 */
void
zrow_locate_values(const char *row, Size length, TupleDesc desc, int first, int count,
				   uint16 *offset, ZStoredValue *values, Size stride)
{
	int			stored = zrow_info(row) & ZROW_COLUMNS_MASK;
	const uint8 *bitmap = zrow_info(row) & ZROW_HAS_NULLS ? (const uint8 *) row + ZROW_HEADER_SIZE : NULL;
	Size		at = first > 0 ? *offset : ZROW_HEADER_SIZE + (bitmap != NULL ? BITMAPLEN(stored) : 0);

	if (unlikely(at > length || stored > desc->natts))
		report_overrun(first);
	for (int i = first; i < first + count; i++, values += stride)
	{
		int			size;

		if (i >= stored || (bitmap != NULL && att_isnull(i, bitmap)))
		{
			values->bytes = NULL;
			values->size = 0;
			continue;
		}
		size = TupleDescCompactAttr(desc, i)->attlen;
		values->bytes = row + at;
		values->size = size > 0 ? size : size == -1 ? varlena_size(row + at, length - at) : strnlen(row + at, length - at) + 1;
		at += values->size;
		if (unlikely(at > length))
			report_overrun(i);
	}
	*offset = (uint16) at;
}

/*
 * The reverse, which needs no descriptor.  "external" says whether a value is a
 * TOAST pointer.  Returns the row's length, or 0 if that exceeds "room".
 */
Size
zrow_assemble(char *row, Size room, const ZStoredValue *values, int count, bool external, TransactionId xmin)
{
	uint16		info = count | (external ? ZROW_HAS_EXTERNAL : 0);
	Size		length = ZROW_HEADER_SIZE;
	Size		total = xmin != FrozenTransactionId ? sizeof(xmin) : 0;

	for (int i = 0; i < count; i++)
	{
		info |= values[i].bytes == NULL ? ZROW_HAS_NULLS : 0;
		total += values[i].size;
	}
	length += info & ZROW_HAS_NULLS ? BITMAPLEN(count) : 0;
	total += length;
	if (total > room)
		return 0;

	memset(row, 0, length);
	zrow_set_info(row, info);
	for (int i = 0; i < count; i++)
	{
		if (values[i].bytes == NULL)
			continue;
		if (info & ZROW_HAS_NULLS)
			row[ZROW_HEADER_SIZE + i / 8] |= (char) (1 << i % 8);

		/* Sizes that the compiler knows take no call. */
		if (values[i].size == sizeof(int64))
			memcpy(row + length, values[i].bytes, sizeof(int64));
		else if (values[i].size == sizeof(int32))
			memcpy(row + length, values[i].bytes, sizeof(int32));
		else
			memcpy(row + length, values[i].bytes, values[i].size);
		length += values[i].size;
	}
	if (xmin != FrozenTransactionId)
		zrow_append_xmin(row, length, xmin);
	return total;
}

/*
 * A cheap test that spares most updates zrow_changed_columns().  False means
 * that two rows are the same up to the end of the last of the columns.  True
 * means nothing.
 */
bool
zrow_may_differ(TupleDesc desc, const Bitmapset *columns,
				const char *a, Size a_length, const char *b, Size b_length)
{
	int			last = bms_prev_member(columns, -1) + FirstLowInvalidHeapAttributeNumber;
	int			stored = zrow_info(a) & ZROW_COLUMNS_MASK;
	const uint8 *bitmap = zrow_info(a) & ZROW_HAS_NULLS ? (const uint8 *) a + ZROW_HEADER_SIZE : NULL;
	Size		end = ZROW_HEADER_SIZE + (bitmap != NULL ? BITMAPLEN(stored) : 0);
	Size		common = Min(a_length, b_length);

	if (bms_is_empty(columns))
		return false;
	if (bms_next_member(columns, -1) + FirstLowInvalidHeapAttributeNumber < 1 || last > stored)
		return true;

	for (int i = 0; i < last && end <= common; i++)
	{
		int			size = TupleDescCompactAttr(desc, i)->attlen;

		if (size == -2)
			return true;
		if (bitmap == NULL || !att_isnull(i, bitmap))
			end += size > 0 ? size : varlena_size(a + end, a_length - end);
	}
	return end > common ||
		memcmp(a + ZROW_STATE_SIZE, b + ZROW_STATE_SIZE, end - ZROW_STATE_SIZE) != 0;
}

/*
 * Return the ZColumnFlag() of each of the columns in which two rows differ
 * bytewise.  With a whole-row reference or a system column, return all flags.
 */
uint16
zrow_changed_columns(TupleDesc desc, const Bitmapset *columns, const ZValues *a, const ZValues *b)
{
	uint16		changed = 0;

	for (int member = bms_next_member(columns, -1); member >= 0;
		 member = bms_next_member(columns, member))
	{
		int			i = member + FirstLowInvalidHeapAttributeNumber - 1;
		const CompactAttribute *attribute;

		if (i < 0)
			return ZPAGE_STALE_COLUMNS;
		attribute = TupleDescCompactAttr(desc, i);
		if (a->isnull[i] != b->isnull[i] ||
			(!a->isnull[i] && !datumIsEqual(a->values[i], b->values[i], attribute->attbyval, attribute->attlen)))
			changed |= ZColumnFlag(i + 1);
	}
	return changed;
}

/*
 * Do two rows differ bytewise in any of these columns?  Later columns are not
 * read: a rolled-back row may have some whose addition was rolled back too.
 */
bool
zrows_differ(TupleDesc desc, const Bitmapset *columns,
			 const char *a, Size a_length, const char *b, Size b_length)
{
	int			last = Max(bms_prev_member(columns, -1) + FirstLowInvalidHeapAttributeNumber, 0);
	ZValues		values[2];
	bool		differ;

	if (!zrow_may_differ(desc, columns, a, a_length, b, b_length))
		return false;
	get_first_values(a, a_length, desc, last, &values[0]);
	get_first_values(b, b_length, desc, last, &values[1]);
	differ = zrow_columns_differ(desc, columns, &values[0], &values[1]);
	zrow_free_values(&values[0]);
	zrow_free_values(&values[1]);
	return differ;
}
