#!/bin/sh
# Install the Debian packages that a job needs, or name them if we cannot.
#
# Usage: packages.sh assemble|build|deb|test|test-long|bench|lint ...
#
# This is a shell script because Python is one of the packages.
set -eu

assemble="git make python3 ca-certificates"
build="$assemble gcc libc6-dev bison flex perl pkgconf meson ninja-build ccache
	libicu-dev libreadline-dev zlib1g-dev libzstd-dev libipc-run-perl"
deb="$build dpkg-dev libssl-dev libxml2-dev libxslt1-dev uuid-dev liblz4-dev
	clang llvm-dev gettext libcurl4-openssl-dev libkrb5-dev libldap-dev libnuma-dev libpam0g-dev
	libperl-dev libselinux1-dev libsystemd-dev liburing-dev python3-dev tcl-dev"
test="$build abigail-tools python3-psycopg2 patch procps"
bench="$test bzip2 python3-venv strace valgrind"
test_long="$bench $deb debian-archive-keyring libssh2-1 postgresql-common"
lint="$build clang-tidy libperl-critic-perl shellcheck python3-venv"

wanted=
for job; do
	case $job in
		assemble) wanted="$wanted $assemble" ;;
		build) wanted="$wanted $build" ;;
		deb) wanted="$wanted $deb" ;;
		test) wanted="$wanted $test" ;;
		test-long) wanted="$wanted $test_long" ;;
		bench) wanted="$wanted $bench" ;;
		lint) wanted="$wanted $lint" ;;
		*) echo "error: unknown job \"$job\"" >&2; exit 2 ;;
	esac
done

if [ "${INSTALL_PACKAGES:-yes}" = no ]; then
	exit 0
fi

if ! command -v dpkg-query >/dev/null || ! command -v apt-get >/dev/null; then
	# shellcheck disable=SC2086
	echo "note: no apt here; this needs your system's equivalents of:" $wanted >&2
	exit 0
fi

set --
# shellcheck disable=SC2086
for package in $(printf '%s\n' $wanted | sort -u); do
	if ! dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null | grep -qx installed; then
		set -- "$@" "$package"
	fi
done
[ $# -gt 0 ] || exit 0

if [ "$(id -u)" = 0 ]; then
	sudo=
elif command -v sudo >/dev/null && { sudo -n true 2>/dev/null || { [ -t 0 ] && sudo -v; }; }; then
	sudo=sudo
else
	cat >&2 <<END
error: packages are missing, and installing them needs root.  Run as root:
    apt-get update && apt-get install $*
If you have provided them in another way, set INSTALL_PACKAGES=no.
END
	exit 1
fi

echo "Installing $*"
# One unreachable source must not stop us: the packages may be in another.
$sudo apt-get -qq update || true
$sudo env DEBIAN_FRONTEND=noninteractive \
	apt-get -qq -y -o DPkg::Lock::Timeout=300 --no-install-recommends install "$@" >/dev/null
