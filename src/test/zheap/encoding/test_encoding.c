/*-------------------------------------------------------------------------
 *
 * test_encoding.c
 *	  A program that tests zedstore's encodings without a server, and prints TAP.
 *
 * A case depends only on its name and seed.  One that fails ends the program.
 *
 * IDENTIFICATION
 *	  src/test/zheap/encoding/test_encoding.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres.h"

#include <signal.h>
#include <unistd.h>

#include "common/pg_prng.h"
#include "test_encoding.h"

static pg_prng_state prng;
static char failure_line[200];
static int	ntests;
static int	nfailed;

/* A failed check, an assertion and a sanitizer's report all end here. */
static void
name_failed_case(int signo)
{
	_exit(write(STDOUT_FILENO, failure_line, strlen(failure_line)) < 0 ? 2 : 1);
}

/* Give up on the current case, and so on all. */
void
fail(const char *what, const char *file, int line)
{
	fprintf(stderr, "%s:%d: failed: %s\n", file, line, what);
	abort();
}

/* Free what the last case left, and seed the next. */
void
begin_case(const char *name, uint64 seed)
{
	free_all_memory();
	pg_prng_seed(&prng, seed);
	snprintf(failure_line, sizeof(failure_line), "not ok %d - %s, with seed " UINT64_FORMAT "\n", ntests + 1, name, seed);
}

/* Print a test's result. */
void
report(bool ok, const char *format,...)
{
	va_list		args;

	nfailed += !ok;
	printf("%s %d - ", ok ? "ok" : "not ok", ++ntests);
	va_start(args, format);
	vprintf(format, args);
	va_end(args);
	printf("\n");
	fflush(stdout);
}

/* The case's next random number. */
uint64
random_bits(void)
{
	return pg_prng_uint64(&prng);
}

/* The same, from 0 to limit - 1. */
int
random_below(int limit)
{
	return (int) pg_prng_uint64_range(&prng, 0, limit - 1);
}

int
main(int argc, char **argv)
{
	uint64		first_seed = argc == 3 ? strtou64(argv[1], NULL, 10) : 0;
	int			nseeds = argc == 3 ? (int) strtol(argv[2], NULL, 10) : 0;

	if (nseeds < 1)
	{
		fprintf(stderr, "usage: %s FIRST_SEED NUMBER_OF_SEEDS\n", argv[0]);
		return 2;
	}
	signal(SIGABRT, name_failed_case);
	test_round_trips(first_seed, nseeds);
	test_mutations(first_seed, nseeds);
	free_all_memory();
	printf("1..%d\n", ntests);
	return nfailed > 0;
}
