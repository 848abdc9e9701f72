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

/* A page gets the current version when it is next changed. */
#define ZHEAP_FORMAT_VERSION	2
#define ZheapFormatIsKnown(version) ((version) >= 1 && (version) <= ZHEAP_FORMAT_VERSION)

/* See rmgrextlist.h. */
#define RM_ZHEAP_ID				211

/*
 * A transaction slot is empty (all zero), or is one of two kinds.
 *
 * That of a transaction has its top-level xid and the address of its newest
 * undo record for the page, which is invalid if it has only locked rows.
 *
 * A lock slot describes the lockers of some rows.  It has a tag and a
 * subtransaction's xid or a MultiXactId in place of the address.  Its xid is
 * the newest of the lockers'.
 *
 * The struct also serves for any pair of an undo record's owner and address.
 */
typedef struct ZTransSlot
{
	FullTransactionId xid;
	UndoPtr		undo;
} ZTransSlot;

#define ZTRANS_SLOT_LOCK				(UINT64CONST(1) << 63)
#define ZTRANS_SLOT_MULTI				(UINT64CONST(1) << 62)

#define ZTransSlotIsEmpty(trans_slot)		(!FullTransactionIdIsValid((trans_slot)->xid))
#define ZTransSlotIsLock(trans_slot)		(((trans_slot)->undo & ZTRANS_SLOT_LOCK) != 0)
#define ZTransSlotIsMulti(trans_slot)		(ZTransSlotIsLock(trans_slot) && ((trans_slot)->undo & ZTRANS_SLOT_MULTI) != 0)
#define ZTransSlotHasChanges(trans_slot)	(UndoPtrIsValid((trans_slot)->undo) && !ZTransSlotIsLock(trans_slot))
#define ZTransSlotLockId(trans_slot)		((uint32) (trans_slot)->undo)

/* The last bytes of every page, in this and all future versions. */
typedef struct ZPageTrailer
{
	uint16		flags;
	uint8		kind;			/* ZPAGE_DATA or ZPAGE_TPD */
	uint8		version;
} ZPageTrailer;

/* An unfinished transaction may have shifted space between its own rows. */
#define ZPAGE_BORROWED			0x0001

/* Columns that have changed in place, so that index entries may be stale. */
#define ZPAGE_STALE_COLUMNS	0xFFF0
#define ZColumnFlag(attnum)	((uint16) (0x0010 << ((attnum) - 1) % 12))

#define ZPAGE_DATA				0xD1
#define ZPAGE_TPD				0xD2

#define ZPageGetTrailer(page)	((ZPageTrailer *) ((page) + BLCKSZ - sizeof(ZPageTrailer)))

#define ZHEAP_PAGE_TRANS_SLOTS		4
#define ZHEAP_MAX_TPDS			2

/* The special space of a data page. */
typedef struct ZPageOpaque
{
	ZTransSlot	trans_slots[ZHEAP_PAGE_TRANS_SLOTS];
	ZTransSlot	retire_chain;	/* the last retirer, and its retire record */
	FullTransactionId old_retirer;	/* stands for the old generation */
	uint64		change;			/* 1 on a page that has never changed */
	BlockNumber tpd[ZHEAP_MAX_TPDS];	/* filled in order; invalid for none */

	/*
	 * No writer of a frozen row is newer than this, for standbys to go by.
	 * While the page has the bytes of a row with ZROW_XMIN_IN_PAGE, it is
	 * that row's xmin.
	 */
	TransactionId frozen_bound;
	ZPageTrailer trailer;
} ZPageOpaque;

StaticAssertDecl(sizeof(ZPageOpaque) == 112, "zheap's special space has the wrong size");

#define ZHEAP_PAGE_END			(BLCKSZ - sizeof(ZPageOpaque))
#define ZPageGetOpaque(page)	((ZPageOpaque *) ((page) + ZHEAP_PAGE_END))

/*
 * While a page has no TPD page, the place for the second is a mask.  The rows whose bits are not set in
 * it have been neither added, changed nor removed since a block map cleared it.  On any other page it is
 * InvalidBlockNumber, which has all bits.
 */
#define ZPageTouched(page)		(ZPageGetOpaque(page)->tpd[1])
#define ZPageHasTpd(page)		BlockNumberIsValid(ZPageGetOpaque(page)->tpd[0])
#define ZTouchedBit(offset)		((uint32) 1 << ((offset) - FirstOffsetNumber) / 2 % 32)

/* Nothing is pruned here, so the page header has these in pd_prune_xid. */
typedef struct ZPageCounts
{
	uint16		live_bytes;		/* the length of the rows that are not deleted */
	uint16		leftovers;		/* changes that may have left index entries */
} ZPageCounts;

#define ZPageGetCounts(page)	((ZPageCounts *) &((PageHeader) (page))->pd_prune_xid)
#define ZPageLiveBytes(page)	(ZPageGetCounts(page)->live_bytes)
#define ZPageLeftovers(page)		(ZPageGetCounts(page)->leftovers)
#define ZPageStaleColumns(page) (ZPageGetTrailer(page)->flags & ZPAGE_STALE_COLUMNS)

/*
 * A count that gets here is no longer exact, and stays until VACUUM resets it.
 */
#define ZLEFTOVERS_COUNTLESS		PG_UINT16_MAX

/* A TPD page has more transaction slots, from its header to pd_lower. */
typedef struct ZTpdOpaque
{
	uint64		change;			/* kept for when it is a data page again */
	BlockNumber owner;			/* the data page that it serves */
	ZPageTrailer trailer;
} ZTpdOpaque;

#define ZTpdGetOpaque(page)		((ZTpdOpaque *) ((page) + BLCKSZ - sizeof(ZTpdOpaque)))
#define ZTpdGetTransSlots(page)		((ZTransSlot *) PageGetContents(page))
#define ZTpdTransSlotCount(page) \
	((int) ((((PageHeader) (page))->pd_lower - SizeOfPageHeaderData) / sizeof(ZTransSlot)))

#define ZHEAP_TPD_TRANS_SLOTS \
	((int) Min(508, (BLCKSZ - SizeOfPageHeaderData - sizeof(ZTpdOpaque)) / sizeof(ZTransSlot)))
#define ZHEAP_TPD_STEP			16	/* so many come into use at a time */
#define ZHEAP_MAX_TRANS_SLOTS			(ZHEAP_PAGE_TRANS_SLOTS + ZHEAP_MAX_TPDS * ZHEAP_TPD_TRANS_SLOTS)
#define ZTpdFirstTransSlot(index)	(ZHEAP_PAGE_TRANS_SLOTS + (index) * ZHEAP_TPD_TRANS_SLOTS)

/* A row names at most two transaction slots, and a writer may need two more. */
#define ZHEAP_MAX_ROWS			(ZHEAP_MAX_TRANS_SLOTS / 2 - 1)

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
 *	10 bits	writer: a transaction slot, or one of the values below
 *	10 bits	locker: a transaction slot plus one, or 0
 *	 2 bits	the LockTupleMode, unless the locker is a MultiXactId
 *	 1 bit	deleted
 *	 1 bit	slack: the allocation's last byte gives the number of unused
 *			bytes, or if its high bit is set, the last two do
 *
 * The rest is its body, which is what undo restores: two bytes with the
 * number of columns and flags, a bitmap of the columns that are not null if
 * any is, the values without padding, and its xmin.  TOAST chunks have no xmin,
 * and neither have most rows that format 1 wrote.
 */
#define ZROW_STATE_SIZE			3
#define ZROW_HEADER_SIZE		5

#define ZWRITER_OLD				1021	/* retired, old generation */
#define ZWRITER_YOUNG			1022	/* retired, young generation */
#define ZWRITER_FROZEN			1023
#define ZWRITER_CODES			1024
#define ZWriterIsTransSlot(writer)	((writer) < ZWRITER_OLD)
#define ZHEAP_NO_TRANS_SLOT			(-1)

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
#define ZROW_HAS_XMIN		0x4000	/* its last four bytes are its xmin */
#define ZROW_XMIN_IN_PAGE		0x8000	/* they did not fit; see frozen_bound */

/*
 * The most that a page holds of a row.  One that exceeds this only by its xmin
 * is alone on its page, and is stored with ZROW_XMIN_IN_PAGE.  In WAL and in a
 * retire record it ends in its xmin like any other.
 */
#define ZHEAP_MAX_ROW_SIZE		(ZHEAP_PAGE_END - SizeOfPageHeaderData - sizeof(ItemIdData))
#define ZRowStoredLength(length) \
	((length) > ZHEAP_MAX_ROW_SIZE ? (length) - sizeof(TransactionId) : (length))

/* A row's state: its writer, its lock, ZROW_DELETED and ZROW_SLACK. */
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

/* A row's number of columns, and the flags from ZROW_HAS_NULLS on. */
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

/*
 * A row's xmin, or FrozenTransactionId if it has none.  "in_page" is its
 * page's frozen_bound, which is returned for ZROW_XMIN_IN_PAGE.
 */
static inline TransactionId
zrow_xmin(const char *row, Size length, TransactionId in_page)
{
	TransactionId xmin = zrow_info(row) & ZROW_XMIN_IN_PAGE ? in_page : FrozenTransactionId;

	if ((zrow_info(row) & ZROW_HAS_XMIN) && length >= ZROW_HEADER_SIZE + sizeof(xmin))
		memcpy(&xmin, row + length - sizeof(xmin), sizeof(xmin));
	return xmin;
}

/* The transaction slot of the row's locker, or ZHEAP_NO_TRANS_SLOT. */
static inline int
zrow_locker(const char *row)
{
	return (int) (zrow_state(row) >> ZROW_LOCKER_SHIFT & ZROW_WRITER_MASK) - 1;
}

/* The row's LockTupleMode, if it has a locker that is no MultiXactId. */
static inline int
zrow_lock_mode(const char *row)
{
	return (int) (zrow_state(row) >> ZROW_MODE_SHIFT & 3);
}

/*
 * A row of a TOAST table has the value's OID, a position and a chunk.  Four of
 * the largest fill a page, and a chunk is cut short where its page ends.  So
 * the position, chunk_seq, counts bytes and not chunks.
 */
#define ZCHUNK_OVERHEAD			(ZROW_HEADER_SIZE + sizeof(Oid) + sizeof(int32) + VARHDRSZ)
#define ZCHUNK_MAX_SIZE \
	((ZHEAP_PAGE_END - SizeOfPageHeaderData) / 4 - sizeof(ItemIdData) - ZCHUNK_OVERHEAD)

/* Where a writer is given as an xid, these stand for the other cases. */
#define ZXID_RETIRED			FullTransactionIdFromU64(1)
#define ZXID_FROZEN				FullTransactionIdFromU64(2)
#define ZXidIsRetired(xid)		(U64FromFullTransactionId(xid) == 1)
#define ZXidIsFrozen(xid)		(U64FromFullTransactionId(xid) == 2)

/*
 * In undo and WAL, most integers are "numbers": seven bits to a byte, lowest
 * first, with the high bit set in all but the last byte.  Store one, in at
 * most ten bytes, and return the address after it.
 */
static inline char *
znumber_put(char *to, uint64 value)
{
	for (; value >= 0x80; value >>= 7)
		*to++ = (char) (value | 0x80);
	*to++ = (char) value;
	return to;
}

/*
 * Read a number, and advance *from.  One that is too long, or is cut off by
 * "end", leaves *from beyond that.
 */
static inline uint64
znumber_get(const char **from, const char *end)
{
	uint64		value = 0;

	for (int shift = 0; *from < end && shift < 64; shift += 7)
	{
		uint8		byte = (uint8) *(*from)++;

		value |= (uint64) (byte & 0x7F) << shift;
		if (byte < 0x80)
			return value;
	}
	*from = end + 1;
	return 0;
}

/*
 * The record of a change begins with a byte that has its type and the ZFORM_*
 * bits.  Then come these numbers, of which a "distance" is
 * twice a difference, or if that is negative, one less than twice its magnitude:
 *
 *	flags, offset, cid, change
 *	previous			distance from this record's address; 0 for none
 *	previous_writer		if ZFORM_WRITER_XID; distance from the record's xid
 *	max_cid				if ZFORM_MAX_CID; otherwise the same as cid
 *	subxid				if ZFORM_SUBXID; otherwise the author
 *	savepoint			if ZFORM_SAVEPOINT
 *	author				if ZUNDO_REWRITTEN; distance from the record's xid
 *
 * The rest depends on the type:
 *
 * INSERT	a number: how many consecutive rows, or the speculative token
 *			With ZUNDO_LOAD, a uint16 for each block from the record's on may
 *			follow, which says how many rows it has got
 * UPDATE	with ZUNDO_PATCH, where the length stayed the same: hunks, each of
 *			which is the number of bytes of the body to skip, the number that
 *			changed, and the exclusive or of their old and new values.  Without
 *			it: the numbers of bytes at the start and at the end of the body
 *			that stayed the same, and the old bytes between them; see
 *			ZSPLICE_XMIN
 * DELETE	the row's body if the past is kept.  Nothing else needs that: the row
 *			keeps its bytes until a retire record takes them
 * MOVE		the new row's ItemPointerData and its change number, and then as
 *			for DELETE
 *
 * In the other records, a "link" is an xid and an undo address, as distances
 * from the record's own; both are 0 for none.  Each begins with its type.
 *
 * RETIRE	a uint16 with the length of what follows: the change number, a link
 *			to the previous head of the retire chain, a count and that many
 *			links for the transaction slots, and for each row that they deleted
 *			a ZRetiredRow and the body.  After that may come the record of the
 *			change that needed a transaction slot, which so shares the address
 * LIST		a byte with the level; the change number, max_cid, and a link to
 *			the previous record.  A digest goes on with a link to its base, the
 *			distance of its oldest xid, the first and last offset that it
 *			speaks of, the number of zero bytes left out of its bitmap and of
 *			those that follow, and those.  The rest is entries
 *
 * A list of level 0 has changes that were made together.  Any other is a digest;
 * see "Digests" in the README.  Entries are in the order of their offsets, and no
 * row has two.  An entry is a number, which is a length shifted
 * above the ZENTRY_* flags; the record of a change to one row; and with
 * ZENTRY_HIDES_SERIALIZABLE a FullTransactionId.
 *
 * The head of zheap_undo.c lists what must learn of a new type.
 */
typedef enum ZUndoType
{
	ZUNDO_INSERT = 1,
	ZUNDO_UPDATE,
	ZUNDO_DELETE,
	ZUNDO_MOVE,
	ZUNDO_RETIRE,
	ZUNDO_IMAGE,				/* a ZUndoImage instead */
	ZUNDO_LIST,
} ZUndoType;

/*
 * A "leap" stands for several changes.  It has the fields of the oldest, and
 * bytes that undo them all.
 */
#define ZENTRY_LEAP				0x01
#define ZENTRY_HIDES_EXCLUSIVE	0x02	/* a later one has ZUNDO_EXCLUSIVE */
#define ZENTRY_HIDES_SERIALIZABLE 0x04	/* likewise; it names the first such */
#define ZENTRY_WHOLE			0x08	/* its bytes are the row's old body */
#define ZENTRY_LENGTH_SHIFT		4

#define ZDIGEST_BITMAP_SIZE		(ZHEAP_MAX_ROWS / BITS_PER_BYTE + 1)

/*
 * Added to the number of bytes at the end that stayed the same, this says that
 * they are followed by an xmin, which is the last four of the changed bytes.
 */
#define ZSPLICE_XMIN			0x8000

#define ZFORM_TYPE_MASK			0x07
#define ZFORM_MAX_CID			0x08
#define ZFORM_SUBXID			0x10
#define ZFORM_SAVEPOINT			0x20
#define ZFORM_WRITER_MASK		0xC0
#define ZFORM_WRITER_FROZEN		0x00
#define ZFORM_WRITER_RETIRED	0x40
#define ZFORM_WRITER_SELF		0x80
#define ZFORM_WRITER_XID		0xC0

/*
 * Bounds on all but the bytes of rows, transaction slots and entries.  No
 * record has both a savepoint and an author, though an entry may.
 */
#define ZUNDO_MAX_LINK			20
#define ZUNDO_MAX_FIELDS		75
#define ZUNDO_MAX_ENTRY_FIELDS	(ZUNDO_MAX_FIELDS + 16)
#define ZUNDO_MAX_RETIRE_FIELDS (15 + ZUNDO_MAX_LINK)
#define ZUNDO_MAX_LIST_FIELDS	(33 + 2 * ZUNDO_MAX_LINK + ZDIGEST_BITMAP_SIZE)

#define ZUNDO_EXCLUSIVE			0x01	/* conflicts with FOR KEY SHARE */
#define ZUNDO_SPECULATIVE		0x02	/* such an insert, or its retraction */
#define ZUNDO_OTHER_PARTITION	0x04	/* the deleted row lives on there */
#define ZUNDO_REWRITTEN			0x08	/* a rewrite or a digest repeats it */
#define ZUNDO_PATCH				0x10	/* see above */
#define ZUNDO_CHUNK				0x20	/* an insert into a TOAST table */
#define ZUNDO_INDEXED			0x40	/* the index cleaner looks after the
										 * table */
#define ZUNDO_BESIDE_LOCK		0x80	/* once committed, ZUNDO_EXCLUSIVE
										 * holds only for the version replaced */
#define ZUNDO_SERIALIZABLE		0x100	/* its author's isolation level */
#define ZUNDO_ARRIVAL			0x200	/* an insert that is part of a move */
#define ZUNDO_LOAD				0x400	/* see zheap_record_insert() */

/* The fields that all types have, decoded. */
typedef struct ZUndoHeader
{
	uint8		type;			/* a ZUndoType */
	uint16		flags;			/* ZUNDO_EXCLUSIVE and so on */
	OffsetNumber offset;		/* of the row, or an insert's first */
	TransactionId subxid;		/* whom to wait for */
	SubTransactionId savepoint; /* and which part of it, if it has no xid */
	CommandId	cid;
	CommandId	max_cid;		/* no record from here on has a higher one */
	uint64		change;			/* the page's change number afterwards */
	UndoPtr		previous;		/* the transaction's last record for the page */

	/*
	 * The row's, see ZXID_RETIRED; in a retire or a list, who wrote
	 * "previous".
	 */
	FullTransactionId previous_writer;
} ZUndoHeader;

/* A deleted row in a retire record.  Its body follows. */
typedef struct ZRetiredRow
{
	OffsetNumber offset;
	uint16		length;			/* of the body */
} ZRetiredRow;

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
 * Every WAL record has the same frame.  The main data begins with a byte that
 * has the flags, and above them the undo record's.  Then come, as numbers, the
 * other fields of an xl_zheap in order, with one added to trans_slot; with
 * XLZ_SWEEP those of an xl_zheap_sweep, and its uint16 actions; the body of the
 * undo record if there is one; and the "extra" named below.
 *
 * A sweep is carried out before the rest of its record.  If the undo record
 * begins with a retire, "value" is the new head of the retire chain.
 *
 * "Data" goes with the data page, and is left out if an image of that is.  With
 * XLZ_PATCH it is instead the end of the undo record, and the length of that
 * part is one more number before the undo.
 */
#define ZBLOCK_DATA				0
#define ZBLOCK_UNDO				1
#define ZBLOCK_TPD				2	/* and 3 */
#define ZBLOCK_VM				4

/* data: for each row a uint16 length and the body */
#define XLOG_ZHEAP_INSERT		0x00
/*
 * data: a patch, or two uint16 lengths as in the undo record and the new bytes
 * extra: if B-tree columns change, their uint16 of ZPAGE_STALE_COLUMNS
 */
#define XLOG_ZHEAP_UPDATE		0x10
/* also the old half of a move; without a transaction slot, the row is dead at once */
#define XLOG_ZHEAP_DELETE		0x20
/* data: uint8 lock mode */
#define XLOG_ZHEAP_LOCK			0x30
/* a speculative insert stands */
#define XLOG_ZHEAP_CONFIRM		0x40
/* nothing but XLZ_SWEEP */
#define XLOG_ZHEAP_SWEEP		0x50
/*
 * data: a frozen_bound as in xl_zheap_sweep, then for each row an
 * xl_zheap_restore and the body
 */
#define XLOG_ZHEAP_ROLLBACK		0x60
/* extra: xl_zheap_vacuum; data: offsets to make dead, then ones to free */
#define XLOG_ZHEAP_VACUUM		0x70
/* extra: xl_zheap_tpd; "offset" says which of the page's two */
#define XLOG_ZHEAP_TPD			0x80
/* extra: xl_zheap_undo_only; the change itself skips WAL */
#define XLOG_ZHEAP_UNDO_ONLY	0x90
/* not in the frame: xl_zheap_logical, the old tuple and the new one */
#define XLOG_ZHEAP_LOGICAL		0xA0
/* not in the frame: xl_zheap_space */
#define XLOG_ZHEAP_SPACE		0xB0
/* its undo is the new head of trans_slot's chain, or else of the retire chain */
#define XLOG_ZHEAP_DIGEST		0xC0
/*
 * its undo is a list of updates, or of deletes
 * data: for each update that is no patch, a uint16 length and its own data
 */
#define XLOG_ZHEAP_MULTI_UPDATE 0xD0
#define XLOG_ZHEAP_MULTI_DELETE 0xE0

#define XLZ_CLEAR_VISIBLE		0x01	/* in the page and in the VM */
#define XLZ_SET_VISIBLE			0x02
#define XLZ_UNLOCK				0x04	/* an update clears the row's locker */
#define XLZ_PATCH				0x08	/* an update's data is a patch */
#define XLZ_SWEEP				0x10
#define XLZ_UNDO_SHIFT			5

/*
 * Added to the offset, this says that the table has a block map.  The offset is
 * then followed by the map's resource manager, and by the block as TIDs, undo
 * and the VM name it.
 */
#define XLZ_OFFSET_MAPPED	0x0400

typedef struct xl_zheap
{
	ZTransSlot	value;			/* for trans_slot; also names the undo record */
	int16		trans_slot;		/* or ZHEAP_NO_TRANS_SLOT */
	OffsetNumber offset;
	uint16		undo_length;	/* 0 if it has no undo */
	uint8		undo_flags;		/* UNDO_*, for the undo layer */
	uint8		flags;			/* XLZ_* */
} xl_zheap;

typedef struct xl_zheap_sweep
{
	TransactionId frozen_bound; /* the new one; invalid to keep it */
	uint16		flags;			/* ZSWEEP_* */
	uint16		nactions;
} xl_zheap_sweep;

/* The most that these two take as numbers. */
#define XL_ZHEAP_MAX_SIZE	56

/* A change to a page, as its WAL record has it. */
typedef struct ZRecord
{
	uint8		type;			/* XLOG_ZHEAP_* */
	xl_zheap	head;
	xl_zheap_sweep sweep;		/* zero without XLZ_SWEEP */
	const char *actions;		/* of the sweep; unaligned */
	const char *undo;			/* head.undo_length bytes */
	const char *extra;
	Size		extra_length;
	const char *data;
	Size		data_length;
	RmgrId		client;			/* of its undo; set only by parsing */
	BlockNumber block;			/* likewise, unless that is RM_ZHEAP_ID */
} ZRecord;

#define ZSWEEP_FREEZE_OLD		0x01	/* freeze the old generation */
#define ZSWEEP_FREEZE_ALL		0x02	/* both, and drop the retire chain */
#define ZSWEEP_AGE				0x04	/* the young generation becomes old */
#define ZSWEEP_ALL_FINISHED			0x08	/* no writer is unfinished */

/*
 * An action is one of these plus the number of a transaction slot.  The last
 * two empty it, and drop its row locks.
 */
#define ZACTION_TRIM			0x1000	/* committed; cut its rows' slack */
#define ZACTION_FREE			0x2000	/* that, and freeze them, or if
										 * deleted remove them */
#define ZACTION_RETIRE			0x3000	/* that, and retire them, deleted ones
										 * without bytes */
#define ZACTION_MASK			0xF000

typedef struct xl_zheap_restore
{
	OffsetNumber offset;
	uint16		writer;
	uint16		length;			/* of the body; 0 if the row goes away */
} xl_zheap_restore;

/* A length that stands for no body: the row stays as a retracted chunk. */
#define ZRESTORE_RETRACT		PG_UINT16_MAX

typedef struct xl_zheap_vacuum
{
	FullTransactionId conflict; /* newest xid that everyone must see */
	uint16		ndead;
	uint16		nunused;
	uint16		leftovers;		/* the page's new values */
	uint16		stale_columns;
} xl_zheap_vacuum;

typedef struct xl_zheap_tpd
{
	uint64		change;			/* of the TPD page */
	BlockNumber owner;
	BlockNumber block;			/* invalid if the page is given up */
} xl_zheap_tpd;

typedef struct xl_zheap_undo_only
{
	RelFileLocator locator;
	BlockNumber block;
} xl_zheap_undo_only;

/* What the FSM is to say of some consecutive pages. */
typedef struct xl_zheap_space
{
	RelFileLocator locator;
	BlockNumber block;
	uint16		count;
	uint16		space;
} xl_zheap_space;

typedef enum ZLogicalAction
{
	ZLOGICAL_INSERT,
	ZLOGICAL_INSERT_MORE,		/* the next row's TOAST has been logged too */
	ZLOGICAL_UPDATE,
	ZLOGICAL_DELETE,
	ZLOGICAL_SPECULATE,
	ZLOGICAL_CONFIRM,
	ZLOGICAL_RETRACT,
	ZLOGICAL_CHUNK,				/* an insert into a TOAST table */
} ZLogicalAction;

typedef struct xl_zheap_logical
{
	RelFileLocator locator;
	uint32		action;
	uint32		old_length;		/* 0 if there is no such tuple */
	uint32		new_length;
} xl_zheap_logical;

extern void zheap_parse_record(XLogReaderState *reader, ZRecord *record);
extern void zheap_redo(XLogReaderState *reader);
extern void zheap_desc(StringInfo buf, XLogReaderState *record);
extern const char *zheap_identify(uint8 info);
extern void zheap_mask(char *pagedata, BlockNumber blkno);

#endif							/* ZHEAP_FORMAT_H */
