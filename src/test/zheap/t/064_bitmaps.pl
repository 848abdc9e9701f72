
# Heap's bitmaps hold as many pages as in PostgreSQL, and zheap's are right for
# pages with more rows than heap's can have.

use strict;
use warnings FATAL => 'all';

use Config;
use Test::More;
use ZheapTest qw(start_zheap_node);

my $node = start_zheap_node('main');
my $bitmap = 'SET enable_seqscan = off; SET enable_indexscan = off; SET max_parallel_workers_per_gather = 0;';
my $parallel = q{
	SET max_parallel_workers_per_gather = 2; SET parallel_setup_cost = 0; SET parallel_tuple_cost = 0;
	SET min_parallel_table_scan_size = 0; SET min_parallel_index_scan_size = 0;};
my $explain = 'EXPLAIN (ANALYZE, COSTS OFF, TIMING OFF, BUFFERS OFF)';

SKIP:
{
	skip 'the number is for 8kB pages and 64-bit pointers', 1
	  unless $Config{ptrsize} == 8 && $node->safe_psql('postgres', 'SHOW block_size') == 8192;

	like(
		$node->safe_psql(
			'postgres', qq{
			CREATE TABLE broad (id int, filler char(700)) USING heap;
			INSERT INTO broad SELECT g, '' FROM generate_series(1, 9900) g;
			CREATE INDEX ON broad (id);
			$bitmap SET work_mem = '64kB';
			$explain SELECT * FROM broad WHERE id > 0}),
		qr/Heap Blocks: exact=900$/m,
		'900 heap pages stay exact in 64kB');
}

# Each of a and b spreads its values over all offsets of all pages.
$node->safe_psql(
	'postgres', q{
	CREATE TABLE grain (n int, a int2, b int2) WITH (parallel_workers = 2);
	INSERT INTO grain SELECT g, g % 997, g % 401 FROM generate_series(1, 400000) g;
	CREATE INDEX ON grain (a);
	CREATE INDEX ON grain (b);
	CREATE INDEX ON grain USING brin (n);
	CREATE TABLE word AS SELECT generate_series(10000, 29999) AS n;
	CREATE INDEX ON word USING gin (to_tsvector('simple', n::text));
	CREATE INDEX ON word USING gin (to_tsvector('simple', (n % 100)::text));
	ANALYZE});
cmp_ok($node->safe_psql('postgres', 'SELECT max((ctid::text::point)[1]) FROM grain'),
	'>', 320, 'the pages are dense');

my $plan = $node->safe_psql('postgres', "$bitmap $explain SELECT * FROM grain WHERE a < 20");
ok($plan =~ /Heap Blocks: exact=\d+$/m && $plan !~ /Removed by/, 'and yet exact') or diag $plan;

my $words = "word WHERE to_tsvector('simple', n::text) @@";
foreach my $case (
	[ 'grain WHERE a = 5', qr/Bitmap Index Scan/ ],
	[ 'grain WHERE a < 600', qr/Bitmap Index Scan/ ],
	[ 'grain WHERE a = 5 OR b = 7', qr/BitmapOr/ ],
	[ 'grain WHERE a < 30 OR b < 9', qr/BitmapOr/ ],
	[ 'grain WHERE a < 4 AND b < 2', qr/BitmapAnd/ ],
	[ 'grain WHERE a = 5 AND b = 7', qr/BitmapAnd/ ],
	[ 'grain WHERE (a = 5 AND b = 7) OR a < 3', qr/BitmapOr/ ],
	[ 'grain WHERE a < 30 OR n BETWEEN 1000 AND 90000', qr/BitmapOr/ ],
	[ "$words '1:*'", qr/Bitmap Index Scan/ ],
	[ "$words '1:* & !123:*'", qr/Bitmap Index Scan/ ],
	[ "$words '104:* | 217:*'", qr/Bitmap Index Scan/ ],
	[ "word WHERE to_tsvector('simple', (n % 100)::text) @@ '4:*'", qr/Bitmap Index Scan/ ])
{
	my ($rows, $node_type) = @$case;
	my $query = "SELECT count(*), sum(n) FROM $rows;";
	my $expected = $node->safe_psql('postgres', "SET enable_bitmapscan = off; SET enable_indexscan = off; $query");

	like($node->safe_psql('postgres', "$bitmap EXPLAIN $query"), $node_type, "$rows: the plan");
	is( $node->safe_psql(
			'postgres', "$bitmap $query SET work_mem = '64kB'; $query $parallel $query RESET work_mem; $query"),
		join("\n", ($expected) x 4),
		'exact and lossy, alone and in parallel');
}

my $rescan = q{
	SELECT count(*), sum(n) FROM (SELECT count(*), sum(n) AS n FROM grain WHERE a < 9) s
	RIGHT JOIN (VALUES (1), (2), (3)) v ON true;};
like(
	$node->safe_psql('postgres', "$bitmap $parallel SET enable_material = off; $explain $rescan"),
	qr/Gather .*loops=3.*Parallel Bitmap Heap Scan/s,
	'a parallel bitmap is built anew');
is( $node->safe_psql('postgres', "$bitmap $parallel SET enable_material = off; $rescan"),
	$node->safe_psql('postgres', "SET enable_bitmapscan = off; $rescan"),
	'with the same rows');

done_testing();
