/*-------------------------------------------------------------------------
 *
 * execLoad.c
 *	  Holding a statement's new rows until a table AM has enough to store.
 *
 * This serves COPY and INSERT, for AMs that have the load callbacks.  A row gets its
 * index entries and its AFTER events once it has been stored, as in COPY's own
 * batches.
 *
 * An INSERT may call functions that could look for it sooner.  They can see it only in
 * a later command, and xact.c tells us before one begins, or a subtransaction.  The rows
 * are then stored in the middle of that function.  So this is done only for relations
 * where that takes no trigger and no user's code.
 *
 * IDENTIFICATION
 *	  src/backend/executor/execLoad.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/table.h"
#include "access/xact.h"
#include "catalog/pg_language.h"
#include "commands/trigger.h"
#include "executor/execBatch.h"
#include "executor/execLoad.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "storage/proc.h"
#include "utils/rel.h"

/* When a statement's loads take more memory than this, the largest is stored. */
#define MAX_LOADER_MEMORY	((Size) 64 * 1024 * 1024)

/* What an INSERT does with a relation's rows. */
typedef enum LoadMethod
{
	LOAD_UNDECIDED,
	LOAD_ROWS,
	LOAD_WATCHED,				/* until a later command begins */
	LOAD_NOT,					/* they are stored at once */
	LOAD_FLUSH,					/* and only after those that wait */
} LoadMethod;

typedef struct LoadTarget
{
	ResultRelInfo *info;		/* the hash key */
	LoadMethod	method;
	TableLoad  *load;			/* NULL while no row waits */
	Size		memory;
	uint64	   *labels;			/* of its rows, if they will be read again */
	Size		count;
	Size		capacity;
} LoadTarget;

struct Loader
{
	EState	   *estate;
	CommandId	cid;
	int			options;
	TransitionCaptureState *capture;
	uint64	   *label;
	HTAB	   *targets;
	LoadTarget *last;
	List	   *waiting;		/* the targets that have a load, oldest first */
	Size		memory;
};

/* The loader that has LOAD_WATCHED rows, unless this subtransaction is over. */
static struct
{
	Loader	   *loader;
	LocalTransactionId lxid;
	SubTransactionId subid;
}			watched;

/*
 * Make a loader, which lasts as long as the EState.  While a row gets its index entries,
 * *label is set to the one that came with it, for error messages.  That may be NULL.
 */
Loader *
ExecCreateLoader(EState *estate, CommandId cid, int options, TransitionCaptureState *capture, uint64 *label)
{
	HASHCTL		control = {.keysize = sizeof(ResultRelInfo *),.entrysize = sizeof(LoadTarget),.hcxt = estate->es_query_cxt};
	Loader	   *loader = MemoryContextAlloc(estate->es_query_cxt, sizeof(Loader));

	*loader = (Loader)
	{
		estate, cid, options, capture, label, hash_create("load targets", 8, &control, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT)
	};
	return loader;
}

static inline LoadTarget *
find_target(Loader *loader, ResultRelInfo *info)
{
	bool		found;

	if (likely(loader->last != NULL && loader->last->info == info))
		return loader->last;
	loader->last = hash_search(loader->targets, &info, HASH_ENTER, &found);
	if (!found)
		*loader->last = (LoadTarget)
	{
		info
	};
	return loader->last;
}

static inline bool
needs_stored_rows(const ResultRelInfo *info)
{
	return info->ri_NumIndices > 0 ||
		(info->ri_TrigDesc != NULL && (info->ri_TrigDesc->trig_insert_after_row || info->ri_TrigDesc->trig_insert_new_table));
}

/*
 * Give the rows that have been stored their index entries and AFTER events.  The caller
 * may have a row in per-tuple memory, so this uses other.
 */
static void
finish_rows(Loader *loader, const LoadTarget *target)
{
	EState	   *estate = loader->estate;
	Relation	rel = target->info->ri_RelationDesc;
	ExprContext *caller_econtext = estate->es_per_tuple_exprcontext;
	TupleTableSlot *slot = table_slot_create(rel, NULL);
	uint64		caller_label = loader->label != NULL ? *loader->label : 0;

	estate->es_per_tuple_exprcontext = CreateExprContext(estate);
	for (Size i = 0; table_ext(rel)->load_next(target->load, slot); i++)
	{
		List	   *rechecks = NIL;

		CHECK_FOR_INTERRUPTS();
		if (loader->label != NULL)
			*loader->label = target->labels[i];
		if (target->info->ri_NumIndices > 0)
			rechecks = ExecInsertIndexTuples(target->info, slot, estate, false, false, NULL, NIL, false);
		ExecARInsertTriggers(estate, target->info, slot, rechecks, loader->capture);
		list_free(rechecks);
		ResetPerTupleExprContext(estate);
	}
	FreeExprContext(estate->es_per_tuple_exprcontext, true);
	estate->es_per_tuple_exprcontext = caller_econtext;
	ExecDropSingleTupleTableSlot(slot);
	if (loader->label != NULL)
		*loader->label = caller_label;
}

static void
store_target(Loader *loader, LoadTarget *target)
{
	const TableAmExtRoutine *routine = table_ext(target->info->ri_RelationDesc);
	MemoryContext caller_context = MemoryContextSwitchTo(loader->estate->es_query_cxt);

	loader->waiting = list_delete_ptr(loader->waiting, target);
	routine->load_store(target->load);
	if (needs_stored_rows(target->info))
		finish_rows(loader, target);
	routine->load_end(target->load);
	if (target->labels != NULL)
		pfree(target->labels);

	loader->memory -= target->memory;
	*target = (LoadTarget)
	{
		target->info, target->method
	};
	MemoryContextSwitchTo(caller_context);
}

static void
add_label(LoadTarget *target, uint64 label)
{
	if (target->count == target->capacity)
	{
		target->capacity = Max(target->capacity * 2, 16);
		target->labels = target->labels == NULL ? palloc_array(uint64, target->capacity) :
			repalloc_array(target->labels, uint64, target->capacity);
	}
	target->labels[target->count++] = label;
}

/* A DeferredInsertsCallback. */
static void
flush_watched(void)
{
	DeferredInsertsCallback = NULL;
	if (watched.lxid == MyProc->vxid.lxid && watched.subid == GetCurrentSubTransactionId() && IsTransactionState())
		ExecFlushLoader(watched.loader);
	watched.loader = NULL;
}

/* See to it that the rows which wait are stored before anyone could see them. */
static inline void
watch(Loader *loader)
{
	/* Once a later command has begun, new snapshots see a row at once. */
	if (loader->cid != GetCurrentCommandId(false))
		ExecFlushLoader(loader);
	else if (watched.loader != loader || DeferredInsertsCallback != flush_watched ||
			 watched.lxid != MyProc->vxid.lxid || watched.subid != GetCurrentSubTransactionId())
	{
		if (DeferredInsertsCallback != NULL)
			DeferredInsertsCallback();
		watched.loader = loader;
		watched.lxid = MyProc->vxid.lxid;
		watched.subid = GetCurrentSubTransactionId();
		DeferredInsertsCallback = flush_watched;
	}
}

/* Take a copy of a row that has passed its constraints.  This may store it, and others. */
void
ExecLoadRow(Loader *loader, ResultRelInfo *info, TupleTableSlot *slot, uint64 label)
{
	const TableAmExtRoutine *routine = table_ext(info->ri_RelationDesc);
	LoadTarget *target = find_target(loader, info);
	MemoryContext caller_context = MemoryContextSwitchTo(loader->estate->es_query_cxt);
	LoadMethod	method = target->method;
	bool		full;

	if (target->load == NULL)
	{
		target->load = routine->load_begin(info->ri_RelationDesc, loader->cid, loader->options);
		loader->waiting = lappend(loader->waiting, target);
	}
	if (loader->label != NULL && needs_stored_rows(info))
		add_label(target, label);

	MemoryContextSwitchTo(GetPerTupleMemoryContext(loader->estate));
	loader->memory -= target->memory;
	full = routine->load_add(target->load, slot, &target->memory);
	target->memory += target->capacity * sizeof(uint64);
	loader->memory += target->memory;
	MemoryContextSwitchTo(caller_context);

	if (!full && loader->memory > MAX_LOADER_MEMORY)
	{
		foreach_ptr(LoadTarget, other, loader->waiting)
			target = other->memory > target->memory ? other : target;
		full = true;
	}
	if (full)
		store_target(loader, target);
	if (method == LOAD_WATCHED)
		watch(loader);
}

/* Store all rows that wait.  The loader may be NULL. */
void
ExecFlushLoader(Loader *loader)
{
	if (watched.loader == loader)
		watched.loader = NULL;
	while (loader != NULL && loader->waiting != NIL)
		store_target(loader, linitial(loader->waiting));
}

static void
finish_inserts(List *targets)
{
	foreach_node(ResultRelInfo, info, targets)
	{
		if (table_ext(info->ri_RelationDesc)->load_begin != NULL)
			table_finish_bulk_insert(info->ri_RelationDesc, 0);
	}
}

/* A COPY, INSERT or MERGE has stored its last row.  Tell the AMs that may have been following its rows. */
void
ExecFinishInserts(EState *estate)
{
	finish_inserts(estate->es_opened_result_relations);
	finish_inserts(estate->es_tuple_routing_result_relations);
}

/*
 * Has the database a procedural language other than PL/pgSQL?  Those begin subtransactions
 * from within their interpreters, where they cannot take an error such as a duplicate key.
 */
static bool
has_interpreter(void)
{
	Relation	catalog = table_open(LanguageRelationId, AccessShareLock);
	SysScanDesc scan = systable_beginscan(catalog, InvalidOid, false, NULL, 0, NULL);
	HeapTuple	tuple;
	bool		found = false;

	while (!found && (tuple = systable_getnext(scan)) != NULL)
	{
		Form_pg_language language = (Form_pg_language) GETSTRUCT(tuple);

		found = language->lanispl && strcmp(NameStr(language->lanname), "plpgsql") != 0;
	}
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return found;
}

/* Can a relation's rows be stored at any moment, and in any security context? */
static bool
is_plain(const ResultRelInfo *info)
{
	for (int i = 0; i < info->ri_NumIndices; i++)
	{
		const IndexInfo *index = info->ri_IndexRelationInfo[i];

		if (index->ii_Expressions != NIL || index->ii_Predicate != NIL || index->ii_ExclusionOps != NULL)
			return false;
	}
	if (info->ri_TrigDesc != NULL && info->ri_TrigDesc->trig_insert_after_row)
		return false;
	return info->ri_NumIndices == 0 || !has_interpreter();
}

static LoadMethod
choose_method(const ModifyTableState *mtstate, ResultRelInfo *info)
{
	const TriggerDesc *triggers = info->ri_TrigDesc;
	bool		can_load = table_ext(info->ri_RelationDesc)->load_begin != NULL;

	if (info->ri_RelationDesc->rd_rel->relkind != RELKIND_RELATION || (triggers != NULL && triggers->trig_insert_before_row))
		return LOAD_FLUSH;
	if (!((ModifyTable *) mtstate->ps.plan)->canBatch || ExecChecksMayLook(info))
		return can_load && is_plain(info) ? LOAD_WATCHED : LOAD_FLUSH;

	/*
	 * A user's AFTER triggers must keep the order of the rows, across
	 * partitions too.
	 */
	for (int i = 0; triggers != NULL && triggers->trig_insert_after_row && i < triggers->numtriggers; i++)
	{
		if (!triggers->triggers[i].tgisinternal &&
			(mtstate->mt_partition_tuple_routing != NULL || triggers->triggers[i].tgqual != NULL))
			return LOAD_FLUSH;
	}
	return can_load ? LOAD_ROWS : LOAD_NOT;
}

/* The rest of ExecUsesLoader().  The relation's indexes are open. */
bool
ExecChooseLoader(ModifyTableState *mtstate, ResultRelInfo *info)
{
	EState	   *estate = mtstate->ps.state;
	Loader	   *loader = mtstate->mt_loader;
	LoadTarget *target;

	if (loader == NULL)
	{
		if (outerPlan(mtstate->ps.plan)->plan_rows <= MODIFY_BATCH_AFTER && estate->es_processed < MODIFY_BATCH_AFTER)
			return false;
		loader = mtstate->mt_loader = ExecCreateLoader(estate, estate->es_output_cid, 0, NULL, NULL);
	}
	target = find_target(loader, info);
	if (target->method == LOAD_UNDECIDED)
		target->method = choose_method(mtstate, info);
	if (target->method == LOAD_WATCHED && loader->cid != GetCurrentCommandId(false))
		target->method = LOAD_FLUSH;

	/* Rows of the two kinds never wait together. */
	if (target->method == LOAD_FLUSH ||
		(loader->waiting != NIL && target->method != LOAD_NOT && ((LoadTarget *) linitial(loader->waiting))->method != target->method))
		ExecFlushLoader(loader);
	return target->method == LOAD_ROWS || target->method == LOAD_WATCHED;
}
