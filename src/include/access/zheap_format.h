/*-------------------------------------------------------------------------
 *
 * zheap_format.h
 *	  What zheap stores: pages, rows, undo records and WAL records.
 *
 * Frontend code may include this file.  See src/backend/access/zheap/README.
 *
 * IDENTIFICATION
 *	  src/include/access/zheap_format.h
 *
 *-------------------------------------------------------------------------
 */
#ifndef ZHEAP_FORMAT_H
#define ZHEAP_FORMAT_H

#include "access/undo_format.h"
#include "storage/itemptr.h"

#define ZHEAP_FORMAT_VERSION	1

/*
 * A slot is empty (all zero), or belongs to a transaction, or describes the
 * lockers of some rows.
 *
 * A transaction slot has a top-level xid and the address of that
 * transaction's newest undo record for the page, which is invalid if it has
 * only locked rows.
 *
 * A lock slot has a tag and a subtransaction's xid or a MultiXactId in place
 * of the address.  Its xid is the newest of the lockers'.
 */
typedef struct ZSlot
{
	FullTransactionId xid;
	UndoPtr		undo;
} ZSlot;

#define ZSLOT_LOCK				(UINT64CONST(1) << 63)
#define ZSLOT_MULTI				(UINT64CONST(1) << 62)

#define ZSlotIsEmpty(slot)		(!FullTransactionIdIsValid((slot)->xid))
#define ZSlotIsLock(slot)		(((slot)->undo & ZSLOT_LOCK) != 0)
#define ZSlotIsMulti(slot)		(ZSlotIsLock(slot) && ((slot)->undo & ZSLOT_MULTI) != 0)
#define ZSlotHasChanges(slot)	(UndoPtrIsValid((slot)->undo) && !ZSlotIsLock(slot))
#define ZSlotLockId(slot)		((uint32) (slot)->undo)

/* The last bytes of every page, in this and all future versions. */
typedef struct ZPageTrailer
{
	uint16		flags;			/* none is defined */
	uint8		kind;
	uint8		version;
} ZPageTrailer;

#define ZPAGE_DATA				0xD1
#define ZPAGE_TPD				0xD2

#define ZPageGetTrailer(page)	((ZPageTrailer *) ((page) + BLCKSZ - sizeof(ZPageTrailer)))

#define ZHEAP_PAGE_SLOTS		4
#define ZHEAP_MAX_TPDS			2

/* The special space of a data page. */
typedef struct ZPageOpaque
{
	ZSlot		slots[ZHEAP_PAGE_SLOTS];
	ZSlot		history;		/* the last retirer, and its retire record */
	FullTransactionId old_retirer;	/* stands for the old generation */
	uint64		change;			/* 1 on a page that has never changed */
	BlockNumber tpd[ZHEAP_MAX_TPDS];
	TransactionId frozen_bound; /* the xmin of frozen rows */
	ZPageTrailer trailer;
} ZPageOpaque;

StaticAssertDecl(sizeof(ZPageOpaque) == 112, "zheap's special space has the wrong size");

#define ZHEAP_PAGE_END			(BLCKSZ - sizeof(ZPageOpaque))
#define ZPageGetOpaque(page)	((ZPageOpaque *) ((page) + ZHEAP_PAGE_END))

/* A TPD page has more slots, from the page header to pd_lower. */
typedef struct ZTpdOpaque
{
	uint64		change;			/* kept for when it is a data page again */
	BlockNumber owner;
	ZPageTrailer trailer;
} ZTpdOpaque;

#define ZTpdGetOpaque(page)		((ZTpdOpaque *) ((page) + BLCKSZ - sizeof(ZTpdOpaque)))
#define ZTpdGetSlots(page)		((ZSlot *) PageGetContents(page))
#define ZTpdSlotCount(page) \
	((int) ((((PageHeader) (page))->pd_lower - SizeOfPageHeaderData) / sizeof(ZSlot)))

#define ZHEAP_TPD_SLOTS \
	((int) Min(508, (BLCKSZ - SizeOfPageHeaderData - sizeof(ZTpdOpaque)) / sizeof(ZSlot)))
#define ZHEAP_TPD_STEP			16	/* slots come into use this many at a time */
#define ZHEAP_MAX_SLOTS			(ZHEAP_PAGE_SLOTS + ZHEAP_MAX_TPDS * ZHEAP_TPD_SLOTS)
#define ZTpdFirstSlot(index)	(ZHEAP_PAGE_SLOTS + (index) * ZHEAP_TPD_SLOTS)

/* A row names at most two slots, and a writer may need two more. */
#define ZHEAP_MAX_ROWS			(ZHEAP_MAX_SLOTS / 2 - 1)

/*
 * Line pointers:
 *
 * LP_NORMAL	a row; lp_len is its allocation, which may end in slack
 * LP_REDIRECT	a deleted row without its bytes; lp_off is its writer
 * LP_DEAD		nothing that anyone can see, but indexes may point here
 * LP_UNUSED	free
 *
 * A row is unaligned.  Its first three bytes hold its state, least
 * significant byte first:
 *
 *	10 bits	writer: a slot number, or one of the values below
 *	10 bits	locker: a slot number plus one, or 0
 *	 2 bits	the LockTupleMode, unless the locker is a MultiXactId
 *	 1 bit	deleted
 *	 1 bit	slack: the allocation's last byte gives the number of unused
 *			bytes, or if its high bit is set, the last two do
 *
 * The rest is its body, which is what undo restores: two bytes with the
 * number of columns and flags, a bitmap of the columns that are not null if
 * any is, and the values without padding.
 */
#define ZROW_STATE_SIZE			3
#define ZROW_HEADER_SIZE		5

#define ZWRITER_OLD				1021	/* retired, old generation */
#define ZWRITER_YOUNG			1022	/* retired, young generation */
#define ZWRITER_FROZEN			1023
#define ZWRITER_CODES			1024
#define ZWriterIsSlot(writer)	((writer) < ZWRITER_OLD)
#define ZHEAP_NO_SLOT			(-1)

#define ZROW_WRITER_MASK		0x0003FF
#define ZROW_LOCKER_SHIFT		10
#define ZROW_MODE_SHIFT			20
#define ZROW_LOCK_MASK			0x3FFC00
#define ZROW_DELETED			0x400000
#define ZROW_SLACK				0x800000

#define ZROW_COLUMNS_MASK		0x07FF
#define ZROW_HAS_NULLS			0x0800
#define ZROW_HAS_EXTERNAL		0x1000
#define ZROW_SPECULATIVE		0x2000
/* 0x4000 and 0x8000 are reserved */

#define ZHEAP_MAX_ROW_SIZE		(ZHEAP_PAGE_END - SizeOfPageHeaderData - sizeof(ItemIdData))

static inline uint32
zrow_state(const char *row)
{
	const uint8 *bytes = (const uint8 *) row;

	return bytes[0] | bytes[1] << 8 | bytes[2] << 16;
}

static inline void
zrow_set_state(char *row, uint32 state)
{
	row[0] = (char) state;
	row[1] = (char) (state >> 8);
	row[2] = (char) (state >> 16);
}

static inline uint16
zrow_info(const char *row)
{
	return (uint8) row[3] | (uint8) row[4] << 8;
}

static inline void
zrow_set_info(char *row, uint16 info)
{
	row[3] = (char) info;
	row[4] = (char) (info >> 8);
}

/* The slot of the row's locker, or ZHEAP_NO_SLOT. */
static inline int
zrow_locker(const char *row)
{
	return (int) (zrow_state(row) >> ZROW_LOCKER_SHIFT & ZROW_WRITER_MASK) - 1;
}

static inline int
zrow_lock_mode(const char *row)
{
	return (int) (zrow_state(row) >> ZROW_MODE_SHIFT & 3);
}

/* Where a writer is given as an xid, these stand for the other cases. */
#define ZXID_RETIRED			FullTransactionIdFromU64(1)
#define ZXID_FROZEN				FullTransactionIdFromU64(2)
#define ZXidIsRetired(xid)		(U64FromFullTransactionId(xid) == 1)
#define ZXidIsFrozen(xid)		(U64FromFullTransactionId(xid) == 2)

/*
 * An undo record is this header, then the true author's xid if
 * ZUNDO_REWRITTEN is set, then, unaligned:
 *
 * INSERT	uint32: how many consecutive rows, or the speculative token
 * UPDATE	uint16, uint16: how many bytes at the start and at the end of the
 *			body stayed the same; then the old bytes between them
 * DELETE	the old body
 * MOVE		ItemPointerData, uint64: the new row's TID and change number; then
 *			the old body
 * RETIRE	the retired slots; "previous" and "previous_writer" are the page's
 *			previous history
 */
typedef enum ZUndoType
{
	ZUNDO_INSERT = 1,
	ZUNDO_UPDATE,
	ZUNDO_DELETE,
	ZUNDO_MOVE,
	ZUNDO_RETIRE,
	ZUNDO_IMAGE,				/* a ZUndoImage instead */
} ZUndoType;

#define ZUNDO_EXCLUSIVE			0x01	/* conflicts with FOR KEY SHARE */
#define ZUNDO_SPECULATIVE		0x02	/* such an insert, or its retraction */
#define ZUNDO_OTHER_PARTITION	0x04	/* the deleted row lives on there */
#define ZUNDO_REWRITTEN			0x08	/* a change that a rewrite repeated */

typedef struct ZUndoHeader
{
	uint8		type;
	uint8		flags;
	OffsetNumber offset;
	TransactionId subxid;		/* whom to wait for */
	CommandId	cid;
	CommandId	max_cid;		/* no record from here on has a higher one */
	uint64		change;			/* the page's change number afterwards */
	UndoPtr		previous;		/* the transaction's last record for the page */
	FullTransactionId previous_writer;
} ZUndoHeader;

/* A row version that a trigger event refers to.  The row follows. */
typedef struct ZUndoImage
{
	uint8		type;
	uint8		reserved;
	ItemPointerData tid;
	uint64		version;
	FullTransactionId writer;
	TransactionId xmin;
	TransactionId xmax;
	CommandId	cid;
	uint32		reserved2;
} ZUndoImage;

/*
 * Every WAL record has the same frame.  The main data is an xl_zheap, the
 * body of the undo record if there is one, and then the "extra" named below.
 * "Data" goes with the data page, and is left out if an image of that is.
 */
#define ZBLOCK_DATA				0
#define ZBLOCK_UNDO				1
#define ZBLOCK_TPD				2	/* and 3 */
#define ZBLOCK_MAP				4

/* data: for each row a uint16 length and the body */
#define XLOG_ZHEAP_INSERT		0x00
/* data: as in the undo record, but the new bytes */
#define XLOG_ZHEAP_UPDATE		0x10
/* also the old half of a move */
#define XLOG_ZHEAP_DELETE		0x20
/* data: uint8 lock mode */
#define XLOG_ZHEAP_LOCK			0x30
/* a speculative insert stands */
#define XLOG_ZHEAP_CONFIRM		0x40
/* extra: xl_zheap_sweep and its uint16 actions; "value" is the new history */
#define XLOG_ZHEAP_SWEEP		0x50
/* data: a marker, then for each row an xl_zheap_restore and the body */
#define XLOG_ZHEAP_ROLLBACK		0x60
/* extra: xl_zheap_vacuum; data: offsets to make dead, then ones to free */
#define XLOG_ZHEAP_VACUUM		0x70
/* extra: xl_zheap_tpd; "offset" says which of the page's two */
#define XLOG_ZHEAP_TPD			0x80
/* extra: xl_zheap_undo_only; the change itself skips WAL */
#define XLOG_ZHEAP_UNDO_ONLY	0x90
/* not in the frame: xl_zheap_logical, the old tuple and the new one */
#define XLOG_ZHEAP_LOGICAL		0xA0

#define XLZ_CLEAR_VISIBLE		0x01
#define XLZ_SET_VISIBLE			0x02
#define XLZ_UNLOCK				0x04	/* an update clears the row's locker */

typedef struct xl_zheap
{
	ZSlot		value;			/* for "slot"; also names the undo record */
	int16		slot;			/* or ZHEAP_NO_SLOT */
	OffsetNumber offset;
	uint16		undo_length;
	uint8		undo_flags;
	uint8		flags;
} xl_zheap;

#define ZSWEEP_FREEZE_OLD		0x01
#define ZSWEEP_FREEZE_ALL		0x02	/* both generations; forget history */
#define ZSWEEP_AGE				0x04	/* the young generation becomes old */

/* An action is one of these plus a slot number. */
#define ZACTION_TRIM			0x1000	/* committed; free its rows' space */
#define ZACTION_FREE			0x2000	/* that, and freeze them */
#define ZACTION_RETIRE			0x3000	/* that, and retire them */
#define ZACTION_MASK			0xF000

typedef struct xl_zheap_sweep
{
	TransactionId marker;
	uint16		flags;
	uint16		nactions;
} xl_zheap_sweep;

typedef struct xl_zheap_restore
{
	OffsetNumber offset;
	uint16		writer;
	uint16		length;			/* of the body; 0 if the row goes away */
} xl_zheap_restore;

typedef struct xl_zheap_vacuum
{
	FullTransactionId conflict; /* newest xid that everyone must see */
	uint32		ndead;
	uint32		nunused;
} xl_zheap_vacuum;

typedef struct xl_zheap_tpd
{
	uint64		change;			/* of the overflow page */
	BlockNumber owner;
	BlockNumber block;			/* invalid if the page is given up */
} xl_zheap_tpd;

typedef struct xl_zheap_undo_only
{
	RelFileLocator locator;
	BlockNumber block;
} xl_zheap_undo_only;

typedef enum ZLogicalAction
{
	ZLOGICAL_INSERT,
	ZLOGICAL_INSERT_MORE,		/* the next row's TOAST has been logged too */
	ZLOGICAL_UPDATE,
	ZLOGICAL_DELETE,
	ZLOGICAL_SPECULATE,
	ZLOGICAL_CONFIRM,
	ZLOGICAL_RETRACT,
} ZLogicalAction;

typedef struct xl_zheap_logical
{
	RelFileLocator locator;
	uint32		action;
	uint32		old_length;		/* 0 if there is no such tuple */
	uint32		new_length;
} xl_zheap_logical;

extern void zheap_redo(XLogReaderState *reader);
extern void zheap_desc(StringInfo buf, XLogReaderState *record);
extern const char *zheap_identify(uint8 info);
extern void zheap_mask(char *pagedata, BlockNumber blkno);

#endif							/* ZHEAP_FORMAT_H */
