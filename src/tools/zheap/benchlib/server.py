"""The server under measurement, and what Linux knows about it."""

from __future__ import annotations

import os
import signal
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from zheaptest.cluster import make_workdir
from zheaptest.soak.servers import Server

MB = 1 << 20
UNDO_FOLDER = "base/9"


def _stat(pid: int) -> list[str]:
    """The fields of a process's status that follow its name."""
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()


def private_memory(pid: int) -> int:
    """The resident bytes of a process that are neither shared memory nor a file's."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("RssAnon:")[2].split()[0]) * 1024


def process_seconds(pid: int) -> float:
    """The time that a process has run, up to when it last stopped."""
    return int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) / 1e9


class MeasuredServer(Server):
    settings: Mapping[str, str] = {}
    # A program to run the server under, such as a tracer.
    wrapper: Sequence[str | Path] = ()
    # An interpreter that has the packages of requirements.txt.
    duckdb_python: Path | None = None

    def command(self) -> list[str | Path]:
        options = [f"--{name}={value}" for name, value in self.settings.items()]
        return [*self.wrapper, *super().command(), *options]

    def stop(self, request: signal.Signals = signal.SIGINT) -> None:
        """Shut down: cleanly by default, or with SIGQUIT as if by a crash."""
        if self.process:
            self.process.send_signal(request)
            self.process.wait()
            self.process = None

    def restart(self, settings: Mapping[str, str], wrapper: Sequence[str | Path] = ()) -> None:
        if self.process:
            self.stop()
            self.check_log()
        self.settings, self.wrapper = settings, wrapper
        self.start()

    def cpu_seconds(self) -> float:
        """The user and system time of all the server's processes, past and present."""
        assert self.process
        postmaster = self.process.pid
        while True:
            before = _stat(postmaster)[11:15]
            seconds = 0.0
            for pid in filter(str.isdecimal, os.listdir("/proc")):
                with suppress(FileNotFoundError, ProcessLookupError):
                    if int(_stat(int(pid))[1]) == postmaster:
                        seconds += process_seconds(int(pid))
            # A child that was reaped meanwhile might be counted twice or not at all.
            if _stat(postmaster)[11:15] == before:
                return seconds + sum(map(int, before)) / os.sysconf("SC_CLK_TCK")

    def undo_bytes(self) -> int:
        total = 0
        for path in (self.datadir / UNDO_FOLDER).glob("*"):
            with suppress(FileNotFoundError):
                total += path.stat().st_size
        return total


@contextmanager
def new_server(bindir: Path, workdir: Path) -> Iterator[MeasuredServer]:
    """Create a cluster, and make sure that it is down afterwards."""
    # A socket's path must be short, which that of workdir need not be.
    with tempfile.TemporaryDirectory(prefix="zheap-") as socketdir:
        server = MeasuredServer(bindir, make_workdir(workdir), make_workdir(Path(socketdir)))
        server.initdb()
        try:
            yield server
        finally:
            server.stop(signal.SIGQUIT)
