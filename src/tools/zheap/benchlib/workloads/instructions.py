"""Instructions in one backend, as callgrind counts them."""

from __future__ import annotations

import re
import shutil
from pathlib import Path
from random import Random

from forklib.common import Failure

from .. import pgbench
from ..database import Database
from ..harness import Run, Workload
from ..results import Target
from ..server import new_server
from .bulk import account_rows

# A call of this SQL function makes callgrind write its counts, and start again from zero.
MARK = "pg_postmaster_start_time"

RANGE_SCAN = "SELECT sum(bid) FROM (SELECT bid FROM pgbench_accounts ORDER BY aid LIMIT {}) s"

PREPARE = """
PREPARE balance (int) AS SELECT abalance FROM pgbench_accounts WHERE aid = $1;
PREPARE account (int) AS UPDATE pgbench_accounts SET abalance = abalance + 1 WHERE aid = $1;
PREPARE teller (int) AS UPDATE pgbench_tellers SET tbalance = tbalance + 1 WHERE tid = $1;
PREPARE branch AS UPDATE pgbench_branches SET bbalance = bbalance + 1 WHERE bid = 1;
PREPARE history (int, int) AS INSERT INTO pgbench_history VALUES ($1, 1, $2, 1, now());
"""


def _steps(times: int, rows: int) -> dict[str, tuple[int, list[str]]]:
    """For each figure, the number of operations and their statements."""
    random = Random(1)
    keys = [random.randint(1, pgbench.ACCOUNTS_PER_SCALE) for _ in range(3 * times)]
    transfers, rollbacks = [], []
    for key in keys[:times]:
        teller = 1 + key % 10
        transfers += ["BEGIN", f"EXECUTE account({key})", f"EXECUTE balance({key})"]
        transfers += [f"EXECUTE teller({teller})", "EXECUTE branch"]
        transfers += [f"EXECUTE history({teller}, {key})", "COMMIT"]
    selects = [f"EXECUTE balance({key})" for key in keys[times : 2 * times]]
    for key in keys[2 * times :]:
        rollbacks += ["BEGIN", f"EXECUTE account({key})", "ROLLBACK"]
    return {
        "A default pgbench transaction": (times, transfers),
        "A SELECT by key": (times, selects),
        "A row of an index scan": (rows, [RANGE_SCAN.format(rows)]),
        "A one-row UPDATE and ROLLBACK": (times, rollbacks),
        "A row of INSERT ... SELECT": (rows, [f"INSERT INTO bulk {account_rows(rows)}"]),
        "A row of COPY": (rows, ["COPY bulk FROM 'rows.copy'"]),
        "A row of the first scan": (2 * rows, ["SELECT sum(abalance) FROM bulk"]),
        "A row of a later scan": (2 * rows, ["SELECT sum(abalance) FROM bulk"]),
        "A row of UPDATE": (2 * rows, ["UPDATE bulk SET abalance = abalance + 1"]),
        "A row of DELETE": (rows, ["DELETE FROM bulk WHERE aid % 2 = 0"]),
    }


def _total(profile: Path) -> int:
    if found := re.search(r"^totals: (\d+)", profile.read_text(errors="replace"), re.MULTILINE):
        return int(found[1])
    raise Failure(f"{profile} has no total")


def _count(run: Run, bindir: Path, engine: str, target: Target | None) -> None:
    # When a commit is flushed decides when heap can set hints; the counts must not depend on that.
    settings = {
        **run.result.settings,
        "synchronous_commit": "on",
        "shared_buffers": "128MB",
        "default_table_access_method": engine,
    }
    folder = run.bench.server.workdir / f"callgrind-{run.side}"
    with new_server(bindir, folder) as server:
        db = Database(server, "postgres", engine, run.bench.options.quick)
        times, rows = db.sized((1000, 20_000), (20, 500))
        server.restart(settings)
        db.expect("SELECT count(*) > 0 FROM pg_am WHERE amname = 'zheap'", run.side != "stock")
        pgbench.initialize(db, 1)
        db.sql("CREATE TABLE bulk (LIKE pgbench_accounts); CREATE EXTENSION pg_prewarm")
        db.sql(f"COPY ({account_rows(rows)}) TO $path${server.datadir}/rows.copy$path$")
        db.disconnect()

        options = ["--quiet", "--vgdb=no", f"--dump-before={MARK}"]
        server.restart(settings, ["valgrind", "--tool=callgrind", *options])
        db.prewarm()
        db.sql(PREPARE)
        pid = db.value("SELECT pg_backend_pid()")
        db.sql(f"SELECT {MARK}()")
        for part, (label, (operations, statements)) in enumerate(_steps(times, rows).items(), 2):
            for statement in statements:
                db.sql(statement)
            db.sql(f"SELECT {MARK}()")
            name = re.sub(r"\W+", "-", label.lower())
            profile = (folder / f"callgrind.out.{pid}.{part}").rename(folder / f"{name}.out")
            run.record(label, _total(profile) / operations, "instructions", target)

        pgbench.check_books(db, times)
        db.expect("SELECT count(*), sum(abalance) FROM bulk", rows, rows)
        db.check_engine()
        db.disconnect()
        server.check_log()
    shutil.rmtree(server.datadir)
    for path in folder.glob("callgrind.out.*"):
        path.unlink()


def engines(run: Run) -> None:
    _count(run, run.bench.options.bindir, run.side, None)


def stock(run: Run) -> None:
    options = run.bench.options
    if not options.stock_bindir:
        raise Failure("this workload needs --stock-bindir")
    bindir = options.stock_bindir if run.side == "stock" else options.bindir
    _count(run, bindir, "heap", Target("≤", 1.02))


WORKLOADS = [
    Workload("instructions", "Instructions an operation", engines, ("counts",), pairs=1),
    Workload(
        "stock",
        "Instructions of heap on the fork, beside heap on unpatched PostgreSQL",
        stock,
        ("counts",),
        pairs=1,
        sides=("stock", "fork"),
    ),
]
