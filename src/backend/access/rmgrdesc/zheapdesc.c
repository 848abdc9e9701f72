/*-------------------------------------------------------------------------
 *
 * zheapdesc.c
 *	  Descriptions of zheap's WAL records.
 *
 * IDENTIFICATION
 *	  src/backend/access/rmgrdesc/zheapdesc.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/zheap_format.h"

static void
describe_sweep(StringInfo buf, const char *extra)
{
	static const char *const names[] = {"none", "trim", "free", "retire"};
	xl_zheap_sweep sweep;

	memcpy(&sweep, extra, sizeof(sweep));
	appendStringInfo(buf, ", marker: %u, sweep_flags: 0x%02X, slots: [", sweep.marker, sweep.flags);
	for (int i = 0; i < sweep.nactions; i++)
	{
		uint16		action;

		memcpy(&action, extra + sizeof(sweep) + i * sizeof(action), sizeof(action));
		appendStringInfo(buf, "%s%s %d", i > 0 ? ", " : "",
						 names[action / ZACTION_TRIM % lengthof(names)], action & ~ZACTION_MASK);
	}
	appendStringInfoChar(buf, ']');
}

void
zheap_desc(StringInfo buf, XLogReaderState *record)
{
	const xl_zheap *head = (const xl_zheap *) XLogRecGetData(record);
	const char *extra = (const char *) (head + 1) + head->undo_length;
	xl_zheap_vacuum vacuum;
	xl_zheap_tpd tpd;

	if ((XLogRecGetInfo(record) & ~XLR_INFO_MASK) == XLOG_ZHEAP_LOGICAL)
	{
		const xl_zheap_logical *logical = (const xl_zheap_logical *) head;

		appendStringInfo(buf, "rel: %u/%u/%u, action: %u, old_length: %u, new_length: %u",
						 logical->locator.spcOid, logical->locator.dbOid, logical->locator.relNumber,
						 logical->action, logical->old_length, logical->new_length);
		return;
	}

	appendStringInfo(buf, "off: %u, flags: 0x%02X", head->offset, head->flags);
	if (head->slot != ZHEAP_NO_SLOT)
		appendStringInfo(buf, ", slot: %d", head->slot);
	if (!ZSlotIsEmpty(&head->value))
		appendStringInfo(buf, ", xid: " UINT64_FORMAT, U64FromFullTransactionId(head->value.xid));
	if (ZSlotIsMulti(&head->value))
		appendStringInfo(buf, ", multi: %u", ZSlotLockId(&head->value));
	if (ZSlotHasChanges(&head->value))
		appendStringInfo(buf, ", undo: " UINT64_FORMAT, head->value.undo);
	if (head->undo_length > 0)
		appendStringInfo(buf, ", undo_length: %u", head->undo_length);

	switch (XLogRecGetInfo(record) & ~XLR_INFO_MASK)
	{
		case XLOG_ZHEAP_SWEEP:
			describe_sweep(buf, extra);
			break;
		case XLOG_ZHEAP_VACUUM:
			memcpy(&vacuum, extra, sizeof(vacuum));
			appendStringInfo(buf, ", conflict: " UINT64_FORMAT ", ndead: %u, nunused: %u",
							 U64FromFullTransactionId(vacuum.conflict), vacuum.ndead, vacuum.nunused);
			break;
		case XLOG_ZHEAP_TPD:
			memcpy(&tpd, extra, sizeof(tpd));
			appendStringInfoString(buf, BlockNumberIsValid(tpd.block) ? ", attach" : ", detach");
			break;
		default:
			break;
	}
}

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
	};

	return info >> 4 < lengthof(names) ? names[info >> 4] : NULL;
}
