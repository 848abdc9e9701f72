"""Reports on zedstore, beside heap and DuckDB."""

from __future__ import annotations

import math
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from functools import partial
from typing import Any

from forklib.common import Failure

from .. import tpch
from ..database import Database, expect
from ..harness import Run, Workload
from ..pgbench import drive, script
from ..results import Target, percentile
from ..server import MB

# All of heap's tables and indexes fit this.
CACHED = {"shared_buffers": "3GB"}
TRIES = 3
TURNS = 21

SIMPLE_QUERIES = {
    "Sum": "SELECT sum(l_extendedprice) FROM lineitem",
    "GROUP BY": "SELECT count(*), max(total) FROM"
    " (SELECT sum(l_quantity) AS total FROM lineitem GROUP BY l_partkey) parts",
    "LIKE": "SELECT count(*) FROM lineitem WHERE l_comment LIKE '%special%requests%'",
    "Top 10": "SELECT * FROM lineitem"
    " ORDER BY l_extendedprice DESC, l_orderkey, l_linenumber LIMIT 10",
}
OVER_DUCKDB = {"Q1": 2, "Q6": 2} | dict.fromkeys(SIMPLE_QUERIES, 3)

# This keeps the sum of all quantities.  Its rows are locked in the order of their keys.
TRANSFER = """
\\set first random(1, {keys}) * 32 + random(1, 3)
\\set second random(:first / 32, {keys}) * 32 + random(4, 7)
BEGIN;
UPDATE lineitem SET l_quantity = l_quantity + 1 WHERE l_orderkey = :first AND l_linenumber = 1;
UPDATE lineitem SET l_quantity = l_quantity - 1 WHERE l_orderkey = :second AND l_linenumber = 1;
COMMIT;
"""
TRANSFERS_PER_SECOND = 1000

at_most = partial(Target, "≤", of_ratio=False)

# By query: what the engine that ran it first has answered.
_answers: dict[str, list[Any]] = {}


def _timed(db: Database, query: str, times: int = TRIES) -> tuple[float, list[Any]]:
    """The fastest run in milliseconds, and the rows."""
    samples = []
    for _ in range(times):
        start = time.perf_counter()
        rows = db.sql(query)
        samples.append(time.perf_counter() - start)
    return min(samples) * 1000, rows


def _agrees(ours: object, theirs: object) -> bool:
    """DuckDB's values come as text or numbers, and it divides in floating point."""
    if isinstance(ours, Decimal) and isinstance(theirs, str | int | float):
        return math.isclose(ours, float(theirs), rel_tol=1e-12)
    return str(ours) == str(theirs)


def _time_duckdb(db: Database, label: str, query: str, rows: list[Any]) -> float:
    """Likewise on DuckDB, which must give these rows."""
    runs = tpch.duck(db, tpch.duckdb_file(db), *[query] * (TRIES + 1))
    theirs = runs[0][1]
    expect(f"{label}: DuckDB's rows", len(theirs), len(rows))
    for own, other in zip(rows, theirs, strict=True):
        if not all(map(_agrees, own, other)):
            raise Failure(f"{label}: DuckDB has {other} for {own}")
    return min(seconds for seconds, _ in runs) * 1000


def queries(run: Run) -> None:
    with run.database(tpch.all_tables) as db:
        standard = tpch.queries(db)
        times, peers = {}, {}
        for label, query in (standard | SIMPLE_QUERIES).items():
            times[label], rows = _timed(db, query)
            expect(f"{label}: rows", repr(rows), repr(_answers.setdefault(query, rows)))
            run.record(label, times[label], "ms", Target("≤", 1.5) if label in standard else None)
            if run.side == "zedstore":
                peers[label] = _time_duckdb(db, label, query, rows)
            if label in standard:
                run.bar(label, run.side, times[label])
            if label in standard and label in peers:
                run.bar(label, "DuckDB", peers[label])

        mean = statistics.geometric_mean(times[label] for label in standard)
        run.record("All 22, geometric mean", mean, "ms", Target("≤", 0.4))
        if peers:
            run.record(
                "The same on DuckDB", statistics.geometric_mean(peers[q] for q in standard), "ms"
            )
            for label, bound in OVER_DUCKDB.items():
                run.record(f"{label} on DuckDB", peers[label], "ms")
                run.record(
                    f"{label} over DuckDB's", times[label] / peers[label], "", at_most(bound)
                )


def _in_turn(first: Database, second: Database, query: str) -> float:
    """The median of a query's time in one session over that just before in another."""
    ratios = []
    for _ in range(TURNS):
        before = _timed(first, query, 1)[0]
        ratios.append(_timed(second, query, 1)[0] / before)
    return statistics.median(ratios)


def _on_two_cores(run: Run, db: Database, other: Database, query: str) -> None:
    """Two whole queries at once show what the second core is worth at the time."""
    parallel, at_once = [], []
    with ThreadPoolExecutor(1) as pool:
        for _ in range(TURNS):
            alone, rows = _timed(db, query, 1)
            other.sql("SET max_parallel_workers_per_gather = 1")
            shared, shared_rows = _timed(other, query, 1)
            expect("the rows on two cores", shared_rows, rows)
            other.sql("RESET max_parallel_workers_per_gather")
            second = pool.submit(_timed, other, query, 1)
            both = max(_timed(db, query, 1)[0], second.result()[0])
            parallel.append(shared / alone)
            at_once.append(both / alone / 2)
    run.record("Q1 on two cores over one", statistics.median(parallel), "", at_most(0.6))
    run.record("Two of them at once, over two in turn", statistics.median(at_once))


def changed(run: Run) -> None:
    """Each variant has a session of its own, and runs in turn with the plain table."""
    if run.side != "zedstore":
        return
    with run.database(tpch.lineitem) as db:
        standard = tpch.queries(db)
        other = Database(db.server, db.name, db.engine, db.quick)
        try:
            _on_two_cores(run, db, other, standard["Q1"])

            other.sql("CREATE SCHEMA other; SET search_path = other, public")
            other.sql("CREATE TABLE lineitem AS TABLE public.lineitem")
            other.sql("VACUUM ANALYZE lineitem")
            with other.connect() as packer:
                # The background packer needs this lock.
                packer("BEGIN; LOCK other.lineitem IN SHARE UPDATE EXCLUSIVE MODE")
                other.sql(
                    "SELECT setseed(0); UPDATE lineitem SET l_tax = l_tax + 0.01 WHERE random() < 0.01"
                )
                other.prewarm()
                for label in ("Q1", "Q6"):
                    run.record(
                        f"{label} after 1% was updated, over before",
                        _in_turn(db, other, standard[label]),
                        "",
                        at_most(3),
                    )
                other.expect(
                    "SELECT changed_rows > 0.009 * packed_rows FROM pg_zedstore_rows('lineitem')",
                    True,
                )

            other.sql("TRUNCATE lineitem")
            for _ in range(10):
                other.sql("INSERT INTO lineitem TABLE public.lineitem")
            other.sql("VACUUM ANALYZE lineitem")
            other.prewarm()
            other.expect("SELECT count(*) FROM lineitem", 10 * tpch.ROWS[db.quick])
            run.record(
                "Q1 at scale 10 over scale 1", _in_turn(db, other, standard["Q1"]), "", at_most(11)
            )
        finally:
            other.disconnect()


def mixed(run: Run) -> None:
    with run.database(tpch.keyed_lineitem) as db:
        standard = tpch.queries(db)
        total = "SELECT sum(l_quantity) FROM lineitem"
        quantity = db.value(total)
        transfer = script(db, "transfer", TRANSFER.format(keys=tpch.last_order(db) // 32 - 1))
        options = (f"--time={db.sized(30, 2)}", f"--rate={TRANSFERS_PER_SECOND}")
        writer = Database(db.server, db.name, db.engine, db.quick)
        times: dict[str, list[float]] = {"Q1": [], "Q6": []}
        with ThreadPoolExecutor(1) as pool:
            task = pool.submit(drive, writer, transfer, *options, clients=4, log=True)
            while not task.done():
                for label, samples in times.items():
                    samples.append(_timed(db, standard[label], 1)[0])
                db.expect(total, quantity)
        writer.disconnect()

        outcome = task.result()
        for label, samples in times.items():
            run.record(label, statistics.median(samples), "ms")
        run.record("Transactions", outcome.tps, "a second")
        for percent in (50, 99):
            latency = percentile([micros for _, micros in outcome.log], percent) / 1000
            run.record(f"Their latency at {percent}%", latency, "ms")
        run.record("The table then", db.size("lineitem") / MB, "MB")


_workload = partial(
    Workload, groups=("timings", "zedstore"), settings=CACHED, sides=("heap", "zedstore")
)

WORKLOADS = [
    _workload("tpch", "TPC-H at scale 1, on one core", queries, pairs=3),
    _workload(
        "tpch-changed", "Reports on two cores, after updates and at scale 10", changed, pairs=1
    ),
    _workload("tpch-mixed", "Reports while short transactions update the table", mixed, pairs=3),
]
