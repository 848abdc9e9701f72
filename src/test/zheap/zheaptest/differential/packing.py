"""What a round on zedstore adds: loads, packing, and scans that can skip.

Only a block whose changes everyone sees can be packed.  So besides packing amid
open transactions, a round has lulls in which they all end.
"""

from random import Random

from .generate import JANITOR, Round
from .lockstep import Lockstep, Mismatch
from .schedule import UNPINNED, Step
from .tables import PRIVATE_ROWS, SESSIONS, Tables, private_id

# The tally's keys.  A run that lacks one has not tested zedstore.
ON_PACKED = "moves on packed rows"
UNPACKED = "moves that unpacked"
PACKED = "moves that packed"
PACKED_AMID = "of them amid transactions"
LOADED = "moves that loaded a group"
EVIDENCE = (ON_PACKED, UNPACKED, PACKED, PACKED_AMID, LOADED)

STORAGE = (
    "SELECT sum(packed_rows), sum(row_pages), sum(groups), sum(pg_relation_filenode(relid)::int8)"
    " FROM pg_stat_zedstore WHERE relname ~ '^item'"
)

DAMAGE = "SELECT relname, v::text FROM pg_stat_zedstore, amcheck.verify_zheap(relid) v"

# So many rows with wide notes make a group, the first only with debug_eager_packing.
MEDIUM_LOAD = 24
LARGE_LOAD = 90
WIDE = 1500
WIDE_NOTE = f"rpad(g::text, {WIDE}, '.')"

# A load that calls this must show it the rows so far.
COUNT_ROWS = (
    "CREATE FUNCTION count_rows() RETURNS bigint VOLATILE LANGUAGE plpgsql"
    " AS 'BEGIN RETURN (SELECT count(*) FROM item); END'"
)


class PackingRound(Round):
    """A round that also notes what each move did to the storage of "item"."""

    def __init__(self, rng: Random, tables: Tables, twins: Lockstep) -> None:
        super().__init__(rng, tables, twins)
        self.next_row = PRIVATE_ROWS
        self.storage: tuple[int, ...] | None = None
        self.pack_chance = rng.choice([0.01, 0.04, 0.1])
        self.lull_chance = rng.choice([0.005, 0.02])
        self.mix |= {self.load: 4, self.load_shared: 1, self.purge: 3, self.read_columns: 10}

    def play(self, steps: int) -> None:
        """Play, with some sessions eager from the start."""
        eager_chance = self.rng.choice([0, 0.3, 0.8])
        for session in self.sessions:
            if self.rng.random() < 0.7:
                self.run(session, "SET debug_eager_vectors = on")
            if self.rng.random() < eager_chance:
                self.run(session, "SET debug_eager_packing = on")
        super().play(steps)

    def move(self) -> None:
        """Make a move of any round's, or one that leads to packing."""
        rng = self.rng
        if rng.random() < self.lull_chance:
            self.drain(spare_historian=rng.random() < 0.3)
            self.observe()
            self.pack()
        elif rng.random() < self.pack_chance:
            self.pack()
        elif rng.random() < 0.04:
            session = rng.choice(self.sessions)
            self.run(session, f"SET debug_eager_packing = {rng.choice(['on', 'off'])}")
        else:
            super().move()
        self.observe()

    def pack(self) -> None:
        """Pack what can be."""
        sql, *flags = self.rng.choice(
            [
                ("SET LOCAL debug_eager_packing = on; SELECT FROM item, part LIMIT 1", "seq"),
                ("VACUUM (INDEX_CLEANUP off, TRUNCATE off) item, part",),
                ("VACUUM (INDEX_CLEANUP on, TRUNCATE off) item, part", UNPINNED),
            ]
        )
        self.run(JANITOR, sql, *flags)

    def drain(self, spare_historian: bool) -> None:
        """End the open transactions, and if all have ended perhaps let the file shrink."""
        super().drain(spare_historian)
        if not spare_historian and self.rng.random() < 0.3:
            self.run(JANITOR, "VACUUM item, part", UNPINNED)

    def check_tables(self) -> None:
        """Also have amcheck look at the subject's files."""
        super().check_tables()
        monitor = self.twins.twins[-1].monitor
        monitor.execute(DAMAGE)
        if findings := monitor.fetchall():
            raise Mismatch("damage", str(findings))

    def observe(self) -> None:
        """Count what has become of the subject's storage since the last look."""
        monitor, tally = self.twins.twins[-1].monitor, self.twins.tally
        monitor.execute(STORAGE)
        before, self.storage = self.storage, monitor.fetchone()
        packed, pages, groups, files = self.storage
        if before is None or files != before[-1]:
            return
        packed_before, pages_before, groups_before, _ = before
        repacked = pages < pages_before and packed > 0
        tally[ON_PACKED] += packed_before > 0
        tally[UNPACKED] += pages > pages_before and 0 < packed_before >= packed
        tally[PACKED] += repacked
        tally[PACKED_AMID] += repacked and any(map(self.twins.in_transaction, self.sessions))
        tally[LOADED] += pages == pages_before and groups > groups_before

    def new_ids(self, session: int, count: int) -> tuple[int, int]:
        """Return the first and last id of so many new private rows."""
        first, self.next_row = self.next_row, self.next_row + count
        return private_id(session, first), private_id(session, self.next_row - 1)

    def insert_rows(self, source: str, note: str) -> str:
        """Make an INSERT of a row for each "g" of the source."""
        names = ", ".join(["id, stamp, grp, amount, note", *self.tables.columns])
        values = [f"g, {self.make.next_stamp()}, g % 5, g % 200", note]
        for value in self.tables.columns.values():
            values.append(f"CASE WHEN g % 7 >= {self.rng.choice([0, 0, 2, 7])} THEN {value} END")
        select = ", ".join(values).replace("{0}", "g").replace("{}", "g")
        return f"INSERT INTO item ({names}) SELECT {select} FROM {source}"

    def load(self, session: int) -> Step:
        """Load private rows.  They become a group if they fill enough blocks."""
        rng = self.rng
        count = rng.choice([1, 12, MEDIUM_LOAD, MEDIUM_LOAD, MEDIUM_LOAD, LARGE_LOAD])
        large = count >= MEDIUM_LOAD
        first, last = self.new_ids(session, count)
        if rng.random() < 0.3:
            line = f"%.0f,{self.make.next_stamp()},1,2,{'c' * (WIDE if large else 3)}"
            program = f"seq -f {line} {first} {SESSIONS} {last}"
            columns = "id, stamp, grp, amount, note"
            return Step(session, f"COPY item ({columns}) FROM PROGRAM '{program}' CSV")
        note = WIDE_NOTE if large else self.make.note()
        if count < LARGE_LOAD and rng.random() < 0.15:
            note += " || count_rows()"
        source = f"generate_series({first}, {last}, {SESSIONS}) g"
        clause = rng.choice(["", "", "", " ON CONFLICT DO NOTHING", " RETURNING id"])
        return Step(session, self.insert_rows(source, note) + clause)

    def load_shared(self, session: int) -> Step:
        """Load a shared row among private ones, which may well wait or fail."""
        first, last = self.new_ids(session, MEDIUM_LOAD)
        ids = list(range(first, last + 1, SESSIONS))
        ids[self.rng.randrange(MEDIUM_LOAD)] = self.make.shared_id()
        return Step(session, self.insert_rows(f"unnest(ARRAY{ids}) g", WIDE_NOTE))

    def purge(self, session: int) -> Step:
        """Delete all or some of the rows that the session has loaded."""
        where = f"id >= {private_id(0, PRIVATE_ROWS)} AND id % {SESSIONS} = {session}"
        some = self.rng.choice(["", "", " AND id % 3 = 0"])
        return Step(session, f"DELETE FROM item WHERE {where}{some}", self.make.any_scan())

    def read_columns(self, session: int) -> Step:
        """Read a few columns, under conditions that a group's bounds can rule out."""
        rng = self.rng
        columns = dict.fromkeys(["id", "stamp", "grp", "amount", "code", "scaled"], "{}")
        columns |= {"note": "({})::text", **self.tables.columns}
        conditions = []
        for column in rng.sample(list(columns), rng.choice([1, 1, 2])):
            limits = [5, self.make.stamp + 1, private_id(0, self.next_row)]
            one, two = (
                f"({columns[column].format(rng.randrange(rng.choice(limits)))})" for _ in "12"
            )
            tests = [f"{operator} {one}" for operator in ("<", "<=", "=", ">=", ">", "<>")]
            tests += [f"IN ({one}, {two})", f"BETWEEN {one} AND {two}", "IS NULL", "IS NOT NULL"]
            conditions.append(f"{column} {rng.choice(tests)}")
        shown = ", ".join(f"md5({c}::text)" for c in rng.sample(list(columns), rng.randint(0, 3)))
        sql = f"SELECT {shown} FROM item WHERE {' AND '.join(conditions)}"
        return Step(session, sql, (rng.choice(["seq", "seq", "seq", "bitmap", "parallel"]),))
