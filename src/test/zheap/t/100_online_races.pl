
# VACUUM (FULL, CONCURRENTLY) beside other transactions, each stopped at the step that matters.

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/..";

use OnlineTest
  qw(@ENGINES change_items check_items create_items engine_of finish items move_on open_session progress_is start_rewrite);
use PostgreSQL::Test::Utils;
use Test::More;
use ZheapTest qw(attach release require_injection_points start_query start_standby start_zheap_node wait_at);

my $node = start_zheap_node(
	'main',
	require_injection_points()
	  . "max_prepared_transactions = 2\nwal_consistency_checking = 'heap2,generic,zheap,zedstore'\nindex_cleaner_delay = 10ms",
	allows_streaming => 1);

sub sql { return $node->safe_psql('postgres', shift) }

sub await
{
	my ($condition) = @_;

	$node->poll_query_until('postgres', "SELECT count(*) > 0 FROM pg_stat_activity WHERE $condition") or die "never: $condition";
	return;
}

sub pid_of { return shift->query_safe('SELECT pg_backend_pid()') }

sql('CREATE EXTENSION injection_points');
my $standby = start_standby('standby', $node, 'hot_standby_feedback = on');
my $fenced = qr/ERROR:  40001: could not serialize access due to concurrent rewrite/;
my ($rewrite, $session, $items);

# Changes at each step, from each engine to each.
my $from = 'heap';
foreach my $to (qw(heap zheap zheap zedstore zedstore heap zedstore zheap heap))
{
	my @points = qw(before-copy rows-copied indexes-built blocks-taken rows-erased round-done before-lock);

	create_items($node, $from, 3000);
	$rewrite = start_rewrite($node, $to, "online-$points[0]", 'SET work_mem = 64');
	foreach my $turn (1 .. @points)
	{
		sql('BEGIN;' . change_items($turn + 10) . 'ROLLBACK;') if $turn % 3 == 1;
		sql('BEGIN; SAVEPOINT s;' . change_items($turn) . 'COMMIT');
		move_on($node, "online-$points[$turn - 1]", "online-$points[$turn]") if $turn < @points;
	}
	$items = items($node);
	release($node, 'online-before-lock');
	is(finish($rewrite), '', "from $from to $to");
	check_items($node, $to, $items, 'every change has arrived');
	$node->wait_for_replay_catchup($standby);
	is(items($standby, 'indexscan'), $items, 'on the standby too');
	sql(change_items(8) . 'VACUUM item');
	check_items($node, $to, items($node), 'and the table can be used and cleaned');
	$from = $to;
}

# Writers whose transactions span a step.
foreach my $engine (@ENGINES)
{
	create_items($node, $engine, 3000);
	$session = open_session($node, 'BEGIN; UPDATE item SET n = -1 WHERE id = 100');
	attach($node, 'online-indexes-built');
	$rewrite = start_rewrite($node, 'zheap');
	ok(progress_is($node, "phase = 'waiting for writers' AND waiting_for_pid = " . pid_of($session)),
		"$engine: it waits for a writer who was there first");
	$session->query_safe('UPDATE item SET n = -2 WHERE id = 600; COMMIT');
	wait_at($node, 'online-indexes-built');

	sql("BEGIN; UPDATE item SET n = -3 WHERE id = 1100; DELETE FROM item WHERE id = 1101; PREPARE TRANSACTION 'p'");
	ok( progress_is(
			$node, q{engine = 'zheap' AND relid = 'item'::regclass AND phase = 'building indexes' AND rows_copied = 3000 AND
				blocks_scanned = blocks_total AND indexes_built = 6 AND changes_applied = 0 AND changes_pending BETWEEN 2 AND 4}),
		'the view counts changes as they are made');
	release($node, 'online-indexes-built');
	ok(progress_is($node, "phase = 'waiting for writers'"), 'it waits for a prepared transaction');

	# One commits, and one does not, after the blocks have been taken and before the snapshot.
	sql('UPDATE item SET n = -4 WHERE id = 1600');
	$session->query_safe('BEGIN; UPDATE item SET n = -5 WHERE id = 2100');
	attach($node, 'online-round-done');
	sql("COMMIT PREPARED 'p'");
	wait_at($node, 'online-round-done');
	$session->query_safe('COMMIT');
	$items = items($node);
	release($node, 'online-round-done');
	is(finish($rewrite) . finish($session), '', 'all go through');
	check_items($node, 'zheap', $items, 'and nothing is lost');
}

# A savepoint's rollback gives up the lock, so the capture begins without waiting for it.
create_items($node, 'heap', 3000);
$session = open_session($node, 'BEGIN; SAVEPOINT s; UPDATE item SET n = 0 WHERE id = 10; ROLLBACK TO s');
$rewrite = start_rewrite($node, 'heap', 'online-rows-copied');
$session->query_safe('UPDATE item SET n = 0 WHERE id = 2000; COMMIT');
$items = items($node);
release($node, 'online-rows-copied');
is(finish($rewrite) . finish($session), '', 'a writer comes back after ROLLBACK TO');
check_items($node, 'heap', $items, 'and is noticed');

# An extension's writer unlocks its table early, before the capture and during it.
sql(
	q{CREATE FUNCTION delete_and_unlock(regclass) RETURNS void AS 'heap_caller' LANGUAGE c;
	ALTER EXTENSION amcheck ADD TABLE item});
$session = open_session($node, "BEGIN; SELECT delete_and_unlock('item')");
attach($node, 'online-rows-copied');
$rewrite = start_rewrite($node, 'heap');
foreach my $when (qw(before during))
{
	ok(progress_is($node, 'waiting_for_pid = ' . pid_of($session)), "it waits for one who unlocked $when the capture");
	$session->query_safe('COMMIT');
	last if $when eq 'during';
	wait_at($node, 'online-rows-copied');
	$session->query_safe("BEGIN; SELECT delete_and_unlock('item')");
	release($node, 'online-rows-copied');
}
is(finish($rewrite) . finish($session, 'SELECT count(*) FROM item'), 2998, 'and has both changes');
sql('ALTER EXTENSION amcheck DROP TABLE item');

# Transactions that are older than the rewrite bring their xid and their multixact afterwards.
foreach my $options ('CONCURRENTLY, ENGINE heap', 'ENGINE heap')
{
	create_items($node, 'zheap', 10);
	sql('CREATE TABLE shared USING heap AS SELECT 1');
	my @older = map { open_session($node, 'BEGIN; SELECT FROM shared FOR SHARE') } 1, 2;
	sql("VACUUM (FULL, $options) item");
	$_->query_safe('SELECT FROM item WHERE id = 1 FOR SHARE') foreach @older;
	finish($_, 'INSERT INTO item VALUES (pg_backend_pid()); COMMIT') foreach @older;
	is(sql("SELECT count(*) FROM verify_heapam('item'); VACUUM FREEZE item; DROP TABLE shared"), 0, "$options leaves them room");
}

# Snapshots.
my $count = 'SELECT count(*) FROM item';
my $old = 'BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1';
foreach my $engine (@ENGINES)
{
	create_items($node, 'heap', 3000);
	sql('CREATE TABLE IF NOT EXISTS other AS SELECT 1');
	$session = open_session($node, $old);
	sql('DELETE FROM item WHERE id = 1');
	attach($node, 'online-before-lock');
	$rewrite = start_rewrite($node, $engine);
	ok(progress_is($node, "phase = 'waiting for readers' AND waiting_for_pid = " . pid_of($session)),
		"to $engine: it waits for an older snapshot");
	is(finish($session, $count), 3000, 'which reads the old table');
	wait_at($node, 'online-before-lock');

	my @reads = (
		$count,
		"SET enable_seqscan = off; SELECT id FROM item WHERE id = 2",
		"SET enable_seqscan = off; SELECT n FROM item WHERE tags @> '{99}'",
		"SELECT id FROM item WHERE ctid = '(0,1)'",
		"INSERT INTO item VALUES (3) ON CONFLICT DO NOTHING",
		"COPY item TO stdout");
	my $late = open_session($node, $old);
	$node->wait_for_replay_catchup($standby);
	my $remote = open_session($standby, $old);
	sql('DELETE FROM item WHERE id = 2');
	move_on($node, 'online-before-lock', 'online-swapped');

	# These have their snapshots before the commit, and miss no change.
	my @blocked = map { open_session($node, $_) } $old, 'SELECT';
	start_query($_, "COPY ($count) TO stdout") foreach @blocked;
	await("wait_event = 'relation' HAVING count(*) = 2");
	release($node, 'online-swapped');
	is(finish($rewrite), '', 'and not for later ones');
	is(finish($_, $count) =~ s/^2998\n//r, 2998, 'one that misses nothing gets its rows') foreach @blocked;

	sql('VACUUM FULL item') if $engine eq 'zheap';
	$late->query("SAVEPOINT s; $_; ROLLBACK TO s") foreach @reads;
	is(scalar(() = $late->{stderr} =~ /$fenced/g), scalar @reads, 'one that misses a change fails however it reads');
	like(finish($late, 'TABLE other'), qr/^1/, 'but can read other tables');
	$node->wait_for_replay_catchup($standby);
	like(finish($remote, $count), qr/^[^\n]*$fenced/, 'it fails on a standby too');
	is($standby->safe_psql('postgres', $count), 2998, 'where a new one does not');
}

$session = open_session($node, $old);
sql('DELETE FROM item WHERE id = 3; VACUUM (FULL, ENGINE heap) item');
like(finish($session, $count), $fenced, 'ENGINE alone fences the table too');

# More fences than there is room for.
sql(
	q{CREATE TABLE many (id int) PARTITION BY LIST (id) USING heap;
	SELECT format('CREATE UNLOGGED TABLE many%s PARTITION OF many FOR VALUES IN (%1$s)', generate_series(1, 1030)) \gexec
	CREATE ACCESS METHOD heap2 TYPE TABLE HANDLER heap_tableam_handler});
$session = open_session($node, $old);
my $writer = open_session($node, 'BEGIN; SELECT pg_current_xact_id()');
sql('INSERT INTO many VALUES (1); VACUUM (FULL, ENGINE heap2) many');
like(finish($session, 'TABLE many1'), qr/40001.*More than 1024 tables/s, 'the oldest of many fences still holds');
is(sql('TABLE many1; TABLE other'), "1\n1", 'and lets new snapshots through, beside an old transaction');
finish($writer);

# Row locks, and short tries.
create_items($node, 'heap', 3000);
$rewrite = start_rewrite($node, 'zheap', 'online-before-lock');
$session = open_session($node, 'BEGIN; SELECT FROM item WHERE id = 1 FOR UPDATE');
move_on($node, 'online-before-lock', 'online-lock-refused');
is(sql("SET lock_timeout = '1ms'; UPDATE item SET n = 0 WHERE id = 2 RETURNING n"), 0, 'a failed try leaves no queue');
release($node, 'online-lock-refused');
ok(progress_is($node, "lock_tries = 1 AND phase = 'waiting for readers'"), 'the next is not made while the row is locked');
like(($node->psql('postgres', 'SELECT FROM item WHERE id = 1 FOR SHARE NOWAIT'))[2], qr/could not obtain lock on row/,
	'which it stays');
is(finish($session, 'COMMIT') . finish($rewrite) . engine_of($node, 'item'), 'zheap', 'then it succeeds');

$rewrite = start_rewrite($node, 'heap', 'online-before-lock');
$session = open_session($node, 'BEGIN; GRANT SELECT ON item TO PUBLIC');
move_on($node, 'online-before-lock', 'online-lock-refused');
$session->query_safe('COMMIT');
release($node, 'online-lock-refused');
is(finish($rewrite) . finish($session), '', 'it does not wait under its lock for a GRANT');

sql('CREATE SCHEMA apart; CREATE TABLE apart.t (id int PRIMARY KEY); ALTER TABLE apart.t ADD late int DEFAULT 7');
$session = open_session($node, 'BEGIN; GRANT SELECT (late) ON ALL TABLES IN SCHEMA apart TO PUBLIC; SELECT');
is(sql("SET lock_timeout = '1min'; VACUUM (FULL, CONCURRENTLY) apart.t") . finish($session, 'COMMIT'), '', 'nor for one on a column');

sql("ALTER SYSTEM SET synchronous_standby_names = 'absent'; SELECT pg_reload_conf()");
$node->poll_query_until('postgres', "SELECT sync_state = 'async' AND current_setting('synchronous_standby_names') <> '' FROM pg_stat_replication");
sql('CHECKPOINT');
$rewrite = start_rewrite($node, 'zheap');
await("wait_event = 'SyncRep' AND application_name = 'rewrite'");
is(sql("SET lock_timeout = '1ms'; $count") . engine_of($node, 'item'), '3000zheap', 'nor for a synchronous standby');
sql('ALTER SYSTEM RESET synchronous_standby_names; SELECT pg_reload_conf()');
is(finish($rewrite), '', 'but after it');

# Too many changes for the lock, during which a standby hears of it twice.
sub standby_reads
{
	sql(q{SELECT pg_logical_emit_message(false, '', '', true)});
	$node->wait_for_replay_catchup($standby);
	return $standby->safe_psql('postgres', "SET lock_timeout = '1ms'; $count");
}
$rewrite = start_rewrite($node, 'heap', 'online-before-lock');
sql('UPDATE item SET late = 8');
move_on($node, 'online-before-lock', 'online-table-locked');
sql('SELECT pg_log_standby_snapshot()');
move_on($node, 'online-table-locked', 'online-lock-refused');
is(standby_reads(), 3000, 'a try that finds too much to do leaves no lock on a standby');
release($node, 'online-lock-refused');
is(finish($rewrite), '', 'and the next succeeds');

# The same, but that the list is logged only after the try has ended.
$rewrite = start_rewrite($node, 'zheap', 'online-before-lock');
sql('UPDATE item SET late = 9');
move_on($node, 'online-before-lock', 'online-table-locked');
$session = open_session($node, "SELECT injection_points_set_local(); SELECT injection_points_attach('standby-locks-listed', 'wait')");
start_query($session, 'DO $$ BEGIN PERFORM pg_log_standby_snapshot(); END $$');
wait_at($node, 'standby-locks-listed');
move_on($node, 'online-table-locked', 'online-lock-refused');
release($node, 'standby-locks-listed');
is(finish($session), '', 'a list of locks is logged late');
move_on($node, 'online-lock-refused', 'online-rows-erased');
is(standby_reads(), 3000, 'and the standby is rid of the lock in the next round');
release($node, 'online-rows-erased');
is(finish($rewrite), '', 'which leads to the end');

# Slow changes under the lock.
$rewrite = start_rewrite($node, 'zedstore', 'online-before-lock');
sql(change_items(1));
move_on($node, 'online-before-lock', 'online-locked');
sql('SELECT pg_sleep(0.5)');
move_on($node, 'online-locked', 'online-lock-given-back');
is(standby_reads(), sql($count), 'a lock that is given back is so on a standby too');
sql(change_items(2));
$items = items($node);
release($node, 'online-lock-given-back');
is(finish($rewrite), '', 'the lock is given back when its time is up');
check_items($node, 'zedstore', $items, 'and taken again later');

# Write skew across the swap, by a row lock, an index page's lock and a table's.
foreach my $read ('id = 10', 'id = -10', 'n + 0 = 10')
{
	$rewrite = start_rewrite($node, $read =~ /-/ ? 'zheap' : 'heap', 'online-before-lock', "SET default_transaction_isolation = serializable");
	$session = open_session($node, 'BEGIN ISOLATION LEVEL SERIALIZABLE; TABLE other');
	sql("BEGIN ISOLATION LEVEL SERIALIZABLE; SET LOCAL enable_seqscan = off; SELECT FROM item WHERE $read;
		INSERT INTO other VALUES (2); COMMIT");
	release($node, 'online-before-lock');
	finish($rewrite);
	like(finish($session, 'INSERT INTO item VALUES (-10); COMMIT'), qr/40001.*read\/write dependencies/, "a read of $read is remembered");
}

# Those who wait for the rewrite.
$rewrite = start_rewrite($node, 'zheap', 'online-rows-copied');
$session = open_session($node, "SET deadlock_timeout = '1h'; BEGIN; UPDATE item SET n = 1 WHERE id = 1");
start_query($session, 'ANALYZE item');
await("wait_event = 'relation'");
release($node, 'online-rows-copied');
like(finish($rewrite), qr/40P01: canceling the rewrite/, 'it gives way to a writer who waits for it');
is(finish($session, 'COMMIT'), '', 'who goes on');

$session = open_session($node, "SET deadlock_timeout = '1h'; BEGIN; UPDATE item SET n = 2 WHERE id = 1");
$rewrite = start_rewrite($node, 'zheap');
await("wait_event = 'virtualxid'");
start_query($session, 'ANALYZE item');
like(finish($rewrite), qr/40P01: canceling the rewrite/, 'also if it was the first to wait');
is(finish($session, 'COMMIT'), '', 'and again the writer goes on');

$rewrite = start_rewrite($node, 'zedstore', 'online-before-lock');
$session = open_session($node, "SET deadlock_timeout = '1h'; BEGIN; SELECT FROM item WHERE id = 1");
move_on($node, 'online-before-lock', 'online-class-row-locked');
start_query($session, 'REVOKE SELECT ON item FROM PUBLIC');
await("wait_event = 'transactionid'");
release($node, 'online-class-row-locked');
is(finish($session, 'COMMIT') . finish($rewrite) . engine_of($node, 'item'), 'zedstore', 'a deadlock with one try costs only that try');

$rewrite = start_rewrite($node, 'zheap', 'online-rows-copied');
$session = open_session($node, "SET deadlock_timeout = '1h'");
start_query($session, 'ALTER TABLE item ADD more int');
await("wait_event = 'relation'");
release($node, 'online-rows-copied');
is(finish($rewrite) . finish($session) . engine_of($node, 'item'), 'zheap', 'it does not wait for the snapshot of DDL that waits for it');

$session = open_session($node, $old);
like(finish(start_rewrite($node, 'heap', undef, "SET lock_timeout = '100ms'")), qr/55P03/, 'lock_timeout ends a wait');
$rewrite = start_rewrite($node, 'heap');
progress_is($node, "phase = 'waiting for readers'");
sql('SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE application_name = \'rewrite\'');
like(finish($rewrite), qr/57014/, 'so does a cancel');
finish($session);

# The cost delay, in each phase that reads or writes much.
sql('DROP TABLE item; CREATE TABLE item (id int PRIMARY KEY, n int) USING heap; INSERT INTO item SELECT generate_series(1, 2500), 0');
my $slow = 'SET vacuum_cost_delay = 20; SET vacuum_cost_limit = 1';
$rewrite = start_rewrite($node, 'heap', undef, $slow);
foreach my $phase ('copying rows', 'building indexes')
{
	await("wait_event = 'VacuumDelay' AND pid IN (SELECT pid FROM pg_stat_progress_rewrite WHERE phase = '$phase')");
}
is(finish($rewrite), '', 'it obeys the cost delay');

# That makes it slower than a writer who changes the same rows before each round.
$rewrite = start_rewrite($node, 'zheap', 'online-indexes-built', $slow);
$session = open_session($node);
start_query(
	$session, q{DO $$ BEGIN LOOP
		UPDATE item SET n = n + 1 WHERE id <= 6; COMMIT;
		EXIT WHEN NOT EXISTS (SELECT FROM pg_stat_activity WHERE query ~ '^VACUUM' AND state = 'active');
		PERFORM pg_sleep(0.02);
	END LOOP; END $$});
progress_is($node, 'changes_pending > 0');
release($node, 'online-indexes-built');
like(finish($rewrite), qr/55006: table "item" is changing faster.*vacuum_cost_delay/s, 'it stops if writers outrun it');
is(finish($session) . engine_of($node, 'item'), 'heap', 'and they do not notice');

# Under the lock it must not sleep, even where an index would.
sql('DROP TABLE item; CREATE TABLE item (id int PRIMARY KEY, tags int[]) USING heap; CREATE INDEX ON item USING gin (tags)');
$rewrite = start_rewrite($node, 'heap', 'online-before-lock', "$slow; SET gin_pending_list_limit = 64; SET track_cost_delay_timing = on");
sql('INSERT INTO item SELECT g, ARRAY(SELECT generate_series(100 * g, 100 * g + 99)) FROM generate_series(1, 40) g');
my $slept = "SELECT param11 FROM pg_stat_get_progress_info('CLUSTER')";
my $before = sql($slept);
move_on($node, 'online-before-lock', 'online-round-done');
is(sql($slept), $before, 'the last round has no cost delay');
release($node, 'online-round-done');
finish($rewrite);

$node->wait_for_replay_catchup($standby);
$_->stop foreach $standby, $node;
done_testing();
