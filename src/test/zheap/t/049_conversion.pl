
# Converting by ALTER TABLE, and by logical replication as in doc/converting.md.

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Utils;
use Test::More;
use ZheapTest qw(digest start_zheap_node);

my $node = start_zheap_node(
	'main',
	"wal_retrieve_retry_interval = 100ms\nwal_writer_delay = 10ms",
	allows_streaming => 'logical');

my $user_tables = q{
	FROM pg_class c JOIN pg_am a ON a.oid = c.relam
	WHERE relkind IN ('r', 'm', 'p') AND relpersistence <> 't'
	  AND relnamespace NOT IN ('pg_catalog'::regnamespace, 'information_schema'::regnamespace)
	  AND NOT EXISTS (SELECT FROM pg_depend
					  WHERE classid = c.tableoid AND objid = c.oid AND deptype = 'e')};

sub create_database
{
	my ($name, $engine) = @_;

	$node->safe_psql('postgres',
		"CREATE DATABASE $name; ALTER DATABASE $name SET default_table_access_method = $engine");
	return;
}

sub engines
{
	return $node->safe_psql(shift, "SELECT DISTINCT amname $user_tables");
}

sub contents
{
	my ($db) = @_;

	return [ map { digest($node, $_, $db) } qw(item event total) ];
}

sub dump_into
{
	my ($old, $new, @options) = @_;
	my $file = $node->basedir . '/dump.sql';

	system_or_bail('pg_dump', '--no-sync', '--file' => $file, @options, $node->connstr($old));
	$node->safe_psql($new, slurp_file($file));
	return;
}

# The inserts fail if a sequence is behind.
my $work = q{
	INSERT INTO item (n, note)
		SELECT 0, repeat(md5(g::text), g % 4 * 50) FROM generate_series(1, 300) g;
	INSERT INTO event (kind) SELECT g % 2 FROM generate_series(1, 100) g;
	UPDATE item SET n = n + 1;
	UPDATE item SET id = -id WHERE id % 7 = 0;
	UPDATE item SET note = note || 'x' WHERE id % 5 = 0;
	UPDATE event SET kind = 1 - kind WHERE id % 3 = 0;
	DELETE FROM item WHERE id % 11 = 0;
	BEGIN; UPDATE item SET n = -1; DELETE FROM event; ROLLBACK;};

create_database('first', 'heap');
$node->safe_psql(
	'first', qq{
	CREATE TABLE item (id serial PRIMARY KEY, n int, note text);
	ALTER TABLE item ALTER note SET STORAGE EXTERNAL;
	CREATE TABLE event (id int GENERATED ALWAYS AS IDENTITY, kind int, PRIMARY KEY (id, kind))
		PARTITION BY LIST (kind) USING heap;
	CREATE TABLE event_0 PARTITION OF event FOR VALUES IN (0);
	CREATE TABLE event_1 PARTITION OF event FOR VALUES IN (1);
	$work
	CREATE MATERIALIZED VIEW total AS SELECT sum(n) FROM item;
	CREATE EXTENSION amcheck;
	CREATE TABLE member ();
	ALTER EXTENSION amcheck ADD TABLE member});

foreach my $change ([qw(heap zheap)], [qw(zheap heap)])
{
	my ($from, $to) = @$change;

	$node->safe_psql('first', $work);
	my $expected = contents('first');
	$node->safe_psql(
		'first', qq{
		SELECT format('ALTER TABLE %s SET ACCESS METHOD $to', c.oid::regclass)
		$user_tables AND amname = '$from' \\gexec});
	is(engines('first'), $to, "rewriting to $to converts every table");
	is_deeply(contents('first'), $expected, 'and keeps the rows');
	is( $node->safe_psql(
			'first', "SELECT amname FROM pg_class JOIN pg_am a ON a.oid = relam WHERE relname = 'member'"),
		'heap',
		"but leaves an extension's table alone");
}

$node->safe_psql('first', 'DROP EXTENSION amcheck');

foreach my $move ([qw(first second zheap)], [qw(second third heap)])
{
	my ($old, $new, $engine) = @$move;
	my $source = $node->connstr . " dbname=$old";

	create_database($new, $engine);
	dump_into($old, $new,
		qw(--schema-only --no-table-access-method --no-publications --no-subscriptions));
	$node->safe_psql(
		$old, q{
		CREATE PUBLICATION move FOR ALL TABLES;
		SELECT pg_create_logical_replication_slot('move', 'pgoutput')});
	$node->safe_psql($new,
		"CREATE SUBSCRIPTION move CONNECTION '$source' PUBLICATION move WITH (create_slot = false)");

	$node->safe_psql($old, $work);
	$node->poll_query_until($new, "SELECT bool_and(srsubstate = 'r') FROM pg_subscription_rel")
	  or die 'the first copy does not end';
	$node->safe_psql($old, "SET synchronous_commit = off; $work");

	my $mark = $node->safe_psql($old, "SELECT pg_logical_emit_message(true, 'move', '')");
	$node->poll_query_until($old,
		"SELECT confirmed_flush_lsn >= '$mark' FROM pg_replication_slots WHERE slot_name = 'move'")
	  or die 'the subscriber does not reach the mark';

	dump_into($old, $new, qw(--no-data --no-schema --sequence-data));
	$node->safe_psql($new, 'DROP SUBSCRIPTION move');
	$node->safe_psql($old, 'DROP PUBLICATION move');
	$node->safe_psql($_, 'REFRESH MATERIALIZED VIEW total') foreach ($old, $new);

	is(engines($new), $engine, "replication gives $engine tables");
	is_deeply(contents($new), contents($old), 'with the same rows');
	$node->safe_psql($_, $work) foreach ($old, $new);
	is_deeply(contents($new), contents($old), 'and sequences that go on alike');
	is($node->safe_psql($old, 'SELECT count(*) FROM pg_replication_slots'), 0, 'no slot is left');
}

done_testing();
