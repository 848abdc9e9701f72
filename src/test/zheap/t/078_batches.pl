
# Large statements store their rows in batches, and give heap's results.

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;
use ZheapTest qw(attach crash digest release require_injection_points start_query
  start_standby start_zheap_node wait_at);

my $node = start_zheap_node(
	'main',
	require_injection_points() . "wal_consistency_checking = all\nwal_keep_size = 1GB\n",
	allows_streaming => 1);
my $standby = start_standby('standby', $node);

sub query { return $node->safe_psql('postgres', shift); }

query(
	q{
	CREATE EXTENSION amcheck; CREATE EXTENSION injection_points;
	CREATE SCHEMA heap; CREATE SCHEMA zheap;
	CREATE FUNCTION records(statement text) RETURNS int LANGUAGE plpgsql AS $$
	DECLARE plan json;
	BEGIN
		EXECUTE 'EXPLAIN (ANALYZE, WAL, FORMAT json) ' || statement INTO plan;
		RETURN plan #>> '{0,Plan,WAL Records}';
	END $$;
	CREATE FUNCTION negatives() RETURNS int LANGUAGE plpgsql AS 'BEGIN RETURN count(*) FROM t WHERE n < 0; END';
	CREATE FUNCTION said_stable() RETURNS int STABLE LANGUAGE plpgsql AS 'BEGIN RETURN negatives(); END';
	CREATE FUNCTION step(int, int) RETURNS int LANGUAGE plpgsql AS 'BEGIN RETURN negatives(); END';
	CREATE AGGREGATE tally(int) (sfunc = step, stype = int);
	CREATE DOMAIN limited AS int CHECK (negatives() < 100)});

my $table = q{
	DROP TABLE IF EXISTS t;
	CREATE TABLE t (id int PRIMARY KEY, k int, n int CHECK (n <> 666), label text,
		twice int GENERATED ALWAYS AS (n * 2) STORED) WITH (fillfactor = 80);
	INSERT INTO t SELECT g, g % 7, 0, 'row ' || g FROM generate_series(1, 1000) g;
	ANALYZE t;};
my $contents = 'SELECT count(*), sum(hashtext(t::text)) FROM t';

# What a script prints on an engine, with its command tags and errors.
sub outcome
{
	my ($engine, $script) = @_;
	my (undef, $out, $err) = $node->psql(
		'postgres',
		"SET search_path = $engine, public; SET storage_engine = $engine; SET client_min_messages = warning;
		 $table\n\\set QUIET off\n\\set VERBOSITY terse\n$script; $contents",
		on_error_stop => 0);

	return "$out\n$err";
}

foreach my $script (
	'UPDATE t SET n = id',
	'UPDATE t SET n = -id',
	'UPDATE t SET label = label || repeat(\'x\', id % 50)',
	'UPDATE t SET label = CASE WHEN id % 3 > 0 THEN left(label, id % 5) END',
	'UPDATE t SET label = (SELECT \'\') || repeat(md5(id::text), id % 100 * 3); UPDATE t SET n = 1; DELETE FROM t WHERE k > 2',
	'UPDATE t SET id = -id',
	'CREATE INDEX ON t (twice); UPDATE t SET n = -id; SET enable_seqscan = off; SELECT count(*) FROM t WHERE twice < -9',
	'CREATE INDEX ON t ((t IS NULL), n); UPDATE t SET k = NULL',
	'CREATE INDEX ON t USING brin (n); UPDATE t SET n = 5; SET enable_seqscan = off; SELECT count(*) FROM t WHERE n = 5',
	'ALTER TABLE t ADD later int DEFAULT 5; UPDATE t SET n = later',
	'UPDATE t SET n = n + 1 FROM generate_series(1, 2) g',
	'UPDATE t SET n = -g FROM generate_series(1, 900) g WHERE id = g',
	'DELETE FROM t USING generate_series(1, 2) WHERE k > 0',
	'DELETE FROM t WHERE k < 5; INSERT INTO t SELECT -id, k FROM t',
	'INSERT INTO t SELECT 2000 + g % 300 FROM generate_series(1, 301) g',
	'INSERT INTO t SELECT 2000 + g, 0, g FROM generate_series(1, 900) g',
	'BEGIN; UPDATE t SET n = 1; DECLARE c CURSOR FOR SELECT sum(n) FROM t; SAVEPOINT a; UPDATE t SET n = n + 1;
	 DELETE FROM t WHERE k < 3; FETCH c; ROLLBACK TO a; UPDATE t SET n = n + 5; COMMIT',
	'BEGIN; UPDATE t SET label = repeat(label, 2); UPDATE t SET label = NULL; DELETE FROM t; ROLLBACK',
	'BEGIN; SELECT FROM t WHERE k = 1 FOR UPDATE; UPDATE t SET n = 1; COMMIT',
	'UPDATE t SET n = -1 - negatives(); SELECT min(n) FROM t; UPDATE t SET n = 0',
	'UPDATE t SET n = -1 WHERE said_stable() + 0 * id < 100; SELECT negatives(); UPDATE t SET n = 0',
	'INSERT INTO t SELECT -g, tally(g) OVER (ORDER BY g), -1 FROM generate_series(1, 100) g',
	'UPDATE t SET n = (-id)::limited WHERE id <= 102',
	'ALTER TABLE t ADD late limited GENERATED ALWAYS AS (n) STORED; UPDATE t SET n = -1 WHERE id <= 102',
	'CREATE INDEX ON t ((n::limited)) WHERE id = -40; INSERT INTO t SELECT -g, 0, -1 FROM generate_series(1, 150) g',
	'INSERT INTO t SELECT -g, cardinality(ARRAY[g]::text::limited[]), -1 FROM generate_series(1, 150) g',
	'ALTER TABLE t ADD CHECK (negatives() < 100); INSERT INTO t SELECT -g, 0, -1 FROM generate_series(1, 101) g',
	'DROP TABLE t; CREATE TABLE t (id int, n int) PARTITION BY RANGE (id);
	 CREATE TABLE t1 PARTITION OF t FOR VALUES FROM (0) TO (500);
	 CREATE TABLE t2 (n int, id int) USING heap; ALTER TABLE t ATTACH PARTITION t2 FOR VALUES FROM (500) TO (700);
	 CREATE TABLE t3 (n int, id int); ALTER TABLE t ATTACH PARTITION t3 DEFAULT;
	 INSERT INTO t SELECT generate_series(1, 1500), 0; UPDATE t SET id = id + 100, n = id; DELETE FROM t WHERE n % 2 = 0;
	 SELECT tableoid::regclass::text, count(*) FROM t GROUP BY 1 ORDER BY 1')
{
	is(outcome('zheap', $script), outcome('heap', $script), $script =~ s/\s+/ /gr);
	is(query("SELECT msg FROM pg_class, verify_zheap(oid) WHERE oid = 'zheap.t'::regclass AND relkind = 'r'"),
		'', 'the table is sound')
	  unless $script =~ /PARTITION/;
}

query($table);
cmp_ok(query("SELECT records('UPDATE t SET n = 1')"), '<', 60, 'updates share records');
cmp_ok(query("SELECT records('DELETE FROM t WHERE k < 3')"), '<', 60, 'and so do deletes');
cmp_ok(query("SELECT records('INSERT INTO t SELECT generate_series(2001, 3000)')"),
	'<', 1100, 'and inserts, but for their index entries');

query(q{CREATE TABLE large (id int PRIMARY KEY, n int, label text GENERATED ALWAYS AS (repeat('x', n)) STORED)});
cmp_ok(query("SELECT records('INSERT INTO large SELECT g, 3000 FROM generate_series(1, 200) g')"),
	'>=', 400, 'large rows are not held back');

note 'changes between the scan and the batch';
foreach my $statement ('UPDATE t SET n = n + 1 WHERE k < 100', 'DELETE FROM t WHERE k < 100 AND n = 0')
{
	my ($writer, $other) = map { $node->background_psql('postgres') } 1, 2;

	query($table);
	attach($node, 'zheap-before-batch');
	start_query($writer, $statement);
	wait_at($node, 'zheap-before-batch');
	query(
		'UPDATE t SET n = 10 WHERE id = 40; UPDATE t SET k = 100 WHERE id = 41; DELETE FROM t WHERE id = 42;
		 BEGIN; UPDATE t SET n = 99 WHERE id = 43; ROLLBACK');
	$other->query_safe('BEGIN; SELECT FROM t WHERE id = 44 FOR SHARE; UPDATE t SET n = 20 WHERE id = 45');
	release($node, 'zheap-before-batch');
	wait_at($node, 'transactionid');
	is($other->query_safe('SELECT min(id) FROM (SELECT id FROM t WHERE id > 45 FOR UPDATE SKIP LOCKED) s; COMMIT'),
		46, 'it takes no later row while it waits');
	is( $writer->query_safe("SELECT string_agg(id || '=' || n, ' ' ORDER BY id) FROM t WHERE id BETWEEN 39 AND 46"),
		$statement =~ /^UPDATE/ ? '39=1 40=11 41=0 43=1 44=1 45=21 46=1' : '40=10 41=0 45=20',
		"$statement waits and rechecks");
	$_->quit foreach $writer, $other;
}

note 'replay';
query("$table UPDATE t SET n = id % 5, label = repeat(label, id % 3); DELETE FROM t WHERE k = 1");
my $rows = digest($node, 't');
my $session = $node->background_psql('postgres');
$session->query_safe('BEGIN; UPDATE t SET label = NULL; DELETE FROM t WHERE k < 4');
$node->wait_for_replay_catchup($standby);
is(digest($standby, 't'), $rows, 'a standby has the committed rows');
crash($node, $session);
$node->start;
query('SELECT pg_finish_rollbacks()');
is(digest($node, 't'), $rows, 'and so has the primary after a crash');

done_testing();
