/*-------------------------------------------------------------------------
 *
 * zed_decode.c
 *	  Reading a chunk's vectors.
 *
 * Nothing that is read is trusted.  A CRC shows damage, but bytes that pass it lead
 * to no access out of bounds either.  Functions return false for damage, and leave it to
 * their callers to say where that is.
 *
 * IDENTIFICATION
 *	  src/backend/access/zedstore/encoding/zed_decode.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/zedstore_encoding.h"
#include "varatt.h"

/* A lookup decodes the integers of so many rows on each side, which mostly covers their block. */
#define LOOKUP_ROWS		64

/* A scan makes a vector's numerics ahead if they are so few, and their integers so close. */
#define FEW_NUMERICS	128
#define NUMERIC_RANGE	16384

/* Set up a decoder.  Its memory will be the current context's, and goes only with that. */
void
zed_decoder_init(ZedDecoder *decoder, ZedChunkSource source, void *arg)
{
	memset(decoder, 0, sizeof(ZedDecoder));
	decoder->source = source;
	decoder->arg = arg;
	decoder->context = CurrentMemoryContext;
	initStringInfoExt(&decoder->input, 64);
	initStringInfoExt(&decoder->bytes, 64);
}

static inline uint32
count_vectors(uint32 count, int shift)
{
	return (count + (1 << shift) - 1) >> shift;
}

static bool
chunk_is_sane(const ZedChunk *chunk, uint32 nrows)
{
	if (chunk->size > ZED_MAX_CHUNK_SIZE || chunk->scale > ZED_MAX_SCALE || chunk->nentries > nrows ||
		chunk->shift > ZED_VECTOR_SHIFT || chunk->entry_shift > ZED_VECTOR_SHIFT ||
		chunk->attlen == 0 || chunk->attlen < -2 ||
		(count_vectors(nrows, chunk->shift) + count_vectors(chunk->nentries, chunk->entry_shift)) * sizeof(uint32) > chunk->size)
		return false;
	if (chunk->byval && (chunk->attlen < 0 || chunk->attlen > sizeof(Datum) || (chunk->attlen & (chunk->attlen - 1)) != 0))
		return false;

	switch (chunk->encoding)
	{
		case ZEDENC_INTEGER:
			return chunk->byval;
		case ZEDENC_FLOAT:
			return chunk->byval && chunk->attlen >= sizeof(float);
		case ZEDENC_DECIMAL:
		case ZEDENC_MIXED_DECIMAL:
			return chunk->attlen == -1;
		case ZEDENC_DICTIONARY:
			return chunk->nentries > 0;
		default:
			return chunk->encoding == ZEDENC_BYTES;
	}
}

static void
forget_dictionary(ZedDecoder *decoder)
{
	for (; decoder->nentry_vectors > 0; decoder->nentry_vectors--)
	{
		if (decoder->entry_vectors[decoder->nentry_vectors - 1] != NULL)
			pfree(decoder->entry_vectors[decoder->nentry_vectors - 1]);
	}
	if (decoder->entries != NULL)
		pfree(decoder->entries);
	decoder->entries = NULL;
}

/* Turn to a chunk of 1 to ZED_MAX_ROWS rows.  Values of the last one become void. */
bool
zed_decoder_open(ZedDecoder *decoder, const ZedChunk *chunk, int column, uint32 nrows)
{
	uint32		capacity;

	forget_dictionary(decoder);
	if (decoder->frames != NULL)
		pfree(decoder->frames);
	decoder->frames = NULL;
	decoder->count = decoder->vector = 0;
	decoder->varied = false;
	decoder->data = NULL;
	decoder->chunk = *chunk;
	decoder->column = column;
	decoder->nrows = nrows;
	if (!chunk_is_sane(chunk, nrows))
		return false;

	capacity = Min(nrows, 1 << chunk->shift);
	if (decoder->capacity < capacity)
	{
		int64	   *values = MemoryContextAlloc(decoder->context, capacity * (sizeof(int64) + sizeof(bool)));

		if (decoder->values != NULL)
			pfree(decoder->values);
		decoder->values = values;
		decoder->isnull = (bool *) (values + capacity);
		decoder->capacity = capacity;
		decoder->has_nulls = true;
	}

	if (chunk->encoding == ZEDENC_DICTIONARY)
	{
		uint32		nvectors = count_vectors(chunk->nentries, chunk->entry_shift);

		decoder->entries = MemoryContextAlloc(decoder->context, chunk->nentries * sizeof(int64) + nvectors * sizeof(char *));
		decoder->entry_vectors = memset(decoder->entries + chunk->nentries, 0, nvectors * sizeof(char *));
		decoder->nentry_vectors = nvectors;
	}
	return true;
}

/* Point to some of the chunk's bytes, with padding, until the next call.  NULL on failure. */
static const char *
get_input(ZedDecoder *decoder, uint32 offset, uint32 size)
{
	if (decoder->data != NULL)
		return decoder->data + offset;
	enlargeStringInfo(&decoder->input, (int) size + ZED_INPUT_PADDING);
	memset(decoder->input.data + size, 0, ZED_INPUT_PADDING);
	return decoder->source(decoder, offset, size, decoder->input.data) ? decoder->input.data : NULL;
}

/* Find a vector, and check its CRC.  At least one byte follows that. */
static bool
get_vector(ZedDecoder *decoder, uint32 number, const char **from, const char **end, uint32 *end_offset)
{
	const ZedChunk *chunk = &decoder->chunk;
	uint32		range[2];
	uint32		crc;
	uint32		known = number == 0;

	range[0] = (count_vectors(decoder->nrows, chunk->shift) + count_vectors(chunk->nentries, chunk->entry_shift)) * sizeof(uint32);
	if ((*from = get_input(decoder, (number + known - 1) * sizeof(uint32), (2 - known) * sizeof(uint32))) == NULL)
		return false;
	memcpy(range + known, *from, (2 - known) * sizeof(uint32));

	if (range[1] > chunk->size || (uint64) range[0] + sizeof(crc) >= range[1] ||
		(*from = get_input(decoder, range[0], range[1] - range[0])) == NULL)
		return false;
	*end = *from + (range[1] - range[0]);
	*end_offset = range[1];
	memcpy(&crc, *from, sizeof(crc));
	*from += sizeof(crc);
	return crc == zed_crc(*from, *end - *from, decoder->column, number);
}

/* The size of a value of which so many bytes exist, or 0 if it is impossible. */
static inline Size
value_size(int attlen, const char *value, Size available)
{
	varattrib_4b header;
	Size		size = attlen;

	if (available == 0)
		return 0;
	if (attlen == -2)
		size = strnlen(value, available) + 1;
	else if (attlen == -1 && VARATT_IS_1B(value) && !VARATT_IS_1B_E(value))
		size = VARSIZE_1B(value);
	else if (attlen == -1 && available < VARHDRSZ)
		return 0;
	else if (attlen == -1 && VARATT_IS_1B_E(value))
		size = VARATT_IS_EXTERNAL_ONDISK(value) ? VARSIZE_EXTERNAL(value) : 0;
	else if (attlen == -1)
	{
		memcpy(&header, value, VARHDRSZ);
		size = VARSIZE_4B(&header);
		if (size < (VARATT_IS_4B_C(&header) ? VARHDRSZ_COMPRESSED : VARHDRSZ))
			return 0;
	}
	return size <= available ? size : 0;
}

/* Decode so many values that are stored as bytes into Datums, which point into "bytes". */
static bool
get_datums(const ZedChunk *chunk, const char *from, const char *end, StringInfo bytes, int64 *values, int count)
{
	int			length;

	if (!zed_get_bytes(from, end, bytes))
		return false;

	/* Leave room for aligned copies, so that the bytes need not move. */
	length = bytes->len;
	enlargeStringInfo(bytes, length + (count + 1) * MAXIMUM_ALIGNOF);
	from = bytes->data;
	end = from + length;
	for (int i = 0; i < count; i++)
	{
		Size		size = value_size(chunk->attlen, from, end - from);

		if (size == 0)
			return false;
		if (chunk->byval)
			values[i] = zed_load_integer(from, size);
		else if ((uintptr_t) from % MAXIMUM_ALIGNOF != 0 && (chunk->attlen != -1 || !VARATT_IS_1B(from)))
		{
			length = MAXALIGN(length);
			values[i] = (int64) PointerGetDatum(memcpy(bytes->data + length, from, size));
			length += (int) size;
		}
		else
			values[i] = (int64) PointerGetDatum(from);
		from += size;
	}
	return from == end;
}

/* Check "count" numbers of the dictionary's entries.  A scan, which will want most, gets the entries instead. */
static bool
look_up_entries(ZedDecoder *decoder, int count)
{
	int64	   *values = decoder->values;
	uint64		highest = 0;

	/* Four at a time, so that each does not wait for the one before. */
	for (int i = 0; i + 4 <= count; i += 4)
		highest = Max(highest, Max(Max((uint64) values[i], (uint64) values[i + 1]), Max((uint64) values[i + 2], (uint64) values[i + 3])));
	for (int i = count - count % 4; i < count; i++)
		highest = Max(highest, (uint64) values[i]);
	if (highest >= decoder->chunk.nentries)
		return false;
	if (decoder->data == NULL || decoder->raw)
		return true;

	for (uint32 vector = 0; vector <= highest >> decoder->chunk.entry_shift; vector++)
	{
		if (decoder->entry_vectors[vector] == NULL && !zed_decode_entries(decoder, vector))
			return false;
	}
	for (int i = 0; i < count; i++)
		values[i] = decoder->entries[values[i]];
	return decoder->has_datums = true;
}

/* Turn "count" scaled integers into numerics, each made once.  Does nothing and returns false if they are varied. */
static bool
make_few_numerics(ZedDecoder *decoder, int count)
{
	int64	   *values = decoder->values;
	int64		low = values[0];
	int64		high = values[0];
	uint8		numbers[NUMERIC_RANGE]; /* by value: its numeric's, plus one */
	int			made = 0;
	char	   *numerics;

	for (int i = 1; i < count; i++)
	{
		low = Min(low, values[i]);
		high = Max(high, values[i]);
	}
	if ((uint64) high - low >= NUMERIC_RANGE)
		return false;

	memset(numbers, 0, high - low + 1);
	resetStringInfo(&decoder->bytes);
	enlargeStringInfo(&decoder->bytes, (FEW_NUMERICS + 1) * SCALED_NUMERIC_SIZE);
	numerics = decoder->bytes.data;
	for (int i = 0; i < count; i++)
	{
		if (numbers[values[i] - low] != 0)
			continue;
		if (made == FEW_NUMERICS)
			return false;
		numbers[values[i] - low] = ++made;
		zed_make_numeric(&decoder->chunk, values[i], numerics + (Size) made * SCALED_NUMERIC_SIZE);
	}
	for (int i = 0; i < count; i++)
		values[i] = (int64) PointerGetDatum(numerics + (Size) numbers[values[i] - low] * SCALED_NUMERIC_SIZE);
	return true;
}

/* The first "count" values are integers as the encoding has them.  Check them, and make Datums of them if that pays. */
static bool
interpret(ZedDecoder *decoder, int count)
{
	const ZedChunk *chunk = &decoder->chunk;

	decoder->has_datums = chunk->encoding == ZEDENC_INTEGER || chunk->encoding == ZEDENC_FLOAT;
	if (chunk->encoding == ZEDENC_FLOAT)
		zed_unscale_floats(chunk, decoder->values, count);
	else if ((chunk->encoding == ZEDENC_DECIMAL || chunk->encoding == ZEDENC_MIXED_DECIMAL) && decoder->data != NULL && !decoder->varied && !decoder->raw)
		decoder->varied = !(decoder->has_datums = make_few_numerics(decoder, count));
	return chunk->encoding != ZEDENC_DICTIONARY || look_up_entries(decoder, count);
}

/* Of a vector's "count" values that are not null, decode "n" from number "first" on, and put them first. */
static bool
get_values(ZedDecoder *decoder, const char *from, const char *end, int count, int first, int n)
{
	if (decoder->chunk.encoding != ZEDENC_BYTES)
		return zed_get_slice(&from, end, count, first, n, decoder->values) && from == end && interpret(decoder, n);
	decoder->has_datums = true;
	return get_datums(&decoder->chunk, from, end, &decoder->bytes, decoder->values, count);
}

static int
count_zeroes(const int64 *values, int count)
{
	int			zeroes = 0;

	for (int i = 0; i < count; i++)
		zeroes += values[i] == 0;
	return zeroes;
}

/* Decode the rows of a vector of "count" from "first" on, "n" in all.  "from" is where its nulls are. */
static bool
get_rows(ZedDecoder *decoder, const char *from, const char *end, int count, int first, int n)
{
	int			nulls = (uint8) *from++;
	int64	   *values = decoder->values;
	int			present;

	if (nulls != ZEDNULLS_SOME)
	{
		if (decoder->has_nulls || nulls != ZEDNULLS_NONE)
			memset(decoder->isnull, nulls != ZEDNULLS_NONE, decoder->capacity);
		decoder->has_nulls = nulls != ZEDNULLS_NONE;
		if (nulls == ZEDNULLS_NONE)
			return get_values(decoder, from, end, count, first, n);
		memset(values, 0, n * sizeof(int64));
		return nulls == ZEDNULLS_ALL;
	}

	if (!zed_get_list(&from, end, values, count))
		return false;
	decoder->has_nulls = true;
	for (int i = 0; i < n; i++)
		decoder->isnull[i] = values[first + i] != 0;
	present = count_zeroes(values + first, n);
	if (present > 0 && !get_values(decoder, from, end, n < count ? count_zeroes(values, count) : present, count_zeroes(values, first), present))
		return false;
	for (int i = n - 1; i >= present; i--)
		values[i] = decoder->isnull[i] ? 0 : values[--present];
	return true;
}

/* Where in the chunk a row's value begins, if a lookup can go straight there.  Otherwise 0. */
uint32
zed_known_place(const ZedDecoder *decoder, uint32 row)
{
	const ZedKnownFrame *known = decoder->frames != NULL ? &decoder->frames[row >> decoder->chunk.shift] : NULL;

	if (known == NULL || known->offset == 0)
		return 0;
	return known->offset + (row & ((1 << decoder->chunk.shift) - 1)) * known->frame.width / BITS_PER_BYTE;
}

/* A lookup has read a vector, which ends at this offset.  Spare later ones that, if it is one frame. */
static void
note_frame(ZedDecoder *decoder, uint32 number, const char *from, const char *end, uint32 end_offset)
{
	ZedFrame	frame;

	if (*from != ZEDNULLS_NONE || (from = zed_find_frame(from + 1, end, &frame)) == NULL)
		return;
	if (decoder->frames == NULL)
		decoder->frames = MemoryContextAllocZero(decoder->context, count_vectors(decoder->nrows, decoder->chunk.shift) * sizeof(ZedKnownFrame));
	decoder->frames[number].frame = frame;
	decoder->frames[number].offset = end_offset - (uint32) (end - from);
}

/* Decode just one row, which begins at that place. */
static bool
decode_one(ZedDecoder *decoder, uint32 row, uint32 place)
{
	const ZedFrame *frame = &decoder->frames[row >> decoder->chunk.shift].frame;
	int			bit = (int) (row & ((1 << decoder->chunk.shift) - 1)) * frame->width % BITS_PER_BYTE;
	const char *bytes = get_input(decoder, place, (bit + frame->width + 7) / BITS_PER_BYTE);

	if (bytes == NULL)
		return false;
	decoder->values[0] = zed_unpack_one(frame, bytes, bit);
	decoder->isnull[0] = false;
	decoder->first = row;
	decoder->count = interpret(decoder, 1);
	return decoder->count > 0;
}

/*
 * Decode the vector that has a row, in place of the last one.  Unless the chunk is in memory,
 * a first call takes this for a lookup, and may decode only the rows around it.
 */
bool
zed_decode_vector(ZedDecoder *decoder, uint32 row)
{
	uint32		number = row >> decoder->chunk.shift;
	uint32		start = number << decoder->chunk.shift;
	int			count = (int) Min(decoder->nrows - start, 1 << decoder->chunk.shift);
	int			first = 0;
	int			n = count;
	bool		lookup = decoder->data == NULL && !decoder->raw && decoder->chunk.encoding != ZEDENC_BYTES && decoder->vector != number + 1;
	uint32		offset;
	const char *from;
	const char *end;

	Assert(row < decoder->nrows);
	decoder->count = 0;
	decoder->vector = number + 1;
	if (lookup && (offset = zed_known_place(decoder, row)) != 0)
		return decode_one(decoder, row, offset);
	if (lookup)
	{
		first = (int) TYPEALIGN_DOWN(BITS_PER_BYTE, Max((int) (row - start) - LOOKUP_ROWS, 0));
		n = Min((int) (row - start) + LOOKUP_ROWS, count) - first;
	}
	if (!get_vector(decoder, number, &from, &end, &offset) || !get_rows(decoder, from, end, count, first, n))
		return false;
	if (lookup && decoder->scattered)
		note_frame(decoder, number, from, end, offset);
	decoder->first = start + first;
	decoder->count = n;
	return true;
}

/* Decode a vector of the dictionary, which then lasts as long as the chunk is open. */
bool
zed_decode_entries(ZedDecoder *decoder, uint32 vector)
{
	const ZedChunk *chunk = &decoder->chunk;
	uint32		first = vector << chunk->entry_shift;
	const char *from;
	const char *end;
	uint32		offset;

	Assert(vector < decoder->nentry_vectors && decoder->entry_vectors[vector] == NULL);
	if (!get_vector(decoder, count_vectors(decoder->nrows, chunk->shift) + vector, &from, &end, &offset) || *from != ZEDNULLS_NONE ||
		!get_datums(chunk, from + 1, end, &decoder->bytes, decoder->entries + first,
					(int) Min(chunk->nentries - first, 1 << chunk->entry_shift)))
		return false;

	/* Keep these bytes, and start others. */
	from = decoder->bytes.data;
	decoder->bytes.data = MemoryContextAlloc(decoder->context, 64);
	decoder->bytes.maxlen = 64;
	decoder->entry_vectors[vector] = unconstify(char *, from);
	resetStringInfo(&decoder->bytes);
	return true;
}
