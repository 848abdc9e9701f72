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
#include "executor/tuptable.h"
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

/* It sorts tuples, since a sort of datums does not count their memory. */
static void
begin_sort(ZSpool *spool)
{
	MemoryContext caller_context = MemoryContextSwitchTo(spool->context);
	TupleDesc	desc = CreateTemplateTupleDesc(1);
	AttrNumber	column = 1;
	Oid			order = ByteaLessOperator;
	Oid			collation = InvalidOid;
	bool		nulls_first = false;

	/* A short header would leave the record unaligned. */
	TupleDescInitEntry(desc, column, NULL, BYTEAOID, -1, 0);
	TupleDescAttr(desc, 0)->attstorage = TYPSTORAGE_PLAIN;
	populate_compact_attribute(desc, 0);
	spool->out = MakeSingleTupleTableSlot(desc, &TTSOpsMinimalTuple);
	spool->sort = tuplesort_begin_heap(desc, 1, &column, &order, &collation, &nulls_first, maintenance_work_mem / 4, NULL, TUPLESORT_NONE);
	spool->in = MakeSingleTupleTableSlot(desc, &TTSOpsVirtual);
	MemoryContextSwitchTo(caller_context);
}

/* Add a record, which is a struct and then some bytes.  If keys are equal, the bytes decide. */
void
zspool_put(ZSpool *spool, uint64 key, const void *fixed, Size size, const char *bytes, Size nbytes)
{
	char	   *value = palloc(RECORD_OFFSET + size + nbytes);

	Assert(!spool->sorted);
	if (spool->sort == NULL)
		begin_sort(spool);

	key = pg_hton64(key);
	memset(value, 0, RECORD_OFFSET);
	SET_VARSIZE(value, RECORD_OFFSET + size + nbytes);
	memcpy(VARDATA(value), &key, sizeof(key));
	memcpy(value + RECORD_OFFSET, fixed, size);
	if (nbytes > 0)
		memcpy(value + RECORD_OFFSET + size, bytes, nbytes);
	ExecClearTuple(spool->in)->tts_values[0] = PointerGetDatum(value);
	spool->in->tts_isnull[0] = false;
	tuplesort_puttupleslot(spool->sort, ExecStoreVirtualTuple(spool->in));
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
	bool		isnull;

	CHECK_FOR_INTERRUPTS();
	if (!spool->used)
		return NULL;
	if (!spool->sorted)
		tuplesort_performsort(spool->sort);
	spool->sorted = true;
	return tuplesort_gettupleslot(spool->sort, true, false, spool->out, NULL) ?
		DatumGetPointer(slot_getattr(spool->out, 1, &isnull)) + RECORD_OFFSET : NULL;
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
