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
 * If there is no room for a table's agenda, its database gets a "census": an agenda
 * without a file, for which the cleaner goes through all the tables there.
 *
 * An agenda and its buffers are protected by the lock of their partition, which is
 * never held on entry from another file or on return.  No page is locked under it,
 * so callers may hold the locks of table and index pages.
 *
 * IDENTIFICATION
 *	  src/backend/access/zheap/leftover/zheap_worklist.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/tableamext.h"
#include "access/xlog.h"
#include "access/zheap.h"
#include "access/zheap_leftover.h"
#include "storage/bufmgr.h"
#include "storage/lwlock.h"
#include "storage/proc.h"
#include "storage/shmem.h"
#include "storage/spin.h"
#include "utils/hsearch.h"
#include "utils/rel.h"
#include "utils/timestamp.h"

#define MAX_TABLES		(2 * index_cleaner_buffers)
#define MAX_CENSUSES	1024
#define PARTITIONS		16
#define NO_WORK_BUFFER		(-1)
#define LEFTOVER_KINDS		(ZLEFTOVER_INDEX_PAGE + 1)

/* A table with this part of the pool wakes the cleaner, or gets no more. */
#define URGENT_FRACTION 8
#define GREEDY_FRACTION 2
#define FIRST_WAIT_MS	10

/* So does one with this many unlisted leftovers, and this many for an index page. */
#define URGENT_UNLISTED		4096
#define URGENT_PER_PAGE		32

/*
 * When a transaction has listed this many leftovers of a table, and one for
 * every other page, it is cheaper to read the indexes.  The rest stay
 * unlisted, and are counted in bulk.
 */
#define FEW_LEFTOVERS		1024
#define UNLISTED_AT_A_TIME	256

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
	LWLockPadded locks[PARTITIONS];
	pg_atomic_uint32 ntables;	/* agendas, but for censuses */
	pg_atomic_uint32 last_era;
	slock_t		mutex;			/* for the next two */
	ProcNumber	cleaner;		/* whom to wake, if anyone */
	int			free;			/* head of the free list */
	ZWorkBuffer buffers[FLEXIBLE_ARRAY_MEMBER]; /* their contents follow */
} ZLeftoverPool;

int			index_cleaner_delay = 1000;
int			index_cleaner_buffers = 2048;

static ZLeftoverPool *pool;
static HTAB *tables;
static LWLock *table_lock;		/* the last that lock_known_table() took */

/* Where a buffer's bytes are, from the start of the pool. */
static inline Size
contents_offset(int buffer)
{
	return MAXALIGN(offsetof(ZLeftoverPool, buffers) + index_cleaner_buffers * sizeof(ZWorkBuffer)) + (Size) buffer * BLCKSZ;
}

/* The shared memory for the agendas and the pool. */
Size
ZheapLeftoversShmemSize(void)
{
	Size		size = hash_estimate_size(MAX_TABLES + MAX_CENSUSES, sizeof(ZTableLeftovers));

	return add_size(size, contents_offset(index_cleaner_buffers));
}

/* Create that, or attach to it. */
void
ZheapLeftoversShmemInit(void)
{
	HASHCTL		info = {.num_partitions = PARTITIONS,.keysize = sizeof(RelFileLocator),.entrysize = sizeof(ZTableLeftovers)};
	bool		found;
	int			tranche;

	tables = ShmemInitHash("zheap cleaner tables", MAX_TABLES + MAX_CENSUSES, MAX_TABLES + MAX_CENSUSES, &info,
						   HASH_ELEM | HASH_BLOBS | HASH_FIXED_SIZE | HASH_PARTITION);
	pool = ShmemInitStruct("zheap cleaner leftovers", contents_offset(index_cleaner_buffers), &found);
	tranche = found ? pool->locks[0].lock.tranche : LWLockNewTrancheId();
	LWLockRegisterTranche(tranche, "IndexCleaner");
	if (found)
		return;

	for (int i = 0; i < PARTITIONS; i++)
		LWLockInitialize(&pool->locks[i].lock, tranche);
	pg_atomic_init_u32(&pool->ntables, 0);
	pg_atomic_init_u32(&pool->last_era, 0);
	SpinLockInit(&pool->mutex);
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

/* Should it survey the table, which it also does for the sake of a block map? */
bool
zheap_is_surveyed(Relation rel)
{
	return (rel->rd_rel->relhasindex || table_ext(rel)->am_data != NULL) &&
		!RelationUsesLocalBuffers(rel) && index_cleaner_delay >= 0;
}

/* The cutoff at which a transaction's work is ripe. */
static inline FullTransactionId
ripe_xid(FullTransactionId xid)
{
	FullTransactionIdAdvance(&xid);
	return xid;
}

/*
 * Lock a table's partition exclusively, and find its agenda, or return NULL.  The
 * caller calls unlock_table() in either case.
 */
static ZTableLeftovers *
lock_known_table(RelFileLocator locator)
{
	uint32		hash = get_hash_value(tables, &locator);

	table_lock = &pool->locks[hash % PARTITIONS].lock;
	LWLockAcquire(table_lock, LW_EXCLUSIVE);
	return hash_search_with_hash_value(tables, &locator, hash, HASH_FIND, NULL);
}

static inline void
unlock_table(void)
{
	LWLockRelease(table_lock);
}

static void
lock_all_tables(void)
{
	for (int i = 0; i < PARTITIONS; i++)
		LWLockAcquire(&pool->locks[i].lock, LW_EXCLUSIVE);
}

static void
unlock_all_tables(void)
{
	for (int i = PARTITIONS - 1; i >= 0; i--)
		LWLockRelease(&pool->locks[i].lock);
}

/* Add an agenda to its locked partition.  Returns NULL if there are too many. */
static ZTableLeftovers *
add_table(RelFileLocator locator)
{
	ZTableLeftovers *table;

	/*
	 * Race: each partition may add one too many, which leaves less for
	 * censuses.
	 */
	if (!IsCensus(locator) && pg_atomic_read_u32(&pool->ntables) >= MAX_TABLES)
		return NULL;
	table = hash_search(tables, &locator, HASH_ENTER_NULL, NULL);
	if (table == NULL)
		return NULL;

	memset(table, 0, sizeof(ZTableLeftovers));
	table->agenda.locator = locator;
	table->era = pg_atomic_add_fetch_u32(&pool->last_era, 1);
	table->head[ZLEFTOVER_ROW] = table->head[ZLEFTOVER_INDEX_PAGE] = NO_WORK_BUFFER;
	pg_atomic_fetch_add_u32(&pool->ntables, !IsCensus(locator));
	return table;
}

/*
 * Like lock_known_table(), but add the table, which has work that is ripe at the
 * given xid.  If there is no room, ask for a census and return NULL.
 */
static ZTableLeftovers *
lock_table(RelFileLocator locator, FullTransactionId ripe)
{
	ZTableLeftovers *table = lock_known_table(locator);
	RelFileLocator census = {.dbOid = locator.dbOid};

	if (likely(table != NULL) || (table = add_table(locator)) != NULL)
	{
		table->agenda.all_ripe = FullTransactionIdNewer(table->agenda.all_ripe, ripe);
		return table;
	}

	unlock_table();
	if ((table = lock_known_table(census)) != NULL || (table = add_table(census)) != NULL)
		table->agenda.changed = FullTransactionIdNewer(table->agenda.changed, ripe);
	return NULL;
}

static inline bool
is_urgent(const ZTableLeftovers *table)
{
	const ZAgenda *agenda = &table->agenda;

	return table->nbuffers >= index_cleaner_buffers / URGENT_FRACTION ||
		(agenda->backlog.index_pages >= 0 &&
		 agenda->unlisted >= Max(URGENT_UNLISTED, URGENT_PER_PAGE * agenda->backlog.index_pages));
}

/* A table has got more work.  If that has made it urgent, it is due at once. */
static void
wake_if_urgent(ZTableLeftovers *table, bool was_urgent)
{
	ProcNumber	cleaner;

	if (was_urgent || !is_urgent(table))
		return;
	table->agenda.due = 1;
	table->urgent_ms = 0;
	SpinLockAcquire(&pool->mutex);
	cleaner = pool->cleaner;
	SpinLockRelease(&pool->mutex);
	if (cleaner != INVALID_PROC_NUMBER)
		SetLatch(&GetPGProcByNumber(cleaner)->procLatch);
}

/* Add an empty buffer to a table's queue.  False if it can have no more. */
static bool
add_buffer(ZTableLeftovers *table, ZLeftoverKind kind)
{
	bool		was_urgent = is_urgent(table);
	int			number;

	if (table->nbuffers >= index_cleaner_buffers / GREEDY_FRACTION)
		return false;
	SpinLockAcquire(&pool->mutex);
	number = pool->free;
	if (number != NO_WORK_BUFFER)
		pool->free = pool->buffers[number].next;
	SpinLockRelease(&pool->mutex);
	if (number == NO_WORK_BUFFER)
		return false;

	pool->buffers[number] = (ZWorkBuffer)
	{
		.next = NO_WORK_BUFFER
	};
	*(table->head[kind] == NO_WORK_BUFFER ? &table->head[kind] : &pool->buffers[table->tail[kind]].next) = number;
	table->tail[kind] = number;
	table->nbuffers++;
	wake_if_urgent(table, was_urgent);
	return true;
}

static void
drop_first_buffer(ZTableLeftovers *table, ZLeftoverKind kind)
{
	int			number = table->head[kind];

	Assert(number != NO_WORK_BUFFER && table->nbuffers > 0);

	if (kind == ZLEFTOVER_ROW)
		table->agenda.listed -= pool->buffers[number].count;
	table->head[kind] = pool->buffers[number].next;
	table->nbuffers--;
	SpinLockAcquire(&pool->mutex);
	pool->buffers[number].next = pool->free;
	pool->free = number;
	SpinLockRelease(&pool->mutex);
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

	Assert(LWLockHeldByMeInMode(table_lock, LW_EXCLUSIVE));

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
add_unlisted(ZTableLeftovers *table, int64 count, FullTransactionId ripe)
{
	ZAgenda    *agenda = &table->agenda;
	bool		was_urgent = is_urgent(table);

	agenda->unlisted += count;
	agenda->unlisted_ripe = FullTransactionIdNewer(agenda->unlisted_ripe, ripe);
	agenda->changed = FullTransactionIdNewer(agenda->changed, ripe);
	wake_if_urgent(table, was_urgent);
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
		add_unlisted(table, count, ripe);
	unlock_table();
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
		add_unlisted(table, 1, ripe);
	unlock_table();
}

/*
 * Ask for a survey once "xid" is ripe: it has changed a page that was
 * all-visible, or new.
 */
void
zheap_note_change(RelFileLocator locator, FullTransactionId xid)
{
	static RelFileLocator last_locator;
	static FullTransactionId last_xid;
	ZTableLeftovers *table;

	/* No survey that has been asked for ends while the transaction runs. */
	if (FullTransactionIdEquals(xid, last_xid) && RelFileLocatorEquals(locator, last_locator))
		return;
	last_xid = xid;
	last_locator = locator;

	table = lock_table(locator, ripe_xid(xid));
	if (table != NULL)
		table->agenda.changed = FullTransactionIdNewer(table->agenda.changed, ripe_xid(xid));
	unlock_table();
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
	unlock_table();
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
		unlock_table();
	}
	if (taken > 0)
		FullTransactionIdRetreat(newest);
	return taken;
}

/*
 * Cancel the listed leftovers of rows that pass the test, before their pages'
 * counts are lowered in another way.  The caller holds
 * ShareUpdateExclusiveLock on the table.  The test runs with its partition locked.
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
	unlock_table();
}

/*
 * A number that names the table in receipts, or 0 if it has no agenda.  It changes
 * when those are to become void.
 */
uint32
zheap_era_of(RelFileLocator locator)
{
	ZTableLeftovers *table = lock_known_table(locator);
	uint32		era = table != NULL ? table->era : 0;

	unlock_table();
	return era;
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
		add_unlisted(table, table->agenda.listed, now);
		drop_buffers(table);
		table->era = pg_atomic_add_fetch_u32(&pool->last_era, 1);
	}
	unlock_table();
}

static void
remove_table(ZTableLeftovers *table)
{
	drop_buffers(table);
	pg_atomic_fetch_sub_u32(&pool->ntables, !IsCensus(table->agenda.locator));
	hash_search(tables, &table->agenda.locator, HASH_REMOVE, NULL);
}

/* Forget all about a table, if it is known.  Its pages keep their counts. */
void
zheap_drop_agenda(RelFileLocator locator)
{
	ZTableLeftovers *table = lock_known_table(locator);

	if (table != NULL)
		remove_table(table);
	unlock_table();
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

	lock_all_tables();
	hash_seq_init(&scan, tables);
	while ((table = hash_seq_search(&scan)) != NULL)
	{
		if (table->agenda.locator.dbOid == database)
			remove_table(table);
	}
	unlock_all_tables();
}

/* Say whom to wake for an urgent table; INVALID_PROC_NUMBER for nobody. */
void
zheap_set_cleaner(ProcNumber number)
{
	SpinLockAcquire(&pool->mutex);
	pool->cleaner = number;
	SpinLockRelease(&pool->mutex);
}

/*
 * The cutoff at which a table's first buffer is ripe.  Invalid if it has none.
 */
static FullTransactionId
first_ripe(const ZTableLeftovers *table)
{
	FullTransactionId first = InvalidFullTransactionId;

	for (ZLeftoverKind kind = 0; kind < LEFTOVER_KINDS; kind++)
	{
		if (table->head[kind] != NO_WORK_BUFFER &&
			(!FullTransactionIdIsValid(first) || FullTransactionIdPrecedes(pool->buffers[table->head[kind]].ripe, first)))
			first = pool->buffers[table->head[kind]].ripe;
	}
	return first;
}

static inline bool
is_finished(const ZTableLeftovers *table)
{
	return table->nbuffers == 0 && !FullTransactionIdIsValid(table->agenda.changed) && table->agenda.survey.due == 0;
}

/*
 * A table is urgent, and has had its turn.  Come back at once, or later each time that
 * none was ripe.
 */
static void
hurry(ZTableLeftovers *table, bool progress)
{
	table->urgent_ms = progress ? 0 : Max(Min(table->urgent_ms * 2, index_cleaner_delay), FIRST_WAIT_MS);
	table->agenda.due = TimestampTzPlusMilliseconds(GetCurrentTimestamp(), table->urgent_ms);
}

/*
 * Choose the tables for the cleaner's next round, and return their number and a
 * palloc'd array.  They are in the database of the one that has waited longest.
 *
 * Each agenda that is due is shown to the test, with the list locked, and is put
 * off if it fails.  A new one becomes due after "delay_ms".  *next is the time at
 * which any other is due first, or 0.
 */
int
zheap_choose_agendas(ZAgendaTest test, void *arg, TimestampTz now, int delay_ms,
					 RelFileLocator **chosen, TimestampTz *next)
{
	RelFileLocator *due = *chosen = palloc_array(RelFileLocator, MAX_TABLES + MAX_CENSUSES);
	TimestampTz longest = 0;
	Oid			database = InvalidOid;
	int			ndue = 0;
	int			count = 0;
	HASH_SEQ_STATUS scan;
	ZTableLeftovers *table;

	*next = 0;
	lock_all_tables();
	hash_seq_init(&scan, tables);
	while ((table = hash_seq_search(&scan)) != NULL)
	{
		ZAgenda    *agenda = &table->agenda;

		if (is_finished(table))
		{
			remove_table(table);
			continue;
		}

		agenda->first_ripe = first_ripe(table);
		if (agenda->due != 0 && agenda->due <= now && test(agenda, arg))
		{
			if (ndue == 0 || agenda->due < longest)
			{
				longest = agenda->due;
				database = agenda->locator.dbOid;
			}
			due[ndue++] = agenda->locator;
			continue;
		}

		if (agenda->due <= now && is_urgent(table))
			hurry(table, false);
		else if (agenda->due <= now)
			agenda->due = TimestampTzPlusMilliseconds(now, delay_ms);
		*next = *next == 0 ? agenda->due : Min(*next, agenda->due);
	}
	unlock_all_tables();

	for (int i = 0; i < ndue; i++)
	{
		if (due[i].dbOid == database)
			due[count++] = due[i];
	}
	return count;
}

/* Copy a table's agenda.  Returns false if it has none. */
bool
zheap_get_agenda(RelFileLocator locator, ZAgenda *agenda)
{
	ZTableLeftovers *table = lock_known_table(locator);

	if (table != NULL)
	{
		table->agenda.first_ripe = first_ripe(table);
		*agenda = table->agenda;
	}
	unlock_table();
	return table != NULL;
}

/*
 * Record what the cleaner has changed in its copy of an agenda during a visit.
 * "before" is what zheap_get_agenda() gave it.  "completed" is false if it is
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
		agenda->survey = after->survey;
		agenda->backlog = after->backlog;
		agenda->refusals = after->refusals;

		/*
		 * Race: writers may have raised "unlisted" and "changed" during the
		 * visit.  What they added must stay.
		 */
		agenda->unlisted = Max(agenda->unlisted - (before->unlisted - after->unlisted), 0);
		if (FullTransactionIdEquals(agenda->changed, before->changed) && !FullTransactionIdIsValid(after->changed))
			agenda->changed = InvalidFullTransactionId;
		agenda->changed = FullTransactionIdNewer(agenda->changed, after->changed);
		agenda->all_ripe = FullTransactionIdNewer(agenda->all_ripe, after->changed);

		if (is_finished(table))
			remove_table(table);
		else if (completed && is_urgent(table))
			hurry(table, after->unlisted < before->unlisted || !FullTransactionIdEquals(first_ripe(table), before->first_ripe));
	}
	unlock_table();
}
