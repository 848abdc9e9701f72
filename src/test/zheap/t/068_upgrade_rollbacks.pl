# pg_upgrade refuses a cluster with rollbacks that have pages left to change, and
# finishes none.  ZHEAP_OLD_INSTALL may name another release for the old cluster.

use strict;
use warnings FATAL => 'all';

use Digest::MD5 qw(md5_hex);
use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;
use ZheapTest qw(attach crash digest require_injection_points start_zheap_node upgrade_command wait_at);

chdir $PostgreSQL::Test::Utils::tmp_check or die "cannot change directory: $!";

my $old = PostgreSQL::Test::Cluster->new('old', install_path => $ENV{ZHEAP_OLD_INSTALL});
$old->init;
$old->append_conf('postgresql.conf', require_injection_points() . "storage_engine = zheap\nautovacuum = off");
$old->start;

my $new = start_zheap_node('new');
$new->stop;

sub query { return $old->safe_psql('postgres', shift); }

sub upgrade { return upgrade_command($old, $new, '--link', @_); }

sub is_refused
{
	my ($name, @options) = @_;

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	command_checks_all(upgrade(@options), 1, [qr/not yet rolled back.*normally.*standbys catch up/s], [], $name);
	return;
}

# Recover from a crash with no undo workers, so that the rollbacks are left.
sub recover_only
{
	my $pg_ctl = $old->config_data('--bindir') . '/pg_ctl';

	system_or_bail($pg_ctl, '-D', $old->data_dir, '-l', $old->logfile, '-o', '-b', 'start');
	system_or_bail($pg_ctl, '-D', $old->data_dir, 'stop');
	return;
}

sub start_and_finish
{
	$old->start;
	$old->poll_query_until('postgres', 'SELECT count(*) = 0 FROM pg_stat_progress_rollback') or die;
	return;
}

query(
	'CREATE EXTENSION injection_points;
	 CREATE TABLE item (id int PRIMARY KEY, n int); INSERT INTO item SELECT g, 0 FROM generate_series(1, 2000) g;
	 CREATE UNLOGGED TABLE draft (LIKE item)');
my $expected = digest($old, 'item');
my $file = $old->data_dir . '/' . query("SELECT pg_relation_filepath('item')");

note 'after a crash';
my $session = $old->background_psql('postgres');
$session->query_safe('BEGIN; UPDATE item SET n = 9; DELETE FROM item WHERE id < 100');
crash($old, $session);
recover_only();
my $pages = md5_hex(slurp_file($file));
is_refused('a check fails', '--check');
is_refused('so does the upgrade');
is_refused('and a second try');
is(md5_hex(slurp_file($file)), $pages, 'the table is as the standbys have it');
start_and_finish();

note 'with the slot on a TPD page';
my @writers = map { $old->background_psql('postgres') } 1 .. 5;
$writers[ $_ - 1 ]->query_safe("BEGIN; UPDATE item SET n = n + " . ($_ == 5) * 1 . " WHERE id = $_") for 1 .. 5;
$_->query_safe('COMMIT') for @writers[ 0 .. 3 ];
crash($old, @writers);
recover_only();
is_refused('a check fails', '--check');
start_and_finish();

note 'with a rollback in the background';
attach($old, 'undo-worker-before-page');
query('SET rollback_overflow_size = 0; BEGIN; INSERT INTO draft TABLE item; ROLLBACK');
wait_at($old, 'undo-worker-before-page');
is_refused('a check of the running server fails', '--check');
$old->stop;
is_refused('and one after a clean shutdown', '--check');
start_and_finish();
command_ok(upgrade('--check'), 'a check of the running server passes when that is done');

note 'with aborted transactions in undo, but on no page';
my $reader = $old->background_psql('postgres');
$reader->query_safe('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT');
query('BEGIN; UPDATE item SET n = 9; ROLLBACK; CREATE TABLE gone AS TABLE item');
attach($old, 'undo-worker-before-page');
query('SET rollback_overflow_size = 0; BEGIN; DELETE FROM gone; ROLLBACK; DROP TABLE gone');
$session = $old->background_psql('postgres');
$session->query_safe('BEGIN; SELECT FROM item WHERE id = 1 FOR UPDATE; CREATE TABLE unborn AS TABLE item');
crash($old, $reader, $session);
recover_only();
command_ok(upgrade('--check'), 'a check passes');
command_ok(upgrade(), 'so does the upgrade');
$new->start;
is(digest($new, 'item'), $expected, 'just the committed rows arrive');

done_testing();
