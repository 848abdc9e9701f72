"""Random statements whose outcome does not depend on where rows lie.

A statement that can wait takes one row, or takes its rows in key order.  Only
a session's private rows are changed in physical order.  Every write stores a
new "stamp", which tells a row's versions apart, and orders the two rows of one
key that REPEATABLE READ can see.
"""

from collections.abc import Callable
from random import Random

from .schedule import ORDERED, Step
from .tables import CODES, FIRST_PRIVATE, PRIVATE_ROWS, SESSIONS, SHARED_ROWS, Tables, private_id

LOCK_MODES = ["KEY SHARE", "SHARE", "NO KEY UPDATE", "UPDATE"]
ROW = "item.id, item.stamp, item.amount, left(md5(item::text), 8)"
CHANGE = "RETURNING old.id, old.stamp, left(md5(old::text), 8), left(md5(new::text), 8)"

Maker = Callable[[int], Step]


class Statements:
    """Each public method that takes a session makes one step for it."""

    def __init__(self, rng: Random, tables: Tables) -> None:
        self.rng = rng
        self.tables = tables
        self.stamp = 0
        self.hot_rows = rng.choice([2, 6, SHARED_ROWS])
        self.note_sizes = rng.choice([[0, 5, 30], [0, 20, 126, 127, 400], [3, 900, 1900, 5000]])

    def next_stamp(self) -> int:
        """Return a number that no row has had."""
        self.stamp += 1
        return self.stamp

    def shared_id(self) -> int:
        """Choose a row that other sessions want too."""
        return self.rng.randrange(self.hot_rows)

    def own_id(self, session: int) -> int:
        """Choose one of the session's private rows."""
        return private_id(session, self.rng.randrange(PRIVATE_ROWS))

    def any_scan(self) -> tuple[str, ...]:
        """Choose the flags of a statement that any scan can serve."""
        return (self.rng.choice(["seq", "index", "bitmap"]),)

    def lock_clause(self) -> str:
        """Choose a row lock."""
        policy = self.rng.choice(["", "", "", " NOWAIT", " SKIP LOCKED"])
        return f"FOR {self.rng.choice(LOCK_MODES)}{policy}"

    def note(self) -> str:
        """Choose a value that may be NULL, short, compressed or out of line."""
        roll = self.rng.random()
        if roll < 0.1:
            return "NULL"
        if roll < 0.15:
            return f"repeat('{self.stamp} ', 3000)"
        return f"noise({self.stamp}, {self.rng.choice(self.note_sizes)})"

    def value(self, column: str) -> str:
        """Choose a value for one of the extra columns."""
        if self.rng.random() < 0.25:
            return "NULL"
        return self.tables.columns[column].format(self.stamp)

    def assignments(self) -> str:
        """Choose a SET list that leaves the key alone."""
        rng = self.rng
        items = [f"stamp = {self.next_stamp()}"]
        if rng.random() < 0.6:
            items.append(f"amount = item.amount + {rng.randint(-9, 9)}")
        if rng.random() < 0.3:
            items.append(f"grp = {rng.randrange(5)}")
        if rng.random() < 0.2:
            items.append(f"scaled = round({rng.randrange(2)}, {rng.randrange(3)})")
        if rng.random() < 0.35:
            note = rng.choice([self.note(), self.note(), "item.note || 'x'", "item.note"])
            items.append(f"note = {note}")
        items += [f"{c} = {self.value(c)}" for c in self.tables.columns if rng.random() < 0.15]
        return ", ".join(items)

    def new_row(self, key: int) -> str:
        """Choose the column list and VALUES of an insert."""
        names = ", ".join(["id, stamp, grp, amount, note", *self.tables.columns])
        values = [f"{key}, {self.next_stamp()}, {self.rng.randrange(5)}, {key}", self.note()]
        values += map(self.value, self.tables.columns)
        return f"({names}) VALUES ({', '.join(values)})"

    def own_rows(self, session: int) -> str:
        """Choose a condition for several private rows."""
        first = private_id(0, self.rng.randrange(PRIVATE_ROWS))
        return f"id >= {first} AND id % {SESSIONS} = {session}"

    def read_all(self, session: int) -> Step:
        """Read the whole table, by any kind of scan."""
        scan, rest = self.rng.choice(
            [
                *[("seq", "")] * 4,
                *[("index", " WHERE id >= 0")] * 2,
                *[("bitmap", " WHERE id >= 0")] * 2,
                ("index", " ORDER BY id DESC"),
                ("tid", " WHERE ctid >= '(0,0)'"),
                ("tid", " WHERE ctid = ANY (ARRAY(SELECT ctid FROM item WHERE id >= 0))"),
                ("seq", " TABLESAMPLE SYSTEM (100)"),
                ("seq", " TABLESAMPLE BERNOULLI (100)"),
                ("parallel", ""),
            ]
        )
        return Step(session, f"SELECT {ROW} FROM item{rest}", (scan,))

    def read_some(self, session: int) -> Step:
        """Read through one of the indexes."""
        condition = self.rng.choice(["id = {}", "amount < {} * 30", *self.tables.conditions])
        sql = f"SELECT {ROW} FROM item WHERE {condition.format(self.rng.randrange(5))}"
        return Step(session, sql, (self.rng.choice(["index", "bitmap"]),))

    def read_keys(self, session: int) -> Step:
        """Read from an index alone."""
        sql = self.rng.choice(["id FROM item ORDER BY id", "grp FROM item ORDER BY grp"])
        return Step(session, f"SELECT {sql}", ("indexonly", ORDERED))

    def read_covered(self, session: int) -> Step:
        """Read what an index may hold besides its key, or as one of several equal keys."""
        sql = self.rng.choice(["grp, stamp FROM item WHERE grp", "scaled FROM item WHERE scaled"])
        return Step(session, f"SELECT {sql} >= 0", ("indexonly",))

    def read_others(self, session: int) -> Step:
        """Read the referencing table, or what the triggers recorded."""
        audit = "count(*), sum(hashtext(audit::text)) FROM audit"
        return Step(session, f"SELECT {self.rng.choice(['* FROM part', audit])}", ("seq",))

    def update_own(self, session: int) -> Step:
        """Update one private row or several."""
        where = self.rng.choice([f"id = {self.own_id(session)}", self.own_rows(session)])
        sql = f"UPDATE item SET {self.assignments()} WHERE {where} {CHANGE}"
        return Step(session, sql, self.any_scan())

    def lock_own(self, session: int) -> Step:
        """Lock private rows."""
        sql = f"SELECT {ROW} FROM item WHERE {self.own_rows(session)} {self.lock_clause()}"
        return Step(session, sql, self.any_scan())

    def delete_own(self, session: int) -> Step:
        """Delete a private row."""
        sql = f"DELETE FROM item WHERE id = {self.own_id(session)} RETURNING {ROW}"
        return Step(session, sql, self.any_scan())

    def upsert_own(self, session: int) -> Step:
        """Put a private row back."""
        return self.upsert_key(session, self.own_id(session))

    def upsert(self, session: int) -> Step:
        """Insert a shared row, or else update it."""
        return self.upsert_key(session, self.shared_id())

    def upsert_key(self, session: int, key: int) -> Step:
        """Make an INSERT ... ON CONFLICT."""
        row = self.new_row(key)
        update = f"UPDATE SET {self.assignments()}"
        action = self.rng.choice(["NOTHING", update, update, f"{update} WHERE item.grp < 3"])
        inserted = "" if self.tables.partitioned else ", xmax = 0"
        sql = f"INSERT INTO item {row} ON CONFLICT (id) DO {action} {CHANGE}{inserted}"
        return Step(session, sql)

    def insert(self, session: int) -> Step:
        """Insert a shared row, which may well exist."""
        return Step(session, f"INSERT INTO item {self.new_row(self.shared_id())}")

    def update(self, session: int) -> Step:
        """Update a shared row, perhaps under a condition that a recheck can fail."""
        where = f"id = {self.shared_id()}{self.rng.choice(['', '', ' AND stamp % 2 = 0'])}"
        sql = f"UPDATE item SET {self.assignments()} WHERE {where} {CHANGE}"
        return Step(session, sql, self.any_scan())

    def update_range(self, session: int) -> Step:
        """Update shared rows in key order."""
        first = self.shared_id()
        where = f"id BETWEEN {first} AND {first + 3}"
        sql = f"UPDATE item SET {self.assignments()} WHERE {where} {CHANGE}"
        return Step(session, sql, ("index",))

    def update_key(self, session: int) -> Step:
        """Change a shared row's key, which may move it to another partition."""
        key = self.shared_id()
        oldest = f"stamp = (SELECT min(stamp) FROM item WHERE id = {key})"
        sql = f"UPDATE item SET id = id # 1, {self.assignments()} WHERE id = {key} AND {oldest}"
        return Step(session, f"{sql} {CHANGE}", self.any_scan())

    def borrow_key(self, session: int) -> Step:
        """Change a shared row's key and change it back, so that others still find the row."""
        key = self.shared_id()
        away = key + FIRST_PRIVATE // 2
        oldest = f"stamp = (SELECT min(stamp) FROM item WHERE id = {key})"
        sql = (
            f"UPDATE item SET id = {away} WHERE id = {key} AND {oldest};"
            f" UPDATE item SET id = {key}, {self.assignments()} WHERE id = {away} {CHANGE}"
        )
        return Step(session, sql, self.any_scan())

    def claim_code(self, session: int) -> Step:
        """Give a shared row a code that another may have, or take its code away."""
        key, code = self.shared_id(), self.rng.randrange(CODES)
        update = f"UPDATE item SET {self.assignments()}, code ="
        choices = [f"{update} {value} WHERE id = {key}" for value in (code, code, "NULL")]
        if self.tables.unique:
            arbiter = self.tables.unique.split(" INCLUDE")[0]
            choices.append(
                f"INSERT INTO item (id, stamp, grp, amount, code)"
                f" VALUES ({key}, {self.next_stamp()}, 0, 0, {code}) ON CONFLICT {arbiter}"
                f" DO UPDATE SET stamp = {self.next_stamp()}, code = {self.rng.randrange(CODES)}"
            )
        return Step(session, f"{self.rng.choice(choices)} {CHANGE}", self.any_scan())

    def update_join(self, session: int) -> Step:
        """Update a shared row through a join, or after locking it in a CTE."""
        key = self.shared_id()
        update = f"UPDATE item SET {self.assignments()}"
        locked = f"WITH l AS (SELECT id FROM item WHERE id = {key} {self.lock_clause()})"
        sql = self.rng.choice(
            [
                f"{update} FROM part WHERE item.id = {key} AND part.id = item.id / 2"
                " RETURNING item.stamp, item.amount, part.*",
                f"{update} FROM generate_series(1, 2) WHERE id = {key} {CHANGE}",
                f"{locked} {update} WHERE id = (SELECT max(id) FROM l) {CHANGE}",
            ]
        )
        return Step(session, sql, self.any_scan())

    def delete(self, session: int) -> Step:
        """Delete a shared row."""
        sql = f"DELETE FROM item WHERE id = {self.shared_id()} RETURNING {ROW}"
        return Step(session, sql, self.any_scan())

    def change_by_ctid(self, session: int) -> Step:
        """Change a shared row that a subquery found."""
        key = f"id = {self.shared_id()}"
        change = self.rng.choice(["DELETE FROM item", f"UPDATE item SET {self.assignments()}"])
        where = f"ctid = ANY (ARRAY(SELECT ctid FROM item WHERE {key})) AND 0 + {key}"
        return Step(session, f"{change} WHERE {where} {CHANGE}", ("tid",))

    def merge(self, session: int) -> Step:
        """Merge one source row."""
        key = self.shared_id()
        sql = (
            f"MERGE INTO item USING (VALUES ({key})) s (k) ON id = k"
            " WHEN MATCHED AND stamp % 5 = 1 THEN DELETE"
            f" WHEN MATCHED THEN UPDATE SET {self.assignments()}"
            f" WHEN NOT MATCHED THEN INSERT {self.new_row(key)} {CHANGE}, merge_action()"
        )
        return Step(session, sql, self.any_scan())

    def lock(self, session: int) -> Step:
        """Lock shared rows in key order."""
        where = f"id >= {self.shared_id()} AND id < {FIRST_PRIVATE}"
        order = f"ORDER BY id, stamp LIMIT {self.rng.choice([1, 1, 3])}"
        sql = f"SELECT {ROW} FROM item WHERE {where} {order} {self.lock_clause()}"
        return Step(session, sql, (*self.any_scan(), ORDERED))

    def lock_weakly(self, session: int) -> Step:
        """Lock one shared row in a mode that leaves room for others."""
        mode = self.rng.choice(["KEY SHARE", "KEY SHARE", "SHARE"])
        sql = f"SELECT {ROW} FROM item WHERE id = {self.shared_id()} ORDER BY stamp FOR {mode}"
        return Step(session, sql, self.any_scan())

    def change_part(self, session: int) -> Step:
        """Change a referencing row."""
        key = self.shared_id()
        sql = self.rng.choice(
            [
                f"INSERT INTO part VALUES ({key // 2}, {key}, 0) ON CONFLICT DO NOTHING",
                f"UPDATE part SET item_id = {key} WHERE id = {key // 2}",
                f"UPDATE part SET item_id = NULL WHERE id = {key // 2}",
                f"UPDATE part SET n = n + 1 WHERE id = {key // 2}",
                f"DELETE FROM part WHERE id = {key // 2}",
            ]
        )
        return Step(session, f"{sql} RETURNING *", self.any_scan())

    def serializable(self, session: int) -> Step:
        """Make a step for a SERIALIZABLE session.

        Predicate locks on pages and rows are physical, so it scans the whole
        table, and has met every conflict before it writes.  It never waits.
        """
        read = f"SELECT {ROW} FROM item"
        key = self.shared_id()
        update = f"UPDATE item SET {self.assignments()} WHERE"
        writes = [
            f"{update} id = {self.own_id(session)} {CHANGE}",
            f"SELECT FROM item WHERE id = {key} FOR UPDATE NOWAIT; {update} id = {key} {CHANGE}",
        ]
        return Step(session, self.rng.choice([read, *(f"{read}; {w}" for w in writes)]), ("seq",))

    def reads(self) -> dict[Maker, float]:
        """Return the statements that only read, with their weights."""
        return {
            self.read_all: 6,
            self.read_some: 6,
            self.read_keys: 2,
            self.read_covered: 2,
            self.read_others: 1,
        }

    def private_writes(self) -> dict[Maker, float]:
        """Return the statements that conflict with no other session's."""
        return {self.update_own: 14, self.lock_own: 3, self.delete_own: 2, self.upsert_own: 5}

    def fights(self) -> dict[Maker, float]:
        """Return a mix that gives rows many holders and versions at once."""
        often: dict[Maker, float] = {
            self.update: 16,
            self.lock_weakly: 14,
            self.lock: 14,
            self.borrow_key: 5,
            self.read_some: 4,
        }
        return {maker: weight / 2 for maker, weight in self.shared_writes().items()} | often

    def shared_writes(self) -> dict[Maker, float]:
        """Return the statements that may have to wait."""
        return {
            self.update: 6,
            self.lock: 7,
            self.claim_code: 6,
            self.upsert: 4,
            self.change_part: 4,
            self.update_join: 2,
            self.merge: 2,
            self.delete: 1.5,
            self.update_range: 1,
            self.update_key: 1,
            self.change_by_ctid: 1,
            self.insert: 1,
        }
