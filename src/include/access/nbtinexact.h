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

/* Entries of one locked leaf page that are to be deleted. */
typedef struct BTDoomed
{
	EntryChecker *checker;
	Buffer		buffer;
	int			nwhole;
	int			npartial;
	OffsetNumber whole[MaxIndexTuplesPerPage];
	BTVacuumPosting partial[MaxIndexTuplesPerPage];
} BTDoomed;

/* What an insertion knows about inexact entries.  All but the first field start as zero. */
typedef struct BTInexactInsert
{
	EntryChecker *checker;		/* NULL if entries are exact */
	bool		pending;		/* is the unique check incomplete? */
	int			bystanders;		/* equal entries that were no conflict */
	int			prunes;
} BTInexactInsert;

static inline IndexTuple
_bt_entry_at(Page page, OffsetNumber offset)
{
	return (IndexTuple) PageGetItem(page, PageGetItemId(page, offset));
}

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
 * A scan must keep the entries of its leaf, as an index-only scan does.  Memory for
 * that comes from malloc(), which a short scan feels.  So until it sets a mark, as
 * only a merge join does, it uses the marked position's array of items.
 */
static inline void
_bt_borrow_workspace(BTScanOpaque so)
{
	StaticAssertDecl(sizeof(so->markPos.items) >= MAXIMUM_ALIGNOF + BLCKSZ + NAMEDATALEN,
					 "the items of a position are too small for a workspace");

	so->currTuples = (char *) MAXALIGN(so->markPos.items);
}

static inline bool
_bt_workspace_is_borrowed(BTScanOpaque so)
{
	return so->currTuples != NULL && so->markTuples == NULL;
}

extern bool _bt_comparison_is_fixed(Relation index);
extern bool _bt_order_is_fixed(Relation index);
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

/* The caller must exclude VACUUM, and anyone else who uses these. */
typedef struct BTEntryCleanup
{
	EntryChecker *checker;

	/* Should entries with this TID be judged?  For _bt_clean_all_entries(). */
	bool		(*wanted) (struct BTEntryCleanup *cleanup, ItemPointer tid);

	/*
	 * Unless it is NULL, that function calls this once for each entry that it
	 * leaves.  Was an earlier call for one that serves the same versions?
	 */
	bool		(*is_twin) (struct BTEntryCleanup *cleanup, ItemPointer tid);
	/* An entry with this TID could not be judged, or mended. */
	void		(*failed) (struct BTEntryCleanup *cleanup, ItemPointer tid);
	/* An outdated entry with this TID has been inserted again. */
	void		(*mended) (struct BTEntryCleanup *cleanup, ItemPointer tid);
	/* A page may go to the free space map when everyone sees "safexid". */
	void		(*freed) (struct BTEntryCleanup *cleanup, BlockNumber block, FullTransactionId safexid);
	/* Called often, with no page locked. */
	void		(*pause) (struct BTEntryCleanup *cleanup);

	List	   *empty_pages;	/* private */
	List	   *replacements;
} BTEntryCleanup;

extern int	_bt_sort_entries(Relation index, IndexTuple *entries, int count);
extern void _bt_clean_entries(BTEntryCleanup *cleanup, IndexTuple *entries, int count);
extern void _bt_clean_all_entries(BTEntryCleanup *cleanup, BufferAccessStrategy strategy);

#endif							/* NBTINEXACT_H */
