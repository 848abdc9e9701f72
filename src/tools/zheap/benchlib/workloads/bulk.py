"""Statements that touch many rows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from ..database import Database
from ..harness import Dataset, Run, Workload, empty
from ..pgbench import ACCOUNTS_PER_SCALE, SCAN, account_count, accounts
from ..results import Target
from ..server import MB


@dataclass
class Job:
    """Statements that are ready to run, and what SCAN must find afterwards."""

    statements: list[str]
    rows_touched: int
    rows_left: int
    balance: int = 0

    def perform(self, db: Database) -> None:
        for statement in self.statements:
            db.sql(statement)

    def check(self, db: Database) -> None:
        db.expect(SCAN, self.rows_left, self.balance)


def account_rows(count: int) -> str:
    """In the select list, generate_series() needs no temporary file."""
    series = f"(SELECT generate_series(1, {count})) s (n)"
    return f"SELECT n, (n - 1) / {ACCOUNTS_PER_SCALE} + 1, 0, ''::char(84) FROM {series}"


def create_accounts(db: Database, key: bool) -> None:
    constraint = "PRIMARY KEY" if key else "NOT NULL"
    db.sql(
        f"CREATE TABLE pgbench_accounts (aid int {constraint}, bid int, abalance int, filler char(84))"
    )


def updates(db: Database) -> Job:
    count = account_count(db)
    statements = ["UPDATE pgbench_accounts SET abalance = abalance + 1"] * 3
    return Job(statements, 3 * count, count, balance=3 * count)


def copy(db: Database, key: bool = False) -> Job:
    count = db.sized(2_000_000, 20_000)
    path = db.server.datadir / "accounts.copy"
    if not path.exists():
        db.sql(f"COPY ({account_rows(count)}) TO $path${path}$path$")
    create_accounts(db, key)
    return Job([f"COPY pgbench_accounts FROM '{path.name}'"], count, count)


def insert(db: Database, key: bool = False) -> Job:
    count = db.sized(1_000_000, 20_000)
    create_accounts(db, key)
    return Job([f"INSERT INTO pgbench_accounts {account_rows(count)}"], count, count)


def scan(db: Database) -> Job:
    count, times = account_count(db), db.sized(10, 2)
    query = "SELECT sum(abalance) FROM pgbench_accounts"
    # The first scan of a session also maps the buffers into its process.
    db.expect(query, 0)
    return Job([query] * times, times * count, count)


def delete(db: Database) -> Job:
    half = account_count(db) // 2
    return Job(["DELETE FROM pgbench_accounts WHERE aid % 2 = 0"], half, half)


def _timed(
    name: str,
    title: str,
    dataset: Dataset,
    prepare: Callable[[Database], Job],
    time: Target | None = None,
    wal: Target | None = None,
) -> Workload:
    def function(run: Run) -> None:
        with run.database(dataset) as db:
            job = prepare(db)
            with db.meter() as usage:
                job.perform(db)
            job.check(db)
            size = db.size("pgbench_accounts")
        run.record("Time", usage.seconds, "s", time)
        run.record("CPU a row", usage.cpu_seconds * 1e9 / job.rows_touched, "ns")
        run.record("WAL", usage.wal_bytes / MB, "MB", wal)
        run.record("The table then", size / MB, "MB")

    group, pairs = ("main", 5) if time else ("cliffs", 3)
    return Workload(name, title, function, ("timings", group), pairs)


_at_most = partial(Target, "≤")
WORKLOADS = [
    _timed(
        "updates", "Three full-table UPDATEs", accounts, updates, _at_most(0.22), _at_most(0.45)
    ),
    _timed("copy", "COPY of 2 million rows", empty, copy, _at_most(0.85), _at_most(1.0)),
    _timed("insert", "INSERT ... SELECT of 1 million rows", empty, insert, _at_most(1.0)),
    _timed("scan", "Ten cached sequential scans with sum()", accounts, scan, _at_most(0.95)),
    _timed("delete", "DELETE of every second row", accounts, delete, _at_most(1.0)),
    _timed("copy-key", "The COPY with a primary key", empty, partial(copy, key=True)),
    _timed(
        "insert-key",
        "The INSERT with a primary key",
        empty,
        partial(insert, key=True),
        wal=_at_most(1.0),
    ),
]
