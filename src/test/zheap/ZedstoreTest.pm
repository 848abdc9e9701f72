
=pod

=head1 NAME

ZedstoreTest - helpers for the tests of zedstore's packing

=head1 DESCRIPTION

The table under test is "stock".  The heap table "model" gets the same statements.

=head1 FUNCTIONS

=over

=cut

package ZedstoreTest;

use strict;
use warnings FATAL => 'all';

use Exporter 'import';
use Test::More;
use ZheapTest qw(attach start_query start_zheap_node wait_at wait_until);

our @EXPORT_OK = qw(
  check_cursors
  check_model
  check_repacked
  create_packed
  label_pages
  load
  open_cursors
  resume
  start_blocked
  start_zedstore_node
  stop_at
  storage
  summary
  twice
  wait_for_horizon
);

=pod

=item start_zedstore_node(name, conf, init_params)

Like start_zheap_node(), with zedstore as the default and the extensions that are used here.

=cut

sub start_zedstore_node
{
	my ($name, $conf, %init_params) = @_;
	my $node = start_zheap_node($name,
		"storage_engine = zedstore\nmax_prepared_transactions = 4\nclient_min_messages = warning\n$conf", %init_params);

	$node->safe_psql('postgres',
		'CREATE EXTENSION amcheck; CREATE EXTENSION injection_points; CREATE EXTENSION zheap_inspect');
	return $node;
}

=pod

=item twice(sql)

Return SQL that does to "model", and then to "stock", what this does to "stock".

=cut

sub twice
{
	my ($sql) = @_;

	return ($sql =~ s/\bstock\b/model/gr) . "; $sql;";
}

=pod

=item load(first, last)

Return a statement that adds the rows with these ids.  About 38 fill a block, so 700
are stored as a group.

=cut

sub load
{
	my ($first, $last) = @_;

	return "INSERT INTO stock SELECT g, g, repeat(md5(g::text), 6) FROM generate_series($first, $last) g";
}

=pod

=item storage(node, expression)

Evaluate an expression over the columns of pg_stat_zedstore for "stock".

=cut

sub storage
{
	my ($node, $expression) = @_;

	return $node->safe_psql('postgres', "SELECT $expression FROM pg_zedstore_rows('stock')");
}

=pod

=item label_pages(node)

Return the pages of the file that have chunks of the column "label".

=cut

sub label_pages
{
	my ($node) = @_;

	return split /\n/, $node->safe_psql('postgres', "SELECT page FROM pg_zedstore_column_pages('stock', 'label')");
}

=pod

=item create_packed(node, rows, sql)

Create both tables anew, with the rows in a settled group.  Then run the SQL on both.

=cut

sub create_packed
{
	my ($node, $rows, $sql) = @_;
	my $stored = $node->safe_psql(
		'postgres', 'DROP TABLE IF EXISTS stock, model;
		CREATE TABLE stock (id int PRIMARY KEY, n int, label text) USING zedstore;
		CREATE TABLE model (LIKE stock) USING heap;'
		  . twice(load(1, $rows))
		  . "VACUUM stock; SELECT packed_rows, row_pages FROM pg_zedstore_rows('stock');"
		  . twice($sql // ''));

	die "the rows are not packed: $stored" if $stored ne "$rows|0";
	return;
}

=pod

=item summary(table, condition)

Return a query whose result changes with any of these rows, but not with their order.

=cut

sub summary
{
	my ($table, $condition) = @_;

	return "SELECT count(*), sum(hashtextextended(t::text, 0)) FROM $table t WHERE " . ($condition // 'true');
}

# SQL that leaves the planner one kind of scan.
sub only
{
	my ($method) = @_;

	return join '',
	  map { "SET enable_$_ = " . ($method =~ /\b$_\b/ ? 'on;' : 'off;') } qw(seqscan indexscan indexonlyscan bitmapscan tidscan);
}

=pod

=item check_model(node, name)

Test that each kind of scan finds the rows of "model" in "stock", and that amcheck
finds them in the primary key, and no damage.

=cut

sub check_model
{
	my ($node, $name) = @_;
	my $keys = 'SELECT count(*), sum(id) FROM stock WHERE id > -1000000';
	my @methods = qw(seqscan indexscan bitmapscan);
	my ($rows, $ids, @found) = split /\n/, $node->safe_psql(
		'postgres',
		summary('model') . ';'
		  . ($keys =~ s/stock/model/r) . ';'
		  . join('', map { only($_) . summary('stock', 'id > -1000000') . ';' } @methods)
		  . only('indexscan indexonlyscan')
		  . "$keys; SELECT v FROM verify_zheap('stock') v; SELECT FROM bt_index_check('stock_pkey', true, true)");

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return is("@found", join(' ', ($rows) x @methods, $ids), $name);
}

=pod

=item check_repacked(node, name)

Test that VACUUM leaves no row page, and the right rows.

=cut

sub check_repacked
{
	my ($node, $name) = @_;

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	is( $node->safe_psql(
			'postgres', "VACUUM stock;
			SELECT packed_rows - (SELECT count(*) FROM model), row_pages FROM pg_zedstore_rows('stock')"),
		'0|0',
		"$name: VACUUM packs all rows");
	check_model($node, "$name: rows after VACUUM");
	return;
}

my %cursors = (
	seqscan => 'SELECT id, n, right(label, 4) FROM stock',
	tidscan => "SELECT id, n, right(label, 4) FROM stock WHERE ctid > '(0,3)'",
	indexscan => 'SELECT id, n, right(label, 4) FROM stock WHERE id > 0',
	bitmapscan => 'SELECT id, n, right(label, 4) FROM stock WHERE id > 0');

=pod

=item open_cursors(session, positions)

Begin a transaction, with a cursor for each kind of scan at each position.  Return
what check_cursors() needs.

=cut

sub open_cursors
{
	my ($session, @positions) = @_;
	my @open;

	$session->query_safe('BEGIN ISOLATION LEVEL REPEATABLE READ');
	foreach my $method (sort keys %cursors)
	{
		my @rows = split /\n/, $session->query_safe(only($method) . $cursors{$method});

		foreach my $position (@positions)
		{
			foreach my $direction (qw(FORWARD BACKWARD))
			{
				my $cursor = "${method}_${position}_$direction";

				$session->query_safe("DECLARE $cursor SCROLL CURSOR FOR $cursors{$method}; MOVE $position IN $cursor");
				push @open, [ $cursor, $direction, $position, \@rows ];
			}
		}
	}
	return @open;
}

=pod

=item check_cursors(session, name, cursors)

Test that each cursor goes on to one end, and back to the other, with the rows that its
query gave at first.  The transaction stays open.

=cut

sub check_cursors
{
	my ($session, $name, @open) = @_;
	my @wrong;

	foreach my $open (@open)
	{
		my ($cursor, $direction, $position, $rows) = @$open;
		my $back = $direction eq 'FORWARD' ? 'BACKWARD' : 'FORWARD';
		my @expected =
		  $direction eq 'FORWARD'
		  ? (@$rows[ $position .. $#$rows ], reverse @$rows)
		  : (reverse(@$rows[ 0 .. $position - 2 ]), @$rows);

		push @wrong, $cursor
		  if $session->query_safe("FETCH $direction ALL FROM $cursor; FETCH $back ALL FROM $cursor") ne join("\n", @expected);
	}

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return is("@wrong", '', $name);
}

=pod

=item stop_at(node, session, point, sql)

Have the session run SQL as far as an injection point, which others can then pass.

=cut

sub stop_at
{
	my ($node, $session, $point, $sql) = @_;

	attach($node, $point);
	start_query($session, $sql);
	wait_at($node, $point);
	$node->safe_psql('postgres', "SELECT injection_points_detach('$point')");
	return;
}

=pod

=item resume(node, session, point)

Let that session go on, and return its output.

=cut

sub resume
{
	my ($node, $session, $point) = @_;

	$node->safe_psql('postgres', "SELECT injection_points_wakeup('$point')");
	return $session->query_safe('');
}

=pod

=item start_blocked(node, session, sql)

Have the session run SQL until it waits for a lock.  Die if it never does.

=cut

sub start_blocked
{
	my ($node, $session, $sql) = @_;
	my $pid = $session->query_safe('SELECT pg_backend_pid()');

	start_query($session, $sql);
	wait_until(sub { $node->safe_psql('postgres', "SELECT count(*) FROM pg_locks WHERE pid = $pid AND NOT granted") })
	  or die "never waits: $sql";
	return;
}

=pod

=item wait_for_horizon(node)

Wait until undo's horizon has passed all transactions so far, which must have ended.
Their rollbacks are then complete, and VACUUM frees their slots.

=cut

sub wait_for_horizon
{
	my ($node) = @_;
	my $xid = $node->safe_psql('postgres', 'SELECT pg_snapshot_xmax(pg_current_snapshot())');

	wait_until(sub { $node->safe_psql('postgres', "SELECT horizon >= '$xid' FROM pg_stat_undo") eq 't' })
	  or die 'the horizon does not rise';
	return;
}

=pod

=back

=cut

1;
