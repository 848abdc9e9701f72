/*-------------------------------------------------------------------------
 *
 * undo_read.c
 *	  Reading undo, by address and in sequence.
 *
 * IDENTIFICATION
 *	  src/backend/access/undo/undo_read.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/undo_internal.h"
#include "miscadmin.h"
#include "storage/bufmgr.h"

void
UndoReportDamage(UndoPtr address, const char *problem)
{
	RelFileLocator locator = UndoSegmentLocator(UndoPtrSegment(address));

	ereport(ERROR,
			errcode(ERRCODE_DATA_CORRUPTED),
			errmsg("damaged undo at offset %u in block %u of file \"%s\"",
				   UndoPtrPageOffset(address), UndoPtrBlock(address),
				   relpathperm(locator, MAIN_FORKNUM).str),
			errdetail_internal("%s", problem));
}

static Buffer
read_page(UndoPtr address)
{
	UndoSegment segment = UndoPtrSegment(address);

	return ReadBufferWithoutRelcache(UndoSegmentLocator(segment), MAIN_FORKNUM,
									 UndoPtrBlock(address), RBM_NORMAL, NULL,
									 UndoSegmentPersistence(segment) == UNDO_LOGGED);
}

/* Check that a record lies at the address, and return its body. */
static const char *
parse_record(const char *page, UndoPtr address, UndoRecordHeader *header)
{
	const UndoPageOpaque *opaque = (const UndoPageOpaque *) (page + UNDO_PAGE_END);
	uint32		offset = UndoPtrPageOffset(address);
	uint32		end = Min(((const PageHeaderData *) page)->pd_lower, UNDO_PAGE_END);

	if (opaque->magic != UNDO_PAGE_MAGIC || opaque->segment != UndoPtrSegment(address))
		UndoReportDamage(address, _("The page does not belong to this segment."));
	if (opaque->version != UNDO_FORMAT_VERSION)
		ereport(ERROR,
				errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("undo page has format version %d, but this server supports version %d",
					   opaque->version, UNDO_FORMAT_VERSION));
	if (offset < SizeOfPageHeaderData || offset + SizeOfUndoRecordHeader > end)
		UndoReportDamage(address, _("The page has no record there."));

	memcpy(header, page + offset, SizeOfUndoRecordHeader);
	if (offset + SizeOfUndoRecordHeader + header->length > end)
		UndoReportDamage(address, _("The record runs past the end of the page."));
	return page + offset + SizeOfUndoRecordHeader;
}

/*
 * Copy up to "size" bytes of the body of a record that xid wrote, and return
 * its whole length, or -1 if the transaction's undo is gone.
 */
int
UndoRead(UndoReader *reader, UndoPtr address, FullTransactionId xid,
		 void *body, Size size)
{
	UndoPtr		page = address - UndoPtrPageOffset(address);
	UndoRecordHeader header;
	const char *source;

	if (reader->page != page)
	{
		UndoReaderEnd(reader);

		/* Once we have a pin, dropping the segment waits for us. */
		LWLockAcquire(UndoReadLock, LW_SHARED);
		if (U64FromFullTransactionId(xid) >= pg_atomic_read_u64(&UndoShared->discard_horizon))
			reader->buffer = read_page(address);
		LWLockRelease(UndoReadLock);

		if (!BufferIsValid(reader->buffer))
			return -1;
		reader->page = page;
	}

	LockBuffer(reader->buffer, BUFFER_LOCK_SHARE);
	source = parse_record(BufferGetPage(reader->buffer), address, &header);
	if (!FullTransactionIdEquals(header.xid, xid))
		UndoReportDamage(address, _("The record belongs to another transaction."));
	memcpy(body, source, Min(size, header.length));
	LockBuffer(reader->buffer, BUFFER_LOCK_UNLOCK);

	return header.length;
}

/* Release the pin.  Do not wait for anything else while holding it. */
void
UndoReaderEnd(UndoReader *reader)
{
	if (BufferIsValid(reader->buffer))
		ReleaseBuffer(reader->buffer);
	reader->buffer = InvalidBuffer;
	reader->page = InvalidUndoPtr;
}

/*
 * Copy the used part of a page, from the address on.  Returns false if the
 * segment has no such page or has been dropped.
 */
static bool
copy_page(UndoPtr address, char *copy)
{
	/* Asking the file system each time would dominate a small rollback. */
	static UndoSegment known_segment;
	static uint64 known_drops;
	static BlockNumber known_blocks;

	UndoSegment segment = UndoPtrSegment(address);
	Buffer		buffer = InvalidBuffer;
	uint32		from = UndoPtrPageOffset(address);
	uint32		to;
	Page		page;

	LWLockAcquire(UndoDropLock, LW_SHARED);
	if (known_segment != segment || known_drops != UndoShared->drops ||
		UndoPtrBlock(address) >= known_blocks)
	{
		SMgrRelation smgr = smgropen(UndoSegmentLocator(segment), INVALID_PROC_NUMBER);

		known_blocks = smgrexists(smgr, MAIN_FORKNUM) ? smgrnblocks(smgr, MAIN_FORKNUM) : 0;
		known_segment = segment;
		known_drops = UndoShared->drops;
	}
	if (UndoPtrBlock(address) < known_blocks)
		buffer = read_page(address);
	LWLockRelease(UndoDropLock);

	if (!BufferIsValid(buffer))
		return false;

	LockBuffer(buffer, BUFFER_LOCK_SHARE);
	page = BufferGetPage(buffer);
	to = Min(((PageHeader) page)->pd_lower, UNDO_PAGE_END);
	memcpy(copy, page, SizeOfPageHeaderData);
	if (to > from)
		memcpy(copy + from, page + from, to - from);
	memcpy(copy + UNDO_PAGE_END, page + UNDO_PAGE_END, sizeof(UndoPageOpaque));
	UnlockReleaseBuffer(buffer);

	return true;
}

/*
 * Pass the records from "start" to the end of its segment to a callback, with
 * no lock or pin held.  The scan ends quietly if the segment is dropped.  Pages
 * fill in order, so an empty one before a used one has lost its records.
 */
void
UndoScanSegment(UndoPtr start, UndoScanCallback callback, void *arg)
{
	UndoSegment segment = UndoPtrSegment(start);
	uint32		offset = Max(UndoPtrPageOffset(start), SizeOfPageHeaderData);
	PGAlignedBlock copy;
	UndoPtr		hole = InvalidUndoPtr;

	for (BlockNumber block = UndoPtrBlock(start); block < UNDO_SEGMENT_BLOCKS; block++)
	{
		CHECK_FOR_INTERRUPTS();
		if (!copy_page(UndoMakePtr(segment, block, offset), copy.data))
			return;
		if (PageIsNew(copy.data) && !UndoPtrIsValid(hole))
			hole = UndoMakePtr(segment, block, offset);
		else if (!PageIsNew(copy.data) && UndoPtrIsValid(hole) && !zero_damaged_pages)
		{
			/* Unless its owner has just gone on writing. */
			if (copy_page(hole, copy.data) && PageIsNew(copy.data))
				UndoReportDamage(hole, _("The page has lost its records."));
			return;
		}

		while (offset < ((PageHeader) copy.data)->pd_lower)
		{
			UndoPtr		address = UndoMakePtr(segment, block, offset);
			UndoRecordHeader header;
			const char *body = parse_record(copy.data, address, &header);

			if (!callback(address, &header, body, arg))
				return;
			offset += SizeOfUndoRecordHeader + header.length;
		}
		offset = SizeOfPageHeaderData;
	}
}
