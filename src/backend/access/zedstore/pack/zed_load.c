/*-------------------------------------------------------------------------
 *
 * zed_load.c
 *	  Storing many new rows at once, as a group.
 *
 * A load holds its rows in memory, and they get TIDs only when it is stored.  So no
 * index, trigger or other session ever meets a row that cannot be read.
 *
 * IDENTIFICATION
 *	  src/backend/access/zedstore/pack/zed_load.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/zedstore.h"
#include "access/zedstore_pack.h"
#include "miscadmin.h"
#include "storage/predicate.h"
#include "storage/proc.h"
#include "utils/injection_point.h"
#include "utils/memutils.h"

/* With debug_eager_packing, this takes the place of ZED_MIN_LOAD_BLOCKS after the first load. */
#define MIN_EAGER_BLOCKS	4

/* A load smaller than this goes to row pages if it finds the last stripe full of groups. */
#define MIN_STRIPE_OPENER	(ZED_STRIPE_BLOCKS / ZED_STRIPE_GROUPS)

struct TableLoad
{
	Relation	rel;
	CommandId	cid;
	int			options;		/* TABLE_INSERT_* */
	ZedRows		rows;
	Size		used;			/* of the last block's page */

	/* Once it has been stored. */
	BlockNumber block;			/* of the next row, if it is a group */
	uint64		change;
	ZNewRow    *placed;			/* otherwise */
	int			next;
};

/* The load that TABLE_INSERT_DEFERRABLE has let us hold back, in TopTransactionContext. */
static struct
{
	TableLoad  *load;
	LocalTransactionId lxid;
	SubTransactionId subid;
}			deferred;

/* The load_begin callback; see TableAmExtRoutine for this and the next four. */
TableLoad *
zed_begin_load(Relation rel, CommandId cid, int options)
{
	TableLoad  *load = palloc0_object(TableLoad);

	load->rel = rel;
	load->cid = cid;
	load->options = options;
	zed_init_rows(&load->rows);
	return load;
}

/* Add a row where zheap would, so that each block fits a page.  Returns true if the load is then full. */
static bool
add_row(TableLoad *load, const char *row, Size length)
{
	ZedRows    *rows = &load->rows;
	Size		size = ZRowStoredLength(length) + sizeof(ItemIdData);

	if (rows->nblocks == 0 || rows->counts[rows->nblocks - 1] == ZHEAP_MAX_ROWS ||
		load->used + size + RelationGetTargetPageFreeSpace(load->rel, HEAP_DEFAULT_FILLFACTOR) > ZHEAP_PAGE_END)
	{
		zed_add_block(rows);
		load->used = SizeOfPageHeaderData;
	}
	zed_add_row(rows, rows->counts[rows->nblocks - 1] + 1, row, length);
	load->used += size;
	return rows->nblocks == ZED_STRIPE_BLOCKS;
}

/* The load_add callback. */
bool
zed_add_to_load(TableLoad *load, TupleTableSlot *slot, Size *memory)
{
	ZNewRow		row;
	bool		allocated = zheap_prepare_insert(load->rel, slot, load->options, &row);
	bool		full = add_row(load, row.row, row.length);

	if (allocated)
		pfree(row.row);
	*memory = load->rows.bytes.maxlen + load->rows.max_rows * sizeof(struct ZedRow);
	return full;
}

/* Could a group take the blocks from "first" on?  That is at most the start of the next new stripe. */
static bool
has_room(const ZedFile *file, BlockNumber first, int count)
{
	int			start = (int) (first % ZED_STRIPE_BLOCKS);
	ZedStripeCopy copy;

	if (start + count > ZED_STRIPE_BLOCKS)
		return false;
	zed_copy_stripe(file, ZedStripeOf(first), &copy);
	for (int block = start; block < start + count; block++)
	{
		if (zed_row_page(&copy, block) != 0 || zed_find_group(&copy, block).ref.id != 0)
			return false;
	}
	return copy.entry.ngroups < ZED_STRIPE_GROUPS;
}

/*
 * Choose the first block for a group: after the last load, at the table's end, or in an
 * empty stripe.  Those before *first_empty are then known not to be empty.  The caller
 * holds the space lock.
 */
static BlockNumber
choose_blocks(const ZedFile *file, int count, uint32 *first_empty)
{
	ZedMeta		meta = zed_get_meta(file);
	ZedStripeCopy copy;

	*first_empty = meta.first_empty;
	if (meta.next_load % ZED_STRIPE_BLOCKS != 0 && meta.next_load <= meta.nblocks && has_room(file, meta.next_load, count))
		return meta.next_load;
	if (meta.nblocks % ZED_STRIPE_BLOCKS != 0 && has_room(file, meta.nblocks, count))
		return meta.nblocks;

	for (;; ++*first_empty)
	{
		zed_copy_stripe(file, *first_empty, &copy);
		if (copy.entry.ngroups == 0 && copy.entry.row_pages == 0)
			return ZedStripeStart((*first_empty)++);
	}
}

static void
store_as_group(TableLoad *load, ZedFile *file)
{
	ZedGroupImage *image = zed_build_group(RelationGetDescr(load->rel), &load->rows);
	ZedPlace	place;
	uint32		first_empty;

	zed_lock_space(file);
	load->block = choose_blocks(file, load->rows.nblocks, &first_empty);
	zed_make_stripe(file, ZedStripeOf(load->block));
	zed_locate(file, load->block, &place);
	load->change = place.change + 1;
	zed_add_load(file, image, load->block, load->change, load->options & TABLE_INSERT_FROZEN ? InvalidCommandId : load->cid, false, first_empty);
	zed_unlock_space(file);
	INJECTION_POINT("zedstore-group-loaded", NULL);

	/* Later rows go after these. */
	RelationSetTargetBlock(load->rel, load->block + load->rows.nblocks - 1);
	MemoryContextDelete(image->context);
}

static void
store_on_pages(TableLoad *load)
{
	ZPlacement	placement = {load->options,.exact = (load->options & TABLE_INSERT_SKIP_FSM) != 0};
	ZAuthor		author = {load->cid};

	load->placed = MemoryContextAlloc(GetMemoryChunkContext(load), load->rows.nrows * sizeof(ZNewRow));
	for (int i = 0; i < load->rows.nrows; i++)
	{
		load->placed[i].row = load->rows.bytes.data + load->rows.rows[i].start;
		load->placed[i].length = load->rows.rows[i].length;
	}
	zheap_place_rows(load->rel, &author, &placement, load->placed, load->rows.nrows);
	for (int i = 0; i < load->rows.nrows && !(load->options & TABLE_INSERT_FROZEN); i++)
		zed_note_insert(load->rel, &load->placed[i].tid, load->cid);
}

/* Is a load too small for a group?  This is a guess, since others may load meanwhile. */
static bool
is_small(const ZedFile *file, int nblocks)
{
	ZedStripeCopy copy;

	if (nblocks < (!debug_eager_packing ? ZED_MIN_LOAD_BLOCKS : zed_get_meta(file).nblocks > 0 ? MIN_EAGER_BLOCKS : 1))
		return true;
	zed_copy_stripe(file, ZedStripeOf(zed_get_meta(file).next_load), &copy);
	return nblocks < MIN_STRIPE_OPENER && copy.entry.ngroups == ZED_STRIPE_GROUPS;
}

/* The load_store callback.  No page is locked on entry or on return. */
void
zed_store_load(TableLoad *load)
{
	ZedFile		file;

	if (load->rows.nrows == 0)
		return;
	UndoBeginWriting();
	zed_create_file(&file, load->rel);
	if (is_small(&file, load->rows.nblocks))
		store_on_pages(load);
	else
		store_as_group(load, &file);
	zed_close_file(&file);

	/* Race: a serializable reader that comes after this check finds the rows. */
	CheckForSerializableConflictIn(load->rel, NULL, InvalidBlockNumber);
}

/* The load_next callback.  The slot points into the load. */
bool
zed_next_loaded(TableLoad *load, TupleTableSlot *slot)
{
	const struct ZedRow *row = &load->rows.rows[load->next];
	ZVersion	version = {NULL, GetTopFullTransactionId(), load->change};
	ItemPointerData tid;

	if (load->next == load->rows.nrows)
		return false;
	if (load->placed != NULL)
	{
		tid = load->placed[load->next].tid;
		version.version = load->placed[load->next].version;
	}
	else
	{
		load->block += load->next > 0 && row->offset == FirstOffsetNumber;
		ItemPointerSet(&tid, load->block, row->offset);
	}
	version.row = load->rows.bytes.data + row->start;
	version.length = row->length;
	tts_zheap_store(slot, load->rel, ItemPointerGetBlockNumber(&tid), ItemPointerGetOffsetNumber(&tid), &version, false);
	load->next++;
	return true;
}

/* The load_end callback. */
void
zed_end_load(TableLoad *load)
{
	zed_free_rows(&load->rows);
	if (load->placed != NULL)
		pfree(load->placed);
	pfree(load);
}

/* ZBlockMap.take_frozen. */
void
zed_take_frozen(Relation rel, void **state, const char *row, Size length)
{
	if (*state == NULL)
		*state = zed_begin_load(rel, FirstCommandId, ZREWRITE_OPTIONS | TABLE_INSERT_FROZEN);
	if (row != NULL && !add_row(*state, row, length))
		return;
	zed_store_load(*state);
	zed_end_load(*state);
	*state = NULL;
}

/* Store the rows that are held back, or drop them if their subtransaction has aborted. */
static void
store_deferred(void)
{
	TableLoad  *load = deferred.load;

	if (DeferredInsertsCallback == store_deferred)
		DeferredInsertsCallback = NULL;
	deferred.load = NULL;
	if (load == NULL || deferred.lxid != MyProc->vxid.lxid)
		return;
	if (IsTransactionState() && deferred.subid == GetCurrentSubTransactionId())
		zed_store_load(load);
	zed_end_load(load);
}

/*
 * table_tuple_insert().  With TABLE_INSERT_DEFERRABLE the row joins a load, on the
 * terms that the head of zheap_insert.c gives.
 */
void
zed_insert(Relation rel, TupleTableSlot *slot, CommandId cid, int options, struct BulkInsertStateData *bistate)
{
	bool		wanted = (options & TABLE_INSERT_DEFERRABLE) && cid == GetCurrentCommandId(false);
	const TableLoad *load = deferred.load;
	Size		memory;

	if (load != NULL &&
		(deferred.lxid != MyProc->vxid.lxid || deferred.subid != GetCurrentSubTransactionId() ||
		 (wanted ? load->rel != rel || load->cid != cid || load->options != options : load->rel == rel)))
		store_deferred();
	if (!wanted)
	{
		GetZheapTableAmRoutine()->tuple_insert(rel, slot, cid, options & ~TABLE_INSERT_DEFERRABLE, bistate);
		zed_note_insert(rel, &slot->tts_tid, cid);
		return;
	}

	if (deferred.load == NULL)
	{
		MemoryContext caller_context;

		if (DeferredInsertsCallback != NULL)
			DeferredInsertsCallback();
		caller_context = MemoryContextSwitchTo(TopTransactionContext);
		deferred.load = zed_begin_load(rel, cid, options);
		MemoryContextSwitchTo(caller_context);
		deferred.lxid = MyProc->vxid.lxid;
		deferred.subid = GetCurrentSubTransactionId();
		DeferredInsertsCallback = store_deferred;
	}
	if (zed_add_to_load(deferred.load, slot, &memory))
		store_deferred();
}

/* table_tuple_insert_speculative(). */
void
zed_insert_speculative(Relation rel, TupleTableSlot *slot, CommandId cid, int options,
					   struct BulkInsertStateData *bistate, uint32 token)
{
	GetZheapTableAmRoutine()->tuple_insert_speculative(rel, slot, cid, options, bistate, token);
	zed_note_insert(rel, &slot->tts_tid, cid);
}

/* table_finish_bulk_insert(): store the rows that are held back, of any table, and pack this one's run. */
void
zed_finish_bulk_insert(Relation rel, int options)
{
	store_deferred();
	zed_end_run(rel);
}
