/*-------------------------------------------------------------------------
 *
 * execTarget.c
 *	  Which version of its current row a result relation is working on.
 *
 * Most statements have one result relation, and so need no hash table.
 *
 * IDENTIFICATION
 *	  src/backend/executor/execTarget.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "executor/execTarget.h"
#include "utils/hsearch.h"

typedef struct TargetRowEntry
{
	ResultRelInfo *owner;
	TargetRow  *row;
} TargetRowEntry;

TargetRow	UnversionedTargetRow;

/* Where es_target_rows keeps this owner's TargetRow.  It is NULL at first. */
static TargetRow **
hashed_row(EState *estate, ResultRelInfo *owner)
{
	bool		found;
	TargetRowEntry *entry = hash_search(estate->es_target_rows, &owner, HASH_ENTER, &found);

	if (!found)
		entry->row = NULL;
	return &entry->row;
}

/* ExecTargetRow(), for another result relation than the last. */
TargetRow *
ExecFindTargetRow(EState *estate, ResultRelInfo *relinfo)
{
	Oid			relid = RelationGetRelid(relinfo->ri_RelationDesc);
	TargetRow **place = &estate->es_target_row;

	if (estate->es_target_row != NULL && estate->es_target_rows == NULL)
	{
		HASHCTL		info = {.keysize = sizeof(ResultRelInfo *),.entrysize = sizeof(TargetRowEntry),
		.hcxt = estate->es_query_cxt};

		estate->es_target_rows = hash_create("target rows", 16, &info, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
		*hashed_row(estate, estate->es_target_row->owner) = estate->es_target_row;
	}
	if (estate->es_target_rows != NULL)
		place = hashed_row(estate, relinfo);
	if (*place == NULL)
		*place = MemoryContextAllocZero(estate->es_query_cxt, sizeof(TargetRow));

	/* A module may free a ResultRelInfo, and get its address for another. */
	if ((*place)->relid != relid)
		**place = (TargetRow)
	{
		relinfo, relid
	};
	return estate->es_target_row = *place;
}

/*
 * Fetch the version of a row that is being updated or deleted, whether or not
 * that has happened yet.  From now on the TargetRow names it exactly.
 */
bool
ExecFetchTargetRow(EState *estate, ResultRelInfo *relinfo, ItemPointer tid, TupleTableSlot *slot)
{
	Relation	rel = relinfo->ri_RelationDesc;
	RowVersion *version = ExecTargetVersion(estate, relinfo);

	if (!table_version_fetch(rel, tid, *version, estate->es_snapshot, slot))
		return false;
	if (*version != ROW_VERSION_UNNAMED)
		*version = table_version_of(rel, slot);
	return true;
}
