#!/usr/bin/env python3
"""Run PostgreSQL's own suites with storage_engine = zheap or zedstore."""

import argparse
import sys
from dataclasses import replace
from pathlib import Path

from zheaptest.cluster import SetupError, find_bindir
from zheaptest.tap import Report
from zheaptest.upstream import differences, runner, suites
from zheaptest.upstream.judge import judge

ACCEPTED = Path(__file__).resolve().parent / "accepted"


def parse_arguments() -> argparse.Namespace:
    """Parse the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("suite", help='"regress", "isolation", "modules" (contrib and PLs) or a module')
    add("tests", nargs="*", help="only these tests, one after the other")
    add("--bindir", type=Path, help="the installation's programs (default: PATH)")
    add("--srcdir", type=Path, default=Path(), help="the full source tree")
    add("--builddir", type=Path, default=Path(), help="a meson build, for modules")
    add("--outdir", type=Path, required=True, help="results go to OUTDIR/SUITE")
    add("--engine", choices=("zheap", "zedstore"), default="zheap", help="the default engine")
    add("--eager", action="store_true", help="with zedstore, set debug_eager_packing")
    mode = parser.add_mutually_exclusive_group().add_argument
    mode("--recheck", action="store_true", help="judge the last results again")
    mode("--accept", metavar="REASON", help="accept the named tests' last results")
    args = parser.parse_intermixed_args()
    if args.accept is not None and not args.tests:
        parser.error("--accept needs the names of tests")
    if args.suite == "modules" and args.tests:
        parser.error("tests can be named only within one suite")
    return args


def select_suites(args: argparse.Namespace) -> list[suites.Suite]:
    """Return the suites that the command line names."""
    if args.suite in ("regress", "isolation"):
        return [suites.core_suite(args.srcdir.absolute(), args.suite)]
    modules = suites.module_suites(args.builddir)
    selected = [suite for suite in modules if args.suite in ("modules", suite.name)]
    if not selected:
        raise SetupError(f'the build has no suite "{args.suite}"')
    return selected


def accept(suite: suites.Suite, test: str, workdir: Path, accepted: Path, reason: str) -> Path:
    """Record a test's last differences.  zedstore's file gains those that are unexplained."""
    result = workdir / "results" / f"{test}.out"
    if suite.engine == "zheap":
        path = accepted / f"{test}.diff"
        hunks = judge(suite, test, result, None).hunks
    else:
        path = accepted / suite.engine / f"{test}.diff"
        hunks = differences.read_accepted(path) if path.exists() else []
        hunks += judge(suite, test, result, accepted).unexplained
    differences.write_accepted(path, reason, hunks)
    return path


def main() -> int:
    """Run, recheck or accept, and return the exit status."""
    args = parse_arguments()
    report = Report()
    for suite in select_suites(args):
        workdir = args.outdir.absolute() / suite.name
        accepted = ACCEPTED / suite.name
        if unknown := sorted(set(args.tests) - set(suite.tests)):
            raise SetupError(f'{suite.name} has no test "{unknown[0]}"')
        runner.check_orphans(suite, accepted, report)
        suite = replace(suite, engine=args.engine, eager=args.eager)
        if args.tests:
            suite = replace(suite, tests=args.tests, schedule=None)
        suite = suites.with_heap_catalogs(suite, workdir.with_name(f"{suite.name}-input"))

        if args.accept is not None:
            for test in suite.tests:
                path = accept(suite, test, workdir, accepted, args.accept)
                report.note(f"wrote {path}")
        elif not args.recheck:
            runner.run_suite(suite, find_bindir(args.bindir), workdir, report)
        runner.check_results(suite, workdir, accepted, report)
    return report.finish()


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (SetupError, differences.NotAcceptable, FileNotFoundError) as failure:
        sys.exit(f"Bail out! {failure}")
