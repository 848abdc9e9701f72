/*-------------------------------------------------------------------------
 *
 * zheap_index.h
 *	  B-tree entries as hints: judging them, and removing the stale ones.
 *
 * IDENTIFICATION
 *	  src/include/access/zheap_index.h
 *
 *-------------------------------------------------------------------------
 */
#ifndef ZHEAP_INDEX_H
#define ZHEAP_INDEX_H

#include "access/indexhint.h"
#include "access/zheap_write.h"
#include "datatype/timestamp.h"

/* zheap_recomputable.c */
extern bool zheap_expression_is_hintable(Node *tree);
extern bool zheap_entries_are_reusable(HeapTuple index);

/* zheap_relcache.c */

typedef struct ZIndexFacts
{
	Oid			oid;
	bool		btree;
	bool		hints;			/* are its entries hints? */
	bool		computed;		/* has it expressions or a predicate? */
	bool		order_checked;	/* these two are for zheap_order_holds() */
	bool		order_holds;
	uint16		flags;			/* its columns' ZPAGE_STALE_COLUMNS */
	const Bitmapset *columns;	/* as in RelationGetIndexAttrBitmap() */
} ZIndexFacts;

extern uint16 zheap_column_flags(const Bitmapset *columns);
extern const ZIndexFacts *zheap_index_facts(Relation rel, Relation index);
extern bool zheap_order_holds(Relation rel, Relation index);
extern Bitmapset *zheap_pinned_columns(Relation rel, Bitmapset **foreign);

/* zheap_keys.c */

typedef struct ZKeys ZKeys;

typedef enum ZKeyMode
{
	ZKEYS_TRUSTED,				/* the version is known to be fit for the
								 * index */
	ZKEYS_GUARDED,				/* it may not be */
	ZKEYS_LOCKED,				/* and an index page may be locked */
} ZKeyMode;

typedef enum ZKeyResult
{
	ZKEY_FOUND,
	ZKEY_NONE,					/* the predicate leaves the version out */
	ZKEY_UNFIT,					/* its values would raise an error */
	ZKEY_LOST,					/* a TOAST value is gone */
	ZKEY_PENDING,				/* until zkeys_resolve() */
} ZKeyResult;

extern ZKeys *zkeys_create(Relation rel, Relation index, MemoryContext parent);
extern void zkeys_destroy(ZKeys *keys);
extern bool zkeys_differ(const ZKeys *keys, const char *a, Size a_length, const char *b, Size b_length);
extern bool zkeys_are_external(ZKeys *keys, const char *row, Size length);
extern ZKeyResult zkeys_entry(ZKeys *keys, const char *row, Size length, ZKeyMode mode, IndexTuple *entry);
extern int	zkeys_compare(ZKeys *keys, IndexTuple a, IndexTuple b);
extern void zkeys_resolve(ZKeys *keys);

/* zheap_entrycheck.c */
extern PGDLLIMPORT const IndexHintRoutine zheap_hint_routine;

extern FullTransactionId zheap_removable_before(Relation rel);
extern IndexHints *zheap_hints_for_cleanup(Relation rel, Relation index, FullTransactionId cutoff);

/* zheap_prune.c */

/* What a look at a page found. */
typedef struct ZPageCensus
{
	int			live;
	int			recently_dead;
	bool		all_visible;	/* apart from the dead ones */
	FullTransactionId newest;	/* of the xids that all can see */
	int			nremovable;		/* the first of "dead", not marked so yet */
	int			ndead;
	OffsetNumber dead[ZHEAP_MAX_ROWS];
} ZPageCensus;

extern void zheap_lock_for_vacuum(ZPage *zp);
extern void zheap_take_census(const ZPage *zp, FullTransactionId removable, ZPageCensus *census);
extern void zheap_mark_dead(ZPage *zp, const ZPageCensus *census);
extern void zheap_tidy_page(ZPage *zp, const ZPageCensus *census, const OffsetNumber *unused, int count,
							int debts);
extern void zheap_add_debt(ZPage *zp, uint16 stale_columns);
extern void zheap_finish_vacuuming(ZPage *zp);
extern void zheap_vacuum_tpd(ZPage *tpd, BufferAccessStrategy strategy);

/* zheap_worklist.c */

/*
 * A change that may have left index entries behind.  The row before it follows,
 * and for an update in place, the row after it.
 */
typedef struct ZDebt
{
	uint64		change;			/* the page's change number */
	FullTransactionId xid;		/* invalid if a savepoint could take it back */
	BlockNumber block;
	OffsetNumber offset;
	uint16		length[2];
	bool		removed;		/* is the change the rollback of an insert? */
	bool		cancelled;
} ZDebt;

#define ZDebtRow(debt, i)	((char *) ((debt) + 1) + ((i) == 0 ? 0 : (debt)->length[0]))
#define ZDebtSize(debt)		MAXALIGN(sizeof(ZDebt) + (debt)->length[0] + (debt)->length[1])

typedef enum ZDebtKind
{
	ZDEBT_ROW,
	ZDEBT_INDEX_PAGE,			/* a deleted page; the "row" is the index's
								 * OID */
} ZDebtKind;

/* A look at the pages that are not all-visible, which may take several visits. */
typedef struct ZSurvey
{
	TimestampTz due;			/* 0 if none is planned */
	int			delays;			/* how long that was from its planning */
	FullTransactionId quiet;	/* pages with changes from here on are left */
	BlockNumber next_block;
	bool		left_some;
	int64		debts;			/* on the other pages */
} ZSurvey;

/*
 * What the cleaner knows of a table.  Work is "ripe" once the table's cutoff has
 * reached its xid.
 */
typedef struct ZAgenda
{
	RelFileLocator locator;		/* hash key */
	TimestampTz due;			/* 0 until the cleaner has seen it */
	FullTransactionId first_ripe;	/* of the listed debts, if any */
	FullTransactionId all_ripe;
	FullTransactionId changed;	/* valid if a new survey is needed */
	int64		listed;			/* debts of rows */
	int64		lost;			/* those that could not be listed or paid */
	FullTransactionId lost_ripe;
	ZSurvey		survey;
} ZAgenda;

typedef bool (*ZDebtTest) (const ZDebt *debt, void *arg);

extern Size ZheapDebtsShmemSize(void);
extern void ZheapDebtsShmemInit(void);
extern void zheap_list_debt(Relation rel, RelFileLocator locator, FullTransactionId xid, const ZDebt *debt,
							const char *row, const char *successor);
extern void zheap_note_index_page(Relation rel, Relation index, BlockNumber block, FullTransactionId safexid);
extern Size zheap_take_debts(RelFileLocator locator, ZDebtKind kind, FullTransactionId cutoff,
							 char *buffer, Size size, FullTransactionId *newest);
extern void zheap_cancel_debts(RelFileLocator locator, ZDebtTest test, void *arg);
extern void zheap_forget_debts(Relation rel);
extern void zheap_give_receipts(Relation rel, Relation index, const BlockNumber *blocks, int count);
extern int	zheap_take_receipts(Relation rel, Relation index, BlockNumber block, int wanted);
extern void zheap_void_receipts(Relation rel, Relation *indexes, int nindexes, BlockNumber block);
extern void zheap_set_cleaner(ProcNumber number);
extern TimestampTz zheap_next_agenda(Oid database, TimestampTz round, TimestampTz now, ZAgenda *agenda);
extern void zheap_update_agenda(const ZAgenda *before, const ZAgenda *after, bool completed);
extern void zheap_drop_agenda(RelFileLocator locator);

/* zheap_indexclean.c */

/* A page with debts, as VACUUM found it. */
typedef struct ZOwingPage
{
	BlockNumber block;
	uint16		debts;
	uint16		stale_columns;
	uint64		change;
	FullTransactionId newest;	/* as in its census */
	bool		settled;		/* does cleaning the indexes pay those debts? */
	bool		has_dead;
} ZOwingPage;

/* The rows of such a page whose entries a pass over an index has met. */
typedef struct ZRowsMet
{
	bits8		offsets[ZHEAP_MAX_ROWS / BITS_PER_BYTE + 1];
} ZRowsMet;

extern void zheap_repay_debts(Relation rel, Relation *indexes, int nindexes, FullTransactionId cutoff);
extern void zheap_release_index_pages(Relation rel, Relation *indexes, int nindexes, FullTransactionId cutoff);
extern ZOwingPage *zheap_find_owing(ZOwingPage *pages, Size count, BlockNumber block);
extern bool zheap_clean_whole_index(Relation rel, Relation index, FullTransactionId cutoff,
									ZOwingPage *pages, Size count, bool with_dead,
									BufferAccessStrategy strategy);

/* zheap_vacuum.c */
extern void zheap_repay_lost_debts(Relation rel, BufferAccessStrategy strategy);

/* zheap_cleaner.c */
extern void zheap_cleanup_pause(Relation rel);

#endif							/* ZHEAP_INDEX_H */
