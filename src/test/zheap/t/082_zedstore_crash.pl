
# A crash at each step of loading, unpacking, packing and shrinking.

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;
use ZedstoreTest qw(check_model check_repacked create_packed load start_zedstore_node stop_at storage summary twice
  wait_for_horizon);
use ZheapTest qw(crash require_injection_points start_query wait_at wait_until);

my $node = start_zedstore_node('main', require_injection_points() . 'wal_consistency_checking = all',
	allows_streaming => 1);

sub query { return $node->safe_psql('postgres', shift); }

# The pages in use that are neither row pages nor those of a live group.
sub other_pages
{
	return storage(
		$node, "pg_relation_size('stock') / current_setting('block_size')::int - free_pages - row_pages -
		(SELECT count(DISTINCT page) FROM unnest('{id,n,label}'::name[]) c, pg_zedstore_column_pages('stock', c))");
}

create_packed($node, 700);
my $overhead = other_pages();

my $scatter = 'UPDATE stock SET n = -n WHERE id % 50 = 1; DELETE FROM stock WHERE id % 50 = 3';
my $load = load(1001, 1700);

# Each has a name, a point, the statement that gets there, and whether pages leak.
foreach my $case (
	[ 'a load is written', 'group-written', $load, 1 ],
	[ 'a load is listed', 'group-loaded', $load ],
	[ 'a load is half rolled back', 'load-half-rolled-back', "BEGIN; $load; DELETE FROM stock WHERE id % 200 = 0; ROLLBACK" ],
	[ 'unpacking', 'before-unpack', "BEGIN; $load; UPDATE stock SET n = 0" ],
	[ 'a group is built', 'group-built', 'VACUUM stock' ],
	[ 'a group is written', 'group-written', 'VACUUM stock', 1 ],
	[ 'a group is replaced', 'group-replaced', 'VACUUM stock', 1 ],
	[ 'releasing', 'before-release', 'VACUUM stock' ],
	[ 'a move is written', 'group-written', 'VACUUM stock', 1 ],
	[ 'a move is listed', 'group-replaced', 'VACUUM stock', 1 ],
	[ 'truncating', 'before-truncation', 'VACUUM stock' ],
	[ 'a dead group is dropped', 'group-replaced', "BEGIN; $load; ROLLBACK; VACUUM stock", 1 ])
{
	my ($name, $step, $sql, $leaks) = @$case;
	my $session = $node->background_psql('postgres');

	create_packed($node, 700, $sql eq 'VACUUM stock' ? $scatter : '');
	query('VACUUM (TRUNCATE false) stock') if $name =~ /move/;

	# Replay begins in the middle of these, and before the table's creation for the others.
	stop_at($node, $session, "zedstore-$step", $sql);
	query('CHECKPOINT') if $name =~ /listed|rolled back|releasing/;
	crash($node, $session);
	$node->start;

	check_model($node, "$name: rows after recovery");
	cmp_ok(other_pages(), '>', $overhead + 1, "$name: pages have leaked") if $leaks;
	wait_until(sub { storage($node, 'groups') == 1 }) or die 'the load is not rolled back';
	query(twice(load(2001, 2700)));
	check_repacked($node, $name);
	is(other_pages(), $overhead, "$name: no page is lost");
}

# A locked row page has been copied, and the old one is not yet free.
create_packed($node, 700, $scatter);
query("BEGIN; SELECT FROM stock WHERE id = 700 FOR UPDATE; UPDATE stock SET n = 0 WHERE id = 651; PREPARE TRANSACTION 'holder'");
my $mover = $node->background_psql('postgres');
stop_at($node, $mover, 'zedstore-page-moved', 'VACUUM stock');
crash($node, $mover);
$node->start;
is(query('SELECT id FROM stock WHERE id >= 699 FOR UPDATE SKIP LOCKED'), 699, 'a page is moved: its lock outlasts a crash');
query("ROLLBACK PREPARED 'holder'");
check_repacked($node, 'a page is moved');
is(other_pages(), $overhead, 'a page is moved: no page is lost');

# An error leaks as a crash does, and the transaction can go on.
foreach my $case ([ 'group-written', "BEGIN; SAVEPOINT s; $load; ROLLBACK TO s; COMMIT" ], [ 'group-replaced', 'VACUUM stock' ])
{
	my ($step, $sql) = @$case;

	create_packed($node, 700, $scatter);
	$node->psql(
		'postgres',
		"SELECT injection_points_attach('zedstore-$step', 'error'); $sql; SELECT injection_points_detach('zedstore-$step')",
		on_error_stop => 0);
	cmp_ok(other_pages(), '>', $overhead + 2, "an error at $step: pages have leaked");
	check_repacked($node, "an error at $step");
	is(other_pages(), $overhead, "an error at $step: no page is lost");
}

# Replay of whole histories: a prepared load, row pages that are moved, and a truncation
# after which the file grows again.
create_packed($node, 700, $scatter);
my $size = query("SELECT pg_relation_size('stock')");
query('CHECKPOINT; VACUUM stock');
cmp_ok(query("SELECT pg_relation_size('stock')"), '<', $size / 2, 'the file is truncated');
query(twice($scatter) . 'BEGIN;' . twice($load) . twice('DELETE FROM stock WHERE id % 300 = 0') . "PREPARE TRANSACTION 'kept';"
	  . 'BEGIN;' . twice(load(2001, 2700)) . "PREPARE TRANSACTION 'dropped'");
my $vacuum = $node->background_psql('postgres');
start_query($vacuum, 'VACUUM stock');
wait_at($node, 'VacuumTruncate');
crash($node, $vacuum);
$node->start;
check_model($node, 'prepared loads are not seen after recovery');
query("COMMIT PREPARED 'kept'; ROLLBACK PREPARED 'dropped'");
check_model($node, 'one commits, and one is rolled back');
check_repacked($node, 'prepared loads');

# Without full page images, replay meets pages that have since been put to other uses.
$node->append_conf('postgresql.conf', "full_page_writes = off\nwal_consistency_checking = ''");
$node->restart;
create_packed($node, 1400, $scatter);
query('CREATE EXTENSION pg_buffercache; CHECKPOINT');
foreach my $round (1 .. 3)
{
	query(twice("UPDATE stock SET n = $round WHERE id % 30 = $round") . 'VACUUM stock;');
	query(twice(load($round * 2000, $round * 2000 + 700)) . "BEGIN; DELETE FROM stock WHERE id % 70 = $round; ROLLBACK");
}
my $session = $node->background_psql('postgres');
$session->query_safe('BEGIN; UPDATE stock SET n = 0 WHERE id % 90 = 0;' . load(9001, 9700));
query('SELECT pg_buffercache_evict_all()');
crash($node, $session);
$node->append_conf('postgresql.conf', "full_page_writes = on\nwal_consistency_checking = all");
$node->start;
check_model($node, 'rows after replay over newer pages');
wait_for_horizon($node);
check_repacked($node, 'replay over newer pages');

# An empty table loses its metapage, and gets another.
query('CHECKPOINT;' . twice('DELETE FROM stock') . 'VACUUM stock');
is(query("SELECT pg_relation_size('stock')"), 0, 'an empty table has an empty file');
query(twice($load) . twice('UPDATE stock SET n = 0 WHERE id = 1001'));

# Unlogged and temporary tables are packed and rolled back like others.
foreach my $kind (qw(TEMPORARY UNLOGGED))
{
	my $sql = "$load; BEGIN; " . load(2001, 2700) . "; UPDATE stock SET n = 0 WHERE id % 99 = 0; ROLLBACK;
		UPDATE stock SET n = 0 WHERE id = 1001; VACUUM stock;" . summary('stock');

	is( query(
			"CREATE $kind TABLE scratch (LIKE stock INCLUDING ALL);"
			  . ($sql =~ s/\bstock\b/scratch/gr)
			  . "; SELECT packed_rows, row_pages FROM pg_zedstore_rows('scratch'); CHECKPOINT"),
		query(summary('model')) . "\n700|0",
		"$kind: rows are packed");
}
query("BEGIN; INSERT INTO scratch SELECT -id, n, label FROM model; COMMIT");
crash($node);
$node->start;
check_model($node, 'rows in a file that began anew');
is(query('SELECT count(*) FROM scratch'), 0, 'a crash empties an unlogged table');
is(query("INSERT INTO scratch TABLE model; SELECT packed_rows FROM pg_zedstore_rows('scratch')"), 700, 'which takes a load');
query('ALTER TABLE scratch SET LOGGED');

# Under wal_level = minimal a new file skips WAL.  At commit it is synced or logged whole.
$node->append_conf('postgresql.conf', "wal_level = minimal\nmax_wal_senders = 0");
crash($node);
$node->start;
is(query(summary('scratch')), query(summary('model')), 'a table that was made logged outlasts a crash');
query('DROP TABLE scratch');

my $create = 'CREATE TABLE stock (LIKE public.model, PRIMARY KEY (id))';
my $change = 'UPDATE stock SET n = 0 WHERE id = 1001';
my %cases = (
	'load' => "BEGIN; $create; $load; $change; COMMIT",
	'savepoint' => "BEGIN; $create; $load; SAVEPOINT s; " . load(2001, 2700) . "; DELETE FROM stock; ROLLBACK TO s; $change; COMMIT",
	'checkpoint' => "BEGIN; $create; $load; CHECKPOINT; $change; COMMIT",
	'truncate' => "$create; $load; BEGIN; TRUNCATE stock; $load; TRUNCATE stock; $load; $change; COMMIT",
	'rewrite' => "$create; $load; $change; VACUUM FULL stock",
	'logged afterwards' => "BEGIN; $create; $load; COMMIT; $change; VACUUM stock");
foreach my $threshold ('0', '1GB')
{
	my @names = sort keys %cases;

	query(qq{CREATE SCHEMA "$_ $threshold"; SET search_path = "$_ $threshold"; SET wal_skip_threshold = '$threshold'; $cases{$_}})
	  for sort { ($b eq 'checkpoint') <=> ($a eq 'checkpoint') } @names;
	crash($node);
	$node->start;
	is( query(qq{SET search_path = "$_ $threshold";} . summary('stock') . "; SELECT groups FROM pg_zedstore_rows('stock')"),
		query(summary('model')) . "\n1",
		"$_, wal_skip_threshold = $threshold") for @names;
}

done_testing();
