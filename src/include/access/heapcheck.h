/*-------------------------------------------------------------------------
 *
 * heapcheck.h
 *	  Keeping heap's code away from other access methods' tables and pages.
 *
 * IDENTIFICATION
 *	  src/include/access/heapcheck.h
 *
 *-------------------------------------------------------------------------
 */
#ifndef HEAPCHECK_H
#define HEAPCHECK_H

#include "access/tableamext.h"
#include "storage/bufmgr.h"
#include "utils/rel.h"

pg_noreturn extern void heap_refuse_relation(Relation rel);
pg_noreturn extern void heap_refuse_hint(Buffer buffer);
extern void heap_check_unusual_page(Relation rel, BlockNumber blkno, const PageData *page);

/*
 * Is the access method with this rd_tableam_ext known not to store heap tuples?
 *
 * Many access methods are built on heap's routines, and nothing in their
 * callbacks has to show it.  So all get the benefit of the doubt, except those
 * that keep several versions of a row under one TID, which heap cannot do.
 */
static inline bool
table_am_excludes_heap(uint8 ext)
{
	return ext != 0 && TableAmExtRoutines[ext]->version_of != NULL;
}

/* Raise an error if heap's routines must not be used on this relation. */
static inline void
heap_check_relation(Relation rel)
{
	if (unlikely(table_am_excludes_heap(rel->rd_tableam_ext)))
		heap_refuse_relation(rel);
}

/*
 * Raise an error if a page is neither heap's nor new.  Heap's pages are those
 * without special space.  A pin is enough, since that size is set only once.
 */
static inline void
heap_check_page(Relation rel, BlockNumber blkno, const PageData *page)
{
	if (unlikely(((const PageHeaderData *) page)->pd_special != BLCKSZ))
		heap_check_unusual_page(rel, blkno, page);
}

/*
 * Raise an error unless a hint bit may be set on this page, which is a heap's or a
 * sequence's.  A module may have read another engine's page by itself.
 */
static inline void
heap_check_hint(Buffer buffer)
{
	if (unlikely(((PageHeader) BufferGetPage(buffer))->pd_special < BLCKSZ - MAXIMUM_ALIGNOF))
		heap_refuse_hint(buffer);
}

#endif							/* HEAPCHECK_H */
