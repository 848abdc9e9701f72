/*-------------------------------------------------------------------------
 *
 * zedstore_format.h
 *	  What zedstore stores: its pages, groups, chunks and WAL records.
 *
 * Row pages and undo are zheap's; see zheap_format.h.  Frontend code may include
 * this file.  src/backend/access/zedstore/README has the terms.
 *
 * IDENTIFICATION
 *	  src/include/access/zedstore_format.h
 *
 *-------------------------------------------------------------------------
 */
#ifndef ZEDSTORE_FORMAT_H
#define ZEDSTORE_FORMAT_H

#include "access/zheap_format.h"

/* zedstore has zheap's version numbers, and first appeared in this one. */
#define ZEDSTORE_FIRST_VERSION	2
#define ZedFormatIsKnown(version) ((version) >= ZEDSTORE_FIRST_VERSION && (version) <= ZHEAP_FORMAT_VERSION)

/* See rmgrextlist.h. */
#define RM_ZEDSTORE_ID			212

/*
 * Pages.  A "block" is what a TID names, and a "page" is a place in the file.
 * Page 0 is the metapage, so 0 also serves for "no page".  A file without pages
 * is an empty table.
 */

/* The kinds that a ZPageTrailer has, beside those of row pages. */
#define ZEDPAGE_META			0xD3
#define ZEDPAGE_FREE_MAP		0xD4
#define ZEDPAGE_DIRECTORY		0xD5
#define ZEDPAGE_ROW_MAP			0xD6
#define ZEDPAGE_RESERVES		0xD7
#define ZEDPAGE_GROUP			0xD8

/* The special space.  Only a group's pages use the first three fields. */
typedef struct ZedPageOpaque
{
	uint32		group;			/* its id */
	uint32		column;			/* a stored column, or ZEDCOLUMN_HEADER */
	uint32		index;			/* among the pages of that chunk or header */
	ZPageTrailer trailer;
} ZedPageOpaque;

#define ZED_PAGE_END			(BLCKSZ - sizeof(ZedPageOpaque))
#define ZED_PAGE_BYTES			(ZED_PAGE_END - SizeOfPageHeaderData)
#define ZedPageGetOpaque(page)	((ZedPageOpaque *) ((page) + ZED_PAGE_END))
#define ZedPagesFor(bytes)		((uint32) (((uint64) (bytes) + ZED_PAGE_BYTES - 1) / ZED_PAGE_BYTES))

/*
 * The file is divided into spans.  The first page of each begins with a bitmap of
 * the span's pages that are in use.
 */
#define ZED_SPAN_PAGES			(BLCKSZ * 4)
#define ZED_FREE_MAP_BYTES		(ZED_SPAN_PAGES / BITS_PER_BYTE)

/*
 * The directory has an entry for each stripe of blocks.  A block's rows are on
 * its row page if it has one, and else in the group that covers it, if any does.
 */
#define ZED_STRIPE_BLOCKS		Min(1024, BLCKSZ / 8)
#define ZED_STRIPE_GROUPS		8

typedef enum ZedGroupState
{
	ZEDGROUP_SETTLED = 1,		/* everyone sees its rows */
	ZEDGROUP_LOADED,			/* they are visible if its creator is */
	ZEDGROUP_DEAD,				/* rolled back; indexes may point to them */
} ZedGroupState;

typedef struct ZedGroupRef
{
	uint32		id;				/* no other group of the file has it */
	BlockNumber page;			/* the first of its header */
	uint16		npages;			/* of its header */
	uint16		first;			/* block, counted within the stripe */
	uint16		count;
	uint16		state;			/* a ZedGroupState */
} ZedGroupRef;

typedef struct ZedStripe
{
	uint64		change;			/* for its blocks that have no row page */
	BlockNumber row_map;		/* a page with each block's row page, or 0 */
	uint16		row_pages;		/* how many that has */
	uint16		ngroups;
	ZedGroupRef groups[ZED_STRIPE_GROUPS];	/* in block order */
} ZedStripe;

/* A stripe's change number counts as at least this, which zheap takes for used. */
#define ZED_FIRST_CHANGE		2

typedef struct ZedMeta
{
	uint64		incarnation;	/* random; tells caches of a truncation */
	uint32		generation;		/* moves whenever a block loses its row page */
	BlockNumber nblocks;
	BlockNumber npages;			/* none from here on is in use */
	BlockNumber used;			/* so many are, reserves included */
	BlockNumber first_free;		/* no earlier page is free */
	BlockNumber row_pages;
	uint32		last_group;		/* id */
	uint32		unfinished;		/* if not 0, pages may have leaked */
	BlockNumber next_load;		/* the block after the last load's */
	uint32		first_empty;	/* no earlier stripe is empty */
	BlockNumber directory;		/* has the stripes that the metapage lacks */
	uint32		directory_pages;
	BlockNumber reserves;		/* has a ZedExtent for each stored column */
	uint32		reserved;
} ZedMeta;

#define ZED_META_STRIPES		((int) ((ZED_PAGE_BYTES - ZED_FREE_MAP_BYTES - sizeof(ZedMeta)) / sizeof(ZedStripe)))
#define ZED_PAGE_STRIPES		((int) (ZED_PAGE_BYTES / sizeof(ZedStripe)))
#define ZedPageGetMeta(page)	((ZedMeta *) (PageGetContents(page) + ZED_FREE_MAP_BYTES))
#define ZedMetaGetStripes(meta) ((ZedStripe *) ((meta) + 1))

typedef struct ZedExtent
{
	BlockNumber first;
	BlockNumber count;
} ZedExtent;

/*
 * Groups.  The stored columns are the three below and then the table's.
 */
#define ZEDCOLUMN_GAP			0	/* unused offsets before the row in its
									 * block */
#define ZEDCOLUMN_XMIN			1
#define ZEDCOLUMN_NATTS			2	/* how many columns the row has */
#define ZEDCOLUMN_FIRST			3
#define ZEDCOLUMN_HEADER		(ZEDCOLUMN_FIRST + 1600)
#define ZED_RESERVE_PAGES		((ZEDCOLUMN_HEADER + 1 + ZED_PAGE_RESERVES - 1) / ZED_PAGE_RESERVES)
#define ZED_PAGE_RESERVES		((int) (ZED_PAGE_BYTES / sizeof(ZedExtent)))

/*
 * A group's header runs over consecutive pages.  It has this struct, "ninserts" of
 * the next, a uint16 for each block with its number of rows, a ZedChunk for each
 * stored column, and then bounds and small chunks.  Nothing is aligned.
 */
typedef struct ZedGroupHeader
{
	uint32		crc;			/* of what follows, up to the ZedChunks */
	uint32		nrows;
	FullTransactionId creator;	/* these two count if it is ZEDGROUP_LOADED */
	CommandId	cid;
	uint16		nblocks;
	uint16		ncolumns;		/* stored ones */
	uint16		min_natts;		/* no row has fewer of the table's columns */
	uint16		ninserts;
	uint32		flags;
} ZedGroupHeader;

#define ZEDGROUP_HAS_GAPS		0x01

/* The undo record for the blocks of a load that have so many rows. */
typedef struct ZedInsert
{
	UndoPtr		undo;
	uint64		count;
} ZedInsert;

typedef enum ZedEncoding
{
	ZEDENC_INTEGER = 1,			/* any type that is passed by value */
	ZEDENC_FLOAT,				/* integers, to be divided by 10 ^ scale */
	ZEDENC_DECIMAL,				/* likewise, for numeric with that display
								 * scale */
	ZEDENC_MIXED_DECIMAL,		/* times (scale + 1), plus the display scale */
	ZEDENC_DICTIONARY,			/* integers that number its entries */
	ZEDENC_BYTES,
} ZedEncoding;

/* How bounds were found.  No collation or user's function has a part in it. */
typedef enum ZedOrder
{
	ZEDORDER_NONE,
	ZEDORDER_SIGNED,
	ZEDORDER_UNSIGNED,
	ZEDORDER_FLOAT,				/* NaN is highest */
	ZEDORDER_NUMERIC,
	ZEDORDER_BYTES,				/* without a varlena's header */
	ZEDORDER_PADDED,			/* and without trailing spaces */
} ZedOrder;

/*
 * A chunk has vectors of 2 ^ shift rows, and then those of its dictionary.  It
 * begins with a uint32 for each, which says where that ends.  A vector has
 *
 *	- a CRC of the rest, and of its own number and its column's;
 *	- a ZEDNULLS_* byte, and with ZEDNULLS_SOME a list with 1 for each null;
 *	- the other values, as a list or as bytes.
 *
 * Bytes are a ZEDBYTES_* byte, their length as a number (see znumber_put()), and
 * the values as a row has them, one after another, compressed or not.
 *
 * A list of integers begins with a ZEDLIST_* byte:
 *
 * FRAME	a frame
 * DELTA	the first, as a signed number, and a frame with the differences
 * RUNS		their number, and two lists that are no RUNS: values and lengths
 *
 * A frame is the lowest value as a signed number, and a byte with a width.  Unless
 * that is 0, a number with a step follows, and each value's count of steps above the
 * lowest in that many bits, lowest first.  A signed number has its sign in bit 0.
 */
typedef struct ZedChunk
{
	uint32		crc;			/* of what follows, and its column's number */
	BlockNumber page;			/* the first; 0 if it is in the header */
	uint32		offset;			/* there */
	uint32		size;
	uint32		raw_size;		/* of its values in rows */
	uint32		nnulls;
	uint32		nentries;		/* of its dictionary */
	uint32		bounds_offset;	/* in the header */
	uint32		bounds_size;
	uint32		bounds_crc;
	int16		attlen;
	uint8		byval;
	uint8		encoding;		/* a ZedEncoding */
	uint8		order;			/* a ZedOrder */
	uint8		scale;
	uint8		shift;
	uint8		entry_shift;	/* for the dictionary */
} ZedChunk;

#define ZED_VECTOR_SHIFT		10
#define ZED_VECTOR_ROWS			(1 << ZED_VECTOR_SHIFT)
#define ZED_MAX_SCALE			18
#define ZED_MAX_ROWS			(ZED_STRIPE_BLOCKS * ZHEAP_MAX_ROWS)
#define ZED_MAX_CHUNK_SIZE		(2 * ZED_STRIPE_BLOCKS * BLCKSZ)

#define ZEDNULLS_NONE			0
#define ZEDNULLS_SOME			1
#define ZEDNULLS_ALL			2

#define ZEDBYTES_PLAIN			0
#define ZEDBYTES_PGLZ			1
#define ZEDBYTES_ZSTD			2

#define ZEDLIST_FRAME			0
#define ZEDLIST_DELTA			1
#define ZEDLIST_RUNS			2

/*
 * A chunk's bounds have for each zone of rows a byte with these flags.  With
 * ZEDZONE_BOUNDED two values follow, each after a byte with its length.  No value of
 * the zone is below the first or above the second.
 */
#define ZED_ZONE_ROWS			8192
#define ZED_MAX_ZONES			((ZED_MAX_ROWS + ZED_ZONE_ROWS - 1) / ZED_ZONE_ROWS)
#define ZED_MAX_BOUND			40

#define ZEDZONE_HAS_NULLS		0x01
#define ZEDZONE_HAS_VALUES		0x02
#define ZEDZONE_BOUNDED			0x04

/*
 * WAL.  All records are replayed alike, and their types are for people.  Block 0
 * is the metapage.  A block's data is patches: a ZedPatch, and then its bytes.  One
 * that is initialized is zeroed first.  A block of the VM has no data, and gets what
 * the main data says.  A group's pages are logged as full images, by XLOG_FPI.
 */
#define XLOG_ZEDSTORE_SPACE		0x00	/* pages are taken or freed */
#define XLOG_ZEDSTORE_EXTEND	0x10	/* the number of blocks changes */
#define XLOG_ZEDSTORE_UNPACK	0x20	/* a block gets a row page */
#define XLOG_ZEDSTORE_RELEASE	0x30	/* or loses it */
#define XLOG_ZEDSTORE_GROUP		0x40	/* a group is added or replaces others */
#define XLOG_ZEDSTORE_STATE		0x50	/* it settles, dies or is dropped */
#define XLOG_ZEDSTORE_MOVE		0x60	/* a page's contents go to another */

typedef struct ZedPatch
{
	uint16		offset;
	uint16		length;
} ZedPatch;

typedef struct xl_zedstore
{
	BlockNumber block;			/* what it is about; the VM's bits if it has
								 * any */
	uint16		count;
	uint16		visible;		/* VISIBILITYMAP_* */
} xl_zedstore;

extern void zedstore_redo(XLogReaderState *reader);
extern void zedstore_desc(StringInfo buf, XLogReaderState *reader);
extern const char *zedstore_identify(uint8 info);

#endif							/* ZEDSTORE_FORMAT_H */
