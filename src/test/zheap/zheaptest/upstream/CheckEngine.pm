
# Loaded ahead of one of PostgreSQL's TAP scripts, this makes sure that every
# server that the script starts has the engine and other settings that
# ZHEAP_EXPECTED_SETTINGS lists.  It asks without connecting, since scripts
# count sessions, xids and WAL records.

package CheckEngine;

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;

my $start = \&PostgreSQL::Test::Cluster::start;

sub checked_start
{
	my ($node, @options) = @_;
	my %expected = split /[ =]/, $ENV{ZHEAP_EXPECTED_SETTINGS};

	foreach my $name (sort keys %expected)
	{
		my ($value) =
		  run_command([ 'postgres', '-D', $node->data_dir, '-C', $name ]);

		# There is no answer if the script has spoiled the settings on purpose.
		die $node->name . " would run with $name = $value"
		  if $value ne '' && $value ne $expected{$name};
	}
	return $start->($node, @options);
}

{
	no warnings 'redefine';    ## no critic (ProhibitNoWarnings)
	*PostgreSQL::Test::Cluster::start = \&checked_start;
}

1;
