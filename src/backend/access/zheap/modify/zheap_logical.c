/*-------------------------------------------------------------------------
 *
 * zheap_logical.c
 *	  Logging changes for logical decoding, and decoding them.
 *
 * The record that changes a page has only the bytes that differ, and a decoder
 * has no tuple descriptor to take a row apart with.  So with wal_level = logical
 * each change is followed by a record of its own, with the rows in heap's format.
 * The two need not be atomic: a transaction that lacks either cannot commit.
 *
 *
 * IDENTIFICATION
 *	  src/backend/access/zheap/modify/zheap_logical.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/heapam.h"
#include "access/xloginsert.h"
#include "access/zheap_modify.h"
#include "catalog/catalog.h"
#include "replication/decode.h"
#include "replication/snapbuild.h"

/* What comes before this in a heap tuple is of no use to a decoder. */
#define LOGGED_FROM		offsetof(HeapTupleHeaderData, t_infomask2)

/* Must changes to this table go to zheap_log_logical()?  Needs no lock. */
bool
zheap_is_decoded(Relation rel)
{
	return RelationIsLogicallyLogged(rel);
}

static HeapTuple
heap_form(Relation rel, const char *row, Size length)
{
	ZValues		values;
	HeapTuple	tuple;

	zrow_get_values(row, length, RelationGetDescr(rel), &values);
	tuple = heap_form_tuple(RelationGetDescr(rel), values.values, values.isnull);
	zrow_free_values(&values);
	return tuple;
}

/*
 * Does an update change the replica identity's columns, or do they hold what a
 * decoder could not get otherwise?  This may read the catalogs, so no page may
 * be locked.
 */
bool
zheap_must_log_key(Relation rel, const ZVersion *old, const ZNewRow *new)
{
	TupleDesc	desc = RelationGetDescr(rel);
	Bitmapset  *key = RelationGetIndexAttrBitmap(rel, INDEX_ATTR_BITMAP_IDENTITY_KEY);
	ZValues		before;
	ZValues		after;
	bool		needed;

	Assert(!HoldsPageLock(NULL));
	zrow_get_values(old->row, old->length, desc, &before);
	zrow_get_values(new->row, new->length, desc, &after);
	needed = zrow_columns_differ(desc, key, &before, &after);
	for (int i = 0; i < desc->natts && !needed; i++)
		needed = bms_is_member(i + 1 - FirstLowInvalidHeapAttributeNumber, key) &&
			!before.isnull[i] && TupleDescCompactAttr(desc, i)->attlen == -1 &&
			VARATT_IS_EXTERNAL(DatumGetPointer(before.values[i]));

	zrow_free_values(&before);
	zrow_free_values(&after);
	bms_free(key);
	return needed;
}

static uint32
register_tuple(HeapTuple tuple)
{
	if (tuple == NULL)
		return 0;
	XLogRegisterData((char *) tuple->t_data + LOGGED_FROM, tuple->t_len - LOGGED_FROM);
	return tuple->t_len - LOGGED_FROM;
}

/*
 * Log a change that has been made, after the inserts into the TOAST table that
 * belong to it.  Either row may be NULL.  No page may be locked.
 */
void
zheap_log_logical(Relation rel, ZLogicalAction action, const ZVersion *old, bool with_key,
				  const ZNewRow *new)
{
	xl_zheap_logical xlrec = {rel->rd_locator, action};
	HeapTuple	old_tuple = old != NULL ? heap_form(rel, old->row, old->length) : NULL;
	HeapTuple	new_tuple = new != NULL ? heap_form(rel, new->row, new->length) : NULL;
	HeapTuple	identity = NULL;
	bool		copied = false;

	Assert(!HoldsPageLock(NULL));
	Assert(zheap_is_decoded(rel));
	if (old_tuple != NULL)
		identity = ExtractReplicaIdentity(rel, old_tuple, with_key, &copied);

	XLogBeginInsert();
	XLogRegisterData(&xlrec, sizeof(xlrec));
	xlrec.old_length = register_tuple(identity);
	xlrec.new_length = register_tuple(new_tuple);
	XLogSetRecordFlags(XLOG_INCLUDE_ORIGIN);
	XLogInsert(RM_ZHEAP_ID, XLOG_ZHEAP_LOGICAL);

	if (copied)
		heap_freetuple(identity);
	if (old_tuple != NULL)
		heap_freetuple(old_tuple);
	if (new_tuple != NULL)
		heap_freetuple(new_tuple);
}

static HeapTuple
decode_tuple(ReorderBuffer *reorder, const char *data, uint32 length)
{
	HeapTuple	tuple;

	if (length == 0)
		return NULL;

	tuple = ReorderBufferAllocTupleBuf(reorder, LOGGED_FROM + length - SizeofHeapTupleHeader);
	tuple->t_len = LOGGED_FROM + length;
	tuple->t_tableOid = InvalidOid;
	ItemPointerSetInvalid(&tuple->t_self);
	memset(tuple->t_data, 0, LOGGED_FROM);
	memcpy((char *) tuple->t_data + LOGGED_FROM, data, length);
	return tuple;
}

/*
 * The resource manager's rm_decode: queue the change that a logical record
 * holds.
 */
void
zheap_decode(LogicalDecodingContext *ctx, XLogRecordBuffer *buf)
{
	static const ReorderBufferChangeType changes[] = {
		[ZLOGICAL_INSERT] = REORDER_BUFFER_CHANGE_INSERT,
		[ZLOGICAL_INSERT_MORE] = REORDER_BUFFER_CHANGE_INSERT,
		[ZLOGICAL_UPDATE] = REORDER_BUFFER_CHANGE_UPDATE,
		[ZLOGICAL_DELETE] = REORDER_BUFFER_CHANGE_DELETE,
		[ZLOGICAL_SPECULATE] = REORDER_BUFFER_CHANGE_INTERNAL_SPEC_INSERT,
		[ZLOGICAL_CONFIRM] = REORDER_BUFFER_CHANGE_INTERNAL_SPEC_CONFIRM,
		[ZLOGICAL_RETRACT] = REORDER_BUFFER_CHANGE_INTERNAL_SPEC_ABORT,
		[ZLOGICAL_CHUNK] = REORDER_BUFFER_CHANGE_INSERT,
	};
	const xl_zheap_logical *xlrec = (xl_zheap_logical *) XLogRecGetData(buf->record);
	const char *tuples = (const char *) (xlrec + 1);
	TransactionId xid = XLogRecGetXid(buf->record);
	RepOriginId origin = XLogRecGetOrigin(buf->record);
	ReorderBufferChange *change;

	/*
	 * Other records may be rollbacks that bear the xid of a finished
	 * transaction.
	 */
	if ((XLogRecGetInfo(buf->record) & ~XLR_INFO_MASK) != XLOG_ZHEAP_LOGICAL)
		return;

	ReorderBufferProcessXid(ctx->reorder, xid, buf->origptr);
	if (!SnapBuildProcessChange(ctx->snapshot_builder, xid, buf->origptr) || ctx->fast_forward ||
		xlrec->locator.dbOid != ctx->slot->data.database ||
		(ctx->callbacks.filter_by_origin_cb != NULL && filter_by_origin_cb_wrapper(ctx, origin)))
		return;
	if (xlrec->action >= lengthof(changes))
		elog(ERROR, "unknown logical zheap action %u", xlrec->action);

	change = ReorderBufferAllocChange(ctx->reorder);
	change->action = changes[xlrec->action];
	change->origin_id = origin;
	change->data.tp.rlocator = xlrec->locator;
	change->data.tp.clear_toast_afterwards = xlrec->action != ZLOGICAL_INSERT_MORE;
	change->data.tp.oldtuple = decode_tuple(ctx->reorder, tuples, xlrec->old_length);
	change->data.tp.newtuple = decode_tuple(ctx->reorder, tuples + xlrec->old_length,
											xlrec->new_length);
	ReorderBufferQueueChange(ctx->reorder, xid, buf->origptr, change, xlrec->action == ZLOGICAL_CHUNK);
}
