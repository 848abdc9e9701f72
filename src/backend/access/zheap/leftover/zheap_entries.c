/*-------------------------------------------------------------------------
 *
 * zheap_entries.c
 *	  What backends tell each other about index entries that come and go.
 *
 * The clocks let a scan learn that an entry which it has read may be gone, as
 * access/entrycheck.h describes.  The announcements tell a unique check that an
 * entry has yet to come.
 *
 * IDENTIFICATION
 *	  src/backend/access/zheap/leftover/zheap_entries.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/zheap_leftover.h"
#include "common/hashfn.h"
#include "miscadmin.h"
#include "storage/procnumber.h"
#include "storage/shmem.h"
#include "storage/spin.h"
#include "utils/rel.h"

/* Tables share clocks, which only costs some needless checks. */
#define CLOCKS 1024

/*
 * A backend's last update of B-tree columns in place.  It goes through the
 * indexes in the order of their OIDs.
 */
typedef struct ZAnnouncement
{
	slock_t		mutex;			/* only its backend writes the rest */
	FullTransactionId xid;
	RelFileNumber file;
	ItemPointerData tid;
	uint64		change;			/* the update's change number */
	Oid			done;			/* the last index that has the row's entry */
} ZAnnouncement;

typedef union ZPaddedAnnouncement
{
	ZAnnouncement announcement;
	char		pad[PG_CACHE_LINE_SIZE];
} ZPaddedAnnouncement;

typedef struct ZEntriesShared
{
	pg_atomic_uint64 clocks[CLOCKS];
	ZPaddedAnnouncement backends[FLEXIBLE_ARRAY_MEMBER];
} ZEntriesShared;

static ZEntriesShared *shared;

/* The shared memory for the clocks and the announcements. */
Size
ZheapEntriesShmemSize(void)
{
	return add_size(offsetof(ZEntriesShared, backends), mul_size(MaxBackends, sizeof(ZPaddedAnnouncement)));
}

/* Create that, or attach to it. */
void
ZheapEntriesShmemInit(void)
{
	bool		found;

	shared = ShmemInitStruct("zheap index entries", ZheapEntriesShmemSize(), &found);
	if (found)
		return;

	memset(shared, 0, ZheapEntriesShmemSize());
	for (int i = 0; i < CLOCKS; i++)
		pg_atomic_init_u64(&shared->clocks[i], 0);
	for (int i = 0; i < MaxBackends; i++)
		SpinLockInit(&shared->backends[i].announcement.mutex);
}

/* A table's clock, which other tables may share.  Needs no lock. */
pg_atomic_uint64 *
zheap_clock(RelFileLocator locator)
{
	return &shared->clocks[murmurhash32(locator.relNumber) % CLOCKS];
}

/*
 * Say that our update of this row needs new index entries.  Its page is still
 * locked, so whoever sees the update finds the announcement.  That replaces
 * our previous one.
 */
void
zheap_announce_entries(Relation rel, ItemPointer tid, uint64 change)
{
	ZAnnouncement *mine = &shared->backends[MyProcNumber].announcement;
	FullTransactionId xid = GetTopFullTransactionId();

	Assert(MyProcNumber >= 0 && MyProcNumber < MaxBackends);

	SpinLockAcquire(&mine->mutex);
	mine->xid = xid;
	mine->file = rel->rd_locator.relNumber;
	mine->tid = *tid;
	mine->change = change;
	mine->done = InvalidOid;
	SpinLockRelease(&mine->mutex);
}

static inline bool
is_about(ZAnnouncement *announcement, Relation rel, ItemPointer tid)
{
	return announcement->file == rel->rd_locator.relNumber && ItemPointerEquals(&announcement->tid, tid);
}

/*
 * Our entry for this row has passed an index's checks.  Does nothing unless
 * the row is the one that we have announced.  Pages may be locked.
 */
void
zheap_entry_placed(Relation index, Relation rel, ItemPointer tid)
{
	ZAnnouncement *mine = &shared->backends[MyProcNumber].announcement;

	if (!is_about(mine, rel, tid))
		return;
	SpinLockAcquire(&mine->mutex);
	mine->done = Max(mine->done, RelationGetRelid(index));
	SpinLockRelease(&mine->mutex);
}

/*
 * Has a running transaction made this change, but not yet got to this index?
 * The caller has seen the change on its page.  Pages may be locked.  This
 * looks at every backend.
 */
bool
zheap_entry_is_to_come(Relation index, Relation rel, ItemPointer tid, FullTransactionId writer, uint64 change)
{
	bool		to_come = false;

	for (int i = 0; i < MaxBackends && !to_come; i++)
	{
		ZAnnouncement *other = &shared->backends[i].announcement;

		/*
		 * Race: its backend may be changing this, as we read it without the
		 * mutex.  But the announcement that we want was made before we saw
		 * the change, and is replaced only when its entries are in place.
		 */
		if (other->file != rel->rd_locator.relNumber)
			continue;
		SpinLockAcquire(&other->mutex);
		to_come = FullTransactionIdEquals(other->xid, writer) && is_about(other, rel, tid) &&
			other->change == change && other->done < RelationGetRelid(index);
		SpinLockRelease(&other->mutex);
	}
	return to_come;
}
