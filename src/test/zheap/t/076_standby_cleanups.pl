# A standby hears of the cleanups that are easy to overlook.

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;
use UndoGrowth qw(attempt open_reader);
use ZheapTest qw(attach release require_injection_points start_query start_standby start_zheap_node wait_at);

my $primary = start_zheap_node(
	'primary',
	require_injection_points()
	  . "max_standby_streaming_delay = 0\nindex_cleaner_delay = -1\nenable_seqscan = off",
	allows_streaming => 'logical');

sub query { return $primary->safe_psql('postgres', shift); }

# Pruning a catalog would conflict with every older snapshot, as in PostgreSQL.
query("SELECT pg_create_logical_replication_slot('catalogs', 'pgoutput')");
query('CREATE EXTENSION injection_points; CREATE EXTENSION zheap_inspect');
query(
	"CREATE TABLE $_ (id int, k int, n int) WITH (fillfactor = 50);
	 INSERT INTO $_ SELECT g, g, 0 FROM generate_series(1, 1000) g") for qw(overtaken split reindexed rewritten planned);
query(
	"CREATE INDEX ON overtaken (k); CREATE INDEX ON reindexed (k);
	 CREATE INDEX ON split USING hash (k) WITH (fillfactor = 20);
	 CREATE FUNCTION fives() RETURNS bigint STABLE LANGUAGE plpgsql
	   AS 'BEGIN RETURN (SELECT count(*) FROM planned WHERE k = 5); END'");
my $standby = start_standby('standby', $primary);

sub catch_up
{
	$primary->wait_for_catchup($standby, 'replay', query("SELECT pg_logical_emit_message(false, 'flush', '', true)"));
	return;
}

sub pass_horizon
{
	my ($xid) = @_;

	$primary->poll_query_until('postgres', "SELECT horizon > '$xid' FROM pg_stat_undo")
	  or die 'the horizon does not rise';
	return;
}

sub old_reader
{
	catch_up();
	return (open_reader($standby))[0];
}

sub fails_with_conflict
{
	my ($reader, $sql, $name) = @_;

	catch_up();
	is(attempt($reader, $sql), '40001', $name);
	$reader->quit;
	return;
}

# The horizon stops between an update and the earlier change of that row's key.
my ($first, $second) = map { $primary->background_psql('postgres') } 1 .. 2;
my ($xid) = map { $_->query_safe('BEGIN; SELECT pg_current_xact_id()') } $first, $second;
my $reader = old_reader();
query('UPDATE overtaken SET k = 5000 WHERE id = 5');
$first->query_safe('UPDATE overtaken SET n = 1 WHERE id = 5; COMMIT');
pass_horizon($xid);
query('VACUUM (INDEX_CLEANUP on) overtaken');
fails_with_conflict($reader, 'SELECT id FROM overtaken WHERE k = 5', 'an older xid buries the key change of a newer one');
$second->query_safe('COMMIT');

$reader = old_reader();
pass_horizon(query('DELETE FROM split WHERE id <= 20; SELECT pg_current_xact_id()'));
query(join '', "SET enable_bitmapscan = off;", map { "SELECT id FROM split WHERE k = $_;" } 1 .. 20);
query('INSERT INTO split SELECT g, g FROM generate_series(2001, 4500) g');
fails_with_conflict($reader, 'SELECT id FROM split WHERE k = 5', 'a hash split drops the entries that a scan has killed');

for my $case ([ 'reindexed', 'REINDEX TABLE', 'zheap-build-page-read' ],
	[ 'rewritten', 'VACUUM FULL', 'zheap-rewrite-rows-read' ])
{
	my ($table, $command, $point) = @$case;

	$reader = old_reader();
	$second->query_safe('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT');
	$xid = query("UPDATE $table SET k = 0 WHERE id = 990 RETURNING pg_current_xact_id()");
	attach($primary, $point);
	start_query($first, "$command $table");
	wait_at($primary, $point);
	$second->query_safe('COMMIT');
	pass_horizon($xid);
	release($primary, $point);
	$first->query_safe('SELECT');
	fails_with_conflict($reader, "SELECT id FROM $table WHERE k = 990", "the horizon rises during $command");
}

$reader = $standby->background_psql('postgres');
$reader->query_safe('BEGIN; DECLARE old CURSOR FOR SELECT fives() FROM generate_series(1, 2)');
pass_horizon(query('UPDATE planned SET k = 5000 WHERE id = 5 RETURNING pg_current_xact_id()'));
query('CREATE INDEX ON planned (k)');
catch_up();
is($reader->query_safe('SELECT fives(); FETCH old'), "0\n1", "a newer snapshot's plan suits an older cursor");

$_->quit for $reader, $first, $second;
done_testing();
