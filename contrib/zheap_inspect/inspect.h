/*-------------------------------------------------------------------------
 *
 * inspect.h
 *	  Building the result rows of zheap_inspect's functions.
 *
 * IDENTIFICATION
 *	  contrib/zheap_inspect/inspect.h
 *
 *-------------------------------------------------------------------------
 */
#ifndef INSPECT_H
#define INSPECT_H

#include "catalog/objectaddress.h"
#include "funcapi.h"
#include "utils/builtins.h"
#include "utils/xid8.h"
#include "varatt.h"

#define INSPECT_MAX_COLUMNS		16

/* A result row, whose columns are null until they are set. */
typedef struct InspectRow
{
	Datum		values[INSPECT_MAX_COLUMNS];
	bool		isnull[INSPECT_MAX_COLUMNS];
	List	   *flags;			/* names */
} InspectRow;

static inline void
row_begin(InspectRow *row)
{
	memset(row, 0, sizeof(InspectRow));
	memset(row->isnull, true, sizeof(row->isnull));
}

static inline void
row_set(InspectRow *row, int column, Datum value)
{
	Assert(column < INSPECT_MAX_COLUMNS);
	row->values[column] = value;
	row->isnull[column] = false;
}

static inline void
row_set_text(InspectRow *row, int column, const char *value)
{
	row_set(row, column, CStringGetTextDatum(value));
}

static inline void
row_set_bytes(InspectRow *row, int column, const char *bytes, Size length)
{
	bytea	   *value = palloc(VARHDRSZ + length);

	SET_VARSIZE(value, VARHDRSZ + length);
	memcpy(VARDATA(value), bytes, length);
	row_set(row, column, PointerGetDatum(value));
}

/* Collect the name of a flag, if it is set, for row_set_flags(). */
static inline void
row_add_flag(InspectRow *row, int set, const char *name)
{
	if (set != 0)
		row->flags = lappend(row->flags, pstrdup(name));
}

static inline void
row_set_flags(InspectRow *row, int column)
{
	row_set(row, column, PointerGetDatum(strlist_to_textarray(row->flags)));
}

static inline void
row_emit(InspectRow *row, ReturnSetInfo *result)
{
	tuplestore_putvalues(result->setResult, result->setDesc, row->values, row->isnull);
}

#endif							/* INSPECT_H */
