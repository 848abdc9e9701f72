/*-------------------------------------------------------------------------
 *
 * fmgrextra.h
 *	  Internal functions that pg_proc.dat does not list.
 *
 * An entry there would need a new catalog version.  These are declared with
 * CREATE FUNCTION ... LANGUAGE internal instead, and found by name.
 *
 * IDENTIFICATION
 *	  src/include/utils/fmgrextra.h
 *
 *-------------------------------------------------------------------------
 */
#ifndef FMGREXTRA_H
#define FMGREXTRA_H

#include "fmgr.h"
#include "utils/fmgrtab.h"

#define EXTRA_FUNCTIONS(X) \
	X(pg_enable_zheap) \
	X(pg_finish_rollbacks) \
	X(pg_index_moves_rows) \
	X(pg_stat_get_captured_changes) \
	X(pg_stat_get_rollbacks) \
	X(pg_stat_get_tuples_moved_no_room) \
	X(pg_stat_get_tuples_moved_non_btree) \
	X(pg_stat_get_tuples_moved_other) \
	X(pg_stat_get_tuples_updated_in_place) \
	X(pg_stat_get_undo) \
	X(pg_stat_get_undo_holders) \
	X(pg_stat_get_undo_oldest_time) \
	X(pg_stat_get_undo_retained_bytes) \
	X(pg_zedstore_column_pages) \
	X(pg_zedstore_columns) \
	X(pg_zedstore_rows) \
	X(undo_changes) \
	X(undo_forget) \
	X(undo_take_back) \
	X(zedstore_tableam_handler) \
	X(zheap_tableam_handler)

#define DECLARE_EXTRA_FUNCTION(name) extern Datum name(PG_FUNCTION_ARGS);
EXTRA_FUNCTIONS(DECLARE_EXTRA_FUNCTION)

/*
 * Their rows in pg_proc, and other objects that are added to an existing catalog,
 * get OIDs from here on.  PostgreSQL's releases assign none from 8000 to 9999.
 */
#define FirstExtraObjectId	8701

extern const FmgrBuiltin *fmgr_lookup_extra(const char *name);

#endif							/* FMGREXTRA_H */
