
# Undo that is lost while the server is down must not make an aborted
# transaction look committed.  Undo that was discarded is not missed.

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;
use ZheapTest qw(attach check_rows crash create_stock digest fill_segments
  release require_injection_points start_standby start_zheap_node wait_at
  wait_for_discard wait_for_removal);

my $node = start_zheap_node(
	'main',
	require_injection_points() . 'rollback_overflow_size = 0',
	allows_streaming => 1);

sub query { return $node->safe_psql('postgres', shift); }

query('CREATE EXTENSION injection_points');
create_stock($node, 100);
my $rows = digest($node, 'stock');

# Return the error of the search, or nothing if all rollbacks finish.
sub search_error
{
	$node->poll_query_until('postgres',
		'SELECT count(*) = count(last_error) FROM pg_stat_progress_rollback')
	  or die 'the search does not end';
	return query('SELECT last_error FROM pg_stat_progress_rollback');
}

# Return a session with a checkpointed change, and its only undo file.
sub begin_change
{
	my ($table) = @_;

	$node->restart;
	wait_for_discard($node, 0) or die 'undo stays';
	my $session = $node->background_psql('postgres');
	my $file = $session->query_safe(
		"BEGIN; UPDATE $table SET n = -1 WHERE id = 1; SELECT path FROM undo_segments()");
	query('CHECKPOINT');
	return $session, $file;
}

sub replace
{
	my ($file, $contents) = @_;
	my $path = $node->data_dir . "/$file";

	unlink $path;
	append_to_file($path, $contents) if defined $contents;
	return;
}

sub check_noticed
{
	my ($table, $file, $name) = @_;

	like(search_error(), qr/"$file" is missing/, "$name: the search fails");
	my (undef, $stdout, $stderr) =
	  $node->psql('postgres', "SELECT n FROM $table WHERE id = 1");
	like("$stdout$stderr", qr/ERROR: .*"$file"/, "$name: so does a reader");
	return;
}

foreach my $case ([ 'no file', undef ], [ 'an empty file', '' ],
	[ 'zeroes', "\0" x 2**20 ])
{
	my ($name, $contents) = @$case;
	my ($session, $file) = begin_change('stock');

	crash($node, $session);
	my $original = slurp_file($node->data_dir . "/$file");
	replace($file, $contents);
	$node->start;
	check_noticed('stock', $file, $name);
	$node->restart;
	check_noticed('stock', $file, "$name, after a restart");

	$node->stop;
	replace($file, $original);
	$node->start;
	is(search_error(), '', "$name: putting the file back mends it");
	check_rows($node, $rows, "$name: the rows");
}

# A clean shutdown keeps unlogged tables, and so needs their undo.
{
	query('CREATE UNLOGGED TABLE loose AS SELECT 1 AS id, 1 AS n');
	my ($session, $file) = begin_change('loose');

	attach($node, 'undo-worker-before-page');
	$session->query_safe('ROLLBACK');
	$session->quit;
	$node->stop;
	replace($file, undef);
	$node->start;
	check_noticed('loose', $file, 'clean shutdown');
	crash($node);
	$node->start;
	is(search_error(), '', 'unlogged undo is not missed after a crash');
}

# A backup begins after a drop is logged, and copies the inventory before the
# files go.
{
	attach($node, 'undo-drop-logged');
	my @closed = fill_segments($node);
	wait_at($node, 'undo-drop-logged');
	my $backup = $node->background_psql('postgres');
	$backup->query_safe("SELECT pg_backup_start('race', true)");
	my $inventory = slurp_file($node->data_dir . '/pg_undo_inventory');
	release($node, 'undo-drop-logged');
	wait_for_removal(@closed) or die 'undo stays';
	crash($node, $backup);
	replace('pg_undo_inventory', $inventory);
	$node->start;
	is(search_error(), '', 'replay strikes off discarded undo');
}

{
	my ($session, $file) = begin_change('stock');
	my $standby = start_standby('standby', $node);

	query('CHECKPOINT');
	$node->wait_for_replay_catchup($standby);
	crash($node, $session);
	$node = $standby;
	$node->stop;
	replace($file, undef);
	$node->start;
	$node->promote;
	check_noticed('stock', $file, 'promotion');

	query('ALTER SYSTEM SET zero_damaged_pages = on');
	$node->restart;
	is(search_error(), '', 'zero_damaged_pages is the way out');
	query('ALTER SYSTEM RESET zero_damaged_pages');
	$node->restart;
	is(search_error(), '', 'and is needed only once');
}

# The way out still rolls back what came before a lost file.
{
	query('CREATE EXTENSION amcheck; CREATE TABLE earlier AS SELECT 100 AS n; CREATE TABLE later (body text)');
	query("INSERT INTO later SELECT repeat('a', 1000) FROM generate_series(1, 4000)");
	$node->restart;
	my $session = $node->background_psql('postgres');
	my @files = split /\n/, $session->query_safe(
		"BEGIN; UPDATE earlier SET n = 0; UPDATE later SET body = repeat('b', 1000);
		 SELECT path FROM undo_segments() s WHERE EXISTS
			(SELECT FROM undo_records(s.segment) WHERE xid = pg_current_xact_id()) ORDER BY segment");
	query('CHECKPOINT');
	crash($node, $session);
	replace($files[2], undef);
	$node->start;

	my $sound = query(
		"SELECT count(t), min(left(body, 1)), max(left(body, 1))
		 FROM generate_series(0, pg_relation_size('later') / 8192 - 1) b,
			  LATERAL (SELECT * FROM later WHERE ctid >= format('(%s,0)', b)::tid
					   AND ctid < format('(%s,0)', b + 1)::tid OFFSET 0) t
		 WHERE b = ANY (ARRAY(SELECT generate_series(0, 999) EXCEPT SELECT blkno FROM verify_zheap('later')))"
	);
	like($sound, qr/^\d{4}\|a\|a$/, 'the blocks that are not reported can be copied out');

	query('DROP TABLE later; ALTER SYSTEM SET zero_damaged_pages = on');
	$node->restart;
	is(search_error(), '', 'the rollback gets past the file');
	wait_for_removal($node->data_dir . "/$files[0]") or die 'undo stays';
	query('ALTER SYSTEM RESET zero_damaged_pages');
	$node->restart;
	is(query('TABLE earlier'), 100, 'and takes back the earlier change');
}

query('UPDATE stock SET n = 0; CHECKPOINT');
my $inode = (stat $node->data_dir . '/pg_undo_inventory')[1];
query('CHECKPOINT');
is((stat $node->data_dir . '/pg_undo_inventory')[1],
	$inode, 'an unchanged inventory is not written');

done_testing();
