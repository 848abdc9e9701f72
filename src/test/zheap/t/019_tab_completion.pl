
# psql completes zheap's table options and settings, and their values.

use strict;
use warnings FATAL => 'all';

use Test::More;
use ZheapTest qw(start_zheap_node);

plan skip_all => 'needs readline and IO::Pty'
  if ($ENV{with_readline} // '') ne 'yes'
  || defined $ENV{SKIP_READLINE_TESTS}
  || !eval { require IO::Pty };

my $node = start_zheap_node('main', 'allow_in_place_tablespaces = on');
$node->safe_psql('postgres', "CREATE TABLESPACE spare LOCATION ''");

my $psql = $node->interactive_psql('postgres');
$psql->set_query_timer_restart;

# Until readline shows its prompt, the terminal would echo a tab as it is.
sub clear_line
{
	$psql->query_until(qr/cleared\r?\n.*=# /, "\cU\\echo clear'ed'\n");
	return;
}

# Check what a tab adds to the text.  A mark typed after it shows when psql is
# done, even if it adds nothing.
sub adds
{
	my ($text, $expected) = @_;
	my $echo = $psql->query_until(qr/~/, "$text\t~");

	$echo =~ tr/\a//d;
	like($echo, qr/\Q$text$expected\E ?~/, "$text<tab>$expected");
	clear_line();
	return;
}

clear_line();
adds('CREATE TABLE t (n int) WITH (sto', 'rage_engine');
adds('CREATE UNLOGGED TABLE t (n int) WITH (sto', 'rage_engine');
adds('CREATE TABLE t (n int) WITH (storage_engine = zh', 'eap');
adds('CREATE TABLE t () WITH (fillfactor = 9, storage_engine = h', 'eap');
adds('CREATE TABLE t (n int) USING zh', 'eap');
adds('CREATE TABLE t (n int) USING ze', 'dstore');

# Not btree or brin, which are for indexes.
adds('CREATE TABLE t (n int) WITH (storage_engine = b', '');

# An existing table's engine is changed in another way.
adds('ALTER TABLE t SET (sto', '');
adds('ALTER TABLE t SET ACCESS METHOD zh', 'eap');
adds('ALTER TABLE t SET (autovacuum_analyze_s', 'cale_factor');

adds('CREATE TABLE t (n int) WITH (ex', 'act_xmin');
adds('CREATE TABLE t (n int) WITH (exact_xmin = t', 'rue');
adds('ALTER TABLE t SET (ex', 'act_xmin');
adds('ALTER TABLE t SET (exact_xmin = f', 'alse');
adds('ALTER TABLE t RESET (ex', 'act_xmin');
adds('ALTER TABLE t SET (zed', 'store_rel_extension_factor');

adds('ALTER TABLE t SET (kee', 'p_past');
adds('SELECT * FROM t FOR SY', 'STEM_TIME AS OF');
adds('SELECT * FROM t JOIN t FOR SYSTEM_TIME A', 'S OF');

adds('SET storage_e', 'ngine');
adds('SET storage_engine TO zh', 'eap');
adds('SET storage_engine TO d', 'efault');
adds('SET default_table_access_method = zh', 'eap');
adds('ALTER SYSTEM SET storage_engine = zh', 'eap');
adds('ALTER DATABASE postgres SET storage_engine TO zh', 'eap');

adds('SET rollback_o', 'verflow_size');
adds('SET undo_tab', 'lespaces');
adds('SET undo_tablespaces TO s', 'pare');

# Not pg_global, which cannot hold undo.
adds('SET undo_tablespaces TO pg_', 'default');

$psql->quit;

done_testing();
