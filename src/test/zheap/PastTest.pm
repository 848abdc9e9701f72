
=pod

=head1 NAME

PastTest - helpers for the tests of time travel

=head1 DESCRIPTION

They talk to the server that start_past_node() has started last.  "AS OF :t" in
their SQL is short for the whole clause with the time that mark() has taken last.

=head1 FUNCTIONS

=over

=cut

package PastTest;

use strict;
use warnings FATAL => 'all';

use Exporter 'import';
use Test::More;
use ZheapTest qw(start_zheap_node);

our @EXPORT_OK = qw(commit expand fails gives mark sql start_past_node);

my ($node, $time);

=pod

=item start_past_node(name, conf, init_params)

Like start_zheap_node(), with the default retention.

=cut

sub start_past_node
{
	my ($name, $conf, %init_params) = @_;

	return $node = start_zheap_node($name,
		"undo_retention_size = 1GB\nmax_prepared_transactions = 2\nclient_min_messages = warning\n" . ($conf // ''),
		%init_params);
}

=pod

=item expand(sql)

Replace those abbreviations.

=cut

sub expand
{
	my ($sql) = @_;

	return $sql =~ s/(?<!SYSTEM_TIME )AS OF/FOR SYSTEM_TIME AS OF/gr =~ s/(?<!:):t\b/$time/gr;
}

=pod

=item sql(sql)

Run statements that must succeed, and return their rows on one line.

=cut

sub sql
{
	return $node->safe_psql('postgres', expand(shift)) =~ tr/\n/ /r;
}

=pod

=item mark()

Take the time, and return it as an expression.

=cut

sub mark
{
	return $time = "timestamptz '" . sql('SELECT clock_timestamp()') . "'";
}

=pod

=item commit(sql)

Run statements that return no rows as one transaction, and return its xid.

=cut

sub commit
{
	my ($sql) = @_;

	return sql("BEGIN; $sql; SELECT pg_current_xact_id(); COMMIT");
}

=pod

=item gives(sql, rows, name)

Test the result of sql().

=cut

sub gives
{
	my ($sql, $rows, $name) = @_;
	my (undef, $stdout, $stderr) = $node->psql('postgres', expand($sql));

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return is(($stdout . $stderr) =~ tr/\n/ /r, $rows, $name);
}

=pod

=item fails(sql, pattern, name)

Test that statements end in an error, whose message or detail matches.

=cut

sub fails
{
	my ($sql, $pattern, $name) = @_;
	my (undef, undef, $stderr) = $node->psql('postgres', expand($sql));

	local $Test::Builder::Level = $Test::Builder::Level + 1;
	return like($stderr, qr/ERROR: .*$pattern/s, $name);
}

=pod

=back

=cut

1;
