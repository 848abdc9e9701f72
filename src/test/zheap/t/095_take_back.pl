
# undo_changes() and undo_take_back().

use strict;
use warnings FATAL => 'all';

use PastTest qw(commit fails gives mark sql start_past_node);
use PostgreSQL::Test::Utils;
use Test::More;
use ZheapTest qw(digest);

my $node = start_past_node('main', '', allows_streaming => 1);

sql('CREATE EXTENSION amcheck; CREATE ROLE clerk; CREATE ROLE auditor IN ROLE pg_read_past');

sub changes
{
	my ($table) = @_;

	return "SELECT action, before, after FROM undo_changes(NULL::$table, :t)";
}

# Test that a transaction is reversed, and return the xid of the one that did so.
sub reverses
{
	my ($sql, $rows, $name, @tables) = @_;
	my @before = map { digest($node, $_) } @tables;
	my $xid = commit($sql);
	my ($count, $taker) = split ' ', commit("SELECT undo_take_back('$xid')");

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	is_deeply([ $count, map { digest($node, $_) } @tables ], [ $rows, @before ], $name);
	return $taker;
}

sub listing
{
	my ($engine) = @_;

	mark();
	sql('CREATE TABLE t (id int PRIMARY KEY, k int, twice int GENERATED ALWAYS AS (k * 2)); CREATE INDEX ON t USING hash (k)');
	my $first = $node->background_psql('postgres');
	my $late = $first->query_safe('BEGIN; INSERT INTO t VALUES (1, 1); SELECT pg_current_xact_id()');
	my $early = commit('INSERT INTO t VALUES (2, 2); SAVEPOINT s; DELETE FROM t; ROLLBACK TO s; UPDATE t SET k = 3');

	sql('BEGIN; DELETE FROM t; ROLLBACK');
	gives(changes('t'), 'insert||(2,2,4) update|(2,2,4)|(2,3,6)', "$engine: a move is one update, and rollbacks are no changes");
	$first->query_safe('COMMIT');
	$first->quit;
	gives('SELECT xid FROM undo_changes(NULL::t, :t)', "$early $early $late", 'commits give the order');
	gives("SELECT count(*) FROM undo_changes(NULL::t, :t, (SELECT committed FROM undo_changes(NULL::t, :t) LIMIT 1))", 2, 'the range includes its end');

	sql('CREATE TABLE p (id int, k int) PARTITION BY LIST (k); CREATE TABLE p1 PARTITION OF p FOR VALUES IN (1);
		CREATE TABLE p2 (k int, id int); ALTER TABLE p ATTACH PARTITION p2 FOR VALUES IN (2); INSERT INTO p VALUES (7, 1), (8, 1)');
	mark();
	reverses('UPDATE p SET k = 2', 2, 'rows go back to their partition', 'p');
	gives(changes('p') . ' LIMIT 2', 'update|(7,1)|(7,2) update|(8,1)|(8,2)', 'leaving it is one update too');
	gives(changes('p1') . ' LIMIT 1', 'delete|(7,1)|', 'but for the partition itself');
	sql('TRUNCATE p1');
	fails(changes('p'), '"p1" begins at', 'no list across a TRUNCATE');
	sql('DROP TABLE t, p');
	return;
}

sub taking_back
{
	my ($engine) = @_;

	sql(q{CREATE TABLE parent (id int PRIMARY KEY, big text);
		CREATE TABLE child (id int PRIMARY KEY, parent int REFERENCES parent ON DELETE CASCADE ON UPDATE CASCADE, rank int UNIQUE DEFERRABLE);
		CREATE INDEX ON child USING hash (parent);
		CREATE TABLE journal (entry text);
		CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN INSERT INTO journal VALUES (TG_OP); RETURN NULL; END$$;
		CREATE TRIGGER note AFTER INSERT OR UPDATE OR DELETE ON parent FOR EACH ROW EXECUTE FUNCTION note();
		INSERT INTO parent SELECT id, (SELECT string_agg(md5(id || '.' || g), '') FROM generate_series(1, 300) g) FROM generate_series(1, 5) id;
		INSERT INTO child SELECT g, g % 5 + 1, g FROM generate_series(1, 1000) g; VACUUM});
	my @all = qw(parent child journal);

	reverses('DELETE FROM parent WHERE id = 1', 202, "$engine: cascades and triggers are reversed once", @all);
	reverses('UPDATE parent SET id = -id', 1010, 'changed keys', @all);
	reverses('UPDATE child SET rank = 1001 - rank', 1000, 'a deferrable key', @all);
	reverses('UPDATE child SET id = 0 WHERE id = 1; UPDATE child SET id = 1 WHERE id = 2; UPDATE child SET id = 2 WHERE id = 0', 2, 'swapped keys', @all);
	reverses(q{UPDATE child SET parent = 2; UPDATE child SET rank = -rank; DELETE FROM child WHERE id > 10;
		SAVEPOINT s; DELETE FROM child; ROLLBACK TO s; UPDATE child SET parent = 3}, 1000, 'rows that changed several times', @all);
	reverses(q{UPDATE parent SET big = big || 'x' WHERE id = 1; UPDATE parent SET big = NULL WHERE id = 1}, 3, 'large values', @all);
	my $taker = reverses('INSERT INTO journal SELECT g FROM generate_series(1, 50000) g', 50000, 'a load', @all);
	gives("SELECT undo_take_back('$taker'); SELECT count(*) FROM journal", '50000 50005', 'taking back is taken back in turn');
	gives("SELECT bt_index_check('child_pkey', true), bt_index_check('child_rank_key', true); SELECT * FROM verify_zheap('child')", '|', 'the table is sound');

	my $xid = commit('DELETE FROM journal');
	gives("BEGIN; SELECT undo_take_back('$xid'); ROLLBACK; SELECT count(*) FROM journal; SELECT undo_take_back('$xid')", '50005 0 50005', 'it can be rolled back');
	fails("SELECT undo_take_back('$xid')", 'has already been taken back', 'but not be repeated');

	$xid = commit('UPDATE child SET rank = -rank');
	fails("BEGIN; DELETE FROM child WHERE id = 8; SELECT undo_take_back('$xid')", 'has changed one of its rows.*\(8, 4, -8\)', 'our own change is in the way');
	my $other = $node->background_psql('postgres');
	my $taking = $node->background_psql('postgres', on_error_stop => 0);
	my $later = $other->query_safe('BEGIN; UPDATE child SET rank = 0 WHERE id = 9; SELECT pg_current_xact_id()');
	my $conflict = qr/take back transaction $xid because transaction $later has changed.*\(9, 5, -9\) in table "child"/s;

	$taking->query_until(qr/sent/, "\\echo sent\nSELECT undo_take_back('$xid');\n");
	$node->poll_query_until('postgres', 'SELECT count(*) = 1 FROM pg_locks WHERE NOT granted');
	$other->query_safe('COMMIT');
	$taking->query('SELECT');
	like($taking->{stderr}, $conflict, 'so is one that commits meanwhile');
	$_->quit for $other, $taking;
	fails("VACUUM child; SELECT undo_take_back('$xid')", $conflict, 'or has committed before');
	gives('SELECT count(*) FROM child WHERE rank > 0', 0, 'and nothing has changed');

	$xid = commit('INSERT INTO parent VALUES (6)');
	sql('INSERT INTO child VALUES (0, 6)');
	fails("SELECT undo_take_back('$xid')", 'violates foreign key', 'a later child is not deleted');
	$xid = commit('DELETE FROM child WHERE id = 0');
	fails("BEGIN; DELETE FROM parent WHERE id = 6; SELECT undo_take_back('$xid')", 'violates foreign key', 'no orphan comes back');
	fails("BEGIN; INSERT INTO child VALUES (0); SELECT undo_take_back('$xid')", 'violates unique', 'nor a duplicate');
	fails("BEGIN; ALTER TABLE child ADD CHECK (id > 0); SELECT undo_take_back('$xid')", 'violates check', 'later constraints hold');
	my $passing = commit('INSERT INTO child VALUES (-1); UPDATE child SET id = -2 WHERE id = -1');
	gives("INSERT INTO child VALUES (-1); SELECT undo_take_back('$passing')", 1, 'a key that a row had only in passing may be taken');
	gives("ALTER TABLE child DROP rank, ADD added int DEFAULT 7; SELECT undo_take_back('$xid'); SELECT * FROM child WHERE id = 0", '1 0|6|7', 'columns may come and go');
	sql('DROP TABLE parent, child, journal; DROP FUNCTION note');
	return;
}

for my $engine (qw(zheap zedstore))
{
	sql("ALTER DATABASE postgres SET storage_engine = $engine");
	$_->($engine) for \&listing, \&taking_back;
}

sql('CREATE DOMAIN amount AS int; CREATE TABLE t (n amount) USING zheap; CREATE TABLE h (n int) USING heap; CREATE UNLOGGED TABLE u (n int);
	CREATE TABLE private (n int) WITH (keep_past = off); CREATE TABLE doomed (n int)');
for my $case (
	[ 'INSERT INTO h VALUES (1)', 'heap tables' ], [ 'INSERT INTO u VALUES (1)', 'keep no past' ],
	[ 'INSERT INTO private VALUES (1)', 'keep no past' ], [ 'ALTER TABLE h ADD k int', 'the schema' ],
	[ 'SAVEPOINT s; DELETE FROM h; ROLLBACK TO s; DELETE FROM h', 'heap tables' ],
	[ 'INSERT INTO doomed VALUES (1)', 'past has ended' ], [ 'TRUNCATE doomed; INSERT INTO doomed VALUES (1)', 'the schema' ])
{
	my $xid = commit("INSERT INTO t VALUES (1); $case->[0]");

	sql('TRUNCATE doomed');
	fails("SELECT undo_take_back('$xid')", "cannot be taken back completely.*$case->[1]", "not complete: $case->[0]");
	like(join('|', $node->psql('postgres', "SELECT undo_take_back('$xid', partial => true)")), qr/^0\|1\|.*WARNING: .*$case->[1]/s, 'unless that is accepted');
}
my $reload = commit('TRUNCATE doomed; INSERT INTO doomed VALUES (1); INSERT INTO t VALUES (1)');
like(join('|', $node->psql('postgres', "SELECT undo_take_back('$reload', true)")), qr/^0\|1\|.*past has ended/s, 'a table that it has reloaded is left out');

sql('CREATE TABLE shifted AS SELECT k, int4range(k, k + 1) AS span FROM generate_series(1, 1000) k');
my $shift = commit('UPDATE shifted SET k = k - 1, span = int4range(k - 1, k)');
sql('ALTER TABLE shifted ADD UNIQUE (k), ADD EXCLUDE USING gist (span WITH &&)');
fails("BEGIN; INSERT INTO shifted VALUES (NULL, '[1000,1001)'); SELECT undo_take_back('$shift')", 'violates exclusion', 'an exclusion constraint holds');
gives("SELECT undo_take_back('$shift'); SELECT min(k) FROM shifted", '1000 1', 'but only at the end');

reverses('SAVEPOINT s; INSERT INTO h VALUES (1); ROLLBACK TO s; INSERT INTO t VALUES (1); ANALYZE h', 1, 'what was rolled back does not count', 't');
fails("SELECT undo_take_back('" . commit('INSERT INTO h VALUES (1); DELETE FROM h') . "')", 'no changes of transaction .*only heap', 'a transaction on heap');
fails("SELECT undo_take_back('" . sql('BEGIN; INSERT INTO t VALUES (1); SELECT pg_current_xact_id(); ROLLBACK') . "')", 'rolled back', 'one that has aborted');
fails("SELECT undo_take_back($_)", 'has not committed', "transaction $_") for 'pg_current_xact_id()', "'99999999'", "'0'";

my $xid = sql("BEGIN; INSERT INTO t VALUES (-1); SELECT pg_current_xact_id(); PREPARE TRANSACTION 'p'");
$node->restart;
mark();
gives("COMMIT PREPARED 'p'; " . changes('t') . "; SELECT undo_take_back('$xid')", 'insert||(-1) 1', 'a prepared transaction');
$xid = commit('INSERT INTO t VALUES (-1); DELETE FROM t');
fails("ALTER DOMAIN amount ADD CHECK (VALUE > 0); SELECT undo_take_back('$xid')", 'domain amount violates', "a domain's later constraint");

sql('CREATE TABLE p (id int PRIMARY KEY) PARTITION BY RANGE (id); CREATE TABLE p1 PARTITION OF p FOR VALUES FROM (0) TO (10);
	CREATE TABLE p2 PARTITION OF p DEFAULT; INSERT INTO p VALUES (1), (2), (3)');
for my $case ([ 1, 'VACUUM FULL p2' ], [ 2, 'ALTER TABLE p1 SET (keep_past = off)' ], [ 3, 'ANALYZE p' ])
{
	$xid = commit("UPDATE p SET id = -id WHERE id = $case->[0]");
	gives("$case->[1]; SET client_min_messages = error; SELECT undo_take_back('$xid', true); SELECT count(*) FROM p", '0 3', "no half of a move is reversed after $case->[1]");
}

$node->append_conf('postgresql.conf', 'wal_level = logical');
$node->restart;
$xid = commit('INSERT INTO p VALUES (20); UPDATE p SET id = 21 WHERE id = 20');
fails("INSERT INTO p VALUES (20); SELECT undo_take_back('$xid')", 'violates unique', 'a subscriber is sent no duplicate, even in passing');
$xid = commit('INSERT INTO t VALUES (1), (2)');
gives("SELECT FROM pg_create_logical_replication_slot('slot', 'test_decoding'); SELECT undo_take_back('$xid');
	SELECT count(*) FROM pg_logical_slot_get_changes('slot', NULL, NULL) WHERE data ~ 'DELETE'", '2 2', 'its changes are decoded');

sql('CREATE DATABASE elsewhere');
mark();
$xid = commit('INSERT INTO t VALUES (1), (2); UPDATE t SET n = n + 1');
like(($node->psql('elsewhere', "SELECT undo_take_back('$xid')"))[2], qr/another database/, 'another database cannot take it back');
fails("BEGIN READ ONLY; SELECT undo_take_back('$xid')", 'read-only', 'nor can a read-only transaction');
for my $query (changes('t'), "SELECT undo_take_back('$xid')")
{
	fails("BEGIN; GRANT ALL ON t TO clerk; SET ROLE clerk; $query", 'permission denied for the past', 'the usual privileges are not enough');
	fails("SET ROLE auditor; $query", 'permission denied for table', 'nor is pg_read_past');
}
sql('GRANT SELECT, UPDATE ON t TO auditor');
fails("SET ROLE auditor; SELECT undo_take_back('$xid')", 'permission denied for table', 'each kind of change needs its privilege');
sql('GRANT ALL ON t, h TO auditor; INSERT INTO h VALUES (2); ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY listed ON t USING (n IN (SELECT n FROM h))');
gives('SET ROLE auditor; ' . changes('t'), 'insert||(2) insert||(2) delete|(2)|', 'row security hides rows before and after');
gives("BEGIN; ALTER POLICY listed ON t USING (n < '2.6'::float8); SET ROLE auditor; SET extra_float_digits = -15; " . changes('t') . ' WHERE (after).n > 1',
	'insert||(2) update|(1)|(2)', 'whatever the settings');
fails("SET ROLE auditor; SELECT undo_take_back('$xid')", 'row-level security', 'and prevents taking back');

fails("SELECT undo_changes($_->[0])", $_->[1], "refused: $_->[0]")
  for (
	[ '1, :t', 'row type' ], [ 'NULL::h, :t', 'keeps no past' ], [ 'NULL::pg_tables, :t', 'has no past' ], [ 'NULL::t, NULL', 'must not be null' ],
	[ 'NULL::t, now(), :t', 'ends before it begins' ], [ "NULL::t, :t, now() + '1 min'", 'in the future' ], [ "NULL::t, '-infinity'", 'oldest time' ]);

done_testing();
