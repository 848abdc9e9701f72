"""Servers that can be killed at any instant, and sessions on them."""

import os
import re
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from io import StringIO
from pathlib import Path
from typing import Any

import psycopg2

from ..cluster import Cluster
from .journal import Violation

# Whatever takes longer than this is stuck.
PATIENCE = 120

# Clients report their own errors, but nobody else would report these.  Recovery
# warns of two-phase files that are newer than its checkpoint, which a kill late in a
# later checkpoint leaves; t/021 shows that their transactions survive.  Stale state
# is usual when a standby replays the same WAL again.
COMPLAINT = re.compile(
    r"WARNING:  (?!removing stale two-phase"
    r"|(removing future|could not recover) two-phase state file)"
    r"|(undo (discard )?worker( launcher)?|autovacuum worker|index cleaner)"
    r"\[\d+\] ERROR:  (?!canceling)"
)


def wait_until(condition: Callable[[], object], what: str) -> None:
    """Poll a condition that must come true."""
    deadline = time.monotonic() + PATIENCE
    while not condition():
        if time.monotonic() > deadline:
            raise Violation(f"waited {PATIENCE} s for {what}")
        time.sleep(0.01)


def process_status(pid: int) -> tuple[str, int]:
    """Return a process's state and parent.  One that is gone counts as a zombie."""
    try:
        state, parent = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[:2]
    except (OSError, ValueError):
        return "Z", 0
    return state, int(parent)


class Session:
    """A connection that leaves transaction control to its user."""

    def __init__(self, server: Cluster, dbname: str = "postgres") -> None:
        self.connection = psycopg2.connect(server.dsn(dbname))
        self.connection.autocommit = True

    def __call__(self, query: str, *args: object) -> list[Any]:
        """Run a query, and return its rows."""
        with self.connection.cursor() as cursor:
            cursor.execute(query, args or None)
            return cursor.fetchall() if cursor.description else []

    def copy(self, table: str, lines: Iterable[str]) -> None:
        """Load lines of COPY's text format."""
        with self.connection.cursor() as cursor:
            cursor.copy_expert(f"COPY {table} FROM STDIN", StringIO("".join(lines)))

    def close(self) -> None:
        """Disconnect."""
        self.connection.close()


class Server(Cluster):
    """A cluster whose postmaster is our child, so that it can be restarted at once."""

    process: subprocess.Popen[bytes] | None = None
    # Set before the kill, so that clients can tell it from a crash.
    doomed = False

    def command(self) -> list[str | Path]:
        """Return the command that runs the postmaster."""
        return [self.bindir / "postgres", "-D", self.datadir, "-k", self.socketdir]

    def launch(self) -> None:
        """Start the server, with a new log, and do not wait for it."""
        if self.logfile.exists():
            self.logfile.replace(self.logfile.with_suffix(".previous.log"))
        with self.logfile.open("wb") as log:
            self.process = subprocess.Popen(
                self.command(),
                cwd=self.workdir,
                stdout=log,
                **self.as_owner(),
            )

    def start(self) -> None:
        """Start the server, and wait until it accepts connections."""
        self.launch()
        wait_until(lambda: self.holds("true"), f"{self.workdir.name} to start")
        self.doomed = False

    def holds(self, condition: str) -> bool:
        """Is the server up, and the condition true?"""
        if self.process is None or self.process.poll() is not None:
            raise Violation(f"the server has stopped; see {self.logfile}")
        with suppress(psycopg2.OperationalError), closing(Session(self)) as sql:
            return bool(sql(f"SELECT {condition}")[0][0])
        return False

    def kill(self) -> None:
        """Send SIGKILL to the postmaster and its children."""
        self.doomed = True
        if self.process is None or self.process.poll() is not None:
            return
        postmaster = self.process.pid
        # Stopped, it neither starts new children nor frees the pids of old ones.
        self.process.send_signal(signal.SIGSTOP)
        wait_until(lambda: process_status(postmaster)[0] in "TZ", "the postmaster to stop")
        pids = (int(path.name) for path in Path("/proc").glob("[0-9]*"))
        children = [pid for pid in pids if process_status(pid)[1] == postmaster]
        for pid in children:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        wait_until(lambda: all(process_status(pid)[0] == "Z" for pid in children), "SIGKILL")
        self.process.kill()
        self.process.wait()

    def check_log(self) -> None:
        """Fail if the server has crashed or complained since it started."""
        lines = self.logfile.read_text(errors="replace").splitlines()
        if found := self.crashes() + [line for line in lines if COMPLAINT.search(line)]:
            raise Violation("\n".join([f"in {self.logfile}:", *found[:5]]))

    def follow(self, primary: "Server") -> None:
        """Replace the data directory with that of a new standby."""
        shutil.rmtree(self.datadir, ignore_errors=True)
        primary.tool(
            "pg_basebackup",
            *("--pgdata", self.datadir, "--checkpoint=fast", "--no-sync", "--no-manifest"),
            *("--write-recovery-conf", "--create-slot", "--slot=standby"),
        )
