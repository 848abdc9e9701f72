"""What the fork adds to DDL, on either engine."""

from __future__ import annotations

import statistics
import time
from dataclasses import replace

from forklib.common import Failure

from ..database import Database
from ..harness import Run, Workload
from ..results import Target
from ..server import new_server


def _create(db: Database, name: str, engine: str) -> float:
    """Create a table, and return the milliseconds that it took."""
    start = time.perf_counter()
    db.sql(f"CREATE TABLE {name} (n int PRIMARY KEY, s text) USING {engine}")
    return (time.perf_counter() - start) * 1000


def create_table(run: Run) -> None:
    """Both servers take turns within one side's run, since the machine's speed drifts."""
    options, workdir = run.bench.options, run.bench.server.workdir
    if not options.stock_bindir:
        raise Failure("this workload needs --stock-bindir")
    if run.side == "fork":
        return
    with (
        new_server(options.stock_bindir, workdir / "ddl-stock") as stock_server,
        new_server(options.bindir, workdir / "ddl-fork") as fork_server,
    ):
        servers = (stock_server, fork_server)
        for server in servers:
            server.restart(run.result.settings)
        stock, fork = (Database(server, "postgres", "heap", options.quick) for server in servers)
        count = stock.sized(500, 20)
        for engine in ("heap", "zheap"):
            names = (f"{engine}{i}" for i in range(count))
            turns = [(_create(stock, name, "heap"), _create(fork, name, engine)) for name in names]
            for side, latencies in zip(run.result.sides, zip(*turns, strict=True), strict=True):
                median = statistics.median(latencies)
                replace(run, side=side).record(f"A {engine} table", median, "ms", Target("≤", 1.15))
        for db in (stock, fork):
            db.expect("SELECT count(*) FROM pg_stat_user_tables", 2 * count)
            db.disconnect()
            db.server.check_log()


WORKLOADS = [
    Workload(
        "stock-ddl",
        "CREATE TABLE with a key and TOAST, beside heap's on unpatched PostgreSQL",
        create_table,
        ("timings", "main"),
        pairs=5,
        sides=("stock", "fork"),
    )
]
