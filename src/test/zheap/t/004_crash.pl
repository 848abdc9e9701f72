
# Transactions that are open at a crash leave no trace.

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;
use ZheapTest qw(digest start_zheap_node undo_segments wait_for_discard);

my $node = start_zheap_node('main');

$node->safe_psql(
	'postgres', q{
	CREATE TABLE parcel (id int PRIMARY KEY, weight int, label text);
	INSERT INTO parcel SELECT g, g, repeat('l', 200) FROM generate_series(1, 20000) g;
	CREATE UNLOGGED TABLE scratch AS SELECT * FROM parcel WHERE id <= 100});

# A clean restart keeps unlogged rows, and rolls back open transactions.
my $scratch = digest($node, 'scratch');
my $session = $node->background_psql('postgres');
$session->query_safe('BEGIN; UPDATE scratch SET weight = 0');
$node->restart;
$session->quit;
is(digest($node, 'scratch'), $scratch, 'unlogged rows after a clean restart');

# Whether the changes are in the data files at the crash, or only in WAL.
foreach my $flush ('CHECKPOINT', 'SELECT pg_switch_wal()')
{
	$node->safe_psql(
		'postgres', q{
		BEGIN;
		UPDATE parcel SET weight = weight + 1 WHERE id % 7 = 0;
		SAVEPOINT s;
		DELETE FROM parcel WHERE id % 11 = 0;
		ROLLBACK TO s;
		COMMIT});
	my $committed = digest($node, 'parcel');

	my @sessions;
	foreach my $change (
		"UPDATE parcel SET label = repeat('m', 200) WHERE id % 6 = 0",
		"UPDATE parcel SET label = '' WHERE id % 6 = 1",
		"UPDATE parcel SET label = repeat(label, 3) WHERE id % 6 = 2",
		'UPDATE parcel SET id = -id WHERE id % 6 = 3',
		'SAVEPOINT s; DELETE FROM parcel WHERE id % 6 = 4; RELEASE s',
		'SELECT count(*) FROM (SELECT FROM parcel WHERE id % 6 = 5 FOR UPDATE) l',
		'INSERT INTO parcel SELECT generate_series(30000, 31000)',
		'UPDATE scratch SET weight = 0; INSERT INTO scratch VALUES (0)',
		'CREATE TEMP TABLE mine AS TABLE parcel LIMIT 9; DELETE FROM mine')
	{
		push @sessions, $node->background_psql('postgres');
		$sessions[-1]->query_safe("BEGIN; $change");
	}
	$node->safe_psql('postgres', $flush);
	cmp_ok(undo_segments($node), '>', 3, "$flush: there is undo");

	$node->stop('immediate');
	$_->quit foreach @sessions;
	$node->start;

	is(digest($node, 'parcel'), $committed, "$flush: rows after recovery");
	is($node->safe_psql('postgres', 'SELECT count(*) FROM scratch'),
		0, "$flush: the unlogged table is empty");

	# Recovery closes all segments, so only those of the workers can remain.
	ok(wait_for_discard($node, 2), "$flush: workers finish the rollbacks");
	is(digest($node, 'parcel'), $committed, "$flush: rows without the undo");
	is( $node->safe_psql(
			'postgres', q{
			SET enable_seqscan = off;
			SELECT count(*) FROM (SELECT FROM parcel WHERE id < 99999 FOR UPDATE NOWAIT) l}
		),
		20000,
		"$flush: the index finds each row once, and unlocked");
}

done_testing();
