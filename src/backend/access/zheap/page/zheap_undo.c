/*-------------------------------------------------------------------------
 *
 * zheap_undo.c
 *	  zheap's undo records: encoding one, and reading one.
 *
 * zheap_format.h has the layout.  Nothing here looks at a table page, so
 * callers may have one locked or not.  They hold no lock on an undo page.
 *
 * A new type of record must be made known in these places:
 *
 * 1. zheap_format.h: ZUndoType and the layout above it.  ZFORM_TYPE_MASK has
 *    only 0 left, but a type that is no change has no use for the other bits.
 *    The fields of a change must fit ZUNDO_MAX_FIELDS.
 * 2. Here: zundo_encode() and zundo_decode().  New fields go into ZUndo.
 *    zundo_revert() serves walks, rollbacks and amcheck.
 * 3. zheap_change.c: a function that writes it, like zheap_remove_row().
 * 4. If no WAL record makes that change to a page yet: an XLOG_ZHEAP_* type,
 *    zheap_apply_to_page(), kind_of_change() in zheap_xlog.c, and
 *    rmgrdesc/zheapdesc.c.  Replay of the undo itself needs nothing.
 * 5. zheap_rollback.c, if restoring rows' bodies and writers does not take it
 *    back; version/zheap_walk.c and zheap_digest.c, if it is no change of rows.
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

#define RETIRE_HEADER_SIZE	(1 + sizeof(uint16))

/* Store a value as its distance from a base; see zheap_format.h. */
static inline char *
put_distance(char *to, uint64 base, uint64 value)
{
	return znumber_put(to, value <= base ? (base - value) * 2 : (value - base) * 2 - 1);
}

static inline uint64
get_distance(const char **from, const char *end, uint64 base)
{
	uint64		distance = znumber_get(from, end);

	return distance % 2 == 0 ? base - distance / 2 : base + distance / 2 + 1;
}

static char *
put_link(char *to, ZTransSlot source, ZTransSlot link)
{
	if (!UndoPtrIsValid(link.undo))
		link = source;
	return put_distance(put_distance(to, source.xid.value, link.xid.value), source.undo, link.undo);
}

static inline ZTransSlot
get_link(const char **from, const char *end, ZTransSlot source)
{
	ZTransSlot	link;

	link.xid.value = get_distance(from, end, source.xid.value);
	link.undo = get_distance(from, end, source.undo);
	if (link.undo == source.undo)
		memset(&link, 0, sizeof(link));
	return link;
}

/* The first byte of a change: its type, and which fields it has. */
static inline int
form_of(const ZUndo *undo, FullTransactionId xid, CommandId max_cid)
{
	const ZUndoHeader *header = &undo->header;
	FullTransactionId author = header->flags & ZUNDO_REWRITTEN ? undo->author : xid;

	return header->type |
		(max_cid != header->cid ? ZFORM_MAX_CID : 0) |
		(header->subxid != XidFromFullTransactionId(author) ? ZFORM_SUBXID : 0) |
		(header->savepoint != InvalidSubTransactionId ? ZFORM_SAVEPOINT : 0) |
		(ZXidIsFrozen(header->previous_writer) ? ZFORM_WRITER_FROZEN :
		 ZXidIsRetired(header->previous_writer) ? ZFORM_WRITER_RETIRED :
		 FullTransactionIdEquals(header->previous_writer, xid) ? ZFORM_WRITER_SELF : ZFORM_WRITER_XID);
}

/*
 * Store the fields of a change, and return the address after them.  An entry
 * is in no chain, and has a "source" without an address.
 */
static inline char *
put_change(char *to, const ZUndo *undo, ZTransSlot source)
{
	const ZUndoHeader *header = &undo->header;
	bool		chained = UndoPtrIsValid(source.undo);
	int			form = form_of(undo, source.xid, chained ? header->max_cid : header->cid);

	/* zundo_decode() would refuse anything else. */
	Assert(header->type >= ZUNDO_INSERT && header->type <= ZUNDO_MOVE);
	Assert(!chained || header->previous < source.undo);

	*to++ = (char) form;
	to = znumber_put(to, header->flags);
	to = znumber_put(to, header->offset);
	to = znumber_put(to, header->cid);
	to = znumber_put(to, header->change);
	to = put_distance(to, source.undo, chained && UndoPtrIsValid(header->previous) ? header->previous : source.undo);
	if ((form & ZFORM_WRITER_MASK) == ZFORM_WRITER_XID)
		to = put_distance(to, source.xid.value, header->previous_writer.value);
	if (form & ZFORM_MAX_CID)
		to = znumber_put(to, header->max_cid);
	if (form & ZFORM_SUBXID)
		to = znumber_put(to, header->subxid);
	if (form & ZFORM_SAVEPOINT)
		to = znumber_put(to, header->savepoint);
	if (header->flags & ZUNDO_REWRITTEN)
		to = put_distance(to, source.xid.value, undo->author.value);

	if (header->type == ZUNDO_INSERT)
		to = znumber_put(to, header->flags & ZUNDO_SPECULATIVE ? undo->token : undo->count);
	else if (header->type == ZUNDO_UPDATE && !(header->flags & ZUNDO_PATCH))
		to = znumber_put(znumber_put(to, undo->prefix), undo->suffix);
	else if (header->type == ZUNDO_MOVE)
	{
		memcpy(to, &undo->new_tid, sizeof(ItemPointerData));
		to = znumber_put(to + sizeof(ItemPointerData), undo->new_version);
	}
	return to;
}

/* Store the fields of a list, and return the address after them. */
static char *
put_list(char *to, const ZUndo *undo, ZTransSlot source)
{
	*to++ = ZUNDO_LIST;
	*to++ = (char) undo->level;
	to = znumber_put(to, undo->header.change);
	to = znumber_put(to, undo->header.max_cid);
	to = put_link(to, source, ZUndoPrevious(undo));
	if (!ZUndoIsDigest(undo))
		return to;

	to = put_link(to, source, undo->base);
	to = put_distance(to, source.xid.value, undo->oldest.value);
	to = znumber_put(znumber_put(to, undo->header.offset), undo->last_offset);
	to = znumber_put(znumber_put(to, undo->bitmap_start), undo->bitmap_size);
	memcpy(to, undo->bitmap, undo->bitmap_size);
	return to + undo->bitmap_size;
}

/*
 * Build the record of a change or a list, and return its length.  "source" is
 * its owner and the address that it will have.
 */
Size
zundo_encode(const ZUndo *undo, ZTransSlot source, char *record)
{
	char	   *to = undo->header.type == ZUNDO_LIST ? put_list(record, undo, source) : put_change(record, undo, source);

	Assert(to - record <= (undo->header.type == ZUNDO_LIST ? ZUNDO_MAX_LIST_FIELDS : ZUNDO_MAX_FIELDS));
	if (undo->nbytes > 0)
		memcpy(to, undo->bytes, undo->nbytes);
	return to - record + undo->nbytes;
}

/* zundo_encode() for a retire. */
Size
zundo_encode_retire(const ZRetire *retire, ZTransSlot source, char *record)
{
	char	   *to = record + RETIRE_HEADER_SIZE;
	uint16		length;

	to = znumber_put(to, retire->change);
	to = put_link(to, source, retire->previous);
	to = znumber_put(to, retire->count);
	for (int i = 0; i < retire->count; i++)
		to = put_link(to, source, retire->trans_slots[i]);
	memcpy(to, retire->deleted, retire->length);

	length = to + retire->length - record - RETIRE_HEADER_SIZE;
	record[0] = ZUNDO_RETIRE;
	memcpy(record + 1, &length, sizeof(length));
	return RETIRE_HEADER_SIZE + length;
}

/*
 * Build an entry for a list that "owner" will write, and return its length.
 * That is at most ZUNDO_MAX_ENTRY_FIELDS more than the change's bytes.
 */
Size
zundo_encode_entry(const ZUndo *undo, FullTransactionId owner, char *entry)
{
	ZTransSlot	source = {owner, InvalidUndoPtr};
	char		fields[ZUNDO_MAX_ENTRY_FIELDS];
	Size		size = put_change(fields, undo, source) - fields;
	Size		hidden = undo->entry_flags & ZENTRY_HIDES_SERIALIZABLE ? sizeof(FullTransactionId) : 0;
	char	   *to = znumber_put(entry, (size + undo->nbytes + hidden) << ZENTRY_LENGTH_SHIFT | undo->entry_flags);

	Assert(undo->header.type != ZUNDO_INSERT || undo->count == 1);
	memcpy(to, fields, size);
	if (undo->nbytes > 0)
		memcpy(to + size, undo->bytes, undo->nbytes);
	to += size + undo->nbytes;
	if (hidden > 0)
		memcpy(to, &undo->serializable, hidden);
	return to + hidden - entry;
}

/*
 * The get_* functions take the fields of a record from "from" on.  They return
 * the address after them, or NULL if they are invalid.
 */
static pg_attribute_always_inline const char *
get_change(ZUndo *undo, const char *from, const char *end)
{
	ZUndoHeader *header = &undo->header;
	ZTransSlot	source = undo->source;
	int			form = (uint8) from[0];
	uint64		offset;

	from++;
	header->flags = znumber_get(&from, end);
	header->offset = offset = znumber_get(&from, end);
	header->cid = znumber_get(&from, end);
	header->change = znumber_get(&from, end);
	header->previous = get_distance(&from, end, source.undo);
	if (header->previous == source.undo)
		header->previous = InvalidUndoPtr;
	if ((form & ZFORM_WRITER_MASK) == ZFORM_WRITER_XID)
		header->previous_writer.value = get_distance(&from, end, source.xid.value);
	else if ((form & ZFORM_WRITER_MASK) == ZFORM_WRITER_SELF)
		header->previous_writer = source.xid;
	else
		header->previous_writer = form & ZFORM_WRITER_RETIRED ? ZXID_RETIRED : ZXID_FROZEN;
	header->max_cid = form & ZFORM_MAX_CID ? znumber_get(&from, end) : header->cid;
	header->subxid = form & ZFORM_SUBXID ? znumber_get(&from, end) : InvalidTransactionId;
	header->savepoint = form & ZFORM_SAVEPOINT ? znumber_get(&from, end) : InvalidSubTransactionId;
	if (header->flags & ZUNDO_REWRITTEN)
		undo->author.value = get_distance(&from, end, source.xid.value);
	if (!(form & ZFORM_SUBXID))
		header->subxid = XidFromFullTransactionId(undo->author);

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
			return NULL;
		memcpy(&undo->new_tid, from, sizeof(ItemPointerData));
		from += sizeof(ItemPointerData);
		undo->new_version = znumber_get(&from, end);
	}

	return header->previous < source.undo && offset >= FirstOffsetNumber && offset <= ZHEAP_MAX_ROWS &&
		offset + undo->count <= ZHEAP_MAX_ROWS + 1 ? from : NULL;
}

static void
set_previous(ZUndo *undo, ZTransSlot link)
{
	undo->header.previous_writer = link.xid;
	undo->header.previous = link.undo;
}

static const char *
get_retire(ZUndo *undo, const char *from, const char *end)
{
	uint64		count;

	from += RETIRE_HEADER_SIZE;
	undo->header.change = znumber_get(&from, end);
	set_previous(undo, get_link(&from, end, undo->source));
	undo->count = count = znumber_get(&from, end);
	return count > 0 && count <= ZHEAP_MAX_TRANS_SLOTS ? from : NULL;
}

static const char *
get_list(ZUndo *undo, const char *from, const char *end)
{
	undo->level = from[1];
	from += 2;
	undo->header.change = znumber_get(&from, end);
	undo->header.max_cid = znumber_get(&from, end);
	set_previous(undo, get_link(&from, end, undo->source));
	if (!ZUndoIsDigest(undo))
		return from;

	undo->base = get_link(&from, end, undo->source);
	undo->oldest.value = get_distance(&from, end, undo->source.xid.value);
	undo->header.offset = znumber_get(&from, end);
	undo->last_offset = znumber_get(&from, end);
	undo->bitmap_start = znumber_get(&from, end);
	undo->bitmap_size = znumber_get(&from, end);
	undo->bitmap = (const uint8 *) from;
	return undo->header.offset >= FirstOffsetNumber && undo->header.offset <= undo->last_offset &&
		undo->last_offset <= ZHEAP_MAX_ROWS && undo->bitmap_start + undo->bitmap_size <= ZDIGEST_BITMAP_SIZE ?
		from + undo->bitmap_size : NULL;
}

/*
 * The length of the retire with which a record begins, or 0 if it does not.  A
 * damaged one may seem longer than the record.
 */
int
zundo_retire_length(const char *record, int length)
{
	uint16		rest;

	if (length < (int) RETIRE_HEADER_SIZE || record[0] != ZUNDO_RETIRE)
		return 0;
	memcpy(&rest, record + 1, sizeof(rest));
	return (int) RETIRE_HEADER_SIZE + rest;
}

/*
 * Take apart a record, or if it begins with a retire, just that.  "source" is
 * its owner and its address.  The fields of a move and of a digest are set only
 * for those.
 *
 * Returns false if it is not a valid change, retire or list.  The offsets of a
 * valid one are at most ZHEAP_MAX_ROWS, but the rows need not exist.  A change
 * leads to a lower address.
 */
bool
zundo_decode(ZUndo *undo, ZTransSlot source, const char *record, int length)
{
	const char *end = record + length;
	const char *from = NULL;
	uint8		type;

	if (length < (int) RETIRE_HEADER_SIZE)
		return false;
	type = record[0] & ZFORM_TYPE_MASK;
	undo->source = source;
	undo->author = source.xid;
	undo->count = 1;
	undo->token = 0;
	undo->prefix = undo->suffix = 0;
	undo->entry_flags = undo->level = 0;

	if (likely(type >= ZUNDO_INSERT && type <= ZUNDO_MOVE))
	{
		undo->header.type = type;
		from = get_change(undo, record, end);
	}
	else
	{
		memset(&undo->header, 0, sizeof(ZUndoHeader));
		undo->header.type = type;
		if (record[0] == ZUNDO_LIST)
			from = get_list(undo, record, end);
		else if (record[0] == ZUNDO_RETIRE && zundo_retire_length(record, length) <= length)
			from = get_retire(undo, record, end = record + zundo_retire_length(record, length));
	}

	if (from == NULL || from > end)
		return false;
	undo->bytes = from;
	undo->nbytes = (int) (end - from);
	return true;
}

pg_noreturn static void
report_invalid(ZTransSlot source)
{
	UndoReportDamage(source.undo, _("It is not a record of a change to a zheap page."));
}

/*
 * Read and decode a record of a transaction's chain: a change, or a list.  Its
 * links lead to lower addresses.
 *
 * Returns false if the record has been discarded, and raises an error if it is
 * damaged.  The reader keeps pins until UndoReaderEnd(), but no lock.
 */
bool
zundo_read(UndoReader *reader, ZTransSlot source, ZUndo *undo)
{
	int			length;
	const char *record = UndoRead(reader, source.undo, source.xid, &length);
	int			skip;

	if (record == NULL)
		return false;
	skip = zundo_retire_length(record, length);
	if (unlikely(skip > 0 && skip >= length))
		UndoReportDamage(source.undo, _("The transaction's chain leads to a retire record."));
	if (!zundo_decode(undo, source, record + skip, length - skip) ||
		undo->header.type == ZUNDO_RETIRE || undo->header.previous >= source.undo ||
		(ZUndoIsDigest(undo) && undo->base.undo >= undo->header.previous))
		report_invalid(source);
	return true;
}

/* zundo_read() for the retire chain, which has retires and digests. */
bool
zundo_read_retired(UndoReader *reader, ZTransSlot source, ZUndo *undo)
{
	int			length;
	const char *record = UndoRead(reader, source.undo, source.xid, &length);

	if (record == NULL)
		return false;
	if (!zundo_decode(undo, source, record, length))
		report_invalid(source);
	if (undo->header.type != ZUNDO_RETIRE && !ZUndoIsDigest(undo))
		UndoReportDamage(source.undo, _("The retire chain leads to a record that is not a retire record."));
	return true;
}

/*
 * Return the next of a retire's "count" transaction slots, and advance *from,
 * which starts at its bytes.
 */
ZTransSlot
zundo_next_trans_slot(const ZUndo *retire, const char **from)
{
	const char *end = retire->bytes + retire->nbytes;
	ZTransSlot	trans_slot = get_link(from, end, retire->source);

	if (*from > end || !ZTransSlotHasChanges(&trans_slot))
		UndoReportDamage(retire->source.undo, _("A retired slot is invalid."));
	return trans_slot;
}

/*
 * After its transaction slots, return the offset of a retire's next deleted
 * row, or at the end an invalid one.  The row's body is the *size bytes before
 * the new *from.
 */
OffsetNumber
zundo_next_deleted(const ZUndo *retire, const char **from, Size *size)
{
	Size		left = retire->bytes + retire->nbytes - *from;
	ZRetiredRow row = {0};

	if (left == 0)
		return InvalidOffsetNumber;
	if (left >= sizeof(row))
		memcpy(&row, *from, sizeof(row));
	if (row.offset < FirstOffsetNumber || row.offset > ZHEAP_MAX_ROWS || sizeof(row) + row.length > left ||
		row.length < ZROW_HEADER_SIZE - ZROW_STATE_SIZE)
		UndoReportDamage(retire->source.undo, _("The retire record has a malformed deleted row."));
	*from += sizeof(row) + row.length;
	*size = row.length;
	return row.offset;
}

/* Take apart the entry that zundo_next_entry() has gone to. */
void
zundo_get_entry(const ZUndo *list, const ZUndoCursor *cursor, ZUndo *entry)
{
	int			hidden = cursor->flags & ZENTRY_HIDES_SERIALIZABLE ? sizeof(FullTransactionId) : 0;

	if (!zundo_decode(entry, list->source, cursor->entry, (int) (cursor->next - cursor->entry) - hidden) ||
		entry->header.type > ZUNDO_MOVE || entry->count != 1 || (cursor->flags != 0 && !ZUndoIsDigest(list)))
		UndoReportDamage(list->source.undo, _("An entry of the list is malformed."));
	entry->entry_flags = cursor->flags;
	if (hidden > 0)
		memcpy(&entry->serializable, cursor->next - hidden, hidden);
}
