
# Rows that nobody vacuums stay right while xids and multixacts wrap around.

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;
use ZheapTest qw(digest start_zheap_node wait_for_discard);

my $node = start_zheap_node('main', "log_autovacuum_min_duration = 0");
$node->safe_psql(
	'postgres', q{
	UPDATE pg_database SET datallowconn = true;
	CREATE TABLE item (id int PRIMARY KEY, n int);
	INSERT INTO item SELECT g, 0 FROM generate_series(1, 3000) g;
	CREATE TABLE twin USING heap AS TABLE item});

# Move both counters to a 64-bit value.  SLRU pages must exist to be continued.
sub jump_to
{
	my ($target) = @_;
	my $short = $target % 2**32;
	my ($oldest_xid, $oldest_multi) = split /\|/,
	  $node->safe_psql('postgres', 'SELECT oldest_xid, oldest_multi_xid FROM pg_control_checkpoint()');

	$node->stop;
	system_or_bail(
		'pg_resetwal', '--pgdata' => $node->data_dir,
		'--epoch' => int($target / 2**32),
		'--next-transaction-id' => $short,
		'--multixact-ids' => "$short,$oldest_multi");
	foreach my $slru ([ 'pg_xact', 2**20 ], [ 'pg_multixact/offsets', 2**16 ])
	{
		my $file = sprintf '%s/%s/%04X', $node->data_dir, $slru->[0], $short / $slru->[1];
		open my $handle, '>', $file or die "cannot create $file: $!";
		print $handle "\0" x (32 * 8192);
		close $handle;
	}
	$node->start;
	return;
}

# Freeze everything but the zheap table, once the horizon lets clog go.
sub freeze_the_rest
{
	my $next = $node->safe_psql('postgres', 'SELECT pg_current_xact_id()::xid');

	wait_for_discard($node, 0) or die 'undo stays';
	foreach my $dbname (qw(template0 template1 postgres))
	{
		my $tables = $node->safe_psql($dbname,
			"SELECT string_agg(oid::regclass::text, ',') FROM pg_class
			 WHERE relkind = 'r' AND relname <> 'item'");
		$node->safe_psql($dbname, "VACUUM (FREEZE) $tables");
	}
	$node->safe_psql('postgres', 'CHECKPOINT');
	cmp_ok($node->safe_psql('postgres', 'SELECT age(oldest_xid) FROM pg_control_checkpoint()'),
		'<', 1_000_000, "clog has caught up at xid $next");
	return;
}

$node->append_conf('postgresql.conf',
	"autovacuum_freeze_max_age = 2000000000\nautovacuum_multixact_freeze_max_age = 2000000000");
$node->safe_psql('postgres', 'CHECKPOINT');

# The steps come back to the same 32-bit values, in four epochs.
foreach my $step (1 .. 13)
{
	my $first = $step * 200;
	my $locker = $node->background_psql('postgres');

	$locker->query_safe("BEGIN; SELECT count(*) FROM (SELECT FROM item WHERE id % 5 = 0 FOR KEY SHARE) s");
	$node->safe_psql(
		'postgres', qq{
		SELECT FROM item WHERE id % 10 = 0 FOR SHARE;
		UPDATE $_ SET n = n + 1 WHERE id BETWEEN $first AND $first + 99;
		DELETE FROM $_ WHERE id = $first + 1;
		BEGIN; UPDATE $_ SET n = -1 WHERE id < 200; ROLLBACK}) for qw(item twin);
	$locker->quit;

	jump_to(int($step / 3) * 2**32 + $step % 3 * 1365 * 2**20 + 2**20 + 100);
	is(digest($node, 'item'), digest($node, 'twin'), "step $step: the rows are right");
	freeze_the_rest();
}

is($node->safe_psql('postgres', 'SELECT pg_current_xact_id()::text::int8 >> 32'),
	4, 'xids have wrapped around four times');
is($node->safe_psql('postgres', 'SELECT count(*) FROM (SELECT FROM item FOR UPDATE NOWAIT) s'),
	2987, 'no stale lock is left');
is( $node->safe_psql(
		'postgres',
		"SELECT relfrozenxid, relminmxid, vacuum_count + autovacuum_count
		 FROM pg_class JOIN pg_stat_user_tables ON oid = relid WHERE relid = 'item'::regclass"),
	'0|0|0',
	'the table never needed a vacuum');

note 'tables that were given freeze limits lose them under default settings';
$node = start_zheap_node('limited');
$node->safe_psql('postgres', 'ALTER DATABASE template0 ALLOW_CONNECTIONS true');
$node->safe_psql(
	$_, q{
	ALTER TABLE information_schema.sql_parts SET ACCESS METHOD zheap;
	UPDATE pg_class SET relfrozenxid = pg_current_xact_id()::xid, relminmxid = '1'
	WHERE relam = (SELECT oid FROM pg_am WHERE amname = 'zheap')}) for qw(template0 template1 postgres);
$node->safe_psql('postgres', 'ALTER DATABASE template0 ALLOW_CONNECTIONS false; CHECKPOINT');

# The naptime only shortens the wait.
$node->append_conf('postgresql.conf', "autovacuum = on\nautovacuum_naptime = 1");
jump_to(500 * 2**20 + 100);
ok( $node->poll_query_until(
		'postgres', 'SELECT max(age(datfrozenxid)) < 2e8 AND max(mxid_age(datminmxid)) < 4e8 FROM pg_database'),
	'the limits of all databases advance');
is( $node->safe_psql(
		'postgres', "SELECT DISTINCT relfrozenxid::text, relminmxid::text FROM pg_class
		 WHERE relam = (SELECT oid FROM pg_am WHERE amname = 'zheap')"),
	'0|0',
	'the table and its TOAST table have none');

done_testing();
