/*-------------------------------------------------------------------------
 *
 * timetravel.h
 *	  FOR SYSTEM_TIME AS OF, undo_changes() and undo_take_back().
 *
 * See src/backend/commands/timetravel/README.
 *
 * IDENTIFICATION
 *	  src/include/commands/timetravel.h
 *
 *-------------------------------------------------------------------------
 */
#ifndef TIMETRAVEL_H
#define TIMETRAVEL_H

#include "nodes/extensible.h"
#include "nodes/pathnodes.h"
#include "parser/parse_node.h"
#include "utils/builtins.h"
#include "utils/relcache.h"
#include "utils/snapshot.h"
#include "utils/tuplestore.h"

/* The predefined role pg_read_past, which zheap_objects.sql adds. */
#define ROLE_PG_READ_PAST	8698

/*
 * AS OF is stored as a TableSampleClause with this handler, which no catalog has.  Its one argument is
 * the time.  If it has come down from a view, "repeatable" is a Const with the OID of the role who asked, or 0 for
 * the current one.  Its RangeTableSample has no method.
 */
#define AS_OF_HANDLER		8697

static inline bool
RteIsAsOf(const RangeTblEntry *rte)
{
	return rte->tablesample != NULL && rte->tablesample->tsmhandler == AS_OF_HANDLER;
}

#define RelIsAsOf(rel)	(((rel)->amflags & AMFLAG_AS_OF) != 0)

/* past_check.c */
extern void CheckTableHasPast(Relation rel);
extern bool MayReadPast(Oid relid, Oid role);
extern void CheckMayReadPast(Oid relid, Oid role);
extern Snapshot RegisterPresent(TimestampTz *now);
extern void CheckTimeHasCome(TimestampTz time, TimestampTz now);
extern void CheckLineage(Relation rel, TimestampTz time, Snapshot present, bool must_exist);

/* past_clause.c */
extern void transformAsOf(ParseState *pstate, RangeTableSample *clause, RangeTblEntry *rte);
extern void PushAsOfIntoView(Query *parsetree, RangeTblEntry *rte, Query *view);

/* past_order.c */

/* The members of a list of OIDs, for a condition that compares a column with a value. */
typedef enum AsOfBound
{
	AS_OF_BOUND_COLUMN,
	AS_OF_BOUND_COLLATION,
	AS_OF_BOUND_ORDER,			/* the column's operator for "less than" */
	AS_OF_BOUND_FUNCTION,		/* the condition's, with the column first */
	AS_OF_BOUND_IS_LOWER,
} AsOfBound;

struct TablePast;
typedef struct OldRowOrder OldRowOrder;

extern OldRowOrder *OrderOldRows(Relation rel, struct TablePast *past, List *bounds, TupleTableSlot *slot);
extern void FindOldRange(OldRowOrder *order, const NullableDatum *values);
extern bool SeekInOldRange(OldRowOrder *order);
extern void FreeOldRowOrder(OldRowOrder *order);

/* past_path.c */
extern void adjust_as_of_relation(RelOptInfo *rel, Relation relation);
extern void set_as_of_pathlist(PlannerInfo *root, RelOptInfo *rel, RangeTblEntry *rte);
extern Path *reparameterize_as_of_path(PlannerInfo *root, CustomPath *path, Relids required_outer, double loop_count);

/* past_policy.c */

/* The result of undo_changes(). */
typedef enum ChangeColumn
{
	CHANGE_XID,
	CHANGE_COMMITTED,
	CHANGE_ACTION,
	CHANGE_BEFORE,
	CHANGE_AFTER,
} ChangeColumn;

#define CHANGE_COLUMNS	(CHANGE_AFTER + 1)
#define ChangeAction(has_before, has_after)	CStringGetTextDatum(!(has_before) ? "insert" : (has_after) ? "update" : "delete")

extern void FilterChanges(Relation rel, Tuplestorestate *changes, TupleDesc desc, Tuplestorestate *result);

/* past_reverse.c */
struct TableChangeRequest;
typedef void (*ReversalCheck) (int table, CmdType command, void *arg);

extern int64 ReverseChanges(const struct TableChangeRequest *request, ReversalCheck check, void *arg);

/* past_scan.c */

/*
 * The members of its CustomScan's custom_private.  custom_exprs has the time, and then a value for each key or bound.
 */
typedef enum AsOfPrivate
{
	AS_OF_TABLES,				/* OIDs: the table, the one that the query
								 * names, and the role or 0 */
	AS_OF_COLUMNS,				/* the needed ones, as from pull_varattnos() */
	AS_OF_KEYS,					/* for each, OIDs: column, collation, the
								 * column's hash function and the value's */
	AS_OF_BOUNDS,				/* only without keys, and of one column; see
								 * AsOfBound */
} AsOfPrivate;

extern const CustomScanMethods *GetAsOfScanMethods(void);

#endif							/* TIMETRAVEL_H */
