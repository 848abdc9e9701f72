#!/bin/sh
# ./configure and make work from the top of a clone.
set -eu
# shellcheck source=common.sh
. "$(dirname "$0")/common.sh"

install_contrib() {
	(cd contrib && make install)
}

rebuilds_nothing() {
	touch "$output/before" && make all &&
		! find stage -name '*.o' -newer "$output/before" | grep .
}

step "configure" ./configure --prefix="$prefix" --enable-cassert --with-openssl --with-libxml \
	--with-perl --with-python CC="ccache gcc" CFLAGS=-O0
step "make all" make all
step "a second make compiles nothing" rebuilds_nothing
step "make install" make install
step "the flags reached PostgreSQL" answers "SHOW debug_assertions" on
step "make install in contrib" install_contrib
step "contrib and the PLs load" answers \
	"CREATE EXTENSION hstore_plperl CASCADE; CREATE EXTENSION plpython3u; SELECT 'a=>b'::hstore -> 'a'" b
rm -r "$prefix"
step "make install-world-bin" make install-world-bin
step "that installs contrib too" answers "CREATE EXTENSION hstore; SELECT 'a=>b'::hstore -> 'a'" b
step "make check" make check
step "building leaves no edits" clone_is_clean
use_installation stage/postgresql
done_testing
