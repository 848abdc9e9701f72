
# Prepared transactions keep their changes and row locks across restarts.

use strict;
use warnings FATAL => 'all';

use File::Copy qw(copy);
use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;
use ZheapTest qw(start_zheap_node);

my $node = start_zheap_node('main', 'max_prepared_transactions = 10');

sub query { return $node->safe_psql('postgres', shift); }

sub ids
{
	return query(
		"SELECT string_agg(id::text, ' ' ORDER BY id)
		 FROM (SELECT id FROM room $_[0]) r");
}

foreach my $stop (qw(fast immediate))
{
	query(
		"CREATE TABLE room (id int PRIMARY KEY, guest text);
		 INSERT INTO room SELECT g, 'none' FROM generate_series(1, 9) g");

	# More transactions than the page has slots.
	my %changes = (
		keep_update => "UPDATE room SET guest = 'kept' WHERE id = 1",
		drop_update => "UPDATE room SET guest = 'dropped' WHERE id = 2",
		keep_delete => 'DELETE FROM room WHERE id = 3',
		drop_move => 'UPDATE room SET id = 40 WHERE id = 4',
		keep_lock => 'SELECT FROM room WHERE id IN (5, 6) FOR SHARE',
		drop_lock => 'SAVEPOINT s; SELECT FROM room WHERE id IN (6, 7) FOR SHARE',
		keep_part => "INSERT INTO room VALUES (10, 'kept'); SAVEPOINT s;
			DELETE FROM room WHERE id = 8; ROLLBACK TO s");
	my @names = sort keys %changes;
	query("BEGIN; $changes{$_}; PREPARE TRANSACTION '$_'") foreach @names;

	# The second restart begins after the transactions' WAL.
	foreach my $restart (1, 2)
	{
		$node->stop($stop);
		$node->start;
		query('VACUUM FREEZE room; CHECKPOINT');

		my $when = "$stop restart $restart";
		is( ids("WHERE guest = 'none'"),
			'1 2 3 4 5 6 7 8 9',
			"$when: the changes are invisible");
		is(ids('FOR UPDATE SKIP LOCKED'), '8 9', "$when: the rows are held");
		is( ids('FOR SHARE SKIP LOCKED'),
			'5 6 7 8 9',
			"$when: the locks keep their modes");
	}

	query((/^keep/ ? 'COMMIT' : 'ROLLBACK') . " PREPARED '$_'") foreach @names;
	$node->stop($stop);
	$node->start;
	is(ids("WHERE guest = 'kept'"), '1 10', "$stop: the commits took effect");
	is( ids("WHERE guest = 'none' FOR UPDATE NOWAIT"),
		'2 4 5 6 7 8 9',
		"$stop: the other rows are as they were, and free");
	query('DROP TABLE room');
}

query(
	"BEGIN;
	 CREATE TABLE fleeting AS SELECT generate_series(1, 1000) n;
	 UPDATE fleeting SET n = 0;
	 PREPARE TRANSACTION 'creator'");
$node->restart;
is(query("ROLLBACK PREPARED 'creator'; SELECT to_regclass('fleeting') IS NULL"),
	't', 'rollback of the transaction that created the table');

# A crash between a checkpoint's state files and its update of pg_control.
my $late = start_zheap_node('late', "max_prepared_transactions = 1\nwal_keep_size = 64MB");
my $control = $late->data_dir . '/global/pg_control';
$late->safe_psql('postgres', 'CREATE TABLE item (n int); CHECKPOINT');
copy($control, $late->basedir . '/pg_control') or die "cannot copy: $!";
$late->safe_psql('postgres',
	"INSERT INTO item VALUES (1); BEGIN; UPDATE item SET n = 2; PREPARE TRANSACTION 'late'; CHECKPOINT");
$late->stop('immediate');
copy($late->basedir . '/pg_control', $control) or die "cannot copy: $!";
$late->start;
is($late->safe_psql('postgres', "TABLE item; COMMIT PREPARED 'late'; TABLE item"),
	"1\n2", 'a transaction prepared after the last whole checkpoint survives');

done_testing();
