/*-------------------------------------------------------------------------
 *
 * pgstatzheap.h
 *	  How the space of a zheap or zedstore table is used.
 *
 * IDENTIFICATION
 *	  contrib/pgstattuple/pgstatzheap.h
 *
 *-------------------------------------------------------------------------
 */
#ifndef PGSTATZHEAP_H
#define PGSTATZHEAP_H

#include "utils/relcache.h"

typedef struct ZheapSpace
{
	uint64		pages;
	uint64		pages_read;
	uint64		live_rows;
	uint64		live_bytes;
	uint64		dead_rows;
	uint64		dead_bytes;
	uint64		free_bytes;
} ZheapSpace;

extern ZheapSpace pgstat_zheap(Relation rel, bool approximate);

/* The percentage of the table that some bytes are. */
static inline double
pgstat_zheap_percent(const ZheapSpace *space, uint64 bytes)
{
	return space->pages > 0 ? 100.0 * (double) bytes / ((double) space->pages * BLCKSZ) : 0;
}

#endif							/* PGSTATZHEAP_H */
