/*-------------------------------------------------------------------------
 *
 * zheap_leftover.h
 *	  What backends share about the index entries that changes leave behind.
 *
 * IDENTIFICATION
 *	  src/include/access/zheap_leftover.h
 *
 *-------------------------------------------------------------------------
 */
#ifndef ZHEAP_LEFTOVER_H
#define ZHEAP_LEFTOVER_H

#include "access/zheap_format.h"
#include "datatype/timestamp.h"
#include "port/atomics.h"
#include "storage/procnumber.h"
#include "utils/relcache.h"

/* zheap_worklist.c */

/*
 * A change that may have left index entries behind.  The row before it
 * follows, and for an update in place, the row after it.
 */
typedef struct ZLeftover
{
	uint64		change;			/* the page's change number */
	FullTransactionId xid;		/* invalid if a savepoint could take it back */
	BlockNumber block;
	OffsetNumber offset;
	uint16		length[2];		/* of the two rows; 0 for none */
	bool		removed;		/* is the change the rollback of an insert? */
	bool		cancelled;		/* has it been cleared in another way? */
} ZLeftover;

#define ZLeftoverRow(leftover, i)	((char *) ((leftover) + 1) + ((i) == 0 ? 0 : (leftover)->length[0]))
#define ZLeftoverSize(leftover)		MAXALIGN(sizeof(ZLeftover) + (leftover)->length[0] + (leftover)->length[1])

typedef enum ZLeftoverKind
{
	ZLEFTOVER_ROW,
	ZLEFTOVER_INDEX_PAGE,		/* a deleted page; the "row" is the index's
								 * OID */
} ZLeftoverKind;

/*
 * A look at the pages that are not all-visible.  It may take several visits.
 */
typedef struct ZSurvey
{
	TimestampTz due;			/* 0 if none is planned */
	int			delays;			/* its wait, in index_cleaner_delays */
	FullTransactionId quiet;	/* pages with changes from here on are left */
	Oid			next_table;		/* where a census goes on */
	BlockNumber next_block;		/* and where in the table */
	BlockNumber next_tended;	/* likewise for ZBlockMap.tend */
	bool		left_some;		/* must another survey follow? */
	int64		leftovers;		/* counted on the pages that it has swept */
} ZSurvey;

/*
 * The older of a table's unlisted leftovers.  While large transactions follow each
 * other, the newest are never ripe.
 */
typedef struct ZBacklog
{
	int64		count;
	FullTransactionId ripe;
	int64		too_few;		/* so many did not justify reading the indexes */
	int64		index_pages;	/* their size at the last visit, or -1 */
} ZBacklog;

/*
 * What the cleaner knows of a table.  Work is "ripe" once the table's cutoff
 * has reached its xid.
 */
typedef struct ZAgenda
{
	RelFileLocator locator;		/* hash key */
	TimestampTz due;			/* 0 until the cleaner has seen it */
	FullTransactionId first_ripe;	/* of the listed leftovers, if any */
	FullTransactionId all_ripe; /* of all work that has been noted */
	FullTransactionId changed;	/* valid if a new survey is needed */
	int64		listed;			/* leftovers of rows */
	int64		unlisted;		/* an estimate of those not on the list */
	FullTransactionId unlisted_ripe;

	/* Only the cleaner sets the rest. */
	ZBacklog	backlog;
	int			refusals;		/* visits in a row that found it locked */
	ZSurvey		survey;
} ZAgenda;

/* Is this the key of an agenda for all of a database's tables? */
#define IsCensus(locator)	(!RelFileNumberIsValid((locator).relNumber))

/* Is a visit worthwhile?  This may change the agenda, and must be quick. */
typedef bool (*ZAgendaTest) (ZAgenda *agenda, void *arg);

/*
 * Is this leftover to be cancelled?  Runs under a lock of the list, so it must
 * be quick and lock no page.
 */
typedef bool (*ZLeftoverTest) (const ZLeftover *leftover, void *arg);

extern bool zheap_is_cleaned(Relation rel);
extern bool zheap_is_surveyed(Relation rel);
extern void zheap_note_unlisted_leftovers(RelFileLocator locator, int64 count, FullTransactionId ripe);
extern void zheap_note_change(RelFileLocator locator, FullTransactionId xid);
extern Size ZheapLeftoversShmemSize(void);
extern void ZheapLeftoversShmemInit(void);
extern void zheap_list_leftover(Relation rel, RelFileLocator locator, FullTransactionId xid, const ZLeftover *leftover,
								const char *row, const char *successor);
extern void zheap_note_index_page(Relation rel, Relation index, BlockNumber block, FullTransactionId safexid);
extern Size zheap_take_leftovers(RelFileLocator locator, ZLeftoverKind kind, FullTransactionId cutoff,
								 char *out, Size size, FullTransactionId *newest);
extern void zheap_cancel_leftovers(RelFileLocator locator, ZLeftoverTest test, void *arg);
extern void zheap_forget_leftovers(Relation rel);
extern uint32 zheap_era_of(RelFileLocator locator);
extern void zheap_set_cleaner(ProcNumber number);
extern int	zheap_choose_agendas(ZAgendaTest test, void *arg, TimestampTz now, int delay_ms,
								 RelFileLocator **chosen, TimestampTz *next);
extern bool zheap_get_agenda(RelFileLocator locator, ZAgenda *agenda);
extern void zheap_update_agenda(const ZAgenda *before, const ZAgenda *after, bool completed);
extern void zheap_drop_agenda(RelFileLocator locator);

/* zheap_receipts.c */
extern Size ZheapReceiptsShmemSize(void);
extern void ZheapReceiptsShmemInit(void);
extern void zheap_give_receipts(Relation rel, Relation index, const BlockNumber *blocks, int count);
extern int	zheap_take_receipts(Relation rel, Relation index, BlockNumber block, int wanted);

/* zheap_entries.c */
extern Size ZheapEntriesShmemSize(void);
extern void ZheapEntriesShmemInit(void);
extern pg_atomic_uint64 *zheap_clock(RelFileLocator locator);
extern void zheap_announce_entries(Relation rel, ItemPointer tid, uint64 change);
extern void zheap_entry_placed(Relation index, Relation rel, ItemPointer tid);
extern bool zheap_entry_is_to_come(Relation index, Relation rel, ItemPointer tid,
								   FullTransactionId writer, uint64 change);

#endif							/* ZHEAP_LEFTOVER_H */
