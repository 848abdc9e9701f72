/*-------------------------------------------------------------------------
 *
 * damage.c
 *	  Read and overwrite any page in shared buffers, undo pages too.
 *
 * Tests can so damage a page, and mend it, without a restart.  They declare:
 *
 *	read_page(database oid, filenode oid, block int) RETURNS bytea
 *	write_page(database oid, filenode oid, block int, page bytea) RETURNS void
 *
 * The file must be in the default tablespace.  No WAL is written.
 *
 * IDENTIFICATION
 *	  src/test/zheap/faults/damage.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "catalog/pg_tablespace_d.h"
#include "fmgr.h"
#include "storage/bufmgr.h"
#include "varatt.h"

PG_MODULE_MAGIC;

PG_FUNCTION_INFO_V1(read_page);
PG_FUNCTION_INFO_V1(write_page);

static Buffer
lock_page(FunctionCallInfo fcinfo)
{
	RelFileLocator locator = {DEFAULTTABLESPACE_OID, PG_GETARG_OID(0), PG_GETARG_OID(1)};
	Buffer		buffer = ReadBufferWithoutRelcache(locator, MAIN_FORKNUM, PG_GETARG_INT32(2),
												   RBM_NORMAL, NULL, true);

	LockBuffer(buffer, BUFFER_LOCK_EXCLUSIVE);
	return buffer;
}

Datum
read_page(PG_FUNCTION_ARGS)
{
	bytea	   *page = palloc(VARHDRSZ + BLCKSZ);
	Buffer		buffer = lock_page(fcinfo);

	SET_VARSIZE(page, VARHDRSZ + BLCKSZ);
	memcpy(VARDATA(page), BufferGetPage(buffer), BLCKSZ);
	UnlockReleaseBuffer(buffer);
	PG_RETURN_BYTEA_P(page);
}

Datum
write_page(PG_FUNCTION_ARGS)
{
	bytea	   *page = PG_GETARG_BYTEA_PP(3);
	Buffer		buffer;

	if (VARSIZE_ANY_EXHDR(page) != BLCKSZ)
		ereport(ERROR,
				errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("a page must have %d bytes", BLCKSZ));

	buffer = lock_page(fcinfo);
	memcpy(BufferGetPage(buffer), VARDATA_ANY(page), BLCKSZ);
	MarkBufferDirty(buffer);
	UnlockReleaseBuffer(buffer);
	PG_RETURN_VOID();
}
