
# A standby's feedback can be given up as a session's snapshot can.

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;
use UndoGrowth qw(attempt create_ballast grow grow_until open_reader reconfigure);
use ZheapTest qw(start_standby start_zheap_node);

my $node = start_zheap_node(
	'main',
	"max_undo_size = 8MB\nundo_limit_action = give_up_reader",
	allows_streaming => 1);

sub query { return $node->safe_psql('postgres', shift); }

create_ballast($node);
query(
	q{
	CREATE TABLE item (id int PRIMARY KEY, n int);
	INSERT INTO item SELECT g, 1 FROM generate_series(1, 2000) g;
	CREATE TABLE scanned AS TABLE item;
	CREATE TABLE plain USING heap AS TABLE item;
	SELECT pg_create_physical_replication_slot('reports', true);
	VACUUM ANALYZE});

# Replay would wait for ever if it met a conflict.
my $standby = start_standby(
	'standby', $node, "primary_slot_name = reports\nhot_standby_feedback = on\n"
	  . "wal_receiver_status_interval = 1\nmax_standby_streaming_delay = -1");

my $slot = "FROM pg_stat_undo_holders WHERE name = 'reports'";

sub open_protected_reader
{
	my ($sql) = @_;

	$node->wait_for_replay_catchup($standby);
	my ($session, $pid) = open_reader($standby, $sql);
	my $xmin = $session->query_safe('SELECT pg_snapshot_xmin(pg_current_snapshot())');
	$node->poll_query_until('postgres', "SELECT snapshot_xmin = '$xmin' $slot")
	  or die 'no feedback arrives';
	return ($session, $pid);
}

my ($reader, $pid) =
  open_protected_reader('DECLARE rows CURSOR FOR SELECT n FROM scanned; FETCH rows');
my ($late) = open_reader($standby);

query('UPDATE scanned SET n = 2; DELETE FROM item WHERE id <= 1000; DELETE FROM plain');
grow_until($node, "SELECT given_up $slot");
ok($node->log_contains(qr/giving up the snapshot of replication slot "reports"/),
	'the slot is given up');
query('VACUUM (INDEX_CLEANUP on, TRUNCATE off) item, scanned, plain');
$node->wait_for_replay_catchup($standby);

is($standby->safe_psql('postgres', "SELECT given_up FROM pg_stat_undo_holders WHERE pid = $pid"),
	't', 'replay goes on, and the standby shows whom it has passed');
is(attempt($reader, 'FETCH ALL FROM rows'), '72000', 'a scan in progress fails');
is(attempt($reader, 'SELECT id FROM item ORDER BY id LIMIT 1'), '72000', 'so does an index-only scan');
is(attempt($reader, 'SELECT n FROM item WHERE id = 5'), '72000', 'and one that finds no entry');
is(attempt($late, 'SELECT count(*) FROM item'), '72000', 'and a first read of zheap');
is(attempt($reader, 'SELECT count(*) FROM plain'), 2000, 'heap still has its rows');
$reader->quit;
$late->quit;

($reader) = open_protected_reader();
query('UPDATE item SET n = 3');
grow($node, 3);
query('VACUUM item');
$node->wait_for_replay_catchup($standby);
is(attempt($reader, 'SELECT sum(n) FROM item'), 1000, 'once they have ended, feedback counts again');
is(query("SELECT held_bytes > 3000000, given_up $slot"), 't|f', 'and the slot holds undo');
$reader->quit;

# Without feedback, a forced horizon is a conflict like any other.
reconfigure($standby, 'hot_standby_feedback', 'off');
$node->poll_query_until('postgres', "SELECT count(*) = 0 $slot") or die 'feedback does not end';
$node->poll_query_until('postgres', 'SELECT live_bytes = 0 FROM pg_stat_undo')
  or die 'the horizon does not rise';
$node->wait_for_replay_catchup($standby);
my ($local, $local_pid) = open_reader($node);
($reader) = open_reader($standby, 'SELECT sum(n) FROM item');
query('UPDATE item SET n = 4');
grow_until($node, "SELECT given_up FROM pg_stat_undo_holders WHERE pid = $local_pid");
ok( $standby->poll_query_until(
		'postgres',
		"SELECT wait_event = 'RecoveryConflictSnapshot' FROM pg_stat_activity WHERE backend_type = 'startup'"),
	'without feedback, replay waits for a reader');
is(attempt($reader, 'SELECT sum(n) FROM item'), 3000, 'which keeps its rows');
$reader->quit;
$local->quit;

$node->wait_for_replay_catchup($standby);
$standby->promote;
is($standby->safe_psql('postgres', 'UPDATE item SET n = n + 1; SELECT sum(n) FROM item'),
	5000, 'the standby can take over');

done_testing();
