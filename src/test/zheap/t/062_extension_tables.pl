
# An extension's tables are heap unless its script names an engine, and heap's
# routines refuse other engines' tables.

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;
use ZheapTest qw(digest start_zheap_node);

my $share = PostgreSQL::Test::Utils::tempdir;
mkdir "$share/extension" or die "could not create $share/extension: $!";
append_to_file("$share/extension/jobs.control", "default_version = '1'\n");
append_to_file(
	"$share/extension/jobs--1.sql", q{
	CREATE TABLE job (id int, command text);
	SELECT pg_extension_config_dump('job', '');
	CREATE TABLE job_copy AS SELECT 1 AS id;
	CREATE MATERIALIZED VIEW job_view AS SELECT 1 AS id;
	CREATE TABLE job_run (id int) PARTITION BY LIST (id);
	CREATE TABLE job_run_1 PARTITION OF job_run DEFAULT;
	DO $$ BEGIN CREATE TABLE job_nested (); END $$;
	CREATE TABLE job_using () USING zheap;
	CREATE TABLE job_option () WITH (storage_engine = zheap);
	SET LOCAL storage_engine = zheap;
	CREATE TABLE job_set ();
	RESET storage_engine;
	CREATE TABLE job_reset ();});
append_to_file(
	"$share/extension/jobs--1--2.sql", q{
	CREATE TABLE job_later ();
	CREATE TABLE job_default () USING zheap;
	ALTER TABLE job_default SET ACCESS METHOD DEFAULT;});

my $separator = $windows_os ? ';' : ':';
my $conf = "extension_control_path = '\$system$separator" . ($share =~ s{\\}{/}gr) . "'\n";
my $node = start_zheap_node('main', $conf);

sub zheap_tables
{
	my ($server, $db) = @_;

	return $server->safe_psql(
		$db, q{
		SELECT string_agg(relname, ' ' ORDER BY relname) FROM pg_class JOIN pg_am a ON a.oid = relam
		WHERE amname = 'zheap' AND relnamespace = 'public'::regnamespace});
}

my $expected = 'job_option job_set job_using own';

$node->safe_psql(
	'postgres', q{
	BEGIN;
	CREATE EXTENSION jobs;
	ALTER EXTENSION jobs UPDATE TO '2';
	CREATE TABLE own ();
	COMMIT;
	INSERT INTO job VALUES (1, 'VACUUM');
	CREATE DATABASE restored});
is(zheap_tables($node, 'postgres'), $expected, 'only the tables that ask for zheap get it');

my $dump = $node->basedir . '/dump.sql';
system_or_bail('pg_dump', '--no-sync', '--file' => $dump, $node->connstr('postgres'));
$node->safe_psql('restored', slurp_file($dump));
is(zheap_tables($node, 'restored'), $expected, 'also after a dump and restore');
is(digest($node, 'job', 'restored'), digest($node, 'job'), 'which keeps the rows');

my $new = start_zheap_node('new', $conf);
$_->stop foreach ($node, $new);
chdir $PostgreSQL::Test::Utils::tmp_check or die "could not change directory: $!";
command_ok(
	[
		'pg_upgrade', '--no-sync',
		'--old-bindir' => $node->config_data('--bindir'),
		'--old-datadir' => $node->data_dir,
		'--new-datadir' => $new->data_dir,
		'--socketdir' => $new->host,
		'--old-port' => $node->port,
		'--new-port' => $new->port
	],
	'pg_upgrade runs');
$new->start;
is(zheap_tables($new, 'postgres'), $expected, 'and changes no engine');
$new->stop;
$node->start;

$node->safe_psql(
	'postgres', q{
	CREATE FUNCTION call_heap(text, regclass) RETURNS void AS 'heap_caller' LANGUAGE c;
	CREATE FUNCTION wrapper_handler(internal) RETURNS table_am_handler AS 'heap_caller' LANGUAGE c;
	CREATE ACCESS METHOD wrapper TYPE TABLE HANDLER wrapper_handler;
	CREATE TABLE wrapped (id int, body text STORAGE EXTERNAL) USING wrapper;
	CREATE TABLE foreign_rows (id int, body text) USING zheap;
	INSERT INTO job SELECT generate_series(2, 10);
	INSERT INTO wrapped SELECT g, repeat('x', 5000) FROM generate_series(1, 10) g;
	INSERT INTO foreign_rows SELECT generate_series(1, 10)});
my $rows = digest($node, 'foreign_rows');

foreach my $routine (
	qw(heap_insert simple_heap_insert CatalogTupleInsert heap_multi_insert
	heap_update simple_heap_update CatalogTupleUpdate
	heap_delete simple_heap_delete CatalogTupleDelete
	heap_lock_tuple heap_fetch heap_get_latest_tid systable_inplace_update_begin
	heap_beginscan heap_setscanlimits heap_getnext heap_getnextslot heap_rescan heap_endscan))
{
	my %error =
	  map { $_ => ($node->psql('postgres', "SELECT call_heap('$routine', '$_')"))[2] }
	  qw(job wrapped foreign_rows);

	is($error{job}, '', "$routine works on the extension's table");
	like(
		$error{wrapped},
		$routine eq 'heap_getnext' ? qr/only heap AM is supported/ : qr/^$/,
		'treats a wrapper of heap as PostgreSQL does');
	like(
		$error{foreign_rows},
		qr/cannot access table "foreign_rows" as a heap.*HINT: .*SET ACCESS METHOD heap/s,
		'and refuses zheap');
}
is(digest($node, 'foreign_rows'), $rows, 'the zheap table is unharmed');

is( $node->safe_psql(
		'postgres', q{
		VACUUM ANALYZE wrapped;
		VACUUM FULL wrapped;
		UPDATE pg_class SET relam = (SELECT relam FROM pg_class WHERE relname = 'job')
			WHERE relname = 'wrapped';
		SELECT count(*), sum(length(body)) FROM wrapped}),
	'11|55000',
	"a wrapper's files can be handed to heap");

done_testing();
