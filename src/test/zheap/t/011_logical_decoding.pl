
# Logical decoding refuses a zheap change, rather than leave it out.

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;
use ZheapTest qw(start_zheap_node);

my $node = start_zheap_node('main', '', allows_streaming => 'logical');

$node->safe_psql('postgres', 'CREATE DATABASE elsewhere');
$node->safe_psql(
	'postgres', q{
	CREATE TABLE on_heap (id int) USING heap;
	CREATE TABLE on_zheap (id int PRIMARY KEY, n int);
	INSERT INTO on_zheap VALUES (1, 0), (2, 0)});

# Run a change under a new slot, and return the output and errors of decoding.
sub decode
{
	my ($dbname, $change) = @_;

	$node->safe_psql('postgres',
		"SELECT pg_create_logical_replication_slot('probe', 'test_decoding')");
	$node->safe_psql($dbname, $change);
	$node->safe_psql('postgres', 'INSERT INTO on_heap VALUES (7)');
	my (undef, $stdout, $stderr) = $node->psql(
		'postgres',
		"SELECT data FROM pg_logical_slot_get_changes('probe', NULL, NULL)
		 WHERE data LIKE 'table%'",
		extra_params => [ '--set' => 'VERBOSITY=sqlstate' ]);
	$node->poll_query_until('postgres',
		'SELECT NOT active FROM pg_replication_slots')
	  or die 'the slot stays active';
	$node->safe_psql('postgres', "SELECT pg_drop_replication_slot('probe')");
	return $stdout . $stderr;
}

foreach my $change (
	'INSERT INTO on_zheap VALUES (3, 0)',
	"COPY on_zheap FROM stdin;\n4\t0\n\\.\n",
	'UPDATE on_zheap SET n = 1 WHERE id = 1',
	'UPDATE on_zheap SET id = 9 WHERE id = 1',
	'DELETE FROM on_zheap WHERE id = 2')
{
	like(
		decode('postgres', $change),
		qr/ERROR:  0A000/,
		'refused: ' . ($change =~ s/\n.*//sr));
}

my $heap_only = 'table public.on_heap: INSERT: id[integer]:7';
is(decode('postgres', 'SELECT FROM on_zheap FOR UPDATE; VACUUM on_zheap'),
	$heap_only, 'locks and VACUUM are not changes');
is(decode('elsewhere', 'CREATE TABLE other (n int); INSERT INTO other VALUES (1)'),
	$heap_only, "another database's changes do not matter");

done_testing();
