/*-------------------------------------------------------------------------
 *
 * undo_commit.c
 *	  Recording a commit in undo.
 *
 * That record is logged as a part of the commit's own WAL record.  So it exists just if the transaction has
 * committed, and a reader of the past needs no clog.  A committer calls UndoPrepareCommit() right before
 * its critical section, and in that UndoLogCommit() in place of XLogInsert().
 *
 * IDENTIFICATION
 *	  src/backend/access/undo/past/undo_commit.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/twophase.h"
#include "access/twophase_rmgr.h"
#include "access/undo_past.h"
#include "access/xloginsert.h"
#include "catalog/pg_class_d.h"
#include "miscadmin.h"

#define SHORT_ADDRESS_BITS	(UNDO_SHORT_ADDRESS_SIZE * BITS_PER_BYTE)

/* Room for the commit's record, and for that of a savepoint before it. */
#define ROOM_NEEDED		(sizeof(UndoCommitBody) + SizeOfUndoRecordHeader + sizeof(UndoPtr))

/* From UndoPrepareCommit() to UndoLogCommit(), the record. */
static UndoAppend append;
static bool appending = false;

/* For UndoAttempt().  The new segment gets its link with its first record. */
static void
make_room(void *arg)
{
	UndoReplaceSegment(UndoOwnSegment(UNDO_LOGGED), UNDO_LOGGED);
}

/*
 * Get ready to log the commit of the transaction in UndoXact, and return the time for its WAL record,
 * given the wall clock's.  An undo page may be locked on return.  No lightweight lock is held on entry.
 */
TimestampTz
UndoPrepareCommit(TimestampTz now)
{
	UndoCommitBody *body = &UndoXact.commit;
	RelFileLocator none = {0};
	bool		prepared = UndoPtrIsValid(body->last_extent);

	Assert(!appending);
	if (!OidIsValid(body->database) || !UndoKeepsPast())
		return now;

	/* A commit must not fail for the sake of the past. */
	if (!UndoHasRoom(ROOM_NEEDED) && !UndoAttempt(make_room, NULL, NULL))
	{
		now = UndoTakeCommitTime(now);
		UndoForgetPast(now);
		return now;
	}

	if (!prepared)
	{
		UndoMarkSavepoint();
		body->outside = UndoChangedOutside();
		body->last_extent = UndoXact.request.last_extent[UNDO_LOGGED];
	}
	UndoPrepareAppend(&append, RM_UNDO_ID, RELPERSISTENCE_PERMANENT, none, UNDO_OWN_COMMIT, UNDO_NO_ROLLBACK, sizeof(UndoCommitBody));
	if (!prepared && UndoPtrSegment(UndoXact.first_logged) == UndoPtrSegment(append.address))
		append.header.length = body->outside == 0 ? offsetof(UndoCommitBody, outside) : offsetof(UndoCommitBody, database);
	appending = true;
	return body->time = UndoTakeCommitTime(now);
}

/* Store the commit's undo record if it gets one, and insert the WAL record that the caller has begun for the commit. */
XLogRecPtr
UndoLogCommit(RmgrId rmid, uint8 info)
{
	UndoSegment segment = UndoPtrSegment(append.address);
	uint64		packed = UndoSegmentSequence(segment) << UNDO_OFFSET_BITS | append.address % UNDO_SEGMENT_SIZE;
	uint8		bytes[UNDO_SHORT_ADDRESS_SIZE];
	XLogRecPtr	lsn;

	Assert(CritSectionCount > 0);
	if (!appending)
		return XLogInsert(rmid, info);
	appending = false;

	UndoWrite(&append, &UndoXact.commit);
	UndoRegisterBuffer(&append, 0);
	if (append.header.length == sizeof(TimestampTz) && UndoSegmentTablespace(segment) == 0 && packed >> SHORT_ADDRESS_BITS == 0)
	{
		for (int i = 0; i < UNDO_SHORT_ADDRESS_SIZE; i++)
			bytes[i] = (uint8) (packed >> i * BITS_PER_BYTE);
		XLogRegisterData(bytes, sizeof(bytes));
	}
	else
	{
		XLogRegisterData(&append.address, sizeof(UndoPtr));
		if (append.header.length > sizeof(TimestampTz))
			XLogRegisterData(&UndoXact.commit.outside, append.header.length - sizeof(TimestampTz));
	}
	lsn = XLogInsert(rmid, info);
	UndoFinishAppend(&append, lsn);
	UndoAnnounceCommit(append.address);
	return lsn;
}

/* Replay that, before the commit itself.  "trailer" is where PostgreSQL's part of the record's main data ends. */
void
UndoRedoCommit(XLogReaderState *record, TransactionId xid, TimestampTz time, const char *trailer)
{
	Size		length = XLogRecGetData(record) + XLogRecGetDataLen(record) - trailer;
	UndoRecordHeader header = {.rmid = RM_UNDO_ID,.flags = UNDO_NO_ROLLBACK,.length = sizeof(TimestampTz),.block = UNDO_OWN_COMMIT};
	UndoCommitBody body = {time};
	UndoPtr		address = InvalidUndoPtr;

	if (length == 0)
		return;
	if (length == UNDO_SHORT_ADDRESS_SIZE)
	{
		for (int i = 0; i < UNDO_SHORT_ADDRESS_SIZE; i++)
			address |= (uint64) (uint8) trailer[i] << i * BITS_PER_BYTE;
		address = UndoMakePtr(UndoMakeSegment(address >> UNDO_OFFSET_BITS, 0, UNDO_LOGGED), 0, address % UNDO_SEGMENT_SIZE);
	}
	else if (length >= sizeof(UndoPtr) && length <= sizeof(body))
	{
		memcpy(&address, trailer, sizeof(UndoPtr));
		memcpy((char *) &body + sizeof(TimestampTz), trailer + sizeof(UndoPtr), length - sizeof(UndoPtr));
		header.length += length - sizeof(UndoPtr);
	}
	else
		elog(PANIC, "commit record ends in %zu unknown bytes", length);

	/* The next xid is past this one, which has earlier records. */
	header.xid = FullTransactionIdFromAllowableAt(ReadNextFullTransactionId(), xid);
	UndoRedoAppend(record, 0, address, &header, &body);
	UndoAnnounceCommit(address);
	UndoAdvanceClock(time);
}

/* Put what COMMIT PREPARED will need in the two-phase state.  This comes before AtPrepare_Undo(), since it may append. */
void
AtPrepare_UndoPast(void)
{
	if (!OidIsValid(UndoXact.commit.database))
		return;
	UndoMarkSavepoint();
	UndoXact.commit.outside = UndoChangedOutside();
	UndoXact.commit.last_extent = UndoXact.request.last_extent[UNDO_LOGGED];
	RegisterTwoPhaseRecord(TWOPHASE_RM_UNDO_ID, UNDO_TWOPHASE_COMMIT, &UndoXact.commit, sizeof(UndoCommitBody));
}

/* COMMIT PREPARED, whose own transaction has no undo, lends UndoXact to the prepared one.  This may read catalogs. */
void
undo_twophase_precommit(TransactionId xid, uint16 info, void *recdata, uint32 len)
{
	if (info != UNDO_TWOPHASE_COMMIT)
		return;
	Assert(len == sizeof(UndoCommitBody) && !FullTransactionIdIsValid(UndoXact.request.xid));
	UndoChooseTablespaces();
	UndoXact.request.xid = FullTransactionIdFromAllowableAt(ReadNextFullTransactionId(), xid);
	memcpy(&UndoXact.commit, recdata, sizeof(UndoCommitBody));
}
