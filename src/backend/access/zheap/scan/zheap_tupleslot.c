/*-------------------------------------------------------------------------
 *
 * zheap_tupleslot.c
 *	  The executor's slots for zheap rows, and saving a version for later.
 *
 * A slot never points into a buffer.  It holds its own copy of a row, or
 * points into a scan's copy of a page, or is virtual.
 *
 * The static tts_zheap_* functions are callbacks; TupleTableSlotOps has their
 * contracts.  Whatever needs a system column that the row does not hold reads
 * the row's page, so no zheap page may be locked then.
 *
 * IDENTIFICATION
 *	  src/backend/access/zheap/scan/zheap_tupleslot.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/relation.h"
#include "access/sysattr.h"
#include "access/xact.h"
#include "access/zheap_scan.h"
#include "miscadmin.h"
#include "utils/memutils.h"
#include "utils/rel.h"

/*
 * A slot of another type has no room for a version.  The executor stores such a
 * slot's row, as when it routes one to a partition, and then queues its triggers.
 * So remembering the last is enough.
 */
static struct
{
	const TupleTableSlot *slot;
	FullTransactionId xid;
	Oid			table;
	ItemPointerData tid;
	RowVersion	version;
}			last_foreign;

/* The init callback.  The slot starts out zeroed. */
static void
tts_zheap_init(TupleTableSlot *base)
{
	((ZheapTupleTableSlot *) base)->deform.context = base->tts_mcxt;
}

/* Free the slot's buffers.  It stays usable. */
static void
shrink(TupleTableSlot *base)
{
	ZheapTupleTableSlot *slot = (ZheapTupleTableSlot *) base;

	if (slot->buffer != NULL)
		pfree(slot->buffer);
	if (slot->deform.scratch != NULL)
		pfree(slot->deform.scratch);
	slot->buffer = slot->deform.scratch = NULL;
	slot->buffer_size = slot->deform.scratch_size = 0;
}

/* The release callback. */
static void
tts_zheap_release(TupleTableSlot *base)
{
	ZheapTupleTableSlot *slot = (ZheapTupleTableSlot *) base;

	shrink(base);
	if (slot->map_state != NULL)
		MemoryContextDelete(GetMemoryChunkContext(slot->map_state));
	slot->map_state = NULL;
}

/*
 * The clear callback.  The buffer is kept, unless a large row has swollen it.
 */
static void
tts_zheap_clear(TupleTableSlot *base)
{
	ZheapTupleTableSlot *slot = (ZheapTupleTableSlot *) base;

	if (unlikely(slot->buffer_size > BLCKSZ))
		shrink(base);
	slot->row = NULL;
	slot->writer = InvalidFullTransactionId;
	slot->virtual_xmin = InvalidTransactionId;
	slot->want_header = slot->have_columns = false;
	base->tts_nvalid = 0;
	base->tts_flags = (base->tts_flags | TTS_FLAG_EMPTY) & ~TTS_FLAG_SUPERSEDED;
	slot->version = ROW_VERSION_SCANNED;
	ItemPointerSetInvalid(&base->tts_tid);
}

/*
 * Make these bytes the slot's row, and leave its TID and version as they are.
 */
static void
point_at(ZheapTupleTableSlot *slot, char *row, Size length)
{
	slot->row = row;
	slot->length = length;
	slot->deform.column = 0;
	slot->base.tts_nvalid = 0;
	slot->base.tts_flags &= ~TTS_FLAG_EMPTY;
}

/* Get the buffer ready for a row.  Nothing may point into it. */
static char *
reserve_buffer(ZheapTupleTableSlot *slot, Size length)
{
	if (slot->buffer_size < length)
	{
		char	   *buffer = MemoryContextAlloc(slot->base.tts_mcxt, length);

		if (slot->buffer != NULL)
			pfree(slot->buffer);
		slot->buffer = buffer;
		slot->buffer_size = length;
	}
	return slot->buffer;
}

/* Likewise with a copy.  "row" must not be in the slot's buffer. */
static void
copy_row(ZheapTupleTableSlot *slot, const char *row, Size length)
{
	Assert(slot->buffer == NULL || row != slot->buffer);
	point_at(slot, memcpy(reserve_buffer(slot, length), row, length), length);
}

/*
 * Form a row in the slot's buffer.  It has room for an xmin, so that
 * tts_zheap_get_row() needs no copy.
 */
static void
form_row(ZheapTupleTableSlot *slot, const Datum *values, const bool *isnull)
{
	TupleDesc	desc = slot->base.tts_tupleDescriptor;
	Size		length = zrow_compute_size(desc, values, isnull);

	zrow_fill(reserve_buffer(slot, length + sizeof(TransactionId)), desc, values, isnull);
	zrow_append_xmin(slot->buffer, length, slot->virtual_xmin);
	point_at(slot, slot->buffer, length + sizeof(TransactionId));
}

/* The getsomeattrs callback.  It goes on from where the last call stopped. */
static void
tts_zheap_getsomeattrs(TupleTableSlot *base, int natts)
{
	ZheapTupleTableSlot *slot = (ZheapTupleTableSlot *) base;

	if (unlikely(slot->row == NULL))
	{
		slot->supply_values(base, natts);
		return;
	}
	zrow_deform(slot->row, slot->length, base->tts_tupleDescriptor, natts,
				base->tts_values, base->tts_isnull, &slot->deform);
	base->tts_nvalid = (AttrNumber) slot->deform.column;
}

/* Fail unless the slot says which version of which row it holds. */
static void
require_location(const TupleTableSlot *base)
{
	if (!RowVersionIsExact(tts_zheap_version(base)) || !ItemPointerIsValid(&base->tts_tid))
		ereport(ERROR,
				errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("cannot retrieve a system column in this context"));
}

/*
 * The system columns of the slot's version, from page and undo on the first
 * call.  The table must be locked already.  The TID may be a stand-in; see
 * execCtid.c.
 */
static const ZSystemColumns *
get_columns(ZheapTupleTableSlot *slot)
{
	if (!slot->have_columns)
	{
		ItemPointerData tid = slot->base.tts_tid;
		Relation	rel;

		require_location(&slot->base);
		ItemPointerSetOffsetNumber(&tid, ItemPointerGetOffsetNumber(&tid) & ~SUPERSEDED_OFFSET_BIT);
		rel = relation_open(slot->base.tts_tableOid, NoLock);
		zheap_system_columns(rel, &tid, slot->version, &slot->columns);
		relation_close(rel, NoLock);
		slot->have_columns = true;
	}
	return &slot->columns;
}

/*
 * The xmin of the slot's version, or an invalid xid if only the table can
 * tell.
 */
static inline TransactionId
known_xmin(const ZheapTupleTableSlot *slot)
{
	return slot->row != NULL ? zrow_xmin(slot->row, slot->length, InvalidTransactionId) : slot->virtual_xmin;
}

/* The getsysattr callback.  cmin and cmax are the same. */
static Datum
tts_zheap_getsysattr(TupleTableSlot *base, int attnum, bool *isnull)
{
	ZheapTupleTableSlot *slot = (ZheapTupleTableSlot *) base;

	*isnull = false;
	if (attnum == MinTransactionIdAttributeNumber)
	{
		TransactionId xmin = known_xmin(slot);

		require_location(base);
		return TransactionIdGetDatum(TransactionIdIsValid(xmin) ? xmin : get_columns(slot)->xmin);
	}
	if (attnum == MaxTransactionIdAttributeNumber)
		return TransactionIdGetDatum(get_columns(slot)->xmax);
	return CommandIdGetDatum(get_columns(slot)->cid);
}

/*
 * The is_current_xact_tuple callback.  It goes by the writer, and not by xmin.
 */
static bool
tts_zheap_is_current_xact_tuple(TupleTableSlot *base)
{
	FullTransactionId writer = ((ZheapTupleTableSlot *) base)->writer;
	Relation	rel;
	bool		new_file;

	require_location(base);
	if (!ZXidIsFrozen(writer))
		return FullTransactionIdIsValid(writer) &&
			FullTransactionIdEquals(writer, GetTopFullTransactionIdIfAny());

	/* It may come from our COPY FREEZE.  A false yes costs only a check. */
	rel = relation_open(base->tts_tableOid, NoLock);
	new_file = rel->rd_createSubid != InvalidSubTransactionId ||
		rel->rd_firstRelfilelocatorSubid != InvalidSubTransactionId;
	relation_close(rel, NoLock);
	return new_file;
}

/* The materialize callback.  Afterwards the row is in the slot's own buffer. */
static void
tts_zheap_materialize(TupleTableSlot *base)
{
	ZheapTupleTableSlot *slot = (ZheapTupleTableSlot *) base;

	Assert(!TTS_EMPTY(base));
	if (slot->row == NULL)
	{
		slot_getallattrs(base);
		form_row(slot, base->tts_values, base->tts_isnull);
	}
	else if (slot->row != slot->buffer)
		copy_row(slot, slot->row, slot->length);
}

/* The copyslot callback.  Only a zheap slot passes on its TID and version. */
static void
tts_zheap_copyslot(TupleTableSlot *base, TupleTableSlot *source_base)
{
	ZheapTupleTableSlot *slot = (ZheapTupleTableSlot *) base;
	ZheapTupleTableSlot *source = (ZheapTupleTableSlot *) source_base;

	tts_zheap_clear(base);

	/* Only the source's descriptor has the values of added columns. */
	if (source_base->tts_ops == base->tts_ops && source->row != NULL &&
		(zrow_info(source->row) & ZROW_COLUMNS_MASK) == base->tts_tupleDescriptor->natts)
		copy_row(slot, source->row, source->length);
	else
	{
		slot_getallattrs(source_base);
		form_row(slot, source_base->tts_values, source_base->tts_isnull);
	}

	if (source_base->tts_ops != base->tts_ops)
		return;
	base->tts_tid = source_base->tts_tid;
	base->tts_tableOid = source_base->tts_tableOid;
	slot->version = source->version;
	base->tts_flags |= source_base->tts_flags & TTS_FLAG_SUPERSEDED;
	slot->writer = source->writer;
	slot->want_header = source->want_header;
	slot->have_columns = source->have_columns;
	slot->columns = source->columns;
}

/*
 * The copy_heap_tuple callback.  Trigger functions read system columns from
 * the tuple's header.  All but xmin cost too much to work out for every row
 * that a scan returns; see tts_zheap_want_header().
 */
static HeapTuple
tts_zheap_copy_heap_tuple(TupleTableSlot *base)
{
	ZheapTupleTableSlot *slot = (ZheapTupleTableSlot *) base;
	ZSystemColumns columns = {known_xmin(slot)};
	HeapTuple	tuple;

	slot_getallattrs(base);
	tuple = heap_form_tuple(base->tts_tupleDescriptor, base->tts_values, base->tts_isnull);
	if (!RowVersionIsExact(slot->version))
		return tuple;

	if (slot->want_header || slot->have_columns)
		columns = *get_columns(slot);
	tuple->t_self = tuple->t_data->t_ctid = base->tts_tid;
	tuple->t_tableOid = base->tts_tableOid;
	HeapTupleHeaderSetXmin(tuple->t_data, columns.xmin);
	HeapTupleHeaderSetXmax(tuple->t_data, columns.xmax);
	HeapTupleHeaderSetCmin(tuple->t_data, columns.cid);
	return tuple;
}

/* The copy_minimal_tuple callback. */
static MinimalTuple
tts_zheap_copy_minimal_tuple(TupleTableSlot *base, Size extra)
{
	slot_getallattrs(base);
	return heap_form_minimal_tuple(base->tts_tupleDescriptor, base->tts_values,
								   base->tts_isnull, extra);
}

const TupleTableSlotOps TTSOpsZheapTuple = {
	.base_slot_size = sizeof(ZheapTupleTableSlot),
	.init = tts_zheap_init,
	.release = tts_zheap_release,
	.clear = tts_zheap_clear,
	.getsomeattrs = tts_zheap_getsomeattrs,
	.getsysattr = tts_zheap_getsysattr,
	.is_current_xact_tuple = tts_zheap_is_current_xact_tuple,
	.materialize = tts_zheap_materialize,
	.copyslot = tts_zheap_copyslot,
	.copy_heap_tuple = tts_zheap_copy_heap_tuple,
	.copy_minimal_tuple = tts_zheap_copy_minimal_tuple,
};

/*
 * Put a version that has its contents in a slot.  A slot of another type is an
 * error.
 *
 * With "copy", the version may point into a page that the caller has locked.
 * Without, it must not, and the row must stay where it is until the slot is
 * cleared or gets another.
 */
void
tts_zheap_store(TupleTableSlot *base, Relation rel, BlockNumber block, OffsetNumber offset,
				const ZVersion *version, bool copy)
{
	ZheapTupleTableSlot *slot = (ZheapTupleTableSlot *) base;

	if (unlikely(base->tts_ops != &TTSOpsZheapTuple))
		elog(ERROR, "cannot store a zheap row in a slot of another type");

	/* No pointer into a shared buffer may outlive its lock. */
	Assert(copy || (uintptr_t) version->row - (uintptr_t) BufferBlocks >= (Size) NBuffers * BLCKSZ);

	if (unlikely(slot->buffer_size > BLCKSZ))
		shrink(base);
	tts_zheap_point_at(base, RelationGetRelid(rel), block, offset, version);
	if (copy)
		copy_row(slot, version->row, version->length);
}

/*
 * Bring out-of-line values into a zheap slot that holds a stored row.  Returns
 * false, and leaves the slot as it was, if one is gone.  No zheap page may be
 * locked.
 *
 * "columns" has attribute numbers less FirstLowInvalidHeapAttributeNumber.
 * NULL, or a set with the whole row, means all.  Datums taken from the slot
 * before may be invalid afterwards.
 */
bool
tts_zheap_flatten(TupleTableSlot *base, const Bitmapset *columns)
{
	ZheapTupleTableSlot *slot = (ZheapTupleTableSlot *) base;
	TupleDesc	desc = base->tts_tupleDescriptor;
	bool		all = columns == NULL || bms_is_member(-FirstLowInvalidHeapAttributeNumber, columns);
	bool		complete = true;
	MemoryContext caller_context;
	MemoryContext context;
	ZValues		values;
	Size		length;
	char	   *row;

	Assert(base->tts_ops == &TTSOpsZheapTuple && slot->row != NULL);
	Assert(zheap_may_lock_page());
	if (!(zrow_info(slot->row) & ZROW_HAS_EXTERNAL))
		return true;

	context = AllocSetContextCreate(CurrentMemoryContext, "zheap flattened row", ALLOCSET_DEFAULT_SIZES);
	caller_context = MemoryContextSwitchTo(context);

	zrow_get_values(slot->row, slot->length, desc, &values);
	for (int i = 0; i < desc->natts && complete; i++)
	{
		struct varlena *value = (struct varlena *) DatumGetPointer(values.values[i]);

		if (values.isnull[i] || TupleDescCompactAttr(desc, i)->attlen != -1 ||
			TupleDescCompactAttr(desc, i)->attisdropped || !VARATT_IS_EXTERNAL_ONDISK(value) ||
			!(all || bms_is_member(i + 1 - FirstLowInvalidHeapAttributeNumber, columns)))
			continue;
		value = zheap_try_fetch_external(value);
		values.values[i] = PointerGetDatum(value);
		complete = value != NULL;
	}

	if (complete)
	{
		row = zrow_form_with_xmin(desc, values.values, values.isnull, known_xmin(slot), &length);
		copy_row(slot, row, length);
	}

	MemoryContextSwitchTo(caller_context);
	MemoryContextDelete(context);
	return complete;
}

/*
 * The row in the slot may be passed to a trigger, so a heap tuple that is made
 * of it must have all system columns.  A slot of another type is left alone.
 */
void
tts_zheap_want_header(TupleTableSlot *base)
{
	if (base->tts_ops == &TTSOpsZheapTuple)
		((ZheapTupleTableSlot *) base)->want_header = true;
}

/* Tell a slot of any type where the current transaction has stored its row. */
void
tts_zheap_set_location(TupleTableSlot *base, Relation rel, const ZNewRow *row)
{
	base->tts_tid = row->tid;
	base->tts_tableOid = RelationGetRelid(rel);
	if (base->tts_ops == &TTSOpsZheapTuple)
	{
		ZheapTupleTableSlot *slot = (ZheapTupleTableSlot *) base;

		slot->version = row->version;
		slot->writer = GetTopFullTransactionIdIfAny();
		slot->want_header = slot->have_columns = false;
		return;
	}
	last_foreign.slot = base;
	last_foreign.xid = GetTopFullTransactionIdIfAny();
	last_foreign.table = base->tts_tableOid;
	last_foreign.tid = row->tid;
	last_foreign.version = row->version;
}

/* See table_version_of().  Needs no lock. */
RowVersion
zheap_version_of(Relation rel, TupleTableSlot *base)
{
	if (likely(base->tts_ops == &TTSOpsZheapTuple))
		return tts_zheap_version(base);
	if (last_foreign.slot == base && last_foreign.table == RelationGetRelid(rel) &&
		FullTransactionIdEquals(last_foreign.xid, GetTopFullTransactionIdIfAny()) &&
		memcmp(&last_foreign.tid, &base->tts_tid, sizeof(ItemPointerData)) == 0)
		return last_foreign.version;
	return ROW_VERSION_UNNAMED;
}

/* See table_version_label(). */
void
zheap_label_version(TupleTableSlot *base, RowVersion version)
{
	Assert(base->tts_ops == &TTSOpsZheapTuple);
	((ZheapTupleTableSlot *) base)->version = version;
}

/*
 * The xmin of a row that we write now.  It is a savepoint's only with
 * exact_xmin.
 */
static inline TransactionId
writing_xmin(Relation rel)
{
	if (rel->rd_options != NULL && ((StdRdOptions *) rel->rd_options)->exact_xmin)
		return GetCurrentTransactionId();
	return GetTopTransactionId();
}

/*
 * Return the contents of a slot of any type as a row that the current
 * transaction is to store in a table.  It is palloc'd if *should_free is set,
 * and otherwise the slot's own.  A zheap slot shows the row's xmin from now
 * on.
 *
 * This takes an xid, so call UndoBeginWriting() first, and hold no zheap
 * page's lock.
 */
char *
tts_zheap_get_row(TupleTableSlot *base, Relation rel, Size *length, bool *should_free)
{
	ZheapTupleTableSlot *slot = (ZheapTupleTableSlot *) base;
	TupleDesc	desc = base->tts_tupleDescriptor;
	TransactionId xmin = writing_xmin(rel);
	char	   *row;

	Assert(zheap_may_lock_page());
	if (base->tts_ops == &TTSOpsZheapTuple)
	{
		tts_zheap_materialize(base);

		/* A row that has all columns and room for an xmin needs only that. */
		if ((zrow_info(slot->row) & (ZROW_COLUMNS_MASK | ZROW_SPECULATIVE | ZROW_HAS_XMIN)) ==
			(desc->natts | ZROW_HAS_XMIN))
		{
			zrow_append_xmin(slot->row, slot->length - sizeof(xmin), xmin);
			*length = slot->length;
			*should_free = false;
			return slot->row;
		}
	}

	slot_getallattrs(base);
	row = zrow_form_with_xmin(desc, base->tts_values, base->tts_isnull, xmin, length);
	if (base->tts_ops == &TTSOpsZheapTuple)
		copy_row(slot, row, *length);
	*should_free = true;
	return row;
}

/*
 * Keep a copy of a version for a trigger event, so that it can be had in
 * constant time however often the row changes; see table_version_save().  The
 * copy goes to unlogged undo, where it stays until the transaction is over;
 * its address is the token.
 *
 * It is an error if the version is not a live one.  No zheap page is locked on
 * entry or on return.
 */
uint64
zheap_save_version(Relation rel, ItemPointer tid, RowVersion version)
{
	OffsetNumber offset = ItemPointerGetOffsetNumber(tid);
	PGAlignedBlock record;
	ZUndoImage *image = (ZUndoImage *) record.data;
	ZSystemColumns columns;
	UndoAppend	append;
	ZVersion	row;
	ZPage		zp;

	zheap_system_columns(rel, tid, version, &columns);

	zpage_open(&zp, rel, ItemPointerGetBlockNumber(tid), NULL);
	zpage_lock(&zp, BUFFER_LOCK_SHARE);
	zheap_find_version(&zp, offset, ZVisAsOf(version), true, &row);
	if (row.state != ZROW_LIVE)
		elog(ERROR, "zheap row (%u,%u) has no version " UINT64_FORMAT,
			 zp.target.block, offset, version);
	*image = (ZUndoImage)
	{
		ZUNDO_IMAGE, 0, *tid, version, row.writer,
			columns.xmin, columns.xmax, columns.cid, 0
	};
	memcpy(image + 1, row.row, row.length);
	zheap_release_version(&row);
	zpage_close(&zp);

	UndoPrepareAppend(&append, RM_ZHEAP_ID, RELPERSISTENCE_UNLOGGED, rel->rd_locator,
					  zp.target.block, UNDO_NO_ROLLBACK, sizeof(ZUndoImage) + row.length);
	START_CRIT_SECTION();
	UndoWrite(&append, image);
	END_CRIT_SECTION();
	UndoFinishAppend(&append, InvalidXLogRecPtr);

	return append.address;
}

/*
 * See table_version_restore().  The token must be from this transaction.  The
 * slot gets the row, with the system columns that it had when it was saved.
 * This reads only undo.
 */
void
zheap_restore_version(Relation rel, uint64 token, TupleTableSlot *base)
{
	ZheapTupleTableSlot *slot = (ZheapTupleTableSlot *) base;
	UndoReader	reader = {0};
	int			length;
	const char *record = UndoRead(&reader, token, GetTopFullTransactionId(), &length);
	ZUndoImage	image;
	ZVersion	row;

	if (record == NULL || length < (int) sizeof(ZUndoImage) + ZROW_HEADER_SIZE || record[0] != ZUNDO_IMAGE)
		UndoReportDamage(token, _("It is not a saved zheap row."));

	memcpy(&image, record, sizeof(image));
	row = (ZVersion)
	{
		unconstify(char *, record) + sizeof(ZUndoImage), image.writer, image.version,
			length - sizeof(ZUndoImage)
	};
	tts_zheap_store(base, rel, ItemPointerGetBlockNumber(&image.tid),
					ItemPointerGetOffsetNumber(&image.tid), &row, true);
	UndoReaderEnd(&reader);
	slot->columns = (ZSystemColumns)
	{
		image.xmin, image.xmax, image.cid
	};
	slot->have_columns = true;
}
