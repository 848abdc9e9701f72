# What a zedstore table does with packed rows, beside a heap table that has the same.

use strict;
use warnings FATAL => 'all';

use JSON::PP qw(decode_json);

use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;
use ZheapTest qw(start_zheap_node);

my $node = start_zheap_node('main', "max_parallel_workers_per_gather = 0\nmax_locks_per_transaction = 256");

sub sql { return $node->safe_psql('postgres', shift) }

# Run some statements on both tables, as "t", and compare what they print.
sub same
{
	my ($statements, $name) = @_;
	my ($heap, $zedstore) = map {
		my (undef, $out, $err) =
		  $node->psql('postgres', "SET search_path = $_, public; $statements", on_error_stop => 0);
		"$out\n$err"
	} qw(heap zedstore);

	unlike($heap, qr/\A\n\z|syntax error/, "$name: runs on heap");
	is($zedstore, $heap, $name);
	return;
}

sub both
{
	my ($statements) = @_;

	sql("SET search_path = $_, public; SET storage_engine = $_; $statements") for qw(heap zedstore);
	return;
}

sub counts
{
	my ($table) = @_;

	return sql("SELECT packed_rows, unpacked_rows, changed_rows FROM pg_stat_zedstore WHERE relid = '$table'::regclass");
}

# The first scan node of a query's plan, after running it.
sub scan_of
{
	my ($query, $before) = @_;
	my $plan = decode_json(sql(($before // '') . "EXPLAIN (ANALYZE, FORMAT JSON) $query"))->[0]{Plan};

	$plan = $plan->{Plans}[-1] until $plan->{'Relation Name'};
	return $plan;
}

my $digest = 'count(*), sum(hashtext(t::text))';

sql("CREATE SCHEMA heap; CREATE SCHEMA zedstore; CREATE TYPE mood AS ENUM ('low', 'high', 'odd');"
	  . 'CREATE DOMAIN positive AS int CHECK (VALUE > 0)');
both(
	q{
	CREATE TABLE t (id int PRIMARY KEY, big bigint, amount numeric, ratio float8, day date, at timestamp,
					name text COLLATE "C", code char(8), key uuid, flag bool, mood mood, doc jsonb, span interval,
					dom positive, pad text);
	INSERT INTO t
	SELECT n, n * 1000000007::bigint, CASE WHEN n % 3 = 0 THEN n * 0.01 ELSE n / 100 END, n / 8.0,
		   date '2020-01-01' + n / 100, timestamp '2021-03-01' + n * interval '1 min',
		   'name ' || lpad(n::text, 6, '0') || repeat('x', 50), (100 + n / 1000)::text, lpad(to_hex(n), 32, '0')::uuid,
		   n > 30000, (ARRAY['low', 'high', 'odd'])[1 + n / 20001]::mood,
		   CASE WHEN n > 20000 THEN jsonb_build_object('n', n) END, n * interval '1 s', n, repeat('p', 400)
	FROM generate_series(1, 60000) n;});
is(counts('zedstore.t'), '60000|0|0', 'a load is packed as it arrives');
is( sql(
		"SELECT string_agg(encoding, ',' ORDER BY attnum) FROM pg_zedstore_columns('zedstore.t') WHERE attnum IN (1, 3, 4, 7, 8)"
	),
	'integer,scaled numeric,scaled float,compressed,dictionary',
	'each column gets its encoding');
same("SELECT $digest FROM t", 'all columns');

# Each of these holds for a small part of the load order.
for my $condition (
	'id = 777', '777 > id', 'id BETWEEN 30000 AND 30100', 'id IN (5, NULL, 59999)', 'id = 7::bigint',
	'id < 10 OR id > 59990', 'big >= 59000 * 1000000007::bigint', 'amount <= 1.5', 'ratio > 7000', "ratio = 'NaN'",
	"day = '2020-02-01'", "day < timestamp '2020-01-03 12:00'", "at < timestamptz '2021-03-02 00:00+00'",
	"name < 'name 000100'", "name = 'name 059999' || repeat('x', 50)", "code = '105  '",
	"key = '00000000-0000-0000-0000-000000000010'", 'NOT flag', "mood = 'odd'", 'doc IS NULL', 'dom = 9',
	'id = (SELECT 42)', 'id = ANY (ARRAY(SELECT 42))', "day > current_date - (current_date - date '2021-08-01')",
	'id = ANY (NULL::int[])')
{
	my $settings = 'SET enable_indexscan = off; SET enable_bitmapscan = off;';

	same("$settings SELECT $digest FROM t WHERE $condition", $condition);
	cmp_ok(scan_of("SELECT pad FROM zedstore.t WHERE $condition", $settings)->{'Groups Skipped'},
		'>', 0, "$condition skips");
}
is_deeply(scan_of('SELECT sum(big) FROM zedstore.t WHERE flag')->{'Columns Read'}, [qw(big flag)],
	'only the columns that are used are read');
same('SELECT count(*) FROM t WHERE big < 0 AND id + 0 = (SELECT 1 / 0) AND dom = (SELECT 1 / 0)',
	'an expression that heap never evaluates');
same("SET TIME ZONE 'America/New_York'; SELECT count(*) FROM t WHERE at > timestamptz '2021-03-14 03:10'",
	'local times around a change of clocks');
same('SELECT n, (SELECT max(amount) FROM t WHERE dom = n) FROM (VALUES (1), (59000), (NULL), (2)) v (n)',
	'a rescan with new parameters');

same(
	q{SET my.top = 1;
	  SELECT count(set_config('my.top', (dom + 1)::text, false)) FROM t WHERE dom <= current_setting('my.top')::int;
	  SET my.top = 3; BEGIN; DECLARE c CURSOR FOR SELECT id FROM t WHERE dom % 60000 IN (1, 59000) AND dom <= current_setting('my.top')::int;
	  FETCH c; SET my.top = 60000; FETCH ALL FROM c}, 'a stable expression that changes during the scan');

same(
	q{SET my.top = 1; BEGIN; DECLARE c CURSOR FOR SELECT id FROM t WHERE id + 0 < 3 AND dom <= current_setting('my.top')::int + 5;
	  FETCH 2 c; SET my.top = ''; FETCH ALL FROM c}, 'which is evaluated again only if heap would');
both(
	q{CREATE TABLE halves (a int, s text);
	  INSERT INTO halves SELECT g, repeat('x', 1900) FROM generate_series(1, 2400) g;
	  INSERT INTO halves SELECT g, repeat('x', 1900) FROM generate_series(2401, 4800) g;
	  SELECT FROM halves WHERE a = 2401 FOR UPDATE});
same(
	q{SET my.key = 2401; BEGIN; DECLARE c SCROLL CURSOR FOR SELECT a FROM halves WHERE a = current_setting('my.key')::int;
	  FETCH c; SET my.key = 5; FETCH PRIOR FROM c}, 'and before a stripe is passed over');
is( scan_of(q{SELECT pad FROM zedstore.t WHERE dom BETWEEN 20000 AND current_setting('my.top')::int}, 'SET my.top = 20100;')
	  ->{'Rows Removed by Filter'} < 2 * 8192,
	1,
	'skipping goes on after that');

both('SELECT FROM t WHERE id % 9000 = 0 FOR UPDATE');
my ($constant, $stable) = map { scan_of("SELECT name FROM zedstore.t WHERE dom > $_", 'SET my.top = 59000;') }
  '59000', "current_setting('my.top')::int";
cmp_ok($stable->{'Rows Removed by Filter'}, '<', $constant->{'Rows Removed by Filter'} + 1100, 'also past row pages, but for a first batch');
sql('VACUUM zedstore.t');

both('CREATE INDEX ON t USING brin (day); CREATE INDEX ON t USING gin (doc); CREATE INDEX ON t USING hash (key);'
	  . 'CREATE INDEX ON t (lower(name)) WHERE flag; ANALYZE t');
same(
	q{SET enable_seqscan = off;
	  SELECT name, doc FROM t WHERE id = 31000;
	  SELECT sum(big) FROM t WHERE day = '2020-03-01';
	  SELECT id FROM t WHERE doc @> '{"n": 45678}';
	  SELECT span FROM t WHERE key = '00000000-0000-0000-0000-000000000100';
	  SELECT id FROM t WHERE flag AND lower(name) < 'name 030003' ORDER BY id;
	  SELECT count(*) FROM t TABLESAMPLE BERNOULLI (100) WHERE ratio > 10;
	  SELECT count(name) FROM t TABLESAMPLE SYSTEM (100);
	  SELECT count(*) FROM t WHERE ctid >= '(0,1)';}, 'each kind of scan');
same(
	q{SET max_parallel_workers_per_gather = 2; SET parallel_setup_cost = 0;
	  SELECT sum(amount), count(doc) FROM t WHERE dom > 100;}, 'a parallel scan');
is(counts('zedstore.t'), '60000|0|0', 'reading and indexing unpack nothing');

same(
	qq{UPDATE t SET big = 0 WHERE id = 5 RETURNING name; DELETE FROM t WHERE id = 40000 RETURNING doc;
	   SELECT id FROM t WHERE id = 20000 FOR UPDATE; INSERT INTO t (id) VALUES (0); SELECT $digest FROM t},
	'single changes');
is(counts('zedstore.t'), '59998|1|2', 'the view counts them');
sql('VACUUM zedstore.t');
is(counts('zedstore.t'), '60000|0|0', 'VACUUM packs them');

my $size = sql("SELECT pg_relation_size('zedstore.t')");
both("UPDATE t SET ratio = ratio + 1");
sql('VACUUM zedstore.t');
cmp_ok(sql("SELECT pg_relation_size('zedstore.t')"), '<=', 1.3 * $size, 'the space of a full UPDATE is given back');

both(
	q{ALTER TABLE t ADD COLUMN extra text DEFAULT 'old', DROP COLUMN span;
	  UPDATE t SET extra = NULL WHERE id % 1000 = 0; VACUUM t;
	  UPDATE t SET pad = (SELECT string_agg(md5(n::text), '') FROM generate_series(1, 999) n) WHERE id = 9; VACUUM t});
same("SELECT $digest, count(extra) FROM t; SELECT count(*) FROM t WHERE extra = 'old'", 'added and dropped columns, and TOAST');
both('ALTER TABLE t ALTER COLUMN ratio TYPE text');
same("SELECT $digest FROM t", 'a rewrite for a new type');
is(counts('zedstore.t'), '60000|0|0', 'which is packed');

both('CREATE INDEX shuffled ON t (hashint4(id)); CLUSTER t USING shuffled');
is(scan_of('SELECT pad FROM zedstore.t WHERE dom = 30000')->{'Groups Skipped'}, 0, 'nothing is skipped out of order');
both('CLUSTER t USING t_pkey');
cmp_ok(scan_of('SELECT pad FROM zedstore.t WHERE dom = 9')->{'Groups Skipped'}, '>', 0, "CLUSTER's order serves skipping");
sql('DELETE FROM zedstore.t; VACUUM zedstore.t');
is(sql("SELECT pg_relation_size('zedstore.t')"), 0, 'an empty table has no pages');

my $columns = join ', ', map { "n + $_ AS c$_" } 1 .. 1600;
both("CREATE TABLE wide AS SELECT $columns FROM generate_series(1, 1200) n; UPDATE wide SET c1600 = 0 WHERE c1 = 9; VACUUM wide");
same("SELECT $digest, sum(c1600) FROM wide t", '1600 columns');
is(counts('zedstore.wide'), '1200|0|0', 'which are packed');

both(
	q{CREATE TABLE parent (id int PRIMARY KEY); INSERT INTO parent SELECT generate_series(0, 99);
	  CREATE TABLE keys (id int UNIQUE);
	  CREATE TABLE parted (id int PRIMARY KEY, parent int REFERENCES parent) PARTITION BY RANGE (id);
	  CREATE TABLE old PARTITION OF parted FOR VALUES FROM (0) TO (20000);
	  CREATE TABLE new PARTITION OF parted FOR VALUES FROM (20000) TO (40000) USING zheap;
	  INSERT INTO parted SELECT n / 2 + n % 2 * 20000, n % 100 FROM generate_series(0, 39999) n});
is(counts('zedstore.old'), '20000|0|0', 'a load through a partitioned table is packed');
same(
	"COPY keys FROM STDIN;\n" . join("\n", 1 .. 9999, 5, 10000 .. 20000) . "\n\\.\n"
	  . q{DELETE FROM parted; INSERT INTO parted SELECT n, n / 150 FROM generate_series(1, 19000) n; SELECT count(*) FROM parted},
	'a load that breaks a constraint');

both(
	q{CREATE TABLE seen (id int PRIMARY KEY, before bigint);
	  CREATE FUNCTION look(n int) RETURNS bigint LANGUAGE plpgsql AS
	  'BEGIN IF n % 9000 > 0 THEN RETURN NULL; END IF; RETURN (SELECT count(*) FROM seen WHERE id < n); END'});
same('INSERT INTO seen SELECT n, look(n) FROM generate_series(1, 20000) n; SELECT * FROM seen WHERE before > 0 ORDER BY id',
	'a function sees the rows that its INSERT has made');
sql('CREATE LANGUAGE interpreted HANDLER plpgsql_call_handler');
both(
	q{CREATE TABLE indexed (id int PRIMARY KEY); CREATE SEQUENCE calls;
	  CREATE FUNCTION guarded(n int) RETURNS int LANGUAGE interpreted AS
	  $$BEGIN
	      PERFORM nextval('calls');
	      IF n = 500 THEN BEGIN PERFORM 1; EXCEPTION WHEN OTHERS THEN NULL; END; END IF;
	      RETURN CASE n WHEN 400 THEN 1 ELSE n END;
	    END$$});
same(
	q{DO $$BEGIN INSERT INTO indexed SELECT guarded(n) FROM generate_series(1, 1000) n;
	       EXCEPTION WHEN unique_violation THEN NULL; END$$;
	  SELECT last_value FROM calls},
	'a duplicate key is not raised inside an interpreter');
sql('DROP LANGUAGE interpreted CASCADE');

sql('CREATE TABLE keyed (id int, key uuid DEFAULT gen_random_uuid()) USING zedstore;'
	  . "COPY keyed (id) FROM STDIN;\n"
	  . join("\n", 1 .. 20000)
	  . "\n\\.\n");
is(counts('keyed'), '20000|0|0', 'a harmless volatile default does not keep COPY from packing');
is(sql('SELECT count(DISTINCT key) FROM keyed'), 20000, 'and is computed for each row');
both(
	q{CREATE TABLE checked (id int, key uuid DEFAULT gen_random_uuid());
	  CREATE FUNCTION is_new(n int) RETURNS bool LANGUAGE plpgsql AS
	  'BEGIN RETURN NOT EXISTS (SELECT FROM checked WHERE id = n); END';
	  ALTER TABLE checked ADD CHECK (is_new(id))});
same("\\set VERBOSITY terse\nCOPY checked (id) FROM STDIN;\n1\n2\n1\n\\.\nSELECT count(*) FROM checked",
	'unless a constraint looks for the earlier rows');

like(($node->psql('postgres', 'ALTER TABLE zedstore.t SET (zedstore_rel_extension_factor = 0)'))[2],
	qr/out of bounds/, 'the extension factor is checked');
sql(q{CREATE TABLE spread (a float8, b float8) USING zedstore WITH (zedstore_rel_extension_factor = 200)});
sql('INSERT INTO spread SELECT random(), random() FROM generate_series(1, 20000)') for 1 .. 4;
is(sql("SELECT max(page) - min(page) + 1 = count(*) FROM pg_zedstore_column_pages('spread', 'b')"),
	't', "the extension factor keeps a column's pages together");

done_testing();
