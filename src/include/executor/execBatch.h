/*-------------------------------------------------------------------------
 *
 * execBatch.h
 *	  Storing the rows of a large INSERT, UPDATE or DELETE in batches.
 *
 * IDENTIFICATION
 *	  src/include/executor/execBatch.h
 *
 *-------------------------------------------------------------------------
 */
#ifndef EXECBATCH_H
#define EXECBATCH_H

#include "nodes/execnodes.h"

/* A statement stores so many rows one at a time before it tries a batch. */
#define MODIFY_BATCH_AFTER	32

typedef struct ModifyBatch ModifyBatch;
struct PlannerInfo;

extern bool ColumnsMayLook(Relation rel);
extern bool QueryAllowsBatches(struct PlannerInfo *root);
extern bool ExecChecksMayLook(const ResultRelInfo *target);
extern ModifyBatch *ExecInitModifyBatch(ModifyTableState *mtstate);
extern TupleTableSlot *ExecNextUnbatchedRow(ModifyBatch *batch);

#endif							/* EXECBATCH_H */
