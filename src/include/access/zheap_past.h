/*-------------------------------------------------------------------------
 *
 * zheap_past.h
 *	  Reading a zheap table's past out of retained undo.
 *
 * IDENTIFICATION
 *	  src/include/access/zheap_past.h
 *
 *-------------------------------------------------------------------------
 */
#ifndef ZHEAP_PAST_H
#define ZHEAP_PAST_H

#include "access/tablepast.h"
#include "access/zheap_maint.h"
#include "access/zheap_version.h"
#include "storage/buffile.h"

/* zheap_oldvalues.c */

/* Where undo has the chunks that have been deleted from a TOAST table.  Zero it, and set the context. */
typedef struct ZOldValues
{
	MemoryContext context;
	struct ZOldChunk *chunks;
	Size		count;
	Size		capacity;
	bool		sorted;
} ZOldValues;

extern void zold_add_chunk(ZOldValues *values, const UndoPastRecord *record, const ZUndo *undo);
extern void zold_store_row(ZOldValues *values, TimestampTz after, Relation rel, const ItemPointerData *tid, const char *row, Size length,
						   const Bitmapset *columns, MemoryContext context, TupleTableSlot *slot);

/* zheap_trail.c */

typedef struct ZTrailTable
{
	Relation	rel;
	ZOldValues *values;			/* gets its deleted chunks */

	/* The trail sets these. */
	TimestampTz created;		/* DT_NOBEGIN unless that is within the trail */
	BlockNumber nblocks;
} ZTrailTable;

/* A change of one row.  It lasts until the next is taken. */
typedef struct ZTrailStep
{
	FullTransactionId xid;
	TimestampTz time;
	bool		starts_record;
	OffsetNumber offset;
	ZUndo		undo;
} ZTrailStep;

/* The head of zheap_trail.c shows how to use this. */
typedef struct ZTrail
{
	ZTrailTable *tables;
	Snapshot	present;
	TimestampTz earliest;		/* of the commits found, or DT_NOEND */
	int			table;			/* of the current block */
	BlockNumber block;
	ZTrailStep	step;

	/* These are the trail's own. */
	ZSpool		records;
	const struct ZTrailRecord *record;	/* NULL at the end */
	bool		is_begun;		/* has that given a step? */
	ZUndo		list;			/* if it is one */
	ZUndoCursor cursor;
	ZTrailTable *cut_table;		/* of the latest event that cuts it short */
	UndoEvent	cut_event;
	TimestampTz cut_time;
	MemoryContext context;		/* for one block */
	ZView	   *view;
	bool		has_view;
	bool		known[ZHEAP_MAX_ROWS + 1];	/* by offset: is it in "rows"? */
	ZVersion	rows[ZHEAP_MAX_ROWS + 1];
} ZTrail;

extern ZTrail *ztrail_begin(ZTrailTable *tables, int ntables, TimestampTz after, Snapshot present, const UndoSight *known);
extern bool ztrail_next_block(ZTrail *trail);
extern bool ztrail_next_step(ZTrail *trail);
extern const ZVersion *ztrail_row_after(ZTrail *trail);
extern const ZVersion *ztrail_undo_step(ZTrail *trail);
extern void ztrail_end(ZTrail *trail);

/* zheap_shelf.c */

/* Rows with their TIDs, in memory or else in a file.  A position is 0, or one that has been returned. */
typedef struct ZShelf
{
	StringInfoData memory;		/* with a file, the row that was read last */
	BufFile    *file;
	uint64		end;
	uint64		count;
} ZShelf;

typedef struct ZShelvedRow
{
	ItemPointerData tid;
	uint16		length;
} ZShelvedRow;

extern void zshelf_begin(ZShelf *shelf);
extern void zshelf_put(ZShelf *shelf, BlockNumber block, OffsetNumber offset, const ZVersion *version);
extern const char *zshelf_get(ZShelf *shelf, uint64 *position, ZShelvedRow *row);

/* zheap_asof.c */
extern TablePast *zheap_open_past(Relation rel, TimestampTz time, Snapshot present, TimestampTz *created);
extern void zheap_close_past(TablePast *past);
extern bool zheap_has_changed(TablePast *past, const ItemPointerData *tid);
extern void zheap_find_old_rows(TablePast *past, TablePastKey *keys, int nkeys, uint32 hash, TupleTableSlot *slot);
extern bool zheap_next_old_row(TablePast *past, const Bitmapset *columns, TupleTableSlot *slot);
extern uint64 *zheap_old_row_position(TablePast *past);

/* zheap_changes.c */
extern TableChanges *zheap_open_changes(const TableChangeRequest *request);
extern void zheap_close_changes(TableChanges *changes);
extern bool zheap_next_change(TableChanges *changes, TableChange *result);
extern void zheap_changed_row(TableChanges *changes, bool after, TupleTableSlot *slot);

#endif							/* ZHEAP_PAST_H */
