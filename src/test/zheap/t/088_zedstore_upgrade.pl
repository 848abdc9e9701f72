
# A zedstore table survives a dump and pg_upgrade, which refuses it while it has
# aborted changes.  pg_enable_zheap adds the engine to a cluster that has only zheap.

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;
use ZheapTest qw(crash digest start_zheap_node upgrade_command);

chdir $PostgreSQL::Test::Utils::tmp_check or die "cannot change directory: $!";

my $old = start_zheap_node('old');
my $new = start_zheap_node('new');
$new->stop;

sub query { return $old->safe_psql('postgres', shift); }

sub upgrade { return upgrade_command($old, $new, @_); }

# Crash, and recover with no undo workers, so that the rollbacks are left.
sub leave_rollbacks
{
	crash($old, @_);
	system_or_bail('pg_ctl', '-D', $old->data_dir, '-l', $old->logfile, '-o', '-b', 'start');
	system_or_bail('pg_ctl', '-D', $old->data_dir, 'stop');
	return;
}

# Run the last of some transactions into a crash, after the others have committed.
sub is_refused
{
	my ($name, @statements) = @_;
	my @sessions = map { $old->background_psql('postgres') } @statements;

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	$sessions[$_]->query_safe("BEGIN; $statements[$_]") for 0 .. $#sessions;
	$_->query_safe('COMMIT') for @sessions[ 0 .. $#sessions - 1 ];
	leave_rollbacks(@sessions);
	command_checks_all(upgrade('--check'), 1, [qr/not yet rolled back/], [], $name);
	$old->start;
	$old->poll_query_until('postgres', 'SELECT count(*) = 0 FROM pg_stat_progress_rollback') or die;
	return;
}

sub load { return "INSERT INTO item SELECT g, 0, md5(g::text) FROM generate_series($_[0], $_[0] + 9999) g;"; }

# Make the database look as if release 0.1 had enabled it.
query(
	q{
	CREATE TEMP TABLE gone AS
		SELECT oid FROM pg_proc WHERE proname ~ 'zedstore' UNION SELECT 8699
		UNION SELECT unnest(ARRAY[c.oid, reltype, typarray]) FROM pg_class c JOIN pg_type t ON t.oid = reltype WHERE relname = 'pg_stat_zedstore';
	DELETE FROM pg_am WHERE oid IN (TABLE gone);
	DELETE FROM pg_proc WHERE oid IN (TABLE gone);
	DELETE FROM pg_type WHERE oid IN (TABLE gone);
	DELETE FROM pg_class WHERE oid IN (TABLE gone);
	DELETE FROM pg_attribute WHERE attrelid IN (TABLE gone);
	DELETE FROM pg_rewrite WHERE ev_class IN (TABLE gone);
	DELETE FROM pg_description WHERE objoid IN (TABLE gone);
	DELETE FROM pg_init_privs WHERE objoid IN (TABLE gone)});
my $create = 'CREATE TABLE item (id int PRIMARY KEY, n int, body text STORAGE EXTERNAL) USING zedstore
	WITH (zedstore_rel_extension_factor = 8);';
like(($old->psql('postgres', $create))[2], qr/access method "zedstore" does not exist/, 'a database without zedstore');
$old->command_ok(['pg_enable_zheap'], 'pg_enable_zheap');
is(query($create . load(1) . 'VACUUM item; SELECT packed_rows FROM pg_stat_zedstore'), 10000, 'adds the engine and its view');

is_refused('a change on a row page', 'UPDATE item SET n = 9 WHERE id = 5000');
is_refused('one with its slot on a TPD page', map { "UPDATE item SET n = $_ WHERE id = 700$_" } 1 .. 5);
is_refused('a load', load(20001));

# The table has groups in all three states, and row pages.  The last rollback is still in undo.
my $reader = $old->background_psql('postgres');
$reader->query_safe('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT FROM item LIMIT 1');
query(load(30001) . "UPDATE item SET body = repeat('t', 9000) WHERE id IN (1, 35000); DELETE FROM item WHERE id % 3000 = 0;");
query('BEGIN;' . load(40001) . 'UPDATE item SET n = 9 WHERE id IN (2, 45000); ROLLBACK');

my $expected = digest($old, 'item');
my $describe = q{
	SELECT a.amname, c.reloptions, b.amname, packed_rows > 15000
	FROM pg_class c JOIN pg_am a ON a.oid = c.relam JOIN pg_class t ON t.oid = c.reltoastrelid JOIN pg_am b ON b.oid = t.relam,
		pg_zedstore_rows(c.oid)
	WHERE c.relname = 'item'};
my $description = 'zedstore|{zedstore_rel_extension_factor=8}|zheap|t';

query('CREATE DATABASE restored');
$old->command_ok([ 'pg_dump', '--format=custom', '--file=item.dump', 'postgres' ], 'pg_dump');
$old->command_ok([ 'pg_restore', '--dbname=restored', 'item.dump' ], 'pg_restore');
is(digest($old, 'item', 'restored'), $expected, 'a restore has the rows');
is($old->safe_psql('restored', $describe), $description, 'packed, and with their engine and options');

leave_rollbacks($reader);
command_ok(upgrade(), 'pg_upgrade passes with aborted changes in undo only');
$new->start;
is(digest($new, 'item'), $expected, 'just the committed rows arrive');
is($new->safe_psql('postgres', $describe), $description, 'packed, and with their engine and options');

my @amcheck = ('pg_amcheck', 'postgres', '--install-missing', '--heapallindexed', '--table=item');
$new->command_ok(\@amcheck, 'the table is sound');
is( $new->safe_psql(
		'postgres', load(40001) . 'UPDATE item SET n = -1 WHERE id % 1000 = 1; VACUUM item; SELECT count(*) FROM item WHERE n = -1'),
	30, 'it can be loaded, changed and packed');
$new->command_ok(\@amcheck, 'and stays sound');

done_testing();
