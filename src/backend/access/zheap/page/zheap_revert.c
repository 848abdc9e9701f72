/*-------------------------------------------------------------------------
 *
 * zheap_revert.c
 *	  Undoing a change on a copy of its row, and working out what that takes.
 *
 * Nothing here looks at a table page or an undo page.
 *
 * IDENTIFICATION
 *	  src/backend/access/zheap/page/zheap_revert.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/zheap_page.h"

/* zundo_set_difference() for rows of any lengths. */
static void
set_splice(ZUndo *undo, const char *old, Size old_length, const char *new, Size new_length, char *space)
{
	/* The xmin must not keep the bytes before it from counting as the same. */
	Size		xmin = zrow_info(old) & zrow_info(new) & ZROW_HAS_XMIN ? sizeof(TransactionId) : 0;
	Size		common;
	Size		start = ZROW_STATE_SIZE;
	Size		end = 0;
	Size		size;

	old_length -= xmin;
	new_length -= xmin;
	common = Min(old_length, new_length);
	while (start + 8 <= common && memcmp(old + start, new + start, 8) == 0)
		start += 8;
	while (start < common && old[start] == new[start])
		start++;
	while (start + end + 8 <= common && memcmp(old + old_length - end - 8, new + new_length - end - 8, 8) == 0)
		end += 8;
	while (start + end < common && old[old_length - end - 1] == new[new_length - end - 1])
		end++;

	size = old_length - start - end;
	memcpy(space, old + start, size);
	memcpy(space + size, old + old_length, xmin);
	undo->header.flags &= ~ZUNDO_PATCH;
	undo->nbytes = (int) (size + xmin);
	undo->prefix = start - ZROW_STATE_SIZE;
	undo->suffix = xmin > 0 && end > 0 ? end | ZSPLICE_XMIN : end;
}

/*
 * Give the undo of an update what turns the new row into the old one: a patch
 * if they have the same length, and otherwise a splice.  The bytes go to "space".
 */
void
zundo_set_difference(ZUndo *undo, const char *old, Size old_length, const char *new, Size new_length,
					 PGAlignedBlock *space)
{
	undo->bytes = space->data;

	/* A patch can be slightly longer than the row, and must fit in undo. */
	if (old_length == new_length && old_length < ZHEAP_MAX_ROW_SIZE - ZUNDO_MAX_FIELDS)
	{
		undo->header.flags |= ZUNDO_PATCH;
		undo->nbytes = (int) zpatch_make(old + ZROW_STATE_SIZE, new + ZROW_STATE_SIZE,
										 old_length - ZROW_STATE_SIZE, space->data);
	}
	else
		set_splice(undo, old, old_length, new, new_length, space->data);
}

pg_noreturn static void
report_misfit(const ZUndo *undo)
{
	UndoReportDamage(undo->source.undo, _("The record does not fit the row."));
}

/* zundo_revert() for an update that kept the length.  Sets only the row. */
static inline void
revert_patch(const ZUndo *undo, ZVersion *version)
{
	if (!version->writable)
		zversion_own_row(version);
	if (!zpatch_apply(version->row + ZROW_STATE_SIZE, version->length - ZROW_STATE_SIZE, undo->bytes, undo->nbytes))
		report_misfit(undo);
}

/* zundo_revert() for any other update.  Sets only the row and its length. */
static void
revert_splice(const ZUndo *undo, ZVersion *version)
{
	const char *body = version->row + ZROW_STATE_SIZE;
	Size		size = version->length - ZROW_STATE_SIZE;
	Size		length = ZROW_STATE_SIZE + zsplice_apply(body, size, undo->prefix, undo->suffix, NULL, undo->nbytes, NULL);
	char	   *row;

	if (length < ZROW_HEADER_SIZE)
		report_misfit(undo);

	row = palloc(length);
	memcpy(row, version->row, ZROW_STATE_SIZE);
	(void) zsplice_apply(body, size, undo->prefix, undo->suffix, undo->bytes, undo->nbytes, row + ZROW_STATE_SIZE);

	if (version->owned)
		pfree(version->row);
	version->row = row;
	version->length = length;
	version->owned = true;
}

/*
 * Turn a version into the one before it, given the record of the change
 * between them, or an entry that leaps over several.  Without "contents" the
 * version loses its row, and only its state, writer and change number go back.
 *
 * The row is changed in place only if it is owned or writable; otherwise the
 * version gets a palloc'd one.  Undoing a delete or a move keeps the row that
 * the version has, which may point into the page.
 *
 * Raises an error if the undo does not fit the row.
 */
void
zundo_revert(const ZUndo *undo, ZVersion *version, bool contents)
{
	bool		insert = undo->header.type == ZUNDO_INSERT;

	Assert(undo->header.type >= ZUNDO_INSERT && undo->header.type <= ZUNDO_MOVE);
	if (!contents || insert)
		zheap_release_version(version);
	else if (undo->entry_flags & ZENTRY_WHOLE)
	{
		if (undo->nbytes < ZROW_HEADER_SIZE - ZROW_STATE_SIZE)
			report_misfit(undo);
		zversion_set_body(version, undo->bytes, undo->nbytes);
	}
	else if (version->row == NULL)
		report_misfit(undo);
	else if (undo->header.type == ZUNDO_UPDATE && (undo->header.flags & ZUNDO_PATCH))
		revert_patch(undo, version);
	else if (undo->header.type == ZUNDO_UPDATE)
		revert_splice(undo, version);

	version->state = insert ? ZROW_ABSENT : ZROW_LIVE;
	version->writer = insert ? ZXID_FROZEN : undo->header.previous_writer;
	version->version = undo->header.change - 1;
}

/* Replace a version's row with a palloc'd one that has this body. */
void
zversion_set_body(ZVersion *version, const char *body, Size size)
{
	zheap_release_version(version);
	version->length = ZROW_STATE_SIZE + size;
	version->row = palloc(version->length);
	version->owned = true;
	zrow_set_state(version->row, 0);
	memcpy(version->row + ZROW_STATE_SIZE, body, size);
}

/* Copy a version, with a palloc'd row of its own.  "to" is not released first. */
void
zversion_copy(ZVersion *to, const ZVersion *from)
{
	*to = *from;
	to->owned = false;
	zversion_own_row(to);
}

/*
 * Give a version a palloc'd copy of its row, unless it has one or has no row.
 * If the row is in a shared page, that must still be locked.
 */
void
zversion_own_row(ZVersion *version)
{
	if (version->owned || version->row == NULL)
		return;
	version->row = memcpy(palloc(version->length), version->row, version->length);
	version->owned = true;
}

/* Free a version's row if it owns it.  The version has no row afterwards. */
void
zheap_release_version(ZVersion *version)
{
	if (version->owned)
		pfree(version->row);
	version->row = NULL;
	version->owned = false;
}
