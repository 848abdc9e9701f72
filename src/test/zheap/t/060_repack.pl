
# What pg_repack does to a table keeps its rows and its engine, whatever the
# default.  suites-long/pg_repack runs the real program.

use strict;
use warnings FATAL => 'all';

use Test::More;
use ZheapTest qw(digest start_zheap_node);

my $node = start_zheap_node('main');

$node->safe_psql(
	'postgres', q{
	CREATE EXTENSION amcheck;
	CREATE SCHEMA repack;
	CREATE FUNCTION swap_files(regclass, regclass, bool DEFAULT false) RETURNS void
		AS 'heap_caller' LANGUAGE c});

sub engine
{
	return $node->safe_psql('postgres',
		"SELECT amname FROM pg_class c JOIN pg_am a ON a.oid = relam WHERE c.oid = '$_[0]'::regclass");
}

# What the application does meanwhile, and the tool repeats on its copy.
sub changes
{
	my ($table) = @_;

	return qq{
		UPDATE $table SET n = n + 1000 WHERE id % 3 = 0;
		UPDATE $table SET body = body || 'x' WHERE id % 100 = 0;
		DELETE FROM $table WHERE id % 7 = 0;
		INSERT INTO $table SELECT max(id) + 1, 0, repeat('new', 4000) FROM $table;};
}

foreach my $default (qw(heap zheap))
{
	foreach my $engine (qw(heap zheap zedstore))
	{
		my $case = "$engine under default $default";
		my $oid = $node->safe_psql(
			'postgres', qq{
			CREATE TABLE item (id int PRIMARY KEY, n int, body text STORAGE EXTERNAL) USING $engine;
			CREATE INDEX item_n ON item (n);
			INSERT INTO item
				SELECT g, g % 50, repeat(md5(g::text), CASE g % 100 WHEN 0 THEN 500 ELSE 1 END)
				FROM generate_series(1, 2000) g;
			SELECT 'item'::regclass::oid});
		my $copy = "repack.table_$oid";

		$node->safe_psql(
			'postgres', qq{
			SET default_table_access_method = $default;
			CREATE TABLE repack.log_$oid (id bigserial PRIMARY KEY, "row" item);
			CREATE TABLE $copy WITH (oids = false) TABLESPACE pg_default
				AS SELECT * FROM ONLY item WITH NO DATA;
			ALTER TABLE $copy ALTER body SET STORAGE EXTERNAL;
			INSERT INTO $copy SELECT * FROM ONLY item;
			CREATE UNIQUE INDEX index_id ON $copy (id);
			CREATE INDEX index_n ON $copy (n);} . changes('item') . changes($copy));
		is(engine("repack.log_$oid"), $engine, "$case: the log has the table's engine");

		my $expected = digest($node, 'item');
		$node->safe_psql(
			'postgres', qq{
			SELECT swap_files('item', '$copy'), swap_files('item_pkey', 'repack.index_id'),
				swap_files('item_n', 'repack.index_n');
			DROP TABLE $copy, repack.log_$oid});
		is(engine('item'), $engine, "$case: the engine stays");
		is(digest($node, 'item'), $expected, "$case: so do the rows");

		is( $node->safe_psql(
				'postgres', changes('item') . q{
				VACUUM item;
				SELECT bt_index_check('item_pkey', true), bt_index_check('item_n', true);
				SELECT count(*) AS rows FROM item WHERE n + 0 >= 1000 \gset
				SET enable_seqscan = off;
				SELECT count(*) = :rows FROM item WHERE n >= 1000;
				DROP TABLE item}),
			"|\nt",
			"$case: the indexes agree");
	}
}

my $oid = $node->safe_psql('postgres',
	"CREATE TABLE item () USING heap; SELECT 'item'::regclass::oid");
foreach my $name ("public.table_$oid", "repack.table_${oid}x", "repack.table_0$oid",
	'repack.table_', 'repack.table_1', 'repack.table_99999999999999999999')
{
	$node->safe_psql('postgres', "CREATE TABLE $name ()");
	is(engine($name), 'zheap', 'a similar name gets the default');
}
$node->safe_psql('postgres', "CREATE TABLE repack.table_$oid () USING zheap");
is(engine("repack.table_$oid"), 'zheap', 'USING has the last word');

done_testing();
