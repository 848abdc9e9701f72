# A row keeps its xmin until it changes.

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;
use ZheapTest qw(kill_and_restart start_zheap_node);

my $node = start_zheap_node('main', "track_commit_timestamp = on\nwal_consistency_checking = all");

sub query { return $node->safe_psql('postgres', shift); }

# Each row says who wrote it.
query(
	q{
	CREATE EXTENSION amcheck;
	CREATE TABLE item (id int PRIMARY KEY, writer xid DEFAULT pg_current_xact_id()::xid,
		body text STORAGE EXTERNAL);
	INSERT INTO item (id) SELECT generate_series(1, 500);
	COPY item (id) FROM STDIN;
501
\.
	UPDATE item SET writer = DEFAULT WHERE id = 1;
	UPDATE item SET writer = DEFAULT, body = repeat('x', 9000) WHERE id = 2;
	UPDATE item SET writer = DEFAULT, body = repeat('x', 1500) WHERE id BETWEEN 10 AND 20;
	INSERT INTO item (id) VALUES (3), (502) ON CONFLICT (id) DO UPDATE SET writer = DEFAULT;
	BEGIN; UPDATE item SET body = 'never' WHERE id < 50; ROLLBACK;
	DELETE FROM item WHERE id = 4});

my $wrong = 'SELECT count(*) FILTER (WHERE NOT xmin = writer) FROM';

sub forget_writers
{
	$node->poll_query_until('postgres',
		'SELECT horizon > (SELECT max(xmin::text::xid8) FROM item) FROM pg_stat_undo')
	  or die 'the horizon does not rise';
	query('VACUUM');
	return;
}

forget_writers();
is(query("$wrong item"), 0, 'xmin outlasts the slots of its writers');
is(query('SELECT count(pg_xact_commit_timestamp(xmin)) FROM item'), 501, 'and has a commit timestamp');

my $reader = $node->background_psql('postgres');
$reader->query_safe('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT');
is( query('UPDATE item SET writer = DEFAULT WHERE id = 5 AND xmin = writer
		RETURNING old.xmin = old.writer, new.xmin = new.writer, old.xmin = new.xmin'),
	't|t|f', 'xmin serves as a row version');

query('UPDATE item SET writer = DEFAULT WHERE id BETWEEN 100 AND 200;' x 8);
my @hits = map { (query("EXPLAIN ANALYZE SELECT $_ FROM item; EXPLAIN ANALYZE SELECT $_ FROM item") =~ /Seq Scan.*\n.*hit=(\d+)/g)[-1] }
  'id', 'xmin';
is($hits[1], $hits[0], 'reading it takes no buffer');

query('DELETE FROM item WHERE id = 6; VACUUM FULL item');
is($reader->query_safe("$wrong item"), 0, 'an old snapshot sees the old ones, after a rewrite too');
$reader->quit;

query("SET enable_${_} = off; CLUSTER item USING item_pkey") for 'sort', 'indexscan';
query('ALTER TABLE item ADD extra int DEFAULT 7');
kill_and_restart($node);
forget_writers();
is(query("$wrong item WHERE extra = 7"), 0, 'CLUSTER, a new column and a crash keep them');

is( query('CREATE TABLE copied (LIKE item);
		BEGIN; INSERT INTO copied TABLE item RETURNING xmin = pg_current_xact_id()::xid; COMMIT') =~ tr/t//,
	500, 'a copy of a row has its own');

# A savepoint takes an xid only with exact_xmin.
my $in_savepoint = q{
	BEGIN; SAVEPOINT s;
	UPDATE item SET writer = DEFAULT WHERE id = 7 RETURNING xmin::text::int - writer::text::int;
	COMMIT; SELECT xmin::text::int - writer::text::int FROM item WHERE id = 7};
is(query($in_savepoint), "0\n0", "a savepoint's row has the transaction's xid");
is(query("ALTER TABLE item SET (exact_xmin); $in_savepoint"), "1\n1", 'or with exact_xmin its own');

# An update that changes a row's length saves neither its start nor its end.
query(q{CREATE TABLE long (head text, tail text); INSERT INTO long VALUES ('a', repeat('t', 1500))});
cmp_ok(
	query(
		q{BEGIN; UPDATE long SET head = 'longer';
		SELECT own_bytes FROM pg_stat_undo_holders WHERE pid = pg_backend_pid(); ROLLBACK}),
	'<', 100, 'xmin does not put the rest of a row into undo');
is(query(q{SELECT head, tail = repeat('t', 1500) FROM long}), 'a|t', 'which is still enough to roll back');

# Rows of 8044 to 8052 bytes, none of which can be toasted.  The last four leave
# their page no room for an xmin.
foreach my $size (8044, 8048, 8049, 8052)
{
	my $pad = $size - 5 - 8 - 125 * 64;
	my $columns = join ', ', (map { "n$_ name DEFAULT 'n'" } 1 .. 125),
	  (map { "u$_ uuid DEFAULT gen_random_uuid()" } 1 .. int($pad / 16)),
	  (map { "b$_ bool DEFAULT true" } 1 .. $pad % 16);

	query(
		qq{
		DROP TABLE IF EXISTS wide;
		CREATE TABLE wide (id int PRIMARY KEY, writer xid DEFAULT pg_current_xact_id()::xid, $columns);
		INSERT INTO wide (id) VALUES (1);
		INSERT INTO wide (id) SELECT generate_series(2, 6);
		INSERT INTO wide (id) VALUES (1), (7) ON CONFLICT (id) DO UPDATE SET writer = DEFAULT});
	$reader = $node->background_psql('postgres');
	$reader->query_safe('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT');
	is( query(
			q{
			UPDATE wide SET writer = DEFAULT WHERE id = 2 RETURNING old.xmin = old.writer AND new.xmin = new.writer;
			UPDATE wide SET writer = DEFAULT, n1 = NULL WHERE id = 3;
			UPDATE wide SET writer = DEFAULT, n1 = 'n' WHERE id = 3;
			BEGIN; UPDATE wide SET writer = DEFAULT WHERE id = 4; DELETE FROM wide WHERE id = 5; ROLLBACK;
			DELETE FROM wide WHERE id = 6;
			INSERT INTO wide (id, n1, n2) SELECT generate_series(10, 20), NULL, NULL}),
		't', "$size bytes: rows load and update");
	is($reader->query_safe("$wrong wide; SELECT count(*) FROM wide"), "0\n7", "$size bytes: old versions have their xmin");
	$reader->quit;

	$reader = $node->background_psql('postgres');
	$reader->query_safe('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT');
	query('UPDATE wide SET writer = DEFAULT WHERE id < 3; CLUSTER wide USING wide_pkey');
	is($reader->query_safe("$wrong wide"), 0, "$size bytes: also after a rewrite");
	$reader->quit;

	kill_and_restart($node) if $size == 8052;
	query('UPDATE item SET writer = DEFAULT WHERE id = 1');
	forget_writers();
	is(query("$wrong wide; VACUUM FULL wide; $wrong wide"), "0\n0", "$size bytes: and so have frozen rows");
	is(query("SELECT * FROM verify_zheap('wide')"), '', "$size bytes: the table is sound");
}
my (undef, undef, $error) = $node->psql('postgres', 'ALTER TABLE wide ADD more bool DEFAULT true; INSERT INTO wide (id) VALUES (0)');
like($error, qr/row is too big: size 8053, maximum size 8052/, 'one more byte is refused');

# A rewrite gives a new column's default to versions that were updated in place.
query(
	'CREATE TABLE widened (id int PRIMARY KEY, writer xid DEFAULT pg_current_xact_id()::xid, '
	  . join(', ', map { "n$_ name DEFAULT 'n'" } 1 .. 125)
	  . '); INSERT INTO widened (id) SELECT generate_series(1, 3)');
my @readers;
foreach my $change ("n1 = 'a'", 'n1 = NULL', "n1 = 'b'", "n1 = 'c'")
{
	push @readers, $node->background_psql('postgres');
	$readers[-1]->query_safe('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT');
	query("UPDATE widened SET writer = DEFAULT, $change");
}
query(
	q{DELETE FROM widened WHERE id = 3;
	  ALTER TABLE widened ADD u1 uuid DEFAULT '00000000-0000-0000-0000-000000000001',
		ADD u2 uuid DEFAULT '00000000-0000-0000-0000-000000000002', ADD more int DEFAULT 1;
	  VACUUM FULL widened});
my $contents = "SET enable_seqscan = off; SELECT string_agg(coalesce(n1, '-'), '') FROM widened WHERE id > 0";
is(query("$wrong widened; $contents"), "0\ncc", 'rows that a rewrite widens keep their xmin');
foreach my $expected (qw(nnn aaa --- bbb))
{
	$reader = shift @readers;
	is($reader->query_safe("$wrong widened; $contents"), "0\n$expected", "and so do their versions $expected");
	$reader->quit;
}

is(query("SELECT count(*) FROM unnest('{widened,item,copied,long}'::regclass[]) t, verify_zheap(t)"),
	0, 'the tables are sound');

query('ALTER TABLE item SET ACCESS METHOD heap');
is(query('SELECT count(*) FROM item'), 500, 'heap accepts the option');

# A subscriber knows whose row it is about to replace, however old that is.
my $publisher = start_zheap_node('publisher', '', allows_streaming => 'logical');
my $schema = 'CREATE TABLE shared (id int PRIMARY KEY, n int); INSERT INTO shared SELECT generate_series(1, 20), 0';
$publisher->safe_psql('postgres', "$schema; CREATE PUBLICATION p FOR TABLE shared");
query("$schema; CREATE SUBSCRIPTION s CONNECTION '" . $publisher->connstr
	  . " dbname=postgres' PUBLICATION p WITH (copy_data = false)");
$node->poll_query_until('postgres', 'SELECT horizon > xmin::text::xid8 FROM pg_stat_undo, shared LIMIT 1')
  or die 'the horizon does not rise';
query('VACUUM shared');
$publisher->safe_psql('postgres', 'UPDATE shared SET n = 1 WHERE id <= 10; DELETE FROM shared WHERE id > 10');
ok( $node->poll_query_until(
		'postgres', 'SELECT confl_update_origin_differs, confl_delete_origin_differs FROM pg_stat_subscription_stats',
		'10|10'),
	'a subscriber reports rows of another origin');

done_testing();
