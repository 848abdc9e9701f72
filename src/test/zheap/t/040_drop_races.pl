
# Dropping a tablespace or a table, while undo is about to touch it.

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;
use ZheapTest qw(attach release require_injection_points start_query
  start_zheap_node wait_at wait_until);

my $node = start_zheap_node('main',
	require_injection_points()
	  . "allow_in_place_tablespaces = on\nmax_prepared_transactions = 1");

sub query { return $node->safe_psql('postgres', shift); }

# Wait until a statement has ended or waits for the event, and say which.
sub waits_for
{
	my ($statement, $event) = @_;
	my $state;

	wait_until(
		sub {
			$state = query(
				"SELECT state = 'active' FROM pg_stat_activity
				 WHERE query LIKE '$statement%' AND (state = 'idle' OR wait_event = '$event')");
			return $state ne '';
		});
	return $state eq 't';
}

query(
	q{
	CREATE EXTENSION injection_points;
	CREATE TABLESPACE space LOCATION '';
	CREATE TABLE item AS SELECT 1 AS n;
	CREATE TABLE doomed AS SELECT 1 AS n});
my ($one, $two) = map { $node->background_psql('postgres') } 1 .. 2;

# The segment has its number, but no file that a listing would show.
attach($node, 'undo-segment-logged');
start_query($one, 'SET undo_tablespaces = space; UPDATE item SET n = 2');
wait_at($node, 'undo-segment-logged');
start_query($two, 'DROP TABLESPACE space');
ok(waits_for('DROP TABLESPACE', 'UndoVacateTablespace'),
	'DROP TABLESPACE waits for a segment in the making');
release($node, 'undo-segment-logged');
is($one->query_safe('TABLE item'), 2, 'the writer goes on');
is($two->query_safe("SELECT count(*) FROM pg_tablespace WHERE spcname = 'space'"),
	0, 'and then the tablespace goes');

# The savepoint gives up the lock, but the undo still names the table.
query(
	q{
	BEGIN; UPDATE item SET n = 3;
	SAVEPOINT s; UPDATE doomed SET n = 3; ROLLBACK TO s;
	PREPARE TRANSACTION 'p'});
query('CREATE DATABASE other');
attach($node, 'checkpoint-before-old-wal-removal');

# DROP DATABASE holds the gate while it waits for its checkpoint.
start_query($one, 'DROP DATABASE other');
wait_at($node, 'checkpoint-before-old-wal-removal');
start_query($two, "ROLLBACK PREPARED 'p'");
ok(waits_for('ROLLBACK PREPARED', 'UndoFileRemoval'),
	'ROLLBACK PREPARED waits while files are being removed');
release($node, 'checkpoint-before-old-wal-removal');
is($two->query_safe('TABLE item'), 2, 'and then rolls back');
$_->quit foreach $one, $two;

done_testing();
