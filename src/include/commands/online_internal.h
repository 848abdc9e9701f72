/*-------------------------------------------------------------------------
 *
 * online_internal.h
 *	  What the files in commands/online share.
 *
 * IDENTIFICATION
 *	  src/include/commands/online_internal.h
 *
 *-------------------------------------------------------------------------
 */
#ifndef ONLINE_INTERNAL_H
#define ONLINE_INTERNAL_H

#include "access/tablecapture.h"
#include "access/tablefence.h"
#include "access/tablefill.h"
#include "commands/online.h"
#include "datatype/timestamp.h"

/* The time that the last changes may take, under the exclusive lock */
#define ONLINE_LOCKED_MS	400

typedef struct OnlineRewrite
{
	Relation	old_rel;
	Relation	new_rel;
	const TableFillRoutine *fill;

	/* The indexes that get entries, and their copies in the same order */
	List	   *old_indexes;
	List	   *new_indexes;
	Oid			old_key;		/* invalid if nobody can write meanwhile */
	Oid			new_key;

	Snapshot	snapshot;		/* the new table has what this sees */
	TableFence	fence;
	int64		rows;			/* in the new table */

	/* The rest is for CONCURRENTLY. */
	TableCapture *capture;
	List	   *to_lock;		/* the table, its TOAST table and their
								 * indexes */
	TimestampTz locked_until;	/* 0 unless they are locked exclusively */
	TransactionId locker;		/* the subtransaction that got that last */
	bool		deadlocked;		/* did the last try end so? */
	int64		applied;		/* of the captured changes */
	double		apply_ms;		/* what that has taken */
} OnlineRewrite;

/* online_progress.c; pg_stat_progress_rewrite has these numbers */

typedef enum OnlinePhase
{
	ONLINE_WAIT_WRITERS = 1,
	ONLINE_COPY,
	ONLINE_BUILD_INDEXES,
	ONLINE_APPLY,
	ONLINE_WAIT_READERS,
	ONLINE_LOCK,
	ONLINE_SWAP,
} OnlinePhase;

/* CLUSTER's parameters come before the first, and index builds overwrite most of those in between. */
#define PROGRESS_ONLINE_PHASE		8
#define PROGRESS_ONLINE_ENGINE		13
#define PROGRESS_ONLINE_APPLIED		17
#define PROGRESS_ONLINE_LOCK_TRIES	18
#define PROGRESS_ONLINE_WAITS_FOR	19

extern void online_begin_progress(Relation rel, Oid engine);
extern void online_resume_progress(Relation rel);
extern void online_report_phase(OnlinePhase phase);

/* online_choose.c */
extern Oid	online_find_key(Oid relid);

/* online_wait.c */
extern void online_wait_for_writers(OnlineRewrite *rewrite);
extern void online_wait_for_readers(OnlineRewrite *rewrite);
extern void online_wait_for_everyone(OnlineRewrite *rewrite);
extern bool online_try_lock(OnlineRewrite *rewrite, int number, int64 most_changes, bool *behind);
extern void online_unlock(OnlineRewrite *rewrite);
extern void online_check_timeout(Relation rel, TimestampTz since);

/* online_copy.c */
extern TransactionId online_xmin_of(TupleTableSlot *slot);
extern void online_get_row(TupleTableSlot *slot, FillRow *row);
extern void online_make_table(OnlineRewrite *rewrite, Oid engine);
extern void online_copy_rows(OnlineRewrite *rewrite);
extern void online_build_indexes(OnlineRewrite *rewrite);
extern void online_flush(const OnlineRewrite *rewrite);
extern void online_swap(OnlineRewrite *rewrite);

/* online_apply.c */
extern double online_apply_changes(OnlineRewrite *rewrite);

#endif							/* ONLINE_INTERNAL_H */
