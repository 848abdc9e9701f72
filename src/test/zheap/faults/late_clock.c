/*-------------------------------------------------------------------------
 *
 * late_clock.c
 *	  A library for LD_PRELOAD that sets the clock back by a minute.
 *
 * It does so while the file exists that the variable LATE_CLOCK names.
 *
 * IDENTIFICATION
 *	  src/test/zheap/faults/late_clock.c
 *
 *-------------------------------------------------------------------------
 */
#include "c.h"

#include <sys/time.h>
#include <time.h>
#include <unistd.h>

PGDLLEXPORT int
gettimeofday(struct timeval *restrict tv, void *restrict tz)
{
	const char *file = getenv("LATE_CLOCK");
	int			saved_errno = errno;
	struct timespec now;

	clock_gettime(CLOCK_REALTIME, &now);
	tv->tv_sec = now.tv_sec - (file != NULL && access(file, F_OK) == 0 ? 60 : 0);
	tv->tv_usec = now.tv_nsec / 1000;
	errno = saved_errno;
	return 0;
}

/* pg_ctl compares this with the server's time of start. */
PGDLLEXPORT time_t
time(time_t *timer)
{
	struct timeval now;

	gettimeofday(&now, NULL);
	if (timer != NULL)
		*timer = now.tv_sec;
	return now.tv_sec;
}
