"""Tests of which differences the judge allows, and above all of which it does not."""

import unittest

from .rule import OUTSIDER, Difference, Judge, Started, Witness
from .schedule import Schedule, Step
from .twin import Outcome

ROW = Outcome("SELECT 1", ("(1, 0)",))
OTHER_ROW = Outcome("SELECT 1", ("(2, 0)",))
BOTH_ROWS = Outcome("SELECT 2", ROW.rows + OTHER_ROW.rows)
STALE = Outcome("ERROR", sqlstate="40001")
REFUSED = Outcome("ERROR", sqlstate="55P03")
DUPLICATE = Outcome("ERROR", sqlstate="23505")
WAITS = Outcome("blocked", blockers=(1,))
QUEUED = Outcome("blocked", blockers=(2,), queued=True)

# s3's step is judged.  s1 and s2 are in transactions too.
ROLLBACKS = [Step(1, "ROLLBACK"), Step(2, "ROLLBACK")]


def engine(default: Outcome, endings: dict[str, Outcome] | None = None) -> Witness:
    """Make up a witness.  The first of these lines that it has to play decides."""

    def play(steps: list[Step], _session: int) -> Outcome:
        lines = list(map(str, steps))
        return next((got for line, got in (endings or {}).items() if line in lines), default)

    return play


def until_rollback(outcome: Outcome) -> Witness:
    """Make up a witness on which s1 holds the step up."""
    return engine(WAITS, {"s1: ROLLBACK": outcome})


def excuse(
    text: str, outcomes: tuple[Outcome, Outcome], heap: Witness, subject: Witness | None = None
) -> str | None:
    """Judge s3's last step.  A step of s2 that says "wait" is waiting."""
    steps = Schedule.parse(text.replace("; ", "\n")).steps
    index = max(i for i, step in enumerate(steps) if step.session == 3)
    waiter = Started(steps.index(Step(2, "wait")), True) if "wait" in text else None
    difference = Difference(steps, Started(index, True), *outcomes, waiter, ROLLBACKS)
    return Judge(difference, heap, subject or engine(outcomes[1])).excuse()


class RuleTest(unittest.TestCase):
    """Each test has a difference that is allowed, and ones like it that are not."""

    def test_other_results_have_no_excuse(self) -> None:
        for actual in (OTHER_ROW, STALE):
            self.assertIsNone(excuse("s2: wait; s3: lock", (ROW, actual), engine(actual)))

    def test_failing_sooner(self) -> None:
        for expected in (WAITS, REFUSED):
            self.assertTrue(excuse("s3: lock", (expected, STALE), until_rollback(STALE)))
            self.assertIsNone(excuse("s3: lock", (expected, STALE), until_rollback(ROW)))
        # A commit might have averted any other error.
        self.assertIsNone(excuse("s3: lock", (WAITS, DUPLICATE), until_rollback(DUPLICATE)))

    def test_missed_conflict(self) -> None:
        for text in ("s3: lock", "s2: wait; s3: lock", "s3: lock; s2: COMMIT"):
            self.assertIsNone(excuse(text, (WAITS, ROW), until_rollback(ROW)))

    def test_passing_a_waiter(self) -> None:
        heap = engine(QUEUED, {"s2: CANCEL": ROW})
        self.assertTrue(excuse("s2: wait; s3: lock", (QUEUED, ROW), heap))
        self.assertIsNone(excuse("s2: wait; s3: lock", (QUEUED, OTHER_ROW), heap))

    def test_a_waiter_keeps_its_locks(self) -> None:
        heap = engine(ROW, {"s2: ROLLBACK": ROW, "s2: SAVEPOINT attempt; wait": WAITS})
        self.assertIsNone(excuse("s2: wait; s3: lock", (WAITS, ROW), heap))

    def test_passing_a_holder(self) -> None:
        heap = engine(WAITS, {"s3: ROLLBACK TO attempt": ROW, "s1: ROLLBACK": ROW})
        self.assertTrue(excuse("s3: lock; s2: COMMIT", (WAITS, ROW), heap))
        self.assertIsNone(excuse("s3: lock; s2: COMMIT", (WAITS, OTHER_ROW), heap))

    def test_declining_to_wait(self) -> None:
        heap = engine(WAITS, {"s1: ROLLBACK": ROW, "s3: get": BOTH_ROWS})
        nowait, skip = "s3: FOR KEY SHARE NOWAIT", "s3: get LIMIT 1 FOR KEY SHARE SKIP LOCKED"
        self.assertIsNone(excuse(skip, (WAITS, DUPLICATE), heap))
        self.assertIsNone(excuse(skip, (WAITS, BOTH_ROWS), heap))
        self.assertIsNone(excuse(skip, (WAITS, Outcome("SELECT 1", ("(3, 0)",))), heap))
        self.assertTrue(excuse(nowait, (WAITS, REFUSED), heap))
        self.assertTrue(excuse(skip, (WAITS, OTHER_ROW), heap))
        self.assertIsNone(excuse(nowait, (WAITS, ROW), heap))
        self.assertIsNone(excuse(skip, (WAITS, ROW), heap))
        self.assertIsNone(excuse("s3: FOR KEY SHARE", (WAITS, REFUSED), heap))

    def test_needless_skip(self) -> None:
        self.assertIsNone(excuse("s3: FOR SHARE SKIP LOCKED", (ROW, OTHER_ROW), engine(ROW)))

    def test_waiting_needs_a_conflict_with_the_blocker(self) -> None:
        probe = f"s{OUTSIDER}: lock"
        outcomes, subject = (STALE, WAITS), until_rollback(STALE)
        with_s1 = engine(STALE, {"s1: ROLLBACK": ROW, probe: WAITS})
        with_s2 = engine(STALE, {"s2: ROLLBACK": ROW, probe: WAITS})
        self.assertTrue(excuse("s3: lock", outcomes, with_s1, subject))
        self.assertIsNone(excuse("s3: lock", outcomes, with_s2, subject))
        self.assertIsNone(excuse("s3: lock", outcomes, with_s1, until_rollback(ROW)))

    def test_queueing_needs_a_conflict_and_leave_to_wait(self) -> None:
        heap, subject = engine(ROW, {f"s{OUTSIDER}: lock": WAITS}), until_rollback(ROW)
        self.assertTrue(excuse("s2: wait; s3: lock", (ROW, QUEUED), heap, subject))
        self.assertIsNone(excuse("s2: wait; s3: lock", (ROW, QUEUED), engine(ROW), subject))

        heap = engine(ROW, {f"s{OUTSIDER}: NOWAIT": REFUSED})
        self.assertIsNone(excuse("s2: wait; s3: NOWAIT", (ROW, QUEUED), heap, subject))

    def test_late_wakening_needs_a_released_savepoint(self) -> None:
        subject = engine(WAITS, {"s3: ROLLBACK TO attempt": ROW, "s1: ROLLBACK": ROW})
        text = "s3: lock; s1: ROLLBACK TO a"
        self.assertTrue(excuse(f"s1: RELEASE b; {text}", (ROW, WAITS), engine(ROW), subject))
        self.assertIsNone(excuse(text, (ROW, WAITS), engine(ROW), subject))
