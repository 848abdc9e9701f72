"""TPC-H's tables and queries, which DuckDB generates, and DuckDB as a peer."""

from __future__ import annotations

import json
import subprocess
from pathlib import Path
from typing import Any

from forklib.common import Failure

from .database import Database

COLUMNS = """
l_orderkey bigint NOT NULL, l_partkey bigint NOT NULL, l_suppkey bigint NOT NULL,
l_linenumber bigint NOT NULL, l_quantity numeric(15, 2) NOT NULL,
l_extendedprice numeric(15, 2) NOT NULL, l_discount numeric(15, 2) NOT NULL,
l_tax numeric(15, 2) NOT NULL, l_returnflag text NOT NULL, l_linestatus text NOT NULL,
l_shipdate date NOT NULL, l_commitdate date NOT NULL, l_receiptdate date NOT NULL,
l_shipinstruct text NOT NULL, l_shipmode text NOT NULL, l_comment text NOT NULL
""".replace("\n", " ")
NAMES = [word for word in COLUMNS.split() if word.startswith("l_")]

PRIMARY_KEYS = {
    "lineitem": "l_orderkey, l_linenumber",
    "orders": "o_orderkey",
    "customer": "c_custkey",
    "part": "p_partkey",
    "partsupp": "ps_partkey, ps_suppkey",
    "supplier": "s_suppkey",
    "nation": "n_nationkey",
    "region": "r_regionkey",
}

# By DuckDB's generator, at scale 1 and at the scale of a quick run.
ROWS = {False: 6_001_215, True: 60_175}


def last_order(db: Database) -> int:
    return db.sized(6_000_000, 60_000)


def duck(db: Database, file: str, *statements: str) -> list[tuple[float, Any]]:
    """The seconds and the rows of each statement, in a database of the server's folder."""
    if not db.server.duckdb_python:
        raise Failure("this workload needs --duckdb-python")
    done = subprocess.run(
        [db.server.duckdb_python, "-I", Path(__file__).with_name("duck.py"), file],
        input="\n".join(statements),
        cwd=db.server.datadir,
        text=True,
        capture_output=True,
        check=False,
    )
    if done.returncode != 0:
        raise Failure(f"DuckDB failed:\n{done.stderr}")
    return [tuple(json.loads(line)) for line in done.stdout.splitlines()]


def duckdb_file(db: Database) -> str:
    """The name of a database with all tables in the server's folder, which is made on first use."""
    name = "tpch.duckdb"
    if not (db.server.datadir / name).exists():
        duck(db, name, f"CALL dbgen(sf = {db.sized(1, 0.01)})")
    return name


def csv_file(db: Database, table: str = "lineitem") -> str:
    """Likewise for a table as CSV."""
    name = f"{table}.csv"
    if not (db.server.datadir / name).exists():
        duck(db, duckdb_file(db), f"COPY {table} TO '{name}' (HEADER 0)")
    return name


def queries(db: Database) -> dict[str, str]:
    """All 22 by name, each on one line."""
    [(_, rows)] = duck(db, ":memory:", "FROM tpch_queries()")
    return {f"Q{number}": " ".join(text.split()) for number, text in rows}


def create(db: Database, options: str = "") -> str:
    """Make the table, and return the statement that loads it."""
    db.sql(f"CREATE TABLE lineitem ({COLUMNS}) {options}")
    return f"COPY lineitem FROM '{csv_file(db)}' (FORMAT csv)"


def lineitem(db: Database) -> None:
    """A dataset."""
    db.sql(create(db))


def keyed_lineitem(db: Database) -> None:
    """A dataset."""
    lineitem(db)
    db.sql(f"ALTER TABLE lineitem ADD PRIMARY KEY ({PRIMARY_KEYS['lineitem']})")


def all_tables(db: Database) -> None:
    """A dataset."""
    [(_, tables)] = duck(db, duckdb_file(db), "SELECT table_name, sql FROM duckdb_tables()")
    for table, definition in tables:
        db.sql(definition)
        db.sql(f"COPY {table} FROM '{csv_file(db, table)}' (FORMAT csv)")
        db.sql(f"ALTER TABLE {table} ADD PRIMARY KEY ({PRIMARY_KEYS[table]})")
    db.sql("CREATE INDEX ON lineitem (l_partkey, l_suppkey)")
