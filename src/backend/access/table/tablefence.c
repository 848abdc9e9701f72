/*-------------------------------------------------------------------------
 *
 * tablefence.c
 *	  Keeping old snapshots off a table that has lost its rows' history.
 *
 * A fence is raised under the table's exclusive lock, when all its writers have ended.
 * So it concerns only snapshots that exist then, here or on a standby that replays it,
 * and need not outlast a restart.
 *
 * It names the table and not a file, since a later rewrite brings no history back.
 *
 * IDENTIFICATION
 *	  src/backend/access/table/tablefence.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/tablefence.h"
#include "access/undo.h"
#include "access/xact.h"
#include "access/xloginsert.h"
#include "access/xlogutils.h"
#include "miscadmin.h"
#include "port/pg_lfind.h"
#include "storage/lmgr.h"
#include "storage/procarray.h"
#include "storage/shmem.h"
#include "utils/hsearch.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

/* If snapshots may need more, the oldest fences come to stand before all tables. */
#define MAX_FENCES		1024

typedef struct FenceShared
{
	LWLock		lock;			/* for all this, and the hash table */
	pg_atomic_uint64 newest;
	TableFence	everywhere;		/* has no rewriter until it is needed */
} FenceShared;

pg_atomic_uint64 *NewestTableFence;

static FenceShared *shared;
static HTAB *fences;

/* The shared memory for the fences. */
Size
TableFenceShmemSize(void)
{
	return add_size(sizeof(FenceShared), hash_estimate_size(MAX_FENCES, sizeof(TableFence)));
}

/* Create that, or attach to it. */
void
TableFenceShmemInit(void)
{
	HASHCTL		info = {.keysize = 2 * sizeof(Oid),.entrysize = sizeof(TableFence)};
	bool		found;
	int			tranche;

	fences = ShmemInitHash("Table Fences", MAX_FENCES, MAX_FENCES, &info, HASH_ELEM | HASH_BLOBS | HASH_FIXED_SIZE);
	shared = ShmemInitStruct("Table Fence Data", sizeof(FenceShared), &found);
	NewestTableFence = &shared->newest;
	tranche = found ? shared->lock.tranche : LWLockNewTrancheId();
	LWLockRegisterTranche(tranche, "TableFence");
	if (found)
		return;

	memset(shared, 0, sizeof(FenceShared));
	LWLockInitialize(&shared->lock, tranche);
	pg_atomic_init_u64(&shared->newest, 0);
}

/* Give 64 bits to an xid that is in use. */
static inline FullTransactionId
widen(TransactionId xid)
{
	int64		near = (int64) U64FromFullTransactionId(UndoHorizon());

	return FullTransactionIdFromU64(Max(near + (int32) (xid - (TransactionId) near), 0));
}

/* Describe the fence for a copy, by our transaction, of what an MVCC snapshot sees in a table. */
void
MakeTableFence(TableFence *fence, Relation rel, Snapshot snapshot)
{
	Assert(snapshot->snapshot_type == SNAPSHOT_MVCC && !snapshot->takenDuringRecovery);

	memset(fence, 0, sizeof(TableFence));
	fence->database = MyDatabaseId;
	fence->relid = RelationGetRelid(rel);
	fence->rewriter = GetTopFullTransactionId();
	fence->xmax = widen(snapshot->xmax);
	fence->nrunning = snapshot->xcnt + FullTransactionIdPrecedes(fence->rewriter, fence->xmax);
	memcpy(fence->running, snapshot->xip, Min(snapshot->xcnt, FENCE_MAX_RUNNING) * sizeof(TransactionId));
}

/* Was one fence's snapshot taken after another's?  Whatever passes it then passes both. */
static inline bool
is_later(const TableFence *a, const TableFence *b)
{
	return FullTransactionIdEquals(a->xmax, b->xmax) ? a->nrunning < b->nrunning : FullTransactionIdFollows(a->xmax, b->xmax);
}

/* Free at least one entry of the full hash table, which is locked exclusively. */
static void
make_room(FullTransactionId oldest_missed)
{
	HASH_SEQ_STATUS scan;
	TableFence *oldest = NULL;
	TableFence *fence;

	hash_seq_init(&scan, fences);
	while ((fence = hash_seq_search(&scan)) != NULL)
	{
		if (FullTransactionIdPrecedes(fence->rewriter, oldest_missed))
			(void) hash_search(fences, fence, HASH_REMOVE, NULL);
		else if (oldest == NULL || is_later(oldest, fence))
			oldest = fence;
	}
	if (hash_get_num_entries(fences) < MAX_FENCES)
		return;

	Assert(oldest != NULL);
	if (is_later(oldest, &shared->everywhere))
		shared->everywhere = *oldest;
	(void) hash_search(fences, oldest, HASH_REMOVE, NULL);
}

static void
publish(const TableFence *fence)
{
	FullTransactionId oldest_missed = widen(GetOldestNonRemovableTransactionId(NULL));

	LWLockAcquire(&shared->lock, LW_EXCLUSIVE);
	if (hash_get_num_entries(fences) == MAX_FENCES)
		make_room(oldest_missed);
	*(TableFence *) hash_search(fences, fence, HASH_ENTER, NULL) = *fence;
	pg_atomic_monotonic_advance_u64(&shared->newest, U64FromFullTransactionId(fence->rewriter));
	LWLockRelease(&shared->lock);
}

/*
 * Put a fence up, and tell standbys.  The caller holds AccessExclusiveLock on the
 * table.  An abort leaves the fence, which then only fails some readers in vain.
 */
void
RaiseTableFence(const TableFence *fence)
{
	Assert(UndoIsEnabled() && CheckRelationOidLockedByMe(fence->relid, AccessExclusiveLock, false));

	publish(fence);
	XLogBeginInsert();
	XLogRegisterData(fence, sizeof(TableFence));
	XLogInsert(RM_SMGR_ID, XLOG_SMGR_FENCE);
}

/* Replay XLOG_SMGR_FENCE. */
void
ReplayTableFence(const TableFence *fence)
{
	if (InHotStandby)
		publish(fence);
}

static bool
passes(const TableFence *fence, Snapshot snapshot)
{
	TransactionId rewriter = XidFromFullTransactionId(fence->rewriter);
	const TransactionId *running = snapshot->takenDuringRecovery ? snapshot->subxip : snapshot->xip;
	uint32		count = snapshot->takenDuringRecovery ? snapshot->subxcnt : snapshot->xcnt;

	if (FullTransactionIdPrecedes(fence->rewriter, widen(snapshot->xmin)) || !XidInMVCCSnapshot(rewriter, snapshot))
		return true;
	if (FullTransactionIdPrecedes(widen(snapshot->xmax), fence->xmax))
		return false;
	for (uint32 i = 0; i < count; i++)
	{
		if (running[i] != rewriter && FullTransactionIdPrecedes(widen(running[i]), fence->xmax) &&
			!pg_lfind32(running[i], fence->running, FENCE_MAX_RUNNING))
			return false;
	}
	return true;
}

/*
 * The transaction's snapshot counts for any scan.  Foreign keys and ON CONFLICT find
 * rows without it, and then ask whether it sees them.
 */
static bool
lets_through(const TableFence *fence, Snapshot snapshot)
{
	return (snapshot->snapshot_type != SNAPSHOT_MVCC || passes(fence, snapshot)) &&
		(!IsolationUsesXactSnapshot() || !FirstSnapshotSet || passes(fence, GetTransactionSnapshot()));
}

/* CheckTableFence(), once there has been a fence. */
void
CheckTableFenceSlow(Relation rel, Snapshot snapshot)
{
	TableFence	own = {MyDatabaseId, RelationGetRelid(rel)};
	TableFence	everywhere;
	const TableFence *entry;

	if (snapshot == NULL || own.relid < FirstNormalObjectId || HistoricSnapshotActive() ||
		U64FromFullTransactionId(widen(TransactionXmin)) > pg_atomic_read_u64(&shared->newest))
		return;

	LWLockAcquire(&shared->lock, LW_SHARED);
	everywhere = shared->everywhere;
	if ((entry = hash_search(fences, &own, HASH_FIND, NULL)) != NULL)
		own = *entry;
	LWLockRelease(&shared->lock);

	if (!lets_through(&own, snapshot))
		ereport(ERROR,
				errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
				errmsg("could not serialize access due to concurrent rewrite of table \"%s\"", RelationGetRelationName(rel)),
				errdetail("The rewrite did not keep the row versions that the snapshot may need."),
				errhint("The transaction might succeed if retried."));
	if (!lets_through(&everywhere, snapshot))
		ereport(ERROR,
				errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
				errmsg("could not serialize access due to concurrent rewrites"),
				errdetail("More than %d tables have been rewritten since the snapshot was taken.", MAX_FENCES),
				errhint("The transaction might succeed if retried."));
}
