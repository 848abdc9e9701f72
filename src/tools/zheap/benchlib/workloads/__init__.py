"""Every workload.  To add one, list it in a module's WORKLOADS."""

from __future__ import annotations

from fnmatch import fnmatchcase

from forklib.common import Failure

from ..harness import Workload
from . import (
    bulk,
    columns,
    ddl,
    held,
    indexes,
    instructions,
    memory,
    oltp,
    online,
    past,
    replay,
    reports,
    space,
    tpcc,
    travel,
    writes,
)

_TIMED = (held, oltp, bulk, ddl, indexes, replay, tpcc, travel, online)
_MODULES = (*_TIMED, space, past, writes, memory, instructions, columns, reports)

# Timings go first: the counts leave the disk busy, since they run without fsync.
WORKLOADS: list[Workload] = sorted(
    (workload for module in _MODULES for workload in module.WORKLOADS),
    key=lambda workload: "timings" not in workload.groups,
)


def choose(patterns: list[str]) -> list[Workload]:
    """The workloads that match a pattern or are in a named group; else all."""

    def matches(workload: Workload, pattern: str) -> bool:
        return fnmatchcase(workload.name, pattern) or pattern in workload.groups

    for pattern in patterns:
        if not any(matches(workload, pattern) for workload in WORKLOADS):
            raise Failure(f'no workload or group matches "{pattern}"; --list shows them')
    return [w for w in WORKLOADS if not patterns or any(matches(w, p) for p in patterns)]
