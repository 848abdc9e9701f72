/*-------------------------------------------------------------------------
 *
 * zheap_lock.h
 *	  Conflicts between writers of a zheap row, waits, and row locks.
 *
 * IDENTIFICATION
 *	  src/include/access/zheap_lock.h
 *
 *-------------------------------------------------------------------------
 */
#ifndef ZHEAP_LOCK_H
#define ZHEAP_LOCK_H

#include "access/multixact.h"
#include "access/zheap_scan.h"
#include "storage/lmgr.h"

/* zheap_lockers.c */

/* The running lockers of a row.  A MultiXactStatus here is a LockTupleMode. */
typedef struct ZLockers
{
	int			count;
	MultiXactMember *members;
	bool		multi;			/* have these ever been in a multixact? */
} ZLockers;

extern void zheap_get_lockers(const ZPage *zp, OffsetNumber offset, ZLockers *lockers);
extern bool zlockers_add(ZLockers *lockers, TransactionId xid, LockTupleMode mode);
extern void zlockers_restore_own(ZLockers *lockers, const ZLockers *source);
extern int	zlockers_own_mode(const ZLockers *lockers);
extern void zlockers_free(ZLockers *lockers);
extern bool zheap_set_lockers(ZPage *zp, OffsetNumber offset, const ZLockers *lockers);
extern void zheap_carry_lockers(Relation rel, ItemPointer tid, const ZLockers *carried);

/* zheap_claim.c */

/* A change that came after the version that a claim names. */
typedef struct ZSuccessor
{
	uint8		type;			/* a ZUndoType; 0 if there is no such change */
	uint16		flags;			/* ZUNDO_* */
	ZXactStatus status;			/* never ZXACT_ABORTED */
	TransactionId subxid;		/* these two say whom to wait for */
	SubTransactionId savepoint;
	CommandId	cid;
	uint64		change;			/* names the version that it made */
	ItemPointerData new_tid;	/* these two name that after a move */
	uint64		new_version;
} ZSuccessor;

/* A request to change or lock one version of a row.  Unset fields must be zero. */
typedef struct ZClaim
{
	Relation	rel;
	ItemPointerData tid;
	RowVersion	version;		/* exact once the row has been examined */
	Snapshot	snapshot;		/* for ROW_VERSION_SCANNED */
	CommandId	cid;
	LockTupleMode mode;
	LockWaitPolicy policy;
	XLTW_Oper	operation;		/* for the context of errors during a wait */
	bool		contents;		/* is "row" wanted with its bytes? */

	/*
	 * Has FOR KEY SHARE followed a move to get here?  The caller did not name
	 * this version then, so our own changes to it are no fault of the
	 * caller's.
	 */
	bool		after_move;

	/* With ROW_VERSION_NEWEST: fail if others have updated this version. */
	RowVersion	expected;

	/* If set, called once with "row" filled in; it may change "mode". */
	void		(*choose_mode) (struct ZClaim *claim);

	/* what the last look at the row found */
	ZPage		page;
	ZVersion	row;			/* the version */
	ZLockers	lockers;
	ZSuccessor	first;			/* the oldest change since, at this TID */
	ZSuccessor	first_exclusive;	/* the oldest to conflict with FOR KEY
									 * SHARE */
	ZSuccessor	last_finished;	/* the newest that has committed or is ours */
	ZSuccessor	last;			/* the newest of all */

	/* The heavyweight tuple lock that gives us our turn; invalid if none. */
	ItemPointerData queue;
} ZClaim;

extern TM_Result zheap_claim(ZClaim *claim);
extern TM_Result zheap_advance_claim(ZClaim *claim, TM_FailureData *tmfd);
extern bool zheap_lock_claimed(ZClaim *claim);
extern void zheap_describe_failure(const ZClaim *claim, TM_Result result, TM_FailureData *tmfd);
extern void zheap_end_claim(ZClaim *claim);

/* zheap_lock.c */
extern TM_Result zheap_lock_version(Relation rel, ItemPointer tid, RowVersion *version,
									Snapshot snapshot, TupleTableSlot *slot, CommandId cid,
									LockTupleMode mode, LockWaitPolicy policy, uint8 flags,
									TM_FailureData *tmfd);

#endif							/* ZHEAP_LOCK_H */
