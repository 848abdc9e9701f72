/*-------------------------------------------------------------------------
 *
 * rollback.c
 *	  Checking that the old cluster has nothing left to roll back.
 *
 * Undo is not carried over, so the new cluster takes each change that it finds on
 * a page for committed.  We must not finish a rollback ourselves: the standbys are
 * stopped and would not replay it, and rsync gives them links to their own files.
 *
 * A server in binary upgrade mode starts no rollback, but neither can it say what
 * one would change.  So we read its files, which are current after a clean
 * shutdown.  Undo names the pages that an aborted transaction has changed, and a
 * page keeps the transaction slot until that has been rolled back.  A zedstore
 * table's directory says where a block's page is, and keeps an aborted load's group
 * as ZEDGROUP_LOADED for as long.
 *
 * IDENTIFICATION
 *	  src/bin/pg_upgrade/rollback.c
 *
 *-------------------------------------------------------------------------
 */

/* The format of pages needs backend types, as in pg_resetwal. */
#define FRONTEND 1
#include "postgres.h"

#include <dirent.h>
#include <fcntl.h>

#include "access/rmgr.h"
#include "access/zedstore_format.h"
#include "catalog/pg_tablespace_d.h"
#include "pg_upgrade.h"
#include "pqexpbuffer.h"

/* A running server gets this long to finish what it is doing. */
#define LIVE_TRIES		50
#define LIVE_DELAY_US	100000L

/* Format 1 has the same record headers, but for this resource manager. */
#define FORMAT_1_ZHEAP_ID	23

#define MAX_SEGMENT_RECORDS (UNDO_SEGMENT_SIZE / SizeOfShortUndoHeader)

typedef struct RollbackCheck
{
	PGconn	   *conn;
	FullTransactionId horizon;
	FullTransactionId next_xid;
	UndoRecordHeader *records;	/* of one segment; see note_record() */
	int			nrecords;
} RollbackCheck;

static char *
database_path(Oid tablespace, Oid database)
{
	if (tablespace == DEFAULTTABLESPACE_OID)
		return psprintf("%s/base/%u", old_cluster.pgdata, database);
	return psprintf("%s/%s/%u/PG_%s_%u/%u", old_cluster.pgdata, PG_TBLSPC_DIR, tablespace,
					old_cluster.major_version_str, old_cluster.controldata.cat_ver, database);
}

/* Read up to "size" bytes, and return how many there were.  A missing file has none. */
static size_t
read_file_range(const char *path, off_t offset, char *buffer, size_t size)
{
	int			fd = open(path, O_RDONLY | PG_BINARY, 0);
	size_t		done = 0;
	ssize_t		length = 0;

	if (fd < 0 && errno == ENOENT)
		return 0;
	if (fd < 0)
		pg_fatal("could not open file \"%s\": %m", path);
	while (done < size && (length = pg_pread(fd, buffer + done, size - done, offset + (off_t) done)) > 0)
		done += length;
	if (length < 0 || close(fd) != 0)
		pg_fatal("could not read file \"%s\": %m", path);
	return done;
}

/*
 * Read a page of a table's file.  Returns false unless it is of this kind: the
 * table may have been dropped or truncated, and its file's number used again.
 */
static bool
read_table_page(RelFileLocator locator, BlockNumber block, uint8 kind, Page page)
{
	BlockNumber per_file = old_cluster.controldata.largesz;
	uint32		segment = block / per_file;
	char	   *directory = database_path(locator.spcOid, locator.dbOid);
	char	   *path = segment == 0 ? psprintf("%s/%u", directory, locator.relNumber) :
		psprintf("%s/%u.%u", directory, locator.relNumber, segment);
	bool		found = read_file_range(path, (off_t) (block % per_file) * BLCKSZ, page, BLCKSZ) == BLCKSZ &&
		ZPageGetTrailer(page)->kind == kind &&
		(kind == ZPAGE_TPD || ((PageHeader) page)->pd_special == (kind == ZPAGE_DATA ? ZHEAP_PAGE_END : ZED_PAGE_END));

	pfree(path);
	pfree(directory);
	return found;
}

/* Read the directory's entry for a block of a zedstore table.  Returns false if there is none. */
static bool
read_stripe(RelFileLocator locator, BlockNumber block, ZedStripe *entry)
{
	PGAlignedBlock page;
	const ZedMeta *meta = ZedPageGetMeta(page.data);
	uint32		number = block / ZED_STRIPE_BLOCKS;

	if (!read_table_page(locator, 0, ZEDPAGE_META, page.data))
		return false;
	if (!ZedFormatIsKnown(ZPageGetTrailer(page.data)->version))
		pg_fatal("zedstore file \"%s/%u\" has format version %d, but this program supports versions up to %d",
				 database_path(locator.spcOid, locator.dbOid), locator.relNumber,
				 ZPageGetTrailer(page.data)->version, ZHEAP_FORMAT_VERSION);
	if (block >= meta->nblocks)
		return false;
	if (number < ZED_META_STRIPES)
	{
		*entry = ZedMetaGetStripes(meta)[number];
		return true;
	}

	number -= ZED_META_STRIPES;
	if (!read_table_page(locator, meta->directory + number / ZED_PAGE_STRIPES, ZEDPAGE_DIRECTORY, page.data))
		return false;
	*entry = ((const ZedStripe *) PageGetContents(page.data))[number % ZED_PAGE_STRIPES];
	return true;
}

/* read_table_page() for a block of the table that a record names. */
static bool
read_block(const UndoRecordHeader *record, BlockNumber block, uint8 kind, Page page)
{
	ZedStripe	entry;

	if (record->rmid == RM_ZEDSTORE_ID)
	{
		if (!read_stripe(record->locator, block, &entry) || entry.row_pages == 0 ||
			!read_table_page(record->locator, entry.row_map, ZEDPAGE_ROW_MAP, page))
			return false;

		/* Without a row page this is 0, and the metapage is of another kind. */
		block = ((const BlockNumber *) PageGetContents(page))[block % ZED_STRIPE_BLOCKS];
	}
	return read_table_page(record->locator, block, kind, page);
}

/* Is a record that of a load whose group has not been rolled back? */
static bool
group_is_loaded(const UndoRecordHeader *record)
{
	PGAlignedBlock page;
	const ZedGroupHeader *header = (const ZedGroupHeader *) PageGetContents(page.data);
	ZedStripe	entry;

	if (record->rmid != RM_ZEDSTORE_ID || !read_stripe(record->locator, record->block, &entry))
		return false;
	for (int i = 0; i < Min(entry.ngroups, ZED_STRIPE_GROUPS); i++)
	{
		const ZedGroupRef *ref = &entry.groups[i];

		if (ref->state == ZEDGROUP_LOADED && ref->first == record->block % ZED_STRIPE_BLOCKS)
			return read_table_page(record->locator, ref->page, ZEDPAGE_GROUP, page.data) &&
				FullTransactionIdEquals(header->creator, record->xid);
	}
	return false;
}

static bool
trans_slots_have_changes(const ZTransSlot *trans_slots, int count, FullTransactionId xid)
{
	for (int i = 0; i < count; i++)
	{
		if (ZTransSlotHasChanges(&trans_slots[i]) && FullTransactionIdEquals(trans_slots[i].xid, xid))
			return true;
	}
	return false;
}

/* Does the page that a record names still have changes of its transaction? */
static bool
page_has_changes(const UndoRecordHeader *record)
{
	PGAlignedBlock page;
	PGAlignedBlock tpd;
	const ZPageOpaque *opaque = ZPageGetOpaque(page.data);

	if (!read_block(record, record->block, ZPAGE_DATA, page.data))
		return false;
	for (int i = 0; i < ZHEAP_MAX_TPDS && BlockNumberIsValid(opaque->tpd[i]); i++)
	{
		if (read_block(record, opaque->tpd[i], ZPAGE_TPD, tpd.data) &&
			trans_slots_have_changes(ZTpdGetTransSlots(tpd.data), Min(ZTpdTransSlotCount(tpd.data), ZHEAP_TPD_TRANS_SLOTS), record->xid))
			return true;
	}
	return trans_slots_have_changes(opaque->trans_slots, ZHEAP_PAGE_TRANS_SLOTS, record->xid);
}

pg_noreturn static void
report_damage(const char *path)
{
	pg_fatal("undo file \"%s\" is damaged", path);
}

static void
check_undo_page(const char *path, const char *page)
{
	const UndoPageOpaque *opaque = (const UndoPageOpaque *) (page + UNDO_PAGE_END);

	if (opaque->magic != UNDO_PAGE_MAGIC || ((const PageHeaderData *) page)->pd_lower > UNDO_PAGE_END)
		report_damage(path);
	if (opaque->version < 1 || opaque->version > UNDO_FORMAT_VERSION)
		pg_fatal("undo file \"%s\" has format version %d, but this program supports versions up to %d",
				 path, opaque->version, UNDO_FORMAT_VERSION);
}

/* Keep a record if a rollback could go to its page, and the last one named another. */
static void
note_record(RollbackCheck *check, const UndoRecordHeader *record)
{
	const UndoRecordHeader *last = &check->records[Max(check->nrecords - 1, 0)];

	if ((record->rmid != RM_ZHEAP_ID && record->rmid != RM_ZEDSTORE_ID && record->rmid != FORMAT_1_ZHEAP_ID) ||
		(record->flags & (UNDO_NO_ROLLBACK | UNDO_NEW_FILE | UNDO_TEMPORARY)) != 0 ||
		FullTransactionIdPrecedes(record->xid, check->horizon) || !FullTransactionIdPrecedes(record->xid, check->next_xid))
		return;
	if (check->nrecords == 0 || !FullTransactionIdEquals(last->xid, record->xid) || last->block != record->block ||
		!RelFileLocatorEquals(last->locator, record->locator))
		check->records[check->nrecords++] = *record;
}

static void
note_page(RollbackCheck *check, const char *path, const char *page)
{
	size_t		end = ((const PageHeaderData *) page)->pd_lower;
	UndoRecordHeader record;

	check_undo_page(path, page);
	for (size_t offset = SizeOfPageHeaderData; offset < end; offset += record.size)
	{
		uint16		context = (uint16) offset;

		/*
		 * The special space follows, so even a damaged header ends on the
		 * page.
		 */
		memcpy(&record.length, page + offset, sizeof(uint16));
		memcpy(&record.block, page + offset + sizeof(uint16), sizeof(BlockNumber));
		record.size = SizeOfUndoRecordHeader;
		if (record.length & UNDO_SHARED_CONTEXT)
		{
			memcpy(&context, page + offset + UNDO_CONTEXT_OFFSET, sizeof(uint16));
			record.length &= ~UNDO_SHARED_CONTEXT;
			record.size = SizeOfShortUndoHeader;
		}
		record.size += record.length;
		if (offset + record.size > end || context + SizeOfUndoRecordHeader > end)
			report_damage(path);
		memcpy(&record, page + context + UNDO_CONTEXT_OFFSET, UNDO_CONTEXT_SIZE);
		note_record(check, &record);
	}
}

static inline bool
starts_transaction(const RollbackCheck *check, int i)
{
	return i == 0 || !FullTransactionIdEquals(check->records[i - 1].xid, check->records[i].xid);
}

/* Is any of the noted records an aborted transaction's, and not yet taken back? */
static bool
records_are_pending(const RollbackCheck *check)
{
	PQExpBufferData xids;
	const char *parameter;
	PGresult   *res;
	bool		pending = false;
	int			row = -1;

	initPQExpBuffer(&xids);
	for (int i = 0; i < check->nrecords; i++)
	{
		if (starts_transaction(check, i))
			appendPQExpBuffer(&xids, "%c" UINT64_FORMAT, i == 0 ? '{' : ',', U64FromFullTransactionId(check->records[i].xid));
	}
	appendPQExpBufferChar(&xids, '}');

	parameter = xids.data;
	res = PQexecParams(check->conn,
					   "SELECT pg_catalog.pg_xact_status(x) "
					   "FROM pg_catalog.unnest($1::pg_catalog.xid8[]) WITH ORDINALITY AS u (x, n) ORDER BY n",
					   1, NULL, &parameter, NULL, NULL, 0);
	if (PQresultStatus(res) != PGRES_TUPLES_OK)
		pg_fatal("could not get the status of transactions: %s", PQerrorMessage(check->conn));

	for (int i = 0; i < check->nrecords && !pending; i++)
	{
		row += starts_transaction(check, i);
		pending = strcmp(PQgetvalue(res, row, 0), "aborted") == 0 &&
			(group_is_loaded(&check->records[i]) || page_has_changes(&check->records[i]));
	}
	PQclear(res);
	termPQExpBuffer(&xids);
	return pending;
}

static bool
segment_is_pending(RollbackCheck *check, const char *path)
{
	char	   *segment = palloc(UNDO_SEGMENT_SIZE);
	size_t		size = read_file_range(path, 0, segment, UNDO_SEGMENT_SIZE);

	check->nrecords = 0;
	for (size_t offset = 0; offset + BLCKSZ <= size; offset += BLCKSZ)
	{
		if (!PageIsNew(segment + offset))
			note_page(check, path, segment + offset);
	}
	pfree(segment);
	return check->nrecords > 0 && records_are_pending(check);
}

static bool
tablespace_is_pending(RollbackCheck *check, Oid tablespace)
{
	char	   *directory = database_path(tablespace, UndoDbOid);
	DIR		   *dir = opendir(directory);
	struct dirent *entry;
	bool		pending = false;

	/* The directory comes with the first segment. */
	if (dir == NULL && errno == ENOENT)
	{
		pfree(directory);
		return false;
	}
	if (dir == NULL)
		pg_fatal("could not open directory \"%s\": %m", directory);

	while (errno = 0, !pending && (entry = readdir(dir)) != NULL)
	{
		char	   *path = psprintf("%s/%s", directory, entry->d_name);

		if (strspn(entry->d_name, "0123456789") == strlen(entry->d_name) && atooid(entry->d_name) > UndoControlRelNumber)
			pending = segment_is_pending(check, path);
		pfree(path);
	}
	if (errno != 0 || closedir(dir) != 0)
		pg_fatal("could not read directory \"%s\": %m", directory);
	pfree(directory);
	return pending;
}

/* Does a page in the old cluster's files have a change that is to be rolled back? */
static bool
files_are_pending(PGconn *conn)
{
	char	   *path = psprintf("%s/base/%u/%u", old_cluster.pgdata, UndoDbOid, UndoControlRelNumber);
	PGAlignedBlock page;
	const UndoControlData *control = (const UndoControlData *) PageGetContents(page.data);
	RollbackCheck check = {conn};
	bool		pending = false;

	if (read_file_range(path, 0, page.data, BLCKSZ) != BLCKSZ)
		report_damage(path);
	check_undo_page(path, page.data);
	pfree(path);

	check.horizon = control->horizon;
	check.next_xid = FullTransactionIdFromEpochAndXid(old_cluster.controldata.chkpnt_nxtepoch,
													  old_cluster.controldata.chkpnt_nxtxid);
	check.records = palloc_array(UndoRecordHeader, MAX_SEGMENT_RECORDS);
	for (int i = 0; i < UNDO_MAX_TABLESPACES && !pending; i++)
		pending = OidIsValid(control->tablespaces[i]) && tablespace_is_pending(&check, control->tablespaces[i]);
	pfree(check.records);
	return pending;
}

/*
 * Is a running server's background work behind?  Its files may be stale, so ask it.
 * A session's own rollback does not count, since a shutdown waits for that, and
 * neither does a search, unless it has failed.
 */
static bool
server_is_pending(PGconn *conn)
{
	for (int tries = 1;; tries++)
	{
		PGresult   *res = executeQueryOrDie(conn,
											"SELECT pg_catalog.bool_or(xid IS NOT NULL OR failures > 0) "
											"FROM pg_catalog.pg_stat_progress_rollback "
											"LEFT JOIN pg_catalog.pg_stat_activity a USING (pid) "
											"WHERE pid IS NULL OR a.backend_type LIKE 'undo worker%%'");
		bool		idle = PQgetisnull(res, 0, 0);
		bool		pending = strcmp(PQgetvalue(res, 0, 0), "t") == 0;

		PQclear(res);
		if (idle || tries == LIVE_TRIES)
			return pending;
		pg_usleep(LIVE_DELAY_US);
	}
}

/* Exit unless the new cluster has undo, as the old one has. */
static void
check_new_cluster_has_undo(void)
{
	char	   *path = psprintf("%s/base/%u/%u", new_cluster.pgdata, UndoDbOid, UndoControlRelNumber);
	PGAlignedBlock page;

	if (read_file_range(path, 0, page.data, BLCKSZ) != BLCKSZ || PageIsNew(page.data))
		pg_fatal("The source cluster has zheap, but the target cluster has not.\n"
				 "Run pg_enable_zheap there, or make it with this server's initdb.");
	pfree(path);
}

/*
 * Exit unless all of the old cluster's aborted transactions are off its pages.  No
 * table page changes here, so a second try gets the same answer.
 */
void
check_for_pending_rollbacks(void)
{
	PGconn	   *conn = connectToServer(&old_cluster, "template1");
	PGresult   *res = executeQueryOrDie(conn,
										"SELECT 1 FROM pg_catalog.pg_proc "
										"WHERE proname = 'pg_finish_rollbacks' AND oid < %u",
										FirstNormalObjectId);
	bool		has_undo = PQntuples(res) != 0;

	PQclear(res);

	/* The new server wants to know that this check is made. */
	setenv(UNDO_UPGRADE_VARIABLE, "on", 1);

	if (!has_undo)
	{
		PQfinish(conn);
		return;
	}
	check_new_cluster_has_undo();

	prep_status("Checking for pending rollbacks");
	if (user_opts.live_check ? server_is_pending(conn) : files_are_pending(conn))
	{
		pg_log(PG_REPORT, "fatal");
		pg_fatal("The source cluster has aborted transactions that are not yet rolled back.\n"
				 "Start it normally if it is stopped, and wait until pg_stat_progress_rollback\n"
				 "is empty.  Let its standbys catch up, then shut it down and try again.");
	}

	/* This has no page left to change, but fails if any undo has been lost. */
	if (!user_opts.live_check)
		PQclear(executeQueryOrDie(conn, "SELECT pg_catalog.pg_finish_rollbacks()"));
	PQfinish(conn);
	check_ok();
}
