/*-------------------------------------------------------------------------
 *
 * zedstore_pack.h
 *	  Loading, packing, and giving space back.
 *
 * IDENTIFICATION
 *	  src/include/access/zedstore_pack.h
 *
 *-------------------------------------------------------------------------
 */
#ifndef ZEDSTORE_PACK_H
#define ZEDSTORE_PACK_H

#include "access/zedstore_scan.h"

/* Fewer new blocks than this are left on row pages, to be packed with others. */
#define ZED_MIN_LOAD_BLOCKS		16

/* zed_publish.c */
extern void zed_add_load(ZedFile *file, ZedGroupImage *image, BlockNumber first, uint64 change, CommandId cid, bool is_run, uint32 first_empty);

/* zed_run.c */
extern void zed_note_block(Relation rel, BlockNumber block, CommandId cid);
extern uint32 zed_blocks_for_run(Relation rel, BlockNumber first);
extern void zed_end_run(Relation rel);

/* Our command "cid" has put a row on a row page.  This may pack earlier ones.  No page is locked. */
static inline void
zed_note_insert(Relation rel, const ItemPointerData *tid, CommandId cid)
{
	if (unlikely(ItemPointerGetOffsetNumber(tid) == FirstOffsetNumber))
		zed_note_block(rel, ItemPointerGetBlockNumber(tid), cid);
}

/* zed_load.c */
extern TableLoad *zed_begin_load(Relation rel, CommandId cid, int options);
extern bool zed_add_to_load(TableLoad *load, TupleTableSlot *slot, Size *memory);
extern void zed_store_load(TableLoad *load);
extern bool zed_next_loaded(TableLoad *load, TupleTableSlot *slot);
extern void zed_end_load(TableLoad *load);
extern void zed_take_frozen(Relation rel, void **state, const char *row, Size length);
extern void zed_insert(Relation rel, TupleTableSlot *slot, CommandId cid, int options, struct BulkInsertStateData *bistate);
extern void zed_insert_speculative(Relation rel, TupleTableSlot *slot, CommandId cid, int options,
								   struct BulkInsertStateData *bistate, uint32 token);
extern void zed_finish_bulk_insert(Relation rel, int options);

/* zed_unpack.c */
extern bool zed_is_sparse(Relation rel, Page page);
extern void zed_unpack_block(ZedFile *file, BlockNumber block, const ZedPlace *place, Page page);
extern void zed_release_page(ZedFile *file, ZPage *zp);
extern void zed_move_page(ZedFile *file, BlockNumber block);

/* zed_pack.c */

/* When a stripe is worth packing. */
typedef enum ZedUrgency
{
	ZEDPACK_BUSY,				/* its row pages take as much room as its
								 * groups */
	ZEDPACK_QUIET,				/* they take an eighth of that */
	ZEDPACK_ALL,				/* it has any */
	ZEDPACK_EAGER,				/* also those that are not marked all-visible
								 * yet */
} ZedUrgency;

extern bool zed_same_row(Page a, Page b, BlockNumber block, OffsetNumber offset);
extern bool zed_pack_stripe(ZedFile *file, uint32 number, ZedUrgency urgency);

/* zed_shrink.c */

/* Called for some pages that the table uses.  "owner" is a translated phrase. */
typedef void (*ZedPagesVisitor) (ZedExtent pages, const char *owner, void *arg);

extern void zed_visit_pages(ZedFile *file, ZedPagesVisitor visitor, void *arg);
extern void zed_recover_leaks(ZedFile *file);
extern bool zed_shrink(ZedFile *file, bool patient);

/* zed_vacuum.c */

typedef struct ZedCounts
{
	int64		packed;			/* rows that are as their group has them */
	int64		changed;		/* that have been updated or deleted since */
	int64		unpacked;		/* that no group has */
	int64		live;
	int64		groups;
} ZedCounts;

extern ZedCounts zed_count_rows(const ZedFile *file, bool compare);
extern double zed_vacuum(Relation rel, const struct VacuumParams *params, BufferAccessStrategy strategy);
extern bool zed_tend(Relation rel, BlockNumber *next, TimestampTz deadline, bool quiet, bool *again);
extern void zed_pack_eagerly(Relation rel);

/* zed_map.c, in the layer above */
extern PGDLLIMPORT const ZBlockMap zed_block_map;

#endif							/* ZEDSTORE_PACK_H */
