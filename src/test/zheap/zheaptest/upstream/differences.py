"""Differences between transcripts, and the files that accept some of them."""

import difflib
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from .transcript import Block

NEVER_PHYSICAL = re.compile(r"^.(ERROR|FATAL|PANIC):|<waiting \.\.\.>|<\.\.\. completed>")


# The lines of EXPLAIN ANALYZE that depend on what is packed, and those that change with them.
PACKING = re.compile(r"^.\s*(Rows Removed by Filter|Columns Read|Groups Read|Groups Skipped): ")
FRAME = re.compile(r"^.(\s*(QUERY PLAN|explain_\w+)|-+|\(\d+ rows?\))$")


class NotAcceptable(Exception):
    """A difference breaks the rules for accepted differences."""


@dataclass(frozen=True)
class Hunk:
    """The changed lines in the output of one statement."""

    title: str
    changes: tuple[str, ...]
    # For the reader only: the same changes, with their place and context.
    display: str = field(default="", compare=False)

    def __str__(self) -> str:
        return "\n".join([f"@@ {self.title}".rstrip(), *self.changes]) + "\n"


def make_hunk(old: Sequence[Block], new: Sequence[Block]) -> Hunk:
    """Describe how one run of blocks became another."""
    diff = difflib.unified_diff(
        [line for block in old for line in block.lines],
        [line for block in new for line in block.lines],
        n=12,
        lineterm="",
    )
    lines = ["..." if line.startswith("@@") else line for line in list(diff)[3:]]
    first = (old or new)[0]
    place = f"line {first.lineno} of the {'expected' if old else 'result'} file"
    return Hunk(
        first.title,
        # Stripped, so that the accepted files survive an editor.
        tuple(line.rstrip() for line in lines if line[0] in "+-"),
        "\n".join([f"@@ {first.title}", f"@@ from {place}", *lines]) + "\n",
    )


def compare(expected: list[Block], actual: list[Block]) -> Iterator[Hunk]:
    """Yield a hunk for each statement whose output differs."""
    matcher = difflib.SequenceMatcher(
        None,
        [block.lines for block in expected],
        [block.lines for block in actual],
        autojunk=False,
    )
    for tag, old_from, old_to, new_from, new_to in matcher.get_opcodes():
        if tag == "equal":
            continue
        old, new = expected[old_from:old_to], actual[new_from:new_to]
        if len(old) != len(new):
            yield make_hunk(old, new)
            continue
        for before, after in zip(old, new, strict=True):
            if before.lines != after.lines:
                yield make_hunk([before], [after])


def shows_only_packing(hunk: Hunk) -> bool:
    """Is this just a zedstore scan's account of the rows that it has skipped?"""
    rest = [line for line in hunk.changes if not PACKING.match(line)]
    return len(rest) < len(hunk.changes) and all(map(FRAME.match, rest))


def unmatched(hunks: Sequence[Hunk], others: Sequence[Hunk]) -> list[Hunk]:
    """Return the hunks that have no counterpart among the others."""
    available = Counter(others)
    left = []
    for hunk in hunks:
        available[hunk] -= 1
        if available[hunk] < 0:
            left.append(hunk)
    return left


def check_acceptable(reason: str, hunks: Sequence[Hunk]) -> None:
    """Insist on a one-line reason, and refuse changed errors and waits."""
    if not reason.strip() or "\n" in reason:
        raise NotAcceptable("a difference needs a reason of one line")
    for hunk in hunks:
        if any(NEVER_PHYSICAL.search(line) for line in hunk.changes):
            raise NotAcceptable(f"an error or a wait differs:\n{hunk}")


def read_accepted(path: Path) -> list[Hunk]:
    """Read a file that write_accepted() made."""
    text = path.read_text(encoding="utf-8", errors="surrogateescape")
    header, *sections = re.split(r"(?m)^@@ ?", text)
    hunks = []
    for section in sections:
        title, *changes = section.rstrip("\n").split("\n")
        hunks.append(Hunk(title, tuple(changes)))
    check_acceptable(header.removeprefix("#").strip(), hunks)
    return hunks


def write_accepted(path: Path, reason: str, hunks: Sequence[Hunk]) -> None:
    """Record hunks as the accepted difference of a test."""
    if not hunks:
        raise NotAcceptable("there is no difference to accept")
    check_acceptable(reason, hunks)
    path.parent.mkdir(parents=True, exist_ok=True)
    text = f"# {reason}\n" + "".join(map(str, hunks))
    path.write_text(text, encoding="utf-8", errors="surrogateescape")
