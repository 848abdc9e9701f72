/*-------------------------------------------------------------------------
 *
 * zheapdesc.c
 *	  Parsing and describing zheap's WAL records.
 *
 * Frontend programs use this file too.  zheap_format.h has the layout.
 *
 * IDENTIFICATION
 *	  src/backend/access/rmgrdesc/zheapdesc.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/zheap_format.h"

/*
 * Take apart a record of any type but XLOG_ZHEAP_LOGICAL and XLOG_ZHEAP_SPACE.
 * The reverse is log_record() in zheap_write.c.
 *
 * The result points into the reader's record, at unaligned addresses.  Its
 * data is empty if a page image has taken the place of that.
 */
void
zheap_parse_record(XLogReaderState *reader, ZRecord *record)
{
	const char *from = XLogRecGetData(reader);
	const char *end = from + XLogRecGetDataLen(reader);
	xl_zheap   *head = &record->head;
	uint8		flags = (uint8) *from++;

	record->type = XLogRecGetInfo(reader) & ~XLR_INFO_MASK;
	head->flags = flags & ((1 << XLZ_UNDO_SHIFT) - 1);
	head->undo_flags = flags >> XLZ_UNDO_SHIFT;
	head->value.xid = FullTransactionIdFromU64(znumber_get(&from, end));
	head->value.undo = znumber_get(&from, end);
	head->trans_slot = (int16) (znumber_get(&from, end) - 1);
	head->offset = znumber_get(&from, end);
	record->client = RM_ZHEAP_ID;
	if (head->offset & XLZ_OFFSET_MAPPED)
	{
		head->offset &= ~XLZ_OFFSET_MAPPED;
		record->client = znumber_get(&from, end);
		record->block = znumber_get(&from, end);
	}
	head->undo_length = znumber_get(&from, end);
	record->data_length = head->flags & XLZ_PATCH ? znumber_get(&from, end) : 0;

	memset(&record->sweep, 0, sizeof(record->sweep));
	if (head->flags & XLZ_SWEEP)
	{
		record->sweep.frozen_bound = znumber_get(&from, end);
		record->sweep.flags = znumber_get(&from, end);
		record->sweep.nactions = znumber_get(&from, end);
	}
	record->actions = from;
	from += record->sweep.nactions * sizeof(uint16);

	record->undo = from;
	record->extra = from + head->undo_length;
	record->extra_length = end - record->extra;
	record->data = record->extra - record->data_length;
	if (!(head->flags & XLZ_PATCH) && XLogRecHasBlockRef(reader, ZBLOCK_DATA) &&
		XLogRecHasBlockData(reader, ZBLOCK_DATA))
	{
		record->data = XLogRecGetBlock(reader, ZBLOCK_DATA)->data;
		record->data_length = XLogRecGetBlock(reader, ZBLOCK_DATA)->data_len;
	}
}

static void
describe_sweep(StringInfo buf, const ZRecord *record)
{
	static const char *const names[] = {"none", "trim", "free", "retire"};
	xl_zheap_sweep sweep = record->sweep;

	appendStringInfo(buf, ", frozen_bound: %u, sweep_flags: 0x%02X, slots: [", sweep.frozen_bound, sweep.flags);
	for (int i = 0; i < sweep.nactions; i++)
	{
		uint16		action;

		memcpy(&action, record->actions + i * sizeof(action), sizeof(action));
		appendStringInfo(buf, "%s%s %d", i > 0 ? ", " : "",
						 names[action / ZACTION_TRIM % lengthof(names)], action & ~ZACTION_MASK);
	}
	appendStringInfoChar(buf, ']');
}

/* The resource manager's rm_desc: append a description of the record. */
void
zheap_desc(StringInfo buf, XLogReaderState *record)
{
	ZRecord		parsed;
	const xl_zheap *head = &parsed.head;
	const char *extra;
	xl_zheap_vacuum vacuum;
	xl_zheap_tpd tpd;

	if ((XLogRecGetInfo(record) & ~XLR_INFO_MASK) == XLOG_ZHEAP_LOGICAL)
	{
		const xl_zheap_logical *logical = (const xl_zheap_logical *) XLogRecGetData(record);

		appendStringInfo(buf, "rel: %u/%u/%u, action: %u, old_length: %u, new_length: %u",
						 logical->locator.spcOid, logical->locator.dbOid, logical->locator.relNumber,
						 logical->action, logical->old_length, logical->new_length);
		return;
	}

	if ((XLogRecGetInfo(record) & ~XLR_INFO_MASK) == XLOG_ZHEAP_SPACE)
	{
		const xl_zheap_space *space = (const xl_zheap_space *) XLogRecGetData(record);

		appendStringInfo(buf, "rel: %u/%u/%u, block: %u, count: %u, space: %u",
						 space->locator.spcOid, space->locator.dbOid, space->locator.relNumber,
						 space->block, space->count, space->space);
		return;
	}

	zheap_parse_record(record, &parsed);
	extra = parsed.extra;
	appendStringInfo(buf, "off: %u, flags: 0x%02X", head->offset, head->flags);
	if (parsed.client != RM_ZHEAP_ID)
		appendStringInfo(buf, ", block: %u", parsed.block);
	if (head->trans_slot != ZHEAP_NO_TRANS_SLOT)
		appendStringInfo(buf, ", slot: %d", head->trans_slot);
	if (!ZTransSlotIsEmpty(&head->value))
		appendStringInfo(buf, ", xid: " UINT64_FORMAT, U64FromFullTransactionId(head->value.xid));
	if (ZTransSlotIsMulti(&head->value))
		appendStringInfo(buf, ", multi: %u", ZTransSlotLockId(&head->value));
	if (ZTransSlotHasChanges(&head->value))
		appendStringInfo(buf, ", undo: " UINT64_FORMAT, head->value.undo);
	if (head->undo_length > 0)
		appendStringInfo(buf, ", undo_length: %u", head->undo_length);
	if (head->flags & XLZ_SWEEP)
		describe_sweep(buf, &parsed);

	switch (XLogRecGetInfo(record) & ~XLR_INFO_MASK)
	{
		case XLOG_ZHEAP_VACUUM:
			memcpy(&vacuum, extra, sizeof(vacuum));
			appendStringInfo(buf, ", conflict: " UINT64_FORMAT ", ndead: %u, nunused: %u, leftovers: %u, stale_columns: 0x%04X",
							 U64FromFullTransactionId(vacuum.conflict), vacuum.ndead, vacuum.nunused,
							 vacuum.leftovers, vacuum.stale_columns);
			break;
		case XLOG_ZHEAP_TPD:
			memcpy(&tpd, extra, sizeof(tpd));
			appendStringInfoString(buf, BlockNumberIsValid(tpd.block) ? ", attach" : ", detach");
			break;
		default:
			break;
	}
}

/* The resource manager's rm_identify: a record type's name, or NULL. */
const char *
zheap_identify(uint8 info)
{
	static const char *const names[] = {
		[XLOG_ZHEAP_INSERT >> 4] = "INSERT",
		[XLOG_ZHEAP_UPDATE >> 4] = "UPDATE",
		[XLOG_ZHEAP_DELETE >> 4] = "DELETE",
		[XLOG_ZHEAP_LOCK >> 4] = "LOCK",
		[XLOG_ZHEAP_CONFIRM >> 4] = "CONFIRM",
		[XLOG_ZHEAP_SWEEP >> 4] = "SWEEP",
		[XLOG_ZHEAP_ROLLBACK >> 4] = "ROLLBACK",
		[XLOG_ZHEAP_VACUUM >> 4] = "VACUUM",
		[XLOG_ZHEAP_TPD >> 4] = "TPD",
		[XLOG_ZHEAP_UNDO_ONLY >> 4] = "UNDO_ONLY",
		[XLOG_ZHEAP_LOGICAL >> 4] = "LOGICAL",
		[XLOG_ZHEAP_SPACE >> 4] = "SPACE",
		[XLOG_ZHEAP_DIGEST >> 4] = "DIGEST",
		[XLOG_ZHEAP_MULTI_UPDATE >> 4] = "MULTI_UPDATE",
		[XLOG_ZHEAP_MULTI_DELETE >> 4] = "MULTI_DELETE",
	};

	return info >> 4 < lengthof(names) ? names[info >> 4] : NULL;
}
