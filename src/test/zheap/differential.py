#!/usr/bin/python3
"""Run random concurrent schedules, or queries, against twin tables of heap and another engine."""

import argparse
import itertools
import sys
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from random import Random

from zheaptest.cluster import Cluster, SetupError, find_bindir, running_cluster
from zheaptest.differential import past, reports
from zheaptest.differential.generate import Round
from zheaptest.differential.lockstep import Lockstep, Mismatch, Target, lockstep, replay
from zheaptest.differential.packing import COUNT_ROWS, EVIDENCE, PackingRound
from zheaptest.differential.schedule import Schedule
from zheaptest.differential.shrink import shrink
from zheaptest.differential.tables import Tables
from zheaptest.tap import Report

GRACE_SECONDS = 120

SETTINGS = {
    "max_prepared_transactions": "15",
    # The tester resolves deadlocks, so that no timer picks the victim.
    "deadlock_timeout": "1h",
    "autovacuum": "off",
    "index_cleaner_delay": "10ms",
    "jit": "off",
    "parallel_setup_cost": "0",
    "parallel_tuple_cost": "0",
    "min_parallel_table_scan_size": "0",
    "max_parallel_maintenance_workers": "0",
    "max_parallel_workers_per_gather": "0",
    "log_min_error_statement": "panic",
}


def parse_arguments() -> argparse.Namespace:
    """Parse the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--bindir", type=Path, help="the installation's programs (default: PATH)")
    add("--outdir", type=Path, required=True, help="for the server and failed schedules")
    add("--seed", type=int, default=1, help="of the first round; each next adds one")
    add("--seconds", type=float, default=60, help="how long to run; 0 is until a failure")
    add("--rounds", type=int, help="stop after so many rounds")
    add("--shrink-seconds", type=float, default=120, help="time to shorten a failure")
    add("--engine", default="zheap", help="the engine to compare with heap")
    add("--reports", action="store_true", help="compare generated queries on zedstore instead")
    add("--past", action="store_true", help="compare a history with its past instead")
    add("--replay", type=Path, nargs="+", metavar="FILE", help="run these schedules")
    return parser.parse_args()


def create_twins(cluster: Cluster, engine: str) -> Target:
    """Create the databases."""
    names = ("reference", "subject", "witness")
    for name in names:
        cluster.tool("createdb", name)
    reference, subject, witness = map(cluster.dsn, names)
    return Target(reference, subject, witness, engine)


def play_round(target: Target, seed: int, schedule: Schedule) -> Lockstep:
    """Fill the schedule by playing the round that the seed determines."""
    rng = Random(seed)
    tables = Tables(rng)
    # A small limit leaves rollbacks to a worker, so that others meet their changes.
    overflow = rng.choice(["min_val", "boot_val"])
    schedule.setup = [
        *tables.setup,
        "DO $$ DECLARE size text; BEGIN FOR size IN"
        f" SELECT {overflow} FROM pg_settings WHERE name = 'rollback_overflow_size' LOOP"
        " EXECUTE format('ALTER DATABASE %I SET rollback_overflow_size = %s',"
        " current_database(), size); END LOOP; END $$",
    ]
    if target.packs:
        # The first rows are a group from the start, or are packed later.
        eager = rng.choice(["on", "on", "off"])
        schedule.setup[:0] = [f"SET debug_eager_packing = {eager}", COUNT_ROWS]
    with lockstep(target, schedule) as twins:
        game = (PackingRound if target.packs else Round)(rng, tables, twins)
        if seed % 3 == 0:
            game.crowd()
            game.play(400)
        else:
            game.play(rng.choice([200, 400, 400, 1200]))
    return twins


def explore(target: Target, args: argparse.Namespace, report: Report) -> None:
    """Play rounds until time is up or one fails."""
    started = time.monotonic()
    tally: Counter[str] = Counter()
    allowed: Counter[str] = Counter()
    for seed in itertools.islice(itertools.count(args.seed), args.rounds):
        # A slow machine gets longer to show that it has packed rows.
        unproven = target.packs and not all(tally[key] for key in EVIDENCE)
        if args.seconds and time.monotonic() - started > args.seconds + unproven * GRACE_SECONDS:
            break
        schedule = Schedule()
        try:
            twins = play_round(target, seed, schedule)
        except Mismatch as mismatch:
            report.result(False, f"round with seed {seed}", str(mismatch))
            (args.outdir / f"seed-{seed}.full").write_text(str(schedule))
            schedule, found = shrink(target, schedule, mismatch, args.shrink_seconds)
            path = args.outdir / f"seed-{seed}.schedule"
            path.write_text(str(schedule))
            report.note(f"\n{schedule}\n{found}\n\nrun it again with --replay {path}")
            return
        tally += twins.tally
        allowed += twins.allowed
        tally["rounds"] += 1
        if tally["rounds"] % 100 == 0:
            report.note(f"{tally['rounds']} rounds, {tally['steps']} steps")

    evidence = {key: tally.pop(key, 0) for key in EVIDENCE}
    summary = ", ".join(f"{tally.pop(k, 0)} {k}" for k in ("rounds", "steps", "waits"))
    lines = [
        summary,
        f"{allowed.total()} allowed differences, {tally.pop('cut short', 0)} cut a round short",
        *(f"  {count} {excuse}" for excuse, count in allowed.most_common()),
        ", ".join(f"{code}: {count}" for code, count in sorted(tally.items())),
    ]
    report.result(True, f"{target.engine} answers as heap does", "\n".join(lines))
    if target.packs:
        # A few rounds that are asked for by number need not show everything.
        proven = (any if args.rounds else all)(evidence.values())
        detail = ", ".join(f"{count} {key}" for key, count in evidence.items())
        report.result(proven, "rows were loaded, packed and unpacked", detail)


def explore_rounds(
    play: Callable[[int, Counter[str]], None],
    evidence: tuple[str, ...],
    claim: str,
    args: argparse.Namespace,
    report: Report,
) -> None:
    """Likewise for rounds that have no schedule."""
    started = time.monotonic()
    tally: Counter[str] = Counter()
    for seed in itertools.islice(itertools.count(args.seed), args.rounds):
        unproven = not all(tally[key] for key in evidence)
        if args.seconds and time.monotonic() - started > args.seconds + unproven * GRACE_SECONDS:
            break
        try:
            play(seed, tally)
        except Mismatch as mismatch:
            report.result(False, f"round with seed {seed}", str(mismatch))
            return
    summary = ", ".join(f"{tally[key]} {key}" for key in evidence)
    report.result(all(tally[key] for key in evidence), claim, summary)


def main() -> int:
    """Explore or replay, and return the exit status."""
    args = parse_arguments()
    schedules = {path: Schedule.parse(path.read_text()) for path in args.replay or []}
    report = Report()
    with running_cluster(find_bindir(args.bindir), args.outdir / "server", SETTINGS) as cluster:
        target = create_twins(cluster, args.engine)
        for path, schedule in schedules.items():
            executed, mismatch = replay(target, schedule)
            detail = f"{executed}\n{mismatch}" if mismatch else ""
            report.result(mismatch is None, path.name, detail)
        if args.reports:
            claim = "zedstore answers as heap does, with and without vectors"
            play = partial(reports.play_reports, target)
            explore_rounds(play, reports.EVIDENCE, claim, args, report)
        elif args.past:
            play = partial(past.play_past, cluster, args.engine)
            explore_rounds(play, past.EVIDENCE, f"{args.engine}'s past is as it was", args, report)
        elif not schedules:
            explore(target, args, report)
        crashes = cluster.crashes()
    report.result(not crashes, "no crash", "\n".join(crashes[:5]))
    return report.finish()


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (SetupError, OSError, ValueError) as failure:
        sys.exit(f"Bail out! {failure}")
