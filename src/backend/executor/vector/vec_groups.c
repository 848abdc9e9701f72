/*-------------------------------------------------------------------------
 *
 * vec_groups.c
 *	  A hash table that gives each distinct row of some vectors a number.
 *
 * Its owner decides how large it may grow, and keeps whatever else a group has in arrays
 * of its own.
 *
 * IDENTIFICATION
 *	  src/backend/executor/vector/vec_groups.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "executor/vec_groups.h"
#include "miscadmin.h"
#include "port/pg_bitutils.h"
#include "storage/buf_recall.h"
#include "utils/datum.h"
#include "utils/memutils.h"

/* Dictionaries' entries lead straight to groups while they make no more combinations than this. */
#define MAX_COMBINATIONS	65536

/* A table with more buckets than this is unlikely to be in the processor's cache. */
#define CACHED_BITS			14

/* A table takes so many groups however large they are. */
#define MIN_GROUPS			16
#define MAX_GROUPS			(1U << 30)

typedef struct VecGroupColumn
{
	VecKey		key;
	Datum	   *values;			/* by group; NULL if the words will do */
	bool	   *nulls;			/* likewise; only for one that is carried */

	const int64 *words;			/* by row */
	int64	   *space;
	uint64		dictionary;		/* what by_codes is for */
} VecGroupColumn;

/* Make a table without room for a group, in the current context. */
VecGroups *
vec_create_groups(const VecKey *keys, int nkeys, int ncolumns)
{
	VecGroups  *groups = palloc0_object(VecGroups);

	Assert(nkeys <= VEC_MAX_KEYS && nkeys <= ncolumns);
	groups->nkeys = nkeys;
	groups->ncolumns = ncolumns;
	groups->columns = palloc0_array(VecGroupColumn, ncolumns);
	for (int i = 0; i < ncolumns; i++)
	{
		groups->columns[i].key = keys[i];
		groups->columns[i].key.context = CurrentMemoryContext;
		groups->columns[i].space = i < nkeys ? palloc_array(int64, VEC_ROWS) : NULL;
	}
	groups->context = AllocSetContextCreate(CurrentMemoryContext, "vector groups", ALLOCSET_SMALL_SIZES);
	groups->scratch = AllocSetContextCreate(CurrentMemoryContext, "vector keys", ALLOCSET_DEFAULT_SIZES);
	return groups;
}

/* Drop all groups, and the room for them. */
void
vec_reset_groups(VecGroups *groups)
{
	MemoryContextReset(groups->context);
	groups->count = groups->limit = groups->capacity = 0;
	groups->buckets = groups->by_codes = NULL;
	groups->words = NULL;
	groups->null_keys = NULL;
	groups->copies = NULL;
	for (int i = 0; i < groups->ncolumns; i++)
	{
		groups->columns[i].values = NULL;
		groups->columns[i].nulls = NULL;
	}
}

static inline bool
has_values(const VecGroupColumn *column)
{
	return column->key.kind != VECKEY_SIGNED && column->key.kind != VECKEY_UNSIGNED;
}

/* About how many bytes the room for a group takes, without values that are passed by reference. */
static Size
room_size(const VecGroups *groups)
{
	Size		size = 3 * sizeof(uint32) + groups->nkeys * sizeof(int64);

	for (int i = 0; i < groups->ncolumns; i++)
		size += has_values(&groups->columns[i]) ? sizeof(Datum) : 0;
	return size;
}

static inline uint64
add_to_hash(uint64 hash, uint64 word)
{
	return vec_mix(hash + word);
}

/* What a bucket has above its group's number: other bits of the hash. */
static inline uint32
tag_of(uint64 hash, int bits)
{
	return (uint32) hash >> bits << bits;
}

static void *
resize(VecGroups *groups, void *array, Size size)
{
	return array == NULL ? MemoryContextAllocHuge(groups->context, size) : repalloc_huge(array, size);
}

static void
rebuild_buckets(VecGroups *groups, int bits)
{
	uint32		mask = (1U << bits) - 1;

	if (groups->buckets != NULL)
		pfree(groups->buckets);
	groups->buckets = MemoryContextAllocExtended(groups->context, sizeof(uint32) << bits, MCXT_ALLOC_HUGE | MCXT_ALLOC_ZERO);
	groups->bucket_bits = bits;
	for (uint32 number = 0; number < groups->count; number++)
	{
		uint64		hash = 0;
		uint32		at;

		if (number % VEC_ROWS == 0)
			CHECK_FOR_INTERRUPTS();
		for (int i = 0; i < groups->nkeys; i++)
			hash = add_to_hash(hash, groups->words[(Size) number * groups->nkeys + i]);
		if (groups->null_keys != NULL && groups->null_keys[number] != 0)
			hash = add_to_hash(hash, groups->null_keys[number]);
		for (at = hash >> (64 - bits); groups->buckets[at] != 0;)
			at = (at + 1) & mask;
		groups->buckets[at] = tag_of(hash, bits) | (number + 1);
	}
}

/* Make room for so many groups in all, and set the limit to that. */
void
vec_grow_groups(VecGroups *groups, uint32 capacity)
{
	/*
	 * A small table can afford to be nearly empty, which spares it
	 * collisions.
	 */
	int			bits = Max(pg_ceil_log2_32(capacity + capacity / 2 + 1), Min(pg_ceil_log2_32(capacity) + 3, CACHED_BITS));

	Assert(capacity > groups->capacity && capacity <= MAX_GROUPS);
	if (groups->copies == NULL)
		groups->copies = BumpContextCreate(groups->context, "vector group values", 0, ALLOCSET_SMALL_INITSIZE, 64 * 1024);
	groups->words = resize(groups, groups->words, (Size) capacity * groups->nkeys * sizeof(int64));
	if (groups->null_keys != NULL)
		groups->null_keys = resize(groups, groups->null_keys, capacity * sizeof(uint64));
	for (int i = 0; i < groups->ncolumns; i++)
	{
		VecGroupColumn *column = &groups->columns[i];

		if (has_values(column))
			column->values = resize(groups, column->values, capacity * sizeof(Datum));
		if (i >= groups->nkeys)
			column->nulls = resize(groups, column->nulls, capacity);
	}
	groups->limit = groups->capacity = capacity;
	if (groups->buckets == NULL || bits > groups->bucket_bits)
		rebuild_buckets(groups, bits);
}

/*
 * Make room for so many more groups, as far as the memory for hash tables allows, and set the limit.
 * The owner's room for a group takes "group_size", and it uses "elsewhere" outside our context.  Returns
 * the memory that was in use.  Do not call this once a row has been refused, or its group could yet be added.
 */
Size
vec_make_room(VecGroups *groups, int wanted, Size group_size, Size elsewhere)
{
	Size		used = MemoryContextMemAllocated(groups->context, true) + elsewhere;
	Size		allowed = get_hash_memory_limit();
	uint64		more;

	Assert(wanted >= 0 && wanted <= VEC_ROWS);
	if (groups->capacity < VEC_ROWS && groups->count + wanted > groups->capacity)
		vec_grow_groups(groups, pg_nextpower2_32(groups->count + wanted));
	else if (groups->count + wanted > groups->capacity && used < allowed)
	{
		/*
		 * New groups are likely to need as much beside their room as the old
		 * ones.
		 */
		more = (allowed - used) / Max(group_size + room_size(groups), used / groups->capacity);
		if (more >= groups->capacity / 16 && groups->capacity < MAX_GROUPS)
			vec_grow_groups(groups, (uint32) Min(groups->capacity + Min(more, groups->capacity), MAX_GROUPS));
	}
	groups->limit = used > allowed + allowed / 8 && groups->count >= MIN_GROUPS ? groups->count : groups->capacity;
	return used;
}

/* Make a group of a row whose words are set, and return its number plus one. */
static pg_noinline uint32
add_group(VecGroups *groups, const VecValues *vectors, int row, uint64 null_keys)
{
	uint32		number = groups->count++;
	char numeric[SCALED_NUMERIC_SIZE];

	if (null_keys != 0 && groups->null_keys == NULL)
		groups->null_keys = MemoryContextAllocExtended(groups->context, groups->capacity * sizeof(uint64), MCXT_ALLOC_HUGE | MCXT_ALLOC_ZERO);
	if (groups->null_keys != NULL)
		groups->null_keys[number] = null_keys;

	for (int i = 0; i < groups->ncolumns; i++)
	{
		VecGroupColumn *column = &groups->columns[i];
		bool		isnull = vec_is_null(&vectors[i], row);

		if (i < groups->nkeys)
			groups->words[(Size) number * groups->nkeys + i] = column->words[row];
		else
			column->nulls[number] = isnull;
		if (column->values != NULL && !isnull)
		{
			MemoryContext caller_context = MemoryContextSwitchTo(groups->copies);

			column->values[number] = datumCopy(vec_datum(&vectors[i], row, numeric), column->key.byval, column->key.length);
			MemoryContextSwitchTo(caller_context);
		}
	}
	return number + 1;
}

/* Does a row belong to a group that has its words? */
static bool
values_match(VecGroups *groups, const VecValues *vectors, int row, uint32 number)
{
	char numeric[SCALED_NUMERIC_SIZE];
	bool		match = true;

	for (int i = 0; i < groups->nkeys && match; i++)
	{
		VecGroupColumn *column = &groups->columns[i];

		if (vec_word_is_inexact(&column->key, column->words[row]))
			match = vec_keys_equal(&column->key, column->values[number], vec_datum(&vectors[i], row, numeric));
	}
	if (!groups->scratch->isReset)
		MemoryContextReset(groups->scratch);
	return match;
}

/*
 * Look up rows whose words and hashes are set.  "simple" says that words alone tell groups
 * apart.  That and "nkeys" are constants in the common cases.
 */
static pg_attribute_always_inline int
probe(VecGroups *groups, const VecValues *vectors, VecRows rows, const uint64 *null_keys, uint16 *missing, int nkeys, bool simple)
{
	uint32	   *buckets = groups->buckets;
	const int64 *words = groups->words;
	int			shift = 64 - groups->bucket_bits;
	uint32		mask = (1U << groups->bucket_bits) - 1;
	const int64 *first_words = nkeys > 0 ? groups->columns[0].words : NULL;
	int			nmissing = 0;

	vec_foreach(row, rows)
	{
		uint64		nulls = !simple && null_keys != NULL ? null_keys[row] : 0;
		uint32		at = groups->hashes[row] >> shift;
		uint32		tag = tag_of(groups->hashes[row], 64 - shift);
		uint32		found;

		for (; (found = buckets[at]) != 0; at = (at + 1) & mask)
		{
			const int64 *own;
			bool		same;

			if ((found ^= tag) > mask)
				continue;
			own = words + (Size) (found - 1) * nkeys;
			same = nkeys == 0 || own[0] == first_words[row];

			for (int i = 1; i < nkeys; i++)
				same &= own[i] == groups->columns[i].words[row];
			if (same && (simple || ((groups->null_keys != NULL ? groups->null_keys[found - 1] : 0) == nulls && values_match(groups, vectors, row, found - 1))))
				break;
		}
		if (found == 0 && groups->count < groups->limit)
			buckets[at] = tag | (found = add_group(groups, vectors, row, nulls));
		else if (found == 0)
			missing[nmissing++] = (uint16) row;
		groups->numbers[row] = found - 1;
	}
	return nmissing;
}

/* Load what probe() is likely to read.  No branch depends on these loads, so they overlap. */
static void
prefetch_groups(const VecGroups *groups, VecRows rows)
{
	int			bits = groups->bucket_bits;
	uint32		mask = (1U << bits) - 1;

	vec_foreach(row, rows)
		pg_prefetch(&groups->buckets[groups->hashes[row] >> (64 - bits)]);
	vec_foreach(row, rows)
	{
		uint32		at = groups->hashes[row] >> (64 - bits);
		uint32		tag = tag_of(groups->hashes[row], bits);
		uint32		found = Min(groups->buckets[at] ^ tag, Min(groups->buckets[(at + 1) & mask] ^ tag, groups->buckets[(at + 2) & mask] ^ tag));

		pg_prefetch(groups->words + (Size) (found - 1 < mask ? found - 1 : 0) * groups->nkeys);
	}
}

static int
find_by_words(VecGroups *groups, const VecValues *vectors, VecRows rows, uint16 *missing)
{
	MemoryContext caller_context = MemoryContextSwitchTo(groups->scratch);
	uint64	   *hashes = groups->hashes;
	uint64		null_space[VEC_ROWS];
	uint64	   *null_keys = NULL;
	bool		simple = groups->null_keys == NULL;
	int			nmissing;

	if (groups->nkeys == 0)
		memset(hashes, 0, sizeof(groups->hashes));
	for (int i = 0; i < groups->nkeys; i++)
	{
		VecGroupColumn *column = &groups->columns[i];
		const int64 *words = column->words = vec_words(&column->key, &vectors[i], rows, column->space);
		int64		any = 0;

		vec_foreach(row, rows)
		{
			hashes[row] = add_to_hash(i > 0 ? hashes[row] : 0, words[row]);
			any |= words[row];
		}
		simple &= vectors[i].nulls == NULL && !vec_word_is_inexact(&column->key, any);
		if (vectors[i].nulls == NULL)
			continue;
		if (null_keys == NULL)
			null_keys = memset(null_space, 0, sizeof(null_space));
		vec_foreach(row, rows)
			null_keys[row] |= (uint64) vectors[i].nulls[row] << i;
	}
	if (null_keys != NULL)
	{
		vec_foreach(row, rows)
			hashes[row] = null_keys[row] != 0 ? add_to_hash(hashes[row], null_keys[row]) : hashes[row];
	}

	if (groups->bucket_bits > CACHED_BITS)
		prefetch_groups(groups, rows);

	if (simple && groups->nkeys == 1)
		nmissing = probe(groups, vectors, rows, NULL, missing, 1, true);
	else if (simple && groups->nkeys == 2)
		nmissing = probe(groups, vectors, rows, NULL, missing, 2, true);
	else
		nmissing = probe(groups, vectors, rows, null_keys, missing, groups->nkeys, false);
	MemoryContextSwitchTo(caller_context);
	MemoryContextReset(groups->scratch);
	return nmissing;
}

/* Get by_codes ready for these vectors.  False unless all keys have small dictionaries. */
static bool
prepare_codes(VecGroups *groups, const VecValues *vectors)
{
	uint64		combinations = 1;
	bool		same = groups->by_codes != NULL;

	for (int i = 0; i < groups->nkeys; i++)
	{
		if (vectors[i].form != VEC_CODES || (combinations *= vectors[i].nentries + 1) > MAX_COMBINATIONS)
			return false;
		same &= groups->columns[i].dictionary == vectors[i].dictionary;
	}
	if (same || groups->nkeys == 0)
		return same;

	groups->by_codes = resize(groups, groups->by_codes, combinations * sizeof(uint32));
	memset(groups->by_codes, 0, combinations * sizeof(uint32));
	for (int i = 0; i < groups->nkeys; i++)
		groups->columns[i].dictionary = vectors[i].dictionary;
	return true;
}

static int
find_by_codes(VecGroups *groups, const VecValues *vectors, VecRows rows, uint16 *missing)
{
	uint32		combined[VEC_ROWS];
	uint16		unknown_space[VEC_ROWS];
	VecRows		unknown = {0, unknown_space};
	uint32	   *by_codes = groups->by_codes;
	int			nmissing;

	for (int i = 0; i < groups->nkeys; i++)
	{
		const int64 *codes = vectors[i].values;
		const bool *nulls = vectors[i].nulls;
		uint32		nentries = vectors[i].nentries;

		vec_foreach(row, rows)
			combined[row] = (i > 0 ? combined[row] * (nentries + 1) : 0) + (nulls != NULL && nulls[row] ? nentries : (uint32) codes[row]);
	}
	vec_foreach(row, rows)
	{
		if (unlikely((groups->numbers[row] = by_codes[combined[row]] - 1) == PG_UINT32_MAX))
			unknown_space[unknown.count++] = (uint16) row;
	}
	if (unknown.count == 0)
		return 0;

	nmissing = find_by_words(groups, vectors, unknown, missing);
	vec_foreach(row, unknown)
		by_codes[combined[row]] = groups->numbers[row] + 1;
	return nmissing;
}

/*
 * Set groups->numbers for some rows of its columns, adding groups up to its limit.  The table
 * must have been given room.  Returns the rows that have no group, in "space".
 */
VecRows
vec_find_groups(VecGroups *groups, const VecValues *vectors, VecRows rows, uint16 *space)
{
	VecRows		missing = {0, space};

	Assert(groups->capacity > 0 && groups->limit <= groups->capacity);
	missing.count = prepare_codes(groups, vectors) ? find_by_codes(groups, vectors, rows, space) : find_by_words(groups, vectors, rows, space);
	return missing;
}

/* A column's value in a group's first row.  It lasts as long as the group. */
Datum
vec_group_value(const VecGroups *groups, uint32 number, int column, bool *isnull)
{
	const VecGroupColumn *own = &groups->columns[column];

	Assert(number < groups->count);
	*isnull = column >= groups->nkeys ? own->nulls[number] : groups->null_keys != NULL && (groups->null_keys[number] >> column & 1) != 0;
	if (*isnull)
		return (Datum) 0;
	if (own->values != NULL)
		return own->values[number];
	return own->key.kind == VECKEY_UNSIGNED ? Int32GetDatum((int32) groups->words[(Size) number * groups->nkeys + column]) :
		(Datum) groups->words[(Size) number * groups->nkeys + column];
}
