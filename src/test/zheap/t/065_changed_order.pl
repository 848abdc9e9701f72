# An index whose order has changed under it may fail to find rows, but invents none.

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;
use ZheapTest qw(attach release require_injection_points start_zheap_node wait_at);

my $node = start_zheap_node(
	'main',
	require_injection_points() . "index_cleaner_delay = 10ms\nlog_min_messages = notice",
	extra => [ '--encoding' => 'UTF8' ]);

sub query { return $node->safe_psql('postgres', shift); }

sub wait_for_cleaner
{
	my ($table) = @_;

	$node->poll_query_until('postgres', "SELECT bool_and(all_visible) FROM pg_visibility_map('$table')")
	  or die "$table is not cleaned";
	return;
}

# Call a function while the cleaner is held up.
sub without_cleaner
{
	my ($function) = @_;

	attach($node, 'zheap-cleaner-visit');
	query('UPDATE bait SET n = n + 1');
	wait_at($node, 'zheap-cleaner-visit');
	$function->();
	release($node, 'zheap-cleaner-visit');
	return;
}

my $by_index = 'SET enable_seqscan = off; SET enable_bitmapscan = off; SET enable_sort = off;';

# A scan of the whole index compares no keys, so it must return what the table has.
sub has_each_row_once
{
	my ($table, $name) = @_;
	my $rows = "SELECT count(*), sum(hashtext(r::text)) FROM (SELECT %s FROM $table WHERE k IS NOT NULL OFFSET 0) r";

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	is( query(join ';', $by_index, map { sprintf $rows, $_ } 'k', '*'),
		query(join ';', 'SET enable_indexscan = off; SET enable_bitmapscan = off', map { sprintf $rows, $_ } 'k', '*'),
		"$table: $name");
	return;
}

# Take the keys of a table's first rows from A to B and back.  Do they keep their TIDs?
sub stays_in_place
{
	my ($table) = @_;
	my $update = "UPDATE $table SET k = reverse(k) WHERE id <= 6 RETURNING old.ctid = new.ctid;";

	return query($update x 2) =~ /\A[t\n]+\z/ ? 1 : 0;
}

query(
	q{
	CREATE EXTENSION amcheck;
	CREATE EXTENSION injection_points;
	CREATE EXTENSION pg_visibility;
	CREATE TABLE bait (n int PRIMARY KEY);
	INSERT INTO bait VALUES (0);

	-- Half of the keys begin with a digit, and half with a letter.
	CREATE FUNCTION key(n int) RETURNS text RETURN CASE WHEN n % 2 = 0 THEN '1' ELSE 'k' END || lpad(n::text, 40, '0');

	CREATE FUNCTION compare(a text, b text) RETURNS int IMMUTABLE STRICT LANGUAGE internal AS 'bttext_pattern_cmp';
	CREATE OPERATOR CLASS own_ops FOR TYPE text USING btree AS
		OPERATOR 1 ~<~, OPERATOR 2 ~<=~, OPERATOR 3 =, OPERATOR 4 ~>=~, OPERATOR 5 ~>~, FUNCTION 1 compare(text, text)});

note 'a sound index';
query(
	q{CREATE TABLE sound (id int, k text, note text) WITH (fillfactor = 50);
	  CREATE INDEX sound_k ON sound (k);
	  CREATE INDEX sound_note ON sound (k) INCLUDE (note);
	  CREATE INDEX sound_left ON sound (left(k, 30));
	  CREATE INDEX sound_some ON sound (k) WHERE note = 'a';
	  INSERT INTO sound SELECT g, key(g), 'a' FROM generate_series(1, 2000) g});
wait_for_cleaner('sound');
query("SELECT injection_points_attach('zheap-cleaner-reads-indexes', 'notice')");
my $offset = -s $node->logfile;
without_cleaner(
	sub {
		# Scans and splits delete entries before the cleaner does, and updates reuse them.
		query("UPDATE sound SET k = key(id + 5000) WHERE id <= 400; DELETE FROM sound WHERE id > 1700");
		query("$by_index SELECT count(id) FROM sound WHERE k IS NOT NULL");
		query("UPDATE sound SET k = key(id + $_) WHERE id % 10 = 0") for 9000, 0, 9000, 0, 7000;
		query("UPDATE sound SET note = '$_' WHERE id % 10 = 1") for qw(b a c a);
		query("BEGIN; UPDATE sound SET k = k || 'x' WHERE id < 50; DELETE FROM sound WHERE id > 1650;
			INSERT INTO sound VALUES (0, 'new', 'a'); ROLLBACK");
		query("BEGIN; SAVEPOINT s; DELETE FROM sound WHERE id BETWEEN 20 AND 29; ROLLBACK TO s;
			UPDATE sound SET k = k || 'y' WHERE id < 9; COMMIT");
		query("DELETE FROM sound WHERE id > 1680");
	});
wait_for_cleaner('sound');
unlike(slurp_file($node->logfile, $offset), qr/zheap-cleaner-reads-indexes/, 'no pass over whole indexes is needed');
is(query("SELECT count(bt_index_check(indexrelid, true)) FROM pg_index WHERE indrelid = 'sound'::regclass"),
	4, 'the indexes are complete');

ok(stays_in_place('sound'), 'a key comes back in place');

# Nothing would tell that a new version of a library compares in another way.
query(
	q{CREATE EXTENSION citext;
	  CREATE TABLE library (id int, k citext); CREATE INDEX ON library (k);
	  INSERT INTO library SELECT g, key(g) FROM generate_series(1, 6) g});
ok(!stays_in_place('library'), "rows move under an extension's comparison function");
is(query('UPDATE library SET id = 0 WHERE id = 1 RETURNING old.ctid = new.ctid'), 't', 'unless its column stays');

# A composite type that loses a field has another order, in sessions that are open too.
query(
	q{CREATE TYPE pair AS (a text, b int);
	  CREATE TABLE composite (id int, k pair); CREATE INDEX ON composite (k);
	  INSERT INTO composite SELECT g, (g, 1000 - g)::pair FROM generate_series(1, 6) g});
is( query(
		"UPDATE composite SET id = id; ALTER TYPE pair DROP ATTRIBUTE a; $by_index BEGIN;
		 UPDATE composite SET k.b = (k).b + 5000; UPDATE composite SET k.b = (k).b - 5000;
		 SELECT count(*) FROM (SELECT * FROM composite ORDER BY k) r; COMMIT"),
	6, 'a dropped field doubles no row');

my %definitions = (opclass => 'own_ops');
my $change = "CREATE OR REPLACE FUNCTION compare(a text, b text) RETURNS int IMMUTABLE STRICT
	RETURN bttext_pattern_cmp(translate(a, '1', 'z'), translate(b, '1', 'z'));";
my $change_back = "CREATE OR REPLACE FUNCTION compare(a text, b text) RETURNS int IMMUTABLE STRICT
	LANGUAGE internal AS 'bttext_pattern_cmp';";

note 'the order changes between a rollback and its cleaning';
without_cleaner(
	sub {
		query(
			"CREATE TABLE overwritten (k text, note text) WITH (fillfactor = 50);
			 CREATE INDEX ON overwritten (k own_ops) INCLUDE (note);
			 INSERT INTO overwritten SELECT key(g), 'a' FROM generate_series(1, 900) g");
		query("BEGIN; UPDATE overwritten SET note = 'b'; ROLLBACK");
		query($change);
	});
for (1, 2)
{
	query('UPDATE bait SET n = n + 1');
	wait_for_cleaner('bait');
}
query('VACUUM overwritten');
is(query("$by_index SELECT DISTINCT note FROM overwritten WHERE k IS NOT NULL"),
	'a', 'an overwritten entry is not believed');
query("DROP TABLE overwritten; $change_back");

my $icu = query("SELECT count(*) > 0 FROM pg_collation WHERE collprovider = 'i'") eq 't';
if ($icu)
{
	$definitions{collation} = 'COLLATE shifting';
	$change_back .= "UPDATE pg_collation SET collicurules = NULL WHERE collname = 'shifting'";
	$change .= "UPDATE pg_collation SET collicurules = '&z<1<5' WHERE collname = 'shifting'";
	query(
		"CREATE COLLATION shifting (provider = icu, locale = 'en');
		 CREATE TABLE partial (id int, k text COLLATE shifting); CREATE INDEX ON partial (id) WHERE k > '5';
		 INSERT INTO partial SELECT g, key(g) FROM generate_series(1, 1000) g");
}

foreach my $kind (sort keys %definitions)
{
	my ($collation, $opclass) = $kind eq 'opclass' ? ('', $definitions{$kind}) : ($definitions{$kind}, '');

	query(
		"CREATE TABLE ${kind}_$_ (id int, k text $collation, note text) WITH (fillfactor = 50);
		 INSERT INTO ${kind}_$_ SELECT g, key(g), 'a' FROM generate_series(1, 1500) g;
		 CREATE INDEX ON ${kind}_$_ (k $opclass)" . ($_ eq 'included' ? ' INCLUDE (note)' : ''))
	  for qw(deleted bulk updated reused included inserted);

	# Replay rebuilds the metapage after a root split, and resets an unlogged index.
	query(
		"CREATE TABLE ${kind}_replayed (id int, k text $collation) WITH (fillfactor = 50);
		 CREATE UNLOGGED TABLE ${kind}_unlogged (id int, k text $collation);
		 CREATE INDEX ON ${kind}_replayed (k $opclass); CREATE INDEX ON ${kind}_unlogged (k $opclass);
		 INSERT INTO ${kind}_replayed SELECT g, key(g) FROM generate_series(1, 500) g");
}

# The collation is out of the index's sight here.
if ($icu)
{
	query(
		"CREATE TYPE span AS RANGE (subtype = text, collation = shifting);
		 CREATE TABLE nested (p span[]); CREATE INDEX ON nested (p);
		 INSERT INTO nested VALUES (ARRAY[span('a', 'b')])");
}
my $nested = "UPDATE nested SET p[1] = span('a', upper(p[1]) || 'b') RETURNING old.ctid = new.ctid";

$node->stop('immediate');
$node->start;
foreach my $kind (sort keys %definitions)
{
	query("INSERT INTO ${kind}_unlogged VALUES (1, 'ab')");
	ok(stays_in_place("${kind}_$_"), "${kind}_$_: a crash keeps the order") for qw(replayed unlogged);
}
is(query($nested), 't', 'a container is updated in place') if $icu;

query($change);
$node->restart;
is(query($nested), 'f', 'until its contents have another order') if $icu;
is(query("SELECT 'k' < '1' COLLATE shifting"), 't', 'the collation has another order') if $icu;

foreach my $kind (sort keys %definitions)
{
	note "a changed $kind";

	# The cleaner gets few deletes as a list, and reads the whole index for many.
	foreach my $case ([ deleted => 'id <= 900' ], [ bulk => 'id % 20 > 1' ])
	{
		my $table = "${kind}_$case->[0]";

		query("DELETE FROM $table WHERE $case->[1]");
		wait_for_cleaner($table);
		query("INSERT INTO $table SELECT g, key(g * 2) FROM generate_series(2001, 3000) g");
		wait_for_cleaner($table);
		has_each_row_once($table, 'no entry outlives its line pointer');
	}

	query("UPDATE ${kind}_updated SET k = key(id + 5001) WHERE id <= 900");
	wait_for_cleaner("${kind}_updated");
	has_each_row_once("${kind}_updated", 'no entry outlives the warning of its page');

	without_cleaner(
		sub {
			# The snapshot keeps splits from deleting the old entries.
			my $reader = $node->background_psql('postgres');

			$reader->query_safe('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT');
			query("UPDATE ${kind}_reused SET k = key(id + $_) WHERE id % 3 = 0") for 5001, 0;
			$reader->quit;
			has_each_row_once("${kind}_reused", 'a key that comes back is found once');
			is( query(
					"$by_index SET parallel_setup_cost = 0; SET parallel_tuple_cost = 0; SET work_mem = 64;
					 SET min_parallel_table_scan_size = 0; SET min_parallel_index_scan_size = 0;
					 SELECT count(id) FROM ${kind}_reused WHERE k IS NOT NULL AND pg_sleep(0.0001) IS NOT NULL"),
				1500,
				"${kind}_reused: also by parallel workers");
		});
	wait_for_cleaner("${kind}_reused");
	has_each_row_once("${kind}_reused", 'and has one entry after cleaning');

	# The scan is under way, on pages that warn of nothing, when the keys come back.
	my $scan = $node->background_psql('postgres');
	my $rows = $scan->query_safe(
		"$by_index BEGIN; DECLARE c CURSOR FOR SELECT id FROM ${kind}_reused WHERE k IS NOT NULL; FETCH 750 c");
	query("UPDATE ${kind}_reused SET k = key(id + $_)") for 5001, 0;
	$rows .= "\n" . $scan->query_safe('FETCH ALL c');
	$scan->quit;
	is(scalar(split /\n/, $rows), 1500, "${kind}_reused: an open scan meets no row again");

	query("INSERT INTO ${kind}_inserted VALUES (2000, key(2000))");

	query("BEGIN; UPDATE ${kind}_included SET note = 'b' WHERE id % 3 = 0; ROLLBACK");
	query("UPDATE ${kind}_included SET note = 'c' WHERE id % 5 = 0");
	query("VACUUM (INDEX_CLEANUP on) ${kind}_included");
	has_each_row_once("${kind}_included", 'included columns are right');
	is( query("$by_index SELECT note, count(*) FROM (SELECT note FROM ${kind}_included WHERE k IS NOT NULL) r
			GROUP BY 1 ORDER BY 1"),
		"a|1200\nc|300",
		"${kind}_included: also without the table");
}

if ($icu)
{
	note 'a changed predicate';
	query("DELETE FROM partial WHERE k LIKE 'k%'");
	wait_for_cleaner('partial');
	query("INSERT INTO partial SELECT -g, 'k' FROM generate_series(1, 500) g");
	is(query("$by_index SELECT count(k) FROM partial WHERE k > '5' AND id > 0"),
		0, 'no entry outlives its line pointer');
}

note 'the old order returns';
query($change_back);
$node->restart;
foreach my $table (map { "${_}_inserted" } sort keys %definitions)
{
	ok(!stays_in_place($table), "$table: an entry may be misplaced, so rows move");
	query("REINDEX TABLE $table");
	ok(stays_in_place($table), "$table: until the index is rebuilt");
}

done_testing();
