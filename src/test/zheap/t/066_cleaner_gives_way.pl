# The index cleaner stands in nobody's way, and leaves no error in the log.

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;
use ZheapTest qw(attach release require_injection_points start_query start_zheap_node wait_at);

my $node = start_zheap_node('main',
	require_injection_points() . "index_cleaner_delay = 10ms\nallow_in_place_tablespaces = on");
my $visit = 'zheap-cleaner-visit';

sub query { return $node->safe_psql('postgres', shift); }

sub give_work
{
	$node->safe_psql(shift, 'CREATE TABLE item (n int PRIMARY KEY); INSERT INTO item VALUES (1); UPDATE item SET n = 2');
	return;
}

# Create a database, and have the cleaner stop there with a table locked.
sub occupy
{
	my ($dbname) = @_;

	query("CREATE DATABASE $dbname OWNER keeper");
	attach($node, $visit);
	give_work($dbname);
	wait_at($node, $visit);
	return;
}

# The cleaner that waits keeps waiting, and the next one does not.
sub detach { return query("SELECT injection_points_detach('$visit')"); }

query("CREATE EXTENSION injection_points; CREATE ROLE keeper CREATEDB;
	CREATE TABLESPACE other OWNER keeper LOCATION ''");

note 'a cleaner that finds its next database dropped';
query('CREATE DATABASE doomed');
occupy('busy');
give_work('doomed');
my ($holder, $dropper) = map { $node->background_psql('postgres') } 1 .. 2;
$holder->query_safe("BEGIN; COMMENT ON DATABASE doomed IS 'held'");
start_query($dropper, 'DROP DATABASE doomed');
my $waiters = "SELECT count(*) FROM pg_locks WHERE classid = 'pg_database'::regclass AND NOT granted";
$node->poll_query_until('postgres', $waiters, 1) or die 'the drop does not wait';
release($node, $visit);
ok($node->poll_query_until('postgres', $waiters, 2), 'it queues behind the drop');
$holder->query_safe('ROLLBACK');
$dropper->query_safe('SELECT');
$_->quit for $holder, $dropper;
query('DROP DATABASE busy');

note 'a cleaner that holds a lock';
occupy('locked');
detach();
is($node->psql('locked', "SET deadlock_timeout = '10ms'; DROP TABLE item"), 0, 'it gives way');
query('DROP DATABASE locked');

note 'commands of an owner that need the database to themselves';
foreach my $command (
	'DROP DATABASE owned WITH (FORCE)',
	'DROP DATABASE owned',
	'ALTER DATABASE owned RENAME TO second',
	'ALTER DATABASE owned SET TABLESPACE other',
	'CREATE DATABASE second TEMPLATE owned')
{
	occupy('owned');
	detach();
	my (undef, undef, $stderr) = $node->psql('postgres', "SET ROLE keeper; $command");
	is($stderr, '', $command);
	query("DROP DATABASE IF EXISTS $_") for 'owned', 'second';

	# A wait that ends with its process keeps its place, and there are only a few.
	$node->restart;
}

unlike(slurp_file($node->logfile), qr/ERROR|FATAL:  (?!the database system)|"index cleaner".*exit code/, 'all is quiet');

done_testing();
