/*-------------------------------------------------------------------------
 *
 * zheap_walk.c
 *	  Walking undo back to the versions of a page's rows that a reader wants.
 *
 * Every reader and writer gets its versions here, for one row or a whole page.
 * A row that is not wanted as stored is "open", and names the writer whose
 * change must be undone next.
 *
 * The walk takes the page's transaction slots, and then those of each retire
 * record.  Among them it follows one chain after another, from the one with the
 * newest change on.  A row's earlier writer had ended before a later one came to
 * it, and is not retired after that, so each row's changes come newest first.
 * A digest in any chain lets the walk pass over the records that it covers.
 *
 * A caller takes these steps, all with the page locked, in either mode:
 *
 *	zwalk_begin()		and then set the ZWalk's options
 *	zwalk_add_rows()	the rows are now as stored, and point into the page
 *	zwalk_run()			once; it may be left out, as only it takes resources
 *
 * After zwalk_detach(), the last step needs no lock.  A walk never changes,
 * locks or unlocks the page.  It locks undo pages, allocates memory and can
 * raise errors.  zheap_visit_versions() does all of this for one row.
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

/* Passing over so many of a list's entries costs as much as reading a record. */
#define ENTRIES_PER_RECORD	8

/*
 * A digest without entries covers no row twice.  A walk for more rows than this
 * would seldom get past it, and so does not try.
 */
#define FEW_ROWS	8

int64		zwalk_total_cost;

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
	walk->budget = walk->cost = 0;
	walk->nopen = walk->ntrans_slots = 0;
	walk->visitor = NULL;
	walk->may_leap = NULL;
	walk->arg = walk->origin = NULL;
	walk->chain_end = walk->retire_end = InvalidUndoPtr;
	walk->retired = false;
	memset(&walk->retire_chain, 0, sizeof(walk->retire_chain));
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
 * Are all rows wanted as stored?  This looks at no row, so false only means
 * that it cannot tell, as for any page with a TPD page.  Call it after
 * zwalk_begin(), with the page still locked.
 */
bool
zwalk_sees_page(ZWalk *walk)
{
	uint8		all = ZWRITER_SEEN;

	Assert(walk->zp != NULL && walk->zp->locked);
	if (walk->ntrans_slots != ZHEAP_PAGE_TRANS_SLOTS)
		return false;

	for (int i = 0; i < ZHEAP_PAGE_TRANS_SLOTS; i++)
	{
		if (ZTransSlotHasChanges(&walk->zp->opaque->trans_slots[i]))
			all &= zvis_classify_writer(walk, i);
	}
	if (!ZTransSlotIsEmpty(&walk->retire_chain))
		all &= zvis_classify_writer(walk, ZWRITER_YOUNG) & zvis_classify_writer(walk, ZWRITER_OLD);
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
	Assert(walk->rows != NULL && walk->nopen == 0);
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
			writer = zvis_classify_writer(walk, item.writer);
		if ((writer & ZWRITER_SEEN) || (!ZWriterIsTransSlot(item.writer) && zvis_sees_version(walk, version)))
			continue;
		walk->writers[item.writer] |= ZWRITER_WANTED;
		version->open = true;
		walk->nopen++;
	}
}

/* Forget the chains, and make room for so many others. */
static void
reset_chains(ZWalk *walk, int count)
{
	walk->nchains = 0;
	if (count <= walk->max_chains)
		return;
	if (walk->chains != walk->inline_chains)
		pfree(walk->chains);
	walk->chains = palloc_array(ZChain, count);
	walk->max_chains = count;
}

/* Begin with the chains of the locked page's transaction slots. */
static void
load_page_chains(ZWalk *walk)
{
	walk->chains = walk->inline_chains;
	walk->max_chains = ZWALK_INLINE_CHAINS;
	reset_chains(walk, walk->ntrans_slots);
	for (int i = 0; i < walk->ntrans_slots; i++)
	{
		const ZTransSlot *trans_slot = zpage_trans_slot(walk->zp, i);
		uint8		writer = walk->writers[i];

		if (unlikely(ZTransSlotIsEmpty(trans_slot) && ZTransSlotHasChanges(trans_slot)))
			zpage_report_damage(walk->zp, _("An empty slot has an undo address."));

		/*
		 * One that we come to only by way of undo was overwritten, so it
		 * committed.
		 */
		if (ZTransSlotHasChanges(trans_slot))
			walk->chains[walk->nchains++] = (ZChain)
		{
			*trans_slot, 0, writer & ZWRITER_KNOWN ? writer & ZWRITER_STATUS_MASK : ZXACT_COMMITTED,
				writer & ZWRITER_WANTED ? ZCHAIN_WANTED : ZCHAIN_IDLE
		};
	}
}

/*
 * Let the caller unlock the page between zwalk_add_rows() and zwalk_run(),
 * which it must then call.  It must have moved the rows' bytes out of the
 * page.
 */
void
zwalk_detach(ZWalk *walk)
{
	Assert(walk->zp != NULL && walk->zp->locked);
	Assert(!any_row_in_page(walk));
	if (walk->nopen > 0)
		load_page_chains(walk);
	walk->zp = NULL;
}

static inline ZVersion *
row_at(const ZWalk *walk, int offset)
{
	Assert(offset >= walk->first && offset <= walk->last);
	return &walk->rows[offset - walk->first];
}

static inline void
close_row(ZWalk *walk, ZVersion *version)
{
	Assert(version->open && walk->nopen > 0);
	version->open = false;
	walk->nopen--;
}

/*
 * Undo no more of a row's changes.  Call this after zwalk_add_rows(), or from
 * the visitor of that row.  The row need not be open.
 */
void
zwalk_drop_row(ZWalk *walk, OffsetNumber offset)
{
	if (row_at(walk, offset)->open)
		close_row(walk, row_at(walk, offset));
}

/* Close the rows whose next change is this transaction's. */
static void
close_rows_of(ZWalk *walk, FullTransactionId xid)
{
	for (int i = 0; i <= walk->last - walk->first; i++)
	{
		if (walk->rows[i].open && FullTransactionIdEquals(walk->rows[i].writer, xid))
			close_row(walk, &walk->rows[i]);
	}
}

static inline bool
goes_on(const ZWalk *walk)
{
	return walk->nopen > 0 && !walk->ended;
}

static void
end_walk(ZWalk *walk, ZWalkResult result)
{
	if (!walk->ended)
		walk->result = result;
	walk->ended = true;
}

/*
 * Could a row's next change be in this transaction's chain?  With an invalid
 * xid, in any that has been retired.  A retired row does not say who wrote it,
 * and takes the first change to its offset that comes up.
 */
static inline bool
awaits(const ZWalk *walk, const ZVersion *version, FullTransactionId xid)
{
	return version->open &&
		(FullTransactionIdEquals(version->writer, xid) || !FullTransactionIdIsValid(xid) ||
		 (walk->retired && ZXidIsRetired(version->writer)));
}

/*
 * Undo that the walk needs is gone.  Race: it has been discarded since the
 * walk read the horizon.
 *
 * An aborted transaction's undo can vanish once the page is unlocked and rolled
 * back, and the walk is then lost.  Under a snapshot nothing else can.  Under
 * other visibility rules the horizon may have passed a committed transaction,
 * and discard lags so that it has then passed all earlier writers of the same
 * rows too.  Neither holds for a reader that has been given up, or that replay
 * has passed.
 */
static pg_noinline void
note_vanished(ZWalk *walk, FullTransactionId xid, ZXactStatus status)
{
	if (walk->visibility.kind == ZVIS_SNAPSHOT || walk->visibility.kind == ZVIS_NOTHING ||
		(walk->zp == NULL && status != ZXACT_COMMITTED))
		end_walk(walk, ZWALK_LOST);
	close_rows_of(walk, xid);
	walk->horizon = UndoHorizon();
	UndoCheckSnapshot();
}

/* Charge the budget for a record that is about to be read.  False if it is spent. */
static inline bool
may_read(ZWalk *walk)
{
	CHECK_FOR_INTERRUPTS();
	if (unlikely(walk->budget > 0 && walk->cost >= walk->budget))
	{
		end_walk(walk, ZWALK_TOO_LONG);
		return false;
	}
	walk->cost++;
	return true;
}

/* Read a record of a transaction's chain.  False if that cannot be done. */
static inline bool
read_change(ZWalk *walk, ZTransSlot source, ZXactStatus status, ZChange *change)
{
	if (!may_read(walk))
		return false;
	change->status = status;
	if (likely(zundo_read(&walk->reader, source, &change->undo)))
		return true;
	note_vanished(walk, source.xid, status);
	return false;
}

/*
 * An open row has come to a version whose writer is not the last one's.  Ask
 * for the chains at hand that may have its next change.
 */
static void
follow_writer(ZWalk *walk, ZVersion *version)
{
	bool		found = false;

	for (int i = 0; i < walk->nchains; i++)
	{
		if (walk->chains[i].state == ZCHAIN_DONE || !awaits(walk, version, walk->chains[i].head.xid))
			continue;
		walk->chains[i].state = ZCHAIN_WANTED;
		found = true;
	}
	if (!found && !ZXidIsRetired(version->writer) && FullTransactionIdPrecedes(version->writer, walk->horizon))
		close_row(walk, version);
}

/* Undo the next change of an open row, or close it if the walk sees that. */
static void
take_change(ZWalk *walk, OffsetNumber offset, ZChange *change)
{
	ZVersion   *version = row_at(walk, offset);

	if (zvis_sees_change(walk, change))
	{
		if (walk->origin != NULL)
			*walk->origin = *change;
		close_row(walk, version);
		return;
	}

	zundo_revert(&change->undo, version, walk->contents);
	if (walk->visitor != NULL && !walk->visitor(walk, offset, version, change))
		end_walk(walk, ZWALK_DONE);
	else if (!version->open || FullTransactionIdEquals(version->writer, change->undo.source.xid))
		return;
	else if (ZXidIsFrozen(version->writer) || zvis_sees_version(walk, version))
		close_row(walk, version);
	else
		follow_writer(walk, version);
}

/* A rewrite or a digest repeats only changes that have committed, or are its own. */
static inline void
set_status(ZChange *change, ZXactStatus owners)
{
	change->status = FullTransactionIdEquals(change->undo.author, change->undo.source.xid) ? owners : ZXACT_COMMITTED;
}

static inline bool
may_leap(ZWalk *walk, const ZVersion *version, const ZChange *oldest)
{
	if (oldest->status == ZXACT_ABORTED)
		return true;
	if (zvis_sees_change(walk, oldest))
		return false;

	/* By xid, an older change may be missed where a later one is seen. */
	if (walk->visibility.kind == ZVIS_OLDEST)
		return false;
	return walk->may_leap != NULL ? walk->may_leap(walk, version, oldest) : walk->visitor == NULL;
}

/*
 * Offer a list's entries to the rows that await "xid".  Those that take one get
 * their bits set in "served".
 */
static void
take_entries(ZWalk *walk, const ZChange *list, FullTransactionId xid, bits8 *served)
{
	ZUndoCursor cursor = {list->undo.bytes};
	OffsetNumber offset;
	int			count = 0;

	while (goes_on(walk) && (offset = zundo_next_entry(&list->undo, &cursor)) != InvalidOffsetNumber)
	{
		ZChange		entry;

		count++;
		if (offset > walk->last)
			break;
		if (offset < walk->first || !awaits(walk, row_at(walk, offset), xid))
			continue;

		count += ENTRIES_PER_RECORD;
		zundo_get_entry(&list->undo, &cursor, &entry.undo);
		set_status(&entry, list->status);
		if (!(entry.undo.entry_flags & ZENTRY_LEAP) || may_leap(walk, row_at(walk, offset), &entry))
		{
			take_change(walk, offset, &entry);
			served[offset / BITS_PER_BYTE] |= 1 << offset % BITS_PER_BYTE;
		}
		if (walk->first == walk->last)
			break;
	}
	walk->cost += count / ENTRIES_PER_RECORD;
}

/* Does a row that awaits "xid" need the records that a digest covers? */
static inline bool
needs_covered(const ZWalk *walk, const ZUndo *digest, FullTransactionId xid, const bits8 *served, int offset)
{
	return awaits(walk, row_at(walk, offset), xid) && zundo_digest_has(digest, offset) &&
		!(served[offset / BITS_PER_BYTE] >> offset % BITS_PER_BYTE & 1);
}

/*
 * Take the rows that await "xid" past a digest, where it has what they need.
 * Returns false if that is true of all, so that the walk can go on at its base.
 *
 * Otherwise the caller must go through the covered records and then call
 * leave_digest().  Until then the other rows are "parked", and count as closed.
 */
static bool
take_digest(ZWalk *walk, const ZChange *digest, FullTransactionId xid)
{
	bits8		served[ZDIGEST_BITMAP_SIZE] = {0};
	int			offset = walk->first;

	if (walk->first != walk->last || zundo_digest_has(&digest->undo, walk->first))
		take_entries(walk, digest, xid, served);
	while (goes_on(walk) && offset <= walk->last && !needs_covered(walk, &digest->undo, xid, served, offset))
		offset++;
	if (!goes_on(walk) || offset > walk->last)
		return false;

	if (++walk->depth > PG_UINT8_MAX)
		UndoReportDamage(digest->undo.source.undo, _("The page's digests go in a circle."));
	for (offset = walk->first; offset <= walk->last; offset++)
	{
		if (row_at(walk, offset)->open && !needs_covered(walk, &digest->undo, xid, served, offset))
		{
			close_row(walk, row_at(walk, offset));
			row_at(walk, offset)->parked = walk->depth;
		}
	}
	return true;
}

static void
leave_digest(ZWalk *walk)
{
	for (int i = 0; i <= walk->last - walk->first; i++)
	{
		if (walk->rows[i].parked != walk->depth)
			continue;
		walk->rows[i].parked = 0;
		walk->rows[i].open = true;
		walk->nopen++;
	}
	walk->depth--;
}

/* Go through a transaction's chain, from a record to just before "end". */
static void
follow_chain(ZWalk *walk, ZTransSlot at, UndoPtr end, ZXactStatus status)
{
	ZChange		change;
	const ZUndo *undo = &change.undo;

	while (at.undo > end && goes_on(walk) && (walk->first != walk->last || awaits(walk, walk->rows, at.xid)) &&
		   read_change(walk, at, status, &change))
	{
		if (zvis_sees_rest_of_chain(walk, &change))
		{
			close_rows_of(walk, at.xid);
			return;
		}

		at.undo = undo->header.previous;
		if (likely(undo->header.type != ZUNDO_LIST))
		{
			int			last = Min(undo->header.offset + undo->count - 1, walk->last);

			set_status(&change, status);
			for (int offset = Max(undo->header.offset, walk->first); offset <= last && !walk->ended; offset++)
			{
				if (awaits(walk, row_at(walk, offset), at.xid))
					take_change(walk, offset, &change);
			}
		}
		else if (!ZUndoIsDigest(undo))
		{
			bits8		served[ZDIGEST_BITMAP_SIZE] = {0};

			take_entries(walk, &change, at.xid, served);
		}
		else if (undo->nbytes > 0 || walk->nopen <= FEW_ROWS)
		{
			if (take_digest(walk, &change, at.xid))
			{
				follow_chain(walk, at, undo->base.undo, status);
				leave_digest(walk);
			}
			at.undo = undo->base.undo;
		}
	}
}

/*
 * Learn the newest change number of a wanted chain.  Most have one record, and
 * it is done with if that concerns none of the rows.
 */
static void
date_chain(ZWalk *walk, ZChain *chain)
{
	ZChange		head;
	const ZUndoHeader *header = &head.undo.header;

	if (!read_change(walk, chain->head, chain->status, &head) ||
		(header->type != ZUNDO_LIST && !UndoPtrIsValid(header->previous) && head.undo.count == 1 &&
		 (header->offset < walk->first || header->offset > walk->last || !row_at(walk, header->offset)->open)))
		chain->state = ZCHAIN_DONE;
	else
		chain->change = header->change;
}

/* The wanted chain that has the newest change, or NULL. */
static ZChain *
next_chain(ZWalk *walk)
{
	ZChain	   *newest = NULL;

	for (int i = 0; i < walk->nchains; i++)
	{
		ZChain	   *chain = &walk->chains[i];

		if (chain->state != ZCHAIN_WANTED)
			continue;
		if (newest != NULL && newest->change == 0)
			date_chain(walk, newest);
		if (newest != NULL && chain->change == 0)
			date_chain(walk, chain);
		if (newest == NULL || chain->change > newest->change)
			newest = chain;
		if (newest->state != ZCHAIN_WANTED)
			newest = NULL;
	}
	return newest;
}

static void
follow_chains(ZWalk *walk)
{
	ZChain	   *chain;

	while (goes_on(walk) && (chain = next_chain(walk)) != NULL)
	{
		chain->state = ZCHAIN_DONE;
		follow_chain(walk, chain->head, walk->chain_end, chain->status);
		if (UndoPtrIsValid(walk->chain_end))
			end_walk(walk, ZWALK_DONE);
	}
}

/*
 * Go on to the chains in a retire record, and give deleted rows the bytes that
 * it took from the page.
 */
static void
open_retire(ZWalk *walk, const ZUndo *retire)
{
	const char *from = retire->bytes;
	bool		useful = walk->visibility.kind != ZVIS_OLDEST || !zvis_sees_retired(walk, retire->header.previous_writer);
	OffsetNumber offset;
	Size		size;

	reset_chains(walk, (int) retire->count);
	for (uint32 i = 0; i < retire->count; i++)
	{
		ZTransSlot	head = zundo_next_trans_slot(retire, &from);

		useful |= !FullTransactionIdPrecedes(head.xid, walk->visibility.cutoff);
		if (zvis_can_skip(walk, head.xid))
			continue;
		walk->chains[walk->nchains++] = (ZChain)
		{
			head, 0, ZXACT_COMMITTED, walk->first != walk->last ? ZCHAIN_WANTED : ZCHAIN_IDLE
		};
		if (walk->first != walk->last)
			UndoPrefetch(head.undo);
	}

	/* An older record may have an earlier row with the same offset. */
	while (walk->contents && (offset = zundo_next_deleted(retire, &from, &size)) != InvalidOffsetNumber)
	{
		ZVersion   *version;

		if (offset < walk->first || offset > walk->last)
			continue;
		version = row_at(walk, offset);
		if (version->open && version->state == ZROW_GONE && version->row == NULL)
			zversion_set_body(version, from - size, size);
	}

	if (!useful)
		end_walk(walk, ZWALK_DONE);
	else if (walk->first == walk->last)
		follow_writer(walk, walk->rows);
}

/* Read a record of the retire chain.  False if the walk needs no more of that. */
static bool
read_retired(ZWalk *walk, ZTransSlot source, ZChange *record)
{
	if (zvis_sees_retired(walk, source.xid) || !may_read(walk))
		return false;
	record->status = ZXACT_COMMITTED;
	if (!zundo_read_retired(&walk->reader, source, &record->undo))
	{
		note_vanished(walk, source.xid, ZXACT_COMMITTED);
		return false;
	}

	/*
	 * Each needs a transaction slot retired, and only a change can fill one
	 * again.
	 */
	if (walk->nretires == 0 || record->undo.header.change < walk->retire_change)
	{
		walk->retire_change = record->undo.header.change;
		walk->nretires = 0;
	}
	if (++walk->nretires > 2 * ZHEAP_MAX_TRANS_SLOTS)
		UndoReportDamage(source.undo, _("The page's retire chain goes in a circle."));
	return !zvis_sees_rest_of_chain(walk, record);
}

/* Go through the retire chain, from a record to just before "end". */
static void
follow_retires(ZWalk *walk, ZTransSlot at, UndoPtr end)
{
	ZChange		record;

	while (at.undo != end && goes_on(walk))
	{
		if (!read_retired(walk, at, &record))
		{
			end_walk(walk, ZWALK_DONE);
			return;
		}

		at = ZUndoIsDigest(&record.undo) ? record.undo.base : ZUndoPrevious(&record.undo);
		if (walk->first != walk->last && UndoPtrIsValid(at.undo))
			UndoPrefetch(at.undo);
		if (!ZUndoIsDigest(&record.undo))
		{
			open_retire(walk, &record.undo);
			follow_chains(walk);
			walk->nchains = 0;
		}
		else if (take_digest(walk, &record, InvalidFullTransactionId))
		{
			follow_retires(walk, ZUndoPrevious(&record.undo), at.undo);
			leave_digest(walk);
		}
	}
}

/*
 * Undo changes until each row is the version that is wanted.  The page is
 * locked, unless the walk is detached.  Rows that are rebuilt are palloc'd in
 * the current context, and are the caller's to release whatever the result.
 *
 * ZWALK_DONE		Each row is the version that the visibility rule wants, or
 *					the one at which a visitor stopped it.
 * ZWALK_TOO_LONG	The budget ran out, and open rows are somewhere on the way.
 * ZWALK_LOST		The rows are useless.  Only a walk that is detached, or has
 *					ZVIS_NOTHING, returns this.
 */
ZWalkResult
zwalk_run(ZWalk *walk)
{
	Assert(walk->zp == NULL || walk->zp->locked);
	Assert(walk->nopen == count_open_rows(walk));
	if (walk->nopen == 0)
		return ZWALK_DONE;

	if (walk->zp != NULL)
		load_page_chains(walk);
	walk->ended = false;
	walk->result = ZWALK_DONE;
	walk->depth = walk->nretires = 0;
	UndoReaderBegin(&walk->reader);

	/* Each chain is likely to begin with a cache miss. */
	for (int i = 0; i < walk->nchains && walk->nopen > 1; i++)
	{
		if (walk->chains[i].state == ZCHAIN_WANTED)
			UndoPrefetch(walk->chains[i].head.undo);
	}
	if (walk->nopen > 1 && UndoPtrIsValid(walk->retire_chain.undo))
		UndoPrefetch(walk->retire_chain.undo);

	follow_chains(walk);
	walk->nchains = 0;
	walk->retired = true;
	follow_retires(walk, walk->retire_chain, walk->retire_end);

	Assert(walk->depth == 0 && walk->nopen == count_open_rows(walk));
	UndoReaderEnd(&walk->reader);
	if (walk->chains != walk->inline_chains)
		pfree(walk->chains);
	zwalk_total_cost += walk->cost;

	/*
	 * Race: replay has discarded undo that a standby's snapshot needs.
	 * Nothing else explains the loss, since no rollback finishes while the
	 * page is locked.
	 */
	if (walk->result == ZWALK_LOST && walk->zp != NULL && walk->visibility.kind == ZVIS_SNAPSHOT)
		UndoReportConflict();
	return walk->result;
}

/*
 * Find one row's version on a locked page, which stays locked.  There is no
 * budget, so the visitor must soon end the walk, or let it leap.  Both callbacks
 * may be NULL, and find "arg" in walk->arg.
 *
 * With "contents", version->row is either palloc'd or points into the page;
 * give it to zheap_release_version() in any case.  Without, do not use the
 * row, and there is nothing to release.
 */
void
zheap_visit_versions(const ZPage *zp, OffsetNumber offset, ZVisibility visibility, bool contents,
					 ZVisitor visitor, ZLeapTest leap_test, void *arg, ZVersion *version)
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
	walk.may_leap = leap_test;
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

/* The ZLeapTest of a visitor that needs only the oldest change. */
bool
zwalk_always_leap(ZWalk *walk, const ZVersion *version, const ZChange *oldest)
{
	return true;
}
