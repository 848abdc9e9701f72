/*-------------------------------------------------------------------------
 *
 * execIndexCheck.c
 *	  Deciding which indexes need a new entry after an update in place, and
 *	  which entries a scan must not return.
 *
 * These functions read the table or evaluate index expressions, so no page may
 * be locked when they are called.
 *
 * IDENTIFICATION
 *	  src/backend/executor/execIndexCheck.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/entrycheck.h"
#include "catalog/index.h"
#include "executor/execTarget.h"
#include "executor/executor.h"
#include "utils/datum.h"

/*
 * After an update in place, fetch the version that it replaced, which the
 * TargetRow names, into that.  ExecIndexEntryChanged() needs it there.
 */
void
ExecFetchReplacedRow(ResultRelInfo *resultRelInfo, EState *estate, ItemPointer tid)
{
	Relation	rel = resultRelInfo->ri_RelationDesc;
	TargetRow  *target = ExecTargetRow(estate, resultRelInfo);

	if (target->replaced == NULL)
	{
		MemoryContext caller_context = MemoryContextSwitchTo(estate->es_query_cxt);

		target->replaced = table_slot_create(rel, &estate->es_tupleTable);
		MemoryContextSwitchTo(caller_context);
	}
	if (!table_version_fetch(rel, tid, target->version, NULL, target->replaced))
		elog(ERROR, "failed to fetch the row version that was just replaced");
}

/*
 * Work out an entry's values, in per-tuple memory.  Returns false if the
 * predicate leaves the row out.
 */
static bool
form_entry(IndexInfo *info, TupleTableSlot *slot, EState *estate, Datum *values, bool *isnull)
{
	ExprContext *context = GetPerTupleExprContext(estate);

	context->ecxt_scantuple = slot;
	if (info->ii_PredicateState == NULL)
		info->ii_PredicateState = ExecPrepareQual(info->ii_Predicate, estate);
	if (!ExecQual(info->ii_PredicateState, context))
		return false;
	FormIndexDatum(info, slot, estate, values, isnull);
	return true;
}

/*
 * Of two versions of a row, does the later one have another entry in an
 * inexact index, or only one of them any?  Entries are compared by their
 * bytes, included columns too.  False for an exact index.  If this changes the
 * per-tuple context's scan tuple, it leaves the later version there.
 */
bool
ExecIndexEntriesDiffer(Relation table, Relation index, IndexInfo *info,
					   TupleTableSlot *old, TupleTableSlot *later, EState *estate)
{
	Datum		values[2][INDEX_MAX_KEYS];
	bool		isnull[2][INDEX_MAX_KEYS];
	bool		had_entry;

	if (!index_entry_outdated(table, index, old, later))
		return false;

	had_entry = form_entry(info, old, estate, values[0], isnull[0]);
	if (form_entry(info, later, estate, values[1], isnull[1]) != had_entry)
		return true;

	for (int i = 0; i < info->ii_NumIndexAttrs && had_entry; i++)
	{
		const CompactAttribute *attribute = TupleDescCompactAttr(RelationGetDescr(index), i);

		if (isnull[0][i] != isnull[1][i] ||
			(!isnull[0][i] && !datum_image_eq(values[0][i], values[1][i], attribute->attbyval, attribute->attlen)))
			return true;
	}
	return false;
}

/*
 * Might the row in the slot need another entry than the version that it replaced
 * has, in the index at this position of ri_IndexRelationDescs?  False for an
 * exact index.  If this changes the scan tuple, it leaves the slot there.
 */
bool
ExecIndexEntryChanged(ResultRelInfo *resultRelInfo, int position, TupleTableSlot *slot, EState *estate)
{
	Relation	table = resultRelInfo->ri_RelationDesc;
	Relation	index = resultRelInfo->ri_IndexRelationDescs[position];
	IndexInfo  *info = resultRelInfo->ri_IndexRelationInfo[position];
	TupleTableSlot *replaced = ExecTargetRow(estate, resultRelInfo)->replaced;

	Assert(!TupIsNull(replaced));
	if (info->ii_Expressions == NIL && info->ii_Predicate == NIL)
		return index_entry_outdated(table, index, replaced, slot);
	return ExecIndexEntriesDiffer(table, index, info, replaced, slot, estate);
}

/*
 * Would a scan's current entry lead a caller astray who fetches its TID
 * without asking the checker?  That is so if the entry may be stale, and the
 * scan's snapshot sees no version for it.  The scan must have a checker.  This
 * may set kill_prior_tuple.
 */
bool
index_entry_misleads(IndexScanDescData *scan)
{
	EntryChecker *checker = scan->xs_checker;
	IndexTuple	entry = scan->xs_itup;
	TupleTableSlot *slot;
	bool		dead = false;
	bool		found;

	/*
	 * Race: since the scan read the entry, a cleanup may have removed it and
	 * the page's warning.  So look at the clock, and do that last.
	 */
	if (!checker->routine->suspect(checker, &scan->xs_heaptid) &&
		!entry_clock_moved(checker->clock, scan->xs_entry_clock))
		return false;

	slot = table_slot_create(scan->heapRelation, NULL);
	found = checker->routine->fetch(scan, slot, &dead);
	ExecDropSingleTupleTableSlot(slot);

	/*
	 * The caller may yet call index_fetch_heap(), which needs the entry as
	 * read.
	 */
	scan->xs_itup = entry;
	scan->kill_prior_tuple = dead;
	return !found;
}
