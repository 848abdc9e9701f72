/*-------------------------------------------------------------------------
 *
 * zheap_undo.c
 *	  zheap's undo records: encoding one, reading one, and undoing it on a row.
 *
 * zheap_format.h has the layout.  Nothing here looks at a table page, so
 * callers may have one locked or not.  They hold no lock on an undo page.
 *
 * A new type of record must be made known in these places:
 *
 * 1. zheap_format.h: ZUndoType and the layout above it.  ZFORM_TYPE_MASK has
 *    one value left, 7.  That follows ZUNDO_IMAGE, which the tests of the type
 *    must still refuse.  The fields must fit ZUNDO_MAX_FIELDS.
 * 2. Here: zundo_encode(), zundo_decode() with its test of the type, and
 *    zundo_revert(), which serves walks, rollbacks and amcheck.  It treats a
 *    type that it does not know as a delete.  New fields go into ZUndo.
 * 3. zheap_change.c: a function that writes it, like zheap_remove_row().
 * 4. If no WAL record makes that change to a page yet: an XLOG_ZHEAP_* type,
 *    zheap_apply_to_page(), kind_of_change() in zheap_xlog.c, and
 *    rmgrdesc/zheapdesc.c.  Replay of the undo itself needs nothing.
 * 5. zheap_rollback.c, if restoring rows' bodies and writers does not take it
 *    back; take_change() in version/zheap_walk.c, if it is no change of rows.
 * 6. Those who ask what a change did.  Search for ZUNDO_DELETE, ZUNDO_MOVE,
 *    ZUNDO_INSERT and ZUNDO_UPDATE in version/, scan/, lock/ and modify/.
 *    maint/zheap_rewrite.c must be able to repeat it.
 * 7. contrib/amcheck/verify_zheap_undo.c: check_fields() and undo_row().
 *    contrib/zheap_inspect/inspect_undo.c: change_types[].
 * 8. The format version.  An older server takes the record for damage, so
 *    raise ZHEAP_FORMAT_VERSION, and UNDO_FORMAT_VERSION, which keeps it from
 *    starting.  Describe the record in doc/format.md.
 *
 * The undo layer and pg_upgrade do not look into records.  A ZUNDO_IMAGE is in
 * no chain, and only scan/zheap_tupleslot.c and zheap_inspect read it.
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

/* Store a value as its distance from a base; see zheap_format.h. */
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

/* A record's first byte: its type, and which fields it has. */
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
 * Build a record in "record", which has room for UNDO_MAX_BODY, and return its
 * length.  It ends in the undo->nbytes "bytes".  "source" is its owner and the
 * address that it will have.
 */
Size
zundo_encode(const ZUndo *undo, ZTransSlot source, const char *bytes, char *record)
{
	const ZUndoHeader *header = &undo->header;
	int			form = form_of(header, source.xid);
	char	   *to = record;

	/* zundo_decode() would refuse anything else. */
	Assert(header->type >= ZUNDO_INSERT && header->type <= ZUNDO_RETIRE);
	Assert(header->type == ZUNDO_RETIRE || header->previous < source.undo);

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
	Assert(to - record <= (header->type == ZUNDO_RETIRE ? ZUNDO_MAX_RETIRE_FIELDS : ZUNDO_MAX_FIELDS));

	if (undo->nbytes > 0)
		memcpy(to, bytes, undo->nbytes);
	return to - record + undo->nbytes;
}

/*
 * Take apart a record of "length" bytes, of which at least the fields are
 * present.  "source" is its owner and its address.  This sets all but
 * undo->start, and the fields of a move only for a move.
 *
 * Returns false if it is not a valid record of a change or a retire.  For a
 * valid change, the offsets are at most ZHEAP_MAX_ROWS and the chain leads to
 * a lower address, but the rows need not exist.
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

/*
 * Read and decode the record that "source" points to: a transaction slot, the
 * head of a retire chain, or a link of either chain.
 *
 * Returns false if the record has been discarded, and raises an error if it is
 * damaged.  The reader may keep a pin until UndoReaderEnd(), but no lock.
 */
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
 * For a record from zundo_read(), return the undo->nbytes bytes that follow
 * the fields.  They are in "undo", or else in "space".  Returns NULL if they
 * have been discarded.
 */
const char *
zundo_read_bytes(UndoReader *reader, const ZUndo *undo, PGAlignedBlock *space)
{
	if (undo->bytes_offset + undo->nbytes <= ZUNDO_PREFETCH)
		return undo->start + undo->bytes_offset;

	/*
	 * Race: if the reader's pin has moved on since zundo_read(), the discard
	 * worker may have dropped the record.
	 */
	if (UndoRead(reader, undo->source.undo, undo->source.xid, space->data, BLCKSZ) < 0)
		return NULL;
	return space->data + undo->bytes_offset;
}

/* zundo_revert() for an update that kept the length.  Sets only the row. */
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

/* zundo_revert() for any other update.  Sets only the row and its length. */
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
 * between them.  Without "contents" the version loses its row, and only its
 * state, writer and change number go back.
 *
 * The row is changed in place only if it is owned or writable; otherwise the
 * version gets a palloc'd one.  Undoing a delete or a move keeps the row that
 * the version has, which may point into the page.
 *
 * Returns false, and changes nothing, if the undo has been discarded.  Raises
 * an error if it does not fit the row.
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

/*
 * Give a version a palloc'd copy of its row, unless it has one or has no row.
 * If the row is in a shared page, that must still be locked.
 */
void
zversion_own_row(ZVersion *version)
{
	if (version->owned || version->row == NULL)
		return;
	version->row = memcpy(palloc(version->length), version->row, version->length);
	version->owned = true;
}

/* Free a version's row if it owns it.  The version has no row afterwards. */
void
zheap_release_version(ZVersion *version)
{
	if (version->owned)
		pfree(version->row);
	version->row = NULL;
	version->owned = false;
}
