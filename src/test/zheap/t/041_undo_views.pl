
# The views of undo, its holders, rollbacks and updates.

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;
use UndoGrowth qw(create_ballast grow megabyte open_reader reconfigure);
use ZheapTest qw(attach release require_injection_points start_query
  start_standby start_zheap_node undo_segments wait_at wait_for_discard);

my $node = start_zheap_node(
	'main',
	require_injection_points()
	  . "max_prepared_transactions = 2\nwal_receiver_status_interval = 1",
	allows_streaming => 1);

sub query { return $node->safe_psql('postgres', shift); }
sub soon  { return $node->poll_query_until('postgres', shift); }

my $holders = 'FROM pg_stat_undo_holders';
my $MB = 1024 * 1024;

query('CREATE EXTENSION injection_points; CREATE ROLE alice; CREATE ROLE bob;
	CREATE ROLE watcher IN ROLE pg_read_all_stats');
create_ballast($node);

# Updates, in place and moved.
query(
	q{
	CREATE TABLE item (id int, spot point, note text);
	CREATE INDEX ON item USING gist (spot);
	INSERT INTO item SELECT g, point(g, g), repeat('a', 100) FROM generate_series(1, 500) g;
	CREATE TABLE plain USING heap AS SELECT 1 AS id;
	UPDATE plain SET id = 2;
	UPDATE item SET note = flip(note) WHERE id <= 5;
	BEGIN; UPDATE item SET note = flip(note) WHERE id <= 2; ROLLBACK;
	UPDATE item SET note = repeat(note, 15) WHERE id IN (100, 200);
	UPDATE item SET spot = point(0, 0) WHERE id > 497;
	CREATE FUNCTION own(int) RETURNS int IMMUTABLE RETURN $1;
	CREATE INDEX ON item (own(id));
	UPDATE item SET id = 0 WHERE id = 7;
	SELECT pg_stat_force_next_flush()});
my $updates = q{SELECT amname, n_tup_upd, n_tup_in_place, n_tup_moved_no_room,
	n_tup_moved_non_btree, n_tup_moved_other FROM pg_stat_table_updates WHERE relname =};
is(query("$updates 'item'"), 'zheap|13|7|2|3|1', 'updates are counted by their way');
is(query("$updates 'plain'"), 'heap|1|0|0|0|0', 'those of heap have none');

# A reader and a writer.
grow($node, 3);
ok( soon(
		'SELECT live_bytes = 0 AND live_since IS NULL AND horizon_age = 0
			AND closed_bytes = 0 AND discarded_bytes > 0 FROM pg_stat_undo'),
	'with no holder, no undo is live');

my $before = query('SELECT written_bytes FROM pg_stat_undo');
my ($reader, $reader_pid) =
  open_reader($node, "SET application_name = 'forgotten'; SELECT");
grow($node, 4);
ok( $node->poll_query_until(
		'postgres',
		"SELECT (written_bytes - $before) / $MB, live_bytes = written_bytes - $before,
			disk_bytes / $MB, disk_bytes >= written_bytes - discarded_bytes,
			closed_bytes >= 4 * $MB, horizon_age >= 4, live_since <= now()
		 FROM pg_stat_undo",
		'4|t|' . undo_segments($node) . '|t|t|t|t'),
	'a snapshot keeps what is written after it live');

my $writer = $node->background_psql('postgres');
my $writer_pid = $writer->query_safe('SELECT pg_backend_pid()');
$writer->query_safe('BEGIN;' . megabyte() x 2);
is( query(
		"SELECT kind, pid, name, datname, usename = current_user, xid, held_bytes / $MB, own_bytes,
			since = (SELECT xact_start FROM pg_stat_activity WHERE pid = $reader_pid), given_up
		 $holders ORDER BY age DESC LIMIT 1"),
	"session|$reader_pid|forgotten|postgres|t||6|0|t|f",
	'the oldest holder is the reader');
is( query(
		"SELECT xid, own_bytes / $MB, held_bytes < 4 * $MB $holders WHERE pid = $writer_pid"),
	$writer->query_safe('SELECT pg_current_xact_id()') . '|2|t',
	'a writer is listed with its own undo');

my $secrets = "SELECT age IS NOT NULL, num_nonnulls(since, held_bytes, own_bytes) $holders";
is(query("SET ROLE bob; $secrets WHERE pid = $reader_pid"),
	't|0', 'others see who it is, and no more');
is(query("SET ROLE watcher; $secrets WHERE pid = $reader_pid"),
	't|3', 'pg_read_all_stats sees all');
is(query('SET ROLE bob; SELECT live_bytes > 0 FROM pg_stat_undo'),
	't', 'the totals are public');
$reader->quit;

# A prepared transaction.
$writer->query_safe("SET ROLE alice; PREPARE TRANSACTION 'parked'");
$writer->quit;
my $prepared = "SELECT name, usename, pid, own_bytes / $MB, held_bytes >= own_bytes,
	since = (SELECT prepared FROM pg_prepared_xacts) $holders WHERE kind = 'prepared transaction'";
is(query("SET ROLE alice; $prepared"), 'parked|alice||2|t|t', 'its owner sees a prepared transaction');
$node->restart;
is(query($prepared), 'parked|alice||2|t|t', 'also after a restart');
is(query("$updates 'item'"), 'zheap|13|7|2|3|1', 'which keeps the counts of updates');
is(query("SELECT pg_stat_reset_single_table_counters('item'::regclass); $updates 'item'"),
	"\nzheap|0|0|0|0|0", 'until they are reset');

# Rollbacks.
my $progress = "SELECT phase, pid, bytes_total / $MB, bytes_done FROM pg_stat_progress_rollback";
my $point = 'undo-worker-before-page';
soon('SELECT count(*) = 0 FROM pg_stat_progress_rollback') or die 'the search does not end';
attach($node, $point);
query("SET rollback_overflow_size = 0; ROLLBACK PREPARED 'parked'");
wait_at($node, $point);
my $worker = query("SELECT pid FROM pg_stat_activity WHERE wait_event = '$point'");
is( query("SELECT pid, own_bytes / $MB, held_bytes >= own_bytes, since <= now() $holders
		WHERE kind = 'rollback'"),
	"$worker|2|t|t",
	'a rollback is a holder');
is(query($progress), "rolling back|$worker|2|0", 'and has its progress');
is(query("SET ROLE bob; $progress"), "rolling back|$worker||", 'whose size others do not see');
query("SELECT injection_points_wakeup('$point')");
ok(soon('SELECT bytes_done BETWEEN 1 AND bytes_total / 100 FROM pg_stat_progress_rollback'),
	'which moves page by page');
wait_at($node, $point);
release($node, $point);
ok(soon("SELECT count(*) = 0 $holders WHERE kind = 'rollback'"), 'until it is done');

$point = 'undo-before-own-rollback';
$writer = $node->background_psql('postgres');
$writer_pid = $writer->query_safe('SELECT pg_backend_pid()');
$writer->query_safe('BEGIN;' . megabyte() x 2 . 'SAVEPOINT part;' . megabyte());
foreach my $step ([ 'ROLLBACK TO part', ' to savepoint', 1 ], [ 'ROLLBACK', '', 2 ])
{
	my ($command, $phase, $size) = @$step;

	attach($node, $point);
	start_query($writer, $command);
	wait_at($node, $point);
	is(query($progress), "rolling back$phase|$writer_pid|$size|0", "$command has its progress");
	release($node, $point);
	$writer->query_safe('');
	is(query($progress), '', 'until it is done');
}
$writer->quit;

# Files are dropped while the view is adding them up.
my $all_files = 'SELECT discarded_bytes + disk_bytes FROM pg_stat_undo';
attach($node, 'undo-drop-logged');
grow($node, 3);
wait_at($node, 'undo-drop-logged');
my ($total, $files) = (query($all_files), undo_segments($node));

my $monitor = $node->background_psql('postgres');
attach($node, 'undo-measure-listed');
start_query($monitor, $all_files);
wait_at($node, 'undo-measure-listed');
release($node, 'undo-drop-logged');
wait_for_discard($node, $files - 1) or die 'no file is dropped';
release($node, 'undo-measure-listed');
is($monitor->query_safe(''), $total, 'a file is either on disk or discarded');
$monitor->quit;

# A standby, without a slot and with one.  It starts with undo that its reader
# does not need, and a horizon that stands still.
my ($earlier) = open_reader($node);
grow($node, 4);
my $standby = start_standby('reports', $node, 'hot_standby_feedback = on');
foreach my $kind ('standby', 'slot')
{
	my $name = $kind eq 'slot' ? 'reserved' : 'reports';

	if ($kind eq 'slot')
	{
		query("SELECT pg_create_physical_replication_slot('reserved', true)");
		reconfigure($standby, 'primary_slot_name', 'reserved');
	}
	$node->wait_for_replay_catchup($standby);
	($reader, $reader_pid) = open_reader($standby);
	my $xmin = $reader->query_safe('SELECT pg_snapshot_xmin(pg_current_snapshot())');
	soon("SELECT snapshot_xmin = '$xmin' $holders WHERE kind = '$kind'") or die 'no feedback arrives';

	grow($node, 3);
	$earlier->quit if $kind eq 'standby';
	soon("SELECT count(*) = 0 $holders WHERE kind = 'session' AND pid <> pg_backend_pid()")
	  or die 'the earlier reader stays';
	is( query(
			"SELECT kind, name, pid = (SELECT pid FROM pg_stat_replication),
				held_bytes BETWEEN 3 * $MB AND 5 * $MB, since <= now()
			 $holders ORDER BY age DESC LIMIT 1"),
		"$kind|$name|t|t|t",
		"the oldest holder is a $kind");
	$node->wait_for_replay_catchup($standby);
	is( $standby->safe_psql(
			'postgres', "SELECT kind, pid, held_bytes BETWEEN 3 * $MB AND 5 * $MB
			$holders ORDER BY age DESC LIMIT 1"),
		"session|$reader_pid|t",
		'and the standby names the session');
	is( $standby->safe_psql(
			'postgres', "SELECT live_bytes >= 3 * $MB, disk_bytes >= 3 * $MB, horizon_age >= 3,
				discarded_bytes > 0, written_bytes / $MB, closed_bytes FROM pg_stat_undo"),
		query("SELECT true, true, true, true, (discarded_bytes + disk_bytes) / $MB, NULL FROM pg_stat_undo"),
		'and has the totals, in whole files');
	$reader->quit;
}

ok(soon('SELECT live_bytes = 0 AND closed_bytes = 0 FROM pg_stat_undo'),
	'undo goes when the last holder does');
ok($standby->poll_query_until('postgres', "SELECT live_bytes = 0 FROM pg_stat_undo"),
	'on the standby too');

done_testing();
