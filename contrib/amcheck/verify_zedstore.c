/*-------------------------------------------------------------------------
 *
 * verify_zedstore.c
 *	  Checking what a zedstore table has beside row pages: its groups, its
 *	  directory and its free space.
 *
 * The checks for zheap see each block as a row page or as a stand-in.  So undo,
 * TOAST values and the VM are left to them, for packed rows too.
 *
 * Nothing here keeps the file from changing, unless that has led to a report.
 * Reports are therefore held, until it is known that what was read is current.
 *
 * IDENTIFICATION
 *	  contrib/amcheck/verify_zedstore.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/tupmacs.h"
#include "access/visibilitymap.h"
#include "access/xlog.h"
#include "access/zedstore_pack.h"
#include "common/int.h"
#include "miscadmin.h"
#include "storage/smgr.h"
#include "utils/float.h"
#include "utils/fmgrprotos.h"
#include "utils/injection_point.h"
#include "verify_zheap.h"

/* A standby tries so often to check the free space while replay leaves it alone. */
#define STANDBY_TRIES	3

typedef struct ZedCheck
{
	ZedFile		file;
	bool		readable;		/* were all headers and entries so far? */

	/* The stripe that is being checked. */
	ZedStripeCopy copy;
	bool		unreadable[ZED_STRIPE_BLOCKS];	/* for a reason that has been
												 * reported */
} ZedCheck;

/* The pages that something has been found to use. */
typedef struct ZedOwned
{
	ZCheck	   *check;
	BlockNumber npages;
	bits8	   *map;
} ZedOwned;

/* Can values of a chunk's width be compared in its order? */
static bool
order_fits(const ZedChunk *chunk)
{
	switch (chunk->order)
	{
		case ZEDORDER_NONE:
		case ZEDORDER_BYTES:
			return true;
		case ZEDORDER_SIGNED:
		case ZEDORDER_UNSIGNED:
			return chunk->attlen == 1 || chunk->attlen == 2 || chunk->attlen == 4 || chunk->attlen == 8;
		case ZEDORDER_FLOAT:
			return chunk->attlen == sizeof(float4) || chunk->attlen == sizeof(float8);
		case ZEDORDER_NUMERIC:
		case ZEDORDER_PADDED:
			return chunk->attlen == -1;
		default:
			return false;
	}
}

static float8
as_float(ZStoredValue value)
{
	float8		wide = 0;
	float4		narrow = 0;

	memcpy(value.size == sizeof(narrow) ? (void *) &narrow : (void *) &wide, value.bytes, value.size);
	return value.size == sizeof(narrow) ? narrow : wide;
}

static Datum
as_numeric(ZStoredValue value, uint32 *space)
{
	SET_VARSIZE(space, VARHDRSZ + value.size);
	memcpy(VARDATA(space), value.bytes, value.size);
	return PointerGetDatum(space);
}

/* Compare two bounds, or results of zed_ordered_bytes(), in an order that fits them. */
static int
compare(ZedOrder order, ZStoredValue a, ZStoredValue b)
{
	uint32		numerics[2][ZED_MAX_BOUND / sizeof(uint32) + 1];

	switch (order)
	{
		case ZEDORDER_SIGNED:
			return pg_cmp_s64(zed_load_integer(a.bytes, a.size), zed_load_integer(b.bytes, b.size));
		case ZEDORDER_UNSIGNED:
			return pg_cmp_u64(zed_load_integer(a.bytes, a.size), zed_load_integer(b.bytes, b.size));
		case ZEDORDER_FLOAT:
			return float8_cmp_internal(as_float(a), as_float(b));
		case ZEDORDER_NUMERIC:
			memset(numerics, 0, sizeof(numerics));
			return DatumGetInt32(DirectFunctionCall2(numeric_cmp, as_numeric(a, numerics[0]), as_numeric(b, numerics[1])));
		default:
			return zed_compare_bytes(a, b);
	}
}

/* Would a scan that goes by a zone's bounds find this value in it? */
static bool
zone_admits(const ZedZone *zone, const ZedChunk *chunk, Datum datum, bool isnull)
{
	Datum		by_value;
	ZStoredValue value;

	if (!(zone->flags & (isnull ? ZEDZONE_HAS_NULLS : ZEDZONE_HAS_VALUES)))
		return false;
	if (isnull || !(zone->flags & ZEDZONE_BOUNDED))
		return true;

	if (chunk->byval)
		store_att_byval(&by_value, datum, chunk->attlen);
	value.bytes = chunk->byval ? (char *) &by_value : DatumGetPointer(datum);
	value.size = att_addlength_pointer(0, chunk->attlen, value.bytes);
	value = zed_ordered_bytes(value, chunk->attlen, chunk->order);
	return value.bytes != NULL && compare(chunk->order, zone->min, value) <= 0 && compare(chunk->order, value, zone->max) <= 0;
}

/* Decode a chunk of one of the table's columns, and hold it against its bounds.  False if it is unreadable. */
static bool
check_values(ZCheck *check, ZedReader *reader, int column, const ZedChunk *chunk)
{
	char		bounds[ZED_MAX_BOUNDS_SIZE];
	const char *from = bounds;
	const char *end = bounds + chunk->bounds_size;
	ZedZone		zone = {0};
	bool		admitted = true;
	uint32		nnulls = 0;

	if (!order_fits(chunk) || !zed_read_bounds(reader, column, chunk, bounds))
		return false;

	for (uint32 row = 0; row < reader->header.nrows; row++)
	{
		Datum		value;
		bool		isnull;

		if ((row % ZED_ZONE_ROWS == 0 && !zed_get_zone(&from, end, chunk, &zone)) ||
			!zed_read_value(reader, column, row, &value, &isnull))
			return false;
		nnulls += isnull;
		if (admitted && !(admitted = zone_admits(&zone, chunk, value, isnull)))
			zcheck_report(check, "row %u of the group lies outside the bounds of its zone", row);
	}
	if (from != end)
		zcheck_report(check, "chunk has bounds for more than its %u rows", reader->header.nrows);
	if (nnulls != chunk->nnulls)
		zcheck_report(check, "chunk counts %u nulls, but has %u", chunk->nnulls, nnulls);
	return true;
}

/* Decode the stored columns that are not the table's.  False if one is unreadable. */
static bool
check_own_columns(ZCheck *check, ZedReader *reader)
{
	const ZedGroupHeader *header = &reader->header;
	uint64		reports = check->reports;

	for (int block = 0; block < header->nblocks; block++)
	{
		uint32		last_gap = 0;

		for (uint32 row = reader->starts[block]; row < reader->starts[block + 1] && check->reports == reports; row++)
		{
			uint32		gap;
			uint32		xmin;
			uint32		natts;

			if (!zed_read_number(reader, ZEDCOLUMN_GAP, row, &gap) || !zed_read_number(reader, ZEDCOLUMN_XMIN, row, &xmin) ||
				!zed_read_number(reader, ZEDCOLUMN_NATTS, row, &natts))
				return false;
			if (gap < last_gap || gap >= ZHEAP_MAX_ROWS - (row - reader->starts[block]) ||
				(gap > 0 && !(header->flags & ZEDGROUP_HAS_GAPS)))
				zcheck_report(check, "row %u of the group has an invalid offset", row);
			else if (natts < header->min_natts || natts > header->ncolumns - ZEDCOLUMN_FIRST)
				zcheck_report(check, "row %u of the group has %u columns, but its header allows %d to %d",
							  row, natts, header->min_natts, header->ncolumns - ZEDCOLUMN_FIRST);
			last_gap = gap;
		}
	}
	return true;
}

static void
report_failure(ZCheck *check, const ZedReader *reader)
{
	zcheck_report(check, "table has a damaged %s", zed_describe_failure(reader));
}

/* A ZCheckStep for a ZedGroup. */
static void
check_group(ZCheck *check, void *arg)
{
	const ZedGroup *group = arg;
	TupleDesc	desc = RelationGetDescr(check->rel);
	ZedReader  *reader = zed_create_reader();
	const ZedGroupHeader *header = &reader->header;
	bool		aborted = group->ref.state == ZEDGROUP_DEAD;

	reader->strategy = check->strategy;
	if (!zed_open_group(reader, check->rel, group))
	{
		report_failure(check, reader);
		return;
	}
	if (header->flags & ~ZEDGROUP_HAS_GAPS)
		zcheck_report(check, "group has invalid flags 0x%X", header->flags);
	if (group->ref.state != ZEDGROUP_SETTLED && header->ninserts == 0)
		zcheck_report(check, "group is not settled, but no load has made it");
	else if (group->ref.state == ZEDGROUP_LOADED)
	{
		check->next_xid = ReadNextFullTransactionId();
		if (zcheck_xid_exists(check, header->creator))
			aborted = zheap_xact_status(header->creator) == ZXACT_ABORTED;
		else
			zcheck_report(check, "group was loaded by transaction %" PRIu64 ", which has not been assigned", header->creator.value);
	}

	/* A transaction that has aborted may have had other columns. */
	if (!aborted && header->ncolumns - ZEDCOLUMN_FIRST > desc->natts)
		zcheck_report(check, "group has %d columns, but the table has %d", header->ncolumns - ZEDCOLUMN_FIRST, desc->natts);
	if (!check_own_columns(check, reader))
		report_failure(check, reader);

	for (int column = ZEDCOLUMN_FIRST; column < header->ncolumns; column++)
	{
		const ZedDecoder *decoder = zed_open_column(reader, column);
		const CompactAttribute *attribute;

		CHECK_FOR_INTERRUPTS();
		check->column = column - ZEDCOLUMN_FIRST;
		attribute = !aborted && check->column < desc->natts ? TupleDescCompactAttr(desc, check->column) : NULL;
		if (decoder != NULL && attribute != NULL &&
			(decoder->chunk.attlen != attribute->attlen || decoder->chunk.byval != attribute->attbyval))
			zcheck_report(check, "chunk has values of length %d by %s, but its column has length %d by %s",
						  decoder->chunk.attlen, decoder->chunk.byval ? "value" : "reference",
						  attribute->attlen, attribute->attbyval ? "value" : "reference");
		else if (decoder == NULL || !check_values(check, reader, column, &decoder->chunk))
			report_failure(check, reader);
	}
	MemoryContextDelete(reader->context);
}

/* A ZCheckStep that copies the stripe of check->block. */
static void
copy_stripe(ZCheck *check, void *arg)
{
	zed_copy_stripe(&check->zed->file, ZedStripeOf(check->block), &check->zed->copy);
}

/* Has a group any block in a range that is not to be skipped? */
static bool
is_wanted(const ZCheck *check, const ZedGroup *group, BlockNumber first, BlockNumber last)
{
	Buffer		vm_buffer = InvalidBuffer;
	bool		wanted = false;

	last = Min(last, ZedGroupStart(group) + group->ref.count - 1);
	for (BlockNumber block = Max(first, ZedGroupStart(group)); block <= last && !wanted; block++)
		wanted = check->skip == 0 || !(visibilitymap_get_status(check->rel, block, &vm_buffer) & check->skip);
	if (BufferIsValid(vm_buffer))
		ReleaseBuffer(vm_buffer);
	return wanted;
}

/* Check the groups of the stripe that "first" is in, as far as they have blocks from there to "last". */
void
zcheck_stripe(ZCheck *check, BlockNumber first, BlockNumber last)
{
	ZedCheck   *zed = check->zed;
	bool		copied;

	zcheck_turn_to(check, first);
	copied = zcheck_attempt(check, copy_stripe, NULL);
	memset(zed->unreadable, !copied, sizeof(zed->unreadable));
	zed->readable &= copied;
	INJECTION_POINT("verify-zedstore-stripe-copied", NULL);

	for (int n = 0; copied && n < zed->copy.entry.ngroups; n++)
	{
		ZedGroup	group = zed_nth_group(&zed->copy, n);
		bool		damaged;

		if (!is_wanted(check, &group, first, last))
			continue;
		zcheck_turn_to(check, ZedGroupStart(&group));
		zcheck_hold_reports(check);
		(void) zcheck_attempt(check, check_group, &group);

		/* Race: the group may have been replaced, or rolled back. */
		damaged = check->held != NIL && zed_group_state(&zed->file, &group) == group.ref.state;
		zcheck_release_reports(check, damaged);

		zed->readable &= !damaged;
		for (int block = group.ref.first; damaged && block < group.ref.first + group.ref.count; block++)
			zed->unreadable[block] = zed_row_page(&zed->copy, block) == 0;
	}
}

/* Would a block of the last stripe only repeat what zcheck_stripe() has reported? */
bool
zcheck_is_unreadable(const ZCheck *check, BlockNumber block)
{
	return check->zed->unreadable[block % ZED_STRIPE_BLOCKS];
}

/* The number of stripes that the directory has entries for. */
static uint64
directory_capacity(const ZedMeta *meta)
{
	return ZED_META_STRIPES + (uint64) meta->directory_pages * ZED_PAGE_STRIPES;
}

/* Check the entries of the directory against their row maps and the metapage. */
static void
check_directory(ZCheck *check, const ZedMeta *meta)
{
	ZedStripeCopy *copy = &check->zed->copy;
	uint64		total = 0;

	for (uint32 number = 0; number < Min(directory_capacity(meta), ZedStripeOf(MaxBlockNumber)); number++)
	{
		const ZedStripe *entry = &copy->entry;
		int			count = 0;
		int			end = 0;

		CHECK_FOR_INTERRUPTS();
		zed_copy_stripe(&check->zed->file, number, copy);
		check->block = ZedStripeStart(number);
		if (entry->row_map != 0)
		{
			Buffer		buffer = zed_lock_page(&check->zed->file, entry->row_map, ZEDPAGE_ROW_MAP, BUFFER_LOCK_SHARE);
			const BlockNumber *pages = (BlockNumber *) PageGetContents(BufferGetPage(buffer));

			for (int block = 0; block < ZED_STRIPE_BLOCKS; block++)
			{
				count += pages[block] != 0;
				end = pages[block] != 0 ? block + 1 : end;
			}
			UnlockReleaseBuffer(buffer);
		}
		if (entry->ngroups > 0)
			end = Max(end, entry->groups[entry->ngroups - 1].first + entry->groups[entry->ngroups - 1].count);

		if (count != entry->row_pages)
			zcheck_report(check, "directory counts %d row pages for the stripe, but its row map has %d", entry->row_pages, count);
		if (end > copy->nblocks)
			zcheck_report(check, "directory has block %u, but the table has %u blocks", check->block + end - 1, meta->nblocks);
		total += entry->row_pages;
	}
	check->block = InvalidBlockNumber;
	if (total != meta->row_pages)
		zcheck_report(check, "metapage counts %u row pages, but the directory %" PRIu64, meta->row_pages, total);
}

/* A ZedPagesVisitor for a ZedOwned. */
static void
note_owner(ZedExtent pages, const char *owner, void *arg)
{
	ZedOwned   *owned = arg;
	bool		shared = false;

	if ((uint64) pages.first + pages.count > owned->npages)
		zcheck_report(owned->check, "page %u belongs to %s, but the metapage counts %u pages",
					  Max(pages.first, owned->npages), owner, owned->npages);
	for (BlockNumber page = pages.first; page < owned->npages && page - pages.first < pages.count; page++)
	{
		if (!shared && (shared = zed_bit_is_set(owned->map, page)))
			zcheck_report(owned->check, "page %u belongs to %s, and has another use too", page, owner);
		owned->map[page / BITS_PER_BYTE] |= 1 << page % BITS_PER_BYTE;
	}
}

/* Check the free maps against the pages' owners and the metapage.  A run of pages gets one report. */
static void
check_free_maps(ZCheck *check, const ZedMeta *meta)
{
	uint64		end = TYPEALIGN64(ZED_SPAN_PAGES, meta->npages);
	ZedOwned	owned = {check, meta->npages, palloc0(end / BITS_PER_BYTE)};
	bits8		map[ZED_FREE_MAP_BYTES];
	BlockNumber first_free = InvalidBlockNumber;
	uint64		used = 0;
	int			last_excess = 0;

	for (uint64 page = 0; page < end; page += ZED_SPAN_PAGES)
		owned.map[page / BITS_PER_BYTE] = 1;
	zed_visit_pages(&check->zed->file, note_owner, &owned);

	for (uint64 page = 0; page < end; page++)
	{
		bool		taken;
		int			excess;

		if (page % ZED_SPAN_PAGES == 0)
			zed_read_free_map(&check->zed->file, page / ZED_SPAN_PAGES, map);
		taken = zed_bit_is_set(map, page % ZED_SPAN_PAGES);
		excess = taken - zed_bit_is_set(owned.map, page);
		if (excess < 0 && excess != last_excess)
			zcheck_report(check, "page %" PRIu64 " is in use, but marked free", page);
		else if (excess > 0 && excess != last_excess && (meta->unfinished == 0 || page >= meta->npages))
			zcheck_report(check, "page %" PRIu64 " is marked as in use, but has no owner", page);
		last_excess = excess;
		used += taken;
		if (!taken)
			first_free = Min(first_free, page);
	}
	if (used != meta->used)
		zcheck_report(check, "metapage counts %u pages in use, but the free maps %" PRIu64, meta->used, used);
	if (first_free < Min(meta->first_free, meta->npages))
		zcheck_report(check, "page %u is free, but the metapage says that none before %u is", first_free, meta->first_free);
	pfree(owned.map);
}

/* A ZCheckStep for the whole file.  Its reports count only if that has not changed. */
static void
check_space(ZCheck *check, void *arg)
{
	ZedMeta		meta = zed_get_meta(&check->zed->file);

	INJECTION_POINT("verify-zedstore-metapage-copied", NULL);
	if (meta.npages == 0)
		return;
	check_directory(check, &meta);
	check_free_maps(check, &meta);
}

/* Every record that changes the directory or the free space moves this. */
static XLogRecPtr
metapage_lsn(const ZedFile *file)
{
	XLogRecPtr	lsn;

	(void) zed_lock_meta(file, BUFFER_LOCK_SHARE);
	lsn = BufferGetLSNAtomic(file->meta);
	zed_unlock_meta(file);
	return lsn;
}

/*
 * Check that the directory, the free maps and the metapage agree.  This does nothing
 * if zcheck_stripe() has met damage, which may hide some pages' owner.
 */
void
zcheck_file(ZCheck *check)
{
	const ZedFile *file = &check->zed->file;
	bool		standby = RecoveryInProgress();
	bool		certain = !check->zed->readable;

	for (int tries = 0; !certain && tries < STANDBY_TRIES; tries++)
	{
		XLogRecPtr	lsn = metapage_lsn(file);
		bool		locked = !standby && tries > 0;

		/* Writers have to wait only to confirm a report.  Replay never does. */
		if (locked)
			zed_lock_space(file);
		zcheck_turn_to(check, InvalidBlockNumber);
		zcheck_hold_reports(check);
		(void) zcheck_attempt(check, check_space, NULL);
		if (locked)
			zed_unlock_space(file);

		certain = check->held == NIL || locked || (standby && metapage_lsn(file) == lsn);
		zcheck_release_reports(check, certain);
	}
	if (!certain)
		ereport(DEBUG1,
				errmsg_internal("free space of \"%s\" was not checked, since replay keeps changing it",
								RelationGetRelationName(check->rel)));
}

/* A ZCheckStep that checks the sizes which the other checks go by, and sets a BlockNumber to the table's. */
static void
check_metapage(ZCheck *check, void *nblocks)
{
	ZedFile		file;
	ZedMeta		meta;
	BlockNumber length;

	if (!zed_open_file(&file, check->rel))
		return;
	meta = zed_get_meta(&file);
	zed_close_file(&file);
	length = smgrnblocks(RelationGetSmgr(check->rel), MAIN_FORKNUM);

	/* Pages can be taken before they exist, but a span's first is written. */
	if (meta.npages == 0 ? length > 1 && meta.incarnation != 0 : (meta.npages - 1) / ZED_SPAN_PAGES * ZED_SPAN_PAGES >= length)
		zcheck_report(check, "metapage counts %u pages, but the file has %u", meta.npages, length);
	else if ((uint64) meta.directory + meta.directory_pages > meta.npages || (meta.directory == 0) != (meta.directory_pages == 0))
		zcheck_report(check, "metapage has an invalid directory: %u pages from page %u", meta.directory_pages, meta.directory);
	else if (ZedStripesFor(meta.nblocks) > directory_capacity(&meta))
		zcheck_report(check, "metapage counts %u blocks, which is too many for the directory", meta.nblocks);
	else
		*(BlockNumber *) nblocks = meta.nblocks;
}

/*
 * Check a zedstore table's metapage, and return its number of blocks.  Sets check->zed,
 * for zcheck_close_file() to end, unless that is damaged or the file has no pages.
 */
BlockNumber
zcheck_open_file(ZCheck *check)
{
	BlockNumber nblocks = InvalidBlockNumber;

	zcheck_turn_to(check, InvalidBlockNumber);
	(void) zcheck_attempt(check, check_metapage, &nblocks);
	if (!BlockNumberIsValid(nblocks))
		return 0;
	check->zed = palloc0_object(ZedCheck);
	check->zed->readable = zed_open_file(&check->zed->file, check->rel);
	return nblocks;
}

/* Unpin the metapage. */
void
zcheck_close_file(ZCheck *check)
{
	zed_close_file(&check->zed->file);
	pfree(check->zed);
	check->zed = NULL;
}
