#!/usr/bin/env bash
#
# Run pgbench on heap and on zheap, and a report on heap and on zedstore, and
# show the results side by side.
#
# Usage: demo.sh BINDIR SCRATCHDIR
#
# The server is left running.  DEMO_SCALE and DEMO_SECONDS change the size of
# the tables and the length of each pgbench run.

set -euo pipefail

scale=${DEMO_SCALE:-10}
seconds=${DEMO_SECONDS:-20}
clients=16

die() {
	echo "demo: $*" >&2
	exit 1
}

[ $# -eq 2 ] || die "usage: demo.sh BINDIR SCRATCHDIR"
[ -x "$1/initdb" ] || die "$1 has no initdb"
[ "$(id -u)" -ne 0 ] || die "PostgreSQL does not run as root"
bindir=$(cd "$1" && pwd)
mkdir -p "$2"
scratch=$(cd "$2" && pwd)
[ ! -e "$scratch/data" ] || die "$scratch/data exists already"

# Only our own server is meant, whatever the environment says.
unset "${!PG@}"
export PATH=$bindir:$PATH LC_ALL=C
export PGDATA=$scratch/data PGHOST=$scratch PGPORT=5432 PGUSER=postgres PGDATABASE=postgres
log=$scratch/demo.log

labels=()
declare -A results

# record LABEL VALUE: one cell of the final table, for the current engine.
record() {
	labels[row]=$1
	results[$engine/$row]=$2
	row=$((row + 1))
}

progress() { printf '%-6s %s\n' "${engine:-}" "$*"; }
sql() { psql -XAtq -v ON_ERROR_STOP=1 -c "$1"; }
megabytes() { sql "SELECT round(($1) / 1048576.0, 1) || ' MB'"; }
size_of() { megabytes "pg_relation_size('$1')"; }
lsn() { sql 'SELECT pg_current_wal_insert_lsn()'; }
wal_since() { echo "pg_current_wal_insert_lsn() - '$1'"; }
undo_size() { megabytes "SELECT coalesce(sum((pg_stat_file('base/9/' || f, true)).size), 0)
	FROM pg_ls_dir('base/9', true, false) f"; }
digest() { sql 'SELECT sum(hashtext(a::text)) FROM pgbench_accounts a'; }

balances='SELECT (SELECT sum(abalance) FROM pgbench_accounts),'
balances+=' (SELECT sum(tbalance) FROM pgbench_tellers),'
balances+=' (SELECT sum(bbalance) FROM pgbench_branches),'
balances+=' (SELECT coalesce(sum(delta), 0) FROM pgbench_history);'

check_balances() {
	[ "$(sql "$balances" | tr '|' '\n' | sort -u | wc -l)" -eq 1 ] ||
		die "the balances disagree on $engine"
}

load() {
	progress "loading pgbench at scale $scale"
	sql "CREATE DATABASE $engine"
	sql "ALTER DATABASE $engine SET storage_engine = $engine"
	PGDATABASE=$engine
	pgbench -i -q -s "$scale" >>"$log" 2>&1
	record 'Loaded: accounts' "$(size_of pgbench_accounts)"
	record '  its index' "$(size_of pgbench_accounts_pkey)"
	record '  rows a page' "$(sql "SELECT count(*) FROM pgbench_accounts WHERE ctid < '(1,0)'")"
}

update_all() {
	local start filler before
	start=$(lsn)
	for filler in aaaaaa bbbbbb cccccc; do
		progress "UPDATE pgbench_accounts SET filler = '$filler'"
		sql "UPDATE pgbench_accounts SET filler = '$filler'"
	done
	record 'After 3 full updates: accounts' "$(size_of pgbench_accounts)"
	record '  its index' "$(size_of pgbench_accounts_pkey)"
	record '  WAL written' "$(megabytes "$(wal_since "$start")")"

	progress 'rolling back a fourth'
	before=$(digest)
	sql "BEGIN; UPDATE pgbench_accounts SET filler = 'dddddd'; ROLLBACK"
	[ "$(digest)" = "$before" ] || die "rollback changed rows on $engine"
	record '  a rollback restores every row' yes
}

run_under_snapshot() {
	local start report before after count
	progress "pgbench with $clients clients for $seconds s, under an old snapshot"

	# Start afresh, so that heap does not carry the bloat of the last step.
	pgbench -i -q -s "$scale" >>"$log" 2>&1
	sql CHECKPOINT
	coproc reader { psql -XAtq -v ON_ERROR_STOP=1; }
	echo "BEGIN ISOLATION LEVEL REPEATABLE READ; $balances" >&"${reader[1]}"
	read -r before <&"${reader[0]}"

	start=$(lsn)
	report=$(pgbench -n -c $clients -j 2 -T "$seconds" 2>>"$log")
	count=$(sql 'SELECT count(*) FROM pgbench_history')
	record 'pgbench under an old snapshot: TPS' "$(sed -n 's/^tps = \([0-9]*\).*/\1/p' <<<"$report")"
	record '  WAL bytes a transaction' "$(sql "SELECT round(($(wal_since "$start")) / $count)")"
	record '  accounts' "$(size_of pgbench_accounts)"
	record '  tellers and branches' "$(sql "SELECT (pg_relation_size('pgbench_tellers')
		+ pg_relation_size('pgbench_branches')) / 1024 || ' kB'")"
	record '  undo on disk' "$(undo_size)"

	printf '%s\n' "$balances" >&"${reader[1]}"
	read -r after <&"${reader[0]}"
	echo 'COMMIT; \q' >&"${reader[1]}"
	wait
	[ "$after" = "$before" ] || die "the old snapshot changed on $engine"
	record '  the snapshot keeps its sums' yes
	check_balances
	record '  the balances agree' yes

	progress 'waiting up to a minute for undo to be released'
	for _ in {1..60}; do
		[ "$(sql 'SELECT live_bytes FROM pg_stat_undo')" -gt 0 ] || break
		sleep 1
	done
	record '  undo needed after the snapshot ends' "$(megabytes 'SELECT live_bytes FROM pg_stat_undo')"
}

crash() {
	local pids attempt
	progress 'kill -9 during pgbench, and restart'
	pgbench -n -c $clients -T 600 >>"$log" 2>&1 &
	sleep 3
	mapfile -t pids < <(head -n 1 "$PGDATA/postmaster.pid" &&
		sql 'SELECT pid FROM pg_stat_activity WHERE pid <> pg_backend_pid()')
	kill -9 "${pids[@]}" 2>>"$log" || true
	wait

	# Starting fails until the last old process is gone.
	for attempt in {1..30}; do
		start_server && break
		[ "$attempt" -lt 30 ] || die 'the server does not start again'
		sleep 1
	done
	check_balances
	record 'After kill -9: the balances agree' yes
}

# Print a table's size, the time of a report on it, and a digest of the answer.
report() {
	local query="SELECT date_trunc('month', at), kind, sum(price * units), count(*)
		FROM sale_$1 WHERE units > 2 GROUP BY 1, 2 ORDER BY 1, 2"

	sql "CREATE TABLE sale_$1 USING $1 AS SELECT timestamp '2024-01-01' + n * interval '9 s' AS at,
		'kind ' || n % 7 AS kind, (n % 9973 / 100.0)::numeric(6, 2) AS price, n % 11 AS units
		FROM generate_series(1, $scale * 300000) n"
	sql "VACUUM ANALYZE sale_$1"
	size_of "sale_$1"
	sql "EXPLAIN (ANALYZE, TIMING OFF) $query" | sed -n 's/^Execution Time: \([0-9]*\).*/\1 ms/p'
	sql "$query" | cksum
}

start_server() { pg_ctl -t 300 -l "$scratch/server.log" start >>"$log" 2>&1; }

give_up() {
	pg_ctl -m immediate stop >>"$log" 2>&1 || true
	echo "demo: failed; see $log and $scratch/server.log" >&2
}

trap give_up EXIT
progress "starting a server in $scratch"
chmod 700 "$scratch"
initdb --auth=trust --username=postgres --locale=C --encoding=UTF8 >>"$log" 2>&1
cat >>"$PGDATA/postgresql.conf" <<END
listen_addresses = ''
unix_socket_directories = '$scratch'
port = $PGPORT
shared_buffers = 512MB
max_wal_size = 4GB
autovacuum = off
END
start_server

for engine in heap zheap; do
	row=0
	load
	update_all
	run_under_snapshot
	crash
done
engine=
progress 'a report by month and kind, on heap and on zedstore'
mapfile -t on_heap < <(report heap)
mapfile -t on_zedstore < <(report zedstore)
[ "${on_zedstore[2]}" = "${on_heap[2]}" ] || die 'the reports disagree'

progress 'an UPDATE without its WHERE, and taking that back'
tellers='SELECT count(DISTINCT bid) FROM pgbench_tellers'
earlier=$(sql 'SELECT now()')
mistake=$(sql 'UPDATE pgbench_tellers SET bid = 1; SELECT pg_current_xact_id()')
undoing=(
	'Branches that have tellers' "$(sql "$tellers FOR SYSTEM_TIME AS OF '$earlier'")"
	'  after an UPDATE without WHERE' "$(sql "$tellers")"
	'  rows that undo_take_back() restores' "$(sql "SELECT undo_take_back('$mistake')")"
	'  after that' "$(sql "$tellers")"
)
[ "${undoing[1]}" = "${undoing[7]}" ] || die 'the mistake is still there'

sql 'ALTER SYSTEM SET autovacuum = on'
pg_ctl reload >>"$log"
trap - EXIT

printf '\n%-38s %10s %10s\n' '' heap zheap
for row in "${!labels[@]}"; do
	printf '%-38s %10s %10s\n' "${labels[row]}" "${results[heap/$row]}" "${results[zheap/$row]}"
done
printf '\n%-38s %10s %10s\n' '' heap zedstore
printf '%-38s %10s %10s\n' 'A table of sales' "${on_heap[0]}" "${on_zedstore[0]}" \
	'  a report by month and kind' "${on_heap[1]}" "${on_zedstore[1]}"
printf '\n%-38s %21s\n' '' zheap
printf '%-38s %21s\n' "${undoing[@]}"

cat <<END

The server is still running, with the databases "heap" and "zheap".  The second
has the tables sale_heap and sale_zedstore.
As user $(id -un):

  connect:  $bindir/psql -h $scratch -p $PGPORT -U postgres zheap
  stop:     $bindir/pg_ctl -D $PGDATA stop
  remove:   rm -r $scratch
END
