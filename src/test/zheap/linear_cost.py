#!/usr/bin/python3
"""Show how the cost of long version chains grows with their length."""

import argparse
import sys
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import psycopg2
from psycopg2.extensions import cursor as Cursor

from zheaptest.cluster import SetupError, find_bindir, running_cluster

SETTINGS = {"autovacuum": "off", "jit": "off", "shared_buffers": "256MB", "max_wal_size": "4GB"}

TABLES = """
DROP TABLE IF EXISTS counter, parent;
CREATE TABLE parent (id int PRIMARY KEY);
CREATE TABLE counter (id int PRIMARY KEY, parent_id int, n int);
INSERT INTO parent VALUES (0), (1);
INSERT INTO counter VALUES (0, 0, 0);
"""

# A workload gets a session, a second one and N, and returns seconds.
Workload = Callable[[Cursor, Cursor, int], float]


def timed(session: Cursor, sql: str) -> float:
    """Return how long a statement takes, with its commit."""
    start = time.perf_counter()
    session.execute(sql)
    return time.perf_counter() - start


def loop(count: int, body: str) -> str:
    """Return a statement that repeats PL/pgSQL's body, for i from 1 to count."""
    return f"DO $$ BEGIN FOR i IN 1 .. {count} LOOP {body}; END LOOP; END $$"


def expect_total(session: Cursor, total: int) -> None:
    """Check that a workload did its work."""
    session.execute("SELECT sum(n) FROM counter")
    if (found := session.fetchall()) != [(total,)]:
        raise SetupError(f"the counters add up to {found}, not {total}")


def updates(session: Cursor, _other: Cursor, count: int) -> float:
    """One row updated N times in a transaction"""
    seconds = timed(session, loop(count, "UPDATE counter SET n = n + 1, parent_id = i % 2"))
    expect_total(session, count)
    return seconds


def updates_with_key(session: Cursor, other: Cursor, count: int) -> float:
    """The same with a deferred foreign key"""
    session.execute(
        "ALTER TABLE counter ADD FOREIGN KEY (parent_id) REFERENCES parent INITIALLY DEFERRED"
    )
    return updates(session, other, count)


def savepoints(session: Cursor, _other: Cursor, count: int) -> float:
    """N savepoints that update it, each released"""
    block = "BEGIN UPDATE counter SET n = n + 1; EXCEPTION WHEN division_by_zero THEN END"
    seconds = timed(session, loop(count, block))
    expect_total(session, count)
    return seconds


def old_index_scan(session: Cursor, reader: Cursor, count: int) -> float:
    """Index scan of a page, N commits behind"""
    rows = 300
    session.execute(f"INSERT INTO counter SELECT g, 0, 0 FROM generate_series(1, {rows - 1}) g")
    reader.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
    reader.execute("SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off")
    session.execute(loop(count, f"UPDATE counter SET n = n + 1 WHERE id = i % {rows}; COMMIT"))
    seconds = timed(reader, "SELECT count(*), sum(n) FROM counter WHERE id >= 0")
    if (found := reader.fetchall()) != [(rows, 0)]:
        raise SetupError(f"the old snapshot sees {found}")
    reader.execute("COMMIT")
    expect_total(session, count)
    return seconds


def stale_entries(session: Cursor, reader: Cursor, count: int) -> float:
    """Serializable scan of one row's N old keys"""
    session.execute("CREATE INDEX ON counter (n)")
    reader.execute("BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT 1")
    reader.execute("SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off")
    session.execute(loop(count, "UPDATE counter SET n = n + 1; COMMIT"))
    seconds = timed(reader, "SELECT id, n FROM counter WHERE n >= 0")
    if (found := reader.fetchall()) != [(0, 0)]:
        raise SetupError(f"the old snapshot sees {found}")
    reader.execute("COMMIT")
    expect_total(session, count)
    return seconds


WORKLOADS: list[Workload] = [updates, updates_with_key, savepoints, old_index_scan, stale_entries]


def measure(dsn: str, workload: Workload, count: int) -> float:
    """Run a workload on new tables."""
    with closing(psycopg2.connect(dsn)) as first, closing(psycopg2.connect(dsn)) as second:
        first.autocommit = second.autocommit = True
        first.cursor().execute(TABLES)
        return workload(first.cursor(), second.cursor(), count)


def main() -> None:
    """Print the best time of each workload at each N, and its growth."""
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--bindir", type=Path, help="the installation's programs (default: PATH)")
    add("--outdir", type=Path, required=True, help="for the server")
    add("--engine", default="zheap")
    add("--sizes", type=int, nargs="+", default=[10_000, 30_000, 100_000], metavar="N")
    add("--repeat", type=int, default=3, help="take the best of so many runs")
    args = parser.parse_args()
    if min(args.repeat, *args.sizes) < 1:
        parser.error("--sizes and --repeat must be positive")

    settings = {**SETTINGS, "default_table_access_method": args.engine}
    with running_cluster(find_bindir(args.bindir), args.outdir, settings) as cluster:
        dsn = cluster.dsn("postgres")
        print(f"{args.engine + ', ms':44}", *(f"{f'N={n}':>10}" for n in args.sizes), " growth")
        for workload in WORKLOADS:
            times = [
                min(measure(dsn, workload, count) for _ in range(args.repeat))
                for count in args.sizes
            ]
            growth = (times[-1] / args.sizes[-1]) / (times[0] / args.sizes[0])
            cells = (f"{seconds * 1000:10.1f}" for seconds in times)
            print(f"{workload.__doc__:44}", *cells, f"{growth:7.2f}", flush=True)
    print("Growth compares time / N at the last N with that at the first: 1 is linear.")


if __name__ == "__main__":
    try:
        main()
    except (SetupError, psycopg2.Error) as failure:
        sys.exit(f"error: {failure}")
