
# A rewrite copies old versions for a snapshot that ends meanwhile, and their
# TOAST values go.

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;
use ZheapTest qw(attach fill_segments release require_injection_points start_query
  start_zheap_node wait_at wait_for_removal);

my $node = start_zheap_node('main', require_injection_points() . 'autovacuum = off');
my $point = 'zheap-rewrite-rows-read';

sub query { return $node->safe_psql('postgres', shift); }

query('CREATE EXTENSION injection_points; CREATE EXTENSION amcheck; CREATE EXTENSION zheap_inspect');

foreach my $command ('VACUUM FULL doc', 'SET enable_indexscan = off; CLUSTER doc USING doc_digest')
{
	my ($pacer, $first, $second, $rewriter) = map { $node->background_psql('postgres', on_error_stop => 0) } 1 .. 4;

	my $paced = $pacer->query_safe(
		'BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT pg_snapshot_xmin(pg_current_snapshot())');
	query(
		q{CREATE TABLE doc (id int PRIMARY KEY, body text STORAGE EXTERNAL);
		  CREATE INDEX doc_digest ON doc (md5(body));
		  INSERT INTO doc SELECT g, repeat('a', 5000) FROM generate_series(1, 4) g});
	$first->query_safe('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT');
	query(q{UPDATE doc SET body = repeat('b', 5000) WHERE id < 3; DELETE FROM doc WHERE id = 3});

	# New values push the deleted chunks out of their pages, into undo.
	query(
		q{INSERT INTO doc SELECT g, repeat('n', 5000) FROM generate_series(10, 19) g;
		  DELETE FROM doc WHERE id >= 10});
	my @files = fill_segments($node);

	# Only snapshots from before the discard worker's next round keep these files.
	$node->wait_for_event('undo discard worker', 'UndoDiscardMain');
	$pacer->query_safe('COMMIT');
	$node->poll_query_until('postgres', "SELECT horizon > '$paced' FROM pg_stat_undo") or die 'no round';
	$second->query_safe('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT');
	query(q{UPDATE doc SET body = repeat('c', 5000) WHERE id = 2});

	attach($node, $point);
	start_query($rewriter, $command);
	wait_at($node, $point);
	$first->quit;
	wait_for_removal(@files) or die 'undo stays';
	release($node, $point);
	$rewriter->query('SELECT');
	is($rewriter->{stderr}, '', "$command succeeds");

	my $rows = "SELECT string_agg(id || right(body, 1), ' ' ORDER BY id) FROM doc";
	is(query($rows), '1b 2c 4a', 'a new snapshot has its rows');
	is($second->query_safe($rows), '1b 2b 4a', 'and so has an old one');
	is(query("SELECT count(*) FROM verify_zheap('doc', check_toast => true)"), 0, 'the table is sound');
	$_->quit for $pacer, $second, $rewriter;
	query('DROP TABLE doc');
}

done_testing();
