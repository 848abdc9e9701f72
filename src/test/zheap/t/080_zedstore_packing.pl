
# Packing, against writers, lockers, scans and index builds; and in the background.

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;
use UndoGrowth qw(attempt reconfigure);
use ZedstoreTest qw(check_cursors check_model check_repacked create_packed label_pages load open_cursors
  resume start_blocked start_zedstore_node stop_at storage summary twice wait_for_horizon);
use ZheapTest qw(attach require_injection_points start_query wait_at wait_until);

my $node = start_zedstore_node('main', require_injection_points());

sub query { return $node->safe_psql('postgres', shift); }

my ($packer, $reader, $writer, $other) = map { $node->background_psql('postgres', on_error_stop => 0) } 1 .. 4;

# This gives row pages to the blocks with ids up to 1000.
my $scatter = 'UPDATE stock SET n = -n WHERE id % 10 = 1 AND id <= 1000; DELETE FROM stock WHERE id % 10 = 3 AND id <= 1000';
my $vacuum = 'VACUUM (TRUNCATE false) stock';

# Each of these is for a block of its own.  Those at 500, 600 and 700 keep their rows.
sub meddle
{
	my ($base) = @_;
	my @id = map { $base + 100 * $_ } 0 .. 7;

	return twice("UPDATE stock SET n = 0 WHERE id = $id[1]")
	  . twice("DELETE FROM stock WHERE id = $id[2]")
	  . twice("SELECT FROM stock WHERE id = $id[3] FOR UPDATE")
	  . 'BEGIN;' . twice("DELETE FROM stock WHERE id = $id[4]") . 'ROLLBACK;'
	  . "BEGIN; SELECT FROM stock WHERE id = $id[5] FOR KEY SHARE; PREPARE TRANSACTION 'locker $base';"
	  . "BEGIN; SELECT FROM stock WHERE id = $id[6] FOR SHARE;"
	  . twice("UPDATE stock SET n = 0 WHERE id = $id[7]");
}

# At the middle two points the packer has the space lock, without which no block is unpacked.
foreach my $step (qw(group-built group-written group-replaced before-release))
{
	my $point = "zedstore-$step";

	create_packed($node, 2000, $scatter);
	stop_at($node, $packer, $point, $vacuum);
	check_model($node, "$step: rows meanwhile");
	my $before = $reader->query_safe('BEGIN ISOLATION LEVEL REPEATABLE READ;' . summary('model'));

	$writer->query_safe(meddle(0));
	my $sql = meddle(1100) . twice("UPDATE stock SET label = repeat(label, 3) WHERE id IN (900, 2000)");
	if ($step =~ /written|replaced/)
	{
		start_blocked($node, $other, $sql);
	}
	else
	{
		$other->query_safe($sql);
	}
	resume($node, $packer, $point);
	$other->query_safe('');

	cmp_ok(storage($node, 'row_pages'), '<', 22, "$step: pages that nobody has touched are released");
	check_model($node, "$step: rows after packing");
	is($reader->query_safe(summary('stock') . '; COMMIT'), $before, "$step: an older snapshot's rows");
	query($vacuum);
	is( query(
			'SELECT id FROM model WHERE id % 100 = 0
			 EXCEPT SELECT * FROM (SELECT id FROM stock WHERE id % 100 = 0 FOR UPDATE SKIP LOCKED) free ORDER BY 1'
		) =~ tr/\n/ /r,
		'500 600 700 900 1600 1700 1800 2000',
		"$step: rows stay locked, also through another VACUUM");

	$writer->query_safe("COMMIT; COMMIT PREPARED 'locker 0'");
	$other->query_safe("ROLLBACK; ROLLBACK PREPARED 'locker 1100'");
	check_repacked($node, $step);
}

# A load takes blocks that the packer has found empty.
create_packed($node, 700, join ';', map { load($_ + 1, $_ + 400) } 700, 1100, 1500);
my $end = query('SELECT max(ctid) FROM stock');
query(twice('DELETE FROM stock WHERE id > 700') . 'VACUUM stock;' . twice('UPDATE stock SET n = 0 WHERE id = 1'));
stop_at($node, $packer, 'zedstore-group-built', $vacuum);
is(query(twice(load(3001, 3700)) . "SELECT max(ctid) < '$end' FROM stock"), 't', 'a load takes blocks that are being packed');
resume($node, $packer, 'zedstore-group-built');
check_model($node, 'a load during packing');
check_repacked($node, 'a load during packing');

# A writer has made its copy of a block when another changes the block.
foreach my $case ([ 'is unpacked', '' ], [ 'gets a new group and is unpacked', $vacuum ])
{
	my ($name, $sql) = @$case;

	create_packed($node, 1000, 'UPDATE stock SET n = 0 WHERE id = 900');
	stop_at($node, $writer, 'zedstore-before-unpack', 'UPDATE stock SET n = n + 1 WHERE id = 5 RETURNING n');
	query($sql);
	query(twice('UPDATE stock SET n = 100 WHERE id IN (5, 6)') . $sql);
	is(resume($node, $writer, 'zedstore-before-unpack'), 101, "a block $name under a writer, who builds on the change");
	query('UPDATE model SET n = 101 WHERE id = 5');
	check_repacked($node, "a block $name under a writer");
}

# The group goes, and the block's page is made from its successor.
create_packed($node, 1000, 'UPDATE stock SET n = 0 WHERE id = 900');
stop_at($node, $writer, 'zedstore-before-unpack', twice('DELETE FROM stock WHERE id = 5'));
query($vacuum);
is(storage($node, 'row_pages'), 0, 'a group is replaced under a writer');
resume($node, $writer, 'zedstore-before-unpack');
check_repacked($node, 'a group is replaced under a writer');

# Give the pages that packing has freed to a load and to row pages.
sub reuse_pages
{
	my ($name, $first, @old) = @_;
	my %old = map { $_ => 1 } @old;

	query(twice(load($first, $first + 699)));
	ok(scalar(grep { $old{$_} } label_pages($node)), "$name: a load has pages of the old group");
	query(twice('UPDATE stock SET n = n + 1 WHERE id % 20 = 0'));
	return;
}

# Cursors stand on a row page and in a group.
create_packed($node, 1400, $scatter);
my @old = label_pages($node);
my @cursors = open_cursors($reader, 300, 1000);
query($vacuum);
is(storage($node, 'row_pages'), 0, 'cursors do not hold up packing');
reuse_pages('cursors', 5001, @old);
check_cursors($reader, 'cursors outlast their group and their row pages', @cursors);
$reader->query_safe('COMMIT; RESET ALL');

# They have pages of later groups pinned, and all groups are merged.
create_packed($node, 700, join ';', map { load($_ + 1, $_ + 700) } 700, 1400, 2100);
is(storage($node, 'groups'), 4, 'each load is a group');
@old = label_pages($node);
@cursors = open_cursors($reader, 800);
query($vacuum);
is(storage($node, 'groups'), 1, 'they are merged under cursors');
reuse_pages('merging', 5001, @old);
check_cursors($reader, 'cursors outlast a merge', @cursors);
$reader->query_safe('COMMIT; RESET ALL');

# A group and a locked row page are moved, to shrink the file.
create_packed($node, 1400, $scatter);
@cursors = open_cursors($reader, 785, 1000);
$writer->query_safe('BEGIN; SELECT FROM stock WHERE id = 980 FOR UPDATE');
my $size = query("SELECT pg_relation_size('stock')");
start_query($packer, 'VACUUM stock');
wait_at($node, 'VacuumTruncate');
is(attempt($other, 'SELECT FROM stock WHERE id = 980 FOR SHARE NOWAIT'), '55P03', 'a lock moves with its page');
$writer->query_safe(twice('UPDATE stock SET n = 0 WHERE id % 20 = 0 AND id > 940') . 'COMMIT');
check_cursors($reader, 'cursors outlast a move', @cursors);
$reader->query_safe('COMMIT; RESET ALL');
$packer->query_safe('');
check_repacked($node, 'a move');
cmp_ok(query("SELECT pg_relation_size('stock')"), '<', $size / 2, 'a move: the file shrinks');

# A scan has looked a group up.  It finds the pages reused, and the successor's too.
create_packed($node, 1400, 'UPDATE stock SET n = 0 WHERE id > 1300');
my $rows = query(summary('model'));
@old = label_pages($node);
stop_at($node, $reader, 'zedstore-scan-before-group', summary('stock'));
query($vacuum);
reuse_pages('a scan', 5001, @old);
attach($node, 'zedstore-group-gone');
query("SELECT injection_points_wakeup('zedstore-scan-before-group')");
wait_at($node, 'zedstore-group-gone');
query("SELECT injection_points_detach('zedstore-group-gone');" . twice('DELETE FROM stock WHERE id % 2 = 0') . $vacuum);
is(resume($node, $reader, 'zedstore-group-gone'), $rows, 'a scan looks again for a group that has gone');
check_repacked($node, 'a scan');

# A writer has found its rows on row pages, which are packed and reused before it locks them.
foreach my $case (
	[ 'zheap-before-row-lock', 'SELECT FROM stock WHERE id = 5 FOR UPDATE; UPDATE stock SET n = 0 WHERE id = 5' ],
	[ 'zheap-before-row-lock', "INSERT INTO stock VALUES (5) ON CONFLICT (id) DO UPDATE SET n = 0", 'UPDATE model SET n = 0 WHERE id = 5' ],
	[ 'zheap-before-batch', 'UPDATE stock SET n = 0 WHERE n % 20 <> 0' ],
	[ 'zheap-before-batch', 'DELETE FROM stock WHERE n % 20 <> 0' ])
{
	my ($point, $sql, $for_model) = @$case;
	my ($name) = $sql =~ /^(\w+)/;

	create_packed($node, 1400, $scatter);
	query($for_model // $sql =~ s/\bstock\b/model/gr);
	@old = label_pages($node);
	stop_at($node, $writer, $point, $sql);
	query($vacuum);

	# Batches begin after the first row.
	is(storage($node, 'row_pages'), $point =~ /batch/ ? 1 : 0, "$name: its pages are packed");
	reuse_pages($name, 5001, @old);
	resume($node, $writer, $point);
	is(query(summary('stock', 'id % 20 <> 0')), query(summary('model', 'id % 20 <> 0')), "$name: it changes the right rows");
}

# The same for one that has waited for a locker.  Under REPEATABLE READ, packing is no change.
create_packed($node, 1400, $scatter);
$writer->query_safe('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT FROM stock LIMIT 1');
$other->query_safe('BEGIN; SELECT FROM stock WHERE id = 11 FOR UPDATE');
start_blocked($node, $writer, 'UPDATE stock SET n = 0 WHERE id IN (11, 511, 1311) RETURNING id');
query($vacuum);
is(storage($node, 'row_pages'), 1, 'all but a locked page is packed under a waiter');
$other->query_safe('COMMIT');
is($writer->query_safe(''), "11\n511\n1311", 'which has no serialization failure');
$writer->query_safe('UPDATE model SET n = 0 WHERE id IN (11, 511, 1311); COMMIT');
check_repacked($node, 'a waiter');

# Index builds wait for the packer, and then read groups and row pages.
sub check_index
{
	my ($name) = @_;
	my $condition = 'n BETWEEN -500 AND 0 OR n BETWEEN 1100 AND 1200 OR n > 1390';

	is(query("SET enable_seqscan = off;" . summary('stock', $condition)), query(summary('model', $condition)), $name);
	return;
}

my $brin = 'CREATE INDEX stock_n ON stock USING brin (n) WITH (pages_per_range = 2)';
my $desummarize = "SELECT FROM generate_series(0, 40) b, brin_desummarize_range('stock_n', b)";
foreach my $case (
	[ 'CREATE INDEX', '', 'CREATE INDEX stock_n ON stock (n)' ],
	[ 'CREATE INDEX CONCURRENTLY', '', 'CREATE INDEX CONCURRENTLY stock_n ON stock (n)' ],
	[ 'summarizing', "$brin; $desummarize", "SELECT brin_summarize_new_values('stock_n')" ])
{
	my ($name, $setup, $build) = @$case;

	create_packed($node, 1400, $scatter);
	query($setup);
	stop_at($node, $packer, 'zedstore-before-release', $vacuum);
	start_blocked($node, $other, $build);
	$writer->query_safe('SELECT FROM stock WHERE id % 200 = 0 FOR SHARE');
	resume($node, $packer, 'zedstore-before-release');
	$other->query_safe('');
	check_index("$name behind the packer");

	# Blocks that it has read, and that it has yet to read, are unpacked.
	query("$vacuum;" . ($setup ? $desummarize : 'DROP INDEX stock_n'));
	is(storage($node, 'row_pages'), 0, "$name: all is packed");
	stop_at($node, $other, 'zheap-build-page-read', $build);
	query(
		$name eq 'CREATE INDEX'
		? 'SELECT FROM stock WHERE id % 20 = 0 FOR UPDATE'
		: twice('UPDATE stock SET n = -7 WHERE id % 20 = 0') . twice(load(2001, 2700)));
	resume($node, $other, 'zheap-build-page-read');
	check_index("$name while blocks are unpacked");
}

# Write skew, with packing between the reads and the writes.
my $serializable = 'BEGIN ISOLATION LEVEL SERIALIZABLE;';
foreach my $method (qw(seqscan indexscan bitmapscan))
{
	my $only = join '', map { "SET LOCAL enable_$_ = off;" } grep { $_ ne $method } qw(seqscan indexscan bitmapscan);

	create_packed($node, 2000, $scatter);
	$reader->query_safe("$serializable $only SELECT n FROM stock WHERE id = 10");
	$writer->query_safe("$serializable $only SELECT n FROM stock WHERE id = 1900");
	query($vacuum);
	is(storage($node, 'row_pages'), 0, "$method: all is packed under serializable readers");
	$reader->query_safe('UPDATE stock SET n = 0 WHERE id = 1900; COMMIT');
	is(attempt($writer, 'UPDATE stock SET n = 0 WHERE id = 10'), '40001', "$method: predicate locks outlast packing");
	$writer->query_safe('ROLLBACK');

	# The reader comes when the writer has all but unpacked the block.
	query($vacuum);
	$writer->query_safe("$serializable $only SELECT n FROM stock WHERE id = 1900");
	stop_at($node, $writer, 'zedstore-before-unpack', 'UPDATE stock SET n = 1 WHERE id = 10');
	$reader->query_safe("$serializable $only SELECT n FROM stock WHERE id = 10");
	resume($node, $writer, 'zedstore-before-unpack');
	$writer->query_safe('COMMIT');
	is(attempt($reader, 'UPDATE stock SET n = 1 WHERE id = 1900'), '40001', "$method: a read during unpacking counts");
	$reader->query_safe('ROLLBACK');
}

# A writer comes and goes between a fetch from a group and its predicate lock.
create_packed($node, 2000);
$reader->query_safe("$serializable SET LOCAL enable_seqscan = off");
stop_at($node, $reader, 'zedstore-before-predicate-lock', 'SELECT n FROM stock WHERE id = 10');
query("$serializable SELECT n FROM stock WHERE id = 1900; UPDATE stock SET n = 0 WHERE id = 10; COMMIT");
is(resume($node, $reader, 'zedstore-before-predicate-lock'), 10, 'a fetch that a writer has overtaken has the old row');
is(attempt($reader, 'UPDATE stock SET n = 0 WHERE id = 1900'), '40001', 'and conflicts with that writer');
$reader->query_safe('ROLLBACK');

# More transactions than a page has slots change one block, while it is being packed.
create_packed($node, 1000, $scatter);
my @crowd = map { $node->background_psql('postgres') } 0 .. 6;
stop_at($node, $packer, 'zedstore-before-release', $vacuum);
$rows = $reader->query_safe('BEGIN ISOLATION LEVEL REPEATABLE READ;' . summary('model'));
$crowd[$_]->query_safe('BEGIN;' . twice("UPDATE stock SET n = 0 WHERE id = 2 * $_ + 2")) for 0 .. $#crowd;
resume($node, $packer, 'zedstore-before-release');
is(storage($node, 'row_pages'), 2, 'a crowd keeps a row page and its TPD page');
start_query($packer, 'VACUUM stock');
wait_at($node, 'VacuumTruncate');
check_model($node, 'a crowd: rows after the move');
$crowd[$_]->query_safe($_ % 2 ? 'COMMIT' : 'ROLLBACK') for 0 .. $#crowd;
is($reader->query_safe(summary('stock') . '; COMMIT'), $rows, "a crowd: an older snapshot's rows");
$packer->query_safe('');
check_model($node, 'a crowd: rows at its end');
wait_for_horizon($node);
check_repacked($node, 'a crowd');

# The block is packed while the last of a crowd looks for a TPD page.
create_packed($node, 1000, $scatter);
wait_for_horizon($node);
$crowd[$_]->query_safe("BEGIN; SELECT FROM stock WHERE id = 2 * $_ + 2 FOR UPDATE") for 0 .. 3;
stop_at($node, $writer, 'zheap-before-new-tpd', 'BEGIN; UPDATE stock SET n = 0 WHERE id = 12');
$crowd[$_]->query_safe('COMMIT') for 0 .. 3;
@old = label_pages($node);
query($vacuum);
is(storage($node, 'row_pages'), 0, 'a block is packed while it waits for a TPD page');
reuse_pages('a TPD page', 5001, @old);
resume($node, $writer, 'zheap-before-new-tpd');
$writer->query_safe('UPDATE model SET n = 0 WHERE id = 12; COMMIT');
wait_for_horizon($node);
check_repacked($node, 'a late TPD page');
$_->quit for @crowd, $packer, $reader, $writer, $other;

# The index cleaner packs and shrinks, without VACUUM.
sub check_tended
{
	my ($name) = @_;
	my $fresh = query("CREATE TABLE fresh AS TABLE model; SELECT pg_relation_size('fresh'); DROP TABLE fresh");
	my $file = $node->data_dir . '/' . query("SELECT pg_relation_filepath('stock')");

	# It leaves a few row pages, and does not shrink the file for fewer than 32.  A query's lock
	# would get in the way of that.
	ok(wait_until(sub { (-s $file) <= $fresh + 40 * 8192 && storage($node, 'row_pages') < 8 }),
		"$name: packed and shrunk in the background")
	  or diag storage($node, "*, pg_relation_size('stock'), $fresh");
	check_model($node, "$name: rows");
	return;
}

query('TRUNCATE stock, model; SELECT pg_stat_reset()');
reconfigure($node, 'log_min_messages', 'notice');
reconfigure($node, 'index_cleaner_delay', '10ms');
query(
	"SET synchronous_commit = off; DO \$\$ BEGIN FOR i IN 1 .. 6000 LOOP"
	  . twice(' INSERT INTO stock VALUES (i, i, repeat(md5(i::text), 6))')
	  . 'COMMIT; END LOOP; END $$');
check_tended('single rows');
query(twice('UPDATE stock SET n = -n'));
check_tended('an update in place');
query(twice("UPDATE stock SET id = -id, label = label || label"));
check_tended('an update that moves rows');

# It comes back for a truncation that a reader's lock has kept it from.
my $holder = $node->background_psql('postgres');
$holder->query_safe('BEGIN; LOCK stock IN ACCESS SHARE MODE');
query("SELECT injection_points_attach('zedstore-truncation-put-off', 'notice')");
my $log_offset = -s $node->logfile;
query(twice('UPDATE stock SET n = -n'));
$node->wait_for_log(qr/zedstore-truncation-put-off/, $log_offset);
query("SELECT injection_points_detach('zedstore-truncation-put-off')");
$holder->quit;
check_tended('once the lock has gone');
query(twice('DELETE FROM stock WHERE id % 10 <> 0'));
check_tended('a delete');
is(query("SELECT vacuum_count + autovacuum_count FROM pg_stat_user_tables WHERE relname = 'stock'"), 0, 'nobody has vacuumed');

done_testing();
