/*-------------------------------------------------------------------------
 *
 * zheap_rollback.c
 *	  Taking a transaction's changes off one page.
 *
 * This needs no catalog, and no space: the allocations of an unfinished
 * transaction's rows never add up to less than they once did.
 *
 * A step undoes part of the chain on copies of the rows, and logs the results
 * with the transaction slot's new address.  So damaged undo is an error before
 * the page changes, and an interrupted rollback goes on where it stopped.  The
 * page is locked exclusively for one step at a time.
 *
 * IDENTIFICATION
 *	  src/backend/access/zheap/page/zheap_rollback.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/zheap.h"
#include "access/zheap_page.h"
#include "lib/stringinfo.h"
#include "utils/injection_point.h"

/* A step ends once it has taken back so many changes. */
#define CHANGES_PER_STEP	4096

/*
 * The writer field for a restored row, whose writer an undo record gives as
 * "xid".  Raises *frozen if that freezes the row.
 *
 * A writer that has left the page, and is not below the horizon, has been
 * retired.  We do not know in which generation, but the young one is safe.
 */
static int
restored_writer(const ZPage *zp, FullTransactionId xid, FullTransactionId *frozen)
{
	int			ntrans_slots = zpage_trans_slot_count(zp);

	if (ZXidIsFrozen(xid))
		return ZWRITER_FROZEN;
	if (ZXidIsRetired(xid))
		return ZWRITER_YOUNG;

	for (int i = 0; i < ntrans_slots; i++)
	{
		const ZTransSlot *trans_slot = zpage_trans_slot(zp, i);

		if (ZTransSlotHasChanges(trans_slot) && FullTransactionIdEquals(trans_slot->xid, xid))
			return i;
	}

	if (!FullTransactionIdPrecedes(xid, UndoHorizon()))
		return ZWRITER_YOUNG;
	*frozen = FullTransactionIdNewer(*frozen, xid);
	return ZWRITER_FROZEN;
}

/* A row as it was inserted. */
typedef struct ZRemovedRow
{
	OffsetNumber offset;
	uint16		length;
	char		row[FLEXIBLE_ARRAY_MEMBER];
} ZRemovedRow;

/* The rows that one step has rebuilt. */
typedef struct ZRollbackStep
{
	int			changes;		/* that it has undone */
	int			count;
	OffsetNumber offsets[ZHEAP_MAX_ROWS];	/* in the order in which they came
											 * up */
	ZVersion	versions[ZHEAP_MAX_ROWS];
	bool		chunks;			/* are they in a TOAST table? */
	List	   *removed;		/* of ZRemovedRow, for the index cleaner */
	int16		position[ZHEAP_MAX_ROWS + 1];	/* by offset: index + 1, or 0 */
} ZRollbackStep;

/* Undo one record's change to one row, on the step's version of that. */
static void
revert_row(ZPage *zp, ZRollbackStep *step, const ZUndo *undo, OffsetNumber offset)
{
	ZVersion   *version;
	ZItem		item;

	if (!zpage_item(zp, offset, &item) || item.row == NULL)
		UndoReportDamage(undo->source.undo, _("The record names a row that does not exist."));
	if (step->position[offset] == 0)
	{
		step->offsets[step->count] = offset;
		zversion_from_item(&step->versions[step->count], zp, &item);
		step->position[offset] = (int16) ++step->count;
	}

	version = &step->versions[step->position[offset] - 1];
	if (undo->header.type == ZUNDO_INSERT && (undo->header.flags & ZUNDO_INDEXED) && version->row != NULL)
	{
		ZRemovedRow *removed = palloc(offsetof(ZRemovedRow, row) + version->length);

		removed->offset = offset;
		removed->length = (uint16) version->length;
		memcpy(removed->row, version->row, version->length);
		step->removed = lappend(step->removed, removed);
	}
	if (!FullTransactionIdEquals(version->writer, undo->source.xid))
		UndoReportDamage(undo->source.undo, _("The record does not fit the row."));
	zundo_revert(undo, version, true);
	if (version->length > ItemIdGetLength(PageGetItemId(zp->page, offset)) &&
		!(ZPageGetTrailer(zp->page)->flags & ZPAGE_BORROWED))
		UndoReportDamage(undo->source.undo, _("The record does not fit the row."));
	step->chunks |= (undo->header.flags & ZUNDO_CHUNK) != 0;
	step->changes++;
}

/* Undo a record of the chain.  A digest only repeats those that follow it. */
static void
revert_record(ZPage *zp, ZRollbackStep *step, const ZUndo *undo)
{
	ZUndoCursor cursor = {undo->bytes};
	ZUndo		entry;

	if (undo->header.type != ZUNDO_LIST)
	{
		for (uint32 row = 0; row < undo->count; row++)
			revert_row(zp, step, undo, undo->header.offset + row);
		return;
	}
	while (!ZUndoIsDigest(undo) && zundo_next_entry(undo, &cursor) != InvalidOffsetNumber)
	{
		zundo_get_entry(undo, &cursor, &entry);
		revert_row(zp, step, &entry, entry.header.offset);
	}
}

/*
 * On a page with ZPAGE_BORROWED, check that the restored rows fit into the
 * writer's allocations.  Applying the step must not be what finds out that
 * undo is damaged.
 */
static void
check_room(const ZPage *zp, int trans_slot, const ZRollbackStep *step)
{
	int64		room = (int64) zheap_slack_of_writer(zp->page, zp->target.block, trans_slot, InvalidOffsetNumber);
	ZItem		item;

	for (int i = 0; i < step->count; i++)
	{
		if (zpage_item(zp, step->offsets[i], &item))
			room += item.length;
		room -= step->versions[i].state == ZROW_LIVE ? step->versions[i].length : ZROW_HEADER_SIZE;
	}
	if (room < 0)
		UndoReportDamage(zpage_trans_slot(zp, trans_slot)->undo, _("The record does not fit the row."));
}

/*
 * Tell the index cleaner of the rows that a step has removed.  Their first
 * versions matter: any update that made an index entry has listed that itself.
 *
 * Another transaction's stay unlisted.  Once its locks are gone, a column that
 * it added may have another type and an index, so its rows must not be read.
 */
static void
note_leftovers(const ZPage *zp, FullTransactionId xid, List *rows)
{
	if (FullTransactionIdEquals(xid, GetTopFullTransactionIdIfAny()))
	{
		foreach_ptr(ZRemovedRow, removed, rows)
			zheap_note_leftover(zp, xid, removed->offset, removed->row, removed->length, NULL);
	}
	else if (rows != NIL)
	{
		FullTransactionIdAdvance(&xid);
		zheap_note_unlisted_leftovers(zp->target.locator, list_length(rows), xid);
	}
}

/*
 * Take back the newest changes in a transaction slot's chain, in one WAL record.
 * There is at least one that is not before "since", the start of one of our
 * savepoints.  If that is invalid, the transaction has aborted, and the last
 * step empties the transaction slot and drops its row locks.
 *
 * The page stays locked exclusively, but any ZItem is void.  This writes no
 * undo, and needs neither zp->rel nor a pin on the VM: a page with an
 * unfinished change is not all-visible.
 */
void
zheap_rollback_step(ZPage *zp, int trans_slot, UndoPtr since)
{
	ZRecord		record = {XLOG_ZHEAP_ROLLBACK,.head = {*zpage_trans_slot(zp, trans_slot), (int16) trans_slot}};
	ZTransSlot *chain = &record.head.value;
	FullTransactionId frozen = InvalidFullTransactionId;
	TransactionId frozen_bound = InvalidTransactionId;
	UndoReader	reader = {0};
	ZRollbackStep step;
	StringInfoData data;
	FullTransactionId xid = chain->xid;

	Assert(ZPageIsExclusive(zp) && zp->sweep == NULL);
	Assert(ZTransSlotHasChanges(chain) && chain->undo >= since);

	step.changes = step.count = 0;
	step.chunks = false;
	step.removed = NIL;
	memset(step.position, 0, sizeof(step.position));
	while (step.changes < CHANGES_PER_STEP && UndoPtrIsValid(chain->undo) && chain->undo >= since)
	{
		ZUndo		undo;

		if (!zundo_read(&reader, *chain, &undo))
			UndoReportDamage(chain->undo, _("Records that a rollback needs are missing."));
		revert_record(zp, &step, &undo);
		chain->undo = undo.header.previous;
	}
	UndoReaderEnd(&reader);
	if (ZPageGetTrailer(zp->page)->flags & ZPAGE_BORROWED)
		check_room(zp, trans_slot, &step);

	initStringInfo(&data);
	appendBinaryStringInfo(&data, &frozen_bound, sizeof(frozen_bound));
	for (int i = 0; i < step.count; i++)
	{
		ZVersion   *version = &step.versions[i];
		xl_zheap_restore restore = {step.offsets[i], restored_writer(zp, version->writer, &frozen)};

		if (version->state == ZROW_LIVE)
			restore.length = version->length - ZROW_STATE_SIZE;
		else if (step.chunks && UndoPtrIsValid(since))
			restore.length = ZRESTORE_RETRACT;	/* variables may point to it */
		appendBinaryStringInfo(&data, &restore, sizeof(restore));
		if (version->state == ZROW_LIVE)
		{
			appendBinaryStringInfo(&data, version->row + ZROW_STATE_SIZE, restore.length);
			if (version->owned)
				pfree(version->row);
		}
	}
	frozen_bound = zpage_frozen_bound(zp, frozen);
	memcpy(data.data, &frozen_bound, sizeof(frozen_bound));

	/* After a savepoint the transaction lives on, and so do its row locks. */
	if (!UndoPtrIsValid(chain->undo) && !UndoPtrIsValid(since))
		chain->xid = InvalidFullTransactionId;

	record.data = data.data;
	record.data_length = data.len;
	zheap_write(zp, &record);
	note_leftovers(zp, xid, step.removed);
	list_free_deep(step.removed);
	pfree(data.data);
	INJECTION_POINT("zheap-rollback-step-done", NULL);
}

/* The transaction slot with a transaction's chain, or ZHEAP_NO_TRANS_SLOT. */
static int
find_chain(const ZPage *zp, FullTransactionId xid)
{
	for (int i = 0; zp->opaque != NULL && i < zpage_trans_slot_count(zp); i++)
	{
		if (FullTransactionIdEquals(zpage_trans_slot(zp, i)->xid, xid) && ZTransSlotHasChanges(zpage_trans_slot(zp, i)))
			return i;
	}
	return ZHEAP_NO_TRANS_SLOT;
}

/*
 * Take a transaction's changes off a page that is pinned, and is not locked on
 * entry or on return.  "since" is as in zheap_rollback_step().
 */
void
zheap_rollback_page(ZPage *zp, FullTransactionId xid, UndoPtr since)
{
	int			trans_slot;

	/*
	 * Race: while it is unlocked, others may roll the page back, empty it and
	 * make it a TPD page.  It then has no "opaque".
	 */
	zpage_lock(zp, BUFFER_LOCK_EXCLUSIVE);
	trans_slot = zp->stand_in ? ZHEAP_NO_TRANS_SLOT : find_chain(zp, xid);

	/* A crash may have come between a rollback and the news of its space. */
	if (trans_slot == ZHEAP_NO_TRANS_SLOT && zp->opaque != NULL)
		zheap_review_space(zp, false);

	while (trans_slot != ZHEAP_NO_TRANS_SLOT && zpage_trans_slot(zp, trans_slot)->undo >= since)
	{
		zheap_rollback_step(zp, trans_slot, since);
		if (!ZTransSlotHasChanges(zpage_trans_slot(zp, trans_slot)) || zpage_trans_slot(zp, trans_slot)->undo < since)
			break;

		/* Let in those who have waited for the page. */
		zpage_unlock(zp);
		INJECTION_POINT("zheap-between-rollback-steps", NULL);
		zpage_lock(zp, BUFFER_LOCK_EXCLUSIVE);
		trans_slot = zp->stand_in ? ZHEAP_NO_TRANS_SLOT : find_chain(zp, xid);
	}
	zpage_unlock(zp);
}

/*
 * The undo layer's UndoRollbackFunction: take a transaction's changes off one
 * page, with "since" as in zheap_rollback_step().  It may have none
 * there, if someone else has rolled them back.
 *
 * No page is locked on entry or on return.  The caller has seen that the block
 * exists, and keeps the file from being dropped or truncated.  It may be
 * connected to no database.
 */
void
zheap_undo(const UndoTarget *target, FullTransactionId xid, UndoPtr since)
{
	ZPage		zp = {.target = *target,.buffer = UndoReadTarget(target, target->block)};

	Assert(zheap_may_lock_page());
	Assert(!UndoPtrIsValid(since) || FullTransactionIdEquals(xid, GetTopFullTransactionIdIfAny()));

	/* The file's number may have passed to a relation of another kind. */
	LockBuffer(zp.buffer, BUFFER_LOCK_SHARE);
	if (!zheap_is_data_page(BufferGetPage(zp.buffer)))
	{
		UnlockReleaseBuffer(zp.buffer);
		return;
	}
	LockBuffer(zp.buffer, BUFFER_LOCK_UNLOCK);

	zheap_rollback_page(&zp, xid, since);
	zpage_close(&zp);
}
