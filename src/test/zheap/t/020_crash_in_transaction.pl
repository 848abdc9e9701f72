
# Crash between the steps of a change, a retire or a rollback, while a standby
# follows and checks every page that it replays.

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;
use ZheapTest qw(attach check_rows crash create_stock digest open_changes
  require_injection_points start_query start_standby start_zheap_node wait_at
  wait_for_discard wait_for_rollback);

my $node = start_zheap_node(
	'primary',
	require_injection_points()
	  . "wal_consistency_checking = 'zheap, undo'\nwal_keep_size = 1GB",
	allows_streaming => 1);

sub query { return $node->safe_psql('postgres', shift); }

query('CREATE EXTENSION injection_points');
create_stock($node, 1000);
my $standby = start_standby('standby', $node);
my $rows;

# Run "before", and crash when "sql" has taken some process to the point.  A
# checkpoint puts the half-done work in the data files, but would wait for a
# process that has its page locked.
sub crash_at
{
	my ($point, $name, %step) = @_;
	my $session = $node->background_psql('postgres');

	$rows = digest($node, 'stock');
	$session->query_safe($step{before});
	query('CHECKPOINT') if $step{checkpoint_before};
	attach($node, $point);
	start_query($session, $step{sql});
	wait_at($node, $point);
	query('CHECKPOINT') if $step{checkpoint};
	crash($node, $session, @{ $step{others} // [] });
	$node->start;

	check_rows($node, $rows, "$name: rows after recovery");
	ok(wait_for_rollback($node), "$name: the rollback is completed");
	check_rows($node, $rows, "$name: rows after the rollback");
	$node->wait_for_replay_catchup($standby);
	check_rows($standby, $rows, "$name: rows on the standby");
	is( query(
			'WITH u AS (UPDATE stock SET n = n + 1 RETURNING 1) SELECT count(*) FROM u'
		),
		1000,
		"$name: each row can be updated");
	return;
}

my %changes = (
	insert => 'INSERT INTO stock VALUES (0)',
	upsert => 'INSERT INTO stock VALUES (0) ON CONFLICT DO NOTHING',
	update => 'UPDATE stock SET n = 0 WHERE id = 7',
	delete => 'DELETE FROM stock WHERE id = 7');
crash_at(
	'zheap-row-changed', $_,
	before => open_changes(),
	sql => $changes{$_}) foreach sort keys %changes;

# No page has room for this row, except a new one.
query('ALTER TABLE stock ALTER label SET STORAGE plain');
foreach my $point ('zheap-update-row-held', 'zheap-move-inserted')
{
	crash_at(
		$point, "$point, checkpoint $_",
		before => 'BEGIN; UPDATE stock SET n = 0 WHERE id = 7',
		sql => "UPDATE stock SET label = repeat('m', 7900) WHERE id = 7",
		checkpoint => $_) foreach 0, 1;
}
query('ALTER TABLE stock ALTER label SET STORAGE external');
crash_at(
	'zheap-update-row-held', 'toasting',
	before => 'BEGIN',
	sql => "UPDATE stock SET label = repeat('t', 50000) WHERE id = 7");

crash_at(
	'undo-segment-logged', 'a new segment',
	before => open_changes(),
	sql => 'UPDATE stock SET label = repeat(chr(100 + n % 2), 200), n = n + 1;'
	  x 10);

# The snapshot keeps four committed transactions in the slots of one page.
my $old = $node->background_psql('postgres');
my $xmin = $old->query_safe(
	'BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT pg_snapshot_xmin(pg_current_snapshot())'
);
my $taken = "SELECT count(*) FROM zheap_page_slots('stock', 0)
	WHERE kind = 'transaction' AND xid >= '$xmin'";
query('UPDATE stock SET n = n + 1 WHERE id = 8') until query($taken) == 4;
crash_at(
	'zheap-slots-retired', 'a retire',
	before => 'BEGIN',
	sql => 'UPDATE stock SET n = 0 WHERE id = 9',
	others => [$old]);

# So long a chain on one page is rolled back in several steps.
my $long_chain = q{
	DO $$ BEGIN FOR i IN 1..5000 LOOP UPDATE stock SET n = n + 1 WHERE id = 8; END LOOP; END $$;};
my $inline = 'SET rollback_overflow_size = \'1GB\';';
my $by_worker = 'SET rollback_overflow_size = 0;';

crash_at(
	'undo-before-own-rollback', 'before a rollback',
	before => $inline . open_changes(),
	sql => 'ROLLBACK',
	checkpoint => 1);
crash_at(
	'zheap-rollback-step-done', 'within a page',
	before => $inline . open_changes() . $long_chain,
	sql => 'ROLLBACK',
	checkpoint_before => 1);
crash_at(
	'zheap-rollback-step-done', 'ROLLBACK TO',
	before => open_changes() . 'SAVEPOINT s; UPDATE stock SET n = 0',
	sql => 'ROLLBACK TO s');
crash_at(
	'undo-worker-before-page', 'before a worker starts',
	before => $by_worker . open_changes(),
	sql => 'ROLLBACK',
	checkpoint => 1);
crash_at(
	'zheap-rollback-step-done', "within a worker's page",
	before => $by_worker . open_changes() . $long_chain,
	sql => 'ROLLBACK');

$rows = digest($node, 'stock');
ok(wait_for_discard($node, 2), 'the undo of all these crashes is discarded');
check_rows($node, $rows, 'rows without the undo');
$node->wait_for_replay_catchup($standby);
check_rows($standby, $rows, 'rows on the standby without the undo');
ok(!$_->log_contains(qr/ERROR:|PANIC:|inconsistent page/),
	$_->name . ' has not complained')
  foreach $node, $standby;

done_testing();
