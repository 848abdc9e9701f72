
# VACUUM FULL with CONCURRENTLY or ENGINE on tables that nobody else uses: what is
# kept, what is refused, and vacuumdb.

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/..";

use OnlineTest qw(@ENGINES check_items create_items engine_of items);
use PostgreSQL::Test::Utils;
use Test::More;
use ZheapTest qw(start_zheap_node);

my $node = start_zheap_node('main', 'storage_engine = heap', allows_streaming => 'logical');

sub sql { return $node->safe_psql('postgres', shift) }
sub messages { return ($node->psql('postgres', "\\set VERBOSITY verbose\n" . shift, on_error_stop => 0))[2] }

sub engines
{
	return $node->safe_psql(
		shift // 'postgres', q{
		SELECT string_agg(relname || '=' || coalesce(amname, 'default'), ' ' ORDER BY relname)
		FROM pg_class c LEFT JOIN pg_am a ON a.oid = relam
		WHERE relkind IN ('r', 'm', 'p') AND (relnamespace = 'public'::regnamespace OR amname <> 'heap')});
}

# Each engine to each.
create_items($node, 'heap', 5000);
sql(
	q{
	CREATE ROLE owner; CREATE ROLE keeper;
	CREATE TABLE kind (late int PRIMARY KEY); INSERT INTO kind VALUES (7);
	CREATE TABLE part (item int REFERENCES item ON DELETE CASCADE); INSERT INTO part VALUES (1), (2);
	CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE ''fired''; END';
	ALTER TABLE item OWNER TO owner, ADD FOREIGN KEY (late) REFERENCES kind, ADD CHECK (id < 10000),
		ADD EXCLUDE USING gist (int4range(id, id + 1) WITH &&), ADD UNIQUE (n) DEFERRABLE,
		ADD twice int GENERATED ALWAYS AS (2 * id), SET (fillfactor = 90, toast.autovacuum_enabled = off),
		CLUSTER ON item_pkey, ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
	CREATE FUNCTION weigh(item) RETURNS int IMMUTABLE RETURN $1.id % 9;
	CREATE INDEX ON item (weigh(item));
	CREATE TRIGGER refuse BEFORE INSERT OR TRUNCATE ON item EXECUTE FUNCTION refuse();
	GRANT SELECT (n), MAINTAIN ON item TO keeper;
	CREATE STATISTICS both_columns ON id, n FROM item;
	CREATE PUBLICATION everything FOR ALL TABLES;
	CREATE PUBLICATION one FOR TABLE item;
	ANALYZE item;
	SELECT pg_create_logical_replication_slot('slot', 'pgoutput')});

sub definition
{
	my ($dump) = run_command([ 'pg_dump', '--no-data', '--no-table-access-method', '--restrict-key=k', $node->connstr ]);

	return $dump . sql(
		q{
		SELECT oid, relname, relhasindex, relrewrite FROM pg_class WHERE relnamespace = 'public'::regnamespace ORDER BY 1;
		SELECT relname, reloptions, relrewrite FROM pg_class WHERE oid = (SELECT reltoastrelid FROM pg_class WHERE relname = 'item');
		SELECT reltuples FROM pg_class WHERE relname = 'item';
		SELECT count(*) FROM pg_class;
		SELECT md5(string_agg(s::text, '' ORDER BY starelid, staattnum)) FROM pg_statistic s WHERE starelid > 16384;
		SELECT n_distinct FROM pg_stats_ext;
		SELECT n_tup_ins, n_tup_del, analyze_count FROM pg_stat_user_tables WHERE relname = 'item'});
}

$node->poll_query_until('postgres', "SELECT n_tup_ins = 5000 FROM pg_stat_user_tables WHERE relname = 'item'") or die;
my ($items, $definition, $from) = (items($node), definition(), 'heap');
foreach my $to (qw(heap zheap zheap zedstore zedstore heap zedstore zheap heap))
{
	sql("SET ROLE owner; VACUUM (FULL, CONCURRENTLY, ENGINE $to) item");
	check_items($node, $to, $items, "from $from to $to");
	is(definition(), $definition, 'all else is as it was');
	$from = $to;
}
foreach my $to (qw(zedstore zheap heap))
{
	sql("SET ROLE owner; VACUUM (FULL, ENGINE $to) item");
	check_items($node, $to, $items, "to $to under a lock");
}
is(definition(), $definition, 'which keeps all else too');
is( sql(
		q{SELECT count(*) FROM pg_logical_slot_get_binary_changes('slot', NULL, NULL,
			'proto_version', '1', 'publication_names', 'everything,one')}),
	0,
	'subscribers hear nothing');

sql('VACUUM (FULL, CONCURRENTLY, ENGINE zheap) item');
like(messages('INSERT INTO item VALUES (0)'), qr/fired/, 'triggers still fire');
like(messages('UPDATE item SET code = 1 WHERE id = 9'), qr/23505/, 'unique indexes are enforced');
like(messages('UPDATE item SET late = 8 WHERE id = 9; INSERT INTO part VALUES (0)'), qr/23503.*23503/s, 'and foreign keys');
is(sql('DROP PUBLICATION everything; DELETE FROM item WHERE id = 1; TABLE part'), 2, 'with their actions');
is( sql(
		q{SELECT string_agg(chr(get_byte(data, 0)), '') FROM pg_logical_slot_get_binary_changes('slot', NULL, NULL,
			'proto_version', '1', 'publication_names', 'one')}),
	'BRDC',
	'and later changes are published');
sql("SELECT pg_drop_replication_slot('slot')");

# Privileges, and bad requests.
like(messages('SET ROLE keeper; VACUUM (FULL, CONCURRENTLY, VERBOSE) item'), qr/rewrote public.item as zheap: 4999 rows/,
	'MAINTAIN is enough to shrink');
like(messages('SET ROLE keeper; VACUUM (FULL, ENGINE heap) item'), qr/ERROR:  42501/, 'but not to convert');
sql(
	q{
	CREATE FUNCTION wrapper_handler(internal) RETURNS table_am_handler AS 'heap_caller' LANGUAGE c;
	CREATE ACCESS METHOD wrapper TYPE TABLE HANDLER wrapper_handler;
	CREATE TABLE wrapped (id int) USING wrapper;
	CREATE TABLE decoded (id int PRIMARY KEY) WITH (user_catalog_table);
	CREATE TABLE keyless (id int NOT NULL UNIQUE);
	ALTER TABLE keyless REPLICA IDENTITY FULL});
my $before = engines();
foreach (
	[ '(CONCURRENTLY) item', qr/0A000: VACUUM option CONCURRENTLY requires FULL/ ],
	[ '(ENGINE heap) item', qr/0A000: VACUUM option ENGINE requires FULL/ ],
	[ '(FULL, CONCURRENTLY, PROCESS_MAIN off) item', qr/requires PROCESS_MAIN/ ],
	[ '(FULL, ENGINE) item', qr/requires a parameter/ ],
	[ '(FULL, ENGINE nothing) item', qr/42704/ ],
	[ '(FULL, ENGINE btree) item', qr/is not of type TABLE/ ],
	[ '(FULL, ENGINE wrapper) item', qr/0A000: VACUUM cannot convert/ ],
	[ '(FULL, CONCURRENTLY) wrapped', qr/0A000.*access method "wrapper"/s ],
	[ '(FULL, CONCURRENTLY) decoded', qr/0A000.*Logical decoding/s ],
	[ '(FULL, CONCURRENTLY) pg_class', qr/0A000.*system table/s ],
	[ '(FULL, ENGINE zheap) information_schema.sql_parts', qr/0A000.*system table/s ],
	[ '(FULL, CONCURRENTLY) ' . sql("SELECT reltoastrelid::regclass FROM pg_class WHERE relname = 'item'"), qr/0A000.*TOAST/s ],
	[ '(FULL, CONCURRENTLY, ENGINE zedstore) item, keyless', qr/55000.*"keyless".*neither a primary key nor a replica identity/s ])
{
	like(messages("VACUUM $_->[0]"), $_->[1], "refused: $_->[0]");
}
like(messages('BEGIN; VACUUM (FULL, CONCURRENTLY) item'), qr/25001/, 'not in a transaction');
like(messages('SET default_transaction_read_only = on; VACUUM (FULL, ENGINE heap) item'), qr/25006/, 'nor if read-only');
is(engines(), $before, 'none of these has changed anything');

sql('VACUUM (FULL, ENGINE zheap) keyless; ALTER TABLE keyless REPLICA IDENTITY USING INDEX keyless_id_key');
is(engine_of($node, 'keyless'), 'zheap', 'ENGINE alone needs no key');
sql('VACUUM (FULL, CONCURRENTLY, ENGINE heap) keyless');
is(engine_of($node, 'keyless'), 'heap', 'a replica identity index is one');

# Shrinking.
foreach my $engine (@ENGINES)
{
	my $ratio = sql(
		qq{
		CREATE TABLE large (id int PRIMARY KEY, body text) USING $engine;
		INSERT INTO large SELECT g, md5(g::text) FROM generate_series(1, 60000) g;
		DELETE FROM large WHERE id % 10 > 0;
		CREATE TABLE fresh USING $engine AS TABLE large; ALTER TABLE fresh ADD PRIMARY KEY (id);
		VACUUM (FULL, CONCURRENTLY) large;
		SELECT (pg_relation_size('large') + pg_indexes_size('large'))::float8 / (pg_relation_size('fresh') + pg_indexes_size('fresh'));
		DROP TABLE large, fresh});
	cmp_ok($ratio, '<=', 1.1, "$engine shrinks to a fresh load");
}

# Other kinds of table.
is( sql(
		q{
		CREATE TEMP TABLE scratch AS SELECT generate_series(1, 500) id;
		CREATE MATERIALIZED VIEW summary AS SELECT n FROM item;
		CREATE MATERIALIZED VIEW unfilled AS SELECT 1 WITH NO DATA;
		CREATE TABLE wide (id int PRIMARY KEY, body text STORAGE PLAIN);
		INSERT INTO wide VALUES (1, repeat('w', 8120));
		VACUUM (FULL, CONCURRENTLY, ENGINE zedstore) scratch, summary, unfilled, wide;
		SELECT count(*) FROM pg_class WHERE relam = 8699;
		SELECT (SELECT count(*) FROM scratch), (SELECT count(*) FROM summary), length(body) FROM wide}),
	"4\n500|4999|8120",
	'temporary tables and materialized views need no key, and a TOAST table is added if need be');
like(messages('TABLE unfilled'), qr/has not been populated/, 'an empty view stays so');

messages('CREATE UNIQUE INDEX CONCURRENTLY failed ON item (late)');
is( sql(
		q{
		SET allow_in_place_tablespaces = on; CREATE TABLESPACE elsewhere LOCATION '';
		ALTER INDEX item_odd SET TABLESPACE elsewhere;
		VACUUM (FULL, CONCURRENTLY, ENGINE heap) item;
		SELECT indisvalid FROM pg_index WHERE indexrelid = 'failed'::regclass;
		SELECT pg_relation_filepath('item_odd') ~ '^pg_tblspc', pg_relation_filepath('item') ~ '^base'}),
	"f\nt|t",
	'an invalid index stays invalid, and each file where it was');

# Whole databases.
sql('CREATE DATABASE shop');
$node->safe_psql(
	'shop', q{
	CREATE EXTENSION amcheck;
	CREATE TABLE owned (id int PRIMARY KEY); ALTER EXTENSION amcheck ADD TABLE owned;
	CREATE TABLE "odd'name" (id int PRIMARY KEY);
	CREATE TABLE heir () INHERITS ("odd'name");
	CREATE TABLE sale (id int) PARTITION BY RANGE (id);
	CREATE TABLE sale1 PARTITION OF sale (PRIMARY KEY (id)) FOR VALUES FROM (0) TO (10);
	CREATE TABLE sale2 PARTITION OF sale DEFAULT;
	INSERT INTO sale SELECT generate_series(1, 20);
	CREATE ACCESS METHOD "it's \ heap" TYPE TABLE HANDLER heap_tableam_handler});
$node->command_fails_like([qw(vacuumdb --concurrently --engine=zheap --table=sale shop)], qr/"sale2".*primary key/s,
	'a partition that is named must have a key');
is(engines('shop'), "heir=heap odd'name=heap owned=heap sale=default sale1=heap sale2=heap", 'or nothing is done');
$node->safe_psql('shop', 'ALTER TABLE sale ADD PRIMARY KEY (id); VACUUM (FULL, CONCURRENTLY, ENGINE zedstore) sale');
is(engines('shop'), "heir=heap odd'name=heap owned=heap sale=zedstore sale1=zedstore sale2=zedstore",
	'a partitioned table gets the engine too');
is($node->safe_psql('shop', "SELECT count(DISTINCT xmin::text) FROM pg_class WHERE relname IN ('sale1', 'sale2')"),
	2, 'each partition has a transaction of its own');

my $one_warning = qr/\AWARNING:[^\n]*skipping "heir"[^\n]*\nDETAIL:[^\n]*primary key[^\n]*\nHINT:[^\n]*\n?\z/;
$node->command_checks_all([qw(vacuumdb --concurrently --engine=zheap --jobs=2 shop)], 0, [qr/shop/], [$one_warning], 'vacuumdb');
is(engines('shop'), "heir=heap odd'name=zheap owned=heap sale=zheap sale1=zheap sale2=zheap",
	'it skips catalogs, extensions\' tables and those without a key');
like(($node->psql('shop', 'VACUUM (FULL, CONCURRENTLY, ENGINE zedstore)'))[2] =~ s/^psql:\S+ //r, $one_warning, 'so does VACUUM');
is(engines('shop'), "heir=heap odd'name=zedstore owned=heap sale=zedstore sale1=zedstore sale2=zedstore", 'without a table');
$node->command_ok([ qw(vacuumdb --full --analyze), "--engine=it's \\ heap", 'shop' ], 'an engine\'s name is text');
is(engine_of($node, 'item'), 'heap', 'other databases are left alone');
is( $node->safe_psql('shop', 'SELECT count(*), (SELECT sum(id) FROM sale) FROM pg_class WHERE relam > 16384 AND relkind <> \'t\''),
	'5|210', 'and without --concurrently no key is needed');
$node->command_fails_like([qw(vacuumdb --concurrently --analyze-only shop)], qr/only analyze/, 'not with --analyze-only');

$node->stop;
done_testing();
