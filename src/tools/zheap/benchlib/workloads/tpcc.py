"""A mix in the manner of TPC-C, whose tables and transactions are in tpcc.sql."""

from __future__ import annotations

from collections import Counter
from pathlib import Path

from ..database import Database
from ..harness import Run, Workload
from ..pgbench import Outcome, drive, for_transactions, script
from ..results import Target
from ..server import MB

WAREHOUSES = 4

# Each transaction's share, and its call.
MIX = {
    "new_order": (45, "(:seed / 1e9, :w, :d, :customers, :items)"),
    "pay": (43, "(:seed / 1e9, :w, :d, :customers)"),
    "order_status": (4, "(:seed / 1e9, :w, :d, :customers)"),
    "deliver": (4, "(:w)"),
    "low_stock": (4, "(:w, :d)"),
}
CHOICES = f"""
\\set seed random(0, 1000000000)
\\set w 1 + :client_id % {WAREHOUSES}
\\set d random(1, 10)
"""

# Unlike pg_stat_database, this counts the hits on undo too.
ALL_HITS = "SELECT sum(hits) FROM pg_stat_io WHERE backend_type = 'client backend'"
TABLE_HITS = "SELECT sum(heap_blks_hit) FROM pg_statio_user_tables"


def _sizes(db: Database) -> tuple[int, int]:
    """The customers of a district, and the items."""
    return db.sized((600, 20_000), (30, 500))


def order_entry(db: Database) -> None:
    db.sql(Path(__file__).with_suffix(".sql").read_text())
    customers, items = _sizes(db)
    db.sql(f"CALL populate({WAREHOUSES}, {customers}, {items})")


def _hits(db: Database) -> tuple[int, int]:
    db.sql("SELECT pg_stat_force_next_flush()")
    return int(db.value(ALL_HITS)), int(db.value(TABLE_HITS))


def _check(db: Database, outcome: Outcome) -> None:
    done = Counter(list(MIX)[number] for number, _ in outcome.log)
    loaded = WAREHOUSES * 10 * _sizes(db)[0]
    db.expect("SELECT count(*) FROM orders", loaded + done["new_order"])
    db.expect("SELECT sum(next_order - 1) FROM district", loaded + done["new_order"])
    db.expect("SELECT count(*) FROM order_line", db.value("SELECT sum(lines) FROM orders"))
    takings = db.value("SELECT sum(takings) FROM warehouse")
    db.expect("SELECT count(*), sum(amount) FROM payment", done["pay"], takings)
    db.expect("SELECT sum(takings) FROM district", takings)
    db.expect("SELECT sum(deliveries) FROM customer", 10 * done["deliver"])
    waiting = db.value("SELECT count(*) FROM undelivered")
    db.expect("SELECT count(*) FROM orders WHERE carrier IS NULL", waiting)


def tpcc(run: Run) -> None:
    with run.database(order_entry) as db:
        customers, items = _sizes(db)
        scripts = [
            script(db, name, f"{CHOICES}SELECT {name}{arguments};", share)
            for name, (share, arguments) in MIX.items()
        ]
        before = _hits(db)
        outcome = drive(
            db,
            *scripts,
            *(f"--define=customers={customers}", f"--define=items={items}"),
            for_transactions(db.sized(16_000, 400)),
            log=True,
        )
        hits = [
            (new - old) / outcome.transactions for old, new in zip(before, _hits(db), strict=True)
        ]
        _check(db, outcome)
        size = db.value("SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables")
    outcome.record(run, wal=Target("<", 1))
    run.record("Buffer hits a transaction, with undo", hits[0], target=Target("<", 1))
    run.record("Those on table pages", hits[1])
    run.record("Tables and indexes then", size / MB, "MB")


WORKLOADS = [
    Workload("tpcc", "16,000 transactions of a TPC-C-like mix", tpcc, ("timings", "space"), 3),
]
