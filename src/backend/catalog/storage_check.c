/*-------------------------------------------------------------------------
 *
 * storage_check.c
 *	  Refusing to commit a table whose files belong to another access method.
 *
 * Extensions and superusers exchange tables' files by updating pg_class, and
 * may overlook relam.  An exchange takes several updates, so only the state at
 * commit is judged.  Whatever gets past this, such as a file that is replaced
 * on disk, is caught by the access method when it reads a page.
 *
 * IDENTIFICATION
 *	  src/backend/catalog/storage_check.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/heapcheck.h"
#include "access/htup_details.h"
#include "access/relation.h"
#include "access/tablepast.h"
#include "access/xact.h"
#include "catalog/pg_am.h"
#include "catalog/storage_check.h"
#include "commands/defrem.h"
#include "executor/tuptable.h"
#include "miscadmin.h"
#include "storage/smgr.h"
#include "utils/hsearch.h"
#include "utils/memutils.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

/* A file as pg_class names it.  Mapped catalogs all have the same one. */
typedef struct ClassFile
{
	Oid			reltablespace;
	RelFileNumber relfilenode;
} ClassFile;

/* A table's storage before an update of its row in pg_class */
typedef struct FormerStorage
{
	ClassFile	file;			/* must be first */
	Oid			relid;
	Oid			relam;
	Oid			reltoastrelid;
} FormerStorage;

/*
 * A FormerStorage for each of this transaction's updates, and the first of
 * them for each file; both in TopTransactionContext.  Those of an aborted
 * subtransaction can stay, as they only cause a needless check.
 */
static List *former_storage = NIL;
static HTAB *former_owners = NULL;

static bool
has_same_file(const FormerStorage *former, Form_pg_class form)
{
	return former->file.relfilenode == form->relfilenode &&
		former->file.reltablespace == form->reltablespace;
}

/*
 * The access method that a table's file came with, if known, else the table's.
 */
static Oid
former_access_method(Relation rel)
{
	ClassFile	file = {rel->rd_rel->reltablespace, rel->rd_rel->relfilenode};
	FormerStorage *owner = hash_search(former_owners, &file, HASH_FIND, NULL);

	return owner != NULL ? owner->relam : rel->rd_rel->relam;
}

/* Is it certain that these two access methods cannot read each other's files? */
static bool
are_incompatible(Oid am1, Oid am2)
{
	const Oid	ams[] = {am1, am2};
	const TableAmRoutine *routines[2];

	if (am1 == am2)
		return false;

	for (int i = 0; i < lengthof(ams); i++)
	{
		HeapTuple	tuple = SearchSysCache1(AMOID, ObjectIdGetDatum(ams[i]));
		Oid			handler;

		/* This transaction may have dropped it. */
		if (!HeapTupleIsValid(tuple))
			return false;
		handler = ((Form_pg_am) GETSTRUCT(tuple))->amhandler;
		ReleaseSysCache(tuple);
		routines[i] = GetTableAmRoutine(handler);
	}
	return table_am_excludes_heap(FindTableAmExt(routines[0])) !=
		table_am_excludes_heap(FindTableAmExt(routines[1]));
}

static void
check_error_callback(void *arg)
{
	errcontext("while checking the storage that this transaction gave to table \"%s\"",
			   RelationGetRelationName((Relation) arg));
}

/* Let the access method read up to the first row, and so object to the pages. */
static void
read_first_row(Relation rel)
{
	ErrorContextCallback callback = {error_context_stack, check_error_callback, rel};
	Snapshot	snapshot = RegisterSnapshot(GetLatestSnapshot());
	TupleTableSlot *slot = table_slot_create(rel, NULL);
	TableScanDesc scan;

	error_context_stack = &callback;
	PushActiveSnapshot(snapshot);
	scan = table_beginscan_strat(rel, snapshot, 0, NULL, true, false);
	(void) table_scan_getnextslot(scan, ForwardScanDirection, slot);
	table_endscan(scan);
	PopActiveSnapshot();
	error_context_stack = callback.previous;

	ExecDropSingleTupleTableSlot(slot);
	UnregisterSnapshot(snapshot);
}

/*
 * Raise an error if a table's file belongs to another access method.
 *
 * The pages decide if there are any, so that a wrong relam can be put right.
 * An empty file goes by its former owner.  It matters too, since the access
 * methods differ in what they need of relfrozenxid.
 */
static void
check_file(Relation rel)
{
	if (!RELATION_IS_OTHER_TEMP(rel) && smgrexists(RelationGetSmgr(rel), MAIN_FORKNUM) &&
		smgrnblocks(RelationGetSmgr(rel), MAIN_FORKNUM) > 0)
		read_first_row(rel);
	else if (are_incompatible(former_access_method(rel), rel->rd_rel->relam))
		ereport(ERROR,
				errcode(ERRCODE_INVALID_TABLE_DEFINITION),
				errmsg("table \"%s\" of access method \"%s\" cannot have a file of access method \"%s\"",
					   RelationGetRelationName(rel), get_am_name(rel->rd_rel->relam),
					   get_am_name(former_access_method(rel))),
				errhint("Use ALTER TABLE ... SET ACCESS METHOD to change a table's access method."));
}

/* Raise an error if a table's TOAST table is not of the kind that it needs. */
static void
check_toast_table(Relation rel)
{
	Oid			actual;
	Oid			wanted;
	HeapTuple	tuple = SearchSysCache1(RELOID, ObjectIdGetDatum(rel->rd_rel->reltoastrelid));
	bool		is_toast;

	if (!HeapTupleIsValid(tuple))
		return;
	actual = ((Form_pg_class) GETSTRUCT(tuple))->relam;
	is_toast = ((Form_pg_class) GETSTRUCT(tuple))->relkind == RELKIND_TOASTVALUE;
	ReleaseSysCache(tuple);

	/* An access method without TOAST tables need not have the callback. */
	if (!is_toast || rel->rd_tableam->relation_toast_am == NULL)
		return;
	wanted = table_relation_toast_am(rel);
	if (OidIsValid(wanted) && are_incompatible(actual, wanted))
		ereport(ERROR,
				errcode(ERRCODE_INVALID_TABLE_DEFINITION),
				errmsg("table \"%s\" of access method \"%s\" cannot have a TOAST table of access method \"%s\"",
					   RelationGetRelationName(rel), get_am_name(rel->rd_rel->relam),
					   get_am_name(actual)),
				errhint("Use ALTER TABLE ... SET ACCESS METHOD to change a table's access method."));
}

/* Check whatever is different now from a table's former storage. */
static void
check_table(const FormerStorage *former)
{
	Relation	rel = try_relation_open(former->relid, AccessShareLock);

	if (rel == NULL)
		return;

	if (RELKIND_HAS_TABLE_AM(rel->rd_rel->relkind))
	{
		/*
		 * TRUNCATE, CLUSTER and the like have the access method make the
		 * file.
		 */
		if (former->relam != rel->rd_rel->relam ||
			former_access_method(rel) != rel->rd_rel->relam ||
			(!has_same_file(former, rel->rd_rel) &&
			 rel->rd_firstRelfilelocatorSubid == InvalidSubTransactionId))
			check_file(rel);

		if (former->reltoastrelid != rel->rd_rel->reltoastrelid)
			check_toast_table(rel);

		/*
		 * A file that was filled as another table's has none of this one's
		 * past.
		 */
		if (!has_same_file(former, rel->rd_rel))
			NoteTableEvent(rel, rel->rd_locator, UNDO_EVENT_REWRITTEN);
	}
	relation_close(rel, AccessShareLock);
}

/*
 * Check the noted tables before a commit or prepare, while an error can still
 * abort it.  Any other event ends the transaction, whose memory the notes are
 * in.
 */
static void
storage_xact_callback(XactEvent event, void *arg)
{
	if (former_owners == NULL)
		return;

	if (event == XACT_EVENT_PRE_COMMIT || event == XACT_EVENT_PRE_PREPARE)
	{
		CommandCounterIncrement();
		foreach_ptr(FormerStorage, former, former_storage)
		{
			CHECK_FOR_INTERRUPTS();
			check_table(former);
		}
	}
	else
	{
		former_storage = NIL;
		former_owners = NULL;
	}
}

/*
 * Take note of an update of pg_class.  If it changes a table's storage, the
 * table is checked before the transaction commits or is prepared.
 *
 * This reads no catalog, and may be called with a buffer pinned or locked.
 */
void
NoteStorageChange(HeapTuple oldtup, HeapTuple newtup)
{
	static bool registered = false;
	Form_pg_class oldform = (Form_pg_class) GETSTRUCT(oldtup);
	Form_pg_class newform = (Form_pg_class) GETSTRUCT(newtup);
	FormerStorage former = {
		.file = {oldform->reltablespace, oldform->relfilenode},
		.relid = oldform->oid,
		.relam = oldform->relam,
		.reltoastrelid = oldform->reltoastrelid,
	};
	FormerStorage *entry;
	bool		found;
	MemoryContext caller_context;

	if (!RELKIND_HAS_TABLE_AM(oldform->relkind) || !OidIsValid(newform->relam) ||
		(has_same_file(&former, newform) && former.relam == newform->relam &&
		 former.reltoastrelid == newform->reltoastrelid))
		return;

	if (!registered)
		RegisterXactCallback(storage_xact_callback, NULL);
	registered = true;

	if (former_owners == NULL)
	{
		HASHCTL		info = {
			.keysize = sizeof(ClassFile),
			.entrysize = sizeof(FormerStorage),
			.hcxt = TopTransactionContext,
		};

		former_owners = hash_create("former owners of files", 16, &info,
									HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
	}
	entry = hash_search(former_owners, &former.file, HASH_ENTER, &found);

	caller_context = MemoryContextSwitchTo(TopTransactionContext);
	if (found)
		entry = palloc_object(FormerStorage);
	*entry = former;
	former_storage = lappend(former_storage, entry);
	MemoryContextSwitchTo(caller_context);
}
