"""Run each step on both twins, and compare what happens.

Two waiters that wake together would race, so only one session is left waiting
at a time.  A second must block on both twins, and is then cancelled.

Where the twins differ, rule.py judges.  After a difference that it allows, the
round goes on if the step can be made to fail on both twins.
"""

import difflib
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial

import psycopg2
import psycopg2.extensions as pq

from .rule import OUTSIDER, Difference, Judge, Started
from .schedule import CANCEL, UNPINNED, Schedule, Step
from .twin import HANG_SECONDS, Outcome, Twin, TwinBroke

# The errors that schedules are meant to provoke.  Any other, even if both twins
# raise it, means that a statement does not test what it should.
INTENDED_ERRORS = {
    *("23001", "23503", "23505", "24000", "25P02"),
    *("34000", "40001", "42704", "55000", "55P03", "57014"),
}


class Mismatch(Exception):
    """The twins disagree.  Shrinking keeps the kind of disagreement."""

    def __init__(self, kind: str, detail: str) -> None:
        super().__init__(detail)
        self.kind = kind


class Parted(Exception):
    """After an allowed difference, the twins no longer have the same rows or locks."""


@dataclass(frozen=True)
class Target:
    """The databases of the two twins and of the judge, and the engine under test."""

    reference_dsn: str
    subject_dsn: str
    witness_dsn: str
    engine: str

    @property
    def packs(self) -> bool:
        """Does the engine pack rows into groups?"""
        return self.engine == "zedstore"


class Lockstep:
    """Both twins, or one on its own, and what is known of their sessions."""

    def __init__(self, target: Target, twins: list[Twin], schedule: Schedule) -> None:
        self.target = target
        self.twins = twins
        self.schedule = schedule
        self.waiter: int | None = None
        self.blockers: tuple[int, ...] = ()
        self.with_cursor: set[int] = set()
        # Of each session's last step.
        self.started: dict[int, Started] = {}
        self.outcomes: dict[int, Outcome] = {}
        self.tally: Counter[str] = Counter()
        self.allowed: Counter[str] = Counter()

    def in_transaction(self, session: int) -> bool:
        """Is the session anything but idle?"""
        return self.twins[0].transaction_status(session) != pq.TRANSACTION_STATUS_IDLE

    def has_failed(self, session: int) -> bool:
        """Is the session in a failed transaction?"""
        return self.twins[0].transaction_status(session) == pq.TRANSACTION_STATUS_INERROR

    def run(self, step: Step) -> Outcome | None:
        """Run a step and add it to the schedule, unless it cannot run now."""
        session = step.session
        self.with_cursor = set(filter(self.in_transaction, self.with_cursor))
        pinned = self.with_cursor or self.waiter is not None
        if (session == self.waiter) != (step.sql == CANCEL) or (UNPINNED in step.flags and pinned):
            return None
        self.schedule.steps.append(step)
        if step.sql == CANCEL:
            self.waiter, self.blockers = None, ()
            return self.agree(session, [twin.cancel(session) for twin in self.twins])
        self.started[session] = Started(len(self.schedule.steps) - 1, self.in_transaction(session))
        if "DECLARE " in step.sql:
            self.with_cursor.add(session)

        for twin in self.twins:
            twin.send(step)
        outcome = self.agree(session, [twin.settle(session) for twin in self.twins])
        self.tally["steps"] += 1
        self.tally["waits"] += outcome.blocked
        if outcome.blocked and self.waiter is None:
            self.waiter, self.blockers = session, outcome.blockers
            return outcome
        if outcome.blocked:
            outcome = self.agree(session, [twin.cancel(session) for twin in self.twins])
        if self.waiter is not None:
            resumed = self.agree(self.waiter, [twin.settle(self.waiter) for twin in self.twins])
            self.blockers = resumed.blockers
            if not resumed.blocked:
                self.waiter = None
        return outcome

    def agree(self, session: int, outcomes: list[Outcome]) -> Outcome:
        """Return the twins' common outcome, or heap's after an allowed difference."""
        expected, actual = outcomes[0], outcomes[-1]
        if expected != actual:
            self.judge(session, expected, actual)
            expected = self.reunite(session, outcomes)
        if expected.sqlstate and len(self.twins) > 1:
            if expected.sqlstate not in INTENDED_ERRORS:
                raise Mismatch(expected.sqlstate, f"on both twins, s{session} has {expected}")
            self.tally[expected.sqlstate] += 1
        self.outcomes[session] = expected
        return expected

    def judge(self, session: int, expected: Outcome, actual: Outcome) -> None:
        """Count a difference if the rule allows it, and raise Mismatch if not."""
        reference, subject = self.twins
        others = [n for n in sorted(self.started) if n != session and self.in_transaction(n)]
        rollbacks = [Step(other, "ROLLBACK") for other in others] + [
            Step(OUTSIDER, f"ROLLBACK PREPARED '{gid.replace(reference.name, '{twin}')}'")
            for gid in reference.prepared()
        ]
        waiter = (
            None if self.waiter is None or self.waiter == session else self.started[self.waiter]
        )
        excuse = Judge(
            Difference(
                self.schedule.steps, self.started[session], expected, actual, waiter, rollbacks
            ),
            partial(witness, self.target, reference.engine, self.schedule.setup),
            partial(witness, self.target, subject.engine, self.schedule.setup),
        ).excuse()
        if excuse is None:
            rows = difflib.unified_diff(expected.rows, actual.rows, n=0, lineterm="")
            lines = [
                f"after the last step, s{session} has",
                f"on {reference.engine}: {expected}",
                f"on {subject.engine}: {actual}",
                *[row for row in list(rows)[2:] if not row.startswith("@@")][:20],
            ]
            kind = " ".join(f"{got.blocked} {got.sqlstate}" for got in (expected, actual))
            raise Mismatch(kind, "\n".join(lines))
        self.allowed[excuse] += 1

    def reunite(self, session: int, outcomes: list[Outcome]) -> Outcome:
        """Make a step fail on both twins, and return heap's error."""
        if not all(outcome.blocked or outcome.sqlstate for outcome in outcomes):
            self.tally["cut short"] += 1
            raise Parted
        if self.waiter in (None, session):
            # A twin that plays the schedule on its own would be left waiting.
            self.schedule.steps.append(Step(session, CANCEL))
        errors = [
            twin.cancel(session) if outcome.blocked else outcome
            for twin, outcome in zip(self.twins, outcomes, strict=True)
        ]
        return errors[0]


def open_twin(name: str, dsn: str, engine: str) -> Twin:
    """Connect, waiting out the recovery from an earlier crash."""
    deadline = time.monotonic() + HANG_SECONDS
    while True:
        try:
            return Twin(name, dsn, engine)
        except psycopg2.OperationalError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.1)


def witness(
    target: Target, engine: str, setup: list[str], steps: list[Step], session: int
) -> Outcome:
    """Play steps on one engine, away from the twins, and return a session's last outcome."""
    with closing(open_twin("witness", target.witness_dsn, engine)) as twin:
        twin.create_tables(setup)
        alone = Lockstep(target, [twin], Schedule(setup))
        for step in steps:
            alone.run(step)
        twin.roll_back_prepared()
        return alone.outcomes[session]


@contextmanager
def lockstep(target: Target, schedule: Schedule) -> Iterator[Lockstep]:
    """Create the schedule's tables afresh; steps are added to it as they run."""
    with ExitStack() as stack:
        twins = [
            stack.enter_context(closing(open_twin(*args)))
            for args in (
                ("reference", target.reference_dsn, "heap"),
                ("subject", target.subject_dsn, target.engine),
            )
        ]
        try:
            for twin in twins:
                twin.create_tables(schedule.setup)
            with suppress(Parted):
                yield Lockstep(target, twins, schedule)
        except (psycopg2.Error, TwinBroke) as error:
            raise Mismatch("broke", str(error).strip()) from error


def replay(target: Target, schedule: Schedule) -> tuple[Schedule, Mismatch | None]:
    """Return the part of a schedule that ran, and the mismatch that ended it."""
    executed = Schedule(schedule.setup)
    try:
        with lockstep(target, executed) as twins:
            for step in schedule.steps:
                twins.run(step)
    except Mismatch as mismatch:
        return executed, mismatch
    return executed, None
