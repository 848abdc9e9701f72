/*-------------------------------------------------------------------------
 *
 * zheap_scan.h
 *	  Reading a zheap table into tuple slots.
 *
 * IDENTIFICATION
 *	  src/include/access/zheap_scan.h
 *
 *-------------------------------------------------------------------------
 */
#ifndef ZHEAP_SCAN_H
#define ZHEAP_SCAN_H

#include "access/relscan.h"
#include "access/skey.h"
#include "access/zheap_version.h"
#include "executor/tuptable.h"
#include "varatt.h"

/* zheap_detoast.c */

/* A scan of one TOAST value's chunks, in the order of their positions. */
typedef struct ZChunkScan
{
	struct SysScanDescData *scan;
	Relation   *indexes;		/* all of the TOAST table's, open */
	int			nindexes;
} ZChunkScan;

extern void zchunks_begin(ZChunkScan *scan, Relation rel, Oid value, int32 from, int32 to);
extern void zchunks_end(ZChunkScan *scan);
extern void zheap_fetch_toast_slice(Relation rel, Oid value, int32 size, int32 from, int32 length,
									struct varlena *result);
extern struct varlena *zheap_alloc_external(varatt_external external);
extern struct varlena *zheap_try_fetch_external(const struct varlena *pointer);

/* zheap_tupleslot.c */

/* A slot of type TTSOpsZheapTuple. */
typedef struct ZheapTupleTableSlot
{
	TupleTableSlot base;
	char	   *row;			/* NULL if the slot is virtual or empty */
	Size		length;
	ZDeformState deform;
	char	   *buffer;			/* for its own copy; reused from row to row */
	Size		buffer_size;

	RowVersion	version;		/* which one of the row at tts_tid */
	FullTransactionId writer;	/* as in ZVersion; invalid if unknown */
	bool		want_header;	/* do heap tuples need system columns? */
	bool		have_columns;	/* is "columns" valid? */
	ZSystemColumns columns;

	/* For a block map, which may put off the values of a virtual row. */
	void		(*supply_values) (TupleTableSlot *slot, int natts); /* as getsomeattrs */
	TransactionId virtual_xmin; /* if "row" is NULL; invalid if unknown */
	void	   *map_state;		/* a block map's; its context goes with the
								 * slot */
} ZheapTupleTableSlot;

extern PGDLLIMPORT const TupleTableSlotOps TTSOpsZheapTuple;

extern void tts_zheap_store(TupleTableSlot *base, Relation rel, BlockNumber block,
							OffsetNumber offset, const ZVersion *version, bool copy);
extern bool tts_zheap_flatten(TupleTableSlot *base, const Bitmapset *columns);
extern void tts_zheap_want_header(TupleTableSlot *base);
extern void tts_zheap_set_location(TupleTableSlot *base, Relation rel, const ZNewRow *row);
extern RowVersion zheap_version_of(Relation rel, TupleTableSlot *base);
extern void zheap_label_version(TupleTableSlot *base, RowVersion version);
extern char *tts_zheap_get_row(TupleTableSlot *base, Relation rel, Size *length, bool *should_free);
extern uint64 zheap_save_version(Relation rel, ItemPointer tid, RowVersion version);
extern void zheap_restore_version(Relation rel, uint64 token, TupleTableSlot *base);

/* The version in a slot that is known to be zheap's. */
static inline RowVersion
tts_zheap_version(const TupleTableSlot *base)
{
	Assert(base->tts_ops == &TTSOpsZheapTuple);
	return ((const ZheapTupleTableSlot *) base)->version;
}

/*
 * The heart of tts_zheap_store(), for a slot that is known to be zheap's.  It
 * does not copy the row, which must stay where it is while the slot holds it.
 */
static inline void
tts_zheap_point_at(TupleTableSlot *base, Oid table, BlockNumber block, OffsetNumber offset,
				   const ZVersion *version)
{
	ZheapTupleTableSlot *slot = (ZheapTupleTableSlot *) base;

	Assert(base->tts_ops == &TTSOpsZheapTuple);
	slot->row = version->row;
	slot->length = version->length;
	slot->writer = version->writer;
	slot->deform.column = 0;
	slot->want_header = slot->have_columns = false;
	base->tts_nvalid = 0;
	base->tts_flags &= ~(TTS_FLAG_EMPTY | TTS_FLAG_SUPERSEDED);
	base->tts_tableOid = table;
	slot->version = version->version;
	ItemPointerSet(&base->tts_tid, block, offset);
}

/*
 * Likewise for a version whose values supply_values will put in the slot's arrays.
 *  Its xmin may be invalid, and is then looked up if it is wanted.
 */
static inline void
tts_zheap_store_virtual(TupleTableSlot *base, Oid table, BlockNumber block, OffsetNumber offset,
						const ZVersion *version, TransactionId xmin)
{
	Assert(version->row == NULL);
	tts_zheap_point_at(base, table, block, offset, version);
	((ZheapTupleTableSlot *) base)->virtual_xmin = xmin;
}

/* zheap_fetch.c */
extern bool zheap_fetch_row(ZPage *zp, OffsetNumber offset, Snapshot snapshot,
							TupleTableSlot *slot, bool *all_dead);
extern bool zheap_fetch_by_snapshot(Relation rel, ItemPointer tid, Snapshot snapshot,
									TupleTableSlot *slot);
extern bool zheap_fetch_version(Relation rel, ItemPointer tid, RowVersion version,
								Snapshot snapshot, TupleTableSlot *slot);
extern void zheap_get_latest_tid(TableScanDesc scan, ItemPointer tid);
extern bool zheap_search_pending(Relation rel, ItemPointer tid, Snapshot dirty,
								 RowVersionTest test, void *arg);

/* zheap_fetch_row() on a page that is not locked, for a caller that needs only values. */
static inline bool
zheap_fetch_values(ZPage *zp, OffsetNumber offset, Snapshot snapshot, TupleTableSlot *slot, bool *all_dead)
{
	ZMappedRow	mapped = unlikely(zp->map != NULL) ? zp->map->fetch(zp, offset, snapshot, slot) : ZMAPPED_ASK_PAGE;

	if (likely(mapped == ZMAPPED_ASK_PAGE))
		return zheap_fetch_row(zp, offset, snapshot, slot, all_dead);
	if (all_dead != NULL)
		*all_dead = false;
	return mapped == ZMAPPED_FOUND;
}

/* zheap_scan.c */

/* A scan of any kind but an index scan. */
typedef struct ZScanDescData
{
	TableScanDescData base;
	BufferAccessStrategy strategy;
	ReadStream *stream;			/* NULL until it is needed */
	ParallelBlockTableScanWorkerData parallel;

	/* The scan covers "count" blocks from "start" on, wrapping at "nblocks". */
	BlockNumber nblocks;
	BlockNumber start;
	BlockNumber count;
	bool		started;		/* has a block been asked for? */
	ScanDirection direction;
	BlockNumber requested;		/* the last one that advance() returned */

	ZPage		page;			/* the current page; pinned, not locked */
	ZView	   *view;			/* its rows, unless they are fetched singly */
	bool		noting;			/* do rows go to zheap_note_read()? */
	bool		simple;			/* a view, and no keys or noting? */
	OffsetNumber max_offset;	/* the page's, when the scan entered it */
	int			position;		/* the last offset tried, or in a bitmap scan
								 * the next index in "offsets" */
	const char *ahead;			/* what is left to prefetch of the next page */
	const char *ahead_end;

	void	   *map_state;		/* a block map's */

	/* a bitmap scan's rows on this page */
	bool		recheck;		/* as the bitmap says */
	uint16		stale_columns;	/* the page's, when the last row was read */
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
extern void zheap_analyze_block(TableScanDesc base, BlockNumber block);
extern bool zheap_analyze_next_tuple(TableScanDesc base, TransactionId oldest_xmin,
									 double *liverows, double *deadrows, TupleTableSlot *slot);

/* zheap_indexfetch.c */

typedef struct ZIndexFetch
{
	IndexFetchTableData base;
	ZPage		page;			/* the last entry's; pinned, not locked */
	Snapshot	ordinary;		/* found not to be private, or NULL */
} ZIndexFetch;

/*
 * Return the page that an entry points to, pinned and not locked.  The pin
 * belongs to the fetch, and lasts until that goes to another page or is reset.
 */
static inline ZPage *
zheap_index_fetch_page(IndexFetchTableData *base, ItemPointer tid)
{
	ZPage	   *zp = &((ZIndexFetch *) base)->page;

	if (!BufferIsValid(zp->buffer) || zp->target.block != ItemPointerGetBlockNumber(tid))
	{
		zpage_close(zp);
		zpage_open(zp, base->rel, ItemPointerGetBlockNumber(tid), NULL);
	}
	Assert(!zp->locked);
	return zp;
}

extern IndexFetchTableData *zheap_index_fetch_begin(Relation rel);
extern void zheap_index_fetch_reset(IndexFetchTableData *base);
extern void zheap_index_fetch_end(IndexFetchTableData *base);
extern bool zheap_index_fetch_tuple(IndexFetchTableData *base, ItemPointer tid,
									Snapshot snapshot, TupleTableSlot *slot,
									bool *call_again, bool *all_dead);
extern TransactionId zheap_index_delete_tuples(Relation rel, TM_IndexDeleteOp *operation);

/*
 * An index scan has put a row in the slot.  If its snapshot is private,
 * remember the version for the plain callbacks.  Needs no lock.
 */
static inline void
zheap_note_fetched(IndexFetchTableData *base, Snapshot snapshot, TupleTableSlot *slot)
{
	ZIndexFetch *fetch = (ZIndexFetch *) base;

	if (likely(snapshot == fetch->ordinary))
		return;
	if (zheap_snapshot_is_private(snapshot))
		zheap_note_read(base->rel, &slot->tts_tid, tts_zheap_version(slot), base);
	else
		fetch->ordinary = snapshot;
}

#endif							/* ZHEAP_SCAN_H */
