
# The limits that fail a writer.

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;
use UndoGrowth qw(attempt create_ballast grow megabyte open_reader reconfigure);
use ZheapTest qw(digest start_zheap_node);

my $node = start_zheap_node('main', 'max_prepared_transactions = 3',
	auth_extra => [ '--create-role' => 'batch' ]);

sub query { return $node->safe_psql('postgres', shift); }

sub messages
{
	my ($sql, $user) = @_;
	my (undef, undef, $messages) = $node->psql(
		'postgres',
		"\\set VERBOSITY verbose\n$sql",
		extra_params => [ defined $user ? ('--username', $user) : () ]);
	return $messages;
}

create_ballast($node);
query(
	q{
	CREATE TABLE small AS SELECT id, 0 AS n FROM generate_series(1, 9) id;
	CREATE TABLE plain USING heap AS SELECT 0 AS n});

is( query('SHOW max_undo_size; SHOW transaction_undo_limit; SHOW undo_limit_action'),
	"-1\n-1\nfail_writer",
	'the limits are off by default');
like(messages("ALTER SYSTEM SET max_undo_size = '100kB'"),
	qr/must be at least 1MB, or -1/, 'a size that rounds to nothing is refused');

# The limit of a transaction.
query("CREATE ROLE batch LOGIN; ALTER ROLE batch SET transaction_undo_limit = '2400kB'");
my $rows = digest($node, 'ballast');
is(messages(megabyte() x 4, 'batch'), '', 'each transaction starts from zero');
like(messages('SET transaction_undo_limit = -1', 'batch'),
	qr/permission denied/, 'a role cannot lift its limit');

my $output = messages('BEGIN;' . megabyte() x 2 . 'COMMIT', 'batch');
like($output,
	qr/WARNING: .* takes 192\dkB of the 2400kB .*\nDETAIL:  It is transaction \d+, of the session with PID \d+/,
	'there is a warning at 80%');
is(scalar(() = $output =~ /WARNING|ERROR/g), 1, 'and only one');
like(messages('BEGIN;' . megabyte() x 3 . 'COMMIT', 'batch'),
	qr/ERROR:  53400: undo of the transaction has reached "transaction_undo_limit" \(2400kB\)/,
	'the writer fails at the limit');
is(digest($node, 'ballast'), $rows, 'and is rolled back');

my ($session) = open_reader($node,
	"SET transaction_undo_limit = '100kB'; UPDATE small SET n = 1 WHERE id = 1");
is(attempt($session, megabyte()), '53400', 'a session can have a limit');
is(attempt($session, 'DELETE FROM small'), '53400', 'undo that was rolled back still counts');
is(attempt($session, 'UPDATE plain SET n = 1; CREATE TABLE more (n int) USING heap'),
	'', 'heap is not limited');
is(attempt($session, 'COMMIT'), '', 'nor is COMMIT');
is(query('SELECT sum(n) FROM small'), '1', 'which keeps what was written');
is(attempt($session, megabyte()), '53400', 'the next transaction is');
$session->quit;

query(
	'CREATE TABLE late (n int);
	 CREATE FUNCTION fill() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN ' . megabyte() . ' RETURN NULL; END$$;
	 CREATE CONSTRAINT TRIGGER fill AFTER INSERT ON late INITIALLY DEFERRED
		FOR EACH ROW EXECUTE FUNCTION fill()');
like(messages("SET transaction_undo_limit = '100kB'; BEGIN; INSERT INTO late VALUES (1); COMMIT"),
	qr/ERROR:  53400/, 'a deferred trigger is limited');

my ($reader, $reader_pid) = open_reader($node);
grow($node, 2);
like(messages("SET transaction_undo_limit = '1MB'; VACUUM FULL ballast"),
	qr/ERROR:  53400/, 'a rewrite that copies old versions is limited');
$reader->quit;

# The limit of the cluster.
$node->poll_query_until('postgres', 'SELECT closed_bytes = 0 FROM pg_stat_undo')
  or die 'undo is not discarded';
reconfigure($node, 'max_undo_size', '10MB');
unlike(grow($node, 24), qr/ERROR/, 'writers pass any amount of undo that nobody holds');
$node->poll_query_until('postgres', 'SELECT closed_bytes = 0 FROM pg_stat_undo')
  or die 'undo is not discarded';

($reader, $reader_pid) = open_reader($node);
query('UPDATE small SET n = 1 WHERE id = 9');
query("BEGIN; UPDATE small SET n = 1 WHERE id = $_; PREPARE TRANSACTION 'p$_'") foreach 2, 3;
my %open = map { $_ => (open_reader($node, "UPDATE small SET n = 1 WHERE id = $_"))[0] } 4 .. 6;

is(grow($node, 6), '', 'nothing is said below 80%');
$output = grow($node, 6);
like($output,
	qr/WARNING: .* undo takes [89]MB of the 10MB .*\nDETAIL:  The oldest undo is held by the session with PID $reader_pid\./,
	'the warning at 80% names the reader');
like($output,
	qr/ERROR:  53400: undo has reached "max_undo_size" \(10MB\)\nDETAIL: .* PID $reader_pid\./,
	'so does the error at the limit');
like(messages('INSERT INTO small VALUES (0, 0)'), qr/53400/, 'every writer fails then');
is(query('SELECT pg_size_pretty(closed_bytes) FROM pg_stat_undo'), '10 MB', 'undo grows no more');
is(attempt($reader, 'SELECT count(*), sum(hashtextextended(t::text, 0)) FROM ballast t'),
	$rows, 'the reader is unharmed');
$reader->quit;

my $xid = query("SELECT transaction FROM pg_prepared_xacts WHERE gid = 'p2'");
query('UPDATE plain SET n = 2; CREATE TABLE empty (n int); DROP TABLE more; VACUUM ballast');
like(messages(megabyte()), qr/held by prepared transaction $xid\./, 'the next holder is named');

is( messages(
		'CREATE MATERIALIZED VIEW summary USING heap AS SELECT max(n) FROM plain;
		 CREATE UNIQUE INDEX ON summary (max); UPDATE plain SET n = 3;
		 REFRESH MATERIALIZED VIEW CONCURRENTLY summary'),
	'',
	'a materialized view on heap is not limited');

is(attempt($open{4}, 'COMMIT'), '', 'COMMIT works at the limit');
is(attempt($open{5}, 'ROLLBACK'), '', 'and ROLLBACK');
is(attempt($open{6}, "PREPARE TRANSACTION 'p6'"), '', 'and PREPARE TRANSACTION');
$_->quit foreach values %open;

$node->restart;
like(messages(megabyte()), qr/53400/, 'a restart does not forget the size');
is(messages("COMMIT PREPARED 'p6'; ROLLBACK PREPARED 'p3'; COMMIT PREPARED 'p2'"),
	'', 'prepared transactions end either way');
is(query("SELECT string_agg(id::text, ' ' ORDER BY id) FROM small WHERE n = 1"),
	'1 2 4 6 9', 'with the right rows');
$node->poll_query_until('postgres', 'SELECT count(*) = 0 FROM pg_stat_progress_rollback')
  or die 'the search does not end';
unlike(grow($node, 1), qr/ERROR/, 'a writer can go on as soon as the holders are gone');

like(messages('BEGIN;' . megabyte() x 12),
	qr/ERROR:  53400: undo has reached .*\nDETAIL: .* the session with PID/,
	'one transaction can reach the limit by itself');

done_testing();
