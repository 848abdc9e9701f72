/*-------------------------------------------------------------------------
 *
 * undo_clock.c
 *	  The times of commits, and the span of time that undo can tell of.
 *
 * A commit's time is the wall clock's, but always later than any that a commit or a reader has
 * had before.  So it also gives the order of commits.  Every control record has the clock, and
 * a checkpoint saves it in a file.
 *
 * IDENTIFICATION
 *	  src/backend/access/undo/storage/undo_clock.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <unistd.h>

#include "access/undo_storage.h"
#include "access/xact.h"
#include "access/xlog.h"
#include "access/xlogrecovery.h"
#include "miscadmin.h"
#include "replication/walsender.h"
#include "replication/walsender_private.h"
#include "storage/fd.h"
#include "utils/timestamp.h"

#define CLOCK_FILE		"pg_undo_clock"

/* The oldest time moves in so many steps for each undo_retention, so that one who asks for it can still use it. */
#define RETENTION_STEPS		15

/* Standbys hear of the time at least so often. */
#define HEARTBEAT_MS		10000

int			undo_retention = 15 * SECS_PER_MINUTE;
int			undo_retention_size = 1024;

/* Should a client put in undo what only the past needs?  Takes no lock. */
bool
UndoKeepsPast(void)
{
	return UndoShared->keeps_past;
}

/* This changes when the clock is set back, and times so come round again.  No past is kept just then. */
uint32
UndoClockEra(void)
{
	return UndoShared->clock_era;
}

/* Let no commit from now on have this time, or an earlier one. */
void
UndoAdvanceClock(TimestampTz time)
{
	pg_atomic_monotonic_advance_u64(&UndoShared->clock, (uint64) time);
}

/* Return a time for a commit, given the wall clock's. */
TimestampTz
UndoTakeCommitTime(TimestampTz now)
{
	uint64		last = pg_atomic_read_u64(&UndoShared->clock);

	while (!pg_atomic_compare_exchange_u64(&UndoShared->clock, &last, Max((uint64) now, last + 1)))
		;
	return Max(now, (TimestampTz) last + 1);
}

/*
 * Return the latest time whose state is settled.  A snapshot that is taken afterwards sees each
 * transaction whose COMMIT had returned by then, and those that begin to commit get later times.
 * On a standby, that is as far as replay has come.
 */
TimestampTz
UndoPresentTime(void)
{
	TimestampTz time;

	if (!RecoveryInProgress())
		return (TimestampTz) pg_atomic_monotonic_advance_u64(&UndoShared->clock, (uint64) GetCurrentTimestamp());

	LWLockAcquire(UndoControlLock, LW_SHARED);
	time = UndoShared->control.clock;
	LWLockRelease(UndoControlLock);
	return Max(time, GetLatestXTime());
}

/* Return the oldest time that may be read at the time "now", or DT_NOEND if there is none. */
TimestampTz
UndoOldestTime(TimestampTz now)
{
	int64		retention = undo_retention * USECS_PER_SEC;

	if (undo_retention == 0 || !UndoIsEnabled())
		return DT_NOEND;
	if (RecoveryInProgress())
		now = Min(now, UndoPresentTime());
	pg_read_barrier();
	return Max(UndoReadTime(&UndoShared->past_from), now - retention - (now - retention) % (retention / RETENTION_STEPS));
}

/*
 * Raise an error unless undo has all that has committed after a time.  Files can go at any moment, so a
 * reader calls this again after it has read them.
 */
void
UndoCheckTimeIsKept(TimestampTz time)
{
	TimestampTz oldest = UndoOldestTime(GetCurrentTransactionStartTimestamp());

	if (TIMESTAMP_IS_NOEND(oldest))
		ereport(ERROR,
				errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("this cluster keeps no past"),
				errhint("Set \"%s\" above 0. A standby needs that on its primary too.", "undo_retention"));
	if (time < oldest)
		ereport(ERROR,
				errcode(ERRCODE_SNAPSHOT_TOO_OLD),
				errmsg("the oldest time that is kept is %s", timestamptz_to_str(oldest)),
				errhint("\"%s\" and \"%s\" say how much of the past is kept.", "undo_retention", "undo_retention_size"));
}

/* Log and publish a new past_from, and return the end of that record.  The caller holds UndoControlLock exclusively. */
static XLogRecPtr
set_past_from(TimestampTz time)
{
	UndoControlData control = UndoShared->control;
	XLogRecPtr	lsn;

	control.past_from = time;
	UndoWriteControl(XLOG_UNDO_CLOCK, &control, &lsn);
	UndoShared->control = control;
	pg_atomic_write_membarrier_u64(&UndoShared->past_from, (uint64) time);
	return lsn;
}

/* Durably refuse all times before this one.  The caller has no undo page locked, and is not in recovery. */
void
UndoForgetPast(TimestampTz time)
{
	XLogRecPtr	lsn = InvalidXLogRecPtr;

	LWLockAcquire(UndoControlLock, LW_EXCLUSIVE);
	if (UndoShared->control.past_from < time)
		lsn = set_past_from(time);
	LWLockRelease(UndoControlLock);
	XLogFlush(lsn);
}

/* Likewise all times so far, and have no existing segment retained, though later commits may need it. */
void
UndoForgetAll(void)
{
	TimestampTz now = UndoPresentTime();
	XLogRecPtr	lsn;

	LWLockAcquire(UndoControlLock, LW_EXCLUSIVE);
	UndoShared->control.retained_from = UndoShared->control.next_sequence;
	lsn = set_past_from(Max(UndoShared->control.past_from, now));
	LWLockRelease(UndoControlLock);
	XLogFlush(lsn);
}

/* Set the clock to the system's.  No past is kept, and no later commit is on record or under way. */
void
UndoResetClock(void)
{
	LWLockAcquire(UndoControlLock, LW_EXCLUSIVE);
	Assert(TIMESTAMP_IS_NOEND(UndoShared->control.past_from));
	pg_atomic_write_u64(&UndoShared->clock, 0);
	UndoShared->control.clock = 0;
	UndoShared->clock_era++;
	(void) set_past_from(DT_NOEND);
	LWLockRelease(UndoControlLock);
}

/*
 * Begin or cease to keep the past, as undo_retention says.  Sessions learn of a new setting at different
 * times, so only startup and the discard worker call this.  pg_upgrade brings no past along.
 */
void
UndoFollowRetention(void)
{
	XLogRecPtr	lsn = InvalidXLogRecPtr;

	if (undo_retention == 0 || IsBinaryUpgrade)
	{
		UndoForgetPast(DT_NOEND);
		UndoShared->keeps_past = false;
		return;
	}

	/*
	 * Race: a commit has just found this false.  It began before the time
	 * that we take next.
	 */
	UndoShared->keeps_past = true;
	pg_memory_barrier();
	LWLockAcquire(UndoControlLock, LW_EXCLUSIVE);
	if (TIMESTAMP_IS_NOEND(UndoShared->control.past_from))
		lsn = set_past_from(Max(GetCurrentTimestamp(), UndoReadTime(&UndoShared->clock)));
	LWLockRelease(UndoControlLock);
	XLogFlush(lsn);
}

/*
 * Let the clock outlast the commits' WAL.  A checkpoint calls this, and cannot read the control page.  The file matters
 * only if the system's clock goes back, so a failure does not stop that.
 */
void
UndoSaveClock(void)
{
	static uint64 saved;
	uint64		time = pg_atomic_read_u64(&UndoShared->clock);
	uint64		contents[] = {time, ~time};
	int			fd;

	if (time == saved)
		return;
	errno = ENOSPC;
	if ((fd = OpenTransientFile(CLOCK_FILE, O_WRONLY | O_CREAT | PG_BINARY)) >= 0 &&
		write(fd, contents, sizeof(contents)) == sizeof(contents) && pg_fsync(fd) == 0)
		saved = time;
	else
		ereport(LOG,
				errcode_for_file_access(),
				errmsg("could not write file \"%s\": %m", CLOCK_FILE));
	if (fd >= 0)
		CloseTransientFile(fd);
}

/* Call this at startup.  A base backup may have no such file, or a torn one. */
void
UndoRestoreClock(void)
{
	int			fd = OpenTransientFile(CLOCK_FILE, O_RDONLY | PG_BINARY);
	uint64		contents[2];

	if (fd < 0)
		return;
	if (read(fd, contents, sizeof(contents)) == sizeof(contents) && contents[0] == ~contents[1])
		UndoAdvanceClock((TimestampTz) contents[0]);
	CloseTransientFile(fd);
}

static bool
has_standby(void)
{
	bool		found = false;

	for (int i = 0; i < max_wal_senders && !found; i++)
	{
		WalSnd	   *sender = &WalSndCtl->walsnds[i];

		SpinLockAcquire(&sender->mutex);
		found = sender->pid != 0 && sender->kind == REPLICATION_KIND_PHYSICAL && sender->state == WALSNDSTATE_STREAMING;
		SpinLockRelease(&sender->mutex);
	}
	return found;
}

/* The discard worker calls this in each round.  A standby cannot tell an idle primary from one that it has lost. */
void
UndoTellStandbys(void)
{
	XLogRecPtr	lsn = InvalidXLogRecPtr;

	if (!UndoKeepsPast() || !(UndoShared->control.flags & UNDO_XIDS_STORED) || !has_standby())
		return;
	LWLockAcquire(UndoControlLock, LW_EXCLUSIVE);
	if (TimestampDifferenceExceeds(UndoShared->control.clock, GetCurrentTimestamp(), HEARTBEAT_MS))
		lsn = set_past_from(UndoShared->control.past_from);
	LWLockRelease(UndoControlLock);
	XLogFlush(lsn);
}
