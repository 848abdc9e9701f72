/*-------------------------------------------------------------------------
 *
 * undo_inventory.c
 *	  Noticing undo that was lost while the server was down.
 *
 * Each checkpoint notes how many pages of each segment are in use on disk, and
 * the search for unfinished transactions checks that they still are.  See the
 * README.  UndoDropLock keeps the inventory in step with the files.
 *
 * IDENTIFICATION
 *	  src/backend/access/undo/storage/undo_inventory.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <sys/stat.h>
#include <unistd.h>

#include "access/undo_storage.h"
#include "access/xloginsert.h"
#include "miscadmin.h"
#include "port/pg_crc32c.h"
#include "postmaster/bgwriter.h"
#include "storage/bufmgr.h"
#include "storage/fd.h"
#include "storage/reinit.h"
#include "utils/injection_point.h"

#define TEMPORARY_FILE	UNDO_INVENTORY_FILE ".tmp"

/*
 * The file is an array of these.  Each stands alone, because it is overwritten
 * in place, and a base backup may cut the file short or pad it with zeroes.
 */
typedef struct InventoryEntry
{
	Oid			tablespace;
	RelFileNumber number;
	BlockNumber pages;			/* 0 if the entry is struck off */
	pg_crc32c	crc;
} InventoryEntry;

pg_noreturn static void
report_file_error(const char *path)
{
	/* A short read or write sets no errno. */
	if (errno == 0)
		errno = ENOSPC;
	ereport(ERROR,
			errcode_for_file_access(),
			errmsg("could not access undo inventory \"%s\": %m", path));
}

static pg_crc32c
entry_crc(const InventoryEntry *entry)
{
	pg_crc32c	crc;

	INIT_CRC32C(crc);
	COMP_CRC32C(crc, entry, offsetof(InventoryEntry, crc));
	FIN_CRC32C(crc);
	return crc;
}

static RelFileLocator
entry_locator(const InventoryEntry *entry)
{
	RelFileLocator locator = {entry->tablespace, UndoDbOid, entry->number};

	return locator;
}

static int
compare_entries(const void *a, const void *b)
{
	return memcmp(a, b, offsetof(InventoryEntry, pages));
}

static int
compare_locators(const void *a, const void *b)
{
	return memcmp(a, b, sizeof(RelFileLocator));
}

/* Return the entries in a palloc'd array.  Damaged ones appear struck off. */
static InventoryEntry *
read_inventory(int *count)
{
	int			fd = OpenTransientFile(UNDO_INVENTORY_FILE, O_RDONLY | PG_BINARY);
	InventoryEntry *entries;
	struct stat status;
	bool		damaged = false;

	*count = 0;
	if (fd < 0 && errno == ENOENT)
		return palloc(0);
	if (fd < 0 || fstat(fd, &status) != 0)
		report_file_error(UNDO_INVENTORY_FILE);

	entries = palloc(status.st_size);
	errno = EIO;
	if (read(fd, entries, status.st_size) != status.st_size || CloseTransientFile(fd) != 0)
		report_file_error(UNDO_INVENTORY_FILE);

	*count = (int) (status.st_size / sizeof(InventoryEntry));
	for (int i = 0; i < *count; i++)
	{
		if (entries[i].pages > 0 && !EQ_CRC32C(entries[i].crc, entry_crc(&entries[i])))
		{
			entries[i].pages = 0;
			damaged = true;
		}
	}
	if (damaged)
		ereport(WARNING,
				errcode(ERRCODE_DATA_CORRUPTED),
				errmsg("ignoring damaged entries in undo inventory \"%s\"", UNDO_INVENTORY_FILE));
	return entries;
}

/* Write entries from the start of a file, and sync it. */
static void
write_inventory(const char *path, int flags, const InventoryEntry *entries, int count)
{
	int			fd = OpenTransientFile(path, O_WRONLY | PG_BINARY | flags);
	ssize_t		size = (ssize_t) (count * sizeof(InventoryEntry));

	Assert(LWLockHeldByMe(UndoDropLock));

	if (fd < 0)
		report_file_error(path);
	errno = 0;
	if (write(fd, entries, size) != size || pg_fsync(fd) != 0 || CloseTransientFile(fd) != 0)
		report_file_error(path);
}

/*
 * Raise the entry's count to what the file has.  Pages fill in order, and the
 * checkpoint has written all that were used when it began, so bisection finds
 * at least those.  A page that cannot be read counts as unused.
 */
static void
count_pages(InventoryEntry *entry)
{
	BlockNumber limit = UNDO_SEGMENT_BLOCKS;
	BlockNumber probe = limit - 1;
	int			fd;

	if (entry->pages == limit)
		return;
	fd = OpenTransientFile(relpathperm(entry_locator(entry), MAIN_FORKNUM).str, O_RDONLY | PG_BINARY);
	if (fd < 0)
		return;

	while (entry->pages < limit)
	{
		PageHeaderData header;

		if (pg_pread(fd, &header, sizeof(header), (off_t) probe * BLCKSZ) == sizeof(header) &&
			header.pd_upper != 0)
			entry->pages = probe + 1;
		else
			limit = probe;
		probe = (entry->pages + limit) / 2;
	}
	CloseTransientFile(fd);
}

/*
 * Add an entry without pages for each segment in a tablespace.  Unlike
 * UndoListSegments(), this must work during replay and without the tablespace.
 */
static void
list_files(Oid tablespace, StringInfo entries)
{
	char	   *path = GetDatabasePath(UndoDbOid, tablespace);
	DIR		   *directory = AllocateDir(path);
	struct dirent *file;

	if (directory != NULL || errno != ENOENT)
	{
		while ((file = ReadDirExtended(directory, path, LOG)) != NULL)
		{
			InventoryEntry entry = {.tablespace = tablespace};
			ForkNumber	fork;
			unsigned	segno;

			if (parse_filename_for_nontemp_relation(file->d_name, &entry.number, &fork, &segno) &&
				entry.number != UndoControlRelNumber && fork == MAIN_FORKNUM && segno == 0)
				appendBinaryStringInfo(entries, &entry, sizeof(entry));
		}
		FreeDir(directory);
	}
	pfree(path);
}

/*
 * Bring the inventory up to date.  A checkpoint or restartpoint calls this
 * once its buffers are synced.  It holds UndoDropLock in shared mode
 * meanwhile, so no listed file can go.
 */
void
CheckPointUndo(void)
{
	UndoControlData control;
	StringInfoData buffer;
	InventoryEntry *old;
	InventoryEntry *entries;
	int			nold;
	int			total;
	int			count = 0;

	Assert(AmCheckpointerProcess() || !IsUnderPostmaster);

	if (!UndoIsEnabled())
		return;
	UndoSaveClock();
	LWLockAcquire(UndoControlLock, LW_SHARED);
	control = UndoShared->control;
	LWLockRelease(UndoControlLock);

	/*
	 * Race: a process that is dropping files holds the lock, and waits for
	 * room in our queue of sync requests.
	 */
	while (!LWLockConditionalAcquire(UndoDropLock, LW_SHARED))
	{
		AbsorbSyncRequests();
		pg_usleep(10000L);
	}

	/* Old entries stay and counts never fall, so a loss is not forgotten. */
	old = read_inventory(&nold);
	initStringInfo(&buffer);
	appendBinaryStringInfo(&buffer, old, nold * (int) sizeof(InventoryEntry));
	for (int i = 0; i < UNDO_MAX_TABLESPACES; i++)
	{
		if (OidIsValid(control.tablespaces[i]))
			list_files(control.tablespaces[i], &buffer);
	}
	entries = (InventoryEntry *) buffer.data;
	total = buffer.len / (int) sizeof(InventoryEntry);
	qsort(entries, total, sizeof(InventoryEntry), compare_entries);

	for (int i = 0; i < total;)
	{
		InventoryEntry entry = entries[i];

		for (; i < total && compare_entries(&entry, &entries[i]) == 0; i++)
			entry.pages = Max(entry.pages, entries[i].pages);
		count_pages(&entry);
		entry.crc = entry_crc(&entry);
		if (entry.pages > 0)
			entries[count++] = entry;
	}

	if (count != nold || memcmp(entries, old, count * sizeof(InventoryEntry)) != 0)
	{
		write_inventory(TEMPORARY_FILE, O_CREAT | O_TRUNC, entries, count);
		INJECTION_POINT("undo-inventory-written", NULL);
		durable_rename(TEMPORARY_FILE, UNDO_INVENTORY_FILE, ERROR);
	}
	LWLockRelease(UndoDropLock);

	pfree(entries);
	pfree(old);
}

/*
 * Strike files off, and all unlogged ones if asked to.  Returns true if any was
 * listed.  This needs no disk space, and a torn write spoils no entry.
 */
static bool
strike_off(const RelFileLocator *locators, int nlocators, bool unlogged)
{
	RelFileLocator *sorted = palloc_array(RelFileLocator, nlocators);
	int			count;
	InventoryEntry *entries = read_inventory(&count);
	bool		found = false;

	Assert(LWLockHeldByMeInMode(UndoDropLock, LW_EXCLUSIVE));
	for (int i = 0; i < nlocators; i++)
		sorted[i] = locators[i];
	qsort(sorted, nlocators, sizeof(RelFileLocator), compare_locators);

	for (int i = 0; i < count; i++)
	{
		RelFileLocator locator = entry_locator(&entries[i]);

		if (entries[i].pages > 0 &&
			((unlogged && locator.relNumber % 2 == UNDO_UNLOGGED) ||
			 bsearch(&locator, sorted, nlocators, sizeof(RelFileLocator), compare_locators) != NULL))
		{
			entries[i].pages = 0;
			found = true;
		}
	}
	if (found)
		write_inventory(UNDO_INVENTORY_FILE, 0, entries, count);
	pfree(entries);
	pfree(sorted);
	return found;
}

/*
 * Durably strike off segments that are about to be unlinked.  The caller holds
 * UndoDropLock exclusively, until they are gone.  Unless "redo" is set, this
 * may write WAL.
 */
void
UndoInventoryForget(const RelFileLocator *locators, int count, bool redo)
{
	/*
	 * Race: a base backup begins after the drop was logged, and copies the
	 * entries before we get here.  Its replay must strike them off too.
	 */
	if (strike_off(locators, count, false) && !redo)
	{
		XLogBeginInsert();
		XLogRegisterData(locators, count * sizeof(RelFileLocator));
		XLogInsert(RM_UNDO_ID, XLOG_UNDO_DROP);
	}
	INJECTION_POINT("undo-before-unlink", NULL);
}

/*
 * Strike off all unlogged segments: after recovery nobody needs them, whether
 * or not their files were there.  Takes UndoDropLock.
 */
void
UndoInventoryForgetUnlogged(void)
{
	LWLockAcquire(UndoDropLock, LW_EXCLUSIVE);
	(void) strike_off(NULL, 0, true);
	LWLockRelease(UndoDropLock);
}

/*
 * Is a file listed?  With NULL, is any?  The caller holds UndoDropLock, or is
 * ending recovery, when nobody else drops files.
 */
bool
UndoInventoryHas(const RelFileLocator *locator)
{
	int			count;
	InventoryEntry *entries = read_inventory(&count);
	bool		found = false;

	Assert(LWLockHeldByMe(UndoDropLock) || AmStartupProcess() || !IsUnderPostmaster);

	for (int i = 0; i < count && !found; i++)
		found = entries[i].pages > 0 &&
			(locator == NULL || RelFileLocatorEquals(*locator, entry_locator(&entries[i])));
	pfree(entries);
	return found;
}

/*
 * Does a file still have the pages that its entry lists?  The last is enough,
 * since a scan notices an empty one before a used one.
 */
static bool
is_intact(const InventoryEntry *entry)
{
	RelFileLocator locator = entry_locator(entry);
	SMgrRelation smgr = smgropen(locator, INVALID_PROC_NUMBER);
	Buffer		buffer;
	bool		intact;

	Assert(LWLockHeldByMe(UndoDropLock) && entry->pages > 0);

	if (!smgrexists(smgr, MAIN_FORKNUM) || smgrnblocks(smgr, MAIN_FORKNUM) < entry->pages)
		return false;

	buffer = ReadBufferWithoutRelcache(locator, MAIN_FORKNUM, entry->pages - 1, RBM_NORMAL, NULL,
									   entry->number % 2 == UNDO_LOGGED);
	LockBuffer(buffer, BUFFER_LOCK_SHARE);
	intact = !PageIsNew(BufferGetPage(buffer));
	UnlockReleaseBuffer(buffer);
	return intact;
}

/*
 * Fail if undo has been lost; with zero_damaged_pages, warn and strike it off
 * instead.  Call this before a search, with no lock held.
 */
void
UndoInventoryCheck(void)
{
	InventoryEntry *entries;
	int			count;

	LWLockAcquire(UndoDropLock, LW_SHARED);
	entries = read_inventory(&count);
	LWLockRelease(UndoDropLock);

	for (int i = 0; i < count; i++)
	{
		RelFileLocator locator = entry_locator(&entries[i]);
		bool		lost;

		CHECK_FOR_INTERRUPTS();

		/*
		 * Race: the discard worker drops the segment after we have read the
		 * inventory.  It is then no longer listed.
		 */
		LWLockAcquire(UndoDropLock, LW_SHARED);
		lost = entries[i].pages > 0 && !is_intact(&entries[i]) && UndoInventoryHas(&locator);
		LWLockRelease(UndoDropLock);
		if (!lost)
			continue;

		UndoForgetPast(UndoPresentTime());
		ereport(zero_damaged_pages ? WARNING : ERROR,
				errcode(ERRCODE_DATA_CORRUPTED),
				errmsg("undo in block %u of file \"%s\" is missing",
					   entries[i].pages - 1, relpathperm(locator, MAIN_FORKNUM).str),
				errdetail("A checkpoint found that block in use, and the file has not been discarded."));

		LWLockAcquire(UndoDropLock, LW_EXCLUSIVE);
		(void) strike_off(&locator, 1, false);
		LWLockRelease(UndoDropLock);
	}
	pfree(entries);
}
