"""Decide whether the rule for row locks allows a step to differ from heap's.

There is no model of who holds what.  The judge plays the schedule again on one
engine with another ending, in which whatever might excuse the difference is
gone, and looks at what the step does then.  So heap still says what conflicts,
and what the results are.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from .schedule import CANCEL, Step
from .twin import Outcome

SERIALIZATION_FAILURE = "40001"
LOCK_NOT_AVAILABLE = "55P03"

# A session that no schedule uses.
OUTSIDER = 99

# Plays steps on fresh tables of one engine, and returns a session's last outcome.
Witness = Callable[[list[Step], int], Outcome]


@dataclass(frozen=True)
class Started:
    """A step's place in the schedule, and whether it is in a transaction block."""

    index: int
    in_block: bool


@dataclass(frozen=True)
class Difference:
    """After the last of these steps, the twins disagree about that one or an earlier."""

    steps: list[Step]
    started: Started
    expected: Outcome
    actual: Outcome
    # The step of another session that is waiting.
    waiter: Started | None
    # What rolls back each of the other transactions.  OUTSIDER ends the prepared ones.
    rollbacks: list[Step]


def is_held_up(outcome: Outcome) -> bool:
    """Does the step wait, or say that it would have to?"""
    return outcome.blocked or outcome.sqlstate == LOCK_NOT_AVAILABLE


class Judge:
    """The excuses for one difference, and the experiments that test them."""

    def __init__(self, difference: Difference, heap: Witness, subject: Witness) -> None:
        self.case = difference
        self.heap = heap
        self.subject = subject
        self.step = difference.steps[difference.started.index]
        self.is_last = difference.started.index == len(difference.steps) - 1
        self.skips = "SKIP LOCKED" in self.step.sql

    def excuse(self) -> str | None:
        """Return the name of the allowed difference, or None if it is a bug."""
        if not (self.skips or is_held_up(self.case.expected) or is_held_up(self.case.actual)):
            return None
        excuses = {
            "fails sooner": self.fails_sooner,
            "passes a waiter": self.passes_waiter,
            "does not wait under NOWAIT or SKIP LOCKED": self.declines_to_wait,
            "passes a holder that does not conflict": self.passes_holder,
            "waits for a conflict or in a queue": self.waits_with_cause,
            "outwaits a released savepoint": self.outwaits_savepoint,
        }
        return next((name for name, applies in excuses.items() if applies()), None)

    def fails_sooner(self) -> bool:
        """Is it a serialization failure that heap reports too, once nobody is in its way?"""
        actual = self.case.actual
        return actual.sqlstate == SERIALIZATION_FAILURE and actual in self.unhindered(self.heap)

    def passes_waiter(self) -> bool:
        """Does heap do the same if the earlier waiter only holds its locks?"""
        return self.case.waiter is not None and self.after(self.heap, []) == self.case.actual

    def declines_to_wait(self) -> bool:
        """Does the step give a row up where heap waits in spite of being told not to?

        Heap does so for a change or lock that conflicts, on a later version.
        """
        expected, actual = self.case.expected, self.case.actual
        if not expected.blocked or not re.search("KEY SHARE (NOWAIT|SKIP)", self.step.sql):
            return False
        if actual.blocked or not self.after(self.heap, []).blocked:
            return False
        if not self.skips:
            return actual.sqlstate == LOCK_NOT_AVAILABLE
        # It may leave rows out, but no more than that.
        unlocked = replace(
            self.step, sql=re.sub(r" LIMIT \d+| FOR KEY.* LOCKED", "", self.step.sql)
        )
        visible = self.heap([*self.history(), unlocked], self.step.session)
        limits = [int(limit) for limit in re.findall(r" LIMIT (\d+)", self.step.sql)]
        invented = Counter(actual.rows) - Counter(visible.rows)
        if actual.sqlstate or invented or any(len(actual.rows) > limit for limit in limits):
            return False
        return actual != self.after(self.heap, self.rollbacks_of(expected))

    def passes_holder(self) -> bool:
        """Does heap get past all holders at a second attempt, and end as the step did?"""
        expected, actual = self.case.expected, self.case.actual
        if not is_held_up(expected) or is_held_up(actual):
            return False
        return not is_held_up(self.retry(self.heap)) and actual in self.unhindered(self.heap)

    def waits_with_cause(self) -> bool:
        """Is the step in a queue, or held up by someone who holds it up on heap too?"""
        case = self.case
        if not is_held_up(case.actual) or is_held_up(case.expected):
            return False
        if case.actual.blocked and re.search("(NOWAIT|SKIP LOCKED)$", self.step.sql):
            return False
        if case.actual.queued and case.waiter is not None:
            # Only a conflict with some holder puts a step in the queue.
            justified = case.actual.blockers == (case.steps[case.waiter.index].session,)
            justified = justified and is_held_up(self.probe(case.rollbacks))
        else:
            justified = is_held_up(self.probe(self.rollbacks_of(case.actual)))
        return justified and case.expected in self.unhindered(self.subject)

    def outwaits_savepoint(self) -> bool:
        """Does the step wait for the parent of a savepoint that was released, then undone?

        Either engine does, but heap may have chosen another holder to wait for.
        """
        case = self.case
        if self.is_last or len(case.actual.blockers) != 1 or case.expected.blocked:
            return False
        own = [step.sql for step in case.steps if step.session in case.actual.blockers]
        begun = max((i for i, sql in enumerate(own) if sql.startswith("BEGIN")), default=0)
        return (
            any("RELEASE " in sql for sql in own[begun:-1])
            and not is_held_up(self.retry(self.subject))
            and case.expected in self.unhindered(self.subject)
        )

    def rollbacks_of(self, outcome: Outcome) -> list[Step]:
        """Return what ends the transactions that may hold a step up."""
        if not outcome.blocked:
            return self.case.rollbacks
        return [s for s in self.case.rollbacks if s.session in (outcome.blockers or [OUTSIDER])]

    def history(self) -> list[Step]:
        """Return the schedule without the step if it is last, and with no other waiter."""
        case = self.case
        steps = case.steps[:-1] if self.is_last else list(case.steps)
        if case.waiter is not None:
            waiting = steps[case.waiter.index] = self.revocable(case.waiter)
            steps.append(Step(waiting.session, CANCEL))
        return steps

    def revocable(self, started: Started) -> Step:
        """Return a step in a form that can be cancelled without losing earlier locks."""
        step = self.case.steps[started.index]
        sql = "SET CONSTRAINTS ALL IMMEDIATE" if step.sql == "COMMIT" else step.sql
        return replace(step, sql=f"SAVEPOINT attempt; {sql}") if started.in_block else step

    def after(self, witness: Witness, rollbacks: list[Step]) -> Outcome:
        """Return the step's outcome if these transactions roll back in time."""
        steps = self.history() + rollbacks + [self.step] * self.is_last
        return witness(steps, self.step.session)

    def unhindered(self, witness: Witness) -> Iterator[Outcome]:
        """Yield the step's outcome if the other transactions roll back."""
        rollbacks = self.case.rollbacks
        yield self.after(witness, rollbacks)
        # Some of them may be why it skips an earlier row.
        for one in rollbacks if self.skips else []:
            yield self.after(witness, [one])
            yield self.after(witness, [other for other in rollbacks if other != one])

    def retry(self, witness: Witness) -> Outcome:
        """Return the outcome of taking the step back, and starting it afresh."""
        started, session = self.case.started, self.step.session
        steps = self.history()
        if not self.is_last:
            steps[started.index] = self.revocable(started)
            steps.append(Step(session, CANCEL))
            steps += [Step(session, "ROLLBACK TO attempt")] * started.in_block
        return witness([*steps, self.afresh(session)], session)

    def probe(self, spared: list[Step]) -> Outcome:
        """Return heap's outcome on the newest versions, with only these transactions left."""
        session = self.step.session
        steps = [*self.history(), Step(session, CANCEL), Step(session, "ROLLBACK")]
        steps += [step for step in self.case.rollbacks if step not in spared]
        return self.heap([*steps, self.afresh(OUTSIDER)], OUTSIDER)

    def afresh(self, session: int) -> Step:
        """Return the step, or for a cursor's a query that wants the same lock."""
        if not self.step.sql.startswith("FETCH"):
            return replace(self.step, session=session)
        own = [step.sql for step in self.case.steps if step.session == self.step.session]
        query = next(sql for sql in reversed(own) if "DECLARE " in sql).split("CURSOR FOR ")[1]
        for row in self.case.actual.rows or self.case.expected.rows:
            query = query.replace(" WHERE ", f" WHERE id = {row[1:].split(',')[0]} AND ", 1)
        return Step(session, query)
