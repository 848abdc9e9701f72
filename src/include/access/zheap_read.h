/*-------------------------------------------------------------------------
 *
 * zheap_read.h
 *	  Finding the version of a zheap row that a reader wants.
 *
 * IDENTIFICATION
 *	  src/include/access/zheap_read.h
 *
 *-------------------------------------------------------------------------
 */
#ifndef ZHEAP_READ_H
#define ZHEAP_READ_H

#include "access/relscan.h"
#include "access/skey.h"
#include "access/tableam.h"
#include "access/zheap_page.h"
#include "executor/tuptable.h"

/* zheap_versions.c */

/* Which changes a walk leaves in place; it undoes all others. */
typedef enum ZSightKind
{
	ZSEE_SNAPSHOT,				/* what an MVCC snapshot sees */
	ZSEE_SETTLED,				/* committed ones, and ours before curcid */
	ZSEE_NEWEST,				/* all that have not aborted */
	ZSEE_AS_OF,					/* all up to a change number */
	ZSEE_OLDEST,				/* committed ones below an xid */
} ZSightKind;

typedef struct ZSight
{
	ZSightKind	kind;
	CommandId	curcid;			/* SNAPSHOT, SETTLED */
	Snapshot	snapshot;		/* SNAPSHOT */
	uint64		as_of;			/* AS_OF */
	FullTransactionId cutoff;	/* OLDEST */
} ZSight;

#define ZSightSnapshot(snap) ((ZSight) {ZSEE_SNAPSHOT, (snap)->curcid, (snap)})
#define ZSightSettled(cid)	((ZSight) {ZSEE_SETTLED, (cid)})
#define ZSightNewest()		((ZSight) {ZSEE_NEWEST, InvalidCommandId})
#define ZSightAsOf(change)	((ZSight) {ZSEE_AS_OF, .as_of = (change)})

/* An undo record, and what a walk knows about its transaction. */
typedef struct ZChange
{
	ZUndo		undo;

	/*
	 * ZSEE_SNAPSHOT does not ask whether a transaction that the snapshot
	 * lists has finished since, and reports it as running.
	 */
	ZXactStatus status;
} ZChange;

typedef struct ZWalk ZWalk;

/* Called after a change to a row is undone.  Returns false to end the walk. */
typedef bool (*ZVisitor) (ZWalk *walk, OffsetNumber offset,
						  const ZVersion *before, const ZChange *change);

typedef enum ZWalkResult
{
	ZWALK_DONE,
	ZWALK_TOO_LONG,				/* the budget ran out */
	ZWALK_LOST,					/* undo vanished; start again from the page */
} ZWalkResult;

#define ZWALK_INLINE_CHAINS		4

struct ZWalk
{
	/* Callers may set these between zwalk_begin() and zwalk_add_rows(). */
	bool		contents;		/* rebuild the rows' bytes? */
	int			budget;			/* of undo records; 0 for no limit */
	ZVisitor	visitor;
	void	   *arg;
	ZChange    *origin;			/* gets the change that made the one row */

	/* private to zheap_versions.c */
	ZSight		sight;
	const ZPage *zp;			/* NULL once detached */
	FullTransactionId self;
	FullTransactionId horizon;
	ZSlot		history;
	bool		history_open;
	ZVersion   *rows;			/* from offset "first" to "last" */
	OffsetNumber first;
	OffsetNumber last;
	int			nopen;
	int			nslots;
	ZSlot	   *slots;			/* a copy, once detached */
	UndoReader	reader;
	bool		lost;
	ZChange    *chains;			/* the next record of each */
	int			nchains;
	int			max_chains;
	ZChange		inline_chains[ZWALK_INLINE_CHAINS];
	uint8		writers[ZWRITER_CODES];
};

extern void zwalk_begin(ZWalk *walk, const ZPage *zp, ZSight sight, ZVersion *rows,
						OffsetNumber first, OffsetNumber last);
extern void zwalk_add_rows(ZWalk *walk);
extern void zwalk_detach(ZWalk *walk);
extern ZWalkResult zwalk_run(ZWalk *walk);
extern void zheap_find_version(const ZPage *zp, OffsetNumber offset, ZSight sight,
							   bool contents, ZVisitor visitor, void *arg,
							   ZVersion *version);
extern void zheap_release_version(ZVersion *version);

/* zheap_view.c */

/* A private copy of a page, with each row as one reader sees it. */
typedef struct ZView
{
	MemoryContext context;		/* for rebuilt rows */
	BlockNumber block;
	OffsetNumber max_offset;
	ZVersion	rows[ZHEAP_MAX_ROWS];
	PGAlignedBlock copy;
} ZView;

extern ZView *zview_create(void);
extern void zview_destroy(ZView *view);
extern void zview_load(ZView *view, ZPage *zp, Snapshot snapshot);
extern const ZVersion *zview_cached_row(const ZPage *zp, OffsetNumber offset,
										Snapshot snapshot);
extern const ZVersion *zview_cache_page(ZPage *zp, OffsetNumber offset,
										Snapshot snapshot);
extern bool zheap_conflicts_out(const ZChange *change);

/* zheap_fetch.c */

/* The system columns of a row version. */
typedef struct ZSystemColumns
{
	TransactionId xmin;
	TransactionId xmax;
	CommandId	cid;
} ZSystemColumns;

extern bool zheap_fetch_row(ZPage *zp, OffsetNumber offset, Snapshot snapshot,
							TupleTableSlot *slot, bool *all_dead);
extern bool zheap_row_is_dead(const ZPage *zp, OffsetNumber offset,
							  struct GlobalVisState *vistest,
							  FullTransactionId *deleter);
extern ZSight zheap_sight_of_version(RowVersion version, Snapshot snapshot, CommandId cid);
extern bool zheap_fetch_by_snapshot(Relation rel, ItemPointer tid, Snapshot snapshot,
									TupleTableSlot *slot);
extern bool zheap_fetch_version(Relation rel, ItemPointer tid, RowVersion version,
								Snapshot snapshot, TupleTableSlot *slot);
extern bool zheap_satisfies_snapshot(Relation rel, TupleTableSlot *slot, Snapshot snapshot);
extern void zheap_get_latest_tid(TableScanDesc scan, ItemPointer tid);
extern TransactionId zheap_recent_creator(const ZPage *zp, OffsetNumber offset);
extern void zheap_system_columns(Relation rel, ItemPointer tid, RowVersion version,
								 ZSystemColumns *columns);

/* zheap_history.c */

/* A change, and the row before it; "before" has no row if it is an insert. */
typedef struct ZStep
{
	ZChange		change;
	ZVersion	before;
} ZStep;

/* The versions of a row that anyone may still need. */
typedef struct ZHistory
{
	ZVersion	newest;			/* that has not aborted */
	List	   *steps;			/* of ZStep, newest first */
} ZHistory;

/* Is a step worth keeping, after those that the history has? */
typedef bool (*ZStepFilter) (const ZHistory *history, const ZVersion *before, void *arg);

extern void zheap_read_histories(const ZPage *zp, OffsetNumber first, OffsetNumber last,
								 TransactionId oldest_xmin, ZStepFilter filter, void *arg,
								 ZHistory *histories);
extern const ZVersion *zheap_last_contents(const ZHistory *history);

/* zheap_tupleslot.c */
extern PGDLLIMPORT const TupleTableSlotOps TTSOpsZheapTuple;

extern void zslot_store(TupleTableSlot *base, Relation rel, BlockNumber block,
						OffsetNumber offset, const ZVersion *version, bool copy);
extern void zslot_want_header(TupleTableSlot *base);
extern void zslot_set_location(TupleTableSlot *base, Relation rel, const ZNewRow *row);
extern char *zslot_get_row(TupleTableSlot *base, Size *length, bool *should_free);
extern uint64 zheap_save_version(Relation rel, ItemPointer tid, RowVersion version);
extern void zheap_restore_version(Relation rel, uint64 token, TupleTableSlot *base);

/* zheap_scan.c */

typedef struct ZScanDescData
{
	TableScanDescData base;
	BufferAccessStrategy strategy;
	ReadStream *stream;
	ParallelBlockTableScanWorkerData parallel;

	/* The scan covers "count" blocks from "start" on, wrapping at "nblocks". */
	BlockNumber nblocks;
	BlockNumber start;
	BlockNumber count;
	bool		started;		/* is "requested" valid? */
	ScanDirection direction;
	BlockNumber requested;		/* the last block given to the stream */

	ZPage		page;			/* the current page */
	ZView	   *view;			/* its rows, unless they are fetched singly */
	OffsetNumber max_offset;
	int			position;		/* the last offset, or index of one, tried */

	/* a bitmap scan's rows on this page */
	int			noffsets;
	OffsetNumber offsets[TBM_MAX_TUPLES_PER_PAGE];
} ZScanDescData;

typedef ZScanDescData *ZScanDesc;

extern TableScanDesc zheap_beginscan(Relation rel, Snapshot snapshot, int nkeys, ScanKey keys,
									 ParallelTableScanDesc parallel, uint32 flags);
extern void zheap_rescan(TableScanDesc base, ScanKey keys, bool set_params,
						 bool allow_strat, bool allow_sync, bool allow_pagemode);
extern void zheap_endscan(TableScanDesc base);
extern void zheap_limit_scan(ZScanDesc scan, BlockNumber start, BlockNumber count);
extern bool zheap_next_page(ZScanDesc scan, ScanDirection direction);
extern bool zheap_getnextslot(TableScanDesc base, ScanDirection direction, TupleTableSlot *slot);
extern void zheap_set_tidrange(TableScanDesc base, ItemPointer mintid, ItemPointer maxtid);
extern bool zheap_getnextslot_tidrange(TableScanDesc base, ScanDirection direction,
									   TupleTableSlot *slot);
extern bool zheap_tid_valid(TableScanDesc base, ItemPointer tid);
extern bool zheap_bitmap_next_tuple(TableScanDesc base, TupleTableSlot *slot, bool *recheck,
									uint64 *lossy_pages, uint64 *exact_pages);
extern bool zheap_sample_next_block(TableScanDesc base, struct SampleScanState *state);
extern bool zheap_sample_next_tuple(TableScanDesc base, struct SampleScanState *state,
									TupleTableSlot *slot);
extern bool zheap_analyze_next_block(TableScanDesc base, ReadStream *stream);
extern bool zheap_analyze_next_tuple(TableScanDesc base, TransactionId oldest_xmin,
									 double *liverows, double *deadrows, TupleTableSlot *slot);

/* zheap_index.c */
extern IndexFetchTableData *zheap_index_fetch_begin(Relation rel);
extern void zheap_index_fetch_reset(IndexFetchTableData *base);
extern void zheap_index_fetch_end(IndexFetchTableData *base);
extern bool zheap_index_fetch_tuple(IndexFetchTableData *base, ItemPointer tid,
									Snapshot snapshot, TupleTableSlot *slot,
									bool *call_again, bool *all_dead);
extern TransactionId zheap_index_delete_tuples(Relation rel, TM_IndexDeleteOp *operation);

/* zheap_indexbuild.c */
extern double zheap_index_build_range_scan(Relation rel, Relation index,
										   struct IndexInfo *info, bool allow_sync,
										   bool anyvisible, bool progress,
										   BlockNumber start, BlockNumber count,
										   IndexBuildCallback callback, void *callback_state,
										   TableScanDesc base);
extern void zheap_index_validate_scan(Relation rel, Relation index, struct IndexInfo *info,
									  Snapshot snapshot, struct ValidateIndexState *state);

#endif							/* ZHEAP_READ_H */
