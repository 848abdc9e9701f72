/*-------------------------------------------------------------------------
 *
 * zheap_undo.c
 *	  zheap's undo records: writing one, reading one, and undoing it on a row.
 *
 * IDENTIFICATION
 *	  src/backend/access/zheap/zheap_undo.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/zheap_page.h"

StaticAssertDecl(sizeof(ZUndoHeader) + sizeof(FullTransactionId) + sizeof(ItemPointerData) +
				 sizeof(uint64) + ZHEAP_MAX_ROW_SIZE <= UNDO_MAX_BODY,
				 "the largest row does not fit in an undo record");

static inline void
transfer(char **position, void *field, Size size, bool encode)
{
	if (encode)
		memcpy(*position, field, size);
	else
		memcpy(field, *position, size);
	*position += size;
}

/* Copy the fixed fields to or from a record, and return their size. */
static inline int
transfer_fields(ZUndo *undo, char *record, bool encode)
{
	char	   *position = record;

	transfer(&position, &undo->header, sizeof(ZUndoHeader), encode);
	if (undo->header.flags & ZUNDO_REWRITTEN)
		transfer(&position, &undo->author, sizeof(FullTransactionId), encode);

	if (undo->header.type == ZUNDO_INSERT)
		transfer(&position,
				 undo->header.flags & ZUNDO_SPECULATIVE ? &undo->token : &undo->count,
				 sizeof(uint32), encode);
	else if (undo->header.type == ZUNDO_UPDATE)
	{
		transfer(&position, &undo->prefix, sizeof(uint16), encode);
		transfer(&position, &undo->suffix, sizeof(uint16), encode);
	}
	else if (undo->header.type == ZUNDO_MOVE)
	{
		transfer(&position, &undo->new_tid, sizeof(ItemPointerData), encode);
		transfer(&position, &undo->new_version, sizeof(uint64), encode);
	}
	return (int) (position - record);
}

/* Build a record that ends in undo->nbytes bytes, and return its length. */
Size
zundo_encode(const ZUndo *undo, const char *bytes, char *record)
{
	int			length = transfer_fields(unconstify(ZUndo *, undo), record, true);

	if (undo->nbytes > 0)
		memcpy(record + length, bytes, undo->nbytes);
	return length + undo->nbytes;
}

/* Read the record that a slot or a history points to.  False if it is gone. */
bool
zundo_read(UndoReader *reader, ZSlot source, ZUndo *undo)
{
	int			length = UndoRead(reader, source.undo, source.xid,
								  undo->start, ZUNDO_PREFETCH);

	if (length < 0)
		return false;

	undo->source = source;
	undo->author = source.xid;
	undo->count = 1;
	undo->token = 0;
	undo->prefix = undo->suffix = 0;
	undo->bytes_offset = transfer_fields(undo, undo->start, false);
	undo->nbytes = length - undo->bytes_offset;

	if (undo->nbytes < 0 || undo->header.type < ZUNDO_INSERT || undo->header.type > ZUNDO_RETIRE)
		UndoReportDamage(source.undo, _("It is not a record of a change to a zheap page."));
	if (undo->header.type != ZUNDO_RETIRE &&
		(undo->header.previous >= source.undo || undo->header.offset < FirstOffsetNumber ||
		 undo->count > ZHEAP_MAX_ROWS || undo->header.offset + undo->count > ZHEAP_MAX_ROWS + 1))
		UndoReportDamage(source.undo, _("The record's header is invalid."));
	return true;
}

/* Copy the undo->nbytes bytes that follow the fixed fields.  False if gone. */
bool
zundo_read_bytes(UndoReader *reader, const ZUndo *undo, char *bytes)
{
	PGAlignedBlock whole;
	const char *record = undo->start;

	if (undo->bytes_offset + undo->nbytes > ZUNDO_PREFETCH)
	{
		if (UndoRead(reader, undo->source.undo, undo->source.xid, whole.data, BLCKSZ) < 0)
			return false;
		record = whole.data;
	}
	memcpy(bytes, record + undo->bytes_offset, undo->nbytes);
	return true;
}

static bool
restore_contents(UndoReader *reader, const ZUndo *undo, ZVersion *version)
{
	Size		start = ZROW_STATE_SIZE + undo->prefix;
	Size		length = start + undo->nbytes + undo->suffix;
	char	   *row;

	if (length < ZROW_HEADER_SIZE || length > ZHEAP_MAX_ROW_SIZE ||
		(undo->header.type == ZUNDO_UPDATE &&
		 (version->row == NULL || start + undo->suffix > version->length)))
		UndoReportDamage(undo->source.undo, _("The record does not fit the row."));

	if (version->owned && version->length == length)
		return zundo_read_bytes(reader, undo, version->row + start);

	row = palloc(length);
	if (!zundo_read_bytes(reader, undo, row + start))
	{
		pfree(row);
		return false;
	}
	zrow_set_state(row, 0);
	if (undo->header.type == ZUNDO_UPDATE)
	{
		memcpy(row + ZROW_STATE_SIZE, version->row + ZROW_STATE_SIZE, undo->prefix);
		memcpy(row + length - undo->suffix,
			   version->row + version->length - undo->suffix, undo->suffix);
	}

	if (version->owned)
		pfree(version->row);
	version->row = row;
	version->length = length;
	version->owned = true;
	return true;
}

/*
 * Turn a version into the one before it, given the record of the change
 * between them.  Returns false, and changes nothing, if that undo is gone.
 */
bool
zundo_revert(UndoReader *reader, const ZUndo *undo, ZVersion *version, bool contents)
{
	bool		insert = undo->header.type == ZUNDO_INSERT;

	if (contents && !insert)
	{
		if (!restore_contents(reader, undo, version))
			return false;
	}
	else
	{
		if (version->owned)
			pfree(version->row);
		version->row = NULL;
		version->owned = false;
	}

	version->state = insert ? ZROW_ABSENT : ZROW_LIVE;
	version->writer = insert ? ZXID_FROZEN : undo->header.previous_writer;
	version->version = undo->header.change - 1;
	return true;
}

/* Describe a row as it is stored.  The version points into the page. */
void
zversion_from_item(ZVersion *version, const ZPage *zp, const ZItem *item)
{
	*version = (ZVersion)
	{
		.row = item->row,
			.length = item->length,
			.writer = zpage_writer_xid(zp, item->writer),
			.version = zp->opaque->change,
			.state = item->deleted ? ZROW_GONE : ZROW_LIVE,
	};
}

/* Make a version independent of the page. */
void
zversion_own_row(ZVersion *version)
{
	if (version->owned || version->row == NULL)
		return;
	version->row = memcpy(palloc(version->length), version->row, version->length);
	version->owned = true;
}
