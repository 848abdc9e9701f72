/*-------------------------------------------------------------------------
 *
 * zheap_apply.c
 *	  Carrying out a WAL record on a page, both live and in replay.
 *
 * All changes to a page that is in use are made here.  These functions see one
 * page and one record, and nothing else: no undo, no clog and no horizon.
 *
 * The caller has the page locked exclusively, marks it dirty and sets its LSN.
 * It is zheap_write_with_undo(), in a critical section, or replay.  So an
 * error here takes the server down, and whoever makes a record must have
 * checked that it fits the page.
 *
 * IDENTIFICATION
 *	  src/backend/access/zheap/page/zheap_apply.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/visibilitymap.h"
#include "access/xlogutils.h"
#include "access/zheap_page.h"
#include "miscadmin.h"

/* Describe a row that must exist and have its bytes. */
static void
get_row(Page page, BlockNumber block, OffsetNumber offset, ZItem *item)
{
	if (offset < FirstOffsetNumber || offset > PageGetMaxOffsetNumber(page) ||
		!zheap_get_item(page, block, offset, item) || item->row == NULL)
		zheap_report_item(block, offset);
}

static inline void
touch_row(Page page, OffsetNumber offset)
{
	if (!ZPageHasTpd(page))
		ZPageTouched(page) |= ZTouchedBit(offset);
}

/* Clear the masked bits of a row's state, and then set "bits". */
static void
set_bits(char *row, uint32 mask, uint32 bits)
{
	zrow_set_state(row, (zrow_state(row) & ~mask) | bits);
}

/*
 * Store a live row.  "body" must not point into the page, which may be
 * compacted.  The caller has taken any previous row out of the live bytes.
 */
static void
put_body(Page page, OffsetNumber offset, const char *body, Size size, uint32 state)
{
	char	   *row = zheap_allocate_row(page, offset, ZROW_STATE_SIZE + size);

	memcpy(row + ZROW_STATE_SIZE, body, size);
	zheap_finish_row(page, offset, ZROW_STATE_SIZE + size, state);
	ZPageLiveBytes(page) += ZROW_STATE_SIZE + size;
}

static inline void
add_leftover(Page page)
{
	if (ZPageLeftovers(page) != ZLEFTOVERS_COUNTLESS)
		ZPageLeftovers(page)++;
}

/* Rows without a transaction slot are frozen from the start. */
static void
apply_insert(Page page, const ZRecord *record)
{
	const char *data = record->data;
	OffsetNumber offset = record->head.offset;
	bool		frozen = record->head.trans_slot == ZHEAP_NO_TRANS_SLOT;

	while (data < record->data + record->data_length)
	{
		uint16		size;
		Size		stored;

		memcpy(&size, data, sizeof(size));
		data += sizeof(size);
		stored = ZRowStoredLength(ZROW_STATE_SIZE + size) - ZROW_STATE_SIZE;
		put_body(page, offset, data, stored, frozen ? ZWRITER_FROZEN : record->head.trans_slot);
		touch_row(page, offset);

		/* The row fills the page, so its xmin goes to the special space. */
		if (unlikely(stored < size))
		{
			char	   *row = page + ItemIdGetOffset(PageGetItemId(page, offset));

			zrow_set_info(row, (zrow_info(row) & ~ZROW_HAS_XMIN) | ZROW_XMIN_IN_PAGE);
			memcpy(&ZPageGetOpaque(page)->frozen_bound, data + stored, sizeof(TransactionId));
		}
		data += size;
		offset++;
	}

	if (offset > PageGetMaxOffsetNumber(page))
		PageClearHasFreeLinePointers(page);
}

/*
 * If a row cannot grow to "length" otherwise, free some slack of its new
 * writer's other rows.
 */
static void
borrow_space(Page page, BlockNumber block, int trans_slot, OffsetNumber offset, Size length)
{
	Size		allocated = ItemIdGetLength(PageGetItemId(page, offset));
	Size		available;
	Size		cut PG_USED_FOR_ASSERTS_ONLY;

	if (allocated >= length || PageGetExactFreeSpace(page) >= length)
		return;
	available = allocated + zheap_free_space(page);
	if (available >= length)
		return;
	cut = zheap_cut_slack(page, block, trans_slot, offset, length - available);

	/* The row gains all that the others lose, so a rollback still has room. */
	Assert(cut <= length - allocated);
	ZPageGetTrailer(page)->flags |= ZPAGE_BORROWED;
}

/* The row keeps its allocation unless it needs a larger one. */
static void
apply_update(Page page, BlockNumber block, const ZRecord *record)
{
	OffsetNumber offset = record->head.offset;
	uint16		same[2];		/* at the start and at the end */
	Size		size;
	uint32		state = record->head.trans_slot;
	PGAlignedBlock body;
	ZItem		item;

	get_row(page, block, offset, &item);
	touch_row(page, offset);
	if (record->extra_length > 0)
	{
		uint16		columns;

		memcpy(&columns, record->extra, sizeof(columns));
		ZPageGetTrailer(page)->flags |= columns;
		add_leftover(page);
	}
	if (!(record->head.flags & XLZ_UNLOCK))
		state |= zrow_state(item.row) & ZROW_LOCK_MASK;

	if (record->head.flags & XLZ_PATCH)
	{
		if (!zpatch_apply(item.row + ZROW_STATE_SIZE, item.length - ZROW_STATE_SIZE,
						  record->data, record->data_length))
			zheap_report_item(block, offset);
		set_bits(item.row, ~ZROW_SLACK, state);
		return;
	}

	memcpy(same, record->data, sizeof(same));
	size = zsplice_apply(item.row + ZROW_STATE_SIZE, item.length - ZROW_STATE_SIZE, same[0], same[1],
						 record->data + sizeof(same), record->data_length - sizeof(same), body.data);
	if (size == 0)
		zheap_report_item(block, offset);

	ZPageLiveBytes(page) -= item.length;
	borrow_space(page, block, record->head.trans_slot, offset, ZROW_STATE_SIZE + size);
	put_body(page, offset, body.data, size, state);
}

/* The row keeps its bytes and its locker.  Without a transaction slot, it is dead at once. */
static void
apply_delete(Page page, BlockNumber block, OffsetNumber offset, int trans_slot)
{
	ZItem		item;

	get_row(page, block, offset, &item);
	touch_row(page, offset);
	if (unlikely(trans_slot == ZHEAP_NO_TRANS_SLOT))
		ItemIdSetDead(PageGetItemId(page, offset));
	else
		set_bits(item.row, ZROW_WRITER_MASK, trans_slot | ZROW_DELETED);
	ZPageLiveBytes(page) -= item.length;
	add_leftover(page);
}

/* Make the changes that the record's undo lists. */
static void
apply_list(Page page, BlockNumber block, const ZRecord *record)
{
	int			skip = zundo_retire_length(record->undo, record->head.undo_length);
	const char *splices = record->data;
	ZRecord		one = *record;
	ZUndoCursor cursor;
	ZUndo		list;
	ZUndo		entry;

	if (!zundo_decode(&list, record->head.value, record->undo + skip, record->head.undo_length - skip))
		elog(PANIC, "zheap record has an invalid list of changes");

	for (cursor.next = list.bytes; (one.head.offset = zundo_next_entry(&list, &cursor)) != InvalidOffsetNumber;)
	{
		uint16		size;

		if (record->type == XLOG_ZHEAP_MULTI_DELETE)
		{
			apply_delete(page, block, one.head.offset, record->head.trans_slot);
			continue;
		}

		zundo_get_entry(&list, &cursor, &entry);
		if (entry.header.flags & ZUNDO_PATCH)
		{
			one.head.flags = XLZ_PATCH;
			one.data = entry.bytes;
			one.data_length = entry.nbytes;
		}
		else
		{
			memcpy(&size, splices, sizeof(size));
			one.head.flags = 0;
			one.data = splices + sizeof(size);
			one.data_length = size;
			splices = one.data + size;
		}
		apply_update(page, block, &one);
	}
}

/* Read the next entry of a rollback record, and return its body. */
static const char *
get_restore(const char **data, xl_zheap_restore *restore)
{
	const char *body = *data + sizeof(xl_zheap_restore);

	memcpy(restore, *data, sizeof(xl_zheap_restore));
	*data = body + (restore->length != ZRESTORE_RETRACT ? restore->length : 0);
	return body;
}

/*
 * Where space has been borrowed, only the sum of a transaction's allocations is
 * sure to be enough.  Free all but the headers of the rows to be restored.
 */
static void
pool_space(Page page, BlockNumber block, const ZRecord *record)
{
	const char *data = record->data + sizeof(TransactionId);
	xl_zheap_restore restore;
	ZItem		item;

	(void) zheap_cut_slack(page, block, record->head.trans_slot, InvalidOffsetNumber, BLCKSZ);
	while (data < record->data + record->data_length)
	{
		(void) get_restore(&data, &restore);
		get_row(page, block, restore.offset, &item);
		if (!item.deleted)
			ZPageLiveBytes(page) -= item.length - ZROW_HEADER_SIZE;
		PageGetItemId(page, restore.offset)->lp_len = ZROW_HEADER_SIZE;
	}
}

/*
 * What is left of the pool becomes slack of a row that the transaction slot
 * still has, for the rollback of its earlier changes.
 */
static void
keep_pool_as_slack(Page page, BlockNumber block, int trans_slot, Size bytes)
{
	OffsetNumber max_offset = PageGetMaxOffsetNumber(page);
	PGAlignedBlock row;
	ZItem		item;

	for (OffsetNumber offset = FirstOffsetNumber; offset <= max_offset && bytes > 0; offset++)
	{
		if (!zheap_get_item(page, block, offset, &item) || item.writer != trans_slot || item.row == NULL)
			continue;

		/* Slack that came from the page's hole would differ in replay. */
		memcpy(row.data, item.row, item.length);
		memset(row.data + item.length, 0, bytes);
		memcpy(zheap_allocate_row(page, offset, item.length + bytes), row.data, item.length + bytes);
		zheap_finish_row(page, offset, item.length, zrow_state(row.data));
		return;
	}
}

/*
 * One step of a rollback.  A restored row keeps its locker.  A row whose
 * insert is taken back counts as a leftover.
 */
static void
apply_rollback(Page page, BlockNumber block, const ZRecord *record)
{
	OffsetNumber max_offset = PageGetMaxOffsetNumber(page);
	const char *data = record->data;
	TransactionId frozen_bound;
	bool		borrowed = (ZPageGetTrailer(page)->flags & ZPAGE_BORROWED) != 0;
	Size		free_space = borrowed ? zheap_free_space(page) : 0;
	ZItem		item;

	memcpy(&frozen_bound, data, sizeof(frozen_bound));
	if (TransactionIdIsValid(frozen_bound))
		ZPageGetOpaque(page)->frozen_bound = frozen_bound;

	if (borrowed)
		pool_space(page, block, record);

	for (data += sizeof(frozen_bound); data < record->data + record->data_length;)
	{
		xl_zheap_restore restore;
		const char *body = get_restore(&data, &restore);

		get_row(page, block, restore.offset, &item);
		touch_row(page, restore.offset);
		if (!item.deleted)
			ZPageLiveBytes(page) -= item.length;

		if (restore.length == 0 || restore.length == ZRESTORE_RETRACT)
			add_leftover(page);
		if (restore.length == 0)
			ItemIdSetDead(PageGetItemId(page, restore.offset));
		else if (restore.length == ZRESTORE_RETRACT)
			set_bits(item.row, ~ZROW_SLACK,
					 ZWRITER_FROZEN | ZROW_DELETED | (record->head.trans_slot + 1) << ZROW_LOCKER_SHIFT);
		else
			put_body(page, restore.offset, body, restore.length,
					 (zrow_state(item.row) & ZROW_LOCK_MASK) | restore.writer);
	}

	if (borrowed)
		keep_pool_as_slack(page, block, record->head.trans_slot, zheap_free_space(page) - free_space);

	/*
	 * If the step empties the transaction slot, no row may name it as locker.
	 */
	if (!ZTransSlotIsEmpty(&record->head.value))
		return;
	for (OffsetNumber offset = FirstOffsetNumber; offset <= max_offset; offset++)
	{
		ItemId		id = PageGetItemId(page, offset);

		if (ItemIdIsNormal(id) && ItemIdGetOffset(id) < ZHEAP_PAGE_END &&
			zrow_locker(page + ItemIdGetOffset(id)) == record->head.trans_slot)
			set_bits(page + ItemIdGetOffset(id), ZROW_LOCK_MASK, 0);
	}
}

static uint16
get_action(const ZRecord *record, int i)
{
	uint16		action;

	memcpy(&action, record->actions + i * sizeof(uint16), sizeof(action));
	return action;
}

/* A row's writer field after a sweep.  "actions" is by transaction slot. */
static int
swept_writer(int writer, const uint16 *actions, int flags)
{
	if (ZWriterIsTransSlot(writer))
		return actions[writer] == ZACTION_FREE ? ZWRITER_FROZEN :
			actions[writer] == ZACTION_RETIRE ? ZWRITER_YOUNG : writer;
	if ((flags & ZSWEEP_FREEZE_ALL) || (writer == ZWRITER_OLD && (flags & ZSWEEP_FREEZE_OLD)))
		return ZWRITER_FROZEN;
	return writer == ZWRITER_YOUNG && (flags & ZSWEEP_AGE) ? ZWRITER_OLD : writer;
}

/*
 * Carry out zheap_sweep()'s plan on the rows and the retire chain.  No row is
 * shifted.  apply_to_trans_slots() empties the transaction slots.
 */
static void
apply_sweep(Page page, BlockNumber block, const ZRecord *record)
{
	ZPageOpaque *opaque = ZPageGetOpaque(page);
	OffsetNumber max_offset = PageGetMaxOffsetNumber(page);
	xl_zheap_sweep sweep = record->sweep;
	uint16		actions[ZWRITER_CODES] = {0};

	for (int i = 0; i < sweep.nactions; i++)
		actions[get_action(record, i) & ZROW_WRITER_MASK] = get_action(record, i) & ZACTION_MASK;

	for (OffsetNumber offset = FirstOffsetNumber; offset <= max_offset; offset++)
	{
		ItemId		id = PageGetItemId(page, offset);
		ZItem		item;
		int			writer;
		int			locker;

		if (zheap_is_idle_row(page, id))
			continue;
		if (!zheap_get_item(page, block, offset, &item))
			continue;

		/*
		 * Drop a lock whose transaction slot is emptied.  Leave the row at
		 * that if its writer, or the inserter of a retracted chunk, is
		 * unfinished.
		 */
		locker = item.row != NULL ? zrow_locker(item.row) : ZHEAP_NO_TRANS_SLOT;
		if (locker != ZHEAP_NO_TRANS_SLOT && actions[locker] >= ZACTION_FREE)
			set_bits(item.row, ZROW_LOCK_MASK, 0);
		else if (zheap_is_retracted_chunk(&item) && actions[locker] == 0)
			continue;
		if (ZWriterIsTransSlot(item.writer) && actions[item.writer] == 0)
			continue;

		/* The writer has committed, so no rollback needs the row's slack. */
		writer = swept_writer(item.writer, actions, sweep.flags);
		if (item.deleted && writer == ZWRITER_FROZEN)
			ItemIdSetDead(id);
		else if (item.row == NULL || (item.deleted && !ZWriterIsTransSlot(writer)))
			ItemIdSetRedirect(id, writer);
		else
		{
			id->lp_len = item.length;
			set_bits(item.row, ZROW_WRITER_MASK | ZROW_SLACK, writer);
		}
	}

	if (TransactionIdIsValid(sweep.frozen_bound))
		opaque->frozen_bound = sweep.frozen_bound;
	if (sweep.flags & (ZSWEEP_FREEZE_OLD | ZSWEEP_FREEZE_ALL))
		opaque->old_retirer = InvalidFullTransactionId;
	if (sweep.flags & ZSWEEP_ALL_FINISHED)
		ZPageGetTrailer(page)->flags &= ~ZPAGE_BORROWED;
	if (sweep.flags & ZSWEEP_FREEZE_ALL)
		memset(&opaque->retire_chain, 0, sizeof(ZTransSlot));
	if (sweep.flags & ZSWEEP_AGE)
		opaque->old_retirer = opaque->retire_chain.xid;
	if (record->head.undo_length > 0 && record->undo[0] == ZUNDO_RETIRE)
		opaque->retire_chain = record->head.value;
}

/*
 * Set the page's leftovers and stale columns, make line pointers dead or
 * unused, and cut off the unused ones at the end.
 */
static void
apply_vacuum(Page page, const ZRecord *record)
{
	OffsetNumber max_offset = PageGetMaxOffsetNumber(page);
	xl_zheap_vacuum vacuum;

	memcpy(&vacuum, record->extra, sizeof(vacuum));
	ZPageLeftovers(page) = vacuum.leftovers;
	ZPageGetTrailer(page)->flags = (ZPageGetTrailer(page)->flags & ~ZPAGE_STALE_COLUMNS) | vacuum.stale_columns;
	for (int i = 0; i < vacuum.ndead + vacuum.nunused; i++)
	{
		OffsetNumber offset;

		memcpy(&offset, record->data + i * sizeof(offset), sizeof(offset));
		if (i < vacuum.ndead)
			ItemIdSetDead(PageGetItemId(page, offset));
		else
		{
			ItemIdSetUnused(PageGetItemId(page, offset));
			PageSetHasFreeLinePointers(page);
		}
	}

	while (max_offset > 0 && !ItemIdIsUsed(PageGetItemId(page, max_offset)))
		max_offset--;
	((PageHeader) page)->pd_lower = SizeOfPageHeaderData + max_offset * sizeof(ItemIdData);
}

/*
 * Change those of the record's transaction slots that are among the "count"
 * from number "first" on, or if "trans_slots" is NULL, only look.  Returns one
 * more than the highest index into that array, or zero if there is none.
 */
static int
apply_to_trans_slots(ZTransSlot *trans_slots, int first, int count, const ZRecord *record)
{
	int			index;
	int			end = 0;

	for (int i = 0; i < record->sweep.nactions; i++)
	{
		uint16		action = get_action(record, i);

		index = (action & ~ZACTION_MASK) - first;
		if ((action & ZACTION_MASK) == ZACTION_TRIM || index < 0 || index >= count)
			continue;
		if (trans_slots != NULL)
			memset(&trans_slots[index], 0, sizeof(ZTransSlot));
		end = Max(end, index + 1);
	}

	index = record->head.trans_slot - first;
	if (index >= 0 && index < count)
	{
		if (trans_slots != NULL)
			trans_slots[index] = record->head.value;
		end = Max(end, index + 1);
	}
	return end;
}

/*
 * Make a record's changes to its data page, which has been initialized.  Rows
 * may be shifted.  "block" serves only for error messages.
 */
void
zheap_apply_to_page(Page page, BlockNumber block, const ZRecord *record)
{
	ZPageOpaque *opaque = ZPageGetOpaque(page);
	const xl_zheap *head = &record->head;
	xl_zheap_tpd tpd;
	ZItem		item;

	Assert(CritSectionCount > 0 || InRecovery);

	if (head->flags & XLZ_SWEEP)
		apply_sweep(page, block, record);

	switch (record->type)
	{
		case XLOG_ZHEAP_INSERT:
			apply_insert(page, record);
			opaque->change++;
			break;
		case XLOG_ZHEAP_UPDATE:
			apply_update(page, block, record);
			opaque->change++;
			break;
		case XLOG_ZHEAP_DELETE:
			apply_delete(page, block, head->offset, head->trans_slot);
			opaque->change++;
			break;
		case XLOG_ZHEAP_MULTI_UPDATE:
		case XLOG_ZHEAP_MULTI_DELETE:
			apply_list(page, block, record);
			opaque->change++;
			break;
		case XLOG_ZHEAP_LOCK:
			get_row(page, block, head->offset, &item);
			set_bits(item.row, ZROW_LOCK_MASK,
					 (head->trans_slot + 1) << ZROW_LOCKER_SHIFT |
					 (record->data[0] & 3) << ZROW_MODE_SHIFT);
			break;
		case XLOG_ZHEAP_CONFIRM:
			get_row(page, block, head->offset, &item);
			zrow_set_info(item.row, zrow_info(item.row) & ~ZROW_SPECULATIVE);
			break;
		case XLOG_ZHEAP_SWEEP:
			break;
		case XLOG_ZHEAP_DIGEST:
			if (head->trans_slot == ZHEAP_NO_TRANS_SLOT)
				opaque->retire_chain = head->value;
			break;
		case XLOG_ZHEAP_ROLLBACK:
			apply_rollback(page, block, record);
			break;
		case XLOG_ZHEAP_VACUUM:
			apply_vacuum(page, record);
			break;
		case XLOG_ZHEAP_TPD:
			memcpy(&tpd, record->extra, sizeof(tpd));
			if (!ZPageHasTpd(page))
				ZPageTouched(page) = InvalidBlockNumber;
			opaque->tpd[head->offset] = tpd.block;
			break;
		default:
			elog(PANIC, "unknown zheap record type %u", record->type);
	}

	apply_to_trans_slots(opaque->trans_slots, 0, ZHEAP_PAGE_TRANS_SLOTS, record);
	opaque->trailer.version = ZHEAP_FORMAT_VERSION;
	if (head->flags & XLZ_CLEAR_VISIBLE)
		PageClearAllVisible(page);
	if (head->flags & XLZ_SET_VISIBLE)
		PageSetAllVisible(page);
}

/*
 * Does the record change the data page's TPD page number "index", 0 or 1?
 * Needs no lock.
 */
bool
zheap_touches_tpd(const ZRecord *record, int index)
{
	if (record->type == XLOG_ZHEAP_TPD)
		return record->head.offset == index;
	return apply_to_trans_slots(NULL, ZTpdFirstTransSlot(index), ZHEAP_TPD_TRANS_SLOTS, record) > 0;
}

/*
 * Make a record's changes to a page for which zheap_touches_tpd() holds.
 * XLOG_ZHEAP_TPD initializes it, as a TPD page or as an empty data page.
 */
void
zheap_apply_to_tpd(Page page, int index, const ZRecord *record)
{
	xl_zheap_tpd tpd;
	int			count;

	Assert(CritSectionCount > 0 || InRecovery);

	if (record->type == XLOG_ZHEAP_TPD)
	{
		memcpy(&tpd, record->extra, sizeof(tpd));
		if (!BlockNumberIsValid(tpd.block))
		{
			zheap_init_page(page, tpd.change);
			return;
		}
		PageInit(page, BLCKSZ, sizeof(ZTpdOpaque));
		*ZTpdGetOpaque(page) = (ZTpdOpaque)
		{
			tpd.change, tpd.owner,
			{
				.kind = ZPAGE_TPD,.version = ZHEAP_FORMAT_VERSION
			}
		};
	}

	/* What lies beyond pd_lower is zero, and so empty. */
	count = apply_to_trans_slots(ZTpdGetTransSlots(page), ZTpdFirstTransSlot(index), ZHEAP_TPD_TRANS_SLOTS, record);
	count = (int) Min(TYPEALIGN(ZHEAP_TPD_STEP, Max(count, 1)), ZHEAP_TPD_TRANS_SLOTS);
	if (count > ZTpdTransSlotCount(page))
		((PageHeader) page)->pd_lower = SizeOfPageHeaderData + count * sizeof(ZTransSlot);
}

/*
 * Set or clear a block's bits in the VM, as the record's flags say, and mark
 * the VM's buffer dirty.  A zheap page never needs freezing, so its two bits
 * go together.
 */
void
zheap_apply_to_vm(Buffer buffer, BlockNumber block, const ZRecord *record)
{
	Assert(CritSectionCount > 0 || InRecovery);
	Assert(BufferIsExclusiveLocked(buffer));

	visibilitymap_store_locked(block, buffer,
							   record->head.flags & XLZ_SET_VISIBLE ?
							   VISIBILITYMAP_VALID_BITS : 0);
}
