/*-------------------------------------------------------------------------
 *
 * storage_check.h
 *	  Refusing to commit a table whose files belong to another access method.
 *
 * IDENTIFICATION
 *	  src/include/catalog/storage_check.h
 *
 *-------------------------------------------------------------------------
 */
#ifndef STORAGE_CHECK_H
#define STORAGE_CHECK_H

#include "access/htup.h"

extern void NoteStorageChange(HeapTuple oldtup, HeapTuple newtup);

#endif							/* STORAGE_CHECK_H */
