/*-------------------------------------------------------------------------
 *
 * vec_values.h
 *	  Vectors: one column's values for a batch of rows.
 *
 * This is all that a table AM needs for vector execution.  See executor/vector/README.
 *
 * IDENTIFICATION
 *	  src/include/executor/vec_values.h
 *
 *-------------------------------------------------------------------------
 */
#ifndef VEC_VALUES_H
#define VEC_VALUES_H

#include "executor/tuptable.h"
#include "nodes/primnodes.h"
#include "utils/scalednumeric.h"

/* A batch has at most so many rows, which are numbered from 0. */
#define VEC_ROWS	1024

/* Some of a batch's rows, in rising order. */
typedef struct VecRows
{
	int			count;
	const uint16 *at;
} VecRows;

/* Loop over a VecRows, with the int "row".  Stores in the body do not make the compiler read it again. */
#define vec_foreach(row, rows) \
	for (const uint16 *row##_at = (rows).at, *const row##_end = row##_at + (rows).count; row##_at < row##_end; row##_at = row##_end) \
		for (int row; row##_at < row##_end && (row = *row##_at, true); row##_at++)

typedef enum VecForm
{
	VEC_DATUMS,					/* see vec_extend() */
	VEC_SCALED,					/* numerics as integers */
	VEC_CODES,					/* numbers of a dictionary's entries, for
								 * other types that are passed by reference */
} VecForm;

/*
 * The arrays go by row, and have room for VEC_ROWS.  They say something only of the rows
 * that the vector was made for, and "values" nothing of nulls.
 */
typedef struct VecValues
{
	VecForm		form;
	bool		constant;		/* are all VEC_ROWS the same? */
	int64	   *values;
	bool	   *nulls;			/* NULL if there is none */

	/* VEC_SCALED */
	int			scale;			/* the values are times ten to this */
	int			display;		/* their display scale, which is no greater, */
	uint8	   *displays;		/* unless this has one for each */

	/* VEC_CODES */
	uint64		dictionary;		/* from vec_new_dictionary() */
	uint32		nentries;
	const int64 *entries;		/* Datums; only those that rows name need
								 * exist */
} VecValues;

/* Room for a vector. */
typedef struct VecSpace
{
	int64		values[VEC_ROWS];
	bool		nulls[VEC_ROWS];
	uint8		displays[VEC_ROWS];
} VecSpace;

/* Something that a scan's rows must satisfy, for an AM to skip by. */
typedef struct VecHint
{
	Expr	   *clause;			/* may be NULL */
	bool		active;			/* does it hold yet? */
	uint64		version;		/* moves when that or one of its Consts
								 * changes */
} VecHint;

/* What the executor says when it asks a table AM for a batch. */
typedef struct VecRequest
{
	uint64		epoch;			/* moves when settings or parameters may have
								 * changed */
	const bool *evaluated;		/* for each of the node's conditions: has it
								 * been, in this epoch? */
	List	   *hints;			/* of VecHint; the same list throughout */
	bool		often;			/* is the scan likely to be run again? */
	bool		last_first;		/* are the table's last rows likely to make
								 * hints skip the most? */
} VecRequest;

/* Turns rows into vectors, with copies of their values. */
typedef struct VecBuffer
{
	int			count;
	Size		size;			/* of the copies */
	int			ncolumns;
	int		   *columns;		/* the slots', from 0, rising */
	VecValues  *vectors;		/* by the slots' columns */
	VecSpace   *spaces;			/* parallel to "columns" */
	MemoryContext copies;
} VecBuffer;

extern VecRows vec_range(int first, int count);
extern uint64 vec_new_dictionary(void);
extern VecRows vec_not_null(const VecValues *vector, VecRows rows, uint16 *space);
extern VecRows vec_true_rows(const VecValues *vector, VecRows rows, uint16 *space);
extern VecRows vec_except(VecRows rows, VecRows some, uint16 *space);
extern void vec_broadcast(VecValues *vector, VecSpace *space, Datum value, bool isnull, bool is_numeric);
extern bool vec_parse_numeric(Datum numeric, int64 *value, int *scale);
extern bool vec_to_scaled(const VecValues *vector, VecRows rows, VecValues *result, VecSpace *space);
extern bool vec_rescale(const VecValues *vector, VecRows rows, int scale, int64 *values);

extern VecBuffer *vec_create_buffer(int natts, const Bitmapset *columns);
extern void vec_clear_buffer(VecBuffer *buffer);
extern void vec_buffer_row(VecBuffer *buffer, TupleTableSlot *slot);

/* How a vector has a Datum that is passed by value.  A function may leave anything above a short one's bits. */
static inline int64
vec_extend(Datum value, int length)
{
	int			shift = (int) (sizeof(int64) - length) * BITS_PER_BYTE;

	return (int64) ((uint64) value << shift) >> shift;
}

/* Should a buffer take no more rows? */
static inline bool
vec_buffer_is_full(const VecBuffer *buffer)
{
	return buffer->count == VEC_ROWS || buffer->size > 1024 * 1024;
}

/* Are some rows, of which there is at least one, consecutive? */
static inline bool
vec_is_range(VecRows rows)
{
	return rows.at[rows.count - 1] - rows.at[0] == rows.count - 1;
}

static inline bool
vec_is_null(const VecValues *vector, int row)
{
	return vector->nulls != NULL && vector->nulls[row];
}

static inline int
vec_display(const VecValues *vector, int row)
{
	return vector->displays != NULL ? vector->displays[row] : vector->display;
}

/* Make a numeric of a scaled value, in SCALED_NUMERIC_SIZE bytes. */
static inline Datum
vec_make_numeric(int64 value, int scale, int display, char *numeric)
{
	scaled_to_numeric(display < scale ? value / power_of_ten(scale - display) : value, display, numeric);
	return PointerGetDatum(numeric);
}

/* The value of a row that is not null, in a vector that is not scaled. */
static inline Datum
vec_plain_datum(const VecValues *vector, int row)
{
	return (Datum) (vector->form == VEC_CODES ? vector->entries[vector->values[row]] : vector->values[row]);
}

/* Likewise in any vector.  "numeric" is as for vec_make_numeric(). */
static inline Datum
vec_datum(const VecValues *vector, int row, char *numeric)
{
	if (vector->form == VEC_SCALED)
		return vec_make_numeric(vector->values[row], vector->scale, vec_display(vector, row), numeric);
	return vec_plain_datum(vector, row);
}

#endif							/* VEC_VALUES_H */
