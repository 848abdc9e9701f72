/*-------------------------------------------------------------------------
 *
 * zed_vector.c
 *	  Turning a chunk's vectors into the executor's.
 *
 * Numbers stay numbers, and the values of a dictionary stay its codes.
 *
 * IDENTIFICATION
 *	  src/backend/access/zedstore/scan/zed_vector.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/zedstore_scan.h"
#include "catalog/pg_type.h"

StaticAssertDecl(ZED_VECTOR_ROWS == VEC_ROWS, "a batch must be one vector of integers");

struct ZedVector
{
	VecValues	result;
	MemoryContext context;

	/* Of the chunk that it has last read, if that has a dictionary. */
	uint32		group;
	uint64		incarnation;
	uint64		dictionary;
	int64	   *scaled;			/* its numerics as integers, or NULL, */
	ZedChunk	scaled_as;		/* in this encoding */

	/* Shorter vectors are put together here, and keep their bytes. */
	VecSpace   *space;
	StringInfoData *bytes;
	int			nbytes;
	char		(*numerics)[SCALED_NUMERIC_SIZE];	/* by row; see
													 * add_defaults() */
};

/* Make one in the current context. */
ZedVector *
zed_create_vector(void)
{
	ZedVector  *vector = palloc0_object(ZedVector);

	vector->context = CurrentMemoryContext;
	return vector;
}

static VecSpace *
get_space(ZedVector *vector)
{
	if (vector->space == NULL)
		vector->space = MemoryContextAllocZero(vector->context, sizeof(VecSpace));
	return vector->space;
}

/* Take the decoder's bytes as the "n"th, and give it those that were. */
static void
keep_bytes(ZedVector *vector, ZedDecoder *decoder, int n)
{
	StringInfoData bytes = decoder->bytes;

	if (n == vector->nbytes)
	{
		MemoryContext caller_context = MemoryContextSwitchTo(vector->context);

		vector->bytes = n == 0 ? palloc_object(StringInfoData) : repalloc_array(vector->bytes, StringInfoData, n + 1);
		initStringInfoExt(&vector->bytes[vector->nbytes++], 64);
		MemoryContextSwitchTo(caller_context);
	}
	decoder->bytes = vector->bytes[n];
	decoder->count = 0;
	vector->bytes[n] = bytes;
}

/* Decode just those of a batch's short vectors that have any of the rows. */
static bool
decode_pieces(ZedVector *vector, ZedDecoder *decoder, uint32 first, VecRows rows)
{
	VecSpace   *space = get_space(vector);
	int			npieces = 0;

	vector->result.values = space->values;
	for (int i = 0; i < rows.count;)
	{
		uint32		start;
		uint32		end;

		if (!zed_decode_vector(decoder, first + rows.at[i]))
			return false;
		start = decoder->first - first;
		end = start + decoder->count;
		memcpy(space->values + start, decoder->values, decoder->count * sizeof(int64));
		memcpy(space->nulls + start, decoder->isnull, decoder->count);
		if (decoder->has_nulls)
			vector->result.nulls = space->nulls;
		keep_bytes(vector, decoder, npieces++);
		while (i < rows.count && rows.at[i] < end)
			i++;
	}
	return true;
}

static void
scale_entries(ZedVector *vector, const ZedDecoder *decoder)
{
	int			count = (int) decoder->chunk.nentries;
	ZStoredValue *entries = palloc_array(ZStoredValue, count);

	for (int i = 0; i < count; i++)
	{
		entries[i].bytes = DatumGetPointer((Datum) decoder->entries[i]);
		entries[i].size = VARSIZE_ANY(entries[i].bytes);
	}
	vector->scaled = MemoryContextAlloc(vector->context, count * sizeof(int64));
	if (!zed_scale_numerics(entries, count, vector->scaled, &vector->scaled_as))
	{
		pfree(vector->scaled);
		vector->scaled = NULL;
	}
	pfree(entries);
}

/* Have all of the dictionary decoded. */
static bool
open_dictionary(ZedVector *vector, ZedDecoder *decoder, const ZedGroup *group, bool is_numeric)
{
	bool		known = vector->group == group->ref.id && vector->incarnation == group->incarnation;

	for (uint32 i = 0; i < decoder->nentry_vectors && !(known && decoder->entry_vectors[decoder->nentry_vectors - 1] != NULL); i++)
	{
		if (decoder->entry_vectors[i] == NULL && !zed_decode_entries(decoder, i))
			return false;
	}
	if (known)
		return true;

	if (vector->scaled != NULL)
		pfree(vector->scaled);
	vector->scaled = NULL;
	if (is_numeric)
		scale_entries(vector, decoder);
	vector->dictionary = vec_new_dictionary();
	vector->group = group->ref.id;
	vector->incarnation = group->incarnation;
	return true;
}

/* The result's values are numerics in a chunk's encoding.  Say so in the executor's terms. */
static void
set_scale(ZedVector *vector, const ZedChunk *chunk, VecRows rows)
{
	VecValues  *result = &vector->result;

	result->form = VEC_SCALED;
	result->scale = result->display = chunk->scale;
	if (chunk->encoding != ZEDENC_MIXED_DECIMAL)
		return;
	result->displays = get_space(vector)->displays;
	vec_foreach(row, rows)
		result->displays[row] = (uint8) zed_split_mixed(&result->values[row], chunk->scale);
}

static bool
decode(ZedVector *vector, ZedReader *reader, TupleDesc desc, int column, uint32 first, VecRows rows)
{
	ZedDecoder *decoder = zed_open_column(reader, ZEDCOLUMN_FIRST + column);
	VecValues  *result = &vector->result;
	const ZedChunk *chunk;
	bool		is_numeric;

	if (decoder == NULL)
		return false;
	chunk = &decoder->chunk;
	reader->failed_column = decoder->column;
	reader->failed_page = chunk->page;
	if (chunk->attlen != TupleDescCompactAttr(desc, column)->attlen || chunk->byval != TupleDescCompactAttr(desc, column)->attbyval)
		return false;

	decoder->raw = true;
	*result = (VecValues)
	{
		.values = decoder->values
	};
	if (chunk->shift < ZED_VECTOR_SHIFT ? !decode_pieces(vector, decoder, first, rows) : !zed_decode_vector(decoder, first))
		return false;
	if (chunk->shift == ZED_VECTOR_SHIFT && decoder->has_nulls)
		result->nulls = decoder->isnull;

	/* What follows may overwrite its values. */
	decoder->count = 0;
	if (chunk->encoding == ZEDENC_DECIMAL || chunk->encoding == ZEDENC_MIXED_DECIMAL)
		set_scale(vector, chunk, rows);
	if (chunk->encoding != ZEDENC_DICTIONARY)
		return true;

	is_numeric = chunk->order == ZEDORDER_NUMERIC && chunk->attlen == -1;
	if (!open_dictionary(vector, decoder, &reader->group, is_numeric))
		return false;
	if (chunk->byval || is_numeric)
	{
		const int64 *entries = vector->scaled != NULL ? vector->scaled : decoder->entries;
		int64	   *values = result->values;

		vec_foreach(row, rows)
			values[row] = entries[values[row]];
		if (vector->scaled != NULL)
			set_scale(vector, &vector->scaled_as, rows);
		return true;
	}
	result->form = VEC_CODES;
	result->dictionary = vector->dictionary;
	result->nentries = chunk->nentries;
	result->entries = decoder->entries;
	return true;
}

/* Give the rows that were made before a column was added its default. */
static bool
add_defaults(ZedVector *vector, ZedReader *reader, TupleDesc desc, int column, uint32 first, VecRows rows)
{
	VecValues	stored = vector->result;
	VecSpace   *space = get_space(vector);
	bool		missing_null;
	Datum		missing = getmissingattr(desc, column + 1, &missing_null);

	if (ZEDCOLUMN_FIRST + column >= reader->header.ncolumns)
	{
		vec_broadcast(&vector->result, space, missing, missing_null, TupleDescAttr(desc, column)->atttypid == NUMERICOID);
		return true;
	}

	if (stored.form == VEC_SCALED && vector->numerics == NULL)
		vector->numerics = MemoryContextAlloc(vector->context, (Size) VEC_ROWS * SCALED_NUMERIC_SIZE);
	vec_foreach(row, rows)
	{
		uint32		natts;

		if (!zed_read_number(reader, ZEDCOLUMN_NATTS, first + row, &natts))
			return false;
		space->nulls[row] = column < natts ? vec_is_null(&stored, row) : missing_null;
		if (!space->nulls[row])
			space->values[row] = (int64) (column >= natts ? missing : stored.form == VEC_SCALED ? vec_datum(&stored, row, vector->numerics[row]) : vec_plain_datum(&stored, row));
	}
	vector->result = (VecValues)
	{
		.values = space->values,.nulls = space->nulls
	};
	return true;
}

/*
 * Decode one of the table's columns for some of the batch
 * that begins with its row "first".  The result lasts until the next call.  Fails as the reader does.
 */
const VecValues *
zed_read_vector(ZedVector *vector, ZedReader *reader, TupleDesc desc, int column, uint32 first, VecRows rows)
{
	if (ZEDCOLUMN_FIRST + column < reader->header.ncolumns && !decode(vector, reader, desc, column, first, rows))
		return NULL;
	return column < reader->header.min_natts || add_defaults(vector, reader, desc, column, first, rows) ? &vector->result : NULL;
}
