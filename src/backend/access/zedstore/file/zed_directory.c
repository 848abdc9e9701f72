/*-------------------------------------------------------------------------
 *
 * zed_directory.c
 *	  The directory, which says where each block's rows are.
 *
 * It is read with the metapage locked, and changed in a write.  The functions that
 * take or free pages for it need the space lock, and no page locked.
 *
 * IDENTIFICATION
 *	  src/backend/access/zedstore/file/zed_directory.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xloginsert.h"
#include "access/zedstore_file.h"
#include "miscadmin.h"

/* The directory's pages are consecutive, and so lie within a span. */
#define MAX_DIRECTORY_PAGES		(ZED_SPAN_PAGES - 1)

static inline uint32
capacity(const ZedMeta *meta)
{
	return ZED_META_STRIPES + meta->directory_pages * ZED_PAGE_STRIPES;
}

/* The page that has a stripe's entry. */
static inline BlockNumber
page_of(const ZedMeta *meta, uint32 number)
{
	return number < ZED_META_STRIPES ? 0 : meta->directory + (number - ZED_META_STRIPES) / ZED_PAGE_STRIPES;
}

static inline ZedStripe *
entry_in(Page page, uint32 number)
{
	if (number < ZED_META_STRIPES)
		return ZedMetaGetStripes(ZedPageGetMeta(page)) + number;
	return (ZedStripe *) PageGetContents(page) + (number - ZED_META_STRIPES) % ZED_PAGE_STRIPES;
}

static inline void
check_entry(const ZedFile *file, BlockNumber page, ZedStripe *entry)
{
	bool		valid = entry->ngroups <= ZED_STRIPE_GROUPS && (entry->row_pages == 0 || entry->row_map != 0);
	int			end = 0;

	for (int i = 0; valid && i < entry->ngroups; i++)
	{
		const ZedGroupRef *ref = &entry->groups[i];

		valid = ref->id != 0 && ref->first >= end && ref->count > 0 && ref->npages > 0 &&
			ref->state >= ZEDGROUP_SETTLED && ref->state <= ZEDGROUP_DEAD;
		end = ref->first + ref->count;
	}
	if (unlikely(!valid || end > ZED_STRIPE_BLOCKS))
		zed_report_damage(file, page, _("An entry of the directory is invalid."));
	entry->change = Max(entry->change, ZED_FIRST_CHANGE);
}

/* Copy a stripe's entry, which is empty if the directory has none.  The metapage is locked. */
static inline void
read_entry(const ZedFile *file, const ZedMeta *meta, uint32 number, ZedStripe *entry)
{
	if (number < ZED_META_STRIPES)
		*entry = *entry_in(BufferGetPage(file->meta), number);
	else if (number < capacity(meta))
	{
		Buffer		buffer = zed_lock_page(file, page_of(meta, number), ZEDPAGE_DIRECTORY, BUFFER_LOCK_SHARE);

		*entry = *entry_in(BufferGetPage(buffer), number);
		UnlockReleaseBuffer(buffer);
	}
	else
		memset(entry, 0, sizeof(ZedStripe));
	check_entry(file, page_of(meta, number), entry);
}

static void
read_row_map(const ZedFile *file, const ZedStripe *entry, int first, int count, BlockNumber *pages)
{
	Buffer		buffer = zed_lock_page(file, entry->row_map, ZEDPAGE_ROW_MAP, BUFFER_LOCK_SHARE);

	memcpy(pages, (BlockNumber *) PageGetContents(BufferGetPage(buffer)) + first, count * sizeof(BlockNumber));
	UnlockReleaseBuffer(buffer);
}

static inline ZedGroupRef
find_ref(const ZedStripe *entry, uint32 block)
{
	ZedGroupRef none = {0};

	for (int i = 0; i < entry->ngroups; i++)
	{
		if (block - entry->groups[i].first < entry->groups[i].count)
			return entry->groups[i];
	}
	return none;
}

/* Look up a block, which need not exist.  The metapage is share-locked on return. */
void
zed_locate_and_lock(const ZedFile *file, BlockNumber block, ZedPlace *place)
{
	const ZedMeta *meta = zed_lock_meta(file, BUFFER_LOCK_SHARE);
	ZedStripe	entry;

	read_entry(file, meta, ZedStripeOf(block), &entry);
	*place = (ZedPlace)
	{
		0,
		{
			meta->incarnation, ZedStripeOf(block), find_ref(&entry, block % ZED_STRIPE_BLOCKS)
		},
			entry.change, meta->generation, meta->nblocks
	};
	if (entry.row_pages > 0)
		read_row_map(file, &entry, (int) (block % ZED_STRIPE_BLOCKS), 1, &place->page);
}

/* Copy all that the directory says of a stripe, which need not exist. */
void
zed_copy_stripe(const ZedFile *file, uint32 number, ZedStripeCopy *copy)
{
	const ZedMeta *meta = zed_lock_meta(file, BUFFER_LOCK_SHARE);

	copy->incarnation = meta->incarnation;
	copy->generation = meta->generation;
	copy->number = number;
	copy->nblocks = (int) Min(meta->nblocks - Min(meta->nblocks, ZedStripeStart(number)), ZED_STRIPE_BLOCKS);
	read_entry(file, meta, number, &copy->entry);
	if (copy->entry.row_pages > 0)
		read_row_map(file, &copy->entry, 0, ZED_STRIPE_BLOCKS, copy->pages);
	zed_unlock_meta(file);
}

/* The group that covers a block, which is counted within the stripe. */
ZedGroup
zed_find_group(const ZedStripeCopy *copy, int block)
{
	ZedGroup	group = {copy->incarnation, copy->number, find_ref(&copy->entry, block)};

	return group;
}

/* A group's state now, or 0 if it has been replaced. */
ZedGroupState
zed_group_state(const ZedFile *file, const ZedGroup *group)
{
	ZedPlace	place;

	zed_locate(file, ZedGroupStart(group), &place);
	return place.group.ref.id == group->ref.id ? place.group.ref.state : 0;
}

static const ZedStripe *
stored_entry(ZedWrite *write, uint32 number)
{
	if (number >= capacity(&write->meta))
		zed_report_damage(write->file, 0, _("The directory is too short."));
	return entry_in(zed_write_page(write, page_of(&write->meta, number), ZEDPAGE_DIRECTORY), number);
}

/* Copy the entry of a stripe that has one, for a write. */
void
zed_get_stripe(ZedWrite *write, uint32 number, ZedStripe *entry)
{
	*entry = *stored_entry(write, number);
	check_entry(write->file, page_of(&write->meta, number), entry);
}

/* Have the write put it back. */
void
zed_put_stripe(ZedWrite *write, uint32 number, const ZedStripe *entry)
{
	zed_write_bytes(write, stored_entry(write, number), entry, sizeof(ZedStripe));
}

/* Have a write set a block's row page, or 0, in its stripe's row map.  The caller does the counting. */
void
zed_set_row_page(ZedWrite *write, BlockNumber block, BlockNumber page)
{
	Page		map = zed_write_page(write, stored_entry(write, ZedStripeOf(block))->row_map, ZEDPAGE_ROW_MAP);

	write->xlrec.block = block;
	write->xlrec.count = 1;
	zed_write_bytes(write, (BlockNumber *) PageGetContents(map) + block % ZED_STRIPE_BLOCKS, &page, sizeof(page));
}

/*
 * Take the groups that begin among some blocks out of an entry.  Then add one, unless
 * "ref" is NULL, for which there must be room.
 */
void
zed_replace_groups(ZedStripe *entry, int first, int count, const ZedGroupRef *ref)
{
	int			n = 0;

	for (int i = 0; i < entry->ngroups; i++)
	{
		if (entry->groups[i].first < first || entry->groups[i].first >= first + count)
			entry->groups[n++] = entry->groups[i];
	}
	memset(entry->groups + n, 0, (ZED_STRIPE_GROUPS - n) * sizeof(ZedGroupRef));
	entry->ngroups = n;
	if (ref == NULL)
		return;

	Assert(n < ZED_STRIPE_GROUPS);
	for (; n > 0 && entry->groups[n - 1].first > ref->first; n--)
		entry->groups[n] = entry->groups[n - 1];
	entry->groups[n] = *ref;
	entry->ngroups++;
}

/*
 * Copy the directory to the lowest free pages, and give it "npages" of them.
 *
 * Race: a rollback needs no space lock, and may change a page that has been copied.
 * So the metapage stays locked.
 */
void
zed_move_directory(ZedFile *file, uint32 npages)
{
	BlockNumber first;
	ZedMeta		old;
	ZedWrite	write;

	(void) zed_begin_steps(file);
	first = zed_take_pages(file, npages);
	zed_extend_file(file, first + npages);

	zed_begin_write(&write, file);
	old = write.meta;
	for (uint32 i = 0; i < npages; i++)
	{
		Buffer		source = i < old.directory_pages ?
			zed_lock_page(file, old.directory + i, ZEDPAGE_DIRECTORY, BUFFER_LOCK_SHARE) : InvalidBuffer;
		Buffer		buffer = ReadBufferExtended(file->rel, MAIN_FORKNUM, first + i, RBM_ZERO_AND_LOCK, NULL);

		START_CRIT_SECTION();
		if (BufferIsValid(source))
			memcpy(BufferGetPage(buffer), BufferGetPage(source), BLCKSZ);
		else
			zed_init_page(BufferGetPage(buffer), ZEDPAGE_DIRECTORY);
		MarkBufferDirty(buffer);
		if (RelationNeedsWAL(file->rel))
			log_newpage_buffer(buffer, true);
		END_CRIT_SECTION();

		UnlockReleaseBuffer(buffer);
		if (BufferIsValid(source))
			UnlockReleaseBuffer(source);
	}
	write.meta.directory = first;
	write.meta.directory_pages = npages;
	zed_finish_write(&write, XLOG_ZEDSTORE_MOVE);

	zed_free_pages(file, old.directory, old.directory_pages);
	zed_end_steps(file);
}

/* Make sure that the directory has an entry for a stripe, which is at most the next new one. */
void
zed_make_stripe(ZedFile *file, uint32 number)
{
	ZedMeta		meta = zed_get_meta(file);

	if (number < capacity(&meta))
		return;
	if (meta.directory_pages == MAX_DIRECTORY_PAGES || number >= ZedStripeOf(MaxBlockNumber))
		ereport(ERROR,
				errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
				errmsg("cannot extend zedstore table \"%s\" beyond %u blocks",
					   RelationGetRelationName(file->rel), ZedStripeStart(number)),
				errhint("Partition the table."));
	zed_move_directory(file, Min(Max(meta.directory_pages * 2, 1), MAX_DIRECTORY_PAGES));
}

/* Put a stripe's row map on the lowest free page.  If it has none, it gets an empty one. */
void
zed_move_row_map(ZedFile *file, uint32 number)
{
	PGAlignedBlock image;
	BlockNumber old;
	BlockNumber page;
	ZedStripe	entry;
	ZedWrite	write;

	(void) zed_begin_steps(file);
	page = zed_find_pages(file, 1);
	zed_init_page(image.data, ZEDPAGE_ROW_MAP);

	zed_begin_write(&write, file);
	zed_get_stripe(&write, number, &entry);
	if ((old = entry.row_map) != 0)
		read_row_map(file, &entry, 0, ZED_STRIPE_BLOCKS, (BlockNumber *) PageGetContents(image.data));
	entry.row_map = page;
	zed_put_stripe(&write, number, &entry);
	zed_mark_pages(&write, page, 1, true);
	zed_write_image(&write, page, image.data);
	zed_finish_write(&write, XLOG_ZEDSTORE_MOVE);

	zed_free_pages(file, old, old != 0);
	zed_end_steps(file);
}

/* Free a stripe's row map if that is empty, and note if the whole stripe is. */
void
zed_drop_row_map(ZedFile *file, uint32 number)
{
	ZedStripe	entry;
	ZedWrite	write;

	zed_begin_write(&write, file);
	zed_get_stripe(&write, number, &entry);
	if (entry.row_pages > 0)
	{
		zed_cancel_write(&write);
		return;
	}
	if (entry.row_map != 0)
		zed_mark_pages(&write, entry.row_map, 1, false);
	if (entry.ngroups == 0)
		write.meta.first_empty = Min(write.meta.first_empty, number);
	entry.row_map = 0;
	zed_put_stripe(&write, number, &entry);
	zed_finish_write(&write, XLOG_ZEDSTORE_SPACE);
}
