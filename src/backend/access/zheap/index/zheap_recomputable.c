/*-------------------------------------------------------------------------
 *
 * zheap_recomputable.c
 *	  Which B-trees' entries any session can recompute, and so can be inexact.
 *
 * Any session may have to work out a row's entry, and deletes one that seems
 * stale.  So the result must not depend on the session, and working it out
 * must run no code that a user supplied.  IMMUTABLE does not promise enough.
 *
 * Stored indexes depend on these rules.  One that has stale entries must go on
 * being checked, so a later release can exclude a function only by making its
 * columns moving columns, as zheap_entries_are_reusable() does.
 *
 * IDENTIFICATION
 *	  src/backend/access/zheap/index/zheap_recomputable.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/zheap_index.h"
#include "catalog/pg_index.h"
#include "catalog/pg_language_d.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_type_d.h"
#include "nodes/nodeFuncs.h"
#include "utils/fmgroids.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

/* The text forms of others follow settings such as extra_float_digits. */
static bool
has_one_text_form(Oid type)
{
	switch (type)
	{
		case BOOLOID:
		case CHAROID:
		case INT2OID:
		case INT4OID:
		case INT8OID:
		case OIDOID:
		case NUMERICOID:
		case NAMEOID:
		case TEXTOID:
		case VARCHAROID:
		case BPCHAROID:
		case CSTRINGOID:
		case UUIDOID:
		case JSONOID:
		case JSONBOID:
			return true;
		default:
			return false;
	}
}

static bool
takes_type(const FormData_pg_proc *function, Oid type)
{
	for (int i = 0; i < function->pronargs; i++)
	{
		if (function->proargtypes.values[i] == type)
			return true;
	}
	return false;
}

/* Does a built-in function read settings, or catalogs that users can alter? */
static bool
depends_on_session(const FormData_pg_proc *function)
{
	if (function->prorettype == CSTRINGOID)
		return function->pronargs != 1 || !has_one_text_form(function->proargtypes.values[0]);

	/* The text may name a time zone, and a session has its own abbreviations. */
	if (takes_type(function, TEXTOID) && (takes_type(function, TIMESTAMPTZOID) || function->prorettype == TIMESTAMPTZOID))
		return true;

	return function->oid == F_QUOTE_IDENT || function->oid == F_AGE_TIMESTAMPTZ_TIMESTAMPTZ ||
		function->oid == F_PG_WALFILE_NAME || takes_type(function, JSONPATHOID) || takes_type(function, XMLOID) ||
		takes_type(function, REGCLASSOID) || takes_type(function, REGCONFIGOID) || takes_type(function, REGDICTIONARYOID);
}

/* For check_functions_in_node(): must this function be kept out? */
static bool
is_unreliable(Oid oid, void *context)
{
	Form_pg_proc function;
	HeapTuple	tuple;
	bool		unreliable;

	if (oid >= FirstNormalObjectId)
		return true;
	tuple = SearchSysCache1(PROCOID, ObjectIdGetDatum(oid));
	if (!HeapTupleIsValid(tuple))
		elog(ERROR, "cache lookup failed for function %u", oid);
	function = (Form_pg_proc) GETSTRUCT(tuple);
	unreliable = function->prolang != INTERNALlanguageId || depends_on_session(function);
	ReleaseSysCache(tuple);
	return unreliable;
}

/*
 * Built-in code handles other types through their own functions, and ALTER TYPE
 * changes what a stored composite value means.
 */
static bool
is_builtin_type(Oid type)
{
	Oid			element;

	type = getBaseType(type);
	element = get_element_type(type);
	if (OidIsValid(element))
		return is_builtin_type(element);
	return type_is_enum(type) || (type < FirstNormalObjectId && !type_is_rowtype(type));
}

/* Folding can replace a user's operator with its negator, whatever that calls. */
static bool
has_user_operator(Node *node)
{
	if (IsA(node, OpExpr) || IsA(node, DistinctExpr) || IsA(node, NullIfExpr))
		return ((OpExpr *) node)->opno >= FirstNormalObjectId;
	return IsA(node, ScalarArrayOpExpr) && ((ScalarArrayOpExpr *) node)->opno >= FirstNormalObjectId;
}

/* A tree walker: is there anything whose result we cannot vouch for? */
static bool
is_opaque(Node *node, void *context)
{
	if (node == NULL)
		return false;

	/* These call functions that they do not name. */
	if (IsA(node, CoerceToDomain) || IsA(node, JsonConstructorExpr) || IsA(node, JsonExpr) || IsA(node, XmlExpr))
		return true;
	if (IsA(node, Var) && ((Var *) node)->varattno <= 0)
		return true;
	if (has_user_operator(node) || (!IsA(node, List) && !is_builtin_type(exprType(node))))
		return true;
	return check_functions_in_node(node, is_unreliable, NULL) ||
		expression_tree_walker(node, is_opaque, NULL);
}

/*
 * Do an index's expressions, or its predicate, allow inexact entries?  The
 * tree is as pg_index stores it, or NULL.  This reads the catalogs.
 */
bool
zheap_expression_is_recomputable(Node *tree)
{
	return !is_opaque(tree, NULL);
}

/*
 * Can an entry of the B-tree with this pg_index row be reused for an equal
 * key?  If not, its columns are moving columns.  This reads the catalogs.
 *
 * The two keys must be the same bytes if the operator class says so, and
 * bpchar's says so although only a declared length makes it true.  Entries
 * stay inexact regardless, as ALTER TABLE can drop the length and keep the
 * index's file.
 */
bool
zheap_entries_are_reusable(HeapTuple index)
{
	Form_pg_index form = (Form_pg_index) GETSTRUCT(index);
	const oidvector *classes = (oidvector *) DatumGetPointer(SysCacheGetAttrNotNull(INDEXRELID, index, Anum_pg_index_indclass));

	for (AttrNumber column = 1; column <= form->indnkeyatts; column++)
	{
		Oid			type;
		Oid			collation;
		int32		typmod;

		if (get_opclass_input_type(classes->values[column - 1]) != BPCHAROID)
			continue;
		get_atttypetypmodcoll(form->indexrelid, column, &type, &typmod, &collation);
		if (getBaseTypeAndTypmod(type, &typmod) != BPCHAROID || typmod < 0)
			return false;
	}
	return true;
}
