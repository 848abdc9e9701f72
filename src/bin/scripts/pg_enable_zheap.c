/*-------------------------------------------------------------------------
 *
 * pg_enable_zheap.c
 *	  Enable zheap in all databases of a running server.
 *
 * The server does the work; see access/zheap/zheap_enable.c.
 *
 * IDENTIFICATION
 *	  src/bin/scripts/pg_enable_zheap.c
 *
 *-------------------------------------------------------------------------
 */
#include "postgres_fe.h"

#include "common.h"
#include "common/logging.h"
#include "fe_utils/option_utils.h"
#include "fe_utils/query_utils.h"
#include "fe_utils/string_utils.h"

static void
help(const char *progname)
{
	printf(_("%s enables zheap in all databases of a running server.\n"), progname);
	printf(_("From then on, PostgreSQL's own server refuses the cluster.\n\n"));
	printf(_("Usage:\n"));
	printf(_("  %s [OPTION]...\n"), progname);
	printf(_("\nOptions:\n"));
	printf(_("  -q, --quiet               write no message on success\n"));
	printf(_("  -V, --version             print the version and exit\n"));
	printf(_("  -?, --help                print this help and exit\n"));
	printf(_("\nConnection options:\n"));
	printf(_("  -d, --dbname=DBNAME       any one database, or a connection string\n"));
	printf(_("  -h, --host=HOSTNAME       the server's host or socket directory\n"));
	printf(_("  -p, --port=PORT           the server's port\n"));
	printf(_("  -U, --username=USERNAME   a superuser\n"));
	printf(_("  -w, --no-password         never ask for a password\n"));
	printf(_("  -W, --password            always ask for a password\n"));
}

/* Fill in the connection's parameters, and return whether to be quiet. */
static bool
parse_options(int argc, char *argv[], const char *progname, ConnParams *params)
{
	static const struct option options[] = {
		{"dbname", required_argument, NULL, 'd'},
		{"host", required_argument, NULL, 'h'},
		{"port", required_argument, NULL, 'p'},
		{"quiet", no_argument, NULL, 'q'},
		{"username", required_argument, NULL, 'U'},
		{"no-password", no_argument, NULL, 'w'},
		{"password", no_argument, NULL, 'W'},
		{NULL, 0, NULL, 0}
	};
	bool		quiet = false;
	int			option;

	while ((option = getopt_long(argc, argv, "d:h:p:qU:wW", options, NULL)) != -1 && option != '?')
	{
		if (option == 'd')
			params->dbname = optarg;
		else if (option == 'h')
			params->pghost = optarg;
		else if (option == 'p')
			params->pgport = optarg;
		else if (option == 'U')
			params->pguser = optarg;
		else if (option == 'q')
			quiet = true;
		else
			params->prompt_password = option == 'W' ? TRI_YES : TRI_NO;
	}
	if (option == '?' || optind < argc)
	{
		if (option != '?')
			pg_log_error("unexpected argument \"%s\"", argv[optind]);
		pg_log_error_hint("Try \"%s --help\" for more information.", progname);
		exit(1);
	}
	return quiet;
}

int
main(int argc, char *argv[])
{
	const char *progname = get_progname(argv[0]);
	ConnParams	params = {.prompt_password = TRI_DEFAULT};
	PGconn	   *conn;
	PGresult   *result;
	bool		quiet;

	pg_logging_init(argv[0]);
	set_pglocale_pgservice(argv[0], PG_TEXTDOMAIN("pgscripts"));
	handle_help_version_opts(argc, argv, "pg_enable_zheap", help);
	quiet = parse_options(argc, argv, progname, &params);

	conn = connectMaintenanceDatabase(&params, progname, false);

	/* The database may have set "role" or "session_authorization". */
	setFmtEncoding(PQclientEncoding(conn));
	executeCommand(conn, psprintf("SET SESSION AUTHORIZATION %s; SET ROLE NONE", fmtId(PQuser(conn))), false);

	result = executeQuery(conn,
						  "SELECT version() LIKE '%(zheap %', pg_is_in_recovery(),"
						  " current_setting('is_superuser')::bool", false);
	if (*PQgetvalue(result, 0, 0) != 't')
		pg_fatal("the server is not zheap's; stop it, and start zheap's on the same data directory");
	if (*PQgetvalue(result, 0, 1) == 't')
		pg_fatal("the server is a standby; enable zheap on its primary");
	if (*PQgetvalue(result, 0, 2) != 't')
		pg_fatal("only a superuser can enable zheap");
	PQclear(result);

	/* The transaction is never committed, so the function leaves no trace. */
	executeCommand(conn,
				   "BEGIN READ WRITE; SET event_triggers = off; SET statement_timeout = 0;"
				   " CREATE FUNCTION pg_temp.enable() RETURNS int LANGUAGE internal AS 'pg_enable_zheap'",
				   false);
	PQclear(executeQuery(conn, "SELECT pg_temp.enable()", false));
	PQfinish(conn);

	if (!quiet)
		printf(_("zheap is enabled in all databases\n"));
	return 0;
}
