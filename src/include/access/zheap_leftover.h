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

extern bool zheap_is_cleaned(Relation rel);
extern void zheap_note_lost_debts(RelFileLocator locator, int64 count, FullTransactionId ripe);
extern void zheap_note_change(RelFileLocator locator, FullTransactionId xid);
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
extern void zheap_set_cleaner(ProcNumber number);
extern TimestampTz zheap_next_agenda(Oid database, TimestampTz round, TimestampTz now, ZAgenda *agenda);
extern void zheap_update_agenda(const ZAgenda *before, const ZAgenda *after, bool completed);
extern void zheap_drop_agenda(RelFileLocator locator);

/* zheap_entries.c */
extern Size ZheapEntriesShmemSize(void);
extern void ZheapEntriesShmemInit(void);
extern pg_atomic_uint64 *zheap_clock(RelFileLocator locator);
extern void zheap_announce_entries(Relation rel, ItemPointer tid, uint64 change);
extern void zheap_entry_placed(Relation index, Relation rel, ItemPointer tid);
extern bool zheap_entry_is_to_come(Relation index, Relation rel, ItemPointer tid,
								   FullTransactionId writer, uint64 change);

#endif							/* ZHEAP_LEFTOVER_H */
