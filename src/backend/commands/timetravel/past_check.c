/*-------------------------------------------------------------------------
 *
 * past_check.c
 *	  Who may read which table's past, and at what times.
 *
 * IDENTIFICATION
 *	  src/backend/commands/timetravel/past_check.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/parallel.h"
#include "access/tablepast.h"
#include "access/xlog.h"
#include "catalog/objectaddress.h"
#include "catalog/pg_class.h"
#include "commands/defrem.h"
#include "commands/timetravel.h"
#include "storage/procarray.h"
#include "utils/acl.h"
#include "utils/lsyscache.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

/* The last event of a table as such, or of its database. */
typedef struct Lineage
{
	bool		must_exist;
	UndoEvent	event;
	TimestampTz time;
} Lineage;

/* Raise an error unless a relation is partitioned, or is a table that keeps its past. */
void
CheckTableHasPast(Relation rel)
{
	const char *name = RelationGetRelationName(rel);
	char		kind = rel->rd_rel->relkind;

	if (kind != RELKIND_RELATION && kind != RELKIND_MATVIEW && kind != RELKIND_PARTITIONED_TABLE)
		ereport(ERROR,
				errcode(ERRCODE_WRONG_OBJECT_TYPE),
				errmsg("relation \"%s\" has no past", name),
				errdetail_relkind_not_supported(kind));
	if (kind != RELKIND_PARTITIONED_TABLE && table_ext(rel)->past == NULL)
		ereport(ERROR,
				errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("table \"%s\" keeps no past", name),
				errdetail("Its access method is %s.", get_am_name(rel->rd_rel->relam)),
				errhint("Only zheap and zedstore tables keep their past."));
	if (!RelationIsPermanent(rel))
		ereport(ERROR,
				errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("table \"%s\" keeps no past", name),
				errdetail("It is temporary or unlogged."));
	if (kind != RELKIND_PARTITIONED_TABLE && !RelationKeepsPast(rel))
		ereport(ERROR,
				errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("table \"%s\" keeps no past", name),
				errdetail("Its option \"%s\" is off.", "keep_past"));
}

/* This comes on top of the usual privileges. */
bool
MayReadPast(Oid relid, Oid role)
{
	return object_ownercheck(RelationRelationId, relid, role) || has_privs_of_role(role, ROLE_PG_READ_PAST);
}

/* Raise an error if not. */
void
CheckMayReadPast(Oid relid, Oid role)
{
	if (!MayReadPast(relid, role))
		ereport(ERROR,
				errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("permission denied for the past of table \"%s\"", get_rel_name(relid)),
				errdetail("Only the table's owner and roles with privileges of the \"%s\" role may read it.", "pg_read_past"));
}

/*
 * Return a registered snapshot that serves as the present for all times up to *now.  The transaction's own may be
 * older than those.  It has been taken, though, and so keeps whatever this one needs.
 */
Snapshot
RegisterPresent(TimestampTz *now)
{
	static SnapshotData present = {SNAPSHOT_MVCC};
	Snapshot	result;

	/* That would not know of its leader's events. */
	if (IsParallelWorker())
		ereport(ERROR,
				errcode(ERRCODE_INVALID_TRANSACTION_STATE),
				errmsg("cannot read the past in a parallel worker"),
				errhint("Mark the function that does so PARALLEL RESTRICTED."));
	UndoRequireEnabled();
	*now = UndoPresentTime();
	result = RegisterSnapshot(GetSnapshotData(&present));
	result->curcid = FirstCommandId;

	if (!RecoveryInProgress() && TimestampDifferenceExceeds(GetCurrentTimestamp(), *now, UNDO_CLOCK_TOLERANCE_MS))
		ereport(WARNING,
				errmsg("the system's clock has gone back"),
				errdetail("Until it reaches %s again, commits count as made at that time.", timestamptz_to_str(*now)),
				errhint("To give up the past and follow the clock, set \"%s\" to 0 for a minute.", "undo_retention"));
	return result;
}

/* Raise an error if a time is later than RegisterPresent() has allowed. */
void
CheckTimeHasCome(TimestampTz time, TimestampTz now)
{
	if (time <= now)
		return;
	if (RecoveryInProgress())
		ereport(ERROR,
				errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("this standby has replayed only up to %s", timestamptz_to_str(now)),
				errhint("Ask for an earlier time, or try again later."));
	ereport(ERROR,
			errcode(ERRCODE_INVALID_PARAMETER_VALUE),
			errmsg("time %s is in the future", timestamptz_to_str(time)));
}

static void
take_event(const UndoPastRecord *record, void *arg)
{
	Lineage    *lineage = arg;
	UndoEventBody body;

	memcpy(&body, record->body, sizeof(body));
	if (body.event == UNDO_EVENT_TAKEN_BACK || (body.event == UNDO_EVENT_CREATED && !lineage->must_exist) || record->commit->time < lineage->time)
		return;
	lineage->event = (UndoEvent) body.event;
	lineage->time = record->commit->time;
}

/*
 * Raise an error unless the table that a user has named is made of the same files as at a time, but for new
 * partitions.  Its access method judges each file.
 */
void
CheckLineage(Relation rel, TimestampTz time, Snapshot present, bool must_exist)
{
	UndoWantedFile subjects[] = {{PastSubject(InvalidOid)}, {PastSubject(RelationGetRelid(rel))}};
	Lineage		lineage = {must_exist,.time = DT_NOBEGIN};
	UndoSight  *sight = UndoMakeSight(present);
	UndoHistory history = {time, sight,.files = subjects,.nfiles = lengthof(subjects),.callback = take_event,.arg = &lineage};

	UndoReadHistory(&history);
	pfree(sight);
	if (!TIMESTAMP_IS_NOBEGIN(lineage.time))
		ReportPastEvent(rel, lineage.event, lineage.time);
}
