"""Run DuckDB's statements, one to a line, and print the time and rows of each as JSON.

This runs in an environment that has requirements.txt.  Its argument is the database's file.
"""

import json
import sys
import time
from importlib import import_module, resources


def main() -> None:
    duckdb = import_module("duckdb")
    folder = resources.files("duckdb_extension_tpch") / "extensions" / f"v{duckdb.__version__}"
    with duckdb.connect(sys.argv[1], config={"threads": 1}) as database:
        database.load_extension(str(folder / "tpch.duckdb_extension"))
        database.execute("SET enable_progress_bar = false")
        for statement in sys.stdin:
            start = time.perf_counter()
            rows = database.execute(statement).fetchall()
            print(json.dumps([time.perf_counter() - start, rows], default=str))


if __name__ == "__main__":
    main()
