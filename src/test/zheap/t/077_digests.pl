
# Old snapshots get heap's answers by way of digests, and for a few buffers a row.

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;
use ZheapTest qw(attach crash release require_injection_points start_query
  start_standby start_zheap_node wait_at);

my $node = start_zheap_node(
	'main',
	require_injection_points() . "max_prepared_transactions = 2\n",
	allows_streaming => 1);

sub query { return $node->safe_psql('postgres', shift); }

sub snapshot
{
	my ($server, $isolation) = @_;
	my $session = $server->background_psql('postgres', on_error_stop => 0);

	$session->set_query_timer_restart;
	$session->query_safe(
		'BEGIN ISOLATION LEVEL ' . ($isolation // 'REPEATABLE READ') . '; SELECT');
	return $session;
}

# Each change goes to zheap's table z and to heap's h.
query(
	q{
	CREATE EXTENSION amcheck; CREATE EXTENSION injection_points; CREATE EXTENSION zheap_inspect;
	CREATE TABLE z (id int PRIMARY KEY, k int, n int, label text);
	CREATE INDEX ON z (k);
	CREATE TABLE h (LIKE z INCLUDING INDEXES) USING heap;

	CREATE PROCEDURE twice(statement text) LANGUAGE plpgsql AS $$
	BEGIN
		EXECUTE format(statement, 'z');
		EXECUTE format(statement, 'h');
	END $$;

	-- A few rows get most of the changes.
	CREATE PROCEDURE change() LANGUAGE plpgsql AS $$
	DECLARE
		id int = 1 + floor(120 * random() ^ 3);
		value int = floor(1000 * random());
		choice float = random();
	BEGIN
		CALL twice(CASE
			WHEN choice < 0.5 THEN 'UPDATE %s SET n = ' || value || ' WHERE id = ' || id
			WHEN choice < 0.7 THEN 'UPDATE %s SET k = ' || value || ' WHERE id = ' || id
			WHEN choice < 0.9 THEN 'UPDATE %s SET label = repeat(id::text, ' || value % 30 || ') WHERE id = ' || id
			WHEN choice < 0.91 THEN 'UPDATE %s SET n = n + 1 WHERE id > ' || id
			WHEN choice < 0.94 THEN 'DELETE FROM %s WHERE id = ' || id
			ELSE 'INSERT INTO %s VALUES (' || id || ', 0, 0) ON CONFLICT DO NOTHING' END);
	END $$;

	CREATE PROCEDURE changes(count int) LANGUAGE plpgsql AS $$
	BEGIN
		FOR i IN 1 .. count LOOP
			BEGIN
				CALL change();
				ASSERT random() < 0.9;
			EXCEPTION WHEN assert_failure THEN NULL;
			END;
		END LOOP;
	END $$;

	CREATE PROCEDURE transactions(count int) LANGUAGE plpgsql AS $$
	BEGIN
		FOR i IN 1 .. count LOOP
			CALL changes(CASE WHEN random() < 0.02 THEN 150 ELSE 1 END);
			IF random() < 0.1 THEN ROLLBACK; ELSE COMMIT; END IF;
		END LOOP;
	END $$;

	-- How many ways of reading z give other rows than h?
	CREATE FUNCTION differences() RETURNS int LANGUAGE plpgsql STABLE
	SET enable_bitmapscan = off SET enable_sort = off AS $$
	DECLARE
		rows text[] = ARRAY(SELECT h::text FROM h ORDER BY id);
	BEGIN
		RETURN (rows <> ARRAY(SELECT z::text FROM z ORDER BY id + 0))::int +
			(rows <> ARRAY(SELECT z::text FROM z ORDER BY id))::int +
			(rows <> array_remove(ARRAY(SELECT (SELECT z::text FROM z WHERE id = g) FROM generate_series(1, 120) g), NULL))::int +
			(ARRAY(SELECT k FROM h ORDER BY k) <> ARRAY(SELECT k FROM z ORDER BY k))::int;
	END $$;

	-- The rows that can be locked.
	CREATE FUNCTION lockable(rel text) RETURNS int[] LANGUAGE plpgsql AS $$
	DECLARE
		ids int[] = '{}';
		found_id int;
	BEGIN
		FOR i IN 1 .. 120 LOOP
			BEGIN
				EXECUTE format('SELECT id FROM %s WHERE id = %s FOR KEY SHARE', rel, i) INTO found_id;
				ids = ids || found_id;
				ASSERT false;
			EXCEPTION WHEN assert_failure OR serialization_failure THEN NULL;
			END;
		END LOOP;
		RETURN ids;
	END $$;

	CREATE FUNCTION buffers(query text) RETURNS int LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off AS $$
	DECLARE plan json;
	BEGIN
		EXECUTE query;
		EXECUTE 'EXPLAIN (ANALYZE, FORMAT json) ' || query INTO plan;
		RETURN (plan #>> '{0,Plan,Shared Hit Blocks}')::int + (plan #>> '{0,Plan,Shared Read Blocks}')::int +
			(plan #>> '{0,Planning,Shared Hit Blocks}')::int;
	END $$;

	CALL twice('INSERT INTO %s SELECT g, g, 0, NULL FROM generate_series(1, 120) g')});

my $verify = q{SELECT msg FROM verify_zheap('z');
	SELECT FROM bt_index_check('z_k_idx', true) WHERE false};

note 'random histories';
query("BEGIN; SELECT pg_current_xact_id(); PREPARE TRANSACTION 'horizon'");
my $standby = start_standby('standby', $node, 'max_standby_streaming_delay = -1');
my @readers;
foreach my $round (1 .. 8)
{
	push @readers, snapshot($node);
	if ($round % 4 == 1)
	{
		$node->wait_for_replay_catchup($standby);
		push @readers, snapshot($standby);
	}
	query("SELECT setseed(0.$round); CALL transactions(" . ($round % 2 ? 700 : 40) . ')');
}
$node->wait_for_replay_catchup($standby);
cmp_ok(query("SELECT count(*) FROM undo_records() WHERE type = 'digest'"), '>', 100, 'there are digests');
is($readers[$_]->query_safe('SELECT differences()'), 0, "snapshot $_ reads heap's rows")
  foreach 0 .. $#readers;
is($readers[$_]->query_safe("SELECT lockable('z') IS NOT DISTINCT FROM lockable('h')"), 't', "snapshot $_ locks heap's rows")
  foreach 0, 2, 4, 7, 9;
is(query($verify), '', 'all agree with the changes that they cover');

# Cursors stand for the earlier commands of a transaction.
my $writer = snapshot($node, 'READ COMMITTED');
$writer->query_safe("SELECT setseed(0.5); DECLARE c$_ CURSOR FOR SELECT differences(); SAVEPOINT s$_; CALL changes(300)")
  foreach 1 .. 4;
is(query('SELECT differences()'), 0, 'others pass over a long transaction');
is($writer->query_safe('FETCH c4; ROLLBACK TO s3; CALL changes(100); FETCH c3; FETCH c2; FETCH c1; SELECT differences()'),
	"0\n0\n0\n0\n0", 'and so do its own cursors');
is(query($verify), '', 'its digests are sound');
$writer->query_safe('ROLLBACK');

query('CREATE INDEX z_n ON z (n)');
is( $readers[0]->query_safe(
		'SET enable_seqscan = off; SELECT ARRAY(SELECT n FROM z ORDER BY n) = ARRAY(SELECT n FROM h ORDER BY n)'),
	't', 'a new index serves the oldest snapshot');
$_->quit foreach @readers, $writer;
$standby->stop;

@readers = map { (snapshot($node), query('CALL transactions(200)'))[0] } 1 .. 3;
query('CLUSTER z USING z_k_idx');
is($_->query_safe('SELECT differences()'), 0, 'a rewrite keeps what a snapshot sees') foreach @readers;
is(query($verify), '', 'and is sound');
$_->quit foreach @readers;

note 'costs';
query(
	q{
	CREATE TABLE busy (id int PRIMARY KEY, k int, n int); CREATE INDEX ON busy (k);
	INSERT INTO busy SELECT g, g, 0 FROM generate_series(1, 200) g});
my $old = snapshot($node);
query(
	q{
	UPDATE busy SET n = 1 WHERE id = 1;
	SET enable_seqscan = off;
	DO 'BEGIN FOR i IN 1 .. 10000 LOOP UPDATE busy SET k = 200 + i WHERE id = 2 + i % 199; COMMIT; END LOOP; END'});
cmp_ok($old->query_safe("SELECT buffers('SELECT n FROM busy WHERE id = $_')"), '<', 60, "the old snapshot reads row $_")
  foreach 1, 2;
cmp_ok($old->query_safe("SELECT buffers('SELECT FROM busy WHERE id = 3 FOR KEY SHARE')"), '<', 120, 'and locks one');
cmp_ok(query("SELECT buffers('SELECT FROM busy WHERE k < 2')"), '<', 60, 'planning passes over old keys');
cmp_ok(query("SELECT buffers('SELECT min(k) FROM busy WHERE k > 1')"), '<', 400, 'and so does a scan');
$old->quit;

note 'a digest in parts';

# Each update changes a whole row, so the entries do not fit one record.
query(
	q{
	CREATE TABLE wide AS SELECT g AS id, 0 AS n, repeat('z', 1584) AS label FROM generate_series(1, 5) g;
	CREATE PROCEDURE rewrite_rows(count int) LANGUAGE plpgsql AS $$
	BEGIN
		FOR i IN 1 .. count LOOP
			UPDATE wide SET n = n + 1, label = repeat(left(repeat(md5(n::text), 4), 99), 16) WHERE id = 1 + i % 5;
			COMMIT;
		END LOOP;
	END $$});
my $sum = 'SELECT count(*), sum(hashtext(w::text)) FROM wide w';
query("COMMIT PREPARED 'horizon'");

# A digest that went too far back would do so up to the horizon.  So each snapshot
# needs older changes than the next, and outlasts the one before.
my $wanted;
$old = undef;
foreach my $round (1 .. 3)
{
	my $older = $old // snapshot($node);

	query('CALL rewrite_rows(40)');
	my $xid = query('SELECT pg_current_xact_id()');
	$old = snapshot($node);
	$wanted = query($sum);
	query('CALL rewrite_rows(20)');
	$older->quit;
	$node->poll_query_until('postgres', "SELECT horizon > '$xid' FROM pg_stat_undo")
	  or die 'the horizon stays';
	query("DO 'BEGIN FOR i IN 1 .. 300 LOOP PERFORM pg_current_xact_id(); COMMIT; END LOOP; END'");

	query("SELECT injection_points_attach('zheap-higher-digest-half-written', 'error')");
	my (undef, undef, $error) = $node->psql('postgres', 'CALL rewrite_rows(1000)');
	like($error, qr/half-written/, 'an error comes between two parts');
	query("SELECT injection_points_detach('zheap-higher-digest-half-written'); CALL rewrite_rows(40)");
	is($old->query_safe($sum), $wanted, 'a snapshot gets past that digest');
	is(query("SELECT msg FROM verify_zheap('wide')"), '', 'and later ones are sound');
}

# Deleted rows give up their space, so digests need them whole.
query(
	q{
	DO $$
	BEGIN
		FOR i IN 1 .. 100 LOOP
			DELETE FROM wide WHERE id > 1; COMMIT;
			INSERT INTO wide SELECT g, i, repeat(g::text, 1500) FROM generate_series(2, 5) g; COMMIT;
		END LOOP;
	END $$});
is($old->query_safe($sum), $wanted, 'rows that have left their page are found');
is(query("SELECT msg FROM verify_zheap('wide')"), '', 'and all is sound');
$old->quit;

# A crash may come between the records of a digest.
my $rows = query($sum);
attach($node, 'zheap-digest-part-written');
$writer = snapshot($node);
start_query($writer, "DO 'BEGIN FOR i IN 1 .. 100 LOOP UPDATE wide SET n = -i WHERE id = 1; END LOOP; END'");
wait_at($node, 'zheap-digest-part-written');
crash($node, $writer);
$node->start;
is(query("SELECT FROM pg_finish_rollbacks(); $sum; SELECT msg FROM verify_zheap('wide')"),
	$rows, 'a chain that ends in a digest is rolled back');

note 'a long rollback';
$writer = snapshot($node);
$writer->query_safe(
	"SET rollback_overflow_size = '1GB'; DO 'BEGIN FOR i IN 1 .. 5000 LOOP UPDATE busy SET n = i WHERE id = 1; END LOOP; END'");
attach($node, 'zheap-between-rollback-steps');
start_query($writer, 'ROLLBACK');
wait_at($node, 'zheap-between-rollback-steps');
is(query('UPDATE busy SET n = 7 WHERE id = 2; SELECT n FROM busy WHERE id <= 2 ORDER BY id'),
	"1\n7", 'others use the page between its steps');
release($node, 'zheap-between-rollback-steps');
$writer->quit;
is(query("SELECT msg FROM verify_zheap('busy'); SELECT sum(n) FROM busy"), 8, 'and it finishes');

done_testing();
