# Small inputs on which table engines have given wrong answers.  Each file in
# cases/ runs in an empty database, and must print its .out, which is heap's.
# It does so on zheap, on zedstore, and on zedstore with eager packing.

use strict;
use warnings FATAL => 'all';

use File::Basename qw(dirname);
use FindBin;

use PostgreSQL::Test::Cluster;
use PostgreSQL::Test::Utils;
use Test::More;
use ZheapTest qw(start_zheap_node);

my $node = start_zheap_node('main');
my $tester = dirname($node->config_data('--pgxs')) . '/../test/isolation/isolationtester';
my $cases = "$FindBin::RealBin/../cases";

my %options = (
	zheap => '',
	zedstore => '-c storage_engine=zedstore',
	eager => '-c storage_engine=zedstore -c debug_eager_packing=on -c debug_eager_vectors=on');

for my $file (sort(slurp_dir($cases)))
{
	my ($name, $kind) = $file =~ /^(\w+)\.(sql|spec)$/ or next;
	my @command = $kind eq 'sql' ? ('psql', '-Xaq') : ($tester);

	for my $mode (sort keys %options)
	{
		my $output;

		$node->safe_psql('postgres', "CREATE DATABASE $name TEMPLATE template0 LOCALE 'C'");
		{
			local %ENV = ($node->_get_env(), PGOPTIONS => $options{$mode});
			IPC::Run::run([ @command, $node->connstr($name) ], '<', "$cases/$file", '>&', \$output);
		}
		is($output, slurp_file("$cases/$name.out"), "$name, $mode");
		$node->safe_psql('postgres', "DROP DATABASE $name");
	}
}

done_testing();
