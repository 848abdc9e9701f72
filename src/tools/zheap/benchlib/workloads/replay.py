"""How fast WAL is replayed, measured by crash recovery."""

from __future__ import annotations

import re
import signal
from collections.abc import Iterator
from contextlib import contextmanager

from forklib.common import Failure

from .. import pgbench
from ..database import Database
from ..harness import Run, Workload
from ..server import MB

REDO_DONE = re.compile(r"redo done .* user: ([\d.]+) s, system: ([\d.]+) s, elapsed: ([\d.]+) s")


@contextmanager
def _replayed(run: Run, db: Database, what: str) -> Iterator[None]:
    """Crash after a block.  Full-page images make recovery redo all of it."""
    db.sql("CHECKPOINT")
    with db.meter() as usage:
        yield
    db.flush_wal()
    db.disconnect()
    db.server.check_log()
    db.server.stop(signal.SIGQUIT)
    db.server.start()
    if not (found := REDO_DONE.search(db.server.logfile.read_text(errors="replace"))):
        raise Failure("the server's log reports no replay")
    user, system, elapsed = map(float, found.groups())
    run.record(f"{what}: replay", elapsed, "s")
    run.record(f"{what}: its CPU", user + system, "s")
    run.record(f"{what}: WAL", usage.wal_bytes / MB, "MB")
    run.record(f"{what}: replay over the original time", elapsed / usage.seconds)


def replay(run: Run) -> None:
    with run.database(pgbench.accounts) as db:
        with _replayed(run, db, "pgbench"):
            outcome = pgbench.drive(db, pgbench.for_transactions(db.sized(30_000, 400)))
        pgbench.check_books(db, outcome.transactions)

        half = pgbench.account_count(db) // 2
        [(count, total)] = db.sql(pgbench.SCAN)
        with _replayed(run, db, "UPDATE"):
            db.sql(f"UPDATE pgbench_accounts SET abalance = abalance + 1 WHERE aid <= {half}")
        db.expect(pgbench.SCAN, count, total + half)


WORKLOADS = [
    Workload(
        "replay",
        "Replay of 30,000 pgbench transactions, and of an UPDATE of 500,000 rows",
        replay,
        ("timings", "cliffs"),
        pairs=3,
    ),
]
