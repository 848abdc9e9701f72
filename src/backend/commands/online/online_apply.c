/*-------------------------------------------------------------------------
 *
 * online_apply.c
 *	  Bringing the new table up to date with the old one.
 *
 * A round reads the captured blocks of the old table under two snapshots: the one that
 * the new table stands for, and a new one.  It erases the rows that only the first sees,
 * and then inserts those that only the second does.  So the key stays unique throughout.
 *
 * IDENTIFICATION
 *	  src/backend/commands/online/online_apply.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/amapi.h"
#include "access/genam.h"
#include "access/xact.h"
#include "catalog/pg_type.h"
#include "commands/online_internal.h"
#include "executor/executor.h"
#include "pgstat.h"
#include "storage/bufmgr.h"
#include "utils/injection_point.h"
#include "utils/lsyscache.h"
#include "utils/timestamp.h"
#include "utils/tuplestore.h"

/* A scan of the old table under one of the snapshots. */
typedef struct Reader
{
	Snapshot	snapshot;
	TableScanDesc scan;
	TupleTableSlot *slot;		/* empty at the end of a range */
} Reader;

typedef struct Round
{
	OnlineRewrite *rewrite;
	Reader		before;
	Reader		after;
	EState	   *estate;

	/* For finding a row in the new table */
	Relation	key;
	ScanKeyData keys[INDEX_MAX_KEYS];
	IndexScanDesc key_scan;
	TupleTableSlot *found;

	/* The rows to be inserted, with their xmin as one more column */
	Tuplestorestate *arrivals;
	TupleDesc	arrival_desc;
	FillRow		row;
} Round;

/* Call this for each block and row.  It gives the exclusive lock back once its time is up. */
static void
take_turn(Round *round)
{
	OnlineRewrite *rewrite = round->rewrite;

	CHECK_FOR_INTERRUPTS();
	ResetPerTupleExprContext(round->estate);
	if (rewrite->locked_until != 0 && GetCurrentTimestamp() > rewrite->locked_until)
	{
		online_unlock(rewrite);
		INJECTION_POINT("online-lock-given-back", NULL);
	}
	PaceOnlineRewrite(0);
}

static void
begin_lookups(Round *round)
{
	Relation	key = round->key = index_open(round->rewrite->new_key, NoLock);

	for (int i = 0; i < IndexRelationGetNumberOfKeyAttributes(key); i++)
	{
		Oid			family = key->rd_opfamily[i];
		Oid			type = key->rd_opcintype[i];
		StrategyNumber equal = IndexAmTranslateCompareType(COMPARE_EQ, key->rd_rel->relam, family, false);

		ScanKeyEntryInitialize(&round->keys[i], 0, (AttrNumber) (i + 1), equal, InvalidOid, key->rd_indcollation[i],
							   get_opcode(get_opfamily_member(family, type, type, (int16) equal)), (Datum) 0);
	}
	round->key_scan = index_beginscan(round->rewrite->new_rel, key, round->after.snapshot, NULL,
									  IndexRelationGetNumberOfKeyAttributes(key), 0);
	round->found = table_slot_create(round->rewrite->new_rel, NULL);
}

/* Does the row that the index has given have the key?  That of a temporal key is lossy. */
static bool
has_key(Round *round)
{
	for (int i = 0; i < round->key_scan->numberOfKeys && round->key_scan->xs_recheck; i++)
	{
		ScanKey		key = &round->keys[i];
		bool		isnull;
		Datum		value = slot_getattr(round->found, round->key->rd_index->indkey.values[i], &isnull);

		if (isnull || !DatumGetBool(FunctionCall2Coll(&key->sk_func, key->sk_collation, value, key->sk_argument)))
			return false;
	}
	return true;
}

/* Erase the copy of the row that only the first snapshot sees. */
static void
erase_copy(Round *round)
{
	OnlineRewrite *rewrite = round->rewrite;
	TupleTableSlot *old = round->before.slot;
	bool		found = false;
	bool		has_null = false;
	MemoryContext caller_context;
	ItemPointerData tid;

	take_turn(round);
	for (int i = 0; i < round->key_scan->numberOfKeys; i++)
	{
		bool		isnull;

		round->keys[i].sk_argument = slot_getattr(old, round->key->rd_index->indkey.values[i], &isnull);
		has_null |= isnull;
	}
	if (!has_null)
		index_rescan(round->key_scan, round->keys, round->key_scan->numberOfKeys, NULL, 0);
	while (!has_null && !found && index_getnext_slot(round->key_scan, ForwardScanDirection, round->found))
		found = has_key(round);

	if (!found || online_xmin_of(round->found) != online_xmin_of(old))
		ereport(ERROR,
				errcode(ERRCODE_DATA_CORRUPTED),
				errmsg("could not find row (%u,%u) of table \"%s\" by its key",
					   ItemPointerGetBlockNumber(&old->tts_tid), ItemPointerGetOffsetNumber(&old->tts_tid),
					   RelationGetRelationName(rewrite->old_rel)),
				errhint("The table is unchanged.  Check index \"%s\" with amcheck.", get_rel_name(rewrite->old_key)));

	tid = round->found->tts_tid;
	ExecClearTuple(round->found);
	caller_context = MemoryContextSwitchTo(GetPerTupleMemoryContext(round->estate));
	rewrite->fill->erase(rewrite->new_rel, &tid);
	MemoryContextSwitchTo(caller_context);
	rewrite->rows--;
}

/* Keep the row that only the second snapshot sees.  Its TOAST values last as long as that. */
static void
note_arrival(Round *round)
{
	int			last = round->arrival_desc->natts - 1;

	take_turn(round);
	online_get_row(round->after.slot, &round->row);
	round->row.values[last] = TransactionIdGetDatum(round->row.xmin);
	round->row.isnull[last] = false;
	tuplestore_putvalues(round->arrivals, round->arrival_desc, round->row.values, round->row.isnull);
}

static inline void
advance(Reader *reader)
{
	if (!table_scan_getnextslot_tidrange(reader->scan, ForwardScanDirection, reader->slot))
		ExecClearTuple(reader->slot);
}

static void
start_range(Reader *reader, Relation rel, ItemPointer first, ItemPointer last)
{
	if (reader->scan == NULL)
		reader->scan = table_beginscan_tidrange(rel, reader->snapshot, first, last);
	else
		table_rescan_tidrange(reader->scan, first, last);
	advance(reader);
}

/*
 * Do both snapshots see one version at this TID?  A row that is updated in place gets a
 * new xmin, which after a wraparound may equal its old one.
 */
static bool
is_same_version(const Round *round)
{
	TransactionId xmin = online_xmin_of(round->after.slot);

	return xmin == online_xmin_of(round->before.slot) &&
		(!XidInMVCCSnapshot(xmin, round->before.snapshot) || XidInMVCCSnapshot(xmin, round->after.snapshot));
}

/* Deal with the differences in some blocks. */
static void
compare_blocks(Round *round, BlockNumber first, BlockNumber last)
{
	const TupleTableSlot *old = round->before.slot;
	const TupleTableSlot *new = round->after.slot;
	ItemPointerData from;
	ItemPointerData to;

	ItemPointerSet(&from, first, FirstOffsetNumber);
	ItemPointerSet(&to, last, MaxOffsetNumber);
	start_range(&round->before, round->rewrite->old_rel, &from, &to);
	start_range(&round->after, round->rewrite->old_rel, &from, &to);

	while (!TTS_EMPTY(old) || !TTS_EMPTY(new))
	{
		int			order = TTS_EMPTY(old) ? 1 : TTS_EMPTY(new) ? -1 :
			ItemPointerCompare(&round->before.slot->tts_tid, &round->after.slot->tts_tid);
		bool		same = order == 0 && is_same_version(round);

		if (order <= 0 && !same)
			erase_copy(round);
		if (order >= 0 && !same)
			note_arrival(round);
		if (order <= 0)
			advance(&round->before);
		if (order >= 0)
			advance(&round->after);
	}
}

static void
insert_arrivals(Round *round)
{
	OnlineRewrite *rewrite = round->rewrite;
	int			natts = RelationGetDescr(rewrite->new_rel)->natts;
	TupleTableSlot *stored = MakeSingleTupleTableSlot(round->arrival_desc, &TTSOpsMinimalTuple);
	TupleTableSlot *slot = MakeSingleTupleTableSlot(RelationGetDescr(rewrite->new_rel), &TTSOpsVirtual);
	ResultRelInfo *target = makeNode(ResultRelInfo);

	InitResultRelInfo(target, rewrite->new_rel, 0, NULL, 0);
	ExecOpenIndices(target, false);
	while (tuplestore_gettupleslot(round->arrivals, true, false, stored))
	{
		FillRow		row = {slot->tts_values, slot->tts_isnull};
		MemoryContext caller_context;

		take_turn(round);
		slot_getallattrs(stored);
		ExecClearTuple(slot);
		memcpy(row.values, stored->tts_values, natts * sizeof(Datum));
		memcpy(row.isnull, stored->tts_isnull, natts * sizeof(bool));
		row.xmin = DatumGetTransactionId(stored->tts_values[natts]);
		ExecStoreVirtualTuple(slot);
		slot->tts_tableOid = RelationGetRelid(rewrite->new_rel);

		caller_context = MemoryContextSwitchTo(GetPerTupleMemoryContext(round->estate));
		rewrite->fill->insert(rewrite->new_rel, &row, &slot->tts_tid);
		(void) ExecInsertIndexTuples(target, slot, round->estate, false, false, NULL, NIL, false);
		MemoryContextSwitchTo(caller_context);
		rewrite->rows++;
	}
	ExecCloseIndices(target);
	ExecDropSingleTupleTableSlot(slot);
	ExecDropSingleTupleTableSlot(stored);
}

static void
end_reader(Reader *reader)
{
	ExecDropSingleTupleTableSlot(reader->slot);
	table_endscan(reader->scan);
}

/* A range has at most so many blocks, since nothing looks at the clock while rows are the same. */
#define MAX_RANGE	64

/* Apply what has changed between the rewrite's snapshot and this one, in the blocks from a captured one on. */
static void
run_round(OnlineRewrite *rewrite, Snapshot snapshot, BlockNumber block, BlockNumber nblocks)
{
	TupleDesc	desc = RelationGetDescr(rewrite->old_rel);
	Round		round = {rewrite, {rewrite->snapshot}, {snapshot}, CreateExecutorState()};
	MemoryContext caller_context = MemoryContextSwitchTo(round.estate->es_query_cxt);

	round.before.slot = table_slot_create(rewrite->old_rel, NULL);
	round.after.slot = table_slot_create(rewrite->old_rel, NULL);
	round.row.values = palloc_array(Datum, desc->natts + 1);
	round.row.isnull = palloc_array(bool, desc->natts + 1);
	round.arrivals = tuplestore_begin_heap(false, false, work_mem);
	round.arrival_desc = CreateTemplateTupleDesc(desc->natts + 1);
	for (int column = 1; column <= desc->natts; column++)
		TupleDescCopyEntry(round.arrival_desc, (AttrNumber) column, desc, (AttrNumber) column);
	TupleDescInitEntry(round.arrival_desc, (AttrNumber) (desc->natts + 1), "xmin", XIDOID, -1, 0);
	begin_lookups(&round);

	while (block < nblocks)
	{
		BlockNumber end = block + 1;

		while (end < nblocks && end - block < MAX_RANGE && BlockIsCaptured(rewrite->capture, end))
			end++;
		take_turn(&round);
		compare_blocks(&round, block, end - 1);
		block = NextCapturedBlock(rewrite->capture, end, nblocks);
	}
	end_reader(&round.before);
	end_reader(&round.after);
	ExecDropSingleTupleTableSlot(round.found);
	index_endscan(round.key_scan);
	index_close(round.key, NoLock);

	INJECTION_POINT("online-rows-erased", NULL);
	insert_arrivals(&round);
	tuplestore_end(round.arrivals);
	MemoryContextSwitchTo(caller_context);
	FreeExecutorState(round.estate);
	CommandCounterIncrement();
}

/*
 * Bring the new table up to a new snapshot, and return the milliseconds that this has
 * taken, without the wait for writers.  If the table is locked exclusively on entry and
 * still on return, nothing is left to apply.
 */
double
online_apply_changes(OnlineRewrite *rewrite)
{
	int64		changes = TakeCapturedBlocks(rewrite->capture);
	Snapshot	snapshot;
	TimestampTz start;
	BlockNumber nblocks;
	BlockNumber first;
	double		milliseconds;

	/*
	 * The blocks that we have taken will not come again, so the snapshot must
	 * see the end of their writers.  It may also see some who have come
	 * since.
	 */
	INJECTION_POINT("online-blocks-taken", NULL);
	if (rewrite->locked_until == 0)
		online_wait_for_writers(rewrite);
	snapshot = RegisterSnapshot(GetLatestSnapshot());
	AddLateBlocks(rewrite->capture);

	online_report_phase(ONLINE_APPLY);
	start = GetCurrentTimestamp();
	nblocks = RelationGetNumberOfBlocks(rewrite->old_rel);
	first = NextCapturedBlock(rewrite->capture, 0, nblocks);
	if (first < nblocks)
	{
		run_round(rewrite, snapshot, first, nblocks);
		MakeTableFence(&rewrite->fence, rewrite->old_rel, snapshot);
	}
	UnregisterSnapshot(rewrite->snapshot);
	rewrite->snapshot = snapshot;

	milliseconds = (double) (GetCurrentTimestamp() - start) / 1000;
	rewrite->apply_ms += milliseconds;
	rewrite->applied = changes;
	pgstat_progress_update_param(PROGRESS_ONLINE_APPLIED, changes);
	INJECTION_POINT("online-round-done", NULL);
	return milliseconds;
}
