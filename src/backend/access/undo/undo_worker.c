/*-------------------------------------------------------------------------
 *
 * undo_worker.c
 *	  The discard worker, the undo worker launcher and undo workers.
 *
 * None of them connects to a database.
 *
 * IDENTIFICATION
 *	  src/backend/access/undo/undo_worker.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/undo_horizon.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "postmaster/bgworker.h"
#include "postmaster/interrupt.h"
#include "storage/ipc.h"
#include "storage/latch.h"
#include "tcop/tcopprot.h"
#include "utils/guc.h"
#include "utils/injection_point.h"

#define ROUND_INTERVAL_MS		1000
#define RESTART_SECONDS			5
#define MAX_UNDO_WORKERS		3

static bool is_undo_process = false;

/* Is this one of the three?  They exit quietly when told to terminate. */
bool
IsUndoProcess(void)
{
	return is_undo_process;
}

static BackgroundWorker
describe_worker(const char *type, const char *function, int restart_time)
{
	BackgroundWorker worker = {
		.bgw_flags = BGWORKER_SHMEM_ACCESS | BGWORKER_BACKEND_DATABASE_CONNECTION,
		.bgw_start_time = BgWorkerStart_RecoveryFinished,
		.bgw_restart_time = restart_time,
	};

	strlcpy(worker.bgw_name, type, BGW_MAXLEN);
	strlcpy(worker.bgw_type, type, BGW_MAXLEN);
	strlcpy(worker.bgw_library_name, "postgres", MAXPGPATH);
	strlcpy(worker.bgw_function_name, function, BGW_MAXLEN);
	return worker;
}

/*
 * Register the discard worker and the launcher, in the postmaster.  They are
 * counted in NUM_RESERVED_BGWORKERS, and start when recovery has ended.
 */
void
UndoRegisterWorkers(void)
{
	BackgroundWorker worker;

	/* pg_upgrade needs the xid counter to stand still. */
	if (IsBinaryUpgrade)
		return;

	worker = describe_worker("undo discard worker", "UndoDiscardWorkerMain", RESTART_SECONDS);
	RegisterBackgroundWorker(&worker);
	worker = describe_worker("undo worker launcher", "UndoLauncherMain", RESTART_SECONDS);
	RegisterBackgroundWorker(&worker);
}

static void
start_process(void)
{
	is_undo_process = true;
	pqsignal(SIGHUP, SignalHandlerForConfigReload);
	pqsignal(SIGTERM, die);
	BackgroundWorkerUnblockSignals();
	BackgroundWorkerInitializeConnection(NULL, NULL, 0);

	SetConfigOption("synchronous_commit", "off", PGC_SUSET, PGC_S_OVERRIDE);
	SetConfigOption("transaction_timeout", "0", PGC_SUSET, PGC_S_OVERRIDE);
	SetConfigOption("default_transaction_isolation", "read committed",
					PGC_SUSET, PGC_S_OVERRIDE);
}

static void
wait_for_next_round(uint32 wait_event)
{
	pgstat_report_stat(false);
	(void) WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH,
					 ROUND_INTERVAL_MS, wait_event);
	ResetLatch(MyLatch);
	CHECK_FOR_INTERRUPTS();

	if (ConfigReloadPending)
	{
		ConfigReloadPending = false;
		ProcessConfigFile(PGC_SIGHUP);
	}
}

/*
 * The discard worker: a round each second, or when woken.  An error ends the
 * process, and the postmaster starts another.
 */
void
UndoDiscardWorkerMain(Datum arg)
{
	start_process();
	UndoShared->discarder = MyProcNumber;
	for (;;)
	{
		uint64		round = pg_atomic_add_fetch_u64(&UndoShared->round_begun, 1);

		INJECTION_POINT("undo-before-discard", NULL);
		(void) UndoDiscard();
		pg_atomic_write_membarrier_u64(&UndoShared->round_ended, round);
		ConditionVariableBroadcast(&UndoShared->discard_progress);
		wait_for_next_round(WAIT_EVENT_UNDO_DISCARD_MAIN);
	}
}

/* Say which process is the launcher.  At exit, a lock may still be held. */
static void
set_launcher(int code, Datum number)
{
	LWLockReleaseAll();
	LWLockAcquire(UndoQueueLock, LW_EXCLUSIVE);
	UndoShared->launcher = DatumGetInt32(number);
	LWLockRelease(UndoQueueLock);
}

/*
 * Start a worker for each rollback that is ready, up to the limit.  Returns
 * false if there is work, and no worker is running or can be started.
 */
static bool
launch_workers(void)
{
	static BackgroundWorkerHandle *handles[MAX_UNDO_WORKERS];
	BackgroundWorker worker = describe_worker("undo worker", "UndoWorkerMain",
											  BGW_NEVER_RESTART);
	int			ready = UndoQueueReady();
	bool		running = false;

	worker.bgw_notify_pid = MyProcPid;
	for (int i = 0; i < MAX_UNDO_WORKERS; i++)
	{
		pid_t		pid;
		BgwHandleStatus status = handles[i] != NULL ?
			GetBackgroundWorkerPid(handles[i], &pid) : BGWH_STOPPED;

		if (status == BGWH_STOPPED && handles[i] != NULL)
		{
			pfree(handles[i]);
			handles[i] = NULL;
		}
		if (status == BGWH_NOT_YET_STARTED ||
			(status == BGWH_STOPPED && ready > 0 &&
			 RegisterDynamicBackgroundWorker(&worker, &handles[i])))
			ready--;
		running |= handles[i] != NULL;
	}
	return running || ready <= 0;
}

/* The launcher: does the searches, and starts workers for the queue. */
void
UndoLauncherMain(Datum arg)
{
	start_process();
	on_shmem_exit(set_launcher, Int32GetDatum(INVALID_PROC_NUMBER));
	set_launcher(0, Int32GetDatum(MyProcNumber));

	for (;;)
	{
		UndoSearch();

		/* Rollback must not depend on max_worker_processes. */
		while (!launch_workers() && UndoQueueRunOne())
			CHECK_FOR_INTERRUPTS();
		wait_for_next_round(WAIT_EVENT_UNDO_LAUNCHER_MAIN);
	}
}

/* An undo worker: exits when no rollback in the queue is ready. */
void
UndoWorkerMain(Datum arg)
{
	start_process();
	while (UndoQueueRunOne())
		CHECK_FOR_INTERRUPTS();
}

/*
 * In single-user mode, do the workers' jobs.  Call this between transactions,
 * with no lock held.
 */
void
UndoStandaloneWork(void)
{
	Assert(!IsUnderPostmaster);

	UndoSearch();
	while (UndoQueueRunOne())
		CHECK_FOR_INTERRUPTS();
	while (UndoDiscard())
		CHECK_FOR_INTERRUPTS();
}
