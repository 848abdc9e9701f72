/*-------------------------------------------------------------------------
 *
 * past_takeback.c
 *	  undo_take_back(): finding a transaction, and deciding whether it may be reversed.
 *
 * IDENTIFICATION
 *	  src/backend/commands/timetravel/past_takeback.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/table.h"
#include "access/tablepast.h"
#include "access/xact.h"
#include "catalog/objectaddress.h"
#include "catalog/partition.h"
#include "catalog/pg_inherits.h"
#include "commands/timetravel.h"
#include "storage/lmgr.h"
#include "tcop/utility.h"
#include "utils/acl.h"
#include "utils/fmgrextra.h"
#include "utils/hsearch.h"
#include "utils/lsyscache.h"
#include "utils/relfilenumbermap.h"
#include "utils/rls.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"
#include "utils/xid8.h"

typedef struct TakeBack
{
	UndoCommit	commit;			/* its time is 0 until it is found */
	HTAB	   *files;			/* RelFileLocators, in which it has changed
								 * rows */
	RelFileLocator last_file;
	bool		lost_table;		/* is one of those no table's any more? */
	TableChangeRequest request;
	Oid		   *granters;		/* for each table, the one whose privileges
								 * count */
} TakeBack;

static void
note_record(const UndoPastRecord *record, void *arg)
{
	TakeBack   *job = arg;

	job->commit = *record->commit;
	if ((record->header->flags & UNDO_NO_ROLLBACK) || RelFileLocatorEquals(job->last_file, record->header->locator))
		return;
	job->last_file = record->header->locator;
	(void) hash_search(job->files, &job->last_file, HASH_ENTER, NULL);
}

static void
find_transaction(TakeBack *job)
{
	HASHCTL		info = {.keysize = sizeof(RelFileLocator),.entrysize = sizeof(RelFileLocator),.hcxt = CurrentMemoryContext};
	FullTransactionId xid = job->commit.xid;
	TimestampTz now;
	Snapshot	present = RegisterPresent(&now);
	UndoHistory history = {
		UndoOldestTime(GetCurrentTransactionStartTimestamp()), UndoMakeSight(present),.only = xid,.callback = note_record,.arg = job
	};

	if (!FullTransactionIdIsNormal(xid) || !UndoIsInSight(history.seen, xid))
		ereport(ERROR,
				errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("transaction %" PRIu64 " has not committed", xid.value));
	if (IsolationUsesXactSnapshot() && !UndoIsInSight(UndoMakeSight(GetTransactionSnapshot()), xid))
		ereport(ERROR,
				errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
				errmsg("could not serialize access due to concurrent update"));

	job->files = hash_create("files to take back", 16, &info, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	UndoReadHistory(&history);
	UnregisterSnapshot(present);
	if (job->commit.time == 0)
		ereport(ERROR,
				errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("no changes of transaction %" PRIu64 " are kept", xid.value),
				errdetail("It was rolled back, changed only heap tables or others that keep no past, or committed before the oldest time that is kept, which is %s.",
						  timestamptz_to_str(UndoOldestTime(GetCurrentTransactionStartTimestamp()))));
}

/* A partition may be changed by the privileges on an ancestor.  Return the table whose privileges are to count. */
static Oid
choose_granter(Oid relid)
{
	List	   *candidates = lcons_oid(relid, get_rel_relispartition(relid) ? get_partition_ancestors(relid) : NIL);
	Oid			granter = relid;

	foreach_oid(candidate, candidates)
	{
		granter = candidate;
		if (MayReadPast(candidate, GetUserId()) && pg_class_aclcheck(candidate, GetUserId(), ACL_SELECT) == ACLCHECK_OK)
			break;
	}
	return granter;
}

/* A ReversalCheck. */
static void
check_privilege(int table, CmdType command, void *arg)
{
	Oid			relid = ((TakeBack *) arg)->granters[table];
	AclResult	allowed = pg_class_aclcheck(relid, GetUserId(),
											command == CMD_SELECT ? ACL_SELECT : command == CMD_INSERT ? ACL_INSERT : command == CMD_UPDATE ? ACL_UPDATE : ACL_DELETE);

	if (allowed != ACLCHECK_OK)
		aclcheck_error(allowed, get_relkind_objtype(get_rel_relkind(relid)), get_rel_name(relid));
}

static void
add_table(TakeBack *job, const RelFileLocator *file)
{
	Oid			relid = RelidByRelfilenumber(file->spcOid, file->relNumber);
	int			table = job->request.ntables;
	Relation	rel = NULL;

	if (file->dbOid != MyDatabaseId)
		ereport(ERROR,
				errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("transaction %" PRIu64 " belongs to another database", job->commit.xid.value));
	if (OidIsValid(relid) && get_rel_relkind(relid) == RELKIND_TOASTVALUE)
		return;
	if (OidIsValid(relid))
	{
		job->granters[table] = choose_granter(relid);
		check_privilege(table, CMD_SELECT, job);
		CheckMayReadPast(job->granters[table], GetUserId());
		rel = try_table_open(relid, RowExclusiveLock);
	}

	/* Race: it has been dropped or rewritten while we waited for the lock. */
	if (rel == NULL || !RelFileLocatorEquals(rel->rd_locator, *file))
	{
		job->lost_table = true;
		if (rel != NULL)
			table_close(rel, RowExclusiveLock);
		return;
	}
	if (check_enable_rls(job->granters[table], InvalidOid, false) == RLS_ENABLED)
		ereport(ERROR,
				errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("cannot take back changes to table \"%s\" under row-level security", RelationGetRelationName(rel)),
				errhint("Use a role that its policies do not apply to."));
	job->request.tables[job->request.ntables++] = rel;
}

static void
open_tables(TakeBack *job)
{
	HASH_SEQ_STATUS status;
	const RelFileLocator *file;

	job->request.tables = palloc_array(Relation, hash_get_num_entries(job->files));
	job->granters = palloc_array(Oid, hash_get_num_entries(job->files));
	hash_seq_init(&status, job->files);
	while ((file = hash_seq_search(&status)) != NULL)
		add_table(job, file);
}

/* Say what cannot be reversed, if anything. */
static void
report_omissions(const TakeBack *job, bool partial)
{
	StringInfoData reasons;

	if (job->commit.outside == 0 && !job->lost_table)
		return;
	initStringInfo(&reasons);
	if (job->commit.outside & 1 << UNDO_OUTSIDE_SCHEMA)
		appendStringInfo(&reasons, " %s", _("It changed the schema."));
	if (job->commit.outside & 1 << UNDO_OUTSIDE_TABLE)
		appendStringInfo(&reasons, " %s", _("It changed heap tables, or others that keep no past."));
	if (job->lost_table)
		appendStringInfo(&reasons, " %s", _("It changed a table whose past has ended since, as by DROP, TRUNCATE or a rewrite, or a partition beside one that has no such past."));
	ereport(partial ? WARNING : ERROR,
			errcode(partial ? ERRCODE_WARNING : ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("transaction %" PRIu64 " cannot be taken back completely", job->commit.xid.value),
			errdetail_internal("%s", reasons.data + 1),
			partial ? 0 : errhint("To take back its other changes, add the argument \"partial => true\"."));
}

/* The callback of check_events().  A table's tag is its place in the request. */
static void
take_event(const UndoPastRecord *record, void *arg)
{
	FullTransactionId xid = ((TakeBack *) arg)->commit.xid;
	Relation   *table = record->tag;
	UndoEventBody body;

	if (record->header->rmid != RM_UNDO_ID)
		return;
	memcpy(&body, record->body, sizeof(body));

	/* The rows that it deleted would come back twice. */
	if (body.event == UNDO_EVENT_TAKEN_BACK && body.argument == xid.value)
		ereport(ERROR,
				errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
				errmsg("transaction %" PRIu64 " has already been taken back by transaction %" PRIu64, xid.value, record->commit->xid.value));
	if (table != NULL && *table != NULL && (body.event != UNDO_EVENT_CREATED || body.argument != RelationGetRelid(*table)))
	{
		table_close(*table, NoLock);
		*table = NULL;
	}
}

/* The callback of is_whole().  A partition's tag is its Relation. */
static void
note_gap(const UndoPastRecord *record, void *whole)
{
	UndoEventBody body;

	if (record->header->rmid != RM_UNDO_ID)
		return;
	memcpy(&body, record->body, sizeof(body));
	if (body.event != UNDO_EVENT_CREATED || body.argument != RelationGetRelid((Relation) record->tag))
		*(bool *) whole = false;
}

/* Does the past of all of a partitioned table reach back to the transaction? */
static bool
is_whole(const TakeBack *job, Oid root)
{
	List	   *members = find_all_inheritors(root, AccessShareLock, NULL);
	bool		whole = true;
	UndoHistory events = {job->request.from, UndoMakeSight(job->request.present),.callback = note_gap,.arg = &whole};

	events.files = palloc_array(UndoWantedFile, list_length(members));
	foreach_oid(member, members)
	{
		Relation	rel = table_open(member, AccessShareLock);
		bool		partitioned = rel->rd_rel->relkind == RELKIND_PARTITIONED_TABLE;

		whole &= partitioned || (table_ext(rel)->past != NULL && RelationIsPermanent(rel) && RelationKeepsPast(rel));
		events.files[events.nfiles].locator = partitioned ? PastSubject(member) : rel->rd_locator;
		events.files[events.nfiles++].tag = rel;
	}
	UndoReadHistory(&events);
	for (int i = 0; i < events.nfiles; i++)
		table_close(events.files[i].tag, NoLock);
	return whole;
}

/* A row may have moved between a partition and one that is left out.  To reverse half of that would lose or double it. */
static void
leave_out_siblings(TakeBack *job)
{
	List	   *judged = NIL;
	List	   *broken = NIL;

	for (Relation *table = job->request.tables; table < job->request.tables + job->request.ntables; table++)
	{
		List	   *ancestors = *table != NULL && (*table)->rd_rel->relispartition ? get_partition_ancestors(RelationGetRelid(*table)) : NIL;

		if (ancestors == NIL)
			continue;
		if (!list_member_oid(judged, llast_oid(ancestors)) && !is_whole(job, llast_oid(ancestors)))
			broken = lappend_oid(broken, llast_oid(ancestors));
		judged = list_append_unique_oid(judged, llast_oid(ancestors));
		if (!list_member_oid(broken, llast_oid(ancestors)))
			continue;
		table_close(*table, NoLock);
		*table = NULL;
	}
}

/* Look at what has happened since the transaction began, and leave out the tables whose past does not reach back so far. */
static void
check_events(TakeBack *job)
{
	TableChangeRequest *request = &job->request;
	UndoHistory events = {request->from, UndoMakeSight(request->present),.nfiles = request->ntables + 1,.callback = take_event,.arg = job};
	int			kept = 0;

	events.files = palloc0_array(UndoWantedFile, events.nfiles);
	events.files[request->ntables].locator = PastSubject(InvalidOid);
	for (int i = 0; i < request->ntables; i++)
	{
		events.files[i].locator = request->tables[i]->rd_locator;
		events.files[i].tag = &request->tables[i];
	}
	UndoReadHistory(&events);

	for (int i = 0; i < request->ntables; i++)
		job->lost_table |= request->tables[i] == NULL;
	if (job->lost_table || (job->commit.outside & 1 << UNDO_OUTSIDE_TABLE))
		leave_out_siblings(job);

	for (int i = 0; i < request->ntables; i++)
	{
		if (request->tables[i] == NULL)
			continue;
		job->granters[kept] = job->granters[i];
		request->tables[kept++] = request->tables[i];
	}
	job->lost_table |= kept < request->ntables;
	request->ntables = kept;
}

/* Reverse a committed transaction within the current one, and return the number of rows restored. */
Datum
undo_take_back(PG_FUNCTION_ARGS)
{
	TakeBack	job = {{PG_GETARG_FULLTRANSACTIONID(0)}};
	TableChangeRequest *request = &job.request;
	int64		rows = 0;

	PreventCommandIfReadOnly("undo_take_back()");
	PreventCommandIfParallelMode("undo_take_back()");
	find_transaction(&job);
	open_tables(&job);

	/* Race: two sessions take back the same transaction. */
	LockDatabaseObject(InvalidOid, XidFromFullTransactionId(job.commit.xid), 0, ExclusiveLock);
	request->present = RegisterPresent(&request->to);
	request->from = job.commit.time - 1;
	request->reverse = job.commit.xid;
	check_events(&job);
	report_omissions(&job, PG_GETARG_BOOL(1));

	if (request->ntables > 0)
	{
		rows = ReverseChanges(request, check_privilege, &job);
		UndoNoteDatabaseEvent(MyDatabaseId, UNDO_EVENT_TAKEN_BACK, job.commit.xid.value);
	}
	UnregisterSnapshot(request->present);
	for (int i = 0; i < request->ntables; i++)
		table_close(request->tables[i], NoLock);
	PG_RETURN_INT64(rows);
}
