
# The past on a standby, after a promotion, and of a commit that is under way.

use strict;
use warnings FATAL => 'all';

use PastTest qw(commit expand mark sql start_past_node);
use PostgreSQL::Test::Utils;
use Test::More;
use ZheapTest qw(start_standby wait_until);

my $primary = start_past_node('primary', 'wal_consistency_checking = all', allows_streaming => 1);

sql('CREATE TABLE rows (n int) USING zheap; CREATE TABLE columns (n int) USING zedstore;
	INSERT INTO rows SELECT generate_series(1, 20000); INSERT INTO columns TABLE rows');
my $standby = start_standby('standby', $primary);
my $first = mark();
my $totals = expand('SELECT (SELECT sum(n) FROM rows AS OF :t), (SELECT sum(n) FROM columns AS OF :t)');
my $before = '200010000|200010000';

sub error_of { return ($standby->psql('postgres', expand(shift)))[2] }

sql("UPDATE rows SET n = 0; DELETE FROM columns WHERE n > 100;
	BEGIN; UPDATE columns SET n = 0; PREPARE TRANSACTION 'p'; COMMIT PREPARED 'p'; VACUUM rows, columns");
my $xid = commit('INSERT INTO rows VALUES (1)');
$primary->wait_for_replay_catchup($standby);
is($standby->safe_psql('postgres', $totals), $before, 'a standby reads the past');
is($standby->safe_psql('postgres', expand('SELECT count(*) FROM undo_changes(NULL::columns, :t)')), 20000, 'and lists changes');
like(error_of("SELECT undo_take_back('$xid')"), qr/read-only/, 'but takes nothing back');

mark();
ok(wait_until(sub { error_of('SELECT FROM rows AS OF :t') eq '' }), 'it learns that an idle primary has committed nothing');
$standby->safe_psql('postgres', 'SELECT pg_wal_replay_pause()');
$standby->poll_query_until('postgres', "SELECT pg_get_wal_replay_pause_state() = 'paused'");
sql('INSERT INTO rows VALUES (2)');
mark();
like(error_of('SELECT FROM rows AS OF :t'), qr/has replayed only up to \d{4}-/, 'it refuses a time beyond replay');
$standby->safe_psql('postgres', 'SELECT pg_wal_replay_resume()');

# This commit has its time, but nobody sees it yet.
sql("ALTER SYSTEM SET synchronous_standby_names = absent; SELECT pg_reload_conf()");
$primary->restart;
my $writer = $primary->background_psql('postgres');
my $reader = $primary->background_psql('postgres');
$writer->query_until(qr/sent/, "\\echo sent\nBEGIN; INSERT INTO rows VALUES (-1); INSERT INTO columns VALUES (-1); COMMIT;\n");
$primary->poll_query_until('postgres', "SELECT count(*) = 1 FROM pg_stat_activity WHERE wait_event = 'SyncRep'");
mark();
$reader->query_safe(expand('BEGIN; DECLARE c CURSOR FOR SELECT min(n) FROM rows AS OF :t UNION ALL SELECT min(n) FROM columns AS OF :t; MOVE c'));
sql('ALTER SYSTEM RESET synchronous_standby_names; SELECT pg_reload_conf()');
$writer->query_safe('SELECT');
is($reader->query_safe('FETCH c'), 0, 'a query has none of a commit that ends while it runs');
is($reader->query_safe(expand('SELECT min(n) FROM rows AS OF :t')), -1, 'the next has all of it');
$_->quit for $writer, $reader;

$primary->wait_for_replay_catchup($standby);
my $second = start_standby('second', $primary);
$second->promote;
is($second->safe_psql('postgres', "$totals; SELECT undo_take_back('$xid')"), "$before\n1", 'the past outlasts a backup and a promotion');

sql('SELECT undo_forget()');
$primary->wait_for_replay_catchup($standby);
like(error_of("SELECT FROM rows AS OF $first"), qr/oldest time that is kept/, 'a standby forgets with its primary');

done_testing();
