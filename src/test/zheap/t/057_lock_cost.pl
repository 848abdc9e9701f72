
# A lock that follows a row's updates does not visit the page for each of them.

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;
use ZheapTest qw(start_zheap_node);

my $node = start_zheap_node('main', 'synchronous_commit = off');
my $locker = $node->background_psql('postgres');
my $visits = q{SELECT pg_stat_get_xact_blocks_fetched('item'::regclass)};

$node->safe_psql('postgres', 'CREATE TABLE item AS SELECT 0 AS n');
$locker->query_safe('BEGIN; DECLARE c CURSOR FOR SELECT n FROM item FOR UPDATE');
$node->safe_psql('postgres',
	'DO $$ BEGIN FOR i IN 1 .. 500 LOOP UPDATE item SET n = i; COMMIT; END LOOP; END $$');

is($locker->query_safe('FETCH c'), 500, 'the lock gets the newest version');
cmp_ok($locker->query_safe($visits), '<', 10, 'it passes the others in one step');
$locker->quit;

done_testing();
