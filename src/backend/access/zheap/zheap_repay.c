/*-------------------------------------------------------------------------
 *
 * zheap_repay.c
 *	  Paying pages' debts: removing the index entries that changes left.
 *
 * The caller holds ShareUpdateExclusiveLock on the table.
 *
 * IDENTIFICATION
 *	  src/backend/access/zheap/zheap_repay.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/nbthint.h"
#include "access/zheap_index.h"
#include "common/int.h"
#include "pgstat.h"
#include "storage/freespace.h"
#include "storage/indexfsm.h"
#include "utils/injection_point.h"
#include "utils/memutils.h"

/* Larger batches share more index and table pages, and hold the lock longer. */
#define BATCH_SIZE (4 * 1024 * 1024)

typedef struct ZCleanup
{
	BTHintCleanup base;
	ZOwingPage *pages;
	Size		npages;
	uint16		stale_columns;	/* pages with none of these are skipped */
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
		leave_unsettled, note_deleted_page, pause_or_yield},
		pages, count, zheap_index_facts(rel, index)->flags
	};
	bool		needed = false;

	if (cleanup.base.hints == NULL)
		return false;
	for (Size i = 0; i < count && !needed; i++)
		needed = (pages[i].stale_columns & cleanup.stale_columns) != 0 || (with_dead && pages[i].has_dead);
	if (needed)
		_bt_clean_all_hints(&cleanup.base, strategy);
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
} ZDebtBatch;

static inline bool
is_update(const ZDebt *debt)
{
	return debt->length[1] > 0;
}

/* Is it certain that a ripe debt's change has not been rolled back, and will not be? */
static bool
has_committed(const ZDebt *debt)
{
	TransactionId xid = XidFromFullTransactionId(debt->xid);
	bool		committed;

	if (!FullTransactionIdIsValid(debt->xid))
		return false;
	LWLockAcquire(XactTruncationLock, LW_SHARED);
	committed = FullTransactionIdFollowsOrEquals(debt->xid,
												 FullTransactionIdFromAllowableAt(ReadNextFullTransactionId(),
																				  TransamVariables->oldestClogXid)) &&
		TransactionIdDidCommit(xid);
	LWLockRelease(XactTruncationLock);
	return committed;
}

/* Add the entries that a debt may have left.  False if they cannot be worked out. */
static bool
add_entries(IndexHints *hints, ZKeys *keys, bool same_keys_same_bytes, const ZDebt *debt,
			IndexTuple *entries, int *count)
{
	if (is_update(debt) && !zkeys_differ(keys, ZDebtRow(debt, 0), debt->length[0], ZDebtRow(debt, 1), debt->length[1]))
		return true;

	for (int i = 0; i <= is_update(debt); i++)
	{
		IndexTuple	entry;

		/* The new entry is stale only after a rollback. */
		if (i == 1 && same_keys_same_bytes && has_committed(debt))
			break;

		/* The value may be gone by now, and its OID another's. */
		if (zkeys_are_external(keys, ZDebtRow(debt, i), debt->length[i]))
			return false;
		if (zkeys_entry(keys, ZDebtRow(debt, i), debt->length[i], ZKEYS_GUARDED, &entry) != ZKEY_FOUND)
			continue;
		ItemPointerSet(&entry->t_tid, debt->block, debt->offset);

		/* Asking the table about a new entry costs less than looking it up. */
		if (i == 0 || !same_keys_same_bytes || hints->routine->judge(hints, entry, &entry->t_tid) != HINT_NEEDED)
			entries[(*count)++] = CopyIndexTuple(entry);
	}
	return true;
}

static void
clean_index(const ZDebtBatch *batch, Relation index)
{
	ZCleanup	cleanup = {
		{zheap_hints_for_cleanup(batch->rel, index, batch->cutoff), NULL, leave_unsettled, note_deleted_page, only_pause},
		batch->pages, batch->npages
	};
	ZKeys	   *keys = zkeys_create(batch->rel, index, CurrentMemoryContext);
	IndexTuple *entries = palloc_array(IndexTuple, (Size) batch->ndebts * 2);
	uint16		flags = zheap_index_facts(batch->rel, index)->flags;
	const ZOwingPage *page = batch->pages;
	int			count = 0;
	bool		heapkeyspace;
	bool		allequalimage;

	_bt_metaversion(index, &heapkeyspace, &allequalimage);
	for (int i = 0; i < batch->ndebts; i++)
	{
		const ZDebt *debt = batch->debts[i];

		CHECK_FOR_INTERRUPTS();
		page += page->block != debt->block;
		if ((!is_update(debt) || (page->stale_columns & flags) != 0) &&
			!add_entries(cleanup.base.hints, keys, allequalimage, debt, entries, &count))
			batch->pages[page - batch->pages].settled = false;
	}
	zkeys_destroy(keys);

	_bt_clean_hints(&cleanup.base, entries, count);
	index_hints_end(cleanup.base.hints);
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
			if (batch.pages[i].settled)
				pgstat_update_heap_dead_tuples(rel, pay(&batch, &batch.pages[i]));
			else
				lost += batch.pages[i].debts;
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
