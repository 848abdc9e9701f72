/*-------------------------------------------------------------------------
 *
 * execLoad.h
 *	  Holding a statement's new rows until a table AM has enough to store.
 *
 * IDENTIFICATION
 *	  src/include/executor/execLoad.h
 *
 *-------------------------------------------------------------------------
 */
#ifndef EXECLOAD_H
#define EXECLOAD_H

#include "access/tableamext.h"
#include "nodes/execnodes.h"

typedef struct Loader Loader;

extern Loader *ExecCreateLoader(EState *estate, CommandId cid, int options, struct TransitionCaptureState *capture,
								uint64 *label);
extern void ExecLoadRow(Loader *loader, ResultRelInfo *info, TupleTableSlot *slot, uint64 label);
extern void ExecFlushLoader(Loader *loader);
extern void ExecFinishInserts(EState *estate);
extern bool ExecChooseLoader(ModifyTableState *mtstate, ResultRelInfo *info);

/* Should an INSERT's next row for this relation go to mt_loader?  If not, none waits that it could notice. */
static inline bool
ExecUsesLoader(ModifyTableState *mtstate, ResultRelInfo *info)
{
	return mtstate->mt_may_load && (mtstate->mt_loader != NULL || table_ext(info->ri_RelationDesc)->load_begin != NULL) &&
		ExecChooseLoader(mtstate, info);
}

#endif							/* EXECLOAD_H */
