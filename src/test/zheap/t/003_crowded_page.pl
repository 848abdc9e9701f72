
# 500 open transactions lock or update the rows of one page, and none waits.

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;
use ZheapTest qw(start_zheap_node);

my $count = 500;
my $node = start_zheap_node('main',
	"max_connections = 520\nlock_timeout = ${PostgreSQL::Test::Utils::timeout_default}s"
);

$node->safe_psql(
	'postgres', qq{
	CREATE EXTENSION dblink;
	CREATE TABLE seat (id smallint, taken bool);
	INSERT INTO seat SELECT g, false FROM generate_series(1, $count) g});
is( $node->safe_psql(
		'postgres', "SELECT count(*) FROM seat WHERE ctid < '(1,0)'"),
	$count,
	'all rows are on one page');

# One backend has too few file descriptors to hold all the connections.
my @drivers = map { $node->background_psql('postgres') } 0, 1;

sub for_sessions
{
	my ($call, $condition) = @_;

	$drivers[$_]->query_safe(
		"SELECT count($call) FROM generate_series(1, $count) g
		 WHERE g % 2 = $_ AND $condition") foreach 0, 1;
	return;
}

my $connstr = $node->connstr('postgres');
for_sessions("dblink_connect('c' || g, \$\$$connstr\$\$)", 'true');

# Run a command in each session g that meets the condition.  In the command, %s
# stands for g.
sub in_sessions
{
	my ($command, $condition) = @_;

	for_sessions("dblink_exec('c' || g, format(\$q\$$command\$q\$, g))",
		$condition // 'true');
	return;
}

sub lock_command { return "DO 'BEGIN PERFORM FROM seat WHERE $_[0]; END'"; }

sub count_rows
{
	return $node->safe_psql('postgres',
		"SELECT count(*) FROM (SELECT FROM seat $_[0]) s");
}

my $old = $node->background_psql('postgres');
$old->set_query_timer_restart;
$old->query_safe('BEGIN ISOLATION LEVEL REPEATABLE READ; TABLE seat');

in_sessions('BEGIN; ' . lock_command('id = %s FOR UPDATE'));
is(count_rows('FOR KEY SHARE SKIP LOCKED'), 0, 'each locks its own row');
in_sessions('COMMIT', 'g % 2 = 0');
is(count_rows('FOR UPDATE SKIP LOCKED'),
	$count / 2, 'half of the locks are released');
in_sessions('ROLLBACK', 'g % 2 = 1');

in_sessions('BEGIN; ' . lock_command('id = 1 FOR SHARE'));
in_sessions('COMMIT', 'g <> 250');
is(count_rows('FOR UPDATE SKIP LOCKED'),
	$count - 1, 'the last of many sharers still holds the row');
in_sessions('COMMIT', 'g = 250');

# Every row has a writer and a different locker.
in_sessions('BEGIN; UPDATE seat SET taken = true WHERE id = %s');
in_sessions(lock_command("id = $count + 1 - %s FOR KEY SHARE"));
is(count_rows('WHERE taken'), 0, 'open updates are invisible');
is(count_rows('FOR SHARE SKIP LOCKED'), 0, 'open updates hold their rows');
in_sessions('ROLLBACK', 'g % 2 = 1');
is(count_rows('FOR UPDATE SKIP LOCKED'),
	0, "a writer's rollback leaves the locker's lock");

# Let recovery deal with the overflow slots.
in_sessions('COMMIT', 'g % 4 = 0');
is($old->query_safe('SELECT count(*), sum(taken::int) FROM seat'),
	"$count|0", 'an older snapshot sees none of it');
$old->quit;
$node->stop('immediate');
$_->quit foreach @drivers;
$node->start;

my $wrong = 'WHERE taken <> (id % 4 = 0)';
is(count_rows($wrong), 0, 'only the committed updates survive a crash');
is(count_rows('FOR UPDATE NOWAIT'), $count, 'no lock survives');
$node->safe_psql('postgres', 'VACUUM seat');
is(count_rows("WHERE ctid < '(1,0)'"), $count, 'no row has moved');
is(count_rows($wrong), 0, 'VACUUM changes no row');

done_testing();
