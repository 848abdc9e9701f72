
# A VACUUM (FULL, CONCURRENTLY) that ends badly, at any step, leaves the old table and nothing else.

use strict;
use warnings FATAL => 'all';

use FindBin;
use lib "$FindBin::RealBin/..";

use OnlineTest qw(@ENGINES change_items check_items create_items finish items move_on start_rewrite);
use PostgreSQL::Test::Utils;
use Test::More;
use ZheapTest qw(crash release require_injection_points start_zheap_node wait_until);

my $node = start_zheap_node('main', require_injection_points() . "wal_level = replica\nmax_wal_size = 1GB");
my $scratch = PostgreSQL::Test::Utils::tempdir;

sub sql { return $node->safe_psql('postgres', shift) }

sql('CREATE EXTENSION injection_points');
my $directory = $node->data_dir . '/base/5';

# A dropped file is emptied at once, and goes at the next checkpoint.
sub strays
{
	my %known = map { $_ => 1 } split /\n/, sql('CHECKPOINT; SELECT pg_relation_filenode(oid) FROM pg_class');

	return (grep { m{/(\d+)[^/]*$} && !$known{$1} } glob "$directory/*"), glob $node->data_dir . '/base/pgsql_tmp/*';
}

my $catalogs = q{SELECT (SELECT count(*) FROM pg_class), (SELECT count(*) FROM pg_depend), pg_relation_filenode('item'),
	(SELECT count(pg_stat_get_captured_changes(pid)) FROM pg_stat_activity)};

sub check_untouched
{
	my ($engine, $items, $before, $name) = @_;

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	check_items($node, $engine, $items, "$name: the table is whole");
	wait_until(sub { !strays() });
	is_deeply([ sql($catalogs), strays() ], [$before], "$name: nothing is left");
	return;
}

my $signal = "(pid) FROM pg_stat_activity WHERE application_name = 'rewrite'";
my @points = qw(before-copy rows-copied indexes-built rows-erased before-lock locked swapped);
my $turn = 0;
foreach my $end (qw(cancel terminate crash))
{
	foreach my $point (@points)
	{
		my ($from, $to) = @ENGINES[ $turn % 3, ($turn + int($turn / 3)) % 3 ];

		$turn++;
		create_items($node, $from, 1500);
		my $before = sql($catalogs);
		my $rewrite = start_rewrite($node, $to, 'online-before-copy');
		sql(change_items(1));
		my $items = items($node);
		move_on($node, 'online-before-copy', "online-$point") if $point ne 'before-copy';

		if ($end eq 'crash')
		{
			sql('CHECKPOINT') if $turn % 2;
			crash($node, $rewrite);
			$node->start;
		}
		else
		{
			sql("SELECT pg_${end}_backend$signal; SELECT injection_points_detach('online-$point')");
			if ($end eq 'cancel')
			{
				like(finish($rewrite), qr/57014/, "canceled at $point");
			}
			else
			{
				$node->poll_query_until('postgres', "SELECT count(*) = 0 FROM pg_stat_activity WHERE application_name = 'rewrite'");
				$rewrite->{run}->kill_kill;
			}

			# A waiter that is interrupted keeps its place among the injection points.
			$node->restart;
		}
		check_untouched($from, $items, $before, "$end at $point, from $from to $to");
	}
}

# An error in an index's expression, for a row that only the new table's index is asked about.
create_items($node, 'heap', 1500);
sql(
	q{CREATE FUNCTION fragile(int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS
		$$ BEGIN RETURN 1 / ($1 > 0 OR current_setting('application_name') <> 'rewrite')::int; END $$;
	CREATE INDEX ON item (fragile(id))});
{
	my $before = sql($catalogs);
	my $rewrite = start_rewrite($node, 'zheap', 'online-before-lock');

	sql('INSERT INTO item VALUES (-1)');
	my $items = items($node);
	release($node, 'online-before-lock');
	like($rewrite->query('') . $rewrite->{stderr}, qr/22012/, 'an error under the lock');
	check_untouched('heap', $items, $before, 'the error');
	$rewrite->{stderr} = '';
	is(finish($rewrite, 'RESET application_name; VACUUM (FULL, CONCURRENTLY) item'), '', 'the session can try again');
}

# A full disk.
{
	local $ENV{LD_PRELOAD} = $node->config_data('--pkglibdir') . '/full_disk.so';
	local $ENV{FULL_DISK_BLOCKS} = "$scratch/blocks";
	local $ENV{ASAN_OPTIONS} = ($ENV{ASAN_OPTIONS} // '') . ':verify_asan_link_order=0';
	$node->stop;
	$node->start;
}
foreach my $point (qw(before-copy rows-copied before-lock))
{
	foreach my $engine (@ENGINES)
	{
		create_items($node, 'zheap', 1500);
		my $before = sql($catalogs);
		my $rewrite = start_rewrite($node, $engine, "online-$point");

		sql(change_items(1));
		my $items = items($node);
		symlink $directory, "$scratch/blocks" or die "could not link: $!";
		release($node, "online-$point");
		like(finish($rewrite), qr/53100/, "the disk is full at $point, to $engine");
		unlink "$scratch/blocks";
		check_untouched('zheap', $items, $before, 'the full disk');
	}
}

# A crash just after the commit, also where the new files skip WAL or are unlogged.
foreach my $level (qw(replica minimal))
{
	$node->append_conf('postgresql.conf', "wal_level = $level");
	$node->restart;
	foreach my $engine (@ENGINES)
	{
		create_items($node, 'heap', 1500);
		my $rewrite = start_rewrite($node, $engine, 'online-before-copy');

		sql(change_items(1));
		move_on($node, 'online-before-copy', 'online-before-lock');
		sql('CHECKPOINT;' . change_items(2));
		my $items = items($node);
		release($node, 'online-before-lock');
		finish($rewrite);
		crash($node);
		$node->start;
		check_items($node, $engine, $items, "$level: a crash after the conversion to $engine");
	}
}
foreach my $engine (@ENGINES)
{
	create_items($node, 'zheap', 1500, 'UNLOGGED');
	my $rewrite = start_rewrite($node, $engine, 'online-before-copy');

	sql(change_items(1));
	my $items = items($node);
	release($node, 'online-before-copy');
	finish($rewrite);
	check_items($node, $engine, $items, "an unlogged table becomes $engine");
	crash($node);
	$node->start;
	is(sql('INSERT INTO item VALUES (1); SET enable_seqscan = off; SELECT count(*) FROM item WHERE id > 0'),
		1, 'and is empty after a crash');
}

$node->stop;
done_testing();
