"""Run tests as the unprivileged user, and count their results.

"meson test" cannot do this for us: it runs everything as one user, and knows
nothing of the suites that are plain executables.
"""

from __future__ import annotations

import os
import re
import signal
import subprocess
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from . import suites
from .builds import Build
from .common import Failure, indented, jobs, run, say
from .suites import Test
from .workspace import Account

_POINT = re.compile(r"(not )?ok\b")
_PLAN = re.compile(r"1\.\.(\d+)")
_DIRECTIVE = re.compile(r"(?<!\\)#\s*(skip|todo)\b", re.IGNORECASE)


@dataclass
class Tally:
    passed: int = 0
    skipped: int = 0
    failures: list[str] = field(default_factory=list)

    def add(self, other: Tally, name: str = "") -> None:
        self.passed += other.passed
        self.skipped += other.skipped
        self.failures += [f"{name}: {failure}" if name else failure for failure in other.failures]

    def report(self) -> int:
        """Print the summary, and return the exit status."""
        if self.failures:
            say(f"\nFailed:{indented(self.failures[:50])}")
        if self.skipped:
            say(f"{self.skipped} skipped")
        say(f"{self.passed} passed, {len(self.failures)} failed")
        return 1 if self.failures else 0


def judge(output: str, status: int, speaks_tap: bool) -> Tally:
    """Count TAP test points; a program that prints none is one test."""
    tally = Tally()
    planned = None
    points = 0
    for line in output.splitlines():
        if plan := _PLAN.match(line):
            planned = int(plan[1])
        elif line.startswith("Bail out!"):
            tally.failures.append(line)
        elif point := _POINT.match(line):
            points += 1
            directive = _DIRECTIVE.search(line)
            if directive and (not point[1] or directive[1].lower() == "todo"):
                tally.skipped += 1
            elif point[1]:
                tally.failures.append(" ".join(line.split()))
            else:
                tally.passed += 1

    if tally.failures:
        return tally
    if status != 0:
        tally.failures.append(f"exit status {status}")
    elif planned is None and speaks_tap:
        tally.failures.append("ended without a test plan")
    elif planned not in (None, points):
        tally.failures.append(f"planned {planned} tests but ran {points}")
    elif planned == 0:
        tally.skipped = 1
    elif points == 0:
        tally.passed = 1
    return tally


class _Running:
    def __init__(
        self, account: Account, folder: Path, test: Test, shared_env: dict[str, str]
    ) -> None:
        self.test = test
        label = test.name.replace("/", "-")
        output = account.provide(folder / "testrun-scripts" / label, empty=True)
        env = {**shared_env, **test.env, "ZHEAP_OUTPUT_DIR": str(output)}
        # meson lists only what it would put in front of a search path.
        for name in ("PATH", "LD_LIBRARY_PATH"):
            if name in test.env and name in shared_env:
                env[name] += os.pathsep + shared_env[name]

        self.log = folder / "testlogs" / f"{label}.log"
        self.log.parent.mkdir(exist_ok=True)
        self.started = time.monotonic()
        with self.log.open("wb") as log:
            self.process = account.start(
                test.command,
                cwd=output,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )

    def stop(self) -> None:
        """End the test, giving it time to shut its servers down."""
        for request in (signal.SIGTERM, signal.SIGKILL):
            deadline = time.monotonic() + 10
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, request)
                while time.monotonic() < deadline:
                    time.sleep(0.1)
                    self.process.poll()
                    os.killpg(self.process.pid, 0)
        self.process.wait()

    def result(self) -> Tally | None:
        """Report on the test if it is over."""
        elapsed = time.monotonic() - self.started
        timed_out = self.process.poll() is None
        if timed_out:
            if elapsed < self.test.timeout:
                return None
            self.stop()
        output = self.log.read_text(errors="replace")
        tally = judge(output, self.process.returncode, self.test.speaks_tap)
        if timed_out:
            tally.failures = [f"timed out after {self.test.timeout} s"]

        verdict = "FAIL" if tally.failures else "ok" if tally.passed else "skip"
        say(f"{verdict:5}{self.test.name:52}{tally.passed:6} ok{elapsed:7.1f} s")
        if tally.failures:
            tail = [line for line in output.splitlines() if not line.startswith("ok ")][-25:]
            say(f"     from {self.log}:{indented(f' | {line}' for line in tail)}")
        return tally


def _prepare(build: Build, tests: list[Test]) -> dict[str, str]:
    """Compile and install what the tests need.  Return their environment."""
    setup = {test.name: test for test in suites.meson_tests(build) if test.suite == "setup"}
    build.compile(["all", *sorted({name for test in tests for name in test.targets})])
    build.install()
    run(setup["install_test_files"].command, cwd=build.folder, env=build.env, quiet=True)

    account = build.space.account
    account.provide(build.folder / "portlock")
    env = suites.environment(build, home=account.provide(build.folder / "testrun"))
    initdb = setup["initdb_cache"]
    account.provide(Path(initdb.env["INITDB_TEMPLATE"]), empty=True)
    for name in ("PG_REGRESS", "REGRESS_SHLIB", "INITDB_TEMPLATE", "top_builddir"):
        env[name] = initdb.env[name]
    if failures := run_all(account, build.folder, [initdb], env).failures:
        raise Failure(f"initdb failed, so no test can run: {failures[0]}")
    return env


def run_all(account: Account, folder: Path, tests: list[Test], env: dict[str, str]) -> Tally:
    """Run tests, keeping their output below a folder."""
    total = Tally()
    # Many tests mostly wait, so run more of them than there are processors.
    slots = jobs() + 1
    waiting = sorted(tests, key=lambda test: (not test.parallel, -test.priority))
    running: list[_Running] = []
    try:
        while waiting or running:
            while waiting and len(running) < (slots if waiting[0].parallel else 1):
                test = waiting.pop(0)
                try:
                    running.append(_Running(account, folder, test, env))
                except OSError as problem:
                    total.failures.append(f"{test.name}: could not start: {problem}")
            time.sleep(0.1)
            for job in list(running):
                if (tally := job.result()) is not None:
                    running.remove(job)
                    total.add(tally, job.test.name)
    finally:
        for job in running:
            job.stop()
    return total


def run_tests(build: Build, tests: list[Test]) -> Tally:
    """Run tests of a configured build, whose lock the caller holds."""
    return run_all(build.space.account, build.folder, tests, _prepare(build, tests))
