/*-------------------------------------------------------------------------
 *
 * undo_clients.c
 *	  The resource managers that write undo.
 *
 * This is the only file here that names a client.
 *
 * IDENTIFICATION
 *	  src/backend/access/undo/undo_clients.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/undo_internal.h"
#include "access/zheap.h"

UndoRollbackFunction
UndoClientRollback(RmgrId rmid)
{
	switch (rmid)
	{
		case RM_ZHEAP_ID:
			return zheap_undo;
		default:
			ereport(ERROR,
					errcode(ERRCODE_DATA_CORRUPTED),
					errmsg("undo record belongs to unknown resource manager %d",
						   rmid));
	}
}
