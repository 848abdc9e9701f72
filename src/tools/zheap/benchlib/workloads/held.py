"""Writers beside a snapshot that is held open."""

from __future__ import annotations

import statistics
import time

from zheaptest.soak.servers import Session

from .. import pgbench
from ..database import Database, expect, sampling
from ..harness import Run, Workload
from ..pgbench import CLIENTS, SCAN, accounts_in_use, drive, for_seconds, for_transactions
from ..results import Target
from ..server import MB

SAVEPOINTS = 100

# The history is left out: it grows with the work done, on either engine.
UPDATED_TABLES = """
SELECT pg_total_relation_size('pgbench_accounts') + pg_total_relation_size('pgbench_tellers')
     + pg_total_relation_size('pgbench_branches')
"""
SIZE_PANEL = "MB of accounts, tellers and branches, with indexes"


def _scan_time(db: Database, reader: Session) -> tuple[float, float]:
    """The wall and CPU milliseconds of the old snapshot's scan."""
    with db.meter() as usage:
        rows = reader(SCAN)
    expect("the held snapshot's scan", rows, [(pgbench.account_count(db), 0)])
    return usage.seconds * 1000, usage.cpu_seconds * 1000


def _tps_without_snapshot(run: Run) -> float:
    with accounts_in_use(run) as db:
        outcome = drive(db, for_seconds(db, 6))
        pgbench.check_books(db, outcome.transactions)
    return outcome.tps


def held(run: Run) -> None:
    free_tps = _tps_without_snapshot(run) if run.side == "zheap" else None
    with accounts_in_use(run) as db, db.held_snapshot(SCAN), db.connect() as watcher:
        seconds = db.sized(60, 2)
        start = time.monotonic()

        def sizes() -> tuple[int, float, float]:
            tables = watcher(UPDATED_TABLES)[0][0]
            return round(time.monotonic() - start), tables / MB, db.server.undo_bytes() / MB

        with sampling(sizes, 1) as samples:
            outcome = drive(db, f"--time={seconds}", "--progress=1")
        pgbench.check_books(db, outcome.transactions)

    outcome.record(run, Target("≥", 4))
    run.record("Updated tables and indexes at the end", samples[-1][1], "MB")
    run.plot("Transactions a second", run.side, outcome.progress)
    shown = samples[: seconds + 1]
    run.plot(SIZE_PANEL, run.side, [(second, tables) for second, tables, _ in shown])
    if free_tps:
        run.record("Undo at the end", samples[-1][2], "MB")
        run.record("TPS without the snapshot", free_tps)
        run.record(
            "TPS with the snapshot over TPS without",
            outcome.tps / free_tps,
            "",
            Target("≥", 0.9, False),
        )
        run.plot(SIZE_PANEL, "zheap with undo", [(s, tables + undo) for s, tables, undo in shown])
        run.plot(SIZE_PANEL, "undo alone", [(second, undo) for second, _, undo in shown])


def held_scan(run: Run) -> None:
    with accounts_in_use(run) as db, db.held_snapshot(SCAN) as reader:
        outcome = drive(db, "--skip-some-updates", for_transactions(db.sized(100_000, 2000)))
        first, *later = (_scan_time(db, reader) for _ in range(4))
        pgbench.check_books(db, outcome.transactions, accounts_only=True)
    outcome.record(run)
    run.record("The snapshot's first scan", first[0], "ms", Target("≤", 2))
    run.record("Its CPU", first[1], "ms")
    run.record("Its later scans", statistics.median(wall for wall, _ in later), "ms")


def savepoints(run: Run) -> None:
    # Each client has accounts of its own, or they would deadlock.
    step = f"""
        \\set aid random(0, :share - 1) * {CLIENTS} + :client_id + 1
        SAVEPOINT step;
        UPDATE pgbench_accounts SET abalance = abalance + 1 WHERE aid = :aid;
        RELEASE step;
    """
    next_xid = "SELECT pg_current_xact_id()::text::int8"
    with accounts_in_use(run) as db, db.held_snapshot(SCAN):
        count = pgbench.account_count(db)
        script = pgbench.script(db, "savepoints", f"BEGIN;\n{step * SAVEPOINTS}\nCOMMIT;")
        first_xid = db.value(next_xid)
        outcome = drive(db, script, f"--define=share={count // CLIENTS}", for_seconds(db))
        xids = db.value(next_xid) - first_xid - 1
        db.expect(SCAN, count, outcome.transactions * SAVEPOINTS)
    outcome.record(run)
    run.record("Xids a transaction", xids / outcome.transactions)


WORKLOADS = [
    Workload(
        "held",
        "Default pgbench for 60 s under a held snapshot",
        held,
        ("timings", "main"),
        pairs=5,
        settings={"autovacuum": "on"},
    ),
    Workload(
        "held-scan",
        "100,000 transactions of pgbench -N under a held snapshot, then its scan",
        held_scan,
        ("timings", "main"),
        pairs=5,
    ),
    Workload(
        "savepoints",
        "100 savepoints a transaction under a held snapshot",
        savepoints,
        ("timings", "cliffs"),
        pairs=3,
    ),
]
