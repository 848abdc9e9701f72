/*-------------------------------------------------------------------------
 *
 * zheap_entrycheck.c
 *	  Checking B-tree entries against the versions of their rows.
 *
 * The versions are copied with the page locked, and compared after it is unlocked.
 *
 * IDENTIFICATION
 *	  src/backend/access/zheap/index/zheap_entrycheck.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/nbthint.h"
#include "access/xact.h"
#include "access/zheap_index.h"
#include "storage/predicate.h"
#include "storage/procarray.h"
#include "utils/datum.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

/* The undo records that one verdict may cost. */
#define QUICK_BUDGET	32
#define THOROUGH_BUDGET 4096

/* Those that a serializable scan spends on stale entries before it cuts corners. */
#define STALE_BUDGET	65536

typedef struct ZHints
{
	IndexHints	base;
	uint16		flags;			/* the ZPAGE_STALE_COLUMNS that matter */
	ZKeys	   *keys;			/* made when first needed */
	FullTransactionId cutoff;	/* likewise */
	int64		wasted;			/* against STALE_BUDGET */
	Buffer		recent;			/* pinned, since the next entry's row is often
								 * on the same page */
} ZHints;

static pg_atomic_uint64 *
hints_clock(Relation table)
{
	return zheap_clock(table->rd_locator);
}

static IndexHints *
hints_begin(Relation table, Relation index)
{
	const ZIndexFacts *facts = zheap_index_facts(table, index);
	ZHints	   *hints;

	if (!facts->hints)
		return NULL;
	index->rd_recall = true;
	hints = palloc_object(ZHints);
	*hints = (ZHints)
	{
		{
			&zheap_hint_routine, table, index, zheap_clock(table->rd_locator)
		}, facts->flags
	};
	return &hints->base;
}

static void
hints_end(IndexHints *base)
{
	ZHints	   *hints = (ZHints *) base;

	if (hints->keys != NULL)
		zkeys_destroy(hints->keys);
	if (BufferIsValid(hints->recent))
		ReleaseBuffer(hints->recent);
	pfree(hints);
}

/* This may read the catalogs, so no table page should be locked. */
static ZKeys *
keys_of(ZHints *hints)
{
	if (hints->keys == NULL)
		hints->keys = zkeys_create(hints->base.table, hints->base.index, GetMemoryChunkContext(hints));
	return hints->keys;
}

/* Verdicts will need no version that was superseded below the cutoff. */
IndexHints *
zheap_hints_for_cleanup(Relation rel, Relation index, FullTransactionId cutoff)
{
	IndexHints *hints = hints_begin(rel, index);

	if (hints != NULL)
	{
		hints->thorough = true;
		((ZHints *) hints)->cutoff = cutoff;
	}
	return hints;
}

/* Like a GlobalVisState, this is worked out again only after a newer snapshot. */
static FullTransactionId
cutoff_of(ZHints *hints)
{
	static TransactionId known_for;
	static FullTransactionId known;

	if (FullTransactionIdIsValid(hints->cutoff))
		return hints->cutoff;

	/* A table that only we can see has a later cutoff than any other. */
	if (RELATION_IS_LOCAL(hints->base.table))
		return hints->cutoff = zheap_removable_before(hints->base.table);
	if (known_for != RecentXmin)
	{
		known = zheap_removable_before(hints->base.table);
		known_for = RecentXmin;
	}
	return hints->cutoff = known;
}

static Bitmapset *
hints_columns(Relation table, Relation index)
{
	const ZIndexFacts *facts = zheap_index_facts(table, index);

	return facts->hints ? bms_copy(facts->columns) : NULL;
}

static bool
hints_bitmap_suspect(TableScanDesc scan, const Bitmapset *columns)
{
	uint16		stale = ((ZScanDesc) scan)->stale_columns;

	return stale != 0 && (stale & zheap_column_flags(columns)) != 0;
}

static bool
hints_columns_differ(Relation table, Relation index, TupleTableSlot *a, TupleTableSlot *b)
{
	const ZIndexFacts *facts = zheap_index_facts(table, index);

	for (int member = bms_next_member(facts->columns, -1); facts->hints && member >= 0;
		 member = bms_next_member(facts->columns, member))
	{
		int			column = member + FirstLowInvalidHeapAttributeNumber;
		const CompactAttribute *attribute = TupleDescCompactAttr(RelationGetDescr(table), column - 1);
		bool		a_null;
		bool		b_null;
		Datum		a_value = slot_getattr(a, column, &a_null);
		Datum		b_value = slot_getattr(b, column, &b_null);

		if (a_null != b_null)
			return true;
		if (a_null || datumIsEqual(a_value, b_value, attribute->attbyval, attribute->attlen))
			continue;

		/* A value that has not been stored yet may have another header. */
		if (attribute->attlen != -1 || VARATT_IS_EXTERNAL(a_value) || VARATT_IS_EXTERNAL(b_value) ||
			!datum_image_eq(a_value, b_value, false, -1))
			return true;
	}
	return false;
}

/* Does a row need this entry?  If so, base.fresh is its own, until the next call. */
static HintVerdict
compare_row(ZHints *hints, IndexTuple entry, const char *row, Size length, ZKeyMode mode)
{
	switch (zkeys_entry(keys_of(hints), row, length, mode, &hints->base.fresh))
	{
		case ZKEY_FOUND:
			return zkeys_compare(hints->keys, entry, hints->base.fresh) == 0 ? HINT_NEEDED : HINT_DEAD;
		case ZKEY_NONE:
		case ZKEY_UNFIT:
			return HINT_DEAD;
		case ZKEY_LOST:
			return HINT_UNKNOWN;
		case ZKEY_PENDING:
			return HINT_PENDING;
	}
	pg_unreachable();
}

static HintVerdict
compare_run(ZHints *hints, IndexTuple entry, const ZRuns *runs, int i, ZKeyMode mode)
{
	const ZVersion *version = &runs->runs[i].version;

	if (version->state != ZROW_LIVE)
		return HINT_DEAD;
	return runs->keys == NULL ? HINT_NEEDED : compare_row(hints, entry, version->row, version->length, mode);
}

static inline bool
is_suspect(const ZHints *hints, const ZPage *zp)
{
	return zp->opaque != NULL && (zp->opaque->trailer.flags & hints->flags) != 0;
}

/* Open an entry's page.  The pin belongs to the hints, so do not close it. */
static ZPage *
open_page(ZHints *hints, ZPage *zp, ItemPointer tid)
{
	Buffer		recent = hints->recent;

	if (BufferIsValid(recent) && BufferGetBlockNumber(recent) == ItemPointerGetBlockNumber(tid))
		zpage_attach(zp, hints->base.table, recent);
	else
	{
		hints->recent = InvalidBuffer;
		if (BufferIsValid(recent))
			ReleaseBuffer(recent);
		zpage_open(zp, hints->base.table, ItemPointerGetBlockNumber(tid), NULL);
		hints->recent = zp->buffer;
	}
	return zp;
}

/* Lock an entry's page.  Returns the keys if they are needed there. */
static const ZKeys *
lock_page(ZHints *hints, ZPage *zp)
{
	zpage_lock(zp, BUFFER_LOCK_SHARE);
	if (is_suspect(hints, zp) && hints->keys == NULL)
	{
		zpage_unlock(zp);
		(void) keys_of(hints);
		zpage_lock(zp, BUFFER_LOCK_SHARE);
	}
	return is_suspect(hints, zp) ? hints->keys : NULL;
}

static bool
hints_suspect(IndexHints *base, ItemPointer tid)
{
	ZPage		zp;
	bool		suspect = lock_page((ZHints *) base, open_page((ZHints *) base, &zp, tid)) != NULL;

	zpage_unlock(&zp);
	return suspect;
}

/* The newest version that needs the entry says what else it should hold. */
static HintVerdict
judge_runs(ZHints *hints, IndexTuple entry, ItemPointer tid, const ZRuns *runs)
{
	HintVerdict doubt = HINT_DEAD;

	for (int i = 0; i < runs->count; i++)
	{
		HintVerdict verdict = compare_run(hints, entry, runs, i, ZKEYS_LOCKED);

		if (verdict == HINT_NEEDED)
		{
			if (!hints->base.thorough || runs->keys == NULL || BTreeTupleIsPosting(entry))
				return HINT_NEEDED;
			hints->base.fresh->t_tid = *tid;
			if (doubt != HINT_DEAD)
				return doubt;
			if (_bt_same_contents(entry, hints->base.fresh))
				return HINT_NEEDED;

			/* The writer of a version that is too large is about to fail. */
			return IndexTupleSize(hints->base.fresh) > BTMaxItemSize ? HINT_UNKNOWN : HINT_OUTDATED;
		}
		if (verdict != HINT_DEAD && doubt != HINT_PENDING)
			doubt = verdict;
	}
	return doubt;
}

static HintVerdict
judge_on_page(ZHints *hints, ZPage *zp, IndexTuple entry, ItemPointer tid)
{
	IndexHints *base = &hints->base;
	OffsetNumber offset = ItemPointerGetOffsetNumber(tid);
	ZSight		sight = {ZSEE_OLDEST,.cutoff = cutoff_of(hints)};
	FullTransactionId writer = InvalidFullTransactionId;
	HintVerdict verdict;
	const ZKeys *keys = lock_page(hints, zp);
	ZItem		item;
	ZRuns		runs;

	if (!zpage_item(zp, offset, &item))
		verdict = HINT_DEAD;
	else if (zheap_is_retracted_chunk(&item))
		verdict = FullTransactionIdPrecedes(zpage_slot(zp, zrow_locker(item.row))->xid, sight.cutoff) ?
			HINT_DEAD : HINT_NEEDED;
	else if (keys == NULL && !item.deleted)
		verdict = HINT_NEEDED;
	else
	{
		writer = zpage_visible_after(zp, item.writer);
		verdict = zheap_find_runs(&runs, keys, zp, offset, sight, base->thorough ? THOROUGH_BUDGET : QUICK_BUDGET) ?
			judge_runs(hints, entry, tid, &runs) : HINT_UNKNOWN;
		zheap_free_runs(&runs);
	}
	zpage_unlock(zp);

	/*
	 * The caller may now remove the entry.  Claim no more than this one
	 * needs.
	 */
	if (verdict == HINT_DEAD || verdict == HINT_OUTDATED)
		UndoLogRemoval(base->table, FullTransactionIdPrecedes(writer, UndoHorizon()) ?
					   InvalidFullTransactionId : sight.cutoff);
	return verdict;
}

static HintVerdict
hints_judge(IndexHints *base, IndexTuple entry, ItemPointer tid)
{
	ZHints	   *hints = (ZHints *) base;
	ZPage		zp;

	return judge_on_page(hints, open_page(hints, &zp, tid), entry, tid);
}

/*
 * Heap shows a dirty snapshot the settled version and each one that a running
 * transaction has made, but the last only once its entry is in the index.  Put
 * the oldest of those that has this entry in the slot, if one is given.
 */
static HintVerdict
find_dirty(ZHints *hints, const ZKeys *keys, ZPage *zp, IndexTuple entry, ItemPointer tid, Snapshot dirty,
		   TupleTableSlot *slot)
{
	OffsetNumber offset = ItemPointerGetOffsetNumber(tid);
	HintVerdict verdict = HINT_DEAD;
	ZItem		item;
	bool		speculative = zpage_item(zp, offset, &item) && item.row != NULL && (zrow_info(item.row) & ZROW_SPECULATIVE);
	ZRuns		runs;

	dirty->xmin = dirty->xmax = InvalidTransactionId;
	dirty->speculativeToken = 0;
	dirty->savepoint = InvalidSubTransactionId;

	/* Waiting for a retracted speculative insert could deadlock. */
	if (speculative && item.deleted)
	{
		zpage_unlock(zp);
		return HINT_DEAD;
	}

	(void) zheap_find_runs(&runs, keys, zp, offset, ZSightSettled(InvalidCommandId), 0);
	for (int i = runs.count - 1; i >= 0 && verdict == HINT_DEAD; i--)
	{
		const ZMaker *maker = &runs.runs[i].maker;

		verdict = compare_run(hints, entry, &runs, i, slot == NULL ? ZKEYS_LOCKED : ZKEYS_GUARDED);

		/* The TOAST values of a version go only when it is aborted or dead. */
		if (verdict == HINT_UNKNOWN ||
			(verdict == HINT_NEEDED && maker->known && keys != NULL &&
			 zheap_entry_is_to_come(hints->base.index, zp->rel, tid, maker->author, maker->change)))
			verdict = HINT_DEAD;
		if (verdict != HINT_NEEDED)
			continue;

		if (maker->known)
		{
			dirty->xmin = maker->subxid;
			dirty->savepoint = maker->savepoint;
			dirty->speculativeToken = speculative ? maker->token : 0;
		}
		else if (runs.successor.known)
		{
			dirty->xmax = runs.successor.subxid;
			dirty->savepoint = runs.successor.savepoint;
		}
		if (slot != NULL)
			zslot_store(slot, zp->rel, zp->target.block, offset, &runs.runs[i].version, true);
	}
	zheap_free_runs(&runs);
	return verdict;
}

static HintVerdict
hints_find_dirty(IndexHints *base, IndexTuple entry, ItemPointer tid, Snapshot dirty)
{
	ZHints	   *hints = (ZHints *) base;
	ZPage		zp;
	const ZKeys *keys;

	keys = lock_page(hints, open_page(hints, &zp, tid));
	return find_dirty(hints, keys, &zp, entry, tid, dirty, NULL);
}

/*
 * If a serializable reader's version has another entry, it does not read the
 * row.  It depends only on those who gave the row this entry since.
 *
 * A row with many versions has as many entries, so finding them for each takes
 * quadratic time.  When that tells, the reader settles for the page's writers.
 */
static bool
reads_row(ZHints *hints, ZPage *zp, IndexTuple entry, OffsetNumber offset, Snapshot snapshot)
{
	ZRuns		runs;
	ZItem		item;
	bool		reads;
	bool		exact = hints->wasted < STALE_BUDGET || !zpage_item(zp, offset, &item) ||
		FullTransactionIdEquals(zpage_writer_xid(zp, item.writer), GetTopFullTransactionIdIfAny());

	if (!zheap_find_runs(&runs, hints->keys, zp, offset, ZSightSnapshot(snapshot), exact ? PG_INT32_MAX : QUICK_BUDGET))
	{
		const ZVersion *version;

		zheap_free_runs(&runs);
		zpage_lock(zp, BUFFER_LOCK_SHARE);
		version = zview_serializable_row(zp, offset, snapshot);

		/* Reading a row needlessly is safe. */
		return version == NULL ||
			(version->state == ZROW_LIVE &&
			 compare_row(hints, entry, version->row, version->length, ZKEYS_TRUSTED) == HINT_NEEDED);
	}

	reads = compare_run(hints, entry, &runs, runs.count - 1, ZKEYS_TRUSTED) == HINT_NEEDED;
	for (int i = 0; i < runs.count - 1 && !reads; i++)
	{
		if (runs.runs[i].maker.conflicts && compare_run(hints, entry, &runs, i, ZKEYS_GUARDED) != HINT_DEAD)
			CheckForSerializableConflictOut(zp->rel, XidFromFullTransactionId(runs.runs[i].maker.author), snapshot);
	}
	if (!reads)
		hints->wasted += runs.cost;
	zheap_free_runs(&runs);
	return reads;
}

static bool
slot_fits(ZHints *hints, IndexTuple entry, TupleTableSlot *slot, ZKeyMode mode)
{
	const ZheapTupleTableSlot *stored = (const ZheapTupleTableSlot *) slot;

	Assert(slot->tts_ops == &TTSOpsZheapTuple && stored->row != NULL);
	return compare_row(hints, entry, stored->row, stored->length, mode) == HINT_NEEDED;
}

static bool
hints_fits(IndexHints *base, IndexTuple entry, TupleTableSlot *slot)
{
	return slot_fits((ZHints *) base, entry, slot, ZKEYS_GUARDED);
}

/* The page is not locked. */
static pg_noinline bool
fetch_suspect(ZHints *hints, IndexScanDesc scan, ZPage *zp, TupleTableSlot *slot)
{
	OffsetNumber offset = ItemPointerGetOffsetNumber(&scan->xs_heaptid);
	Snapshot	snapshot = scan->xs_snapshot;
	ZKeys	   *keys = keys_of(hints);

	if (snapshot->snapshot_type == SNAPSHOT_DIRTY)
	{
		/* As in zheap_fetch_row(), get the TOAST values before an abort can. */
		do
		{
			zpage_lock(zp, BUFFER_LOCK_SHARE);
			if (find_dirty(hints, keys, zp, scan->xs_itup, &scan->xs_heaptid, snapshot, slot) != HINT_NEEDED)
				return false;
		} while (TransactionIdIsValid(snapshot->xmin) && !zslot_flatten(slot, NULL) &&
				 !TransactionIdIsInProgress(snapshot->xmin));
		return true;
	}

	if (snapshot->snapshot_type == SNAPSHOT_MVCC && CheckForSerializableConflictOutNeeded(zp->rel, snapshot))
	{
		zpage_lock(zp, BUFFER_LOCK_SHARE);
		if (!reads_row(hints, zp, scan->xs_itup, offset, snapshot))
			return false;
	}

	if (!zheap_fetch_row(zp, offset, snapshot, slot, NULL) ||
		!slot_fits(hints, scan->xs_itup, slot, IsMVCCSnapshot(snapshot) ? ZKEYS_TRUSTED : ZKEYS_GUARDED))
		return false;
	if (scan->xs_want_itup)
		scan->xs_itup = hints->base.fresh;
	return true;
}

static void
hints_resolve(IndexHints *base)
{
	ZHints	   *hints = (ZHints *) base;

	if (hints->keys != NULL)
		zkeys_resolve(hints->keys);

	/*
	 * Under an aging cutoff, each verdict on a busy page would read more
	 * undo.
	 */
	if (base->thorough)
		hints->cutoff = FullTransactionIdNewer(hints->cutoff, zheap_removable_before(base->table));
}

static pg_noinline bool
entry_is_dead(IndexScanDesc scan, ZPage *zp)
{
	ZHints	   *hints = (ZHints *) scan->xs_hints;
	HintVerdict verdict;

	if (scan->xactStartedInRecovery)
		return false;
	hints_resolve(scan->xs_hints);
	verdict = judge_on_page(hints, zp, scan->xs_itup, &scan->xs_heaptid);
	if (verdict != HINT_PENDING)
		return verdict == HINT_DEAD;
	hints_resolve(scan->xs_hints);
	return judge_on_page(hints, zp, scan->xs_itup, &scan->xs_heaptid) == HINT_DEAD;
}

static bool
hints_fetch(IndexScanDesc scan, TupleTableSlot *slot, bool *dead)
{
	ZHints	   *hints = (ZHints *) scan->xs_hints;
	ZPage	   *zp = zheap_index_fetch_page(scan->xs_heapfetch, &scan->xs_heaptid);
	OffsetNumber offset = ItemPointerGetOffsetNumber(&scan->xs_heaptid);
	ZVersion	version;
	bool		found;

	zpage_lock(zp, BUFFER_LOCK_SHARE);
	if (unlikely(is_suspect(hints, zp) || index_hint_clock_moved(hints->base.clock, scan->xs_hint_clock)))
	{
		zpage_unlock(zp);
		found = fetch_suspect(hints, scan, zp, slot);
	}
	else if (scan->xs_snapshot->snapshot_type == SNAPSHOT_MVCC && !IsolationIsSerializable() &&
			 zheap_find_frozen(zp, offset, &version) && version.state == ZROW_LIVE)
	{
		/* The usual case is worth having without more calls. */
		zpage_check_snapshot(zp, scan->xs_snapshot);
		zslot_store(slot, zp->rel, zp->target.block, offset, &version, true);
		zpage_unlock(zp);
		return true;
	}
	else
		found = zheap_fetch_row(zp, offset, scan->xs_snapshot, slot, NULL);

	if (found)
		zheap_note_fetched(scan->xs_heapfetch, scan->xs_snapshot, slot);
	*dead = !found && entry_is_dead(scan, zp);
	return found;
}

static void
hints_inserting(IndexHints *base)
{
	(void) zheap_order_holds(base->table, base->index);
}

static void
hints_placed(IndexHints *base, ItemPointer tid)
{
	zheap_entry_placed(base->index, base->table, tid);
}

static void
hints_retired(IndexHints *base, const BlockNumber *blocks, int count)
{
	zheap_give_receipts(base->table, base->index, blocks, count);
}

const IndexHintRoutine zheap_hint_routine = {
	.clock = hints_clock,
	.begin = hints_begin,
	.end = hints_end,
	.columns = hints_columns,
	.bitmap_suspect = hints_bitmap_suspect,
	.columns_differ = hints_columns_differ,
	.fetch = hints_fetch,
	.fits = hints_fits,
	.suspect = hints_suspect,
	.find_dirty = hints_find_dirty,
	.judge = hints_judge,
	.resolve = hints_resolve,
	.inserting = hints_inserting,
	.placed = hints_placed,
	.retired = hints_retired,
};
