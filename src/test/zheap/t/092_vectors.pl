# Vector execution: its plans, and the answers that the differential tester cannot reach.

use strict;
use warnings FATAL => 'all';

use JSON::PP qw(decode_json);

use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;
use ZheapTest qw(start_zheap_node wait_until);

my $node = start_zheap_node('main', "max_parallel_workers_per_gather = 0\nautovacuum = off\nsynchronize_seqscans = off");

sub sql { return $node->safe_psql('postgres', shift) }

sub both
{
	my ($statements) = @_;

	sql("SET search_path = $_, public; SET storage_engine = $_; $statements") for qw(heap zedstore);
	return;
}

# Run some statements in both schemas, and compare what they print.
sub same
{
	my ($statements, $name) = @_;
	my ($heap, $zedstore) = map {
		my (undef, $out, $err) = $node->psql('postgres', "SET search_path = $_, public; $statements", on_error_stop => 0);
		"$out\n$err"
	} qw(heap zedstore);

	unlike($heap, qr/\A\n\z|syntax error|does not exist/, "$name: runs on heap");
	is($zedstore, $heap, $name);
	return;
}

sub plan_of
{
	my ($query, $before) = @_;

	return sql('SET search_path = zedstore, public;' . ($before // '') . "EXPLAIN (COSTS OFF) $query");
}

# The first node of a type in a query's plan, after running it.
sub node_of
{
	my ($type, $query, $before) = @_;
	my @nodes = (decode_json(sql('SET search_path = zedstore, public;' . ($before // '') . "EXPLAIN (ANALYZE, FORMAT JSON) $query"))->[0]{Plan});

	while (my $next = shift @nodes)
	{
		return $next if $next->{'Node Type'} eq $type;
		push @nodes, @{ $next->{Plans} // [] };
	}
	die "no $type in the plan of $query";
}

my $parallel = 'SET max_parallel_workers_per_gather = 2; SET parallel_setup_cost = 0; SET min_parallel_table_scan_size = 0;';

sql(q{CREATE SCHEMA heap; CREATE SCHEMA zedstore; CREATE ROLE clerk; GRANT USAGE ON SCHEMA heap, zedstore TO clerk;
	CREATE FUNCTION opaque(int) RETURNS int IMMUTABLE PARALLEL SAFE LANGUAGE plpgsql AS 'BEGIN RETURN $1; END';
	CREATE FUNCTION tell(int) RETURNS bool COST 0.001 LANGUAGE plpgsql AS $$BEGIN RAISE NOTICE 'saw %', $1; RETURN true; END$$;
	CREATE AGGREGATE from_ten(int) (sfunc = int4_sum, stype = int8, initcond = 10)});
both(q{CREATE TABLE sale (id int PRIMARY KEY, shop int, at timestamp, price numeric(10, 2), kind text, note text);
	INSERT INTO sale SELECT g, g * 7919 % 1000, timestamp '2024-01-01' + g * interval '1 min', g % 9973 / 100.0, 'kind ' || g % 5,
		md5(g::text) || repeat('.', 100) FROM generate_series(1, 200000) g;
	CREATE TABLE shop (id int, town text); INSERT INTO shop SELECT g, 'town ' || g % 100 FROM generate_series(0, 999) g;
	CLUSTER sale USING sale_pkey; ANALYZE sale, shop});

# Plans.
my $report = "SELECT kind, sum(price * 2), count(*) FILTER (WHERE shop < 10) FROM sale WHERE note LIKE '%a%' GROUP BY kind";

is( plan_of($report), q{HashAggregate
  Group Key: kind
  Vectorized: true
  ->  Seq Scan on sale
        Filter: (note ~~ '%a%'::text)
        Vectorized: true}, 'a report is vectorized throughout');
unlike(plan_of($report, 'SET vector_execution = off;'), qr/Vectorized/, 'the setting turns that off');
unlike(plan_of('EXECUTE p', "PREPARE p AS $report; EXECUTE p \\g /dev/null\nSET vector_execution = off;"), qr/Vectorized/, 'also for a cached plan');
unlike(plan_of($report =~ s/sale/heap.sale/r), qr/Vectorized/, 'heap is as it was');
like(plan_of('SELECT * FROM sale WHERE id = 7'), qr/^Index Scan/, 'a lookup keeps its index');
like(plan_of($report, $parallel), qr/Partial HashAggregate\n.*\n *Vectorized: true\n.*Parallel Seq Scan/, 'workers aggregate vectors');

for (
	[ 'SELECT sum(opaque(shop) + 1), sum(price) FROM sale', 'Row by Row: opaque(shop) [no vector form]' ],
	[ 'SELECT sum(price) FROM sale WHERE random() < 2', '[volatile]' ],
	[ 'SELECT sum((SELECT count(*) FROM shop WHERE id = shop)) FROM sale', '[subquery]' ],
	[ 'SELECT sum(random()), avg(random()) FROM sale', 'Because: volatile functions' ],
	[ 'SELECT array_agg(id ORDER BY price) FROM sale', 'Because: an aggregate needs its input in order' ],
	[ 'SELECT array_agg(DISTINCT shop) FROM sale', 'Because: an aggregate with DISTINCT' ],
	[ 'SELECT count(*) FROM sale GROUP BY ROLLUP (kind)', 'Because: there are grouping sets' ],
	[ 'SELECT xmin FROM sale', 'Because: a system column' ],
	[ 'DELETE FROM sale WHERE shop = 1', 'Because: the statement changes or locks rows' ])
{
	like(plan_of($_->[0]), qr/\Q$_->[1]/, "EXPLAIN says why: $_->[0]");
}
like(node_of('Aggregate', 'SELECT sum(price * 1e16) FROM sale')->{'Row by Row'}[0], qr/\[for some values\]/, 'and names what overflowed');

# Errors come only for the rows that heap would get to.
same('SELECT id FROM sale WHERE 10 / (id - 500) < 1 LIMIT 3', 'LIMIT stops before a division by zero');
same('SELECT id FROM sale WHERE 10 / opaque(id - 500) < 1 LIMIT 3', 'also in a part that goes row by row');
same('SELECT id FROM sale WHERE id < 9 OR shop > (SELECT 1 / (count(*) - 1000) FROM shop) LIMIT 3', 'and before a subquery that fails');
same('SELECT count(*) FROM sale WHERE opaque(id) < 0 AND shop + 0 + 0 > (SELECT 1 / (count(*) - 1000) FROM shop)', 'a subquery that no row gets to');
same('SELECT count(*) FROM sale WHERE id * 20000 > 0 AND shop + id < 0', 'an overflow is not hidden by a later condition');
same('SELECT sum(100 / shop) FILTER (WHERE shop > 0), sum(CASE WHEN shop > 0 THEN 100 / shop END) FROM sale', 'guarded divisions');
same(q{SELECT count(*) FROM sale WHERE shop < 0 AND kind LIKE 'kind\'; SELECT count(*) FROM sale WHERE kind LIKE 'kind\'}, 'a bad pattern');
same(q{BEGIN; DECLARE c NO SCROLL CURSOR FOR SELECT id FROM sale WHERE 10 / (id - 5) < 100; FETCH 4 FROM c; FETCH c}, 'a cursor fails at its row');

same('SELECT count(*) FROM sale WHERE CASE WHEN id > 9 THEN id * 4294967296 + 1 END = ANY (ARRAY[1, 2, 3, 4, 5])', 'a list of a narrower type');

# Volatile functions and settings.
same(q{CREATE TEMP SEQUENCE s; SELECT count(*), sum(id) FROM sale WHERE nextval('s') % 3 = 0 AND shop + 1 + 1 + 1 < 100; SELECT currval('s')}, 'a volatile condition gets all rows');
same(q{CREATE TEMP SEQUENCE s; SELECT sum(nextval('s') - id), sum(currval('s') - id) FROM sale}, 'two volatile arguments take turns');
same(q{CREATE TEMP SEQUENCE s; SELECT min(x - y) FROM (SELECT id::int8 x, id::int8 y FROM sale UNION ALL SELECT nextval('s'), nextval('s') FROM sale) q},
	'and so do those of a branch of UNION ALL');
same(q{SELECT count(set_config('my.id', id::text, true)), sum(current_setting('my.id')::int) FROM sale;
	SELECT sum(current_setting('my.id')::int) FROM sale WHERE set_config('my.id', id::text, true) <> ''}, 'an argument follows a setting');
same(q{CREATE TEMP SEQUENCE s; SELECT sum((SELECT nextval('s') + shop)), sum((SELECT nextval('s') + id)) FROM sale;
	SELECT sum(current_setting('my.id')::int) FROM sale WHERE (SELECT set_config('my.id', id::text, true)) <> ''}, 'volatile functions in subqueries');

my $session = $node->background_psql('postgres');

$session->query_safe(q{BEGIN; DECLARE c NO SCROLL CURSOR FOR
	SELECT shop FROM zedstore.sale WHERE shop % 10 = pg_size_bytes(current_setting('work_mem')) / 1048576; FETCH c});
$node->append_conf('postgresql.conf', 'work_mem = 5MB');
$node->reload;
wait_until(sub { $session->query_safe('SHOW work_mem') eq '5MB' }) or die 'no reload';
is($session->query_safe('FETCH c') % 10, 5, 'a cursor follows a reload');
$session->quit;

sql(q{CREATE FUNCTION counted() RETURNS int STABLE LANGUAGE plpgsql AS $$BEGIN RAISE NOTICE 'called'; RETURN 2; END$$;
	CREATE FUNCTION with_set(int) RETURNS int STABLE SET work_mem = 100 RETURN $1});
my (undef, undef, $calls) = $node->psql('postgres', 'SELECT with_set(id) FROM zedstore.sale WHERE shop + 0 < counted()');
cmp_ok(scalar(split /\n/, $calls), '<', 10, 'a function with a SET clause does not outdate what a scan has evaluated');
same(q{BEGIN; CREATE FUNCTION fetch_as(refcursor, OUT id int) SET my.shop = 7 LANGUAGE plpgsql AS 'BEGIN FETCH $1 INTO id; END'; SET my.shop = 1;
	DECLARE c NO SCROLL CURSOR FOR SELECT id FROM sale WHERE shop = current_setting('my.shop')::int; FETCH c; SELECT fetch_as('c'); FETCH c},
	'unless it fetches from that');
same(q{SELECT id FROM sale WHERE shop = 3 AND tell(id) LIMIT 2}, 'a volatile condition does not run ahead');
same(q{BEGIN; SET my.shop = 1; DECLARE c NO SCROLL CURSOR FOR SELECT id, shop FROM sale WHERE shop = current_setting('my.shop')::int;
	FETCH 2 FROM c; SET my.shop = 2; FETCH 2 FROM c}, 'a cursor follows a setting');
same(q{BEGIN; DECLARE c NO SCROLL CURSOR FOR SELECT id FROM sale WHERE at >= timestamptz '2024-01-01 03:00+00';
	SET timezone = 'UTC'; FETCH c; SET timezone = 'Asia/Tokyo'; FETCH c}, 'and the time zone');
same(q{BEGIN; DECLARE c NO SCROLL CURSOR FOR SELECT id FROM sale WHERE shop = 5; FETCH 2 FROM c;
	UPDATE sale SET kind = 'x' WHERE CURRENT OF c RETURNING id, note; ROLLBACK}, 'WHERE CURRENT OF');

both(q{GRANT SELECT ON sale TO clerk; ALTER TABLE sale ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON sale USING (opaque(id) % 70000 = 1)});
same('SET ROLE clerk; SELECT count(*) FROM sale WHERE tell(id)', 'a function sees only the rows that a policy allows');
same('SET ROLE clerk; SELECT sum(price) FROM sale WHERE 1 / (id - 2) < 5', 'and so does a division');

sql(q{CREATE FUNCTION lend(text, int) RETURNS refcursor SECURITY DEFINER LANGUAGE plpgsql AS
	$$DECLARE c refcursor = 'c'; BEGIN OPEN c NO SCROLL FOR EXECUTE $1; MOVE FORWARD $2 IN c; RETURN c; END$$;});
sql(q{CREATE FUNCTION private(int) RETURNS bool IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN $1 > 9; END'; REVOKE ALL ON FUNCTION private FROM public});
same(q{BEGIN; SET ROLE clerk; SELECT lend($$SELECT id FROM sale WHERE shop = CASE WHEN current_user = 'clerk' THEN 1 ELSE 2 END OR id = 1$$, 1); FETCH 2 FROM c},
	'a cursor follows the user');
same(q{BEGIN; SET ROLE clerk; SELECT lend('SELECT count(*) FROM sale WHERE private(id)', 0); FETCH c}, 'but privileges are checked when it is opened');
same(q{BEGIN; INSERT INTO sale (id, note) VALUES (0, 'secret' || repeat('a', 100000)); SET ROLE clerk;
	SELECT count(*) FROM sale WHERE note LIKE 'secret' || repeat('%a', 90000); ROLLBACK}, 'LIKE tells nothing of a hidden row');
sql('VACUUM zedstore.sale');

# Aggregates.
my $digest = 'SELECT count(*), sum(hashtext(q::text)) FROM';

same('SELECT count(*), sum(price), avg(id), max(kind), count(DISTINCT shop) FROM sale WHERE shop < 0; SELECT 1 FROM sale WHERE shop < 0 GROUP BY kind', 'no input');
same("$digest (SELECT id, note, count(*) FROM sale GROUP BY id) q", 'columns that depend on the key');
same('SELECT from_ten(shop), sum(shop), percentile_disc(0.5) WITHIN GROUP (ORDER BY price), length(string_agg(kind, note)) FROM sale', 'other aggregates');
same('SELECT sum(id * 46116860184273::int8), avg(id * 46116860184273::int8), sum(price * 9000000000000) FROM sale', 'sums beyond 64 bits');
same("$parallel SELECT kind, sum(price), avg(price), avg(id), avg(id::int8), stddev(shop), min(at) FROM sale GROUP BY 1 ORDER BY 1", 'partial states');
same('SELECT n, (SELECT sum(price) FROM sale WHERE shop = n), (SELECT count(*) FROM (SELECT FROM sale GROUP BY shop HAVING avg(price) > 45 + 2 * n) q) FROM generate_series(1, 3) n', 'rescans');
same('SELECT n, (SELECT sum(CASE (shop IN (SELECT generate_series(1, n)))::int WHEN 0 THEN 0 WHEN 1 THEN 1 ELSE 99 END) FROM sale) FROM generate_series(1, 3) n',
	'also of a subquery that is the value of a CASE');

my $many = "SELECT note, shop, sum(price), count(DISTINCT kind), max(kind) FILTER (WHERE id > 9) FROM sale GROUP BY 1, 2";
my $spilled = node_of('Aggregate', $many, 'SET work_mem = 256; SET enable_sort = off;');

ok($spilled->{Vectorized} && $spilled->{'HashAgg Batches'} > 64 && $spilled->{'Peak Memory Usage'} < 1024, 'many groups spill, and stay within their memory');
same("SET work_mem = 256; $digest ($many) q; SELECT count(DISTINCT note), count(DISTINCT id) FROM sale", 'spilled groups and values');
same("SET work_mem = 64; SELECT count(*) FROM (SELECT FROM sale GROUP BY note LIMIT 1) q", 'a spill that is not read leaks no file');

# A batch of these would take a gigabyte.
is(sql(q{CREATE FUNCTION peak(int8, text) RETURNS int8 LANGUAGE sql AS 'SELECT greatest($1, sum(total_bytes)) FROM pg_backend_memory_contexts';
	CREATE AGGREGATE peak(text) (sfunc = peak, stype = int8);
	SELECT peak(repeat(note, 8000)) < 64e6 FROM zedstore.sale WHERE id + 0 < 1000}), 't', 'huge values are evaluated a few at a time');

cmp_ok(sql(q{BEGIN; DECLARE c NO SCROLL CURSOR FOR SELECT count(repeat(note, 20)) FROM zedstore.sale; MOVE c;
	SELECT sum(total_bytes) FROM pg_backend_memory_contexts WHERE name ~ '^(vector (batch|expressions)|zedstore scan)'}),
	'<', 20000, 'nodes that are done give their memory back');

my $workers = node_of('Seq Scan', 'SELECT count(*) FROM sale WHERE shop IN (SELECT id FROM shop WHERE id < 5) OR id = 1', $parallel);

cmp_ok($workers->{Plans}[0]{'Actual Loops'}, '<=', $workers->{'Actual Loops'}, "a worker's subquery is counted once");

# Filters from joins and sorts.
my $join = "SELECT count(*), sum(price) FROM sale JOIN shop ON shop.id = shop WHERE town = 'town 7'";
my $scan = node_of('Seq Scan', $join);

is_deeply($scan->{'Filtered by Join on'}, ['shop'], 'a join filters its outer scan');
cmp_ok($scan->{'Actual Rows'}, '<=', 2000 + 1024, 'after the first batch');
cmp_ok(node_of('Seq Scan', 'SELECT count(*) FROM sale JOIN shop USING (id)', 'SET enable_indexscan = off; SET enable_bitmapscan = off;')->{'Groups Skipped'},
	'>', 0, 'which skips groups by the range of the keys');
same("$join; SELECT count(*) FROM sale LEFT JOIN shop USING (id); SELECT count(*) FROM sale s WHERE NOT EXISTS (SELECT FROM shop WHERE id = s.id)", 'joins');
same("SELECT n, ($join AND shop.id < n) FROM generate_series(0, 900, 300) n", 'a hash table that is built anew');

my $self = 'SELECT count(*), sum(a.price) FROM sale a JOIN sale b ON a.shop = b.id WHERE b.price < 1';
my $hashing = "$parallel SET enable_mergejoin = off; SET enable_nestloop = off; SET enable_indexscan = off;";

like(plan_of($self, $hashing), qr/Filtered by Join on: shop\n.*Parallel Hash/, 'a parallel hash table makes a filter');
same("$hashing $self; SET work_mem = 64; $self; SET parallel_leader_participation = off; $self", 'that has the keys of all workers');
same("$hashing SET enable_material = off; SELECT * FROM ($self) q RIGHT JOIN generate_series(1, 3) ON true", 'and is made anew in a rescan');

for my $order ('at', 'at DESC')
{
	$scan = node_of('Seq Scan', "SELECT * FROM sale ORDER BY $order LIMIT 5");
	is_deeply([ @$scan{ 'Filtered by Top-N on', 'Groups Read' } ], [ ['at'], 1 ], "the top rows by $order take one group");
}
same("SELECT id FROM sale ORDER BY price DESC, id LIMIT 3 OFFSET 9; $parallel SELECT id FROM sale ORDER BY at DESC LIMIT 3", 'top rows');
same('SELECT n, (SELECT id FROM sale WHERE shop > n ORDER BY shop, id DESC LIMIT 1) FROM generate_series(0, 900, 300) n', 'a sort that starts anew');

# The query would take minutes.
my (undef, undef, $error) = $node->psql('postgres',
	"SET statement_timeout = '200ms'; SELECT count(*) FROM generate_series(1, 1000000) n WHERE (SELECT sum(price) FROM zedstore.sale WHERE shop <> n) > 0");
like($error, qr/statement timeout/, 'scans can be cancelled');

unlike(slurp_file($node->logfile), qr/WARNING/, 'nothing has leaked');

done_testing();
