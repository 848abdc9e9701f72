/*-------------------------------------------------------------------------
 *
 * vec_groups.h
 *	  Finding equal values among vectors: keys, tables of groups, and spilling.
 *
 * IDENTIFICATION
 *	  src/include/executor/vec_groups.h
 *
 *-------------------------------------------------------------------------
 */
#ifndef VEC_GROUPS_H
#define VEC_GROUPS_H

#include <math.h>

#include "executor/vec_values.h"
#include "fmgr.h"
#include "utils/memutils.h"

/* vec_keys.c */

typedef enum VecKeyKind
{
	VECKEY_CARRIED,				/* no key: a group keeps its first row's value */
	VECKEY_SIGNED,				/* the value is its word */
	VECKEY_UNSIGNED,			/* its low 32 bits are */
	VECKEY_FLOAT,
	VECKEY_NUMERIC,				/* from here on, a word may be inexact */
	VECKEY_BYTES,
	VECKEY_PADDED,
	VECKEY_OTHER,				/* by the type's own functions */
} VecKeyKind;

/* Reduces a column's values to 64-bit words, which are the same for equal values. */
typedef struct VecKey
{
	VecKeyKind	kind;
	int16		length;
	bool		byval;
	Oid			collation;
	FmgrInfo	equal;
	FmgrInfo	hash;
	MemoryContext context;		/* has what follows */

	/*
	 * The words of the last dictionary's entries, or 0 for those that have
	 * not been met.
	 */
	uint64		dictionary;
	int64	   *entry_words;
} VecKey;

/* Can different values have this word? */
static inline bool
vec_word_is_inexact(const VecKey *key, int64 word)
{
	return key->kind >= VECKEY_NUMERIC && (word & 1) != 0;
}

/* Spread a word over all bits, the high ones above all. */
static inline uint64
vec_mix(uint64 word)
{
	word *= UINT64CONST(0x9E3779B97F4A7C15);
	return (word ^ word >> 32) * UINT64CONST(0xD6E8FEB86659FD93);
}

/* A float's word.  These are also in the floats' order, in which NaN is highest. */
static inline int64
vec_float_word(Datum value, int length)
{
	double		number = length == sizeof(float4) ? DatumGetFloat4(value) : DatumGetFloat8(value);
	int64		bits;

	memcpy(&bits, &number, sizeof(bits));
	return isnan(number) ? PG_INT64_MAX : bits < 0 ? PG_INT64_MIN - bits : bits;
}

extern VecKeyKind vec_key_kind(Oid operator, Oid collation);
extern void vec_init_key(VecKey *key, Oid type, Oid operator, Oid collation);
extern int64 vec_word(VecKey *key, Datum value);
extern const int64 *vec_words(VecKey *key, const VecValues *vector, VecRows rows, int64 *space);
extern bool vec_keys_equal(VecKey *key, Datum a, Datum b);

/* vec_groups.c */

#define VEC_MAX_KEYS	64

/* Numbers the distinct rows of some columns, from 0 in the order in which they come. */
typedef struct VecGroups
{
	uint32		count;
	uint32		limit;			/* it takes no more; the owner may lower this */
	uint32		capacity;
	MemoryContext context;		/* has all that grows with the groups */

	/*
	 * Of the last lookup, by row.  A hash is set only if the row has no
	 * group.
	 */
	uint32		numbers[VEC_ROWS];
	uint64		hashes[VEC_ROWS];

	/* The rest is the table's own. */
	int			nkeys;
	int			ncolumns;		/* the keys, and then those that are carried */
	struct VecGroupColumn *columns;
	uint32	   *buckets;		/* each a tag and a group's number plus one,
								 * or 0 */
	int			bucket_bits;
	int64	   *words;			/* nkeys for each group */
	uint64	   *null_keys;		/* a bit for each; NULL until a key is null */
	MemoryContext copies;
	MemoryContext scratch;
	uint32	   *by_codes;		/* such numbers for combinations of the last
								 * dictionaries' entries */
} VecGroups;

extern VecGroups *vec_create_groups(const VecKey *keys, int nkeys, int ncolumns);
extern void vec_reset_groups(VecGroups *groups);
extern void vec_grow_groups(VecGroups *groups, uint32 capacity);
extern Size vec_make_room(VecGroups *groups, int wanted, Size group_size, Size elsewhere);
extern VecRows vec_find_groups(VecGroups *groups, const VecValues *vectors, VecRows rows, uint16 *space);
extern Datum vec_group_value(const VecGroups *groups, uint32 number, int column, bool *isnull);

/* vec_spill.c */

/* Rows that wait on disk for a later pass, parted by their hashes. */
typedef struct VecSpill VecSpill;

extern VecSpill *vec_create_spill(const VecKey *types, int ncolumns, double passes);
extern void vec_spill_rows(VecSpill *spill, const VecValues *vectors, VecRows rows, const uint64 *hashes);
extern bool vec_next_partition(VecSpill *spill);
extern const VecValues *vec_read_spilled(VecSpill *spill, VecRows *rows);
extern uint64 vec_spill_kilobytes(VecSpill *spill);
extern void vec_end_spill(VecSpill *spill);

#endif							/* VEC_GROUPS_H */
