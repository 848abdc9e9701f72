
# Loads that are stored as groups: who waits for them, and their rollback.

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;
use UndoGrowth qw(attempt);
use ZedstoreTest qw(check_model check_repacked create_packed load resume start_blocked start_zedstore_node
  stop_at storage summary twice wait_for_horizon);
use ZheapTest qw(require_injection_points start_query wait_at wait_until);

my $node = start_zedstore_node('main', require_injection_points());

sub query { return $node->safe_psql('postgres', shift); }

my ($loader, $reader, $writer, $other) = map { $node->background_psql('postgres', on_error_stop => 0) } 1 .. 4;

my $load = load(1001, 2000);
my $vacuum = 'VACUUM (TRUNCATE false) stock';

sub begin_load
{
	my ($sql) = @_;

	$loader->query_safe('BEGIN;' . ($sql // '') . twice($load));
	die 'the load is not a group' if storage($node, 'groups') != 2;
	return;
}

# Have a session fill a stripe, with three rows to a block, and return the range of their
# TIDs.  Loads take blocks again only when a whole stripe is empty.
sub load_stripe
{
	my ($session, $first, $sql) = @_;

	query('ALTER TABLE stock SET (fillfactor = 10)');
	return $session->query_safe(
		($sql // '') . twice(load($first, $first + 3069)) . "SELECT min(ctid), max(ctid) FROM stock WHERE id >= $first");
}

sub wait_for_dead_group
{
	wait_until(sub { storage($node, 'groups') == 1 }) or die 'the load is not rolled back';
	return;
}

# Unique checks and upserts wait for the load.
foreach my $case (
	[ 'an insert', '', 1500, '23505' ],
	[ 'DO NOTHING', 'ON CONFLICT DO NOTHING', 1500 ],
	[ 'DO UPDATE', 'ON CONFLICT (id) DO UPDATE SET n = -stock.n', -1500 ])
{
	my ($kind, $clause, $n, $error) = @$case;

	foreach my $end (qw(COMMIT ROLLBACK))
	{
		my $name = "$kind behind a load's $end";

		create_packed($node, 1000);
		begin_load();
		start_blocked($node, $writer, "INSERT INTO stock VALUES (1500, 0, repeat(md5('1500'), 6)) $clause");
		$loader->query_safe($end);
		is($writer->query('\echo :SQLSTATE'), $end eq 'COMMIT' && $error || '00000', "$name: its outcome");
		$writer->{stderr} = '';
		query($end eq 'COMMIT'
			? "UPDATE model SET n = $n WHERE id = 1500"
			: "INSERT INTO model VALUES (1500, 0, repeat(md5('1500'), 6))");
		check_model($node, "$name: rows");
	}
}

# One load waits for another, and then fails on its last row.
create_packed($node, 1000);
begin_load();
start_blocked($node, $writer, 'INSERT INTO stock SELECT g, g, repeat(md5(g::text), 6) FROM generate_series(3000, 2000, -1) g');
$loader->query_safe('COMMIT');
is($writer->query('\echo :SQLSTATE'), '23505', 'a load behind a load fails');
$writer->{stderr} = '';
check_repacked($node, 'a load behind a load');

# A load is in the directory, but not yet in the index.
create_packed($node, 1000);
stop_at($node, $loader, 'zedstore-group-loaded', $load);
query(twice(load(1500, 1500)) . $vacuum);
check_model($node, 'a load without index entries is not seen');
query("SELECT injection_points_wakeup('zedstore-group-loaded')");
is($loader->query('\echo :SQLSTATE'), '23505', 'and fails on a key that was taken meanwhile');
$loader->{stderr} = '';
check_repacked($node, 'a load without index entries');

# An older snapshot never sees a load, and keeps VACUUM from settling it.
create_packed($node, 1000);
begin_load();
my $rows = $reader->query_safe('BEGIN ISOLATION LEVEL REPEATABLE READ;' . summary('model'));
$loader->query_safe('COMMIT');
query(twice('UPDATE stock SET n = 0 WHERE id % 300 = 0') . $vacuum);
is($reader->query_safe(summary('stock')), $rows, 'an older snapshot does not see a load');
is($reader->query_safe('SET LOCAL enable_seqscan = off; SELECT count(*) FROM stock WHERE id > 0; COMMIT'),
	1000, 'nor do its index-only scans');
check_repacked($node, 'an older snapshot');

# Each way to roll back.  The loader has changed some of its rows, and of the older ones.
my $changes = twice('UPDATE stock SET n = 0 WHERE id % 250 = 0') . twice('DELETE FROM stock WHERE id % 250 = 1');
my $background = 'SET LOCAL rollback_overflow_size = 0;';
foreach my $case (
	[ 'ROLLBACK', '', 'ROLLBACK' ],
	[ 'an error', '', 'SELECT 1 / 0; ROLLBACK' ],
	[ 'a savepoint', twice('UPDATE stock SET n = -1 WHERE id = 500') . 'SAVEPOINT s;', 'ROLLBACK TO s; COMMIT' ],
	[ 'ROLLBACK PREPARED', '', "PREPARE TRANSACTION 'load'; ROLLBACK PREPARED 'load'" ],
	[ 'a worker', $background, 'ROLLBACK' ])
{
	my ($name, $before, $end) = @$case;

	create_packed($node, 1000);
	my $tids = load_stripe($loader, 1001, "BEGIN; $before");
	is(storage($node, 'groups, unpacked_rows'), '2|0', "$name: the load is a group");
	$loader->query_safe($changes);
	attempt($loader, $end);
	check_model($node, "$name: rows at once");
	wait_for_dead_group();
	check_repacked($node, $name);
	is(query("SELECT reltuples FROM pg_class WHERE relname = 'stock_pkey'"),
		query('SELECT count(*) FROM model'), "$name: the index has no other entries");

	# An entry that had stayed would now lead to another row.
	is(load_stripe($other, 5001), $tids, "$name: the TIDs are used again");
	check_model($node, "$name: rows after that");
}

# A savepoint between two loads, and changes to the first that are rolled back with the second.
create_packed($node, 1000);
begin_load();
$loader->query_safe('SAVEPOINT s;' . $changes . twice(load(2001, 3000)) . 'ROLLBACK TO s;' . twice(load(2001, 2900)));
is($loader->query_safe(summary('stock')), $loader->query_safe(summary('model')), 'a loader sees what it has kept');
$loader->query_safe("PREPARE TRANSACTION 'load'");
query($vacuum);
check_model($node, 'a prepared load is not seen');
query("COMMIT PREPARED 'load'");
check_model($node, 'until it commits');
check_repacked($node, 'a savepoint between loads');

# A session's next row goes to the last block of its load, while another rolls that back.
my $late = "INSERT INTO stock VALUES (9000, 0, 'late')";
foreach my $case (
	[ 'ROLLBACK PREPARED', $other, "ROLLBACK PREPARED 'load'", "PREPARE TRANSACTION 'load'" ],
	[ 'a worker', $loader, 'ROLLBACK', $background ])
{
	my ($name, $session, $rollback, $before) = @$case;
	my $point = 'zedstore-load-half-rolled-back';

	create_packed($node, 1000);
	load_stripe($loader, 1001, 'BEGIN;');
	$loader->query_safe($before);
	stop_at($node, $session, $point, $rollback);
	check_model($node, "$name is halfway: rows");
	is($loader->query_safe(twice($late) . 'SELECT ctid FROM stock WHERE id = 9000'),
		'(2047,2)', "$name is halfway: a block of the load is unpacked");
	resume($node, $session, $point);

	# Rows that the rollback had missed would now pass for committed.
	wait_for_horizon($node);
	check_model($node, "$name is done: rows");
	check_repacked($node, "$name is done");
}

# A load takes the empty block that an inserter is about to give a page.
create_packed($node, 1000);
stop_at($node, $writer, 'zedstore-before-unpack', twice($late));
is(query(twice($load) . "SELECT min(ctid) FROM stock WHERE id > 1000"), '(28,1)', 'a load takes a block that is being unpacked');
resume($node, $writer, 'zedstore-before-unpack');
check_model($node, 'and loses no row');
check_repacked($node, 'a load during unpacking');

# The row pages over a load are moved between the two halves of its rollback.
create_packed($node, 1000, 'UPDATE stock SET n = 0');
begin_load();
$loader->query_safe('UPDATE stock SET n = 0 WHERE id > 1000 AND id % 250 = 0');
stop_at($node, $loader, 'zedstore-load-half-rolled-back', 'ROLLBACK');
start_query($other, 'VACUUM stock');
wait_at($node, 'VacuumTruncate');
resume($node, $loader, 'zedstore-load-half-rolled-back');
$other->query_safe('');
check_model($node, 'a move during a rollback: rows');
check_repacked($node, 'a move during a rollback');

# A worker comes to blocks that VACUUM has rolled back and cut off: the last stripe, or all.
foreach my $kept (3070, 0)
{
	create_packed($node, 1000);
	query(twice('TRUNCATE stock'));
	load_stripe($other, 1) if $kept;
	query('ALTER TABLE stock RESET (fillfactor)');
	$loader->query_safe("BEGIN; $background");
	$loader->query_safe(load($_ + 1, $_ + 300)) for map { 5000 + 300 * $_ } 0 .. 5;
	stop_at($node, $loader, 'undo-worker-before-page', 'ROLLBACK');
	query('VACUUM stock');
	is(storage($node, 'packed_rows, row_pages, free_pages < 10'), "$kept|0|t", "$kept rows: VACUUM is ahead of a worker");
	resume($node, $loader, 'undo-worker-before-page');
	wait_for_horizon($node);
	query(twice(load(5001, 6000)));
	check_model($node, "$kept rows: the worker does no harm");
}

# The inserter has its copy of that block from before the rollback.
foreach my $name ('rolled back', 'dropped', 'replaced by a load')
{
	create_packed($node, 1000);
	my $tids = load_stripe($loader, 1001, 'BEGIN;');
	$loader->query_safe("PREPARE TRANSACTION 'load'");
	stop_at($node, $loader, 'zedstore-before-unpack', "$late RETURNING ctid");
	query("ROLLBACK PREPARED 'load'");
	wait_for_dead_group();
	query($vacuum) if $name ne 'rolled back';
	is(load_stripe($other, 5001), $tids, 'a load takes the blocks of a dead one') if $name =~ /replaced/;
	like(resume($node, $loader, 'zedstore-before-unpack'), qr/^\(2047,/, "a group is $name during unpacking: the row goes there");
	query($late =~ s/stock/model/r);
	wait_for_horizon($node);
	check_model($node, "a group is $name during unpacking: rows");
	check_repacked($node, "a group is $name during unpacking");
}

# A scan has found the load in the directory before its rollback.
foreach my $name ('rolled back', 'replaced by a load')
{
	create_packed($node, 1000);
	load_stripe($loader, 1001, 'BEGIN;');
	stop_at($node, $reader, 'zedstore-scan-before-group', "SELECT count(*) FROM stock WHERE ctid >= '(1024,0)'");
	$loader->query_safe('ROLLBACK');
	if ($name =~ /replaced/)
	{
		query($vacuum);
		load_stripe($other, 5001);
	}
	is(resume($node, $reader, 'zedstore-scan-before-group'), 0, "a group is $name under a scan");
}

# So has an index scan its entries.
create_packed($node, 1000);
my $tids = load_stripe($loader, 1001, 'BEGIN;');
$reader->query_safe('BEGIN; SET LOCAL enable_seqscan = off');
foreach my $scan ([ 'plain', 'id, n', 'bitmapscan' ], [ 'only', 'id', 'bitmapscan' ], [ 'bitmap', 'id', 'indexscan' ])
{
	$reader->query_safe(
		"SET LOCAL enable_$scan->[2] = off; DECLARE c_$scan->[0] CURSOR FOR SELECT $scan->[1] FROM stock WHERE id >= 999;
		 MOVE 2 IN c_$scan->[0]; SET LOCAL enable_$scan->[2] = on");
}
$loader->query_safe('ROLLBACK');
is($reader->query_safe('FETCH ALL FROM c_plain; FETCH ALL FROM c_only'), '', 'index scans pass over a dead group');
query($vacuum);
is(load_stripe($other, 5001), $tids, 'a load takes the TIDs that a bitmap has');
is($reader->query_safe('FETCH ALL FROM c_bitmap; COMMIT'), '', 'which finds nothing there');

# Indexes are built while a worker has the rollback before it, or half of it.
foreach my $point ('undo-worker-before-page', 'zedstore-load-half-rolled-back')
{
	create_packed($node, 1000);
	begin_load($background);
	$loader->query_safe($changes);
	stop_at($node, $loader, $point, 'ROLLBACK');
	query('CREATE UNIQUE INDEX stock_n ON stock (n);' . twice($load));
	check_model($node, "$point: the same keys are loaded again");
	resume($node, $loader, $point);
	wait_until(sub { storage($node, 'groups') == 2 }) or die 'the load is not rolled back';
	check_repacked($node, $point);
	is(query("SET enable_seqscan = off; SELECT count(*), bt_index_check('stock_n', true, true) FROM stock WHERE n > 0"),
		'2000|', "$point: the new index has each row once");
}

# A summary must cover a load that is in progress, and a concurrent build must wait for it.
create_packed($node, 1000);
query('CREATE INDEX stock_n ON stock USING brin (n) WITH (pages_per_range = 2)');
begin_load();
cmp_ok(query("SELECT brin_summarize_new_values('stock_n')"), '>', 10, 'a load in progress is summarized');
start_blocked($node, $other, 'CREATE INDEX CONCURRENTLY stock_label ON stock (label)');
$loader->query_safe('COMMIT');
$other->query_safe('');
is(query("SET enable_seqscan = off; SELECT count(*), bt_index_check('stock_label', true) FROM stock WHERE n > 1200"),
	'800|', 'both indexes have its rows');

# Write skew through a load, which the other reads before or after it is stored.
my $serializable = 'BEGIN ISOLATION LEVEL SERIALIZABLE;';
foreach my $read ('n = 1500', 'id = 1500')
{
	foreach my $order ('before', 'after')
	{
		my $look = "$serializable SELECT count(*) FROM stock WHERE $read";

		create_packed($node, 1000);
		query('CREATE TABLE IF NOT EXISTS flag USING heap AS SELECT 0 AS n');
		$reader->query_safe($look) if $order eq 'before';
		$loader->query_safe("$serializable SELECT n FROM flag; $load");
		$reader->query_safe($look) if $order eq 'after';
		$loader->query_safe('COMMIT');
		is(attempt($reader, 'UPDATE flag SET n = 1'), '40001', "a search for $read $order a load conflicts with it");
		$reader->query_safe('ROLLBACK');
	}
}

# More transactions than a page has slots change a block of a load that is not yet settled.
create_packed($node, 1000);
$rows = $reader->query_safe('BEGIN ISOLATION LEVEL REPEATABLE READ;' . summary('model'));
query(twice($load));
my @crowd = map { $node->background_psql('postgres') } 0 .. 6;
$crowd[$_]->query_safe('BEGIN;' . twice("UPDATE stock SET n = 0 WHERE id = 1500 + $_")) for 0 .. $#crowd;
query($vacuum);
is(storage($node, 'row_pages'), 2, 'a crowd on a load has a row page and a TPD page');
$crowd[$_]->query_safe($_ % 2 ? 'COMMIT' : 'ROLLBACK') for 0 .. $#crowd;
check_model($node, 'a crowd on a load: rows');
is($reader->query_safe(summary('stock') . '; COMMIT'), $rows, "a crowd on a load: an older snapshot's rows");
wait_for_horizon($node);
check_repacked($node, 'a crowd on a load');

$_->quit for @crowd, $loader, $reader, $writer, $other;
ok(!$node->log_contains(qr/WARNING:|undo worker.*exit code/), 'no worker complained');

done_testing();
