/*-------------------------------------------------------------------------
 *
 * zheap_entrycheck.c
 *	  Checking B-tree entries against the versions of their rows.
 *
 * This is zheap's EntryCheckRoutine.  access/entrycheck.h has the contracts of
 * the checker_* callbacks, and their comments here add what is particular to
 * zheap.  A page "warns" of an index's entries by flagging one of its columns,
 * and is then "suspect".
 *
 * No table page is locked when a callback is called or returns.  The versions
 * are copied with the page share-locked, and compared after it is unlocked.
 * The entry's leaf may be locked all that time.
 *
 * IDENTIFICATION
 *	  src/backend/access/zheap/index/zheap_entrycheck.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/nbtinexact.h"
#include "access/xact.h"
#include "access/zheap_index.h"
#include "storage/lmgr.h"
#include "storage/predicate.h"
#include "storage/procarray.h"
#include "utils/datum.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"

/* What the walk for one verdict may cost. */
#define QUICK_BUDGET	32
#define THOROUGH_BUDGET 4096

/* What a serializable scan spends on one stale entry, and on all; see reads_row(). */
#define ENTRY_BUDGET	256
#define STALE_BUDGET	2048

/* See wants_verdict(). */
#define PATIENCE		3
#define LONGEST_PAUSE	4096

/* A scan makes a sieve after so many entries in a row that it cannot use or delete. */
#define SIEVE_AFTER		8

/* What has come of a scan's visit to an entry's row. */
typedef enum ZFetchResult
{
	ZFETCH_FOUND,				/* the entry stands for the version in the
								 * slot */
	ZFETCH_OTHER_KEY,			/* it does not */
	ZFETCH_NO_ROW,				/* the snapshot sees no version */
	ZFETCH_UNREAD,				/* the entry is of no use, whatever it sees */
} ZFetchResult;

typedef struct ZEntryChecker
{
	EntryChecker base;
	uint16		flags;			/* the ZPAGE_STALE_COLUMNS that matter */
	ZKeys	   *keys;			/* made when first needed */
	FullTransactionId cutoff;	/* likewise; see cutoff_of() */
	int64		wasted;			/* against STALE_BUDGET */
	uint64		fruitless;		/* a scan's misses since it found a dead entry */
	ZSieve	   *sieve;			/* or NULL */
	ZPage		recent;			/* pinned, since the next entry's row is often
								 * on the same page */
} ZEntryChecker;

/* Tables share clocks, so one may move for the sake of another table. */
static pg_atomic_uint64 *
checker_clock(Relation table)
{
	return zheap_clock(table->rd_locator);
}

/*
 * This runs for each scan and each inserted entry, so the keys and the cutoff
 * are left until they are needed.
 */
static EntryChecker *
checker_begin(Relation table, Relation index)
{
	const ZIndexFacts *facts = zheap_index_facts(table, index);
	ZEntryChecker *checker;

	if (!facts->inexact)
		return NULL;
	index->rd_recall = true;
	checker = palloc_object(ZEntryChecker);
	*checker = (ZEntryChecker)
	{
		{
			&zheap_entry_check_routine, table, index, zheap_clock(table->rd_locator)
		}, facts->flags
	};
	return &checker->base;
}

static void
checker_end(EntryChecker *base)
{
	ZEntryChecker *checker = (ZEntryChecker *) base;

	if (checker->sieve != NULL)
		zsieve_destroy(checker->sieve);
	if (checker->keys != NULL)
		zkeys_destroy(checker->keys);
	if (BufferIsValid(checker->recent.buffer))
		zpage_close(&checker->recent);
	pfree(checker);
}

/*
 * The checker's keys.  Making them may read the catalogs, so no table page may
 * be locked.
 */
static ZKeys *
keys_of(ZEntryChecker *checker)
{
	if (checker->keys == NULL)
		checker->keys = zkeys_create(checker->base.table, checker->base.index, GetMemoryChunkContext(checker));
	return checker->keys;
}

/*
 * Make a thorough checker, or return NULL if the index is exact.  Its verdicts
 * spare no version that was superseded below the cutoff, which must come from
 * zheap_removable_before().  End it with entry_checker_end().
 */
EntryChecker *
zheap_checker_for_cleanup(Relation rel, Relation index, FullTransactionId cutoff)
{
	EntryChecker *checker = checker_begin(rel, index);

	Assert(CheckRelationLockedByMe(rel, ShareUpdateExclusiveLock, true) && FullTransactionIdIsValid(cutoff));
	if (checker != NULL)
	{
		checker->thorough = true;
		((ZEntryChecker *) checker)->cutoff = cutoff;
	}
	return checker;
}

/* The xid below which everyone sees what has committed. */
static FullTransactionId
cutoff_of(ZEntryChecker *checker)
{
	if (!FullTransactionIdIsValid(checker->cutoff))
		checker->cutoff = zheap_recent_cutoff(checker->base.table);
	return checker->cutoff;
}

static Bitmapset *
checker_columns(Relation table, Relation index)
{
	const ZIndexFacts *facts = zheap_index_facts(table, index);

	return facts->inexact ? bms_copy(facts->columns) : NULL;
}

/* Goes by the flags that the scan noted with the row, and locks nothing. */
static bool
checker_bitmap_suspect(TableScanDesc scan, const Bitmapset *columns)
{
	uint16		stale = ((ZScanDesc) scan)->stale_columns;

	return stale != 0 && (stale & zheap_column_flags(columns)) != 0;
}

/*
 * Compares bytes, and fetches no TOAST value: two pointers that differ count
 * as different values.
 */
static bool
checker_columns_differ(Relation table, Relation index, TupleTableSlot *a, TupleTableSlot *b)
{
	const ZIndexFacts *facts = zheap_index_facts(table, index);

	for (int member = bms_next_member(facts->columns, -1); facts->inexact && member >= 0;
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

/*
 * Does a row need this entry?  If so, base.fresh is the row's own, until the
 * next call.  ENTRY_DEAD speaks only for this row.  No table page may be
 * locked.
 */
static EntryVerdict
compare_row(ZEntryChecker *checker, IndexTuple entry, const char *row, Size length, ZKeyMode mode)
{
	switch (zkeys_entry(keys_of(checker), row, length, mode, &checker->base.fresh))
	{
		case ZKEY_FOUND:
			return zkeys_compare(checker->keys, entry, checker->base.fresh) == 0 ? ENTRY_NEEDED : ENTRY_DEAD;
		case ZKEY_NONE:
		case ZKEY_UNFIT:
			return ENTRY_DEAD;
		case ZKEY_LOST:
			return ENTRY_UNKNOWN;
		case ZKEY_PENDING:
			return ENTRY_PENDING;
	}
	pg_unreachable();
}

/* compare_row() for span i.  Without keys, a live version needs any entry. */
static EntryVerdict
compare_span(ZEntryChecker *checker, IndexTuple entry, const ZSpans *spans, int i, ZKeyMode mode)
{
	const ZVersion *version = &spans->spans[i].version;

	Assert(i >= 0 && i < spans->count);
	if (version->state != ZROW_LIVE)
		return ENTRY_DEAD;
	return spans->keys == NULL ? ENTRY_NEEDED : compare_row(checker, entry, version->row, version->length, mode);
}

/* Does a locked page flag one of the index's columns? */
static inline bool
is_suspect(const ZEntryChecker *checker, const ZPage *zp)
{
	Assert(zp->locked);
	return zp->opaque != NULL && (zp->opaque->trailer.flags & checker->flags) != 0;
}

/*
 * Return an entry's page, unlocked.  The pin belongs
 * to the checker, so unlock the page but do not close it.
 */
static ZPage *
open_page(ZEntryChecker *checker, ItemPointer tid)
{
	ZPage	   *zp = &checker->recent;

	if (!BufferIsValid(zp->buffer) || zp->target.block != ItemPointerGetBlockNumber(tid))
	{
		zpage_close(zp);
		zpage_open(zp, checker->base.table, ItemPointerGetBlockNumber(tid), NULL);
	}
	return zp;
}

/*
 * Share-lock a pinned page.  Returns the keys if it is suspect, or else NULL.
 */
static const ZKeys *
lock_page(ZEntryChecker *checker, ZPage *zp)
{
	zpage_lock(zp, BUFFER_LOCK_SHARE);
	if (is_suspect(checker, zp) && checker->keys == NULL)
	{
		zpage_unlock(zp);
		(void) keys_of(checker);
		zpage_lock(zp, BUFFER_LOCK_SHARE);
	}

	/* Race: a cleanup may have cleared the flags while it was unlocked. */
	return is_suspect(checker, zp) ? checker->keys : NULL;
}

/*
 * Twelve flags stand for all columns, so another column's change can say yes.
 */
static bool
checker_suspect(EntryChecker *base, ItemPointer tid)
{
	ZPage	   *zp = open_page((ZEntryChecker *) base, tid);
	bool		suspect;

	if (zp->map != NULL && !zp->map->has_page(zp, NULL))
		return false;
	suspect = lock_page((ZEntryChecker *) base, zp) != NULL;
	zpage_unlock(zp);
	return suspect;
}

/*
 * Judge an entry by all spans that anyone needs.  The newest one that has its
 * key says what else it should hold, so a thorough checker's verdict is in
 * doubt if a newer one could not be compared.
 */
static EntryVerdict
judge_spans(ZEntryChecker *checker, IndexTuple entry, ItemPointer tid, const ZSpans *spans)
{
	EntryVerdict doubt = ENTRY_DEAD;

	for (int i = 0; i < spans->count; i++)
	{
		EntryVerdict verdict = compare_span(checker, entry, spans, i, ZKEYS_LOCKED);

		if (verdict == ENTRY_NEEDED)
		{
			if (!checker->base.thorough || spans->keys == NULL || BTreeTupleIsPosting(entry))
				return ENTRY_NEEDED;
			checker->base.fresh->t_tid = *tid;
			if (doubt != ENTRY_DEAD)
				return doubt;
			if (_bt_same_contents(entry, checker->base.fresh))
				return ENTRY_NEEDED;

			/* The writer of a version that is too large is about to fail. */
			return IndexTupleSize(checker->base.fresh) > BTMaxItemSize ? ENTRY_UNKNOWN : ENTRY_OUTDATED;
		}
		if (verdict != ENTRY_DEAD && doubt != ENTRY_PENDING)
			doubt = verdict;
	}
	return doubt;
}

/*
 * The judge() callback, for an entry whose table page is pinned.  The page is
 * not locked on entry or on return.  A row with more versions than the budget
 * covers gives ENTRY_UNKNOWN.
 */
static EntryVerdict
judge_on_page(ZEntryChecker *checker, ZPage *zp, IndexTuple entry, ItemPointer tid)
{
	EntryChecker *base = &checker->base;
	OffsetNumber offset = ItemPointerGetOffsetNumber(tid);
	ZVisibility visibility = {ZVIS_OLDEST,.cutoff = cutoff_of(checker)};
	FullTransactionId writer = InvalidFullTransactionId;
	EntryVerdict verdict;
	const ZKeys *keys = lock_page(checker, zp);
	ZItem		item;
	ZSpans		spans;

	if (!zpage_item(zp, offset, &item))
		verdict = ENTRY_DEAD;
	else if (zheap_is_retracted_chunk(&item))
		verdict = FullTransactionIdPrecedes(zpage_trans_slot(zp, zrow_locker(item.row))->xid, visibility.cutoff) ?
			ENTRY_DEAD : ENTRY_NEEDED;
	else if (keys == NULL && !item.deleted)
		verdict = ENTRY_NEEDED;
	else if (item.deleted && !base->thorough && ZWriterIsTransSlot(item.writer) &&
			 !FullTransactionIdPrecedes(zpage_writer_xid(zp, item.writer), visibility.cutoff))
		verdict = ENTRY_UNKNOWN;	/* all its entries will be dead together */
	else
	{
		writer = zpage_visible_after(zp, item.writer);
		verdict = zheap_find_spans(&spans, keys, zp, offset, visibility, base->thorough ? THOROUGH_BUDGET : QUICK_BUDGET) ?
			judge_spans(checker, entry, tid, &spans) : ENTRY_UNKNOWN;
		zheap_free_spans(&spans);
	}
	zpage_unlock(zp);

	/*
	 * The caller may now remove the entry, so standbys must be told.  Name
	 * the cutoff only if the horizon does not cover the row's writer.
	 */
	if (verdict == ENTRY_DEAD || verdict == ENTRY_OUTDATED)
		UndoLogRemoval(base->table, FullTransactionIdPrecedes(writer, UndoHorizon()) ?
					   InvalidFullTransactionId : visibility.cutoff);
	return verdict;
}

/* May write a WAL record; see judge_on_page(). */
static EntryVerdict
checker_judge(EntryChecker *base, IndexTuple entry, ItemPointer tid)
{
	ZEntryChecker *checker = (ZEntryChecker *) base;

	return judge_on_page(checker, open_page(checker, tid), entry, tid);
}

/* Has this writer of a row on a locked page committed, or is it ourselves? */
static inline bool
is_final(const ZPage *zp, int writer)
{
	ZXactStatus status = ZWriterIsTransSlot(writer) ? zheap_xact_status(zpage_writer_xid(zp, writer)) : ZXACT_COMMITTED;

	return status == ZXACT_COMMITTED || status == ZXACT_OWN;
}

/*
 * Heap shows a dirty snapshot the newest version that has committed or is our
 * own, and each one that a running transaction has made, but the last only
 * once its entry is in the index.  Find the oldest of those that has this
 * entry, and fill the snapshot in.  Returns ENTRY_NEEDED, or ENTRY_DEAD if
 * there is none.  Where a transaction has made too many to look at, one is taken
 * to have it, which at worst costs a wait.
 *
 * With a slot, the version is copied there, and no index page may be locked.
 * Without one, the result can also be ENTRY_PENDING.  The table page is locked
 * on entry, and only pinned on return.
 */
static EntryVerdict
find_dirty(ZEntryChecker *checker, const ZKeys *keys, ZPage *zp, IndexTuple entry, ItemPointer tid, Snapshot dirty,
		   TupleTableSlot *slot)
{
	OffsetNumber offset = ItemPointerGetOffsetNumber(tid);
	EntryVerdict verdict = ENTRY_DEAD;
	ZItem		item;
	bool		exists = zpage_item(zp, offset, &item);
	bool		speculative = exists && item.row != NULL && (zrow_info(item.row) & ZROW_SPECULATIVE);
	ZSpans		spans;

	dirty->xmin = dirty->xmax = InvalidTransactionId;
	dirty->speculativeToken = 0;
	DirtySavepoint(dirty) = InvalidSubTransactionId;

	/*
	 * Waiting for a retracted speculative insert could deadlock.  And a key
	 * may have had any number of rows, so be quick about those that are gone.
	 */
	if (exists && item.deleted && (speculative || is_final(zp, item.writer)))
	{
		zpage_unlock(zp);
		return ENTRY_DEAD;
	}

	(void) zheap_find_spans(&spans, keys, zp, offset, ZVisSelf(InvalidCommandId), 0);
	for (int i = spans.count - 1; i >= 0 && verdict == ENTRY_DEAD; i--)
	{
		const ZMaker *maker = &spans.spans[i].maker;

		verdict = compare_span(checker, entry, &spans, i, slot == NULL ? ZKEYS_LOCKED : ZKEYS_GUARDED);

		/*
		 * The TOAST values of a version go only when it is aborted or dead.
		 *
		 * Race: the maker has changed the row, and has yet to come to this
		 * index.  Its own check will find our entry, so waiting for it could
		 * deadlock.
		 */
		if (verdict == ENTRY_UNKNOWN ||
			(verdict == ENTRY_NEEDED && maker->known && keys != NULL &&
			 zheap_entry_is_to_come(checker->base.index, zp->rel, tid, maker->author, maker->change)))
			verdict = ENTRY_DEAD;
		if (verdict == ENTRY_DEAD && spans.partial && maker->known && spans.spans[i].version.state == ZROW_LIVE)
			verdict = ENTRY_NEEDED;
		if (verdict != ENTRY_NEEDED)
			continue;

		if (maker->known)
		{
			dirty->xmin = maker->subxid;
			DirtySavepoint(dirty) = maker->savepoint;
			dirty->speculativeToken = speculative ? maker->token : 0;
		}
		else if (spans.successor.known)
		{
			dirty->xmax = spans.successor.subxid;
			DirtySavepoint(dirty) = spans.successor.savepoint;
		}
		if (slot != NULL)
			tts_zheap_store(slot, zp->rel, zp->target.block, offset, &spans.spans[i].version, true);
	}
	zheap_free_spans(&spans);
	return verdict;
}

/* A unique check must get an answer, so this never gives ENTRY_UNKNOWN. */
static EntryVerdict
checker_find_dirty(EntryChecker *base, IndexTuple entry, ItemPointer tid, Snapshot dirty)
{
	ZEntryChecker *checker = (ZEntryChecker *) base;
	ZPage	   *zp = open_page(checker, tid);
	const ZKeys *keys = lock_page(checker, zp);

	return find_dirty(checker, keys, zp, entry, tid, dirty, NULL);
}

/*
 * Report a serializable scan's conflicts with those who have given a row this
 * entry since its snapshot.  Returns false if that has cost too much to finish.
 * The page is pinned, and is not locked on entry or on return.
 */
static bool
report_key_givers(ZEntryChecker *checker, ZPage *zp, IndexTuple entry, OffsetNumber offset, Snapshot snapshot)
{
	ZSpans		spans;
	bool		complete;

	zpage_lock(zp, BUFFER_LOCK_SHARE);
	complete = zheap_find_spans(&spans, checker->keys, zp, offset, ZVisSnapshot(snapshot), ENTRY_BUDGET);
	for (int i = 0; complete && i < spans.count - 1; i++)
	{
		if (spans.spans[i].maker.conflicts && compare_span(checker, entry, &spans, i, ZKEYS_GUARDED) != ENTRY_DEAD)
			CheckForSerializableConflictOut(zp->rel, XidFromFullTransactionId(spans.spans[i].maker.author), snapshot);
	}
	checker->wasted += spans.cost + 1;
	zheap_free_spans(&spans);
	return complete;
}

/* Likewise with all who have changed it, which costs little. */
static void
report_all_writers(ZPage *zp, OffsetNumber offset, Snapshot snapshot)
{
	List	   *writers = NIL;
	ZVersion	version;

	zpage_lock(zp, BUFFER_LOCK_SHARE);
	zheap_visit_versions(zp, offset, ZVisSnapshot(snapshot), false, zwalk_collect_writers, zwalk_always_leap, &writers, &version);
	zpage_unlock(zp);
	foreach_xid(xid, writers)
		CheckForSerializableConflictOut(zp->rel, xid, snapshot);
	list_free(writers);
}

/*
 * Does a serializable scan read the row through this entry?  If its version
 * has another entry, it does not.  It then depends only on those who gave the
 * row this entry since, and this reports those conflicts.  The page is locked
 * on entry, and only pinned on return.
 *
 * A row with many versions has as many entries, so finding them for each takes
 * quadratic time.  Once that has cost enough, the scan reads the row all the
 * same, and conflicts with all its writers.  The sieve then deals with its other
 * entries.  So it does with a row that the scan sees as deleted, at no cost.
 */
static bool
reads_row(ZEntryChecker *checker, ZPage *zp, IndexTuple entry, OffsetNumber offset, Snapshot snapshot)
{
	ZVersion	version;
	bool		reads;

	if (checker->wasted >= STALE_BUDGET)
	{
		zpage_unlock(zp);
		return true;
	}

	zheap_find_version(zp, offset, ZVisSnapshot(snapshot), true, &version);
	zversion_own_row(&version);
	zpage_unlock(zp);
	reads = version.state == ZROW_GONE ||
		(version.state == ZROW_LIVE && compare_row(checker, entry, version.row, version.length, ZKEYS_TRUSTED) == ENTRY_NEEDED);
	zheap_release_version(&version);
	return reads || !report_key_givers(checker, zp, entry, offset, snapshot);
}

/*
 * Is this the entry for the row in the slot?  If so, base.fresh is the row's.
 */
static bool
slot_fits(ZEntryChecker *checker, IndexTuple entry, TupleTableSlot *slot, ZKeyMode mode)
{
	const ZheapTupleTableSlot *stored = (const ZheapTupleTableSlot *) slot;

	Assert(slot->tts_ops == &TTSOpsZheapTuple && stored->row != NULL);
	return compare_row(checker, entry, stored->row, stored->length, mode) == ENTRY_NEEDED;
}

/* The slot must be zheap's, and have all of the index's columns. */
static bool
checker_fits(EntryChecker *base, IndexTuple entry, TupleTableSlot *slot)
{
	ExecMaterializeSlot(slot);
	return slot_fits((ZEntryChecker *) base, entry, slot, ZKEYS_GUARDED);
}

static inline bool
is_serializable(IndexScanDesc scan)
{
	return scan->xs_snapshot->snapshot_type == SNAPSHOT_MVCC && IsolationIsSerializable() &&
		CheckForSerializableConflictOutNeeded(scan->heapRelation, scan->xs_snapshot);
}

/*
 * checker_fetch() for an entry that may be stale.  The page is locked on entry,
 * and only pinned on return.
 */
static pg_noinline ZFetchResult
fetch_suspect(ZEntryChecker *checker, IndexScanDesc scan, ZPage *zp, TupleTableSlot *slot)
{
	OffsetNumber offset = ItemPointerGetOffsetNumber(&scan->xs_heaptid);
	Snapshot	snapshot = scan->xs_snapshot;

	if (checker->keys == NULL)
	{
		zpage_unlock(zp);
		(void) keys_of(checker);
		zpage_lock(zp, BUFFER_LOCK_SHARE);
	}

	if (snapshot->snapshot_type == SNAPSHOT_DIRTY)
	{
		/*
		 * Race: the version's writer may abort once the page is unlocked, and
		 * its TOAST values then go.  As in zheap_fetch_row(), get them at
		 * once, and look again if that was too late.
		 */
		do
		{
			if (!zp->locked)
				zpage_lock(zp, BUFFER_LOCK_SHARE);
			if (find_dirty(checker, checker->keys, zp, scan->xs_itup, &scan->xs_heaptid, snapshot, slot) != ENTRY_NEEDED)
				return ZFETCH_UNREAD;
		} while (TransactionIdIsValid(snapshot->xmin) && !tts_zheap_flatten(slot, NULL) &&
				 !TransactionIdIsInProgress(snapshot->xmin));
		return ZFETCH_FOUND;
	}

	if (is_serializable(scan) && !reads_row(checker, zp, scan->xs_itup, offset, snapshot))
		return ZFETCH_UNREAD;

	if (!zheap_fetch_row(zp, offset, snapshot, slot, NULL))
		return ZFETCH_NO_ROW;
	if (!slot_fits(checker, scan->xs_itup, slot, IsMVCCSnapshot(snapshot) ? ZKEYS_TRUSTED : ZKEYS_GUARDED))
	{
		if (is_serializable(scan))
			report_all_writers(zp, offset, snapshot);
		return ZFETCH_OTHER_KEY;
	}
	if (scan->xs_want_itup)
		scan->xs_itup = checker->base.fresh;
	return ZFETCH_FOUND;
}

/* For a thorough checker, this also brings the cutoff up to date. */
static void
checker_resolve(EntryChecker *base)
{
	ZEntryChecker *checker = (ZEntryChecker *) base;

	if (checker->keys != NULL)
		zkeys_resolve(checker->keys);

	/*
	 * Under an aging cutoff, each verdict on a busy page would read more
	 * undo.
	 */
	if (base->thorough)
		checker->cutoff = FullTransactionIdNewer(checker->cutoff, zheap_removable_before(base->table));
}

/*
 * Should a scan that found no row for its entry try to delete it?  The leaf is
 * not locked, so _bt_kill_inexact() judges it again, with the keys that are
 * worked out here.  The table page is pinned and not locked.
 */
static bool
entry_is_dead(IndexScanDesc scan, ZPage *zp)
{
	ZEntryChecker *checker = (ZEntryChecker *) scan->xs_checker;
	EntryVerdict verdict;

	if (scan->xactStartedInRecovery)
		return false;
	checker_resolve(scan->xs_checker);
	verdict = judge_on_page(checker, zp, scan->xs_itup, &scan->xs_heaptid);
	if (verdict != ENTRY_PENDING)
		return verdict == ENTRY_DEAD;
	checker_resolve(scan->xs_checker);
	return judge_on_page(checker, zp, scan->xs_itup, &scan->xs_heaptid) == ENTRY_DEAD;
}

/*
 * Should a scan judge its entry, if that turns out to be of no use?  An entry
 * that is not dead has others behind it that are not, as a rule, since an old
 * snapshot keeps them all.  So the scan asks more and more seldom.
 */
static inline bool
wants_verdict(const ZEntryChecker *checker)
{
	uint64		count = checker->fruitless;

	return count < PATIENCE || count % LONGEST_PAUSE == 0 ||
		((count & (count - 1)) == 0 && (count & UINT64CONST(0x5555555555555555)) != 0);
}

/*
 * A scan has visited its entry's row in vain, at this cost.  Returns true if the
 * entry is dead.  The table page is pinned and not locked.
 */
static pg_noinline bool
note_miss(ZEntryChecker *checker, IndexScanDesc scan, ZPage *zp, ZFetchResult result, TupleTableSlot *slot, int64 cost)
{
	if (wants_verdict(checker) && entry_is_dead(scan, zp))
	{
		checker->fruitless = 0;
		return true;
	}

	if (++checker->fruitless < SIEVE_AFTER || result == ZFETCH_UNREAD || scan->xs_snapshot->snapshot_type != SNAPSHOT_MVCC)
		return false;
	if (checker->sieve == NULL)
		checker->sieve = zsieve_create(keys_of(checker), is_serializable(scan), GetMemoryChunkContext(checker));
	zsieve_learn(checker->sieve, scan, zp, result == ZFETCH_OTHER_KEY ? slot : NULL, cost);
	return false;
}

/* The row's page stays pinned, by the scan's xs_heapfetch. */
static bool
checker_fetch(IndexScanDesc scan, TupleTableSlot *slot, bool *dead)
{
	ZEntryChecker *checker = (ZEntryChecker *) scan->xs_checker;
	OffsetNumber offset = ItemPointerGetOffsetNumber(&scan->xs_heaptid);
	int64		cost = zwalk_total_cost;
	ZFetchResult result;
	ZVersion	version;
	ZPage	   *zp;

	if (unlikely(checker->sieve != NULL) && !wants_verdict(checker) && zsieve_rejects(checker->sieve, scan))
	{
		checker->fruitless++;
		return false;
	}

	/*
	 * Race: since the scan read the entry, a cleanup may have removed it and
	 * cleared the flags.  The clock has then moved.
	 */
	zp = zheap_index_fetch_page(scan->xs_heapfetch, &scan->xs_heaptid);
	if (unlikely(zp->map != NULL) && scan->xs_snapshot->snapshot_type == SNAPSHOT_MVCC &&
		zp->map->fetch(zp, offset, scan->xs_snapshot, slot) == ZMAPPED_FOUND &&
		!entry_clock_moved(checker->base.clock, scan->xs_entry_clock))
	{
		zheap_note_fetched(scan->xs_heapfetch, scan->xs_snapshot, slot);
		return true;
	}
	zpage_lock(zp, BUFFER_LOCK_SHARE);
	if (unlikely(is_suspect(checker, zp) || entry_clock_moved(checker->base.clock, scan->xs_entry_clock)))
		result = fetch_suspect(checker, scan, zp, slot);
	else if (scan->xs_snapshot->snapshot_type == SNAPSHOT_MVCC && !IsolationIsSerializable() &&
			 zheap_find_frozen(zp, offset, &version) && version.state == ZROW_LIVE)
	{
		/* The usual case is worth having without more calls. */
		zpage_check_snapshot(zp, scan->xs_snapshot);
		tts_zheap_store(slot, zp->rel, zp->target.block, offset, &version, true);
		zpage_unlock(zp);
		return true;
	}
	else
		result = zheap_fetch_row(zp, offset, scan->xs_snapshot, slot, NULL) ? ZFETCH_FOUND : ZFETCH_NO_ROW;

	Assert(!zp->locked);
	if (result != ZFETCH_FOUND)
	{
		*dead = note_miss(checker, scan, zp, result, slot, zwalk_total_cost - cost);

		/* The planner wants any key that someone may still see, as on heap. */
		return !*dead && result == ZFETCH_OTHER_KEY && scan->xs_snapshot->snapshot_type == SNAPSHOT_NON_VACUUMABLE;
	}
	zheap_note_fetched(scan->xs_heapfetch, scan->xs_snapshot, slot);
	return true;
}

/*
 * An index must be marked as misordered before it gets an entry in another
 * order.
 */
static void
checker_inserting(EntryChecker *base)
{
	(void) zheap_order_holds(base->table, base->index);
}

/* Other unique checks heed our version from now on; see find_dirty(). */
static void
checker_placed(EntryChecker *base, ItemPointer tid)
{
	zheap_entry_placed(base->index, base->table, tid);
}

/* Each such entry gives a receipt; see "Changed orders" in the README. */
static void
checker_removed(EntryChecker *base, const BlockNumber *blocks, int count)
{
	zheap_give_receipts(base->table, base->index, blocks, count);
}

const EntryCheckRoutine zheap_entry_check_routine = {
	.clock = checker_clock,
	.begin = checker_begin,
	.end = checker_end,
	.columns = checker_columns,
	.bitmap_suspect = checker_bitmap_suspect,
	.columns_differ = checker_columns_differ,
	.fetch = checker_fetch,
	.fits = checker_fits,
	.suspect = checker_suspect,
	.find_dirty = checker_find_dirty,
	.judge = checker_judge,
	.resolve = checker_resolve,
	.inserting = checker_inserting,
	.placed = checker_placed,
	.removed = checker_removed,
};
