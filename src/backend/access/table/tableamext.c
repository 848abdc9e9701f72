/*-------------------------------------------------------------------------
 *
 * tableamext.c
 *	  The register of table access methods' further callbacks.
 *
 * Each process has its own.  A relcache entry holds a position in it, which
 * fits in the padding of RelationData.
 *
 * IDENTIFICATION
 *	  src/backend/access/table/tableamext.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/reloptions.h"
#include "access/tableamext.h"
#include "access/xlog.h"

#define MAX_EXT_ROUTINES	16

static const TableAmExtRoutine no_callbacks = {0};

const TableAmExtRoutine *TableAmExtRoutines[MAX_EXT_ROUTINES + 1] = {&no_callbacks};

static const TableAmRoutine *owners[MAX_EXT_ROUTINES + 1];
static uint8 last_owner = 0;

/*
 * Give the tables whose handler returns "routine" these further callbacks.  The
 * handler calls this, each time.  Both structs must last as long as the process.
 *
 * A copy of "routine" gets none, so an access method that wraps another is never
 * bypassed.
 */
void
RegisterTableAmExt(const TableAmRoutine *routine, const TableAmExtRoutine *ext)
{
	if (FindTableAmExt(routine) != 0)
		return;
	if (last_owner == MAX_EXT_ROUTINES)
		ereport(ERROR,
				errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("cannot use more than %d table access methods with extended callbacks",
					   MAX_EXT_ROUTINES));
	last_owner++;
	owners[last_owner] = routine;
	TableAmExtRoutines[last_owner] = ext;
}

/* The value of rd_tableam_ext that goes with this rd_tableam; 0 if it has none. */
uint8
FindTableAmExt(const TableAmRoutine *routine)
{
	uint8		position = last_owner;

	while (position > 0 && owners[position] != routine)
		position--;
	return position;
}

/*
 * Raise an error unless a relation may have these options, which are valid in
 * themselves.
 */
void
table_relation_check_options(Relation rel, Datum reloptions)
{
	if (table_ext(rel)->relation_check_options != NULL)
		table_ext(rel)->relation_check_options(reloptions);

	/* The cluster may yet go back to a server that does not know this one. */
	if (!ClusterIsExtended())
	{
		foreach_node(DefElem, option, untransformRelOptions(reloptions))
		{
			if (strcmp(option->defname, "exact_xmin") == 0 || strcmp(option->defname, "keep_past") == 0 ||
				strcmp(option->defname, "zedstore_rel_extension_factor") == 0)
				ereport(ERROR,
						errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
						errmsg("this cluster does not have option \"%s\"", option->defname),
						errhint("Run pg_enable_zheap."));
		}
	}
}
