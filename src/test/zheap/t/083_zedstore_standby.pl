
# Packing under a standby's queries; backups, promotion and logical decoding.

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;
use UndoGrowth qw(attempt reconfigure);
use ZedstoreTest qw(check_cursors check_model check_repacked create_packed label_pages load open_cursors
  resume start_zedstore_node stop_at storage summary twice);
use ZheapTest qw(crash require_injection_points start_query start_standby wait_at wait_until);

my $primary = start_zedstore_node(
	'primary',
	require_injection_points()
	  . "wal_consistency_checking = 'zheap,zedstore'\nwal_keep_size = 1GB\nsummarize_wal = on\n"
	  . "max_standby_streaming_delay = 0\nwal_receiver_status_interval = 1s",
	allows_streaming => 'logical');

sub query { return $primary->safe_psql('postgres', shift); }

my $scatter = 'UPDATE stock SET n = -n WHERE id % 10 = 1 AND id > 100 AND id <= 700';
my $vacuum = 'VACUUM (TRUNCATE false) stock';
my ($packer, $writer) = map { $primary->background_psql('postgres') } 1 .. 2;

# Pruning a catalog would conflict with every older snapshot, as in PostgreSQL.
query("SELECT pg_create_logical_replication_slot('catalogs', 'pgoutput')");

# The base backup is taken between two steps of packing.
create_packed($primary, 1400, $scatter);
stop_at($primary, $packer, 'zedstore-group-replaced', 'VACUUM stock');
my $standby = start_standby('standby', $primary);

sub catch_up
{
	$primary->wait_for_catchup($standby, 'replay', query("SELECT pg_logical_emit_message(false, 'flush', '', true)"));
	return;
}

check_model($standby, 'a backup from the middle of packing');
resume($primary, $packer, 'zedstore-group-replaced');
catch_up();
check_model($standby, 'rows after packing and truncation');
is(storage($standby, '*'), storage($primary, '*'), 'the standby stores them alike');

# Between two backups, pages are freed, cut off, and made again.
query(twice(load(2001, 2700)) . twice('UPDATE stock SET n = 0 WHERE id % 70 = 0'));
$primary->backup('later', backup_options => [ '--incremental' => $primary->backup_dir . '/standby/backup_manifest' ]);
my $restored = PostgreSQL::Test::Cluster->new('restored');
$restored->init_from_backup($primary, 'later', combine_with_prior => ['standby']);
$restored->start;
check_model($restored, 'an incremental backup');
check_repacked($restored, 'an incremental backup');
$restored->stop;

# A standby crashes after a restartpoint, and replays packing again.
query('CHECKPOINT');
catch_up();
$standby->safe_psql('postgres', 'CHECKPOINT');
query('VACUUM stock;' . twice($scatter));
catch_up();
crash($standby);
$standby->start;
catch_up();
check_model($standby, "rows after a standby's crash");

# Wait until the standby's feedback, if it has any, covers all that has committed.
sub wait_for_feedback
{
	my $xid = query('SELECT pg_snapshot_xmax(pg_current_snapshot())::xid');

	wait_until(sub { query("SELECT age(backend_xmin) <= age('$xid'::xid) FROM pg_stat_replication") eq 't' })
	  or die 'no feedback';
	return;
}

# Snapshots that see every change outlast packing, with or without feedback.
sub span_packing
{
	my ($name, $feedback) = @_;
	my ($reader, $scanner) = map { $standby->background_psql('postgres') } 1 .. 2;

	create_packed($primary, 1400, $scatter);
	catch_up();
	wait_for_feedback() if $feedback;
	my $rows = query(summary('model'));
	my %old = map { $_ => 1 } label_pages($primary);
	my @cursors = open_cursors($reader, 300, 1000);
	stop_at($standby, $scanner, 'zedstore-scan-before-group', summary('stock'));

	query($vacuum);
	is(storage($primary, 'row_pages'), 0, "$name: all is packed");

	# The undo of what follows must stay, which without feedback takes a snapshot on the primary.
	$writer->query_safe('BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1') unless $feedback;
	query(twice(load(5001, 8000)) . twice('UPDATE stock SET n = 0 WHERE id % 20 = 0'));
	ok(scalar(grep { $old{$_} } label_pages($primary)), "$name: a load has pages of the old group");
	catch_up();

	is(resume($standby, $scanner, 'zedstore-scan-before-group'), $rows, "$name: a scan outlasts its group");
	check_cursors($reader, "$name: so do cursors", @cursors);
	check_model($standby, "$name: a new snapshot's rows");
	$_->quit for $reader, $scanner;
	$writer->query_safe('COMMIT') unless $feedback;
	return;
}

# Return what older snapshots get from each kind of scan once a change has been vacuumed, and
# what they should.
sub read_past
{
	my ($change, $feedback) = @_;
	my @scans = (
		summary('stock'),
		'SET enable_seqscan = off; SET enable_bitmapscan = off;' . summary('stock', 'id > 0'),
		'SET enable_seqscan = off; SET enable_indexscan = off;' . summary('stock', 'id > 0'),
		'SET enable_seqscan = off; SET enable_bitmapscan = off; SELECT count(*) FROM stock WHERE id > 0');
	my @readers = map { $standby->background_psql('postgres', on_error_stop => 0) } @scans;

	catch_up();
	my @expected = map { $readers[$_]->query_safe("BEGIN ISOLATION LEVEL REPEATABLE READ; $scans[$_]") } 0 .. $#scans;
	wait_for_feedback() if $feedback;
	query(twice($change) . $vacuum);
	catch_up();

	# A conflict may have ended the session.
	my @found = map {
		eval { attempt($readers[$_], $scans[$_]) }
		  // ($readers[$_]{stderr} =~ /conflict with recovery/ ? '40001' : $@)
	} 0 .. $#scans;
	$_->{run}->kill_kill for @readers;
	return \@found, \@expected;
}

my %changes = (
	'an update' => 'UPDATE stock SET n = 0 WHERE id % 100 = 0',
	'a load' => load(2001, 2700),
	'deleting a whole group' => 'DELETE FROM stock');

span_packing('without feedback');
foreach my $name (sort keys %changes)
{
	create_packed($primary, 1000);

	# With no group to be merged with, the load is only settled.
	query(twice('TRUNCATE stock')) if $name eq 'a load';
	my ($found, $expected) = read_past($changes{$name});
	is(storage($primary, 'row_pages'), 0, "$name is packed under older snapshots");
	is_deeply([ map { $found->[$_] eq '40001' ? $expected->[$_] : $found->[$_] } 0 .. $#$found ],
		$expected, "$name: they get their own rows or a conflict");
}

create_packed($primary, 1000);
reconfigure($standby, 'hot_standby_feedback', 'on');
my ($found, $expected) = read_past(join(';', @changes{ 'an update', 'deleting a whole group', 'a load' }), 1);
is_deeply($found, $expected, 'with feedback, older snapshots get their own rows');
wait_for_feedback();
span_packing('with feedback', 1);
reconfigure($standby, 'hot_standby_feedback', 'off');
wait_until(sub { query('SELECT backend_xmin IS NULL FROM pg_stat_replication') eq 't' }) or die 'feedback stays';

# Row pages and a group are moved under cursors.  A lock on the primary holds up the truncation.
create_packed($primary, 1400, $scatter);
$writer->query_safe('BEGIN; SELECT FROM stock WHERE id = 690 FOR UPDATE');
catch_up();
my $reader = $standby->background_psql('postgres');
my @cursors = open_cursors($reader, 685);
start_query($packer, 'VACUUM stock');
wait_at($primary, 'VacuumTruncate');
$writer->query_safe(twice('UPDATE stock SET n = 0 WHERE id % 10 = 0'));
catch_up();
check_cursors($reader, "a standby's cursors outlast a move", @cursors);
$reader->quit;
$writer->query_safe('COMMIT');
$packer->query_safe('');

# Promotion, with one load in progress, one prepared, and packing half done.
create_packed($primary, 1000, $scatter);
$writer->query_safe('BEGIN;' . twice(load(2001, 2700)) . twice('DELETE FROM stock WHERE id % 900 = 0'));
query('BEGIN;' . twice(load(3001, 3700)) . "PREPARE TRANSACTION 'load'");
stop_at($primary, $packer, 'zedstore-group-written', $vacuum);
catch_up();
check_model($standby, 'a standby does not see loads in progress');
$standby->promote;
check_model($standby, 'rows after promotion');
$standby->safe_psql('postgres', "COMMIT PREPARED 'load';" . twice(load(2001, 2700)));
check_model($standby, 'one load commits, and the keys of the other are free');
wait_until(sub { storage($standby, 'groups') == 3 }) or die 'the load is not rolled back';
check_repacked($standby, 'promotion');
$standby->stop;

resume($primary, $packer, 'zedstore-group-written');
$_->quit for $packer, $writer;
query("ROLLBACK PREPARED 'load'; SELECT pg_drop_replication_slot('catalogs')");

# Logical decoding gives heap's stream.
foreach my $engine (qw(heap zedstore))
{
	query("CREATE DATABASE $engine; ALTER DATABASE $engine SET storage_engine = $engine");
	$primary->safe_psql(
		$engine, "CREATE TABLE stock (id int PRIMARY KEY, n int, label text STORAGE external);
		SELECT pg_create_logical_replication_slot('$engine', 'test_decoding', false, true)");
}

sub same_stream
{
	my ($name, $script, $pattern) = @_;
	my %stream;

	foreach my $engine (qw(heap zedstore))
	{
		$primary->safe_psql($engine, $script);
		$stream{$engine} = $primary->safe_psql($engine,
			"SELECT data FROM pg_logical_slot_get_changes('$engine', NULL, NULL, 'include-xids', '0', 'skip-empty-xacts', '1')");
	}
	ok($stream{zedstore} =~ $pattern, "$name: decoded");
	ok($stream{zedstore} eq $stream{heap}, "$name: as on heap");
	return;
}

my $long = join '', map { sprintf '%x', $_ * 2654435761 % 4294967296 } 1 .. 900;
same_stream('INSERT', load(1, 1000), qr/INSERT: id\[integer\]:1000 /);
same_stream(
	'COPY, with large values',
	"COPY stock FROM stdin;\n" . join('', map { "$_\t\\N\t" . ($_ % 400 ? 'x' x 200 : $long) . "\n" } 1001 .. 2000) . "\\.\n",
	qr/$long.*$long/s);
same_stream(
	'savepoints and a prepared load',
	'BEGIN; SAVEPOINT s;' . load(2001, 2700) . '; ROLLBACK TO s;' . load(3001, 3700)
	  . "; PREPARE TRANSACTION 'load'; COMMIT PREPARED 'load'; BEGIN;" . load(4001, 4700) . '; ROLLBACK',
	qr/:3700 .*COMMIT PREPARED/s);
my $id = 0;
foreach my $identity (qw(DEFAULT FULL))
{
	is($primary->safe_psql('zedstore', "VACUUM stock; SELECT packed_rows > 2600, row_pages FROM pg_zedstore_rows('stock')"),
		't|0', "replica identity $identity: the rows are packed");
	$id++;
	same_stream(
		"replica identity $identity", "
		ALTER TABLE stock REPLICA IDENTITY $identity;
		UPDATE stock SET n = 0 WHERE id = $id;
		UPDATE stock SET n = $id WHERE id = 1200;
		UPDATE stock SET id = -id WHERE id = 100 + $id;
		UPDATE stock SET label = repeat(label, 5) WHERE id = 200 + $id;
		DELETE FROM stock WHERE id = 1200 + 400 * $id;
		INSERT INTO stock VALUES (300 + $id) ON CONFLICT (id) DO UPDATE SET n = 0;
		VACUUM stock", qr/UPDATE.*unchanged-toast-datum.*DELETE.*UPDATE/s);
}
same_stream('a rewrite', 'VACUUM FULL stock; DELETE FROM stock WHERE id = 9', qr/^BEGIN\n.*DELETE.*\nCOMMIT$/);

done_testing();
