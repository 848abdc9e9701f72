/*-------------------------------------------------------------------------
 *
 * zheap_visit.c
 *	  What the index cleaner does for one agenda.
 *
 * It skips a table whose locks it cannot get at once.  maint/zheap_cleaner.c has the
 * process that calls this.
 *
 * IDENTIFICATION
 *	  src/backend/access/zheap/maint/zheap_visit.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "access/amapi.h"
#include "access/genam.h"
#include "access/relation.h"
#include "access/table.h"
#include "access/visibilitymap.h"
#include "access/zheap.h"
#include "access/zheap_maint.h"
#include "catalog/pg_am_d.h"
#include "catalog/zheap_am.h"
#include "commands/vacuum.h"
#include "miscadmin.h"
#include "pgstat.h"
#include "storage/lmgr.h"
#include "utils/fmgroids.h"
#include "utils/guc.h"
#include "utils/injection_point.h"
#include "utils/lsyscache.h"
#include "utils/relfilenumbermap.h"
#include "utils/snapmgr.h"
#include "utils/timestamp.h"

/* A survey waits so many delays, and longer each time that it leaves pages. */
#define MIN_SURVEY_DELAYS	2
#define MAX_SURVEY_DELAYS	16
#define SURVEY_SLICE_MS		100

/*
 * Reading whole indexes is worthwhile at one unlisted leftover per index page.
 * In a table that has become quiet, it is done for this much less.
 */
#define QUIET_DISCOUNT		100

/* A table that is open for the cleaner's work. */
typedef struct ZVisit
{
	ZAgenda    *agenda;			/* a copy, written back after the visit */
	Relation	rel;
	Relation   *indexes;		/* those that take inserts */
	int			nindexes;
	FullTransactionId cutoff;	/* from zheap_removable_before() */
	TimestampTz now;			/* when the visit began */
} ZVisit;

static inline bool
is_ripe(FullTransactionId xid, FullTransactionId cutoff)
{
	return FullTransactionIdIsValid(xid) && FullTransactionIdPrecedesOrEquals(xid, cutoff);
}

static bool
survey_is_due(const ZAgenda *agenda, FullTransactionId cutoff, TimestampTz now)
{
	return agenda->survey.due != 0 && agenda->survey.due <= now && is_ripe(agenda->survey.quiet, cutoff);
}

/*
 * Is any of an agenda's work ripe at the cutoff?  If the table has changed and no
 * survey is planned, this plans one, and it brings the backlog up to date.  It needs
 * no database.
 */
bool
zheap_agenda_has_work(ZAgenda *agenda, FullTransactionId cutoff, TimestampTz now)
{
	ZBacklog   *backlog = &agenda->backlog;

	if (backlog->count <= backlog->too_few || is_ripe(agenda->unlisted_ripe, cutoff) ||
		FullTransactionIdEquals(agenda->unlisted_ripe, backlog->ripe))
	{
		backlog->count = agenda->unlisted;
		backlog->ripe = agenda->unlisted_ripe;
	}
	if (agenda->survey.due == 0 && FullTransactionIdIsValid(agenda->changed))
	{
		int			delays = Max(agenda->survey.delays, MIN_SURVEY_DELAYS);

		agenda->survey = (ZSurvey)
		{
			TimestampTzPlusMilliseconds(now, (int64) delays * zheap_cleaner_delay()), delays, agenda->changed
		};
		agenda->changed = InvalidFullTransactionId;
	}
	return is_ripe(agenda->first_ripe, cutoff) || survey_is_due(agenda, cutoff, now) ||
		(backlog->count > backlog->too_few && is_ripe(backlog->ripe, cutoff));
}

/*
 * Has this xid or a later one changed a locked data page?  This looks only at
 * the page's own transaction slots, which is enough for choosing what to
 * leave.
 */
static bool
changed_since(const ZPage *zp, FullTransactionId xid)
{
	Assert(zp->locked);
	for (int i = 0; i < ZHEAP_PAGE_TRANS_SLOTS; i++)
	{
		if (ZTransSlotHasChanges(&zp->opaque->trans_slots[i]) && FullTransactionIdFollowsOrEquals(zp->opaque->trans_slots[i].xid, xid))
			return true;
	}
	return false;
}

/*
 * Make a page all-visible, if it is quiet and has no leftovers.  Free an idle
 * TPD page.  Note in the survey what is left.  No page is locked on entry or
 * on return.
 */
static void
survey_page(ZVisit *visit, BlockNumber block, BufferAccessStrategy strategy)
{
	ZSurvey    *survey = &visit->agenda->survey;
	ZLiveness	liveness;
	ZPage		zp;
	bool		wanted;

	zpage_open(&zp, visit->rel, block, strategy);
	if (zp.map != NULL && !zp.map->has_page(&zp, NULL))
	{
		zpage_close(&zp);
		return;
	}
	zpage_lock(&zp, BUFFER_LOCK_SHARE);
	if (zp.opaque == NULL && !PageIsNew(zp.page))
		zheap_vacuum_tpd(&zp, strategy);
	wanted = zp.opaque != NULL && !changed_since(&zp, survey->quiet);
	survey->left_some |= !PageIsNew(zp.page) && !wanted;
	zpage_unlock(&zp);
	if (wanted)
		zheap_lock_for_vacuum(&zp);

	/* Race: a writer may have made a TPD page of it while it was unlocked. */
	if (!wanted || zp.opaque == NULL)
	{
		zpage_close(&zp);
		return;
	}

	zheap_plan_sweep(&zp, ZSWEEP_FOR_CLEANUP);
	zheap_get_liveness(&zp, visit->cutoff, &liveness);
	survey->left_some |= !liveness.all_visible;
	survey->leftovers += ZPageLeftovers(zp.page);
	if (ZPageLeftovers(zp.page) == 0)
	{
		zheap_tidy_page(&zp, &liveness, liveness.dead, liveness.ndead, 0);
		pgstat_update_heap_dead_tuples(visit->rel, liveness.ndead);
	}
	zheap_write_sweep(&zp);
	zheap_finish_vacuuming(&zp);
}

/* Go on with the table's survey for a while.  Returns true if it is complete. */
static bool
continue_survey(ZVisit *visit, BufferAccessStrategy strategy)
{
	ZSurvey    *survey = &visit->agenda->survey;
	BlockNumber nblocks = RelationGetNumberOfBlocks(visit->rel);
	TimestampTz deadline = TimestampTzPlusMilliseconds(GetCurrentTimestamp(), SURVEY_SLICE_MS);
	Buffer		vm_buffer = InvalidBuffer;

	for (int seen = 1; survey->next_block < nblocks; survey->next_block++)
	{
		if (VM_ALL_VISIBLE(visit->rel, survey->next_block, &vm_buffer))
			continue;
		if (seen++ % 64 == 0 && GetCurrentTimestamp() > deadline)
			break;
		CHECK_FOR_INTERRUPTS();
		survey_page(visit, survey->next_block, strategy);
	}
	if (BufferIsValid(vm_buffer))
		ReleaseBuffer(vm_buffer);
	if (survey->next_block < nblocks)
		return false;

	/* A table that keeps growing must not keep the survey from its end. */
	if (zheap_block_map(visit->rel) == NULL)
		return true;
	survey->next_block = MaxBlockNumber;
	return zheap_block_map(visit->rel)->tend(visit->rel, &survey->next_tended, deadline,
											 !FullTransactionIdIsValid(visit->agenda->changed), &survey->left_some);
}

/* A survey is over.  If it has left pages, ask for another, after a longer wait. */
static void
end_survey(ZAgenda *agenda)
{
	ZSurvey    *survey = &agenda->survey;

	survey->due = 0;
	survey->delays = survey->left_some ? Min(survey->delays * 2, MAX_SURVEY_DELAYS) : 0;
	if (survey->left_some)
		agenda->changed = ReadNextFullTransactionId();
}

/* The size of the indexes, or -1 if one is of a kind that is left to VACUUM. */
static int64
index_pages(const ZVisit *visit)
{
	int64		pages = 0;

	for (int i = 0; i < visit->nindexes; i++)
	{
		if (visit->indexes[i]->rd_rel->relam == BTREE_AM_OID)
			pages += RelationGetNumberOfBlocks(visit->indexes[i]);
		else if (!visit->indexes[i]->rd_indam->amsummarizing)
			return -1;
	}
	return pages;
}

/*
 * Do the table's ripe work: the listed leftovers, then a slice of the survey,
 * and if enough leftovers are unlisted, a pass over whole indexes.  The locks
 * of lock_for_cleaning() are held.
 */
static void
clean_table(ZVisit *visit)
{
	BufferAccessStrategy strategy = GetAccessStrategyWithSize(BAS_VACUUM, VacuumBufferUsageLimit);
	ZAgenda    *agenda = visit->agenda;
	ZSurvey    *survey = &agenda->survey;
	ZBacklog   *backlog = &agenda->backlog;
	int64		pages = backlog->index_pages = index_pages(visit);
	bool		backlog_is_ripe = is_ripe(backlog->ripe, visit->cutoff);
	bool		read_indexes = backlog_is_ripe && backlog->count > 0 && backlog->count >= pages;

	Assert(CheckRelationLockedByMe(visit->rel, ShareUpdateExclusiveLock, true));
	zheap_release_index_pages(visit->rel, visit->indexes, visit->nindexes, visit->cutoff);
	zheap_clear_leftovers(visit->rel, visit->indexes, visit->nindexes, visit->cutoff);

	if (!read_indexes && survey_is_due(agenda, visit->cutoff, visit->now) && continue_survey(visit, strategy))
	{
		int64		unlisted = survey->leftovers - (FullTransactionIdIsValid(agenda->changed) ? agenda->listed : 0);

		read_indexes = unlisted > 0 && unlisted * QUIET_DISCOUNT >= pages;
		end_survey(agenda);
	}

	if (read_indexes && pages >= 0)
		zheap_clear_unlisted_leftovers(visit->rel, strategy);
	if (read_indexes && backlog_is_ripe)
	{
		agenda->unlisted -= backlog->count;
		backlog->count = 0;
	}
	if (backlog_is_ripe)
		backlog->too_few = backlog->count;
}

/*
 * Take ShareUpdateExclusiveLock on the table and RowExclusiveLock on its
 * indexes, or return false rather than wait.  What was locked stays so until
 * the transaction ends.
 */
static bool
lock_for_cleaning(ZVisit *visit)
{
	if (!ConditionalLockRelation(visit->rel, ShareUpdateExclusiveLock))
		return false;
	foreach_oid(index, RelationGetIndexList(visit->rel))
	{
		if (!ConditionalLockRelationOid(index, RowExclusiveLock))
			return false;
	}
	return true;
}

/*
 * Clean a table that is open with AccessShareLock, if some work is ripe and
 * the locks are free.  Returns false if the table needs no more visits.
 */
static bool
visit_table(ZVisit *visit)
{
	const StdRdOptions *options = (const StdRdOptions *) visit->rel->rd_options;
	Oid			user;
	int			security;
	int			nest_level;

	/* Race: the table may have got a new file since we looked its OID up. */
	if (!RelFileLocatorEquals(visit->rel->rd_locator, visit->agenda->locator) ||
		entry_check_routine(visit->rel) != &zheap_entry_check_routine ||
		(options != NULL && options->vacuum_index_cleanup == STDRD_OPTION_VACUUM_INDEX_CLEANUP_OFF))
		return false;

	visit->cutoff = zheap_removable_before(visit->rel);
	if (!zheap_agenda_has_work(visit->agenda, visit->cutoff, visit->now))
		return true;
	if (!lock_for_cleaning(visit))
	{
		visit->agenda->refusals++;
		return true;
	}
	visit->agenda->refusals = 0;

	/* Comparison functions run as they do in VACUUM. */
	GetUserIdAndSecContext(&user, &security);
	SetUserIdAndSecContext(visit->rel->rd_rel->relowner, security | SECURITY_RESTRICTED_OPERATION);
	nest_level = NewGUCNestLevel();
	RestrictSearchPath();

	pgstat_report_activity(STATE_RUNNING, psprintf("cleaning %s.%s", get_namespace_name(RelationGetNamespace(visit->rel)),
												   RelationGetRelationName(visit->rel)));
	INJECTION_POINT("zheap-cleaner-visit", NULL);
	vac_open_indexes(visit->rel, RowExclusiveLock, &visit->nindexes, &visit->indexes);
	clean_table(visit);
	vac_close_indexes(visit->nindexes, visit->indexes, NoLock);

	AtEOXact_GUC(false, nest_level);
	SetUserIdAndSecContext(user, security);
	return true;
}

/*
 * Lock and open a table, and call visit_table().  One that is locked counts as
 * needing another visit.
 */
static bool
open_and_visit(ZAgenda *agenda, Oid relid, TimestampTz now)
{
	ZVisit		visit = {agenda,.now = now};
	bool		wanted;

	if (!ConditionalLockRelationOid(relid, AccessShareLock))
	{
		agenda->refusals++;
		return true;
	}

	/* Race: the table may have been dropped before we locked it. */
	if ((visit.rel = try_relation_open(relid, NoLock)) == NULL)
		return false;
	wanted = visit_table(&visit);
	relation_close(visit.rel, NoLock);
	return wanted;
}

/*
 * Find the first table that may need a survey from the given OID on, and its file.
 * Returns InvalidOid if there is none.
 */
static Oid
next_table(Oid from, RelFileLocator *locator)
{
	Relation	catalog = table_open(RelationRelationId, AccessShareLock);
	Oid			relid = InvalidOid;
	ScanKeyData key;
	SysScanDesc scan;
	HeapTuple	tuple;

	ScanKeyInit(&key, Anum_pg_class_oid, BTGreaterEqualStrategyNumber, F_OIDGE, ObjectIdGetDatum(from));
	scan = systable_beginscan(catalog, ClassOidIndexId, true, NULL, 1, &key);
	while (!OidIsValid(relid) && HeapTupleIsValid(tuple = systable_getnext(scan)))
	{
		Form_pg_class form = (Form_pg_class) GETSTRUCT(tuple);

		if (!RELKIND_HAS_TABLE_AM(form->relkind) || form->relam == HEAP_TABLE_AM_OID ||
			(form->relam == ZHEAP_TABLE_AM_OID && !form->relhasindex) ||
			form->relpersistence == RELPERSISTENCE_TEMP)
			continue;
		relid = form->oid;
		*locator = (RelFileLocator)
		{
			OidIsValid(form->reltablespace) ? form->reltablespace : MyDatabaseTableSpace, MyDatabaseId, form->relfilenode
		};
	}
	systable_endscan(scan);
	table_close(catalog, AccessShareLock);
	return relid;
}

/* Go on with a census: give its next table a survey, or a slice of one. */
static void
continue_census(ZAgenda *census, TimestampTz now)
{
	ZSurvey    *progress = &census->survey;
	ZAgenda		agenda = {.survey = *progress};
	Oid			relid = next_table(progress->next_table, &agenda.locator);
	bool		wanted;

	if (!OidIsValid(relid))
	{
		end_survey(census);
		return;
	}

	wanted = open_and_visit(&agenda, relid, now);
	if (wanted && agenda.survey.due != 0 &&
		(agenda.survey.next_block > progress->next_block || agenda.survey.next_tended > progress->next_tended))
	{
		*progress = agenda.survey;
		progress->next_table = relid;
		return;
	}
	progress->left_some |= wanted && (agenda.survey.due != 0 || agenda.survey.left_some);
	progress->next_table = relid + 1;
	progress->next_block = progress->next_tended = 0;
	progress->leftovers = 0;
	if (relid == OID_MAX)
		end_survey(census);
}

/*
 * Do some of an agenda's ripe work, and note in it what is left.  Returns false if
 * it is to be dropped.  The caller has a transaction and a snapshot in its database.
 */
bool
zheap_visit_agenda(ZAgenda *agenda, TimestampTz now)
{
	Oid			relid;

	if (IsCensus(agenda->locator))
	{
		continue_census(agenda, now);
		return true;
	}

	relid = RelidByRelfilenumber(agenda->locator.spcOid, agenda->locator.relNumber);
	if (OidIsValid(relid))
		return open_and_visit(agenda, relid, now);

	/*
	 * Race: a file that has no table may belong to a transaction that is
	 * still running.
	 */
	agenda->refusals++;
	return FullTransactionIdPrecedes(FullTransactionIdFromAllowableAt(ReadNextFullTransactionId(), TransactionXmin),
									 agenda->all_ripe);
}
