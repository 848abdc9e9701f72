/*-------------------------------------------------------------------------
 *
 * zed_integers.c
 *	  Lists of integers: bit packing, differences and runs.
 *
 * zedstore_format.h has the layout.  All arithmetic wraps round, so any values
 * come back as they were.
 *
 * IDENTIFICATION
 *	  src/backend/access/zedstore/encoding/zed_integers.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/zedstore_encoding.h"
#include "port/pg_avx2.h"
#include "port/pg_bitutils.h"
#include "port/pg_bswap.h"

/* Wider values would not always lie within one load of eight bytes. */
#define MAX_PACKED_WIDTH	56

#define SHORT_RUN			8

static inline uint64
little_endian(uint64 word)
{
#ifdef WORDS_BIGENDIAN
	return pg_bswap64(word);
#else
	return word;
#endif
}

static void
put_number(StringInfo out, uint64 value)
{
	char		bytes[10];

	appendBinaryStringInfo(out, bytes, (int) (znumber_put(bytes, value) - bytes));
}

static void
put_signed(StringInfo out, int64 value)
{
	put_number(out, (uint64) value << 1 ^ (value < 0 ? PG_UINT64_MAX : 0));
}

static uint64
get_signed(const char **from, const char *end)
{
	uint64		number = znumber_get(from, end);

	return number >> 1 ^ (number & 1 ? PG_UINT64_MAX : 0);
}

static ZedFrame
plan_frame(const int64 *values, int count)
{
	ZedFrame	frame = {count > 0 ? values[0] : 0};
	int64		max = frame.base;

	for (int i = 1; i < count; i++)
	{
		frame.base = Min(frame.base, values[i]);
		max = Max(max, values[i]);
	}
	if (max == frame.base)
		return frame;

	/*
	 * The step is the greatest common divisor, which is mostly 1 after a few
	 * values.
	 */
	frame.step = (uint64) max - frame.base;
	for (int i = 0; i < count && frame.step > 1; i++)
	{
		for (uint64 rest = ((uint64) values[i] - frame.base) % frame.step; rest != 0;)
		{
			uint64		next = frame.step % rest;

			frame.step = rest;
			rest = next;
		}
	}
	frame.width = pg_leftmost_one_pos64(((uint64) max - frame.base) / frame.step) + 1;
	if (frame.width > MAX_PACKED_WIDTH)
		frame.width = 64;
	return frame;
}

static void
put_frame(StringInfo out, const ZedFrame *frame, const int64 *values, int count)
{
	int			size = (count * frame->width + 7) / 8;
	uint64		pending = 0;
	int			bits = 0;
	char	   *to;

	put_signed(out, frame->base);
	appendStringInfoChar(out, (char) frame->width);
	if (frame->width == 0)
		return;
	put_number(out, frame->step);

	enlargeStringInfo(out, size + (int) sizeof(uint64));
	to = out->data + out->len;
	for (int i = 0; i < count; i++)
	{
		uint64		steps = (uint64) values[i] - frame->base;
		uint64		word;

		pending |= (frame->step > 1 ? steps / frame->step : steps) << bits;
		word = little_endian(pending);
		memcpy(to, &word, sizeof(word));
		bits += frame->width;
		to += bits / 8;
		pending = bits < 64 ? pending >> (bits & ~7) : 0;
		bits %= 8;
	}
	out->len += size;
}

static pg_attribute_always_inline uint64
unpack(const char *bytes, Size bit, Size width)
{
	uint64		word;

	memcpy(&word, bytes + bit / BITS_PER_BYTE, sizeof(word));
	return little_endian(word) >> bit % BITS_PER_BYTE & PG_UINT64_MAX >> (64 - width);
}

#define UNPACK_ONE(i, width)	values[i] = (int64) (base + unpack(bytes, (Size) (i) * (width), width) * step)
#define UNPACK_WIDTH(width) \
	case width: \
		for (; values < end; values += BITS_PER_BYTE, bytes += (width)) \
		{ \
			UNPACK_ONE(0, width); UNPACK_ONE(1, width); UNPACK_ONE(2, width); UNPACK_ONE(3, width); \
			UNPACK_ONE(4, width); UNPACK_ONE(5, width); UNPACK_ONE(6, width); UNPACK_ONE(7, width); \
		} \
		break
#define UNPACK_WIDTHS(above) \
	UNPACK_WIDTH((above) + 1); UNPACK_WIDTH((above) + 2); UNPACK_WIDTH((above) + 3); UNPACK_WIDTH((above) + 4); \
	UNPACK_WIDTH((above) + 5); UNPACK_WIDTH((above) + 6); UNPACK_WIDTH((above) + 7); UNPACK_WIDTH((above) + 8)

#ifdef USE_AVX2_WITH_RUNTIME_CHECK

/* A value of so many bits lies within four bytes. */
#define MAX_AVX2_WIDTH		25

/* Unpack eight values at a time, four from each of two loads.  The step has at most 32 bits. */
static pg_attribute_avx2 void
unpack_avx2(const char *bytes, int width, uint64 base, uint64 step, int64 *values, const int64 *end)
{
	int			second = 4 * width / BITS_PER_BYTE;
	__m256i		bits = _mm256_sub_epi32(_mm256_mullo_epi32(_mm256_setr_epi32(0, 2, 1, 3, 4, 6, 5, 7), _mm256_set1_epi32(width)),
										_mm256_setr_m128i(_mm_setzero_si128(), _mm_set1_epi32(second * BITS_PER_BYTE)));
	__m256i		places = _mm256_add_epi32(_mm256_mullo_epi32(_mm256_srli_epi32(bits, 3), _mm256_set1_epi32(0x01010101)), _mm256_set1_epi32(0x03020100));
	__m256i		shifts = _mm256_and_si256(bits, _mm256_set1_epi32(7));
	__m256i		mask = _mm256_set1_epi32((1 << width) - 1);
	__m256i		bases = _mm256_set1_epi64x((int64) base);
	__m256i		steps = _mm256_set1_epi64x((int64) step);

	for (; values < end; values += BITS_PER_BYTE, bytes += width)
	{
		__m256i		loaded = _mm256_setr_m128i(_mm_loadu_si128((const __m128i *) bytes), _mm_loadu_si128((const __m128i *) (bytes + second)));
		__m256i		narrow = _mm256_and_si256(_mm256_srlv_epi32(_mm256_shuffle_epi8(loaded, places), shifts), mask);

		/* These have the values 0, 1, 4 and 5, and 2, 3, 6 and 7. */
		__m256i		even = _mm256_add_epi64(_mm256_mul_epu32(narrow, steps), bases);
		__m256i		odd = _mm256_add_epi64(_mm256_mul_epu32(_mm256_srli_epi64(narrow, 32), steps), bases);

		_mm256_storeu_si256((__m256i *) values, _mm256_permute2x128_si256(even, odd, 0x20));
		_mm256_storeu_si256((__m256i *) (values + 4), _mm256_permute2x128_si256(even, odd, 0x31));
	}
}

#endif

/*
 * Unpack some of "n" values, and return how many.  Eight of them take whole bytes, so for
 * each common width there is a loop whose shifts are constants.
 */
static int
unpack_octets(const char *pg_restrict bytes, Size width, uint64 base, uint64 step, int64 *pg_restrict values, int n)
{
	const int64 *end = values + n - n % BITS_PER_BYTE;

#ifdef USE_AVX2_WITH_RUNTIME_CHECK
	if (width <= MAX_AVX2_WIDTH && step <= PG_UINT32_MAX && pg_has_avx2())
	{
		unpack_avx2(bytes, (int) width, base, step, values, end);
		return n - n % BITS_PER_BYTE;
	}
#endif

	switch (width)
	{
			UNPACK_WIDTHS(0);
			UNPACK_WIDTHS(8);
			UNPACK_WIDTHS(16);
			UNPACK_WIDTHS(24);
		default:
			return 0;
	}
	return n - n % BITS_PER_BYTE;
}

/* Read "n" of a frame's "count" values, from number "first" on. */
static bool
get_frame(const char **from, const char *end, int count, int first, int n, int64 *values)
{
	uint64		base = get_signed(from, end);
	uint64		step;
	int			done = 0;
	Size		width;
	const char *bytes;

	if (*from >= end)
		return false;
	width = (uint8) *(*from)++;
	if (width == 0)
	{
		for (int i = 0; i < n; i++)
			values[i] = (int64) base;
		return true;
	}

	step = znumber_get(from, end);
	if (*from > end || (width > MAX_PACKED_WIDTH && width != 64) || (count * width + 7) / 8 > (Size) (end - *from))
		return false;
	bytes = *from;
	*from += (count * width + 7) / 8;
	if (first % BITS_PER_BYTE == 0)
		done = unpack_octets(bytes + first / BITS_PER_BYTE * width, width, base, step, values, n);
	for (Size i = done, bit = (first + i) * width; i < n; i++, bit += width)
		values[i] = (int64) (base + unpack(bytes, bit, width) * step);
	return true;
}

/* Append a list that is not of runs. */
static void
put_simple_list(StringInfo out, const int64 *values, int count)
{
	int64		differences[ZED_VECTOR_ROWS];
	ZedFrame	plain = plan_frame(values, count);

	if (plain.width > 1)
	{
		ZedFrame	delta;

		for (int i = 1; i < count; i++)
			differences[i - 1] = (int64) ((uint64) values[i] - values[i - 1]);
		delta = plan_frame(differences, count - 1);
		if (delta.width < plain.width)
		{
			appendStringInfoChar(out, ZEDLIST_DELTA);
			put_signed(out, values[0]);
			put_frame(out, &delta, differences, count - 1);
			return;
		}
	}
	appendStringInfoChar(out, ZEDLIST_FRAME);
	put_frame(out, &plain, values, count);
}

/* zed_get_slice() for a list that is not of runs. */
static bool
get_simple_list(const char **from, const char *end, int count, int first, int n, int64 *values)
{
	int			kind = *from < end ? *(*from)++ : -1;
	uint64		sum;

	if (kind != ZEDLIST_DELTA)
		return kind == ZEDLIST_FRAME && get_frame(from, end, count, first, n, values);

	values[0] = (int64) (sum = get_signed(from, end));
	if (!get_frame(from, end, count - 1, 0, first + n - 1, values + 1))
		return false;
	for (int i = 1; i < first + n; i++)
		values[i] = (int64) (sum += values[i]);
	if (first > 0)
		memmove(values, values + first, n * sizeof(int64));
	return true;
}

/* Append 1 to ZED_VECTOR_ROWS integers, in whichever form is shortest. */
void
zed_put_list(StringInfo out, const int64 *values, int count)
{
	int64		heads[ZED_VECTOR_ROWS];
	int64		lengths[ZED_VECTOR_ROWS];
	int			start = out->len;
	int			simple_end;
	int			nruns = 1;

	Assert(count >= 1 && count <= ZED_VECTOR_ROWS);
	put_simple_list(out, values, count);
	simple_end = out->len;

	for (int i = 1; i < count; i++)
		nruns += values[i] != values[i - 1];
	if (nruns == 1 || nruns > count * 3 / 4)
		return;

	nruns = 0;
	for (int i = 0; i < count; i++)
	{
		if (i == 0 || values[i] != values[i - 1])
		{
			heads[nruns] = values[i];
			lengths[nruns++] = 0;
		}
		lengths[nruns - 1]++;
	}
	appendStringInfoChar(out, ZEDLIST_RUNS);
	put_number(out, nruns);
	put_simple_list(out, heads, nruns);
	put_simple_list(out, lengths, nruns);

	if (out->len - simple_end < simple_end - start)
	{
		memmove(out->data + start, out->data + simple_end, out->len - simple_end);
		out->len -= simple_end - start;
	}
	else
		out->len = simple_end;
}

/*
 * Of a list of "count" integers, read "n" from number "first" on, and advance *from beyond
 * it.  "values" has room for all.  Returns false if it is malformed.  The input must have
 * ZED_INPUT_PADDING.
 */
bool
zed_get_slice(const char **from, const char *end, int count, int first, int n, int64 *values)
{
	int64		heads[ZED_VECTOR_ROWS];
	int64		lengths[ZED_VECTOR_ROWS];
	uint64		nruns;
	int			done = 0;

	Assert(count <= ZED_VECTOR_ROWS && first >= 0 && n >= 1 && first + n <= count);
	if (*from >= end || **from != ZEDLIST_RUNS)
		return get_simple_list(from, end, count, first, n, values);

	(*from)++;
	nruns = znumber_get(from, end);
	if (nruns < 1 || nruns > count ||
		!get_simple_list(from, end, (int) nruns, 0, (int) nruns, heads) ||
		!get_simple_list(from, end, (int) nruns, 0, (int) nruns, lengths))
		return false;
	for (int run = 0; run < nruns; run++)
	{
		int			start = done - first;

		if ((uint64) lengths[run] > count - done)
			return false;
		done += (int) lengths[run];

		/*
		 * Most runs are short, and to write too much costs less than a loop's
		 * end that cannot be foreseen.
		 */
		if (start >= 0 && start + SHORT_RUN <= n)
		{
			for (int i = 0; i < SHORT_RUN; i++)
				values[start + i] = heads[run];
			start += SHORT_RUN;
		}
		for (int i = Max(start, 0); i < Min(done - first, n); i++)
			values[i] = heads[run];
	}
	return done == count;
}

/* If a list that has been read without a fault is one frame, describe that and return where its bits are.  Otherwise NULL. */
const char *
zed_find_frame(const char *from, const char *end, ZedFrame *frame)
{
	if (*from++ != ZEDLIST_FRAME)
		return NULL;
	frame->base = (int64) get_signed(&from, end);
	frame->width = (uint8) *from++;
	frame->step = frame->width > 0 ? znumber_get(&from, end) : 0;
	return from;
}

/* The value of a frame that begins at a bit of the first of eight bytes. */
int64
zed_unpack_one(const ZedFrame *frame, const char *bytes, int bit)
{
	return frame->width == 0 ? frame->base : (int64) (frame->base + unpack(bytes, bit, frame->width) * frame->step);
}
