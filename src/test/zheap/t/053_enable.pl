
# pg_enable_zheap on a cluster that has zheap, as after an update of the server.
# suites-long/adopt runs it on a cluster of PostgreSQL's.

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;
use ZheapTest qw(start_standby start_zheap_node);

program_help_ok('pg_enable_zheap');
program_version_ok('pg_enable_zheap');
program_options_handling_ok('pg_enable_zheap');

my $node = start_zheap_node('main', '', allows_streaming => 1);

sub query { return $node->safe_psql('postgres', shift); }

sub dump_all
{
	my ($output) = run_command([ 'pg_dumpall', '--restrict-key=test', '--exclude-database=humble', '-d', $node->connstr ]);
	return $output;
}

like(query('SELECT version()'), qr/^PostgreSQL [\d.]+ \(zheap [\d.]+\) on /, 'version() names zheap');
like(query('SHOW server_version'), qr/^\d+\.\d+$/, 'server_version is a number');
unlike(dump_all(), qr/zheap|undo|rollback|pg_stat/, 'a dump mentions none of the objects');

foreach my $object ('ACCESS METHOD zheap', 'FUNCTION zheap_tableam_handler', 'VIEW pg_stat_undo')
{
	my (undef, undef, $error) = $node->psql('postgres', "DROP $object CASCADE");
	like($error, qr/required by the database system|is a system catalog/, "$object cannot be dropped");
}

query('CREATE TABLE busy (id int PRIMARY KEY)');
my $locker = $node->background_psql('postgres');
$locker->query_safe('BEGIN; REINDEX TABLE busy');
like(query('SELECT reason FROM pg_stat_engine_advice'), qr/indexes is locked/, 'advice waits for no lock');
$locker->quit;

# Make one database look as if an earlier release had enabled it.
query(
	q{
	CREATE ROLE guest LOGIN;
	CREATE DATABASE humble;
	ALTER DATABASE humble SET session_authorization = guest;
	CREATE TABLE item AS SELECT 1 AS n;
	CREATE VIEW mine AS SELECT horizon FROM pg_stat_undo;
	REVOKE SELECT ON pg_stat_undo_holders FROM PUBLIC;
	GRANT EXECUTE ON FUNCTION pg_finish_rollbacks TO PUBLIC;
	DELETE FROM pg_init_privs WHERE objoid = 'pg_stat_get_tuples_moved_other'::regproc;
	DELETE FROM pg_description WHERE objoid = 'pg_stat_get_tuples_moved_other'::regproc;
	DELETE FROM pg_proc WHERE proname = 'pg_stat_get_tuples_moved_other'});
my $before = dump_all();
my $standby = start_standby('standby', $node);

$node->command_like(['pg_enable_zheap'], qr/enabled in all databases/, 'a second run');
is(query('SET ROLE guest; SELECT count(n_tup_moved_other) > 0 FROM pg_stat_table_updates'),
	't', 'adds what is missing');
is(dump_all(), $before, 'and leaves the rest, privileges included');
is(query('SELECT count(*) FROM mine, item'), 1, "a user's view still works");

$node->command_ok([ 'pg_enable_zheap', '-d', 'humble' ], 'through a database that sets the user');
$standby->command_fails_like(['pg_enable_zheap'], qr/enable zheap on its primary/, 'not on a standby');
$node->command_fails_like([ 'pg_enable_zheap', '-U', 'guest' ], qr/only a superuser/, 'nor for a guest');
$node->command_fails_like([ 'pg_enable_zheap', 'postgres' ], qr/unexpected argument/, 'nor for one database');

query(
	q{
	CREATE DATABASE spoilt;
	\c spoilt
	SET allow_system_table_mods = on;
	ALTER VIEW pg_stat_undo RENAME horizon TO other});
$node->command_fails_like(
	['pg_enable_zheap'],
	qr/in database "spoilt".*DETAIL:.*cannot change name of view column/s,
	"a worker's error is reported");
query('DROP DATABASE spoilt');
$standby->stop;

# pg_resetwal makes a pg_control without the mark, but undo's file is enough.
$node->stop;
my $control = $node->data_dir . '/global/pg_control';
my $mark = pack('d', 7654321);
my ($xid) = (run_command([ 'pg_controldata', $node->data_dir ]))[0] =~ /NextXID: *\d+:(\d+)/;
truncate($control, 0) or die "cannot truncate $control: $!";
system_or_bail('pg_resetwal', '-f', '-x', $xid, '-u', 3, '-o', 100000, $node->data_dir);
is(index(slurp_file($control), $mark), -1, 'the mark is lost');
$node->append_conf('postgresql.conf', 'max_worker_processes = 0');
$node->start;
is(query('UPDATE item SET n = 2 RETURNING n'), 2, 'zheap still works');
isnt(index(slurp_file($control), $mark), -1, 'and the mark is back');

$node->command_fails_like(['pg_enable_zheap'], qr/HINT:.*max_worker_processes/, 'it needs a worker');

done_testing();
