/*-------------------------------------------------------------------------
 *
 * undodesc.c
 *	  Descriptions of the undo layer's WAL records.
 *
 * IDENTIFICATION
 *	  src/backend/access/rmgrdesc/undodesc.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/undo_format.h"
#include "utils/timestamp.h"

/*
 * Describe a record.  Of the control data, show only what its type is about.
 * Frontend code calls this too.
 */
void
undo_desc(StringInfo buf, XLogReaderState *record)
{
	const char *data = XLogRecGetData(record);
	const UndoControlData *control = (const UndoControlData *) data;
	const xl_undo_link *link = (const xl_undo_link *) data;
	const xl_undo_own *own = (const xl_undo_own *) data;
	const xl_undo_cleanup *cleanup = (const xl_undo_cleanup *) data;
	const RelFileLocator *files = (const RelFileLocator *) data;

	switch (XLogRecGetInfo(record) & ~XLR_INFO_MASK)
	{
		case XLOG_UNDO_HORIZON:
		case XLOG_UNDO_FORCE:
			appendStringInfo(buf, "horizon: " UINT64_FORMAT ", discard_horizon: " UINT64_FORMAT,
							 U64FromFullTransactionId(control->horizon),
							 U64FromFullTransactionId(control->discard_horizon));
			break;
		case XLOG_UNDO_CREATE:
			appendStringInfo(buf, "segment: " UINT64_FORMAT, control->next_sequence - 1);
			break;
		case XLOG_UNDO_LINK:
			appendStringInfo(buf, "xid: " UINT64_FORMAT ", previous: " UINT64_FORMAT,
							 U64FromFullTransactionId(link->xid), link->previous);
			break;
		case XLOG_UNDO_OWN:
			appendStringInfo(buf, "xid: " UINT64_FORMAT ", type: %u", own->xid.value, own->type);
			break;
		case XLOG_UNDO_CLOCK:
			appendStringInfo(buf, "clock: %s", timestamptz_to_str(control->clock));
			if (!TIMESTAMP_NOT_FINITE(control->past_from))
				appendStringInfo(buf, ", past from: %s", timestamptz_to_str(control->past_from));
			break;
		case XLOG_UNDO_DROP:
			appendStringInfoString(buf, "files:");
			for (Size i = 0; i < XLogRecGetDataLen(record) / sizeof(RelFileLocator); i++)
				appendStringInfo(buf, " %s", relpathperm(files[i], MAIN_FORKNUM).str);
			break;
		case XLOG_UNDO_CLEANUP:
			appendStringInfo(buf, "file: %s, kind: %d, cutoff: " UINT64_FORMAT,
							 relpathperm(cleanup->locator, MAIN_FORKNUM).str, cleanup->kind, cleanup->cutoff.value);
			if (!RelFileLocatorEquals(cleanup->source, cleanup->locator))
				appendStringInfo(buf, ", copy of: %s", relpathperm(cleanup->source, MAIN_FORKNUM).str);
			break;
		case XLOG_UNDO_CONTROL:
			appendStringInfo(buf, "flags: 0x%02X, tablespaces:", control->flags);
			for (int i = 0; i < UNDO_MAX_TABLESPACES; i++)
			{
				if (OidIsValid(control->tablespaces[i]))
					appendStringInfo(buf, " %d=%u", i, control->tablespaces[i]);
			}
			break;
		case XLOG_UNDO_ABORTED:
			appendStringInfo(buf, "xid: " UINT64_FORMAT, ((const FullTransactionId *) data)->value);
			break;
		default:
			break;
	}
}

/* Name a record's type, or return NULL for an unknown one. */
const char *
undo_identify(uint8 info)
{
	switch (info & ~XLR_INFO_MASK)
	{
		case XLOG_UNDO_HORIZON:
			return "HORIZON";
		case XLOG_UNDO_FORCE:
			return "FORCE";
		case XLOG_UNDO_CREATE:
			return "CREATE";
		case XLOG_UNDO_LINK:
			return "LINK";
		case XLOG_UNDO_OWN:
			return "OWN";
		case XLOG_UNDO_CLOCK:
			return "CLOCK";
		case XLOG_UNDO_DROP:
			return "DROP";
		case XLOG_UNDO_CONTROL:
			return "CONTROL";
		case XLOG_UNDO_ABORTED:
			return "ABORTED";
		case XLOG_UNDO_CLEANUP:
			return "CLEANUP";
		default:
			return NULL;
	}
}
