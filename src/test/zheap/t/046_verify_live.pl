
# verify_zheap() and the other checks find nothing in a table that is changing
# in every way, on a primary or on a standby.

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;
use ZheapTest qw(attach check_under_load release require_injection_points
  start_query start_standby start_zheap_node wait_at wait_for_removal);

my $transactions = $ENV{ZHEAP_VERIFY_TRANSACTIONS} // 200;
my $node = start_zheap_node(
	'main', require_injection_points() . q{
	rollback_overflow_size = 1kB
	index_cleaner_delay = 10ms
	deadlock_timeout = 10ms
	max_connections = 30
	max_prepared_transactions = 1
	log_statement = none
	hot_standby_feedback = on
	wal_receiver_status_interval = 1
	max_standby_streaming_delay = -1},
	allows_streaming => 1);

sub query { return $node->safe_psql('postgres', shift); }

query(
	q{
	CREATE EXTENSION amcheck; CREATE EXTENSION pg_visibility; CREATE EXTENSION pgrowlocks;
	CREATE EXTENSION pgstattuple; CREATE EXTENSION zheap_inspect; CREATE EXTENSION injection_points;
	CREATE TABLE item (id int PRIMARY KEY, n int, label text, body text);
	ALTER TABLE item ALTER body SET STORAGE EXTERNAL;
	INSERT INTO item SELECT g, 0, repeat('a', 40) FROM generate_series(1, 300) g;
	CREATE TABLE log (id int, label text);
	CREATE UNLOGGED TABLE scratch AS SELECT 1 AS n;

	CREATE FUNCTION change(k int) RETURNS void LANGUAGE plpgsql AS $$
	BEGIN
		CASE random(1, 12)
		WHEN 1, 2 THEN UPDATE item SET n = n + 1 WHERE id = k;
		WHEN 3 THEN UPDATE item SET label = repeat('b', random(0, 200)) WHERE id BETWEEN k AND k + 5;
		WHEN 4 THEN UPDATE item SET body = nullif(repeat('c', 3000 * random(0, 2)), '') WHERE id = k;
		WHEN 5 THEN DELETE FROM item WHERE id = k;
		WHEN 6, 7 THEN INSERT INTO item VALUES (k, 0, 'new') ON CONFLICT (id) DO UPDATE SET n = 0;
		WHEN 8 THEN UPDATE item SET id = random(1, 300) WHERE id = k;
		WHEN 9 THEN PERFORM FROM item WHERE id BETWEEN k AND k + 9 FOR KEY SHARE;
		WHEN 10 THEN PERFORM FROM item WHERE id = k FOR UPDATE SKIP LOCKED;
		WHEN 11 THEN INSERT INTO log SELECT k % 10, repeat('l', 300) FROM generate_series(1, 10);
		ELSE DELETE FROM log WHERE id = k % 10;
		END CASE;
		IF random() < 0.2 THEN RAISE unique_violation; END IF;
	EXCEPTION WHEN unique_violation OR deadlock_detected THEN NULL;
	END $$;

	CREATE VIEW findings AS
		SELECT c.relname, v::text
		FROM pg_class c, LATERAL (
			SELECT z::text FROM verify_zheap(c.oid, check_toast => true) z
			UNION ALL SELECT pg_check_visible(c.oid)::text) v
		WHERE c.relam = (SELECT oid FROM pg_am WHERE amname = 'zheap') AND c.relpersistence = 'p';
	CREATE PROCEDURE check_all() LANGUAGE plpgsql AS $$
	DECLARE report text := (SELECT string_agg(f::text, E'\n') FROM findings f);
	BEGIN
		IF report IS NOT NULL THEN RAISE '%', report; END IF;
		PERFORM pgstattuple('item'), (SELECT count(*) FROM pgrowlocks('item'));
	END $$});
my $standby = start_standby('standby', $node);

my %scripts = (
	'change@40' => q{
		\set fate random(1, 4)
		BEGIN;
		SELECT change(random(1, 300));
		SELECT change(random(1, 300));
		SELECT change(random(1, 300));
		\if :fate = 1
		ROLLBACK;
		\else
		COMMIT;
		\endif},
	'check@4' => 'CALL check_all()',
	'vacuum@1' => 'VACUUM (TRUNCATE off) item, log');

check_under_load($node, $standby, 'moving', "--client=10 --transactions=$transactions", \%scripts);

query("BEGIN; SELECT pg_current_xact_id(); PREPARE TRANSACTION 'horizon'");
check_under_load($node, $standby, 'held', "--client=10 --transactions=$transactions", \%scripts);
is( query(
		q{SELECT count(DISTINCT type) FILTER (WHERE type IN ('insert', 'update', 'delete', 'retire')),
			(SELECT count(*) > 0 FROM generate_series(0, pg_relation_size('item') / current_setting('block_size')::int - 1) b,
				zheap_page_slots('item', b) WHERE kind = 'history')
		  FROM undo_records()}),
	'4|t',
	'there was undo of each kind to check');

query('VACUUM FULL item');
is(query('TABLE findings'), '', 'a rewrite that keeps old versions');
query("ROLLBACK PREPARED 'horizon'");
is($standby->safe_psql('postgres', "SELECT * FROM verify_zheap('scratch')"),
	'', 'an unlogged table counts as empty on a standby');

# Rows of a transaction that added a column do not fit the table once it aborts.
query('CREATE TABLE altered AS SELECT 0 AS n');
attach($node, 'undo-worker-before-page');
query(
	q{BEGIN; ALTER TABLE altered ADD extra int8;
	  INSERT INTO altered SELECT g, g FROM generate_series(1, 2000) g;
	  UPDATE altered SET extra = 1; ROLLBACK; ALTER TABLE altered ADD extra text});
wait_at($node, 'undo-worker-before-page');
is(query("SELECT * FROM verify_zheap('altered')"),
	'', 'a rollback that has yet to begin');
release($node, 'undo-worker-before-page');

# A check without TOAST needs nothing to be kept for it.  Without feedback, the
# undo that its copy of a page points to can go.
$standby->append_conf('postgresql.conf', 'hot_standby_feedback = off');
$standby->restart;
my $writer = $node->background_psql('postgres');
my $undo = $writer->query_safe(
	q{BEGIN; UPDATE item SET n = -1;
	  SELECT path FROM undo_records() JOIN undo_segments() USING (segment)
	  WHERE xid = pg_current_xact_id() LIMIT 1});
$node->wait_for_replay_catchup($standby);

my $checker = $standby->background_psql('postgres');
attach($standby, 'verify-zheap-page-copied');
start_query($checker, "SELECT * FROM verify_zheap('item')");
wait_at($standby, 'verify-zheap-page-copied');

# This fills the segment, which is then closed.
$writer->query_safe(
	q{INSERT INTO log SELECT -1, repeat('f', 1500) FROM generate_series(1, 1500);
	  UPDATE log SET label = '' WHERE id = -1; ROLLBACK});
ok(wait_for_removal($standby->data_dir . "/$undo"),
	'undo is discarded while a check is under way');
release($standby, 'verify-zheap-page-copied');
is($checker->query_safe(''), '', 'which is not taken for damage');
$_->quit foreach $checker, $writer;

done_testing();
