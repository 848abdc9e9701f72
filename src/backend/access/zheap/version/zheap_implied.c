/*-------------------------------------------------------------------------
 *
 * zheap_implied.c
 *	  Working out which version of a row a caller means by a bare TID.
 *
 * It means the version with which it got that TID.  Usually that is the one
 * that its snapshot sees.  So a backend remembers only the exceptions:
 *
 *	- the last row that it read otherwise, as a dirty scan does.  That is a
 *	  guess at what the caller is about to do, and is dropped early.
 *
 *	- the versions that it has locked and its snapshot does not see.  These
 *	  last until they are written or rejected, or the transaction ends.  One
 *	  that lingers counts only against a snapshot that sees an older version.
 *
 * This serves the plain callbacks in modify/zheap_plain.c; "Naming a version"
 * in the README has the rule.  Functions here touch no page unless they say
 * so.
 *
 * IDENTIFICATION
 *	  src/backend/access/zheap/version/zheap_implied.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/xact.h"
#include "access/zheap_version.h"
#include "storage/proc.h"
#include "utils/hsearch.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/snapmgr.h"

/* This has no padding, and so can be hashed and compared as bytes. */
typedef struct ZRowKey
{
	RelFileLocator locator;
	BlockNumber block;
	uint32		offset;
} ZRowKey;

/*
 * MVCC snapshots of one backend that agree in these see the same: while xmax
 * stands still, transactions can only leave the lists.
 */
typedef struct ZSnapshotKey
{
	TransactionId xmax;
	uint32		xcnt;
	int32		subxcnt;
	CommandId	curcid;
} ZSnapshotKey;

/* A version that this transaction has locked through a plain callback. */
typedef struct ZLockedRow
{
	ZRowKey		key;
	RowVersion	version;
} ZLockedRow;

/* The last row that was read with a private snapshot, or otherwise noted. */
static struct
{
	LocalTransactionId lxid;	/* invalid if there is no such row */
	SubTransactionId subid;		/* it ends with this subtransaction */
	ZRowKey		key;
	RowVersion	version;		/* or ROW_VERSION_NEWEST; see
								 * zheap_note_outdated() */

	/* It counts while this scan is open, or if none, while the others hold. */
	const void *scan;
	CommandId	cid;
	ZSnapshotKey active;
}			last_read;

/* The last row to be locked, whatever snapshots see of it, and the others. */
static LocalTransactionId locked_lxid;
static ZLockedRow last_locked;
static HTAB *locked_rows;

static inline ZRowKey
row_key(Relation rel, ItemPointer tid)
{
	ZRowKey		key = {rel->rd_locator, ItemPointerGetBlockNumberNoCheck(tid), ItemPointerGetOffsetNumberNoCheck(tid)};

	return key;
}

static ZSnapshotKey
snapshot_key(Snapshot snapshot)
{
	ZSnapshotKey key = {0};

	if (snapshot != NULL)
	{
		key.xmax = snapshot->xmax;
		key.xcnt = snapshot->xcnt;
		key.subxcnt = snapshot->subxcnt;
		key.curcid = snapshot->curcid;
	}
	return key;
}

/* Returns NULL unless there is one, and it is an MVCC snapshot. */
static Snapshot
active_snapshot(void)
{
	Snapshot	snapshot = ActiveSnapshotSet() ? GetActiveSnapshot() : NULL;

	return snapshot != NULL && snapshot->snapshot_type == SNAPSHOT_MVCC ? snapshot : NULL;
}

static bool
is_active(ZSnapshotKey key)
{
	ZSnapshotKey active = snapshot_key(active_snapshot());

	return memcmp(&key, &active, sizeof(key)) == 0;
}

/*
 * Must the rows that are read with this snapshot go to zheap_note_read()?  Yes
 * for a dirty or self snapshot, and for an MVCC snapshot that may not see what
 * the active one does.
 */
bool
zheap_snapshot_is_private(Snapshot snapshot)
{
	if (snapshot->snapshot_type == SNAPSHOT_MVCC)
		return !is_active(snapshot_key(snapshot));
	return snapshot->snapshot_type == SNAPSHOT_SELF || snapshot->snapshot_type == SNAPSHOT_DIRTY;
}

/*
 * A caller has been given this version, which replaces the last that was
 * noted.  If it came from a scan, that must call zheap_forget_scan() when it
 * ends; otherwise "scan" is NULL.
 */
void
zheap_note_read(Relation rel, ItemPointer tid, RowVersion version, const void *scan)
{
	last_read.lxid = MyProc->vxid.lxid;
	last_read.subid = GetCurrentSubTransactionId();
	last_read.key = row_key(rel, tid);
	last_read.version = version;
	last_read.scan = scan;
	if (scan == NULL)
	{
		last_read.cid = GetCurrentCommandId(false);
		last_read.active = snapshot_key(active_snapshot());
	}
}

/* A scan is ending, so a version that it has noted no longer counts. */
void
zheap_forget_scan(const void *scan)
{
	if (last_read.scan == scan)
		last_read.lxid = InvalidLocalTransactionId;
}

/*
 * Returns ROW_VERSION_UNNAMED unless this is the last row read, and that still
 * counts.
 */
static RowVersion
version_read(Relation rel, ItemPointer tid)
{
	ZRowKey		key = row_key(rel, tid);

	if (last_read.lxid != MyProc->vxid.lxid || memcmp(&last_read.key, &key, sizeof(key)) != 0 ||
		!SubTransactionIsActive(last_read.subid))
		return ROW_VERSION_UNNAMED;
	if (last_read.scan == NULL && (last_read.cid != GetCurrentCommandId(false) || !is_active(last_read.active)))
		return ROW_VERSION_UNNAMED;
	return last_read.version;
}

/* The caller has acted on the version that it read at this TID. */
void
zheap_forget_read(Relation rel, ItemPointer tid)
{
	if (version_read(rel, tid) != ROW_VERSION_UNNAMED)
		last_read.lxid = InvalidLocalTransactionId;
}

/* A caller has been told that its version has a successor at the same TID. */
void
zheap_note_outdated(Relation rel, ItemPointer tid)
{
	zheap_note_read(rel, tid, ROW_VERSION_NEWEST, NULL);
}

/* Is zheap_note_outdated() the last that was noted, and for this TID? */
bool
zheap_was_outdated(Relation rel, ItemPointer tid)
{
	return version_read(rel, tid) == ROW_VERSION_NEWEST;
}

/* Drop an earlier transaction's locked rows, whose memory has been freed. */
static inline void
check_locked_rows(void)
{
	if (locked_lxid == MyProc->vxid.lxid)
		return;
	locked_lxid = MyProc->vxid.lxid;
	last_locked.version = ROW_VERSION_UNNAMED;
	locked_rows = NULL;
}

/*
 * The version that an MVCC snapshot sees on a locked page, or
 * ROW_VERSION_UNNAMED.
 */
static RowVersion
version_seen(const ZPage *zp, OffsetNumber offset, Snapshot snapshot)
{
	ZVersion	row;

	Assert(snapshot->snapshot_type == SNAPSHOT_MVCC);
	zheap_find_version(zp, offset, ZVisSnapshot(snapshot), false, &row);
	return row.state == ZROW_LIVE ? row.version : ROW_VERSION_UNNAMED;
}

/*
 * Is this an MVCC snapshot that sees an earlier version?  The page is locked.
 */
static bool
sees_older_version(const ZPage *zp, OffsetNumber offset, Snapshot snapshot, RowVersion version)
{
	RowVersion	seen;

	if (snapshot == NULL || snapshot->snapshot_type != SNAPSHOT_MVCC)
		return false;
	seen = version_seen(zp, offset, snapshot);
	return seen != ROW_VERSION_UNNAMED && seen < version;
}

/*
 * A caller with this snapshot, which may be NULL, has locked this version.
 * This reads the row's page, so no zheap page may be locked.
 */
void
zheap_note_locked(Relation rel, ItemPointer tid, RowVersion version, Snapshot snapshot)
{
	OffsetNumber offset = ItemPointerGetOffsetNumber(tid);
	bool		needed;
	ZPage		zp;

	check_locked_rows();
	last_locked.key = row_key(rel, tid);
	last_locked.version = version;

	zpage_open(&zp, rel, ItemPointerGetBlockNumber(tid), NULL);
	zpage_lock(&zp, BUFFER_LOCK_SHARE);
	needed = sees_older_version(&zp, offset, snapshot, version) ||
		(snapshot != active_snapshot() && sees_older_version(&zp, offset, active_snapshot(), version));
	zpage_close(&zp);
	if (!needed)
		return;

	if (locked_rows == NULL)
	{
		HASHCTL		control = {
			.keysize = sizeof(ZRowKey),.entrysize = sizeof(ZLockedRow),.hcxt = TopTransactionContext,
		};

		locked_rows = hash_create("zheap locked versions", 16, &control, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	}
	((ZLockedRow *) hash_search(locked_rows, &last_locked.key, HASH_ENTER, NULL))->version = version;
}

/* Returns ROW_VERSION_UNNAMED if no lock on the row is remembered. */
static RowVersion
version_locked(Relation rel, ItemPointer tid)
{
	ZRowKey		key = row_key(rel, tid);
	ZLockedRow *row = NULL;

	check_locked_rows();
	if (last_locked.version != ROW_VERSION_UNNAMED && memcmp(&last_locked.key, &key, sizeof(key)) == 0)
		return last_locked.version;
	if (locked_rows != NULL)
		row = hash_search(locked_rows, &key, HASH_FIND, NULL);
	return row != NULL ? row->version : ROW_VERSION_UNNAMED;
}

/*
 * See table_version_imply().  An exact version counts as just read.  Any other
 * makes us forget what was read or locked at this TID.
 */
void
zheap_imply_version(Relation rel, ItemPointer tid, RowVersion version)
{
	ZRowKey		key = row_key(rel, tid);

	if (RowVersionIsExact(version))
	{
		zheap_note_read(rel, tid, version, NULL);
		return;
	}

	zheap_forget_read(rel, tid);
	check_locked_rows();
	if (memcmp(&last_locked.key, &key, sizeof(key)) == 0)
		last_locked.version = ROW_VERSION_UNNAMED;
	if (locked_rows != NULL)
		(void) hash_search(locked_rows, &key, HASH_REMOVE, NULL);
}

/* Like zwalk_keep_oldest(), but it passes over aborted changes. */
static bool
keep_oldest_unaborted(ZWalk *walk, OffsetNumber offset, const ZVersion *before, const ZChange *change)
{
	if (change->status != ZXACT_ABORTED)
		*(ZChange *) walk->arg = *change;
	return true;
}

/*
 * The last version of a row on a locked page that has been deleted or moved, or
 * ROW_VERSION_UNNAMED.  With "ours", only if this transaction has done that.
 */
static RowVersion
version_removed(const ZPage *zp, OffsetNumber offset, bool ours)
{
	ZChange		removal = {0};
	ZVersion	row;
	ZItem		item;

	Assert(zp->locked);
	if (!zpage_item(zp, offset, &item) || !item.deleted)
		return ROW_VERSION_UNNAMED;
	zheap_undo_newest(zp, offset, false, &removal, &row);
	if ((removal.undo.header.type != ZUNDO_DELETE && removal.undo.header.type != ZUNDO_MOVE) ||
		(ours && removal.status != ZXACT_OWN))
		return ROW_VERSION_UNNAMED;
	return row.version;
}

/*
 * What the caller's snapshot and our memory suggest for a row of a locked
 * page, or ROW_VERSION_UNNAMED.
 */
static RowVersion
guess_version(const ZPage *zp, ItemPointer tid, Snapshot snapshot)
{
	RowVersion	version = version_read(zp->rel, tid);
	RowVersion	locked;

	if (RowVersionIsExact(version))
		return version;
	if (snapshot == NULL || snapshot->snapshot_type == SNAPSHOT_ANY)
		snapshot = active_snapshot();
	if (snapshot == NULL || snapshot->snapshot_type != SNAPSHOT_MVCC)
		return ROW_VERSION_UNNAMED;

	/* A snapshot that sees no version here did not supply the TID. */
	version = version_seen(zp, ItemPointerGetOffsetNumberNoCheck(tid), snapshot);
	if (version == ROW_VERSION_UNNAMED)
		return version;
	locked = version_locked(zp->rel, tid);
	return Max(version, locked);
}

/*
 * Check a guess, which may be ROW_VERSION_UNNAMED, against what has happened
 * to a row on a locked page.  The result is that of zheap_version_to_write(),
 * except that "cid" is InvalidCommandId for a fetch.
 */
static RowVersion
check_guess(const ZPage *zp, OffsetNumber offset, RowVersion guess, CommandId cid)
{
	ZChange		pending = {0};
	ZChange		successor = {0};
	ZVersion	current;
	ZVersion	row;

	zheap_visit_versions(zp, offset, ZVisSelf(cid), false, keep_oldest_unaborted, zwalk_always_leap, &pending, &current);

	/* A command may not write what it has made itself. */
	if (pending.undo.header.type != 0 && pending.status == ZXACT_OWN && guess >= pending.undo.header.change)
		return ROW_VERSION_NEWEST;

	if (guess != ROW_VERSION_UNNAMED)
	{
		zheap_visit_versions(zp, offset, ZVisAsOf(guess), false, keep_oldest_unaborted, zwalk_always_leap, &successor, &row);

		/*
		 * To write a version that an earlier command of ours has replaced is
		 * an error.  More likely the snapshot is stale, since heap ignores
		 * it.
		 */
		if (row.state == ZROW_LIVE &&
			!(cid != InvalidCommandId && successor.undo.header.type == ZUNDO_UPDATE &&
			  successor.status == ZXACT_OWN && successor.undo.header.cid < cid))
			return guess;
	}
	return current.state == ZROW_LIVE ? current.version : version_removed(zp, offset, false);
}

static void
lock_page(ZPage *zp, Relation rel, ItemPointer tid)
{
	zpage_open(zp, rel, ItemPointerGetBlockNumber(tid), NULL);
	zpage_lock(zp, BUFFER_LOCK_SHARE);
}

/*
 * Return the version that a caller means who wants to change or lock a row in
 * this command.  "snapshot" is whatever the caller passed, even NULL.  No
 * zheap page is locked on entry or on return, so the version may have a
 * successor by then.
 *
 * The result is ROW_VERSION_UNNAMED if the row has no version that has
 * committed or is ours, and ROW_VERSION_NEWEST if the one meant is too new for
 * the command.
 */
RowVersion
zheap_version_to_write(Relation rel, ItemPointer tid, Snapshot snapshot, CommandId cid)
{
	RowVersion	version;
	ZPage		zp;

	lock_page(&zp, rel, tid);
	version = check_guess(&zp, ItemPointerGetOffsetNumber(tid), guess_version(&zp, tid, snapshot), cid);
	zpage_close(&zp);
	return version;
}

/*
 * Likewise for a fetch with SnapshotAny.  The version is noted as read, since
 * an update that builds on it must not replace a later one.
 */
RowVersion
zheap_version_to_fetch(Relation rel, ItemPointer tid)
{
	OffsetNumber offset = ItemPointerGetOffsetNumberNoCheck(tid);
	RowVersion	version;
	ZPage		zp;

	lock_page(&zp, rel, tid);

	/*
	 * AFTER triggers and RETURNING want the version that we have written
	 * over.
	 */
	version = version_removed(&zp, offset, true);
	if (version == ROW_VERSION_UNNAMED)
	{
		version = check_guess(&zp, offset, guess_version(&zp, tid, SnapshotAny), InvalidCommandId);
		if (RowVersionIsExact(version))
			zheap_note_read(rel, tid, version, NULL);
	}
	zpage_close(&zp);
	return version;
}
