"""pgbench's tables, its runs, and the checks of what they did."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from forklib.common import Failure

from .database import Database, Usage, expect
from .harness import Run
from .results import Curve, Target

CLIENTS = 8
ACCOUNTS_PER_SCALE = 100_000
LOG_PREFIX = "transactions"
SCAN = "SELECT count(*), sum(abalance) FROM pgbench_accounts"


def scale(db: Database) -> int:
    return db.sized(10, 1)


def account_count(db: Database) -> int:
    return scale(db) * ACCOUNTS_PER_SCALE


def initialize(db: Database, factor: int) -> None:
    db.server.tool("pgbench", "--initialize", "--quiet", f"--scale={factor}", db.name)


def accounts(db: Database) -> None:
    """The dataset of most workloads."""
    initialize(db, scale(db))


@contextmanager
def accounts_in_use(run: Run) -> Iterator[Database]:
    """The accounts, with a row of each page updated since the checkpoint.

    Otherwise a short run would measure little but the start: a full-page image for
    each transaction, and on heap no room for an update within its page.
    """
    with run.database(accounts) as db:
        db.sql("UPDATE pgbench_accounts SET abalance = 0 WHERE aid % 60 = 0")
        db.flush_wal()
        db.expect(SCAN, account_count(db), 0)
        db.sql("SELECT pg_stat_force_next_flush()")
        db.sql("SELECT pg_stat_reset_single_table_counters('pgbench_accounts'::regclass)")
        yield db


def script(db: Database, name: str, text: str, weight: int = 1) -> str:
    """Save a script, and return the option that runs it."""
    path = db.server.workdir / f"{name}.sql"
    path.write_text(text)
    return f"--file={path}@{weight}"


def for_seconds(db: Database, seconds: int = 4) -> str:
    return f"--time={db.sized(seconds, 1)}"


def for_transactions(total: int) -> str:
    return f"--transactions={total // CLIENTS}"


@dataclass
class Outcome:
    transactions: int
    tps: float
    usage: Usage
    progress: Curve
    # If logged: for each transaction, its script's number and the microseconds since it was due.
    log: list[tuple[int, int]]

    def record(self, run: Run, tps: Target | None = None, wal: Target | None = None) -> None:
        run.record("TPS", self.tps, target=tps)
        run.record("CPU a transaction", self.usage.cpu_seconds * 1e6 / self.transactions, "µs")
        run.record("WAL a transaction", self.usage.wal_bytes / self.transactions, "bytes", wal)


def _read_log(db: Database) -> list[tuple[int, int]]:
    logs = (path.read_text() for path in db.server.workdir.glob(f"{LOG_PREFIX}.*"))
    lines = (line.split() for log in logs for line in log.splitlines())
    return [(int(fields[3]), int(fields[2])) for fields in lines]


def drive(
    db: Database, *options: str, clients: int = CLIENTS, seed: int = 1, log: bool = False
) -> Outcome:
    """Run pgbench with prepared statements, and the same random choices on both engines."""
    if log:
        options += ("--log", f"--log-prefix={LOG_PREFIX}")
    for path in db.server.workdir.glob(f"{LOG_PREFIX}.*"):
        path.unlink()
    with db.meter() as usage:
        output = db.server.tool(
            "pgbench",
            *("--no-vacuum", "--protocol=prepared", f"--random-seed={seed}"),
            *(f"--client={clients}", f"--jobs={min(clients, os.cpu_count() or 1)}"),
            *options,
            db.name,
        )
        db.await_clients()

    def field(label: str) -> str:
        if found := re.search(rf"^{label} ([\d.]+)", output, re.MULTILINE):
            return found[1]
        raise Failure(f'pgbench printed no "{label}":\n{output}')

    expect("failed transactions", field("number of failed transactions:"), "0")
    transactions = int(field("number of transactions actually processed:"))
    if not transactions:
        raise Failure(f"pgbench finished no transaction:\n{output}")
    lines = re.findall(r"^progress: ([\d.]+) s, ([\d.]+) tps", output, re.MULTILINE)
    progress = [(float(second), float(tps)) for second, tps in lines]
    entries = _read_log(db)
    expect("logged transactions", len(entries), transactions if log else 0)
    return Outcome(transactions, float(field("tps =")), usage, progress, entries)


def check_books(db: Database, commits: int, *, accounts_only: bool = False) -> None:
    """Every commit must be in the history, and the balances must add up to it."""
    [(count, total)] = db.sql("SELECT count(*), coalesce(sum(delta), 0) FROM pgbench_history")
    expect("rows of pgbench_history", count, commits)
    db.expect("SELECT sum(abalance) FROM pgbench_accounts", total)
    db.expect("SELECT sum(tbalance) FROM pgbench_tellers", 0 if accounts_only else total)
    db.expect("SELECT sum(bbalance) FROM pgbench_branches", 0 if accounts_only else total)
