/*-------------------------------------------------------------------------
 *
 * zheap_rewrite.c
 *	  Copying a table for VACUUM FULL and CLUSTER.
 *
 * A row that everyone sees is written frozen.  For any other, we write its
 * oldest version that is still needed, and repeat the later changes; see
 * zheap_repeat.c.  Undo gives those newest first, so they go through a spool.
 *
 * The horizon can pass our cutoff, and take the TOAST values of old versions.
 * Everyone then sees the change that replaced such a version, so it is left out.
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
#include "utils/injection_point.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/tuplesort.h"

/* A step in the spool.  The row before it follows, unless it is an insert. */
typedef struct ZSpooledStep
{
	ZStep		step;
	uint16		length;
} ZSpooledStep;

/* What we keep of a row's steps beside that. */
typedef struct ZRowSteps
{
	bool		is_new;			/* is the only one an insert, and not of a
								 * move? */
	ZAuthor		inserter;		/* if so; it is then not in the spool */
	uint16		longest;		/* of its older versions */
} ZRowSteps;

typedef struct ZRewrite
{
	Relation	old_rel;
	Relation	new_rel;
	TransactionId oldest_xmin;
	ZRepeater  *repeater;
	Tuplesortstate *sort;		/* NULL unless CLUSTER sorts */
	MemoryContext row_context;	/* for one page or row of the old table */
	MemoryContext step_context; /* for one version */

	/* the rows that have just been read, from offset "first" on */
	bool		for_sort;		/* then no step is spooled */
	TransactionId page_xmin;	/* for a lone row */
	OffsetNumber first;
	ZRowSteps  *rows;
	ZSpool		steps;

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
		zheap_toast_row(rewrite->new_rel, &row, NULL, ZREWRITE_OPTIONS);
	else if (!zheap_toast_old_row(rewrite->new_rel, &row, ZREWRITE_OPTIONS))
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

/* The author under whose name a change is repeated. */
static ZAuthor
author_of(const ZUndo *undo)
{
	uint16		kept = ZUNDO_EXCLUSIVE | ZUNDO_BESIDE_LOCK | ZUNDO_OTHER_PARTITION | ZUNDO_SERIALIZABLE | ZUNDO_ARRIVAL;

	return (ZAuthor)
	{
		undo->header.cid, ZUNDO_REWRITTEN | (undo->header.flags & kept),.xid = undo->author,.subxid = undo->header.subxid
	};
}

/* A ZStepFunction.  The spool will give the steps by offset, and oldest first. */
static bool
keep_step(const ZHistory *history, OffsetNumber offset, const ZVersion *before, const ZChange *change, void *arg)
{
	ZRewrite   *rewrite = arg;
	ZRowSteps  *row = &rewrite->rows[offset - rewrite->first];
	ZSpooledStep spooled = {{author_of(&change->undo), change->undo.header.type}};

	row->is_new = history->steps == 1 && spooled.step.type == ZUNDO_INSERT && !(spooled.step.author.undo_flags & ZUNDO_ARRIVAL);
	if (row->is_new)
		row->inserter = spooled.step.author;
	if (row->is_new || rewrite->for_sort)
		return false;

	if (spooled.step.type == ZUNDO_MOVE)
		spooled.step.new_tid = change->undo.new_tid;
	if (before->state == ZROW_LIVE)
		spooled.length = before->length;
	row->longest = Max(row->longest, spooled.length);
	zspool_put(&rewrite->steps, ((uint64) offset << 48) - history->steps, &spooled, sizeof(spooled), before->row, spooled.length);
	return true;
}

/* Take the next step from the spool, and the version before it, until the next call. */
static ZStep
next_step(ZRewrite *rewrite, ZVersion *before)
{
	ZSpooledStep *spooled = zspool_next(&rewrite->steps);

	before->row = (char *) (spooled + 1);
	before->length = spooled->length;
	before->state = spooled->length > 0 ? ZROW_LIVE : ZROW_ABSENT;
	return spooled->step;
}

/*
 * Write the oldest version of a row that can be had, and repeat the steps since.
 * They are the next in the spool.
 */
static void
write_versions(ZRewrite *rewrite, const ZHistory *history, Size longest, ItemPointer old_tid)
{
	MemoryContext caller_context = MemoryContextSwitchTo(rewrite->step_context);
	ZStep		made = {0};		/* the step that made the version, if needed */
	ItemPointerData tid;

	ItemPointerSetInvalid(&tid);
	longest = Max(longest, history->last.length);
	for (int64 left = history->steps; left >= 0; left--)
	{
		ZVersion	version = history->newest;
		ZStep		next = left > 0 ? next_step(rewrite, &version) : made;
		ZNewRow		row = {0};
		Size		room = 0;

		if (version.state == ZROW_LIVE)
		{
			row = reform_version(rewrite, &version, left > 0);
			room = Min(row.length + longest - version.length, ZHEAP_MAX_ROW_SIZE);
		}

		if (ItemPointerIsValid(&tid) && (row.row != NULL || version.state == ZROW_GONE))
			zrepeat_step(rewrite->repeater, &made, &tid, row.row != NULL ? &row : NULL, room);
		else if (row.row != NULL && left == 0 && made.type != ZUNDO_INSERT)
			zrepeat_row(rewrite->repeater, NULL, row);
		else if (row.row != NULL)
		{
			zrepeat_first(rewrite->repeater, made.type == ZUNDO_INSERT ? &made.author : NULL, old_tid, &row, room);
			tid = row.tid;
		}
		made = next;
		MemoryContextReset(rewrite->step_context);
	}
	MemoryContextSwitchTo(caller_context);
}

static void
write_row(ZRewrite *rewrite, const ZHistory *history, BlockNumber block, OffsetNumber offset)
{
	const ZRowSteps *steps = &rewrite->rows[offset - rewrite->first];
	ItemPointerData tid;

	ItemPointerSet(&tid, block, offset);
	if (history->steps == 0 || steps->is_new)
		zrepeat_row(rewrite->repeater, steps->is_new ? &steps->inserter : NULL, reform_version(rewrite, &history->newest, false));
	else
		write_versions(rewrite, history, steps->longest, &tid);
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
 * Put a row's last contents into the sort.  If it is new, the tuple has its
 * inserter as xmax.  If that is not all there is to say of its past, it has an
 * invalid xmin, and is read again later.
 */
static void
sort_row(ZRewrite *rewrite, const ZHistory *history, BlockNumber block, OffsetNumber offset)
{
	TupleDesc	desc = RelationGetDescr(rewrite->old_rel);
	const ZRowSteps *steps = &rewrite->rows[offset - rewrite->first];
	bool		is_new = steps->is_new && steps->inserter.subxid == XidFromFullTransactionId(steps->inserter.xid);
	const ZVersion *last = &history->last;
	ZValues		values;
	HeapTuple	tuple;

	zrow_get_values(last->row, last->length, desc, &values);
	if (history->newest.state != ZROW_LIVE && !fetch_keys(rewrite, &values))
		return;
	tuple = heap_form_tuple(desc, values.values, values.isnull);
	ItemPointerSet(&tuple->t_self, block, offset);
	HeapTupleHeaderSetXmin(tuple->t_data,
						   history->steps == 0 || is_new ? xmin_of(rewrite, last) : InvalidTransactionId);
	HeapTupleHeaderSetXmax(tuple->t_data, is_new ? steps->inserter.subxid : InvalidTransactionId);
	HeapTupleHeaderSetCmin(tuple->t_data, steps->inserter.cid);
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
	ZHistory   *histories;

	rewrite->for_sort = rewrite->sort != NULL && !sorted;
	rewrite->first = first;
	do
	{
		zspool_reset(&rewrite->steps);
		zpage_lock(zp, BUFFER_LOCK_SHARE);
		last = Max(Min(last, zp->max_offset), first);
		histories = palloc_array(ZHistory, last - first + 1);
		rewrite->rows = palloc0_array(ZRowSteps, last - first + 1);
		if (zp->opaque != NULL)
			rewrite->page_xmin = zp->opaque->frozen_bound;
	} while (!zheap_read_histories(zp, first, last, rewrite->oldest_xmin, keep_step, rewrite, histories));
	INJECTION_POINT("zheap-rewrite-rows-read", NULL);

	for (OffsetNumber offset = first; offset <= last; offset++)
	{
		const ZHistory *history = &histories[offset - first];
		bool		needed = history->last.state == ZROW_LIVE;

		if (!sorted)
		{
			rewrite->kept += needed;
			*(needed ? &rewrite->recently_dead : &rewrite->removed) += history->newest.state == ZROW_GONE;
			pgstat_progress_update_param(PROGRESS_CLUSTER_HEAP_TUPLES_SCANNED, (int64) rewrite->kept);
		}
		if (needed && rewrite->for_sort)
			sort_row(rewrite, history, zp->target.block, offset);
		else if (needed)
			write_row(rewrite, history, zp->target.block, offset);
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
	FullTransactionId next_xid = ReadNextFullTransactionId();
	HeapTuple	tuple;

	pgstat_progress_update_param(PROGRESS_CLUSTER_PHASE, PROGRESS_CLUSTER_PHASE_SORT_TUPLES);
	tuplesort_performsort(rewrite->sort);

	pgstat_progress_update_param(PROGRESS_CLUSTER_PHASE, PROGRESS_CLUSTER_PHASE_WRITE_NEW_HEAP);
	while ((tuple = tuplesort_getheaptuple(rewrite->sort, true)) != NULL)
	{
		TransactionId xid = HeapTupleHeaderGetRawXmax(tuple->t_data);
		ZAuthor		inserter = {HeapTupleHeaderGetRawCommandId(tuple->t_data), ZUNDO_REWRITTEN,.subxid = xid};
		MemoryContext caller_context;

		CHECK_FOR_INTERRUPTS();
		if (!TransactionIdIsValid(HeapTupleHeaderGetRawXmin(tuple->t_data)))
		{
			copy_one(rewrite, &tuple->t_self, true);
			continue;
		}

		caller_context = MemoryContextSwitchTo(rewrite->row_context);
		heap_deform_tuple(tuple, desc, values.values, values.isnull);
		inserter.xid = FullTransactionIdFromAllowableAt(next_xid, xid);
		zrepeat_row(rewrite->repeater, TransactionIdIsValid(xid) ? &inserter : NULL,
					reform(rewrite, &values, HeapTupleHeaderGetRawXmin(tuple->t_data), false));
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
	ZRewrite	rewrite = {old_rel, new_rel, oldest_xmin, zrepeat_begin(new_rel)};

	Assert(CheckRelationLockedByMe(old_rel, AccessExclusiveLock, false));
	rewrite.row_context = AllocSetContextCreate(CurrentMemoryContext, "zheap rewrite rows",
												ALLOCSET_DEFAULT_SIZES);
	rewrite.step_context = AllocSetContextCreate(CurrentMemoryContext, "zheap rewrite step",
												 ALLOCSET_DEFAULT_SIZES);
	zspool_begin(&rewrite.steps);
	if (use_sort)
		rewrite.sort = tuplesort_begin_cluster(RelationGetDescr(old_rel), index,
											   maintenance_work_mem, NULL, TUPLESORT_NONE);

	if (index != NULL && !use_sort)
		copy_by_index(&rewrite, index);
	else
		copy_by_page(&rewrite);
	if (use_sort)
		write_sorted(&rewrite);
	zspool_end(&rewrite.steps);
	zrepeat_end(rewrite.repeater);
	UndoLogCleanup(old_rel, &new_rel->rd_locator, UNDO_CHANGE_ANY,
				   FullTransactionIdFromAllowableAt(ReadNextFullTransactionId(), oldest_xmin));

	MemoryContextDelete(rewrite.row_context);
	MemoryContextDelete(rewrite.step_context);

	*num_tuples = rewrite.kept;
	*tups_vacuumed = rewrite.removed;
	*tups_recently_dead = rewrite.recently_dead;
}
