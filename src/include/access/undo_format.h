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
#include "datatype/timestamp.h"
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
#define UNDO_PRIVATE			0x04	/* its body is zeroed, and not
										 * retained */
#define UNDO_IF_CRASHED			0x08	/* not about a page; an abort sees to
										 * it */
#define UNDO_TEMPORARY			0x10	/* the page is in local buffers */

/* A record of RM_UNDO_ID has one of these for its block.  The comments give its body. */
typedef enum UndoOwnType
{
	UNDO_OWN_LINK,				/* the UndoPtr of the previous extent */
	UNDO_OWN_SAVEPOINT,			/* an UndoPtr, after which the transaction's
								 * records have been rolled back */
	UNDO_OWN_COMMIT,			/* a part of an UndoCommitBody */
	UNDO_OWN_EVENT,				/* an UndoEventBody */
} UndoOwnType;

#define UndoIsOwn(header, type)	((header)->rmid == RM_UNDO_ID && (header)->block == (type))

/* A set of files, which may seem to have others too. */
#define UNDO_FILE_SET_WORDS		16

typedef struct UndoFileSet
{
	uint64		words[UNDO_FILE_SET_WORDS];
} UndoFileSet;

static inline void
UndoAddFile(UndoFileSet *set, const RelFileLocator *locator)
{
	set->words[locator->relNumber / 64 % UNDO_FILE_SET_WORDS] |= UINT64CONST(1) << locator->relNumber % 64;
}

/* What a transaction has changed that has no past. */
typedef enum UndoOutside
{
	UNDO_OUTSIDE_SCHEMA,
	UNDO_OUTSIDE_TABLE,
} UndoOutside;

#define UNDO_OUTSIDE_KINDS	(UNDO_OUTSIDE_TABLE + 1)

/*
 * The body ends before "outside" if that is 0, and before "database" if all of the transaction's
 * records come right before it.
 */
typedef struct UndoCommitBody
{
	TimestampTz time;
	uint32		outside;		/* a bit for each UndoOutside */
	Oid			database;
	UndoPtr		last_extent;
	UndoFileSet files;
} UndoCommitBody;

/*
 * A commit's WAL record ends in the address of that record, and then its body without the time, which it has
 * anyway.  If nothing is left of the body, and the address fits, only these bytes follow: its
 * offset and sequence number, lowest first.  The record's padding has room for them.
 */
#define UNDO_SHORT_ADDRESS_SIZE	6

/*
 * Something that happens to a table and is no change of rows.  Its record names a file, or with an
 * invalid tablespace a table's OID, or with that invalid too a whole database.
 */
typedef enum UndoEvent
{
	UNDO_EVENT_CREATED,			/* the argument is the OID that the table had
								 * then */
	UNDO_EVENT_REWRITTEN,		/* or truncated, or loaded without undo */
	UNDO_EVENT_CHILDREN,		/* it has gained or lost a partition or a
								 * child */
	UNDO_EVENT_PRIVACY,			/* keep_past has changed */
	UNDO_EVENT_COPIED,			/* the database's files are new */
	UNDO_EVENT_TAKEN_BACK,		/* the argument is the xid */
} UndoEvent;

typedef struct UndoEventBody
{
	uint64		event;			/* an UndoEvent */
	uint64		argument;
} UndoEventBody;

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

	/*
	 * Undo has all that has committed after this; DT_NOEND if no past is
	 * kept.
	 */
	TimestampTz past_from;

	/*
	 * No commit so far is later, and all that had returned by then are in the
	 * WAL before.
	 */
	TimestampTz clock;

	/* No segment with a lower sequence number is retained. */
	uint64		retained_from;
} UndoControlData;

#define UNDO_XIDS_STORED		0x01	/* a client has stored xids on pages */

/* Block 0 is the control page. */
#define XLOG_UNDO_HORIZON		0x00	/* UndoControlData */
#define XLOG_UNDO_CREATE		0x10	/* UndoControlData */
#define XLOG_UNDO_CONTROL		0x40	/* UndoControlData */
#define XLOG_UNDO_FORCE			0x60	/* a HORIZON that passes snapshots */
#define XLOG_UNDO_CLOCK			0x90	/* UndoControlData */
/* Block 0 is the first page of the new segment. */
#define XLOG_UNDO_LINK			0x20	/* xl_undo_link */
#define XLOG_UNDO_DROP			0x30	/* array of RelFileLocator */
#define XLOG_UNDO_ABORTED		0x50	/* FullTransactionId that crashed */
#define XLOG_UNDO_CLEANUP		0x80	/* xl_undo_cleanup */
/* Block 0 is the undo page. */
#define XLOG_UNDO_OWN			0x70	/* xl_undo_own, and the body */

typedef struct xl_undo_link
{
	FullTransactionId xid;
	UndoPtr		address;		/* of the link record */
	UndoPtr		previous;		/* its body */
} xl_undo_link;

typedef struct xl_undo_own
{
	FullTransactionId xid;
	UndoPtr		address;
	RelFileLocator locator;
	uint32		type;			/* an UndoOwnType */
} xl_undo_own;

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
