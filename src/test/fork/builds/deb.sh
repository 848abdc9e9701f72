#!/bin/sh
# The package of "make deb" installs beside this machine's packages, and works.
#
# dpkg installs it under a private root, with a copy of the machine's package
# database.  So it checks dependencies and conflicts, and changes nothing here.
set -eu

if ! command -v dpkg >/dev/null; then
	echo "1..0 # SKIP this is not Debian"
	exit 0
fi

# shellcheck source=common.sh
. "$(dirname "$0")/common.sh"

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

check_features() {
	step "the port is not Debian's" prints "SHOW port" 5532
	step "contrib is there, with the modules that need libraries" sql -c \
		'CREATE EXTENSION zheap_inspect; CREATE EXTENSION pgcrypto; CREATE EXTENSION xml2;
		CREATE EXTENSION "uuid-ossp"; SET default_toast_compression = lz4; SET wal_compression = zstd'
}

cluster_digest() {
	find "$cluster" -type f -exec cksum {} + | sort
}

purges_cleanly() {
	before=$(cluster_digest) && private_dpkg --purge "$name" &&
		test ! -e "$root/usr/lib/zheap" && test ! -e "$root/usr/share/doc/$name" &&
		test -n "$before" && test "$(cluster_digest)" = "$before"
}

step "make deb" make deb
step "building leaves no edits" clone_is_clean
mv zheap-*.deb "$package"
name=$(dpkg-deb --field "$package" Package)
home=/usr/lib/zheap/${name#zheap-}
prefix=$root$home

step "all its files are in its own two folders" keeps_to_its_folders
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
