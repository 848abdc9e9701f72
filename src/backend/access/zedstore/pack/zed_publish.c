/*-------------------------------------------------------------------------
 *
 * zed_publish.c
 *	  Adding a group of new rows to a table.
 *
 * IDENTIFICATION
 *	  src/backend/access/zedstore/pack/zed_publish.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/zedstore_pack.h"
#include "utils/memutils.h"

/* Write an undo record for each number of rows that a block of the group has. */
static void
record_inserts(Relation rel, ZedGroupImage *image, BlockNumber first, uint64 change, CommandId cid, bool is_run)
{
	bool		known[ZHEAP_MAX_ROWS + 1] = {0};

	for (int block = 0; block < image->header.nblocks; block++)
	{
		int			count = image->counts[block];
		ZTransSlot	chain;

		if (known[count])
			continue;
		known[count] = true;
		chain = zheap_record_insert(rel, first, change, count, cid, image->counts, block == 0 && !is_run ? image->header.nblocks : 0);
		image->header.creator = chain.xid;
		image->header.cid = cid;
		image->inserts[image->header.ninserts].undo = chain.undo;
		image->inserts[image->header.ninserts++].count = count;
	}
}

/* Put a new group in the directory, and its blocks in the table. */
static void
publish(ZedFile *file, const ZedGroupRef *ref, BlockNumber first, uint64 change, uint32 first_empty)
{
	Buffer		vm[2];
	ZedStripe	entry;
	ZedWrite	write;

	zed_pin_visibility(file->rel, first, ref->count, vm);
	zed_begin_write(&write, file);
	zed_get_stripe(&write, ZedStripeOf(first), &entry);
	zed_replace_groups(&entry, ref->first, ref->count, ref);
	entry.change = Max(entry.change, change);
	zed_put_stripe(&write, ZedStripeOf(first), &entry);

	write.meta.next_load = first + ref->count;
	write.meta.nblocks = Max(write.meta.nblocks, write.meta.next_load);
	write.meta.first_empty = first_empty;
	write.xlrec.block = first;
	write.xlrec.count = ref->count;
	zed_write_visibility(&write, vm, ref->state == ZEDGROUP_SETTLED);
	zed_finish_write(&write, XLOG_ZEDSTORE_GROUP);
	zed_unpin_visibility(vm);
}

/* A ring that lasts from one group to the next. */
static BufferAccessStrategy
bulk_strategy(void)
{
	static BufferAccessStrategy strategy;

	if (strategy == NULL)
	{
		MemoryContext caller_context = MemoryContextSwitchTo(TopMemoryContext);

		strategy = GetAccessStrategy(BAS_BULKWRITE);
		MemoryContextSwitchTo(caller_context);
	}
	return strategy;
}

/*
 * Store a group for the blocks from "first" on, which no group has, in a stripe that has
 * room for one.  Our command "cid" has inserted its rows as of a change number; with
 * InvalidCommandId they are frozen.  Those of a run have undo already.
 * "first_empty" becomes the metapage's.
 *
 * The caller has called UndoBeginWriting(), and holds the space lock and no page's.
 */
void
zed_add_load(ZedFile *file, ZedGroupImage *image, BlockNumber first, uint64 change, CommandId cid, bool is_run, uint32 first_empty)
{
	ZedLayout  *layout;
	ZedGroupRef ref;
	uint32		id;

	Assert(ZedStripeOf(first) == ZedStripeOf(first + image->header.nblocks - 1));
	file->strategy = bulk_strategy();
	if (cid != InvalidCommandId)
		record_inserts(file->rel, image, first, change, cid, is_run);

	id = zed_begin_steps(file);
	layout = zed_take_layout(file, image, 0);
	ref = zed_write_group(file, image, layout, id, (int) (first % ZED_STRIPE_BLOCKS));
	publish(file, &ref, first, change, first_empty);
	zed_end_steps(file);
	pfree(layout);
}
