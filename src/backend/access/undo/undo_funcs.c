/*-------------------------------------------------------------------------
 *
 * undo_funcs.c
 *	  SQL functions that show and finish rollbacks.
 *
 * IDENTIFICATION
 *	  src/backend/access/undo/undo_funcs.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/undo_internal.h"
#include "access/xlog.h"
#include "catalog/pg_authid_d.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "storage/proc.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"
#include "utils/xid8.h"

enum
{
	COLUMN_XID,
	COLUMN_PID,
	COLUMN_PHASE,
	COLUMN_BYTES_TOTAL,
	COLUMN_BYTES_DONE,
	COLUMN_FAILURES,
	COLUMN_RETRY_AT,
	COLUMN_LAST_ERROR,
	COLUMNS
};

static void
emit(ReturnSetInfo *result, const UndoQueueEntry *entry, const char *phase)
{
	bool		running = entry->worker != INVALID_PROC_NUMBER;
	bool		privileged = has_privs_of_role(GetUserId(), ROLE_PG_READ_ALL_STATS);
	bool		sized = entry->request.bytes > 0 &&
		(privileged || (running && has_privs_of_role(GetUserId(), GetPGProcByNumber(entry->worker)->roleId)));
	Datum		values[COLUMNS] = {
		[COLUMN_XID] = FullTransactionIdGetDatum(entry->request.xid),
		[COLUMN_PID] = Int32GetDatum(running ? GetPGProcByNumber(entry->worker)->pid : 0),
		[COLUMN_PHASE] = CStringGetTextDatum(phase),
		[COLUMN_BYTES_TOTAL] = UInt64GetDatum(entry->request.bytes),
		[COLUMN_BYTES_DONE] = UInt64GetDatum(Min(entry->bytes_done, entry->request.bytes)),
		[COLUMN_FAILURES] = Int32GetDatum(entry->failures),
		[COLUMN_RETRY_AT] = TimestampTzGetDatum(entry->retry_at),
		[COLUMN_LAST_ERROR] = CStringGetTextDatum(entry->error),
	};
	bool		nulls[COLUMNS] = {
		[COLUMN_XID] = !FullTransactionIdIsValid(entry->request.xid),
		[COLUMN_PID] = !running,
		[COLUMN_BYTES_TOTAL] = !sized,
		[COLUMN_BYTES_DONE] = !sized,
		[COLUMN_RETRY_AT] = running || entry->failures == 0,
		[COLUMN_LAST_ERROR] = entry->failures == 0 || !privileged,
	};

	tuplestore_putvalues(result->setResult, result->setDesc, values, nulls);
}

/* The rollbacks that are pending or running, for pg_stat_progress_rollback. */
Datum
pg_stat_get_rollbacks(PG_FUNCTION_ARGS)
{
	ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;
	UndoQueueEntry *queue = palloc_array(UndoQueueEntry, UNDO_QUEUE_SIZE);
	UndoQueueEntry search;
	bool		search_due;

	InitMaterializedSRF(fcinfo, 0);
	if (RecoveryInProgress())
		PG_RETURN_VOID();

	LWLockAcquire(UndoQueueLock, LW_SHARED);
	memcpy(queue, UndoShared->queue, sizeof(UndoShared->queue));
	search = UndoShared->search;
	search_due = UndoShared->searches_wanted != UndoShared->searches_done;
	LWLockRelease(UndoQueueLock);

	if (search_due)
		emit(result, &search, "searching undo");
	for (int i = 0; i < UNDO_QUEUE_SIZE; i++)
	{
		if (FullTransactionIdIsValid(queue[i].request.xid))
			emit(result, &queue[i], queue[i].worker != INVALID_PROC_NUMBER ? "rolling back" : "queued");
	}
	for (int i = 0; i < MaxBackends; i++)
	{
		UndoUsage  *usage = UndoUsageOf(i);
		UndoQueueEntry own = {.worker = i};

		own.request.xid.value = pg_atomic_read_membarrier_u64(&UndoShared->backends[i].aborting);
		own.request.bytes = usage->rollback_total;
		own.bytes_done = usage->rollback_done;
		if (FullTransactionIdIsValid(own.request.xid))
			emit(result, &own, "rolling back");
		else if (usage->to_savepoint)
		{
			own.request.xid.value = pg_atomic_read_u64(&usage->xid);
			emit(result, &own, "rolling back to savepoint");
		}
	}
	PG_RETURN_VOID();
}

/* Do the workers' pending rollbacks here and now, or fail. */
Datum
pg_finish_rollbacks(PG_FUNCTION_ARGS)
{
	if (RecoveryInProgress())
		ereport(ERROR,
				errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("recovery is in progress"),
				errhint("A standby gets its rollbacks from the primary."));

	UndoFinishRollbacks(InvalidOid, NULL);
	XLogFlush(XactLastRecEnd);
	PG_RETURN_VOID();
}
