/*-------------------------------------------------------------------------
 *
 * zheap_sieve.c
 *	  Telling a scan's stale entries without a visit to their rows.
 *
 * While an old snapshot exists, no entry that a change leaves can go, and a scan
 * may meet thousands for each that it wants.  But its own snapshot sees one
 * version of a row, which has one key.  So for the rows that have let it down, it
 * keeps a "print": 16 bits of that key's hash.  An entry with another print is
 * not the one.  When a page's rows have cost about what all their prints would,
 * it takes those too.
 *
 * A sieve takes at most about work_mem, and then starts again.  No page is locked
 * on entry to these functions or on return.
 *
 * IDENTIFICATION
 *	  src/backend/access/zheap/index/zheap_sieve.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/zheap_index.h"
#include "common/hashfn.h"
#include "miscadmin.h"
#include "utils/memutils.h"

#define PRINT_UNKNOWN	0
#define PRINT_NONE		1		/* no entry stands for the row */

/* In the units of a walk's cost: a visit to a row, and the print of a live one. */
#define VISIT_COST		8
#define PRINT_COST		2

/* The least that a row is taken to have, in guessing how many are live. */
#define SHORT_ROW		24

typedef struct ZSievePage
{
	BlockNumber block;
	char		status;			/* for simplehash */
	OffsetNumber count;			/* of the prints */
	int64		credit;			/* what its visits have cost, less its price */
	uint16	   *prints;
} ZSievePage;

#define SH_PREFIX zpages
#define SH_ELEMENT_TYPE ZSievePage
#define SH_KEY_TYPE BlockNumber
#define SH_KEY block
#define SH_HASH_KEY(table, key) murmurhash32(key)
#define SH_EQUAL(table, a, b) ((a) == (b))
#define SH_SCOPE static inline
#define SH_DECLARE
#define SH_DEFINE
#include "lib/simplehash.h"

struct ZSieve
{
	ZKeys	   *keys;
	bool		serializable;
	MemoryContext context;		/* for the pages */
	zpages_hash *pages;			/* NULL while it is empty */
	ZSievePage *recent;			/* or NULL */
	ZView	   *view;			/* made when first needed */
	int64		last_rebuild;	/* the cost of its last walk */

	/* What the prints are true of. */
	Snapshot	snapshot;
	TransactionId xmin;
	TransactionId xmax;
	CommandId	curcid;
	uint64		clock;
};

/*
 * Make an empty sieve for a scan with an MVCC snapshot.  The keys must last
 * until zsieve_destroy().
 */
ZSieve *
zsieve_create(ZKeys *keys, bool serializable, MemoryContext parent)
{
	ZSieve	   *sieve = MemoryContextAllocZero(parent, sizeof(ZSieve));

	sieve->keys = keys;
	sieve->serializable = serializable;
	sieve->context = AllocSetContextCreate(parent, "zheap sieve", ALLOCSET_DEFAULT_MINSIZE,
										   ALLOCSET_DEFAULT_INITSIZE, (Size) 16 * ALLOCSET_DEFAULT_INITSIZE);
	return sieve;
}

/* Free a sieve and all that it has. */
void
zsieve_destroy(ZSieve *sieve)
{
	if (sieve->view != NULL)
		zview_destroy(sieve->view);
	MemoryContextDelete(sieve->context);
	pfree(sieve);
}

/*
 * Do the prints hold for the scan's current entry?  A serializable scan must
 * also come to a new row that has got an old one's line pointer, for the sake of
 * the conflict.  The clock moves before that can happen.
 */
static inline bool
is_current(const ZSieve *sieve, IndexScanDesc scan)
{
	Snapshot	snapshot = scan->xs_snapshot;

	return sieve->pages != NULL && snapshot == sieve->snapshot && snapshot->curcid == sieve->curcid &&
		snapshot->xmin == sieve->xmin && snapshot->xmax == sieve->xmax &&
		(!sieve->serializable || scan->xs_entry_clock == sieve->clock);
}

static inline uint16
print_of(uint32 hash)
{
	return Max((uint16) (hash ^ hash >> 16), PRINT_NONE + 1);
}

/* Is the scan's current entry known not to stand for the version that it sees? */
bool
zsieve_rejects(ZSieve *sieve, IndexScanDesc scan)
{
	BlockNumber block = ItemPointerGetBlockNumber(&scan->xs_heaptid);
	uint16		position = ItemPointerGetOffsetNumber(&scan->xs_heaptid) - 1;
	uint16		print;

	if (!is_current(sieve, scan))
		return false;
	if (sieve->recent == NULL || sieve->recent->block != block)
		sieve->recent = zpages_lookup(sieve->pages, block);
	if (sieve->recent == NULL || position >= sieve->recent->count)
		return false;

	print = sieve->recent->prints[position];
	return print == PRINT_NONE ||
		(print != PRINT_UNKNOWN && print != print_of(zkeys_hash_entry(sieve->keys, scan->xs_itup)));
}

static void
start_over(ZSieve *sieve, IndexScanDesc scan)
{
	MemoryContextReset(sieve->context);
	sieve->pages = zpages_create(sieve->context, 16, NULL);
	sieve->snapshot = scan->xs_snapshot;
	sieve->xmin = sieve->snapshot->xmin;
	sieve->xmax = sieve->snapshot->xmax;
	sieve->curcid = sieve->snapshot->curcid;
	sieve->clock = scan->xs_entry_clock;
}

static uint16
print_of_row(const ZSieve *sieve, const char *row, Size length)
{
	uint32		hash;
	ZKeyResult	result = zkeys_hash_row(sieve->keys, row, length, &hash);

	return result == ZKEY_FOUND ? print_of(hash) : result == ZKEY_NONE ? PRINT_NONE : PRINT_UNKNOWN;
}

/* Give a page that is new to the sieve its array, and its price. */
static void
add_page(ZSieve *sieve, ZSievePage *page, ZPage *zp)
{
	int			live;

	zpage_lock(zp, BUFFER_LOCK_SHARE);
	page->count = zp->max_offset;
	live = zp->opaque != NULL ? Min(page->count, ZPageLiveBytes(zp->page) / SHORT_ROW) : 0;
	zpage_unlock(zp);

	page->prints = MemoryContextAllocZero(sieve->context, page->count * sizeof(uint16));
	page->credit = -(2 * VISIT_COST + page->count / 8 + live * PRINT_COST);
}

/* Take the prints of all rows of a page. */
static void
print_page(ZSieve *sieve, ZSievePage *page, ZPage *zp)
{
	int64		before = zwalk_total_cost;

	if (sieve->view == NULL)
	{
		MemoryContext caller_context = MemoryContextSwitchTo(GetMemoryChunkContext(sieve));

		sieve->view = zview_create();
		MemoryContextSwitchTo(caller_context);
	}
	zview_load(sieve->view, zp, sieve->snapshot);
	sieve->last_rebuild = zwalk_total_cost - before;

	for (int offset = FirstOffsetNumber; offset <= Min(page->count, sieve->view->max_offset); offset++)
	{
		ZVersion	version;

		if (page->prints[offset - 1] == PRINT_UNKNOWN)
			page->prints[offset - 1] = zview_row(sieve->view, offset, &version) ?
				print_of_row(sieve, version.row, version.length) : PRINT_NONE;
	}
	page->credit = PG_INT64_MIN;
}

/*
 * The scan has fetched the row of its current entry in vain, from this pinned
 * page, and its walks have had this cost.  The version that it sees is in the
 * slot, which is NULL if there is none.
 *
 * A serializable scan has thereby read the row, and so can pass over its other
 * entries.  It has not read the rest of the page.
 */
void
zsieve_learn(ZSieve *sieve, IndexScanDesc scan, ZPage *zp, const TupleTableSlot *slot, int64 cost)
{
	const ZheapTupleTableSlot *stored = (const ZheapTupleTableSlot *) slot;
	uint16		position = ItemPointerGetOffsetNumber(&scan->xs_heaptid) - 1;
	ZSievePage *page;
	bool		found;

	sieve->recent = NULL;
	if (!is_current(sieve, scan) || MemoryContextMemAllocated(sieve->context, false) > (Size) work_mem * 1024)
		start_over(sieve, scan);

	page = zpages_insert(sieve->pages, zp->target.block, &found);
	if (!found)
	{
		page->count = 0;
		add_page(sieve, page, zp);
	}
	if (position < page->count)
		page->prints[position] = stored != NULL ? print_of_row(sieve, stored->row, stored->length) : PRINT_NONE;

	page->credit += VISIT_COST + cost;
	if (!sieve->serializable && page->credit >= (cost > 0 ? sieve->last_rebuild : 0))
		print_page(sieve, page, zp);
}
