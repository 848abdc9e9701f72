"""Random interleaved transactions, whose past must show what was recorded as it happened."""

from collections import Counter
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime
from random import Random

import psycopg2
from psycopg2 import errors

from ..cluster import Cluster
from .lockstep import Mismatch

EVIDENCE = ("commits", "prepared", "kills", "old rows", "changes", "taken back", "conflicts")
TABLES = ("item", "part", "bare", "mover")
KEYS = 600
WRITERS = 6

# An error of these kinds is a part of the history.
EXPECTED = (errors.LockNotAvailable, errors.UniqueViolation)

SETUP = """
    DROP TABLE IF EXISTS item, part, bare, mover;
    CREATE TABLE item (id int PRIMARY KEY, k int, label text, big text);
    ALTER TABLE item ALTER big SET STORAGE EXTERNAL;
    CREATE INDEX ON item (k);
    CREATE TABLE part (id int, k int, label text, big text) PARTITION BY RANGE (k);
    CREATE TABLE part_low PARTITION OF part FOR VALUES FROM (MINVALUE) TO (50);
    CREATE TABLE part_high (big text, gone int, label text, k int, id int);
    ALTER TABLE part_high DROP gone;
    ALTER TABLE part ATTACH PARTITION part_high FOR VALUES FROM (50) TO (MAXVALUE);
    CREATE INDEX ON part (id);
    CREATE TABLE bare (LIKE item) WITH (exact_xmin);
    CREATE TABLE mover (LIKE item, UNIQUE (id));
    CREATE INDEX ON mover USING hash (k);
"""

PLANS = (
    "SET enable_seqscan = on; SET enable_indexscan = off; SET enable_bitmapscan = off",
    "SET enable_seqscan = off; SET enable_indexscan = on; SET enable_bitmapscan = off",
    "SET enable_seqscan = off; SET enable_indexscan = off; SET enable_bitmapscan = on",
)


def describe(row):
    """The columns by which rows are compared."""
    return f"({row}).id, ({row}).k, md5({row}::text)"


@dataclass
class Moment:
    time: datetime
    rows: dict[str, Counter]


class Session:
    def __init__(self, dsn):
        self.connection = psycopg2.connect(dsn)
        self.connection.autocommit = True
        self.depth = 0  # 1 in a transaction, and one more for each savepoint

    def __call__(self, query, *arguments):
        with closing(self.connection.cursor()) as cursor:
            cursor.execute(query, arguments or None)
            return cursor.fetchall() if cursor.description else []

    def contents(self, source, *arguments):
        return Counter(self(f"SELECT {describe('t')} FROM {source}", *arguments))


class History:
    """One round.  Only one statement runs at a time, and none waits for a lock."""

    def __init__(self, cluster: Cluster, engine: str, seed: int, tally: Counter):
        self.cluster, self.rng, self.tally = cluster, Random(seed), tally
        self.options = (
            f" options='-c lock_timeout=1 -c default_table_access_method={engine}"
            f" -c debug_eager_packing={self.rng.choice(['on', 'off'])}"
            f" -c rollback_overflow_size={self.rng.choice([0, 32768])}'"
        )
        self.moments, self.commits, self.prepared = [], [], []
        self.connect()
        self.reader(f"SET lock_timeout = 0; {SETUP}")
        for table in TABLES:
            self.reader(f"INSERT INTO {table} {self.new_rows(1, KEYS // 2)}")
        self.record()

    def connect(self):
        sessions = [Session(self.cluster.dsn("subject") + self.options) for _ in range(WRITERS + 1)]
        self.reader, *self.writers = sessions

    def close(self):
        for session in (self.reader, *self.writers):
            session.connection.close()

    def text(self, length):
        """An expression for text that cannot be compressed much."""
        salt = self.rng.randrange(10**6)
        digest = f"md5((id + g + {salt})::text)"
        return f"(SELECT string_agg({digest}, '') FROM generate_series(1, {length // 32}) g)"

    def new_rows(self, first, count):
        big = (
            self.rng.choice([self.text(3000), f"repeat({self.text(3000)}, 2)"])
            if count < 9
            else "NULL"
        )
        return (
            f"SELECT id, id * 7 % 100, {self.text(self.rng.choice([0, 32, 200]))}, {big}"
            f" FROM generate_series({first}, {first + count - 1}) id"
        )

    def statement(self):
        rng = self.rng
        table, first = rng.choice(TABLES), rng.randrange(1, KEYS)
        count = rng.choice([1, 1, 1, 3, 8, 40, 40, 250])
        where = f"WHERE id BETWEEN {first} AND {first + count - 1}"
        assignments = [
            "k = (k + 37) % 100",
            f"id = id + {rng.choice([KEYS, 1 - first])}",
            f"label = {self.text(rng.choice([0, 32, 32, 200, 900]))}",
            "label = upper(label)",
            f"big = {self.text(2500)}" if count < 9 else "big = NULL",
        ]
        upsert = "ON CONFLICT (id) DO " + rng.choice(["NOTHING", "UPDATE SET k = excluded.k + 1"])
        return rng.choice(
            [
                *(f"UPDATE {table} SET {assignment} {where}" for assignment in assignments),
                f"DELETE FROM {table} {where}",
                f"DELETE FROM {table} WHERE id > {first} AND id % 3 = {first % 3}",
                f"SELECT FROM {table} {where} FOR SHARE",
                f"INSERT INTO {table} {self.new_rows(first, count)}",
                f"INSERT INTO {table} {self.new_rows(KEYS + first * 1000, count)}",
                f"INSERT INTO {rng.choice(['item', 'mover'])} {self.new_rows(first, count)} {upsert}",
            ]
        )

    def record(self):
        [(time,)] = self.reader("SELECT clock_timestamp()")
        self.moments.append(Moment(time, {t: self.reader.contents(f"{t} t") for t in TABLES}))

    def commit(self, session, command, xid):
        """The moments around each commit are neighbors."""
        session(command)
        self.record()
        self.commits.append((xid, *self.moments[-2:]))
        self.tally["commits"] += 1

    def write(self):
        session, dice = self.rng.choice(self.writers), self.rng.random()
        if session.depth == 0 or dice < 0.1:
            session("SAVEPOINT s" if session.depth else "BEGIN")
            session.depth += 1
        elif dice < 0.2 and session.depth > 1:
            session(self.rng.choice(["ROLLBACK TO s; RELEASE s", "RELEASE s"]))
            session.depth -= 1
        elif dice < 0.25:
            session("ROLLBACK")
            session.depth = 0
        elif dice < 0.45:
            [(xid,)] = session("SELECT pg_current_xact_id()")
            session.depth = 0
            if dice < 0.42 or len(self.prepared) > 2:
                self.commit(session, "COMMIT", xid)
            else:
                session(f"PREPARE TRANSACTION '{xid}'")
                self.prepared.append(xid)
        else:
            try:
                session(self.statement())
            except EXPECTED:
                session("ROLLBACK TO s" if session.depth > 1 else "ROLLBACK")
                session.depth *= session.depth > 1

    def finish_prepared(self):
        if self.prepared:
            xid = self.prepared.pop(self.rng.randrange(len(self.prepared)))
            if self.rng.random() < 0.2:
                self.reader(f"ROLLBACK PREPARED '{xid}'")
            else:
                self.commit(self.reader, f"COMMIT PREPARED '{xid}'", xid)
                self.tally["prepared"] += 1

    def upkeep(self):
        """Without open transactions, rows are frozen and packed, and TIDs are reused."""
        if self.rng.random() < 0.5:
            for session in self.writers:
                session("ROLLBACK")
                session.depth = 0
        # Truncation would wait for the others' locks.
        quiet = not self.prepared and not any(session.depth for session in self.writers)
        vacuum = f"VACUUM (SKIP_LOCKED, TRUNCATE {quiet}) {', '.join(TABLES)}"
        self.reader(self.rng.choice(["CHECKPOINT", vacuum, vacuum, vacuum]))

    def kill(self):
        self.cluster.control(
            "stop", f"--mode={self.rng.choice(['immediate', 'immediate', 'fast'])}"
        )
        self.cluster.control("start")
        self.close()
        self.connect()
        self.tally["kills"] += 1

    def expect(self, what, found, wanted):
        if found != wanted:
            extra, missing = (
                list(rows.elements())[:5] for rows in (found - wanted, wanted - found)
            )
            raise Mismatch("past", f"{what}: extra {extra}, missing {missing}")

    def check_as_of(self):
        """A writer's own changes are no part of the past either."""
        rng = self.rng
        session = rng.choice([self.reader, self.reader, *self.writers[:2]])
        moment, table = rng.choice([self.moments[0], *self.moments[-30:]]), rng.choice(TABLES)
        key, low = rng.randrange(1, KEYS), rng.randrange(100)
        session(f"SET lock_timeout = 0; {rng.choice(PLANS)}")
        for condition, test in (
            ("true", lambda *_: True),
            (f"id = {key}", lambda id, *_: id == key),
            (f"k = {low}", lambda _, k, __: k == low),
            (f"id BETWEEN {key} AND {key + 100}", lambda id, *_: key <= id <= key + 100),
        ):
            source = f"{table} FOR SYSTEM_TIME AS OF %s AS t WHERE {condition}"
            wanted = Counter({row: n for row, n in moment.rows[table].items() if test(*row)})
            self.expect(source % moment.time, session.contents(source, moment.time), wanted)
        session("RESET lock_timeout")
        self.tally["old rows"] += (moment.rows[table] - self.moments[-1].rows[table]).total()

    def check_changes(self):
        first, last = sorted(self.rng.choices(self.moments[-40:], k=2), key=lambda m: m.time)
        table = self.rng.choice(TABLES)
        what = f"undo_changes(NULL::{table}, '{first.time}', '{last.time}')"
        rows, previous = first.rows[table].copy(), first.time
        query = f"SELECT committed, action, {describe('before')}, {describe('after')} FROM {what}"
        for committed, action, *values in self.reader(query):
            before, after = tuple(values[:3]), tuple(values[3:])
            if not previous <= committed <= last.time or (action != "insert" and rows[before] < 1):
                raise Mismatch(
                    "past", f"{what}: {action} of {before} at {committed} is out of place"
                )
            rows[before] -= action != "insert"
            rows[after] += action != "delete"
            previous = committed
            self.tally["changes"] += 1
        self.expect(what, +rows, last.rows[table])

    def take_back(self):
        if not self.commits:
            return
        xid, before, after = self.commits.pop(
            self.rng.choice([-1, self.rng.randrange(len(self.commits))])
        )
        self.reader("BEGIN; SET LOCAL lock_timeout = 1")
        try:
            self.reader(f"SELECT undo_take_back('{xid}')")
        except (*EXPECTED, errors.ObjectNotInPrerequisiteState) as error:
            self.reader("ROLLBACK")
            conflict = "has changed one of its rows" in str(error)
            if conflict and after is self.moments[-1]:
                raise Mismatch("past", f"nothing has committed after {xid}: {error}") from error
            self.tally["conflicts"] += conflict
            return
        for table in TABLES:
            wanted = self.moments[-1].rows[table] + before.rows[table] - after.rows[table]
            self.expect(f"{table} without {xid}", self.reader.contents(f"{table} t"), wanted)
        self.commit(self.reader, "COMMIT", self.reader("SELECT pg_current_xact_id()")[0][0])
        self.tally["taken back"] += 1

    def play(self, steps):
        actions = {
            self.write: 200,
            self.finish_prepared: 6,
            self.upkeep: 4,
            self.kill: 0.5,
            self.check_as_of: 15,
            self.check_changes: 6,
            self.take_back: 8,
        }
        for action in self.rng.choices(list(actions), list(actions.values()), k=steps):
            action()
        while self.prepared:
            self.finish_prepared()


def play_past(cluster: Cluster, engine: str, seed: int, tally: Counter) -> None:
    """Play the round that the seed determines."""
    with closing(History(cluster, engine, seed, tally)) as history:
        try:
            history.play(600)
        except psycopg2.Error as error:
            raise Mismatch("past", str(error)) from error
