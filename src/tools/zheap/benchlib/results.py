"""What the runs measured, its statistics, and its form as JSON."""

from __future__ import annotations

import json
import math
import operator
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from itertools import pairwise
from pathlib import Path

from forklib.common import Failure

COMPARISONS = {"<": operator.lt, "≤": operator.le, "≥": operator.ge}

# A second of the run, and the value then.
Curve = list[tuple[float, float]]


@dataclass(frozen=True)
class Spread:
    median: float
    low: float
    high: float


def spread(values: Sequence[float]) -> Spread | None:
    return Spread(statistics.median(values), min(values), max(values)) if values else None


def percentile(values: Sequence[float], percent: float) -> float:
    """The least value that so many percent of the values do not exceed."""
    return sorted(values)[max(math.ceil(len(values) * percent / 100), 1) - 1]


@dataclass(frozen=True)
class Target:
    """A bound on the median ratio to the baseline, or else on the median value itself."""

    comparison: str
    bound: float
    of_ratio: bool = True
    # A median value up to this meets it too.
    little: float = 0


@dataclass
class Figure:
    """One quantity, with a value for each pair on either side."""

    unit: str
    target: Target | None = None
    baseline: list[float] = field(default_factory=list)
    subject: list[float] = field(default_factory=list)

    def ratio(self) -> Spread | None:
        """The subject against the baseline of the same pair."""
        pairs = zip(self.baseline, self.subject, strict=False)
        return spread([subject / baseline for baseline, subject in pairs if baseline > 0])

    def control(self) -> Spread | None:
        """The baseline against its own previous run, which shows the noise."""
        return spread([later / first for first, later in pairwise(self.baseline) if first > 0])

    def judged(self) -> Spread | None:
        """What the target applies to."""
        return spread(self.subject) if self.target and not self.target.of_ratio else self.ratio()

    def met(self) -> bool | None:
        if not self.target:
            return None
        if self.subject and 0 < statistics.median(self.subject) <= self.target.little:
            return True
        found = self.judged()
        compare = COMPARISONS[self.target.comparison]
        return bool(found and compare(found.median, self.target.bound))


@dataclass
class Result:
    """All runs of one workload."""

    title: str
    sides: tuple[str, str]
    pairs: int
    quick: bool = False
    started: str = ""
    seconds: float = 0
    machine: str = ""
    settings: dict[str, str] = field(default_factory=dict)
    error: str = ""
    figures: dict[str, Figure] = field(default_factory=dict)
    # By name, with a curve for each pair.
    curves: dict[str, list[Curve]] = field(default_factory=dict)
    # By row and engine, with a time for each pair.
    bars: dict[str, dict[str, list[float]]] = field(default_factory=dict)


def to_json(results: Mapping[str, Result]) -> str:
    """The samples, and for other programs' sake the statistics too."""
    document = {name: asdict(result) for name, result in results.items()}
    for name, result in results.items():
        for label, figure in result.figures.items():
            document[name]["figures"][label].update(
                ratio=figure.ratio(), control=figure.control(), met=figure.met()
            )
    return json.dumps(document, indent=1, default=asdict) + "\n"


def load(path: Path) -> dict[str, Result]:
    """Read what earlier runs left, if anything."""
    if not path.exists():
        return {}
    results = {}
    try:
        for name, fields in json.loads(path.read_text()).items():
            figures = {
                label: Figure(
                    f["unit"], f["target"] and Target(**f["target"]), f["baseline"], f["subject"]
                )
                for label, f in fields["figures"].items()
            }
            results[name] = Result(**{**fields, "figures": figures})
    except (AttributeError, KeyError, TypeError, ValueError) as problem:
        raise Failure(f"{path} does not hold results ({problem!r}); remove it") from None
    return results
