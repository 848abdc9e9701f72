/*-------------------------------------------------------------------------
 *
 * fuzz.c
 *	  Mutated input leads no decoder out of bounds, even if its CRCs are right.
 *
 * IDENTIFICATION
 *	  src/test/zheap/encoding/fuzz.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "test_encoding.h"
#include "varatt.h"

#define MUTATIONS_PER_INPUT	40
#define INPUTS_PER_SEED		30

/* What a decoder made of mutated input.  Both must happen, or the mutations are too weak or too strong. */
typedef struct Verdicts
{
	int			accepted;
	int			refused;
} Verdicts;

static void
count_verdict(Verdicts *verdicts, bool accepted)
{
	verdicts->accepted += accepted;
	verdicts->refused += !accepted;
}

static void
report_verdicts(const Verdicts *verdicts, const char *what)
{
	report(verdicts->accepted > 0 && verdicts->refused > 0, "mutated %s: %d accepted, %d refused",
		   what, verdicts->accepted, verdicts->refused);
}

/* Read some bytes, for the sanitizer to check. */
static void
touch(const char *bytes, Size size)
{
	static volatile char sink;

	for (Size i = 0; i < size; i++)
		sink ^= bytes[i];
}

/* Change a few bytes, mostly near the start, where the headers are. */
static void
mutate(char *bytes, int size)
{
	static const uint8 telling[] = {0, 1, 2, 3, 18, 56, 57, 64, 65, 0x7F, 0x80, 0xFF};

	for (int n = 1 + random_below(3); n > 0 && size > 0; n--)
	{
		int			at = random_below(random_below(3) ? Min(size, 24) : size);
		int			length = 1 + random_below(12);

		length = Min(length, size - at);
		switch (random_below(6))
		{
			case 0:
				bytes[at] = (char) (bytes[at] ^ 1 << random_below(BITS_PER_BYTE));
				break;
			case 1:
				bytes[at] = (char) (bytes[at] + random_below(9) - 4);
				break;
			case 2:
				bytes[at] = (char) telling[random_below(lengthof(telling))];
				break;
			case 3:
				memset(bytes + at, random_below(2) ? 0xFF : 0, length);
				break;
			case 4:
				memmove(bytes + at, bytes + random_below(size - length + 1), length);
				break;
			default:
				bytes[at] = (char) random_bits();
		}
	}
}

/* Make a mutated copy, which may be shorter, and set *end.  The caller frees it. */
static char *
mutated_copy(const char *bytes, int size, Size padding, const char **end)
{
	int			kept = random_below(8) ? size : random_below(size + 1);
	char	   *copy = exact_copy(bytes, kept, padding);

	mutate(copy, kept);
	*end = copy + kept;
	return copy;
}

static uint32
mutate_number(uint32 number)
{
	static const uint32 telling[] = {0, 1, PG_INT32_MAX, PG_UINT32_MAX, ZED_MAX_CHUNK_SIZE + 1};

	return random_below(4) ? number + random_below(9) - 4 : telling[random_below(lengthof(telling))];
}

/* Change one of the things that a decoder is told of a chunk. */
static void
mutate_descriptor(ZedChunk *chunk, int *count)
{
	static const int16 lengths[] = {-3, -2, -1, 0, 1, 2, 3, 4, 8, 16, PG_INT16_MAX};

	switch (random_below(9))
	{
		case 0:
			chunk->size = mutate_number(chunk->size);
			break;
		case 1:
			chunk->nentries = mutate_number(chunk->nentries);
			break;
		case 2:
			chunk->attlen = lengths[random_below(lengthof(lengths))];
			break;
		case 3:
			chunk->byval = !chunk->byval;
			break;
		case 4:
			chunk->encoding = random_below(ZEDENC_BYTES + 2);
			break;
		case 5:
			chunk->scale = random_below(4) ? random_below(ZED_MAX_SCALE + 2) : (uint8) random_bits();
			break;
		case 6:
			chunk->shift = (uint8) mutate_number(chunk->shift);
			break;
		case 7:
			chunk->entry_shift = (uint8) mutate_number(chunk->entry_shift);
			break;
		default:
			*count = 1 + random_below(random_below(8) ? *count + 4 : ZED_MAX_ROWS);
	}
}

static uint32
count_vectors(const ZedChunk *chunk, int count)
{
	return ((count - 1) >> chunk->shift) + 1 + (chunk->nentries > 0 ? ((chunk->nentries - 1) >> chunk->entry_shift) + 1 : 0);
}

/* Where a vector starts, or the last ends.  "data" is aligned. */
static uint32
vector_start(const char *data, uint32 nvectors, uint32 number)
{
	return number == 0 ? nvectors * sizeof(uint32) : ((const uint32 *) data)[number - 1];
}

/* Give each vector that can be found its CRC.  The decoder has accepted the descriptor. */
static void
repair_crcs(char *data, const ZedChunk *chunk, int column, int count)
{
	uint32		nvectors = count_vectors(chunk, count);

	for (uint32 number = 0; number < nvectors; number++)
	{
		uint64		start = (uint64) vector_start(data, nvectors, number) + sizeof(uint32);
		uint32		end = vector_start(data, nvectors, number + 1);
		uint32		crc;

		if (start > end || end > chunk->size)
			continue;
		crc = zed_crc(data + start, end - start, column, number);
		memcpy(data + start - sizeof(crc), &crc, sizeof(crc));
	}
}

/* Read each value as its user would.  A vector that is refused does not keep us from the next. */
static bool
read_all(ZedDecoder *decoder)
{
	const ZedChunk *chunk = &decoder->chunk;
	bool		accepted = true;

	for (uint32 row = 0; row < decoder->nrows; row++)
	{
		Datum		value;
		bool		isnull;
		const char *bytes;

		if (!zed_decode_value(decoder, row, &value, &isnull))
		{
			accepted = false;
			row |= (1 << chunk->shift) - 1;
			continue;
		}
		if (isnull || chunk->byval)
			continue;
		bytes = DatumGetPointer(value);
		if (chunk->attlen == -1 && VARATT_IS_EXTERNAL(bytes))
			CHECK(VARATT_IS_EXTERNAL_ONDISK(bytes));
		if (bytes == decoder->numeric)
			CHECK(VARSIZE_ANY(bytes) <= SCALED_NUMERIC_SIZE);
		touch(bytes, chunk->attlen == -1 ? VARSIZE_ANY(bytes) : chunk->attlen == -2 ? strlen(bytes) + 1 : chunk->attlen);
	}
	return accepted;
}

/* Mutate a vector, the list of their ends or the descriptor, and return whether all rows can be read. */
static bool
fuzz_chunk(ZedDecoder *decoder, const Column *column)
{
	const ZedChunk *valid = &column->image.chunk;
	ZedChunk	chunk = *valid;
	int			count = column->count;
	uint32		nvectors = count_vectors(valid, count);
	uint32		vector = random_below((int) nvectors);
	uint32		start = vector_start(column->image.data, nvectors, vector) + sizeof(uint32);
	uint32		end = vector_start(column->image.data, nvectors, vector + 1);
	int			target = random_below(8);
	char	   *data;
	bool		accepted;

	for (int n = target < 3 ? 1 + random_below(3) : 0; n > 0; n--)
		mutate_descriptor(&chunk, &count);
	if (!zed_decoder_open(decoder, &chunk, column->number, count))
		return false;

	data = palloc0(Max(chunk.size, valid->size));
	memcpy(data, column->image.data, valid->size);
	if (target == 3)
		((uint32 *) data)[vector] = mutate_number(end);
	else if (target > 1)
		mutate(data + start, (int) (end - start));
	repair_crcs(data, &chunk, column->number, count);

	data = exact_copy(data, chunk.size, ZED_INPUT_PADDING);
	accepted = open_chunk(decoder, &chunk, data, column->number, count) && read_all(decoder);
	pfree(data);
	return accepted;
}

/* Without repair, damage costs some rows and falsifies none.  So does another column's chunk. */
static void
check_damage(ZedDecoder *decoder, const Column *column)
{
	const ZedChunk *chunk = &column->image.chunk;
	char	   *data = exact_copy(column->image.data, chunk->size, ZED_INPUT_PADDING);
	bool		refused = false;

	CHECK(open_chunk(decoder, chunk, data, column->number + 1, column->count));
	CHECK(!decodes_row(decoder, column, random_below(column->count)));

	((uint8 *) data)[random_below((int) chunk->size)] ^= 1 + random_below(255);
	CHECK(open_chunk(decoder, chunk, data, column->number, column->count));
	for (int row = 0; row < column->count; row++)
	{
		if (decodes_row(decoder, column, row))
			continue;
		refused = true;
		row |= (1 << chunk->shift) - 1;
	}
	CHECK(refused);
}

static bool
fuzz_bounds(const Column *column)
{
	const char *end;
	const char *from = mutated_copy(column->image.bounds, (int) column->image.chunk.bounds_size, 0, &end);
	ZedZone		zone;

	if (!zed_get_zone(&from, end, &column->image.chunk, &zone))
		return false;
	CHECK(from <= end);
	if (zone.flags & ZEDZONE_BOUNDED)
	{
		CHECK(zone.min.size <= ZED_MAX_BOUND && zone.max.size <= ZED_MAX_BOUND);
		CHECK(column->kind->attlen < 0 || (zone.min.size == column->kind->attlen && zone.max.size == zone.min.size));
		touch(zone.min.bytes, zone.min.size);
		touch(zone.max.bytes, zone.max.size);
	}
	return true;
}

static void
test_chunks(uint64 first_seed, int nseeds)
{
	static const char *const names[] = {
		[ZEDENC_INTEGER] = "chunks of integers",
		[ZEDENC_FLOAT] = "chunks of floats",
		[ZEDENC_DECIMAL] = "chunks of decimals",
		[ZEDENC_MIXED_DECIMAL] = "chunks of mixed decimals",
		[ZEDENC_DICTIONARY] = "chunks with a dictionary",
		[ZEDENC_BYTES] = "chunks of bytes",
	};
	static const int max_counts[] = {4, 40, 40, 300, ZED_VECTOR_ROWS + 200};
	Verdicts	chunks[lengthof(names)] = {0};
	Verdicts	bounds = {0};

	for (uint64 seed = first_seed; seed - first_seed < nseeds; seed++)
	{
		begin_case("mutated chunks", seed);
		for (int i = 0; i < ncolumn_kinds; i++)
		{
			int			count = 1 + random_below(max_counts[random_below(lengthof(max_counts))]);
			Column		column = make_column(&column_kinds[i], count, random_below(NULLS_MOST + 1));
			ZedDecoder	decoder;

			for (int n = 0; n < MUTATIONS_PER_INPUT; n++)
			{
				/*
				 * A new decoder has tight buffers, and a used one stale
				 * state.
				 */
				if (n % 4 == 0)
					init_decoder(&decoder);
				count_verdict(&chunks[column.image.chunk.encoding], fuzz_chunk(&decoder, &column));
				count_verdict(&bounds, fuzz_bounds(&column));
			}
			check_damage(&decoder, &column);
		}
	}
	for (int encoding = ZEDENC_INTEGER; encoding < lengthof(names); encoding++)
		report_verdicts(&chunks[encoding], names[encoding]);
	report_verdicts(&bounds, "bounds");
}

static void
fuzz_list(Verdicts *verdicts)
{
	int			count = 1 + random_below(random_below(2) ? 20 : ZED_VECTOR_ROWS);
	int64	   *values = palloc_array(int64, count);
	StringInfoData valid;

	make_integers(values, count);
	initStringInfo(&valid);
	zed_put_list(&valid, values, count);
	for (int n = 0; n < MUTATIONS_PER_INPUT; n++)
	{
		const char *end;
		const char *from = mutated_copy(valid.data, valid.len, ZED_INPUT_PADDING, &end);
		int			asked = random_below(4) ? count : 1 + random_below(ZED_VECTOR_ROWS);
		bool		accepted = zed_get_list(&from, end, palloc_array(int64, asked), asked);

		CHECK(!accepted || from <= end);
		count_verdict(verdicts, accepted);
	}
}

static void
fuzz_bytes(Verdicts *verdicts)
{
	StringInfoData bytes;
	StringInfoData valid;

	grow_exactly = true;
	initStringInfo(&bytes);
	initStringInfo(&valid);
	make_bytes(&bytes, random_below(600), random_below(4) > 0);
	if (random_below(2))
		put_pglz(&valid, &bytes);
	else
		zed_put_bytes(&valid, bytes.data, bytes.len);
	for (int n = 0; n < MUTATIONS_PER_INPUT; n++)
	{
		const char *end;
		const char *from = mutated_copy(valid.data, valid.len, 0, &end);
		bool		accepted;

		initStringInfo(&bytes);
		accepted = zed_get_bytes(from, end, &bytes);
		if (accepted)
			touch(bytes.data, bytes.len);
		count_verdict(verdicts, accepted);
		pfree(bytes.data);
	}
}

static void
test_parts(const char *name, void (*fuzz) (Verdicts *verdicts), uint64 first_seed, int nseeds)
{
	Verdicts	verdicts = {0};

	for (uint64 seed = first_seed; seed - first_seed < nseeds; seed++)
	{
		begin_case(name, seed);
		for (int i = 0; i < INPUTS_PER_SEED; i++)
			fuzz(&verdicts);
	}
	report_verdicts(&verdicts, name);
}

/* Run each of these tests with each seed. */
void
test_mutations(uint64 first_seed, int nseeds)
{
	test_parts("integer lists", fuzz_list, first_seed, nseeds);
	test_parts("strings", fuzz_bytes, first_seed, nseeds);
	test_chunks(first_seed, nseeds);
}
