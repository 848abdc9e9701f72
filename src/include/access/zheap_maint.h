/*-------------------------------------------------------------------------
 *
 * zheap_maint.h
 *	  The index cleaner, VACUUM, index builds and rewrites.
 *
 * IDENTIFICATION
 *	  src/include/access/zheap_maint.h
 *
 *-------------------------------------------------------------------------
 */
#ifndef ZHEAP_MAINT_H
#define ZHEAP_MAINT_H

#include "access/zheap.h"
#include "access/zheap_modify.h"

/* zheap_prune.c */

/*
 * What zheap_get_liveness() found on a page.  It holds while that stays
 * locked.
 */
typedef struct ZLiveness
{
	int			live;			/* rows, counting unfinished changes */
	int			recently_dead;	/* deleted rows that someone may still see */
	bool		all_visible;	/* does everyone see all its changes? */
	FullTransactionId newest;	/* of the xids that all can see */
	int			nremovable;		/* so many of "dead" are not LP_DEAD yet */
	int			ndead;
	OffsetNumber dead[ZHEAP_MAX_ROWS];	/* those first; each part ascends */
} ZLiveness;

/* Is this process the index cleaner? */
extern PGDLLIMPORT bool zheap_am_cleaner;

extern void zheap_cleanup_pause(Relation rel);
extern void zheap_lock_for_vacuum(ZPage *zp);
extern void zheap_get_liveness(const ZPage *zp, FullTransactionId removable, ZLiveness *liveness);
extern void zheap_mark_dead(ZPage *zp, const ZLiveness *liveness);
extern void zheap_tidy_page(ZPage *zp, const ZLiveness *liveness, const OffsetNumber *unused, int count,
							int leftovers);
extern void zheap_add_leftover(ZPage *zp, uint16 stale_columns);
extern void zheap_finish_vacuuming(ZPage *zp);
extern void zheap_vacuum_tpd(ZPage *tpd, BufferAccessStrategy strategy);

/* zheap_indexclean.c */

/*
 * A page with leftovers, as VACUUM or the index cleaner found it before going
 * through the indexes.
 */
typedef struct ZLeftoverPage
{
	BlockNumber block;
	uint16		leftovers;		/* how many are to be cleared */
	uint16		stale_columns;	/* its flags */
	uint64		change;			/* its change number; only for VACUUM */
	FullTransactionId newest;	/* standbys must see this before it is cleared */
	bool		clearable;		/* does cleaning the indexes clear them? */
	bool		has_dead;		/* line pointers; only for VACUUM */
} ZLeftoverPage;

/* The rows of such a page whose entries a pass over an index has met. */
typedef struct ZRowsMet
{
	bits8		offsets[ZHEAP_MAX_ROWS / BITS_PER_BYTE + 1];
} ZRowsMet;

extern void zheap_clear_leftovers(Relation rel, Relation *indexes, int nindexes, FullTransactionId cutoff);
extern void zheap_release_index_pages(Relation rel, Relation *indexes, int nindexes, FullTransactionId cutoff);
extern ZLeftoverPage *zheap_find_leftover_page(ZLeftoverPage *pages, Size count, BlockNumber block);
extern bool zheap_clean_whole_index(Relation rel, Relation index, FullTransactionId cutoff,
									ZLeftoverPage *pages, Size count, bool with_dead,
									BufferAccessStrategy strategy);

/* zheap_vacuum.c */
extern void zheap_vacuum_rel(Relation rel, struct VacuumParams *params,
							 BufferAccessStrategy strategy);
extern bool zheap_lock_for_truncation(Relation rel);
extern void zheap_clear_unlisted_leftovers(Relation rel, BufferAccessStrategy strategy);

/* zheap_indexbuild.c */
extern double zheap_index_build_range_scan(Relation rel, Relation index,
										   struct IndexInfo *info, bool allow_sync,
										   bool anyvisible, bool progress,
										   BlockNumber start, BlockNumber count,
										   IndexBuildCallback callback, void *callback_state,
										   TableScanDesc base);
extern void zheap_index_validate_scan(Relation rel, Relation index, struct IndexInfo *info,
									  Snapshot snapshot, struct ValidateIndexState *state);

/* zheap_spool.c */

typedef struct ZSpool
{
	MemoryContext context;
	struct Tuplesortstate *sort;	/* NULL until it is needed */
	struct TupleTableSlot *in;
	struct TupleTableSlot *out;
	bool		used;
	bool		sorted;
} ZSpool;

extern void zspool_begin(ZSpool *spool);
extern void zspool_put(ZSpool *spool, uint64 key, const void *fixed, Size size, const char *bytes, Size nbytes);
extern void *zspool_next(ZSpool *spool);
extern void zspool_reset(ZSpool *spool);
extern void zspool_end(ZSpool *spool);

/* zheap_repeat.c */

/* A change that a rewrite has read, to repeat it on the new table. */
typedef struct ZStep
{
	ZAuthor		author;
	uint8		type;			/* a ZUndoType */
	ItemPointerData new_tid;	/* of a move, in the old table */
} ZStep;

/* Fills a new table. */
typedef struct ZRepeater ZRepeater;

extern ZRepeater *zrepeat_begin(Relation rel);
extern void zrepeat_row(ZRepeater *repeater, const ZAuthor *inserter, ZNewRow row);
extern void zrepeat_first(ZRepeater *repeater, const ZAuthor *inserter, ItemPointer old_tid, ZNewRow *row, Size room);
extern void zrepeat_step(ZRepeater *repeater, const ZStep *step, ItemPointer tid, ZNewRow *after, Size room);
extern void zrepeat_end(ZRepeater *repeater);

#define ZREWRITE_OPTIONS (TABLE_INSERT_SKIP_FSM | TABLE_INSERT_NO_LOGICAL)

/* zheap_rewrite.c */
extern void zheap_copy_for_cluster(Relation old_rel, Relation new_rel, Relation index,
								   bool use_sort, TransactionId oldest_xmin,
								   TransactionId *xid_cutoff, MultiXactId *multi_cutoff,
								   double *num_tuples, double *tups_vacuumed,
								   double *tups_recently_dead);

/* zheap_fill.c */
extern PGDLLIMPORT const struct TableFillRoutine zheap_fill_routine;

/* zheap_visit.c */

/* index_cleaner_delay, but not so short that the cleaner spins. */
static inline int
zheap_cleaner_delay(void)
{
	return Max(index_cleaner_delay, 10);
}

extern bool zheap_agenda_has_work(ZAgenda *agenda, FullTransactionId cutoff, TimestampTz now);
extern bool zheap_visit_agenda(ZAgenda *agenda, TimestampTz now);

#endif							/* ZHEAP_MAINT_H */
