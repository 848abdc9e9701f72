/*-------------------------------------------------------------------------
 *
 * zheap_seniority.c
 *	  The order in which heap would have given xids to a row's holders.
 *
 * Heap goes through the holders by xid, and that decides whom it waits for,
 * and sometimes whether it waits.  Here a savepoint writes without an xid, and
 * may get one later.  So it lists the time of its first write in shared
 * memory.  The table may forget an entry; the xid then stands in for it.
 *
 * IDENTIFICATION
 *	  src/backend/access/zheap/zheap_seniority.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/zheap_write.h"
#include "common/hashfn.h"
#include "common/int.h"
#include "storage/shmem.h"
#include "storage/spin.h"

#define SENIORITY_ENTRIES	4096

typedef struct ZSeniorityEntry
{
	slock_t		mutex;
	ZHolder		holder;
} ZSeniorityEntry;

static ZSeniorityEntry *entries;

Size
ZheapSeniorityShmemSize(void)
{
	return SENIORITY_ENTRIES * sizeof(ZSeniorityEntry);
}

void
ZheapSeniorityShmemInit(void)
{
	bool		found;

	entries = ShmemInitStruct("zheap seniority", ZheapSeniorityShmemSize(), &found);
	if (found)
		return;
	memset(entries, 0, ZheapSeniorityShmemSize());
	for (int i = 0; i < SENIORITY_ENTRIES; i++)
		SpinLockInit(&entries[i].mutex);
}

/* Consecutive xids do not collide. */
static ZSeniorityEntry *
entry_of(const ZHolder *holder)
{
	return &entries[(holder->xid + murmurhash32(holder->savepoint)) % SENIORITY_ENTRIES];
}

/* A subtransaction calls this before it changes or locks a row. */
void
zheap_list_seniority(void)
{
	ZHolder		self;
	ZSeniorityEntry *entry;

	self.savepoint = AnnounceSavepoint();
	self.xid = GetWritingTransactionIdIfAny();
	self.since = GetCurrentFirstWrite();
	if (!TransactionIdIsValid(self.since.nextXid))
		return;

	entry = entry_of(&self);
	SpinLockAcquire(&entry->mutex);
	entry->holder = self;
	SpinLockRelease(&entry->mutex);
}

/* Look up a writer as its undo names it, or a locker, which has no savepoint. */
ZHolder
zheap_holder(TransactionId xid, SubTransactionId savepoint)
{
	ZHolder		holder = {xid, savepoint, {xid, DT_NOEND}};
	ZSeniorityEntry *entry = entry_of(&holder);

	SpinLockAcquire(&entry->mutex);
	if (entry->holder.xid == xid && entry->holder.savepoint == savepoint)
		holder.since = entry->holder.since;
	SpinLockRelease(&entry->mutex);
	return holder;
}

/* For qsort(), oldest first.  Like a multixact, this ignores wraparound. */
int
zheap_compare_holders(const void *a, const void *b)
{
	const XactFirstWrite *left = &((const ZHolder *) a)->since;
	const XactFirstWrite *right = &((const ZHolder *) b)->since;

	if (left->nextXid != right->nextXid)
		return pg_cmp_u32(left->nextXid, right->nextXid);
	return pg_cmp_s64(left->time, right->time);
}
