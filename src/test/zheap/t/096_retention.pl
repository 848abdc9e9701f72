
# How long the past is kept, what it gives way to, and how it is got rid of.

use strict;
use warnings FATAL => 'all';

use PastTest qw(expand fails gives mark sql start_past_node);
use PostgreSQL::Test::Utils;
use Test::More;
use ZheapTest qw(attach release require_injection_points wait_at wait_until);

plan skip_all => 'needs LD_PRELOAD as on Linux' if $^O ne 'linux';

my $scratch = PostgreSQL::Test::Utils::tempdir;
my $node = start_past_node('main', require_injection_points() . 'allow_in_place_tablespaces = on');
my $too_old = 'the oldest time that is kept is';

sub restart
{
	my ($mode) = @_;
	my $folder = $node->config_data('--pkglibdir');

	local $ENV{LD_PRELOAD} = "$folder/full_disk.so $folder/late_clock.so";
	local $ENV{FULL_DISK_BLOCKS} = "$scratch/blocks";
	local $ENV{LATE_CLOCK} = "$scratch/late";
	local $ENV{ASAN_OPTIONS} = ($ENV{ASAN_OPTIONS} // '') . ':verify_asan_link_order=0';
	$node->stop($mode);
	$node->start;
	return;
}

sub await
{
	my ($condition) = @_;

	return $node->poll_query_until('postgres', expand("SELECT $condition FROM pg_stat_undo"));
}

sub configure
{
	my ($name, $value) = @_;

	sql("ALTER SYSTEM SET $name = $value; SELECT pg_reload_conf()");
	return;
}

# Each call writes about 3 MB of undo, and leaves the table as it was.
sub churn
{
	my ($settings) = @_;

	return sql(($settings // '') . "UPDATE t SET label = ''; UPDATE t SET label = repeat('x', 1500)");
}

sub retain
{
	mark();
	churn(@_) for 1 .. 3;
	await('retained_bytes >= 7 * 2^20') or die 'no undo is retained';
	return;
}

sub on_disk
{
	my ($value) = @_;

	sql('CHECKPOINT');
	return scalar grep { (eval { slurp_file($_) } // '') =~ /$value/ } glob($node->data_dir . '/base/9/*');
}

restart('fast');
sql("CREATE EXTENSION injection_points; CREATE TABLE t (id int, label text); CREATE TABLE h (id int) USING heap;
	INSERT INTO t SELECT g, repeat('x', 1500) FROM generate_series(1, 2000) g; INSERT INTO h VALUES (1)");
my $whole = 'SELECT sum(length(label)) FROM t AS OF :t';
my $size = sql("SELECT pg_relation_size('t')");

gives("SELECT oldest_time BETWEEN now() - interval '16 min' AND now() - interval '15 min' FROM pg_stat_undo; SHOW undo_retention", 't 15min', 'the default');
sql('DELETE FROM h');
retain();
ok(await('horizon_age < 3'), 'retention does not hold the horizon');
gives("VACUUM h; SELECT pg_relation_size('h'), pg_relation_size('t') <= $size", '0|t', 'and tables are cleaned as without it');
restart('immediate');
ok(await('retained_bytes >= 7 * 2^20'), 'files are retained again after a crash');
gives($whole, 3000000, 'and can be read');

# The files go after a reader has listed them.
my $reader = $node->background_psql('postgres', on_error_stop => 0);
attach($node, 'undo-history-listed');
$reader->query_until(qr/sent/, "\\echo sent\n" . expand("SELECT count(*) FROM undo_changes(NULL::t, :t);\n"));
wait_at($node, 'undo-history-listed');
configure('undo_retention_size', 2);
ok(await('retained_bytes <= 2 * 2^20 AND oldest_time > :t'), 'undo_retention_size drops the oldest files');
release($node, 'undo-history-listed');
$reader->query('SELECT');
like($reader->{stderr}, qr/$too_old/, 'a reader who was at them gets no partial answer');
$reader->quit;
fails($whole, $too_old, 'nor does a later one');
gives('SELECT count(*) FROM t AS OF (SELECT oldest_time FROM pg_stat_undo)', 2000, 'the oldest time can be read');
configure('undo_retention_size', 'DEFAULT');

retain();
configure('undo_retention', 1);
ok(await('retained_bytes = 0'), 'files go when their time is up');
configure('undo_retention', 0);
ok(await('oldest_time IS NULL'), '0 keeps no past');
fails($whole, 'keeps no past', 'and says so');
configure('undo_retention', 'DEFAULT');
ok(await('oldest_time > :t'), 'it begins again when that is turned on');

retain();
my $offset = -s $node->logfile;
configure('max_undo_size', 20);
await("current_setting('max_undo_size') = '20MB'");
churn() for 1 .. 12;
ok(!$node->log_contains('WARNING|ERROR', $offset), 'it gives way to max_undo_size, without a warning');
fails($whole, $too_old, 'the oldest first');
configure('max_undo_size', 'DEFAULT');

sql("CREATE TABLESPACE spare LOCATION ''");
retain('SET undo_tablespaces = spare;');
gives("$whole; DROP TABLESPACE spare", 3000000, 'and to DROP TABLESPACE');
fails($whole, $too_old, 'which costs the past');

retain();
symlink $node->data_dir . '/base/5', "$scratch/blocks" or die "could not link: $!";
fails('INSERT INTO h VALUES (1)', 'No space left', 'on a disk that stays full');
gives('SELECT retained_bytes FROM pg_stat_undo', 0, 'a writer fails only when nothing is retained');
unlink "$scratch/blocks";

# Other tables' past shares the files, and stays.
for my $case (
	[ 'a table with keep_past off', 'WITH (keep_past = off)', sub { } ],
	[ 'a dropped database', '', sub { sql('DROP DATABASE vault') } ])
{
	my ($name, $options, $finish) = @$case;
	my $value = 'secret' . length $name;

	sql('DROP DATABASE IF EXISTS vault; CREATE DATABASE vault');
	mark();
	$node->safe_psql('vault', "CREATE TABLE s (a text, b text STORAGE EXTERNAL) $options;
		INSERT INTO s VALUES ('$value', repeat('$value', 900)); UPDATE s SET a = ''; DELETE FROM s");
	ok(on_disk($value), "undo has the old values of $name");
	$finish->();
	churn();
	ok(wait_until(sub { !on_disk($value) }), 'but does not retain them');
	gives($whole, 3000000, 'unlike those around them');
}

sql('ALTER TABLE t SET (keep_past = off)');
fails($whole, 'keep_past" is off', 'the option hides what is there');
fails("ALTER TABLE t RESET (keep_past); $whole", 'keep_past" was changed', 'for good');

mark();
my $writer = $node->background_psql('postgres');
$writer->query_safe("INSERT INTO t VALUES (0, 'regret'); DELETE FROM t WHERE id = 0");
ok(on_disk('regret'), 'a deleted value is retained');
fails('CREATE ROLE clerk; SET ROLE clerk; SELECT undo_forget()', 'permission denied', 'not everyone may drop the past');
sql('SELECT undo_forget()');
ok(!on_disk('regret'), 'undo_forget() takes it off the disk');
$writer->query_safe("INSERT INTO t VALUES (0, 'regret'); DELETE FROM t WHERE id = 0");
$writer->query_safe("BEGIN; UPDATE t SET id = id + 1; SELECT FROM t");
sql('SELECT undo_forget()');
$writer->query_safe('COMMIT');
$writer->quit;
ok(wait_until(sub { !on_disk('regret') }), 'or when a transaction ends that shares its file');
restart('immediate');
fails($whole, $too_old, 'durably');

mark();
sql('CREATE TABLE log (n int); INSERT INTO log VALUES (1)');
append_to_file("$scratch/late", '');
for my $step ([ 2, undef ], [ 3, 'immediate' ], [ 4, 'fast' ])
{
	sql('CHECKPOINT');
	restart($step->[1]) if $step->[1];
	sql("INSERT INTO log VALUES ($step->[0])");
}
like(($node->psql('postgres', expand('SELECT FROM t AS OF :t')))[2], qr/WARNING: .*clock has gone back/, 'a reader is told if the clock goes back');
gives('SET client_min_messages = error; SELECT after FROM undo_changes(NULL::log, :t) ORDER BY committed', '(1) (2) (3) (4)', 'commit times do not, even across restarts');
configure('undo_retention', 0);
ok(wait_until(sub { ($node->psql('postgres', expand('SELECT FROM t AS OF now()')))[2] !~ /WARNING/ }), 'without a past they follow it');
configure('undo_retention', 'DEFAULT');
ok(await('oldest_time <= now()'), 'and a new one begins');

done_testing();
