
# Judging index entries in awkward circumstances.

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;
use ZheapTest qw(attach release start_query start_zheap_node wait_at);

my $node = start_zheap_node('main',
	"enable_seqscan = off\nenable_bitmapscan = off");

sub query { return $node->safe_psql('postgres', shift); }

sub cleaned
{
	return $node->poll_query_until('postgres', "SELECT bool_and(all_visible) FROM pg_visibility_map('$_[0]')");
}

my $other = $node->background_psql('postgres', on_error_stop => 0);

query('CREATE TABLE item (k int PRIMARY KEY); INSERT INTO item VALUES (1)');
$other->query_safe('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT');
query(
	'UPDATE item SET k = 2;
	 BEGIN ISOLATION LEVEL REPEATABLE READ;
	 CREATE TABLE own (k int PRIMARY KEY); INSERT INTO own VALUES (1); UPDATE own SET k = 2;
	 SELECT FROM own WHERE k = 1; SELECT FROM item WHERE k = 1; COMMIT');
is($other->query_safe('SELECT k FROM item WHERE k = 1; COMMIT'),
	1, "a new table's cutoff is not used for another");

# The update waits at the first index, and would fail at the second.
query(
	"CREATE TABLE cover (u int UNIQUE, k int, body text STORAGE PLAIN); CREATE INDEX ON cover (k) INCLUDE (body);
	 INSERT INTO cover VALUES (1, 1, ''); UPDATE cover SET body = 'a'");
my $blocker = $node->background_psql('postgres');
$blocker->query_safe('BEGIN; INSERT INTO cover VALUES (2)');
start_query($other, "UPDATE cover SET u = 2, body = repeat('b', 4000) WHERE k = 1");
$node->wait_for_event('client backend', 'transactionid');
is($node->psql('postgres', 'VACUUM cover'), 0, "VACUUM ignores another's value that is too large");
$blocker->query_safe('COMMIT');
$blocker->quit;
$other->quit;

query("SET allow_in_place_tablespaces = on;\nCREATE TABLESPACE elsewhere LOCATION ''");
query(
	'CREATE TABLE moved (k int PRIMARY KEY, n int); CREATE INDEX ON moved (k) INCLUDE (n);
	 INSERT INTO moved VALUES (1, 1), (2, 2); VACUUM moved;
	 BEGIN; ALTER TABLE moved SET TABLESPACE elsewhere;
	 UPDATE moved SET k = 10 WHERE k = 1; UPDATE moved SET n = 9; INSERT INTO moved VALUES (3, 3); ROLLBACK');
is(query('SELECT * FROM moved WHERE k > 0'), "1|1\n2|2", 'entries go with a copy of the table that is rolled back');
query('BEGIN; ALTER TABLE moved SET TABLESPACE elsewhere; UPDATE moved SET k = 10 WHERE k = 1; COMMIT');
is( query(
		"SELECT * FROM moved WHERE k > 0 ORDER BY k;
		 SELECT count(*) FROM pg_indexes WHERE tablename = 'moved' AND tablespace IS NULL"),
	"2|2\n10|1\n2",
	'and otherwise stay, in their tablespace');

# After a failover, an unlogged index that was never built has no file.
query('CREATE UNLOGGED TABLE unbuilt AS SELECT 1 AS n FROM generate_series(1, 2)');
$node->psql('postgres', 'CREATE UNIQUE INDEX CONCURRENTLY unbuilt_n ON unbuilt (n)');
unlink $node->data_dir . '/' . query("SELECT pg_relation_filepath('unbuilt_n')")
  or die "could not remove the index: $!";
is($node->psql('postgres', 'ALTER TABLE unbuilt SET TABLESPACE elsewhere'),
	0, 'an index that is not ready is not copied');

query('ALTER SYSTEM SET index_cleaner_delay = 10');
$node->restart;
query(
	"CREATE EXTENSION pg_visibility; CREATE TABLE grown (k int PRIMARY KEY); INSERT INTO grown VALUES (1);
	 BEGIN; ALTER TABLE grown ADD n int; UPDATE grown SET k = 2, n = -5; ROLLBACK;
	 ALTER TABLE grown ADD s text");
ok(cleaned('grown'), 'the cleaner copes with a column whose addition was rolled back');

query(
	'CREATE TABLE dropped (id int PRIMARY KEY, n int); CREATE INDEX dropped_n ON dropped (n);
	 INSERT INTO dropped VALUES (1, 1);
	 BEGIN; INSERT INTO dropped VALUES (2, 100); DROP INDEX dropped_n; UPDATE dropped SET n = 200 WHERE id = 2; ROLLBACK');
cleaned('dropped') or die 'the cleaner does not come';
is(query('INSERT INTO dropped VALUES (3, 7); SELECT * FROM dropped WHERE n > 0 ORDER BY n'),
	"1|1\n3|7", 'it finds the entry of a row that changed while its index was dropped');

query(
	"CREATE TYPE pair AS (x int); CREATE TABLE paired (id int, p pair); CREATE INDEX ON paired (id) WHERE p IS NOT NULL;
	 CREATE INDEX paired_id ON paired (id); INSERT INTO paired VALUES (1, ROW(1)), (2, ROW(2));
	 ALTER TYPE pair ADD ATTRIBUTE y int; DELETE FROM paired;
	 CREATE TABLE later (n int PRIMARY KEY); INSERT INTO later VALUES (1)");
cleaned('later') or die 'the cleaner does not come';
is( query(
		'VACUUM paired; DROP INDEX paired_id; INSERT INTO paired VALUES (7, ROW(7, 7)), (8, NULL);
		 SELECT * FROM paired WHERE id < 5 AND p IS NOT NULL'),
	'',
	'and leaves to VACUUM an index whose predicate can change its meaning');

query(
	"CREATE TABLE bulky (id int, s text) WITH (toast_tuple_target = 8000); CREATE INDEX ON bulky (s);
	 INSERT INTO bulky VALUES (1, repeat('x', 3000)), (2, 'a');
	 ALTER TABLE bulky ALTER s SET STORAGE EXTERNAL; UPDATE bulky SET s = s || 'b' WHERE id = 2; VACUUM bulky");
ok(cleaned('bulky'), 'a key that fits only when compressed does not hold its page up');

query("CREATE TABLE words (t text); CREATE INDEX ON words ((t::tsvector)); INSERT INTO words VALUES ('a')");
isnt($node->psql('postgres', "UPDATE words SET t = ''''"), 0, 'a key has a syntax error');
ok(cleaned('words'), 'the cleaner copes with that');

SKIP:
{
	skip 'needs injection points', 1 unless $ENV{enable_injection_points} eq 'yes';

	query('CREATE EXTENSION injection_points; CREATE TABLE retyped (k int PRIMARY KEY)');
	attach($node, 'undo-worker-before-page');
	query(
		'SET rollback_overflow_size = 0;
		 BEGIN; ALTER TABLE retyped ADD c int; INSERT INTO retyped VALUES (1, 2000000000); ROLLBACK');
	wait_at($node, 'undo-worker-before-page');
	query('ALTER TABLE retyped ADD c text; CREATE INDEX ON retyped (c)');
	release($node, 'undo-worker-before-page');
	ok(cleaned('retyped'), 'and with a late rollback of a row whose column has another type now');
}
unlike(slurp_file($node->logfile), qr/"index cleaner".*exit code 1/, 'and does not fail');

done_testing();
