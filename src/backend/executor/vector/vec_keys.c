/*-------------------------------------------------------------------------
 *
 * vec_keys.c
 *	  Reducing values to words that tell which of them are equal.
 *
 * Where a type's values do not all fit a word, bit 0 says that the word is only a hash.
 * Such a type has no word that is 0.  Functions here may leave garbage in the current context.
 *
 * IDENTIFICATION
 *	  src/backend/executor/vector/vec_keys.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "common/hashfn_unstable.h"
#include "executor/vec_groups.h"
#include "utils/fmgroids.h"
#include "utils/fmgrprotos.h"
#include "utils/lsyscache.h"

#define WORD_INEXACT	1
#define WORD_EXACT		2

/* An exact word has a length or a scale in the rest of its lowest byte, and the value above. */
#define ExactWord(value, size)	((int64) ((uint64) (value) << 8 | (uint64) (size) << 2 | WORD_EXACT))

/* How to treat the values that a hashable equality operator compares. */
VecKeyKind
vec_key_kind(Oid operator, Oid collation)
{
	bool		bytewise = OidIsValid(collation) && get_collation_isdeterministic(collation);

	switch (get_opcode(operator))
	{
		case F_BOOLEQ:
		case F_INT2EQ:
		case F_INT24EQ:
		case F_INT28EQ:
		case F_INT42EQ:
		case F_INT4EQ:
		case F_INT48EQ:
		case F_INT82EQ:
		case F_INT84EQ:
		case F_INT8EQ:
		case F_DATE_EQ:
		case F_TIME_EQ:
		case F_TIMESTAMP_EQ:
		case F_TIMESTAMPTZ_EQ:
			return VECKEY_SIGNED;
		case F_OIDEQ:
		case F_ENUM_EQ:
			return VECKEY_UNSIGNED;
		case F_FLOAT4EQ:
		case F_FLOAT8EQ:
			return VECKEY_FLOAT;
		case F_NUMERIC_EQ:
			return VECKEY_NUMERIC;
		case F_BYTEAEQ:
		case F_UUID_EQ:
			return VECKEY_BYTES;
		case F_TEXTEQ:
			return bytewise ? VECKEY_BYTES : VECKEY_OTHER;
		case F_BPCHAREQ:
			return bytewise ? VECKEY_PADDED : VECKEY_OTHER;
		default:
			return VECKEY_OTHER;
	}
}

/* Set up a key, which lives in the current context.  Without an operator it is only carried. */
void
vec_init_key(VecKey *key, Oid type, Oid operator, Oid collation)
{
	RegProcedure hash;

	*key = (VecKey)
	{
		.collation = collation,.context = CurrentMemoryContext
	};
	get_typlenbyval(type, &key->length, &key->byval);
	if (!OidIsValid(operator))
		return;
	key->kind = vec_key_kind(operator, collation);
	fmgr_info(get_opcode(operator), &key->equal);
	if (key->kind != VECKEY_OTHER)
		return;
	if (!get_op_hash_functions(operator, &hash, NULL))
		elog(ERROR, "could not find hash function for hash operator %u", operator);
	fmgr_info(hash, &key->hash);
}

/* An exact word, or just WORD_INEXACT.  vec_parse_numeric() takes all values that get one. */
static inline int64
scaled_word(int64 value, int scale)
{
	for (; scale > 0 && value % 10 == 0; scale--)
		value /= 10;
	return pg_abs_s64(value) >> 48 == 0 ? ExactWord(value, scale) : WORD_INEXACT;
}

static int64
numeric_word(Datum numeric)
{
	int64		value;
	int			scale;

	/* A value must get the same word however many zeroes it ends in. */
	if ((vec_parse_numeric(numeric, &value, &scale) ||
		 vec_parse_numeric(DirectFunctionCall1(numeric_trim_scale, numeric), &value, &scale)) &&
		(value = scaled_word(value, scale)) != WORD_INEXACT)
		return value;
	return (int64) vec_mix(DatumGetUInt32(DirectFunctionCall1(hash_numeric, numeric))) | WORD_INEXACT;
}

/* Find the bytes that count in a value.  If *copy is not NULL, they are in it. */
static inline const char *
key_bytes(const VecKey *key, Datum value, Size *size, void **copy)
{
	const char *bytes = DatumGetPointer(value);

	*copy = NULL;
	*size = key->length;
	if (key->length != -1)
		return bytes;
	if (unlikely(VARATT_IS_EXTERNAL(bytes) || VARATT_IS_COMPRESSED(bytes)))
		bytes = *copy = PG_DETOAST_DATUM_PACKED(value);
	*size = VARSIZE_ANY_EXHDR(bytes);
	bytes = VARDATA_ANY(bytes);
	while (key->kind == VECKEY_PADDED && *size > 0 && bytes[*size - 1] == ' ')
		(*size)--;
	return bytes;
}

static inline int64
bytes_word(const VecKey *key, Datum value)
{
	Size		size;
	void	   *copy;
	const char *bytes = key_bytes(key, value, &size, &copy);
	uint64		word = 0;

	if (size < sizeof(word))
	{
		for (Size i = 0; i < size; i++)
			word = word << 8 | (uint8) bytes[i];
		word = ExactWord(word, size);
	}
	else
		word = fasthash64(bytes, size, 0) | WORD_INEXACT;
	if (unlikely(copy != NULL))
		pfree(copy);
	return (int64) word;
}

/* The word of a value that is not null. */
int64
vec_word(VecKey *key, Datum value)
{
	switch (key->kind)
	{
		case VECKEY_SIGNED:
			return vec_extend(value, key->length);
		case VECKEY_UNSIGNED:
			return DatumGetUInt32(value);
		case VECKEY_FLOAT:
			return vec_float_word(value, key->length);
		case VECKEY_NUMERIC:
			return numeric_word(value);
		case VECKEY_BYTES:
		case VECKEY_PADDED:
			return bytes_word(key, value);
		default:
			Assert(key->kind == VECKEY_OTHER);
			return (int64) DatumGetUInt32(FunctionCall1Coll(&key->hash, key->collation, value)) << 1 | WORD_INEXACT;
	}
}

static void
words_of_codes(VecKey *key, const VecValues *vector, VecRows rows, int64 *words)
{
	if (key->dictionary != vector->dictionary)
	{
		if (key->entry_words != NULL)
			pfree(key->entry_words);
		key->entry_words = NULL;
		key->entry_words = MemoryContextAllocZero(key->context, vector->nentries * sizeof(int64));
		key->dictionary = vector->dictionary;
	}
	vec_foreach(row, rows)
	{
		int64		code = vector->values[row];

		if (unlikely(key->entry_words[code] == 0))
			key->entry_words[code] = vec_word(key, (Datum) vector->entries[code]);
		words[row] = key->entry_words[code];
	}
}

/* The words of some rows, by row, which may be in "space".  A null has 0. */
const int64 *
vec_words(VecKey *key, const VecValues *vector, VecRows rows, int64 *space)
{
	uint16		present[VEC_ROWS];
	char numeric[SCALED_NUMERIC_SIZE];

	if (key->kind == VECKEY_SIGNED && vector->nulls == NULL)
		return vector->values;
	if (vector->nulls != NULL)
		memset(space, 0, VEC_ROWS * sizeof(int64));
	rows = vec_not_null(vector, rows, present);

	/* Such a vector may be of a wider type than the key. */
	if (key->kind == VECKEY_SIGNED)
	{
		vec_foreach(row, rows)
			space[row] = vector->values[row];
	}
	else if (vector->form == VEC_CODES)
		words_of_codes(key, vector, rows, space);
	else if (vector->form == VEC_SCALED && key->kind == VECKEY_NUMERIC)
	{
		vec_foreach(row, rows)
		{
			if (unlikely((space[row] = scaled_word(vector->values[row], vector->scale)) & WORD_INEXACT))
				space[row] = numeric_word(vec_datum(vector, row, numeric));
		}
	}
	else
	{
		vec_foreach(row, rows)
			space[row] = vec_word(key, vec_datum(vector, row, numeric));
	}
	return space;
}

/* Are two values equal that have the same inexact word? */
bool
vec_keys_equal(VecKey *key, Datum a, Datum b)
{
	const char *x = DatumGetPointer(a);
	const char *y = DatumGetPointer(b);

	/* Mostly they are the same bytes. */
	if (key->kind != VECKEY_OTHER && key->length == -1 && VARATT_IS_1B(x) && !VARATT_IS_1B_E(x) && *x == *y && memcmp(x, y, VARSIZE_1B(x)) == 0)
		return true;
	return DatumGetBool(FunctionCall2Coll(&key->equal, key->collation, a, b));
}
