# Entries that are removed, or come back, while someone is using them.

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;
use ZheapTest qw(attach pause_discard release require_injection_points start_query start_standby
  start_zheap_node wait_at);

my $node = start_zheap_node('main',
	require_injection_points()
	  . "index_cleaner_delay = 10ms\nenable_seqscan = off\nwal_consistency_checking = 'zheap,btree'",
	allows_streaming => 1);

sub query { return $node->safe_psql('postgres', shift); }

query('CREATE EXTENSION injection_points; CREATE EXTENSION amcheck; CREATE EXTENSION pg_visibility');
my $standby = start_standby('standby', $node, "hot_standby_feedback = on\nwal_receiver_status_interval = 1s");
my $session = $node->background_psql('postgres');
my $remote = $standby->background_psql('postgres');

# A scan has the stale entry (3, row 3) in memory when the page is declared clean.
my @scans = (
	[ 'an index scan', 'id, k', '2|2' ],
	[ 'an index-only scan', 'k', '2' ]);

# Only the cleaner does not wait for the scans' pins, so hold it up until they have begun.
attach($node, 'zheap-cleaner-visit');
query(
	'CREATE TABLE item (id int, k int, note text); CREATE INDEX ON item (k);
	 BEGIN; INSERT INTO item SELECT g, g FROM generate_series(1, 3) g;
	 UPDATE item SET k = 10 WHERE id = 3; COMMIT');
$node->wait_for_catchup($standby);
wait_at($node, 'zheap-cleaner-visit');
for my $reader ($session, $remote)
{
	$reader->query_safe('BEGIN; SET enable_bitmapscan = off');
	$reader->query_safe("DECLARE c$_ CURSOR FOR SELECT $scans[$_][1] FROM item WHERE k < 5; FETCH c$_")
	  for 0 .. $#scans;
}
release($node, 'zheap-cleaner-visit');
ok($node->poll_query_until('postgres', "SELECT bool_and(all_visible) FROM pg_visibility_map('item')"),
	'the page is cleaned under open scans');
$node->wait_for_catchup($standby, 'replay', query('SELECT pg_logical_emit_message(false, $$$$, $$$$, true)'));
for my $reader ([ $session, 'the primary' ], [ $remote, 'a standby' ])
{
	is($reader->[0]->query_safe("FETCH ALL FROM c$_"), $scans[$_][2], "$scans[$_][0] on $reader->[1] skips the entry")
	  for 0 .. $#scans;
	$reader->[0]->query_safe('COMMIT');
}

# The same for a bitmap, whose next page is cleaned.
query('ALTER SYSTEM SET index_cleaner_delay = -1');
$session->quit;
$remote->quit;
$standby->stop;
$node->restart;
pause_discard($node);
$session = $node->background_psql('postgres');
query(
	"CREATE TABLE wide (k int, filler char(5000) STORAGE PLAIN); CREATE INDEX ON wide (k);
	 INSERT INTO wide VALUES (1, ''), (2, ''); UPDATE wide SET k = 10 WHERE k = 2");
$session->query_safe(
	'BEGIN; SET LOCAL enable_indexscan = off; DECLARE c CURSOR FOR SELECT k FROM wide WHERE k < 5; FETCH c');
query('VACUUM wide');
is(query("SELECT bool_and(all_visible) FROM pg_visibility_map('wide')"), 't', 'a page is cleaned under a bitmap scan');
is($session->query_safe('FETCH ALL FROM c; COMMIT'), '', 'which rechecks its rows');

# An entry that a scan has found dead is needed again before the scan removes it.
query('UPDATE wide SET k = 20 WHERE k = 1');
attach($node, 'nbtree-before-inexact-kill');
start_query($session, 'SET enable_bitmapscan = off; SELECT k FROM wide WHERE k = 1');
wait_at($node, 'nbtree-before-inexact-kill');
query('SET enable_seqscan = on; SET enable_indexscan = off; SET enable_bitmapscan = off;
	UPDATE wide SET k = 1 WHERE k = 20');
release($node, 'nbtree-before-inexact-kill');
$session->query_safe('SELECT');
is(query('SELECT k FROM wide WHERE k = 1'), 1, 'an entry that has come back stays');

# The key changes between the check of ON CONFLICT and its lock.
query("CREATE TABLE tag (k int UNIQUE, note text); INSERT INTO tag VALUES (1, 'old')");
attach($node, 'zheap-before-row-lock');
start_query($session, "INSERT INTO tag VALUES (1, 'new') ON CONFLICT (k) DO UPDATE SET note = 'hit'");
wait_at($node, 'zheap-before-row-lock');
query('UPDATE tag SET k = 2');
release($node, 'zheap-before-row-lock');
$session->query_safe('SELECT');
is(query('SELECT * FROM tag ORDER BY k'), "1|new\n2|old", 'ON CONFLICT leaves a row that has lost the key');

# A row changes while VACUUM is at a leaf that has more versions than it remembers for long.
query(
	"CREATE TABLE twins (id int, s text) WITH (fillfactor = 50);
	 INSERT INTO twins SELECT g, lpad(g::text, 5, 'a') FROM generate_series(1, 1150) g;
	 CREATE INDEX ON twins (length(s)) WITH (fillfactor = 100); UPDATE twins SET s = 'x' WHERE id = 1;
	 UPDATE twins SET s = upper(s)");
my $writer = $node->background_psql('postgres');
attach($node, 'nbtree-before-leaf-cleaning');
start_query($session, 'VACUUM twins');
wait_at($node, 'nbtree-before-leaf-cleaning');
$writer->query_safe("BEGIN; UPDATE twins SET s = s || 'b'");
release($node, 'nbtree-before-leaf-cleaning');
is($session->query_safe('SELECT count(*) FROM twins WHERE length(s) = 5'), 1149, 'VACUUM gets past that leaf');
$writer->quit;

# Overwritten entries and splits without a new one are replayed.
query(
	"CREATE TABLE cover (k int, body text) WITH (fillfactor = 10);
	 INSERT INTO cover SELECT g, '' FROM generate_series(1, 600) g;
	 CREATE INDEX cover_k ON cover (k) INCLUDE (body) WITH (fillfactor = 100);
	 UPDATE cover SET body = md5(k::text); VACUUM cover");
$standby->start;
$node->wait_for_catchup($standby);
is( $standby->safe_psql('postgres',
		"SELECT count(*), bt_index_check('cover_k', true) FROM cover WHERE k > 0 AND body = md5(k::text)"),
	'600|', 'a standby has the new included values');

SKIP:
{
	skip 'this build has no ICU', 1 if query("SELECT count(*) FROM pg_collation WHERE collprovider = 'i'") == 0;
	$node->safe_psql('postgres', "CREATE DATABASE words TEMPLATE template0 ENCODING 'UTF8' LOCALE 'C'");
	is( $node->safe_psql(
			'words', q{
		CREATE COLLATION blind (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
		CREATE TABLE word (w text COLLATE blind UNIQUE);
		INSERT INTO word VALUES ('abc');
		UPDATE word SET w = 'ABC';
		BEGIN; UPDATE word SET w = 'Abc'; ROLLBACK;
		SELECT w FROM word ORDER BY w;
		VACUUM word;
		SELECT w FROM word ORDER BY w}),
		"ABC\nABC",
		'a key that only compares equal is returned as the row has it');
}

$session->quit;
done_testing();
