/*-------------------------------------------------------------------------
 *
 * zheap_spans.c
 *	  A row's versions, grouped by what an index sees of them.
 *
 * A row may have any number of versions, and most leave its key alone.  So a
 * check of an entry keeps only one version of each span.
 *
 * IDENTIFICATION
 *	  src/backend/access/zheap/index/zheap_spans.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/zheap_index.h"

/* A walk without a budget looks at each version until it has cost so much. */
#define EXACT_COST	1024

/*
 * Let a copy of this version stand for the span.  Its maker is not known yet.
 */
static void
set_version(ZSpan *span, const ZVersion *version)
{
	zheap_release_version(&span->version);
	span->version = *version;
	span->version.owned = false;
	if (version->state != ZROW_LIVE)
		span->version.row = NULL;
	zversion_own_row(&span->version);
	span->maker.known = false;
}

static void
add_span(ZSpans *spans, const ZVersion *version)
{
	if (spans->count == spans->capacity)
	{
		ZSpan	   *more = palloc_extended((Size) spans->capacity * 2 * sizeof(ZSpan), MCXT_ALLOC_HUGE);

		memcpy(more, spans->spans, spans->count * sizeof(ZSpan));
		if (spans->spans != spans->inline_spans)
			pfree(spans->spans);
		spans->spans = more;
		spans->capacity *= 2;
	}
	spans->spans[spans->count].version.owned = false;
	set_version(&spans->spans[spans->count++], version);
}

/*
 * A ZVisitor that extends the last span to an older version, or begins a new
 * one.
 */
static bool
note_version(ZWalk *walk, OffsetNumber offset, const ZVersion *before, const ZChange *change)
{
	ZSpans	   *spans = walk->arg;
	ZSpan	   *last = &spans->spans[spans->count - 1];
	const ZUndo *undo = &change->undo;

	/* Aborted changes come first, and their versions do not count. */
	if (change->status == ZXACT_ABORTED)
	{
		set_version(last, before);
		return true;
	}

	spans->successor = last->maker = (ZMaker)
	{
		true, zheap_conflicts_out(change), undo->author, undo->header.subxid, undo->header.savepoint,
			undo->token, undo->header.change
	};
	if (last->version.state == ZROW_LIVE && before->state == ZROW_LIVE &&
		(spans->keys == NULL ||
		 !zkeys_differ(spans->keys, last->version.row, last->version.length, before->row, before->length)))
		set_version(last, before);
	else
		add_span(spans, before);
	return true;
}

/* The ZLeapTest that goes with it.  Only a walk without a budget loses spans. */
static bool
may_pass_versions(ZWalk *walk, const ZVersion *version, const ZChange *oldest)
{
	ZSpans	   *spans = walk->arg;

	if (version->state != ZROW_LIVE || (spans->keys != NULL && (walk->budget > 0 || walk->cost < EXACT_COST)))
		return false;
	spans->partial |= spans->keys != NULL;
	return true;
}

/*
 * Collect the spans of a row, back to the version that "visibility" wants.
 * Without "keys" no bytes are rebuilt, and only an insert or a delete ends a
 * span.  There is always at least one, which need not be live.
 *
 * The page is locked on entry, in either mode, and only pinned on return; the
 * spans do not point into it.  Returns false if the walk's budget ran out;
 * the older spans are then missing.  With 0 for none it reaches the version, but
 * the spans may be "partial".  The caller must call
 * zheap_free_spans() in any case.
 */
bool
zheap_find_spans(ZSpans *spans, const ZKeys *keys, ZPage *zp, OffsetNumber offset, ZVisibility visibility, int budget)
{
	ZVersion	version;
	ZWalk		walk;
	bool		complete;

	Assert(zp->locked && budget >= 0);
	spans->keys = keys;
	spans->successor.known = spans->partial = false;
	spans->count = 0;
	spans->capacity = ZINLINE_SPANS;
	spans->spans = spans->inline_spans;

	zwalk_begin(&walk, zp, visibility, &version, offset, offset);
	walk.contents = keys != NULL;
	walk.budget = budget;
	walk.visitor = note_version;
	walk.may_leap = may_pass_versions;
	walk.arg = spans;
	zwalk_add_rows(&walk);
	if (keys == NULL)
		version.row = NULL;
	add_span(spans, &version);
	complete = zwalk_run(&walk) == ZWALK_DONE;
	spans->cost = walk.cost;
	zheap_release_version(&version);
	zpage_unlock(zp);
	return complete;
}

/* Free what zheap_find_spans() allocated, but not the struct itself. */
void
zheap_free_spans(ZSpans *spans)
{
	for (int i = 0; i < spans->count; i++)
		zheap_release_version(&spans->spans[i].version);
	if (spans->spans != spans->inline_spans)
		pfree(spans->spans);
}
