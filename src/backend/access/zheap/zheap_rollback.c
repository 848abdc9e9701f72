/*-------------------------------------------------------------------------
 *
 * zheap_rollback.c
 *	  Taking a transaction's changes off one page.
 *
 * This needs no catalog, and no space: a row's allocation does not shrink
 * while its writer is unfinished.
 *
 * IDENTIFICATION
 *	  src/backend/access/zheap/zheap_rollback.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/zheap.h"
#include "access/zheap_page.h"
#include "lib/stringinfo.h"
#include "utils/injection_point.h"

/* How many undo records one WAL record takes back, at most. */
#define RECORDS_PER_STEP	4096

/*
 * The writer field for a restored row.  Sets *marker if that freezes the row.
 */
static int
restored_writer(const ZPage *zp, FullTransactionId xid, TransactionId *marker)
{
	int			nslots = zpage_slot_count(zp);

	if (ZXidIsFrozen(xid))
		return ZWRITER_FROZEN;
	if (ZXidIsRetired(xid))
		return ZWRITER_YOUNG;

	for (int i = 0; i < nslots; i++)
	{
		const ZSlot *slot = zpage_slot(zp, i);

		if (ZSlotHasChanges(slot) && FullTransactionIdEquals(slot->xid, xid))
			return i;
	}

	if (!FullTransactionIdPrecedes(xid, UndoHorizon()))
		return ZWRITER_YOUNG;
	*marker = UndoMarker();
	return ZWRITER_FROZEN;
}

/* The rows that one step has rebuilt. */
typedef struct ZRollbackStep
{
	int			count;
	OffsetNumber offsets[ZHEAP_MAX_ROWS];
	ZVersion	versions[ZHEAP_MAX_ROWS];
	int16		position[ZHEAP_MAX_ROWS + 1];	/* by offset; plus one */
} ZRollbackStep;

static void
revert_row(ZPage *zp, ZRollbackStep *step, UndoReader *reader, const ZUndo *undo,
		   OffsetNumber offset)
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
	if (!FullTransactionIdEquals(version->writer, undo->source.xid) ||
		!zundo_revert(reader, undo, version, true) ||
		version->length > ItemIdGetLength(PageGetItemId(zp->page, offset)))
		UndoReportDamage(undo->source.undo, _("The record does not fit the row."));
}

static void
roll_back_step(ZPage *zp, int slot, UndoPtr since)
{
	ZRecord		record = {XLOG_ZHEAP_ROLLBACK,.head = {*zpage_slot(zp, slot), (int16) slot}};
	ZSlot	   *chain = &record.head.value;
	TransactionId marker = InvalidTransactionId;
	UndoReader	reader = {0};
	ZRollbackStep step;
	StringInfoData data;

	step.count = 0;
	memset(step.position, 0, sizeof(step.position));
	for (int i = 0; i < RECORDS_PER_STEP && UndoPtrIsValid(chain->undo) && chain->undo >= since; i++)
	{
		ZUndo		undo;

		if (!zundo_read(&reader, *chain, &undo))
			UndoReportDamage(chain->undo, _("Records that a rollback needs are missing."));
		for (uint32 row = 0; row < undo.count; row++)
			revert_row(zp, &step, &reader, &undo, undo.header.offset + row);
		chain->undo = undo.header.previous;
	}
	UndoReaderEnd(&reader);

	initStringInfo(&data);
	appendBinaryStringInfo(&data, &marker, sizeof(marker));
	for (int i = 0; i < step.count; i++)
	{
		ZVersion   *version = &step.versions[i];
		xl_zheap_restore restore = {step.offsets[i], restored_writer(zp, version->writer, &marker)};

		if (version->state == ZROW_LIVE)
			restore.length = version->length - ZROW_STATE_SIZE;
		appendBinaryStringInfo(&data, &restore, sizeof(restore));
		if (version->state == ZROW_LIVE)
		{
			appendBinaryStringInfo(&data, version->row + ZROW_STATE_SIZE, restore.length);
			pfree(version->row);
		}
	}
	memcpy(data.data, &marker, sizeof(marker));

	/* After a savepoint the transaction lives on, and so do its row locks. */
	if (!UndoPtrIsValid(chain->undo) && !UndoPtrIsValid(since))
		chain->xid = InvalidFullTransactionId;

	record.data = data.data;
	record.data_length = data.len;
	zheap_write(zp, &record);
	pfree(data.data);
	INJECTION_POINT("zheap-rollback-step-done", NULL);
}

/*
 * Take back the changes in a slot's chain that are at or after "since", or if
 * that is invalid, take back all and empty the slot.
 */
void
zheap_rollback_slot(ZPage *zp, int slot, UndoPtr since)
{
	while (ZSlotHasChanges(zpage_slot(zp, slot)) && zpage_slot(zp, slot)->undo >= since)
		roll_back_step(zp, slot, since);
}

/* The undo layer's way in. */
void
zheap_undo(const UndoTarget *target, FullTransactionId xid, UndoPtr since)
{
	ZPage		zp = {.target = *target,.buffer = UndoReadTarget(target, target->block)};

	/* The file's number may have passed to a relation of another kind. */
	LockBuffer(zp.buffer, BUFFER_LOCK_SHARE);
	if (!zheap_is_data_page(BufferGetPage(zp.buffer)))
	{
		UnlockReleaseBuffer(zp.buffer);
		return;
	}
	LockBuffer(zp.buffer, BUFFER_LOCK_UNLOCK);

	zpage_lock(&zp, BUFFER_LOCK_EXCLUSIVE);
	for (int i = 0; zp.opaque != NULL && i < zpage_slot_count(&zp); i++)
	{
		if (FullTransactionIdEquals(zpage_slot(&zp, i)->xid, xid))
			zheap_rollback_slot(&zp, i, since);
	}
	zpage_close(&zp);
}
