/*-------------------------------------------------------------------------
 *
 * zheap_indexfetch.c
 *	  Answering indexes: fetching an entry's row, and saying which are dead.
 *
 * Here an entry is right for every version of the row at its TID.  For B-trees
 * with inexact entries, see index/zheap_entrycheck.c.
 *
 * Callers may hold an index page's lock.  No zheap page is locked on entry or
 * on return.
 *
 * IDENTIFICATION
 *	  src/backend/access/zheap/scan/zheap_indexfetch.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/zheap_scan.h"
#include "utils/snapmgr.h"

/* Bottom-up deletion is a guess, so limit the table pages that it costs. */
#define BOTTOM_UP_PAGES		6

/* The candidates that point to one table page. */
typedef struct ZDeleteGroup
{
	int			first;			/* index in the sorted deltids */
	int			count;
	int			promising;		/* how many the index calls so */
} ZDeleteGroup;

/* See table_index_fetch_begin(). */
IndexFetchTableData *
zheap_index_fetch_begin(Relation rel)
{
	ZIndexFetch *fetch = palloc0_object(ZIndexFetch);

	fetch->base.rel = rel;
	return &fetch->base;
}

/* See table_index_fetch_reset().  This drops the pin on the last page. */
void
zheap_index_fetch_reset(IndexFetchTableData *base)
{
	zpage_close(&((ZIndexFetch *) base)->page);
}

/* See table_index_fetch_end().  A version noted by this scan stops counting. */
void
zheap_index_fetch_end(IndexFetchTableData *base)
{
	zheap_index_fetch_reset(base);
	zheap_forget_scan(base);
	pfree(base);
}

/*
 * See table_index_fetch_tuple().  A TID yields at most one version, under any
 * snapshot, so *call_again is never true.  The slot gets a copy of the row,
 * and the page stays pinned for the next call.
 */
bool
zheap_index_fetch_tuple(IndexFetchTableData *base, ItemPointer tid, Snapshot snapshot,
						TupleTableSlot *slot, bool *call_again, bool *all_dead)
{
	*call_again = false;
	if (!zheap_fetch_values(zheap_index_fetch_page(base, tid), ItemPointerGetOffsetNumber(tid), snapshot, slot, all_dead))
		return false;
	zheap_note_fetched(base, snapshot, slot);
	return true;
}

static int
compare_candidates(const void *a, const void *b)
{
	return ItemPointerCompare(&((TM_IndexDelete *) a)->tid, &((TM_IndexDelete *) b)->tid);
}

/*
 * The most promising page first, and among equals the one with most
 * candidates.
 */
static int
compare_groups(const void *left, const void *right)
{
	const ZDeleteGroup *a = left;
	const ZDeleteGroup *b = right;

	if (a->promising != b->promising)
		return b->promising - a->promising;
	return a->count != b->count ? b->count - a->count : a->first - b->first;
}

/*
 * Sort the candidates by TID, and group them by page.  Returns how many groups
 * to visit, in the order of the array.
 */
static int
group_candidates(TM_IndexDeleteOp *operation, ZDeleteGroup *groups)
{
	TM_IndexDelete *candidates = operation->deltids;
	int			ngroups = 0;

	qsort(candidates, operation->ndeltids, sizeof(TM_IndexDelete), compare_candidates);
	for (int i = 0; i < operation->ndeltids; i++)
	{
		if (i == 0 || ItemPointerGetBlockNumber(&candidates[i].tid) !=
			ItemPointerGetBlockNumber(&candidates[i - 1].tid))
			groups[ngroups++] = (ZDeleteGroup)
		{
			i, 0, 0
		};
		groups[ngroups - 1].count++;
		groups[ngroups - 1].promising += operation->status[candidates[i].id].promising;
	}

	if (!operation->bottomup)
		return ngroups;
	qsort(groups, ngroups, sizeof(ZDeleteGroup), compare_groups);
	return Min(ngroups, BOTTOM_UP_PAGES);
}

/*
 * Raise "newest" to the writers in an array for zheap_name_retired_writers().
 */
static void
include_writers(const ZPage *zp, FullTransactionId *writers, FullTransactionId *newest)
{
	zheap_name_retired_writers(zp, UndoHorizon(), writers);
	for (int i = 0; i < zp->max_offset; i++)
		*newest = FullTransactionIdNewer(*newest, writers[i]);
}

/*
 * See table_index_delete_tuples().  This marks the entries that can go.
 *
 * The result is always invalid.  Standbys hear of the removal from us, since a
 * horizon in the index's record would cancel the readers of other tables too.
 */
TransactionId
zheap_index_delete_tuples(Relation rel, TM_IndexDeleteOp *operation)
{
	GlobalVisState *vistest = GlobalVisTestFor(rel);
	FullTransactionId newest = InvalidFullTransactionId;
	ZDeleteGroup *groups = palloc_array(ZDeleteGroup, operation->ndeltids);
	int			ngroups = group_candidates(operation, groups);

	for (int g = 0; g < ngroups; g++)
	{
		TM_IndexDelete *candidates = &operation->deltids[groups[g].first];
		FullTransactionId *writers = NULL;
		bool		any = false;
		ZPage		zp;
		ZItem		item;

		zpage_open(&zp, rel, ItemPointerGetBlockNumber(&candidates->tid), NULL);
		zpage_lock(&zp, BUFFER_LOCK_SHARE);
		for (int i = 0; i < groups[g].count; i++)
		{
			OffsetNumber offset = ItemPointerGetOffsetNumber(&candidates[i].tid);
			TM_IndexStatus *status = &operation->status[candidates[i].id];

			/*
			 * Race: whoever marked an entry dead may have had a newer cutoff
			 * than ours.  It goes anyway, so standbys must hear of the row's
			 * writer.
			 */
			if (zheap_row_is_dead(&zp, offset, vistest, &newest))
				any = status->knowndeletable = true;
			else if (status->knowndeletable && zpage_item(&zp, offset, &item))
			{
				if (writers == NULL)
					writers = palloc0_array(FullTransactionId, zp.max_offset);
				writers[offset - 1] = zpage_visible_after(&zp, item.writer);
			}
		}
		if (writers != NULL)
		{
			include_writers(&zp, writers, &newest);
			pfree(writers);
		}
		zpage_close(&zp);

		if (operation->bottomup && !any)
		{
			/* The index expects to delete something unless we return nothing. */
			if (g == 0)
				operation->ndeltids = 0;
			break;
		}
	}
	pfree(groups);

	if (FullTransactionIdIsValid(newest))
		FullTransactionIdAdvance(&newest);
	if (operation->ndeltids > 0)
		UndoLogRemoval(rel, newest);
	return InvalidTransactionId;
}
