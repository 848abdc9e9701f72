# shellcheck shell=sh
# Manage a cluster with postgresql-common.  deb.sh runs this in a mount namespace of its
# own, where the package and pg_ivm's are in place and no other cluster exists.
set -x
output=$1
major=$2
root=$output/instead

cp -R "$ZHEAP_BINARIES/debian/usr/lib" "$ZHEAP_BINARIES/debian/usr/share" "$root/usr"
mount --bind "$root/usr/lib/postgresql" /usr/lib/postgresql
mount --bind "$root/usr/share/postgresql" /usr/share/postgresql
for folder in /etc/postgresql /var/lib/postgresql /var/log/postgresql /run; do
	mount -t tmpfs tmpfs "$folder"
done
mkdir /run/postgresql /run/units
PATH=/usr/bin:/bin
user=$(id -un)

sql() {
	psql -XAtq -v ON_ERROR_STOP=1 --cluster "$major/shop" -d postgres -c "$1"
}

# No port is opened.  The machine's certificate is not ours to read.
pg_createcluster "$major" shop --user "$user" --group "$(id -gn)" --locale C.UTF-8 \
	-o listen_addresses= -o ssl=off -o storage_engine=zheap -o shared_preload_libraries=pg_ivm
trap 'pg_ctlcluster "$major" shop stop -m immediate || true' EXIT

# The generator enables the unit, which is run here by hand.
/lib/systemd/system-generators/postgresql-generator /run/units
unit=/run/units/postgresql.service.wants/postgresql@$major-shop.service
run_unit() {
	sh -ec "$(sed -n "s/%i/$major-shop/; s/^Exec$1=-\\?//p" "$unit")"
}
run_unit Start
pg_lsclusters -h | grep "^$major *shop *[0-9]* *online"

sql "SELECT version()" | grep -F '(zheap '
test "$(sql "SELECT boot_val FROM pg_settings WHERE name = 'port'")" = 5432
test "$(sql "SELECT boot_val FROM pg_settings WHERE name = 'unix_socket_directories'")" = /var/run/postgresql
test "$(sql "SELECT pg_jit_available()")" = t
sql "CREATE EXTENSION pg_ivm; CREATE TABLE item AS SELECT 1 AS n"
sql "SELECT pgivm.create_immv('total', 'SELECT sum(n) FROM item'); UPDATE item SET n = 7"

run_unit Reload
pg_ctlcluster "$major" shop restart
test "$(sql "SELECT sum, amname FROM total, pg_stat_table_updates WHERE relname = 'item'")" = '7|zheap'
run_unit Stop
pg_lsclusters -h | grep "^$major *shop *[0-9]* *down"
pg_dropcluster "$major" shop
test -z "$(pg_lsclusters -h)"
