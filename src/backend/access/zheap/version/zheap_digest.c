/*-------------------------------------------------------------------------
 *
 * zheap_digest.c
 *	  Writing digests, which give walks a short way through long chains.
 *
 * A digest covers the records of a chain from itself back to its base.  One of
 * level 1 covers those since the last digest, and one of a higher level covers
 * FANOUT digests of the level below.  See "Digests" in the README.
 *
 * No answer depends on there being a digest, so we may always do without one.
 * All functions here take a page that is locked exclusively, and leave it so.
 *
 * IDENTIFICATION
 *	  src/backend/access/zheap/version/zheap_digest.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/zheap_version.h"
#include "lib/stringinfo.h"
#include "utils/injection_point.h"
#include "utils/memutils.h"

#define FANOUT				4

/* Fewer records of a chain, or retired transactions, are not worth a digest. */
#define MIN_RECORDS			7
#define MIN_RETIRED			12

/*
 * Snapshots a few transactions behind come and go all the time.  The retire
 * chain gets digests once one is so many xids behind, or so many of the page's
 * changes.  The second takes undo to find out, and is asked less often.
 */
#define LONG_LAG			256
#define LONG_BACKLOG		256
#define BACKLOG_SPACING		128

/* These bound the work, however much has gone without a digest. */
#define MAX_RECORDS			512
#define WALK_BUDGET			16384

#define MAX_ENTRY_BYTES		((int) (UNDO_MAX_BODY - ZUNDO_MAX_LIST_FIELDS))

/* What the walk has found of one row. */
typedef struct ZDigestRow
{
	ZVersion	top;			/* the row as the digest finds it */
	ZUndo		oldest;			/* valid once a change has been undone */
	bool		undone;
	bool		hides_exclusive;
	FullTransactionId serializable; /* the first such author, if any */
} ZDigestRow;

typedef struct ZDigest
{
	ZPage	   *zp;
	int			trans_slot;		/* ZHEAP_NO_TRANS_SLOT for the retire chain */
	FullTransactionId horizon;
	FullTransactionId cutoff;	/* no snapshot needs the undo of earlier xids */
	UndoReader	reader;
	ZUndo		record;			/* its fields, as far as they are known */

	/*
	 * by offset: 0, 1, or 2 for more changes; a digest below counts as its
	 * flags say
	 */
	uint8		changes[ZHEAP_MAX_ROWS + 1];

	ZDigestRow *rows;			/* those of the walk */
	StringInfoData entries;
	int			ends[ZHEAP_MAX_ROWS + 1];	/* by offset, how far they go */
} ZDigest;

#define IsRetireDigest(digest)	((digest)->trans_slot == ZHEAP_NO_TRANS_SLOT)

static ZTransSlot
head_of(const ZDigest *digest)
{
	return IsRetireDigest(digest) ? digest->zp->opaque->retire_chain : *zpage_trans_slot(digest->zp, digest->trans_slot);
}

/* Read a record of the digest's chain.  False if there is none, or none is needed. */
static bool
read_record(ZDigest *digest, ZTransSlot source, ZUndo *undo)
{
	if (!UndoPtrIsValid(source.undo) || FullTransactionIdPrecedes(source.xid, digest->cutoff))
		return false;
	return (IsRetireDigest(digest) ? zundo_read_retired : zundo_read) (&digest->reader, source, undo);
}

/*
 * A digest's first part is written last, so a chain can have others without it.
 * Walks use those too.  No later digest may cover one, or its base could lie in the
 * middle of that one's records.
 */
static inline bool
begins_digest(const ZUndo *undo)
{
	return ZUndoIsDigest(undo) && undo->header.offset == FirstOffsetNumber;
}

static void
begin_digest(ZDigest *digest, uint8 level)
{
	digest->record.header.type = ZUNDO_LIST;
	digest->record.header.change = digest->zp->opaque->change;
	digest->record.header.max_cid = FirstCommandId;
	digest->record.level = level;
	digest->record.oldest = GetTopFullTransactionId();
	memset(digest->changes, 0, sizeof(digest->changes));
}

static inline void
count_changes(ZDigest *digest, int offset, int count)
{
	digest->changes[offset] = Min(digest->changes[offset] + count, 2);
}

/* Count the changes of a record in our own chain, or of one part of a digest. */
static void
count_record(ZDigest *digest, const ZUndo *undo)
{
	ZUndoCursor cursor = {undo->bytes};
	OffsetNumber offset;

	digest->record.header.max_cid = Max(digest->record.header.max_cid, undo->header.max_cid);
	if (undo->header.type != ZUNDO_LIST)
	{
		for (uint32 i = 0; i < undo->count; i++)
			count_changes(digest, (int) (undo->header.offset + i), 1);
		return;
	}

	while ((offset = zundo_next_entry(undo, &cursor)) != InvalidOffsetNumber)
		count_changes(digest, offset, 1);
	for (int i = 0; ZUndoIsDigest(undo) && i < undo->bitmap_size * BITS_PER_BYTE; i++)
	{
		offset = undo->bitmap_start * BITS_PER_BYTE + i;
		if (offset >= undo->header.offset && offset <= undo->last_offset && zundo_digest_has(undo, offset))
			count_changes(digest, offset, 1);
	}
}

/* Choose what a digest of level 1 covers in our own chain.  False if too little. */
static bool
plan_own(ZDigest *digest)
{
	ZTransSlot	at = head_of(digest);
	int			count = 0;
	ZUndo		undo;

	begin_digest(digest, 1);
	for (; count < MAX_RECORDS && read_record(digest, at, &undo) && !ZUndoIsDigest(&undo); count++)
	{
		count_record(digest, &undo);
		at.undo = undo.header.previous;
	}
	digest->record.base = at;
	return count >= MIN_RECORDS;
}

/* The oldest transaction in a retire record. */
static FullTransactionId
oldest_retired(const ZUndo *retire)
{
	FullTransactionId oldest = retire->source.xid;
	const char *from = retire->bytes;

	for (uint32 i = 0; i < retire->count; i++)
	{
		ZTransSlot	trans_slot = zundo_next_trans_slot(retire, &from);

		if (FullTransactionIdPrecedes(trans_slot.xid, oldest))
			oldest = trans_slot.xid;
	}
	return oldest;
}

static inline void
cover_xid(ZDigest *digest, FullTransactionId xid)
{
	if (FullTransactionIdPrecedes(xid, digest->record.oldest))
		digest->record.oldest = xid;
}

/*
 * Likewise in the retire chain.  It covers no transaction below the cutoff.  So
 * its walk drops no row for the horizon's sake, which standbys do not go by.
 */
static bool
plan_retired(ZDigest *digest, bool lagging)
{
	ZTransSlot	at = head_of(digest);
	uint64		newest = 0;
	uint64		backlog = 0;
	uint32		retired = 0;
	ZUndo		undo;

	begin_digest(digest, 1);
	for (int count = 0; count < MAX_RECORDS && read_record(digest, at, &undo); count++)
	{
		newest = Max(newest, undo.header.change);
		backlog = newest - undo.header.change;
		if (ZUndoIsDigest(&undo) || FullTransactionIdPrecedes(oldest_retired(&undo), digest->cutoff))
			break;
		retired += undo.count;
		cover_xid(digest, oldest_retired(&undo));
		cover_xid(digest, at.xid);
		at = ZUndoPrevious(&undo);
	}
	digest->record.base = at;
	return (lagging && retired >= MIN_RETIRED) || (backlog >= LONG_BACKLOG && retired > 1);
}

/* Plan a digest of the next level, if the chain begins with enough of the last. */
static bool
plan_higher(ZDigest *digest)
{
	uint8		below = digest->record.level;
	ZTransSlot	children[FANOUT];
	ZTransSlot	at = head_of(digest);
	ZUndo		undo;

	for (int i = 0; i < FANOUT; i++)
	{
		if (!read_record(digest, at, &undo) || !begins_digest(&undo) || undo.level != below ||
			FullTransactionIdPrecedes(undo.oldest, digest->cutoff))
			return false;
		children[i] = at;
		at = undo.base;
		cover_xid(digest, undo.oldest);
	}

	digest->record.level++;
	digest->record.base = at;
	memset(digest->changes, 0, sizeof(digest->changes));
	for (int i = 0; i < FANOUT && !IsRetireDigest(digest); i++)
	{
		at = children[i];
		do
		{
			if (!read_record(digest, at, &undo) || !ZUndoIsDigest(&undo))
				UndoReportDamage(at.undo, _("A part of the digest is missing."));
			count_record(digest, &undo);
			at.undo = undo.header.previous;
		} while (undo.last_offset < ZHEAP_MAX_ROWS);
	}
	return true;
}

/* Does a change conflict with FOR KEY SHARE, whichever version that comes from? */
static inline bool
always_excludes(const ZUndo *undo)
{
	return (undo->header.flags & (ZUNDO_EXCLUSIVE | ZUNDO_BESIDE_LOCK)) == ZUNDO_EXCLUSIVE;
}

/* A ZVisitor that keeps the oldest of a row's changes that the digest covers. */
static bool
note_change(ZWalk *walk, OffsetNumber offset, const ZVersion *before, const ZChange *change)
{
	ZDigest    *digest = walk->arg;
	ZDigestRow *row = &digest->rows[offset - walk->first];
	bool		several = row->undone || (change->undo.entry_flags & ZENTRY_LEAP);

	/*
	 * The changes in the page's transaction slots come before the retire
	 * chain.
	 */
	if (IsRetireDigest(digest) && !walk->retired)
	{
		zheap_release_version(&row->top);
		zversion_copy(&row->top, before);
		return true;
	}

	if (row->undone)
		row->hides_exclusive |= IsRetireDigest(digest) ? always_excludes(&row->oldest) :
			(row->oldest.header.flags & ZUNDO_EXCLUSIVE) != 0;
	row->hides_exclusive |= (change->undo.entry_flags & ZENTRY_HIDES_EXCLUSIVE) != 0;
	if (change->undo.header.flags & ZUNDO_SERIALIZABLE)
		row->serializable = change->undo.author;
	else if (change->undo.entry_flags & ZENTRY_HIDES_SERIALIZABLE)
		row->serializable = change->undo.serializable;
	row->oldest = change->undo;
	row->oldest.header.offset = offset;
	row->oldest.entry_flags = several ? ZENTRY_LEAP : 0;
	row->undone = true;

	if (!IsRetireDigest(digest) && !FullTransactionIdEquals(before->writer, walk->self))
		zwalk_drop_row(walk, offset);
	return true;
}

/*
 * Add the entry that takes a row back to "before".  One that no record could
 * hold is left out, and readers then go through the covered records.
 */
static void
add_entry(ZDigest *digest, ZDigestRow *row, const ZVersion *before)
{
	FullTransactionId self = GetTopFullTransactionId();
	ZUndo	   *entry = &row->oldest;
	PGAlignedBlock space;

	entry->nbytes = 0;
	entry->count = 1;
	if (entry->header.type != ZUNDO_INSERT && row->top.row == NULL)
	{
		entry->entry_flags |= ZENTRY_WHOLE;
		entry->header.flags |= entry->header.type == ZUNDO_UPDATE ? ZUNDO_PATCH : 0;
		entry->bytes = before->row + ZROW_STATE_SIZE;
		entry->nbytes = before->length - ZROW_STATE_SIZE;
	}
	else if (entry->header.type == ZUNDO_UPDATE)
		zundo_set_difference(entry, before->row, before->length, row->top.row, row->top.length, &space);

	if (row->hides_exclusive && !always_excludes(entry))
		entry->entry_flags |= ZENTRY_HIDES_EXCLUSIVE;
	entry->serializable = row->serializable;
	if (FullTransactionIdIsValid(row->serializable) && !(entry->header.flags & ZUNDO_SERIALIZABLE))
		entry->entry_flags |= ZENTRY_HIDES_SERIALIZABLE;
	if (!FullTransactionIdEquals(entry->author, self))
		entry->header.flags |= ZUNDO_REWRITTEN;

	/* Once its author has committed, nobody waits for a change. */
	if (IsRetireDigest(digest))
		entry->header.savepoint = InvalidSubTransactionId;

	if (ZUNDO_MAX_ENTRY_FIELDS + entry->nbytes > MAX_ENTRY_BYTES)
		return;
	enlargeStringInfo(&digest->entries, ZUNDO_MAX_ENTRY_FIELDS + entry->nbytes);
	digest->entries.len += (int) zundo_encode_entry(entry, self, digest->entries.data + digest->entries.len);
}

/*
 * Walk the covered records, and make the entries.  In the retire chain, whose
 * records are scattered, each changed row gets one.  In our own chain only those
 * that have changed more than once do.  Returns false if undo has vanished.
 */
static bool
make_entries(ZDigest *digest, OffsetNumber first, OffsetNumber last)
{
	ZVisibility visibility = {ZVIS_NOTHING};
	ZVersion   *versions = palloc_array(ZVersion, last - first + 1);
	ZWalkResult result;
	ZWalk		walk;

	digest->rows = palloc_array(ZDigestRow, last - first + 1);
	zwalk_begin(&walk, digest->zp, visibility, versions, first, last);
	walk.horizon = digest->horizon;
	walk.budget = WALK_BUDGET;
	walk.visitor = note_change;
	walk.may_leap = zwalk_always_leap;
	walk.arg = digest;
	if (IsRetireDigest(digest))
		walk.retire_end = digest->record.base.undo;
	else
	{
		walk.chain_end = digest->record.base.undo;
		memset(&walk.retire_chain, 0, sizeof(ZTransSlot));
	}

	zwalk_add_rows(&walk);
	for (OffsetNumber offset = first; offset <= last; offset++)
	{
		ZDigestRow *row = &digest->rows[offset - first];

		row->top = versions[offset - first];
		row->undone = row->hides_exclusive = false;
		row->serializable = InvalidFullTransactionId;
		if (!IsRetireDigest(digest) && digest->changes[offset] < 2)
			zwalk_drop_row(&walk, offset);
	}
	result = zwalk_run(&walk);
	if (result == ZWALK_LOST)
		return false;

	initStringInfo(&digest->entries);
	for (OffsetNumber offset = first; offset <= last; offset++)
	{
		ZDigestRow *row = &digest->rows[offset - first];
		const ZVersion *version = &versions[offset - first];
		bool		unfinished = result == ZWALK_TOO_LONG && version->open;

		if (row->undone || unfinished)
			count_changes(digest, offset, 1);
		if (row->undone && !unfinished)
			add_entry(digest, row, version);
		digest->ends[offset] = digest->entries.len;
	}
	for (int offset = last + 1; offset <= ZHEAP_MAX_ROWS; offset++)
		digest->ends[offset] = digest->entries.len;
	return true;
}

/* Write the part of a digest that speaks of these offsets, as its chain's new head. */
static void
write_part(ZDigest *digest, int first, int last)
{
	ZRecord		record = {XLOG_ZHEAP_DIGEST,.head = {.trans_slot = (int16) digest->trans_slot,.undo_flags = UNDO_NO_ROLLBACK}};
	ZUndo	   *undo = &digest->record;
	uint8		bitmap[ZDIGEST_BITMAP_SIZE] = {0};
	int			start = 0;
	int			end = 0;

	for (int offset = first; offset <= Min(last, digest->zp->max_offset); offset++)
	{
		if (digest->changes[offset] == 0)
			continue;
		if (end == 0)
			start = offset / BITS_PER_BYTE;
		end = offset / BITS_PER_BYTE + 1;
		bitmap[end - 1] |= 1 << offset % BITS_PER_BYTE;
	}

	undo->header.previous_writer = head_of(digest).xid;
	undo->header.previous = head_of(digest).undo;
	undo->header.offset = first;
	undo->last_offset = last;
	undo->bitmap = bitmap + start;
	undo->bitmap_start = start;
	undo->bitmap_size = end - start;
	undo->nbytes = digest->entries.len > 0 ? digest->ends[last] - digest->ends[first - 1] : 0;
	undo->bytes = undo->nbytes > 0 ? digest->entries.data + digest->ends[first - 1] : NULL;
	zheap_write_with_undo(digest->zp, &record, undo);
	undo->bitmap = NULL;
	INJECTION_POINT("zheap-digest-part-written", NULL);
	if (undo->level > 1 && first > FirstOffsetNumber)
		INJECTION_POINT("zheap-higher-digest-half-written", NULL);
}

/*
 * Write the digest that has been planned, in as many parts as its entries need.
 * Each is true by itself, so it does not matter if only some get written.
 */
static bool
write_digest(ZDigest *digest)
{
	MemoryContext context = NULL;
	int			first = FirstOffsetNumber;
	int			last = digest->zp->max_offset;
	bool		made = true;

	if (!IsRetireDigest(digest))
	{
		const uint8 *several = memchr(digest->changes, 2, last + 1);

		first = several != NULL ? (int) (several - digest->changes) : last + 1;
		while (last >= first && digest->changes[last] < 2)
			last--;
	}

	digest->entries.len = 0;
	if (first <= last)
	{
		MemoryContext caller_context;

		context = AllocSetContextCreate(CurrentMemoryContext, "zheap digest", ALLOCSET_DEFAULT_SIZES);
		caller_context = MemoryContextSwitchTo(context);
		memset(digest->ends, 0, first * sizeof(int));
		made = make_entries(digest, first, last);
		MemoryContextSwitchTo(caller_context);
	}

	for (last = ZHEAP_MAX_ROWS; made && last >= FirstOffsetNumber; last = first - 1)
	{
		first = FirstOffsetNumber;
		while (digest->entries.len > 0 && digest->ends[last] - digest->ends[first - 1] > MAX_ENTRY_BYTES)
			first++;
		write_part(digest, first, last);
	}
	if (context != NULL)
		MemoryContextDelete(context);
	return made;
}

/*
 * May the retire chain need a digest?  Raises the cutoff.
 *
 * A walk would stop at a transaction slot below the horizon, and so miss what a
 * standby may need.  But then the next sweep retires nothing.
 */
static bool
retire_chain_is_needed(ZDigest *digest)
{
	const ZPage *zp = digest->zp;

	if (FullTransactionIdPrecedes(zp->opaque->retire_chain.xid, digest->horizon))
		return false;
	digest->cutoff = FullTransactionIdNewer(zheap_recent_cutoff(zp->rel), digest->horizon);
	for (int i = 0; i < zpage_trans_slot_count(zp); i++)
	{
		if (ZTransSlotHasChanges(zpage_trans_slot(zp, i)) && FullTransactionIdPrecedes(zpage_trans_slot(zp, i)->xid, digest->horizon))
			return false;
	}
	return true;
}

/*
 * Give digests to our own chain, which is in this transaction slot, and to the
 * retire chain, if they have grown enough.  The caller has called
 * UndoBeginWriting().  No row changes or moves.
 */
void
zheap_make_digests(ZPage *zp, int trans_slot)
{
	ZDigest		digest;
	bool		planned;

	Assert(ZPageIsExclusive(zp) && zp->sweep == NULL);
	Assert(FullTransactionIdEquals(zpage_trans_slot(zp, trans_slot)->xid, GetTopFullTransactionId()));

	digest.zp = zp;
	digest.trans_slot = trans_slot;
	digest.horizon = digest.cutoff = UndoHorizon();
	UndoReaderBegin(&digest.reader);
	for (planned = plan_own(&digest); planned;)
		planned = write_digest(&digest) && plan_higher(&digest);

	digest.trans_slot = ZHEAP_NO_TRANS_SLOT;
	if (retire_chain_is_needed(&digest))
	{
		bool		lagging = GetTopFullTransactionId().value >= digest.cutoff.value + LONG_LAG;

		planned = (lagging || ZDigestIsDue(zp, BACKLOG_SPACING)) && plan_retired(&digest, lagging);
		while (planned)
			planned = write_digest(&digest) && plan_higher(&digest);
	}
	UndoReaderEnd(&digest.reader);
}
