"""A schedule, and its text form: one "who [flags]: SQL" line for each step."""

import re
from dataclasses import dataclass, field

LINE = re.compile(r"(?:setup|s(?P<session>\d+)(?P<flags>(?: \w+)*)): (?P<sql>.+)")

# For each scan flag, the only scan methods that the planner may use.
SCANS = {
    "seq": {"seqscan"},
    "index": {"indexscan"},
    "indexonly": {"indexscan", "indexonlyscan"},
    "bitmap": {"bitmapscan"},
    "tid": {"tidscan", "indexscan"},
    "parallel": {"seqscan"},
}

# The rows must come in the same order from both twins.
ORDERED = "ordered"
# Skip the step if some session may hold a buffer pin.  Waiting for one is physical.
UNPINNED = "unpinned"

# In place of SQL: cancel the session's step if it is waiting.
CANCEL = "CANCEL"


@dataclass(frozen=True)
class Step:
    """Some SQL for one session.  "{twin}" in it stands for the twin's name."""

    session: int
    sql: str
    flags: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{' '.join([f's{self.session}', *self.flags])}: {self.sql}"


@dataclass
class Schedule:
    """Statements that create the tables, then the steps in their order."""

    setup: list[str] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)

    def __str__(self) -> str:
        lines = [*(f"setup: {sql}" for sql in self.setup), *map(str, self.steps)]
        return "\n".join(lines) + "\n"

    @classmethod
    def parse(cls, text: str) -> "Schedule":
        """Read the text form, ignoring blank lines and # comments."""
        schedule = cls()
        for line in text.splitlines():
            if not line.strip() or line.startswith("#"):
                continue
            match = LINE.fullmatch(line)
            flags = tuple((match["flags"] or "").split()) if match else ()
            if match is None or set(flags) - {*SCANS, ORDERED, UNPINNED}:
                raise ValueError(f"not a schedule's line: {line}")
            if match["session"] is None:
                schedule.setup.append(match["sql"])
            else:
                schedule.steps.append(Step(int(match["session"]), match["sql"], flags))
        return schedule
