/*-------------------------------------------------------------------------
 *
 * undo_xlog.c
 *	  Replay of the undo layer's own WAL records.
 *
 * IDENTIFICATION
 *	  src/backend/access/undo/undo_xlog.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/bufmask.h"
#include "access/undo_internal.h"
#include "access/xlog.h"
#include "access/xlogutils.h"

static void
redo_control(XLogReaderState *record, bool forced)
{
	const UndoControlData *control = (UndoControlData *) XLogRecGetData(record);

	if (standbyState != STANDBY_DISABLED)
		UndoReplayHorizon(control, forced);
	UndoRedoControl(record);
}

static void
redo_link(XLogReaderState *record)
{
	const xl_undo_link *xlrec = (xl_undo_link *) XLogRecGetData(record);
	UndoRecordHeader header = {.xid = xlrec->xid,.length = sizeof(UndoPtr),
	.rmid = RM_UNDO_ID,.flags = UNDO_NO_ROLLBACK};

	UndoRedoAppend(record, 0, xlrec->address, &header, &xlrec->previous);
}

void
undo_redo(XLogReaderState *record)
{
	uint8		info = XLogRecGetInfo(record) & ~XLR_INFO_MASK;
	const xl_undo_cleanup *cleanup = (xl_undo_cleanup *) XLogRecGetData(record);

	switch (info)
	{
		case XLOG_UNDO_HORIZON:
		case XLOG_UNDO_CREATE:
		case XLOG_UNDO_CONTROL:
		case XLOG_UNDO_UPGRADE:
		case XLOG_UNDO_FORCE:
			redo_control(record, info == XLOG_UNDO_FORCE);
			break;
		case XLOG_UNDO_LINK:
			redo_link(record);
			break;
		case XLOG_UNDO_DROP:
			/* The horizon that allows this must survive a restart. */
			XLogFlush(record->EndRecPtr);
			UndoRemoveFiles((RelFileLocator *) XLogRecGetData(record),
							(int) (XLogRecGetDataLen(record) / sizeof(RelFileLocator)),
							true);
			break;
		case XLOG_UNDO_SETTLED:
			UndoMarkSettled(*(FullTransactionId *) XLogRecGetData(record));
			break;
		case XLOG_UNDO_CLEANUP:
			if (standbyState != STANDBY_DISABLED)
				UndoReplayCleanup(&cleanup->locator, &cleanup->source, cleanup->kind, cleanup->cutoff);
			break;
		default:
			elog(PANIC, "undo_redo: unknown op code %u", info);
	}
}

void
undo_mask(char *pagedata, BlockNumber blkno)
{
	mask_page_lsn_and_checksum(pagedata);
	mask_unused_space(pagedata);
}
