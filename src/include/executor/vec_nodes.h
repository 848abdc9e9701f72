/*-------------------------------------------------------------------------
 *
 * vec_nodes.h
 *	  The plan nodes that work on vectors, as they know each other.
 *
 * IDENTIFICATION
 *	  src/include/executor/vec_nodes.h
 *
 *-------------------------------------------------------------------------
 */
#ifndef VEC_NODES_H
#define VEC_NODES_H

#include "executor/execVector.h"
#include "executor/nodeAgg.h"
#include "executor/vec_expr.h"

/* vec_filter.c */

/* What a node above a scan has learnt of the rows that it can use.  It may let others through. */
typedef struct VecFilter
{
	VecExpr    *key;
	VecHint		hint;
	Const	   *low;			/* in its clause; a sort has only this */
	Const	   *high;

	/* It is either a hash join's, */
	struct VecJoinKeys *join;
	struct VecJoinKey *join_key;
	uint64		build;			/* of the hash table, that the hint is for */
	int			paused;			/* for so many more batches */

	/* or a sort's that keeps only its first rows. */
	SortState  *sort;
	VecExpr    *test;			/* the hint's clause */
	bool		descending;
} VecFilter;

extern VecFilter *vec_join_filter(VecScope *scope, Expr *key, HashJoinState *join, int clause);
extern VecFilter *vec_sort_filter(VecScope *scope, Expr *key, SortState *sort);
extern void vec_update_filter(VecFilter *filter);
extern void vec_apply_filter(VecFilter *filter, VecRows *rows, uint16 *space);
extern void vec_prefetch_matches(VecFilter *filter, VecRows rows);

/* vec_scan.c */

/* The vector state of a sequential scan. */
typedef struct VecScan
{
	VecScope	scope;			/* must be first */
	SeqScanState *node;
	const struct TableAmExtRoutine *am;
	VecRequest	request;

	int			nquals;
	VecExpr   **quals;
	int			nsteady;		/* those before the first that is volatile */
	int			nahead;			/* and before the first that may not overtake
								 * another */
	bool	   *evaluated;		/* for the request */
	List	   *filters;
	int			filter_place;	/* they come before this condition */
	bool		drained;		/* will all its rows be asked for? */

	/* The batch. */
	VecRows		all;
	VecRows		rows;			/* those that may yet be returned */
	int			next;			/* of those */
	int			last_row;		/* that has been returned or refused, or -1 */
	bool	   *done;			/* by condition: does it hold for all "rows"? */
	bool		all_done;
	uint32		nscalars;		/* as of the last filtering ahead, */
	int			attempts;		/* of which there have been so many */
	const VecValues **columns;	/* those that have been fetched */
	uint16		selection[VEC_ROWS];

	/* The columns of the rows that it returns. */
	int			noutputs;
	VecInput   *outputs;
	bool		has_outputs;	/* are their vectors the batch's? */

	/* Instead it may return this slot for a batch, and put itself in *source. */
	TupleTableSlot *signal;
	struct VecScan **source;
	VecExpr   **targets;		/* by entry of its target list; NULL if not
								 * wanted */
	List	   *carriers;		/* the nodes that pass the signal on */
} VecScan;

extern void vec_init_scan(SeqScanState *node);
extern void vec_add_filter(VecScan *scan, VecFilter *filter);
extern void vec_feed_batches(VecScan *scan, const Bitmapset *targets, TupleTableSlot *signal, VecScan **source, List *carriers);

/* vec_accum.c */

/* The states of one transition function, for all groups. */
typedef struct VecAccum
{
	AggState   *node;
	AggStatePerTrans trans;
	int			kind;			/* a VecAccumKind */
	Oid			type;			/* of its first argument */
	bool		highest;		/* for the extremes: is it max? */

	MemoryContext context;		/* has the arrays */
	uint32		capacity;
	void	   *quick;			/* what the latest rows have added */
	AggStatePerGroup states;	/* the function's own, for the rows before;
								 * may be NULL */
	uint32		nstates;		/* so many have been initialized */
} VecAccum;

extern void vec_init_accum(VecAccum *accum, AggState *node, AggStatePerTrans trans, MemoryContext context);
extern void vec_reset_accum(VecAccum *accum);
extern Size vec_accum_size(const VecAccum *accum);
extern void vec_grow_accum(VecAccum *accum, uint32 capacity);
extern void vec_accumulate(VecAccum *accum, const VecValues *args, VecRows rows, const uint32 *numbers, uint32 group);
extern void vec_finish_aggregate(VecAccum *accum, AggStatePerAgg aggregate, uint32 group, Datum *result, bool *isnull);

/* vec_distinct.c */

/* Passes on to a VecAccum only the first of each value in a group. */
typedef struct VecDistinct VecDistinct;

extern VecDistinct *vec_create_distinct(VecAccum *accum, bool grouped);
extern void vec_add_distinct(VecDistinct *distinct, const VecValues *arg, VecRows rows, const uint32 *numbers);
extern void vec_finish_distinct(VecDistinct *distinct);
extern void vec_reset_distinct(VecDistinct *distinct);

/* vec_agg.c */
extern void vec_init_agg(AggState *node);
extern VecScope *vec_agg_scope(struct VecAgg *agg);

#endif							/* VEC_NODES_H */
