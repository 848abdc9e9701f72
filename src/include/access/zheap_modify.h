/*-------------------------------------------------------------------------
 *
 * zheap_modify.h
 *	  INSERT, UPDATE and DELETE on a zheap table.
 *
 * IDENTIFICATION
 *	  src/include/access/zheap_modify.h
 *
 *-------------------------------------------------------------------------
 */
#ifndef ZHEAP_MODIFY_H
#define ZHEAP_MODIFY_H

#include "access/zheap_index.h"
#include "access/zheap_lock.h"

/* zheap_space.c */
extern Size zheap_gather_space(ZPage *zp);
extern void zheap_reuse_line_pointers(ZPage *zp);
extern bool zheap_can_grow(ZPage *zp, int trans_slot, OffsetNumber offset, Size length);
extern OffsetNumber zheap_room_on_page(ZPage *zp, Size length, Size spare);
extern bool zheap_may_get_room(const ZPage *zp);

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
	int			trans_slot;
} ZPlace;

extern void zheap_find_place(ZPlace *place, Relation rel, const ZPlacement *placement,
							 Size length, Size total);
extern void zheap_place_rows(Relation rel, const ZAuthor *author, const ZPlacement *placement,
							 ZNewRow *rows, int count);
extern Size ZheapLeasesShmemSize(void);
extern void ZheapLeasesShmemInit(void);

/* zheap_logical.c */
extern bool zheap_is_decoded(Relation rel);
extern bool zheap_must_log_key(Relation rel, const ZVersion *old, const ZNewRow *new);
extern void zheap_log_logical(Relation rel, ZLogicalAction action, const ZVersion *old,
							  bool with_key, const ZNewRow *new);

/* zheap_chunks.c */
extern void zheap_store_toast_value(Relation rel, Relation *indexes, int nindexes, Oid value,
									const char *data, int32 size, int options);
extern void zheap_delete_toast_value(Relation rel, Oid value);

/* zheap_toast.c */
extern bool zheap_needs_toast(Relation rel, const ZNewRow *row);
extern bool zheap_update_needs_toast(Relation rel, const ZVersion *old, const ZNewRow *row);
extern void zheap_toast_row(Relation rel, ZNewRow *row, const ZVersion *old, int options);
extern bool zheap_toast_old_row(Relation rel, ZNewRow *row, int options);
extern void zheap_toast_delete(Relation rel, const ZVersion *row);

/* zheap_insert.c */
extern bool zheap_prepare_insert(Relation rel, TupleTableSlot *slot, int options, ZNewRow *row);
extern void zheap_insert(Relation rel, TupleTableSlot *slot, CommandId cid, int options,
						 struct BulkInsertStateData *bistate);
extern void zheap_multi_insert(Relation rel, TupleTableSlot **slots, int count, CommandId cid,
							   int options, struct BulkInsertStateData *bistate);
extern void zheap_insert_speculative(Relation rel, TupleTableSlot *slot, CommandId cid,
									 int options, struct BulkInsertStateData *bistate,
									 uint32 token);
extern void zheap_complete_speculative(Relation rel, TupleTableSlot *slot, uint32 token,
									   bool succeeded);
extern void zheap_finish_bulk_insert(Relation rel, int options);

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

/* zheap_batch.c */
extern int	zheap_change_batch(Relation rel, BlockNumber block, const OffsetNumber *offsets, TupleTableSlot **slots,
							   int count, CommandId cid, Snapshot snapshot);

/* zheap_plain.c */
extern bool zheap_plain_fetch(Relation rel, ItemPointer tid, Snapshot snapshot, TupleTableSlot *slot);
extern bool zheap_plain_satisfies(Relation rel, TupleTableSlot *slot, Snapshot snapshot);
extern TM_Result zheap_plain_delete(Relation rel, ItemPointer tid, CommandId cid, Snapshot snapshot,
									Snapshot crosscheck, bool wait, TM_FailureData *tmfd,
									bool changing_partition);
extern TM_Result zheap_plain_update(Relation rel, ItemPointer tid, TupleTableSlot *slot, CommandId cid,
									Snapshot snapshot, Snapshot crosscheck, bool wait,
									TM_FailureData *tmfd, LockTupleMode *lockmode,
									TU_UpdateIndexes *update_indexes);
extern TM_Result zheap_plain_lock(Relation rel, ItemPointer tid, Snapshot snapshot, TupleTableSlot *slot,
								  CommandId cid, LockTupleMode mode, LockWaitPolicy policy, uint8 flags,
								  TM_FailureData *tmfd);
extern uint64 zheap_plain_save(Relation rel, ItemPointer tid, RowVersion version);

#endif							/* ZHEAP_MODIFY_H */
