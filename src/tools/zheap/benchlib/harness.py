"""Run a workload on both engines in turn, each time from the same state."""

from __future__ import annotations

import os
import platform
import re
import shutil
import signal
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import psycopg2

from forklib.common import Failure, say
from zheaptest.cluster import SetupError
from zheaptest.soak.journal import Violation

from .database import Database
from .results import Curve, Figure, Result, Target
from .server import MB, MeasuredServer, new_server

FAILURES = (Failure, SetupError, Violation, OSError, psycopg2.Error)

SETTINGS = {
    "shared_buffers": "1GB",
    "synchronous_commit": "off",
    "fsync": "on",
    # No checkpoint or vacuum may fall into one run of a pair and not the other.
    "checkpoint_timeout": "1h",
    "max_wal_size": "8GB",
    "autovacuum": "off",
    # Recycle WAL files, as a server does that has been up for a while.
    "min_wal_size": "2GB",
    # The engines' sizes must not decide which of them gets these.
    "jit": "off",
    "max_parallel_workers_per_gather": "0",
}

# Fills a template database, of which each run gets a copy.
Dataset = Callable[[Database], None]


@dataclass(frozen=True)
class Options:
    bindir: Path
    stock_bindir: Path | None
    pairs: int | None
    quick: bool
    duckdb_python: Path | None = None


@dataclass(frozen=True)
class Workload:
    name: str
    title: str
    function: Callable[[Run], None]
    # The first is "timings", which need a quiet machine, or "counts", which do not.
    groups: tuple[str, ...]
    pairs: int
    settings: Mapping[str, str] = field(default_factory=dict)
    # The baseline, and what is compared with it.  Each begins with an engine's name.
    sides: tuple[str, str] = ("heap", "zheap")


def empty(_db: Database) -> None:
    """The dataset of a workload that makes its own tables."""


@dataclass
class Run:
    """One side's turn at a workload."""

    bench: Bench
    result: Result
    side: str

    def record(
        self, label: str, value: float, unit: str = "", target: Target | None = None
    ) -> None:
        figure = self.result.figures.setdefault(label, Figure(unit, target))
        samples = figure.baseline if self.side == self.result.sides[0] else figure.subject
        samples.append(float(value))

    def plot(self, panel: str, line: str, curve: Curve) -> None:
        self.result.curves.setdefault(f"{panel}: {line}", []).append(curve)

    def bar(self, row: str, engine: str, value: float) -> None:
        self.result.bars.setdefault(row, {}).setdefault(engine, []).append(value)

    @contextmanager
    def database(self, dataset: Dataset = empty) -> Iterator[Database]:
        """A new copy of a dataset, cached, and just after a checkpoint."""
        server = self.bench.server
        undo = server.undo_bytes()
        engine = self.side.split()[0]
        db = self.bench.create("run", engine, self.bench.template(dataset, engine))
        try:
            db.prewarm()
            yield db
            db.check_engine()
        finally:
            db.disconnect()
        server.sql("SELECT pg_finish_rollbacks(), undo_forget()")
        # Removing much undo must not fall into the next run.
        deadline = time.monotonic() + 5
        while server.undo_bytes() > undo + 64 * MB and time.monotonic() < deadline:
            time.sleep(0.1)
        server.sql("DROP DATABASE run")


class Bench:
    def __init__(self, options: Options, server: MeasuredServer) -> None:
        self.options = options
        self.server = server
        self._templates: dict[tuple[Dataset, str], str] = {}
        self._primed = False

    def create(self, name: str, engine: str, template: str) -> Database:
        """Copy a database.  This way of copying ends with a checkpoint."""
        with Database(self.server, "postgres", engine, False).connect() as sql:
            sql(f"DROP DATABASE IF EXISTS {name} WITH (FORCE)")
            sql(f"CREATE DATABASE {name} TEMPLATE {template} STRATEGY file_copy")
            sql(f"ALTER DATABASE {name} SET default_table_access_method = {engine}")
        return Database(self.server, name, engine, self.options.quick)

    def template(self, dataset: Dataset, engine: str) -> str:
        if (dataset, engine) not in self._templates:
            db = self.create(f"dataset_{len(self._templates)}", engine, "template0")
            try:
                db.sql("CREATE EXTENSION pg_prewarm")
                dataset(db)
                # VACUUM cannot mark pages as all-visible before their commits are flushed.
                db.sql("CHECKPOINT")
                db.sql("VACUUM ANALYZE")
            finally:
                db.disconnect()
            self._templates[dataset, engine] = db.name
        return self._templates[dataset, engine]

    def _prime(self) -> None:
        """Make WAL files for recycling, or the first runs would pay for creating them."""
        if not self._primed:
            files = 2 if self.options.quick else 80
            switch = "pg_logical_emit_message(false, '', ''), pg_switch_wal()"
            self.server.sql(f"SELECT {switch} FROM generate_series(1, {files})")
            self.server.sql("CHECKPOINT")
            os.sync()
            self._primed = True

    def _machine(self) -> str:
        model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
        version = self.server.tool("postgres", "--version")
        return f"{version} on {os.cpu_count()} × {model[1] if model else platform.machine()}"

    def measure(self, workload: Workload) -> Result:
        quick = self.options.quick
        timed = "timings" in workload.groups
        settings = {**SETTINGS, "fsync": "on" if timed else "off", **workload.settings}
        pairs = self.options.pairs or (1 if quick else workload.pairs)
        result = Result(workload.title, workload.sides, pairs, quick, settings=settings)
        result.started, result.machine = time.strftime("%Y-%m-%d %H:%M"), self._machine()
        start = time.monotonic()
        try:
            self.server.restart(settings)
            if timed:
                self._prime()
            for pair in range(pairs):
                say(f"{workload.name}: pair {pair + 1} of {pairs}")
                for side in reversed(workload.sides) if pair % 2 else workload.sides:
                    workload.function(Run(self, result, side))
            self.server.check_log()
        except FAILURES as problem:
            # A run that went wrong must not contribute a figure.
            result.figures, result.curves, result.bars = {}, {}, {}
            result.error = str(problem).strip() or repr(problem)
            self.server.stop(signal.SIGQUIT)
            if self.server.logfile.exists():
                kept = self.server.workdir.parent / f"{workload.name}.log"
                shutil.copyfile(self.server.logfile, kept)
                result.error += f"\nThe server's log is kept as {kept}"
        result.seconds = time.monotonic() - start
        return result


@contextmanager
def open_bench(options: Options, workdir: Path) -> Iterator[Bench]:
    with new_server(options.bindir, workdir) as server:
        server.duckdb_python = options.duckdb_python
        try:
            yield Bench(options, server)
        finally:
            server.stop(signal.SIGQUIT)
            shutil.rmtree(server.datadir)
