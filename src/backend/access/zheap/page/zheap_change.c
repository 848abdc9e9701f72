/*-------------------------------------------------------------------------
 *
 * zheap_change.c
 *	  Inserting, updating and deleting rows of one page.
 *
 * zheap_put_rows(), zheap_overwrite_row(), zheap_remove_row() and
 * zheap_change_rows() each build a WAL record and an undo record, for
 * zheap_write_with_undo().
 *
 * Functions that take a ZPage need a data page that is locked exclusively, and
 * leave it so.  For those four, the caller has also
 *
 * - called UndoBeginWriting(), and then zpage_lock_for_change();
 * - got "trans_slot" from zheap_reserve_own_trans_slot() under this lock;
 * - made sure that a row to be changed is live, and that its writer is the
 *   current transaction or has committed, as zheap_claim() does;
 * - made sure that new bytes fit; see modify/zheap_space.c.
 *
 * IDENTIFICATION
 *	  src/backend/access/zheap/page/zheap_change.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/tablecapture.h"
#include "access/tablepast.h"
#include "access/xact.h"
#include "access/zheap_page.h"
#include "storage/procarray.h"
#include "utils/injection_point.h"
#include "utils/rel.h"

/* The highest command id with which transaction "last_writer" changed a row. */
static FullTransactionId last_writer;
static CommandId max_cid;

/*
 * Can we tell without undo that a command sees all the current transaction's
 * changes?  False means only that undo must be read.  Needs no lock.
 */
bool
zheap_sees_own_changes(CommandId curcid)
{
	return FullTransactionIdEquals(last_writer, GetTopFullTransactionIdIfAny()) &&
		max_cid < curcid;
}

static inline void
raise_max_cid(FullTransactionId xid, CommandId cid)
{
	max_cid = FullTransactionIdEquals(last_writer, xid) ? Max(max_cid, cid) : cid;
	last_writer = xid;
}

/* Zeroing the whole struct would take a noticeable part of a change's time. */
static inline void
begin_undo(ZUndo *undo, uint8 type)
{
	undo->header.type = type;
	undo->header.flags = 0;
	undo->entry_flags = undo->level = 0;
	undo->nbytes = 0;
}

#ifdef USE_ASSERT_CHECKING

/* Is this transaction slot the given transaction's, or free once the page is swept? */
static bool
is_free_or_own(const ZPage *zp, int number, FullTransactionId xid)
{
	const ZTransSlot *trans_slot = zpage_trans_slot(zp, number);

	for (int i = 0; zp->sweep != NULL && i < zp->sweep->head.nactions; i++)
	{
		if (zp->sweep->actions[i] == (ZACTION_FREE | number) || zp->sweep->actions[i] == (ZACTION_RETIRE | number))
			return true;
	}
	return !ZTransSlotIsLock(trans_slot) &&
		(ZTransSlotIsEmpty(trans_slot) || FullTransactionIdEquals(trans_slot->xid, xid));
}

/*
 * Has this writer of a row committed?  zheap_xact_status() would tell, but its
 * file depends on this one.
 */
static bool
writer_has_committed(const ZPage *zp, int writer)
{
	FullTransactionId xid = zpage_writer_xid(zp, writer);

	return !ZWriterIsTransSlot(writer) || FullTransactionIdPrecedes(xid, UndoHorizon()) ||
		(!TransactionIdIsInProgress(XidFromFullTransactionId(xid)) && UndoFinishedXidCommitted(xid));
}

static Size
allocation_of(const ZPage *zp, OffsetNumber offset)
{
	return ItemIdGetLength(PageGetItemId(zp->page, offset));
}

#endif

/* Let the undo of a delete or a move have the row, if the past will need it. */
static inline void
keep_for_past(const ZPage *zp, const ZAuthor *author, const ZItem *old, ZUndo *undo)
{
	if (!UndoKeepsPast() || (author->undo_flags & ZUNDO_REWRITTEN) || !zheap_has_past(zp->rel))
		return;
	undo->bytes = old->row + ZROW_STATE_SIZE;
	undo->nbytes = old->length - ZROW_STATE_SIZE;
}

/*
 * Fill in who makes a change, and to what.  "old" is the row at the offset, or
 * NULL for an insert.
 */
static inline void
describe_change(const ZPage *zp, const ZAuthor *author, OffsetNumber offset, const ZItem *old, ZUndo *undo)
{
	bool		rewritten = (author->undo_flags & ZUNDO_REWRITTEN) != 0;

	if (unlikely(!zheap_has_past(zp->rel)))
		UndoNoteOutside(zp->rel);
	undo->header.flags |= author->undo_flags | (zheap_is_cleaned(zp->rel) ? ZUNDO_INDEXED : 0);
	if (unlikely(IsolationIsSerializable()) && !rewritten)
		undo->header.flags |= ZUNDO_SERIALIZABLE;
	undo->header.offset = offset;
	undo->header.savepoint = rewritten ? InvalidSubTransactionId : AnnounceSavepoint();
	undo->header.subxid = rewritten ? author->subxid : GetWritingTransactionIdIfAny();
	undo->header.cid = author->cid;
	undo->header.change = zp->opaque->change + 1;
	undo->header.previous_writer = old != NULL ? zpage_writer_xid(zp, old->writer) : ZXID_FROZEN;
	undo->author = author->xid;
}

/*
 * Make a change to rows, as the next in our chain.  The caller has filled in
 * what depends on its type.  "old" is the row that it changes, or NULL for an
 * insert or a list; "rows" is their number.
 */
static void
write_change(ZPage *zp, int trans_slot, const ZAuthor *author, ZRecord *record, ZUndo *undo, const ZItem *old, int rows)
{
	FullTransactionId xid = GetTopFullTransactionId();
	const ZTransSlot *chain = zpage_trans_slot(zp, trans_slot);
	bool		rewritten = (author->undo_flags & ZUNDO_REWRITTEN) != 0;
#ifdef USE_ASSERT_CHECKING
	Size		allocated = old == NULL ? 0 : zp->sweep != NULL ? old->length : allocation_of(zp, record->head.offset);
#endif

	Assert(trans_slot >= 0 && is_free_or_own(zp, trans_slot, xid));
	Assert(old == NULL || old->writer == trans_slot || writer_has_committed(zp, old->writer));

	/* A chain with other transactions' changes must always be read. */
	raise_max_cid(xid, rewritten ? InvalidCommandId : author->cid);

	describe_change(zp, author, record->head.offset, old, undo);
	undo->header.max_cid = max_cid;
	undo->header.previous = FullTransactionIdEquals(chain->xid, xid) && !ZTransSlotIsLock(chain) ? chain->undo : InvalidUndoPtr;
	if (undo->header.type == ZUNDO_LIST)
		undo->header.previous_writer = xid;

	record->head.undo_flags = rewritten ? UNDO_NO_ROLLBACK : 0;
	record->head.trans_slot = (int16) trans_slot;
	record->head.flags |= author->wal_flags;
	if (PageIsAllVisible(zp->page))
		record->head.flags |= XLZ_CLEAR_VISIBLE;
	if (author->stale_columns != 0 && record->type == XLOG_ZHEAP_UPDATE)
	{
		record->extra = (const char *) &author->stale_columns;
		record->extra_length = sizeof(author->stale_columns);
	}

	/* The page will need a survey to become all-visible. */
	if ((PageIsAllVisible(zp->page) || zp->opaque->change == 1) && zheap_is_surveyed(zp->rel))
		zheap_note_change(zp->target.locator, xid);

	(void) CaptureChange(zp->rel, zp->target.block, rows);
	zheap_write_with_undo(zp, record, undo);

	/*
	 * The row keeps its space for a rollback.  For others', see
	 * borrow_space().
	 */
	Assert(allocation_of(zp, record->head.offset) >= allocated);

	INJECTION_POINT("zheap-row-changed", NULL);
}

static void
set_location(const ZPage *zp, OffsetNumber offset, ZNewRow *row)
{
	ItemPointerSet(&row->tid, zp->target.block, offset);
	row->version = zp->opaque->change;
}

/*
 * Turn the undo of an insert into a list, with an entry for each row's author,
 * unless they are all the same.
 */
static void
list_authors(const ZPage *zp, const ZAuthor *authors, OffsetNumber offset, int count, ZUndo *undo, char *space)
{
	bool		same = true;

	Assert(count <= ZHEAP_MAX_AUTHORS);
	for (int i = 1; i < count && same; i++)
		same = FullTransactionIdEquals(authors[i].xid, authors->xid) && authors[i].subxid == authors->subxid &&
			authors[i].cid == authors->cid && authors[i].undo_flags == authors->undo_flags;
	if (same)
		return;

	begin_undo(undo, ZUNDO_LIST);
	undo->bytes = space;
	for (int i = 0; i < count; i++)
	{
		ZUndo		entry;

		Assert(authors[i].undo_flags & ZUNDO_REWRITTEN);
		begin_undo(&entry, ZUNDO_INSERT);
		entry.count = 1;
		describe_change(zp, &authors[i], offset + i, NULL, &entry);
		undo->nbytes += (int) zundo_encode_entry(&entry, GetTopFullTransactionId(), space + undo->nbytes);
	}
}

/*
 * Insert rows, and set their TIDs and versions.  They get consecutive line
 * pointers from "offset" on, each of which is unused or the next after the
 * last.
 *
 * With ZHEAP_NO_TRANS_SLOT they are frozen and have no undo, and an empty page
 * becomes all-visible.  The caller must then have pinned the VM.
 */
void
zheap_put_rows(ZPage *zp, int trans_slot, const ZAuthor *author, OffsetNumber offset,
			   ZNewRow *rows, int count)
{
	PGAlignedBlock data;
	PGAlignedBlock entries;
	ZRecord		record = {XLOG_ZHEAP_INSERT,.head.offset = offset,.data = data.data};
	ZUndo		undo;

	Assert(count == 1 || (count > 1 && !(author->undo_flags & ZUNDO_SPECULATIVE)));
	Assert(offset >= FirstOffsetNumber && offset <= zp->max_offset + 1);
	Assert(offset + count - 1 <= ZHEAP_MAX_ROWS);
	Assert(trans_slot != ZHEAP_NO_TRANS_SLOT || BufferIsValid(zp->vm_buffer));

	begin_undo(&undo, ZUNDO_INSERT);
	undo.count = count;
	undo.token = author->token;
	if (author->per_row)
		list_authors(zp, author, offset, count, &undo, entries.data);
	for (int i = 0; i < count; i++)
	{
		uint16		size = rows[i].length - ZROW_STATE_SIZE;

		Assert(offset + i > zp->max_offset || !ItemIdIsUsed(PageGetItemId(zp->page, offset + i)));
		Assert(record.data_length + sizeof(size) + size <= sizeof(data));
		memcpy(data.data + record.data_length, &size, sizeof(size));
		memcpy(data.data + record.data_length + sizeof(size), rows[i].row + ZROW_STATE_SIZE, size);
		record.data_length += sizeof(size) + size;
	}

	if (trans_slot != ZHEAP_NO_TRANS_SLOT)
		write_change(zp, trans_slot, author, &record, &undo, NULL, count);
	else
	{
		record.head.trans_slot = ZHEAP_NO_TRANS_SLOT;
		record.head.flags = author->wal_flags;
		if (PageIsEmpty(zp->page) && ZPageLeftovers(zp->page) == 0)
			record.head.flags |= XLZ_SET_VISIBLE;
		zheap_write(zp, &record);
	}

	for (int i = 0; i < count; i++)
		set_location(zp, offset + i, &rows[i]);
}

/*
 * Write the undo for an insert of a block's first "count" rows, which a block map
 * keeps.  The result is the transaction slot for their page, whose change number
 * must be at least "change".  Any block with so many rows can share it, but the
 * rollback comes only to "block".
 *
 * The past learns of such rows only by "counts", which has their number for "nblocks"
 * blocks from that one on.  So one record must have them, unless they have other undo.
 *
 * The caller has called UndoBeginWriting(), and has no page locked.
 */
ZTransSlot
zheap_record_insert(Relation rel, BlockNumber block, uint64 change, int count, CommandId cid, const uint16 *counts, int nblocks)
{
	ZPageOpaque before = {.change = change - 1};
	ZPage		zp = {
		rel, {rel->rd_locator, block, zheap_block_map(rel)->rmid, rel->rd_rel->relpersistence},
		.map = zheap_block_map(rel),.opaque = &before,
	};
	ZAuthor		author = {cid, ZUNDO_LOAD};
	ZUndo		undo;

	raise_max_cid(GetTopFullTransactionId(), cid);
	begin_undo(&undo, ZUNDO_INSERT);
	describe_change(&zp, &author, FirstOffsetNumber, NULL, &undo);
	undo.count = count;
	undo.bytes = (const char *) counts;
	undo.nbytes = nblocks * (int) sizeof(uint16);
	undo.header.max_cid = max_cid;
	undo.header.previous = InvalidUndoPtr;
	if (zheap_is_surveyed(rel))
		zheap_note_change(rel->rd_locator, GetTopFullTransactionId());
	for (int i = 0; i < nblocks; i++)
		(void) CaptureChange(rel, block + i, counts[i]);
	return zheap_write_undo(&zp, &undo);
}

/*
 * Could a zheap_record_insert() stand for all that a locked page has?  That is so if our
 * command "cid" has inserted a row at each offset, and nothing has happened to them since.
 */
bool
zheap_has_only_inserts(const ZPage *zp, CommandId cid)
{
	UndoReader	reader = {0};
	ZTransSlot	chain;
	ZItem		first;
	ZItem		item;
	ZUndo		undo;
	uint32		inserted = 0;

	Assert(zp->locked);
	if (!zpage_item(zp, FirstOffsetNumber, &first) || !ZWriterIsTransSlot(first.writer) ||
		ZPageLeftovers(zp->page) > 0 || BlockNumberIsValid(zp->opaque->tpd[0]))
		return false;
	chain = *zpage_trans_slot(zp, first.writer);
	if (!FullTransactionIdEquals(chain.xid, GetTopFullTransactionIdIfAny()))
		return false;

	for (OffsetNumber offset = FirstOffsetNumber; offset <= zp->max_offset; offset++)
	{
		if (!zpage_item(zp, offset, &item) || item.deleted || item.writer != first.writer ||
			zrow_locker(item.row) != ZHEAP_NO_TRANS_SLOT || (zrow_info(item.row) & ZROW_SPECULATIVE))
			return false;
	}

	for (; UndoPtrIsValid(chain.undo) && zundo_read(&reader, chain, &undo); chain.undo = undo.header.previous)
	{
		if (ZUndoIsDigest(&undo))
			continue;
		if (undo.header.type != ZUNDO_INSERT || undo.header.cid != cid || (undo.header.flags & (ZUNDO_ARRIVAL | ZUNDO_REWRITTEN)))
			break;
		inserted += undo.count;
	}
	UndoReaderEnd(&reader);
	return !UndoPtrIsValid(chain.undo) && inserted == zp->max_offset;
}

static void
get_live_row(const ZPage *zp, OffsetNumber offset, ZItem *item)
{
	if (!zpage_item(zp, offset, item) || item->deleted)
		elog(ERROR, "zheap row (%u,%u) is not live", zp->target.block, offset);
}

/*
 * The data of an update's WAL record, for undo that is a splice: the same two
 * lengths, and the new bytes between them.  Returns its length.
 */
static Size
make_redo_splice(const ZUndo *undo, const ZItem *old, const ZNewRow *row, char *data)
{
	Size		xmin = undo->suffix & ZSPLICE_XMIN ? sizeof(TransactionId) : 0;
	Size		size = undo->nbytes + row->length - old->length;

	memcpy(data, &undo->prefix, sizeof(uint16));
	memcpy(data + sizeof(uint16), &undo->suffix, sizeof(uint16));
	data += 2 * sizeof(uint16);
	memcpy(data, row->row + ZROW_STATE_SIZE + undo->prefix, size - xmin);
	memcpy(data + size - xmin, row->row + row->length - xmin, xmin);
	return 2 * sizeof(uint16) + size;
}

/*
 * Update a row in place, and set the new one's TID and version.  Neither may
 * need ZROW_XMIN_IN_PAGE.  The row keeps its locker, unless the author says
 * XLZ_UNLOCK.
 *
 * If the author has stale columns, the page counts a leftover.  It is for the
 * caller to list that, by zheap_note_leftover(), before it unlocks the page.
 */
void
zheap_overwrite_row(ZPage *zp, int trans_slot, const ZAuthor *author,
					OffsetNumber offset, ZNewRow *row)
{
	ZRecord		record = {XLOG_ZHEAP_UPDATE,.head.offset = offset};
	PGAlignedBlock difference;
	PGAlignedBlock data;
	ZUndo		undo;
	ZItem		old;

	get_live_row(zp, offset, &old);
	Assert(row->length <= ZHEAP_MAX_ROW_SIZE && !(zrow_info(old.row) & ZROW_XMIN_IN_PAGE));

	begin_undo(&undo, ZUNDO_UPDATE);
	zundo_set_difference(&undo, old.row, old.length, row->row, row->length, &difference);

	/* One patch serves both undo and WAL. */
	if (undo.header.flags & ZUNDO_PATCH)
	{
		record.head.flags = XLZ_PATCH;
		record.data = undo.bytes;
		record.data_length = undo.nbytes;
	}
	else
	{
		record.data = data.data;
		record.data_length = make_redo_splice(&undo, &old, row, data.data);
	}
	write_change(zp, trans_slot, author, &record, &undo, &old, 1);
	set_location(zp, offset, row);
}

/*
 * Put a leftover on the work list.  The page's last record has counted it,
 * under the lock that is still held, so VACUUM cannot clear it in between.
 *
 * "row" is the row before the change, or the one whose insert has been rolled
 * back.  "successor" is the row after an update in place, and otherwise NULL.
 * Both are copied.
 */
void
zheap_note_leftover(const ZPage *zp, FullTransactionId xid, OffsetNumber offset,
					const char *row, Size length, const ZNewRow *successor)
{
	ZLeftover	leftover = {
		zp->opaque->change, IsSubTransaction() ? InvalidFullTransactionId : xid,
		zp->target.block, offset, {length, successor != NULL ? successor->length : 0},
		!ItemIdIsNormal(PageGetItemId(zp->page, offset))
	};

	Assert(ZPageIsExclusive(zp) && ZPageLeftovers(zp->page) > 0);

	zheap_list_leftover(zp->rel, zp->target.locator, xid, &leftover, row, successor != NULL ? successor->row : NULL);
}

/*
 * Delete a row, or with "moved_to", mark it as replaced by one that has been
 * inserted.  It keeps its bytes and its locker.  The page counts a leftover,
 * which is listed here if the index cleaner looks after the table.
 */
void
zheap_remove_row(ZPage *zp, int trans_slot, const ZAuthor *author, OffsetNumber offset,
				 const ZNewRow *moved_to)
{
	ZRecord		record = {XLOG_ZHEAP_DELETE,.head.offset = offset};
	ZUndo		undo;
	ZItem		old;

	get_live_row(zp, offset, &old);
	begin_undo(&undo, moved_to != NULL ? ZUNDO_MOVE : ZUNDO_DELETE);
	if (moved_to != NULL)
	{
		undo.new_tid = moved_to->tid;
		undo.new_version = moved_to->version;
	}
	keep_for_past(zp, author, &old, &undo);
	write_change(zp, trans_slot, author, &record, &undo, &old, 1);
	if (undo.header.flags & ZUNDO_INDEXED)
		zheap_note_leftover(zp, GetTopFullTransactionId(), offset, old.row, old.length, NULL);
}

/*
 * Update rows in place, or if "rows" is NULL delete them, as zheap_overwrite_row()
 * and zheap_remove_row() would.  The offsets rise.  The author has no stale columns,
 * and no row is as long as half a page.
 *
 * This takes as many as one record holds, and returns their number.  They share a
 * change number.
 */
int
zheap_change_rows(ZPage *zp, int trans_slot, const ZAuthor *author, const OffsetNumber *offsets,
				  const ZNewRow *rows, int count)
{
	FullTransactionId xid = GetTopFullTransactionId();
	PGAlignedBlock entries;
	PGAlignedBlock splices;
	PGAlignedBlock difference;
	ZRecord		record = {
		rows != NULL ? XLOG_ZHEAP_MULTI_UPDATE : XLOG_ZHEAP_MULTI_DELETE,.head.offset = offsets[0],.data = splices.data
	};
	ZUndo		list;
	ZUndo		entry;
	ZItem		old;
	int			taken;
	int			room = rows == NULL && UndoKeepsPast() && zheap_has_past(zp->rel) ? UndoRoomOnPage() : 0;

	Assert(author->stale_columns == 0 && author->wal_flags == 0);
	begin_undo(&list, ZUNDO_LIST);
	list.bytes = entries.data;
	begin_undo(&entry, rows != NULL ? ZUNDO_UPDATE : ZUNDO_DELETE);
	describe_change(zp, author, offsets[0], NULL, &entry);

	for (taken = 0; taken < count; taken++)
	{
		Assert(taken == 0 || offsets[taken - 1] < offsets[taken]);
		get_live_row(zp, offsets[taken], &old);
		Assert(old.writer == trans_slot || writer_has_committed(zp, old.writer));
		entry.header.offset = offsets[taken];
		entry.header.previous_writer = zpage_writer_xid(zp, old.writer);
		if (rows != NULL)
			zundo_set_difference(&entry, old.row, old.length, rows[taken].row, rows[taken].length, &difference);
		else
			keep_for_past(zp, author, &old, &entry);

		/*
		 * Whole rows make long lists, which would leave much of each undo
		 * page empty.
		 */
		if (ZUNDO_MAX_LIST_FIELDS + list.nbytes + ZUNDO_MAX_ENTRY_FIELDS + entry.nbytes > (taken > 0 && room > BLCKSZ / 8 ? room : (int) UNDO_MAX_BODY))
			break;

		if (rows != NULL && !(entry.header.flags & ZUNDO_PATCH))
		{
			char	   *to = splices.data + record.data_length;
			uint16		size;

			if (record.data_length + 3 * sizeof(uint16) + rows[taken].length > sizeof(splices))
				break;
			size = make_redo_splice(&entry, &old, &rows[taken], to + sizeof(size));
			memcpy(to, &size, sizeof(size));
			record.data_length += sizeof(size) + size;
		}
		list.nbytes += (int) zundo_encode_entry(&entry, xid, entries.data + list.nbytes);
	}
	Assert(taken > 0);

	write_change(zp, trans_slot, author, &record, &list, NULL, taken);
	for (int i = 0; i < taken && rows == NULL && (entry.header.flags & ZUNDO_INDEXED); i++)
	{
		if (zpage_item(zp, offsets[i], &old))
			zheap_note_leftover(zp, xid, offsets[i], old.row, old.length, NULL);
	}
	return taken;
}
