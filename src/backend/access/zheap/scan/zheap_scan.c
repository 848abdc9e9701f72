/*-------------------------------------------------------------------------
 *
 * zheap_scan.c
 *	  Sequential, TID range, bitmap, sample and ANALYZE scans.
 *
 * A scan under an MVCC snapshot reads a page at a time into a view.  Bitmap
 * scans, and scans under other snapshots, fetch each row when it is asked for.
 *
 * A scan keeps its current page pinned, and never locked between calls.
 * Callers hold no zheap page's lock.  Rows go to a zheap slot.  One from a
 * view is not copied, and lasts until the scan leaves the page.
 *
 * IDENTIFICATION
 *	  src/backend/access/zheap/scan/zheap_scan.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/syncscan.h"
#include "access/tablefence.h"
#include "access/tsmapi.h"
#include "access/xact.h"
#include "access/zheap_scan.h"
#include "miscadmin.h"
#include "nodes/execnodes.h"
#include "pgstat.h"
#include "storage/buf_recall.h"
#include "storage/predicate.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

/* A read stream costs more than it could save on so few pages. */
#define MAX_UNSTREAMED_PAGES 4

/* The bytes that are prefetched per row: two of the usual cache lines. */
#define PREFETCH_STEP	128

/*
 * Move "requested" to the next block in the scan's direction, and return it.
 * It is invalid at the end of the scan.  Not for parallel scans.
 */
static BlockNumber
advance(ZScanDesc scan)
{
	int64		step = ScanDirectionIsBackward(scan->direction) ? -1 : 1;
	int64		index = step > 0 ? 0 : (int64) scan->count - 1;

	if (scan->nblocks == 0 || (scan->started && !BlockNumberIsValid(scan->requested)))
		return InvalidBlockNumber;
	if (scan->started)
		index = ((int64) scan->requested + scan->nblocks - scan->start) % scan->nblocks + step;
	else if (step < 0)
		scan->base.rs_flags &= ~SO_ALLOW_SYNC;
	scan->started = true;

	if ((scan->base.rs_flags & SO_ALLOW_SYNC) && step > 0)
		ss_report_location(scan->base.rs_rd, (scan->start + index) % scan->nblocks);
	if (index < 0 || index >= scan->count)
		return scan->requested = InvalidBlockNumber;
	return scan->requested = (scan->start + index) % scan->nblocks;
}

/* The read stream's callback for a sequential or TID range scan. */
static BlockNumber
next_block(ReadStream *stream, void *arg, void *per_buffer_data)
{
	ZScanDesc	scan = arg;
	ParallelBlockTableScanDesc shared = (ParallelBlockTableScanDesc) scan->base.rs_parallel;

	if (shared == NULL)
		return advance(scan);
	if (!scan->started)
		table_block_parallelscan_startblock_init(scan->base.rs_rd, &scan->parallel, shared);
	scan->started = true;
	return table_block_parallelscan_nextpage(scan->base.rs_rd, &scan->parallel, shared);
}

/*
 * Likewise for a bitmap scan.  A page's TBMIterateResult goes with its buffer.
 */
static BlockNumber
next_bitmap_block(ReadStream *stream, void *arg, void *per_buffer_data)
{
	ZScanDesc	scan = arg;
	TBMIterateResult *result = per_buffer_data;

	/* Blocks added since the scan began matter only as read-write conflicts. */
	while (tbm_iterate(&scan->base.st.rs_tbmiterator, result))
	{
		if (result->blockno < scan->nblocks || IsolationIsSerializable())
			return result->blockno;
		CHECK_FOR_INTERRUPTS();
	}
	return InvalidBlockNumber;
}

/* Measure the table, and set the scan to cover all of it from the beginning. */
static void
start_over(ZScanDesc scan, bool keep_start)
{
	Relation	rel = scan->base.rs_rd;
	ParallelBlockTableScanDesc shared = (ParallelBlockTableScanDesc) scan->base.rs_parallel;
	bool		large;

	scan->nblocks = shared != NULL ? shared->phs_nblocks : RelationGetNumberOfBlocks(rel);
	scan->count = scan->nblocks;
	scan->started = false;
	scan->direction = ForwardScanDirection;

	/* The same test as table_block_parallelscan_initialize() makes. */
	large = !RelationUsesLocalBuffers(rel) && scan->nblocks > NBuffers / 4;
	if (!large || !synchronize_seqscans || shared != NULL)
		scan->base.rs_flags &= ~SO_ALLOW_SYNC;
	if (large && (scan->base.rs_flags & SO_ALLOW_STRAT) && scan->stream == NULL &&
		scan->strategy == NULL)
		scan->strategy = GetAccessStrategy(BAS_BULKREAD);

	/* A cursor that is rewound must return its rows in the same order. */
	if (!keep_start || scan->start >= scan->nblocks)
		scan->start = scan->base.rs_flags & SO_ALLOW_SYNC ? ss_get_location(rel, scan->nblocks) : 0;

	if (scan->base.rs_flags & SO_TYPE_SEQSCAN)
		pgstat_count_heap_scan(rel);
}

/*
 * See table_beginscan() and its variants.  The snapshot is NULL only for
 * ANALYZE.  It is the snapshot's kind, and not SO_ALLOW_PAGEMODE, that decides
 * on a view.
 */
TableScanDesc
zheap_beginscan(Relation rel, Snapshot snapshot, int nkeys, ScanKey keys,
				ParallelTableScanDesc parallel, uint32 flags)
{
	ZScanDesc	scan = palloc0_object(ZScanDescData);

	/*
	 * Race: if we have been given up or replay has passed us, the table may
	 * have been truncated or rewritten since the snapshot, and have no page
	 * left to tell us so.
	 */
	if (!(flags & SO_TYPE_ANALYZE) && snapshot->snapshot_type == SNAPSHOT_MVCC)
		(void) UndoCheckRelation(rel);
	CheckTableFence(rel, snapshot);

	RelationIncrementReferenceCount(rel);
	scan->base.rs_rd = rel;
	scan->base.rs_snapshot = snapshot;
	scan->base.rs_flags = flags;
	scan->base.rs_parallel = parallel;
	scan->base.rs_nkeys = nkeys;
	if (nkeys > 0)
		scan->base.rs_key = palloc_array(ScanKeyData, nkeys);
	if (nkeys > 0 && keys != NULL)
		memcpy(scan->base.rs_key, keys, nkeys * sizeof(ScanKeyData));

	if (flags & (SO_TYPE_SEQSCAN | SO_TYPE_SAMPLESCAN))
		PredicateLockRelation(rel, snapshot);
	if (((flags & (SO_TYPE_SEQSCAN | SO_TYPE_TIDRANGESCAN)) || ((flags & SO_TYPE_SAMPLESCAN) && zheap_block_map(rel) == NULL)) &&
		snapshot->snapshot_type == SNAPSHOT_MVCC)
		scan->view = zview_create();
	scan->noting = !(flags & SO_TYPE_ANALYZE) && zheap_snapshot_is_private(snapshot);
	scan->simple = scan->view != NULL && nkeys == 0 && !scan->noting;
	start_over(scan, false);

	if ((flags & SO_TYPE_BITMAPSCAN) && zheap_block_map(rel) == NULL)
		scan->stream = read_stream_begin_relation(READ_STREAM_USE_BATCHING,
												  scan->strategy, rel, MAIN_FORKNUM,
												  next_bitmap_block, scan,
												  sizeof(TBMIterateResult));
	return &scan->base;
}

/* Unpin the current page, if there is one, and forget our place on it. */
static void
leave_page(ZScanDesc scan)
{
	zpage_close(&scan->page);
	scan->max_offset = InvalidOffsetNumber;
	scan->position = scan->noffsets = 0;
}

/*
 * See table_rescan() and table_rescan_set_params().  This undoes
 * zheap_limit_scan().
 */
void
zheap_rescan(TableScanDesc base, ScanKey keys, bool set_params, bool allow_strat,
			 bool allow_sync, bool allow_pagemode)
{
	ZScanDesc	scan = (ZScanDesc) base;

	if (set_params)
	{
		base->rs_flags &= ~(SO_ALLOW_STRAT | SO_ALLOW_SYNC);
		base->rs_flags |= (allow_strat ? SO_ALLOW_STRAT : 0) | (allow_sync ? SO_ALLOW_SYNC : 0);
	}
	if (base->rs_nkeys > 0 && keys != NULL)
		memcpy(base->rs_key, keys, base->rs_nkeys * sizeof(ScanKeyData));

	leave_page(scan);
	if (scan->stream != NULL)
		read_stream_reset(scan->stream);
	start_over(scan, true);
}

/* See table_endscan().  A version noted by this scan stops counting. */
void
zheap_endscan(TableScanDesc base)
{
	ZScanDesc	scan = (ZScanDesc) base;

	leave_page(scan);
	zheap_forget_scan(scan);
	if (scan->stream != NULL)
		read_stream_end(scan->stream);
	if (scan->strategy != NULL)
		FreeAccessStrategy(scan->strategy);
	if (scan->view != NULL)
		zview_destroy(scan->view);
	if (base->rs_key != NULL)
		pfree(base->rs_key);
	if (base->rs_flags & SO_TEMP_SNAPSHOT)
		UnregisterSnapshot(base->rs_snapshot);
	RelationDecrementReferenceCount(base->rs_rd);
	pfree(scan);
}

/*
 * Restrict a scan that has not started to "count" blocks from "start" on, or
 * to those of them that exist.  A parallel scan ignores this.
 */
void
zheap_limit_scan(ZScanDesc scan, BlockNumber start, BlockNumber count)
{
	Assert(!scan->started);
	scan->base.rs_flags &= ~SO_ALLOW_SYNC;
	scan->start = start < scan->nblocks ? start : 0;
	scan->count = start < scan->nblocks ? Min(count, scan->nblocks - start) : 0;
}

/* Pin the next page as scan->page, which is closed.  False at the end. */
static bool
pin_next_page(ZScanDesc scan)
{
	Relation	rel = scan->base.rs_rd;
	BlockNumber block;
	Buffer		buffer;

	Assert(!BufferIsValid(scan->page.buffer));
	if (scan->stream == NULL &&
		((scan->count <= MAX_UNSTREAMED_PAGES && scan->base.rs_parallel == NULL) || zheap_block_map(rel) != NULL))
	{
		block = next_block(NULL, scan, NULL);
		if (BlockNumberIsValid(block))
			zpage_open(&scan->page, rel, block, scan->strategy);
		return BlockNumberIsValid(block);
	}

	if (scan->stream == NULL)
	{
		MemoryContext caller_context = MemoryContextSwitchTo(GetMemoryChunkContext(scan));

		scan->stream = read_stream_begin_relation(READ_STREAM_SEQUENTIAL | READ_STREAM_USE_BATCHING,
												  scan->strategy, rel, MAIN_FORKNUM,
												  next_block, scan, 0);
		MemoryContextSwitchTo(caller_context);
	}

	buffer = read_stream_next_buffer(scan->stream, NULL);
	if (BufferIsValid(buffer))
		zpage_attach(&scan->page, rel, buffer);
	else
		read_stream_reset(scan->stream);
	return BufferIsValid(buffer);
}

/*
 * Unpin the scan's page, and pin the next as scan->page, without locking or
 * looking at it.  Returns false at the end, with no page pinned; another call
 * then starts the scan anew.
 */
bool
zheap_next_page(ZScanDesc scan, ScanDirection direction)
{
	Assert(!scan->page.locked);
	CHECK_FOR_INTERRUPTS();

	/*
	 * The stream has read ahead the wrong way, so go on from the current
	 * page.
	 */
	if (unlikely(direction != scan->direction))
	{
		if (scan->stream != NULL)
			read_stream_reset(scan->stream);
		scan->requested = scan->page.target.block;
		scan->direction = direction;
	}

	leave_page(scan);
	if (pin_next_page(scan))
		return true;
	scan->started = false;
	return false;
}

/*
 * Copying a page mostly waits for memory.  So while the executor works on this
 * page's rows, the next page is brought into the processor's cache bit by bit.
 */
static void
look_ahead(ZScanDesc scan)
{
	const RelFileLocator *locator = &scan->page.target.locator;

	if (BufferIsLocal(scan->page.buffer) || scan->stream == NULL)
		return;
	RememberBuffer(locator, scan->page.target.block, scan->page.buffer);
	scan->ahead = GuessPageAddress(locator, scan->page.target.block + 1);
	scan->ahead_end = scan->ahead != NULL ? scan->ahead + BLCKSZ : NULL;
}

/* Take one step of what look_ahead() has set up. */
static inline void
prefetch_some(ZScanDesc scan)
{
	if (scan->ahead == scan->ahead_end)
		return;
	pg_prefetch(scan->ahead);
	pg_prefetch(scan->ahead + PREFETCH_STEP / 2);
	scan->ahead += PREFETCH_STEP;
}

/* Get ready for get_row() on the page that has been pinned. */
static void
enter_page(ZScanDesc scan)
{
	if (scan->view != NULL)
	{
		zview_load(scan->view, &scan->page, scan->base.rs_snapshot);
		scan->max_offset = scan->view->max_offset;
	}
	else if (scan->page.map == NULL || scan->page.map->has_page(&scan->page, &scan->max_offset))
	{
		zpage_lock(&scan->page, BUFFER_LOCK_SHARE);
		scan->max_offset = scan->page.max_offset;
		zpage_unlock(&scan->page);
	}
}

/*
 * Put a row of the current page in the slot, if the scan's snapshot sees one.
 * The offset is from 1 to scan->max_offset.
 */
static inline bool
get_row(ZScanDesc scan, OffsetNumber offset, TupleTableSlot *slot)
{
	ZVersion	version;

	Assert(offset >= FirstOffsetNumber && offset <= scan->max_offset);
	if (scan->view == NULL)
		return zheap_fetch_values(&scan->page, offset, scan->base.rs_snapshot, slot, NULL);

	if (!zview_row(scan->view, offset, &version))
		return false;
	tts_zheap_store(slot, scan->base.rs_rd, scan->view->block, offset, &version, false);
	return true;
}

static bool
matches_keys(TableScanDesc base, TupleTableSlot *slot)
{
	for (int i = 0; i < base->rs_nkeys; i++)
	{
		ScanKey		key = &base->rs_key[i];
		bool		isnull;
		Datum		value = slot_getattr(slot, key->sk_attno, &isnull);

		if (isnull || (key->sk_flags & SK_ISNULL) ||
			!DatumGetBool(FunctionCall2Coll(&key->sk_func, key->sk_collation,
											value, key->sk_argument)))
			return false;
	}
	return true;
}

/* Find the next row that matches the keys.  At the end, clear the slot. */
static pg_noinline bool
next_row(ZScanDesc scan, ScanDirection direction, TupleTableSlot *slot)
{
	int			step = ScanDirectionIsBackward(direction) ? -1 : 1;

	for (;;)
	{
		for (scan->position += step;
			 scan->position >= FirstOffsetNumber && scan->position <= scan->max_offset;
			 scan->position += step)
		{
			if (!get_row(scan, scan->position, slot) || !matches_keys(&scan->base, slot))
				continue;
			if (scan->noting)
				zheap_note_read(scan->base.rs_rd, &slot->tts_tid, tts_zheap_version(slot), scan);
			return true;
		}

		ExecClearTuple(slot);
		if (!zheap_next_page(scan, direction))
			return false;
		enter_page(scan);
		look_ahead(scan);
		scan->position = step > 0 ? 0 : scan->max_offset + 1;
	}
}

/* See table_scan_getnextslot(). */
bool
zheap_getnextslot(TableScanDesc base, ScanDirection direction, TupleTableSlot *slot)
{
	ZScanDesc	scan = (ZScanDesc) base;
	ZVersion	version;

	prefetch_some(scan);

	/* The usual case is worth having without a call. */
	if (likely(ScanDirectionIsForward(direction) && scan->position < scan->max_offset &&
			   scan->simple && slot->tts_ops == &TTSOpsZheapTuple) &&
		zview_row(scan->view, scan->position + 1, &version))
		tts_zheap_point_at(slot, RelationGetRelid(base->rs_rd), scan->view->block, ++scan->position, &version);
	else if (!next_row(scan, direction, slot))
		return false;

	pgstat_count_heap_getnext(base->rs_rd);
	return true;
}

/*
 * See table_beginscan_tidrange() and table_rescan_tidrange().  This limits the
 * blocks; offsets are tested row by row.
 */
void
zheap_set_tidrange(TableScanDesc base, ItemPointer mintid, ItemPointer maxtid)
{
	BlockNumber first = ItemPointerGetBlockNumberNoCheck(mintid);
	BlockNumber last = Min(ItemPointerGetBlockNumberNoCheck(maxtid), MaxBlockNumber);

	base->st.tidrange.rs_mintid = *mintid;
	base->st.tidrange.rs_maxtid = *maxtid;
	zheap_limit_scan((ZScanDesc) base, first, first <= last ? last - first + 1 : 0);
}

/*
 * See table_scan_getnextslot_tidrange().  When this returns false, the slot is
 * empty.
 */
bool
zheap_getnextslot_tidrange(TableScanDesc base, ScanDirection direction, TupleTableSlot *slot)
{
	while (next_row((ZScanDesc) base, direction, slot))
	{
		if (ItemPointerCompare(&slot->tts_tid, &base->st.tidrange.rs_mintid) >= 0 &&
			ItemPointerCompare(&slot->tts_tid, &base->st.tidrange.rs_maxtid) <= 0)
		{
			pgstat_count_heap_getnext(base->rs_rd);
			return true;
		}
	}
	return false;
}

/* See table_tuple_tid_valid().  The offset may be beyond any page's last. */
bool
zheap_tid_valid(TableScanDesc base, ItemPointer tid)
{
	return ItemPointerIsValid(tid) && ItemPointerGetBlockNumber(tid) < ((ZScanDesc) base)->nblocks;
}

/* Pin a bitmap scan's next page, and return its part of the bitmap, or NULL. */
static TBMIterateResult *
pin_bitmap_page(ZScanDesc scan, TBMIterateResult *space)
{
	void	   *result;
	Buffer		buffer;

	if (scan->stream == NULL)
	{
		if (!BlockNumberIsValid(next_bitmap_block(NULL, scan, space)))
			return NULL;
		zpage_open(&scan->page, scan->base.rs_rd, space->blockno, NULL);
		return space;
	}
	if (!BufferIsValid(buffer = read_stream_next_buffer(scan->stream, &result)))
		return NULL;
	zpage_attach(&scan->page, scan->base.rs_rd, buffer);
	return result;
}

/*
 * Fetch a row of a bitmap scan's page, and note the page's flags.
 *
 * Race: those may have been cleared since the bitmap was made.  The clock moves
 * before that, so the caller looks at the clock after this.
 */
static inline bool
get_bitmap_row(ZScanDesc scan, OffsetNumber offset, TupleTableSlot *slot)
{
	ZPage	   *zp = &scan->page;
	ZMappedRow	mapped = zp->map != NULL ? zp->map->fetch(zp, offset, scan->base.rs_snapshot, slot) : ZMAPPED_ASK_PAGE;

	scan->stale_columns = 0;
	if (mapped != ZMAPPED_ASK_PAGE)
		return mapped == ZMAPPED_FOUND;
	zpage_lock(zp, BUFFER_LOCK_SHARE);
	if (zp->opaque != NULL)
		scan->stale_columns = ZPageStaleColumns(zp->page);
	return zheap_fetch_row(zp, offset, scan->base.rs_snapshot, slot, NULL);
}

/*
 * See table_scan_bitmap_next_tuple().  The bitmap may come from inexact
 * entries.  A caller with SO_CHECKS_ENTRIES decides for itself whether a row
 * needs a recheck for that, by scan->stale_columns and the table's clock.  Any
 * other gets *recheck set.
 */
bool
zheap_bitmap_next_tuple(TableScanDesc base, TupleTableSlot *slot, bool *recheck,
						uint64 *lossy_pages, uint64 *exact_pages)
{
	ZScanDesc	scan = (ZScanDesc) base;

	Assert(scan->view == NULL);

	for (;;)
	{
		TBMIterateResult space;
		TBMIterateResult *result;

		while (scan->position < scan->noffsets)
		{
			if (!get_bitmap_row(scan, scan->offsets[scan->position++], slot))
				continue;
			*recheck = scan->recheck;

			/* Other callers cannot say when they read the index. */
			if (unlikely(!(base->rs_flags & SO_CHECKS_ENTRIES)))
				*recheck |= scan->stale_columns != 0 || pg_atomic_read_u64(zheap_clock(base->rs_rd->rd_locator)) != 0;
			pgstat_count_heap_fetch(base->rs_rd);
			return true;
		}

		CHECK_FOR_INTERRUPTS();
		leave_page(scan);
		if ((result = pin_bitmap_page(scan, &space)) == NULL)
			return false;
		scan->recheck = result->recheck;
		if (result->lossy)
		{
			enter_page(scan);
			for (scan->noffsets = 0; scan->noffsets < scan->max_offset; scan->noffsets++)
				scan->offsets[scan->noffsets] = scan->noffsets + 1;
			(*lossy_pages)++;
		}
		else
		{
			scan->noffsets = tbm_extract_page_tuple(result, scan->offsets, lengthof(scan->offsets));
			(*exact_pages)++;
		}
	}
}

/* See table_scan_sample_next_block().  This uses no read stream. */
bool
zheap_sample_next_block(TableScanDesc base, SampleScanState *state)
{
	ZScanDesc	scan = (ZScanDesc) base;
	BlockNumber block;

	leave_page(scan);
	if (scan->nblocks == 0)
		return false;
	block = state->tsmroutine->NextSampleBlock != NULL ?
		state->tsmroutine->NextSampleBlock(state, scan->nblocks) : advance(scan);
	if (!BlockNumberIsValid(block))
	{
		scan->started = false;
		return false;
	}

	CHECK_FOR_INTERRUPTS();
	zpage_open(&scan->page, base->rs_rd, block, scan->strategy);
	enter_page(scan);
	return true;
}

/*
 * See table_scan_sample_next_tuple().  The method is told the number of line
 * pointers that the page had when the scan entered it.
 */
bool
zheap_sample_next_tuple(TableScanDesc base, SampleScanState *state, TupleTableSlot *slot)
{
	ZScanDesc	scan = (ZScanDesc) base;

	for (;;)
	{
		OffsetNumber offset = state->tsmroutine->NextSampleTuple(state, scan->page.target.block,
																 scan->max_offset);

		if (!OffsetNumberIsValid(offset))
		{
			ExecClearTuple(slot);
			return false;
		}
		if (offset <= scan->max_offset && get_row(scan, offset, slot))
		{
			pgstat_count_heap_getnext(base->rs_rd);
			return true;
		}
		CHECK_FOR_INTERRUPTS();
	}
}

/*
 * See table_scan_analyze_next_block().  Unlike heap's, the page does not stay
 * locked while its rows are read.
 */
bool
zheap_analyze_next_block(TableScanDesc base, ReadStream *stream)
{
	ZScanDesc	scan = (ZScanDesc) base;
	Buffer		buffer;

	leave_page(scan);
	buffer = read_stream_next_buffer(stream, NULL);
	if (!BufferIsValid(buffer))
		return false;
	zpage_attach(&scan->page, base->rs_rd, buffer);
	enter_page(scan);
	return true;
}

/* Likewise for a table with a block map, whose blocks no stream can read. */
void
zheap_analyze_block(TableScanDesc base, BlockNumber block)
{
	ZScanDesc	scan = (ZScanDesc) base;

	leave_page(scan);
	zpage_open(&scan->page, base->rs_rd, block, NULL);
	enter_page(scan);
}

/*
 * See table_scan_analyze_next_tuple().  This samples each row's newest version
 * that has committed or is our own.  Versions in undo do not count as dead
 * rows.
 *
 * Other transactions report their changes to the statistics when they end, so
 * a line pointer that one of them is filling counts as neither live nor dead.
 */
bool
zheap_analyze_next_tuple(TableScanDesc base, TransactionId oldest_xmin, double *liverows,
						 double *deadrows, TupleTableSlot *slot)
{
	ZScanDesc	scan = (ZScanDesc) base;
	ZPage	   *zp = &scan->page;

	while (++scan->position <= scan->max_offset)
	{
		OffsetNumber offset = scan->position;
		ZItem		item;

		if (zheap_fetch_values(zp, offset, SnapshotSelf, slot, NULL))
		{
			*liverows += 1;
			return true;
		}

		/*
		 * Race: the page has been unlocked, so the line pointer may be gone.
		 * An insert that has committed since the fetch counts as dead, which
		 * an estimate can bear.
		 */
		zpage_lock(zp, BUFFER_LOCK_SHARE);
		if (!zpage_item(zp, offset, &item))
			*deadrows += offset <= zp->max_offset && ItemIdIsDead(PageGetItemId(zp->page, offset));
		else if (!ZWriterIsTransSlot(item.writer) ||
				 zheap_xact_status(zpage_writer_xid(zp, item.writer)) != ZXACT_RUNNING)
			*deadrows += 1;
		zpage_unlock(zp);
	}

	leave_page(scan);
	ExecClearTuple(slot);
	return false;
}
