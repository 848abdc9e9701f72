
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
use Time::HiRes qw(time usleep);

our @EXPORT_OK = qw(
  balances
  digest
  kill_and_restart
  start_zheap_node
  undo_segments
  wait_for_discard
  wait_until
);

=pod

=item start_zheap_node(name, conf, init_params)

Create and start a server whose tables are zheap by default.

=cut

sub start_zheap_node
{
	my ($name, $conf, %init_params) = @_;
	my $node = PostgreSQL::Test::Cluster->new($name);

	$node->init(%init_params);
	$node->append_conf('postgresql.conf',
		"storage_engine = zheap\nautovacuum = off\nlog_statement = ddl\n"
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

=back

=cut

1;
