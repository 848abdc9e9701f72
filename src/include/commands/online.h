/*-------------------------------------------------------------------------
 *
 * online.h
 *	  VACUUM FULL with CONCURRENTLY or ENGINE, as the rest of the server sees it.
 *
 * See src/backend/commands/online/README.
 *
 * IDENTIFICATION
 *	  src/include/commands/online.h
 *
 *-------------------------------------------------------------------------
 */
#ifndef ONLINE_H
#define ONLINE_H

#include "commands/vacuum.h"
#include "miscadmin.h"

/* Does a VACUUM have an option that is dealt with here? */
#define IsOnlineVacuum(params) (((params)->options & (VACOPT_CONCURRENTLY | VACOPT_ENGINE)) != 0)

/* online_choose.c */
extern bool ParseOnlineOption(DefElem *option, VacuumParams *params, bits32 *options);
extern void CheckOnlineOptions(const VacuumParams *params);
extern List *ChooseOnlineTables(List *relations, const VacuumParams *params, MemoryContext context);
extern bool RecheckOnlineTable(Relation rel, const VacuumParams *params);

/* online_rewrite.c */
extern bool RewriteOnline(Relation rel, const VacuumParams *params);
extern void BeginOnlineTransaction(const VacuumParams *params);
extern void AfterOnlineTransaction(void);

/* online_progress.c */
extern PGDLLIMPORT bool OnlineIsPaced;

/* Obey the cost delay, if a concurrent rewrite is running.  It has written so many pages past the buffers. */
static inline void
PaceOnlineRewrite(int written)
{
	if (unlikely(OnlineIsPaced))
	{
		VacuumCostBalance += written * VacuumCostPageDirty;
		vacuum_delay_point(false);
	}
}

#endif							/* ONLINE_H */
