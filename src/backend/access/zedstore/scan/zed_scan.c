/*-------------------------------------------------------------------------
 *
 * zed_scan.c
 *	  Sequential and TID range scans.
 *
 * The scan descriptor is zheap's, and so are all other kinds of scan, and these under
 * a snapshot that is not MVCC.  This goes through the blocks by a copy of each stripe's
 * directory entry.  The snapshot cannot see what has changed since the copy was made.
 *
 * IDENTIFICATION
 *	  src/backend/access/zedstore/scan/zed_scan.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/zedstore_scan.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "port/pg_bitutils.h"
#include "utils/injection_point.h"

/* A parallel scan hands out whole stripes, if that makes at least so many parts. */
#define PARALLEL_PARTS		16

/* Return a scan's state, which is made on first use. */
ZedScan *
zed_scan_state(ZScanDesc scan)
{
	if (scan->map_state == NULL)
		scan->map_state = MemoryContextAllocZero(AllocSetContextCreate(GetMemoryChunkContext(scan), "zedstore scan", ALLOCSET_DEFAULT_SIZES), sizeof(ZedScan));
	return scan->map_state;
}

/* Have the scan begin anew.  It keeps the chunks that it has loaded. */
void
zed_restart_scan(TableScanDesc base)
{
	ZedScan    *state = ((ZScanDesc) base)->map_state;

	if (state == NULL)
		return;
	if (state->ahead != NULL)
		zed_reset_ahead(state->ahead);
	state->row = state->first_row = state->end_row = 0;
	state->started = state->keys_started = state->has_stripe = false;
	state->group = 0;
}

/* Free all that the scan has beyond zheap's. */
void
zed_release_scan(TableScanDesc base)
{
	ZScanDesc	scan = (ZScanDesc) base;

	zed_restart_scan(base);
	if (scan->map_state != NULL)
		MemoryContextDelete(GetMemoryChunkContext(scan->map_state));
	scan->map_state = NULL;
}

/* The scan has come to its end.  A query may have a thousand, so one that has read much gives that back. */
void
zed_finish_scan(ZScanDesc scan)
{
	if (MemoryContextMemAllocated(GetMemoryChunkContext(scan->map_state), true) > 16 * BLCKSZ)
		zed_release_scan(&scan->base);
	else
		zed_restart_scan(&scan->base);
}

/* Take the next part of a scan that is parallel, or goes from the last stripe on.  False if none is left. */
static bool
claim_part(ZScanDesc scan, ZedScan *state)
{
	ParallelBlockTableScanDesc shared = (ParallelBlockTableScanDesc) scan->base.rs_parallel;
	uint64		nblocks = shared != NULL ? shared->phs_nblocks : scan->count;
	uint32		size = shared != NULL ? Min(pg_prevpower2_32(nblocks / PARALLEL_PARTS + 1), ZED_STRIPE_BLOCKS) : ZED_STRIPE_BLOCKS;
	uint64		first = shared != NULL ? pg_atomic_fetch_add_u64(&shared->phs_nallocated, size) : (state->claimed += size) - size;

	if (first >= nblocks)
		return false;
	if (state->last_first)
		first = TYPEALIGN64(size, nblocks) - size - first;
	state->block = state->first = first;
	state->end = Min(first + size, nblocks);
	return true;
}

/* Should the scan go from the last stripe on?  Of parallel workers, the first to ask decides. */
static bool
choose_direction(ParallelBlockTableScanDesc shared, const VecRequest *request)
{
	bool		last_first = request != NULL && request->last_first;

	if (shared == NULL)
		return last_first;
	SpinLockAcquire(&shared->phs_mutex);
	if (!BlockNumberIsValid(shared->phs_startblock))
		shared->phs_startblock = last_first;
	last_first = shared->phs_startblock != 0;
	SpinLockRelease(&shared->phs_mutex);
	return last_first;
}

/* Go to the next block in a direction.  False at the end. */
static bool
advance(ZScanDesc scan, ZedScan *state, int step)
{
	ParallelBlockTableScanDesc shared = (ParallelBlockTableScanDesc) scan->base.rs_parallel;

	if (!state->started)
	{
		state->last_first = choose_direction(shared, state->request);
		state->claimed = 0;
		state->first = shared != NULL || state->last_first ? 0 : scan->start;
		state->end = shared != NULL || state->last_first ? 0 : scan->start + scan->count;
		state->block = step > 0 ? (int64) state->first - 1 : state->end;
		state->started = true;
	}
	state->block += step;
	return (state->block >= state->first && state->block < state->end) || ((shared != NULL || state->last_first) && claim_part(scan, state));
}

/* Get the slot's keys ready for this scan, if it has any. */
void
zed_start_keys(ZedScan *state)
{
	ZedWanted  *wanted = state->wanted;
	List	   *hints = state->request != NULL ? state->request->hints : NIL;

	if (state->keys_started || wanted->node == NULL || (wanted->node->ps.plan->qual == NIL && hints == NIL))
		return;
	if (wanted->keys == NULL)
	{
		MemoryContext caller_context = MemoryContextSwitchTo(GetMemoryChunkContext(wanted));

		wanted->keys = zed_make_keys(wanted->node, hints);
		MemoryContextSwitchTo(caller_context);
	}
	zed_restart_keys(wanted->keys);
	state->keys_started = true;
}

/* Count a group for EXPLAIN.  In a parallel scan, whoever has its first block does. */
static void
count_group(const ZScanDescData *scan, const ZedScan *state, const ZedGroup *group, bool skipped)
{
	ScanState  *node = state->wanted->node;

	if (node == NULL || node->ps.instrument == NULL || (scan->base.rs_parallel != NULL && ZedGroupStart(group) < state->first))
		return;
	if (skipped)
		InstrCountFiltered2(&node->ps, 1);
	else
		InstrCountTuples2(&node->ps, 1);
}

/* Decide what to do with a group, and load it if need be.  ZEDTREAT_UNKNOWN if the reader fails. */
static ZedTreatment
choose_treatment(ZScanDesc scan, ZedScan *state, const ZedFile *file, const ZedGroup *group, int step)
{
	bool		all;

	zed_forget_vectors(state->wanted);
	zed_start_keys(state);
	if (step > 0)
		zed_plan_ahead(state->ahead, file, state->wanted, state->block, state->end);
	else
		zed_reset_ahead(state->ahead);

	INJECTION_POINT("zedstore-scan-before-group", NULL);
	if (!zed_open_group(state->reader, file->rel, group))
		return ZEDTREAT_UNKNOWN;
	if (!zed_group_is_visible(state->reader, file, scan->base.rs_snapshot))
		return ZEDTREAT_STAND_INS;
	if (!zed_exclude_zones(state->wanted->keys, state->reader, state->excluded, &all) ||
		(!all && !zed_load_chunks(state->ahead, state->reader, state->wanted)))
		return ZEDTREAT_UNKNOWN;
	if (state->group != group->ref.id)
		count_group(scan, state, group, all);
	return all ? ZEDTREAT_SKIP : ZEDTREAT_READ;
}

/* Turn to a group.  Returns false if it has been replaced. */
static bool
enter_group(ZScanDesc scan, ZedScan *state, const ZedGroup *group, int step)
{
	ZedFile		file;

	if (state->reader == NULL)
	{
		MemoryContext caller_context = MemoryContextSwitchTo(GetMemoryChunkContext(state));

		state->reader = zed_create_reader();
		state->ahead = zed_create_ahead(scan->base.rs_rd);
		MemoryContextSwitchTo(caller_context);
	}

	(void) zed_open_file(&file, scan->base.rs_rd);
	state->treatment = choose_treatment(scan, state, &file, group, step);
	state->group = group->ref.id;
	if (state->treatment == ZEDTREAT_UNKNOWN)
		zed_reader_failed(state->reader, &file);
	zed_close_file(&file);
	return state->treatment != ZEDTREAT_UNKNOWN;
}

static void
copy_stripe(ZScanDesc scan, ZedScan *state)
{
	ZedFile		file;

	(void) zed_open_file(&file, scan->base.rs_rd);
	zed_copy_stripe(&file, ZedStripeOf(state->block), &state->stripe);
	zed_close_file(&file);
	state->has_stripe = true;

	/*
	 * Race: the horizon or replay may have passed us, and rows have gone
	 * without a trace.
	 */
	(void) UndoCheckRelation(scan->base.rs_rd);
}

/* Load the current block into zheap's view.  Returns true if that has a row. */
bool
zed_load_view(ZScanDesc scan, const ZedScan *state, int step)
{
	ZVersion	version;

	zpage_open(&scan->page, scan->base.rs_rd, state->block, NULL);
	zview_load(scan->view, &scan->page, scan->base.rs_snapshot);
	zpage_close(&scan->page);
	scan->max_offset = scan->view->max_offset;
	scan->position = step > 0 ? 0 : scan->max_offset + 1;

	for (OffsetNumber offset = FirstOffsetNumber; offset <= scan->max_offset; offset++)
	{
		if (zview_row(scan->view, offset, &version))
			return true;
	}
	return false;
}

/* Do the keys rule out the current block, whose group has been entered? */
bool
zed_block_is_excluded(const ZedScan *state)
{
	const uint32 *start = state->reader->starts + (state->block - ZedGroupStart(&state->reader->group));

	return state->treatment == ZEDTREAT_SKIP ||
		(state->treatment == ZEDTREAT_READ && start[0] < start[1] &&
		 state->excluded[start[0] / ZED_ZONE_ROWS] && state->excluded[(start[1] - 1) / ZED_ZONE_ROWS]);
}

/* The scan is about to skip rows.  Returns false if their group has to be judged again first. */
static bool
confirm_skipping(ZedScan *state)
{
	if (!state->keys_started || !zed_refresh_keys(state->wanted->keys))
		return true;
	state->treatment = ZEDTREAT_UNKNOWN;
	return false;
}

/* Get ready for the rows of the current block.  Returns false if it has none for us. */
static bool
enter_block(ZScanDesc scan, ZedScan *state, int step)
{
	int			block = (int) (state->block % ZED_STRIPE_BLOCKS);
	ZedGroup	group;
	bool		has_page;

	do
	{
		if (!state->has_stripe || state->stripe.number != ZedStripeOf(state->block))
			copy_stripe(scan, state);
		group = zed_find_group(&state->stripe, block);
		has_page = zed_row_page(&state->stripe, block) != 0;
		if (has_page && (state->request == NULL || group.ref.id == 0 || group.ref.state == ZEDGROUP_DEAD))
			return zed_load_view(scan, state, step);
		if (group.ref.id == 0 || group.ref.state == ZEDGROUP_DEAD)
			return false;
		state->has_stripe = (state->group == group.ref.id && state->treatment != ZEDTREAT_UNKNOWN) ||
			enter_group(scan, state, &group, step);
	} while (!state->has_stripe || (zed_block_is_excluded(state) && !confirm_skipping(state)));

	/*
	 * A scan by batches may need only some of a page's rows, and sees to that
	 * itself.
	 */
	if (has_page)
		return true;
	if (state->treatment == ZEDTREAT_STAND_INS && zed_load_view(scan, state, step))
		return true;

	/*
	 * A snapshot sees all of a load or nothing.  Race: a rollback may be
	 * halfway through, but then nobody sees it.
	 */
	if (state->treatment == ZEDTREAT_STAND_INS && scan->page.stand_in && scan->max_offset > 0)
		state->treatment = ZEDTREAT_SKIP;
	if (state->treatment != ZEDTREAT_READ)
		return false;

	block -= group.ref.first;
	if (state->reader->starts[block] == state->reader->starts[block + 1] || zed_block_is_excluded(state))
		return false;
	state->first_row = state->reader->starts[block];
	state->end_row = state->reader->starts[block + 1];
	state->row = step > 0 ? state->first_row - 1 : state->end_row;
	return true;
}

/* Go to the next block that may have rows for us.  False at the end. */
bool
zed_next_block(ZScanDesc scan, ZedScan *state, int step)
{
	for (;;)
	{
		state->row = state->first_row = state->end_row = 0;
		scan->max_offset = InvalidOffsetNumber;
		CHECK_FOR_INTERRUPTS();
		if (!advance(scan, state, step))
			return false;
		if (enter_block(scan, state, step))
			return true;

		/* Pass at once over the rest of a stripe that has nothing else. */
		if (state->stripe.entry.row_pages == 0 && scan->base.rs_parallel == NULL &&
			(state->stripe.entry.ngroups == 0 ||
			 (state->stripe.entry.ngroups == 1 && state->stripe.entry.groups[0].id == state->group && state->treatment == ZEDTREAT_SKIP &&
			  confirm_skipping(state))))
			state->block = ZedStripeStart(state->stripe.number) + (step > 0 ? ZED_STRIPE_BLOCKS - 1 : 0);
	}
}

/* Put the current packed row in the slot. */
static pg_attribute_always_inline void
store_packed_row(ZedScan *state, TupleTableSlot *slot)
{
	ZedReader  *reader = state->reader;
	OffsetNumber offset = state->row - state->first_row + FirstOffsetNumber;

	if (unlikely(((reader->header.flags & ZEDGROUP_HAS_GAPS) &&
				  !zed_read_offset(reader, (int) (state->block - ZedGroupStart(&reader->group)), state->row, &offset)) ||
				 !zed_store_row(reader, state->wanted, state->row, slot, state->block, offset, state->stripe.entry.change,
								state->wanted->node != NULL)))
		zed_report_failure(reader);
}

/* Put the next row of the current block in the slot, if it has one. */
static inline bool
next_in_block(ZScanDesc scan, ZedScan *state, int step, TupleTableSlot *slot)
{
	ZVersion	version;

	if (state->first_row < state->end_row)
	{
		state->row += step;
		if (state->row < state->first_row || state->row >= state->end_row)
			return false;
		store_packed_row(state, slot);
		return true;
	}

	for (scan->position += step; scan->position >= FirstOffsetNumber && scan->position <= scan->max_offset; scan->position += step)
	{
		if (zview_row(scan->view, scan->position, &version))
		{
			tts_zheap_point_at(slot, RelationGetRelid(scan->base.rs_rd), state->block, scan->position, &version);
			return true;
		}
	}
	return false;
}

/* Tell those of a row who want to know. */
static void
note_row(ZScanDesc scan, ZedScan *state, TupleTableSlot *slot)
{
	ZedKeys    *keys = state->keys_started ? state->wanted->keys : NULL;

	if (scan->noting)
		zheap_note_read(scan->base.rs_rd, &slot->tts_tid, tts_zheap_version(slot), scan);

	/* With another key, the next block has its group judged again. */
	if (keys != NULL && zed_keys_want_rows(keys) && zed_show_row_to_keys(keys, slot))
	{
		state->treatment = ZEDTREAT_UNKNOWN;
		zed_reset_ahead(state->ahead);
	}
	state->noting = scan->noting || (keys != NULL && zed_keys_want_rows(keys));
}

/* Find the next row, or one in the TID range if "ranged".  At the end, clear the slot. */
static pg_noinline bool
next_row(ZScanDesc scan, ScanDirection direction, TupleTableSlot *slot, bool ranged)
{
	ZedScan    *state = zed_scan_state(scan);
	int			step = ScanDirectionIsBackward(direction) ? -1 : 1;

	state->wanted = zed_wanted_by(slot);
	for (;;)
	{
		while (state->started && next_in_block(scan, state, step, slot))
		{
			if (ranged && (ItemPointerCompare(&slot->tts_tid, &scan->base.st.tidrange.rs_mintid) < 0 ||
						   ItemPointerCompare(&slot->tts_tid, &scan->base.st.tidrange.rs_maxtid) > 0))
				continue;
			note_row(scan, state, slot);
			pgstat_count_heap_getnext(scan->base.rs_rd);
			return true;
		}

		ExecClearTuple(slot);
		if (!zed_next_block(scan, state, step))
			break;
		if (state->keys_started)
			zed_show_block_to_keys(state->wanted->keys, state->first_row < state->end_row);
	}

	zed_finish_scan(scan);
	return false;
}

/* See table_scan_getnextslot(). */
bool
zed_getnextslot(TableScanDesc base, ScanDirection direction, TupleTableSlot *slot)
{
	ZScanDesc	scan = (ZScanDesc) base;
	ZedScan    *state = scan->map_state;

	/* The usual case is worth having without a call. */
	if (likely(state != NULL && ScanDirectionIsForward(direction) && state->row + 1 < state->end_row && !state->noting &&
			   slot->tts_ops == &TTSOpsZheapTuple && ((ZheapTupleTableSlot *) slot)->map_state == state->wanted))
	{
		state->row++;
		store_packed_row(state, slot);
		pgstat_count_heap_getnext(base->rs_rd);
		return true;
	}
	if (scan->view == NULL || base->rs_nkeys > 0)
		return GetZheapTableAmRoutine()->scan_getnextslot(base, direction, slot);
	return next_row(scan, direction, slot, false);
}

/* See table_scan_getnextslot_tidrange(). */
bool
zed_getnextslot_tidrange(TableScanDesc base, ScanDirection direction, TupleTableSlot *slot)
{
	if (((ZScanDesc) base)->view == NULL)
		return GetZheapTableAmRoutine()->scan_getnextslot_tidrange(base, direction, slot);
	return next_row((ZScanDesc) base, direction, slot, true);
}
