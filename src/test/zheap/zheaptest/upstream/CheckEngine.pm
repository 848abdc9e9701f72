
# Loaded ahead of one of PostgreSQL's TAP scripts, this makes sure that every
# server that the script starts has zheap as its default engine.  It asks
# without connecting, since scripts count sessions, xids and WAL records.

package CheckEngine;

use strict;
use warnings FATAL => 'all';

use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;

my $start = \&PostgreSQL::Test::Cluster::start;

sub checked_start
{
	my ($node, @options) = @_;
	my ($engine) =
	  run_command([ 'postgres', '-D', $node->data_dir, '-C', 'storage_engine' ]);

	# There is no answer if the script has spoiled the settings on purpose.
	die $node->name . " would create $engine tables"
	  if $engine ne '' && $engine ne 'zheap';
	return $start->($node, @options);
}

{
	no warnings 'redefine';    ## no critic (ProhibitNoWarnings)
	*PostgreSQL::Test::Cluster::start = \&checked_start;
}

1;
