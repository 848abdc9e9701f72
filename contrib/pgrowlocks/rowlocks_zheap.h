/*-------------------------------------------------------------------------
 *
 * rowlocks_zheap.h
 *	  The row locks of a zheap table.
 *
 * IDENTIFICATION
 *	  contrib/pgrowlocks/rowlocks_zheap.h
 *
 *-------------------------------------------------------------------------
 */
#ifndef ROWLOCKS_ZHEAP_H
#define ROWLOCKS_ZHEAP_H

#include "nodes/execnodes.h"

extern void pgrowlocks_zheap(Relation rel, ReturnSetInfo *result);

#endif							/* ROWLOCKS_ZHEAP_H */
