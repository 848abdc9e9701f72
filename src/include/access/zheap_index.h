/*-------------------------------------------------------------------------
 *
 * zheap_index.h
 *	  Checking B-tree entries against the versions of their rows.
 *
 * IDENTIFICATION
 *	  src/include/access/zheap_index.h
 *
 *-------------------------------------------------------------------------
 */
#ifndef ZHEAP_INDEX_H
#define ZHEAP_INDEX_H

#include "access/entrycheck.h"
#include "access/genam.h"
#include "access/zheap_scan.h"

/* zheap_recomputable.c */
extern bool zheap_expression_is_recomputable(Node *tree);
extern bool zheap_entries_are_reusable(HeapTuple index);

/* zheap_relcache.c */

/* What the catalogs say of one of a table's indexes. */
typedef struct ZIndexFacts
{
	Oid			oid;
	bool		btree;
	bool		inexact;		/* must its entries be checked? */
	bool		computed;		/* has it expressions or a predicate? */
	bool		order_checked;	/* these two are for zheap_order_holds() */
	bool		order_holds;
	uint16		flags;			/* if inexact, its ZPAGE_STALE_COLUMNS */
	const Bitmapset *columns;	/* as in RelationGetIndexAttrBitmap() */
} ZIndexFacts;

/* What a backend remembers of its inserts into a table. */
typedef struct ZInserter
{
	LocalTransactionId lxid;	/* that inserted last */
	Size		bytes;			/* and how much */
	BlockNumber moved_from;		/* the last move to another page */
	BlockNumber moved_to;
} ZInserter;

extern ZInserter *zheap_inserter(Relation rel);
extern uint16 zheap_column_flags(const Bitmapset *columns);
extern const ZIndexFacts *zheap_index_facts(Relation rel, Relation index);
extern bool zheap_order_holds(Relation rel, Relation index);
extern Bitmapset *zheap_moving_columns(Relation rel, Bitmapset **non_btree);

/* zheap_keys.c */

typedef struct ZKeys ZKeys;

/* What zkeys_entry() may take for granted, and may do. */
typedef enum ZKeyMode
{
	ZKEYS_TRUSTED,				/* the version has been indexed; errors are
								 * raised */
	ZKEYS_GUARDED,				/* it may not have been; see ZKEY_UNFIT and
								 * ZKEY_LOST */
	ZKEYS_LOCKED,				/* likewise, and an index page may be locked */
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
extern uint32 zkeys_hash_entry(ZKeys *keys, IndexTuple entry);
extern ZKeyResult zkeys_hash_row(ZKeys *keys, const char *row, Size length, uint32 *hash);

/* zheap_sieve.c */

typedef struct ZSieve ZSieve;

extern ZSieve *zsieve_create(ZKeys *keys, bool serializable, MemoryContext parent);
extern void zsieve_destroy(ZSieve *sieve);
extern bool zsieve_rejects(ZSieve *sieve, IndexScanDesc scan);
extern void zsieve_learn(ZSieve *sieve, IndexScanDesc scan, ZPage *zp, const TupleTableSlot *slot, int64 cost);

/* zheap_spans.c */

/* The change that made a version, if a walk has undone it. */
typedef struct ZMaker
{
	bool		known;			/* if not, the rest is undefined */
	bool		conflicts;		/* with a serializable reader that skips it? */
	FullTransactionId author;
	TransactionId subxid;		/* these two say whom to wait for */
	SubTransactionId savepoint;
	uint32		token;			/* of a speculative insert */
	uint64		change;			/* its change number */
} ZMaker;

/* Consecutive versions of a row that agree in the index's columns. */
typedef struct ZSpan
{
	ZVersion	version;		/* the oldest; no row unless live and there
								 * are keys */
	ZMaker		maker;			/* not known for the version that was sought */
} ZSpan;

#define ZINLINE_SPANS 4

/*
 * The spans of a row, from its newest version that has not aborted back to one
 * that was sought.  It points into itself, and so must not be copied.
 */
typedef struct ZSpans
{
	const ZKeys *keys;			/* NULL if all live versions agree */
	ZMaker		successor;		/* of the one that was sought */
	int64		cost;			/* as a walk counts it */
	bool		partial;		/* are some between the ends missing? */
	int			count;
	int			capacity;
	ZSpan	   *spans;			/* newest first */
	ZSpan		inline_spans[ZINLINE_SPANS];
} ZSpans;

extern bool zheap_find_spans(ZSpans *spans, const ZKeys *keys, ZPage *zp, OffsetNumber offset, ZVisibility visibility, int budget);
extern void zheap_free_spans(ZSpans *spans);

/* zheap_entrycheck.c */
extern PGDLLIMPORT const EntryCheckRoutine zheap_entry_check_routine;

extern EntryChecker *zheap_checker_for_cleanup(Relation rel, Relation index, FullTransactionId cutoff);

#endif							/* ZHEAP_INDEX_H */
