/*-------------------------------------------------------------------------
 *
 * undo_past.h
 *	  The records of commits, and finding them.
 *
 * IDENTIFICATION
 *	  src/include/access/undo_past.h
 *
 *-------------------------------------------------------------------------
 */
#ifndef UNDO_PAST_H
#define UNDO_PAST_H

#include "access/undo_rollback.h"

/* undo_summary.c */

/* What a logged segment has, at least up to the record of its last commit. */
typedef struct UndoSummary
{
	UndoPtr		read_to;		/* the last record that is counted; invalid if
								 * it is not begun */
	TimestampTz last_commit;	/* 0 if it has none */
	FullTransactionId min_xid;	/* of those commits */
	FullTransactionId max_xid;
	UndoFileSet files;			/* of its records, and of all that belong to
								 * those commits */
} UndoSummary;

extern Size UndoSummaryShmemSize(void);
extern void UndoSummaryShmemInit(void);
extern void UndoAnnounceCommit(UndoPtr address);
extern void UndoParseCommit(UndoPtr address, const UndoRecordHeader *header, const char *body, UndoCommitBody *commit);
extern void UndoExtendSummary(UndoSegment segment, UndoSummary *summary, bool to_end, UndoScanCallback observer, void *arg);
extern void UndoGetSummary(UndoSegment segment, UndoSummary *summary);

#endif							/* UNDO_PAST_H */
