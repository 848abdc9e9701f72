"""A run's database: statements, checks, snapshots and meters."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from forklib.common import Failure
from zheaptest.soak.servers import Session, wait_until

from .server import MeasuredServer

T = TypeVar("T")

# Whatever belongs to a workload, and not to the system.
USER_RELATIONS = "pg_class WHERE oid >= 16384"


def expect(what: str, found: object, wanted: object) -> None:
    """Fail a run that has not done its work."""
    if found != wanted:
        raise Failure(f"{what}: found {found}, expected {wanted}")


@contextmanager
def sampling(probe: Callable[[], T], interval: float) -> Iterator[list[T]]:
    """Call a function at the start, at regular times, and at the end."""
    samples = [probe()]
    start = time.monotonic()
    done = threading.Event()

    def repeat() -> None:
        while not done.wait(start + len(samples) * interval - time.monotonic()):
            samples.append(probe())

    with ThreadPoolExecutor(1) as pool:
        task = pool.submit(repeat)
        try:
            yield samples
        finally:
            done.set()
        task.result()
    samples.append(probe())


@dataclass
class Usage:
    """What a piece of work cost."""

    seconds: float = 0
    cpu_seconds: float = 0
    wal_bytes: int = 0


class Database:
    def __init__(self, server: MeasuredServer, name: str, engine: str, quick: bool) -> None:
        self.server = server
        self.name = name
        self.engine = engine
        self.quick = quick
        self._session: Session | None = None

    def sized(self, full: T, quick: T) -> T:
        return quick if self.quick else full

    def connect(self) -> closing[Session]:
        return closing(Session(self.server, self.name))

    def disconnect(self) -> None:
        """End the usual session.  The next statement starts another."""
        if self._session:
            self._session.close()
            self._session = None

    def sql(self, query: str) -> list[Any]:
        self._session = self._session or Session(self.server, self.name)
        return self._session(query)

    def value(self, query: str) -> Any:
        return self.sql(query)[0][0]

    def expect(self, query: str, *row: object) -> None:
        expect(query, self.sql(query), [row])

    def size(self, relation: str) -> int:
        return int(self.value(f"SELECT pg_relation_size('{relation}')"))

    def check_engine(self) -> None:
        self.expect(
            "SELECT array_agg(DISTINCT (SELECT amname::text FROM pg_am a WHERE a.oid = relam))"
            f" FROM {USER_RELATIONS} AND relkind = 'r'",
            [self.engine],
        )

    def prewarm(self) -> None:
        self.sql(f"SELECT pg_prewarm(oid) FROM {USER_RELATIONS} AND relkind IN ('r', 'i')")

    def await_clients(self) -> None:
        """Wait until pgbench's backends have gone, and so have reported their statistics."""
        query = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'pgbench'"
        wait_until(lambda: not self.value(query), "pgbench's sessions to end")

    def flush_wal(self) -> None:
        self.sql("SELECT pg_logical_emit_message(false, '', '', flush => true)")

    def wal_position(self) -> int:
        return int(self.value("SELECT pg_current_wal_insert_lsn() - '0/0'"))

    @contextmanager
    def meter(self) -> Iterator[Usage]:
        """Measure a block.  The result is filled in at its end."""
        usage = Usage()
        wal = self.wal_position()
        cpu = self.server.cpu_seconds()
        start = time.perf_counter()
        yield usage
        usage.seconds = time.perf_counter() - start
        usage.cpu_seconds = self.server.cpu_seconds() - cpu
        usage.wal_bytes = self.wal_position() - wal

    @contextmanager
    def held_snapshot(self, query: str) -> Iterator[Session]:
        """Keep a snapshot, and check that it holds the horizon and the query's answer."""
        with self.connect() as reader:
            reader("BEGIN ISOLATION LEVEL REPEATABLE READ")
            [(pid, xmin)] = reader(
                "SELECT pg_backend_pid(), pg_snapshot_xmin(pg_current_snapshot())"
            )
            before = self.sql(query)
            yield reader
            expect("the held snapshot's rows", reader(query), before)
            self.expect(
                f"SELECT backend_xmin = '{xmin}'::xid8::xid AND age(backend_xmin) > 0"
                f" FROM pg_stat_activity WHERE pid = {pid}",
                True,
            )
