/*-------------------------------------------------------------------------
 *
 * zed_encode.c
 *	  Choosing an encoding for a column's values, and making the chunk.
 *
 * IDENTIFICATION
 *	  src/backend/access/zedstore/encoding/zed_encode.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/zedstore_encoding.h"
#include "common/hashfn_unstable.h"
#include "port/pg_bitutils.h"
#include "port/pg_crc32c.h"

/* A lookup decompresses a whole vector, so one of bytes has no more than this. */
#define MAX_BYTES_SHIFT		8
#define VECTOR_BYTES		(16 * 1024)

#define MAX_ENTRIES			65536

/* Values that take so few bits as integers have nothing to gain from a dictionary. */
#define FEW_BITS			6

/* The distinct values of a chunk, in the order in which they came. */
typedef struct ZedDictionary
{
	ZStoredValue *entries;
	int			count;
	Size		size;			/* of the entries */
	int64	   *codes;			/* by row */
} ZedDictionary;

/* A CRC that also shows if the bytes belong to another column or place. */
uint32
zed_crc(const void *bytes, Size size, uint32 column, uint32 number)
{
	pg_crc32c	crc = column << 20 ^ ~number;

	COMP_CRC32C(crc, bytes, size);
	FIN_CRC32C(crc);
	return crc;
}

static inline bool
same_value(const ZStoredValue *a, const ZStoredValue *b)
{
	return a->size == b->size && memcmp(a->bytes, b->bytes, a->size) == 0;
}

/* Make a dictionary, or return false if it would have more than "limit" entries. */
static bool
make_dictionary(ZedDictionary *dictionary, const ZStoredValue *values, int count, int limit)
{
	uint32		mask = pg_nextpower2_32(2 * limit + 2) - 1;
	int32	   *table = palloc0_array(int32, mask + 1); /* each an entry's
														 * number plus one */

	*dictionary = (ZedDictionary)
	{
		palloc_array(ZStoredValue, limit), 0, 0, palloc_array(int64, count)
	};
	for (int i = 0; i < count; i++)
	{
		uint32		at;

		if (values[i].bytes == NULL)
			continue;
		at = fasthash32(values[i].bytes, values[i].size, 0) & mask;
		while (table[at] != 0 && !same_value(&dictionary->entries[table[at] - 1], &values[i]))
			at = (at + 1) & mask;
		if (table[at] == 0)
		{
			if (dictionary->count == limit)
				return false;
			dictionary->entries[dictionary->count] = values[i];
			dictionary->size += values[i].size;
			table[at] = ++dictionary->count;
		}
		dictionary->codes[i] = table[at] - 1;
	}
	return true;
}

/* The size of vectors of bytes, for so many values of this size in all. */
static int
choose_shift(Size size, int count)
{
	int			shift = MAX_BYTES_SHIFT;

	while (shift > 0 && size / Max(count, 1) << shift > VECTOR_BYTES)
		shift--;
	return shift;
}

/* Append a vector's nulls and values: its "numbers", or if that is NULL its bytes. */
static void
put_values(StringInfo out, const ZStoredValue *values, const int64 *numbers, int count, StringInfo scratch)
{
	int64		list[ZED_VECTOR_ROWS];
	int			nnulls = 0;
	int			n = 0;

	for (int i = 0; i < count; i++)
		nnulls += (int) (list[i] = values[i].bytes == NULL);
	appendStringInfoChar(out, (char) (nnulls == 0 ? ZEDNULLS_NONE : nnulls < count ? ZEDNULLS_SOME : ZEDNULLS_ALL));
	if (nnulls == count)
		return;
	if (nnulls > 0)
		zed_put_list(out, list, count);

	resetStringInfo(scratch);
	for (int i = 0; i < count; i++)
	{
		if (values[i].bytes != NULL && numbers != NULL)
			list[n++] = numbers[i];
		else if (values[i].bytes != NULL)
			appendBinaryStringInfoNT(scratch, values[i].bytes, (int) values[i].size);
	}
	if (numbers != NULL)
		zed_put_list(out, list, n);
	else
		zed_put_bytes(out, scratch->data, scratch->len);
}

/* Append vectors, from number *next on, and note where they end. */
static void
put_vectors(StringInfo out, int column, uint32 *next, const ZStoredValue *values, const int64 *numbers, int count, int shift)
{
	StringInfoData scratch;

	initStringInfo(&scratch);
	for (int first = 0; first < count; first += 1 << shift)
	{
		int			start = out->len + (int) sizeof(uint32);
		uint32		crc = 0;

		appendBinaryStringInfo(out, &crc, sizeof(crc));
		put_values(out, values + first, numbers != NULL ? numbers + first : NULL, Min(count - first, 1 << shift), &scratch);
		crc = zed_crc(out->data + start, out->len - start, column, *next);
		memcpy(out->data + start - sizeof(crc), &crc, sizeof(crc));
		((uint32 *) out->data)[(*next)++] = out->len;
	}
	pfree(scratch.data);
}

/* Make the data of an image that has its encoding.  "dictionary" may be NULL. */
static void
make_data(ZedChunkImage *image, int column, const ZStoredValue *values, const int64 *numbers, int count,
		  const ZedDictionary *dictionary)
{
	ZedChunk   *chunk = &image->chunk;
	uint32		nvectors;
	uint32		next = 0;
	StringInfoData out;

	chunk->shift = numbers != NULL ? ZED_VECTOR_SHIFT : choose_shift(chunk->raw_size, count - (int) chunk->nnulls);
	nvectors = ((count - 1) >> chunk->shift) + 1;
	if (dictionary != NULL)
	{
		chunk->nentries = dictionary->count;
		chunk->entry_shift = choose_shift(dictionary->size, dictionary->count);
		nvectors += ((dictionary->count - 1) >> chunk->entry_shift) + 1;
	}

	initStringInfo(&out);
	appendStringInfoSpaces(&out, (int) (nvectors * sizeof(uint32)));
	put_vectors(&out, column, &next, values, numbers, count, chunk->shift);
	if (dictionary != NULL)
		put_vectors(&out, column, &next, dictionary->entries, NULL, dictionary->count, chunk->entry_shift);
	image->data = out.data;
	chunk->size = out.len;
}

/* Give the chunk the encoding that suits its type, and return its integers, or NULL. */
static int64 *
to_integers(ZedChunk *chunk, const ZStoredValue *values, int count)
{
	int64	   *numbers;

	chunk->encoding = ZEDENC_BYTES;
	if (!chunk->byval && chunk->order != ZEDORDER_NUMERIC)
		return NULL;
	numbers = palloc_array(int64, count);
	if (!chunk->byval)
		return zed_scale_numerics(values, count, numbers, chunk) ? numbers : NULL;
	if (chunk->order == ZEDORDER_FLOAT && zed_scale_floats(values, count, numbers, chunk))
		return numbers;

	chunk->encoding = ZEDENC_INTEGER;
	for (int i = 0; i < count; i++)
		numbers[i] = values[i].bytes != NULL ? zed_load_integer(values[i].bytes, values[i].size) : 0;
	return numbers;
}

/*
 * Encode the values of a stored column, of which there is at least one.  This leaves
 * garbage beside the image in the current memory context.
 */
void
zed_encode_chunk(ZedChunkImage *image, int column, int attlen, bool byval, ZedOrder order,
				 const ZStoredValue *values, int count)
{
	ZedChunk   *chunk = &image->chunk;
	ZedDictionary dictionary;
	StringInfoData bounds;
	int64	   *numbers;
	int			limit;

	Assert(count >= 1 && count <= ZED_MAX_ROWS);
	*chunk = (ZedChunk)
	{
		.attlen = (int16) attlen,.byval = byval,.order = order
	};
	for (int i = 0; i < count; i++)
	{
		chunk->raw_size += values[i].size;
		chunk->nnulls += values[i].bytes == NULL;
	}
	numbers = to_integers(chunk, values, count);

	initStringInfo(&bounds);
	if (column >= ZEDCOLUMN_FIRST)
		zed_put_bounds(&bounds, chunk, values, order == ZEDORDER_SIGNED || order == ZEDORDER_NUMERIC ? numbers : NULL, count);
	image->bounds = bounds.data;
	chunk->bounds_size = bounds.len;

	/*
	 * Beside integers, a dictionary must save two bits on each to be worth a
	 * try.
	 */
	limit = Min((count - (int) chunk->nnulls) / 3, MAX_ENTRIES);
	if (numbers != NULL)
	{
		int			bits;

		make_data(image, column, values, numbers, count, NULL);
		bits = (int) ((uint64) chunk->size * BITS_PER_BYTE / count);
		limit = bits <= FEW_BITS ? 0 : Min(limit / 4, 1 << Min(bits - 2, 12));
	}

	if (limit > 0 && make_dictionary(&dictionary, values, count, limit))
	{
		ZedChunkImage other = *image;

		other.chunk.encoding = ZEDENC_DICTIONARY;
		make_data(&other, column, values, dictionary.codes, count, &dictionary);
		if (numbers == NULL || other.chunk.size < chunk->size - chunk->size / 8)
			*image = other;
	}
	else if (numbers == NULL)
		make_data(image, column, values, NULL, count, NULL);
}
