# shellcheck shell=sh
# Shared by the tests that build a clone of the checkout as a user would.
#
# They start from nothing on every run; -O0 and ccache keep that cheap.

: "${ZHEAP_CHECKOUT:?run this through \"make test-long\"}"
output=${ZHEAP_OUTPUT_DIR:?}
here=$(cd "$(dirname "$0")" && pwd)
prefix=$output/installed
jobs=${JOBS:-$(getconf _NPROCESSORS_ONLN)}
export CCACHE_BASEDIR="$output" MAKEFLAGS="-j$jobs"
count=0

# step DESCRIPTION COMMAND...: one test point.  A failure ends the script.
step() {
	description=$1
	shift
	count=$((count + 1))
	if "$@" >"$output/step-$count.log" 2>&1; then
		echo "ok $count - $description"
	else
		echo "not ok $count - $description"
		tail -n 20 "$output/step-$count.log" | sed 's/^/# /'
		exit 1
	fi
}

done_testing() {
	echo "1..$count"
}

# answers SQL EXPECTED: does a new cluster of the installation print this?
answers() {
	rm -rf "$output/data"
	"$prefix/bin/initdb" --no-sync --auth=trust "$output/data" &&
		echo "$1" | "$prefix/bin/postgres" --single -D "$output/data" -c exit_on_error=on postgres |
		grep -F "= \"$2\""
}

# The repository is made here, so that uncommitted work is tested too.
clone() {
	cp -R "$ZHEAP_CHECKOUT" "$output/origin" &&
		git -C "$output/origin" init &&
		git -C "$output/origin" add --all &&
		git -C "$output/origin" -c user.name=test -c user.email=test@example.invalid \
			-c commit.gpgsign=false commit --quiet --message=test &&
		git clone "file://$output/origin" "$output/checkout" &&
		rm -rf "$output/origin"
}

clone_is_clean() {
	make check-patches && git status --porcelain >"$output/status" && ! grep . "$output/status"
}

# shellcheck source=installed.sh
. "$here/installed.sh"

step "git clone" clone
cd "$output/checkout" || exit 1
