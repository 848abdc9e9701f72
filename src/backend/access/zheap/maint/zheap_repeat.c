/*-------------------------------------------------------------------------
 *
 * zheap_repeat.c
 *	  Filling the new table of a rewrite, and repeating recent changes there.
 *
 * The undo of those is ours, and so lasts until every snapshot sees the rewrite,
 * but each record names the transaction that first made the change.  A snapshot
 * that does not see us judges by those.
 *
 * Nobody else can reach the table.  No page is locked on entry or on return.
 *
 * IDENTIFICATION
 *	  src/backend/access/zheap/maint/zheap_repeat.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/zheap_maint.h"
#include "catalog/index.h"
#include "utils/memutils.h"

/*
 * One end of a move: where the new row of one has been put, or a row that is to
 * be marked as moved.  They meet in a spool, by the new row's old TID.
 */
typedef struct ZMoveEnd
{
	ItemPointerData old_target;
	bool		is_arrival;
	ItemPointerData tid;		/* in the new table */
	uint64		version;		/* of an arrival */
	ZAuthor		author;			/* of the other */
} ZMoveEnd;

struct ZRepeater
{
	Relation	rel;
	BufferAccessStrategy strategy;
	ZSpool		moves;
	void	   *map_state;		/* for ZBlockMap.take_frozen */

	/* rows that wait to be written: all frozen, or each with its inserter */
	MemoryContext batch_context;
	int			nbatch;
	bool		frozen;
	ZNewRow		batch[ZHEAP_MAX_AUTHORS];
	ZAuthor		inserters[ZHEAP_MAX_AUTHORS];
};

/* Get ready to fill an empty table.  The memory is the current context's. */
ZRepeater *
zrepeat_begin(Relation rel)
{
	ZRepeater  *repeater = palloc0_object(ZRepeater);

	UndoBeginWriting();
	repeater->rel = rel;
	repeater->strategy = GetAccessStrategy(BAS_BULKWRITE);
	repeater->batch_context = AllocSetContextCreate(CurrentMemoryContext, "zheap rewrite batch", ALLOCSET_DEFAULT_SIZES);
	zspool_begin(&repeater->moves);
	return repeater;
}

static void
place_rows(const ZRepeater *repeater, const ZAuthor *author, ZNewRow *rows, int count, Size room)
{
	ZPlacement	placement = {ZREWRITE_OPTIONS | (author == NULL ? TABLE_INSERT_FROZEN : 0), repeater->strategy, room,.exact = true};
	ZAuthor		nobody = {0};

	if (author != NULL)
		UndoBeginWriting();
	zheap_place_rows(repeater->rel, author != NULL ? author : &nobody, &placement, rows, count);
}

/* Write the rows that wait.  To keep the order, this precedes any other insert. */
static void
flush_batch(ZRepeater *repeater)
{
	if (repeater->map_state != NULL)
		zheap_block_map(repeater->rel)->take_frozen(repeater->rel, &repeater->map_state, NULL, 0);
	if (repeater->nbatch > 0)
		place_rows(repeater, repeater->frozen ? NULL : repeater->inserters, repeater->batch, repeater->nbatch, 0);
	repeater->nbatch = 0;
	MemoryContextReset(repeater->batch_context);
}

/*
 * Add a copy of a row that has no older version, and that no move leads to.
 * "inserter" is NULL if everyone sees it.
 */
void
zrepeat_row(ZRepeater *repeater, const ZAuthor *inserter, ZNewRow row)
{
	if (repeater->nbatch == ZHEAP_MAX_AUTHORS || repeater->frozen != (inserter == NULL))
		flush_batch(repeater);

	repeater->frozen = inserter == NULL;
	if (inserter == NULL && zheap_block_map(repeater->rel) != NULL)
	{
		MemoryContext caller_context = MemoryContextSwitchTo(GetMemoryChunkContext(repeater));

		zheap_block_map(repeater->rel)->take_frozen(repeater->rel, &repeater->map_state, row.row, row.length);
		MemoryContextSwitchTo(caller_context);
		return;
	}
	if (inserter != NULL)
	{
		repeater->inserters[repeater->nbatch] = *inserter;
		repeater->inserters[repeater->nbatch].per_row = true;
	}
	row.row = memcpy(MemoryContextAlloc(repeater->batch_context, row.length), row.row, row.length);
	repeater->batch[repeater->nbatch++] = row;
}

/* An arrival sorts before the move that leads to it. */
static void
spool_move_end(ZRepeater *repeater, ZMoveEnd *end)
{
	zspool_put(&repeater->moves, (uint64) itemptr_encode(&end->old_target) << 1 | !end->is_arrival, end, sizeof(ZMoveEnd), NULL, 0);
}

/*
 * Add the oldest version of any other row, and set its TID.  "inserter" is NULL
 * if everyone sees that.  Its page has "room" for the later ones, if any can.
 */
void
zrepeat_first(ZRepeater *repeater, const ZAuthor *inserter, ItemPointer old_tid, ZNewRow *row, Size room)
{
	ZAuthor		long_ago = {.undo_flags = ZUNDO_REWRITTEN,.xid = ZXID_FROZEN,.subxid = FrozenTransactionId};

	flush_batch(repeater);
	place_rows(repeater, inserter != NULL ? inserter : &long_ago, row, 1, room);
	if (inserter != NULL && (inserter->undo_flags & ZUNDO_ARRIVAL))
	{
		ZMoveEnd	arrival = {*old_tid, true, row->tid, row->version};

		spool_move_end(repeater, &arrival);
	}
}

/*
 * Change a row of the new table: update it in place, or with "moved" mark it as
 * moved to a row that has been placed, or with no row delete it.  Returns false,
 * having done nothing, if an update does not fit.
 */
static bool
change_row(const ZRepeater *repeater, ItemPointer tid, const ZAuthor *author, ZNewRow *after, bool moved)
{
	OffsetNumber offset = ItemPointerGetOffsetNumber(tid);
	bool		done = true;
	int			trans_slot;
	ZPage		zp;

	UndoBeginWriting();
	zpage_open(&zp, repeater->rel, ItemPointerGetBlockNumber(tid), NULL);
	zpage_lock_for_change(&zp);
	trans_slot = zheap_reserve_own_trans_slot(&zp);
	Assert(trans_slot != ZHEAP_NO_TRANS_SLOT);
	if (after == NULL || moved)
		zheap_remove_row(&zp, trans_slot, author, offset, after);
	else if ((done = zheap_can_grow(&zp, trans_slot, offset, after->length)))
		zheap_overwrite_row(&zp, trans_slot, author, offset, after);
	if (done)
		zheap_keep_digests(&zp, trans_slot);
	zpage_close(&zp);
	return done;
}

/*
 * Repeat the step that replaced the row which was added or changed last, and is
 * at *tid.  "after" is the result of an update, and *tid then goes with it.  A
 * move is left until its other end is known.
 */
void
zrepeat_step(ZRepeater *repeater, const ZStep *step, ItemPointer tid, ZNewRow *after, Size room)
{
	ZAuthor		inserter = step->author;

	Assert(repeater->nbatch == 0 && (after != NULL) == (step->type == ZUNDO_UPDATE));
	if (step->type == ZUNDO_MOVE)
	{
		ZMoveEnd	move = {step->new_tid, false, *tid, 0, step->author};

		spool_move_end(repeater, &move);
	}
	else if (!change_row(repeater, tid, &step->author, after, false) && after != NULL)
	{
		/* A column that was added since has made the version longer. */
		inserter.undo_flags = ZUNDO_REWRITTEN | ZUNDO_ARRIVAL;
		place_rows(repeater, &inserter, after, 1, room);
		(void) change_row(repeater, tid, &step->author, after, true);
		*tid = after->tid;
	}
}

/* Write what still waits, repeat the moves, and free the repeater. */
void
zrepeat_end(ZRepeater *repeater)
{
	ItemPointerData old_target;
	ZNewRow		target = {0};
	ZMoveEnd   *end;

	flush_batch(repeater);
	ItemPointerSetInvalid(&old_target);
	while ((end = zspool_next(&repeater->moves)) != NULL)
	{
		if (end->is_arrival)
		{
			old_target = end->old_target;
			target.tid = end->tid;
			target.version = end->version;
			continue;
		}

		/*
		 * Race: the insert's undo may have been discarded before we read the
		 * new row.  Everyone then sees the move, and a delete serves as well.
		 */
		(void) change_row(repeater, &end->tid, &end->author,
						  ItemPointerCompare(&old_target, &end->old_target) == 0 ? &target : NULL, true);
	}

	zspool_end(&repeater->moves);
	MemoryContextDelete(repeater->batch_context);
	FreeAccessStrategy(repeater->strategy);
	pfree(repeater);
}
