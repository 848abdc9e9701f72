
# Crash within a discard, a checkpoint, a restartpoint, replay, and the search
# for unfinished transactions that follows recovery.

use strict;
use warnings FATAL => 'all';

use File::Copy qw(copy);
use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;
use ZheapTest qw(attach check_rows crash create_stock digest fill_segments
  open_changes require_injection_points start_query start_standby
  start_zheap_node wait_at wait_for_removal wait_for_rollback);

my $node = start_zheap_node(
	'primary',
	require_injection_points()
	  . "wal_keep_size = 1GB\nmax_prepared_transactions = 2",
	allows_streaming => 1);

sub query { return $node->safe_psql('postgres', shift); }

query('CREATE EXTENSION injection_points');
create_stock($node, 1000);

# Leave committed changes, and return the rows and a session with open ones.
sub make_changes
{
	my $session = $node->background_psql('postgres');

	query('UPDATE stock SET n = n + 1');
	$session->query_safe(open_changes());
	return digest($node, 'stock'), $session;
}

sub check_recovered
{
	my ($server, $rows, $name) = @_;

	check_rows($server, $rows, "$name: rows after recovery");
	ok(wait_for_rollback($server), "$name: the rollback is completed");
	check_rows($server, $rows, "$name: rows after the rollback");
	return;
}

# A checkpoint after the WAL record means that recovery will not replay it.
foreach my $case (
	[ 'undo-horizon-raised', 0 ],
	[ 'undo-drop-logged', 0 ],
	[ 'undo-drop-logged', 1 ])
{
	my ($point, $checkpoint) = @$case;
	my $name = "$point, checkpoint $checkpoint";

	attach($node, $point);
	query(open_changes() . 'ROLLBACK');
	my @closed = fill_segments($node);
	wait_at($node, $point);
	my ($rows, $session) = make_changes();
	query('CHECKPOINT') if $checkpoint;
	crash($node, $session);
	$node->start;

	check_recovered($node, $rows, $name);
	ok(wait_for_removal(@closed), "$name: the segments go");
	check_rows($node, $rows, "$name: rows without the undo");
}

# Recovery starts at the new checkpoint, with undo from before it.
{
	my $point = 'checkpoint-before-old-wal-removal';
	my ($rows, $session) = make_changes();
	my $checkpoint = $node->background_psql('postgres');

	attach($node, $point);
	start_query($checkpoint, 'CHECKPOINT');
	wait_at($node, $point);
	$session->query_safe('UPDATE stock SET n = 0');
	crash($node, $session, $checkpoint);
	$node->start;
	check_recovered($node, $rows, 'checkpoint');
}

# Recovery starts before a checkpoint that has written only some pages.
{
	query("ALTER SYSTEM SET checkpoint_timeout = '1d'; SELECT pg_reload_conf()");
	my ($rows, $session) = make_changes();
	my $backup = $node->background_psql('postgres');

	start_query($backup, "SELECT pg_backup_start('spread', false)");
	$node->wait_for_event('checkpointer', 'CheckpointWriteDelay');
	$session->query_safe('UPDATE stock SET n = 0');
	crash($node, $session, $backup);
	$node->start;
	check_recovered($node, $rows, 'unfinished checkpoint');
}

# A checkpoint has done all but update the control file.  It has written the files of
# two prepared transactions, of which one began after the checkpoint that counts.
{
	my $control = $node->data_dir . '/global/pg_control';
	my $session = $node->background_psql('postgres');

	query('CREATE TABLE prepared (id int, n int); INSERT INTO prepared VALUES (1, 0), (2, 0)');
	$session->query_safe('BEGIN; UPDATE prepared SET n = 1 WHERE id = 1');
	query('CHECKPOINT');
	copy($control, "$control.saved") or die $!;
	$session->query_safe("PREPARE TRANSACTION 'earlier'");
	query("BEGIN; UPDATE prepared SET n = 2 WHERE id = 2; PREPARE TRANSACTION 'later'; CHECKPOINT");
	crash($node, $session);
	rename("$control.saved", $control) or die $!;
	my $offset = -s $node->logfile;
	$node->start;

	ok($node->log_contains(qr/WARNING:  $_ two-phase state file/, $offset), "two-phase files: $_")
	  for 'removing future', 'could not recover';
	is(query('SELECT count(*) FROM (SELECT FROM prepared FOR UPDATE SKIP LOCKED) r'),
		0, 'two-phase files: both transactions hold their rows');
	is(query("COMMIT PREPARED 'earlier'; COMMIT PREPARED 'later'; SELECT n FROM prepared ORDER BY id"),
		"1\n2", 'two-phase files: and commit');
}

# Only a standby lets us attach a point before replay reaches it.
my $standby = start_standby('standby', $node);
{
	my $point = 'zheap-redo-undo-appended';

	attach($standby, $point);
	my ($rows, $session) = make_changes();
	wait_at($standby, $point);
	$standby->safe_psql('postgres', 'CHECKPOINT');
	crash($standby);
	$standby->start;
	query('CHECKPOINT');
	$node->wait_for_replay_catchup($standby);
	check_rows($standby, $rows, 'replay: rows after a crash within a record');

	$point = 'create-restart-point';
	my $checkpoint = $standby->background_psql('postgres');
	attach($standby, $point);
	start_query($checkpoint, 'CHECKPOINT');
	wait_at($standby, $point);
	$session->query_safe('COMMIT');
	$session->quit;
	$node->wait_for_replay_catchup($standby);
	crash($standby, $checkpoint);
	$standby->start;
	$node->wait_for_replay_catchup($standby);
	check_rows(
		$standby,
		digest($node, 'stock'),
		'replay: rows after a crash within a restartpoint');
}

# The server is open for business before it has looked for work to roll back.
{
	my $point = 'undo-before-search';

	query(
		"BEGIN; UPDATE stock SET n = 77 WHERE id = 7;
		 SELECT FROM stock WHERE id = 8 FOR SHARE; PREPARE TRANSACTION 'kept'");
	my $session = $node->background_psql('postgres');
	$session->query_safe(
		'BEGIN; UPDATE stock SET n = 0 WHERE id > 8; DELETE FROM stock WHERE id > 500'
	);
	my $rows = digest($node, 'stock');
	query('CHECKPOINT');
	$node->wait_for_replay_catchup($standby);
	crash($node, $session);

	attach($standby, $point);
	$standby->promote;
	$node = $standby;
	wait_at($node, $point);
	check_rows($node, $rows, 'search: rows before it');
	is(query('UPDATE stock SET label = NULL WHERE id = 900 RETURNING n > 0'),
		't', 'search: a writer does not wait for it');
	$rows = digest($node, 'stock');
	query('CHECKPOINT');
	crash($node);
	$node->start;

	check_recovered($node, $rows, 'search');
	is( query(
			'SELECT id FROM stock WHERE id BETWEEN 7 AND 9 FOR UPDATE SKIP LOCKED'),
		9,
		'the prepared transaction has kept its locks');
	is(query("COMMIT PREPARED 'kept'; SELECT n FROM stock WHERE id = 7"),
		77, 'and its change');
}

done_testing();
