# With exact_xmin, a row keeps its xmin until it changes.

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;
use ZheapTest qw(kill_and_restart start_zheap_node);

my $node = start_zheap_node('main', 'autovacuum = off');

sub query { return $node->safe_psql('postgres', shift); }

# Each row says who wrote it.
query(
	q{
	CREATE EXTENSION amcheck;
	CREATE TABLE exact (id int PRIMARY KEY, writer xid DEFAULT pg_current_xact_id()::xid,
		body text STORAGE EXTERNAL) WITH (exact_xmin);
	CREATE TABLE loose (LIKE exact INCLUDING ALL)});
query(
	qq{
	INSERT INTO $_ (id) SELECT generate_series(1, 500);
	COPY $_ (id) FROM STDIN;
501
\\.
	UPDATE $_ SET writer = DEFAULT WHERE id = 1;
	UPDATE $_ SET writer = DEFAULT, body = repeat('x', 9000) WHERE id = 2;
	UPDATE $_ SET writer = DEFAULT, body = repeat('x', 1500) WHERE id BETWEEN 10 AND 20;
	INSERT INTO $_ (id) VALUES (3), (502) ON CONFLICT (id) DO UPDATE SET writer = DEFAULT;
	BEGIN; UPDATE $_ SET body = 'never' WHERE id < 50; ROLLBACK;
	DELETE FROM $_ WHERE id = 4}) for 'exact', 'loose';

my $wrong = 'SELECT count(*) FILTER (WHERE NOT xmin = writer) FROM';

sub forget_writers
{
	query('SELECT pg_current_xact_id()');
	$node->poll_query_until('postgres', 'SELECT horizon_age = 0 FROM pg_stat_undo') or die;
	query('VACUUM exact, loose');
	return;
}

forget_writers();
cmp_ok(query("$wrong loose"), '>', 400, 'an ordinary table forgets its writers');
is(query("$wrong exact"), 0, 'one with the option does not');

my $reader = $node->background_psql('postgres');
$reader->query_safe('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT');
is( query('UPDATE exact SET writer = DEFAULT WHERE id = 5 AND xmin = writer
		RETURNING old.xmin = old.writer, new.xmin = new.writer, old.xmin = new.xmin'),
	't|t|f', 'xmin serves as a row version');
query('DELETE FROM exact WHERE id = 6; VACUUM FULL exact');
is($reader->query_safe("$wrong exact"), 0, 'an old snapshot sees the old ones, after a rewrite too');
$reader->quit;

query("SET enable_${_} = off; CLUSTER exact USING exact_pkey") for 'sort', 'indexscan';
query('ALTER TABLE exact ADD extra int DEFAULT 7');
kill_and_restart($node);
forget_writers();
is(query("$wrong exact WHERE extra = 7"), 0, 'CLUSTER, a new column and a crash keep them');

is( query('CREATE TABLE copied (LIKE loose) WITH (exact_xmin); ALTER TABLE exact DROP extra;
		BEGIN; INSERT INTO copied TABLE exact; SELECT bool_and(xmin = pg_current_xact_id()::xid) FROM copied; COMMIT'),
	't', 'a copy of a row has its own');

query('ALTER TABLE loose SET (exact_xmin); VACUUM FULL loose');
query('UPDATE loose SET writer = DEFAULT WHERE id = 7; ' x 6);
is(query("$wrong loose WHERE id = 7"), 0, 'the option can be set later');
query('ALTER TABLE loose RESET (exact_xmin); UPDATE loose SET writer = DEFAULT WHERE id = 7');
is(query("$wrong loose WHERE id = 7"), 0, 'and reset');
is(query("SELECT count(*) FROM unnest('{exact,loose,copied}'::regclass[]) t, verify_zheap(t)"),
	0, 'the tables are sound');

query('ALTER TABLE exact SET ACCESS METHOD heap');
is(query('SELECT count(*) FROM exact'), 500, 'heap accepts the option');

done_testing();
