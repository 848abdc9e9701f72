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
 * A caller takes these steps, all with the page locked, in either mode:
 *
 *	zwalk_begin()		and then set the ZWalk's options
 *	zwalk_add_rows()	the rows are now as stored, and point into the page
 *	zwalk_run()			once; it may be left out, as only it takes resources
 *
 * After zwalk_detach(), the last step needs no lock.  A walk never changes,
 * locks or unlocks the page.  It locks undo pages, allocates memory and can
 * raise errors.  zheap_find_version() does all of this for one row.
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

#ifdef USE_ASSERT_CHECKING

static int
count_open_rows(const ZWalk *walk)
{
	int			count = 0;

	for (int i = 0; i <= walk->last - walk->first; i++)
		count += walk->rows[i].open;
	return count;
}

static bool
any_row_in_page(const ZWalk *walk)
{
	for (int i = 0; i <= walk->last - walk->first; i++)
	{
		if ((uintptr_t) walk->rows[i].row - (uintptr_t) walk->zp->page < BLCKSZ)
			return true;
	}
	return false;
}

#endif

/*
 * Start a walk for the rows from "first" to "last" of a locked page, which go
 * to rows[0] and on.  The page need not be a data page, and the offsets need
 * not exist.  Fails if the reader has been given up, or replay has passed it.
 */
void
zwalk_begin(ZWalk *walk, const ZPage *zp, ZVisibility visibility, ZVersion *rows,
			OffsetNumber first, OffsetNumber last)
{
	Assert(zp->locked && CritSectionCount == 0);
	walk->contents = true;
	walk->budget = walk->nopen = walk->ntrans_slots = walk->nchains = walk->nretires = 0;
	walk->visitor = NULL;
	walk->arg = walk->origin = NULL;
	walk->retire_chain_open = walk->lost = false;
	walk->trans_slots = NULL;
	memset(&walk->retire_chain, 0, sizeof(walk->retire_chain));
	memset(&walk->reader, 0, sizeof(walk->reader));
	walk->visibility = visibility;
	walk->zp = zp;
	walk->self = GetTopFullTransactionIdIfAny();
	walk->horizon = UndoReadingHorizon();
	UndoCheckSnapshot();
	if (visibility.kind == ZVIS_SNAPSHOT)
		zpage_check_snapshot(zp, visibility.snapshot);
	walk->rows = rows;
	walk->first = first;
	walk->last = last;
	walk->chains = walk->inline_chains;
	walk->max_chains = ZWALK_INLINE_CHAINS;

	if (zp->opaque != NULL)
	{
		walk->retire_chain = zp->opaque->retire_chain;
		walk->ntrans_slots = zpage_trans_slot_count(zp);
	}
	memset(walk->writers, 0, ZHEAP_PAGE_TRANS_SLOTS);
	if (walk->ntrans_slots > ZHEAP_PAGE_TRANS_SLOTS)
		memset(walk->writers, 0, walk->ntrans_slots);
	memset(walk->writers + ZWRITER_OLD, 0, ZWRITER_CODES - ZWRITER_OLD);
}

/*
 * Was a transaction other than ours still to end when the snapshot was taken?
 */
static inline bool
snapshot_misses(const ZWalk *walk, FullTransactionId xid)
{
	return !FullTransactionIdPrecedes(xid, walk->horizon) &&
		XidInMVCCSnapshot(XidFromFullTransactionId(xid), walk->visibility.snapshot);
}

/*
 * Does the walk leave alone every change of a transaction in this state?
 * False only means that its records must be read, as they must to find an
 * origin.
 */
static bool
sees_transaction(const ZWalk *walk, FullTransactionId xid, ZXactStatus status)
{
	const ZVisibility *visibility = &walk->visibility;

	if (status == ZXACT_ABORTED || walk->origin != NULL)
		return false;
	if (FullTransactionIdPrecedes(xid, walk->horizon))
		return true;

	switch (visibility->kind)
	{
		case ZVIS_SNAPSHOT:
		case ZVIS_SELF:
			if (status == ZXACT_OWN)
				return visibility->curcid == InvalidCommandId || zheap_sees_own_changes(visibility->curcid);
			return status == ZXACT_COMMITTED &&
				(visibility->kind == ZVIS_SELF || !snapshot_misses(walk, xid));
		case ZVIS_NEWEST:
			return true;
		case ZVIS_AS_OF:
			return false;
		case ZVIS_OLDEST:
			return status == ZXACT_COMMITTED && FullTransactionIdPrecedes(xid, visibility->cutoff);
	}
	pg_unreachable();
}

/*
 * Does the walk leave alone all that had been retired when this transaction
 * retired something?  Those had committed before the retirer finished, which
 * our own transaction has not, although snapshots omit it.
 */
static bool
sees_retired(const ZWalk *walk, FullTransactionId retirer)
{
	const ZVisibility *visibility = &walk->visibility;

	if (!FullTransactionIdIsValid(retirer))
		return true;
	if (walk->origin != NULL)
		return false;
	if (FullTransactionIdPrecedes(retirer, walk->horizon))
		return true;
	if (visibility->kind == ZVIS_SNAPSHOT)
		return !FullTransactionIdEquals(retirer, walk->self) && !snapshot_misses(walk, retirer);
	if (visibility->kind == ZVIS_OLDEST)
		return FullTransactionIdPrecedes(retirer, visibility->cutoff);
	return visibility->kind != ZVIS_AS_OF;
}

/* Does the walk leave this change alone, and so all earlier ones of its row? */
static bool
sees_change(const ZWalk *walk, const ZChange *change)
{
	const ZVisibility *visibility = &walk->visibility;
	const ZUndo *undo = &change->undo;

	if (change->status == ZXACT_ABORTED)
		return false;
	if (FullTransactionIdPrecedes(undo->author, walk->horizon))
		return true;

	switch (visibility->kind)
	{
		case ZVIS_SNAPSHOT:
		case ZVIS_SELF:
			if (change->status == ZXACT_OWN)
				return undo->header.cid < visibility->curcid;
			return change->status == ZXACT_COMMITTED &&
				(visibility->kind == ZVIS_SELF || !snapshot_misses(walk, undo->author));
		case ZVIS_NEWEST:
			return true;
		case ZVIS_AS_OF:
			return undo->header.change <= visibility->as_of;
		case ZVIS_OLDEST:
			return FullTransactionIdPrecedes(undo->author, visibility->cutoff);
	}
	pg_unreachable();
}

/*
 * The status of a transaction that has a transaction slot on the page.  Needs
 * the page lock, which keeps an aborted transaction from finishing its
 * rollback and then passing for committed.
 */
static ZXactStatus
trans_slot_status(const ZWalk *walk, FullTransactionId xid)
{
	if (walk->visibility.kind != ZVIS_SNAPSHOT || FullTransactionIdEquals(xid, walk->self) ||
		FullTransactionIdPrecedes(xid, walk->horizon))
		return zheap_xact_status(xid);
	if (snapshot_misses(walk, xid))
		return ZXACT_RUNNING;
	return UndoFinishedXidCommitted(xid) ? ZXACT_COMMITTED : ZXACT_ABORTED;
}

/*
 * Work out the WRITER_* bits for a value of the writer field, and cache them.
 * The page must be locked.
 */
static pg_noinline uint8
classify_writer(ZWalk *walk, int writer)
{
	FullTransactionId xid = zpage_visible_after(walk->zp, writer);
	ZXactStatus status = ZXACT_COMMITTED;
	bool		seen;

	if (ZWriterIsTransSlot(writer))
	{
		status = trans_slot_status(walk, xid);
		seen = sees_transaction(walk, xid, status);
	}
	else
		seen = sees_retired(walk, xid);

	/* The page has not changed since the number that is asked for. */
	if (walk->visibility.kind == ZVIS_AS_OF && walk->origin == NULL &&
		walk->zp->opaque->change <= walk->visibility.as_of && status != ZXACT_ABORTED)
		seen = true;
	return walk->writers[writer] = WRITER_KNOWN | status | (seen ? WRITER_SEEN : 0);
}

/*
 * Does an MVCC snapshot see the rows with this writer field as they are
 * stored?  The page is locked, and has passed zpage_check_snapshot().
 *
 * This is classify_writer() without the cost of starting a walk, and must not
 * say yes where that says no.  What our own transaction wrote or retired is
 * left to the walk.
 */
bool
zheap_snapshot_sees_writer(const ZPage *zp, int writer, Snapshot snapshot)
{
	FullTransactionId xid = zpage_visible_after(zp, writer);
	FullTransactionId horizon = UndoReadingHorizon();

	Assert(zp->locked && IsMVCCSnapshot(snapshot));
	UndoCheckSnapshot();
	if (FullTransactionIdPrecedes(xid, horizon))
		return true;
	if (XidInMVCCSnapshot(XidFromFullTransactionId(xid), snapshot) ||
		FullTransactionIdEquals(xid, GetTopFullTransactionIdIfAny()))
		return false;
	return !ZWriterIsTransSlot(writer) || UndoFinishedXidCommitted(xid);
}

/*
 * Are all rows wanted as stored?  This looks at no row, so false only means
 * that it cannot tell, as for any page with a TPD page.  Call it after
 * zwalk_begin(), with the page still locked.
 */
bool
zwalk_sees_page(ZWalk *walk)
{
	uint8		all = WRITER_SEEN;

	Assert(walk->zp != NULL && walk->zp->locked);
	if (walk->ntrans_slots != ZHEAP_PAGE_TRANS_SLOTS)
		return false;

	for (int i = 0; i < ZHEAP_PAGE_TRANS_SLOTS; i++)
	{
		if (ZTransSlotHasChanges(&walk->zp->opaque->trans_slots[i]))
			all &= classify_writer(walk, i);
	}
	if (!ZTransSlotIsEmpty(&walk->retire_chain))
		all &= classify_writer(walk, ZWRITER_YOUNG) & classify_writer(walk, ZWRITER_OLD);
	return all != 0;
}

/*
 * Take the rows from the locked page, as they are stored.  An offset without
 * one gives ZROW_ABSENT.  walk->nopen then says if undo is needed.
 */
void
zwalk_add_rows(ZWalk *walk)
{
	const ZPage *zp = walk->zp;

	Assert(zp != NULL && zp->locked);
	Assert(walk->rows != NULL && walk->nopen == 0 && walk->nchains == 0);
	Assert(walk->origin == NULL || walk->first == walk->last);
	/* A user's TID can have the highest offset, at which 16 bits would wrap. */
	for (int offset = walk->first; offset <= walk->last; offset++)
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
 * Let the caller unlock the page between zwalk_add_rows() and zwalk_run(),
 * which it must then call.  It must have moved the rows' bytes out of the
 * page.
 *
 * Only a walk by snapshot may do this; the others could not tell undo that
 * went with a rollback from undo that the horizon has passed.
 */
void
zwalk_detach(ZWalk *walk)
{
	Assert(walk->zp != NULL && walk->zp->locked);
	Assert(walk->visibility.kind == ZVIS_SNAPSHOT);
	Assert(!any_row_in_page(walk));
	if (walk->nopen > 0)
	{
		walk->trans_slots = palloc_array(ZTransSlot, walk->ntrans_slots);
		for (int i = 0; i < walk->ntrans_slots; i++)
			walk->trans_slots[i] = *zpage_trans_slot(walk->zp, i);
	}
	walk->zp = NULL;
}

/*
 * Undo that the walk needs is gone.  Race: it has been discarded since the
 * walk read the horizon.
 *
 * Under a snapshot, only an aborted transaction's undo can vanish, once it has
 * been rolled back, and the walk is lost.  Under other visibility rules the
 * horizon may have passed a committed one, and discard lags so that it has
 * then passed all earlier writers of the same rows too.  Neither holds for a
 * reader that has been given up, or that replay has passed.
 */
static void
note_vanished(ZWalk *walk)
{
	if (walk->visibility.kind == ZVIS_SNAPSHOT)
		walk->lost = true;
	walk->horizon = UndoHorizon();
	UndoCheckSnapshot();
}

/* Read a record, and charge it to the budget.  False if it is gone. */
static bool
read_change(ZWalk *walk, ZTransSlot source, ZChange *change)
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

/* Add a chain to the merge, from this record on, unless that is gone. */
static void
open_chain(ZWalk *walk, ZTransSlot source, ZXactStatus status)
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
	Assert(version->open && walk->nopen > 0);
	version->open = false;
	walk->nopen--;
}

/*
 * Undo no more of a row's changes.  Call this after zwalk_add_rows(), or from
 * a visitor.  The row need not be open.
 */
void
zwalk_drop_row(ZWalk *walk, OffsetNumber offset)
{
	Assert(offset >= walk->first && offset <= walk->last);
	if (walk->rows[offset - walk->first].open)
		close_row(walk, &walk->rows[offset - walk->first]);
}

/*
 * Bring into the merge the chain that has an open row's next change: its
 * writer's, or if that has no transaction slot, the retire chain.  Close the
 * row instead if the walk sees all that could be there.
 */
static void
follow_writer(ZWalk *walk, ZVersion *version)
{
	Assert(version->open);
	for (int i = 0; i < walk->ntrans_slots && !ZXidIsRetired(version->writer); i++)
	{
		const ZTransSlot *trans_slot = walk->zp != NULL ? zpage_trans_slot(walk->zp, i) : &walk->trans_slots[i];
		uint8	   *writer = &walk->writers[i];

		if (!FullTransactionIdEquals(trans_slot->xid, version->writer) || !ZTransSlotHasChanges(trans_slot))
			continue;

		/*
		 * If it is no stored row's writer, it was overwritten, so it
		 * committed.
		 */
		if (!(*writer & WRITER_OPENED))
			open_chain(walk, *trans_slot,
					   *writer & WRITER_KNOWN ? *writer & WRITER_STATUS_MASK : ZXACT_COMMITTED);
		*writer |= WRITER_OPENED;
		return;
	}

	if (sees_retired(walk, walk->retire_chain.xid) ||
		(!ZXidIsRetired(version->writer) && FullTransactionIdPrecedes(version->writer, walk->horizon)))
		close_row(walk, version);
	else if (!walk->retire_chain_open)
	{
		walk->retire_chain_open = true;
		open_chain(walk, walk->retire_chain, ZXACT_COMMITTED);
	}
}

/* Give deleted rows their bytes, which a retire record took from the page. */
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

/*
 * Does one of these transaction slots, which are unaligned, have an xid at or
 * above the cutoff?
 */
static bool
any_trans_slot_since(const char *trans_slots, int count, FullTransactionId cutoff)
{
	for (int i = 0; i < count; i++)
	{
		ZTransSlot	trans_slot;

		memcpy(&trans_slot, trans_slots + i * sizeof(ZTransSlot), sizeof(ZTransSlot));
		if (!FullTransactionIdPrecedes(trans_slot.xid, cutoff))
			return true;
	}
	return false;
}

/*
 * Open the chains in a retire record.  A retired row does not say who wrote
 * it, so it takes the newest record that the merge has for it.  A snapshot
 * that sees a writer sees the earlier ones, so it can leave chains out; for
 * the other visibility rules they are needed to stop at, unless nothing is
 * left to undo.
 */
static void
open_retired(ZWalk *walk, const ZUndo *undo)
{
	ZTransSlot	earlier = {undo->header.previous_writer, undo->header.previous};
	PGAlignedBlock space;
	const char *bytes = zundo_read_bytes(&walk->reader, undo, &space);
	const char *trans_slots;
	uint16		count;

	/* Race: the record has been discarded since its fields were read. */
	if (bytes == NULL)
	{
		note_vanished(walk);
		return;
	}

	/* Each retires a transaction slot, and only a change can fill one again. */
	if (walk->nretires == 0 || undo->header.change < walk->retire_change)
	{
		walk->retire_change = undo->header.change;
		walk->nretires = 0;
	}
	if (++walk->nretires > ZHEAP_MAX_TRANS_SLOTS)
		UndoReportDamage(undo->source.undo, _("The page's retire chain goes in a circle."));

	memcpy(&count, bytes, sizeof(count));
	trans_slots = bytes + sizeof(count);
	if (undo->nbytes < (int) (sizeof(count) + count * sizeof(ZTransSlot)))
		UndoReportDamage(undo->source.undo, _("It is not a record of a change to a zheap page."));
	if (walk->contents)
		restore_deleted(walk, undo, trans_slots + count * sizeof(ZTransSlot), bytes + undo->nbytes);

	if (walk->visibility.kind == ZVIS_OLDEST && sees_retired(walk, earlier.xid) &&
		!any_trans_slot_since(trans_slots, count, walk->visibility.cutoff))
		return;

	for (int i = 0; i < count; i++)
	{
		ZTransSlot	trans_slot;

		memcpy(&trans_slot, trans_slots + i * sizeof(ZTransSlot), sizeof(ZTransSlot));
		if (walk->visibility.kind != ZVIS_SNAPSHOT || snapshot_misses(walk, trans_slot.xid))
			open_chain(walk, trans_slot, ZXACT_COMMITTED);
	}
	if (!sees_retired(walk, earlier.xid))
		open_chain(walk, earlier, ZXACT_COMMITTED);
}

/* Offer a change to one of its rows.  Returns false to end the walk. */
static bool
undo_change(ZWalk *walk, OffsetNumber offset, const ZChange *change)
{
	ZVersion   *version = &walk->rows[offset - walk->first];
	FullTransactionId owner = change->undo.source.xid;

	Assert(offset >= walk->first && offset <= walk->last);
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

	/* Race: the record may have been discarded since its fields were read. */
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
	const ZVisibility *visibility = &walk->visibility;

	if (visibility->kind == ZVIS_AS_OF)
		return walk->origin == NULL && change->status != ZXACT_ABORTED &&
			change->undo.header.change <= visibility->as_of;
	return change->status == ZXACT_OWN && change->undo.header.max_cid < visibility->curcid;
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
		ZTransSlot	rest = {undo->source.xid, undo->header.previous};

		open_chain(walk, rest, status);
	}
	return true;
}

/*
 * Undo changes until no row is open.  The page is locked, unless the walk is
 * detached.  Rows that are rebuilt are palloc'd in the current context, and
 * are the caller's to release whatever the result.
 *
 * ZWALK_DONE		Each row is the version that the visibility rule wants, or
 *					the one at which a visitor stopped it.
 * ZWALK_TOO_LONG	The budget ran out, and open rows are somewhere on the way.
 * ZWALK_LOST		The rows are useless.  Only a detached walk returns this.
 */
ZWalkResult
zwalk_run(ZWalk *walk)
{
	ZWalkResult result = ZWALK_DONE;

	Assert(walk->zp == NULL || walk->zp->locked);
	Assert(walk->nchains == 0 && walk->nopen == count_open_rows(walk));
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

	Assert(walk->nopen == count_open_rows(walk));
	UndoReaderEnd(&walk->reader);
	if (walk->chains != walk->inline_chains)
		pfree(walk->chains);
	if (walk->trans_slots != NULL)
		pfree(walk->trans_slots);

	/*
	 * Race: replay has discarded undo that a standby's snapshot needs.
	 * Nothing else explains the loss, since no rollback finishes while the
	 * page is locked.
	 */
	if (walk->lost && walk->zp != NULL)
		UndoReportConflict();
	return walk->lost ? ZWALK_LOST : result;
}

/*
 * Find one row's version on a locked page, which stays locked.  There is no
 * budget.  The visitor may be NULL, and finds "arg" in walk->arg.
 *
 * With "contents", version->row is either palloc'd or points into the page;
 * give it to zheap_release_version() in any case.  Without, do not use the
 * row, and there is nothing to release.
 */
void
zheap_find_version(const ZPage *zp, OffsetNumber offset, ZVisibility visibility, bool contents,
				   ZVisitor visitor, void *arg, ZVersion *version)
{
	ZWalk		walk;

	if (zheap_find_frozen(zp, offset, version))
	{
		if (visibility.kind == ZVIS_SNAPSHOT)
			zpage_check_snapshot(zp, visibility.snapshot);
		return;
	}

	zwalk_begin(&walk, zp, visibility, version, offset, offset);
	walk.contents = contents;
	walk.visitor = visitor;
	walk.arg = arg;
	zwalk_add_rows(&walk);
	(void) zwalk_run(&walk);
}

/*
 * A ZVisitor that ends the walk once the newest change that has not aborted is
 * undone.  It leaves that in the ZChange at walk->arg, unless that is NULL.
 */
bool
zwalk_keep_newest(ZWalk *walk, OffsetNumber offset, const ZVersion *before, const ZChange *change)
{
	if (change->status == ZXACT_ABORTED)
		return true;
	if (walk->arg != NULL)
		*(ZChange *) walk->arg = *change;
	return false;
}

/*
 * A ZVisitor that leaves the oldest change that was undone, aborted or not, in
 * the ZChange at walk->arg.
 */
bool
zwalk_keep_oldest(ZWalk *walk, OffsetNumber offset, const ZVersion *before, const ZChange *change)
{
	Assert(walk->arg != NULL);
	*(ZChange *) walk->arg = *change;
	return true;
}
