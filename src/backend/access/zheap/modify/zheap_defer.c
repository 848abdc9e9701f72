/*-------------------------------------------------------------------------
 *
 * zheap_defer.c
 *	  Holding back the rows of a statement, to store them a page at a time.
 *
 * The caller has promised not to need them before the statement ends.  Functions
 * that it calls see them only in a later command, and xact.c tells us before one
 * begins.  It does so before a subtransaction too, so the rows always belong to
 * the current one, or to one that has aborted.
 *
 * IDENTIFICATION
 *	  src/backend/access/zheap/modify/zheap_defer.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/zheap_write.h"
#include "storage/predicate.h"
#include "storage/proc.h"
#include "utils/memutils.h"
#include "utils/rel.h"

#define BATCH_ROWS		1024
#define BATCH_BYTES		(8 * BLCKSZ)

typedef struct ZBatch
{
	LocalTransactionId lxid;
	SubTransactionId subid;
	Relation	rel;
	CommandId	cid;
	int			options;
	int			count;
	Size		used;
	ZNewRow		rows[BATCH_ROWS];
	char		bytes[BATCH_BYTES];
} ZBatch;

static ZBatch *batch;

static inline bool
batch_is_current(void)
{
	return batch->lxid == MyProc->vxid.lxid && batch->subid == GetCurrentSubTransactionId();
}

/* The strategy is not kept with the rows, since its owner may free it first. */
static void
store_batch(BufferAccessStrategy strategy)
{
	ZPlacement	placement = {batch->options, strategy};
	ZAuthor		author = {batch->cid};
	int			count = batch->count;

	DeferredInsertsCallback = NULL;
	batch->count = 0;
	batch->used = 0;
	if (count == 0 || !IsTransactionState() || !batch_is_current())
		return;

	zheap_place_rows(batch->rel, &author, &placement, batch->rows, count);
	CheckForSerializableConflictIn(batch->rel, NULL, InvalidBlockNumber);
}

static void
store_deferred(void)
{
	store_batch(NULL);
}

/*
 * Take a copy of a row to be inserted later, if the options allow that.  If not,
 * store the earlier rows, so that the caller's follows them, and return false.
 */
bool
zheap_defer_insert(Relation rel, const ZNewRow *row, CommandId cid, const ZPlacement *placement)
{
	/*
	 * Once a later command has begun, new snapshots see the row at once.
	 * Decoding shows the order of changes to different tables.  And a first
	 * row is stored now, so that a small load uses its strategy too.
	 */
	bool		wanted = (placement->options & TABLE_INSERT_DEFERRABLE) &&
		cid == GetCurrentCommandId(false) && !zheap_is_decoded(rel) &&
		BlockNumberIsValid(RelationGetTargetBlock(rel));
	ZNewRow    *copy;

	if (batch != NULL && batch->count > 0)
	{
		if (!batch_is_current() || (wanted && batch->rel != rel))
			store_batch(NULL);
		else if (batch->rel == rel &&
				 (!wanted || batch->cid != cid || batch->options != placement->options ||
				  batch->count == BATCH_ROWS || batch->used + row->length > BATCH_BYTES))
			store_batch(placement->strategy);
	}
	if (!wanted)
		return false;

	if (batch == NULL)
		batch = MemoryContextAllocZero(TopMemoryContext, sizeof(ZBatch));
	if (batch->count == 0)
	{
		batch->lxid = MyProc->vxid.lxid;
		batch->subid = GetCurrentSubTransactionId();
		batch->rel = rel;
		batch->cid = cid;
		batch->options = placement->options;
		DeferredInsertsCallback = store_deferred;
	}

	copy = &batch->rows[batch->count++];
	copy->row = memcpy(batch->bytes + batch->used, row->row, row->length);
	copy->length = row->length;
	batch->used += row->length;
	return true;
}

void
zheap_finish_bulk_insert(Relation rel, int options)
{
	if (batch != NULL)
		store_batch(NULL);
}
