
# What pgstattuple, pgrowlocks and pg_visibility say about zheap tables.

use strict;
use warnings FATAL => 'all';

use File::Copy;
use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;
use ZheapTest
  qw(attach release require_injection_points start_zheap_node wait_at);

my $node = start_zheap_node('main',
	require_injection_points()
	  . "max_prepared_transactions = 10\nrollback_overflow_size = 0");

sub query { return $node->safe_psql('postgres', shift); }

query("CREATE EXTENSION $_")
  for qw(pgstattuple pgrowlocks pg_visibility zheap_inspect injection_points);
my $size = query('SHOW block_size');
my $usable = $size - 24 - 112;

note 'pgstattuple';
query(
	q{CREATE TABLE t (id int, label text);
	  INSERT INTO t SELECT g, repeat('a', 40) FROM generate_series(1, 50) g});
my $row = query("SELECT row_len FROM zheap_page_items('t', 0) WHERE lp = 1");

# Test the figures of "t", whose one page has these rows and live bytes.
sub space_is
{
	my ($name, $live, $dead, $bytes) = @_;
	my $columns =
	  'table_len, %1$stuple_count, %1$stuple_len, dead_tuple_count, dead_tuple_len, %1$sfree_space';

	$bytes //= $live * $row;
	my $expected = join '|', $size, $live, $bytes, $dead, $dead * $row,
	  $usable - $bytes - $dead * $row - 4 * ($live + $dead);

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return is(
		query(
			sprintf("SELECT $columns FROM pgstattuple('t');", '')
			  . sprintf("SELECT $columns FROM pgstattuple_approx('t')", 'approx_')),
		"$expected\n$expected",
		$name);
}

space_is('new rows', 50, 0);
query("UPDATE t SET label = repeat('b', 40)");
space_is('an update in place leaves nothing dead', 50, 0);
query(
	q{BEGIN; DELETE FROM t WHERE id <= 10;
	  INSERT INTO t SELECT g, repeat('a', 40) FROM generate_series(51, 55) g; PREPARE TRANSACTION 'p'}
);
space_is("an open transaction's inserted and deleted rows live", 55, 0);
attach($node, 'undo-worker-before-page');
query("ROLLBACK PREPARED 'p'");
wait_at($node, 'undo-worker-before-page');
space_is('its inserts are dead before they are rolled back', 50, 5);
release($node, 'undo-worker-before-page');
query('VACUUM t');
query('DELETE FROM t WHERE id <= 10');
space_is('deleted rows are dead', 40, 10);
query("UPDATE t SET label = ''");
space_is('slack is free', 40, 10, 40 * ($row - 40));

query(
	q{CREATE TABLE sparse (id int, label text) WITH (fillfactor = 10);
	  INSERT INTO sparse SELECT g, repeat('a', 150 + g % 97) FROM generate_series(1, 8000) g;
	  VACUUM sparse; DELETE FROM sparse WHERE id <= 30});
is( query(
		q{SELECT scanned_percent BETWEEN 10 AND 50, a.dead_tuple_count,
			round(approx_tuple_count::numeric / tuple_count, 1), round(approx_tuple_len::numeric / tuple_len, 1),
			round(approx_free_space::numeric / free_space, 1)
		  FROM pgstattuple_approx('sparse') a, pgstattuple('sparse')}),
	't|30|1.0|1.0|1.0',
	'an estimate samples the all-visible pages');

note 'pgrowlocks';
query(
	"CREATE TABLE $_ (id int PRIMARY KEY, n int) USING $_;
	 INSERT INTO $_ SELECT g, 0 FROM generate_series(1, 12) g")
  for 'heap', 'zheap';
my @sessions = map { $node->background_psql('postgres') } 1 .. 6;

sub in_both
{
	my ($session, $sql) = @_;

	$sessions[$session]->query_safe(sprintf($sql, $_)) for 'heap', 'zheap';
	return;
}

sub locks
{
	return
	  "SELECT locked_row, multi, CASE WHEN NOT multi THEN locker END, xid, mode, pid
	   FROM pgrowlocks('$_[0]'), unnest(xids, modes, pids) u (xid, mode, pid)
	   ORDER BY locked_row, xid::text;";
}

# More transactions than the page has slots.
$_->query_safe('BEGIN') for @sessions;
in_both(0, 'SELECT FROM %s WHERE id IN (1, 5, 6) FOR KEY SHARE');
in_both(1, 'SELECT FROM %s WHERE id IN (2, 5) FOR SHARE');
in_both(2, 'SELECT FROM %s WHERE id IN (3, 10) FOR NO KEY UPDATE');
in_both(2, 'UPDATE %s SET n = 1 WHERE id IN (6, 7, 10)');
in_both(3, 'SELECT FROM %s WHERE id = 4 FOR UPDATE');
in_both(4, 'DELETE FROM %s WHERE id = 8');
in_both(5, 'UPDATE %s SET id = -id WHERE id = 9');
in_both(5, 'INSERT INTO %s VALUES (20, 0)');
is(query("SELECT count(*) FROM pgrowlocks('zheap')"), 10, 'ten rows are held');
is(query(locks('zheap')), query(locks('heap')), 'as on heap');
is( $sessions[3]->query_safe(locks('zheap')),
	$sessions[3]->query_safe(locks('heap')),
	'also to one who holds a lock');
is( query(
		q{SELECT array_agg(m.xid ORDER BY m.xid::text) = min(xids::text)::xid[]
		  FROM pgrowlocks('zheap'), pg_get_multixact_members(locker) m WHERE locked_row = '(0,5)'}
	),
	't',
	'the locker of a shared row is its multixact');
is( query(
		"SELECT tuple_count, table_len / $size - ceil(free_space / $size.0) FROM pgstattuple('zheap')"
	),
	'13|1',
	'a TPD page has no rows and no free space');

$sessions[$_]->query_safe($_ % 2 ? 'ROLLBACK' : 'COMMIT') for 0 .. 5;
$_->quit for @sessions;
is(query(locks('zheap')), '', 'locks end with their transactions');

note 'pg_visibility';
query(
	q{CREATE TABLE mapped AS SELECT g AS id, repeat('a', 1000) AS label FROM generate_series(1, 40) g;
	  VACUUM mapped});
my $checks =
  "SELECT array(SELECT pg_check_visible('mapped')), array(SELECT pg_check_frozen('mapped'))";
is( query(
		"SELECT bool_and(all_visible AND all_frozen AND pd_all_visible) FROM pg_visibility('mapped')"
	),
	't',
	'VACUUM sets all three bits');
is(query($checks), '{}|{}', 'and rightly');

my $map =
  $node->data_dir . '/' . query("SELECT pg_relation_filepath('mapped')") . '_vm';
query('CHECKPOINT');
copy($map, "$map.old") or die "could not copy $map: $!";
my $changed = query(
	q{SELECT array_agg(ctid ORDER BY ctid) FROM mapped WHERE id IN (2, 12, 22)});
query(
	q{DELETE FROM mapped WHERE id = 2;
	  BEGIN; UPDATE mapped SET id = 0 WHERE id = 12; PREPARE TRANSACTION 'q';
	  UPDATE mapped SET id = 0 WHERE id = 22});
is( query(
		"SELECT count(*) FROM pg_visibility('mapped') WHERE NOT (all_visible OR all_frozen OR pd_all_visible)"
	),
	3,
	'changes clear them');
is(query($checks), '{}|{}', 'so the map is still right');

$node->stop;
move("$map.old", $map) or die "could not restore $map: $!";
$node->start;
is(query($checks), "$changed|$changed",
	'a stale map hides a deleted, an uncommitted and a recent row');
query("COMMIT PREPARED 'q'; SELECT pg_truncate_visibility_map('mapped')");
is(query($checks), '{}|{}', 'truncating the map mends that');
is( query(
		"VACUUM mapped; SELECT bool_and(all_visible) FROM pg_visibility_map('mapped')"),
	't',
	'and VACUUM fills it again');

# A snapshot in another database keeps the four writers in their slots.
my $elsewhere = $node->background_psql('template1');
$elsewhere->query_safe('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT');
query('TRUNCATE mapped;' . 'INSERT INTO mapped VALUES (1);' x 4 . 'VACUUM mapped');
query("BEGIN; SELECT FROM mapped FOR KEY SHARE; PREPARE TRANSACTION 'r'");
is( query(
		"SELECT all_visible FROM pg_visibility_map('mapped'), zheap_page_slots('mapped', 0)
		 WHERE kind = 'history'"),
	't',
	'a locker retires slots and leaves the bits set');
is(query($checks), '{}|{}', 'it is not taken for the writer of their rows');

$map = $node->data_dir . '/' . query("SELECT pg_relation_filepath('mapped')") . '_vm';
query('CHECKPOINT');
copy($map, "$map.old") or die "could not copy $map: $!";
query('INSERT INTO mapped VALUES (2);' x 4);
$elsewhere->quit;
$node->stop;
move("$map.old", $map) or die "could not restore $map: $!";
$node->start;
is(query("SELECT array(SELECT pg_check_visible('mapped'))"),
	'{"(0,5)","(0,6)","(0,7)","(0,8)"}', 'recent rows are found, retired or not');

done_testing();
