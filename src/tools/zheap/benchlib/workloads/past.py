"""What it costs to reach old versions, and to pass the index entries of others."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from functools import partial

from psycopg2.errors import SerializationFailure

from zheaptest.soak.servers import Session

from .. import pgbench
from ..database import Database, expect, sampling
from ..harness import Run, Workload
from ..results import Target
from ..server import MB, private_memory, process_seconds

# Whatever heap does, a row may cost so many buffers, and a statement so many milliseconds.
FEW_BUFFERS = 64
MOMENT = 1.0

BY_INDEX = "SET enable_seqscan = off; SET enable_bitmapscan = off; SET enable_sort = off"
POLL = "SELECT id FROM job WHERE locked_at IS NULL ORDER BY run_at LIMIT 1 FOR UPDATE SKIP LOCKED"


@dataclass
class Trial:
    """One case at one size."""

    run: Run
    db: Database
    title: str
    n: int

    def record(self, what: str, value: float, unit: str, little: float) -> None:
        title = re.sub(r"\bN\b", f"{self.n:,}", self.title)
        label = f"{title}{what}{', CPU' if unit == 'ms' else ''}"
        self.run.record(label, value, unit, Target("≤", 2, little=little))

    @contextmanager
    def timed(self, session: Session, what: str = "") -> Iterator[None]:
        """Record the CPU time of a session's backend."""
        pid = session.connection.get_backend_pid()
        start = process_seconds(pid)
        yield
        self.record(what, (process_seconds(pid) - start) * 1000, "ms", MOMENT)

    def query(self, session: Session, query: str, rows: int, what: str = "") -> None:
        """Record the buffers and time of a query that gives so many rows, with its planning."""
        with self.timed(session, what):
            [([plan],)] = session(f"EXPLAIN (ANALYZE, TIMING OFF, FORMAT JSON) {query}")
        expect(f"rows of {json.dumps(query)}", plan["Plan"]["Actual Rows"], rows)
        parts = [plan["Plan"], plan["Planning"]]
        buffers = sum(part["Shared Hit Blocks"] + part["Shared Read Blocks"] for part in parts)
        self.record(what, buffers, "buffers", FEW_BUFFERS * max(rows, 1))

    @contextmanager
    def session(self, isolation: str = "") -> Iterator[Session]:
        """A session that has read the catalogs; with an isolation level, one with a snapshot."""
        with self.db.connect() as session:
            session(BY_INDEX)
            session("SELECT min(k) FROM t WHERE id < 2 AND k < 2")
            if isolation:
                session(f"BEGIN ISOLATION LEVEL {isolation}")
                session("SELECT FROM t WHERE id = 0")
            yield session

    def held(self) -> AbstractContextManager[Session]:
        return self.session("REPEATABLE READ")

    def table(self, rows: int, *, indexed: bool = True) -> None:
        """Rows whose k runs from 1 to their number, in another order than they are stored."""
        self.db.sql(f"""
            CREATE TABLE t (id int PRIMARY KEY, k int, n int);
            INSERT INTO t SELECT i, 1 + i::int8 * 7919 % {rows}, 0 FROM generate_series(1, {rows}) i
        """)
        if indexed:
            self.db.sql("CREATE INDEX t_k ON t (k)")
        self.db.sql("VACUUM ANALYZE t")

    def commits(self, body: str, count: int = 0) -> None:
        """Run PL/pgSQL for i from 1 to N or the count, in a transaction each."""
        self.db.sql(BY_INDEX)
        self.db.sql(_loop(count or self.n, f"{body}; COMMIT"))


def _loop(count: int, body: str) -> str:
    return f"DO $$ DECLARE j int; BEGIN FOR i IN 1 .. {count} LOOP {body}; END LOOP; END $$"


def _jobs(trial: Trial) -> None:
    trial.table(1)
    trial.db.sql(f"""
        CREATE TABLE job (id int PRIMARY KEY, run_at timestamptz, locked_at timestamptz, task text);
        CREATE INDEX ON job (run_at) WHERE locked_at IS NULL;
        INSERT INTO job SELECT i, clock_timestamp(), NULL, repeat('x', 40)
          FROM generate_series(1, {trial.n} + 10) i
    """)
    trial.db.sql("VACUUM ANALYZE job")


def _work(job: str) -> str:
    return f"""UPDATE job SET locked_at = now() WHERE id = ({job}) RETURNING id INTO j; COMMIT;
               DELETE FROM job WHERE id = j"""


def poll(trial: Trial) -> None:
    """A queue's poll after N jobs"""
    _jobs(trial)
    with trial.held(), trial.session() as worker:
        worker(POLL)
        trial.commits(_work("i"))
        trial.query(worker, POLL, 1)


def queue(trial: Trial) -> None:
    """A queue's N jobs"""
    _jobs(trial)
    with trial.held(), trial.session() as worker, trial.timed(worker):
        worker(_loop(trial.n, f"{_work(POLL)}; COMMIT"))
    trial.db.expect("SELECT count(*) FROM job", 10)


def changed_keys(trial: Trial) -> None:
    """N updates of k in 200 rows"""
    trial.table(200)
    with trial.held() as old, trial.session("SERIALIZABLE") as strict, trial.session() as new:
        trial.commits("UPDATE t SET k = 200 + i WHERE id = 1 + i % 200")
        trial.query(new, "SELECT FROM t WHERE k < 2", 0, ", planning k < 2")
        trial.query(new, "SELECT min(k) FROM t", 1, ", a new snapshot's min(k)")
        trial.query(old, "SELECT max(k) FROM t", 1, ", the old one's max(k)")
        trial.query(strict, "SELECT FROM t WHERE k > 100", 100, ", a serializable range")
        new("BEGIN ISOLATION LEVEL SERIALIZABLE")
        trial.query(new, "SELECT min(k) FROM t", 1, ", a new serializable min(k)")


def neighbors(trial: Trial) -> None:
    """N updates of a row's neighbors"""
    trial.table(200, indexed=False)
    with trial.held() as old:
        trial.commits("UPDATE t SET n = 1 WHERE id = i", 50)
        trial.commits("UPDATE t SET n = i WHERE id = 51 + i % 150")
        trial.query(old, "SELECT n FROM t WHERE id = 25", 1, ", reading it")
        trial.query(old, "SELECT FROM t WHERE id <= 50 FOR KEY SHARE", 50, ", locking 50 such")


def busy_rows(trial: Trial) -> None:
    """N updates of n in 200 rows"""
    trial.table(200, indexed=False)
    with trial.held() as old, trial.session("SERIALIZABLE") as strict:
        trial.commits("UPDATE t SET n = i WHERE id = 1 + i % 200")
        trial.query(old, "SELECT n FROM t WHERE id = 25 LIMIT 1", 1, ", reading one")
        trial.query(old, "SELECT FROM t WHERE id <= 50 FOR KEY SHARE", 50, ", locking 50")
        trial.query(strict, "SELECT FROM t WHERE id <= 100", 100, ", a serializable range")
        with trial.timed(old, ", a late writer's error"), suppress(SerializationFailure):
            old("UPDATE t SET n = 0 WHERE id = 100")
        expect("the late writer failed", old.connection.info.transaction_status, 3)


def uncommitted(trial: Trial) -> None:
    """ORDER BY k for a fifth of N rows, all with an uncommitted k"""
    trial.table(trial.n)
    with trial.session() as writer, trial.session() as reader:
        writer("RESET ALL; BEGIN; UPDATE t SET k = k + 1")
        trial.query(reader, f"SELECT n FROM t ORDER BY k LIMIT {trial.n // 5}", trial.n // 5)


def ten_updates(trial: Trial) -> None:
    """Ten updates of N rows"""
    trial.table(trial.n)
    with trial.held() as old:
        for _ in range(10):
            trial.db.sql(f"UPDATE t SET k = 1 + (k::int8 * 31 + 7) % {trial.n}")
        tenth = trial.n // 10
        trial.query(old, f"SELECT n FROM t ORDER BY k LIMIT {tenth}", tenth, ", ORDER BY k")
        trial.query(old, "SELECT n FROM t ORDER BY id", trial.n, ", ORDER BY id")
        old("SET enable_seqscan = on")
        trial.query(old, "SELECT n FROM t", trial.n, ", a scan")


def cluster(trial: Trial) -> None:
    """CLUSTER of N newer rows"""
    trial.table(1)
    trial.db.sql("CREATE TABLE c (id int PRIMARY KEY, k int, n int); CREATE INDEX c_k ON c (k)")
    with trial.held(), trial.db.connect() as session:
        session(f"INSERT INTO c SELECT i, hashint4(i), 0 FROM generate_series(1, {trial.n}) i")
        session("ANALYZE c")
        with trial.timed(session):
            session("CLUSTER c USING c_k")
    trial.db.expect("SELECT count(*) FROM c", trial.n)


def maintenance(trial: Trial) -> None:
    """N updates of a page"""
    trial.table(1)
    trial.db.sql("CREATE TABLE m (LIKE t INCLUDING INDEXES)")
    trial.db.sql("INSERT INTO m SELECT i, i, 0 FROM generate_series(1, 200) i")
    with trial.held() as old:
        trial.commits("UPDATE m SET n = i WHERE id = 1 + i % 200")
        for command in ("CREATE INDEX ON m (n)", "CLUSTER m USING m_pkey", "VACUUM FULL m"):
            what = f", {command.partition(' m')[0].removesuffix(' ON')}"
            with trial.db.connect() as session:
                session("SET maintenance_work_mem = '4MB'")
                pid = session.connection.get_backend_pid()
                with sampling(partial(private_memory, pid), 0.002) as samples:
                    session(command)
            trial.record(what, max(samples) / MB, "MB", 0)
        expect("the old snapshot's rows", old("SELECT count(*), sum(n) FROM m"), [(200, 0)])


def lowest(trial: Trial) -> None:
    """One transaction raises the lowest k N times"""
    trial.table(200)
    body = "UPDATE t SET k = 200 + i WHERE k = (SELECT min(k) FROM t)"
    with trial.session() as session, trial.timed(session):
        session(_loop(trial.n, body))
    trial.db.expect("SELECT max(k) FROM t", 200 + trial.n)


def trigger(trial: Trial) -> None:
    """INSERT of N rows whose trigger updates the parent that it reads"""
    trial.table(10, indexed=False)
    trial.db.sql("""
        CREATE TABLE child (parent int, n int);
        CREATE FUNCTION tally() RETURNS trigger LANGUAGE plpgsql AS
            'BEGIN UPDATE t SET n = n + 1 WHERE id = NEW.parent; RETURN NEW; END';
        CREATE TRIGGER tally BEFORE INSERT ON child FOR EACH ROW EXECUTE FUNCTION tally()
    """)
    with trial.session() as session, trial.timed(session):
        session(f"""INSERT INTO child SELECT 1 + i % 10, (SELECT n FROM t WHERE id = 1 + i % 10)
                      FROM generate_series(1, {trial.n}) i""")
    trial.db.expect("SELECT sum(n), (SELECT sum(n) FROM child) FROM t", trial.n, 0)


def cursor(trial: Trial) -> None:
    """A cursor past N keys that its transaction has given one row"""
    trial.table(10)
    with trial.session() as session:
        session("BEGIN; DECLARE c CURSOR FOR SELECT id FROM t ORDER BY k")
        session(_loop(trial.n, "UPDATE t SET k = 10 + i WHERE id = 1"))
        with trial.timed(session):
            expect("the cursor's rows", len(session("FETCH ALL c")), 10)


def reused_key(trial: Trial) -> None:
    """One key deleted and inserted N times"""
    trial.table(10)
    with trial.held(), trial.session() as session, trial.timed(session):
        session(_loop(trial.n, "DELETE FROM t WHERE id = 1; INSERT INTO t VALUES (1); COMMIT"))
    trial.db.expect("SELECT count(*) FROM t", 10)


def accounts(run: Run) -> None:
    """Heap does the transactions that it can in a minute, and zheap 3.7 times as many."""
    with pgbench.accounts_in_use(run) as db, db.held_snapshot(pgbench.SCAN) as old:
        total = db.sized(130_000, 800) * (37 if db.engine == "zheap" else 10) // 10
        pgbench.drive(db, "--skip-some-updates", pgbench.for_transactions(total))
        with Trial(run, db, "The scan", 0).timed(old):
            old(pgbench.SCAN)


def _workload(case: Callable[[Trial], None], n: int) -> Workload:
    title = case.__doc__ or ""

    def both_sizes(run: Run) -> None:
        for factor in (1, 10):
            with run.database() as db:
                case(Trial(run, db, title, db.sized(n, 200) * factor))

    return Workload(f"past-{case.__name__.replace('_', '-')}", title, both_sizes, GROUPS, pairs=1)


GROUPS = ("counts", "past")
WORKLOADS = [
    _workload(poll, 10_000),
    _workload(queue, 1000),
    _workload(changed_keys, 10_000),
    _workload(neighbors, 10_000),
    _workload(busy_rows, 10_000),
    _workload(uncommitted, 100_000),
    _workload(ten_updates, 20_000),
    _workload(cluster, 100_000),
    _workload(maintenance, 10_000),
    _workload(lowest, 1000),
    _workload(trigger, 2000),
    _workload(cursor, 1000),
    _workload(reused_key, 500),
    Workload("past-accounts", "An old snapshot's scan of busy accounts", accounts, GROUPS, pairs=1),
]
