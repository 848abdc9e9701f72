"""Whether a backend's memory grows with its transaction, or with undo."""

from __future__ import annotations

from zheaptest.soak.servers import Session

from ..database import Database, expect, sampling
from ..harness import Run, Workload
from ..results import Target
from ..server import MB, private_memory

CENSUS = "SELECT count(*), sum(n) FROM item"


def peak_memory(session: Session, statement: str) -> float:
    """The most megabytes that a session's backend holds during a statement."""
    pid = session.connection.get_backend_pid()
    with sampling(lambda: private_memory(pid), 0.005) as samples:
        session(statement)
    return max(samples) / MB


def _peaks(db: Database, count: int) -> dict[str, float]:
    """Each step has a new backend, except that ROLLBACK follows the DELETE."""
    peaks = {}
    db.sql("CREATE TABLE item (id int, n int)")
    with db.connect() as session:
        peaks["INSERT"] = peak_memory(
            session, f"INSERT INTO item SELECT generate_series(1, {count}), 0"
        )
    with db.held_snapshot(CENSUS) as reader, db.connect() as session:
        peaks["UPDATE"] = peak_memory(session, "UPDATE item SET n = 1")
        peaks["An old snapshot's scan"] = peak_memory(reader, CENSUS)
    with db.connect() as session:
        session("BEGIN")
        peaks["DELETE"] = peak_memory(session, "DELETE FROM item")
        deleted = "SELECT n_tup_del FROM pg_stat_xact_user_tables"
        expect("deleted rows", session(deleted), [(count,)])
        peaks["ROLLBACK"] = peak_memory(session, "ROLLBACK")
    db.expect("SELECT count(*) FROM pg_stat_progress_rollback WHERE xid IS NOT NULL", 0)
    db.expect(CENSUS, count, count)
    return peaks


def memory(run: Run) -> None:
    with run.database() as db:
        few = db.sized(1_000_000, 10_000)
        small = _peaks(db, few)
    with run.database() as db:
        large = _peaks(db, 10 * few)
    for step in small:
        run.record(f"{step}, {few:,} rows", small[step], "MB")
        run.record(f"{step}, {10 * few:,} rows", large[step], "MB")
        run.record(f"{step}, growth", large[step] - small[step], "MB", Target("≤", 1, False))


WORKLOADS = [
    Workload(
        "memory",
        "A backend's peak of private memory at 1 and 10 million rows",
        memory,
        ("counts",),
        pairs=1,
        # The backend must do the rollback itself.
        settings={"rollback_overflow_size": "1TB"},
    ),
]
