/*-------------------------------------------------------------------------
 *
 * undo_xact.c
 *	  What happens to a transaction's undo at each kind of end.
 *
 * IDENTIFICATION
 *	  src/backend/access/undo/rollback/undo_xact.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/twophase.h"
#include "access/twophase_rmgr.h"
#include "access/undo_rollback.h"
#include "access/xact.h"
#include "miscadmin.h"
#include "utils/injection_point.h"

int			rollback_overflow_size = 32 * 1024;

/* The transaction whose abort we have published, if any. */
static UndoRequest aborted;

static void
show_rollback(uint64 total, bool to_savepoint)
{
	UndoUsage  *usage = UndoUsageOf(MyProcNumber);

	usage->rollback_done = 0;
	usage->rollback_total = total;
	usage->to_savepoint = to_savepoint;
}

/* Roll back everything, or back to the given savepoint. */
static void
roll_back_own(void *arg)
{
	const UndoSavepoint *savepoint = arg;

	INJECTION_POINT("undo-before-own-rollback", NULL);
	for (int i = 0; i < UNDO_PERSISTENCES; i++)
	{
		UndoStream *stream = &UndoXact.streams[i];
		int			keep = savepoint != NULL ? savepoint->count[i] : 0;

		if (stream->count > keep)
			UndoRollbackExtents(UndoXact.request.xid, stream->extents + keep,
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

	while (UndoXact.nsavepoints > 0 && UndoXact.savepoints[UndoXact.nsavepoints - 1].subid >= subid)
		savepoint = &UndoXact.savepoints[--UndoXact.nsavepoints];
	if (savepoint == NULL)
		return;

	show_rollback(UndoXact.request.bytes - savepoint->bytes, true);
	done = UndoAttempt(roll_back_own, savepoint, NULL);
	show_rollback(0, false);
	if (!done)
	{
		/* Files of this subtransaction will be gone before the next attempt. */
		UndoXact.nsavepoints = 0;
		ereport(FATAL,
				errcode(ERRCODE_TRANSACTION_ROLLBACK),
				errmsg("terminating connection because a savepoint could not be rolled back"),
				errdetail("The whole transaction is aborted."),
				errhint("The server log has the cause."));
	}
	UndoXact.request.bytes = savepoint->bytes;
}

/* Hold the horizon back.  Call this before leaving the procarray. */
void
UndoAnnounceAbort(void)
{
	if (UndoXact.request.bytes == 0)
		return;
	show_rollback(UndoXact.request.bytes, false);
	UndoPublishAbort(UndoXact.request.xid);
	aborted = UndoXact.request;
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
	bool		own = FullTransactionIdEquals(aborted.xid, UndoXact.request.xid);
	bool		temporary = own && UndoXact.temporary;
	bool		handled = false;

	if (!FullTransactionIdIsValid(aborted.xid))
		return;

	if (IsUnderPostmaster && !temporary &&
		aborted.bytes > (uint64) rollback_overflow_size * 1024)
		handled = UndoEnqueue(&aborted);

	if (!handled)
		handled = UndoAttempt(own ? roll_back_own : roll_back_prepared, NULL, NULL);
	if (!handled && !UndoEnqueue(&aborted))
		UndoWantSearch();

	UndoWithdrawAbort();
	aborted.xid = InvalidFullTransactionId;
	if (own)
		memset(&UndoXact, 0, sizeof(UndoXact));

	/* Nobody else can mend our temporary tables, so they have to go. */
	if (!handled && temporary)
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
	if (FullTransactionIdIsValid(UndoXact.request.xid))
		memset(&UndoXact, 0, sizeof(UndoXact));
}

void
AtPrepare_Undo(void)
{
	if (UndoXact.request.bytes > 0)
		RegisterTwoPhaseRecord(TWOPHASE_RM_UNDO_ID, 0, &UndoXact.request, sizeof(UndoRequest));
	if (UndoXact.written > 0)
		UndoShowUsage(TwoPhaseGetDummyProcNumber(XidFromFullTransactionId(UndoXact.request.xid), false),
					  UndoXact.request.xid, UndoXact.written);
}

/* After a restart, we know only of the undo that a rollback would need. */
void
undo_twophase_recover(TransactionId xid, uint16 info, void *recdata, uint32 len)
{
	UndoRequest request;

	Assert(len == sizeof(UndoRequest));
	memcpy(&request, recdata, sizeof(UndoRequest));
	UndoShowUsage(TwoPhaseGetDummyProcNumber(xid, false), request.xid, request.bytes);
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
