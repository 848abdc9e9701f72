/*-------------------------------------------------------------------------
 *
 * zheap_rewrite.c
 *	  Copying a table for VACUUM FULL and CLUSTER.
 *
 * A row that everyone sees is written frozen.  For any other, we write its
 * oldest version that is still needed, and repeat the later changes.  Their
 * undo is ours, and so lasts until every snapshot sees the rewrite, but each
 * record names the transaction that first made the change.  A snapshot that
 * does not see us judges by those.
 *
 * The horizon can pass our cutoff, and take the TOAST values of old versions.
 * Everyone then sees the change that deleted them, so the row's version list
 * ends there.
 *
 * Both tables are locked exclusively, so only rollbacks run beside us.  Rows
 * are copied out of the old page before any new one is locked.
 *
 * IDENTIFICATION
 *	  src/backend/access/zheap/maint/zheap_rewrite.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/zheap_maint.h"
#include "commands/progress.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "storage/lmgr.h"
#include "utils/hsearch.h"
#include "utils/injection_point.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/tuplesort.h"

#define BATCH_ROWS		256
#define REWRITE_OPTIONS (TABLE_INSERT_SKIP_FSM | TABLE_INSERT_NO_LOGICAL)

/* Where a recently inserted row of the old table has been put. */
typedef struct ZArrival
{
	ItemPointerData old_tid;	/* hash key */
	ZNewRow		place;			/* only its TID and version stay valid */
} ZArrival;

/* A move that is repeated last, when the row's next place is known. */
typedef struct ZPendingMove
{
	ItemPointerData tid;		/* in the new table */
	ItemPointerData old_target; /* where the row went in the old table */
	ZAuthor		author;
} ZPendingMove;

typedef struct ZRewrite
{
	Relation	old_rel;
	Relation	new_rel;
	TransactionId oldest_xmin;
	BufferAccessStrategy strategy;
	Tuplesortstate *sort;		/* NULL unless CLUSTER sorts */
	TransactionId page_xmin;	/* for a lone row of the page just read */
	MemoryContext row_context;	/* for one page or row of the old table */
	MemoryContext move_context; /* for the next two */
	HTAB	   *arrivals;		/* of ZArrival */
	List	   *moves;			/* of ZPendingMove */

	/* frozen rows that wait to be written */
	MemoryContext batch_context;
	ZNewRow		batch[BATCH_ROWS];
	int			nbatch;

	int64		written;		/* these four count rows */
	double		kept;
	double		removed;
	double		recently_dead;
} ZRewrite;

/*
 * Make a row for the new table, without dropped columns, and toast it there.
 * If it is superseded and a TOAST value of it is gone, the result has no row.
 */
static ZNewRow
reform(const ZRewrite *rewrite, const ZValues *values, TransactionId xmin, bool superseded)
{
	TupleDesc	desc = RelationGetDescr(rewrite->new_rel);
	ZNewRow		row = {0};

	Assert(!HoldsPageLock(NULL));
	for (int i = 0; i < desc->natts; i++)
		values->isnull[i] |= TupleDescCompactAttr(desc, i)->attisdropped;
	row.row = zrow_form_with_xmin(desc, values->values, values->isnull, xmin, &row.length);
	if (!zheap_needs_toast(rewrite->new_rel, &row))
		return row;
	if (!superseded)
		zheap_toast_row(rewrite->new_rel, &row, NULL, REWRITE_OPTIONS);
	else if (!zheap_toast_old_row(rewrite->new_rel, &row, REWRITE_OPTIONS))
		row.row = NULL;
	return row;
}

static inline TransactionId
xmin_of(const ZRewrite *rewrite, const ZVersion *version)
{
	return zrow_xmin(version->row, version->length, rewrite->page_xmin);
}

static ZNewRow
reform_version(const ZRewrite *rewrite, const ZVersion *version, bool superseded)
{
	ZValues		values;

	zrow_get_values(version->row, version->length, RelationGetDescr(rewrite->old_rel), &values);
	return reform(rewrite, &values, xmin_of(rewrite, version), superseded);
}

/*
 * Write the frozen rows that wait.  To keep the order, this must come before
 * any other row is placed.
 */
static void
flush_batch(ZRewrite *rewrite)
{
	ZPlacement	placement = {REWRITE_OPTIONS | TABLE_INSERT_FROZEN, rewrite->strategy,.exact = true};
	ZAuthor		nobody = {0};

	if (rewrite->nbatch > 0)
		zheap_place_rows(rewrite->new_rel, &nobody, &placement,
						 rewrite->batch, rewrite->nbatch);
	rewrite->nbatch = 0;
	MemoryContextReset(rewrite->batch_context);
}

/* Add a copy of a row that everyone sees to the batch. */
static void
write_frozen(ZRewrite *rewrite, ZNewRow row)
{
	Assert(rewrite->nbatch < BATCH_ROWS);
	row.row = memcpy(MemoryContextAlloc(rewrite->batch_context, row.length), row.row, row.length);
	rewrite->batch[rewrite->nbatch++] = row;
	if (rewrite->nbatch == BATCH_ROWS)
		flush_batch(rewrite);
}

/* The author under whose name a step is repeated. */
static ZAuthor
author_of(const ZStep *step)
{
	const ZUndo *undo = &step->change.undo;
	uint8		flags = ZUNDO_REWRITTEN | (undo->header.flags & (ZUNDO_EXCLUSIVE | ZUNDO_BESIDE_LOCK | ZUNDO_OTHER_PARTITION));

	return (ZAuthor)
	{
		undo->header.cid, flags,.xid = undo->author,.subxid = undo->header.subxid
	};
}

/*
 * Repeat a change to a row of the new table: an update in place, or with
 * "moved" a move to a row that has been placed, or with no row a delete.  No
 * page is locked on entry or on return.
 */
static void
repeat_change(ZRewrite *rewrite, ItemPointer tid, const ZAuthor *author, ZNewRow *after, bool moved)
{
	OffsetNumber offset = ItemPointerGetOffsetNumber(tid);
	ZPage		zp;
	int			trans_slot;

	UndoBeginWriting();
	zpage_open(&zp, rewrite->new_rel, ItemPointerGetBlockNumber(tid), NULL);
	zpage_lock_for_change(&zp);
	trans_slot = zheap_reserve_own_trans_slot(&zp);
	Assert(trans_slot != ZHEAP_NO_TRANS_SLOT);
	if (after != NULL && !moved)
		zheap_overwrite_row(&zp, trans_slot, author, offset, after);
	else
		zheap_remove_row(&zp, trans_slot, author, offset, after);
	zpage_close(&zp);
}

/*
 * Repeat the step that replaced the placed row "before", and set the TID of
 * "after".  A move is only noted, for repeat_moves().
 */
static void
repeat_step(ZRewrite *rewrite, const ZPlacement *placement, const ZStep *step, ZNewRow *before, ZNewRow *after)
{
	ZAuthor		author = author_of(step);
	MemoryContext caller_context;
	ZPendingMove *move;

	if (step->change.undo.header.type != ZUNDO_MOVE)
	{
		/*
		 * A column that was added since can make a version so long that its
		 * xmin goes to the special space.  Such a row is updated by a move.
		 */
		bool		moves = after->row != NULL && Max(before->length, after->length) > ZHEAP_MAX_ROW_SIZE;
		ZAuthor		inserter = author;

		inserter.undo_flags = ZUNDO_REWRITTEN;
		after->tid = before->tid;
		if (moves)
			zheap_place_rows(rewrite->new_rel, &inserter, placement, after, 1);
		repeat_change(rewrite, &before->tid, &author, after->row != NULL ? after : NULL, moves);
		return;
	}

	caller_context = MemoryContextSwitchTo(rewrite->move_context);
	move = palloc_object(ZPendingMove);
	move->tid = before->tid;
	move->old_target = step->change.undo.new_tid;
	move->author = author;
	rewrite->moves = lappend(rewrite->moves, move);
	MemoryContextSwitchTo(caller_context);
}

/* Repeat the noted moves, now that all rows have been placed. */
static void
repeat_moves(ZRewrite *rewrite)
{
	Assert(rewrite->nbatch == 0);
	foreach_ptr(ZPendingMove, move, rewrite->moves)
	{
		ZArrival   *arrival = hash_search(rewrite->arrivals, &move->old_target, HASH_FIND, NULL);

		CHECK_FOR_INTERRUPTS();

		/*
		 * Race: the insert's undo may have been discarded before we read the
		 * new row.  Everyone then sees the move, and a delete serves as well.
		 */
		repeat_change(rewrite, &move->tid, &move->author, arrival != NULL ? &arrival->place : NULL, true);
	}
}

/*
 * Place the oldest version of a row that can be had, and repeat the steps
 * since.
 */
static void
write_versions(ZRewrite *rewrite, const ZVersionList *versions, ItemPointer old_tid)
{
	int			nsteps = list_length(versions->steps);
	ZNewRow    *rows = palloc0_array(ZNewRow, nsteps + 1);
	ZPlacement	placement = {REWRITE_OPTIONS, rewrite->strategy,.exact = true};
	ZAuthor		author = {.undo_flags = ZUNDO_REWRITTEN,.xid = ZXID_FROZEN,.subxid = FrozenTransactionId};
	int			base;

	/* Step i leads from rows[i + 1] to rows[i].  The page must fit each. */
	for (int i = 0; i <= nsteps; i++)
	{
		const ZVersion *version = i == 0 ? &versions->newest :
			&((ZStep *) list_nth(versions->steps, i - 1))->before;

		if (version->state == ZROW_LIVE)
			rows[i] = reform_version(rewrite, version, i > 0);
		if (version->state == ZROW_LIVE && rows[i].row == NULL)
			nsteps = i - 1;
	}
	for (int i = 0; i <= nsteps; i++)
		placement.room = Max(placement.room, ZRowStoredLength(rows[i].length));

	base = nsteps;
	if (nsteps == 0)
	{
		if (rows[0].row != NULL)
			write_frozen(rewrite, rows[0]);
		return;
	}

	/* Everyone sees the oldest version, unless its insert is a step too. */
	if (rows[base].row == NULL)
		author = author_of(list_nth(versions->steps, --base));

	flush_batch(rewrite);
	zheap_place_rows(rewrite->new_rel, &author, &placement, &rows[base], 1);
	if (base < nsteps)
		((ZArrival *) hash_search(rewrite->arrivals, old_tid, HASH_ENTER, NULL))->place = rows[base];
	for (int i = base - 1; i >= 0; i--)
		repeat_step(rewrite, &placement, list_nth(versions->steps, i), &rows[i + 1], &rows[i]);
}

static void
write_row(ZRewrite *rewrite, const ZVersionList *versions, BlockNumber block, OffsetNumber offset)
{
	ItemPointerData tid;

	ItemPointerSet(&tid, block, offset);
	if (versions->steps == NIL)
		write_frozen(rewrite, reform_version(rewrite, &versions->newest, false));
	else
		write_versions(rewrite, versions, &tid);
	pgstat_progress_update_param(PROGRESS_CLUSTER_HEAP_TUPLES_WRITTEN, ++rewrite->written);
}

/*
 * Fetch the out-of-line keys of a deleted row.  Returns false if one is gone.
 */
static bool
fetch_keys(const ZRewrite *rewrite, ZValues *row)
{
	TupleDesc	desc = RelationGetDescr(rewrite->old_rel);
	Bitmapset  *keys = RelationGetIndexAttrBitmap(rewrite->old_rel, INDEX_ATTR_BITMAP_HOT_BLOCKING);

	for (int i = 0; i < desc->natts; i++)
	{
		if (row->isnull[i] || TupleDescCompactAttr(desc, i)->attlen != -1 || TupleDescCompactAttr(desc, i)->attisdropped ||
			!VARATT_IS_EXTERNAL_ONDISK(DatumGetPointer(row->values[i])) ||
			!(bms_is_member(i + 1 - FirstLowInvalidHeapAttributeNumber, keys) ||
			  bms_is_member(-FirstLowInvalidHeapAttributeNumber, keys)))
			continue;
		row->values[i] = PointerGetDatum(zheap_try_fetch_external((struct varlena *) DatumGetPointer(row->values[i])));
		if (DatumGetPointer(row->values[i]) == NULL)
			return false;
	}
	return true;
}

/*
 * Put a row's last contents into the sort.  One whose version list has steps
 * is sorted with an invalid xmin, and read again later.
 */
static void
sort_row(ZRewrite *rewrite, const ZVersionList *versions, BlockNumber block, OffsetNumber offset)
{
	TupleDesc	desc = RelationGetDescr(rewrite->old_rel);
	const ZVersion *last = zheap_last_contents(versions);
	ZValues		values;
	HeapTuple	tuple;

	zrow_get_values(last->row, last->length, desc, &values);
	if (versions->newest.state != ZROW_LIVE && !fetch_keys(rewrite, &values))
		return;
	tuple = heap_form_tuple(desc, values.values, values.isnull);
	ItemPointerSet(&tuple->t_self, block, offset);
	HeapTupleHeaderSetXmin(tuple->t_data,
						   versions->steps == NIL ? xmin_of(rewrite, last) : InvalidTransactionId);
	tuplesort_putheaptuple(rewrite->sort, tuple);
}

/*
 * Sort or write some rows of a page that is pinned, and is not locked on entry
 * or on return; "last" may be beyond its end.  "sorted" says that they come
 * out of the sort, and have been counted before.
 */
static void
copy_rows(ZRewrite *rewrite, ZPage *zp, OffsetNumber first, OffsetNumber last, bool sorted)
{
	MemoryContext caller_context = MemoryContextSwitchTo(rewrite->row_context);
	ZVersionList *lists;

	zpage_lock(zp, BUFFER_LOCK_SHARE);
	last = Max(Min(last, zp->max_offset), first);
	lists = palloc_array(ZVersionList, last - first + 1);
	zheap_list_versions(zp, first, last, rewrite->oldest_xmin, NULL, NULL, lists);
	if (zp->opaque != NULL)
		rewrite->page_xmin = zp->opaque->frozen_bound;
	zpage_unlock(zp);
	INJECTION_POINT("zheap-rewrite-rows-read", NULL);

	for (OffsetNumber offset = first; offset <= last; offset++)
	{
		const ZVersionList *versions = &lists[offset - first];
		bool		needed = zheap_last_contents(versions) != NULL;

		if (!sorted)
		{
			rewrite->kept += needed;
			*(needed ? &rewrite->recently_dead : &rewrite->removed) += versions->newest.state == ZROW_GONE;
			pgstat_progress_update_param(PROGRESS_CLUSTER_HEAP_TUPLES_SCANNED, (int64) rewrite->kept);
		}
		if (needed && rewrite->sort != NULL && !sorted)
			sort_row(rewrite, versions, zp->target.block, offset);
		else if (needed)
			write_row(rewrite, versions, zp->target.block, offset);
	}

	MemoryContextSwitchTo(caller_context);
	MemoryContextReset(rewrite->row_context);
}

static void
copy_one(ZRewrite *rewrite, ItemPointer tid, bool sorted)
{
	ZPage		zp;

	zpage_open(&zp, rewrite->old_rel, ItemPointerGetBlockNumber(tid), NULL);
	copy_rows(rewrite, &zp, ItemPointerGetOffsetNumber(tid), ItemPointerGetOffsetNumber(tid), sorted);
	zpage_close(&zp);
}

static void
copy_by_index(ZRewrite *rewrite, Relation index)
{
	IndexScanDesc scan = index_beginscan(rewrite->old_rel, index, SnapshotAny, NULL, 0, 0);
	TupleTableSlot *slot = table_slot_create(rewrite->old_rel, NULL);

	pgstat_progress_update_param(PROGRESS_CLUSTER_PHASE, PROGRESS_CLUSTER_PHASE_INDEX_SCAN_HEAP);
	pgstat_progress_update_param(PROGRESS_CLUSTER_INDEX_RELID, RelationGetRelid(index));
	index_rescan(scan, NULL, 0, NULL, 0);
	/* This finds each row once, by the entry for its last contents. */
	while (index_getnext_slot(scan, ForwardScanDirection, slot))
	{
		CHECK_FOR_INTERRUPTS();
		copy_one(rewrite, &slot->tts_tid, false);
	}
	index_endscan(scan);
	ExecDropSingleTupleTableSlot(slot);
}

static void
copy_by_page(ZRewrite *rewrite)
{
	ZScanDesc	scan = (ZScanDesc) table_beginscan(rewrite->old_rel, SnapshotAny, 0, NULL);
	int64		blocks = 0;

	pgstat_progress_update_param(PROGRESS_CLUSTER_PHASE, PROGRESS_CLUSTER_PHASE_SEQ_SCAN_HEAP);
	pgstat_progress_update_param(PROGRESS_CLUSTER_TOTAL_HEAP_BLKS, scan->nblocks);
	while (zheap_next_page(scan, ForwardScanDirection))
	{
		copy_rows(rewrite, &scan->page, FirstOffsetNumber, ZHEAP_MAX_ROWS, false);
		pgstat_progress_update_param(PROGRESS_CLUSTER_HEAP_BLKS_SCANNED, ++blocks);
	}
	table_endscan(&scan->base);
}

/* Write the rows in sorted order, and end the sort. */
static void
write_sorted(ZRewrite *rewrite)
{
	TupleDesc	desc = RelationGetDescr(rewrite->old_rel);
	ZValues		values = {palloc_array(Datum, desc->natts), palloc_array(bool, desc->natts)};
	HeapTuple	tuple;

	pgstat_progress_update_param(PROGRESS_CLUSTER_PHASE, PROGRESS_CLUSTER_PHASE_SORT_TUPLES);
	tuplesort_performsort(rewrite->sort);

	pgstat_progress_update_param(PROGRESS_CLUSTER_PHASE, PROGRESS_CLUSTER_PHASE_WRITE_NEW_HEAP);
	while ((tuple = tuplesort_getheaptuple(rewrite->sort, true)) != NULL)
	{
		MemoryContext caller_context;

		CHECK_FOR_INTERRUPTS();
		if (!TransactionIdIsValid(HeapTupleHeaderGetRawXmin(tuple->t_data)))
		{
			copy_one(rewrite, &tuple->t_self, true);
			continue;
		}

		caller_context = MemoryContextSwitchTo(rewrite->row_context);
		heap_deform_tuple(tuple, desc, values.values, values.isnull);
		write_frozen(rewrite, reform(rewrite, &values, HeapTupleHeaderGetRawXmin(tuple->t_data), false));
		pgstat_progress_update_param(PROGRESS_CLUSTER_HEAP_TUPLES_WRITTEN, ++rewrite->written);
		MemoryContextSwitchTo(caller_context);
		MemoryContextReset(rewrite->row_context);
	}
	tuplesort_end(rewrite->sort);
}

/*
 * The relation_copy_for_cluster callback; see
 * table_relation_copy_for_cluster() in access/tableam.h.  The caller holds
 * AccessExclusiveLock on both tables.  Versions that were superseded below
 * oldest_xmin are left out.  The two cutoffs are neither used nor set, since
 * the table needs no freezing.
 */
void
zheap_copy_for_cluster(Relation old_rel, Relation new_rel, Relation index, bool use_sort,
					   TransactionId oldest_xmin, TransactionId *xid_cutoff,
					   MultiXactId *multi_cutoff, double *num_tuples, double *tups_vacuumed,
					   double *tups_recently_dead)
{
	ZRewrite	rewrite = {old_rel, new_rel, oldest_xmin, GetAccessStrategy(BAS_BULKWRITE)};
	HASHCTL		info = {.keysize = sizeof(ItemPointerData),.entrysize = sizeof(ZArrival)};

	Assert(CheckRelationLockedByMe(old_rel, AccessExclusiveLock, false));
	UndoBeginWriting();
	rewrite.row_context = AllocSetContextCreate(CurrentMemoryContext, "zheap rewrite rows",
												ALLOCSET_DEFAULT_SIZES);
	rewrite.batch_context = AllocSetContextCreate(CurrentMemoryContext, "zheap rewrite batch",
												  ALLOCSET_DEFAULT_SIZES);
	info.hcxt = rewrite.move_context = AllocSetContextCreate(CurrentMemoryContext, "zheap rewrite moves",
															 ALLOCSET_DEFAULT_SIZES);
	rewrite.arrivals = hash_create("zheap rewrite arrivals", 64, &info,
								   HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	if (use_sort)
		rewrite.sort = tuplesort_begin_cluster(RelationGetDescr(old_rel), index,
											   maintenance_work_mem, NULL, TUPLESORT_NONE);

	if (index != NULL && !use_sort)
		copy_by_index(&rewrite, index);
	else
		copy_by_page(&rewrite);
	if (use_sort)
		write_sorted(&rewrite);
	flush_batch(&rewrite);
	repeat_moves(&rewrite);
	UndoLogCleanup(old_rel, &new_rel->rd_locator, UNDO_CHANGE_ANY,
				   FullTransactionIdFromAllowableAt(ReadNextFullTransactionId(), oldest_xmin));

	MemoryContextDelete(rewrite.row_context);
	MemoryContextDelete(rewrite.move_context);
	MemoryContextDelete(rewrite.batch_context);
	FreeAccessStrategy(rewrite.strategy);

	*num_tuples = rewrite.kept;
	*tups_vacuumed = rewrite.removed;
	*tups_recently_dead = rewrite.recently_dead;
}
