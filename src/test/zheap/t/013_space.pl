# Free space under old snapshots, among sessions, and across crashes and failovers.

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;
use ZheapTest qw(crash digest start_standby start_zheap_node wait_until);

my $node = start_zheap_node('main', 'wal_keep_size = 1GB', allows_streaming => 1);
my $standby = start_standby('standby', $node);

sub sql { return $node->safe_psql('postgres', shift); }

sub pages
{
	my ($table, $where) = @_;
	return ($where // $node)
	  ->safe_psql('postgres', "SELECT pg_relation_size($table) / current_setting('block_size')::int");
}

sub load
{
	my ($table) = @_;
	return "INSERT INTO $table SELECT g, repeat('x', 100) FROM generate_series(1, 10000) g;";
}

sql(q{CREATE FUNCTION page_of(tid) RETURNS int LANGUAGE sql RETURN ($1::text::point)[0]});

# Under an old snapshot, which needs the first rows and chunks from undo
sql( q{
	CREATE TABLE keyed (id int PRIMARY KEY, filler text);
	CREATE TABLE doc (id int, body text STORAGE EXTERNAL);
	INSERT INTO doc SELECT g, repeat(md5(g::text), 625) FROM generate_series(1, 50) g;}
	  . load('keyed'));
my $chunks = "(SELECT reltoastrelid FROM pg_class WHERE relname = 'doc')";
my ($keyed_pages, $chunk_pages) = (pages("'keyed'"), pages($chunks));
my $old = join "\n", map { digest($node, $_) } qw(keyed doc);

my $reader = $node->background_psql('postgres');
$reader->query_safe('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1');
sql('DELETE FROM keyed;' . load('keyed')) foreach 2 .. 4;
sql("UPDATE doc SET body = repeat(md5(body), 625);" x 20);
cmp_ok(pages("'keyed'"), '<=', 1.5 * $keyed_pages, 'deleted rows make room under an old snapshot');
cmp_ok(pages($chunks), '<=', 2.5 * $chunk_pages, 'so do deleted chunks');
is( $reader->query_safe(
		join '', map { "SELECT count(*), sum(hashtextextended(t::text, 0)) FROM $_ t;" } qw(keyed doc)),
	$old,
	'the snapshot still has its rows and values');
$reader->quit;

# Concurrent inserters
sql('CREATE TABLE line (session int, filler text)');
my @sessions = map { $node->background_psql('postgres') } 0 .. 2;
$_->query_safe('BEGIN') foreach @sessions;
foreach my $turn (1 .. 60)
{
	$sessions[$_]->query_safe("INSERT INTO line SELECT $_, repeat('x', 1500) FROM generate_series(1, 33)")
	  foreach 0 .. 2;
}
$_->query_safe('COMMIT') foreach @sessions;
$_->quit foreach @sessions;
is( sql('SELECT max(n) FROM (SELECT count(DISTINCT session) n FROM line GROUP BY page_of(ctid))'),
	1, 'concurrent inserters have pages of their own');
cmp_ok(
	sql(q{
		SELECT count(*) / count(*) FILTER (WHERE session <> previous)
		FROM (SELECT session, lag(session) OVER (ORDER BY page) AS previous
			  FROM (SELECT DISTINCT page_of(ctid) AS page, session FROM line) WHERE page > 640)}),
	'>=', 4, 'in runs, once the table is larger');

# Orders come and go.
sql('CREATE SEQUENCE order_id; CREATE TABLE order_line (id int8, body text); CREATE INDEX ON order_line (id)');
$node->pgbench(
	'--no-vacuum --client=8 --transactions=400', 0, [qr{3200/3200}], [qr{^$}], 'orders',
	{
		'013_order' => q{
		SELECT nextval('order_id') AS id \gset
		\set lines 5 + :id % 11
		BEGIN;
		} . join(
			'', map {
				"\\if :lines >= $_\nINSERT INTO order_line VALUES (:id, repeat('x', 60));\n\\endif\n"
			} 1 .. 15)
		  . q{
		COMMIT;
		DELETE FROM order_line WHERE id = :id - 1200;}
	});
cmp_ok(
	sql('SELECT avg((n <= 2)::int) FROM (SELECT count(DISTINCT page_of(ctid)) n FROM order_line GROUP BY id)'),
	'>=', 0.99, 'an order is on at most two pages');
sql('CREATE TABLE heap_line USING heap AS TABLE order_line');
cmp_ok(pages("'order_line'"), '<=', 1.1 * pages("'heap_line'"), 'and the table stays as small as a new heap table');

# Sessions that come and go
sql('CREATE TABLE brief (filler text)');
sql("INSERT INTO brief VALUES (repeat('x', 1900))") foreach 1 .. 60;
cmp_ok(pages("'brief'"), '<=', 17, 'a backend that exits leaves its page to others');

sql('CREATE TABLE relay (id int, filler text)');
my $filler = $node->background_psql('postgres');
$filler->query_safe('BEGIN;' . load('relay') . 'COMMIT; DELETE FROM relay');
my $filled = pages("'relay'");
sql(load('relay'));
$filler->quit;
cmp_ok(pages("'relay'"), '<=', $filled + 2, 'a session that stays keeps only its last page from others');

# An inserter that comes before the commit does not make the map forget.
sql('CREATE TABLE early (id int, filler text);' . load('early'));
my $loaded = pages("'early'");
my $deleter = $node->background_psql('postgres');
$deleter->query_safe('BEGIN; DELETE FROM early');
sql("INSERT INTO early SELECT g, repeat('x', 100) FROM generate_series(1, 500) g");
$deleter->query_safe('COMMIT');
$deleter->quit;
$loaded = pages("'early'");
sql(load('early'));
is(pages("'early'"), $loaded, 'space that was not ready is found later');

# Updates in place bring autovacuum, but only for the visibility map.
sql( 'CREATE TABLE updated (id int PRIMARY KEY, filler text);' . load('updated') . 'VACUUM updated');
sql("UPDATE updated SET filler = repeat('y', 100)");
my $offset = -s $node->logfile;
$node->append_conf('postgresql.conf',
	"autovacuum = on\nautovacuum_naptime = 1\nlog_autovacuum_min_duration = 0");
$node->reload;
ok($node->wait_for_log(qr/vacuum of table "postgres.public.updated": index scans: 0/, $offset),
	'a table that is only updated is vacuumed, without an index pass');
$node->append_conf('postgresql.conf', 'autovacuum = off');
$node->restart;

sql('DELETE FROM updated WHERE id BETWEEN 1000 AND 9000');
ok( wait_until(
		sub {
			my (undef, undef, $report) = $node->psql('postgres', 'VACUUM VERBOSE updated');
			return $report =~ /public.updated":.*\n.* remain, 0 scanned/;
		}),
	'VACUUM comes to skip every page, empty ones too');

# Rollbacks that shift space are replayed exactly, also onto page images.
sql( q{
	CREATE TABLE elastic (id int, body text STORAGE PLAIN);
	INSERT INTO elastic VALUES (1, repeat('a', 3000)), (2, repeat('b', 3000)), (3, '');
	SET wal_consistency_checking = 'Zheap';
	BEGIN;
	UPDATE elastic SET body = '' WHERE id = 1;
	UPDATE elastic SET body = repeat('c', 7000) WHERE id = 2;
	ROLLBACK;
	BEGIN;
	UPDATE elastic SET id = -3 WHERE id = 3;
	SAVEPOINT s;
	CHECKPOINT;
	INSERT INTO elastic VALUES (4, repeat('d', 500));
	ROLLBACK TO s;
	COMMIT});
$node->wait_for_replay_catchup($standby);
is(digest($standby, 'elastic'), digest($node, 'elastic'), 'the standby follows shifting space');

# The map is durable.
foreach my $table (qw(deleted aborted))
{
	sql("CREATE TABLE $table (id int, filler text)");
}
sql(load('deleted') . 'CHECKPOINT; DELETE FROM deleted; BEGIN;' . load('aborted') . 'ROLLBACK');
$loaded = pages("'deleted'");
$node->wait_for_replay_catchup($standby);
crash($node);
$standby->promote;
$node->start;
foreach my $where ($node, $standby)
{
	foreach my $table (qw(deleted aborted))
	{
		$where->safe_psql('postgres', load($table));
		is(pages("'$table'", $where), $loaded, $where->name . " reuses the space of $table rows");
	}
}

done_testing();
