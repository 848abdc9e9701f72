"""TPC-H's lineitem, which DuckDB generates, and DuckDB as a peer."""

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

# By DuckDB's generator, at scale 1 and at the scale of a quick run.
ROWS = {False: 6_001_215, True: 60_175}


def last_order(db: Database) -> int:
    return db.sized(6_000_000, 60_000)


def duck(db: Database, file: str, *statements: str) -> list[tuple[float, Any]]:
    """The seconds and the first row of each statement, in a database of the server's folder."""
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


def lineitem_file(db: Database) -> str:
    """The name of a CSV file in the server's folder, which is made on first use."""
    name = "lineitem.csv"
    if not (db.server.datadir / name).exists():
        scale = db.sized(1, 0.01)
        duck(db, ":memory:", f"CALL dbgen(sf = {scale})", f"COPY lineitem TO '{name}' (HEADER 0)")
    return name


def create(db: Database, options: str = "") -> str:
    """Make the table, and return the statement that loads it."""
    db.sql(f"CREATE TABLE lineitem ({COLUMNS}) {options}")
    return f"COPY lineitem FROM '{lineitem_file(db)}' (FORMAT csv)"


def lineitem(db: Database) -> None:
    """A dataset."""
    db.sql(create(db))


def keyed_lineitem(db: Database) -> None:
    """A dataset."""
    lineitem(db)
    db.sql("ALTER TABLE lineitem ADD PRIMARY KEY (l_orderkey, l_linenumber)")
