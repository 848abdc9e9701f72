/*-------------------------------------------------------------------------
 *
 * zheap_indexclean.c
 *	  Paying pages' debts: removing the index entries that changes left.
 *
 * The caller holds ShareUpdateExclusiveLock on the table.
 *
 * IDENTIFICATION
 *	  src/backend/access/zheap/maint/zheap_indexclean.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/nbthint.h"
#include "access/zheap_maint.h"
#include "catalog/pg_type_d.h"
#include "common/int.h"
#include "nodes/nodeFuncs.h"
#include "pgstat.h"
#include "storage/freespace.h"
#include "storage/indexfsm.h"
#include "utils/fmgroids.h"
#include "utils/injection_point.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"

/* Larger batches share more index and table pages, and hold the lock longer. */
#define BATCH_SIZE (4 * 1024 * 1024)

typedef struct ZCleanup
{
	BTHintCleanup base;
	ZOwingPage *pages;
	Size		npages;
	uint16		stale_columns;	/* pages with none of these are skipped */
	ZRowsMet   *met;			/* for each page, if there may be twins */
} ZCleanup;

static int
compare_owing(const void *block, const void *page)
{
	return pg_cmp_u32(*(const BlockNumber *) block, ((const ZOwingPage *) page)->block);
}

/* The pages must be in block order. */
ZOwingPage *
zheap_find_owing(ZOwingPage *pages, Size count, BlockNumber block)
{
	return bsearch(&block, pages, count, sizeof(ZOwingPage), compare_owing);
}

static ZOwingPage *
page_of(BTHintCleanup *base, ItemPointer tid)
{
	return zheap_find_owing(((ZCleanup *) base)->pages, ((ZCleanup *) base)->npages, ItemPointerGetBlockNumber(tid));
}

static bool
is_on_owing_page(BTHintCleanup *base, ItemPointer tid)
{
	return page_of(base, tid) != NULL;
}

static bool
is_on_stale_page(BTHintCleanup *base, ItemPointer tid)
{
	const ZOwingPage *page = page_of(base, tid);

	return page != NULL && (page->stale_columns & ((ZCleanup *) base)->stale_columns) != 0;
}

static void
leave_unsettled(BTHintCleanup *base, ItemPointer tid)
{
	page_of(base, tid)->settled = false;
}

/*
 * The rows of a settled page have one version each.  So two entries for a row are
 * twins, unless the page has changed since.
 */
static bool
is_twin(BTHintCleanup *base, ItemPointer tid)
{
	ZCleanup   *cleanup = (ZCleanup *) base;
	ZOwingPage *page = page_of(base, tid);
	OffsetNumber offset = ItemPointerGetOffsetNumber(tid);
	bits8		bit = (bits8) (1 << offset % BITS_PER_BYTE);
	bits8	   *met;
	ZPage		zp;

	if (page == NULL || !page->settled || (page->stale_columns & cleanup->stale_columns) == 0 || offset > ZHEAP_MAX_ROWS)
		return false;
	met = &cleanup->met[page - cleanup->pages].offsets[offset / BITS_PER_BYTE];
	if ((*met & bit) == 0)
	{
		*met |= bit;
		return false;
	}

	zpage_open(&zp, base->hints->table, page->block, NULL);
	zpage_lock(&zp, BUFFER_LOCK_SHARE);
	page->settled = zp.opaque != NULL && zp.opaque->change == page->change;
	zpage_close(&zp);
	return page->settled;
}

/* The receipt for the entry that a mended one has replaced belongs to no debt. */
static void
take_back_receipt(BTHintCleanup *base, ItemPointer tid)
{
	(void) zheap_take_receipts(base->hints->table, base->hints->index, ItemPointerGetBlockNumber(tid), 1);
}

static void
note_deleted_page(BTHintCleanup *base, BlockNumber block, FullTransactionId safexid)
{
	zheap_note_index_page(base->hints->table, base->hints->index, block, safexid);
}

static void
pause_or_yield(BTHintCleanup *base)
{
	zheap_cleanup_pause(base->hints->table);
}

/* A batch is short, and its debts would be lost. */
static void
only_pause(BTHintCleanup *base)
{
	CHECK_FOR_INTERRUPTS();
}

/*
 * Remove the stale entries that point to these pages, and if asked, those of dead
 * rows.  Returns false if the index's entries are not hints.
 */
bool
zheap_clean_whole_index(Relation rel, Relation index, FullTransactionId cutoff,
						ZOwingPage *pages, Size count, bool with_dead, BufferAccessStrategy strategy)
{
	ZCleanup	cleanup = {
		{zheap_hints_for_cleanup(rel, index, cutoff), with_dead ? is_on_owing_page : is_on_stale_page,
		NULL, leave_unsettled, take_back_receipt, note_deleted_page, pause_or_yield},
		pages, count, zheap_index_facts(rel, index)->flags
	};
	bool		stale = false;
	bool		dead = false;

	if (cleanup.base.hints == NULL)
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
		_bt_clean_all_hints(&cleanup.base, strategy);
	if (cleanup.met != NULL)
		pfree(cleanup.met);
	index_hints_end(cleanup.base.hints);
	return true;
}

typedef struct ZDebtBatch
{
	Relation	rel;
	FullTransactionId cutoff;
	ZDebt	  **debts;			/* in block order */
	int			ndebts;
	ZOwingPage *pages;
	Size		npages;
	int		   *unproven;		/* by page: debts whose entries may remain */
} ZDebtBatch;

/* The lookups in one index for a batch. */
typedef struct ZLookups
{
	IndexHints *hints;
	ZKeys	   *keys;
	bool		same_keys_same_bytes;
	bool		computed;
	bool		needs_receipts; /* can a lookup miss an entry that exists? */
	bool		order_holds;
	bool		predicate_is_fixed;
	IndexTuple *entries;
	int			count;
} ZLookups;

static inline bool
is_update(const ZDebt *debt)
{
	return debt->length[1] > 0;
}

typedef enum ZOutcome
{
	ZOUTCOME_UNKNOWN,
	ZOUTCOME_COMMITTED,
	ZOUTCOME_ABORTED,
} ZOutcome;

/* What has become of a ripe debt's change, if that is certain. */
static ZOutcome
outcome_of(const ZDebt *debt)
{
	ZOutcome	outcome = ZOUTCOME_UNKNOWN;

	if (!FullTransactionIdIsValid(debt->xid))
		return outcome;
	LWLockAcquire(XactTruncationLock, LW_SHARED);
	if (FullTransactionIdFollowsOrEquals(debt->xid,
										 FullTransactionIdFromAllowableAt(ReadNextFullTransactionId(),
																		  TransamVariables->oldestClogXid)))
		outcome = TransactionIdDidCommit(XidFromFullTransactionId(debt->xid)) ? ZOUTCOME_COMMITTED : ZOUTCOME_ABORTED;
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

/* Might a new collation or Unicode version give a predicate that allows hints another value? */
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
is_needed(IndexHints *hints, IndexTuple entry)
{
	HintVerdict verdict = hints->routine->judge(hints, entry, &entry->t_tid);

	if (verdict == HINT_PENDING)
	{
		hints->routine->resolve(hints);
		verdict = hints->routine->judge(hints, entry, &entry->t_tid);
	}
	return verdict == HINT_NEEDED || verdict == HINT_OUTDATED;
}

/*
 * May a debt have left an entry, of these for its two rows?  NULL means that a row
 * has none.  No debt leaves both.  A wrong yes costs only a pass over the index.
 */
static bool
leaves_entry(const ZLookups *lookups, const ZDebt *debt, IndexTuple before, IndexTuple after)
{
	ZOutcome	outcome;

	if (before != NULL && after != NULL)
		return !_bt_same_contents(before, after);
	if (before == NULL)
		return after != NULL && outcome_of(debt) != ZOUTCOME_COMMITTED;
	if (debt->removed)
		return true;

	outcome = outcome_of(debt);
	if (outcome == ZOUTCOME_UNKNOWN && !is_update(debt))
		return !is_needed(lookups->hints, before);
	return outcome != ZOUTCOME_ABORTED;
}

/*
 * Add the entries that a debt may have left.  Returns the number of receipts that it
 * takes, or -1 if the entries cannot be worked out.
 */
static int
add_entries(ZLookups *lookups, const ZDebt *debt)
{
	IndexHints *hints = lookups->hints;
	IndexTuple	entries[2] = {NULL, NULL};
	bool		committed;

	if (is_update(debt) &&
		!zkeys_differ(lookups->keys, ZDebtRow(debt, 0), debt->length[0], ZDebtRow(debt, 1), debt->length[1]))
		return 0;

	/*
	 * The update may have overwritten an entry.  No receipt shows that one
	 * mended.
	 */
	if (is_update(debt) && !lookups->order_holds)
		return -1;

	/* The new entry is stale only after a rollback. */
	committed = is_update(debt) && lookups->same_keys_same_bytes && outcome_of(debt) == ZOUTCOME_COMMITTED;

	for (int i = 0; i <= is_update(debt); i++)
	{
		IndexTuple	entry;
		ZKeyResult	result;

		/* Only an expression can make equal entries of different columns. */
		if (i == 1 && committed && !(lookups->needs_receipts && lookups->computed))
			break;

		/* The value may be gone by now, and its OID another's. */
		if (zkeys_are_external(lookups->keys, ZDebtRow(debt, i), debt->length[i]))
			return -1;

		/* A row that would get no entry today may have got one then. */
		result = zkeys_entry(lookups->keys, ZDebtRow(debt, i), debt->length[i], ZKEYS_GUARDED, &entry);
		if (result != ZKEY_FOUND && (!lookups->predicate_is_fixed || (result != ZKEY_NONE && lookups->needs_receipts)))
			return -1;
		if (result != ZKEY_FOUND)
			continue;
		entries[i] = entry = CopyIndexTuple(entry);
		ItemPointerSet(&entry->t_tid, debt->block, debt->offset);

		/* Asking the table about a new entry costs less than looking it up. */
		if (i == 0 || !lookups->same_keys_same_bytes ||
			(!committed && hints->routine->judge(hints, entry, &entry->t_tid) != HINT_NEEDED))
			lookups->entries[lookups->count++] = entry;
	}
	return lookups->needs_receipts && leaves_entry(lookups, debt, entries[0], entries[1]);
}

/* Remove a batch's entries from one index, and note the debts for which that is not certain. */
static void
clean_index(const ZDebtBatch *batch, Relation index)
{
	ZCleanup	cleanup = {
		{zheap_hints_for_cleanup(batch->rel, index, batch->cutoff), NULL,
		NULL, leave_unsettled, take_back_receipt, note_deleted_page, only_pause},
		batch->pages, batch->npages
	};
	ZLookups	lookups = {
		.hints = cleanup.base.hints,.keys = zkeys_create(batch->rel, index, CurrentMemoryContext),
		.needs_receipts = !_bt_order_is_fixed(index),
		.order_holds = _bt_confirm_order(batch->rel, index),
		.predicate_is_fixed = !may_change((Node *) RelationGetIndexPredicate(index), NULL),
		.entries = palloc_array(IndexTuple, (Size) batch->ndebts * 2),
	};
	uint16		flags = zheap_index_facts(batch->rel, index)->flags;
	int		   *receipts = palloc0_array(int, batch->npages);
	Size		page = 0;
	bool		heapkeyspace;

	lookups.computed = zheap_index_facts(batch->rel, index)->computed;
	_bt_metaversion(index, &heapkeyspace, &lookups.same_keys_same_bytes);
	for (int i = 0; i < batch->ndebts; i++)
	{
		const ZDebt *debt = batch->debts[i];
		int			needed = 0;

		CHECK_FOR_INTERRUPTS();
		page += batch->pages[page].block != debt->block;
		if (!is_update(debt) || (batch->pages[page].stale_columns & flags) != 0)
			needed = add_entries(&lookups, debt);
		if (needed < 0)
			batch->pages[page].settled = false;
		else
			receipts[page] += needed;
	}
	zkeys_destroy(lookups.keys);

	_bt_clean_hints(&cleanup.base, lookups.entries, lookups.count);
	index_hints_end(cleanup.base.hints);

	for (page = 0; page < batch->npages; page++)
	{
		if (receipts[page] > 0)
			receipts[page] -= zheap_take_receipts(batch->rel, index, batch->pages[page].block, receipts[page]);
		batch->unproven[page] = Max(batch->unproven[page], receipts[page]);
	}
}

/* Returns the number of line pointers that were freed. */
static int
pay(const ZDebtBatch *batch, const ZOwingPage *page)
{
	ZPageCensus census;
	ZPage		zp;
	int			debts;

	CHECK_FOR_INTERRUPTS();
	zpage_open(&zp, batch->rel, page->block, NULL);
	zpage_lock(&zp, BUFFER_LOCK_EXCLUSIVE);
	if (zp.opaque == NULL || ZPageDebts(zp.page) < page->debts)
		elog(ERROR, "block %u of table \"%s\" has fewer debts than were listed",
			 page->block, RelationGetRelationName(batch->rel));
	debts = ZPageDebts(zp.page) == ZDEBTS_COUNTLESS ? ZDEBTS_COUNTLESS : ZPageDebts(zp.page) - page->debts;

	memset(&census, 0, offsetof(ZPageCensus, dead));
	if (debts == 0)
		zheap_take_census(&zp, batch->cutoff, &census);
	if (census.ndead == 0)
		census.newest = InvalidFullTransactionId;

	/* Standbys must see the updates before the page stops warning of them. */
	if (ZPageStaleColumns(zp.page) != 0)
		census.newest = FullTransactionIdNewer(census.newest, page->newest);
	zheap_tidy_page(&zp, &census, census.dead, census.ndead, debts);

	if (census.ndead > 0)
		zheap_finish_vacuuming(&zp);
	else
		zpage_close(&zp);
	return census.ndead;
}

static int
compare_debts(const void *a, const void *b)
{
	return pg_cmp_u32((*(ZDebt *const *) a)->block, (*(ZDebt *const *) b)->block);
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

/* Without "deletes", the table has an index that only VACUUM can clean. */
static int64
sort_batch(ZDebtBatch *batch, char *buffer, Size size, FullTransactionId newest, bool deletes)
{
	int64		lost = 0;

	batch->debts = palloc_array(ZDebt *, size / sizeof(ZDebt));
	for (ZDebt *debt = (ZDebt *) buffer; (char *) debt < buffer + size; debt = (ZDebt *) ((char *) debt + ZDebtSize(debt)))
	{
		if (!debt->cancelled && (deletes || is_update(debt)))
			batch->debts[batch->ndebts++] = debt;
		else
			lost += !debt->cancelled;
	}
	qsort(batch->debts, batch->ndebts, sizeof(ZDebt *), compare_debts);

	batch->pages = palloc_array(ZOwingPage, batch->ndebts);
	batch->unproven = palloc0_array(int, batch->ndebts);
	for (int i = 0; i < batch->ndebts; i++)
	{
		BlockNumber block = batch->debts[i]->block;

		if (i == 0 || block != batch->debts[i - 1]->block)
			batch->pages[batch->npages++] = (ZOwingPage)
		{
			block, 0, stale_columns_of(batch->rel, block),.newest = newest,.settled = true
		};
		batch->pages[batch->npages - 1].debts += batch->pages[batch->npages - 1].debts < ZDEBTS_COUNTLESS;
	}
	return lost;
}

/* Pay the listed debts that are ripe.  The indexes are all that take inserts. */
void
zheap_repay_debts(Relation rel, Relation *indexes, int nindexes, FullTransactionId cutoff)
{
	MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "zheap debts", ALLOCSET_DEFAULT_SIZES);
	char	   *buffer = palloc(BATCH_SIZE);
	MemoryContext caller_context = MemoryContextSwitchTo(context);
	FullTransactionId newest;
	bool		any_hints = false;
	bool		deletes = true;
	Size		size;

	for (int i = 0; i < nindexes; i++)
	{
		any_hints |= zheap_index_facts(rel, indexes[i])->hints;
		deletes &= zheap_index_facts(rel, indexes[i])->hints || indexes[i]->rd_indam->amsummarizing;
	}

	while ((size = zheap_take_debts(rel->rd_locator, ZDEBT_ROW, cutoff, buffer, BATCH_SIZE, &newest)) > 0)
	{
		ZDebtBatch	batch = {rel, cutoff};
		int64		lost;

		/* Without such an index, the pages' counts may have been cleared. */
		if (!any_hints)
		{
			zheap_note_lost_debts(rel->rd_locator, 1, cutoff);
			continue;
		}

		lost = sort_batch(&batch, buffer, size, newest, deletes);
		for (int i = 0; i < nindexes; i++)
		{
			if (zheap_index_facts(rel, indexes[i])->hints)
				clean_index(&batch, indexes[i]);
		}

		INJECTION_POINT("zheap-entries-removed", NULL);
		for (Size i = 0; i < batch.npages; i++)
		{
			ZOwingPage *page = &batch.pages[i];
			int			unpaid = page->settled ? Min(batch.unproven[i], page->debts) : page->debts;

			lost += unpaid;
			page->debts -= unpaid;
			if (page->debts > 0)
				pgstat_update_heap_dead_tuples(rel, pay(&batch, page));
		}
		if (lost > 0)
			zheap_note_lost_debts(rel->rd_locator, lost, cutoff);
		MemoryContextReset(context);
	}

	MemoryContextSwitchTo(caller_context);
	MemoryContextDelete(context);
	pfree(buffer);
}

/* Give the free space map the deleted index pages that no scan can reach any more. */
void
zheap_release_index_pages(Relation rel, Relation *indexes, int nindexes, FullTransactionId cutoff)
{
	PGAlignedBlock buffer;
	FullTransactionId newest;
	Size		size;

	while ((size = zheap_take_debts(rel->rd_locator, ZDEBT_INDEX_PAGE, cutoff, buffer.data, BLCKSZ, &newest)) > 0)
	{
		for (int i = 0; i < nindexes; i++)
		{
			BlockNumber first = RelationGetNumberOfBlocks(indexes[i]);
			BlockNumber end = 0;
			const BlockNumber nblocks = first;

			for (Size at = 0; at < size; at += ZDebtSize((ZDebt *) (buffer.data + at)))
			{
				const ZDebt *debt = (ZDebt *) (buffer.data + at);

				if (*(const Oid *) ZDebtRow(debt, 0) != RelationGetRelid(indexes[i]) || debt->block >= nblocks)
					continue;
				RecordFreeIndexPage(indexes[i], debt->block);
				first = Min(first, debt->block);
				end = Max(end, debt->block + 1);
			}
			FreeSpaceMapVacuumRange(indexes[i], first, end);
		}
	}
}
