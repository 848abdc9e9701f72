/*-------------------------------------------------------------------------
 *
 * vec_filter.c
 *	  Filters that a hash join or a top-N sort hands down to a scan.
 *
 * A join's filter has the range of its inner keys, and a bit for each.  That is a Bloom filter with
 * one hash function, which for integers is exact while their range has no more values than it has bits.
 *
 * IDENTIFICATION
 *	  src/backend/executor/vector/vec_filter.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/stratnum.h"
#include "catalog/pg_type.h"
#include "executor/executor.h"
#include "executor/hashjoin.h"
#include "executor/nodeHash.h"
#include "executor/vec_nodes.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"
#include "optimizer/optimizer.h"
#include "port/pg_bitutils.h"
#include "storage/buf_recall.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"
#include "utils/tuplesort.h"
#include "utils/typcache.h"

/* A key gets so many bits for each row that is expected, but no fewer and no more in all.  Parallel workers must agree on that. */
#define BITS_PER_ROW	32
#define MIN_BITS		(1 << 20)
#define MAX_BITS		(1 << 25)

/* A join's filter that has let nearly all of a batch through rests for so many. */
#define PAUSE			15

/* A hash table with more rows than this is unlikely to be in the processor's cache. */
#define CACHED_ROWS		8192

/* So many of the rows in a bucket are loaded ahead. */
#define CHAIN_DEPTH		3

/* The words that a key has in a hash table. */
typedef struct VecKeySet
{
	int64		low;
	int64		high;
	uint64		nrows;			/* that have been added */
	uint64		bits[FLEXIBLE_ARRAY_MEMBER];
} VecKeySet;

typedef struct VecJoinKey
{
	int			clause;			/* among the join's */
	VecKey		key;
	ExprState  *inner;
	VecKeySet  *set;
	FmgrInfo	outer_hash;		/* only if it is the one key, and cheap */
} VecJoinKey;

/* What a Hash node collects for filters. */
typedef struct VecJoinKeys
{
	HashState  *node;
	List	   *keys;			/* of VecJoinKey */
	int			shift;			/* a set has two to this many bits */
	Size		set_size;
	bool		complete;		/* are they those of the node's table, if it
								 * has one? */
	uint64		builds;
} VecJoinKeys;

static inline uint64
bit_of(const VecKey *key, int64 word, int shift)
{
	if (key->kind != VECKEY_SIGNED)
		return vec_mix(word) >> (64 - shift);
	return ((uint64) word + ((uint64) (word >> shift) * UINT64CONST(0x9E3779B97F4A7C15) >> (64 - shift))) & ((UINT64CONST(1) << shift) - 1);
}

/* The Hash node is about to build a table. */
void
ExecBeginJoinKeys(VecJoinKeys *keys)
{
	keys->complete = false;
	foreach_ptr(VecJoinKey, key, keys->keys)
	{
		if (key->set == NULL)
			key->set = MemoryContextAlloc(GetMemoryChunkContext(keys), keys->set_size);
		memset(key->set, 0, keys->set_size);
		key->set->low = PG_INT64_MAX;
		key->set->high = PG_INT64_MIN;
	}
}

/* It adds the outer tuple of this context. */
void
ExecAddJoinKeys(VecJoinKeys *keys, ExprContext *econtext)
{
	MemoryContext caller_context = MemoryContextSwitchTo(econtext->ecxt_per_tuple_memory);

	foreach_ptr(VecJoinKey, key, keys->keys)
	{
		bool		isnull;
		Datum		value = ExecEvalExpr(key->inner, econtext, &isnull);
		int64		word;
		uint64		bit;

		key->set->nrows++;
		if (isnull)
			continue;
		word = vec_word(&key->key, value);
		bit = bit_of(&key->key, word, keys->shift);
		key->set->bits[bit / 64] |= UINT64CONST(1) << bit % 64;
		key->set->low = Min(key->set->low, word);
		key->set->high = Max(key->set->high, word);
	}
	MemoryContextSwitchTo(caller_context);
}

static inline VecKeySet *
shared_set(const VecJoinKeys *keys, int number)
{
	return (VecKeySet *) ((char *) dsa_get_address(keys->node->hashtable->area, keys->node->parallel_state->join_keys) + number * keys->set_size);
}

/* It has added its share of a parallel table's rows, and is about to wait for the others. */
void
ExecShareJoinKeys(VecJoinKeys *keys)
{
	ParallelHashJoinState *shared = keys->node->parallel_state;

	Assert(shared != NULL && !keys->complete);
	LWLockAcquire(&shared->lock, LW_EXCLUSIVE);
	if (!DsaPointerIsValid(shared->join_keys))
		shared->join_keys = dsa_allocate_extended(keys->node->hashtable->area, list_length(((Hash *) keys->node->ps.plan)->hashkeys) * keys->set_size, DSA_ALLOC_HUGE | DSA_ALLOC_ZERO);
	foreach_ptr(VecJoinKey, key, keys->keys)
	{
		VecKeySet  *all = shared_set(keys, key->clause);

		all->low = all->nrows == 0 ? key->set->low : Min(all->low, key->set->low);
		all->high = all->nrows == 0 ? key->set->high : Max(all->high, key->set->high);
		all->nrows += key->set->nrows;
		for (Size i = 0; i < (Size) 1 << (keys->shift - 6); i++)
			all->bits[i] |= key->set->bits[i];
	}
	LWLockRelease(&shared->lock);
}

/* Its table has all rows. */
void
ExecFinishJoinKeys(VecJoinKeys *keys)
{
	const ParallelHashJoinState *shared = keys->node->parallel_state;

	keys->complete = shared == NULL || DsaPointerIsValid(shared->join_keys);
	keys->builds++;

	/* A worker that has pruned all scans that filter has collected no keys. */
	foreach_ptr(VecJoinKey, key, shared != NULL && keys->complete ? keys->keys : NIL)
	{
		memcpy(key->set, shared_set(keys, key->clause), keys->set_size);
		keys->complete &= key->set->nrows == shared->total_tuples;
	}
}

/* Have a Hash node collect the values of one of its keys. */
static VecJoinKey *
collect_key(HashState *node, int clause, Oid operator, Oid collation)
{
	Hash	   *plan = (Hash *) node->ps.plan;
	Expr	   *inner = list_nth(plan->hashkeys, clause);
	VecJoinKeys *keys = node->join_keys;
	VecJoinKey *key;
	RegProcedure outer_hash;
	RegProcedure inner_hash;

	if (keys == NULL)
	{
		double		bits = Max(Max(plan->plan.plan_rows, plan->rows_total) * BITS_PER_ROW, MIN_BITS);

		keys = node->join_keys = palloc0_object(VecJoinKeys);
		keys->node = node;
		keys->shift = pg_ceil_log2_32((uint32) Min(bits, MAX_BITS));
		keys->set_size = offsetof(VecKeySet, bits) + ((Size) 1 << keys->shift) / BITS_PER_BYTE;
	}
	foreach_ptr(VecJoinKey, known, keys->keys)
	{
		if (known->clause == clause)
			return known;
	}
	key = palloc0_object(VecJoinKey);
	key->clause = clause;
	vec_init_key(&key->key, exprType((Node *) inner), operator, collation);
	key->inner = ExecInitExpr(inner, &node->ps);
	if (list_length(plan->hashkeys) == 1 && key->key.kind == VECKEY_SIGNED && get_op_hash_functions(operator, &outer_hash, &inner_hash))
		fmgr_info(outer_hash, &key->outer_hash);
	keys->keys = lappend(keys->keys, key);
	return key;
}

static Expr *
make_comparison(Oid operator, Expr *key, Const *bound, Oid collation)
{
	OpExpr	   *clause = (OpExpr *) make_opclause(operator, BOOLOID, false, key, (Expr *) bound, InvalidOid, collation);

	set_opfuncid(clause);
	return (Expr *) clause;
}

/* Give a join's filter, whose words are its key's values, a hint for their range. */
static void
make_range(VecFilter *filter, Expr *key)
{
	Oid			type = filter->key->type;
	Oid			other = type == INT2OID || type == INT4OID ? INT8OID : type;
	Oid			family = lookup_type_cache(type, TYPECACHE_BTREE_OPFAMILY)->btree_opf;

	filter->low = makeNullConst(other, -1, InvalidOid);
	filter->high = makeNullConst(other, -1, InvalidOid);
	filter->hint.clause = make_andclause(list_make2(make_comparison(get_opfamily_member(family, type, other, BTGreaterEqualStrategyNumber), key, filter->low, InvalidOid),
													make_comparison(get_opfamily_member(family, type, other, BTLessEqualStrategyNumber), key, filter->high, InvalidOid)));
}

/*
 * Make a filter for a scan whose expression is the outer side of a join's hash clause, or return
 * NULL.  The join must have no use for outer rows without a match.
 */
VecFilter *
vec_join_filter(VecScope *scope, Expr *key, HashJoinState *join, int clause)
{
	HashJoin   *plan = (HashJoin *) join->js.ps.plan;
	HashState  *hash = castNode(HashState, innerPlanState(join));
	Node	   *inner = list_nth(((Hash *) hash->ps.plan)->hashkeys, clause);
	Oid			operator = list_nth_oid(plan->hashoperators, clause);
	Oid			collation = list_nth_oid(plan->hashcollations, clause);
	VecFilter  *filter = palloc0_object(VecFilter);

	Assert(plan->join.jointype != JOIN_LEFT && plan->join.jointype != JOIN_FULL && plan->join.jointype != JOIN_ANTI);
	if (operator >= FirstGenbkiObjectId || vec_key_kind(operator, collation) == VECKEY_OTHER ||
		contain_subplans(inner) || contain_volatile_functions(inner) || (filter->key = vec_compile_pure(scope, key)) == NULL)
		return NULL;
	filter->join_key = collect_key(hash, clause, operator, collation);
	filter->join = hash->join_keys;
	if (filter->join_key->key.kind == VECKEY_SIGNED)
		make_range(filter, key);
	return filter;
}

/* Likewise for a sort whose first key it is. */
VecFilter *
vec_sort_filter(VecScope *scope, Expr *key, SortState *sort)
{
	Sort	   *plan = (Sort *) sort->ss.ps.plan;
	Oid			operator = plan->sortOperators[0];
	VecFilter  *filter = palloc0_object(VecFilter);
	Expr	   *clause;

	if (operator >= FirstGenbkiObjectId || !OidIsValid(get_equality_op_for_ordering_op(operator, &filter->descending)))
		return NULL;

	/* A later key may put a tie first. */
	if (plan->numCols > 1 && !OidIsValid(operator = get_negator(get_commutator(operator))))
		return NULL;
	filter->low = makeNullConst(exprType((Node *) key), -1, plan->collations[0]);
	clause = make_comparison(operator, key, filter->low, plan->collations[0]);
	if (plan->nullsFirst[0])
	{
		NullTest   *test = makeNode(NullTest);

		test->arg = key;
		test->nulltesttype = IS_NULL;
		test->location = -1;
		clause = make_orclause(list_make2(clause, test));
	}
	filter->sort = sort;
	filter->hint.clause = clause;
	filter->test = vec_compile_pure(scope, clause);
	filter->key = vec_compile_pure(scope, key);
	return filter->test != NULL ? filter : NULL;
}

static void
update_for_join(VecFilter *filter)
{
	const VecKeySet *set = filter->join_key->set;
	uint64		build = filter->join->complete && filter->join->node->hashtable != NULL ? filter->join->builds : 0;

	if (filter->build == build)
		return;
	filter->build = build;
	filter->paused = 0;
	filter->hint.version++;
	filter->hint.active = build != 0 && filter->hint.clause != NULL && set->low <= set->high;
	if (!filter->hint.active)
		return;
	filter->low->constvalue = Int64GetDatum(set->low);
	filter->high->constvalue = Int64GetDatum(set->high);
	filter->low->constisnull = filter->high->constisnull = false;
}

static void
update_for_sort(VecFilter *filter)
{
	Const	   *bound = filter->low;
	Datum		value = (Datum) 0;
	bool		isnull = true;
	bool		active = !filter->sort->sort_Done && filter->sort->tuplesortstate != NULL &&
		tuplesort_get_last_kept(filter->sort->tuplesortstate, &value, &isnull) &&
		(!isnull || ((Sort *) filter->sort->ss.ps.plan)->nullsFirst[0]);
	MemoryContext caller_context;

	if (active == filter->hint.active && isnull == bound->constisnull && (isnull || datumIsEqual(value, bound->constvalue, bound->constbyval, bound->constlen)))
		return;
	if (!bound->constisnull && !bound->constbyval)
		pfree(DatumGetPointer(bound->constvalue));
	bound->constisnull = true;
	caller_context = MemoryContextSwitchTo(GetMemoryChunkContext(filter));
	bound->constvalue = isnull ? (Datum) 0 : datumCopy(value, bound->constbyval, bound->constlen);
	MemoryContextSwitchTo(caller_context);
	bound->constisnull = isnull;
	filter->hint.active = active;
	filter->hint.version++;
	vec_forget(filter->test);
}

/* Call this before each batch, to bring the filter and its hint up to date. */
void
vec_update_filter(VecFilter *filter)
{
	if (filter->sort != NULL)
		update_for_sort(filter);
	else
		update_for_join(filter);
}

static VecRows
select_keys(VecFilter *filter, const VecValues *vector, VecRows rows, uint16 *space)
{
	MemoryContext caller_context = MemoryContextSwitchTo(filter->key->scope->batch_memory);
	VecKey	   *key = &filter->join_key->key;
	const uint64 *bits = filter->join_key->set->bits;
	uint64		low = filter->join_key->set->low;
	uint64		span = filter->join_key->set->high - low;
	int			shift = filter->join->shift;
	bool		small = key->kind == VECKEY_SIGNED && low >> shift == 0 && (low + span) >> shift == 0;
	VecRows		passed = {0, space};
	const int64 *words;

	rows = vec_not_null(vector, rows, space);
	words = vec_words(key, vector, rows, vec_spare(filter->key));
	MemoryContextSwitchTo(caller_context);

	/* Often the keys are so small that they are the numbers of their bits. */
	if (small)
	{
		vec_foreach(row, rows)
		{
			bool		within = (uint64) words[row] <= low + span;
			uint64		bit = within ? words[row] : 0;

			space[passed.count] = (uint16) row;
			passed.count += (int) (bits[bit / 64] >> bit % 64 & within);
		}
		return passed;
	}
	vec_foreach(row, rows)
	{
		uint64		bit = bit_of(key, words[row], shift);

		space[passed.count] = (uint16) row;
		passed.count += (int) (bits[bit / 64] >> bit % 64 & ((uint64) words[row] - low <= span));
	}
	return passed;
}

/* Leave out of *rows some that are of no use, without raising an error.  The result may be in "space". */
void
vec_apply_filter(VecFilter *filter, VecRows *rows, uint16 *space)
{
	const VecValues *keys;
	int			before = rows->count;

	if (filter->sort != NULL && filter->hint.active)
		(void) vec_select(filter->test, rows);
	else if (filter->paused > 0)
		filter->paused--;
	else if (filter->build != 0 && (keys = vec_eval(filter->key, *rows)) != NULL)
	{
		*rows = select_keys(filter, keys, *rows, space);
		filter->paused = before - rows->count < before / 64 ? PAUSE : 0;
	}
}

static inline HashJoinTuple
shared_tuple(HashJoinTable table, dsa_pointer pointer)
{
	return DsaPointerIsValid(pointer) ? dsa_get_address(table->area, pointer) : NULL;
}

/*
 * These rows are about to be returned.  A join that looks them up one by one waits for memory
 * several times for each, so load what it will read while the waits can overlap.
 */
void
vec_prefetch_matches(VecFilter *filter, VecRows rows)
{
	HashJoinTable table = filter->build != 0 ? filter->join->node->hashtable : NULL;
	const VecValues *keys;
	int			buckets[VEC_ROWS];
	HashJoinTuple tuples[VEC_ROWS];
	int			count = 0;

	LOCAL_FCINFO(call, 1);

	if (table == NULL || table->totalTuples < CACHED_ROWS || table->curbatch != 0 || !OidIsValid(filter->join_key->outer_hash.fn_oid) ||
		rows.count == 0 || (keys = vec_eval(filter->key, rows)) == NULL)
		return;

	InitFunctionCallInfoData(*call, &filter->join_key->outer_hash, 1, InvalidOid, NULL, NULL);
	call->args[0].isnull = false;
	vec_foreach(row, rows)
	{
		int			batch;

		if (vec_is_null(keys, row))
			continue;
		call->args[0].value = (Datum) keys->values[row];
		ExecHashGetBucketAndBatch(table, DatumGetUInt32(FunctionCallInvoke(call)), &buckets[count], &batch);
		pg_prefetch(table->parallel_state != NULL ? (void *) &table->buckets.shared[buckets[count]] : (void *) &table->buckets.unshared[buckets[count]]);
		count += batch == 0;
	}
	for (int i = 0; i < count; i++)
		tuples[i] = table->parallel_state != NULL ? shared_tuple(table, dsa_pointer_atomic_read(&table->buckets.shared[buckets[i]])) : table->buckets.unshared[buckets[i]];

	for (int depth = 0; depth < CHAIN_DEPTH; depth++)
	{
		int			left = 0;

		for (int i = 0; i < count; i++)
		{
			pg_prefetch(tuples[i]);
			pg_prefetch((void *) ((uintptr_t) tuples[i] + HJTUPLE_OVERHEAD + SizeofMinimalTupleHeader + sizeof(int64)));
			tuples[left] = tuples[i];
			left += tuples[i] != NULL;
		}
		count = left;
		for (int i = 0; i < count && depth < CHAIN_DEPTH - 1; i++)
			tuples[i] = table->parallel_state != NULL ? shared_tuple(table, tuples[i]->next.shared) : tuples[i]->next.unshared;
	}
}
