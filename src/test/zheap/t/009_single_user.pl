
# Single-user mode has no workers, so it must roll back by itself.

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;
use ZheapTest qw(digest start_zheap_node);

plan skip_all => 'single-user mode cannot be tested on Windows'
  if $windows_os;

my $node = start_zheap_node('main', 'rollback_overflow_size = 64kB');

$node->safe_psql(
	'postgres', q{
	CREATE TABLE bolt (id int PRIMARY KEY, size int);
	INSERT INTO bolt SELECT g, 1 FROM generate_series(1, 10000) g});

# Leave it a crashed transaction as well.
my $session = $node->background_psql('postgres');
$session->query_safe('BEGIN; UPDATE bolt SET size = 1000');
$node->safe_psql('postgres', 'CHECKPOINT');
$node->stop('immediate');
$session->quit;

my $input = <<'SQL';
SELECT sum(size) AS recovered FROM bolt
BEGIN; UPDATE bolt SET size = 100; DELETE FROM bolt WHERE id > 5; ROLLBACK
SELECT sum(size) AS rolled_back FROM bolt
UPDATE bolt SET size = size + 1
VACUUM FREEZE bolt
CREATE TABLE nut AS SELECT id, size FROM bolt
BEGIN; UPDATE bolt SET size = 0
SQL
my ($stdout, $stderr);
ok( IPC::Run::run(
		[
			qw(postgres --single -F -c exit_on_error=on -D),
			$node->data_dir, 'postgres'
		],
		'<' => \$input,
		'>' => \$stdout,
		'2>' => \$stderr),
	'the backend exits cleanly') or diag $stderr;
like($stdout, qr/recovered = "10000"/, 'it sees through the crashed update');
like($stdout, qr/rolled_back = "10000"/, 'it rolls back a large transaction');

$node->start;
is($node->safe_psql('postgres', 'SELECT sum(size) FROM bolt'),
	20000, 'its commit stands, and the transaction open at exit does not');
is(digest($node, 'nut'), digest($node, 'bolt'), 'its new table is complete');

done_testing();
