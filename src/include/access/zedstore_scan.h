/*-------------------------------------------------------------------------
 *
 * zedstore_scan.h
 *	  Reading packed rows into tuple slots.
 *
 * IDENTIFICATION
 *	  src/include/access/zedstore_scan.h
 *
 *-------------------------------------------------------------------------
 */
#ifndef ZEDSTORE_SCAN_H
#define ZEDSTORE_SCAN_H

#include "access/zedstore_group.h"
#include "executor/vec_values.h"
#include "nodes/execnodes.h"

/* zed_keys.c */

/* What a scan's conditions say of the values in its columns. */
typedef struct ZedKeys ZedKeys;

extern ZedKeys *zed_make_keys(ScanState *node, List *hints);
extern bool zed_follow_request(ZedKeys *keys, const VecRequest *request);
extern void zed_restart_keys(ZedKeys *keys);
extern bool zed_refresh_keys(ZedKeys *keys);
extern void zed_show_block_to_keys(ZedKeys *keys, bool packed);
extern bool zed_keys_want_rows(const ZedKeys *keys);
extern bool zed_show_row_to_keys(ZedKeys *keys, TupleTableSlot *slot);
extern bool zed_exclude_zones(ZedKeys *keys, ZedReader *reader, bool *excluded, bool *all);

/* zed_fetch.c */

typedef struct ZedWantedColumn
{
	int			number;			/* the table's, from 0 */
	bool		rare;			/* are its vectors read singly, and not loaded
								 * with the group? */

	/* For lazy rows, what its decoder has, if those are Datums. */
	uint32		first;
	uint32		count;
	const int64 *values;
	const bool *isnull;
} ZedWantedColumn;

/* What is wanted of the rows that go into a slot.  This is its map_state. */
typedef struct ZedWanted
{
	ScanState  *node;			/* whose slot it is, or NULL */
	ZedKeys    *keys;			/* made when first needed */

	/* A node's row whose values are decoded only when it asks for them. */
	ZedReader  *reader;
	uint32		row;
	ZedWantedColumn *next;

	/* For a node that fetches from many groups in turn; see reader_for(). */
	ZedReader **readers;
	uint32		last_stripe;
	uint32		turns;
	bool		readers_full;

	bool		xmin;
	int			count;
	ZedWantedColumn columns[FLEXIBLE_ARRAY_MEMBER]; /* rising; then one with
													 * INT_MAX */
} ZedWanted;

extern void zed_prepare_slot(ScanState *node, TupleTableSlot *slot, const Bitmapset *columns);
extern ZedWanted *zed_wanted_by(TupleTableSlot *slot);
extern ZMappedRow zed_fetch_packed(const ZedFile *file, BlockNumber block, OffsetNumber offset, const ZedPlace *place,
								   Snapshot snapshot, TupleTableSlot *slot);

extern bool zed_decode_values(TupleTableSlot *slot);
extern void zed_forget_vectors(ZedWanted *wanted);

/*
 * Put a row of the open group in a slot, as a virtual one that lasts until the reader
 * is next used.  Columns that are not wanted are null.  If it is "lazy", the reader must
 * have their chunks in memory.  Fails as the reader does.
 */
static pg_attribute_always_inline bool
zed_store_row(ZedReader *reader, ZedWanted *wanted, uint32 row, TupleTableSlot *slot,
			  BlockNumber block, OffsetNumber offset, uint64 change, bool lazy)
{
	ZVersion	version = {NULL, reader->group.ref.state == ZEDGROUP_LOADED ? reader->header.creator : ZXID_FROZEN, change};
	TransactionId xmin = InvalidTransactionId;

	if (wanted->xmin && !zed_read_number(reader, ZEDCOLUMN_XMIN, row, &xmin))
		return false;
	tts_zheap_store_virtual(slot, RelationGetRelid(reader->rel), block, offset, &version, xmin);
	wanted->reader = reader;
	wanted->row = row;
	wanted->next = wanted->columns;
	return lazy || zed_decode_values(slot);
}

/* zed_ahead.c */

/* Reads the chunks that a scan needs, in large requests and ahead of it. */
typedef struct ZedAhead ZedAhead;

extern ZedAhead *zed_create_ahead(Relation rel);
extern void zed_reset_ahead(ZedAhead *ahead);
extern void zed_plan_ahead(ZedAhead *ahead, const ZedFile *file, const ZedWanted *wanted, BlockNumber first, BlockNumber end);
extern bool zed_load_chunks(ZedAhead *ahead, ZedReader *reader, const ZedWanted *wanted);

/* zed_scan.c */

/* What a scan does with the packed blocks of a group. */
typedef enum ZedTreatment
{
	ZEDTREAT_UNKNOWN,
	ZEDTREAT_READ,				/* but for the zones that are excluded */
	ZEDTREAT_SKIP,
	ZEDTREAT_STAND_INS,			/* zheap must tell what the snapshot sees */
} ZedTreatment;

/* The map_state of a ZScanDesc. */
typedef struct ZedScan
{
	/*
	 * The rows of the current block if it is packed, and the one returned
	 * last.
	 */
	int64		row;
	int64		first_row;
	int64		end_row;
	ZedWanted  *wanted;			/* only an executor node's leaves columns out,
								 * and it has one slot */
	bool		noting;			/* do rows go to keys or to zheap_note_read()? */

	bool		started;
	int64		block;
	BlockNumber first;			/* the blocks of the scan, or of our part of
								 * it */
	BlockNumber end;
	bool		keys_started;

	ZedReader  *reader;
	ZedAhead   *ahead;
	uint32		group;			/* the id of the one that "treatment" is for */
	ZedTreatment treatment;
	bool		excluded[ZED_MAX_ZONES];

	bool		has_stripe;
	ZedStripeCopy stripe;

	/* For a scan by batches; see zed_batch.c. */
	const VecRequest *request;
	struct ZedBatch *batch;
	bool		last_first;		/* does it take the stripes from the last on? */
	uint64		claimed;		/* so many blocks, unless it is parallel */
} ZedScan;

extern ZedScan *zed_scan_state(ZScanDesc scan);
extern void zed_start_keys(ZedScan *state);
extern bool zed_block_is_excluded(const ZedScan *state);
extern bool zed_load_view(ZScanDesc scan, const ZedScan *state, int step);
extern bool zed_next_block(ZScanDesc scan, ZedScan *state, int step);
extern void zed_finish_scan(ZScanDesc scan);
extern bool zed_getnextslot(TableScanDesc base, ScanDirection direction, TupleTableSlot *slot);
extern bool zed_getnextslot_tidrange(TableScanDesc base, ScanDirection direction, TupleTableSlot *slot);
extern void zed_restart_scan(TableScanDesc base);
extern void zed_release_scan(TableScanDesc base);

/* zed_vector.c */

/* Turns a stored column's vectors into the executor's. */
typedef struct ZedVector ZedVector;

extern ZedVector *zed_create_vector(void);
extern const VecValues *zed_read_vector(ZedVector *vector, ZedReader *reader, TupleDesc desc, int column, uint32 first, VecRows rows);

/* zed_batch.c */
extern bool zed_next_batch(TableScanDesc base, const VecRequest *request, TupleTableSlot *slot, VecRows *rows);
extern const VecValues *zed_batch_column(TableScanDesc base, int column, VecRows rows);
extern void zed_batch_row(TableScanDesc base, int row, TupleTableSlot *slot);

#endif							/* ZEDSTORE_SCAN_H */
