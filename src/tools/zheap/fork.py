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

from forklib import deb, dist, export, frontends, lint, targets, tree, upstream
from forklib.common import Failure, say


def words(variable: str) -> list[str]:
    return os.environ.get(variable, "").replace(",", " ").split()


def assemble() -> None:
    tree.assemble()


# A command returns its exit status, or None for success.
COMMANDS: dict[str, Callable[[], int | None]] = {
    "fetch": lambda: say(str(upstream.fetch(upstream.read_pin()))),
    "assemble": assemble,
    "diff": tree.show_edits,
    "set-aside": tree.set_aside,
    "patches": lambda: export.export(os.environ.get("PATCH", ""), words("FILES")),
    "check-patches": tree.check,
    "dist": dist.write_tarball,
    "deb": deb.write_packages,
    "assert-build": targets.assert_build,
    "clean-builds": targets.clean_builds,
    "demo": targets.demo,
    "bench": lambda: targets.bench(words("BENCH")),
    "test": lambda: targets.test(words("SUITES")),
    "test-long": lambda: targets.test_long(words("SUITES")),
    "lint": lambda: lint.lint(words("FILES")),
    "format": lambda: lint.reformat(words("FILES")),
    "refresh-autoconf": frontends.refresh_autoconf,
    "refresh-meson": frontends.refresh_meson,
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
