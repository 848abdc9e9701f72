"""Converting and shrinking a table while it is in use."""

from __future__ import annotations

import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from zheaptest.soak.servers import wait_until

from .. import pgbench
from ..database import Database, expect
from ..harness import Run, Workload
from ..pgbench import drive, for_seconds
from ..results import Target, percentile
from ..server import MB
from .memory import peak_memory

TABLE = "pgbench_accounts"
BUSY_TABLES = "pgbench_branches, pgbench_tellers"
CLIENTS_ARE_IN = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'pgbench'"


def accounts(db: Database) -> None:
    pgbench.initialize(db, db.sized(50, 1))


def _seconds(db: Database, statement: str) -> float:
    start = time.perf_counter()
    db.sql(statement)
    return time.perf_counter() - start


def _rewrite_under_load(db: Database, statement: str) -> tuple[float, float]:
    """Once pgbench's clients have come, run a statement.  Return its seconds and megabytes."""
    with db.connect() as sql:
        wait_until(lambda: sql(CLIENTS_ARE_IN)[0][0] >= pgbench.CLIENTS, "pgbench's sessions")
        time.sleep(db.sized(1, 0.1))
        start = time.perf_counter()
        memory = peak_memory(sql, statement)
        seconds = time.perf_counter() - start
        expect("clients at the end of the rewrite", sql(CLIENTS_ARE_IN), [(pgbench.CLIENTS,)])
    return seconds, memory


def _set_engine(db: Database, engine: str) -> float:
    """Rewrite the accounts under a lock, between checkpoints.  Return the seconds."""
    db.sql("CHECKPOINT")
    seconds = _seconds(db, f"ALTER TABLE {TABLE} SET ACCESS METHOD {engine}")
    db.sql("CHECKPOINT")
    return seconds


def convert(run: Run, engine: str, protocol: str, duration: int, last: bool) -> None:
    """The first side locks the table, and has no load.  If "last", the busy tables go before."""
    with run.database(accounts) as db:
        if last:
            db.sql(f"VACUUM (FULL, CONCURRENTLY, ENGINE zheap) {BUSY_TABLES}")
        if run.side == run.result.sides[0]:
            run.record("Time", _set_engine(db, engine), "s", Target("≤", 2))
        else:
            mode = f"--protocol={protocol}"
            top = drive(db, mode, for_seconds(db, 8))
            db.sql("CHECKPOINT")
            statement = f"VACUUM (FULL, CONCURRENTLY, ENGINE {engine}) {TABLE}"
            with ThreadPoolExecutor(1) as pool:
                rewrite = pool.submit(_rewrite_under_load, db, statement)
                pace = (f"--rate={top.tps / 2:.0f}", f"--time={db.sized(duration, 8)}")
                load = drive(db, mode, *pace, log=True)
                seconds, memory = rewrite.result()
            pgbench.check_books(db, top.transactions + load.transactions)
            latencies = [microseconds / 1000 for _, microseconds in load.log]
            run.record("Time", seconds, "s", Target("≤", 2))
            run.record("TPS meanwhile", load.tps)
            run.record("99th percentile of latency", percentile(latencies, 99), "ms")
            run.record("The slowest transaction", max(latencies), "ms", Target("≤", 1000, False))
            run.record("The backend's peak", memory, "MB")
        db.expect(
            f"SELECT amname FROM pg_class JOIN pg_am a ON a.oid = relam WHERE relname = '{TABLE}'",
            engine,
        )
        db.sql(f"DROP TABLE {TABLE}, {BUSY_TABLES}")


def shrink(run: Run, engine: str) -> None:
    """The first side is a fresh load of the rows that the second has left."""
    with run.database(accounts) as db:
        if engine != db.engine:
            _set_engine(db, engine)
        db.sql(f"DELETE FROM {TABLE} WHERE aid % 10 > 0")
        if run.side == run.result.sides[0]:
            db.sql(f"CREATE TABLE fresh USING {engine} AS TABLE {TABLE}")
            db.sql("ALTER TABLE fresh ADD PRIMARY KEY (aid)")
            table = "fresh"
        else:
            run.record("Time", _seconds(db, f"VACUUM (FULL, CONCURRENTLY) {TABLE}"), "s")
            table = TABLE
        db.expect(f"SELECT count(*) FROM {table}", db.sized(500_000, 10_000))
        size = db.value(f"SELECT pg_relation_size('{table}') + pg_indexes_size('{table}')")
        db.sql(f"DROP TABLE IF EXISTS fresh, {TABLE}")
    run.record("Table and index", size / MB, "MB", Target("≤", 1.1))


WORKLOADS = [
    *(
        Workload(
            f"convert-{name}",
            f"The accounts become {engine} under pgbench -M {protocol} at half of its top rate"
            + (", after the branches and tellers" if last else ""),
            partial(convert, engine=engine, protocol=protocol, duration=duration, last=last),
            ("timings", "online"),
            pairs=3,
            sides=("heap under a lock", "heap concurrently"),
        )
        for name, engine, protocol, duration, last in (
            ("zheap", "zheap", "simple", 20, False),
            ("zedstore", "zedstore", "simple", 25, False),
            ("prepared", "zheap", "prepared", 35, False),
            ("last", "zheap", "simple", 20, True),
        )
    ),
    *(
        Workload(
            f"shrink-{engine}",
            f"The accounts on {engine} are shrunk after 90% of them were deleted",
            partial(shrink, engine=engine),
            ("counts", "online"),
            pairs=1,
            sides=("heap loaded afresh", "heap shrunk"),
        )
        for engine in ("heap", "zheap", "zedstore")
    ),
]
