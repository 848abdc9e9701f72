/*-------------------------------------------------------------------------
 *
 * undo_read.c
 *	  Reading undo, by address and in sequence.
 *
 * IDENTIFICATION
 *	  src/backend/access/undo/storage/undo_read.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/undo_storage.h"
#include "access/xlog.h"
#include "miscadmin.h"
#include "storage/buf_recall.h"
#include "storage/bufmgr.h"

/*
 * Raise an error for damaged undo.  "problem" is a translated sentence.  Locks
 * and pins are left to the error's cleanup.
 */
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

/*
 * Return the page of an address, pinned but not locked.
 *
 * The caller sees to it that the file stays: it holds UndoDropLock, or
 * UndoReadLock and has tested the discard horizon, or is about to append
 * there.
 */
Buffer
UndoReadPage(UndoPtr address)
{
	UndoSegment segment = UndoPtrSegment(address);
	RelFileLocator locator = UndoSegmentLocator(segment);
	Buffer		buffer = RecallBuffer(&locator, UndoPtrBlock(address));

	if (BufferIsValid(buffer))
		return buffer;

	buffer = ReadBufferWithoutRelcache(locator, MAIN_FORKNUM, UndoPtrBlock(address), RBM_NORMAL,
									   NULL, UndoSegmentPersistence(segment) == UNDO_LOGGED);
	RememberBuffer(&locator, UndoPtrBlock(address), buffer);
	return buffer;
}

/*
 * Check that a record lies at the address, fill in *header and return its
 * body.
 */
static const char *
parse_record(const char *page, UndoPtr address, UndoRecordHeader *header)
{
	const UndoPageOpaque *opaque = (const UndoPageOpaque *) (page + UNDO_PAGE_END);
	uint32		offset = UndoPtrPageOffset(address);
	uint32		end = Min(((const PageHeaderData *) page)->pd_lower, UNDO_PAGE_END);
	uint16		context = offset;

	if (opaque->magic != UNDO_PAGE_MAGIC || opaque->segment != UndoPtrSegment(address))
		UndoReportDamage(address, _("The page does not belong to this segment."));
	if (opaque->version != UNDO_FORMAT_VERSION)
		ereport(ERROR,
				errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("undo page has format version %d, but this server supports version %d",
					   opaque->version, UNDO_FORMAT_VERSION));
	if (offset < SizeOfPageHeaderData || offset + SizeOfShortUndoHeader > end)
		UndoReportDamage(address, _("The page has no record there."));

	memcpy(&header->length, page + offset, sizeof(uint16));
	memcpy(&header->block, page + offset + sizeof(uint16), sizeof(BlockNumber));
	header->size = SizeOfUndoRecordHeader;
	if (header->length & UNDO_SHARED_CONTEXT)
	{
		memcpy(&context, page + offset + UNDO_CONTEXT_OFFSET, sizeof(uint16));
		if (context < SizeOfPageHeaderData || context + SizeOfUndoRecordHeader > offset)
			UndoReportDamage(address, _("The record's header is invalid."));
		header->length &= ~UNDO_SHARED_CONTEXT;
		header->size = SizeOfShortUndoHeader;
	}
	header->size += header->length;
	if (offset + header->size > end)
		UndoReportDamage(address, _("The record runs past the end of the page."));

	memcpy(header, page + context + UNDO_CONTEXT_OFFSET, UNDO_CONTEXT_SIZE);
	return page + offset + header->size - header->length;
}

static inline bool
is_gone(FullTransactionId xid)
{
	return U64FromFullTransactionId(xid) < pg_atomic_read_u64(&UndoShared->discard_horizon);
}

/*
 * Pin the page of a record that xid wrote, or return InvalidBuffer if it is
 * gone.  Once we have a pin, dropping the segment waits for us.  Only a page
 * that may have to be read from its file needs the lock.
 */
static Buffer
pin_unless_gone(UndoPtr address, FullTransactionId xid)
{
	RelFileLocator locator = UndoSegmentLocator(UndoPtrSegment(address));
	Buffer		buffer;

	if (is_gone(xid))
		return InvalidBuffer;
	buffer = RecallBuffer(&locator, UndoPtrBlock(address));
	if (BufferIsValid(buffer))
		return buffer;

	/*
	 * Race: the discard worker raises the discard horizon and unlinks the
	 * file after the test above.
	 */
	LWLockAcquire(UndoReadLock, LW_SHARED);
	if (!is_gone(xid))
	{
		if (!OidIsValid(locator.spcOid) || locator.relNumber <= UndoControlRelNumber)
			UndoReportDamage(address, _("No segment can have this address."));
		buffer = UndoReadPage(address);
	}
	LWLockRelease(UndoReadLock);
	return buffer;
}

/*
 * Make an address's page the reader's last.  Returns false if it is gone.
 *
 * Readers go backward, so a page takes the place of another of its segment.
 */
static bool
turn_to_page(UndoReader *reader, UndoPtr address, FullTransactionId xid)
{
	UndoPtr		page = address - UndoPtrPageOffset(address);
	int			place = 0;
	Buffer		buffer;

	while (place < reader->count && UndoPtrSegment(reader->pages[place]) != UndoPtrSegment(page))
		place++;
	if (place == reader->count || reader->pages[place] != page)
	{
		buffer = pin_unless_gone(address, xid);
		if (!BufferIsValid(buffer))
			return false;

		if (place == reader->count && (place == UNDO_READER_PINS || (place > 1 && GetAdditionalPinLimit() == 0)))
			place = (reader->last + 1) % reader->count;
		if (place < reader->count)
			ReleaseBuffer(reader->buffers[place]);
		else
			reader->count++;
		reader->buffers[place] = buffer;
		reader->pages[place] = page;
	}
	reader->last = place;
	return true;
}

/*
 * Return the body of a record that xid wrote, and set its length.  The body is
 * unaligned, and lasts until the reader's next read or its end.
 *
 * Returns NULL if the transaction's undo is gone; a reader then calls
 * UndoCheckSnapshot() before it relies on that.  Any other record at the
 * address is reported as damage.
 *
 * The caller may have a client's pages locked, but no undo page.  The reader
 * keeps pins until UndoReaderEnd().
 */
const char *
UndoRead(UndoReader *reader, UndoPtr address, FullTransactionId xid, int *length)
{
	UndoPtr		page = address - UndoPtrPageOffset(address);
	UndoRecordHeader header;
	const char *body;
	Buffer		buffer;

	Assert(!HoldsPageLock(BufferIsUndo));

	if (reader->count == 0 && reader->copy == NULL && RecoveryInProgress())
		reader->copy = palloc(UNDO_MAX_BODY + SizeOfUndoRecordHeader);
	if ((reader->count == 0 || reader->pages[reader->last] != page) && !turn_to_page(reader, address, xid))
		return NULL;
	buffer = reader->buffers[reader->last];

	/*
	 * Race: replay copies a full-page image over the page while we read.
	 * Nothing else touches a record once it is written.
	 */
	if (unlikely(reader->copy != NULL))
		LockBuffer(buffer, BUFFER_LOCK_SHARE);
	body = parse_record(BufferGetPage(buffer), address, &header);
	if (!FullTransactionIdEquals(header.xid, xid))
		UndoReportDamage(address, _("The record belongs to another transaction."));
	if (unlikely(reader->copy != NULL))
	{
		body = memcpy(reader->copy, body, header.length);
		LockBuffer(buffer, BUFFER_LOCK_UNLOCK);

		/* That image may have erased the record. */
		if (is_gone(xid))
			return NULL;
	}

	*length = header.length;
	return body;
}

/*
 * Start to bring a record into the processor's cache.  The address may be of
 * one that is gone.
 */
void
UndoPrefetch(UndoPtr address)
{
	RelFileLocator locator = UndoSegmentLocator(UndoPtrSegment(address));

	PrefetchGuessedPage(&locator, UndoPtrBlock(address), UndoPtrPageOffset(address));
}

/*
 * Get the header of the record that UndoRead() has just read.  The reader
 * still has its page pinned; we lock that briefly.
 */
void
UndoReadHeader(UndoReader *reader, UndoPtr address, UndoRecordHeader *header)
{
	Buffer		buffer = reader->buffers[reader->last];

	Assert(reader->count > 0 && reader->pages[reader->last] == address - UndoPtrPageOffset(address));
	LockBuffer(buffer, BUFFER_LOCK_SHARE);
	(void) parse_record(BufferGetPage(buffer), address, header);
	LockBuffer(buffer, BUFFER_LOCK_UNLOCK);
}

/*
 * Release the reader's pins and memory; it can then be used again.  A drop of a
 * segment waits for those pins, so call this before any long wait.
 */
void
UndoReaderEnd(UndoReader *reader)
{
	while (reader->count > 0)
		ReleaseBuffer(reader->buffers[--reader->count]);
	if (reader->copy != NULL)
		pfree(reader->copy);
	UndoReaderBegin(reader);
}

/*
 * Copy the used part of a page.  Returns false if the segment has no such page
 * or has been dropped.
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
	uint32		to;
	Page		page;

	/*
	 * Race: the discard worker drops the segment between two pages of a scan.
	 * It cannot between this test and the pin.
	 */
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
		buffer = UndoReadPage(address);
	LWLockRelease(UndoDropLock);

	if (!BufferIsValid(buffer))
		return false;

	LockBuffer(buffer, BUFFER_LOCK_SHARE);
	page = BufferGetPage(buffer);
	to = Min(((PageHeader) page)->pd_lower, UNDO_PAGE_END);
	memcpy(copy, page, Max(to, SizeOfPageHeaderData));
	memcpy(copy + UNDO_PAGE_END, page + UNDO_PAGE_END, sizeof(UndoPageOpaque));
	UnlockReleaseBuffer(buffer);

	return true;
}

/*
 * Pass the records from "start" to the end of its segment to a callback, until
 * that returns false.  "start" is the address of a record, or offset 0 of a
 * page.  The scan ends quietly if the segment is dropped, and may miss records
 * that are appended meanwhile.
 *
 * The caller holds no undo page's lock.  The callback gets a private copy,
 * valid until it returns, and we hold no lock or pin while it works.
 */
void
UndoScanSegment(UndoPtr start, UndoScanCallback callback, void *arg)
{
	UndoSegment segment = UndoPtrSegment(start);
	uint32		offset = Max(UndoPtrPageOffset(start), SizeOfPageHeaderData);
	PGAlignedBlock copy;
	UndoPtr		hole = InvalidUndoPtr;

	Assert(!HoldsPageLock(BufferIsUndo));

	for (BlockNumber block = UndoPtrBlock(start); block < UNDO_SEGMENT_BLOCKS; block++)
	{
		CHECK_FOR_INTERRUPTS();
		if (!copy_page(UndoMakePtr(segment, block, offset), copy.data))
			return;
		if (PageIsNew(copy.data) && !UndoPtrIsValid(hole))
			hole = UndoMakePtr(segment, block, offset);
		else if (!PageIsNew(copy.data) && UndoPtrIsValid(hole) && !zero_damaged_pages)
		{
			/*
			 * Pages fill in order, so an empty one before a used one has lost
			 * its records.
			 *
			 * Race: the owner fills the empty page and goes on to this one
			 * between our two reads.
			 */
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
			offset += header.size;
		}
		offset = SizeOfPageHeaderData;
	}
}
