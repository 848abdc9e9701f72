/*-------------------------------------------------------------------------
 *
 * zedstore_file.h
 *	  A zedstore table's file: its pages, its directory and its free space.
 *
 * "Locks" in the README says what the metapage's lock and the space lock guard.
 *
 * IDENTIFICATION
 *	  src/include/access/zedstore_file.h
 *
 *-------------------------------------------------------------------------
 */
#ifndef ZEDSTORE_FILE_H
#define ZEDSTORE_FILE_H

#include "access/xloginsert.h"
#include "access/zedstore_encoding.h"
#include "utils/memutils.h"

/* zed_page.c */

typedef struct ZedFile
{
	Relation	rel;			/* NULL in a rollback */
	const UndoTarget *target;	/* which has this instead */
	Buffer		meta;			/* pinned */
	BufferAccessStrategy strategy;	/* for groups' pages; may be NULL */
	BlockNumber first_free;		/* as zed_find_pages() has last found it */
} ZedFile;

extern bool zed_open_file(ZedFile *file, Relation rel);
extern void zed_close_file(ZedFile *file);
pg_noreturn extern void zed_report_damage(const ZedFile *file, BlockNumber page, const char *problem);
pg_noreturn extern void zed_report_version(Buffer buffer);
extern const ZedMeta *zed_lock_meta(const ZedFile *file, int mode);
extern ZedMeta zed_get_meta(const ZedFile *file);
extern Buffer zed_pin_page(const ZedFile *file, BlockNumber page);
extern void zed_attach_page(ZPage *zp, BlockNumber page, uint32 generation);
extern Buffer zed_lock_page(const ZedFile *file, BlockNumber page, int kind, int mode);
extern void zed_init_page(Page page, int kind);
extern void zed_extend_file(const ZedFile *file, BlockNumber npages);

static inline void
zed_unlock_meta(const ZedFile *file)
{
	LockBuffer(file->meta, BUFFER_LOCK_UNLOCK);
}

/* zed_write.c */

#define ZED_WRITE_PAGES		(XLR_NORMAL_MAX_BLOCK_ID + 1)

/* Changes to some pages, which are made and logged together. */
typedef struct ZedWrite
{
	ZedFile    *file;
	ZedMeta		meta;			/* the caller changes this copy */
	xl_zedstore xlrec;
	int			npages;
	struct
	{
		Buffer		buffer;
		bool		init;
		bool		is_vm;
		StringInfoData patches;
	}			pages[ZED_WRITE_PAGES];
} ZedWrite;

extern void zed_begin_write(ZedWrite *write, ZedFile *file);
extern Page zed_write_page(ZedWrite *write, BlockNumber page, int kind);
extern void zed_write_bytes(ZedWrite *write, const void *place, const void *bytes, Size size);
extern void zed_write_image(ZedWrite *write, BlockNumber page, const char *image);
extern void zed_write_visibility(ZedWrite *write, const Buffer *vm, bool visible);
extern void zed_finish_write(ZedWrite *write, uint8 type);
extern void zed_cancel_write(ZedWrite *write);
extern void zed_pin_visibility(Relation rel, BlockNumber first, int count, Buffer *vm);
extern void zed_unpin_visibility(const Buffer *vm);

/* zed_space.c */
extern void zed_create_file(ZedFile *file, Relation rel);
extern void zed_lock_space(const ZedFile *file);
extern void zed_unlock_space(const ZedFile *file);
extern uint32 zed_begin_steps(ZedFile *file);
extern void zed_end_steps(ZedFile *file);
extern BlockNumber zed_find_pages(ZedFile *file, uint32 count);
extern void zed_mark_pages(ZedWrite *write, BlockNumber first, uint32 count, bool used);
extern BlockNumber zed_take_pages(ZedFile *file, uint32 count);
extern void zed_free_pages(ZedFile *file, BlockNumber first, uint32 count);
extern void zed_read_free_map(const ZedFile *file, uint32 span, bits8 *map);
extern BlockNumber zed_take_column_pages(ZedFile *file, int column, uint32 count, uint32 batch);
extern ZedExtent *zed_read_reserves(const ZedFile *file);
extern void zed_free_reserves(ZedFile *file);

static inline bool
zed_bit_is_set(const bits8 *map, uint32 bit)
{
	return (map[bit / BITS_PER_BYTE] >> bit % BITS_PER_BYTE & 1) != 0;
}

/* zed_directory.c */

#define ZedStripeOf(block)			((block) / ZED_STRIPE_BLOCKS)
#define ZedStripeStart(stripe)		((BlockNumber) (stripe) * ZED_STRIPE_BLOCKS)
#define ZedStripesFor(nblocks)		((uint32) (((uint64) (nblocks) + ZED_STRIPE_BLOCKS - 1) / ZED_STRIPE_BLOCKS))

/* A group, as the directory had it at some time. */
typedef struct ZedGroup
{
	uint64		incarnation;
	uint32		stripe;
	ZedGroupRef ref;			/* all zero for none */
} ZedGroup;

#define ZedGroupStart(group)		(ZedStripeStart((group)->stripe) + (group)->ref.first)

/* Where a block's rows were at some time. */
typedef struct ZedPlace
{
	BlockNumber page;			/* its row page, or 0 */
	ZedGroup	group;
	uint64		change;			/* its stripe's */
	uint32		generation;
	BlockNumber nblocks;		/* of the table */
} ZedPlace;

/* Likewise for all blocks of a stripe. */
typedef struct ZedStripeCopy
{
	uint64		incarnation;
	uint32		generation;
	uint32		number;
	int			nblocks;		/* that exist */
	ZedStripe	entry;
	BlockNumber pages[ZED_STRIPE_BLOCKS];	/* only if entry.row_pages > 0 */
} ZedStripeCopy;

extern void zed_locate_and_lock(const ZedFile *file, BlockNumber block, ZedPlace *place);
extern void zed_copy_stripe(const ZedFile *file, uint32 number, ZedStripeCopy *copy);
extern ZedGroup zed_find_group(const ZedStripeCopy *copy, int block);
extern ZedGroupState zed_group_state(const ZedFile *file, const ZedGroup *group);
extern void zed_get_stripe(ZedWrite *write, uint32 number, ZedStripe *entry);
extern void zed_put_stripe(ZedWrite *write, uint32 number, const ZedStripe *entry);
extern void zed_set_row_page(ZedWrite *write, BlockNumber block, BlockNumber page);
extern void zed_replace_groups(ZedStripe *entry, int first, int count, const ZedGroupRef *ref);
extern void zed_move_directory(ZedFile *file, uint32 npages);
extern void zed_make_stripe(ZedFile *file, uint32 number);
extern void zed_move_row_map(ZedFile *file, uint32 number);
extern void zed_drop_row_map(ZedFile *file, uint32 number);

static inline void
zed_locate(const ZedFile *file, BlockNumber block, ZedPlace *place)
{
	zed_locate_and_lock(file, block, place);
	zed_unlock_meta(file);
}

/* The row page of a block, which is counted within the stripe, or 0. */
static inline BlockNumber
zed_row_page(const ZedStripeCopy *copy, int block)
{
	return copy->entry.row_pages > 0 ? copy->pages[block] : 0;
}

static inline ZedGroup
zed_nth_group(const ZedStripeCopy *copy, int n)
{
	ZedGroup	group = {copy->incarnation, copy->number, copy->entry.groups[n]};

	return group;
}

#endif							/* ZEDSTORE_FILE_H */
