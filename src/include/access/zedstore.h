/*-------------------------------------------------------------------------
 *
 * zedstore.h
 *	  What the rest of the server knows of zedstore.
 *
 * Everything else goes through the table access method interface.
 *
 * IDENTIFICATION
 *	  src/include/access/zedstore.h
 *
 *-------------------------------------------------------------------------
 */
#ifndef ZEDSTORE_H
#define ZEDSTORE_H

#include "access/undo.h"

/* GUC */
extern PGDLLIMPORT bool debug_eager_packing;

extern void zedstore_undo(const UndoTarget *target, FullTransactionId xid, UndoPtr since);

#endif							/* ZEDSTORE_H */
