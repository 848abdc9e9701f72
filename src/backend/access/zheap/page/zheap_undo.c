/*-------------------------------------------------------------------------
 *
 * zheap_undo.c
 *	  zheap's undo records: writing one, reading one, and undoing it on a row.
 *
 * IDENTIFICATION
 *	  src/backend/access/zheap/page/zheap_undo.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/zheap_page.h"

StaticAssertDecl(ZUNDO_MAX_FIELDS + ZHEAP_MAX_ROW_SIZE - ZROW_STATE_SIZE <= UNDO_MAX_BODY,
				 "the largest row does not fit in an undo record");
StaticAssertDecl(ZUNDO_MAX_FIELDS <= ZUNDO_PREFETCH, "one read must get all fields");

static inline char *
put_distance(char *to, uint64 base, uint64 value)
{
	return znumber_put(to, value <= base ? (base - value) * 2 : (value - base) * 2 - 1);
}

static inline uint64
apply_distance(uint64 base, uint64 distance)
{
	return distance % 2 == 0 ? base - distance / 2 : base + distance / 2 + 1;
}

static inline int
form_of(const ZUndoHeader *header, FullTransactionId xid)
{
	return header->type |
		(header->max_cid != header->cid ? ZFORM_MAX_CID : 0) |
		(header->subxid != XidFromFullTransactionId(xid) && header->type != ZUNDO_RETIRE ? ZFORM_SUBXID : 0) |
		(header->savepoint != InvalidSubTransactionId ? ZFORM_SAVEPOINT : 0) |
		(ZXidIsFrozen(header->previous_writer) ? ZFORM_WRITER_FROZEN :
		 ZXidIsRetired(header->previous_writer) ? ZFORM_WRITER_RETIRED :
		 FullTransactionIdEquals(header->previous_writer, xid) ? ZFORM_WRITER_SELF : ZFORM_WRITER_XID);
}

/*
 * Build a record that ends in undo->nbytes bytes, and return its length.
 * "source" is its owner and its address.
 */
Size
zundo_encode(const ZUndo *undo, ZTransSlot source, const char *bytes, char *record)
{
	const ZUndoHeader *header = &undo->header;
	int			form = form_of(header, source.xid);
	char	   *to = record;

	*to++ = (char) form;
	*to++ = (char) header->flags;
	to = znumber_put(to, header->offset);
	to = znumber_put(to, header->cid);
	to = znumber_put(to, header->change);
	to = put_distance(to, source.undo, UndoPtrIsValid(header->previous) ? header->previous : source.undo);
	if ((form & ZFORM_WRITER_MASK) == ZFORM_WRITER_XID)
		to = put_distance(to, source.xid.value, header->previous_writer.value);
	if (form & ZFORM_MAX_CID)
		to = znumber_put(to, header->max_cid);
	if (form & ZFORM_SUBXID)
		to = znumber_put(to, header->subxid);
	if (form & ZFORM_SAVEPOINT)
		to = znumber_put(to, header->savepoint);
	if (header->flags & ZUNDO_REWRITTEN)
		to = znumber_put(to, undo->author.value);

	if (header->type == ZUNDO_INSERT)
		to = znumber_put(to, header->flags & ZUNDO_SPECULATIVE ? undo->token : undo->count);
	else if (header->type == ZUNDO_UPDATE && !(header->flags & ZUNDO_PATCH))
		to = znumber_put(znumber_put(to, undo->prefix), undo->suffix);
	else if (header->type == ZUNDO_MOVE)
	{
		memcpy(to, &undo->new_tid, sizeof(ItemPointerData));
		to = znumber_put(to + sizeof(ItemPointerData), undo->new_version);
	}
	Assert(to - record <= ZUNDO_MAX_FIELDS);

	if (undo->nbytes > 0)
		memcpy(to, bytes, undo->nbytes);
	return to - record + undo->nbytes;
}

/*
 * Take apart a record, of which at least the fields are present.  Returns false
 * if it is not a valid one of a change to a page.
 */
bool
zundo_decode(ZUndo *undo, ZTransSlot source, const char *record, int length)
{
	ZUndoHeader *header = &undo->header;
	const char *from = record + 2;
	const char *end = record + Min(length, ZUNDO_MAX_FIELDS);
	uint64		distance;
	int			form;

	if (length < 2)
		return false;
	form = (uint8) record[0];
	header->type = form & ZFORM_TYPE_MASK;
	header->flags = record[1];
	header->offset = znumber_get(&from, end);
	header->cid = znumber_get(&from, end);
	header->change = znumber_get(&from, end);
	distance = znumber_get(&from, end);
	header->previous = distance != 0 ? apply_distance(source.undo, distance) : InvalidUndoPtr;
	if ((form & ZFORM_WRITER_MASK) == ZFORM_WRITER_XID)
		header->previous_writer.value = apply_distance(source.xid.value, znumber_get(&from, end));
	else if ((form & ZFORM_WRITER_MASK) == ZFORM_WRITER_SELF)
		header->previous_writer = source.xid;
	else
		header->previous_writer = form & ZFORM_WRITER_RETIRED ? ZXID_RETIRED : ZXID_FROZEN;
	header->max_cid = form & ZFORM_MAX_CID ? znumber_get(&from, end) : header->cid;
	header->subxid = form & ZFORM_SUBXID ? znumber_get(&from, end) : XidFromFullTransactionId(source.xid);
	header->savepoint = form & ZFORM_SAVEPOINT ? znumber_get(&from, end) : InvalidSubTransactionId;
	undo->author.value = header->flags & ZUNDO_REWRITTEN ? znumber_get(&from, end) : source.xid.value;

	undo->count = 1;
	undo->token = 0;
	undo->prefix = undo->suffix = 0;
	if (header->type == ZUNDO_INSERT)
		*(header->flags & ZUNDO_SPECULATIVE ? &undo->token : &undo->count) = znumber_get(&from, end);
	else if (header->type == ZUNDO_UPDATE && !(header->flags & ZUNDO_PATCH))
	{
		undo->prefix = znumber_get(&from, end);
		undo->suffix = znumber_get(&from, end);
	}
	else if (header->type == ZUNDO_MOVE)
	{
		if (from + sizeof(ItemPointerData) > end)
			return false;
		memcpy(&undo->new_tid, from, sizeof(ItemPointerData));
		from += sizeof(ItemPointerData);
		undo->new_version = znumber_get(&from, end);
	}

	undo->source = source;
	undo->bytes_offset = (int) (from - record);
	undo->nbytes = length - undo->bytes_offset;
	if (from > end || header->type < ZUNDO_INSERT || header->type > ZUNDO_RETIRE)
		return false;
	return header->type == ZUNDO_RETIRE ||
		(header->previous < source.undo && header->offset >= FirstOffsetNumber &&
		 undo->count <= ZHEAP_MAX_ROWS && header->offset + undo->count <= ZHEAP_MAX_ROWS + 1);
}

/* Read the record that a slot or a history points to.  False if it is gone. */
bool
zundo_read(UndoReader *reader, ZTransSlot source, ZUndo *undo)
{
	int			length = UndoRead(reader, source.undo, source.xid,
								  undo->start, ZUNDO_PREFETCH);

	if (length < 0)
		return false;
	if (!zundo_decode(undo, source, undo->start, length))
		UndoReportDamage(source.undo, _("It is not a record of a change to a zheap page."));
	return true;
}

/*
 * Return the undo->nbytes bytes that follow the fields, or NULL if they are
 * gone.  They are in "undo", or else in "space".
 */
const char *
zundo_read_bytes(UndoReader *reader, const ZUndo *undo, PGAlignedBlock *space)
{
	if (undo->bytes_offset + undo->nbytes <= ZUNDO_PREFETCH)
		return undo->start + undo->bytes_offset;
	if (UndoRead(reader, undo->source.undo, undo->source.xid, space->data, BLCKSZ) < 0)
		return NULL;
	return space->data + undo->bytes_offset;
}

static bool
revert_patch(UndoReader *reader, const ZUndo *undo, ZVersion *version)
{
	PGAlignedBlock space;
	const char *patch = zundo_read_bytes(reader, undo, &space);

	if (patch == NULL)
		return false;

	if (!version->writable)
		zversion_own_row(version);
	if (!zpatch_apply(version->row + ZROW_STATE_SIZE, version->length - ZROW_STATE_SIZE,
					  patch, undo->nbytes))
		UndoReportDamage(undo->source.undo, _("The record does not fit the row."));
	return true;
}

static bool
revert_splice(UndoReader *reader, const ZUndo *undo, ZVersion *version)
{
	const char *body = version->row + ZROW_STATE_SIZE;
	Size		size = version->length - ZROW_STATE_SIZE;
	Size		length = ZROW_STATE_SIZE + zsplice_apply(body, size, undo->prefix, undo->suffix, NULL, undo->nbytes, NULL);
	PGAlignedBlock space;
	const char *bytes;
	char	   *row;

	if (length < ZROW_HEADER_SIZE)
		UndoReportDamage(undo->source.undo, _("The record does not fit the row."));

	bytes = zundo_read_bytes(reader, undo, &space);
	if (bytes == NULL)
		return false;

	row = palloc(length);
	memcpy(row, version->row, ZROW_STATE_SIZE);
	(void) zsplice_apply(body, size, undo->prefix, undo->suffix, bytes, undo->nbytes, row + ZROW_STATE_SIZE);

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
		if (version->row == NULL)
			UndoReportDamage(undo->source.undo, _("The record does not fit the row."));
		if (undo->header.type == ZUNDO_UPDATE &&
			!(undo->header.flags & ZUNDO_PATCH ? revert_patch : revert_splice) (reader, undo, version))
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

/* Make a version independent of the page. */
void
zversion_own_row(ZVersion *version)
{
	if (version->owned || version->row == NULL)
		return;
	version->row = memcpy(palloc(version->length), version->row, version->length);
	version->owned = true;
}

void
zheap_release_version(ZVersion *version)
{
	if (version->owned)
		pfree(version->row);
	version->row = NULL;
	version->owned = false;
}
