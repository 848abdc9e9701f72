/*-------------------------------------------------------------------------
 *
 * zheap_xlog.c
 *	  Replay and masking of zheap's WAL records.
 *
 * zheap_write.c writes the records, rmgrdesc/zheapdesc.c takes them apart,
 * and zheap_apply.c carries them out.
 *
 * IDENTIFICATION
 *	  src/backend/access/zheap/page/zheap_xlog.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/bufmask.h"
#include "access/xlogutils.h"
#include "access/zheap_page.h"
#include "utils/injection_point.h"

static bool
will_init(XLogReaderState *reader, uint8 block_id)
{
	return (XLogRecGetBlock(reader, block_id)->flags & BKPBLOCK_WILL_INIT) != 0;
}

/*
 * Pin and lock a block of the record.  Returns true if the record must be
 * applied.  *buffer is invalid if the block no longer exists.
 */
static bool
lock_block(XLogReaderState *reader, uint8 block_id, Buffer *buffer)
{
	ReadBufferMode mode = block_id == ZBLOCK_VM ? RBM_ZERO_ON_ERROR :
		will_init(reader, block_id) ? RBM_ZERO_AND_LOCK : RBM_NORMAL;
	XLogRedoAction action = XLogReadBufferForRedoExtended(reader, block_id, mode, false, buffer);

	/* Later records may rebuild the page from here, whatever its LSN is. */
	return action == BLK_NEEDS_REDO || (action == BLK_DONE && mode == RBM_ZERO_AND_LOCK);
}

static void
finish_block(XLogReaderState *reader, Buffer buffer)
{
	PageSetLSN(BufferGetPage(buffer), reader->EndRecPtr);
	MarkBufferDirty(buffer);
}

/*
 * Apply a record to its data page, TPD pages and the VM.  Each goes by its own
 * LSN.  The data page stays locked throughout, so that readers see all or
 * nothing.
 */
static void
redo_pages(XLogReaderState *reader, const ZRecord *record, BlockNumber block)
{
	Buffer		data;
	Buffer		other;

	if (lock_block(reader, ZBLOCK_DATA, &data))
	{
		if (will_init(reader, ZBLOCK_DATA))
			zheap_init_page(BufferGetPage(data), 1);
		zheap_apply_to_page(BufferGetPage(data), block, record);
		finish_block(reader, data);
	}

	for (uint8 id = ZBLOCK_TPD; id <= ZBLOCK_VM; id++)
	{
		if (!XLogRecHasBlockRef(reader, id))
			continue;
		if (lock_block(reader, id, &other))
		{
			if (id != ZBLOCK_VM)
				zheap_apply_to_tpd(BufferGetPage(other), id - ZBLOCK_TPD, record);
			else
			{
				if (PageIsNew(BufferGetPage(other)))
					PageInit(BufferGetPage(other), BLCKSZ, 0);
				zheap_apply_to_vm(other, block, record);
			}
			finish_block(reader, other);
		}
		if (BufferIsValid(other))
			UnlockReleaseBuffer(other);
	}

	if (BufferIsValid(data))
		UnlockReleaseBuffer(data);
}

/*
 * What a record with undo means to a standby's readers.  An update has an
 * "extra" if it counts a leftover.
 */
static UndoChangeKind
kind_of_change(const ZRecord *record)
{
	if (record->type == XLOG_ZHEAP_UPDATE || record->type == XLOG_ZHEAP_MULTI_UPDATE)
		return record->extra_length > 0 ? UNDO_CHANGE_REMOVAL : UNDO_CHANGE_OVERWRITE;
	return record->type == XLOG_ZHEAP_DELETE || record->type == XLOG_ZHEAP_MULTI_DELETE ?
		UNDO_CHANGE_REMOVAL : UNDO_CHANGE_ANY;
}

/*
 * The resource manager's rm_redo.  No page is locked on entry or on return,
 * and there is no critical section.
 */
void
zheap_redo(XLogReaderState *reader)
{
	xl_zheap_undo_only target;
	ZRecord		record;

	if ((XLogRecGetInfo(reader) & ~XLR_INFO_MASK) == XLOG_ZHEAP_LOGICAL)
		return;
	if ((XLogRecGetInfo(reader) & ~XLR_INFO_MASK) == XLOG_ZHEAP_SPACE)
	{
		zheap_redo_space((xl_zheap_space *) XLogRecGetData(reader));
		return;
	}

	zheap_parse_record(reader, &record);
	if (record.type == XLOG_ZHEAP_UNDO_ONLY)
		memcpy(&target, record.extra, sizeof(target));
	else
		XLogRecGetBlockTag(reader, ZBLOCK_DATA, &target.locator, NULL, &target.block);
	if (record.client != RM_ZHEAP_ID)
		target.block = record.block;

	/*
	 * Tell a standby's readers what they may lose, before it goes.  Sweeps
	 * need none of this: they leave their trace in frozen_bound.
	 */
	if (record.type == XLOG_ZHEAP_VACUUM && standbyState != STANDBY_DISABLED)
	{
		xl_zheap_vacuum vacuum;

		memcpy(&vacuum, record.extra, sizeof(vacuum));
		if (FullTransactionIdIsValid(vacuum.conflict))
			FullTransactionIdAdvance(&vacuum.conflict);
		UndoReplayCleanup(&target.locator, &target.locator, UNDO_CHANGE_REMOVAL, vacuum.conflict);
	}

	/*
	 * Race: a scan has read an entry that replay has removed since, and comes
	 * to the page when that no longer warns of it.  So the clock moves first.
	 */
	if (record.type == XLOG_ZHEAP_VACUUM)
		pg_atomic_fetch_add_u64(zheap_clock(target.locator), 1);

	/* Undo comes first, since the page will point to it. */
	if (record.head.undo_length > 0)
	{
		UndoRecordHeader header = {record.head.value.xid, target.locator, record.client,
		record.head.undo_flags, record.head.undo_length, target.block};

		UndoRedoAppend(reader, ZBLOCK_UNDO, record.head.value.undo, &header, record.undo);
		INJECTION_POINT("zheap-redo-undo-appended", NULL);
		if (standbyState != STANDBY_DISABLED)
			UndoReplayChange(&target.locator, record.head.value.xid, kind_of_change(&record));
	}

	if (record.type != XLOG_ZHEAP_UNDO_ONLY)
		redo_pages(reader, &record, target.block);
}

/*
 * The resource manager's rm_mask.  Replay reproduces data, TPD and undo pages
 * exactly: they have no hint bits.
 */
void
zheap_mask(char *pagedata, BlockNumber blkno)
{
	mask_page_lsn_and_checksum(pagedata);
	mask_unused_space(pagedata);
}
