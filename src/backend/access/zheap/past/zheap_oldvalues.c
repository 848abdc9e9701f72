/*-------------------------------------------------------------------------
 *
 * zheap_oldvalues.c
 *	  Putting a row of the past in a slot, with its out-of-line values.
 *
 * Such a value has either been deleted since, and is then in undo, or the present
 * still has it.  Its OID may have been used again, so the first deletion counts.
 *
 * IDENTIFICATION
 *	  src/backend/access/zheap/past/zheap_oldvalues.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/detoast.h"
#include "access/sysattr.h"
#include "access/zheap_past.h"
#include "access/zheap_row.h"
#include "access/zheap_scan.h"
#include "common/int.h"
#include "executor/tuptable.h"
#include "utils/memutils.h"

/* A chunk's body has the row's info, the value's OID, the position and a varlena. */
#define CHUNK_HEAD	((int) ZCHUNK_OVERHEAD - ZROW_STATE_SIZE)

typedef struct ZOldChunk
{
	TimestampTz deleted;
	UndoPtr		address;
	Oid			value;
	int32		position;
	uint16		start;			/* of its data, in the record */
	uint16		length;
} ZOldChunk;

/* Note the delete of a chunk.  Its undo points into the record, and has the row. */
void
zold_add_chunk(ZOldValues *values, const UndoPastRecord *record, const ZUndo *undo)
{
	ZOldChunk	chunk = {record->commit->time, record->address};

	if (undo->nbytes <= CHUNK_HEAD)
		UndoReportDamage(record->address, _("The deleted row is no chunk of a TOAST value."));
	memcpy(&chunk.value, undo->bytes + sizeof(uint16), sizeof(Oid));
	memcpy(&chunk.position, undo->bytes + sizeof(uint16) + sizeof(Oid), sizeof(int32));
	chunk.start = undo->bytes + CHUNK_HEAD - record->body;
	chunk.length = undo->nbytes - CHUNK_HEAD;

	if (values->count == values->capacity)
	{
		values->capacity = Max(values->capacity * 2, 16);
		values->chunks = values->chunks == NULL ? MemoryContextAlloc(values->context, values->capacity * sizeof(ZOldChunk)) :
			repalloc_huge(values->chunks, values->capacity * sizeof(ZOldChunk));
	}
	values->chunks[values->count++] = chunk;
	values->sorted = false;
}

static int
compare_chunks(const void *a, const void *b)
{
	const ZOldChunk *left = a;
	const ZOldChunk *right = b;

	return left->value != right->value ? pg_cmp_u32(left->value, right->value) :
		left->deleted != right->deleted ? pg_cmp_s64(left->deleted, right->deleted) : pg_cmp_s32(left->position, right->position);
}

/* Return the first chunk of a value's first deletion after a time, or NULL. */
static const ZOldChunk *
find_value(ZOldValues *values, Oid value, TimestampTz after)
{
	ZOldChunk	key = {.deleted = after,.value = value,.position = PG_INT32_MAX};
	Size		low = 0;
	Size		high = values->count;

	if (!values->sorted && values->count > 0)
		qsort(values->chunks, values->count, sizeof(ZOldChunk), compare_chunks);
	values->sorted = true;
	while (low < high)
	{
		Size		middle = low + (high - low) / 2;

		if (compare_chunks(&values->chunks[middle], &key) <= 0)
			low = middle + 1;
		else
			high = middle;
	}
	return low < values->count && values->chunks[low].value == value ? &values->chunks[low] : NULL;
}

/* Return a palloc'd copy of a value that has been deleted, still compressed, or else its pointer. */
static Datum
restore_value(ZOldValues *values, TimestampTz after, Datum pointer)
{
	varatt_external external;
	const ZOldChunk *first;
	struct varlena *result;
	int32		size;
	int32		done = 0;

	VARATT_EXTERNAL_GET_POINTER(external, DatumGetPointer(pointer));
	if ((first = find_value(values, external.va_valueid, after)) == NULL)
		return pointer;

	size = (int32) VARATT_EXTERNAL_GET_EXTSIZE(external);
	result = zheap_alloc_external(external);

	for (const ZOldChunk *chunk = first; done < size; done += chunk++->length)
	{
		PGAlignedBlock record;

		if (chunk == values->chunks + values->count || chunk->value != first->value || chunk->position != done ||
			chunk->length > size - done || UndoReadRetained(chunk->address, after, record.data) < chunk->start + chunk->length)
			UndoReportDamage(first->address, _("The chunks of a deleted TOAST value do not fit together."));
		memcpy(VARDATA(result) + done, record.data + chunk->start, chunk->length);
	}
	return PointerGetDatum(result);
}

/*
 * Put a row in a zheap slot.  It was there right after the time "after", or was made by the next commit.  "columns" are
 * those that are needed, as from pull_varattnos().  The slot points into the row, and into the context, which is
 * reset first.  No page may be locked.
 */
void
zold_store_row(ZOldValues *values, TimestampTz after, Relation rel, const ItemPointerData *tid, const char *row, Size length,
			   const Bitmapset *columns, MemoryContext context, TupleTableSlot *slot)
{
	ZheapTupleTableSlot *own = (ZheapTupleTableSlot *) slot;
	TupleDesc	desc = RelationGetDescr(rel);
	ZVersion	version = {unconstify(char *, row), ZXID_FROZEN, 1, length};
	TransactionId xmin = zrow_xmin(row, length, FrozenTransactionId);

	tts_zheap_store(slot, rel, ItemPointerGetBlockNumber(tid), ItemPointerGetOffsetNumber(tid), &version, false);

	/* The page may have another row there by now, or be gone. */
	own->columns = (ZSystemColumns)
	{
		xmin
	};
	own->have_columns = true;

	if (zrow_info(row) & ZROW_HAS_EXTERNAL)
	{
		bool		all = bms_is_member(InvalidAttrNumber - FirstLowInvalidHeapAttributeNumber, columns);
		MemoryContext caller_context = MemoryContextSwitchTo(context);
		ZValues		stored;

		MemoryContextReset(context);
		zrow_get_values(row, length, desc, &stored);
		for (int i = 0; i < desc->natts; i++)
		{
			const CompactAttribute *attribute = TupleDescCompactAttr(desc, i);

			slot->tts_values[i] = stored.values[i];
			slot->tts_isnull[i] = stored.isnull[i];
			if (stored.isnull[i] || attribute->attlen != -1 || !VARATT_IS_EXTERNAL_ONDISK(DatumGetPointer(stored.values[i])))
				continue;
			if (attribute->attisdropped || !(all || bms_is_member(i + 1 - FirstLowInvalidHeapAttributeNumber, columns)))
				slot->tts_isnull[i] = true;
			else
				slot->tts_values[i] = restore_value(values, after, stored.values[i]);
		}
		own->row = NULL;
		own->virtual_xmin = xmin;
		slot->tts_nvalid = (AttrNumber) desc->natts;
		MemoryContextSwitchTo(caller_context);
	}
}
