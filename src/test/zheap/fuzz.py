#!/usr/bin/python3
"""Mutate table, TPD, TOAST and undo pages, and give them to all that decodes them."""

import argparse
import re
import struct
import sys
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from random import Random

import psycopg2

from zheaptest.cluster import Cluster, SetupError, find_bindir, running_cluster
from zheaptest.tap import Report

SETTINGS = {
    "storage_engine": "zheap",
    "max_prepared_transactions": "20",
    "autovacuum": "off",
    "index_cleaner_delay": "-1",
    "log_min_error_statement": "panic",
    "statement_timeout": "2min",
}

EXTENSIONS = ("amcheck", "pg_visibility", "pgrowlocks", "pgstattuple", "zheap_inspect")
TABLES = ("busy", "crowded", "rewritten", "settled")
UNDO_DATABASE = 9
UNDO_SEGMENT_SIZE = 1 << 20
HEADER_SIZE = 24
SPECIAL_SIZE = 112

# The errors that damage explains: corruption, an unknown version, missing undo, and what
# PostgreSQL says of a block or a multixact that does not exist.
DAMAGE = re.compile(r"XX00[12]|0A000|58P01|40001|XX000: (could not open file|MultiXactId)")

SCHEMA = """
CREATE FUNCTION read_page(oid, oid, int) RETURNS bytea STRICT LANGUAGE C AS 'damage';
CREATE FUNCTION write_page(oid, oid, int, bytea) RETURNS void STRICT LANGUAGE C AS 'damage';
CREATE TABLE shape (id int PRIMARY KEY, n int8, label text, packed text, body text);
ALTER TABLE shape ALTER body SET STORAGE EXTERNAL;
"""

FILL = """
CREATE TABLE {0} (LIKE shape INCLUDING ALL);
INSERT INTO {0}
SELECT g, nullif(g % 3, 0), repeat('a', g * 5),
       CASE WHEN g % 10 = 0 THEN repeat('p', 3000) END,
       CASE WHEN g % 10 = 1 THEN repeat('b', 2500) END
  FROM generate_series(1, 40) g
"""

CHANGES = (
    "UPDATE {0} SET n = 7 WHERE id IN (1, 2, 3)",
    "UPDATE {0} SET label = 'short' WHERE id IN (2, 30)",
    "DELETE FROM {0} WHERE id IN (4, 21)",
    "UPDATE {0} SET id = -id WHERE id = 5",
    "UPDATE {0} SET label = repeat('g', 300) WHERE id IN (2, 6)",
    "INSERT INTO {0} VALUES (50), (7) ON CONFLICT (id) DO UPDATE SET n = 8",
    "UPDATE {0} SET body = repeat('c', 2500) WHERE id = 11",
    "SAVEPOINT s; UPDATE {0} SET n = 9 WHERE id = 8; DELETE FROM {0} WHERE id = 9",
    "SAVEPOINT s; UPDATE {0} SET body = repeat('r', 2500) WHERE id = 12; ROLLBACK TO s",
    "UPDATE {0} SET n = n + 1 WHERE id IN (1, 2, 14)",
)

VERIFY = "SELECT count(*) FROM verify_zheap('{0}', check_toast => true)"
LOCKS = "SELECT count(*) FROM pgrowlocks('{0}')"
SCAN = "SELECT sum(n), count(label), count(packed), count(body) FROM {0}"
VALUES = "SELECT count(md5(label)), count(md5(packed)), count(md5(body)) FROM {0}"
BLOCKS = "generate_series(0, pg_relation_size('{0}') / current_setting('block_size')::int - 1) b"
DECODERS = (
    "SELECT pgstattuple('{0}')",
    "SELECT pgstattuple_approx('{0}')",
    "SELECT count(*) FROM pg_check_visible('{0}')",
    f"SELECT count(*) FROM {BLOCKS}, zheap_page_items('{{0}}', b)",
    f"SELECT count(*) FROM {BLOCKS}, zheap_page_slots('{{0}}', b)",
)


class Finding(Exception):
    """The server did something that no damage excuses."""


class Session:
    """A connection on which errors that damage explains are answers."""

    def __init__(self, cluster: Cluster) -> None:
        self.connection = psycopg2.connect(cluster.dsn("postgres"))
        self.connection.autocommit = True
        self.cursor = self.connection.cursor()

    def run(self, sql: str, *arguments: object) -> list[tuple]:
        """Run a statement that must succeed."""
        self.cursor.execute(sql, arguments or None)
        return self.cursor.fetchall() if self.cursor.description else []

    def attempt(self, sql: str, damaged: bool) -> list[tuple] | None:
        """Run a statement; return None if it fails as it may on a damaged page."""
        try:
            return self.run(sql)
        except psycopg2.Error as error:
            message = f"{error.pgcode}: {error}"
            if damaged and DAMAGE.match(message):
                return None
            raise Finding(f"{sql}\n{message}") from error


@dataclass
class Target:
    """A page, the parts of it that are worth changing, and the table that it serves."""

    kind: str
    table: str
    address: tuple[int, int, int]
    original: bytes
    spans: list[tuple[int, int]]
    segment: int | None = None


class Corpus:
    """Tables with every structure in use, and a snapshot that needs all their undo."""

    def __init__(self, cluster: Cluster) -> None:
        self.session = Session(cluster)
        self.old = Session(cluster)
        self.build()
        self.toast = dict(
            self.session.run(
                "SELECT relname, reltoastrelid::regclass::text FROM pg_class WHERE relname IN %s",
                TABLES,
            )
        )
        self.targets = [
            target
            for table in TABLES
            for relation in (table, self.toast[table])
            for target in (*self.table_pages(table, relation), *self.undo_pages(table, relation))
        ]

    def build(self) -> None:
        """Create the tables."""
        run = self.session.run
        for extension in EXTENSIONS:
            run(f"CREATE EXTENSION {extension}")
        run(SCHEMA)
        for table in TABLES:
            run(FILL.format(table))
        run("VACUUM")

        self.old.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT")
        for change in CHANGES:
            run(f"BEGIN; {change.format('busy')}; {change.format('rewritten')}; COMMIT")
        run("VACUUM FULL rewritten")

        unfinished = [
            "UPDATE busy SET label = '' WHERE id IN (2, 35); DELETE FROM busy WHERE id = 31",
            "SELECT FROM crowded WHERE id > 37 FOR SHARE",
            "SAVEPOINT s; SELECT FROM crowded WHERE id IN (36, 38) FOR KEY SHARE",
            *(change.format("crowded") for change in CHANGES[1:4] + CHANGES[5:9]),
        ]
        for number, change in enumerate(unfinished):
            run(f"BEGIN; {change}; PREPARE TRANSACTION '{number}'")

    def read(self, address: tuple[int, int, int]) -> bytes:
        """Return a page."""
        return bytes(self.session.run("SELECT read_page(%s, %s, %s)", *address)[0][0])

    def write(self, address: tuple[int, int, int], page: bytes) -> None:
        """Replace a page."""
        self.session.run("SELECT write_page(%s, %s, %s, %s)", *address, page)

    def table_pages(self, table: str, relation: str) -> list[Target]:
        """Describe the data and TPD pages of a table or of its TOAST table."""
        targets = []
        for *address, starts in self.session.run(
            f"SELECT d.oid, pg_relation_filenode('{relation}'), b::int,"
            f" array(SELECT lp_off FROM zheap_page_items('{relation}', b) WHERE lp_off > 0)"
            f" FROM pg_database d, {BLOCKS.format(relation)} WHERE datname = current_database()"
        ):
            page = self.read(tuple(address))
            lower, upper, special = struct.unpack_from("HHH", page, 12)
            if upper == 0:
                continue
            spans = [(10, HEADER_SIZE), (special, len(page)), (special, len(page))]
            spans += [(HEADER_SIZE, max(lower, HEADER_SIZE + 4))] * 2
            if starts:
                # As much goes to the rows' first bytes, and to all of theirs.
                spans = spans * len(starts) + [(start, start + 24) for start in starts] * 3
                spans += [(upper, special)] * len(starts)
            data = special == len(page) - SPECIAL_SIZE
            kind = "TOAST" if relation != table else "data" if data else "TPD"
            targets.append(Target(kind, table, tuple(address), page, spans))
        return targets

    def undo_pages(self, table: str, relation: str) -> list[Target]:
        """Describe the pages with a relation's undo, once for each type of record."""
        targets: dict[tuple, Target] = {}
        size = int(self.session.run("SHOW block_size")[0][0])
        for kind, segment, file, address, length in self.session.run(
            "SELECT type, segment, split_part(path, '/', 3)::int, address, length(body)"
            " FROM undo_records() JOIN undo_segments() USING (segment)"
            f" WHERE relfilenode = pg_relation_filenode('{relation}') AND rmgr = 'Zheap'"
            " ORDER BY address"
        ):
            page = (UNDO_DATABASE, file, address % UNDO_SEGMENT_SIZE // size)
            if (kind, page) not in targets:
                spans = [(12, 14), (size - 16, size)]
                target = Target(f"{kind} undo", table, page, self.read(page), spans, segment)
                targets[kind, page] = target
            start = address % size
            targets[kind, page].spans += [(start, start + 24), (start, start + 28 + length)] * 4
        return list(targets.values())


def mutate(rng: Random, target: Target) -> bytes:
    """Return the page with a few changes, but such that a server would read it from disk."""
    while True:
        page = bytearray(target.original)
        for _ in range(rng.choice((1, 1, 1, 2, 3, 8))):
            at = min(rng.randrange(*rng.choice(target.spans)), len(page) - 1)
            width = rng.choice((1, 1, 2, 4, 8, 16))
            source = rng.randrange(*rng.choice(target.spans))
            new = rng.choice(
                (
                    bytes([page[at] ^ 1 << rng.randrange(8)]),
                    bytes([(page[at] + rng.choice((-2, -1, 1, 2))) % 256]),
                    bytes([rng.choice((0, 1, 0x7F, 0x80, 0xFF))]) * width,
                    rng.randbytes(width),
                    target.original[source : source + width],
                )
            )[: len(page) - at]
            page[at : at + len(new)] = new

        flags, lower, upper, special = struct.unpack_from("HHHH", page, 10)
        readable = flags < 8 and lower <= upper <= special <= len(page) and special % 8 == 0
        if readable and upper > 0 and page != target.original:
            return bytes(page)


def examine(corpus: Corpus, target: Target) -> bool:
    """Run everything on the target's table.  Return whether verify_zheap() finds damage."""
    table = target.table
    relations = (table, corpus.toast[table])
    reports = [corpus.session.attempt(VERIFY.format(name), False) for name in relations]
    found = reports != [[(0,)], [(0,)]]

    # What passes the check must be readable.
    locks = LOCKS.format(table)
    for decoder in DECODERS:
        corpus.session.attempt(decoder.format(relations[target.kind == "TOAST"]), found)
    corpus.session.attempt(locks if found else f"{locks}; {VALUES.format(table)}", found)
    for query in (locks, SCAN.format(table)):
        corpus.old.run("SAVEPOINT s")
        corpus.old.attempt(query, found)
        corpus.old.run("ROLLBACK TO s; RELEASE s")

    # This also reads records that no page needs.
    if target.segment is not None:
        corpus.session.attempt(f"SELECT count(*) FROM undo_records({target.segment})", True)
    return found


def fuzz(corpus: Corpus, seeds: range, report: Report) -> None:
    """Try one mutation for each seed, up to the first finding."""
    kinds = sorted({target.kind for target in corpus.targets})
    tried: Counter[str] = Counter()
    reported: Counter[str] = Counter()
    report.result(not any(examine(corpus, t) for t in corpus.targets), "the corpus is sound")

    for seed in seeds:
        rng = Random(seed)
        kind = rng.choice([*kinds, "data", "data", "data"])
        target = rng.choice([target for target in corpus.targets if target.kind == kind])
        page = mutate(rng, target)
        corpus.write(target.address, page)
        try:
            reported[kind] += examine(corpus, target)
        except Finding as finding:
            changes = " ".join(
                f"{at}:{old:02x}>{new:02x}"
                for at, (old, new) in enumerate(zip(target.original, page, strict=True))
                if old != new
            )
            where = f"{kind} page {target.address} of {target.table}: {changes}"
            report.result(False, f"seed {seed}", f"{where}\n{finding}")
            return
        corpus.write(target.address, target.original)
        tried[kind] += 1

    for kind in sorted(tried):
        name = f"{kind} pages: {tried[kind]} mutations, {reported[kind]} reported"
        report.result(reported[kind] > 0 or tried[kind] < 50, name)


def main() -> int:
    """Fuzz, and return the exit status."""
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--bindir", type=Path, help="the installation's programs (default: PATH)")
    add("--outdir", type=Path, required=True, help="for the server")
    add("--seed", type=int, default=1, help="of the first mutation; each next adds one")
    add("--mutations", type=int, default=1000, help="how many to try")
    args = parser.parse_args()

    report = Report()
    with running_cluster(find_bindir(args.bindir), args.outdir, SETTINGS) as cluster:
        fuzz(Corpus(cluster), range(args.seed, args.seed + args.mutations), report)
        crashes = cluster.crashes()
    report.result(not crashes, "no crash", "\n".join(crashes[:20]))
    return report.finish()


if __name__ == "__main__":
    try:
        sys.exit(main())
    except SetupError as failure:
        sys.exit(f"Bail out! {failure}")
