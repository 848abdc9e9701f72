/*-------------------------------------------------------------------------
 *
 * zheap_delta.c
 *	  The difference between two bodies of a row, as undo and WAL store it.
 *
 * A patch is for bodies of the same length, and consists of hunks.  A splice
 * replaces the middle of a body.  zheap_format.h has the layout of both.
 *
 * Nothing here allocates memory or raises an error, so all of it may run in a
 * critical section.
 *
 * IDENTIFICATION
 *	  src/backend/access/zheap/row/zheap_delta.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/zheap_row.h"

/* A new hunk in a patch costs at least two bytes, and at most four. */
#define PATCH_GAP	4

/*
 * Describe how two bodies of the same length differ, and return the length of
 * that patch.  It is at most PATCH_GAP more than theirs, and zero if they are
 * equal.  The patch turns either into the other.
 */
Size
zpatch_make(const char *old, const char *new, Size length, char *patch)
{
	char	   *to = patch;
	Size		done = 0;

	for (;;)
	{
		Size		start = done;
		Size		end;

		while (start + 8 <= length && memcmp(old + start, new + start, 8) == 0)
			start += 8;
		while (start < length && old[start] == new[start])
			start++;
		if (start == length)
			return to - patch;

		/* A hunk ends only where the equal bytes make up for a new one. */
		end = start + 1;
		for (Size i = end; i < length && i < end + PATCH_GAP; i++)
		{
			if (old[i] != new[i])
				end = i + 1;
		}

		to = znumber_put(znumber_put(to, start - done), end - start);
		for (done = start; done < end; done++)
			*to++ = (char) (old[done] ^ new[done]);
		Assert((Size) (to - patch) <= done + PATCH_GAP);
	}
}

/*
 * Apply a patch in place.  Returns false if it does not fit the body, which
 * may then be partly changed.
 */
bool
zpatch_apply(char *body, Size length, const char *patch, Size patch_length)
{
	const char *end = patch + patch_length;

	while (patch < end)
	{
		uint64		skip = znumber_get(&patch, end);
		uint64		count = znumber_get(&patch, end);

		if (patch > end || count > (Size) (end - patch) || skip > length || count > length - skip)
			return false;
		body += skip;
		length -= skip + count;

		for (; count >= sizeof(uint64); count -= sizeof(uint64))
		{
			uint64		bytes;
			uint64		change;

			memcpy(&bytes, body, sizeof(uint64));
			memcpy(&change, patch, sizeof(uint64));
			bytes ^= change;
			memcpy(body, &bytes, sizeof(uint64));
			body += sizeof(uint64);
			patch += sizeof(uint64);
		}
		while (count-- > 0)
			*body++ ^= *patch++;
	}
	return true;
}

/*
 * Make a body of the first "prefix" and the last "suffix" bytes of another,
 * with "bytes" between them; see ZSPLICE_XMIN.  Returns its length, or 0 if
 * these do not make a row.
 *
 * "result" must not overlap the inputs.  If it is NULL, only the length is
 * worked out.
 */
Size
zsplice_apply(const char *body, Size length, uint16 prefix, uint16 suffix,
			  const char *bytes, Size nbytes, char *result)
{
	Size		xmin = suffix & ZSPLICE_XMIN ? sizeof(TransactionId) : 0;
	Size		end = suffix & ~ZSPLICE_XMIN;
	Size		size = prefix + nbytes + end;

	if (ZROW_STATE_SIZE + size < ZROW_HEADER_SIZE || ZROW_STATE_SIZE + size > ZHEAP_MAX_ROW_SIZE ||
		prefix + end + xmin > length || nbytes < xmin)
		return 0;
	if (result != NULL)
	{
		memcpy(result, body, prefix);
		memcpy(result + prefix, bytes, nbytes - xmin);
		memcpy(result + size - xmin - end, body + length - xmin - end, end);
		memcpy(result + size - xmin, bytes + nbytes - xmin, xmin);
	}
	return size;
}
