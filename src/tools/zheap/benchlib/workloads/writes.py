"""The pages that work dirties, and the bytes that reach each kind of file.

The server's statistics do not tell undo from tables, so strace watches its writes.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TextIO

from forklib.common import Failure

from .. import pgbench
from ..database import Database
from ..harness import Dataset, Run, Workload, empty
from ..pgbench import SCAN, accounts
from ..results import Target
from ..server import MB, UNDO_FOLDER
from . import bulk

PAGE = 8192

# With -D the postmaster stays our child; with -z no line is split.
STRACE = "strace -D -f -qq -y -z -s0 --seccomp-bpf -e signal=none -e trace=/^pwrite -o"
WRITE = re.compile(r"\(\d+<(?P<path>[^>]+)>.*, (?P<offset>\d+)\) += (?P<length>\d+)$")

SETTINGS = {
    # It counts the pages that statements dirty.
    "shared_preload_libraries": "pg_stat_statements",
    # These would add writes that depend on timing, and on earlier workloads.
    "bgwriter_lru_maxpages": "0",
    "wal_init_zero": "off",
}


class Writes:
    """Adds up a trace as it grows."""

    def __init__(self, trace: TextIO, db: Database) -> None:
        self.trace = trace
        oid = db.value("SELECT oid FROM pg_database WHERE datname = current_database()")
        self.kinds = {f"base/{oid}": "table", UNDO_FOLDER: "undo", "pg_wal": "wal"}
        self.bytes: Counter[str] = Counter()
        self.table_pages: set[tuple[str, int]] = set()
        trace.read()

    def catch_up(self) -> None:
        for write in filter(None, map(WRITE.search, self.trace)):
            path, offset, length = write["path"], int(write["offset"]), int(write["length"])
            folder = Path(path).parent
            kind = next((kind for name, kind in self.kinds.items() if folder.match(name)), "other")
            self.bytes[kind] += length
            if kind == "table":
                self.table_pages.update((path, at) for at in range(offset, offset + length, PAGE))


@contextmanager
def _traced(run: Run, dataset: Dataset) -> Iterator[Database]:
    server = run.bench.server
    run.bench.template(dataset, run.side)
    trace = server.workdir / "trace"
    server.restart(server.settings, [*STRACE.split(), trace])
    with run.database(dataset) as db:
        db.sql("CREATE EXTENSION pg_stat_statements")
        yield db
    server.restart(server.settings)
    trace.unlink()


@contextmanager
def _counted(run: Run, db: Database) -> Iterator[None]:
    db.sql("CHECKPOINT")
    db.sql("SELECT pg_stat_statements_reset()")
    with (db.server.workdir / "trace").open() as trace:
        writes = Writes(trace, db)
        with db.meter() as usage:
            yield
        dirtied = db.value("SELECT sum(shared_blks_dirtied) FROM pg_stat_statements")
        writes.catch_up()
        early_undo = writes.bytes["undo"]
        db.sql("CHECKPOINT")
        writes.catch_up()
    if writes.bytes["wal"] < usage.wal_bytes or not writes.table_pages:
        raise Failure(f"strace missed writes: it saw only {dict(writes.bytes)}")
    run.record("Pages dirtied, with undo", dirtied)
    run.record("Distinct table and index pages written", len(writes.table_pages))
    run.record("Written to tables and indexes", writes.bytes["table"] / MB, "MB")
    if run.side == "zheap":
        run.record("Written to undo", writes.bytes["undo"] / MB, "MB")
        run.record("Of that, before the closing checkpoint", early_undo / MB, "MB")
    run.record("WAL", usage.wal_bytes / MB, "MB")
    total = writes.bytes["table"] + writes.bytes["undo"] + usage.wal_bytes
    run.record("Tables, indexes, undo and WAL", total / MB, "MB")


def transactions(run: Run) -> None:
    with _traced(run, accounts) as db:
        with _counted(run, db):
            outcome = pgbench.drive(db, pgbench.for_transactions(db.sized(30_000, 400)))
        pgbench.check_books(db, outcome.transactions)


def statements(run: Run, dataset: Dataset, prepare: Callable[[Database], bulk.Job]) -> None:
    with _traced(run, dataset) as db:
        job = prepare(db)
        with _counted(run, db):
            job.perform(db)
        plan = db.value(f"EXPLAIN (ANALYZE, BUFFERS, TIMING off, FORMAT json) {SCAN}")[0]["Plan"]
        job.check(db)
    target = Target("≤", 0, False) if dataset is empty else None
    run.record("Pages that the next scan dirties", plan["Shared Dirtied Blocks"], target=target)


def _workload(name: str, what: str, function: Callable[..., None], **arguments: object) -> Workload:
    run = partial(function, **arguments)
    return Workload(f"writes-{name}", f"The writes of {what}", run, ("counts",), 1, SETTINGS)


WORKLOADS = [
    _workload("pgbench", "30,000 default pgbench transactions", transactions),
    _workload("updates", "three full UPDATEs", statements, dataset=accounts, prepare=bulk.updates),
    _workload("copy", "the COPY", statements, dataset=empty, prepare=bulk.copy),
    _workload("insert", "the INSERT", statements, dataset=empty, prepare=bulk.insert),
    _workload("delete", "the DELETE", statements, dataset=accounts, prepare=bulk.delete),
]
