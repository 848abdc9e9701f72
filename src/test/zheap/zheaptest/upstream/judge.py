"""Decide whether a test's output is heap's, but for accepted differences."""

from dataclasses import dataclass
from pathlib import Path

from . import differences, transcript
from .differences import Hunk
from .suites import Suite, variants


@dataclass
class Verdict:
    """How a result compares with one expected file and one accepted diff."""

    expected: Path
    # Every difference that is more than a permitted change of row order.
    hunks: list[Hunk]
    unexplained: list[Hunk]
    stale: list[Hunk]

    @property
    def ok(self) -> bool:
        """Did the test pass?"""
        return not self.unexplained and not self.stale

    @property
    def distance(self) -> int:
        """The number of lines that keep the test from passing."""
        return sum(len(hunk.changes) for hunk in self.unexplained + self.stale)

    def residual(self) -> str:
        """Show what is wrong.  Rows that may come in any order are sorted."""
        parts = [f"--- {self.expected}\n+++ result\n"]
        parts += [hunk.display for hunk in self.unexplained]
        parts += [f"accepted, but no longer applies:\n{hunk}" for hunk in self.stale]
        return "\n".join(parts)


def read(path: Path) -> str:
    """Read a file of any encoding, without translating line ends."""
    return path.read_bytes().decode("utf-8", "surrogateescape")


def judge(suite: Suite, test: str, result: Path, accepted_dir: Path | None) -> Verdict:
    """Return the best verdict over all alternative expected and accepted files."""
    parse = transcript.parse_isolation if suite.isolation else transcript.parse_psql
    script = read(suite.script(test))
    text = read(result)
    accepted_files = variants(accepted_dir, test, ".diff") if accepted_dir else []
    choices = [differences.read_accepted(path) for path in accepted_files] or [[]]
    # Whether rows are packed yet depends on timing, so zedstore's own hunks need not occur.
    files = variants(accepted_dir / suite.engine, test, ".diff") if accepted_dir else []
    optional = [hunk for path in files for hunk in differences.read_accepted(path)]
    titles = {hunk.title for hunk in optional}

    expected_files = suite.expected_files(test)
    identical = [path for path in expected_files if read(path) == text]
    verdicts = []
    for path in identical or expected_files:
        hunks = []
        if not identical:
            blocks = parse(read(path), script), parse(text, script)
            hunks = list(differences.compare(*blocks))
        if suite.engine == "zedstore":
            hunks = [hunk for hunk in hunks if not differences.shows_only_packing(hunk)]
        for accepted in choices:
            unexplained = differences.unmatched(hunks, accepted + optional)
            stale = [h for h in differences.unmatched(accepted, hunks) if h.title not in titles]
            verdicts.append(Verdict(path, hunks, unexplained, stale))
    return min(verdicts, key=lambda verdict: verdict.distance)
