
# A crashed cluster of format version 1 still opens, with the right rows.  It is
# from formats/write_archive.py, and each table has a heap twin to compare with.
#
# If this fails, the change would break existing clusters.  Do not write the
# archive again: read the old format too, or give the new one its own version.

use strict;
use warnings FATAL => 'all';

use Config;
use File::Copy qw(copy);
use File::Path qw(rmtree);
use FindBin;
use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;

plan skip_all => 'the archived cluster is little-endian'
  unless $Config{byteorder} =~ /^1234/;
foreach my $define (
	'SIZEOF_VOID_P 8', 'MAXIMUM_ALIGNOF 8', 'BLCKSZ 8192',
	'XLOG_BLCKSZ 8192', 'RELSEG_SIZE 131072')
{
	plan skip_all => "the archived cluster needs a build with $define"
	  unless check_pg_config("#define $define\$");
}

my @tables = qw(saved saved_exact replayed replayed_exact);
my @methods = qw(seqscan indexscan indexonlyscan bitmapscan);

# Of a new cluster, keep only the configuration.
my $node = PostgreSQL::Test::Cluster->new('main');
my $data = $node->data_dir;
my @conf = qw(postgresql.conf pg_hba.conf pg_ident.conf);
$node->init;
copy("$data/$_", $node->basedir) or die "cannot copy: $!" foreach @conf;
rmtree($data);
mkdir($data, 0700) or die "cannot create $data: $!";
system_or_bail($ENV{TAR} || 'tar',
	'-xzmf', "$FindBin::RealBin/../formats/format_1.tar.gz", '-C', $data);
copy($node->basedir . "/$_", $data) or die "cannot copy: $!" foreach @conf;

$node->append_conf(
	'postgresql.conf', q{
allow_in_place_tablespaces = on
autovacuum = off
max_prepared_transactions = 20
});
$ENV{PGUSER} = 'postgres';
$node->start;

sub query { return $node->safe_psql('postgres', shift); }

# Run a query on a table, with one method of scanning.  %s stands for its name.
sub scan
{
	my ($method, $sql, $table) = @_;
	my %on = ($method => 1, indexscan => scalar($method =~ /^index/));

	return query(
		join('', map { "SET enable_$_ = " . ($on{$_} ? 'on;' : 'off;') } @methods)
		  . sprintf($sql, $table));
}

# Check all tables, and return the rows that they should have.
sub check_tables
{
	my ($when) = @_;
	my $rows = 'SELECT id, code, n, label, md5(body) FROM %s';
	my @scans = (
		[ seqscan => "$rows ORDER BY id" ],
		[ indexscan => "$rows WHERE id > 0 ORDER BY id" ],
		[ indexscan => "$rows WHERE code >= 0 ORDER BY code, id" ],
		[ bitmapscan => "$rows WHERE code >= 0 ORDER BY id" ],
		[ indexonlyscan => 'SELECT code, n FROM %s WHERE code >= 0 ORDER BY 1, 2' ]);
	my %expected;

	foreach my $table (@tables)
	{
		foreach my $scan (@scans)
		{
			my ($method, $sql) = @$scan;
			my $twin = scan('seqscan', $sql, "${table}_twin");

			$expected{$table} //= $twin;
			is(scan($method, $sql, $table), $twin, "$when: $method of $table");
		}
		is( query(
				qq{
				SELECT v.* FROM pg_class c, unnest(ARRAY[oid, reltoastrelid]) r,
					verify_zheap(r, check_toast => true) v
				WHERE c.oid = '$table'::regclass;
				SELECT FROM pg_index, bt_index_check(indexrelid, true)
				WHERE indrelid = '$table'::regclass}),
			'',
			"$when: amcheck finds nothing in $table");
	}
	foreach my $table (grep { /_exact$/ } @tables)
	{
		is( query("SELECT id, xmin FROM $table ORDER BY id"),
			query("SELECT id, xmin FROM ${table}_twin ORDER BY id"),
			"$when: xmin in $table");
	}
	return \%expected;
}

sub check_locks
{
	my ($when) = @_;

	foreach my $table (@tables)
	{
		my $sql = join '',
		  map { "SELECT id FROM %1\$s ORDER BY id FOR $_ SKIP LOCKED;" }
		  ('UPDATE', 'SHARE', 'KEY SHARE');

		is( query(sprintf($sql, $table)),
			query(sprintf($sql, "${table}_twin")),
			"$when: row locks in $table");
	}
	return;
}

query('CREATE EXTENSION amcheck; CREATE EXTENSION zheap_inspect');
is(query('TABLE skipped'), 2, 'a table that skipped WAL');
is(query('SELECT count(*) FROM pg_prepared_xacts'),
	12, 'the prepared transactions are there');

foreach my $table (qw(saved replayed))
{
	is( query(
			qq{
			SELECT count(*) FILTER (WHERE kind = 'history') > 0, count(tpd_block) > 0
			FROM generate_series(0, pg_relation_size('$table') / 8192 - 1) b,
				zheap_page_slots('$table', b)}),
		't|t',
		"$table has retired slots and a TPD page");
}
is( query(
		q{SELECT string_agg(DISTINCT type, ' ' ORDER BY type)
		FROM undo_records() WHERE rmgr = 'Zheap'}),
	'delete insert move retire update',
	'undo has each kind of change');

my $before = check_tables('after recovery');
my $xmins = 'SELECT DISTINCT xmin::text FROM saved';
is(query($xmins), 2, 'rows without an xmin show a constant');
ok( $node->poll_query_until(
		'postgres', 'SELECT count(*) = 0 FROM pg_stat_progress_rollback'),
	'the crashed transaction is rolled back');
check_locks('while prepared');

foreach my $gid (split /\n/, query('SELECT gid FROM pg_prepared_xacts'))
{
	my ($command) = split / /, $gid;

	query("$command PREPARED '$gid'");
}
my $after = check_tables('after finishing');
isnt($after->{$_}, $before->{$_}, "the commit has changed $_") foreach @tables;
check_locks('after finishing');

# Nothing may depend on the old undo once it is gone.
$node->restart;
ok( $node->poll_query_until(
		'postgres', 'SELECT count(*) = 0 FROM undo_segments() WHERE NOT open'),
	'the old undo is discarded');
query('VACUUM ' . join(', ', @tables));
is_deeply(check_tables('after VACUUM'), $after, 'the rows have stayed');
is(query("$xmins; VACUUM FULL saved; $xmins"), "2\n2", 'and so has that constant');

# Old rows and new ones share pages and version chains.
my $reader = $node->background_psql('postgres');
my $rows = 'SELECT id, code, n, label, md5(body) FROM replayed ORDER BY id';
my $old_rows = $reader->query_safe("BEGIN ISOLATION LEVEL REPEATABLE READ; $rows");
foreach my $table (@tables)
{
	query(
		join '',
		'BEGIN;',
		(map { "UPDATE $_ SET n = n + 1, label = label || '+' WHERE id % 2 = 0;" } ($table, "${table}_twin") x 2),
		'COMMIT');
}
is( query('SELECT count(*) FROM saved s JOIN saved_twin t USING (id) WHERE id % 2 = 0 AND NOT s.xmin = t.xmin'),
	0, 'an update gives a row its xmin');
is($reader->query_safe($rows), $old_rows, 'and leaves its old version readable');
$reader->quit;
check_tables('after updates');

done_testing();
