"""Cut a failing schedule down to the steps that matter."""

import time

import psycopg2

from .lockstep import Mismatch, Target, replay
from .schedule import Schedule, Step


def shrink(
    target: Target, schedule: Schedule, mismatch: Mismatch, seconds: float
) -> tuple[Schedule, Mismatch]:
    """Drop whole sessions, then ever shorter runs of steps, while it still fails."""
    deadline = time.monotonic() + seconds

    def attempt(steps: list[Step]) -> bool:
        nonlocal schedule, mismatch, deadline
        if time.monotonic() > deadline:
            return False
        try:
            executed, found = replay(target, Schedule(schedule.setup, steps))
        except psycopg2.OperationalError:
            deadline = 0  # The server did not survive a crash.
            return False
        if found is None or found.kind != mismatch.kind:
            return False
        schedule, mismatch = executed, found
        return True

    while True:
        before = len(schedule.steps)
        for session in sorted({step.session for step in schedule.steps}):
            attempt([step for step in schedule.steps if step.session != session])
        length = len(schedule.steps) // 2
        while length > 0:
            start = 0
            while start < len(schedule.steps):
                steps = schedule.steps
                if not attempt(steps[:start] + steps[start + length :]):
                    start += length
            length //= 2
        if len(schedule.steps) == before:
            return schedule, mismatch
