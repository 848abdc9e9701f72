
# Damaged undo gives an error that names it, and never a wrong row.  Formats
# that this server does not know are refused.

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;
use ZheapTest qw(check_rows crash create_stock digest open_changes
  start_zheap_node wait_for_rollback wait_until);

# The index cleaner would change the pages that are damaged here.
my $node = start_zheap_node('main', "max_prepared_transactions = 1");

sub query { return $node->safe_psql('postgres', shift); }

create_stock($node, 1000);
my $rows = digest($node, 'stock');
my $size = query('SHOW block_size');
my $table = query("SELECT pg_relation_filepath('stock')");

# Readers need the undo of a prepared transaction, even after a restart.
query(
	open_changes()
	  . join('', map { "UPDATE stock SET label = repeat('$_', 200);" } 'c' .. 'k')
	  . "PREPARE TRANSACTION 'p'");
my ($undo, $other) = split /\n/, query(
	'SELECT path FROM undo_segments() WHERE segment IN (SELECT segment FROM undo_records()
		WHERE xid::xid = (SELECT transaction FROM pg_prepared_xacts)) ORDER BY segment');
my $block = 50;
my $start = $block * $size;
$node->stop;

sub read_file { return slurp_file($node->data_dir . '/' . shift); }

sub write_file
{
	my ($path, $contents) = @_;

	open my $fh, '>:raw', $node->data_dir . "/$path"
	  or die "could not open $path: $!";
	print $fh $contents;
	close $fh or die "could not write $path: $!";
	return;
}

# Call a function while part of a file is replaced.
sub with_damage
{
	my ($path, $offset, $length, $bytes, $function) = @_;
	my $original = my $damaged = read_file($path);

	substr($damaged, $offset, $length, $bytes);
	write_file($path, $damaged);
	$function->();
	write_file($path, $original);
	return;
}

# Return a function that tests that each way to read all rows fails.
sub reads_fail
{
	my ($name, $message, $settings) = @_;

	return sub {
		$node->start;
		foreach my $method ('seqscan', 'indexscan')
		{
			my (undef, $stdout, $stderr) = $node->psql(
				'postgres', ($settings // '') . "
				SET enable_seqscan = off; SET enable_bitmapscan = off; SET enable_$method = on;
				SELECT count(label) FROM stock WHERE id > -1000000");
			like("$stdout$stderr", qr/ERROR:  $message/, "$name: $method fails");
		}
		$node->stop;
	};
}

my $unchecked = 'SET ignore_checksum_failure = on;';
my $damaged = qr/damaged undo at offset \d+ in block $block of file "$undo"/;

with_damage(
	$undo,
	$start + 1000,
	4, 'oops',
	reads_fail(
		'changed bytes', qr/invalid page in block $block of relation "$undo"/));
with_damage($undo, $start, $size, "\0" x $size,
	reads_fail('a page of zeroes', $damaged));
with_damage(
	$undo, $start, $size,
	substr(read_file($other), $start, $size),
	reads_fail("another segment's page", $damaged));
with_damage($undo, $start, length read_file($undo),
	'', reads_fail('a short file', qr/could not read blocks .* "$undo"/));

# The page header's pd_lower says that there are no records.
with_damage(
	$undo, $start + 12, 2,
	pack('S', 24),
	reads_fail('lost records', $damaged, $unchecked));

# Each kind of page ends with its version.
my $supported = 'format version 99, but this server supports versions? (up to )?\d';
with_damage(
	$undo,
	$start + $size - 2,
	2,
	pack('S', 99),
	reads_fail('undo version', qr/undo page .*$supported/, $unchecked));
with_damage(
	$table,
	$size - 1,
	1,
	pack('C', 99),
	reads_fail(
		'page version', qr/block 0 of zheap file "$table" has $supported/,
		$unchecked));

sub start_fails
{
	my ($name, $message) = @_;

	return sub {
		my $offset = -s $node->logfile;

		ok(!$node->start(fail_ok => 1), "$name: the server does not start");
		ok($node->log_contains(qr/FATAL:  $message/, $offset),
			"$name: it says why");
	};
}

with_damage('base/9/1', $size - 2, 2, pack('S', 99),
	start_fails('control file version', qr/undo has $supported/));
with_damage(
	'base/9/1',
	30, 4, 'oops',
	start_fails(
		'control file damage',
		qr{undo control file "base/9/1" is missing or damaged}));

$node->start;
check_rows($node, $rows, 'the rows are back with the original files');
query("ROLLBACK PREPARED 'p'");
check_rows($node, $rows, 'and the transaction can be rolled back');

# After a crash only its undo says that a transaction has to be rolled back.
ok(wait_for_rollback($node), 'the rollback is completed');
$node->restart;
my $session = $node->background_psql('postgres');
$undo = $session->query_safe(
	"BEGIN; UPDATE stock SET label = repeat('z', 200);
	 SELECT DISTINCT path FROM undo_records() JOIN undo_segments() USING (segment)
	 WHERE xid = pg_current_xact_id()");
query('CHECKPOINT');
crash($node, $session);

with_damage(
	$undo, 0, $size,
	"\0" x $size,
	sub {
		my $offset = -s $node->logfile;

		# The search has either failed or ended.
		$node->start;
		wait_until(
			sub {
				$node->log_contains(qr/damaged undo/, $offset)
				  || query(
					"SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'UndoLauncherMain'"
				  );
			}) or die 'the search does not end';
		my (undef, $stdout, $stderr) = $node->psql('postgres',
			"SELECT count(*) FROM stock WHERE label LIKE 'z%'");

		like(
			"$stdout$stderr",
			qr/ERROR:  damaged undo .* block 0 of file "$undo"/,
			'zeroes hide a crashed transaction: reading fails');
		$node->stop;
	});

done_testing();
