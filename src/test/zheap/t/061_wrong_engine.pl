
# A file that is paired with the wrong engine gives an error: before commit if
# pg_class does the pairing, and else when a page is read.

use strict;
use warnings FATAL => 'all';

use File::Copy qw(copy);
use Test::More;
use ZheapTest qw(digest start_zheap_node);

my $node = start_zheap_node('main', 'max_prepared_transactions = 1');
my %other = (heap => 'zheap', zheap => 'heap');

sub fails
{
	my ($sql, $error, $name) = @_;
	my (undef, undef, $stderr) = $node->psql('postgres', $sql);

	like($stderr, qr/ERROR: .*$error/s, $name);
	return;
}

sub create
{
	my ($table, $engine, $rows) = @_;

	# The rows are narrow, so that a zheap page has more than heap allows for.
	$node->safe_psql(
		'postgres', qq{
		DROP TABLE IF EXISTS $table;
		CREATE TABLE $table (id int PRIMARY KEY, body text) USING $engine;
		INSERT INTO $table SELECT generate_series(1, $rows);
		UPDATE $table SET body = 'x' WHERE id % 100 = 0});
	return;
}

sub swap_column
{
	my ($column) = @_;

	return qq{
		SELECT $column AS mine FROM pg_class WHERE relname = 'mine' \\gset
		SELECT $column AS theirs FROM pg_class WHERE relname = 'theirs' \\gset
		UPDATE pg_class SET $column = :theirs WHERE relname = 'mine';
		UPDATE pg_class SET $column = :mine WHERE relname = 'theirs';};
}

sub set_relam
{
	return "UPDATE pg_class SET relam = (SELECT oid FROM pg_am WHERE amname = '$_[0]') WHERE relname = 'mine';";
}

sub path
{
	return $node->data_dir . '/' . $node->safe_psql('postgres', "SELECT pg_relation_filepath('$_[0]')");
}

$node->safe_psql(
	'postgres', q{
	CREATE EXTENSION pgstattuple;
	CREATE FUNCTION swap_files(regclass, regclass, bool DEFAULT false) RETURNS void
		AS 'heap_caller' LANGUAGE c});

foreach my $engine (qw(heap zheap))
{
	my $other = $other{$engine};
	my $foreign_page = qr/not a (heap|zheap) page/;

	foreach my $rows (0, 3, 2000)
	{
		my $case = "$engine, $rows rows";
		my $error = $rows ? $foreign_page : qr/cannot have a file of access method/;

		create('mine', $engine, $rows);
		create('theirs', $other, $rows);
		my $expected = digest($node, 'mine');

		fails(set_relam($other), $error, "$case: changing relam");
		fails('BEGIN;' . swap_column('relfilenode') . 'COMMIT', $error, "$case: swapping relfilenode");
		fails(
			'BEGIN;' . swap_column('reltoastrelid') . 'COMMIT',
			qr/cannot have a TOAST table of access method/,
			"$case: swapping reltoastrelid");
		fails("SELECT swap_files('mine', 'theirs')", $error, "$case: CatalogTupleUpdate");
		fails("BEGIN; SELECT swap_files('mine', 'theirs', true); DROP TABLE theirs; COMMIT",
			$error, "$case: with a file that is said to be new, and whose owner is dropped");
		fails('BEGIN; SAVEPOINT s;' . set_relam($other) . "RELEASE s; PREPARE TRANSACTION 'p'",
			$error, "$case: in a prepared transaction");
		fails(
			"UPDATE pg_class SET relfilenode = pg_relation_filenode('theirs') WHERE relname = 'mine'",
			$error, "$case: taking a file that its owner keeps") if $rows;

		$node->safe_psql('postgres',
				'BEGIN; SAVEPOINT s;'
			  . set_relam($other)
			  . 'ROLLBACK TO s;'
			  . set_relam($other)
			  . set_relam($engine)
			  . 'COMMIT');
		is(digest($node, 'mine'), $expected, "$case: what is taken back in time does no harm");
	}

	create('theirs', $engine, 5);
	is( $node->safe_psql(
			'postgres', 'BEGIN;' . swap_column('relfilenode') . 'COMMIT; SELECT count(*) FROM mine'),
		5,
		"$engine: files of one engine can be swapped");

	# No catalog changes here, so it is up to whoever reads a page.
	create('mine', $engine, 2000);
	create('theirs', $other, 2000);
	my $expected = digest($node, 'theirs');
	my ($mine, $theirs) = map { path($_) } qw(mine theirs);
	$node->stop;
	copy($theirs, $mine) or die "could not copy $theirs: $!";
	unlink "${mine}_fsm";
	$node->start;

	my $no_seqscan = 'SET enable_seqscan = off;';
	foreach my $sql (
		'SELECT * FROM mine',
		'SET debug_parallel_query = on; SELECT * FROM mine',
		'BEGIN; DECLARE c SCROLL CURSOR FOR SELECT * FROM mine; FETCH LAST FROM c',
		"SELECT * FROM mine WHERE ctid = '(0,1)'",
		"$no_seqscan SELECT * FROM mine WHERE ctid < '(1,0)'",
		"SELECT currtid2('mine', '(0,1)')",
		"$no_seqscan SET enable_bitmapscan = off; SELECT * FROM mine WHERE id = 1",
		"$no_seqscan SET enable_indexscan = off; SELECT * FROM mine WHERE id < 450",
		'SELECT * FROM mine TABLESAMPLE SYSTEM (100)',
		'SELECT * FROM mine TABLESAMPLE BERNOULLI (10)',
		'SELECT * FROM mine WHERE id = 1 FOR UPDATE',
		'INSERT INTO mine VALUES (0)',
		"COPY mine (id) FROM stdin;\n0\n\\.\n",
		'INSERT INTO mine VALUES (1) ON CONFLICT DO NOTHING',
		"UPDATE mine SET body = 'y' WHERE id = 1",
		'DELETE FROM mine',
		'VACUUM mine',
		'VACUUM FULL mine',
		'ANALYZE mine',
		'CLUSTER mine USING mine_pkey',
		'REINDEX TABLE mine',
		"ALTER TABLE mine SET ACCESS METHOD $other",
		"SELECT pgstattuple('mine')",
		"SELECT pgstattuple_approx('mine')")
	{
		fails($sql, $foreign_page, "$engine on $other pages: " . ($sql =~ s/\n.*//sr));
	}

	$node->safe_psql('postgres', set_relam($other));
	is(digest($node, 'mine'), $expected, "$engine on $other pages: correcting relam brings the rows back");
}

done_testing();
