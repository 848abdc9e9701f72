/*-------------------------------------------------------------------------
 *
 * zed_run.c
 *	  Packing the row pages that a command has just filled.
 *
 * Some statements need each row stored before they make the next: for a trigger, an upsert
 * or RETURNING.  Their rows go to row pages, and are turned into a load behind them.  As in
 * zed_pack.c, the group goes in underneath, and each page that has not changed is released.
 * The packer leaves such blocks alone, as it does any load's, so this needs no lock on the table.
 *
 * IDENTIFICATION
 *	  src/backend/access/zedstore/pack/zed_run.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/zedstore.h"
#include "access/zedstore_pack.h"
#include "miscadmin.h"
#include "port/pg_bitutils.h"
#include "storage/proc.h"
#include "utils/injection_point.h"
#include "utils/memutils.h"

/* A run's pages make the file longer, so it is kept to this part of the table, or of a stripe. */
#define TABLE_FRACTION		32
#define STRIPE_FRACTION		4

#define MIN_EAGER_BLOCKS	2

bool		debug_eager_packing = false;

/* Consecutive blocks of a stripe, each of which got its first row from this command and subtransaction. */
typedef struct ZedRun
{
	RelFileLocator locator;		/* the hash key */
	SubTransactionId subid;
	CommandId	cid;
	BlockNumber first;
	int			count;
	uint32		total;			/* blocks, with those of the command's earlier
								 * runs */
	bool		broken;			/* has it had to pass over blocks? */
} ZedRun;

/* Each table's last run, in TopTransactionContext. */
static HTAB *runs;
static LocalTransactionId runs_lxid;

static inline bool
has_runs(void)
{
	return runs != NULL && runs_lxid == MyProc->vxid.lxid;
}

static inline const ZedRun *
find_run(Relation rel)
{
	return has_runs() ? hash_search(runs, &rel->rd_locator, HASH_FIND, NULL) : NULL;
}

/* A run ends at each multiple of this. */
static inline uint32
longest_run(BlockNumber block)
{
	return Min(pg_prevpower2_32(Max(block / TABLE_FRACTION, ZED_STRIPE_BLOCKS / STRIPE_FRACTION)), ZED_STRIPE_BLOCKS);
}

static inline bool
is_worth_a_group(int nblocks)
{
	return nblocks >= (debug_eager_packing ? MIN_EAGER_BLOCKS : ZED_MIN_LOAD_BLOCKS);
}

/* Has the stripe room for a group under these blocks? */
static bool
has_room(const ZedStripeCopy *copy, BlockNumber first, int count)
{
	for (int i = 0; i < count; i++)
	{
		if (zed_find_group(copy, (int) ((first + i) % ZED_STRIPE_BLOCKS)).ref.id != 0)
			return false;
	}
	return copy->entry.ngroups < ZED_STRIPE_GROUPS;
}

/* Add a block's rows, and set *change to its page's, if a load can stand for that. */
static bool
gather_block(Relation rel, BlockNumber block, CommandId cid, ZedRows *rows, uint64 *change)
{
	ZPage		zp;
	bool		suitable;

	CHECK_FOR_INTERRUPTS();
	zpage_open(&zp, rel, block, NULL);
	zpage_lock(&zp, BUFFER_LOCK_SHARE);
	if ((suitable = !zp.stand_in && zheap_has_only_inserts(&zp, cid)))
	{
		*change = zp.opaque->change;
		zed_add_block(rows);
		zed_add_page(rows, zp.page, block);
	}
	zpage_close(&zp);
	return suitable;
}

static void
release_page(ZedFile *file, BlockNumber block, uint64 change)
{
	ZPage		zp;

	CHECK_FOR_INTERRUPTS();
	INJECTION_POINT("zedstore-before-release", NULL);
	zed_lock_space(file);
	zpage_open(&zp, file->rel, block, NULL);
	zpage_lock(&zp, BUFFER_LOCK_EXCLUSIVE);

	/* Race: others cannot touch our rows, but may have added theirs. */
	if (zp.opaque->change == change && !BlockNumberIsValid(zp.opaque->tpd[0]))
		zed_release_page(file, &zp);
	zpage_close(&zp);
	zed_unlock_space(file);
}

/* Make a load of the rows that have been gathered from "first" on, and release their pages. */
static void
replace_pages(ZedFile *file, BlockNumber first, CommandId cid, const ZedRows *rows, const uint64 *changes)
{
	ZedGroupImage *image = zed_build_group(RelationGetDescr(file->rel), rows);
	ZedStripeCopy copy;
	bool		possible;

	INJECTION_POINT("zedstore-group-built", NULL);
	UndoBeginWriting();
	zed_lock_space(file);
	zed_copy_stripe(file, ZedStripeOf(first), &copy);

	/*
	 * The rows have been handed out as of their own change numbers, of which
	 * none is below ZED_FIRST_CHANGE.
	 */
	if ((possible = has_room(&copy, first, rows->nblocks)))
		zed_add_load(file, image, first, ZED_FIRST_CHANGE, cid, true, zed_get_meta(file).first_empty);
	zed_unlock_space(file);

	for (int i = 0; i < rows->nblocks && possible; i++)
		release_page(file, first + i, changes[i]);
}

/* Pack those stretches of a run that are long enough and that nothing else has touched. */
static void
pack_run(Relation rel, ZedRun run)
{
	MemoryContext context;
	MemoryContext caller_context;
	ZedFile		file;

	Assert(!HoldsPageLock(NULL) && ZedStripeOf(run.first) == ZedStripeOf(run.first + run.count - 1));
	if (!is_worth_a_group(run.count) || run.subid != GetCurrentSubTransactionId() || !zed_open_file(&file, rel))
		return;
	context = AllocSetContextCreate(CurrentMemoryContext, "zedstore packing", ALLOCSET_DEFAULT_SIZES);
	caller_context = MemoryContextSwitchTo(context);

	/* An earlier command's blocks may have been truncated since. */
	for (BlockNumber block = run.first, end = Min(run.first + run.count, zed_get_meta(&file).nblocks); block < end; block++)
	{
		BlockNumber first = block;
		uint64	   *changes = palloc_array(uint64, end - first);
		ZedStripeCopy copy;
		ZedRows		rows;

		zed_copy_stripe(&file, ZedStripeOf(first), &copy);
		zed_init_rows(&rows);
		while (block < end && has_room(&copy, block, 1) && gather_block(rel, block, run.cid, &rows, &changes[block - first]))
			block++;
		if (is_worth_a_group(rows.nblocks))
			replace_pages(&file, first, run.cid, &rows, changes);
		MemoryContextReset(context);
	}

	MemoryContextSwitchTo(caller_context);
	MemoryContextDelete(context);
	zed_close_file(&file);
}

/* The rest of zed_note_insert(), for a block's first row.  If that ends a run, this packs it. */
void
zed_note_block(Relation rel, BlockNumber block, CommandId cid)
{
	ZedRun		fresh = {rel->rd_locator, GetCurrentSubTransactionId(), cid, block, 1, 1};
	ZedRun		ended;
	ZedRun	   *run;
	bool		found;

	if (!has_runs())
	{
		HASHCTL		control = {.keysize = sizeof(RelFileLocator),.entrysize = sizeof(ZedRun),.hcxt = TopTransactionContext};

		runs = hash_create("zedstore runs", 8, &control, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
		runs_lxid = MyProc->vxid.lxid;
	}

	run = hash_search(runs, &rel->rd_locator, HASH_ENTER, &found);
	if (found && run->subid == fresh.subid && run->cid == cid)
	{
		fresh.total = ++run->total;
		fresh.broken = run->broken || run->first + run->count != block;
		if (run->first + run->count == block && block % longest_run(block) != 0)
		{
			run->count++;
			return;
		}
	}
	ended = *run;
	*run = fresh;
	if (found)
		pack_run(rel, ended);
}

/*
 * Return how many blocks an inserter should add to the table, which ends before "first".  Large
 * commands that took turns would get only short runs, and use up their stripes' groups.
 */
uint32
zed_blocks_for_run(Relation rel, BlockNumber first)
{
	const ZedRun *run = find_run(rel);
	uint32		length = longest_run(first) / 2;

	if (run == NULL || !run->broken || run->total < ZED_MIN_LOAD_BLOCKS || run->subid != GetCurrentSubTransactionId())
		return 1;
	return length - first % length;
}

/* A statement has inserted its last row, so pack what is left of its run.  No page is locked. */
void
zed_end_run(Relation rel)
{
	const ZedRun *run = find_run(rel);
	ZedRun		ended;

	if (run == NULL)
		return;
	ended = *run;
	(void) hash_search(runs, &rel->rd_locator, HASH_REMOVE, NULL);
	pack_run(rel, ended);
}
