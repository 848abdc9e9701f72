/*-------------------------------------------------------------------------
 *
 * zedstore_group.h
 *	  Groups: making them of rows, storing them, and reading them.
 *
 * IDENTIFICATION
 *	  src/include/access/zedstore_group.h
 *
 *-------------------------------------------------------------------------
 */
#ifndef ZEDSTORE_GROUP_H
#define ZEDSTORE_GROUP_H

#include "access/zedstore_file.h"

/* zed_build.c */

/* The rows of consecutive blocks, as zheap has them, each with its xmin. */
typedef struct ZedRows
{
	StringInfoData bytes;
	struct ZedRow
	{
		uint32		start;		/* in "bytes" */
		uint16		length;
		OffsetNumber offset;
	}		   *rows;
	int			nrows;
	int			max_rows;
	int			nblocks;
	uint16		counts[ZED_STRIPE_BLOCKS];	/* of each block's rows */
} ZedRows;

/* A group in memory. */
typedef struct ZedGroupImage
{
	MemoryContext context;		/* has all of it */
	ZedGroupHeader header;
	ZedInsert	inserts[ZHEAP_MAX_ROWS];
	uint16		counts[ZED_STRIPE_BLOCKS];
	ZedChunkImage chunks[FLEXIBLE_ARRAY_MEMBER];
} ZedGroupImage;

extern void zed_init_rows(ZedRows *rows);
extern void zed_free_rows(ZedRows *rows);
extern void zed_add_block(ZedRows *rows);
extern void zed_add_row(ZedRows *rows, OffsetNumber offset, const char *row, Size length);
extern void zed_add_page(ZedRows *rows, Page page, BlockNumber block);
extern ZedGroupImage *zed_create_image(int ncolumns);
extern ZedGroupImage *zed_build_group(TupleDesc desc, const ZedRows *rows);

/* zed_reader.c */

/* Reads one group after another.  It holds no pin between calls. */
typedef struct ZedReader
{
	MemoryContext context;		/* has the reader too */
	Relation	rel;			/* of the last zed_open_group() */
	RelFileLocator locator;
	BufferAccessStrategy strategy;	/* may be set */
	bool		scattered;		/* likewise, before its first use; see
								 * ZedDecoder */

	ZedGroup	group;
	bool		is_open;
	ZedGroupHeader header;
	bool		committed;		/* is its creator known to have? */

	/*
	 * By stored column.  "open" has those of "decoders" that are on this
	 * group.
	 */
	ZedDecoder **open;
	ZedDecoder **decoders;
	int			max_columns;

	int			failed_column;	/* what was being read last */
	BlockNumber failed_page;

	ZedInsert	inserts[ZHEAP_MAX_ROWS];
	uint32		starts[ZED_STRIPE_BLOCKS + 1];	/* each block's first row */
} ZedReader;

extern ZedReader *zed_create_reader(void);
extern ZedReader *zed_shared_reader(Relation rel);
extern bool zed_copy_from_page(Buffer buffer, uint32 group, int column, uint32 index, uint32 offset, uint32 size, char *to);
extern bool zed_open_group(ZedReader *reader, Relation rel, const ZedGroup *group);
extern bool zed_read_header(ZedReader *reader, uint32 offset, uint32 size, void *to);
extern bool zed_read_chunk(ZedReader *reader, int column, ZedChunk *chunk);
extern bool zed_read_data(ZedReader *reader, int column, const ZedChunk *chunk, uint32 offset, uint32 size, char *to);
extern bool zed_read_bounds(ZedReader *reader, int column, const ZedChunk *chunk, char *to);
extern ZedDecoder *zed_open_column(ZedReader *reader, int column);
extern bool zed_prefetch_value(ZedReader *reader, int column, uint32 row);
extern bool zed_read_number(ZedReader *reader, int column, uint32 row, uint32 *number);
extern bool zed_read_offset(ZedReader *reader, int block, uint32 row, OffsetNumber *offset);
extern bool zed_find_row(ZedReader *reader, int block, OffsetNumber offset, int64 *row);
extern bool zed_last_offset(ZedReader *reader, int block, OffsetNumber *offset);
extern bool zed_group_is_visible(ZedReader *reader, const ZedFile *file, Snapshot snapshot);
extern char *zed_describe_failure(const ZedReader *reader);
pg_noreturn extern void zed_report_failure(const ZedReader *reader);
extern void zed_reader_failed(ZedReader *reader, const ZedFile *file);

#define ZED_MAX_BOUNDS_SIZE		(ZED_MAX_ZONES * (3 + 2 * ZED_MAX_BOUND))

/* Where a header's ZedChunks begin. */
static inline uint32
zed_chunks_offset(const ZedGroupHeader *header)
{
	return sizeof(ZedGroupHeader) + header->ninserts * sizeof(ZedInsert) + header->nblocks * sizeof(uint16);
}

/* zed_decode_value() for a stored column of the open group. */
static pg_attribute_always_inline bool
zed_read_value(ZedReader *reader, int column, uint32 row, Datum *value, bool *isnull)
{
	ZedDecoder *decoder = reader->open[column];

	if (unlikely(decoder == NULL) && (decoder = zed_open_column(reader, column)) == NULL)
		return false;
	if (likely(zed_decode_value(decoder, row, value, isnull)))
		return true;
	reader->failed_column = column;
	reader->failed_page = decoder->chunk.page;
	return false;
}

/* zed_store.c */

/* The pages of a group. */
typedef struct ZedLayout
{
	int			count;
	ZedExtent	extents[FLEXIBLE_ARRAY_MEMBER]; /* by stored column; the
												 * header's is last */
} ZedLayout;

extern ZedLayout *zed_take_layout(ZedFile *file, const ZedGroupImage *image, uint32 ngroups);
extern ZedLayout *zed_read_layout(ZedReader *reader, const ZedFile *file, const ZedGroup *group);
extern BlockNumber zed_layout_end(const ZedLayout *layout);
extern void zed_free_layout(ZedFile *file, ZedLayout *layout);
extern ZedGroupRef zed_write_group(ZedFile *file, ZedGroupImage *image, const ZedLayout *layout, uint32 id, int first);
extern ZedGroupImage *zed_read_image(ZedReader *reader, const ZedFile *file, const ZedGroup *group);
extern void zed_swap_groups(ZedFile *file, const ZedStripeCopy *copy, int first, int count, const ZedGroupRef *ref);

/* zed_standin.c */
extern Page zed_cached_stand_in(Relation rel, BlockNumber block, const ZedPlace *place);
extern Page zed_make_stand_in(const ZedFile *file, BlockNumber block, const ZedPlace *place);

#endif							/* ZEDSTORE_GROUP_H */
