
# pg_amcheck covers zheap tables with their TOAST tables and indexes, and
# verify_zheap() refuses what it cannot check.

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;
use ZheapTest qw(create_stock open_changes start_zheap_node);

# The index cleaner would change the pages that are damaged here.
my $node = start_zheap_node('main', "max_prepared_transactions = 1");

sub query { return $node->safe_psql('postgres', shift); }

sub fails
{
	my ($sql, $message) = @_;
	my (undef, undef, $stderr) = $node->psql('postgres', $sql);

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return like($stderr, qr/ERROR:  $message/, $message);
}

sub amcheck
{
	my ($name, $options, $status, $stdout, $stderr) = @_;

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return $node->command_checks_all([ 'pg_amcheck', @$options, 'postgres' ],
		$status, $stdout, $stderr // [qr/^$/], $name);
}

create_stock($node, 500);
query(
	q{
	CREATE EXTENSION amcheck VERSION '1.5';
	CREATE FUNCTION read_page(oid, oid, int) RETURNS bytea STRICT LANGUAGE C AS 'damage';
	CREATE FUNCTION write_page(oid, oid, int, bytea) RETURNS void STRICT LANGUAGE C AS 'damage';
	CREATE PROCEDURE damage(rel regclass, block int, place int, bytes bytea) LANGUAGE sql AS $$
		SELECT write_page(oid, file, block, overlay(read_page(oid, file, block) PLACING bytes FROM place + 1))
		FROM pg_database, pg_relation_filenode(rel) file WHERE datname = current_database() $$;
	CREATE TABLE pile (n int) USING heap;
	CREATE TABLE parent (n int) PARTITION BY LIST (n) USING zheap;
	CREATE MATERIALIZED VIEW summary AS SELECT 1 AS n;
	CREATE ROLE checker;
	INSERT INTO stock SELECT 1000, 0, string_agg(md5(g::text), '') FROM generate_series(1, 300) g;}
	  . open_changes()
	  . "PREPARE TRANSACTION 'p'");
my $toast = query(
	"SELECT relname FROM pg_class WHERE oid = (SELECT reltoastrelid FROM pg_class WHERE relname = 'stock')"
);

amcheck(
	'before amcheck is updated',
	[qw(--echo --table stock)], 0, [qr/\.verify_heapam\(/]);
query('ALTER EXTENSION amcheck UPDATE');
amcheck('a zheap table', [qw(--echo --table stock)], 0, [qr/\.verify_zheap\(/]);
amcheck('a heap table', [qw(--echo --table pile)], 0, [qr/\.verify_heapam\(/]);

my @all = map { qr/checking \w+ \w+ "postgres\.\w+\.$_"/ } 'stock',
  'stock_pkey', $toast, "${toast}_index", 'summary', 'pile';
amcheck('a whole database', [qw(--verbose --exclude-schema pg_catalog)],
	0, [qr/^$/], \@all);
amcheck(
	'a schema, thoroughly',
	[qw(--verbose --schema public --heapallindexed --checkunique)],
	0, [qr/^$/], \@all);

fails("SELECT verify_zheap('pile')", '"pile" is not a zheap or zedstore table');
fails("SELECT verify_zheap('$_')", "cannot check relation \"$_\"")
  for 'parent', 'stock_pkey';
fails('SELECT verify_zheap(NULL)', 'relation cannot be null');
fails("SELECT verify_zheap('stock', $_ => NULL)", "$_ cannot be null")
  for qw(on_error_stop check_toast skip);
fails("SELECT verify_zheap('stock', skip => 'some')", 'invalid skip option');
fails("SELECT verify_zheap('stock', startblock => -1)",
	'starting block number must be between 0 and');
fails("SELECT verify_zheap('stock', endblock => 9999)",
	'ending block number must be between 0 and');
fails("SET ROLE checker; SELECT verify_zheap('stock')",
	'permission denied for function verify_zheap');
is( query(
		q{GRANT EXECUTE ON FUNCTION verify_zheap TO checker; SET ROLE checker;
		  SELECT count(*) FROM verify_zheap('stock', check_toast => true)}),
	0,
	'EXECUTE is all that it takes');

my $session = $node->background_psql('postgres');
my $private = $session->query_safe(
	q{CREATE TEMP TABLE private AS SELECT 'a' AS label; BEGIN; UPDATE private SET label = 'bb';
	  SELECT 'private'::regclass::oid});
is($session->query_safe("SELECT count(*) FROM verify_zheap('private'); COMMIT"),
	0, "a session's own changes to its temporary table");
fails("SELECT verify_zheap($private)",
	'cannot check "private", a temporary table of another session');
$session->quit;

# The line pointer of an indexed row is gone from the index's leaf page.
query("CALL damage('stock_pkey', 1, 12, '\\x1c00')");
amcheck(
	'a damaged index', [qw(--table stock --heapallindexed)],
	2, [qr/btree index "postgres.public.stock_pkey".*lacks matching index tuple/s]);
query("ROLLBACK PREPARED 'p'; REINDEX TABLE stock");

query("CALL damage('stock', 2, 28, '\\xffffffff')");
my $report =
  qr/table "postgres.public.stock", block 2, offset 2:\n +line pointer/;
amcheck('a damaged table', [qw(--schema public)], 2, [$report]);
amcheck('but for that table',
	[qw(--schema public --exclude-table stock)], 0, [qr/^$/]);
amcheck('but for that block',
	[qw(--table stock --no-dependent-toast --startblock 3)], 0, [qr/^$/]);
is( query("SELECT blkno, offnum FROM verify_heapam('stock')"),
	'2|2',
	'verify_heapam() hands the table over');

query("CALL damage('pg_toast.$toast', 0, 24, '\\x00000000')");
amcheck(
	'a damaged TOAST table',
	[qw(--table stock)],
	2,
	[
		qr/"postgres.public.stock", block \d+, offset \d+, attribute 2:\n +TOAST value/,
		qr/"postgres.pg_toast.$toast", block 0:\n +page header counts/
	]);

done_testing();
