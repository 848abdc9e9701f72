/*-------------------------------------------------------------------------
 *
 * tablecapture.c
 *	  Noting which of a table's blocks change, for a process that is copying it.
 *
 * A capture is a bitmap in shared memory, so it costs writers no I/O, cannot fill
 * up, and leaves nothing after a crash.  Blocks share a bit if the table outgrows
 * it.  It ends with its owner's transaction.
 *
 * A writer looks for a capture while it holds its lock on the table.  So once those
 * who held a write lock at the beginning have ended, every change is noted.
 *
 * IDENTIFICATION
 *	  src/backend/access/table/tablecapture.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/tablecapture.h"
#include "access/xact.h"
#include "miscadmin.h"
#include "port/pg_bitutils.h"
#include "storage/bufmgr.h"
#include "storage/ipc.h"
#include "storage/lmgr.h"
#include "storage/lock.h"
#include "storage/shmem.h"
#include "utils/dsa.h"
#include "utils/memutils.h"

#define WORD_BITS		32
#define MIN_BITS		(1 << 18)

/* Each process has one. */
typedef struct CaptureSlot
{
	Oid			database;
	Oid			relid;			/* invalid if the slot is free */
	dsa_pointer words;			/* of pg_atomic_uint32 */
	BlockNumber mask;			/* gives a block's bit */
	pg_atomic_uint64 changes;	/* rows, since the beginning */
} CaptureSlot;

/* Writers hold the lock shared, so a slot and its bitmap stay. */
typedef struct CaptureShared
{
	LWLock		lock;
	pg_atomic_uint32 in_use;	/* the slots from here on are free */
	CaptureSlot slots[FLEXIBLE_ARRAY_MEMBER];	/* the area follows */
} CaptureShared;

struct TableCapture
{
	CaptureSlot *slot;
	pg_atomic_uint32 *shared;
	uint32	   *taken;
	Size		nwords;
};

pg_atomic_uint32 *CaptureSlotsInUse;

static CaptureShared *shared;

static inline Size
area_offset(void)
{
	return MAXALIGN(offsetof(CaptureShared, slots) + MaxBackends * sizeof(CaptureSlot));
}

/* The slots, and the head of the area that has the bitmaps. */
Size
TableCaptureShmemSize(void)
{
	return add_size(area_offset(), dsa_minimum_size());
}

/* Create that, or attach to it. */
void
TableCaptureShmemInit(void)
{
	bool		found;
	int			tranche;
	dsa_area   *area;

	shared = ShmemInitStruct("Table Captures", TableCaptureShmemSize(), &found);
	CaptureSlotsInUse = &shared->in_use;
	tranche = found ? shared->lock.tranche : LWLockNewTrancheId();
	LWLockRegisterTranche(tranche, "TableCapture");
	if (found)
		return;

	LWLockInitialize(&shared->lock, tranche);
	pg_atomic_init_u32(&shared->in_use, 0);
	for (int i = 0; i < MaxBackends; i++)
	{
		shared->slots[i].relid = InvalidOid;
		pg_atomic_init_u64(&shared->slots[i].changes, 0);
	}
	area = dsa_create_in_place((char *) shared + area_offset(), dsa_minimum_size(), tranche, NULL);
	dsa_pin(area);
	dsa_detach(area);
}

static dsa_area *
get_area(void)
{
	static dsa_area *area;

	if (area == NULL)
	{
		MemoryContext caller_context = MemoryContextSwitchTo(TopMemoryContext);

		area = dsa_attach_in_place((char *) shared + area_offset(), NULL);
		dsa_pin_mapping(area);
		on_shmem_exit(dsa_on_shmem_exit_release_in_place, PointerGetDatum((char *) shared + area_offset()));
		MemoryContextSwitchTo(caller_context);
	}
	return area;
}

static inline bool
is_slot_of(const volatile CaptureSlot *slot, Relation rel)
{
	return slot->relid == RelationGetRelid(rel) && slot->database == MyDatabaseId;
}

/* CaptureChange(), while some table is captured. */
bool
CaptureChangeSlow(Relation rel, BlockNumber block, int rows)
{
	CaptureSlot *slot = shared->slots;
	const CaptureSlot *end = slot + pg_atomic_read_u32(&shared->in_use);
	LOCKTAG		tag;

	Assert(CritSectionCount == 0);
	while (slot < end && !is_slot_of(slot, rel))
		slot++;
	if (slot == end)
		return false;

	/*
	 * Extensions may unlock a table before they commit, as if it were a
	 * catalog.
	 */
	SET_LOCKTAG_RELATION(tag, MyDatabaseId, RelationGetRelid(rel));
	(void) LockAcquire(&tag, RowExclusiveLock, false, true);

	LWLockAcquire(&shared->lock, LW_SHARED);
	if (is_slot_of(slot, rel))
	{
		pg_atomic_uint32 *words = dsa_get_address(get_area(), slot->words);

		pg_atomic_fetch_or_u32(&words[(block & slot->mask) / WORD_BITS], 1U << block % WORD_BITS);
		pg_atomic_fetch_add_u64(&slot->changes, rows);
	}
	LWLockRelease(&shared->lock);
	return true;
}

/*
 * NoteHeapChange(), for another relation than the last.  A table that is not
 * captured is not asked about again until a transaction ends or a savepoint is
 * rolled back.  Until then we keep our lock, for which a new capture waits.
 */
void
NoteNewHeapChange(Relation rel, BlockNumber block, BlockNumber other, int rows)
{
	UndoNoteNewOutside(rel);
	if (!CaptureChange(rel, block, rows))
		return;
	UndoLastOutside = InvalidOid;
	if (other != block)
		(void) CaptureChange(rel, other, 0);
}

/* An XactCallback that ends our capture. */
static void
end_capture(XactEvent event, void *arg)
{
	CaptureSlot *slot = &shared->slots[MyProcNumber];
	uint32		in_use;

	if ((event != XACT_EVENT_COMMIT && event != XACT_EVENT_ABORT) || !OidIsValid(slot->relid))
		return;

	LWLockAcquire(&shared->lock, LW_EXCLUSIVE);
	slot->relid = InvalidOid;
	in_use = pg_atomic_read_u32(&shared->in_use);
	while (in_use > 0 && !OidIsValid(shared->slots[in_use - 1].relid))
		in_use--;
	pg_atomic_write_u32(&shared->in_use, in_use);
	LWLockRelease(&shared->lock);
	dsa_free(get_area(), slot->words);
}

/*
 * Capture a table's changes until the transaction ends, which cannot be by PREPARE.
 * The caller holds ShareUpdateExclusiveLock, and must then wait for the table's
 * writers.  This takes no more than maintenance_work_mem, half of it in the current
 * context.
 */
TableCapture *
BeginCapture(Relation rel)
{
	static bool registered = false;
	TableCapture *capture = palloc_object(TableCapture);
	CaptureSlot *slot = &shared->slots[MyProcNumber];
	uint64		wanted = pg_nextpower2_64(Max((uint64) RelationGetNumberOfBlocks(rel) * 2, MIN_BITS));
	uint64		allowed = pg_prevpower2_64((uint64) maintenance_work_mem * 1024 / 2 * BITS_PER_BYTE);
	uint64		bits = Min(Min(wanted, allowed), (uint64) InvalidBlockNumber + 1);
	dsa_pointer words;

	Assert(!OidIsValid(slot->relid) && CheckRelationLockedByMe(rel, ShareUpdateExclusiveLock, true));
	if (!registered)
		RegisterXactCallback(end_capture, NULL);
	registered = true;

	capture->slot = slot;
	capture->nwords = bits / WORD_BITS;
	capture->taken = palloc0_array(uint32, capture->nwords);
	words = dsa_allocate(get_area(), capture->nwords * sizeof(pg_atomic_uint32));
	capture->shared = dsa_get_address(get_area(), words);
	for (Size i = 0; i < capture->nwords; i++)
		pg_atomic_init_u32(&capture->shared[i], 0);

	LWLockAcquire(&shared->lock, LW_EXCLUSIVE);
	slot->words = words;
	slot->mask = (BlockNumber) (bits - 1);
	pg_atomic_write_u64(&slot->changes, 0);
	slot->database = MyDatabaseId;
	slot->relid = RelationGetRelid(rel);
	pg_atomic_write_u32(&shared->in_use, Max(pg_atomic_read_u32(&shared->in_use), MyProcNumber + 1));
	LWLockRelease(&shared->lock);
	return capture;
}

/* How many rows have changed since a process began its capture, or -1 if it has none.  Takes no lock. */
int64
CountCapturedChanges(ProcNumber owner)
{
	if (owner < 0 || owner >= MaxBackends || !OidIsValid(shared->slots[owner].relid))
		return -1;
	return (int64) pg_atomic_read_u64(&shared->slots[owner].changes);
}

/*
 * Take the blocks that have been noted since the last call, for NextCapturedBlock().
 * Returns the number of changes, since the beginning, whose blocks have been taken.
 */
int64
TakeCapturedBlocks(TableCapture *capture)
{
	int64		changes = (int64) pg_atomic_read_membarrier_u64(&capture->slot->changes);

	for (Size i = 0; i < capture->nwords; i++)
		capture->taken[i] = pg_atomic_read_u32(&capture->shared[i]) == 0 ? 0 : pg_atomic_exchange_u32(&capture->shared[i], 0);
	return changes;
}

/* Add the blocks that have been noted since TakeCapturedBlocks().  Its next call gets them again. */
void
AddLateBlocks(TableCapture *capture)
{
	pg_memory_barrier();
	for (Size i = 0; i < capture->nwords; i++)
		capture->taken[i] |= pg_atomic_read_u32(&capture->shared[i]);
}

/* The bits of a block that has been taken, and of some that follow it. */
static inline uint32
bits_from(const TableCapture *capture, BlockNumber block)
{
	return capture->taken[(block & capture->slot->mask) / WORD_BITS] >> block % WORD_BITS;
}

/* Is a block among those that have been taken? */
bool
BlockIsCaptured(const TableCapture *capture, BlockNumber block)
{
	return (bits_from(capture, block) & 1) != 0;
}

/* The first such block from "from" on, or else "end". */
BlockNumber
NextCapturedBlock(const TableCapture *capture, BlockNumber from, BlockNumber end)
{
	for (uint64 block = from; block < end; block += WORD_BITS - block % WORD_BITS)
	{
		uint32		bits = bits_from(capture, block);

		if (bits != 0)
			return (BlockNumber) Min(block + pg_rightmost_one_pos32(bits), end);
	}
	return end;
}
