
# What VACUUM and DDL do to a standby's queries, and feedback to VACUUM.
# PostgreSQL's tests of this rely on heap's need for a cleanup lock.

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;
use ZheapTest qw(check_rows create_stock digest start_query start_standby
  start_zheap_node);

my $primary = start_zheap_node(
	'primary',
	"max_standby_streaming_delay = 0\nwal_keep_size = 1GB",
	allows_streaming => 1);

sub query { return $primary->safe_psql('postgres', shift); }

create_stock($primary, 20000);
query(
	'CREATE TABLE shelf AS SELECT generate_series(1, 5) AS n; CREATE DATABASE other'
);

# A snapshot in another database holds the horizon, but not VACUUM.
my $elsewhere = $primary->background_psql('other');
$elsewhere->query_safe('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1');
my $standby = start_standby('standby', $primary);

sub catch_up
{
	query("SELECT pg_logical_emit_message(false, 'flush', '', true)");
	$primary->wait_for_catchup($standby, 'replay', $primary->lsn('flush'));
	return;
}

sub open_cursor
{
	my $session = $standby->background_psql('postgres', on_error_stop => 0);

	$session->query_safe('BEGIN; DECLARE c CURSOR FOR TABLE shelf; FETCH c');
	return $session;
}

sub conflicts_become
{
	my ($counts, $name) = @_;

	return ok(
		$standby->poll_query_until(
			'postgres',
			"SELECT confl_bufferpin, confl_snapshot, confl_lock
			 FROM pg_stat_database_conflicts WHERE datname = 'postgres'",
			$counts),
		$name);
}

query('BEGIN; INSERT INTO shelf VALUES (0); ROLLBACK');
query('SELECT pg_current_xact_id()');
catch_up();
my $reader = open_cursor();
query('VACUUM FREEZE shelf');
catch_up();
is($reader->query_safe('FETCH ALL c'),
	"2\n3\n4\n5", 'a cursor survives the cleaning of its page');
$reader->quit;

# A dead entry's row is retired, by the page's fifth writer, before the entry goes.
query(
	'CREATE EXTENSION pg_walinspect; CREATE TABLE bin (k int, n int); CREATE INDEX ON bin USING hash (k);
	 INSERT INTO bin VALUES (1, 0), (2, 0); DELETE FROM bin WHERE k = 1;
	 UPDATE bin SET n = 1; UPDATE bin SET n = 2;
	 SET enable_seqscan = off; SET enable_bitmapscan = off; SELECT FROM bin WHERE k = 1');
catch_up();
my $start = $primary->lsn('flush');
$reader = open_cursor();

# This holds the primary back as the reader's feedback would.
my $local = $primary->background_psql('postgres');
$local->query_safe('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT');
query('UPDATE bin SET n = 3; INSERT INTO bin SELECT 1 FROM generate_series(1, 500)');
catch_up();
is( query(
		"SELECT count(*) FROM pg_get_wal_records_info('$start', pg_current_wal_flush_lsn())
		 WHERE record_type = 'VACUUM_ONE_PAGE'"),
	1,
	'an insertion removes a dead entry');
is($reader->query_safe('FETCH ALL c'), "2\n3\n4\n5", 'which spares a snapshot that sees the delete');
$local->quit;

# The deleters of a page's rows are looked up together.
query(
	'TRUNCATE bin; INSERT INTO bin SELECT 1 + g / 300, 0 FROM generate_series(1, 300) g;
	 DELETE FROM bin WHERE k = 1;
	 SET enable_seqscan = off; SET enable_bitmapscan = off; SELECT FROM bin WHERE k = 1');
$local = $primary->background_psql('postgres');
$local->query_safe('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT');
query(
	'SET synchronous_commit = off;
	 DO $$ BEGIN FOR i IN 1 .. 2000 LOOP UPDATE bin SET n = i; COMMIT; END LOOP; END $$');
my ($hits) =
  query('EXPLAIN (ANALYZE) INSERT INTO bin SELECT 1 FROM generate_series(1, 200)') =~ /hit=(\d+)/;
cmp_ok($hits, '<', 2000, "removing many dead entries reads their page's undo once");
$local->quit;

$reader->{run}->kill_kill;

catch_up();
$reader = open_cursor();
query('UPDATE shelf SET n = -n');
query('VACUUM FREEZE shelf');
catch_up();
is($reader->query_safe('MOVE ABSOLUTE 0 IN c; FETCH ALL c'), "1\n2\n3\n4\n5",
	'an update that VACUUM finds visible to all cancels nobody');
$reader->quit;

catch_up();
$reader = open_cursor();
query('DELETE FROM shelf WHERE n = -3');
query('VACUUM shelf');
catch_up();
$reader->query('MOVE ABSOLUTE 0 IN c; FETCH ALL c');
$reader->quit;
conflicts_become('0|1|0', 'a snapshot that comes to need a removed row fails');

catch_up();
$reader = open_cursor();
query('DROP TABLE shelf');
conflicts_become('0|1|1', 'dropping the table is a lock conflict');
$reader->{run}->kill_kill;
$elsewhere->quit;

# Feedback moves the oldest xmin back while VACUUM is between two rounds.
$standby->safe_psql('postgres',
	'SELECT pg_wal_replay_pause()');
$standby->poll_query_until('postgres',
	"SELECT pg_get_wal_replay_pause_state() = 'paused'")
  or die 'replay does not pause';
query('DELETE FROM stock WHERE id % 3 = 0');
query('UPDATE stock SET n = 0 WHERE id % 3 = 1');
my $rows = digest($primary, 'stock');

# An index-only scan keeps its index page pinned, which stops the first round.
my $pin = $primary->background_psql('postgres');
$pin->query_safe(
	'BEGIN; SET enable_seqscan = off; SET enable_sort = off;
	 DECLARE c CURSOR FOR SELECT id FROM stock ORDER BY id; FETCH c');
my $vacuum = $primary->background_psql('postgres');
start_query($vacuum,
	"SET maintenance_work_mem = '64kB'; VACUUM (FREEZE, INDEX_CLEANUP on) stock");
$primary->wait_for_event('client backend', 'BufferPin');
is( query(
		'SELECT heap_blks_scanned < heap_blks_total FROM pg_stat_progress_vacuum'),
	't',
	'VACUUM has pages left to sweep');

$standby->append_conf('postgresql.conf', 'hot_standby_feedback = on');
$standby->reload;
$primary->poll_query_until('postgres',
	'SELECT backend_xmin IS NOT NULL FROM pg_stat_replication')
  or die 'no feedback';
$pin->quit;
is($vacuum->query_safe('SELECT 1'), 1, 'VACUUM finishes');
$vacuum->quit;
check_rows($primary, $rows, 'the rows are right');

$standby->safe_psql('postgres', 'SELECT pg_wal_replay_resume()');
catch_up();
check_rows($standby, $rows, 'also on the standby');

done_testing();
