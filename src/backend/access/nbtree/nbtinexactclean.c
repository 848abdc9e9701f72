/*-------------------------------------------------------------------------
 *
 * nbtinexactclean.c
 *	  Removing and mending the entries of a B-tree that are inexact.
 *
 * Either given entries are looked up, or all leaves are read.  Both ways also
 * delete the pages that they find empty.  Only the second is sure to meet an
 * entry of an index whose order has changed, so it must not go by keys at all.
 *
 * The caller excludes other cleanups (see BTEntryCleanup), so no leaf leaves
 * the tree unless we delete it.  Scans and insertions go on, and add entries,
 * delete entries and split leaves whenever a leaf is not locked.
 *
 * IDENTIFICATION
 *	  src/backend/access/nbtree/nbtinexactclean.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/nbtinexact.h"
#include "miscadmin.h"
#include "storage/indexfsm.h"
#include "storage/lmgr.h"
#include "utils/injection_point.h"
#include "utils/memutils.h"

/* Other pages than leaves are worth a look once they are this part of those. */
#define SPARE_FRACTION	8

static int
compare_entries(const void *a, const void *b, void *index)
{
	IndexTuple	left = *(const IndexTuple *) a;
	IndexTuple	right = *(const IndexTuple *) b;
	int			order = _bt_compare_keys(index, left, right);

	return order != 0 ? order : ItemPointerCompare(&left->t_tid, &right->t_tid);
}

/*
 * Sort plain entries in place by key and TID, drop the repeats of both, and
 * return how many are left.  Nothing is freed.
 */
static int
sort_entries(Relation index, IndexTuple *entries, int count)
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

/*
 * Judge one TID on a leaf that is locked exclusively, and note what
 * finish_leaf() is to do about it.  Returns false if the verdict is pending.
 */
static bool
clean_entry(BTEntryCleanup *cleanup, BTDoomed *doomed, OffsetNumber offset, int position)
{
	EntryChecker *checker = cleanup->checker;
	IndexTuple	entry = _bt_entry_at(BufferGetPage(doomed->buffer), offset);
	ItemPointer tid = _bt_entry_tid(entry, position);
	EntryVerdict verdict = checker->routine->judge(checker, entry, tid);

	Assert(BufferIsExclusiveLocked(doomed->buffer));
	if (verdict == ENTRY_DEAD)
		_bt_doom(doomed, offset, position);
	else if (verdict == ENTRY_OUTDATED)
		cleanup->replacements = lappend(cleanup->replacements, CopyIndexTuple(checker->fresh));
	else if (verdict == ENTRY_UNKNOWN)
		cleanup->failed(cleanup, tid);
	return verdict != ENTRY_PENDING;
}

/*
 * Does a search for a fresh entry lead to the outdated one, which was on this
 * leaf?  No page is locked on entry or on return.
 */
static bool
is_reachable(EntryChecker *checker, IndexTuple fresh, BlockNumber block)
{
	BTScanInsert key = _bt_mkscankey(checker->index, fresh);
	OffsetNumber offset;
	Buffer		buffer;
	bool		found;

	_bt_freestack(_bt_search(checker->index, checker->table, key, &buffer, BT_WRITE));
	found = BufferGetBlockNumber(buffer) == block && _bt_find_entry(checker->index, key, buffer, &offset) >= 0 &&
		!_bt_same_contents(_bt_entry_at(BufferGetPage(buffer), offset), fresh);
	_bt_relbuf(checker->index, buffer);
	pfree(key);
	return found;
}

/*
 * Overwrite an outdated entry of this leaf, by inserting the fresh one.  No
 * page is locked.
 *
 * Race: a writer may have changed the row since the verdict, so that the fresh
 * entry is outdated too.  That change has its own leftover, which keeps the
 * page's warning until the entry has been judged again.
 */
static void
mend(BTEntryCleanup *cleanup, IndexTuple fresh, BlockNumber block)
{
	EntryChecker *checker = cleanup->checker;

	/* The insertion would leave it, and add a twin. */
	if (!_bt_order_is_fixed(checker->index) && !is_reachable(checker, fresh, block))
	{
		cleanup->failed(cleanup, &fresh->t_tid);
		return;
	}
	(void) _bt_doinsert(checker->index, fresh, UNIQUE_CHECK_NO, false, checker->table);
	cleanup->mended(cleanup, &fresh->t_tid);
}

/* Is this a leaf that could be deleted?  The rightmost never can. */
static bool
is_empty_leaf(Page page)
{
	BTPageOpaque opaque = BTPageGetOpaque(page);

	return P_ISLEAF(opaque) && !P_ISDELETED(opaque) && !P_RIGHTMOST(opaque) &&
		P_FIRSTDATAKEY(opaque) > PageGetMaxOffsetNumber(page);
}

/*
 * Carry out the verdicts on a leaf that is locked exclusively, and unlock and
 * unpin it.  Then work out the pending keys, and pause.
 */
static void
finish_leaf(BTEntryCleanup *cleanup, BTDoomed *doomed)
{
	EntryChecker *checker = cleanup->checker;
	BlockNumber block = BufferGetBlockNumber(doomed->buffer);

	(void) _bt_doomed_delete(doomed);
	if (is_empty_leaf(BufferGetPage(doomed->buffer)))
		cleanup->empty_pages = lappend_oid(cleanup->empty_pages, block);
	_bt_relbuf(checker->index, doomed->buffer);

	foreach_ptr(IndexTupleData, fresh, cleanup->replacements)
		mend(cleanup, fresh, block);
	list_free_deep(cleanup->replacements);
	cleanup->replacements = NIL;

	checker->routine->resolve(checker);
	cleanup->pause(cleanup);
}

/*
 * Delete the leaves that finish_leaf() found empty.  No page is locked.  This
 * comes last, so that no page is reused while we follow links.
 */
static void
delete_empty_pages(BTEntryCleanup *cleanup)
{
	Relation	index = cleanup->checker->index;
	IndexVacuumInfo info = {.index = index,.heaprel = cleanup->checker->table};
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

		/* Race: an insertion may have put an entry there since. */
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

/*
 * Judge the entries that have the keys and TIDs of the given ones, if a search
 * finds any, and delete or mend them.  That it does not proves nothing, unless
 * _bt_order_is_fixed().  The array is reordered.  No page is locked on entry
 * or on return.
 */
void
_bt_clean_entries(BTEntryCleanup *cleanup, IndexTuple *entries, int count)
{
	Relation	index = cleanup->checker->index;
	BTScanInsert key;

	Assert(CheckRelationLockedByMe(cleanup->checker->table, ShareUpdateExclusiveLock, true));
	Assert(cleanup->checker->thorough && cleanup->replacements == NIL && cleanup->empty_pages == NIL);
	count = sort_entries(index, entries, count);
	if (count == 0)
		return;

	key = _bt_mkscankey(index, entries[0]);
	for (int next = 0; next < count;)
	{
		BTDoomed	doomed;
		Buffer		buffer;
		Page		page;

		aim_key(index, key, entries[next]);
		_bt_freestack(_bt_search(index, cleanup->checker->table, key, &buffer, BT_WRITE));
		page = BufferGetPage(buffer);
		_bt_doomed_begin(&doomed, cleanup->checker, buffer);

		/*
		 * Take all that belong on this leaf.  One whose verdict is pending is
		 * looked up again, after finish_leaf() has worked out its keys.
		 */
		do
		{
			OffsetNumber offset;
			int			position = _bt_find_entry(index, key, buffer, &offset);

			if ((position >= 0 && !clean_entry(cleanup, &doomed, offset, position)) || ++next == count)
				break;
			aim_key(index, key, entries[next]);
		} while (P_RIGHTMOST(BTPageGetOpaque(page)) || _bt_compare(index, key, page, P_HIKEY) <= 0);
		finish_leaf(cleanup, &doomed);
	}
	pfree(key);
	delete_empty_pages(cleanup);
}

/*
 * Is a leaf worth locking exclusively?  This judges a copy, so that the table
 * is read with no lock on the index, and so must not act on the verdicts.
 */
static bool
has_work(BTEntryCleanup *cleanup, Page copy)
{
	EntryChecker *checker = cleanup->checker;
	bool		work = is_empty_leaf(copy);
	bool		pending = false;

	for (OffsetNumber offset = P_FIRSTDATAKEY(BTPageGetOpaque(copy)); offset <= PageGetMaxOffsetNumber(copy); offset++)
	{
		IndexTuple	entry = _bt_entry_at(copy, offset);

		for (int i = 0; i < _bt_entry_ntids(entry); i++)
		{
			EntryVerdict verdict = cleanup->wanted(cleanup, _bt_entry_tid(entry, i)) ?
				checker->routine->judge(checker, entry, _bt_entry_tid(entry, i)) : ENTRY_NEEDED;

			work |= verdict != ENTRY_NEEDED;
			pending |= verdict == ENTRY_PENDING;
		}
	}

	/* With nothing pending, this could forget keys that the leaf needs. */
	if (pending || !work)
		checker->routine->resolve(checker);
	return work;
}

/*
 * Delete one entry with this key and TID from a leaf.  No page is locked on
 * entry or on return.
 */
static void
delete_twin(BTEntryCleanup *cleanup, BlockNumber block, IndexTuple twin, ItemPointer tid)
{
	Relation	index = cleanup->checker->index;
	Buffer		buffer = _bt_getbuf(index, block, BT_WRITE);
	Page		page = BufferGetPage(buffer);
	BTDoomed	doomed;
	bool		found = false;

	/*
	 * Race: the row's key may have gone and come back since we asked, and a
	 * scan may have deleted the other twin in between.  So ask again.
	 */
	bool		still = cleanup->is_twin(cleanup, tid);

	_bt_doomed_begin(&doomed, cleanup->checker, buffer);
	for (OffsetNumber offset = P_FIRSTDATAKEY(BTPageGetOpaque(page)); offset <= PageGetMaxOffsetNumber(page); offset++)
	{
		IndexTuple	entry = _bt_entry_at(page, offset);

		for (int i = 0; i < _bt_entry_ntids(entry) && still && !found; i++)
		{
			found = ItemPointerEquals(_bt_entry_tid(entry, i), tid) && _bt_compare_keys(index, entry, twin) == 0;
			if (found)
				_bt_doom(&doomed, offset, i);
		}
	}

	/* Race: a split may also have moved it since the leaf was copied. */
	if (!found)
		cleanup->failed(cleanup, tid);
	finish_leaf(cleanup, &doomed);
}

/*
 * Delete the twins among the entries that clean_leaf() has left in its copy.
 * Call this only once for an entry, or it would pass for its own twin.
 */
static void
delete_twins(BTEntryCleanup *cleanup, BlockNumber block, Page copy)
{
	if (cleanup->is_twin == NULL || P_ISDELETED(BTPageGetOpaque(copy)))
		return;

	for (OffsetNumber offset = P_FIRSTDATAKEY(BTPageGetOpaque(copy)); offset <= PageGetMaxOffsetNumber(copy); offset++)
	{
		IndexTuple	entry = _bt_entry_at(copy, offset);

		for (int i = 0; i < _bt_entry_ntids(entry); i++)
		{
			if (!cleanup->is_twin(cleanup, _bt_entry_tid(entry, i)))
				continue;
			INJECTION_POINT("nbtree-before-twin-deletion", NULL);
			delete_twin(cleanup, block, entry, _bt_entry_tid(entry, i));
		}
	}
}

/*
 * Judge the wanted entries of a leaf, and put what is left of it in "copy".
 * Returns false if a verdict was pending; the caller must then repeat the
 * call.  No page is locked on entry or on return.
 */
static bool
clean_leaf(BTEntryCleanup *cleanup, BlockNumber block, BufferAccessStrategy strategy, Page copy)
{
	Relation	index = cleanup->checker->index;
	Buffer		buffer = ReadBufferExtended(index, MAIN_FORKNUM, block, RBM_NORMAL, strategy);
	Page		page = BufferGetPage(buffer);
	BTDoomed	doomed;
	bool		complete = true;

	_bt_lockbuf(index, buffer, BT_READ);
	_bt_checkpage(index, buffer);
	memcpy(copy, page, BLCKSZ);
	_bt_unlockbuf(index, buffer);
	if (P_ISDELETED(BTPageGetOpaque(copy)) || !has_work(cleanup, copy))
	{
		ReleaseBuffer(buffer);
		cleanup->pause(cleanup);
		return true;
	}

	/*
	 * Race: writers may have changed rows, reused entries or split the leaf
	 * since it was copied.  So judge it again, and copy its right link anew.
	 */
	INJECTION_POINT("nbtree-before-leaf-cleaning", NULL);
	_bt_lockbuf(index, buffer, BT_WRITE);
	_bt_doomed_begin(&doomed, cleanup->checker, buffer);
	for (OffsetNumber offset = P_FIRSTDATAKEY(BTPageGetOpaque(page)); offset <= PageGetMaxOffsetNumber(page); offset++)
	{
		IndexTuple	entry = _bt_entry_at(page, offset);

		for (int i = 0; i < _bt_entry_ntids(entry); i++)
		{
			if (cleanup->wanted(cleanup, _bt_entry_tid(entry, i)) && !clean_entry(cleanup, &doomed, offset, i))
				complete = false;
		}
	}
	(void) _bt_doomed_delete(&doomed);
	memcpy(copy, page, BLCKSZ);
	finish_leaf(cleanup, &doomed);
	return complete;
}

/* The first or last leaf, or P_NONE if the index has none. */
static BlockNumber
outer_leaf(Relation index, bool last)
{
	Buffer		buffer = _bt_get_endpoint(index, 0, last);
	BlockNumber block = P_NONE;

	if (BufferIsValid(buffer))
	{
		block = BufferGetBlockNumber(buffer);
		_bt_relbuf(index, buffer);
	}
	return block;
}

/*
 * Give the FSM each deleted page that no scan can reach any more.  It loses some in
 * a crash, and whenever a split takes one too soon by its own idea of the horizon.
 */
static void
find_lost_pages(BTEntryCleanup *cleanup, BlockNumber nblocks, BufferAccessStrategy strategy)
{
	Relation	index = cleanup->checker->index;

	for (BlockNumber block = BTREE_METAPAGE + 1; block < nblocks; block++)
	{
		Buffer		buffer = ReadBufferExtended(index, MAIN_FORKNUM, block, RBM_NORMAL, strategy);
		bool		recyclable;

		_bt_lockbuf(index, buffer, BT_READ);
		recyclable = !PageIsNew(BufferGetPage(buffer)) && BTPageIsRecyclable(BufferGetPage(buffer), cleanup->checker->table);
		_bt_relbuf(index, buffer);

		/*
		 * Race: a split may have taken it since, and the next will then pass
		 * it over.
		 */
		if (recyclable)
			RecordFreeIndexPage(index, block);
		cleanup->pause(cleanup);
	}
	IndexFreeSpaceMapVacuum(index);
}

/*
 * Judge all wanted entries that exist now, however the keys are ordered, and
 * delete or mend them.  No page is locked on entry or on return.
 *
 * Going right until the end, we might chase rising keys for ever.  So the last
 * leaf comes first, and the pass ends there.  Splits move the entries of the
 * others to the right, but never that far, so none is missed.
 */
void
_bt_clean_all_entries(BTEntryCleanup *cleanup, BufferAccessStrategy strategy)
{
	Relation	index = cleanup->checker->index;
	PGAlignedBlock copy;
	BlockNumber nblocks = RelationGetNumberOfBlocks(index);
	BlockNumber leaves = 1;
	BlockNumber last;
	BlockNumber block;

	Assert(CheckRelationLockedByMe(cleanup->checker->table, ShareUpdateExclusiveLock, true));
	Assert(cleanup->checker->thorough && cleanup->replacements == NIL && cleanup->empty_pages == NIL);

	/* Race: an insertion may split the last leaf before we have cleaned it. */
	do
	{
		last = outer_leaf(index, true);
		if (last == P_NONE)
			return;
	} while (!clean_leaf(cleanup, last, strategy, copy.data) || !P_RIGHTMOST(BTPageGetOpaque(copy.data)));
	delete_twins(cleanup, last, copy.data);

	for (block = outer_leaf(index, false); block != last && block != P_NONE;)
	{
		if (!clean_leaf(cleanup, block, strategy, copy.data))
			continue;
		delete_twins(cleanup, block, copy.data);
		block = BTPageGetOpaque(copy.data)->btpo_next;
		leaves++;
	}
	if (nblocks > leaves + leaves / SPARE_FRACTION + SPARE_FRACTION)
		find_lost_pages(cleanup, nblocks, strategy);
	delete_empty_pages(cleanup);
}
