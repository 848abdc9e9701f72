/*-------------------------------------------------------------------------
 *
 * undo_queue.c
 *	  Keeping track of aborted transactions until they are rolled back.
 *
 * From before it leaves the procarray until its rollback is complete, an
 * aborted transaction is published by a backend, or is in the queue, or is
 * covered by a wanted search of all undo.  Each of the three holds the horizon
 * back, and a transaction enters the next before it leaves the last.  Each
 * also counts once in UndoShared->unfinished.
 *
 * IDENTIFICATION
 *	  src/backend/access/undo/rollback/undo_queue.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/undo_rollback.h"
#include "access/xact.h"
#include "miscadmin.h"
#include "storage/ipc.h"
#include "storage/latch.h"
#include "storage/proc.h"
#include "utils/hsearch.h"
#include "utils/injection_point.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#define MAX_RETRY_DELAY_SECONDS 60

typedef struct UndoSearchState
{
	Snapshot	snapshot;		/* taken before the search */
	HTAB	   *aborted;		/* of UndoRequest */
	FullTransactionId xid;		/* of the extent being read */
	UndoRequest *request;		/* its entry, if it aborted */
} UndoSearchState;

static void
wake_launcher(void)
{
	ProcNumber	launcher = UndoShared->launcher;

	if (launcher != INVALID_PROC_NUMBER)
		SetLatch(&GetPGProcByNumber(launcher)->procLatch);
}

/*
 * Have the launcher look through all undo for transactions to roll back.  The
 * horizon stands still until it has.  Takes UndoQueueLock, and cannot fail.
 */
void
UndoWantSearch(void)
{
	LWLockAcquire(UndoQueueLock, LW_EXCLUSIVE);
	if (UndoShared->searches_wanted++ == UndoShared->searches_done)
		pg_atomic_fetch_add_u32(&UndoShared->unfinished, 1);
	wake_launcher();
	LWLockRelease(UndoQueueLock);
}

/*
 * Note a failure of the rollback or search that we are at, and let it be tried
 * again after a delay.  The caller holds UndoQueueLock exclusively.
 */
static void
give_back_entry(UndoQueueEntry *entry, const char *error)
{
	int			delay = Min(1 << Min(entry->failures, 10), MAX_RETRY_DELAY_SECONDS);

	Assert(LWLockHeldByMeInMode(UndoQueueLock, LW_EXCLUSIVE));
	Assert(entry->worker == MyProcNumber);

	entry->worker = INVALID_PROC_NUMBER;
	entry->failures++;
	entry->bytes_done = 0;
	strlcpy(entry->error, error, UNDO_ERROR_LENGTH);
	entry->retry_at = TimestampTzPlusSeconds(GetCurrentTimestamp(), delay);
}

/* A process that dies in a rollback leaves it to others. */
static void
abandon_rollbacks(int code, Datum arg)
{
	LWLockReleaseAll();
	UndoCancelFileRemoval();

	if (pg_atomic_read_u64(&UndoShared->backends[MyProcNumber].aborting) != 0)
	{
		UndoWantSearch();
		UndoWithdrawAbort();
	}

	LWLockAcquire(UndoQueueLock, LW_EXCLUSIVE);
	for (int i = 0; i < UNDO_QUEUE_SIZE; i++)
	{
		if (FullTransactionIdIsValid(UndoShared->queue[i].request.xid) &&
			UndoShared->queue[i].worker == MyProcNumber)
			give_back_entry(&UndoShared->queue[i], "the worker was terminated");
	}
	LWLockRelease(UndoQueueLock);
}

/*
 * See to it that our rollbacks pass to others if we exit.  Call this before
 * publishing an abort, where an error is still harmless.  Takes no lock.
 */
void
UndoPrepareForAbort(void)
{
	static bool registered = false;

	if (!registered)
		on_shmem_exit(abandon_rollbacks, 0);
	registered = true;
}

/*
 * Hold the horizon at an aborting transaction, until UndoWithdrawAbort().
 * Call this before the transaction leaves the procarray.  It may take
 * UndoQueueLock, and cannot fail.
 */
void
UndoPublishAbort(FullTransactionId xid)
{
	pg_atomic_uint64 *aborting = &UndoShared->backends[MyProcNumber].aborting;

	Assert(MyProcNumber < MaxBackends);

	/* An error may have interrupted an earlier attempt, or ROLLBACK PREPARED. */
	if (pg_atomic_read_u64(aborting) == 0)
		pg_atomic_fetch_add_u32(&UndoShared->unfinished, 1);
	else if (pg_atomic_read_u64(aborting) != U64FromFullTransactionId(xid))
		UndoWantSearch();
	pg_atomic_write_membarrier_u64(aborting, U64FromFullTransactionId(xid));
}

/*
 * Let go of the published abort, once it is rolled back, queued or covered by
 * a wanted search.  Takes no lock.
 */
void
UndoWithdrawAbort(void)
{
	Assert(pg_atomic_read_u64(&UndoShared->backends[MyProcNumber].aborting) != 0);
	Assert(pg_atomic_read_u32(&UndoShared->unfinished) > 0);

	pg_atomic_write_membarrier_u64(&UndoShared->backends[MyProcNumber].aborting, 0);
	pg_atomic_fetch_sub_u32(&UndoShared->unfinished, 1);
}

/*
 * Leave a rollback to the workers.  Returns true if it is in the queue now,
 * and false if that is full.  Takes UndoQueueLock, and cannot fail.
 */
bool
UndoEnqueue(const UndoRequest *request)
{
	UndoQueueEntry *entry = NULL;
	bool		present = false;

	/*
	 * Race: a backend queues its transaction, and a search finds it too.  One
	 * entry is enough.
	 */
	LWLockAcquire(UndoQueueLock, LW_EXCLUSIVE);
	for (int i = UNDO_QUEUE_SIZE - 1; i >= 0; i--)
	{
		if (!FullTransactionIdIsValid(UndoShared->queue[i].request.xid))
			entry = &UndoShared->queue[i];
		else if (FullTransactionIdEquals(UndoShared->queue[i].request.xid, request->xid))
			present = true;
	}
	if (!present && entry != NULL)
	{
		*entry = (UndoQueueEntry)
		{
			.request = *request,.worker = INVALID_PROC_NUMBER
		};
		pg_atomic_fetch_add_u32(&UndoShared->unfinished, 1);
		wake_launcher();
	}
	LWLockRelease(UndoQueueLock);

	return present || entry != NULL;
}

/*
 * Return the limit that rollbacks put on the horizon, or an invalid xid if
 * there is none.  Read the procarray before calling this.  Takes
 * UndoQueueLock.
 */
FullTransactionId
UndoOldestUnfinished(void)
{
	uint64		oldest = PG_UINT64_MAX;

	/*
	 * Race: a transaction moves from the procarray to its backend's field,
	 * and on to the queue or a search, while we look.  We look in that same
	 * order.
	 */
	pg_memory_barrier();
	for (int i = 0; i < MaxBackends; i++)
	{
		uint64		xid = pg_atomic_read_u64(&UndoShared->backends[i].aborting);

		if (xid != 0)
			oldest = Min(oldest, xid);
	}

	LWLockAcquire(UndoQueueLock, LW_SHARED);
	for (int i = 0; i < UNDO_QUEUE_SIZE; i++)
	{
		if (FullTransactionIdIsValid(UndoShared->queue[i].request.xid))
			oldest = Min(oldest, U64FromFullTransactionId(UndoShared->queue[i].request.xid));
	}
	if (UndoShared->searches_wanted != UndoShared->searches_done)
		oldest = U64FromFullTransactionId(UndoHorizon());
	LWLockRelease(UndoQueueLock);

	return oldest == PG_UINT64_MAX ?
		InvalidFullTransactionId : FullTransactionIdFromU64(oldest);
}

/*
 * Had the transaction aborted when the snapshot was taken?  False too if the
 * horizon has passed it.
 */
static bool
had_aborted(FullTransactionId xid, Snapshot snapshot)
{
	TransactionId short_xid = XidFromFullTransactionId(xid);
	bool		aborted = false;

	/* A snapshot leaves out its own transaction. */
	if (FullTransactionIdEquals(xid, GetTopFullTransactionIdIfAny()))
		return false;

	/*
	 * Race: the horizon passes the xid and VACUUM truncates its clog.  The
	 * lock keeps that from coming between our two tests.
	 */
	LWLockAcquire(XactTruncationLock, LW_SHARED);
	if (!FullTransactionIdPrecedes(xid, UndoHorizon()))
		aborted = !XidInMVCCSnapshot(short_xid, snapshot) && !TransactionIdDidCommit(short_xid);
	LWLockRelease(XactTruncationLock);

	return aborted;
}

/*
 * An UndoScanCallback: add a record to its transaction's request, if that
 * aborted.  Segments come oldest first, so the last extent prevails.
 */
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
		state->request->last_extent[UndoSegmentPersistence(UndoPtrSegment(address))] = address;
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
 * snapshot was taken, and that the horizon has not passed.  One that aborts
 * meanwhile is left out, since we may have seen only a part of its undo.
 */
static List *
find_aborted(Snapshot snapshot)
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

/*
 * For UndoAttempt(): queue what a search finds, and roll back what overflows.
 */
static void
run_search(void *snapshot)
{
	INJECTION_POINT("undo-before-search", NULL);
	foreach_ptr(UndoRequest, request, find_aborted(snapshot))
	{
		if (!UndoEnqueue(request))
			UndoRollbackRequest(request, NULL, false, NULL);
	}
}

/*
 * If a search is wanted and its retry is due, attempt it and queue what it
 * finds.  A failure is logged, and the search stays wanted.
 *
 * Only the launcher or a single-user backend calls this, outside a transaction
 * and with no lock held.
 */
void
UndoSearch(void)
{
	UndoQueueEntry *search = &UndoShared->search;
	char		error[UNDO_ERROR_LENGTH] = "";
	Snapshot	snapshot;
	uint64		wanted;
	bool		due;
	bool		done;

	Assert(UndoShared->launcher == MyProcNumber || !IsUnderPostmaster);
	Assert(!IsTransactionOrTransactionBlock());

	LWLockAcquire(UndoQueueLock, LW_EXCLUSIVE);
	wanted = UndoShared->searches_wanted;
	due = wanted != UndoShared->searches_done && search->retry_at <= GetCurrentTimestamp();
	search->worker = due ? MyProcNumber : INVALID_PROC_NUMBER;
	LWLockRelease(UndoQueueLock);
	if (!due)
		return;

	StartTransactionCommand();
	snapshot = RegisterSnapshot(GetLatestSnapshot());
	done = UndoAttempt(run_search, snapshot, error);
	UnregisterSnapshot(snapshot);
	CommitTransactionCommand();

	LWLockAcquire(UndoQueueLock, LW_EXCLUSIVE);
	Assert(UndoShared->searches_done < wanted && wanted <= UndoShared->searches_wanted);
	Assert(pg_atomic_read_u32(&UndoShared->unfinished) > 0);
	if (done)
	{
		*search = (UndoQueueEntry)
		{
			.worker = INVALID_PROC_NUMBER
		};
		UndoShared->searches_done = wanted;

		/*
		 * Race: a backend asks for a search while this one is under way.  Our
		 * snapshot may be too old for it, so a search stays wanted.
		 */
		if (UndoShared->searches_wanted == wanted)
			pg_atomic_fetch_sub_u32(&UndoShared->unfinished, 1);
	}
	else
		give_back_entry(search, error);
	LWLockRelease(UndoQueueLock);
}

static bool
entry_is_ready(const UndoQueueEntry *entry, TimestampTz now)
{
	return FullTransactionIdIsValid(entry->request.xid) &&
		entry->worker == INVALID_PROC_NUMBER && entry->retry_at <= now;
}

/* Count the entries that a worker could start on now.  Takes UndoQueueLock. */
int
UndoQueueReady(void)
{
	TimestampTz now = GetCurrentTimestamp();
	int			ready = 0;

	LWLockAcquire(UndoQueueLock, LW_SHARED);
	for (int i = 0; i < UNDO_QUEUE_SIZE; i++)
		ready += entry_is_ready(&UndoShared->queue[i], now);
	LWLockRelease(UndoQueueLock);

	return ready;
}

/* For UndoAttempt().  The entry is ours, so it needs no lock. */
static void
run_request(void *arg)
{
	UndoQueueEntry *entry = arg;

	UndoRollbackRequest(&entry->request, NULL, false, &entry->bytes_done);
}

/*
 * Attempt the oldest rollback that is ready.  Returns false if none is.  After
 * a failure the entry stays in the queue, and the result is still true.
 *
 * An undo worker, the launcher or a single-user backend calls this, outside a
 * transaction and with no lock held.
 */
bool
UndoQueueRunOne(void)
{
	TimestampTz now = GetCurrentTimestamp();
	UndoQueueEntry *entry = NULL;
	UndoRequest request;
	char		error[UNDO_ERROR_LENGTH] = "";
	bool		done;

	Assert(AmBackgroundWorkerProcess() || !IsUnderPostmaster);
	Assert(!IsTransactionOrTransactionBlock());

	UndoPrepareForAbort();

	LWLockAcquire(UndoQueueLock, LW_EXCLUSIVE);
	for (int i = 0; i < UNDO_QUEUE_SIZE; i++)
	{
		UndoQueueEntry *other = &UndoShared->queue[i];

		if (entry_is_ready(other, now) &&
			(entry == NULL || FullTransactionIdPrecedes(other->request.xid, entry->request.xid)))
			entry = other;
	}
	if (entry != NULL)
	{
		entry->worker = MyProcNumber;
		request = entry->request;
	}
	LWLockRelease(UndoQueueLock);
	if (entry == NULL)
		return false;

	StartTransactionCommand();
	done = UndoAttempt(run_request, entry, error);
	CommitTransactionCommand();

	if (!done)
		ereport(LOG,
				errmsg("could not roll back transaction " UINT64_FORMAT,
					   U64FromFullTransactionId(request.xid)),
				errdetail("The rollback will be tried again. No undo written since can be discarded until it succeeds."));

	LWLockAcquire(UndoQueueLock, LW_EXCLUSIVE);
	Assert(entry->worker == MyProcNumber && FullTransactionIdEquals(entry->request.xid, request.xid));
	Assert(pg_atomic_read_u32(&UndoShared->unfinished) > 0);
	if (done)
	{
		entry->request.xid = InvalidFullTransactionId;
		pg_atomic_fetch_sub_u32(&UndoShared->unfinished, 1);
	}
	else
		give_back_entry(entry, error);
	LWLockRelease(UndoQueueLock);

	return true;
}

/*
 * Roll back what aborted transactions have left in a file, or with a NULL
 * locator in a whole database, before its pages are copied: their undo does
 * not name the copy.  The caller's locks must keep writers and removers of
 * those files away.  With InvalidOid, roll back all that is left to the
 * workers; that needs no lock.
 *
 * Call this in a transaction, with no page locked.  It raises an error if a
 * rollback fails.  It leaves the queue as it is, and the workers then find
 * nothing to do on those pages.
 */
void
UndoFinishRollbacks(Oid dbOid, const RelFileLocator *locator)
{
	UndoFilter	filter = {dbOid, locator};
	UndoRequest *queued = palloc_array(UndoRequest, UNDO_QUEUE_SIZE);
	List	   *requests = NIL;
	bool		search;

	Assert(IsTransactionState() && !HoldsPageLock(NULL));
	Assert(OidIsValid(dbOid) || locator == NULL);

	LWLockAcquire(UndoQueueLock, LW_SHARED);
	search = UndoShared->searches_wanted != UndoShared->searches_done;
	for (int i = 0; i < UNDO_QUEUE_SIZE; i++)
		queued[i] = UndoShared->queue[i].request;
	LWLockRelease(UndoQueueLock);

	for (int i = 0; i < UNDO_QUEUE_SIZE; i++)
	{
		if (FullTransactionIdIsValid(queued[i].xid))
			requests = lappend(requests, &queued[i]);
	}
	if (search)
	{
		Snapshot	snapshot = RegisterSnapshot(GetLatestSnapshot());

		requests = find_aborted(snapshot);
		UnregisterSnapshot(snapshot);
	}

	foreach_ptr(UndoRequest, request, requests)
		UndoRollbackRequest(request, OidIsValid(dbOid) ? &filter : NULL, OidIsValid(dbOid), NULL);
}
