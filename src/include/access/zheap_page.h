/*-------------------------------------------------------------------------
 *
 * zheap_page.h
 *	  zheap's pages: locking, changing, replaying and rolling back.
 *
 * An inline function that takes a Page needs it locked, or a private copy.
 * One that takes a ZPage needs it locked.  Either mode will do.
 *
 * IDENTIFICATION
 *	  src/include/access/zheap_page.h
 *
 *-------------------------------------------------------------------------
 */
#ifndef ZHEAP_PAGE_H
#define ZHEAP_PAGE_H

#include "access/tableamext.h"
#include "access/tablepast.h"
#include "access/undo.h"
#include "access/zheap_leftover.h"
#include "access/zheap_row.h"
#include "storage/bufmgr.h"
#include "utils/rel.h"
#include "utils/snapshot.h"

/* zheap_page.c */

/*
 * What a line pointer holds.  It points into the page, and is void once that
 * is unlocked, changed or swept.
 */
typedef struct ZItem
{
	char	   *row;			/* NULL if the bytes are gone */
	int			length;			/* without slack */
	int			writer;			/* a transaction slot, or ZWRITER_* */
	bool		deleted;
} ZItem;

pg_noreturn extern void zheap_report_item(BlockNumber block, OffsetNumber offset);
extern void zheap_init_page(Page page, uint64 change);
extern Size zheap_free_space(Page page);
extern Size zheap_slack_of_writer(Page page, BlockNumber block, int trans_slot, OffsetNumber except);
extern Size zheap_cut_slack(Page page, BlockNumber block, int trans_slot, OffsetNumber except, Size bytes);
extern OffsetNumber zheap_free_offset(Page page);
extern bool zheap_page_is_bare(Page page);
extern char *zheap_allocate_row(Page page, OffsetNumber offset, Size length);
extern void zheap_finish_row(Page page, OffsetNumber offset, Size length, uint32 state);
extern void zheap_append_row(Page page, OffsetNumber offset, const char *row, Size length, int writer);

/* Is this a zheap data page?  It may be anything, even another engine's. */
static inline bool
zheap_is_data_page(Page page)
{
	return ((PageHeader) page)->pd_special == ZHEAP_PAGE_END &&
		ZPageGetTrailer(page)->kind == ZPAGE_DATA;
}

/* The bytes that will be free if all changes commit, once the page is swept. */
static inline Size
zheap_spare_bytes(Page page)
{
	Size		used = (Size) ((PageHeader) page)->pd_lower + ZPageLiveBytes(page);

	return used < ZHEAP_PAGE_END ? ZHEAP_PAGE_END - used : 0;
}

/*
 * A TOAST chunk whose insert was rolled back to a savepoint is deleted and
 * frozen, but keeps its bytes for as long as the inserter is its locker.
 */
static inline bool
zheap_is_retracted_chunk(const ZItem *item)
{
	return item->deleted && item->writer == ZWRITER_FROZEN && item->row != NULL &&
		zrow_locker(item->row) != ZHEAP_NO_TRANS_SLOT;
}

/*
 * A quick test for a row that a sweep has nothing to do with: frozen, live,
 * and without locker or slack.
 */
static inline bool
zheap_is_idle_row(Page page, ItemId id)
{
	return ItemIdIsNormal(id) && ItemIdGetOffset(id) < ZHEAP_PAGE_END &&
		(zrow_state(page + ItemIdGetOffset(id)) & ~(3 << ZROW_MODE_SHIFT)) == ZWRITER_FROZEN;
}

/*
 * Describe a line pointer, which must exist, of a data page.  Returns false if
 * it is unused or dead.  Raises an error, which names "block", if the row does
 * not lie within the page.
 */
static inline bool
zheap_get_item(Page page, BlockNumber block, OffsetNumber offset, ZItem *item)
{
	ItemId		id = PageGetItemId(page, offset);
	uint32		state;

	if (unlikely(!ItemIdIsNormal(id)))
	{
		*item = (ZItem)
		{
			NULL, 0, ItemIdGetRedirect(id) & ZROW_WRITER_MASK, true
		};
		return ItemIdIsRedirected(id);
	}

	item->row = page + ItemIdGetOffset(id);
	item->length = ItemIdGetLength(id);
	if (unlikely(item->length < ZROW_HEADER_SIZE ||
				 ItemIdGetOffset(id) + item->length > ZHEAP_PAGE_END))
		zheap_report_item(block, offset);

	state = zrow_state(item->row);
	item->writer = (int) (state & ZROW_WRITER_MASK);
	item->deleted = (state & ZROW_DELETED) != 0;
	if (unlikely(state & ZROW_SLACK))
	{
		const uint8 *end = (const uint8 *) item->row + item->length;

		item->length -= end[-1] < 0x80 ? end[-1] : (end[-1] & 0x7F) << 8 | end[-2];
		if (item->length < ZROW_HEADER_SIZE)
			zheap_report_item(block, offset);
	}
	return true;
}

/* zheap_buffer.c */

/*
 * A pinned page, and while it is locked, its TPD pages.  See zheap_buffer.c.
 */
typedef struct ZPage
{
	Relation	rel;			/* NULL in zheap_undo() */
	UndoTarget	target;			/* its file, block and persistence */
	Buffer		buffer;
	Buffer		vm_buffer;		/* its page of the VM, if pinned */
	bool		locked;

	/* If the table has a block map; see there. */
	const struct ZBlockMap *map;
	Buffer		map_buffer;		/* the file's first block, pinned */
	uint32		map_stamp;		/* the map's own */
	bool		stand_in;		/* is "page" a private one? */

	/* valid while locked */
	Page		page;
	ZPageOpaque *opaque;		/* NULL unless it is an initialized data page */
	Buffer		tpd[ZHEAP_MAX_TPDS];	/* InvalidBuffer for none */
	OffsetNumber max_offset;	/* 0 unless it is a data page */
	struct ZSweep *sweep;		/* if one waits for the next record */
} ZPage;

/* What a block map knows of a row without a page. */
typedef enum ZMappedRow
{
	ZMAPPED_FOUND,				/* the slot has it */
	ZMAPPED_NO_ROW,
	ZMAPPED_ASK_PAGE,			/* the block has a page, or it takes a walk */
} ZMappedRow;

/*
 * An engine that keeps some blocks' rows in a form of its own puts one of these
 * in its TableAmExtRoutine.am_data.  See "Block maps" in the README.
 *
 * The callbacks get a ZPage that is pinned and not locked, and leave it so,
 * unless they say otherwise.  They may put another pin in its "buffer".
 */
typedef struct ZBlockMap
{
	RmgrId		rmid;			/* the client that its undo names */

	/*
	 * Lock the block's page, and set "buffer", "page" and "stand_in".  A
	 * block that has none gets one if the mode is exclusive, except in a
	 * rollback. Otherwise the page is a stand-in, and the lock on "buffer"
	 * keeps the block as it is.
	 */
	void		(*lock) (ZPage *zp, int mode);

	/* Is "buffer", which the caller has locked by itself, still the block's? */
	bool		(*is_current) (const ZPage *zp);

	/* Pin a TPD page of a locked page. */
	Buffer		(*read_tpd) (const ZPage *zp, BlockNumber block);

	/* Has the block a page?  If not, set *max_offset, unless that is NULL. */
	bool		(*has_page) (ZPage *zp, OffsetNumber *max_offset);

	/* May an inserter use the block?  If not, the FSM is told so. */
	bool		(*takes_rows) (ZPage *zp);

	/*
	 * Add empty blocks, and return the first.  *count may come back lower, or
	 * with "may_add" higher.
	 */
	BlockNumber (*extend) (Relation rel, uint32 *count, bool may_add);

	/* zheap_fetch_row() without a stand-in.  The slot may end up virtual. */
	ZMappedRow	(*fetch) (ZPage *zp, OffsetNumber offset, Snapshot snapshot, struct TupleTableSlot *slot);

	/*
	 * Takes the place of VACUUM's truncation.  Returns the number of live
	 * rows.
	 */
	double		(*vacuum) (Relation rel, const struct VacuumParams *params, BufferAccessStrategy strategy);

	/*
	 * Ends a survey: go on from block *next, until about the deadline.
	 * Returns true when done.  "quiet" says that the table has not changed
	 * since the survey was planned.  Sets *again if another should follow.
	 */
	bool		(*tend) (Relation rel, BlockNumber *next, TimestampTz deadline, bool quiet, bool *again);

	/*
	 * Take a frozen row for the new table of a rewrite, or with NULL store
	 * those that have been taken.  *state is NULL at first.
	 */
	void		(*take_frozen) (Relation rel, void **state, const char *row, Size length);
} ZBlockMap;

/* A table's block map, or NULL if its blocks are those of its file. */
static inline const ZBlockMap *
zheap_block_map(Relation rel)
{
	return table_ext(rel)->am_data;
}

#ifdef USE_ASSERT_CHECKING
#define ZPageIsExclusive(zp)	((zp)->locked && BufferIsExclusiveLocked((zp)->buffer))
extern bool zheap_may_lock_page(void);
#endif

extern void zpage_attach(ZPage *zp, Relation rel, Buffer buffer);
extern void zpage_open(ZPage *zp, Relation rel, BlockNumber block,
					   BufferAccessStrategy strategy);
extern void zpage_lock(ZPage *zp, int mode);
extern void zpage_lock_for_change(ZPage *zp);
extern void zpage_init_if_new(ZPage *zp);
extern void zpage_unlock(ZPage *zp);
extern void zpage_close(ZPage *zp);
extern bool zheap_page_needs_wal(const ZPage *zp);
extern int	zpage_trans_slot_count(const ZPage *zp);
extern const ZTransSlot *zpage_tpd_trans_slot(const ZPage *zp, int trans_slot);
pg_noreturn extern void zpage_report_damage(const ZPage *zp, const char *problem);
extern FullTransactionId zpage_visible_after(const ZPage *zp, int writer);
extern TransactionId zpage_frozen_bound(const ZPage *zp, FullTransactionId xid);
extern void zpage_check_standby(const ZPage *zp, Snapshot snapshot);

/*
 * Call this before taking anything from a page for an MVCC snapshot.  On a
 * standby, it raises an error if replay may have removed what that needs.
 */
static inline void
zpage_check_snapshot(const ZPage *zp, Snapshot snapshot)
{
	if (unlikely(snapshot->takenDuringRecovery))
		zpage_check_standby(zp, snapshot);
}

/*
 * Point to a data page's transaction slot, which may be on a TPD page.  Raises
 * an error if the page lacks that TPD page.
 */
static inline const ZTransSlot *
zpage_trans_slot(const ZPage *zp, int trans_slot)
{
	return trans_slot < ZHEAP_PAGE_TRANS_SLOTS ? &zp->opaque->trans_slots[trans_slot] : zpage_tpd_trans_slot(zp, trans_slot);
}

/*
 * Translate a row's writer field to an xid, ZXID_RETIRED or ZXID_FROZEN.
 * Raises an error if it names a transaction slot without changes.
 */
static inline FullTransactionId
zpage_writer_xid(const ZPage *zp, int writer)
{
	const ZTransSlot *trans_slot;

	if (!ZWriterIsTransSlot(writer))
		return writer == ZWRITER_FROZEN ? ZXID_FROZEN : ZXID_RETIRED;

	trans_slot = zpage_trans_slot(zp, writer);
	if (unlikely(!ZTransSlotHasChanges(trans_slot)))
		zpage_report_damage(zp, _("A row's writer is a slot that has made no change."));
	return trans_slot->xid;
}

/*
 * Like zheap_get_item(), for any offset and any kind of page.  False if there
 * is no row.
 */
static inline bool
zpage_item(const ZPage *zp, OffsetNumber offset, ZItem *item)
{
	return offset >= FirstOffsetNumber && offset <= zp->max_offset &&
		zheap_get_item(zp->page, zp->target.block, offset, item);
}

/* zheap_undo.c */

/* An undo record, or an entry of a list, taken apart. */
typedef struct ZUndo
{
	ZUndoHeader header;
	FullTransactionId author;	/* the owner, unless ZUNDO_REWRITTEN */
	uint32		count;			/* rows of an INSERT, transaction slots of a
								 * RETIRE; otherwise 1 */
	uint32		token;			/* speculative INSERT */
	uint16		prefix;			/* UPDATE without ZUNDO_PATCH */
	uint16		suffix;
	uint8		entry_flags;	/* ZENTRY_*; 0 for a record */
	uint8		level;			/* LIST; 0 for any other */
	ItemPointerData new_tid;	/* MOVE */
	uint64		new_version;
	FullTransactionId serializable; /* with ZENTRY_HIDES_SERIALIZABLE */

	/* A digest, whose first offset is in the header. */
	OffsetNumber last_offset;
	uint8		bitmap_start;	/* so many of the bitmap's bytes are left out */
	uint8		bitmap_size;
	const uint8 *bitmap;		/* by offset: may it have changed? */
	ZTransSlot	base;			/* the newest record that it does not cover */
	FullTransactionId oldest;	/* of the transactions that it covers */

	/* What follows the fields.  When read, it lasts as UndoRead() says. */
	const char *bytes;
	int			nbytes;

	ZTransSlot	source;			/* when read, its owner and address */
} ZUndo;

#define ZUndoIsDigest(undo)		((undo)->level > 0)
#define ZUndoPrevious(undo)		((ZTransSlot) {(undo)->header.previous_writer, (undo)->header.previous})

/* What a retire record is made of. */
typedef struct ZRetire
{
	uint64		change;
	ZTransSlot	previous;		/* the head of the retire chain until now */
	int			count;
	ZTransSlot	trans_slots[ZHEAP_MAX_TRANS_SLOTS];
	Size		length;			/* of the deleted rows */
	char		deleted[UNDO_MAX_BODY];
} ZRetire;

#define ZRetireMaxSize(count, length) (ZUNDO_MAX_RETIRE_FIELDS + (Size) (count) * ZUNDO_MAX_LINK + (length))

/* A place among a list's entries.  Set "next" to the list's bytes to start. */
typedef struct ZUndoCursor
{
	const char *next;
	const char *entry;			/* the record in the one before */
	uint8		flags;			/* and its ZENTRY_* */
} ZUndoCursor;

extern Size zundo_encode(const ZUndo *undo, ZTransSlot source, char *record);
extern Size zundo_encode_retire(const ZRetire *retire, ZTransSlot source, char *record);
extern Size zundo_encode_entry(const ZUndo *undo, FullTransactionId owner, char *entry);
extern bool zundo_decode(ZUndo *undo, ZTransSlot source, const char *record, int length);
extern int	zundo_retire_length(const char *record, int length);
extern bool zundo_read(UndoReader *reader, ZTransSlot source, ZUndo *undo);
extern bool zundo_read_retired(UndoReader *reader, ZTransSlot source, ZUndo *undo);
extern ZTransSlot zundo_next_trans_slot(const ZUndo *retire, const char **from);
extern OffsetNumber zundo_next_deleted(const ZUndo *retire, const char **from, Size *size);
extern void zundo_get_entry(const ZUndo *list, const ZUndoCursor *cursor, ZUndo *entry);

/* Go to a list's next entry, and return its offset; at the end an invalid one. */
static inline OffsetNumber
zundo_next_entry(const ZUndo *list, ZUndoCursor *cursor)
{
	const char *end = list->bytes + list->nbytes;
	const char *from = cursor->next;
	uint64		frame;
	uint64		offset;

	if (from == end)
		return InvalidOffsetNumber;
	frame = znumber_get(&from, end);
	cursor->entry = from;
	cursor->flags = frame & ((1 << ZENTRY_LENGTH_SHIFT) - 1);
	frame >>= ZENTRY_LENGTH_SHIFT;
	if (unlikely(from > end || frame < 3 || frame > (uint64) (end - from)))
		UndoReportDamage(list->source.undo, _("An entry of the list is malformed."));

	cursor->next = from + frame;
	from++;
	(void) znumber_get(&from, cursor->next);
	offset = znumber_get(&from, cursor->next);
	if (unlikely(offset < FirstOffsetNumber || offset > ZHEAP_MAX_ROWS))
		UndoReportDamage(list->source.undo, _("An entry of the list is malformed."));
	return (OffsetNumber) offset;
}

/* May the records that a digest covers have changed this row? */
static inline bool
zundo_digest_has(const ZUndo *digest, int offset)
{
	uint32		byte = offset / BITS_PER_BYTE - digest->bitmap_start;

	return offset < digest->header.offset || offset > digest->last_offset ||
		(byte < digest->bitmap_size && (digest->bitmap[byte] >> offset % BITS_PER_BYTE & 1) != 0);
}

/* zheap_revert.c */

typedef enum ZRowState
{
	ZROW_ABSENT,				/* not inserted yet, or long gone */
	ZROW_LIVE,
	ZROW_GONE,					/* deleted, or moved away */
} ZRowState;

/* A row as it was at some time. */
typedef struct ZVersion
{
	char	   *row;			/* NULL if unknown or not wanted */
	FullTransactionId writer;	/* or ZXID_RETIRED or ZXID_FROZEN */
	uint64		version;		/* a change number as of which it is this one */
	uint16		length;
	uint8		state;			/* a ZRowState */
	bool		owned;			/* was the row palloc'd for it? */
	bool		writable;		/* or is it in a private copy of the page? */
	bool		open;			/* may a walk have to go further back? */
	uint8		parked;			/* the walk's own; see take_digest() */
} ZVersion;

extern void zundo_set_difference(ZUndo *undo, const char *old, Size old_length, const char *new, Size new_length,
								 PGAlignedBlock *space);
extern void zundo_revert(const ZUndo *undo, ZVersion *version, bool contents);
extern void zversion_set_body(ZVersion *version, const char *body, Size size);
extern void zversion_own_row(ZVersion *version);
extern void zversion_copy(ZVersion *to, const ZVersion *from);
extern void zheap_release_version(ZVersion *version);

/*
 * Describe a row as it is stored.  The version points into the page; see
 * zversion_own_row().
 */
static inline void
zversion_from_item(ZVersion *version, const ZPage *zp, const ZItem *item)
{
	version->row = item->row;
	version->length = item->length;
	version->writer = zpage_writer_xid(zp, item->writer);
	version->version = zp->opaque->change;
	version->state = item->deleted ? ZROW_GONE : ZROW_LIVE;
	version->owned = version->writable = version->open = false;
	version->parked = 0;
}

/* zheap_apply.c */
extern void zheap_apply_to_page(Page page, BlockNumber block, const ZRecord *record);
extern bool zheap_touches_tpd(const ZRecord *record, int index);
extern void zheap_apply_to_tpd(Page page, int index, const ZRecord *record);
extern void zheap_apply_to_vm(Buffer buffer, BlockNumber block, const ZRecord *record);

/* zheap_fsm.c */
extern Size zheap_reopening_space(Relation rel);
extern Size zheap_space_for_fsm(Page page);
extern void zheap_set_space(const ZPage *zp, Size space);
extern void zheap_open_new_pages(Relation rel, BlockNumber first, int count);
extern void zheap_note_space(const ZPage *zp, Size before);
extern void zheap_review_space(const ZPage *zp, bool open);
extern void zheap_redo_space(const xl_zheap_space *xlrec);

/* zheap_write.c */

/* What a sweep has decided, as its WAL record and its undo will have it. */
typedef struct ZSweep
{
	xl_zheap_sweep head;
	uint16		actions[ZHEAP_MAX_TRANS_SLOTS]; /* see ZACTION_MASK */
	ZRetire		retire;			/* its count is 0 if it retires nothing */
} ZSweep;

/* A TOAST table has no option keep_past, so whoever changes one first calls zheap_pass_privacy(). */
extern PGDLLIMPORT Oid zheap_private_toast_table;

static inline void
zheap_pass_privacy(Relation owner)
{
	zheap_private_toast_table = RelationKeepsPast(owner) ? InvalidOid : owner->rd_rel->reltoastrelid;
}

/* Is a table's undo to be retained, if any is? */
static inline bool
zheap_has_past(Relation rel)
{
	return RelationIsPermanent(rel) &&
		(rel->rd_rel->relkind == RELKIND_TOASTVALUE ? RelationGetRelid(rel) != zheap_private_toast_table : RelationKeepsPast(rel));
}

extern void zheap_write(ZPage *zp, ZRecord *record);
extern void zheap_write_with_undo(ZPage *zp, ZRecord *record, const ZUndo *undo);
extern void zheap_write_sweep(ZPage *zp);
extern ZTransSlot zheap_write_undo(ZPage *zp, const ZUndo *undo);

/* zheap_change.c */

/* A row on its way into a page. */
typedef struct ZNewRow
{
	char	   *row;
	Size		length;
	ItemPointerData tid;		/* set when it has been stored */
	uint64		version;		/* likewise */
} ZNewRow;

/* Who makes a change, and how it is recorded. */
typedef struct ZAuthor
{
	CommandId	cid;
	uint16		undo_flags;		/* ZUNDO_* */
	uint8		wal_flags;		/* XLZ_* */
	uint32		token;			/* if ZUNDO_SPECULATIVE */
	FullTransactionId xid;		/* the true author, if ZUNDO_REWRITTEN */
	TransactionId subxid;		/* likewise */
	uint16		stale_columns;	/* if an update changes B-tree columns */
	bool		per_row;		/* is it one of an array, with one for each
								 * new row? */
} ZAuthor;

/* The most rows that can go in together with an author for each. */
#define ZHEAP_MAX_AUTHORS	200

extern void zheap_put_rows(ZPage *zp, int trans_slot, const ZAuthor *author,
						   OffsetNumber offset, ZNewRow *rows, int count);
extern void zheap_overwrite_row(ZPage *zp, int trans_slot, const ZAuthor *author,
								OffsetNumber offset, ZNewRow *row);
extern void zheap_remove_row(ZPage *zp, int trans_slot, const ZAuthor *author,
							 OffsetNumber offset, const ZNewRow *moved_to);
extern int	zheap_change_rows(ZPage *zp, int trans_slot, const ZAuthor *author, const OffsetNumber *offsets,
							  const ZNewRow *rows, int count);
extern ZTransSlot zheap_record_insert(Relation rel, BlockNumber block, uint64 change, int count, CommandId cid, const uint16 *counts, int nblocks);
extern bool zheap_has_only_inserts(const ZPage *zp, CommandId cid);
extern bool zheap_sees_own_changes(CommandId curcid);
extern void zheap_note_leftover(const ZPage *zp, FullTransactionId xid, OffsetNumber offset,
								const char *row, Size length, const ZNewRow *successor);

/* zheap_rollback.c */
extern void zheap_rollback_step(ZPage *zp, int trans_slot, UndoPtr since);
extern void zheap_rollback_page(ZPage *zp, FullTransactionId xid, UndoPtr since);

/* zheap_sweep.c */

typedef enum ZXactStatus
{
	ZXACT_OWN,					/* the current top-level transaction */
	ZXACT_RUNNING,				/* or prepared */
	ZXACT_COMMITTED,
	ZXACT_ABORTED,				/* or crashed; not yet rolled back here */
} ZXactStatus;

/* Why a page is swept, which decides only whether zheap_sweep() retires. */
typedef enum ZSweepPurpose
{
	ZSWEEP_FOR_CLEANUP,			/* never: the caller has no xid */
	ZSWEEP_FOR_TRANS_SLOT,		/* unless one comes free anyway */
	ZSWEEP_FOR_SPACE,			/* if committed deletes hold bytes */
} ZSweepPurpose;

extern ZXactStatus zheap_xact_status(FullTransactionId xid);
extern void zheap_plan_sweep(ZPage *zp, ZSweepPurpose purpose);
extern void zheap_sweep(ZPage *zp, ZSweepPurpose purpose);
extern int	zheap_reserve_trans_slot(ZPage *zp, ZTransSlot wanted);
extern int	zheap_reserve_own_trans_slot(ZPage *zp);

/* zheap_tpd.c */
extern void zheap_add_tpd(ZPage *zp);
extern void zheap_drop_idle_tpds(ZPage *zp);

#endif							/* ZHEAP_PAGE_H */
