/*-------------------------------------------------------------------------
 *
 * vec_values.c
 *	  Selections of rows, the forms of vectors, and collecting rows into vectors.
 *
 * IDENTIFICATION
 *	  src/backend/executor/vector/vec_values.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/detoast.h"
#include "executor/vec_values.h"
#include "nodes/bitmapset.h"
#include "utils/datum.h"
#include "utils/memutils.h"

/* Consecutive rows. */
VecRows
vec_range(int first, int count)
{
	static uint16 all[VEC_ROWS];
	VecRows		rows = {count, all + first};

	Assert(first >= 0 && count >= 0 && first + count <= VEC_ROWS);
	if (unlikely(all[1] == 0))
	{
		for (int row = 0; row < VEC_ROWS; row++)
			all[row] = (uint16) row;
	}
	return rows;
}

/* A number that is not 0 and that no other dictionary of this process has had. */
uint64
vec_new_dictionary(void)
{
	static uint64 last;

	return ++last;
}

/* Those of some rows that are not null.  Here and below, the result may be in "space", as may "rows". */
VecRows
vec_not_null(const VecValues *vector, VecRows rows, uint16 *space)
{
	const bool *nulls = vector->nulls;
	VecRows		result = {0, space};

	if (nulls == NULL)
		return rows;
	vec_foreach(row, rows)
	{
		space[result.count] = (uint16) row;
		result.count += !nulls[row];
	}
	return result;
}

/* Those for which a vector of booleans is true. */
VecRows
vec_true_rows(const VecValues *vector, VecRows rows, uint16 *space)
{
	const int64 *values = vector->values;
	VecRows		result = {0, space};

	rows = vec_not_null(vector, rows, space);
	vec_foreach(row, rows)
	{
		space[result.count] = (uint16) row;
		result.count += values[row] != 0;
	}
	return result;
}

/* Those that are not among "some" of them. */
VecRows
vec_except(VecRows rows, VecRows some, uint16 *space)
{
	bool		taken[VEC_ROWS];
	VecRows		result = {0, space};

	if (some.count == 0 || some.count == rows.count)
		return some.count == 0 ? rows : result;
	memset(taken, false, sizeof(taken));
	vec_foreach(row, some)
		taken[row] = true;
	vec_foreach(row, rows)
	{
		space[result.count] = (uint16) row;
		result.count += !taken[row];
	}
	return result;
}

/* numeric_to_scaled() for a Datum, which may be toasted but then does not qualify. */
bool
vec_parse_numeric(Datum numeric, int64 *value, int *scale)
{
	const char *pointer = DatumGetPointer(numeric);

	return !VARATT_IS_EXTERNAL(pointer) && !VARATT_IS_COMPRESSED(pointer) &&
		numeric_to_scaled(VARDATA_ANY(pointer), VARSIZE_ANY_EXHDR(pointer), value, scale);
}

/* Make a vector that has one value in all rows.  It is not copied. */
void
vec_broadcast(VecValues *vector, VecSpace *space, Datum value, bool isnull, bool is_numeric)
{
	int64		word = (int64) value;
	int64		scaled = 0;
	int			scale = 0;

	*vector = (VecValues)
	{
		.constant = true,.values = space->values
	};
	if (is_numeric && (isnull || vec_parse_numeric(value, &scaled, &scale)))
	{
		vector->form = VEC_SCALED;
		vector->scale = vector->display = scale;
		word = scaled;
	}
	for (int row = 0; row < VEC_ROWS; row++)
		space->values[row] = word;
	if (isnull)
		vector->nulls = memset(space->nulls, true, VEC_ROWS);
}

/*
 * Turn numerics from Datums into scaled integers, in a space that does not have those
 * Datums.  Returns false if one of them does not qualify.  The nulls are shared.
 */
bool
vec_to_scaled(const VecValues *vector, VecRows rows, VecValues *result, VecSpace *space)
{
	int			lowest = SCALED_MAX_SCALE;
	int			highest = 0;
	int			scale;

	Assert(vector->form == VEC_DATUMS && vector->values != space->values);
	vec_foreach(row, rows)
	{
		if (vec_is_null(vector, row))
			continue;
		if (!vec_parse_numeric((Datum) vector->values[row], &space->values[row], &scale))
			return false;
		space->displays[row] = (uint8) scale;
		lowest = Min(lowest, scale);
		highest = Max(highest, scale);
	}
	if (lowest < highest)
	{
		vec_foreach(row, rows)
		{
			if (!vec_is_null(vector, row) &&
				pg_mul_s64_overflow(space->values[row], power_of_ten(highest - space->displays[row]), &space->values[row]))
				return false;
		}
	}
	*result = (VecValues)
	{
		VEC_SCALED,.values = space->values,.nulls = vector->nulls,.scale = highest,.display = highest,.displays = lowest < highest ? space->displays : NULL
	};
	return true;
}

/* Give scaled values, which are not null, at a scale that is no lower.  False on overflow. */
bool
vec_rescale(const VecValues *vector, VecRows rows, int scale, int64 *values)
{
	const int64 *from = vector->values;
	int64		factor = power_of_ten(scale - vector->scale);

	Assert(vector->form == VEC_SCALED && scale >= vector->scale);
	vec_foreach(row, rows)
	{
		if (unlikely(pg_mul_s64_overflow(from[row], factor, &values[row])))
			return false;
	}
	return true;
}

/* Make an empty buffer in the current context, for some of the columns of slots that have "natts", from 0. */
VecBuffer *
vec_create_buffer(int natts, const Bitmapset *columns)
{
	VecBuffer  *buffer = palloc0_object(VecBuffer);

	buffer->columns = palloc_array(int, bms_num_members(columns));
	buffer->vectors = palloc0_array(VecValues, natts);
	buffer->spaces = palloc_array(VecSpace, bms_num_members(columns));
	buffer->copies = BumpContextCreate(CurrentMemoryContext, "vector buffer", ALLOCSET_DEFAULT_SIZES);
	for (int column = -1; (column = bms_next_member(columns, column)) >= 0;)
	{
		buffer->vectors[column].values = buffer->spaces[buffer->ncolumns].values;
		buffer->columns[buffer->ncolumns++] = column;
	}
	return buffer;
}

/* Drop all its rows. */
void
vec_clear_buffer(VecBuffer *buffer)
{
	buffer->count = 0;
	buffer->size = 0;
	MemoryContextReset(buffer->copies);
	for (int i = 0; i < buffer->ncolumns; i++)
		buffer->vectors[buffer->columns[i]].nulls = NULL;
}

static inline Datum
copy_value(VecBuffer *buffer, Datum value, int length)
{
	const char *from = DatumGetPointer(value);
	Size		size = length == -1 ? VARSIZE_ANY(from) : datumGetSize(value, false, length);

	/* Such a pointer leads into memory that does not last. */
	if (unlikely(length == -1 && VARATT_IS_EXTERNAL(from) && !VARATT_IS_EXTERNAL_ONDISK(from)))
	{
		struct varlena *flat = detoast_external_attr((struct varlena *) DatumGetPointer(value));

		size = VARSIZE_ANY(flat);
		buffer->size += size;
		value = PointerGetDatum(memcpy(MemoryContextAlloc(buffer->copies, size), flat, size));
		pfree(flat);
		return value;
	}
	buffer->size += size;
	return PointerGetDatum(memcpy(MemoryContextAlloc(buffer->copies, size), from, size));
}

/* Add a row to a buffer that has fewer than VEC_ROWS. */
void
vec_buffer_row(VecBuffer *buffer, TupleTableSlot *slot)
{
	int			row = buffer->count++;

	Assert(row < VEC_ROWS);
	if (buffer->ncolumns > 0)
		slot_getsomeattrs(slot, buffer->columns[buffer->ncolumns - 1] + 1);
	for (int i = 0; i < buffer->ncolumns; i++)
	{
		int			column = buffer->columns[i];
		const CompactAttribute *attribute = TupleDescCompactAttr(slot->tts_tupleDescriptor, column);
		VecSpace   *space = &buffer->spaces[i];

		if ((space->nulls[row] = slot->tts_isnull[column]))
		{
			buffer->vectors[column].nulls = space->nulls;
			space->values[row] = 0;
		}
		else
			space->values[row] = attribute->attbyval ? vec_extend(slot->tts_values[column], attribute->attlen) :
				(int64) copy_value(buffer, slot->tts_values[column], attribute->attlen);
	}
}
