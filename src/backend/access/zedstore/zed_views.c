/*-------------------------------------------------------------------------
 *
 * zed_views.c
 *	  The SQL functions that show how a zedstore table is stored.
 *
 * IDENTIFICATION
 *	  src/backend/access/zedstore/zed_views.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/relation.h"
#include "access/zedstore_pack.h"
#include "catalog/pg_authid.h"
#include "catalog/zheap_am.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "utils/acl.h"
#include "utils/builtins.h"
#include "utils/fmgrextra.h"
#include "utils/lsyscache.h"

/* Called for each chunk of one of the table's columns, counted from 0. */
typedef void (*ZedChunkVisitor) (const ZedReader *reader, int column, const ZedChunk *chunk, void *arg);

static const char *const encoding_names[] = {
	[ZEDENC_INTEGER] = "integer",
	[ZEDENC_FLOAT] = "scaled float",
	[ZEDENC_DECIMAL] = "scaled numeric",
	[ZEDENC_MIXED_DECIMAL] = "scaled numeric",
	[ZEDENC_DICTIONARY] = "dictionary",
	[ZEDENC_BYTES] = "compressed",
};

typedef struct ZedColumnTotals
{
	int64		chunks[lengthof(encoding_names)];	/* by encoding */
	int64		stored;
	int64		raw;
} ZedColumnTotals;

/* Is it a zedstore table whose file this session can read? */
static bool
is_readable(Relation rel)
{
	return RELKIND_HAS_TABLE_AM(rel->rd_rel->relkind) && rel->rd_rel->relam == ZEDSTORE_TABLE_AM_OID &&
		!RELATION_IS_OTHER_TEMP(rel) && (RelationIsPermanent(rel) || !RecoveryInProgress());
}

static Relation
open_table(Oid relid)
{
	Relation	rel;

	if (!has_privs_of_role(GetUserId(), ROLE_PG_STAT_SCAN_TABLES) && pg_class_aclcheck(relid, GetUserId(), ACL_SELECT) != ACLCHECK_OK)
		aclcheck_error(ACLCHECK_NO_PRIV, get_relkind_objtype(get_rel_relkind(relid)), get_rel_name(relid));
	rel = relation_open(relid, AccessShareLock);
	if (!is_readable(rel))
		ereport(ERROR,
				errcode(ERRCODE_WRONG_OBJECT_TYPE),
				errmsg("\"%s\" is not a zedstore table that this session can read", RelationGetRelationName(rel)));
	return rel;
}

/* Read the ZedChunks of a group's columns into an array.  False if it has been replaced. */
static bool
read_chunks(ZedReader *reader, const ZedFile *file, const ZedGroup *group, ZedChunk *chunks)
{
	bool		valid = zed_open_group(reader, file->rel, group);

	for (int column = ZEDCOLUMN_FIRST; valid && column < reader->header.ncolumns; column++)
		valid = zed_read_chunk(reader, column, &chunks[column]) &&
			chunks[column].encoding >= ZEDENC_INTEGER && chunks[column].encoding <= ZEDENC_BYTES;
	if (!valid)
		zed_reader_failed(reader, file);
	return valid;
}

/* Go through the groups that are not dead, in block order. */
static void
visit_chunks(Relation rel, ZedChunkVisitor visitor, void *arg)
{
	ZedChunk   *chunks = palloc_array(ZedChunk, ZEDCOLUMN_HEADER);
	ZedReader  *reader = zed_create_reader();
	BlockNumber nblocks = RelationGetNumberOfBlocks(rel);
	ZedStripeCopy copy;
	ZedFile		file;

	(void) zed_open_file(&file, rel);
	for (BlockNumber next = 0; next < nblocks;)
	{
		ZedGroup	group = {0};

		CHECK_FOR_INTERRUPTS();
		zed_copy_stripe(&file, ZedStripeOf(next), &copy);
		for (int n = copy.entry.ngroups - 1; n >= 0; n--)
		{
			if (copy.entry.groups[n].first + copy.entry.groups[n].count > next % ZED_STRIPE_BLOCKS && copy.entry.groups[n].state != ZEDGROUP_DEAD)
				group = zed_nth_group(&copy, n);
		}

		if (group.ref.id == 0)
			next = ZedStripeStart(copy.number + 1);
		else if (read_chunks(reader, &file, &group, chunks))
		{
			for (int column = 0; column < Min(reader->header.ncolumns - ZEDCOLUMN_FIRST, RelationGetNumberOfAttributes(rel)); column++)
				visitor(reader, column, &chunks[ZEDCOLUMN_FIRST + column], arg);
			next = ZedGroupStart(&group) + group.ref.count;
		}
	}
	zed_close_file(&file);
	MemoryContextDelete(reader->context);
}

/* A ZedChunkVisitor for an array of ZedColumnTotals. */
static void
add_to_totals(const ZedReader *reader, int column, const ZedChunk *chunk, void *arg)
{
	ZedColumnTotals *totals = (ZedColumnTotals *) arg + column;

	totals->chunks[chunk->encoding == ZEDENC_MIXED_DECIMAL ? ZEDENC_DECIMAL : chunk->encoding]++;
	totals->stored += chunk->size + chunk->bounds_size;
	totals->raw += chunk->raw_size;
}

/* SQL function: for each column, the encoding of most of its chunks, and their sizes. */
Datum
pg_zedstore_columns(PG_FUNCTION_ARGS)
{
	ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;
	Relation	rel = open_table(PG_GETARG_OID(0));
	TupleDesc	desc = RelationGetDescr(rel);
	ZedColumnTotals *totals = palloc0_array(ZedColumnTotals, desc->natts);

	InitMaterializedSRF(fcinfo, 0);
	visit_chunks(rel, add_to_totals, totals);
	for (int column = 0; column < desc->natts; column++)
	{
		const ZedColumnTotals *own = &totals[column];
		Datum		values[6] = {Int16GetDatum((int16) (column + 1)), NameGetDatum(&TupleDescAttr(desc, column)->attname)};
		bool		nulls[lengthof(values)] = {0};
		int64		chunks = 0;
		int			most = 0;

		for (int i = 0; i < lengthof(encoding_names); i++)
		{
			chunks += own->chunks[i];
			most = own->chunks[i] > own->chunks[most] ? i : most;
		}
		nulls[2] = chunks == 0;
		values[2] = chunks == 0 ? (Datum) 0 : CStringGetTextDatum(encoding_names[most]);
		values[3] = Int64GetDatum(chunks);
		values[4] = Int64GetDatum(own->stored);
		values[5] = Int64GetDatum(own->raw);
		if (!TupleDescAttr(desc, column)->attisdropped)
			tuplestore_putvalues(result->setResult, result->setDesc, values, nulls);
	}
	relation_close(rel, AccessShareLock);
	return (Datum) 0;
}

typedef struct ZedPageListing
{
	ReturnSetInfo *result;
	int			column;
} ZedPageListing;

/* A ZedChunkVisitor for a ZedPageListing. */
static void
list_pages(const ZedReader *reader, int column, const ZedChunk *chunk, void *arg)
{
	const ZedPageListing *listing = arg;
	BlockNumber base = chunk->page != 0 ? chunk->page : reader->group.ref.page;

	for (uint32 i = chunk->offset / ZED_PAGE_BYTES; column == listing->column && i < ZedPagesFor(chunk->offset + chunk->size); i++)
	{
		Datum		values[] = {Int64GetDatum(ZedGroupStart(&reader->group)), Int64GetDatum(base + i), BoolGetDatum(chunk->page == 0)};
		bool		nulls[lengthof(values)] = {0};

		tuplestore_putvalues(listing->result->setResult, listing->result->setDesc, values, nulls);
	}
}

/* SQL function: the pages of the file that have a column's chunks, in the order of a scan. */
Datum
pg_zedstore_column_pages(PG_FUNCTION_ARGS)
{
	Relation	rel = open_table(PG_GETARG_OID(0));
	const char *name = NameStr(*PG_GETARG_NAME(1));
	ZedPageListing listing = {(ReturnSetInfo *) fcinfo->resultinfo, get_attnum(RelationGetRelid(rel), name) - 1};

	if (listing.column < 0)
		ereport(ERROR,
				errcode(ERRCODE_UNDEFINED_COLUMN),
				errmsg("column \"%s\" of relation \"%s\" does not exist", name, RelationGetRelationName(rel)));
	InitMaterializedSRF(fcinfo, 0);
	visit_chunks(rel, list_pages, &listing);
	relation_close(rel, AccessShareLock);
	return (Datum) 0;
}

/* SQL function: a table's ZedCounts and pages.  NULL unless it is a zedstore table that can be read. */
Datum
pg_zedstore_rows(PG_FUNCTION_ARGS)
{
	Relation	rel = try_relation_open(PG_GETARG_OID(0), AccessShareLock);
	bool		readable = rel != NULL && is_readable(rel);
	ZedCounts	counts = {0};
	ZedMeta		meta = {0};
	BlockNumber length = 0;
	Datum		values[6];
	bool		nulls[lengthof(values)] = {0};
	TupleDesc	desc;
	ZedFile		file;

	if (readable && zed_open_file(&file, rel))
	{
		counts = zed_count_rows(&file, true);
		meta = zed_get_meta(&file);
		length = smgrnblocks(RelationGetSmgr(rel), MAIN_FORKNUM);
		zed_close_file(&file);
	}
	if (rel != NULL)
		relation_close(rel, AccessShareLock);
	if (!readable)
		PG_RETURN_NULL();

	if (get_call_result_type(fcinfo, NULL, &desc) != TYPEFUNC_COMPOSITE)
		elog(ERROR, "return type must be a row type");
	values[0] = Int64GetDatum(counts.packed);
	values[1] = Int64GetDatum(counts.unpacked);
	values[2] = Int64GetDatum(counts.changed);
	values[3] = Int64GetDatum(counts.groups);
	values[4] = Int64GetDatum(meta.row_pages);
	values[5] = Int64GetDatum(length - Min(length, meta.used));
	PG_RETURN_DATUM(HeapTupleGetDatum(heap_form_tuple(desc, values, nulls)));
}
