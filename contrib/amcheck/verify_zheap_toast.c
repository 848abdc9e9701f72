/*-------------------------------------------------------------------------
 *
 * verify_zheap_toast.c
 *	  Checking TOAST pointers, chunks, and that the chunks make up the values.
 *
 * Values are looked up for the newest version of each row that had committed
 * when the page was copied.  Whoever deletes them commits later than that, so
 * the query's snapshot keeps them readable.
 *
 * IDENTIFICATION
 *	  contrib/amcheck/verify_zheap_toast.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/detoast.h"
#include "access/genam.h"
#include "access/toast_compression.h"
#include "access/xlog.h"
#include "access/zheap_scan.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "verify_zheap.h"

enum
{
	CHUNK_VALUE,
	CHUNK_POSITION,
	CHUNK_DATA,
	CHUNK_COLUMNS,
};

/* Returns true if the value can be looked up. */
bool
zcheck_pointer(ZCheck *check, const struct varatt_external *pointer)
{
	Oid			toast_relid = check->rel->rd_rel->reltoastrelid;
	int32		size = (int32) VARATT_EXTERNAL_GET_EXTSIZE(*pointer);

	if (!OidIsValid(toast_relid))
		zcheck_report(check, "TOAST value %u is out of line, but the table has no TOAST table", pointer->va_valueid);
	else if (pointer->va_toastrelid != toast_relid)
		zcheck_report(check, "TOAST value %u is said to be in relation %u, but the TOAST table is %u",
					  pointer->va_valueid, pointer->va_toastrelid, toast_relid);
	else if (pointer->va_rawsize < VARHDRSZ || !AllocSizeIsValid(pointer->va_rawsize) ||
			 size > pointer->va_rawsize - VARHDRSZ)
		zcheck_report(check, "TOAST value %u has invalid sizes: %d stored, %d in all",
					  pointer->va_valueid, size, pointer->va_rawsize);
	else if (VARATT_EXTERNAL_IS_COMPRESSED(*pointer) &&
			 VARATT_EXTERNAL_GET_COMPRESS_METHOD(*pointer) >= TOAST_INVALID_COMPRESSION_ID)
		zcheck_report(check, "TOAST value %u has invalid compression method %u",
					  pointer->va_valueid, VARATT_EXTERNAL_GET_COMPRESS_METHOD(*pointer));
	else
		return true;
	return false;
}

/* The number of a value's bytes in a row of a TOAST table, or 0 if it is malformed. */
static int32
chunk_size(const Datum *values, const bool *isnull)
{
	Pointer		data = DatumGetPointer(values[CHUNK_DATA]);

	if (memchr(isnull, true, CHUNK_COLUMNS) != NULL || DatumGetInt32(values[CHUNK_POSITION]) < 0 ||
		VARATT_IS_EXTENDED(data) || VARSIZE(data) - VARHDRSZ > ZCHUNK_MAX_SIZE)
		return 0;
	return (int32) VARSIZE(data) - VARHDRSZ;
}

/* Check a row of a TOAST table, which is in check->values. */
void
zcheck_chunk(ZCheck *check, int ncolumns)
{
	if (ncolumns != CHUNK_COLUMNS || chunk_size(check->values, check->isnull) == 0)
		zcheck_report(check, "row is not a valid TOAST chunk");
}

/* Raises an error, or makes a report, unless the value gives what it promises. */
void
zcheck_decompression(ZCheck *check, void *value)
{
	Size		expected = VARDATA_COMPRESSED_GET_EXTSIZE(value);
	struct varlena *decompressed = detoast_attr(value);

	if (VARSIZE(decompressed) - VARHDRSZ != expected)
		zcheck_report(check, "compressed value gives %zu bytes instead of %zu",
					  (Size) VARSIZE(decompressed) - VARHDRSZ, expected);
	pfree(decompressed);
}

/* A compressed value begins by repeating what its pointer says. */
static void
check_compressed(ZCheck *check, const ZCheckValue *value)
{
	if (VARSIZE(value->compressed) < VARHDRSZ_COMPRESSED ||
		VARDATA_COMPRESSED_GET_EXTSIZE(value->compressed) != value->pointer.va_rawsize - VARHDRSZ ||
		VARDATA_COMPRESSED_GET_COMPRESS_METHOD(value->compressed) != VARATT_EXTERNAL_GET_COMPRESS_METHOD(value->pointer))
		zcheck_report(check, "TOAST value %u is not compressed as its pointer says", value->pointer.va_valueid);
	else
		(void) zcheck_attempt(check, zcheck_decompression, value->compressed);
}

/* A damaged chunk may look dead, so unlike a query we leave its index entry be. */
static bool
next_chunk(SysScanDesc scan)
{
	bool		found = false;

	while (!found && index_getnext_tid(scan->iscan, ForwardScanDirection) != NULL)
	{
		found = index_fetch_heap(scan->iscan, scan->slot);
		scan->iscan->kill_prior_tuple = false;
	}
	return found;
}

static void
look_up_value(ZCheck *check, void *arg)
{
	const struct varatt_external *pointer = &((ZCheckValue *) arg)->pointer;
	struct varlena *compressed = ((ZCheckValue *) arg)->compressed;
	Oid			value = pointer->va_valueid;
	uint64		reports = check->reports;
	int64		done = 0;
	ZChunkScan	scan;

	zchunks_begin(&scan, check->toast_rel, value, 0, PG_INT32_MAX);
	while (check->reports == reports && next_chunk(scan.scan))
	{
		TupleTableSlot *slot = scan.scan->slot;
		int32		size;

		slot_getallattrs(slot);
		size = chunk_size(slot->tts_values, slot->tts_isnull);
		if (size == 0 || DatumGetObjectId(slot->tts_values[CHUNK_VALUE]) != value)
			zcheck_report(check, "TOAST value %u has an invalid chunk at (%u,%u)", value,
						  ItemPointerGetBlockNumber(&slot->tts_tid), ItemPointerGetOffsetNumber(&slot->tts_tid));
		else if (DatumGetInt32(slot->tts_values[CHUNK_POSITION]) != done)
			zcheck_report(check, "TOAST value %u has a chunk for byte %d where one for byte %" PRId64 " is due",
						  value, DatumGetInt32(slot->tts_values[CHUNK_POSITION]), done);
		else if (compressed != NULL && done + size <= VARATT_EXTERNAL_GET_EXTSIZE(*pointer))
			memcpy(VARDATA(compressed) + done, VARDATA(DatumGetPointer(slot->tts_values[CHUNK_DATA])), size);
		done += size;
	}
	zchunks_end(&scan);

	if (check->reports == reports && done != VARATT_EXTERNAL_GET_EXTSIZE(*pointer))
		zcheck_report(check, "TOAST value %u has %u bytes, but its chunks have %" PRId64,
					  value, VARATT_EXTERNAL_GET_EXTSIZE(*pointer), done);
}

/* Look up the values that the page's rows have noted. */
void
zcheck_external_values(ZCheck *check)
{
	foreach_ptr(ZCheckValue, value, check->external)
	{
		uint64		reports = check->reports;

		check->offset = value->offset;
		check->column = value->column;
		if (VARATT_EXTERNAL_IS_COMPRESSED(value->pointer))
		{
			Size		size = VARHDRSZ + VARATT_EXTERNAL_GET_EXTSIZE(value->pointer);

			value->compressed = palloc(size);
			SET_VARSIZE_COMPRESSED(value->compressed, size);
		}

		/* An index scan may wait for a lock; see zcheck_attempt(). */
		if (RecoveryInProgress())
			look_up_value(check, value);
		else
			(void) zcheck_attempt(check, look_up_value, value);

		if (value->compressed == NULL)
			continue;
		if (check->reports == reports)
			check_compressed(check, value);
		pfree(value->compressed);
	}
}
