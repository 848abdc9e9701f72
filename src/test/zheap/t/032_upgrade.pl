
# pg_upgrade of zheap tables, in each mode.

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;
use ZheapTest qw(digest start_zheap_node);

chdir $PostgreSQL::Test::Utils::tmp_check or die "cannot change directory: $!";

foreach my $mode (qw(copy link swap))
{
	my $old = start_zheap_node("old_$mode", 'max_prepared_transactions = 1');
	$old->safe_psql(
		'postgres', q{
		CREATE TABLE item (id int PRIMARY KEY, n int, note text);
		INSERT INTO item SELECT g, 0, repeat(md5(g::text), g % 500) FROM generate_series(1, 2000) g;
		UPDATE item SET n = 1 WHERE id % 2 = 0;
		DELETE FROM item WHERE id % 7 = 0});
	my $expected = digest($old, 'item');

	# A check starts the old cluster in upgrade mode, which must decide nothing.
	$old->safe_psql('postgres', "BEGIN; UPDATE item SET n = 5; PREPARE TRANSACTION 'p'");
	$old->stop;
	command_ok(
		[ 'pg_ctl', '-D', $old->data_dir, '-l', $old->logfile, '-o', '-b', 'start' ],
		"$mode: start in upgrade mode");
	command_ok([ 'pg_ctl', '-D', $old->data_dir, 'stop' ], "$mode: stop");
	$old->start;
	$old->safe_psql('postgres', "ROLLBACK PREPARED 'p'");
	is(digest($old, 'item'), $expected, "$mode: a prepared transaction stayed open");

	$old->stop;

	# The new cluster has been used, and is ahead of the old one in xids.
	my $new = start_zheap_node("new_$mode", '', extra => [ '--set' => 'storage_engine=zheap' ]);
	is( $new->safe_psql(
			'template1', "SELECT DISTINCT amname FROM pg_class JOIN pg_am a ON a.oid = relam WHERE relkind IN ('r', 't')"),
		'heap',
		"$mode: initdb makes only heap tables");

	# An earlier release's initdb did not.  Keep clear of the old cluster's OIDs.
	$new->safe_psql('postgres', 'SELECT lo_unlink(lo_create(0)) FROM generate_series(1, 1000)');
	$new->safe_psql('postgres', 'ALTER DATABASE template0 ALLOW_CONNECTIONS true');
	$new->safe_psql('template0', 'ALTER TABLE information_schema.sql_parts SET ACCESS METHOD zheap');
	$new->safe_psql('postgres', 'ALTER DATABASE template0 ALLOW_CONNECTIONS false');
	$new->safe_psql(
		'postgres', q{
		CREATE TABLE scratch (n int);
		DO $$ BEGIN FOR i IN 1 .. 2000 LOOP INSERT INTO scratch VALUES (i); COMMIT; END LOOP; END $$;
		DROP TABLE scratch});
	$new->stop;

	# Whoever syncs a directory complains of what it cannot read there.
	my @unreadable = $mode eq 'swap' && !$windows_os ? $new->data_dir . '/base/9/probe' : ();
	mkdir $_, 0 or die "cannot create $_: $!" for @unreadable;

	my $bindir = $new->config_data('--bindir');
	command_checks_all(
		[
			'pg_upgrade', @unreadable ? () : '--no-sync', "--$mode",
			'--old-datadir' => $old->data_dir,
			'--new-datadir' => $new->data_dir,
			'--old-bindir' => $bindir,
			'--new-bindir' => $bindir,
			'--socketdir' => $new->host,
			'--old-port' => $old->port,
			'--new-port' => $new->port,
		],
		0,
		[qr/Upgrade Complete/],
		[ map { qr/could not open directory ".*base\/9\/probe"/ } @unreadable ],
		"$mode: pg_upgrade");
	rmdir for @unreadable;

	$new->start;
	is(digest($new, 'item'), $expected, "$mode: just the committed rows arrive");
	is( $new->safe_psql(
			'postgres', "SELECT amname, relfrozenxid <> '0', relminmxid <> '0', count(*) > 2
			FROM pg_class JOIN pg_am a ON a.oid = relam WHERE relkind IN ('r', 't') GROUP BY 1, 2, 3 ORDER BY 1"),
		"heap|t|t|t\nzheap|f|f|t",
		"$mode: only heap tables have freeze limits");
	my $session = $new->background_psql('postgres');
	$session->query_safe('BEGIN; UPDATE item SET n = 3');
	is(digest($new, 'item'), $expected, "$mode: a new change is not seen");
	$session->query_safe('ROLLBACK');
	$session->quit;
	$new->safe_psql('postgres', 'VACUUM item');
	is(digest($new, 'item'), $expected, "$mode: and is rolled back");
	$new->stop;
}

# Before version 12, a table names no access method.
my $node = start_zheap_node('unnamed');
$node->safe_psql('postgres',
	"CREATE TABLE plain (n int) USING heap; UPDATE pg_class SET relam = 0 WHERE relname = 'plain'");
command_like(
	[ 'pg_dump', '--binary-upgrade', '--no-data', '--no-statistics', $node->connstr('postgres') ],
	qr/SET default_table_access_method = heap;.*CREATE TABLE public.plain/s,
	'such a table is restored as heap');

done_testing();
