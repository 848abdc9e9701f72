/*-------------------------------------------------------------------------
 *
 * undo_format.h
 *	  Undo addresses, pages, records and WAL records.
 *
 * Frontend code may include this file.
 *
 * IDENTIFICATION
 *	  src/include/access/undo_format.h
 *
 *-------------------------------------------------------------------------
 */
#ifndef UNDO_FORMAT_H
#define UNDO_FORMAT_H

#include "access/transam.h"
#include "access/xlogreader.h"
#include "lib/stringinfo.h"
#include "storage/bufpage.h"
#include "storage/relfilelocator.h"

#define UNDO_FORMAT_VERSION		2

/* See rmgrextlist.h. */
#define RM_UNDO_ID				210

/* Our pg_upgrade starts the new server with this in its environment. */
#define UNDO_UPGRADE_VARIABLE	"PG_UPGRADE_KNOWS_UNDO"

/* Undo files are relations of this database, which has no catalog entry. */
#define UndoDbOid				((Oid) 9)
#define UndoControlRelNumber	((RelFileNumber) 1)

/* In the data directory; pg_upgrade knows this name too. */
#define UNDO_INVENTORY_FILE		"pg_undo_inventory"

/*
 * An undo address.  From the least significant bit up:
 *
 *	20	byte offset within the segment
 *	 1	set if the segment is unlogged
 *	 6	tablespace number, which the control page translates
 *	36	sequence number of the segment, which is never reused
 *	 1	always 0, so that a client can tag a field that holds an address
 *
 * All but the offset is the segment's identity.  Among a transaction's
 * records of one persistence, a later record has a higher address.
 */
typedef uint64 UndoPtr;
typedef uint64 UndoSegment;

#define InvalidUndoPtr			((UndoPtr) 0)
#define InvalidUndoSegment		((UndoSegment) 0)
#define UNDO_OFFSET_BITS		20
#define UNDO_SEQUENCE_SHIFT		7
#define UNDO_MAX_TABLESPACES	64
#define UNDO_MAX_SEQUENCE		((UINT64CONST(1) << 36) - 1)
#define UNDO_SEGMENT_SIZE		(1 << UNDO_OFFSET_BITS)
#define UNDO_SEGMENT_BLOCKS		(UNDO_SEGMENT_SIZE / BLCKSZ)

#define UndoPtrIsValid(ptr)		((ptr) != InvalidUndoPtr)
#define UndoPtrSegment(ptr)		((UndoSegment) ((ptr) >> UNDO_OFFSET_BITS))
#define UndoPtrBlock(ptr)		((BlockNumber) ((ptr) % UNDO_SEGMENT_SIZE / BLCKSZ))
#define UndoPtrPageOffset(ptr)	((uint32) ((ptr) % BLCKSZ))
#define UndoMakePtr(segment, block, offset) \
	(((segment) << UNDO_OFFSET_BITS) + (uint64) (block) * BLCKSZ + (offset))

typedef enum UndoPersistence
{
	UNDO_LOGGED = 0,
	UNDO_UNLOGGED = 1,
} UndoPersistence;

#define UNDO_PERSISTENCES		2

#define UndoSegmentPersistence(segment) ((UndoPersistence) ((segment) & 1))
#define UndoSegmentSequence(segment)	((segment) >> UNDO_SEQUENCE_SHIFT)
#define UndoSegmentTablespace(segment)	((int) ((segment) >> 1) & (UNDO_MAX_TABLESPACES - 1))
#define UndoMakeSegment(sequence, tablespace, persistence) \
	((UndoSegment) ((sequence) << UNDO_SEQUENCE_SHIFT | (uint64) (tablespace) << 1 | (uint64) (persistence)))

/* The special space of every undo page, the control page included. */
typedef struct UndoPageOpaque
{
	UndoSegment segment;		/* invalid on the control page */
	uint16		context;		/* offset of the last record that has one */
	uint16		reserved;
	uint16		magic;
	uint16		version;
} UndoPageOpaque;

#define UNDO_PAGE_MAGIC			0x554E
#define UNDO_PAGE_END			(BLCKSZ - sizeof(UndoPageOpaque))

/*
 * Records lie back to back, unaligned, from the page header to pd_lower.
 * The header says who wrote a record and which page it concerns; only the
 * resource manager understands the body that follows.  It is stored as:
 *
 *	uint16	length of the body, plus UNDO_SHARED_CONTEXT
 *	uint32	block
 *
 * and then its context, which is the struct below up to "length", or with that
 * flag the uint16 offset of an earlier record on the page that has the same.
 */
typedef struct UndoRecordHeader
{
	FullTransactionId xid;		/* top-level transaction */
	RelFileLocator locator;
	RmgrId		rmid;
	uint8		flags;
	uint16		length;			/* of the body */
	BlockNumber block;
	uint16		size;			/* of the whole record, once it is stored */
} UndoRecordHeader;

#define UNDO_SHARED_CONTEXT		0x8000
#define UNDO_CONTEXT_OFFSET		(sizeof(uint16) + sizeof(BlockNumber))
#define UNDO_CONTEXT_SIZE		offsetof(UndoRecordHeader, length)

/* The two sizes that a stored header can have. */
#define SizeOfUndoRecordHeader	(UNDO_CONTEXT_OFFSET + UNDO_CONTEXT_SIZE)
#define SizeOfShortUndoHeader	(UNDO_CONTEXT_OFFSET + sizeof(uint16))

#define UNDO_MAX_BODY \
	(UNDO_PAGE_END - SizeOfPageHeaderData - SizeOfUndoRecordHeader)

#define UNDO_NO_ROLLBACK		0x01	/* only ever read */
#define UNDO_NEW_FILE			0x02	/* an abort drops the file anyway */
#define UNDO_TEMPORARY			0x04	/* the page is in local buffers */
#define UNDO_IF_CRASHED			0x08	/* not about a page; an abort sees to
										 * it */

/* The contents of the control page, and of each WAL record that changes it. */
typedef struct UndoControlData
{
	uint64		next_sequence;
	FullTransactionId horizon;
	FullTransactionId discard_horizon;
	uint32		unused;
	uint32		flags;
	Oid			tablespaces[UNDO_MAX_TABLESPACES];	/* pg_default is first */

	/*
	 * A recovery saw how each transaction from the first of these to just
	 * before the second ended.
	 */
	FullTransactionId replayed_from;
	FullTransactionId replayed_to;
} UndoControlData;

#define UNDO_XIDS_STORED		0x01	/* a client has stored xids on pages */

/* Block 0 is the control page. */
#define XLOG_UNDO_HORIZON		0x00	/* UndoControlData */
#define XLOG_UNDO_CREATE		0x10	/* UndoControlData */
#define XLOG_UNDO_CONTROL		0x40	/* UndoControlData */
#define XLOG_UNDO_FORCE			0x60	/* a HORIZON that passes snapshots */
/* Block 0 is the first page of the new segment. */
#define XLOG_UNDO_LINK			0x20	/* xl_undo_link */
#define XLOG_UNDO_DROP			0x30	/* array of RelFileLocator */
#define XLOG_UNDO_ABORTED		0x50	/* FullTransactionId that crashed */
#define XLOG_UNDO_CLEANUP		0x80	/* xl_undo_cleanup */

typedef struct xl_undo_link
{
	FullTransactionId xid;
	UndoPtr		address;		/* of the link record */
	UndoPtr		previous;		/* its body */
} xl_undo_link;

/* What a change does to older snapshots.  Each kind is graver than the last. */
typedef enum UndoChangeKind
{
	UNDO_CHANGE_ANY,			/* they must not see it */
	UNDO_CHANGE_OVERWRITE,		/* they need what was there before */
	UNDO_CHANGE_REMOVAL,		/* and a line pointer or index entry that will
								 * go */
} UndoChangeKind;

#define UNDO_CHANGE_KINDS	(UNDO_CHANGE_REMOVAL + 1)

/* For standbys: see UndoLogCleanup(). */
typedef struct xl_undo_cleanup
{
	FullTransactionId cutoff;
	RelFileLocator locator;
	RelFileLocator source;		/* the same, unless the file is a copy */
	uint8		kind;			/* an UndoChangeKind */
} xl_undo_cleanup;

#define SizeOfUndoCleanup	(offsetof(xl_undo_cleanup, kind) + sizeof(uint8))

extern void undo_redo(XLogReaderState *record);
extern void undo_desc(StringInfo buf, XLogReaderState *record);
extern const char *undo_identify(uint8 info);
extern void undo_mask(char *pagedata, BlockNumber blkno);

#endif							/* UNDO_FORMAT_H */
