/*-------------------------------------------------------------------------
 *
 * execVector.h
 *	  What the planner and the row executor know of vector execution.
 *
 * See executor/vector/README.
 *
 * IDENTIFICATION
 *	  src/include/executor/execVector.h
 *
 *-------------------------------------------------------------------------
 */
#ifndef EXECVECTOR_H
#define EXECVECTOR_H

#include "nodes/execnodes.h"

struct ExplainState;

/* The "vectorized" of a sequential scan's or an aggregate's Path and Plan. */
typedef enum VecMode
{
	VECMODE_NONE,				/* the question does not arise */
	VECMODE_ON,
	VECMODE_HIDDEN,				/* as debug_eager_vectors asks */

	/* The others say why it goes by rows. */
	VECMODE_CHANGES_ROWS,
	VECMODE_SYSTEM_COLUMN,
	VECMODE_SORTED,
	VECMODE_GROUPING_SETS,
	VECMODE_ORDERED,
	VECMODE_DISTINCT,
	VECMODE_VOLATILE,
	VECMODE_MANY_KEYS,
} VecMode;

#define UsesVectors(node)	((node)->vectorized == VECMODE_ON || (node)->vectorized == VECMODE_HIDDEN)

/* vec_nodes.c */
extern void ExecPrepareVectors(PlanState *node, int eflags);

/* vec_scan.c */
extern void ExecReScanVecScan(struct VecScan *scan);

/* vec_agg.c */
extern void ExecReScanVecAgg(struct VecAgg *agg);
extern void ExecEndVecAgg(struct VecAgg *agg);

/* vec_accum.c */
extern bool VecCanTakeDistinct(const Aggref *aggref, Oid transition_function);

/* vec_filter.c */
extern void ExecBeginJoinKeys(struct VecJoinKeys *keys);
extern void ExecAddJoinKeys(struct VecJoinKeys *keys, ExprContext *econtext);
extern void ExecShareJoinKeys(struct VecJoinKeys *keys);
extern void ExecFinishJoinKeys(struct VecJoinKeys *keys);

/* vec_explain.c */
extern void ExplainVectors(PlanState *node, List *ancestors, struct ExplainState *es);

#endif							/* EXECVECTOR_H */
