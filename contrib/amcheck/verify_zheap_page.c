/*-------------------------------------------------------------------------
 *
 * verify_zheap_page.c
 *	  Checks under a page's lock: its frame, TPD pages and transaction slots.
 *
 * IDENTIFICATION
 *	  contrib/amcheck/verify_zheap_page.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/multixact.h"
#include "access/visibilitymap.h"
#include "storage/lwlock.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "verify_zheap.h"

#define TPD_PAGE_END	(BLCKSZ - sizeof(ZTpdOpaque))

/* Say why a page that is not new cannot be taken apart, or return NULL. */
static char *
frame_problem(Page page)
{
	const PageHeaderData *header = (PageHeader) page;
	const ZPageTrailer *trailer = ZPageGetTrailer(page);
	bool		data = trailer->kind == ZPAGE_DATA;
	Size		end = data ? ZHEAP_PAGE_END : TPD_PAGE_END;
	Size		entry = data ? sizeof(ItemIdData) : sizeof(ZTransSlot);
	Size		entries = data ? ZHEAP_MAX_ROWS : ZHEAP_TPD_TRANS_SLOTS;

	if (!data && trailer->kind != ZPAGE_TPD)
		return psprintf("page kind 0x%02X is not one of zheap's", trailer->kind);
	if (!ZheapFormatIsKnown(trailer->version))
		return psprintf("page has format version %d, but this server supports versions up to %d",
						trailer->version, ZHEAP_FORMAT_VERSION);
	if (header->pd_special != end || header->pd_upper > end || (!data && header->pd_upper != end) ||
		header->pd_lower > header->pd_upper || header->pd_lower < SizeOfPageHeaderData + (data ? 0 : entry) ||
		header->pd_lower > SizeOfPageHeaderData + entries * entry ||
		(header->pd_lower - SizeOfPageHeaderData) % entry != 0)
		return psprintf("page header is invalid: lower %u, upper %u, special %u",
						header->pd_lower, header->pd_upper, header->pd_special);
	return NULL;
}

static bool
is_tpd_of(Page page, BlockNumber owner)
{
	return !PageIsNew(page) && frame_problem(page) == NULL &&
		ZPageGetTrailer(page)->kind == ZPAGE_TPD && ZTpdGetOpaque(page)->owner == owner;
}

static bool
has_tpd(Page page, BlockNumber block)
{
	for (int i = 0; i < ZHEAP_MAX_TPDS && !PageIsNew(page) && zheap_is_data_page(page) && ZPageHasTpd(page); i++)
	{
		if (ZPageGetOpaque(page)->tpd[i] == block)
			return true;
	}
	return false;
}

/* The table may have grown since the check began. */
static bool
is_other_block(const ZCheck *check, BlockNumber block)
{
	return block != check->block && block < RelationGetNumberOfBlocks(check->rel);
}

/* zpage_open() and a share lock, but without a look at the page or its TPD pages. */
static void
open_and_lock(const ZCheck *check, BlockNumber block, ZPage *zp)
{
	zpage_open(zp, check->rel, block, check->strategy);
	if (zp->map != NULL)
		zp->map->lock(zp, BUFFER_LOCK_SHARE);
	else
	{
		LockBuffer(zp->buffer, BUFFER_LOCK_SHARE);
		zp->page = BufferGetPage(zp->buffer);
	}
	zp->locked = true;
}

/*
 * Check a TPD page but for its transaction slots, which go with its owner, and
 * unlock it.
 */
static void
check_tpd_page(ZCheck *check, ZPage *zp)
{
	Buffer		buffer = zp->buffer;
	Page		page = zp->page;
	BlockNumber owner = ZTpdGetOpaque(page)->owner;
	Size		lower = ((PageHeader) page)->pd_lower;
	bool		known = false;

	if (PageIsAllVisible(page))
		zcheck_report(check, "TPD page is marked all-visible");
	if (ZTpdGetOpaque(page)->change == 0)
		zcheck_report(check, "change number is zero");
	if (!pg_memory_is_all_zeros(page + lower, TPD_PAGE_END - lower))
		zcheck_report(check, "TPD page has data beyond its %d slots", ZTpdTransSlotCount(page));
	zpage_unlock(zp);

	if (!is_other_block(check, owner))
	{
		zcheck_report(check, "TPD page has invalid owner %u", owner);
		return;
	}

	/*
	 * Both pointers change under the owner's lock.  Either page may serve
	 * another purpose by now, so we must not wait for the second.
	 */
	while (!known)
	{
		ZPage		data;

		open_and_lock(check, owner, &data);
		known = has_tpd(data.page, check->block);
		if (!known && ConditionalLockBuffer(buffer))
		{
			if (is_tpd_of(page, owner) && (zp->map == NULL || zp->map->is_current(zp)))
				zcheck_report(check, "TPD page is unknown to its owner, block %u", owner);
			LockBuffer(buffer, BUFFER_LOCK_UNLOCK);
			known = true;
		}
		zpage_close(&data);

		/* Let whoever has the page finish with it. */
		if (!known)
		{
			LockBuffer(buffer, BUFFER_LOCK_EXCLUSIVE);
			LockBuffer(buffer, BUFFER_LOCK_UNLOCK);
		}
	}
}

/* Add the transaction slots of the locked page's TPD pages to its own. */
static bool
copy_tpd_trans_slots(ZCheck *check, const ZPage *zp)
{
	const BlockNumber *tpd = ZPageGetOpaque(check->page.data)->tpd;

	/* Only a block map makes a mask of the second pointer. */
	for (int i = 0; i < ZHEAP_MAX_TPDS && (zp->map == NULL || ZPageHasTpd(zp->page)); i++)
	{
		Buffer		buffer;
		Page		page;
		bool		ours;

		if (!BlockNumberIsValid(tpd[i]))
			continue;
		if (!is_other_block(check, tpd[i]) ||
			(i > 0 && (!BlockNumberIsValid(tpd[i - 1]) || tpd[i - 1] == tpd[i])))
		{
			zcheck_report(check, "TPD pointer %d has invalid block %u", i, tpd[i]);
			return false;
		}

		buffer = zp->map != NULL ? zp->map->read_tpd(zp, tpd[i]) :
			ReadBufferExtended(check->rel, MAIN_FORKNUM, tpd[i], RBM_NORMAL, check->strategy);
		LockBuffer(buffer, BUFFER_LOCK_SHARE);
		page = BufferGetPage(buffer);
		ours = is_tpd_of(page, check->block);
		if (ours)
		{
			memset(&check->trans_slots[ZTpdFirstTransSlot(i)], 0, ZHEAP_TPD_TRANS_SLOTS * sizeof(ZTransSlot));
			memcpy(&check->trans_slots[ZTpdFirstTransSlot(i)], ZTpdGetTransSlots(page), ZTpdTransSlotCount(page) * sizeof(ZTransSlot));
			check->ntrans_slots = ZTpdFirstTransSlot(i) + ZTpdTransSlotCount(page);
		}
		UnlockReleaseBuffer(buffer);
		if (!ours)
		{
			zcheck_report(check, "block %u is not a TPD page of this page", tpd[i]);
			return false;
		}
	}
	return true;
}

static void
check_lock_slot(ZCheck *check, int number)
{
	const ZTransSlot *trans_slot = &check->trans_slots[number];
	uint32		id = ZTransSlotLockId(trans_slot);

	if ((trans_slot->undo & ~(ZTRANS_SLOT_LOCK | ZTRANS_SLOT_MULTI)) != id ||
		(ZTransSlotIsMulti(trans_slot) ? !MultiXactIdIsValid(id) : id != XidFromFullTransactionId(trans_slot->xid)))
		zcheck_report(check, "lock slot %d is malformed", number);

	/* Below the horizon it is never looked up, and may have wrapped around. */
	else if (ZTransSlotIsMulti(trans_slot) && !FullTransactionIdPrecedes(trans_slot->xid, check->horizon) &&
			 !MultiXactIdPrecedes(id, ReadNextMultiXactId()))
		zcheck_report(check, "slot %d has multixact %u, which has not been created", number, id);
}

/* The engine asks clog only while it knows of an unfinished rollback. */
static bool
clog_has_commit(FullTransactionId xid)
{
	bool		committed;

	LWLockAcquire(XactTruncationLock, LW_SHARED);
	committed = FullTransactionIdPrecedes(xid, UndoHorizon()) ||
		TransactionIdDidCommit(XidFromFullTransactionId(xid));
	LWLockRelease(XactTruncationLock);
	return committed;
}

static void
check_transaction_slot(ZCheck *check, int number)
{
	const ZTransSlot *trans_slot = &check->trans_slots[number];

	for (int i = 0; i < number; i++)
	{
		if (FullTransactionIdEquals(check->trans_slots[i].xid, trans_slot->xid) && !ZTransSlotIsLock(&check->trans_slots[i]))
			zcheck_report(check, "slots %d and %d both belong to transaction %" PRIu64,
						  i, number, trans_slot->xid.value);
	}
	if (!ZTransSlotHasChanges(trans_slot))
		return;

	check->status[number] = zheap_xact_status(trans_slot->xid);
	if (check->status[number] == ZXACT_COMMITTED && !clog_has_commit(trans_slot->xid))
		zcheck_report(check, "slot %d has changes of transaction %" PRIu64 ", which did not commit and is not being rolled back",
					  number, trans_slot->xid.value);
}

static void
check_trans_slots(ZCheck *check)
{
	for (int i = 0; i < check->ntrans_slots; i++)
	{
		const ZTransSlot *trans_slot = &check->trans_slots[i];

		/* Nothing is asked of the rows of a writer that we cannot judge. */
		check->status[i] = ZXACT_ABORTED;
		if (ZTransSlotIsEmpty(trans_slot))
		{
			if (UndoPtrIsValid(trans_slot->undo))
				zcheck_report(check, "slot %d has an undo address but no transaction", i);
		}
		else if (!zcheck_xid_exists(check, trans_slot->xid))
			zcheck_report(check, "slot %d has transaction %" PRIu64 ", which has not been assigned",
						  i, trans_slot->xid.value);
		else if (ZTransSlotIsLock(trans_slot))
			check_lock_slot(check, i);
		else
			check_transaction_slot(check, i);
	}
}

static void
check_special_space(ZCheck *check)
{
	const ZPageOpaque *opaque = ZPageGetOpaque(check->page.data);
	const ZTransSlot *retire_chain = &opaque->retire_chain;

	if (opaque->change == 0)
		zcheck_report(check, "change number is zero");
	else if (opaque->change == 1 && check->max_offset > 0)
		zcheck_report(check, "page has line pointers, but its change number says that it never changed");
	if (!TransactionIdIsValid(opaque->frozen_bound))
		zcheck_report(check, "page has no bound for the writers of its frozen rows");

	if (ZTransSlotIsEmpty(retire_chain) ? UndoPtrIsValid(retire_chain->undo) :
		!ZTransSlotHasChanges(retire_chain) || !zcheck_xid_exists(check, retire_chain->xid))
		zcheck_report(check, "retire chain is invalid: transaction %" PRIu64 ", undo address %" PRIu64,
					  retire_chain->xid.value, retire_chain->undo);
	if (FullTransactionIdIsValid(opaque->old_retirer) &&
		(ZTransSlotIsEmpty(retire_chain) || !zcheck_xid_exists(check, opaque->old_retirer)))
		zcheck_report(check, "old generation has invalid retirer %" PRIu64, opaque->old_retirer.value);
}

static void
copy_data_page(ZCheck *check, const ZPage *zp)
{
	Page		page = zp->page;

	memcpy(check->page.data, page, BLCKSZ);
	memcpy(check->trans_slots, ZPageGetOpaque(page)->trans_slots, ZHEAP_PAGE_TRANS_SLOTS * sizeof(ZTransSlot));
	check->ntrans_slots = ZHEAP_PAGE_TRANS_SLOTS;
	check->max_offset = PageGetMaxOffsetNumber(page);

	/* Read now, these are no older than any that changed the page. */
	check->horizon = UndoHorizon();
	check->next_xid = ReadNextFullTransactionId();

	check_special_space(check);
	if (!copy_tpd_trans_slots(check, zp))
		return;
	check_trans_slots(check);
	check->have_page = true;
}

/* The VM's bits change under the page's lock, and in the same WAL record. */
static void
check_vm(ZCheck *check, Page page, Buffer *vm_buffer)
{
	uint8		bits = visibilitymap_get_status(check->rel, check->block, vm_buffer);

	if (bits != 0 && !PageIsAllVisible(page))
		zcheck_report(check, "visibility map marks the page all-visible, but the page does not");
	else if (bits != 0 && bits != VISIBILITYMAP_VALID_BITS)
		zcheck_report(check, "visibility map has only one of the page's two bits set");
}

/* Returns the page's kind, or 0 if it has nothing more to check. */
static int
check_frame(ZCheck *check, Page page)
{
	const ZPageTrailer *trailer = ZPageGetTrailer(page);
	const char *problem;

	if (PageIsNew(page))
		return 0;
	if ((problem = frame_problem(page)) != NULL)
	{
		zcheck_report(check, "%s", problem);
		return 0;
	}
	if (trailer->flags & ~(trailer->kind == ZPAGE_DATA ? ZCHECK_PAGE_FLAGS : 0))
		zcheck_report(check, "page has invalid flags 0x%04X", trailer->flags);
	return trailer->kind;
}

static void
visit_page(ZCheck *check, void *arg)
{
	Buffer		vm_buffer = InvalidBuffer;

	if (!(visibilitymap_get_status(check->rel, check->block, &vm_buffer) & check->skip))
	{
		ZPage		zp;
		int			kind;

		open_and_lock(check, check->block, &zp);
		kind = check_frame(check, zp.page);

		/* A block map gives a block a page only with its contents. */
		if (zp.map != NULL && PageIsNew(zp.page))
			zcheck_report(check, "row page %u is not initialized", BufferGetBlockNumber(zp.buffer));
		check_vm(check, zp.page, &vm_buffer);
		if (kind == ZPAGE_DATA)
			copy_data_page(check, &zp);
		if (kind == ZPAGE_TPD)
			check_tpd_page(check, &zp);
		zpage_close(&zp);
	}
	if (BufferIsValid(vm_buffer))
		ReleaseBuffer(vm_buffer);
}

/* Sets check->have_page if the block is a data page whose rows can be checked. */
void
zcheck_page(ZCheck *check)
{
	check->have_page = false;
	(void) zcheck_attempt(check, visit_page, NULL);
}
