#!/bin/sh
# The packages of "make deb" install, and work.
#
# dpkg installs the first under a private root, with a copy of the machine's package
# database.  So it checks dependencies and conflicts, and changes nothing here.
# The second is mounted in a private namespace; see debian_tools.sh.
set -eu

if ! command -v dpkg >/dev/null; then
	echo "1..0 # SKIP this is not Debian"
	exit 0
fi

# shellcheck source=common.sh
. "$(dirname "$0")/common.sh"

: "${ZHEAP_BINARIES:?}"
root=$output/root
package=$output/zheap.deb

private_dpkg() {
	PATH=$PATH:/usr/sbin:/sbin dpkg --root="$root" --log="$output/dpkg.log" \
		--force-not-root --no-triggers "$@"
}

install_package() {
	mkdir -p "$root/var/lib/dpkg/info" "$root/var/lib/dpkg/updates" &&
		cp /var/lib/dpkg/status "$root/var/lib/dpkg" &&
		cp /var/lib/dpkg/info/format /var/lib/dpkg/info/*.list "$root/var/lib/dpkg/info" &&
		private_dpkg --install "$package"
}

# That rules out a conflict with any package, installed or not, and a service.
keeps_to_its_folders() {
	dpkg-deb --fsys-tarfile "$package" | tar -t >"$output/paths" &&
		! grep -v -e '/$' -e "^\\.$home/" -e "^\\./usr/share/doc/$name/" "$output/paths"
}

has_no_scripts() {
	test "$(dpkg-deb --ctrl-tarfile "$package" | tar -t | grep -v '/$')" = ./control
}

has_right_dependencies() {
	dpkg-deb --field "$package" Depends | tr , '\n' >"$output/depends" || return
	for library in libc6 libicu libssl libreadline libxml2 liblz4 libzstd; do
		grep "$library" "$output/depends" || return
	done
	! grep -e libpq -e postgresql "$output/depends"
}

finds_own_libpq() {
	for file in bin/psql lib/postgresql/libpqwalreceiver.so; do
		readelf --dynamic "$prefix/$file" | grep "R.*PATH.*\\[$home/lib]" || return
	done
}

has_features() {
	for feature in ENABLE_GSS ENABLE_NLS USE_ICU USE_LDAP USE_PAM USE_SYSTEMD; do
		grep "^#define $feature 1" "$prefix/include/pg_config.h" || return
	done
}

uses_jit() {
	query="SELECT sum(abalance), count(filler) FROM pgbench_accounts WHERE aid % 3 = 0"
	expected=$(sql -c "$query") && jit="SET jit_above_cost = 0; SET jit_inline_above_cost = 0" &&
		prints "$jit; $query" "$expected" &&
		sql -c "$jit; EXPLAIN ANALYZE $query" | grep 'Inlining true' &&
		test -f "$prefix/lib/postgresql/bitcode/postgres.index.bc"
}

has_right_fields() {
	dpkg-deb --field "$1" Version | grep -E '^(1:)?[0-9.]+\+zheap[0-9.]+-1$' &&
		dpkg-deb --field "$1" Maintainer | grep -x 'test <test@example.invalid>'
}

# Debian's tools look only in /usr, so lay the package over that.
with_debians_tools() {
	dpkg-deb --extract "$output/instead.deb" "$output/instead" &&
		! find "$output/instead" | grep -e /lib/llvmjit -e /bitcode &&
		dpkg-deb --extract "$output/jit.deb" "$output/instead" &&
		unshare --map-current-user --keep-caps --mount sh -e "$here/debian_tools.sh" "$output" "$major"
}

check_features() {
	step "the port is not Debian's" prints "SHOW port" 5532
	step "contrib and the languages are there" sql -c \
		'CREATE EXTENSION zheap_inspect; CREATE EXTENSION pgcrypto; CREATE EXTENSION xml2;
		CREATE EXTENSION "uuid-ossp"; SET default_toast_compression = lz4; SET wal_compression = zstd;
		CREATE EXTENSION plperl; CREATE EXTENSION plpython3u; CREATE EXTENSION pltcl'
	step "so are the other features" has_features
	step "JIT compiles and inlines a scan of zheap" uses_jit
	step "it looks for Debian's extensions" prints \
		"SELECT current_setting('extension_control_path'), current_setting('dynamic_library_path')" \
		"\$system:/usr/share/postgresql/$major|\$libdir:/usr/lib/postgresql/$major/lib"
}

cluster_digest() {
	find "$cluster" -type f -exec cksum {} + | sort
}

purges_cleanly() {
	before=$(cluster_digest) && private_dpkg --purge "$name" &&
		test ! -e "$root/usr/lib/zheap" && test ! -e "$root/usr/share/doc/$name" &&
		test -n "$before" && test "$(cluster_digest)" = "$before"
}

step "make deb" env -u DEBEMAIL -u DEBFULLNAME make deb
step "building leaves no edits" clone_is_clean
mv zheap-*.deb "$package"
mv postgresql-*-jit_*.deb "$output/jit.deb"
mv postgresql-*.deb "$output/instead.deb"
name=$(dpkg-deb --field "$package" Package)
major=${name#zheap-}
home=/usr/lib/zheap/$major
prefix=$root$home

step "the version is the release's, and the maintainer has an address" has_right_fields "$package"
step "in the package that replaces Debian's too" has_right_fields "$output/instead.deb"
step "which Debian's tools run, with Debian's extensions" with_debians_tools

step "all the first one's files are in its own two folders" keeps_to_its_folders
step "it runs no scripts" has_no_scripts
step "it depends on libraries, and not on PostgreSQL" has_right_dependencies
step "dpkg installs it" install_package
step "its programs look for its own libpq" finds_own_libpq
step "PGXS needs no ccache" test "$("$prefix/bin/pg_config" --cc)" = gcc

# That search path lacks the private root.
export LD_LIBRARY_PATH="$prefix/lib"
use_installation stage/postgresql check_features
step "purging removes it, and leaves the cluster alone" purges_cleanly
done_testing
