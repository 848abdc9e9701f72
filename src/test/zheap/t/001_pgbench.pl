
# pgbench's tables are smaller on zheap, and updates do not make them grow.

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;
use ZheapTest qw(balances digest undo_segments wait_for_discard);

my $clients = 16;

my $node = PostgreSQL::Test::Cluster->new('main');
$node->init;
$node->append_conf('postgresql.conf',
	"autovacuum = off\nlog_statement = none\nshared_buffers = 256MB\nmax_wal_size = 1GB\nundo_retention_size = 0"
);
$node->start;

sub query { return $node->safe_psql('postgres', shift); }

sub sizes
{
	return query(
		"SELECT pg_relation_size('pgbench_accounts'),
			pg_relation_size('pgbench_accounts_pkey')");
}

# Choose the engine, and load the tables.
is(query('SHOW storage_engine'), 'heap', 'heap is the default');
query("ALTER SYSTEM SET storage_engine = 'zheap'");
$node->restart;
$node->command_ok([qw(pgbench -i -q -s 10 postgres)], 'pgbench -i');

is( query(
		"SELECT amname, count(*) FROM pg_class JOIN pg_am a ON a.oid = relam
		 WHERE relname ~ '^pgbench_' AND relkind = 'r' GROUP BY 1"),
	'zheap|4',
	'all four tables are zheap');
is( query(
		'SELECT mode() WITHIN GROUP (ORDER BY n) FROM
		 (SELECT count(*) n FROM pgbench_accounts GROUP BY (ctid::text::point)[0]) p'
	),
	73,
	'a page holds 73 accounts');
cmp_ok(
	query(
		"CREATE UNLOGGED TABLE on_heap USING heap AS TABLE pgbench_accounts;
		 SELECT pg_relation_size('pgbench_accounts')::float8 / pg_relation_size('on_heap');
		 DROP TABLE on_heap"),
	'<=', 0.845,
	"accounts is at most 0.845 of heap's size");

# Update every row.
my $sizes = sizes();
foreach my $filler (qw(aaaaaa bbbbbb cccccc))
{
	query("UPDATE pgbench_accounts SET filler = '$filler'");
	is( query("SELECT count(*) FROM pgbench_accounts WHERE filler = '$filler'"),
		1_000_000,
		"every filler is $filler");
	is(sizes(), $sizes, 'neither table nor index grew');
}

my $rows = digest($node, 'pgbench_accounts');
query(
	"BEGIN;
	 UPDATE pgbench_accounts SET filler = 'dddddd', abalance = aid;
	 ROLLBACK");
is(digest($node, 'pgbench_accounts'), $rows, 'rollback restores every row');

# Run pgbench under an old snapshot.
my $old = $node->background_psql('postgres');
$old->set_query_timer_restart;
$old->query_safe('BEGIN ISOLATION LEVEL REPEATABLE READ');
is($old->query_safe(balances()), '0|0|0|0', 'the balances start at zero');

$node->command_like(
	[ qw(pgbench -n -t 500 -c), $clients, 'postgres' ],
	qr{processed: 8000/8000\nnumber of failed transactions: 0 },
	'pgbench runs without errors');
like(query(balances()), qr/^(-?\d+)\|\1\|\1\|\1$/, 'the balances agree');
is(query('SELECT count(*) FROM pgbench_history'),
	8000, 'every transaction is in the history');
is($old->query_safe(balances()),
	'0|0|0|0', 'the old snapshot sees its old sums');
is(sizes(), $sizes, 'accounts did not grow');

# Each backend may keep one segment open, and so short a run fills none.  Make
# enough undo to tell whether it goes.
my $open_segments = $clients + 3;
query(
	"UPDATE pgbench_accounts SET filler = repeat('e', 84) WHERE aid <= 400000");
cmp_ok(undo_segments($node), '>', $open_segments,
	'the old snapshot holds undo');
$old->query_safe('COMMIT');
ok(wait_for_discard($node, $open_segments, 10),
	'the undo is gone within 10 seconds of its end');
$old->quit;

done_testing();
