# VACUUM removes one of two entries that have the same key and TID, and never both.

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;
use ZheapTest qw(attach release require_injection_points start_query start_zheap_node wait_at);

my $node = start_zheap_node('main', require_injection_points() . "enable_seqscan = off\nenable_bitmapscan = off");

sub query { return $node->safe_psql('postgres', shift); }

query(
	q{CREATE EXTENSION injection_points;
	  CREATE FUNCTION read_page(oid, oid, int) RETURNS bytea STRICT LANGUAGE C AS 'damage';
	  CREATE FUNCTION write_page(oid, oid, int, bytea) RETURNS void STRICT LANGUAGE C AS 'damage'});

# Only an unnoticed change of order makes twins, so give a stale entry the row's new key.
sub make_twins
{
	my ($table) = @_;
	my $leaf = "(SELECT oid FROM pg_database WHERE datname = current_database()), pg_relation_filenode('${table}_k'), 1";

	query(
		"CREATE TABLE $table AS SELECT 'older' AS k; CREATE INDEX ${table}_k ON $table (lower(k));
		 UPDATE $table SET k = 'newer';
		 SELECT write_page($leaf, overlay(page PLACING 'newer' FROM position('older' IN page))) FROM read_page($leaf) page");
	return;
}

sub found { return query("SELECT count(*) FROM $_[0] WHERE lower(k) = 'newer'"); }

make_twins('quiet');
is(found('quiet'), 2, 'twins show a row twice');
query('VACUUM (INDEX_CLEANUP on) quiet');
is(found('quiet'), 1, 'VACUUM removes one');

# Both go, and the key comes back, between VACUUM's verdict and its deletion.
make_twins('busy');
my $vacuum = $node->background_psql('postgres');
attach($node, 'nbtree-before-twin-deletion');
start_query($vacuum, 'VACUUM (INDEX_CLEANUP on) busy');
wait_at($node, 'nbtree-before-twin-deletion');
query("UPDATE busy SET k = 'other'");
found('busy') for 1 .. 2;
query("UPDATE busy SET k = 'newer'");
is(found('busy'), 1, 'scans have removed both, and the row has a new entry');
release($node, 'nbtree-before-twin-deletion');
$vacuum->query_safe('SELECT');
is(found('busy'), 1, 'which VACUUM leaves');

$vacuum->quit;
done_testing();
