/*-------------------------------------------------------------------------
 *
 * zheap_cleaner.c
 *	  The index cleaner process.
 *
 * It visits the tables on the work list of leftover/zheap_worklist.c, each in
 * a transaction of its own.  A process can connect to only one database, so it
 * exits to change, and the postmaster starts it again.  An error ends it too.
 *
 * It skips a table whose locks it cannot get at once, and passes for an
 * autovacuum worker with those that it holds up.
 *
 * IDENTIFICATION
 *	  src/backend/access/zheap/maint/zheap_cleaner.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/amapi.h"
#include "access/relation.h"
#include "access/visibilitymap.h"
#include "access/xact.h"
#include "access/zheap.h"
#include "access/zheap_maint.h"
#include "catalog/pg_am_d.h"
#include "commands/vacuum.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "postmaster/bgworker.h"
#include "postmaster/interrupt.h"
#include "storage/ipc.h"
#include "storage/lmgr.h"
#include "storage/proc.h"
#include "tcop/tcopprot.h"
#include "utils/guc.h"
#include "utils/injection_point.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/relfilenumbermap.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#define RESTART_SECONDS		5
#define ERROR_BACKOFF_MS	60000	/* before a table is tried again */
#define LINGER_MS			3000	/* in a database that has no work */
#define MIN_DELAY_MS		10

/* A survey waits so many delays, and longer each time that it leaves pages. */
#define MIN_SURVEY_DELAYS	2
#define MAX_SURVEY_DELAYS	16
#define SURVEY_SLICE_MS		100

/*
 * Reading whole indexes is worthwhile at one unlisted leftover per index page.
 * In a table that has become quiet, it is done for this much less.
 */
#define QUIET_DISCOUNT		100

/* A table that is open for the cleaner's work. */
typedef struct ZVisit
{
	ZAgenda		agenda;			/* a copy, written back after the visit */
	Relation	rel;
	Relation   *indexes;		/* those that take inserts */
	int			nindexes;
	FullTransactionId cutoff;	/* from zheap_removable_before() */
	TimestampTz now;			/* when the visit began */
} ZVisit;

/* at_exit() goes by these. */
static Oid	database = InvalidOid;
static bool connecting = false;
static ZAgenda visiting;		/* as it was at the start of the visit */
static bool in_visit = false;

/*
 * Called by the postmaster at its start.  The cleaner runs once recovery has
 * ended, and never in binary upgrade mode.
 */
void
ZheapRegisterCleaner(void)
{
	BackgroundWorker worker = {
		.bgw_name = "index cleaner",.bgw_type = "index cleaner",
		.bgw_flags = BGWORKER_SHMEM_ACCESS | BGWORKER_BACKEND_DATABASE_CONNECTION | BGWORKER_RESTART_ON_SUCCESS,
		.bgw_start_time = BgWorkerStart_RecoveryFinished,.bgw_restart_time = RESTART_SECONDS,
		.bgw_library_name = "postgres",.bgw_function_name = "ZheapCleanerMain",
	};

	if (!IsBinaryUpgrade)
		RegisterBackgroundWorker(&worker);
}

static inline int
delay_ms(void)
{
	return Max(index_cleaner_delay, MIN_DELAY_MS);
}

static inline bool
is_ripe(const ZVisit *visit, FullTransactionId xid)
{
	return FullTransactionIdIsValid(xid) && FullTransactionIdPrecedesOrEquals(xid, visit->cutoff);
}

/*
 * Has this xid or a later one changed a locked data page?  This looks only at
 * the page's own transaction slots, which is enough for choosing what to
 * leave.
 */
static bool
changed_since(const ZPage *zp, FullTransactionId xid)
{
	Assert(zp->locked);
	for (int i = 0; i < ZHEAP_PAGE_TRANS_SLOTS; i++)
	{
		if (ZTransSlotHasChanges(&zp->opaque->trans_slots[i]) && FullTransactionIdFollowsOrEquals(zp->opaque->trans_slots[i].xid, xid))
			return true;
	}
	return false;
}

/*
 * Make a page all-visible, if it is quiet and has no leftovers.  Free an idle
 * TPD page.  Note in the survey what is left.  No page is locked on entry or
 * on return.
 */
static void
survey_page(ZVisit *visit, BlockNumber block, BufferAccessStrategy strategy)
{
	ZSurvey    *survey = &visit->agenda.survey;
	ZLiveness	liveness;
	ZPage		zp;
	bool		wanted;

	zpage_open(&zp, visit->rel, block, strategy);
	zpage_lock(&zp, BUFFER_LOCK_SHARE);
	if (zp.opaque == NULL && !PageIsNew(zp.page))
		zheap_vacuum_tpd(&zp, strategy);
	wanted = zp.opaque != NULL && !changed_since(&zp, survey->quiet);
	survey->left_some |= !PageIsNew(zp.page) && !wanted;
	zpage_unlock(&zp);
	if (wanted)
		zheap_lock_for_vacuum(&zp);

	/* Race: a writer may have made a TPD page of it while it was unlocked. */
	if (!wanted || zp.opaque == NULL)
	{
		zpage_close(&zp);
		return;
	}

	zheap_sweep(&zp, ZSWEEP_FOR_CLEANUP);
	zheap_get_liveness(&zp, visit->cutoff, &liveness);
	survey->left_some |= !liveness.all_visible;
	survey->leftovers += ZPageLeftovers(zp.page);
	if (ZPageLeftovers(zp.page) == 0)
	{
		zheap_tidy_page(&zp, &liveness, liveness.dead, liveness.ndead, 0);
		pgstat_update_heap_dead_tuples(visit->rel, liveness.ndead);
	}
	zheap_finish_vacuuming(&zp);
}

/* Go on with the table's survey for a while.  Returns true if it is complete. */
static bool
continue_survey(ZVisit *visit, BufferAccessStrategy strategy)
{
	ZSurvey    *survey = &visit->agenda.survey;
	BlockNumber nblocks = RelationGetNumberOfBlocks(visit->rel);
	TimestampTz deadline = TimestampTzPlusMilliseconds(GetCurrentTimestamp(), SURVEY_SLICE_MS);
	Buffer		vm_buffer = InvalidBuffer;

	for (int seen = 1; survey->next_block < nblocks; survey->next_block++)
	{
		if (VM_ALL_VISIBLE(visit->rel, survey->next_block, &vm_buffer))
			continue;
		if (seen++ % 64 == 0 && GetCurrentTimestamp() > deadline)
			break;
		CHECK_FOR_INTERRUPTS();
		survey_page(visit, survey->next_block, strategy);
	}
	if (BufferIsValid(vm_buffer))
		ReleaseBuffer(vm_buffer);
	return survey->next_block >= nblocks;
}

/* If the table has changed and no survey is planned, plan one. */
static void
plan_survey(ZVisit *visit)
{
	ZAgenda    *agenda = &visit->agenda;
	int			delays = Max(agenda->survey.delays, MIN_SURVEY_DELAYS);

	if (agenda->survey.due != 0 || !FullTransactionIdIsValid(agenda->changed))
		return;
	agenda->survey = (ZSurvey)
	{
		TimestampTzPlusMilliseconds(visit->now, (int64) delays * delay_ms()), delays, agenda->changed
	};
	agenda->changed = InvalidFullTransactionId;
}

static bool
survey_is_due(const ZVisit *visit)
{
	return visit->agenda.survey.due != 0 && visit->agenda.survey.due <= visit->now &&
		is_ripe(visit, visit->agenda.survey.quiet);
}

/* The size of the indexes, or -1 if one is of a kind that is left to VACUUM. */
static int64
index_pages(const ZVisit *visit)
{
	int64		pages = 0;

	for (int i = 0; i < visit->nindexes; i++)
	{
		if (visit->indexes[i]->rd_rel->relam == BTREE_AM_OID)
			pages += RelationGetNumberOfBlocks(visit->indexes[i]);
		else if (!visit->indexes[i]->rd_indam->amsummarizing)
			return -1;
	}
	return pages;
}

/*
 * Do the table's ripe work: the listed leftovers, then a slice of the survey,
 * and if enough leftovers are unlisted, a pass over whole indexes.  The locks
 * of lock_for_cleaning() are held.
 */
static void
clean_table(ZVisit *visit)
{
	BufferAccessStrategy strategy = GetAccessStrategyWithSize(BAS_VACUUM, VacuumBufferUsageLimit);
	ZAgenda    *agenda = &visit->agenda;
	ZSurvey    *survey = &agenda->survey;
	int64		pages = index_pages(visit);
	bool		read_indexes = is_ripe(visit, agenda->unlisted_ripe) && agenda->unlisted > 0 && agenda->unlisted >= pages;

	Assert(CheckRelationLockedByMe(visit->rel, ShareUpdateExclusiveLock, true));
	zheap_release_index_pages(visit->rel, visit->indexes, visit->nindexes, visit->cutoff);
	zheap_clear_leftovers(visit->rel, visit->indexes, visit->nindexes, visit->cutoff);

	if (!read_indexes && survey_is_due(visit) && continue_survey(visit, strategy))
	{
		int64		unlisted = survey->leftovers - (FullTransactionIdIsValid(agenda->changed) ? agenda->listed : 0);

		read_indexes = unlisted > 0 && unlisted * QUIET_DISCOUNT >= pages;
		survey->due = 0;
		survey->delays = survey->left_some ? Min(survey->delays * 2, MAX_SURVEY_DELAYS) : 0;
		if (survey->left_some)
			agenda->changed = ReadNextFullTransactionId();
	}

	if (read_indexes && pages >= 0)
		zheap_clear_unlisted_leftovers(visit->rel, strategy);
	if (read_indexes)
		agenda->unlisted = 0;
}

/*
 * Take ShareUpdateExclusiveLock on the table and RowExclusiveLock on its
 * indexes, or return false rather than wait.  What was locked stays so until
 * the transaction ends.
 */
static bool
lock_for_cleaning(ZVisit *visit)
{
	if (!ConditionalLockRelation(visit->rel, ShareUpdateExclusiveLock))
		return false;
	foreach_oid(index, RelationGetIndexList(visit->rel))
	{
		if (!ConditionalLockRelationOid(index, RowExclusiveLock))
			return false;
	}
	return true;
}

/*
 * Clean a table that is open with AccessShareLock, if some work is ripe and
 * the locks are free.  Returns false if the table needs no more visits.
 */
static bool
visit_table(ZVisit *visit)
{
	const StdRdOptions *options = (const StdRdOptions *) visit->rel->rd_options;
	Oid			user;
	int			security;
	int			nest_level;

	/* Race: the table may have got a new file since we looked its OID up. */
	if (!RelFileLocatorEquals(visit->rel->rd_locator, visit->agenda.locator) ||
		entry_check_routine(visit->rel) != &zheap_entry_check_routine ||
		(options != NULL && options->vacuum_index_cleanup == STDRD_OPTION_VACUUM_INDEX_CLEANUP_OFF))
		return false;

	visit->cutoff = zheap_removable_before(visit->rel);
	plan_survey(visit);
	if (!(is_ripe(visit, visit->agenda.first_ripe) || survey_is_due(visit) ||
		  (visit->agenda.unlisted > 0 && is_ripe(visit, visit->agenda.unlisted_ripe))) ||
		!lock_for_cleaning(visit))
		return true;

	/* Comparison functions run as they do in VACUUM. */
	GetUserIdAndSecContext(&user, &security);
	SetUserIdAndSecContext(visit->rel->rd_rel->relowner, security | SECURITY_RESTRICTED_OPERATION);
	nest_level = NewGUCNestLevel();
	RestrictSearchPath();

	pgstat_report_activity(STATE_RUNNING, psprintf("cleaning %s.%s", get_namespace_name(RelationGetNamespace(visit->rel)),
												   RelationGetRelationName(visit->rel)));
	INJECTION_POINT("zheap-cleaner-visit", NULL);
	vac_open_indexes(visit->rel, RowExclusiveLock, &visit->nindexes, &visit->indexes);
	clean_table(visit);
	vac_close_indexes(visit->nindexes, visit->indexes, NoLock);

	AtEOXact_GUC(false, nest_level);
	SetUserIdAndSecContext(user, security);
	return true;
}

/* Set a PROC_* flag, for others to see in the procarray. */
static void
set_status_flag(uint8 flag)
{
	LWLockAcquire(ProcArrayLock, LW_EXCLUSIVE);
	MyProc->statusFlags |= flag;
	ProcGlobal->statusFlags[MyProc->pgxactoff] = MyProc->statusFlags;
	LWLockRelease(ProcArrayLock);
}

/*
 * Visit an agenda's table in a transaction, and then update or drop the agenda
 * in the work list.
 */
static void
attend_to(const ZAgenda *agenda)
{
	ZVisit		visit = {*agenda,.now = GetCurrentTimestamp()};
	bool		wanted = true;
	Oid			relid;

	Assert(!in_visit && agenda->locator.dbOid == MyDatabaseId);
	visiting = *agenda;
	in_visit = true;
	SetCurrentStatementStartTimestamp();
	StartTransactionCommand();
	set_status_flag(PROC_IN_VACUUM);
	PushActiveSnapshot(GetTransactionSnapshot());
	AcceptInvalidationMessages();

	/*
	 * Race: a file that has no table may belong to a transaction that is
	 * still running.  And the table may be dropped before we have locked it.
	 */
	relid = RelidByRelfilenumber(agenda->locator.spcOid, agenda->locator.relNumber);
	if (!OidIsValid(relid))
		wanted = FullTransactionIdPrecedes(FullTransactionIdFromAllowableAt(ReadNextFullTransactionId(), TransactionXmin),
										   agenda->all_ripe);
	else if (ConditionalLockRelationOid(relid, AccessShareLock) &&
			 (visit.rel = try_relation_open(relid, NoLock)) != NULL)
	{
		wanted = visit_table(&visit);
		relation_close(visit.rel, NoLock);
	}

	PopActiveSnapshot();
	CommitTransactionCommand();
	pgstat_report_activity(STATE_IDLE, NULL);
	in_visit = false;

	visit.agenda.due = TimestampTzPlusMilliseconds(visit.now, delay_ms());
	if (wanted)
		zheap_update_agenda(agenda, &visit.agenda, true);
	else
		zheap_drop_agenda(agenda->locator);
}

/*
 * Postpone the table that was being visited, or forget a database that refused
 * us.  Whatever made the process end must not keep the next one from other
 * work.
 */
static void
at_exit(int code, Datum arg)
{
	ZAgenda		postponed = visiting;

	LWLockReleaseAll();
	zheap_set_cleaner(INVALID_PROC_NUMBER);
	postponed.due = TimestampTzPlusMilliseconds(GetCurrentTimestamp(), code != 0 ? ERROR_BACKOFF_MS : delay_ms());
	if (in_visit)
		zheap_update_agenda(&visiting, &postponed, false);
	if (connecting)
		ZheapForgetDatabase(database);
}

/* Connect, and override the settings that must not affect the cleaner. */
static void
connect_to(Oid wanted)
{
	static const char *const overrides[][2] = {
		{"search_path", ""}, {"default_transaction_isolation", "read committed"},
		{"transaction_timeout", "0"}, {"lock_timeout", "0"}, {"zero_damaged_pages", "off"},
	};

	database = wanted;
	connecting = true;

	/* We enter the procarray with this, so nobody finds us there without it. */
	MyProc->statusFlags |= PROC_IS_AUTOVACUUM;
	BackgroundWorkerInitializeConnectionByOid(database, InvalidOid, BGWORKER_BYPASS_ALLOWCONN);
	connecting = false;
	for (int i = 0; i < lengthof(overrides); i++)
		SetConfigOption(overrides[i][0], overrides[i][1], PGC_SUSET, PGC_S_OVERRIDE);
}

/*
 * The background worker's entry point.  It does not return.  After an exit
 * with status 0 the postmaster starts it again at once, and otherwise after
 * RESTART_SECONDS.
 */
void
ZheapCleanerMain(Datum arg)
{
	TimestampTz last_work = 0;
	TimestampTz round = 0;

	zheap_am_cleaner = true;
	pqsignal(SIGHUP, SignalHandlerForConfigReload);
	pqsignal(SIGTERM, die);

	/* Whoever waits for our lock cancels us.  We give way by a clean exit. */
	pqsignal(SIGINT, die);
	BackgroundWorkerUnblockSignals();
	on_shmem_exit(at_exit, 0);
	zheap_set_cleaner(MyProcNumber);

	for (;;)
	{
		TimestampTz now = GetCurrentTimestamp();
		TimestampTz due;
		ZAgenda		agenda;

		ResetLatch(MyLatch);
		CHECK_FOR_INTERRUPTS();
		if (ConfigReloadPending)
		{
			ConfigReloadPending = false;
			ProcessConfigFile(PGC_SIGHUP);
		}

		/*
		 * A round takes the tables of our database that were due at its
		 * start.
		 */
		due = index_cleaner_delay >= 0 ? zheap_next_agenda(database, round, now, &agenda) : 0;
		if (due != 0 && due <= now)
		{
			if (!OidIsValid(database))
				connect_to(agenda.locator.dbOid);
			else if (agenda.locator.dbOid != database)
				proc_exit(0);
			else
				attend_to(&agenda);
			if (due >= round)
				round = now;
			last_work = now;
			continue;
		}

		if (OidIsValid(database))
		{
			if (due == 0 && TimestampDifferenceExceeds(last_work, now, LINGER_MS))
				proc_exit(0);
			pgstat_report_stat(true);
		}
		(void) WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH,
						 Min(due != 0 ? TimestampDifferenceMilliseconds(now, due) : LONG_MAX,
							 index_cleaner_delay >= 0 ? delay_ms() : LINGER_MS),
						 WAIT_EVENT_INDEX_CLEANER_MAIN);
	}
}
