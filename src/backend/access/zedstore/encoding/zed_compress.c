/*-------------------------------------------------------------------------
 *
 * zed_compress.c
 *	  Compressing the values that no other encoding suits.
 *
 * A server that is built without zstd writes pglz.
 *
 * IDENTIFICATION
 *	  src/backend/access/zedstore/encoding/zed_compress.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#ifdef USE_ZSTD
#include <zstd.h>
#endif

#include "access/zedstore_encoding.h"
#include "common/pg_lzcompress.h"

/* Fewer bytes are not worth compressing. */
#define MIN_INPUT		64

#ifdef USE_ZSTD

#define METHOD			ZEDBYTES_ZSTD
#define LEVEL			1
#define OutputBound(size) ZSTD_compressBound(size)

/* zstd's contexts are costly to make, so a process keeps its own. */
static void *
require_context(void *context)
{
	if (context == NULL)
		ereport(ERROR,
				errcode(ERRCODE_OUT_OF_MEMORY),
				errmsg("out of memory"));
	return context;
}

/* Returns the compressed size, or one that is of no use. */
static Size
compress_bytes(const char *from, Size size, char *to)
{
	static ZSTD_CCtx *context;
	Size		result;

	if (context == NULL)
		context = require_context(ZSTD_createCCtx());
	result = ZSTD_compressCCtx(context, to, OutputBound(size), from, size, LEVEL);
	return ZSTD_isError(result) ? size : result;
}

static bool
decompress_zstd(const char *from, Size size, char *to, Size raw_size)
{
	static ZSTD_DCtx *context;

	if (context == NULL)
		context = require_context(ZSTD_createDCtx());
	return ZSTD_decompressDCtx(context, to, raw_size, from, size) == raw_size;
}

#else

#define METHOD			ZEDBYTES_PGLZ
#define OutputBound(size) PGLZ_MAX_OUTPUT(size)

static Size
compress_bytes(const char *from, Size size, char *to)
{
	int32		result = pglz_compress(from, (int32) size, to, PGLZ_strategy_always);

	return result < 0 ? size : result;
}

static bool
decompress_zstd(const char *from, Size size, char *to, Size raw_size)
{
	ereport(ERROR,
			errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg("a zedstore table is compressed with zstd, which this build does not support"),
			errhint("Use a server that was built with zstd."));
}

#endif

/* Append some bytes, compressed if that saves a tenth. */
void
zed_put_bytes(StringInfo out, const char *bytes, Size size)
{
	Size		stored = size;
	char	   *method;
	char	   *to;

	enlargeStringInfo(out, (int) OutputBound(size) + 16);
	method = out->data + out->len;
	to = znumber_put(method + 1, size);
	if (size >= MIN_INPUT)
		stored = compress_bytes(bytes, size, to);

	*method = METHOD;
	if (stored >= size - size / 10)
	{
		*method = ZEDBYTES_PLAIN;
		memcpy(to, bytes, stored = size);
	}
	out->len = (int) (to + stored - out->data);
}

/* The reverse, which replaces the contents of "out".  False if the input is malformed. */
bool
zed_get_bytes(const char *from, const char *end, StringInfo out)
{
	int			method = from < end ? *from++ : -1;
	uint64		size = znumber_get(&from, end);

	if (from > end || size > ZED_MAX_CHUNK_SIZE)
		return false;
	resetStringInfo(out);
	enlargeStringInfo(out, (int) size);
	out->len = (int) size;

	if (method == ZEDBYTES_ZSTD)
		return decompress_zstd(from, end - from, out->data, size);
	if (method == ZEDBYTES_PGLZ)
		return pglz_decompress(from, (int32) (end - from), out->data, out->len, true) == out->len;
	if (method != ZEDBYTES_PLAIN || size != end - from)
		return false;
	memcpy(out->data, from, size);
	return true;
}
