/*-------------------------------------------------------------------------
 *
 * entrycheck.h
 *	  Index entries that are inexact, and must be checked against their rows.
 *
 * A table access method that changes indexed columns in place leaves several
 * entries for one TID in a B-tree, each of which fits only some versions of
 * the row.  These callbacks let it say which.  See "Inexact B-tree entries" in
 * src/backend/access/zheap/README.
 *
 * The caller of any callback holds a heavyweight lock on the table and on the
 * index, and no lock on a table page.  A callback returns with the same page
 * locks that it was called with.
 *
 * IDENTIFICATION
 *	  src/include/access/entrycheck.h
 *
 *-------------------------------------------------------------------------
 */
#ifndef ENTRYCHECK_H
#define ENTRYCHECK_H

#include "access/itup.h"
#include "access/relscan.h"
#include "access/tableamext.h"
#include "port/atomics.h"

struct BitmapHeapScanState;
struct EState;
struct IndexInfo;
struct ResultRelInfo;

/* What a checker says of an entry, for one of its TIDs. */
typedef enum EntryVerdict
{
	ENTRY_NEEDED,				/* it stands for a version that matters */
	ENTRY_DEAD,					/* nobody needs the entry, or will */
	ENTRY_OUTDATED,				/* needed, but "fresh" should replace it */
	ENTRY_UNKNOWN,				/* and asking again would not help */
	ENTRY_PENDING,				/* ask again after resolve() */
} EntryVerdict;

/*
 * The state of one scan, insertion or cleanup of an inexact index.  The access
 * method has more fields, and may keep a table page pinned until end().
 */
typedef struct EntryChecker
{
	const struct EntryCheckRoutine *routine;
	Relation	table;
	Relation	index;
	pg_atomic_uint64 *clock;	/* the table's; see clock() below */

	/* Spare no effort, and report outdated entries?  The caller may set it. */
	bool		thorough;

	IndexTuple	fresh;			/* for ENTRY_OUTDATED; valid until the next
								 * callback */
} EntryChecker;

typedef struct EntryCheckRoutine
{
	/*
	 * A table's clock moves after entries have been removed, and before its
	 * pages or its visibility map stop warning of them.  So whoever read an
	 * entry at another time must check it.  It is zero until a change to the
	 * table leaves an entry to be removed.
	 */
	pg_atomic_uint64 *(*clock) (Relation table);

	/*
	 * Make a checker in the current memory context, or return NULL if the
	 * index's entries are exact.  This may read the catalogs.
	 */
	EntryChecker *(*begin) (Relation table, Relation index);
	void		(*end) (EntryChecker *checker);

	/*
	 * The table columns that an index uses, as from pull_varattnos(), in a
	 * set that is the caller's.  NULL if its entries are exact.
	 */
	Bitmapset  *(*columns) (Relation table, Relation index);

	/* Does the page of a bitmap scan's last row warn of these columns? */
	bool		(*bitmap_suspect) (TableScanDesc scan, const Bitmapset *columns);

	/*
	 * Are the entries inexact, and do two versions differ in a column they
	 * use?
	 */
	bool		(*columns_differ) (Relation table, Relation index,
								   TupleTableSlot *a, TupleTableSlot *b);

	/*
	 * Takes the place of table_index_fetch_tuple().  Fetch the version that a
	 * scan's snapshot sees, and return true, if the scan's current entry is
	 * the one for it.  With xs_want_itup and any but a dirty snapshot, this
	 * also makes xs_itup exact.  The caller sets *dead to false, and this
	 * sets it to true if the entry is worth judging for deletion.
	 *
	 * A non-vacuumable snapshot gets the row's last version for any entry
	 * that may be needed, and xs_itup may then stay as it is.
	 */
	bool		(*fetch) (IndexScanDescData *scan, TupleTableSlot *slot, bool *dead);

	/*
	 * Is this the entry for the version in the slot, which is as the table
	 * gave it?  The TIDs are not compared.
	 */
	bool		(*fits) (EntryChecker *checker, IndexTuple entry, TupleTableSlot *slot);

	/*
	 * Does the row's page warn that this index's entries may be stale?  "No"
	 * holds for an entry read earlier only if the clock has not moved since.
	 */
	bool		(*suspect) (EntryChecker *checker, ItemPointer tid);

	/*
	 * These two may be called with an index page locked.  So they evaluate no
	 * expression and fetch no TOAST value, and return ENTRY_PENDING if the
	 * answer takes that.  "entry" may be a posting list; "tid" is the TID in
	 * question.
	 *
	 * The first is for unique checks.  It returns ENTRY_NEEDED if a dirty
	 * snapshot finds a row under the entry, and fills the snapshot in.  Its
	 * ENTRY_DEAD means only that it finds none.
	 *
	 * An ENTRY_DEAD from the second holds for as long as the entry's page
	 * stays locked exclusively, and acting on it needs no recovery conflict.
	 * It must not be called in recovery.
	 */
	EntryVerdict (*find_dirty) (EntryChecker *checker, IndexTuple entry, ItemPointer tid,
								Snapshot dirty);
	EntryVerdict (*judge) (EntryChecker *checker, IndexTuple entry, ItemPointer tid);

	/*
	 * Work out the keys of the pending verdicts, so that asking again gets
	 * further.  If none is pending, this may forget such keys instead.  No
	 * page may be locked.
	 */
	void		(*resolve) (EntryChecker *checker);

	/* An entry is about to be inserted.  No page is locked. */
	void		(*inserting) (EntryChecker *checker);

	/*
	 * The entry for a row that we have just stored has passed its checks. Its
	 * leaf is locked exclusively, and stays so until the entry is there.
	 */
	void		(*placed) (EntryChecker *checker, ItemPointer tid);

	/*
	 * Entries that pointed to these blocks have been deleted, or taken over
	 * by new versions.  Called with their leaf still locked, and only if a
	 * search by key is not sure to find an entry of this index.
	 */
	void		(*removed) (EntryChecker *checker, const BlockNumber *blocks, int count);
} EntryCheckRoutine;

/* A table's callbacks, or NULL if all its indexes are always exact. */
static inline const EntryCheckRoutine *
entry_check_routine(Relation table)
{
	return table_ext(table)->entry_check;
}

/*
 * Call begin(), if the table has it.  NULL means that the entries are exact.
 */
static inline EntryChecker *
entry_checker_begin(Relation table, Relation index)
{
	const EntryCheckRoutine *routine = entry_check_routine(table);

	return routine != NULL ? routine->begin(table, index) : NULL;
}

/* Release a checker, which may be NULL, with its memory and pins. */
static inline void
entry_checker_end(EntryChecker *checker)
{
	if (checker != NULL)
		checker->routine->end(checker);
}

/* A table's clock, or NULL if it has no callbacks. */
static inline pg_atomic_uint64 *
entry_clock_of(Relation table)
{
	const EntryCheckRoutine *routine = entry_check_routine(table);

	return routine != NULL ? routine->clock(table) : NULL;
}

/*
 * Read a clock.  Call this before reading entries, or with their page locked.
 */
static inline uint64
entry_clock_read(pg_atomic_uint64 *clock)
{
	uint64		reading = pg_atomic_read_u64(clock);

	pg_read_barrier();
	return reading;
}

/*
 * Must entries that were read at that reading be checked in any case?  Call
 * this after looking at the table's page, or at its VM.
 */
static inline bool
entry_clock_moved(pg_atomic_uint64 *clock, uint64 reading)
{
	pg_read_barrier();
	return pg_atomic_read_u64(clock) != reading;
}

/*
 * Might the entry for one version of a row not be the one for a later version?
 * This compares columns and evaluates nothing.  False for an exact index.
 */
static inline bool
index_entry_outdated(Relation table, Relation index, TupleTableSlot *old, TupleTableSlot *later)
{
	const EntryCheckRoutine *routine = entry_check_routine(table);

	return routine != NULL && routine->columns_differ(table, index, old, later);
}

/*
 * Does an entry stand for the version in the slot, which is of the row at its
 * TID?  Always true for an exact index.  No page may be locked.
 */
static inline bool
index_entry_fits(Relation table, Relation index, IndexTuple entry, TupleTableSlot *slot)
{
	EntryChecker *checker = entry_checker_begin(table, index);
	bool		fits = checker == NULL || checker->routine->fits(checker, entry, slot);

	entry_checker_end(checker);
	return fits;
}

/* executor/execBitmapCheck.c */
extern void ExecInitBitmapEntryCheck(struct BitmapHeapScanState *node);
extern bool ExecBitmapRowIsSuspect(struct BitmapHeapScanState *node);

/* executor/execIndexCheck.c */
extern bool index_entry_misleads(IndexScanDescData *scan);
extern void ExecFetchReplacedRow(struct ResultRelInfo *resultRelInfo, struct EState *estate,
								 ItemPointer tid);
extern bool ExecIndexEntriesDiffer(Relation table, Relation index, struct IndexInfo *info,
								   TupleTableSlot *old, TupleTableSlot *later, struct EState *estate);
extern bool ExecIndexEntryChanged(struct ResultRelInfo *resultRelInfo, int position,
								  TupleTableSlot *slot, struct EState *estate);

#endif							/* ENTRYCHECK_H */
