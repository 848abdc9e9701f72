
# This server reads a zedstore file that an earlier one wrote.
#
# A sample of a released format must never change.  The script leaves a new one beside its
# log; doc/format.md has the command that stores it.

use strict;
use warnings FATAL => 'all';

use Config;
use File::Basename qw(dirname);
use IO::Compress::Gzip qw(gzip);
use IO::Uncompress::Gunzip qw(gunzip);
use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;
use ZedstoreTest qw(storage summary twice wait_for_horizon);
use ZheapTest qw(start_zheap_node);

my $sample = 'zedstore-2.gz';

plan skip_all => 'the sample needs zstd, 8 kB pages and a little-endian 64-bit machine'
  unless check_pg_config('#define USE_ZSTD 1')
  && check_pg_config('#define BLCKSZ 8192')
  && check_pg_config('#define SIZEOF_VOID_P 8')
  && $Config{byteorder} =~ /^1234/;

my $node = start_zheap_node('main');

sub query { return $node->safe_psql('postgres', shift); }

# The name, type, value and encoding of each column.
my @columns = (
	[ 'id', 'int', 'g', 'integer' ],
	[ 'frame', 'int8', 'g * g % 61 * 1000 - 9000', 'integer' ],
	[ 'runs', 'int2', 'g / 300 * 77 % 200', 'integer' ],
	[ 'flag', 'bool', 'CASE WHEN g % 7 > 0 THEN g % 3 = 0 END', 'integer' ],
	[ 'stamp', 'timestamp', "'2001-02-03'::timestamp + g * interval '1 min'", 'integer' ],
	[ 'ratio', 'float8', 'g % 50 / 4.0', 'scaled float' ],
	[ 'price', 'numeric(9, 2)', 'g * 1.25 - 700', 'scaled numeric' ],
	[ 'mixed', 'numeric', 'round(g / 8.0, g % 3)', 'scaled numeric' ],
	[ 'odd', 'float4', "('{NaN,Infinity,-0,1e30,1e-30}'::float4[])[g * g % 11 % 5 + 1]", 'dictionary' ],
	[ 'color', 'text', "('{red,green,blue}'::text[])[g % 4]", 'dictionary' ],
	[ 'code', 'char(4)', "CASE WHEN g % 400 = 0 THEN g::text END", 'compressed' ],
	[ 'key', 'uuid', 'CASE WHEN g % 4 = 0 THEN md5(g::text)::uuid END', 'compressed' ],
	[ 'note', 'text', "CASE g WHEN 9 THEN repeat('long', 2000) ELSE 'note number ' || g END", 'compressed' ],
	[ 'nothing', 'int', 'NULL::int', 'integer' ]);
my $definition = join ', ', map { "$_->[0] $_->[1]" } @columns;
my $values = join ', ', map { $_->[2] } @columns;

# What the group has: gaps, and rows with and without the last column.
my $packed = "INSERT INTO stock SELECT $values FROM generate_series(1, 1300) g;
	DELETE FROM stock WHERE id IN (2, 3) OR id BETWEEN 500 AND 800;
	ALTER TABLE stock ADD late int DEFAULT 5;
	UPDATE stock SET late = 6, note = '' WHERE id = 1000";

# What only a row page has.
my $unpacked = 'UPDATE stock SET frame = 0 WHERE id = 200; DELETE FROM stock WHERE id = 201';

query("CREATE EXTENSION amcheck; CREATE TABLE model ($definition) USING heap;" . "$packed; $unpacked" =~ s/\bstock\b/model/gr);

sub check_sample
{
	my ($name) = @_;
	my $rows = query(summary('model'));

	is(query(summary('stock')), $rows, "$name: rows");
	is(storage($node, 'packed_rows, changed_rows, unpacked_rows, groups, row_pages'), '995|2|0|1|1', "$name: a row page lies over a group");
	is( query("SELECT string_agg(encoding, ', ' ORDER BY attnum) FROM pg_zedstore_columns('stock') WHERE attname <> 'late'"),
		join(', ', map { $_->[3] } @columns),
		"$name: encodings");
	is(query("SELECT bool_or(shared), bool_and(shared) FROM pg_attribute, pg_zedstore_column_pages('stock', attname)
		WHERE attrelid = 'stock'::regclass AND attnum > 0"), 't|f', "$name: chunks in the header and on their own pages");
	is(query('SELECT ctid FROM stock WHERE id <= 4'), "(0,1)\n(0,4)", "$name: a gap");

	# These go by each kind of bounds.
	my $searches = join ';', map { summary('stock', $_) } 'id = 1', 'id = 1300', 'frame < -8000', 'ratio >= 12.25',
	  "odd = 'NaN'", 'price < -698', 'mixed > 162', "color = 'blue'", "code = '400'", "key > 'f0000000-0000-0000-0000-000000000000'",
	  'flag IS NULL', 'nothing IS NULL', 'late = 5', 'late = 6';
	is(query($searches), query($searches =~ s/\bstock\b/model/gr), "$name: searches");
	return;
}

SKIP:
{
	skip 'this build has no injection points', 6 unless check_pg_config('#define USE_INJECTION_POINTS 1');

	# The error leaves a row page that is frozen, and so needs no undo.
	query("CREATE EXTENSION injection_points; CREATE TABLE stock ($definition) USING zedstore; $packed; VACUUM stock; $unpacked");
	wait_for_horizon($node);
	$node->psql('postgres', "SELECT injection_points_attach('zedstore-group-built', 'error'); VACUUM (FREEZE) stock");
	query("SELECT injection_points_detach('zedstore-group-built'); CHECKPOINT");
	gzip($node->data_dir . '/' . query("SELECT pg_relation_filepath('stock')"),
		"$PostgreSQL::Test::Utils::log_path/$sample", Minimal => 1, -Level => 9)
	  or die 'cannot write a sample';
	check_sample('a new sample');
	query('DROP TABLE stock');
}

# The file's LSNs and xids must be in this cluster's past.
query("CREATE TABLE stock ($definition) USING zedstore; ALTER TABLE stock ADD late int DEFAULT 5;
	DO \$\$ BEGIN FOR i IN 1 .. 200 LOOP PERFORM pg_current_xact_id(); COMMIT; END LOOP; END \$\$");
my $file = $node->data_dir . '/' . query("SELECT pg_relation_filepath('stock')");
$node->stop;
command_ok([ 'pg_resetwal', '--next-wal-file' => '000000010000000100000000', $node->data_dir ], 'WAL is advanced');
gunzip(dirname(__FILE__) . "/../samples/$sample", $file) or die 'cannot read the sample';
$node->start;
check_sample('the stored sample');

# An index finds each row by its TID, and the table can be changed and packed.
query('ALTER TABLE stock ADD PRIMARY KEY (id)');
is(query('SET enable_seqscan = off;' . summary('stock', 'id > 0')), query(summary('model')), 'rows by an index');
query(twice('UPDATE stock SET late = id WHERE id % 50 = 0') . twice("INSERT INTO stock (id) VALUES (0)") . 'VACUUM stock');
is(query(summary('stock')), query(summary('model')), 'rows after changes');
is(storage($node, 'row_pages'), 0, 'which are packed');

done_testing();
