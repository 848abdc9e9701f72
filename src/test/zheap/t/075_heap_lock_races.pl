
# Heap's row locks hold up when an updater of the row aborts.

use strict;
use warnings FATAL => 'all';

use Test::More;
use ZheapTest qw(attach release start_query start_zheap_node wait_at);

plan skip_all => 'this build has no injection points'
  unless $ENV{enable_injection_points} eq 'yes';

my $node = start_zheap_node('main', 'max_prepared_transactions = 1');
$node->safe_psql('postgres', 'CREATE EXTENSION injection_points');

my $key_share = 'SELECT id FROM item FOR KEY SHARE';

# Make a table of one row.  With enough padding, each version needs a new page.
sub new_table
{
	my ($padding) = @_;

	$padding //= 0;
	$node->safe_psql(
		'postgres', qq{
		DROP TABLE IF EXISTS item;
		CREATE TABLE item (id int PRIMARY KEY, n int, pad text STORAGE PLAIN) USING heap;
		INSERT INTO item VALUES (1, 0, repeat('x', $padding))});
	return;
}

sub new_sessions
{
	my ($count) = @_;

	return map { $node->background_psql('postgres', on_error_stop => 0) } 1 .. $count;
}

# Wait for the session's command to end, and return its errors and notices.
sub messages
{
	my ($session) = @_;

	$session->query('');
	my $messages = $session->{stderr};
	$session->{stderr} = '';
	return $messages;
}

# Can the row's current version be locked against key share lockers?
sub is_free
{
	return $node->safe_psql('postgres', 'SELECT id FROM item FOR UPDATE SKIP LOCKED') ne '';
}

# FOR KEY SHARE follows the chain of one update, and another takes its place.
my $following = 'heap_lock_updated_tuple';

foreach my $case (
	{ name => 'update aborted earlier', holder => 1, early => 1 },
	{ name => 'update aborts meanwhile' },
	{ name => 'second update still open', holder => 1, open => 1 },
	{ name => 'same t_ctid again', reuse => 1, padding => 5000 })
{
	my ($holder, $updater, $locker) = new_sessions(3);

	new_table($case->{padding});
	$holder->query_safe("BEGIN; $key_share") if $case->{holder};
	my $first = $updater->query_safe('BEGIN; UPDATE item SET n = 1 RETURNING ctid');
	$updater->query_safe('ROLLBACK') if $case->{early};

	# A sequential scan would pin the next page too, and keep VACUUM off it.
	attach($node, $following);
	start_query($locker,
		"SET enable_seqscan = off; BEGIN; SELECT FROM item WHERE ctid = '(0,1)' FOR KEY SHARE");
	wait_at($node, $following);

	$updater->query_safe('ROLLBACK') unless $case->{early};
	$updater->query_safe('VACUUM (TRUNCATE off, INDEX_CLEANUP on) item') if $case->{reuse};
	my $next = $updater->query_safe('BEGIN; UPDATE item SET n = 2 RETURNING ctid');
	is($next, $first, "$case->{name}: the new version reuses the slot") if $case->{reuse};
	$updater->query_safe('COMMIT') unless $case->{open};

	release($node, $following);
	is(messages($locker), '', "$case->{name}: FOR KEY SHARE succeeds");
	$updater->query_safe('COMMIT') if $case->{open};
	$holder->query_safe('COMMIT') if $case->{holder};
	ok(!is_free(), "$case->{name}: the new version is locked");
	$locker->query_safe('COMMIT');
	ok(is_free(), "$case->{name}: until the locker ends");
	$_->quit foreach $holder, $updater, $locker;
}

# If only a locker has joined in, once along the chain is enough.
{
	my ($holder, $updater, $locker) = new_sessions(3);

	new_table();
	$updater->query_safe('BEGIN; UPDATE item SET n = 1');
	attach($node, $following);
	start_query($locker, "BEGIN; $key_share");
	wait_at($node, $following);
	$holder->query_safe("SELECT injection_points_detach('$following'); BEGIN; $key_share");
	$node->safe_psql(
		'postgres', qq{
		SELECT injection_points_attach('$following', 'notice');
		SELECT injection_points_wakeup('$following')});
	is(messages($locker), '', 'another locker does not make FOR KEY SHARE start over');
	$node->safe_psql('postgres', "SELECT injection_points_detach('$following')");
	$_->query_safe('COMMIT') foreach $holder, $updater;
	ok(!is_free(), 'and the new version is locked');
	$_->quit foreach $holder, $updater, $locker;
}

# An updater is marked aborted in pg_xact, but is still in the proc array.
my $aborting = 'transaction-abort-recorded';
my $update = 'UPDATE item SET n = n + 10';

foreach my $case (
	{ name => 'UPDATE', sql => $update, rows => '1|10' },
	{ name => 'UPDATE beside ROLLBACK TO', sql => $update, rows => '1|10', abort => 'ROLLBACK TO s' },
	{ name => 'UPDATE of the key', sql => 'UPDATE item SET id = 2', rows => '2|0', own_lock => 1 },
	{
		name => 'FOR NO KEY UPDATE, then UPDATE to another page',
		sql => 'SELECT FROM item FOR NO KEY UPDATE',
		later => $update,
		rows => '1|10',
		padding => 5000
	},
	{ name => 'DELETE', sql => 'DELETE FROM item', rows => '', own_lock => 1 })
{
	my ($holder, $updater, $writer) = new_sessions(3);
	my $activity = 'FROM pg_stat_activity WHERE pid = ' . $writer->query_safe('SELECT pg_backend_pid()');

	new_table($case->{padding});

	# Another session's key share lock would make the stronger writers wait anyway.
	$_->query_safe('BEGIN') foreach $holder, $writer;
	($case->{own_lock} ? $writer : $holder)->query_safe($key_share);

	# Load the point beforehand, so that little is left to do during the abort.
	attach($node, $aborting);
	$updater->query_safe("SELECT injection_points_load('$aborting'); BEGIN");
	$updater->query_safe('SAVEPOINT s') if $case->{abort};
	$updater->query_safe('UPDATE item SET n = 1');
	start_query($updater, $case->{abort} // 'ROLLBACK');
	wait_at($node, $aborting);

	start_query($writer, $case->{sql});
	$node->poll_query_until('postgres',
		"SELECT query = '$case->{sql};' AND wait_event IN ('transactionid', 'ClientRead') $activity")
	  or die 'the writer neither waits nor ends';
	is($node->safe_psql('postgres', "SELECT wait_event $activity"),
		'transactionid', "$case->{name} waits for the abort to finish");

	release($node, $aborting);
	$updater->query_safe('');
	$writer->query($case->{later}) if $case->{later};
	$writer->query('COMMIT');
	is(messages($writer), '', "$case->{name} succeeds");
	is($node->safe_psql('postgres', 'SELECT id, n FROM item'), $case->{rows}, "$case->{name} has its effect");
	ok(!is_free(), "$case->{name} keeps the key share lock") unless $case->{own_lock};
	$_->quit foreach $holder, $updater, $writer;
}

# The converse: an updater is gone, but a crash left it unmarked in pg_xact.
{
	my ($updater) = new_sessions(1);

	new_table();
	$node->safe_psql('postgres', "BEGIN; $key_share; PREPARE TRANSACTION 'holder'");
	$updater->query_safe('BEGIN; UPDATE item SET n = 1');
	$node->safe_psql('postgres', 'CHECKPOINT');
	$node->stop('immediate');
	$updater->quit;
	$node->start;

	is($node->safe_psql('postgres', "BEGIN ISOLATION LEVEL REPEATABLE READ; $update RETURNING n; COMMIT"),
		'10', 'UPDATE ignores a crashed updater');
	is($node->safe_psql('postgres', "$update RETURNING n"), '20', 'in the next version too');
	ok(!is_free(), 'and keeps the prepared key share lock');
	$node->safe_psql('postgres', "COMMIT PREPARED 'holder'");
}

done_testing();
