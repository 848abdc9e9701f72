/*-------------------------------------------------------------------------
 *
 * nbtinexact.c
 *	  Scanning and inserting into a B-tree whose entries are inexact.
 *
 * Such an entry may be needed again after it has been dead, so it is never
 * marked LP_DEAD.  It is deleted outright, on a verdict given while its leaf
 * is locked exclusively.  Whoever needs it again changes the row first and
 * then comes to that leaf.  So either the verdict sees the new version, or the
 * writer finds the entry gone and adds it.
 *
 * A verdict locks a table page.  Index pages thus come before table pages in
 * the lock order, and no table page may be locked on entry to this file.
 *
 * IDENTIFICATION
 *	  src/backend/access/nbtree/nbtinexact.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/nbtinexact.h"
#include "access/nbtxlog.h"
#include "access/xloginsert.h"
#include "access/xlogutils.h"
#include "catalog/pg_collation_d.h"
#include "catalog/pg_opfamily_d.h"
#include "catalog/pg_type_d.h"
#include "miscadmin.h"
#include "utils/injection_point.h"
#include "utils/memutils.h"

/* A full page is pruned only if one of so many samples looks dead. */
#define PRUNE_SAMPLES	8

/* A unique check that meets so many entries in vain tries to remove them. */
#define MAX_BYSTANDERS	4

/*
 * Are keys compared only by what cannot change?  A collation of the operating
 * system's or ICU's can, and so can a user's function.  Containers compare their
 * elements in ways that the index does not show.  Reads no catalog.
 */
bool
_bt_comparison_is_fixed(Relation index)
{
	for (int i = 0; i < IndexRelationGetNumberOfKeyAttributes(index); i++)
	{
		Oid			family = index->rd_opfamily[i];
		Oid			type = index->rd_opcintype[i];
		Oid			collation = index->rd_indcollation[i];

		if (family >= FirstUnpinnedObjectId ||
			type >= FirstNormalObjectId || type == JSONBOID || type == RECORDOID ||
			(IsPolymorphicType(type) && type != ANYENUMOID))
			return false;
		if (OidIsValid(collation) && collation != C_COLLATION_OID &&
			family != TEXT_PATTERN_BTREE_FAM_OID && family != BPCHAR_PATTERN_BTREE_FAM_OID)
			return false;
	}
	return true;
}

/*
 * Is each entry sure to be where a search for its row's key leads?  A computed key
 * may have had another value when the entry was made.  Reads no catalog.
 */
bool
_bt_order_is_fixed(Relation index)
{
	for (int i = 0; i < IndexRelationGetNumberOfKeyAttributes(index); i++)
	{
		if (index->rd_index->indkey.values[i] == 0)
			return false;
	}
	return _bt_comparison_is_fixed(index);
}

/*
 * Compare the key columns of two leaf entries, and return -1, 0 or 1 by the
 * index's order.  TIDs do not count.  The comparison functions may leak
 * memory.
 */
int
_bt_compare_keys(Relation index, IndexTuple a, IndexTuple b)
{
	TupleDesc	desc = RelationGetDescr(index);

	for (int i = 0; i < IndexRelationGetNumberOfKeyAttributes(index); i++)
	{
		bool		a_null;
		bool		b_null;
		Datum		a_value = index_getattr(a, i + 1, desc, &a_null);
		Datum		b_value = index_getattr(b, i + 1, desc, &b_null);
		int			order;

		if (a_null != b_null)
			return a_null == ((index->rd_indoption[i] & INDOPTION_NULLS_FIRST) != 0) ? -1 : 1;
		if (a_null)
			continue;
		order = DatumGetInt32(FunctionCall2Coll(index_getprocinfo(index, (AttrNumber) (i + 1), BTORDER_PROC),
												index->rd_indcollation[i], a_value, b_value));
		if (order != 0)
			return (order < 0) == ((index->rd_indoption[i] & INDOPTION_DESC) != 0) ? 1 : -1;
	}
	return 0;
}

/*
 * Do two entries have the same bytes after the TID?  A posting list never has
 * those of a plain entry.
 */
bool
_bt_same_contents(IndexTuple a, IndexTuple b)
{
	return a->t_info == b->t_info && memcmp(a + 1, b + 1, IndexTupleSize(a) - sizeof(IndexTupleData)) == 0;
}

/*
 * Give a scan that is about to set its first mark the usual pair of
 * workspaces, in place of the one from _bt_borrow_workspace().
 */
void
_bt_own_workspace(BTScanOpaque so)
{
	char	   *both = MemoryContextAlloc(GetMemoryChunkContext(so), BLCKSZ * 2);

	Assert(_bt_workspace_is_borrowed(so));
	if (BTScanPosIsValid(so->currPos))
		memcpy(both, so->currTuples, so->currPos.nextTupleOffset);
	so->currTuples = both;
	so->markTuples = both + BLCKSZ;
}

/*
 * Return "posting" if the entry at an offset has the key, and the key's TID at
 * that position; otherwise -1.  The offset may be past the last.
 */
static int
position_in_entry(Relation index, BTScanInsert key, Page page, OffsetNumber offset, int posting)
{
	if (offset > PageGetMaxOffsetNumber(page) || posting >= _bt_entry_ntids(_bt_entry_at(page, offset)) ||
		!ItemPointerEquals(_bt_entry_tid(_bt_entry_at(page, offset), posting), key->scantid))
		return -1;
	return _bt_compare(index, key, page, offset) == 0 ? posting : -1;
}

/*
 * Look for an insertion key, with its scantid, on a leaf that is locked in
 * either mode and stays so.  Returns the TID's position in the entry at
 * *offset, or -1 if it is not there.
 */
int
_bt_find_entry(Relation index, BTScanInsert key, Buffer buffer, OffsetNumber *offset)
{
	BTInsertStateData state = {.itup_key = key,.buf = buffer};

	*offset = _bt_binsrch_insert(index, &state);
	return position_in_entry(index, key, BufferGetPage(buffer), *offset, Max(state.postingoff, 0));
}

/* Start an empty list for a leaf, which must be locked exclusively. */
void
_bt_doomed_begin(BTDoomed *doomed, EntryChecker *checker, Buffer buffer)
{
	Assert(BufferIsExclusiveLocked(buffer));
	doomed->checker = checker;
	doomed->buffer = buffer;
	doomed->nwhole = doomed->npartial = 0;
}

/*
 * Add the TID at a position of an entry.  They must come in the page's order,
 * and each only once.  The page does not change yet.
 */
void
_bt_doom(BTDoomed *doomed, OffsetNumber offset, int position)
{
	IndexTuple	entry = _bt_entry_at(BufferGetPage(doomed->buffer), offset);
	BTVacuumPosting posting = doomed->npartial > 0 ? doomed->partial[doomed->npartial - 1] : NULL;

	if (BTreeTupleIsPosting(entry))
	{
		if (posting == NULL || posting->updatedoffset != offset)
		{
			posting = palloc(offsetof(BTVacuumPostingData, deletetids) + _bt_entry_ntids(entry) * sizeof(uint16));
			posting->itup = entry;
			posting->updatedoffset = offset;
			posting->ndeletedtids = 0;
			doomed->partial[doomed->npartial++] = posting;
		}
		posting->deletetids[posting->ndeletedtids++] = position;

		/* A posting list that loses all its TIDs goes whole. */
		if (posting->ndeletedtids < _bt_entry_ntids(entry))
			return;
		pfree(doomed->partial[--doomed->npartial]);
	}
	doomed->whole[doomed->nwhole++] = offset;
}

/*
 * List the table block of each doomed TID, and return their number.  There
 * must be room for MaxTIDsPerBTreePage.
 */
static int
doomed_blocks(const BTDoomed *doomed, BlockNumber *blocks)
{
	int			count = 0;

	for (int i = 0; i < doomed->nwhole; i++)
	{
		IndexTuple	entry = _bt_entry_at(BufferGetPage(doomed->buffer), doomed->whole[i]);

		for (int j = 0; j < _bt_entry_ntids(entry); j++)
			blocks[count++] = ItemPointerGetBlockNumber(_bt_entry_tid(entry, j));
	}
	for (int i = 0; i < doomed->npartial; i++)
	{
		BTVacuumPosting posting = doomed->partial[i];

		for (int j = 0; j < posting->ndeletedtids; j++)
			blocks[count++] = ItemPointerGetBlockNumber(_bt_entry_tid(posting->itup, posting->deletetids[j]));
	}
	return count;
}

/*
 * Delete and log the doomed entries, tell the checker if it counts them, and
 * empty the list.  The leaf stays locked exclusively.  Returns false if there
 * was nothing to delete; otherwise offsets and search bounds on it are void.
 */
bool
_bt_doomed_delete(BTDoomed *doomed)
{
	BlockNumber blocks[MaxTIDsPerBTreePage];
	int			count;

	Assert(BufferIsExclusiveLocked(doomed->buffer));
	if (doomed->nwhole == 0 && doomed->npartial == 0)
		return false;

	count = _bt_order_is_fixed(doomed->checker->index) ? 0 : doomed_blocks(doomed, blocks);
	_bt_delitems_delete(doomed->checker->index, doomed->buffer, InvalidTransactionId, false,
						doomed->whole, doomed->nwhole, doomed->partial, doomed->npartial);
	if (count > 0)
		doomed->checker->routine->removed(doomed->checker, blocks, count);
	while (doomed->npartial > 0)
		pfree(doomed->partial[--doomed->npartial]);
	doomed->nwhole = 0;
	return true;
}

static inline EntryVerdict
judge(EntryChecker *checker, Page page, OffsetNumber offset, int position)
{
	IndexTuple	entry = _bt_entry_at(page, offset);

	return checker->routine->judge(checker, entry, _bt_entry_tid(entry, position));
}

static int
compare_tids(const void *a, const void *b)
{
	return ItemPointerCompare((ItemPointer) a, (ItemPointer) b);
}

/*
 * _bt_killitems() for inexact entries: delete those that a scan found dead on
 * its current leaf, if they still are.  The leaf is not locked on entry or on
 * return, and the scan need not have it pinned.  This does nothing if it would
 * have to wait for the leaf, and resets numKilled in any case.
 */
void
_bt_kill_inexact(IndexScanDesc scan)
{
	BTScanOpaque so = (BTScanOpaque) scan->opaque;
	Relation	index = scan->indexRelation;
	ItemPointerData tids[MaxTIDsPerBTreePage];
	int			count = so->numKilled;
	OffsetNumber first = MaxOffsetNumber;
	OffsetNumber last = InvalidOffsetNumber;
	BTDoomed	doomed;
	Buffer		buffer;
	Page		page;

	Assert(scan->xs_checker != NULL && !scan->xactStartedInRecovery);
	so->numKilled = 0;
	for (int i = 0; i < count; i++)
	{
		const BTScanPosItem *item = &so->currPos.items[so->killedItems[i]];

		tids[i] = item->heapTid;
		first = Min(first, item->indexOffset);
		last = Max(last, item->indexOffset);
	}
	qsort(tids, count, sizeof(ItemPointerData), compare_tids);

	INJECTION_POINT("nbtree-before-inexact-kill", NULL);
	buffer = ReadBuffer(index, so->currPos.currPage);
	if (!_bt_conditionallockbuf(index, buffer))
	{
		ReleaseBuffer(buffer);
		return;
	}

	page = BufferGetPage(buffer);
	_bt_doomed_begin(&doomed, scan->xs_checker, buffer);

	/*
	 * Race: since the scan read the leaf, a cleanup may have deleted it, and
	 * a split may have reused it at any level.  Any leaf will do, as each
	 * entry is judged anew.
	 */
	if (!PageIsNew(page) && P_ISLEAF(BTPageGetOpaque(page)) && !P_IGNORE(BTPageGetOpaque(page)))
	{
		/*
		 * Race: insertions and deletions may have shifted the entries.  The
		 * offsets hold only if the LSN is known and is the same.
		 */
		if (!so->dropPin || PageGetLSN(page) != so->currPos.lsn)
		{
			first = P_FIRSTDATAKEY(BTPageGetOpaque(page));
			last = PageGetMaxOffsetNumber(page);
		}
		for (OffsetNumber offset = first; offset <= last; offset++)
		{
			IndexTuple	entry = _bt_entry_at(page, offset);

			for (int i = 0; i < _bt_entry_ntids(entry); i++)
			{
				/*
				 * Race: an update may have given the row this key again since
				 * the scan's verdict, and reused the entry.
				 */
				if (bsearch(_bt_entry_tid(entry, i), tids, count, sizeof(ItemPointerData), compare_tids) != NULL &&
					judge(scan->xs_checker, page, offset, i) == ENTRY_DEAD)
					_bt_doom(&doomed, offset, i);
			}
		}
	}
	(void) _bt_doomed_delete(&doomed);
	_bt_relbuf(index, buffer);
}

/*
 * Does an entry with the new one's key stand, at this TID, for a row that a
 * unique check must heed?  If so, "dirty" says whom to wait for.  The entry's
 * leaf is locked and stays so.
 *
 * If that cannot be told yet, the result is false, and _bt_inexact_interrupt()
 * has the check repeated.
 */
bool
_bt_entry_conflicts(BTInexactInsert *insert, IndexTuple new_entry, IndexTuple entry, ItemPointer tid,
					Snapshot dirty)
{
	EntryVerdict verdict;

	/* An earlier version of the same row left this entry. */
	if (ItemPointerEquals(tid, &new_entry->t_tid))
		return false;

	verdict = insert->checker->routine->find_dirty(insert->checker, entry, tid, dirty);
	insert->pending |= verdict == ENTRY_PENDING;
	insert->bystanders += verdict == ENTRY_DEAD;
	return verdict == ENTRY_NEEDED;
}

/* Is any of a few TIDs, spread over some entries, likely to be dead? */
static bool
worth_pruning(EntryChecker *checker, Page page, OffsetNumber first, OffsetNumber last, int samples)
{
	for (int i = 0; i < samples && first <= last; i++)
	{
		OffsetNumber offset = first + (last - first + 1) * i / samples;
		EntryVerdict verdict = judge(checker, page, offset, _bt_entry_ntids(_bt_entry_at(page, offset)) * i / samples);

		if (verdict == ENTRY_DEAD || verdict == ENTRY_PENDING)
			return true;
	}
	return false;
}

/*
 * Remove dead entries from an insertion's leaf if that is full, or else from
 * among those with the new key.  The leaf stays locked exclusively.  Returns
 * true if any went, and sets insert->pending if some could not be judged yet.
 */
static bool
prune(BTInexactInsert *insert, BTInsertState state)
{
	Page		page = BufferGetPage(state->buf);
	bool		full = PageGetFreeSpace(page) < state->itemsz;
	OffsetNumber first = P_FIRSTDATAKEY(BTPageGetOpaque(page));
	OffsetNumber last = PageGetMaxOffsetNumber(page);
	BTDoomed	doomed;

	if (!full && state->bounds_valid)
	{
		first = state->low;
		last = Min(last, state->stricthigh - 1);
	}
	if (!worth_pruning(insert->checker, page, first, last, full ? PRUNE_SAMPLES : 1))
		return false;

	_bt_doomed_begin(&doomed, insert->checker, state->buf);
	for (OffsetNumber offset = first; offset <= last; offset++)
	{
		for (int i = 0; i < _bt_entry_ntids(_bt_entry_at(page, offset)); i++)
		{
			EntryVerdict verdict = judge(insert->checker, page, offset, i);

			if (verdict == ENTRY_DEAD)
				_bt_doom(&doomed, offset, i);
			insert->pending |= verdict == ENTRY_PENDING;
		}
	}
	return _bt_doomed_delete(&doomed);
}

/*
 * Called when an insertion has its leaf locked exclusively, and has made its
 * unique check, if any.  This prunes the leaf if that seems worthwhile, and
 * works out the keys of pending verdicts.
 *
 * Returns true, with the leaf unlocked and unpinned, if the insertion must
 * start again from the search.  Otherwise the leaf is unchanged and still
 * locked, and the unique check stands.
 */
bool
_bt_inexact_interrupt(BTInexactInsert *insert, BTInsertState state)
{
	EntryChecker *checker = insert->checker;
	bool		pruned = false;

	Assert(BufferIsExclusiveLocked(state->buf));

	/*
	 * The second attempt has the keys that were pending in the first.  While
	 * the clock is at zero, no change has left an entry to remove.
	 */
	if (!insert->pending && insert->prunes < 2 &&
		(PageGetFreeSpace(BufferGetPage(state->buf)) < state->itemsz || insert->bystanders >= MAX_BYSTANDERS) &&
		pg_atomic_read_u64(checker->clock) != 0)
	{
		pruned = prune(insert, state);
		insert->prunes += insert->pending ? 1 : 2;
	}
	if (!pruned && !insert->pending)
		return false;

	_bt_relbuf(checker->index, state->buf);
	if (insert->pending)
		checker->routine->resolve(checker);
	insert->pending = false;
	insert->bystanders = 0;
	return true;
}

/* Does an entry with the new one's key and TID differ from it in its bytes? */
static inline bool
must_overwrite(BTInsertState state, IndexTuple old)
{
	return !state->itup_key->allequalimage && !_bt_same_contents(old, state->itup);
}

/* Can that entry serve as the new one without a split? */
static inline bool
can_reuse(BTInsertState state, IndexTuple old)
{
	return !must_overwrite(state, old) ||
		PageGetExactFreeSpace(BufferGetPage(state->buf)) + MAXALIGN(IndexTupleSize(old)) >= state->itemsz;
}

/*
 * An insertion has found its place, at this offset of a leaf that stays locked
 * exclusively.  Is an entry with its key and TID there?  If so,
 * _bt_reuse_entry() must follow.  If not, the caller must insert the entry
 * under the same lock, since the checker is told here that it is placed.
 */
bool
_bt_entry_exists(BTInexactInsert *insert, BTInsertState state, OffsetNumber offset)
{
	EntryChecker *checker = insert->checker;
	Page		page = BufferGetPage(state->buf);
	BlockNumber block = ItemPointerGetBlockNumber(&state->itup->t_tid);

	Assert(BufferIsExclusiveLocked(state->buf));
	Assert(!insert->pending);
	checker->routine->placed(checker, &state->itup->t_tid);
	if (position_in_entry(checker->index, state->itup_key, page, offset, state->postingoff) < 0)
		return false;

	/* If a split must come first, the next attempt reports the reuse. */
	if (!_bt_order_is_fixed(checker->index) && can_reuse(state, _bt_entry_at(page, offset)))
		checker->routine->removed(checker, &block, 1);
	return true;
}

/*
 * Let the entry that _bt_entry_exists() found serve as the new one, and unlock
 * and unpin the leaf.  It may differ in included columns, or in a key that
 * only compares equal, and is then overwritten.  Returns false, with the leaf
 * still locked, if there is no room for that; the caller must split it and
 * start again.
 */
bool
_bt_reuse_entry(Relation index, BTInsertState state, OffsetNumber offset)
{
	Page		page = BufferGetPage(state->buf);
	IndexTuple	old = _bt_entry_at(page, offset);

	Assert(BufferIsExclusiveLocked(state->buf));
	if (!can_reuse(state, old))
		return false;
	if (must_overwrite(state, old))
	{
		START_CRIT_SECTION();
		if (!PageIndexTupleOverwrite(page, offset, (Item) state->itup, state->itemsz))
			elog(PANIC, "failed to overwrite an entry of index \"%s\"", RelationGetRelationName(index));
		MarkBufferDirty(state->buf);
		if (RelationNeedsWAL(index))
		{
			XLogBeginInsert();
			XLogRegisterData(&offset, sizeof(offset));
			XLogRegisterBuffer(0, state->buf, REGBUF_STANDARD);
			XLogRegisterBufData(0, state->itup, state->itemsz);
			PageSetLSN(page, XLogInsert(RM_BTREE_ID, XLOG_BTREE_OVERWRITE));
		}
		END_CRIT_SECTION();
	}
	_bt_relbuf(index, state->buf);
	return true;
}

/* Replay the XLOG_BTREE_OVERWRITE of _bt_reuse_entry(). */
void
btree_xlog_overwrite(XLogReaderState *record)
{
	Buffer		buffer;

	if (XLogReadBufferForRedo(record, 0, &buffer) == BLK_NEEDS_REDO)
	{
		Size		size;
		char	   *entry = XLogRecGetBlockData(record, 0, &size);

		if (!PageIndexTupleOverwrite(BufferGetPage(buffer), *(OffsetNumber *) XLogRecGetData(record), entry, size))
			elog(PANIC, "failed to overwrite an index entry");
		PageSetLSN(BufferGetPage(buffer), record->EndRecPtr);
		MarkBufferDirty(buffer);
	}
	if (BufferIsValid(buffer))
		UnlockReleaseBuffer(buffer);
}

/*
 * Where to split a full leaf, with no new entry, so that the left half has
 * room for any high key.  Returns the first offset of the right half.  The
 * leaf is locked, and has at least two entries.
 */
OffsetNumber
_bt_middle_offset(Page page)
{
	OffsetNumber offset = P_FIRSTDATAKEY(BTPageGetOpaque(page));
	Size		left = ItemIdGetLength(PageGetItemId(page, offset)) + sizeof(ItemIdData);

	while (++offset < PageGetMaxOffsetNumber(page))
	{
		left += ItemIdGetLength(PageGetItemId(page, offset)) + sizeof(ItemIdData);
		if (left > BLCKSZ / 2)
			break;
	}
	return offset;
}

/*
 * For amcheck, which has not met a row's exact entry: does the index have an
 * entry with this key and TID, and a reason why its other bytes differed at
 * some time since the clock was read?  False for an exact index.  No page is
 * locked on entry or on return.
 */
bool
_bt_entry_stands_for(Relation table, Relation index, IndexTuple exact, uint64 clock)
{
	EntryChecker *checker = entry_checker_begin(table, index);
	bool		found = false;

	/*
	 * Race: since amcheck read the entry, a cleanup may have mended it and
	 * taken the page's warning away.  The clock has then moved.
	 */
	if (checker != NULL &&
		(checker->routine->suspect(checker, &exact->t_tid) || entry_clock_moved(checker->clock, clock)))
	{
		BTScanInsert key = _bt_mkscankey(index, exact);
		OffsetNumber offset;
		Buffer		buffer;

		_bt_freestack(_bt_search(index, NULL, key, &buffer, BT_READ));
		if (BufferIsValid(buffer))
		{
			found = !key->allequalimage && _bt_find_entry(index, key, buffer, &offset) >= 0;
			_bt_relbuf(index, buffer);
		}
		pfree(key);
	}
	entry_checker_end(checker);
	return found;
}
