/*-------------------------------------------------------------------------
 *
 * tablecapture.h
 *	  Noting which of a table's blocks change, for a process that is copying it.
 *
 * IDENTIFICATION
 *	  src/include/access/tablecapture.h
 *
 *-------------------------------------------------------------------------
 */
#ifndef TABLECAPTURE_H
#define TABLECAPTURE_H

#include "access/undo.h"
#include "storage/procnumber.h"
#include "utils/rel.h"

/* The capturing process's side. */
typedef struct TableCapture TableCapture;

extern Size TableCaptureShmemSize(void);
extern void TableCaptureShmemInit(void);

extern TableCapture *BeginCapture(Relation rel);
extern int64 CountCapturedChanges(ProcNumber owner);
extern int64 TakeCapturedBlocks(TableCapture *capture);
extern void AddLateBlocks(TableCapture *capture);
extern BlockNumber NextCapturedBlock(const TableCapture *capture, BlockNumber from, BlockNumber end);
extern bool BlockIsCaptured(const TableCapture *capture, BlockNumber block);

/* The writers' side.  This is zero while no table is captured. */
extern PGDLLIMPORT pg_atomic_uint32 *CaptureSlotsInUse;

extern bool CaptureChangeSlow(Relation rel, BlockNumber block, int rows);
extern void NoteNewHeapChange(Relation rel, BlockNumber block, BlockNumber other, int rows);

/*
 * An access method calls this when it has inserted, updated or deleted some rows
 * of a block.  Pages may be locked, but there is no critical section.  Returns
 * true if the table is captured.
 */
static inline bool
CaptureChange(Relation rel, BlockNumber block, int rows)
{
	return unlikely(pg_atomic_read_u32(CaptureSlotsInUse) != 0) && CaptureChangeSlow(rel, block, rows);
}

/*
 * Heap's CaptureChange() and UndoNoteOutside(), in one test.  An update may have
 * changed an "other" block too.
 */
static inline void
NoteHeapChange(Relation rel, const ItemPointerData *tid, const ItemPointerData *other, int rows)
{
	if (unlikely(RelationGetRelid(rel) != UndoLastOutside))
		NoteNewHeapChange(rel, ItemPointerGetBlockNumber(tid), ItemPointerGetBlockNumber(other), rows);
}

#endif							/* TABLECAPTURE_H */
