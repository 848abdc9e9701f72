/*-------------------------------------------------------------------------
 *
 * visibility_zheap.h
 *	  Checking the visibility map of a zheap table.
 *
 * IDENTIFICATION
 *	  contrib/pg_visibility/visibility_zheap.h
 *
 *-------------------------------------------------------------------------
 */
#ifndef VISIBILITY_ZHEAP_H
#define VISIBILITY_ZHEAP_H

#include "storage/itemptr.h"
#include "utils/relcache.h"

/* Returns an xid that is no older than any cutoff that VACUUM has used. */
typedef TransactionId (*VisibilityCutoff) (Relation rel);

extern ItemPointer zheap_find_hidden_rows(Relation rel, uint8 bits, VisibilityCutoff get_cutoff,
										  BlockNumber *count);
extern bool zheap_block_is_all_visible(Relation rel, BlockNumber block);

#endif							/* VISIBILITY_ZHEAP_H */
