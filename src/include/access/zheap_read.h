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

/* zheap_walk.c */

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

	/* private to zheap_walk.c */
	ZSight		sight;
	const ZPage *zp;			/* NULL once detached */
	FullTransactionId self;
	FullTransactionId horizon;
	ZSlot		history;
	bool		history_open;
	int			nretires;		/* opened since retire_change was reached */
	uint64		retire_change;	/* the lowest of their change numbers */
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
extern bool zheap_snapshot_sees_writer(const ZPage *zp, int writer, Snapshot snapshot);
extern bool zwalk_sees_page(ZWalk *walk);
extern void zwalk_add_rows(ZWalk *walk);
extern void zwalk_drop_row(ZWalk *walk, OffsetNumber offset);
extern void zwalk_detach(ZWalk *walk);
extern ZWalkResult zwalk_run(ZWalk *walk);
extern void zheap_find_version(const ZPage *zp, OffsetNumber offset, ZSight sight,
							   bool contents, ZVisitor visitor, void *arg,
							   ZVersion *version);
extern void zheap_release_version(ZVersion *version);

/* Every sight has a frozen row as it is stored.  False if it is not one. */
static inline bool
zheap_find_frozen(const ZPage *zp, OffsetNumber offset, ZVersion *version)
{
	ZItem		item;

	if (!zpage_item(zp, offset, &item) || item.writer != ZWRITER_FROZEN)
		return false;
	zversion_from_item(version, zp, &item);
	return true;
}

/* zheap_view.c */

/* A private copy of a page, with each row as one reader sees it. */
typedef struct ZView
{
	MemoryContext context;		/* for rebuilt rows */
	BlockNumber block;
	OffsetNumber max_offset;
	bool		plain;			/* is the copy all that is needed? */
	ZVersion   *rows;			/* if not */
	int			max_rows;
	PGAlignedBlock copy;
} ZView;

/* Describe a row of a view.  Returns false if the reader sees none there. */
static pg_attribute_always_inline bool
zview_row(ZView *view, OffsetNumber offset, ZVersion *version)
{
	const ZPageOpaque *opaque = ZPageGetOpaque(view->copy.data);
	ZItem		item;

	if (!view->plain)
	{
		*version = view->rows[offset - 1];
		return version->state == ZROW_LIVE;
	}

	version->state = ZROW_ABSENT;
	if (!zheap_get_item(view->copy.data, view->block, offset, &item) || item.deleted)
		return false;

	if (item.writer == ZWRITER_FROZEN)
		version->writer = ZXID_FROZEN;
	else if (!ZWriterIsSlot(item.writer))
		version->writer = ZXID_RETIRED;
	else if (item.writer < ZHEAP_PAGE_SLOTS && ZSlotHasChanges(&opaque->slots[item.writer]))
		version->writer = opaque->slots[item.writer].xid;
	else
		zheap_report_item(view->block, offset);

	version->row = item.row;
	version->length = item.length;
	version->version = opaque->change;
	version->state = ZROW_LIVE;
	version->owned = version->writable = version->open = false;
	return true;
}

extern ZView *zview_create(void);
extern void zview_destroy(ZView *view);
extern void zview_load(ZView *view, ZPage *zp, Snapshot snapshot);
extern const ZVersion *zview_cached_row(const ZPage *zp, OffsetNumber offset,
										Snapshot snapshot);
extern const ZVersion *zview_cache_page(ZPage *zp, OffsetNumber offset,
										Snapshot snapshot);
extern const ZVersion *zview_serializable_row(ZPage *zp, OffsetNumber offset,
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
extern bool zheap_changed_between(const ZPage *zp, OffsetNumber offset, uint64 a, uint64 b);
extern void zheap_get_latest_tid(TableScanDesc scan, ItemPointer tid);
extern TransactionId zheap_recent_creator(const ZPage *zp, OffsetNumber offset);
extern void zheap_system_columns(Relation rel, ItemPointer tid, RowVersion version,
								 ZSystemColumns *columns);

/* zheap_pending.c */
extern bool zheap_search_pending(Relation rel, ItemPointer tid, Snapshot dirty,
								 RowVersionTest test, void *arg);

/* zheap_versionlist.c */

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
extern void zheap_name_retired_writers(const ZPage *zp, FullTransactionId cutoff,
									   FullTransactionId *writers);

/* zheap_detoast.c */

typedef struct ZChunkScan
{
	struct SysScanDescData *scan;
	Relation   *indexes;
	int			nindexes;
} ZChunkScan;

extern void zchunks_begin(ZChunkScan *scan, Relation rel, Oid value, int32 from, int32 to);
extern void zchunks_end(ZChunkScan *scan);
extern void zheap_fetch_toast_slice(Relation rel, Oid value, int32 size, int32 from, int32 length,
									struct varlena *result);
extern struct varlena *zheap_try_fetch_external(const struct varlena *pointer);

/* zheap_tupleslot.c */

typedef struct ZheapTupleTableSlot
{
	TupleTableSlot base;
	char	   *row;			/* NULL if the slot is virtual */
	Size		length;
	ZDeformState deform;
	char	   *buffer;			/* reused from row to row */
	Size		buffer_size;

	FullTransactionId writer;	/* as in ZVersion; invalid if unknown */
	bool		want_header;	/* do heap tuples need system columns? */
	bool		have_columns;
	ZSystemColumns columns;
} ZheapTupleTableSlot;
extern PGDLLIMPORT const TupleTableSlotOps TTSOpsZheapTuple;

extern void zslot_store(TupleTableSlot *base, Relation rel, BlockNumber block,
						OffsetNumber offset, const ZVersion *version, bool copy);
extern bool zslot_flatten(TupleTableSlot *base, const Bitmapset *columns);
extern void zslot_want_header(TupleTableSlot *base);
extern void zslot_set_location(TupleTableSlot *base, Relation rel, const ZNewRow *row);
extern char *zslot_get_row(TupleTableSlot *base, Relation rel, Size *length, bool *should_free);
extern uint64 zheap_save_version(Relation rel, ItemPointer tid, RowVersion version);
extern void zheap_restore_version(Relation rel, uint64 token, TupleTableSlot *base);

/* The heart of zslot_store(), for a slot that is known to be zheap's. */
static inline void
zslot_point_at(TupleTableSlot *base, Oid table, BlockNumber block, OffsetNumber offset,
			   const ZVersion *version)
{
	ZheapTupleTableSlot *slot = (ZheapTupleTableSlot *) base;

	slot->row = version->row;
	slot->length = version->length;
	slot->writer = version->writer;
	slot->deform.column = 0;
	slot->want_header = slot->have_columns = false;
	base->tts_nvalid = 0;
	base->tts_flags &= ~(TTS_FLAG_EMPTY | TTS_FLAG_SUPERSEDED);
	base->tts_tableOid = table;
	base->tts_version = version->version;
	ItemPointerSet(&base->tts_tid, block, offset);
}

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
	bool		noting;			/* is the snapshot private? */
	bool		simple;			/* a view, and no keys or noting? */
	OffsetNumber max_offset;
	int			position;		/* the last offset, or index of one, tried */
	const char *ahead;			/* what is left to prefetch of the next page */
	const char *ahead_end;

	/* a bitmap scan's rows on this page */
	bool		recheck;
	uint16		stale_columns;	/* its flags when the last one was read */
	int			noffsets;
	OffsetNumber offsets[TBM_MAX_TUPLES_PER_WIDE_PAGE];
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

/* zheap_indexfetch.c */

typedef struct ZIndexFetch
{
	IndexFetchTableData base;
	ZPage		page;
	Snapshot	ordinary;		/* found not to be private, or NULL */
} ZIndexFetch;

/* Pin the page that an entry points to. */
static inline ZPage *
zheap_index_fetch_page(IndexFetchTableData *base, ItemPointer tid)
{
	ZPage	   *zp = &((ZIndexFetch *) base)->page;

	if (!BufferIsValid(zp->buffer) || zp->target.block != ItemPointerGetBlockNumber(tid))
	{
		zpage_close(zp);
		zpage_open(zp, base->rel, ItemPointerGetBlockNumber(tid), NULL);
	}
	return zp;
}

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
