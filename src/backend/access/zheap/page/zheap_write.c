/*-------------------------------------------------------------------------
 *
 * zheap_write.c
 *	  Carrying out and logging a record: undo, page, transaction slots, VM and WAL.
 *
 * All that changes a page ends in zheap_write_with_undo().  The functions here
 * need a data page that is locked exclusively, and leave it so.
 *
 * A sweep that made room for a change waits in the ZPage, and shares that
 * change's WAL record and undo record.
 *
 * IDENTIFICATION
 *	  src/backend/access/zheap/page/zheap_write.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/visibilitymap.h"
#include "access/xloginsert.h"
#include "access/zheap_page.h"
#include "miscadmin.h"
#include "utils/injection_point.h"
#include "utils/rel.h"

Oid			zheap_private_toast_table = InvalidOid;

/*
 * Encode a record's xl_zheap and xl_zheap_sweep, and return the length.  The reverse is
 * zheap_parse_record().
 */
static Size
encode_head(const ZPage *zp, const ZRecord *record, char *encoded)
{
	const xl_zheap *head = &record->head;
	char	   *to = encoded;

	*to++ = (char) (head->flags | head->undo_flags << XLZ_UNDO_SHIFT);
	to = znumber_put(to, U64FromFullTransactionId(head->value.xid));
	to = znumber_put(to, head->value.undo);
	to = znumber_put(to, head->trans_slot + 1);
	to = znumber_put(to, head->offset | (zp->map != NULL ? XLZ_OFFSET_MAPPED : 0));
	if (zp->map != NULL)
		to = znumber_put(znumber_put(to, zp->target.rmid), zp->target.block);
	to = znumber_put(to, head->undo_length);
	if (head->flags & XLZ_PATCH)
		to = znumber_put(to, record->data_length);
	if (head->flags & XLZ_SWEEP)
	{
		to = znumber_put(to, record->sweep.frozen_bound);
		to = znumber_put(to, record->sweep.flags);
		to = znumber_put(to, record->sweep.nactions);
	}
	return to - encoded;
}

/*
 * Insert the WAL record for a change that has been applied.  "append" is NULL
 * if it has no undo.  With "fresh", replay initializes the page.  If the page
 * skips WAL, only the undo is logged.
 */
static XLogRecPtr
log_record(ZPage *zp, const ZRecord *record, UndoAppend *append, bool fresh, int tpd_changed)
{
	char		head[XL_ZHEAP_MAX_SIZE];

	XLogBeginInsert();
	XLogRegisterData(head, encode_head(zp, record, head));
	if (record->sweep.nactions > 0)
		XLogRegisterData(record->actions, record->sweep.nactions * sizeof(uint16));
	if (append != NULL)
	{
		XLogRegisterData(record->undo, record->head.undo_length);
		UndoRegisterBuffer(append, ZBLOCK_UNDO);
	}

	if (record->type == XLOG_ZHEAP_UNDO_ONLY || !zheap_page_needs_wal(zp))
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
		if (tpd_changed & 1 << i)
			XLogRegisterBuffer(ZBLOCK_TPD + i, zp->tpd[i],
							   REGBUF_STANDARD |
							   (record->type == XLOG_ZHEAP_TPD ? REGBUF_WILL_INIT : 0));
	}
	if (record->head.flags & (XLZ_CLEAR_VISIBLE | XLZ_SET_VISIBLE))
		XLogRegisterBuffer(ZBLOCK_VM, zp->vm_buffer, 0);

	return XLogInsert(RM_ZHEAP_ID, record->type);
}

/* A bound on the length of an undo record with these parts; either may be NULL. */
static inline Size
undo_size(const ZRetire *retire, const ZUndo *undo)
{
	return (retire != NULL ? ZRetireMaxSize(retire->count, retire->length) : 0) +
		(undo == NULL ? 0 : undo->nbytes + (undo->header.type == ZUNDO_LIST ? ZUNDO_MAX_LIST_FIELDS : ZUNDO_MAX_FIELDS));
}

/* Find room for a record's undo, and encode it in "space". */
static void
prepare_undo(ZPage *zp, ZRecord *record, const ZRetire *retire, const ZUndo *undo, UndoAppend *append, char *space)
{
	xl_zheap   *head = &record->head;
	Size		length = 0;

	if (zp->rel->rd_createSubid != InvalidSubTransactionId ||
		zp->rel->rd_firstRelfilelocatorSubid != InvalidSubTransactionId)
		head->undo_flags |= UNDO_NEW_FILE;
	if (unlikely(!zheap_has_past(zp->rel)) && RelationIsPermanent(zp->rel))
		head->undo_flags |= UNDO_PRIVATE;
	UndoPrepareAppend(append, zp->target.rmid, zp->target.relpersistence, zp->target.locator, zp->target.block,
					  head->undo_flags, undo_size(retire, undo));
	head->value.xid = append->header.xid;
	head->value.undo = append->address;

	if (retire != NULL)
		length = zundo_encode_retire(retire, head->value, space);
	if (undo != NULL)
		length += zundo_encode(undo, head->value, space + length);
	Assert(length <= append->header.length);
	head->undo_length = append->header.length = length;
	record->undo = space;
}

/* Put the page's waiting sweep into a record.  Returns its retire, or NULL. */
static const ZRetire *
take_sweep(ZPage *zp, ZRecord *record)
{
	const ZSweep *sweep = zp->sweep;

	zp->sweep = NULL;
	record->head.flags |= XLZ_SWEEP;
	record->sweep = sweep->head;
	record->actions = (const char *) sweep->actions;
	return sweep->retire.count > 0 ? &sweep->retire : NULL;
}

/* zheap_write_with_undo(), with any waiting sweep as part of the record. */
static void
write_record(ZPage *zp, ZRecord *record, const ZUndo *undo)
{
	const ZRetire *retire = zp->sweep != NULL ? take_sweep(zp, record) : NULL;
	xl_zheap   *head = &record->head;
	bool		vm = (head->flags & (XLZ_CLEAR_VISIBLE | XLZ_SET_VISIBLE)) != 0;
	bool		fresh = zp->opaque->change == 1;
	bool		wal = zheap_page_needs_wal(zp);
	int			tpd_changed = 0;	/* a bit for each */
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
	Assert((undo == NULL && retire == NULL) || zp->rel != NULL);

	/* Replay takes a patch from the end of the undo record. */
	Assert(!(head->flags & XLZ_PATCH) ||
		   (undo != NULL && undo->bytes == record->data && undo->nbytes == record->data_length));

	for (int i = 0; i < ZHEAP_MAX_TPDS; i++)
	{
		Assert(BufferIsValid(zp->tpd[i]) ? BufferIsExclusiveLocked(zp->tpd[i]) : !zheap_touches_tpd(record, i));
		tpd_changed |= (BufferIsValid(zp->tpd[i]) && zheap_touches_tpd(record, i)) << i;
	}
	if (vm)
		LockBuffer(zp->vm_buffer, BUFFER_LOCK_EXCLUSIVE);

	if (undo != NULL || retire != NULL)
		prepare_undo(zp, record, retire, undo, append = &room, encoded.data);

	START_CRIT_SECTION();

	if (append != NULL)
		UndoWrite(append, record->undo);
	zheap_apply_to_page(zp->page, zp->target.block, record);
	MarkBufferDirty(zp->buffer);
	for (int i = 0; i < ZHEAP_MAX_TPDS; i++)
	{
		if (!(tpd_changed & 1 << i))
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
			if (tpd_changed & 1 << i)
				PageSetLSN(BufferGetPage(zp->tpd[i]), lsn);
		}
		if (vm)
			PageSetLSN(BufferGetPage(zp->vm_buffer), lsn);
	}

	END_CRIT_SECTION();

	/* A change takes the next number, and a digest shares the last one. */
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
	if (retire != NULL)
		INJECTION_POINT("zheap-slots-retired", NULL);
}

/* If a sweep waits in the ZPage, carry it out now, in a record of its own. */
void
zheap_write_sweep(ZPage *zp)
{
	if (zp->sweep != NULL)
	{
		ZRecord		record = {XLOG_ZHEAP_SWEEP,.head = {.trans_slot = ZHEAP_NO_TRANS_SLOT,.undo_flags = UNDO_NO_ROLLBACK}};

		write_record(zp, &record, NULL);
	}
}

/*
 * Append a record's undo, apply the record to the page, its TPD pages and the
 * VM, and log it all, in one critical section.  Whatever can fail for want of
 * undo space does so before that.  A sweep that waits is carried out first.
 *
 * zp->rel must be set.  The record's "value" is set to the current transaction
 * and the undo's address.
 *
 * If the record changes the page's bit in the VM, zp->vm_buffer must be
 * pinned.  The VM, undo and the FSM are locked here, and unlocked on return.
 * Rows may have been shifted by then, so any ZItem is void.
 */
void
zheap_write_with_undo(ZPage *zp, ZRecord *record, const ZUndo *undo)
{
	if (unlikely(zp->sweep != NULL) && undo_size(&zp->sweep->retire, undo) > UNDO_MAX_BODY)
		zheap_write_sweep(zp);
	write_record(zp, record, undo);
}

/* zheap_write_with_undo() for a record that has no undo.  It needs no zp->rel. */
void
zheap_write(ZPage *zp, ZRecord *record)
{
	if (zp->sweep != NULL && (record->type != XLOG_ZHEAP_VACUUM || zp->sweep->retire.count > 0))
		zheap_write_sweep(zp);
	write_record(zp, record, NULL);
}

/*
 * Append and log an undo record whose change is on no page, and return its owner
 * and address.  The ZPage needs only its relation, target and map.
 */
ZTransSlot
zheap_write_undo(ZPage *zp, const ZUndo *undo)
{
	ZRecord		record = {XLOG_ZHEAP_UNDO_ONLY,.head.trans_slot = ZHEAP_NO_TRANS_SLOT};
	XLogRecPtr	lsn = InvalidXLogRecPtr;
	UndoAppend	append;
	PGAlignedBlock encoded;

	prepare_undo(zp, &record, NULL, undo, &append, encoded.data);

	START_CRIT_SECTION();
	UndoWrite(&append, record.undo);
	if (zp->target.relpersistence == RELPERSISTENCE_PERMANENT)
		lsn = log_record(zp, &record, &append, false, 0);
	END_CRIT_SECTION();

	UndoFinishAppend(&append, lsn);
	return record.head.value;
}
