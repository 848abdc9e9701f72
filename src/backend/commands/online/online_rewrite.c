/*-------------------------------------------------------------------------
 *
 * online_rewrite.c
 *	  The steps of a VACUUM FULL with CONCURRENTLY or ENGINE.
 *
 * All are in the one transaction that vacuum_rel() has begun.  See the README.
 *
 * IDENTIFICATION
 *	  src/backend/commands/online/online_rewrite.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/table.h"
#include "access/xact.h"
#include "access/xlog.h"
#include "catalog/dependency.h"
#include "commands/defrem.h"
#include "commands/online_internal.h"
#include "commands/tablecmds.h"
#include "pgstat.h"
#include "replication/syncrep.h"
#include "storage/bufmgr.h"
#include "storage/lmgr.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/injection_point.h"
#include "utils/lsyscache.h"
#include "utils/pg_rusage.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

/* After a round that was this short, the next will probably fit under the lock. */
#define SHORT_ROUND_MS	(ONLINE_LOCKED_MS * 0.5)

/* So many changes are always worth a try under the lock. */
#define FEW_CHANGES		1000

/* A longer round gains on the writers if it takes this part of the one before. */
#define GAIN			0.9

/* We stop when so many rounds have not gained, or have not fitted under the lock. */
#define MAX_SETBACKS	5

/* Lock a table, its TOAST table and their indexes, and add them to a list in that order. */
static List *
lock_parts(List *parts, Oid relid, LOCKMODE mode)
{
	Relation	rel = table_open(relid, mode);

	parts = lappend_oid(parts, relid);
	foreach_oid(index, RelationGetIndexList(rel))
	{
		LockRelationOid(index, mode);
		parts = lappend_oid(parts, index);
	}
	if (OidIsValid(rel->rd_rel->reltoastrelid))
		parts = lock_parts(parts, rel->rd_rel->reltoastrelid, mode);
	table_close(rel, NoLock);
	return parts;
}

static void
note_setback(const OnlineRewrite *rewrite, int *setbacks)
{
	if (++*setbacks >= MAX_SETBACKS)
		ereport(ERROR,
				errcode(ERRCODE_OBJECT_IN_USE),
				errmsg("table \"%s\" is changing faster than its rewrite can follow", RelationGetRelationName(rewrite->old_rel)),
				errdetail("%" PRId64 " changes have been applied, and %" PRId64 " more are waiting.",
						  rewrite->applied, CountCapturedChanges(MyProcNumber) - rewrite->applied),
				VacuumCostActive ?
				errhint("The table is unchanged.  Lower \"%s\", or try again when there are fewer writes.", "vacuum_cost_delay") :
				errhint("The table is unchanged.  Try again when there are fewer writes."));
}

/* Apply changes until few can be left. */
static void
catch_up(OnlineRewrite *rewrite, int *setbacks)
{
	double		previous = 0;
	double		milliseconds;

	while ((milliseconds = online_apply_changes(rewrite)) > SHORT_ROUND_MS)
	{
		if (previous > 0 && milliseconds > previous * GAIN)
			note_setback(rewrite, setbacks);
		previous = milliseconds;
	}
}

/* Return once the table is locked exclusively, and the new one has all its changes. */
static void
close_in(OnlineRewrite *rewrite)
{
	TimestampTz first_try = 0;
	int			setbacks = 0;

	catch_up(rewrite, &setbacks);
	for (int tries = 0;; tries++)
	{
		double		rate;
		bool		behind;

		online_flush(rewrite);
		online_wait_for_readers(rewrite);
		catch_up(rewrite, &setbacks);
		online_flush(rewrite);

		if (tries == 0)
			first_try = GetCurrentTimestamp();
		rate = (double) rewrite->applied / Max(rewrite->apply_ms, 1);
		if (online_try_lock(rewrite, tries, Max((int64) (rate * ONLINE_LOCKED_MS), FEW_CHANGES), &behind))
		{
			INJECTION_POINT("online-locked", NULL);
			(void) online_apply_changes(rewrite);
			if (rewrite->locked_until != 0)
				return;
			behind = true;
		}
		if (behind)
			note_setback(rewrite, &setbacks);
		online_check_timeout(rewrite->old_rel, first_try);
	}
}

static void
copy_concurrently(OnlineRewrite *rewrite, Oid engine)
{
	Oid			relid = RelationGetRelid(rewrite->old_rel);

	rewrite->old_key = online_find_key(relid);
	rewrite->capture = BeginCapture(rewrite->old_rel);
	if (OidIsValid(getExtensionOfObject(RelationRelationId, relid)))
		online_wait_for_everyone(rewrite);
	online_wait_for_writers(rewrite);

	PG_TRY();
	{
		OnlineIsPaced = VacuumCostActive;
		online_make_table(rewrite, engine);
		online_copy_rows(rewrite);
		online_build_indexes(rewrite);
		close_in(rewrite);
	}
	PG_FINALLY();
	{
		OnlineIsPaced = false;
		VacuumUpdateCosts();
	}
	PG_END_TRY();
}

/*
 * Do the work of a VACUUM FULL on a table that has passed RecheckOnlineTable(), and close
 * that.  Returns false, having done nothing, if it is a job for cluster_rel().
 *
 * The caller holds ShareUpdateExclusiveLock for CONCURRENTLY, and otherwise
 * AccessExclusiveLock.  It has become the table's owner.
 */
bool
RewriteOnline(Relation rel, const VacuumParams *params)
{
	Oid			engine = params->options & VACOPT_ENGINE ? params->engine : rel->rd_rel->relam;
	bool		concurrently = (params->options & VACOPT_CONCURRENTLY) && !RelationUsesLocalBuffers(rel);
	OnlineRewrite rewrite = {rel};
	BlockNumber old_blocks;
	BlockNumber new_blocks;
	char	   *name = quote_qualified_identifier(get_namespace_name(RelationGetNamespace(rel)), RelationGetRelationName(rel));
	PGRUsage	usage;

	Assert(IsOnlineVacuum(params) && !IsolationUsesXactSnapshot());
	Assert(CheckRelationLockedByMe(rel, ShareUpdateExclusiveLock, true));

	if (!(params->options & VACOPT_CONCURRENTLY) && engine == rel->rd_rel->relam)
		return false;

	pg_rusage_init(&usage);
	CheckTableNotInUse(rel, "VACUUM");
	online_begin_progress(rel, engine);
	rewrite.to_lock = lock_parts(NIL, RelationGetRelid(rel), concurrently ? ShareUpdateExclusiveLock : AccessExclusiveLock);
	if (concurrently)
		copy_concurrently(&rewrite, engine);
	else
	{
		online_make_table(&rewrite, engine);
		online_copy_rows(&rewrite);
		online_build_indexes(&rewrite);
	}
	old_blocks = smgrnblocks(RelationGetSmgr(rel), MAIN_FORKNUM);
	new_blocks = smgrnblocks(RelationGetSmgr(rewrite.new_rel), MAIN_FORKNUM);
	online_swap(&rewrite);
	pgstat_progress_end_command();

	ereport(params->options & VACOPT_VERBOSE ? INFO : DEBUG2,
			errmsg("rewrote %s as %s: %" PRId64 " rows in %u pages, from %u", name, get_am_name(engine), rewrite.rows, new_blocks, old_blocks),
			errdetail("%" PRId64 " concurrent changes were applied.\n%s.", rewrite.applied, pg_rusage_show(&usage)));
	return true;
}

/* Set up a transaction that has just begun for a table's rewrite, and has no snapshot yet. */
void
BeginOnlineTransaction(const VacuumParams *params)
{
	Assert(!FirstSnapshotSet);

	/* It reads with ordinary snapshots, which must conflict with nobody. */
	XactIsoLevel = XACT_READ_COMMITTED;

	/* A commit keeps its locks while it waits for standbys. */
	if ((params->options & VACOPT_CONCURRENTLY) && synchronous_commit > SYNCHRONOUS_COMMIT_LOCAL_FLUSH)
		(void) set_config_option("synchronous_commit", "local", PGC_USERSET, PGC_S_SESSION, GUC_ACTION_LOCAL, true, 0, false);
}

/* Wait for synchronous standbys once that has committed.  Any later change of the table waits for it too. */
void
AfterOnlineTransaction(void)
{
	HOLD_INTERRUPTS();
	SyncRepWaitForLSN(XactLastCommitEnd, true);
	RESUME_INTERRUPTS();
}
