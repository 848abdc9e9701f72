/*-------------------------------------------------------------------------
 *
 * undo.h
 *	  What the undo layer offers its clients and the rest of the server.
 *
 * See src/backend/access/undo/README.
 *
 * IDENTIFICATION
 *	  src/include/access/undo.h
 *
 *-------------------------------------------------------------------------
 */
#ifndef UNDO_H
#define UNDO_H

#include "access/undo_format.h"
#include "port/atomics.h"
#include "storage/buf.h"
#include "storage/smgr.h"
#include "utils/relcache.h"

struct SnapshotData;

/* GUC, in kilobytes */
extern PGDLLIMPORT int rollback_overflow_size;

/* GUC */
extern PGDLLIMPORT char *undo_tablespaces;

typedef enum UndoLimitAction
{
	UNDO_LIMIT_FAIL_WRITER,
	UNDO_LIMIT_GIVE_UP_READER,
} UndoLimitAction;

/* GUCs; the sizes are -1 for no limit */
extern PGDLLIMPORT int max_undo_size;	/* in megabytes */
extern PGDLLIMPORT int undo_limit_action;
extern PGDLLIMPORT int transaction_undo_limit;	/* in kilobytes */

/* GUCs */
extern PGDLLIMPORT int undo_retention;	/* in seconds */
extern PGDLLIMPORT int undo_retention_size; /* in megabytes */

/* undo_control.c */
extern bool UndoIsEnabled(void);
extern void UndoRequireEnabled(void);
extern FullTransactionId UndoHorizon(void);
extern void UndoNoteWriter(FullTransactionId xid);
#ifdef USE_ASSERT_CHECKING
extern bool HoldsPageLock(bool (*test) (Buffer buffer));
extern bool BufferIsUndo(Buffer buffer);
#endif

/* undo_clock.c */

/* The clock of commits may be so far ahead of the system's by accident. */
#define UNDO_CLOCK_TOLERANCE_MS	1000

extern bool UndoKeepsPast(void);
extern uint32 UndoClockEra(void);
extern TimestampTz UndoPresentTime(void);
extern TimestampTz UndoOldestTime(TimestampTz now);
extern void UndoCheckTimeIsKept(TimestampTz time);

/* undo_inventory.c */
extern void CheckPointUndo(void);

/* undo_segment.c */
extern RelFileLocator UndoSegmentLocator(UndoSegment segment);
extern UndoSegment *UndoListSegments(int *count);
extern void UndoResetUnlogged(void);

/* undo_tablespace.c */
extern void UndoChooseTablespaces(void);
extern bool UndoVacateTablespace(const char *name);

/* undo_pool.c */
extern bool UndoSegmentIsOpen(UndoSegment segment);
extern void UndoForgetDatabase(void);

/* undo_read.c */

/* Consecutive changes to a page often come from as many writers' segments. */
#define UNDO_READER_PINS	8

/* Keeps the last pages read pinned.  Zero it, or call UndoReaderBegin(). */
typedef struct UndoReader
{
	int			count;			/* of its pins */
	int			last;			/* the one that was used last */
	char	   *copy;			/* of the last record, during recovery */
	Buffer		buffers[UNDO_READER_PINS];
	UndoPtr		pages[UNDO_READER_PINS];
} UndoReader;

static inline void
UndoReaderBegin(UndoReader *reader)
{
	reader->count = reader->last = 0;
	reader->copy = NULL;
}

/* See UndoScanSegment().  Returns false to end the scan. */
typedef bool (*UndoScanCallback) (UndoPtr address,
								  const UndoRecordHeader *header,
								  const char *body, void *arg);

extern const char *UndoRead(UndoReader *reader, UndoPtr address,
							FullTransactionId xid, int *length);
extern void UndoPrefetch(UndoPtr address);
extern void UndoReadHeader(UndoReader *reader, UndoPtr address,
						   UndoRecordHeader *header);
extern void UndoReaderEnd(UndoReader *reader);
extern void UndoScanSegment(UndoPtr start, UndoScanCallback callback, void *arg);
pg_noreturn extern void UndoReportDamage(UndoPtr address, const char *problem);

/* undo_append.c */

/* Room for one record, in a buffer that is pinned and locked. */
typedef struct UndoAppend
{
	UndoRecordHeader header;
	UndoPtr		address;
	Buffer		buffer;
} UndoAppend;

extern int	UndoRoomOnPage(void);
extern void UndoPrepareAppend(UndoAppend *append, RmgrId rmid,
							  char relpersistence, RelFileLocator locator,
							  BlockNumber block, uint8 flags, Size length);
extern void UndoWrite(UndoAppend *append, const void *body);
extern void UndoRegisterBuffer(UndoAppend *append, uint8 block_id);
extern void UndoFinishAppend(UndoAppend *append, XLogRecPtr lsn);
extern void UndoFlushCrashRecords(void);
extern void UndoRedoAppend(XLogReaderState *record, uint8 block_id,
						   UndoPtr address, const UndoRecordHeader *header,
						   const void *body);

/* undo_events.c */
extern void UndoNoteEvent(RelFileLocator subject, UndoEvent event, uint64 argument);
extern void UndoNoteDatabaseEvent(Oid database, UndoEvent event, uint64 argument);
extern PGDLLIMPORT Oid UndoLastOutside;
extern void UndoNoteNewOutside(Relation rel);

/* The transaction changes a relation in a way that leaves no past.  This cannot fail, and pages may be locked. */
#define UndoNoteOutside(rel) \
	(likely(RelationGetRelid(rel) == UndoLastOutside) ? (void) 0 : UndoNoteNewOutside(rel))

/* undo_rollback.c */

/* A page to roll back. */
typedef struct UndoTarget
{
	RelFileLocator locator;
	BlockNumber block;
	RmgrId		rmid;
	char		relpersistence;
} UndoTarget;

/*
 * A client's rollback function takes back the changes that xid made to the
 * page with undo records at or after "since", which is invalid unless the
 * rollback is to a savepoint.  It must do nothing if there are none, or if the
 * block now serves another purpose.
 *
 * The block exists, and its file stays until the function returns; see
 * UndoReadTarget().  No page is locked on entry or on return.  The function
 * must not use catalogs, and removals of files may be waiting for it.
 */
typedef void (*UndoRollbackFunction) (const UndoTarget *target,
									  FullTransactionId xid, UndoPtr since);

/*
 * For records with UNDO_IF_CRASHED, a client has this instead.  It is called
 * under the same conditions, and perhaps more than once for a record.
 */
typedef void (*UndoCrashFunction) (const UndoRecordHeader *header, const char *body);

extern bool UndoWasInterrupted(FullTransactionId xid, TransactionId subxid);
extern Buffer UndoReadTarget(const UndoTarget *target, BlockNumber block);
extern void UndoBeginFileRemoval(void);
extern void UndoEndFileRemoval(void);

/* undo_queue.c */
extern void UndoFinishRollbacks(Oid dbOid, const RelFileLocator *locator);

/* undo_xact.c */
extern void UndoAnnounceAbort(void);
extern void UndoRollbackAborted(void);
extern void AtSubAbort_Undo(void);
extern void AtEOXact_Undo(void);
extern void AtPrepare_Undo(void);
extern void undo_twophase_recover(TransactionId xid, uint16 info,
								  void *recdata, uint32 len);
extern void undo_twophase_preabort(TransactionId xid, uint16 info,
								   void *recdata, uint32 len);

/* undo_commit.c */
extern TimestampTz UndoPrepareCommit(TimestampTz now);
extern XLogRecPtr UndoLogCommit(RmgrId rmid, uint8 info);
extern void UndoRedoCommit(XLogReaderState *record, TransactionId xid, TimestampTz time, const char *trailer);
extern void AtPrepare_UndoPast(void);
extern void undo_twophase_precommit(TransactionId xid, uint16 info, void *recdata, uint32 len);

/* undo_history.c */

/* The top-level transactions that had ended for a snapshot.  It is one chunk, and can outlive that. */
typedef struct UndoSight
{
	FullTransactionId xmin;
	FullTransactionId xmax;
	int			count;
	TransactionId running[FLEXIBLE_ARRAY_MEMBER];	/* sorted as numbers */
} UndoSight;

typedef struct UndoCommit
{
	FullTransactionId xid;
	TimestampTz time;			/* no two have the same; DT_NOEND for the
								 * current transaction */
	uint32		outside;		/* a bit for each UndoOutside */
} UndoCommit;

/* One that UndoReadHistory() has found.  It lasts only during the callback. */
typedef struct UndoPastRecord
{
	const UndoCommit *commit;
	UndoPtr		address;
	const UndoRecordHeader *header;
	const char *body;
	void	   *tag;			/* of its file */
} UndoPastRecord;

typedef struct UndoWantedFile
{
	RelFileLocator locator;		/* or what an event names in its place */
	void	   *tag;
} UndoWantedFile;

/* What UndoReadHistory() is to look for. */
typedef struct UndoHistory
{
	/* The transactions that committed after this time, */
	TimestampTz after;
	const UndoSight *seen;		/* that are in this, */
	const UndoSight *known;		/* and unless NULL not in this; */
	FullTransactionId only;		/* if valid, just that one. */

	/* Their records for these files, which get sorted; with NULL, for all. */
	UndoWantedFile *files;
	int			nfiles;

	void		(*callback) (const UndoPastRecord *record, void *arg);
	void	   *arg;
} UndoHistory;

extern UndoSight *UndoMakeSight(struct SnapshotData *snapshot);
extern bool UndoIsInSight(const UndoSight *sight, FullTransactionId xid);
extern bool UndoSightIncludes(const UndoSight *sight, const UndoSight *other);
extern void UndoReadHistory(UndoHistory *history);
extern int	UndoReadRetained(UndoPtr address, TimestampTz after, char *body);

/* undo_retain.c */
extern bool UndoGiveWay(const char *path);

/* undo_giveup.c */

/* The last horizon that may have passed a snapshot, or 0. */
extern PGDLLIMPORT pg_atomic_uint64 *UndoForcedHorizon;

extern void UndoCheckOldSnapshot(void);

/*
 * Raise "snapshot too old" if this process has been given up.  A client calls
 * this AFTER it has read anything that depends on the horizon, and before it
 * relies on that: a page, an index, the horizon itself, or "gone".  It takes
 * no lock, and pages may be locked.
 */
static inline void
UndoCheckSnapshot(void)
{
	pg_read_barrier();
	if (unlikely(pg_atomic_read_u64(UndoForcedHorizon) != 0))
		UndoCheckOldSnapshot();
}

/* undo_horizon.c */
extern bool UndoFinishedXidCommitted(FullTransactionId xid);
extern bool UndoCommitIsDurable(FullTransactionId xid);
extern TransactionId UndoLimitClogTruncation(TransactionId cutoff);

/* undo_limit.c */
extern void UndoBeginWriting(void);

/* undo_standby.c */
extern void UndoBeginReading(const RelFileLocator *locator);
extern FullTransactionId UndoReadingHorizon(void);
extern bool UndoCheckStandbyFile(const RelFileLocator *locator, TransactionId xmin);
extern bool UndoCheckRelation(Relation rel);
pg_noreturn extern void UndoReportConflict(void);
extern void UndoLogCleanup(Relation rel, const RelFileLocator *locator, UndoChangeKind kind, FullTransactionId cutoff);
extern void UndoLogRemoval(Relation rel, FullTransactionId cutoff);
extern void UndoReplayChange(const RelFileLocator *locator, FullTransactionId xid, UndoChangeKind kind);
extern void UndoReplayCleanup(const RelFileLocator *locator, const RelFileLocator *source,
							  UndoChangeKind kind, FullTransactionId cutoff);

/* undo_recovery.c */
extern Size UndoShmemSize(void);
extern void UndoShmemInit(void);
extern void StartupUndo(void);
extern void UndoEnable(void);
extern void UndoEndOfRecovery(TransactionId oldest_replayed, TransactionId oldest_prepared);

/* undo_worker.c */
extern void UndoRegisterWorkers(void);
extern bool IsUndoProcess(void);
extern void UndoStandaloneWork(void);
extern void UndoDiscardWorkerMain(Datum arg);
extern void UndoLauncherMain(Datum arg);
extern void UndoWorkerMain(Datum arg);

#endif							/* UNDO_H */
