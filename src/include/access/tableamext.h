/*-------------------------------------------------------------------------
 *
 * tableamext.h
 *	  More callbacks for table access methods, above all for those that
 *	  update rows in place.
 *
 * Modules allocate TableAmRoutine and TupleTableSlot, so neither can grow.  An
 * access method that needs these callbacks registers a second struct beside
 * its TableAmRoutine, and keeps a row's version in its own type of slot.
 *
 * IDENTIFICATION
 *	  src/include/access/tableamext.h
 *
 *-------------------------------------------------------------------------
 */
#ifndef TABLEAMEXT_H
#define TABLEAMEXT_H

#include "access/tableam.h"
#include "utils/snapmgr.h"

/*
 * If a table AM updates rows in place, a TID has many versions, and one of
 * these says which is meant.  An exact value comes from the AM.  A version may
 * have several, so they cannot be compared.
 */
typedef uint64 RowVersion;

/* the caller knows only a TID, so the plain table_tuple_* callbacks apply */
#define ROW_VERSION_UNNAMED		((RowVersion) 0)
/* the version that the accompanying snapshot sees */
#define ROW_VERSION_SCANNED		((RowVersion) PG_UINT64_MAX - 1)
/* the last one that has committed or is our own */
#define ROW_VERSION_NEWEST		((RowVersion) PG_UINT64_MAX)

#define RowVersionIsExact(version) \
	((version) != ROW_VERSION_UNNAMED && (version) < ROW_VERSION_SCANNED)

/*
 * If a dirty snapshot's xmin or xmax is a top-level XID that stands for a
 * subtransaction, this says which; see SavepointLockTableWait().  Most AMs
 * leave it alone, so whoever reads it must first set it to invalid.  The field
 * has no other use in a dirty snapshot.
 */
#define DirtySavepoint(snapshot)	((snapshot)->curcid)

typedef bool (*RowVersionTest) (TupleTableSlot *slot, void *arg);

/* New rows that an AM holds until it stores them together; see execLoad.c. */
typedef struct TableLoad TableLoad;

struct ScanState;
struct VecRequest;
struct VecRows;
struct VecValues;

typedef struct TableAmExtRoutine
{
	/*
	 * An AM that updates rows in place has all of these, and any other has
	 * none.  See the table_version_* functions.
	 */
	RowVersion	(*version_of) (Relation rel, TupleTableSlot *slot);
	void		(*version_label) (TupleTableSlot *slot, RowVersion version);
	bool		(*version_fetch) (Relation rel, ItemPointer tid,
								  RowVersion version, Snapshot snapshot,
								  TupleTableSlot *slot);
	TM_Result	(*version_delete) (Relation rel, ItemPointer tid,
								   RowVersion *version, CommandId cid,
								   Snapshot snapshot, Snapshot crosscheck,
								   bool wait, TM_FailureData *tmfd,
								   bool changingPart);
	TM_Result	(*version_update) (Relation rel, ItemPointer otid,
								   RowVersion *version, TupleTableSlot *slot,
								   CommandId cid, Snapshot snapshot,
								   Snapshot crosscheck, bool wait,
								   TM_FailureData *tmfd,
								   LockTupleMode *lockmode,
								   TU_UpdateIndexes *update_indexes);
	TM_Result	(*version_lock) (Relation rel, ItemPointer tid,
								 RowVersion *version, Snapshot snapshot,
								 TupleTableSlot *slot, CommandId cid,
								 LockTupleMode mode, LockWaitPolicy wait_policy,
								 uint8 flags, TM_FailureData *tmfd);
	void		(*version_imply) (Relation rel, ItemPointer tid,
								  RowVersion version);
	uint64		(*version_save) (Relation rel, ItemPointer tid,
								 RowVersion version);
	void		(*version_restore) (Relation rel, uint64 token,
									TupleTableSlot *slot);

	/*
	 * For an AM whose scans under a dirty snapshot return one version per
	 * TID.  Call it when such a scan has named a transaction to wait for.  It
	 * says whether any version that the snapshot sees there passes the test,
	 * and if so leaves in the snapshot whom to wait for.
	 */
	bool		(*version_search_pending) (Relation rel, ItemPointer tid,
										   Snapshot dirty,
										   RowVersionTest test, void *arg);

	/*
	 * For an AM that can update or delete several rows of a block for less
	 * than one at a time.  It takes them in order while it can without
	 * waiting, and returns how many; the caller deals with the next in the
	 * usual way. Passing a row over could deadlock where the rows' order does
	 * not.  The executor inserts in batches too if this is set.
	 *
	 * The offsets rise, and each means the version that the MVCC snapshot
	 * sees. "slots" has the new rows, which change no column of any index and
	 * must keep their TIDs.  It is NULL for a delete.
	 */
	int			(*change_batch) (Relation rel, BlockNumber block,
								 const OffsetNumber *offsets,
								 TupleTableSlot **slots, int count,
								 CommandId cid, Snapshot snapshot);

	/* For an AM that changes indexed columns in place. */
	const struct EntryCheckRoutine *entry_check;

	/* For an AM that may clean up in spite of old snapshots. */
	bool		(*check_snapshot) (Relation rel);

	/* Raise an error if the AM cannot honor a table's options. */
	void		(*relation_check_options) (Datum reloptions);

	/*
	 * For an AM whose tables serve as TOAST tables: store the chunks of a
	 * value, with their index entries, and delete them.  Without these, the
	 * TOAST table must be a heap.
	 */
	void		(*relation_store_toast_value) (Relation toastrel,
											   Relation *indexes, int nindexes,
											   Oid valueid, const char *data,
											   int32 size, int options);
	void		(*relation_delete_toast_value) (Relation toastrel, Oid valueid);

	/*
	 * For an AM that gains by reading only some columns.  The node's scans
	 * and fetches may leave all others null in this slot.  "columns" is as
	 * from pull_varattnos().  A sequential or TID range scan may also leave
	 * out rows that fail the node's qual.  It counts the groups of rows that
	 * it reads with InstrCountTuples2(), and those that it skips with
	 * InstrCountFiltered2().
	 */
	void		(*prepare_slot) (struct ScanState *node, TupleTableSlot *slot, const Bitmapset *columns);

	/*
	 * For an AM that also gives vectors, all of these; see
	 * executor/vec_values.h. scan_next_batch takes the place of
	 * scan_getnextslot throughout a forward scan under an MVCC snapshot,
	 * whose prepared slot it may use.  It sets *rows to those of the batch
	 * that exist, of which there is at least one, or returns false at the
	 * end.  batch_column gives one of the slot's columns, counted from 0, for
	 * some of them.  That lasts until the next batch, or until it is asked
	 * for again.  batch_row makes the slot hold a row, whose values the
	 * caller then sets. relation_count_pages tells the planner how many pages
	 * have columns, and how many have rows.
	 */
	bool		(*scan_next_batch) (TableScanDesc scan, const struct VecRequest *request, TupleTableSlot *slot, struct VecRows *rows);
	const struct VecValues *(*batch_column) (TableScanDesc scan, int column, struct VecRows rows);
	void		(*batch_row) (TableScanDesc scan, int row, TupleTableSlot *slot);
	void		(*relation_count_pages) (Relation rel, BlockNumber *column_pages, BlockNumber *row_pages);

	/*
	 * Takes the place of scan_analyze_next_block if blocks are not the
	 * file's.
	 */
	void		(*scan_analyze_block) (TableScanDesc scan, BlockNumber block);

	/*
	 * For an AM that stores many rows better than few, all of these.  A load
	 * lives in the context where it began.  load_add takes a copy of a row,
	 * sets *memory to the load's, and returns true if it takes no more.
	 * load_store inserts them all, once.  Then load_next may be used to put
	 * each in turn in a slot of the table's type, with its TID.  Such an AM's
	 * finish_bulk_insert is called at the end of every COPY, INSERT and
	 * MERGE.
	 */
	TableLoad  *(*load_begin) (Relation rel, CommandId cid, int options);
	bool		(*load_add) (TableLoad *load, TupleTableSlot *slot, Size *memory);
	void		(*load_store) (TableLoad *load);
	bool		(*load_next) (TableLoad *load, TupleTableSlot *slot);
	void		(*load_end) (TableLoad *load);

	/* For an AM that keeps its tables' past; see tablepast.h. */
	const struct TablePastRoutine *past;

	/* For an AM that VACUUM can convert from and to; see tablefill.h. */
	const struct TableFillRoutine *fill;

	/* For access methods that share code to tell each other apart. */
	const void *am_data;
} TableAmExtRoutine;

/* By rd_tableam_ext.  The first has no callbacks. */
extern PGDLLIMPORT const TableAmExtRoutine *TableAmExtRoutines[];

extern void RegisterTableAmExt(const TableAmRoutine *routine, const TableAmExtRoutine *ext);
extern uint8 FindTableAmExt(const TableAmRoutine *routine);

/* A relation's further callbacks, whatever its kind.  Never NULL. */
static inline const TableAmExtRoutine *
table_ext(Relation rel)
{
	return TableAmExtRoutines[rel->rd_tableam_ext];
}

/* Can a TID of this relation have several versions? */
static inline bool
table_has_versions(Relation rel)
{
	return rel->rd_tableam_ext != 0 && table_ext(rel)->version_of != NULL;
}

/*
 * The version of the row in a slot.  The AM knows it for a slot of its own
 * type, and for the last other one whose row it stored.
 */
static inline RowVersion
table_version_of(Relation rel, TupleTableSlot *slot)
{
	return table_has_versions(rel) ? table_ext(rel)->version_of(rel, slot) : ROW_VERSION_UNNAMED;
}

/* A slot of the AM's type has been given a copy of this version, and its TID.  Say so. */
static inline void
table_version_label(Relation rel, TupleTableSlot *slot, RowVersion version)
{
	if (RowVersionIsExact(version))
		table_ext(rel)->version_label(slot, version);
}

/*
 * The next four functions are for callers that mean one version of a row.
 * Where a TID names a single version, and for ROW_VERSION_UNNAMED, they come
 * down to the table_tuple_* functions, and leave *version alone.
 *
 * This one fetches a version that the caller has come across before, whether
 * or not anyone can still see it.  The snapshot serves ROW_VERSION_SCANNED.
 */
static inline bool
table_version_fetch(Relation rel, ItemPointer tid, RowVersion version,
					Snapshot snapshot, TupleTableSlot *slot)
{
	if (!table_has_versions(rel) || version == ROW_VERSION_UNNAMED)
		return table_tuple_fetch_row_version(rel, tid, SnapshotAny, slot);
	return table_ext(rel)->version_fetch(rel, tid, version, snapshot, slot);
}

/* On success, *version names the version that was deleted. */
static inline TM_Result
table_version_delete(Relation rel, ItemPointer tid, RowVersion *version,
					 CommandId cid, Snapshot snapshot, Snapshot crosscheck,
					 bool wait, TM_FailureData *tmfd, bool changingPart)
{
	if (!table_has_versions(rel) || *version == ROW_VERSION_UNNAMED)
		return table_tuple_delete(rel, tid, cid, snapshot, crosscheck, wait,
								  tmfd, changingPart);
	return table_ext(rel)->version_delete(rel, tid, version, cid, snapshot,
										  crosscheck, wait, tmfd, changingPart);
}

/* On success, *version names the old version, and the slot the new one. */
static inline TM_Result
table_version_update(Relation rel, ItemPointer otid, RowVersion *version,
					 TupleTableSlot *slot, CommandId cid, Snapshot snapshot,
					 Snapshot crosscheck, bool wait, TM_FailureData *tmfd,
					 LockTupleMode *lockmode, TU_UpdateIndexes *update_indexes)
{
	if (!table_has_versions(rel) || *version == ROW_VERSION_UNNAMED)
		return table_tuple_update(rel, otid, slot, cid, snapshot, crosscheck,
								  wait, tmfd, lockmode, update_indexes);
	return table_ext(rel)->version_update(rel, otid, version, slot, cid,
										  snapshot, crosscheck, wait, tmfd,
										  lockmode, update_indexes);
}

/* On success, *tid and *version name the version that was locked. */
static inline TM_Result
table_version_lock(Relation rel, ItemPointer tid, RowVersion *version,
				   Snapshot snapshot, TupleTableSlot *slot, CommandId cid,
				   LockTupleMode mode, LockWaitPolicy wait_policy, uint8 flags,
				   TM_FailureData *tmfd)
{
	if (!table_has_versions(rel) || *version == ROW_VERSION_UNNAMED)
		return table_tuple_lock(rel, tid, snapshot, slot, cid, mode,
								wait_policy, flags, tmfd);
	return table_ext(rel)->version_lock(rel, tid, version, snapshot, slot, cid,
										mode, wait_policy, flags, tmfd);
}

/*
 * Tell the AM which version of a row is meant if the TID is next given to a
 * table_tuple_* function.  This is for code that finds rows for callers who may
 * know nothing of versions.  ROW_VERSION_SCANNED says that the caller is done
 * with any version that it has locked, and is back at its snapshot's.
 */
static inline void
table_version_imply(Relation rel, ItemPointer tid, RowVersion version)
{
	if (table_has_versions(rel) && version != ROW_VERSION_UNNAMED)
		table_ext(rel)->version_imply(rel, tid, version);
}

/*
 * Return a token that gets the slot's version back in constant time, until the
 * transaction ends.  It is zero if the TID is enough.
 */
static inline uint64
table_version_save(Relation rel, TupleTableSlot *slot)
{
	if (!table_has_versions(rel))
		return 0;
	return table_ext(rel)->version_save(rel, &slot->tts_tid, table_version_of(rel, slot));
}

static inline bool
table_version_restore(Relation rel, ItemPointer tid, uint64 token,
					  TupleTableSlot *slot)
{
	if (token == 0)
		return table_tuple_fetch_row_version(rel, tid, SnapshotAny, slot);
	table_ext(rel)->version_restore(rel, token, slot);
	return true;
}

/*
 * Call this after reading an index or the visibility map, before relying on
 * the result without a visit to the table: that a row is visible, or that
 * there are no more.  It raises an error if the AM may have removed something
 * that one of our snapshots needs.  It returns false if only the visibility
 * map is too new for them, so that the caller must visit the row after all.
 */
static inline bool
table_check_snapshot(Relation rel)
{
	return table_ext(rel)->check_snapshot == NULL || table_ext(rel)->check_snapshot(rel);
}

extern void table_relation_check_options(Relation rel, Datum reloptions);

/* These are in tableam.c, beside their simple_table_tuple_* counterparts. */
extern void simple_table_version_delete(Relation rel, ItemPointer tid,
										RowVersion *version, Snapshot snapshot);
extern void simple_table_version_update(Relation rel, ItemPointer otid,
										RowVersion *version,
										TupleTableSlot *slot, Snapshot snapshot,
										TU_UpdateIndexes *update_indexes);

#endif							/* TABLEAMEXT_H */
