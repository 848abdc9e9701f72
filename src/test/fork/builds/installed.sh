# shellcheck shell=sh disable=SC2154
# What every installation must be able to do.  common.sh includes this.

cluster=$output/cluster

sql() {
	"$prefix/bin/psql" -XAtq -v ON_ERROR_STOP=1 "$@"
}

# prints SQL EXPECTED
prints() {
	sql -c "$1" | tee "$output/answer" && test "$(cat "$output/answer")" = "$2"
}

start_server() {
	# The output folder's path may be too long for a socket.
	PGHOST=$(mktemp -d /tmp/zheap-XXXXXX) || return
	export PGHOST PGDATABASE=postgres
	trap 'stop_server immediate' EXIT
	trap 'exit 1' HUP INT TERM
	"$prefix/bin/initdb" --no-sync --auth=trust -c storage_engine=zheap -c fsync=off \
		-c listen_addresses= -c unix_socket_directories="$PGHOST" "$cluster" &&
		"$prefix/bin/pg_ctl" -D "$cluster" -l "$output/server.log" start
}

stop_server() {
	trap - EXIT
	"$prefix/bin/pg_ctl" -D "$cluster" -m "$1" stop && rm -r "$PGHOST"
}

runs_pgbench() {
	"$prefix/bin/pgbench" --initialize --quiet &&
		"$prefix/bin/pgbench" --client=4 --transactions=250 &&
		prints "SELECT amname, count(*) FROM pg_class JOIN pg_am a ON a.oid = relam
			WHERE relname LIKE 'pgbench%' AND relkind = 'r' GROUP BY 1" "zheap|4" &&
		prints "SELECT count(*), sum(delta) = ALL (ARRAY[
				(SELECT sum(abalance) FROM pgbench_accounts),
				(SELECT sum(tbalance) FROM pgbench_tellers),
				(SELECT sum(bbalance) FROM pgbench_branches)])
			FROM pgbench_history" "1000|t"
}

pgxs() {
	make -C "$output/bloom" USE_PGXS=1 PG_CONFIG="$prefix/bin/pg_config" "$@"
}

# The installation's own bloom goes first, so that it cannot stand in for ours.
builds_bloom() {
	pgxs uninstall && prints "SELECT name FROM pg_available_extensions WHERE name = 'bloom'" "" &&
		pgxs install
}

# use_installation SOURCE: remove the current folder, with the build and the
# PostgreSQL tree SOURCE, and work with what is in $prefix.  Further arguments
# are a command to run before the server stops.
use_installation() {
	mkdir "$output/bloom"
	for file in "$1"/contrib/bloom/*; do
		case $file in
			*.[ch] | *.sql | *.control | */Makefile) cp "$file" "$output/bloom" ;;
		esac
	done
	shift
	built_in=$PWD
	cd "$output" || exit 1
	rm -rf "$built_in"

	step "the server starts without its source and build" start_server
	step "pgbench runs on zheap" runs_pgbench
	step "bloom builds with PGXS" builds_bloom
	step "bloom indexes agree with sequential scans" sql -f "$here/bloom.sql"
	"$@"
	step "the server stops" stop_server fast
}
