
# Statements that store their rows one by one, and pack them as they go.

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;
use UndoGrowth qw(attempt);
use ZedstoreTest qw(check_model check_repacked create_packed load resume start_blocked start_zedstore_node
  stop_at storage summary twice wait_for_horizon);
use ZheapTest qw(crash require_injection_points start_query start_standby);

my $node = start_zedstore_node('main', require_injection_points() . "wal_consistency_checking = zedstore\nmax_locks_per_transaction = 256",
	allows_streaming => 1);

sub query { return $node->safe_psql('postgres', shift); }

my ($loader, $reader, $writer) = map { $node->background_psql('postgres', on_error_stop => 0) } 1 .. 3;

my $rows = 'SELECT g, g, repeat(md5(g::text), 6) FROM generate_series(1001, 3000) g';
my $upsert = "INSERT INTO stock $rows ON CONFLICT DO NOTHING";

query(
	q{CREATE FUNCTION pass() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END';
	  CREATE TABLE seen (n bigint) USING heap;
	  CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO seen VALUES (NEW.n); RETURN NEW; END';
	  CREATE FUNCTION tally() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO seen SELECT sum(n) FROM fresh; RETURN NULL; END';
	  CREATE FUNCTION listed() RETURNS SETOF int LANGUAGE plpgsql AS
	    'BEGIN INSERT INTO seen VALUES (0); RETURN QUERY SELECT generate_series(1001, 3000); END';
	  CREATE ROLE clerk});

my $copy = "COPY stock FROM STDIN;\n" . join('', map { "$_\t$_\t" . 'x' x 200 . "\n" } 1001 .. 3000) . "\\.\n";
my $trigger = 'CREATE TRIGGER t %s INSERT ON stock %s EXECUTE FUNCTION %s()';
my $sum = 2000 * 4001 / 2;

# Each has a name, a statement, what precedes it, and the sum that its triggers see.
foreach my $case (
	[ 'DO NOTHING', $upsert ],
	[ 'DO UPDATE', "INSERT INTO stock $rows ON CONFLICT (id) DO UPDATE SET n = 0" ],
	[ 'RETURNING', "INSERT INTO stock $rows RETURNING ctid" ],
	[ 'WITH', "WITH i AS (INSERT INTO stock $rows RETURNING n) INSERT INTO seen TABLE i", '', $sum ],
	[ 'MERGE', "MERGE INTO stock USING ($rows) s (a, b, c) ON id = a WHEN NOT MATCHED THEN INSERT VALUES (a, b, c)" ],
	[ 'a BEFORE trigger', "INSERT INTO stock $rows", sprintf($trigger, 'BEFORE', 'FOR EACH ROW', 'note'), $sum ],
	[ 'COPY with a BEFORE trigger', $copy, sprintf($trigger, 'BEFORE', 'FOR EACH ROW', 'pass') ],
	[ 'an AFTER trigger', $upsert, sprintf($trigger, 'AFTER', 'FOR EACH ROW', 'note'), $sum ],
	[ 'a transition table', "INSERT INTO stock $rows", sprintf($trigger, 'AFTER', 'REFERENCING NEW TABLE AS fresh', 'tally'), $sum ],
	[ 'a function that runs commands', 'INSERT INTO stock SELECT g, g, repeat(md5(g::text), 6) FROM listed() g' ],
	[
		'row security', "SET ROLE clerk; INSERT INTO stock $rows; RESET ROLE",
		'ALTER TABLE stock ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON stock USING (n > 0); GRANT ALL ON stock, model TO clerk'
	])
{
	my ($name, $sql, $before, $seen) = @$case;

	create_packed($node, 1000);
	query('ALTER TABLE model ADD UNIQUE (id);' . ($before // '') . ';' . ($sql =~ s/\bstock\b/model/gr) . '; TRUNCATE seen');
	query($sql);
	is(storage($node, 'groups, row_pages'), '2|0', "$name: the rows are packed");
	is(query('SELECT sum(n) FROM seen'), $seen, "$name: what was made of them") if $seen;
	check_model($node, "$name: rows");
}

# The pages of one run serve the next.
create_packed($node, 1000);
query("INSERT INTO stock SELECT g, g, repeat('x', 2000 - 100) FROM generate_series(1001, 13000) g ON CONFLICT DO NOTHING");
is(storage($node, 'row_pages, free_pages BETWEEN 1 AND 300'), '0|t', 'a load of 3000 blocks needs few pages');

# A block is left out if anything else has happened there.
create_packed($node, 1000);
query(
	q{CREATE FUNCTION meddle() RETURNS trigger LANGUAGE plpgsql AS $$
	  BEGIN
		CASE NEW.id WHEN 2000 THEN UPDATE stock SET n = 0 WHERE id = 1900;
					WHEN 3000 THEN DELETE FROM stock WHERE id = 2900;
					WHEN 4000 THEN PERFORM FROM stock WHERE id = 3900 FOR UPDATE;
					ELSE NULL;
		END CASE;
		RETURN NEW;
	  END $$;} . sprintf($trigger, 'BEFORE', 'FOR EACH ROW', 'meddle'));
query(twice(load(1001, 5000)) . 'UPDATE model SET n = 0 WHERE id = 1900; DELETE FROM model WHERE id = 2900');
is(storage($node, 'groups, row_pages'), '5|3', 'blocks that a trigger has touched stay');
check_model($node, 'and so do its changes');

# Those who must not see the rows: earlier commands, and other transactions.
create_packed($node, 1000);
my $old = query(summary('model'));
$loader->query_safe('BEGIN; DECLARE c CURSOR FOR ' . summary('stock') . ';' . twice($upsert));
is($loader->query_safe('FETCH c'), $old, "an earlier command's cursor does not see them");
is($loader->query_safe(summary('stock')), $loader->query_safe(summary('model')), 'a later command does');
is($reader->query_safe('BEGIN ISOLATION LEVEL REPEATABLE READ;' . summary('stock')), $old, 'nor does another transaction');
start_blocked($node, $writer, "INSERT INTO stock VALUES (2000, 0, '')");
$loader->query_safe('COMMIT');
is($writer->query('\echo :SQLSTATE'), '23505', 'a unique check waits for them');
$writer->{stderr} = '';
is($reader->query_safe(summary('stock') . '; COMMIT'), $old, 'an older snapshot never sees them');
check_repacked($node, 'after the commit');

foreach my $case (
	[ 'ROLLBACK', '', 'ROLLBACK' ],
	[ 'a savepoint', twice(load(5001, 5010)) . 'SAVEPOINT s;', 'ROLLBACK TO s; COMMIT' ],
	[ 'ROLLBACK PREPARED', '', "PREPARE TRANSACTION 'run'; ROLLBACK PREPARED 'run'" ],
	[ 'a worker', 'SET LOCAL rollback_overflow_size = 0;', 'ROLLBACK' ])
{
	my ($name, $before, $end) = @$case;

	create_packed($node, 1000);
	$loader->query_safe("BEGIN; $before $upsert; UPDATE stock SET n = 0 WHERE id % 500 = 0");
	attempt($loader, $end);
	check_model($node, "$name: rows at once");
	wait_for_horizon($node);
	check_repacked($node, $name);
}

# Another session adds a row to a page that has been gathered, and VACUUM comes by.
foreach my $step (qw(group-built before-release))
{
	create_packed($node, 1000);
	stop_at($node, $loader, "zedstore-$step", twice($upsert));
	query('VACUUM (TRUNCATE false) stock');

	# A row that outgrows its page looks for room nearby, whoever has the lease.
	query(twice("UPDATE stock SET label = repeat('y', 1900) WHERE id BETWEEN 960 AND 962"));
	resume($node, $loader, "zedstore-$step");
	check_model($node, "$step: a writer and VACUUM lose no row");
	check_repacked($node, $step);
}

# A standby reads while a run is half replaced, and once it has ended either way. Commits elsewhere flush its WAL.
my $standby = start_standby('standby', $node);
foreach my $end (qw(COMMIT ROLLBACK))
{
	my $follower = $standby->background_psql('postgres');

	create_packed($node, 1000);

	# This snapshot keeps the undo that the standby's needs.
	$old = $reader->query_safe('BEGIN ISOLATION LEVEL REPEATABLE READ;' . summary('model'));
	stop_at($node, $loader, 'zedstore-before-release', 'BEGIN;' . twice($upsert));
	query('INSERT INTO seen VALUES (0)');
	$node->wait_for_replay_catchup($standby);
	is($follower->query_safe('BEGIN ISOLATION LEVEL REPEATABLE READ;' . summary('stock')), $old, "$end: a standby misses a run");
	resume($node, $loader, 'zedstore-before-release');
	$loader->query_safe($end);
	query('INSERT INTO seen VALUES (0)');
	$node->wait_for_replay_catchup($standby);
	is($follower->query_safe(summary('stock')), $old, "$end: its snapshot goes on doing so");
	check_model($standby, "$end: a new snapshot's rows there");
	$follower->quit;
	$reader->query_safe('COMMIT');
}
$standby->stop;
$_->quit for $loader, $reader, $writer;

foreach my $step (qw(group-written before-release))
{
	my $session = $node->background_psql('postgres');

	create_packed($node, 1000);
	stop_at($node, $session, "zedstore-$step", $upsert);
	crash($node, $session);
	$node->start;
	check_model($node, "a crash at $step: rows");
	wait_for_horizon($node);
	query(twice($upsert));
	check_repacked($node, "a crash at $step");
}

# Two statements take turns, a few blocks at a time.
query(
	q{CREATE TABLE shared (id int, label text); CREATE SEQUENCE turn;
	  CREATE FUNCTION take_turns() RETURNS trigger LANGUAGE plpgsql AS $$
	  BEGIN
		IF NEW.id % 16 < 2 THEN
			WHILE (SELECT last_value + is_called::int - 1 FROM turn) % 2 <> NEW.id % 2 LOOP PERFORM pg_sleep(0.0001); END LOOP;
			PERFORM nextval('turn');
		END IF;
		RETURN NEW;
	  END $$;
	  CREATE TRIGGER t BEFORE INSERT ON shared FOR EACH ROW EXECUTE FUNCTION take_turns()});
my @pair = map { $node->background_psql('postgres') } 0, 1;
start_query($pair[$_], "INSERT INTO shared SELECT 2 * g + $_, repeat('x', 1900) FROM generate_series(0, 7999) g") for 0, 1;
$_->query_safe('') for @pair;
$_->quit for @pair;
is(query("SELECT packed_rows + unpacked_rows, packed_rows > 15000 FROM pg_zedstore_rows('shared')"),
	'16000|t', 'concurrent statements get runs of their own')
  or diag query("SELECT * FROM pg_zedstore_rows('shared'); SELECT DISTINCT first_block FROM pg_zedstore_column_pages('shared', 'id') ORDER BY 1") =~ tr/\n/ /r;

# Each partition gets too few rows at a time for a group.
query('CREATE TABLE parted (id int, label text) PARTITION BY HASH (id);'
	  . join('', map { "CREATE TABLE part$_ PARTITION OF parted FOR VALUES WITH (MODULUS 8, REMAINDER $_);" } 0 .. 7)
	  . 'CREATE TRIGGER t BEFORE INSERT ON part0 FOR EACH ROW EXECUTE FUNCTION pass();'
	  . "INSERT INTO parted SELECT g, repeat('x', 200) FROM generate_series(1, 10000) g");
is(query("SELECT sum(packed_rows), sum(row_pages) FROM pg_stat_zedstore WHERE relname LIKE 'part%'"),
	'10000|0', 'partitions that get their rows in turn are packed');

# Blocks that have lost most of their rows take single ones.
create_packed($node, 2000, 'DELETE FROM stock WHERE id % 20 > 0');
query('VACUUM stock');
my $last = query('SELECT max(ctid) FROM stock');
query(join '', map { twice(load($_, $_ + 99)) } map { 3001 + 100 * $_ } 0 .. 14);
is(query("SELECT count(*) FROM stock WHERE (ctid::text::point)[0] > ('$last'::point)[0]"), 0, 'sparse blocks are filled again');
check_repacked($node, 'sparse blocks');

done_testing();
