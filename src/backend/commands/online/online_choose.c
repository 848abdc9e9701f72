/*-------------------------------------------------------------------------
 *
 * online_choose.c
 *	  VACUUM's options CONCURRENTLY and ENGINE, and the tables that can have them.
 *
 * All of a command's tables are judged before any is changed, without locks.  Each is
 * judged again when it has been locked.
 *
 * IDENTIFICATION
 *	  src/backend/commands/online/online_choose.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/genam.h"
#include "access/htup_details.h"
#include "access/reloptions.h"
#include "access/table.h"
#include "catalog/dependency.h"
#include "catalog/namespace.h"
#include "catalog/pg_am.h"
#include "catalog/pg_index.h"
#include "commands/defrem.h"
#include "commands/online_internal.h"
#include "commands/tablecmds.h"
#include "tcop/utility.h"
#include "utils/acl.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

/* Take a VACUUM option if it is one of ours, and add its flag to *options. */
bool
ParseOnlineOption(DefElem *option, VacuumParams *params, bits32 *options)
{
	bits32		flag;

	if (strcmp(option->defname, "engine") == 0)
	{
		params->engine = get_table_am_oid(defGetString(option), false);
		*options |= VACOPT_ENGINE;
		return true;
	}

	if (strcmp(option->defname, "concurrently") == 0)
		flag = VACOPT_CONCURRENTLY;
	else if (strcmp(option->defname, "skip_unsuitable") == 0)
		flag = VACOPT_SKIP_UNSUITABLE;
	else
		return false;
	*options = defGetBoolean(option) ? *options | flag : *options & ~flag;
	return true;
}

static bool
can_be_filled(Oid engine)
{
	HeapTuple	tuple = SearchSysCache1(AMOID, ObjectIdGetDatum(engine));
	Oid			handler;

	if (!HeapTupleIsValid(tuple))
		return false;
	handler = ((Form_pg_am) GETSTRUCT(tuple))->amhandler;
	ReleaseSysCache(tuple);
	return table_am_fill(GetTableAmRoutine(handler)) != NULL;
}

static inline const char *
option_name(const VacuumParams *params)
{
	return params->options & VACOPT_CONCURRENTLY ? "CONCURRENTLY" : "ENGINE";
}

/* Raise an error if ours do not go with a VACUUM's other options, or with this cluster. */
void
CheckOnlineOptions(const VacuumParams *params)
{
	if (!IsOnlineVacuum(params))
		return;
	if (!(params->options & VACOPT_FULL))
		ereport(ERROR,
				errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("VACUUM option %s requires FULL", option_name(params)));
	if (!(params->options & VACOPT_PROCESS_MAIN))
		ereport(ERROR,
				errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("VACUUM option %s requires PROCESS_MAIN", option_name(params)));
	UndoRequireEnabled();

	if (!(params->options & VACOPT_ENGINE))
		return;
	PreventCommandIfReadOnly("VACUUM (ENGINE)");
	if (!can_be_filled(params->engine))
		ereport(ERROR,
				errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("VACUUM cannot convert tables to access method \"%s\"", get_am_name(params->engine)),
				errhint("Use ALTER TABLE ... SET ACCESS METHOD."));
}

/* A table's primary key, or else its replica identity index, or InvalidOid.  This needs no lock. */
Oid
online_find_key(Oid relid)
{
	Relation	catalog = table_open(IndexRelationId, AccessShareLock);
	Oid			result = InvalidOid;
	ScanKeyData key;
	SysScanDesc scan;
	HeapTuple	tuple;

	ScanKeyInit(&key, Anum_pg_index_indrelid, BTEqualStrategyNumber, F_OIDEQ, ObjectIdGetDatum(relid));
	scan = systable_beginscan(catalog, IndexIndrelidIndexId, true, NULL, 1, &key);
	while (HeapTupleIsValid(tuple = systable_getnext(scan)))
	{
		const FormData_pg_index *index = (Form_pg_index) GETSTRUCT(tuple);

		if (index->indisvalid && (index->indisprimary || (index->indisreplident && !OidIsValid(result))))
			result = index->indexrelid;
	}
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return result;
}

static bool
is_user_catalog(HeapTuple tuple)
{
	bool		isnull;
	Datum		options = SysCacheGetAttr(RELOID, tuple, Anum_pg_class_reloptions, &isnull);

	return !isnull && ((StdRdOptions *) heap_reloptions(RELKIND_RELATION, options, false))->user_catalog_table;
}

/* Is this a catalog, or a table of the information schema?  A restore gives those other OIDs. */
static bool
is_system_table(const FormData_pg_class *form)
{
	const char *schema = get_namespace_name(form->relnamespace);

	return form->oid < FirstNormalObjectId || (schema != NULL && strcmp(schema, "information_schema") == 0);
}

/* Report at this level, and return false, if the table in a row of pg_class cannot be rewritten. */
static bool
check_table(HeapTuple tuple, const VacuumParams *params, int elevel)
{
	const FormData_pg_class *form = (Form_pg_class) GETSTRUCT(tuple);
	const char *detail;
	const char *hint = NULL;
	int			sqlstate = ERRCODE_FEATURE_NOT_SUPPORTED;

	if (is_system_table(form))
		detail = _("It is a system table.");
	else if (form->relkind == RELKIND_TOASTVALUE)
		detail = _("A TOAST table is rewritten with its table.");
	else if ((params->options & VACOPT_ENGINE) && !object_ownercheck(RelationRelationId, form->oid, GetUserId()))
	{
		sqlstate = ERRCODE_INSUFFICIENT_PRIVILEGE;
		detail = _("Only its owner can change its engine.");
	}
	else if (!RELKIND_HAS_TABLE_AM(form->relkind))
		return true;
	else if (!can_be_filled(form->relam))
	{
		detail = psprintf(_("It uses access method \"%s\"."), get_am_name(form->relam));
		hint = _("Use a plain VACUUM FULL, or ALTER TABLE ... SET ACCESS METHOD.");
	}
	else if (is_user_catalog(tuple))
		detail = _("Logical decoding uses it as a catalog.");
	else if ((params->options & VACOPT_CONCURRENTLY) && form->relkind == RELKIND_RELATION &&
			 form->relpersistence != RELPERSISTENCE_TEMP && !OidIsValid(online_find_key(form->oid)))
	{
		sqlstate = ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE;
		detail = _("It has neither a primary key nor a replica identity index.");
		hint = _("Add a primary key, use ALTER TABLE ... REPLICA IDENTITY USING INDEX, or leave out CONCURRENTLY.");
	}
	else
		return true;

	ereport(elevel,
			errcode(sqlstate),
			elevel >= ERROR ?
			errmsg("cannot vacuum \"%s\" with option %s", NameStr(form->relname), option_name(params)) :
			errmsg("skipping \"%s\" --- cannot vacuum it with option %s", NameStr(form->relname), option_name(params)),
			errdetail_internal("%s", detail),
			hint != NULL ? errhint("%s", hint) : 0);
	return false;
}

/* Is a table to be left out without a word?  An extension's code may depend on its tables' engine. */
static bool
is_passed_over(const FormData_pg_class *form)
{
	return is_system_table(form) || OidIsValid(getExtensionOfObject(RelationRelationId, form->oid)) ||
		(form->relpersistence == RELPERSISTENCE_TEMP && !isTempNamespace(form->relnamespace));
}

/*
 * Return those of some VacuumRelations that can be rewritten, in a list of this context.
 * Any other is an error, unless SKIP_UNSUITABLE is on.  A partitioned table comes after
 * its partitions, so that it keeps its engine if they fail.
 */
List *
ChooseOnlineTables(List *relations, const VacuumParams *params, MemoryContext context)
{
	bool		skip = (params->options & VACOPT_SKIP_UNSUITABLE) != 0;
	List	   *chosen = NIL;
	List	   *partitioned = NIL;
	MemoryContext caller_context;

	foreach_node(VacuumRelation, relation, relations)
	{
		HeapTuple	tuple = SearchSysCache1(RELOID, ObjectIdGetDatum(relation->oid));
		const FormData_pg_class *form;

		if (!HeapTupleIsValid(tuple))
			continue;
		form = (Form_pg_class) GETSTRUCT(tuple);
		if (!(skip && is_passed_over(form)) && check_table(tuple, params, skip ? WARNING : ERROR))
		{
			if (form->relkind == RELKIND_PARTITIONED_TABLE)
				partitioned = lappend(partitioned, relation);
			else
				chosen = lappend(chosen, relation);
		}
		ReleaseSysCache(tuple);
	}

	caller_context = MemoryContextSwitchTo(context);
	chosen = list_concat_copy(chosen, partitioned);
	MemoryContextSwitchTo(caller_context);
	return chosen;
}

/*
 * Judge a chosen table again, now that it is locked; false means to skip it.  A
 * partitioned one is given the engine here, for its future partitions.
 */
bool
RecheckOnlineTable(Relation rel, const VacuumParams *params)
{
	HeapTuple	tuple = SearchSysCache1(RELOID, ObjectIdGetDatum(RelationGetRelid(rel)));
	bool		suitable;

	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for relation %u", RelationGetRelid(rel));
	suitable = check_table(tuple, params, params->options & VACOPT_SKIP_UNSUITABLE ? WARNING : ERROR);
	ReleaseSysCache(tuple);

	if (suitable && rel->rd_rel->relkind == RELKIND_PARTITIONED_TABLE && (params->options & VACOPT_ENGINE))
		ATExecSetAccessMethodNoStorage(rel, params->engine);
	return suitable;
}
