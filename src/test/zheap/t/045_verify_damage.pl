
# Damage each structure in turn.  verify_zheap() says what and where, and goes
# on to the other pages.

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;
use ZheapTest qw(start_zheap_node);

# The index cleaner would change the pages that are damaged here.
my $node = start_zheap_node('main', "max_prepared_transactions = 20");
my $session = $node->background_psql('postgres');
$session->set_query_timer_restart;

sub query { return $session->query_safe(shift); }

# The first transaction holds the horizon, so that all undo stays needed.
query(
	q{
	CREATE EXTENSION amcheck; CREATE EXTENSION zheap_inspect;
	CREATE FUNCTION read_page(oid, oid, int) RETURNS bytea STRICT LANGUAGE C AS 'damage';
	CREATE FUNCTION write_page(oid, oid, int, bytea) RETURNS void STRICT LANGUAGE C AS 'damage';
	CREATE TABLE plain (id int, label text);
	INSERT INTO plain SELECT g, repeat('a', 100) FROM generate_series(1, 200) g;
	VACUUM plain;
	CREATE TABLE wide (id int, packed text, body text, large text);
	ALTER TABLE wide ALTER body SET STORAGE EXTERNAL;
	INSERT INTO wide SELECT 1, repeat('p', 3000), repeat('b', 5000), repeat('l', 500000);
	BEGIN; DO 'BEGIN PERFORM pg_current_xact_id(); END'; PREPARE TRANSACTION 'horizon';

	CREATE TABLE busy (id int, label text);
	INSERT INTO busy SELECT g, repeat('a', 20) FROM generate_series(1, 20) g;
	DELETE FROM busy WHERE id = 10;});

my $old = $node->background_psql('postgres', on_error_stop => 0);
$old->query_safe('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT');
query("UPDATE busy SET label = repeat('$_', 20) WHERE id = 1") for 'b' .. 'h';
query(
	q{
	BEGIN;
	UPDATE busy SET label = 'short' WHERE id = 2;
	UPDATE busy SET label = repeat('z', 20) WHERE id = 3;
	DELETE FROM busy WHERE id = 4;
	PREPARE TRANSACTION 'writer';
	CREATE TABLE crowded AS SELECT g AS id, 0 AS n FROM generate_series(1, 20) g;
	BEGIN; DO 'BEGIN PERFORM FROM crowded WHERE id = 20 FOR SHARE; END'; PREPARE TRANSACTION 'a';
	BEGIN; DO 'BEGIN PERFORM FROM crowded WHERE id = 20 FOR SHARE; END'; PREPARE TRANSACTION 'b';
	});
query(
	"BEGIN; UPDATE crowded SET n = 1 WHERE id = $_; PREPARE TRANSACTION 'c$_'")
  for 1 .. 6;

my $aborted = query('BEGIN; SELECT pg_current_xact_id(); ROLLBACK');
my $future = 1_000_000;
my $size = query('SHOW block_size');
my $database =
  query('SELECT oid FROM pg_database WHERE datname = current_database()');
my $toast =
  query("SELECT reltoastrelid::regclass FROM pg_class WHERE relname = 'wide'");

# Places in a page; see bufpage.h and zheap_format.h.
my ($flags, $lower, $special, $live_bytes) = (10, 12, 16, 20);
my $slots = $size - 112;
my ($retire_chain, $old_retirer, $change, $tpd, $frozen_bound) =
  map { $slots + $_ } 64, 80, 88, 96, 104;
my ($page_flags, $kind, $version) = map { $size - $_ } 4, 2, 1;
my $owner = $size - 8;

sub verify
{
	my ($table) = @_;

	return query(
		"SELECT concat_ws(' ', blkno, coalesce(offnum::text, '-'), coalesce(attnum::text, '-'), msg)
		 FROM verify_zheap('$table', check_toast => true)");
}

sub table_page
{
	my ($table, $block) = @_;

	return "$database, pg_relation_filenode('$table'), " . ($block // 0);
}

sub read_page
{
	return pack('H*', query("SELECT encode(read_page($_[0]), 'hex')"));
}

sub write_page
{
	my ($page, $bytes) = @_;

	return query(
		"SELECT write_page($page, '\\x" . unpack('H*', $bytes) . "')");
}

# Test the reports on a table while some bytes of a page are replaced.
sub finds
{
	my ($table, $page, $offset, $bytes, $expected) = @_;
	my $original = my $damaged = read_page($page);

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	substr($damaged, $offset, length $bytes, $bytes);
	write_page($page, $damaged);
	like(verify($table), qr/^$expected/m, "$table: $expected");
	write_page($page, $original);
	return;
}

sub in_page
{
	my ($table, @rest) = @_;

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return finds($table, table_page($table), @rest);
}

# Where a row starts, where its data does, and its length.
sub row
{
	my ($table, $lp) = @_;

	return split /\|/, query(
		"SELECT lp_off, lp_off + row_len - length(data), lp_len
		 FROM zheap_page_items('$table', 0) WHERE lp = $lp");
}

sub pointer { return 24 + 4 * ($_[0] - 1); }
sub item { return pack('L', $_[0] | $_[1] << 15 | $_[2] << 17); }
sub row_state { return substr(pack('V', $_[0]), 0, 3); }

my @tables = ('plain', 'wide', $toast, 'busy', 'crowded');
is(verify($_), '', "$_ is sound") foreach @tables;

note 'pages';
in_page('plain', $kind, "\x11", '0 - - page kind 0x11 is not');
in_page('plain', $version, "\x63", '0 - - page has format version 99');
in_page('plain', $page_flags, pack('S', 0x0008),
	'0 - - page has invalid flags');
in_page('plain', $page_flags, pack('S', 0x0010),
	'0 - - page flags changed columns');
in_page('plain', $lower, pack('S', 26), '0 - - page header is invalid');
in_page('plain', $special, pack('S', $size), '0 - - page header is invalid');
in_page('plain', $live_bytes, pack('L', 7), '0 - - page header counts 7 live');
in_page('plain', $change, pack('Q', 0), '0 - - change number is zero');
in_page('plain', $change, pack('Q', 1), '0 - - page has line pointers, but');
in_page('plain', $frozen_bound, pack('L', 0), '0 - - page has no bound');
in_page('plain', $flags, pack('S', 0), '0 - - visibility map marks');
in_page('plain', 0, "\0" x $size, '0 - - visibility map marks');
in_page('busy', $flags, pack('S', 4), '0 2 - row is not committed, but');
in_page('busy', $flags, pack('S', 4), '0 10 - row is deleted, but');

note 'line pointers';
my ($start, $data, $length) = row('plain', 2);
in_page('plain', pointer(2), item(100, 1, $length), '0 2 - .* lies outside');
in_page('plain', pointer(2), item($start, 1, 5000), '0 2 - .* lies outside');
in_page('plain', pointer(2), item($start, 1, 2), '0 2 - .* is damaged');
in_page('plain', pointer(3), item($start, 1, $length), '0 . - row overlaps');
in_page('plain', pointer(2), item(0, 0, 9), '0 2 - line pointer has no row');
in_page('plain', pointer(2), item(0, 3, 0), '0 2 - line pointer is dead');
in_page('busy', pointer(10), item(1023, 2, 0), '0 10 - .* invalid writer');

note 'rows';
my ($frozen, $deleted, $slack) = (1023, 0x400000, 0x800000);
in_page('plain', $start, row_state(9), "0 2 - row's writer is slot 9, but");
in_page('plain', $start, row_state(3), '0 2 - .* has made no change');
in_page('plain', $start, row_state(1021), '0 2 - row is of the old generation');
in_page('plain', $start, row_state($frozen | 4 << 10), '0 2 - .* is empty');
in_page('plain', $start, row_state($frozen | 9 << 10), '0 2 - .* has 4 slots');
in_page('plain', $start, row_state($frozen | $deleted), '0 2 - row is both');
in_page('plain', $start, row_state($frozen | $slack) . substr(read_page(table_page('plain')), $start + 3, $length - 4) . "\x20",
	'0 2 1 .* past the end');
in_page('plain', $start + 3, pack('v', 0x8002), '0 2 - row has invalid flags');
in_page('plain', $start + 3, pack('v', 3), '0 2 - row has 3 columns');
in_page('plain', $start + 3, pack('v', 1), '0 2 - .* its columns end after');
in_page('plain', $start + 3, pack('v', 0x8002), '0 2 - row has invalid flags');
in_page('plain', $start + 3, pack('v', 0x1002), '0 2 - row has the flag');
in_page('plain', $start + 3, pack('v', 0x2002), '0 2 - row is speculative');
in_page('plain', $data + 4, "\xFF", '0 2 1 column 2 .* past the end');

note 'slots';
my ($number, $xid) = split /\|/, query(
	"SELECT slot, xid FROM zheap_page_slots('busy', 0)
	 WHERE xid::xid = (SELECT transaction FROM pg_prepared_xacts WHERE gid = 'writer')"
);
my $slot = $slots + 16 * $number;
my $other = $slots + 16 * (($number + 1) % 4);
in_page('busy', $slot, pack('Q', $future), '0 - - slot . has transaction');
in_page('busy', $slot, pack('Q', 0), '0 - - slot . has an undo address');
in_page('busy', $slot, pack('Q', $aborted), '0 - - .* did not commit');
in_page('busy', $other, pack('QQ', $xid, 0), '0 - - slots . and . both');
in_page('busy', $retire_chain, pack('Q', $future), '0 - - retire chain is invalid');
in_page('busy', $old_retirer, pack('Q', $future), '0 - - old generation has');
in_page('busy', pointer(4), item($number, 2, 0), "0 4 - row's bytes are gone");
in_page('plain', $slots + 48, pack('QQ', $xid, 1 << 63), '0 - - lock slot 3');
in_page(
	'plain', $slots + 48,
	pack('QQ', $xid, 3 << 62 | $future),
	'0 - - slot 3 has multixact');

note 'TPD pages';
my $overflow = table_page('crowded', 1);
in_page('crowded', $tpd, pack('L', 77), '0 - - TPD pointer 0 has invalid');
in_page('crowded', $tpd + 4, pack('L', 1), '0 - - TPD pointer 1 has invalid');
in_page('crowded', $tpd, pack('L', 0xFFFFFFFF), '1 - - TPD page is unknown');
in_page('plain', $tpd, pack('L', 1), '0 - - block 1 is not a TPD page');
finds('crowded', $overflow, @$_)
  foreach (
	[ $owner, pack('L', 77), '1 - - TPD page has invalid owner 77' ],
	[ $owner, pack('L', 77), '0 - - block 1 is not a TPD page' ],
	[ $lower, pack('S', 30), '1 - - page header is invalid' ],
	[ 4000, 'x', '1 - - TPD page has data beyond' ],
	[ 24, pack('Q', $future), '0 - - slot 4 has transaction' ]);

note 'undo';

# The newest matching record: its address, page, start, body and their bytes.
sub undo
{
	my ($condition, $table) = @_;
	$table //= 'busy';
	my ($address, $author, $file, $hex) = split /\|/, query(
		"SELECT address, xid, split_part(path, '/', 3), encode(body, 'hex')
		 FROM undo_records() JOIN undo_segments() USING (segment)
		 WHERE relfilenode = pg_relation_filenode('$table') AND $condition
		 ORDER BY address DESC LIMIT 1");
	my $page = "9, $file, " . int($address % 2**20 / $size);
	my $at = $address % $size;
	my $body = pack('H*', $hex);

	return {
		address => $address,
		xid => $author,
		page => $page,
		at => $at,
		body => index(read_page($page), $body, $at),
		bytes => $body
	};
}

sub in_undo
{
	my ($undo, $offset, $bytes, $lp, $expected) = @_;

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return finds('busy', $undo->{page}, $offset, $bytes,
		"0 $lp . undo record \\d+: .*$expected");
}

# All numbers here but a distance take one byte.
my ($lp, $change_number, $previous) = (2, 4, 5);
my $splice = undo("type = 'update' AND lp = 2");
my $patch = undo("type = 'update' AND lp = 3");
my $delete = undo("type = 'delete' AND lp = 4");
my $retired = undo("type = 'update' AND lp = 1 AND change = 5");
my $retire = undo("type = 'retire' AND position('aaaa'::bytea IN body) > 0");
my $type = ord $delete->{bytes};

in_undo($splice, $splice->{at} + 6, pack('Q', $future), '-', 'another transaction');
in_undo($patch, $patch->{at}, pack('S', 0x7000), '-', 'runs past the end');
in_undo($patch, $patch->{at} + 2, pack('L', 5), '-', 'belongs to another page');
in_undo($splice, $splice->{at} + 27, "\1", '-', 'invalid rollback flags');
in_undo($patch, $size - 4, 'xx', '-', 'does not belong to this segment');
in_undo($patch, $patch->{body}, "\0", '-', 'not a record of a change');
in_undo($patch, $patch->{body} + $lp, "\5", 5, 'is not its writer');
in_undo($patch, $patch->{body} + $lp, "\x70", 112, 'unfinished transaction');
in_undo($delete, $delete->{body} + $lp, "\3", 3, 'deletes a row that lives');
in_undo($delete, $delete->{body}, chr($type - 1) . "\x10", 4, 'not by its last');
in_undo($delete, $delete->{body}, chr(5), '-', 'leads to a retire');
in_undo($delete, $delete->{body} + $change_number, "\x70", '-', 'is not between');
in_undo($delete, $delete->{body} + $previous, "\0", 2, 'ends without its change');
in_undo($patch, $patch->{body} + $previous + 2, "\x70", 3, 'does not fit');
in_undo($splice, $splice->{body} + length($splice->{bytes}) - 25, "\3", 2, 'columns end after');
in_undo($retired, $retired->{body} + $lp, "\x0A", 10, 'not by its last');
in_page('busy', $slot + 8, pack('Q', $_), '0 - - undo record')
  foreach 100, 9000, $delete->{address} + 2**40, $delete->{address} + 2**21;
in_page('busy', $retire_chain + 8, pack('Q', $retire->{address} + 1), '0 - - undo record');
in_page(
	'busy', $retire_chain,
	pack('QQ', $xid, $delete->{address}),
	'0 - - undo record \d+: .*retire chain leads to');

# The first retire has its type, length and change number, an empty link, a count,
# four links, and the row that one of them deleted.
my $count = $retire->{body} + 6;
my ($links) = $retire->{bytes} =~ /^.{7}((?:[\x80-\xFF]*[\0-\x7F]){8})/s;
my $entry = $count + 1 + length $links;
in_undo($retire, $count, "\0", '-', 'not a record of a change');
in_undo($retire, $count + 1, "\x7F", '-', 'retired slot is invalid');
in_undo($retire, $entry + 2, pack('S', 900), '-', 'malformed deleted row');
in_undo($retire, $entry, pack('S', 11), 10, 'neither on the page nor');
in_undo($retire, $entry + 4, pack('v', 9), 10, 'row has 9 columns');

# No sound record has every flag, but zheap_inspect is also for the others.
my $unflagged = my $flagged = read_page($splice->{page});
substr($flagged, $splice->{at} + 27, 1, "\xFF");
substr($flagged, $splice->{body} + 1, length($splice->{bytes}) - 1,
	"\xFF\x7F" . substr($splice->{bytes}, 2, -1));
write_page($splice->{page}, $flagged);
is( query(
		"SELECT cardinality(flags) FROM undo_records() WHERE address = $splice->{address}"
	),
	15,
	'a record with every flag can be inspected');
write_page($splice->{page}, $unflagged);

# A number in so many bytes.
sub number
{
	my ($value, $length) = @_;

	return join '',
	  map { chr(($value >> 7 * $_ & 0x7F) | ($_ < $length - 1 ? 0x80 : 0)) }
	  0 .. $length - 1;
}

# A reader must not go round for ever either.  The first retire loses all but one
# of its slots, and links to the last.
my $last = undo("type = 'retire'");
my ($first_link) = $links =~ /^((?:[\x80-\xFF]*[\0-\x7F]){2})/;
my $room = 2 + length($links) - length($first_link);
my $sound = my $circle = read_page($retire->{page});
substr($circle, $count - 2, 3 + length $links,
		number(2 * ($last->{xid} - $retire->{xid}) - 1, $room - 5)
	  . number(2 * ($last->{address} - $retire->{address}) - 1, 5)
	  . "\1$first_link");
write_page($retire->{page}, $circle);
like(verify('busy'), qr/^0 .* undo record/, 'a circle');
$old->query('TABLE busy');
like($old->{stderr}, qr/retire chain goes in a circle/, 'ends a query');
$old->quit;
write_page($retire->{page}, $sound);

# A rollback must not take such a record for a change to a row.
query('CREATE TABLE undone AS SELECT 1 AS n');
query("BEGIN; DELETE FROM undone; PREPARE TRANSACTION 'undone'");
my $only = undo("type = 'delete'", 'undone');
$sound = my $mistyped = read_page($only->{page});
substr($mistyped, $only->{body}, 1, chr(5));
write_page($only->{page}, $mistyped);
my $logged = -s $node->logfile;
query("ROLLBACK PREPARED 'undone'");
ok($node->log_contains('chain leads to a retire record', $logged), 'a rollback reports a retire record in its chain');
write_page($only->{page}, $sound);
is(query('SELECT FROM pg_finish_rollbacks(); TABLE undone'), 1, 'and succeeds once that is mended');

note 'lists';
query(
	q{
	CREATE TABLE listed AS SELECT g AS id, 0 AS n FROM generate_series(1, 100) g;
	BEGIN; UPDATE listed SET n = 1;
	DO 'BEGIN FOR i IN 2 .. 40 LOOP UPDATE listed SET n = i WHERE id = 1; END LOOP; END';
	COMMIT});
is(verify('listed'), '', 'a table with lists and digests is sound');

# Each ends in a patch, and a list's first entry has its offset after its length,
# type and flags.
my $list = undo("type = 'list'", 'listed');
my $digest = undo("type = 'digest'", 'listed');
my $end = $digest->{body} + length($digest->{bytes}) - 1;
finds('listed', $digest->{page}, $end, "\x70", '0 1 - undo record \d+: digest\'s entry does not agree');
finds('listed', $list->{page}, $list->{body} + index($list->{bytes}, chr(33), 6), chr(50),
	'0 .* undo record \d+: list has a misplaced entry');

note 'TOAST';
(undef, $data, $length) = row('wide', 1);
my $body = (row('wide', 1))[0] + $length - 40;
my ($raw_size, $stored_size, $value, $relid) = map { $body + $_ } 2, 6, 10, 14;
in_page('wide', $data + 11, "\xFF", '0 1 1 compressed value has an invalid');
in_page('wide', $data + 12, "\xFF", '0 1 1 compressed \w+ data is corrupt');
in_page('wide', $body + 1, "\x07", '0 1 2 ');
in_page('wide', $raw_size, pack('L', 10), '0 1 2 .* has invalid sizes');
in_page('wide', $raw_size, pack('L', 9000), '0 1 2 .* is not compressed as');
in_page('wide', $raw_size, pack('LL', 6004, 6000), '0 1 2 .* chunks have 5000');
in_page('wide', $stored_size, pack('L', 3 << 30 | 9), '0 1 2 .* method 3');
in_page('wide', $value, pack('L', 1), '0 1 2 TOAST value 1 .* chunks have 0');
in_page('wide', $relid, pack('L', 1), '0 1 2 .* said to be in relation 1,');
in_page('wide', $raw_size + 18, pack('L', 400000), '0 1 3 .* not compressed as');

my $chunks = table_page($toast);
($start, $data) = row($toast, 2);
finds('wide', $chunks, pointer(2), item(0, 3, 0), '0 1 . .* where one for byte');
finds('wide', $chunks, $data, pack('L', 1), '0 1 . .* invalid chunk at \(0,2\)');
finds('wide', $chunks, $data + 100, "\0" x 200, '0 1 3 compressed \w+ data');
finds('wide', $chunks, $kind, "\x11", '0 1 . block 0 of zheap file .* damaged');
in_page($toast, $data + 4, pack('l', -1), '0 2 - row is not a valid TOAST');

is(verify($_), '', "$_ is sound again") foreach @tables;

note 'files';
my ($table, $undo) = split /\|/, query(
	"SELECT pg_relation_filepath('plain'), path FROM undo_segments()
	 WHERE segment = $delete->{address} >> 20");
$session->quit;
$node->stop;
$node->corrupt_page_checksum($table, $_ * $size) for 0, 2;
$node->start;

sub reports
{
	return $node->safe_psql('postgres',
		"SELECT blkno, msg FROM verify_zheap($_[0])");
}

like(
	reports("'plain'"),
	qr/^0\|invalid page in block 0 .*\n2\|invalid page in block 2 [^\n]*$/,
	'unreadable pages are reported, and passed');
like(
	reports("'plain', on_error_stop => true"),
	qr/^0\|[^\n]*$/,
	'unless the check is to stop');
like(reports("'plain', startblock => 1"), qr/^2\|/, 'startblock');
is(reports("'plain', startblock => 1, endblock => 1"), '', 'endblock');
is(reports("'plain', skip => '$_'"), '', "skip $_")
  for 'all-visible', 'all-frozen';

$node->stop;
unlink $node->data_dir . "/$undo" or die "could not remove $undo: $!";
$node->start;
like(
	reports("'busy'"),
	qr/^0\|undo record \d+: could not open file "$undo"/,
	'a missing undo file');

done_testing();
