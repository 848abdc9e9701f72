/*-------------------------------------------------------------------------
 *
 * nbtinexact.c
 *	  Scanning and inserting into a B-tree whose entries are inexact.
 *
 * Such an entry may be needed again after it has been dead, so it is never marked
 * LP_DEAD.  It is deleted outright, on a verdict given while its page is locked.
 * Whoever needs it again changes the row first and then comes to that page.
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

/* Compare the key columns of two leaf entries, in the index's order. */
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

/* Do two entries, neither a posting list, have the same bytes after the TID? */
bool
_bt_same_contents(IndexTuple a, IndexTuple b)
{
	return a->t_info == b->t_info && memcmp(a + 1, b + 1, IndexTupleSize(a) - sizeof(IndexTupleData)) == 0;
}

/* Give a scan that is about to set its first mark the usual pair of workspaces. */
void
_bt_own_workspace(BTScanOpaque so)
{
	char	   *both = MemoryContextAlloc(GetMemoryChunkContext(so), BLCKSZ * 2);

	if (BTScanPosIsValid(so->currPos))
		memcpy(both, so->currTuples, so->currPos.nextTupleOffset);
	so->currTuples = both;
	so->markTuples = both + BLCKSZ;
}

/* The position of the key's TID in the entry at an offset, or -1. */
static int
position_in_entry(Relation index, BTScanInsert key, Page page, OffsetNumber offset, int posting)
{
	if (offset > PageGetMaxOffsetNumber(page) || posting >= _bt_entry_ntids(_bt_entry_at(page, offset)) ||
		!ItemPointerEquals(_bt_entry_tid(_bt_entry_at(page, offset), posting), key->scantid))
		return -1;
	return _bt_compare(index, key, page, offset) == 0 ? posting : -1;
}

/* Look for a key and TID on a locked leaf.  Returns its place in the entry, or -1. */
int
_bt_find_entry(Relation index, BTScanInsert key, Buffer buffer, OffsetNumber *offset)
{
	BTInsertStateData state = {.itup_key = key,.buf = buffer};

	*offset = _bt_binsrch_insert(index, &state);
	return position_in_entry(index, key, BufferGetPage(buffer), *offset, Max(state.postingoff, 0));
}

void
_bt_doomed_begin(BTDoomed *doomed, EntryChecker *checker, Buffer buffer)
{
	doomed->checker = checker;
	doomed->buffer = buffer;
	doomed->nwhole = doomed->npartial = 0;
}

/* Add one TID of an entry.  They must come in the page's order. */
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
		if (posting->ndeletedtids < _bt_entry_ntids(entry))
			return;
		pfree(doomed->partial[--doomed->npartial]);
	}
	doomed->whole[doomed->nwhole++] = offset;
}

/* List the table block of each doomed TID, and return their number. */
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

/* Returns false if there was nothing to delete. */
bool
_bt_doomed_delete(BTDoomed *doomed)
{
	BlockNumber blocks[MaxTIDsPerBTreePage];
	int			count;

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

/* Delete the entries that a scan found dead on its page, if they still are. */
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
	if (!PageIsNew(page) && P_ISLEAF(BTPageGetOpaque(page)) && !P_IGNORE(BTPageGetOpaque(page)))
	{
		/* The offsets still hold if the page is unchanged. */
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
 * Does an entry with the new one's key stand for a row that a unique check must
 * heed?  If that cannot be told yet, _bt_inexact_interrupt() repeats the check.
 */
bool
_bt_entry_conflicts(BTInexactInsert *insert, IndexTuple new_entry, IndexTuple entry, ItemPointer tid,
					Snapshot dirty)
{
	EntryVerdict verdict;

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

/* Remove dead entries from a full page, or from among those with the new key. */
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
 * Called when an insertion has its leaf, and has made its unique check.  Returns
 * true, with the leaf released, if it must start again.
 */
bool
_bt_inexact_interrupt(BTInexactInsert *insert, BTInsertState state)
{
	EntryChecker *checker = insert->checker;
	bool		pruned = false;

	/* The second attempt has the keys that were pending in the first. */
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

static inline bool
must_overwrite(BTInsertState state, IndexTuple old)
{
	return !state->itup_key->allequalimage && !_bt_same_contents(old, state->itup);
}

static inline bool
can_reuse(BTInsertState state, IndexTuple old)
{
	return !must_overwrite(state, old) ||
		PageGetExactFreeSpace(BufferGetPage(state->buf)) + MAXALIGN(IndexTupleSize(old)) >= state->itemsz;
}

/*
 * An insertion has found its place.  Is an entry with its key and TID there?  If so,
 * _bt_reuse_entry() must follow.
 */
bool
_bt_entry_exists(BTInexactInsert *insert, BTInsertState state, OffsetNumber offset)
{
	EntryChecker *checker = insert->checker;
	Page		page = BufferGetPage(state->buf);
	BlockNumber block = ItemPointerGetBlockNumber(&state->itup->t_tid);

	checker->routine->placed(checker, &state->itup->t_tid);
	if (position_in_entry(checker->index, state->itup_key, page, offset, state->postingoff) < 0)
		return false;
	if (!_bt_order_is_fixed(checker->index) && can_reuse(state, _bt_entry_at(page, offset)))
		checker->routine->removed(checker, &block, 1);
	return true;
}

/*
 * Let that entry serve as the new one, and release the leaf.  It may differ in
 * included columns, or in a key that only compares equal.  Returns false, with
 * the leaf still locked, if there is no room to mend that.
 */
bool
_bt_reuse_entry(Relation index, BTInsertState state, OffsetNumber offset)
{
	Page		page = BufferGetPage(state->buf);
	IndexTuple	old = _bt_entry_at(page, offset);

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

/* Where to split a full leaf so that the left half has room for any high key. */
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
 * For checks: does the index have an entry with this key and TID, and a reason
 * why its other bytes differed at some time since the clock was read?
 */
bool
_bt_entry_stands_for(Relation table, Relation index, IndexTuple exact, uint64 clock)
{
	EntryChecker *checker = entry_checker_begin(table, index);
	bool		found = false;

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
