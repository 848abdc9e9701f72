/*-------------------------------------------------------------------------
 *
 * verify_zheap_digest.c
 *	  Checking digests against the records that they cover.
 *
 * The walk of verify_zheap_undo.c undoes every change.  Each of its chains has a
 * List of the digests that cover its next record.  When a row's first covered
 * change comes up, the digest's entry is applied to a copy of the row, and when
 * the oldest has been undone, the two must agree.
 *
 * IDENTIFICATION
 *	  contrib/amcheck/verify_zheap_digest.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "verify_zheap.h"

/* A part of a digest, with its own copy of the record. */
typedef struct ZCheckDigest
{
	ZUndo		undo;
	bool		retired;		/* is it in the retire chain? */
	int			users;			/* the lists that have it */
	ZUndoCursor entries[ZHEAP_MAX_ROWS + 1];	/* by offset; zero for none */
	ZVersion   *expected[ZHEAP_MAX_ROWS + 1];	/* once the entry has been
												 * applied */
} ZCheckDigest;

/* Raise an error unless a reader that goes on at a digest's base finds a record. */
static void
read_base(const ZUndo *digest, bool retired)
{
	ZTransSlot	base = {retired ? digest->base.xid : digest->source.xid, digest->base.undo};
	UndoReader	reader = {0};
	ZUndo		undo;

	if (UndoPtrIsValid(base.undo))
		(void) (retired ? zundo_read_retired : zundo_read) (&reader, base, &undo);
	UndoReaderEnd(&reader);
}

/* Add a digest that has just been read to a list, and return that. */
List *
zcheck_add_digest(ZCheck *check, List *digests, const ZUndo *undo, bool retired)
{
	Size		size = undo->bitmap_size + undo->nbytes;
	ZCheckDigest *digest = palloc0(sizeof(ZCheckDigest) + size);
	ZUndoCursor cursor;
	OffsetNumber previous = InvalidOffsetNumber;
	OffsetNumber offset;

	digest->undo = *undo;
	digest->undo.bitmap = memcpy(digest + 1, undo->bitmap, size);
	cursor.next = digest->undo.bytes = (const char *) digest->undo.bitmap + undo->bitmap_size;
	digest->retired = retired;
	digest->users = 1;
	while ((offset = zundo_next_entry(&digest->undo, &cursor)) != InvalidOffsetNumber)
	{
		if (offset <= previous || offset < undo->header.offset || offset > undo->last_offset || !zundo_digest_has(undo, offset))
		{
			zcheck_report(check, "digest has a misplaced entry for row %u", offset);
			break;
		}
		digest->entries[offset] = cursor;
		previous = offset;
	}
	read_base(undo, retired);
	return lappend(digests, digest);
}

/* Return a copy of a list, for another chain. */
List *
zcheck_share_digests(List *digests)
{
	foreach_ptr(ZCheckDigest, digest, digests)
		digest->users++;
	return list_copy(digests);
}

/*
 * Drop the digests that end at this record of the retire chain, or of another,
 * from a list.  With an invalid address, drop all.  Returns what is left.
 */
List *
zcheck_drop_digests(List *digests, UndoPtr base, bool retired)
{
	foreach_ptr(ZCheckDigest, digest, digests)
	{
		if (UndoPtrIsValid(base) && (digest->undo.base.undo != base || digest->retired != retired))
			continue;
		digests = foreach_delete_current(digests, digest);
		if (--digest->users > 0)
			continue;
		for (int i = 0; i <= ZHEAP_MAX_ROWS; i++)
		{
			if (digest->expected[i] == NULL)
				continue;
			zheap_release_version(digest->expected[i]);
			pfree(digest->expected[i]);
		}
		pfree(digest);
	}
	return digests;
}

/* The retire chain, or another, has come to its first record, and so past every base. */
void
zcheck_bases_reached(ZCheck *check, List *digests, bool retired)
{
	foreach_ptr(ZCheckDigest, digest, digests)
	{
		if (digest->retired != retired || !UndoPtrIsValid(digest->undo.base.undo))
			continue;
		check->record = digest->undo.source.undo;
		zcheck_report(check, "digest's base is not in its chain");
		return;
	}
}

/* A change to the row at check->offset, which is this version, is about to be undone. */
void
zcheck_before_covered(ZCheck *check, List *digests, const ZVersion *version)
{
	UndoPtr		record = check->record;

	foreach_ptr(ZCheckDigest, digest, digests)
	{
		ZUndo		entry;

		check->record = digest->undo.source.undo;
		if (!zundo_digest_has(&digest->undo, check->offset))
			zcheck_report(check, "digest leaves out a change to the row");
		if (digest->entries[check->offset].entry == NULL || digest->expected[check->offset] != NULL)
			continue;

		zundo_get_entry(&digest->undo, &digest->entries[check->offset], &entry);
		digest->expected[check->offset] = palloc_object(ZVersion);
		zversion_copy(digest->expected[check->offset], version);
		zundo_revert(&entry, digest->expected[check->offset], true);
	}
	check->record = record;
}

static bool
same_version(const ZVersion *a, const ZVersion *b)
{
	return a->state == b->state && FullTransactionIdEquals(a->writer, b->writer) &&
		(a->state != ZROW_LIVE ||
		 (a->length == b->length && memcmp(a->row + ZROW_STATE_SIZE, b->row + ZROW_STATE_SIZE, a->length - ZROW_STATE_SIZE) == 0));
}

/* That change has been undone, and has left this version. */
void
zcheck_after_covered(ZCheck *check, List *digests, const ZUndo *undo, const ZVersion *version)
{
	UndoPtr		record = check->record;

	foreach_ptr(ZCheckDigest, digest, digests)
	{
		ZUndo		entry;

		if (digest->expected[check->offset] == NULL)
			continue;
		check->record = digest->undo.source.undo;
		zundo_get_entry(&digest->undo, &digest->entries[check->offset], &entry);
		if (undo->header.change > entry.header.change ? !(entry.entry_flags & ZENTRY_LEAP) :
			undo->header.change != entry.header.change || undo->header.type != entry.header.type ||
			undo->header.cid != entry.header.cid || !FullTransactionIdEquals(undo->author, entry.author) ||
			!same_version(version, digest->expected[check->offset]))
			zcheck_report(check, "digest's entry does not agree with the changes that it stands for");
	}
	check->record = record;
}
