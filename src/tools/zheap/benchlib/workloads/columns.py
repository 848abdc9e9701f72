"""zedstore's size and speed, beside heap, zheap and DuckDB."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise

from .. import tpch
from ..database import Database, expect
from ..harness import Run, Workload
from ..pgbench import drive, script
from ..results import Target
from ..server import MB
from .memory import peak_memory

LOADERS = 16
FACTORS = (None, 1, 16, 128, 1024)

EVENTS = """
CREATE TABLE event (id bigint, at timestamptz, device uuid, kind text, country text, user_id int,
                    temperature float8, reading float8, amount numeric, ok bool, detail jsonb)
"""
EVENT_ROWS = """
INSERT INTO event
SELECT n, timestamptz '2024-01-01 00:00+00' + (n * 1000 + h % 1000) * interval '1 ms',
       md5((h % 2000)::text)::uuid, 'kind-' || h % 13, CASE WHEN h % 7 > 0 THEN 'c' || h % 50 END,
       h % 100000, (h % 700) / 10.0::float8, sin(n), CASE WHEN h % 4 = 0 THEN h % 100000 / 100.0 END,
       h % 50 > 0, jsonb_build_object('path', '/page/' || h % 300, 'ms', h % 997)
FROM (SELECT n, abs(hashint8(n)::bigint) FROM (SELECT generate_series(1, {count}::bigint)) s (n)) t (n, h)
"""

at_most = partial(Target, "≤")


def _fastest(db: Database, query: str, times: int = 3) -> float:
    """In milliseconds."""
    samples = []
    for _ in range(times):
        start = time.perf_counter()
        db.sql(query)
        samples.append(time.perf_counter() - start)
    return min(samples) * 1000


def _queries(db: Database) -> dict[str, tuple[str, Target | None]]:
    middle = tpch.last_order(db) // 2
    end = middle + tpch.last_order(db) // 100
    counts = ", ".join(f"count({name})" for name in tpch.NAMES)
    return {
        "All columns, counted": (f"SELECT {counts} FROM lineitem", at_most(1.25)),
        "One column, summed": ("SELECT sum(l_quantity) FROM lineitem", None),
        "A 1% range": (
            f"SELECT sum(l_quantity) FROM lineitem WHERE l_orderkey BETWEEN {middle} AND {end}",
            at_most(0.03),
        ),
    }


def _duckdb_load(run: Run) -> None:
    db = Database(run.bench.server, "postgres", "heap", run.bench.options.quick)
    file = db.server.datadir / "lineitem.duckdb"
    file.unlink(missing_ok=True)
    queries = _queries(db)
    _, load, checkpoint, count, *results = tpch.duck(
        db,
        file.name,
        f"CREATE TABLE lineitem ({tpch.COLUMNS})",
        f"COPY lineitem FROM '{tpch.csv_file(db)}' (HEADER 0)",
        "CHECKPOINT",
        "SELECT count(*) FROM lineitem",
        *(query for query, _ in queries.values() for _ in range(3)),
    )
    expect("DuckDB's rows", count[1], [[tpch.ROWS[db.quick]]])
    run.record("Size", file.stat().st_size / MB, "MB")
    run.record("COPY", load[0] + checkpoint[0], "s")
    for n, label in enumerate(queries):
        run.record(label, min(seconds for seconds, _ in results[3 * n : 3 * n + 3]) * 1000, "ms")
    file.unlink()


def load(run: Run) -> None:
    """Targets are against heap."""
    if run.side == "duckdb":
        _duckdb_load(run)
        return
    judged = run.result.sides[0] == "heap"
    with run.database() as db:
        statement = tpch.create(db)
        with db.meter() as usage:
            db.sql(statement)
        run.record("Size", db.size("lineitem") / MB, "MB", at_most(0.19) if judged else None)
        run.record("COPY", usage.seconds, "s", at_most(1.25) if judged else None)
        db.sql("VACUUM ANALYZE lineitem")
        db.prewarm()
        db.expect("SELECT count(*) FROM lineitem", tpch.ROWS[db.quick])
        for label, (query, target) in _queries(db).items():
            run.record(label, _fastest(db, query), "ms", target if judged else None)
        if judged:
            run.record("COPY's WAL", usage.wal_bytes / MB, "MB", at_most(0.3))
            output = _fastest(db, "COPY lineitem TO '/dev/null'", 1)
            run.record("All columns, as text", output, "ms", at_most(1.25))


def events(run: Run) -> None:
    with run.database() as db:
        count = db.sized(2_000_000, 20_000)
        db.sql(EVENTS)
        with db.meter() as usage:
            db.sql(EVENT_ROWS.format(count=count))
        db.sql("VACUUM ANALYZE event")
        db.prewarm()
        recent = f"at > timestamptz '2024-01-01 00:00+00' + {count * 0.99} * interval '1 s'"
        db.expect(
            f"SELECT count(*) BETWEEN 0.009 * {count} AND 0.011 * {count} FROM event WHERE {recent}",
            True,
        )
        run.record("Size", db.size("event") / MB, "MB")
        run.record("INSERT", usage.seconds, "s", at_most(1.25))
        run.record(
            "All columns, as text",
            _fastest(db, "COPY event TO '/dev/null'", 1),
            "ms",
            at_most(1.25),
        )
        run.record(
            "The last 1%",
            _fastest(db, f"SELECT avg(reading) FROM event WHERE {recent}"),
            "ms",
            at_most(0.03),
        )


def single_rows(run: Run) -> None:
    """Each row is picked at random, so nearly every UPDATE is its block's first."""
    with run.database(tpch.keyed_lineitem) as db:
        count = db.sized(10_000, 200)
        pick = f"\\set key random(1, {tpch.last_order(db) // 32 - 1}) * 32 + random(1, 7)\n"
        where = "WHERE l_orderkey = :key AND l_linenumber = 1;"
        values = (
            "1, 1, nextval('line'), 1, 1, 0, 0, 'N', 'O', now(), now(), now(), 'NONE', 'AIR', 'new'"
        )
        db.sql("CREATE SEQUENCE line START 8")
        for label, text in {
            "Lookup": f"SELECT * FROM lineitem {where}",
            "UPDATE": f"UPDATE lineitem SET l_suppkey = -1 {where}",
            "INSERT": f"INSERT INTO lineitem VALUES (:key, {values});",
        }.items():
            outcome = drive(
                db, script(db, label, pick + text), f"--transactions={count}", clients=1
            )
            run.record(label, 1e6 / outcome.tps, "µs", at_most(2.0))
        db.expect("SELECT count(*) FROM lineitem", tpch.ROWS[db.quick] + count)
        db.expect(f"SELECT count(*) > 0.9 * {count} FROM lineitem WHERE l_suppkey = -1", True)


def _await_packer(db: Database, size: float) -> float:
    """Wait up to five minutes until the table has at most this size, and return the one it has."""
    deadline = time.monotonic() + db.sized(300, 30)
    while db.size("lineitem") > size and time.monotonic() < deadline:
        time.sleep(0.5)
    return db.size("lineitem")


def upkeep(run: Run) -> None:
    limit = Target("≤", 1.3, of_ratio=False)
    with run.database(tpch.lineitem) as db:
        fresh = db.size("lineitem")
        db.sql("UPDATE lineitem SET l_tax = l_tax + 0.01")
        run.record("After a full UPDATE", db.size("lineitem") / fresh, "of a load")
        with db.meter() as usage:
            db.sql("VACUUM lineitem")
        run.record("VACUUM then", usage.seconds, "s")
        run.record("After that", db.size("lineitem") / fresh, "of a load", limit)

        db.sql("UPDATE lineitem SET l_comment = l_comment || '.'")
        start = time.monotonic()
        run.record(
            "After one that moves rows, without VACUUM",
            _await_packer(db, 1.3 * fresh) / fresh,
            "of a load",
            limit,
        )
        run.record("The wait for that", time.monotonic() - start, "s")

        db.sql(f"CREATE TABLE source AS SELECT * FROM lineitem LIMIT {db.sized(1_000_000, 60_000)}")
        db.sql("TRUNCATE lineitem")
        db.sql(
            "DO $$ DECLARE r source; BEGIN FOR r IN TABLE source LOOP"
            " INSERT INTO lineitem VALUES (r.*); COMMIT; END LOOP; END $$"
        )
        fresh = db.size("source")
        run.record(
            "After one-row inserts, without VACUUM",
            _await_packer(db, 1.3 * fresh) / fresh,
            "of a load",
            limit,
        )
        db.expect("SELECT count(*) FROM (TABLE source EXCEPT ALL TABLE lineitem) rest", 0)


def _load_at_once(db: Database) -> None:
    def one(part: int) -> None:
        with db.connect() as session:
            session(
                f"INSERT INTO part SELECT * FROM lineitem WHERE l_orderkey % {LOADERS} = {part}"
            )

    with ThreadPoolExecutor(LOADERS) as pool:
        list(pool.map(one, range(LOADERS)))


def layout(run: Run) -> None:
    io = "SELECT sum(reads), sum(read_bytes) FROM pg_stat_get_backend_io(pg_backend_pid())"
    with run.database(tpch.lineitem) as db:
        db.sql("CREATE EXTENSION pg_buffercache")
        for factor in FACTORS:
            name = f"Factor {factor or 'unset'}"
            option = f"WITH (zedstore_rel_extension_factor = {factor})" if factor else ""
            db.sql(f"CREATE TABLE part (LIKE lineitem) {option}")
            _load_at_once(db)
            db.expect("SELECT count(l_quantity) FROM part", tpch.ROWS[db.quick])
            pages = [
                p
                for (p,) in db.sql(
                    "SELECT page FROM pg_zedstore_column_pages('part', 'l_quantity')"
                )
            ]
            distances = [abs(later - first) for first, later in pairwise(pages)] or [1]

            db.sql("SELECT pg_buffercache_evict_relation('part'), pg_stat_force_next_flush()")
            [before] = db.sql(io)
            db.sql("SELECT sum(l_quantity), pg_stat_force_next_flush() FROM part")
            reads, size = (float(b - a) for a, b in zip(before, db.sql(io)[0], strict=True))

            run.record(f"{name}: size", db.size("part") / MB, "MB")
            run.record(
                f"{name}: pages next to the last", 100 * distances.count(1) / len(distances), "%"
            )
            run.record(f"{name}: mean distance", statistics.mean(distances), "pages")
            run.record(
                f"{name}: a cold read",
                size / reads / 1024,
                "kB",
                None if factor else Target("≥", 64, False),
            )
            run.record(f"{name}: all reads", size / 8192 / len(pages), "of the column")
            db.sql("DROP TABLE part")


def memory(run: Run) -> None:
    peaks = {}
    for scale in (1, 10):
        with run.database() as db, db.connect() as loader, db.connect() as reader:
            db.sql(f"CREATE TABLE lineitem ({tpch.COLUMNS})")
            files = " ".join([tpch.csv_file(db)] * scale)
            peaks["COPY", scale] = peak_memory(
                loader, f"COPY lineitem FROM PROGRAM 'cat {files}' (FORMAT csv)"
            )
            peaks["Scan", scale] = peak_memory(reader, _queries(db)["All columns, counted"][0])
            db.expect("SELECT count(*) FROM lineitem", scale * tpch.ROWS[db.quick])
    for step in ("COPY", "Scan"):
        run.record(f"{step} at scale 1", peaks[step, 1], "MB")
        run.record(
            f"{step} at scale 10, growth",
            peaks[step, 10] - peaks[step, 1],
            "MB",
            Target("≤", 4, False),
        )

    with run.database() as db, db.connect() as loader:
        statement = tpch.create(db, "PARTITION BY HASH (l_orderkey)")
        for n in range(1000):
            db.sql(
                f"CREATE TABLE p{n} PARTITION OF lineitem FOR VALUES WITH (MODULUS 1000, REMAINDER {n})"
            )
        run.record(
            "COPY into 1000 partitions",
            peak_memory(loader, statement),
            "MB",
            Target("≤", 200, False),
        )
        db.expect("SELECT count(*) FROM lineitem", tpch.ROWS[db.quick])


def _alone(name: str, title: str, function: Callable[[Run], None], **settings: str) -> Workload:
    """A count that has no baseline."""

    def on_zedstore(run: Run) -> None:
        if run.side == "zedstore":
            function(run)

    return Workload(
        name, title, on_zedstore, ("counts", "zedstore"), 1, settings, ("heap", "zedstore")
    )


def _timed(
    name: str, title: str, function: Callable[[Run], None], peer: str, pairs: int
) -> Workload:
    return Workload(name, title, function, ("timings", "zedstore"), pairs, sides=(peer, "zedstore"))


WORKLOADS = [
    _timed("columns", "Loading and scanning lineitem", load, "heap", 3),
    _timed("columns-zheap", "The same beside zheap", load, "zheap", 1),
    _timed("columns-duckdb", "The same beside DuckDB", load, "duckdb", 1),
    _timed("columns-events", "A table of events, with nulls, floats and jsonb", events, "heap", 3),
    _timed("columns-rows", "One-row statements on a packed lineitem", single_rows, "zheap", 3),
    _alone("columns-upkeep", "Size after updates and one-row inserts", upkeep),
    _alone("columns-layout", f"A column's pages after {LOADERS} concurrent loads", layout),
    _alone("columns-memory", "A backend's peak of private memory", memory),
]
