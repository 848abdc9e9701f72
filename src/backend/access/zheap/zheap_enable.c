/*-------------------------------------------------------------------------
 *
 * zheap_enable.c
 *	  Enabling zheap in a cluster that has PostgreSQL's catalogs.
 *
 * That takes undo, once, and the objects of zheap_objects.sql in each database.
 * Both steps can be repeated, which finishes an attempt that failed, and adds what
 * a later release has put in the script.
 *
 * The objects get OIDs below FirstUnpinnedObjectId.  So they count as built in:
 * nobody can drop them, and no version of pg_dump dumps them.
 *
 * A background worker visits each database, since a session could not connect to
 * template0.
 *
 * IDENTIFICATION
 *	  src/backend/access/zheap/zheap_enable.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <sys/stat.h>

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "access/xact.h"
#include "access/zheap.h"
#include "catalog/pg_authid_d.h"
#include "catalog/pg_database.h"
#include "commands/dbcommands.h"
#include "executor/spi.h"
#include "miscadmin.h"
#include "postmaster/bgworker.h"
#include "storage/dsm.h"
#include "storage/fd.h"
#include "storage/lmgr.h"
#include "tcop/utility.h"
#include "utils/ascii.h"
#include "utils/builtins.h"
#include "utils/fmgrextra.h"
#include "utils/guc.h"
#include "utils/injection_point.h"
#include "utils/inval.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

#define SCRIPT_NAME		"zheap_objects.sql"

/* What a worker is to do, and how that went. */
typedef struct ZEnableJob
{
	Oid			database;
	bool		done;
	int			sqlstate;		/* 0 unless it caught an error */
	char		message[512];
} ZEnableJob;

/* Whatever the database has set, the script runs with these. */
static const char *const script_settings[][2] = {
	{"allow_system_table_mods", "on"},
	{"event_triggers", "off"},
	{"search_path", "pg_catalog"},
	{"session_replication_role", "origin"},
	{"standard_conforming_strings", "on"},
};

static char *
read_script(void)
{
	char		share[MAXPGPATH];
	char	   *path;
	FILE	   *file;
	struct stat status;
	char	   *script;

	get_share_path(my_exec_path, share);
	path = psprintf("%s/%s", share, SCRIPT_NAME);
	if ((file = AllocateFile(path, PG_BINARY_R)) == NULL || fstat(fileno(file), &status) != 0 ||
		fread(script = palloc0(status.st_size + 1), 1, status.st_size, file) != status.st_size)
		ereport(ERROR,
				errcode_for_file_access(),
				errmsg("could not read file \"%s\": %m", path));
	FreeFile(file);
	return script;
}

/* Run the script in the current database and transaction, which has a snapshot. */
static void
create_objects(void)
{
	int			level = NewGUCNestLevel();

	for (int i = 0; i < lengthof(script_settings); i++)
		(void) set_config_option(script_settings[i][0], script_settings[i][1],
								 PGC_SUSET, PGC_S_SESSION, GUC_ACTION_SAVE, true, 0, false);
	SPI_connect();
	NextLocalObjectId = FirstExtraObjectId;
	PG_TRY();
	{
		if (SPI_execute(read_script(), false, 0) < 0)
			elog(ERROR, "could not run \"%s\"", SCRIPT_NAME);
		Assert(NextLocalObjectId <= FirstGenbkiObjectId);
	}
	PG_FINALLY();
	{
		NextLocalObjectId = InvalidOid;
	}
	PG_END_TRY();
	SPI_finish();
	AtEOXact_GUC(true, level);
}

/* The worker.  Its argument is the handle of a segment that holds a ZEnableJob. */
void
ZheapEnableMain(Datum arg)
{
	dsm_segment *segment = dsm_attach(DatumGetUInt32(arg));
	ZEnableJob *job;

	/* Race: the session was cancelled before we started. */
	if (segment == NULL)
		return;
	job = dsm_segment_address(segment);

	BackgroundWorkerUnblockSignals();
	BackgroundWorkerInitializeConnectionByOid(job->database, InvalidOid, BGWORKER_BYPASS_ALLOWCONN);
	SetConfigOption("default_transaction_read_only", "off", PGC_SUSET, PGC_S_OVERRIDE);
	SetConfigOption("default_transaction_isolation", "read committed", PGC_SUSET, PGC_S_OVERRIDE);
	SetConfigOption("synchronous_commit", "local", PGC_SUSET, PGC_S_OVERRIDE);
	SetConfigOption("transaction_timeout", "0", PGC_SUSET, PGC_S_OVERRIDE);

	PG_TRY();
	{
		StartTransactionCommand();

		/* The database may have set "role" or "session_authorization". */
		SetUserIdAndSecContext(BOOTSTRAP_SUPERUSERID, SECURITY_LOCAL_USERID_CHANGE);
		PushActiveSnapshot(GetTransactionSnapshot());
		create_objects();
		PopActiveSnapshot();
		CommitTransactionCommand();
		job->done = true;
	}
	PG_CATCH();
	{
		ErrorData  *error;

		MemoryContextSwitchTo(TopMemoryContext);
		error = CopyErrorData();
		job->sqlstate = error->sqlerrcode;

		/* The session's database may have another encoding. */
		ascii_safe_strlcpy(job->message, error->message, sizeof(job->message));
		PG_RE_THROW();
	}
	PG_END_TRY();
}

/* Is there such a database, and has nobody begun to drop it? */
static bool
database_is_usable(Oid database)
{
	HeapTuple	tuple;
	bool		usable;

	AcceptInvalidationMessages();
	tuple = SearchSysCache1(DATABASEOID, ObjectIdGetDatum(database));
	if (!HeapTupleIsValid(tuple))
		return false;
	usable = !database_is_invalid_form((Form_pg_database) GETSTRUCT(tuple));
	ReleaseSysCache(tuple);
	return usable;
}

/* Have a worker run the script in a database, and wait for it. */
static void
enable_database(Oid database)
{
	dsm_segment *segment = dsm_create(sizeof(ZEnableJob), 0);
	ZEnableJob *job = dsm_segment_address(segment);
	BackgroundWorkerHandle *handle;
	BackgroundWorker worker = {
		.bgw_name = "zheap enabler",
		.bgw_type = "zheap enabler",
		.bgw_flags = BGWORKER_SHMEM_ACCESS | BGWORKER_BACKEND_DATABASE_CONNECTION,
		.bgw_start_time = BgWorkerStart_RecoveryFinished,
		.bgw_restart_time = BGW_NEVER_RESTART,
		.bgw_library_name = "postgres",
		.bgw_function_name = "ZheapEnableMain",
		.bgw_main_arg = UInt32GetDatum(dsm_segment_handle(segment)),
		.bgw_notify_pid = MyProcPid,
	};

	memset(job, 0, sizeof(ZEnableJob));
	job->database = database;
	if (!RegisterDynamicBackgroundWorker(&worker, &handle))
		ereport(ERROR,
				errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
				errmsg("out of background worker slots"),
				errhint("Try again, or increase \"%s\".", "max_worker_processes"));
	(void) WaitForBackgroundWorkerShutdown(handle);

	/* Race: the database may have been dropped since it was listed. */
	if (!job->done && database_is_usable(database))
		ereport(ERROR,
				errcode(job->sqlstate != 0 ? job->sqlstate : ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("could not enable zheap in database \"%s\"", get_database_name(database)),
				job->sqlstate != 0 ? errdetail_internal("%s", job->message) :
				errdetail("The server log has the reason."),
				errhint("Remove the cause, and run pg_enable_zheap again."));
	dsm_detach(segment);
}

/* The databases as of now, with template1 first: pg_upgrade looks there. */
static List *
list_databases(void)
{
	Relation	rel = table_open(DatabaseRelationId, AccessShareLock);
	Snapshot	snapshot = RegisterSnapshot(GetLatestSnapshot());
	SysScanDesc scan = systable_beginscan(rel, InvalidOid, false, snapshot, 0, NULL);
	List	   *databases = NIL;
	HeapTuple	tuple;

	while (HeapTupleIsValid(tuple = systable_getnext(scan)))
	{
		Form_pg_database form = (Form_pg_database) GETSTRUCT(tuple);

		if (database_is_invalid_form(form))
			continue;
		databases = namestrcmp(&form->datname, "template1") == 0 ?
			lcons_oid(form->oid, databases) : lappend_oid(databases, form->oid);
	}
	systable_endscan(scan);
	UnregisterSnapshot(snapshot);
	table_close(rel, AccessShareLock);
	return databases;
}

/*
 * Enable zheap in all databases, and return their number.  None of it belongs to
 * the caller's transaction.  In single-user mode, which is how initdb calls this,
 * it does only the current database, and within the transaction.
 *
 * No catalog has this function: whoever wants it declares it for the occasion.
 */
Datum
pg_enable_zheap(PG_FUNCTION_ARGS)
{
	List	   *done = NIL;
	List	   *remaining;

	if (!superuser())
		ereport(ERROR,
				errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("must be superuser to enable zheap"));
	PreventCommandDuringRecovery("pg_enable_zheap()");

	/* Two workers in one database would collide. */
	LockSharedObject(DatabaseRelationId, UndoDbOid, 0, ExclusiveLock);

	/* There is no way back from UndoEnable(), so fail before it if we can. */
	pfree(read_script());
	if (IsUnderPostmaster && max_worker_processes == 0)
		ereport(ERROR,
				errcode(ERRCODE_CONFIGURATION_LIMIT_EXCEEDED),
				errmsg("enabling zheap needs a background worker"),
				errhint("Increase \"%s\".", "max_worker_processes"));
	UndoEnable();

	if (!IsUnderPostmaster)
	{
		create_objects();
		PG_RETURN_INT32(1);
	}

	/*
	 * Race: a database may be copied from one that we have yet to visit.  Our
	 * worker cannot enter the template before that has committed, so a later
	 * list has the copy.
	 */
	while ((remaining = list_difference_oid(list_databases(), done)) != NIL)
	{
		INJECTION_POINT("zheap-databases-listed", NULL);
		foreach_oid(database, remaining)
			enable_database(database);
		done = list_concat(done, remaining);
	}
	PG_RETURN_INT32(list_length(done));
}
