
# Change a random byte of a random page that is not a row page.  Nothing may crash,
# and verify_zheap() may raise no error.  Damage to a group never gives wrong rows,
# and whatever makes a query fail or differ is reported.

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;
use ZheapTest qw(start_zheap_node);

my $mutations = $ENV{ZHEAP_MUTATIONS} // 300;
my $node = start_zheap_node('main', "storage_engine = zedstore\nlog_statement = none");

sub query { return $node->safe_psql('postgres', shift); }

plan skip_all => 'the places below are those of 8 kB pages' if query('SHOW block_size') != 8192;

query(
	q{
	CREATE EXTENSION amcheck; CREATE EXTENSION pgstattuple;
	CREATE FUNCTION read_page(oid, oid, int) RETURNS bytea STRICT LANGUAGE C AS 'damage';
	CREATE FUNCTION write_page(oid, oid, int, bytea) RETURNS void STRICT LANGUAGE C AS 'damage';
	CREATE TABLE item (id int, kind text, label text, price numeric, weight float8);
	INSERT INTO item SELECT g, 'kind ' || g % 7, md5(g::text), nullif(g % 100, 0) * 0.25, g / 8.0 FROM generate_series(1, 2000) g;
	DELETE FROM item WHERE id % 300 = 0;
	VACUUM (TRUNCATE off) item;
	UPDATE item SET weight = 0 WHERE id IN (1, 400);

	CREATE FUNCTION answer() RETURNS text LANGUAGE plpgsql AS $$
	BEGIN
		PERFORM pgstattuple('item');
		RETURN (SELECT sum(hashtext(i::text)) FROM item i) || ' ' || (SELECT count(*) FROM item WHERE id > 1500 AND label > '8');
	EXCEPTION WHEN data_corrupted OR feature_not_supported THEN RETURN 'error';
	END $$});

my $file = query(q{SELECT oid || ', ' || pg_relation_filenode('item') FROM pg_database WHERE datname = 'postgres'});
my $expected = query('SELECT answer()');
my %pages = map { split /\|/ } split /\n/, query(
	qq{SELECT n, encode(page, 'hex') FROM generate_series(0, pg_relation_size('item')::int / 8192 - 1) n, read_page($file, n) page});

# The ranges of bytes that are in use, by the page's kind; see zedstore_format.h.
my @places;
foreach my $at (sort { $a <=> $b } keys %pages)
{
	my $page = $pages{$at} = pack('H*', $pages{$at});
	my $kind = ord substr($page, 8190);

	push @places, [ $at, 24, 32 ], ([ $at, 4120, 4216 ]) x 6 if $kind == 0xD3;
	push @places, [ $at, 24, 60 ] if $kind == 0xD6;
	push @places, [ $at, 24, 500, 1 ], [ $at, 24, unpack('S', substr($page, 12)), 1 ], [ $at, 8176, 8192, 1 ] if $kind == 0xD8;
}

sub write_sql { return "SELECT FROM write_page($file, $_[0], '\\x" . unpack('H*', $_[1]) . "');"; }

my (@wrong, @unreported, $errors);

srand($ENV{ZHEAP_SEED} // 1);
for (1 .. $mutations)
{
	my ($at, $from, $to, $in_group) = @{ $places[ rand @places ] };
	my $offset = $from + int rand($to - $from);
	my $page = $pages{$at};
	my $bits = rand() < 0.5 ? 1 << rand 8 : 1 + int rand 255;
	my $name = "page $at, byte $offset ^ $bits";

	substr($page, $offset, 1, chr(ord(substr($page, $offset)) ^ $bits));
	my ($reports, $answer) = split /\n/,
	  query(write_sql($at, $page) . "SELECT count(*) AS n FROM verify_zheap('item') \\gset\n\\echo :n\n"
		  . ($in_group ? 'SELECT answer();' : "SELECT CASE :n WHEN 0 THEN answer() ELSE 'error' END;")
		  . write_sql($at, $pages{$at}));

	push @wrong, $name if $answer ne $expected && $answer ne 'error';
	push @unreported, $name if $answer ne $expected && $reports == 0;
	$errors += $in_group && $answer eq 'error' ? 1 : 0;
}

is("@wrong", '', 'no query has wrong rows');
is("@unreported", '', 'what a query notices is reported');
cmp_ok($errors, '>', $mutations / 10, 'many of the changes mattered');

done_testing();
