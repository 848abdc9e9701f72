"""Whether tables stay flat under deletes, moves and TOAST, and keep related rows together."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial

from ..database import Database
from ..harness import Run, Workload
from ..pgbench import CLIENTS, drive, for_transactions, script
from ..results import Target
from ..server import MB


def _snapshot(db: Database, held: bool, query: str) -> AbstractContextManager[object]:
    return db.held_snapshot(query) if held else nullcontext()


def _record_growth(run: Run, what: str, sizes: list[int], bound: float) -> None:
    run.record(f"{what} after round 1", sizes[0] / MB, "MB")
    run.record(f"{what} at its largest", max(sizes) / MB, "MB")
    run.record("Largest over round 1", max(sizes) / sizes[0], "", Target("≤", bound, False))


def churn(run: Run, *, rollback: bool = False, held: bool = False) -> None:
    census = "SELECT count(*) FROM item"
    with run.database() as db:
        count, rounds = db.sized(50_000, 5000), 4 if held else db.sized(20, 3)
        db.sql(f"CREATE TABLE item (id int {'PRIMARY KEY' if held else ''}, body text)")
        sizes = []
        with _snapshot(db, held, census):
            for first in range(0, rounds * count, count):
                if rollback:
                    db.sql("BEGIN")
                ids = f"generate_series({first + 1}, {first + count})"
                db.sql(f"INSERT INTO item SELECT {ids}, repeat('x', 95)")
                db.expect(census, count)
                db.sql("ROLLBACK" if rollback else "DELETE FROM item")
                sizes.append(db.size("item"))
        db.expect(census, 0)
    _record_growth(run, "The table", sizes, 1.5 if held else 1.2)


def _create_documents(db: Database, length: str) -> str:
    """Load values that are stored uncompressed, and return the TOAST table's name."""
    db.sql("CREATE TABLE document (id int PRIMARY KEY, body text STORAGE EXTERNAL)")
    ids = f"generate_series(1, {db.sized(500, 50)}) id"
    db.sql(f"INSERT INTO document SELECT id, rpad('', {length}, md5(id::text)) FROM {ids}")
    db.expect(
        f"SELECT count(*) FROM document WHERE body = rpad('', {length}, md5(id::text))",
        db.sized(500, 50),
    )
    return str(db.value("SELECT reltoastrelid::regclass FROM pg_class WHERE relname = 'document'"))


def toast_rewrite(run: Run, *, held: bool = False) -> None:
    with run.database() as db:
        toast = _create_documents(db, "20000")
        loaded = db.size(toast)
        sizes = []
        with _snapshot(db, held, "SELECT sum(hashtext(body)) FROM document"):
            for number in range(1, db.sized(20, 3) + 1):
                body = f"rpad('', 20000, md5(id || '/{number}'))"
                db.sql(f"UPDATE document SET body = {body}")
                sizes.append(db.size(toast))
        db.expect(f"SELECT count(*) FROM document WHERE body = {body}", db.sized(500, 50))
    _record_growth(run, "The TOAST table", sizes, 2.5)
    run.record("Largest over freshly loaded", max(sizes) / loaded)


def toast_fresh(run: Run) -> None:
    for label, length in (("20 kB", "20000"), ("3 to 40 kB", "3000 + id * 7919 % 37000")):
        with run.database() as db:
            size = db.size(_create_documents(db, length))
        run.record(f"Values of {label}", size / MB, "MB", Target("≤", 1.02))


def grow_shrink(run: Run) -> None:
    def body(number: int) -> str:
        return f"repeat('x', 20 + (hashint8(id * 100::int8 + {number}) & 65535) % 381)"

    with run.database() as db:
        count, passes = db.sized(20_000, 2000), db.sized(20, 3)
        db.sql("CREATE TABLE item (id int PRIMARY KEY, body text)")
        db.sql(f"INSERT INTO item SELECT id, {body(0)} FROM generate_series(1, {count}) id")
        for number in range(1, passes + 1):
            db.sql(f"UPDATE item SET body = {body(number)}")
        db.sql("CREATE TABLE fresh AS SELECT * FROM item ORDER BY id")
        db.expect(f"SELECT count(*) FROM fresh WHERE body = {body(passes)}", count)
        size, fresh = db.size("item"), db.size("fresh")
    run.record("The table", size / MB, "MB")
    run.record("A fresh copy", fresh / MB, "MB")
    run.record("The table over the copy", size / fresh, "", Target("≤", 1.25, False))


# A statement for each line, so that the clients' inserts interleave.
ORDER = (
    "SELECT nextval('order_id') AS id, 5 + abs(hashint8(currval('order_id')) % 11) AS lines \\gset\n"
    "BEGIN;\n"
    + "".join(
        f"\\if :lines >= {n}\nINSERT INTO order_line VALUES (:id, {n}, repeat('x', 60));\n\\endif\n"
        for n in range(1, 16)
    )
    + "COMMIT;\n"
    "DELETE FROM order_line WHERE order_id = :id::int8 - :kept::int8;\n"
)


def orders(run: Run) -> None:
    with run.database() as db:
        kept, rounds = db.sized(4000, 400), db.sized(20, 8)
        batch = kept // 5
        db.sql("""
            CREATE SEQUENCE order_id;
            CREATE TABLE order_line (order_id int8, number int, body text, PRIMARY KEY (order_id, number))
        """)
        option = script(db, "order", ORDER)
        sizes = []
        for _ in range(rounds):
            drive(db, option, f"--define=kept={kept}", for_transactions(batch))
            sizes.append(db.size("order_line"))
            db.sql("VACUUM order_line")
        last = rounds * batch
        lines = db.value(
            f"SELECT sum(5 + abs(hashint8(n) % 11)) FROM generate_series({last - kept + 1}, {last}) n"
        )
        db.expect("SELECT count(DISTINCT order_id), count(*) FROM order_line", kept, lines)
        [(together, pages)] = db.sql("""
            SELECT 100 * avg((pages <= 2)::int), avg(pages)
              FROM (SELECT count(DISTINCT (ctid::text::point)[0]) FROM order_line GROUP BY order_id) o (pages)
        """)
        db.sql("CREATE TABLE fresh AS SELECT * FROM order_line")
        fresh = db.size("fresh")
    run.record("Orders on at most 2 pages", together, "%", Target("≥", 99, False))
    run.record("Pages an order", pages)
    run.record("The table at its largest", max(sizes) / MB, "MB", Target("≤", 1.1))
    run.record("A fresh copy", fresh / MB, "MB")


def _sizes(name: str, title: str, function: Callable[[Run], None]) -> Workload:
    return Workload(name, title, function, ("counts", "space"), pairs=1)


WORKLOADS = [
    _sizes("churn-delete", "Insert 50,000 rows and delete them, 20 rounds", churn),
    _sizes(
        "churn-rollback",
        "Insert 50,000 rows and roll back, 20 rounds",
        partial(churn, rollback=True),
    ),
    _sizes(
        "churn-held",
        "Insert and delete with a primary key under a held snapshot, 4 rounds",
        partial(churn, held=True),
    ),
    _sizes("toast-rewrite", "Rewrite a 20 kB value in 500 rows, 20 rounds", toast_rewrite),
    _sizes(
        "toast-held",
        "Rewrite a 20 kB value in 500 rows under a held snapshot, 20 rounds",
        partial(toast_rewrite, held=True),
    ),
    _sizes("toast-fresh", "A freshly loaded TOAST table", toast_fresh),
    _sizes("grow-shrink", "Rows that grow and shrink at random, 20 passes", grow_shrink),
    _sizes(
        "orders", f"{CLIENTS} clients insert orders of 5 to 15 lines and delete old ones", orders
    ),
]
