/*-------------------------------------------------------------------------
 *
 * undo_views.c
 *	  The SQL functions that show undo, pg_finish_rollbacks() and undo_forget().
 *
 * They hold no lock between their looks at shared memory, so the figures in a
 * result need not be from the same instant.
 *
 * IDENTIFICATION
 *	  src/backend/access/undo/undo_views.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/undo_horizon.h"
#include "access/xact.h"
#include "access/xlog.h"
#include "catalog/pg_authid_d.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "storage/proc.h"
#include "tcop/utility.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/fmgrextra.h"
#include "utils/timestamp.h"
#include "utils/xid8.h"

enum
{
	UNDO_LIVE_BYTES,
	UNDO_DISK_BYTES,
	UNDO_CLOSED_BYTES,
	UNDO_WRITTEN_BYTES,
	UNDO_DISCARDED_BYTES,
	UNDO_HORIZON,
	UNDO_HORIZON_AGE,
	UNDO_LIVE_SINCE,
	UNDO_READERS_GIVEN_UP,
	UNDO_COLUMNS
};

enum
{
	HOLDER_KIND,
	HOLDER_PID,
	HOLDER_SLOT_NAME,
	HOLDER_DATID,
	HOLDER_USESYSID,
	HOLDER_XID,
	HOLDER_XMIN,
	HOLDER_AGE,
	HOLDER_SINCE,
	HOLDER_HELD_BYTES,
	HOLDER_OWN_BYTES,
	HOLDER_GIVEN_UP,
	HOLDER_COLUMNS
};

enum
{
	ROLLBACK_XID,
	ROLLBACK_PID,
	ROLLBACK_PHASE,
	ROLLBACK_BYTES_TOTAL,
	ROLLBACK_BYTES_DONE,
	ROLLBACK_FAILURES,
	ROLLBACK_RETRY_AT,
	ROLLBACK_LAST_ERROR,
	ROLLBACK_COLUMNS
};

static const char *const kind_names[] = {
	[UNDO_HOLDER_SESSION] = "session",
	[UNDO_HOLDER_PREPARED] = "prepared transaction",
	[UNDO_HOLDER_SLOT] = "slot",
	[UNDO_HOLDER_STANDBY] = "standby",
	[UNDO_HOLDER_ROLLBACK] = "rollback",
};

/*
 * While no client's change waits for the horizon, nobody raises it.  That must
 * not look like a growing age, so report where it could be.
 */
static FullTransactionId
reported_horizon(void)
{
	FullTransactionId horizon = UndoHorizon();

	if (RecoveryInProgress() || pg_atomic_read_u64(&UndoShared->newest_writer) >= horizon.value)
		return horizon;
	return UndoComputeHorizon();
}

static Datum
age_of(FullTransactionId xid)
{
	FullTransactionId next = ReadNextFullTransactionId();

	return UInt64GetDatum(next.value - Min(xid.value, next.value));
}

/* The one row of pg_stat_undo.  Anyone may see it. */
Datum
pg_stat_get_undo(PG_FUNCTION_ARGS)
{
	FullTransactionId horizon = reported_horizon();
	Datum		values[UNDO_COLUMNS];
	bool		nulls[UNDO_COLUMNS] = {0};
	TimestampTz since;
	UndoSizes	sizes;
	TupleDesc	desc;

	if (get_call_result_type(fcinfo, NULL, &desc) != TYPEFUNC_COMPOSITE)
		elog(ERROR, "return type must be a row type");

	UndoMeasure(&sizes);
	values[UNDO_LIVE_BYTES] = UInt64GetDatum(UndoWrittenSince(&sizes, horizon, &since));
	values[UNDO_DISK_BYTES] = UInt64GetDatum(sizes.on_disk);
	values[UNDO_CLOSED_BYTES] =
		UInt64GetDatum((uint64) pg_atomic_read_u32(&UndoShared->closed_files) * UNDO_SEGMENT_SIZE);
	values[UNDO_WRITTEN_BYTES] = UInt64GetDatum(sizes.written);
	values[UNDO_DISCARDED_BYTES] = UInt64GetDatum(sizes.discarded);
	values[UNDO_HORIZON] = FullTransactionIdGetDatum(horizon);
	values[UNDO_HORIZON_AGE] = age_of(horizon);
	values[UNDO_LIVE_SINCE] = TimestampTzGetDatum(since);
	values[UNDO_READERS_GIVEN_UP] = UInt64GetDatum(pg_atomic_read_u64(&UndoShared->readers_given_up));
	nulls[UNDO_LIVE_SINCE] = since == 0;
	nulls[UNDO_CLOSED_BYTES] = nulls[UNDO_READERS_GIVEN_UP] = RecoveryInProgress();

	PG_RETURN_DATUM(HeapTupleGetDatum(heap_form_tuple(desc, values, nulls)));
}

/* The column oldest_time of that view. */
Datum
pg_stat_get_undo_oldest_time(PG_FUNCTION_ARGS)
{
	TimestampTz oldest = UndoOldestTime(GetCurrentTransactionStartTimestamp());

	if (TIMESTAMP_IS_NOEND(oldest))
		PG_RETURN_NULL();
	PG_RETURN_TIMESTAMPTZ(oldest);
}

/* And retained_bytes.  A standby does not know why its primary keeps a file. */
Datum
pg_stat_get_undo_retained_bytes(PG_FUNCTION_ARGS)
{
	if (RecoveryInProgress())
		PG_RETURN_NULL();
	PG_RETURN_INT64((int64) pg_atomic_read_u32(&UndoShared->retained_files) * UNDO_SEGMENT_SIZE);
}

/*
 * What pg_stat_activity and pg_replication_slots show to everyone is public
 * here too.
 */
static void
emit_holder(ReturnSetInfo *result, const UndoHolder *holder, const UndoSizes *sizes)
{
	bool		permitted = has_privs_of_role(GetUserId(), ROLE_PG_READ_ALL_STATS) ||
		(OidIsValid(holder->role) && has_privs_of_role(GetUserId(), holder->role));
	bool		holds = FullTransactionIdIsValid(holder->held);
	TimestampTz since = 0;
	uint64		held_bytes = !holds ? 0 :
		UndoWrittenSince(sizes, FullTransactionIdNewer(holder->held, UndoHorizon()), &since);
	Datum		values[HOLDER_COLUMNS] = {
		[HOLDER_KIND] = CStringGetTextDatum(kind_names[holder->kind]),
		[HOLDER_PID] = Int32GetDatum(holder->pid),
		[HOLDER_SLOT_NAME] = CStringGetTextDatum(NameStr(holder->slot)),
		[HOLDER_DATID] = ObjectIdGetDatum(holder->database),
		[HOLDER_USESYSID] = ObjectIdGetDatum(holder->role),
		[HOLDER_XID] = FullTransactionIdGetDatum(holder->xid),
		[HOLDER_XMIN] = FullTransactionIdGetDatum(holder->xmin),
		[HOLDER_AGE] = age_of(holder->held),
		[HOLDER_SINCE] = TimestampTzGetDatum(since),
		[HOLDER_HELD_BYTES] = UInt64GetDatum(Max(held_bytes, holder->own_bytes)),
		[HOLDER_OWN_BYTES] = UInt64GetDatum(holder->own_bytes),
		[HOLDER_GIVEN_UP] = BoolGetDatum(FullTransactionIdIsValid(holder->xmin) &&
										 holder->xmin.value < pg_atomic_read_u64(UndoForcedHorizon)),
	};
	bool		nulls[HOLDER_COLUMNS] = {
		[HOLDER_PID] = holder->pid == 0,
		[HOLDER_SLOT_NAME] = holder->kind != UNDO_HOLDER_SLOT,
		[HOLDER_DATID] = !OidIsValid(holder->database),
		[HOLDER_USESYSID] = !OidIsValid(holder->role),
		[HOLDER_XID] = !FullTransactionIdIsValid(holder->xid),
		[HOLDER_XMIN] = !FullTransactionIdIsValid(holder->xmin),
		[HOLDER_AGE] = !holds,
		[HOLDER_SINCE] = !permitted || since == 0,
		[HOLDER_HELD_BYTES] = !permitted,
		[HOLDER_OWN_BYTES] = !permitted,
	};

	tuplestore_putvalues(result->setResult, result->setDesc, values, nulls);
}

/* The rows of pg_stat_undo_holders, oldest first. */
Datum
pg_stat_get_undo_holders(PG_FUNCTION_ARGS)
{
	UndoSizes	sizes;

	InitMaterializedSRF(fcinfo, 0);
	UndoMeasure(&sizes);
	foreach_ptr(UndoHolder, holder, UndoListHolders())
		emit_holder((ReturnSetInfo *) fcinfo->resultinfo, holder, &sizes);
	PG_RETURN_VOID();
}

/*
 * Sizes are for pg_read_all_stats and the role at work; errors only for the
 * former.
 */
static void
emit_rollback(ReturnSetInfo *result, const UndoQueueEntry *entry, const char *phase)
{
	bool		running = entry->worker != INVALID_PROC_NUMBER;
	bool		privileged = has_privs_of_role(GetUserId(), ROLE_PG_READ_ALL_STATS);
	bool		sized = entry->request.bytes > 0 &&
		(privileged || (running && has_privs_of_role(GetUserId(), GetPGProcByNumber(entry->worker)->roleId)));
	Datum		values[ROLLBACK_COLUMNS] = {
		[ROLLBACK_XID] = FullTransactionIdGetDatum(entry->request.xid),
		[ROLLBACK_PID] = Int32GetDatum(running ? GetPGProcByNumber(entry->worker)->pid : 0),
		[ROLLBACK_PHASE] = CStringGetTextDatum(phase),
		[ROLLBACK_BYTES_TOTAL] = UInt64GetDatum(entry->request.bytes),
		[ROLLBACK_BYTES_DONE] = UInt64GetDatum(Min(entry->bytes_done, entry->request.bytes)),
		[ROLLBACK_FAILURES] = Int32GetDatum(entry->failures),
		[ROLLBACK_RETRY_AT] = TimestampTzGetDatum(entry->retry_at),
		[ROLLBACK_LAST_ERROR] = CStringGetTextDatum(entry->error),
	};
	bool		nulls[ROLLBACK_COLUMNS] = {
		[ROLLBACK_XID] = !FullTransactionIdIsValid(entry->request.xid),
		[ROLLBACK_PID] = !running,
		[ROLLBACK_BYTES_TOTAL] = !sized,
		[ROLLBACK_BYTES_DONE] = !sized,
		[ROLLBACK_RETRY_AT] = running || entry->failures == 0,
		[ROLLBACK_LAST_ERROR] = entry->failures == 0 || !privileged,
	};

	tuplestore_putvalues(result->setResult, result->setDesc, values, nulls);
}

/*
 * The rollbacks that are pending or under way, for pg_stat_progress_rollback.
 * A standby has none.
 */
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
		emit_rollback(result, &search, "searching undo");
	for (int i = 0; i < UNDO_QUEUE_SIZE; i++)
	{
		if (FullTransactionIdIsValid(queue[i].request.xid))
			emit_rollback(result, &queue[i], queue[i].worker != INVALID_PROC_NUMBER ? "rolling back" : "queued");
	}
	for (int i = 0; i < MaxBackends; i++)
	{
		UndoUsage  *usage = UndoUsageOf(i);
		UndoQueueEntry own = {.worker = i};

		own.request.xid.value = pg_atomic_read_membarrier_u64(&UndoShared->backends[i].aborting);
		own.request.bytes = usage->rollback_total;
		own.bytes_done = usage->rollback_done;
		if (FullTransactionIdIsValid(own.request.xid))
			emit_rollback(result, &own, "rolling back");
		else if (usage->to_savepoint)
		{
			own.request.xid.value = pg_atomic_read_u64(&usage->xid);
			emit_rollback(result, &own, "rolling back to savepoint");
		}
	}
	PG_RETURN_VOID();
}

/*
 * Do the workers' pending rollbacks here and now, and flush their WAL, or
 * fail.  The queue's entries stay until a worker has seen to them.
 */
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

/* Refuse all times before now, and wait until the files are gone that nothing else needs. */
Datum
undo_forget(PG_FUNCTION_ARGS)
{
	PreventCommandDuringRecovery("undo_forget()");
	UndoForgetAll();
	UndoRevokeSegments(-1);

	/*
	 * The first round finds them closed.  With writers at work, the second
	 * finds that those have ended.
	 */
	for (int round = 0; round < 2 && IsUnderPostmaster; round++)
		(void) UndoAwaitRound(false);
	PG_RETURN_VOID();
}
