
# A lock that follows a row's updates does not visit the page for each of them.

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;
use ZheapTest qw(start_zheap_node);

my $node = start_zheap_node('main', 'synchronous_commit = off');
my $locker = $node->background_psql('postgres');

$node->safe_psql(
	'postgres', q{
	CREATE TABLE item AS SELECT 0 AS n;
	CREATE FUNCTION visits_until_failure() RETURNS bigint LANGUAGE plpgsql AS $$
	DECLARE before bigint := pg_stat_get_xact_blocks_fetched('item'::regclass);
	BEGIN
		PERFORM FROM item FOR NO KEY UPDATE;
		RETURN NULL;
	EXCEPTION WHEN serialization_failure THEN
		RETURN pg_stat_get_xact_blocks_fetched('item'::regclass) - before;
	END $$});

$locker->query_safe('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT FROM item FOR KEY SHARE');
$node->safe_psql('postgres',
	'DO $$ BEGIN FOR i IN 1 .. 500 LOOP UPDATE item SET n = i; COMMIT; END LOOP; END $$');
cmp_ok($locker->query_safe('SELECT visits_until_failure()'),
	'<', 10, 'it passes the versions that it holds in one step');
$locker->quit;

done_testing();
