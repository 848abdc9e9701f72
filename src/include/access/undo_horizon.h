/*-------------------------------------------------------------------------
 *
 * undo_horizon.h
 *	  The horizon: its holders, raising it, discard, limits and standbys.
 *
 * IDENTIFICATION
 *	  src/include/access/undo_horizon.h
 *
 *-------------------------------------------------------------------------
 */
#ifndef UNDO_HORIZON_H
#define UNDO_HORIZON_H

#include "access/undo_past.h"
#include "nodes/pg_list.h"

/* undo_holders.c */

typedef enum UndoHolderKind
{
	UNDO_HOLDER_SESSION,
	UNDO_HOLDER_PREPARED,
	UNDO_HOLDER_SLOT,
	UNDO_HOLDER_STANDBY,
	UNDO_HOLDER_ROLLBACK,
} UndoHolderKind;

/* Something that keeps the horizon from rising. */
typedef struct UndoHolder
{
	UndoHolderKind kind;
	int			pid;			/* 0 if no process is at it */
	Oid			database;
	Oid			role;
	NameData	slot;			/* the replication slot, if it is one */
	FullTransactionId xid;		/* its own, if it has one */
	FullTransactionId xmin;		/* of its oldest snapshot, if it has one */
	FullTransactionId held;		/* the lower; invalid if it holds nothing */
	uint64		own_bytes;
} UndoHolder;

extern List *UndoListHolders(void);
extern char *UndoDescribeHolder(const UndoHolder *holder);

/* undo_giveup.c */
extern FullTransactionId UndoPassReaders(FullTransactionId safe, FullTransactionId wanted);
extern void UndoPublishForcedHorizon(FullTransactionId horizon);

/* undo_horizon.c */
extern FullTransactionId UndoComputeHorizon(void);
extern void UndoRaiseHorizon(FullTransactionId horizon,
							 FullTransactionId discard_horizon, bool forced);

/* undo_limit.c */
extern void UndoCorrectClosedFiles(int change);
extern bool UndoAwaitRound(bool for_room);

/* undo_erase.c */
extern List *UndoListDatabases(void);
extern void UndoEraseRecords(UndoSegment segment, const List *dropped);

/* undo_retain.c */
extern void UndoReviewPast(void);
extern int	UndoRetain(UndoSegment *released, int count, int needed);

/* undo_discard.c */
extern bool UndoDiscard(void);

/* undo_standby.c */
extern Size UndoStandbyShmemSize(void);
extern void UndoStandbyShmemInit(void);
extern void UndoStartReplay(void);
extern void UndoReplayHorizon(const UndoControlData *control, bool forced);

#endif							/* UNDO_HORIZON_H */
