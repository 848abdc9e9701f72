
# Damage each of zedstore's structures in turn.  verify_zheap() says what and
# where, and a query that needs the structure fails with an error that names it.

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;
use ZheapTest qw(start_zheap_node);

my $node = start_zheap_node('main', "storage_engine = zedstore\nmax_prepared_transactions = 1");

# Each query has a new session, which remembers no group.
sub query { return $node->safe_psql('postgres', shift); }

plan skip_all => 'the places below are those of 8 kB pages' if query('SHOW block_size') != 8192;

query(
	q{
	CREATE EXTENSION amcheck;
	CREATE FUNCTION read_page(oid, oid, int) RETURNS bytea STRICT LANGUAGE C AS 'damage';
	CREATE FUNCTION write_page(oid, oid, int, bytea) RETURNS void STRICT LANGUAGE C AS 'damage';
	CREATE TABLE item (id int, label text, price numeric, weight float8, body text STORAGE EXTERNAL);
	INSERT INTO item
		SELECT g, md5(g::text), nullif(g % 100, 0) / 4.0::numeric(3, 1), g / 8.0, CASE g WHEN 5000 THEN repeat('b', 5000) END
		FROM generate_series(1, 10000) g;
	VACUUM item;
	UPDATE item SET weight = 0 WHERE id IN (1, 400)});

my $file = query(q{SELECT oid || ', ' || pg_relation_filenode('item') FROM pg_database WHERE datname = 'postgres'});

sub read_page { return pack('H*', query("SELECT encode(read_page($file, $_[0]), 'hex')")); }
sub write_sql { return "SELECT FROM write_page($file, $_[0], '\\x" . unpack('H*', $_[1]) . "');"; }
sub get { return unpack($_[2], substr($_[0], $_[1])); }

# Return a copy of a page with values packed at an offset.
sub put
{
	my ($page, $offset, $template, @values) = @_;
	my $bytes = pack($template, @values);

	substr($page, $offset, length $bytes, $bytes);
	return $page;
}

# zed_crc() for number 0.
sub crc
{
	my ($bytes, $column) = @_;
	my $crc = $column << 20 ^ 0xFFFFFFFF;

	foreach my $byte (unpack('C*', $bytes))
	{
		$crc ^= $byte;
		$crc = $crc >> 1 ^ ($crc & 1 ? 0x82F63B78 : 0) for 1 .. 8;
	}
	return $crc ^ 0xFFFFFFFF;
}

# Places in pages; see zedstore_format.h.
my ($contents, $version) = (24, 8191);
my ($nblocks, $npages, $used, $first_free, $row_pages, $unfinished, $directory) =
  map { $contents + 4096 + $_ } 12, 16, 20, 24, 28, 36, 48;
my ($row_map, $stripe_row_pages, $group_page, $group_state) = map { $contents + 4096 + 64 + $_ } 8, 12, 20, 30;
my ($nrows, $group_blocks, $min_natts, $ninserts) = map { $contents + $_ } 4, 20, 24, 26;
my ($chunk_size, $nnulls, $bounds_offset, $bounds_size, $bounds_crc, $attlen, $order) = (48, 20, 28, 32, 36, 40, 44);
my ($first_column, $header_column) = (3, 1603);

my $meta = read_page(0);
my $header_at = get($meta, $group_page, 'L');
my $header = read_page($header_at);
my $map_at = get($meta, $row_map, 'L');
my $map = read_page($map_at);
my $rows_at = get($map, $contents, 'L');
my $label_at = query("SELECT min(page) FROM pg_zedstore_column_pages('item', 'label')");
my $label = read_page($label_at);
my $chunks = $contents + 32 + 16 * get($header, $ninserts, 'S') + 2 * get($header, $group_blocks, 'S');
my $blocks = 'for blocks 0 to ' . (get($header, $group_blocks, 'S') - 1);

sub chunk { return $chunks + ($first_column + $_[0]) * $chunk_size; }
sub bounds { return $contents + get($header, chunk($_[0]) + $bounds_offset, 'L'); }

# Give the header's page CRCs that fit its start and one column, counted from 0.
sub seal
{
	my ($page, $attnum) = @_;
	my ($chunk, $column) = (chunk($attnum), $first_column + $attnum);

	$page = put($page, $contents, 'L', crc(substr($page, $contents + 4, $chunks - $contents - 4), $header_column));
	$page = put($page, $chunk + $bounds_crc, 'L', crc(substr($page, bounds($attnum), get($page, $chunk + $bounds_size, 'L')), $column));
	return put($page, $chunk, 'L', crc(substr($page, $chunk + 4, $chunk_size - 4), $column));
}

sub flip { return put($_[0], $_[1], 'C', get($_[0], $_[1], 'C') ^ ($_[2] // 1)); }
sub flip_free_bit { return flip($_[0], $contents + int($_[1] / 8), 1 << $_[1] % 8); }

# With a page replaced, test the whole report, and the error of each query that is given.
sub finds
{
	my ($name, $at, $page, $report, %errors) = @_;
	my $original = read_page($at);

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	like(query(write_sql($at, $page) . "SELECT blkno, attnum, msg FROM verify_heapam('item', check_toast => true)"), qr/\A$report\z/, $name);
	like(($node->psql('postgres', $_))[2], $errors{$_}, "$name: $_") foreach sort keys %errors;
	query(write_sql($at, $original));
	return;
}

my $read_all = 'SELECT count(i::text) FROM item i';

is(unpack('H*', seal($header, 1)), unpack('H*', $header), 'the test computes CRCs as the server does');
finds('no damage', 0, $meta, '', $read_all => qr/^$/);

my $label_chunk = qq{damaged chunk of column "label" $blocks, at page};
finds(
	'a byte of a chunk', $label_at, flip($label, 1000), "0\\|1\\|table has a $label_chunk $label_at",
	$read_all => qr/zedstore table "item" has a $label_chunk $label_at/,
	'SELECT sum(id) FROM item' => qr/^$/,
	"UPDATE item SET id = 0 WHERE ctid = '(1,1)'" => qr/$label_chunk/);
finds("another group's page", $label_at, flip($label, 8192 - 16), "0\\|1\\|table has a $label_chunk $label_at",
	$read_all => qr/$label_chunk/);
finds("a chunk's descriptor", $header_at, flip($header, chunk(1) + $nnulls), "0\\|1\\|table has a $label_chunk $header_at",
	$read_all => qr/$label_chunk/);
finds('bounds', $header_at, flip($header, bounds(0) + 2), '0\|0\|table has a damaged chunk of column "id".*',
	'SELECT count(*) FROM item WHERE id = 7000' => qr/damaged chunk of column "id"/);
finds("a group's header", $header_at, flip($header, $nrows), "0\\|\\|table has a damaged header of the group $blocks, at page $header_at",
	$read_all => qr/"item" has a damaged header of the group $blocks, at page $header_at/);

note 'with CRCs that fit';
finds('a lower bound', $header_at, seal(put($header, bounds(0) + 2, 'l', 3), 0), '0\|0\|row 0 of the group lies outside the bounds of its zone');
finds("the second zone's upper bound", $header_at, seal(put($header, bounds(0) + 11 + 7, 'l', 9999), 0), '0\|0\|row 9999 of the group lies outside.*');
finds('a bound of text', $header_at, seal(put($header, bounds(1) + 2, 'a', '5'), 1), '0\|1\|row \d+ of the group lies outside.*');
finds('a bound of floats', $header_at, seal(put($header, bounds(3) + 11, 'd', 2), 3), '0\|3\|row 16 of the group lies outside.*');
finds("a zone's flag for nulls", $header_at, seal(flip($header, bounds(2)), 2), '0\|2\|row 99 of the group lies outside.*');
finds('the count of nulls', $header_at, seal(put($header, chunk(2) + $nnulls, 'L', 7), 2), '0\|2\|chunk counts 7 nulls, but has 100');
finds("a chunk's width", $header_at, seal(put($header, chunk(0) + $attlen, 's', 8), 0),
	'0\|0\|chunk has values of length 8 by value, but its column has length 4 by value');
finds('an order for other values', $header_at, seal(put($header, chunk(1) + $order, 'C', 3), 1), "0\\|1\\|table has a $label_chunk $header_at");
finds("the header's flags", $header_at, seal(flip($header, $ninserts + 2, 2), 0), '0\|\|group has invalid flags 0x2');

note 'the directory and the free space';
finds("a group's state", 0, put($meta, $group_state, 'S', 9), '0\|\|page 0 of zedstore file .* is damaged: An entry of the directory is invalid.',
	$read_all => qr/page 0 of zedstore file .* is damaged/);
finds("a stripe's row pages", 0, put($meta, $stripe_row_pages, 'S', 3),
	'0\|\|directory counts 3 row pages for the stripe, but its row map has 2\n\|\|metapage counts 2 row pages, but the directory 3');
finds('too few blocks', 0, put($meta, $nblocks, 'L', 10), '0\|\|directory has block \d+, but the table has 10 blocks');
finds('too many blocks', 0, put($meta, $nblocks, 'L', 1e9), '\|\|metapage counts 1000000000 blocks, which is too many for the directory');
finds('too many pages', 0, put($meta, $npages, 'L', 1e9), '\|\|metapage counts 1000000000 pages, but the file has \d+');
finds('a directory beyond the end', 0, put($meta, $directory, 'LL', 9999, 1), '\|\|metapage has an invalid directory: 1 pages from page 9999');
finds('the count of pages in use', 0, put($meta, $used, 'L', 1), '\|\|metapage counts 1 pages in use, but the free maps \d+');
finds('a page in use that is free', 0, flip_free_bit($meta, $label_at),
	"\\|\\|page $label_at is in use, but marked free\\n.*pages in use.*\\n\\|\\|page $label_at is free, but the metapage says.*");

my $end = get($meta, $npages, 'L');
my $leaky = put(put(flip_free_bit($meta, $end), $npages, 'L', $end + 1), $used, 'L', get($meta, $used, 'L') + 1);
finds('a leak', 0, $leaky, "\\|\\|page $end is marked as in use, but has no owner");
finds('a leak after steps that were cut short', 0, put($leaky, $unfinished, 'L', 1), '');
finds('two blocks with one row page', $map_at, put($map, $contents + 4, 'L', $rows_at),
	"(?s:.*)\\|\\|page $rows_at belongs to a block, and has another use too");
finds('a row page that is zeroed', $rows_at, "\0" x 8192, "0\\|\\|row page $rows_at is not initialized");
finds('a row page', $rows_at, put(read_page($rows_at), 20, 'L', 1), '0\|\|page header counts 1 live bytes.*');

note 'format versions';
my $unknown = 'has format version 99, but this server supports versions up to \d+';
finds("the metapage's version", 0, put($meta, $version, 'C', 99), "\\|\\|page 0 of zedstore file .* $unknown",
	map { ($_ => qr/page 0 of zedstore file .* $unknown.*HINT:  Use the release that wrote it/s) } $read_all, 'INSERT INTO item VALUES (0)');
finds("a row map's version", $map_at, put($map, $version, 'C', 99), "0\\|\\|page $map_at of zedstore file .* $unknown", $read_all => qr/$unknown/);
finds("a chunk's version", $label_at, put($label, $version, 'C', 99), "0\\|1\\|page $label_at of zedstore file .* $unknown", $read_all => qr/$unknown/);

note 'options';
query(write_sql($label_at, flip($label, 1000)));
is(query("SELECT count(*) FROM verify_zheap('item', startblock => 20, endblock => 20)"), 1, 'a range covers the groups that reach into it');
is(query("SELECT count(*) FROM verify_zheap('item', skip => 'all-visible', startblock => 20)"), 0, 'a group can be skipped');
$node->command_checks_all([ 'pg_amcheck', 'postgres', '--table' => 'item' ],
	2, [qr/table "postgres.public.item", block 0.*$label_chunk/s], [qr/^$/], 'pg_amcheck reports a chunk');
query(write_sql($label_at, $label) . write_sql(0, put($meta, $used, 'L', 1)));
$node->command_checks_all([ 'pg_amcheck', 'postgres', '--schema' => 'public' ],
	2, [qr/table "postgres.public.item":\s+metapage counts 1 pages/], [qr/^$/], 'and damage that is in no block');
query(write_sql(0, $meta));

note 'the visibility map and TOAST';
finds('a load in blocks that are all-visible', 0, put($meta, $group_state, 'S', 3),
	'(?s:.*)1\|\|visibility map marks the page all-visible, but the page does not(?s:.*)');
my $toast = query("SELECT reltoastrelid::regclass FROM pg_class WHERE relname = 'item'");
$file =~ s/\d+$/query("SELECT pg_relation_filenode('$toast')")/e;
finds("a packed row's TOAST value", 0, put(read_page(0), $contents, 'L', 0), '\d+\|4\|TOAST value \d+ has .*');

is(query("SELECT * FROM verify_zheap('item', check_toast => true)"), '', 'all is mended');

done_testing();
