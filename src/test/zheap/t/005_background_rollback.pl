
# A transaction with more undo than rollback_overflow_size is rolled back by a
# worker, and nobody else can tell when.

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;
use ZheapTest qw(digest start_zheap_node undo_segments wait_for_discard);

my $node = start_zheap_node('main',
	"rollback_overflow_size = 64kB\nupdate_process_title = on");

sub query { return $node->safe_psql('postgres', shift); }

foreach my $type ('undo discard worker', 'undo worker launcher')
{
	ok( $node->poll_query_until(
			'postgres',
			"SELECT count(*) = 1 FROM pg_stat_activity WHERE backend_type = '$type'"
		),
		"pg_stat_activity shows the $type");
}
is( query(
		"SELECT boot_val, unit, context FROM pg_settings
		 WHERE name = 'rollback_overflow_size'"),
	'32768|kB|user',
	'rollback_overflow_size is in pg_settings');

my $create = q{
	CREATE TABLE ledger (id int PRIMARY KEY, amount int, memo text);
	INSERT INTO ledger SELECT g, g, repeat('a', 400) FROM generate_series(1, 20000) g};
my $abort = q{
	BEGIN;
	UPDATE ledger SET amount = -1, memo = repeat('b', 400);
	DELETE FROM ledger WHERE id % 3 = 0;
	INSERT INTO ledger SELECT generate_series(50000, 51000);
	ROLLBACK;};

# Only one session writes at a time, but it may start before the last one has
# given its segment back.
my $open_segments = 4;

query($create);
my $rows = digest($node, 'ledger');

my $session = $node->background_psql('postgres');
$session->query_safe($abort =~ s/ROLLBACK;//r);
cmp_ok(undo_segments($node), '>', $open_segments, 'the changes fill segments');
$session->query_safe('ROLLBACK');
$session->quit;
is(digest($node, 'ledger'), $rows, 'a reader sees the old rows at once');
ok(wait_for_discard($node, $open_segments), 'the rollback is completed');
is(digest($node, 'ledger'), $rows, 'the rows are the same without undo');

is( query(
		"$abort
		 UPDATE ledger SET amount = amount + 1;
		 INSERT INTO ledger VALUES (50000);
		 DELETE FROM ledger WHERE id = 50000;
		 SELECT count(*) FROM ledger WHERE amount = id + 1 AND memo LIKE 'a%';
		 UPDATE ledger SET amount = amount - 1"),
	20000,
	'a writer starts from the old rows');

# Whatever follows the abort meets a rollback that may be anywhere on its way.
foreach my $command (
	'VACUUM ledger',
	'VACUUM FULL ledger',
	'REINDEX TABLE ledger',
	"TRUNCATE ledger; DROP TABLE ledger; $create")
{
	my ($name) = split /;/, $command;
	query("$abort $command");
	ok(wait_for_discard($node, $open_segments), "$name: the undo goes");
	is(digest($node, 'ledger'), $rows, "$name: the rows are right");
}

query($abort);
$node->restart;
ok(wait_for_discard($node, $open_segments), 'restart: the undo goes');
is(digest($node, 'ledger'), $rows, 'restart: the rows are right');

query('CREATE DATABASE doomed');
$node->safe_psql('doomed', "$create; $abort \\c postgres\nDROP DATABASE doomed");
ok(wait_for_discard($node, $open_segments), 'DROP DATABASE: the undo goes');

ok(!$node->log_contains(qr/ERROR:|WARNING:/), 'no worker complained');

done_testing();
