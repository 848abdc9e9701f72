/*-------------------------------------------------------------------------
 *
 * fmgrextra.c
 *	  Finding the internal functions that pg_proc.dat does not list.
 *
 * IDENTIFICATION
 *	  src/backend/utils/fmgr/fmgrextra.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include "utils/fmgrextra.h"

#define EXTRA_ENTRY(name)	{.foid = FirstExtraObjectId, .funcName = #name, .func = name},

static const FmgrBuiltin extra_functions[] = {
	EXTRA_FUNCTIONS(EXTRA_ENTRY)
};

/*
 * Return the function of this name, or NULL.  Only "func" counts: the rest is in
 * pg_proc, and "foid" is merely valid.
 */
const FmgrBuiltin *
fmgr_lookup_extra(const char *name)
{
	for (int i = 0; i < lengthof(extra_functions); i++)
	{
		if (strcmp(name, extra_functions[i].funcName) == 0)
			return &extra_functions[i];
	}
	return NULL;
}
