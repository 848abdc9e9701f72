/*-------------------------------------------------------------------------
 *
 * inspect_undo.c
 *	  Listing undo segments and the records in them.
 *
 * Nothing here holds discard back, so a segment may vanish while it is listed.
 *
 * IDENTIFICATION
 *	  contrib/zheap_inspect/inspect_undo.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/undo.h"
#include "access/xlog.h"
#include "access/xlog_internal.h"
#include "access/zedstore_format.h"
#include "access/zheap_page.h"
#include "inspect.h"
#include "utils/memutils.h"

PG_FUNCTION_INFO_V1(undo_segments);
PG_FUNCTION_INFO_V1(undo_records);

typedef enum SegmentColumn
{
	SEGMENT_ID,
	SEGMENT_PATH,
	SEGMENT_LOGGED,
	SEGMENT_OPEN,
} SegmentColumn;

typedef enum RecordColumn
{
	RECORD_ADDRESS,
	RECORD_SEGMENT,
	RECORD_XID,
	RECORD_RMGR,
	RECORD_TABLESPACE,
	RECORD_DATABASE,
	RECORD_FILENODE,
	RECORD_BLOCK,
	RECORD_TYPE,
	RECORD_FLAGS,
	RECORD_LP,
	RECORD_CHANGE,
	RECORD_CID,
	RECORD_PREVIOUS,
	RECORD_PREVIOUS_WRITER,
	RECORD_BODY,
} RecordColumn;

static const char *const own_types[] = {
	[UNDO_OWN_LINK] = "link",
	[UNDO_OWN_SAVEPOINT] = "savepoint",
	[UNDO_OWN_COMMIT] = "commit",
	[UNDO_OWN_EVENT] = "event",
};

static const char *const change_types[] = {
	[ZUNDO_INSERT] = "insert",
	[ZUNDO_UPDATE] = "update",
	[ZUNDO_DELETE] = "delete",
	[ZUNDO_MOVE] = "move",
	[ZUNDO_RETIRE] = "retire",
	[ZUNDO_LIST] = "list",
};

Datum
undo_segments(PG_FUNCTION_ARGS)
{
	int			count;
	UndoSegment *segments = UndoListSegments(&count);

	InitMaterializedSRF(fcinfo, 0);
	for (int i = 0; i < count; i++)
	{
		RelFileLocator locator = UndoSegmentLocator(segments[i]);
		InspectRow	row;

		row_begin(&row);
		row_set(&row, SEGMENT_ID, UInt64GetDatum(segments[i]));
		row_set_text(&row, SEGMENT_PATH, relpathperm(locator, MAIN_FORKNUM).str);
		row_set(&row, SEGMENT_LOGGED,
				BoolGetDatum(UndoSegmentPersistence(segments[i]) == UNDO_LOGGED));

		/* A standby does not know which segments the primary has closed. */
		if (!RecoveryInProgress())
			row_set(&row, SEGMENT_OPEN, BoolGetDatum(UndoSegmentIsOpen(segments[i])));
		row_emit(&row, (ReturnSetInfo *) fcinfo->resultinfo);
	}
	return (Datum) 0;
}

static inline bool
has_zheap_body(const UndoRecordHeader *header)
{
	return header->rmid == RM_ZHEAP_ID || header->rmid == RM_ZEDSTORE_ID;
}

static void
describe_own(InspectRow *row, const UndoRecordHeader *header, const char *body)
{
	UndoPtr		previous;

	row_set_text(row, RECORD_TYPE, own_types[header->block]);
	if (header->block > UNDO_OWN_SAVEPOINT || header->length != sizeof(previous))
		return;
	memcpy(&previous, body, sizeof(previous));
	row_set(row, RECORD_PREVIOUS, UInt64GetDatum(previous));
}

static void
describe_image(InspectRow *row, const char *body)
{
	ZUndoImage	image;

	memcpy(&image, body, sizeof(image));
	row_set_text(row, RECORD_TYPE, "image");
	row_set(row, RECORD_LP, Int32GetDatum(ItemPointerGetOffsetNumberNoCheck(&image.tid)));
	row_set(row, RECORD_CHANGE, UInt64GetDatum(image.version));
}

static void
describe_change(InspectRow *row, ZTransSlot source, const char *body, int length)
{
	ZUndoHeader header;
	ZUndo		undo;

	if (!zundo_decode(&undo, source, body, length))
		return;
	header = undo.header;

	row_set_text(row, RECORD_TYPE, ZUndoIsDigest(&undo) ? "digest" : change_types[header.type]);
	row_add_flag(row, header.flags & ZUNDO_EXCLUSIVE, "exclusive");
	row_add_flag(row, header.flags & ZUNDO_BESIDE_LOCK, "beside lock");
	row_add_flag(row, header.flags & ZUNDO_SPECULATIVE, "speculative");
	row_add_flag(row, header.flags & ZUNDO_OTHER_PARTITION, "other partition");
	row_add_flag(row, header.flags & ZUNDO_REWRITTEN, "rewritten");
	row_add_flag(row, header.flags & ZUNDO_ARRIVAL, "arrival");
	row_add_flag(row, header.flags & ZUNDO_LOAD, "load");
	row_add_flag(row, header.flags & ZUNDO_SERIALIZABLE, "serializable");
	row_add_flag(row, header.flags & ZUNDO_CHUNK, "chunk");
	row_add_flag(row, header.flags & ZUNDO_INDEXED, "indexed");
	row_set(row, RECORD_CHANGE, UInt64GetDatum(header.change));
	if (header.type <= ZUNDO_MOVE)
	{
		row_set(row, RECORD_LP, Int32GetDatum(header.offset));
		row_set(row, RECORD_CID, Int64GetDatum(header.cid));
	}
	if (UndoPtrIsValid(header.previous))
		row_set(row, RECORD_PREVIOUS, UInt64GetDatum(header.previous));
	if (header.type != ZUNDO_INSERT && FullTransactionIdIsValid(header.previous_writer))
		row_set(row, RECORD_PREVIOUS_WRITER, FullTransactionIdGetDatum(header.previous_writer));
}

/* A body that we do not understand leaves its columns null. */
static void
describe_body(InspectRow *row, UndoPtr address, const UndoRecordHeader *header, const char *body)
{
	ZTransSlot	source = {header->xid, address};

	if (header->rmid == RM_UNDO_ID && header->block < lengthof(own_types))
		describe_own(row, header, body);
	else if (!has_zheap_body(header))
		return;
	else if (header->length >= sizeof(ZUndoImage) && body[0] == ZUNDO_IMAGE)
		describe_image(row, body);
	else
		describe_change(row, source, body, header->length);
}

static void
emit_row(UndoPtr address, const UndoRecordHeader *header, const char *body, ReturnSetInfo *result)
{
	InspectRow	row;

	row_begin(&row);
	row_set(&row, RECORD_ADDRESS, UInt64GetDatum(address));
	row_set(&row, RECORD_SEGMENT, UInt64GetDatum(UndoPtrSegment(address)));
	row_set(&row, RECORD_XID, FullTransactionIdGetDatum(header->xid));
	if (RmgrIdExists(header->rmid))
		row_set_text(&row, RECORD_RMGR, GetRmgr(header->rmid).rm_name);
	if (RelFileNumberIsValid(header->locator.relNumber))
	{
		row_set(&row, RECORD_TABLESPACE, ObjectIdGetDatum(header->locator.spcOid));
		row_set(&row, RECORD_DATABASE, ObjectIdGetDatum(header->locator.dbOid));
		row_set(&row, RECORD_FILENODE, ObjectIdGetDatum(header->locator.relNumber));
		if (BlockNumberIsValid(header->block) && header->rmid != RM_UNDO_ID)
			row_set(&row, RECORD_BLOCK, Int64GetDatum(header->block));
	}

	row_add_flag(&row, header->flags & UNDO_NO_ROLLBACK, "no rollback");
	row_add_flag(&row, header->flags & UNDO_NEW_FILE, "new file");
	row_add_flag(&row, header->flags & UNDO_TEMPORARY, "temporary");
	row_add_flag(&row, header->flags & UNDO_PRIVATE, "private");
	row_add_flag(&row, header->flags & UNDO_IF_CRASHED, "if crashed");
	describe_body(&row, address, header, body);
	row_set_flags(&row, RECORD_FLAGS);
	row_set_bytes(&row, RECORD_BODY, body, header->length);

	row_emit(&row, result);
}

/* A retire and the change that follows it in the same record get a row each. */
static bool
emit_record(UndoPtr address, const UndoRecordHeader *header, const char *body, void *result)
{
	int			length = has_zheap_body(header) ? zundo_retire_length(body, header->length) : 0;
	UndoRecordHeader part = *header;

	if (length > 0 && length < header->length)
	{
		part.length = length;
		part.flags |= UNDO_NO_ROLLBACK;
		emit_row(address, &part, body, result);
		part.length = header->length - length;
		part.flags = header->flags;
		body += length;
	}
	emit_row(address, &part, body, result);
	return true;
}

/* The records of one segment, or of all if the argument is null. */
Datum
undo_records(PG_FUNCTION_ARGS)
{
	MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "undo_records",
												  ALLOCSET_DEFAULT_SIZES);
	int			count;
	UndoSegment *segments = UndoListSegments(&count);

	InitMaterializedSRF(fcinfo, 0);
	for (int i = 0; i < count; i++)
	{
		MemoryContext caller_context;

		if (!PG_ARGISNULL(0) && segments[i] != (UndoSegment) PG_GETARG_INT64(0))
			continue;

		caller_context = MemoryContextSwitchTo(context);
		UndoScanSegment(UndoMakePtr(segments[i], 0, 0), emit_record, fcinfo->resultinfo);
		MemoryContextSwitchTo(caller_context);
		MemoryContextReset(context);
	}
	MemoryContextDelete(context);
	return (Datum) 0;
}
