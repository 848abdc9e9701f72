#!/usr/bin/python3
"""Measure zheap beside heap.  doc/benchmarks.md describes the method."""

import argparse
import os
import signal
import sys
from pathlib import Path

# The servers are handled by the tests' code.
sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "test/zheap"))

from benchlib import report, results
from benchlib.harness import FAILURES, Options, Workload, open_bench
from benchlib.workloads import choose
from forklib.common import locked, say
from zheaptest.cluster import find_bindir


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("patterns", nargs="*", metavar="WORKLOAD", help="names, patterns or groups (default: all)")
    add("--bindir", type=Path, help="the installation's programs (default: PATH)")
    add("--stock-bindir", type=Path, help="those of unpatched PostgreSQL, built the same way")
    add("--duckdb-python", type=Path, help="a Python that has benchlib/requirements.txt")
    add("--outdir", type=Path, help="for the report and the servers")
    add("--pairs", type=int, help="runs of each engine (default: as --list shows)")
    add("--quick", action="store_true", help="tiny sizes and one pair, to try the tool")
    add("--list", action="store_true", help="list the chosen workloads and run nothing")
    args = parser.parse_intermixed_args()
    if args.pairs is not None and args.pairs < 1:
        parser.error("--pairs must be positive")
    if not args.list and not args.outdir:
        parser.error("--outdir is required")
    return args


def measure(workloads: list[Workload], options: Options, outdir: Path) -> int:
    """Run workloads, and bring the report up to date after each."""
    failed = []
    with locked(outdir / "lock"):
        saved = results.load(outdir / "results.json")
        with open_bench(options, outdir / "work") as bench:
            for workload in workloads:
                result = saved[workload.name] = bench.measure(workload)
                order = [known.name for known in choose([])]
                report.write(outdir, {name: saved[name] for name in order if name in saved})
                say(report.section(workload.name, result))
                if result.error:
                    failed.append(workload.name)
    say(report.targets({workload.name: saved[workload.name] for workload in workloads}))
    say(f"The report is {outdir / 'report.md'}")
    if failed:
        print(f"error: these did not run to the end: {' '.join(failed)}", file=sys.stderr)
    return 1 if failed else 0


def main() -> int:
    args = parse_arguments()
    workloads = choose(args.patterns)
    if args.list:
        for workload in workloads:
            pairs = args.pairs or (1 if args.quick else workload.pairs)
            say(f"{workload.name:18}{' '.join(workload.groups):17}{pairs:2}  {workload.title}")
        return 0

    if not args.stock_bindir:
        unasked = [w for w in workloads if "stock" in w.sides and w.name not in args.patterns]
        for workload in unasked:
            say(f'Leaving out "{workload.name}", which needs --stock-bindir')
            workloads.remove(workload)
    stock_bindir = find_bindir(args.stock_bindir) if args.stock_bindir else None
    options = Options(
        find_bindir(args.bindir), stock_bindir, args.pairs, args.quick, args.duckdb_python
    )
    # The user who runs servers must be able to read what we write.
    os.umask(0o022)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    return measure(workloads, options, args.outdir.absolute())


if __name__ == "__main__":
    try:
        sys.exit(main())
    except FAILURES as failure:
        sys.exit(f"error: {failure}")
    except KeyboardInterrupt:
        sys.exit(130)
