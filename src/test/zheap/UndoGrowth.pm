
=pod

=head1 NAME

UndoGrowth - helpers for the tests of undo's views and limits

=head1 FUNCTIONS

=over

=cut

package UndoGrowth;

use strict;
use warnings FATAL => 'all';

use Exporter 'import';

our @EXPORT_OK = qw(
  attempt
  create_ballast
  grow
  grow_until
  megabyte
  open_reader
  reconfigure
);

=pod

=item create_ballast(node)

Create the table that megabyte() changes, and the function flip(text).

=cut

sub create_ballast
{
	my ($node) = @_;

	$node->safe_psql(
		'postgres', q{
		CREATE FUNCTION flip(text) RETURNS text RETURN translate($1, 'ab', 'ba');
		CREATE TABLE ballast AS
			SELECT id, repeat('a', 1000) AS pad FROM generate_series(1, 1040) id;
		GRANT ALL ON ballast TO PUBLIC});
	return;
}

=pod

=item megabyte()

Return a statement that writes a little over 1 MB of undo.

=cut

sub megabyte
{
	return 'UPDATE ballast SET pad = flip(pad);';
}

=pod

=item grow(node, megabytes)

Commit so much undo, a megabyte at a time.  Return the warnings and errors.

=cut

sub grow
{
	my ($node, $megabytes) = @_;
	my (undef, undef, $messages) = $node->psql('postgres',
		"\\set VERBOSITY verbose\n" . megabyte() x $megabytes);

	return $messages;
}

=pod

=item grow_until(node, query)

Commit undo until the query returns true.  Die if a writer fails.

=cut

sub grow_until
{
	my ($node, $query) = @_;

	for (1 .. 50)
	{
		return if $node->safe_psql('postgres', megabyte() . $query) eq 't';
	}
	die "never true: $query";
}

=pod

=item open_reader(node, sql)

Return a session with a snapshot, and its PID.  An error in the session undoes
only its statement.

=cut

sub open_reader
{
	my ($node, $sql) = @_;
	my $session = $node->background_psql('postgres', on_error_stop => 0);
	my $pid = $session->query_safe('SELECT pg_backend_pid()');

	$session->query_safe(
		'BEGIN ISOLATION LEVEL REPEATABLE READ;' . ($sql // 'SELECT'));
	$session->query_safe("\\set ON_ERROR_ROLLBACK on");
	return ($session, $pid);
}

=pod

=item attempt(session, sql)

Return the output of a statement, or its SQLSTATE if it fails.

=cut

sub attempt
{
	my ($session, $sql) = @_;
	my $output = $session->query($sql =~ s/;?$/;\n\\echo :SQLSTATE/r);

	$session->{stderr} = '';
	$output =~ s/\n?00000$//;
	return $output;
}

=pod

=item reconfigure(node, name, value)

Change a setting, and wait until new sessions have it.

=cut

sub reconfigure
{
	my ($node, $name, $value) = @_;

	$node->safe_psql('postgres',
		"ALTER SYSTEM SET $name = '$value'; SELECT pg_reload_conf()");
	$node->poll_query_until('postgres', "SHOW $name", $value)
	  or die "$name does not change";
	return;
}

=pod

=back

=cut

1;
