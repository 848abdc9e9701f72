# A scan by batches, while its rows are changed, packed and unpacked.

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;
use ZedstoreTest qw(create_packed resume start_zedstore_node stop_at storage twice wait_for_horizon);
use ZheapTest qw(start_standby);

plan skip_all => 'needs injection points' if $ENV{enable_injection_points} ne 'yes';

my $node = start_zedstore_node('main',
	"autovacuum = off\nmax_parallel_workers_per_gather = 0\nenable_indexscan = off\nenable_bitmapscan = off\ndebug_eager_vectors = on",
	allows_streaming => 1);
my $reader = $node->background_psql('postgres');
my $totals = 'SELECT count(*), sum(n), sum(hashtext(label)) FROM stock';

sub sql { return $node->safe_psql('postgres', shift) }
sub model { return sql(shift =~ s/stock/model/r) }

# Each kind of change must show in its page's mask, also after replay.
create_packed($node, 3000);
sql('CHECKPOINT');
$reader->query_safe('BEGIN ISOLATION LEVEL REPEATABLE READ');
my $before = $reader->query_safe($totals);
my $standby = start_standby('standby', $node);
my $far_reader = $standby->background_psql('postgres');

$far_reader->query_safe("BEGIN ISOLATION LEVEL REPEATABLE READ; $totals");

sql(twice($_)) for (
	'UPDATE stock SET n = -n WHERE id % 200 = 1',
	'UPDATE stock SET n = 0 WHERE id BETWEEN 500 AND 510',
	'DELETE FROM stock WHERE id % 200 = 90 OR id BETWEEN 700 AND 705',
	"UPDATE stock SET label = repeat(label, 3) WHERE id % 200 = 140",
	"INSERT INTO stock VALUES (0, 7, 'new')",
	'BEGIN; UPDATE stock SET n = 1 WHERE id % 200 = 170; SELECT FROM stock WHERE id % 77 = 0 FOR UPDATE; ROLLBACK');
cmp_ok(storage($node, 'row_pages'), '>', 40, 'many blocks have row pages');
is(sql($totals), model($totals), 'changed rows come from their pages');
$node->wait_for_replay_catchup($standby);
is($standby->safe_psql('postgres', $totals), model($totals), 'also on a standby');
is($far_reader->query_safe("$totals; COMMIT"), $before, 'where an old snapshot gets them as they were');
$far_reader->quit;
$standby->stop;
is($reader->query_safe("$totals; COMMIT"), $before, 'as it does on the primary');
$reader->quit;
$node->stop('immediate');
$node->start;
is(sql($totals), model($totals), 'the masks are replayed');
$reader = $node->background_psql('postgres');

# A page's mask gives way to the pointer to its TPD page.
create_packed($node, 3000);
my @writers = map { $node->background_psql('postgres') } 1 .. 7;

$writers[$_]->query_safe('BEGIN;' . twice("UPDATE stock SET n = 0 WHERE id = 100 + $_")) for 0 .. $#writers;
$_->query_safe('COMMIT') for @writers[ 0 .. 3 ];
is(sql($totals), model($totals), 'a page with a TPD page is read whole');
$_->quit for @writers;
is(sql($totals . '; SELECT v FROM verify_zheap(\'stock\') v'), model($totals), 'and is sound afterwards');

# The scan has the old group.  The block is packed and unpacked, so the new mask lacks the first change.
create_packed($node, 3000, 'UPDATE stock SET n = -1 WHERE id = 100');
wait_for_horizon($node);
$before = model($totals);
stop_at($node, $reader, 'zedstore-before-mask', $totals);
sql('VACUUM (TRUNCATE off) stock');
is(storage($node, 'row_pages'), 0, 'the block is packed under the scan');
sql('UPDATE stock SET n = -2 WHERE id = 110');
is(resume($node, $reader, 'zedstore-before-mask'), $before, 'a mask for another group is not used');

# The first groups do not need "label", so the third does not load it.  That one is replaced, and its pages reused.
create_packed($node, 120000, 'UPDATE stock SET n = 1 WHERE id = 112000');
my $rare = 'SELECT id, md5(label) FROM stock WHERE n + 0 IN (90000, 110000)';

wait_for_horizon($node);
$reader->query_safe("BEGIN; DECLARE c NO SCROLL CURSOR FOR $rare");
my $rows = $reader->query_safe('FETCH c');

sql('VACUUM (TRUNCATE off) stock');
is(storage($node, 'row_pages'), 0, 'the group is replaced under the cursor');
sql('UPDATE stock SET label = reverse(label)');
$reader->query_safe("SELECT injection_points_set_local(); SELECT injection_points_attach('zedstore-group-gone', 'notice'); SET client_min_messages = notice");
$rows .= "\n" . $reader->query('FETCH ALL FROM c; COMMIT');
like($reader->{stderr}, qr/zedstore-group-gone/, 'which notices');
is($rows, model($rare), 'and fetches the column that it has not loaded');
$reader->{stderr} = '';
$reader->quit;

done_testing();
