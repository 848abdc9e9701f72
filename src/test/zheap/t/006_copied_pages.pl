
# Commands that copy pages must not copy changes that are yet to be rolled
# back: no worker knows of the copy, where they would come to look committed.

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;
use ZheapTest qw(digest start_zheap_node wait_for_discard);

my $node = start_zheap_node('main',
	"rollback_overflow_size = 64kB\nallow_in_place_tablespaces = on");

$node->safe_psql('postgres',
	"CREATE TABLESPACE annex LOCATION ''; CREATE DATABASE origin");
$node->safe_psql(
	'origin', q{
	CREATE TABLE book (id int PRIMARY KEY, title text);
	INSERT INTO book SELECT g, repeat('a', 400) FROM generate_series(1, 20000) g});
my $rows = digest($node, 'book', 'origin');

my $abort = q{
	BEGIN;
	UPDATE book SET title = repeat('b', 400);
	DELETE FROM book WHERE id % 5 = 0;
	ROLLBACK;};

# The database to run each command in, the command, and where the copy is.
foreach my $case (
	[ 'postgres', 'CREATE DATABASE one TEMPLATE origin STRATEGY wal_log', 'one' ],
	[ 'postgres', 'CREATE DATABASE two TEMPLATE origin STRATEGY file_copy', 'two' ],
	[ 'postgres', 'ALTER DATABASE origin SET TABLESPACE annex', 'origin' ],
	[ 'origin', 'ALTER TABLE book SET TABLESPACE pg_default', 'origin' ])
{
	my ($dbname, $command, $copy) = @$case;

	$node->safe_psql('origin', "$abort \\c $dbname\n$command");
	ok(wait_for_discard($node, 4), "$command: the undo goes");
	is(digest($node, 'book', $copy), $rows, "$command: the copy is right");
}

# A transaction's own open changes are copied, and follow its fate.
my $move = 'ALTER TABLE book SET TABLESPACE annex';
$node->safe_psql('origin',
	"BEGIN; DELETE FROM book WHERE id < 50; $move; DELETE FROM book; ROLLBACK");
is(digest($node, 'book', 'origin'), $rows, 'SET TABLESPACE rolled back');
is( $node->safe_psql(
		'origin', "
		BEGIN;
		DELETE FROM book WHERE id > 100;
		SAVEPOINT s; $move; DELETE FROM book WHERE id > 10; ROLLBACK TO s;
		$move;
		SAVEPOINT s; DELETE FROM book WHERE id > 20; ROLLBACK TO s;
		COMMIT;
		SELECT count(*) FROM book"),
	100,
	'SET TABLESPACE among savepoints');

$node->stop('immediate');
$node->start;
is(digest($node, 'book', $_), $rows, "database $_ after a crash")
  foreach qw(one two);
is($node->safe_psql('origin', 'SELECT count(*) FROM book'),
	100, 'the moved table after a crash');

done_testing();
