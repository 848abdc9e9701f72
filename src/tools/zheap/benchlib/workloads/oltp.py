"""Short transactions from many clients."""

from __future__ import annotations

from functools import partial

from .. import pgbench
from ..database import Database
from ..harness import Run, Workload
from ..pgbench import ACCOUNTS_PER_SCALE, CLIENTS, SCAN, accounts_in_use, drive, for_seconds, script
from ..results import Target, percentile
from ..server import MB

ACCOUNTS = f"{ACCOUNTS_PER_SCALE} * :scale"
UNIFORM = f"random(1, {ACCOUNTS})"
# The permutation keeps the popular accounts from sharing a page.
ZIPFIAN = f"1 + permute(random_zipfian(0, {ACCOUNTS} - 1, 1.1), {ACCOUNTS})"


def _transfer(account: str = UNIFORM, ending: str = "COMMIT") -> str:
    """A script with the steps of pgbench's default one."""
    return f"""
        \\set account {account}
        \\set teller random(1, 10 * :scale)
        \\set branch random(1, :scale)
        \\set amount random(-5000, 5000)
        BEGIN;
        UPDATE pgbench_accounts SET abalance = abalance + :amount WHERE aid = :account;
        SELECT abalance FROM pgbench_accounts WHERE aid = :account;
        UPDATE pgbench_tellers SET tbalance = tbalance + :amount WHERE tid = :teller;
        UPDATE pgbench_branches SET bbalance = bbalance + :amount WHERE bid = :branch;
        INSERT INTO pgbench_history VALUES (:teller, :branch, :account, :amount, now());
        {ending};
    """


def _drive_scripts(db: Database, *options: str, log: bool = False) -> pgbench.Outcome:
    return drive(db, *options, f"--scale={pgbench.scale(db)}", for_seconds(db), log=log)


def _expect_count(db: Database, counter: str, wanted: int) -> None:
    db.expect(f"SELECT {counter} FROM pg_stat_user_tables WHERE relname ~ 'accounts'", wanted)


def default(
    run: Run, clients: int = CLIENTS, target: Target | None = None, wal: Target | None = None
) -> None:
    with accounts_in_use(run) as db:
        outcome = drive(db, for_seconds(db), clients=clients)
        pgbench.check_books(db, outcome.transactions)
    outcome.record(run, target, wal)


def simple_update(run: Run) -> None:
    with accounts_in_use(run) as db:
        outcome = drive(db, "--skip-some-updates", for_seconds(db))
        pgbench.check_books(db, outcome.transactions, accounts_only=True)
    outcome.record(run, Target("≥", 1.1))


def select_only(run: Run) -> None:
    with run.database(pgbench.accounts) as db:
        outcome = drive(db, "--select-only", for_seconds(db))
        _expect_count(db, "idx_tup_fetch", outcome.transactions)
    outcome.record(run, Target("≥", 1.0))


def rollback(run: Run) -> None:
    text = f"""
        \\set account {UNIFORM}
        BEGIN;
        UPDATE pgbench_accounts SET abalance = abalance + 1 WHERE aid = :account;
        ROLLBACK;
    """
    with accounts_in_use(run) as db:
        outcome = _drive_scripts(db, script(db, "rollback", text))
        _expect_count(db, "n_tup_upd", outcome.transactions)
        db.expect(SCAN, pgbench.account_count(db), 0)
    outcome.record(run, Target("≥", 0.9))


def zipfian(run: Run) -> None:
    with accounts_in_use(run) as db:
        outcome = _drive_scripts(db, script(db, "zipfian", _transfer(ZIPFIAN)))
        pgbench.check_books(db, outcome.transactions)
    outcome.record(run)


def some_rollbacks(run: Run, percent: int) -> None:
    with accounts_in_use(run) as db:
        outcome = _drive_scripts(
            db,
            script(db, "commit", _transfer(), 100 - percent),
            script(db, "rollback", _transfer(ending="ROLLBACK"), percent),
            f"--rate={db.sized(2000, 500)}",
            log=True,
        )
        _expect_count(db, "n_tup_upd", outcome.transactions)
        pgbench.check_books(db, sum(number == 0 for number, _ in outcome.log))
    outcome.record(run)
    latencies = [microseconds / 1000 for _, microseconds in outcome.log]
    for rank in (50, 95, 99, 99.9):
        run.record(f"Latency, percentile {rank}", percentile(latencies, rank), "ms")


def hot_parent(run: Run) -> None:
    with run.database() as db:
        db.sql("""
            CREATE TABLE parent (id int PRIMARY KEY);
            CREATE TABLE child (id bigserial PRIMARY KEY, parent_id int REFERENCES parent);
            INSERT INTO parent VALUES (1)
        """)
        # The round trip before COMMIT makes the clients' locks overlap.
        text = "BEGIN;\nINSERT INTO child (parent_id) VALUES (1);\nCOMMIT;"
        outcome = drive(db, script(db, "child", text), for_seconds(db))
        db.expect("SELECT count(*) FROM child", outcome.transactions)
    outcome.record(run)


def scale_100(run: Run) -> None:
    with run.database() as db:
        factor = db.sized(100, 2)
        with db.meter() as load:
            pgbench.initialize(db, factor)
        size = db.value("SELECT pg_database_size(current_database())")

        db.disconnect()
        usual = db.server.settings
        db.server.restart({**usual, "shared_buffers": db.sized("256MB", "8MB")})
        # Fill the buffers, so that the measured run has to evict.
        warm_up = drive(db, for_seconds(db, 3), seed=2)
        outcome = drive(db, for_seconds(db))
        pgbench.check_books(db, warm_up.transactions + outcome.transactions)
        db.expect("SELECT max(aid) FROM pgbench_accounts", factor * ACCOUNTS_PER_SCALE)
        db.disconnect()
        db.server.restart(usual)
    run.record("Time of pgbench -i", load.seconds, "s")
    run.record("Its CPU", load.cpu_seconds, "s")
    run.record("Its WAL", load.wal_bytes / MB, "MB")
    run.record("The database then", size / MB, "MB")
    outcome.record(run)


MAIN, CLIFFS = ("timings", "main"), ("timings", "cliffs")
WORKLOADS = [
    Workload(
        "pgbench",
        "Default pgbench",
        partial(default, target=Target("≥", 1.05), wal=Target("≤", 1.15)),
        MAIN,
        pairs=5,
    ),
    Workload(
        "clients-64",
        "Default pgbench, 64 clients",
        partial(default, clients=64, target=Target("≥", 1.0)),
        MAIN,
        pairs=5,
    ),
    Workload("simple-update", "pgbench -N", simple_update, MAIN, 5),
    Workload("select-only", "pgbench -S", select_only, MAIN, 5),
    Workload("rollback", "One-row UPDATE, then ROLLBACK", rollback, MAIN, 5),
    Workload(
        "sync-commit",
        "Default pgbench with synchronous_commit = on",
        default,
        CLIFFS,
        pairs=3,
        settings={"synchronous_commit": "on"},
    ),
    Workload("clients-1", "Default pgbench, 1 client", partial(default, clients=1), CLIFFS, 3),
    Workload("zipfian", "Default pgbench with Zipfian accounts", zipfian, CLIFFS, 3),
    *(
        Workload(
            f"rollbacks-{percent}",
            f"Default pgbench at 2000 TPS, {percent}% rolled back",
            partial(some_rollbacks, percent=percent),
            CLIFFS,
            pairs=3,
        )
        for percent in (1, 10)
    ),
    Workload("hot-parent", "Foreign-key inserts under one parent", hot_parent, CLIFFS, 3),
    Workload(
        "scale-100",
        "pgbench -i -s 100, then default pgbench with shared_buffers = 256MB",
        scale_100,
        CLIFFS,
        pairs=3,
    ),
]
