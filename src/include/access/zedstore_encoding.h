/*-------------------------------------------------------------------------
 *
 * zedstore_encoding.h
 *	  Between a column's values and the bytes of a chunk.  Nothing here knows a page.
 *
 * IDENTIFICATION
 *	  src/include/access/zedstore_encoding.h
 *
 *-------------------------------------------------------------------------
 */
#ifndef ZEDSTORE_ENCODING_H
#define ZEDSTORE_ENCODING_H

#include "access/zedstore_format.h"
#include "access/zheap_engine.h"
#include "utils/scalednumeric.h"

/* zed_integers.c */

/* A decoder may read, but does not use, so many bytes beyond its input. */
#define ZED_INPUT_PADDING	16

typedef struct ZedFrame
{
	int64		base;
	uint64		step;
	int			width;
} ZedFrame;

extern const char *zed_find_frame(const char *from, const char *end, ZedFrame *frame);
extern int64 zed_unpack_one(const ZedFrame *frame, const char *bytes, int bit);
extern void zed_put_list(StringInfo out, const int64 *values, int count);
extern bool zed_get_slice(const char **from, const char *end, int count, int first, int n, int64 *values);

/* zed_get_slice() for a whole list. */
static inline bool
zed_get_list(const char **from, const char *end, int64 *values, int count)
{
	return zed_get_slice(from, end, count, 0, count, values);
}

/* A value of 1, 2, 4 or 8 bytes at any address, with its sign extended. */
static inline int64
zed_load_integer(const char *bytes, Size size)
{
	int64		eight;
	int32		four;
	int16		two;

	switch (size)
	{
		case sizeof(int32):
			memcpy(&four, bytes, sizeof(four));
			return four;
		case sizeof(int64):
			memcpy(&eight, bytes, sizeof(eight));
			return eight;
		case sizeof(int16):
			memcpy(&two, bytes, sizeof(two));
			return two;
		default:
			return (int8) *bytes;
	}
}

/* zed_decimal.c */

/* Take the display scale out of an integer of ZEDENC_MIXED_DECIMAL, and return it. */
static inline int
zed_split_mixed(int64 *scaled, int scale)
{
	int			modulus = scale + 1;
	int			display = (int) (*scaled % modulus);

	*scaled = *scaled / modulus - (display < 0);
	return display < 0 ? display + modulus : display;
}

extern bool zed_scale_numerics(const ZStoredValue *values, int count, int64 *scaled, ZedChunk *chunk);
extern void zed_make_numeric(const ZedChunk *chunk, int64 scaled, char *numeric);
extern bool zed_scale_floats(const ZStoredValue *values, int count, int64 *scaled, ZedChunk *chunk);
extern void zed_unscale_floats(const ZedChunk *chunk, int64 *values, int count);

/* zed_compress.c */
extern void zed_put_bytes(StringInfo out, const char *bytes, Size size);
extern bool zed_get_bytes(const char *from, const char *end, StringInfo out);

/* zed_bounds.c */

/* What is known of a zone's values. */
typedef struct ZedZone
{
	int			flags;			/* ZEDZONE_* */
	ZStoredValue min;
	ZStoredValue max;
} ZedZone;

extern ZedOrder zed_order_of_type(Oid type);
extern ZStoredValue zed_ordered_bytes(ZStoredValue value, int attlen, ZedOrder order);
extern int	zed_compare_bytes(ZStoredValue a, ZStoredValue b);
extern void zed_put_bounds(StringInfo out, const ZedChunk *chunk, const ZStoredValue *values, const int64 *scaled, int count);
extern bool zed_get_zone(const char **from, const char *end, const ZedChunk *chunk, ZedZone *zone);

/* zed_encode.c */

/* A chunk in memory. */
typedef struct ZedChunkImage
{
	ZedChunk	chunk;			/* without its places and CRCs */
	char	   *data;
	char	   *bounds;
} ZedChunkImage;

extern uint32 zed_crc(const void *bytes, Size size, uint32 column, uint32 number);
extern void zed_encode_chunk(ZedChunkImage *image, int column, int attlen, bool byval, ZedOrder order,
							 const ZStoredValue *values, int count);

/* zed_decode.c */

typedef struct ZedDecoder ZedDecoder;

/* A vector without nulls that is one frame, and whose CRC has been checked. */
typedef struct ZedKnownFrame
{
	ZedFrame	frame;
	uint32		offset;			/* of its bits in the chunk; 0 if it is not
								 * known */
} ZedKnownFrame;

/* Copy some of a chunk's bytes, which exist by its size.  May fail. */
typedef bool (*ZedChunkSource) (ZedDecoder *decoder, uint32 offset, uint32 size, char *to);

/* Reads one chunk after another, a vector at a time. */
struct ZedDecoder
{
	/* The rows that have been decoded, which are a vector's or some of those. */
	uint32		first;
	uint32		count;			/* 0 if there is none */
	bool		has_nulls;
	bool		has_datums;		/* or else numbers as the encoding has them */
	int64	   *values;			/* 0 for a null */
	bool	   *isnull;

	ZedChunk	chunk;
	int			column;
	uint32		nrows;
	const char *data;			/* may be set to all of it, with
								 * ZED_INPUT_PADDING */
	ZedChunkSource source;		/* otherwise */
	void	   *arg;
	bool		scattered;		/* may be set: expect many lookups of rows
								 * that are far apart */
	bool		raw;			/* may be set: decode whole vectors, and make
								 * no Datums of numbers */

	/* These are the decoder's own. */
	MemoryContext context;
	uint32		capacity;		/* of "values" */
	uint32		vector;			/* the last that was decoded, plus one */
	bool		varied;			/* are its numerics too many to make ahead? */
	ZedKnownFrame *frames;		/* by vector; NULL until one is known */
	StringInfoData input;
	StringInfoData bytes;		/* what "values" point into */
	int64	   *entries;		/* the dictionary's Datums */
	char	  **entry_vectors;	/* what those point into; NULL until read */
	uint32		nentry_vectors;
	char numeric[SCALED_NUMERIC_SIZE];
};

extern void zed_decoder_init(ZedDecoder *decoder, ZedChunkSource source, void *arg);
extern bool zed_decoder_open(ZedDecoder *decoder, const ZedChunk *chunk, int column, uint32 nrows);
extern uint32 zed_known_place(const ZedDecoder *decoder, uint32 row);
extern bool zed_decode_vector(ZedDecoder *decoder, uint32 row);
extern bool zed_decode_entries(ZedDecoder *decoder, uint32 vector);

/*
 * Get the value of a row, which exists.  Returns false if the chunk is damaged, or
 * its source fails.  A value that is passed by reference lasts until the next call.
 */
static pg_attribute_always_inline bool
zed_decode_value(ZedDecoder *decoder, uint32 row, Datum *value, bool *isnull)
{
	int64		number;

	if (unlikely(row - decoder->first >= decoder->count) && !zed_decode_vector(decoder, row))
		return false;
	row -= decoder->first;
	number = decoder->values[row];
	*isnull = decoder->isnull[row];
	if (likely(decoder->has_datums) || *isnull)
		*value = (Datum) number;
	else if (decoder->chunk.encoding == ZEDENC_DICTIONARY)
	{
		uint32		vector = number >> decoder->chunk.entry_shift;

		if (unlikely(decoder->entry_vectors[vector] == NULL) && !zed_decode_entries(decoder, vector))
			return false;
		*value = (Datum) decoder->entries[number];
	}
	else
	{
		zed_make_numeric(&decoder->chunk, number, decoder->numeric);
		*value = PointerGetDatum(decoder->numeric);
	}
	return true;
}

#endif							/* ZEDSTORE_ENCODING_H */
