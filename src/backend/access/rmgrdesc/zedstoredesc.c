/*-------------------------------------------------------------------------
 *
 * zedstoredesc.c
 *	  Describing zedstore's WAL records.
 *
 * IDENTIFICATION
 *	  src/backend/access/rmgrdesc/zedstoredesc.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/zedstore_format.h"

/* The resource manager's rm_desc: append a description of the record. */
void
zedstore_desc(StringInfo buf, XLogReaderState *reader)
{
	const xl_zedstore *xlrec = (const xl_zedstore *) XLogRecGetData(reader);

	appendStringInfo(buf, "block: %u, count: %u, visible: 0x%02X", xlrec->block, xlrec->count, xlrec->visible);
}

/* The resource manager's rm_identify: a record type's name, or NULL. */
const char *
zedstore_identify(uint8 info)
{
	static const char *const names[] = {
		[XLOG_ZEDSTORE_SPACE >> 4] = "SPACE",
		[XLOG_ZEDSTORE_EXTEND >> 4] = "EXTEND",
		[XLOG_ZEDSTORE_UNPACK >> 4] = "UNPACK",
		[XLOG_ZEDSTORE_RELEASE >> 4] = "RELEASE",
		[XLOG_ZEDSTORE_GROUP >> 4] = "GROUP",
		[XLOG_ZEDSTORE_STATE >> 4] = "STATE",
		[XLOG_ZEDSTORE_MOVE >> 4] = "MOVE",
	};

	return info >> 4 < lengthof(names) ? names[info >> 4] : NULL;
}
