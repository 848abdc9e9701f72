/*-------------------------------------------------------------------------
 *
 * undo_stats.c
 *	  The functions behind pg_stat_undo and pg_stat_undo_holders.
 *
 * IDENTIFICATION
 *	  src/backend/access/undo/undo_stats.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/undo_internal.h"
#include "access/xlog.h"
#include "catalog/pg_authid_d.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/builtins.h"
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

/* What pg_stat_activity and pg_replication_slots show to everyone is public here too. */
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
