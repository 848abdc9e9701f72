/*-------------------------------------------------------------------------
 *
 * nbthintclean.c
 *	  Removing and mending the entries of a B-tree that are hints.
 *
 * Either given entries are looked up, or all leaves are read.  Both ways also
 * delete the pages that they find empty.
 *
 * IDENTIFICATION
 *	  src/backend/access/nbtree/nbthintclean.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/nbthint.h"
#include "miscadmin.h"
#include "utils/injection_point.h"
#include "utils/memutils.h"

static int
compare_entries(const void *a, const void *b, void *index)
{
	IndexTuple	left = *(const IndexTuple *) a;
	IndexTuple	right = *(const IndexTuple *) b;
	int			order = _bt_compare_keys(index, left, right);

	return order != 0 ? order : ItemPointerCompare(&left->t_tid, &right->t_tid);
}

/* Sort entries, drop the repeats of a key and TID, and return how many are left. */
int
_bt_sort_entries(Relation index, IndexTuple *entries, int count)
{
	int			kept = 0;

	if (count > 1)
		qsort_arg(entries, count, sizeof(IndexTuple), compare_entries, index);
	for (int i = 0; i < count; i++)
	{
		if (kept == 0 || compare_entries(&entries[kept - 1], &entries[i], index) != 0)
			entries[kept++] = entries[i];
	}
	return kept;
}

/* Judge one TID on a locked leaf, and act on it.  False if that is pending. */
static bool
clean_entry(BTHintCleanup *cleanup, BTDoomed *doomed, OffsetNumber offset, int position)
{
	IndexHints *hints = cleanup->hints;
	IndexTuple	entry = _bt_entry_at(BufferGetPage(doomed->buffer), offset);
	ItemPointer tid = _bt_entry_tid(entry, position);
	HintVerdict verdict = hints->routine->judge(hints, entry, tid);

	if (verdict == HINT_DEAD)
		_bt_doom(doomed, offset, position);
	else if (verdict == HINT_OUTDATED)
		cleanup->replacements = lappend(cleanup->replacements, CopyIndexTuple(hints->fresh));
	else if (verdict == HINT_UNKNOWN)
		cleanup->failed(cleanup, tid);
	return verdict != HINT_PENDING;
}

static bool
is_empty_leaf(Page page)
{
	BTPageOpaque opaque = BTPageGetOpaque(page);

	return P_ISLEAF(opaque) && !P_ISDELETED(opaque) && !P_RIGHTMOST(opaque) &&
		P_FIRSTDATAKEY(opaque) > PageGetMaxOffsetNumber(page);
}

/* Carry out the verdicts on a leaf, and release it. */
static void
finish_leaf(BTHintCleanup *cleanup, BTDoomed *doomed)
{
	IndexHints *hints = cleanup->hints;

	(void) _bt_doomed_delete(doomed);
	if (is_empty_leaf(BufferGetPage(doomed->buffer)))
		cleanup->empty_pages = lappend_oid(cleanup->empty_pages, BufferGetBlockNumber(doomed->buffer));
	_bt_relbuf(hints->index, doomed->buffer);

	/* If a row changes meanwhile, its entry will be looked at again. */
	foreach_ptr(IndexTupleData, fresh, cleanup->replacements)
		(void) _bt_doinsert(hints->index, fresh, UNIQUE_CHECK_NO, false, hints->table);
	list_free_deep(cleanup->replacements);
	cleanup->replacements = NIL;

	hints->routine->resolve(hints);
	cleanup->pause(cleanup);
}

/* This comes last, so that no page is reused while we follow links. */
static void
delete_empty_pages(BTHintCleanup *cleanup)
{
	Relation	index = cleanup->hints->index;
	IndexVacuumInfo info = {.index = index,.heaprel = cleanup->hints->table};
	IndexBulkDeleteResult stats = {0};
	BTVacState	state = {.info = &info,.stats = &stats};
	MemoryContext context;

	if (cleanup->empty_pages == NIL)
		return;

	context = AllocSetContextCreate(CurrentMemoryContext, "B-tree page deletion", ALLOCSET_DEFAULT_SIZES);
	_bt_pendingfsm_init(index, &state, false);
	foreach_oid(block, cleanup->empty_pages)
	{
		MemoryContext caller_context = MemoryContextSwitchTo(context);
		Buffer		buffer = _bt_getbuf(index, block, BT_WRITE);

		if (is_empty_leaf(BufferGetPage(buffer)))
			_bt_pagedel(index, buffer, &state);
		else
			_bt_relbuf(index, buffer);
		MemoryContextSwitchTo(caller_context);
		MemoryContextReset(context);
		CHECK_FOR_INTERRUPTS();
	}
	for (int i = 0; i < state.npendingpages; i++)
		cleanup->freed(cleanup, state.pendingpages[i].target, state.pendingpages[i].safexid);

	pfree(state.pendingpages);
	MemoryContextDelete(context);
	list_free(cleanup->empty_pages);
	cleanup->empty_pages = NIL;
}

/* Point an insertion key at another entry of the same index. */
static void
aim_key(Relation index, BTScanInsert key, IndexTuple entry)
{
	for (int i = 0; i < key->keysz; i++)
	{
		ScanKey		column = &key->scankeys[i];
		bool		isnull;

		column->sk_argument = index_getattr(entry, i + 1, RelationGetDescr(index), &isnull);
		column->sk_flags = isnull ? column->sk_flags | SK_ISNULL : column->sk_flags & ~SK_ISNULL;
	}
	key->scantid = &entry->t_tid;
}

/* Judge the entries that have the keys and TIDs of the given ones, if any do. */
void
_bt_clean_hints(BTHintCleanup *cleanup, IndexTuple *entries, int count)
{
	Relation	index = cleanup->hints->index;
	BTScanInsert key;

	count = _bt_sort_entries(index, entries, count);
	if (count == 0)
		return;

	key = _bt_mkscankey(index, entries[0]);
	for (int next = 0; next < count;)
	{
		BTDoomed	doomed;
		Buffer		buffer;
		Page		page;

		aim_key(index, key, entries[next]);
		_bt_freestack(_bt_search(index, cleanup->hints->table, key, &buffer, BT_WRITE));
		page = BufferGetPage(buffer);
		_bt_doomed_begin(&doomed, cleanup->hints, buffer);
		do
		{
			OffsetNumber offset;
			int			position = _bt_find_hint(index, key, buffer, &offset);

			if ((position >= 0 && !clean_entry(cleanup, &doomed, offset, position)) || ++next == count)
				break;
			aim_key(index, key, entries[next]);
		} while (P_RIGHTMOST(BTPageGetOpaque(page)) || _bt_compare(index, key, page, P_HIKEY) <= 0);
		finish_leaf(cleanup, &doomed);
	}
	pfree(key);
	delete_empty_pages(cleanup);
}

/* Judge a copy of a leaf, so that the table is read with no lock on the index. */
static bool
has_work(BTHintCleanup *cleanup, Page copy)
{
	IndexHints *hints = cleanup->hints;
	bool		work = is_empty_leaf(copy);
	bool		pending = false;

	for (OffsetNumber offset = P_FIRSTDATAKEY(BTPageGetOpaque(copy)); offset <= PageGetMaxOffsetNumber(copy); offset++)
	{
		IndexTuple	entry = _bt_entry_at(copy, offset);

		for (int i = 0; i < _bt_entry_ntids(entry); i++)
		{
			HintVerdict verdict = cleanup->wanted(cleanup, _bt_entry_tid(entry, i)) ?
				hints->routine->judge(hints, entry, _bt_entry_tid(entry, i)) : HINT_NEEDED;

			work |= verdict != HINT_NEEDED;
			pending |= verdict == HINT_PENDING;
		}
	}

	/* With nothing pending, this could forget keys that the leaf needs. */
	if (pending || !work)
		hints->routine->resolve(hints);
	return work;
}

/* The key of the index's last entry, without a TID.  NULL if the last leaf is empty. */
static BTScanInsert
last_key(Relation index)
{
	Buffer		buffer = _bt_get_endpoint(index, 0, true);
	Page		page = BufferGetPage(buffer);
	IndexTuple	entry = NULL;
	BTScanInsert key;

	if (PageGetMaxOffsetNumber(page) >= P_FIRSTDATAKEY(BTPageGetOpaque(page)))
		entry = CopyIndexTuple(_bt_entry_at(page, PageGetMaxOffsetNumber(page)));
	_bt_relbuf(index, buffer);
	if (entry == NULL)
		return NULL;

	key = _bt_mkscankey(index, entry);
	key->scantid = NULL;
	return key;
}

/* The leaf to the right, unless all its keys follow the last. */
static BlockNumber
next_leaf(Relation index, Page page, BTScanInsert last)
{
	BTPageOpaque opaque = BTPageGetOpaque(page);

	if (last != NULL && !P_RIGHTMOST(opaque) && !P_IGNORE(opaque) && _bt_compare(index, last, page, P_HIKEY) < 0)
		return P_NONE;
	return opaque->btpo_next;
}

/* Returns the next leaf, which is the same one if a verdict was pending. */
static BlockNumber
clean_leaf(BTHintCleanup *cleanup, BlockNumber block, BTScanInsert last, BufferAccessStrategy strategy)
{
	Relation	index = cleanup->hints->index;
	Buffer		buffer = ReadBufferExtended(index, MAIN_FORKNUM, block, RBM_NORMAL, strategy);
	Page		page = BufferGetPage(buffer);
	PGAlignedBlock copy;
	BTDoomed	doomed;
	BlockNumber next;

	_bt_lockbuf(index, buffer, BT_READ);
	_bt_checkpage(index, buffer);
	memcpy(copy.data, page, BLCKSZ);
	_bt_unlockbuf(index, buffer);
	if (P_ISDELETED(BTPageGetOpaque(copy.data)) || !has_work(cleanup, copy.data))
	{
		ReleaseBuffer(buffer);
		cleanup->pause(cleanup);
		return next_leaf(index, copy.data, last);
	}

	INJECTION_POINT("nbtree-before-leaf-cleaning", NULL);
	_bt_lockbuf(index, buffer, BT_WRITE);
	next = next_leaf(index, page, last);
	_bt_doomed_begin(&doomed, cleanup->hints, buffer);
	for (OffsetNumber offset = P_FIRSTDATAKEY(BTPageGetOpaque(page)); offset <= PageGetMaxOffsetNumber(page); offset++)
	{
		IndexTuple	entry = _bt_entry_at(page, offset);

		for (int i = 0; i < _bt_entry_ntids(entry); i++)
		{
			if (cleanup->wanted(cleanup, _bt_entry_tid(entry, i)) && !clean_entry(cleanup, &doomed, offset, i))
				next = block;
		}
	}
	finish_leaf(cleanup, &doomed);
	return next;
}

/*
 * Judge all wanted entries that exist now.  Splits move entries to the right, so
 * none is missed.  Stop after the last, or we might chase rising keys for ever.
 */
void
_bt_clean_all_hints(BTHintCleanup *cleanup, BufferAccessStrategy strategy)
{
	Buffer		buffer = _bt_get_endpoint(cleanup->hints->index, 0, false);
	BlockNumber block;
	BTScanInsert last;

	if (!BufferIsValid(buffer))
		return;
	block = BufferGetBlockNumber(buffer);
	_bt_relbuf(cleanup->hints->index, buffer);

	last = last_key(cleanup->hints->index);
	while (block != P_NONE)
		block = clean_leaf(cleanup, block, last, strategy);
	delete_empty_pages(cleanup);
}
