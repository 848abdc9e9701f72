/*-------------------------------------------------------------------------
 *
 * vectorpath.h
 *	  Planning for vector execution.
 *
 * IDENTIFICATION
 *	  src/include/optimizer/vectorpath.h
 *
 *-------------------------------------------------------------------------
 */
#ifndef VECTORPATH_H
#define VECTORPATH_H

#include "nodes/pathnodes.h"

extern PGDLLIMPORT bool vector_execution;
extern PGDLLIMPORT bool debug_eager_vectors;

extern void assign_vector_execution(bool value, void *extra);

/* Is this a table whose AM gives batches, or an ancestor of one? */
#define RelReadsBatches(rel)	(((rel)->amflags & AMFLAG_READS_BATCHES) != 0)

extern void vectorize_seqscan(PlannerInfo *root, Path *path);
extern void vectorize_agg(PlannerInfo *root, AggPath *path, const AggClauseCosts *costs);
extern void vectorize_grouping_sets(PlannerInfo *root, GroupingSetsPath *path);
extern void add_vector_distinct_path(PlannerInfo *root, RelOptInfo *grouped_rel, Path *input, List *having,
									 const AggClauseCosts *costs, double ngroups);
extern Cost column_seek_cost(const RelOptInfo *rel, double places);
extern Cost join_filter_saving(Path *outer, JoinType jointype, List *hashclauses, int nbatches);

#endif							/* VECTORPATH_H */
