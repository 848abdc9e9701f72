"""What retention costs, and what it buys: reading the past and taking it back."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from zheaptest.soak.servers import wait_until

from .. import pgbench
from ..database import USER_RELATIONS, Database, expect
from ..harness import Dataset, Run, Workload, empty
from ..pgbench import Outcome, drive, for_seconds, script
from ..results import Target
from ..server import MB
from . import indexes
from .memory import peak_memory

WITHOUT = "zheap without retention"
SUM = "SELECT count(*), sum(abalance) FROM {}"
REPEATS = 7


@contextmanager
def _retention(db: Database, keeps: bool) -> Iterator[None]:
    def switch(value: str, wanted: bool) -> None:
        db.sql(f"ALTER SYSTEM SET undo_retention = {value}")
        db.sql("SELECT pg_reload_conf()")
        keeping = "SELECT oldest_time IS NOT NULL FROM pg_stat_undo"
        wait_until(lambda: db.value(keeping) == wanted, "undo_retention to take effect")

    switch("DEFAULT" if keeps else "0", keeps)
    try:
        yield
    finally:
        switch("DEFAULT", True)


def _transfers(db: Database) -> Outcome:
    return drive(db, for_seconds(db, 8))


def _jobs(db: Database) -> Outcome:
    indexes.create_queue(db)
    return drive(db, script(db, "job", indexes.JOB), for_seconds(db, 8))


def cost(run: Run, dataset: Dataset, load: Callable[[Database], Outcome]) -> None:
    database = pgbench.accounts_in_use(run) if load is _transfers else run.database(dataset)
    with database as db, _retention(db, run.side != WITHOUT):
        outcome = load(db)
        # The history's size is that of the work done.
        sizes = (
            f"SELECT sum(pg_relation_size(oid)), sum(pg_indexes_size(oid)) FROM {USER_RELATIONS}"
            " AND relkind = 'r' AND relname <> 'pgbench_history'"
        )
        [(tables, index_bytes)] = db.sql(sizes)
    outcome.record(run, Target("≥", 0.97))
    run.record("Tables", tables / MB, "MB", Target("≤", 1.02))
    run.record("Indexes", index_bytes / MB, "MB", Target("≤", 1.02))


def _timed(db: Database, query: str, *, fresh: bool = False) -> float:
    """A query's median time in milliseconds.  With "fresh", each run is a session's first."""
    times = []
    for _ in range(REPEATS):
        if fresh:
            db.disconnect()
            db.sql("SELECT FROM pgbench_accounts LIMIT 1")
        start = time.perf_counter()
        db.sql(query)
        times.append((time.perf_counter() - start) * 1000)
    return statistics.median(times)


def reading(run: Run) -> None:
    with run.database(pgbench.accounts) as db:
        then = db.value("SELECT clock_timestamp()::text")
        past = f"pgbench_accounts FOR SYSTEM_TIME AS OF '{then}'"
        lookup = f"SELECT abalance FROM {past} WHERE aid = 5000"
        db.sql("UPDATE pgbench_accounts SET abalance = 1 WHERE aid % 10 = 0")
        db.sql("VACUUM pgbench_accounts")
        db.expect(SUM.format(past), pgbench.account_count(db), 0)
        db.expect(lookup, 0)
        expect("an index scan", "Index Scan" in str(db.sql(f"EXPLAIN {lookup}")), True)

        present = _timed(db, SUM.format("pgbench_accounts"))
        first, again = (_timed(db, SUM.format(past), fresh=fresh) for fresh in (True, False))
        by_key = _timed(db, lookup)
        db.sql("SET vector_execution = off")
        by_rows = _timed(db, SUM.format("pgbench_accounts"))
    run.record("A present scan", present, "ms")
    run.record("The same without vectors", by_rows, "ms")
    run.record("A session's first scan of the past", first, "ms")
    run.record("That over a present scan", first / present, "", Target("≤", 3, False))
    run.record("A later one over a present scan", again / present, "", Target("≤", 3, False))
    run.record("A repeated lookup", by_key, "ms")
    run.record("That over a later scan", by_key / again, "", Target("≤", 0.1, False))


def _take_back(db: Database, rows: int) -> tuple[float, float, float]:
    """The seconds of an UPDATE and of taking it back, and the latter's megabytes."""
    db.sql("BEGIN")
    with db.meter() as update:
        db.sql(f"UPDATE pgbench_accounts SET abalance = aid WHERE aid <= {rows}")
    xid = db.value("SELECT pg_current_xact_id()")
    db.sql("COMMIT")
    with db.connect() as session, db.meter() as reversal:
        memory = peak_memory(session, f"SELECT undo_take_back('{xid}')")
    db.expect(SUM.format("pgbench_accounts"), pgbench.account_count(db), 0)
    return update.seconds, reversal.seconds, memory


def taking_back(run: Run) -> None:
    with run.database(pgbench.accounts) as db:
        update, reversal, memory = _take_back(db, pgbench.account_count(db))
        _, few_seconds, few_memory = _take_back(db, pgbench.account_count(db) // 10)
    run.record("The UPDATE", update, "s")
    run.record("Taking it back", reversal, "s")
    run.record("That over the UPDATE", reversal / update, "", Target("≤", 5, False))
    run.record("That over a tenth of the rows", reversal / few_seconds)
    run.record("Its memory", memory, "MB", Target("≤", 64, False))
    run.record("For a tenth of the rows", few_memory, "MB")


GROUPS = ("timings", "travel")
_cost = partial(Workload, groups=GROUPS, pairs=5, sides=(WITHOUT, "zheap"))
_use = partial(Workload, groups=GROUPS, pairs=3, sides=("zedstore", "zheap"))

WORKLOADS = [
    _cost(
        "retain-pgbench",
        "Default pgbench with retention",
        partial(cost, dataset=pgbench.accounts, load=_transfers),
    ),
    _cost("retain-queue", "The queue with retention", partial(cost, dataset=empty, load=_jobs)),
    _cost(
        "retain-indexed",
        "Indexed updates with it",
        partial(cost, dataset=indexes.wide, load=indexes.update_wide),
    ),
    _use("as-of", "A million rows as they were, on zheap", reading),
    _use("as-of-zedstore", "The same on zedstore", reading, sides=("zheap", "zedstore")),
    _use("take-back", "Taking back an UPDATE of a million rows", taking_back),
]
