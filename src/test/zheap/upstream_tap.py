#!/usr/bin/env python3
"""Run PostgreSQL's own TAP scripts with storage_engine = zheap."""

import argparse
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatchcase
from pathlib import Path

from zheaptest.cluster import SetupError, make_workdir
from zheaptest.tap import Report
from zheaptest.upstream import scripts


def parse_arguments() -> argparse.Namespace:
    """Parse the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("patterns", nargs="+", help="scripts, such as 'recovery/*' or 'subscription/001*'")
    add("--except", dest="exceptions", nargs="+", default=[], help="but not these")
    add("--engine", choices=["zheap", "heap"], default="zheap", help="the default engine")
    add("--builddir", type=Path, required=True, help="a meson build that has run tests")
    add("--outdir", type=Path, required=True, help="logs go to OUTDIR/testrun")
    add("--jobs", type=int, default=(os.cpu_count() or 1) + 1, help="scripts at a time")
    return parser.parse_args()


def main() -> int:
    """Run the scripts, and return the exit status."""
    args = parse_arguments()
    if os.geteuid() == 0:
        raise SetupError("TAP scripts cannot run as root")
    known = scripts.tap_scripts(args.builddir)
    for pattern in [*args.patterns, *args.exceptions, *scripts.HEAP_ONLY]:
        if not any(fnmatchcase(script.name, pattern) for script in known):
            raise SetupError(f'the build has no script "{pattern}"')
    chosen = [
        script
        for script in known
        if any(fnmatchcase(script.name, pattern) for pattern in args.patterns)
        and not any(fnmatchcase(script.name, pattern) for pattern in args.exceptions)
    ]

    outdir = make_workdir(args.outdir)
    report = Report()
    with ThreadPoolExecutor(args.jobs) as pool:
        for result in pool.map(lambda script: scripts.run(script, outdir, args.engine), chosen):
            report.result(*result)
    return report.finish()


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (SetupError, OSError) as failure:
        sys.exit(f"Bail out! {failure}")
