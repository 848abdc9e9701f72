
# Point-in-time recovery and pg_rewind, with transactions open where the
# timelines part.

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;
use ZheapTest qw(check_rows crash create_stock digest fill_segments
  open_changes start_standby start_zheap_node wait_for_discard
  wait_for_removal wait_for_rollback wait_until);

my $primary = start_zheap_node(
	'primary', "wal_keep_size = 1GB\n",
	allows_streaming => 1,
	has_archiving => 1);

sub query { return $primary->safe_psql('postgres', shift); }

create_stock($primary, 1000);

# Tools find an undo page by its first record after a redo point, which must then
# have an image.
my $logger = $primary->background_psql('postgres');
$logger->query_safe('CREATE EXTENSION pg_walinspect; UPDATE stock SET n = 1 WHERE id = 1');

sub undo_reference
{
	my $start = query('SELECT pg_current_wal_insert_lsn()');

	$logger->query_safe('UPDATE stock SET n = n + 1 WHERE id = 1');
	return query(
		"SELECT CASE WHEN block_fpi_length > 0 THEN 'image' ELSE 'reference' END
		 FROM pg_get_wal_block_info('$start', pg_current_wal_flush_lsn())
		 WHERE reldatabase = 9 AND record_type = 'UPDATE'");
}

sub set_full_page_writes
{
	my ($value) = @_;

	query("ALTER SYSTEM SET full_page_writes = $value; SELECT pg_reload_conf()");
	wait_until(sub { query("CHECKPOINT; SELECT full_page_writes = '$value' FROM pg_control_checkpoint()") eq 't' })
	  or die 'the setting does not change';
	return;
}

query('CHECKPOINT');
is(undo_reference(), 'image', 'the first record has the undo page');
is(undo_reference(), '', 'the next does not name it');
set_full_page_writes('off');
is(undo_reference(), 'reference', 'without images each does');
set_full_page_writes('on');
is(undo_reference() . ' ' . undo_reference(), 'image reference', 'and on that page it stays so');
$logger->quit;

# The transaction has undo in the backup, and more in the archive.
my $session = $primary->background_psql('postgres');
$session->query_safe('BEGIN; UPDATE stock SET n = 0 WHERE id % 10 = 6');
$primary->backup('base');

my %rows;

sub restore_point
{
	my ($name) = @_;

	$rows{$name} = digest($primary, 'stock');
	query("SELECT pg_create_restore_point('$name')");
	return;
}

$session->query_safe(open_changes() =~ s/BEGIN;//r);
query('UPDATE stock SET n = n + 1 WHERE id % 10 = 7');
restore_point('before_commit');
$session->query_safe('COMMIT; BEGIN; DELETE FROM stock WHERE id > 500');
restore_point('before_abort');
$session->query_safe('ROLLBACK');
my @closed = fill_segments($primary);
wait_for_removal(@closed) or die 'undo is not discarded';
restore_point('after_discard');

my $last = query('SELECT pg_walfile_name(pg_switch_wal())');
$primary->poll_query_until('postgres',
	"SELECT last_archived_wal >= '$last' FROM pg_stat_archiver")
  or die 'WAL is not archived';

foreach my $target (sort keys %rows)
{
	my $node = PostgreSQL::Test::Cluster->new($target);

	$node->init_from_backup(
		$primary, 'base',
		has_restoring => 1,
		standby => 0);
	$node->append_conf('postgresql.conf',
		"recovery_target_name = $target\narchive_mode = off");
	$node->start;
	$node->poll_query_until('postgres',
		"SELECT pg_get_wal_replay_pause_state() = 'paused'")
	  or die 'recovery does not reach its target';
	check_rows($node, $rows{$target}, "$target: rows at the target");
	$node->promote;
	ok(wait_for_rollback($node), "$target: nothing is left to roll back");
	check_rows($node, $rows{$target}, "$target: rows on the new timeline");
	$node->stop;
}

# The old primary commits a transaction that the new one rolls back.  Each then
# discards undo, and fills segments of the same names with different records.
my $standby = start_standby('standby', $primary, 'archive_mode = off');
$session->query_safe(
	'BEGIN; UPDATE stock SET n = -1 WHERE id % 2 = 0; DELETE FROM stock WHERE id % 10 = 7'
);
query('CHECKPOINT');
$primary->wait_for_replay_catchup($standby);
$standby->promote;

# This snapshot makes the new primary keep undo that the old one discards.
my $old = $standby->background_psql('postgres');
$old->query_safe('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1');
$standby->safe_psql('postgres', 'UPDATE stock SET n = n + 5 WHERE id % 3 = 0');
fill_segments($standby);
my $writer = $standby->background_psql('postgres');
$writer->query_safe("BEGIN; UPDATE stock SET label = 'open'");

$session->query_safe('COMMIT');
@closed = fill_segments($primary);
ok(wait_for_removal(@closed), 'the old primary discards undo');
$session->query_safe('BEGIN; DELETE FROM stock');
crash($primary, $session);

my $conf = $primary->data_dir . '/postgresql.conf';
my $settings = slurp_file($conf);
command_ok(
	[
		'pg_rewind', '--no-sync',
		'--target-pgdata' => $primary->data_dir,
		'--source-server' => $standby->connstr('postgres')
	],
	'pg_rewind');
unlink $conf or die "could not remove $conf: $!";
append_to_file($conf, $settings);
$primary->enable_streaming($standby);
$primary->start;

my $rows = digest($standby, 'stock');
$standby->wait_for_replay_catchup($primary);
check_rows($primary, $rows, "rewind: the new primary's rows");

crash($standby, $old, $writer);
$primary->promote;
ok(wait_for_rollback($primary), "rewind: the copied undo serves a rollback");
ok(wait_for_discard($primary, 2), 'rewind: and is discarded');
check_rows($primary, $rows, 'rewind: rows without the undo');

done_testing();
