
# The files of a transaction that crashed are removed, on a standby too.

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;
use ZheapTest qw(kill_and_restart start_zheap_node suspend wait_until);

my $node = start_zheap_node('main', "max_prepared_transactions = 1\nshared_buffers = 32MB",
	allows_streaming => 1);
$node->backup('base');
my $standby = PostgreSQL::Test::Cluster->new('standby');
$standby->init_from_backup($node, 'base', has_streaming => 1);
$standby->start;

# The files of user relations that have no catalog entry.
sub strays
{
	my ($server) = @_;
	my %known = map { $_ => 1 } split /\n/,
	  $server->safe_psql('postgres', 'SELECT pg_relation_filenode(oid) FROM pg_class');

	return scalar grep { m{/(\d+)(?:_\w+)?$} && $1 >= 16384 && !$known{$1} }
	  glob($server->data_dir . '/base/5/*');
}

sub settle
{
	my ($server) = @_;

	$server->poll_query_until('postgres',
		'SELECT count(*) = 0 FROM pg_stat_progress_rollback')
	  or die 'rollbacks do not finish';

	# A dropped file stays, empty, until a checkpoint.
	$server->safe_psql('postgres', 'CHECKPOINT');
	return;
}

$node->safe_psql('postgres',
	'CREATE TABLE kept AS SELECT generate_series(1, 1000) AS n');

my $work = q{
	BEGIN;
	CREATE TABLE on_heap (id serial PRIMARY KEY, note text) USING heap;
	CREATE TABLE on_zheap (id int PRIMARY KEY, note text);
	CREATE UNLOGGED TABLE not_logged (id int PRIMARY KEY);
	INSERT INTO on_heap SELECT generate_series(1, 1000);
	INSERT INTO on_zheap SELECT generate_series(1, 1000);
	SAVEPOINT a; CREATE TABLE undone (n int); ROLLBACK TO a;
	TRUNCATE kept;
	CREATE TABLE last_and_empty ();
	SELECT pg_logical_emit_message(false, 'flush', '', true)};

my $session = $node->background_psql('postgres');
$session->query_safe($work);
cmp_ok(strays($node), '>=', 12, 'the open transaction has files');
kill_and_restart($node);
$session->{run}->kill_kill;
settle($node);
is(strays($node), 0, 'they are gone after a crash');
is($node->safe_psql('postgres', 'SELECT count(*) FROM kept'),
	1000, 'the table that it truncated is whole');
$node->wait_for_replay_catchup($standby);
is(strays($standby), 0, 'the standby has removed them too');

# Nothing flushes the record for a new file until that grows.
$session = $node->background_psql('postgres');
suspend($node, 'walwriter', 'undo discard worker', 'background writer');
my $flushed = 'SELECT pg_current_wal_flush_lsn()';
my %positions;
$session->query_safe('SET synchronous_commit = off');
$positions{ $session->query_safe("CREATE TABLE small$_ (id int PRIMARY KEY, note text); $flushed") } = 1
  foreach 1 .. 20;
cmp_ok(scalar keys %positions, '<', 10, 'CREATE TABLE flushes WAL only if a catalog grows');

# If a catalog grows for this table, its record has been flushed already.
my ($before, $after);
$session->query_safe('CREATE TABLE large ()');
wait_until(
	sub {
		($before, $after) = split /\n/,
		  $session->query_safe("DROP TABLE large; $flushed; CREATE UNLOGGED TABLE large (n int) USING heap; $flushed");
		return $before eq $after;
	}) or die 'CREATE TABLE always flushes';
$node->safe_psql('postgres', 'SET synchronous_commit = off; INSERT INTO large SELECT generate_series(1, 10000)');
isnt($session->query_safe($flushed), $before, 'another process does before the file is large');
my $lost = $session->query_safe(
	"BEGIN; CREATE UNLOGGED TABLE lost USING heap AS SELECT generate_series(1, 10000); SELECT pg_relation_filepath('lost')");
kill_and_restart($node);
$session->{run}->kill_kill;
settle($node);
ok(!-e $node->data_dir . "/$lost", 'so a crash does not leave that behind');

# The files are removed by an abort whose record nobody flushes.
$session = $node->background_psql('postgres');
$session->query_safe($work);
suspend($node, 'walwriter', 'undo discard worker', 'background writer');
$session->query_safe('ROLLBACK');
$session->quit;
kill_and_restart($node);
settle($node);
is(strays($node), 0, 'a lost abort leaves no files either');

# In binary upgrade mode nobody searches for crashed transactions.
$session = $node->background_psql('postgres');
$session->query_safe($work);
$node->stop('immediate');
$session->{run}->kill_kill;
system_or_bail('pg_ctl', '-D', $node->data_dir, '-l', $node->logfile, '-o', '-b', 'start');
cmp_ok(strays($node), '>=', 12, 'recovery itself leaves the files');
system_or_bail('pg_ctl', '-D', $node->data_dir, 'stop');
$node->start;
settle($node);
is(strays($node), 0, 'they go although the server stopped again first');

$node->safe_psql('postgres', "$work; PREPARE TRANSACTION 'p'");
kill_and_restart($node);
settle($node);
$node->safe_psql('postgres', "COMMIT PREPARED 'p'");
is( $node->safe_psql(
		'postgres', 'SELECT count(*) FROM on_heap JOIN on_zheap USING (id)'),
	1000,
	"a prepared transaction's files are kept");
$node->safe_psql('postgres', 'DROP TABLE on_heap, on_zheap, not_logged, last_and_empty');

$session = $node->background_psql('postgres');
$session->query_safe($work);
$node->wait_for_replay_catchup($standby);
$node->stop('immediate');
$session->{run}->kill_kill;
$standby->promote;
settle($standby);
is(strays($standby), 0, 'promotion removes the files of transactions in flight');

done_testing();
