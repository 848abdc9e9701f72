"""Make up a schedule while it runs, so that each step suits its session's state."""

from dataclasses import dataclass
from random import Random

from .lockstep import Lockstep
from .schedule import ORDERED, UNPINNED, Step
from .statements import CHANGE, LOCK_MODES, ROW, Statements
from .tables import FIRST_PRIVATE, SESSIONS, Tables

# This session keeps one snapshot for long.  It writes nothing.
HISTORIAN = 0
VERIFY = (
    "SELECT count(amcheck.bt_index_check(indexrelid, true, true)) > 0 FROM pg_index"
    " JOIN pg_class c ON c.oid = indexrelid JOIN pg_am a ON a.oid = relam"
    " WHERE relnamespace = 'public'::regnamespace AND relkind = 'i' AND amname = 'btree'"
    " AND indisvalid"
)

# This one runs VACUUM and DDL, and finishes prepared transactions.
JANITOR = SESSIONS
# With a third, which transaction is doomed could depend on the order of rows.
SERIALIZABLE = (1, 2)


@dataclass
class Transaction:
    """What the generator has started in a session.  An error can outdate it."""

    savepoints: int = 0
    rolled_back: bool = False
    one_snapshot: bool = False
    # "ordered", "unordered" or "locking"
    cursor: str | None = None
    cursor_level: int = 0


class Round:
    """One schedule on fresh tables, with a mix of statements of its own."""

    def __init__(self, rng: Random, tables: Tables, twins: Lockstep) -> None:
        self.rng = rng
        self.tables = tables
        self.twins = twins
        self.make = Statements(rng, tables)
        self.transactions = {session: Transaction() for session in range(SESSIONS)}
        self.prepared: list[int] = []
        self.serializable = SERIALIZABLE if rng.random() < 0.3 else ()
        self.sessions = range(rng.choice([4, 7, SESSIONS, SESSIONS]))
        self.end_chance = rng.choice([0.05, 0.15, 0.3])
        self.ddl_chance = rng.choice([0, 0.005, 0.02])
        self.crowded = False
        contention = rng.choice([0.2, 1, 3])
        self.mix = self.make.reads() | self.make.private_writes()
        self.mix |= {m: w * contention for m, w in self.make.shared_writes().items()}

    def crowd(self) -> None:
        """Make this a round in which long transactions do little but fight over two rows."""
        self.crowded = True
        self.make.hot_rows = 2
        self.mix = self.make.fights()
        self.sessions = range(self.rng.choice([5, 7]))
        self.end_chance = self.rng.choice([0.1, 0.2])
        self.ddl_chance = 0
        # About half of the updates then move their row.
        self.run(JANITOR, "CREATE INDEX ON item USING hash (amount)")

    def run(self, session: int, sql: str, *flags: str) -> bool:
        """Run a step, and tell whether it ended at once and without an error."""
        outcome = self.twins.run(Step(session, sql, flags))
        return outcome is not None and not outcome.blocked and not outcome.sqlstate

    def play(self, steps: int) -> None:
        """Run about so many steps, then end all transactions and read everything."""
        while len(self.twins.schedule.steps) < steps:
            self.move()
        self.drain(spare_historian=False)
        self.check_tables()
        self.run(JANITOR, "VACUUM (FREEZE) item, part", UNPINNED)
        self.check_tables()

    def move(self) -> None:
        """Choose what happens next, which is mostly one step."""
        rng = self.rng
        if self.twins.blockers and rng.random() < 0.3:
            self.release(rng.choice(self.twins.blockers))
        elif self.prepared and rng.random() < 0.1:
            self.finish_prepared()
        elif self.crowded and rng.random() < 0.12:
            self.survey_locks()
        elif rng.random() < 0.02:
            self.vacuum()
        elif rng.random() < self.ddl_chance:
            self.ddl()
        else:
            self.advance(rng.choice(self.sessions))

    def advance(self, session: int) -> None:
        """Give a session its next step."""
        rng = self.rng
        if session == self.twins.waiter:
            return
        if session == HISTORIAN:
            self.advance_historian()
        elif not self.twins.in_transaction(session):
            if session in self.serializable or rng.random() < 0.7:
                self.begin(session)
            else:
                self.statement(session)
        elif self.twins.has_failed(session) or rng.random() < self.end_chance:
            self.release(session)
        elif rng.random() < 0.15:
            self.savepoint(session)
        elif session in self.serializable:
            self.twins.run(self.make.serializable(session))
        elif rng.random() < (0.35 if self.transactions[session].cursor else 0.05):
            self.cursor(session)
        elif rng.random() < 0.01:
            self.run(session, "SET CONSTRAINTS ALL IMMEDIATE")
        else:
            self.statement(session)

    def advance_historian(self) -> None:
        """Read under a snapshot that many commits have passed."""
        if not self.twins.in_transaction(HISTORIAN):
            self.run(HISTORIAN, "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        elif self.twins.has_failed(HISTORIAN) or self.rng.random() < 0.02:
            self.run(HISTORIAN, "COMMIT")
        else:
            # Giving its table locks back lets DDL run under the snapshot.
            self.run(HISTORIAN, "SAVEPOINT unlocked")
            self.twins.run(self.rng.choice(list(self.make.reads()))(HISTORIAN))
            self.run(HISTORIAN, "ROLLBACK TO unlocked; RELEASE unlocked")

    def statement(self, session: int) -> None:
        """Run a statement from the round's mix."""
        (maker,) = self.rng.choices(list(self.mix), list(self.mix.values()))
        step = maker(session)
        # A snapshot could see the new key and a deleted row's too, and a foreign
        # key check would then succeed or fail by the one that it met first.
        if (
            self.tables.key
            and self.transactions[session].one_snapshot
            and self.twins.in_transaction(session)
            and maker not in self.make.private_writes()
            and step.sql.startswith(("INSERT INTO item", "UPDATE item SET id"))
        ):
            return
        self.twins.run(step)

    def begin(self, session: int) -> None:
        """Start a transaction."""
        level = self.rng.choice(["READ COMMITTED", "READ COMMITTED", "REPEATABLE READ"])
        if session in self.serializable:
            level = "SERIALIZABLE"
        self.transactions[session] = Transaction(one_snapshot=level != "READ COMMITTED")
        self.run(session, f"BEGIN ISOLATION LEVEL {level}")

    def release(self, session: int) -> None:
        """Make a session give up some locks or all."""
        state = self.transactions.get(session)
        failed = self.twins.has_failed(session)
        roll = self.rng.random()
        if state and state.savepoints and roll < (0.8 if failed else 0.25):
            self.rollback_to(session)
        elif failed or self.rng.random() < 0.3:
            self.run(session, "ROLLBACK")
        elif roll > 0.94 and self.can_prepare(session):
            number = self.make.next_stamp()
            self.prepared.append(number)
            self.run(session, f"PREPARE TRANSACTION '{{twin}} {number}'")
        else:
            self.run(session, "COMMIT")

    def can_prepare(self, session: int) -> bool:
        """May the session prepare?  Its deferred triggers must not be left waiting."""
        waits = self.tables.deferred_key
        return not waits and session not in self.serializable and len(self.prepared) < 3

    def finish_prepared(self) -> None:
        """End the oldest prepared transaction, if its PREPARE succeeded."""
        verb = self.rng.choice(["COMMIT", "ROLLBACK"])
        self.run(JANITOR, f"{verb} PREPARED '{{twin}} {self.prepared.pop(0)}'")

    def savepoint(self, session: int) -> None:
        """Set, release or roll back to a savepoint."""
        state = self.transactions[session]
        roll = self.rng.random()
        if not state.savepoints or roll < 0.55:
            state.savepoints += 1
            self.run(session, f"SAVEPOINT p{state.savepoints}")
        elif roll < 0.75:
            level = self.rng.randint(1, state.savepoints)
            state.savepoints = level - 1
            state.cursor_level = min(state.cursor_level, state.savepoints)
            # heap_update() fails an assertion on a row that this very subtransaction
            # locked and a rolled-back child updated, so go on in a new one.
            fresh = "; SAVEPOINT fresh" if state.rolled_back else ""
            self.run(session, f"RELEASE p{level}{fresh}")
        else:
            self.rollback_to(session)

    def rollback_to(self, session: int) -> None:
        """Roll back to any of the savepoints."""
        state = self.transactions[session]
        state.savepoints = self.rng.randint(1, state.savepoints)
        state.rolled_back = True
        if not self.run(session, f"ROLLBACK TO p{state.savepoints}"):
            self.run(session, "ROLLBACK")
        elif state.savepoints <= state.cursor_level:
            state.cursor = None

    def cursor(self, session: int) -> None:
        """Open or use the session's cursor."""
        rng = self.rng
        state = self.transactions[session]
        if state.cursor is None or rng.random() < 0.1:
            state.cursor = rng.choice(["ordered", "unordered", "locking"])
            state.cursor_level = state.savepoints
            query = f"SELECT {ROW} FROM item WHERE id >= 0"
            declaration = {
                "ordered": f"SCROLL CURSOR FOR {query} ORDER BY id, stamp",
                "unordered": f"SCROLL CURSOR FOR {query}",
                "locking": f"CURSOR FOR {query} AND id < {FIRST_PRIVATE}"
                f" ORDER BY id, stamp FOR {rng.choice(LOCK_MODES)}",
            }[state.cursor]
            self.run(session, f"CLOSE ALL; DECLARE c {declaration}", *self.make.any_scan())
        elif state.cursor == "ordered":
            way = rng.choice(["FORWARD 5", "BACKWARD 3", "LAST", "ABSOLUTE 2"])
            self.run(session, f"FETCH {way} FROM c", ORDERED)
        elif state.cursor == "unordered":
            # Which rows it passes is physical; how many, and all of them, is not.
            moves = [
                "MOVE 7 c",
                "MOVE ABSOLUTE 0 c; FETCH ALL c",
                "MOVE ALL c; FETCH BACKWARD ALL c",
            ]
            self.run(session, rng.choice(moves))
        elif self.run(session, "FETCH c"):
            update = f"UPDATE item SET {self.make.assignments()}"
            for change in rng.choice(
                [[], [update], [update, update], [update, "DELETE FROM item"]]
            ):
                self.run(session, f"{change} WHERE CURRENT OF c {CHANGE}", "tid")

    def survey_locks(self) -> None:
        """Ask which rows nobody holds, so that a lost lock shows before its holder ends."""
        where = f"id < {self.make.hot_rows}"
        self.run(JANITOR, f"SELECT id FROM item WHERE {where} FOR UPDATE SKIP LOCKED", "index")

    def vacuum(self) -> None:
        """Run maintenance that does not wait for transactions."""
        sql, *flags = self.rng.choice(
            [
                ("VACUUM (INDEX_CLEANUP off, TRUNCATE off) item, part",),
                ("VACUUM (INDEX_CLEANUP on, TRUNCATE off) item, part", UNPINNED),
                ("VACUUM (FREEZE, TRUNCATE off) item, part", UNPINNED),
                ("ANALYZE item",),
            ]
        )
        self.run(JANITOR, sql, *flags)

    def ddl(self) -> None:
        """Change the table, under the historian's snapshot if there is one."""
        leaf = self.rng.choice(self.tables.leaves)
        number = self.make.next_stamp()
        commands = self.rng.choice(
            [
                [f"VACUUM FULL {leaf}"],
                [f"CLUSTER {leaf} USING {leaf}_pkey"],
                [f"REINDEX TABLE {leaf}"],
                ["DROP INDEX IF EXISTS by_amount"],
                ["DROP INDEX IF EXISTS by_amount", "CREATE INDEX by_amount ON item (amount)"],
                [f"ALTER TABLE item ADD added{number} bigint DEFAULT {number}"],
                ["ALTER TABLE item DROP IF EXISTS spare, ADD spare text DEFAULT 'spare'"],
                [f"ALTER TABLE item ALTER amount TYPE int USING amount + {number % 3}"],
                [f"ALTER TABLE {leaf} SET (fillfactor = {self.rng.choice([30, 100])})"],
                ["BEGIN", "TRUNCATE item, part", "ROLLBACK"],
                ["TRUNCATE audit"],
                [f"CREATE INDEX CONCURRENTLY IF NOT EXISTS by_stamp ON {leaf} ((stamp / 99))"],
            ]
        )
        self.drain(spare_historian="CONCURRENTLY" not in commands[0])
        for sql in commands:
            self.run(JANITOR, sql)

    def drain(self, spare_historian: bool) -> None:
        """End the open transactions."""
        while True:
            busy = [s for s in self.sessions if self.twins.in_transaction(s)]
            busy = [s for s in busy if not (spare_historian and s == HISTORIAN)]
            if not busy and not self.prepared:
                return
            for session in busy:
                self.run(session, self.rng.choice(["COMMIT", "COMMIT", "ROLLBACK"]))
            if self.prepared:
                self.finish_prepared()

    def check_tables(self) -> None:
        """Read all tables, and item through each of its indexes."""
        for table in ("item", "part", "audit"):
            self.run(JANITOR, f"SELECT md5({table}::text) FROM {table}", "seq")
        self.run(JANITOR, "SELECT id FROM item ORDER BY id", "indexonly", ORDERED)
        for condition in ["id > {}", *self.tables.conditions]:
            self.run(JANITOR, f"SELECT {ROW} FROM item WHERE {condition.format(1)}", "bitmap")
        self.run(JANITOR, VERIFY, "seq")
