"""Write a small crashed cluster as an archive, for the test that later releases open it.

Run this once per format version, from src/test/zheap:

    python3 -m formats.write_archive --bindir DIR formats/format_1.tar.gz

Never replace the archive of a released format: it is the evidence of what that wrote.

Each zheap table has a heap twin that gets the same statements in the same transactions,
so the cluster carries its own expected results.  The "saved" tables are written before the
checkpoint and test the page formats.  The "replayed" ones exist only in WAL.

No one run of a server writes all kinds of WAL record.  So the archive has the files as of
one checkpoint and the WAL of two runs, as if no later write had reached another file.
"""

import argparse
import gzip
import re
import shutil
import sys
import tarfile
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import psycopg2

from zheaptest.cluster import Cluster, SetupError, find_bindir, make_workdir

SETTINGS = {
    "allow_in_place_tablespaces": "on",
    "autovacuum": "off",
    "checkpoint_timeout": "1h",
    "full_page_writes": "off",  # replay would restore images and decode little
    "max_prepared_transactions": "20",
    "statement_timeout": "1min",
    "undo_limit_action": "give_up_reader",
    "wal_keep_size": "1GB",
    "wal_level": "logical",
    "wal_recycle": "off",
}

RECORDS = {
    "Zheap": "INSERT UPDATE DELETE LOCK CONFIRM SWEEP ROLLBACK VACUUM TPD UNDO_ONLY LOGICAL SPACE",
    "Undo": "HORIZON CREATE LINK DROP CONTROL ABORTED FORCE",
    "Btree": "OVERWRITE",
}

# What names this machine, what is rebuilt anyway, and WAL, which is added later.
LEFT_OUT = shutil.ignore_patterns("*.conf", "postmaster.*", "pg_internal.init", "00000001*")

SAVED = ("saved", "saved_exact")
REPLAYED = ("replayed", "replayed_exact")
PAGE_SLOTS = 4
TIMEOUT = 60

CREATE = """
CREATE TABLE {t} (id int PRIMARY KEY, code int, n int8, label text, body text) USING {engine};
ALTER TABLE {t} ALTER body SET STORAGE EXTERNAL;
CREATE INDEX {t}_code ON {t} (code) INCLUDE (n);
"""

LOAD = """
INSERT INTO {t} SELECT g, g, g, repeat('a', 60), CASE WHEN g <= 30 THEN repeat(g || ' ', 1500) END
FROM generate_series(1, 300) g
"""

# Each transaction has the rows of one remainder modulo 6, so none waits.
CHANGES = """
UPDATE {t} SET label = repeat('b', 60) WHERE id % 60 = {r};
UPDATE {t} SET label = NULL, body = repeat('c', 2500) WHERE id % 120 = {r} + 6;
UPDATE {t} SET code = code + 1000 WHERE id % 60 = {r} + 12;
UPDATE {t} SET n = -n WHERE id % 60 = {r} + 18;
DELETE FROM {t} WHERE id % 60 = {r} + 24;
UPDATE {t} SET id = id + 6000 WHERE id % 60 = {r} + 30;
UPDATE {t} SET label = repeat('d', 1500) WHERE id % 60 = {r} + 36;
SELECT FROM {t} WHERE id % 60 = {r} + 42 FOR UPDATE;
SELECT FROM {t} WHERE id % 60 = {r} + 48 FOR KEY SHARE;
SAVEPOINT undone;
DELETE FROM {t} WHERE id % 60 = {r} + 54;
ROLLBACK TO undone;
RELEASE undone;
INSERT INTO {t} SELECT g, g, g, 'new' FROM generate_series(600 + {r}, 660, 6) g;
INSERT INTO {t} VALUES (900 + {r}, 0, 0, 'upsert', repeat('e', 5000)) ON CONFLICT DO NOTHING;
"""
COMMITTED, ABORTED, TO_COMMIT, TO_ROLL_BACK, FIRST_CRASH, LAST_CRASH = range(6)

# More than a segment of undo.
FILLER = """
CREATE TABLE filler USING zheap AS SELECT repeat('f', 1500);
DO $$ BEGIN FOR i IN 1..800 LOOP
    UPDATE filler SET repeat = repeat(chr(97 + i % 2), 1500);
END LOOP; END $$;
DROP TABLE filler;
"""


def with_twins(template: str, tables: Sequence[str], remainder: int = 0) -> str:
    """Return the statements for each table and for its heap twin."""
    return ";".join(
        template.format(t=name, r=remainder)
        for table in tables
        for name in (table, f"{table}_twin")
    )


class Checkpoint(NamedTuple):
    """Where replay begins."""

    redo: str
    wal_file: str


class Server:
    """One run of the cluster's server."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.sessions: list[psycopg2.extensions.connection] = []

    def run(self, sql: str) -> str:
        """Run statements in a session of their own."""
        return self.cluster.sql(sql)

    def leave_open(self, sql: str) -> psycopg2.extensions.connection:
        """Run statements in a transaction that goes on."""
        session = psycopg2.connect(self.cluster.dsn("postgres"))
        self.sessions.append(session)
        session.cursor().execute(sql)
        return session

    def wait_for(self, condition: str) -> None:
        """Wait until an SQL expression is true."""
        deadline = time.monotonic() + TIMEOUT
        while self.run(f"SELECT {condition}") != "t":
            if time.monotonic() > deadline:
                raise SetupError(f"timed out waiting for {condition}")
            time.sleep(0.1)

    def set(self, name: str, value: str) -> None:
        """Change a setting for all sessions."""
        self.cluster.configure({name: value})
        self.run("SELECT pg_reload_conf()")


@contextmanager
def run_until_crash(cluster: Cluster) -> Iterator[Server]:
    """Start the server, and afterwards flush its WAL and stop it without a checkpoint."""
    pg_ctl = ("pg_ctl", "--pgdata", str(cluster.datadir), "--log", str(cluster.logfile))
    server = Server(cluster)
    cluster.tool(*pg_ctl, "start")
    try:
        yield server
        server.run("SELECT pg_logical_emit_message(false, 'flush', '', true)")
    finally:
        cluster.tool(*pg_ctl, "--mode=immediate", "stop")
        for session in server.sessions:
            session.close()


def load(server: Server, tables: Sequence[str]) -> None:
    """Create and fill the tables and their twins."""
    for table in tables:
        engine = "zheap WITH (exact_xmin)" if table.endswith("_exact") else "zheap"
        server.run(CREATE.format(t=table, engine=engine))
        server.run(CREATE.format(t=f"{table}_twin", engine="heap"))
    server.run(with_twins(LOAD, tables))


def change(server: Server, tables: Sequence[str]) -> None:
    """Give the tables finished and prepared changes.  The horizon must be held."""

    def prepare(sql: str, name: str) -> None:
        server.run(f"BEGIN; {sql}; PREPARE TRANSACTION '{name} {tables[0]}'")

    server.run(f"BEGIN; {with_twins(CHANGES, tables, COMMITTED)}; COMMIT")
    server.run(f"BEGIN; {with_twins(CHANGES, tables, ABORTED)}; ROLLBACK")
    server.run(f"VACUUM FULL {tables[1]}")
    server.run(f"VACUUM {tables[0]}")

    # Retire slots, and then fill those of the first page with lockers.
    for _ in range(3 * PAGE_SLOTS):
        server.run(with_twins("UPDATE {t} SET n = n + 1 WHERE id = 1", tables))
    for i in range(PAGE_SLOTS):
        lock = f"SELECT FROM {{t}} WHERE id IN (7, {13 + 6 * i}) FOR SHARE"
        prepare(with_twins(lock, tables), f"commit {i}")

    prepare(with_twins(CHANGES, tables, TO_COMMIT), "commit")
    prepare(with_twins(CHANGES, tables, TO_ROLL_BACK), "rollback")


def first_run(server: Server, copy: Path) -> Checkpoint:
    """Write the saved tables, copy the files, and go on in WAL."""
    for template in ("template0", "template1"):
        server.run(f"ALTER DATABASE {template} IS_TEMPLATE false")
        server.run(f"DROP DATABASE {template}")
    server.run("CREATE TABLESPACE elsewhere LOCATION ''")
    load(server, SAVED)
    server.run("VACUUM FREEZE saved")

    # A reader holds one segment, and a writer all that come after it.
    reader = server.leave_open("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    server.run(FILLER)
    time.sleep(4)  # rounds of discard, which note when the segment can go
    writer = server.leave_open("SELECT pg_current_xact_id()")
    server.run("SELECT pg_current_xact_id()")

    change(server, SAVED)
    server.leave_open(with_twins(CHANGES, SAVED, FIRST_CRASH) + "; CREATE TABLE orphan ()")
    server.run("SELECT pg_switch_wal(); CHECKPOINT")
    shutil.copytree(server.cluster.datadir, copy, ignore=LEFT_OUT)
    control = server.run("SELECT redo_lsn, redo_wal_file FROM pg_control_checkpoint()")

    server.set("max_undo_size", server.run("SELECT closed_bytes >> 20 FROM pg_stat_undo"))
    server.wait_for("readers_given_up > 0 AND discarded_bytes > 0 FROM pg_stat_undo")
    server.set("max_undo_size", "-1")
    reader.rollback()
    horizon = server.run("SELECT horizon FROM pg_stat_undo")
    writer.commit()
    server.wait_for(f"horizon > '{horizon}' FROM pg_stat_undo")

    server.run(f"SET undo_tablespaces = elsewhere; {FILLER}")
    load(server, REPLAYED)
    change(server, REPLAYED)
    return Checkpoint(*control.split("|"))


def second_run(server: Server) -> None:
    """Settle the first crash, write a table that skips WAL, and leave a transaction open."""
    server.wait_for("count(*) = 0 FROM pg_stat_progress_rollback")
    server.run("CREATE TABLE skipped USING zheap AS SELECT 1 n; UPDATE skipped SET n = 2")
    server.leave_open(with_twins(CHANGES, SAVED + REPLAYED, LAST_CRASH))


def add_wal(cluster: Cluster, copy: Path, checkpoint: Checkpoint) -> None:
    """Give the copy all WAL since its checkpoint, which must have every kind of record."""
    for segment in (cluster.datadir / "pg_wal").glob("0*"):
        if segment.name >= checkpoint.wal_file:
            shutil.copy(segment, copy / "pg_wal")

    # It ends with an error, as the WAL of a crashed server does.
    start = checkpoint.redo
    dump = cluster.run([cluster.bindir / "pg_waldump", "-p", cluster.datadir, "-s", start]).stdout
    found = set(re.findall(r"^rmgr: (\w+) .*? desc: (\w+)", dump, re.MULTILINE))
    wanted = {(rmgr, kind) for rmgr, kinds in RECORDS.items() for kind in kinds.split()}
    if missing := wanted - found:
        raise SetupError(f"the WAL lacks these records: {sorted(missing)}")


def anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo:
    """Remove a file's owner and time."""
    member.uid = member.gid = member.mtime = 0
    member.uname = member.gname = ""
    return member


def write_archive(bindir: Path, archive: Path) -> None:
    """Make the cluster in a temporary directory, and pack it."""
    with tempfile.TemporaryDirectory(prefix="zheap-") as directory:
        workdir = make_workdir(Path(directory))
        copy = workdir / "copy"
        cluster = Cluster(bindir, workdir, workdir)
        cluster.initdb()
        cluster.tool("pg_resetwal", "--wal-segsize=1", cluster.datadir)

        cluster.configure(SETTINGS)
        with run_until_crash(cluster) as server:
            checkpoint = first_run(server, copy)
        cluster.configure({"wal_level": "minimal", "max_wal_senders": "0"})
        with run_until_crash(cluster) as server:
            second_run(server)
        add_wal(cluster, copy, checkpoint)

        with (
            gzip.GzipFile(archive, "wb", mtime=0) as packed,
            tarfile.open(fileobj=packed, mode="w", format=tarfile.USTAR_FORMAT) as tar,
        ):
            tar.add(copy, ".", filter=anonymous)


def main() -> None:
    """Parse the command line."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--bindir", type=Path, help="the server's programs; default: from PATH")
    parser.add_argument("archive", type=Path, help="the .tar.gz file to write")
    args = parser.parse_args()
    try:
        write_archive(find_bindir(args.bindir), args.archive)
    except SetupError as error:
        sys.exit(f"{parser.prog}: {error}")


if __name__ == "__main__":
    main()
