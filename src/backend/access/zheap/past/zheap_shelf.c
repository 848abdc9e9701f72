/*-------------------------------------------------------------------------
 *
 * zheap_shelf.c
 *	  Rows that are put aside, and read again by their positions.
 *
 * They all go to a temporary file once they exceed half of maintenance_work_mem.
 *
 * IDENTIFICATION
 *	  src/backend/access/zheap/past/zheap_shelf.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/zheap_past.h"
#include "commands/tablespace.h"
#include "utils/memutils.h"

/* Set up an empty shelf, whose memory will be in the current context. */
void
zshelf_begin(ZShelf *shelf)
{
	memset(shelf, 0, sizeof(ZShelf));
	initStringInfo(&shelf->memory);
}

static void
spill(ZShelf *shelf)
{
	MemoryContext caller_context = MemoryContextSwitchTo(GetMemoryChunkContext(shelf->memory.data));

	shelf->file = BufFileCreateTemp(false);
	BufFileWrite(shelf->file, shelf->memory.data, shelf->memory.len);
	pfree(shelf->memory.data);
	initStringInfoExt(&shelf->memory, BLCKSZ);
	MemoryContextSwitchTo(caller_context);
}

/* Add a row.  None may have been read from a file.  It is for the owner to close that. */
void
zshelf_put(ZShelf *shelf, BlockNumber block, OffsetNumber offset, const ZVersion *version)
{
	ZShelvedRow row = {.length = version->length};

	ItemPointerSet(&row.tid, block, offset);
	shelf->count++;
	shelf->end += sizeof(row) + row.length;
	if (shelf->file == NULL && shelf->end > Min((uint64) maintenance_work_mem * 1024, MaxAllocSize) / 2)
		spill(shelf);

	if (shelf->file != NULL)
	{
		BufFileWrite(shelf->file, &row, sizeof(row));
		BufFileWrite(shelf->file, version->row, row.length);
	}
	else
	{
		appendBinaryStringInfoNT(&shelf->memory, &row, sizeof(row));
		appendBinaryStringInfoNT(&shelf->memory, version->row, row.length);
	}
}

/* Return the bytes of the row at a position, which last until the next call, and advance that. */
const char *
zshelf_get(ZShelf *shelf, uint64 *position, ZShelvedRow *row)
{
	const char *bytes = shelf->memory.data;

	Assert(*position < shelf->end);
	if (shelf->file == NULL)
	{
		memcpy(row, bytes + *position, sizeof(ZShelvedRow));
		bytes += *position + sizeof(ZShelvedRow);
	}
	else
	{
		if (BufFileSeek(shelf->file, 0, (off_t) *position, SEEK_SET) != 0)
			ereport(ERROR,
					errcode_for_file_access(),
					errmsg("could not seek in temporary file"));
		BufFileReadExact(shelf->file, row, sizeof(ZShelvedRow));
		BufFileReadExact(shelf->file, shelf->memory.data, row->length);
	}
	*position += sizeof(ZShelvedRow) + row->length;
	return bytes;
}
