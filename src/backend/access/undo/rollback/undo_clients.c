/*-------------------------------------------------------------------------
 *
 * undo_clients.c
 *	  The resource managers that write undo.
 *
 * This is the only file here that names a client.
 *
 * IDENTIFICATION
 *	  src/backend/access/undo/rollback/undo_clients.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/undo_rollback.h"
#include "access/zheap.h"
#include "catalog/storage_undo.h"

pg_noreturn static void
report_unknown_client(RmgrId rmid)
{
	ereport(ERROR,
			errcode(ERRCODE_DATA_CORRUPTED),
			errmsg("undo record belongs to unknown resource manager %d", rmid));
}

UndoRollbackFunction
UndoClientRollback(RmgrId rmid)
{
	if (rmid != RM_ZHEAP_ID)
		report_unknown_client(rmid);
	return zheap_undo;
}

UndoCrashFunction
UndoClientAfterCrash(RmgrId rmid)
{
	if (rmid != RM_SMGR_ID)
		report_unknown_client(rmid);
	return storage_undo;
}
