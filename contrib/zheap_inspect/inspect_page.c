/*-------------------------------------------------------------------------
 *
 * inspect_page.c
 *	  Showing the line pointers and transaction slots of a zheap page.
 *
 * Both functions copy what they need under the page lock, and change nothing.
 *
 * IDENTIFICATION
 *	  contrib/zheap_inspect/inspect_page.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/relation.h"
#include "access/xlog.h"
#include "access/zheap_page.h"
#include "catalog/zheap_am.h"
#include "inspect.h"
#include "nodes/lockoptions.h"
#include "utils/rel.h"

PG_MODULE_MAGIC_EXT(.name = "zheap_inspect",.version = PG_VERSION);

PG_FUNCTION_INFO_V1(zheap_page_items);
PG_FUNCTION_INFO_V1(zheap_page_slots);

typedef enum ItemColumn
{
	ITEM_LP,
	ITEM_LP_STATE,
	ITEM_LP_OFF,
	ITEM_LP_LEN,
	ITEM_WRITER,
	ITEM_WRITER_SLOT,
	ITEM_DELETED,
	ITEM_LOCKER_SLOT,
	ITEM_LOCK_MODE,
	ITEM_ROW_LEN,
	ITEM_NATTS,
	ITEM_FLAGS,
	ITEM_DATA,
} ItemColumn;

typedef enum SlotColumn
{
	SLOT_NUMBER,
	SLOT_KIND,
	SLOT_XID,
	SLOT_UNDO,
	SLOT_MULTIXACT,
	SLOT_DATA_BLOCK,
	SLOT_TPD_BLOCK,
} SlotColumn;

/* A data page, and its transaction slots wherever they are stored. */
typedef struct PageCopy
{
	PGAlignedBlock page;
	BlockNumber block;
	int			ntrans_slots;
	ZTransSlot	trans_slots[ZHEAP_MAX_TRANS_SLOTS];
} PageCopy;

static const char *const line_pointer_states[] = {
	[LP_UNUSED] = "unused",
	[LP_NORMAL] = "normal",
	[LP_REDIRECT] = "redirect",
	[LP_DEAD] = "dead",
};

static const char *const lock_modes[] = {
	[LockTupleKeyShare] = "key share",
	[LockTupleShare] = "share",
	[LockTupleNoKeyExclusive] = "no key update",
	[LockTupleExclusive] = "update",
};

/* Open a table, and check that we can read the block. */
static Relation
open_table(Oid relid, int64 block)
{
	Relation	rel = try_relation_open(relid, AccessShareLock);
	BlockNumber nblocks;

	if (rel == NULL)
		ereport(ERROR,
				errcode(ERRCODE_UNDEFINED_TABLE),
				errmsg("relation with OID %u does not exist", relid));
	if (!AmHasZheapBlocks(rel->rd_rel->relam))
		ereport(ERROR,
				errcode(ERRCODE_WRONG_OBJECT_TYPE),
				errmsg("\"%s\" is not a zheap or zedstore table", RelationGetRelationName(rel)));
	if (!RELKIND_HAS_STORAGE(rel->rd_rel->relkind))
		ereport(ERROR,
				errcode(ERRCODE_WRONG_OBJECT_TYPE),
				errmsg("\"%s\" has no pages of its own", RelationGetRelationName(rel)),
				errhint("Inspect one of its partitions."));
	if (RELATION_IS_OTHER_TEMP(rel))
		ereport(ERROR,
				errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("cannot inspect \"%s\", a temporary table of another session",
					   RelationGetRelationName(rel)));
	if (!RelationIsPermanent(rel) && RecoveryInProgress())
		ereport(ERROR,
				errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("cannot inspect unlogged table \"%s\" during recovery",
					   RelationGetRelationName(rel)));

	nblocks = RelationGetNumberOfBlocks(rel);
	if (block < 0 || block >= nblocks)
		ereport(ERROR,
				errcode(ERRCODE_INVALID_PARAMETER_VALUE),
				errmsg("table \"%s\" has no block %" PRId64, RelationGetRelationName(rel), block),
				errdetail_plural("It has %u block.", "It has %u blocks.", nblocks, nblocks));
	return rel;
}

/*
 * Copy a data page.  Returns NULL for any other, and if that is a TPD page and
 * "owner" is not NULL, stores the number of its data page there.
 */
static PageCopy *
copy_data_page(Relation rel, BlockNumber block, BlockNumber *owner)
{
	PageCopy   *copy = NULL;
	ZPage		zp;

	zpage_open(&zp, rel, block, NULL);
	zpage_lock(&zp, BUFFER_LOCK_SHARE);
	if (zp.opaque != NULL)
	{
		copy = palloc0_object(PageCopy);
		memcpy(copy->page.data, zp.page, BLCKSZ);
		copy->block = block;
		copy->ntrans_slots = zpage_trans_slot_count(&zp);
		for (int i = 0; i < copy->ntrans_slots; i++)
			copy->trans_slots[i] = *zpage_trans_slot(&zp, i);
	}
	else if (owner != NULL && !PageIsNew(zp.page))
		*owner = ZTpdGetOpaque(zp.page)->owner;
	zpage_close(&zp);

	return copy;
}

static const char *
writer_kind(int writer)
{
	switch (writer)
	{
		case ZWRITER_OLD:
			return "retired old";
		case ZWRITER_YOUNG:
			return "retired young";
		case ZWRITER_FROZEN:
			return "frozen";
		default:
			return "slot";
	}
}

/* Fill in the columns that come from a row's bytes. */
static void
describe_row(InspectRow *row, const PageCopy *copy, const ZItem *item)
{
	uint16		info = zrow_info(item->row);
	int			locker = zrow_locker(item->row);

	if (locker != ZHEAP_NO_TRANS_SLOT)
	{
		row_set(row, ITEM_LOCKER_SLOT, Int32GetDatum(locker));

		/* Each member of a multixact has its own mode. */
		if (locker < copy->ntrans_slots && !ZTransSlotIsMulti(&copy->trans_slots[locker]))
			row_set_text(row, ITEM_LOCK_MODE, lock_modes[zrow_lock_mode(item->row)]);
	}

	row_set(row, ITEM_ROW_LEN, Int32GetDatum(item->length));
	row_set(row, ITEM_NATTS, Int32GetDatum(info & ZROW_COLUMNS_MASK));
	row_add_flag(row, info & ZROW_HAS_NULLS, "has nulls");
	row_add_flag(row, info & ZROW_HAS_EXTERNAL, "has external");
	row_add_flag(row, info & ZROW_SPECULATIVE, "speculative");
	row_add_flag(row, info & ZROW_HAS_XMIN, "has xmin");
	row_add_flag(row, info & ZROW_XMIN_IN_PAGE, "xmin in page");
	row_set_flags(row, ITEM_FLAGS);
	row_set_bytes(row, ITEM_DATA, item->row + ZROW_HEADER_SIZE, item->length - ZROW_HEADER_SIZE);
}

static void
emit_item(ReturnSetInfo *result, PageCopy *copy, OffsetNumber offset)
{
	ItemId		id = PageGetItemId(copy->page.data, offset);
	InspectRow	row;
	ZItem		item;

	row_begin(&row);
	row_set(&row, ITEM_LP, Int32GetDatum(offset));
	row_set_text(&row, ITEM_LP_STATE, line_pointer_states[ItemIdGetFlags(id)]);

	if (zheap_get_item(copy->page.data, copy->block, offset, &item))
	{
		row_set_text(&row, ITEM_WRITER, writer_kind(item.writer));
		if (ZWriterIsTransSlot(item.writer))
			row_set(&row, ITEM_WRITER_SLOT, Int32GetDatum(item.writer));
		row_set(&row, ITEM_DELETED, BoolGetDatum(item.deleted));
	}
	if (item.row != NULL)
	{
		row_set(&row, ITEM_LP_OFF, Int32GetDatum(ItemIdGetOffset(id)));
		row_set(&row, ITEM_LP_LEN, Int32GetDatum(ItemIdGetLength(id)));
		describe_row(&row, copy, &item);
	}
	row_emit(&row, result);
}

/* One row for each line pointer.  TPD pages and new pages have none. */
Datum
zheap_page_items(PG_FUNCTION_ARGS)
{
	int64		block = PG_GETARG_INT64(1);
	Relation	rel = open_table(PG_GETARG_OID(0), block);
	PageCopy   *copy = copy_data_page(rel, (BlockNumber) block, NULL);
	OffsetNumber max_offset = copy != NULL ? PageGetMaxOffsetNumber(copy->page.data) : 0;

	relation_close(rel, AccessShareLock);

	InitMaterializedSRF(fcinfo, 0);
	for (OffsetNumber offset = FirstOffsetNumber; offset <= max_offset; offset++)
		emit_item((ReturnSetInfo *) fcinfo->resultinfo, copy, offset);
	return (Datum) 0;
}

/* The block in which a transaction slot is stored. */
static BlockNumber
trans_slot_block(const PageCopy *copy, int number)
{
	const ZPageOpaque *opaque = ZPageGetOpaque(copy->page.data);

	if (number < ZHEAP_PAGE_TRANS_SLOTS)
		return copy->block;
	return opaque->tpd[(number - ZHEAP_PAGE_TRANS_SLOTS) / ZHEAP_TPD_TRANS_SLOTS];
}

static const char *
trans_slot_kind(const ZTransSlot *trans_slot)
{
	if (ZTransSlotIsEmpty(trans_slot))
		return "empty";
	if (ZTransSlotIsMulti(trans_slot))
		return "multixact";
	return ZTransSlotIsLock(trans_slot) ? "locker" : "transaction";
}

/* "number" is ZHEAP_NO_TRANS_SLOT for the page's retire chain. */
static void
emit_trans_slot(ReturnSetInfo *result, const PageCopy *copy, int number, const char *kind, ZTransSlot trans_slot)
{
	InspectRow	row;

	row_begin(&row);
	if (number != ZHEAP_NO_TRANS_SLOT)
		row_set(&row, SLOT_NUMBER, Int32GetDatum(number));
	row_set_text(&row, SLOT_KIND, kind);
	if (!ZTransSlotIsEmpty(&trans_slot))
		row_set(&row, SLOT_XID, FullTransactionIdGetDatum(trans_slot.xid));
	if (ZTransSlotHasChanges(&trans_slot))
		row_set(&row, SLOT_UNDO, UInt64GetDatum(trans_slot.undo));
	if (ZTransSlotIsMulti(&trans_slot))
		row_set(&row, SLOT_MULTIXACT, TransactionIdGetDatum(ZTransSlotLockId(&trans_slot)));
	row_set(&row, SLOT_DATA_BLOCK, Int64GetDatum(copy->block));
	if (number >= ZHEAP_PAGE_TRANS_SLOTS)
		row_set(&row, SLOT_TPD_BLOCK, Int64GetDatum(trans_slot_block(copy, number)));
	row_emit(&row, result);
}

/*
 * For a data page, all its transaction slots and the head of its retire chain.
 * For a TPD page, the transaction slots that it holds; only its data page
 * knows their numbers.
 */
Datum
zheap_page_slots(PG_FUNCTION_ARGS)
{
	ReturnSetInfo *result = (ReturnSetInfo *) fcinfo->resultinfo;
	int64		block = PG_GETARG_INT64(1);
	Relation	rel = open_table(PG_GETARG_OID(0), block);
	BlockNumber owner = InvalidBlockNumber;
	PageCopy   *copy = copy_data_page(rel, (BlockNumber) block, &owner);
	const ZPageOpaque *opaque;

	if (BlockNumberIsValid(owner))
		copy = copy_data_page(rel, owner, NULL);
	relation_close(rel, AccessShareLock);

	InitMaterializedSRF(fcinfo, 0);
	if (copy == NULL)
		return (Datum) 0;

	for (int i = 0; i < copy->ntrans_slots; i++)
	{
		if (block == copy->block || block == trans_slot_block(copy, i))
			emit_trans_slot(result, copy, i, trans_slot_kind(&copy->trans_slots[i]), copy->trans_slots[i]);
	}

	opaque = ZPageGetOpaque(copy->page.data);
	if (block == copy->block && !ZTransSlotIsEmpty(&opaque->retire_chain))
		emit_trans_slot(result, copy, ZHEAP_NO_TRANS_SLOT, "history", opaque->retire_chain);
	if (block == copy->block && FullTransactionIdIsValid(opaque->old_retirer))
	{
		ZTransSlot	generation = {opaque->old_retirer, InvalidUndoPtr};

		emit_trans_slot(result, copy, ZHEAP_NO_TRANS_SLOT, "old generation", generation);
	}
	return (Datum) 0;
}
