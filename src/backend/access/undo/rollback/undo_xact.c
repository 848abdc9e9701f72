/*-------------------------------------------------------------------------
 *
 * undo_xact.c
 *	  The current transaction's undo, and what happens to it at each end.
 *
 * IDENTIFICATION
 *	  src/backend/access/undo/rollback/undo_xact.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/twophase.h"
#include "access/twophase_rmgr.h"
#include "access/undo_internal.h"
#include "access/xact.h"
#include "access/xlog.h"
#include "miscadmin.h"
#include "utils/injection_point.h"
#include "utils/memutils.h"

int			rollback_overflow_size = 32 * 1024;

/* The records of one persistence that have not been rolled back. */
typedef struct UndoStream
{
	UndoExtent *extents;
	int			count;
	int			capacity;
	bool		sealed;			/* must the next record start an extent? */
} UndoStream;

/* The state of things before a subtransaction's first record. */
typedef struct UndoSavepoint
{
	SubTransactionId subid;
	uint64		bytes;
	int			count[UNDO_PERSISTENCES];
} UndoSavepoint;

static struct
{
	UndoRequest request;		/* the xid is invalid if there is no undo */
	bool		temporary;		/* is some of it for local buffers? */
	uint64		written;		/* all bytes, even if rolled back since */
	UndoStream	streams[UNDO_PERSISTENCES];
	UndoSavepoint *savepoints;	/* by ascending subid */
	int			nsavepoints;
	int			max_savepoints;
}			xact;

/* The transaction whose abort we have published, if any. */
static UndoRequest aborted;

UndoPtr
UndoXactLastRun(UndoPersistence persistence)
{
	return xact.request.last_run[persistence];
}

uint64
UndoXactWritten(void)
{
	return xact.written;
}

/* Show how much undo the transaction of a PGPROC has written. */
static void
show_usage(ProcNumber number, FullTransactionId xid, uint64 written)
{
	pg_atomic_write_u64(&UndoUsageOf(number)->written, written);
	pg_write_barrier();
	pg_atomic_write_u64(&UndoUsageOf(number)->xid, U64FromFullTransactionId(xid));
}

static void
show_rollback(uint64 total, bool to_savepoint)
{
	UndoUsage  *usage = UndoUsageOf(MyProcNumber);

	usage->rollback_done = 0;
	usage->rollback_total = total;
	usage->to_savepoint = to_savepoint;
}

static void *
grow_array(void *array, int *capacity, Size element)
{
	int			wanted = Max(*capacity * 2, 4);

	array = array == NULL ?
		MemoryContextAlloc(TopTransactionContext, wanted * element) :
		repalloc_huge(array, wanted * element);
	*capacity = wanted;
	return array;
}

/*
 * Subtransaction ids only rise, so an open subtransaction owns every entry
 * with its own id or a higher one, and nothing needs doing when one commits.
 * Entries of those that have ended only cost memory, so drop them.
 */
static void
note_savepoint(SubTransactionId subid)
{
	UndoSavepoint *savepoint;

	for (; xact.nsavepoints > 0; xact.nsavepoints--)
	{
		savepoint = &xact.savepoints[xact.nsavepoints - 1];
		if (savepoint->subid == subid)
			return;
		if (savepoint->subid < subid)
			break;
		if (xact.nsavepoints == 1 || savepoint[-1].subid < subid)
		{
			/* The first write under us was by a child, so it marks our start. */
			savepoint->subid = subid;
			return;
		}
	}

	if (xact.nsavepoints == xact.max_savepoints)
		xact.savepoints = grow_array(xact.savepoints, &xact.max_savepoints,
									 sizeof(UndoSavepoint));
	savepoint = &xact.savepoints[xact.nsavepoints++];
	savepoint->subid = subid;
	savepoint->bytes = xact.request.bytes;
	for (int i = 0; i < UNDO_PERSISTENCES; i++)
	{
		savepoint->count[i] = xact.streams[i].count;
		xact.streams[i].sealed = true;
	}
}

/* Do all that could fail in UndoXactRecordWritten(). */
void
UndoXactPrepareRecord(const UndoRecordHeader *header, UndoPersistence persistence)
{
	UndoStream *stream = &xact.streams[persistence];

	if (!FullTransactionIdIsValid(xact.request.xid))
	{
		xact.request.xid = header->xid;
		show_usage(MyProcNumber, header->xid, 0);
	}
	note_savepoint(GetCurrentSubTransactionId());
	if (stream->count == stream->capacity)
		stream->extents = grow_array(stream->extents, &stream->capacity,
									 sizeof(UndoExtent));
}

void
UndoXactRecordWritten(UndoPtr address, const UndoRecordHeader *header)
{
	UndoSegment segment = UndoPtrSegment(address);
	UndoPersistence persistence = UndoSegmentPersistence(segment);
	UndoStream *stream = &xact.streams[persistence];

	if (UndoPtrSegment(xact.request.last_run[persistence]) != segment)
	{
		xact.request.last_run[persistence] = address;
		stream->sealed = true;
	}
	xact.request.last[persistence] = address;
	xact.written += header->size;
	pg_atomic_write_u64(&UndoUsageOf(MyProcNumber)->written, xact.written);
	if (header->flags & (UNDO_NO_ROLLBACK | UNDO_IF_CRASHED))
		return;

	if (stream->sealed)
		stream->extents[stream->count++].start = address;
	stream->extents[stream->count - 1].last = address;
	stream->sealed = false;

	if (!(header->flags & UNDO_NEW_FILE))
	{
		xact.request.bytes += header->size;
		xact.temporary |= (header->flags & UNDO_TEMPORARY) != 0;
	}
}

/* Roll back everything, or back to the given savepoint. */
static void
roll_back_own(void *arg)
{
	const UndoSavepoint *savepoint = arg;

	INJECTION_POINT("undo-before-own-rollback", NULL);
	for (int i = 0; i < UNDO_PERSISTENCES; i++)
	{
		UndoStream *stream = &xact.streams[i];
		int			keep = savepoint != NULL ? savepoint->count[i] : 0;

		if (stream->count > keep)
			UndoRollbackExtents(xact.request.xid, stream->extents + keep,
								stream->count - keep, savepoint != NULL,
								&UndoUsageOf(MyProcNumber)->rollback_done);
		stream->count = keep;
		stream->sealed = true;
	}
}

/*
 * Pages know only top-level xids, so the changes of a subtransaction must be
 * gone before its parent can go on.
 */
void
AtSubAbort_Undo(void)
{
	SubTransactionId subid = GetCurrentSubTransactionId();
	UndoSavepoint *savepoint = NULL;
	bool		done;

	while (xact.nsavepoints > 0 && xact.savepoints[xact.nsavepoints - 1].subid >= subid)
		savepoint = &xact.savepoints[--xact.nsavepoints];
	if (savepoint == NULL)
		return;

	show_rollback(xact.request.bytes - savepoint->bytes, true);
	done = UndoAttempt(roll_back_own, savepoint, NULL);
	show_rollback(0, false);
	if (!done)
	{
		/* Files of this subtransaction will be gone before the next attempt. */
		xact.nsavepoints = 0;
		ereport(FATAL,
				errcode(ERRCODE_TRANSACTION_ROLLBACK),
				errmsg("terminating connection because a savepoint could not be rolled back"),
				errdetail("The whole transaction is aborted."),
				errhint("The server log has the cause."));
	}
	xact.request.bytes = savepoint->bytes;
}

/* Hold the horizon back.  Call this before leaving the procarray. */
void
UndoAnnounceAbort(void)
{
	if (xact.request.bytes == 0)
		return;
	show_rollback(xact.request.bytes, false);
	UndoPublishAbort(xact.request.xid);
	aborted = xact.request;
}

/* Its undo may name tables that a savepoint has unlocked. */
static void
roll_back_prepared(void *arg)
{
	UndoRollbackRequest(&aborted, NULL, false, &UndoUsageOf(MyProcNumber)->rollback_done);
}

/*
 * Roll back the announced transaction, or have it done.  Call this once it
 * has left the procarray, before its locks are released.
 */
void
UndoRollbackAborted(void)
{
	bool		own = FullTransactionIdEquals(aborted.xid, xact.request.xid);
	bool		temporary = own && xact.temporary;
	bool		settled = false;

	if (!FullTransactionIdIsValid(aborted.xid))
		return;

	if (IsUnderPostmaster && !temporary &&
		aborted.bytes > (uint64) rollback_overflow_size * 1024)
		settled = UndoEnqueue(&aborted);

	if (!settled)
		settled = UndoAttempt(own ? roll_back_own : roll_back_prepared, NULL, NULL);
	if (!settled && !UndoEnqueue(&aborted))
		UndoWantSearch();

	UndoWithdrawAbort();
	aborted.xid = InvalidFullTransactionId;
	if (own)
		memset(&xact, 0, sizeof(xact));

	/* Nobody else can mend our temporary tables, so they have to go. */
	if (!settled && temporary)
		ereport(FATAL,
				errcode(ERRCODE_TRANSACTION_ROLLBACK),
				errmsg("terminating connection because a temporary table could not be rolled back"),
				errhint("The server log has the cause."));
}

/* Call this last at commit, abort and prepare, after files are removed. */
void
AtEOXact_Undo(void)
{
	UndoCancelFileRemoval();
	if (FullTransactionIdIsValid(xact.request.xid))
		memset(&xact, 0, sizeof(xact));
}

void
AtPrepare_Undo(void)
{
	if (xact.request.bytes > 0)
		RegisterTwoPhaseRecord(TWOPHASE_RM_UNDO_ID, 0, &xact.request, sizeof(UndoRequest));
	if (xact.written > 0)
		show_usage(TwoPhaseGetDummyProcNumber(XidFromFullTransactionId(xact.request.xid), false),
				   xact.request.xid, xact.written);
}

/* After a restart, we know only of the undo that a rollback would need. */
void
undo_twophase_recover(TransactionId xid, uint16 info, void *recdata, uint32 len)
{
	UndoRequest request;

	Assert(len == sizeof(UndoRequest));
	memcpy(&request, recdata, sizeof(UndoRequest));
	show_usage(TwoPhaseGetDummyProcNumber(xid, false), request.xid, request.bytes);
}

/* The equivalent of UndoAnnounceAbort(), for ROLLBACK PREPARED. */
void
undo_twophase_preabort(TransactionId xid, uint16 info, void *recdata, uint32 len)
{
	UndoRequest request;

	Assert(len == sizeof(UndoRequest));
	memcpy(&request, recdata, sizeof(UndoRequest));

	UndoPrepareForAbort();
	show_rollback(request.bytes, false);
	UndoPublishAbort(request.xid);
	aborted = request;
}
