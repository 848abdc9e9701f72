/*-------------------------------------------------------------------------
 *
 * zed_page.c
 *	  Opening a table's file, and reading and checking its own kinds of page.
 *
 * IDENTIFICATION
 *	  src/backend/access/zedstore/file/zed_page.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/zedstore_file.h"
#include "pgstat.h"
#include "storage/buf_internals.h"
#include "storage/buf_recall.h"
#include "storage/smgr.h"

/*
 * Set up a ZedFile, and pin the metapage.  Returns false, with nothing to close, if
 * the file has no pages.
 */
bool
zed_open_file(ZedFile *file, Relation rel)
{
	*file = (ZedFile)
	{
		rel
	};
	if (smgrnblocks(RelationGetSmgr(rel), MAIN_FORKNUM) == 0)
		return false;
	file->meta = RecallOrReadBuffer(rel, 0);
	return true;
}

/* Unpin the metapage, which is not locked. */
void
zed_close_file(ZedFile *file)
{
	if (BufferIsValid(file->meta))
		ReleaseBuffer(file->meta);
	file->meta = InvalidBuffer;
}

static RelPathStr
file_path(const ZedFile *file)
{
	if (file->rel != NULL)
		return relpathbackend(file->rel->rd_locator, file->rel->rd_backend, MAIN_FORKNUM);
	return relpathbackend(file->target->locator,
						  file->target->relpersistence == RELPERSISTENCE_TEMP ? ProcNumberForTempRelations() : INVALID_PROC_NUMBER,
						  MAIN_FORKNUM);
}

/* Raise an error that names a page.  "problem" is a translated sentence. */
void
zed_report_damage(const ZedFile *file, BlockNumber page, const char *problem)
{
	ereport(ERROR,
			errcode(ERRCODE_DATA_CORRUPTED),
			errmsg("page %u of zedstore file \"%s\" is damaged", page, file_path(file).str),
			errdetail_internal("%s", problem));
}

/* Raise an error about the format version of a page that is locked. */
void
zed_report_version(Buffer buffer)
{
	RelFileLocator locator;
	ForkNumber	fork;
	BlockNumber page;

	BufferGetTag(buffer, &locator, &fork, &page);
	ereport(ERROR,
			errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg("page %u of zedstore file \"%s\" has format version %d, but this server supports versions up to %d",
				   page, relpathbackend(locator, BufferIsLocal(buffer) ? ProcNumberForTempRelations() : INVALID_PROC_NUMBER, fork).str,
				   ZPageGetTrailer(BufferGetPage(buffer))->version, ZHEAP_FORMAT_VERSION),
			errhint("Use the release that wrote it, or a later one."));
}

static inline void
check_page(const ZedFile *file, Buffer buffer, int kind)
{
	Page		page = BufferGetPage(buffer);
	const ZPageTrailer *trailer = ZPageGetTrailer(page);

	if (unlikely(trailer->kind == kind && !ZedFormatIsKnown(trailer->version)))
		zed_report_version(buffer);
	if (unlikely(trailer->kind != kind || ((PageHeader) page)->pd_special != ZED_PAGE_END))
		zed_report_damage(file, BufferGetBlockNumber(buffer), _("It is not the kind of page that belongs there."));
}

/*
 * Lock the metapage, and check it.  The caller may hold the lock of a row page.  A
 * file's only page may still be new, and then reads as that of an empty table.
 */
const ZedMeta *
zed_lock_meta(const ZedFile *file, int mode)
{
	Page		page = BufferGetPage(file->meta);

	LockBuffer(file->meta, mode);
	if (likely(!PageIsNew(page)) || file->rel == NULL || smgrnblocks(RelationGetSmgr(file->rel), MAIN_FORKNUM) > 1)
		check_page(file, file->meta, ZEDPAGE_META);
	return ZedPageGetMeta(page);
}

/* A copy of what the metapage says now.  It is not locked on entry or on return. */
ZedMeta
zed_get_meta(const ZedFile *file)
{
	ZedMeta		meta = *zed_lock_meta(file, BUFFER_LOCK_SHARE);

	zed_unlock_meta(file);
	return meta;
}

/* Pin a page of any kind. */
Buffer
zed_pin_page(const ZedFile *file, BlockNumber page)
{
	if (unlikely(page == 0 || !BlockNumberIsValid(page)))
		zed_report_damage(file, 0, _("The directory names a page that cannot exist."));
	return file->rel != NULL ? RecallOrReadBuffer(file->rel, page) : UndoReadTarget(file->target, page);
}

/* Pin and lock a page, which must be of this kind. */
Buffer
zed_lock_page(const ZedFile *file, BlockNumber page, int kind, int mode)
{
	Buffer		buffer = zed_pin_page(file, page);

	LockBuffer(buffer, mode);
	check_page(file, buffer, kind);
	return buffer;
}

/* Make a page whose contents are all zero, and all in use. */
void
zed_init_page(Page page, int kind)
{
	PageInit(page, BLCKSZ, sizeof(ZedPageOpaque));
	((PageHeader) page)->pd_lower = ZED_PAGE_END;
	ZPageGetTrailer(page)->kind = kind;
	ZPageGetTrailer(page)->version = ZHEAP_FORMAT_VERSION;
}

/*
 * Make the file at least so long.  The caller holds the space lock.  Growth is not
 * logged, so even pages that were taken before a crash may not exist.
 */
void
zed_extend_file(const ZedFile *file, BlockNumber npages)
{
	SMgrRelation smgr = RelationGetSmgr(file->rel);
	BlockNumber length = smgrnblocks(smgr, MAIN_FORKNUM);
	bool		local = RelationUsesLocalBuffers(file->rel);
	instr_time	start;

	if (length >= npages)
		return;
	start = pgstat_prepare_io_time(track_io_timing);
	smgrzeroextend(smgr, MAIN_FORKNUM, length, (int) (npages - length), false);
	pgstat_count_io_op_time(local ? IOOBJECT_TEMP_RELATION : IOOBJECT_RELATION,
							IOContextForStrategy(local ? NULL : file->strategy), IOOP_EXTEND,
							start, 1, (uint64) (npages - length) * BLCKSZ);
}

/*
 * Make the "buffer" of an open ZPage its block's row page as of a generation, or for 0 the metapage.
 * That is not locked if there is a row page.
 */
void
zed_attach_page(ZPage *zp, BlockNumber page, uint32 generation)
{
	ZedFile		file = {zp->rel, &zp->target, zp->map_buffer};
	Buffer		buffer = zp->map_buffer;

	zp->map_stamp = generation;
	if (BufferGetBlockNumber(zp->buffer) == page)
		return;
	if (page != 0)
		buffer = zed_pin_page(&file, page);
	else
		IncrBufferRefCount(buffer);
	ReleaseBuffer(zp->buffer);
	zp->buffer = buffer;
}
