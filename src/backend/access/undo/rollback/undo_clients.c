/*-------------------------------------------------------------------------
 *
 * undo_clients.c
 *	  The resource managers that write undo.
 *
 * This is the one table of callbacks that points upward: no other file of the
 * undo layer names a client.  The README says how to add one.
 *
 * IDENTIFICATION
 *	  src/backend/access/undo/rollback/undo_clients.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/undo_rollback.h"
#include "access/zedstore.h"
#include "access/zedstore_format.h"
#include "access/zheap.h"
#include "access/zheap_format.h"
#include "catalog/storage_undo.h"

pg_noreturn static void
report_unknown_client(RmgrId rmid)
{
	ereport(ERROR,
			errcode(ERRCODE_DATA_CORRUPTED),
			errmsg("undo record belongs to unknown resource manager %d", rmid));
}

/*
 * Return the function that rolls back a client's pages.  "rmid" comes from a
 * record, so an unknown one is reported as damage.  Takes no lock.
 */
UndoRollbackFunction
UndoClientRollback(RmgrId rmid)
{
	if (rmid != RM_ZHEAP_ID && rmid != RM_ZEDSTORE_ID)
		report_unknown_client(rmid);
	return rmid == RM_ZHEAP_ID ? zheap_undo : zedstore_undo;
}

/* The same, for the function that gets a client's UNDO_IF_CRASHED records. */
UndoCrashFunction
UndoClientAfterCrash(RmgrId rmid)
{
	if (rmid != RM_SMGR_ID)
		report_unknown_client(rmid);
	return storage_undo;
}

/* Are the blocks that a client's records name those of the file? */
bool
UndoClientNamesPages(RmgrId rmid)
{
	return rmid != RM_ZEDSTORE_ID;
}
