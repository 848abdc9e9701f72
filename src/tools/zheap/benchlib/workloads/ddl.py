"""What the fork adds to DDL, on either engine."""

from __future__ import annotations

import statistics
import time

from forklib.common import Failure

from ..database import Database
from ..harness import Run, Workload
from ..results import Target
from ..server import new_server


def create_table(run: Run) -> None:
    options = run.bench.options
    if not options.stock_bindir:
        raise Failure("this workload needs --stock-bindir")
    bindir = options.stock_bindir if run.side == "stock" else options.bindir
    with new_server(bindir, run.bench.server.workdir / "ddl") as server:
        server.restart(run.result.settings)
        db = Database(server, "postgres", "heap", options.quick)
        count = db.sized(500, 20)
        for engine in ("heap", "zheap"):
            method = "heap" if run.side == "stock" else engine
            latencies = []
            for i in range(count):
                start = time.perf_counter()
                db.sql(f"CREATE TABLE {engine}{i} (n int PRIMARY KEY, s text) USING {method}")
                latencies.append((time.perf_counter() - start) * 1000)
            run.record(f"A {engine} table", statistics.median(latencies), "ms", Target("≤", 1.15))
        db.expect("SELECT count(*) FROM pg_stat_user_tables", 2 * count)
        db.disconnect()
        server.check_log()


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
