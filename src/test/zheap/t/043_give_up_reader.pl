
# At max_undo_size the oldest reader can be given up.  Whatever it is doing, it
# then gets "snapshot too old", and never a wrong answer.

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;
use UndoGrowth qw(attempt create_ballast grow grow_until open_reader);
use ZheapTest qw(attach digest release require_injection_points start_query
  start_zheap_node wait_at);

my $node = start_zheap_node('main',
	require_injection_points()
	  . "max_undo_size = 10MB\nundo_limit_action = give_up_reader\n"
	  . "rollback_overflow_size = 8kB");

sub query { return $node->safe_psql('postgres', shift); }

sub given_up { return "SELECT given_up FROM pg_stat_undo_holders WHERE pid = $_[0]"; }

create_ballast($node);
query(
	q{
	CREATE EXTENSION injection_points;
	CREATE TABLE item (id int PRIMARY KEY, n int);
	INSERT INTO item SELECT g, 1 FROM generate_series(1, 2000) g;
	CREATE TABLE scanned AS TABLE item;
	CREATE TABLE emptied AS TABLE item;
	CREATE TABLE notes (n int);
	CREATE TABLE plain USING heap AS TABLE item;
	CREATE INDEX ON plain (id);
	CREATE TABLE wide (body text STORAGE EXTERNAL);
	INSERT INTO wide SELECT repeat('w', 9000) FROM generate_series(1, 2);
	VACUUM ANALYZE});

my ($reader, $pid) = open_reader($node);
$reader->query_safe('COMMIT; CREATE TEMP TABLE scratch (id int PRIMARY KEY) ON COMMIT DELETE ROWS');
$reader->query_safe(
	q{
	BEGIN ISOLATION LEVEL REPEATABLE READ;
	TABLE scratch;
	DECLARE rows CURSOR FOR SELECT n FROM scanned; FETCH rows;
	DECLARE bodies CURSOR FOR SELECT md5(body) FROM wide; FETCH bodies});

# An error ends a savepoint, and a snapshot cannot be exported within one.
my $exporter = $node->background_psql('postgres');
my $snapshot = $exporter->query_safe(
	'BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT pg_export_snapshot()');
my $import = "BEGIN ISOLATION LEVEL REPEATABLE READ; SET TRANSACTION SNAPSHOT '$snapshot';";

query('UPDATE scanned SET n = 2; UPDATE plain SET n = 2; DELETE FROM plain WHERE id <= 1000;
	DELETE FROM item WHERE id <= 1000; UPDATE item SET n = 2; DELETE FROM emptied; DELETE FROM wide');

# A parallel worker has copied a page, and has yet to read its undo.
my $point = 'zheap-before-undo-walk';
my $leader = $node->background_psql('postgres', on_error_stop => 0);
$leader->query_safe("$import SET debug_parallel_query = on");
attach($node, $point);
start_query($leader, 'SELECT sum(n) FROM scanned');
wait_at($node, $point);
query("SELECT injection_points_detach('$point')");
is(query("SELECT backend_type FROM pg_stat_activity WHERE wait_event = '$point'"),
	'parallel worker', 'a worker is in the middle of a page');

grow($node, 6);
is(attempt($reader, 'SELECT sum(n) FROM item'), 2000, 'below the limit, the reader is served');
my $rows = digest($node, 'ballast');
my ($younger) = open_reader($node);
my $late_writer = $node->background_psql('postgres', on_error_stop => 0);
$late_writer->query_safe(
	"$import INSERT INTO notes VALUES (1); SAVEPOINT part; INSERT INTO notes VALUES (2)");

grow_until($node, given_up($pid));
ok($node->log_contains(qr/giving up the snapshot of the session with PID $pid,/),
	'at the limit it is given up, and writers go on');
is(query('SELECT readers_given_up FROM pg_stat_undo'), 4, 'with the others of that age');
is(query("SELECT held_bytes, age FROM pg_stat_undo_holders WHERE pid = $pid"),
	'0|', 'it holds nothing now');
is(attempt($younger, 'SELECT count(*), sum(hashtextextended(t::text, 0)) FROM ballast t'),
	$rows, 'a younger reader is spared');
$younger->quit;

is(attempt($late_writer, 'TABLE notes'), '72000', 'an old reader that has written lately is not');
is(attempt($late_writer, 'ROLLBACK TO part; COMMIT'), '', 'it can still roll back, and commit');
is(query('TABLE notes'), 1, 'with the right result');
$late_writer->quit;

query("SELECT injection_points_wakeup('$point')");
$leader->query('');
like($leader->{stderr}, qr/snapshot too old/, 'the parallel worker fails');
$leader->quit;

# Remove all that could tell the reader of its rows.
query('VACUUM (INDEX_CLEANUP on) item, emptied, scanned, plain');
is( query(
		"SELECT relallvisible = relpages, pg_relation_size('emptied') FROM pg_class WHERE relname = 'item'"),
	't|0',
	'VACUUM does not wait for it');

sub only
{
	my ($wanted) = @_;

	return join '', map {
		"SET enable_$_ = " . ($wanted =~ /\b$_\b/ ? 'on;' : 'off;')
	} qw(seqscan indexscan indexonlyscan bitmapscan);
}

foreach my $case (
	[ 'Seq Scan', 'seqscan', 'SELECT sum(n) FROM item' ],
	[ 'Seq Scan on emptied', 'seqscan', 'SELECT count(*) FROM emptied' ],
	[ 'Index Scan', 'indexscan', 'SELECT n FROM item WHERE id = 1500' ],
	[ 'Index Scan', 'indexscan', 'SELECT n FROM item WHERE id = 5' ],
	[ 'Index Only Scan', 'indexscan indexonlyscan', 'SELECT id FROM item ORDER BY id LIMIT 1' ],
	[ 'Bitmap Heap Scan', 'bitmapscan', 'SELECT n FROM item WHERE id = 5' ],
	[ 'Tid Scan', '', "SELECT n FROM item WHERE ctid = '(0,1)'" ],
	[ 'Update', 'indexscan', 'UPDATE item SET n = 3 WHERE id = 1500' ])
{
	my ($plan, $methods, $sql) = @$case;

	query(only($methods) . "EXPLAIN $sql") =~ /$plan/ or die "no $plan for: $sql";
	is(attempt($reader, only($methods) . $sql), '72000', "$plan: $sql");
}
is(attempt($reader, 'FETCH 2 FROM rows'), "1\n1", 'a cursor has the rest of its page');
is(attempt($reader, 'FETCH ALL FROM rows'), '72000', 'and fails at the next');
is(attempt($reader, 'FETCH bodies'), '72000', 'or at a TOAST value');

my (undef, undef, $error) = $node->psql('postgres', "$import SELECT sum(n) FROM item");
like($error, qr/snapshot too old/, 'an exported snapshot fails too');
$exporter->quit;

foreach my $methods ('seqscan', 'indexscan indexonlyscan', 'bitmapscan')
{
	is(attempt($reader, only($methods) . 'SELECT count(*) FROM plain WHERE id > 0'),
		2000, "heap still has its rows: $methods");
}
is(query('SELECT count(*), sum(n) FROM item'), '1000|2000', 'others see the new rows');

ok($node->poll_query_until('postgres', 'SELECT closed_bytes = 0 FROM pg_stat_undo'),
	'undo goes as if the reader had ended');
is(attempt($reader, 'COMMIT'), '', 'it can commit');
is(attempt($reader, 'SELECT sum(n) FROM item'), 2000, 'and the session goes on');
$reader->quit;

# Undo is kept for a transaction that may roll back, and so is all after it.
my ($writer, $writer_pid) = open_reader($node, 'UPDATE item SET n = 9');
($reader, $pid) = open_reader($node);
like(grow($node, 12), qr/ERROR:  53400: .*\nDETAIL: .* PID $writer_pid\./,
	'a transaction that has written is not given up');
is(attempt($reader, 'SELECT sum(n) FROM item'), 2000, 'nor is a reader, where that would not help');
$reader->quit;

$point = 'undo-worker-before-page';
attach($node, $point);
$writer->query_safe('ROLLBACK');
wait_at($node, $point);
like(grow($node, 1), qr/ERROR:  53400: .*\nDETAIL: .* the rollback of transaction/,
	'nor is its rollback');
release($node, $point);
$node->poll_query_until('postgres', 'SELECT count(*) = 0 FROM pg_stat_progress_rollback')
  or die 'the rollback does not finish';
unlike(grow($node, 1), qr/ERROR/, 'writers go on when that is done');
is(query('SELECT sum(n) FROM item'), 2000, 'and it was complete');
$writer->quit;

done_testing();
