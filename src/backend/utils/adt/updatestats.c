/*-------------------------------------------------------------------------
 *
 * updatestats.c
 *	  The counters behind pg_stat_table_updates.
 *
 * IDENTIFICATION
 *	  src/backend/utils/adt/updatestats.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "pgstat.h"
#include "utils/fmgrextra.h"

/* A relation's statistics, which are all zero if it has none. */
static const PgStat_StatTabEntry *
statistics_of(Oid relid)
{
	static const PgStat_StatTabEntry none = {0};
	const PgStat_StatTabEntry *entry = pgstat_fetch_stat_tabentry(relid);

	return entry != NULL ? entry : &none;
}

Datum
pg_stat_get_tuples_updated_in_place(PG_FUNCTION_ARGS)
{
	PG_RETURN_INT64(statistics_of(PG_GETARG_OID(0))->tuples_updated_in_place);
}

Datum
pg_stat_get_tuples_moved_no_room(PG_FUNCTION_ARGS)
{
	PG_RETURN_INT64(statistics_of(PG_GETARG_OID(0))->tuples_moved_no_room);
}

Datum
pg_stat_get_tuples_moved_non_btree(PG_FUNCTION_ARGS)
{
	PG_RETURN_INT64(statistics_of(PG_GETARG_OID(0))->tuples_moved_non_btree);
}

Datum
pg_stat_get_tuples_moved_other(PG_FUNCTION_ARGS)
{
	PG_RETURN_INT64(statistics_of(PG_GETARG_OID(0))->tuples_moved_other);
}
