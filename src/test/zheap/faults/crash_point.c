/*-------------------------------------------------------------------------
 *
 * crash_point.c
 *	  Kill the process that reaches an injection point, from the server's start.
 *
 * No session can attach a point during crash recovery.  In
 * shared_preload_libraries, this module attaches crash_point.name before any
 * process runs.  A process dies when it gets there for the crash_point.visit'th
 * time.
 *
 * IDENTIFICATION
 *	  src/test/zheap/faults/crash_point.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <limits.h>
#include <signal.h>

#include "fmgr.h"
#include "miscadmin.h"
#include "storage/ipc.h"
#include "utils/guc.h"
#include "utils/injection_point.h"

PG_MODULE_MAGIC;

extern PGDLLEXPORT void crash_point_reached(const char *name, const void *private_data, void *arg);

static char *point_name;
static int	fatal_visit = 1;
static shmem_startup_hook_type next_startup_hook;

void
crash_point_reached(const char *name, const void *private_data, void *arg)
{
	static int	visits = 0;

	if (++visits < fatal_visit)
		return;
	ereport(LOG, errmsg_internal("crashing at %s", name));
	kill(MyProcPid, SIGKILL);
}

static void
attach_point(void)
{
	if (next_startup_hook != NULL)
		next_startup_hook();
	if (!IsUnderPostmaster && point_name[0] != '\0')
		InjectionPointAttach(point_name, "crash_point", "crash_point_reached", NULL, 0);
}

void
_PG_init(void)
{
	if (!process_shared_preload_libraries_in_progress)
		return;

	DefineCustomStringVariable("crash_point.name", "The injection point to crash at.", NULL,
							   &point_name, "", PGC_POSTMASTER, 0, NULL, NULL, NULL);
	DefineCustomIntVariable("crash_point.visit", "Which of a process's visits is its last.", NULL,
							&fatal_visit, 1, 1, INT_MAX, PGC_POSTMASTER, 0, NULL, NULL, NULL);
	MarkGUCPrefixReserved("crash_point");

	next_startup_hook = shmem_startup_hook;
	shmem_startup_hook = attach_point;
}
