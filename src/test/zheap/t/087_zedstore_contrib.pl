
# The answers of contrib's tools for a zedstore table, which they leave packed.

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;
use ZheapTest qw(start_zheap_node);

my $node = start_zheap_node('main', "storage_engine = zedstore\nmax_prepared_transactions = 2");

sub query { return $node->safe_psql('postgres', shift); }
sub error { return ($node->psql('postgres', shift))[2]; }

query(
	q{
	CREATE EXTENSION amcheck; CREATE EXTENSION pg_visibility; CREATE EXTENSION pgrowlocks;
	CREATE EXTENSION pgstattuple; CREATE EXTENSION zheap_inspect;
	CREATE TABLE empty (id int);
	CREATE TABLE item (id int PRIMARY KEY, label text);
	BEGIN; SELECT pg_current_xact_id(); PREPARE TRANSACTION 'horizon';
	INSERT INTO item SELECT g, md5(g::text) FROM generate_series(1, 20000) g});

my $visibility = q{SELECT DISTINCT all_visible, all_frozen, pd_all_visible FROM pg_visibility('item') ORDER BY 1};

is(query("SELECT table_len, tuple_count, free_space FROM pgstattuple('empty'); SELECT * FROM pgrowlocks('empty'), pg_visibility('empty')"),
	'0|0|0', 'an empty table');

note 'a load that is not yet settled';
is(query($visibility), 'f|f|f', 'no block is all-visible');
is( query(
		q{SELECT DISTINCT rmgr, type, blkno FROM zheap_page_slots('item', 5) JOIN undo_records() ON address = undo;
		  SELECT DISTINCT writer FROM zheap_page_items('item', 5)}),
	"Zedstore|insert|0\nslot", "a packed block leads to its load's undo");

note 'a settled group';
query("ROLLBACK PREPARED 'horizon'");
$node->poll_query_until('postgres', "VACUUM item; $visibility", "VACUUM\nt|t|t") or die 'the group never settles';
is(query("SELECT * FROM pg_visibility('item', 70) UNION ALL SELECT * FROM pg_visibility('item', 9999)"), "t|t|t\nf|f|f", 'single blocks');
is(query("SELECT pg_check_visible('item') UNION ALL SELECT pg_check_frozen('item')"), '', 'the map is right');
is( query(
		q{SELECT table_len = pg_relation_size('item'), tuple_count, dead_tuple_count, dead_tuple_len,
			tuple_len / (SELECT sum(stored_bytes) FROM pg_zedstore_columns('item')) BETWEEN 0.99 AND 1.01,
			free_space = (SELECT free_pages FROM pg_zedstore_rows('item')) * current_setting('block_size')::int
		  FROM pgstattuple('item')}),
	't|20000|0|0|t|t', 'pgstattuple measures the file');
is( query(
		q{SELECT (a.table_len, approx_tuple_count, approx_tuple_len, approx_free_space) = (e.table_len, tuple_count, tuple_len, free_space),
			scanned_percent < 20
		  FROM pgstattuple_approx('item') a, pgstattuple('item') e}),
	't|t', 'so does the estimate, by the headers');
is(query("SELECT * FROM pgrowlocks('item')"), '', 'no row is locked');
is(query("SELECT DISTINCT writer FROM zheap_page_items('item', 5)"), 'frozen', 'packed rows are frozen');
$node->command_checks_all([ 'pg_amcheck', 'postgres', '--table=item', '--heapallindexed', '--parent-check', '--checkunique', '--verbose' ],
	0, [qr/^$/], [ qr/checking heap table "postgres.public.item"/, qr/checking btree index "postgres.public.item_pkey"/ ], 'pg_amcheck');
is(query("SELECT row_pages FROM pg_zedstore_rows('item')"), 0, 'none of that has unpacked a block');

note 'row pages over the group';
my $first_rows = query("SELECT count(*) FROM zheap_page_items('item', 0)");
query(
	q{DELETE FROM item WHERE id = 3;
	  BEGIN; SELECT FROM item WHERE id = 1 FOR SHARE; UPDATE item SET label = '' WHERE id = 2; PREPARE TRANSACTION 'writer'});
is(query("SELECT locked_row, modes FROM pgrowlocks('item')"), qq{(0,1)|{"For Share"}\n(0,2)|{"No Key Update"}}, 'pgrowlocks');
is(query("SELECT tuple_count, dead_tuple_count - $first_rows BETWEEN 0 AND 1 FROM pgstattuple('item')"),
	'19999|t', "a block's packed copy is dead");
is(query("SELECT blkno FROM pg_visibility('item') WHERE NOT all_visible OR NOT pd_all_visible"), 0, 'only that block is not all-visible');
is(query("SELECT rmgr, type, lp FROM undo_records() JOIN pg_prepared_xacts ON transaction = xid(xid) WHERE blkno = 0"),
	'Zedstore|update|2', 'undo_records');
query("COMMIT PREPARED 'writer'");

note 'an index that lacks packed rows';
query(
	q{UPDATE pg_index SET indisready = false WHERE indexrelid = 'item_pkey'::regclass;
	  INSERT INTO item SELECT g, md5(g::text) FROM generate_series(20001, 30000) g;
	  UPDATE pg_index SET indisready = true WHERE indexrelid = 'item_pkey'::regclass});
like(error("SELECT bt_index_check('item_pkey', true)"), qr/lacks matching index tuple/, 'heapallindexed notices');

note 'a file with two free maps, by large reserves';
query(
	q{CREATE TABLE spans WITH (zedstore_rel_extension_factor = 8192) AS
		SELECT g, random() AS a, random() AS b, random() AS c, random() AS d FROM generate_series(1, 20000) g;
	  UPDATE spans SET a = 0 WHERE g % 5000 = 0});
my $spans = "SELECT * FROM verify_zheap('spans'); SELECT table_len > 32768 * 8192, tuple_count FROM pgstattuple('spans')";
is(query($spans), 't|20000', 'the tools go through both');
is(query("ALTER TABLE spans RESET (zedstore_rel_extension_factor); VACUUM spans; $spans"), 'f|20000', 'and VACUUM cuts the second off');

like(error('ALTER TABLE item SET (user_catalog_table)'), qr/zedstore table cannot be a user catalog table/, 'no user catalog table');

done_testing();
