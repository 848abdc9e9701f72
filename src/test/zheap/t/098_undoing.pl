
# The examples of doc/undoing.md, in one session, print what that page shows.

use strict;
use warnings FATAL => 'all';

use PastTest qw(start_past_node);
use PostgreSQL::Test::Utils;
use Test::More;

my $node = start_past_node('main');
my @blocks = slurp_file('../../../doc/undoing.md') =~ /^```(sql|text)\n(.*?)^```/msg;
my %text;

while (my ($kind, $block) = splice @blocks, 0, 2)
{
	$text{$kind} .= $block;
}

# Times and xids differ from run to run, and with them the widths of columns.
sub essence
{
	return shift =~ s/\d{4}-\d\d-\d\d [\d:.+-]+/TIME/gr =~ s/\b7\d\d\b/XID/gr =~ s/-{2,}/-/gr =~ s/\s+/ /gr =~ s/^ | $//gr;
}

my ($status, $stdout, $stderr) = $node->psql('postgres', "\\pset format aligned\n\\pset tuples_only off\n\\pset footer off\n$text{sql}");

is($stderr, '', 'they run');
like($text{text}, qr/undo_take_back/, 'the page shows output');
is(essence($stdout), essence($text{text}), 'which is theirs');

done_testing();
