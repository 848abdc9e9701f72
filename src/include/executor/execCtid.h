/*-------------------------------------------------------------------------
 *
 * execCtid.h
 *	  Queries that use ctid, on tables whose rows are updated in place.
 *
 * IDENTIFICATION
 *	  src/include/executor/execCtid.h
 *
 *-------------------------------------------------------------------------
 */
#ifndef EXECCTID_H
#define EXECCTID_H

#include "nodes/execnodes.h"

extern void ExecNoteCtidReads(EState *estate, PlanState *planstate);
extern void ExecNoteRoutedPartition(Relation root, Relation partition);
extern void ExecNoteTransitionReaders(ModifyTableState *mtstate, ResultRelInfo *targets, int count);
extern bool ExecUpdateNeedsNewTid(Relation rel, CommandId cid);

extern TupleTableSlot *ExecRecheckWithStandIns(EPQState *epqstate);
extern void ExecInitRealTid(Expr *node, ExprState *state, Datum *resv, bool *resnull);

#endif							/* EXECCTID_H */
