# Indexed columns change in place, and what they leave goes without VACUUM.

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;
use ZheapTest qw(kill_and_restart pause_discard require_injection_points start_zheap_node);

my $node = start_zheap_node('main', require_injection_points());

sub query { return $node->safe_psql('postgres', shift); }
sub soon  { return $node->poll_query_until('postgres', shift); }

sub set_cleaner
{
	my ($delay) = @_;
	query("ALTER SYSTEM SET index_cleaner_delay = '$delay'");
	$node->restart;
	return;
}

query(
	q{
	CREATE EXTENSION amcheck;
	CREATE EXTENSION injection_points;
	CREATE EXTENSION pg_visibility;
	CREATE FUNCTION plan(query text, method text) RETURNS jsonb LANGUAGE plpgsql AS $$
	DECLARE plan jsonb;
	BEGIN
		SET LOCAL enable_seqscan = off;
		PERFORM set_config('enable_indexscan', (method = 'index')::text, true);
		PERFORM set_config('enable_bitmapscan', (method = 'bitmap')::text, true);
		EXECUTE 'EXPLAIN (ANALYZE, FORMAT json) ' || query INTO plan;
		RETURN plan->0->'Plan';
	END $$;
	-- A bitmap scan removes nothing.
	CREATE FUNCTION entries(rel text, cond text) RETURNS numeric
		RETURN (plan(format('SELECT FROM %s WHERE %s', rel, cond), 'bitmap') #> '{Plans,0,Actual Rows}')::numeric;
	CREATE FUNCTION fetches(query text) RETURNS numeric RETURN (plan(query, 'index')->'Heap Fetches')::numeric;
	CREATE FUNCTION visible(rel regclass) RETURNS bool
		RETURN (SELECT bool_and(all_visible) FROM pg_visibility_map(rel));

	CREATE TABLE item (id int PRIMARY KEY, a int, b int, c text);
	INSERT INTO item SELECT g, g, g, 'c' FROM generate_series(1, 1000) g;
	CREATE INDEX item_a ON item (a);
	CREATE INDEX item_b ON item (b) INCLUDE (c);
	CREATE INDEX item_odd ON item ((a / 10000)) WHERE abs(a) > 0});

my $blocks = q{SELECT string_agg(indexrelname || '=' || (idx_blks_hit + idx_blks_read > 0), ' '
	ORDER BY indexrelname) FROM pg_statio_user_indexes WHERE relname = 'item'};
my $sizes = q{SELECT pg_relation_size('item'), pg_relation_size('item_pkey')};
my $before = query($sizes);
pause_discard($node);

query('SELECT pg_stat_force_next_flush(); SELECT pg_stat_reset()');
query(
	'PREPARE p AS UPDATE item SET a = a + 1000; EXPLAIN EXECUTE p; SELECT pg_stat_force_next_flush();
	 SELECT pg_stat_reset(); EXECUTE p; SELECT pg_stat_force_next_flush()');
is( query($blocks),
	'item_a=true item_b=false item_odd=false item_pkey=false',
	'only the index whose entries change is touched');
is(query("SELECT n_tup_in_place FROM pg_stat_table_updates WHERE relname = 'item'"),
	1000, 'all updates are in place');

note 'without the cleaner';
cmp_ok(query("SELECT entries('item', 'a BETWEEN 1 AND 100')"), '==', 100, 'old entries stay at first');
query("SELECT plan('SELECT * FROM item WHERE a BETWEEN 1 AND 100', 'index')");
cmp_ok(query("SELECT entries('item', 'a BETWEEN 1 AND 100')"), '==', 0, 'a scan removes those that it meets');

query(
	'CREATE TABLE spin (id int, n int); CREATE INDEX spin_n ON spin (id, (n + 0));
	 INSERT INTO spin SELECT g, 0 FROM generate_series(1, 100) g');
query('UPDATE spin SET n = n + 1;' x 100);
is(query("SELECT pg_relation_size('spin_n') / 8192"), 2, 'insertions remove them before a split');

query('VACUUM item');
is(query("SELECT visible('item'), fetches('SELECT a FROM item ORDER BY a')"),
	't|0', 'VACUUM removes the rest');

note 'with the cleaner';
set_cleaner('10ms');
query(
	q{UPDATE item SET a = -a WHERE id <= 300; DELETE FROM item WHERE id > 900;
	  BEGIN; UPDATE item SET b = 0, c = 'x' WHERE id < 50; UPDATE item SET c = 'y' WHERE id > 850;
	  INSERT INTO item SELECT g, 1, 1, 'z' FROM generate_series(901, 1000) g; ROLLBACK});
ok(soon("SELECT visible('item')"), 'pages become all-visible');
is( query(
		"SELECT entries('item', 'a IS NOT NULL'), entries('item', 'b >= 0'), entries('item', 'id > 0'),
			fetches('SELECT b, c FROM item ORDER BY b')"),
	'900.00|900.00|900.00|0',
	'each index has only the live entries');
is( query('SET enable_seqscan = off; SELECT count(*), max(c) FROM item WHERE b > 0'),
	'900|c', 'included columns are put right after a rollback');

query(
	'BEGIN; UPDATE item SET a = 70000 WHERE id = 1; ROLLBACK;
	 BEGIN; UPDATE item SET a = a - 1 WHERE id = 2; SAVEPOINT s; UPDATE item SET a = 70000 WHERE id < 4;
	 ROLLBACK TO s; COMMIT');
ok(soon("SELECT visible('item')"), 'updates that were rolled back are paid for');
cmp_ok(query("SELECT entries('item', 'a IS NOT NULL')"), '==', 900, 'by removing their new entries');

query('CREATE TABLE crowd (id int PRIMARY KEY, n int); INSERT INTO crowd SELECT g, 0 FROM generate_series(1, 5) g');
my @crowd = map { $node->background_psql('postgres') } 1 .. 5;
$crowd[ $_ - 1 ]->query_safe("BEGIN; UPDATE crowd SET n = 1 WHERE id = $_") for 1 .. 5;
cmp_ok(query("SELECT pg_relation_size('crowd') / 8192"), '==', 2, 'five writers need a TPD page');
$_->query_safe('COMMIT') for @crowd;
$_->quit for @crowd;
ok(soon("SELECT visible('crowd')"), 'which becomes an empty page again');

my $reader = $node->background_psql('postgres');
$reader->query_safe('BEGIN ISOLATION LEVEL REPEATABLE READ; SET enable_seqscan = off; SELECT');
query('UPDATE item SET a = 5 WHERE id BETWEEN 301 AND 400');
query('CREATE TABLE other (id int PRIMARY KEY)');
is($reader->query_safe('SELECT count(*) FROM item WHERE a > 1000'), 600, 'an old snapshot keeps its entries');
$reader->quit;
ok(soon("SELECT entries('item', 'a > 1000') = 500"), 'they go when it ends');

query(q{CREATE TABLE job (id serial PRIMARY KEY, body text STORAGE EXTERNAL)});
my @sizes;
for my $round (1 .. 8)
{
	query("INSERT INTO job (body) SELECT repeat('x', CASE WHEN g < 20 THEN 3000 ELSE 1 END)
		FROM generate_series(1, 1000) g; DELETE FROM job");
	soon("SELECT visible('job') AND visible(reltoastrelid) FROM pg_class WHERE relname = 'job'") or die;
	push @sizes, query("SELECT pg_total_relation_size('job')");
}
cmp_ok($sizes[-1], '<=', $sizes[3], 'line pointers and index pages are reused');

note 'leftovers that are not listed';
query('CREATE TABLE bulk (n int PRIMARY KEY); INSERT INTO bulk SELECT generate_series(1, 20000);
	UPDATE bulk SET n = -n');
ok(soon("SELECT visible('bulk') AND entries('bulk', 'n IS NOT NULL') = 20000"), 'those of a large update are paid');

query('CREATE TABLE essay (body text STORAGE EXTERNAL); CREATE INDEX ON essay (md5(body));
	INSERT INTO essay VALUES (repeat($$a$$, 5000)); UPDATE essay SET body = body || 1');
ok(soon("SELECT visible('essay') AND entries('essay', 'md5(body) IS NOT NULL') = 1"), 'so are those of a key in TOAST');

$reader = $node->background_psql('postgres');
$reader->query_safe('BEGIN; UPDATE item SET a = 7 WHERE id < 100');
query('UPDATE item SET a = 8 WHERE id > 800');
kill_and_restart($node);
$reader->{run}->kill_kill;
query('UPDATE item SET a = 9 WHERE id = 500');
ok(soon("SELECT visible('item') AND entries('item', 'a IS NOT NULL') = 900"), 'and those of before a crash');

note 'other kinds of index';
query(
	q{CREATE TABLE mixed (a int, b int); CREATE INDEX ON mixed (a); CREATE INDEX ON mixed USING hash (b);
	  INSERT INTO mixed SELECT g, g FROM generate_series(1, 10) g; UPDATE mixed SET a = -a});
ok(soon("SELECT visible('mixed')"), 'they do not hinder the cleaning of updates');
query('DELETE FROM mixed WHERE b = 1; UPDATE mixed SET a = 0 WHERE b = 2');
ok(soon("SELECT entries('mixed', 'a = -2') = 0"), 'the cleaner has been there');
query('INSERT INTO mixed VALUES (11, 11)');
is(query('SET enable_seqscan = off; SELECT count(*) FROM mixed WHERE b = 1'),
	0, 'a line pointer that such an index names is not reused');

is(query("SELECT count(bt_index_parent_check(indexrelid, true, true, true)) FROM pg_index
	WHERE indrelid::regclass::text IN ('item', 'job', 'bulk', 'essay', 'spin')"), 8, 'the indexes are sound');
is($before, query($sizes), 'the table and its primary key have not grown');

note 'databases';
for my $name ('first', 'second')
{
	query("CREATE DATABASE $name");
	$node->safe_psql($name, 'CREATE EXTENSION pg_visibility; CREATE TABLE t (n int PRIMARY KEY);
		INSERT INTO t VALUES (1); UPDATE t SET n = 2');
}
ok($node->poll_query_until($_, "SELECT bool_and(all_visible) FROM pg_visibility_map('t')"), "$_ is cleaned")
  for 'first', 'second';
query('CREATE DATABASE third TEMPLATE second; DROP DATABASE second; DROP DATABASE first');
unlike(slurp_file($node->logfile), qr/ERROR|"index cleaner".*exit code 1/, 'the cleaner gives way quietly');

done_testing();
