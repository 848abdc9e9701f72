/*-------------------------------------------------------------------------
 *
 * zheap_change.c
 *	  Making a change: undo, page, transaction slots, VM and WAL.
 *
 * zheap_put_rows(), zheap_overwrite_row() and zheap_remove_row() each build a
 * WAL record and an undo record.  They, and all else that changes a page, end
 * in zheap_write_with_undo().
 *
 * Functions that take a ZPage need a data page that is locked exclusively, and
 * leave it so.  For those three, the caller has also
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

#include "access/visibilitymap.h"
#include "access/xact.h"
#include "access/xloginsert.h"
#include "access/zheap_page.h"
#include "miscadmin.h"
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

/*
 * Encode a record's xl_zheap, and return the length.  The reverse is
 * zheap_parse_record().
 */
static Size
encode_head(const ZRecord *record, char *encoded)
{
	const xl_zheap *head = &record->head;
	char	   *to = encoded;

	*to++ = (char) (head->flags | head->undo_flags << XLZ_UNDO_SHIFT);
	to = znumber_put(to, U64FromFullTransactionId(head->value.xid));
	to = znumber_put(to, head->value.undo);
	to = znumber_put(to, head->trans_slot + 1);
	to = znumber_put(to, head->offset);
	to = znumber_put(to, head->undo_length);
	if (head->flags & XLZ_PATCH)
		to = znumber_put(to, record->data_length);
	return to - encoded;
}

/*
 * Insert the WAL record for a change that has been applied.  "append" is NULL
 * if it has no undo.  With "fresh", replay initializes the page.  If the page
 * skips WAL, only the undo is logged.
 */
static XLogRecPtr
log_record(ZPage *zp, const ZRecord *record, UndoAppend *append, bool fresh,
		   const bool *tpd_changed)
{
	char		head[XL_ZHEAP_MAX_SIZE];

	XLogBeginInsert();
	XLogRegisterData(head, encode_head(record, head));
	if (append != NULL)
	{
		XLogRegisterData(record->undo, record->head.undo_length);
		UndoRegisterBuffer(append, ZBLOCK_UNDO);
	}

	if (!zheap_page_needs_wal(zp))
	{
		xl_zheap_undo_only xlrec = {zp->target.locator, zp->target.block};

		XLogRegisterData(&xlrec, sizeof(xlrec));
		return XLogInsert(RM_ZHEAP_ID, XLOG_ZHEAP_UNDO_ONLY);
	}

	if (record->extra_length > 0)
		XLogRegisterData(record->extra, record->extra_length);
	XLogRegisterBuffer(ZBLOCK_DATA, zp->buffer,
					   REGBUF_STANDARD | (fresh ? REGBUF_WILL_INIT : 0));
	if (record->data_length > 0 && !(record->head.flags & XLZ_PATCH))
		XLogRegisterBufData(ZBLOCK_DATA, record->data, record->data_length);
	for (int i = 0; i < ZHEAP_MAX_TPDS; i++)
	{
		if (tpd_changed[i])
			XLogRegisterBuffer(ZBLOCK_TPD + i, zp->tpd[i],
							   REGBUF_STANDARD |
							   (record->type == XLOG_ZHEAP_TPD ? REGBUF_WILL_INIT : 0));
	}
	if (record->head.flags & (XLZ_CLEAR_VISIBLE | XLZ_SET_VISIBLE))
		XLogRegisterBuffer(ZBLOCK_VM, zp->vm_buffer, 0);

	return XLogInsert(RM_ZHEAP_ID, record->type);
}

/*
 * Append a record's undo, apply the record to the page, its TPD pages and the
 * VM, and log it all, in one critical section.  Whatever can fail for want of
 * undo space does so before that.
 *
 * "undo" may be NULL.  If not, it ends in "bytes", zp->rel must be set, and
 * the record's "value" is set to the current transaction and the undo's
 * address.
 *
 * If the record changes the page's bit in the VM, zp->vm_buffer must be
 * pinned.  The VM, undo and the FSM are locked here, and unlocked on return.
 * Rows may have been shifted by then, so any ZItem is void.
 */
void
zheap_write_with_undo(ZPage *zp, ZRecord *record, const ZUndo *undo, const char *bytes)
{
	xl_zheap   *head = &record->head;
	bool		vm = (head->flags & (XLZ_CLEAR_VISIBLE | XLZ_SET_VISIBLE)) != 0;
	bool		fresh = zp->opaque->change == 1;
	bool		wal = zheap_page_needs_wal(zp);
	bool		tpd_changed[ZHEAP_MAX_TPDS];
	XLogRecPtr	lsn = InvalidXLogRecPtr;
	UndoAppend	room;
	UndoAppend *append = NULL;
	Size		spare = zheap_spare_bytes(zp->page);
	Size		live = ZPageLiveBytes(zp->page);
	int			leftovers = ZPageLeftovers(zp->page);
	PGAlignedBlock encoded;

	Assert(ZPageIsExclusive(zp) && zp->opaque != NULL);
	Assert(CritSectionCount == 0 && !HoldsPageLock(BufferIsUndo));
	Assert(!vm || visibilitymap_pin_ok(zp->target.block, zp->vm_buffer));
	Assert(undo == NULL || zp->rel != NULL);

	/* Replay takes a patch from the end of the undo record. */
	Assert(!(head->flags & XLZ_PATCH) ||
		   (undo != NULL && bytes == record->data && undo->nbytes == record->data_length));

	for (int i = 0; i < ZHEAP_MAX_TPDS; i++)
	{
		Assert(BufferIsValid(zp->tpd[i]) ? BufferIsExclusiveLocked(zp->tpd[i]) : !zheap_touches_tpd(record, i));
		tpd_changed[i] = BufferIsValid(zp->tpd[i]) && zheap_touches_tpd(record, i);
	}
	if (vm)
		LockBuffer(zp->vm_buffer, BUFFER_LOCK_EXCLUSIVE);

	if (undo != NULL)
	{
		if (zp->rel->rd_createSubid != InvalidSubTransactionId ||
			zp->rel->rd_firstRelfilelocatorSubid != InvalidSubTransactionId)
			head->undo_flags |= UNDO_NEW_FILE;
		append = &room;
		UndoPrepareAppend(append, RM_ZHEAP_ID, zp->target.relpersistence,
						  zp->target.locator, zp->target.block,
						  head->undo_flags,
						  undo->nbytes + (undo->header.type == ZUNDO_RETIRE ?
										  ZUNDO_MAX_RETIRE_FIELDS : ZUNDO_MAX_FIELDS));
		head->value = (ZTransSlot)
		{
			append->header.xid, append->address
		};
		head->undo_length = append->header.length = zundo_encode(undo, head->value, bytes, encoded.data);
		record->undo = encoded.data;
	}

	START_CRIT_SECTION();

	if (append != NULL)
		UndoWrite(append, record->undo);
	zheap_apply_to_page(zp->page, zp->target.block, record);
	MarkBufferDirty(zp->buffer);
	for (int i = 0; i < ZHEAP_MAX_TPDS; i++)
	{
		if (!tpd_changed[i])
			continue;
		zheap_apply_to_tpd(BufferGetPage(zp->tpd[i]), i, record);
		MarkBufferDirty(zp->tpd[i]);
	}
	if (vm)
		zheap_apply_to_vm(zp->vm_buffer, zp->target.block, record);

	if (wal || (append != NULL && zp->target.relpersistence == RELPERSISTENCE_PERMANENT))
		lsn = log_record(zp, record, append, fresh, tpd_changed);
	if (wal)
	{
		PageSetLSN(zp->page, lsn);
		for (int i = 0; i < ZHEAP_MAX_TPDS; i++)
		{
			if (tpd_changed[i])
				PageSetLSN(BufferGetPage(zp->tpd[i]), lsn);
		}
		if (vm)
			PageSetLSN(BufferGetPage(zp->vm_buffer), lsn);
	}

	END_CRIT_SECTION();

	/* A change takes the next number, and a retire shares the last one. */
	Assert(undo == NULL || undo->header.change == zp->opaque->change);

	/* An all-visible page gets no leftover, and VACUUM marks none that has. */
	Assert(!PageIsAllVisible(zp->page) || ZPageLeftovers(zp->page) <= leftovers);
	Assert(record->type != XLOG_ZHEAP_VACUUM || !(head->flags & XLZ_SET_VISIBLE) ||
		   ZPageLeftovers(zp->page) == 0);

	if (append != NULL)
		UndoFinishAppend(append, lsn);
	if (vm)
		LockBuffer(zp->vm_buffer, BUFFER_LOCK_UNLOCK);
	zp->max_offset = PageGetMaxOffsetNumber(zp->page);
	record->undo = NULL;

	/*
	 * A clock at zero says that the table has had no leftover.  Race: two
	 * writers both find it so and both move it, which does no harm.
	 */
	if (ZPageLeftovers(zp->page) > leftovers && pg_atomic_read_u64(zheap_clock(zp->target.locator)) == 0)
		pg_atomic_fetch_add_u64(zheap_clock(zp->target.locator), 1);
	if (ZPageLiveBytes(zp->page) < live)
		zheap_note_space(zp, spare);
}

/* zheap_write_with_undo() for a record that has no undo. */
void
zheap_write(ZPage *zp, ZRecord *record)
{
	zheap_write_with_undo(zp, record, NULL, NULL);
}

/* Zeroing the whole struct would take a noticeable part of a change's time. */
static inline void
begin_undo(ZUndo *undo, uint8 type, uint8 flags, Size nbytes)
{
	undo->header.type = type;
	undo->header.flags = flags;
	undo->nbytes = (int) nbytes;
}

#ifdef USE_ASSERT_CHECKING

/* Is this transaction slot empty, or that of the given transaction? */
static bool
is_empty_or_own(const ZTransSlot *trans_slot, FullTransactionId xid)
{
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

/*
 * Make a change to rows, as the next in our chain.  The caller has filled in
 * what depends on its type.  "old" is the row that it changes, or NULL for an
 * insert.
 */
static void
write_change(ZPage *zp, int trans_slot, const ZAuthor *author, ZRecord *record,
			 ZUndo *undo, const char *bytes, const ZItem *old)
{
	FullTransactionId xid = GetTopFullTransactionId();
	bool		rewritten = (author->undo_flags & ZUNDO_REWRITTEN) != 0;
	bool		cleaned = zheap_is_cleaned(zp->rel);
#ifdef USE_ASSERT_CHECKING
	Size		allocated = old != NULL ? allocation_of(zp, record->head.offset) : 0;
#endif

	Assert(trans_slot >= 0 && is_empty_or_own(zpage_trans_slot(zp, trans_slot), xid));
	Assert(old == NULL || old->writer == trans_slot || writer_has_committed(zp, old->writer));

	/* A chain with other transactions' changes must always be read. */
	if (!FullTransactionIdEquals(last_writer, xid))
		max_cid = FirstCommandId;
	max_cid = rewritten ? InvalidCommandId : Max(max_cid, author->cid);
	last_writer = xid;

	undo->header.flags |= author->undo_flags | (cleaned ? ZUNDO_INDEXED : 0);
	undo->header.offset = record->head.offset;
	undo->header.savepoint = rewritten ? InvalidSubTransactionId : AnnounceSavepoint();
	undo->header.subxid = rewritten ? author->subxid : GetWritingTransactionIdIfAny();
	undo->header.cid = author->cid;
	undo->header.max_cid = max_cid;
	undo->header.change = zp->opaque->change + 1;
	undo->header.previous = zpage_trans_slot(zp, trans_slot)->undo;
	undo->header.previous_writer = old != NULL ? zpage_writer_xid(zp, old->writer) : ZXID_FROZEN;
	undo->author = author->xid;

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
	if (cleaned && (PageIsAllVisible(zp->page) || zp->opaque->change == 1))
		zheap_note_change(zp->target.locator, xid);

	zheap_write_with_undo(zp, record, undo, bytes);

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
	ZRecord		record = {XLOG_ZHEAP_INSERT,.head.offset = offset,.data = data.data};
	ZUndo		undo;

	Assert(count == 1 || (count > 1 && !(author->undo_flags & ZUNDO_SPECULATIVE)));
	Assert(offset >= FirstOffsetNumber && offset <= zp->max_offset + 1);
	Assert(offset + count - 1 <= ZHEAP_MAX_ROWS);
	Assert(trans_slot != ZHEAP_NO_TRANS_SLOT || BufferIsValid(zp->vm_buffer));

	begin_undo(&undo, ZUNDO_INSERT, 0, 0);
	undo.count = count;
	undo.token = author->token;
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
		write_change(zp, trans_slot, author, &record, &undo, NULL, NULL);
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

static void
get_live_row(const ZPage *zp, OffsetNumber offset, ZItem *item)
{
	if (!zpage_item(zp, offset, item) || item->deleted)
		elog(ERROR, "zheap row (%u,%u) is not live", zp->target.block, offset);
}

/*
 * Update a row to any length.  Undo gets the old bytes between the common
 * prefix and suffix, and WAL the new ones.
 */
static void
splice_row(ZPage *zp, int trans_slot, const ZAuthor *author, OffsetNumber offset,
		   const ZItem *old, const ZNewRow *row)
{
	PGAlignedBlock data;
	PGAlignedBlock replaced;
	ZRecord		record = {XLOG_ZHEAP_UPDATE,.head.offset = offset,.data = data.data};
	ZUndo		undo;

	/* The xmin must not keep the bytes before it from counting as the same. */
	Size		xmin = zrow_info(old->row) & zrow_info(row->row) & ZROW_HAS_XMIN ? sizeof(TransactionId) : 0;
	Size		old_length = old->length - xmin;
	Size		new_length = row->length - xmin;
	Size		common = Min(old_length, new_length);
	Size		start = ZROW_STATE_SIZE;
	Size		end = 0;
	Size		size;

	while (start + 8 <= common && memcmp(old->row + start, row->row + start, 8) == 0)
		start += 8;
	while (start < common && old->row[start] == row->row[start])
		start++;
	while (start + end + 8 <= common &&
		   memcmp(old->row + old_length - end - 8, row->row + new_length - end - 8, 8) == 0)
		end += 8;
	while (start + end < common && old->row[old_length - end - 1] == row->row[new_length - end - 1])
		end++;

	size = old_length - start - end;
	memcpy(replaced.data, old->row + start, size);
	memcpy(replaced.data + size, old->row + old_length, xmin);
	begin_undo(&undo, ZUNDO_UPDATE, 0, size + xmin);
	undo.prefix = start - ZROW_STATE_SIZE;
	undo.suffix = xmin > 0 && end > 0 ? end | ZSPLICE_XMIN : end;

	size = new_length - start - end;
	memcpy(data.data, &undo.prefix, sizeof(uint16));
	memcpy(data.data + sizeof(uint16), &undo.suffix, sizeof(uint16));
	memcpy(data.data + 2 * sizeof(uint16), row->row + start, size);
	memcpy(data.data + 2 * sizeof(uint16) + size, row->row + new_length, xmin);
	record.data_length = 2 * sizeof(uint16) + size + xmin;

	write_change(zp, trans_slot, author, &record, &undo, replaced.data, old);
}

/* Update a row to the same length.  One patch serves both undo and WAL. */
static void
patch_row(ZPage *zp, int trans_slot, const ZAuthor *author, OffsetNumber offset,
		  const ZItem *old, const ZNewRow *row)
{
	PGAlignedBlock patch;
	ZRecord		record = {XLOG_ZHEAP_UPDATE,.head = {.offset = offset,.flags = XLZ_PATCH},.data = patch.data};
	ZUndo		undo;

	record.data_length = zpatch_make(old->row + ZROW_STATE_SIZE, row->row + ZROW_STATE_SIZE,
									 row->length - ZROW_STATE_SIZE, patch.data);
	begin_undo(&undo, ZUNDO_UPDATE, ZUNDO_PATCH, record.data_length);
	write_change(zp, trans_slot, author, &record, &undo, patch.data, old);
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
	ZItem		old;

	get_live_row(zp, offset, &old);

	Assert(row->length <= ZHEAP_MAX_ROW_SIZE && !(zrow_info(old.row) & ZROW_XMIN_IN_PAGE));

	/* A patch can be slightly longer than the row, and must fit in undo. */
	if (row->length == old.length && row->length < ZHEAP_MAX_ROW_SIZE - ZUNDO_MAX_FIELDS)
		patch_row(zp, trans_slot, author, offset, &old, row);
	else
		splice_row(zp, trans_slot, author, offset, &old, row);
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
	begin_undo(&undo, moved_to != NULL ? ZUNDO_MOVE : ZUNDO_DELETE, 0, 0);
	if (moved_to != NULL)
	{
		undo.new_tid = moved_to->tid;
		undo.new_version = moved_to->version;
	}
	write_change(zp, trans_slot, author, &record, &undo, NULL, &old);
	if (undo.header.flags & ZUNDO_INDEXED)
		zheap_note_leftover(zp, GetTopFullTransactionId(), offset, old.row, old.length, NULL);
}
