/*-------------------------------------------------------------------------
 *
 * tablepast.c
 *	  The events that cut a table's past short.
 *
 * IDENTIFICATION
 *	  src/backend/access/table/tablepast.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/reloptions.h"
#include "access/table.h"
#include "access/tablepast.h"
#include "catalog/pg_inherits.h"
#include "utils/fmgroids.h"
#include "utils/timestamp.h"

/* Record an event of a file that a table has or is getting, if that has a past.  No page may be locked. */
void
NoteTableEvent(Relation rel, RelFileLocator file, UndoEvent event)
{
	if (table_ext(rel)->past != NULL && RelationIsPermanent(rel) && rel->rd_rel->relkind != RELKIND_TOASTVALUE)
		UndoNoteEvent(file, event, RelationGetRelid(rel));
}

/* A table gains or loses a child that may have rows, and so do its ancestors. */
void
NoteChildrenChange(Oid parent)
{
	ScanKeyData key;
	SysScanDesc scan;
	Relation	catalog;
	HeapTuple	tuple;

	if (!UndoIsEnabled())
		return;
	check_stack_depth();
	UndoNoteEvent(PastSubject(parent), UNDO_EVENT_CHILDREN, 0);

	catalog = table_open(InheritsRelationId, AccessShareLock);
	ScanKeyInit(&key, Anum_pg_inherits_inhrelid, BTEqualStrategyNumber, F_OIDEQ, ObjectIdGetDatum(parent));
	scan = systable_beginscan(catalog, InheritsRelidSeqnoIndexId, true, NULL, 1, &key);
	while (HeapTupleIsValid(tuple = systable_getnext(scan)))
		NoteChildrenChange(((Form_pg_inherits) GETSTRUCT(tuple))->inhparent);
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
}

/* A table is getting these options, which are valid. */
void
NoteOptionsChange(Relation rel, Datum reloptions)
{
	const StdRdOptions *options = (StdRdOptions *) heap_reloptions(rel->rd_rel->relkind, reloptions, false);

	if (RelationKeepsPast(rel) != (options == NULL || options->keep_past))
		NoteTableEvent(rel, rel->rd_locator, UNDO_EVENT_PRIVACY);
}

/* Refuse to read a table across an event that committed at this time, which is DT_NOEND for our own. */
void
ReportPastEvent(Relation rel, UndoEvent event, TimestampTz time)
{
	static const char *const reasons[] = {
		[UNDO_EVENT_CREATED] = gettext_noop("It was created then."),
		[UNDO_EVENT_REWRITTEN] = gettext_noop("It was truncated, rewritten, moved or loaded with FREEZE then."),
		[UNDO_EVENT_CHILDREN] = gettext_noop("It gained or lost a partition or a child table then."),
		[UNDO_EVENT_PRIVACY] = gettext_noop("Its option \"keep_past\" was changed then."),
		[UNDO_EVENT_COPIED] = gettext_noop("Its database was created or moved then."),
	};

	if (event >= lengthof(reasons))
		elog(ERROR, "unexpected event %d in the past of \"%s\"", (int) event, RelationGetRelationName(rel));
	ereport(ERROR,
			errcode(ERRCODE_SNAPSHOT_TOO_OLD),
			TIMESTAMP_IS_NOEND(time) ?
			errmsg("the past of table \"%s\" begins with the current transaction", RelationGetRelationName(rel)) :
			errmsg("the past of table \"%s\" begins at %s", RelationGetRelationName(rel), timestamptz_to_str(time)),
			errdetail_internal("%s", _(reasons[event])));
}
