/*-------------------------------------------------------------------------
 *
 * zheap_engine.h
 *	  What zheap offers a table engine that keeps some of its rows on zheap pages.
 *
 * Such an engine hands changes, row locks, index checks and VACUUM on to zheap's
 * routine, and uses the functions below to take rows off pages and to put them
 * back.  Their contracts stand at their definitions, and the types and inline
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
extern char *zrow_form_with_xmin(TupleDesc desc, const Datum *values, const bool *isnull,
								 TransactionId xmin, Size *length);
extern void zrow_get_values(const char *row, Size length, TupleDesc desc, ZValues *result);
extern void zrow_free_values(ZValues *values);

/* Pinning and locking a page */
extern void zpage_open(ZPage *zp, Relation rel, BlockNumber block, BufferAccessStrategy strategy);
extern void zpage_lock(ZPage *zp, int mode);
extern void zpage_lock_for_change(ZPage *zp);
extern void zpage_unlock(ZPage *zp);
extern void zpage_close(ZPage *zp);

/* Reading a page, or one row, as a snapshot sees it */
extern ZView *zview_create(void);
extern void zview_load(ZView *view, ZPage *zp, Snapshot snapshot);
extern void zview_destroy(ZView *view);
extern bool zheap_fetch_row(ZPage *zp, OffsetNumber offset, Snapshot snapshot,
							TupleTableSlot *slot, bool *all_dead);

/* Learning whether everyone sees a page's rows, and nobody holds them */
extern FullTransactionId zheap_removable_before(Relation rel);
extern void zheap_sweep(ZPage *zp, ZSweepPurpose purpose);
extern void zheap_get_liveness(const ZPage *zp, FullTransactionId removable, ZLiveness *liveness);
extern void zheap_get_lockers(const ZPage *zp, OffsetNumber offset, ZLockers *lockers);
extern void zlockers_free(ZLockers *lockers);

/* Putting rows at given offsets */
extern void zpage_init_if_new(ZPage *zp);
extern void zheap_put_rows(ZPage *zp, int trans_slot, const ZAuthor *author,
						   OffsetNumber offset, ZNewRow *rows, int count);

#endif							/* ZHEAP_ENGINE_H */
