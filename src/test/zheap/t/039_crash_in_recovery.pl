
# Crash within crash recovery, again and again, and then let it finish.

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;
use ZheapTest qw(check_rows crash create_stock digest fill_segments
  open_changes require_injection_points start_zheap_node wait_for_removal
  wait_for_rollback wait_until);

require_injection_points();

# With few buffers, each attempt leaves some of its work on disk.
my $node = start_zheap_node(
	'main', q{
	shared_preload_libraries = crash_point
	shared_buffers = 256kB
	checkpoint_timeout = 1d
	max_prepared_transactions = 1});

sub query { return $node->safe_psql('postgres', shift); }

create_stock($node, 2000);
query('CREATE UNLOGGED TABLE loose AS SELECT 1 AS n');

# The snapshot makes the drop of these files follow the checkpoint.
my $reader = $node->background_psql('postgres');
$reader->query_safe('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT');
my @closed = fill_segments($node);
query('CHECKPOINT');
$reader->quit;
wait_for_removal(@closed) or die 'undo stays';

query('UPDATE stock SET n = n + 1;' . open_changes() . 'ROLLBACK');
query("BEGIN; UPDATE stock SET n = 77 WHERE id = 7; PREPARE TRANSACTION 'p'");
my $rows = digest($node, 'stock');
my $session = $node->background_psql('postgres');
$session->query_safe(open_changes() . 'UPDATE loose SET n = 2');
crash($node, $session);

foreach my $case (
	[ 'undo-before-unlink', 1 ],
	[ 'zheap-redo-undo-appended', 1 ],
	[ 'zheap-redo-undo-appended', 1500 ],
	[ 'zheap-redo-undo-appended', 500 ],
	[ 'undo-before-unlink', 2 ],
	[ 'undo-inventory-written', 1 ],
	[ 'checkpoint-before-old-wal-removal', 1 ],
	[ 'promotion-after-wal-segment-cleanup', 1 ])
{
	my ($point, $visit) = @$case;
	my $offset = -s $node->logfile;

	PostgreSQL::Test::Utils::system_log(
		'pg_ctl', 'start',
		'--pgdata' => $node->data_dir,
		'--log' => $node->logfile,
		'--options' => "-c crash_point.name=$point -c crash_point.visit=$visit");
	ok($node->log_contains(qr/crashing at $point/, $offset),
		"recovery dies at $point, visit $visit");
	wait_until(sub { !-e $node->data_dir . '/postmaster.pid' }, 30)
	  or do { $node->_update_pid(-1); die 'the server stays up'; };
}

$node->start;
check_rows($node, $rows, 'rows after recovery');
ok(wait_for_rollback($node), 'the rollback is completed');
check_rows($node, $rows, 'rows after the rollback');
is(query('SELECT count(*) FROM loose'), 0, 'the unlogged table is empty');
is(query("COMMIT PREPARED 'p'; SELECT n FROM stock WHERE id = 7"),
	77, 'the prepared transaction has kept its change');
ok(!$node->log_contains(qr/PANIC:|TRAP:|ERROR:/), 'nothing else went wrong');

done_testing();
