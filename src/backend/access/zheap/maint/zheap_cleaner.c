/*-------------------------------------------------------------------------
 *
 * zheap_cleaner.c
 *	  The index cleaner process.
 *
 * It visits the tables on the work list of leftover/zheap_worklist.c, each in
 * a transaction of its own.  A process can connect to only one database, so it
 * exits to change, and the postmaster starts it again.  An error ends it too.
 * So it first works out from the procarray whether a table's work is ripe.
 *
 * It passes for an autovacuum worker with those that it holds up.
 *
 * IDENTIFICATION
 *	  src/backend/access/zheap/maint/zheap_cleaner.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/zheap_maint.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "postmaster/bgworker.h"
#include "postmaster/interrupt.h"
#include "storage/ipc.h"
#include "storage/proc.h"
#include "storage/procarray.h"
#include "tcop/tcopprot.h"
#include "utils/guc.h"
#include "utils/inval.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

#define RESTART_SECONDS		5
#define ERROR_BACKOFF_MS	60000	/* before a table is tried again */
#define LINGER_MS			3000	/* in a database that has no work */
#define CENSUS_SLICE_MS		1000	/* before others get their turn */

/* The wait for a table that is locked doubles at most so many times. */
#define MAX_DOUBLINGS		4

/* What it takes to tell any database's cutoff. */
typedef struct ZCutoffs
{
	TimestampTz now;
	FullTransactionId upper;	/* no database's is later */
	XminHolder *holders;
	int			nholders;
	Oid			database;		/* the last that was asked about */
	FullTransactionId cutoff;	/* and its cutoff */
} ZCutoffs;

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

static inline void
lower_cutoff(FullTransactionId *cutoff, TransactionId xid)
{
	if (TransactionIdIsValid(xid) && TransactionIdPrecedes(xid, XidFromFullTransactionId(*cutoff)))
		*cutoff = FullTransactionIdFromAllowableAt(*cutoff, xid);
}

/* Look at the procarray.  The holders are palloc'd. */
static void
get_cutoffs(ZCutoffs *cutoffs)
{
	TransactionId slots;

	LWLockAcquire(ProcArrayLock, LW_SHARED);
	*cutoffs = (ZCutoffs)
	{
		GetCurrentTimestamp(), TransamVariables->latestCompletedXid
	};
	LWLockRelease(ProcArrayLock);
	FullTransactionIdAdvance(&cutoffs->upper);
	ProcArrayGetReplicationSlotXmin(&slots, NULL);
	lower_cutoff(&cutoffs->upper, slots);
	cutoffs->holders = GetXminHolders(&cutoffs->nholders);
}

/*
 * A ZAgendaTest that goes by about what zheap_removable_before() would say in the
 * agenda's database.  Nothing is removed on the strength of this.
 */
static bool
deserves_visit(ZAgenda *agenda, void *arg)
{
	ZCutoffs   *cutoffs = arg;

	if (cutoffs->database != agenda->locator.dbOid)
	{
		cutoffs->database = agenda->locator.dbOid;
		cutoffs->cutoff = cutoffs->upper;
		for (const XminHolder *holder = cutoffs->holders; holder < cutoffs->holders + cutoffs->nholders; holder++)
		{
			if (holder->databaseId != cutoffs->database && !holder->feedback)
				continue;
			lower_cutoff(&cutoffs->cutoff, holder->xid);
			lower_cutoff(&cutoffs->cutoff, holder->xmin);
		}
	}
	return zheap_agenda_has_work(agenda, cutoffs->cutoff, cutoffs->now);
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
 * Do some of an agenda's work in a transaction, and then update or drop it in the
 * work list.  Returns true if it is a census that has more to do.
 */
static bool
attend_to(RelFileLocator locator)
{
	TimestampTz now = GetCurrentTimestamp();
	ZAgenda		agenda;
	bool		wanted;

	Assert(!in_visit && locator.dbOid == MyDatabaseId);
	CHECK_FOR_INTERRUPTS();
	if (!zheap_get_agenda(locator, &agenda))
		return false;
	visiting = agenda;
	in_visit = true;
	SetCurrentStatementStartTimestamp();
	StartTransactionCommand();
	set_status_flag(PROC_IN_VACUUM);
	PushActiveSnapshot(GetTransactionSnapshot());
	AcceptInvalidationMessages();

	wanted = zheap_visit_agenda(&agenda, now);

	PopActiveSnapshot();
	CommitTransactionCommand();
	pgstat_report_activity(STATE_IDLE, NULL);
	in_visit = false;

	agenda.refusals = Min(agenda.refusals, MAX_DOUBLINGS);
	agenda.due = TimestampTzPlusMilliseconds(now, (int64) zheap_cleaner_delay() << agenda.refusals);
	if (wanted)
		zheap_update_agenda(&visiting, &agenda, true);
	else
		zheap_drop_agenda(locator);
	return IsCensus(locator) && agenda.survey.due != 0;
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
	postponed.due = TimestampTzPlusMilliseconds(GetCurrentTimestamp(), code != 0 ? ERROR_BACKOFF_MS : zheap_cleaner_delay());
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
 * Visit the tables of one database that are due and have ripe work.  Returns false
 * if there are none, and sets *next as zheap_choose_agendas() does.  This does not
 * return if they are in another database than ours.
 */
static bool
do_round(TimestampTz *next)
{
	RelFileLocator *chosen;
	ZCutoffs	cutoffs;
	int			count;

	get_cutoffs(&cutoffs);
	count = zheap_choose_agendas(deserves_visit, &cutoffs, cutoffs.now, zheap_cleaner_delay(), &chosen, next);
	pfree(cutoffs.holders);

	if (count > 0 && !OidIsValid(database))
		connect_to(chosen->dbOid);
	if (count > 0 && chosen->dbOid != database)
		proc_exit(0);
	for (int i = 0; i < count && !ConfigReloadPending; i++)
	{
		TimestampTz start = GetCurrentTimestamp();

		while (attend_to(chosen[i]) && !TimestampDifferenceExceeds(start, GetCurrentTimestamp(), CENSUS_SLICE_MS))
			;
	}
	pfree(chosen);
	return count > 0;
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
		TimestampTz due = 0;

		ResetLatch(MyLatch);
		CHECK_FOR_INTERRUPTS();
		if (ConfigReloadPending)
		{
			ConfigReloadPending = false;
			ProcessConfigFile(PGC_SIGHUP);
		}

		if (index_cleaner_delay >= 0 && do_round(&due))
		{
			last_work = GetCurrentTimestamp();
			continue;
		}

		if (OidIsValid(database))
		{
			if (TimestampDifferenceExceeds(last_work, GetCurrentTimestamp(), LINGER_MS))
				proc_exit(0);
			pgstat_report_stat(true);
		}
		(void) WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH,
						 Min(due != 0 ? TimestampDifferenceMilliseconds(GetCurrentTimestamp(), due) : LONG_MAX,
							 index_cleaner_delay >= 0 ? zheap_cleaner_delay() : LINGER_MS),
						 WAIT_EVENT_INDEX_CLEANER_MAIN);
	}
}
