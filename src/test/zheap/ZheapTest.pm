
=pod

=head1 NAME

ZheapTest - helpers shared by the zheap TAP tests

=head1 FUNCTIONS

=over

=cut

package ZheapTest;

use strict;
use warnings FATAL => 'all';

use Exporter 'import';
use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;
use Time::HiRes qw(time usleep);

our @EXPORT_OK = qw(
  attach
  balances
  check_rows
  check_under_load
  crash
  create_stock
  digest
  fill_segments
  kill_and_restart
  open_changes
  pause_discard
  release
  require_injection_points
  start_query
  start_standby
  start_zheap_node
  suspend
  undo_segments
  upgrade_command
  wait_at
  wait_for_discard
  wait_for_removal
  wait_for_rollback
  wait_until
);

=pod

=item start_zheap_node(name, conf, init_params)

Create and start a server whose tables are zheap by default.  Autovacuum and the
index cleaner are off, since they would race with a test that looks at pages.
Undo is written for the past as usual, but no file is retained for it.

=cut

sub start_zheap_node
{
	my ($name, $conf, %init_params) = @_;
	my $node = PostgreSQL::Test::Cluster->new($name);

	$node->init(%init_params);
	$node->append_conf('postgresql.conf',
		"storage_engine = zheap\nlog_statement = ddl\n"
		  . "autovacuum = off\nindex_cleaner_delay = -1\nundo_retention_size = 0\n"
		  . ($conf // ''));
	$node->start;
	return $node;
}

=pod

=item wait_until(condition, seconds)

Call condition until it returns true.  Return false if time runs out first.

=cut

sub wait_until
{
	my ($condition, $seconds) = @_;
	my $deadline =
	  time() + ($seconds // $PostgreSQL::Test::Utils::timeout_default);

	until ($condition->())
	{
		return 0 if time() > $deadline;
		usleep(50_000);
	}
	return 1;
}

=pod

=item kill_and_restart(node)

Send SIGKILL to all processes of the server, and start it again.

=cut

sub kill_and_restart
{
	my ($node) = @_;
	my ($postmaster) =
	  slurp_file($node->data_dir . '/postmaster.pid') =~ /^(\d+)/;

	# The asking backend is listed too, since it may be slow to exit.
	my @children = split /\n/,
	  $node->safe_psql('postgres', 'SELECT pid FROM pg_stat_activity');

	$node->kill9;
	kill 'KILL', @children;

	# Starting fails while any of them exists, even as a zombie.
	wait_until(sub { kill(0, $postmaster, @children) == 0 })
	  or die 'the server outlives SIGKILL';
	$node->start;
	return;
}

=pod

=item digest(node, table, dbname)

Return a value that changes with any row of the table, but not with row order.

=cut

sub digest
{
	my ($node, $table, $dbname) = @_;

	return $node->safe_psql($dbname // 'postgres',
		"SELECT count(*), sum(hashtextextended(t::text, 0)) FROM $table t");
}

=pod

=item balances()

Return a query for the four totals that pgbench keeps equal.

=cut

sub balances
{
	return q{SELECT (SELECT sum(abalance) FROM pgbench_accounts),
		(SELECT sum(tbalance) FROM pgbench_tellers),
		(SELECT sum(bbalance) FROM pgbench_branches),
		(SELECT coalesce(sum(delta), 0) FROM pgbench_history)};
}

=pod

=item undo_segments(node)

Return the number of undo segments on disk.

=cut

sub undo_segments
{
	my ($node) = @_;

	# File 1 is the control file.
	return
	  scalar grep { m{/(\d+)$} && $1 != 1 && -s }
	  glob($node->data_dir . '/base/9/*');
}

=pod

=item wait_for_discard(node, open_segments, seconds)

Wait until no more than the given number of segments remain.  Undo is kept until
its transaction has been rolled back, so this waits for that too.

=cut

sub wait_for_discard
{
	my ($node, $open_segments, $seconds) = @_;

	return wait_until(sub { undo_segments($node) <= $open_segments },
		$seconds);
}

=pod

=item wait_for_removal(files)

Wait until none of the files exists.  There must be at least one.

=cut

sub wait_for_removal
{
	my @files = @_;

	die 'no files to wait for' unless @files;
	return wait_until(sub { !grep { -e } @files });
}

=pod

=item start_standby(name, upstream, conf)

Start a streaming standby from a new base backup.

=cut

sub start_standby
{
	my ($name, $upstream, $conf) = @_;
	my $node = PostgreSQL::Test::Cluster->new($name);

	$upstream->backup($name);
	$node->init_from_backup($upstream, $name, has_streaming => 1);
	$node->append_conf('postgresql.conf', $conf // '');
	$node->start;
	return $node;
}

=pod

=item crash(node, sessions)

Flush WAL, stop the server without a checkpoint, and dispose of its sessions.

=cut

sub crash
{
	my ($node, @sessions) = @_;

	$node->safe_psql(
		'postgres', q{
		SELECT pg_logical_emit_message(false, 'flush', '', true)
		WHERE NOT pg_is_in_recovery()});
	$node->stop('immediate');
	$_->{run}->kill_kill foreach @sessions;
	return;
}

=pod

=item create_stock(node, rows)

Create the table "stock", on full pages, and the extension zheap_inspect.

=cut

sub create_stock
{
	my ($node, $rows) = @_;

	$node->safe_psql(
		'postgres', qq{
		CREATE EXTENSION zheap_inspect;
		CREATE TABLE stock (id int PRIMARY KEY, n int, label text);
		INSERT INTO stock SELECT g, g, repeat('a', 200) FROM generate_series(1, $rows) g});
	return;
}

=pod

=item open_changes()

Return SQL that begins a transaction and changes "stock" in every way.  It
leaves alone the rows whose id ends in 0 or in 6 to 9.

=cut

sub open_changes
{
	return q{
		BEGIN;
		UPDATE stock SET n = -n, label = repeat('b', 200) WHERE id % 10 = 1;
		UPDATE stock SET label = '' WHERE id % 10 = 2;
		UPDATE stock SET label = repeat(label, 3) WHERE id % 10 = 3;
		SAVEPOINT part;
		UPDATE stock SET id = -id WHERE id % 10 = 4;
		DELETE FROM stock WHERE id % 10 = 5;
		RELEASE part;
		INSERT INTO stock SELECT max(id) + generate_series(1, 50) FROM stock;};
}

=pod

=item fill_segments(node)

Commit enough undo to close a segment, and return the files of the closed ones.

=cut

sub fill_segments
{
	my ($node) = @_;

	return map { $node->data_dir . "/$_" } split /\n/, $node->safe_psql(
		'postgres', q{
		BEGIN;
		CREATE TABLE filler AS SELECT repeat('f', 1500) FROM generate_series(1, 1500);
		UPDATE filler SET repeat = '';
		DROP TABLE filler;
		SELECT path FROM undo_segments() WHERE NOT open;
		COMMIT});
}

=pod

=item check_rows(node, digest, name)

Test that sequential, index and bitmap scans of "stock" all give this digest.

=cut

sub check_rows
{
	my ($node, $digest, $name) = @_;
	my @methods = qw(seqscan indexscan bitmapscan);
	my $sql = '';

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	foreach my $method (@methods)
	{
		$sql .= "SET enable_$_ = " . ($_ eq $method ? 'on;' : 'off;')
		  foreach @methods;
		$sql .= 'SELECT count(*), sum(hashtextextended(t::text, 0))
			FROM stock t WHERE id > -1000000;';
	}
	return is($node->safe_psql('postgres', $sql),
		join("\n", ($digest) x @methods), $name);
}

=pod

=item wait_for_rollback(node)

Wait until no page of "stock" has a change of an aborted transaction.

=cut

sub wait_for_rollback
{
	my ($node) = @_;

	return $node->poll_query_until(
		'postgres', q{
		SELECT count(*) = 0
		FROM generate_series(0, pg_relation_size('stock') / current_setting('block_size')::int - 1) b,
			zheap_page_slots('stock', b)
		WHERE kind = 'transaction' AND undo IS NOT NULL AND pg_xact_status(xid) = 'aborted'});
}

=pod

=item require_injection_points()

Skip the script if the build has no injection points.  Otherwise return the
setting that lets any process wait at one.

=cut

sub require_injection_points
{
	plan skip_all => 'this build has no injection points'
	  unless check_pg_config('#define USE_INJECTION_POINTS 1');
	return "shared_preload_libraries = injection_points\n";
}

=pod

=item attach(node, point)

Make each process that reaches the injection point wait there.

=cut

sub attach
{
	my ($node, $point) = @_;

	$node->safe_psql('postgres',
		"SELECT injection_points_attach('$point', 'wait')");
	return;
}

=pod

=item wait_at(node, point)

Wait until some process is waiting at the injection point.

=cut

sub wait_at
{
	my ($node, $point) = @_;

	$node->poll_query_until('postgres',
		"SELECT count(*) > 0 FROM pg_stat_activity WHERE wait_event = '$point'")
	  or die "nobody reaches $point";
	return;
}

=pod

=item release(node, point)

Detach the injection point, and wake the process that is waiting there.

=cut

sub release
{
	my ($node, $point) = @_;

	$node->safe_psql('postgres',
		"SELECT injection_points_detach('$point'), injection_points_wakeup('$point')"
	);
	return;
}

=pod

=item pause_discard(node)

Hold up the discard worker between two rounds.  A restart ends this.

=cut

sub pause_discard
{
	my ($node) = @_;

	attach($node, 'undo-before-discard');
	wait_at($node, 'undo-before-discard');
	return;
}

=pod

=item suspend(node, backend_types)

Send SIGSTOP to background processes while they are idle, and so hold no lock.
Return their PIDs.

=cut

sub suspend
{
	my ($node, @types) = @_;
	my $processes =
	  "pg_stat_activity WHERE backend_type IN ('" . join("', '", @types) . "')";
	my @pids;

	wait_until(
		sub {
			my $timed_out;

			@pids = split /\n/, $node->safe_psql('postgres', "SELECT pid FROM $processes");
			kill 'STOP', @pids;
			my (undef, $idle) = $node->psql(
				'postgres', "SELECT count(*) FROM $processes AND wait_event_type = 'Activity'",
				timeout => 10,
				timed_out => \$timed_out);
			return 1 if !$timed_out && $idle == @types;
			kill 'CONT', @pids;
			return 0;
		}) or die "never idle: @types";
	return @pids;
}

=pod

=item start_query(session, sql)

Send SQL to a background psql, and do not wait for the result.

=cut

sub start_query
{
	my ($session, $sql) = @_;

	$session->query_until(qr/started\n/, "\\echo started\n$sql;\n");
	return;
}

=pod

=item check_under_load(primary, standby, name, options, scripts)

Test that pgbench's scripts run without a complaint, and so does the procedure check_all()
on the standby, for as long as they do.

=cut

sub check_under_load
{
	my ($node, $standby, $name, $options, $scripts) = @_;
	my $watcher = $standby->background_psql('postgres', on_error_stop => 0);
	my $stop = "stop_$name";

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	$watcher->set_query_timer_restart;
	start_query(
		$watcher, qq{DO \$\$ BEGIN LOOP
			CALL check_all(); COMMIT;
			EXIT WHEN EXISTS (SELECT FROM pg_class WHERE relname = '$stop');
			PERFORM pg_sleep(0.02);
		END LOOP; END \$\$});
	$node->pgbench(
		"--no-vacuum $options",
		0, [qr/failed transactions: 0 /], [qr/^$/],
		"$name: nothing is found on the primary",
		{ map { ("${name}_$_" => $scripts->{$_}) } keys %$scripts });
	$node->safe_psql('postgres', "CREATE VIEW $stop AS SELECT");
	$watcher->query('SELECT');
	is($watcher->{stderr}, '', "$name: nor on the standby");
	$watcher->quit;
	return;
}

=pod

=item upgrade_command(old, new, options)

Return the command that has pg_upgrade take one node's data to the other.

=cut

sub upgrade_command
{
	my ($old, $new, @options) = @_;

	return [
		'pg_upgrade', '--no-sync', @options,
		'--old-datadir' => $old->data_dir,
		'--new-datadir' => $new->data_dir,
		'--old-bindir' => $old->config_data('--bindir'),
		'--new-bindir' => $new->config_data('--bindir'),
		'--socketdir' => $old->host,
		'--old-port' => $old->port,
		'--new-port' => $new->port,
	];
}

=pod

=back

=cut

1;
