
# Logical decoding gives the same stream for zheap as for heap.

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;
use ZheapTest qw(start_zheap_node wait_for_discard undo_segments);

my $node = start_zheap_node(
	'main',
	"max_prepared_transactions = 2\nlogical_decoding_work_mem = 64kB",
	allows_streaming => 'logical');

foreach my $engine (qw(heap zheap))
{
	$node->safe_psql('postgres',
		"CREATE DATABASE $engine; ALTER DATABASE $engine SET storage_engine = $engine"
	);
	$node->safe_psql(
		$engine, qq{
		CREATE FUNCTION noise(seed int, n int) RETURNS text RETURN
			(SELECT string_agg(md5(seed || '.' || g), '' ORDER BY g) FROM generate_series(1, n) g);
		CREATE TABLE item (id int PRIMARY KEY, flag bool, code text NOT NULL UNIQUE, n int8, note text);
		ALTER TABLE item ALTER code SET STORAGE EXTERNAL;
		SELECT pg_create_logical_replication_slot('$engine', 'test_decoding', false, true)});
}

# Run a script on both engines, and compare what their slots make of it.
sub same_stream
{
	my ($name, $script, $expected, $options) = @_;
	my %stream;

	$options //= '';
	foreach my $engine (qw(heap zheap))
	{
		$node->safe_psql($engine, $script);
		$stream{$engine} = $node->safe_psql(
			$engine,
			"SELECT data FROM pg_logical_slot_get_changes('$engine', NULL, NULL,
				'include-xids', '0', 'skip-empty-xacts', '1' $options)");
	}
	like($stream{zheap}, $expected, "$name: decoded");
	ok($stream{zheap} eq $stream{heap}, "$name: as on heap");
	return;
}

foreach my $identity ('DEFAULT', 'FULL', 'NOTHING', 'USING INDEX item_code_key')
{
	same_stream(
		"replica identity $identity", qq{
		ALTER TABLE item REPLICA IDENTITY $identity;
		INSERT INTO item VALUES (1, NULL, 'a', 0, 'short'), (2, true, 'b', 0, noise(2, 200)),
			(3, false, noise(3, 70), 0, NULL);
		UPDATE item SET n = n + 1 WHERE id = 1;
		UPDATE item SET n = n + 1 WHERE id = 2;
		UPDATE item SET n = n + 1 WHERE id = 3;
		UPDATE item SET id = 4, note = noise(4, 300) WHERE id = 1;
		UPDATE item SET code = 'c', note = 'short' WHERE id = 2;
		DELETE FROM item WHERE id = 2;
		DELETE FROM item WHERE id = 3;
		TRUNCATE item}, qr/INSERT.*UPDATE.*unchanged-toast-datum.*DELETE.*TRUNCATE/s);
}

my $long = join '', map { sprintf '%x', $_ * 2654435761 % 4294967296 } 1 .. 900;
same_stream(
	'COPY',
	"COPY item FROM stdin;\n1\tt\ta\t0\t$long\n2\t\\N\tb\t0\tx\n3\tf\tc\t0\t$long\n\\.\n",
	qr/$long.*$long/s);
same_stream(
	'upserts', q{
	INSERT INTO item VALUES (3, true, 'c', 0, ''), (4, true, 'd', 0, noise(5, 200))
		ON CONFLICT (id) DO UPDATE SET n = item.n + 7;
	INSERT INTO item VALUES (4, true, 'd', 0, '') ON CONFLICT DO NOTHING},
	qr/UPDATE.*INSERT/s);
same_stream(
	'savepoints, locks and rollbacks', q{
	BEGIN; UPDATE item SET n = 100 WHERE id = 1;
	SAVEPOINT a; DELETE FROM item WHERE id = 2; ROLLBACK TO a;
	SELECT FROM item FOR UPDATE;
	SAVEPOINT b; UPDATE item SET n = 200 WHERE id = 2; RELEASE b; COMMIT;
	BEGIN; DELETE FROM item; ROLLBACK;
	VACUUM item; VACUUM FULL item}, qr/^BEGIN\n.*:100 .*\n.*:200 .*\nCOMMIT$/);
same_stream(
	'added and dropped columns', q{
	ALTER TABLE item REPLICA IDENTITY FULL, ADD extra int DEFAULT 5, DROP flag;
	UPDATE item SET n = 1 WHERE id = 2;
	DELETE FROM item WHERE id = 4}, qr/old-key.*extra\[integer\]:5.*new-tuple/);
same_stream(
	'two-phase transactions', q{
	BEGIN; UPDATE item SET n = 2 WHERE id = 2; PREPARE TRANSACTION 'p';
	COMMIT PREPARED 'p'}, qr/UPDATE.*PREPARE TRANSACTION.*COMMIT PREPARED/s);
same_stream(
	'a streamed transaction', q{
	BEGIN;
	INSERT INTO item SELECT g, g, 0, noise(g, g % 3 * 60) FROM generate_series(10, 400) g;
	DO $$ BEGIN FOR i IN 10 .. 400 LOOP UPDATE item SET n = 3 WHERE id = i; END LOOP; END $$;
	COMMIT}, qr/streamed block.*committing streamed/s, ", 'stream-changes', '1'");

my $columns = join ', ', map { "b$_ bool DEFAULT true, n$_ int8 DEFAULT 1" } 1 .. 600;
like(
	$node->safe_psql(
		'zheap', qq{
		CREATE TABLE wide ($columns, note text);
		INSERT INTO wide (note) VALUES (noise(1, 300));
		SELECT data FROM pg_logical_slot_get_changes('zheap', NULL, NULL)}),
	qr/n600\[bigint\]:1 note\[text\]:'\w{9600}'/,
	'a row that is too wide for heap is decoded');

# The slots now fall behind.
my $writer = $node->background_psql('zheap');
$writer->query_safe(
	"CREATE TABLE bulk AS SELECT g, noise(g, 3) FROM generate_series(1, 50000) g;
	 BEGIN; UPDATE bulk SET noise = ''");
cmp_ok(undo_segments($node), '>', 4, 'the update wrote undo');
$writer->query_safe('COMMIT');
$writer->quit;
ok(wait_for_discard($node, 4), 'an idle logical slot holds no undo');

done_testing();
