"""Find the tests of a build, and choose among them."""

from __future__ import annotations

import os
import shutil
import subprocess
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from .builds import Build
from .common import Failure

# PostgreSQL's own suites that "make test" runs, on heap.
STOCK_SUITES = ("regress", "isolation", "recovery", "pg_waldump")

SCRIPT_TIMEOUT = 3600


@dataclass
class Test:
    name: str
    suite: str
    command: list[str]
    env: dict[str, str] = field(default_factory=dict)
    by_default: bool = True
    speaks_tap: bool = False
    parallel: bool = True
    timeout: int = SCRIPT_TIMEOUT
    priority: int = 0
    targets: list[str] = field(default_factory=list)


def meson_tests(build: Build) -> list[Test]:
    """Every test that the build registers, its set-up steps included."""
    outputs = {
        target["id"]: [os.path.relpath(name, build.folder) for name in target["filename"]]
        for target in build.introspect("targets")
    }
    our_folders = {folder for path in build.space.ours for folder in (build.source / path).parents}

    tests = []
    for entry in build.introspect("tests"):
        suite = entry["suite"][0].rpartition(":")[2]
        if suite.endswith("-running"):
            continue
        command = entry["cmd"]
        folder = Path(command[command.index("--srcdir") + 1]) if "--srcdir" in command else None
        tests.append(
            Test(
                name=entry["name"],
                suite=suite,
                command=command,
                env=entry["env"],
                by_default=suite in STOCK_SUITES
                or suite.startswith("zheap")
                or folder in our_folders,
                speaks_tap=entry["protocol"] == "tap",
                parallel=entry["is_parallel"],
                timeout=entry["timeout"] if entry["timeout"] > 0 else SCRIPT_TIMEOUT,
                priority=entry["priority"],
                targets=[name for target in entry["depends"] for name in outputs[target]],
            )
        )
    return tests


def script_tests(folder: Path, suite: str) -> list[Test]:
    """One test for each executable in a folder."""
    tests = []
    for path in sorted(folder.glob("*")):
        if not path.is_file():
            continue
        if os.access(path, os.X_OK):
            tests.append(Test(f"{suite}/{path.stem}", suite, [str(path)], parallel=False))
        elif path.read_bytes().startswith(b"#!"):
            raise Failure(f"{path} is not executable, so it would never run")
    return tests


def choose(tests: list[Test], patterns: list[str]) -> list[Test]:
    """The tests whose suite, name or last name part matches a pattern; else the usual ones."""
    if not patterns:
        return [test for test in tests if test.by_default]

    def matches(test: Test, pattern: str) -> bool:
        if any(test.suite == pattern for test in tests):
            return test.suite == pattern
        names = (test.suite, test.name, test.name.rpartition("/")[2])
        return any(fnmatchcase(name, pattern) for name in names)

    for pattern in patterns:
        if not any(matches(test, pattern) for test in tests):
            usual = " ".join(sorted({test.suite for test in tests if test.by_default}))
            raise Failure(f'no suite or test matches "{pattern}"; the usual suites are: {usual}')
    return [test for test in tests if any(matches(test, pattern) for pattern in patterns)]


def _python_with_driver(path: str) -> str | None:
    for folder in path.split(os.pathsep):
        python = shutil.which("python3", path=folder)
        if python:
            probe = subprocess.run(
                [python, "-c", "import psycopg2"], capture_output=True, check=False
            )
            if probe.returncode == 0:
                return python
    return None


def environment(build: Build, home: Path) -> dict[str, str]:
    """What every program that uses the build's installation is given."""
    env = build.space.server_env(home)
    python = _python_with_driver(env["PATH"])
    path = [str(build.bindir), env["PATH"]]
    if python and python != shutil.which("python3", path=env["PATH"]):
        path.insert(1, os.path.dirname(python))
    env.update(
        PATH=os.pathsep.join(path),
        ZHEAP_SOURCE_DIR=str(build.source),
        ZHEAP_BUILD_DIR=str(build.folder),
        ZHEAP_BINDIR=str(build.bindir),
    )
    return env
