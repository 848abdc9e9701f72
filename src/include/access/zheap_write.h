/*-------------------------------------------------------------------------
 *
 * zheap_write.h
 *	  Changing, locking and maintaining zheap tables.
 *
 * IDENTIFICATION
 *	  src/include/access/zheap_write.h
 *
 *-------------------------------------------------------------------------
 */
#ifndef ZHEAP_WRITE_H
#define ZHEAP_WRITE_H

#include "access/multixact.h"
#include "access/xact.h"
#include "access/zheap_read.h"
#include "storage/lmgr.h"

/* zheap_relcache.c */

/* What a backend remembers of its inserts into a table. */
typedef struct ZInserter
{
	LocalTransactionId lxid;	/* that inserted last */
	Size		bytes;			/* and how much */
	BlockNumber moved_from;		/* the last move to another page */
	BlockNumber moved_to;
} ZInserter;

extern ZInserter *zheap_inserter(Relation rel);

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
	uint8		flags;			/* ZUNDO_* */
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

/* zheap_space.c */
extern Size zheap_gather_space(ZPage *zp);
extern void zheap_reuse_line_pointers(ZPage *zp);
extern bool zheap_can_grow(ZPage *zp, int slot, OffsetNumber offset, Size length);
extern OffsetNumber zheap_room_on_page(ZPage *zp, Size length, Size spare);
extern bool zheap_may_get_room(const ZPage *zp);

/* zheap_runs.c */

#define ZHEAP_MAX_RUN		64

extern Size ZheapRunsShmemSize(void);
extern void ZheapRunsShmemInit(void);
extern bool zheap_keep_page(Relation rel, BlockNumber block);
extern void zheap_leave_page(Relation rel, BlockNumber block);
extern BlockNumber zheap_skip_runs(Relation rel, BlockNumber block);
extern void zheap_take_run(Relation rel, BlockNumber first, int count, bool regardless);

/* zheap_place.c */

/* Where an insert may go. */
typedef struct ZPlacement
{
	int			options;		/* TABLE_INSERT_* */
	BufferAccessStrategy strategy;
	Size		room;			/* ask for this much if the row is smaller */
	bool		exact;			/* add no page before it is needed */
	ItemPointer origin;			/* where a moved row comes from */
} ZPlacement;

/* A locked page that has room for a row. */
typedef struct ZPlace
{
	ZPage		page;
	OffsetNumber offset;
	int			slot;
} ZPlace;

extern void zheap_find_place(ZPlace *place, Relation rel, const ZPlacement *placement,
							 Size length, Size total);
extern void zheap_place_rows(Relation rel, const ZAuthor *author, const ZPlacement *placement,
							 ZNewRow *rows, int count);

/* zheap_chunks.c */
extern void zheap_store_toast_value(Relation rel, Relation *indexes, int nindexes, Oid value,
									const char *data, int32 size, int options);
extern void zheap_delete_toast_value(Relation rel, Oid value);

/* zheap_defer.c */
extern bool zheap_defer_insert(Relation rel, const ZNewRow *row, CommandId cid,
							   const ZPlacement *placement);
extern void zheap_finish_bulk_insert(Relation rel, int options);

/* zheap_toast.c */
extern bool zheap_needs_toast(Relation rel, const ZNewRow *row);
extern bool zheap_update_needs_toast(Relation rel, const ZVersion *old, const ZNewRow *row);
extern void zheap_toast_row(Relation rel, ZNewRow *row, const ZVersion *old, int options);
extern bool zheap_toast_old_row(Relation rel, ZNewRow *row, int options);
extern void zheap_toast_delete(Relation rel, const ZVersion *row);

/* zheap_logical.c */
extern bool zheap_is_decoded(Relation rel);
extern bool zheap_must_log_key(Relation rel, const ZVersion *old, const ZNewRow *new);
extern void zheap_log_logical(Relation rel, ZLogicalAction action, const ZVersion *old,
							  bool with_key, const ZNewRow *new);

/* zheap_insert.c */
extern void zheap_insert(Relation rel, TupleTableSlot *slot, CommandId cid, int options,
						 struct BulkInsertStateData *bistate);
extern void zheap_multi_insert(Relation rel, TupleTableSlot **slots, int count, CommandId cid,
							   int options, struct BulkInsertStateData *bistate);
extern void zheap_insert_speculative(Relation rel, TupleTableSlot *slot, CommandId cid,
									 int options, struct BulkInsertStateData *bistate,
									 uint32 token);
extern void zheap_complete_speculative(Relation rel, TupleTableSlot *slot, uint32 token,
									   bool succeeded);

/* zheap_update.c */
extern TM_Result zheap_delete_version(Relation rel, ItemPointer tid, RowVersion *version,
									  CommandId cid, Snapshot snapshot, Snapshot crosscheck,
									  bool wait, TM_FailureData *tmfd, bool changing_partition);
extern TM_Result zheap_update_row(Relation rel, ItemPointer tid, RowVersion *version,
								  TupleTableSlot *slot, CommandId cid, Snapshot snapshot,
								  Snapshot crosscheck, bool wait, TM_FailureData *tmfd,
								  LockTupleMode *lockmode, TU_UpdateIndexes *update_indexes,
								  bool move);
extern TM_Result zheap_update_version(Relation rel, ItemPointer tid, RowVersion *version,
									  TupleTableSlot *slot, CommandId cid, Snapshot snapshot,
									  Snapshot crosscheck, bool wait, TM_FailureData *tmfd,
									  LockTupleMode *lockmode, TU_UpdateIndexes *update_indexes);

/* zheap_vacuum.c */
extern void zheap_vacuum_rel(Relation rel, struct VacuumParams *params,
							 BufferAccessStrategy strategy);

/* zheap_truncate.c */
extern BlockNumber zheap_truncate_tail(Relation rel, BlockNumber nblocks, BlockNumber in_use,
									   BufferAccessStrategy strategy);

/* zheap_rewrite.c */
extern void zheap_copy_for_cluster(Relation old_rel, Relation new_rel, Relation index,
								   bool use_sort, TransactionId oldest_xmin,
								   TransactionId *xid_cutoff, MultiXactId *multi_cutoff,
								   double *num_tuples, double *tups_vacuumed,
								   double *tups_recently_dead);

#endif							/* ZHEAP_WRITE_H */
