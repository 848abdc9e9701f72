/*-------------------------------------------------------------------------
 *
 * vec_like.c
 *	  The kernel for LIKE.
 *
 * A pattern of literal parts between percent signs is matched by searching for bytes.  That is
 * right under a deterministic collation, in an encoding where no character lies within another.
 *
 * IDENTIFICATION
 *	  src/backend/executor/vector/vec_like.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "executor/vec_expr.h"
#include "mb/pg_wchar.h"
#include "port/pg_bitutils.h"
#include "port/simd.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"

/* The function recurses at each percent sign, so with more than these it might run out of stack. */
#define MAX_PARTS	32

typedef enum VecPatternKind
{
	VECLIKE_PARTS,
	VECLIKE_OTHER,				/* for the function itself */
	VECLIKE_RISKY,				/* likewise, but that may raise an error */
} VecPatternKind;

typedef struct VecPattern
{
	VecPatternKind kind;
	int			nparts;			/* one more than its percent signs */
	char	   *bytes;			/* of the parts, one after another */
	int			sizes[FLEXIBLE_ARRAY_MEMBER];
} VecPattern;

static VecPattern *
parse_pattern(Datum value, MemoryContext context)
{
	text	   *source = DatumGetTextPP(value);
	const char *from = VARDATA_ANY(source);
	Size		size = VARSIZE_ANY_EXHDR(source);
	VecPattern *pattern = MemoryContextAllocExtended(context, offsetof(VecPattern, sizes) + (size + 1) * sizeof(int) + size, MCXT_ALLOC_HUGE | MCXT_ALLOC_ZERO);
	char	   *to = pattern->bytes = (char *) (pattern->sizes + size + 1);

	pattern->nparts = 1;
	if (GetDatabaseEncoding() != PG_UTF8 && pg_database_encoding_max_length() > 1)
		pattern->kind = VECLIKE_OTHER;
	for (Size i = 0; i < size; i++)
	{
		if (from[i] == '%')
			pattern->nparts++;
		else if (from[i] == '_')
			pattern->kind = VECLIKE_OTHER;
		else if (from[i] == '\\' && ++i == size)
			pattern->kind = VECLIKE_RISKY;
		else
		{
			*to++ = from[i];
			pattern->sizes[pattern->nparts - 1]++;
		}
	}
	if (pattern->nparts > MAX_PARTS)
		pattern->kind = VECLIKE_RISKY;
	if (PointerGetDatum(source) != value)
		pfree(source);
	return pattern;
}

/* Find the first place of a part that is not empty, or return NULL. */
static inline const char *
find_part(const char *from, const char *end, const char *part, int size)
{
	const char *last = end - size;

#ifndef USE_NO_SIMD

	/*
	 * Try as many places at once as a register has bytes, by the part's first
	 * and last.  The last round overlaps.
	 */
	while (last - from >= (int) sizeof(Vector8) - 1)
	{
		Vector8		firsts;
		Vector8		lasts;
		uint32		hits;

		vector8_load(&firsts, (const uint8 *) from);
		vector8_load(&lasts, (const uint8 *) from + size - 1);
		hits = vector8_highbit_mask(vector8_eq(firsts, vector8_broadcast(part[0]))) & vector8_highbit_mask(vector8_eq(lasts, vector8_broadcast(part[size - 1])));
		for (; hits != 0; hits &= hits - 1)
		{
			if (memcmp(from + pg_rightmost_one_pos32(hits), part, size) == 0)
				return from + pg_rightmost_one_pos32(hits);
		}
		if (last - from == sizeof(Vector8) - 1)
			return NULL;
		from = Min(from + sizeof(Vector8), last - (sizeof(Vector8) - 1));
	}
#endif
	for (; from <= last; from++)
	{
		if (unlikely((from[0] == part[0]) & (from[size - 1] == part[size - 1])) && memcmp(from, part, size) == 0)
			return from;
	}
	return NULL;
}

static inline bool
matches(const VecPattern *pattern, const char *from, const char *end)
{
	const char *part = pattern->bytes;
	int			size = pattern->sizes[0];

	if (end - from < size || (size > 0 && memcmp(from, part, size) != 0))
		return false;
	if (pattern->nparts == 1)
		return end - from == size;

	for (int i = 1;; i++)
	{
		from += size;
		part += size;
		size = pattern->sizes[i];
		if (end - from < size)
			return false;
		if (i == pattern->nparts - 1)
			return size == 0 || memcmp(end - size, part, size) == 0;
		if (size > 0 && (from = find_part(from, end, part, size)) == NULL)
			return false;
	}
}

/* The operation is true for LIKE, and false for NOT LIKE. */
static int
test_like(VecExpr *node, const VecValues **args, VecRows rows, uint16 *passed)
{
	VecRun	   *run = node->run;
	VecPattern *pattern = run->state;
	int			count = 0;

	if (run->epoch != node->args[1]->run->epoch)
	{
		run->state = parse_pattern((Datum) args[1]->values[0], node->scope->memory);
		run->epoch = node->args[1]->run->epoch;
		if (pattern != NULL)
			pfree(pattern);
		pattern = run->state;
	}
	if (pattern->kind == VECLIKE_RISKY)
		return -1;

	vec_foreach(row, rows)
	{
		const char *value = DatumGetPointer(vec_plain_datum(args[0], row));
		Datum		result;

		passed[count] = (uint16) row;
		if (likely(pattern->kind == VECLIKE_PARTS && !VARATT_IS_EXTERNAL(value) && !VARATT_IS_COMPRESSED(value)))
			count += matches(pattern, VARDATA_ANY(value), value + VARSIZE_ANY(value)) == node->operation;
		else
			count += vec_call(node, args, row, &result) && DatumGetBool(result);
	}
	return count;
}

/* See vec_expr.h. */
void
vec_choose_like(VecExpr *node, Oid function)
{
	Oid			collation = node->call->fncollation;
	bool		like = function == F_TEXTLIKE || function == F_BPCHARLIKE;

	if ((like || function == F_TEXTNLIKE || function == F_BPCHARNLIKE) && node->args[1]->evaluate == vec_eval_scalar &&
		OidIsValid(collation) && get_collation_isdeterministic(collation))
	{
		node->test = test_like;
		node->operation = like;
	}
}
