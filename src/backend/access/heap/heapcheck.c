/*-------------------------------------------------------------------------
 *
 * heapcheck.c
 *	  Keeping heap's code away from other access methods' tables and pages.
 *
 * The tests are inline, in access/heapcheck.h.  This is their slow path.
 *
 * IDENTIFICATION
 *	  src/backend/access/heap/heapcheck.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/heapcheck.h"
#include "commands/defrem.h"

/*
 * Raise the error for one of heap's routines that was called for another
 * engine's table.  This reads pg_am, so no catalog page may be locked.
 */
void
heap_refuse_relation(Relation rel)
{
	char	   *amname = get_am_name(rel->rd_rel->relam);

	Assert(table_am_excludes_heap(rel->rd_tableam_ext));

	ereport(ERROR,
			errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg("cannot access table \"%s\" as a heap", RelationGetRelationName(rel)),
			errdetail("The table uses access method \"%s\", but the calling code supports only heap.",
					  amname),
			errhint("Convert the table with ALTER TABLE ... SET ACCESS METHOD heap, or make the extension use the table access method interface."));
}

/* Raise the error for heap_check_hint().  The buffer is pinned, and may be locked. */
void
heap_refuse_hint(Buffer buffer)
{
	RelFileLocator locator;
	ForkNumber	fork;
	BlockNumber blkno;

	BufferGetTag(buffer, &locator, &fork, &blkno);
	ereport(ERROR,
			errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
			errmsg("block %u of file \"%s\" is not a heap page", blkno, relpathperm(locator, fork).str),
			errhint("The calling code supports only tables with access method heap."));
}

/*
 * Judge a page whose special space is not that of a heap page, and return only
 * if heap's code can go on with it.  The page is pinned or private, and may be
 * locked or not.
 */
void
heap_check_unusual_page(Relation rel, BlockNumber blkno, const PageData *page)
{
	uint16		special = ((const PageHeaderData *) page)->pd_special;

	/*
	 * It is new, or was when the caller looked.
	 *
	 * Race: another process initializes the page after that look.
	 */
	if (special == 0 || special == BLCKSZ)
		return;

	/* Sequences are read as heaps, and have a magic number there. */
	if (rel->rd_rel->relkind == RELKIND_SEQUENCE)
		return;

	/* An access method built on heap may have a metapage that scans pass. */
	if (rel->rd_tableam != GetHeapamTableAmRoutine() &&
		!table_am_excludes_heap(rel->rd_tableam_ext) && PageIsEmpty(page))
		return;

	ereport(ERROR,
			errcode(ERRCODE_DATA_CORRUPTED),
			errmsg("block %u of table \"%s\" is not a heap page",
				   blkno, RelationGetRelationName(rel)),
			errdetail("It has %d bytes of special space.", BLCKSZ - special),
			errhint("The table may have been given the file of a table with another access method."));
}
