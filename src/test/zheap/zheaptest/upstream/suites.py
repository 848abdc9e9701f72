"""Which of PostgreSQL's suites there are, and what each needs."""

import argparse
import json
import re
import shutil
from collections.abc import Container
from dataclasses import dataclass, field, replace
from pathlib import Path

from ..cluster import SetupError

# Modules whose suites are not run on zheap, and why.
EXCLUDED = {
    "pageinspect": "inspects heap pages",
    "pg_freespacemap": "inspects heap pages",
    "pg_surgery": "edits heap pages",
    "pg_walinspect": "inspects heap's WAL records",
    "zheap_inspect": "names its engines itself",
}

USER_CATALOG = re.compile(rb"WITH \([^()]*\buser_catalog_table = true")

# These tables must outgrow temp_buffers, which packed they do not.
FILLS_BUFFERS = re.compile(rb"CREATE TEMPORARY TABLE test_(temp|io_local)\([^)]*\)")


@dataclass
class Suite:
    """One run of pg_regress or pg_isolation_regress."""

    name: str
    isolation: bool
    inputdir: Path
    dbname: str
    tests: list[str]
    # If set, it runs the tests above in parallel groups.
    schedule: Path | None = None
    options: list[str] = field(default_factory=list)
    config_files: list[Path] = field(default_factory=list)
    engine: str = "zheap"
    # Is debug_eager_packing on?
    eager: bool = False

    def script(self, test: str) -> Path:
        """Return a test's input file."""
        if self.isolation:
            return self.inputdir / "specs" / f"{test}.spec"
        return self.inputdir / "sql" / f"{test}.sql"

    def expected_files(self, test: str) -> list[Path]:
        """Return a test's expected file and its alternatives."""
        return variants(self.inputdir / "expected", test, ".out")


def variants(directory: Path, test: str, suffix: str) -> list[Path]:
    """Return those of TEST, TEST_0 ... TEST_9 that exist."""
    names = [test, *(f"{test}_{digit}" for digit in range(10))]
    return [path for name in names if (path := directory / (name + suffix)).exists()]


def name_heap_for_catalogs(text: bytes) -> bytes:
    """Add USING heap wherever a script creates a user catalog table."""
    return USER_CATALOG.sub(rb"USING heap \g<0>", text)


def with_heap_catalogs(suite: Suite, copy: Path) -> Suite:
    """Return the suite, or if some of its tables need an engine, a copy that names it."""
    scripts = (suite.script(test).read_bytes() for test in suite.tests)
    if suite.engine != "zedstore" and not any(map(USER_CATALOG.search, scripts)):
        return suite
    shutil.rmtree(copy, ignore_errors=True)
    shutil.copytree(suite.inputdir, copy)
    suite = replace(suite, inputdir=copy)
    for test in suite.tests:
        for path in (suite.script(test), *suite.expected_files(test)):
            text = name_heap_for_catalogs(path.read_bytes())
            if suite.engine == "zedstore":
                text = FILLS_BUFFERS.sub(rb"\g<0> USING zheap", text)
            path.write_bytes(text)
    return suite


def core_suite(srcdir: Path, name: str) -> Suite:
    """Describe the main "regress" or "isolation" suite."""
    isolation = name == "isolation"
    inputdir = srcdir / "src" / "test" / name
    schedule = inputdir / ("isolation_schedule" if isolation else "parallel_schedule")
    if not schedule.exists():
        raise SetupError(f"{srcdir} is not a full source tree; use --srcdir")
    tests = " ".join(re.findall(r"(?m)^test:(.*)", schedule.read_text())).split()
    dbname = "isolation_regression" if isolation else "regression"
    return Suite(name, isolation, inputdir, dbname, tests, schedule)


def module_suites(builddir: Path, excluded: Container[str] = EXCLUDED) -> list[Suite]:
    """Describe the suites of contrib and the PLs that a meson build holds."""
    listing = builddir / "meson-info" / "intro-tests.json"
    if not listing.exists():
        raise SetupError(f"{builddir} is not a meson build; use --builddir")

    parser = argparse.ArgumentParser(allow_abbrev=False)
    for option in (
        *("inputdir", "expecteddir", "bindir", "dlpath", "dbname", "outputdir"),
        *("temp-instance", "temp-config", "port"),
    ):
        parser.add_argument(f"--{option}")

    found = []
    for test in json.loads(listing.read_text()):
        module, _, kind = test["name"].partition("/")
        if kind not in ("regress", "isolation") or module in excluded:
            continue
        command = test["cmd"]
        args, rest = parser.parse_known_args(command[command.index("--") + 2 :])
        inputdir = Path(args.inputdir)
        in_scope = inputdir.parent.name == "contrib" or "/src/pl/" in str(inputdir)
        if in_scope and args.temp_instance:
            found.append(
                Suite(
                    name=module if kind == "regress" else f"{module}-isolation",
                    isolation=kind == "isolation",
                    inputdir=inputdir,
                    dbname=args.dbname,
                    tests=[word for word in rest if not word.startswith("-")],
                    options=[word for word in rest if word.startswith("-")],
                    config_files=[Path(args.temp_config)] if args.temp_config else [],
                )
            )
    return found
