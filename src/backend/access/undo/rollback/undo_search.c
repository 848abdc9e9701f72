/*-------------------------------------------------------------------------
 *
 * undo_search.c
 *	  Finding the aborted transactions that nobody remembers, as after a crash.
 *
 * IDENTIFICATION
 *	  src/backend/access/undo/rollback/undo_search.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/undo_internal.h"
#include "access/xact.h"
#include "utils/hsearch.h"
#include "utils/snapmgr.h"

typedef struct UndoSearchState
{
	Snapshot	snapshot;		/* taken before the search */
	HTAB	   *aborted;		/* of UndoRequest */
	FullTransactionId xid;		/* of the run of records being read */
	UndoRequest *request;		/* its entry, if it aborted */
} UndoSearchState;

static bool
had_aborted(FullTransactionId xid, Snapshot snapshot)
{
	TransactionId short_xid = XidFromFullTransactionId(xid);
	bool		aborted = false;

	/* A snapshot leaves out its own transaction. */
	if (FullTransactionIdEquals(xid, GetTopFullTransactionIdIfAny()))
		return false;

	LWLockAcquire(XactTruncationLock, LW_SHARED);
	if (!FullTransactionIdPrecedes(xid, UndoHorizon()))
		aborted = !XidInMVCCSnapshot(short_xid, snapshot) && !TransactionIdDidCommit(short_xid);
	LWLockRelease(XactTruncationLock);

	return aborted;
}

static bool
search_record(UndoPtr address, const UndoRecordHeader *header, const char *body,
			  void *arg)
{
	UndoSearchState *state = arg;
	bool		found;

	if (!FullTransactionIdEquals(header->xid, state->xid))
	{
		state->xid = header->xid;
		state->request = hash_search(state->aborted, &header->xid,
									 had_aborted(header->xid, state->snapshot) ? HASH_ENTER : HASH_FIND,
									 &found);
		if (state->request == NULL)
			return true;
		if (!found)
			*state->request = (UndoRequest)
		{
			.xid = header->xid
		};
		state->request->last_run[UndoSegmentPersistence(UndoPtrSegment(address))] = address;
	}
	if (state->request != NULL)
	{
		state->request->bytes += header->size;
		state->request->last[UndoSegmentPersistence(UndoPtrSegment(address))] = address;
	}
	return true;
}

/*
 * Return a list of requests for the transactions that had aborted when the
 * snapshot was taken, and that the horizon has not passed.  One that aborts meanwhile
 * is left out, since we may have seen only a part of its undo.
 */
List *
UndoFindAborted(Snapshot snapshot)
{
	HASHCTL		info = {.keysize = sizeof(FullTransactionId),
	.entrysize = sizeof(UndoRequest),.hcxt = CurrentMemoryContext};
	UndoSearchState state;
	HASH_SEQ_STATUS status;
	UndoRequest *request;
	List	   *requests = NIL;
	int			count;
	UndoSegment *segments;

	UndoInventoryCheck();

	state.snapshot = snapshot;
	segments = UndoListSegments(&count);

	state.aborted = hash_create("Aborted transactions", 64, &info,
								HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	for (int i = 0; i < count; i++)
	{
		state.xid = InvalidFullTransactionId;
		UndoScanSegment(UndoMakePtr(segments[i], 0, 0), search_record, &state);
	}

	hash_seq_init(&status, state.aborted);
	while ((request = hash_seq_search(&status)) != NULL)
		requests = lappend(requests, request);
	return requests;
}
