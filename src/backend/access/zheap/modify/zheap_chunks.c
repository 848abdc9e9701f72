/*-------------------------------------------------------------------------
 *
 * zheap_chunks.c
 *	  Storing and deleting the chunks of a value in a TOAST table.
 *
 * IDENTIFICATION
 *	  src/backend/access/zheap/modify/zheap_chunks.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/heaptoast.h"
#include "access/relscan.h"
#include "access/xact.h"
#include "access/zheap_modify.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "utils/rel.h"

/* No chunk but a value's last is shorter than this. */
#define MIN_CHUNK_SIZE	64

#define MAX_CHUNKS_PER_PAGE 4

typedef struct ZValueWriter
{
	Relation	rel;
	Oid			value;
	const char *data;
	int32		size;
	int32		done;			/* bytes */
} ZValueWriter;

/* Make the row for "size" bytes from a position on, and label it "label". */
static void
form_chunk(const ZValueWriter *writer, int32 position, int32 label, Size size, char *row)
{
	union
	{
		struct varlena header;
		char		bytes[VARHDRSZ + Max(ZCHUNK_MAX_SIZE, TOAST_MAX_CHUNK_SIZE)];
		int32		align;
	}			chunk;
	Datum		values[] = {ObjectIdGetDatum(writer->value), Int32GetDatum(label), PointerGetDatum(&chunk)};
	bool		isnull[lengthof(values)] = {0};

	SET_VARSIZE(&chunk, VARHDRSZ + size);
	memcpy(chunk.bytes + VARHDRSZ, writer->data + position, size);
	Assert(zrow_compute_size(RelationGetDescr(writer->rel), values, isnull) == ZCHUNK_OVERHEAD + size);
	zrow_fill(row, RelationGetDescr(writer->rel), values, isnull);
}

/* Cut as many chunks as one WAL record can put on a page, and return how many. */
static int
cut_chunks(const ZValueWriter *writer, ZPlace *place, char *space, ZNewRow *rows)
{
	ZPage	   *zp = &place->page;
	Size		available = zheap_gather_space(zp);
	int32		position = writer->done;
	int			count;

	for (count = 0; count < MAX_CHUNKS_PER_PAGE && position < writer->size; count++)
	{
		int			offset = place->offset + count;
		Size		overhead = ZCHUNK_OVERHEAD + (offset > zp->max_offset ? sizeof(ItemIdData) : 0);
		Size		size = Min(writer->size - position, ZCHUNK_MAX_SIZE);

		if (offset > ZHEAP_MAX_ROWS || available < overhead + Min(size, MIN_CHUNK_SIZE) ||
			(offset <= zp->max_offset && ItemIdIsUsed(PageGetItemId(zp->page, offset))))
			break;

		size = Min(size, available - overhead);
		form_chunk(writer, position, position, size, space);
		rows[count].row = space;
		rows[count].length = ZCHUNK_OVERHEAD + size;
		space += rows[count].length;
		available -= overhead + size;
		position += (int32) size;
	}
	return count;
}

/* Give the next chunk its index entries, and count its bytes as done. */
static void
index_chunk(ZValueWriter *writer, ZNewRow *row, Relation *indexes, int nindexes)
{
	Datum		key[] = {ObjectIdGetDatum(writer->value), Int32GetDatum(writer->done)};
	bool		isnull[lengthof(key)] = {0};

	for (int i = 0; i < nindexes; i++)
	{
		if (indexes[i]->rd_index->indisready)
			index_insert(indexes[i], key, isnull, &row->tid, writer->rel, UNIQUE_CHECK_YES, false, NULL);
	}
	writer->done += (int32) (row->length - ZCHUNK_OVERHEAD);
}

/* Decoding gets the chunks that heap would make, and so streams at the same points. */
static void
log_for_decoding(const ZValueWriter *writer, char *space)
{
	for (int32 position = 0, number = 0; position < writer->size; number++)
	{
		Size		size = Min(writer->size - position, TOAST_MAX_CHUNK_SIZE);
		ZNewRow		row = {space, ZCHUNK_OVERHEAD + size};

		CHECK_FOR_INTERRUPTS();
		form_chunk(writer, position, number, size, space);
		zheap_log_logical(writer->rel, ZLOGICAL_CHUNK, NULL, false, &row);
		position += (int32) size;
	}
}

/*
 * TableAmRoutine.relation_store_toast_value: cut a value into chunks that fit
 * the pages, and index them.  No page is locked on entry or on return.
 */
void
zheap_store_toast_value(Relation rel, Relation *indexes, int nindexes, Oid value,
						const char *data, int32 size, int options)
{
	ZValueWriter writer = {rel, value, data, size};
	ZPlacement	placement = {options};
	ZAuthor		author = {GetCurrentCommandId(true), ZUNDO_CHUNK};
	PGAlignedBlock space;

	Assert(!HoldsPageLock(NULL));
	UndoBeginWriting();

	while (writer.done < size)
	{
		ZNewRow		rows[MAX_CHUNKS_PER_PAGE];
		ZPlace		place;
		int			count;

		zheap_find_place(&place, rel, &placement,
						 ZCHUNK_OVERHEAD + Min(size - writer.done, MIN_CHUNK_SIZE), size - writer.done);
		count = cut_chunks(&writer, &place, space.data, rows);
		Assert(count > 0);
		zheap_put_rows(&place.page, place.trans_slot, &author, place.offset, rows, count);
		zheap_keep_digests(&place.page, place.trans_slot);
		zpage_close(&place.page);

		pgstat_count_heap_insert(rel, count);
		for (int i = 0; i < count; i++)
			index_chunk(&writer, &rows[i], indexes, nindexes);
	}

	if (zheap_is_decoded(rel) && !(options & TABLE_INSERT_NO_LOGICAL))
		log_for_decoding(&writer, space.data);
}

/* The caller holds the row that owns the chunk, so nobody else is after it. */
static void
delete_chunk(Relation rel, TupleTableSlot *chunk, const ZAuthor *author)
{
	ItemPointer tid = &chunk->tts_tid;

	/* A failed speculative insert deletes what its own command has stored. */
	ZClaim		claim = {
		.rel = rel,.tid = *tid,.version = tts_zheap_version(chunk),.cid = InvalidCommandId,
		.mode = LockTupleExclusive,.policy = LockWaitBlock,.operation = XLTW_Delete,
	};

	while (zheap_claim(&claim) == TM_Ok)
	{
		int			trans_slot = zheap_reserve_own_trans_slot(&claim.page);

		if (trans_slot != ZHEAP_NO_TRANS_SLOT)
		{
			zheap_remove_row(&claim.page, trans_slot, author, ItemPointerGetOffsetNumber(tid), NULL);
			zheap_keep_digests(&claim.page, trans_slot);
			pgstat_count_heap_delete(rel);
			break;
		}
		zheap_add_tpd(&claim.page);
	}
	zheap_end_claim(&claim);
}

/*
 * TableAmRoutine.relation_delete_toast_value: delete all chunks of a value.
 * The caller holds the row that owns it.  No page is locked on entry or on
 * return.
 */
void
zheap_delete_toast_value(Relation rel, Oid value)
{
	ZAuthor		author = {GetCurrentCommandId(true), ZUNDO_EXCLUSIVE};
	ZChunkScan	scan;

	Assert(!HoldsPageLock(NULL));
	UndoBeginWriting();

	zchunks_begin(&scan, rel, value, 0, PG_INT32_MAX);
	while (index_getnext_slot(scan.scan->iscan, ForwardScanDirection, scan.scan->slot))
		delete_chunk(rel, scan.scan->slot, &author);
	zchunks_end(&scan);
}
