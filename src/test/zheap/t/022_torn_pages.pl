
# Recovery mends pages that a crash has left half written, and resets unlogged
# undo along with its tables.

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;
use ZheapTest qw(check_rows crash create_stock digest fill_segments
  open_changes start_zheap_node wait_for_rollback);

my $node = start_zheap_node('main',
	"shared_buffers = 16MB\nbgwriter_lru_maxpages = 0");

sub query { return $node->safe_psql('postgres', shift); }

create_stock($node, 1000);
query('CREATE EXTENSION pg_buffercache');
my $block_size = query('SHOW block_size');
my $half = $block_size / 2;

sub read_files
{
	my @paths = split /\n/,
	  query(
		"SELECT pg_relation_filepath('stock')
		 UNION SELECT path FROM undo_segments() UNION SELECT 'base/9/1'");

	# A segment from before the last crash may be discarded at any moment.
	return map {
		$_ => eval { slurp_file($node->data_dir . "/$_") } // ''
	} @paths;
}

# Put one half of each changed page back as it was.  Return how many there are.
sub tear
{
	my ($path, $old, $offset) = @_;
	my $file = $node->data_dir . "/$path";
	my $new = slurp_file($file);
	my $torn = 0;

	$old .= "\0" x (length($new) - length($old));
	for (my $at = $offset; $at < length $new; $at += $block_size)
	{
		my $was = substr($old, $at, $half);
		$torn++ if substr($new, $at, $half, $was) ne $was;
	}
	open my $fh, '>:raw', $file or die "could not open $file: $!";
	print $fh $new;
	close $fh or die "could not write $file: $!";
	return $torn;
}

foreach my $offset (0, $half)
{
	my $name = $offset ? 'old second halves' : 'old first halves';

	# Its undo begins before the checkpoint, and goes on in the same page.
	my $session = $node->background_psql('postgres');
	$session->query_safe('BEGIN; UPDATE stock SET n = 0 WHERE id % 10 = 6');
	query('CHECKPOINT');
	my %old = read_files();

	$session->query_safe(open_changes() =~ s/BEGIN;//r);
	query('UPDATE stock SET n = n + 1 WHERE id % 10 = 7');
	fill_segments($node);
	my $rows = digest($node, 'stock');
	query('SELECT pg_buffercache_evict_all()');
	my %new = read_files();
	my $table = query("SELECT pg_relation_filepath('stock')");
	crash($node, $session);

	my %torn = map { $_ => tear($_, $old{$_} // '', $offset) }
	  grep { -e $node->data_dir . "/$_" } keys %new;
	cmp_ok(delete $torn{$table}, '>', 10, "$name: table pages are torn");
	is(delete $torn{'base/9/1'}, $offset ? 0 : 1, "$name: the control page");
	cmp_ok(scalar(grep { $_ > 10 } values %torn),
		'>', 1, "$name: undo pages are torn");

	$node->start;
	check_rows($node, $rows, "$name: rows after recovery");
	ok(wait_for_rollback($node), "$name: the rollback is completed");
	check_rows($node, $rows, "$name: rows after the rollback");
}

# A control page that is beyond recognition is mended too.
query('CHECKPOINT');
fill_segments($node);
my $rows = digest($node, 'stock');
crash($node);
tear('base/9/1', 'x' x $block_size, $_) foreach 0, $half;
$node->start;
check_rows($node, $rows, 'rows after the control page was overwritten');

my $unlogged = 'SELECT path FROM undo_segments() WHERE NOT logged';
query(
	'CREATE UNLOGGED TABLE scratch (id int PRIMARY KEY, label text);
	 INSERT INTO scratch SELECT g, repeat(\'u\', 1000) FROM generate_series(1, 2000) g'
);
my $session = $node->background_psql('postgres');
$session->query_safe(open_changes() . "UPDATE scratch SET label = ''");
my @files = map { $node->data_dir . "/$_" } split /\n/, query($unlogged);
cmp_ok(scalar @files, '>', 1, 'there is unlogged undo');
query('CHECKPOINT');
crash($node, $session);
$node->start;

is(join(' ', grep { -e } @files), '', 'recovery removes unlogged undo');
is(query('SELECT count(*) FROM scratch'), 0, 'and empties its table');
ok(wait_for_rollback($node), 'logged changes of the transaction are rolled back');
check_rows($node, $rows, 'and the logged rows are right');
is( query(
		"INSERT INTO scratch VALUES (1, 'kept');
		 BEGIN; UPDATE scratch SET label = 'lost'; ROLLBACK; TABLE scratch"),
	'1|kept',
	'the unlogged table can be used again');
ok(!$node->log_contains(qr/ERROR:|WARNING:/), 'the server has not complained');

done_testing();
