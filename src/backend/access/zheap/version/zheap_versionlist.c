/*-------------------------------------------------------------------------
 *
 * zheap_versionlist.c
 *	  All versions of a page's rows that anyone may still need.
 *
 * Index builds and table rewrites must serve older snapshots than their own.
 *
 * IDENTIFICATION
 *	  src/backend/access/zheap/version/zheap_versionlist.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/zheap_version.h"

/* The arguments of zheap_list_versions(), for its visitor. */
typedef struct ZVersionListState
{
	ZVersionList *lists;
	ZStepFilter filter;
	void	   *arg;
} ZVersionListState;

/* Copy a version, with a palloc'd row of its own. */
static void
copy_version(ZVersion *to, const ZVersion *from)
{
	*to = *from;
	to->owned = false;
	zversion_own_row(to);
}

/* A ZVisitor that adds a change to its row's version list. */
static bool
add_step(ZWalk *walk, OffsetNumber offset, const ZVersion *before, const ZChange *change)
{
	const ZVersionListState *state = walk->arg;
	ZVersionList *versions = &state->lists[offset - walk->first];
	const ZUndoHeader *header = &change->undo.header;
	ZStep	   *step;

	if (change->status == ZXACT_ABORTED)
		copy_version(&versions->newest, before);
	else if (header->type == ZUNDO_DELETE && (header->flags & ZUNDO_SPECULATIVE))
		versions->newest.state = ZROW_ABSENT;	/* nobody ever saw it */
	else if (versions->newest.state != ZROW_ABSENT &&
			 (state->filter == NULL || state->filter(versions, before, state->arg)))
	{
		step = palloc_object(ZStep);
		step->change = *change;
		copy_version(&step->before, before);
		versions->steps = lappend(versions->steps, step);
	}
	return true;
}

/*
 * Fill lists[0] and on with the version lists of the rows from "first" to
 * "last".  Each goes back to the version that the changes committed below
 * oldest_xmin have left.  "filter" may be NULL, to keep every step.
 *
 * The page is locked, and stays so.  The lists do not depend on the lock.
 * They are in the current context, with some garbage, so the caller should
 * reset that.
 */
void
zheap_list_versions(const ZPage *zp, OffsetNumber first, OffsetNumber last,
					TransactionId oldest_xmin, ZStepFilter filter, void *arg,
					ZVersionList *lists)
{
	ZVersionListState state = {lists, filter, arg};
	ZVisibility visibility = {ZVIS_OLDEST};
	ZVersion   *rows = palloc_array(ZVersion, last - first + 1);
	ZWalk		walk;

	visibility.cutoff = FullTransactionIdFromAllowableAt(ReadNextFullTransactionId(), oldest_xmin);
	zwalk_begin(&walk, zp, visibility, rows, first, last);
	walk.visitor = add_step;
	walk.arg = &state;
	zwalk_add_rows(&walk);
	for (int i = 0; i <= last - first; i++)
	{
		copy_version(&lists[i].newest, &rows[i]);
		lists[i].steps = NIL;
	}
	(void) zwalk_run(&walk);
}

/*
 * What the row holds, or held when it was deleted; NULL if nobody needs it.
 * The result is part of the list.  Needs no lock.
 */
const ZVersion *
zheap_last_contents(const ZVersionList *versions)
{
	const ZVersion *last;

	if (versions->newest.state == ZROW_LIVE)
		return &versions->newest;
	if (versions->newest.state != ZROW_GONE || versions->steps == NIL)
		return NULL;

	last = &((ZStep *) linitial(versions->steps))->before;
	if (last->state != ZROW_LIVE)
		UndoReportDamage(((ZStep *) linitial(versions->steps))->change.undo.source.undo,
						 _("The record does not fit the row."));
	return last;
}

/*
 * A ZVisitor that notes the author of a row's last change, and drops the row.
 */
static bool
note_writer(ZWalk *walk, OffsetNumber offset, const ZVersion *before, const ZChange *change)
{
	((FullTransactionId *) walk->arg)[offset - 1] = change->undo.author;
	zwalk_drop_row(walk, offset);
	return true;
}

/*
 * For a retired row, zpage_visible_after() is only a bound, which can rise at
 * any time, even on an all-visible page.  "writers" has one of its results, or
 * an invalid xid, for each row of a locked page.  Replace the bounds with the
 * rows' writers; one below the cutoff gives an invalid xid.
 */
void
zheap_name_retired_writers(const ZPage *zp, FullTransactionId cutoff, FullTransactionId *writers)
{
	ZVisibility visibility = {ZVIS_OLDEST,.cutoff = cutoff};
	ZVersion   *rows = palloc_array(ZVersion, zp->max_offset);
	ZWalk		walk;
	ZItem		item;

	zwalk_begin(&walk, zp, visibility, rows, FirstOffsetNumber, zp->max_offset);
	walk.contents = false;
	walk.visitor = note_writer;
	walk.arg = writers;
	zwalk_add_rows(&walk);
	for (OffsetNumber offset = FirstOffsetNumber; offset <= zp->max_offset; offset++)
	{
		if (FullTransactionIdIsValid(writers[offset - 1]) &&
			zpage_item(zp, offset, &item) && !ZWriterIsTransSlot(item.writer))
			writers[offset - 1] = InvalidFullTransactionId;
		else
			zwalk_drop_row(&walk, offset);
	}
	(void) zwalk_run(&walk);
	pfree(rows);
}
