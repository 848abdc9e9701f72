
# What only looks like a crashed transaction, or like a dropped file, is left alone.

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;
use ZheapTest qw(start_zheap_node suspend);

my $node = start_zheap_node('main', 'allow_in_place_tablespaces = on');
$node->safe_psql(
	'postgres', q{
	CREATE EXTENSION pg_buffercache;
	CREATE TABLESPACE for_tables LOCATION '';
	CREATE TABLESPACE for_undo LOCATION '';
	CREATE TABLE item AS SELECT 1 AS n FROM generate_series(1, 1000);
	CREATE TABLE on_heap USING heap AS TABLE item});

sub total { return $node->safe_psql('postgres', "SELECT sum(n) FROM $_[0]"); }

sub directory_of
{
	my $oid = $node->safe_psql('postgres',
		"SELECT oid FROM pg_tablespace WHERE spcname = '$_[0]'");

	return (glob($node->data_dir . "/pg_tblspc/$oid/PG_*"))[0];
}

sub move { return rename($_[0], $_[1]) || die "cannot rename $_[0]: $!"; }

sub crash_in
{
	my $session = $node->background_psql('postgres');

	$session->query_safe($_[0]);
	$node->safe_psql('postgres', 'CHECKPOINT');
	$node->stop('immediate');
	$session->{run}->kill_kill;
	return;
}

sub wait_for_rollbacks
{
	return $node->poll_query_until('postgres',
		'SELECT count(*) = 0 FROM pg_stat_progress_rollback')
	  || die 'rollbacks do not finish';
}

# A stray file that is no undo segment keeps the search pending, until the
# launcher, which is stopped once the file has gone, tries again.
my $stray = $node->data_dir . '/base/9/200000';
$node->stop;
append_to_file($stray, 'x' x 8192);
$node->start;
$node->poll_query_until('postgres', 'SELECT failures > 0 FROM pg_stat_progress_rollback')
  or die 'the search does not fail';
my ($launcher) = suspend($node, 'undo worker launcher');
unlink $stray or die "cannot remove $stray: $!";

my $session = $node->background_psql('postgres');
$session->query_safe('BEGIN; ALTER TABLE on_heap ALTER n TYPE int8; UPDATE item SET n = 2');
$node->safe_psql('postgres', 'SELECT pg_current_xact_id()');
$session->query_safe(
	'ALTER TABLE item SET TABLESPACE for_tables; SELECT pg_finish_rollbacks(); COMMIT');
$session->quit;
kill 'CONT', $launcher;
is(total('item'), 2000, "a search spares the searcher's own changes");
is(total('on_heap'), 1000, 'and its files');
wait_for_rollbacks();

my $away = $node->basedir . '/away';
my $directory = directory_of('for_tables');
crash_in('BEGIN; UPDATE item SET n = 3');
move($directory, $away);
$node->start;
ok( $node->poll_query_until(
		'postgres',
		"SELECT last_error LIKE 'could not access tablespace%' FROM pg_stat_progress_rollback"),
	"a rollback waits for its table's tablespace");
move($away, $directory);
wait_for_rollbacks();
is(total('item'), 2000, 'and is done when that is back');

$directory = directory_of('for_undo');
crash_in('SET undo_tablespaces = for_undo; BEGIN; UPDATE item SET n = 4');
move($directory, $away);
ok(!$node->start(fail_ok => 1), 'the server does not start without a tablespace of undo');
move($away, $directory);
$node->start;
wait_for_rollbacks();
is(total('item'), 2000, 'with it, the rollback is done');

# The rewrite's commit reaches neither clog nor, after pg_resetwal, the WAL.
$node->safe_psql(
	'postgres', q{
	CHECKPOINT; VACUUM FULL on_heap;
	SELECT count(*) FROM pg_class;
	SELECT pg_buffercache_evict_all()});
my $next = $node->safe_psql('postgres', 'SELECT pg_current_xact_id()') + 100;
$node->stop('immediate');
system_or_bail('pg_resetwal', '--force', '--next-transaction-id' => $next, $node->data_dir);
$node->start;
wait_for_rollbacks();
is(total('on_heap'), 1000, 'pg_resetwal does not cost a committed table its file');

done_testing();
