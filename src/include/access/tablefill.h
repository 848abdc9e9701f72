/*-------------------------------------------------------------------------
 *
 * tablefill.h
 *	  Filling a new table with rows that everyone sees.
 *
 * The table has been created by the current transaction, and has only such rows.  Each
 * keeps the xmin that it is given.  Nothing here is decoded or counted in statistics,
 * or makes index entries.  No page is locked on entry or on return.
 *
 * IDENTIFICATION
 *	  src/include/access/tablefill.h
 *
 *-------------------------------------------------------------------------
 */
#ifndef TABLEFILL_H
#define TABLEFILL_H

#include "access/tableamext.h"

/* A row's columns, where dropped ones are null.  Values may be in another table's TOAST. */
typedef struct FillRow
{
	Datum	   *values;
	bool	   *isnull;
	TransactionId xmin;
} FillRow;

/* append, insert and erase may leave garbage in the current memory context. */
typedef struct TableFillRoutine
{
	/* Load the empty table.  The state lives in the context where it began. */
	void	   *(*begin) (Relation rel);
	void		(*append) (void *state, const FillRow *row);
	void		(*end) (void *state);

	/*
	 * After that, add a row wherever there is room.  Or remove one as if it
	 * had never been there, and leave its index entries to be cleaned up; it
	 * must have been added by an earlier command.
	 */
	void		(*insert) (Relation rel, const FillRow *row, ItemPointer tid);
	void		(*erase) (Relation rel, ItemPointer tid);
} TableFillRoutine;

extern PGDLLIMPORT const TableFillRoutine heap_fill_routine;

/* An access method's routine, or NULL.  One that has it must also call CaptureChange() and CheckTableFence(). */
static inline const TableFillRoutine *
table_am_fill(const TableAmRoutine *routine)
{
	return routine == GetHeapamTableAmRoutine() ? &heap_fill_routine : TableAmExtRoutines[FindTableAmExt(routine)]->fill;
}

#endif							/* TABLEFILL_H */
