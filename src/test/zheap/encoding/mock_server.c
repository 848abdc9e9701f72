/*-------------------------------------------------------------------------
 *
 * mock_server.c
 *	  What the encodings call in the server.
 *
 * Each allocation is malloc()'s and has no slack, so that AddressSanitizer sees its ends.
 *
 * IDENTIFICATION
 *	  src/test/zheap/encoding/mock_server.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "test_encoding.h"
#include "utils/fmgrprotos.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "varatt.h"

#define NOT_REACHED()		fail(__func__, __FILE__, __LINE__)
#define MAX_ALLOCATIONS		(256 * 1024)

MemoryContext CurrentMemoryContext;
bool		grow_exactly;

static void *allocations[MAX_ALLOCATIONS];
static int	nallocations;

/* Like resetting a memory context. */
void
free_all_memory(void)
{
	while (nallocations > 0)
		free(allocations[--nallocations]);
}

/* Copy some bytes, and let others follow that no result may depend on. */
char *
exact_copy(const char *bytes, Size size, Size padding)
{
	char	   *copy = palloc(size + padding);

	memcpy(copy, bytes, size);
	for (Size i = 0; i < padding; i++)
		copy[size + i] = (char) random_bits();
	return copy;
}

void *
palloc(Size size)
{
	CHECK(AllocSizeIsValid(size) && nallocations < MAX_ALLOCATIONS);
	allocations[nallocations] = malloc(size);
	CHECK(allocations[nallocations] != NULL);
	return allocations[nallocations++];
}

void *
palloc0(Size size)
{
	return memset(palloc(size), 0, size);
}

void *
palloc_mul(Size s1, Size s2)
{
	return palloc(s1 * s2);
}

void *
palloc0_mul(Size s1, Size s2)
{
	return palloc0(s1 * s2);
}

void *
MemoryContextAlloc(MemoryContext context, Size size)
{
	return palloc(size);
}

void *
MemoryContextAllocZero(MemoryContext context, Size size)
{
	return palloc0(size);
}

void
pfree(void *pointer)
{
	int			i = nallocations - 1;

	while (i >= 0 && allocations[i] != pointer)
		i--;
	CHECK(i >= 0);
	free(pointer);
	allocations[i] = allocations[--nallocations];
}

void
initStringInfoExt(StringInfo str, int initsize)
{
	str->data = palloc(initsize);
	str->maxlen = initsize;
	resetStringInfo(str);
}

void
initStringInfo(StringInfo str)
{
	initStringInfoExt(str, 1);
}

void
resetStringInfo(StringInfo str)
{
	str->data[0] = '\0';
	str->len = str->cursor = 0;
}

void
enlargeStringInfo(StringInfo str, int needed)
{
	Size		size = (Size) str->len + needed + 1;
	char	   *old = str->data;

	CHECK(needed >= 0);
	if (size <= str->maxlen)
		return;
	if (!grow_exactly)
		size = Max(size, (Size) str->maxlen * 2);
	str->data = memcpy(palloc(size), old, str->maxlen);
	str->maxlen = (int) size;
	pfree(old);
}

void
appendBinaryStringInfoNT(StringInfo str, const void *data, int datalen)
{
	enlargeStringInfo(str, datalen);
	memcpy(str->data + str->len, data, datalen);
	str->len += datalen;
}

void
appendBinaryStringInfo(StringInfo str, const void *data, int datalen)
{
	appendBinaryStringInfoNT(str, data, datalen);
	str->data[str->len] = '\0';
}

void
appendStringInfoChar(StringInfo str, char ch)
{
	appendBinaryStringInfo(str, &ch, 1);
}

void
appendStringInfoSpaces(StringInfo str, int count)
{
	for (int i = 0; i < count; i++)
		appendStringInfoChar(str, ' ');
}

Datum
numeric_lt(PG_FUNCTION_ARGS)
{
	NOT_REACHED();
}

Datum
DirectFunctionCall2Coll(PGFunction func, Oid collation, Datum arg1, Datum arg2)
{
	ZStoredValue a = {VARDATA(DatumGetPointer(arg1)), VARSIZE_ANY_EXHDR(DatumGetPointer(arg1))};
	ZStoredValue b = {VARDATA(DatumGetPointer(arg2)), VARSIZE_ANY_EXHDR(DatumGetPointer(arg2))};

	CHECK(func == numeric_lt);
	return BoolGetDatum(compare_numerics(a, b) < 0);
}

void
ExceptionalCondition(const char *conditionName, const char *fileName, int lineNumber)
{
	fail(conditionName, fileName, lineNumber);
}

/* The tests give orders themselves, and expect no error. */

Oid
getBaseType(Oid typid)
{
	NOT_REACHED();
}

bool
type_is_enum(Oid typid)
{
	NOT_REACHED();
}

bool
errstart(int elevel, const char *domain)
{
	NOT_REACHED();
}

bool
errstart_cold(int elevel, const char *domain)
{
	NOT_REACHED();
}

void
errfinish(const char *filename, int lineno, const char *funcname)
{
	NOT_REACHED();
}

int
errcode(int sqlerrcode)
{
	NOT_REACHED();
}

int
errmsg(const char *fmt,...)
{
	NOT_REACHED();
}

int
errhint(const char *fmt,...)
{
	NOT_REACHED();
}
