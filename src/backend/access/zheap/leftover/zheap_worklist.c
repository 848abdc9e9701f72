/*-------------------------------------------------------------------------
 *
 * zheap_worklist.c
 *	  The index cleaner's work list, in shared memory.
 *
 * A page counts its leftovers, and this list has the rows that it takes to
 * clear them.  Any may stay unlisted, which only leaves more for a pass over
 * whole indexes.  But the list must never hold a leftover that its page no
 * longer counts, unless it is cancelled.
 *
 * Each table has an agenda, and for each ZLeftoverKind a queue of buffers from
 * a common pool.  These are not the buffer manager's.
 *
 * Receipts count the entries that have left an index, by table page.  They
 * stand in for lookups that prove nothing; see "Changed orders" in the README.
 * Any may be dropped, but none must outlast the leftover that it is for.
 *
 * IndexCleanerLock protects all of it, and is never held on entry from another
 * file or on return.  No page is locked under it, so callers may hold the
 * locks of table and index pages.
 *
 * IDENTIFICATION
 *	  src/backend/access/zheap/leftover/zheap_worklist.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xlog.h"
#include "access/zheap.h"
#include "access/zheap_leftover.h"
#include "common/hashfn.h"
#include "storage/bufmgr.h"
#include "storage/lwlock.h"
#include "storage/proc.h"
#include "storage/shmem.h"
#include "utils/hsearch.h"
#include "utils/rel.h"
#include "utils/timestamp.h"

#define MAX_TABLES		1024
#define NO_WORK_BUFFER		(-1)
#define LEFTOVER_KINDS		(ZLEFTOVER_INDEX_PAGE + 1)

/* A table with this part of the pool wakes the cleaner, or gets no more. */
#define URGENT_FRACTION 8
#define GREEDY_FRACTION 2
#define FIRST_WAIT_MS	10

/*
 * When a transaction has listed this many leftovers of a table, and one for
 * every other page, it is cheaper to read the indexes.  The rest stay
 * unlisted, and are counted in bulk.
 */
#define FEW_LEFTOVERS		1024
#define UNLISTED_AT_A_TIME	256

/* A buffer holds about this many leftovers, each perhaps of another page. */
#define RECEIPTS_PER_BUFFER	64
#define BUCKET_RECEIPTS		8

/* The receipts for one index and table page.  All but "count" is the key. */
typedef struct ZReceipts
{
	uint32		era;
	Oid			index;
	BlockNumber block;
	int			count;			/* 0 if this is unused */
} ZReceipts;

/* Newest first, so that what is never taken drops out at the end. */
typedef ZReceipts ZReceiptBucket[BUCKET_RECEIPTS];

/* Describes BLCKSZ bytes of ZLeftovers, which lie back to back. */
typedef struct ZWorkBuffer
{
	FullTransactionId ripe;		/* for all its leftovers */
	int			next;			/* in its queue or the free list */
	int			used;			/* bytes */
	int			count;			/* leftovers */
} ZWorkBuffer;

typedef struct ZTableLeftovers
{
	ZAgenda		agenda;			/* must be first */
	int			head[LEFTOVER_KINDS];	/* oldest buffer, or NO_WORK_BUFFER */
	int			tail[LEFTOVER_KINDS];	/* valid only if the head is */
	int			nbuffers;
	int			urgent_ms;		/* the last wait of an urgent table */
	uint32		era;			/* names it in receipts; changing voids them */
} ZTableLeftovers;

typedef struct ZLeftoverPool
{
	LWLockPadded lock;
	ProcNumber	cleaner;		/* whom to wake, if anyone */
	int			free;			/* head of the free list */
	uint32		last_era;
	ZWorkBuffer buffers[FLEXIBLE_ARRAY_MEMBER]; /* their contents follow */
} ZLeftoverPool;

#define IndexCleanerLock	(&pool->lock.lock)

int			index_cleaner_delay = 1000;
int			index_cleaner_buffers = 2048;

static ZLeftoverPool *pool;
static HTAB *tables;
static ZReceiptBucket *buckets;

/* Where a buffer's bytes are, from the start of the pool. */
static inline Size
contents_offset(int buffer)
{
	return MAXALIGN(offsetof(ZLeftoverPool, buffers) + index_cleaner_buffers * sizeof(ZWorkBuffer)) + (Size) buffer * BLCKSZ;
}

static inline Size
count_buckets(void)
{
	return (Size) index_cleaner_buffers * (RECEIPTS_PER_BUFFER / BUCKET_RECEIPTS);
}

/* The shared memory for the agendas, the pool and the receipts. */
Size
ZheapLeftoversShmemSize(void)
{
	Size		size = add_size(contents_offset(index_cleaner_buffers), mul_size(count_buckets(), sizeof(ZReceiptBucket)));

	return add_size(size, hash_estimate_size(MAX_TABLES, sizeof(ZTableLeftovers)));
}

/* Create that, or attach to it. */
void
ZheapLeftoversShmemInit(void)
{
	HASHCTL		info = {.keysize = sizeof(RelFileLocator),.entrysize = sizeof(ZTableLeftovers)};
	bool		found;

	tables = ShmemInitHash("zheap cleaner tables", MAX_TABLES, MAX_TABLES, &info,
						   HASH_ELEM | HASH_BLOBS | HASH_FIXED_SIZE);
	pool = ShmemInitStruct("zheap cleaner leftovers", contents_offset(index_cleaner_buffers), &found);
	buckets = ShmemInitStruct("zheap cleaner receipts", count_buckets() * sizeof(ZReceiptBucket), &found);
	if (!found)
		LWLockInitialize(IndexCleanerLock, LWLockNewTrancheId());
	LWLockRegisterTranche(IndexCleanerLock->tranche, "IndexCleaner");
	if (found)
		return;

	memset(buckets, 0, count_buckets() * sizeof(ZReceiptBucket));
	pool->last_era = 0;
	pool->cleaner = INVALID_PROC_NUMBER;
	pool->free = 0;
	for (int i = 0; i < index_cleaner_buffers; i++)
		pool->buffers[i].next = i + 1 < index_cleaner_buffers ? i + 1 : NO_WORK_BUFFER;
}

/* Should the cleaner hear of changes to this table?  Reads no catalog. */
bool
zheap_is_cleaned(Relation rel)
{
	return rel->rd_rel->relhasindex && !RelationUsesLocalBuffers(rel) && index_cleaner_delay >= 0;
}

/* The cutoff at which a transaction's work is ripe. */
static inline FullTransactionId
ripe_xid(FullTransactionId xid)
{
	FullTransactionIdAdvance(&xid);
	return xid;
}

/*
 * Lock the list exclusively, and find or add a table that has work which is
 * ripe at the given xid.  Returns NULL if there are too many tables.  The
 * caller unlocks in either case.
 */
static ZTableLeftovers *
lock_table(RelFileLocator locator, FullTransactionId ripe)
{
	ZTableLeftovers *table;
	bool		found;

	LWLockAcquire(IndexCleanerLock, LW_EXCLUSIVE);
	table = hash_search(tables, &locator, HASH_ENTER_NULL, &found);
	if (table == NULL)
		return NULL;
	if (!found)
	{
		memset(table, 0, sizeof(ZTableLeftovers));
		table->agenda.locator = locator;
		table->era = ++pool->last_era;
		table->head[ZLEFTOVER_ROW] = table->head[ZLEFTOVER_INDEX_PAGE] = NO_WORK_BUFFER;
	}
	table->agenda.all_ripe = FullTransactionIdNewer(table->agenda.all_ripe, ripe);
	return table;
}

/* Like lock_table(), but returns NULL instead of adding the table. */
static ZTableLeftovers *
lock_known_table(RelFileLocator locator)
{
	LWLockAcquire(IndexCleanerLock, LW_EXCLUSIVE);
	return hash_search(tables, &locator, HASH_FIND, NULL);
}

/* Add an empty buffer to a table's queue.  False if it can have no more. */
static bool
add_buffer(ZTableLeftovers *table, ZLeftoverKind kind)
{
	int			number = pool->free;

	Assert(LWLockHeldByMeInMode(IndexCleanerLock, LW_EXCLUSIVE));

	if (number == NO_WORK_BUFFER || table->nbuffers >= index_cleaner_buffers / GREEDY_FRACTION)
		return false;
	pool->free = pool->buffers[number].next;
	pool->buffers[number] = (ZWorkBuffer)
	{
		.next = NO_WORK_BUFFER
	};
	*(table->head[kind] == NO_WORK_BUFFER ? &table->head[kind] : &pool->buffers[table->tail[kind]].next) = number;
	table->tail[kind] = number;

	/* An urgent table is due at once. */
	if (++table->nbuffers == index_cleaner_buffers / URGENT_FRACTION)
	{
		table->agenda.due = 1;
		if (pool->cleaner != INVALID_PROC_NUMBER)
			SetLatch(&GetPGProcByNumber(pool->cleaner)->procLatch);
	}
	return true;
}

static void
drop_first_buffer(ZTableLeftovers *table, ZLeftoverKind kind)
{
	int			number = table->head[kind];

	Assert(LWLockHeldByMeInMode(IndexCleanerLock, LW_EXCLUSIVE));
	Assert(number != NO_WORK_BUFFER && table->nbuffers > 0);

	if (kind == ZLEFTOVER_ROW)
		table->agenda.listed -= pool->buffers[number].count;
	table->head[kind] = pool->buffers[number].next;
	table->nbuffers--;
	pool->buffers[number].next = pool->free;
	pool->free = number;
}

static void
drop_buffers(ZTableLeftovers *table)
{
	for (ZLeftoverKind kind = 0; kind < LEFTOVER_KINDS; kind++)
	{
		while (table->head[kind] != NO_WORK_BUFFER)
			drop_first_buffer(table, kind);
	}
	Assert(table->nbuffers == 0 && table->agenda.listed == 0);
}

/*
 * Copy a leftover and its rows to the end of a queue.  False if there is no
 * room.
 */
static bool
append(ZTableLeftovers *table, ZLeftoverKind kind, FullTransactionId ripe, const ZLeftover *leftover,
	   const void *first, const void *second)
{
	ZWorkBuffer *buffer;
	ZLeftover  *stored;

	Assert(LWLockHeldByMeInMode(IndexCleanerLock, LW_EXCLUSIVE));

	if (ZLeftoverSize(leftover) > BLCKSZ)
		return false;
	if ((table->head[kind] == NO_WORK_BUFFER || pool->buffers[table->tail[kind]].used + ZLeftoverSize(leftover) > BLCKSZ) &&
		!add_buffer(table, kind))
		return false;

	buffer = &pool->buffers[table->tail[kind]];
	stored = (ZLeftover *) ((char *) pool + contents_offset(table->tail[kind]) + buffer->used);
	*stored = *leftover;
	memcpy(ZLeftoverRow(stored, 0), first, leftover->length[0]);
	if (second != NULL)
		memcpy(ZLeftoverRow(stored, 1), second, leftover->length[1]);
	buffer->used += (int) ZLeftoverSize(leftover);
	buffer->count++;
	buffer->ripe = FullTransactionIdNewer(buffer->ripe, ripe);
	return true;
}

static void
add_unlisted(ZAgenda *agenda, int64 count, FullTransactionId ripe)
{
	agenda->unlisted += count;
	agenda->unlisted_ripe = FullTransactionIdNewer(agenda->unlisted_ripe, ripe);
	agenda->changed = FullTransactionIdNewer(agenda->changed, ripe);
}

/*
 * Tell the cleaner that a table's pages count about so many more leftovers
 * than are listed, which are ripe at the given xid.  It then plans a survey,
 * and reads whole indexes once there are enough.
 */
void
zheap_note_unlisted_leftovers(RelFileLocator locator, int64 count, FullTransactionId ripe)
{
	ZTableLeftovers *table = lock_table(locator, ripe);

	if (table != NULL)
		add_unlisted(&table->agenda, count, ripe);
	LWLockRelease(IndexCleanerLock);
}

/*
 * Has the transaction listed too many leftovers of this table?  If so, this
 * one is counted as unlisted.  The count starts again with each other table or
 * transaction.
 */
static bool
count_if_too_many(Relation rel, RelFileLocator locator, FullTransactionId xid)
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
		limit = FEW_LEFTOVERS;
	}
	if (count == FEW_LEFTOVERS && rel != NULL)
		limit = Max(limit, RelationGetNumberOfBlocks(rel) / 2);
	if (count++ < limit)
		return false;
	if ((count - limit) % UNLISTED_AT_A_TIME == 1)
		zheap_note_unlisted_leftovers(locator, UNLISTED_AT_A_TIME, ripe_xid(xid));
	return true;
}

/*
 * List a leftover of transaction "xid", or failing that, count it as unlisted.
 * Its page has just counted it, and is still locked exclusively.
 *
 * The leftover and its rows are copied.  "successor" is NULL unless the change
 * is an update in place.  "rel" is NULL in a rollback.
 */
void
zheap_list_leftover(Relation rel, RelFileLocator locator, FullTransactionId xid, const ZLeftover *leftover,
					const char *row, const char *successor)
{
	FullTransactionId ripe = ripe_xid(xid);
	ZTableLeftovers *table;

	Assert((successor != NULL) == (leftover->length[1] > 0));

	if (count_if_too_many(rel, locator, xid))
		return;

	table = lock_table(locator, ripe);
	if (table != NULL && append(table, ZLEFTOVER_ROW, ripe, leftover, row, successor))
	{
		table->agenda.listed++;
		table->agenda.changed = FullTransactionIdNewer(table->agenda.changed, ripe);
	}
	else if (table != NULL)
		add_unlisted(&table->agenda, 1, ripe);
	LWLockRelease(IndexCleanerLock);
}

/*
 * Ask for a survey once "xid" is ripe: it has changed a page that was
 * all-visible, or new.
 */
void
zheap_note_change(RelFileLocator locator, FullTransactionId xid)
{
	ZTableLeftovers *table = lock_table(locator, ripe_xid(xid));

	if (table != NULL)
		table->agenda.changed = FullTransactionIdNewer(table->agenda.changed, ripe_xid(xid));
	LWLockRelease(IndexCleanerLock);
}

/*
 * List a deleted index page, to be given to its index's FSM once no scan from
 * before "safexid" is left.  If it stays unlisted, the next VACUUM that reads
 * the index finds it.
 */
void
zheap_note_index_page(Relation rel, Relation index, BlockNumber block, FullTransactionId safexid)
{
	ZLeftover	leftover = {.block = block,.length = {sizeof(Oid)}};
	ZTableLeftovers *table;

	if (!zheap_is_cleaned(rel))
		return;
	table = lock_table(rel->rd_locator, ripe_xid(safexid));
	if (table != NULL)
		(void) append(table, ZLEFTOVER_INDEX_PAGE, ripe_xid(safexid), &leftover, &RelationGetRelid(index), NULL);
	LWLockRelease(IndexCleanerLock);
}

/*
 * Move the oldest leftovers of one kind from the list to "out", while they are
 * ripe at "cutoff" and fit.  They go a buffer at a time, so "size" is at least
 * BLCKSZ.  Cancelled ones are among them.
 *
 * Returns their size, or zero if there are none.  No later transaction than
 * *newest has made any of them.  The caller holds ShareUpdateExclusiveLock on
 * the table until it has cleared them, since VACUUM can no longer cancel them.
 */
Size
zheap_take_leftovers(RelFileLocator locator, ZLeftoverKind kind, FullTransactionId cutoff,
					 char *out, Size size, FullTransactionId *newest)
{
	Size		taken = 0;
	bool		more = true;

	Assert(size >= BLCKSZ);

	*newest = InvalidFullTransactionId;
	while (more)
	{
		ZTableLeftovers *table = lock_known_table(locator);
		const ZWorkBuffer *buffer = table != NULL && table->head[kind] != NO_WORK_BUFFER ? &pool->buffers[table->head[kind]] : NULL;

		more = buffer != NULL && FullTransactionIdPrecedesOrEquals(buffer->ripe, cutoff) && taken + buffer->used <= size;
		if (more)
		{
			memcpy(out + taken, (char *) pool + contents_offset(table->head[kind]), buffer->used);
			taken += buffer->used;
			*newest = FullTransactionIdNewer(*newest, buffer->ripe);
			drop_first_buffer(table, kind);
		}
		LWLockRelease(IndexCleanerLock);
	}
	if (taken > 0)
		FullTransactionIdRetreat(newest);
	return taken;
}

/*
 * Cancel the listed leftovers of rows that pass the test, before their pages'
 * counts are lowered in another way.  The caller holds
 * ShareUpdateExclusiveLock on the table.  The test runs with the list locked.
 */
void
zheap_cancel_leftovers(RelFileLocator locator, ZLeftoverTest test, void *arg)
{
	ZTableLeftovers *table = lock_known_table(locator);

	for (int i = table != NULL ? table->head[ZLEFTOVER_ROW] : NO_WORK_BUFFER; i != NO_WORK_BUFFER; i = pool->buffers[i].next)
	{
		char	   *contents = (char *) pool + contents_offset(i);

		for (Size at = 0; at < pool->buffers[i].used; at += ZLeftoverSize((ZLeftover *) (contents + at)))
			((ZLeftover *) (contents + at))->cancelled |= test((ZLeftover *) (contents + at), arg);
	}
	LWLockRelease(IndexCleanerLock);
}

/*
 * Find a page's receipts for an index.  If it has none, return NULL, or with
 * "add" make room for them, perhaps by dropping others.  The list is locked
 * exclusively.
 */
static ZReceipts *
find_receipts(const ZTableLeftovers *table, Relation index, BlockNumber block, bool add)
{
	ZReceipts	key = {table->era, RelationGetRelid(index), block};
	ZReceipts  *bucket = buckets[hash_bytes((const unsigned char *) &key, offsetof(ZReceipts, count)) % count_buckets()];
	int			victim = BUCKET_RECEIPTS - 1;

	Assert(LWLockHeldByMeInMode(IndexCleanerLock, LW_EXCLUSIVE));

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

/*
 * Give a receipt for each element of "blocks": an entry that pointed to that
 * table page has left the index.  Its leaf is still locked.  A table without
 * an agenda gets none.
 */
void
zheap_give_receipts(Relation rel, Relation index, const BlockNumber *blocks, int count)
{
	ZTableLeftovers *table;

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

/*
 * Use up at most "wanted" of a table page's receipts for an index, and return
 * how many.
 */
int
zheap_take_receipts(Relation rel, Relation index, BlockNumber block, int wanted)
{
	ZTableLeftovers *table = lock_known_table(rel->rd_locator);
	ZReceipts  *receipts = table != NULL ? find_receipts(table, index, block, false) : NULL;
	int			taken = receipts != NULL ? Min(receipts->count, wanted) : 0;

	if (receipts != NULL)
		receipts->count -= taken;
	LWLockRelease(IndexCleanerLock);
	return taken;
}

/*
 * An index is being built: make the table's leftovers unlisted, and void its
 * receipts.  Since they were listed, the table may have had no index, or been
 * truncated, or been another table.
 */
void
zheap_forget_leftovers(Relation rel)
{
	FullTransactionId now = ReadNextFullTransactionId();
	ZTableLeftovers *table;

	if (RelationUsesLocalBuffers(rel) || RecoveryInProgress())
		return;
	table = RelationGetNumberOfBlocks(rel) > 0 && index_cleaner_delay >= 0 ?
		lock_table(rel->rd_locator, now) : lock_known_table(rel->rd_locator);
	if (table != NULL)
	{
		add_unlisted(&table->agenda, table->agenda.listed, now);
		drop_buffers(table);
		table->era = ++pool->last_era;
	}
	LWLockRelease(IndexCleanerLock);
}

static void
remove_table(ZTableLeftovers *table)
{
	Assert(LWLockHeldByMeInMode(IndexCleanerLock, LW_EXCLUSIVE));

	drop_buffers(table);
	hash_search(tables, &table->agenda.locator, HASH_REMOVE, NULL);
}

/* Forget all about a table, if it is known.  Its pages keep their counts. */
void
zheap_drop_agenda(RelFileLocator locator)
{
	ZTableLeftovers *table = lock_known_table(locator);

	if (table != NULL)
		remove_table(table);
	LWLockRelease(IndexCleanerLock);
}

/*
 * Forget all tables of a database, so that the cleaner does not connect to it:
 * it is to be dropped, moved or copied, or the cleaner has failed to connect.
 */
void
ZheapForgetDatabase(Oid database)
{
	HASH_SEQ_STATUS scan;
	ZTableLeftovers *table;

	LWLockAcquire(IndexCleanerLock, LW_EXCLUSIVE);
	hash_seq_init(&scan, tables);
	while ((table = hash_seq_search(&scan)) != NULL)
	{
		if (table->agenda.locator.dbOid == database)
			remove_table(table);
	}
	LWLockRelease(IndexCleanerLock);
}

/* Say whom to wake for an urgent table; INVALID_PROC_NUMBER for nobody. */
void
zheap_set_cleaner(ProcNumber number)
{
	LWLockAcquire(IndexCleanerLock, LW_EXCLUSIVE);
	pool->cleaner = number;
	LWLockRelease(IndexCleanerLock);
}

/*
 * The cutoff at which a table's first buffer is ripe.  Invalid if it has none.
 */
static FullTransactionId
first_ripe(const ZTableLeftovers *table)
{
	FullTransactionId first = InvalidFullTransactionId;

	Assert(LWLockHeldByMe(IndexCleanerLock));

	for (ZLeftoverKind kind = 0; kind < LEFTOVER_KINDS; kind++)
	{
		if (table->head[kind] != NO_WORK_BUFFER &&
			(!FullTransactionIdIsValid(first) || FullTransactionIdPrecedes(pool->buffers[table->head[kind]].ripe, first)))
			first = pool->buffers[table->head[kind]].ripe;
	}
	return first;
}

/*
 * Copy the agenda that is due first, and return when that is, or 0 if there is
 * none.  Tables in the given database go first if they have been due since
 * before "round".  A table that is new here becomes due one delay after "now".
 *
 * Only the cleaner may call this.
 */
TimestampTz
zheap_next_agenda(Oid database, TimestampTz round, TimestampTz now, ZAgenda *agenda)
{
	FullTransactionId next_xid = ReadNextFullTransactionId();
	TimestampTz best = 0;
	HASH_SEQ_STATUS scan;
	ZTableLeftovers *table;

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

/*
 * A visit has left many leftovers.  Come back at once, or later each time that
 * none was ripe.
 */
static void
hurry(ZTableLeftovers *table, bool progress)
{
	table->urgent_ms = progress ? 0 : Max(Min(table->urgent_ms * 2, index_cleaner_delay), FIRST_WAIT_MS);
	table->agenda.due = TimestampTzPlusMilliseconds(GetCurrentTimestamp(), table->urgent_ms);
}

/*
 * Record what the cleaner has changed in its copy of an agenda during a visit.
 * "before" is what zheap_next_agenda() gave it.  "completed" is false if it is
 * exiting in mid-visit.  A table with nothing left to do is forgotten.
 */
void
zheap_update_agenda(const ZAgenda *before, const ZAgenda *after, bool completed)
{
	ZTableLeftovers *table = lock_known_table(before->locator);

	if (table != NULL)
	{
		ZAgenda    *agenda = &table->agenda;

		/* Race: a writer may have made the table urgent during the visit. */
		if (agenda->due == before->due)
			agenda->due = after->due;
		if (completed && table->nbuffers >= index_cleaner_buffers / URGENT_FRACTION)
			hurry(table, !FullTransactionIdEquals(first_ripe(table), before->first_ripe));
		agenda->survey = after->survey;

		/*
		 * Race: writers may have raised "unlisted" and "changed" during the
		 * visit.  What they added must stay.
		 */
		agenda->unlisted = Max(agenda->unlisted - (before->unlisted - after->unlisted), 0);
		if (FullTransactionIdEquals(agenda->changed, before->changed) && !FullTransactionIdIsValid(after->changed))
			agenda->changed = InvalidFullTransactionId;
		agenda->changed = FullTransactionIdNewer(agenda->changed, after->changed);
		agenda->all_ripe = FullTransactionIdNewer(agenda->all_ripe, after->changed);

		if (table->nbuffers == 0 && !FullTransactionIdIsValid(agenda->changed) && agenda->survey.due == 0)
			remove_table(table);
	}
	LWLockRelease(IndexCleanerLock);
}
