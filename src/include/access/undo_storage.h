/*-------------------------------------------------------------------------
 *
 * undo_storage.h
 *	  Undo's lowest layer: shared state, segments, appending and reading.
 *
 * IDENTIFICATION
 *	  src/include/access/undo_storage.h
 *
 *-------------------------------------------------------------------------
 */
#ifndef UNDO_STORAGE_H
#define UNDO_STORAGE_H

#include "access/undo.h"
#include "datatype/timestamp.h"
#include "port/atomics.h"
#include "storage/condition_variable.h"
#include "storage/lock.h"
#include "storage/procnumber.h"

/*
 * Each lock is a tranche of its own, which gets its number at startup.  Modules
 * compile in the numbers of the built-in ones.
 */
#define UndoControlLock		(&UndoLocks[0].lock)
#define UndoHorizonLock		(&UndoLocks[1].lock)
#define UndoSegmentLock		(&UndoLocks[2].lock)
#define UndoReadLock		(&UndoLocks[3].lock)
#define UndoDropLock		(&UndoLocks[4].lock)
#define UndoQueueLock		(&UndoLocks[5].lock)
#define UndoFileLock		(&UndoLocks[6].lock)
#define UndoSummaryLock		(&UndoLocks[7].lock)

#define UNDO_LOCK_NAMES \
	{"UndoControl", "UndoHorizon", "UndoSegment", "UndoRead", "UndoDrop", "UndoQueue", "UndoFile", "UndoSummary"}

extern PGDLLIMPORT LWLockPadded *UndoLocks;

/* Enough to find all the undo of a transaction. */
typedef struct UndoRequest
{
	FullTransactionId xid;
	uint64		bytes;			/* of records to roll back */
	/* where its records begin in the last segment that it wrote to */
	UndoPtr		last_extent[UNDO_PERSISTENCES];
	UndoPtr		last[UNDO_PERSISTENCES];	/* and its last record */
} UndoRequest;

/* Consecutive records of one transaction, within one segment. */
typedef struct UndoExtent
{
	UndoPtr		start;
	UndoPtr		last;			/* address of the last record */
} UndoExtent;

#define UNDO_ERROR_LENGTH		160

/* A rollback that is left to the workers. */
typedef struct UndoQueueEntry
{
	UndoRequest request;		/* the xid is invalid if the entry is free */
	ProcNumber	worker;			/* who is at it, if anyone */
	int			failures;
	TimestampTz retry_at;
	uint64		bytes_done;
	char		error[UNDO_ERROR_LENGTH];	/* of the last failure */
} UndoQueueEntry;

#define UNDO_QUEUE_SIZE			256

/* A segment that takes more records. */
typedef struct UndoOpenSegment
{
	UndoSegment segment;		/* invalid if the entry has none */
	uint32		used;			/* offset of the first free byte */
	pg_atomic_uint64 newest;	/* the highest xid that has written there */
	bool		owned;			/* has a process taken the entry? */
	bool		making;			/* the owner is creating the file */
	bool		unimaged;		/* its last page has had a record without
								 * full-page writes */
	bool		unmade;			/* that failed, and is to be tried again */
	bool		revoked;		/* closed to transactions that start from now
								 * on */
	bool		has_past;		/* it has records that may be retained */
	bool		has_private;	/* and some that must not be */
} UndoOpenSegment;

/* One for each backend, which alone writes all but "pool". */
typedef struct UndoBackend
{
	/* the aborted transaction that this process answers for, or 0 */
	pg_atomic_uint64 aborting;
	/* on a standby, the last local transaction to depend on undo */
	pg_atomic_uint32 reader;
	/* and a summary of the files that it reads */
	pg_atomic_uint64 files;

	/*
	 * Not tied to this process: the array of backends is merely the right
	 * size for the pool.  UndoSegmentLock protects all but "used", "newest"
	 * and "unmade", which are the owner's.  The owner also clears "making",
	 * and reads its entry, without the lock.
	 */
	UndoOpenSegment pool[UNDO_PERSISTENCES];
} UndoBackend;

/* What the views show of a process, or of a prepared transaction. */
typedef struct UndoUsage
{
	pg_atomic_uint64 xid;		/* its last transaction to write undo */
	pg_atomic_uint64 written;	/* by that one */

	/* its own rollback, in bytes */
	uint64		rollback_total;
	uint64		rollback_done;
	bool		to_savepoint;	/* is one to a savepoint under way? */
} UndoUsage;

/* Each record updates it, so it has a cache line to itself. */
typedef union UndoUsagePadded
{
	UndoUsage	usage;
	char		pad[PG_CACHE_LINE_SIZE];
} UndoUsagePadded;

/* How much undo had been written when next_xid was yet to be assigned. */
typedef struct UndoSample
{
	FullTransactionId next_xid;
	uint64		written;
	TimestampTz time;
} UndoSample;

#define UNDO_MAX_SAMPLES		512

typedef struct UndoSharedData
{
	/* UndoForcedHorizon points here, away from what changes often */
	pg_atomic_uint64 forced_horizon;
	/* an xmin below this no longer holds the horizon */
	pg_atomic_uint64 ignored_below;
	pg_atomic_uint64 readers_given_up;

	bool		enabled;		/* see UndoIsEnabled() */

	/* UndoControlLock; the same as the control page */
	UndoControlData control;
	bool		control_valid;
	bool		vacating[UNDO_MAX_TABLESPACES]; /* no new segments there */

	/* the parts of it that are read without that lock */
	pg_atomic_uint64 horizon;
	pg_atomic_uint64 discard_horizon;	/* rises under UndoReadLock */

	/* the end of the WAL for the newest record with UNDO_IF_CRASHED */
	pg_atomic_uint64 crash_record_lsn;

	/* the highest xid that a client has stored anywhere */
	pg_atomic_uint64 newest_writer;
	/* set at the end of recovery, which saw all later transactions end */
	FullTransactionId oldest_replayed;

	/* announced aborts and queue entries, plus one if a search is wanted */
	pg_atomic_uint32 unfinished;
	/* changes when a segment is closed */
	pg_atomic_uint32 closings;
	/* changes, under UndoDropLock, when segments are dropped */
	uint64		drops;

	/* processes that are removing relation files, and a count of such events */
	pg_atomic_uint32 file_removers;
	pg_atomic_uint64 file_removals;

	/* for max_undo_size; the discard worker corrects any drift */
	pg_atomic_uint32 closed_files;
	/* their number at the last warning, or 0 once it has fallen again */
	pg_atomic_uint32 warned_files;
	/* those of them that only the past needs */
	pg_atomic_uint32 retained_files;
	/* these change to ask the discard worker for something */
	pg_atomic_uint32 disks_filled;
	pg_atomic_uint32 databases_dropped;

	/* control.past_from, and whether commits are recorded; see undo_clock.c */
	pg_atomic_uint64 past_from;
	bool		keeps_past;

	/* see UndoClockEra() */
	uint32		clock_era;

	/* the discard worker, and the numbers of its rounds */
	ProcNumber	discarder;
	pg_atomic_uint64 round_begun;
	pg_atomic_uint64 round_ended;
	ConditionVariable discard_progress;

	/* UndoControlLock; both next_xid and written rise */
	int			nsamples;
	UndoSample	samples[UNDO_MAX_SAMPLES];

	/* UndoQueueLock */
	ProcNumber	launcher;
	uint64		searches_wanted;	/* one is wanted while these two differ */
	uint64		searches_done;
	UndoQueueEntry search;		/* how the wanted search is faring */
	UndoQueueEntry queue[UNDO_QUEUE_SIZE];

	/*
	 * the latest time that a commit or a reader has taken; each commit writes
	 * it
	 */
	pg_atomic_uint64 clock;
	char		clock_pad[PG_CACHE_LINE_SIZE];

	UndoBackend backends[FLEXIBLE_ARRAY_MEMBER];
} UndoSharedData;

extern PGDLLIMPORT UndoSharedData *UndoShared;
extern PGDLLIMPORT UndoUsagePadded *UndoUsages;

#define UndoUsageOf(procnumber) (&UndoUsages[procnumber].usage)

/* undo_control.c */
extern PGDLLIMPORT const RelFileLocator UndoControlLocator;

extern void UndoInitPage(Page page, UndoSegment segment);
extern void UndoFillControlPage(Page page, const UndoControlData *control);
extern void UndoInstallControl(const UndoControlData *control);
extern void UndoWriteControl(uint8 info, UndoControlData *control,
							 XLogRecPtr *lsn);
extern void UndoPublishHorizon(const UndoControlData *control);

/* undo_clock.c */
extern void UndoAdvanceClock(TimestampTz time);
extern TimestampTz UndoTakeCommitTime(TimestampTz now);
extern void UndoForgetPast(TimestampTz time);
extern void UndoForgetAll(void);
extern void UndoResetClock(void);
extern void UndoFollowRetention(void);
extern void UndoTellStandbys(void);
extern void UndoSaveClock(void);
extern void UndoRestoreClock(void);

/* Times are kept in unsigned atomics. */
static inline TimestampTz
UndoReadTime(pg_atomic_uint64 *time)
{
	return (TimestampTz) pg_atomic_read_u64(time);
}

/* undo_inventory.c */
extern void UndoInventoryForget(const RelFileLocator *locators, int count, bool redo);
extern void UndoInventoryForgetUnlogged(void);
extern bool UndoInventoryHas(const RelFileLocator *locator);
extern void UndoInventoryCheck(void);

/* undo_segment.c */

/* File names come round after this many segments. */
#define UNDO_FILE_SEQUENCES	(UINT64CONST(1) << 31)

extern int	UndoCompareSegments(const void *a, const void *b);
extern void UndoDropSegments(const UndoSegment *segments, int count);
extern void UndoRemoveFiles(const RelFileLocator *locators, int count, bool redo);
extern void UndoCheckTablespace(Oid tablespace, bool dropped_ok);

/* undo_growth.c */

/* All in bytes, and counted since initdb. */
typedef struct UndoSizes
{
	uint64		written;
	uint64		discarded;
	uint64		on_disk;		/* now */
} UndoSizes;

extern void UndoTakeSample(void);
extern void UndoForgetSamples(void);
extern void UndoMeasure(UndoSizes *sizes);
extern uint64 UndoWrittenSince(const UndoSizes *sizes, FullTransactionId xid,
							   TimestampTz *since);

/* undo_tablespace.c */
extern bool UndoSegmentSuits(UndoSegment segment);
extern int	UndoNextTablespace(uint64 sequence);
extern void UndoRevokeSegments(int tablespace);

/* undo_pool.c */

/*
 * This part of max_undo_size, which must be set, as a number of files, rounded
 * up.
 */
static inline uint32
UndoPartOfLimit(int percent)
{
	return (uint32) (((int64) max_undo_size * percent + 99) / 100);
}

extern void UndoWakeDiscardWorker(void);
extern UndoOpenSegment *UndoOwnSegment(UndoPersistence persistence);
extern void UndoReplaceSegment(UndoOpenSegment *open, UndoPersistence persistence);
extern FullTransactionId UndoRevokeSegment(UndoOpenSegment *open, UndoSegment segment);

/* undo_read.c */
extern Buffer UndoReadPage(UndoPtr address);

/* undo_append.c */

/* Could a reader of the past want this logged record? */
static inline bool
UndoRecordIsPast(const UndoRecordHeader *header)
{
	return !(header->flags & (UNDO_IF_CRASHED | UNDO_PRIVATE)) && (header->rmid != RM_UNDO_ID || header->block == UNDO_OWN_EVENT);
}

/* The records of one persistence that have not been rolled back. */
typedef struct UndoStream
{
	UndoExtent *extents;
	int			count;
	int			capacity;
	bool		sealed;			/* must the next record start an extent? */
} UndoStream;

/* The state of things before a subtransaction's first record. */
typedef struct UndoSavepoint
{
	SubTransactionId subid;
	uint64		bytes;
	int			count[UNDO_PERSISTENCES];
	UndoPtr		last_logged;
} UndoSavepoint;

/* An event of the current transaction. */
typedef struct UndoOwnEvent
{
	UndoPtr		address;
	RelFileLocator subject;
	UndoEventBody body;
} UndoOwnEvent;

/* The undo of the current transaction. */
typedef struct UndoXactState
{
	UndoRequest request;		/* the xid is invalid if there is no undo */
	bool		temporary;		/* is some of it for local buffers? */
	uint64		written;		/* all bytes, even if rolled back since */
	UndoStream	streams[UNDO_PERSISTENCES];
	UndoSavepoint *savepoints;	/* by ascending subid */
	int			nsavepoints;
	int			max_savepoints;

	/* For the past. */
	UndoPtr		first_logged;
	UndoCommitBody commit;		/* its database is invalid if it has no past */
	bool		unmarked;		/* is a rollback to a savepoint yet to be
								 * recorded? */
	UndoPtr		kept;			/* if so, the last logged record that stands */
	List	   *events;			/* of UndoOwnEvent, oldest first */
} UndoXactState;

extern PGDLLIMPORT UndoXactState UndoXact;

extern void UndoShowUsage(ProcNumber number, FullTransactionId xid, uint64 written);
extern bool UndoHasRoom(Size length);
extern UndoPtr UndoAppendOwn(UndoOwnType type, RelFileLocator locator, const void *body, Size length);
extern void UndoMarkSavepoint(void);

/* undo_events.c */
extern uint32 UndoChangedOutside(void);
extern void UndoForgetOutside(SubTransactionId subid);

#endif							/* UNDO_STORAGE_H */
