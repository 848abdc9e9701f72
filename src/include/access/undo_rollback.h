/*-------------------------------------------------------------------------
 *
 * undo_rollback.h
 *	  Rolling back aborted transactions, and tracking those still to do.
 *
 * IDENTIFICATION
 *	  src/include/access/undo_rollback.h
 *
 *-------------------------------------------------------------------------
 */
#ifndef UNDO_ROLLBACK_H
#define UNDO_ROLLBACK_H

#include "access/undo_storage.h"

/* The kinds of record in a two-phase state file. */
#define UNDO_TWOPHASE_REQUEST	0	/* an UndoRequest */
#define UNDO_TWOPHASE_COMMIT	1	/* an UndoCommitBody */

/* undo_clients.c */
extern UndoRollbackFunction UndoClientRollback(RmgrId rmid);
extern bool UndoClientNamesPages(RmgrId rmid);
extern UndoCrashFunction UndoClientAfterCrash(RmgrId rmid);

/* undo_rollback.c */

/* Limits a rollback to one database, or to one file. */
typedef struct UndoFilter
{
	Oid			dbOid;
	const RelFileLocator *locator;
} UndoFilter;

extern void UndoRollbackExtents(FullTransactionId xid,
								const UndoExtent *extents, int count,
								bool savepoint, uint64 *progress);
extern void UndoRollbackRequest(const UndoRequest *request,
								const UndoFilter *filter, bool locked,
								uint64 *progress);
extern void UndoMarkAborted(FullTransactionId xid);
extern bool UndoAttempt(void (*function) (void *), void *arg, char *message);
extern void UndoCancelFileRemoval(void);

/* undo_queue.c */
extern void UndoPrepareForAbort(void);
extern void UndoPublishAbort(FullTransactionId xid);
extern void UndoWithdrawAbort(void);
extern bool UndoEnqueue(const UndoRequest *request);
extern FullTransactionId UndoOldestUnfinished(void);
extern void UndoWantSearch(void);
extern void UndoSearch(void);
extern int	UndoQueueReady(void);
extern bool UndoQueueRunOne(void);

#endif							/* UNDO_ROLLBACK_H */
