#!/bin/sh
# The tarball of "make dist" builds by itself, as PostgreSQL's does.
set -eu
# shellcheck source=common.sh
. "$(dirname "$0")/common.sh"

step "make dist" make dist
step "unpack" tar -xzf zheap-*.tar.gz -C "$output"
cd "$output"/zheap-*/
rm -rf "$output/checkout"
unset PG_TARBALL

step "configure" ./configure --prefix="$prefix" CC="ccache gcc" CFLAGS=-O0
step "make world-bin" make world-bin
step "make install-world-bin" make install-world-bin
step "make check" make check
use_installation .
done_testing
