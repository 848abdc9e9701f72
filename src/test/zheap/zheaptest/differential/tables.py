"""The tables of one round, chosen at random.

"item" has shared rows, which all sessions fight over, and between them each
session's private rows, which let many transactions write one page at once.
Row N of "part" refers only to item 2N or 2N + 1, so that a foreign key action
never has two rows to take in physical order.
"""

from random import Random

SESSIONS = 10
SHARED_ROWS = 16
FIRST_PRIVATE = 100
PRIVATE_ROWS = 6

# Columns of every alignment, by value and by reference, each with an
# expression that makes a value of an integer.
COLUMNS = {
    "c_bool boolean": "({}) % 2 = 0",
    "c_int2 smallint": "({}) % 30000",
    "c_int4 integer": "({}) * 257",
    "c_int8 bigint": "({}) * 4294967311",
    "c_float float8": "({}) / 8.0",
    "c_mac macaddr": "left(md5(({})::text), 12)::macaddr",
    "c_uuid uuid": "md5(({})::text)::uuid",
    "c_span interval": "({}) * interval '61 min'",
    "c_tid tid": "format('(%s,7)', {})::tid",
    "c_numeric numeric": "({}) / 7.0",
    "c_array bigint[]": "array_fill(({0})::bigint, ARRAY[({0}) % 20])",
}

# Each kind of index, with a condition that can use it.
INDEXES = {
    "btree (grp)": "grp = {}",
    "btree (grp) WHERE grp < 3": "grp = {} AND grp < 3",
    "btree (amount DESC, grp)": "grp = {} AND amount IS NOT NULL",
    "btree ((grp * 2 + amount % 2))": "grp * 2 + amount % 2 >= {}",
    "btree (left(note, 2))": "left(note, 2) > '{}'",
    "btree (stamp) WHERE amount % 2 = 0": "stamp >= {} AND amount % 2 = 0",
    "btree (grp) INCLUDE (stamp)": "grp <= {}",
    "btree (scaled)": "scaled = {}",
    "hash (grp)": "grp = {}",
    "gin ((ARRAY[grp]))": "ARRAY[grp] @> ARRAY[{}]",
    "gist (int4range(grp, grp + 1))": "int4range(grp, grp + 1) @> {}",
    "spgist (int4range(grp, grp + 1))": "int4range(grp, grp + 1) @> {}",
    "brin (amount) WITH (pages_per_range = 1)": "amount > {} * 20",
}

# Unique indexes on "code", as ON CONFLICT names them.  Most rows have no code.
CODES = 3
UNIQUE_KEYS = ["(code)", "(code) WHERE grp < 4", "((code + 1))", "(code) INCLUDE (stamp)"]

NOISE = (
    "CREATE FUNCTION noise(seed int, bytes int) RETURNS text IMMUTABLE RETURN"
    " (SELECT left(string_agg(md5(seed || '.' || g), '' ORDER BY g), bytes)"
    " FROM generate_series(0, bytes / 32) g)"
)

AUDIT = [
    "CREATE TABLE audit (source text, id int, was text, became text)",
    "CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN"
    " INSERT INTO audit VALUES (TG_NAME || TG_OP, coalesce(NEW.id, OLD.id),"
    " md5(OLD::text), md5(NEW::text)); RETURN coalesce(NEW, OLD); END $$",
    "CREATE FUNCTION audit_set() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN"
    " INSERT INTO audit SELECT 'was', id, md5(o::text) FROM o UNION ALL"
    " SELECT 'became', id, md5(n::text) FROM n; RETURN NULL; END $$",
]

EVENTS = "INSERT OR UPDATE OR DELETE ON item"
EACH_ROW = "FOR EACH ROW EXECUTE FUNCTION audit()"
TRIGGERS = [
    f"CREATE TRIGGER early BEFORE {EVENTS} {EACH_ROW}",
    f"CREATE TRIGGER late AFTER {EVENTS} {EACH_ROW}",
    f"CREATE CONSTRAINT TRIGGER at_commit AFTER {EVENTS} INITIALLY DEFERRED {EACH_ROW}",
    "CREATE TRIGGER whole AFTER UPDATE ON item REFERENCING OLD TABLE o NEW TABLE n"
    " EXECUTE FUNCTION audit_set()",
]

KEY_ACTIONS = [
    "",
    "INITIALLY DEFERRED",
    "ON UPDATE CASCADE ON DELETE CASCADE",
    "ON UPDATE RESTRICT ON DELETE SET NULL",
]


def private_id(session: int, row: int) -> int:
    """Return the id of one of a session's private rows."""
    return FIRST_PRIVATE + row * SESSIONS + session


class Tables:
    """The choices that statements need to know of, and the DDL that makes them."""

    def __init__(self, rng: Random) -> None:
        extra = rng.sample(list(COLUMNS), rng.choice([0, 3, 6, len(COLUMNS)]))
        self.columns = {column.split()[0]: COLUMNS[column] for column in extra}
        indexes = rng.sample(list(INDEXES), rng.randint(0, 5))
        self.conditions = [INDEXES[index] for index in indexes]
        self.partitioned = rng.random() < 0.15
        self.unique = rng.choice(UNIQUE_KEYS) if not self.partitioned and rng.random() < 0.6 else ""
        self.leaves = ["item_even", "item_odd"] if self.partitioned else ["item"]
        self.key = f"REFERENCES item {rng.choice(KEY_ACTIONS)}" if rng.random() < 0.7 else ""
        self.deferred_key = "DEFERRED" in self.key
        self.setup = [NOISE, *self.create(rng, extra), *self.fill(rng)]
        self.setup += [f"CREATE INDEX ON item USING {index}" for index in indexes]
        if self.unique:
            self.setup.append(f"CREATE UNIQUE INDEX ON item {self.unique}")
            self.conditions.append("code >= {} / 2 AND code + 1 > 0 AND grp < 4")
        self.setup += AUDIT + [sql for sql in TRIGGERS if rng.random() < 0.25]

    def create(self, rng: Random, extra: list[str]) -> list[str]:
        """Create item and part."""
        columns = ["id int PRIMARY KEY", "stamp int", "grp int", "amount int", "note text"]
        columns += ["code int", "scaled numeric DEFAULT 0", *extra]
        rng.shuffle(columns)
        unlogged = not self.partitioned and rng.random() < 0.1
        create = "CREATE UNLOGGED TABLE" if unlogged else "CREATE TABLE"
        item = f"{create} item ({', '.join(columns)})"
        if self.partitioned:
            # The second also gets whatever a round loads.
            bounds = [f"FOR VALUES IN {tuple(range(0, private_id(0, PRIVATE_ROWS), 2))}", "DEFAULT"]
            ddl = [f"{item} PARTITION BY LIST (id)"]
            for leaf, bound in zip(self.leaves, bounds, strict=True):
                ddl.append(f"{create} {leaf} PARTITION OF item {bound}")
        else:
            ddl = [f"{item} WITH (fillfactor = {rng.choice([100, 100, 60])})"]
        # The referencing column has no index, so it is updated in place.
        return [*ddl, f"{create} part (id int PRIMARY KEY, item_id int {self.key}, n int)"]

    def fill(self, rng: Random) -> list[str]:
        """Insert the first rows, in a scrambled order."""
        names = ", ".join(["id, stamp, grp, amount, note", *self.columns])
        note = f"noise(g, {rng.choice([0, 10, 70, 200])})"
        values = ", ".join(["g, 0, g % 5, g", note, *self.columns.values()])
        values = values.replace("{0}", "g").replace("{}", "g")
        return [
            f"INSERT INTO item ({names}) SELECT {values}"
            f" FROM generate_series(0, {private_id(0, PRIVATE_ROWS) - 1}) g"
            f" WHERE g < {SHARED_ROWS} OR g >= {FIRST_PRIVATE} ORDER BY md5(g::text)",
            f"INSERT INTO part SELECT g, 2 * g, 0 FROM generate_series(0, {SHARED_ROWS // 4}) g",
        ]
