#!/bin/sh
# meson works from the top of a clone.  This is also the full clang build.
set -eu
# shellcheck source=common.sh
. "$(dirname "$0")/common.sh"

step "meson setup" env CC="ccache clang" meson setup build --prefix="$prefix" --buildtype=plain \
	-Dauto_features=disabled -Dcassert=true
step "meson compile" meson compile -C build -j "$jobs"
step "meson install" meson install -C build
step "the options reached PostgreSQL" answers "SHOW debug_assertions" on
step "regression tests" meson test -C build --no-rebuild --print-errorlogs --suite setup --suite regress
step "building leaves no edits" clone_is_clean
use_installation stage/postgresql
done_testing
