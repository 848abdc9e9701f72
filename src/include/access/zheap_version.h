/*-------------------------------------------------------------------------
 *
 * zheap_version.h
 *	  Finding the version of a zheap row that a reader wants.
 *
 * IDENTIFICATION
 *	  src/include/access/zheap_version.h
 *
 *-------------------------------------------------------------------------
 */
#ifndef ZHEAP_VERSION_H
#define ZHEAP_VERSION_H

#include "access/tableamext.h"
#include "access/zheap_page.h"

/* zheap_visibility.c */

/*
 * A visibility rule says which changes a walk leaves in place; it undoes all
 * others.  Each rule undoes aborted changes, and leaves those below the
 * horizon.
 */
typedef enum ZVisibilityKind
{
	ZVIS_SNAPSHOT,				/* what an MVCC snapshot sees */
	ZVIS_SELF,					/* committed ones, and ours before curcid */
	ZVIS_NEWEST,				/* all that have not aborted */
	ZVIS_AS_OF,					/* all up to a change number */
	ZVIS_OLDEST,				/* committed ones below an xid */
	ZVIS_NOTHING,				/* none whose record it reads */
} ZVisibilityKind;

typedef struct ZVisibility
{
	ZVisibilityKind kind;
	CommandId	curcid;			/* SNAPSHOT, SELF; invalid for all commands */
	Snapshot	snapshot;		/* SNAPSHOT */
	uint64		as_of;			/* AS_OF */
	FullTransactionId cutoff;	/* OLDEST */
	bool		exact;			/* SNAPSHOT; see ZChange */
} ZVisibility;

#define ZVisSnapshot(snap) ((ZVisibility) {ZVIS_SNAPSHOT, (snap)->curcid, (snap)})
#define ZVisSelf(cid)	((ZVisibility) {ZVIS_SELF, (cid)})
#define ZVisNewest()		((ZVisibility) {ZVIS_NEWEST, InvalidCommandId})
#define ZVisAsOf(change)	((ZVisibility) {ZVIS_AS_OF, .as_of = (change)})

/* An undo record, and what a walk knows about its transaction. */
typedef struct ZChange
{
	ZUndo		undo;

	/*
	 * Unless it is "exact", ZVIS_SNAPSHOT does not ask whether a transaction
	 * that the snapshot misses has finished since, and reports it as running.
	 */
	ZXactStatus status;
} ZChange;

/* Has a ZChange that started out zeroed been filled in? */
#define ZChangeWasFound(change) ((change)->undo.header.type != 0)

typedef struct ZWalk ZWalk;

/* ZWalk.writers caches this about each value of a row's writer field. */
#define ZWRITER_STATUS_MASK 0x03	/* a ZXactStatus */
#define ZWRITER_KNOWN		0x04
#define ZWRITER_SEEN		0x08	/* its rows are wanted as stored */
#define ZWRITER_WANTED		0x10	/* an open row names it */

extern bool zvis_sees_retired(const ZWalk *walk, FullTransactionId retirer);
extern bool zvis_sees_change(const ZWalk *walk, const ZChange *change);
extern bool zvis_sees_rest_of_chain(const ZWalk *walk, const ZChange *change);
extern bool zvis_sees_version(const ZWalk *walk, const ZVersion *version);
extern bool zvis_can_skip(const ZWalk *walk, FullTransactionId xid);
extern uint8 zvis_classify_writer(ZWalk *walk, int writer);
extern bool zheap_snapshot_sees_writer(const ZPage *zp, int writer, Snapshot snapshot);
extern bool zheap_snapshot_sees_insert(FullTransactionId xid, CommandId cid, Snapshot snapshot);

/* zheap_walk.c */

/*
 * Called after each change to a row is undone, aborted ones too, newest first.
 * "before" is the resulting version; it and "change" are valid only during the
 * call.  The page is locked unless the walk is detached.  Returns false to end
 * the walk for all rows.
 */
typedef bool (*ZVisitor) (ZWalk *walk, OffsetNumber offset,
						  const ZVersion *before, const ZChange *change);

/*
 * May a walk take a row back over several changes at once, from "version" to
 * the one before "oldest"?  The visitor then hears only of that change, which
 * has ZENTRY_LEAP.  A walk always leaps over aborted changes.
 */
typedef bool (*ZLeapTest) (ZWalk *walk, const ZVersion *version, const ZChange *oldest);

typedef enum ZWalkResult
{
	ZWALK_DONE,					/* or a visitor ended it */
	ZWALK_TOO_LONG,				/* the budget ran out */
	ZWALK_LOST,					/* undo vanished; start again from the page */
} ZWalkResult;

typedef enum ZChainState
{
	ZCHAIN_IDLE,				/* no open row is known to need it */
	ZCHAIN_WANTED,
	ZCHAIN_DONE,
} ZChainState;

/* A transaction's chain, among those of the page or of one retire record. */
typedef struct ZChain
{
	ZTransSlot	head;
	uint64		change;			/* of that record; 0 until it has been read */
	ZXactStatus status;
	ZChainState state;
} ZChain;

#define ZWALK_INLINE_CHAINS		8

/* The head of zheap_walk.c shows how to use this. */
struct ZWalk
{
	/* Callers may set these between zwalk_begin() and zwalk_add_rows(). */
	bool		contents;		/* rebuild the rows' bytes? */
	int64		budget;			/* for "cost"; 0 for no limit */
	ZVisitor	visitor;
	ZLeapTest	may_leap;		/* if NULL, it leaps unless it has a visitor */
	void	   *arg;			/* for those two */
	ZChange    *origin;			/* gets the change that made the one row, if
								 * its record can still be read */
	UndoPtr		chain_end;		/* end short of this record of the newest
								 * chain */
	UndoPtr		retire_end;		/* or of the retire chain */

	/* Callers may read these.  Only those that say so may be set. */
	ZVisibility visibility;
	const ZPage *zp;			/* NULL once detached */
	FullTransactionId self;		/* our top-level xid, if any */
	FullTransactionId horizon;	/* may be lowered, to walk past it */
	ZTransSlot	retire_chain;	/* a copy of the page's; may be zeroed */
	ZVersion   *rows;			/* from offset "first" to "last"; may be set
								 * until zwalk_add_rows() */
	OffsetNumber first;
	OffsetNumber last;
	int			nopen;			/* how many of the rows are open */
	int			ntrans_slots;	/* 0 unless it is a data page */
	int64		cost;			/* about the number of records read */
	bool		retired;		/* has it come to the retire chain? */

	/* These are the walk's own. */
	bool		ended;
	ZWalkResult result;
	int			depth;			/* of the digests that it is looking into */
	int			nretires;		/* read since retire_change was reached */
	uint64		retire_change;	/* the lowest of their change numbers */
	UndoReader	reader;
	ZChain	   *chains;
	int			nchains;
	int			max_chains;
	ZChain		inline_chains[ZWALK_INLINE_CHAINS];
	uint8		writers[ZWRITER_CODES]; /* by writer field */
};

/* The sum of the costs of this process's walks. */
extern PGDLLIMPORT int64 zwalk_total_cost;

extern void zwalk_begin(ZWalk *walk, const ZPage *zp, ZVisibility visibility, ZVersion *rows,
						OffsetNumber first, OffsetNumber last);
extern bool zwalk_sees_page(ZWalk *walk);
extern void zwalk_add_rows(ZWalk *walk);
extern void zwalk_drop_row(ZWalk *walk, OffsetNumber offset);
extern void zwalk_detach(ZWalk *walk);
extern ZWalkResult zwalk_run(ZWalk *walk);
extern void zheap_visit_versions(const ZPage *zp, OffsetNumber offset, ZVisibility visibility, bool contents,
								 ZVisitor visitor, ZLeapTest leap_test, void *arg, ZVersion *version);
extern bool zwalk_keep_newest(ZWalk *walk, OffsetNumber offset, const ZVersion *before, const ZChange *change);
extern bool zwalk_keep_oldest(ZWalk *walk, OffsetNumber offset, const ZVersion *before, const ZChange *change);
extern bool zwalk_always_leap(ZWalk *walk, const ZVersion *version, const ZChange *oldest);

/* zheap_visit_versions() for a caller that wants only the result. */
static inline void
zheap_find_version(const ZPage *zp, OffsetNumber offset, ZVisibility visibility, bool contents, ZVersion *version)
{
	zheap_visit_versions(zp, offset, visibility, contents, NULL, NULL, NULL, version);
}

/*
 * Undo a row's changes up to the newest that has not aborted, and leave that in
 * *change, which may be NULL.  Otherwise as zheap_visit_versions().
 */
static inline void
zheap_undo_newest(const ZPage *zp, OffsetNumber offset, bool contents, ZChange *change, ZVersion *version)
{
	zheap_visit_versions(zp, offset, ZVisAsOf(0), contents, zwalk_keep_newest, NULL, change, version);
}

/*
 * If a row of a locked page is frozen, describe it and return true.  Every
 * visibility rule wants such a row as it is stored, so the version points into
 * the page.  A caller with an MVCC snapshot must call zpage_check_snapshot()
 * too.
 */
static inline bool
zheap_find_frozen(const ZPage *zp, OffsetNumber offset, ZVersion *version)
{
	ZItem		item;

	Assert(zp->locked);
	if (!zpage_item(zp, offset, &item) || item.writer != ZWRITER_FROZEN)
		return false;
	zversion_from_item(version, zp, &item);
	return true;
}

/* zheap_digest.c */

extern void zheap_make_digests(ZPage *zp, int trans_slot);

/*
 * Multiples of the golden ratio are spread evenly, and so are those of every
 * transaction that takes turns with others on a page.
 */
#define ZDIGEST_SPACING				16
#define ZDigestIsDue(zp, spacing)	((uint32) ((zp)->opaque->change * 0x9E3779B9) < PG_UINT32_MAX / (spacing))

/*
 * Call this after a change, with its page still locked, and with the
 * transaction slot that it used.  Any ZItem stays valid.
 */
static inline void
zheap_keep_digests(ZPage *zp, int trans_slot)
{
	if (unlikely(ZDigestIsDue(zp, ZDIGEST_SPACING)))
		zheap_make_digests(zp, trans_slot);
}

/* zheap_view.c */

/* A private copy of a page, with each row as one reader sees it. */
typedef struct ZView
{
	MemoryContext context;		/* for rebuilt rows; NULL until needed */
	BlockNumber block;
	OffsetNumber max_offset;
	bool		as_stored;		/* is the copy all that is needed? */
	ZVersion   *rows;			/* if not */
	int			max_rows;		/* allocated length of "rows" */
	PGAlignedBlock copy;		/* has line pointers only if as_stored */
} ZView;

/*
 * Describe a row of a view, at an offset from 1 to max_offset.  Returns false
 * if the reader sees none there.  Needs no lock or pin.
 *
 * The row belongs to the view, whatever version->owned says, and lasts until
 * that is loaded again or destroyed.
 */
static pg_attribute_always_inline bool
zview_row(ZView *view, OffsetNumber offset, ZVersion *version)
{
	const ZPageOpaque *opaque = ZPageGetOpaque(view->copy.data);
	ZItem		item;

	Assert(offset >= FirstOffsetNumber && offset <= view->max_offset);
	if (!view->as_stored)
	{
		*version = view->rows[offset - 1];
		return version->state == ZROW_LIVE;
	}

	version->state = ZROW_ABSENT;
	if (!zheap_get_item(view->copy.data, view->block, offset, &item) || item.deleted)
		return false;

	if (item.writer == ZWRITER_FROZEN)
		version->writer = ZXID_FROZEN;
	else if (!ZWriterIsTransSlot(item.writer))
		version->writer = ZXID_RETIRED;
	else if (item.writer < ZHEAP_PAGE_TRANS_SLOTS && ZTransSlotHasChanges(&opaque->trans_slots[item.writer]))
		version->writer = opaque->trans_slots[item.writer].xid;
	else
		zheap_report_item(view->block, offset);

	version->row = item.row;
	version->length = item.length;
	version->version = opaque->change;
	version->state = ZROW_LIVE;
	version->owned = version->writable = version->open = false;
	return true;
}

extern ZView *zview_create(void);
extern void zview_destroy(ZView *view);
extern void zview_load(ZView *view, ZPage *zp, Snapshot snapshot);
extern bool zheap_conflicts_out(const ZChange *change);
extern bool zwalk_collect_writers(ZWalk *walk, OffsetNumber offset, const ZVersion *before, const ZChange *change);

/* zheap_viewcache.c */
extern void zheap_finish_fetch(ZPage *zp, ZWalk *walk);

/* zheap_rowinfo.c */

/* The system columns of a row version. */
typedef struct ZSystemColumns
{
	TransactionId xmin;
	TransactionId xmax;
	CommandId	cid;			/* both cmin and cmax */
} ZSystemColumns;

extern FullTransactionId zheap_removable_before(Relation rel);
extern FullTransactionId zheap_recent_cutoff(Relation rel);
extern bool zheap_row_is_dead(const ZPage *zp, OffsetNumber offset,
							  struct GlobalVisState *vistest,
							  FullTransactionId *deleter);
extern ZVisibility zheap_visibility_of_version(RowVersion version, Snapshot snapshot, CommandId cid);
extern bool zheap_changed_between(const ZPage *zp, OffsetNumber offset, uint64 a, uint64 b);
extern TransactionId zheap_recent_creator(const ZPage *zp, OffsetNumber offset);
extern void zheap_system_columns(Relation rel, ItemPointer tid, RowVersion version,
								 ZSystemColumns *columns);
extern void zheap_name_retired_writers(const ZPage *zp, FullTransactionId cutoff,
									   FullTransactionId *writers);

/* zheap_history.c */

/* A row, as far back as anyone may still need it. */
typedef struct ZHistory
{
	ZVersion	newest;			/* that has not aborted */
	ZVersion	last;			/* what it holds, or held when it was deleted;
								 * not live if nobody needs that */
	int64		steps;			/* how many changes have been undone */
} ZHistory;

/*
 * Called for each change to a row that has not aborted, newest first, after its
 * history has counted that.  "before" has no row if it is an insert; it and
 * "change" last only during the call.  No page is locked.  Returns false if the
 * row's older changes are of no interest.
 */
typedef bool (*ZStepFunction) (const ZHistory *history, OffsetNumber offset, const ZVersion *before,
							   const ZChange *change, void *arg);

extern bool zheap_read_histories(ZPage *zp, OffsetNumber first, OffsetNumber last, TransactionId oldest_xmin,
								 ZStepFunction step, void *arg, ZHistory *histories);

/* zheap_implied.c */
extern bool zheap_snapshot_is_private(Snapshot snapshot);
extern void zheap_note_read(Relation rel, ItemPointer tid, RowVersion version, const void *scan);
extern void zheap_forget_scan(const void *scan);
extern void zheap_note_locked(Relation rel, ItemPointer tid, RowVersion version, Snapshot snapshot);
extern void zheap_note_outdated(Relation rel, ItemPointer tid);
extern bool zheap_was_outdated(Relation rel, ItemPointer tid);
extern void zheap_forget_read(Relation rel, ItemPointer tid);
extern void zheap_imply_version(Relation rel, ItemPointer tid, RowVersion version);
extern RowVersion zheap_version_to_write(Relation rel, ItemPointer tid, Snapshot snapshot, CommandId cid);
extern RowVersion zheap_version_to_fetch(Relation rel, ItemPointer tid);

#endif							/* ZHEAP_VERSION_H */
