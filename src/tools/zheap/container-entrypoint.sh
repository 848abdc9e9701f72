#!/bin/bash
# The container's entry point: create a cluster if there is none, then run the command.
#
# doc/starting.md lists the variables.
# Users' scripts are sourced, and expect no more options than these.
set -eo pipefail

fail() {
	echo "error: $*" >&2
	exit 1
}

# setting NAME DEFAULT: export a variable, from the file in NAME_FILE if that is set.
setting() {
	local file=$1_FILE value=${!1:-}
	if [ -n "${!file:-}" ]; then
		[ -z "$value" ] || fail "set $1 or $file, but not both"
		value=$(<"${!file}")
	fi
	export "$1=${value:-$2}"
	unset "$file"
}

sql() {
	psql -X -v ON_ERROR_STOP=1 --no-password "$@"
}

# Scripts that were written for PostgreSQL's usual image run SQL through these two.
# shellcheck disable=SC2034
psql=(sql)
docker_process_sql() {
	sql "$@"
}

run_script() {
	echo "Running $1"
	case $1 in
		*.sh)
			# shellcheck source=/dev/null
			if [ -x "$1" ]; then "$1"; else . "$1"; fi
			;;
		*.sql) sql -f "$1" ;;
		*.sql.gz) gzip -dc "$1" | sql ;;
		*.sql.xz) xz -dc "$1" | sql ;;
		*.sql.zst) zstd -dc "$1" | sql ;;
		*) echo "Its kind is unknown, so it is skipped" ;;
	esac
}

run_initdb() {
	local arguments
	# As a shell would split it, but with nothing expanded.
	arguments=$(xargs -r printf '%s\n' <<<"$POSTGRES_INITDB_ARGS")
	mapfile -t arguments < <(printf '%s' "$arguments")
	[ -z "$POSTGRES_INITDB_WALDIR" ] || arguments+=(--waldir "$POSTGRES_INITDB_WALDIR")
	if [ -n "$POSTGRES_PASSWORD" ]; then
		initdb --username "$POSTGRES_USER" --pwfile <(printf '%s\n' "$POSTGRES_PASSWORD") "${arguments[@]}"
	else
		initdb --username "$POSTGRES_USER" "${arguments[@]}"
	fi
}

# create_cluster SERVER-OPTION...: this runs in a subshell.
create_cluster() {
	if [ -z "$POSTGRES_PASSWORD" ] && [ "$POSTGRES_HOST_AUTH_METHOD" != trust ]; then
		fail "a new cluster needs POSTGRES_PASSWORD, or POSTGRES_HOST_AUTH_METHOD=trust to let anyone in"
	fi
	if [ -e "$POSTGRES_INITDB_SCRIPTS" ] && ! ls "$POSTGRES_INITDB_SCRIPTS/." >/dev/null; then
		fail "cannot list the scripts in $POSTGRES_INITDB_SCRIPTS"
	fi
	run_initdb
	touch "$unfinished"
	echo "listen_addresses = '*'" >>"$PGDATA/postgresql.conf"
	echo "host all all all $POSTGRES_HOST_AUTH_METHOD" >>"$PGDATA/pg_hba.conf"

	# No client can reach this server, so none takes it for ready.
	PGHOST=$(mktemp -d)
	export PGHOST PGPORT=5432 PGUSER=$POSTGRES_USER PGPASSWORD=$POSTGRES_PASSWORD
	unset PGHOSTADDR PGSERVICE
	trap 'pg_ctl stop --mode fast; rmdir "$PGHOST"' EXIT
	pg_ctl start --options \
		"$(printf '%q ' "$@" -c listen_addresses= -c "unix_socket_directories=$PGHOST" -p "$PGPORT")"

	sql -d postgres -v name="$POSTGRES_DB" <<<"SELECT format('CREATE DATABASE %I', :'name')
		WHERE :'name' NOT IN (SELECT datname FROM pg_database) \\gexec"
	export PGDATABASE=$POSTGRES_DB
	# In here a script's own trap does not replace ours.
	(
		for script in "$POSTGRES_INITDB_SCRIPTS"/*; do
			if [ -e "$script" ] || [ -L "$script" ]; then run_script "$script"; fi
		done
		rm "$unfinished"
	)
}

if [[ ${1:--} = -* ]]; then
	set -- postgres "$@"
fi
if [ "$1" != postgres ] || [[ ${2:-} =~ ^(-\?|--help|-V|--version|--describe-config)$ ]]; then
	exec "$@"
fi

[ -n "${PGDATA:-}" ] || fail "set PGDATA"
setting POSTGRES_USER postgres
setting POSTGRES_DB "$POSTGRES_USER"
setting POSTGRES_PASSWORD ''
setting POSTGRES_INITDB_ARGS ''
setting POSTGRES_INITDB_WALDIR ''
setting POSTGRES_INITDB_SCRIPTS /docker-entrypoint-initdb.d
setting POSTGRES_HOST_AUTH_METHOD scram-sha-256

if [ "$(id -u)" = 0 ]; then
	for folder in "$PGDATA" ${POSTGRES_INITDB_WALDIR:+"$POSTGRES_INITDB_WALDIR"}; do
		mkdir -p "$folder"
		find "$folder" ! -user postgres -exec chown --no-dereference postgres: {} +
		chmod 700 "$folder"
	done
	HOME=~postgres exec setpriv --reuid postgres --regid postgres --init-groups "$0" "$@"
fi

unfinished=$PGDATA/setup_unfinished
if [ ! -s "$PGDATA/PG_VERSION" ]; then
	(create_cluster "${@:2}")
fi
# A sourced script may also have ended the set-up early, with "exit 0".
if [ -e "$unfinished" ]; then
	fail "this cluster's first start did not run all its scripts; empty $PGDATA, or remove $unfinished to use it as it is"
fi

unset "${!POSTGRES_@}"
exec "$@"
