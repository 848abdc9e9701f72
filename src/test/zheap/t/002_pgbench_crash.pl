
# Kill the server under pgbench and an old snapshot, while a standby follows
# and checks every page that it replays.

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;
use ZheapTest qw(balances digest kill_and_restart start_zheap_node);

my $primary = start_zheap_node(
	'primary',
	"wal_consistency_checking = all\nwal_keep_size = 2GB\n"
	  . "max_connections = 30\nshared_buffers = 128MB\nindex_cleaner_delay = 10ms",
	allows_streaming => 1);
$primary->backup('empty');
my $standby = PostgreSQL::Test::Cluster->new('standby');
$standby->init_from_backup($primary, 'empty', has_streaming => 1);
$standby->start;

$primary->command_ok([qw(pgbench -i -q -s 10 postgres)], 'pgbench -i');

my $agree = qr/^(-?\d+)\|\1\|\1\|\1$/;
my $history = 'SELECT count(*) FROM pgbench_history';
my $committed = 0;

# The second round runs among the leftovers of the first.
foreach my $round (1, 2)
{
	my $old = $primary->background_psql('postgres');
	$old->set_query_timer_restart;
	$old->query_safe('BEGIN ISOLATION LEVEL REPEATABLE READ');
	my $old_sums = $old->query_safe(balances());

	my $output = '';
	my $pgbench = IPC::Run::start(
		[
			qw(pgbench -n -c 16 -T),
			$PostgreSQL::Test::Utils::timeout_default,
			$primary->connstr('postgres')
		],
		'>&' => \$output);
	$primary->poll_query_until('postgres',
		"SELECT ($history) > $committed + 1000")
	  or die 'pgbench makes no progress';
	is($old->query_safe(balances()),
		$old_sums, "round $round: the old snapshot sees its old sums");
	$committed = $primary->safe_psql('postgres', $history);
	ok(!$primary->log_contains(qr/ERROR:/), "round $round: no errors");

	kill_and_restart($primary);
	$pgbench->finish;
	$old->{run}->kill_kill;

	like($primary->safe_psql('postgres', balances()),
		$agree, "round $round: the balances agree after the crash");
	cmp_ok($primary->safe_psql('postgres', $history),
		'>=', $committed, "round $round: no commit is lost");

	$primary->wait_for_replay_catchup($standby);
	is( digest($standby, "pgbench_$_"),
		digest($primary, "pgbench_$_"),
		"round $round: the standby has the same $_"
	) foreach qw(accounts tellers branches history);
}

ok( !$standby->log_contains(qr/inconsistent page|PANIC:/),
	'the standby found no inconsistent page');

done_testing();
