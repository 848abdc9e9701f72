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

#include "access/zedstore_file.h"
#include "common/int.h"
#include "lib/binaryheap.h"
#include "miscadmin.h"
#include "utils/rel.h"
#include "verify_zheap.h"

/* The next record of a transaction's chain, or of the retire chain. */
typedef struct ZCheckChain
{
	ZUndo		undo;			/* its bytes must be read again */
	ZXactStatus status;
	bool		is_retire_chain;
	bool		retired;		/* does a retire record list the transaction? */
	List	   *digests;		/* that cover the record */
} ZCheckChain;

typedef struct ZUndoCheck
{
	ZCheck	   *check;
	uint64		reports;		/* when the walk began */
	UndoReader	reader;
	binaryheap *chains;
	uint64		last_change;	/* of the last change that was taken */
	uint64		last_retire;	/* and of the retire chain's last record */
	int			idle_retires;	/* in a row, without a change between them */
} ZUndoCheck;

static inline bool
failed(const ZUndoCheck *walk)
{
	return walk->check->reports != walk->reports;
}

/* Does a record take no change number of its own? */
static inline bool
is_idle(const ZUndo *undo)
{
	return undo->header.type == ZUNDO_RETIRE || ZUndoIsDigest(undo);
}

/* Such a record comes before the change with the same number. */
static int
compare_chains(Datum a, Datum b, void *arg)
{
	const ZUndo *x = &((const ZCheckChain *) DatumGetPointer(a))->undo;
	const ZUndo *y = &((const ZCheckChain *) DatumGetPointer(b))->undo;

	if (x->header.change != y->header.change)
		return pg_cmp_u64(x->header.change, y->header.change);
	return is_idle(x) - is_idle(y);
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
	else if (undo->count == 0 || (header->type == ZUNDO_INSERT && !(header->flags & ZUNDO_LOAD) && undo->nbytes != 0))
		zcheck_report(check, "record's length does not fit its type");
	else if (header->type == ZUNDO_MOVE &&
			 (!BlockNumberIsValid(ItemPointerGetBlockNumberNoCheck(&undo->new_tid)) ||
			  !ItemPointerIsValid(&undo->new_tid) || ItemPointerGetOffsetNumber(&undo->new_tid) > ZHEAP_MAX_ROWS))
		zcheck_report(check, "row has moved to an invalid place");
}

static void
free_chain(ZCheckChain *chain)
{
	(void) zcheck_drop_digests(chain->digests, InvalidUndoPtr, false);
	pfree(chain);
}

/* Read a chain's record.  If that is gone, free the chain and return false. */
static bool
read_record(ZUndoCheck *walk, ZCheckChain *chain, ZTransSlot source)
{
	walk->check->record = source.undo;
	if ((chain->is_retire_chain ? zundo_read_retired : zundo_read) (&walk->reader, source, &chain->undo))
		return true;
	note_discard(walk);
	free_chain(chain);
	return false;
}

/*
 * Can a record be about the block that is being checked?  A load's inserts name
 * the first block of their group, which may have been replaced by now.
 */
static bool
names_block(const ZCheck *check, const UndoRecordHeader *frame, const ZUndoHeader *header)
{
	if (check->zed == NULL)
		return frame->rmid == RM_ZHEAP_ID && frame->block == check->block;
	if (frame->rmid != RM_ZEDSTORE_ID)
		return false;
	return frame->block == check->block ||
		(header->type == ZUNDO_INSERT && header->offset == FirstOffsetNumber && !UndoPtrIsValid(header->previous) &&
		 frame->block < check->block && ZedStripeOf(frame->block) == ZedStripeOf(check->block));
}

/*
 * Read a record that has a change number of at most "limit" into the chain,
 * and put that in the merge.  Otherwise the chain is freed.
 */
static void
advance(ZUndoCheck *walk, ZCheckChain *chain, ZTransSlot source, uint64 limit, CommandId max_cid)
{
	ZCheck	   *check = walk->check;
	const ZUndoHeader *header = &chain->undo.header;
	UndoPersistence persistence = RelationIsPermanent(check->rel) ? UNDO_LOGGED : UNDO_UNLOGGED;
	UndoRecordHeader frame;

	chain->digests = zcheck_drop_digests(chain->digests, source.undo, chain->is_retire_chain);
	if (!read_record(walk, chain, source))
		return;

	/* Its file may differ from ours, since pages can be copied. */
	UndoReadHeader(&walk->reader, source.undo, &frame);
	if (!names_block(check, &frame, header) ||
		UndoSegmentPersistence(UndoPtrSegment(source.undo)) != persistence)
		zcheck_report(check, "record belongs to another page");
	else if ((header->flags & (ZUNDO_BESIDE_LOCK | ZUNDO_EXCLUSIVE)) == ZUNDO_BESIDE_LOCK)
		zcheck_report(check, "record has invalid flags 0x%02X", header->flags);
	else if ((header->type <= ZUNDO_MOVE && !(frame.flags & UNDO_NO_ROLLBACK) != !(header->flags & ZUNDO_REWRITTEN)) ||
			 (frame.flags & ~(UNDO_NO_ROLLBACK | UNDO_NEW_FILE | UNDO_TEMPORARY)))
		zcheck_report(check, "record has invalid rollback flags 0x%02X", frame.flags);
	else if (header->change < 2 || header->change > limit)
		zcheck_report(check, "change number %" PRIu64 " is not between 2 and %" PRIu64, header->change, limit);
	else if (header->max_cid > max_cid)
		zcheck_report(check, "highest command id %u is above a later record's, %u", header->max_cid, max_cid);
	else if (header->type <= ZUNDO_MOVE)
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

/* Add a transaction's chain, which these digests cover. */
static void
open_chain(ZUndoCheck *walk, ZTransSlot source, ZXactStatus status, bool retired, List *digests, uint64 limit)
{
	ZCheckChain *chain = palloc0_object(ZCheckChain);

	chain->status = status;
	chain->retired = retired;
	chain->digests = zcheck_share_digests(digests);
	advance(walk, chain, source, limit, InvalidCommandId);
}

/* Go on to a record of the retire chain, if it is still needed. */
static void
advance_retire_chain(ZUndoCheck *walk, ZCheckChain *chain, ZTransSlot source, uint64 limit)
{
	chain->is_retire_chain = true;
	if (!ZTransSlotIsEmpty(&source) && !below_horizon(walk, source.xid))
		advance(walk, chain, source, limit, InvalidCommandId);
	else
		free_chain(chain);
}

/* Check the deleted rows in a retire record, and give them to their line pointers. */
static void
take_deleted_rows(ZUndoCheck *walk, const ZUndo *retire, const char *from)
{
	ZCheck	   *check = walk->check;
	OffsetNumber offset;
	Size		size;

	while (!failed(walk) && (offset = zundo_next_deleted(retire, &from, &size)) != InvalidOffsetNumber)
	{
		ZVersion	saved = {.state = ZROW_GONE,.open = true};
		ZVersion   *version = &check->rows[offset - 1].version;

		zversion_set_body(&saved, from - size, size);
		check->offset = offset;
		zcheck_columns(check, &saved, false);
		check->offset = InvalidOffsetNumber;

		saved.writer = version->writer;
		if (offset <= check->max_offset && version->open && version->row == NULL)
			*version = saved;
		else
			zheap_release_version(&saved);
	}
}

/* Check a retire record, and add its transactions' chains. */
static void
take_retire(ZUndoCheck *walk, const ZCheckChain *chain)
{
	ZCheck	   *check = walk->check;
	const ZUndo *undo = &chain->undo;
	const char *from = undo->bytes;
	ZTransSlot	trans_slots[ZHEAP_MAX_TRANS_SLOTS];

	for (uint32 i = 0; i < undo->count; i++)
		trans_slots[i] = zundo_next_trans_slot(undo, &from);
	take_deleted_rows(walk, undo, from);

	/* Chains below the horizon are needed too, for retired rows to end at. */
	for (uint32 i = 0; i < undo->count && !failed(walk); i++)
	{
		check->record = undo->source.undo;
		if (zcheck_xid_exists(check, trans_slots[i].xid))
			open_chain(walk, trans_slots[i], ZXACT_COMMITTED, true, chain->digests, undo->header.change);
		else
			zcheck_report(check, "retired slot is invalid: transaction %" PRIu64 ", undo address %" PRIu64,
						  trans_slots[i].xid.value, trans_slots[i].undo);
	}
}

/* Take a record of the retire chain, and go on to the next. */
static void
take_retired(ZUndoCheck *walk, ZCheckChain *chain)
{
	ZCheck	   *check = walk->check;
	const ZUndo *undo = &chain->undo;
	ZTransSlot	earlier = ZUndoPrevious(undo);

	if (undo->header.change != walk->last_retire)
		walk->idle_retires = 0;
	walk->last_retire = undo->header.change;

	/*
	 * Each needs a transaction slot with changes retired, so this many must
	 * go in a circle.
	 */
	if (++walk->idle_retires > 2 * ZHEAP_MAX_TRANS_SLOTS)
		zcheck_report(check, "retire chain goes in a circle");
	else if (UndoPtrIsValid(earlier.undo) && (!ZTransSlotHasChanges(&earlier) || !zcheck_xid_exists(check, earlier.xid)))
		zcheck_report(check, "previous retire chain is invalid: transaction %" PRIu64 ", undo address %" PRIu64,
					  earlier.xid.value, earlier.undo);
	else if (ZUndoIsDigest(undo))
		chain->digests = zcheck_add_digest(check, chain->digests, undo, true);
	else
		take_retire(walk, chain);

	if (!failed(walk) && !UndoPtrIsValid(earlier.undo))
		zcheck_bases_reached(check, chain->digests, true);
	if (!failed(walk))
		advance_retire_chain(walk, chain, earlier, undo->header.change);
}

/* Returns true if a record is the one that the row at check->offset needs next. */
static bool
is_next_change(ZUndoCheck *walk, const ZCheckChain *chain)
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
undo_row(ZUndoCheck *walk, const ZCheckChain *chain, const ZUndo *undo)
{
	ZCheck	   *check = walk->check;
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
	zcheck_before_covered(check, chain->digests, version);
	zundo_revert(undo, version, true);
	zcheck_after_covered(check, chain->digests, undo, version);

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

/* Undo the change of a record, or of one of its entries. */
static void
undo_rows(ZUndoCheck *walk, const ZCheckChain *chain, const ZUndo *undo)
{
	ZCheck	   *check = walk->check;

	for (uint32 i = 0; i < undo->count && !failed(walk); i++)
	{
		check->offset = undo->header.offset + i;
		if (is_next_change(walk, chain))
			undo_row(walk, chain, undo);
	}
	check->offset = InvalidOffsetNumber;
}

static void
undo_list(ZUndoCheck *walk, const ZCheckChain *chain)
{
	ZUndoCursor cursor = {chain->undo.bytes};
	OffsetNumber previous = InvalidOffsetNumber;
	ZUndo		entry;

	for (; !failed(walk) && zundo_next_entry(&chain->undo, &cursor) != InvalidOffsetNumber; previous = entry.header.offset)
	{
		zundo_get_entry(&chain->undo, &cursor, &entry);
		if (entry.header.offset <= previous)
			zcheck_report(walk->check, "list has a misplaced entry for row %u", entry.header.offset);
		else if (entry.header.change != chain->undo.header.change)
			zcheck_report(walk->check, "entry has change number %" PRIu64 ", unlike its list", entry.header.change);
		else
			check_fields(walk->check, &entry);
		undo_rows(walk, chain, &entry);
	}
}

/* Take a record of a transaction's chain, and go on to the next. */
static void
take_change(ZUndoCheck *walk, ZCheckChain *chain)
{
	ZCheck	   *check = walk->check;
	const ZUndoHeader *header = &chain->undo.header;
	ZTransSlot	rest = {chain->undo.source.xid, header->previous};
	bool		digest = ZUndoIsDigest(&chain->undo);

	if (digest)
		chain->digests = zcheck_add_digest(check, chain->digests, &chain->undo, false);
	else if (header->change == walk->last_change)
		zcheck_report(check, "another record has change number %" PRIu64 " too", header->change);
	else if (header->type == ZUNDO_LIST)
		undo_list(walk, chain);
	else
		undo_rows(walk, chain, &chain->undo);
	if (!digest)
		walk->last_change = header->change;

	if (UndoPtrIsValid(rest.undo) && !failed(walk))
		advance(walk, chain, rest, header->change - !digest, header->max_cid);
	else
	{
		finish_chain(walk, rest.xid);
		if (!failed(walk))
			zcheck_bases_reached(check, chain->digests, false);
		free_chain(chain);
	}
}

static void
walk_undo(ZCheck *check, void *arg)
{
	const ZPageOpaque *opaque = ZPageGetOpaque(check->page.data);
	ZUndoCheck	walk = {check, check->reports};

	walk.chains = binaryheap_allocate(ZHEAP_PAGE_TRANS_SLOTS * 2, compare_chains, NULL);
	for (int i = 0; i < check->ntrans_slots && !failed(&walk); i++)
	{
		if (ZTransSlotHasChanges(&check->trans_slots[i]) && !below_horizon(&walk, check->trans_slots[i].xid))
			open_chain(&walk, check->trans_slots[i], check->status[i], false, NIL, opaque->change);
	}
	if (!failed(&walk))
		advance_retire_chain(&walk, palloc0_object(ZCheckChain), opaque->retire_chain, opaque->change);

	while (!binaryheap_empty(walk.chains) && !failed(&walk))
	{
		ZCheckChain *chain = (ZCheckChain *) DatumGetPointer(binaryheap_remove_first(walk.chains));

		CHECK_FOR_INTERRUPTS();
		if (!read_record(&walk, chain, chain->undo.source))
			continue;
		if (chain->is_retire_chain)
			take_retired(&walk, chain);
		else
			take_change(&walk, chain);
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
