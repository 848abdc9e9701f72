
# With pg_wal elsewhere, a full disk gives errors and the server stays up.

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;
use ZheapTest qw(check_rows crash create_stock digest fill_segments
  start_zheap_node wait_for_removal);

plan skip_all => 'a full disk can be simulated only on Linux'
  if $^O ne 'linux';

my $scratch = PostgreSQL::Test::Utils::tempdir;
my $node = start_zheap_node(
	'main', q{
	allow_in_place_tablespaces = on
	max_prepared_transactions = 1
	wal_level = logical
	max_wal_size = 1GB
	checkpoint_timeout = 1d
	transaction_buffers = 16
	commit_timestamp_buffers = 16
	subtransaction_buffers = 1024},
	allows_streaming => 1,
	extra => [ '--waldir' => "$scratch/wal" ]);
my $data = $node->data_dir;
my $library = $node->config_data('--pkglibdir') . '/full_disk.so';
my $no_space = qr/No space left on device/;

sub query { return $node->safe_psql('postgres', shift); }

sub start
{
	local $ENV{LD_PRELOAD} = $library;
	local $ENV{FULL_DISK_BLOCKS} = "$scratch/blocks";
	local $ENV{FULL_DISK_INODES} = "$scratch/inodes";
	local $ENV{ASAN_OPTIONS} =
	  ($ENV{ASAN_OPTIONS} // '') . ':verify_asan_link_order=0';
	$node->start;
	return;
}

sub fill
{
	my ($directory, @resources) = @_;

	symlink $directory, "$scratch/$_" or die "could not link: $!"
	  foreach 'blocks', @resources;
	return;
}

sub free { unlink "$scratch/blocks", "$scratch/inodes"; return; }

sub fails
{
	my ($sql, $message, $name) = @_;
	my (undef, undef, $stderr) = $node->psql('postgres', $sql);

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return like($stderr, qr/ERROR:  $message/s, $name);
}

sub checkpoint_fails
{
	my ($name) = @_;
	my $last = 'SELECT checkpoint_lsn FROM pg_control_checkpoint()';
	my $before = query($last);

	fails('CHECKPOINT', qr/checkpoint request failed/, "$name: a checkpoint fails");
	is(query($last), $before, "$name: and does not count");
	return;
}

create_stock($node, 10000);
query(
	q{
	CREATE TABLE tiny AS SELECT 1 AS n;
	SELECT pg_create_logical_replication_slot('slot', 'test_decoding');
	SELECT pg_replication_origin_create('origin');
	SELECT pg_replication_origin_advance('origin', '1/1')});
my $rows = digest($node, 'stock');
$node->stop;
start();

my $rewrite = "UPDATE stock SET label = repeat('b', 200)";
my $grow = 'INSERT INTO stock SELECT -id, n, label FROM stock';

# A backend returns its undo segment, for the next to use, after its client has gone.
sub wait_for_exits
{
	$node->poll_query_until(
		'postgres', q{
		SELECT count(*) = 0 FROM pg_stat_activity
		WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()
			AND state IS DISTINCT FROM 'idle in transaction'}) or die 'a backend stays';
	return;
}

# File systems differ in whether an empty file still fits.
foreach my $resources ([], ['inodes'])
{
	my $name = join ' and ', 'no blocks', @$resources;

	query('UPDATE tiny SET n = n + 1; CHECKPOINT');
	wait_for_exits();
	fill($data, @$resources);
	fails($rewrite, qr{could not \w+ file "base/9/.*$no_space}, "$name: undo cannot grow");
	check_rows($node, $rows, "$name: the update is rolled back");
	free();

	wait_for_exits();
	query('UPDATE tiny SET n = n + 1');
	wait_for_exits();
	fill($data, @$resources);
	fails($grow, qr{could not extend file "base/5/.*$no_space}, "$name: a table cannot grow");
	check_rows($node, $rows, "$name: the insert is rolled back");

	fails($_, qr/.*$no_space/, "$name: $_")
	  foreach 'VACUUM tiny', 'VACUUM FULL pg_class', 'CREATE DATABASE other',
	  "SELECT pg_create_physical_replication_slot('other')",
	  "SELECT pg_replication_slot_advance('slot', pg_current_wal_lsn())";
	checkpoint_fails($name);

	# Changes to some catalogs remove this cache, and the next session writes it.
	unlink "$data/global/pg_internal.init", "$data/base/5/pg_internal.init";
	is($node->psql('postgres', 'SELECT'), 0, "$name: sessions can start");
	is_deeply([ glob "$data/global/pg_internal.init* $data/base/5/pg_internal.init*" ],
		[], "$name: and leave no partial cache");

	free();
	is($node->psql('postgres', 'CHECKPOINT'), 0, "$name: a checkpoint works once there is space");
}

# The snapshot keeps discard from tidying up.
{
	my $old = $node->background_psql('postgres');
	$old->query_safe('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1');
	fill("$data/base/9");
	$node->psql('postgres', "$rewrite;" x 20, on_error_stop => 0);
	is(scalar(grep { -z } glob "$data/base/9/*"), 1, 'attempts do not each leave an empty undo file');
	free();
	wait_for_exits();
	query("BEGIN; $rewrite; ROLLBACK");
	is(scalar(grep { -z } glob "$data/base/9/*"), 0, 'and that one is used later');
	$old->quit;
}

# Recovery reads the state file of a transaction older than its checkpoint.
{
	my $session = $node->background_psql('postgres');
	$session->query_safe('BEGIN; UPDATE tiny SET n = 77');
	query('CHECKPOINT');
	$session->query_safe("PREPARE TRANSACTION 'p'");
	fill("$data/pg_twophase");
	checkpoint_fails('two-phase');
	is_deeply([ glob "$data/pg_twophase/*" ], [], 'no partial state file stays');
	crash($node, $session);
	free();
	start();
	is(query("COMMIT PREPARED 'p'; TABLE tiny"), 77, 'the prepared transaction survives a crash');
	is(query("SELECT pg_replication_origin_progress('origin', false)"), '1/1', 'so does the origin');
}

# To end, an old transaction needs its page back in a cache that is full of
# newer ones.  Ending cannot fail, so those must have room on disk.
foreach my $timestamps (qw(off on))
{
	my $name = "commit timestamps $timestamps";

	$node->stop;
	$node->append_conf('postgresql.conf', "track_commit_timestamp = $timestamps");
	start();
	my ($committer, $aborter) = map { $node->background_psql('postgres') } 1 .. 2;
	$committer->query_safe("BEGIN; UPDATE tiny SET n = length('$name')");
	$aborter->query_safe('BEGIN; DELETE FROM stock WHERE id < 10');
	my @closed = fill_segments($node);
	query('CHECKPOINT');

	fill($data);
	fails(
		q{SET synchronous_commit = off;
		DO $$ BEGIN FOR i IN 1 .. 700000 LOOP PERFORM pg_current_xact_id(); COMMIT; END LOOP; END $$},
		qr/.*$no_space/s, "$name: xids run out");
	$committer->query_safe('COMMIT');
	$aborter->query_safe('ROLLBACK');
	$_->quit foreach $committer, $aborter;
	is(query('TABLE tiny'), length $name, "$name: a transaction can commit");
	check_rows($node, $rows, "$name: or abort");
	ok(wait_for_removal(@closed), "$name: discard makes room without an xid");

	free();
	is($node->psql('postgres', 'UPDATE tiny SET n = 0; CHECKPOINT'), 0, "$name: work goes on");
}

ok(!$node->log_contains(qr/PANIC:|TRAP:|terminated by signal/), 'nothing crashed');

done_testing();
