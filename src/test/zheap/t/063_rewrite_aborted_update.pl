
# CLUSTER and VACUUM FULL keep a row whose last update was rolled back.

use strict;
use warnings FATAL => 'all';

use Test::More;
use ZheapTest qw(attach release start_query start_zheap_node wait_at);

my $node = start_zheap_node('main');

foreach my $engine (qw(heap zheap))
{
	foreach my $plan (qw(enable_sort enable_indexscan))
	{
		# Row 2's dead version comes before it in the index, the others' after.
		is( $node->safe_psql(
				'postgres', qq{
				CREATE TABLE item (id int PRIMARY KEY, n int) USING $engine;
				INSERT INTO item VALUES (1, 0), (2, 0), (4, 0);
				BEGIN;
				UPDATE item SET n = 1 WHERE id < 4;
				INSERT INTO item VALUES (3, 1);
				SAVEPOINT s;
				UPDATE item SET n = 2, id = CASE id WHEN 2 THEN 0 ELSE id END;
				ROLLBACK TO s;
				SET LOCAL $plan = off;
				CLUSTER item USING item_pkey;
				COMMIT;
				SELECT string_agg(id || ':' || n, ' ' ORDER BY ctid) FROM item;
				DROP TABLE item}),
			'1:1 2:1 3:1 4:0',
			"$engine without $plan: CLUSTER keeps the rows, in order");
	}
}

# Catalogs can be rewritten while another session has changes in them.
my $writer = $node->background_psql('postgres');
my $schemas = "SELECT string_agg(nspname, ' ' ORDER BY nspname) FROM pg_namespace WHERE nspname ~ '^s_'";

$writer->query_safe('BEGIN; CREATE SCHEMA s_new; SAVEPOINT s; ALTER SCHEMA s_new RENAME TO s_gone; ROLLBACK TO s');
$node->safe_psql('postgres', 'VACUUM FULL pg_namespace');
$writer->query_safe('COMMIT');
is($node->safe_psql('postgres', $schemas), 's_new', "VACUUM FULL keeps another session's new row");

SKIP:
{
	skip 'this build has no injection points', 1 unless $ENV{enable_injection_points} eq 'yes';

	my $point = 'rewrite-heap-tuple-unresolved';
	my $vacuum = $node->background_psql('postgres');

	$node->safe_psql('postgres',
		'CREATE EXTENSION injection_points; CREATE FOREIGN DATA WRAPPER kept');

	# This catalog can be locked without holding up the sessions that steer.
	$writer->query_safe('BEGIN; ALTER FOREIGN DATA WRAPPER kept RENAME TO gone');
	attach($node, $point);
	start_query($vacuum, 'VACUUM FULL pg_foreign_data_wrapper');
	wait_at($node, $point);
	$writer->query_safe('ROLLBACK');
	release($node, $point);
	is($vacuum->query_safe('SELECT fdwname FROM pg_foreign_data_wrapper'),
		'kept', 'and a row whose update aborts during the rewrite');
	$vacuum->quit;
}
$writer->quit;

done_testing();
