/*-------------------------------------------------------------------------
 *
 * verify_zheap.c
 *	  Checking a zheap or zedstore table, a block at a time.
 *
 * A page is copied with its transaction slots under a share lock, and the rest
 * is done on the copy.  Undo records never change, so they fit that copy
 * whatever writers, rollbacks and VACUUM do meanwhile.  They can only be
 * discarded, which reading them tells apart from damage.
 *
 * Rows and undo are read with the engine's own decoders, whose errors become
 * reports.
 *
 * IDENTIFICATION
 *	  contrib/amcheck/verify_zheap.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/relation.h"
#include "access/visibilitymapdefs.h"
#include "access/xact.h"
#include "access/xlog.h"
#include "access/zedstore_format.h"
#include "catalog/zheap_am.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/injection_point.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "verify_zheap.h"

PG_FUNCTION_INFO_V1(verify_zheap);

enum
{
	ARG_RELATION,
	ARG_ON_ERROR_STOP,
	ARG_CHECK_TOAST,
	ARG_SKIP,
	ARG_START_BLOCK,
	ARG_END_BLOCK,
};

/* Add a row to the result, for the place that the check has got to. */
void
zcheck_report(ZCheck *check, const char *format,...)
{
	bool		isnull[] = {!BlockNumberIsValid(check->block), check->offset == InvalidOffsetNumber, check->column == ZCHECK_NO_COLUMN, false};
	Datum		values[] = {Int64GetDatum(check->block), Int32GetDatum(check->offset), Int32GetDatum(check->column), 0};
	StringInfoData message;
	int			needed;

	initStringInfo(&message);
	if (UndoPtrIsValid(check->record))
		appendStringInfo(&message, "undo record %" PRIu64 ": ", check->record);
	do
	{
		va_list		args;

		va_start(args, format);
		needed = appendStringInfoVA(&message, format, args);
		va_end(args);
		enlargeStringInfo(&message, needed);
	} while (needed > 0);

	values[lengthof(values) - 1] = CStringGetTextDatum(message.data);
	if (check->holding)
		check->held = lappend(check->held, heap_form_tuple(check->result->setDesc, values, isnull));
	else
		tuplestore_putvalues(check->result->setResult, check->result->setDesc, values, isnull);
	pfree(message.data);
	check->reports++;
}

/* Have the next reports be about a block as a whole, or with an invalid one about the table. */
void
zcheck_turn_to(ZCheck *check, BlockNumber block)
{
	check->block = block;
	check->offset = InvalidOffsetNumber;
	check->column = ZCHECK_NO_COLUMN;
	check->record = InvalidUndoPtr;
}

/* Keep reports in check->held, in the current memory context, and out of the result. */
void
zcheck_hold_reports(ZCheck *check)
{
	Assert(!check->holding);
	check->holding = true;
}

/* End that.  The reports that were held go to the result if they are "valid". */
void
zcheck_release_reports(ZCheck *check, bool valid)
{
	foreach_ptr(HeapTupleData, report, check->held)
	{
		if (valid)
			tuplestore_puttuple(check->result->setResult, report);
		else
			check->reports--;
	}
	list_free_deep(check->held);
	check->held = NIL;
	check->holding = false;
}

/* Does an error say something about the data, and not about this session? */
static bool
is_damage(int sqlstate)
{
	return sqlstate == ERRCODE_DATA_CORRUPTED || sqlstate == ERRCODE_INDEX_CORRUPTED ||
		sqlstate == ERRCODE_UNDEFINED_FILE || sqlstate == ERRCODE_IO_ERROR ||
		sqlstate == ERRCODE_INTERNAL_ERROR ||	/* a block far past the end */
		sqlstate == ERRCODE_FEATURE_NOT_SUPPORTED;	/* a format version */
}

/*
 * Run a step.  If damage ends it with an error, report that and return false.
 *
 * A recovery conflict ends the session if it finds a subtransaction open, so on
 * a standby it is put off, and the step must not wait for a heavyweight lock.
 */
bool
zcheck_attempt(ZCheck *check, ZCheckStep step, void *arg)
{
	MemoryContext context = CurrentMemoryContext;
	ResourceOwner owner = CurrentResourceOwner;
	bool		standby = RecoveryInProgress();
	ErrorData  *volatile error = NULL;

	CHECK_FOR_INTERRUPTS();
	if (standby)
		HOLD_INTERRUPTS();
	BeginInternalSubTransaction(NULL);
	MemoryContextSwitchTo(context);
	PG_TRY();
	{
		step(check, arg);
		ReleaseCurrentSubTransaction();
		if (standby)
			RESUME_INTERRUPTS();
	}
	PG_CATCH();
	{
		MemoryContextSwitchTo(context);
		error = CopyErrorData();
		FlushErrorState();
		RollbackAndReleaseCurrentSubTransaction();
	}
	PG_END_TRY();
	MemoryContextSwitchTo(context);
	CurrentResourceOwner = owner;

	if (error == NULL)
		return true;
	if (!is_damage(error->sqlerrcode))
		ReThrowError(error);
	if (error->detail != NULL)
		zcheck_report(check, "%s: %s", error->message, error->detail);
	else
		zcheck_report(check, "%s", error->message);
	return false;
}

static void
check_block(ZCheck *check, BlockNumber block)
{
	uint64		reports = check->reports;

	zcheck_turn_to(check, block);
	check->external = NIL;

	zcheck_page(check);
	if (!check->have_page)
		return;
	INJECTION_POINT("verify-zheap-page-copied", NULL);
	zcheck_rows(check);

	/* Sound undo would not fit a damaged page. */
	if (check->reports == reports)
		zcheck_undo(check);
	zcheck_external_values(check);
}

static uint8
parse_skip(const char *skip)
{
	if (pg_strcasecmp(skip, "all-visible") == 0)
		return VISIBILITYMAP_ALL_VISIBLE;
	if (pg_strcasecmp(skip, "all-frozen") == 0)
		return VISIBILITYMAP_ALL_FROZEN;
	if (pg_strcasecmp(skip, "none") != 0)
		ereport(ERROR,
				errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("invalid skip option \"%s\"", skip),
				errhint("Use \"none\", \"all-visible\" or \"all-frozen\"."));
	return 0;
}

static Relation
open_table(Oid relid)
{
	Relation	rel = relation_open(relid, AccessShareLock);

	if (!RELKIND_HAS_TABLE_AM(rel->rd_rel->relkind))
		ereport(ERROR,
				errcode(ERRCODE_WRONG_OBJECT_TYPE),
				errmsg("cannot check relation \"%s\"", RelationGetRelationName(rel)),
				errdetail_relkind_not_supported(rel->rd_rel->relkind));
	if (!AmHasZheapBlocks(rel->rd_rel->relam))
		ereport(ERROR,
				errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("\"%s\" is not a zheap or zedstore table", RelationGetRelationName(rel)),
				errhint("Use verify_heapam() for heap tables."));
	if (RELATION_IS_OTHER_TEMP(rel))
		ereport(ERROR,
				errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("cannot check \"%s\", a temporary table of another session",
					   RelationGetRelationName(rel)));
	return rel;
}

static BlockNumber
block_argument(FunctionCallInfo fcinfo, int arg, BlockNumber nblocks)
{
	int64		block;

	if (PG_ARGISNULL(arg))
		return arg == ARG_START_BLOCK ? 0 : nblocks - 1;
	block = PG_GETARG_INT64(arg);
	if (block < 0 || block >= nblocks)
		ereport(ERROR,
				errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("%s block number must be between 0 and %u",
					   arg == ARG_START_BLOCK ? "starting" : "ending", nblocks - 1));
	return (BlockNumber) block;
}

static void
check_blocks(ZCheck *check, BlockNumber first, BlockNumber last, bool on_error_stop)
{
	MemoryContext context = AllocSetContextCreate(CurrentMemoryContext, "verify_zheap page",
												  ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller_context;

	check->strategy = GetAccessStrategy(BAS_BULKREAD);
	check->values = palloc_array(Datum, RelationGetDescr(check->rel)->natts);
	check->isnull = palloc_array(bool, RelationGetDescr(check->rel)->natts);
	check->deform.context = CurrentMemoryContext;

	caller_context = MemoryContextSwitchTo(context);
	for (BlockNumber block = first; block <= last && !(on_error_stop && check->reports > 0); block++)
	{
		if (check->zed != NULL && (block == first || block % ZED_STRIPE_BLOCKS == 0))
			zcheck_stripe(check, block, last);
		if (check->zed == NULL || !zcheck_is_unreadable(check, block))
			check_block(check, block);
		MemoryContextReset(context);
	}
	MemoryContextSwitchTo(caller_context);
	MemoryContextDelete(context);
	FreeAccessStrategy(check->strategy);
}

/* Arguments and result are those of verify_heapam(), which also leads here. */
Datum
verify_zheap(PG_FUNCTION_ARGS)
{
	static const char *const required[] = {"relation", "on_error_stop", "check_toast", "skip"};
	ZCheck	   *check = palloc0_object(ZCheck);
	BlockNumber nblocks = 0;
	bool		whole = true;

	for (int i = 0; i < (int) lengthof(required); i++)
	{
		if (PG_ARGISNULL(i))
			ereport(ERROR,
					errcode(ERRCODE_INVALID_PARAMETER_VALUE),
					errmsg("%s cannot be null", required[i]));
	}
	check->skip = parse_skip(text_to_cstring(PG_GETARG_TEXT_PP(ARG_SKIP)));
	check->check_toast = PG_GETARG_BOOL(ARG_CHECK_TOAST);
	check->rel = open_table(PG_GETARG_OID(ARG_RELATION));

	InitMaterializedSRF(fcinfo, 0);
	check->result = (ReturnSetInfo *) fcinfo->resultinfo;

	/* A standby has no rows of an unlogged table. */
	if (RelationIsPermanent(check->rel) || !RecoveryInProgress())
		nblocks = check->rel->rd_rel->relam == ZEDSTORE_TABLE_AM_OID ? zcheck_open_file(check) : RelationGetNumberOfBlocks(check->rel);

	if (nblocks > 0)
	{
		BlockNumber first = block_argument(fcinfo, ARG_START_BLOCK, nblocks);
		BlockNumber last = block_argument(fcinfo, ARG_END_BLOCK, nblocks);

		/* Only TOAST values have to be kept for us, by the query's snapshot. */
		if (check->check_toast && OidIsValid(check->rel->rd_rel->reltoastrelid))
		{
			UndoBeginReading(NULL);
			check->toast_rel = relation_open(check->rel->rd_rel->reltoastrelid, AccessShareLock);
		}
		check_blocks(check, first, last, PG_GETARG_BOOL(ARG_ON_ERROR_STOP));
		if (check->toast_rel != NULL)
			relation_close(check->toast_rel, AccessShareLock);
		whole = first == 0 && last == nblocks - 1;
	}

	if (check->zed != NULL)
	{
		if (whole && !(PG_GETARG_BOOL(ARG_ON_ERROR_STOP) && check->reports > 0))
			zcheck_file(check);
		zcheck_close_file(check);
	}

	relation_close(check->rel, AccessShareLock);
	pfree(check);
	return (Datum) 0;
}
