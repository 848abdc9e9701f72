/*-------------------------------------------------------------------------
 *
 * undo_append.c
 *	  Adding records to undo.
 *
 * Undo has no WAL record for an append.  The client logs it together with
 * the change that it belongs to:
 *
 * 	UndoPrepareAppend(&append, ...);
 * 	START_CRIT_SECTION();
 * 	UndoWrite(&append, body);
 * 	... change the page, XLogBeginInsert() ...
 * 	UndoRegisterBuffer(&append, block_id);
 * 	lsn = XLogInsert(...);
 * 	UndoFinishAppend(&append, lsn);
 * 	END_CRIT_SECTION();
 *
 * and its redo function calls UndoRedoAppend().  Unlogged undo needs no WAL
 * record, and so no UndoRegisterBuffer().
 *
 * Each append is noted in UndoXact, from which undo_xact.c rolls back.
 *
 * IDENTIFICATION
 *	  src/backend/access/undo/storage/undo_append.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/undo_storage.h"
#include "access/xact.h"
#include "access/xlog.h"
#include "access/xloginsert.h"
#include "access/xlogutils.h"
#include "catalog/pg_class.h"
#include "miscadmin.h"
#include "storage/buf_recall.h"
#include "storage/bufmgr.h"
#include "utils/memutils.h"
#include "utils/resowner.h"

#define StartsPage(address) (UndoPtrPageOffset(address) == SizeOfPageHeaderData)

UndoXactState UndoXact;

/*
 * The pages that the transaction appended to last.  They stay pinned until it
 * ends, which cannot hold up a discard, since it has records there.
 */
static Buffer pinned[UNDO_PERSISTENCES];
static UndoPtr pinned_page[UNDO_PERSISTENCES];

static void
unpin(UndoPersistence persistence)
{
	ResourceOwner owner = CurrentResourceOwner;
	Buffer		buffer = pinned[persistence];

	if (!BufferIsValid(buffer))
		return;
	pinned[persistence] = InvalidBuffer;
	CurrentResourceOwner = TopTransactionResourceOwner;
	ReleaseBuffer(buffer);
	CurrentResourceOwner = owner;
}

static void
unpin_at_end(XactEvent event, void *arg)
{
	if (event == XACT_EVENT_COMMIT || event == XACT_EVENT_ABORT || event == XACT_EVENT_PREPARE)
	{
		unpin(UNDO_LOGGED);
		unpin(UNDO_UNLOGGED);
	}
}

/* Turn the caller's pin into one that lasts until unpin(). */
static void
keep_pinned(Buffer buffer, UndoPtr page, UndoPersistence persistence)
{
	static bool registered = false;
	ResourceOwner owner = CurrentResourceOwner;

	if (!registered)
		RegisterXactCallback(unpin_at_end, NULL);
	registered = true;

	ResourceOwnerEnlarge(TopTransactionResourceOwner);
	CurrentResourceOwner = TopTransactionResourceOwner;
	IncrBufferRefCount(buffer);
	CurrentResourceOwner = owner;
	ReleaseBuffer(buffer);

	pinned[persistence] = buffer;
	pinned_page[persistence] = page;
}

/*
 * Show in the views how much undo the transaction of a PGPROC has written.
 * Takes no lock: only the process that acts for that transaction calls this.
 */
void
UndoShowUsage(ProcNumber number, FullTransactionId xid, uint64 written)
{
	pg_atomic_write_u64(&UndoUsageOf(number)->written, written);
	pg_write_barrier();
	pg_atomic_write_u64(&UndoUsageOf(number)->xid, U64FromFullTransactionId(xid));
}

static void *
grow_array(void *array, int *capacity, Size element)
{
	int			wanted = Max(*capacity * 2, 4);

	array = array == NULL ?
		MemoryContextAlloc(TopTransactionContext, wanted * element) :
		repalloc_huge(array, wanted * element);
	*capacity = wanted;
	return array;
}

/*
 * See to it that UndoXact.savepoints says where this subtransaction's records
 * begin.
 *
 * Subtransaction ids only rise, so an open subtransaction owns every entry
 * with its own id or a higher one, and nothing needs doing when one commits.
 * Entries of those that have ended only cost memory, so drop them.
 */
static void
note_savepoint(SubTransactionId subid)
{
	UndoSavepoint *savepoint;

	for (; UndoXact.nsavepoints > 0; UndoXact.nsavepoints--)
	{
		savepoint = &UndoXact.savepoints[UndoXact.nsavepoints - 1];
		if (savepoint->subid == subid)
			return;
		if (savepoint->subid < subid)
			break;
		if (UndoXact.nsavepoints == 1 || savepoint[-1].subid < subid)
		{
			/* The first write under us was by a child, so it marks our start. */
			savepoint->subid = subid;
			return;
		}
	}

	if (UndoXact.nsavepoints == UndoXact.max_savepoints)
		UndoXact.savepoints = grow_array(UndoXact.savepoints, &UndoXact.max_savepoints,
										 sizeof(UndoSavepoint));
	savepoint = &UndoXact.savepoints[UndoXact.nsavepoints++];
	savepoint->subid = subid;
	savepoint->bytes = UndoXact.request.bytes;
	savepoint->last_logged = UndoXact.request.last[UNDO_LOGGED];
	for (int i = 0; i < UNDO_PERSISTENCES; i++)
	{
		savepoint->count[i] = UndoXact.streams[i].count;
		UndoXact.streams[i].sealed = true;
	}
}

/* Do all that could fail in track_record(). */
static void
prepare_to_track(const UndoRecordHeader *header, UndoPersistence persistence)
{
	UndoStream *stream = &UndoXact.streams[persistence];

	if (!FullTransactionIdIsValid(UndoXact.request.xid))
	{
		UndoXact.request.xid = header->xid;
		UndoShowUsage(MyProcNumber, header->xid, 0);
	}
	note_savepoint(GetCurrentSubTransactionId());
	if (stream->count == stream->capacity)
		stream->extents = grow_array(stream->extents, &stream->capacity,
									 sizeof(UndoExtent));
}

/* The part of track_record() for the past of a logged record. */
static inline void
track_past(UndoPtr address, const UndoRecordHeader *header)
{
	if (!UndoPtrIsValid(UndoXact.first_logged))
		UndoXact.first_logged = address;
	if (unlikely(header->flags & UNDO_PRIVATE))
		UndoOwnSegment(UNDO_LOGGED)->has_private = true;
	else if (UndoRecordIsPast(header))
	{
		UndoOwnSegment(UNDO_LOGGED)->has_past = true;
		UndoXact.commit.database = header->locator.dbOid;
		UndoAddFile(&UndoXact.commit.files, &header->locator);
	}
}

/* Note a new record in UndoXact.  This is in the client's critical section. */
static void
track_record(UndoPtr address, const UndoRecordHeader *header)
{
	UndoSegment segment = UndoPtrSegment(address);
	UndoPersistence persistence = UndoSegmentPersistence(segment);
	UndoStream *stream = &UndoXact.streams[persistence];

	Assert(FullTransactionIdEquals(header->xid, UndoXact.request.xid));
	Assert(address > UndoXact.request.last[persistence]);

	if (UndoPtrSegment(UndoXact.request.last_extent[persistence]) != segment)
	{
		UndoXact.request.last_extent[persistence] = address;
		stream->sealed = true;
	}
	UndoXact.request.last[persistence] = address;
	UndoXact.written += header->size;
	pg_atomic_write_u64(&UndoUsageOf(MyProcNumber)->written, UndoXact.written);
	if (persistence == UNDO_LOGGED)
		track_past(address, header);
	if (header->flags & (UNDO_NO_ROLLBACK | UNDO_IF_CRASHED))
		return;

	Assert(stream->sealed ? stream->count < stream->capacity : stream->count > 0);
	if (stream->sealed)
		stream->extents[stream->count++].start = address;
	stream->extents[stream->count - 1].last = address;
	stream->sealed = false;

	if (!(header->flags & UNDO_NEW_FILE))
	{
		UndoXact.request.bytes += header->size;
		UndoXact.temporary |= (header->flags & UNDO_TEMPORARY) != 0;
	}
}

/*
 * Store a record on its page, live or in replay.  The first formats the page.
 */
static void
put_record(Page page, UndoPtr address, const UndoRecordHeader *header,
		   const void *body)
{
	UndoPageOpaque *opaque = (UndoPageOpaque *) (page + UNDO_PAGE_END);
	uint32		offset = UndoPtrPageOffset(address);
	uint16		length = header->length;
	char	   *to = page + offset + UNDO_CONTEXT_OFFSET;

	if (StartsPage(address))
		UndoInitPage(page, UndoPtrSegment(address));

	if (((PageHeader) page)->pd_lower != offset || opaque->context >= offset ||
		offset + SizeOfUndoRecordHeader + header->length > UNDO_PAGE_END)
		UndoReportDamage(address, _("A new record does not follow the last one."));

	if (opaque->context != 0 &&
		memcmp(page + opaque->context + UNDO_CONTEXT_OFFSET, header, UNDO_CONTEXT_SIZE) == 0)
	{
		length |= UNDO_SHARED_CONTEXT;
		memcpy(to, &opaque->context, sizeof(uint16));
		to += sizeof(uint16);
	}
	else
	{
		opaque->context = offset;
		memcpy(to, header, UNDO_CONTEXT_SIZE);
		to += UNDO_CONTEXT_SIZE;
	}
	memcpy(page + offset, &length, sizeof(length));
	memcpy(page + offset + sizeof(length), &header->block, sizeof(BlockNumber));
	memcpy(to, body, header->length);
	((PageHeader) page)->pd_lower = to + header->length - page;
}

/* Return the address for a record, or an invalid one if the segment is full. */
static UndoPtr
find_room(const UndoOpenSegment *open, Size length)
{
	BlockNumber block = open->used / BLCKSZ;
	uint32		offset = Max(open->used % BLCKSZ, SizeOfPageHeaderData);

	if (offset + SizeOfUndoRecordHeader + length > UNDO_PAGE_END)
	{
		block++;
		offset = SizeOfPageHeaderData;
	}
	if (open->segment == InvalidUndoSegment || block >= UNDO_SEGMENT_BLOCKS)
		return InvalidUndoPtr;
	return UndoMakePtr(open->segment, block, offset);
}

/*
 * Set append->buffer to the page of append->address, locked exclusively.  Its
 * pin is the one in "pinned".
 */
static void
lock_room(UndoAppend *append)
{
	UndoSegment segment = UndoPtrSegment(append->address);
	UndoPersistence persistence = UndoSegmentPersistence(segment);
	UndoPtr		page = append->address - UndoPtrPageOffset(append->address);

	Assert(UndoPtrIsValid(append->address));

	/* Whatever can fail must fail before the client's critical section. */
	prepare_to_track(&append->header, persistence);

	if (StartsPage(append->address))
	{
		RelFileLocator locator = UndoSegmentLocator(segment);

		unpin(persistence);
		append->buffer = ReadBufferWithoutRelcache(locator, MAIN_FORKNUM, UndoPtrBlock(page),
												   RBM_ZERO_AND_LOCK, NULL,
												   persistence == UNDO_LOGGED);
		RememberBuffer(&locator, UndoPtrBlock(page), append->buffer);
		keep_pinned(append->buffer, page, persistence);
		return;
	}

	if (!BufferIsValid(pinned[persistence]) || pinned_page[persistence] != page)
	{
		unpin(persistence);
		keep_pinned(UndoReadPage(page), page, persistence);
	}
	append->buffer = pinned[persistence];
	LockBuffer(append->buffer, BUFFER_LOCK_EXCLUSIVE);

	if (((PageHeader) BufferGetPage(append->buffer))->pd_lower != UndoPtrPageOffset(append->address))
	{
		/* Count the segment as full, so that the next append leaves it. */
		UndoOwnSegment(persistence)->used = UNDO_SEGMENT_SIZE;
		UndoReportDamage(append->address, _("The page has lost records."));
	}
}

/*
 * Begin a new segment with the address of the transaction's records in the
 * one before, so that a process other than the writer can find them.
 */
static void
append_link(UndoOpenSegment *open, FullTransactionId xid, UndoPtr previous)
{
	UndoAppend	append = {
		.header = {.xid = xid,.length = sizeof(UndoPtr),.rmid = RM_UNDO_ID,
		.flags = UNDO_NO_ROLLBACK},
		.address = find_room(open, sizeof(UndoPtr)),
	};
	xl_undo_link xlrec = {xid, append.address, previous};
	XLogRecPtr	lsn = InvalidXLogRecPtr;

	lock_room(&append);

	START_CRIT_SECTION();
	UndoWrite(&append, &previous);
	if (UndoSegmentPersistence(open->segment) == UNDO_LOGGED)
	{
		XLogBeginInsert();
		UndoRegisterBuffer(&append, 0);
		XLogRegisterData(&xlrec, sizeof(xlrec));
		lsn = XLogInsert(RM_UNDO_ID, XLOG_UNDO_LINK);
	}
	UndoFinishAppend(&append, lsn);
	END_CRIT_SECTION();
}

static inline bool
has_room(const UndoOpenSegment *open, Size length)
{
	return UndoPtrIsValid(find_room(open, length)) && !open->revoked && UndoSegmentSuits(open->segment);
}

/* Could a logged record be appended without a new file? */
bool
UndoHasRoom(Size length)
{
	return has_room(UndoOwnSegment(UNDO_LOGGED), length);
}

/* The longest body that our next logged record could have without starting a page, which may be less than 0. */
int
UndoRoomOnPage(void)
{
	return (int) (UNDO_PAGE_END - SizeOfUndoRecordHeader) - (int) Max(UndoOwnSegment(UNDO_LOGGED)->used % BLCKSZ, SizeOfPageHeaderData);
}

/* The rest of UndoPrepareAppend(), once the header has all but its xid. */
static inline void
prepare_append(UndoAppend *append, UndoPersistence persistence)
{
	UndoOpenSegment *open = UndoOwnSegment(persistence);
	UndoPtr		previous = UndoXact.request.last_extent[persistence];

	Assert(CritSectionCount == 0);
	Assert(!HoldsPageLock(BufferIsUndo));

	/* COMMIT PREPARED writes for a transaction that is not its own. */
	append->header.xid = FullTransactionIdIsValid(UndoXact.request.xid) ? UndoXact.request.xid : GetTopFullTransactionId();

	/*
	 * Race: the discard worker revokes the segment while we get ready to
	 * append.  Either UndoRevokeSegment() sees our xid, or we see its flag.
	 */
	if (pg_atomic_read_u64(&open->newest) < append->header.xid.value)
		pg_atomic_write_membarrier_u64(&open->newest, append->header.xid.value);

	if (!has_room(open, append->header.length))
		UndoReplaceSegment(open, persistence);
	if (open->used == 0 && UndoPtrIsValid(previous))
		append_link(open, append->header.xid, previous);

	append->address = find_room(open, append->header.length);
	lock_room(append);
}

static UndoPtr
append_own(UndoOwnType type, RelFileLocator locator, const void *body, Size length)
{
	UndoAppend	append = {.header = {.locator = locator,.rmid = RM_UNDO_ID,.flags = UNDO_NO_ROLLBACK,.length = length,.block = type}};
	xl_undo_own xlrec = {.locator = locator,.type = type};

	prepare_append(&append, UNDO_LOGGED);
	xlrec.xid = append.header.xid;
	xlrec.address = append.address;

	START_CRIT_SECTION();
	UndoWrite(&append, body);
	XLogBeginInsert();
	UndoRegisterBuffer(&append, 0);
	XLogRegisterData(&xlrec, sizeof(xlrec));
	XLogRegisterData(body, length);
	UndoFinishAppend(&append, XLogInsert(RM_UNDO_ID, XLOG_UNDO_OWN));
	END_CRIT_SECTION();
	return append.address;
}

/*
 * Record the last rollback to a savepoint, unless that has been done.  It is put off until the next
 * logged record, since an abort must not need room.  The conditions are UndoPrepareAppend()'s.
 */
void
UndoMarkSavepoint(void)
{
	RelFileLocator none = {0};

	if (UndoXact.unmarked)
		(void) append_own(UNDO_OWN_SAVEPOINT, none, &UndoXact.kept, sizeof(UndoPtr));
	UndoXact.unmarked = false;
}

/* Append and log a record of this layer's own, under the same conditions, and return its address. */
UndoPtr
UndoAppendOwn(UndoOwnType type, RelFileLocator locator, const void *body, Size length)
{
	UndoMarkSavepoint();
	return append_own(type, locator, body, length);
}

/*
 * Find room for a record of the current transaction, about the given page,
 * with a body of at most "length" bytes.  This assigns a top-level xid if
 * there is none, and does all that can fail.
 *
 * The caller is in no critical section.  It may hold locks on other buffers,
 * but not on undo.  On return append->address is the record's, and
 * append->buffer is locked exclusively; the pin is not the caller's to
 * release.  The caller may lower append->header.length, and must call
 * UndoWrite() and UndoFinishAppend() before it reads undo or prepares another
 * record.
 */
void
UndoPrepareAppend(UndoAppend *append, RmgrId rmid, char relpersistence,
				  RelFileLocator locator, BlockNumber block, uint8 flags,
				  Size length)
{
	UndoPersistence persistence =
		relpersistence == RELPERSISTENCE_PERMANENT ? UNDO_LOGGED : UNDO_UNLOGGED;

	if (length > UNDO_MAX_BODY)
		elog(ERROR, "undo record of %zu bytes is too long", length);
	if (relpersistence == RELPERSISTENCE_TEMP)
		flags |= UNDO_TEMPORARY;
	if (unlikely(UndoXact.unmarked) && persistence == UNDO_LOGGED)
		UndoMarkSavepoint();

	append->header.locator = locator;
	append->header.block = block;
	append->header.length = length;
	append->header.rmid = rmid;
	append->header.flags = flags;
	prepare_append(append, persistence);
}

/*
 * Store the prepared record, with append->header.length bytes of body, and
 * dirty its page.  Call this in the critical section of the client's change.
 * The page stays locked.
 */
void
UndoWrite(UndoAppend *append, const void *body)
{
	UndoPersistence persistence =
		UndoSegmentPersistence(UndoPtrSegment(append->address));

	Assert(CritSectionCount > 0);
	Assert(append->buffer == pinned[persistence]);
	Assert(BufferIsExclusiveLocked(append->buffer));
	put_record(BufferGetPage(append->buffer), append->address,
			   &append->header, body);
	MarkBufferDirty(append->buffer);

	append->header.size = ((PageHeader) BufferGetPage(append->buffer))->pd_lower -
		UndoPtrPageOffset(append->address);
	UndoOwnSegment(persistence)->used = append->address % UNDO_SEGMENT_SIZE + append->header.size;
	track_record(append->address, &append->header);
}

/*
 * Add the page of a logged record to the WAL record that the client is
 * building, after UndoWrite() and in the same critical section.  The client
 * logs the address, header and body itself.
 *
 * The address says which page that is, so most records go without a reference to
 * it.  But replay cannot translate the number of another tablespace than the first.
 * And pg_rewind, which reads from a checkpoint's record on, needs a reference unless
 * replay from its redo point will restore the whole page.
 */
void
UndoRegisterBuffer(UndoAppend *append, uint8 block_id)
{
	UndoSegment segment = UndoPtrSegment(append->address);

	Assert(CritSectionCount > 0);
	Assert(UndoSegmentPersistence(segment) == UNDO_LOGGED);

	XLogRegisterBuffer(block_id, append->buffer,
					   REGBUF_STANDARD |
					   (StartsPage(append->address) ? REGBUF_WILL_INIT :
						UndoSegmentTablespace(segment) == 0 && !UndoOwnSegment(UNDO_LOGGED)->unimaged ? REGBUF_IMPLIED : 0));
}

/*
 * Set the undo page's LSN and unlock it.  "lsn" is the end of the client's WAL
 * record, and invalid for unlogged undo.  This may follow the end of the
 * critical section, if nothing in between can fail.
 */
void
UndoFinishAppend(UndoAppend *append, XLogRecPtr lsn)
{
	Assert(BufferIsExclusiveLocked(append->buffer));
	Assert(append->address == UndoXact.request.last[UndoSegmentPersistence(UndoPtrSegment(append->address))]);
	Assert(XLogRecPtrIsInvalid(lsn) ==
		   (UndoSegmentPersistence(UndoPtrSegment(append->address)) == UNDO_UNLOGGED));

	if (!XLogRecPtrIsInvalid(lsn))
	{
		UndoOpenSegment *open = UndoOwnSegment(UNDO_LOGGED);
		XLogRecPtr	redo;
		bool		imaging;

		GetFullPageWriteInfo(&redo, &imaging);
		open->unimaged = !StartsPage(append->address) && (open->unimaged || !imaging);
		PageSetLSN(BufferGetPage(append->buffer), lsn);
	}
	LockBuffer(append->buffer, BUFFER_LOCK_UNLOCK);
	if (unlikely(append->header.flags & UNDO_IF_CRASHED))
		pg_atomic_monotonic_advance_u64(&UndoShared->crash_record_lsn, lsn);
}

/*
 * Make durable all records with UNDO_IF_CRASHED that any process has finished
 * appending.  Buffers may be locked.
 */
void
UndoFlushCrashRecords(void)
{
	XLogRecPtr	lsn = pg_atomic_read_u64(&UndoShared->crash_record_lsn);

	if (!XLogRecPtrIsInvalid(lsn))
		XLogFlush(lsn);
}

/* XLogReadBufferForRedo() for a page that the record names only by an address. */
static XLogRedoAction
read_implied_page(XLogReaderState *record, UndoPtr address, Buffer *buffer)
{
	UndoSegment segment = UndoPtrSegment(address);

	if (UndoSegmentTablespace(segment) != 0 || StartsPage(address))
		elog(PANIC, "WAL record lacks a reference to its undo page");
	*buffer = XLogReadBufferExtended(UndoSegmentLocator(segment), MAIN_FORKNUM, UndoPtrBlock(address),
									 RBM_NORMAL, InvalidBuffer);
	if (!BufferIsValid(*buffer))
		return BLK_NOTFOUND;
	LockBuffer(*buffer, BUFFER_LOCK_EXCLUSIVE);
	return record->EndRecPtr <= PageGetLSN(BufferGetPage(*buffer)) ? BLK_DONE : BLK_NEEDS_REDO;
}

/*
 * Replay an append, given the block_id of UndoRegisterBuffer().  header->size
 * is ignored.  Call this before restoring any page that points to the record.
 * No undo page is locked on entry or on return.
 */
void
UndoRedoAppend(XLogReaderState *record, uint8 block_id, UndoPtr address,
			   const UndoRecordHeader *header, const void *body)
{
	ReadBufferMode mode = StartsPage(address) ? RBM_ZERO_AND_LOCK : RBM_NORMAL;
	Buffer		buffer;
	XLogRedoAction action;

	Assert(InRecovery && !HoldsPageLock(BufferIsUndo));

	if (XLogRecHasBlockRef(record, block_id))
		action = XLogReadBufferForRedoExtended(record, block_id, mode, false, &buffer);
	else
		action = read_implied_page(record, address, &buffer);
	if (action == BLK_NEEDS_REDO)
	{
		put_record(BufferGetPage(buffer), address, header, body);
		PageSetLSN(BufferGetPage(buffer), record->EndRecPtr);
		MarkBufferDirty(buffer);
	}
	if (BufferIsValid(buffer))
		UnlockReleaseBuffer(buffer);
}
