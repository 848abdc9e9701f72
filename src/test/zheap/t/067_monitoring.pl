# What monitors ask PostgreSQL about wraparound and checksums is right for zheap.

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;
use ZheapTest qw(create_stock open_changes start_zheap_node);

my $node = start_zheap_node('main', "max_prepared_transactions = 1\nlog_statement = all");

sub query { return $node->safe_psql('postgres', shift); }

create_stock($node, 1000);
is( query(
		"SELECT greatest(age(c.relfrozenxid), age(t.relfrozenxid)), greatest(mxid_age(c.relminmxid), mxid_age(t.relminmxid))
		 FROM pg_class c LEFT JOIN pg_class t ON c.reltoastrelid = t.oid WHERE c.relname = 'stock'"),
	'0|0',
	'a zheap table has no age');
is(query("SELECT age('1'::xid), age('2'::xid)"), '2147483647|2147483647', 'permanent xids are as old as ever');

my $offset = -s $node->logfile;
$node->command_ok([ 'vacuumdb', '--min-xid-age' => 1, '--table' => 'stock', '--table' => 'pg_am', 'postgres' ],
	'vacuumdb runs');
is(join(' ', slurp_file($node->logfile, $offset) =~ /statement: VACUUM .*\.(\w+);/g),
	'pg_am', 'and takes only the heap table for old');

# A prepared transaction keeps its undo, and readers need that.
query(open_changes() . "PREPARE TRANSACTION 'p'");
my $undo = query('SELECT path FROM undo_segments() WHERE segment IN (SELECT segment FROM undo_records()
	WHERE xid::xid = (SELECT transaction FROM pg_prepared_xacts)) ORDER BY segment LIMIT 1');
my $size = query('SHOW block_size');
$node->stop;
$node->corrupt_page_checksum($undo, 3 * $size);
$node->start;

my $failures = 'SELECT checksum_failures > 0, checksum_last_failure IS NOT NULL FROM pg_stat_database WHERE datid = 0';
my (undef, undef, $stderr) = $node->psql('postgres', 'SELECT count(label) FROM stock');
like($stderr, qr/invalid page in block 3/, 'a reader meets damaged undo');
is(query($failures), 't|t', 'which counts for shared objects');

done_testing();
