/*-------------------------------------------------------------------------
 *
 * zheap_engine.h
 *	  What zheap offers a table engine that keeps some of its rows on zheap pages.
 *
 * Such an engine has a ZBlockMap.  It hands changes, row locks, index checks and
 * VACUUM on to zheap's routine, and uses the functions below to take rows off pages
 * and to put them back.  Their contracts stand at their definitions, and the types and inline
 * accessors that go with them in their layers' headers.
 *
 * This list is the interface.  The layers may change all else at will, and
 * "make lint" fails if server code outside access/zheap calls anything else.
 *
 * IDENTIFICATION
 *	  src/include/access/zheap_engine.h
 *
 *-------------------------------------------------------------------------
 */
#ifndef ZHEAP_ENGINE_H
#define ZHEAP_ENGINE_H

#include "access/zheap_maint.h"

extern const TableAmRoutine *GetZheapTableAmRoutine(void);
extern const TableAmExtRoutine *GetZheapTableAmExtRoutine(void);

/* Between values and a row's bytes */
extern void zrow_locate_values(const char *row, Size length, TupleDesc desc, int first, int count,
							   uint16 *offset, ZStoredValue *values, Size stride);
extern Size zrow_assemble(char *row, Size room, const ZStoredValue *values, int count, bool external, TransactionId xmin);
extern void zrow_append_xmin(char *row, Size length, TransactionId xmin);

/* Pinning and locking a page */
extern void zpage_open(ZPage *zp, Relation rel, BlockNumber block, BufferAccessStrategy strategy);
extern void zpage_lock(ZPage *zp, int mode);
extern void zpage_unlock(ZPage *zp);
extern void zpage_close(ZPage *zp);

/* Making a stand-in */
extern void zheap_init_page(Page page, uint64 change);
extern void zheap_append_row(Page page, OffsetNumber offset, const char *row, Size length, int writer);
pg_noreturn extern void zheap_report_item(BlockNumber block, OffsetNumber offset);

/* Reading rows as a snapshot sees them */
extern PGDLLIMPORT const TupleTableSlotOps TTSOpsZheapTuple;
extern void zview_load(ZView *view, ZPage *zp, Snapshot snapshot);
extern bool zheap_snapshot_sees_insert(FullTransactionId xid, CommandId cid, Snapshot snapshot);
extern void tts_zheap_store(TupleTableSlot *base, Relation rel, BlockNumber block,
							OffsetNumber offset, const ZVersion *version, bool copy);
extern bool zheap_fetch_row(ZPage *zp, OffsetNumber offset, Snapshot snapshot,
							TupleTableSlot *slot, bool *all_dead);
extern bool zheap_fetch_by_snapshot(Relation rel, ItemPointer tid, Snapshot snapshot, TupleTableSlot *slot);
extern bool zheap_fetch_version(Relation rel, ItemPointer tid, RowVersion version,
								Snapshot snapshot, TupleTableSlot *slot);
extern void zheap_get_latest_tid(TableScanDesc scan, ItemPointer tid);
extern bool zheap_search_pending(Relation rel, ItemPointer tid, Snapshot dirty,
								 RowVersionTest test, void *arg);
extern void zheap_note_read(Relation rel, ItemPointer tid, RowVersion version, const void *scan);
extern void zheap_analyze_block(TableScanDesc base, BlockNumber block);

/* Inserting rows, and taking that back */
extern bool zheap_prepare_insert(Relation rel, TupleTableSlot *slot, int options, ZNewRow *row);
extern ZTransSlot zheap_record_insert(Relation rel, BlockNumber block, uint64 change, int count, CommandId cid, const uint16 *counts, int nblocks);
extern bool zheap_has_only_inserts(const ZPage *zp, CommandId cid);
extern void zheap_place_rows(Relation rel, const ZAuthor *author, const ZPlacement *placement,
							 ZNewRow *rows, int count);
extern void zheap_rollback_page(ZPage *zp, FullTransactionId xid, UndoPtr since);

/* Learning whether everyone sees a page's rows, and nobody holds them */
extern FullTransactionId zheap_removable_before(Relation rel);
extern ZXactStatus zheap_xact_status(FullTransactionId xid);
extern void zheap_get_liveness(const ZPage *zp, FullTransactionId removable, ZLiveness *liveness);
extern void zheap_get_lockers(const ZPage *zp, OffsetNumber offset, ZLockers *lockers);
extern void zlockers_free(ZLockers *lockers);

/* Upkeep */
extern void zheap_cleanup_pause(Relation rel);
extern void zheap_set_space(const ZPage *zp, Size space);
extern pg_atomic_uint64 *zheap_clock(RelFileLocator locator);
extern bool zheap_lock_for_truncation(Relation rel);

#endif							/* ZHEAP_ENGINE_H */
