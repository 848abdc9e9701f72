
# The index cleaner serves any number of tables, and rests while it can do nothing.

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;
use ZheapTest qw(start_zheap_node);

# The work list has room for 32 tables.
my $node = start_zheap_node('main', "index_cleaner_buffers = 16\nindex_cleaner_delay = 10ms");

sub query { return $node->safe_psql('postgres', shift); }

query(
	q{
	CREATE EXTENSION pg_visibility;
	CREATE VIEW tables AS SELECT oid::regclass AS name FROM pg_class WHERE relname ~ '^t\d+$';
	CREATE VIEW unclean AS SELECT FROM tables, pg_visibility_map(name) WHERE NOT all_visible;
	SELECT format('CREATE TABLE t%s (id int PRIMARY KEY)', g) FROM generate_series(1, 100) g \gexec
	});
query('CREATE DATABASE one');

my $changes = q{SELECT format('INSERT INTO %s SELECT generate_series(1, 50); DELETE FROM %1$s', name) FROM tables \gexec};
my $holder = $node->background_psql('postgres');
$holder->query_safe('BEGIN; SELECT pg_current_xact_id()');
query($changes);
is(query('SELECT count(*) FROM unclean'), 100, 'an old transaction holds up all tables');

# Work in another database shows that the cleaner has had its rounds.
sub work_in
{
	my ($database, $table) = @_;

	$node->safe_psql($database,
		"CREATE EXTENSION IF NOT EXISTS pg_visibility; CREATE TABLE $table (id int PRIMARY KEY); INSERT INTO $table VALUES (1)");
	$node->poll_query_until($database, "SELECT all_visible FROM pg_visibility_map('$table')")
	  or die "$table is not cleaned";
	return;
}

my $cleaner = "SELECT pid, datname FROM pg_stat_activity WHERE backend_type = 'index cleaner'";
work_in('one', 'first');
my $first = query($cleaner);
work_in('one', $_) foreach 'second', 'third', 'fourth';
is(query($cleaner), $first, 'it does not go to a database whose work is not ripe');

$holder->quit;
ok($node->poll_query_until('postgres', 'SELECT count(*) = 0 FROM unclean'), 'it then cleans them all');

done_testing();
