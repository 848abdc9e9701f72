/*-------------------------------------------------------------------------
 *
 * zed_keys.c
 *	  Telling from a group's bounds that a scan wants none of some rows.
 *
 * The executor still tests each row that it gets, so a key may always say "perhaps".
 *
 * A key must raise no error that heap would not.  Constants and known parameters cannot.
 * Any other expression waits until a row has passed the conditions before its own, since
 * the executor is then about to evaluate it too.
 *
 * A stable expression can follow a setting, which the query or its cursor's owner may change
 * whenever a row has got past the node.  The keys are then "stale", and such an expression
 * waits anew before anything is skipped.
 *
 * IDENTIFICATION
 *	  src/backend/access/zedstore/scan/zed_keys.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/nbtree.h"
#include "access/zedstore_scan.h"
#include "catalog/pg_operator.h"
#include "common/int.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"
#include "optimizer/optimizer.h"
#include "utils/array.h"
#include "utils/datum.h"
#include "utils/lsyscache.h"
#include "utils/pg_locale.h"
#include "utils/timestamp.h"
#include "utils/typcache.h"

typedef enum ZedKeyKind
{
	ZEDKEY_ALL,					/* of its children hold */
	ZEDKEY_ANY,
	ZEDKEY_NULL,
	ZEDKEY_NOT_NULL,
	ZEDKEY_COMPARE,				/* the column with any of some values */
} ZedKeyKind;

typedef struct ZedKey
{
	ZedKeyKind	kind;
	List	   *children;
	int			column;			/* the table's, from 0 */

	/* ZEDKEY_COMPARE */
	int			strategy;		/* with the column on the left */
	ZedOrder	order;
	int16		attlen;
	bool		byval;
	FmgrInfo	compare;		/* unless the order needs none */
	bool		same_types;
	bool		local_time;		/* is a timestamp compared with a timestamptz? */
	Expr	   *argument;
	ExprState  *state;
	bool		is_array;
	Datum	   *values;			/* not null; sorted if same_types */
	int			nvalues;

	/* for a whole condition */
	bool		ready;			/* have its arguments been evaluated? */
	bool		is_mutable;		/* may a setting change its outcome? */
	bool		may_wait;		/* can the earlier conditions be tested again? */
	List	   *earlier;
	ExprState  *earlier_state;
	MemoryContext memory;		/* has its values, and its children's */
	int			position;		/* among the node's conditions */
	const VecHint *hint;		/* or else it is for this, */
	uint64		version;		/* as of this */
} ZedKey;

struct ZedKeys
{
	ScanState  *node;
	List	   *keys;
	int			waiting;		/* so many may yet become ready */
	bool		stale;
	uint64		epoch;			/* of the last VecRequest */
	ExprState  *guard;			/* the conditions up to the last that would
								 * wait anew, or NULL */
};

/* The table's column that an expression is, from 0, or else -1. */
static int
column_of(Node *node)
{
	while (IsA(node, RelabelType))
		node = (Node *) ((RelabelType *) node)->arg;
	return IsA(node, Var) && ((Var *) node)->varattno > 0 ? ((Var *) node)->varattno - 1 : -1;
}

static inline bool
is_bytewise(ZedOrder order)
{
	return order == ZEDORDER_BYTES || order == ZEDORDER_PADDED;
}

/* Does this collation agree with bytes on the strategy? */
static bool
collation_suits(Oid collation, int strategy)
{
	if (!OidIsValid(collation))
		return true;
	return strategy == BTEqualStrategyNumber ? get_collation_isdeterministic(collation) :
		pg_newlocale_from_collation(collation)->collate_is_c;
}

/* A key for "left operator right", where the right may be an array, or NULL. */
static ZedKey *
make_comparison(Oid operator, Oid collation, Node *left, Node *right, bool is_array)
{
	ZedKey		key = {ZEDKEY_COMPARE,.column = column_of(left),.argument = (Expr *) right,.is_array = is_array};
	Oid			type;
	Oid			other;
	Oid			family;
	Oid			function;

	if (key.column < 0 || !OidIsValid(operator) || operator >= FirstGenbkiObjectId ||
		contain_var_clause(right) || contain_subplans(right))
		return NULL;
	op_input_types(operator, &type, &other);
	if ((key.order = zed_order_of_type(type)) == ZEDORDER_NONE)
		return NULL;
	family = lookup_type_cache(type, TYPECACHE_BTREE_OPFAMILY)->btree_opf;
	key.strategy = get_op_opfamily_strategy(operator, family);
	key.same_types = type == other;
	key.local_time = type == TIMESTAMPOID && other == TIMESTAMPTZOID;
	function = get_opfamily_proc(family, type, other, BTORDER_PROC);

	if (key.strategy == InvalidStrategy || !OidIsValid(function) ||
		(type == ANYENUMOID && key.strategy != BTEqualStrategyNumber) ||
		(is_bytewise(key.order) && (!key.same_types || !collation_suits(collation, key.strategy) ||
									(type_is_collatable(type) && !OidIsValid(collation)))))
		return NULL;
	get_typlenbyval(type, &key.attlen, &key.byval);
	if (type != ANYENUMOID && !is_bytewise(key.order))
		fmgr_info(function, &key.compare);
	key.state = ExecInitExpr(key.argument, NULL);
	return memcpy(palloc_object(ZedKey), &key, sizeof(key));
}

static ZedKey *make_key(Node *clause);

static ZedKey *
make_junction(const BoolExpr *clause)
{
	ZedKey	   *key = palloc0_object(ZedKey);

	key->kind = clause->boolop == AND_EXPR ? ZEDKEY_ALL : ZEDKEY_ANY;
	foreach_ptr(Node, argument, clause->args)
	{
		ZedKey	   *child = make_key(argument);

		if (child != NULL)
			key->children = lappend(key->children, child);
		else if (key->kind == ZEDKEY_ANY)
			return NULL;
	}
	return key->children != NIL ? key : NULL;
}

/* A key that holds for each row for which a clause is true, or NULL. */
static ZedKey *
make_key(Node *clause)
{
	ZedKey	   *key;

	check_stack_depth();
	if (is_notclause(clause))
		return make_comparison(BooleanEqualOperator, InvalidOid, (Node *) get_notclausearg(clause), makeBoolConst(false, false), false);
	if (IsA(clause, BoolExpr))
		return make_junction((BoolExpr *) clause);

	if (IsA(clause, NullTest) && !((NullTest *) clause)->argisrow && column_of((Node *) ((NullTest *) clause)->arg) >= 0)
	{
		key = palloc0_object(ZedKey);
		key->kind = ((NullTest *) clause)->nulltesttype == IS_NULL ? ZEDKEY_NULL : ZEDKEY_NOT_NULL;
		key->column = column_of((Node *) ((NullTest *) clause)->arg);
		return key;
	}
	if (IsA(clause, ScalarArrayOpExpr) && ((ScalarArrayOpExpr *) clause)->useOr)
	{
		const ScalarArrayOpExpr *test = (ScalarArrayOpExpr *) clause;

		return make_comparison(test->opno, test->inputcollid, linitial(test->args), lsecond(test->args), true);
	}
	if (is_opclause(clause) && list_length(((OpExpr *) clause)->args) == 2)
	{
		const OpExpr *test = (OpExpr *) clause;

		key = make_comparison(test->opno, test->inputcollid, linitial(test->args), lsecond(test->args), false);
		return key != NULL ? key :
			make_comparison(get_commutator(test->opno), test->inputcollid, lsecond(test->args), linitial(test->args), false);
	}
	return make_comparison(BooleanEqualOperator, InvalidOid, clause, makeBoolConst(true, false), false);
}

/* Make the keys for a node's conditions and some VecHints, in the current context.  None is ready. */
ZedKeys *
zed_make_keys(ScanState *node, List *hints)
{
	ZedKeys    *keys = palloc0_object(ZedKeys);
	List	   *earlier = NIL;
	List	   *guard = NIL;

	keys->node = node;

	foreach_ptr(Node, clause, node->ps.plan->qual)
	{
		ZedKey	   *key;

		/* Skipping a row would spare such a function its call. */
		if (contain_volatile_functions(clause))
			break;
		if ((key = make_key(clause)) != NULL)
		{
			key->memory = AllocSetContextCreate(CurrentMemoryContext, "zedstore key", ALLOCSET_SMALL_SIZES);
			key->position = foreach_current_index(clause);
			key->earlier = list_copy(earlier);
			key->is_mutable = contain_mutable_functions(clause);
			key->may_wait = key->kind == ZEDKEY_COMPARE && !contain_subplans((Node *) earlier);
			keys->keys = lappend(keys->keys, key);
			if (key->is_mutable && key->may_wait)
				guard = lappend(list_copy(earlier), clause);
		}
		earlier = lappend(earlier, clause);
	}
	keys->guard = ExecInitQual(guard, NULL);

	foreach_ptr(VecHint, hint, hints)
	{
		ZedKey	   *key = make_key((Node *) hint->clause);

		if (key == NULL)
			continue;
		key->memory = AllocSetContextCreate(CurrentMemoryContext, "zedstore key", ALLOCSET_SMALL_SIZES);
		key->hint = hint;
		keys->keys = lappend(keys->keys, key);
	}
	return keys;
}

/* A tree walker: could evaluating this fail, or run a subplan? */
static bool
is_risky(Node *node, void *estate)
{
	if (node == NULL || IsA(node, Const))
		return false;
	if (IsA(node, Param))
		return ((Param *) node)->paramkind == PARAM_EXEC &&
			((EState *) estate)->es_param_exec_vals[((Param *) node)->paramid].execPlan != NULL;
	if (IsA(node, List) || IsA(node, RelabelType) || (IsA(node, ArrayExpr) && !((ArrayExpr *) node)->multidims))
		return expression_tree_walker(node, is_risky, estate);
	return true;
}

static bool
key_is_risky(const ZedKey *key, EState *estate)
{
	foreach_ptr(ZedKey, child, key->children)
	{
		if (key_is_risky(child, estate))
			return true;
	}
	return is_risky((Node *) key->argument, estate);
}

/* The bytes by which a value, which is not toasted, is ordered. */
static ZStoredValue
bytes_of(const ZedKey *key, Datum value)
{
	ZStoredValue whole = {DatumGetPointer(value), datumGetSize(value, false, key->attlen)};

	return zed_ordered_bytes(whole, key->attlen, key->order);
}

/* Compare a value of the column's type with one of the argument's. */
static int
compare_datums(ZedKey *key, Datum a, Datum b)
{
	if (is_bytewise(key->order))
		return zed_compare_bytes(bytes_of(key, a), bytes_of(key, b));
	if (!OidIsValid(key->compare.fn_oid))
		return pg_cmp_u32(DatumGetObjectId(a), DatumGetObjectId(b));
	return DatumGetInt32(FunctionCall2(&key->compare, a, b));
}

static int
compare_values(const void *a, const void *b, void *key)
{
	return compare_datums(key, *(const Datum *) a, *(const Datum *) b);
}

/* Evaluate a key's arguments, and keep their values in the current context. */
static void
evaluate(ZedKey *key, ExprContext *econtext)
{
	Oid			type;
	Datum		value;
	bool		isnull;
	bool	   *nulls = &isnull;
	int			count = 1;
	int16		length;
	bool		byval;
	char		align;

	foreach_ptr(ZedKey, child, key->children)
		evaluate(child, econtext);
	if (key->kind != ZEDKEY_COMPARE)
		return;

	key->nvalues = 0;
	if (IsA(key->argument, Const))
	{
		value = ((Const *) key->argument)->constvalue;
		isnull = ((Const *) key->argument)->constisnull;
	}
	else
		value = ExecEvalExpr(key->state, econtext, &isnull);
	if (isnull)
		return;
	type = exprType((Node *) key->argument);
	if (key->is_array)
	{
		ArrayType  *array = DatumGetArrayTypePCopy(value);

		get_typlenbyvalalign(ARR_ELEMTYPE(array), &length, &byval, &align);
		deconstruct_array(array, ARR_ELEMTYPE(array), length, byval, align, &key->values, &nulls, &count);
	}
	else
	{
		get_typlenbyval(type, &length, &byval);
		key->values = palloc_object(Datum);
		key->values[0] = datumCopy(value, byval, length);
	}

	for (int i = 0; i < count; i++)
	{
		if (!nulls[i])
			key->values[key->nvalues++] = length == -1 ? PointerGetDatum(PG_DETOAST_DATUM(key->values[i])) : key->values[i];
	}
	if (key->same_types)
		qsort_arg(key->values, key->nvalues, sizeof(Datum), compare_values, key);
}

static void
make_ready(ZedKeys *keys, ZedKey *key)
{
	MemoryContext caller_context = MemoryContextSwitchTo(key->memory);

	MemoryContextReset(key->memory);
	evaluate(key, keys->node->ps.ps_ExprContext);
	key->ready = true;
	MemoryContextSwitchTo(caller_context);
}

/* A scan begins, perhaps with new parameters.  Make the keys ready that need not wait. */
void
zed_restart_keys(ZedKeys *keys)
{
	keys->waiting = 0;
	keys->stale = false;
	foreach_ptr(ZedKey, key, keys->keys)
	{
		key->ready = false;
		key->version = 0;
		if (key->hint == NULL && !key_is_risky(key, keys->node->ps.state))
			make_ready(keys, key);
		else
			keys->waiting += key->may_wait;
	}
}

/*
 * For a scan by batches, whose keys are shown no rows: the executor says what it has evaluated.
 * Returns true if the keys have changed.
 */
bool
zed_follow_request(ZedKeys *keys, const VecRequest *request)
{
	bool		changed = keys->epoch != request->epoch;

	if (changed)
		zed_restart_keys(keys);
	keys->epoch = request->epoch;
	foreach_ptr(ZedKey, key, keys->keys)
	{
		if (key->hint != NULL ? key->version == key->hint->version : key->ready || key->kind != ZEDKEY_COMPARE || !request->evaluated[key->position])
			continue;
		changed = true;
		key->ready = false;
		if (key->hint == NULL || key->hint->active)
			make_ready(keys, key);
		key->version = key->hint != NULL ? key->hint->version : 0;
	}
	return changed;
}

/*
 * The scan is about to return a block's rows.  Those of a row page are worth watching, since
 * it may lie among many that are skipped.  So are the packed rows that a key has waited for.
 */
void
zed_show_block_to_keys(ZedKeys *keys, bool packed)
{
	keys->stale |= keys->guard == NULL || (packed && keys->waiting == 0);
}

/* The scan is about to skip rows.  Returns true if the keys must first judge them again. */
bool
zed_refresh_keys(ZedKeys *keys)
{
	bool		any = false;

	if (!keys->stale)
		return false;
	keys->stale = false;
	foreach_ptr(ZedKey, key, keys->keys)
	{
		if (!key->ready || !key->is_mutable)
			continue;
		any = true;
		if (key_is_risky(key, keys->node->ps.state))
		{
			key->ready = false;
			keys->waiting += key->may_wait;
		}
	}
	return any;
}

/* Should the scan's rows go to zed_show_row_to_keys()? */
bool
zed_keys_want_rows(const ZedKeys *keys)
{
	return keys->waiting > 0 || !keys->stale;
}

/* The scan is about to return a row.  Returns true if that has made a key ready. */
bool
zed_show_row_to_keys(ZedKeys *keys, TupleTableSlot *slot)
{
	ExprContext *econtext = keys->node->ps.ps_ExprContext;
	int			before = keys->waiting;

	econtext->ecxt_scantuple = slot;
	foreach_ptr(ZedKey, key, keys->keys)
	{
		if (key->ready || !key->may_wait)
			continue;
		if (key->earlier_state == NULL)
		{
			MemoryContext caller_context = MemoryContextSwitchTo(GetMemoryChunkContext(keys));

			key->earlier_state = ExecInitQual(key->earlier, NULL);
			MemoryContextSwitchTo(caller_context);
		}
		if (!ExecQual(key->earlier_state, econtext))
			break;
		make_ready(keys, key);
		keys->waiting--;
	}
	if (!keys->stale && keys->waiting == 0)
		keys->stale = ExecQual(keys->guard, econtext);
	return keys->waiting < before;
}

/* Room for a bound as a Datum that is passed by reference. */
typedef union ZedBoundSpace
{
	char		bytes[VARHDRSZ + ZED_MAX_BOUND];
	int64		align;
} ZedBoundSpace;

/* Make a Datum of a bound.  "sign" is -1 for a lower one, and otherwise 1. */
static Datum
bound_datum(const ZedKey *key, ZStoredValue bound, int sign, ZedBoundSpace *space)
{
	Size		header = key->attlen == -1 ? VARHDRSZ : 0;

	/*
	 * Local times lose their order where clocks change, but by less than two
	 * days.
	 */
	if (key->local_time)
	{
		Timestamp	time = zed_load_integer(bound.bytes, bound.size);

		if (!TIMESTAMP_NOT_FINITE(time))
			time = IS_VALID_TIMESTAMP(time) && IS_VALID_TIMESTAMP(time + USECS_PER_DAY * 2 * sign) ? time + USECS_PER_DAY * 2 * sign :
				sign < 0 ? DT_NOBEGIN : DT_NOEND;
		return TimestampGetDatum(time);
	}
	if (key->byval)
		return (Datum) zed_load_integer(bound.bytes, bound.size);
	if (header > 0)
		SET_VARSIZE(space->bytes, header + bound.size);
	memcpy(space->bytes + header, bound.bytes, bound.size);
	return PointerGetDatum(space->bytes);
}

/* A bound may have been cut off at a space, so it must not go through bytes_of(). */
static int
compare_bound(ZedKey *key, ZStoredValue bound, int sign, Datum value)
{
	ZedBoundSpace space;

	if (is_bytewise(key->order))
		return zed_compare_bytes(bound, bytes_of(key, value));
	return compare_datums(key, bound_datum(key, bound, sign, &space), value);
}

static bool
value_may_match(ZedKey *key, const ZedZone *zone, Datum value)
{
	switch (key->strategy)
	{
		case BTLessStrategyNumber:
			return compare_bound(key, zone->min, -1, value) < 0;
		case BTLessEqualStrategyNumber:
			return compare_bound(key, zone->min, -1, value) <= 0;
		case BTGreaterEqualStrategyNumber:
			return compare_bound(key, zone->max, 1, value) >= 0;
		case BTGreaterStrategyNumber:
			return compare_bound(key, zone->max, 1, value) > 0;
		default:
			return compare_bound(key, zone->min, -1, value) <= 0 && compare_bound(key, zone->max, 1, value) >= 0;
	}
}

static bool
zone_may_match(ZedKey *key, const ZedChunk *chunk, const ZedZone *zone)
{
	int			low = 0;
	int			high = key->nvalues;

	if (key->kind == ZEDKEY_NULL || !(zone->flags & ZEDZONE_HAS_VALUES))
		return key->kind == ZEDKEY_NULL && (zone->flags & ZEDZONE_HAS_NULLS);
	if (key->kind == ZEDKEY_NOT_NULL || !(zone->flags & ZEDZONE_BOUNDED) || chunk->order != key->order || chunk->attlen != key->attlen)
		return true;

	/*
	 * Of sorted values, only the first that is not below the zone need be
	 * tried for equality.
	 */
	if (key->same_types && key->strategy == BTEqualStrategyNumber)
	{
		while (low < high)
		{
			int			middle = low + (high - low) / 2;

			if (compare_bound(key, zone->min, -1, key->values[middle]) > 0)
				low = middle + 1;
			else
				high = middle;
		}
		high = Min(low + 1, key->nvalues);
	}
	while (low < high && !value_may_match(key, zone, key->values[low]))
		low++;
	return low < high;
}

/* Say of each zone whether a key may hold for any of its rows.  Fails as the reader does. */
static bool
test_zones(ZedKey *key, ZedReader *reader, int nzones, bool *possible)
{
	char		bounds[ZED_MAX_BOUNDS_SIZE];
	const char *from = bounds;
	ZedChunk	chunk;

	check_stack_depth();
	memset(possible, key->kind != ZEDKEY_ANY, nzones);
	foreach_ptr(ZedKey, child, key->children)
	{
		bool		own[ZED_MAX_ZONES];

		if (!test_zones(child, reader, nzones, own))
			return false;
		for (int i = 0; i < nzones; i++)
			possible[i] = key->kind == ZEDKEY_ANY ? possible[i] || own[i] : possible[i] && own[i];
	}

	/* Bounds know nothing of the default of a column that was added later. */
	if (key->children != NIL || key->column >= reader->header.min_natts)
		return true;

	if (!zed_read_chunk(reader, ZEDCOLUMN_FIRST + key->column, &chunk) ||
		!zed_read_bounds(reader, ZEDCOLUMN_FIRST + key->column, &chunk, bounds))
		return false;
	for (int i = 0; i < nzones; i++)
	{
		ZedZone		zone;

		if (!zed_get_zone(&from, bounds + chunk.bounds_size, &chunk, &zone))
			return false;
		possible[i] = zone_may_match(key, &chunk, &zone);
	}
	return true;
}

/*
 * Say of each zone of the open group whether the keys rule it out, and in *all whether
 * they do so with the whole group.  "keys" may be NULL.  Fails as the reader does.
 */
bool
zed_exclude_zones(ZedKeys *keys, ZedReader *reader, bool *excluded, bool *all)
{
	int			nzones = (int) ((reader->header.nrows - 1) / ZED_ZONE_ROWS + 1);

	memset(excluded, false, nzones);
	*all = false;
	foreach_ptr(ZedKey, key, keys != NULL ? keys->keys : NIL)
	{
		bool		possible[ZED_MAX_ZONES];

		if (!key->ready || *all)
			continue;
		if (!test_zones(key, reader, nzones, possible))
			return false;
		*all = true;
		for (int i = 0; i < nzones; i++)
			*all &= excluded[i] |= !possible[i];
	}
	return true;
}
