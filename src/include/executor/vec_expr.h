/*-------------------------------------------------------------------------
 *
 * vec_expr.h
 *	  Evaluating expressions on vectors.
 *
 * IDENTIFICATION
 *	  src/include/executor/vec_expr.h
 *
 *-------------------------------------------------------------------------
 */
#ifndef VEC_EXPR_H
#define VEC_EXPR_H

#include "executor/vec_groups.h"
#include "miscadmin.h"
#include "nodes/execnodes.h"
#include "utils/guc.h"

/* With may_split, what goes row by row fails once it has made so many bytes. */
#define VEC_BATCH_BYTES		(4 * 1024 * 1024)

typedef struct VecExpr VecExpr;
typedef struct VecScope VecScope;

/* Where a plan node's expressions get their columns, and what they share. */
struct VecScope
{
	PlanState  *parent;
	ExprContext *econtext;
	TupleTableSlot *slot;		/* the Vars' own, for what goes row by row */
	bool		outer;			/* is it the outer tuple, or the scan tuple? */

	/*
	 * The vector of a column of that slot, from 0, for all rows that are
	 * still wanted.
	 */
	const VecValues *(*get_column) (VecScope *scope, int column);
	/* Give the slot a row's identity.  May be NULL. */
	void		(*label_row) (VecScope *scope, int row);

	/*
	 * May the caller's rows raise errors?  Otherwise, it is not yet known
	 * that the row executor would get to them, and evaluation fails instead.
	 */
	bool		may_raise;

	/*
	 * May evaluation fail because it makes too many bytes?  The caller then
	 * takes fewer rows.
	 */
	bool		may_split;

	uint64		epoch;			/* moves when parameters or settings may have
								 * changed */
	uint64		settings;		/* guc_stamp as of the epoch */
	Oid			user;			/* and the current user */
	bool		is_mutable;		/* does anything that we keep depend on
								 * settings? */
	int			nends;			/* of its input, up to a few */
	uint32		nscalars;		/* counts their evaluations */

	List	   *nodes;			/* all VecExprs */
	MemoryContext memory;		/* has their VecRuns */
	MemoryContext batch_memory;
	Size		batch_bytes;	/* of the values in that */
	char		(*numerics)[SCALED_NUMERIC_SIZE];	/* for the slot's values */
};

/* What an expression has while it is in use. */
typedef struct VecRun
{
	VecValues	result;
	VecSpace	space;
	uint16		selected[VEC_ROWS]; /* for vec_select()'s result */
	uint16		rest[VEC_ROWS];
	int64	   *spare;			/* see vec_spare() */
	struct VecMemo *memo;
	void	   *state;			/* its function's own */
	uint64		epoch;			/* of that */
} VecRun;

/*
 * Kernels do a strict function for rows where no argument is null.  They raise no error, and
 * may fail for any reason, which leaves the rows to the function itself.  The first kind
 * fills run->space and, if those are not Datums, says so in run->result.  The second puts
 * the rows for which it is true in "passed", and returns their number, or -1.
 */
typedef bool (*VecCompute) (VecExpr *node, const VecValues **args, VecRows rows);
typedef int (*VecTest) (VecExpr *node, const VecValues **args, VecRows rows, uint16 *passed);

#define VEC_MAX_ARGS	3

struct VecExpr
{
	const VecValues *(*evaluate) (VecExpr *node, VecRows rows);
	VecScope   *scope;
	Expr	   *source;
	Oid			type;
	int16		length;
	bool		byval;
	int			nargs;
	VecExpr   **args;

	Bitmapset  *columns;		/* that it reads, from 0 */
	int			memo_column;	/* whose entries decide its value, or -1 */
	bool		pure;			/* is no part of it left to the row executor? */
	const char *reason;			/* if not NULL, why it goes row by row */
	ExprState  *state;			/* for that, and for a scalar */

	/* A function. */
	FunctionCallInfo call;
	VecCompute	compute;
	VecTest		test;
	int			operation;		/* for the kernel */
	bool		fell_back;		/* has that failed for rows that were then
								 * given to the function? */

	VecRun	   *run;
};

/* A comparison's operation says for which outcomes it is true. */
#define VEC_LESS		0x01
#define VEC_EQUAL		0x02
#define VEC_GREATER		0x04

/* vec_eval.c */
extern void vec_init_scope(VecScope *scope, PlanState *parent, ExprContext *econtext, TupleTableSlot *slot, bool outer);
extern void vec_begin_batch(VecScope *scope);
extern void vec_end_input(VecScope *scope);
extern void vec_forget(VecExpr *node);
extern int64 *vec_spare(VecExpr *node);
extern const VecValues *vec_eval(VecExpr *node, VecRows rows);
extern bool vec_select(VecExpr *node, VecRows *rows);
extern void vec_scale_result(VecExpr *node, VecRows rows);
extern const VecValues *vec_eval_column(VecExpr *node, VecRows rows);
extern const VecValues *vec_eval_scalar(VecExpr *node, VecRows rows);
extern const VecValues *vec_eval_rows(VecExpr *node, VecRows rows);
extern const VecValues *vec_eval_function(VecExpr *node, VecRows rows);
extern bool vec_call(VecExpr *node, const VecValues **args, int row, Datum *result);
extern bool vec_compute_by_calls(VecExpr *node, const VecValues **args, VecRows rows);

/* Has the node been run so often that it had better keep its memory? */
static inline bool
vec_runs_often(const VecScope *scope)
{
	return scope->nends >= 4;
}

/* Begin a new epoch if a setting or the user may have changed what the scope keeps. */
static inline void
vec_check_settings(VecScope *scope)
{
	if (likely(!scope->is_mutable || (scope->settings == guc_stamp && scope->user == GetUserId())))
		return;
	scope->epoch++;
	scope->settings = guc_stamp;
	scope->user = GetUserId();
}

/* A column of the scope's slot, from 0, and its vector. */
typedef struct VecInput
{
	int			column;
	const VecValues *vector;
} VecInput;

/* Set a column of the scope's slot. */
static inline void
vec_fill_slot(VecScope *scope, int column, const VecValues *vector, int row)
{
	if (!(scope->slot->tts_isnull[column] = vec_is_null(vector, row)))
		scope->slot->tts_values[column] = vec_datum(vector, row, scope->numerics[column]);
}

/* vec_logic.c */
extern const VecValues *vec_eval_junction(VecExpr *node, VecRows rows);
extern const VecValues *vec_eval_test(VecExpr *node, VecRows rows);
extern const VecValues *vec_eval_case(VecExpr *node, VecRows rows);
extern const VecValues *vec_eval_coalesce(VecExpr *node, VecRows rows);
extern const VecValues *vec_eval_in(VecExpr *node, VecRows rows);

/* vec_arith.c */
extern const int64 *vec_values_at_scale(VecExpr *arg, const VecValues *vector, VecRows rows, int scale);

/* These give a node whose arguments are set a kernel for its source, if they have one. */
extern void vec_choose_arithmetic(VecExpr *node, Oid function, const char *operator);
extern void vec_choose_comparison(VecExpr *node, Oid operator);
extern void vec_choose_calendar(VecExpr *node, Oid function);
extern void vec_choose_like(VecExpr *node, Oid function);

/* vec_compile.c */
extern VecExpr *vec_compile(VecScope *scope, Expr *expr, bool settings_hold);
extern VecExpr *vec_compile_pure(VecScope *scope, Expr *expr);

#endif							/* VEC_EXPR_H */
