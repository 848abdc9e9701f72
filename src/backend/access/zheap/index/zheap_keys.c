/*-------------------------------------------------------------------------
 *
 * zheap_keys.c
 *	  Working out the index entry that a version of a row has.
 *
 * A version that the caller cannot see may never have been indexed: its writer
 * may be about to fail, or the index may be younger.  An error that its values
 * cause must not reach the caller.  The expressions use only built-in
 * immutable C functions, so such an error can be caught without a
 * subtransaction.
 *
 * With an index page locked, no expression is evaluated and no TOAST value
 * fetched.  The version is noted instead, and its entry is remembered once
 * zkeys_resolve() has worked it out.  With a table page locked, only
 * zkeys_differ() may be called.
 *
 * IDENTIFICATION
 *	  src/backend/access/zheap/index/zheap_keys.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/detoast.h"
#include "access/heaptoast.h"
#include "access/nbtinexact.h"
#include "access/toast_internals.h"
#include "access/zheap_index.h"
#include "catalog/pg_authid_d.h"
#include "catalog/pg_type_d.h"
#include "common/hashfn.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/resowner.h"

/* The memory of entries is cleared when it has grown beyond this. */
#define MAX_REMEMBERED	2048

/* Values no longer than this in all cannot overflow an index tuple. */
#define SAFE_ROW_LENGTH (INDEX_SIZE_MASK / 2)

/* A row in which all columns but the index's are null. */
typedef struct ZProjection
{
	const char *row;
	Size		length;
} ZProjection;

/* What zkeys_entry() has found, or is yet to find, for a projection. */
typedef struct ZRemembered
{
	ZProjection key;
	char		status;			/* for simplehash */
	ZKeyResult	result;
	IndexTuple	entry;			/* if ZKEY_FOUND */
} ZRemembered;

#define SH_PREFIX zmemory
#define SH_ELEMENT_TYPE ZRemembered
#define SH_KEY_TYPE ZProjection
#define SH_KEY key
#define SH_HASH_KEY(table, key) hash_bytes((const unsigned char *) (key).row, (int) (key).length)
#define SH_EQUAL(table, a, b) ((a).length == (b).length && memcmp((a).row, (b).row, (a).length) == 0)
#define SH_SCOPE static inline
#define SH_DECLARE
#define SH_DEFINE
#include "lib/simplehash.h"

struct ZKeys
{
	Relation	rel;
	Relation	index;
	Bitmapset  *columns;		/* as in ZIndexFacts */
	int			last_column;	/* the highest of them, or 0 */
	bool		computed;		/* has it expressions or a predicate? */
	bool		compressible[INDEX_MAX_KEYS];	/* by type, whatever the
												 * storage */
	Size		safe_length;	/* of a row; an index may repeat a column */
	MemoryContext context;
	MemoryContext scratch;		/* for one call, and its result */
	MemoryContext garbage;		/* for one comparison */

	/* for the expressions, when they are first needed */
	ExprContext *econtext;
	List	   *expressions;
	ExprState  *predicate;

	/* for the hashes, likewise; by key column, with no OID if it has none */
	FmgrInfo   *hash_functions;

	/* for ZKEYS_LOCKED, likewise */
	MemoryContext memory_context;
	zmemory_hash *memory;
	List	   *pending;		/* of ZProjection; all are in "memory" */
};

/*
 * Get ready to work out the entries of an inexact index, in a new child of the
 * given context.  Both relations must stay open until zkeys_destroy().  This
 * may read the catalogs.
 */
ZKeys *
zkeys_create(Relation rel, Relation index, MemoryContext parent)
{
	const ZIndexFacts *facts = zheap_index_facts(rel, index);
	MemoryContext context = AllocSetContextCreate(parent, "zheap keys", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller_context = MemoryContextSwitchTo(context);
	ZKeys	   *keys = palloc0_object(ZKeys);

	Assert(zheap_may_lock_page());
	Assert(facts->inexact);
	keys->rel = rel;
	keys->index = index;
	keys->columns = bms_copy(facts->columns);
	keys->last_column = Max(bms_prev_member(keys->columns, -1) + FirstLowInvalidHeapAttributeNumber, 0);
	keys->computed = facts->computed;
	keys->safe_length = SAFE_ROW_LENGTH / Max(index->rd_index->indnatts - bms_num_members(keys->columns) + 1, 1);
	keys->context = context;
	keys->scratch = AllocSetContextCreate(context, "zheap key", ALLOCSET_DEFAULT_SIZES);
	keys->garbage = AllocSetContextCreate(context, "zheap key comparison", ALLOCSET_SMALL_SIZES);
	MemoryContextSwitchTo(caller_context);

	/* This comes last, since reading the catalogs can free the facts. */
	for (int i = 0; i < index->rd_index->indnatts; i++)
	{
		const FormData_pg_attribute *attribute = TupleDescAttr(RelationGetDescr(index), i);

		keys->compressible[i] = attribute->attlen == -1 &&
			(attribute->attstorage != TYPSTORAGE_PLAIN || get_typstorage(attribute->atttypid) != TYPSTORAGE_PLAIN);
	}
	return keys;
}

/* Free the keys, and the entries that zkeys_entry() has returned. */
void
zkeys_destroy(ZKeys *keys)
{
	if (keys->econtext != NULL)
	{
		ExecDropSingleTupleTableSlot(keys->econtext->ecxt_scantuple);
		FreeExprContext(keys->econtext, true);
	}
	MemoryContextDelete(keys->context);
}

/*
 * Do two rows differ in a column that the index uses?  This compares stored
 * bytes, so they may have the same entry all the same.  Any page may be
 * locked.
 */
bool
zkeys_differ(const ZKeys *keys, const char *a, Size a_length, const char *b, Size b_length)
{
	return zrows_differ(RelationGetDescr(keys->rel), keys->columns, a, a_length, b, b_length);
}

/*
 * Extract the index's columns, and make the others null.  Returns true if any
 * is a TOAST pointer.
 */
static bool
get_columns(const ZKeys *keys, const char *row, Size length, ZValues *result)
{
	TupleDesc	desc = RelationGetDescr(keys->rel);
	ZDeformState state = {.context = CurrentMemoryContext};
	bool		external = false;

	result->values = palloc(desc->natts * (sizeof(Datum) + sizeof(bool)));
	result->isnull = (bool *) (result->values + desc->natts);
	memset(result->isnull, true, desc->natts);
	zrow_deform(row, length, desc, keys->last_column, result->values, result->isnull, &state);

	for (int i = 0; i < keys->last_column; i++)
	{
		if (!bms_is_member(i + 1 - FirstLowInvalidHeapAttributeNumber, keys->columns))
			result->isnull[i] = true;
		else if (i >= state.column)
			result->values[i] = getmissingattr(desc, i + 1, &result->isnull[i]);
		else if (!result->isnull[i] && TupleDescCompactAttr(desc, i)->attlen == -1)
			external |= VARATT_IS_EXTERNAL(DatumGetPointer(result->values[i]));
	}
	return external;
}

/* Does the row have a TOAST pointer in a column that the index uses? */
bool
zkeys_are_external(ZKeys *keys, const char *row, Size length)
{
	MemoryContext caller_context;
	ZValues		values;
	bool		external;

	if (!(zrow_info(row) & ZROW_HAS_EXTERNAL))
		return false;
	caller_context = MemoryContextSwitchTo(keys->scratch);
	external = get_columns(keys, row, length, &values);
	MemoryContextSwitchTo(caller_context);
	return external;
}

/*
 * Compile the expressions and the predicate.  That checks permissions, and a
 * reader of the table need not be allowed to call the index's functions.
 */
static void
prepare_expressions(ZKeys *keys)
{
	MemoryContext caller_context = MemoryContextSwitchTo(keys->context);
	Oid			user;
	int			security;

	Assert(!HoldsPageLock(NULL));
	GetUserIdAndSecContext(&user, &security);
	SetUserIdAndSecContext(BOOTSTRAP_SUPERUSERID, security | SECURITY_LOCAL_USERID_CHANGE);
	keys->expressions = ExecInitExprList(RelationGetIndexExpressions(keys->index), NULL);
	keys->predicate = ExecInitQual(RelationGetIndexPredicate(keys->index), NULL);
	SetUserIdAndSecContext(user, security);

	keys->econtext = CreateStandaloneExprContext();
	keys->econtext->ecxt_scantuple = MakeSingleTupleTableSlot(RelationGetDescr(keys->rel), &TTSOpsVirtual);
	MemoryContextSwitchTo(caller_context);
}

/*
 * Whether a large value fits an entry depends on the column's storage and on the
 * compression method, which may have changed since it was indexed.  So make it
 * as small as any setting could.
 */
static void
compress_values(const ZKeys *keys, Datum *values, const bool *isnull, int count)
{
	static const char methods[] = {
		TOAST_PGLZ_COMPRESSION,
#ifdef USE_LZ4
		TOAST_LZ4_COMPRESSION,
#endif
	};
	TupleDesc	desc = RelationGetDescr(keys->index);
	Size		total = 0;

	for (int i = 0; i < count; i++)
	{
		if (isnull[i] || TupleDescCompactAttr(desc, i)->attlen != -1)
			continue;
		if (VARATT_IS_EXTERNAL(DatumGetPointer(values[i])))
			values[i] = PointerGetDatum(detoast_external_attr((struct varlena *) DatumGetPointer(values[i])));
		total += VARSIZE_ANY(DatumGetPointer(values[i]));
	}

	if (total <= TOAST_INDEX_TARGET ||
		IndexInfoFindDataOffset(INDEX_NULL_MASK) + MAXALIGN(heap_compute_data_size(desc, values, isnull)) <= BTMaxItemSize)
		return;

	for (int i = 0; i < count; i++)
	{
		Datum		plain = values[i];

		if (isnull[i] || !keys->compressible[i] || VARATT_IS_EXTENDED(DatumGetPointer(plain)) ||
			VARSIZE(DatumGetPointer(plain)) <= TOAST_INDEX_TARGET)
			continue;
		for (int m = 0; m < lengthof(methods); m++)
		{
			Pointer		packed = DatumGetPointer(toast_compress_datum(plain, methods[m]));

			if (packed != NULL && VARSIZE(packed) < VARSIZE(DatumGetPointer(values[i])))
				values[i] = PointerGetDatum(packed);
		}
	}
}

/*
 * Work out the index's values from a row's.  Returns false if the predicate
 * leaves it out, and raises any error that they cause.
 */
static bool
compute_values(ZKeys *keys, const ZValues *row, Datum *values, bool *isnull)
{
	const FormData_pg_index *form = keys->index->rd_index;
	int			count = form->indnatts;
	int			expression = 0;

	if (keys->computed)
	{
		TupleTableSlot *slot = ExecClearTuple(keys->econtext->ecxt_scantuple);

		Assert(!HoldsPageLock(NULL));
		memcpy(slot->tts_values, row->values, slot->tts_tupleDescriptor->natts * sizeof(Datum));
		memcpy(slot->tts_isnull, row->isnull, slot->tts_tupleDescriptor->natts * sizeof(bool));
		ExecStoreVirtualTuple(slot);
		ResetExprContext(keys->econtext);
		if (!ExecQual(keys->predicate, keys->econtext))
			return false;
	}

	for (int i = 0; i < count; i++)
	{
		int			column = form->indkey.values[i];

		if (column == 0)
			values[i] = ExecEvalExprSwitchContext(list_nth(keys->expressions, expression++),
												  keys->econtext, &isnull[i]);
		else
		{
			isnull[i] = row->isnull[column - 1];
			values[i] = isnull[i] ? (Datum) 0 : row->values[column - 1];
		}
	}
	return true;
}

/*
 * Make the entry for a row's values, in the current context.  Returns ZKEY_FOUND
 * or ZKEY_NONE, and raises any error that they cause.
 */
static ZKeyResult
form_entry(ZKeys *keys, const ZValues *row, IndexTuple *entry)
{
	Datum		values[INDEX_MAX_KEYS];
	bool		isnull[INDEX_MAX_KEYS];

	if (!compute_values(keys, row, values, isnull))
		return ZKEY_NONE;
	compress_values(keys, values, isnull, IndexRelationGetNumberOfAttributes(keys->index));
	*entry = index_form_tuple(RelationGetDescr(keys->index), values, isnull);
	return ZKEY_FOUND;
}

/* Would the same values always give this error? */
static bool
is_due_to_values(int code)
{
	switch (ERRCODE_TO_CATEGORY(code))
	{
		case ERRCODE_DATA_EXCEPTION:
		case ERRCODE_FEATURE_NOT_SUPPORTED:
			return true;
		case ERRCODE_SYNTAX_ERROR_OR_ACCESS_RULE_VIOLATION:
			return code != ERRCODE_INSUFFICIENT_PRIVILEGE;
		case ERRCODE_PROGRAM_LIMIT_EXCEEDED:
			return code != ERRCODE_STATEMENT_TOO_COMPLEX;
		default:
			return false;
	}
}

/*
 * form_entry(), but an error that is due to the values gives ZKEY_UNFIT.  What
 * the failed call held is released through a resource owner of its own.
 */
static ZKeyResult
form_entry_guarded(ZKeys *keys, const ZValues *row, IndexTuple *entry)
{
	ResourceOwner caller_owner = CurrentResourceOwner;
	ResourceOwner owner = ResourceOwnerCreate(caller_owner, "zheap key");
	uint32		holdoff = InterruptHoldoffCount;
	volatile ZKeyResult result = ZKEY_UNFIT;

	Assert(CritSectionCount == 0);
	CurrentResourceOwner = owner;
	PG_TRY();
	{
		result = form_entry(keys, row, entry);
	}
	PG_CATCH();
	{
		if (!is_due_to_values(geterrcode()))
		{
			CurrentResourceOwner = caller_owner;
			PG_RE_THROW();
		}
		MemoryContextSwitchTo(keys->scratch);
		FlushErrorState();

		/* Raising the error has reset this. */
		InterruptHoldoffCount = holdoff;
	}
	PG_END_TRY();

	ResourceOwnerRelease(owner, RESOURCE_RELEASE_BEFORE_LOCKS, result != ZKEY_UNFIT, false);
	ResourceOwnerRelease(owner, RESOURCE_RELEASE_LOCKS, result != ZKEY_UNFIT, false);
	ResourceOwnerRelease(owner, RESOURCE_RELEASE_AFTER_LOCKS, result != ZKEY_UNFIT, false);
	CurrentResourceOwner = caller_owner;
	ResourceOwnerDelete(owner);
	return result;
}

/*
 * Replace TOAST pointers with their values.  Returns false if one is gone.
 *
 * Race: the version's writer may have aborted since the row was read, or the
 * horizon may have passed the change that replaced it.
 */
static bool
fetch_external(const ZKeys *keys, ZValues *row)
{
	Assert(!HoldsPageLock(NULL));
	for (int i = 0; i < keys->last_column; i++)
	{
		const struct varlena *value = (const struct varlena *) DatumGetPointer(row->values[i]);

		if (row->isnull[i] || TupleDescCompactAttr(RelationGetDescr(keys->rel), i)->attlen != -1 ||
			!VARATT_IS_EXTERNAL_ONDISK(value))
			continue;
		value = zheap_try_fetch_external(value);
		if (value == NULL)
			return false;
		row->values[i] = PointerGetDatum(value);
	}
	return true;
}

/*
 * Look up the result for some values, or else note them as pending.  This may
 * leave another memory context current.
 */
static ZKeyResult
recall_entry(ZKeys *keys, const ZValues *row, IndexTuple *entry)
{
	ZProjection key;
	ZRemembered *remembered;
	bool		found;

	if (keys->memory == NULL)
	{
		keys->memory_context = AllocSetContextCreate(keys->context, "zheap remembered keys", ALLOCSET_DEFAULT_SIZES);
		keys->memory = zmemory_create(keys->memory_context, 16, NULL);
	}
	key.row = zrow_form(RelationGetDescr(keys->rel), row->values, row->isnull, &key.length);
	remembered = zmemory_insert(keys->memory, key, &found);
	if (!found)
	{
		MemoryContextSwitchTo(keys->memory_context);
		remembered->key.row = memcpy(palloc(key.length), key.row, key.length);
		remembered->result = ZKEY_PENDING;
		remembered->entry = NULL;
		keys->pending = lappend(keys->pending, memcpy(palloc_object(ZProjection), &remembered->key, sizeof(key)));
	}
	*entry = remembered->entry;
	return remembered->result;
}

/*
 * Work out a version's entry.  With ZKEY_FOUND, *entry has no TID and is valid
 * until the next call of this function or zkeys_resolve().  It may be too
 * large for a B-tree.
 *
 * No table page may be locked.  If an index page may be, use ZKEYS_LOCKED.
 * Only that mode returns ZKEY_PENDING, and ZKEYS_TRUSTED returns only
 * ZKEY_FOUND or ZKEY_NONE.
 */
ZKeyResult
zkeys_entry(ZKeys *keys, const char *row, Size length, ZKeyMode mode, IndexTuple *entry)
{
	MemoryContext caller_context = MemoryContextSwitchTo(keys->scratch);
	ZKeyResult	result;
	ZValues		values;
	bool		external;

	Assert(zheap_may_lock_page());
	MemoryContextReset(keys->scratch);
	external = get_columns(keys, row, length, &values);
	if (keys->computed && keys->econtext == NULL && mode != ZKEYS_LOCKED)
		prepare_expressions(keys);

	/* Plain columns of a short row can neither fail nor need another page. */
	if (mode == ZKEYS_TRUSTED || !(keys->computed || external || length > keys->safe_length))
		result = form_entry(keys, &values, entry);
	else if (mode == ZKEYS_LOCKED)
		result = recall_entry(keys, &values, entry);
	else if (external && !fetch_external(keys, &values))
		result = ZKEY_LOST;
	else
		result = form_entry_guarded(keys, &values, entry);

	MemoryContextSwitchTo(caller_context);
	return result;
}

/*
 * _bt_compare_keys(), without its garbage.
 */
int
zkeys_compare(ZKeys *keys, IndexTuple a, IndexTuple b)
{
	MemoryContext caller_context = MemoryContextSwitchTo(keys->garbage);
	int			order = _bt_compare_keys(keys->index, a, b);

	MemoryContextSwitchTo(caller_context);
	MemoryContextReset(keys->garbage);
	return order;
}

/*
 * Work out the pending entries, for which no page may be locked.  If there are
 * none, this may forget the earlier results, which then become pending again
 * when they are asked for.
 */
void
zkeys_resolve(ZKeys *keys)
{
	if (keys->pending == NIL && keys->memory != NULL && keys->memory->members > MAX_REMEMBERED)
	{
		MemoryContextDelete(keys->memory_context);
		keys->memory = NULL;
	}

	foreach_ptr(ZProjection, key, keys->pending)
	{
		ZRemembered *remembered = zmemory_lookup(keys->memory, *key);
		IndexTuple	entry;

		CHECK_FOR_INTERRUPTS();
		remembered->result = zkeys_entry(keys, key->row, key->length, ZKEYS_GUARDED, &entry);
		Assert(remembered->result != ZKEY_PENDING);
		if (remembered->result == ZKEY_FOUND)
			remembered->entry = memcpy(MemoryContextAlloc(keys->memory_context, IndexTupleSize(entry)),
									   entry, IndexTupleSize(entry));
	}
	list_free_deep(keys->pending);
	keys->pending = NIL;
}

/*
 * Look up the hash function that goes with each key column's equality.  That of
 * a container could fail for its elements' type, so such a column has none.
 */
static void
prepare_hashes(ZKeys *keys)
{
	Relation	index = keys->index;
	FmgrInfo   *functions = MemoryContextAllocZero(keys->context, IndexRelationGetNumberOfKeyAttributes(index) * sizeof(FmgrInfo));

	for (int i = 0; i < IndexRelationGetNumberOfKeyAttributes(index); i++)
	{
		Oid			type = index->rd_opcintype[i];
		Oid			equality = get_opfamily_member(index->rd_opfamily[i], type, type, BTEqualStrategyNumber);
		RegProcedure function;

		if (OidIsValid(equality) && type != RECORDOID && (!IsPolymorphicType(type) || type == ANYENUMOID) &&
			op_hashjoinable(equality, type) && get_op_hash_functions(equality, &function, NULL))
			fmgr_info_cxt(function, &functions[i], keys->context);
	}
	keys->hash_functions = functions;
}

static inline uint32
add_to_hash(ZKeys *keys, uint32 hash, int column, Datum value, bool isnull)
{
	FmgrInfo   *function = &keys->hash_functions[column];

	if (isnull || !OidIsValid(function->fn_oid))
		return hash_combine(hash, isnull);
	return hash_combine(hash, DatumGetUInt32(FunctionCall1Coll(function, keys->index->rd_indcollation[column], value)));
}

/* Switch to the emptied scratch space, and return the caller's context. */
static inline MemoryContext
begin_hash(ZKeys *keys)
{
	MemoryContext caller_context = MemoryContextSwitchTo(keys->scratch);

	Assert(!HoldsPageLock(NULL));
	MemoryContextReset(keys->scratch);
	if (unlikely(keys->hash_functions == NULL))
		prepare_hashes(keys);
	return caller_context;
}

/*
 * A hash that is the same for entries whose keys are equal.  No page may be
 * locked.  The entry from zkeys_entry() is void afterwards.
 */
uint32
zkeys_hash_entry(ZKeys *keys, IndexTuple entry)
{
	MemoryContext caller_context = begin_hash(keys);
	uint32		hash = 0;

	for (int i = 0; i < IndexRelationGetNumberOfKeyAttributes(keys->index); i++)
	{
		bool		isnull;
		Datum		value = index_getattr(entry, i + 1, RelationGetDescr(keys->index), &isnull);

		hash = add_to_hash(keys, hash, i, value, isnull);
	}
	MemoryContextSwitchTo(caller_context);
	return hash;
}

/*
 * The same for the entry of a version that has been indexed.  Returns ZKEY_FOUND
 * or ZKEY_NONE, or ZKEY_PENDING rather than fetch a TOAST value.
 */
ZKeyResult
zkeys_hash_row(ZKeys *keys, const char *row, Size length, uint32 *hash)
{
	MemoryContext caller_context = begin_hash(keys);
	ZKeyResult	result = ZKEY_PENDING;
	Datum		values[INDEX_MAX_KEYS] = {0};
	bool		isnull[INDEX_MAX_KEYS] = {0};
	ZValues		columns;

	if (keys->computed && keys->econtext == NULL)
		prepare_expressions(keys);
	if (!get_columns(keys, row, length, &columns))
		result = compute_values(keys, &columns, values, isnull) ? ZKEY_FOUND : ZKEY_NONE;

	*hash = 0;
	for (int i = 0; result == ZKEY_FOUND && i < IndexRelationGetNumberOfKeyAttributes(keys->index); i++)
		*hash = add_to_hash(keys, *hash, i, values[i], isnull[i]);
	MemoryContextSwitchTo(caller_context);
	return result;
}
