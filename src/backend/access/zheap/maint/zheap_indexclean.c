/*-------------------------------------------------------------------------
 *
 * zheap_indexclean.c
 *	  Clearing pages' leftovers: removing the index entries that changes left.
 *
 * The index cleaner looks up the entries of listed leftovers, in batches.
 * VACUUM, and the cleaner when leftovers are unlisted, read whole indexes.
 * See "Cleaning" and "Changed orders" in the README.
 *
 * The caller holds ShareUpdateExclusiveLock on the table, and RowExclusiveLock
 * on the indexes.  No page is locked on entry or on return.  "cutoff" comes
 * from zheap_removable_before().
 *
 * IDENTIFICATION
 *	  src/backend/access/zheap/maint/zheap_indexclean.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/nbtinexact.h"
#include "access/zheap_maint.h"
#include "catalog/pg_type_d.h"
#include "common/int.h"
#include "nodes/nodeFuncs.h"
#include "pgstat.h"
#include "storage/freespace.h"
#include "storage/indexfsm.h"
#include "storage/lmgr.h"
#include "utils/fmgroids.h"
#include "utils/injection_point.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

/* Larger batches share more index and table pages, and hold the lock longer. */
#define BATCH_SIZE (4 * 1024 * 1024)

/*
 * The argument of our callbacks, whose contracts are in access/nbtinexact.h.
 */
typedef struct ZCleanup
{
	BTEntryCleanup base;
	ZLeftoverPage *pages;		/* in block order */
	Size		npages;
	uint16		stale_columns;	/* the index's flags */
	ZRowsMet   *met;			/* for each page, if there may be twins */
} ZCleanup;

/* Ripe leftovers that have been taken off the work list, and their pages. */
typedef struct ZLeftoverBatch
{
	Relation	rel;
	FullTransactionId cutoff;
	ZLeftover **leftovers;		/* in block order */
	int			nleftovers;
	ZLeftoverPage *pages;
	Size		npages;
	int		   *unproven;		/* by page: leftovers whose entries may remain */
} ZLeftoverBatch;

/* The lookups in one index for a batch. */
typedef struct ZLookups
{
	EntryChecker *checker;
	ZKeys	   *keys;
	bool		same_keys_same_bytes;	/* the B-tree's allequalimage */
	bool		computed;		/* as in ZIndexFacts */
	bool		needs_receipts; /* can a lookup miss an entry that exists? */
	bool		order_holds;	/* from _bt_confirm_order() */
	bool		predicate_is_fixed; /* see may_change() */
	IndexTuple *entries;		/* to look up; room for two per leftover */
	int			count;
} ZLookups;

typedef enum ZOutcome
{
	ZOUTCOME_UNKNOWN,
	ZOUTCOME_COMMITTED,
	ZOUTCOME_ABORTED,
} ZOutcome;

static int
compare_pages(const void *block, const void *page)
{
	return pg_cmp_u32(*(const BlockNumber *) block, ((const ZLeftoverPage *) page)->block);
}

/* Find a block in an array that is in block order, or return NULL. */
ZLeftoverPage *
zheap_find_leftover_page(ZLeftoverPage *pages, Size count, BlockNumber block)
{
	return bsearch(&block, pages, count, sizeof(ZLeftoverPage), compare_pages);
}

static ZLeftoverPage *
page_of(BTEntryCleanup *base, ItemPointer tid)
{
	return zheap_find_leftover_page(((ZCleanup *) base)->pages, ((ZCleanup *) base)->npages, ItemPointerGetBlockNumber(tid));
}

/* A wanted() callback, for the entries of dead rows as well as stale ones. */
static bool
is_on_leftover_page(BTEntryCleanup *base, ItemPointer tid)
{
	return page_of(base, tid) != NULL;
}

/* A wanted() callback, for stale entries only. */
static bool
is_on_flagged_page(BTEntryCleanup *base, ItemPointer tid)
{
	const ZLeftoverPage *page = page_of(base, tid);

	return page != NULL && (page->stale_columns & ((ZCleanup *) base)->stale_columns) != 0;
}

/* The failed() callback.  The TID's page must be one of ours. */
static void
leave_uncleared(BTEntryCleanup *base, ItemPointer tid)
{
	page_of(base, tid)->clearable = false;
}

/*
 * The is_twin() callback.  The rows of a clearable page have one version each.
 * So two entries for a row are twins, unless the page has changed since.
 */
static bool
is_twin(BTEntryCleanup *base, ItemPointer tid)
{
	ZCleanup   *cleanup = (ZCleanup *) base;
	ZLeftoverPage *page = page_of(base, tid);
	OffsetNumber offset = ItemPointerGetOffsetNumber(tid);
	bits8		bit = (bits8) (1 << offset % BITS_PER_BYTE);
	bits8	   *met;
	ZPage		zp;

	if (page == NULL || !page->clearable || (page->stale_columns & cleanup->stale_columns) == 0 || offset > ZHEAP_MAX_ROWS)
		return false;
	met = &cleanup->met[page - cleanup->pages].offsets[offset / BITS_PER_BYTE];
	if ((*met & bit) == 0)
	{
		*met |= bit;
		return false;
	}

	/*
	 * Race: an update since VACUUM saw the page may have given the row a
	 * second key.  We cannot tell that from a twin, so the page keeps its
	 * leftovers.
	 */
	zpage_open(&zp, base->checker->table, page->block, NULL);
	zpage_lock(&zp, BUFFER_LOCK_SHARE);
	page->clearable = zp.opaque != NULL && zp.opaque->change == page->change;
	zpage_close(&zp);
	return page->clearable;
}

/*
 * The mended() callback.  The receipt for the entry that a mended one has
 * replaced belongs to no leftover.
 */
static void
take_back_receipt(BTEntryCleanup *base, ItemPointer tid)
{
	(void) zheap_take_receipts(base->checker->table, base->checker->index, ItemPointerGetBlockNumber(tid), 1);
}

/* The freed() callback; zheap_release_index_pages() does the rest. */
static void
note_deleted_page(BTEntryCleanup *base, BlockNumber block, FullTransactionId safexid)
{
	zheap_note_index_page(base->checker->table, base->checker->index, block, safexid);
}

/* The pause() callback of a pass over a whole index. */
static void
pause_or_yield(BTEntryCleanup *base)
{
	zheap_cleanup_pause(base->checker->table);
}

/*
 * The pause() callback of a batch.  It does not look for waiters: a batch is
 * short, and an exit would leave its leftovers unlisted.
 */
static void
pause_in_batch(BTEntryCleanup *base)
{
	CHECK_FOR_INTERRUPTS();
}

/*
 * Remove or mend the stale entries that point to these pages, which are in
 * block order, and with "with_dead" remove those of dead rows too.  A page for
 * which that fails is no longer clearable.  The index is not read if no page
 * concerns it.
 *
 * Returns false, having done nothing, if the index is exact.
 */
bool
zheap_clean_whole_index(Relation rel, Relation index, FullTransactionId cutoff,
						ZLeftoverPage *pages, Size count, bool with_dead, BufferAccessStrategy strategy)
{
	ZCleanup	cleanup = {
		{zheap_checker_for_cleanup(rel, index, cutoff), with_dead ? is_on_leftover_page : is_on_flagged_page,
		NULL, leave_uncleared, take_back_receipt, note_deleted_page, pause_or_yield},
		pages, count, zheap_index_facts(rel, index)->flags
	};
	bool		stale = false;
	bool		dead = false;

	Assert(!HoldsPageLock(NULL));
	if (cleanup.base.checker == NULL)
		return false;
	for (Size i = 0; i < count && !stale; i++)
	{
		stale = (pages[i].stale_columns & cleanup.stale_columns) != 0;
		dead |= with_dead && pages[i].has_dead;
	}
	if (stale && !_bt_order_is_fixed(index))
	{
		cleanup.base.is_twin = is_twin;
		cleanup.met = palloc_extended(count * sizeof(ZRowsMet), MCXT_ALLOC_HUGE | MCXT_ALLOC_ZERO);
	}
	if (stale || dead)
		_bt_clean_all_entries(&cleanup.base, strategy);
	if (cleanup.met != NULL)
		pfree(cleanup.met);
	entry_checker_end(cleanup.base.checker);
	return true;
}

static inline bool
is_update(const ZLeftover *leftover)
{
	return leftover->length[1] > 0;
}

/* What has become of a ripe leftover's change, if that is certain. */
static ZOutcome
outcome_of(const ZLeftover *leftover)
{
	ZOutcome	outcome = ZOUTCOME_UNKNOWN;

	if (!FullTransactionIdIsValid(leftover->xid))
		return outcome;

	/* Race: a VACUUM may truncate clog between the test and the lookup. */
	LWLockAcquire(XactTruncationLock, LW_SHARED);
	if (FullTransactionIdFollowsOrEquals(leftover->xid,
										 FullTransactionIdFromAllowableAt(ReadNextFullTransactionId(),
																		  TransamVariables->oldestClogXid)))
		outcome = TransactionIdDidCommit(XidFromFullTransactionId(leftover->xid)) ? ZOUTCOME_COMMITTED : ZOUTCOME_ABORTED;
	LWLockRelease(XactTruncationLock);
	return outcome;
}

/* Under a deterministic collation, does this function go by bytes alone? */
static bool
ignores_order(Oid function, void *context)
{
	switch (function)
	{
		case F_TEXTEQ:
		case F_TEXTNE:
		case F_BPCHAREQ:
		case F_BPCHARNE:
		case F_TEXTLIKE:
		case F_TEXTNLIKE:
		case F_STARTS_WITH:
		case F_LENGTH_TEXT:
		case F_JSONB_EXISTS:
		case F_JSONB_OBJECT_FIELD:
		case F_JSONB_OBJECT_FIELD_TEXT:
			return true;
		default:
			return false;
	}
}

static bool
orders_jsonb(Oid function, void *context)
{
	return function == F_JSONB_LT || function == F_JSONB_LE || function == F_JSONB_GT ||
		function == F_JSONB_GE || function == F_JSONB_CMP;
}

/*
 * A tree walker: might a new collation or Unicode version give a recomputable
 * predicate another value?
 */
static bool
may_change(Node *node, void *context)
{
	Oid			collation;

	if (node == NULL)
		return false;

	collation = exprInputCollation(node);
	if (OidIsValid(collation) &&
		!(check_functions_in_node(node, ignores_order, NULL) && get_collation_isdeterministic(collation)))
		return true;
	if (IsA(node, RowCompareExpr) || (IsA(node, MinMaxExpr) && exprType(node) == JSONBOID) ||
		check_functions_in_node(node, orders_jsonb, NULL))
		return true;
	return expression_tree_walker(node, may_change, NULL);
}

/* Ask the table about an entry, with no page locked.  False if in doubt. */
static bool
is_needed(EntryChecker *checker, IndexTuple entry)
{
	EntryVerdict verdict = checker->routine->judge(checker, entry, &entry->t_tid);

	Assert(!HoldsPageLock(NULL));
	if (verdict == ENTRY_PENDING)
	{
		checker->routine->resolve(checker);
		verdict = checker->routine->judge(checker, entry, &entry->t_tid);
	}
	return verdict == ENTRY_NEEDED || verdict == ENTRY_OUTDATED;
}

/*
 * May a leftover have left an entry, of these for its two rows?  NULL means
 * that a row has none.  No leftover leaves both.  A wrong yes costs only a
 * pass over the index.
 */
static bool
leaves_entry(const ZLookups *lookups, const ZLeftover *leftover, IndexTuple before, IndexTuple after)
{
	ZOutcome	outcome;

	if (before != NULL && after != NULL)
		return !_bt_same_contents(before, after);
	if (before == NULL)
		return after != NULL && outcome_of(leftover) != ZOUTCOME_COMMITTED;
	if (leftover->removed)
		return true;

	outcome = outcome_of(leftover);
	if (outcome == ZOUTCOME_UNKNOWN && !is_update(leftover))
		return !is_needed(lookups->checker, before);
	return outcome != ZOUTCOME_ABORTED;
}

/*
 * Add the entries that a leftover may have left to the lookups.  Returns the
 * number of receipts that it takes, or -1 if the entries cannot be worked out.
 */
static int
add_entries(ZLookups *lookups, const ZLeftover *leftover)
{
	EntryChecker *checker = lookups->checker;
	IndexTuple	entries[2] = {NULL, NULL};
	bool		committed;

	if (is_update(leftover) &&
		!zkeys_differ(lookups->keys, ZLeftoverRow(leftover, 0), leftover->length[0], ZLeftoverRow(leftover, 1), leftover->length[1]))
		return 0;

	/*
	 * The update may have overwritten an entry, and no receipt would show
	 * that it has been mended.
	 */
	if (is_update(leftover) && !lookups->order_holds)
		return -1;

	/* The new entry is stale only after a rollback. */
	committed = is_update(leftover) && lookups->same_keys_same_bytes && outcome_of(leftover) == ZOUTCOME_COMMITTED;

	for (int i = 0; i <= is_update(leftover); i++)
	{
		IndexTuple	entry;
		ZKeyResult	result;

		/* Only an expression can make equal entries of different columns. */
		if (i == 1 && committed && !(lookups->needs_receipts && lookups->computed))
			break;

		/* The value may be gone by now, and its OID another's. */
		if (zkeys_are_external(lookups->keys, ZLeftoverRow(leftover, i), leftover->length[i]))
			return -1;

		/* A row that would get no entry today may have got one then. */
		result = zkeys_entry(lookups->keys, ZLeftoverRow(leftover, i), leftover->length[i], ZKEYS_GUARDED, &entry);
		if (result != ZKEY_FOUND && (!lookups->predicate_is_fixed || (result != ZKEY_NONE && lookups->needs_receipts)))
			return -1;
		if (result != ZKEY_FOUND)
			continue;
		entries[i] = entry = CopyIndexTuple(entry);
		ItemPointerSet(&entry->t_tid, leftover->block, leftover->offset);

		/* Asking the table about a new entry costs less than looking it up. */
		if (i == 0 || !lookups->same_keys_same_bytes ||
			(!committed && checker->routine->judge(checker, entry, &entry->t_tid) != ENTRY_NEEDED))
			lookups->entries[lookups->count++] = entry;
	}
	return lookups->needs_receipts && leaves_entry(lookups, leftover, entries[0], entries[1]);
}

/*
 * Remove a batch's entries from one inexact index.  Where that is not certain,
 * raise the page's "unproven", or mark it as not clearable.
 */
static void
clean_index(const ZLeftoverBatch *batch, Relation index)
{
	ZCleanup	cleanup = {
		{zheap_checker_for_cleanup(batch->rel, index, batch->cutoff), NULL,
		NULL, leave_uncleared, take_back_receipt, note_deleted_page, pause_in_batch},
		batch->pages, batch->npages
	};
	ZLookups	lookups = {
		.checker = cleanup.base.checker,.keys = zkeys_create(batch->rel, index, CurrentMemoryContext),
		.needs_receipts = !_bt_order_is_fixed(index),
		.order_holds = _bt_confirm_order(batch->rel, index),
		.predicate_is_fixed = !may_change((Node *) RelationGetIndexPredicate(index), NULL),
		.entries = palloc_array(IndexTuple, (Size) batch->nleftovers * 2),
	};
	uint16		flags = zheap_index_facts(batch->rel, index)->flags;
	int		   *receipts = palloc0_array(int, batch->npages);
	Size		page = 0;
	bool		heapkeyspace;

	lookups.computed = zheap_index_facts(batch->rel, index)->computed;
	_bt_metaversion(index, &heapkeyspace, &lookups.same_keys_same_bytes);
	for (int i = 0; i < batch->nleftovers; i++)
	{
		const ZLeftover *leftover = batch->leftovers[i];
		int			needed = 0;

		CHECK_FOR_INTERRUPTS();
		page += batch->pages[page].block != leftover->block;
		Assert(page < batch->npages && batch->pages[page].block == leftover->block);
		if (!is_update(leftover) || (batch->pages[page].stale_columns & flags) != 0)
			needed = add_entries(&lookups, leftover);
		if (needed < 0)
			batch->pages[page].clearable = false;
		else
			receipts[page] += needed;
	}
	zkeys_destroy(lookups.keys);

	_bt_clean_entries(&cleanup.base, lookups.entries, lookups.count);
	entry_checker_end(cleanup.base.checker);

	for (page = 0; page < batch->npages; page++)
	{
		if (receipts[page] > 0)
			receipts[page] -= zheap_take_receipts(batch->rel, index, batch->pages[page].block, receipts[page]);
		Assert(receipts[page] >= 0);
		batch->unproven[page] = Max(batch->unproven[page], receipts[page]);
	}
}

/*
 * Take page->leftovers off a page's count, now that their entries are gone.
 * If none is left, free its dead line pointers too, and return their number.
 * Setting its VM bit is left to the survey.
 */
static int
clear_page(const ZLeftoverBatch *batch, const ZLeftoverPage *page)
{
	ZLiveness	liveness;
	ZPage		zp;
	int			leftovers;

	CHECK_FOR_INTERRUPTS();
	zpage_open(&zp, batch->rel, page->block, NULL);
	zpage_lock(&zp, BUFFER_LOCK_EXCLUSIVE);
	if (zp.opaque == NULL || ZPageLeftovers(zp.page) < page->leftovers)
		elog(ERROR, "block %u of table \"%s\" has fewer leftovers than were listed",
			 page->block, RelationGetRelationName(batch->rel));

	/* Race: writers may have counted more since, so subtract only ours. */
	leftovers = ZPageLeftovers(zp.page) == ZLEFTOVERS_COUNTLESS ? ZLEFTOVERS_COUNTLESS : ZPageLeftovers(zp.page) - page->leftovers;

	memset(&liveness, 0, offsetof(ZLiveness, dead));
	if (leftovers == 0)
		zheap_get_liveness(&zp, batch->cutoff, &liveness);
	if (liveness.ndead == 0)
		liveness.newest = InvalidFullTransactionId;

	/* Standbys must see the updates before the page stops warning of them. */
	if (ZPageStaleColumns(zp.page) != 0)
		liveness.newest = FullTransactionIdNewer(liveness.newest, page->newest);
	zheap_tidy_page(&zp, &liveness, liveness.dead, liveness.ndead, leftovers);

	if (liveness.ndead > 0)
		zheap_finish_vacuuming(&zp);
	else
		zpage_close(&zp);
	return liveness.ndead;
}

static int
compare_leftovers(const void *a, const void *b)
{
	return pg_cmp_u32((*(ZLeftover *const *) a)->block, (*(ZLeftover *const *) b)->block);
}

/* Which indexes an update concerns is known soonest from its page. */
static uint16
stale_columns_of(Relation rel, BlockNumber block)
{
	ZPage		zp;
	uint16		columns;

	zpage_open(&zp, rel, block, NULL);
	zpage_lock(&zp, BUFFER_LOCK_SHARE);
	columns = zp.opaque != NULL ? ZPageStaleColumns(zp.page) : 0;
	zpage_close(&zp);
	return columns;
}

/*
 * Fill a batch from what zheap_take_leftovers() returned.  Without "deletes",
 * the table has an index that only VACUUM can clean, so only updates are
 * taken.  Returns the number of leftovers that become unlisted for that
 * reason.
 */
static int64
sort_batch(ZLeftoverBatch *batch, char *buffer, Size size, FullTransactionId newest, bool deletes)
{
	int64		unlisted = 0;

	batch->leftovers = palloc_array(ZLeftover *, size / sizeof(ZLeftover));
	for (ZLeftover *leftover = (ZLeftover *) buffer; (char *) leftover < buffer + size; leftover = (ZLeftover *) ((char *) leftover + ZLeftoverSize(leftover)))
	{
		if (!leftover->cancelled && (deletes || is_update(leftover)))
			batch->leftovers[batch->nleftovers++] = leftover;
		else
			unlisted += !leftover->cancelled;
	}
	qsort(batch->leftovers, batch->nleftovers, sizeof(ZLeftover *), compare_leftovers);

	batch->pages = palloc_array(ZLeftoverPage, batch->nleftovers);
	batch->unproven = palloc0_array(int, batch->nleftovers);
	for (int i = 0; i < batch->nleftovers; i++)
	{
		BlockNumber block = batch->leftovers[i]->block;

		if (i == 0 || block != batch->leftovers[i - 1]->block)
			batch->pages[batch->npages++] = (ZLeftoverPage)
		{
			block, 0, stale_columns_of(batch->rel, block),.newest = newest,.clearable = true
		};
		batch->pages[batch->npages - 1].leftovers += batch->pages[batch->npages - 1].leftovers < ZLEFTOVERS_COUNTLESS;
	}
	return unlisted;
}

/*
 * Clear the listed leftovers that are ripe.  The indexes must be all that take
 * inserts.  Leftovers that cannot be cleared are reported as unlisted.  After
 * an error, the batch is off the list, and its pages still count it.
 */
void
zheap_clear_leftovers(Relation rel, Relation *indexes, int nindexes, FullTransactionId cutoff)
{
	MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "zheap leftovers", ALLOCSET_DEFAULT_SIZES);
	char	   *buffer = palloc(BATCH_SIZE);
	MemoryContext caller_context = MemoryContextSwitchTo(context);
	FullTransactionId newest;
	bool		any_inexact = false;
	bool		deletes = true;
	Size		size;

	Assert(CheckRelationLockedByMe(rel, ShareUpdateExclusiveLock, true) && !HoldsPageLock(NULL));
	for (int i = 0; i < nindexes; i++)
	{
		any_inexact |= zheap_index_facts(rel, indexes[i])->inexact;
		deletes &= zheap_index_facts(rel, indexes[i])->inexact || indexes[i]->rd_indam->amsummarizing;
	}

	while ((size = zheap_take_leftovers(rel->rd_locator, ZLEFTOVER_ROW, cutoff, buffer, BATCH_SIZE, &newest)) > 0)
	{
		ZLeftoverBatch batch = {rel, cutoff};
		int64		unlisted;

		/* Without such an index, the pages' counts may have been cleared. */
		if (!any_inexact)
		{
			zheap_note_unlisted_leftovers(rel->rd_locator, 1, cutoff);
			continue;
		}

		unlisted = sort_batch(&batch, buffer, size, newest, deletes);
		for (int i = 0; i < nindexes; i++)
		{
			if (zheap_index_facts(rel, indexes[i])->inexact)
				clean_index(&batch, indexes[i]);
		}

		INJECTION_POINT("zheap-entries-removed", NULL);
		for (Size i = 0; i < batch.npages; i++)
		{
			ZLeftoverPage *page = &batch.pages[i];
			int			uncleared = page->clearable ? Min(batch.unproven[i], page->leftovers) : page->leftovers;

			unlisted += uncleared;
			page->leftovers -= uncleared;
			if (page->leftovers > 0)
				pgstat_update_heap_dead_tuples(rel, clear_page(&batch, page));
		}
		if (unlisted > 0)
			zheap_note_unlisted_leftovers(rel->rd_locator, unlisted, cutoff);
		MemoryContextReset(context);
	}

	MemoryContextSwitchTo(caller_context);
	MemoryContextDelete(context);
	pfree(buffer);
}

/* Give the indexes' FSMs the deleted pages that no scan can reach any more. */
void
zheap_release_index_pages(Relation rel, Relation *indexes, int nindexes, FullTransactionId cutoff)
{
	PGAlignedBlock buffer;
	FullTransactionId newest;
	Size		size;

	Assert(CheckRelationLockedByMe(rel, ShareUpdateExclusiveLock, true));
	while ((size = zheap_take_leftovers(rel->rd_locator, ZLEFTOVER_INDEX_PAGE, cutoff, buffer.data, BLCKSZ, &newest)) > 0)
	{
		for (int i = 0; i < nindexes; i++)
		{
			BlockNumber first = RelationGetNumberOfBlocks(indexes[i]);
			BlockNumber end = 0;
			const BlockNumber nblocks = first;

			for (Size at = 0; at < size; at += ZLeftoverSize((ZLeftover *) (buffer.data + at)))
			{
				const ZLeftover *leftover = (ZLeftover *) (buffer.data + at);

				if (*(const Oid *) ZLeftoverRow(leftover, 0) != RelationGetRelid(indexes[i]) || leftover->block >= nblocks)
					continue;
				RecordFreeIndexPage(indexes[i], leftover->block);
				first = Min(first, leftover->block);
				end = Max(end, leftover->block + 1);
			}
			FreeSpaceMapVacuumRange(indexes[i], first, end);
		}
	}
}
