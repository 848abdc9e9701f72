/*-------------------------------------------------------------------------
 *
 * verify_zheap.h
 *	  State that the parts of verify_zheap() share.
 *
 * IDENTIFICATION
 *	  contrib/amcheck/verify_zheap.h
 *
 *-------------------------------------------------------------------------
 */
#ifndef VERIFY_ZHEAP_H
#define VERIFY_ZHEAP_H

#include "access/zheap_page.h"
#include "fmgr.h"
#include "nodes/execnodes.h"

/* The flags that the format defines.  Any other is reported. */
#define ZCHECK_PAGE_FLAGS	(ZPAGE_BORROWED | ZPAGE_STALE_COLUMNS)

#define ZCHECK_NO_COLUMN	(-1)

/* How far a row has been followed back. */
typedef struct ZCheckRow
{
	ZVersion	version;		/* "open" while undo must account for it */
	ZXactStatus status;			/* of the stored row's writer */
	bool		committed_seen; /* has its newest committed version been met? */
} ZCheckRow;

typedef struct ZCheck
{
	Relation	rel;
	bool		check_toast;
	Relation	toast_rel;		/* open with that, if there is one */
	BufferAccessStrategy strategy;
	uint8		skip;			/* pages with this bit in the visibility map */
	ReturnSetInfo *result;
	uint64		reports;
	bool		holding;		/* see zcheck_hold_reports() */
	List	   *held;
	struct ZedCheck *zed;		/* for a zedstore table that has pages */

	/* what the next report is about */
	BlockNumber block;			/* or invalid */
	OffsetNumber offset;		/* or invalid */
	int			column;			/* from 0, or ZCHECK_NO_COLUMN */
	UndoPtr		record;			/* or invalid */

	/* a copy of a data page, and what was true while that was locked */
	bool		have_page;
	PGAlignedBlock page;
	OffsetNumber max_offset;
	int			ntrans_slots;
	ZTransSlot	trans_slots[ZHEAP_MAX_TRANS_SLOTS];
	ZXactStatus status[ZHEAP_MAX_TRANS_SLOTS];	/* of those that have changes */
	FullTransactionId horizon;
	FullTransactionId next_xid;

	ZCheckRow	rows[ZHEAP_MAX_ROWS];
	List	   *external;		/* of ZCheckValue, yet to be looked up */

	/* for taking rows apart */
	Datum	   *values;
	bool	   *isnull;
	ZDeformState deform;
} ZCheck;

/* A TOAST pointer whose value must exist. */
typedef struct ZCheckValue
{
	struct varatt_external pointer;
	OffsetNumber offset;
	int			column;
	struct varlena *compressed; /* where a compressed one is put together */
} ZCheckValue;

typedef void (*ZCheckStep) (ZCheck *check, void *arg);

/* Could this transaction have left a trace on the page? */
static inline bool
zcheck_xid_exists(const ZCheck *check, FullTransactionId xid)
{
	return TransactionIdIsNormal(XidFromFullTransactionId(xid)) &&
		FullTransactionIdPrecedes(xid, check->next_xid);
}

/* verify_zheap.c */
extern PGDLLEXPORT Datum verify_zheap(PG_FUNCTION_ARGS);
extern void zcheck_report(ZCheck *check, const char *format,...) pg_attribute_printf(2, 3);
extern void zcheck_turn_to(ZCheck *check, BlockNumber block);
extern void zcheck_hold_reports(ZCheck *check);
extern void zcheck_release_reports(ZCheck *check, bool valid);
extern bool zcheck_attempt(ZCheck *check, ZCheckStep step, void *arg);

/* verify_zedstore.c */
extern BlockNumber zcheck_open_file(ZCheck *check);
extern void zcheck_stripe(ZCheck *check, BlockNumber first, BlockNumber last);
extern bool zcheck_is_unreadable(const ZCheck *check, BlockNumber block);
extern void zcheck_file(ZCheck *check);
extern void zcheck_close_file(ZCheck *check);

/* verify_zheap_page.c */
extern void zcheck_page(ZCheck *check);

/* verify_zheap_row.c */
extern void zcheck_rows(ZCheck *check);
extern void zcheck_columns(ZCheck *check, const ZVersion *version, bool look_up);

/* verify_zheap_undo.c */
extern void zcheck_undo(ZCheck *check);

/* verify_zheap_digest.c */
extern List *zcheck_add_digest(ZCheck *check, List *digests, const ZUndo *undo, bool retired);
extern List *zcheck_share_digests(List *digests);
extern List *zcheck_drop_digests(List *digests, UndoPtr base, bool retired);
extern void zcheck_bases_reached(ZCheck *check, List *digests, bool retired);
extern void zcheck_before_covered(ZCheck *check, List *digests, const ZVersion *version);
extern void zcheck_after_covered(ZCheck *check, List *digests, const ZUndo *undo, const ZVersion *version);

/* verify_zheap_toast.c */
extern bool zcheck_pointer(ZCheck *check, const struct varatt_external *pointer);
extern void zcheck_chunk(ZCheck *check, int ncolumns);
extern void zcheck_decompression(ZCheck *check, void *value);
extern void zcheck_external_values(ZCheck *check);

#endif							/* VERIFY_ZHEAP_H */
