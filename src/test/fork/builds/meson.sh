#!/bin/sh
# meson works from the top of the checkout.  This is also the full clang build.
set -eu
# shellcheck source=common.sh
. "$(dirname "$0")/common.sh"

step "meson setup" env CC="ccache clang" meson setup build --prefix="$prefix" --buildtype=plain \
	-Dauto_features=disabled -Dcassert=true
step "meson compile" meson compile -C build -j "$jobs"
step "meson install" meson install -C build
step "the options reached PostgreSQL" answers "SHOW debug_assertions" on
step "regression tests" meson test -C build --no-rebuild --print-errorlogs --suite setup --suite regress
step "building leaves no edits in the tree" make check-patches
step "zheap tables work" has_zheap
done_testing
