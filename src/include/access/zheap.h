/*-------------------------------------------------------------------------
 *
 * zheap.h
 *	  What the rest of the server knows of zheap.
 *
 * Everything else goes through the table access method interface.
 *
 * IDENTIFICATION
 *	  src/include/access/zheap.h
 *
 *-------------------------------------------------------------------------
 */
#ifndef ZHEAP_H
#define ZHEAP_H

#include "access/undo.h"

extern Size ZheapShmemSize(void);
extern void ZheapShmemInit(void);
extern void zheap_undo(const UndoTarget *target, FullTransactionId xid,
					   UndoPtr since);

/* GUCs, in milliseconds and in blocks */
extern PGDLLIMPORT int index_cleaner_delay;
extern PGDLLIMPORT int index_cleaner_buffers;

extern void ZheapRegisterCleaner(void);
extern void ZheapCleanerMain(Datum arg);
extern bool IsZheapCleaner(void);
extern void ZheapForgetDatabase(Oid database);

extern void ZheapEnableMain(Datum arg);

#endif							/* ZHEAP_H */
