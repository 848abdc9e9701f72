"""One database with its sessions, which run steps without blocking the tester."""

import select
import time
from dataclasses import dataclass, field

import psycopg2
import psycopg2.extensions as pq

from .schedule import ORDERED, SCANS, Step

# A step that neither ends nor waits for a session in this time has hung.
HANG_SECONDS = 60

# How often to ask whether an unfinished step is blocked.  No result depends on it.
POLL_SECONDS = 0.002

METHODS = sorted(set().union(*SCANS.values()))

# A prepared transaction blocks under pid 0.
BLOCKERS_QUERY = (
    "SELECT p, EXISTS (SELECT FROM pg_locks WHERE pid = %(pid)s AND locktype = 'tuple'"
    " AND NOT granted) FROM unnest(pg_blocking_pids(%(pid)s)) p WHERE p = ANY (%(all)s) OR p = 0"
)


class TwinBroke(Exception):
    """The server crashed, or a step hung."""


@dataclass(frozen=True)
class Outcome:
    """What became of a step: "blocked", a command tag and rows, or a SQLSTATE."""

    status: str
    rows: tuple[str, ...] = ()
    sqlstate: str | None = None
    message: str = field(default="", compare=False)
    # Of several holders, the engines may wait for different ones first.
    blockers: tuple[int, ...] = field(default=(), compare=False)
    # Does it wait for its turn among a row's waiters?
    queued: bool = field(default=False, compare=False)

    @property
    def blocked(self) -> bool:
        """Is the step waiting for another session?"""
        return self.status == "blocked"

    def __str__(self) -> str:
        return " ".join(filter(None, [self.status, self.sqlstate, self.message]))


def planner_settings(step: Step) -> str:
    """Return the SET commands that force the step's kind of scan."""
    for flag in step.flags:
        if flag in SCANS:
            settings = {f"enable_{method}": method in SCANS[flag] for method in METHODS}
            workers = 2 if flag == "parallel" else 0
            commands = [f"SET {name} = {value}; " for name, value in settings.items()]
            return "".join(commands) + f"SET max_parallel_workers_per_gather = {workers}; "
    return ""


class Session:
    """An asynchronous connection."""

    def __init__(self, dsn: str) -> None:
        self.connection = psycopg2.connect(dsn, async_=True)
        while (state := self.connection.poll()) != pq.POLL_OK:
            self.await_socket(state, HANG_SECONDS)
        self.pid = self.connection.get_backend_pid()
        self.cursor = self.connection.cursor()
        self.ordered = False

    def await_socket(self, state: int, timeout: float) -> bool:
        """Wait until the socket is ready as poll() asked."""
        sockets = [self.connection.fileno()]
        if state == pq.POLL_WRITE:
            return any(select.select([], sockets, [], timeout))
        return any(select.select(sockets, [], [], timeout))

    def outcome(self, timeout: float) -> Outcome | None:
        """Return the running step's outcome, or None if it does not end in time."""
        try:
            while (state := self.connection.poll()) != pq.POLL_OK:
                if not self.await_socket(state, timeout):
                    return None
        except psycopg2.Error as error:
            if self.connection.closed or error.pgcode is None:
                raise
            return Outcome("ERROR", (), error.pgcode, error.diag.message_primary or "")
        rows = [repr(row) for row in self.cursor] if self.cursor.description else []
        status = self.cursor.statusmessage or ""
        return Outcome(status, tuple(rows if self.ordered else sorted(rows)))


class Twin:
    """The sessions of one database, opened on first use."""

    def __init__(self, name: str, dsn: str, engine: str) -> None:
        self.name = name
        self.engine = engine
        self.dsn = f"{dsn} options='-c default_table_access_method={engine}'"
        self.sessions: dict[int, Session] = {}
        connection = psycopg2.connect(self.dsn)
        connection.autocommit = True
        self.monitor = connection.cursor()

    def prepared(self) -> list[str]:
        """Return the names of the prepared transactions."""
        self.monitor.execute(
            "SELECT gid FROM pg_prepared_xacts WHERE database = current_database() ORDER BY gid"
        )
        return [gid for (gid,) in self.monitor.fetchall()]

    def roll_back_prepared(self) -> None:
        """End the transactions that would outlast the sessions."""
        for gid in self.prepared():
            self.monitor.execute("ROLLBACK PREPARED %s", [gid])

    def create_tables(self, setup: list[str]) -> None:
        """Replace whatever an earlier schedule left, and verify the engine."""
        run = self.monitor.execute
        self.roll_back_prepared()
        run("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
        run("CREATE SCHEMA IF NOT EXISTS amcheck")
        run("CREATE EXTENSION IF NOT EXISTS amcheck SCHEMA amcheck")
        for sql in setup:
            run(sql)
        run("RESET ALL")
        run(
            "SELECT DISTINCT amname FROM pg_class JOIN pg_am a ON a.oid = relam"
            " WHERE relkind = 'r' AND relnamespace = 'public'::regnamespace"
        )
        if (engines := self.monitor.fetchall()) != [(self.engine,)]:
            raise TwinBroke(f"the {self.name}'s tables use {engines}")

    def send(self, step: Step) -> None:
        """Start a step."""
        if step.session not in self.sessions:
            self.sessions[step.session] = Session(self.dsn)
        session = self.sessions[step.session]
        session.ordered = ORDERED in step.flags
        session.cursor.execute(planner_settings(step) + step.sql.replace("{twin}", self.name))

    def settle(self, number: int) -> Outcome:
        """Wait until a session's step has ended or waits for another session."""
        session = self.sessions[number]
        numbers = {other.pid: n for n, other in self.sessions.items()}
        deadline = time.monotonic() + HANG_SECONDS
        while (outcome := session.outcome(POLL_SECONDS)) is None:
            self.monitor.execute(BLOCKERS_QUERY, {"pid": session.pid, "all": list(numbers)})
            if found := self.monitor.fetchall():
                blockers = sorted({numbers[pid] for pid, _ in found if pid})
                return Outcome("blocked", blockers=tuple(blockers), queued=found[0][1])
            if time.monotonic() > deadline:
                raise TwinBroke(f"s{number} hangs on the {self.name}")
        return outcome

    def cancel(self, number: int) -> Outcome:
        """Cancel a blocked step."""
        session = self.sessions[number]
        self.monitor.execute("SELECT pg_cancel_backend(%s)", [session.pid])
        if (outcome := session.outcome(HANG_SECONDS)) is None:
            raise TwinBroke(f"s{number} ignores a cancel on the {self.name}")
        return outcome

    def transaction_status(self, number: int) -> int:
        """Return a session's TRANSACTION_STATUS_* value."""
        if number not in self.sessions:
            return pq.TRANSACTION_STATUS_IDLE
        return self.sessions[number].connection.get_transaction_status()

    def close(self) -> None:
        """End all sessions, and with them their transactions."""
        try:
            for number, session in self.sessions.items():
                if self.transaction_status(number) == pq.TRANSACTION_STATUS_ACTIVE:
                    self.monitor.execute("SELECT pg_terminate_backend(%s)", [session.pid])
        except psycopg2.Error:
            pass  # The server has crashed, which ended them too.
        for session in self.sessions.values():
            session.connection.close()
        self.monitor.connection.close()
