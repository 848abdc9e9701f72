/*-------------------------------------------------------------------------
 *
 * tablefence.h
 *	  Keeping old snapshots off a table that has lost its rows' history.
 *
 * Frontend code may include this file.
 *
 * IDENTIFICATION
 *	  src/include/access/tablefence.h
 *
 *-------------------------------------------------------------------------
 */
#ifndef TABLEFENCE_H
#define TABLEFENCE_H

#include "access/transam.h"

/* This goes with the storage manager's own WAL records, and has a TableFence. */
#define XLOG_SMGR_FENCE		0x50

#define FENCE_MAX_RUNNING	32

/*
 * A snapshot may read the table if it sees the transaction that rewrote that, or
 * if it sees all that the rewriter's snapshot did.
 */
typedef struct TableFence
{
	Oid			database;		/* these two are the hash key */
	Oid			relid;
	FullTransactionId rewriter;

	/* The rewriter's snapshot.  It may have had more running than are listed. */
	FullTransactionId xmax;
	uint32		nrunning;
	TransactionId running[FENCE_MAX_RUNNING];
} TableFence;

#ifndef FRONTEND

#include "port/atomics.h"
#include "utils/relcache.h"

struct SnapshotData;

/* The newest rewriter, or 0. */
extern PGDLLIMPORT pg_atomic_uint64 *NewestTableFence;

extern Size TableFenceShmemSize(void);
extern void TableFenceShmemInit(void);
extern void MakeTableFence(TableFence *fence, Relation rel, struct SnapshotData *snapshot);
extern void RaiseTableFence(const TableFence *fence);
extern void ReplayTableFence(const TableFence *fence);
extern void CheckTableFenceSlow(Relation rel, struct SnapshotData *snapshot);

/*
 * Call this when a scan of a table begins.  It raises a serialization failure if
 * the snapshot, which may be NULL, or the transaction's is too old for the table.
 */
static inline void
CheckTableFence(Relation rel, struct SnapshotData *snapshot)
{
	if (unlikely(pg_atomic_read_u64(NewestTableFence) != 0))
		CheckTableFenceSlow(rel, snapshot);
}

#endif

#endif							/* TABLEFENCE_H */
