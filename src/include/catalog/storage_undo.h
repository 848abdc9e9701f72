/*-------------------------------------------------------------------------
 *
 * storage_undo.h
 *	  Undo for the creation of relation files.
 *
 * Frontend code may include this file.
 *
 *
 * IDENTIFICATION
 *	  src/include/catalog/storage_undo.h
 *
 *-------------------------------------------------------------------------
 */
#ifndef STORAGE_UNDO_H
#define STORAGE_UNDO_H

#include "access/undo_format.h"

/* These go with the storage manager's own WAL records. */
#define XLOG_SMGR_UNDO		0x30	/* xl_smgr_undo; block 0 is undo */
#define XLOG_SMGR_REMOVE	0x40	/* RelFileLocator */

typedef struct xl_smgr_undo
{
	RelFileLocator locator;		/* must be first */
	TransactionId creator;		/* the undo record's body: a subtransaction */
	FullTransactionId xid;
	UndoPtr		address;
} xl_smgr_undo;

struct SMgrRelationData;

extern void StorageUndoCreate(RelFileLocator locator);
extern void StorageUndoExtend(struct SMgrRelationData *file, BlockNumber first, int count);
extern void storage_undo(const UndoRecordHeader *header, const char *body);
extern void storage_undo_redo(XLogReaderState *record);

#endif							/* STORAGE_UNDO_H */
