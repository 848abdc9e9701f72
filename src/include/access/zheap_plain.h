/*-------------------------------------------------------------------------
 *
 * zheap_plain.h
 *	  Serving callers that take a TID to name one version of a row.
 *
 * IDENTIFICATION
 *	  src/include/access/zheap_plain.h
 *
 *-------------------------------------------------------------------------
 */
#ifndef ZHEAP_PLAIN_H
#define ZHEAP_PLAIN_H

#include "access/zheap_read.h"

/* zheap_implied.c */
extern bool zheap_snapshot_is_private(Snapshot snapshot);
extern void zheap_note_read(Relation rel, ItemPointer tid, RowVersion version, const void *scan);
extern void zheap_forget_scan(const void *scan);
extern void zheap_note_locked(Relation rel, ItemPointer tid, RowVersion version, Snapshot snapshot);
extern void zheap_note_outdated(Relation rel, ItemPointer tid);
extern bool zheap_was_outdated(Relation rel, ItemPointer tid);
extern void zheap_forget_read(Relation rel, ItemPointer tid);
extern void zheap_imply_version(Relation rel, ItemPointer tid, RowVersion version);
extern RowVersion zheap_version_to_write(Relation rel, ItemPointer tid, Snapshot snapshot, CommandId cid);
extern RowVersion zheap_version_to_fetch(Relation rel, ItemPointer tid);

/* An index scan has put a row in the slot. */
static inline void
zheap_note_fetched(IndexFetchTableData *base, Snapshot snapshot, TupleTableSlot *slot)
{
	ZIndexFetch *fetch = (ZIndexFetch *) base;

	if (likely(snapshot == fetch->ordinary))
		return;
	if (zheap_snapshot_is_private(snapshot))
		zheap_note_read(base->rel, &slot->tts_tid, slot->tts_version, base);
	else
		fetch->ordinary = snapshot;
}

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

#endif							/* ZHEAP_PLAIN_H */
