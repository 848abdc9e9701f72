/*-------------------------------------------------------------------------
 *
 * nbtinexact.h
 *	  B-trees whose entries are inexact; see access/entrycheck.h.
 *
 * IDENTIFICATION
 *	  src/include/access/nbtinexact.h
 *
 *-------------------------------------------------------------------------
 */
#ifndef NBTINEXACT_H
#define NBTINEXACT_H

#include "access/entrycheck.h"
#include "access/nbtree.h"

/* nbtinexact.c */

/*
 * Entries of one leaf that are to be deleted.  The leaf stays locked
 * exclusively from the first verdict until _bt_doomed_delete().
 */
typedef struct BTDoomed
{
	EntryChecker *checker;
	Buffer		buffer;
	int			nwhole;
	int			npartial;
	OffsetNumber whole[MaxIndexTuplesPerPage];	/* that lose all TIDs */
	BTVacuumPosting partial[MaxIndexTuplesPerPage]; /* that keep some */
} BTDoomed;

/*
 * What an insertion knows about inexact entries.  All but the first field
 * start as zero.
 */
typedef struct BTInexactInsert
{
	EntryChecker *checker;		/* NULL if entries are exact */
	bool		pending;		/* does a verdict wait for resolve()? */
	int			bystanders;		/* equal entries that were no conflict */
	int			prunes;			/* at 2, it prunes no more */
} BTInexactInsert;

/* The entry at an offset of a page that is locked, or is a copy. */
static inline IndexTuple
_bt_entry_at(Page page, OffsetNumber offset)
{
	return (IndexTuple) PageGetItem(page, PageGetItemId(page, offset));
}

/* These two treat a plain leaf entry as a posting list of one TID. */
static inline int
_bt_entry_ntids(IndexTuple entry)
{
	return BTreeTupleIsPosting(entry) ? BTreeTupleGetNPosting(entry) : 1;
}

static inline ItemPointer
_bt_entry_tid(IndexTuple entry, int position)
{
	return BTreeTupleIsPosting(entry) ? BTreeTupleGetPostingN(entry, position) : &entry->t_tid;
}

/*
 * A scan of inexact entries must keep those of its leaf, as an index-only scan
 * does.  Memory for that comes from malloc(), which a short scan feels.  So
 * until it sets a mark, as only a merge join does, it uses the marked
 * position's array of items.
 */
static inline void
_bt_borrow_workspace(BTScanOpaque so)
{
	StaticAssertDecl(sizeof(so->markPos.items) >= MAXIMUM_ALIGNOF + BLCKSZ + NAMEDATALEN,
					 "the items of a position are too small for a workspace");

	Assert(so->currTuples == NULL && so->markTuples == NULL);
	so->currTuples = (char *) MAXALIGN(so->markPos.items);
}

/*
 * Read the clock, as a scan begins to keep the entries of a locked leaf.  The
 * reading goes at the head of the workspace, so a mark takes it along.  A leaf's
 * header is larger, so the entries still fit.
 */
static inline void
_bt_note_clock(BTScanOpaque so, EntryChecker *checker)
{
	Assert(so->currPos.nextTupleOffset == 0);
	*(uint64 *) so->currTuples = entry_clock_read(checker->clock);
	so->currPos.nextTupleOffset = MAXALIGN(sizeof(uint64));
}

static inline uint64
_bt_noted_clock(BTScanOpaque so)
{
	return *(uint64 *) so->currTuples;
}

/* If so, it must not be freed, and a mark needs _bt_own_workspace() first. */
static inline bool
_bt_workspace_is_borrowed(BTScanOpaque so)
{
	return so->currTuples != NULL && so->markTuples == NULL;
}

extern bool _bt_comparison_is_fixed(Relation index);
extern bool _bt_order_is_fixed(Relation index);
extern bool _bt_order_is_knowable(Relation index);
extern void _bt_own_workspace(BTScanOpaque so);
extern int	_bt_compare_keys(Relation index, IndexTuple a, IndexTuple b);
extern bool _bt_same_contents(IndexTuple a, IndexTuple b);
extern int	_bt_find_entry(Relation index, BTScanInsert key, Buffer buffer, OffsetNumber *offset);
extern void _bt_doomed_begin(BTDoomed *doomed, EntryChecker *checker, Buffer buffer);
extern void _bt_doom(BTDoomed *doomed, OffsetNumber offset, int position);
extern bool _bt_doomed_delete(BTDoomed *doomed);
extern void _bt_kill_inexact(IndexScanDesc scan);
extern bool _bt_entry_conflicts(BTInexactInsert *insert, IndexTuple new_entry, IndexTuple entry,
								ItemPointer tid, Snapshot dirty);
extern bool _bt_inexact_interrupt(BTInexactInsert *insert, BTInsertState state);
extern bool _bt_entry_exists(BTInexactInsert *insert, BTInsertState state, OffsetNumber offset);
extern bool _bt_reuse_entry(Relation index, BTInsertState state, OffsetNumber offset);
extern OffsetNumber _bt_middle_offset(Page page);
extern void btree_xlog_overwrite(struct XLogReaderState *record);
extern bool _bt_entry_stands_for(Relation table, Relation index, IndexTuple exact, uint64 clock);

/* nbtinexactorder.c */
extern void _bt_record_order(Page metapage, Relation table, Relation index);
extern bool _bt_confirm_order(Relation table, Relation index);
extern void _bt_register_order(uint8 block_id, Buffer metabuf);

/* nbtinexactclean.c */

/*
 * A cleanup of one index.  The caller holds ShareUpdateExclusiveLock on the
 * table, so that nobody else deletes leaves or mends entries meanwhile.  The
 * callbacks are called with no page locked, unless they say otherwise.
 */
typedef struct BTEntryCleanup
{
	EntryChecker *checker;		/* a thorough one */

	/*
	 * Should entries with this TID be judged?  Only for
	 * _bt_clean_all_entries().  The leaf may be locked.
	 */
	bool		(*wanted) (struct BTEntryCleanup *cleanup, ItemPointer tid);

	/*
	 * Unless it is NULL, that function calls this once for each entry that it
	 * leaves.  Was an earlier call for one that serves the same versions?
	 * After a yes, it asks again with the leaf locked.
	 */
	bool		(*is_twin) (struct BTEntryCleanup *cleanup, ItemPointer tid);

	/*
	 * An entry with this TID could not be judged, mended, or deleted as a
	 * twin.  The leaf may be locked.
	 */
	void		(*failed) (struct BTEntryCleanup *cleanup, ItemPointer tid);

	/* An outdated entry with this TID has been inserted again. */
	void		(*mended) (struct BTEntryCleanup *cleanup, ItemPointer tid);

	/* A deleted page may go to the FSM when everyone sees "safexid". */
	void		(*freed) (struct BTEntryCleanup *cleanup, BlockNumber block, FullTransactionId safexid);

	/* Called after each leaf. */
	void		(*pause) (struct BTEntryCleanup *cleanup);

	/* private to nbtinexactclean.c; these start as NIL */
	List	   *empty_pages;	/* block numbers of leaves to delete */
	List	   *replacements;	/* for the current leaf's outdated entries */
} BTEntryCleanup;

extern void _bt_clean_entries(BTEntryCleanup *cleanup, IndexTuple *entries, int count);
extern void _bt_clean_all_entries(BTEntryCleanup *cleanup, BufferAccessStrategy strategy);

#endif							/* NBTINEXACT_H */
