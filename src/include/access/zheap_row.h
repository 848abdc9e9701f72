/*-------------------------------------------------------------------------
 *
 * zheap_row.h
 *	  The bytes of a zheap row.  Nothing here knows a page.
 *
 * IDENTIFICATION
 *	  src/include/access/zheap_row.h
 *
 *-------------------------------------------------------------------------
 */
#ifndef ZHEAP_ROW_H
#define ZHEAP_ROW_H

#include "access/tupdesc.h"
#include "access/zheap_format.h"
#include "nodes/bitmapset.h"

/* zheap_row.c */

/*
 * How far a row has been taken apart.  Start with all zero but "context".  The
 * owner frees "scratch".
 */
typedef struct ZDeformState
{
	int			column;			/* how many have been extracted */
	Size		offset;			/* of the next value in the row */
	char	   *scratch;		/* aligned copies of values that need them */
	Size		scratch_size;
	Size		scratch_used;
	MemoryContext context;		/* for the scratch space */
} ZDeformState;

/* A row's values, valid as long as the row is. */
typedef struct ZValues
{
	Datum	   *values;
	bool	   *isnull;
	char	   *scratch;		/* as in ZDeformState */
} ZValues;

/* A value as a row has it, at any address. */
typedef struct ZStoredValue
{
	const char *bytes;			/* NULL for a null */
	Size		size;
} ZStoredValue;

extern Size zrow_compute_size(TupleDesc desc, const Datum *values, const bool *isnull);
extern void zrow_fill(char *row, TupleDesc desc, const Datum *values, const bool *isnull);
extern char *zrow_form(TupleDesc desc, const Datum *values, const bool *isnull,
					   Size *length);
extern void zrow_append_xmin(char *row, Size length, TransactionId xmin);
extern char *zrow_form_with_xmin(TupleDesc desc, const Datum *values, const bool *isnull,
								 TransactionId xmin, Size *length);
extern void zrow_deform(const char *row, Size length, TupleDesc desc, int ncolumns,
						Datum *values, bool *isnull, ZDeformState *state);
extern void zrow_get_values(const char *row, Size length, TupleDesc desc,
							ZValues *result);
extern void zrow_free_values(ZValues *values);
extern void zrow_locate_values(const char *row, Size length, TupleDesc desc, int first, int count,
							   uint16 *offset, ZStoredValue *values, Size stride);
extern Size zrow_assemble(char *row, Size room, const ZStoredValue *values, int count, bool external, TransactionId xmin);
extern bool zrow_may_differ(TupleDesc desc, const Bitmapset *columns,
							const char *a, Size a_length, const char *b, Size b_length);
extern uint16 zrow_changed_columns(TupleDesc desc, const Bitmapset *columns,
								   const ZValues *a, const ZValues *b);
extern bool zrows_differ(TupleDesc desc, const Bitmapset *columns,
						 const char *a, Size a_length, const char *b, Size b_length);

#define zrow_columns_differ(desc, columns, a, b) (zrow_changed_columns(desc, columns, a, b) != 0)

/* zheap_delta.c */
extern Size zpatch_make(const char *old, const char *new, Size length, char *patch);
extern bool zpatch_apply(char *body, Size length, const char *patch, Size patch_length);
extern Size zsplice_apply(const char *body, Size length, uint16 prefix, uint16 suffix,
						  const char *bytes, Size nbytes, char *result);

#endif							/* ZHEAP_ROW_H */
