
# pg_waldump describes the records of zheap and undo, and a standby finds that
# replaying them gives the primary's pages.

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;
use ZheapTest qw(digest start_zheap_node wait_for_discard);

my $primary = start_zheap_node(
	'primary',
	"wal_consistency_checking = all\nwal_keep_size = 1GB\nmax_prepared_transactions = 8",
	allows_streaming => 1);
$primary->backup('empty');
my $standby = PostgreSQL::Test::Cluster->new('standby');
$standby->init_from_backup($primary, 'empty', has_streaming => 1);
$standby->start;

sub query { return $primary->safe_psql('postgres', shift); }

my $start = $primary->lsn('insert');
query(
	q{
	CREATE TABLE crate (id int PRIMARY KEY, n int, body text);
	INSERT INTO crate SELECT g, 0, repeat('a', 100) FROM generate_series(1, 200) g;
	COPY crate (id) FROM stdin;
201
202
\.
	INSERT INTO crate VALUES (1), (203) ON CONFLICT (id) DO UPDATE SET n = 1;
	DELETE FROM crate WHERE id % 10 = 0;
	UPDATE crate SET body = '' WHERE id % 10 = 1;
	UPDATE crate SET body = repeat('b', 300) WHERE id % 10 = 2;
	UPDATE crate SET id = -id WHERE id % 10 = 3;
	BEGIN;
	SELECT FROM crate FOR KEY SHARE;
	SAVEPOINT s;
	SELECT FROM crate FOR UPDATE;
	UPDATE crate SET body = repeat('c', 150);
	ROLLBACK TO s;
	DELETE FROM crate;
	INSERT INTO crate VALUES (1);
	ROLLBACK});

# Overflow the slots of a page, then retire them under an old snapshot.
my $old = $primary->background_psql('postgres');
$old->query_safe('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1');
query("BEGIN; UPDATE crate SET n = 2 WHERE id = $_; PREPARE TRANSACTION 'p$_'")
  foreach 4 .. 9;
query(($_ % 2 ? 'COMMIT' : 'ROLLBACK') . " PREPARED 'p$_'") foreach 4 .. 9;
query('UPDATE crate SET n = n + 1 WHERE id = 4;' x 600);
$old->quit;

# Fill some segments, and see them dropped.
query(
	"CREATE TABLE bulk AS SELECT repeat('x', 1500) FROM generate_series(1, 4000);
	 UPDATE bulk SET repeat = ''");
ok(wait_for_discard($primary, 4), 'segments are dropped');
query('VACUUM FREEZE crate, bulk; VACUUM FULL crate');
my $end = $primary->lsn('flush');

$primary->wait_for_replay_catchup($standby);
is(digest($standby, 'crate'), digest($primary, 'crate'), "the standby's rows");
ok(wait_for_discard($standby, 4), 'the standby drops segments too');

foreach my $rmgr (qw(Zheap Undo))
{
	my ($stdout, $stderr) = run_command(
		[
			'pg_waldump',
			'--path' => $primary->data_dir,
			'--start' => $start,
			'--end' => $end,
			'--rmgr' => $rmgr
		]);
	my %kinds = map { $_ => 1 } $stdout =~ /^rmgr: $rmgr .*? desc: (\S*)/mg;

	is($stderr, '', "$rmgr: pg_waldump reads the records");
	cmp_ok(scalar keys %kinds, '>', 1, "$rmgr: there are several kinds");
	is(join(' ', grep { $_ eq 'UNKNOWN' || !/^[A-Z]/ } keys %kinds),
		'', "$rmgr: each kind has a name");
	like(
		$stdout,
		qr/desc: \S+ (?!,|blkref)\S/,
		"$rmgr: records have descriptions");
}

done_testing();
