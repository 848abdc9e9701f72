
# Nobody waits for a background rollback.  Here the worker makes no progress at
# all, so whoever did wait would wait for ever.

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;
use ZheapTest qw(attach check_rows create_stock digest fill_segments
  open_changes release require_injection_points start_query start_zheap_node
  wait_at wait_for_discard wait_for_removal wait_for_rollback);

my $node = start_zheap_node('main',
		require_injection_points()
	  . "rollback_overflow_size = 8kB\n"
	  . "statement_timeout = ${PostgreSQL::Test::Utils::timeout_default}s");

sub query { return $node->safe_psql('postgres', shift); }

query('CREATE EXTENSION injection_points; CREATE EXTENSION pg_walinspect');
create_stock($node, 1000);
query('CREATE DATABASE doomed');
$node->safe_psql('doomed',
	'CREATE TABLE t AS SELECT generate_series(1, 1000) AS n');

my $point = 'undo-worker-before-page';
my $rows = digest($node, 'stock');

sub stall
{
	my ($dbname, $changes) = @_;

	attach($node, $point);
	$node->safe_psql($dbname, "$changes ROLLBACK");
	wait_at($node, $point);
	return;
}

my $aborted_pages = q{
	SELECT count(*) FROM generate_series(0, 20) b, zheap_page_slots('stock', b)
	WHERE kind = 'transaction' AND pg_xact_status(xid) = 'aborted'};

stall('postgres', open_changes());
is(query($aborted_pages), 21, 'ROLLBACK returns before any page is rolled back');
check_rows($node, $rows, 'readers get the old rows');
is(query($aborted_pages), 21, 'and leave the pages alone');
is(query('UPDATE stock SET n = n + 1 WHERE id = 1 RETURNING n'),
	2, 'a writer starts from the old row');
is(query('INSERT INTO stock VALUES (-4), (5) ON CONFLICT DO NOTHING RETURNING id'),
	-4, 'a unique index goes by the old rows');
query('DELETE FROM stock WHERE id = -4; CREATE INDEX ON stock (n); CHECKPOINT');
$rows = digest($node, 'stock');

$node->stop('fast');
$node->start;
check_rows($node, $rows, 'fast shutdown: the rows');
ok(wait_for_rollback($node), 'fast shutdown: the rollback resumes');

stall('postgres', open_changes());
$node->stop('smart');
$node->start;
ok(wait_for_rollback($node), 'smart shutdown: the rollback resumes');
check_rows($node, $rows, 'smart shutdown: the rows');

stall('postgres', open_changes());
query("SELECT injection_points_detach('$point');
	SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE wait_event = '$point'");
ok(wait_for_rollback($node), 'a terminated worker is replaced');
check_rows($node, $rows, 'and the rows are right');

# A reader has copied a page with an aborted change, and has yet to read the
# undo.  Its snapshot is newer than the abort, so the horizon can pass that.
{
	my $walk = 'zheap-before-undo-walk';
	my $start = $node->lsn('insert');

	stall('postgres', open_changes());
	my $xid = query(
		"SELECT xid FROM zheap_page_slots('stock', 0)
		 WHERE kind = 'transaction' AND pg_xact_status(xid) = 'aborted'");
	fill_segments($node);
	my @files = map { $node->data_dir . "/$_" } split /\n/,
	  query(
		"SELECT DISTINCT path FROM undo_records() JOIN undo_segments() USING (segment)
		 WHERE xid = '$xid'");

	my $reader = $node->background_psql('postgres');
	$reader->query_safe(
		"SELECT injection_points_set_local(), injection_points_attach('$walk', 'wait')"
	);
	start_query($reader,
		'SELECT count(*), sum(hashtextextended(t::text, 0)) FROM stock t');
	wait_at($node, $walk);

	release($node, $point);
	ok( $node->poll_query_until(
			'postgres', "
			SELECT max(substring(description FROM '^horizon: (\\d+)')::int8) > $xid
			FROM pg_get_wal_records_info('$start', 'FFFFFFFF/FFFFFFFF')
			WHERE resource_manager = 'Undo'"),
		'a paused reader holds up neither the rollback nor the horizon');
	query('UPDATE stock SET n = n + 1 WHERE id % 10 = 1');

	release($node, $walk);
	is($reader->query_safe(''), $rows, 'it gets the rows of its snapshot');
	$reader->quit;
	ok(wait_for_removal(@files), 'and then the undo goes');
}

# The worker wakes up to find its files gone.
my $offset = -s $node->logfile;
stall('doomed', 'BEGIN; DELETE FROM t;');
query('DROP DATABASE doomed');
release($node, $point);
$node->poll_query_until('postgres',
	"SELECT count(*) = 0 FROM pg_stat_activity WHERE backend_type = 'undo worker'")
  or die 'the worker does not finish';

stall('postgres', open_changes());
query('DROP TABLE stock');
release($node, $point);
ok(wait_for_discard($node, 2), 'DROP DATABASE and DROP TABLE: the undo goes');
ok(!$node->log_contains(qr/ERROR:|WARNING:/, $offset), 'no worker complained');

done_testing();
