/*-------------------------------------------------------------------------
 *
 * zheap_queue.c
 *	  Giving each version of a row its own queue of waiters.
 *
 * Waiters queue on the heavyweight lock of a TID, which on heap is a version's.
 * Here one who waits for a key share lock can sleep through updates in place,
 * and must not hold up the writers of the later versions.  So the spare bits of
 * the offset number a row's queues.  A version has no lasting name to take that
 * number from.  Instead each waiter shows its own, and its name for the version,
 * to those who come after it.  Its snapshot keeps the undo that tells names apart.
 *
 * IDENTIFICATION
 *	  src/backend/access/zheap/zheap_queue.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/zheap_write.h"
#include "common/hashfn.h"
#include "miscadmin.h"
#include "port/pg_bitutils.h"
#include "storage/procnumber.h"
#include "storage/shmem.h"
#include "storage/spin.h"
#include "utils/rel.h"

#define QUEUES_PER_ROW	((PG_UINT16_MAX + 1) / SUPERSEDED_OFFSET_BIT)

StaticAssertDecl(QUEUES_PER_ROW == 64, "the queues in use are a 64-bit mask");

typedef struct ZWaiter
{
	RelFileLocator locator;
	ItemPointerData tid;
	uint8		queue;
	uint64		version;
} ZWaiter;

/* One for each backend.  It is filled in with the row's page locked. */
typedef struct ZWaiterEntry
{
	pg_atomic_uint32 row;		/* a hash, or 0 if the entry is free */
	slock_t		mutex;
	ZWaiter		waiter;
} ZWaiterEntry;

static ZWaiterEntry *entries;

Size
ZheapQueueShmemSize(void)
{
	return mul_size(MaxBackends, sizeof(ZWaiterEntry));
}

void
ZheapQueueShmemInit(void)
{
	bool		found;

	entries = ShmemInitStruct("zheap waiters", ZheapQueueShmemSize(), &found);
	for (int i = 0; i < MaxBackends && !found; i++)
	{
		pg_atomic_init_u32(&entries[i].row, 0);
		SpinLockInit(&entries[i].mutex);
	}
}

static void
forget_at_abort(XactEvent event, void *arg)
{
	if (event == XACT_EVENT_ABORT)
		zheap_forget_queue();
}

static void
forget_at_subabort(SubXactEvent event, SubTransactionId self, SubTransactionId parent, void *arg)
{
	if (event == SUBXACT_EVENT_ABORT_SUB)
		zheap_forget_queue();
}

/* Is this a name of the claim's version? */
static bool
is_same_version(ZClaim *claim, uint64 name)
{
	if (name >= claim->version)
		return claim->first.type == 0 || name < claim->first.change;
	return !zheap_changed_between(&claim->page, ItemPointerGetOffsetNumber(&claim->tid), name, claim->version);
}

/*
 * Return the TID to queue on for a claim that has been examined, and show it
 * to others until zheap_forget_queue().  The page must be locked exclusively.
 */
ItemPointerData
zheap_choose_queue(ZClaim *claim)
{
	static bool registered;
	ZWaiterEntry *own = &entries[MyProcNumber];
	ZWaiter		self = {claim->rel->rd_locator, claim->tid, 0, claim->version};
	uint32		row = hash_bytes((const unsigned char *) &self, offsetof(ZWaiter, queue)) | 1;
	ItemPointerData result = claim->tid;
	uint64		taken = 0;
	bool		found = false;

	if (!registered)
	{
		RegisterXactCallback(forget_at_abort, NULL);
		RegisterSubXactCallback(forget_at_subabort, NULL);
		registered = true;
	}

	for (int i = 0; i < MaxBackends && !found; i++)
	{
		ZWaiter		other;

		if (pg_atomic_read_u32(&entries[i].row) != row)
			continue;
		SpinLockAcquire(&entries[i].mutex);
		other = entries[i].waiter;
		SpinLockRelease(&entries[i].mutex);

		if (memcmp(&other, &self, offsetof(ZWaiter, queue)) != 0 || (taken & UINT64CONST(1) << other.queue))
			continue;
		taken |= UINT64CONST(1) << other.queue;
		self.queue = other.queue;
		found = is_same_version(claim, other.version);
	}
	if (!found && taken != PG_UINT64_MAX)
		self.queue = pg_rightmost_one_pos64(~taken);

	SpinLockAcquire(&own->mutex);
	own->waiter = self;
	SpinLockRelease(&own->mutex);
	pg_atomic_write_u32(&own->row, row);

	result.ip_posid += SUPERSEDED_OFFSET_BIT * self.queue;
	return result;
}

void
zheap_forget_queue(void)
{
	pg_atomic_write_u32(&entries[MyProcNumber].row, 0);
}
