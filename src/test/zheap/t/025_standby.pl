
# Old snapshots on standbys, their conflicts with the horizon, and promotion
# with transactions in flight.

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;
use ZheapTest qw(check_rows crash create_stock digest fill_segments
  open_changes start_standby start_zheap_node wait_for_removal wait_for_rollback);

my $primary = start_zheap_node(
	'primary', q{
	wal_keep_size = 1GB
	max_prepared_transactions = 2
	wal_receiver_status_interval = 1s
	max_standby_streaming_delay = 0},
	allows_streaming => 1);

sub query { return $primary->safe_psql('postgres', shift); }

create_stock($primary, 1000);
query(
	q{
	SELECT pg_create_physical_replication_slot('standby', true);
	CREATE TABLE plain USING heap AS SELECT 1 AS n;
	CREATE DATABASE other});
$primary->safe_psql('other', 'CREATE TABLE elsewhere AS SELECT 1 AS n');
my $standby = start_standby('standby', $primary, 'primary_slot_name = standby');
my $cascade = start_standby('cascade', $standby, "primary_slot_name = ''");

my $summary = 'SELECT count(*), sum(hashtextextended(t::text, 0)) FROM stock t';
my $by_index = "SET enable_seqscan = off; SET enable_bitmapscan = off;
	$summary WHERE id > -1000000; RESET ALL";

sub catch_up
{
	my $lsn = query("SELECT pg_logical_emit_message(false, 'flush', '', true)");

	$primary->wait_for_catchup($standby, 'replay', $lsn);
	$standby->wait_for_catchup($cascade, 'replay', $lsn);
	return;
}

sub snapshot
{
	my ($node, $sql, $dbname) = @_;
	my $session =
	  $node->background_psql($dbname // 'postgres', on_error_stop => 0);

	$session->query_safe("BEGIN ISOLATION LEVEL REPEATABLE READ; $sql");
	return $session;
}

sub configure
{
	my ($setting) = @_;

	foreach my $node ($standby, $cascade)
	{
		$node->append_conf('postgresql.conf', $setting);
		$node->reload;
	}
	return;
}

# Abort, commit, and retire slots.  Return the files of the closed segments.
sub churn
{
	query(open_changes() . 'ROLLBACK');
	query(
		"UPDATE stock SET id = id + 1000, label = label || 'x' WHERE id % 10 = 8;"
		  . 'UPDATE stock SET n = n + 1 WHERE id % 3 = 0;' x 10);
	return fill_segments($primary);
}

# Without feedback, replay passes old snapshots, and those who need them fail.
{
	my $elsewhere = snapshot($standby, 'TABLE elsewhere', 'other');
	my $heap_reader = snapshot($standby, 'TABLE plain');

	ok(wait_for_removal(churn()), 'no feedback: the primary discards undo');
	catch_up();
	is($elsewhere->query_safe('TABLE elsewhere'),
		1, 'no feedback: a reader of another table is spared');
	$elsewhere->quit;

	is($heap_reader->query_safe('TABLE plain'),
		1, 'so is a reader of heap');
	is($heap_reader->query($summary), '', 'but it gets no rows from the table that changed');
	like(
		$heap_reader->{stderr},
		qr/ERROR:  canceling statement due to conflict with recovery/,
		'and is told why');
	$heap_reader->quit;
	check_rows(
		$standby,
		digest($primary, 'stock'),
		'no feedback: a new snapshot is right');
}

# If replay may wait, the reader keeps its rows although the primary has none.
{
	configure('max_standby_streaming_delay = -1');
	my $rows = digest($standby, 'stock');
	my $reader = snapshot($standby, $summary);

	ok(wait_for_removal(churn()), 'delay: the primary discards undo');
	$standby->wait_for_event('startup', 'RecoveryConflictSnapshot');
	is($reader->query_safe($summary), $rows, 'delay: the old rows');
	is($reader->query_safe($by_index), $rows, 'delay: the old rows by index');
	$reader->quit;
	catch_up();
}

# Feedback holds the primary's horizon back, even from a cascaded standby.
configure("hot_standby_feedback = on\nmax_standby_streaming_delay = 0");
$standby->poll_query_until('postgres',
	'SELECT backend_xmin IS NOT NULL FROM pg_stat_replication')
  or die 'no feedback from the cascaded standby';
$primary->poll_query_until('postgres',
	'SELECT xmin IS NOT NULL FROM pg_replication_slots')
  or die 'no feedback from the standby';
query('SELECT pg_current_xact_id()');
catch_up();

my $old_rows = digest($primary, 'stock');
my $far_reader = snapshot($cascade, $summary);
churn();
catch_up();
my $newer_rows = digest($primary, 'stock');
my $reader = snapshot($standby, $summary);
my @closed = churn();
query('VACUUM (TRUNCATE off) stock');
catch_up();

sub check_snapshots
{
	my ($name) = @_;

	is( $reader->query_safe("$summary; $by_index"),
		"$newer_rows\n$newer_rows",
		"$name: the standby's old snapshot");
	is( $far_reader->query_safe("$summary; $by_index"),
		"$old_rows\n$old_rows",
		"$name: the cascaded standby's older one");
	return;
}
check_snapshots('feedback');

# Promote with one transaction open and two prepared.
query("BEGIN; UPDATE stock SET n = -$_ WHERE id = $_; PREPARE TRANSACTION 'p$_'")
  foreach 6, 7;
my $writer = $primary->background_psql('postgres');
$writer->query_safe(open_changes());
my $rows = digest($primary, 'stock');
catch_up();
check_rows($_, $rows, 'open transactions are invisible on ' . $_->name)
  foreach $standby, $cascade;

crash($primary, $writer);
$standby->promote;
check_rows($standby, $rows, 'promotion: the rows');
ok(wait_for_rollback($standby), 'promotion: the open transaction is rolled back');
is( $standby->safe_psql(
		'postgres', q{
		SELECT id FROM stock WHERE id IN (1, 6, 7) FOR UPDATE SKIP LOCKED;
		COMMIT PREPARED 'p6';
		ROLLBACK PREPARED 'p7';
		SELECT n < 0 FROM stock WHERE id IN (6, 7) ORDER BY id}),
	"1\nt\nf",
	'promotion: prepared transactions keep their locks, and can end');
$standby->wait_for_replay_catchup($cascade);
check_snapshots('promotion');

$_->quit foreach $reader, $far_reader;
my ($from, $to) = map { $_->data_dir } $primary, $cascade;
ok(wait_for_removal(map { s/^\Q$from/$to/r } @closed),
	'undo goes when the snapshots have ended');
check_rows(
	$cascade,
	digest($standby, 'stock'),
	'the cascaded standby follows the new primary');

done_testing();
