/*-------------------------------------------------------------------------
 *
 * execColumns.h
 *	  Telling a table AM which columns a scan needs.
 *
 * IDENTIFICATION
 *	  src/include/executor/execColumns.h
 *
 *-------------------------------------------------------------------------
 */
#ifndef EXECCOLUMNS_H
#define EXECCOLUMNS_H

#include "nodes/execnodes.h"

struct ExplainState;
struct Path;

extern void MarkUnusedColumns(List *tlist, struct Path *path);
extern Bitmapset *ExecReturnedColumns(const Scan *scan);
extern void ExecPrepareColumns(PlanState *node);
extern void ExplainColumns(PlanState *node, struct ExplainState *es);

#endif							/* EXECCOLUMNS_H */
