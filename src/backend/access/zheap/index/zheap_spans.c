/*-------------------------------------------------------------------------
 *
 * zheap_spans.c
 *	  A row's versions, grouped by what an index sees of them.
 *
 * A row may have any number of versions, and most leave its key alone.  So a check
 * of an entry keeps only one of each sequence that agrees in the index's columns.
 *
 * IDENTIFICATION
 *	  src/backend/access/zheap/index/zheap_spans.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/zheap_index.h"

static void
set_version(ZRun *run, const ZVersion *version)
{
	zheap_release_version(&run->version);
	run->version = *version;
	run->version.owned = false;
	if (version->state != ZROW_LIVE)
		run->version.row = NULL;
	zversion_own_row(&run->version);
	run->maker.known = false;
}

static void
add_run(ZRuns *runs, const ZVersion *version)
{
	if (runs->count == runs->capacity)
	{
		ZRun	   *more = palloc_extended((Size) runs->capacity * 2 * sizeof(ZRun), MCXT_ALLOC_HUGE);

		memcpy(more, runs->runs, runs->count * sizeof(ZRun));
		if (runs->runs != runs->inline_runs)
			pfree(runs->runs);
		runs->runs = more;
		runs->capacity *= 2;
	}
	runs->runs[runs->count].version.owned = false;
	set_version(&runs->runs[runs->count++], version);
}

static bool
note_version(ZWalk *walk, OffsetNumber offset, const ZVersion *before, const ZChange *change)
{
	ZRuns	   *runs = walk->arg;
	ZRun	   *last = &runs->runs[runs->count - 1];
	const ZUndo *undo = &change->undo;

	if (change->status == ZXACT_ABORTED)
	{
		set_version(last, before);
		return true;
	}

	runs->successor = last->maker = (ZMaker)
	{
		true, zheap_conflicts_out(change), undo->author, undo->header.subxid, undo->header.savepoint,
			undo->token, undo->header.change
	};
	if (last->version.state == ZROW_LIVE && before->state == ZROW_LIVE &&
		(runs->keys == NULL ||
		 !zkeys_differ(runs->keys, last->version.row, last->version.length, before->row, before->length)))
		set_version(last, before);
	else
		add_run(runs, before);
	return true;
}

/* Walk back on a locked page, and unlock it.  False if the budget ran out. */
bool
zheap_find_runs(ZRuns *runs, const ZKeys *keys, ZPage *zp, OffsetNumber offset, ZSight sight, int budget)
{
	ZVersion	version;
	ZWalk		walk;
	bool		complete;

	runs->keys = keys;
	runs->successor.known = false;
	runs->count = 0;
	runs->capacity = ZINLINE_RUNS;
	runs->runs = runs->inline_runs;

	zwalk_begin(&walk, zp, sight, &version, offset, offset);
	walk.contents = keys != NULL;
	walk.budget = budget;
	walk.visitor = note_version;
	walk.arg = runs;
	zwalk_add_rows(&walk);
	if (keys == NULL)
		version.row = NULL;
	add_run(runs, &version);
	complete = zwalk_run(&walk) == ZWALK_DONE;
	runs->cost = budget - walk.budget;
	zheap_release_version(&version);
	zpage_unlock(zp);
	return complete;
}

void
zheap_free_runs(ZRuns *runs)
{
	for (int i = 0; i < runs->count; i++)
		zheap_release_version(&runs->runs[i].version);
	if (runs->runs != runs->inline_runs)
		pfree(runs->runs);
}
