
# A dump keeps each table's engine, unless told to leave engines out.

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;
use ZheapTest qw(digest start_zheap_node);

my $node = start_zheap_node('main');
my $dir = PostgreSQL::Test::Utils::tempdir;

$node->safe_psql(
	'postgres', q{
	CREATE TABLE by_default (id int PRIMARY KEY, body text);
	INSERT INTO by_default SELECT g, repeat(md5(g::text), g) FROM generate_series(1, 300) g;
	UPDATE by_default SET body = NULL WHERE id % 9 = 0;
	SET storage_engine = heap;
	CREATE TABLE by_option WITH (storage_engine = 'zheap', fillfactor = 70) AS TABLE by_default;
	CREATE TABLE on_heap AS TABLE by_default;
	CREATE MATERIALIZED VIEW summary USING zheap AS SELECT count(body) FROM by_default});
my @tables = qw(by_default by_option on_heap summary);

sub check_restored
{
	my ($dbname, $engines) = @_;

	is( $node->safe_psql(
			$dbname, q{
			SELECT string_agg(amname, ' ' ORDER BY relname)
			FROM pg_class JOIN pg_am a ON a.oid = relam
			WHERE relkind IN ('r', 'm') AND relnamespace = 'public'::regnamespace}
		),
		$engines,
		"$dbname: engines");
	is(digest($node, $_, $dbname), digest($node, $_), "$dbname: rows of $_")
	  foreach @tables;
	return;
}

sub create_database
{
	my ($dbname, $engine) = @_;

	$node->safe_psql('postgres',
		"CREATE DATABASE $dbname; ALTER DATABASE $dbname SET storage_engine = $engine"
	);
	return;
}

# The dump decides, whatever the target's default is.
$node->command_ok([ qw(pg_dump -Fc -f), "$dir/archive", 'postgres' ],
	'pg_dump');
foreach my $engine (qw(heap zheap))
{
	create_database("into_$engine", $engine);
	$node->command_ok(
		[ qw(pg_restore -j 2 -d), "into_$engine", "$dir/archive" ],
		"pg_restore where $engine is the default");
	check_restored("into_$engine", 'zheap zheap heap zheap');
}

$node->command_ok(
	[ qw(pg_dump --no-table-access-method -f), "$dir/plain", 'postgres' ],
	'pg_dump --no-table-access-method');
my $script = slurp_file("$dir/plain");
unlike($script, qr/\bzheap\b|storage_engine/,
	'it names nothing that stock PostgreSQL lacks');
create_database('portable', 'heap');
$node->safe_psql('portable', $script);
check_restored('portable', 'heap heap heap heap');

done_testing();
