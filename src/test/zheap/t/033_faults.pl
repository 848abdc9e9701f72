
# Errors and races at injection points: no undo file, a rollback that keeps
# failing, and a row or its page that goes away while it is being locked.

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;
use ZheapTest qw(digest release start_query start_zheap_node wait_at wait_for_discard);

plan skip_all => 'needs injection points'
  if $ENV{enable_injection_points} ne 'yes';

my $node = start_zheap_node('main', 'max_prepared_transactions = 10');
$node->safe_psql(
	'postgres', q{
	CREATE EXTENSION injection_points;
	CREATE EXTENSION pg_buffercache;
	CREATE TABLE item AS SELECT g AS id, repeat('a', 100) AS note FROM generate_series(1, 20000) g});
my $before = digest($node, 'item');

# Creating a segment is where a full disk shows.
$node->safe_psql('postgres', "SELECT injection_points_attach('undo-segment-logged', 'error')");
my (undef, undef, $error) = $node->psql('postgres', "UPDATE item SET note = repeat('b', 100)");
like($error, qr/undo-segment-logged/, 'a statement fails without a new segment');
is(digest($node, 'item'), $before, 'its rollback needs none');
$node->safe_psql('postgres', "SELECT injection_points_detach('undo-segment-logged')");

my $progress = 'FROM pg_stat_progress_rollback';
$node->safe_psql(
	'postgres', q{
	SELECT injection_points_attach('undo-worker-before-page', 'error');
	SET rollback_overflow_size = 0;
	BEGIN; UPDATE item SET note = repeat('c', 100); ROLLBACK});
ok( $node->poll_query_until(
		'postgres',
		"SELECT failures >= 2 AND retry_at > now() + '1 s' AND bytes_total > 2000000
			AND last_error LIKE '%undo-worker-before-page%' $progress"),
	'a failing rollback is shown, and retried with a growing delay');
is(digest($node, 'item'), $before, 'readers are not misled meanwhile');
is( $node->safe_psql(
		'postgres',
		"CREATE ROLE plain; SET ROLE plain; SELECT count(*), count(last_error) $progress"),
	'1|0',
	'the error is hidden from ordinary users');
$node->safe_psql('postgres', "SELECT injection_points_detach('undo-worker-before-page')");
ok($node->poll_query_until('postgres', "SELECT count(*) = 0 $progress"),
	'it finishes once the cause is gone');

# A damaged table page makes it fail for good; dropping the table is a way out.
my $file = $node->data_dir . '/'
  . $node->safe_psql('postgres', "SELECT pg_relation_filepath('item')");
my $session = $node->background_psql('postgres');
$session->query_safe(
	q{BEGIN; UPDATE item SET note = repeat('d', 100); CHECKPOINT;
	SELECT pg_buffercache_evict_relation('item')});
open my $handle, '+<', $file or die "cannot open $file: $!";
sysseek($handle, 4000, 0) or die "cannot seek: $!";
syswrite($handle, 'damage') or die "cannot write: $!";
close $handle;
$session->query_safe('ROLLBACK');
$session->quit;
ok( $node->poll_query_until(
		'postgres', "SELECT last_error LIKE 'invalid page in block 0 of%' $progress"),
	'the damaged page is named');
$node->safe_psql('postgres', 'DROP TABLE item');
ok($node->poll_query_until('postgres', "SELECT count(*) = 0 $progress"),
	'dropping the table ends the rollback');
ok(wait_for_discard($node, 3), 'and undo is discarded again');

# The locker's search for a slot sweeps away the row whose move has just committed.
$node->safe_psql(
	'postgres', q{
	CREATE TABLE moving (id int PRIMARY KEY, n int UNIQUE, indexed int);
	CREATE INDEX ON moving USING hash (indexed);
	INSERT INTO moving SELECT g, g, 0 FROM generate_series(1, 9) g});
my @writers = map { $node->background_psql('postgres') } 1 .. 4;
$writers[ $_ - 1 ]->query_safe("BEGIN; UPDATE moving SET indexed = 1 WHERE id = $_") for 1 .. 4;
my $locker = $node->background_psql('postgres');
$locker->query_safe("SELECT injection_points_attach('zheap-before-lock-slot', 'wait')");
$locker->query_until(qr/sent/,
	"BEGIN;\n\\echo sent\nSELECT id FROM moving WHERE id = 1 FOR KEY SHARE;\n");
$node->wait_for_event('client backend', 'zheap-before-lock-slot');
$writers[0]->query_safe('COMMIT');
$node->safe_psql(
	'postgres', q{
	SELECT injection_points_detach('zheap-before-lock-slot');
	SELECT injection_points_wakeup('zheap-before-lock-slot')});
like($locker->query_safe("SELECT 'done'"), qr/1\ndone/, 'the lock succeeds');
is($node->safe_psql('postgres', 'SELECT id FROM moving WHERE id = 1 FOR UPDATE SKIP LOCKED'),
	'', "and holds at the row's new place");
$_->quit for @writers;

# A locker follows a move to a page without a free transaction slot.  While it
# looks for a TPD page, that page is emptied and becomes one.
my $hold = sub { "BEGIN; $_[1]; PREPARE TRANSACTION '$_[0]';" };
$node->safe_psql(
	'postgres',
	"CREATE EXTENSION zheap_inspect;
	 CREATE TABLE emptied (id int, body text STORAGE PLAIN) WITH (vacuum_truncate = off);
	 INSERT INTO emptied SELECT g, repeat('a', 1000) FROM generate_series(1, 7) g;"
	  . $hold->('new1', "UPDATE emptied SET body = repeat('b', 2500) WHERE id = 1")
	  . join '',
	map { $hold->("new$_", "INSERT INTO emptied VALUES (10 + $_, repeat('c', 1500))") } 2 .. 4);
$locker->query_safe("COMMIT; SELECT injection_points_set_local(), injection_points_attach('zheap-before-new-tpd', 'wait')");
start_query($locker, 'SELECT id FROM emptied WHERE id = 1 FOR KEY SHARE');
wait_at($node, 'zheap-before-new-tpd');
$node->safe_psql('postgres', join '', (map { "ROLLBACK PREPARED 'new$_';" } 1 .. 4),
	'VACUUM emptied;', map { $hold->("old$_", "UPDATE emptied SET id = id WHERE id = $_") } 2 .. 6);
is($node->safe_psql('postgres', "SELECT max(tpd_block) FROM zheap_page_slots('emptied', 0)"),
	1, "the move's page has become a TPD page");
release($node, 'zheap-before-new-tpd');
like($locker->query_safe("SELECT 'done'"), qr/1\ndone/, 'and the row is locked where it was');
$locker->quit;

done_testing();
