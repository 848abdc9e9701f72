/*-------------------------------------------------------------------------
 *
 * verify_zheap_undo.c
 *	  Checking a page's chains and retire chain against its rows.
 *
 * All chains that a reader or a rollback may need are merged by descending
 * change number, and every change is undone on the copy of the page.  A reader
 * skips what does not match a row; here that is the finding.  One wrong record
 * would make the rest look wrong, so the first report ends the walk.
 *
 * A row is followed back to its insert, or to a writer below the horizon.
 * Older records with its offset may be about an earlier row, and are checked
 * only in themselves.
 *
 * IDENTIFICATION
 *	  contrib/amcheck/verify_zheap_undo.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "common/int.h"
#include "lib/binaryheap.h"
#include "miscadmin.h"
#include "utils/rel.h"
#include "verify_zheap.h"

/* The next record of a transaction's chain, or of the retire chain. */
typedef struct ZChain
{
	ZUndo		undo;
	ZXactStatus status;
	bool		retired;		/* does a retire record list the transaction? */
} ZChain;

typedef struct ZUndoCheck
{
	ZCheck	   *check;
	uint64		reports;		/* when the walk began */
	UndoReader	reader;
	binaryheap *chains;
	uint64		last_change;	/* of the last change that was taken */
	int			idle_retires;	/* in a row, without a change between them */
} ZUndoCheck;

static inline bool
failed(const ZUndoCheck *walk)
{
	return walk->check->reports != walk->reports;
}

/* A retire record comes before the change with the same number. */
static int
compare_chains(Datum a, Datum b, void *arg)
{
	const ZUndoHeader *x = &((const ZChain *) DatumGetPointer(a))->undo.header;
	const ZUndoHeader *y = &((const ZChain *) DatumGetPointer(b))->undo.header;

	if (x->change != y->change)
		return pg_cmp_u64(x->change, y->change);
	return (x->type == ZUNDO_RETIRE) - (y->type == ZUNDO_RETIRE);
}

/*
 * Discard lags so that the horizon has passed whoever wrote the same rows
 * before the transaction whose undo is gone.  Those rows end with that.
 */
static void
note_discard(ZUndoCheck *walk)
{
	walk->check->horizon = UndoHorizon();
}

static inline bool
below_horizon(const ZUndoCheck *walk, FullTransactionId xid)
{
	return FullTransactionIdPrecedes(xid, walk->check->horizon);
}

/* Check the fields of a change that do not depend on its row. */
static void
check_fields(ZCheck *check, const ZUndo *undo)
{
	const ZUndoHeader *header = &undo->header;
	bool		rewritten = (header->flags & ZUNDO_REWRITTEN) != 0;

	if (header->type != ZUNDO_INSERT && !ZXidIsFrozen(header->previous_writer) &&
		!ZXidIsRetired(header->previous_writer) && !zcheck_xid_exists(check, header->previous_writer))
		zcheck_report(check, "previous writer %" PRIu64 " has not been assigned", header->previous_writer.value);
	else if (rewritten && !ZXidIsFrozen(undo->author) && !zcheck_xid_exists(check, undo->author))
		zcheck_report(check, "author %" PRIu64 " has not been assigned", undo->author.value);
	else if (!rewritten && (!TransactionIdIsNormal(header->subxid) ||
							TransactionIdPrecedes(header->subxid, XidFromFullTransactionId(undo->source.xid))))
		zcheck_report(check, "subtransaction %u is not one of transaction %" PRIu64,
					  header->subxid, undo->source.xid.value);
	else if (header->cid > header->max_cid)
		zcheck_report(check, "command id %u is above the chain's highest, %u", header->cid, header->max_cid);
	else if (undo->count == 0 || (header->type != ZUNDO_UPDATE && undo->nbytes != 0))
		zcheck_report(check, "record's length does not fit its type");
	else if (header->type == ZUNDO_MOVE &&
			 (!BlockNumberIsValid(ItemPointerGetBlockNumberNoCheck(&undo->new_tid)) ||
			  !ItemPointerIsValid(&undo->new_tid) || ItemPointerGetOffsetNumber(&undo->new_tid) > ZHEAP_MAX_ROWS))
		zcheck_report(check, "row has moved to an invalid place");
}

/*
 * Read a record that has a change number of at most "limit" into the chain,
 * and put that in the merge.  Otherwise the chain is freed.
 */
static void
advance(ZUndoCheck *walk, ZChain *chain, ZTransSlot source, bool retire_chain, uint64 limit, CommandId max_cid)
{
	ZCheck	   *check = walk->check;
	const ZUndoHeader *header = &chain->undo.header;
	UndoPersistence persistence = RelationIsPermanent(check->rel) ? UNDO_LOGGED : UNDO_UNLOGGED;
	UndoRecordHeader frame;

	check->record = source.undo;
	if (!zundo_read(&walk->reader, source, &chain->undo))
	{
		note_discard(walk);
		pfree(chain);
		return;
	}

	/* Its file may differ from ours, since pages can be copied. */
	UndoReadHeader(&walk->reader, source.undo, &frame);
	if (frame.rmid != RM_ZHEAP_ID || frame.block != check->block ||
		UndoSegmentPersistence(UndoPtrSegment(source.undo)) != persistence)
		zcheck_report(check, "record belongs to another page");
	else if (retire_chain != (header->type == ZUNDO_RETIRE))
		zcheck_report(check, retire_chain ? "retire chain leads to a record that is not a retire record" :
					  "transaction's chain leads to a retire record");
	else if (retire_chain ? header->flags != 0 :
			 (header->flags & (ZUNDO_BESIDE_LOCK | ZUNDO_EXCLUSIVE)) == ZUNDO_BESIDE_LOCK)
		zcheck_report(check, "record has invalid flags 0x%02X", header->flags);
	else if (((frame.flags & UNDO_NO_ROLLBACK) != 0) != (retire_chain || (header->flags & ZUNDO_REWRITTEN)) ||
			 (frame.flags & ~(UNDO_NO_ROLLBACK | UNDO_NEW_FILE | UNDO_TEMPORARY)))
		zcheck_report(check, "record has invalid rollback flags 0x%02X", frame.flags);
	else if (header->change < 2 || header->change > limit)
		zcheck_report(check, "change number %" PRIu64 " is not between 2 and %" PRIu64, header->change, limit);
	else if (header->max_cid > max_cid)
		zcheck_report(check, "highest command id %u is above a later record's, %u", header->max_cid, max_cid);
	else if (!retire_chain)
		check_fields(check, &chain->undo);

	if (walk->chains->bh_size == walk->chains->bh_space)
	{
		binaryheap *larger = binaryheap_allocate(walk->chains->bh_space * 2, compare_chains, NULL);

		while (!binaryheap_empty(walk->chains))
			binaryheap_add(larger, binaryheap_remove_first(walk->chains));
		binaryheap_free(walk->chains);
		walk->chains = larger;
	}
	binaryheap_add(walk->chains, PointerGetDatum(chain));
}

static void
open_chain(ZUndoCheck *walk, ZTransSlot source, ZXactStatus status, bool retired, uint64 limit)
{
	ZChain	   *chain = palloc_object(ZChain);

	chain->status = status;
	chain->retired = retired;
	advance(walk, chain, source, false, limit, InvalidCommandId);
}

static void
open_retire_chain(ZUndoCheck *walk, ZTransSlot source, uint64 limit)
{
	if (!ZTransSlotIsEmpty(&source) && !below_horizon(walk, source.xid))
		advance(walk, palloc0_object(ZChain), source, true, limit, InvalidCommandId);
}

/* Check the deleted rows in a retire record, and give them to their line pointers. */
static void
take_deleted_rows(ZUndoCheck *walk, const char *from, const char *end)
{
	ZCheck	   *check = walk->check;

	while (from < end && !failed(walk))
	{
		ZVersion	saved = {.state = ZROW_GONE,.owned = true};
		ZRetiredRow entry = {0};
		ZVersion   *version;

		if (end - from >= (int) sizeof(entry))
			memcpy(&entry, from, sizeof(entry));
		from += sizeof(entry);
		if (entry.offset < FirstOffsetNumber || entry.offset > ZHEAP_MAX_ROWS || entry.length > end - from ||
			entry.length < ZROW_HEADER_SIZE - ZROW_STATE_SIZE)
		{
			zcheck_report(check, "retire record has a malformed deleted row");
			return;
		}

		saved.length = ZROW_STATE_SIZE + entry.length;
		saved.row = palloc0(saved.length);
		memcpy(saved.row + ZROW_STATE_SIZE, from, entry.length);
		from += entry.length;
		check->offset = entry.offset;
		zcheck_columns(check, &saved, false);
		check->offset = InvalidOffsetNumber;

		version = &check->rows[entry.offset - 1].version;
		if (entry.offset <= check->max_offset && version->open && version->row == NULL)
		{
			saved.writer = version->writer;
			saved.open = true;
			*version = saved;
		}
		else
			pfree(saved.row);
	}
}

static void
take_retire(ZUndoCheck *walk, const ZUndo *undo)
{
	ZCheck	   *check = walk->check;
	ZTransSlot	earlier = {undo->header.previous_writer, undo->header.previous};
	PGAlignedBlock space;
	const char *bytes = zundo_read_bytes(&walk->reader, undo, &space);
	uint16		count = 0;

	if (bytes == NULL)
	{
		note_discard(walk);
		return;
	}
	if (undo->nbytes >= (int) sizeof(count))
		memcpy(&count, bytes, sizeof(count));

	/*
	 * Each retires a transaction slot that has changes, so this many must go
	 * in a circle.
	 */
	if (++walk->idle_retires > ZHEAP_MAX_TRANS_SLOTS)
		zcheck_report(check, "retire chain goes in a circle");
	else if (count == 0 || sizeof(count) + count * sizeof(ZTransSlot) > (Size) undo->nbytes)
		zcheck_report(check, "retire record of %d bytes claims to have %u slots", undo->nbytes, count);
	else if (ZTransSlotIsEmpty(&earlier) ? UndoPtrIsValid(earlier.undo) :
			 !ZTransSlotHasChanges(&earlier) || !zcheck_xid_exists(check, earlier.xid))
		zcheck_report(check, "previous retire chain is invalid: transaction %" PRIu64 ", undo address %" PRIu64,
					  earlier.xid.value, earlier.undo);
	else
		take_deleted_rows(walk, bytes + sizeof(count) + count * sizeof(ZTransSlot), bytes + undo->nbytes);

	/* Chains below the horizon are needed too, for retired rows to end at. */
	for (int i = 0; i < count && !failed(walk); i++)
	{
		ZTransSlot	trans_slot;

		check->record = undo->source.undo;
		memcpy(&trans_slot, bytes + sizeof(count) + i * sizeof(ZTransSlot), sizeof(ZTransSlot));
		if (ZTransSlotHasChanges(&trans_slot) && zcheck_xid_exists(check, trans_slot.xid))
			open_chain(walk, trans_slot, ZXACT_COMMITTED, true, undo->header.change);
		else
			zcheck_report(check, "retired slot is invalid: transaction %" PRIu64 ", undo address %" PRIu64,
						  trans_slot.xid.value, trans_slot.undo);
	}
	if (!failed(walk))
		open_retire_chain(walk, earlier, undo->header.change);
}

/* Returns true if a record is the one that the row at check->offset needs next. */
static bool
is_next_change(ZUndoCheck *walk, const ZChain *chain)
{
	ZCheck	   *check = walk->check;
	ZVersion   *version = &check->rows[check->offset - 1].version;
	FullTransactionId owner = chain->undo.source.xid;
	bool		open = check->offset <= check->max_offset && version->open;

	if (open && below_horizon(walk, ZXidIsRetired(version->writer) ? owner : version->writer))
		open = version->open = false;

	if (!open)
	{
		if (chain->status != ZXACT_COMMITTED && !below_horizon(walk, owner))
			zcheck_report(check, "unfinished transaction %" PRIu64 " has changed the row, but is not its writer",
						  owner.value);
		return false;
	}
	if (ZXidIsRetired(version->writer) ? chain->retired : FullTransactionIdEquals(version->writer, owner))
		return true;

	zcheck_report(check, "transaction %" PRIu64 " has changed the row, but is not its writer", owner.value);
	return false;
}

static void
undo_row(ZUndoCheck *walk, const ZChain *chain)
{
	ZCheck	   *check = walk->check;
	const ZUndo *undo = &chain->undo;
	ZCheckRow  *row = &check->rows[check->offset - 1];
	ZVersion   *version = &row->version;
	bool		removal = undo->header.type == ZUNDO_DELETE || undo->header.type == ZUNDO_MOVE;
	bool		same_writer;

	if (removal != (version->state == ZROW_GONE))
	{
		zcheck_report(check, removal ? "record deletes a row that lives on" : "row is deleted, but not by its last change");
		return;
	}
	if (version->row == NULL)
	{
		zcheck_report(check, "deleted row is neither on the page nor in a retire record");
		return;
	}
	if (!zundo_revert(&walk->reader, undo, version, true))
	{
		note_discard(walk);
		version->open = false;
		return;
	}

	version->open = !ZXidIsFrozen(version->writer);
	if (version->state != ZROW_LIVE)
		return;
	if (chain->status != ZXACT_COMMITTED && !(ZPageGetTrailer(check->page.data)->flags & ZPAGE_BORROWED) &&
		version->length > ItemIdGetLength(PageGetItemId(check->page.data, check->offset)))
		zcheck_report(check, "row has no room for the %u bytes that a rollback would restore", version->length);

	same_writer = FullTransactionIdEquals(version->writer, undo->source.xid);
	if (!same_writer || chain->status != ZXACT_ABORTED)
		zcheck_columns(check, version, !same_writer && !row->committed_seen);
	row->committed_seen |= !same_writer;
}

/* A transaction's chain has ended, so it must be no row's writer any more. */
static void
finish_chain(ZUndoCheck *walk, FullTransactionId owner)
{
	ZCheck	   *check = walk->check;

	for (int i = 0; i < check->max_offset && !failed(walk) && !below_horizon(walk, owner); i++)
	{
		if (!check->rows[i].version.open || !FullTransactionIdEquals(check->rows[i].version.writer, owner))
			continue;
		check->offset = i + 1;
		zcheck_report(check, "chain of transaction %" PRIu64 " ends without its change to the row", owner.value);
	}
}

static void
take_change(ZUndoCheck *walk, ZChain *chain)
{
	ZCheck	   *check = walk->check;
	const ZUndoHeader *header = &chain->undo.header;
	ZTransSlot	rest = {chain->undo.source.xid, header->previous};

	if (header->change == walk->last_change)
		zcheck_report(check, "another record has change number %" PRIu64 " too", header->change);
	walk->last_change = header->change;

	for (uint32 i = 0; i < chain->undo.count && !failed(walk); i++)
	{
		check->offset = header->offset + i;
		if (is_next_change(walk, chain))
			undo_row(walk, chain);
	}
	check->offset = InvalidOffsetNumber;

	if (UndoPtrIsValid(rest.undo) && !failed(walk))
		advance(walk, chain, rest, false, header->change - 1, header->max_cid);
	else
	{
		finish_chain(walk, rest.xid);
		pfree(chain);
	}
}

static void
walk_undo(ZCheck *check, void *arg)
{
	const ZPageOpaque *opaque = ZPageGetOpaque(check->page.data);
	ZUndoCheck	walk = {check, check->reports};
	uint64		last_retire = 0;

	walk.chains = binaryheap_allocate(ZHEAP_PAGE_TRANS_SLOTS * 2, compare_chains, NULL);
	for (int i = 0; i < check->ntrans_slots && !failed(&walk); i++)
	{
		if (ZTransSlotHasChanges(&check->trans_slots[i]) && !below_horizon(&walk, check->trans_slots[i].xid))
			open_chain(&walk, check->trans_slots[i], check->status[i], false, opaque->change);
	}
	if (!failed(&walk))
		open_retire_chain(&walk, opaque->retire_chain, opaque->change);

	while (!binaryheap_empty(walk.chains) && !failed(&walk))
	{
		ZChain	   *chain = (ZChain *) DatumGetPointer(binaryheap_remove_first(walk.chains));

		CHECK_FOR_INTERRUPTS();
		check->record = chain->undo.source.undo;
		if (chain->undo.header.type != ZUNDO_RETIRE)
		{
			take_change(&walk, chain);
			continue;
		}

		if (chain->undo.header.change != last_retire)
			walk.idle_retires = 0;
		last_retire = chain->undo.header.change;
		take_retire(&walk, &chain->undo);
		pfree(chain);
	}
	UndoReaderEnd(&walk.reader);
}

/* Needs check->rows, from a page on which nothing else was found. */
void
zcheck_undo(ZCheck *check)
{
	bool		needed = !FullTransactionIdPrecedes(ZPageGetOpaque(check->page.data)->retire_chain.xid, check->horizon);

	for (int i = 0; i < check->ntrans_slots && !needed; i++)
		needed = ZTransSlotHasChanges(&check->trans_slots[i]) && !FullTransactionIdPrecedes(check->trans_slots[i].xid, check->horizon);
	if (needed)
		(void) zcheck_attempt(check, walk_undo, NULL);
	check->record = InvalidUndoPtr;
}
