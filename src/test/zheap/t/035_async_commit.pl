
# What may be forgotten, or noted without WAL, never changes an answer.

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;
use ZheapTest qw(kill_and_restart start_zheap_node suspend wait_for_discard);

plan skip_all => 'needs SIGSTOP' if $windows_os;

# With checksums, a hint would force the WAL out.
my $node = start_zheap_node('main', '', no_data_checksums => 1);
$node->safe_psql(
	'postgres', q{
	CREATE EXTENSION pg_buffercache;
	CREATE TABLE item (id int, n int);
	CREATE INDEX item_id ON item USING hash (id);
	INSERT INTO item VALUES (1, 0)});

my $reader = $node->background_psql('postgres');
$reader->query_safe('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1');
$node->safe_psql('postgres', 'UPDATE item SET n = 1; VACUUM FULL item');
my $old_xmin = $reader->query_safe('SELECT xmin FROM item WHERE n = 0');
$reader->quit;
$node->restart;
wait_for_discard($node, 0) or die 'undo stays';
isnt($node->safe_psql('postgres', 'SELECT xmin FROM item WHERE n = 1'),
	$old_xmin, 'xmin tells the versions apart after a rewrite, without its undo');

# Stop all who would flush the asynchronous commit.  A B-tree would too, since it
# logs the removal of an entry.
$node->safe_psql('postgres', 'UPDATE item SET n = 2; CHECKPOINT');
suspend($node, 'walwriter', 'undo discard worker', 'background writer');
$node->safe_psql(
	'postgres', q{
	SET synchronous_commit = off; SET enable_seqscan = off;
	DELETE FROM item;
	SELECT FROM item WHERE id = 1;
	SELECT pg_buffercache_evict_relation('item_id')});
kill_and_restart($node);
is( $node->safe_psql(
		'postgres', 'SELECT n FROM item; SET enable_seqscan = off; SELECT n FROM item WHERE id = 1'),
	"2\n2",
	'a delete that the crash took back has not cost the row its index entry');

done_testing();
