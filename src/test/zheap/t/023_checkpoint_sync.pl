
# A checkpoint or restartpoint writes and syncs all undo from before it, whoever
# wrote the pages out.  At DEBUG1 the checkpointer names each file that it syncs.

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;
use ZheapTest qw(create_stock open_changes start_standby start_zheap_node);

my $primary = start_zheap_node('primary', "wal_keep_size = 1GB\n",
	allows_streaming => 1);

create_stock($primary, 1000);
$primary->safe_psql(
	'postgres', q{
	CREATE EXTENSION pg_buffercache;
	CREATE UNLOGGED TABLE scratch AS TABLE stock});
my $standby = start_standby('standby', $primary);

foreach my $node ($primary, $standby)
{
	$node->append_conf('postgresql.conf',
		"fsync = on\nlog_min_messages = debug1\nlog_checkpoints = on");
	$node->restart;
}

# The files with records from the open transaction, and the control file.
sub undo_files
{
	my ($session, $condition) = @_;

	return 'base/9/1', split /\n/, $session->query_safe(
		"SELECT DISTINCT path FROM undo_records() JOIN undo_segments() USING (segment)
		 WHERE xid = pg_current_xact_id() AND $condition");
}

sub unsynced
{
	my ($node, $offset, @files) = @_;
	my %synced = map { $_ => 1 }
	  slurp_file($node->logfile, $offset) =~ /checkpoint sync: .* file=(\S+)/g;

	return join ' ', grep { !$synced{$_} } @files;
}

my $dirty = 'SELECT count(*) FROM pg_buffercache WHERE reldatabase = 9 AND isdirty';
my $rewrite = join '',
  map { "UPDATE stock SET label = repeat('$_', 200);" } 'c' .. 'p';

my $session = $primary->background_psql('postgres');

foreach my $writer ('the checkpointer', 'a backend')
{
	my %offset = map { $_->name => -s $_->logfile } $primary, $standby;

	$session->query_safe(open_changes() . $rewrite);
	my @files = undo_files($session, 'logged');
	cmp_ok(scalar @files, '>', 3, "$writer: the undo fills several files");

	foreach my $node ($primary, $standby)
	{
		my $name = "$writer, " . $node->name;

		$primary->wait_for_replay_catchup($standby) if $node == $standby;
		$node->safe_psql('postgres', 'SELECT pg_buffercache_evict_all()')
		  if $writer eq 'a backend';
		$node->safe_psql('postgres', 'CHECKPOINT');
		is($node->safe_psql('postgres', "$dirty AND relfilenode <> 1"),
			0, "$name: all undo is written");
		is(unsynced($node, $offset{ $node->name }, @files),
			'', "$name: and synced");
	}
	$session->query_safe('ROLLBACK');
}

# Unlogged tables survive a clean shutdown, so their undo must.
my $offset = -s $primary->logfile;
$session->query_safe("BEGIN; UPDATE scratch SET label = ''");
my (undef, @files) = undo_files($session, 'NOT logged');
ok(scalar @files, 'there is unlogged undo');
$primary->stop;
$session->quit;
is(unsynced($primary, $offset, @files), '', 'a shutdown syncs it');

done_testing();
