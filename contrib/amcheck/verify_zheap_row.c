/*-------------------------------------------------------------------------
 *
 * verify_zheap_row.c
 *	  Checking line pointers, and rows both stored and rebuilt.
 *
 * Where a row and its columns begin and end is left to zheap_get_item() and
 * zrow_deform().
 *
 * IDENTIFICATION
 *	  contrib/amcheck/verify_zheap_row.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/detoast.h"
#include "access/toast_compression.h"
#include "common/int.h"
#include "utils/rel.h"
#include "verify_zheap.h"

/* The part of the page that a row is allocated. */
typedef struct ZExtent
{
	uint16		start;
	uint16		end;
	OffsetNumber offset;
} ZExtent;

/* A pass over the line pointers, which goes on after an error. */
typedef struct ZRowPass
{
	OffsetNumber next;
	bool		complete;		/* is the length of every row known? */
	uint32		live_bytes;
	int			nextents;
	ZExtent		extents[ZHEAP_MAX_ROWS];
} ZRowPass;

/* Returns true if the value is stored out of line. */
static bool
check_varlena(ZCheck *check, char *value, bool look_up)
{
	ZCheckValue external = {.offset = check->offset,.column = check->column};

	if (VARATT_IS_COMPRESSED(value))
	{
		if (VARSIZE(value) < VARHDRSZ_COMPRESSED ||
			VARDATA_COMPRESSED_GET_COMPRESS_METHOD(value) >= TOAST_INVALID_COMPRESSION_ID)
			zcheck_report(check, "compressed value has an invalid header");
		else if (look_up && check->check_toast)
			zcheck_decompression(check, value);
		return false;
	}
	if (!VARATT_IS_EXTERNAL(value))
		return false;

	if (!VARATT_IS_EXTERNAL_ONDISK(value))
	{
		zcheck_report(check, "TOAST pointer has invalid tag %u", VARTAG_EXTERNAL(value));
		return true;
	}
	VARATT_EXTERNAL_GET_POINTER(external.pointer, value);
	if (zcheck_pointer(check, &external.pointer) && look_up && check->toast_rel != NULL)
		check->external = lappend(check->external,
								  memcpy(palloc_object(ZCheckValue), &external, sizeof(external)));
	return true;
}

/*
 * Check a version's body against the table's columns.  Those must be the ones
 * that its writer knew, so that must not have aborted.  With "look_up", its
 * values are subject to check_toast.  This raises an error if a column does not
 * fit, or cannot be decompressed.
 */
void
zcheck_columns(ZCheck *check, const ZVersion *version, bool look_up)
{
	TupleDesc	desc = RelationGetDescr(check->rel);
	uint16		info = zrow_info(version->row);
	int			ncolumns = info & ZROW_COLUMNS_MASK;
	bool		external = false;

	if ((info & ZROW_XMIN_IN_PAGE) &&
		((info & ZROW_HAS_XMIN) || version->length + sizeof(TransactionId) <= ZHEAP_MAX_ROW_SIZE))
		zcheck_report(check, "row has invalid flags 0x%04X", info & ~ZROW_COLUMNS_MASK);
	if (ncolumns > desc->natts)
	{
		zcheck_report(check, "row has %d columns, but the table has %d", ncolumns, desc->natts);
		return;
	}

	check->deform.column = 0;
	zrow_deform(version->row, version->length, desc, 0, check->values, check->isnull, &check->deform);
	for (int i = 0; i < ncolumns; i++)
	{
		check->column = i;
		zrow_deform(version->row, version->length, desc, i + 1, check->values, check->isnull, &check->deform);
		if (!check->isnull[i] && TupleDescCompactAttr(desc, i)->attlen == -1)
			external |= check_varlena(check, DatumGetPointer(check->values[i]), look_up);
	}
	check->column = ZCHECK_NO_COLUMN;

	if (check->deform.offset + (info & ZROW_HAS_XMIN ? sizeof(TransactionId) : 0) != version->length)
		zcheck_report(check, "row has %u bytes, but its columns end after %zu",
					  version->length, check->deform.offset);
	if (external != ((info & ZROW_HAS_EXTERNAL) != 0))
		zcheck_report(check, external ? "row has a TOAST pointer, but not the flag for that" :
					  "row has the flag for a TOAST pointer, but no such pointer");
	if (check->rel->rd_rel->relkind == RELKIND_TOASTVALUE)
		zcheck_chunk(check, ncolumns);
}

static bool
check_line_pointer(ZCheck *check, ZRowPass *pass, ItemId id)
{
	uint32		start = ItemIdGetOffset(id);
	uint32		end = start + ItemIdGetLength(id);

	if (!ItemIdIsNormal(id))
	{
		if (ItemIdHasStorage(id))
			zcheck_report(check, "line pointer has no row, but a length of %u", ItemIdGetLength(id));
		else if (ItemIdIsRedirected(id) && start >= ZWRITER_FROZEN)
			zcheck_report(check, "line pointer of a deleted row has invalid writer %u", start);
		else
			return true;
		return false;
	}

	if (start < ((PageHeader) check->page.data)->pd_upper || end > ZHEAP_PAGE_END)
	{
		zcheck_report(check, "line pointer to bytes %u to %u lies outside the page's rows", start, end);
		return false;
	}
	pass->extents[pass->nextents++] = (ZExtent)
	{
		start, end, check->offset
	};
	return true;
}

/* Fill in who wrote a stored row.  Returns false if nobody can have. */
static bool
check_writer(ZCheck *check, const ZItem *item, ZCheckRow *row)
{
	const ZPageOpaque *opaque = ZPageGetOpaque(check->page.data);

	row->status = ZXACT_COMMITTED;
	row->version.writer = item->writer == ZWRITER_FROZEN ? ZXID_FROZEN : ZXID_RETIRED;
	if (item->writer == ZWRITER_OLD && !FullTransactionIdIsValid(opaque->old_retirer))
		zcheck_report(check, "row is of the old generation, but the page has none");
	if (!ZWriterIsTransSlot(item->writer))
		return true;

	if (item->writer >= check->ntrans_slots)
		zcheck_report(check, "row's writer is slot %d, but the page has %d slots", item->writer, check->ntrans_slots);
	else if (!ZTransSlotHasChanges(&check->trans_slots[item->writer]))
		zcheck_report(check, "row's writer is slot %d, which has made no change", item->writer);
	else
	{
		row->status = check->status[item->writer];
		row->version.writer = check->trans_slots[item->writer].xid;
		return true;
	}
	return false;
}

static void
check_state(ZCheck *check, const ZItem *item, ZXactStatus status)
{
	int			locker = item->row != NULL ? zrow_locker(item->row) : ZHEAP_NO_TRANS_SLOT;

	if (locker >= check->ntrans_slots)
		zcheck_report(check, "row's locker is slot %d, but the page has %d slots", locker, check->ntrans_slots);
	else if (locker != ZHEAP_NO_TRANS_SLOT && ZTransSlotIsEmpty(&check->trans_slots[locker]))
		zcheck_report(check, "row's locker is slot %d, which is empty", locker);

	if (item->row == NULL && status != ZXACT_COMMITTED)
		zcheck_report(check, "row's bytes are gone, but its delete has not committed");
	if (item->deleted && item->writer == ZWRITER_FROZEN && check->rel->rd_rel->relkind != RELKIND_TOASTVALUE)
		zcheck_report(check, "row is both deleted and frozen");
	if (!item->deleted && status == ZXACT_COMMITTED && (zrow_info(item->row) & ZROW_SPECULATIVE))
		zcheck_report(check, "row is speculative, but its writer has committed");
	if (PageIsAllVisible(check->page.data) && (item->deleted || status != ZXACT_COMMITTED))
		zcheck_report(check, "row is %s, but the page is marked all-visible",
					  item->deleted ? "deleted" : "not committed");
}

static void
check_row(ZCheck *check, ZRowPass *pass)
{
	ItemId		id = PageGetItemId(check->page.data, check->offset);
	ZCheckRow  *row = &check->rows[check->offset - 1];
	bool		complete = pass->complete;
	bool		exists;
	ZItem		item;

	memset(row, 0, sizeof(ZCheckRow));
	if (ItemIdIsDead(id) && PageIsAllVisible(check->page.data))
		zcheck_report(check, "line pointer is dead, but the page is marked all-visible");

	pass->complete = false;
	if (!check_line_pointer(check, pass, id))
		return;
	exists = zheap_get_item(check->page.data, check->block, check->offset, &item);
	pass->complete = complete;
	if (exists && !item.deleted)
		pass->live_bytes += item.length;
	if (!exists || !check_writer(check, &item, row))
		return;
	check_state(check, &item, row->status);

	row->version.row = item.row;
	row->version.length = item.length;
	row->version.state = item.deleted ? ZROW_GONE : ZROW_LIVE;
	row->version.open = item.writer != ZWRITER_FROZEN;

	/* Another transaction's TOAST values go at once if it aborts. */
	row->committed_seen = row->status == ZXACT_COMMITTED || row->status == ZXACT_OWN;
	if (item.row != NULL && row->status != ZXACT_ABORTED)
		zcheck_columns(check, &row->version, row->committed_seen && !item.deleted);
}

static void
check_remaining_rows(ZCheck *check, void *arg)
{
	ZRowPass   *pass = arg;

	while (pass->next <= check->max_offset)
	{
		check->offset = pass->next++;
		check->column = ZCHECK_NO_COLUMN;
		check_row(check, pass);
	}
}

static int
compare_extents(const void *a, const void *b)
{
	return pg_cmp_u16(((const ZExtent *) b)->start, ((const ZExtent *) a)->start);
}

/* Check the rows of the copied page, and describe them in check->rows. */
void
zcheck_rows(ZCheck *check)
{
	ZRowPass	pass = {FirstOffsetNumber, true};

	while (pass.next <= check->max_offset)
		(void) zcheck_attempt(check, check_remaining_rows, &pass);
	check->column = ZCHECK_NO_COLUMN;

	qsort(pass.extents, pass.nextents, sizeof(ZExtent), compare_extents);
	for (int i = 1; i < pass.nextents; i++)
	{
		check->offset = pass.extents[i].offset;
		if (pass.extents[i].end > pass.extents[i - 1].start)
			zcheck_report(check, "row overlaps the one at offset %u", pass.extents[i - 1].offset);
	}

	check->offset = InvalidOffsetNumber;
	if (pass.complete && pass.live_bytes != ZPageLiveBytes(check->page.data))
		zcheck_report(check, "page header counts %u live bytes, but the rows have %u",
					  ZPageLiveBytes(check->page.data), pass.live_bytes);
	if (ZPageLeftovers(check->page.data) == 0 && ZPageStaleColumns(check->page.data) != 0)
		zcheck_report(check, "page flags changed columns, but counts no leftovers");
	if (ZPageLeftovers(check->page.data) > 0 && PageIsAllVisible(check->page.data))
		zcheck_report(check, "page is marked all-visible, but has leftovers");
}
