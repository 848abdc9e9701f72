/*-------------------------------------------------------------------------
 *
 * zheap_spool.c
 *	  Records that are put aside, and come back in the order of a key.
 *
 * This is a sort of bytea values that begin with the key.  It goes to a temporary
 * file once it has taken a quarter of maintenance_work_mem.
 *
 * IDENTIFICATION
 *	  src/backend/access/zheap/maint/zheap_spool.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/zheap_maint.h"
#include "catalog/pg_operator_d.h"
#include "catalog/pg_type_d.h"
#include "miscadmin.h"
#include "port/pg_bswap.h"
#include "utils/tuplesort.h"

#define RECORD_OFFSET	MAXALIGN(VARHDRSZ + sizeof(uint64))

/* Set up an empty spool, whose memory will be in the current context. */
void
zspool_begin(ZSpool *spool)
{
	*spool = (ZSpool)
	{
		.context = CurrentMemoryContext
	};
}

/* Add a record, which is a struct and then some bytes.  Keys may repeat. */
void
zspool_put(ZSpool *spool, uint64 key, const void *fixed, Size size, const char *bytes, Size nbytes)
{
	char	   *value = palloc(RECORD_OFFSET + size + nbytes);

	Assert(!spool->sorted);
	if (spool->sort == NULL)
	{
		MemoryContext caller_context = MemoryContextSwitchTo(spool->context);

		spool->sort = tuplesort_begin_datum(BYTEAOID, ByteaLessOperator, InvalidOid, false,
											maintenance_work_mem / 4, NULL, TUPLESORT_NONE);
		MemoryContextSwitchTo(caller_context);
	}

	key = pg_hton64(key);
	memset(value, 0, RECORD_OFFSET);
	SET_VARSIZE(value, RECORD_OFFSET + size + nbytes);
	memcpy(VARDATA(value), &key, sizeof(key));
	memcpy(value + RECORD_OFFSET, fixed, size);
	if (nbytes > 0)
		memcpy(value + RECORD_OFFSET + size, bytes, nbytes);
	tuplesort_putdatum(spool->sort, PointerGetDatum(value), false);
	spool->used = true;
	pfree(value);
}

/*
 * Return the next record, or NULL at the end.  It is aligned, and lasts until the
 * next call.  None can be added from now until zspool_reset().
 */
void *
zspool_next(ZSpool *spool)
{
	Datum		value;
	bool		isnull;

	CHECK_FOR_INTERRUPTS();
	if (!spool->used)
		return NULL;
	if (!spool->sorted)
		tuplesort_performsort(spool->sort);
	spool->sorted = true;
	return tuplesort_getdatum(spool->sort, true, false, &value, &isnull, NULL) ? DatumGetPointer(value) + RECORD_OFFSET : NULL;
}

/* Drop all records. */
void
zspool_reset(ZSpool *spool)
{
	if (spool->used)
		tuplesort_reset(spool->sort);
	spool->used = spool->sorted = false;
}

/* Release the spool's memory and files. */
void
zspool_end(ZSpool *spool)
{
	if (spool->sort != NULL)
		tuplesort_end(spool->sort);
}
