/*-------------------------------------------------------------------------
 *
 * undo_events.c
 *	  What a transaction does that its changes of rows do not show.
 *
 * Readers of the past must know of it, so as to refuse what they cannot answer.
 *
 * IDENTIFICATION
 *	  src/backend/access/undo/storage/undo_events.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/undo_storage.h"
#include "access/xact.h"
#include "catalog/catalog.h"
#include "catalog/pg_largeobject_d.h"
#include "catalog/pg_statistic_d.h"
#include "catalog/pg_statistic_ext_data_d.h"
#include "miscadmin.h"
#include "utils/memutils.h"
#include "utils/rel.h"

/* For each UndoOutside, the first subtransaction that has made such a change and has not aborted. */
static SubTransactionId first_outside[UNDO_OUTSIDE_KINDS];

/* The relation that was last taken into account there, if any. */
Oid			UndoLastOutside = InvalidOid;

/*
 * Record an event of the current transaction; see UndoEvent for the subject.  This gives the
 * transaction an xid, and may read catalogs.  No page may be locked.
 */
void
UndoNoteEvent(RelFileLocator subject, UndoEvent event, uint64 argument)
{
	UndoOwnEvent own = {InvalidUndoPtr, subject, {event, argument}};
	const UndoOwnEvent *last = UndoXact.events != NIL ? llast(UndoXact.events) : NULL;
	MemoryContext caller_context;

	Assert(!HoldsPageLock(NULL));

	/*
	 * Until a client has written, no table has a past that this could cut
	 * short.
	 */
	if (!UndoIsEnabled() || IsBinaryUpgrade || (!OidIsValid(subject.spcOid) && !(UndoShared->control.flags & UNDO_XIDS_STORED)))
		return;
	if (last != NULL && RelFileLocatorEquals(last->subject, subject) && memcmp(&last->body, &own.body, sizeof(own.body)) == 0)
		return;

	UndoChooseTablespaces();
	own.address = UndoAppendOwn(UNDO_OWN_EVENT, subject, &own.body, sizeof(own.body));
	caller_context = MemoryContextSwitchTo(TopTransactionContext);
	UndoXact.events = lappend(UndoXact.events, memcpy(palloc(sizeof(own)), &own, sizeof(own)));
	MemoryContextSwitchTo(caller_context);
}

/* Likewise for a whole database. */
void
UndoNoteDatabaseEvent(Oid database, UndoEvent event, uint64 argument)
{
	RelFileLocator subject = {InvalidOid, database, InvalidRelFileNumber};

	UndoNoteEvent(subject, event, argument);
}

/* UndoNoteOutside(), for another relation than the last. */
void
UndoNoteNewOutside(Relation rel)
{
	Oid			relid = RelationGetRelid(rel);
	UndoOutside kind = relid < FirstUnpinnedObjectId && relid != LargeObjectRelationId ? UNDO_OUTSIDE_SCHEMA : UNDO_OUTSIDE_TABLE;

	UndoLastOutside = relid;
	if (first_outside[kind] == InvalidSubTransactionId && !RelationUsesLocalBuffers(rel) && !IsToastRelation(rel) &&
		relid != StatisticRelationId && relid != StatisticExtDataRelationId)
		first_outside[kind] = GetCurrentSubTransactionId();
}

/* Return a bit for each UndoOutside of the current transaction. */
uint32
UndoChangedOutside(void)
{
	uint32		result = 0;

	for (int kind = 0; kind < UNDO_OUTSIDE_KINDS; kind++)
		result |= (first_outside[kind] != InvalidSubTransactionId) << kind;
	return result;
}

/* A subtransaction has aborted, or the top one has ended. */
void
UndoForgetOutside(SubTransactionId subid)
{
	UndoLastOutside = InvalidOid;
	for (int kind = 0; kind < UNDO_OUTSIDE_KINDS; kind++)
	{
		if (first_outside[kind] >= subid)
			first_outside[kind] = InvalidSubTransactionId;
	}
}
