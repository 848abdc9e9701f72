/*-------------------------------------------------------------------------
 *
 * execTarget.h
 *	  Which version of its current row a result relation is working on.
 *
 * IDENTIFICATION
 *	  src/include/executor/execTarget.h
 *
 *-------------------------------------------------------------------------
 */
#ifndef EXECTARGET_H
#define EXECTARGET_H

#include "access/tableamext.h"
#include "nodes/execnodes.h"

/*
 * This belongs with a ResultRelInfo, but modules allocate those and index arrays
 * of them.  So the EState keeps it.  Both versions start as ROW_VERSION_UNNAMED.
 */
typedef struct TargetRow
{
	ResultRelInfo *owner;
	Oid			relid;

	RowVersion	version;		/* is being updated or deleted */
	RowVersion	conflict;		/* as ExecCheckIndexConstraints() found it */
	TupleTableSlot *replaced;	/* see ExecFetchReplacedRow() */
} TargetRow;

/* What is stored here has no effect; see table_has_versions(). */
extern PGDLLIMPORT TargetRow UnversionedTargetRow;

extern TargetRow *ExecFindTargetRow(EState *estate, ResultRelInfo *relinfo);
extern bool ExecFetchTargetRow(EState *estate, ResultRelInfo *relinfo,
							   ItemPointer tid, TupleTableSlot *slot);

/* A result relation's TargetRow, which stays in place as long as the EState. */
static inline TargetRow *
ExecTargetRow(EState *estate, ResultRelInfo *relinfo)
{
	TargetRow  *last;

	if (!table_has_versions(relinfo->ri_RelationDesc))
		return &UnversionedTargetRow;
	last = estate->es_target_row;
	if (likely(last != NULL && last->owner == relinfo &&
			   last->relid == RelationGetRelid(relinfo->ri_RelationDesc)))
		return last;
	return ExecFindTargetRow(estate, relinfo);
}

#define ExecTargetVersion(estate, relinfo)	(&ExecTargetRow(estate, relinfo)->version)

#endif							/* EXECTARGET_H */
