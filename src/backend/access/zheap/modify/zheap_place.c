/*-------------------------------------------------------------------------
 *
 * zheap_place.c
 *	  Choosing the pages for new rows.
 *
 * A backend fills one page, then the next open one after it, and only when it has
 * been round the table, new ones.
 *
 * To keep other inserters off, it leases the page that it fills, and some pages
 * after it, in a shared table.  The pages stay open in the FSM, and a lease lapses
 * by itself, so nothing has to be given back when a backend goes idle, exits or
 * crashes.  Leases are advice: they have no locks, and may be overwritten.
 *
 * IDENTIFICATION
 *	  src/backend/access/zheap/modify/zheap_place.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/visibilitymap.h"
#include "access/zheap_modify.h"
#include "common/hashfn.h"
#include "miscadmin.h"
#include "port/pg_bitutils.h"
#include "storage/freespace.h"
#include "storage/proc.h"
#include "storage/shmem.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/timestamp.h"

/* The fillfactor must not keep a row off a page that has this much room. */
#define NEARLY_EMPTY	(ZHEAP_MAX_ROW_SIZE - 160)

/*
 * An open page is not ready if it waits for a commit or has no transaction slot.  Such
 * pages come in stretches, so each makes a search leap further.
 */
#define MAX_MISSES		8
#define LEAP_FACTOR		4

/* A lease covers this part of the table, which bounds the unused pages at its end. */
#define LEASE_FRACTION	128
#define MAX_LEASE_PAGES 64

/* How far from its page a moved row looks for another, and at how many. */
#define NEARBY_PAGES	32
#define NEARBY_TRIES	2

/*
 * A transaction's first row asks for as much room as the last transaction used,
 * or without one, for a few rows.  That wastes no more than these limits.
 */
#define MAX_SCRAP		(BLCKSZ / 8)
#define GUESSED_ROWS	4
#define MAX_GUESSED_SCRAP (BLCKSZ / 32)

typedef struct ZSearch
{
	ZPlace	   *place;
	Relation	rel;
	const ZPlacement *placement;
	Size		length;
	Size		wanted;			/* the length and what must be left free */
	bool		shared;			/* may others insert too? */
	bool		missed;			/* did the last page refuse, but stay open? */
} ZSearch;

/*
 * A lease holds while its transaction runs, and for a second after it was made.
 * The first pages go without that second, so that a small table stays small
 * however many sessions take turns at it.
 */
#define TICK_MICROSECONDS	125000
#define LASTING_TICKS		8
#define SHARED_PAGES		8

typedef union ZLease
{
	uint64		word;
	struct
	{
		uint32		owner:MAX_BACKENDS_BITS;	/* its number, plus one */
		uint32		time:32 - MAX_BACKENDS_BITS;
		uint16		lxid;
		uint16		page;		/* more bits of its hash */
	}			part;
} ZLease;

static pg_atomic_uint64 *leases;
static uint32 nleases;

/* The table has room for a lease of each backend.  A block map may add longer ones, which displace others. */
Size
ZheapLeasesShmemSize(void)
{
	return mul_size(pg_nextpower2_32(Max(MaxBackends, 64) * MAX_LEASE_PAGES), sizeof(pg_atomic_uint64));
}

/* Create the table of leases, or attach to it. */
void
ZheapLeasesShmemInit(void)
{
	bool		found;

	leases = ShmemInitStruct("zheap leases", ZheapLeasesShmemSize(), &found);
	nleases = ZheapLeasesShmemSize() / sizeof(pg_atomic_uint64);
	for (uint32 i = 0; i < nleases && !found; i++)
		pg_atomic_init_u64(&leases[i], 0);
}

static ZLease
own_lease(void)
{
	return (ZLease)
	{
		.part =
		{
			MyProcNumber + 1, GetCurrentTimestamp() / TICK_MICROSECONDS, MyProc->vxid.lxid
		}
	};
}

/* Return the page's entry, and make our lease one for that page. */
static pg_atomic_uint64 *
entry_of(Relation rel, BlockNumber block, ZLease *own)
{
	uint32		hash = murmurhash32(rel->rd_locator.relNumber ^ rel->rd_locator.dbOid << 16) + block;

	own->part.page = murmurhash32(hash);
	return &leases[hash & (nleases - 1)];
}

/* Does another backend's lease on the page still hold? */
static bool
is_taken(pg_atomic_uint64 *entry, BlockNumber block, ZLease own)
{
	ZLease		lease = {pg_atomic_read_u64(entry)};
	volatile PGPROC *owner;

	if (lease.part.owner == 0 || lease.part.owner == own.part.owner || lease.part.page != own.part.page)
		return false;

	/* This wraps round as the field does, and allows for a later lease. */
	own.part.time -= lease.part.time - 1;
	owner = GetPGProcByNumber(lease.part.owner - 1);
	return owner->pid != 0 &&
		(lease.part.lxid == (uint16) owner->vxid.lxid ||
		 (block >= SHARED_PAGES && own.part.time <= LASTING_TICKS));
}

/* Renew our lease on a page.  Returns false if someone else has taken it. */
static bool
renew_lease(Relation rel, BlockNumber block)
{
	ZLease		own = own_lease();
	pg_atomic_uint64 *entry = entry_of(rel, block, &own);

	if (is_taken(entry, block, own))
		return false;
	pg_atomic_write_u64(entry, own.word);
	return true;
}

/* In a busy queue, a page is empty again before its lease would lapse. */
static void
end_lease(Relation rel, BlockNumber block)
{
	ZLease		own = own_lease();
	pg_atomic_uint64 *entry = entry_of(rel, block, &own);
	ZLease		lease = {pg_atomic_read_u64(entry)};

	if (lease.part.owner == own.part.owner && lease.part.page == own.part.page)
		pg_atomic_write_u64(entry, 0);
}

/* Return the first page from this one on that nobody else has taken. */
static BlockNumber
skip_leased(Relation rel, BlockNumber block)
{
	ZLease		own = own_lease();

	for (; block < MaxBlockNumber; block++)
	{
		pg_atomic_uint64 *entry = entry_of(rel, block, &own);

		if (!is_taken(entry, block, own))
			break;
	}
	return block;
}

/* Lease some pages, up to the first that is taken unless "regardless" is set. */
static void
take_lease(Relation rel, BlockNumber first, int count, bool regardless)
{
	ZLease		own = own_lease();

	for (int i = 0; i < count; i++)
	{
		pg_atomic_uint64 *entry = entry_of(rel, first + i, &own);

		if (!regardless && is_taken(entry, first + i, own))
			break;
		pg_atomic_write_u64(entry, own.word);
	}
}

/*
 * Try the page that has been pinned.  Returns true with it locked exclusively,
 * and the place filled in.  Otherwise its FSM entry is corrected, and it is
 * let go.  "arriving" is set unless we have just been filling it.
 */
static bool
try_pinned_page(ZSearch *search, bool arriving)
{
	ZPlace	   *place = search->place;
	ZPage	   *zp = &place->page;
	bool		frozen = (search->placement->options & TABLE_INSERT_FROZEN) != 0;

	if (zp->map != NULL && !zp->map->takes_rows(zp))
	{
		search->missed = false;
		zpage_close(zp);
		return false;
	}
	if (frozen)
		visibilitymap_pin(search->rel, zp->target.block, &zp->vm_buffer);
	zpage_lock_for_change(zp);
	zpage_init_if_new(zp);

	place->offset = InvalidOffsetNumber;
	place->trans_slot = ZHEAP_NO_TRANS_SLOT;

	/*
	 * Until a page has filled up, its rows stay in the order of their
	 * insertion.
	 */
	if (zp->opaque != NULL && arriving && PageGetExactFreeSpace(zp->page) < BLCKSZ / 4)
		zheap_reuse_line_pointers(zp);
	if (zp->opaque != NULL)
		place->offset = zheap_room_on_page(zp, search->length, search->wanted - search->length);

	/* An insert goes elsewhere sooner than add a TPD page. */
	if (OffsetNumberIsValid(place->offset) &&
		(frozen || (place->trans_slot = zheap_reserve_own_trans_slot(zp)) != ZHEAP_NO_TRANS_SLOT))
		return true;

	search->missed = OffsetNumberIsValid(place->offset) || zheap_may_get_room(zp);
	zheap_set_space(zp, search->missed ? zheap_space_for_fsm(zp->page) : 0);
	zpage_close(zp);
	return false;
}

static bool
try_page(ZSearch *search, BlockNumber block, bool arriving)
{
	CHECK_FOR_INTERRUPTS();
	zpage_open(&search->place->page, search->rel, block, search->placement->strategy);
	return try_pinned_page(search, arriving);
}

static inline BlockNumber
next_open_page(const ZSearch *search, BlockNumber from)
{
	/*
	 * The FSM rounds, so it cannot tell which pages fit the very largest
	 * rows.
	 */
	return GetPageWithFreeSpaceFrom(search->rel, from, Min(search->wanted, NEARLY_EMPTY) + sizeof(ItemIdData));
}

static inline int
lease_length(BlockNumber nblocks)
{
	return (int) Max(Min(nblocks / LEASE_FRACTION, MAX_LEASE_PAGES), 1);
}

/* Try the open pages in a range that nobody else is filling. */
static bool
try_range(ZSearch *search, uint64 from, BlockNumber end, BlockNumber nblocks)
{
	uint64		leap = 1;

	for (int misses = 0; from < end && misses < MAX_MISSES;)
	{
		BlockNumber block = next_open_page(search, from);

		if (block >= end)
			break;
		from = search->shared ? skip_leased(search->rel, block) : block;
		if (from != block)
			continue;

		if (try_page(search, block, true))
		{
			if (search->shared)
				take_lease(search->rel, block, (int) Min(lease_length(nblocks), nblocks - block), false);
			return true;
		}

		from += search->missed ? leap : 1;
		if (search->missed)
		{
			leap *= LEAP_FACTOR;
			misses++;
		}
	}
	return false;
}

/* Add and lease some pages, with room for "total" bytes, and try the first. */
static bool
try_new_pages(ZSearch *search, BlockNumber nblocks, Size total)
{
	Relation	rel = search->rel;
	Buffer		buffers[MAX_LEASE_PAGES];
	uint32		count = search->placement->exact ? 1 :
		Max(lease_length(nblocks), Min(total / BLCKSZ, MAX_LEASE_PAGES));
	BlockNumber first;

	CHECK_FOR_INTERRUPTS();
	if (zheap_block_map(rel) != NULL)
	{
		first = zheap_block_map(rel)->extend(rel, &count, !search->placement->exact && search->placement->origin == NULL);
		zpage_open(&search->place->page, rel, first, NULL);
	}
	else
	{
		first = ExtendBufferedRelBy(BMR_REL(rel), MAIN_FORKNUM, search->placement->strategy, 0,
									count, buffers, &count);
		for (uint32 i = 1; i < count; i++)
			ReleaseBuffer(buffers[i]);
		zpage_attach(&search->place->page, rel, buffers[0]);
	}

	if (search->shared)
		take_lease(rel, first, (int) count, true);
	if (first + count > 1)
		zheap_open_new_pages(rel, first, (int) count);

	return try_pinned_page(search, false);
}

/* A table of one page may have no FSM. */
static bool
try_only_page(ZSearch *search)
{
	if (!search->shared || renew_lease(search->rel, 0))
		return try_page(search, 0, true);

	/* It is about to get a second, and this one must not be forgotten. */
	zheap_open_new_pages(search->rel, 0, 1);
	return false;
}

/* Find a place after the page "last", or before it, or else on new pages. */
static void
find_next_page(ZSearch *search, BlockNumber last, Size total)
{
	BlockNumber nblocks = RelationGetNumberOfBlocks(search->rel);
	BlockNumber from = BlockNumberIsValid(last) ? last + 1 : 0;

	if (nblocks == 1 && last != 0 ? try_only_page(search) : try_range(search, from, nblocks, nblocks))
		return;
	if (!(search->placement->options & TABLE_INSERT_SKIP_FSM) && BlockNumberIsValid(last) &&
		try_range(search, 0, Min(last, nblocks), nblocks))
		return;

	/* Do not add to a file without having seen that it is zheap's. */
	if (!BlockNumberIsValid(last) && nblocks > 1 && zheap_block_map(search->rel) == NULL)
	{
		ZPage		page;

		zpage_open(&page, search->rel, nblocks - 1, search->placement->strategy);
		zpage_lock(&page, BUFFER_LOCK_SHARE);
		zpage_close(&page);
	}

	/*
	 * Race: others may fill our new page, or make a TPD page of it, before we
	 * lock it.
	 */
	while (!try_new_pages(search, nblocks, total))
		continue;
}

/* The rows that leave one page go together, and look for a place only once. */
static bool
try_nearby(ZSearch *search, BlockNumber origin)
{
	ZInserter	last = *zheap_inserter(search->rel);
	BlockNumber nblocks = RelationGetNumberOfBlocks(search->rel);
	BlockNumber end = (BlockNumber) Min((uint64) origin + NEARBY_PAGES + 1, nblocks);
	BlockNumber block = origin > NEARBY_PAGES ? origin - NEARBY_PAGES : 0;

	if (last.moved_from == origin && last.moved_to < nblocks && try_page(search, last.moved_to, false))
		return true;

	for (int tries = 0; tries < NEARBY_TRIES && (block = next_open_page(search, block)) < end; block++)
	{
		if (block == origin)
			continue;
		if (try_page(search, block, true))
			return true;
		tries++;
	}
	return false;
}

/* Ask for enough room to keep the rows of a transaction together. */
static void
begin_transaction(ZSearch *search, Size total)
{
	ZInserter  *inserter = zheap_inserter(search->rel);
	Size		expected = inserter->bytes > 0 ? inserter->bytes :
		Min(search->length * GUESSED_ROWS, MAX_GUESSED_SCRAP);

	expected = Min(Max(expected, total), MAX_SCRAP);
	if (expected > search->length + sizeof(ItemIdData) && search->placement->origin == NULL &&
		search->rel->rd_rel->relkind != RELKIND_TOASTVALUE)
		search->wanted = Max(Min(search->wanted + expected - search->length, NEARLY_EMPTY), search->wanted);

	inserter->lxid = MyProc->vxid.lxid;
	inserter->bytes = 0;
}

/*
 * Find a page with room for a row, extending the table if need be.  "total" is
 * the size of all rows that are waiting.  The caller has called
 * UndoBeginWriting(), and has no page of the table locked.
 *
 * On return place->page is pinned and locked exclusively; the caller closes
 * it.  The place has a free offset, and our transaction slot unless the row is
 * to be frozen.
 */
void
zheap_find_place(ZPlace *place, Relation rel, const ZPlacement *placement, Size length, Size total)
{
	Size		spare = RelationGetTargetPageFreeSpace(rel, HEAP_DEFAULT_FILLFACTOR);
	ZSearch		search = {
		place, rel, placement, length, Max(Min(length + spare, NEARLY_EMPTY), length),
		!RELATION_IS_LOCAL(rel),
	};
	BlockNumber origin = placement->origin != NULL ?
		ItemPointerGetBlockNumber(placement->origin) : InvalidBlockNumber;
	BlockNumber target = RelationGetTargetBlock(rel);

	Assert(length <= ZHEAP_MAX_ROW_SIZE);
	Assert(zheap_may_lock_page());

	if (!BlockNumberIsValid(origin) || !try_nearby(&search, origin))
	{
		bool		usable = BlockNumberIsValid(target);

		if (zheap_inserter(rel)->lxid != MyProc->vxid.lxid)
		{
			begin_transaction(&search, total);
			if (usable && search.shared)
				usable = renew_lease(rel, target);
		}

		if (!usable || !try_page(&search, target, false))
		{
			if (usable && search.shared)
				end_lease(rel, target);
			find_next_page(&search, usable || target != 0 ? target : InvalidBlockNumber, total);
			RelationSetTargetBlock(rel, place->page.target.block);
		}
	}

	if (BlockNumberIsValid(origin))
	{
		zheap_inserter(rel)->moved_from = origin;
		zheap_inserter(rel)->moved_to = place->page.target.block;
	}
}

/* How many of the rows fit at consecutive offsets, given that the first does. */
static int
count_fitting(ZPlace *place, const ZNewRow *rows, int count, Size *bytes)
{
	ZPage	   *zp = &place->page;
	Size		spare = RelationGetTargetPageFreeSpace(zp->rel, HEAP_DEFAULT_FILLFACTOR);
	Size		available = count > 1 ? zheap_free_space(zp->page) : 0;
	Size		needed = 0;
	int			fitting;

	*bytes = 0;
	for (fitting = 0; fitting < count; fitting++)
	{
		int			offset = place->offset + fitting;

		if (offset > ZHEAP_MAX_ROWS ||
			(offset <= zp->max_offset && ItemIdIsUsed(PageGetItemId(zp->page, offset))))
			break;
		needed += rows[fitting].length + (offset > zp->max_offset ? sizeof(ItemIdData) : 0);
		if (fitting > 0 && needed + spare > available)
			break;
		*bytes += rows[fitting].length + sizeof(ItemIdData);
	}
	return fitting;
}

/*
 * Insert rows, in as few WAL records as the pages allow, and set their TIDs
 * and versions.  The caller has called UndoBeginWriting().  No page of the
 * table is locked on entry or on return.
 */
void
zheap_place_rows(Relation rel, const ZAuthor *author, const ZPlacement *placement,
				 ZNewRow *rows, int count)
{
	Size		total = 0;

	for (int i = 0; i < count; i++)
		total += rows[i].length + sizeof(ItemIdData);

	while (count > 0)
	{
		ZPlace		place;
		Size		bytes;
		int			fitting;

		zheap_find_place(&place, rel, placement, Max(ZRowStoredLength(rows->length), placement->room), total);
		fitting = count_fitting(&place, rows, count, &bytes);
		Assert(fitting > 0 && fitting <= count);
		zheap_put_rows(&place.page, place.trans_slot, author, place.offset, rows, fitting);
		if (place.trans_slot != ZHEAP_NO_TRANS_SLOT)
			zheap_keep_digests(&place.page, place.trans_slot);
		zpage_close(&place.page);

		if (placement->origin == NULL)
			zheap_inserter(rel)->bytes += bytes;
		total -= bytes;
		rows += fitting;
		author += author->per_row ? fitting : 0;
		count -= fitting;
	}
}
