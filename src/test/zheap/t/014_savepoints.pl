# Savepoints without xids, and TOAST values that an abort takes from a reader.

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;
use ZheapTest qw(attach crash release require_injection_points start_query start_zheap_node wait_at);

my $node = start_zheap_node('main', require_injection_points());
$node->safe_psql(
	'postgres', q{
	CREATE EXTENSION injection_points;
	CREATE TABLE item (id int PRIMARY KEY, n int);
	INSERT INTO item SELECT g, 0 FROM generate_series(1, 200) g});

my $writes = join '', map {
	"SAVEPOINT s; UPDATE item SET n = n + 1 WHERE id = $_; DELETE FROM item WHERE id = 100 + $_;
	 INSERT INTO item VALUES (100 + $_); RELEASE s;"
} 1 .. 100;
my $subxids = 'SELECT subxact_count, subxact_overflowed FROM pg_stat_get_backend_idset() id,
	pg_stat_get_backend_subxact(id) WHERE pg_stat_get_backend_pid(id) = pg_backend_pid();';
my $locks = "SELECT count(*) FROM pg_locks WHERE locktype = 'transactionid' AND pid = pg_backend_pid();";

is($node->safe_psql('postgres', "BEGIN; $writes $subxids $locks COMMIT"),
	"0|f\n1", 'released savepoints leave neither xids nor locks');

# Only the savepoint's records can tell recovery that the xid is taken.
my $session = $node->background_psql('postgres');
my $xid = $session->query_safe('BEGIN; SAVEPOINT s; UPDATE item SET n = -1; SELECT pg_current_xact_id()');
crash($node, $session);
$node->append_conf('postgresql.conf', 'wal_level = logical');
$node->start;
is( $node->safe_psql('postgres', "SELECT pg_xact_status('$xid'), count(*) FROM item WHERE n = -1"),
	'aborted|0', 'a transaction that wrote only in a savepoint is known after a crash');
is($node->safe_psql('postgres', "BEGIN; $writes $subxids COMMIT"),
	'64|t', 'logical decoding gets its xids');

# An exclusion check reads the value of a running insert, which then aborts.
$node->safe_psql('postgres',
	'CREATE TABLE doc (body text STORAGE EXTERNAL, EXCLUDE USING hash (body WITH =))');
my $insert = "INSERT INTO doc VALUES (repeat('d', 20000))";
my $first = $node->background_psql('postgres');
my $second = $node->background_psql('postgres');
$first->query_safe("BEGIN; $insert");
attach($node, 'zheap-dirty-row-fetched');
start_query($second, $insert);
wait_at($node, 'zheap-dirty-row-fetched');
$first->query_safe('ROLLBACK');
release($node, 'zheap-dirty-row-fetched');
is($second->query_safe('SELECT length(body) FROM doc'), 20000, 'the second insert succeeds');

# A unique check must not wait for the TOAST table, as it holds an index page.
$node->safe_psql('postgres', 'CREATE TABLE keyed (id int PRIMARY KEY, body text STORAGE EXTERNAL)');
my $chunks = $node->safe_psql('postgres', "SELECT reltoastrelid::regclass FROM pg_class WHERE relname = 'keyed'");
my $rewriter = $node->background_psql('postgres');
$first->query_safe("BEGIN; INSERT INTO keyed VALUES (1, repeat('k', 20000))");
start_query($rewriter, "VACUUM FULL $chunks");
$node->wait_for_event('client backend', 'relation');
start_query($second, "INSERT INTO keyed VALUES (1, '')");
$node->wait_for_event('client backend', 'transactionid');
$first->query_safe('ROLLBACK');
is($second->query_safe('SELECT length(body) FROM keyed'), 0, 'a unique check waits only for the inserter');

# A locker rolls an aborted delete back itself, which shifts the row's bytes.
$node->safe_psql(
	'postgres', q{
	CREATE TABLE elastic (id int PRIMARY KEY, body text STORAGE PLAIN);
	INSERT INTO elastic VALUES (1, repeat('a', 3000)), (2, repeat('b', 3000)), (3, 'deleted')});
$first->query_safe(
	q{BEGIN; DELETE FROM elastic WHERE id = 3; UPDATE elastic SET body = '' WHERE id = 1;
	  UPDATE elastic SET body = repeat('c', 7000) WHERE id = 2});
attach($node, 'undo-before-own-rollback');
start_query($first, 'ROLLBACK');
wait_at($node, 'undo-before-own-rollback');
is( $node->safe_psql(
		'postgres',
		"INSERT INTO elastic VALUES (3) ON CONFLICT (id) DO UPDATE SET body = elastic.body || '!' RETURNING *"),
	'3|deleted!', 'the locker has the row that it found');
release($node, 'undo-before-own-rollback');
$_->quit foreach $first, $second, $rewriter;

done_testing();
