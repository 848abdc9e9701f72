"""Run each step on both twins, and compare what happens.

Two waiters that wake together would race, so only one session is left waiting
at a time.  A second must block on both twins, and is then cancelled.
"""

import difflib
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass

import psycopg2
import psycopg2.extensions as pq

from .schedule import UNPINNED, Schedule, Step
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


@dataclass(frozen=True)
class Target:
    """The databases of the two twins, and the engine under test."""

    reference_dsn: str
    subject_dsn: str
    engine: str


class Lockstep:
    """Both twins, and what is known of their sessions."""

    def __init__(self, reference: Twin, subject: Twin, schedule: Schedule) -> None:
        self.twins = reference, subject
        self.schedule = schedule
        self.waiter: int | None = None
        self.blockers: tuple[int, ...] = ()
        self.with_cursor: set[int] = set()
        self.tally: Counter[str] = Counter()

    def in_transaction(self, session: int) -> bool:
        """Is the session anything but idle?"""
        return self.twins[0].transaction_status(session) != pq.TRANSACTION_STATUS_IDLE

    def has_failed(self, session: int) -> bool:
        """Is the session in a failed transaction?"""
        return self.twins[0].transaction_status(session) == pq.TRANSACTION_STATUS_INERROR

    def run(self, step: Step) -> Outcome | None:
        """Run a step and add it to the schedule, unless it cannot run now."""
        self.with_cursor = set(filter(self.in_transaction, self.with_cursor))
        pinned = self.with_cursor or self.waiter is not None
        if step.session == self.waiter or (UNPINNED in step.flags and pinned):
            return None
        self.schedule.steps.append(step)
        if "DECLARE " in step.sql:
            self.with_cursor.add(step.session)

        for twin in self.twins:
            twin.send(step)
        outcome = self.agree(step.session, [t.settle(step.session) for t in self.twins])
        self.tally["steps"] += 1
        self.tally["waits"] += outcome.blocked
        if outcome.blocked and self.waiter is None:
            self.waiter, self.blockers = step.session, outcome.blockers
            return outcome
        if outcome.blocked:
            outcome = self.agree(step.session, [t.cancel(step.session) for t in self.twins])
        if self.waiter is not None:
            resumed = self.agree(self.waiter, [t.settle(self.waiter) for t in self.twins])
            self.blockers = resumed.blockers
            if not resumed.blocked:
                self.waiter = None
        return outcome

    def agree(self, session: int, outcomes: list[Outcome]) -> Outcome:
        """Return the twins' common outcome."""
        expected, actual = outcomes
        if expected != actual:
            rows = difflib.unified_diff(expected.rows, actual.rows, n=0, lineterm="")
            lines = [
                f"after the last step, s{session} has",
                *(
                    f"on {twin.engine}: {got}"
                    for twin, got in zip(self.twins, outcomes, strict=True)
                ),
                *[row for row in list(rows)[2:] if not row.startswith("@@")][:20],
            ]
            kind = " ".join(f"{got.blocked} {got.sqlstate}" for got in outcomes)
            raise Mismatch(kind, "\n".join(lines))
        if expected.sqlstate:
            if expected.sqlstate not in INTENDED_ERRORS:
                raise Mismatch(expected.sqlstate, f"on both twins, s{session} has {expected}")
            self.tally[expected.sqlstate] += 1
        return expected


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


@contextmanager
def lockstep(target: Target, schedule: Schedule) -> Iterator[Lockstep]:
    """Create the schedule's tables afresh; steps are added to it as they run."""
    with ExitStack() as stack:
        reference, subject = (
            stack.enter_context(closing(open_twin(*args)))
            for args in (
                ("reference", target.reference_dsn, "heap"),
                ("subject", target.subject_dsn, target.engine),
            )
        )
        try:
            reference.create_tables(schedule.setup)
            subject.create_tables(schedule.setup)
            yield Lockstep(reference, subject, schedule)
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
