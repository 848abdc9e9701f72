
# A subscriber looks for a row by all its columns, while a local transaction is
# changing it.  It waits if any of that transaction's versions matches.

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;
use ZheapTest qw(start_zheap_node);

my $node = start_zheap_node(
	'main',
	'wal_writer_delay = 10ms',
	allows_streaming => 'logical');

$node->safe_psql(
	'postgres', q{
	CREATE DATABASE copy;
	CREATE TABLE item (id int, k int, n int, body text);
	ALTER TABLE item REPLICA IDENTITY FULL;
	CREATE TABLE mark (n serial);
	CREATE PUBLICATION everything FOR ALL TABLES;
	SELECT pg_create_logical_replication_slot('copy', 'pgoutput')});

my $source = $node->connstr('postgres') =~ s/'/''/gr;
$node->safe_psql(
	'copy', qq{
	CREATE TABLE item (id int, k int, n int, body text STORAGE EXTERNAL);
	CREATE TABLE mark (n int);
	CREATE SUBSCRIPTION copy CONNECTION '$source' PUBLICATION everything
		WITH (create_slot = false, copy_data = false)});

my $publisher = $node->background_psql('postgres');
my $local = $node->background_psql('copy');
$_->set_query_timer_restart for $publisher, $local;

# Say whether the subscriber gets through all changes so far, or has to wait.
sub progress
{
	my ($may_wait) = @_;
	my $mark = $publisher->query_safe('INSERT INTO mark DEFAULT VALUES RETURNING n');
	my $applied = "EXISTS (SELECT FROM mark WHERE n = $mark)";

	$node->poll_query_until(
		'copy', "SELECT $applied OR $may_wait AND EXISTS
			(SELECT FROM pg_locks WHERE locktype = 'transactionid' AND NOT granted)")
	  or die 'the subscriber is stuck';
	return $node->safe_psql('copy', "SELECT $applied") eq 't' ? 'goes on' : 'waits';
}

# The publisher updates the row with k = 1, which the subscriber has with k = 9.
my $match = 'UPDATE item SET k = 1';
my $miss = 'UPDATE item SET k = 8';
my @cases = (
	[ 'the last version', $match, 'COMMIT', 'waits 1|1' ],
	[ 'one that is rolled back', $match, 'ROLLBACK', 'waits 9|0' ],
	[ 'one in between', "$match; SAVEPOINT s; $miss", 'ROLLBACK TO s; COMMIT', 'waits 1|1' ],
	[ 'none', $miss, 'COMMIT', 'goes on 8|0' ]);

foreach my $index ('', 'btree (id)', 'btree (k)', 'hash (id)')
{
	$local->query_safe("CREATE INDEX way ON item USING $index") if $index;
	foreach my $case (@cases)
	{
		my ($name, $change, $end, $expected) = @$case;

		$publisher->query_safe("TRUNCATE item; INSERT INTO item VALUES (1, 1, 0, repeat('a', 3000))");
		progress('false');
		$local->query_safe("UPDATE item SET k = 9; BEGIN; $change");
		$publisher->query_safe('UPDATE item SET n = 1');
		my $reaction = progress('true');
		$local->query_safe($end);
		progress('false');
		is("$reaction " . $local->query_safe('SELECT k, n FROM item'),
			$expected, ($index || 'no index') . ": $name matches");
	}
	$local->query_safe('DROP INDEX way') if $index;
}
$_->quit for $publisher, $local;

done_testing();
