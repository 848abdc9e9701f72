/*-------------------------------------------------------------------------
 *
 * zheap_worklist.c
 *	  The index cleaner's work list, in shared memory.
 *
 * A page counts its debts, and this list has the rows that it takes to pay them.
 * It may lose any, which only leaves more for a pass over whole indexes.  But it
 * must never hold a debt that its page no longer counts.
 *
 * Each table has an agenda, and lists of chunks from a common pool.
 *
 * Receipts count the entries that have left an index, by table page.  They stand in
 * for lookups that prove nothing; see "Changed orders" in the README.  Any may be
 * lost, but none must outlast the debt that it is for.
 *
 * IDENTIFICATION
 *	  src/backend/access/zheap/leftover/zheap_worklist.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/xlog.h"
#include "access/zheap.h"
#include "access/zheap_leftover.h"
#include "common/hashfn.h"
#include "miscadmin.h"
#include "storage/bufmgr.h"
#include "storage/lwlock.h"
#include "storage/proc.h"
#include "storage/shmem.h"
#include "utils/hsearch.h"
#include "utils/rel.h"
#include "utils/timestamp.h"

#define MAX_TABLES		1024
#define NO_CHUNK		(-1)
#define DEBT_KINDS		(ZDEBT_INDEX_PAGE + 1)

/* A table with this part of the pool wakes the cleaner, or gets no more. */
#define URGENT_FRACTION 8
#define GREEDY_FRACTION 2
#define FIRST_WAIT_MS	10

/*
 * When a transaction has listed this many debts of a table, and one for every
 * other page, it is cheaper to read the indexes.  The rest is reported in bulk.
 */
#define FEW_DEBTS		1024
#define LOST_AT_A_TIME	256

/* A chunk holds about this many debts, each perhaps of another page. */
#define RECEIPTS_PER_CHUNK	64
#define BUCKET_RECEIPTS		8

typedef struct ZReceipts
{
	uint32		era;
	Oid			index;
	BlockNumber block;
	int			count;			/* 0 if this is unused */
} ZReceipts;

/* Newest first, so that what is never taken drops out at the end. */
typedef ZReceipts ZReceiptBucket[BUCKET_RECEIPTS];

typedef struct ZChunk
{
	FullTransactionId ripe;		/* for all its debts */
	int			next;
	int			used;
	int			count;
} ZChunk;

typedef struct ZTableDebts
{
	ZAgenda		agenda;			/* must be first */
	int			head[DEBT_KINDS];
	int			tail[DEBT_KINDS];
	int			nchunks;
	int			urgent_ms;		/* the last wait of an urgent table */
	uint32		era;			/* names it in receipts; changing voids them */
} ZTableDebts;

typedef struct ZDebtPool
{
	ProcNumber	cleaner;
	int			free;
	uint32		last_era;
	ZChunk		chunks[FLEXIBLE_ARRAY_MEMBER];	/* their contents follow */
} ZDebtPool;

int			index_cleaner_delay = 1000;
int			index_cleaner_buffers = 2048;

static ZDebtPool *pool;
static HTAB *tables;
static ZReceiptBucket *buckets;

static inline Size
contents_offset(int chunk)
{
	return MAXALIGN(offsetof(ZDebtPool, chunks) + index_cleaner_buffers * sizeof(ZChunk)) + (Size) chunk * BLCKSZ;
}

static inline Size
count_buckets(void)
{
	return (Size) index_cleaner_buffers * (RECEIPTS_PER_CHUNK / BUCKET_RECEIPTS);
}

Size
ZheapDebtsShmemSize(void)
{
	Size		size = add_size(contents_offset(index_cleaner_buffers), mul_size(count_buckets(), sizeof(ZReceiptBucket)));

	return add_size(size, hash_estimate_size(MAX_TABLES, sizeof(ZTableDebts)));
}

void
ZheapDebtsShmemInit(void)
{
	HASHCTL		info = {.keysize = sizeof(RelFileLocator),.entrysize = sizeof(ZTableDebts)};
	bool		found;

	tables = ShmemInitHash("zheap cleaner tables", MAX_TABLES, MAX_TABLES, &info,
						   HASH_ELEM | HASH_BLOBS | HASH_FIXED_SIZE);
	pool = ShmemInitStruct("zheap cleaner debts", contents_offset(index_cleaner_buffers), &found);
	buckets = ShmemInitStruct("zheap cleaner receipts", count_buckets() * sizeof(ZReceiptBucket), &found);
	if (found)
		return;

	memset(buckets, 0, count_buckets() * sizeof(ZReceiptBucket));
	pool->last_era = 0;
	pool->cleaner = INVALID_PROC_NUMBER;
	pool->free = 0;
	for (int i = 0; i < index_cleaner_buffers; i++)
		pool->chunks[i].next = i + 1 < index_cleaner_buffers ? i + 1 : NO_CHUNK;
}

/* Should the cleaner hear of changes to this table?  Reads no catalog. */
bool
zheap_is_cleaned(Relation rel)
{
	return rel->rd_rel->relhasindex && !RelationUsesLocalBuffers(rel) && index_cleaner_delay >= 0;
}

static inline FullTransactionId
after(FullTransactionId xid)
{
	FullTransactionIdAdvance(&xid);
	return xid;
}

/* Lock the list, and find or add a table.  NULL if there are too many. */
static ZTableDebts *
lock_table(RelFileLocator locator, FullTransactionId ripe)
{
	ZTableDebts *table;
	bool		found;

	LWLockAcquire(IndexCleanerLock, LW_EXCLUSIVE);
	table = hash_search(tables, &locator, HASH_ENTER_NULL, &found);
	if (table == NULL)
		return NULL;
	if (!found)
	{
		memset(table, 0, sizeof(ZTableDebts));
		table->agenda.locator = locator;
		table->era = ++pool->last_era;
		table->head[ZDEBT_ROW] = table->head[ZDEBT_INDEX_PAGE] = NO_CHUNK;
	}
	table->agenda.all_ripe = FullTransactionIdNewer(table->agenda.all_ripe, ripe);
	return table;
}

static ZTableDebts *
lock_known_table(RelFileLocator locator)
{
	LWLockAcquire(IndexCleanerLock, LW_EXCLUSIVE);
	return hash_search(tables, &locator, HASH_FIND, NULL);
}

static bool
add_chunk(ZTableDebts *table, ZDebtKind kind)
{
	int			number = pool->free;

	if (number == NO_CHUNK || table->nchunks >= index_cleaner_buffers / GREEDY_FRACTION)
		return false;
	pool->free = pool->chunks[number].next;
	pool->chunks[number] = (ZChunk)
	{
		.next = NO_CHUNK
	};
	*(table->head[kind] == NO_CHUNK ? &table->head[kind] : &pool->chunks[table->tail[kind]].next) = number;
	table->tail[kind] = number;

	if (++table->nchunks == index_cleaner_buffers / URGENT_FRACTION)
	{
		table->agenda.due = 1;
		if (pool->cleaner != INVALID_PROC_NUMBER)
			SetLatch(&GetPGProcByNumber(pool->cleaner)->procLatch);
	}
	return true;
}

static void
drop_first_chunk(ZTableDebts *table, ZDebtKind kind)
{
	int			number = table->head[kind];

	if (kind == ZDEBT_ROW)
		table->agenda.listed -= pool->chunks[number].count;
	table->head[kind] = pool->chunks[number].next;
	table->nchunks--;
	pool->chunks[number].next = pool->free;
	pool->free = number;
}

static void
drop_chunks(ZTableDebts *table)
{
	for (ZDebtKind kind = 0; kind < DEBT_KINDS; kind++)
	{
		while (table->head[kind] != NO_CHUNK)
			drop_first_chunk(table, kind);
	}
}

static bool
append(ZTableDebts *table, ZDebtKind kind, FullTransactionId ripe, const ZDebt *debt,
	   const void *first, const void *second)
{
	ZChunk	   *chunk;
	ZDebt	   *stored;

	if (ZDebtSize(debt) > BLCKSZ)
		return false;
	if ((table->head[kind] == NO_CHUNK || pool->chunks[table->tail[kind]].used + ZDebtSize(debt) > BLCKSZ) &&
		!add_chunk(table, kind))
		return false;

	chunk = &pool->chunks[table->tail[kind]];
	stored = (ZDebt *) ((char *) pool + contents_offset(table->tail[kind]) + chunk->used);
	*stored = *debt;
	memcpy(ZDebtRow(stored, 0), first, debt->length[0]);
	if (second != NULL)
		memcpy(ZDebtRow(stored, 1), second, debt->length[1]);
	chunk->used += (int) ZDebtSize(debt);
	chunk->count++;
	chunk->ripe = FullTransactionIdNewer(chunk->ripe, ripe);
	return true;
}

static void
add_lost(ZAgenda *agenda, int64 count, FullTransactionId ripe)
{
	agenda->lost += count;
	agenda->lost_ripe = FullTransactionIdNewer(agenda->lost_ripe, ripe);
	agenda->changed = FullTransactionIdNewer(agenda->changed, ripe);
}

void
zheap_note_lost_debts(RelFileLocator locator, int64 count, FullTransactionId ripe)
{
	ZTableDebts *table = lock_table(locator, ripe);

	if (table != NULL)
		add_lost(&table->agenda, count, ripe);
	LWLockRelease(IndexCleanerLock);
}

/* Count a transaction's debts of one table, and take care of those beyond the limit. */
static bool
is_one_of_many(Relation rel, RelFileLocator locator, FullTransactionId xid)
{
	static FullTransactionId last_xid;
	static RelFileNumber last_file;
	static uint64 count;
	static uint64 limit;

	if (!FullTransactionIdEquals(last_xid, xid) || last_file != locator.relNumber)
	{
		last_xid = xid;
		last_file = locator.relNumber;
		count = 0;
		limit = FEW_DEBTS;
	}
	if (count == FEW_DEBTS && rel != NULL)
		limit = Max(limit, RelationGetNumberOfBlocks(rel) / 2);
	if (count++ < limit)
		return false;
	if ((count - limit) % LOST_AT_A_TIME == 1)
		zheap_note_lost_debts(locator, LOST_AT_A_TIME, after(xid));
	return true;
}

/*
 * List a debt of this transaction that a page, which is still locked, has just
 * counted.  "rel" is NULL in a rollback.  "successor" is NULL unless the change is
 * an update.
 */
void
zheap_list_debt(Relation rel, RelFileLocator locator, FullTransactionId xid, const ZDebt *debt,
				const char *row, const char *successor)
{
	FullTransactionId ripe = after(xid);
	ZTableDebts *table;

	if (is_one_of_many(rel, locator, xid))
		return;

	table = lock_table(locator, ripe);
	if (table != NULL && append(table, ZDEBT_ROW, ripe, debt, row, successor))
	{
		table->agenda.listed++;
		table->agenda.changed = FullTransactionIdNewer(table->agenda.changed, ripe);
	}
	else if (table != NULL)
		add_lost(&table->agenda, 1, ripe);
	LWLockRelease(IndexCleanerLock);
}

/* A page of the table is no longer all-visible, or is new. */
void
zheap_note_change(RelFileLocator locator, FullTransactionId xid)
{
	ZTableDebts *table = lock_table(locator, after(xid));

	if (table != NULL)
		table->agenda.changed = FullTransactionIdNewer(table->agenda.changed, after(xid));
	LWLockRelease(IndexCleanerLock);
}

/* If this is lost, the next VACUUM that reads the index finds the page. */
void
zheap_note_index_page(Relation rel, Relation index, BlockNumber block, FullTransactionId safexid)
{
	ZDebt		debt = {.block = block,.length = {sizeof(Oid)}};
	ZTableDebts *table;

	if (!zheap_is_cleaned(rel))
		return;
	table = lock_table(rel->rd_locator, after(safexid));
	if (table != NULL)
		(void) append(table, ZDEBT_INDEX_PAGE, after(safexid), &debt, &RelationGetRelid(index), NULL);
	LWLockRelease(IndexCleanerLock);
}

/*
 * Move ripe debts to a buffer, and return their size.  No later transaction than
 * *newest has made any of them.
 */
Size
zheap_take_debts(RelFileLocator locator, ZDebtKind kind, FullTransactionId cutoff,
				 char *buffer, Size size, FullTransactionId *newest)
{
	Size		taken = 0;
	bool		more = true;

	*newest = InvalidFullTransactionId;
	while (more)
	{
		ZTableDebts *table = lock_known_table(locator);
		const ZChunk *chunk = table != NULL && table->head[kind] != NO_CHUNK ? &pool->chunks[table->head[kind]] : NULL;

		more = chunk != NULL && FullTransactionIdPrecedesOrEquals(chunk->ripe, cutoff) && taken + chunk->used <= size;
		if (more)
		{
			memcpy(buffer + taken, (char *) pool + contents_offset(table->head[kind]), chunk->used);
			taken += chunk->used;
			*newest = FullTransactionIdNewer(*newest, chunk->ripe);
			drop_first_chunk(table, kind);
		}
		LWLockRelease(IndexCleanerLock);
	}
	if (taken > 0)
		FullTransactionIdRetreat(newest);
	return taken;
}

/* Cancel debts that are about to be paid in another way. */
void
zheap_cancel_debts(RelFileLocator locator, ZDebtTest test, void *arg)
{
	ZTableDebts *table = lock_known_table(locator);

	for (int i = table != NULL ? table->head[ZDEBT_ROW] : NO_CHUNK; i != NO_CHUNK; i = pool->chunks[i].next)
	{
		char	   *contents = (char *) pool + contents_offset(i);

		for (Size at = 0; at < pool->chunks[i].used; at += ZDebtSize((ZDebt *) (contents + at)))
			((ZDebt *) (contents + at))->cancelled |= test((ZDebt *) (contents + at), arg);
	}
	LWLockRelease(IndexCleanerLock);
}

/*
 * Find a page's receipts for an index.  If it has none, return NULL, or with "add"
 * make room for them.  The list must be locked.
 */
static ZReceipts *
find_receipts(const ZTableDebts *table, Relation index, BlockNumber block, bool add)
{
	ZReceipts	key = {table->era, RelationGetRelid(index), block};
	ZReceipts  *bucket = buckets[hash_bytes((const unsigned char *) &key, offsetof(ZReceipts, count)) % count_buckets()];
	int			victim = BUCKET_RECEIPTS - 1;

	for (int i = BUCKET_RECEIPTS - 1; i >= 0; i--)
	{
		if (bucket[i].count == 0)
			victim = i;
		else if (memcmp(&bucket[i], &key, offsetof(ZReceipts, count)) == 0)
			return &bucket[i];
	}
	if (!add)
		return NULL;

	memmove(bucket + 1, bucket, victim * sizeof(ZReceipts));
	bucket[0] = key;
	return bucket;
}

/* Give a receipt for each of these table blocks, to which entries have been removed. */
void
zheap_give_receipts(Relation rel, Relation index, const BlockNumber *blocks, int count)
{
	ZTableDebts *table;

	if (!zheap_is_cleaned(rel))
		return;
	table = lock_known_table(rel->rd_locator);
	for (int i = 0; i < count && table != NULL; i++)
	{
		ZReceipts  *receipts = find_receipts(table, index, blocks[i], true);

		receipts->count += receipts->count < INT_MAX;
	}
	LWLockRelease(IndexCleanerLock);
}

/* Use up at most so many of a page's receipts for an index, and return how many. */
int
zheap_take_receipts(Relation rel, Relation index, BlockNumber block, int wanted)
{
	ZTableDebts *table = lock_known_table(rel->rd_locator);
	ZReceipts  *receipts = table != NULL ? find_receipts(table, index, block, false) : NULL;
	int			taken = receipts != NULL ? Min(receipts->count, wanted) : 0;

	if (receipts != NULL)
		receipts->count -= taken;
	LWLockRelease(IndexCleanerLock);
	return taken;
}

/*
 * An index is being built.  Since the debts were listed, the table may have had
 * no index, or been truncated, or been another table.
 */
void
zheap_forget_debts(Relation rel)
{
	FullTransactionId now = ReadNextFullTransactionId();
	ZTableDebts *table;

	if (RelationUsesLocalBuffers(rel) || RecoveryInProgress())
		return;
	table = RelationGetNumberOfBlocks(rel) > 0 && index_cleaner_delay >= 0 ?
		lock_table(rel->rd_locator, now) : lock_known_table(rel->rd_locator);
	if (table != NULL)
	{
		add_lost(&table->agenda, table->agenda.listed, now);
		drop_chunks(table);
		table->era = ++pool->last_era;
	}
	LWLockRelease(IndexCleanerLock);
}

static void
remove_table(ZTableDebts *table)
{
	drop_chunks(table);
	hash_search(tables, &table->agenda.locator, HASH_REMOVE, NULL);
}

void
zheap_drop_agenda(RelFileLocator locator)
{
	ZTableDebts *table = lock_known_table(locator);

	if (table != NULL)
		remove_table(table);
	LWLockRelease(IndexCleanerLock);
}

/* A database is to be dropped, moved or copied. */
void
ZheapForgetDatabase(Oid database)
{
	HASH_SEQ_STATUS scan;
	ZTableDebts *table;

	LWLockAcquire(IndexCleanerLock, LW_EXCLUSIVE);
	hash_seq_init(&scan, tables);
	while ((table = hash_seq_search(&scan)) != NULL)
	{
		if (table->agenda.locator.dbOid == database)
			remove_table(table);
	}
	LWLockRelease(IndexCleanerLock);
}

void
zheap_set_cleaner(ProcNumber number)
{
	LWLockAcquire(IndexCleanerLock, LW_EXCLUSIVE);
	pool->cleaner = number;
	LWLockRelease(IndexCleanerLock);
}

static FullTransactionId
first_ripe(const ZTableDebts *table)
{
	FullTransactionId first = InvalidFullTransactionId;

	for (ZDebtKind kind = 0; kind < DEBT_KINDS; kind++)
	{
		if (table->head[kind] != NO_CHUNK &&
			(!FullTransactionIdIsValid(first) || FullTransactionIdPrecedes(pool->chunks[table->head[kind]].ripe, first)))
			first = pool->chunks[table->head[kind]].ripe;
	}
	return first;
}

/*
 * Copy the agenda that is due first, and return when that is, or 0 if there is
 * none.  Tables in the given database go first if they have been due since
 * before "round".
 */
TimestampTz
zheap_next_agenda(Oid database, TimestampTz round, TimestampTz now, ZAgenda *agenda)
{
	FullTransactionId next_xid = ReadNextFullTransactionId();
	TimestampTz best = 0;
	HASH_SEQ_STATUS scan;
	ZTableDebts *table;

	/* Under the shared lock, only the one cleaner writes. */
	LWLockAcquire(IndexCleanerLock, LW_SHARED);
	hash_seq_init(&scan, tables);
	while ((table = hash_seq_search(&scan)) != NULL)
	{
		ZAgenda    *candidate = &table->agenda;
		TimestampTz due;

		/* Deleted index pages may wait for an xid that nobody has taken yet. */
		candidate->first_ripe = first_ripe(table);
		if (FullTransactionIdFollows(candidate->first_ripe, next_xid) &&
			!FullTransactionIdIsValid(candidate->changed) && candidate->survey.due == 0)
			continue;

		if (candidate->due == 0)
			candidate->due = TimestampTzPlusMilliseconds(now, index_cleaner_delay);
		due = candidate->locator.dbOid == database && candidate->due < round ? -1 : candidate->due;
		if (best == 0 || due < best)
		{
			best = due;
			*agenda = *candidate;
		}
	}
	LWLockRelease(IndexCleanerLock);
	return best != 0 ? agenda->due : 0;
}

/* A visit has left many debts.  Return at once, or later each time that none was ripe. */
static void
hurry(ZTableDebts *table, bool progress)
{
	table->urgent_ms = progress ? 0 : Max(Min(table->urgent_ms * 2, index_cleaner_delay), FIRST_WAIT_MS);
	table->agenda.due = TimestampTzPlusMilliseconds(GetCurrentTimestamp(), table->urgent_ms);
}

/* Record what the cleaner has changed in its copy of an agenda during a visit. */
void
zheap_update_agenda(const ZAgenda *before, const ZAgenda *after, bool completed)
{
	ZTableDebts *table = lock_known_table(before->locator);

	if (table != NULL)
	{
		ZAgenda    *agenda = &table->agenda;

		if (agenda->due == before->due)
			agenda->due = after->due;
		if (completed && table->nchunks >= index_cleaner_buffers / URGENT_FRACTION)
			hurry(table, !FullTransactionIdEquals(first_ripe(table), before->first_ripe));
		agenda->survey = after->survey;
		agenda->lost = Max(agenda->lost - (before->lost - after->lost), 0);
		if (FullTransactionIdEquals(agenda->changed, before->changed) && !FullTransactionIdIsValid(after->changed))
			agenda->changed = InvalidFullTransactionId;
		agenda->changed = FullTransactionIdNewer(agenda->changed, after->changed);
		agenda->all_ripe = FullTransactionIdNewer(agenda->all_ripe, after->changed);

		if (table->nchunks == 0 && !FullTransactionIdIsValid(agenda->changed) && agenda->survey.due == 0)
			remove_table(table);
	}
	LWLockRelease(IndexCleanerLock);
}
