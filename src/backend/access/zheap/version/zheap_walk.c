/*-------------------------------------------------------------------------
 *
 * zheap_walk.c
 *	  Walking undo back to the versions of a page's rows that a reader wants.
 *
 * Every reader and writer gets its versions here, for one row or a whole page.
 * A row that is not wanted as stored is "open", and names the writer whose
 * change must be undone next.  That writer's chain joins a merge of chains in
 * descending order of change number, so each record is read once however many
 * rows need it, and each row's changes come newest first.
 *
 * IDENTIFICATION
 *	  src/backend/access/zheap/version/zheap_walk.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/zheap_version.h"
#include "miscadmin.h"
#include "utils/snapmgr.h"

/* ZWalk.writers caches this about each value of a row's writer field. */
#define WRITER_STATUS_MASK	0x03	/* a ZXactStatus */
#define WRITER_KNOWN		0x04
#define WRITER_SEEN			0x08	/* its rows are wanted as stored */
#define WRITER_OPENED		0x10	/* its chain is, or was, in the merge */

/*
 * Start a walk for the rows from "first" to "last" of a locked page, which go
 * to rows[0] and on.
 */
void
zwalk_begin(ZWalk *walk, const ZPage *zp, ZSight sight, ZVersion *rows,
			OffsetNumber first, OffsetNumber last)
{
	walk->contents = true;
	walk->budget = walk->nopen = walk->nslots = walk->nchains = walk->nretires = 0;
	walk->visitor = NULL;
	walk->arg = walk->origin = NULL;
	walk->history_open = walk->lost = false;
	walk->slots = NULL;
	memset(&walk->history, 0, sizeof(walk->history));
	memset(&walk->reader, 0, sizeof(walk->reader));
	walk->sight = sight;
	walk->zp = zp;
	walk->self = GetTopFullTransactionIdIfAny();
	walk->horizon = UndoReadingHorizon();
	UndoCheckSnapshot();
	if (sight.kind == ZSEE_SNAPSHOT)
		zpage_check_snapshot(zp, sight.snapshot);
	walk->rows = rows;
	walk->first = first;
	walk->last = last;
	walk->chains = walk->inline_chains;
	walk->max_chains = ZWALK_INLINE_CHAINS;

	if (zp->opaque != NULL)
	{
		walk->history = zp->opaque->history;
		walk->nslots = zpage_slot_count(zp);
	}
	memset(walk->writers, 0, ZHEAP_PAGE_SLOTS);
	if (walk->nslots > ZHEAP_PAGE_SLOTS)
		memset(walk->writers, 0, walk->nslots);
	memset(walk->writers + ZWRITER_OLD, 0, ZWRITER_CODES - ZWRITER_OLD);
}

static inline bool
in_snapshot(const ZWalk *walk, FullTransactionId xid)
{
	return !FullTransactionIdPrecedes(xid, walk->horizon) &&
		XidInMVCCSnapshot(XidFromFullTransactionId(xid), walk->sight.snapshot);
}

/* Does the walk leave alone every change of a transaction in this state? */
static bool
sees_transaction(const ZWalk *walk, FullTransactionId xid, ZXactStatus status)
{
	const ZSight *sight = &walk->sight;

	if (status == ZXACT_ABORTED || walk->origin != NULL)
		return false;
	if (FullTransactionIdPrecedes(xid, walk->horizon))
		return true;

	switch (sight->kind)
	{
		case ZSEE_SNAPSHOT:
		case ZSEE_SETTLED:
			if (status == ZXACT_OWN)
				return sight->curcid == InvalidCommandId || zheap_sees_own_changes(sight->curcid);
			return status == ZXACT_COMMITTED &&
				(sight->kind == ZSEE_SETTLED || !in_snapshot(walk, xid));
		case ZSEE_NEWEST:
			return true;
		case ZSEE_AS_OF:
			return false;
		case ZSEE_OLDEST:
			return status == ZXACT_COMMITTED && FullTransactionIdPrecedes(xid, sight->cutoff);
	}
	pg_unreachable();
}

/*
 * Does the walk leave alone all that had been retired when this transaction
 * retired something?  Those had committed before the retirer finished, which
 * our own transaction has not, although snapshots omit it.
 */
static bool
sees_history(const ZWalk *walk, FullTransactionId retirer)
{
	const ZSight *sight = &walk->sight;

	if (!FullTransactionIdIsValid(retirer))
		return true;
	if (walk->origin != NULL)
		return false;
	if (FullTransactionIdPrecedes(retirer, walk->horizon))
		return true;
	if (sight->kind == ZSEE_SNAPSHOT)
		return !FullTransactionIdEquals(retirer, walk->self) && !in_snapshot(walk, retirer);
	if (sight->kind == ZSEE_OLDEST)
		return FullTransactionIdPrecedes(retirer, sight->cutoff);
	return sight->kind != ZSEE_AS_OF;
}

/* Does the walk leave this change alone, and so all earlier ones of its row? */
static bool
sees_change(const ZWalk *walk, const ZChange *change)
{
	const ZSight *sight = &walk->sight;
	const ZUndo *undo = &change->undo;

	if (change->status == ZXACT_ABORTED)
		return false;
	if (FullTransactionIdPrecedes(undo->author, walk->horizon))
		return true;

	switch (sight->kind)
	{
		case ZSEE_SNAPSHOT:
		case ZSEE_SETTLED:
			if (change->status == ZXACT_OWN)
				return undo->header.cid < sight->curcid;
			return change->status == ZXACT_COMMITTED &&
				(sight->kind == ZSEE_SETTLED || !in_snapshot(walk, undo->author));
		case ZSEE_NEWEST:
			return true;
		case ZSEE_AS_OF:
			return undo->header.change <= sight->as_of;
		case ZSEE_OLDEST:
			return FullTransactionIdPrecedes(undo->author, sight->cutoff);
	}
	pg_unreachable();
}

/* Needs the page lock, which keeps an aborted transaction's slot in place. */
static ZXactStatus
slot_status(const ZWalk *walk, FullTransactionId xid)
{
	if (walk->sight.kind != ZSEE_SNAPSHOT || FullTransactionIdEquals(xid, walk->self) ||
		FullTransactionIdPrecedes(xid, walk->horizon))
		return zheap_xact_status(xid);
	if (in_snapshot(walk, xid))
		return ZXACT_RUNNING;
	return UndoFinishedXidCommitted(xid) ? ZXACT_COMMITTED : ZXACT_ABORTED;
}

static pg_noinline uint8
classify_writer(ZWalk *walk, int writer)
{
	FullTransactionId xid = zpage_visible_after(walk->zp, writer);
	ZXactStatus status = ZXACT_COMMITTED;
	bool		seen;

	if (ZWriterIsSlot(writer))
	{
		status = slot_status(walk, xid);
		seen = sees_transaction(walk, xid, status);
	}
	else
		seen = sees_history(walk, xid);

	if (walk->sight.kind == ZSEE_AS_OF && walk->origin == NULL &&
		walk->zp->opaque->change <= walk->sight.as_of && status != ZXACT_ABORTED)
		seen = true;
	return walk->writers[writer] = WRITER_KNOWN | status | (seen ? WRITER_SEEN : 0);
}

/*
 * classify_writer() for a snapshot, without the cost of starting a walk.  What
 * our own transaction wrote or retired is left to the walk.
 */
bool
zheap_snapshot_sees_writer(const ZPage *zp, int writer, Snapshot snapshot)
{
	FullTransactionId xid = zpage_visible_after(zp, writer);
	FullTransactionId horizon = UndoReadingHorizon();

	UndoCheckSnapshot();
	if (FullTransactionIdPrecedes(xid, horizon))
		return true;
	if (XidInMVCCSnapshot(XidFromFullTransactionId(xid), snapshot) ||
		FullTransactionIdEquals(xid, GetTopFullTransactionIdIfAny()))
		return false;
	return !ZWriterIsSlot(writer) || UndoFinishedXidCommitted(xid);
}

/* Are all rows wanted as stored?  Pages with a TPD page are not examined. */
bool
zwalk_sees_page(ZWalk *walk)
{
	uint8		all = WRITER_SEEN;

	if (walk->nslots != ZHEAP_PAGE_SLOTS)
		return false;

	for (int i = 0; i < ZHEAP_PAGE_SLOTS; i++)
	{
		if (ZSlotHasChanges(&walk->zp->opaque->slots[i]))
			all &= classify_writer(walk, i);
	}
	if (!ZSlotIsEmpty(&walk->history))
		all &= classify_writer(walk, ZWRITER_YOUNG) & classify_writer(walk, ZWRITER_OLD);
	return all != 0;
}

/* Take the rows from the page.  walk->nopen then says if undo is needed. */
void
zwalk_add_rows(ZWalk *walk)
{
	const ZPage *zp = walk->zp;

	for (OffsetNumber offset = walk->first; offset <= walk->last; offset++)
	{
		ZVersion   *version = &walk->rows[offset - walk->first];
		uint8		writer;
		ZItem		item;

		if (!zpage_item(zp, offset, &item))
		{
			*version = (ZVersion)
			{
				.writer = ZXID_FROZEN,.state = ZROW_ABSENT
			};
			continue;
		}

		zversion_from_item(version, zp, &item);
		writer = walk->writers[item.writer];
		if (writer == 0)
			writer = classify_writer(walk, item.writer);
		version->open = !(writer & WRITER_SEEN);
		walk->nopen += version->open;
	}
}

/*
 * Let the caller unlock the page before zwalk_run().  It must also move the
 * rows' bytes out of the page.
 */
void
zwalk_detach(ZWalk *walk)
{
	if (walk->nopen > 0)
	{
		walk->slots = palloc_array(ZSlot, walk->nslots);
		for (int i = 0; i < walk->nslots; i++)
			walk->slots[i] = *zpage_slot(walk->zp, i);
	}
	walk->zp = NULL;
}

/*
 * Under a snapshot, only an aborted transaction's undo can vanish, once it has
 * been rolled back.  For other sights the horizon may have passed a committed
 * one, and discard lags so that it has then passed all earlier writers of the
 * same rows too.  Neither holds for a reader that has been given up, or
 * that replay has passed.
 */
static void
note_vanished(ZWalk *walk)
{
	if (walk->sight.kind == ZSEE_SNAPSHOT)
		walk->lost = true;
	walk->horizon = UndoHorizon();
	UndoCheckSnapshot();
}

static bool
read_change(ZWalk *walk, ZSlot source, ZChange *change)
{
	if (!zundo_read(&walk->reader, source, &change->undo))
	{
		note_vanished(walk);
		return false;
	}
	if (walk->budget > 1)
		walk->budget--;
	return true;
}

static void
open_chain(ZWalk *walk, ZSlot source, ZXactStatus status)
{
	if (walk->nchains == walk->max_chains)
	{
		ZChange    *chains = palloc_array(ZChange, (Size) walk->max_chains * 2);

		memcpy(chains, walk->chains, walk->nchains * sizeof(ZChange));
		if (walk->chains != walk->inline_chains)
			pfree(walk->chains);
		walk->chains = chains;
		walk->max_chains *= 2;
	}
	walk->chains[walk->nchains].status = status;
	if (read_change(walk, source, &walk->chains[walk->nchains]))
		walk->nchains++;
}

static void
close_row(ZWalk *walk, ZVersion *version)
{
	version->open = false;
	walk->nopen--;
}

/* Undo no more of a row's changes.  A visitor may call this too. */
void
zwalk_drop_row(ZWalk *walk, OffsetNumber offset)
{
	if (walk->rows[offset - walk->first].open)
		close_row(walk, &walk->rows[offset - walk->first]);
}

/* Bring into the merge the chain that has an open row's next change. */
static void
follow_writer(ZWalk *walk, ZVersion *version)
{
	for (int i = 0; i < walk->nslots && !ZXidIsRetired(version->writer); i++)
	{
		const ZSlot *slot = walk->zp != NULL ? zpage_slot(walk->zp, i) : &walk->slots[i];
		uint8	   *writer = &walk->writers[i];

		if (!FullTransactionIdEquals(slot->xid, version->writer) || !ZSlotHasChanges(slot))
			continue;

		/*
		 * If it is no stored row's writer, it was overwritten, so it
		 * committed.
		 */
		if (!(*writer & WRITER_OPENED))
			open_chain(walk, *slot,
					   *writer & WRITER_KNOWN ? *writer & WRITER_STATUS_MASK : ZXACT_COMMITTED);
		*writer |= WRITER_OPENED;
		return;
	}

	if (sees_history(walk, walk->history.xid) ||
		(!ZXidIsRetired(version->writer) && FullTransactionIdPrecedes(version->writer, walk->horizon)))
		close_row(walk, version);
	else if (!walk->history_open)
	{
		walk->history_open = true;
		open_chain(walk, walk->history, ZXACT_COMMITTED);
	}
}

/* Give deleted rows their bytes, which a retire record has taken from the page. */
static void
restore_deleted(ZWalk *walk, const ZUndo *undo, const char *from, const char *end)
{
	ZRetiredRow row;

	for (; from < end; from += row.length)
	{
		ZVersion   *version;

		if (end - from < (int) sizeof(row))
			UndoReportDamage(undo->source.undo, _("The record does not fit the row."));
		memcpy(&row, from, sizeof(row));
		from += sizeof(row);
		if (row.length > end - from || row.length < ZROW_HEADER_SIZE - ZROW_STATE_SIZE)
			UndoReportDamage(undo->source.undo, _("The record does not fit the row."));
		if (row.offset < walk->first || row.offset > walk->last)
			continue;

		/* An older record may have an earlier row with this offset. */
		version = &walk->rows[row.offset - walk->first];
		if (!version->open || version->state != ZROW_GONE || version->row != NULL)
			continue;

		version->length = ZROW_STATE_SIZE + row.length;
		version->row = palloc(version->length);
		version->owned = true;
		zrow_set_state(version->row, 0);
		memcpy(version->row + ZROW_STATE_SIZE, from, row.length);
	}
}

/* Has a transaction at or above the cutoff one of these slots, which are unaligned? */
static bool
any_slot_since(const char *slots, int count, FullTransactionId cutoff)
{
	for (int i = 0; i < count; i++)
	{
		ZSlot		slot;

		memcpy(&slot, slots + i * sizeof(ZSlot), sizeof(ZSlot));
		if (!FullTransactionIdPrecedes(slot.xid, cutoff))
			return true;
	}
	return false;
}

/*
 * Open the chains in a retire record.  A retired row does not say who wrote
 * it, so it takes the newest record that the merge has for it.  A snapshot
 * that sees a writer sees the earlier ones, so it can leave chains out; for
 * the other sights they are needed to stop at, unless nothing is left to undo.
 */
static void
open_retired(ZWalk *walk, const ZUndo *undo)
{
	ZSlot		earlier = {undo->header.previous_writer, undo->header.previous};
	PGAlignedBlock space;
	const char *bytes = zundo_read_bytes(&walk->reader, undo, &space);
	const char *slots;
	uint16		count;

	if (bytes == NULL)
	{
		note_vanished(walk);
		return;
	}

	/* Each retires a slot, and only a change can fill one again. */
	if (walk->nretires == 0 || undo->header.change < walk->retire_change)
	{
		walk->retire_change = undo->header.change;
		walk->nretires = 0;
	}
	if (++walk->nretires > ZHEAP_MAX_SLOTS)
		UndoReportDamage(undo->source.undo, _("The page's history goes in a circle."));

	memcpy(&count, bytes, sizeof(count));
	slots = bytes + sizeof(count);
	if (undo->nbytes < (int) (sizeof(count) + count * sizeof(ZSlot)))
		UndoReportDamage(undo->source.undo, _("It is not a record of a change to a zheap page."));
	if (walk->contents)
		restore_deleted(walk, undo, slots + count * sizeof(ZSlot), bytes + undo->nbytes);

	if (walk->sight.kind == ZSEE_OLDEST && sees_history(walk, earlier.xid) &&
		!any_slot_since(slots, count, walk->sight.cutoff))
		return;

	for (int i = 0; i < count; i++)
	{
		ZSlot		slot;

		memcpy(&slot, slots + i * sizeof(ZSlot), sizeof(ZSlot));
		if (walk->sight.kind != ZSEE_SNAPSHOT || in_snapshot(walk, slot.xid))
			open_chain(walk, slot, ZXACT_COMMITTED);
	}
	if (!sees_history(walk, earlier.xid))
		open_chain(walk, earlier, ZXACT_COMMITTED);
}

/* Offer a change to one of its rows.  Returns false to end the walk. */
static bool
undo_change(ZWalk *walk, OffsetNumber offset, const ZChange *change)
{
	ZVersion   *version = &walk->rows[offset - walk->first];
	FullTransactionId owner = change->undo.source.xid;

	if (!version->open ||
		!(ZXidIsRetired(version->writer) || FullTransactionIdEquals(version->writer, owner)))
		return true;

	if (sees_change(walk, change))
	{
		if (walk->origin != NULL)
			*walk->origin = *change;
		close_row(walk, version);
		return true;
	}
	if (!zundo_revert(&walk->reader, &change->undo, version, walk->contents))
	{
		note_vanished(walk);
		close_row(walk, version);
		return true;
	}

	if (ZXidIsFrozen(version->writer))
		close_row(walk, version);
	else if (!FullTransactionIdEquals(version->writer, owner))
	{
		if (!ZXidIsRetired(version->writer) &&
			sees_transaction(walk, version->writer, ZXACT_COMMITTED))
			close_row(walk, version);
		else
			follow_writer(walk, version);
	}
	return walk->visitor == NULL || walk->visitor(walk, offset, version, change);
}

/* Is every change from this record of a chain on one that the walk sees? */
static bool
sees_rest_of_chain(const ZWalk *walk, const ZChange *change)
{
	const ZSight *sight = &walk->sight;

	if (sight->kind == ZSEE_AS_OF)
		return walk->origin == NULL && change->status != ZXACT_ABORTED &&
			change->undo.header.change <= sight->as_of;
	return change->status == ZXACT_OWN && change->undo.header.max_cid < sight->curcid;
}

/* Handle the record that has just left the merge.  False ends the walk. */
static bool
take_change(ZWalk *walk, ZChange *change)
{
	const ZUndo *undo = &change->undo;
	ZXactStatus status = change->status;
	int			last = Min(undo->header.offset + undo->count - 1, walk->last);

	if (sees_rest_of_chain(walk, change))
	{
		for (int i = 0; i <= walk->last - walk->first; i++)
		{
			if (walk->rows[i].open && FullTransactionIdEquals(walk->rows[i].writer, undo->source.xid))
				close_row(walk, &walk->rows[i]);
		}
		return true;
	}
	if (undo->header.type == ZUNDO_RETIRE)
	{
		open_retired(walk, undo);
		return true;
	}

	/* A rewrite repeats only changes that have committed, or are its own. */
	if (!FullTransactionIdEquals(undo->author, undo->source.xid))
		change->status = ZXACT_COMMITTED;
	for (int offset = Max(undo->header.offset, walk->first); offset <= last; offset++)
	{
		if (!undo_change(walk, offset, change))
			return false;
	}

	if (UndoPtrIsValid(undo->header.previous) && walk->nopen > 0)
	{
		ZSlot		rest = {undo->source.xid, undo->header.previous};

		open_chain(walk, rest, status);
	}
	return true;
}

/* Undo changes until no row is open.  Rebuilt rows are palloc'd. */
ZWalkResult
zwalk_run(ZWalk *walk)
{
	ZWalkResult result = ZWALK_DONE;

	if (walk->nopen == 0)
		return ZWALK_DONE;

	for (int i = 0; i <= walk->last - walk->first; i++)
	{
		if (walk->rows[i].open)
			follow_writer(walk, &walk->rows[i]);
	}

	while (walk->nopen > 0 && walk->nchains > 0 && !walk->lost)
	{
		ZChange    *newest = &walk->chains[0];
		ZChange		change;

		if (walk->budget == 1)
		{
			result = ZWALK_TOO_LONG;
			break;
		}
		CHECK_FOR_INTERRUPTS();

		for (int i = 1; i < walk->nchains; i++)
		{
			if (walk->chains[i].undo.header.change > newest->undo.header.change)
				newest = &walk->chains[i];
		}
		change = *newest;
		if (newest != &walk->chains[--walk->nchains])
			*newest = walk->chains[walk->nchains];

		if (!take_change(walk, &change))
			break;
	}

	UndoReaderEnd(&walk->reader);
	if (walk->chains != walk->inline_chains)
		pfree(walk->chains);
	if (walk->slots != NULL)
		pfree(walk->slots);

	/* While the page is locked, no rollback can have finished. */
	if (walk->lost && walk->zp != NULL)
		UndoReportConflict();
	return walk->lost ? ZWALK_LOST : result;
}

/*
 * Find one row's version on a locked page.  It may point into the page; give
 * it to zheap_release_version() in any case.
 */
void
zheap_find_version(const ZPage *zp, OffsetNumber offset, ZSight sight, bool contents,
				   ZVisitor visitor, void *arg, ZVersion *version)
{
	ZWalk		walk;

	if (zheap_find_frozen(zp, offset, version))
	{
		if (sight.kind == ZSEE_SNAPSHOT)
			zpage_check_snapshot(zp, sight.snapshot);
		return;
	}

	zwalk_begin(&walk, zp, sight, version, offset, offset);
	walk.contents = contents;
	walk.visitor = visitor;
	walk.arg = arg;
	zwalk_add_rows(&walk);
	(void) zwalk_run(&walk);
}

/* Ends a walk at the newest change that has not aborted, and leaves that at walk->arg, unless NULL. */
bool
zwalk_keep_newest(ZWalk *walk, OffsetNumber offset, const ZVersion *before, const ZChange *change)
{
	if (change->status == ZXACT_ABORTED)
		return true;
	if (walk->arg != NULL)
		*(ZChange *) walk->arg = *change;
	return false;
}

/* Leaves the oldest change that was undone in the ZChange at walk->arg. */
bool
zwalk_keep_oldest(ZWalk *walk, OffsetNumber offset, const ZVersion *before, const ZChange *change)
{
	*(ZChange *) walk->arg = *change;
	return true;
}
