/*-------------------------------------------------------------------------
 *
 * zheap_runs.c
 *	  Keeping concurrent inserters off each other's pages.
 *
 * An inserter marks the page that it fills, and a run of pages after it, in a
 * shared table.  The pages stay open in the free space map, and a mark lapses by
 * itself, so nothing has to be given back when a backend goes idle, exits or
 * crashes.  Marks are advice: they have no locks, and may be overwritten.
 *
 * IDENTIFICATION
 *	  src/backend/access/zheap/modify/zheap_runs.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/zheap_write.h"
#include "common/hashfn.h"
#include "miscadmin.h"
#include "port/pg_bitutils.h"
#include "storage/proc.h"
#include "storage/shmem.h"
#include "utils/rel.h"
#include "utils/timestamp.h"

/*
 * A mark holds while its transaction runs, and for a second after it was made.
 * The first pages go without that second, so that a small table stays small
 * however many sessions take turns at it.
 */
#define TICK_MICROSECONDS	125000
#define LASTING_TICKS		8
#define SHARED_PAGES		8

typedef union ZMark
{
	uint64		word;
	struct
	{
		uint32		owner:MAX_BACKENDS_BITS;	/* its number, plus one */
		uint32		time:32 - MAX_BACKENDS_BITS;
		uint16		lxid;
		uint16		page;		/* more bits of its hash */
	}			part;
} ZMark;

static pg_atomic_uint64 *marks;
static uint32 nmarks;

Size
ZheapRunsShmemSize(void)
{
	return mul_size(pg_nextpower2_32(Max(MaxBackends, 64) * ZHEAP_MAX_RUN), sizeof(pg_atomic_uint64));
}

void
ZheapRunsShmemInit(void)
{
	bool		found;

	marks = ShmemInitStruct("zheap runs", ZheapRunsShmemSize(), &found);
	nmarks = ZheapRunsShmemSize() / sizeof(pg_atomic_uint64);
	for (uint32 i = 0; i < nmarks && !found; i++)
		pg_atomic_init_u64(&marks[i], 0);
}

static ZMark
own_mark(void)
{
	return (ZMark)
	{
		.part =
		{
			MyProcNumber + 1, GetCurrentTimestamp() / TICK_MICROSECONDS, MyProc->vxid.lxid
		}
	};
}

/* Return the page's entry, and make our mark one for that page. */
static pg_atomic_uint64 *
entry_of(Relation rel, BlockNumber block, ZMark *own)
{
	uint32		hash = murmurhash32(rel->rd_locator.relNumber ^ rel->rd_locator.dbOid << 16) + block;

	own->part.page = murmurhash32(hash);
	return &marks[hash & (nmarks - 1)];
}

static bool
is_taken(pg_atomic_uint64 *entry, BlockNumber block, ZMark own)
{
	ZMark		mark = {pg_atomic_read_u64(entry)};
	volatile PGPROC *owner;

	if (mark.part.owner == 0 || mark.part.owner == own.part.owner || mark.part.page != own.part.page)
		return false;

	/* This wraps round as the field does, and allows for a later mark. */
	own.part.time -= mark.part.time - 1;
	owner = GetPGProcByNumber(mark.part.owner - 1);
	return owner->pid != 0 &&
		(mark.part.lxid == (uint16) owner->vxid.lxid ||
		 (block >= SHARED_PAGES && own.part.time <= LASTING_TICKS));
}

/* Renew our mark on a page.  Returns false if someone else has taken it. */
bool
zheap_keep_page(Relation rel, BlockNumber block)
{
	ZMark		own = own_mark();
	pg_atomic_uint64 *entry = entry_of(rel, block, &own);

	if (is_taken(entry, block, own))
		return false;
	pg_atomic_write_u64(entry, own.word);
	return true;
}

/* In a busy queue, a page is empty again before its mark would lapse. */
void
zheap_leave_page(Relation rel, BlockNumber block)
{
	ZMark		own = own_mark();
	pg_atomic_uint64 *entry = entry_of(rel, block, &own);
	ZMark		mark = {pg_atomic_read_u64(entry)};

	if (mark.part.owner == own.part.owner && mark.part.page == own.part.page)
		pg_atomic_write_u64(entry, 0);
}

/* Return the first page from this one on that nobody else has taken. */
BlockNumber
zheap_skip_runs(Relation rel, BlockNumber block)
{
	ZMark		own = own_mark();

	for (; block < MaxBlockNumber; block++)
	{
		pg_atomic_uint64 *entry = entry_of(rel, block, &own);

		if (!is_taken(entry, block, own))
			break;
	}
	return block;
}

/* Mark some pages, up to the first that is taken unless "regardless" is set. */
void
zheap_take_run(Relation rel, BlockNumber first, int count, bool regardless)
{
	ZMark		own = own_mark();

	for (int i = 0; i < count; i++)
	{
		pg_atomic_uint64 *entry = entry_of(rel, first + i, &own);

		if (!regardless && is_taken(entry, first + i, own))
			break;
		pg_atomic_write_u64(entry, own.word);
	}
}
