# Undo that nobody needs leaves the disk, although its file is not full.

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;
use ZheapTest qw(start_zheap_node wait_for_removal);

my $node = start_zheap_node('main');

sub query { return $node->safe_psql('postgres', shift); }

sub files_with
{
	my ($text) = @_;

	query('CHECKPOINT');
	return grep { index(slurp_file($_), $text) >= 0 } glob($node->data_dir . '/base/9/*');
}

# Each session has undo files of its own.
sub session_that_replaced
{
	my ($text, $kind) = @_;
	my $session = $node->background_psql('postgres');

	$session->query_safe("CREATE $kind TABLE $text AS SELECT '$text value' AS v; UPDATE $text SET v = ''");
	return $session;
}

# In another cluster, a file's last writer has the last xid of an epoch.
my $late = start_zheap_node('late');
$late->safe_psql('postgres', 'VACUUM (FREEZE)');
$late->stop;
system_or_bail(
	'pg_resetwal', '--pgdata' => $late->data_dir,
	'--oldest-transaction-id' => 2**32 - 50,
	'--next-transaction-id' => 2**32 - 2);
append_to_file($late->data_dir . '/pg_xact/0FFF', "\0" x (32 * 8192));
$late->start;
my $last = $late->background_psql('postgres');
$last->query_safe('CREATE TABLE t (n int)');
is($last->query_safe('INSERT INTO t VALUES (1) RETURNING xmin'), 2**32 - 1, 'the last xid of an epoch writes undo');
my @last_files = grep { !m{/1$} } glob($late->data_dir . '/base/9/*');

my $idle = session_that_replaced('idle', '');
my $busy = session_that_replaced('busy', '');
my $holder = session_that_replaced('holder', '');
query('CREATE DATABASE doomed');
$node->safe_psql('doomed', "CREATE TABLE t AS SELECT 'dropped value' AS v; UPDATE t SET v = ''");
query('DROP DATABASE doomed');

my @unneeded = map { files_with("$_ value") } 'idle', 'dropped';
is(scalar(@unneeded), 2, 'open files have old values');

# A snapshot from after those changes, which needs one more.
query('SELECT pg_current_xact_id()');
$holder->query_safe("UPDATE holder SET v = 'needed value'");
my $round = sub {
	my $xid = query('SELECT pg_current_xact_id()');
	$busy->query_safe('UPDATE busy SET v = v');
	$node->poll_query_until('postgres', "SELECT horizon > '$xid' FROM pg_stat_undo") or die 'the horizon does not rise';
};
$round->() for 1 .. 2;
my $reader = $node->background_psql('postgres');
$reader->query_safe('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT');
$holder->query_safe("UPDATE holder SET v = ''");

ok(wait_for_removal(@unneeded), 'the files of an idle session and of a dropped database go');
is(join(' ', map { files_with("$_ value") } 'idle', 'dropped'), '', 'and their values with them');
is($reader->query_safe('TABLE holder'), 'needed value', 'a snapshot keeps what it needs');

is($idle->query_safe("UPDATE idle SET v = 'again'; BEGIN; UPDATE idle SET v = 'never'; ROLLBACK; TABLE idle"),
	'again', 'a session whose file has gone writes and rolls back');

my @needed = map { files_with("$_ value") } 'needed', 'busy';
$reader->quit;
ok(wait_for_removal(@needed), 'the other files go when the snapshot has ended');

ok(@last_files && wait_for_removal(@last_files), 'so does the file of the last xid of an epoch');

$_->quit for $idle, $busy, $holder, $last;

done_testing();
