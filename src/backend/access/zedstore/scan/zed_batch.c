/*-------------------------------------------------------------------------
 *
 * zed_batch.c
 *	  Sequential scans that give the executor batches; see TableAmExtRoutine.
 *
 * A batch is either one vector of a group, or "loose" rows that have been copied from row pages.
 * Of a row page over a group, only the rows that have been touched are loose, and they wait until
 * there is a batch of them.  So rows do not come in the order of their TIDs.
 *
 * IDENTIFICATION
 *	  src/backend/access/zedstore/scan/zed_batch.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/zedstore_scan.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "port/pg_bitutils.h"
#include "storage/buf_recall.h"
#include "utils/injection_point.h"

/* A page with more of its mask set is read whole. */
#define MAX_TOUCHED		16

/* So many row pages are fetched into the processor's cache ahead, and of their line pointers and rows so many bytes. */
#define PAGES_AHEAD		4
#define PREFETCH_BYTES	320

/* A column becomes rare if at most one in so many of a group's batches needs it, and is no longer if half do. */
#define RARE_USE		8

typedef struct ZedBatchColumn
{
	ZedVector  *vector;
	int			uses;			/* by this group's batches */
} ZedBatchColumn;

typedef struct ZedBatch
{
	TupleTableSlot *slot;
	bool		finished;		/* have all blocks been passed? */
	bool		is_packed;		/* the batch that was returned last */
	ZedBatchColumn *columns;	/* by the table's */

	/* Packed rows. */
	uint32		first;			/* the group's row that is the batch's 0 */
	int			block;			/* within the group; where zed_batch_row()
								 * looks first */
	uint32		touched;		/* the current block's mask */
	VecRows		packed;
	uint16		selection[VEC_ROWS];
	uint32		group;			/* its id, */
	int			nbatches;		/* and how many it has given */

	/*
	 * Loose rows.  Those of a whole page are "due" before any later packed
	 * ones.
	 */
	VecBuffer  *loose;
	bool		due;
	struct
	{
		ItemPointerData tid;
		RowVersion	version;
		FullTransactionId writer;
	}			origins[VEC_ROWS];

	VecBuffer  *fetched;		/* NULL until needed; see fetch_column() */
	bool		has_fetched;
} ZedBatch;

static VecBuffer *
create_buffer(const ZedScan *state)
{
	MemoryContext caller_context = MemoryContextSwitchTo(GetMemoryChunkContext(unconstify(ZedScan *, state)));
	Bitmapset  *columns = NULL;
	VecBuffer  *buffer;

	for (int i = 0; i < state->wanted->count; i++)
		columns = bms_add_member(columns, state->wanted->columns[i].number);
	buffer = vec_create_buffer(state->batch->slot->tts_tupleDescriptor->natts, columns);
	MemoryContextSwitchTo(caller_context);
	return buffer;
}

static inline int
count_loose(const ZedBatch *batch)
{
	return batch->loose != NULL ? batch->loose->count : 0;
}

/* Copy the row that is in the slot. */
static void
add_loose(ZedScan *state)
{
	ZedBatch   *batch = state->batch;
	int			row = count_loose(batch);

	if (batch->loose == NULL)
		batch->loose = create_buffer(state);
	batch->origins[row].tid = batch->slot->tts_tid;
	batch->origins[row].version = tts_zheap_version(batch->slot);
	batch->origins[row].writer = ((ZheapTupleTableSlot *) batch->slot)->writer;
	vec_buffer_row(batch->loose, batch->slot);
}

/* Is there room for all the rows that a page can have? */
static inline bool
has_room(const ZedBatch *batch)
{
	return batch->loose == NULL || (batch->loose->count + ZHEAP_MAX_ROWS <= VEC_ROWS && !vec_buffer_is_full(batch->loose));
}

/* Copy the rows of zheap's view, as far as there is room. */
static void
add_view(ZScanDesc scan, ZedScan *state)
{
	ZVersion	version;

	while (scan->position < scan->max_offset && (state->batch->loose == NULL || !vec_buffer_is_full(state->batch->loose)))
	{
		if (!zview_row(scan->view, ++scan->position, &version))
			continue;
		tts_zheap_point_at(state->batch->slot, RelationGetRelid(scan->base.rs_rd), state->block, scan->position, &version);
		add_loose(state);
		state->batch->due = true;
	}
}

/* Start to load the touched rows of a page.  It is neither pinned nor locked, so what is read of it is only a guess. */
static void
prefetch_rows(const char *page)
{
	uint32		touched = ((const volatile ZPageOpaque *) ZPageGetOpaque(page))->tpd[1];

	for (uint32 rest = pg_popcount32(touched) <= MAX_TOUCHED ? touched : 0; rest != 0; rest &= rest - 1)
	{
		const volatile ItemIdData *items = ((const PageHeaderData *) page)->pd_linp + 2 * pg_rightmost_one_pos32(rest);
		Size		first = items[1].lp_off % BLCKSZ;

		for (Size offset = first; offset < Min(first + PREFETCH_BYTES, BLCKSZ); offset += 64)
			pg_prefetch(page + offset);
	}
}

/* Each row page is visited for a row or two, so most of the time would go to waiting for memory. */
static void
prefetch_pages(Relation rel, const ZedScan *state)
{
	int			found = 0;

	for (int block = (int) (state->block % ZED_STRIPE_BLOCKS) + 1; block < ZED_STRIPE_BLOCKS && found < PAGES_AHEAD; block++)
	{
		const char *page;

		if (state->stripe.pages[block] == 0 || ++found % (PAGES_AHEAD / 2) != 0 || (page = GuessPageAddress(&rel->rd_locator, state->stripe.pages[block])) == NULL)
			continue;
		if (found < PAGES_AHEAD)
			prefetch_rows(page);
		else
		{
			PrefetchGuessedPage(&rel->rd_locator, state->stripe.pages[block], ZHEAP_PAGE_END);
			for (Size offset = 64; offset < PREFETCH_BYTES; offset += 64)
				pg_prefetch(page + offset);
		}
	}
}

/*
 * The current block has a row page, and a group that has been entered.  If that can give most of its rows,
 * copy the others, and set the mask and the packed rows.  Otherwise return false.
 */
static bool
add_touched(ZScanDesc scan, ZedScan *state)
{
	const uint32 *start = state->reader->starts + (state->block - ZedGroupStart(&state->reader->group));
	ZedBatch   *batch = state->batch;
	ZPage	   *zp = &scan->page;
	OffsetNumber max_offset;
	uint32		touched;

	if (state->treatment == ZEDTREAT_STAND_INS || start[0] == start[1] || !has_room(batch))
		return false;
	if (!RelationUsesLocalBuffers(scan->base.rs_rd))
		prefetch_pages(scan->base.rs_rd, state);
	INJECTION_POINT("zedstore-before-mask", NULL);
	zpage_open(zp, scan->base.rs_rd, state->block, NULL);
	zed_attach_page(zp, state->stripe.pages[state->block % ZED_STRIPE_BLOCKS], state->stripe.generation);
	zpage_lock(zp, BUFFER_LOCK_SHARE);
	touched = zp->opaque == NULL || zp->stand_in || ZPageHasTpd(zp->page) ? PG_UINT32_MAX : ZPageTouched(zp->page);
	max_offset = zp->max_offset;
	zpage_unlock(zp);

	/*
	 * Race: the block may have been packed and unpacked since, and then the
	 * mask goes by another group.
	 */
	if (zp->map_stamp != state->stripe.generation)
		state->has_stripe = false;
	if (!state->has_stripe || pg_popcount32(touched) > MAX_TOUCHED)
	{
		zpage_close(zp);
		return false;
	}

	for (int base = 0; base < max_offset; base += 64)
	{
		for (uint32 rest = touched; rest != 0; rest &= rest - 1)
		{
			int			first = base + 2 * pg_rightmost_one_pos32(rest) + FirstOffsetNumber;

			for (int offset = first; offset <= Min(first + 1, max_offset); offset++)
			{
				Assert(ZTouchedBit(offset) & touched);
				if (zheap_fetch_row(zp, offset, scan->base.rs_snapshot, batch->slot, NULL))
					add_loose(state);
			}
		}
	}
	zpage_close(zp);

	batch->touched = touched;
	state->row = state->first_row = start[0];
	state->end_row = zed_block_is_excluded(state) ? start[0] : start[1];
	return true;
}

/* Go on to the next block if it is of the same group, and has packed rows for us.  Otherwise leave that to zed_next_block(). */
static bool
extend(ZScanDesc scan, ZedScan *state)
{
	int			block = (int) (state->block + 1 - ZedGroupStart(&state->reader->group));

	if (state->block + 1 >= state->end || block >= state->reader->group.ref.count || state->treatment != ZEDTREAT_READ || !state->has_stripe)
		return false;
	state->block++;
	if (zed_row_page(&state->stripe, (int) (state->block % ZED_STRIPE_BLOCKS)) != 0)
	{
		if (add_touched(scan, state))
			return true;
	}
	else if (!zed_block_is_excluded(state))
	{
		state->batch->touched = 0;
		state->row = state->first_row = state->reader->starts[block];
		state->end_row = state->reader->starts[block + 1];
		return true;
	}
	state->block--;
	return false;
}

static inline OffsetNumber
offset_of(ZedReader *reader, int block, uint32 row)
{
	OffsetNumber offset = row - reader->starts[block] + FirstOffsetNumber;

	if (unlikely(reader->header.flags & ZEDGROUP_HAS_GAPS) && !zed_read_offset(reader, block, row, &offset))
		zed_report_failure(reader);
	return offset;
}

/* Select the current block's rows up to "end", but for those that have been touched. */
static int
select_rows(ZedScan *state, uint32 end, int count)
{
	ZedBatch   *batch = state->batch;
	int			block = (int) (state->block - ZedGroupStart(&state->reader->group));
	uint32		touched = batch->touched;
	uint32		first = batch->first;
	uint32		start = (uint32) state->first_row;
	bool		has_gaps = (state->reader->header.flags & ZEDGROUP_HAS_GAPS) != 0;

	if (touched == 0)
	{
		VecRows		rows = vec_range((int) (state->row - batch->first), (int) (end - state->row));

		memmove(batch->selection + count, rows.at, rows.count * sizeof(uint16));
		return count + rows.count;
	}
	for (uint32 row = state->row; row < end; row++)
	{
		batch->selection[count] = (uint16) (row - first);
		count += (ZTouchedBit(unlikely(has_gaps) ? offset_of(state->reader, block, row) : row - start + FirstOffsetNumber) & touched) == 0;
	}
	return count;
}

/* Make a batch of the packed rows from the current one to the end of its vector, or as far as they come in turn.  There may be none. */
static VecRows
take_packed(ZScanDesc scan, ZedScan *state)
{
	ZedBatch   *batch = state->batch;
	VecRows		rows = {0, batch->selection};

	batch->first = TYPEALIGN_DOWN(VEC_ROWS, state->row);
	batch->block = (int) (state->block - ZedGroupStart(&state->reader->group));
	batch->has_fetched = false;
	do
	{
		uint32		end = (uint32) Min(state->end_row, batch->first + VEC_ROWS);

		if (state->row < end)
			rows.count = select_rows(state, end, rows.count);
		state->row = Max(state->row, end);
	} while (state->row < batch->first + VEC_ROWS && extend(scan, state));
	batch->nbatches++;
	return rows;
}

/* Another group has been entered.  Decide by the last one which columns are worth loading with the next. */
static void
note_rare_columns(ZedScan *state)
{
	ZedBatch   *batch = state->batch;

	for (int i = 0; i < state->wanted->count && batch->nbatches >= RARE_USE; i++)
	{
		ZedWantedColumn *column = &state->wanted->columns[i];
		int			uses = batch->columns[column->number].uses;
		bool		rare = uses * (column->rare ? 2 : RARE_USE) <= batch->nbatches;

		if (rare != column->rare)
			zed_reset_ahead(state->ahead);
		column->rare = rare;
		batch->columns[column->number].uses = 0;
	}
	if (batch->nbatches >= RARE_USE)
		batch->nbatches = 0;
	batch->group = state->group;
}

/* Go to the next block, and get ready for its rows.  False at the end. */
static bool
next_block(ZScanDesc scan, ZedScan *state)
{
	if (!zed_next_block(scan, state, 1))
		return false;
	state->batch->touched = 0;
	if (state->first_row < state->end_row)
		state->row = state->first_row;
	else if (scan->max_offset == InvalidOffsetNumber && !add_touched(scan, state))
		(void) zed_load_view(scan, state, 1);
	return true;
}

static ZedBatch *
begin_batch(ZScanDesc scan, ZedScan *state, const VecRequest *request, TupleTableSlot *slot)
{
	ZedBatch   *batch = state->batch;

	if (batch == NULL)
	{
		batch = state->batch = MemoryContextAllocZero(GetMemoryChunkContext(state), sizeof(ZedBatch));
		batch->columns = MemoryContextAllocZero(GetMemoryChunkContext(state), slot->tts_tupleDescriptor->natts * sizeof(ZedBatchColumn));
	}
	if (batch->loose != NULL && (!batch->is_packed || !state->started))
		vec_clear_buffer(batch->loose);
	if (!state->started)
	{
		batch->finished = batch->due = false;
		scan->max_offset = scan->position = 0;
	}
	batch->slot = slot;
	state->wanted = zed_wanted_by(slot);
	state->request = request;

	zed_start_keys(state);
	if (state->keys_started && zed_follow_request(state->wanted->keys, request))
		state->treatment = ZEDTREAT_UNKNOWN;
	return batch;
}

/* The scan_next_batch callback. */
bool
zed_next_batch(TableScanDesc base, const VecRequest *request, TupleTableSlot *slot, VecRows *rows)
{
	ZScanDesc	scan = (ZScanDesc) base;
	ZedScan    *state = zed_scan_state(scan);
	ZedBatch   *batch = begin_batch(scan, state, request, slot);

	for (rows->count = 0; rows->count == 0;)
	{
		bool		has_packed = state->row < state->end_row;
		bool		in_view = scan->position < scan->max_offset;

		batch->is_packed = count_loose(batch) == 0 || !(batch->finished || (has_packed && batch->due) || (in_view ? vec_buffer_is_full(batch->loose) : !has_room(batch)));
		if (!batch->is_packed)
		{
			*rows = vec_range(0, batch->loose->count);
			batch->due = false;
		}
		else if (has_packed)
		{
			if (batch->group != state->group)
				note_rare_columns(state);
			*rows = batch->packed = take_packed(scan, state);
		}
		else if (in_view)
			add_view(scan, state);
		else if (batch->finished)
		{
			if (request->often)
				zed_finish_scan(scan);
			else
				zed_release_scan(base);
			return false;
		}
		else
			batch->finished = !next_block(scan, state);
	}
	if (pgstat_should_count_relation(base->rs_rd))
		base->rs_rd->pgstat_info->counts.tuples_returned += rows->count;
	return true;
}

/* The batch_row callback. */
void
zed_batch_row(TableScanDesc base, int row, TupleTableSlot *slot)
{
	ZScanDesc	scan = (ZScanDesc) base;
	ZedScan    *state = scan->map_state;
	ZedBatch   *batch = state->batch;
	ZedReader  *reader = state->reader;
	ZVersion	version = {NULL};
	BlockNumber block;
	OffsetNumber offset;

	if (batch->is_packed)
	{
		uint32		number = batch->first + row;

		while (number < reader->starts[batch->block])
			batch->block--;
		while (number >= reader->starts[batch->block + 1])
			batch->block++;
		block = ZedGroupStart(&reader->group) + batch->block;
		offset = offset_of(reader, batch->block, number);
		version.writer = reader->group.ref.state == ZEDGROUP_LOADED ? reader->header.creator : ZXID_FROZEN;
		version.version = state->stripe.entry.change;
	}
	else
	{
		block = ItemPointerGetBlockNumber(&batch->origins[row].tid);
		offset = ItemPointerGetOffsetNumber(&batch->origins[row].tid);
		version.writer = batch->origins[row].writer;
		version.version = batch->origins[row].version;
	}
	tts_zheap_store_virtual(slot, RelationGetRelid(base->rs_rd), block, offset, &version, InvalidTransactionId);
	if (unlikely(scan->noting))
		zheap_note_read(base->rs_rd, &slot->tts_tid, version.version, scan);
}

/* The group has been replaced before a rare column was read.  Get that by fetching the batch's rows one by one. */
static const VecValues *
fetch_column(ZScanDesc scan, ZedScan *state, int column)
{
	ZedBatch   *batch = state->batch;
	TupleTableSlot *slot = batch->slot;
	ItemPointerData tid;

	if (batch->fetched == NULL)
		batch->fetched = create_buffer(state);
	if (batch->has_fetched)
		return &batch->fetched->vectors[column];

	vec_clear_buffer(batch->fetched);
	vec_foreach(row, batch->packed)
	{
		zed_batch_row(&scan->base, row, slot);
		tid = slot->tts_tid;
		if (!zheap_fetch_by_snapshot(scan->base.rs_rd, &tid, scan->base.rs_snapshot, slot))
		{
			(void) UndoCheckRelation(scan->base.rs_rd);
			zed_report_failure(state->reader);
		}
		batch->fetched->count = row;
		vec_buffer_row(batch->fetched, slot);
	}
	batch->has_fetched = true;
	return &batch->fetched->vectors[column];
}

/* The batch_column callback. */
const VecValues *
zed_batch_column(TableScanDesc base, int column, VecRows rows)
{
	ZScanDesc	scan = (ZScanDesc) base;
	ZedScan    *state = scan->map_state;
	ZedBatch   *batch = state->batch;
	ZedBatchColumn *own = &batch->columns[column];
	const VecValues *result;
	ZedFile		file;

	if (!batch->is_packed)
		return &batch->loose->vectors[column];
	if (own->vector == NULL)
	{
		MemoryContext caller_context = MemoryContextSwitchTo(GetMemoryChunkContext(state));

		own->vector = zed_create_vector();
		MemoryContextSwitchTo(caller_context);
	}
	own->uses++;
	if (!state->reader->is_open)
		return fetch_column(scan, state, column);
	if ((result = zed_read_vector(own->vector, state->reader, batch->slot->tts_tupleDescriptor, column, batch->first, rows)) != NULL)
		return result;

	(void) zed_open_file(&file, base->rs_rd);
	zed_reader_failed(state->reader, &file);
	zed_close_file(&file);
	state->has_stripe = false;
	return fetch_column(scan, state, column);
}
