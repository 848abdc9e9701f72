# Without feedback, a standby's snapshot fails only if it needs what is gone.

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;
use UndoGrowth qw(attempt open_reader reconfigure);
use ZheapTest qw(fill_segments start_standby start_zheap_node wait_for_removal);

my $primary = start_zheap_node(
	'primary',
	"max_standby_streaming_delay = 0\nindex_cleaner_delay = 10ms\nallow_in_place_tablespaces = on",
	allows_streaming => 'logical');

sub query { return $primary->safe_psql('postgres', shift); }

# Pruning a catalog would conflict with every older snapshot, as in PostgreSQL.
query("SELECT pg_create_logical_replication_slot('catalogs', 'pgoutput')");

my @tables = qw(quiet growing updated rekeyed shrunk rewritten moved indexed reindexed discarded ahead
  summarized resummarized aborted deleted hashed planned parallel imported compacted);
query('CREATE EXTENSION zheap_inspect; CREATE EXTENSION pg_visibility; CREATE DATABASE other');
query("CREATE TABLESPACE elsewhere LOCATION ''");
query(
	"CREATE TABLE $_ (id int PRIMARY KEY, n int, label text);
	 INSERT INTO $_ SELECT g, 0, repeat('a', 100) FROM generate_series(1, 1000) g; VACUUM ANALYZE $_") for @tables;
query(
	"CREATE INDEX summary ON resummarized USING brin (n); CREATE INDEX ON hashed USING hash (n);
	 CREATE TABLE toasted (id int, body text STORAGE external);
	 INSERT INTO toasted SELECT g, repeat(md5(g::text), 200) FROM generate_series(1, 20) g;
	 CREATE INDEX ON summarized USING brin (n) WITH (pages_per_range = 1);
	 INSERT INTO summarized SELECT g, g FROM generate_series(1001, 3000) g");
$primary->safe_psql('other', 'CREATE TABLE far AS SELECT 1 AS n');
my $standby = start_standby('standby', $primary);

sub catch_up
{
	$primary->wait_for_catchup($standby, 'replay', query("SELECT pg_logical_emit_message(false, 'flush', '', true)"));
	return;
}

# Let the horizon pass all that has been written, and the standby learn of it.
sub pass_horizon
{
	my $xid = query('UPDATE ahead SET n = 0 WHERE id = 1000 RETURNING pg_current_xact_id()');

	$primary->poll_query_until('postgres', "SELECT horizon > '$xid' FROM pg_stat_undo")
	  or die 'the horizon does not rise';
	catch_up();
	return;
}

sub wait_for_cleaner
{
	my ($table) = @_;

	$primary->poll_query_until('postgres', "SELECT bool_and(all_visible) FROM pg_visibility_map('$table')")
	  or die "$table is not cleaned";
	catch_up();
	return;
}

sub export_snapshot
{
	my $session = $standby->background_psql('postgres', on_error_stop => 0);
	my $name = $session->query_safe('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT pg_export_snapshot()');

	$session->query_safe("\\set ON_ERROR_ROLLBACK on");
	return ($session, $name);
}

# Run a query with one kind of scan.
sub scan
{
	my ($session, $method, $sql) = @_;
	my %on = ($method => 1, indexscan => scalar($method =~ /^index/));

	$session->query_safe(join '',
		map { "SET enable_$_ = " . ($on{$_} ? 'on;' : 'off;') } qw(seqscan indexscan indexonlyscan bitmapscan));
	return attempt($session, $sql);
}
my @methods = qw(seqscan indexscan indexonlyscan bitmapscan);

pass_horizon();
my ($reader) = open_reader($standby, 'SELECT count(*) FROM quiet');
my $far = $standby->background_psql('other');
$far->query_safe('BEGIN ISOLATION LEVEL REPEATABLE READ; TABLE far');

# Inserts, which the horizon passes, later ones freeze, and the cleaner makes all-visible.
for my $round (1 .. 2)
{
	query("INSERT INTO growing SELECT max(id) + 1 FROM growing;" x 10);
	pass_horizon();
}
wait_for_cleaner('growing');
query('VACUUM growing');
catch_up();
is($far->query_safe('TABLE far'), 1, 'inserts spare a reader in another database');
is(scan($reader, $_, 'SELECT count(*) FROM quiet WHERE id > 0'), 1000, "and one of another table: $_") for @methods;
is(scan($reader, $_, 'SELECT count(*) FROM growing WHERE id <= 500'), 500, "and one of other pages: $_")
  for @methods[ 1 .. 3 ];
is(scan($reader, $_, 'SELECT count(*) FROM growing WHERE id > 0'), '40001', "a frozen new row is not returned: $_")
  for @methods;

# Undo serves the snapshot for as long as it is there, whatever the horizon.
query('UPDATE updated SET n = 1 WHERE id = 1');
pass_horizon();
wait_for_cleaner('updated');
is(scan($reader, 'indexscan', 'SELECT n FROM updated WHERE id = 900'), 0, 'an update spares the other pages');
query('VACUUM (DISABLE_PAGE_SKIPPING) updated');
catch_up();
is(scan($reader, $_, 'SELECT n FROM updated WHERE id = 1'), '40001', "but not its own, once it is frozen: $_")
  for @methods;

reconfigure($primary, 'index_cleaner_delay', -1);
query('UPDATE discarded SET n = 1');
pass_horizon();
is(scan($reader, $_, 'SELECT sum(n) FROM discarded WHERE id < 50'), 0, "undo below the horizon still serves: $_")
  for @methods;
wait_for_removal(fill_segments($primary)) or die 'undo stays';
catch_up();
is(scan($reader, $_, 'SELECT sum(n) FROM discarded WHERE id > 900'), '40001', "until it is discarded: $_") for @methods;

# A removal counts once it has been cleaned up, and if it has committed.
query('DELETE FROM deleted WHERE id = 1; DELETE FROM hashed WHERE id > 10');
query('BEGIN; DELETE FROM aborted WHERE id = 1; ROLLBACK');
query('UPDATE summarized SET n = 0 WHERE id = 2900; UPDATE resummarized SET n = 1');
pass_horizon();
query('VACUUM aborted, summarized');
query('REINDEX INDEX summary');
query('INSERT INTO hashed SELECT g, 0 FROM generate_series(2001, 4000) g');
catch_up();
is(scan($reader, $_, 'SELECT count(*) FROM deleted WHERE id > 0'), 1000, "a delete alone takes nothing away: $_")
  for @methods;
is(scan($reader, $_, 'SELECT count(*) FROM aborted WHERE id > 0'), 1000, "nor does one that was rolled back: $_")
  for @methods;
is(scan($reader, 'bitmapscan', 'SELECT id FROM summarized WHERE n = 2900'), '40001', 'a new summary hides no row');
is(scan($reader, 'bitmapscan', 'SELECT count(*) FROM resummarized WHERE n = 0'), '40001', 'nor does a rebuilt one');
like(scan($reader, 'bitmapscan', 'SELECT count(*) FROM hashed WHERE n = 0 AND id <= 1000'),
	qr/^(1000|40001)$/, 'nor a hash index that makes room');

# A cursor has its rows, and fetches their TOAST values later.
$reader->query_safe('DECLARE bodies CURSOR FOR SELECT md5(body) FROM toasted; FETCH 1 FROM bodies');
query("UPDATE toasted SET body = 'short'");
pass_horizon();
query("INSERT INTO toasted SELECT g, repeat(md5(g::text), 70) FROM generate_series(101, 160) g");
catch_up();
is(attempt($reader, 'FETCH ALL FROM bodies'), '40001', 'a value that is gone is not reported as damaged');

my ($exporter, $snapshot) = export_snapshot();
query('UPDATE planned SET n = 1 WHERE id = 1');
query('CREATE INDEX ON planned (n)');
catch_up();
is( $standby->safe_psql(
		'postgres', "SET enable_seqscan = off; PREPARE zeros AS SELECT count(*) FROM planned WHERE n = 0; EXECUTE zeros;
		BEGIN ISOLATION LEVEL REPEATABLE READ; SET TRANSACTION SNAPSHOT '$snapshot'; EXECUTE zeros"),
	"999\n1000",
	'an imported snapshot gets no plan with a later index');
$exporter->quit;
reconfigure($primary, 'index_cleaner_delay', '10ms');

# What leaves no trace on a page that the reader would meet.
query('UPDATE rekeyed SET id = 2000 WHERE id = 1; DELETE FROM shrunk WHERE id > 100');
query('UPDATE rewritten SET n = 1; UPDATE moved SET id = 2000 WHERE id = 1; UPDATE indexed SET n = 1 WHERE id = 1');
query('VACUUM FULL rewritten; ALTER TABLE moved SET TABLESPACE elsewhere');
query('CREATE INDEX CONCURRENTLY ON indexed (n)');
pass_horizon();
wait_for_cleaner('rekeyed');
query('VACUUM (INDEX_CLEANUP on) shrunk, moved');
catch_up();
is(scan($reader, $_, 'SELECT count(*) FROM rekeyed WHERE id = 1'), '40001', "a removed entry is not missed: $_")
  for @methods;
is(scan($reader, $_, 'SELECT count(*) FROM shrunk WHERE id > 900'), '40001', "nor are removed pages: $_") for @methods;
is(scan($reader, 'seqscan', 'SELECT sum(n) FROM rewritten'), '40001', 'a rewrite shows no newer rows');
is(scan($reader, 'indexscan', 'SELECT count(*) FROM moved WHERE id = 1'), '40001', 'a copy remembers its changes');
unlike(scan($reader, 'indexscan', 'EXPLAIN SELECT id FROM indexed WHERE n = 1'),
	qr/indexed_n_idx/, 'an index that came after the snapshot is not used');
like($standby->safe_psql('postgres', 'SET enable_seqscan = off; EXPLAIN SELECT id FROM indexed WHERE n = 1'),
	qr/indexed_n_idx/, 'except by later ones');
is(scan($reader, 'seqscan', 'SELECT count(*) FROM quiet'), 1000, 'the quiet table serves throughout');
is($far->query_safe('TABLE far'), 1, 'and so does the other database');
$reader->quit;
ok($standby->poll_query_until('postgres', "SELECT confl_snapshot > 0 FROM pg_stat_database_conflicts WHERE datname = 'postgres'"),
	'the failures count as conflicts');

# The cleaner can be ahead of the horizon, which another database holds back.
my $holder = $primary->background_psql('other');
$holder->query_safe('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT');
($reader) = open_reader($standby, 'SELECT count(*) FROM quiet');
query('INSERT INTO growing VALUES (5000); UPDATE ahead SET id = 2000 WHERE id = 1; DELETE FROM reindexed WHERE id = 1');
query('REINDEX TABLE reindexed');
wait_for_cleaner($_) for 'growing', 'ahead';
is(scan($reader, 'indexonlyscan', 'SELECT count(*) FROM growing WHERE id = 5000'), 0, 'ahead: a new all-visible row stays hidden');
is(scan($reader, 'indexscan', "SELECT count(*) FROM $_ WHERE id = 1"), '40001', "ahead: an entry of $_ is not missed")
  for 'ahead', 'reindexed';
is(scan($reader, 'seqscan', 'SELECT count(*) FROM quiet'), 1000, 'ahead: other tables serve');
$reader->quit;

# With an xid there, new snapshots have an old xmin too.
$holder->query_safe('INSERT INTO far VALUES (2)');
query('DELETE FROM ahead WHERE id = 2');
wait_for_cleaner('ahead');
($reader) = open_reader($standby);
is(scan($reader, $_, 'SELECT count(*) FROM ahead WHERE id > 0'), 999, "ahead: a later snapshot is served: $_") for @methods;
$reader->quit;
$holder->quit;
$far->quit;
pass_horizon();

# Replay gives a reader the usual time, if its database changes.
reconfigure($standby, 'max_standby_streaming_delay', -1);
$far = $standby->background_psql('other');
$far->query_safe('BEGIN ISOLATION LEVEL REPEATABLE READ; TABLE far');
pass_horizon();
is($far->query_safe('TABLE far'), 1, 'replay does not wait for another database');
$far->quit;

($reader) = open_reader($standby, 'SELECT count(*) FROM quiet');
{
	# Files share the bits by which replay knows who reads them.
	my $table = query(
		"SELECT min(t) FROM unnest(ARRAY['growing', 'aborted']) t
		 WHERE (pg_relation_filenode(t)::bigint - pg_relation_filenode('quiet')::bigint) % 64 <> 0");

	query("INSERT INTO $table VALUES (6000)");
}
$primary->poll_query_until('postgres', "SELECT horizon >= pg_snapshot_xmax(pg_current_snapshot()) FROM pg_stat_undo")
  or die 'the horizon does not rise';
catch_up();
is(scan($reader, 'seqscan', 'SELECT count(*) FROM quiet'), 1000, 'nor for inserts into another table');
$reader->query_safe('LOCK TABLE growing IN ACCESS SHARE MODE');
query('INSERT INTO growing VALUES (6001)');
$standby->wait_for_event('startup', 'RecoveryConflictSnapshot');
is(scan($reader, 'seqscan', 'SELECT count(*) FROM growing WHERE id = 6001'), 0, 'unless it has locked tables, like a dump');
$reader->quit;
catch_up();

($reader) = open_reader($standby, 'SELECT count(*) FROM quiet');
query('DELETE FROM updated WHERE id > 10');
$standby->wait_for_event('startup', 'RecoveryConflictSnapshot');
is(scan($reader, $_, 'SELECT count(*) FROM updated WHERE id > 0'), 1000, "replay waits: $_") for @methods;
$reader->quit;
reconfigure($standby, 'max_standby_streaming_delay', 0);
catch_up();

# A snapshot that has been passed stays so after promotion, and a restart does
# not forget the changes that replay has seen.
my $writer = $primary->background_psql('postgres');
$writer->query_safe('BEGIN; UPDATE quiet SET id = 2000 WHERE id = 1');
query('CHECKPOINT');
catch_up();
$standby->safe_psql('postgres', 'CHECKPOINT');
$standby->restart;
($reader) = open_reader($standby, 'SELECT count(*) FROM quiet');
$writer->query_safe('COMMIT');
$writer->quit;
($exporter, $snapshot) = export_snapshot();
query("UPDATE $_ SET n = 1") for qw(parallel imported compacted);
pass_horizon();
is(scan($reader, 'seqscan', 'SELECT count(*) FROM aborted WHERE id <= 1000'), 1000, 'a restart spares an unchanged table');
$standby->promote;
$standby->safe_psql('postgres', 'VACUUM FULL compacted');
is(scan($exporter, 'seqscan', 'SELECT sum(n) FROM compacted'), '40001', 'after promotion, a rewrite shows no newer rows');
$exporter->query_safe('SET debug_parallel_query = on');
is(scan($exporter, 'seqscan', 'SELECT sum(n) FROM parallel'), '40001', 'nor does a parallel worker');
my ($importer) = open_reader($standby, "SET TRANSACTION SNAPSHOT '$snapshot'");
is(scan($importer, 'seqscan', 'SELECT sum(n) FROM imported'), '40001', 'nor an imported snapshot');
$_->quit for $importer, $exporter;
$standby->safe_psql('postgres', 'VACUUM (INDEX_CLEANUP on) quiet');
is(scan($reader, 'indexscan', 'SELECT count(*) FROM quiet WHERE id = 1'), '40001', 'a change from before a restart is not missed');
$reader->quit;

done_testing();
