/*-------------------------------------------------------------------------
 *
 * storage_undo.c
 *	  Removing the files that a crashed transaction created.
 *
 * An abort removes the transaction's new files, and its WAL record names them.
 * A crash leaves no such record.  So each new file gets an undo record, which
 * is applied only if the transaction that wrote it crashed.
 *
 * Flushing that record at once would make CREATE TABLE several times slower.  It
 * is flushed before the file grows past a few pages, so a crash can leave only
 * such a small one behind.
 *
 * IDENTIFICATION
 *	  src/backend/catalog/storage_undo.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/undo.h"
#include "access/xact.h"
#include "access/xlog.h"
#include "access/xloginsert.h"
#include "catalog/pg_class_d.h"
#include "catalog/storage_undo.h"
#include "miscadmin.h"
#include "storage/md.h"
#include "storage/smgr.h"
#include "utils/relmapper.h"

#define SMALL_FILE_BLOCKS	8

/*
 * Write the undo record for a new file, before that is created.  The
 * current subtransaction gets an xid.  This may read catalogs, so none of
 * their pages may be locked.
 */
void
StorageUndoCreate(RelFileLocator locator)
{
	xl_smgr_undo xlrec = {.locator = locator};
	UndoAppend	append;
	XLogRecPtr	lsn;

	if (!UndoIsEnabled())
		return;

	/*
	 * PostgreSQL's pg_upgrade would bring changes that are still to be rolled
	 * back, and keep this cluster's undo.  Every restore comes here, before
	 * any of the old cluster's files is linked or moved.
	 */
	if (IsBinaryUpgrade && getenv(UNDO_UPGRADE_VARIABLE) == NULL)
		ereport(ERROR,
				errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("this pg_upgrade does not know undo"),
				errhint("Make the new cluster again, and run the pg_upgrade that comes with its server."));

	/* A cluster that initdb or pg_upgrade did not finish is thrown away. */
	if (!IsUnderPostmaster || IsBinaryUpgrade)
		return;

	xlrec.creator = GetCurrentTransactionId();
	UndoChooseTablespaces();
	UndoPrepareAppend(&append, RM_SMGR_ID, RELPERSISTENCE_PERMANENT, locator,
					  InvalidBlockNumber, UNDO_IF_CRASHED, sizeof(xlrec.creator));
	xlrec.xid = append.header.xid;
	xlrec.address = append.address;

	START_CRIT_SECTION();
	UndoWrite(&append, &xlrec.creator);
	XLogBeginInsert();
	XLogRegisterData(&xlrec, sizeof(xlrec));
	UndoRegisterBuffer(&append, 0);
	lsn = XLogInsert(RM_SMGR_ID, XLOG_SMGR_UNDO);
	UndoFinishAppend(&append, lsn);
	END_CRIT_SECTION();
}

/*
 * Call this before a fork of a file gets "count" blocks from "first" on.  Buffers
 * may be locked.
 *
 * The process need not be the creator, whose commit may be asynchronous, so it
 * cannot tell whether the file is new.  It flushes the records of all new files,
 * which happens at most once or twice in a file's life.  A hash index leaves holes,
 * but no more than doubles its size.
 */
void
StorageUndoExtend(SMgrRelation file, BlockNumber first, int count)
{
	if (first <= 2 * SMALL_FILE_BLOCKS && first + count > SMALL_FILE_BLOCKS &&
		!SmgrIsTemp(file) && file->smgr_rlocator.locator.dbOid != UndoDbOid)
		UndoFlushCrashRecords();
}

/*
 * The UndoCrashFunction: remove the file that a crashed transaction created,
 * unless it is gone or in use.  The body is the xid of the subtransaction that
 * created it.
 *
 * The caller keeps other removers away, and has no page locked.
 */
void
storage_undo(const UndoRecordHeader *header, const char *body)
{
	RelFileLocator locator = header->locator;
	TransactionId creator;

	Assert(header->flags & UNDO_IF_CRASHED);

	/* After a rollback to a savepoint, the number may be another file's. */
	memcpy(&creator, body, sizeof(creator));
	if (!UndoWasInterrupted(header->xid, creator))
		return;

	/* A rewrite of a mapped catalog takes effect before it commits. */
	if (!smgrexists(smgropen(locator, INVALID_PROC_NUMBER), MAIN_FORKNUM) ||
		RelationMapHasFile(locator))
		return;

	XLogBeginInsert();
	XLogRegisterData(&locator, sizeof(locator));
	XLogFlush(XLogInsert(RM_SMGR_ID, XLOG_SMGR_REMOVE));
	DropRelationFiles(&locator, 1, false);
	ereport(LOG,
			errmsg("removed file \"%s\" of crashed transaction " UINT64_FORMAT,
				   relpathperm(locator, MAIN_FORKNUM).str, U64FromFullTransactionId(header->xid)));
}

/*
 * Replay XLOG_SMGR_UNDO or XLOG_SMGR_REMOVE, for smgr_redo().  No page is
 * locked on entry or on return.
 */
void
storage_undo_redo(XLogReaderState *record)
{
	if ((XLogRecGetInfo(record) & ~XLR_INFO_MASK) == XLOG_SMGR_UNDO)
	{
		const xl_smgr_undo *xlrec = (xl_smgr_undo *) XLogRecGetData(record);
		UndoRecordHeader header = {xlrec->xid, xlrec->locator, RM_SMGR_ID, UNDO_IF_CRASHED,
		sizeof(xlrec->creator), InvalidBlockNumber};

		UndoRedoAppend(record, 0, xlrec->address, &header, &xlrec->creator);
	}
	else
	{
		/* Recovery must not end before this record once the file is gone. */
		XLogFlush(record->EndRecPtr);
		DropRelationFiles((RelFileLocator *) XLogRecGetData(record), 1, true);
	}
}
