
# Under wal_level = minimal a new file skips WAL, but still needs undo.

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;
use ZheapTest qw(start_zheap_node);

my $node = start_zheap_node('main', 'wal_level = minimal');

my $create = 'CREATE TABLE tile (id int PRIMARY KEY, shade int)';
my $fill = 'INSERT INTO tile SELECT g, 1 FROM generate_series(1, 2000) g';

# Each case must leave the 2000 rows that $fill makes.
my %cases = (
	'insert' => "BEGIN; $create; $fill; COMMIT",
	'savepoint' => "BEGIN; $create; $fill; SAVEPOINT s; UPDATE tile SET shade = 2;
		DELETE FROM tile WHERE id > 9; ROLLBACK TO s; COMMIT",
	'checkpoint' => "BEGIN; $create; $fill; UPDATE tile SET shade = 2; CHECKPOINT;
		UPDATE tile SET shade = 1; COMMIT",
	'truncate' => "$create; $fill; BEGIN; TRUNCATE tile; $fill; DELETE FROM tile;
		TRUNCATE tile; $fill; COMMIT",
	'aborted truncate' => "$create; $fill; BEGIN; UPDATE tile SET shade = 2;
		TRUNCATE tile; $fill; DELETE FROM tile; ROLLBACK",
	'aborted create' => "BEGIN; $create; $fill; ROLLBACK; $create; $fill",
	'rewrite' => "$create; $fill; UPDATE tile SET shade = 0;
		ALTER TABLE tile ALTER shade TYPE bigint USING shade + 1; VACUUM FULL tile",
	'logged afterwards' => "BEGIN; $create; $fill; UPDATE tile SET shade = 0; COMMIT;
		UPDATE tile SET shade = 1");

# At commit, a file is synced or logged whole, depending on its size.
foreach my $threshold ('0', '1GB')
{
	my @names = sort keys %cases;
	my @schemas = map { qq{"$_ $threshold"} } @names;

	foreach my $i (0 .. $#names)
	{
		$node->safe_psql(
			'postgres', "
			CREATE SCHEMA $schemas[$i]; SET search_path = $schemas[$i];
			SET wal_skip_threshold = '$threshold'; $cases{$names[$i]}");
		$node->stop('immediate');
		$node->start;
		is( $node->safe_psql(
				'postgres',
				"SELECT count(*), min(shade), max(shade) FROM $schemas[$i].tile"),
			'2000|1|1',
			"$names[$i], wal_skip_threshold = $threshold");
	}
}

done_testing();
