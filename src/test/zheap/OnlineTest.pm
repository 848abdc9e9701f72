
=pod

=head1 NAME

OnlineTest - helpers for the tests of VACUUM (FULL, CONCURRENTLY)

=head1 FUNCTIONS

=over

=cut

package OnlineTest;

use strict;
use warnings FATAL => 'all';

use Exporter 'import';
use Test::More;
use ZheapTest qw(attach release start_query wait_at);

our @EXPORT_OK = qw(
  @ENGINES
  change_items
  check_items
  create_items
  engine_of
  finish
  items
  move_on
  open_session
  progress_is
  start_rewrite
);

our @ENGINES = qw(heap zheap zedstore);

=pod

=item create_items(node, engine, rows, persistence)

Make the table "item" anew, with TOAST values, a dropped column, one that old rows lack,
and indexes of several kinds.

=cut

sub create_items
{
	my ($node, $engine, $rows, $persistence) = @_;

	$persistence //= '';
	$node->safe_psql(
		'postgres', qq{
		SET client_min_messages = warning;
		CREATE EXTENSION IF NOT EXISTS amcheck;
		DROP TABLE IF EXISTS item CASCADE;
		CREATE $persistence TABLE item (id int PRIMARY KEY, gone text, n int, code int UNIQUE,
			tags int[], body text STORAGE EXTERNAL) USING $engine;
		INSERT INTO item SELECT g, 'x', g, g, ARRAY[g % 7], repeat('b', CASE g % 500 WHEN 1 THEN 9000 ELSE 60 END)
			FROM generate_series(1, $rows) g;
		ALTER TABLE item DROP gone, ADD late int DEFAULT 7;
		CREATE INDEX item_odd ON item ((-n)) INCLUDE (late) WHERE n % 2 = 1;
		CREATE INDEX item_tags ON item USING gin (tags);
		CREATE INDEX item_range ON item USING brin (n) WITH (pages_per_range = 2);
		CREATE INDEX item_hash ON item USING hash (code);
		VACUUM item});
	return;
}

=pod

=item change_items(turn)

Return SQL that changes "item" in every way.  The turns are numbered from 1 to 19.

=cut

sub change_items
{
	my ($turn) = @_;
	my $new = $turn * 100000;

	return qq{
		UPDATE item SET n = n + 1, tags = ARRAY[$turn] WHERE id % 500 IN (1, 2);
		UPDATE item SET body = repeat('c', 3000 * $turn) WHERE id IN (3, 501);
		UPDATE item SET body = repeat('d', 900) WHERE id % 700 = 20 + $turn;
		DELETE FROM item WHERE id % 300 = 40 + $turn OR id = $new - 99999;
		UPDATE item SET id = -id WHERE id = 60 + $turn;
		UPDATE item SET id = 0, code = 0 WHERE id = 5;
		UPDATE item SET id = 5, code = 5 WHERE id = 900;
		UPDATE item SET id = 900, code = 900 WHERE id = 0;
		INSERT INTO item SELECT g, g, g, '{1}', repeat('e', 1000) FROM generate_series($new + 1, $new + 150) g;
		INSERT INTO item VALUES (7), ($new + 999) ON CONFLICT (id) DO UPDATE SET late = $turn;
		COPY item (id, n) FROM PROGRAM 'seq -f "%.0f,1" @{[ $new + 1000 ]} @{[ $new + 1099 ]}' (FORMAT csv);
		UPDATE item SET late = late + 1 WHERE id BETWEEN 1000 AND 1200;
		DELETE FROM item WHERE id BETWEEN $new + 100 AND $new + 140;};
}

my $digest = q{SELECT count(*), sum(hashtextextended(i::text || xmin, 0)) FROM item i};
my @conditions = ('id > -1000000', '-n < 0 AND n % 2 = 1', q{tags @> '{1}'}, 'n BETWEEN 900 AND 1100', 'code = 900');

=pod

=item items(node, method)

Return a value that changes with any row of "item" or its xmin, also as each index finds them.
Without a method, no index is used.

=cut

sub items
{
	my ($node, $method) = @_;
	my $settings = join '',
	  map { "SET enable_$_ = " . ($_ eq ($method // 'seqscan') ? 'on;' : 'off;') } qw(seqscan indexscan bitmapscan);

	return $node->safe_psql('postgres', $settings . join ';', $digest, map { "$digest WHERE $_" } @conditions);
}

=pod

=item engine_of(node, table)

Return the name of a table's access method.

=cut

sub engine_of
{
	my ($node, $table) = @_;

	return $node->safe_psql('postgres',
		"SELECT amname FROM pg_class c JOIN pg_am a ON a.oid = relam WHERE c.oid = '$table'::regclass");
}

=pod

=item check_items(node, engine, items, name)

Test that "item" has this engine and these rows by any kind of scan, and that amcheck finds nothing.

=cut

sub check_items
{
	my ($node, $engine, $items, $name) = @_;
	my $faults = $node->safe_psql(
		'postgres', q{
		SELECT msg FROM verify_heapam('item', check_toast => true);
		SELECT FROM pg_index JOIN pg_class c ON c.oid = indexrelid,
			LATERAL (SELECT bt_index_check(indexrelid, true, true) WHERE relam = 403 OFFSET 0) checked
		WHERE indrelid = 'item'::regclass});

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return is_deeply([ engine_of($node, 'item'), $faults, map { items($node, $_) } qw(seqscan indexscan bitmapscan) ],
		[ $engine, '', ($items) x 3 ], $name);
}

=pod

=item open_session(node, sql)

Return a background psql that has run some SQL, goes on after errors, and shows their SQLSTATE.

=cut

sub open_session
{
	my ($node, $sql) = @_;
	my $session = $node->background_psql('postgres', on_error_stop => 0);

	$session->set_query_timer_restart;
	$session->query_safe("\\set VERBOSITY verbose\n" . ($sql // 'SELECT'));
	return $session;
}

=pod

=item start_rewrite(node, engine, point, settings)

Start to convert "item", and return the session.  It has reached the injection point, if there is one.

=cut

sub start_rewrite
{
	my ($node, $engine, $point, $settings) = @_;
	my $session = open_session($node, "SET application_name = rewrite;" . ($settings // ''));

	attach($node, $point) if $point;
	start_query($session, "VACUUM (FULL, CONCURRENTLY, ENGINE $engine) item");
	wait_at($node, $point) if $point;
	return $session;
}

=pod

=item move_on(node, from, to)

Let the rewrite go from one injection point to another.

=cut

sub move_on
{
	my ($node, $from, $to) = @_;

	attach($node, $to);
	release($node, $from);
	wait_at($node, $to);
	return;
}

=pod

=item progress_is(node, condition)

Wait until pg_stat_progress_rewrite has a row like this.  Return false if it never does.

=cut

sub progress_is
{
	my ($node, $condition) = @_;

	return $node->poll_query_until('postgres', "SELECT count(*) > 0 FROM pg_stat_progress_rewrite WHERE $condition");
}

=pod

=item finish(session, sql)

Run some last SQL, if any, once the session's work is done, and end it.  Return what that
yields, and then the session's errors.

=cut

sub finish
{
	my ($session, $sql) = @_;
	my $result = $session->query($sql // '') . $session->{stderr};

	$session->quit;
	return $result;
}

=pod

=back

=cut

1;
