"""Compare generated queries on heap, and on zedstore with and without vector execution.

A round loads a table of random columns, runs queries on it, changes some rows and
runs more.  The last changes are left uncommitted in another session.
"""

import io
from collections import Counter
from contextlib import closing
from dataclasses import dataclass
from random import Random

import psycopg2

from .expressions import FLOATS, TYPES, Expressions, column_values
from .lockstep import Mismatch, Target

SETUP = """
DROP SCHEMA public CASCADE;
CREATE SCHEMA public;
CREATE COLLATION blind (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
CREATE FUNCTION opaque(anyelement) RETURNS anyelement IMMUTABLE PARALLEL SAFE LANGUAGE plpgsql AS 'BEGIN RETURN $1; END';
CREATE FUNCTION steady(anyelement) RETURNS anyelement STABLE PARALLEL SAFE LANGUAGE plpgsql AS 'BEGIN RETURN $1; END';
"""
# COPY puts some rows of a heap table on earlier pages.
KEEP_ORDER = """
DO $$ DECLARE name regclass; BEGIN
    FOR name IN SELECT oid FROM pg_class WHERE relnamespace = 'public'::regnamespace AND relam = 2 LOOP
        EXECUTE format('CREATE INDEX by_id ON %1$s (id); CLUSTER %1$s USING by_id; DROP INDEX by_id', name);
    END LOOP;
END $$
"""
ZONES = ("UTC", "America/New_York", "Asia/Kathmandu", "Pacific/Apia", "America/Sao_Paulo")

# The smaller table gets vectors from debug_eager_vectors, and the larger from the planner.
SIZES = (2500, 2500, 18000)
QUERIES_PER_PHASE = 25

# The tally's keys.  A run that lacks one has not tested vector execution.
ANSWERED = "answers"
FAILED = "errors"
EVIDENCE = (ANSWERED, FAILED)

Outcome = list[tuple[str, ...]] | str


@dataclass
class Query:
    """Some SQL, and what is allowed of it."""

    sql: str
    # May a filter keep a row from an expression that fails for it on heap?
    may_spare: bool = False
    # Does the plan decide for which rows expressions are evaluated?
    by_plan: bool = False
    settings: str = ""


class Side:
    """A session on one of the twins."""

    def __init__(self, dsn: str) -> None:
        self.connection = psycopg2.connect(dsn)
        self.connection.autocommit = True
        self.cursor = self.connection.cursor()

    def close(self) -> None:
        """End the session."""
        self.connection.close()

    def ask(self, sql: str) -> Outcome:
        """Return the sorted rows, or the SQLSTATE of an error that the data or the query has caused."""
        try:
            self.cursor.execute(sql)
        except (psycopg2.DataError, psycopg2.NotSupportedError) as error:
            return str(error.pgcode)
        except psycopg2.Error as error:
            raise Mismatch("error", f"{sql}\n{error}") from error
        return sorted(self.cursor.fetchall())


def canonical(expression: str, kind: str) -> str:
    """Of equal values that look different, the order of the rows picks one.  Make them look the same."""
    if kind in FLOATS:
        return f"({expression}) + 0::{kind}"
    forms = {
        "numeric": "trim_scale({})",
        "bpchar": "rtrim({})",
        "interval": "extract(epoch FROM {})",
    }
    return forms.get(kind, "{}").format(expression)


class ReportRound:
    """The tables and the queries that a seed determines."""

    def __init__(self, rng: Random, heap: Side, subject: Side, tally: Counter[str]) -> None:
        self.rng, self.heap, self.subject, self.tally = rng, heap, subject, tally
        self.columns = {kind: [f"{kind}_{n}" for n in range(2)] for kind in TYPES}
        self.make = Expressions(rng, self.columns)
        self.size = rng.choice(SIZES)
        self.ordered = True

    def on_both(self, sql: str) -> None:
        """Run a statement that must not fail."""
        for side in (self.heap, self.subject):
            side.cursor.execute(sql)

    def load(self) -> None:
        """Create the table "t", which may be partitioned."""
        rng = self.rng
        columns = [(name, kind) for kind, names in self.columns.items() for name in names]
        sources = [column_values(rng, kind) for _, kind in columns]
        lines = []
        for row in range(self.size):
            values = (source(row) for source in sources)
            lines.append(
                "\t".join(
                    [str(row), *(r"\N" if v is None else v.replace("\\", r"\\") for v in values)]
                )
            )
        create = f"CREATE TABLE t (id int, {', '.join(f'{name} {kind}' for name, kind in columns)})"
        if rng.random() < 0.25:
            create += " PARTITION BY RANGE (id);"
            create += " CREATE TABLE low PARTITION OF t FOR VALUES FROM (MINVALUE) TO (1500);"
            create += (
                " CREATE TABLE middle PARTITION OF t FOR VALUES FROM (1500) TO (1600) USING heap;"
            )
            create += " CREATE TABLE high PARTITION OF t FOR VALUES FROM (1600) TO (MAXVALUE)"

        zone = rng.choice(ZONES)
        for side, engine in ((self.heap, "heap"), (self.subject, "zedstore")):
            side.cursor.execute(
                f"SET default_table_access_method = {engine}; SET timezone = '{zone}'; {SETUP} {create}"
            )
            side.cursor.copy_expert("COPY t FROM STDIN", io.StringIO("\n".join(lines)))
            side.cursor.execute(KEEP_ORDER)
        # Sorting would change the order in which a group gets its rows.
        self.on_both(
            f"ANALYZE t; SET enable_sort = off; SET debug_eager_vectors = {self.size < max(SIZES)}"
        )

    def change(self) -> str:
        """Make some statements that change few or many rows."""
        rng = self.rng
        self.ordered = False
        statements = []
        for _ in range(3):
            some = f"id % {rng.choice([2, 17, 211, 211, 997])} = {rng.randrange(2)}"
            first, second = rng.sample(self.columns[rng.choice(TYPES)], 2)
            statements += [
                rng.choice(
                    [f"UPDATE t SET {first} = {second} WHERE {some}"] * 2
                    + [f"DELETE FROM t WHERE {some} AND id > 200"]
                )
            ]
        return "; ".join(statements)

    def add_column(self) -> None:
        """Add one that only new and changed rows have."""
        kind = self.rng.choice(TYPES)
        name = f"{kind}_{len(self.columns[kind])}"
        default = self.rng.choice(
            [
                "NULL",
                f"$${column_values(self.rng, kind)(0) or 'NULL'}$$".replace("$$NULL$$", "NULL"),
            ]
        )
        self.on_both(f"ALTER TABLE t ADD {name} {kind} DEFAULT {default}")
        self.on_both(f"UPDATE t SET {name} = {kind}_0 WHERE id % 301 = 0")
        self.columns[kind] += [name]

    def where(self) -> tuple[str, bool]:
        """Make a WHERE clause or none, and say whether the server may take it for several conditions."""
        conditions = [
            self.make.make("bool", self.rng.choice([1, 1, 2, 3]))
            for _ in range(self.rng.choice([0, 0, 1, 1, 1, 2]))
        ]
        clause = " AND ".join(conditions)
        return f" WHERE {clause}" if clause else "", any(
            word in clause for word in (" AND ", "NOT", " OR ", "FALSE")
        )

    def grouping(self, source: str = "t") -> Query:
        """Make a query of aggregates."""
        rng = self.rng
        parallel, distinct = rng.random() < 0.1, rng.random() < 0.2
        exact = self.ordered and not parallel and not distinct and source == "t"
        kinds = [rng.choice(TYPES) for _ in range(rng.choice([0, 0, 1, 1, 1, 2, 3]))]
        keys = [self.make.make(kind, rng.choice([0, 0, 1, 2])) for kind in kinds]
        calls = [self.make.aggregate(exact, distinct) for _ in range(rng.choice([1, 1, 2, 4]))]
        targets = [*zip(keys, kinds, strict=True), *calls]
        where, several = self.where()
        grouped = f" GROUP BY {', '.join(str(n + 1) for n in range(len(keys)))}" if keys else ""
        inner = f"SELECT {', '.join(f'{t} AS c{n}' for n, (t, _) in enumerate(targets))} FROM {source}{where}{grouped}"
        shown = [
            f"c{n}" if exact else canonical(f"c{n}", kind) for n, (_, kind) in enumerate(targets)
        ]
        settings = rng.choice(["", "SET LOCAL work_mem = 64; "])
        if parallel:
            settings += "SET LOCAL max_parallel_workers_per_gather = 2; "
        return Query(
            f"SELECT ROW({', '.join(shown)})::text FROM ({inner} OFFSET 0) q",
            several,
            source != "t",
            settings,
        )

    def join(self) -> Query:
        """Make a query of aggregates over a hash join."""
        rng = self.rng
        kind = rng.choice(TYPES)
        other = (
            rng.choice(["int2", "int4", "int8"])
            if kind.startswith("int") and kind != "interval"
            else kind
        )
        keys = f"SELECT DISTINCT {rng.choice(self.columns[other])} AS k FROM t WHERE id % {rng.choice([3, 101, 1009])} = 1"
        how = rng.choice(["", "", "LEFT", "RIGHT"])
        query = self.grouping(f"t {how} JOIN ({keys}) keys ON {rng.choice(self.columns[kind])} = k")
        query.settings += "SET LOCAL enable_nestloop = off; SET LOCAL enable_mergejoin = off; "
        return query

    def rows(self) -> Query:
        """Make a query that returns all rows that pass, the first few, or the top few."""
        rng = self.rng
        where, several = self.where()
        shown = ", ".join(
            self.make.make(rng.choice(TYPES), rng.choice([0, 0, 1])) for _ in range(2)
        )
        sql = f"SELECT ROW(id, {shown})::text FROM t{where}"
        limit = f" LIMIT {rng.choice([1, 10, 300])}"
        if rng.random() < 0.4:
            key = self.make.make(rng.choice(TYPES), rng.choice([0, 0, 0, 1]))
            order = rng.choice(["", " DESC", " NULLS FIRST", " DESC NULLS LAST"])
            return Query(f"{sql} ORDER BY {key}{order}, id{limit}", may_spare=True)
        return Query(sql + (limit if self.ordered and rng.random() < 0.5 else ""), several)

    def compare(self, query: Query) -> None:
        """Run a query in all three ways."""
        expected = self.heap.ask(query.settings + query.sql)
        for mode in ("off", "on"):
            found = self.subject.ask(
                f"SET LOCAL vector_execution = {mode}; {query.settings}{query.sql}"
            )
            failures = isinstance(expected, str), isinstance(found, str)
            if (
                found == expected
                or all(failures)
                or (any(failures) and query.by_plan)
                or (failures[0] and query.may_spare)
            ):
                continue
            if not any(failures):
                expected, found = (
                    [r for r in a if r not in set(b)][:5]
                    for a, b in ((expected, found), (found, expected))
                )
            raise Mismatch(
                "answer",
                f"{query.settings}{query.sql}\nheap: {expected[:5]}\nvectors {mode}: {found[:5]}",
            )
        self.tally[FAILED if isinstance(expected, str) else ANSWERED] += 1

    def ask(self) -> None:
        """Compare some queries."""
        for _ in range(QUERIES_PER_PHASE):
            self.compare(self.rng.choice([self.grouping] * 5 + [self.rows] * 3 + [self.join])())


def play_reports(target: Target, seed: int, tally: Counter[str]) -> None:
    """Play the round that the seed determines.  Raises Mismatch."""
    rng = Random(seed)
    with (
        closing(Side(target.reference_dsn)) as heap,
        closing(Side(target.subject_dsn)) as subject,
        closing(Side(target.subject_dsn)) as other,
    ):
        game = ReportRound(rng, heap, subject, tally)
        game.load()
        game.ask()
        if rng.random() < 0.5:
            game.add_column()
        game.on_both(game.change())
        if rng.random() < 0.5:
            game.on_both("VACUUM t")
            game.on_both(game.change())
        other.cursor.execute(
            f"BEGIN; {game.change()}; INSERT INTO t SELECT * FROM t WHERE id < 1200"
        )
        game.ask()
