
# The checking tools find nothing in zedstore tables that are being loaded, changed,
# rolled back, packed and shrunk, on a primary or on a standby.

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;
use ZheapTest qw(attach check_under_load release require_injection_points start_query start_standby start_zheap_node wait_at);

my $transactions = $ENV{ZHEAP_VERIFY_TRANSACTIONS} // 120;
my $node = start_zheap_node(
	'main', require_injection_points() . q{
	storage_engine = zedstore
	rollback_overflow_size = 1kB
	deadlock_timeout = 10ms
	max_connections = 30
	max_prepared_transactions = 6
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
	CREATE TABLE item (id int PRIMARY KEY, n int, label text, body text STORAGE EXTERNAL);
	INSERT INTO item SELECT g, 0, repeat('a', 200) FROM generate_series(1, 2000) g;
	CREATE TABLE log (id int, label text) WITH (zedstore_rel_extension_factor = 4);
	CREATE INDEX log_id ON log (id);
	CREATE TABLE empty ();

	CREATE FUNCTION change(k int) RETURNS void LANGUAGE plpgsql AS $$
	BEGIN
		CASE random(1, 10)
		WHEN 1, 2 THEN UPDATE item SET n = n + 1 WHERE id = k;
		WHEN 3 THEN UPDATE item SET label = repeat('b', random(0, 400)) WHERE id BETWEEN k AND k + 5;
		WHEN 4 THEN UPDATE item SET body = nullif(repeat('c', 3000 * random(0, 2)), '') WHERE id = k;
		WHEN 5 THEN DELETE FROM item WHERE id = k;
		WHEN 6 THEN INSERT INTO item VALUES (k, 0, 'new') ON CONFLICT (id) DO UPDATE SET n = 0;
		WHEN 7 THEN PERFORM FROM item WHERE id BETWEEN k AND k + 9 FOR KEY SHARE;
		WHEN 8 THEN
			INSERT INTO log SELECT k % 10, repeat(md5(random()::text), 20) FROM generate_series(1, 250);
			UPDATE log SET label = '' WHERE ctid = (SELECT max(ctid) FROM log WHERE id = k % 10);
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
		WHERE c.relam = (SELECT oid FROM pg_am WHERE amname = 'zedstore');
	CREATE PROCEDURE check_all() LANGUAGE plpgsql AS $$
	DECLARE report text := (SELECT string_agg(f::text, E'\n') FROM findings f);
	BEGIN
		IF report IS NOT NULL THEN RAISE '%', report; END IF;
		PERFORM pgstattuple('log'), (SELECT count(*) FROM pgrowlocks('item')),
			bt_index_check('item_pkey', true), bt_index_check('log_id', true);
	END $$});
my $standby = start_standby('standby', $node);

my %scripts = (
	'change@30' => q{
		\set fate random(1, 4)
		BEGIN;
		SELECT change(random(1, 2000));
		SELECT change(random(1, 2000));
		\if :fate = 1
		ROLLBACK;
		\else
		COMMIT;
		\endif},
	'check@4' => 'CALL check_all()',
	'vacuum@2' => 'VACUUM (TRUNCATE off) item, log');

foreach my $eager (qw(off on))
{
	local $ENV{PGOPTIONS} = "-c debug_eager_packing=$eager";
	check_under_load($node, $standby, "eager_$eager", "--client=6 --transactions=$transactions", \%scripts);
}
query('VACUUM item, log');
is(query('TABLE findings'), '', 'after shrinking');

# Every order of bounds, with values that are too long for a bound or compressed.
query(
	q{
	CREATE TYPE mood AS ENUM ('sad', 'happy');
	CREATE TABLE kinds AS
		SELECT g::int2 AS a, g * -1000000007::int8 AS b, g % 2 = 0 AS c, (g * 400000::int8)::oid AS d, (g / -7.0)::float4 AS e,
			CASE g % 50 WHEN 0 THEN 'NaN' ELSE g / 4.0 END::float8 AS f, round(g / -3.0, 2) AS h, round(g / 7.0, g % 4) AS i,
			CASE g WHEN 9000 THEN 7.0 ^ 200 WHEN 5 THEN 'NaN' ELSE g END AS j, repeat(md5(g::text), 2) AS k,
			(g % 30)::char(5) AS l, md5(g::text)::uuid AS m, CASE g WHEN 9 THEN repeat('x', 9000) ELSE 'y' END AS n,
			'happy'::mood AS o, NULL::text AS p, point(g, g) AS q, g::text::name AS r, to_jsonb(g) AS s
		FROM generate_series(1, 10000) g;
	ALTER TABLE kinds ADD t int DEFAULT 7, DROP r, ALTER d TYPE int4;
	INSERT INTO kinds (t) VALUES (1); DELETE FROM kinds WHERE a % 7 = 0; VACUUM kinds});
is(query("TABLE findings; SELECT packed_rows > 0 FROM pg_zedstore_rows('kinds')"), 't', 'all kinds of column');

query("BEGIN; INSERT INTO item SELECT g, 0, repeat('a', 200) FROM generate_series(3001, 5000) g; COMMIT");
query("BEGIN; UPDATE item SET n = 1 WHERE id = 400$_; PREPARE TRANSACTION 'c$_'") for 1 .. 6;
is( query(
		q{TABLE findings;
		  SELECT count(tpd_block) > 0 FROM item, zheap_page_slots('item', (ctid::text::point)[0]::int8) WHERE id = 4006}),
	't', 'a TPD page');
query("ROLLBACK PREPARED 'c$_'") for 1 .. 6;

# The group of a transaction that added a column does not fit the table once it aborts.
query('CREATE TABLE altered AS SELECT 0 AS n');
attach($node, 'undo-worker-before-page');
query(
	q{SET rollback_overflow_size = 0; BEGIN; ALTER TABLE altered ADD extra int8;
	  INSERT INTO altered SELECT g, g FROM generate_series(1, 20000) g; ROLLBACK; ALTER TABLE altered ADD extra text});
wait_at($node, 'undo-worker-before-page');
my $altered = "SELECT * FROM verify_zheap('altered'); SELECT tuple_count, dead_tuple_count FROM pgstattuple('altered')";
is(query($altered), '1|20000', 'a load whose rollback has yet to begin');
release($node, 'undo-worker-before-page');
$node->poll_query_until('postgres', 'SELECT count(*) = 0 FROM pg_stat_progress_rollback') or die;
is(query($altered), '1|20000', 'and one whose rollback is over');

# Stop a check, and meanwhile replace the groups and use their pages again.
foreach my $server ($node, $standby)
{
	foreach my $point (qw(verify-zedstore-stripe-copied verify-zedstore-metapage-copied))
	{
		my $checker = $server->background_psql('postgres');
		my $load = 'INSERT INTO moving SELECT g, md5(g::text) FROM generate_series(1, 5000) g;';

		query("DROP TABLE IF EXISTS moving; CREATE TABLE moving (id int, label text); $load $load VACUUM FULL moving; $load $load");
		$node->wait_for_replay_catchup($standby);
		attach($server, $point);
		start_query($checker, "SELECT * FROM verify_zheap('moving')");
		wait_at($server, $point);
		query("VACUUM (TRUNCATE off) moving; $load $load UPDATE moving SET id = 0 WHERE id = 1");
		$node->wait_for_replay_catchup($standby);
		release($server, $point);
		is($checker->query_safe(''), '', $server->name . ": changes after $point are not taken for damage");
		$checker->quit;
	}
}

done_testing();
