/*-------------------------------------------------------------------------
 *
 * undo_tablespace.c
 *	  The tablespaces that hold undo.
 *
 * An address has a small number for its tablespace, and the control page
 * translates that.  A number is given out when a session first wants the
 * tablespace, and taken back by DROP TABLESPACE once no segment bears it.
 *
 * Names are looked up before a transaction locks any page.  By the time it
 * needs a new segment the answer may be out of date, so it is checked again
 * then.
 *
 * IDENTIFICATION
 *	  src/backend/access/undo/storage/undo_tablespace.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/undo_storage.h"
#include "access/xact.h"
#include "access/xlog.h"
#include "catalog/pg_tablespace_d.h"
#include "commands/tablespace.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "storage/latch.h"
#include "storage/lmgr.h"
#include "utils/acl.h"
#include "utils/guc_hooks.h"
#include "utils/inval.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"
#include "utils/varlena.h"

/* Discard takes about four rounds when nothing holds it back. */
#define VACATE_POLL_MS		100
#define VACATE_POLLS		150

char	   *undo_tablespaces = NULL;

/*
 * The tablespaces that this session wants, by number; none means pg_default.
 */
static Oid	chosen[UNDO_MAX_TABLESPACES];
static int	nchosen = 0;
static bool choice_valid = false;

/*
 * GUC assign hook.  The lookup needs catalogs, so it waits for the next write.
 */
void
assign_undo_tablespaces(const char *newval, void *extra)
{
	choice_valid = false;
}

static void
invalidate_choice(Datum arg, int cacheid, uint32 hashvalue)
{
	choice_valid = false;
}

/* Return a tablespace's number, or with InvalidOid a free one; -1 if none. */
static int
number_of(const UndoControlData *control, Oid tablespace)
{
	for (int number = 0; number < UNDO_MAX_TABLESPACES; number++)
	{
		if (control->tablespaces[number] == tablespace)
			return number;
	}
	return -1;
}

/*
 * Durably change what a number stands for.  The caller holds UndoControlLock
 * exclusively.
 */
static void
assign_number(int number, Oid tablespace)
{
	UndoControlData control = UndoShared->control;
	XLogRecPtr	lsn;

	Assert(LWLockHeldByMeInMode(UndoControlLock, LW_EXCLUSIVE));

	control.tablespaces[number] = tablespace;
	UndoWriteControl(XLOG_UNDO_CONTROL, &control, &lsn);
	XLogFlush(lsn);
	UndoShared->control = control;
	UndoShared->vacating[number] = false;
}

/*
 * Return the tablespace's number, giving it one if need be, or -1 if it has
 * been dropped.  The caller has locked the tablespace.
 */
static int
number_tablespace(Oid tablespace)
{
	int			number = -1;

	/*
	 * Race: DROP TABLESPACE commits between the caller's lookup and its lock.
	 */
	if (SearchSysCacheExists1(TABLESPACEOID, ObjectIdGetDatum(tablespace)))
	{
		LWLockAcquire(UndoControlLock, LW_EXCLUSIVE);
		number = number_of(&UndoShared->control, tablespace);
		if (number < 0 && (number = number_of(&UndoShared->control, InvalidOid)) >= 0)
			assign_number(number, tablespace);
		if (number < 0)
			ereport(ERROR,
					errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED),
					errmsg("undo cannot be kept in more than %d tablespaces", UNDO_MAX_TABLESPACES),
					errhint("Drop a tablespace that \"%s\" no longer names.", "undo_tablespaces"));

		/* We have the lock, so any DROP TABLESPACE has failed. */
		UndoShared->vacating[number] = false;
		LWLockRelease(UndoControlLock);
	}
	return number;
}

/*
 * Look up undo_tablespaces, if it or a tablespace has changed.  Unknown names
 * are skipped.
 *
 * Call this in a transaction, before a change that will need undo.  It reads
 * catalogs, so no table or undo page may be locked; a sequence's is while ALTER
 * SEQUENCE makes a new file.  It keeps no lock on a tablespace.
 */
void
UndoChooseTablespaces(void)
{
	static bool registered = false;
	Oid			found[UNDO_MAX_TABLESPACES];
	char	   *setting;
	List	   *names;
	bool		complete = true;

	Assert(!HoldsPageLock(BufferIsUndo));

	if (likely(choice_valid))
		return;
	if (!registered)
		CacheRegisterSyscacheCallback(TABLESPACEOID, invalidate_choice, 0);
	registered = true;

	memset(found, 0, sizeof(found));
	setting = pstrdup(undo_tablespaces);
	if (!SplitIdentifierString(setting, ',', &names))
		elog(ERROR, "invalid list syntax in \"undo_tablespaces\"");
	foreach_ptr(char, name, names)
	{
		Oid			tablespace = name[0] == '\0' ? DEFAULTTABLESPACE_OID : get_tablespace_oid(name, true);
		int			number;

		if (!OidIsValid(tablespace) || tablespace == GLOBALTABLESPACE_OID)
			continue;

		/*
		 * Race: DROP TABLESPACE has the lock, and may be waiting for our
		 * transaction to end.  Do without, and look again next time.
		 */
		if (!ConditionalLockSharedObject(TableSpaceRelationId, tablespace, 0, AccessShareLock))
		{
			complete = false;
			continue;
		}
		number = number_tablespace(tablespace);
		UnlockSharedObject(TableSpaceRelationId, tablespace, 0, AccessShareLock);
		if (number >= 0)
			found[number] = tablespace;
	}
	list_free(names);
	pfree(setting);

	nchosen = 0;
	for (int number = 0; number < UNDO_MAX_TABLESPACES; number++)
		nchosen += OidIsValid(chosen[number] = found[number]);
	choice_valid = complete;
}

/* Is the segment where this session wants its undo?  Takes no lock. */
bool
UndoSegmentSuits(UndoSegment segment)
{
	int			number = UndoSegmentTablespace(segment);

	return nchosen == 0 ? number == 0 : OidIsValid(chosen[number]);
}

/*
 * Return the number of the tablespace for a new segment; the chosen ones take
 * turns.  The caller holds UndoControlLock exclusively, until the segment is
 * in the pool.
 */
int
UndoNextTablespace(uint64 sequence)
{
	int			turn;

	Assert(LWLockHeldByMeInMode(UndoControlLock, LW_EXCLUSIVE));

	/*
	 * Race: DROP TABLESPACE begins to vacate a tablespace, or frees its
	 * number, after UndoChooseTablespaces() has chosen it.
	 */
	for (int number = 0; number < UNDO_MAX_TABLESPACES; number++)
	{
		if (OidIsValid(chosen[number]) &&
			(chosen[number] != UndoShared->control.tablespaces[number] || UndoShared->vacating[number]))
		{
			chosen[number] = InvalidOid;
			nchosen--;
			choice_valid = false;
		}
	}

	turn = (int) (sequence % Max(nchosen, 1));
	for (int number = 0; number < UNDO_MAX_TABLESPACES; number++)
	{
		if (OidIsValid(chosen[number]) && turn-- == 0)
			return number;
	}
	return 0;
}

/*
 * Close the open segments in a tablespace, or with -1 in all.  An owner may notice this late, but
 * then its transaction had an xid before, which is all that discard relies on.
 */
void
UndoRevokeSegments(int tablespace)
{
	LWLockAcquire(UndoSegmentLock, LW_EXCLUSIVE);
	for (int i = 0; i < MaxBackends * UNDO_PERSISTENCES; i++)
	{
		UndoOpenSegment *open = &UndoShared->backends[i / UNDO_PERSISTENCES].pool[i % UNDO_PERSISTENCES];

		open->revoked |= tablespace < 0 || UndoSegmentTablespace(open->segment) == tablespace;
	}
	LWLockRelease(UndoSegmentLock);
	pg_atomic_fetch_add_u32(&UndoShared->closings, 1);
}

/* Might a segment's file be about to appear in the tablespace? */
static bool
segments_in_making(int tablespace)
{
	bool		found = false;

	LWLockAcquire(UndoSegmentLock, LW_SHARED);
	for (int i = 0; i < MaxBackends * UNDO_PERSISTENCES; i++)
	{
		const UndoOpenSegment *open = &UndoShared->backends[i / UNDO_PERSISTENCES].pool[i % UNDO_PERSISTENCES];

		found |= open->making && UndoSegmentTablespace(open->segment) == tablespace;
	}
	LWLockRelease(UndoSegmentLock);
	return found;
}

/* Does any segment bear this tablespace number? */
static bool
has_segments(int number)
{
	int			count;

	/*
	 * Race: an owner finishes its file between the two looks.  In this order,
	 * one of them sees it.
	 */
	bool		found = segments_in_making(number);
	UndoSegment *segments = UndoListSegments(&count);

	for (int i = 0; i < count; i++)
		found |= UndoSegmentTablespace(segments[i]) == number;
	pfree(segments);
	return found;
}

/*
 * Get undo out of a tablespace that is about to be dropped, or fail.  Call
 * this outside a transaction block, with no lightweight lock held.  A
 * tablespace that the user may drop stays locked exclusively.
 *
 * If it has a number, this commits and starts a new transaction, since our
 * snapshot would keep its undo alive.  It then returns true, and the caller
 * must pop a snapshot.
 */
bool
UndoVacateTablespace(const char *name)
{
	Oid			tablespace = get_tablespace_oid(name, true);
	int			number;

	Assert(!IsTransactionBlock());

	/* The command itself reports these cases. */
	if (!OidIsValid(tablespace) || tablespace == DEFAULTTABLESPACE_OID ||
		!object_ownercheck(TableSpaceRelationId, tablespace, GetUserId()))
		return false;

	LockSharedObject(TableSpaceRelationId, tablespace, 0, AccessExclusiveLock);
	LWLockAcquire(UndoControlLock, LW_SHARED);
	number = number_of(&UndoShared->control, tablespace);
	LWLockRelease(UndoControlLock);
	if (number < 0)
		return false;

	if (ActiveSnapshotSet())
		PopActiveSnapshot();
	CommitTransactionCommand();
	StartTransactionCommand();
	LockSharedObject(TableSpaceRelationId, tablespace, 0, AccessExclusiveLock);
	InvalidateCatalogSnapshot();

	/*
	 * Race: another DROP TABLESPACE frees the number while we are between
	 * transactions.
	 */
	LWLockAcquire(UndoControlLock, LW_EXCLUSIVE);
	number = number_of(&UndoShared->control, tablespace);
	if (number >= 0)
		UndoShared->vacating[number] = true;
	LWLockRelease(UndoControlLock);

	for (int polls = 0; number >= 0; polls++)
	{
		UndoRevokeSegments(number);
		if (!has_segments(number))
		{
			LWLockAcquire(UndoControlLock, LW_EXCLUSIVE);
			assign_number(number, InvalidOid);
			LWLockRelease(UndoControlLock);
			break;
		}
		if (polls == VACATE_POLLS || !IsUnderPostmaster)
			ereport(ERROR,
					errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
					errmsg("tablespace \"%s\" holds undo that is still needed", name),
					errhint("Remove it from \"%s\", and try again when the oldest transactions have ended.",
							"undo_tablespaces"));

		(void) WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH,
						 VACATE_POLL_MS, WAIT_EVENT_UNDO_VACATE_TABLESPACE);
		ResetLatch(MyLatch);
		CHECK_FOR_INTERRUPTS();
	}

	PushActiveSnapshot(GetTransactionSnapshot());
	return true;
}
