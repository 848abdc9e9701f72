"""Run one suite with one of our engines as the default, and report on it."""

import re
import shutil
from pathlib import Path

from ..cluster import Cluster, SetupError, running_cluster
from ..tap import Report
from .differences import NotAcceptable
from .judge import judge
from .suites import Suite, variants

SETTINGS = {
    # Without this, the tests of prepared transactions would skip themselves.
    "max_prepared_transactions": "10",
    "log_autovacuum_min_duration": "0",
    "log_lock_waits": "on",
}

# The tables that a suite leaves behind, and a new one.  The create_am test
# leaves some that name their access method, and user catalog tables are heap.
ENGINES_QUERY = """
CREATE TABLE public.engine_probe ();
SELECT a.amname, c.relname
  FROM pg_class c JOIN pg_am a ON a.oid = c.relam
 WHERE c.relkind IN ('r', 'm') AND c.oid >= 16384 AND c.relname !~ '^tableam_'
   AND concat(c.reloptions) !~ 'user_catalog_table'
"""

# What verify_zheap() finds in those.  A suite may have installed amcheck itself.
DAMAGE_QUERY = """
SET client_min_messages = error;
CREATE EXTENSION IF NOT EXISTS amcheck SCHEMA public;
SELECT c.oid::regclass, v.*
  FROM pg_class c JOIN pg_am a ON a.oid = c.relam, public.verify_zheap(c.oid, check_toast => true) v
 WHERE a.amname IN ('zheap', 'zedstore') AND c.relkind <> 'p' AND c.relpersistence <> 't'
"""


def run_driver(cluster: Cluster, suite: Suite) -> bool:
    """Produce the result files, and return the driver's own verdict, which suits only heap."""
    libdir = Path(cluster.tool("pg_config", "--pkglibdir"))
    driver = "isolation/pg_isolation_regress" if suite.isolation else "regress/pg_regress"
    done = cluster.run(
        [
            libdir / "pgxs" / "src" / "test" / driver,
            f"--bindir={cluster.bindir}",
            f"--inputdir={suite.inputdir}",
            f"--expecteddir={suite.inputdir}",
            f"--outputdir={cluster.workdir}",
            f"--dlpath={libdir}",
            f"--dbname={suite.dbname}",
            *suite.options,
            *([f"--schedule={suite.schedule}"] if suite.schedule else suite.tests),
        ],
        # Some tests name their data files by relative paths.
        cwd=suite.inputdir,
    )
    (cluster.workdir / "driver.log").write_text(done.stdout)
    if done.returncode not in (0, 1):
        raise SetupError(f"{driver} failed:\n{done.stdout}")
    return done.returncode == 0


def check_engine(cluster: Cluster, suite: Suite, report: Report) -> None:
    """Verify that the suite's tables really had its engine."""
    try:
        tables = cluster.sql(ENGINES_QUERY, suite.dbname).splitlines()
    except SetupError as error:
        tables = [str(error)]
    others = [table for table in tables if not table.startswith(f"{suite.engine}|")]
    report.result(
        f"{suite.engine}|engine_probe" in tables and not others,
        f"{suite.name}: all {len(tables)} remaining tables are {suite.engine}",
        "\n".join(others[:20]),
    )


def check_packing(cluster: Cluster, suite: Suite, start: str, report: Report) -> None:
    """Verify by the WAL since "start" that groups were written, and their rows then changed."""
    end = cluster.sql("SELECT pg_switch_wal()")
    wal = cluster.datadir / "pg_wal"
    stats = cluster.tool("pg_waldump", "--stats=record", f"-p{wal}", f"-s{start}", f"-e{end}")
    counts = {kind: int(count) for kind, count in re.findall(r"Zedstore/(\w+) +(\d+)", stats)}
    least = 500 if suite.eager else 1
    report.result(
        min(counts.get(kind, 0) for kind in ("GROUP", "RELEASE", "UNPACK")) >= least,
        f"{suite.name}: rows were packed",
        str(counts),
    )
    report.note(f"{suite.name}: {counts.get('GROUP', 0)} groups were written")


def check_tables(cluster: Cluster, suite: Suite, report: Report) -> None:
    """Verify the tables that the suite leaves behind, if the installation has amcheck."""
    try:
        if not cluster.sql("SELECT name FROM pg_available_extensions WHERE name = 'amcheck'"):
            return
        findings = cluster.sql(DAMAGE_QUERY, suite.dbname).splitlines()
    except SetupError as error:
        findings = [str(error)]
    report.result(not findings, f"{suite.name}: no table is damaged", "\n".join(findings[:20]))


def check_results(suite: Suite, workdir: Path, accepted: Path, report: Report) -> None:
    """Judge every test, leaving a residual diff for each that fails."""
    residuals = workdir / "residual"
    shutil.rmtree(residuals, ignore_errors=True)
    residuals.mkdir()
    with_diff = 0
    for test in suite.tests:
        name = f"{suite.name}/{test}"
        try:
            verdict = judge(suite, test, workdir / "results" / f"{test}.out", accepted)
        except (NotAcceptable, FileNotFoundError) as error:
            report.result(False, name, str(error))
            continue
        if verdict.ok:
            with_diff += bool(verdict.hunks)
            report.result(True, name + (" (accepted diff)" if verdict.hunks else ""))
            continue
        path = residuals / f"{test}.diff"
        path.write_text(verdict.residual(), encoding="utf-8", errors="surrogateescape")
        counts = f"{len(verdict.unexplained)} unexplained, {len(verdict.stale)} stale"
        report.result(False, name, f"{counts}: {path}")
    report.note(f"{suite.name}: {with_diff} tests passed with an accepted diff")


def check_orphans(suite: Suite, accepted: Path, report: Report) -> None:
    """Fail if an accepted diff belongs to none of the suite's tests."""
    folders = accepted, accepted / "zedstore"
    used = {path for f in folders for test in suite.tests for path in variants(f, test, ".diff")}
    for path in sorted({path for f in folders for path in f.glob("*")} - used - set(folders)):
        report.result(False, f"{suite.name}: {path.name} belongs to no test")


def run_suite(
    suite: Suite, bindir: Path, workdir: Path, report: Report, verify: bool = True
) -> None:
    """Run the suite on a server of its own.  Verifying its tables needs the fork's amcheck."""
    settings = {**SETTINGS, "storage_engine": suite.engine}
    if suite.engine == "zedstore":
        settings.update(debug_eager_packing=str(suite.eager), wal_keep_size="4GB")
        settings.update(debug_eager_vectors="on")
    with running_cluster(bindir, workdir, settings, suite.config_files) as cluster:
        start = cluster.sql("SELECT pg_current_wal_lsn()")
        run_driver(cluster, suite)
        if suite.engine == "zedstore" and suite.schedule:
            check_packing(cluster, suite, start, report)
        check_engine(cluster, suite, report)
        if verify:
            check_tables(cluster, suite, report)
        crashes = cluster.crashes()
    report.result(not crashes, f"{suite.name}: no crash", "\n".join(crashes[:20]))
    if not crashes:
        shutil.rmtree(cluster.datadir)
