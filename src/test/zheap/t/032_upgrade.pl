
# pg_upgrade of zheap tables, with a rollback still pending.

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;
use ZheapTest qw(digest start_zheap_node);

chdir $PostgreSQL::Test::Utils::tmp_check or die "cannot change directory: $!";

foreach my $mode (qw(copy link))
{
	my $old = start_zheap_node("old_$mode", 'max_prepared_transactions = 1');
	$old->safe_psql(
		'postgres', q{
		CREATE TABLE item (id int PRIMARY KEY, n int, note text);
		INSERT INTO item SELECT g, 0, repeat(md5(g::text), g % 500) FROM generate_series(1, 2000) g;
		UPDATE item SET n = 1 WHERE id % 2 = 0;
		DELETE FROM item WHERE id % 7 = 0});
	my $expected = digest($old, 'item');

	# A check starts the old cluster in upgrade mode, which must decide nothing.
	$old->safe_psql('postgres', "BEGIN; UPDATE item SET n = 5; PREPARE TRANSACTION 'p'");
	$old->stop;
	command_ok(
		[ 'pg_ctl', '-D', $old->data_dir, '-l', $old->logfile, '-o', '-b', 'start' ],
		"$mode: start in upgrade mode");
	command_ok([ 'pg_ctl', '-D', $old->data_dir, 'stop' ], "$mode: stop");
	$old->start;
	$old->safe_psql('postgres', "ROLLBACK PREPARED 'p'");
	is(digest($old, 'item'), $expected, "$mode: a prepared transaction stayed open");

	# Crash, and recover without undo workers, so that the rollback is left.
	my $session = $old->background_psql('postgres');
	$session->query_safe('BEGIN; UPDATE item SET n = 9; DELETE FROM item WHERE id < 100');
	$old->safe_psql('postgres', 'CHECKPOINT');
	$old->stop('immediate');
	$session->{run}->kill_kill;
	system_or_bail('pg_ctl', '-D', $old->data_dir, '-l', $old->logfile, '-o', '-b', 'start');
	is($old->safe_psql('postgres', 'SELECT phase FROM pg_stat_progress_rollback'),
		'searching undo', "$mode: a rollback is pending");
	system_or_bail('pg_ctl', '-D', $old->data_dir, 'stop');

	# The new cluster has been used, and is ahead of the old one in xids.
	my $new = start_zheap_node("new_$mode");
	$new->safe_psql(
		'postgres', q{
		CREATE TABLE scratch (n int);
		DO $$ BEGIN FOR i IN 1 .. 2000 LOOP INSERT INTO scratch VALUES (i); COMMIT; END LOOP; END $$;
		DROP TABLE scratch});
	$new->stop;

	my $bindir = $new->config_data('--bindir');
	command_ok(
		[
			'pg_upgrade', '--no-sync', "--$mode",
			'--old-datadir' => $old->data_dir,
			'--new-datadir' => $new->data_dir,
			'--old-bindir' => $bindir,
			'--new-bindir' => $bindir,
			'--socketdir' => $new->host,
			'--old-port' => $old->port,
			'--new-port' => $new->port,
		],
		"$mode: pg_upgrade");

	$new->start;
	is(digest($new, 'item'), $expected, "$mode: just the committed rows arrive");
	$session = $new->background_psql('postgres');
	$session->query_safe('BEGIN; UPDATE item SET n = 3');
	is(digest($new, 'item'), $expected, "$mode: a new change is not seen");
	$session->query_safe('ROLLBACK');
	$session->quit;
	$new->safe_psql('postgres', 'VACUUM item');
	is(digest($new, 'item'), $expected, "$mode: and is rolled back");
	$new->stop;
}

done_testing();
