/*-------------------------------------------------------------------------
 *
 * online_progress.c
 *	  Reporting a rewrite's progress.
 *
 * It is a VACUUM FULL to pg_stat_progress_cluster, and uses parameters that this leaves free.
 *
 * IDENTIFICATION
 *	  src/backend/commands/online/online_progress.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "commands/online_internal.h"
#include "commands/progress.h"
#include "pgstat.h"
#include "storage/proc.h"
#include "storage/procarray.h"
#include "utils/fmgrextra.h"

bool		OnlineIsPaced = false;

/* Start to report the rewrite of a table. */
void
online_begin_progress(Relation rel, Oid engine)
{
	pgstat_progress_start_command(PROGRESS_COMMAND_CLUSTER, RelationGetRelid(rel));
	pgstat_progress_update_param(PROGRESS_CLUSTER_COMMAND, PROGRESS_CLUSTER_COMMAND_VACUUM_FULL);
	pgstat_progress_update_param(PROGRESS_ONLINE_ENGINE, engine);
}

/* Go on after a subtransaction's abort, which ends the report but leaves the parameters. */
void
online_resume_progress(Relation rel)
{
	int			numbers[PGSTAT_NUM_PROGRESS_PARAM];
	int64		values[PGSTAT_NUM_PROGRESS_PARAM];

	for (int i = 0; i < PGSTAT_NUM_PROGRESS_PARAM; i++)
	{
		numbers[i] = i;
		values[i] = MyBEEntry->st_progress_param[i];
	}
	pgstat_progress_start_command(PROGRESS_COMMAND_CLUSTER, RelationGetRelid(rel));
	pgstat_progress_update_multi_param(PGSTAT_NUM_PROGRESS_PARAM, numbers, values);
}

/* Enter a phase, and CLUSTER's if that has one like it. */
void
online_report_phase(OnlinePhase phase)
{
	pgstat_progress_update_param(PROGRESS_ONLINE_PHASE, phase);
	if (phase == ONLINE_COPY || phase == ONLINE_BUILD_INDEXES)
		pgstat_progress_update_param(PROGRESS_CLUSTER_PHASE,
									 phase == ONLINE_COPY ? PROGRESS_CLUSTER_PHASE_SEQ_SCAN_HEAP : PROGRESS_CLUSTER_PHASE_REBUILD_INDEX);
}

/*
 * SQL: the rows that have changed in the table that a process rewrites concurrently,
 * or null.  It cannot report them itself while it builds an index or waits.
 */
Datum
pg_stat_get_captured_changes(PG_FUNCTION_ARGS)
{
	const PGPROC *proc = BackendPidGetProc(PG_GETARG_INT32(0));
	int64		changes = proc != NULL ? CountCapturedChanges(GetNumberFromPGProc(proc)) : -1;

	if (changes < 0)
		PG_RETURN_NULL();
	PG_RETURN_INT64(changes);
}
