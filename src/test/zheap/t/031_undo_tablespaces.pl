
# undo_tablespaces, and dropping a tablespace that holds undo.

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;
use ZheapTest qw(digest kill_and_restart start_zheap_node wait_until);

my $node = start_zheap_node('main', 'allow_in_place_tablespaces = on',
	allows_streaming => 1);
$node->backup('base');
my $standby = PostgreSQL::Test::Cluster->new('standby');
$standby->init_from_backup($node, 'base', has_streaming => 1);
$standby->start;

$node->safe_psql(
	'postgres', q{
	CREATE TABLESPACE one LOCATION '';
	CREATE TABLESPACE two LOCATION '';
	CREATE TABLE item AS SELECT g AS id, repeat('a', 100) AS note FROM generate_series(1, 30000) g});
my %oid = split /[|\n]/,
  $node->safe_psql('postgres', 'SELECT spcname, oid FROM pg_tablespace');

sub segments_in
{
	my ($server, $name) = @_;
	my @files = glob($server->data_dir . "/pg_tblspc/$oid{$name}/*/9/*");

	return scalar @files;
}

my (undef, undef, $error) = $node->psql('postgres', 'SET undo_tablespaces = nowhere');
like($error, qr/tablespace "nowhere" does not exist/, 'an unknown name is refused');

my $before = digest($node, 'item');
my $writer = $node->background_psql('postgres');
$writer->query_safe(
	q{SET undo_tablespaces = one, two; BEGIN; UPDATE item SET note = repeat('b', 100)});
cmp_ok(segments_in($node, $_), '>=', 2, "tablespace $_ gets its turns") for qw(one two);
is(digest($node, 'item'), $before, 'readers find undo there');
is( $node->safe_psql('postgres', "SELECT count(*) FROM pg_tablespace_databases($oid{one})"),
	0, 'undo is not listed as a database');

my $dropper = $node->background_psql('postgres', on_error_stop => 0);
$dropper->query_until(qr/sent/, "\\echo sent\nDROP TABLESPACE one;\n");
$node->wait_for_event('client backend', 'UndoVacateTablespace');
is( $node->psql(
		'postgres', "SET lock_timeout = 1; SET undo_tablespaces = one; CREATE TABLE other (n int)"),
	0,
	'writers do not wait for the drop');
$dropper->query('SELECT');
$dropper->quit;
ok($node->log_contains(qr/holds undo that is still needed/), 'needed undo is not dropped');

# The writer goes on, outside that tablespace for now.
$writer->query_safe(q{UPDATE item SET note = repeat('c', 100)});
$node->safe_psql('postgres', 'CHECKPOINT');
$node->wait_for_replay_catchup($standby);
is(digest($standby, 'item'), $before, 'a standby reads undo there');

kill_and_restart($node);
$writer->{run}->kill_kill;
$node->poll_query_until('postgres', 'SELECT count(*) = 0 FROM pg_stat_progress_rollback')
  or die 'the rollback does not finish';
is(digest($node, 'item'), $before, 'a crash rolls back from there');

# An idle session owns an open segment in the tablespace.
$writer = $node->background_psql('postgres');
$writer->query_safe(q{SET undo_tablespaces = one; UPDATE item SET note = 'd' WHERE id = 1});
cmp_ok(segments_in($node, 'one'), '>', 0, 'the tablespace is in use again');
$node->safe_psql('postgres', 'DROP TABLESPACE one');
$writer->query_safe(q{BEGIN; UPDATE item SET note = 'e'; ROLLBACK});
is($writer->query_safe(q{SELECT count(*) FROM item WHERE note IN ('d', 'e')}),
	1, 'its user falls back to the default');
$writer->quit;

$node->wait_for_replay_catchup($standby);
ok(!-e $standby->data_dir . "/pg_tblspc/$oid{one}", 'the standby has dropped it');
$before = digest($node, 'item');
kill_and_restart($node);
is(digest($node, 'item'), $before, 'recovery passes the dropped tablespace');

done_testing();
