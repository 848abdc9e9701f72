"""Updates of indexed columns, and indexes that stay small without VACUUM."""

from __future__ import annotations

import time

from ..database import Database, sampling
from ..harness import Run, Workload
from ..pgbench import CLIENTS, Outcome, drive, for_seconds, for_transactions, script
from ..results import Target
from ..server import MB

OTHER_INDEXES = ("wide_pkey", *(f"wide_{column}_idx" for column in "bcde"))
KEY_RANGE = 1_000_000_000
STRIDE = 7919


def _wide_rows(db: Database) -> int:
    return db.sized(500_000, 5000)


def wide(db: Database) -> None:
    """A primary key, and five more indexes on random numbers."""
    columns = ", ".join(f"{column} int" for column in "abcde")
    values = ", ".join(f"abs(hashint8(id * 10::int8 + {n}) % {KEY_RANGE})" for n in range(5))
    db.sql(f"CREATE TABLE wide (id int, {columns}, filler text)")
    rows = f"generate_series(1, {_wide_rows(db)}) id"
    db.sql(f"INSERT INTO wide SELECT id, {values}, repeat('x', 60) FROM {rows}")
    db.sql("ALTER TABLE wide ADD PRIMARY KEY (id)")
    for column in "abcde":
        db.sql(f"CREATE INDEX ON wide ({column})")


def update_wide(db: Database) -> Outcome:
    text = f"""
        \\set id random(1, {_wide_rows(db)})
        \\set a random(1, {KEY_RANGE})
        UPDATE wide SET a = :a WHERE id = :id;
    """
    return drive(db, script(db, "update", text), for_seconds(db, 8))


def indexed_update(run: Run) -> None:
    with run.database(wide) as db:
        table, others = db.size("wide"), sum(map(db.size, OTHER_INDEXES))
        outcome = update_wide(db)
        [(updates, in_place)] = db.sql(
            "SELECT n_tup_upd, n_tup_in_place FROM pg_stat_table_updates WHERE relname = 'wide'"
        )
        db.expect("SELECT count(*) FROM (SELECT FROM wide ORDER BY a OFFSET 0) s", _wide_rows(db))
        growth = db.size("wide") / table, sum(map(db.size, OTHER_INDEXES)) / others
    outcome.record(run, Target("≥", 2.25), Target("≤", 0.5))
    run.record("Updates in place", 100 * in_place / updates, "%", Target("≥", 100, False))
    run.record("The table over its start", growth[0], "", Target("≤", 1, False))
    run.record("The other indexes over their start", growth[1], "", Target("≤", 1, False))


def sessions(run: Run) -> None:
    with run.database() as db:
        count, passes, batch = db.sized(100_000, 2000), db.sized(50, 3), 10
        # Each pass touches every session once, oldest first, which scatters over the table.
        db.sql(f"""
            CREATE SEQUENCE visit;
            CREATE TABLE session (id int PRIMARY KEY, seen timestamptz, data text);
            INSERT INTO session
            SELECT n * {STRIDE} % {count} AS id, now() - ({count} - n) * interval '1 ms',
                   repeat('x', 80)
              FROM generate_series(1, {count}::int8) n ORDER BY id;
            CREATE INDEX session_seen ON session (seen)
        """)
        text = f"""
            INSERT INTO session
            SELECT nextval('visit') * {STRIDE} % {count} AS id, clock_timestamp(), repeat('x', 80)
              FROM generate_series(1, {batch}) ORDER BY id
                ON CONFLICT (id) DO UPDATE SET seen = excluded.seen;
        """
        table = db.size("session")
        outcome = drive(db, script(db, "upsert", text), for_transactions(passes * count // batch))
        db.expect("SELECT count(*) FROM (SELECT FROM session ORDER BY seen OFFSET 0) s", count)
        growth, index = db.size("session") / table, db.size("session_seen")
        db.sql("REINDEX INDEX session_seen")
        fresh = db.size("session_seen")
    run.record("Upserts a second", outcome.tps * batch)
    run.record("The table over its start", growth, "", Target("≤", 1, False))
    run.record("The timestamp's index", index / MB, "MB")
    run.record("The index over a fresh build", index / fresh, "", Target("≤", 2, False))


def large_upserts(run: Run) -> None:
    with run.database() as db:
        count, early = db.sized(30_000, 3000), db.sized(30, 2)
        db.sql("CREATE TABLE session (id int PRIMARY KEY, seen timestamptz, data text)")
        db.sql("CREATE INDEX session_seen ON session (seen)")
        sizes = []
        for _ in range(4 * early):
            db.sql(f"""
                INSERT INTO session
                SELECT id, clock_timestamp(), repeat('x', 80) FROM generate_series(1, {count}) id
                    ON CONFLICT (id) DO UPDATE SET seen = excluded.seen
            """)
            # Nothing runs in the pauses on heap.
            time.sleep(0.3 if db.engine == "zheap" else 0)
            sizes.append(db.size("session_seen"))
        db.expect("SELECT count(*) FROM (SELECT FROM session ORDER BY seen OFFSET 0) s", count)
        db.sql("REINDEX INDEX session_seen")
        fresh = db.size("session_seen")
    run.record("The timestamp's index", sizes[-1] / MB, "MB")
    growth = sizes[-1] / sizes[early - 1]
    run.record("The index over a quarter of the way", growth, "", Target("≤", 1.1, False))
    run.record("The index over a fresh build", sizes[-1] / fresh, "", Target("≤", 4, False))


JOB = """
    INSERT INTO job (state, payload) VALUES ('queued', repeat('x', 100));
    UPDATE job SET state = 'running' WHERE id = (
        SELECT id FROM job WHERE state = 'queued' ORDER BY id LIMIT 1 FOR UPDATE SKIP LOCKED)
        RETURNING id \\gset
    DELETE FROM job WHERE id = :id;
"""


def create_queue(db: Database) -> int:
    """Return the number of jobs that wait in it."""
    waiting = db.sized(10_000, 100)
    db.sql(f"""
        CREATE TABLE job (id bigserial PRIMARY KEY, state text, payload text);
        CREATE INDEX job_queued ON job (id) WHERE state = 'queued';
        INSERT INTO job (state, payload)
        SELECT 'queued', repeat('x', 100) FROM generate_series(1, {waiting});
        ANALYZE job
    """)
    return waiting


def queue(run: Run) -> None:
    with run.database() as db:
        # Heap slows down with every job, and would need most of an hour for a million.
        jobs = db.sized(1_000_000 if db.engine == "zheap" else 100_000, 4000)
        waiting = create_queue(db)
        probe = f"""SELECT last_value - {waiting}, pg_relation_size('job'), pg_indexes_size('job')
                      FROM job_id_seq"""
        with db.connect() as sql, sampling(lambda: (time.monotonic(), *sql(probe)[0]), 0.1) as log:
            outcome = drive(db, script(db, "job", JOB), for_transactions(jobs))
        db.expect("SELECT count(*), min(state), max(state) FROM job", waiting, "queued", "queued")

    def at(done: int) -> tuple[float, int, int, int]:
        return next(sample for sample in log if sample[1] >= done)

    def rate(first: int, last: int) -> float:
        start, end = at(first) if first else log[0], at(last)
        return (end[1] - start[1]) / (end[0] - start[0]) if end[0] > start[0] else outcome.tps

    early, late, flat = at(jobs // 5), log[-1], Target("≤", 1, False)
    run.record("Jobs a second", outcome.tps)
    run.record("The table", late[2] / MB, "MB")
    run.record("The indexes", late[3] / MB, "MB")
    run.record("The table over a fifth of the way", late[2] / early[2], "", flat)
    run.record("The indexes over a fifth of the way", late[3] / early[3], "", flat)
    tenth = jobs // 10
    slowdown = rate(jobs - tenth, jobs) / rate(0, tenth)
    run.record("The last tenth's speed over the first's", slowdown, "", Target("≥", 0.9, False))


GROUPS = ("timings", "indexes")
WORKLOADS = [
    Workload(
        "indexed-update",
        f"{CLIENTS} clients update one of six indexed columns",
        indexed_update,
        GROUPS,
        pairs=5,
    ),
    Workload("sessions", "Upserts of an indexed timestamp, 50 passes", sessions, GROUPS, pairs=1),
    Workload("large-upserts", "120 upserts of 30,000 sessions", large_upserts, GROUPS, pairs=1),
    Workload("queue", "A million jobs through a queue, or on heap 100,000", queue, GROUPS, pairs=1),
]
