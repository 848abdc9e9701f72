#!/usr/bin/env python3
"""Carry out a target of the top-level Makefile.

Settings come from the environment, where make puts its command line's
variables.  doc/building.md lists them.
"""

from __future__ import annotations

import os
import signal
import sys
from collections.abc import Callable

from forklib import export, runner, suites, tree, upstream
from forklib.builds import ASSERT, Build
from forklib.common import Failure, say
from forklib.workspace import Workspace


def words(variable: str) -> list[str]:
    return os.environ.get(variable, "").replace(",", " ").split()


def build() -> None:
    checked = Build(Workspace(), "assert", ASSERT)
    with checked.lock():
        checked.make()
    say(f"The programs are in {checked.bindir}")


def test() -> int:
    checked = Build(Workspace(), "assert", ASSERT)
    with checked.lock():
        checked.configure()
        tests = [test for test in suites.meson_tests(checked) if test.suite != "setup"]
        tests += suites.script_tests(checked.source / "src/test/zheap/suites", "suites")
        return runner.run_tests(checked, suites.choose(tests, words("SUITES"))).report()


COMMANDS: dict[str, Callable[[], int | None]] = {
    "fetch": lambda: say(str(upstream.fetch(upstream.read_pin()))),
    "assemble": tree.assemble,
    "diff": tree.show_edits,
    "set-aside": tree.set_aside,
    "patches": lambda: export.export(os.environ.get("PATCH", ""), words("FILES")),
    "check-patches": tree.check,
    "assert-build": build,
    "test": test,
}


def main() -> int:
    if len(sys.argv) != 2 or sys.argv[1] not in COMMANDS:
        print(f"usage: fork.py {'|'.join(COMMANDS)}", file=sys.stderr)
        return 2
    # The user who runs servers must be able to read what we write.
    os.umask(0o022)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return COMMANDS[sys.argv[1]]() or 0
    except (Failure, OSError) as problem:
        print(f"error: {problem}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main())
