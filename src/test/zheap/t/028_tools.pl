
# The backup and repair tools treat undo as they treat any relation.  Each case
# has a transaction whose changes only the undo can hide.

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;
use ZheapTest qw(check_rows crash create_stock digest fill_segments
  open_changes start_zheap_node wait_for_discard wait_for_removal
  wait_for_rollback);

my $node = start_zheap_node(
	'main', q{
	summarize_wal = on
	max_prepared_transactions = 1
	shared_buffers = 32MB},
	allows_streaming => 1);

sub query { return $node->safe_psql('postgres', shift); }

sub check_recovered
{
	my ($server, $rows, $name) = @_;

	check_rows($server, $rows, "$name: the rows");
	ok(wait_for_rollback($server), "$name: the rollback is completed");
	check_rows($server, $rows, "$name: rows after the rollback");
	return;
}

sub check_backup
{
	my ($name, $rows, %options) = @_;
	my $copy = PostgreSQL::Test::Cluster->new($name);

	command_ok([ 'pg_verifybackup', $node->backup_dir . "/$name" ],
		"$name: pg_verifybackup");
	$copy->init_from_backup($node, $name, %options);
	$copy->start;
	check_recovered($copy, $rows, $name);
	$copy->stop;
	command_ok([ 'pg_checksums', '--check', $copy->data_dir ],
		"$name: pg_checksums");
	return;
}

sub backup_since
{
	my ($name, $prior) = @_;

	$node->backup($name,
		backup_options =>
		  [ '--incremental' => $node->backup_dir . "/$prior/backup_manifest" ]);
	return;
}

create_stock($node, 1000);
my $session = $node->background_psql('postgres');

# Between the backups, segments grow, appear and go.
$session->query_safe('BEGIN; UPDATE stock SET n = 0 WHERE id % 10 = 6');
my @closed = fill_segments($node);
$node->backup('full');
check_backup('full', digest($node, 'stock'));

$session->query_safe('UPDATE stock SET n = 0 WHERE id % 10 = 8');
backup_since('second', 'full');
my @partial = glob($node->backup_dir . '/second/base/9/INCREMENTAL.*');
ok(scalar @partial, 'an incremental backup has only parts of undo files');
check_backup(
	'second',
	digest($node, 'stock'),
	combine_with_prior => ['full']);

$session->query_safe('COMMIT');
ok(wait_for_removal(@closed), 'undo from the full backup is discarded');
$session->query_safe(open_changes());
fill_segments($node);
my $rows = digest($node, 'stock');
backup_since('third', 'second');
check_backup('third', $rows, combine_with_prior => [ 'full', 'second' ]);

# From here on a prepared transaction keeps the undo in use.
my $undo = $session->query_safe(
	'SELECT min(path) FROM undo_records() JOIN undo_segments() USING (segment)
	 WHERE xid = pg_current_xact_id()');
$session->query_safe("PREPARE TRANSACTION 'p'");
$session->quit;
$node->stop;

my @checksums = ('pg_checksums', '--no-sync', '--pgdata' => $node->data_dir);
$node->corrupt_page_checksum($undo, 0);
command_checks_all(
	[ @checksums, '--check' ],
	1,
	[qr/Bad checksums:\s+1$/m],
	[qr/$undo", block 0/],
	'pg_checksums finds a damaged undo page');
$node->start;
$node->command_fails_like(
	[
		'pg_basebackup', '--no-sync', '--checkpoint=fast',
		'--pgdata' => $node->backup_dir . '/damaged'
	],
	qr/checksum verification failed in file ".*$undo"/,
	'so does pg_basebackup');
$node->stop;

command_ok([ @checksums, '--disable' ], 'pg_checksums --disable');
$node->start;
query('UPDATE stock SET n = n + 1 WHERE id % 10 = 7');
$rows = digest($node, 'stock');
$node->stop;
command_ok([ @checksums, '--enable' ], 'pg_checksums --enable');
command_ok([ @checksums, '--check' ], 'pg_checksums --check');

# Undo has no database to connect to, and must not stop the rest being loaded.
$node->append_conf('postgresql.conf', 'shared_preload_libraries = pg_prewarm');
$node->start;
query('CREATE EXTENSION pg_buffercache');
check_rows($node, $rows, 'rows with checksums enabled again');
my $offset = -s $node->logfile;
$node->restart;
$node->wait_for_log(qr/autoprewarm successfully prewarmed/, $offset);
is( query(
		"SELECT count(*) * current_setting('block_size')::int = pg_relation_size('stock')
		 FROM pg_buffercache
		 WHERE relfilenode = pg_relation_filenode('stock') AND relforknumber = 0"),
	't',
	'autoprewarm loads the table');
ok(!$node->log_contains(qr/ERROR:|FATAL:  database \d/, $offset),
	'and does not stumble over undo');
query("ROLLBACK PREPARED 'p'");

# All that pg_resetwal throws away here has been checkpointed.
$session = $node->background_psql('postgres');
$session->query_safe(open_changes());
query('CHECKPOINT');
crash($node, $session);
command_ok([ 'pg_resetwal', '--force', $node->data_dir ], 'pg_resetwal');
$node->append_conf('postgresql.conf', 'summarize_wal = off');
$node->start;
check_recovered($node, $rows, 'pg_resetwal');

query('UPDATE stock SET n = n + 1');
$rows = digest($node, 'stock');
$node->stop;
command_ok([ 'pg_resetwal', '--epoch' => 3, $node->data_dir ],
	'pg_resetwal --epoch');
$node->start;
query(open_changes() . 'ROLLBACK');
check_recovered($node, $rows, 'a later epoch');
ok(wait_for_discard($node, 2), 'a later epoch: undo is discarded');
check_rows($node, $rows, 'a later epoch: rows without the undo');

done_testing();
