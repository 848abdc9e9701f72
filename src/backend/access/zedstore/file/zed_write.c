/*-------------------------------------------------------------------------
 *
 * zed_write.c
 *	  Changing the metapage and a few others at once, and replaying that.
 *
 * A write holds the metapage's lock exclusively from its beginning to its end.  It
 * collects patches, and applies them only then, so it does not read its own.
 *
 * IDENTIFICATION
 *	  src/backend/access/zedstore/file/zed_write.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/visibilitymap.h"
#include "access/xloginsert.h"
#include "access/xlogutils.h"
#include "access/zedstore_file.h"
#include "catalog/storage.h"
#include "miscadmin.h"

static int
add_page(ZedWrite *write, Buffer buffer)
{
	int			n = write->npages++;

	Assert(n < ZED_WRITE_PAGES);
	memset(&write->pages[n], 0, sizeof(write->pages[n]));
	write->pages[n].buffer = buffer;
	initStringInfoExt(&write->pages[n].patches, 256);
	return n;
}

static void
add_patch(ZedWrite *write, int n, Size offset, const void *bytes, Size size)
{
	ZedPatch	patch = {offset, size};

	appendBinaryStringInfo(&write->pages[n].patches, &patch, sizeof(patch));
	appendBinaryStringInfo(&write->pages[n].patches, bytes, (int) size);
}

/* Have a page become a copy of another, but for that one's hole and any zeroes before it. */
static void
add_image(ZedWrite *write, int n, const char *image)
{
	Size		lower = ((PageHeader) image)->pd_lower;
	Size		upper = ((PageHeader) image)->pd_upper;

	while (image[lower - 1] == 0)
		lower--;
	write->pages[n].init = true;
	add_patch(write, n, 0, image, lower);
	add_patch(write, n, upper, image + upper, BLCKSZ - upper);
}

/* Begin a write.  The caller may hold the lock of a row page, but of no other. */
void
zed_begin_write(ZedWrite *write, ZedFile *file)
{
	write->file = file;
	write->meta = *zed_lock_meta(file, BUFFER_LOCK_EXCLUSIVE);
	write->npages = 0;
	memset(&write->xlrec, 0, sizeof(write->xlrec));
	IncrBufferRefCount(file->meta);
	(void) add_page(write, file->meta);

	if (PageIsNew(BufferGetPage(file->meta)))
	{
		PGAlignedBlock image;

		zed_init_page(image.data, ZEDPAGE_META);
		add_image(write, 0, image.data);
	}
}

/* Lock a page of some kind for the write, unless it has that, and return it for reading. */
Page
zed_write_page(ZedWrite *write, BlockNumber page, int kind)
{
	for (int n = 0; n < write->npages; n++)
	{
		if (!write->pages[n].is_vm && BufferGetBlockNumber(write->pages[n].buffer) == page)
			return BufferGetPage(write->pages[n].buffer);
	}
	(void) add_page(write, zed_lock_page(write->file, page, kind, BUFFER_LOCK_EXCLUSIVE));
	return BufferGetPage(write->pages[write->npages - 1].buffer);
}

/* Have these bytes put at a place in one of the write's pages. */
void
zed_write_bytes(ZedWrite *write, const void *place, const void *bytes, Size size)
{
	const char *old = place;
	const char *new = bytes;
	int			n = 0;

	while (size > 0 && old[size - 1] == new[size - 1])
		size--;
	for (; size > 0 && *old == *new; size--)
		old++, new++;
	if (size == 0)
		return;

	while ((uintptr_t) old - (uintptr_t) BufferGetPage(write->pages[n].buffer) >= BLCKSZ)
		n++;
	Assert(n < write->npages);
	add_patch(write, n, old - BufferGetPage(write->pages[n].buffer), new, size);
}

/* Have a page that has been free become a copy of an image.  The caller holds the space lock. */
void
zed_write_image(ZedWrite *write, BlockNumber page, const char *image)
{
	zed_extend_file(write->file, page + 1);
	add_image(write, add_page(write, ReadBufferExtended(write->file->rel, MAIN_FORKNUM, page, RBM_ZERO_AND_LOCK, NULL)), image);
}

/* Pin the VM's pages, at most two, for some blocks of a stripe.  No page may be locked. */
void
zed_pin_visibility(Relation rel, BlockNumber first, int count, Buffer *vm)
{
	vm[0] = vm[1] = InvalidBuffer;
	visibilitymap_pin(rel, first, &vm[0]);
	if (!visibilitymap_pin_ok(first + count - 1, vm[0]))
		visibilitymap_pin(rel, first + count - 1, &vm[1]);
}

/* The reverse. */
void
zed_unpin_visibility(const Buffer *vm)
{
	for (int i = 0; i < 2 && BufferIsValid(vm[i]); i++)
		ReleaseBuffer(vm[i]);
}

/*
 * Have the VM's bits set or cleared for the blocks in write->xlrec, for which "vm"
 * comes from zed_pin_visibility().  No other page may join the write after this.
 */
void
zed_write_visibility(ZedWrite *write, const Buffer *vm, bool visible)
{
	write->xlrec.visible = visible ? VISIBILITYMAP_VALID_BITS : 0;
	for (int i = 0; i < 2 && BufferIsValid(vm[i]); i++)
	{
		IncrBufferRefCount(vm[i]);
		LockBuffer(vm[i], BUFFER_LOCK_EXCLUSIVE);
		write->pages[add_page(write, vm[i])].is_vm = true;
	}
}

static void
apply_patches(Page page, bool init, const char *from, Size size)
{
	const char *end = from + size;
	ZedPatch	patch;

	if (init)
		memset(page, 0, BLCKSZ);
	for (; from < end; from += patch.length)
	{
		memcpy(&patch, from, sizeof(patch));
		from += sizeof(patch);
		if (patch.offset + patch.length > BLCKSZ || patch.length > end - from)
			elog(PANIC, "zedstore record has an invalid patch");
		memcpy(page + patch.offset, from, patch.length);
	}
}

static void
apply_to_vm(Buffer buffer, const xl_zedstore *xlrec)
{
	if (PageIsNew(BufferGetPage(buffer)))
		PageInit(BufferGetPage(buffer), BLCKSZ, 0);
	for (BlockNumber block = xlrec->block; block < xlrec->block + xlrec->count; block++)
	{
		if (visibilitymap_pin_ok(block, buffer))
			visibilitymap_store_locked(block, buffer, xlrec->visible);
	}
}

static bool
needs_wal(const ZedFile *file)
{
	if (file->rel != NULL)
		return RelationNeedsWAL(file->rel);
	return file->target->relpersistence == RELPERSISTENCE_PERMANENT && !RelFileLocatorSkippingWAL(file->target->locator);
}

static void
log_write(const ZedWrite *write, uint8 type)
{
	XLogRecPtr	lsn;

	XLogBeginInsert();
	XLogRegisterData(&write->xlrec, sizeof(write->xlrec));
	for (int n = 0; n < write->npages; n++)
	{
		XLogRegisterBuffer(n, write->pages[n].buffer,
						   write->pages[n].is_vm ? 0 : REGBUF_STANDARD | (write->pages[n].init ? REGBUF_WILL_INIT : 0));
		if (write->pages[n].patches.len > 0)
			XLogRegisterBufData(n, write->pages[n].patches.data, write->pages[n].patches.len);
	}
	lsn = XLogInsert(RM_ZEDSTORE_ID, type);
	for (int n = 0; n < write->npages; n++)
		PageSetLSN(BufferGetPage(write->pages[n].buffer), lsn);
}

/* Make and log the changes, and unlock the write's pages. */
void
zed_finish_write(ZedWrite *write, uint8 type)
{
	bool		wal = needs_wal(write->file);

	zed_write_bytes(write, ZedPageGetMeta(BufferGetPage(write->file->meta)), &write->meta, sizeof(ZedMeta));

	START_CRIT_SECTION();
	for (int n = 0; n < write->npages; n++)
	{
		if (write->pages[n].is_vm)
			apply_to_vm(write->pages[n].buffer, &write->xlrec);
		else
			apply_patches(BufferGetPage(write->pages[n].buffer), write->pages[n].init,
						  write->pages[n].patches.data, write->pages[n].patches.len);
		MarkBufferDirty(write->pages[n].buffer);
	}
	if (wal)
		log_write(write, type);
	END_CRIT_SECTION();

	zed_cancel_write(write);
}

/* Unlock the write's pages, and leave them as they are. */
void
zed_cancel_write(ZedWrite *write)
{
	while (write->npages-- > 0)
	{
		UnlockReleaseBuffer(write->pages[write->npages].buffer);
		pfree(write->pages[write->npages].patches.data);
	}
}

/*
 * The resource manager's rm_redo.  The metapage stays locked throughout, so that
 * readers see all or nothing.
 */
void
zedstore_redo(XLogReaderState *reader)
{
	Buffer		buffers[ZED_WRITE_PAGES];

	if (XLogRecMaxBlockId(reader) >= ZED_WRITE_PAGES)
		elog(PANIC, "zedstore record has too many blocks");

	for (int n = 0; n <= XLogRecMaxBlockId(reader); n++)
	{
		const DecodedBkpBlock *block = XLogRecGetBlock(reader, n);
		bool		init = (block->flags & BKPBLOCK_WILL_INIT) != 0;
		bool		is_vm = block->forknum == VISIBILITYMAP_FORKNUM;
		XLogRedoAction action = XLogReadBufferForRedoExtended(reader, n, is_vm ? RBM_ZERO_ON_ERROR : init ? RBM_ZERO_AND_LOCK : RBM_NORMAL,
															  false, &buffers[n]);

		/* Later records may rebuild the page from here, whatever its LSN is. */
		if (action != BLK_NEEDS_REDO && !(action == BLK_DONE && init))
			continue;
		if (is_vm)
			apply_to_vm(buffers[n], (const xl_zedstore *) XLogRecGetData(reader));
		else if (block->has_data)
			apply_patches(BufferGetPage(buffers[n]), init, block->data, block->data_len);
		PageSetLSN(BufferGetPage(buffers[n]), reader->EndRecPtr);
		MarkBufferDirty(buffers[n]);
	}

	for (int n = XLogRecMaxBlockId(reader); n >= 0; n--)
	{
		if (BufferIsValid(buffers[n]))
			UnlockReleaseBuffer(buffers[n]);
	}
}
