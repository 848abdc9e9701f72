/*-------------------------------------------------------------------------
 *
 * zheap_detoast.c
 *	  Reading a value from a TOAST table.
 *
 * Chunks are found through the TOAST table's index, and fetched like other
 * rows; see find_chunk() in zheap_fetch.c.  So no caller may hold a zheap
 * page's lock.
 *
 * IDENTIFICATION
 *	  src/backend/access/zheap/scan/zheap_detoast.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/detoast.h"
#include "access/genam.h"
#include "access/relscan.h"
#include "access/table.h"
#include "access/toast_internals.h"
#include "access/zheap_scan.h"
#include "utils/fmgroids.h"
#include "utils/rel.h"

/* A TOAST table's chunk_id, chunk_seq and chunk_data. */
enum
{
	COLUMN_VALUE = 1,
	COLUMN_POSITION,
	COLUMN_DATA,
};

/*
 * Begin a scan of the chunks of a value that may overlap the bytes from "from"
 * to just before "to", which is PG_INT32_MAX for no limit.  The caller has the
 * TOAST table open, reads scan->scan->iscan into scan->scan->slot, and calls
 * zchunks_end().
 */
void
zchunks_begin(ZChunkScan *scan, Relation rel, Oid value, int32 from, int32 to)
{
	int			valid = toast_open_indexes(rel, AccessShareLock, &scan->indexes, &scan->nindexes);
	ScanKeyData keys[3];
	int			nkeys = 0;

	Assert(zheap_may_lock_page());
	ScanKeyInit(&keys[nkeys++], COLUMN_VALUE, BTEqualStrategyNumber, F_OIDEQ, ObjectIdGetDatum(value));
	if (from > 0)
		ScanKeyInit(&keys[nkeys++], COLUMN_POSITION, BTGreaterStrategyNumber, F_INT4GT,
					Int32GetDatum(from - (int32) ZCHUNK_MAX_SIZE));
	if (to < PG_INT32_MAX)
		ScanKeyInit(&keys[nkeys++], COLUMN_POSITION, BTLessStrategyNumber, F_INT4LT, Int32GetDatum(to));

	scan->scan = systable_beginscan_ordered(rel, scan->indexes[valid], get_toast_snapshot(), nkeys, keys);
}

/* End the scan, and close and unlock the indexes. */
void
zchunks_end(ZChunkScan *scan)
{
	systable_endscan_ordered(scan->scan);
	toast_close_indexes(scan->indexes, scan->nindexes, AccessShareLock);
}

/*
 * Call this before taking a value for damaged.  Race: on a standby, replay may
 * have removed its chunks since the pointer was read.
 */
static void
check_for_conflict(Relation rel)
{
	if (!UndoCheckRelation(rel))
		UndoReportConflict();
}

/*
 * Copy the bytes from "from" to "to" of a value of "size" bytes to "out".
 * Returns the position reached, which is less than "to" if a chunk is missing.
 * One that is malformed is an error.
 */
static int32
read_bytes(Relation rel, Oid value, int32 size, int32 from, int32 to, char *out)
{
	int32		done = from;
	ZChunkScan	scan;

	zchunks_begin(&scan, rel, value, from, to < size ? to : PG_INT32_MAX);
	while (index_getnext_slot(scan.scan->iscan, ForwardScanDirection, scan.scan->slot))
	{
		TupleTableSlot *slot = scan.scan->slot;
		Pointer		chunk;
		int64		start;
		int64		end;

		slot_getallattrs(slot);
		chunk = DatumGetPointer(slot->tts_values[COLUMN_DATA - 1]);
		start = DatumGetInt32(slot->tts_values[COLUMN_POSITION - 1]);
		end = slot->tts_isnull[COLUMN_DATA - 1] || VARATT_IS_EXTENDED(chunk) ?
			-1 : start + VARSIZE(chunk) - VARHDRSZ;

		if (start > done)
			break;
		if (start < 0 || end <= start || end > size || (done > from && start != done))
		{
			check_for_conflict(rel);
			ereport(ERROR,
					errcode(ERRCODE_DATA_CORRUPTED),
					errmsg("invalid chunk at byte %d of TOAST value %u in \"%s\"",
						   (int32) start, value, RelationGetRelationName(rel)));
		}

		end = Min(end, to);
		if (end <= done)
			continue;
		memcpy(out + (done - from), VARDATA(chunk) + (done - start), end - done);
		done = (int32) end;
	}
	zchunks_end(&scan);

	return done;
}

/*
 * See table_relation_fetch_toast_slice().  Chunks vary in size here, so they
 * are found by position and not by number.
 */
void
zheap_fetch_toast_slice(Relation rel, Oid value, int32 size, int32 from, int32 length,
						struct varlena *result)
{
	int32		done = read_bytes(rel, value, size, from, from + length, VARDATA(result));

	if (done < from + length)
	{
		check_for_conflict(rel);
		ereport(ERROR,
				errcode(ERRCODE_DATA_CORRUPTED),
				errmsg("missing chunk at byte %d of TOAST value %u in \"%s\"",
					   done, value, RelationGetRelationName(rel)));
	}
}

/* Return palloc'd room for the stored bytes of an out-of-line value, with its header set. */
struct varlena *
zheap_alloc_external(varatt_external external)
{
	int32		size = (int32) VARATT_EXTERNAL_GET_EXTSIZE(external);
	struct varlena *result = palloc(VARHDRSZ + size);

	if (VARATT_EXTERNAL_IS_COMPRESSED(external))
		SET_VARSIZE_COMPRESSED(result, VARHDRSZ + size);
	else
		SET_VARSIZE(result, VARHDRSZ + size);
	return result;
}

/*
 * Return a palloc'd copy of the value that an on-disk pointer names, still
 * compressed if it is stored so, or NULL if any of it is gone.  This is for
 * versions that may be dead, or be rolled back at any moment.  It opens and
 * locks the TOAST table, which must be a zheap table.
 */
struct varlena *
zheap_try_fetch_external(const struct varlena *pointer)
{
	varatt_external external;
	struct varlena *result;
	Relation	rel;
	int32		size;

	VARATT_EXTERNAL_GET_POINTER(external, pointer);
	size = (int32) VARATT_EXTERNAL_GET_EXTSIZE(external);
	result = zheap_alloc_external(external);

	rel = table_open(external.va_toastrelid, AccessShareLock);
	if (read_bytes(rel, external.va_valueid, size, 0, size, VARDATA(result)) < size)
	{
		pfree(result);
		result = NULL;
	}
	table_close(rel, AccessShareLock);

	return result;
}
