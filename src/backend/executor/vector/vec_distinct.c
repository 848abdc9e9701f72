/*-------------------------------------------------------------------------
 *
 * vec_distinct.c
 *	  Aggregates with DISTINCT.
 *
 * A table has the pairs of a group and a value that have been met.  Those that it has no room for are
 * spilled, and get their turn before the groups are returned.
 *
 * IDENTIFICATION
 *	  src/backend/executor/vector/vec_distinct.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "catalog/pg_operator.h"
#include "catalog/pg_type.h"
#include "executor/vec_nodes.h"
#include "nodes/nodeFuncs.h"

/* A guess, since the planner makes none. */
#define LIKELY_PASSES	8

struct VecDistinct
{
	VecAccum   *accum;
	int			nkeys;			/* the value, and if there are groups its
								 * group */
	VecKey		keys[2];
	VecGroups  *pairs;
	VecSpill   *spill;			/* NULL until needed */
	bool		closed;			/* has this pass spilled? */
};

/* Make one in the current context. */
VecDistinct *
vec_create_distinct(VecAccum *accum, bool grouped)
{
	VecDistinct *distinct = palloc0_object(VecDistinct);
	const Aggref *aggref = accum->trans->aggref;
	Node	   *arg = (Node *) linitial_node(TargetEntry, aggref->args)->expr;

	distinct->accum = accum;
	distinct->nkeys = grouped ? 2 : 1;
	vec_init_key(&distinct->keys[0], exprType(arg), linitial_node(SortGroupClause, aggref->aggdistinct)->eqop, aggref->inputcollid);
	vec_init_key(&distinct->keys[1], INT4OID, Int4EqualOperator, InvalidOid);
	distinct->pairs = vec_create_groups(distinct->keys, distinct->nkeys, distinct->nkeys);
	return distinct;
}

static void
add_pairs(VecDistinct *distinct, const VecValues *vectors, VecRows rows)
{
	VecGroups  *pairs = distinct->pairs;
	uint32		next = pairs->count;
	uint32		groups[VEC_ROWS];
	uint16		space[VEC_ROWS];
	VecRows		fresh = {0, space};
	VecRows		missing;

	if (!distinct->closed)
		(void) vec_make_room(pairs, rows.count, 0, 0);
	missing = vec_find_groups(pairs, vectors, rows, space);
	if (missing.count > 0)
	{
		MemoryContext caller_context = MemoryContextSwitchTo(GetMemoryChunkContext(distinct));

		if (distinct->spill == NULL)
			distinct->spill = vec_create_spill(distinct->keys, distinct->nkeys, LIKELY_PASSES);
		MemoryContextSwitchTo(caller_context);
		vec_spill_rows(distinct->spill, vectors, missing, pairs->hashes);
		distinct->closed = true;
	}
	if (next == pairs->count)
		return;

	/* New pairs get their numbers in the order of their first rows. */
	vec_foreach(row, rows)
	{
		bool		first = pairs->numbers[row] == next;

		space[fresh.count] = (uint16) row;
		fresh.count += first;
		next += first;
	}
	for (int i = 0; distinct->nkeys > 1 && i < fresh.count; i++)
		groups[space[i]] = (uint32) vectors[1].values[space[i]];
	vec_accumulate(distinct->accum, vectors, fresh, distinct->nkeys > 1 ? groups : NULL, 0);
}

/* Like vec_accumulate(), but "numbers" is NULL only if there are no groups. */
void
vec_add_distinct(VecDistinct *distinct, const VecValues *arg, VecRows rows, const uint32 *numbers)
{
	int64		groups[VEC_ROWS];
	uint16		space[VEC_ROWS];
	VecValues	vectors[2] = {*arg, {.values = groups}};

	Assert((numbers != NULL) == (distinct->nkeys > 1));
	rows = vec_not_null(arg, rows, space);
	vectors[0].nulls = NULL;
	for (int i = 0; numbers != NULL && i < rows.count; i++)
		groups[rows.at[i]] = numbers[rows.at[i]];
	if (rows.count > 0)
		add_pairs(distinct, vectors, rows);
}

/* The groups have had all their rows.  Add what has been spilled, and forget the values. */
void
vec_finish_distinct(VecDistinct *distinct)
{
	while (distinct->spill != NULL && vec_next_partition(distinct->spill))
	{
		const VecValues *vectors;
		VecRows		rows;

		vec_reset_groups(distinct->pairs);
		distinct->closed = false;
		while ((vectors = vec_read_spilled(distinct->spill, &rows)) != NULL)
			add_pairs(distinct, vectors, rows);
	}
	vec_reset_distinct(distinct);
}

/* Just forget them. */
void
vec_reset_distinct(VecDistinct *distinct)
{
	if (distinct->spill != NULL)
		vec_end_spill(distinct->spill);
	distinct->spill = NULL;
	distinct->closed = false;
	vec_reset_groups(distinct->pairs);
}
