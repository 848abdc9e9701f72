# shellcheck shell=sh
# Shared by the tests that build a copy of the checkout as a user would.
#
# They start from nothing on every run; -O0 and ccache keep that cheap.

: "${ZHEAP_CHECKOUT:?run this through \"make test-long\"}"
output=${ZHEAP_OUTPUT_DIR:?}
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

has_zheap() {
	answers "CREATE TABLE t (a int) USING zheap; INSERT INTO t VALUES (41); UPDATE t SET a = a + 1; SELECT a FROM t" 42
}

cp -R "$ZHEAP_CHECKOUT" "$output/checkout"
cd "$output/checkout" || exit 1
